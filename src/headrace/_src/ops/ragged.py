"""Ops on ragged tensors, which travel as nested row splits and flat values."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX, DType
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Record
from headrace._src.core.registry import Strings, op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.basic import shape_of
from headrace._src.ops.sparse.entries import positions
from headrace._src.prims import Array

_SPLITS = INDEX[::-1]


def splits_of(lengths: Any, dtype: Any = np.int64) -> Array:
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    if splits[-1] > np.iinfo(dtype).max:
        raise ValueError(f"{splits[-1]} values are too many for row splits of type {np.dtype(dtype).name}")
    return splits.astype(dtype, copy=False)


def row_lengths(splits: Array, count: int) -> Array:
    """The lengths of the rows that `splits` cuts `count` values into."""
    lengths = np.diff(splits.ravel())
    if splits.ndim != 1 or not splits.size or splits[0] != 0 or splits[-1] != count or (lengths < 0).any():
        raise ValueError(f"Row splits must be a vector that rises from 0 to the number of values, {count}: {splits}")
    return lengths


def _nested_lengths(nested: list[Array], values: Array) -> list[Array]:
    counts = [len(splits) - 1 for splits in nested[1:]] + [len(values)]
    return list(map(row_lengths, nested, counts))


def _range_shape(*bounds: Operand, **_: Any) -> Any:
    count = None
    for bound in bounds:
        if (bound.rank or 0) > 1:
            raise ValueError(f"Starts, limits and deltas must have rank at most 1, not {shapes.show(bound.shape)}")
        count = shapes.same_size(count, bound.shape[0] if bound.shape else None, "starts, limits and deltas")
    count = 1 if all(bound.shape == () for bound in bounds) else count
    return [(None if count is None else count + 1,), (None,)]


@op(
    "RaggedRange(starts: T, limits: T, deltas: T) -> rt_nested_splits: Tsplits, rt_dense_values: T",
    shape=_range_shape,
    host=True,
    gradient=False,
    T=(*INDEX, dtypes.float32, dtypes.float64, dtypes.bfloat16),
    Tsplits=_SPLITS,
)
def ragged_range(starts: Array, limits: Array, deltas: Array, *, Tsplits: DType = dtypes.int64) -> Any:
    dtype = starts.dtype
    wide = np.int64 if dtype.kind == "i" else p.widen(starts).dtype
    starts, limits, deltas = np.broadcast_arrays(*(np.atleast_1d(x).astype(wide) for x in (starts, limits, deltas)))
    if not deltas.all():
        raise ValueError("Requires delta != 0")
    steps = -((starts - limits) // deltas) if dtype.kind == "i" else np.ceil((limits - starts) / deltas)
    lengths = np.maximum(steps, 0).astype(np.int64)
    splits = splits_of(lengths, Tsplits.numpy)
    rows, places = positions(lengths)
    return splits, (starts[rows] + places * deltas[rows]).astype(dtype)


def _gather_shape(nested: list[Operand], values: Operand, indices: Operand, OUTPUT_RAGGED_RANK: int) -> Any:
    shape = shapes.with_min_rank(values, 1, "params_dense_values")
    count = shapes.product(indices.shape[:1]) if indices.shape else None
    rest = [(None,)] * (OUTPUT_RAGGED_RANK - 1)
    return [(None if count is None else count + 1,), *rest, shape and (None, *shape[1:])]


@op(
    "RaggedGather(params_nested_splits: PARAMS_RAGGED_RANK*Tsplits, params_dense_values: Tvalues, indices: Tindices)"
    " -> output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, output_dense_values: Tvalues",
    shape=_gather_shape,
    host=True,
    Tsplits=_SPLITS,
    Tindices=INDEX,
)
def ragged_gather(nested: list[Array], values: Array, indices: Array, *, OUTPUT_RAGGED_RANK: int) -> Any:
    p.check_range(indices, len(nested[0]) - 1)
    dtype, sizes = nested[0].dtype, indices.shape
    found = [splits_of(np.full(np.prod(sizes[:axis]), sizes[axis]), dtype) for axis in range(1, len(sizes))]
    wanted = indices.ravel()
    for splits, lengths in zip(nested, _nested_lengths(nested, values)):
        found.append(splits_of(lengths[wanted], dtype))
        rows, places = positions(lengths[wanted])
        wanted = splits[wanted][rows] + places
    if len(found) != OUTPUT_RAGGED_RANK:
        raise ValueError(f"The result has ragged rank {len(found)}, not {OUTPUT_RAGGED_RANK}")
    return *found, values[wanted]


@ragged_gather.gradient
def _gather_gradient(op: Record, *gradients: Any) -> Any:
    nested, values, indices = op.arguments
    shape = raw.Shape(values)
    sources = raw.RaggedGather(nested, raw.Range(0, shape[0], 1), indices, **op.attrs).output_dense_values
    return *[None] * len(nested), IndexedSlices(gradients[-1], sources, shape)


def _coordinates(nested_lengths: list[Array]) -> tuple[list[Array], list[int]]:
    """Each flat value's index on every partitioned axis, and the sizes that bound those."""
    columns, bounds = [np.arange(len(nested_lengths[0]))], [len(nested_lengths[0])]
    for lengths in nested_lengths:
        rows, places = positions(lengths)
        columns = [*(column[rows] for column in columns), places]
        bounds.append(int(lengths.max(initial=0)))
    return columns, bounds


