"""Ops that group elements by value: unique values, partitions, and counts in bins."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX, NUMBERS, REAL, DType
from headrace._src.base.tensor_shape import Shape, compatible, merge
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes
from headrace._src.prims import Array


def _unique_shapes(x: Operand, axis: Operand | None = None) -> list[Shape]:
    axes = [] if axis is None else axis.value if shapes.with_rank(axis, 1, "axis") else None
    if axes == []:
        return [(None,), shapes.with_rank(x, 1, "x"), (None,)]
    if axes is not None and len(axes) > 1:
        raise ValueError(f"`axis` must have at most one element, but is {axes}")
    if axes is None or x.shape is None:
        return [None if x.shape is None else (None,) * x.rank, (None,), (None,)]
    along = shapes.axis_in(axes[0], x.rank)
    return [(*x.shape[:along], None, *x.shape[along + 1 :]), (x.shape[along],), (None,)]


def _unique(x: np.ndarray, axis: int, dtype: DType) -> list[np.ndarray]:
    """The distinct slices in order of first appearance, which of them each slice is, and their counts."""
    if x.ndim == 1 and x.dtype.kind in "iub":
        _, firsts, groups = np.unique(x, return_index=True, return_inverse=True)
        groups = np.argsort(np.argsort(firsts))[groups]
        firsts = np.sort(firsts)
    else:
        keys = x.tolist() if x.ndim == 1 else [tuple(row.ravel().tolist()) for row in np.moveaxis(x, axis, 0)]
        numbers: dict[Any, int] = {}
        groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
        firsts = np.unique(groups, return_index=True)[1]
    return [x.take(firsts, axis), groups.astype(dtype.numpy), np.bincount(groups).astype(dtype.numpy)]


def _define_unique(name: str, name_with_axis: str, outputs: str) -> None:
    count = outputs.count(":")
    options: dict[str, Any] = {"host": True, "out_idx": INDEX, "shape": lambda *x, **_: _unique_shapes(*x)[:count]}

    @op(f"{name}(x: T) -> {outputs}", **options)
    def of_vector(x: Array, *, out_idx: DType = dtypes.int32) -> list[Array]:
        return _unique(x, 0, out_idx)[:count]

    @op(f"{name_with_axis}(x: T, axis: Taxis) -> {outputs}", Taxis=INDEX, **options)
    def along_axis(x: Array, axis: Array, *, out_idx: DType = dtypes.int32) -> list[Array]:
        return _unique(x, axis.item() if axis.size else 0, out_idx)[:count]


_define_unique("Unique", "UniqueV2", "y: T, idx: out_idx")
_define_unique("UniqueWithCounts", "UniqueWithCountsV2", "y: T, idx: out_idx, count: out_idx")


def _list_diff_shape(x: Operand, y: Operand, **_: Any) -> list[Shape]:
    shapes.with_rank(x, 1, "x")
    shapes.with_rank(y, 1, "y")
    return [(None,), (None,)]


@op("ListDiff(x: T, y: T) -> out: T, idx: out_idx", shape=_list_diff_shape, host=True, out_idx=INDEX, gradient=False)
def list_diff(x: Array, y: Array, *, out_idx: DType = dtypes.int32) -> tuple[Array, Array]:
    removed = set(y.tolist())
    kept = np.array([index for index, item in enumerate(x.tolist()) if item not in removed], out_idx.numpy)
    return x[kept], kept


def _row_shape(data: Operand, labels: Operand, name: str) -> Shape:
    """What is left of the shape of `data` after that of `labels`, with which it must start."""
    if data.shape is None or labels.shape is None:
        return None
    if not compatible(data.shape[: labels.rank], labels.shape):
        found = f"{shapes.show(data.shape)} and {shapes.show(labels.shape)}"
        raise ValueError(f"The shape of `data` must start with that of `{name}`, but they are {found}")
    return data.shape[labels.rank :]


def _partition_shape(data: Operand, partitions: Operand, *, num_partitions: int) -> list[Shape]:
    row = _row_shape(data, partitions, "partitions")
    return [None if row is None else (None, *row)] * num_partitions


@op("DynamicPartition(data: T, partitions: int32) -> outputs: num_partitions*T", shape=_partition_shape, host=True)
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    p.check_range(partitions, num_partitions, "partitions")
    return [data[partitions == number] for number in range(num_partitions)]


@dynamic_partition.gradient
def _partition_gradient(op: Record, *dys: Tensor) -> Tensor:
    data, partitions = op.inputs
    shape = sizes.of(partitions)
    places = raw.DynamicPartition(raw.Reshape(raw.Range(0, sizes.count(shape), 1), shape), partitions, len(dys))
    return raw.Reshape(raw.DynamicStitch(places, dys), sizes.of(data))


def _stitch_shape(indices: list[Operand], data: list[Operand]) -> Shape:
    if len(indices) != len(data):
        raise ValueError(f"There are {len(indices)} `indices` but {len(data)} `data`")
    row: Shape = None
    for labels, part in zip(indices, data):
        row = merge(row, _row_shape(part, labels, "indices"))
    known = all(labels.value is not None for labels in indices)
    count = max(int(np.max(np.array(labels.value, int), initial=-1)) for labels in indices) + 1 if known else None
    return None if row is None else (count, *row)


def _stitch(indices: list[Array], data: list[Array]) -> Array:
    places = np.concatenate([labels.ravel() for labels in indices])
    count, row = int(places.max(initial=-1)) + 1, data[0].shape[indices[0].ndim :]
    p.check_range(places, count)
    rows = p.concat([p.reshape(part, (labels.size, *row)) for labels, part in zip(indices, data)], 0)
    return p.scatter(p.zeros((count, *row), rows.dtype), [places], rows)


def _stitch_gradient(op: Record, dy: Tensor) -> Any:
    indices, data = op.arguments
    flat = [raw.Reshape(labels, [-1]) for labels in indices]
    counts = [sizes.of(labels)[0] for labels in flat]
    places = raw.ConcatV2(flat, 0)
    numbers = raw.Range(0, sizes.of(places)[0], 1)
    last = raw.Equal(raw.GatherV2(raw.DynamicStitch([places], [numbers]), places, 0), numbers)
    last = raw.Reshape(last, sizes.join([-1], sizes.ones(sizes.rank(dy) - 1)))  # An overwritten row has no effect.
    rows = raw.SplitV(raw.SelectV2(last, raw.GatherV2(dy, places, 0), 0), counts, 0, len(counts))
    return [None] * len(indices) + [raw.Reshape(row, sizes.of(part)) for row, part in zip(rows, data)]


for _name in ("DynamicStitch", "ParallelDynamicStitch"):
    _signature = f"{_name}(indices: N*int32, data: N*T) -> merged: T"
    op(_signature, shape=_stitch_shape, static="indices")(_stitch).gradient(_stitch_gradient)


def _bincount_shape(input: Operand, size: Operand, weights: Operand) -> Shape:
    shapes.with_rank(size, 0, "size")
    if size.value is not None and size.value < 0:
        raise ValueError(f"size ({size.value}) must be non-negative")
    if shapes.product(weights.shape) and not compatible(weights.shape, input.shape):
        found = f"{shapes.show(weights.shape)} and {shapes.show(input.shape)}"
        raise ValueError(f"`weights` must be empty or have the shape of the input, but they are {found}")
    return (size.value,)


def _count(rows: Array, size: int, weights: Array, combine: str = "add") -> Array:
    """Counts each row's values. Those of `size` and over fall in a last bin, which is dropped."""
    p.check(rows >= 0, "Input arr must be non-negative! It holds {0}", rows)
    weighted = weights.size and combine == "add"
    amounts = p.reshape(weights, rows.shape) if weighted else p.full((), 1, weights.dtype)
    bins = p.zeros((rows.shape[0], size + 1), weights.dtype)
    places = [p.iota((rows.shape[0], 1), 0, rows.dtype), p.minimum(rows, size)]
    return p.scatter(bins, places, amounts, combine)[:, :size]


