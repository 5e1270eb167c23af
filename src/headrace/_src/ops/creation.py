"""Ops that make a tensor from a description: fills, ranges and one-hot rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import FLOATS, INDEX, REAL, DType
from headrace._src.base.memory import backed
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes
from headrace._src.prims import Array


def _fill_shape(dims: Operand, value: Operand) -> Shape:
    if value.shape not in (None, (), (1,), (None,)):
        raise ValueError(f"`value` must be a scalar, but has shape {shapes.show(value.shape)}")
    if dims.rank == 0:  # A scalar stands for a vector of one size.
        dims = Operand((1,), dims.dtype, dims._known)
    return shapes.from_value(dims, "dims")


@op("Fill(dims: index_type, value: T) -> output: T", shape=_fill_shape, static="dims", index_type=INDEX)
def fill(dims: Array, value: Array) -> Array:
    return backed(p.broadcast_to(p.reshape(value, ()), dims.ravel().tolist()))


@fill.gradient
def _fill_gradient(op: Record, dy: Tensor) -> Any:
    total = raw.Sum(dy, sizes.axes(sizes.rank(dy)))
    return None, total if op.inputs[1].ndim == 0 else raw.Reshape(total, sizes.of(op.inputs[1]))


@op(
    "Empty(shape: int32) -> output: dtype",
    shape=lambda shape, **_: shapes.from_value(shape),
    static="shape",
    gradient=False,
)
def empty(shape: Array, *, dtype: DType, init: bool = False) -> Array:
    return backed(p.zeros(shape.tolist(), dtype.numpy))


def _range_length(start: Any, limit: Any, delta: Any, dtype: np.dtype) -> int:
    if delta == 0:
        raise ValueError("Requires delta != 0")
    if start > limit and delta > 0 or start < limit and delta < 0:
        needed = "start <= limit when delta > 0" if delta > 0 else "start >= limit when delta < 0"
        raise ValueError(f"Requires {needed}: {start}/{limit}")
    if not p.is_float(dtype):
        return -((start - limit) // delta)
    with np.errstate(all="ignore"):  # Rounding as the dtype does keeps `limit` itself out of the range.
        kind = np.float64 if dtype.itemsize == 8 else np.float32
        steps = float((kind(limit) - kind(start)) / kind(delta))
    if not steps < 2**63:
        raise ValueError(f"The range from {start} to {limit} by {delta} has too many elements")
    return math.ceil(steps)


def _range_shape(start: Operand, limit: Operand, delta: Operand) -> Shape:
    for x, name in ((start, "start"), (limit, "limit"), (delta, "delta")):
        if x.shape not in (None, (), (1,), (None,)):
            raise ValueError(f"`{name}` must be a scalar, but has shape {shapes.show(x.shape)}")
    first, last, step = (x.value[0] if type(x.value) is list else x.value for x in (start, limit, delta))
    return (None if None in (first, last, step) else _range_length(first, last, step, start.dtype.numpy),)


@op(
    "Range(start: Tidx, limit: Tidx, delta: Tidx) -> output: Tidx",
    shape=_range_shape,
    static="start limit delta",
    Tidx=(*INDEX, *(dtype for dtype in REAL if dtype not in INDEX)),
    gradient=False,
)
def range_(start: Array, limit: Array, delta: Array) -> Array:
    first, step = p.widen(start), p.widen(delta)
    steps = p.iota([_range_length(start.item(), limit.item(), delta.item(), start.dtype)], 0, first.dtype)
    return p.cast(steps if first == 0 and step == 1 else steps * step + first, start.dtype)


def _lin_space_shape(start: Operand, stop: Operand, num: Operand) -> Shape:
    for x, name in ((start, "start"), (stop, "stop"), (num, "num")):
        shapes.with_rank(x, 0, name)
    if num.value is not None and num.value <= 0:
        raise ValueError(f"Requires num > 0: {num.value}")
    return (num.value,)


@op(
    "LinSpace(start: T, stop: T, num: Tidx) -> output: T",
    shape=_lin_space_shape,
    static="num",
    T=FLOATS,
    Tidx=INDEX,
    gradient=False,
)
def lin_space(start: Array, stop: Array, num: Array) -> Array:
    first, last, gaps = p.widen(start), p.widen(stop), max(int(num) - 1, 1)
    steps = p.iota([int(num)], 0, first.dtype)
    return p.cast(p.select(p.equal(steps, gaps), last, first + steps * ((last - first) / gaps)), start.dtype)


def _one_hot_shape(indices: Operand, depth: Operand, on_value: Operand, off_value: Operand, *, axis: int) -> Shape:
    for x, name in ((depth, "depth"), (on_value, "on_value"), (off_value, "off_value")):
        shapes.with_rank(x, 0, name)
    if depth.value is not None and depth.value < 0:
        raise ValueError(f"`depth` must not be negative, but is {depth.value}")
    if axis < -1 or indices.rank is not None and axis > indices.rank:
        raise ValueError(f"`axis` must be -1 or from 0 to the rank of `indices`, but is {axis}")
    if indices.shape is None:
        return None
    axis %= indices.rank + 1
    return (*indices.shape[:axis], depth.value, *indices.shape[axis:])


@op(
    "OneHot(indices: TI, depth: int32, on_value: T, off_value: T) -> output: T",
    shape=_one_hot_shape,
    static="depth",
    TI=dtypes.INTEGERS,
    gradient=False,
)
def one_hot(indices: Array, depth: Array, on_value: Array, off_value: Array, *, axis: int = -1) -> Array:
    wide = p.expand_dims(indices if indices.dtype.itemsize > 2 else p.cast(indices, np.int32), axis)
    classes = p.iota([int(depth) if d == axis % wide.ndim else 1 for d in range(wide.ndim)], axis, wide.dtype)
    return p.select(p.equal(wide, classes), on_value, off_value)
