"""Ops that round floats to a grid of levels, and that convert between floats and quantized integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import FLOATS, DType
from headrace._src.base.tensor_shape import Shape, merge
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.prims import Array

_QUANTIZED = (dtypes.qint8, dtypes.quint8, dtypes.qint32, dtypes.qint16, dtypes.quint16)


def _levels(low: Array, high: Array, bits: int, narrow: bool) -> tuple[Array, Array, Array]:
    """The ends of the range, moved so that zero is a level, and the step between levels."""
    if not 2 <= bits <= 16:
        raise ValueError(f"`num_bits` must be from 2 to 16, but is {bits}")
    first, last = float(narrow), 2.0**bits - 1
    step = (high - low) / (last - first)
    zero = p.floor(p.clamp(first - low / step, first, last) + 0.5)
    return (first - zero) * step, (last - zero) * step, step


def _unset(low: Array, high: Array) -> Array:
    return p.equal(low, 0.0) & p.equal(high, 0.0)


def _fake_quantize(x: Array, low: Array, high: Array, bits: int, narrow: bool) -> Array:
    bottom, top, step = _levels(low, high, bits, narrow)
    scale = 1.0 / step
    level = p.floor((p.clamp(x, bottom, top) - bottom) * scale - p.floor(0.5 - bottom * scale) + 0.5)
    return p.select(_unset(low, high), 0.0, level * step)


def _fake_quantize_gradients(dy: Array, x: Array, low: Array, high: Array, bits: int, narrow: bool) -> list[Array]:
    bottom, top, _ = _levels(low, high, bits, narrow)  # An unset range gives NaN, so that nothing is outside it.
    below, above = x < bottom, x > top
    ends = [p.reduce_sum(p.select(outside, dy, 0.0), range(x.ndim - low.ndim)) for outside in (below, above)]
    return [p.select(below | above, 0.0, dy), *ends]


def _fixed_range(low: float, high: float) -> tuple[Array, Array]:
    if low >= high:
        raise ValueError(f"min has to be smaller than max, was: {low} >= {high}")
    return np.float32(low), np.float32(high)


@op("FakeQuantWithMinMaxArgs(inputs: float32) -> outputs: float32", shape=shapes.same)
def fake_quant(
    inputs: Array, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Array:
    return _fake_quantize(inputs, *_fixed_range(min, max), num_bits, narrow_range)


@op(
    "FakeQuantWithMinMaxArgsGradient(gradients: float32, inputs: float32) -> backprops: float32",
    shape=lambda gradients, inputs, **_: merge(gradients.shape, inputs.shape),
)
def fake_quant_gradient(
    gradients: Array,
    inputs: Array,
    *,
    min: float = -6.0,
    max: float = 6.0,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Array:
    return _fake_quantize_gradients(gradients, inputs, *_fixed_range(min, max), num_bits, narrow_range)[0]


fake_quant.gradient(lambda op, dy: raw.FakeQuantWithMinMaxArgsGradient(dy, op.inputs[0], **op.attrs))
fake_quant_gradient.gradient(lambda op, dy: raw.FakeQuantWithMinMaxArgsGradient(dy, op.inputs[1], **op.attrs))


def _define_learned_range(name: str, gradient_name: str, rank: int) -> None:
    """The range is a pair of scalars, or for rank 1 has an entry for each channel of the last axis."""

    def rule(inputs: Operand, low: Operand, high: Operand, **_: Any) -> list[Shape]:
        ends = merge(shapes.with_rank(low, rank, "min"), shapes.with_rank(high, rank, "max"))
        if rank and shapes.with_min_rank(inputs, 1, "inputs"):
            ends = merge(ends, inputs.shape[-1:])
        return [inputs.shape, ends, ends]

    @op(f"{name}(inputs: float32, min: float32, max: float32) -> outputs: float32", shape=lambda *x, **_: rule(*x)[0])
    def forward(inputs: Array, min: Array, max: Array, *, num_bits: int = 8, narrow_range: bool = False) -> Array:
        return _fake_quantize(inputs, min, max, num_bits, narrow_range)

    @op(
        f"{gradient_name}(gradients: float32, inputs: float32, min: float32, max: float32) -> "
        "backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32",
        shape=lambda dy, x, *ends, **_: rule(Operand(merge(dy.shape, x.shape), x.dtype), *ends),
    )
    def backward(
        gradients: Array, inputs: Array, min: Array, max: Array, *, num_bits: int = 8, narrow_range: bool = False
    ) -> list[Array]:
        return _fake_quantize_gradients(gradients, inputs, min, max, num_bits, narrow_range)

    forward.gradient(lambda op, dy: getattr(raw, gradient_name)(dy, *op.inputs, **op.attrs))


_define_learned_range("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsGradient", 0)
_define_learned_range("FakeQuantWithMinMaxVarsPerChannel", "FakeQuantWithMinMaxVarsPerChannelGradient", 1)


def _along(ends: Array, axis: int, rank: int) -> Array:
    return p.reshape(ends, () if axis == -1 else (ends.size,) + (1,) * (rank - 1 - axis))


def _scales(low: Array, high: Array, first: float, last: float) -> list[Array]:
    """The largest factors that keep each end of the range within its level."""
    largest = float(np.finfo(low.dtype).max)
    return [p.select(end * level > 0, level / end, largest) for level, end in ((first, low), (last, high))]


def _round_trip(
    input: Array, low: Array, high: Array, bits: int, signed: bool, given: bool, narrow: bool, axis: int, mode: str
) -> Array:
    if mode not in ("HALF_TO_EVEN", "HALF_UP"):
        raise ValueError(f"`round_mode` must be HALF_TO_EVEN or HALF_UP, but is {mode!r}")
    if not 0 < bits < 63 - signed:
        raise ValueError(f"`num_bits` is out of range: {bits}")
    x = p.widen(input)
    if given:
        low, high = (p.widen(_along(end, axis, x.ndim)) for end in (low, high))
        p.check(low <= high, "Invalid range: input_min {0} > input_max {1}", low, high)
    else:
        others = [d for d in range(x.ndim) if d != axis]
        low, high = p.reduce_min(x, others, True), p.reduce_max(x, others, True)
    first, last = (narrow - 2.0 ** (bits - 1), 2.0 ** (bits - 1) - 1) if signed else (0.0, 2.0**bits - 1)
    by_low, by_high = _scales(low, high, first, last)
    lower_decides = by_low < by_high
    step = p.select(lower_decides, low / first, high / last)
    if given:
        x = p.clamp(x, p.select(lower_decides, low, first * step), p.select(lower_decides, last * step, high))
    x = x * p.minimum(by_low, by_high)
    return p.cast((p.rint(x) if mode == "HALF_TO_EVEN" else p.floor(x + 0.5)) * step, input.dtype)


def _round_trip_shape(input: Operand, *ends: Operand, axis: int = -1, range_given: bool = True, **_: Any) -> Shape:
    if axis < -1 or input.rank is not None and axis >= max(input.rank, 0):
        raise ValueError(f"`axis` must be -1 or an axis of the input, but is {axis}")
    for end in ends[:2] if range_given and input.shape is not None else ():
        wanted = 1 if axis == -1 else input.shape[axis]
        shapes.same_size(shapes.product(end.shape), wanted, "the number of ranges")
    return input.shape


@op("QuantizeAndDequantize(input: T) -> output: T", shape=shapes.same, T=FLOATS)
def round_trip_fixed(
    input: Array, *, signed_input: bool = True, num_bits: int = 8, range_given: bool = False, input_min: float = 0.0,
    input_max: float = 0.0,
) -> Array:  # fmt: skip
    low, high = np.array(input_min, input.dtype), np.array(input_max, input.dtype)
    return _round_trip(input, low, high, num_bits, signed_input, range_given, False, -1, "HALF_TO_EVEN")


def _round_trip_body(
    input: Array, input_min: Array, input_max: Array, *, signed_input: bool = True, num_bits: int = 8,
    range_given: bool = False, round_mode: str = "HALF_TO_EVEN", narrow_range: bool = False, axis: int = -1,
) -> Array:  # fmt: skip
    return _round_trip(input, input_min, input_max, num_bits, signed_input, range_given, narrow_range, axis, round_mode)


round_trip, round_trip_clipping = (
    op(f"{name}(input: T, input_min: T, input_max: T) -> output: T", shape=_round_trip_shape, T=FLOATS)(
        _round_trip_body
    )
    for name in ("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
)


@op(
    "QuantizeAndDequantizeV3(input: T, input_min: T, input_max: T, num_bits: int32) -> output: T",
    shape=_round_trip_shape,
    static="num_bits",
    T=FLOATS,
)
def round_trip_any_bits(
    input: Array, input_min: Array, input_max: Array, num_bits: Array, *, signed_input: bool = True,
    range_given: bool = True, narrow_range: bool = False, axis: int = -1,
) -> Array:  # fmt: skip
    bits = num_bits.item()
    return _round_trip(input, input_min, input_max, bits, signed_input, range_given, narrow_range, axis, "HALF_TO_EVEN")


@round_trip_fixed.gradient
@round_trip.gradient
@round_trip_any_bits.gradient
def _straight_through(op: Record, dy: Tensor) -> Tensor:
    return dy


@round_trip_clipping.gradient
def _clipped_gradient(op: Record, dy: Tensor) -> Any:
    if not op.attrs["range_given"]:  # The range is then the input's own, so nothing was clipped.
        return dy, raw.ZerosLike(op.inputs[1]), raw.ZerosLike(op.inputs[2])
    return raw.QuantizeAndDequantizeV4Grad(dy, *op.inputs, op.attrs["axis"])


@op(
    "QuantizeAndDequantizeV4Grad(gradients: T, input: T, input_min: T, input_max: T) -> "
    "input_backprop: T, input_min_backprop: T, input_max_backprop: T",
    shape=lambda dy, x, low, high, axis: [
        merge(dy.shape, _round_trip_shape(x, low, high, axis=axis)),
        low.shape,
        high.shape,
    ],
    T=FLOATS,
)
def round_trip_gradient(gradients: Array, input: Array, input_min: Array, input_max: Array, *, axis: int = -1) -> Any:
    inside = (input >= _along(input_min, axis, input.ndim)) & (input <= _along(input_max, axis, input.ndim))
    return p.select(inside, gradients, 0), p.zeros(input_min.shape, input.dtype), p.zeros(input_max.shape, input.dtype)


round_trip_gradient.gradient(lambda op, dy, *_: raw.QuantizeAndDequantizeV4Grad(dy, *op.inputs[1:], **op.attrs)[0])


def _round_away(x: Array) -> Array:
    size = p.floor(p.abs(x) + 0.5)
    return p.select(x < 0, -size, size)


def _integer_range(dtype: np.dtype, mode: str, narrow: bool) -> tuple[float, float]:
    if mode not in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
        raise ValueError(f"`mode` must be MIN_COMBINED, MIN_FIRST or SCALED, but is {mode!r}")
    return float(np.iinfo(dtype).min + (narrow and mode == "SCALED")), float(np.iinfo(dtype).max)


@op(
    "QuantizeV2(input: float32, min_range: float32, max_range: float32) -> "
    "output: T, output_min: float32, output_max: float32",
    shape=lambda x, low, high, axis, **_: [_round_trip_shape(x, low, high, axis=axis), low.shape, high.shape],
    T=_QUANTIZED,
    gradient=False,
)
def quantize(
    input: Array, min_range: Array, max_range: Array, *, T: DType, mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO", narrow_range: bool = False, axis: int = -1,
    ensure_minimum_range: float = 0.01,
) -> tuple[Array, Array, Array]:  # fmt: skip
    first, last = _integer_range(T.numpy, mode, narrow_range)
    if round_mode != "HALF_AWAY_FROM_ZERO" and (round_mode, mode) != ("HALF_TO_EVEN", "SCALED"):
        raise ValueError("`round_mode` must be HALF_AWAY_FROM_ZERO, or HALF_TO_EVEN in the mode SCALED")
    low, high = _along(min_range, axis, input.ndim), _along(max_range, axis, input.ndim)
    p.check(low <= high, "Invalid range: min_range {0} > max_range {1}", low, high)
    least_width = p.maximum(p.maximum(p.abs(low), p.abs(high)), 1.0) * ensure_minimum_range
    low = p.minimum(low, 0.0)
    high = p.maximum(p.maximum(high, low + least_width), 0.0)
    scale = (last - first) / (high - low)
    if mode == "SCALED":
        scale = p.minimum(*_scales(low, high, first, last))
        low, high = first / scale, last / scale
        levels = (p.rint if round_mode == "HALF_TO_EVEN" else _round_away)(p.clamp(input, low, high) * scale)
    elif mode == "MIN_FIRST":
        levels = _round_away(input * scale) - _round_away(low * scale) + first
    else:
        levels = _round_away((p.clamp(input, low, high) - low) * scale + first)
    return p.cast(levels, T.numpy), p.reshape(low, min_range.shape), p.reshape(high, max_range.shape)


@op(
    "Dequantize(input: T, min_range: float32, max_range: float32) -> output: dtype",
    shape=_round_trip_shape,
    T=_QUANTIZED,
    dtype=FLOATS,
    gradient=False,
)
def dequantize(
    input: Array, min_range: Array, max_range: Array, *, mode: str = "MIN_COMBINED", narrow_range: bool = False,
    axis: int = -1, dtype: DType = dtypes.float32,
) -> Array:  # fmt: skip
    first, last = _integer_range(input.dtype, mode, narrow_range)
    low, high = _along(min_range, axis, input.ndim), _along(max_range, axis, input.ndim)
    levels, step = p.cast(input, np.float32), (high - low) / (last - first)
    if mode == "SCALED":
        return p.cast(
            levels * (p.maximum(low / first, high / last) if input.dtype.kind == "i" else high / last), dtype.numpy
        )
    if mode == "MIN_FIRST":
        low = p.select(step > 0, _round_away(low / step) * step, low)
    return p.cast((levels - first) * step + low, dtype.numpy)
