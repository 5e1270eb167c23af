"""Pooling in one to three dimensions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.api.nn.arguments import height_axis, layout, per_axis, spatial_rank, split_padding, with_height
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.static import static_value
from headrace._src.core.tensor import Tensor
from headrace._src.ops.basic import shape_of
from headrace._src.ops.random.streams import get_seed


def _pool(
    kind: str, spatial: int, x: Any, ksize: Any, strides: Any, padding: Any, data_format: str | None, name: str | None
) -> Tensor:
    data_format = layout(data_format, spatial)
    ksize, strides = per_axis(ksize, data_format, "ksize"), per_axis(strides, data_format, "strides")
    if spatial == 1:
        axis = height_axis(data_format)
        if isinstance(padding, (list, tuple)):
            padding = with_height(padding, data_format, (0, 0))
        window = with_height(ksize, data_format), with_height(strides, data_format)
        return raw.Squeeze(_pool(kind, 2, raw.ExpandDims(x, axis), *window, padding, data_format, name), (axis,))
    padding, explicit = split_padding(padding)
    if explicit and (kind, spatial) != ("MaxPool", 2):
        raise ValueError("Explicit padding is supported only for max pooling in one or two dimensions.")
    if explicit:
        return raw.MaxPool(x, ksize, strides, padding, explicit, data_format, name)
    op = getattr(raw, kind if spatial == 2 else kind + "3D")
    return op(x, ksize, strides, padding, data_format=data_format, name=name)


def _spatial_axes(x: Tensor, data_format: str | None) -> int:
    return len(data_format) - 2 if data_format and x.ndim is None else spatial_rank(x)


def max_pool(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """The maximum of each window, in as many dimensions as the input has."""
    x = convert_to_tensor(input)
    return _pool("MaxPool", _spatial_axes(x, data_format), x, ksize, strides, padding, data_format, name)


def max_pool1d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str = "NWC", name: str | None = None
) -> Tensor:
    """The maximum of each window of a batch of sequences."""
    return _pool("MaxPool", 1, input, ksize, strides, padding, data_format, name)


def max_pool2d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str = "NHWC", name: str | None = None
) -> Tensor:
    """The maximum of each window of a batch of images."""
    return _pool("MaxPool", 2, input, ksize, strides, padding, data_format, name)


def max_pool3d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str = "NDHWC", name: str | None = None
) -> Tensor:
    """The maximum of each window of a batch of volumes."""
    return _pool("MaxPool", 3, input, ksize, strides, padding, data_format, name)


def avg_pool(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """The mean of each window, padding aside, in as many dimensions as the input has."""
    x = convert_to_tensor(input)
    return _pool("AvgPool", _spatial_axes(x, data_format), x, ksize, strides, padding, data_format, name)


def avg_pool1d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str = "NWC", name: str | None = None
) -> Tensor:
    """The mean of each window of a batch of sequences."""
    return _pool("AvgPool", 1, input, ksize, strides, padding, data_format, name)


def avg_pool2d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str = "NHWC", name: str | None = None
) -> Tensor:
    """The mean of each window of a batch of images."""
    return _pool("AvgPool", 2, input, ksize, strides, padding, data_format, name)


def avg_pool3d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str = "NDHWC", name: str | None = None
) -> Tensor:
    """The mean of each window of a batch of volumes."""
    return _pool("AvgPool", 3, input, ksize, strides, padding, data_format, name)


def max_pool_with_argmax(
    input: Any, ksize: Any, strides: Any, padding: str, data_format: str = "NHWC", output_dtype: Any = dtypes.int64,
    include_batch_in_index: bool = False, name: str | None = None,
) -> Any:  # fmt: skip
    """Returns the maximum of each window and its index in the flattened image, or batch."""
    if data_format != "NHWC":
        raise ValueError(f"`data_format` must be 'NHWC', but is {data_format!r}.")
    ksize, strides = per_axis(ksize, "NHWC", "ksize"), per_axis(strides, "NHWC", "strides")
    return raw.MaxPoolWithArgmax(input, ksize, strides, padding, output_dtype, include_batch_in_index, name)


def pool(
    input: Any, window_shape: Any, pooling_type: str, strides: Any = None, padding: str = "VALID",
    data_format: str | None = None, dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """Pools by "MAX" or "AVG" over windows whose elements may be `dilations` apart."""
    if pooling_type not in ("MAX", "AVG"):
        raise ValueError(f"`pooling_type` must be 'MAX' or 'AVG', but is {pooling_type!r}.")
    kind, spatial = pooling_type.title() + "Pool", len(window_shape)
    if dilations is None or max(dilations) == min(dilations) == 1:
        return _pool(kind, spatial, input, window_shape, strides, padding, data_format, name)
    if padding == "SAME":
        raise ValueError("Pooling with 'SAME' padding is not implemented for `dilation_rate` > 1.")
    if strides is not None and max(strides) > 1:
        raise ValueError("`strides > 1` not supported in conjunction with `dilation_rate > 1`.")

    def dense(x: Tensor, _: int, padding: str) -> Tensor:
        return _pool(kind, spatial, x, window_shape, 1, padding, data_format, name)

    return with_space_to_batch(input, dilations, padding, dense, window_shape, data_format=data_format)


def with_space_to_batch(
    input: Any, dilation_rate: Any, padding: Any, op: Callable[..., Tensor], filter_shape: Any = None,
    spatial_dims: Any = None, data_format: str | None = None,
) -> Tensor:  # fmt: skip
    """Dilates `op(input, spatial_rank, padding)` by moving interleaved grids of the input into the batch."""
    x, rates = convert_to_tensor(input), static_value(convert_to_tensor(dilation_rate))
    if rates is None:
        raise ValueError("`dilation_rate` must be known.")
    if rates.ndim != 1 or rates.min() < 1:
        raise ValueError(f"`dilation_rate` must be a vector of positive integers, but is {rates}.")
    if rates.max() == 1:
        return op(x, len(rates), padding)
    first = 2 if data_format and data_format.startswith("NC") else 1
    axes = list(range(first, first + len(rates)) if spatial_dims is None else spatial_dims)
    if padding == "SAME" and filter_shape is None:
        raise ValueError("`filter_shape` must be given for SAME padding.")
    shape, block = shape_of(x), np.ones(max(axes), np.int32)
    pads, crops = [[0, 0] for _ in block], [[0, 0] for _ in block]
    for index, (axis, rate) in enumerate(zip(axes, rates.tolist())):
        reach = (filter_shape[index] - 1) * rate if padding == "SAME" else 0
        low, high = (reach // 2, reach - reach // 2) if isinstance(padding, str) else padding[axis]
        extra = -(shape[axis] + low + high) % rate
        block[axis - 1], pads[axis - 1], crops[axis - 1] = rate, [low, high + extra], [0, extra]
    return raw.BatchToSpaceND(op(raw.SpaceToBatchND(x, block, pads), len(rates), "VALID"), block, crops)


def _fractional(op: Callable[..., Any], value: Any, ratio: Any, options: Any, seed: int, name: str | None) -> Any:
    seeds = get_seed(seed) if seed else (0, 0)
    return op(value, per_axis(ratio, "NHWC", "pooling_ratio"), *options, bool(seed), *seeds, name)


def fractional_max_pool(
    value: Any, pooling_ratio: Any, pseudo_random: bool = False, overlapping: bool = False, seed: int = 0,
    name: str | None = None,
) -> Any:  # fmt: skip
    """The maxima of random regions that shrink images by `pooling_ratio`, and the regions' row and column edges."""
    return _fractional(raw.FractionalMaxPool, value, pooling_ratio, (pseudo_random, overlapping), seed, name)


def fractional_avg_pool(
    value: Any, pooling_ratio: Any, pseudo_random: bool = False, overlapping: bool = False, seed: int = 0,
    name: str | None = None,
) -> Any:  # fmt: skip
    """`fractional_max_pool`, with the mean of each region."""
    return _fractional(raw.FractionalAvgPool, value, pooling_ratio, (pseudo_random, overlapping), seed, name)
