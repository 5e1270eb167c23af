"""TensorFlow 1's losses. Each is weighted, reduced, and added to a collection."""

from __future__ import annotations

from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.state import state
from headrace._src.v1.graphs import GraphKeys, get_collection, name_scope
from headrace._src.v1.mirror import either, tf

_LOSSES = GraphKeys.LOSSES


class Reduction:
    """What the sum of the weighted losses is divided by, if they are summed at all."""

    NONE, SUM, MEAN, SUM_OVER_BATCH_SIZE = "none", "weighted_sum", "weighted_mean", "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"

    @classmethod
    def all(cls) -> tuple[str, ...]:
        return tuple(value for name, value in vars(Reduction).items() if name.isupper())

    @classmethod
    def validate(cls, key: Any) -> None:
        if key not in cls.all():
            raise ValueError(f"Invalid Reduction Key {key}. Key should be one of {cls.all()}.")


_USUAL = Reduction.SUM_BY_NONZERO_WEIGHTS


def add_loss(loss: Any, loss_collection: Any = _LOSSES) -> None:
    """Adds a loss to the graph's collection of them."""
    if loss_collection and state.graph is not None:
        state.graph.add_to_collection(loss_collection, loss)


def get_losses(scope: Any = None, loss_collection: Any = _LOSSES) -> list[Any]:
    """Returns the losses made so far."""
    return get_collection(loss_collection, scope)


def get_regularization_losses(scope: Any = None) -> list[Any]:
    """Returns the regularizers' losses."""
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


def get_regularization_loss(scope: Any = None, name: str = "total_regularization_loss") -> Any:
    """Returns the sum of the regularizers' losses."""
    return tf.add_n(get_regularization_losses(scope) or [tf.constant(0.0)], name)


def get_total_loss(add_regularization_losses: bool = True, name: str = "total_loss", scope: Any = None) -> Any:
    """Returns the sum of the losses made so far."""
    return tf.add_n(get_losses(scope) + get_regularization_losses(scope) * add_regularization_losses, name)


def broadcast_weights(weights: Any, values: Any) -> Any:
    """Weights are a scalar, or have the rank of `values` with sizes that are theirs or 1."""
    if weights.ndim and values.ndim is not None:
        sizes = zip(weights._dims, values._dims)
        if weights.ndim != values.ndim or any(w not in (1, None, v) and v is not None for w, v in sizes):
            raise ValueError(f"weights can not be broadcast to values. Shapes: {weights.shape} and {values.shape}.")
    return weights * tf.ones_like(values, weights.dtype)


def without_last_one(x: Any, like: Any, extra: int = 0) -> Any:
    """Drops a last axis of size 1 that gives `x` one more axis than `like`, less `extra`."""
    is_spare = None not in (x.ndim, like.ndim) and x.ndim == like.ndim - extra + 1 and x._dims[-1] in (1, None)
    return tf.squeeze(x, -1) if is_spare else x


def compute_weighted_loss(
    losses: Any, weights: Any = 1.0, scope: Any = None, loss_collection: Any = _LOSSES, reduction: str = _USUAL
) -> Any:
    """Multiplies `losses` by `weights`, and reduces them."""
    Reduction.validate(reduction)
    with name_scope(scope, "weighted_loss"):
        losses = convert_to_tensor(losses)
        dtype, unweighted = losses.dtype, type(weights) in (int, float) and weights == 1
        loss = losses = losses if dtype is dtypes.float64 else tf.cast(losses, dtypes.float32)
        if not unweighted:
            weights = broadcast_weights(tf.cast(weights, losses.dtype), losses)
            loss = losses * weights
        if reduction != Reduction.NONE:
            loss = tf.reduce_sum(loss)
        if reduction not in (Reduction.NONE, Reduction.SUM):
            if unweighted or reduction == Reduction.SUM_OVER_BATCH_SIZE:
                count = tf.size(losses)
            else:
                count = tf.reduce_sum(weights) if reduction == Reduction.MEAN else tf.math.count_nonzero(weights)
            loss = tf.math.divide_no_nan(loss, tf.cast(count, loss.dtype), name="value")
        loss = tf.cast(loss, dtype)
    add_loss(loss, loss_collection)
    return loss


def _paired(labels: Any, predictions: Any, dtype: Any = dtypes.float32) -> tuple[Any, Any]:
    if labels is None or predictions is None:
        raise ValueError("Neither the labels nor the predictions of a loss may be None.")
    predictions = tf.cast(predictions, dtype) if dtype else convert_to_tensor(predictions)
    labels = tf.cast(labels, predictions.dtype)
    predictions.shape.assert_is_compatible_with(labels.shape)
    return labels, predictions


