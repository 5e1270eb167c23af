"""Ops on bounding boxes: non-maximum suppression, random crops around them, and drawing them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base.dtypes import FLOATS, INTEGERS
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.registry import Floats, op
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.ops.random.stateful import random_op
from headrace._src.ops.random.streams import Bits, Stream, from_seed
from headrace._src.prims import Array

_ASPECT_RATIOS, _AREAS = (0.75, 1.3300000429153442), (0.05000000074505806, 1.0)


def _iou_among(boxes: np.ndarray, threshold: Any) -> Callable[[int, np.ndarray], np.ndarray]:
    """Returns the function that gives one box's intersection over union with others."""
    if not 0 <= threshold <= 1:
        raise ValueError(f"iou_threshold must be in [0, 1], but is {threshold}")
    boxes = boxes.astype(np.float32)
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(1)

    def iou(box: int, others: np.ndarray) -> np.ndarray:
        shared = (np.minimum(high[box], high[others]) - np.maximum(low[box], low[others])).clip(0).prod(1)
        return np.where(shared > 0, shared / (areas[box] + areas[others] - shared), 0)

    return iou


def _suppress(
    overlap: Callable[[int, np.ndarray], np.ndarray], scores: np.ndarray, limit: Any, threshold: Any,
    lowest: Any = -math.inf, sigma: Any = 0,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Repeatedly keeps the best box, and drops those it overlaps or, with a `sigma`, lowers their scores."""
    if limit < 0 or sigma < 0:
        raise ValueError(f"`max_output_size` and `soft_nms_sigma` must not be negative, but are {limit} and {sigma}")
    scores, left = scores.copy(), np.flatnonzero(scores > lowest)
    kept: list[int] = []
    while left.size and len(kept) < limit:
        kept.append(left[scores[left].argmax()])
        left = left[left != kept[-1]]
        amounts = overlap(kept[-1], left)
        if sigma:
            scores[left] *= np.exp(-0.5 / sigma * amounts * amounts)
        left = left[scores[left] > lowest if sigma else amounts <= threshold]
    return np.array(kept, np.int32), scores[kept]


def _padded(values: np.ndarray, size: Any) -> np.ndarray:
    return np.pad(values, [(0, max(0, int(size) - len(values)))] + [(0, 0)] * (values.ndim - 1))


def _selected_shape(
    boxes: Operand, scores: Operand, limit: Operand, *thresholds: Operand, pad_to_max_output_size: bool = False
) -> Shape:
    count, corners = shapes.with_rank(boxes, 2, "boxes")
    shapes.same_size(corners, 4, "the columns of `boxes`")
    shapes.same_size(count, shapes.with_rank(scores, 1, "scores")[0], "the boxes and their scores")
    for scalar in (limit, *thresholds):
        shapes.with_rank(scalar, 0, "a size or threshold")
    return (limit.value if pad_to_max_output_size else None,)


def _host(signature: str, shape: Any, **allowed: Any) -> Any:
    return op(signature, shape=shape, host=True, gradient=False, **allowed)


def _select(boxes: Array, scores: Array, limit: Array, threshold: Array, *others: Array) -> Array:
    return _suppress(_iou_among(boxes, threshold), scores, limit, threshold, *others)[0]


_INPUTS = "(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold"
_WITH_SCORE = _INPUTS + ", score_threshold: T_threshold) -> selected_indices: int32"
for _signature in (
    "NonMaxSuppressionV2" + _INPUTS + ") -> selected_indices: int32",
    "NonMaxSuppressionV3" + _WITH_SCORE,
):
    _host(_signature, _selected_shape, T=FLOATS, T_threshold=FLOATS)(_select)


@_host(
    "NonMaxSuppressionV4" + _WITH_SCORE + ", valid_outputs: int32",
    lambda *inputs, **attrs: [_selected_shape(*inputs, **attrs), ()],
    T=FLOATS,
    T_threshold=FLOATS,
)
def suppress_padded(*inputs: Array, pad_to_max_output_size: bool = False) -> tuple[Array, Array]:
    kept = _select(*inputs)
    return _padded(kept, inputs[2] * pad_to_max_output_size), np.int32(len(kept))


@_host(
    "NonMaxSuppressionV5(boxes: T, scores: T, max_output_size: int32, iou_threshold: T, score_threshold: T,"
    " soft_nms_sigma: T) -> selected_indices: int32, selected_scores: T, valid_outputs: int32",
    lambda *inputs, **attrs: [*[_selected_shape(*inputs, **attrs)] * 2, ()],
    T=FLOATS,
)
def suppress_softly(boxes: Array, scores: Array, *limits: Array, pad_to_max_output_size: bool = False) -> list[Array]:
    results = _suppress(_iou_among(boxes, limits[1]), scores, *limits)
    return [*(_padded(x, limits[0] * pad_to_max_output_size) for x in results), np.int32(len(results[0]))]


def _overlaps_shape(overlaps: Operand, scores: Operand, *_: Operand) -> Shape:
    for size in shapes.with_rank(overlaps, 2, "overlaps"):
        shapes.same_size(size, shapes.with_rank(scores, 1, "scores")[0], "the overlaps and the scores")
    return (None,)


@_host(
    "NonMaxSuppressionWithOverlaps(overlaps: float32, scores: float32, max_output_size: int32,"
    " overlap_threshold: float32, score_threshold: float32) -> selected_indices: int32",
    _overlaps_shape,
)
def suppress_overlaps(overlaps: Array, scores: Array, *limits: Array) -> Array:
    return _suppress(lambda box, others: overlaps[others, box], scores, *limits)[0]


def _combined_shapes(
    boxes: Operand, scores: Operand, per_class: Operand, total: Operand, *_: Operand, pad_per_class: bool, **__: Any
) -> list[Shape]:
    dims, (batch, count, classes) = shapes.with_rank(boxes, 4, "boxes"), shapes.with_rank(scores, 3, "scores")
    for size, wanted in zip(dims, (batch, count, 1 if dims[2] == 1 else classes, 4)):
        shapes.same_size(size, wanted, "the boxes and their scores")
    size = total.value
    if pad_per_class:
        size = None if None in (size, per_class.value, classes) else min(size, per_class.value * classes)
    return [(batch, size, 4), (batch, size), (batch, size), (batch,)]


@_host(
    "CombinedNonMaxSuppression(boxes: float32, scores: float32, max_output_size_per_class: int32,"
    " max_total_size: int32, iou_threshold: float32, score_threshold: float32) -> nmsed_boxes: float32,"
    " nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32",
    _combined_shapes,
)
def suppress_by_class(
    boxes: Array, scores: Array, per_class: Array, total: Array, threshold: Array, lowest: Array, *,
    pad_per_class: bool = False, clip_boxes: bool = True,
) -> list[Array]:  # fmt: skip
    batch, _, classes = scores.shape
    size = int(min(total, per_class * classes) if pad_per_class else total)
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    found, counts = np.zeros((batch, size, 6), np.float32), np.zeros(batch, np.int32)
    for image in range(batch):
        rows = []
        for label in range(classes):
            own = boxes[image, :, label]
            kept, best = _suppress(_iou_among(own, threshold), scores[image, :, label], per_class, threshold, lowest)
            rows += [(*box, score, label) for box, score in zip(own[kept], best)]
        rows = sorted(rows, key=lambda row: -row[4])[:size]
        found[image, : len(rows)], counts[image] = np.reshape(rows, (-1, 6)), len(rows)
    return [found[..., :4].clip(0, 1) if clip_boxes else found[..., :4], found[..., 4], found[..., 5], counts]


def _distorted_box(
    bits: Bits, image_size: Array, boxes: Array, covered: Array, aspect_ratio_range: Floats = _ASPECT_RATIOS,
    area_range: Floats = _AREAS, max_attempts: int = 100, use_image_if_no_bounding_boxes: bool = False,
) -> list[Array]:  # fmt: skip
    """Tries random crops until one covers enough of some box, and otherwise gives the whole image."""
    if image_size.shape != (3,) or min(image_size[:2]) < 1 or boxes.ndim != 3 or boxes.shape[2] != 4:
        raise ValueError("`image_size` must be [height, width, channels], and the boxes of shape [batch, count, 4]")
    if not (min(aspect_ratio_range) > 0 and 0 < area_range[0] <= area_range[1] <= 1 and max_attempts > 0):
        raise ValueError("The aspect ratios and attempts must be positive, and the areas in (0, 1]")
    if not (boxes.size or use_image_if_no_bounding_boxes) or ((boxes < 0) | (boxes > 1)).any():
        raise ValueError("There must be bounding boxes, in [0, 1], unless use_image_if_no_bounding_boxes is set")
    words, extent = iter(bits.words(4 * max_attempts).tolist()), image_size[:2].astype(np.int64)
    boxes = np.trunc((boxes.reshape(-1, 2, 2) if boxes.size else np.array([[[0, 0], [1, 1]]])) * extent)
    areas, (least, most) = (boxes[:, 1] - boxes[:, 0]).prod(1), np.multiply(area_range, extent.prod())
    for _ in range(max_attempts):
        ratio = aspect_ratio_range[0] + next(words) % 2**23 / 2**23 * (aspect_ratio_range[1] - aspect_ratio_range[0])
        tallest = min(round(math.sqrt(most / ratio)), int(extent[0]), int((extent[1] + 0.4999) / ratio))
        height = min(round(math.sqrt(least / ratio)), tallest)
        height += next(words) % (tallest - height + 1) if height < tallest else 0
        height += bool(height * round(height * ratio) < least)  # Rounding may have taken the area out of range.
        height -= bool(height * round(height * ratio) > most)
        size = np.array([height, round(height * ratio)])
        if size.min() < 1 or (size > extent).any() or not least <= size.prod() <= most:
            continue
        corner = np.array([next(words) % room if room else 0 for room in (extent - size).tolist()])
        shared = (np.minimum(boxes[:, 1], corner + size) - np.maximum(boxes[:, 0], corner)).clip(0).prod(1)
        if ((areas >= 1) & ((shared / areas).astype(np.float32) >= covered)).any():
            break
    else:
        corner, size = extent * 0, extent
    fractions = (np.stack([corner, corner + size]) / extent).astype(np.float32).reshape(1, 1, 4)
    return [np.append(corner, 0).astype(image_size.dtype), np.append(size, -1).astype(image_size.dtype), fractions]


def _box_shapes(*_: Any, **__: Any) -> list[Shape]:
    return [(3,), (3,), (1, 1, 4)]


@random_op(
    "SampleDistortedBoundingBoxV2(image_size: T, bounding_boxes: float32, min_object_covered: float32)"
    " -> begin: T, size: T, bboxes: float32",
    _box_shapes,
    "",
    host=True,
    T=INTEGERS,
)
def distorted_box(
    image_size: Array, boxes: Array, covered: Array, *, seed: int = 0, seed2: int = 0,
    aspect_ratio_range: Floats = _ASPECT_RATIOS, area_range: Floats = _AREAS, max_attempts: int = 100,
    use_image_if_no_bounding_boxes: bool = False, _state: Stream,
) -> list[Array]:  # fmt: skip
    options = aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes
    return _distorted_box(_state.take(max_attempts), image_size, boxes, covered, *options)


@_host(
    "StatelessSampleDistortedBoundingBox(image_size: T, bounding_boxes: float32, min_object_covered: float32,"
    " seed: Tseed) -> begin: T, size: T, bboxes: float32",
    _box_shapes,
    T=INTEGERS,
)
def stateless_distorted_box(
    image_size: Array, boxes: Array, covered: Array, seed: Array, *, aspect_ratio_range: Floats = _ASPECT_RATIOS,
    area_range: Floats = _AREAS, max_attempts: int = 100, use_image_if_no_bounding_boxes: bool = False,
) -> list[Array]:  # fmt: skip
    options = aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes
    return _distorted_box(from_seed(seed), image_size, boxes, covered, *options)


def _drawn_shape(images: Operand, boxes: Operand, colors: Operand) -> Shape:
    dims = shapes.with_rank(images, 4, "images")
    for size, wanted in zip(shapes.with_rank(boxes, 3, "boxes"), (dims[0], None, 4)):
        shapes.same_size(size, wanted, "the images and their boxes")
    shapes.with_rank(colors, 2, "colors")
    return dims


@_host("DrawBoundingBoxesV2(images: T, boxes: float32, colors: float32) -> output: T", _drawn_shape, T=FLOATS)
def draw_boxes(images: Array, boxes: Array, colors: Array) -> Array:
    result, (_, height, width, channels) = images.copy(), images.shape
    if not len(colors) or colors.shape[1] < channels:
        raise ValueError(f"`colors` must have a row of {channels} channels, but has shape {colors.shape}")
    for image, own in zip(
        result, (boxes * np.array([height - 1, width - 1] * 2, np.float32)).astype(np.int64).tolist()
    ):
        for index, (top, left, bottom, right) in enumerate(own):
            if top <= bottom and left <= right and min(bottom, right) >= 0:
                rows, columns = slice(max(top, 0), bottom + 1), slice(max(left, 0), right + 1)
                color = colors[index % len(colors), :channels]
                image[[row for row in (top, bottom) if 0 <= row < height], columns] = color
                image[rows, [column for column in (left, right) if 0 <= column < width]] = color
    return result
