"""Activation functions, softmax and the addition of a bias."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops.sizes import last_axis_swap


@overridable
def relu(features: Any, name: str | None = None) -> Tensor:
    """Returns `max(features, 0)`."""
    return raw.Relu(features, name)


@overridable
def relu6(features: Any, name: str | None = None) -> Tensor:
    """Returns `features` clipped to [0, 6]."""
    return raw.Relu6(features, name)


@overridable
def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    """Multiplies the negative elements by `alpha`. Integers become float32."""
    x = convert_to_tensor(features)
    return raw.LeakyRelu(raw.Cast(x, dtypes.float32) if x.dtype.is_integer else x, float(alpha), name)


@overridable
def elu(features: Any, name: str | None = None) -> Tensor:
    """Replaces each negative element x by `exp(x) - 1`."""
    return raw.Elu(features, name)


@overridable
def selu(features: Any, name: str | None = None) -> Tensor:
    """The scaled `elu` of self-normalizing networks."""
    return raw.Selu(features, name)


@overridable
def softplus(features: Any, name: str | None = None) -> Tensor:
    """Returns `log(exp(features) + 1)`, without overflow."""
    return raw.Softplus(features, name)


@overridable
def softsign(features: Any, name: str | None = None) -> Tensor:
    """Returns `features / (abs(features) + 1)`."""
    return raw.Softsign(features, name)


@overridable
def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    """Weighs each element by the normal distribution's CDF there, or by its tanh approximation."""
    x = convert_to_tensor(features)
    if not x.dtype.is_floating:
        raise ValueError(f"`features` must be a floating point tensor, but has dtype {x.dtype.name}.")
    if approximate:
        return raw.Mul(0.5 * x, 1.0 + raw.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (raw.Square(x) * x))), name)
    return raw.Mul(0.5 * x, raw.Erfc(x * -math.sqrt(0.5)), name)


@overridable
def silu(features: Any, beta: Any = 1.0) -> Tensor:
    """Returns `features * sigmoid(beta * features)`."""
    x = convert_to_tensor(features)
    if isinstance(beta, (int, float)):
        return x * raw.Sigmoid(x if beta == 1 else x * beta)
    return x * raw.Sigmoid(x * raw.Cast(beta, x.dtype))


def crelu(features: Any, axis: int = -1, name: str | None = None) -> Tensor:
    """Joins the `relu` of `features` and of its negation along `axis`."""
    x = convert_to_tensor(features)
    return raw.Relu(raw.ConcatV2([x, -x], axis), name)


@overridable
def bias_add(value: Any, bias: Any, data_format: str | None = None, name: str | None = None) -> Tensor:
    """Adds a vector along the channel axis: the last, or the second for a format that starts "NC"."""
    if data_format is None or data_format.startswith("N") and data_format.endswith("C"):
        return raw.BiasAdd(value, bias, "NHWC", name)
    if not data_format.startswith("NC"):
        raise ValueError(f"`data_format` must be of the form `N...C` or `NC...`, but is {data_format!r}.")
    return raw.BiasAdd(value, bias, "NCHW", name)


def _along(op: Callable[..., Tensor], logits: Any, axis: Any, name: str | None) -> Tensor:
    x = convert_to_tensor(logits)
    order = last_axis_swap(x, axis)
    return op(x, name) if order is None else raw.Transpose(op(raw.Transpose(x, order)), order, name)


@overridable
def softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """Turns `logits` into probabilities along `axis`, by default the last."""
    return raw.Softmax(logits, name) if axis is None else _along(raw.Softmax, logits, axis, name)


def log_softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """The logarithm of `softmax`, computed without underflow."""
    return raw.LogSoftmax(logits, name) if axis is None else _along(raw.LogSoftmax, logits, axis, name)
