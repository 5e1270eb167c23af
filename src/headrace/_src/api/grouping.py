"""Public functions that group and count values."""

from __future__ import annotations

from typing import Any

from headrace._src.api.arrays import cast
from headrace._src.api.creation import zeros
from headrace._src.api.precision import widened
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_all, convert_to_tensor
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops import sizes


def unique(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Any:
    """The distinct values `y` of a vector in order of first appearance, and `idx` such that `x = y[idx]`."""
    return raw.Unique(x, out_idx, name)


def unique_with_counts(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Any:
    """`unique`, and the `count` of each value."""
    return raw.UniqueWithCounts(x, out_idx, name)


@overridable
def dynamic_partition(data: Any, partitions: Any, num_partitions: int, name: str | None = None) -> list[Tensor]:
    """Deals each slice of `data` to the output that `partitions` names."""
    return raw.DynamicPartition(data, partitions, num_partitions, name)


def dynamic_stitch(indices: Any, data: Any, name: str | None = None) -> Tensor:
    """Builds a tensor whose row `indices[m][i]` is `data[m][i]`. Later entries overwrite earlier ones."""
    return raw.DynamicStitch(indices, data, name)


def unravel_index(indices: Any, dims: Any, name: str | None = None) -> Tensor:
    """The coordinates, one row for each axis, of flat indices into an array of shape `dims`."""
    return raw.UnravelIndex(indices, dims, name)


@overridable
def bincount(
    arr: Any, weights: Any = None, minlength: Any = None, maxlength: Any = None, dtype: Any = dtypes.int32,
    name: str | None = None, axis: int | None = None, binary_output: bool = False,
) -> Tensor:  # fmt: skip
    """Counts, or sums `weights` for, each non-negative integer: in all of `arr`, or in each row for axis=-1."""
    if axis not in (None, 0, -1):
        raise ValueError(f"Unsupported value for argument axis={axis}. Only 0 and -1 are currently supported.")
    if weights is not None and binary_output:
        raise ValueError("Arguments `binary_output` and `weights` are mutually exclusive. Please specify only one.")
    arr = convert_to_tensor(arr)
    arr = arr if arr.dtype is dtypes.int64 else cast(arr, dtypes.int32)
    if type(minlength) is int and minlength == maxlength:  # The shape is then static, so the op compiles.
        size = convert_to_tensor(minlength, arr.dtype)
    else:
        size = raw.Maximum(raw.Max(arr, sizes.axes(sizes.rank(arr))), -1) + 1
        size = size if minlength is None else raw.Maximum(size, cast(minlength, arr.dtype))
        size = size if maxlength is None else raw.Minimum(size, cast(maxlength, arr.dtype))
    if weights is not None:
        weights = convert_to_tensor(weights)
        if weights.shape.num_elements() != 0:  # Empty weights stand for ones.
            arr.shape.assert_is_compatible_with(weights.shape)
    if axis != -1:
        arr, weights = (x if x is None else raw.Reshape(x, [-1]) for x in (arr, weights))
    return raw.DenseBincount(arr, size, zeros([0], dtype) if weights is None else weights, binary_output, name)


def histogram_fixed_width(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """Counts values in equal bins over `value_range`. Those outside it count in the end bins."""
    return raw.HistogramFixedWidth(values, value_range, nbins, dtype, name)


def histogram_fixed_width_bins(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """The bin of `histogram_fixed_width` that each value falls in."""
    (values, value_range), nbins = convert_all([values, value_range]), sizes.value(nbins)
    if type(nbins) is int and nbins <= 0:
        raise ValueError(f"Requires nbins > 0, but got {nbins}")
    if values.dtype.is_integer:  # Their differences could overflow.
        values, value_range = cast(values, dtypes.float64), cast(value_range, dtypes.float64)
    values, value_range = widened(values), widened(value_range)
    scaled = (values - value_range[0]) / (value_range[1] - value_range[0])
    count = cast(nbins, scaled.dtype)
    return raw.Cast(raw.Minimum(raw.Maximum(raw.Floor(scaled * count), 0), count - 1), dtype, name=name)


def confusion_matrix(
    labels: Any, predictions: Any, num_classes: Any = None, weights: Any = None, dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Counts, or sums `weights` for, each pair of a label (the row) and a prediction (the column)."""
    labels, predictions = cast(labels, dtypes.int64), cast(predictions, dtypes.int64)
    if None not in (labels.ndim, predictions.ndim) and abs(labels.ndim - predictions.ndim) == 1:
        rank = min(labels.ndim, predictions.ndim)
        labels, predictions = (raw.Squeeze(x, [-1]) if x.ndim > rank else x for x in (labels, predictions))
    pairs = raw.Pack([labels, predictions], -1)
    size = raw.Max(raw.Reshape(pairs, [-1]), 0) + 1 if num_classes is None else cast(num_classes, dtypes.int64)
    amounts = cast(raw.OnesLike(labels) if weights is None else weights, dtype)
    amounts.shape.assert_is_compatible_with(labels.shape)
    return raw.ScatterNd(pairs, amounts, [size, size], name=name)
