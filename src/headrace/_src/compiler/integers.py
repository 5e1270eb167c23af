"""Rewrites that turn an integer convolution into what a CPU multiplies quickly.

Most become a `dot` of uint8 by int8 with an int32 result, in which both operands run along the sum in
whole groups of four adjacent bytes. A depthwise one is written out tap by tap.
"""

from __future__ import annotations

import functools

import numpy as np

from headrace._src import prims as p
from headrace._src.compiler.simplify import Rules, uniform
from headrace._src.prims.ir import Array, Value, emit, lift, numpy_form

INTEGERS = Rules()
_INT32 = np.dtype(np.int32)
_MAX_TAPS = 121

numpy_form("laid_out")(lambda x, **_: x)


def _laid_out(x: Array) -> Array:
    """`x`, which is then sure to be in memory in row-major order."""
    return emit("laid_out", [x], x.shape, x.dtype) if type(x) is Value else x


def _pad_last(x: Array, extra: int) -> Array:
    return p.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, extra)]) if extra else x


@INTEGERS.on("integer_conv")
def expand_integer_conv(node: Value) -> Array | None:
    (x, filter), geometry, fill = node.operands, node.params["geometry"], node.params["fill"]
    weights: Array = filter.params["array"] if filter.prim == "const" else filter
    groups = x.shape[-1] // filter.shape[-2]
    if groups > 1 and filter.shape[-2] == 1 and filter.size <= _MAX_TAPS * filter.shape[-1]:
        return _depthwise(x, weights, geometry, fill)
    if filter.shape[-1] == groups:
        return None
    if filter.dtype == np.int8:
        return p.reshape(_dense(x, weights, geometry, fill), node.shape)
    if filter.prim != "const" or groups > 1 or int(weights.max()) - int(weights.min()) > 255:
        return None
    # Weights with a zero point fit in a byte once they are shifted, which adds a multiple of each window's sum.
    shift = int(weights.min()) + 128
    sums = p.pad_space(p.reduce_sum(p.cast(x, _INT32), -1, keepdims=True), geometry.padding, fill * x.shape[-1])
    sums = p.reduce_sum(p.windows(sums, filter.shape[:-2], *geometry[:2]), range(x.ndim - 1, 2 * x.ndim - 3))
    # It is ready before the product, so that it can be added to each tile.
    return _laid_out(sums * shift) + p.integer_conv(x, (weights - shift).astype(np.int8), geometry, fill)


def _dense(x: Array, weights: Array, geometry: p.Geometry, fill: int) -> Array:
    (strides, dilations, padding), (*window, channels, outputs) = geometry, weights.shape
    groups, weights = x.shape[-1] // channels, p.moveaxis(weights, -1, 0)
    if channels % 4 and groups == 1 and window[-1] > 1 and dilations[-1] == 1:
        # A window's row is one run of bytes. It is made longer, with zeros for weights, instead of each pixel.
        run, extra = window[-1] * channels, -window[-1] * channels % 4
        counts = p.window_counts(
            tuple(n + sum(pair) for n, pair in zip(x.shape[1:-1], padding)), tuple(window), strides, dilations
        )
        x = _laid_out(p.pad_space(x, [*padding[:-1], (padding[-1][0], padding[-1][1] - extra // -channels)], fill))
        x, strides = p.reshape(x, (*x.shape[:-2], -1, 1)), (*strides[:-1], strides[-1] * channels)
        patches = p.windows(x, (*window[:-1], run + extra), strides, dilations)
        patches = p.slice(patches, (0,) * patches.ndim, (x.shape[0], *counts, *patches.shape[len(counts) + 1 :]))
        weights = p.expand_dims(_pad_last(p.reshape(weights, (outputs, *window[:-1], run)), extra), -1)
    else:
        x = _pad_last(p.reshape(x, (*x.shape[:-1], groups, channels)), -channels % 4) if channels % 4 else x
        x = p.reshape(x, (*x.shape[: len(window) + 1], -1))
        patches = p.windows(_laid_out(p.pad_space(x, padding, fill)), tuple(window), strides, dilations)
        weights = _pad_last(weights, -channels % 4)
    patches = p.reshape(patches, (*patches.shape[:-1], groups, -1))
    weights = p.reshape(_laid_out(weights), (groups, -1, *weights.shape[1:]))
    positions, taps = "uvwxyz"[: len(window)], "UVWXYZ"[: len(window)]
    shape = (*patches.shape[: len(window) + 1], groups, outputs // groups)
    return emit("dot", [patches, weights], shape, _INT32, spec=f"n{positions}{taps}gc,go{taps}c->n{positions}go")


def _depthwise(x: Array, weights: Array, geometry: p.Geometry, fill: int) -> Array:
    window, outputs = weights.shape[:-2], weights.shape[-1]
    repeated = p.broadcast_to(p.expand_dims(x, -1), (*x.shape, outputs // x.shape[-1]))
    x = _laid_out(p.pad_space(p.reshape(repeated, (*x.shape[:-1], outputs)), geometry.padding, fill))
    patches = p.windows(x, window, geometry.strides, geometry.dilations)
    weights = p.broadcast_to(lift(p.cast(p.reshape(weights, (*window, outputs)), _INT32)), patches.shape)
    taps = [(..., *tap, slice(None)) for tap in np.ndindex(window)]
    return functools.reduce(p.add, (p.multiply_short(p.cast(patches[tap], _INT32), weights[tap]) for tap in taps))


@INTEGERS.on("bitcast")
def undo_bitcast(node: Value) -> Array | None:
    (x,) = node.operands
    return p.bitcast(x.operands[0], node.dtype) if x.prim == "bitcast" and x.dtype.kind in "iu" else None


@INTEGERS.on("xor")
def undo_xor(node: Value) -> Array | None:
    """With the rule above, it keeps int8 values that pass from one product to the next in their unsigned form."""
    x, mask = node.operands
    return (
        x.operands[0]
        if x.prim == "xor" and uniform(mask) is not None and uniform(mask) == uniform(x.operands[1])
        else None
    )
