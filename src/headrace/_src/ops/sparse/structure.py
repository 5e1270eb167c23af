"""Ops that move a sparse tensor's entries: to a dense tensor, or into another order or shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.sparse import entries
from headrace._src.prims import Array


def _to_dense_shape(indices: Operand, shape: Operand, values: Operand, default: Operand, **_: Any) -> Any:
    shapes.with_rank(default, 0, "default_value")
    if (indices.rank or 0) > 2 or (values.rank or 0) > 1:
        raise ValueError("`sparse_indices` must have rank at most 2, and `sparse_values` at most 1")
    result = shapes.from_value(shape, "output_shape")
    if indices.shape is not None:
        count, rank = (*indices.shape, 1, 1)[:2]
        shapes.same_size(rank, None if result is None else len(result), "the rank of indices and shape")
        shapes.same_size(count, values.shape[0] if values.shape else None, "the number of indices and values")
    return result


@op(
    "SparseToDense(sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T) -> dense: T",
    shape=_to_dense_shape,
    static="output_shape",
    Tindices=INDEX,
)
def sparse_to_dense(
    sparse_indices: Array, output_shape: Array, sparse_values: Array, default_value: Array, *,
    validate_indices: bool = True,
) -> Array:  # fmt: skip
    shape = output_shape.tolist()
    indices = p.cast(p.reshape(sparse_indices, (*sparse_indices.shape, 1, 1)[:2]), np.dtype(np.int64))
    count = indices.shape[0]
    flat = p.zeros((count,), indices.dtype)
    for column, size in zip(entries.columns(indices, shape), shape):
        flat = flat * size + column
    if validate_indices and count > 1:
        steps = p.slice(flat, (1,), (count - 1,)) - p.slice(flat, (0,), (count - 1,))
        p.check(steps >= 0, "The index after indices{position} is out of order. Sort them with tf.sparse.reorder.")
        p.check(steps > 0, "indices{position} is repeated")
    filled = p.broadcast_to(default_value, (math.prod(shape),))
    return p.reshape(p.scatter(filled, [flat], sparse_values), shape)


@sparse_to_dense.gradient
def _to_dense_gradient(op: Record, dy: Tensor) -> Any:
    indices, _, values, _ = op.inputs
    picked = raw.GatherNd(dy, raw.Reshape(indices, (-1, 1)) if indices.ndim in (0, 1) else indices)
    total = raw.Sum(picked, 0) if op.needs[3] or values.ndim == 0 else None
    default = raw.Sum(raw.Reshape(dy, (-1,)), 0) - total if op.needs[3] else None
    return None, None, total if values.ndim == 0 else picked, default


def _reorder_shape(*parts: Operand) -> Any:
    count, rank = entries.count_and_rank(*parts)
    return [(count, rank), (count,)]


@op(
    "SparseReorder(input_indices: int64, input_values: T, input_shape: int64)"
    " -> output_indices: int64, output_values: T",
    shape=_reorder_shape,
    host=True,
)
def sparse_reorder(input_indices: Array, input_values: Array, input_shape: Array) -> Any:
    order = entries.order(input_indices)
    return input_indices[order], input_values[order]


def _numbered(values: Tensor) -> Tensor:
    return raw.Range(0, raw.Size(values), 1)


@sparse_reorder.gradient
def _reorder_gradient(op: Record, _: Any, dy: Tensor) -> Any:
    indices, values, shape = op.inputs
    sources = raw.SparseReorder(indices, _numbered(values), shape).output_values
    return None, raw.UnsortedSegmentSum(dy, sources, raw.Size(values))


def _reshape_shape(indices: Operand, shape: Operand, new_shape: Operand) -> Any:
    count, rank = shapes.with_rank(indices, 2, "input_indices")
    shapes.same_size(rank, shapes.with_rank(shape, 1, "input_shape")[0], "the rank of indices and shape")
    (new_rank,) = shapes.with_rank(new_shape, 1, "new_shape")
    return [(count, new_rank), (new_rank,)]


def resolved_shape(old: Any, new: list[Any]) -> list[Any]:
    """Fills in a -1 among the new sizes, as far as both shapes are known."""
    if new.count(-1) > 1 or any(size is not None and size < -1 for size in new):
        raise ValueError(f"At most one dimension can be set to -1, and none below it, but the shape is {new}")
    count, rest = shapes.product(old), shapes.product(size for size in new if size != -1)
    if count is None or rest is None:
        return [None if size == -1 else size for size in new]
    if (not rest or count % rest) if -1 in new else count != rest:
        raise ValueError(f"Cannot reshape a tensor with {count} elements to shape {new}")
    return [count // rest if size == -1 else size for size in new]


@op(
    "SparseReshape(input_indices: int64, input_shape: int64, new_shape: int64)"
    " -> output_indices: int64, output_shape: int64",
    shape=_reshape_shape,
    host=True,
    gradient=False,
)
def sparse_reshape(input_indices: Array, input_shape: Array, new_shape: Array) -> Any:
    old = input_shape.tolist()
    new = resolved_shape(old, new_shape.tolist())
    flat = np.zeros(len(input_indices), np.int64 if math.prod(old) < 2**63 else object)
    for column, size in zip(input_indices.T, old):
        flat = flat * size + column
    result = np.empty((len(flat), len(new)), np.int64)
    for axis in range(len(new))[::-1]:
        result[:, axis], flat = flat % new[axis] if axis else flat, flat // new[axis]
    return result, np.array(new, np.int64)


def _concat_shape(indices: list[Operand], values: list[Operand], sizes: list[Operand], **_: Any) -> Any:
    counts, rank = [], None
    for parts in zip(indices, values, sizes, strict=True):
        count, own = entries.count_and_rank(*parts)
        counts.append(count)
        rank = shapes.same_size(rank, own, "the ranks of the inputs")
    return [(shapes.total(counts), rank), (shapes.total(counts),), (rank,)]


@op(
    "SparseConcat(indices: N*int64, values: N*T, shapes: N*int64)"
    " -> output_indices: int64, output_values: T, output_shape: int64",
    shape=_concat_shape,
    host=True,
)
def sparse_concat(indices: list[Array], values: list[Array], sizes: list[Array], *, concat_dim: int) -> Any:
    along = np.arange(len(sizes[0])) == shapes.axis_in(concat_dim, len(sizes[0]), "concat_dim")
    offset, moved = np.zeros_like(sizes[0]), []
    for own, size in zip(indices, sizes):
        if (size != sizes[0])[~along].any():
            raise ValueError(f"Input shapes must match off axis {concat_dim}, but are {sizes[0]} and {size}")
        moved.append(own + offset)
        offset = offset + size * along
    joined = np.concatenate(moved)
    order = entries.order(joined)
    return joined[order], np.concatenate(values)[order], np.where(along, offset, sizes[0])


@sparse_concat.gradient
def _concat_gradient(op: Record, _: Any, dy: Tensor, __: Any) -> Any:
    indices, values, sizes = op.arguments
    counts = raw.Pack([raw.Size(own) for own in values])
    numbers = raw.SplitV(_numbered(dy), counts, 0, num_split=len(values))
    sources = raw.SparseConcat(indices, numbers, sizes, concat_dim=op.attrs["concat_dim"]).output_values
    joined = raw.UnsortedSegmentSum(dy, sources, raw.Size(dy))
    return *[None] * len(indices), *raw.SplitV(joined, counts, 0, num_split=len(values))


def _window(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> Any:
    if start.shape != shape.shape or size.shape != shape.shape or (start < 0).any() or (size < 0).any():
        raise ValueError(f"`start` and `size` need {len(shape)} items each, none negative, but are {start} and {size}")
    moved = indices - start
    inside = ((moved >= 0) & (moved < size)).all(1)
    return moved[inside], values[inside], np.clip(shape - start, 0, size)


@op(
    "SparseSlice(indices: int64, values: T, shape: int64, start: int64, size: int64)"
    " -> output_indices: int64, output_values: T, output_shape: int64",
    shape=entries.same_rank,
    host=True,
)
def sparse_slice(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> Any:
    return _window(indices, values, shape, start, size)


@sparse_slice.gradient
def _slice_gradient(op: Record, _: Any, dy: Tensor, __: Any) -> Any:
    return None, raw.SparseSliceGrad(dy, op.inputs[0], op.inputs[3], op.outputs[0])


@op(
    "SparseSliceGrad(backprop_val_grad: T, input_indices: int64, input_start: int64, output_indices: int64)"
    " -> val_grad: T",
    shape=lambda dy, indices, *_: shapes.with_rank(indices, 2, "input_indices")[:1],
    host=True,
)
def sparse_slice_grad(dy: Array, input_indices: Array, input_start: Array, output_indices: Array) -> Array:
    return entries.look_up(output_indices + input_start, dy, input_indices)


@sparse_slice_grad.gradient
def _slice_grad_gradient(op: Record, dy: Tensor) -> Any:
    _, indices, start, sliced = op.inputs
    return (raw.SparseSliceGrad(dy, sliced, -start, indices),)


def _split_shape(_: Operand, *parts: Operand, num_split: int) -> Any:
    return [shape for shape in entries.same_rank(*parts) for _ in range(num_split)]


@op(
    "SparseSplit(split_dim: int64, indices: int64, values: T, shape: int64)"
    " -> output_indices: num_split*int64, output_values: num_split*T, output_shape: num_split*int64",
    shape=_split_shape,
    host=True,
)
def sparse_split(split_dim: Array, indices: Array, values: Array, shape: Array, *, num_split: int) -> Any:
    axis = shapes.axis_in(int(split_dim), len(shape))
    if not 1 <= num_split <= shape[axis]:
        raise ValueError(f"`num_split` must be between 1 and the axis's size {shape[axis]}, but is {num_split}")
    start, size, pieces = np.zeros_like(shape), shape.copy(), []
    for piece in range(num_split):
        size[axis] = shape[axis] // num_split + (piece < shape[axis] % num_split)
        pieces.append(_window(indices, values, shape, start, size))
        start[axis] += size[axis]
    return [part for parts in zip(*pieces) for part in parts]


@sparse_split.gradient
def _split_gradient(op: Record, *gradients: Any) -> Any:
    axis, indices, values, shape = op.inputs
    count = op.attrs["num_split"]
    sources = raw.SparseSplit(axis, indices, _numbered(values), shape, num_split=count).output_values
    joined = raw.ConcatV2(gradients[count : 2 * count], 0)
    return None, None, raw.UnsortedSegmentSum(joined, raw.ConcatV2(sources, 0), raw.Size(values))


def fill_rows(indices: Array, values: Array, count: int, default: Array) -> Any:
    """Gives each empty row one entry. Also returns which rows were empty, and where the old entries went."""
    p.check_range(indices[:, 0], count)
    empty = np.bincount(indices[:, 0], minlength=count) == 0
    added = np.zeros((int(empty.sum()), indices.shape[1]), np.int64)
    added[:, 0] = np.flatnonzero(empty)
    joined = np.concatenate([indices, added])
    order = np.argsort(joined[:, 0], kind="stable")
    filled = np.concatenate([values, np.broadcast_to(default, len(added))])
    return joined[order], filled[order], empty, np.argsort(order)[: len(indices)]


def _fill_shape(indices: Operand, values: Operand, shape: Operand, default: Operand) -> Any:
    count, rank = entries.count_and_rank(indices, values, shape)
    shapes.with_rank(default, 0, "default_value")
    return [(None, rank), (None,), ((shape.items or [None])[0],), (count,)]


@op(
    "SparseFillEmptyRows(indices: int64, values: T, dense_shape: int64, default_value: T)"
    " -> output_indices: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
    shape=_fill_shape,
    host=True,
)
def sparse_fill_empty_rows(indices: Array, values: Array, dense_shape: Array, default_value: Array) -> Any:
    return fill_rows(indices, values, int(dense_shape[0]), default_value)


@op(
    "RaggedFillEmptyRows(value_rowids: int64, values: T, nrows: int64, default_value: T)"
    " -> output_value_rowids: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
    shape=lambda rows, *_: [(None,), (None,), (None,), shapes.with_rank(rows, 1, "value_rowids")],
    host=True,
)
def ragged_fill_empty_rows(value_rowids: Array, values: Array, nrows: Array, default_value: Array) -> Any:
    indices, *rest = fill_rows(value_rowids[:, None], values, int(nrows), default_value)
    return indices[:, 0], *rest


@sparse_fill_empty_rows.gradient
@ragged_fill_empty_rows.gradient
def _fill_gradient(op: Record, _: Any, dy: Tensor, *__: Any) -> Any:
    values, default = raw.SparseFillEmptyRowsGrad(op.outputs[3], dy)
    return None, values, None, default


def _fill_grad(reverse_index_map: Array, grad_values: Array) -> Any:
    p.check_range(reverse_index_map, len(grad_values), "reverse_index_map")
    return grad_values[reverse_index_map], np.delete(grad_values, reverse_index_map).sum(dtype=grad_values.dtype)


def _fill_grad_gradient(op: Record, values: Tensor, default: Tensor) -> Any:
    places, dy = op.inputs
    return None, raw.UnsortedSegmentSum(values - default, places, raw.Size(dy)) + default


for _name in ("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad"):
    op(
        f"{_name}(reverse_index_map: int64, grad_values: T) -> d_values: T, d_default_value: T",
        shape=lambda places, _: [shapes.with_rank(places, 1, "reverse_index_map"), ()],
        host=True,
        T=dtypes.NUMBERS,
    )(_fill_grad).gradient(_fill_grad_gradient)
