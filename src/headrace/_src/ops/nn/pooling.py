"""Max and average pooling, with their gradients. Of equal maxima, the first gets the gradient."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import FLOATS, INDEX, REAL, DType
from headrace._src.base.tensor_shape import Shape, compatible
from headrace._src.core.operation import Record
from headrace._src.core.registry import Ints, op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.basic import shape_of
from headrace._src.ops.nn import windows
from headrace._src.prims import Array


class _Pool:
    """One pooling's shapes and computations. Pooling across channels treats them as one more spatial axis."""

    def __init__(
        self, input: tuple[Any, ...], ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC",
        explicit_paddings: Ints = (), **_: Any,
    ) -> None:  # fmt: skip
        window = windows.per_axis(ksize, len(input), data_format, "ksize")
        strides = windows.per_axis(strides, len(input), data_format, "strides")
        if window[0] != 1 or strides[0] != 1:
            raise ValueError("Pooling is not supported on the batch dimension")
        self.format, self.across_channels = data_format, window[-1] != 1 or strides[-1] != 1
        end = None if self.across_channels else -1
        dims = windows.last(input, data_format)
        self.space, self.window = dims[1:end], window[1:end]
        gaps = (1,) * len(self.window)
        self.moves = windows.geometry(
            self.space, self.window, strides[1:end], gaps, padding, explicit_paddings, data_format
        )
        if any(pair and max(pair) >= taps for pair, taps in zip(self.moves.padding, self.window)):
            raise ValueError(f"The padding {self.moves.padding} must be smaller than the window {self.window}")
        self.positions = windows.positions(self.space, self.window, self.moves)
        self.output = windows.restored((dims[0], *self.positions, *dims[1 + len(gaps) :]), data_format)
        self.taps = tuple(range(1 + len(gaps), 1 + 2 * len(gaps)))

    def enter(self, x: Array) -> Array:
        x = windows.to_last(x, self.format)
        return p.expand_dims(x, -1) if self.across_channels else x

    def leave(self, y: Array) -> Array:
        return windows.from_last(p.reshape(y, y.shape[:-1]) if self.across_channels else y, self.format)

    def patches(self, x: Array, fill: Any) -> Array:
        padded = p.pad_space(self.enter(x), self.moves.padding, fill)
        return p.windows(padded, self.window, self.moves.strides, self.moves.dilations)

    def spread(self, patches: Array) -> Array:
        """The transpose of `patches`."""
        space = tuple(size + sum(pair) for size, pair in zip(self.space, self.moves.padding))
        total = p.fold(patches, space, self.moves.strides, self.moves.dilations)
        return self.leave(p.pad_space(total, [(-low, -high) for low, high in self.moves.padding]))

    def per_window(self, y: Array) -> Array:
        """Gives a value for each window the axes that let it broadcast against `patches`."""
        return p.reshape(y, (*y.shape[:-1], *(1,) * len(self.window), y.shape[-1]))

    def maximum(self, x: Array) -> Array:
        return self.leave(p.reduce_max(self.patches(x, p.identity("maximum", x.dtype)), self.taps))

    def winning_tap(self, x: Array) -> Array:
        patches = self.patches(x, p.identity("maximum", x.dtype))
        if p.traced(x):  # Merging the window's axes would copy the input, and this shares the forward maximum.
            found = p.equal(patches, self.per_window(p.reduce_max(patches, self.taps)))
            found = found | p.is_nan(patches) if p.is_float(x.dtype) else found
            return p.reduce_min(p.select(found, self.tap_numbers(), math.prod(self.window) - 1), self.taps)
        flat = p.reshape(patches, (*patches.shape[: self.taps[0]], math.prod(self.window), patches.shape[-1]))
        return p.arg_extreme("maximum", flat, -2, np.int32)

    def tap_numbers(self) -> Array:
        return p.reshape(p.iota((math.prod(self.window),), 0, np.int32), (*self.window, 1))

    def winners(self, x: Array) -> Array:
        return p.equal(self.per_window(self.winning_tap(x)), self.tap_numbers())

    def maximum_gradient(self, x: Array, dy: Array) -> Array:
        return self.spread(p.select(self.winners(x), self.per_window(self.enter(dy)), 0))

    def at_maximum(self, x: Array, values: Array) -> Array:
        return self.leave(p.reduce_sum(p.select(self.winners(x), self.patches(values, 0), 0), self.taps))

    def starts(self, axis: int) -> np.ndarray:
        """Where each window starts on a spatial axis, shaped to broadcast against the output."""
        starts = np.arange(self.positions[axis]) * self.moves.strides[axis] - self.moves.padding[axis][0]
        return starts.reshape(-1, *(1,) * (len(self.window) - axis))

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """How many elements each window covers, padding aside."""
        counts = np.array(1)
        for axis, (size, taps) in enumerate(zip(self.space, self.window)):
            starts = self.starts(axis)
            padded = any(self.moves.padding[axis])
            counts = counts * (np.minimum(starts + taps, size) - np.maximum(starts, 0) if padded else taps)
        return np.asarray(counts)

    def mean(self, x: Array) -> Array:
        total = p.reduce_sum(self.patches(p.widen(x), 0), self.taps)
        return self.leave(p.cast(total / self.counts.astype(total.dtype), x.dtype))

    def mean_gradient(self, dy: Array) -> Array:
        share = p.widen(self.enter(dy))
        share = share / self.counts.astype(share.dtype)
        patches = p.broadcast_to(self.per_window(share), (*share.shape[:-1], *self.window, share.shape[-1]))
        return p.cast(self.spread(patches), dy.dtype)


