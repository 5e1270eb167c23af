"""Convolutions, dense products and pools, on floats and on integers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.core.registry import raw
from headrace._src.lite import quantized
from headrace._src.lite.calls import Call, in_floats, in_primitives, translates
from headrace._src.lite.quantized import F32, I32, POINTWISE
from headrace._src.ops.nn import windows
from headrace._src.prims import Array


def _geometry(options: dict[str, Any], space: Sequence[int], window: Sequence[int]) -> p.Geometry:
    axes = "dhw"[-len(window) :]
    strides = tuple(options[f"stride_{axis}"] for axis in axes)
    dilations = tuple(options.get(f"dilation_{axis}_factor", 1) for axis in axes)
    if len(space) != len(window) or min(*strides, *dilations, *window) < 1:
        raise ValueError(
            f"a window of {list(window)}, strides {strides} and dilations {dilations} do not fit {list(space)}"
        )
    if math.prod((taps - 1) * gap + size + 1 for size, taps, gap in zip(space, window, dilations)) >= 2**31:
        raise ValueError(f"a window of {list(window)} with dilations {dilations} is too large")
    return windows.geometry(space, window, strides, dilations, options["padding"])


def _biases(bias: Array | None, outputs: int) -> Array | None:
    if bias is not None and bias.size != outputs:
        raise ValueError(f"it has {bias.size} biases for {outputs} output channels")
    return None if bias is None else p.reshape(bias, (outputs,))


def _is_integer(call: Call, x: int) -> bool:
    return all(grid is not None for grid in (call.grid(x), call.grid(1), call.output_grid))


def _rescale(call: Call, sums: Array, x: int = 0) -> Array:
    scales = call.grid(x).scale * quantized.channel_scales(call.grid(1), sums.shape[-1]) / call.output_grid.scale
    return quantized.round_steps(p.cast(sums, F32) * scales, call.output_grid, call.activation)


def _finish(call: Call, real: Array, bias: Array | None, position: int = 2) -> Array:
    real = real if bias is None else real + quantized.dequantize(bias, call.grid(position))
    result = quantized.quantize(real, call.output_grid, call.activation)
    return p.cast(result, call.output_dtype.numpy) if call.output_dtype.is_floating else result


def _convolve(call: Call, x: Array, filter: Array, bias: Array | None, moves: p.Geometry | None = None) -> Array:
    """`filter` is [*window, channels / groups, outputs]."""
    channels, outputs = filter.shape[-2:]
    if x.ndim != filter.ndim or not channels or x.shape[-1] % channels or outputs % max(x.shape[-1] // channels, 1):
        raise ValueError(f"an input of shape {list(x.shape)} does not fit a filter of shape {list(filter.shape)}")
    moves, bias = moves or _geometry(call.options, x.shape[1:-1], filter.shape[:-2]), _biases(bias, outputs)
    if _is_integer(call, 0):
        return _rescale(call, quantized.sums(x, call.grid(0), filter, call.grid(1), moves, bias))
    return _finish(call, quantized.real_conv(x, call.grid(0), filter, call.grid(1), moves), bias)


def _of_rank(x: Array, rank: int) -> Array:
    if x.ndim != rank:
        raise ValueError(f"a tensor of shape {list(x.shape)} should have rank {rank}")
    return x


@translates("CONV_2D")
@in_primitives
def conv_2d(call: Call, x: Array, filter: Array, bias: Array | None = None) -> Array:
    return _convolve(call, x, p.moveaxis(_of_rank(filter, 4), 0, -1), bias)


@translates("DEPTHWISE_CONV_2D")
@in_primitives
def depthwise_conv_2d(call: Call, x: Array, filter: Array, bias: Array | None = None) -> Array:
    return _convolve(call, x, p.reshape(_of_rank(filter, 4), (*filter.shape[1:3], 1, filter.shape[3])), bias)


@translates("CONV_3D")
@in_primitives
def conv_3d(call: Call, x: Array, filter: Array, bias: Array | None = None) -> Array:
    return _convolve(call, x, _of_rank(filter, 5), bias)


@translates("FULLY_CONNECTED")
@in_primitives
def fully_connected(call: Call, x: Array, weights: Array, bias: Array | None = None) -> Array:
    if call.options["weights_format"] != "DEFAULT" or call.options["quant_spec"]:
        raise NotImplementedError("shuffled weights and a quant_spec are not supported")
    (outputs, depth), keep = _of_rank(weights, 2).shape, call.options["keep_num_dims"]
    if not depth or x.size % depth or keep and x.shape[-1:] != (depth,):
        raise ValueError(f"an input of shape {list(x.shape)} does not fit weights of shape {list(weights.shape)}")
    rows = x.shape[:-1] if keep else (x.size // depth,)
    x = p.reshape(x, (*rows, depth))
    return p.reshape(_convolve(call, *quantized.as_conv(x, weights), bias, POINTWISE), (*rows, outputs))


@translates("BATCH_MATMUL")
def batch_matmul(call: Call, x: Any, y: Any) -> Any:
    adj_x, adj_y, grid = call.options["adj_x"], call.options["adj_y"], call.grid(1)
    one_matrix = y.shape.rank == 2 and grid is not None and (len(grid.scales) == 1 or grid.axis == 1 - adj_y)
    both_bytes = _is_integer(call, 0) and x.dtype.size == 1 and len(grid.scales) == 1
    if y.dtype.size > 1 or not (one_matrix or both_bytes):
        product = in_floats(lambda call, x, y: raw.BatchMatMulV2(x, y, adj_x, adj_y))
        return product(
            call, *(raw.Cast(z, call.output_dtype) if call.grid(at) is None else z for at, z in enumerate((x, y)))
        )

    def body(x: Array, y: Array) -> Array:
        x, y = p.moveaxis(x, -1, -2) if adj_x else x, y if adj_y else p.moveaxis(y, -1, -2)
        if min(x.ndim, y.ndim) < 2 or x.shape[-1] != y.shape[-1]:
            raise ValueError(f"rows of shape {list(x.shape)} do not fit columns of shape {list(y.shape)}")
        if one_matrix and (not grid.zero_points.any() or not both_bytes):
            return p.reshape(_convolve(call, *quantized.as_conv(x, y), None, POINTWISE), (*x.shape[:-1], y.shape[0]))
        return _rescale(call, _batched_sums(x, call.grid(0), y, grid))

    return call.compute(body, [x, y])


def _batched_sums(x: Array, x_grid: quantized.Grid, y: Array, y_grid: quantized.Grid) -> Array:
    """[..., rows, depth] by [..., columns, depth], as a convolution with a group for each matrix."""
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (p.broadcast_to(z, batch + z.shape[-2:]) for z in (x, y))
    count, rows, (columns, depth) = math.prod(batch), x.shape[-2], y.shape[-2:]
    signed = p.bitcast(quantized.unsigned(y) ^ np.uint8(128), np.int8)
    symmetric = quantized.Grid(signed.dtype, y_grid.scales, np.zeros(1, I32))
    side_by_side = p.reshape(p.moveaxis(x, -2, 0), (rows, 1, count * depth))
    filter = p.expand_dims(p.transpose(p.reshape(signed, (count * columns, depth)), (1, 0)), 0)
    sums = quantized.sums(side_by_side, x_grid, filter, symmetric, POINTWISE)
    sums = p.moveaxis(p.reshape(sums, (rows, *batch, columns)), 0, -2)
    return sums + p.reduce_sum(quantized.centered(x, x_grid), -1, keepdims=True) * np.int32(128 - y_grid.zero)


def scatter_windows(options: dict[str, Any], patches: Array, window: Sequence[int], space: Sequence[int]) -> Array:
    """Adds up each position's window, given as [batch, *positions, *window, channels], in an image of `space`."""
    moves, positions = _geometry(options, space, window), patches.shape[1 : 1 + len(window)]
    full = tuple(max(n - 1, 0) * s + (taps - 1) * gap + 1 for n, taps, s, gap in zip(positions, window, *moves[:2]))
    if min(space) < 0 or math.prod(full) >= 2**31:
        raise ValueError(f"an output of {list(space)} does not fit strides of {moves.strides}")
    total = p.fold(patches, full, moves.strides, moves.dilations)
    return p.pad_space(total, [(-low, size + low - made) for size, made, (low, _) in zip(space, full, moves.padding)])


