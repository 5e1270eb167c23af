"""Measures of an image's edges, and of how alike two images are."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src.api.image.color import convert_image_dtype
from headrace._src.api.image.geometry import as_images
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor

_STILL = (1, 1, 1, 1)
_SOBEL = np.outer([-1, 0, 1], [1, 2, 1])


def _comparable(a: Any, b: Any, max_val: Any) -> list[Any]:
    """Two images and their largest value, all on the scale of float32."""
    a, b = convert_to_tensor(a), convert_to_tensor(b)
    a.shape.with_rank_at_least(3)[-3:].assert_is_compatible_with(b.shape.with_rank_at_least(3)[-3:])
    return [convert_image_dtype(x, dtypes.float32) for x in (a, b, raw.Cast(max_val, a.dtype))]


def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Tensor:
    """The peak signal-to-noise ratio of each pair of images, in decibels."""
    a, b, peak = _comparable(a, b, max_val)
    error = raw.Mean(raw.SquaredDifference(a, b), (-3, -2, -1))
    return raw.Mul(2 * raw.Log(peak) - raw.Log(error), 10 / math.log(10), name)


def _as_batch(function: Any, x: Any) -> Tensor:
    """Applies a function of one batch of images to images with any number of batch axes."""
    shape = raw.Shape(x)
    y = function(raw.Reshape(x, raw.ConcatV2([[-1], shape[-3:]], 0)))
    return raw.Reshape(y, raw.ConcatV2([shape[:-3], raw.Shape(y)[1:]], 0))


def _similarity(a: Any, b: Any, peak: Any, size: int, sigma: float, k1: float, k2: float) -> tuple[Any, Any]:
    """The local structural similarity, and its factor for contrast and structure."""
    shape = raw.Shape(a)
    raw.Assert(raw.All(shape[-3:-1] >= size, 0), ["The images are smaller than the filter:", shape, size])
    bell = raw.Softmax(
        np.float32(-0.5 * (np.arange(size) - (size - 1) / 2) ** 2) / raw.Square(raw.Cast(sigma, a.dtype))
    )
    column = raw.Tile(raw.Reshape(bell, (size, 1, 1, 1)), [1, 1, shape[-1], 1])

    def blur(x: Tensor) -> Tensor:
        x = raw.DepthwiseConv2dNative(x, column, _STILL, "VALID")
        return raw.DepthwiseConv2dNative(x, raw.Transpose(column, (1, 0, 2, 3)), _STILL, "VALID")

    mean_a, mean_b, product, energy = (_as_batch(blur, x) for x in (a, b, a * b, a * a + b * b))
    cross, squares = 2 * mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    c1, c2 = raw.Square(k1 * peak), raw.Square(k2 * peak)
    structure = (2 * product - cross + c2) / (energy - squares + c2)
    return (cross + c1) / (squares + c1) * structure, structure


def ssim(
    img1: Any, img2: Any, max_val: Any, filter_size: int = 11, filter_sigma: float = 1.5, k1: float = 0.01,
    k2: float = 0.03, return_index_map: bool = False,
) -> Tensor:  # fmt: skip
    """The structural similarity (Wang et al., 2004) of each pair of images, or of each place in them."""
    a, b, peak = _comparable(img1, img2, max_val)
    local, _ = _similarity(a, b, peak, filter_size, filter_sigma, k1, k2)
    return raw.Mean(local, -1 if return_index_map else (-3, -2, -1))


def ssim_multiscale(
    img1: Any, img2: Any, max_val: Any, power_factors: Any = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333),
    filter_size: int = 11, filter_sigma: float = 1.5, k1: float = 0.01, k2: float = 0.03,
) -> Tensor:  # fmt: skip
    """Structural similarity over images that are halved again for each of `power_factors`."""
    a, b, peak = _comparable(img1, img2, max_val)
    factors = []
    for level in range(len(power_factors)):
        if level:
            a, b = (_as_batch(lambda x: raw.AvgPool(x, (1, 2, 2, 1), (1, 2, 2, 1), "SAME"), x) for x in (a, b))
        local, structure = _similarity(a, b, peak, filter_size, filter_sigma, k1, k2)
        factors.append(raw.Relu(raw.Mean(local if level == len(power_factors) - 1 else structure, (-3, -2))))
    return raw.Mean(raw.Prod(raw.Pack(factors, -1) ** power_factors, -1), -1)


def total_variation(images: Any, name: str | None = None) -> Tensor:
    """The sum, for each image, of the absolute differences between neighbouring pixels."""
    x, axes = as_images(images, needs_rank=False), (-3, -2, -1)
    x = raw.Cast(x, dtypes.int64) if x.dtype.is_unsigned else x  # A difference would wrap round.
    down, across = x[..., 1:, :, :] - x[..., :-1, :, :], x[..., 1:, :] - x[..., :-1, :]
    return raw.AddV2(raw.Sum(abs(down), axes), raw.Sum(abs(across), axes), name)


def image_gradients(image: Any) -> tuple[Tensor, Tensor]:
    """The differences to the next row and to the next column of a batch, with zeros after the last."""
    x = convert_to_tensor(image)
    if x.ndim != 4:
        raise ValueError(f"`image` must be a 4D tensor, whose rank must be known, but has shape {x.shape}.")
    down = raw.Pad(x[:, 1:] - x[:, :-1], ((0, 0), (0, 1), (0, 0), (0, 0)))
    return down, raw.Pad(x[:, :, 1:] - x[:, :, :-1], ((0, 0), (0, 0), (0, 1), (0, 0)))


def sobel_edges(image: Any) -> Tensor:
    """The vertical and horizontal Sobel responses of a batch, on a new last axis."""
    x = convert_to_tensor(image)
    shape, kernels = raw.Shape(x), convert_to_tensor(np.stack([_SOBEL, _SOBEL.T], -1)[:, :, None], x.dtype)
    padded = raw.MirrorPad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), "REFLECT")
    edges = raw.DepthwiseConv2dNative(padded, raw.Tile(kernels, [1, 1, shape[-1], 1]), _STILL, "VALID")
    return raw.Reshape(edges, raw.ConcatV2([shape, [2]], 0))