_planned = functools.lru_cache(256)(_Pool)


def _output_shape(x: Operand, rank: int = 4, **attrs: Any) -> Any:
    return _Pool(shapes.with_rank(x, rank, "input"), **attrs).output


def _expect(x: Operand, shape: Shape, name: str) -> None:
    if not compatible(x.shape, shape):
        raise ValueError(f"`{name}` must have shape {shapes.show(shape)}, but has {shapes.show(x.shape)}")


def _gradient_shape(x: Operand, y: Operand, dy: Operand, rank: int = 4, **attrs: Any) -> Shape:
    output = _output_shape(x, rank, **attrs)
    _expect(y, output, "orig_output")
    _expect(dy, output, "grad")
    return shapes.with_rank(x, rank, "orig_input")


def _second_gradient_shape(x: Operand, y: Operand, values: Operand, rank: int = 4, **attrs: Any) -> Shape:
    _expect(values, x.shape, "grad")
    return _output_shape(x, rank, **attrs)


def _mean_gradient_shape(sizes: Operand, dy: Operand, rank: int = 4, **attrs: Any) -> Shape:
    dims = shapes.with_rank(Operand(shapes.from_value(sizes, "orig_input_shape"), dy.dtype), rank, "the input")
    _expect(dy, _Pool(dims, **attrs).output, "grad")
    return dims


def _in_3d(rule: Callable[..., Shape]) -> Callable[..., Shape]:
    return functools.partial(rule, rank=5)


def _with_window_inputs(rule: Callable[..., Shape]) -> Callable[..., Shape]:
    """The rule for a V2 op, whose last inputs are its window and strides."""

    def shape(*operands: Operand, **attrs: Any) -> Shape:
        *inputs, ksize, strides = operands
        if ksize.value is None or strides.value is None:
            return (None,) * 4
        shapes.with_rank(ksize, 1, "ksize"), shapes.with_rank(strides, 1, "strides")
        return rule(*inputs, ksize=ksize.value, strides=strides.value, **attrs)

    return shape


@op("MaxPool(input: T) -> output: T", shape=_output_shape, T=REAL)
def max_pool(
    input: Array, *, ksize: Ints, strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str = "NHWC"
) -> Array:
    return _planned(input.shape, ksize, strides, padding, data_format, explicit_paddings).maximum(input)