@op(
    "Bincount(arr: int32, size: int32, weights: T) -> bins: T",
    shape=_bincount_shape,
    static="size",
    T=NUMBERS,
    gradient=False,
)
def bincount(arr: Array, size: Array, weights: Array) -> Array:
    return _count(p.reshape(arr, (1, arr.size)), int(size), weights)[0]


def _dense_bincount_shape(input: Operand, size: Operand, weights: Operand, **_: Any) -> Shape:
    bins: Any = _bincount_shape(input, size, weights)
    if (input.rank or 0) > 2:
        raise ValueError(f"The input must have rank at most 2, but has shape {shapes.show(input.shape)}")
    return None if input.shape is None else input.shape[:-1] + bins


@op(
    "DenseBincount(input: Tidx, size: Tidx, weights: T) -> output: T",
    shape=_dense_bincount_shape,
    static="size",
    Tidx=INDEX,
    T=NUMBERS,
    gradient=False,
)
def dense_bincount(input: Array, size: Array, weights: Array, *, binary_output: bool = False) -> Array:
    rows = input if input.ndim == 2 else p.reshape(input, (1, input.size))
    return p.reshape(
        _count(rows, int(size), weights, "set" if binary_output else "add"), (*input.shape[:-1], int(size))
    )


def _histogram_shape(values: Operand, value_range: Operand, nbins: Operand, **_: Any) -> Shape:
    shapes.same_size(shapes.with_rank(value_range, 1, "value_range")[0], 2, "the length of `value_range`")
    shapes.with_rank(nbins, 0, "nbins")
    if nbins.value is not None and nbins.value <= 0:
        raise ValueError(f"Requires nbins > 0, but got {nbins.value}")
    return (nbins.value,)


