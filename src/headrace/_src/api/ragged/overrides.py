"""The ragged and sparse forms of ordinary public functions, found by the function's name.

A form is called with the dense function and then with that function's arguments, in order.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from headrace._src.api.ragged import arrays, indexing, reductions
from headrace._src.api.ragged.broadcasting import align, elementwise
from headrace._src.api.ragged.shape import DynamicRaggedShape
from headrace._src.api.ragged.tensor import RaggedTensor, as_tensor_or_ragged, flat_values_of, nested, partitions_of
from headrace._src.api.sparse import features
from headrace._src.api.sparse.sizes import as_index, known_rank, require
from headrace._src.api.sparse.tensor import SparseTensor
from headrace._src.base import dtypes
from headrace._src.core.registry import raw

Function = Callable[..., Any]
_RAGGED: dict[str, Function] = {}
_SPARSE: dict[str, Function] = {}
_signature = functools.cache(inspect.signature)


def handle(function: Function, args: Any, kwargs: Any) -> Any:
    """Runs the form of `function` for its composite arguments, or returns NotImplemented."""
    given = [x for value in (*args, *kwargs.values()) for x in (value if type(value) in (list, tuple) else [value])]
    for kinds, forms in (((RaggedTensor, DynamicRaggedShape), _RAGGED), (SparseTensor, _SPARSE)):
        if function.__name__ in forms and any(isinstance(x, kinds) for x in given):
            bound = _signature(function).bind(*args, **kwargs)
            bound.apply_defaults()
            return forms[function.__name__](function.__wrapped__, *bound.args, **bound.kwargs)  # type: ignore[attr-defined]
    return NotImplemented


def _form(names: str, *tables: dict[str, Function]) -> Callable[[Function], Function]:
    def register(form: Function) -> Function:
        for table in tables or (_RAGGED,):
            table.update(dict.fromkeys(names.split(), form))
        return form

    return register


def _alone(form: Function) -> Function:
    """For a form that has no use for the dense function."""
    return lambda _, *args: form(*args)


for _own in (
    arrays.concat, arrays.stack, arrays.tile, arrays.reverse, arrays.squeeze, arrays.split, indexing.expand_dims,
    indexing.gather, indexing.gather_nd,
):  # fmt: skip
    _RAGGED[_own.__name__] = _alone(_own)
_RAGGED["boolean_mask"] = _alone(indexing.flat_boolean_mask)


@_form("abs negative sign sqrt square tanh erf cast identity stop_gradient", _RAGGED, _SPARSE)
@_form(
    """acos acosh angle asin asinh atan atanh ceil conj cos cosh digamma erfc erfcinv erfinv exp expm1 floor imag
    is_finite is_inf is_nan lgamma log log1p log_sigmoid logical_not ndtri real reciprocal reciprocal_no_nan rint round
    rsqrt saturate_cast sigmoid sin sinh softplus softsign tan invert bessel_i0 bessel_i0e bessel_i1 bessel_i1e relu
    relu6 leaky_relu elu selu gelu silu zeros_like ones_like check_numerics"""
)
def _on_values(dense: Function, x: Any, *args: Any) -> Any:
    if isinstance(x, SparseTensor):
        return x.with_values(dense(x.values, *args))
    return x.with_flat_values(dense(x.flat_values, *args)) if isinstance(x, RaggedTensor) else NotImplemented


@_form(
    """add subtract multiply multiply_no_nan realdiv floordiv floormod truncatediv truncatemod truediv divide
    divide_no_nan pow maximum minimum squared_difference xdivy xlogy xlog1py equal not_equal less less_equal greater
    greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor left_shift right_shift atan2
    nextafter complex scalar_mul igamma igammac polygamma zeta sigmoid_cross_entropy_with_logits"""
)
def _binary(dense: Function, x: Any, y: Any, name: Any) -> Any:
    return elementwise(lambda a, b: dense(a, b, name), (x, y))


@_form("assert_equal assert_none_equal assert_near assert_less assert_less_equal assert_greater assert_greater_equal")
def _assertion(dense: Function, x: Any, y: Any, *args: Any) -> Any:
    hint = next((each.dtype for each in (x, y) if isinstance(each, RaggedTensor)), None)
    values, _ = align([as_tensor_or_ragged(each, hint) for each in (x, y)])
    return dense(*values, *args)


@_form("clip_by_value")
def _clip(dense: Function, x: Any, low: Any, high: Any, name: Any) -> Any:
    return elementwise(dense, (x, low, high))


@_form("add_n")
def _add_n(dense: Function, inputs: Any, name: Any) -> Any:
    return arrays.map_flat_values(dense, inputs, name)


@_form("dropout stateless_dropout")
def _dropout(dense: Function, x: Any, *args: Any) -> Any:
    if _signature(dense).bind(x, *args).arguments["noise_shape"] is not None:
        raise ValueError("noise_shape is not supported for RaggedTensor x")
    return _on_values(dense, x, *args)


@_form("bias_add")
def _bias_add(dense: Function, x: Any, bias: Any, data_format: Any, name: Any) -> Any:
    if data_format not in (None, "N...C", "NHWC", "NWC", "NDHWC"):
        raise ValueError("bias_add on a ragged tensor needs the channels last.")
    return x + bias


@_form("one_hot")
def _one_hot(dense: Function, x: Any, depth: Any, on: Any, off: Any, axis: Any, *args: Any) -> Any:
    if axis is not None and axis >= 0:
        if axis <= x.ragged_rank:
            raise ValueError(f"axis ({axis}) must be greater than indices.ragged_rank ({x.ragged_rank}).")
        axis -= x.ragged_rank
    return _on_values(dense, x, depth, on, off, axis, *args)


@_form("embedding_lookup")
def _embedding_lookup(dense: Function, params: Any, ids: Any, *args: Any) -> Any:
    return _on_values(lambda flat: dense(params, flat, *args), ids)


@_form("where")
def _where(dense: Function, condition: Any, x: Any, y: Any, name: Any) -> Any:
    if x is None and y is None:
        return indexing.coordinates(condition)
    if x is None or y is None:
        raise ValueError("x and y must be either both None or both non-None")
    hint = next((each.dtype for each in (x, y) if hasattr(each, "dtype")), None)
    values, partitions = align([as_tensor_or_ragged(condition), *(as_tensor_or_ragged(each, hint) for each in (x, y))])
    return nested(dense(*values, name), partitions)


@_form("shape", _RAGGED, _SPARSE)
def _shape(dense: Function, x: Any, out_type: Any, name: Any) -> Any:
    dtype = dtypes.as_dtype(out_type or dtypes.int32)
    return as_index(x.dense_shape, dtype) if isinstance(x, SparseTensor) else DynamicRaggedShape.from_tensor(x, dtype)


@_form("size", _RAGGED, _SPARSE)
def _size(dense: Function, x: Any, out_type: Any, name: Any) -> Any:
    if isinstance(x, SparseTensor):
        return raw.Cast(raw.Prod(x.dense_shape, 0), out_type or dtypes.int32)
    return dense(x.flat_values, out_type, name)


@_form("rank", _RAGGED, _SPARSE)
def _rank(dense: Function, x: Any, name: Any) -> Any:
    return raw.Size(x.dense_shape) if isinstance(x, SparseTensor) else dense(x.flat_values, name) + x.ragged_rank


@_form("zeros ones fill")
def _filled(dense: Function, shape: Any, *args: Any) -> Any:
    if not isinstance(shape, DynamicRaggedShape):
        return NotImplemented
    return nested(dense(shape.inner_shape, *args), shape.row_partitions)


@_form("reshape")
def _reshape(dense: Function, x: Any, shape: Any, name: Any) -> Any:
    if not isinstance(shape, DynamicRaggedShape):
        return dense(flat_values_of(x), shape, name)
    return nested(dense(flat_values_of(x), shape.inner_shape, name), shape.row_partitions)


def _as_shape(shape: Any) -> DynamicRaggedShape:
    return shape if isinstance(shape, DynamicRaggedShape) else DynamicRaggedShape([], shape)


@_form("broadcast_to")
def _broadcast_to(dense: Function, x: Any, shape: Any, name: Any) -> Any:
    template, x = _as_shape(shape)._filled(True), as_tensor_or_ragged(x)
    if not isinstance(template, RaggedTensor) and not isinstance(x, RaggedTensor):
        return dense(x, raw.Shape(template), name)
    (mask, values), partitions = align([template, x])
    flat = flat_values_of(template)
    require(raw.Equal(raw.Size(mask), raw.Size(flat)), "Cannot broadcast the tensor to this shape")
    return nested(raw.Reshape(dense(values, raw.Shape(mask), name), raw.Shape(flat)), partitions_of(template))


@_form("broadcast_dynamic_shape")
def _broadcast_shapes(dense: Function, x: Any, y: Any) -> Any:
    return DynamicRaggedShape.from_tensor(_as_shape(x)._filled(True) & _as_shape(y)._filled(True))


def _reduction(name: str, op: str) -> None:
    @_form(f"reduce_{name}")
    def reduce(dense: Function, x: Any, axis: Any, keepdims: Any, _: Any) -> Any:
        return reductions.reduce(dense, getattr(raw, op), x, axis, keepdims)

    @_form(f"unsorted_segment_{name}")
    def by_segment(dense: Function, data: Any, ids: Any, count: Any, _: Any) -> Any:
        return reductions.by_segment(dense, data, ids, count)


for _name in ("sum", "prod", "min", "max"):
    _reduction(_name, f"UnsortedSegment{_name.title()}")
_form("unsorted_segment_mean unsorted_segment_sqrt_n")(_RAGGED["unsorted_segment_sum"])
_RAGGED["reduce_mean"] = lambda _, x, axis, keepdims, name: reductions.mean(x, axis, keepdims)
_RAGGED["reduce_variance"] = lambda _, x, axis, keepdims, name: reductions.variance(x, axis, keepdims)
_RAGGED["reduce_std"] = lambda _, x, axis, keepdims, name: elementwise(
    raw.Sqrt, [reductions.variance(x, axis, keepdims)]
)


@_form("reduce_all reduce_any")
def _truth(dense: Function, x: Any, axis: Any, keepdims: Any, name: Any) -> Any:
    every = dense.__name__ == "reduce_all"

    def combine(flags: Any, ids: Any, count: Any) -> Any:
        hits = raw.UnsortedSegmentSum(raw.Cast(~flags if every else flags, dtypes.int64), ids, count)
        return raw.Equal(hits, 0) if every else hits > 0

    return reductions.reduce(dense, combine, x, axis, keepdims)


@_form("softmax")
def _softmax(dense: Function, x: Any, axis: Any, name: Any) -> Any:
    return reductions.along_rows(dense, x, -1 if axis is None else axis, float("-inf"))


@_form("cumsum cumprod")
def _running(dense: Function, x: Any, axis: Any, exclusive: bool, reverse: bool, name: Any) -> Any:
    neutral = int(dense.__name__ == "cumprod")
    return reductions.along_rows(lambda rows, axis: dense(rows, axis, exclusive, reverse), x, axis, neutral)


@_form("dynamic_partition")
def _dynamic_partition(dense: Function, data: Any, partitions: Any, count: int, name: Any) -> Any:
    stacked = arrays.stack_dynamic_partitions(data, partitions, count)
    return [stacked[index] for index in range(count)]


@_form("bincount", _RAGGED, _SPARSE)
def _bincount(
    dense: Function, x: Any, weights: Any, least: Any, most: Any, dtype: Any, name: Any, axis: Any, binary: bool
) -> Any:
    values = as_index(features.stored_values(x))
    weights = None if weights is None else features.matching_values(x, weights)
    counts = dense(values, weights, least, most, dtype, name, axis and 0, binary)
    if axis != -1 or known_rank(x) == 1:
        return counts
    if known_rank(x) > 2:
        raise ValueError(f"With axis=-1, bincount takes a matrix, but the input has shape {x.shape}.")
    rows, count = (x.indices[:, 0], x.dense_shape[0]) if isinstance(x, SparseTensor) else (x.value_rowids(), x.nrows())
    width = raw.Size(counts, dtypes.int64)
    size = as_index(count) * width
    cells = raw.SelectV2(values < width, as_index(rows) * width + values, size)
    return raw.Reshape(dense(cells, weights, size, size, dtype, name, None, binary), [as_index(count), width])


@_form("matmul")
def _matmul(dense: Function, a: Any, b: Any, *args: Any) -> Any:
    a, b = as_tensor_or_ragged(a), as_tensor_or_ragged(b)
    turn_a, turn_b = args[0] or args[2], args[1] or args[3]
    if not isinstance(b, RaggedTensor) and b.ndim == 2 and a.flat_values.ndim > 1 and not turn_a:
        return a.with_flat_values(dense(a.flat_values, b, *args))
    rank = known_rank(a)
    if rank != known_rank(b):
        raise ValueError(f"`a` and `b` must have the same rank, but have shapes {a.shape} and {b.shape}.")
    (a, batch), (b, _) = (indexing.flattened(x, max(rank - 3, 0)) for x in (a, b))
    padded = [x.to_tensor() if isinstance(x, RaggedTensor) else x for x in (a, b)]
    for x, full in zip((a, b), padded):
        if isinstance(x, RaggedTensor) and rank == 2:
            require(raw.Equal(raw.Size(x.flat_values), raw.Size(full)), "The rows of a matrix must have one length")
    product = dense(*padded, *args)
    if rank == 2:
        return product
    (heights, inner), (depths, widths) = (
        _matrix_sizes(a)[:: -1 if turn_a else 1],
        _matrix_sizes(b)[:: -1 if turn_b else 1],
    )
    require(raw.Equal(inner, depths) | raw.Equal(heights * widths, 0), "Matrix size-incompatible")
    rows = RaggedTensor.from_tensor(product, heights)
    if partitions_of(b)[1:] or turn_b and isinstance(b, RaggedTensor):
        rows = rows.with_values(RaggedTensor.from_tensor(rows.values, raw.GatherV2(widths, rows.value_rowids(), 0)))
    return nested(rows, batch)


def _matrix_sizes(x: Any) -> tuple[Any, Any]:
    """The height and the width of each matrix in a batch."""
    x = indexing.deepened(x, 2).with_row_splits_dtype(dtypes.int64)
    lengths, ids = x.values.row_lengths(), x.value_rowids()
    widths = raw.Maximum(raw.UnsortedSegmentMax(lengths, ids, x.nrows()), 0)
    require(raw.Equal(lengths, raw.GatherV2(widths, ids, 0)), "The rows of a matrix must have one length")
    return x.row_lengths(), widths
