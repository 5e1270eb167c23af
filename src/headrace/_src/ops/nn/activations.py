"""Activation functions and the addition of a bias."""

from __future__ import annotations

from typing import Any

from headrace._src import prims as p
from headrace._src.base.dtypes import FLOATS, NUMBERS, REAL
from headrace._src.base.tensor_shape import Shape, merge
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.basic import shape_of
from headrace._src.prims import Array

_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = 1.7580993408473768  # The scale times alpha.
_DEFAULT_SLOPE = 0.20000000298023224


def _alike(gradients: Operand, values: Operand, **_: Any) -> Shape:
    return merge(gradients.shape, values.shape)


@op("Relu(features: T) -> activations: T", shape=shapes.same, T=REAL)
def relu(features: Array) -> Array:
    return p.maximum(features, features.dtype.type(0))


@relu.gradient
def _relu_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.ReluGrad(dy, op.outputs[0])


@op("ReluGrad(gradients: T, features: T) -> backprops: T", shape=_alike, T=REAL)
def relu_grad(gradients: Array, features: Array) -> Array:
    return p.select(features > 0, gradients, 0)


@op("Relu6(features: T) -> activations: T", shape=shapes.same, T=REAL)
def relu6(features: Array) -> Array:
    return p.clamp(features, features.dtype.type(0), features.dtype.type(6))


@relu6.gradient
def _relu6_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.Relu6Grad(dy, op.outputs[0])


@op("Relu6Grad(gradients: T, features: T) -> backprops: T", shape=_alike, T=REAL)
def relu6_grad(gradients: Array, features: Array) -> Array:
    return p.select((features > 0) & (features < 6), gradients, 0)


@op("LeakyRelu(features: T) -> activations: T", shape=shapes.same, T=FLOATS)
def leaky_relu(features: Array, *, alpha: float = _DEFAULT_SLOPE) -> Array:
    return p.select(features > 0, features, features * features.dtype.type(alpha))


@leaky_relu.gradient
def _leaky_relu_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.LeakyReluGrad(dy, op.inputs[0], **op.attrs)


@op("LeakyReluGrad(gradients: T, features: T) -> backprops: T", shape=_alike, T=FLOATS)
def leaky_relu_grad(gradients: Array, features: Array, *, alpha: float = _DEFAULT_SLOPE) -> Array:
    return p.select(features > 0, gradients, gradients * gradients.dtype.type(alpha))


@relu_grad.gradient
@relu6_grad.gradient
@leaky_relu_grad.gradient
def _piecewise_linear_second_gradient(op: Record, dy: Tensor) -> Any:
    features = op.inputs[1]
    return op.definition.entry(dy, features, **op.attrs), raw.ZerosLike(features) if op.needs[1] else None


@op("Elu(features: T) -> activations: T", shape=shapes.same, T=FLOATS)
def elu(features: Array) -> Array:
    return p.select(features < 0, p.cast(p.expm1(p.widen(features)), features.dtype), features)


@elu.gradient
def _elu_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.EluGrad(dy, op.outputs[0])


@op("EluGrad(gradients: T, outputs: T) -> backprops: T", shape=_alike, T=FLOATS)
def elu_grad(gradients: Array, outputs: Array) -> Array:
    return p.select(outputs < 0, gradients * (outputs + outputs.dtype.type(1)), gradients)


@op("Selu(features: T) -> activations: T", shape=shapes.same, T=FLOATS)
def selu(features: Array) -> Array:
    x = p.widen(features)
    return p.cast(p.select(x < 0, p.expm1(x) * _SELU_FLOOR, x * _SELU_SCALE), features.dtype)


@selu.gradient
def _selu_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.SeluGrad(dy, op.outputs[0])


@op("SeluGrad(gradients: T, outputs: T) -> backprops: T", shape=_alike, T=FLOATS)
def selu_grad(gradients: Array, outputs: Array) -> Array:
    y = p.widen(outputs)
    return p.cast(p.widen(gradients) * p.select(y < 0, y + _SELU_FLOOR, _SELU_SCALE), outputs.dtype)


@elu_grad.gradient
@selu_grad.gradient
def _exponential_second_gradient(op: Record, dy: Tensor) -> Any:
    gradients, outputs = op.inputs
    return op.definition.entry(dy, outputs), raw.ReluGrad(dy * gradients, -outputs)


