"""The resizing ops. Each is a linear map of the rows and then of the columns, whose gradient is its transpose."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import FLOATS, REAL
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.basic import shape_of
from headrace._src.ops.image import filters
from headrace._src.ops.image.filters import Taps
from headrace._src.prims import Array

_MOST_TAPS = 8  # With more, one matrix product is quicker than a pass for each.


def _along(x: Array, axis: int, taps: Taps, dtype: Any, interpolate: bool) -> Array:
    batch, height, width, channels = x.shape
    indices, weights = taps.indices.T, taps.weights.T.astype(dtype)
    if not x.size:
        return p.zeros([len(taps.indices) if d == axis else size for d, size in enumerate(x.shape)], dtype)
    if len(indices) > _MOST_TAPS:
        spec = "yh,nhwc->nywc" if axis == 1 else "xw,nhwc->nhxc"
        return p.dot(spec, taps.matrix().astype(dtype), p.cast(x, dtype))
    shape = (batch, len(taps.indices), width, channels) if axis == 1 else (batch, height, len(taps.indices), channels)
    if axis == 2 and channels < 8 and not p.traced(x):  # NumPy is slow on a short last axis, so merge it away.
        x, weights = x.reshape(batch, height, width * channels), weights.repeat(channels, 1)
        indices = (indices[..., None] * channels + np.arange(channels)).reshape(weights.shape)
    else:
        weights = weights.reshape(*weights.shape, *(1,) * (3 - axis))
    # The gathered arrays are new, so NumPy may work in them; fresh memory costs more than the arithmetic does.
    parts = (p.cast(p.gather(x, [where], axis), dtype) for where in indices)
    total = next(parts)
    if not interpolate:
        total *= weights[0]
    for part, weight in zip(parts, weights[1:]):
        if interpolate:  # In this form a flat region keeps its exact value.
            part -= total
        part *= weight
        total += part
    return p.reshape(total, shape)


def _resample(x: Array, rows: Taps, columns: Taps, dtype: Any = np.float32, interpolate: bool = False) -> Array:
    steps = [(1, rows), (2, columns)]
    for axis, taps in steps if len(rows.indices) < rows.size else reversed(steps):  # Columns cost more.
        x = _along(x, axis, taps, dtype, interpolate)
    return x


def _resample_back(dy: Array, rows: Taps, columns: Taps, dtype: np.dtype) -> Array:
    wide = np.float64 if dtype == np.float64 else np.float32
    return p.cast(_resample(dy, rows.transposed(), columns.transposed(), wide), dtype)


def _both(method: Callable[..., Taps], old: Any, new: Any, *options: Any) -> tuple[Taps, Taps]:
    return method(int(old[0]), int(new[0]), *options), method(int(old[1]), int(new[1]), *options)


def new_size(size: Operand, name: str = "size") -> tuple[Any, ...]:
    """The height and width that `size` holds."""
    sizes = shapes.from_value(size, name) or (None, None)
    if len(sizes) != 2 or 0 in sizes or size.shape == (0,):
        raise ValueError(f"`{name}` must be two positive output dimensions, but is {size.items}")
    return sizes


def _resized_shape(images: Operand, size: Operand, *_: Any, **attrs: Any) -> Shape:
    batch, height, width, channels = shapes.with_rank(images, 4, "images")
    if 0 in (height, width):
        raise ValueError("The input image must be of non-zero size")
    if attrs.get("align_corners") and attrs.get("half_pixel_centers"):
        raise ValueError("If half_pixel_centers is True, align_corners must be False")
    if attrs.get("kernel_type", "box") not in filters.KERNELS:
        raise ValueError(f"`kernel_type` must be one of {list(filters.KERNELS)}, but is {attrs['kernel_type']!r}")
    return batch, *new_size(size), channels


def _original_shape(grads: Operand, original: Operand, *_: Any, **__: Any) -> Shape:
    batch, _height, _width, channels = shapes.with_rank(grads, 4, "grads")
    return batch, *shapes.with_rank(original, 4, "original_image")[1:3], channels


def _size_of(images: Tensor) -> Any:
    dims = images._dims
    return dims[1:3] if dims is not None and None not in dims[1:3] else shape_of(images)[1:3]


def _define(name: str, gradient_name: str, method: Callable[..., Taps]) -> None:
    @op(f"{name}(images: T, size: int32) -> resized_images: float32", shape=_resized_shape, static="size", T=REAL)
    def resize(images: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Array:
        taps = _both(method, images.shape[1:], size, align_corners, half_pixel_centers)
        return _resample(images, *taps, interpolate=method is filters.bilinear)

    @op(f"{gradient_name}(grads: float32, original_image: T) -> output: T", shape=_original_shape, T=FLOATS)
    def back(grads: Array, original: Array, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Array:
        taps = _both(method, original.shape[1:], grads.shape[1:], align_corners, half_pixel_centers)
        return _resample_back(grads, *taps, original.dtype)

    resize.gradient(lambda op, dy: (back.entry(dy, op.inputs[0], **op.attrs) if op.needs[0] else None,))
    back.gradient(lambda op, dx: (resize.entry(dx, _size_of(op.inputs[0]), **op.attrs),))


_define("ResizeBilinear", "ResizeBilinearGrad", filters.bilinear)
_define("ResizeBicubic", "ResizeBicubicGrad", filters.bicubic)


@op("ResizeNearestNeighbor(images: T, size: int32) -> resized_images: T", shape=_resized_shape, static="size", T=REAL)
def nearest(images: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Array:
    rows, columns = _both(filters.nearest, images.shape[1:], size, align_corners, half_pixel_centers)
    return p.gather(p.gather(images, [rows.indices[:, 0]], 1), [columns.indices[:, 0]], 2)


@op("ResizeNearestNeighborGrad(grads: T, size: int32) -> output: T", shape=_resized_shape, static="size", T=REAL)
def nearest_grad(grads: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Array:
    taps = _both(filters.nearest, size, grads.shape[1:], align_corners, half_pixel_centers)
    return _resample_back(grads, *taps, grads.dtype)


nearest.gradient(lambda op, dy: (raw.ResizeNearestNeighborGrad(dy, _size_of(op.inputs[0]), **op.attrs),))
nearest_grad.gradient(lambda op, dx: (raw.ResizeNearestNeighbor(dx, _size_of(op.inputs[0]), **op.attrs),))


@op("ResizeArea(images: T, size: int32) -> resized_images: float32", shape=_resized_shape, static="size", T=REAL)
def area(images: Array, size: Array, *, align_corners: bool = False) -> Array:
    return _resample(images, *_both(filters.area, images.shape[1:], size, align_corners))


def _sampled(old: Any, new: Any, scale: Array, translation: Array, *options: Any) -> list[Taps]:
    if scale.shape != (2,) or translation.shape != (2,) or not (scale > 0).all():
        raise ValueError(f"`scale` must be two positive numbers and `translation` two numbers: {scale}, {translation}")
    return [filters.sampled(int(old[d]), int(new[d]), scale[d], translation[d], *options) for d in (0, 1)]


@op(
    "ScaleAndTranslate(images: T, size: int32, scale: float32, translation: float32) -> resized_images: float32",
    shape=_resized_shape,
    static="size scale translation",
    T=REAL,
)
def scale_and_translate(
    images: Array, size: Array, scale: Array, shift: Array, *, kernel_type: str = "lanczos3", antialias: bool = True
) -> Array:
    rows, columns = _sampled(images.shape[1:], size, scale, shift, kernel_type, antialias)
    return _resample(images, rows, columns)


@op(
    "ScaleAndTranslateGrad(grads: T, original_image: T, scale: float32, translation: float32) -> output: T",
    shape=_original_shape,
    static="scale translation",
    T=(dtypes.float32,),
)
def scale_and_translate_grad(
    grads: Array, original: Array, scale: Array, shift: Array, *, kernel_type: str = "lanczos3", antialias: bool = True
) -> Array:
    rows, columns = _sampled(original.shape[1:], grads.shape[1:], scale, shift, kernel_type, antialias)
    return _resample_back(grads, rows, columns, grads.dtype)


@scale_and_translate.gradient
def _scale_and_translate_gradient(op: Record, dy: Tensor) -> Any:
    images, _, *placement = op.inputs
    dx = raw.ScaleAndTranslateGrad(dy, raw.Cast(images, dtypes.float32), *placement, **op.attrs)
    return (raw.Cast(dx, images.dtype),)


@scale_and_translate_grad.gradient
def _scale_and_translate_second_gradient(op: Record, dx: Tensor) -> Any:
    return (raw.ScaleAndTranslate(dx, _size_of(op.inputs[0]), *op.inputs[2:], **op.attrs),)
