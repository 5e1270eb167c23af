"""Ops that rank elements or search sorted ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX, REAL, DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import Floats, op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes
from headrace._src.ops.gather import INDICES
from headrace._src.prims import Array


def _top_shapes(input: Operand, k: int | None, axis: int = -1) -> list[Shape]:
    shape = shapes.with_min_rank(input, 1, "input")
    if k is not None and k < 0:
        raise ValueError(f"Need k >= 0, got {k}")
    if shape is None:
        return [None, None]
    axis = shapes.axis_in(axis, len(shape))
    if None not in (k, shape[axis]) and k > shape[axis]:
        raise ValueError(f"input must have at least k = {k} columns, but has {shape[axis]}")
    return [(*shape[:axis], k, *shape[axis + 1 :])] * 2


def _pick(x: Array, indices: Array) -> Array:
    """For each row of the last axis, its elements at `indices`, which are clamped."""
    rows = math.prod(x.shape[:-1])
    places = [p.iota((rows, 1), 0, np.int32), p.reshape(indices, (rows, indices.shape[-1]))]
    return p.reshape(p.gather(p.reshape(x, (rows, x.shape[-1])), places), indices.shape)


def _top(x: Array, k: int, largest: bool = True) -> tuple[Array, Array]:
    if not p.traced(x) and 1 < k < x.shape[-1] // 16:  # Sorting a whole vocabulary for a few entries is slow.
        wide, place = p.widen(x), x.shape[-1] - k if largest else k - 1
        edge = np.partition(wide, place)[..., place, None]
        kept = np.flatnonzero(~(wide < edge) if largest else ~(wide > edge))
        if kept.size == k * edge.size:  # No tie lies across the edge.
            columns = (kept % x.shape[-1]).astype(np.int32).reshape(*x.shape[:-1], k)
            values, order = _top(_pick(x, columns), k, largest)
            return values, _pick(columns, order)
    if k == 1:
        indices = p.expand_dims(p.arg_extreme("maximum" if largest else "minimum", x, -1, np.int32), -1)
    else:
        indices = p.argsort(x, largest)[..., :k]
    return _pick(x, indices), indices


def _top_k_shape(input: Operand, k: Operand, index_type: DType, **_: Any) -> list[Shape]:
    if input.shape and (input.shape[-1] or 0) - 1 > index_type.max:
        raise ValueError(f"The indices of {input.shape[-1]} columns do not fit in {index_type.name}")
    shapes.with_rank(k, 0, "k")
    return _top_shapes(input, k.value)


@op(
    "TopKV2(input: T, k: Tk) -> values: T, indices: index_type",
    shape=_top_k_shape,
    static="k",
    T=REAL,
    Tk=INDICES,
    index_type=INDICES,
)
def top_k(input: Array, k: Array, *, sorted: bool = True, index_type: DType = dtypes.int32) -> tuple[Array, Array]:
    values, indices = _top(input, int(k))
    return values, p.cast(indices, index_type.numpy)


@op("TopK(input: T) -> values: T, indices: int32", shape=lambda input, k, **_: _top_shapes(input, k), T=REAL)
def top_fixed_k(input: Array, *, k: int, sorted: bool = True) -> tuple[Array, Array]:
    return _top(input, k)


@op(
    "ApproxTopK(input: T) -> values: T, indices: int32",
    shape=lambda input, k, reduction_dimension, **_: _top_shapes(input, k, reduction_dimension),
    T=dtypes.FLOATS,
)
def approx_top_k(
    input: Array, *, k: int, reduction_dimension: int = -1, recall_target: float = 0.95, is_max_k: bool = True,
    reduction_input_size_override: int = -1, aggregate_to_topk: bool = True,
) -> list[Array]:  # fmt: skip
    """The exact answer, which meets any recall."""
    found = _top(p.moveaxis(input, reduction_dimension, -1), k, is_max_k)
    return [p.moveaxis(x, -1, reduction_dimension) for x in found]


@top_k.gradient
@top_fixed_k.gradient
@approx_top_k.gradient
def _top_k_gradient(op: Record, dy: Tensor, _: Any) -> Tensor:
    shape, axis = sizes.of(op.inputs[0]), op.attrs.get("reduction_dimension", -1)
    outer, size, inner = sizes.count(shape[:axis]), shape[axis], sizes.count(shape[axis:][1:])
    view = [outer, sizes.of(dy)[axis], inner]
    indices = raw.Reshape(raw.Cast(op.outputs[1], dtypes.int32), view)
    places = (raw.Reshape(raw.Range(0, outer, 1), [outer, 1, 1]) * size + indices) * inner + raw.Range(0, inner, 1)
    return raw.Reshape(raw.UnsortedSegmentSum(raw.Reshape(dy, view), places, outer * size * inner), shape)


def _nth_element_shape(input: Operand, n: Operand, **_: Any) -> Shape:
    shapes.with_rank(n, 0, "n")
    if n.value is not None and n.value < 0:
        raise ValueError(f"`n` must not be negative, but is {n.value}")
    shape = _top_shapes(input, None if n.value is None else n.value + 1)[0]
    return shape and shape[:-1]


@op("NthElement(input: T, n: int32) -> values: T", shape=_nth_element_shape, static="n", T=REAL)
def nth_element(input: Array, n: Array, *, reverse: bool = False) -> Array:
    return _top(input, int(n) + 1, reverse)[0][..., -1]


@nth_element.gradient
def _nth_element_gradient(op: Record, dy: Tensor) -> Tensor:
    ties = raw.Cast(raw.Equal(raw.ExpandDims(op.outputs[0], -1), op.inputs[0]), dy.dtype)
    return ties / raw.Sum(ties, -1, True) * raw.ExpandDims(dy, -1)


def _in_top_k_shape(predictions: Operand, targets: Operand, k: Any) -> Shape:
    if isinstance(k, Operand):
        shapes.with_rank(k, 0, "k")
    rows, (count,) = shapes.with_rank(predictions, 2, "predictions")[0], shapes.with_rank(targets, 1, "targets")
    return (shapes.same_size(rows, count, "the rows of `predictions` and `targets`"),)


def _in_top(predictions: Array, targets: Array, k: Array) -> Array:
    own = _pick(predictions, p.expand_dims(targets, 1))
    ahead = p.reduce_sum(p.cast(predictions > own, targets.dtype), 1)
    valid = (targets >= 0) & (targets < predictions.shape[1]) & p.reduce_all(p.is_finite(predictions), 1)
    return valid & (ahead < k)


@op(
    "InTopKV2(predictions: float32, targets: T, k: T) -> precision: bool",
    shape=_in_top_k_shape,
    T=INDEX,
    gradient=False,
)
def in_top_k(predictions: Array, targets: Array, k: Array) -> Array:
    return _in_top(predictions, targets, k)


@op("InTopK(predictions: float32, targets: T) -> precision: bool", shape=_in_top_k_shape, T=INDEX, gradient=False)
def in_top_fixed_k(predictions: Array, targets: Array, *, k: int) -> Array:
    return _in_top(predictions, targets, k)


def _search(rows: Array, values: Array, right: bool) -> Array:
    """For each value, how many elements of its sorted row come before it."""
    if not p.traced(rows, values) and len(rows) == 1:
        return p.widen(rows[0]).searchsorted(p.widen(values), "right" if right else "left")
    found, size = p.zeros(values.shape, np.dtype(np.int32)), rows.shape[1]
    for bit in reversed(range(size.bit_length())):
        further = found + (1 << bit)
        last = _pick(rows, further - 1)
        before = ~(values < last) if right else last < values
        if p.is_float(rows.dtype):  # NaN sorts last, as it does in NumPy.
            before = p.select(p.is_nan(last), p.is_nan(values) & right, before | p.is_nan(values))
        found = p.select(before & (further <= size), further, found)
    return found


def _bound_shape(sorted_inputs: Operand, values: Operand, **_: Any) -> Shape:
    rows, shape = shapes.with_rank(sorted_inputs, 2, "sorted_inputs")[0], shapes.with_rank(values, 2, "values")
    return shapes.same_size(rows, shape[0], "the rows of `sorted_inputs` and `values`"), shape[1]


@op("LowerBound(sorted_inputs: T, values: T) -> output: out_type", shape=_bound_shape, out_type=INDEX, gradient=False)
def lower_bound(sorted_inputs: Array, values: Array, *, out_type: DType = dtypes.int32) -> Array:
    return p.cast(_search(sorted_inputs, values, False), out_type.numpy)


@op("UpperBound(sorted_inputs: T, values: T) -> output: out_type", shape=_bound_shape, out_type=INDEX, gradient=False)
def upper_bound(sorted_inputs: Array, values: Array, *, out_type: DType = dtypes.int32) -> Array:
    return p.cast(_search(sorted_inputs, values, True), out_type.numpy)


def _bucketize_shape(input: Operand, *, boundaries: Floats) -> Shape:
    if list(boundaries) != sorted(boundaries):
        raise ValueError(f"Expected sorted boundaries, got {list(boundaries)}")
    return input.shape


@op("Bucketize(input: T) -> output: int32", shape=_bucketize_shape, T=REAL, gradient=False)
def bucketize(input: Array, *, boundaries: Floats) -> Array:
    x = input if input.dtype == np.float32 else p.cast(input, np.float64)
    edges = np.array([boundaries], np.float32).astype(x.dtype)
    return p.reshape(p.cast(_search(edges, p.reshape(x, (1, x.size)), True), np.int32), x.shape)
