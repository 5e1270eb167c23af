"""Selects, samples and draws bounding boxes, which are [top, left, bottom, right]."""

from __future__ import annotations

import math
from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops.random.streams import get_seed

# Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia.
_COLORS: list[list[float]] = [
    [1, 1, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0], [0.5, 0, 0.5], [0.5, 0.5, 0], [0.5, 0, 0], [0, 0, 0.5], [0, 1, 1],
    [1, 0, 1],
]  # fmt: skip


def non_max_suppression(
    boxes: Any, scores: Any, max_output_size: Any, iou_threshold: Any = 0.5, score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """The indices of the best boxes, leaving out each that overlaps a better one by more than `iou_threshold`."""
    return raw.NonMaxSuppressionV3(boxes, scores, max_output_size, iou_threshold, score_threshold, name)


def non_max_suppression_with_scores(
    boxes: Any, scores: Any, max_output_size: Any, iou_threshold: Any = 0.5, score_threshold: Any = -math.inf,
    soft_nms_sigma: Any = 0.0, name: str | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The best boxes' indices and scores. With a `soft_nms_sigma`, overlap only lowers a score."""
    limits = max_output_size, iou_threshold, score_threshold, soft_nms_sigma
    return raw.NonMaxSuppressionV5(boxes, scores, *limits, name=name)[:2]


def non_max_suppression_overlaps(
    overlaps: Any, scores: Any, max_output_size: Any, overlap_threshold: Any = 0.5, score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """`non_max_suppression` for a square matrix of overlaps."""
    return raw.NonMaxSuppressionWithOverlaps(
        overlaps, scores, max_output_size, overlap_threshold, score_threshold, name
    )


def non_max_suppression_padded(
    boxes: Any, scores: Any, max_output_size: Any, iou_threshold: Any = 0.5, score_threshold: Any = -math.inf,
    pad_to_max_output_size: bool = False, name: str | None = None, sorted_input: bool = False,
    canonicalized_coordinates: bool = False, tile_size: int = 512,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The best boxes' indices and their count, for each of a batch if padded. The last three are only hints."""
    boxes, scores = raw.Cast(boxes, dtypes.float32), raw.Cast(scores, dtypes.float32)
    limits = max_output_size, iou_threshold, score_threshold, pad_to_max_output_size
    if boxes.ndim in (None, 2):
        return tuple(raw.NonMaxSuppressionV4(boxes, scores, *limits, name))
    if not pad_to_max_output_size:
        raise ValueError("`pad_to_max_output_size` must be True for batched input.")
    if boxes.shape[0] is None:
        from headrace._src.api.functional import map_fn

        return map_fn(
            lambda pair: non_max_suppression_padded(pair[0], pair[1], *limits),
            (boxes, scores),
            fn_output_signature=(dtypes.int32, dtypes.int32),
        )
    pairs = zip(raw.Unpack(boxes, boxes.shape[0]), raw.Unpack(scores, boxes.shape[0]))
    indices, counts = zip(*(non_max_suppression_padded(*pair, *limits) for pair in pairs))
    return raw.Pack(indices), raw.Pack(counts)


def combined_non_max_suppression(
    boxes: Any, scores: Any, max_output_size_per_class: Any, max_total_size: Any, iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf, pad_per_class: bool = False, clip_boxes: bool = True, name: str | None = None,
) -> Any:  # fmt: skip
    """Suppresses within each class of each image. Returns the best boxes, their scores and classes, and counts."""
    limits = max_output_size_per_class, max_total_size, iou_threshold, score_threshold
    return raw.CombinedNonMaxSuppression(boxes, scores, *limits, pad_per_class, clip_boxes, name)


def sample_distorted_bounding_box(
    image_size: Any, bounding_boxes: Any, seed: int = 0, min_object_covered: Any = 0.1, aspect_ratio_range: Any = None,
    area_range: Any = None, max_attempts: int | None = None, use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> Any:  # fmt: skip
    """A random crop that covers part of some box: `begin` and `size` for `tf.slice`, and the crop as a box."""
    options = aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes
    seeds = get_seed(seed or None)
    return raw.SampleDistortedBoundingBoxV2(image_size, bounding_boxes, min_object_covered, *seeds, *options, name)


def stateless_sample_distorted_bounding_box(
    image_size: Any, bounding_boxes: Any, seed: Any, min_object_covered: Any = 0.1, aspect_ratio_range: Any = None,
    area_range: Any = None, max_attempts: int | None = None, use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> Any:  # fmt: skip
    """`sample_distorted_bounding_box` as the seed decides."""
    options = aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes
    return raw.StatelessSampleDistortedBoundingBox(image_size, bounding_boxes, min_object_covered, seed, *options, name)


def draw_bounding_boxes(images: Any, boxes: Any, colors: Any, name: str | None = None) -> Tensor:
    """Outlines boxes, given as fractions, on a batch of float images, with each of `colors` in turn."""
    if colors is None:
        gray = convert_to_tensor(images).shape[-1] == 1
        colors = convert_to_tensor([[1]] if gray else [[*color, 1] for color in _COLORS], dtypes.float32)
    return raw.DrawBoundingBoxesV2(images, boxes, colors, name)
