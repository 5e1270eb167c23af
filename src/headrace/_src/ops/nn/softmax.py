"""Softmax and the losses built on it."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base.dtypes import FLOATS, INDEX
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.basic import shape_of
from headrace._src.ops.broadcasting import unbroadcast
from headrace._src.prims import Array


def _logits_shape(logits: Operand) -> Shape:
    return shapes.with_min_rank(logits, 1, "logits")


def _shifted(logits: Array) -> Array:
    """Makes each row's largest logit zero, so that exp cannot overflow."""
    x = p.widen(logits)
    return x - p.reduce_max(x, -1, keepdims=True)


@op("Softmax(logits: T) -> softmax: T", shape=_logits_shape, T=FLOATS)
def softmax(logits: Array) -> Array:
    weights = p.exp(_shifted(logits))
    return p.cast(weights / p.reduce_sum(weights, -1, keepdims=True), logits.dtype)


def _through_softmax(y: Tensor, dy: Tensor) -> Tensor:
    return y * (dy - raw.Sum(dy * y, -1, keep_dims=True))


@softmax.gradient
def _softmax_gradient(op: Record, dy: Tensor) -> Tensor:
    return _through_softmax(op.outputs[0], dy)


@op("LogSoftmax(logits: T) -> logsoftmax: T", shape=_logits_shape, T=FLOATS)
def log_softmax(logits: Array) -> Array:
    x = _shifted(logits)
    return p.cast(x - p.log(p.reduce_sum(p.exp(x), -1, keepdims=True)), logits.dtype)


@log_softmax.gradient
def _log_softmax_gradient(op: Record, dy: Tensor) -> Tensor:
    return dy - raw.Sum(dy, -1, keep_dims=True) * raw.Exp(op.outputs[0])


def _dense_shape(features: Operand, labels: Operand) -> list[Shape]:
    shape = shapes.broadcast(features.shape, labels.shape)
    if shape is None:
        shape = (None, None)
    if len(shape) != 2:
        raise ValueError(f"logits and labels must broadcast to a matrix, but give {shapes.show(shape)}")
    return [shape[:1], shape]


@op("SoftmaxCrossEntropyWithLogits(features: T, labels: T) -> loss: T, backprop: T", shape=_dense_shape, T=FLOATS)
def cross_entropy(features: Array, labels: Array) -> tuple[Array, Array]:
    x = _shifted(p.broadcast_to(features, np.broadcast_shapes(features.shape, labels.shape)))
    weights, targets = p.exp(x), p.widen(labels)
    total = p.reduce_sum(weights, -1, keepdims=True)
    loss = p.reduce_sum(targets * (p.log(total) - x), -1)
    return p.cast(loss, features.dtype), p.cast(weights / total - targets, features.dtype)


def _logits_gradient(op: Record, dloss: Any, dbackprop: Any) -> Any:
    dx = None if dloss is None else raw.ExpandDims(dloss, -1) * op.outputs[1]
    if dbackprop is None:
        return dx
    second = _through_softmax(raw.Softmax(op.inputs[0]), convert_to_tensor(dbackprop))
    return second if dx is None else dx + second


@cross_entropy.raw_gradient
def _cross_entropy_gradient(op: Record, dloss: Any, dbackprop: Any) -> Any:
    features, labels = op.inputs
    dlabels = None
    if op.needs[1] and dloss is not None:
        dlabels = raw.ExpandDims(dloss, -1) * -raw.LogSoftmax(raw.BroadcastTo(features, shape_of(op.outputs[1])))
    if op.needs[1] and dbackprop is not None:
        dlabels = -convert_to_tensor(dbackprop) if dlabels is None else dlabels - convert_to_tensor(dbackprop)
    gradients = _logits_gradient(op, dloss, dbackprop), dlabels
    return [None if dx is None else unbroadcast(dx, x) for dx, x in zip(gradients, (features, labels))]


def _sparse_shape(features: Operand, labels: Operand) -> list[Shape]:
    batch, classes = shapes.with_rank(features, 2, "logits")
    batch = shapes.same_size(batch, shapes.with_rank(labels, 1, "labels")[0], "the batch of logits and labels")
    if classes == 0:
        raise ValueError("`logits` must have at least one class")
    return [(batch,), (batch, classes)]


@op(
    "SparseSoftmaxCrossEntropyWithLogits(features: T, labels: Tlabels) -> loss: T, backprop: T",
    shape=_sparse_shape,
    T=FLOATS,
    Tlabels=INDEX,
)
def sparse_cross_entropy(features: Array, labels: Array) -> tuple[Array, Array]:
    batch, classes = features.shape
    message = f"Received a label value of {{0}} which is outside the valid range of [0, {classes})."
    p.check((labels >= 0) & (labels < classes), message, labels)
    x = _shifted(features)
    weights = p.exp(x)
    total = p.reduce_sum(weights, 1)
    hit = p.equal(p.iota((classes,), 0, labels.dtype), p.reshape(labels, (batch, 1)))
    loss = p.log(total) - p.reduce_sum(p.select(hit, x, 0), 1)
    backprop = weights / p.reshape(total, (batch, 1)) - p.cast(hit, x.dtype)
    return p.cast(loss, features.dtype), p.cast(backprop, features.dtype)


@sparse_cross_entropy.raw_gradient
def _sparse_cross_entropy_gradient(op: Record, dloss: Any, dbackprop: Any) -> Any:
    return _logits_gradient(op, dloss, dbackprop), None


@op("L2Loss(t: T) -> output: T", shape=shapes.scalar, T=FLOATS)
def l2_loss(t: Array) -> Array:
    x = p.widen(t)
    return p.cast(p.reduce_sum(x * x, None) * 0.5, t.dtype)


@l2_loss.gradient
def _l2_loss_gradient(op: Record, dy: Tensor) -> Tensor:
    return op.inputs[0] * dy
