"""Arithmetic on quantised values, in primitives: rounding to a grid, and products with integer sums.

Rounding follows XNNPACK, LiteRT's default kernels: an int32 sum is scaled in float32, and ties go to even.
Bytes are worked on in unsigned form, which is what dot-product instructions take.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from headrace._src import prims as p
from headrace._src.lite import model
from headrace._src.prims import Array

F32, I32 = np.dtype(np.float32), np.dtype(np.int32)
RANGES = {"NONE": (-math.inf, math.inf), "RELU": (0.0, math.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}
POINTWISE = p.Geometry((1,), (1,), ((0, 0),))
# Adding this to a float32 below 2^22 rounds it, and leaves the integer in the low bits.
_ROUNDER = np.float32(3 << 22)
_ROUNDER_BITS = int(_ROUNDER.view(I32))


class Grid(NamedTuple):
    """The real numbers that a tensor's integers stand for. With several scales, they run along `axis`."""

    dtype: np.dtype
    scales: np.ndarray
    zero_points: np.ndarray
    axis: int = 0

    @property
    def scale(self) -> np.float32:
        if len(self.scales) > 1:
            raise NotImplementedError("this tensor may have only one scale, not one for each channel")
        return self.scales[0]

    @property
    def zero(self) -> int:
        """The zero point of the `unsigned` form."""
        if (self.zero_points != self.zero_points[0]).any():
            raise NotImplementedError("this tensor may have only one zero point, not one for each channel")
        return int(self.zero_points[0]) + 128 * (self.dtype == np.int8)

    def same(self, other: Grid) -> bool:
        return self.dtype == other.dtype and all(map(np.array_equal, self[1:3], other[1:3]))

    def along(self, values: np.ndarray, rank: int) -> Any:
        return values[0] if len(values) == 1 else values.reshape(-1, *(1,) * (rank - 1 - self.axis))


def grid_of(tensor: model.Tensor | None) -> Grid | None:
    """None unless the tensor is quantised."""
    q = tensor and tensor.quantization
    if tensor is None or not q or "INT" not in tensor.type:
        return None
    if q.details and q.details[0] == "BlockwiseQuantization" and tensor.data:
        return None  # Such a constant is made real as it is read.
    if q.details:
        raise NotImplementedError(f"tensor {tensor.name!r} has {q.details[0]}, which is not supported")
    if not any(q.scale):
        return None
    if not all(0 <= scale < math.inf for scale in q.scale) or max(map(abs, q.zero_point)) > 65535:
        raise ValueError(f"tensor {tensor.name!r} has a scale or a zero point that is out of range")
    return Grid(model.DTYPES[tensor.type], np.array(q.scale, F32), np.array(q.zero_point, I32), q.dimension)


def unsigned(x: Array) -> Array:
    """An int8 as the uint8 that is 128 more. Other types are left alone."""
    return p.bitcast(x, np.uint8) ^ np.uint8(128) if x.dtype == np.int8 else x


def _stored(x: Array, dtype: np.dtype) -> Array:
    """From an int32 in `unsigned` form."""
    return p.bitcast(p.cast(x, np.uint8) ^ np.uint8(128), dtype) if dtype == np.int8 else p.cast(x, dtype)


def _plus(x: Array, number: int) -> Array:
    return x + np.int32(number) if number else x


def centered(x: Array, grid: Grid) -> Array:
    """The int32 steps from zero."""
    return _plus(p.cast(unsigned(x), I32), -grid.zero)


def dequantize(x: Array, grid: Grid | None) -> Array:
    """The real values. Of what is not quantised, only half precision changes."""
    if grid is None:
        return p.widen(x)
    if len(grid.scales) == 1 and x.dtype.itemsize < 4:
        return p.cast(centered(x, grid), F32) * grid.scale
    return (p.cast(x, F32) - grid.along(grid.zero_points.astype(F32), x.ndim)) * grid.along(grid.scales, x.ndim)


def limits(grid: Grid, activation: str) -> tuple[int, int]:
    """The least and most steps from zero that a result may have."""
    if activation not in RANGES:
        raise NotImplementedError(f"the fused activation {activation} is not supported on integers")
    kind, zero = np.iinfo(grid.dtype), int(grid.zero_points[0])
    low, high = (np.trunc(x / grid.scale + math.copysign(0.5, x)) for x in RANGES[activation])
    return int(max(low, kind.min - zero)), int(min(high, kind.max - zero))


