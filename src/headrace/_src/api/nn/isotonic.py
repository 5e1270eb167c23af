"""Isotonic regression."""

from __future__ import annotations

from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.ops.sizes import last_axis_swap


def isotonic_regression(inputs: Any, decreasing: bool = True, axis: int = -1) -> tuple[Any, Any]:
    """The nearest monotonic sequence along `axis`, and the number of the flat stretch that each element is in."""
    x = convert_to_tensor(inputs)
    dtype = x.dtype if x.dtype.is_floating else dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
    x, order = raw.Cast(x, dtype), last_axis_swap(x, axis)
    x = x if order is None else raw.Transpose(x, order)
    y, segments = raw.IsotonicRegression(x if decreasing else -x, dtype)
    y = y if decreasing else -y
    return (y, segments) if order is None else (raw.Transpose(y, order), raw.Transpose(segments, order))