@translates("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transpose_conv(call: Call, shape: Any, filter: Any, x: Any, bias: Any = None) -> Any:
    flat = call.operator.code == "TRANSPOSE_CONV"

    def body(filter: Array, x: Array, bias: Array | None, shape: np.ndarray) -> Array:
        if not _is_integer(call, 2):
            x, filter = quantized.dequantize(x, call.grid(2)), quantized.dequantize(filter, call.grid(1))
        filter = p.moveaxis(_of_rank(filter, 4), 0, 2) if flat else _of_rank(filter, 5)
        *window, outputs, depth = filter.shape
        if _of_rank(x, filter.ndim).shape[-1] != depth or shape.shape != (x.ndim,):
            raise ValueError(f"an input of shape {list(x.shape)} does not fit a filter of shape {list(filter.shape)}")
        rows, weights = quantized.as_conv(x, p.reshape(filter, (-1, depth)))
        if _is_integer(call, 2):
            patches = quantized.sums(rows, call.grid(2), weights, call.grid(1), POINTWISE)
        else:
            patches = p.conv(rows, weights, POINTWISE)
        patches = p.reshape(patches, (*x.shape[:-1], *window, outputs))
        total, bias = scatter_windows(call.options, patches, window, shape.tolist()[1:-1]), _biases(bias, outputs)
        if not _is_integer(call, 2):
            return _finish(call, total, bias, 3)
        return _rescale(call, total if bias is None else total + p.cast(bias, total.dtype), 2)

    return call.compute(body, [filter, x, bias], sizes=[shape])


@translates("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
@in_primitives
def pool(call: Call, x: Array) -> Array:
    window, grid = (call.options["filter_height"], call.options["filter_width"]), call.grid(0)
    moves = _geometry(call.options, _of_rank(x, 4).shape[1:3], window)

    def reduce(combine: str, x: Array) -> Array:
        padded = p.pad_space(x, moves.padding, p.identity(combine, x.dtype))
        return p.reduce(combine, p.windows(padded, window, moves.strides, moves.dilations), (3, 4))

    if call.operator.code == "MAX_POOL_2D":
        if grid is None:
            return quantized.activate(reduce("maximum", x), call.activation)
        steps = p.cast(reduce("maximum", quantized.unsigned(x)), I32) - np.int32(grid.zero)
        return quantized.saturate(steps, grid, call.activation)
    counts: Any = np.int32(math.prod(window))
    if any(map(any, moves.padding)):  # Padding does not count.
        sides = p.window_counts(
            tuple(n + sum(pair) for n, pair in zip(x.shape[1:3], moves.padding)), window, *moves[:2]
        )
        starts = [np.arange(n) * stride - low for n, stride, (low, _) in zip(sides, moves.strides, moves.padding)]
        covered = [np.minimum(at + taps, n) - np.maximum(at, 0) for at, taps, n in zip(starts, window, x.shape[1:3])]
        counts = np.outer(*covered).astype(I32)[..., None]
    if call.operator.code == "L2_POOL_2D":
        return quantized.activate(p.sqrt(reduce("add", x * x) / counts.astype(x.dtype)), call.activation)
    if grid is None:
        return quantized.activate(reduce("add", x) / counts.astype(x.dtype), call.activation)
    total = reduce("add", p.cast(x, I32))
    mean = p.divide(total + p.select(total > 0, counts // 2, -(counts // 2)), counts)
    return quantized.saturate(mean - grid.zero_points[0], grid, call.activation)
