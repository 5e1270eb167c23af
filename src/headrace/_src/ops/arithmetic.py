"""Element-wise arithmetic: sums, products, quotients, powers, extremes and rounding."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes, tensor_shape
from headrace._src.base.dtypes import FLOATS, INEXACT, NUMBERS, REAL
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand, static_value
from headrace._src.core.tensor import Handle, Opaque, Tensor
from headrace._src.ops import shapes
from headrace._src.ops.broadcasting import conj, to_inputs, unbroadcast
from headrace._src.ops.elementwise import binary, precisely, unary
from headrace._src.prims import Array

add = binary("Add", (*NUMBERS, dtypes.string), p.add)
add_v2 = binary("AddV2", (*NUMBERS, dtypes.string), p.add)


@add.gradient
@add_v2.gradient
def _add_gradient(op: Record, dz: Tensor) -> Any:
    (x, y), needs = op.inputs, op.needs
    return unbroadcast(dz, x, y) if needs[0] else None, unbroadcast(dz, y, x) if needs[1] else None


@binary("Sub", NUMBERS, p.subtract).gradient
def _subtract_gradient(op: Record, dz: Tensor) -> Any:
    (x, y), needs = op.inputs, op.needs
    return unbroadcast(dz, x, y) if needs[0] else None, raw.Neg(unbroadcast(dz, y, x)) if needs[1] else None


@binary("Mul", NUMBERS, p.multiply).gradient
def _multiply_gradient(op: Record, dz: Tensor) -> Any:
    (x, y), needs = op.inputs, op.needs
    dx = unbroadcast(raw.Mul(dz, conj(y)), x, y) if needs[0] else None
    return dx, unbroadcast(raw.Mul(dz, conj(x)), y, x) if needs[1] else None


@binary("MulNoNan", INEXACT, lambda x, y: p.select(p.equal(y, 0), 0, x * y)).gradient
def _multiply_no_nan_gradient(op: Record, dz: Tensor) -> Any:
    x, y = op.inputs
    return to_inputs(op, lambda: raw.MulNoNan(dz, conj(y)), lambda: raw.MulNoNan(conj(x), dz))


def _check_divisor(x: Array, y: Array) -> None:
    if y.dtype.kind in "iu" and x.size:
        p.check(p.not_equal(y, 0), "Integer division by zero")


def divide(x: Array, y: Array) -> Array:
    """Integers round toward zero, and their divisor is checked."""
    if x.dtype.kind in "iu":
        _check_divisor(x, y)
        return p.divide(x, y)
    return x / y


def _remainder(x: Array, y: Array) -> Array:
    _check_divisor(x, y)
    return p.remainder(x, y)


def _rounded_up(remainder: Array, y: Array) -> Array:
    """Whether rounding a quotient toward zero, which left this remainder, moved it up."""
    return p.not_equal(remainder, 0) & ((remainder < 0) ^ (y < 0))


def _floor_divide(x: Array, y: Array) -> Array:
    if p.is_float(x.dtype):
        return p.floor(x / y)
    return divide(x, y) - p.cast(_rounded_up(p.remainder(x, y), y), x.dtype)


def _floor_mod(x: Array, y: Array) -> Array:
    remainder = _remainder(x, y)
    return p.select(_rounded_up(remainder, y), remainder + y, remainder)


def _truncate_divide(x: Array, y: Array) -> Array:
    quotient = divide(x, y)
    return p.select(quotient < 0, p.ceil(quotient), p.floor(quotient)) if p.is_float(x.dtype) else quotient


@binary("Div", NUMBERS, divide).gradient
@binary("RealDiv", NUMBERS, divide).gradient
def _divide_gradient(op: Record, dz: Tensor) -> Any:
    (x, y), needs = op.inputs, op.needs
    scaled = raw.RealDiv(dz, conj(y))
    dx = unbroadcast(scaled, x, y) if needs[0] else None
    return dx, raw.Neg(unbroadcast(raw.Mul(scaled, conj(op.outputs[0])), y, x)) if needs[1] else None


@binary("DivNoNan", INEXACT, lambda x, y: p.select(p.equal(y, 0), 0, x / y)).gradient
def _divide_no_nan_gradient(op: Record, dz: Tensor) -> Any:
    scaled = raw.DivNoNan(dz, conj(op.inputs[1]))
    return to_inputs(op, lambda: scaled, lambda: -scaled * conj(op.outputs[0]))


binary("FloorDiv", REAL, precisely(_floor_divide), gradient=False)
binary("TruncateDiv", REAL, precisely(_truncate_divide), gradient=False)


@binary("FloorMod", REAL, precisely(_floor_mod)).gradient
@binary("TruncateMod", REAL, precisely(_remainder)).gradient
@binary("Mod", REAL, precisely(_remainder)).gradient
def _mod_gradient(op: Record, dz: Tensor) -> Any:
    quotient = raw.FloorDiv if op.type == "FloorMod" else raw.TruncateDiv
    return to_inputs(op, lambda: dz, lambda: -dz * quotient(*op.inputs))


def _power(x: Array, y: Array) -> Array:
    if not y.shape and not p.traced(y) and y.item() in (1, 2, 3):
        return functools.reduce(p.multiply, [x] * int(y.item().real))
    if y.dtype.kind == "i":
        p.check(y >= 0, "Integers to negative integer powers are not allowed")
    return p.power(x, y)


@binary("Pow", NUMBERS, precisely(_power)).gradient
def _power_gradient(op: Record, dz: Tensor) -> Any:
    x, y = op.inputs

    def for_base() -> Tensor:
        # Where the exponent is 0 the slope is 0, even though x ** -1 is infinite at x = 0.
        exponent = static_value(y)
        times = raw.Mul if exponent is not None and exponent.all() else raw.MulNoNan
        return times(conj(times(raw.Pow(x, raw.Sub(y, 1)), y)), dz)

    def for_exponent() -> Tensor:
        has_log = raw.NotEqual(x, 0) if x.dtype.is_complex else raw.Greater(x, 0)
        return dz * conj(raw.MulNoNan(op.outputs[0], raw.Log(raw.SelectV2(has_log, x, 1))))

    return to_inputs(op, for_base, for_exponent)


@binary("Maximum", REAL, p.maximum).gradient
@binary("Minimum", REAL, p.minimum).gradient
def _extreme_gradient(op: Record, dz: Tensor) -> Any:
    first = (raw.GreaterEqual if op.type == "Maximum" else raw.LessEqual)(*op.inputs)
    return to_inputs(op, lambda: raw.SelectV2(first, dz, 0), lambda: raw.SelectV2(first, 0, dz))


@op("ClipByValue(t: T, clip_value_min: T, clip_value_max: T) -> output: T", shape=shapes.broadcasting, T=REAL)
def clip_by_value(t: Array, clip_value_min: Array, clip_value_max: Array) -> Array:
    return p.maximum(p.minimum(t, clip_value_max), clip_value_min)


@clip_by_value.gradient
def _clip_gradient(op: Record, dz: Tensor) -> Any:
    x, low, high = op.inputs
    below, above = x < low, x > high
    chosen = zip(op.inputs, op.needs, (~(below | above), below, above))
    return [unbroadcast(raw.SelectV2(mask, dz, 0), like) if needed else None for like, needed, mask in chosen]


def _squared_difference(x: Array, y: Array) -> Array:
    difference = x - y
    return difference * (p.conj(difference) if x.dtype.kind == "c" else difference)


@binary("SquaredDifference", NUMBERS, _squared_difference).gradient
def _squared_difference_gradient(op: Record, dz: Tensor) -> Any:
    if dz.dtype.is_complex:  # The result is real, so only the real part of its gradient counts.
        dz = (dz + raw.Conj(dz)) * 0.5
    return _subtract_gradient(op, raw.Mul(raw.Mul(dz, 2), raw.Sub(*op.inputs)))


@binary("Xdivy", INEXACT, lambda x, y: p.select(p.equal(x, 0), 0, x / y)).gradient
def _xdivy_gradient(op: Record, dz: Tensor) -> Any:
    x, y = op.inputs
    return to_inputs(
        op,
        lambda: dz * conj(raw.Xdivy(raw.Cast((x != 0) | (y != 0), x.dtype), y)),
        lambda: -dz * conj(raw.Xdivy(op.outputs[0], y)),
    )


def _next_after(x1: Array, x2: Array) -> Array:
    return np.nextafter(x1, x2)


@binary("NextAfter", FLOATS[:2], _next_after, "x1 x2", "output: T", host=True).gradient
def _next_after_gradient(op: Record, dz: Tensor) -> Any:
    return to_inputs(op, lambda: dz, lambda: raw.ZerosLike(dz))


def _sum_shape(inputs: list[Operand], shape: Shape = None) -> Shape | Handle:
    if inputs[0].dtype is dtypes.variant:
        return next((x.handle for x in inputs if x.handle), ())
    for x in inputs:
        if not tensor_shape.compatible(shape, x.shape):
            raise ValueError(f"All inputs must have the same shape: {shapes.show(shape)} vs. {shapes.show(x.shape)}")
        shape = tensor_shape.merge(shape, x.shape)
    return shape


@op("AddN(inputs: N*T) -> sum: T", shape=_sum_shape, T=(*NUMBERS, dtypes.variant))
def add_n(inputs: list[Array]) -> Array:
    if isinstance(inputs[0], Opaque):
        return functools.reduce(lambda total, x: total.add(x), inputs)
    return p.cast(functools.reduce(p.add, map(p.widen, inputs)), inputs[0].dtype)


@op("AccumulateNV2(inputs: N*T) -> sum: T", shape=_sum_shape, T=NUMBERS)
def accumulate_n(inputs: list[Array], *, shape: Shape) -> Array:
    return add_n.body(inputs)


@add_n.raw_gradient
@accumulate_n.raw_gradient
def _add_n_gradient(op: Record, dy: Any) -> Any:
    return [dy] * len(op.inputs)


def _sign(x: Array) -> Array:
    if x.dtype.kind == "c":
        return p.select(p.equal(x, 0), 0, x / p.cast(p.abs(x), x.dtype))
    return p.select(x > 0, 1, x if x.dtype.kind == "u" else p.select(x < 0, -1, x))


def _reciprocal(x: Array) -> Array:
    return divide(np.ones((), x.dtype), x)


unary("Neg", NUMBERS, p.negative).gradient(lambda op, dy: raw.Neg(dy))
unary("Abs", REAL, p.abs, lambda x, y: raw.Sign(x))
unary("Sign", NUMBERS, _sign).gradient(lambda op, dy: raw.ZerosLike(dy))
unary("Square", NUMBERS, lambda x: x * x).gradient(lambda op, dy: raw.Mul(dy, raw.Mul(conj(op.inputs[0]), 2)))
unary("Reciprocal", NUMBERS, _reciprocal).gradient(lambda op, dy: raw.ReciprocalGrad(op.outputs[0], dy))
unary("Inv", NUMBERS, _reciprocal).gradient(lambda op, dy: raw.ReciprocalGrad(op.outputs[0], dy))
unary("Floor", FLOATS, precisely(p.floor), gradient=False)
unary("Ceil", FLOATS, precisely(p.ceil), gradient=False)
unary("Rint", FLOATS, precisely(p.rint), gradient=False)
unary("Round", REAL, precisely(lambda x: p.rint(x) if p.is_float(x.dtype) else x), gradient=False)
