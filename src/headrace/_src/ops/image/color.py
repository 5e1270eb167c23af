"""Conversions between RGB and HSV, and adjustments of hue, saturation and contrast."""

from __future__ import annotations

from typing import Any

from headrace._src import prims as p
from headrace._src.base.dtypes import FLOATS
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.definitions import gradients_of
from headrace._src.prims import Array


def _colors(images: Operand, *amounts: Operand) -> Shape:
    for amount in amounts:
        shapes.with_rank(amount, 0, "the amount")
    dims = shapes.with_min_rank(images, 3 if amounts else 1, "images")
    return dims and (*dims[:-1], shapes.same_size(dims[-1], 3, "the channels"))


def _channels(images: Array) -> list[Array]:
    return [p.widen(images[..., channel]) for channel in range(3)]


def _hue_and_range(images: Array) -> tuple[Array, Array, Array]:
    """The hue in [0, 1), the largest channel, and how far below that the smallest is."""
    red, green, blue = _channels(images)
    value = p.maximum(p.maximum(red, green), blue)
    spread = value - p.minimum(p.minimum(red, green), blue)
    others = p.select(p.equal(green, value), (blue - red) / spread + 2, (red - green) / spread + 4)
    hue = p.select(spread > 0, p.select(p.equal(red, value), (green - blue) / spread, others) / 6, 0)
    return p.select(hue < 0, hue + 1, hue), value, spread


def _to_rgb(hue: Array, value: Array, spread: Array, dtype: Any) -> Array:
    sector = hue * 6
    levels = p.abs(sector - 3) - 1, 2 - p.abs(sector - 2), 2 - p.abs(sector - 4)
    return p.cast(p.stack([value - spread * (1 - p.clamp(level, 0, 1)) for level in levels], -1), dtype)


@op("RGBToHSV(images: T) -> output: T", shape=_colors, T=FLOATS)
def rgb_to_hsv(images: Array) -> Array:
    hue, value, spread = _hue_and_range(images)
    return p.cast(p.stack([hue, p.select(value > 0, spread / value, 0), value], -1), images.dtype)


@rgb_to_hsv.gradient
def _rgb_to_hsv_gradient(op: Record, dy: Tensor) -> Any:
    def definition(images: Any) -> list[Tensor]:
        red, green, blue = raw.Unpack(images, 3, -1)
        value = raw.Maximum(raw.Maximum(red, green), blue)
        spread = value - raw.Minimum(raw.Minimum(red, green), blue)
        lead = raw.SelectV2(red == value, green - blue, raw.SelectV2(green == value, blue - red, red - green))
        return [raw.Pack([raw.DivNoNan(lead, 6 * spread), raw.DivNoNan(spread, value), value], -1)]

    return gradients_of(definition, op.inputs, [dy])


@op("HSVToRGB(images: T) -> output: T", shape=_colors, T=FLOATS)
def hsv_to_rgb(images: Array) -> Array:
    hue, saturation, value = _channels(images)
    return _to_rgb(hue, value, saturation * value, images.dtype)


@hsv_to_rgb.gradient
def _hsv_to_rgb_gradient(op: Record, dy: Tensor) -> Any:
    def definition(images: Any) -> list[Tensor]:
        hue, saturation, value = raw.Unpack(images, 3, -1)
        levels = raw.Pack([abs(hue * 6 - 3) - 1, 2 - abs(hue * 6 - 2), 2 - abs(hue * 6 - 4)], -1)
        return [value[..., None] * (1 - saturation[..., None] * (1 - raw.Minimum(raw.Relu(levels), 1)))]

    return gradients_of(definition, op.inputs, [dy])


@op("AdjustHue(images: T, delta: float32) -> output: T", shape=_colors, T=FLOATS)
def adjust_hue(images: Array, delta: Array) -> Array:
    hue, value, spread = _hue_and_range(images)
    hue = hue + p.cast(delta, hue.dtype)
    return _to_rgb(hue - p.floor(hue), value, spread, images.dtype)


@op("AdjustSaturation(images: T, scale: float32) -> output: T", shape=_colors, T=FLOATS)
def adjust_saturation(images: Array, scale: Array) -> Array:
    hue, value, spread = _hue_and_range(images)
    saturation = p.clamp(p.select(value > 0, spread / value, 0) * p.cast(scale, hue.dtype), 0, 1)
    return _to_rgb(hue, value, saturation * value, images.dtype)


def _contrast_shape(images: Operand, factor: Operand) -> Shape:
    shapes.with_rank(factor, 0, "contrast_factor")
    return shapes.with_min_rank(images, 3, "images")


@op("AdjustContrastv2(images: T, contrast_factor: float32) -> output: T", shape=_contrast_shape, T=FLOATS)
def adjust_contrast(images: Array, factor: Array) -> Array:
    x = p.widen(images)
    mean = p.reduce_sum(x, (-3, -2), keepdims=True) / (x.shape[-3] * x.shape[-2])
    return p.cast((x - mean) * p.cast(factor, x.dtype) + mean, images.dtype)


@adjust_contrast.gradient
def _adjust_contrast_gradient(op: Record, dy: Tensor) -> Any:
    images, factor = op.inputs
    dfactor = raw.Sum(raw.Reshape(dy * (images - raw.Mean(images, (-3, -2), True)), (-1,)), 0) if op.needs[1] else None
    return raw.AdjustContrastv2(dy, factor), dfactor if dfactor is None else raw.Cast(dfactor, factor.dtype)