@op("Softplus(features: T) -> activations: T", shape=shapes.same, T=FLOATS)
def softplus(features: Array) -> Array:
    x = p.widen(features)
    return p.cast(p.maximum(x, 0) + p.log1p(p.exp(-p.abs(x))), features.dtype)


@softplus.gradient
def _softplus_gradient(op: Record, dy: Tensor) -> Tensor:
    return dy * raw.Sigmoid(op.inputs[0])


@op("SoftplusGrad(gradients: T, features: T) -> backprops: T", shape=_alike, T=FLOATS)
def softplus_grad(gradients: Array, features: Array) -> Array:
    return p.cast(p.widen(gradients) * p.logistic(p.widen(features)), features.dtype)


@softplus_grad.gradient
def _softplus_second_gradient(op: Record, dy: Tensor) -> Any:
    x = op.inputs[1]
    return raw.SoftplusGrad(dy, x), dy * op.outputs[0] * raw.Sigmoid(-x)


@op("Softsign(features: T) -> activations: T", shape=shapes.same, T=FLOATS)
def softsign(features: Array) -> Array:
    x = p.widen(features)
    return p.cast(x / (p.abs(x) + 1), features.dtype)


@softsign.gradient
def _softsign_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.SoftsignGrad(dy, op.inputs[0])


@op("SoftsignGrad(gradients: T, features: T) -> backprops: T", shape=_alike, T=FLOATS)
def softsign_grad(gradients: Array, features: Array) -> Array:
    scale = p.abs(p.widen(features)) + 1
    return p.cast(p.widen(gradients) / (scale * scale), features.dtype)


@softsign_grad.gradient
def _softsign_second_gradient(op: Record, dy: Tensor) -> Any:
    x = op.inputs[1]
    return raw.SoftsignGrad(dy, x), dy * op.outputs[0] * raw.Sign(x) * -2 / (abs(x) + 1)


def _channel_axis(value: Operand, data_format: str) -> int:
    if data_format not in ("NHWC", "NCHW"):
        raise ValueError(f"`data_format` must be NHWC or NCHW, but is {data_format!r}")
    shapes.with_min_rank(value, 1 if data_format == "NHWC" else 2, "value")
    return -1 if data_format == "NHWC" else 1


def _bias_add_shape(value: Operand, bias: Operand, data_format: str = "NHWC") -> Shape:
    axis, (channels,) = _channel_axis(value, data_format), shapes.with_rank(bias, 1, "bias")
    if value.shape is None:
        return None
    dims = list(value.shape)
    dims[axis] = shapes.same_size(dims[axis], channels, "the channels and the bias")
    return tuple(dims)


@op("BiasAdd(value: T, bias: T) -> output: T", shape=_bias_add_shape, T=NUMBERS)
def bias_add(value: Array, bias: Array, *, data_format: str = "NHWC") -> Array:
    return value + (bias if data_format == "NHWC" else p.reshape(bias, bias.shape + (1,) * (value.ndim - 2)))


@op("BiasAddV1(value: T, bias: T) -> output: T", shape=_bias_add_shape, T=NUMBERS)
def bias_add_v1(value: Array, bias: Array) -> Array:
    return value + bias


@bias_add.gradient
@bias_add_v1.gradient
def _bias_add_gradient(op: Record, dy: Tensor) -> Any:
    return dy, raw.BiasAddGrad(dy, op.attrs.get("data_format", "NHWC")) if op.needs[1] else None


def _bias_add_grad_shape(out_backprop: Operand, data_format: str) -> Shape:
    axis = _channel_axis(out_backprop, data_format)
    return (None if out_backprop.shape is None else out_backprop.shape[axis],)


@op("BiasAddGrad(out_backprop: T) -> output: T", shape=_bias_add_grad_shape, T=NUMBERS)
def bias_add_grad(out_backprop: Array, *, data_format: str = "NHWC") -> Array:
    rank = out_backprop.ndim
    return p.reduce_sum(out_backprop, range(rank - 1) if data_format == "NHWC" else (0, *range(2, rank)))


@bias_add_grad.gradient
def _bias_add_second_gradient(op: Record, dy: Tensor) -> Tensor:
    if op.attrs["data_format"] == "NHWC":
        return raw.BroadcastTo(dy, shape_of(op.inputs[0]))
    return raw.BiasAdd(raw.ZerosLike(op.inputs[0]), dy, "NCHW")
