"""Moves between half precision and float32, for public functions that take several steps."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.core.registry import raw


def widened(x: Any) -> Any:
    """Takes half precision to float32, and leaves any other tensor as it is."""
    return raw.Cast(x, dtypes.float32) if x.dtype.is_floating and x.dtype.size == 2 else x


def narrowed(x: Any, dtype: dtypes.DType) -> Any:
    """Casts, but adds no op if the dtype is already right."""
    return x if x.dtype is dtype else raw.Cast(x, dtype)


def epsilon(dtype: dtypes.DType) -> float:
    """The gap between 1 and the next float."""
    return 2.0**-7 if dtype is dtypes.bfloat16 else float(np.finfo(dtype.numpy).eps)
