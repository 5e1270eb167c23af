"""Convolutions and their two gradients. The three are bilinear, so each differentiates into the others."""

from __future__ import annotations

import functools
from typing import Any

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import FLOATS, INDEX
from headrace._src.base.tensor_shape import Shape, compatible
from headrace._src.core.operation import Record
from headrace._src.core.registry import Ints, op
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.basic import shape_of
from headrace._src.ops.nn import windows
from headrace._src.prims import Array

_TYPES = (*FLOATS, dtypes.int32)
Dims = tuple[Any, ...]


class _Convolution:
    """One convolution's shapes, channels last, and its three computations. Sizes may be unknown."""

    def __init__(
        self, input: Dims, filter: Dims, strides: Ints, padding: str, explicit_paddings: Ints = (),
        data_format: str = "NDHWC", dilations: Ints = (), depthwise: bool = False, use_cudnn_on_gpu: bool = True,
    ) -> None:  # fmt: skip
        rank = len(filter)
        try:
            strides = windows.spatial(strides, rank, data_format, "strides")
            dilations = windows.spatial(dilations, rank, data_format, "dilations")
        except NotImplementedError as error:
            raise ValueError(str(error)) from None
        self.format, self.input, self.filter = data_format, windows.last(input, data_format), filter
        batch, *space, channels = self.input
        *window, inputs, outputs = filter
        if depthwise:
            outputs = shapes.product([shapes.same_size(channels, inputs, "the input's and filter's depth"), outputs])
        elif None not in (channels, inputs) and channels != inputs:
            if not inputs or not channels or channels % inputs:
                raise ValueError(f"The input's depth of {channels} is not a multiple of the filter's, {inputs}")
            if outputs is not None and outputs % (channels // inputs):
                raise ValueError(f"{outputs} filters cannot be divided among {channels // inputs} groups")
        self.grouped = (*window, 1, outputs) if depthwise else filter
        self.moves = windows.geometry(space, window, strides, dilations, padding, explicit_paddings, data_format)
        self.output = windows.restored((batch, *windows.positions(space, window, self.moves), outputs), data_format)

    def check(self, dy: Operand) -> None:
        if not compatible(dy.shape, self.output):
            raise ValueError(
                f"The convolution's output has shape {shapes.show(self.output)}, which does not match "
                f"`out_backprop`, of shape {shapes.show(dy.shape)}"
            )

    def forward(self, x: Array, filter: Array) -> Array:
        y = p.conv(windows.to_last(x, self.format), p.reshape(filter, self.grouped), self.moves)
        return windows.from_last(y, self.format)

    def input_gradient(self, filter: Array, dy: Array) -> Array:
        dy, filter = windows.to_last(dy, self.format), p.reshape(filter, self.grouped)
        return windows.from_last(p.conv_input_gradient(dy, filter, self.input, self.moves), self.format)

    def filter_gradient(self, x: Array, dy: Array) -> Array:
        x, dy = windows.to_last(x, self.format), windows.to_last(dy, self.format)
        return p.reshape(p.conv_filter_gradient(x, dy, self.grouped, self.moves), self.filter)


def _sizes(sizes: Operand, rank: int, name: str) -> Dims:
    dims = shapes.from_value(sizes, name)
    if dims is not None and len(dims) != rank:
        raise ValueError(f"`{name}` must have {rank} elements, but has {len(dims)}")
    return dims or (None,) * rank


def _whole_input(sizes: Dims, filter: Dims, dy: Dims, data_format: str) -> Dims:
    """A 2-D transposed convolution may be given only its height and width."""
    return windows.restored((dy[0], *sizes, filter[2]), data_format) if len(sizes) == 2 else sizes


def _forward_shape(rank: int, depthwise: bool, x: Operand, filter: Operand, **attrs: Any) -> Shape:
    dims = shapes.with_rank(x, rank, "input"), shapes.with_rank(filter, rank, "filter")
    return _Convolution(*dims, depthwise=depthwise, **attrs).output


def _input_shape(rank: int, depthwise: bool, sizes: Operand, filter: Operand, dy: Operand, **attrs: Any) -> Shape:
    kernel, output = shapes.with_rank(filter, rank, "filter"), shapes.with_rank(dy, rank, "out_backprop")
    dims = _sizes(sizes, 2 if rank == 4 and sizes.shape == (2,) else rank, "input_sizes")
    dims = _whole_input(dims, kernel, output, attrs["data_format"])
    _Convolution(dims, kernel, depthwise=depthwise, **attrs).check(dy)
    return (output[0] if dims[0] is None else dims[0], *dims[1:])


def _filter_shape(rank: int, depthwise: bool, x: Operand, sizes: Operand, dy: Operand, **attrs: Any) -> Shape:
    kernel = _sizes(sizes, rank, "filter_sizes")
    _Convolution(shapes.with_rank(x, rank, "input"), kernel, depthwise=depthwise, **attrs).check(dy)
    return kernel


def _plain_2d(body: Any) -> Any:
    """Gives a computation the attrs of Conv2D. The two that follow do so for their own ops."""

    def with_attrs(
        *inputs: Array, strides: Ints, use_cudnn_on_gpu: bool = True, padding: str, explicit_paddings: Ints = (),
        data_format: str = "NHWC", dilations: Ints = (1, 1, 1, 1),
    ) -> Array:  # fmt: skip
        return body(*inputs, strides, padding, explicit_paddings, data_format, dilations)

    return with_attrs


def _depthwise_2d(body: Any) -> Any:
    def with_attrs(
        *inputs: Array, strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC",
        dilations: Ints = (1, 1, 1, 1),
    ) -> Array:  # fmt: skip
        return body(*inputs, strides, padding, explicit_paddings, data_format, dilations, True)

    return with_attrs


def _plain_3d(body: Any) -> Any:
    def with_attrs(
        *inputs: Array, strides: Ints, padding: str, data_format: str = "NDHWC", dilations: Ints = (1, 1, 1, 1, 1)
    ) -> Array:
        return body(*inputs, strides, padding, (), data_format, dilations)

    return with_attrs


_planned = functools.lru_cache(256)(_Convolution)


def _forward(x: Array, filter: Array, *attrs: Any) -> Array:
    return _planned(x.shape, filter.shape, *attrs).forward(x, filter)


def _input_gradient(sizes: Array, filter: Array, dy: Array, *attrs: Any) -> Array:
    dims = _whole_input(tuple(sizes.tolist()), filter.shape, dy.shape, attrs[3])
    return _planned(dims, filter.shape, *attrs).input_gradient(filter, dy)


def _filter_gradient(x: Array, sizes: Array, dy: Array, *attrs: Any) -> Array:
    return _planned(x.shape, tuple(sizes.tolist()), *attrs).filter_gradient(x, dy)


def _define(name: str, input_name: str, filter_name: str, rank: int, with_attrs: Any) -> None:
    """Registers a convolution and its two gradient ops."""
    kind = rank, with_attrs is _depthwise_2d
    index = "Tshape" if rank == 5 else "int32"
    forward = op(f"{name}(input: T, filter: T) -> output: T", shape=functools.partial(_forward_shape, *kind), T=_TYPES)(
        with_attrs(_forward)
    )
    to_input = op(
        f"{input_name}(input_sizes: {index}, filter: T, out_backprop: T) -> output: T",
        shape=functools.partial(_input_shape, *kind),
        static="input_sizes",
        T=_TYPES,
        Tshape=INDEX,
    )(with_attrs(_input_gradient))
    to_filter = op(
        f"{filter_name}(input: T, filter_sizes: int32, out_backprop: T) -> output: T",
        shape=functools.partial(_filter_shape, *kind),
        static="filter_sizes",
        T=_TYPES,
    )(with_attrs(_filter_gradient))

    @forward.gradient
    def _forward_gradient(op: Record, dy: Tensor) -> Any:
        x, filter = op.inputs
        dx = to_input.entry(shape_of(x), filter, dy, **op.attrs) if op.needs[0] else None
        return dx, to_filter.entry(x, shape_of(filter), dy, **op.attrs) if op.needs[1] else None

    @to_input.gradient
    def _to_input_gradient(op: Record, dx: Tensor) -> Any:
        _, filter, dy = op.inputs
        dfilter = to_filter.entry(dx, shape_of(filter), dy, **op.attrs) if op.needs[1] else None
        return None, dfilter, forward.entry(dx, filter, **op.attrs) if op.needs[2] else None

    @to_filter.gradient
    def _to_filter_gradient(op: Record, dfilter: Tensor) -> Any:
        x, _, dy = op.inputs
        dx = to_input.entry(shape_of(x), dfilter, dy, **op.attrs) if op.needs[0] else None
        return dx, None, forward.entry(x, dfilter, **op.attrs) if op.needs[2] else None


_define("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter", 4, _plain_2d)
_define("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2", 5, _plain_3d)
_define(
    "DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNativeBackpropFilter", 4,
    _depthwise_2d,
)  # fmt: skip
