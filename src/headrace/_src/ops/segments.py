"""Ops that combine the rows which share a segment id: unsorted, sorted, and sparse (gathered first)."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes, tensor_shape
from headrace._src.base.dtypes import FLOATS, INDEX, NUMBERS, REAL, SIGNED
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand, static_value
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.basic import shape_of
from headrace._src.ops.broadcasting import conj
from headrace._src.prims import Array

_COMBINE = {"Sum": "add", "Prod": "multiply", "Max": "maximum", "Min": "minimum"}


def _count(num_segments: Operand | None) -> int | None:
    if num_segments is None:
        return None
    shapes.with_rank(num_segments, 0, "num_segments")
    if num_segments.value is not None and num_segments.value < 0:
        raise ValueError(f"`num_segments` must not be negative, but is {num_segments.value}")
    return num_segments.value


def _unsorted_shape(data: Operand, segment_ids: Operand, num_segments: Operand) -> Shape:
    count = _count(num_segments)
    if data.shape is None or segment_ids.shape is None:
        return None
    if not tensor_shape.compatible(data.shape[: segment_ids.rank], segment_ids.shape):
        shown = shapes.show(data.shape), shapes.show(segment_ids.shape)
        raise ValueError("data.shape = {} does not start with segment_ids.shape = {}".format(*shown))
    return (count, *data.shape[segment_ids.rank :])


def _sorted_shape(data: Operand, segment_ids: Operand, num_segments: Operand | None = None) -> Shape:
    count, (length,) = _count(num_segments), shapes.with_rank(segment_ids, 1, "segment_ids")
    if shapes.with_min_rank(data, 1, "data") is None:
        return None
    shapes.same_size(data.shape[0], length, "`data` and `segment_ids`")
    return (count, *data.shape[1:])


def _sparse_shape(
    data: Operand, indices: Operand, segment_ids: Operand, num_segments: Operand | None = None, **_: Any
) -> Shape:
    (first,), (second,) = shapes.with_rank(indices, 1, "indices"), shapes.with_rank(segment_ids, 1, "segment_ids")
    shapes.same_size(first, second, "`indices` and `segment_ids`")
    return shapes.with_min_rank(data, 1, "data") and (_count(num_segments), *data.shape[1:])


def _by_row(x: Array, rank: int) -> Array:
    return p.reshape(x, x.shape + (1,) * (rank - x.ndim))


def _combine(kind: str, data: Array, ids: Array, count: int, empty: Any = None) -> Array:
    """Drops rows with a negative id. By default an empty segment has 0, 1, or the lowest or highest finite value."""
    dtype = dtypes.from_numpy(data.dtype)
    if empty is None:
        empty = dtype.min if kind == "Max" else dtype.max if kind == "Min" else int(kind == "Prod")
    x = p.widen(data)
    message = f"segment_ids{{position}} = {{0}} is out of range [0, {count})"
    p.check(p.cast(ids, np.int64) < count, message, ids)
    if p.traced(ids) or ids.size and ids.min() < 0:
        x = p.select(_by_row(ids >= 0, x.ndim), x, np.asarray(empty, x.dtype))
    start = p.full((count, *x.shape[ids.ndim :]), empty, x.dtype)
    return p.cast(p.scatter(start, [ids], x, _COMBINE[kind]), data.dtype)


def _sizes(ids: Array, count: int, rank: int) -> Array:
    return _by_row(_combine("Sum", p.full(ids.shape, 1, np.promote_types(ids.dtype, np.int32)), ids, count), rank)


def _weighted(kind: str, x: Array, sizes: Array) -> Array:
    divisor = p.cast(p.maximum(sizes, 1), x.dtype)
    return p.divide(x, p.sqrt(divisor) if kind == "SqrtN" else divisor)


def _sorted(kind: str, data: Array, ids: Array, count: int, empty: Any = None) -> Array:
    p.check(ids >= 0, "segment ids must be >= 0")
    p.check(ids[:-1] <= ids[1:], "segment ids are not increasing")
    if kind in _COMBINE:
        return _combine(kind, data, ids, count, empty)
    x = p.cast(data, np.dtype(f"{data.dtype.kind}8")) if data.dtype.kind in "iu" else p.widen(data)
    return p.cast(_weighted(kind, _combine("Sum", x, ids, count), _sizes(ids, count, x.ndim)), data.dtype)


def _implied_count(ids: np.ndarray) -> int:
    return int(ids.max(initial=-1)) + 1


def by_row(x: Tensor, like: Tensor) -> Tensor:
    """Adds axes of 1 after those of `x`, until it has the rank of `like`."""
    if x.ndim is None or like.ndim is None:
        ones = raw.Fill([raw.Rank(like) - raw.Rank(x)], 1)
        return raw.Reshape(x, raw.ConcatV2([raw.Shape(x), ones], 0))
    for _ in range(like.ndim - x.ndim):
        x = raw.ExpandDims(x, -1)
    return x


def _rows(x: Tensor, ids: Tensor) -> Tensor:
    """Each id's row of `x`, or zeros for a negative id."""
    known = static_value(ids)
    if known is not None and (known >= 0).all():
        return raw.GatherV2(x, ids, 0)
    rows = raw.GatherV2(x, raw.Maximum(ids, 0), 0)
    return raw.SelectV2(by_row(ids >= 0, rows), rows, 0)