def _to_sparse_shape(nested: list[Operand], values: Operand) -> Any:
    shapes.with_min_rank(values, 1, "rt_dense_values")
    rank, count = values.rank and values.rank + len(nested), shapes.product(values.shape)
    return [(count, rank), (count,), (rank,)]


@op(
    "RaggedTensorToSparse(rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: T)"
    " -> sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64",
    shape=_to_sparse_shape,
    host=True,
    Tsplits=_SPLITS,
)
def ragged_tensor_to_sparse(nested: list[Array], values: Array) -> Any:
    columns, bounds = _coordinates(_nested_lengths(nested, values))
    if values.ndim > 1:
        rows, *inner = np.indices(values.shape).reshape(values.ndim, values.size)
        columns = [*(column[rows] for column in columns), *inner]
    return np.stack(columns, 1), values.ravel(), np.array([*bounds, *values.shape[1:]], np.int64)


@ragged_tensor_to_sparse.gradient
def _to_sparse_gradient(op: Record, _: Any, dy: Tensor, __: Any) -> Any:
    return *[None] * (len(op.inputs) - 1), raw.Reshape(dy, shape_of(op.inputs[-1]))


def _to_tensor_shape(shape: Operand, values: Operand, default: Operand, parts: Any, row_partition_types: Any) -> Any:
    depth = len(row_partition_types) - (row_partition_types[0] == "FIRST_DIM_SIZE")
    natural = values.shape and (None,) * (depth + 1) + values.shape[1:]
    if shape.rank == 0 or shape.items is None:
        return natural if shape.rank == 0 or natural is None else (None,) * len(natural)
    natural = natural or (None,) * len(shape.items)
    shapes.same_size(len(shape.items), len(natural), "the rank of `shape` and the ragged tensor")
    return tuple(own if size == -1 else size for size, own in zip(shape.items, natural))


@op(
    "RaggedTensorToTensor(shape: Tshape, values: T, default_value: T,"
    " row_partition_tensors: num_row_partition_tensors*Tindex) -> result: T",
    shape=_to_tensor_shape,
    host=True,
    Tindex=_SPLITS,
    Tshape=_SPLITS,
)
def ragged_tensor_to_tensor(
    shape: Array, values: Array, default_value: Array, parts: list[Array], *, row_partition_types: Strings
) -> Array:
    nested: list[Array] = []
    count = None
    for kind, part in zip(row_partition_types, parts, strict=True):
        if kind != "FIRST_DIM_SIZE":
            nested.append(part if kind == "ROW_SPLITS" else splits_of(np.bincount(part, minlength=count or 0)))
        count = int(nested[-1][-1] if nested else part)
    columns, bounds = _coordinates(_nested_lengths(nested, values))
    natural = [*bounds, *values.shape[1:]]
    sizes = [own if size < 0 else size for size, own in zip(shape.tolist(), natural)] if shape.ndim else natural
    result = np.empty(sizes, values.dtype)
    result[...] = np.broadcast_to(default_value, sizes[len(bounds) :])
    inner = [slice(min(pair)) for pair in zip(sizes[len(bounds) :], values.shape[1:])]
    inside = np.all([column < size for column, size in zip(columns, sizes)], 0)
    result[(*(column[inside] for column in columns), *inner)] = values[(inside, *inner)]
    return result


@ragged_tensor_to_tensor.gradient
def _to_tensor_gradient(op: Record, dy: Tensor) -> Any:
    shape, values, default, parts = op.arguments
    count = raw.Size(values)
    numbers = raw.Reshape(raw.Range(0, count, 1), shape_of(values))
    sources = raw.RaggedTensorToTensor(shape, numbers, -1, parts, **op.attrs)
    dx = raw.Reshape(raw.UnsortedSegmentSum(dy, sources, count), shape_of(values))
    if not op.needs[2]:
        return None, dx
    padding = raw.SelectV2(sources < 0, dy, raw.ZerosLike(dy))
    axes = raw.BroadcastGradientArgs(raw.Shape(default), raw.Shape(dy))[0]
    return None, dx, raw.Reshape(raw.Sum(padding, axes), shape_of(default))
