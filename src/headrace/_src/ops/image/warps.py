"""Ops that read an image at computed places: projective transforms, resized crops and patches."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes, errors
from headrace._src.base.dtypes import FLOATS, REAL, DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import Ints, op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.basic import shape_of
from headrace._src.ops.image.resize import new_size
from headrace._src.ops.nn import windows
from headrace._src.prims import Array


def _transformed_shape(
    images: Operand, transforms: Operand, size: Operand, *fill: Operand, interpolation: str, fill_mode: str
) -> Shape:
    batch, _, _, channels = shapes.with_rank(images, 4, "images")
    count, length = shapes.with_rank(transforms, 2, "transforms")
    if length not in (None, 8) or None not in (count, batch) and count not in (1, batch):
        raise ValueError("`transforms` must have 8 numbers for each image, or 8 for all of them")
    if interpolation not in ("NEAREST", "BILINEAR") or fill_mode not in ("CONSTANT", "REFLECT", "WRAP", "NEAREST"):
        raise ValueError(f"Unknown interpolation {interpolation!r} or fill mode {fill_mode!r}")
    return batch, *new_size(size, "output_shape"), channels


def _brought_inside(at: Array, size: int, fill_mode: str) -> Array:
    if fill_mode == "CONSTANT":
        return at
    if fill_mode == "REFLECT":
        folded = at - p.floor(at / (2 * size)) * (2 * size)
        at = p.select(folded >= size, 2 * size - 1 - folded, folded)
    elif fill_mode == "WRAP" and size > 1:
        turns = p.floor(p.abs(at) / (size - 1))
        at = p.select(at < 0, at + (turns + 1) * size, p.select(at > size - 1, at - turns * size, at))
    return p.clamp(at, 0, size - 1)


def _rounded(at: Array) -> Array:
    """Halves go away from zero."""
    return p.select(at < 0, p.ceil(at - 0.5), p.floor(at + 0.5))


def _pixels(images: Array, which: Array, y: Array, x: Array) -> Array:
    return p.gather(images, [which, p.cast(y, np.int32), p.cast(x, np.int32)])


@op(
    "ImageProjectiveTransformV3(images: dtype, transforms: float32, output_shape: int32, fill_value: float32)"
    " -> transformed_images: dtype",
    shape=_transformed_shape,
    static="output_shape",
    dtype=REAL,
)
def transform(
    images: Array, transforms: Array, size: Array, fill_value: Array, *, interpolation: str, fill_mode: str = "CONSTANT"
) -> Array:
    batch, height, width, _ = images.shape
    row, column = p.iota((int(size[0]), 1), 0, np.float32), p.iota((int(size[1]),), 0, np.float32)
    t = [transforms[:, index, None, None] for index in range(8)]
    depth = t[6] * column + t[7] * row + 1
    x = _brought_inside((t[0] * column + t[1] * row + t[2]) / depth, width, fill_mode)
    y = _brought_inside((t[3] * column + t[4] * row + t[5]) / depth, height, fill_mode)
    which, fill = p.iota((batch, 1, 1), 0, np.int32), p.cast(p.reshape(fill_value, ()), images.dtype)

    def read(y: Array, x: Array) -> Array:
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        return p.select(inside[..., None], _pixels(images, which, y, x), fill)

    if interpolation == "NEAREST":
        result = read(_rounded(y), _rounded(x))
    else:
        wide = np.float64 if images.dtype == np.float64 else np.float32
        top, left = p.floor(y), p.floor(x)
        down, across = p.cast(y - top, wide)[..., None], p.cast(x - left, wide)[..., None]
        a, b, c, d = (p.cast(read(top + i, left + j), wide) for i in (0, 1) for j in (0, 1))
        upper, lower = a * (1 - across) + b * across, c * (1 - across) + d * across
        result = p.cast(upper * (1 - down) + lower * down, images.dtype)
    return p.select(p.equal(depth, 0)[..., None], fill, result)


@op(
    "ImageProjectiveTransformV2(images: dtype, transforms: float32, output_shape: int32) -> transformed_images: dtype",
    shape=_transformed_shape,
    static="output_shape",
    dtype=REAL,
)
def transform_v2(*inputs: Array, interpolation: str, fill_mode: str = "CONSTANT") -> Array:
    return transform.body(*inputs, np.zeros((), np.float32), interpolation=interpolation, fill_mode=fill_mode)


@transform.gradient
@transform_v2.gradient
def _transform_gradient(op: Record, dy: Tensor) -> Any:
    """Warps the gradient back. That is exact for whole-pixel moves, and otherwise TensorFlow's approximation."""
    a, b, c, d, e, f, g, h = raw.Unpack(op.inputs[1], 8, 1)
    adjugate = [e - f * h, c * h - b, b * f - c * e, f * g - d, a - c * g, c * d - a * f, d * h - e * g, b * g - a * h]
    inverse = raw.Pack(adjugate, 1) / raw.ExpandDims(a * e - b * d, 1)
    return (raw.ImageProjectiveTransformV3(dy, inverse, shape_of(op.inputs[0])[1:3], 0.0, **op.attrs),)


