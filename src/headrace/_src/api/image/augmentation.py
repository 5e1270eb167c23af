"""Random changes to images, each with a stateless form that takes a seed of two integers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from headrace._src.api.image.codecs import adjust_jpeg_quality
from headrace._src.api.image.color import adjust_brightness, adjust_contrast, adjust_hue, adjust_saturation
from headrace._src.api.image.geometry import as_images
from headrace._src.api.random.stateful import uniform
from headrace._src.api.random.stateless import stateless_uniform
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.tracing.branches import cond

Sampler = Callable[..., Tensor]


def _stateful(seed: int | None) -> Sampler:
    return functools.partial(uniform, seed=seed)


def _stateless(seed: Any) -> Sampler:
    return functools.partial(stateless_uniform, seed=seed)


def _either_way(sample: Sampler, max_delta: Any, limit: float = float("inf")) -> Tensor:
    if not 0 <= max_delta <= limit:
        raise ValueError(f"`max_delta` must be non-negative and at most {limit}, but is {max_delta}.")
    return sample((), minval=-max_delta, maxval=max_delta)


def _factor(sample: Sampler, lower: Any, upper: Any) -> Tensor:
    if not 0 <= lower < upper:
        raise ValueError(f"`lower` must be non-negative and `upper` must be > lower, but they are {lower} and {upper}.")
    return sample((), minval=lower, maxval=upper)


def _quality(sample: Sampler, lowest: int, highest: int) -> Tensor:
    if not 0 <= lowest < highest <= 100:
        raise ValueError(f"The JPEG qualities must rise, and be between 0 and 100, but are {lowest} and {highest}.")
    return sample((), minval=lowest, maxval=highest, dtype=dtypes.int32)


def _flip(sample: Sampler, image: Any, axis: int) -> Tensor:
    x = as_images(image)
    if x.ndim == 3:
        return cond(sample(()) < 0.5, lambda: raw.ReverseV2(x, (axis,)), lambda: x)
    return raw.SelectV2(sample([raw.Shape(x)[0], 1, 1, 1]) > 0.5, raw.ReverseV2(x, (axis,)), x)


def _crop(sample: Sampler, value: Any, size: Any, name: str | None) -> Tensor:
    x, size = convert_to_tensor(value), convert_to_tensor(size, dtypes.int32)
    shape = raw.Shape(x)
    raw.Assert(raw.All(shape >= size, 0), ["Need value.shape >= size, got", shape, size])
    offset = sample(raw.Shape(shape), maxval=dtypes.int32.max, dtype=dtypes.int32) % (shape - size + 1)
    return raw.Slice(x, offset, size, name)


def random_brightness(image: Any, max_delta: Any, seed: int | None = None) -> Tensor:
    """`adjust_brightness` by up to `max_delta` either way."""
    return adjust_brightness(image, _either_way(_stateful(seed), max_delta))


def stateless_random_brightness(image: Any, max_delta: Any, seed: Any) -> Tensor:
    """`random_brightness` as the seed decides."""
    return adjust_brightness(image, _either_way(_stateless(seed), max_delta))


def random_hue(image: Any, max_delta: Any, seed: int | None = None) -> Tensor:
    """`adjust_hue` by up to `max_delta` either way."""
    return adjust_hue(image, _either_way(_stateful(seed), max_delta, 0.5))


def stateless_random_hue(image: Any, max_delta: Any, seed: Any) -> Tensor:
    """`random_hue` as the seed decides."""
    return adjust_hue(image, _either_way(_stateless(seed), max_delta, 0.5))


def random_contrast(image: Any, lower: Any, upper: Any, seed: int | None = None) -> Tensor:
    """`adjust_contrast` by a factor in [lower, upper)."""
    return adjust_contrast(image, _factor(_stateful(seed), lower, upper))


def stateless_random_contrast(image: Any, lower: Any, upper: Any, seed: Any) -> Tensor:
    """`random_contrast` as the seed decides."""
    return adjust_contrast(image, _factor(_stateless(seed), lower, upper))


def random_saturation(image: Any, lower: Any, upper: Any, seed: int | None = None) -> Tensor:
    """`adjust_saturation` by a factor in [lower, upper)."""
    return adjust_saturation(image, _factor(_stateful(seed), lower, upper))


def stateless_random_saturation(image: Any, lower: Any, upper: Any, seed: Any = None) -> Tensor:
    """`random_saturation` as the seed decides."""
    return adjust_saturation(image, _factor(_stateless(seed), lower, upper))


def random_jpeg_quality(image: Any, min_jpeg_quality: int, max_jpeg_quality: int, seed: int | None = None) -> Tensor:
    """`adjust_jpeg_quality` to a quality between the two."""
    return adjust_jpeg_quality(image, _quality(_stateful(seed), min_jpeg_quality, max_jpeg_quality))


def stateless_random_jpeg_quality(image: Any, min_jpeg_quality: int, max_jpeg_quality: int, seed: Any) -> Tensor:
    """`random_jpeg_quality` as the seed decides."""
    return adjust_jpeg_quality(image, _quality(_stateless(seed), min_jpeg_quality, max_jpeg_quality))


def random_flip_left_right(image: Any, seed: int | None = None) -> Tensor:
    """Reverses the columns of each image, half of the time."""
    return _flip(_stateful(seed), image, -2)


def stateless_random_flip_left_right(image: Any, seed: Any) -> Tensor:
    """`random_flip_left_right` as the seed decides."""
    return _flip(_stateless(seed), image, -2)


def random_flip_up_down(image: Any, seed: int | None = None) -> Tensor:
    """Reverses the rows of each image, half of the time."""
    return _flip(_stateful(seed), image, -3)


def stateless_random_flip_up_down(image: Any, seed: Any) -> Tensor:
    """`random_flip_up_down` as the seed decides."""
    return _flip(_stateless(seed), image, -3)


def random_crop(value: Any, size: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """A block of shape `size` from a random place."""
    return _crop(_stateful(seed), value, size, name)


def stateless_random_crop(value: Any, size: Any, seed: Any, name: str | None = None) -> Tensor:
    """`random_crop` as the seed decides."""
    return _crop(_stateless(seed), value, size, name)