def saturate(steps: Array, grid: Grid, activation: str = "NONE") -> Array:
    """Stores int32 steps from zero."""
    return _stored(_plus(p.clamp(steps, *map(np.int32, limits(grid, activation))), grid.zero), grid.dtype)


def round_steps(steps: Array, grid: Grid, activation: str = "NONE") -> Array:
    """Stores float32 steps from zero."""
    low, high = limits(grid, activation)
    if grid.dtype.itemsize > 2:
        return p.cast(p.clamp(p.rint(steps), F32.type(low), F32.type(high)) + F32.type(grid.zero), grid.dtype)
    bits = p.clamp(p.bitcast(steps + _ROUNDER, I32), np.int32(_ROUNDER_BITS + low), np.int32(_ROUNDER_BITS + high))
    return _stored(_plus(bits, grid.zero), grid.dtype)


def quantize(x: Array, grid: Grid | None, activation: str = "NONE") -> Array:
    """The nearest point of the grid to each real value, or with no grid the value itself."""
    if grid is None:
        return activate(x, activation)
    if len(grid.scales) == 1:
        return round_steps(x * (1 / grid.scale), grid, activation)
    steps = p.rint(x / grid.along(grid.scales, x.ndim)) + grid.along(grid.zero_points.astype(F32), x.ndim)
    return p.cast(steps, grid.dtype)


def requantize(x: Array, old: Grid, new: Grid) -> Array:
    """The same values on another grid."""
    if old.same(new):
        return x
    if old.scale == new.scale:
        return saturate(centered(x, old), new)
    return round_steps(p.cast(centered(x, old), F32) * (old.scale / new.scale), new)


def activate(x: Array, activation: str) -> Array:
    """Applies a fused activation to values that are not quantised."""
    if activation == "TANH":
        return p.tanh(x)
    if activation not in RANGES:
        raise NotImplementedError(f"the fused activation {activation} is not supported")
    low, high = RANGES[activation]
    x = p.maximum(x, x.dtype.type(low)) if low > -math.inf else x
    return p.minimum(x, x.dtype.type(high)) if high < math.inf else x


def add(x: Array, y: Array, sign: int, grids: list[Grid], activation: str) -> Array:
    """x + sign * y, with multipliers of 21 bits. `grids` are of x, y and the result."""
    ratios = [float(grid.scale / grids[2].scale) for grid in grids[:2]]
    if x.dtype.itemsize > 1 or not all(2**-10 <= ratio < 2**8 for ratio in ratios):
        return quantize(dequantize(x, grids[0]) + dequantize(y, grids[1]) * F32.type(sign), grids[2], activation)
    shift = 21 - math.frexp(max(ratios))[1]
    first, second = round(ratios[0] * 2**shift), sign * round(ratios[1] * 2**shift)
    total = p.cast(unsigned(x), I32) * np.int32(first) + p.cast(unsigned(y), I32) * np.int32(second)
    total = _plus(total, 2 ** (shift - 1) - first * grids[0].zero - second * grids[1].zero)
    return saturate(p.shift_right(total, np.int32(shift)), grids[2], activation)


def _weights(filter: Array, grid: Grid) -> Array:
    """Steps from zero, in a byte if they fit."""
    if filter.dtype.itemsize > 1:
        raise NotImplementedError(f"quantised weights of {filter.dtype} are not supported")
    if filter.dtype == np.int8 and not grid.zero_points.any():
        return filter
    return p.cast(centered(filter, grid), np.int16)


def _totals(weights: Array) -> Array:
    if not p.traced(weights):  # With no copy of the whole in int32.
        return weights.sum(tuple(range(weights.ndim - 1)), I32)
    return p.reduce_sum(p.cast(weights, I32), range(weights.ndim - 1))


def sums(x: Array, grid: Grid, filter: Array, filter_grid: Grid, moves: p.Geometry, bias: Array | None = None) -> Array:
    """The exact convolution of both operands' steps from zero, plus `bias`: int32, or int64 for int16 inputs."""
    weights = _weights(filter, filter_grid)
    totals = _totals(weights)
    if x.dtype.itemsize == 1:
        offset = totals * np.int32(-grid.zero)
        return p.integer_conv(unsigned(x), weights, moves, grid.zero) + (
            offset if bias is None else offset + p.cast(bias, I32)
        )
    if x.dtype != np.int16:
        raise NotImplementedError(f"quantised inputs of {x.dtype} are not supported")
    raised = _plus(p.cast(x, I32), 32768)
    high, low = (
        p.cast(p.integer_conv(p.cast(part, np.uint8), weights, moves, zero) - totals * np.int32(zero), np.int64)
        for part, zero in zip((p.shift_right(raised, np.int32(8)), raised), divmod(grid.zero + 32768, 256))
    )
    total = high * np.int64(256) + low
    return total if bias is None else total + p.cast(bias, np.int64)


