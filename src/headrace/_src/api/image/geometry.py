"""Resizes, crops, pads, flips and turns an image or a batch of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.static import static_value
from headrace._src.core.tensor import Tensor


class ResizeMethod:
    """The names of the methods that `resize` takes."""

    BILINEAR = "bilinear"
    NEAREST_NEIGHBOR = "nearest"
    BICUBIC = "bicubic"
    AREA = "area"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    GAUSSIAN = "gaussian"
    MITCHELLCUBIC = "mitchellcubic"


def as_images(image: Any, needs_rank: bool = True) -> Tensor:
    """Converts an image or a batch. If the caller needs a rank and there is none, it is taken to be an image."""
    x = convert_to_tensor(image)
    if x.ndim is None and needs_rank:
        return raw.EnsureShape(x, (None,) * 3)
    if x.ndim not in (None, 3, 4):
        raise ValueError(f"'image' (shape {x.shape}) must have either 3 or 4 dimensions.")
    return x


def _plain(value: Any) -> Any:
    """A Python number if the value is known now, so that the shapes that follow from it are known too."""
    known = static_value(value) if isinstance(value, Tensor) else value
    return value if known is None else known.item() if isinstance(known, (np.ndarray, np.generic)) else known


def _extent(x: Any) -> list[Any]:
    return [raw.Shape(x)[axis] if x._dims[axis] is None else x._dims[axis] for axis in (-3, -2)]


def _float(value: Any, dtype: dtypes.DType = dtypes.float32) -> Any:
    return raw.Cast(value, dtype) if isinstance(value, Tensor) else dtype.numpy.type(value)


def _whole(value: Any) -> Any:
    return raw.Cast(value, dtypes.int32) if isinstance(value, Tensor) else int(value)


def _larger(a: Any, b: Any) -> Any:
    return raw.Maximum(a, b) if isinstance(a, Tensor) or isinstance(b, Tensor) else max(a, b)


def _require(condition: Any, message: str) -> None:
    if isinstance(condition, Tensor):
        raw.Assert(condition, [message])
    elif not condition:
        raise ValueError(message)


def _with_extent(result: Tensor, like: Any, *extent: Any) -> Tensor:
    known = [size if isinstance(size, int) else None for size in extent]
    result.set_shape((*like._dims[:-3], *known, like._dims[-1]))
    return result


def _resize_batch(x: Tensor, size: Any, method: str, antialias: bool, name: str | None) -> Tensor:
    if method == "nearest":
        return raw.ResizeNearestNeighbor(x, size, False, True, name)
    if method == "area":
        return raw.ResizeArea(x, size, False, name)
    if method in ("bilinear", "bicubic") and not antialias:
        return (raw.ResizeBilinear if method == "bilinear" else raw.ResizeBicubic)(x, size, False, True, name)
    if method not in ("bilinear", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"):
        raise ValueError(f"Resize method is not implemented: {method}")
    kernel = {"bilinear": "triangle", "bicubic": "keyscubic"}.get(method, method)
    scale = raw.Cast(size, dtypes.float32) / raw.Cast(_extent(x), dtypes.float32)
    return raw.ScaleAndTranslate(x, size, scale, (0.0, 0.0), kernel, antialias, name)


def resize(
    images: Any, size: Any, method: str = ResizeMethod.BILINEAR, preserve_aspect_ratio: bool = False,
    antialias: bool = False, name: str | None = None,
) -> Tensor:  # fmt: skip
    """Resizes to (height, width), or to fit inside that. The result is float32, unless `method` is "nearest"."""
    x = convert_to_tensor(images)
    if x.ndim is None:
        raise ValueError("'images' contains no shape: its rank must be known.")
    x = as_images(x)
    if not (isinstance(size, (list, tuple)) and len(size) == 2 and type(size[0]) is type(size[1]) is int):
        try:
            size = convert_to_tensor(size, dtypes.int32)
        except (TypeError, ValueError):
            raise ValueError("'size' must be a 1-D int32 Tensor") from None
        if not size.shape.is_compatible_with([2]):
            raise ValueError("'size' must be a 1-D Tensor of 2 elements: new_height, new_width")
    if preserve_aspect_ratio:
        extent = raw.Cast(_extent(x), dtypes.float32)
        scale = raw.Min(raw.Cast(size, dtypes.float32) / extent, 0)
        size = raw.Maximum(raw.Cast(raw.Round(scale * extent), dtypes.int32), 1)
    if x.ndim == 4:
        return _resize_batch(x, size, method, antialias, name)
    return raw.Squeeze(_resize_batch(raw.ExpandDims(x, 0), size, method, antialias, name), (0,))


def resize_with_pad(
    image: Any, target_height: Any, target_width: Any, method: str = ResizeMethod.BILINEAR, antialias: bool = False
) -> Tensor:
    """Resizes without distortion to fit the target, and centres the result among zeros."""
    x, target = as_images(image), [_plain(target_height), _plain(target_width)]
    _require((target[0] > 0) & (target[1] > 0), "target_height and target_width must be > 0.")
    extent = [_float(size) for size in _extent(x)]
    ratio = _larger(extent[0] / _float(target[0]), extent[1] / _float(target[1]))
    resized = resize(x, [_whole(size / ratio) for size in extent], method, antialias=antialias)
    top, left = (_larger(_whole((_float(goal) - size / ratio) / 2), 0) for goal, size in zip(target, extent))
    return pad_to_bounding_box(resized, top, left, *target)


def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """Places the image at an offset in a larger one of zeros."""
    x = as_images(image)
    top, left, height, width = map(_plain, (offset_height, offset_width, target_height, target_width))
    rows, columns = _extent(x)
    bottom, right = height - top - rows, width - left - columns
    _require(top >= 0, "offset_height must be >= 0")
    _require(left >= 0, "offset_width must be >= 0")
    _require(right >= 0, "width must be <= target - offset")
    _require(bottom >= 0, "height must be <= target - offset")
    return _with_extent(raw.Pad(x, [[0, 0], [top, bottom], [left, right], [0, 0]][-x.ndim :]), x, height, width)


def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """Cuts out the rectangle of the target size whose top left corner is at the offset."""
    x = as_images(image)
    top, left, height, width = map(_plain, (offset_height, offset_width, target_height, target_width))
    rows, columns = _extent(x)
    _require(left >= 0, "offset_width must be >= 0.")
    _require(top >= 0, "offset_height must be >= 0.")
    _require(width > 0, "target_width must be > 0.")
    _require(height > 0, "target_height must be > 0.")
    _require(columns >= width + left, "width must be >= target + offset.")
    _require(rows >= height + top, "height must be >= target + offset.")
    cropped = raw.Slice(x, [0, top, left, 0][-x.ndim :], [-1, height, width, -1][-x.ndim :])
    return _with_extent(cropped, x, height, width)


def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """Crops or pads with zeros, evenly on both sides, to the target size."""
    x, target = as_images(image), [_plain(target_height), _plain(target_width)]
    surplus = [size - goal for size, goal in zip(_extent(x), target)]
    missing = [_larger(-extra, 0) for extra in surplus]
    top, left = (_larger(extra // 2, 0) for extra in surplus)
    cropped = crop_to_bounding_box(x, top, left, target[0] - missing[0], target[1] - missing[1])
    return pad_to_bounding_box(cropped, missing[0] // 2, missing[1] // 2, *target)


def central_crop(image: Any, central_fraction: Any) -> Tensor:
    """Keeps the middle fraction of the height and of the width."""
    x, fraction = as_images(image), _float(_plain(central_fraction), dtypes.float64)
    _require((fraction > 0) & (fraction <= 1), "central_fraction must be within (0, 1]")
    rows, columns = _extent(x)
    top, left = (_whole((size - size * fraction) / 2) for size in (_float(n, dtypes.float64) for n in (rows, columns)))
    return crop_to_bounding_box(x, top, left, rows - 2 * top, columns - 2 * left)


def flip_left_right(image: Any) -> Tensor:
    """Reverses the columns."""
    return raw.ReverseV2(as_images(image, needs_rank=False), (-2,))


def flip_up_down(image: Any) -> Tensor:
    """Reverses the rows."""
    return raw.ReverseV2(as_images(image, needs_rank=False), (-3,))


def transpose(image: Any, name: str | None = None) -> Tensor:
    """Exchanges the rows and the columns."""
    x = as_images(image)
    return raw.Transpose(x, (1, 0, 2) if x.ndim == 3 else (0, 2, 1, 3), name)


def rot90(image: Any, k: Any = 1, name: str | None = None) -> Tensor:
    """Turns counter-clockwise by `k` right angles."""
    x, turns = as_images(image), _plain(k) % 4
    orders, flips = np.array([[0, 1, 2, 3], [0, 2, 1, 3]], np.int32)[:, -x.ndim :] - (4 - x.ndim), [-3, -2]
    if isinstance(turns, Tensor):
        turns = raw.Cast(turns, dtypes.int32)
        axes = convert_to_tensor(flips)[raw.GatherV2([0, 0, 0, 1], turns, 0) : raw.GatherV2([0, 1, 2, 2], turns, 0)]
        return _with_extent(raw.ReverseV2(raw.Transpose(x, raw.GatherV2(orders, turns % 2, 0)), axes), x, None, None)
    return raw.ReverseV2(raw.Transpose(x, orders[turns % 2]), ([], flips[:1], flips, flips[1:])[turns], name)


def crop_and_resize(
    image: Any, boxes: Any, box_indices: Any, crop_size: Any, method: str = "bilinear",
    extrapolation_value: float = 0.0, name: str | None = None,
) -> Tensor:  # fmt: skip
    """Samples each box, [top, left, bottom, right] as fractions, from its image of the batch."""
    return raw.CropAndResize(image, boxes, box_indices, crop_size, method, extrapolation_value, name)


def extract_patches(images: Any, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None) -> Tensor:
    """Gathers each window of the images into the last axis."""
    return raw.ExtractImagePatches(images, sizes, strides, rates, padding, name)


def extract_glimpse(
    input: Any, size: Any, offsets: Any, centered: bool = True, normalized: bool = True, noise: str = "uniform",
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """A window of each image at its offset, with `noise` where it overhangs."""
    return raw.ExtractGlimpseV2(input, size, offsets, centered, normalized, False, noise, name)