class _Crops:
    """Where the pixels of resized crops fall in their images. Each array broadcasts to [boxes, height, width]."""

    def __init__(self, image_shape: Any, boxes: Array, which: Array, size: Any) -> None:
        outside = f"box_index{{position}} = {{0}} is not in [0, {image_shape[0]})"
        p.check((which >= 0) & (which < int(image_shape[0])), outside, which, error=errors.OutOfRangeError)
        p.check(p.is_finite(boxes), "Boxes contains at least one element that is not finite")
        self.which, self.extents = which[:, None, None], [int(n) - 1 for n in image_shape[1:3]]
        self.shares, self.at = [], []
        for axis, (count, extent) in enumerate(zip(map(int, size), self.extents)):
            low, high = boxes[:, axis, None, None], boxes[:, axis + 2, None, None]
            steps = np.arange(count, dtype=np.float32).reshape((-1, 1) if axis == 0 else -1)
            self.shares.append(steps / (count - 1) if count > 1 else steps + 0.5)
            spread = low * extent + steps * ((high - low) * extent / max(count - 1, 1))
            self.at.append(spread if count > 1 else (low + high) * (0.5 * extent))
        y, x = self.at
        self.inside = ((y >= 0) & (y <= self.extents[0]) & (x >= 0) & (x <= self.extents[1]))[..., None]
        self.down, self.across = (y - p.floor(y))[..., None], (x - p.floor(x))[..., None]

    def corners(self) -> list[tuple[Array, Array]]:
        return [(y(self.at[0]), x(self.at[1])) for y in (p.floor, p.ceil) for x in (p.floor, p.ceil)]

    def values(self, images: Array) -> list[Array]:
        return [p.cast(_pixels(images, self.which, y, x), np.float32) for y, x in self.corners()]


def _crops_shape(image: Operand, boxes: Operand, which: Operand, size: Operand, method: str, **_: Any) -> Shape:
    if method not in ("bilinear", "nearest"):
        raise ValueError(f"`method` must be 'bilinear' or 'nearest', but is {method!r}")
    count, corners = shapes.with_rank(boxes, 2, "boxes")
    shapes.same_size(corners, 4, "the columns of `boxes`")
    count = shapes.same_size(count, shapes.with_rank(which, 1, "box_index")[0], "the boxes and their indices")
    return count, *new_size(size, "crop_size"), shapes.with_rank(image, 4, "image")[3]


@op(
    "CropAndResize(image: T, boxes: float32, box_ind: int32, crop_size: int32) -> crops: float32",
    shape=_crops_shape,
    static="crop_size",
    T=REAL,
)
def crop_and_resize(
    image: Array, boxes: Array, which: Array, size: Array, *, method: str = "bilinear", extrapolation_value: float = 0.0
) -> Array:
    crops = _Crops(image.shape, boxes, which, size)
    if method == "nearest":
        result = p.cast(_pixels(image, crops.which, *map(_rounded, crops.at)), np.float32)
    else:
        a, b, c, d = crops.values(image)
        upper, lower = a + (b - a) * crops.across, c + (d - c) * crops.across
        result = upper + (lower - upper) * crops.down
    return p.select(crops.inside, result, extrapolation_value)


@op(
    "CropAndResizeGradImage(grads: float32, boxes: float32, box_ind: int32, image_size: int32) -> output: T",
    shape=lambda grads, boxes, which, size, **_: shapes.from_value(size, "image_size"),
    static="image_size",
    T=FLOATS,
)
def crop_image_gradient(
    grads: Array, boxes: Array, which: Array, image_size: Array, *, T: DType, method: str = "bilinear"
) -> Array:
    crops = _Crops(image_size.tolist(), boxes, which, grads.shape[1:3])
    grads, total = p.select(crops.inside, grads, 0), p.zeros(image_size.tolist(), grads.dtype)
    shares = [down * across for down in (1 - crops.down, crops.down) for across in (1 - crops.across, crops.across)]
    parts: Any = [(map(_rounded, crops.at), 1)] if method == "nearest" else zip(crops.corners(), shares)
    for (y, x), share in parts:
        total = p.scatter(total, [crops.which, p.cast(y, np.int32), p.cast(x, np.int32)], grads * share, "add")
    return p.cast(total, T.numpy)


@op(
    "CropAndResizeGradBoxes(grads: float32, image: T, boxes: float32, box_ind: int32) -> output: float32",
    shape=lambda grads, image, boxes, which, **_: boxes.shape,
    T=REAL,
)
def crop_boxes_gradient(grads: Array, image: Array, boxes: Array, which: Array, *, method: str = "bilinear") -> Array:
    crops = _Crops(image.shape, boxes, which, grads.shape[1:3])
    a, b, c, d = crops.values(image)
    slopes = (c - a) * (1 - crops.across) + (d - b) * crops.across, (b - a) * (1 - crops.down) + (d - c) * crops.down
    moves = [p.reduce_sum(p.select(crops.inside, grads * slope, 0), 3) * n for slope, n in zip(slopes, crops.extents)]
    shares = [1 - share for share in crops.shares] + crops.shares
    return p.stack([p.reduce_sum(move * share, (1, 2)) for move, share in zip(moves * 2, shares)], 1)


