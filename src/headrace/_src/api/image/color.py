"""Pixel types, colour spaces and adjustments of colour."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.api.precision import widened
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.basic import shape_of

# Each row is one output channel. The weights are those of the NTSC and PAL standards.
_GRAY = np.array([[0.2989, 0.587, 0.114]])
_YIQ = np.array([[0.299, 0.587, 0.114], [0.59590059, -0.27455667, -0.32134392], [0.21153661, -0.52273617, 0.31119955]])
_YUV = np.array([[0.299, 0.587, 0.114], [-0.14714119, -0.28886916, 0.43601035], [0.61497538, -0.51496512, -0.10001026]])


def _saturated(x: Tensor, dtype: dtypes.DType) -> Tensor:
    low, high = max(dtype.min, x.dtype.min), x.dtype.numpy.type(min(dtype.max, x.dtype.max))
    if high.item() > dtype.max:  # The nearest float is just outside the integer type.
        high = np.nextafter(high, high.dtype.type(0))
    return raw.Maximum(raw.Minimum(x, high), x.dtype.numpy.type(low))


def convert_image_dtype(image: Any, dtype: Any, saturate: bool = False, name: str | None = None) -> Tensor:
    """Changes the type and the scale: floats span [0, 1], and integers go up to their largest value."""
    image, dtype = convert_to_tensor(image), dtypes.as_dtype(dtype)
    source = image.dtype
    if not (dtype.is_floating or dtype.is_integer):
        raise AttributeError(f"dtype must be either floating point or integer, but is {dtype.name}")
    if source is dtype:
        return image
    if dtype.is_floating and dtype.size == 2 and source.is_integer and source.size > 1:  # It cannot hold the scale.
        return raw.Cast(convert_image_dtype(image, dtypes.float32), dtype, name=name)
    if dtype.is_floating:
        image = raw.Cast(image, dtype)
        return image if source.is_floating else raw.Mul(image, 1.0 / source.max, name)
    if source.is_floating:
        image = (widened(image) if dtype.size > 1 else image) * (dtype.max + 0.5)
    elif source.max > dtype.max:
        image = image // ((int(source.max) + 1) // (int(dtype.max) + 1))
    image = raw.Cast(_saturated(image, dtype) if saturate else image, dtype)
    if source.is_integer and source.max < dtype.max:
        return raw.Mul(image, (int(dtype.max) + 1) // (int(source.max) + 1), name)
    return image


def _in_floats(function: Callable[[Tensor], Tensor], image: Any, saturate: bool = True) -> Tensor:
    image = convert_to_tensor(image)
    floats = image if image.dtype.is_floating else convert_image_dtype(image, dtypes.float32)
    return convert_image_dtype(function(floats), image.dtype, saturate)


def _mixed(images: Any, weights: np.ndarray) -> Tensor:
    x = convert_to_tensor(images)
    if x._dims:
        shapes.same_size(x._dims[-1], 3, "the channels")
    pixels = raw.MatMul(raw.Reshape(x, (-1, 3)), convert_to_tensor(weights.T, x.dtype))
    result = raw.Reshape(pixels, raw.ConcatV2([raw.Shape(x)[:-1], [len(weights)]], 0))
    result.set_shape(x.shape[:-1].concatenate([len(weights)]))
    return result


def rgb_to_grayscale(images: Any, name: str | None = None) -> Tensor:
    """Turns three channels into one, of their brightness."""
    return _in_floats(lambda x: _mixed(x, _GRAY), images, False)


def grayscale_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """Repeats the one channel three times."""
    x = convert_to_tensor(images)
    if x._dims is not None and (len(x._dims) < 2 or x._dims[-1] not in (None, 1)):
        raise ValueError(f"A grayscale image must be at least two-dimensional with a last size of 1, not {x.shape}.")
    rgb = raw.ConcatV2([x, x, x], -1, name)
    rgb.set_shape(x._dims and (*x._dims[:-1], 3))
    return rgb


def rgb_to_hsv(images: Any, name: str | None = None) -> Tensor:
    """Converts to hue, saturation and value, each in [0, 1]."""
    return raw.RGBToHSV(images, name)


def hsv_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """The inverse of `rgb_to_hsv`."""
    return raw.HSVToRGB(images, name)


def rgb_to_yiq(images: Any) -> Tensor:
    """Converts to the YIQ colour space."""
    return _mixed(images, _YIQ - [[0, 0, 0], [0, 0, 0], [3.661e-5, 0, 0]])  # TensorFlow rounds this one weight.


def yiq_to_rgb(images: Any) -> Tensor:
    """The inverse of `rgb_to_yiq`."""
    return _mixed(images, np.linalg.inv(_YIQ))


def rgb_to_yuv(images: Any) -> Tensor:
    """Converts to the YUV colour space."""
    return _mixed(images, _YUV)


def yuv_to_rgb(images: Any) -> Tensor:
    """The inverse of `rgb_to_yuv`."""
    return _mixed(images, np.linalg.inv(_YUV))


def adjust_brightness(image: Any, delta: Any) -> Tensor:
    """Adds `delta`, on the scale where floats span [0, 1]."""
    return _in_floats(lambda x: x + raw.Cast(delta, x.dtype), image)


def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    """Scales each pixel's distance from the mean of its channel."""
    return _in_floats(lambda x: raw.AdjustContrastv2(x, contrast_factor), images)


def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Tensor:
    """Returns `gain * image ** gamma`, on the scale where floats span [0, 1]."""
    if isinstance(gamma, (int, float)) and gamma < 0:
        raise ValueError("Gamma should be a non-negative real number.")
    if hasattr(gamma, "__tf_tensor__"):
        raw.Assert(raw.All(raw.Reshape(gamma >= 0, (-1,)), 0), ["`gamma` must not be negative, but is", gamma])
    return _in_floats(lambda x: x**gamma * gain, image)


def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Tensor:
    """Turns the hue by `delta` of a full circle."""
    if isinstance(delta, (int, float)) and not -1 <= delta <= 1:
        raise ValueError(f"`delta` must be in the interval [-1, 1], but is {delta}.")
    return _in_floats(lambda x: raw.AdjustHue(x, delta, name), image, False)


def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Tensor:
    """Multiplies the saturation, and clips it to [0, 1]."""
    return _in_floats(lambda x: raw.AdjustSaturation(x, saturation_factor, name), image, False)


def per_image_standardization(image: Any) -> Tensor:
    """Scales each image to a mean of 0 and a variance of 1, as float32."""
    x, axes = raw.Cast(image, dtypes.float32), (-3, -2, -1)
    if x.ndim is not None and x.ndim < 3:
        raise ValueError(f"`image` must be at least three-dimensional, but has shape {x.shape}.")
    centered = x - raw.Mean(x, axes, True)
    least = raw.Rsqrt(raw.Cast(raw.Prod(shape_of(x)[-3:], 0), dtypes.float32))
    return centered / raw.Maximum(raw.Sqrt(raw.Mean(raw.Square(centered), axes, True)), least)
