"""Ops that combine elements along axes: reductions, the positions of extremes, and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import FLOATS, INDEX, INTEGERS, NUMBERS, REAL, DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import OpDef, op, raw
from headrace._src.core.static import Operand, static_value
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.basic import shape_of
from headrace._src.ops.broadcasting import conj
from headrace._src.prims import Array


def _reduced_shape(input: Operand, reduction_indices: Operand, keep_dims: bool) -> Shape:
    listed, rank = reduction_indices.items, input.rank
    if rank is None or listed is None and not keep_dims:
        return None
    if listed is None or None in listed:
        return (None,) * (rank if keep_dims else rank - len(listed or ()))
    for axis in listed:
        if not -rank <= axis < rank:
            raise ValueError(f"Invalid reduction dimension {axis} for input with {rank} dimensions")
    axes = {axis % rank for axis in listed}
    if len(axes) < len(listed):
        raise ValueError(f"The axes {listed} contain a duplicate dimension")
    return tuple(1 if d in axes else size for d, size in enumerate(input.shape) if keep_dims or d not in axes)


def _reduction(name: str, allowed: Sequence[DType] | None, combine: Callable[..., Array]) -> OpDef:
    def body(input: Array, reduction_indices: Array, *, keep_dims: bool = False) -> Array:
        return combine(input, reduction_indices.ravel().tolist(), keep_dims)

    kind = "T" if allowed else "bool"
    signature = f"{name}(input: {kind}, reduction_indices: Tidx) -> output: {kind}"
    types: dict[str, Any] = {"T": allowed} if allowed else {"gradient": False}
    return op(signature, shape=_reduced_shape, static="reduction_indices", Tidx=INDEX, **types)(body)


def _mean(x: Array, axes: list[int], keep_dims: bool) -> Array:
    count = math.prod([x.shape[axis] for axis in axes])
    if x.dtype.kind in "iu":
        total = p.reduce_sum(p.cast(x, np.dtype(f"{x.dtype.kind}8")), axes, keep_dims)
        return p.cast(p.divide(total, max(count, 1)), x.dtype)
    return p.cast(p.reduce_sum(p.widen(x), axes, keep_dims) / count, x.dtype)


def _euclidean_norm(x: Array, axes: list[int], keep_dims: bool) -> Array:
    size = p.cast(x, np.float64) if x.dtype.kind in "iu" else p.abs(p.widen(x))
    return p.cast(p.sqrt(p.reduce_sum(size * size, axes, keep_dims)), x.dtype)


def _known_axes(op: Record) -> list[int] | None:
    axes = static_value(op.inputs[1])
    return None if axes is None else axes.ravel().tolist()


def _axis_vector(op: Record) -> Tensor:
    """The reduced axes as non-negative int32s, however little is known of them."""
    return raw.FloorMod(raw.Reshape(raw.Cast(op.inputs[1], dtypes.int32), (-1,)), raw.Rank(op.inputs[0]))


def _aligned(op: Record, y: Tensor) -> Tensor:
    """Gives a tensor like the reduction's result a shape that broadcasts against its input."""
    if op.attrs["keep_dims"] or y._dims == ():
        return y
    x, axes = op.inputs[0], _known_axes(op)
    dims = x._dims
    if axes is not None and dims is not None:
        axes = sorted([axis % len(dims) for axis in axes])
        if not axes or axes[-1] < len(axes):
            return y
        kept = [1 if axis in axes else size for axis, size in enumerate(dims)]
        if None not in kept:
            return raw.Reshape(y, tuple(kept))
    elif axes is None or len(axes) > 1:
        positions = raw.ExpandDims(raw.Range(0, raw.Rank(x), 1), 1)
        return raw.Reshape(y, raw.SelectV2(raw.Any(raw.Equal(positions, _axis_vector(op)), 1), 1, raw.Shape(x)))
    for axis in axes:
        y = raw.ExpandDims(y, axis)
    return y


