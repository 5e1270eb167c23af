"""Convolutions in one to three dimensions: plain, grouped, depthwise, dilated and transposed."""

from __future__ import annotations

from typing import Any

from headrace._src.api.nn.arguments import (
    height_axis,
    layout,
    over_batch_axes,
    per_axis,
    spatial_rank,
    split_padding,
    with_height,
)
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor


def _attrs(spatial: int, strides: Any, padding: Any, data_format: str | None, dilations: Any) -> dict[str, Any]:
    """The attrs of the 2-D or 3-D op. A 1-D convolution is a 2-D one of height 1."""
    data_format = layout(data_format, spatial)
    strides, dilations = per_axis(strides, data_format, "strides"), per_axis(dilations, data_format, "dilations")
    if spatial == 1:
        strides, dilations = with_height(strides, data_format), with_height(dilations, data_format)
        if isinstance(padding, (list, tuple)) and len(padding) == 3:
            padding = with_height(padding, data_format, (0, 0))
        data_format = layout(data_format, 2)
    padding, explicit = split_padding(padding)
    attrs = {"strides": strides, "padding": padding, "data_format": data_format, "dilations": dilations}
    return {**attrs, "explicit_paddings": explicit} if explicit else attrs


def _convolve(spatial: int, input: Any, filters: Any, attrs: dict[str, Any], name: str | None) -> Tensor:
    def one_batch_axis(x: Tensor) -> Tensor:
        if spatial > 1:
            return (raw.Conv2D if spatial == 2 else raw.Conv3D)(x, filters, **attrs, name=name)
        axis = height_axis(attrs["data_format"])
        kernel = raw.ExpandDims(convert_to_tensor(filters, dtype_hint=x.dtype), 0)
        return raw.Squeeze(raw.Conv2D(raw.ExpandDims(x, axis), kernel, **attrs, name=name), (axis,))

    hint = filters.dtype if isinstance(filters, Tensor) else None
    return over_batch_axes(one_batch_axis, convert_to_tensor(input, dtype_hint=hint), spatial + 2)


