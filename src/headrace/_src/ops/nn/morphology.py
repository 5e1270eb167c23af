"""Grayscale dilation: the maximum over each window of the input plus a filter."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base.dtypes import REAL
from headrace._src.base.tensor_shape import Shape, merge
from headrace._src.core.operation import Record
from headrace._src.core.registry import Ints, op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.nn import windows
from headrace._src.prims import Array


def _geometry(x: Any, filter: Any, strides: Ints, rates: Ints, padding: str) -> p.Geometry:
    strides, rates = windows.spatial(strides, 4, "NHWC", "strides"), windows.spatial(rates, 4, "NHWC", "rates")
    return windows.geometry(x[1:3], filter[:2], strides, rates, padding)


def _dilated_shape(input: Operand, filter: Operand, **attrs: Any) -> Shape:
    x, kernel = shapes.with_rank(input, 4, "input"), shapes.with_rank(filter, 3, "filter")
    channels = shapes.same_size(x[3], kernel[2], "the input's and filter's depth")
    return x[0], *windows.positions(x[1:3], kernel[:2], _geometry(x, kernel, **attrs)), channels


def _gradient_shape(index: int) -> Any:
    def rule(input: Operand, filter: Operand, dy: Operand, **attrs: Any) -> Shape:
        merge(_dilated_shape(input, filter, **attrs), dy.shape)
        return (input, filter)[index].shape

    return rule


def _sums(x: Array, filter: Array, moves: p.Geometry) -> Array:
    """Each window plus the filter, with the lowest value where it overhangs."""

    def patches(values: Array) -> Array:
        return p.windows(p.pad_space(values, moves.padding), filter.shape[:2], moves.strides, moves.dilations)

    inside = patches(np.ones((1, *x.shape[1:3], 1), bool))
    return p.select(inside, patches(x) + filter, p.identity("maximum", x.dtype))


def _routed(x: Array, filter: Array, dy: Array, moves: p.Geometry) -> Array:
    """Gives each window's gradient to its first maximum."""
    sums, taps = _sums(x, filter, moves), filter.shape[0] * filter.shape[1]
    best = p.arg_extreme("maximum", p.reshape(sums, (*dy.shape[:3], taps, dy.shape[3])), 3, np.int32)
    chosen = p.equal(best[:, :, :, None], p.iota((taps, 1), 0, np.int32))
    return p.reshape(p.select(chosen, dy[:, :, :, None], 0), sums.shape)


@op("Dilation2D(input: T, filter: T) -> output: T", shape=_dilated_shape, T=REAL)
def dilation(x: Array, filter: Array, *, strides: Ints, rates: Ints, padding: str) -> Array:
    return p.reduce_max(_sums(x, filter, _geometry(x.shape, filter.shape, strides, rates, padding)), (3, 4))


@op("Dilation2DBackpropInput(input: T, filter: T, out_backprop: T) -> in_backprop: T", shape=_gradient_shape(0))
def input_gradient(x: Array, filter: Array, dy: Array, *, strides: Ints, rates: Ints, padding: str) -> Array:
    moves = _geometry(x.shape, filter.shape, strides, rates, padding)
    space = tuple(size + sum(pair) for size, pair in zip(x.shape[1:], moves.padding))
    total = p.fold(_routed(x, filter, dy, moves), space, moves.strides, moves.dilations)
    return p.pad_space(total, [(-low, -high) for low, high in moves.padding])


@op("Dilation2DBackpropFilter(input: T, filter: T, out_backprop: T) -> filter_backprop: T", shape=_gradient_shape(1))
def filter_gradient(x: Array, filter: Array, dy: Array, *, strides: Ints, rates: Ints, padding: str) -> Array:
    return p.reduce_sum(_routed(x, filter, dy, _geometry(x.shape, filter.shape, strides, rates, padding)), (0, 1, 2))


@dilation.gradient
def _dilation_gradient(op: Record, dy: Tensor) -> Any:
    backward = raw.Dilation2DBackpropInput, raw.Dilation2DBackpropFilter
    return [each(*op.inputs, dy, **op.attrs) if needed else None for each, needed in zip(backward, op.needs)]