def _shares(kind: str, dy: Tensor, ids: Tensor) -> Tensor:
    """The gradient of each row that went into a sum, a mean or a sum over a root."""
    if kind != "Sum":
        wide = raw.Cast(dy, dtypes.float32) if dy.dtype.size == 2 else dy  # A count soon overflows half precision.
        sizes = raw.Cast(raw.Maximum(raw.UnsortedSegmentSum(raw.OnesLike(ids), ids, shape_of(dy)[0]), 1), wide.dtype)
        shares = wide / by_row(raw.Sqrt(sizes) if kind == "SqrtN" else sizes, dy)
        dy = shares if wide is dy else raw.Cast(shares, dy.dtype)
    return _rows(dy, ids)


def _segment_gradient(kind: str, op: Record, dy: Tensor) -> Tensor:
    (data, ids), y = op.inputs[:2], op.outputs[0]
    if kind in ("Sum", "Mean"):
        return _shares(kind, dy, ids)
    count = shape_of(y)[0]
    if kind == "Prod":
        zero = raw.Equal(data, 0)
        alone = raw.Equal(raw.UnsortedSegmentSum(raw.Cast(zero, dtypes.int32), ids, count), 1)
        others = raw.SelectV2(alone, raw.UnsortedSegmentProd(raw.SelectV2(zero, 1, data), ids, count), 0)
        return _rows(dy, ids) * conj(raw.SelectV2(zero, _rows(others, ids), raw.DivNoNan(_rows(y, ids), data)))
    winners = raw.Cast(raw.Equal(data, _rows(y, ids)), dy.dtype)
    return winners * _rows(raw.DivNoNan(dy, raw.UnsortedSegmentSum(winners, ids, count)), ids)


def _define_dense(kind: str, implied: str, counted: str = "", unsorted: str = "") -> None:
    def with_implied_count(data: Array, segment_ids: Array) -> Array:
        count = _implied_count(segment_ids)
        if kind not in ("Max", "Min"):
            return _sorted(kind, data, segment_ids, count)
        result = _sorted(kind, data, segment_ids, count, p.identity(_COMBINE[kind], p.widen(data).dtype))
        return p.select(_sizes(segment_ids, count, data.ndim) > 0, result, 0)

    types: dict[str, Any] = {"T": REAL if kind in ("Max", "Min") else NUMBERS, "Tindices": SIGNED}
    signature = f"{implied}(data: T, segment_ids: Tindices) -> output: T"
    defined = [op(signature, shape=_sorted_shape, host=True, **types)(with_implied_count)]
    for name, shape, reduce in ((counted, _sorted_shape, _sorted), (unsorted, _unsorted_shape, _combine)):
        if name:
            signature = f"{name}(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> output: T"
            register = op(signature, shape=shape, static="num_segments", Tnumsegments=INDEX, **types)
            defined.append(register(lambda data, ids, count, reduce=reduce: reduce(kind, data, ids, int(count))))
    for definition in defined:
        definition.gradient(lambda op, dy: _segment_gradient(kind, op, dy))


