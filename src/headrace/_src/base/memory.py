"""Arrays that start on a cache line. A vector that straddles two lines costs double."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

ALIGNMENT = 64


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype, nbytes: int) -> np.ndarray:
    if nbytes > sys.maxsize - ALIGNMENT:
        raise MemoryError(f"Unable to allocate {nbytes} bytes")
    memory = np.empty(nbytes + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -address(memory) % ALIGNMENT)


def backed(array: Any) -> Any:
    """Returns a view that repeats elements, or raises MemoryError if there would be no room for them all."""
    if array.nbytes > 1 << 30 and type(array) is np.ndarray:
        np.empty(array.nbytes, np.uint8)  # Its pages are never touched.
    return array


def aligned_bytes(nbytes: int) -> np.ndarray:
    return aligned_empty((nbytes,), np.dtype(np.uint8), nbytes)
