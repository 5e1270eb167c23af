"""Arrays that start on a cache line. A vector that straddles two lines costs double."""

from __future__ import annotations

import numpy as np

ALIGNMENT = 64


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype, nbytes: int) -> np.ndarray:
    memory = np.empty(nbytes + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -address(memory) % ALIGNMENT)


def aligned_bytes(nbytes: int) -> np.ndarray:
    return aligned_empty((nbytes,), np.dtype(np.uint8), nbytes)