def absolute_difference(
    labels: Any, predictions: Any, weights: Any = 1.0, scope: Any = None, loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Any:  # fmt: skip
    """The absolute error."""
    losses = tf.abs(tf.subtract(*_paired(labels, predictions)))
    return compute_weighted_loss(losses, weights, scope or "absolute_difference", loss_collection, reduction)


def mean_squared_error(
    labels: Any, predictions: Any, weights: Any = 1.0, scope: Any = None, loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Any:  # fmt: skip
    """The squared error."""
    losses = tf.math.squared_difference(*_paired(labels, predictions))
    return compute_weighted_loss(losses, weights, scope or "mean_squared_error", loss_collection, reduction)


def huber_loss(
    labels: Any, predictions: Any, weights: Any = 1.0, delta: Any = 1.0, scope: Any = None,
    loss_collection: Any = _LOSSES, reduction: str = _USUAL,
) -> Any:  # fmt: skip
    """Half the squared error up to `delta`, and linear beyond it."""
    error = tf.abs(tf.subtract(*_paired(labels, predictions)))
    near = tf.minimum(error, delta)
    losses = 0.5 * near * near + delta * (error - near)
    return compute_weighted_loss(losses, weights, scope or "huber_loss", loss_collection, reduction)


def log_loss(
    labels: Any, predictions: Any, weights: Any = 1.0, epsilon: float = 1e-7, scope: Any = None,
    loss_collection: Any = _LOSSES, reduction: str = _USUAL,
) -> Any:  # fmt: skip
    """The cross-entropy of probabilities of a binary label."""
    labels, chances = _paired(labels, predictions)
    losses = -labels * tf.math.log(chances + epsilon) - (1 - labels) * tf.math.log(1 - chances + epsilon)
    return compute_weighted_loss(losses, weights, scope or "log_loss", loss_collection, reduction)


def hinge_loss(
    labels: Any, logits: Any, weights: Any = 1.0, scope: Any = None, loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Any:  # fmt: skip
    """How far each logit falls short of a margin of 1, for labels of 0 and 1."""
    labels, logits = _paired(labels, logits)
    losses = tf.nn.relu(1 - (2 * labels - 1) * logits)
    return compute_weighted_loss(losses, weights, scope or "hinge_loss", loss_collection, reduction)


def cosine_distance(
    labels: Any, predictions: Any, axis: Any = None, weights: Any = 1.0, scope: Any = None,
    loss_collection: Any = _LOSSES, reduction: str = _USUAL, dim: Any = None,
) -> Any:  # fmt: skip
    """One less the product of unit vectors along `axis`."""
    if (axis := either(dim, axis)) is None:
        raise ValueError("You must specify argument `axis`.")
    losses = 1 - tf.reduce_sum(tf.multiply(*_paired(labels, predictions)), axis, keepdims=True)
    return compute_weighted_loss(losses, weights, scope or "cosine_distance_loss", loss_collection, reduction)


def sigmoid_cross_entropy(
    multi_class_labels: Any, logits: Any, weights: Any = 1.0, label_smoothing: float = 0, scope: Any = None,
    loss_collection: Any = _LOSSES, reduction: str = _USUAL,
) -> Any:  # fmt: skip
    """The cross-entropy of independent binary labels, which `label_smoothing` moves toward a half."""
    labels, logits = _paired(multi_class_labels, logits, None)
    if label_smoothing > 0:
        labels = labels * (1 - label_smoothing) + 0.5 * label_smoothing
    losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
    return compute_weighted_loss(losses, weights, scope or "sigmoid_cross_entropy_loss", loss_collection, reduction)


def softmax_cross_entropy(
    onehot_labels: Any, logits: Any, weights: Any = 1.0, label_smoothing: float = 0, scope: Any = None,
    loss_collection: Any = _LOSSES, reduction: str = _USUAL,
) -> Any:  # fmt: skip
    """The cross-entropy of one class among many, whose labels `label_smoothing` moves toward uniform."""
    labels, logits = _paired(onehot_labels, logits, None)
    if label_smoothing > 0:
        labels = labels * (1 - label_smoothing) + label_smoothing / tf.cast(tf.shape(labels)[-1], labels.dtype)
    losses = tf.nn.softmax_cross_entropy_with_logits(tf.stop_gradient(labels), logits)
    return compute_weighted_loss(losses, weights, scope or "softmax_cross_entropy_loss", loss_collection, reduction)


def sparse_softmax_cross_entropy(
    labels: Any, logits: Any, weights: Any = 1.0, scope: Any = None, loss_collection: Any = _LOSSES,
    reduction: str = _USUAL,
) -> Any:  # fmt: skip
    """The cross-entropy of one class among many, given by its number."""
    logits = convert_to_tensor(logits)
    labels = without_last_one(convert_to_tensor(labels), logits, 1)
    weights = weights if type(weights) in (int, float) else without_last_one(convert_to_tensor(weights), labels)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    scope = scope or "sparse_softmax_cross_entropy_loss"
    return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)