@op(
    "HistogramFixedWidth(values: T, value_range: T, nbins: int32) -> out: dtype",
    shape=_histogram_shape,
    static="nbins",
    T=REAL,
    dtype=INDEX,
    gradient=False,
)
def histogram(values: Array, value_range: Array, nbins: Array, *, dtype: DType = dtypes.int32) -> Array:
    x, bounds = p.cast(p.reshape(values, (1, values.size)), np.float64), p.cast(value_range, np.float64)
    low, high, count = bounds[0], bounds[1], int(nbins)
    p.check(low < high, "value_range should satisfy value_range[0] < value_range[1], but is [{0}, {1}]", low, high)
    p.check(~p.is_nan(x), "Histogram values must not contain NaN")
    bins = p.cast(p.clamp((x - low) / ((high - low) / count), 0, count - 1), np.int32)
    return _count(bins, count, np.zeros(0, dtype.numpy))[0]


def _unravel_shape(indices: Operand, dims: Operand) -> Shape:
    (rank,) = shapes.with_rank(dims, 1, "dims")
    if (indices.rank or 0) > 1:
        raise ValueError(f"`indices` must be a scalar or a vector, but has shape {shapes.show(indices.shape)}")
    if any(size is not None and size <= 0 for size in dims.items or ()):
        raise ValueError(f"`dims` must be positive, but is {dims.items}")
    return None if indices.shape is None else (rank, *indices.shape)


@op(
    "UnravelIndex(indices: Tidx, dims: Tidx) -> output: Tidx",
    shape=_unravel_shape,
    static="dims",
    Tidx=INDEX,
    gradient=False,
)
def unravel_index(indices: Array, dims: Array) -> Array:
    spans = np.cumprod([1, *dims.tolist()[::-1]], dtype=object)[::-1]
    p.check_range(indices, spans[0])
    column = (dims.size,) + (1,) * indices.ndim
    return p.remainder(p.divide(indices, spans[1:].astype(dims.dtype).reshape(column)), dims.reshape(column))