@op("MaxPoolGrad(orig_input: T, orig_output: T, grad: T) -> output: T", shape=_gradient_shape, T=REAL)
def max_pool_grad(
    x: Array, y: Array, dy: Array, *, ksize: Ints, strides: Ints, padding: str, explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Array:  # fmt: skip
    return _planned(x.shape, ksize, strides, padding, data_format, explicit_paddings).maximum_gradient(x, dy)


@op("MaxPoolGradGrad(orig_input: T, orig_output: T, grad: T) -> output: T", shape=_second_gradient_shape, T=REAL)
def max_pool_grad_grad(
    x: Array, y: Array, values: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC"
) -> Array:
    return _planned(x.shape, ksize, strides, padding, data_format).at_maximum(x, values)


@op("MaxPool3D(input: T) -> output: T", shape=_in_3d(_output_shape), T=FLOATS)
def max_pool_3d(input: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC") -> Array:
    return _planned(input.shape, ksize, strides, padding, data_format).maximum(input)


@op("MaxPool3DGrad(orig_input: TInput, orig_output: TInput, grad: T) -> output: T", shape=_in_3d(_gradient_shape))
def max_pool_3d_grad(
    x: Array, y: Array, dy: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC"
) -> Array:
    return _planned(x.shape, ksize, strides, padding, data_format).maximum_gradient(x, dy)


@op("MaxPool3DGradGrad(orig_input: T, orig_output: T, grad: T) -> output: T", shape=_in_3d(_second_gradient_shape))
def max_pool_3d_grad_grad(
    x: Array, y: Array, values: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC"
) -> Array:
    return _planned(x.shape, ksize, strides, padding, data_format).at_maximum(x, values)


def _given(x: Array, ksize: Array, strides: Array, padding: str, data_format: str) -> _Pool:
    return _planned(x.shape, tuple(ksize.tolist()), tuple(strides.tolist()), padding, data_format)


@op(
    "MaxPoolV2(input: T, ksize: int32, strides: int32) -> output: T",
    shape=_with_window_inputs(_output_shape),
    static="ksize strides",
    T=REAL,
)
def max_pool_v2(x: Array, ksize: Array, strides: Array, *, padding: str, data_format: str = "NHWC") -> Array:
    return _given(x, ksize, strides, padding, data_format).maximum(x)


@op(
    "MaxPoolGradV2(orig_input: T, orig_output: T, grad: T, ksize: int32, strides: int32) -> output: T",
    shape=_with_window_inputs(_gradient_shape),
    static="ksize strides",
)
def max_pool_grad_v2(
    x: Array, y: Array, dy: Array, ksize: Array, strides: Array, *, padding: str, data_format: str = "NHWC"
) -> Array:
    return _given(x, ksize, strides, padding, data_format).maximum_gradient(x, dy)


@op(
    "MaxPoolGradGradV2(orig_input: T, orig_output: T, grad: T, ksize: int32, strides: int32) -> output: T",
    shape=_with_window_inputs(_second_gradient_shape),
    static="ksize strides",
)
def max_pool_grad_grad_v2(
    x: Array, y: Array, values: Array, ksize: Array, strides: Array, *, padding: str, data_format: str = "NHWC"
) -> Array:
    return _given(x, ksize, strides, padding, data_format).at_maximum(x, values)


def _link(forward: Any, first: Any, second: Any) -> None:
    """Registers the gradients of a max pooling op and of its two gradient ops, which are each other's transposes."""

    @forward.gradient
    def _forward_gradient(op: Record, dy: Tensor) -> Any:
        x, *window = op.inputs
        return (first.entry(x, op.outputs[0], dy, *window, **op.attrs),)

    @first.gradient
    def _first_gradient(op: Record, values: Tensor) -> Any:
        x, y, _, *window = op.inputs
        attrs = dict(op.attrs)
        if explicit := attrs.pop("explicit_paddings", None):  # The second gradient op has no such attr.
            pairs = list(zip(explicit[::2], explicit[1::2]))
            x, values, attrs["padding"] = raw.PadV2(x, pairs, -math.inf), raw.Pad(values, pairs), "VALID"
        return None, None, second.entry(x, y, values, *window, **attrs)

    @second.gradient
    def _second_gradient(op: Record, dy: Tensor) -> Any:
        x, y, _, *window = op.inputs
        return None, None, first.entry(x, y, dy, *window, **op.attrs)


_link(max_pool, max_pool_grad, max_pool_grad_grad)
_link(max_pool_3d, max_pool_3d_grad, max_pool_3d_grad_grad)
_link(max_pool_v2, max_pool_grad_v2, max_pool_grad_grad_v2)


@op("AvgPool(value: T) -> output: T", shape=_output_shape, T=FLOATS)
def avg_pool(value: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC") -> Array:
    return _planned(value.shape, ksize, strides, padding, data_format).mean(value)


@op("AvgPool3D(input: T) -> output: T", shape=_in_3d(_output_shape), T=FLOATS)
def avg_pool_3d(input: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC") -> Array:
    return _planned(input.shape, ksize, strides, padding, data_format).mean(input)


@op(
    "AvgPoolGrad(orig_input_shape: int32, grad: T) -> output: T",
    shape=_mean_gradient_shape,
    static="orig_input_shape",
    T=FLOATS,
)
def avg_pool_grad(
    sizes: Array, dy: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC"
) -> Array:
    return _planned(tuple(sizes.tolist()), ksize, strides, padding, data_format).mean_gradient(dy)


@op(
    "AvgPool3DGrad(orig_input_shape: int32, grad: T) -> output: T",
    shape=_in_3d(_mean_gradient_shape),
    static="orig_input_shape",
    T=FLOATS,
)
def avg_pool_3d_grad(
    sizes: Array, dy: Array, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC"
) -> Array:
    return _planned(tuple(sizes.tolist()), ksize, strides, padding, data_format).mean_gradient(dy)


avg_pool.gradient(lambda op, dy: raw.AvgPoolGrad(shape_of(op.inputs[0]), dy, **op.attrs))
avg_pool_3d.gradient(lambda op, dy: raw.AvgPool3DGrad(shape_of(op.inputs[0]), dy, **op.attrs))
avg_pool_grad.gradient(lambda op, dx: (None, raw.AvgPool(dx, **op.attrs)))
avg_pool_3d_grad.gradient(lambda op, dx: (None, raw.AvgPool3D(dx, **op.attrs)))


def _batch_offsets(x: Array, dtype: np.dtype) -> Array:
    return p.iota((x.shape[0], 1, 1, 1), 0, dtype) * math.prod(x.shape[1:])


@op(
    "MaxPoolWithArgmax(input: T) -> output: T, argmax: Targmax",
    shape=lambda x, **attrs: [_output_shape(x, **attrs)] * 2,
    T=REAL,
    Targmax=INDEX,
)
def max_pool_with_argmax(
    x: Array, *, ksize: Ints, strides: Ints, Targmax: DType = dtypes.int64, padding: str,
    include_batch_in_index: bool = False,
) -> tuple[Array, Array]:  # fmt: skip
    windows.spatial(ksize, 4, "NHWC", "ksize"), windows.spatial(strides, 4, "NHWC", "strides")
    pool, dtype = _planned(x.shape, ksize, strides, padding), Targmax.numpy
    tap = p.cast(pool.winning_tap(x), dtype)
    # Padding wins only a window that is all at the type's lowest value; the first real element then should.
    row = p.maximum(p.divide(tap, ksize[2]) + pool.starts(0).astype(dtype), 0)
    column = p.maximum(p.remainder(tap, ksize[2]) + pool.starts(1).astype(dtype), 0)
    index = (row * x.shape[2] + column) * x.shape[3] + p.iota(x.shape[3:], 0, dtype)
    return pool.maximum(x), index + _batch_offsets(x, dtype) if include_batch_in_index else index


def _flat_indices(x: Array, argmax: Array, include_batch_in_index: bool) -> Array:
    index = argmax if include_batch_in_index else argmax + _batch_offsets(x, argmax.dtype)
    p.check_range(index, x.size, "argmax")
    return index


@op("MaxPoolGradWithArgmax(input: T, grad: T, argmax: Targmax) -> output: T", shape=_gradient_shape, Targmax=INDEX)
def max_pool_grad_with_argmax(
    x: Array, dy: Array, argmax: Array, *, ksize: Ints, strides: Ints, padding: str,
    include_batch_in_index: bool = False,
) -> Array:  # fmt: skip
    index = _flat_indices(x, argmax, include_batch_in_index)
    return p.reshape(p.scatter(p.zeros((x.size,), x.dtype), [index], dy, "add"), x.shape)


@op(
    "MaxPoolGradGradWithArgmax(input: T, grad: T, argmax: Targmax) -> output: T",
    shape=lambda x, values, argmax, **attrs: _second_gradient_shape(x, argmax, values, **attrs),
    Targmax=INDEX,
)
def max_pool_grad_grad_with_argmax(
    x: Array, values: Array, argmax: Array, *, ksize: Ints, strides: Ints, padding: str,
    include_batch_in_index: bool = False,
) -> Array:  # fmt: skip
    return p.gather(p.reshape(values, (x.size,)), [_flat_indices(x, argmax, include_batch_in_index)])


@max_pool_with_argmax.gradient
def _with_argmax_gradient(op: Record, dy: Tensor, _: Any) -> Tensor:
    attrs = {name: value for name, value in op.attrs.items() if name != "Targmax"}
    return raw.MaxPoolGradWithArgmax(op.inputs[0], dy, op.outputs[1], **attrs)


@max_pool_grad_with_argmax.gradient
def _with_argmax_second_gradient(op: Record, values: Tensor) -> Any:
    return None, raw.MaxPoolGradGradWithArgmax(op.inputs[0], values, op.inputs[2], **op.attrs)


@max_pool_grad_grad_with_argmax.gradient
def _with_argmax_third_gradient(op: Record, dy: Tensor) -> Any:
    return None, raw.MaxPoolGradWithArgmax(op.inputs[0], dy, op.inputs[2], **op.attrs)
