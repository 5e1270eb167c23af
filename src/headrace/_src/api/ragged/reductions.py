"""Reductions over the axes and segments of ragged tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._src.api.ragged.arrays import axes_of
from headrace._src.api.ragged.indexing import expand_dims, flattened
from headrace._src.api.ragged.partition import of_lengths, uniform
from headrace._src.api.ragged.tensor import RaggedTensor, as_tensor_or_ragged, flat_values_of, nested, ragged
from headrace._src.api.sparse.sizes import as_index, known_rank, require, static_axis
from headrace._src.core.registry import raw

Dense = Callable[..., Any]  # A public reduction: `(tensor, axis)`.
Segments = Callable[[Any, Any, Any], Any]  # An unsorted segment reduction: `(data, ids, count)`.


def by_segment(combine: Segments, data: Any, ids: Any, count: Any) -> Any:
    """Combines the rows of each segment item by item, so that a segment is as long as its longest row."""
    data, ids = as_tensor_or_ragged(data), as_tensor_or_ragged(ids)
    if known_rank(ids) > 1:
        (data, own), (ids, theirs) = flattened(data, known_rank(ids) - 1), flattened(ids, known_rank(ids) - 1)
        for a, b in zip(own, theirs):
            same = raw.Equal(as_index(a.row_splits()), as_index(b.row_splits()), False)
            require(same, "segment_ids.shape must be a prefix of data.shape")
    if not isinstance(data, RaggedTensor):
        return combine(data, ids, count)
    rows = data._row_partition
    ids, count = as_index(ids, rows.dtype), as_index(count, rows.dtype)
    if rows.is_uniform():
        result = uniform(rows.uniform_row_length(), count)
    else:
        result = of_lengths(raw.Maximum(raw.UnsortedSegmentMax(rows.row_lengths(), ids, count), 0))
    owners, places = rows._coordinates()
    segments = raw.GatherV2(ids, owners, 0)
    targets = raw.SelectV2(
        segments < 0, segments, raw.GatherV2(result.row_splits(), raw.Maximum(segments, 0), 0) + places
    )
    return ragged(by_segment(combine, data.values, targets, result.nvals()), result)


def _along(dense: Dense, combine: Segments, x: Any, axis: int) -> Any:
    if not isinstance(x, RaggedTensor):
        return dense(x, axis)
    if axis > 1:
        return ragged(_along(dense, combine, x.values, axis - 1), x._row_partition)
    if axis:
        return by_segment(combine, x.values, x.value_rowids(), x.nrows())
    return by_segment(combine, x, raw.ZerosLike(x.row_starts()), 1)[0]


def reduce(dense: Dense, combine: Segments, x: RaggedTensor, axis: Any, keepdims: Any) -> Any:
    """Reduces with an associative function, one axis at a time."""
    if axis is None:
        result = dense(x.flat_values, None)
        return raw.Reshape(result, [1] * known_rank(x)) if keepdims else result
    result = x
    for each in reversed(axes_of(axis, x.shape.rank)):
        result = _along(dense, combine, result, each)
        result = expand_dims(result, each) if keepdims else result
    return result


def total(x: Any, axis: Any, keepdims: Any) -> Any:
    def dense(values: Any, axis: int | None) -> Any:
        return raw.Sum(raw.Reshape(values, (-1,)), 0) if axis is None else raw.Sum(values, axis)

    return reduce(dense, raw.UnsortedSegmentSum, x, axis, keepdims)


def mean(x: RaggedTensor, axis: Any, keepdims: Any) -> Any:
    """Sums in single precision at least, where counts of half-precision values stay exact."""
    narrow = x.dtype.is_floating and x.dtype.size < 4
    values = raw.Cast(x.flat_values, "float32") if narrow else x.flat_values
    sums, counts = (total(x.with_flat_values(each), axis, keepdims) for each in (values, raw.OnesLike(values)))
    result = flat_values_of(sums) / flat_values_of(counts)
    result = raw.Cast(result, x.dtype) if narrow else result
    return sums.with_flat_values(result) if isinstance(sums, RaggedTensor) else result


def variance(x: RaggedTensor, axis: Any, keepdims: Any) -> Any:
    """The mean square less the squared mean, in double precision so that the two do not cancel."""
    if x.dtype.is_complex:
        raise ValueError("reduce_variance is not supported for RaggedTensors with complex dtypes.")
    wide = x.with_flat_values(raw.Cast(x.flat_values, "float64"))
    centre = mean(wide, axis, keepdims)
    spread = raw.Maximum(flat_values_of(mean(wide * wide, axis, keepdims)) - raw.Square(flat_values_of(centre)), 0)
    spread = raw.Cast(spread, x.dtype) if x.dtype.is_floating else spread
    return centre.with_flat_values(spread) if isinstance(centre, RaggedTensor) else spread


def along_rows(function: Callable[[Any, int], Any], x: RaggedTensor, axis: Any, padding: Any = None) -> Any:
    """Applies `function(dense, axis)`, which keeps the shape, padding the rows if the axis is ragged."""
    axis = static_axis(axis, x.shape.rank)
    if axis > x.ragged_rank:
        return x.with_flat_values(function(x.flat_values, axis - x.ragged_rank))
    inner, outer = flattened(x, max(axis - 1, 0))
    result = function(inner.to_tensor(padding), min(axis, 1))
    return nested(
        inner.with_flat_values(RaggedTensor.from_tensor(result, inner.nested_row_lengths()).flat_values), outer
    )