_define_dense("Sum", "SegmentSum", "SegmentSumV2", "UnsortedSegmentSum")
_define_dense("Prod", "SegmentProd", "SegmentProdV2", "UnsortedSegmentProd")
_define_dense("Max", "SegmentMax", "SegmentMaxV2", "UnsortedSegmentMax")
_define_dense("Min", "SegmentMin", "SegmentMinV2", "UnsortedSegmentMin")
_define_dense("Mean", "SegmentMean")


def _define_sparse(kind: str, implied: str, counted: str, backward: str, compact: str) -> None:
    inputs = "indices: Tidx, segment_ids: Tsegmentids"
    types: dict[str, Any] = {"T": REAL if kind == "Sum" else FLOATS, "Tidx": INDEX, "Tsegmentids": INDEX}

    @op(
        f"{counted}(data: T, {inputs}, num_segments: Tnumsegments) -> output: T",
        shape=_sparse_shape,
        static="num_segments",
        Tnumsegments=INDEX,
        **types,
    )
    def with_count(data: Array, indices: Array, ids: Array, count: Array, *, sparse_gradient: bool = False) -> Array:
        p.check_range(indices, data.shape[0])
        return _sorted(kind, p.gather(data, [indices]), ids, int(count))

    @op(f"{implied}(data: T, {inputs}) -> output: T", shape=_sparse_shape, host=True, **types)
    def with_implied_count(data: Array, indices: Array, ids: Array, *, sparse_gradient: bool = False) -> Array:
        return with_count.body(data, indices, ids, _implied_count(ids))

    @with_count.gradient
    @with_implied_count.gradient
    def _gradient(op: Record, dy: Tensor) -> Any:
        data, indices, ids = op.inputs[:3]
        if op.attrs["sparse_gradient"]:
            return IndexedSlices(_shares(kind, dy, ids), indices, raw.Shape(data))
        return raw.UnsortedSegmentSum(_shares(kind, dy, ids), indices, shape_of(data)[0])

    @op(
        f"{backward}(grad: T, {inputs}, output_dim0: int32) -> output: T",
        shape=_sparse_shape,
        static="output_dim0",
        **types,
    )
    def transposed(grad: Array, indices: Array, ids: Array, count: Array) -> Array:
        p.check_range(indices, int(count))
        p.check_range(ids, grad.shape[0], "segment_ids")
        x = grad if kind == "Sum" else _weighted(kind, p.widen(grad), _sizes(ids, grad.shape[0], grad.ndim))
        return p.cast(_combine("Sum", p.gather(x, [ids]), indices, int(count)), grad.dtype)

    @transposed.gradient
    def _transposed_gradient(op: Record, dy: Tensor) -> Tensor:
        return with_count.entry(dy, op.inputs[1], op.inputs[2], shape_of(op.inputs[0])[0])

    @op(
        f"{compact}(grad: T, {inputs}, dense_output_dim0: int32) -> output: T, sorted_unique_indices: Tidx",
        shape=lambda grad, indices, ids, count: [_sparse_shape(grad, indices, ids), (None,)],
        host=True,
        **types,
    )
    def transposed_rows(grad: Array, indices: Array, ids: Array, count: Array) -> list[Array]:
        p.check_range(indices, int(count))
        unique, places = np.unique(indices, return_inverse=True)
        return [transposed.body(grad, places, ids, len(unique)), unique]


_define_sparse(
    "Sum", "SparseSegmentSum", "SparseSegmentSumWithNumSegments", "SparseSegmentSumGrad", "SparseSegmentSumGradV2"
)
_define_sparse(
    "Mean", "SparseSegmentMean", "SparseSegmentMeanWithNumSegments", "SparseSegmentMeanGrad", "SparseSegmentMeanGradV2"
)
_define_sparse(
    "SqrtN",
    "SparseSegmentSqrtN",
    "SparseSegmentSqrtNWithNumSegments",
    "SparseSegmentSqrtNGrad",
    "SparseSegmentSqrtNGradV2",
)
