"""Ops that join tensors along an axis, or split them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX
from headrace._src.base.tensor_shape import Shape, compatible, merge
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes
from headrace._src.prims import Array


def _with_size(shape: Any, axis: int, size: int | None) -> Any:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _concat_shape(values: list[Operand], axis: Operand) -> Shape:
    if axis.shape not in (None, (), (1,)):
        raise ValueError(f"`axis` must be a scalar, but has shape {shapes.show(axis.shape)}")
    known = [x.shape for x in values if x.shape is not None]
    if not known:
        return None
    if len(set(map(len, known))) > 1:
        raise ValueError(f"Ranks of all input tensors should match: {' vs. '.join(map(shapes.show, known))}")
    if not known[0]:
        raise ValueError("Can't concatenate scalars (use tf.stack instead)")
    if axis.value is None:
        return (None,) * len(known[0])
    along = shapes.axis_in(axis.items[0], len(known[0]))
    result = _with_size(known[0], along, None)
    for shape in known[1:]:
        if not compatible(result, shape):
            shown = " vs. ".join(map(shapes.show, (known[0], shape)))
            raise ValueError(f"Dimensions of inputs should match, except along axis {along}: {shown}")
        result = _with_size(merge(result, shape), along, None)
    return _with_size(result, along, shapes.total(x.shape and x.shape[along] for x in values))


@op("ConcatV2(values: N*T, axis: Tidx) -> output: T", shape=_concat_shape, static="axis", Tidx=INDEX)
def concat(values: list[Array], axis: Array) -> Array:
    return p.concat(values, axis.item())


@op(
    "Concat(concat_dim: int32, values: N*T) -> output: T",
    shape=lambda axis, values: _concat_shape(values, axis),
    static="concat_dim",
)
def concat_axis_first(concat_dim: Array, values: list[Array]) -> Array:
    return p.concat(values, concat_dim.item())


def _split_like(dy: Tensor, parts: Sequence[Tensor], axis_tensor: Tensor) -> list[Tensor]:
    axis = sizes.value(axis_tensor)
    axis = axis[0] if type(axis) is tuple else axis
    lengths = [x._dims[axis] if x._dims and type(axis) is int else None for x in parts]
    if lengths.count(None) > 1:
        lengths = [raw.Shape(x)[axis] if length is None else length for x, length in zip(parts, lengths)]
    return raw.SplitV(dy, [-1 if length is None else length for length in lengths], axis, len(parts))


@concat.gradient
def _concat_gradient(op: Record, dy: Tensor) -> Any:
    return _split_like(dy, op.inputs[:-1], op.inputs[-1])


@concat_axis_first.gradient
def _concat_axis_first_gradient(op: Record, dy: Tensor) -> Any:
    return None, *_split_like(dy, op.inputs[1:], op.inputs[0])


@op(
    "ConcatOffset(concat_dim: int32, shape: N*shape_type) -> offset: N*shape_type",
    shape=lambda _, shape: [shapes.with_rank(x, 1, "shape") for x in shape],
    static="concat_dim shape",
    shape_type=INDEX,
    gradient=False,
)
def concat_offset(concat_dim: Array, shape: list[Array]) -> list[Array]:
    table = np.stack(shape)
    axis = shapes.axis_in(concat_dim.item(), table.shape[1], "concat_dim")
    offsets = np.zeros_like(table)
    offsets[1:, axis] = np.cumsum(table[:-1, axis])
    return list(offsets)


def _pack_shape(values: list[Operand], *, axis: int) -> Shape:
    result: Shape = None
    for x in values:
        if not compatible(result, x.shape):
            raise ValueError(f"Shapes of all inputs must match: {shapes.show(result)} vs. {shapes.show(x.shape)}")
        result = merge(result, x.shape)
    if result is None:
        return None
    axis = shapes.axis_in(axis, len(result) + 1)
    return (*result[:axis], len(values), *result[axis:])


@op("Pack(values: N*T) -> output: T", shape=_pack_shape)
def pack(values: list[Array], *, axis: int = 0) -> Array:
    return p.stack(values, axis)


@pack.gradient
def _pack_gradient(op: Record, dy: Tensor) -> Any:
    return raw.Unpack(dy, len(op.inputs), op.attrs["axis"])


@op("ParallelConcat(values: N*T) -> output: T", shape=lambda values, shape: shape, gradient=False)
def parallel_concat(values: list[Array], *, shape: Shape) -> Array:
    result = p.concat(values, 0)
    if not compatible(shape, result.shape) or len(values) != result.shape[0]:
        raise ValueError(f"The inputs must each be one row of a tensor of shape {shapes.show(shape)}")
    return result


def _unpack_shape(value: Operand, *, num: int, axis: int) -> list[Shape]:
    if value.shape is None:
        return [None] * num
    axis = shapes.axis_in(axis, value.rank)
    shapes.same_size(value.shape[axis], num, f"axis {axis} of the input and `num`")
    return [value.shape[:axis] + value.shape[axis + 1 :]] * num


@op("Unpack(value: T) -> output: num*T", shape=_unpack_shape)
def unpack(value: Array, *, num: int, axis: int = 0) -> list[Array]:
    lead = (slice(None),) * (axis % value.ndim)
    return [value[*lead, index, ...] for index in range(num)]


@unpack.gradient
def _unpack_gradient(op: Record, *dys: Tensor) -> Tensor:
    return raw.Pack(dys, op.attrs["axis"])


def pieces(value: Array, lengths: Sequence[int], axis: int) -> list[Array]:
    lead = (slice(None),) * (axis % value.ndim)
    return [value[*lead, start:stop] for start, stop in itertools.pairwise([0, *itertools.accumulate(lengths)])]


def _piece_shapes(value: Operand, axis: Operand, count: int, lengths: Any) -> list[Shape]:
    """`lengths` maps the size of the axis to those of the pieces."""
    if count < 1:
        raise ValueError(f"The number of ways to split must be positive, but is {count}")
    if shapes.product(axis.shape) not in (1, None):
        raise ValueError(f"`axis` must be a scalar, but has shape {shapes.show(axis.shape)}")
    if value.shape is None or axis.value is None:
        return [None if value.shape is None else (None,) * value.rank] * count
    along = shapes.axis_in(axis.items[0], value.rank)
    return [_with_size(value.shape, along, length) for length in lengths(value.shape[along])]


def _even_lengths(count: int, size: Any) -> list[Any]:
    if size is not None and size % count:
        raise ValueError(f"The number of ways to split, {count}, should evenly divide the dimension of {size}")
    return [size and size // count] * count


@op(
    "Split(split_dim: int32, value: T) -> output: num_split*T",
    shape=lambda axis, x, num_split: _piece_shapes(x, axis, num_split, functools.partial(_even_lengths, num_split)),
    static="split_dim",
)
def split(split_dim: Array, value: Array, *, num_split: int) -> list[Array]:
    axis = split_dim.item()
    return pieces(value, _even_lengths(num_split, value.shape[axis]), axis)


@split.gradient
def _split_gradient(op: Record, *dys: Tensor) -> Any:
    return None, raw.ConcatV2(dys, op.inputs[0]) if len(dys) > 1 else dys[0]


def _given_lengths(lengths: list[Any], size: int | None) -> list[Any]:
    if lengths.count(-1) > 1 or any(length is not None and length < -1 for length in lengths):
        raise ValueError(f"Split sizes must not be negative, except for one -1, but are {shapes.show(tuple(lengths))}")
    used = shapes.total(length for length in lengths if length != -1)
    rest = None if used is None or size is None else size - used
    if rest and (rest < 0 or -1 not in lengths):
        raise ValueError(f"The split sizes {lengths} must add up to the dimension of {size}")
    return [rest if length == -1 else length for length in lengths]


def _split_sizes_shape(value: Operand, size_splits: Operand, split_dim: Operand, *, num_split: int) -> list[Shape]:
    shapes.same_size(shapes.with_rank(size_splits, 1, "size_splits")[0], num_split, "`size_splits` and `num_split`")
    lengths = functools.partial(_given_lengths, size_splits.items or [None] * num_split)
    return _piece_shapes(value, split_dim, num_split, lengths)


@op(
    "SplitV(value: T, size_splits: Tlen, split_dim: int32) -> output: num_split*T",
    shape=_split_sizes_shape,
    static="size_splits split_dim",
    Tlen=(*INDEX, dtypes.int8),
)
def split_sizes(value: Array, size_splits: Array, split_dim: Array, *, num_split: int) -> list[Array]:
    axis = split_dim.item()
    return pieces(value, _given_lengths(size_splits.tolist(), value.shape[axis]), axis)


@split_sizes.gradient
def _split_sizes_gradient(op: Record, *dys: Tensor) -> Tensor:
    return raw.ConcatV2(dys, op.inputs[2]) if len(dys) > 1 else dys[0]