@_reduction("Sum", NUMBERS, p.reduce_sum).gradient
def _sum_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.BroadcastTo(_aligned(op, dy), shape_of(op.inputs[0]))


@_reduction("Mean", NUMBERS, _mean).gradient
def _mean_gradient(op: Record, dy: Tensor) -> Tensor:
    x, axes, dtype = op.inputs[0], _known_axes(op), dy.dtype
    dims: Any = x._dims
    count: Any = None if dims is None or axes is None else shapes.product([dims[axis] for axis in axes])
    wide = dtypes.float32 if dtype.size == 2 else dtype  # A count soon overflows half precision.
    if count is None:
        sizes = [raw.Size(tensor, dtypes.int64) for tensor in (x, op.outputs[0])]
        count = raw.Cast(sizes[0] // raw.Maximum(sizes[1], 1), wide)
    share = raw.RealDiv(dy, count) if wide is dtype else raw.Cast(raw.Cast(dy, wide) / count, dtype)
    return _sum_gradient(op, share)


@_reduction("Max", REAL, p.reduce_max).gradient
@_reduction("Min", REAL, p.reduce_min).gradient
def _extreme_gradient(op: Record, dy: Tensor) -> Tensor:
    x, axes = op.inputs
    winners = raw.Cast(raw.Equal(x, _aligned(op, op.outputs[0])), dy.dtype)
    return winners * (_aligned(op, dy) / raw.Sum(winners, axes, True))


def _product_of_others(x: Tensor, axis: int) -> Tensor:
    """Never divides, so it is right where elements are zero."""
    return raw.Cumprod(x, axis, exclusive=True) * raw.Cumprod(x, axis, exclusive=True, reverse=True)


@_reduction("Prod", NUMBERS, p.reduce_prod).gradient
def _product_gradient(op: Record, dy: Tensor) -> Tensor:
    x, axes, dx = conj(op.inputs[0]), _known_axes(op), _aligned(op, dy)
    if axes is None:
        reduced = _axis_vector(op)
        order = raw.ConcatV2([reduced, raw.ListDiff(raw.Range(0, raw.Rank(x), 1), reduced)[0]], 0)
        moved = raw.Transpose(x, order)
        rows = raw.Reshape(moved, [raw.Prod(raw.GatherV2(raw.Shape(x), reduced, 0), 0), raw.Size(dy)])
        others = raw.Reshape(_product_of_others(rows, 0), raw.Shape(moved))
        return dx * raw.Transpose(others, raw.InvertPermutation(order))
    for index, axis in enumerate(axes):
        x = raw.Prod(x, axes[index - 1], True) if index else x
        dx = dx * _product_of_others(x, axis)
    return dx


@_reduction("EuclideanNorm", NUMBERS, _euclidean_norm).gradient
def _euclidean_norm_gradient(op: Record, dy: Tensor) -> Tensor:
    if dy.dtype.is_complex:  # The result is real, so only the real part of its gradient counts.
        dy = (dy + raw.Conj(dy)) * 0.5
    return op.inputs[0] * _aligned(op, raw.DivNoNan(dy, op.outputs[0]))


_reduction("All", None, p.reduce_all)
_reduction("Any", None, p.reduce_any)


def _position_shape(input: Operand, dimension: Operand, output_type: DType) -> Shape:
    if dimension.rank not in (None, 0):
        raise ValueError(f"The axis must be a scalar, but has shape {shapes.show(dimension.shape)}")
    shape = _reduced_shape(input, dimension, False)
    if shape is not None and dimension.value is not None and input.shape[dimension.value] == 0:
        raise ValueError(f"Reduction axis {dimension.value} is empty in shape {shapes.show(input.shape)}")
    return shape


def _position(name: str, combine: str) -> None:
    @op(
        f"{name}(input: T, dimension: Tidx) -> output: output_type",
        shape=_position_shape,
        static="dimension",
        T=(*REAL, dtypes.bool),
        Tidx=INTEGERS,
        output_type=INTEGERS,
        gradient=False,
    )
    def body(input: Array, dimension: Array, *, output_type: DType = dtypes.int64) -> Array:
        x = p.cast(input, np.uint8) if input.dtype.kind == "b" else input
        return p.arg_extreme(combine, x, int(dimension), output_type.numpy)


_position("ArgMax", "maximum")
_position("ArgMin", "minimum")


def _running_shape(x: Operand, axis: Operand, **_: Any) -> Shape:
    shapes.with_rank(axis, 0, "axis")
    if x.shape is not None and axis.value is not None:
        shapes.axis_in(axis.value, x.rank)
    return x.shape


def _delayed(x: Array, axis: int, steps: int, fill: Any) -> Array:
    return p.pad(x, [(steps, -steps) if d == axis else (0, 0) for d in range(x.ndim)], fill)


def _running(name: str, allowed: Sequence[DType], scan: Callable[[Array, int], Array], empty: float) -> OpDef:
    @op(f"{name}(x: T, axis: Tidx) -> out: T", shape=_running_shape, static="axis", T=allowed, Tidx=INDEX)
    def body(x: Array, axis: Array, *, exclusive: bool = False, reverse: bool = False) -> Array:
        if not x.size:
            return x
        along = int(axis) % x.ndim
        y = scan(p.reverse(x, [along]) if reverse else x, along)
        y = _delayed(y, along, 1, empty) if exclusive else y
        return p.reverse(y, [along]) if reverse else y

    return body


def _running_logsumexp(x: Array, axis: int) -> Array:
    """Doubles the span that each element covers, since no one shift suits every prefix."""
    total = p.widen(x)
    for level in range((x.shape[axis] - 1).bit_length()):
        earlier = _delayed(total, axis, 2**level, -math.inf)
        high, low = p.maximum(total, earlier), p.minimum(total, earlier)
        total = p.select(p.is_finite(high), high + p.log1p(p.exp(low - high)), high)
    return p.cast(total, x.dtype)


@_running("Cumsum", NUMBERS, lambda x, axis: p.scan("add", x, axis), 0).gradient
def _cumsum_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.Cumsum(dy, op.inputs[1], op.attrs["exclusive"], not op.attrs["reverse"])


@_running("Cumprod", NUMBERS, lambda x, axis: p.scan("multiply", x, axis), 1).gradient
def _cumprod_gradient(op: Record, dy: Tensor) -> Tensor:
    x, axis = conj(op.inputs[0]), op.inputs[1]
    zero = raw.Equal(x, 0)
    dx = raw.DivNoNan(_cumsum_gradient(op, dy * conj(op.outputs[0])), x)
    # A zero cannot be divided out. The first one has the products that it would have as a 1; later ones have none.
    first = zero & raw.Equal(raw.Cumsum(raw.Cast(zero, dtypes.int32), axis, reverse=op.attrs["reverse"]), 1)
    without = raw.Cumprod(raw.SelectV2(first, 1, x), axis, **op.attrs)
    return raw.SelectV2(first, _cumsum_gradient(op, dy * without), dx)


@_running("CumulativeLogsumexp", FLOATS, _running_logsumexp, -math.inf).gradient
def _cumulative_logsumexp_gradient(op: Record, dy: Tensor) -> Tensor:
    (x, axis), y, lowest = op.inputs, op.outputs[0], float(dy.dtype.min)

    def share(part: Tensor) -> Tensor:
        """The sum of `part[j] * exp(x[i] - y[j])` over positive parts, taken in logarithms."""
        used = (part > 0) & (y > -math.inf)
        logs = raw.SelectV2(used, raw.Log(raw.SelectV2(used, part, 1)) - y, lowest)
        total = raw.CumulativeLogsumexp(logs, axis, op.attrs["exclusive"], not op.attrs["reverse"])
        return raw.Exp(x + total)

    return share(dy) - share(-dy)
