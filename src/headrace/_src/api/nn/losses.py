"""Loss functions on logits, and their scaling over a batch."""

from __future__ import annotations

import math
from typing import Any

from headrace._src.api.distribute import replicas_for
from headrace._src.api.precision import narrowed, widened
from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import compatible
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops.basic import shape_of
from headrace._src.ops.sizes import last_axis_swap


def _pair(labels: Any, logits: Any) -> tuple[Any, Any]:
    if labels is None or logits is None:
        raise ValueError("Both `labels` and `logits` must be provided.")
    logits = convert_to_tensor(logits)
    labels = convert_to_tensor(labels, dtype_hint=logits.dtype)
    if not compatible(labels._dims, logits._dims):
        raise ValueError(f"`logits` and `labels` must have the same shape, got ({logits.shape} vs {labels.shape}).")
    return labels, logits


def _rows(x: Tensor) -> Tensor:
    classes = x._dims[-1] if x._dims else None
    return raw.Reshape(x, [-1, raw.Shape(x)[-1] if classes is None else classes])


def softmax_cross_entropy_with_logits(labels: Any, logits: Any, axis: int = -1, name: str | None = None) -> Tensor:
    """The cross entropy between the distributions `labels` and `softmax(logits)` along `axis`."""
    logits = convert_to_tensor(logits)
    labels = narrowed(convert_to_tensor(labels, dtype_hint=logits.dtype), logits.dtype)
    if last_axis_swap(logits, axis) is not None:
        axes = raw.Range(0, raw.Rank(logits), 1) if logits.ndim is None else None
        if axes is None:
            order: Any = [d for d in range(logits.ndim) if d != axis % logits.ndim] + [axis % logits.ndim]
        else:
            order = raw.ConcatV2([axes[:axis], axes[axis:][1:], axes[axis:][:1]], 0)
        labels, logits = raw.Transpose(labels, order), raw.Transpose(logits, order)
    if logits.ndim == labels.ndim == 2:
        return raw.SoftmaxCrossEntropyWithLogits(logits, labels, name)[0]
    loss = raw.SoftmaxCrossEntropyWithLogits(_rows(logits), _rows(labels))[0]
    return raw.Reshape(loss, shape_of(logits)[:-1], name)


def sparse_softmax_cross_entropy_with_logits(labels: Any, logits: Any, name: str | None = None) -> Tensor:
    """The cross entropy of `softmax(logits)` when `labels` holds the index of each right class."""
    labels, logits = convert_to_tensor(labels), convert_to_tensor(logits)
    dims = logits._dims
    if dims == ():
        raise ValueError("`logits` cannot be a scalar.")
    if dims is not None and labels._dims != dims[:-1] and not compatible(labels._dims, dims[:-1]):
        raise ValueError(
            f"`labels.shape` must equal `logits.shape` except for the last dimension. "
            f"Received: labels.shape={labels.shape} and logits.shape={logits.shape}"
        )
    if dims is not None and len(dims) == 2:
        return raw.SparseSoftmaxCrossEntropyWithLogits(logits, labels, name)[0]
    loss = raw.SparseSoftmaxCrossEntropyWithLogits(_rows(logits), raw.Reshape(labels, (-1,)))[0]
    return raw.Reshape(loss, shape_of(labels), name)


@overridable
def sigmoid_cross_entropy_with_logits(labels: Any = None, logits: Any = None, name: str | None = None) -> Tensor:
    """The cross entropy of independent yes-or-no predictions."""
    labels, logits = _pair(labels, logits)
    # Selecting, unlike relu and abs, leaves the right gradient at zero.
    positive = logits >= 0
    magnitude = raw.SelectV2(positive, logits, -logits)
    return raw.AddV2(raw.SelectV2(positive, logits, 0) - logits * labels, raw.Log1p(raw.Exp(-magnitude)), name)


def weighted_cross_entropy_with_logits(labels: Any, logits: Any, pos_weight: Any, name: str | None = None) -> Tensor:
    """Sigmoid cross entropy in which the positive class counts `pos_weight` times."""
    labels, logits = _pair(labels, logits)
    weight = 1 + (convert_to_tensor(pos_weight, dtype_hint=logits.dtype) - 1) * labels
    return raw.AddV2((1 - labels) * logits, weight * raw.Softplus(-logits), name)


def log_poisson_loss(targets: Any, log_input: Any, compute_full_loss: bool = False, name: str | None = None) -> Tensor:
    """The negative log likelihood of a Poisson rate; the full loss adds Stirling's `log(targets!)`."""
    targets, log_input = _pair(targets, log_input)
    loss = raw.Sub(raw.Exp(log_input), log_input * targets, name)
    if not compute_full_loss:
        return loss
    small = (targets >= 0) & (targets <= 1)
    safe = raw.SelectV2(small, 1, targets)
    return loss + raw.SelectV2(small, 0, safe * raw.Log(safe) - safe + 0.5 * raw.Log(2 * math.pi * safe))


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    """Half the sum of the squares."""
    return raw.L2Loss(t, name)


def _total(x: Tensor) -> Tensor:
    return raw.Sum(raw.Reshape(x, (-1,)), 0)


def compute_average_loss(per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None) -> Tensor:
    """Sums weighted losses and divides by the batch size, by default the first dimension times the replicas."""
    loss = convert_to_tensor(per_example_loss)
    if sample_weight is not None:
        weight = raw.Cast(sample_weight, loss.dtype)
        if weight.ndim and loss.ndim is not None and abs(weight.ndim - loss.ndim) == 1:
            weight = raw.Squeeze(weight, [-1]) if weight.ndim > loss.ndim else raw.ExpandDims(weight, -1)
        loss = loss * weight
    if global_batch_size is None:
        global_batch_size = raw.Shape(loss)[0] * replicas_for("compute_average_loss")
    size = convert_to_tensor(global_batch_size)
    if size.dtype not in dtypes.INTEGERS:
        raise TypeError(f"`global_batch_size` must be an int, but has dtype {size.dtype.name}.")
    if size.ndim:
        raise ValueError(f"`global_batch_size` must be a scalar, but has shape {size.shape}.")
    raw.Assert(size >= 0, ["`global_batch_size` must be non-negative, but is", size])
    total = _total(widened(loss))
    return narrowed(raw.DivNoNan(total, raw.Cast(size, total.dtype)), loss.dtype)


def scale_regularization_loss(regularization_loss: Any) -> Tensor:
    """Sums the losses and divides by the number of replicas."""
    total, replicas = _total(convert_to_tensor(regularization_loss)), replicas_for("scale_regularization_loss")
    return total if replicas == 1 else total / replicas