def channel_scales(grid: Grid, outputs: int) -> Any:
    if len(grid.scales) not in (1, outputs):
        raise ValueError(f"the weights have {len(grid.scales)} scales for {outputs} output channels")
    return grid.along(grid.scales, 0)


def _dynamic_conv(x: Array, filter: Array, filter_grid: Grid, moves: p.Geometry) -> Array:
    """Quantises each item of a batch of floats over its own range, so that the product is of bytes."""
    if filter.dtype == np.uint8 and not filter_grid.zero:  # Early converters stored signed weights under this type.
        filter = p.bitcast(filter, np.int8)
    weights, axes, zero = _weights(filter, filter_grid), range(1, x.ndim), F32.type(0)
    low = p.minimum(p.reduce_min(x, axes, keepdims=True), zero)
    span = p.maximum(p.reduce_max(x, axes, keepdims=True), zero) - low
    factor = F32.type(255) / p.select(span > F32.type(1e-30), span, F32.type(255))
    offset = p.bitcast(_ROUNDER - low * factor, I32) - np.int32(_ROUNDER_BITS)
    steps = p.bitcast(p.pad_space(x, moves.padding) * factor + _ROUNDER, I32) + (offset - np.int32(_ROUNDER_BITS))
    moves = moves._replace(padding=((0, 0),) * len(moves.padding))
    total = p.integer_conv(p.cast(p.clamp(steps, np.int32(0), np.int32(255)), np.uint8), weights, moves)
    unit = 1 / factor + (span - span)  # A NaN or an infinity in the input must show in the output.
    return p.cast(total - offset * _totals(weights), F32) * unit * channel_scales(filter_grid, filter.shape[-1])


def real_conv(x: Array, grid: Grid | None, filter: Array, filter_grid: Grid | None, moves: p.Geometry) -> Array:
    """A convolution as floats, whichever of its operands are quantised. Scales run along the filter's last axis."""
    if filter_grid is None:
        if not p.is_float(filter.dtype):
            raise ValueError(f"the weights are {filter.dtype} but have no scale")
        return p.conv(dequantize(x, grid), p.widen(filter), moves)
    scales = channel_scales(filter_grid, filter.shape[-1])
    if grid is not None:
        return p.cast(sums(x, grid, filter, filter_grid, moves), F32) * (grid.scale * scales)
    if filter.shape[-2] == 1:  # Each input is used too few times to repay quantising it.
        return p.conv(p.widen(x), dequantize(filter, filter_grid._replace(axis=filter.ndim - 1)), moves)
    return _dynamic_conv(p.widen(x), filter, filter_grid, moves)


def real_product(x: Array, grid: Grid | None, weights: Array, weights_grid: Grid | None) -> Array:
    """[..., inputs] by [outputs, inputs], as floats."""
    rows, filter = as_conv(x, weights)
    return p.reshape(real_conv(rows, grid, filter, weights_grid, POINTWISE), (*x.shape[:-1], weights.shape[0]))


def product_sums(x: Array, grid: Grid, weights: Array, weights_grid: Grid, bias: Array | None = None) -> Array:
    """The same product as `sums`."""
    rows, filter = as_conv(x, weights)
    return p.reshape(sums(rows, grid, filter, weights_grid, POINTWISE, bias), (*x.shape[:-1], weights.shape[0]))


def as_conv(x: Array, weights: Array) -> tuple[Array, Array]:
    """The input and filter for which a `POINTWISE` convolution is a product with [outputs, inputs]."""
    if weights.ndim != 2 or x.shape[-1:] != weights.shape[1:] or not weights.shape[1]:
        raise ValueError(f"an input of shape {list(x.shape)} does not fit weights of shape {list(weights.shape)}")
    return p.reshape(x, (math.prod(x.shape[:-1]), 1, x.shape[-1])), p.expand_dims(p.transpose(weights, (1, 0)), 0)
