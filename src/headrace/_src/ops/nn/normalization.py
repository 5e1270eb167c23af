"""Fused batch normalization and local response normalization."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base.dtypes import FLOATS
from headrace._src.base.tensor_shape import Shape, merge
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.definitions import gradients_of
from headrace._src.ops.nn import windows
from headrace._src.prims import Array

_EPSILON = 9.999999747378752e-05


def _shape_and_channels(x: Operand, data_format: str, *vectors: Operand) -> tuple[Shape, Any]:
    rank = 5 if "D" in data_format else 4
    dims, axis = list(shapes.with_rank(x, rank, "x")), 1 if windows.is_channels_first(data_format, rank) else -1
    for vector in vectors:
        dims[axis] = shapes.same_size(dims[axis], shapes.with_rank(vector, 1, "a statistic")[0], "the channels")
    return tuple(dims), dims[axis]


def _forward_shapes(
    x: Operand, scale: Operand, offset: Operand, *running: Operand, data_format: str, is_training: bool,
    exponential_avg_factor: float, **_: Any,
) -> list[Shape]:  # fmt: skip
    unused = is_training and exponential_avg_factor == 1
    shape, channels = _shape_and_channels(x, data_format, scale, offset, *(() if unused else running))
    return [shape, *[(channels,)] * 4]


def _batch_norm(
    input: Array, scale: Array, offset: Array, old_mean: Array, old_variance: Array, *, epsilon: float = _EPSILON,
    exponential_avg_factor: float = 1.0, data_format: str = "NHWC", is_training: bool = True,
) -> list[Array]:  # fmt: skip
    x = p.cast(windows.to_last(input, data_format), p.widen(scale).dtype)
    statistics = [old_mean, old_variance] * 2
    mean, variance = p.cast(old_mean, x.dtype), p.cast(old_variance, x.dtype)
    if is_training:
        axes, count = range(x.ndim - 1), x.size // max(x.shape[-1], 1)
        mean = p.reduce_sum(x, axes) / count
        variance = p.reduce_sum((x - mean) * (x - mean), axes) / count
        running = [mean, variance * (count / max(count - 1, 1))]
        if exponential_avg_factor != 1:
            pairs = zip((old_mean, old_variance), running)
            running = [p.widen(old) * (1 - exponential_avg_factor) + new * exponential_avg_factor for old, new in pairs]
        statistics = [p.cast(value, scale.dtype) for value in (*running, mean, variance)]
    y = (x - mean) * (p.widen(scale) / p.sqrt(variance + epsilon)) + p.widen(offset)
    return [windows.from_last(p.cast(y, input.dtype), data_format), *statistics]


_OUTPUTS = "y: T, batch_mean: U, batch_variance: U, reserve_space_1: U, reserve_space_2: U"
_SIGNATURE = f"(x: T, scale: U, offset: U, mean: U, variance: U) -> {_OUTPUTS}"
batch_norm = op("FusedBatchNorm" + _SIGNATURE.replace("U", "T"), shape=_forward_shapes, T=FLOATS)(_batch_norm)
batch_norm_v2 = op("FusedBatchNormV2" + _SIGNATURE, shape=_forward_shapes, T=FLOATS, U=FLOATS)(_batch_norm)


@op(
    "FusedBatchNormV3" + _SIGNATURE + ", reserve_space_3: U",
    shape=lambda *inputs, **attrs: [*_forward_shapes(*inputs, **attrs), ()],
    T=FLOATS,
    U=FLOATS,
)
def batch_norm_v3(
    *inputs: Array, epsilon: float = _EPSILON, exponential_avg_factor: float = 1.0, data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Array]:  # fmt: skip
    outputs = _batch_norm(
        *inputs, epsilon=epsilon, exponential_avg_factor=exponential_avg_factor, data_format=data_format,
        is_training=is_training,
    )  # fmt: skip
    return [*outputs, np.zeros((), inputs[1].dtype)]


@batch_norm.raw_gradient
@batch_norm_v2.raw_gradient
@batch_norm_v3.raw_gradient
def _batch_norm_gradient(op: Record, dy: Any, *_: Any) -> Any:
    if dy is None:
        return ()
    attrs = {name: value for name, value in op.attrs.items() if name != "exponential_avg_factor"}
    backward = getattr(raw, op.type.replace("Norm", "NormGrad"))
    # The gradient op accounts for how the batch's statistics depend on x, in its own gradient too.
    return backward(convert_to_tensor(dy), *op.inputs[:2], *op.outputs[3:], **attrs)[:3]


def _backward_shapes(dy: Operand, x: Operand, *vectors: Operand, data_format: str, **_: Any) -> list[Shape]:
    shape, channels = _shape_and_channels(x, data_format, *vectors[:3])
    return [merge(dy.shape, shape), (channels,), (channels,), (0,), (0,)]


def _batch_norm_grad(
    gradient: Array, input: Array, scale: Array, mean: Array, variance: Array, *reserved: Array,
    epsilon: float = _EPSILON, data_format: str = "NHWC", is_training: bool = True,
) -> list[Array]:  # fmt: skip
    dtype = p.widen(mean).dtype
    dy, x = (p.cast(windows.to_last(value, data_format), dtype) for value in (gradient, input))
    axes, count = range(x.ndim - 1), x.size // max(x.shape[-1], 1)
    inverse = 1 / p.sqrt(p.widen(variance) + epsilon)
    centered = x - p.widen(mean)
    doffset, dscale = p.reduce_sum(dy, axes), p.reduce_sum(dy * centered, axes) * inverse
    if is_training:
        dy = dy - doffset / count - centered * (dscale * inverse / count)
    dx = windows.from_last(p.cast(dy * (p.cast(scale, dtype) * inverse), input.dtype), data_format)
    return [dx, p.cast(dscale, mean.dtype), p.cast(doffset, mean.dtype), *[np.zeros(0, mean.dtype)] * 2]


def _batch_norm_second_gradient(op: Record, *gradients: Tensor) -> Any:
    data_format, epsilon = op.attrs["data_format"], op.attrs["epsilon"]
    axes = windows.last(range(len(data_format)), data_format)[:-1]
    per_channel = windows.restored((*(1,) * len(axes), -1), data_format)

    def definition(dy: Any, x: Any, scale: Any) -> list[Tensor]:
        mean, variance = (raw.Reshape(raw.StopGradient(value), per_channel) for value in op.inputs[3:5])
        dtype, dy, x = x.dtype, raw.Cast(dy, mean.dtype), raw.Cast(x, mean.dtype)
        if op.attrs["is_training"]:
            mean = raw.Mean(x, axes, True)
            variance = raw.Mean(raw.Square(x - mean), axes, True)
        inverse = raw.Rsqrt(variance + epsilon)
        unit, dunit = (x - mean) * inverse, dy
        if op.attrs["is_training"]:
            dunit = dy - raw.Mean(dy, axes, True) - unit * raw.Mean(dy * unit, axes, True)
        dx = dunit * inverse * raw.Reshape(raw.Cast(scale, mean.dtype), per_channel)
        return [raw.Cast(dx, dtype), raw.Sum(dy * unit, axes), raw.Sum(dy, axes)]

    return gradients_of(definition, op.inputs[:3], gradients[:3])


_GRADIENT_INPUTS = "(y_backprop: T, x: T, scale: float32, reserve_space_1: U, reserve_space_2: U"
_BACKPROPS = ") -> x_backprop: T, scale_backprop: U, offset_backprop: U, reserve_space_{}: U, reserve_space_{}: U"
_V2 = _GRADIENT_INPUTS + _BACKPROPS.format(3, 4)
for _signature in (
    "FusedBatchNormGrad" + _V2.replace("U", "T").replace("float32", "T"),
    "FusedBatchNormGradV2" + _V2,
    "FusedBatchNormGradV3" + _GRADIENT_INPUTS + ", reserve_space_3: U" + _BACKPROPS.format(4, 5),
):
    op(_signature, shape=_backward_shapes, T=FLOATS)(_batch_norm_grad).gradient(_batch_norm_second_gradient)


def _neighbour_sums(x: Array, radius: int) -> Array:
    radius = min(radius, x.shape[-1])
    rows = p.pad_space(p.reshape(x, (shapes.product(x.shape[:-1]) or 0, x.shape[-1], 1)), [(radius, radius)])
    return p.reshape(p.reduce_sum(p.windows(rows, (2 * radius + 1,), (1,), (1,)), 2), x.shape)


def _lrn_shape(*images: Operand, depth_radius: int, **_: Any) -> Shape:
    if depth_radius < 0:
        raise ValueError(f"`depth_radius` must not be negative, but is {depth_radius}")
    return functools.reduce(merge, [shapes.with_rank(x, 4, "input") for x in images])  # type: ignore[arg-type]


@op("LRN(input: T) -> output: T", shape=_lrn_shape, T=FLOATS)
def lrn(input: Array, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5) -> Array:
    x = p.widen(input)
    return p.cast(x * p.power(_neighbour_sums(x * x, depth_radius) * alpha + bias, -beta), input.dtype)


@lrn.gradient
def _lrn_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.LRNGrad(dy, op.inputs[0], op.outputs[0], **op.attrs)


@op("LRNGrad(input_grads: T, input_image: T, output_image: T) -> output: T", shape=_lrn_shape, T=FLOATS)
def lrn_grad(
    gradient: Array, input: Array, output: Array, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0,
    beta: float = 0.5,
) -> Array:  # fmt: skip
    dy, x, y = p.widen(gradient), p.widen(input), p.widen(output)
    norm = _neighbour_sums(x * x, depth_radius) * alpha + bias
    shared = _neighbour_sums(dy * y / norm, depth_radius) * (2 * alpha * beta)
    return p.cast(dy * p.power(norm, -beta) - x * shared, input.dtype)


@lrn_grad.gradient
def _lrn_second_gradient(op: Record, gradient: Tensor) -> Any:
    radius, bias, alpha, beta = (op.attrs[name] for name in ("depth_radius", "bias", "alpha", "beta"))

    def definition(dy: Any, x: Any, y: Any) -> list[Tensor]:
        channels = raw.Range(0, raw.Shape(x)[3], 1)
        near = raw.Cast(abs(channels[:, None] - channels) <= radius, x.dtype)
        norm = raw.BatchMatMulV2(x * x, near) * alpha + bias
        return [dy * norm**-beta - x * raw.BatchMatMulV2(dy * y / norm, near) * (2 * alpha * beta)]

    return gradients_of(definition, op.inputs, [gradient])
