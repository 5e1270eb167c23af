"""Public functions that combine the rows which share a segment id."""

from __future__ import annotations

from typing import Any

from headrace._src.api.naming import Function, published
from headrace._src.api.precision import narrowed, widened
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw
from headrace._src.ops.segments import by_row


def _sorted(public: str, op: str, result: str) -> Function:
    def function(data: Any, segment_ids: Any, name: str | None = None) -> Any:
        return getattr(raw, op)(data, segment_ids, name)

    return published(function, public, f"Returns the {result} of each segment's rows. The ids must be sorted.")


def _unsorted(public: str, op: str, result: str) -> Function:
    def function(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
        return getattr(raw, op)(data, segment_ids, num_segments, name)

    return published(function, public, f"Returns the {result} of each segment's rows. A negative id drops its row.")


segment_sum = _sorted("segment_sum", "SegmentSum", "sum")
segment_mean = _sorted("segment_mean", "SegmentMean", "mean")
segment_prod = _sorted("segment_prod", "SegmentProd", "product")
segment_max = _sorted("segment_max", "SegmentMax", "maximum")
segment_min = _sorted("segment_min", "SegmentMin", "minimum")
unsorted_segment_sum = _unsorted("unsorted_segment_sum", "UnsortedSegmentSum", "sum")
unsorted_segment_prod = _unsorted("unsorted_segment_prod", "UnsortedSegmentProd", "product")
unsorted_segment_max = _unsorted("unsorted_segment_max", "UnsortedSegmentMax", "maximum")
unsorted_segment_min = _unsorted("unsorted_segment_min", "UnsortedSegmentMin", "minimum")


def _averaged(data: Any, segment_ids: Any, num_segments: Any, root: bool, name: str | None) -> Any:
    data, ids = convert_to_tensor(data), convert_to_tensor(segment_ids)
    ids = raw.Cast(ids, dtypes.int32) if ids.dtype.is_integer and ids.dtype.size < 4 else ids  # They are counted in it.
    total = raw.UnsortedSegmentSum(widened(data), ids, num_segments, name)
    sizes = raw.Cast(raw.Maximum(raw.UnsortedSegmentSum(raw.OnesLike(ids), ids, num_segments), 1), total.dtype)
    mean = total / by_row(raw.Sqrt(sizes) if root else sizes, total)
    return narrowed(mean, data.dtype) if data.dtype.is_floating else mean


@overridable
def unsorted_segment_mean(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
    """Returns the mean of each segment's rows, or 0 for an empty segment."""
    return _averaged(data, segment_ids, num_segments, False, name)


@overridable
def unsorted_segment_sqrt_n(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Any:
    """Returns the sum of each segment's rows over the square root of their number."""
    return _averaged(data, segment_ids, num_segments, True, name)
