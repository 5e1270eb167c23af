"""Primitives that combine elements along axes. Results keep the operand's dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from headrace._src.prims import views
from headrace._src.prims.elementwise import cast, is_float, is_half, widen
from headrace._src.prims.ir import Array, Dims, Value, apply, emit, numpy_form

UFUNCS: dict[str, Any] = {
    "add": np.add, "multiply": np.multiply, "maximum": np.maximum, "minimum": np.minimum,
    "and": np.bitwise_and, "or": np.bitwise_or,
}  # fmt: skip
LONG_SUM = 512  # NumPy adds along outer axes one row after another, which drifts past this length.


@functools.cache
def identity(combine: str, dtype: np.dtype) -> Any:
    """The result of combining no elements."""
    if combine not in ("maximum", "minimum"):
        return dtype.type(combine in ("multiply", "and"))
    low, high = (-math.inf, math.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(low if combine == "maximum" else high)


def reduce(combine: str, x: Array, axes: int | Iterable[int] | None, keepdims: bool = False) -> Array:
    """Combines over `axes` (None for all) with one of `UFUNCS`. Half precision accumulates in float32."""
    rank = x.ndim
    listed = range(rank) if axes is None else (axes,) if isinstance(axes, int) else axes
    over = tuple(sorted({int(axis) % rank for axis in listed}))
    if not over:
        return x
    if is_half(x.dtype):
        return cast(reduce(combine, widen(x), over, keepdims), x.dtype)
    if type(x) is not Value:
        return _reduce(x, combine=combine, axes=over, keepdims=keepdims)
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in over)
    result = emit("reduce", [x], shape, x.dtype, combine=combine, axes=over)
    return views.reshape(result, [1 if d in over else n for d, n in enumerate(x.shape)]) if keepdims else result


reduce_sum = functools.partial(reduce, "add")
reduce_prod = functools.partial(reduce, "multiply")
reduce_max = functools.partial(reduce, "maximum")
reduce_min = functools.partial(reduce, "minimum")
reduce_all = functools.partial(reduce, "and")
reduce_any = functools.partial(reduce, "or")


def arg_extreme(combine: str, x: Array, axis: int, dtype: Any) -> Array:
    """The index of the first maximum or minimum along a non-empty axis. NaN counts as the extreme."""
    axis %= x.ndim
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return apply("arg_extreme", [widen(x)], shape, np.dtype(dtype), combine=combine, axis=axis)


def scan(combine: str, x: Array, axis: int) -> Array:
    """The running sum, product, maximum or minimum along `axis`, each element included."""
    wide = widen(x)
    return cast(apply("scan", [wide], x.shape, wide.dtype, combine=combine, axis=axis % x.ndim), x.dtype)


def argsort(x: Array, descending: bool = False) -> Array:
    """The int32 indices that sort the last axis, ties in their first order. NaN is the largest."""
    return apply("argsort", [widen(x)], x.shape, np.dtype(np.int32), descending=descending)


@numpy_form("reduce")
def _reduce(x: Array, *, combine: str, axes: Dims, keepdims: bool = False, **_: Any) -> Array:
    dtype = x.dtype
    if combine == "add" and x.size > LONG_SUM and dtype.char in "fF":
        pairwise = x.flags.c_contiguous and axes[0] == x.ndim - len(axes)
        if not pairwise and math.prod(x.shape[axis] for axis in axes) > LONG_SUM:
            return UFUNCS["add"].reduce(x, axes, np.result_type(dtype, np.float64), None, keepdims).astype(dtype)
    if x.size:
        return UFUNCS[combine].reduce(x, axes, dtype, None, keepdims)
    return UFUNCS[combine].reduce(x, axes, dtype, None, keepdims, identity(combine, dtype))


@numpy_form("arg_extreme")
def _arg_extreme(x: Array, *, combine: str, axis: int, dtype: np.dtype, **_: Any) -> Array:
    return (x.argmax(axis) if combine == "maximum" else x.argmin(axis)).astype(dtype)


@numpy_form("scan")
def _scan(x: Array, *, combine: str, axis: int, **_: Any) -> Array:
    running = np.result_type(x.dtype, np.float64) if x.dtype.kind in "fc" else x.dtype
    return UFUNCS[combine].accumulate(x, axis, running).astype(x.dtype, copy=False)


@numpy_form("argsort")
def _argsort(x: Array, *, descending: bool, **_: Any) -> Array:
    if descending:
        return (x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]).astype(np.int32)
    return np.argsort(x, kind="stable").astype(np.int32)
