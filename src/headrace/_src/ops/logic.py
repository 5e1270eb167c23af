"""Comparisons, tests of floats, and logic on booleans and on the bits of integers."""

from __future__ import annotations

import math

import numpy as np

from headrace._src import prims as p
from headrace._src.base.dtypes import FLOATS, INTEGERS, NUMBERS, REAL
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.registry import op
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.ops.elementwise import binary, unary
from headrace._src.prims import Array


def _can_broadcast(a: Shape, b: Shape) -> bool:
    return a == b or all(m == n or m in (1, None) or n in (1, None) for m, n in zip((a or ())[::-1], (b or ())[::-1]))


def _equality_shape(x: Operand, y: Operand, incompatible_shape_error: bool) -> Shape:
    return shapes.broadcasting(x, y) if incompatible_shape_error or _can_broadcast(x.shape, y.shape) else ()


@op("Equal(x: T, y: T) -> z: bool", shape=_equality_shape, gradient=False)
def equal(x: Array, y: Array, *, incompatible_shape_error: bool = True) -> Array:
    return p.equal(x, y) if incompatible_shape_error or _can_broadcast(x.shape, y.shape) else np.False_


@op("NotEqual(x: T, y: T) -> z: bool", shape=_equality_shape, gradient=False)
def not_equal(x: Array, y: Array, *, incompatible_shape_error: bool = True) -> Array:
    return p.not_equal(x, y) if incompatible_shape_error or _can_broadcast(x.shape, y.shape) else np.True_


@op("ApproximateEqual(x: T, y: T) -> z: bool", shape=shapes.broadcasting, T=NUMBERS, gradient=False)
def approximate_equal(x: Array, y: Array, *, tolerance: float = 1e-5) -> Array:
    return p.cast(p.abs(x - y), np.float64) < tolerance


binary("Less", REAL, p.less, output="z: bool", gradient=False)
binary("LessEqual", REAL, p.less_equal, output="z: bool", gradient=False)
binary("Greater", REAL, p.greater, output="z: bool", gradient=False)
binary("GreaterEqual", REAL, p.greater_equal, output="z: bool", gradient=False)

op("IsNan(x: T) -> y: bool", shape=shapes.same, T=FLOATS, gradient=False)(p.is_nan)
op("IsFinite(x: T) -> y: bool", shape=shapes.same, T=FLOATS, gradient=False)(p.is_finite)
op("IsInf(x: T) -> y: bool", shape=shapes.same, T=FLOATS, gradient=False)(lambda x: p.equal(p.abs(x), math.inf))

op("LogicalAnd(x: bool, y: bool) -> z: bool", shape=shapes.broadcasting, gradient=False)(p.bit_and)
op("LogicalOr(x: bool, y: bool) -> z: bool", shape=shapes.broadcasting, gradient=False)(p.bit_or)
op("LogicalNot(x: bool) -> y: bool", shape=shapes.same, gradient=False)(p.bit_not)

binary("BitwiseAnd", INTEGERS, p.bit_and, gradient=False)
binary("BitwiseOr", INTEGERS, p.bit_or, gradient=False)
binary("BitwiseXor", INTEGERS, p.bit_xor, gradient=False)
binary("LeftShift", INTEGERS, p.shift_left, gradient=False)
binary("RightShift", INTEGERS, p.shift_right, gradient=False)
unary("Invert", INTEGERS, p.bit_not, gradient=False)


@op("PopulationCount(x: T) -> y: uint8", shape=shapes.same, T=INTEGERS, host=True, gradient=False)
def population_count(x: Array) -> Array:
    return np.bitwise_count(x.view(f"u{x.itemsize}"))