@crop_and_resize.gradient
def _crop_and_resize_gradient(op: Record, dy: Tensor) -> Any:
    image, boxes, which, _ = op.inputs
    method, dimage = op.attrs["method"], None
    if op.needs[0]:
        dimage = raw.CropAndResizeGradImage(dy, boxes, which, shape_of(image), image.dtype, method)
    return dimage, raw.CropAndResizeGradBoxes(dy, image, boxes, which) if op.needs[1] else None


@crop_image_gradient.gradient
def _crop_image_second_gradient(op: Record, dx: Tensor) -> Any:
    grads, boxes, which, _ = op.inputs
    dboxes = raw.CropAndResizeGradBoxes(grads, dx, boxes, which) if op.needs[1] else None
    return raw.CropAndResize(dx, boxes, which, shape_of(grads)[1:3], op.attrs["method"]), dboxes


def _patch_geometry(dims: Any, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Any:
    given = {"ksizes": ksizes, "strides": strides, "rates": rates}
    window, strides, rates = (windows.spatial(values, 4, "NHWC", name) for name, values in given.items())
    return window, windows.geometry(dims[1:3], window, strides, rates, padding)


def _patches_shape(images: Operand, **attrs: Any) -> Shape:
    dims = shapes.with_rank(images, 4, "images")
    window, moves = _patch_geometry(dims, **attrs)
    return dims[0], *windows.positions(dims[1:3], window, moves), shapes.product([*window, dims[3]])


@op("ExtractImagePatches(images: T) -> patches: T", shape=_patches_shape)
def image_patches(images: Array, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Array:
    window, moves = _patch_geometry(images.shape, ksizes, strides, rates, padding)
    patches = p.windows(p.pad_space(images, moves.padding), window, moves.strides, moves.dilations)
    return p.reshape(patches, (*patches.shape[:3], math.prod(patches.shape[3:])))


@image_patches.gradient
def _patches_gradient(op: Record, dy: Tensor) -> Tensor:
    """Finds where each element of the patches came from by taking patches of positions. Padding gives -1."""
    shape = shape_of(op.inputs[0])
    grid = raw.ConcatV2([shape[:-1], [1]], 0)
    count = raw.Prod(raw.Cast(grid, dtypes.int64), 0)
    one = raw.OnesLike(count)
    sources = raw.ExtractImagePatches(raw.Reshape(raw.Range(one, count + 1, one), grid), **op.attrs) - 1
    rows = raw.Reshape(dy, [-1, shape[-1]])
    return raw.Reshape(raw.UnsortedSegmentSum(rows, raw.Reshape(sources, [-1]), count), shape)


def _glimpse_shape(images: Operand, size: Operand, offsets: Operand, noise: str, **_: Any) -> Shape:
    batch, _height, _width, channels = shapes.with_rank(images, 4, "input")
    pairs = zip(shapes.with_rank(offsets, 2, "offsets"), (batch, 2))
    batch = [shapes.same_size(given, wanted, "the images and their offsets") for given, wanted in pairs][0]
    if noise not in ("zero", "uniform", "gaussian"):
        raise ValueError(f"`noise` must be 'zero', 'uniform' or 'gaussian', but is {noise!r}")
    return batch, *new_size(size), channels


@op(
    "ExtractGlimpseV2(input: float32, size: int32, offsets: float32) -> glimpse: float32",
    shape=_glimpse_shape,
    static="size",
    host=True,
    stateful=True,
    gradient=False,
)
def glimpse(
    images: Array, size: Array, offsets: Array, *, centered: bool = True, normalized: bool = True,
    uniform_noise: bool = True, noise: str = "uniform",
) -> Array:  # fmt: skip
    extent, random = np.array(images.shape[1:3], np.float32), np.random.default_rng()
    corners = offsets * extent if normalized else offsets
    if centered:
        corners = (corners + extent - size) / 2 if normalized else corners + extent / 2
    rows, columns = (corners[:, axis, None].astype(np.int64) + np.arange(size[axis]) for axis in (0, 1))
    y, x = rows[:, :, None], columns[:, None]
    result = _pixels(images, np.arange(len(images))[:, None, None], y, x)
    inside = ((y >= 0) & (y < extent[0]) & (x >= 0) & (x < extent[1]))[..., None]
    low, high = images.min((1, 2), keepdims=True), images.max((1, 2), keepdims=True)
    fill = random.uniform(low, high, result.shape) if noise == "uniform" else np.zeros(())
    if noise == "gaussian":
        mean, deviation = images.mean((1, 2), keepdims=True), images.std((1, 2), keepdims=True)
        fill = random.normal(mean, deviation, result.shape).clip(low, high)
    return np.where(inside, result, fill.astype(np.float32))