def conv1d(
    input: Any, filters: Any, stride: Any, padding: Any, data_format: str = "NWC", dilations: Any = None,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Correlates sequences with `filters` of shape [width, inputs, outputs]."""
    return _convolve(1, input, filters, _attrs(1, stride, padding, data_format, dilations), name)


def conv2d(
    input: Any, filters: Any, strides: Any, padding: Any, data_format: str = "NHWC", dilations: Any = None,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Correlates images with `filters` of shape [height, width, inputs / groups, outputs]."""
    return _convolve(2, input, filters, _attrs(2, strides, padding, data_format, dilations), name)


def conv3d(
    input: Any, filters: Any, strides: Any, padding: Any, data_format: str = "NDHWC", dilations: Any = None,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Correlates volumes with `filters` of shape [depth, height, width, inputs, outputs]."""
    return _convolve(3, input, filters, _attrs(3, strides, padding, data_format, dilations), name)


def convolution(
    input: Any, filters: Any, strides: Any = None, padding: Any = "VALID", data_format: str | None = None,
    dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """`conv1d`, `conv2d` or `conv3d`, as the rank of `filters` decides."""
    input = convert_to_tensor(input)
    filters = convert_to_tensor(filters, dtype_hint=input.dtype)
    spatial = spatial_rank(filters, input)
    attrs = _attrs(spatial, strides, padding, data_format, dilations)
    if max(attrs["strides"]) > 1 and max(attrs["dilations"]) > 1:
        raise ValueError("`strides > 1` not supported in conjunction with `dilation_rate > 1`.")
    return _convolve(spatial, input, filters, attrs, name)


def atrous_conv2d(value: Any, filters: Any, rate: int, padding: str, name: str | None = None) -> Tensor:
    """`conv2d` with the filter's taps `rate` apart."""
    return conv2d(value, filters, 1, padding, dilations=rate, name=name)


def _transpose(spatial: int, x: Any, filters: Any, shape: Any, attrs: dict[str, Any], name: str | None) -> Tensor:
    if not isinstance(shape, (list, tuple)) or not all(type(size) is int for size in shape):
        shape = raw.Cast(convert_to_tensor(shape), dtypes.int32)
    if spatial > 1:
        op = raw.Conv2DBackpropInput if spatial == 2 else raw.Conv3DBackpropInputV2
        return op(shape, filters, x, **attrs, name=name)
    axis = height_axis(attrs["data_format"])
    if isinstance(shape, Tensor):
        shape = raw.ConcatV2([shape[:axis], [1], shape[axis:]], 0)
    else:
        shape = with_height(shape, attrs["data_format"])
    x = raw.ExpandDims(x, axis)
    kernel = raw.ExpandDims(convert_to_tensor(filters, dtype_hint=x.dtype), 0)
    return raw.Squeeze(raw.Conv2DBackpropInput(shape, kernel, x, **attrs, name=name), (axis,))


def conv1d_transpose(
    input: Any, filters: Any, output_shape: Any, strides: Any, padding: Any = "SAME", data_format: str = "NWC",
    dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The transpose of the `conv1d` whose input has `output_shape`."""
    return _transpose(1, input, filters, output_shape, _attrs(1, strides, padding, data_format, dilations), name)


def conv2d_transpose(
    input: Any, filters: Any, output_shape: Any, strides: Any, padding: Any = "SAME", data_format: str = "NHWC",
    dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The transpose of the `conv2d` whose input has `output_shape`."""
    return _transpose(2, input, filters, output_shape, _attrs(2, strides, padding, data_format, dilations), name)


def conv3d_transpose(
    input: Any, filters: Any, output_shape: Any, strides: Any, padding: Any = "SAME", data_format: str = "NDHWC",
    dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The transpose of the `conv3d` whose input has `output_shape`."""
    return _transpose(3, input, filters, output_shape, _attrs(3, strides, padding, data_format, dilations), name)


def conv_transpose(
    input: Any, filters: Any, output_shape: Any, strides: Any, padding: Any = "SAME", data_format: str | None = None,
    dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The transpose of the `convolution` whose input has `output_shape`."""
    length = output_shape.shape[0] if isinstance(output_shape, Tensor) else len(output_shape)
    spatial = spatial_rank(convert_to_tensor(filters), convert_to_tensor(input)) if length is None else length - 2
    attrs = _attrs(spatial, strides, padding, data_format, dilations)
    return _transpose(spatial, input, filters, output_shape, attrs, name)


def atrous_conv2d_transpose(
    value: Any, filters: Any, output_shape: Any, rate: int, padding: str, name: str | None = None
) -> Tensor:
    """The transpose of the `atrous_conv2d` whose input has `output_shape`."""
    return conv2d_transpose(value, filters, output_shape, 1, padding, dilations=rate, name=name)


def depthwise_conv2d(
    input: Any, filter: Any, strides: Any, padding: Any, data_format: str | None = None, dilations: Any = None,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Filters each channel by itself, with `filter` of shape [height, width, channels, multiplier]."""
    return raw.DepthwiseConv2dNative(input, filter, **_attrs(2, strides, padding, data_format, dilations), name=name)


def depthwise_conv2d_backprop_input(
    input_sizes: Any, filter: Any, out_backprop: Any, strides: Any, padding: Any, data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1), name: str | None = None,
) -> Tensor:  # fmt: skip
    """The gradient of `depthwise_conv2d` with respect to its input."""
    attrs = _attrs(2, strides, padding, data_format, dilations)
    return raw.DepthwiseConv2dNativeBackpropInput(input_sizes, filter, out_backprop, **attrs, name=name)


def depthwise_conv2d_backprop_filter(
    input: Any, filter_sizes: Any, out_backprop: Any, strides: Any, padding: Any, data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1), name: str | None = None,
) -> Tensor:  # fmt: skip
    """The gradient of `depthwise_conv2d` with respect to its filter."""
    attrs = _attrs(2, strides, padding, data_format, dilations)
    return raw.DepthwiseConv2dNativeBackpropFilter(input, filter_sizes, out_backprop, **attrs, name=name)


def separable_conv2d(
    input: Any, depthwise_filter: Any, pointwise_filter: Any, strides: Any, padding: Any,
    data_format: str | None = None, dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """`depthwise_conv2d`, then a 1 by 1 convolution that mixes the channels."""
    x = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    pointwise = convert_to_tensor(pointwise_filter, dtype_hint=x.dtype)
    pointwise.shape.assert_is_compatible_with([1, 1, None, None])
    return raw.Conv2D(x, pointwise, **_attrs(2, 1, "VALID", data_format, 1), name=name)
