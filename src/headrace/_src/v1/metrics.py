"""TensorFlow 1's streaming metrics. Each gives its value, and a tensor that adds a batch and gives the new value."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.state import state
from headrace._src.tracing.variable import Variable
from headrace._src.v1.graphs import GraphKeys, name_scope
from headrace._src.v1.losses import broadcast_weights, without_last_one
from headrace._src.v1.mirror import tf

Metric = Callable[..., tuple[Any, Any]]
# Whether the label and the prediction are true, for each kind of outcome.
_OUTCOMES = {
    "true_positives": (True, True), "false_negatives": (True, False), "true_negatives": (False, False),
    "false_positives": (False, True),
}  # fmt: skip
_EPSILON = 1e-7


def _streaming(
    name: str, amounts: dict[str, Any], result: Callable[..., Any], metrics_collections: Any, updates_collections: Any
) -> tuple[Any, Any]:
    """Keeps a running sum of each of `amounts`. The metric is `result` of the sums."""
    if state.graph is None:
        raise RuntimeError(f"tf.metrics.{name} is not supported when eager execution is enabled.")
    keys = [GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES]
    with name_scope(name):
        sums = [
            Variable(functools.partial(tf.zeros, x.shape, x.dtype), False, name=key, collections=keys)
            for key, x in amounts.items()
        ]
        value = tf.identity(result(*map(convert_to_tensor, sums)), "value")
        updated = [convert_to_tensor(total.assign_add(x)) for total, x in zip(sums, amounts.values())]
        with tf.control_dependencies(updated):
            update = tf.identity(result(*updated), "update_op")
    state.graph.add_to_collections(metrics_collections or (), value)
    state.graph.add_to_collections(updates_collections or (), update)
    return value, update


def _weights(weights: Any, values: Any, dtype: Any = dtypes.float32) -> Any:
    weights = without_last_one(tf.cast(1 if weights is None else weights, dtype), values)
    lacks_axis = weights.ndim and values.ndim == weights.ndim + 1
    return broadcast_weights(weights[..., None] if lacks_axis else weights, values)


def _aligned(labels: Any, predictions: Any) -> tuple[Any, Any]:
    labels, predictions = convert_to_tensor(labels), convert_to_tensor(predictions)
    labels, predictions = without_last_one(labels, predictions), without_last_one(predictions, labels)
    predictions.shape.assert_is_compatible_with(labels.shape)
    return labels, predictions


def _share(part: Any, rest: Any) -> Any:
    return tf.math.divide_no_nan(part, part + rest)


def _mean(values: Any, weights: Any, name: str, *collections: Any, finish: Any = tf.identity) -> tuple[Any, Any]:
    values = tf.cast(values, dtypes.float32)
    weights = _weights(weights, values)
    amounts = {"total": tf.reduce_sum(values * weights), "count": tf.reduce_sum(weights)}
    return _streaming(name, amounts, lambda *sums: finish(tf.math.divide_no_nan(*sums)), *collections)


def mean(
    values: Any, weights: Any = None, metrics_collections: Any = None, updates_collections: Any = None, name: Any = None
) -> tuple[Any, Any]:
    """The weighted mean of all elements."""
    return _mean(values, weights, name or "mean", metrics_collections, updates_collections)


def mean_tensor(
    values: Any, weights: Any = None, metrics_collections: Any = None, updates_collections: Any = None, name: Any = None
) -> tuple[Any, Any]:
    """The weighted mean of each element."""
    values = tf.cast(values, dtypes.float32)
    weights = _weights(weights, values)
    amounts = {"total_tensor": values * weights, "count_tensor": weights}
    return _streaming(name or "mean", amounts, tf.math.divide_no_nan, metrics_collections, updates_collections)


def percentage_below(
    values: Any, threshold: Any, weights: Any = None, metrics_collections: Any = None, updates_collections: Any = None,
    name: Any = None,
) -> tuple[Any, Any]:  # fmt: skip
    """The share of elements below `threshold`."""
    name = name or "percentage_below_threshold"
    return _mean(tf.less(values, threshold), weights, name, metrics_collections, updates_collections)


def _mean_of(default_name: str, score: Callable[[Any, Any], Any], finish: Any = tf.identity) -> Metric:
    def metric(
        labels: Any, predictions: Any, weights: Any = None, metrics_collections: Any = None,
        updates_collections: Any = None, name: Any = None,
    ) -> tuple[Any, Any]:  # fmt: skip
        """A weighted mean over pairs of a label and a prediction."""
        scores = score(*_aligned(labels, predictions))
        return _mean(scores, weights, name or default_name, metrics_collections, updates_collections, finish=finish)

    return metric


accuracy = _mean_of("accuracy", lambda labels, predictions: tf.equal(tf.cast(predictions, labels.dtype), labels))
mean_absolute_error = _mean_of("mean_absolute_error", lambda labels, predictions: tf.abs(predictions - labels))
mean_squared_error = _mean_of("mean_squared_error", tf.math.squared_difference)
root_mean_squared_error = _mean_of("root_mean_squared_error", tf.math.squared_difference, tf.sqrt)


def _outcomes(labels: Any, predictions: Any, weights: Any, thresholds: Any, kinds: Any) -> dict[str, Any]:
    """The weight of each kind of outcome in a batch: a scalar, or one for each threshold."""
    labels, predictions = _aligned(labels, predictions)
    weights, labels = tf.reshape(_weights(weights, predictions), [-1]), tf.reshape(tf.cast(labels, dtypes.bool), [-1])
    scores, checks = tf.reshape(tf.cast(predictions, dtypes.float32), [-1]), []
    if thresholds is not None:
        checks = [tf.debugging.assert_less_equal(tf.abs(scores - 0.5), 0.5, "predictions must be in [0, 1]")]
    with tf.control_dependencies(checks):
        guesses = tf.cast(scores, dtypes.bool) if thresholds is None else scores > np.c_[thresholds].astype("float32")
    hits = {kind: tf.equal(labels, _OUTCOMES[kind][0]) & tf.equal(guesses, _OUTCOMES[kind][1]) for kind in kinds}
    return {kind: tf.reduce_sum(tf.cast(hit, dtypes.float32) * weights, -1) for kind, hit in hits.items()}


def _counting(default_name: str, result: Any, *kinds: str) -> tuple[Metric, Metric]:
    def at_thresholds(
        labels: Any, predictions: Any, thresholds: Any, weights: Any = None, metrics_collections: Any = None,
        updates_collections: Any = None, name: Any = None,
    ) -> tuple[Any, Any]:  # fmt: skip
        """A count of outcomes or a ratio of them, where a prediction is true if above each of `thresholds`."""
        amounts = _outcomes(labels, predictions, weights, thresholds, kinds)
        return _streaming(name or default_name, amounts, result, metrics_collections, updates_collections)

    def metric(
        labels: Any, predictions: Any, weights: Any = None, metrics_collections: Any = None,
        updates_collections: Any = None, name: Any = None,
    ) -> tuple[Any, Any]:  # fmt: skip
        """A count of outcomes or a ratio of them, where anything but zero is true."""
        return at_thresholds(labels, predictions, None, weights, metrics_collections, updates_collections, name)

    return metric, at_thresholds


true_positives, true_positives_at_thresholds = _counting("true_positives", tf.identity, "true_positives")
true_negatives, true_negatives_at_thresholds = _counting("true_negatives", tf.identity, "true_negatives")
false_positives, false_positives_at_thresholds = _counting("false_positives", tf.identity, "false_positives")
false_negatives, false_negatives_at_thresholds = _counting("false_negatives", tf.identity, "false_negatives")
precision, precision_at_thresholds = _counting("precision", _share, "true_positives", "false_positives")
recall, recall_at_thresholds = _counting("recall", _share, "true_positives", "false_negatives")


def _interpolated_area(tp: Any, fn: Any, fp: Any) -> Any:
    """The area under the precision-recall curve, where counts change linearly between thresholds."""
    gained, guessed = tp[:-1] - tp[1:], tp + fp
    slope = tf.math.divide_no_nan(gained, guessed[:-1] - guessed[1:])
    ratio = tf.where((guessed[:-1] > 0) & (guessed[1:] > 0), guessed[:-1] / guessed[1:], 1.0)
    strips = slope * (gained + (tp[1:] - slope * guessed[1:]) * tf.math.log(ratio))
    return tf.reduce_sum(tf.math.divide_no_nan(strips, tp[1:] + fn[1:]))


def auc(
    labels: Any, predictions: Any, weights: Any = None, num_thresholds: int = 200, metrics_collections: Any = None,
    updates_collections: Any = None, curve: str = "ROC", name: Any = None, summation_method: str = "trapezoidal",
    thresholds: Any = None,
) -> tuple[Any, Any]:  # fmt: skip
    """The area under the ROC or precision-recall curve, from the outcomes at a set of thresholds."""
    heights = {"minoring": tf.minimum, "majoring": tf.maximum}
    heights |= dict.fromkeys(("trapezoidal", "careful_interpolation"), lambda left, right: (left + right) / 2)
    if curve not in ("ROC", "PR") or summation_method not in heights:
        raise ValueError(f"`curve` must be ROC or PR, and `summation_method` one of {list(heights)}.")
    inner = np.linspace(0, 1, num_thresholds)[1:-1] if thresholds is None else sorted(thresholds)

    def area(tp: Any, fn: Any, tn: Any, fp: Any) -> Any:
        if curve == "PR" and summation_method == "careful_interpolation":
            return _interpolated_area(tp, fn, fp)
        found = (tp + 1e-6) / (tp + fn + 1e-6)
        x, y = (fp / (fp + tn + 1e-6), found) if curve == "ROC" else (found, (tp + 1e-6) / (tp + fp + 1e-6))
        return tf.reduce_sum((x[:-1] - x[1:]) * heights[summation_method](y[:-1], y[1:]))

    amounts = _outcomes(labels, predictions, weights, [-_EPSILON, *inner, 1 + _EPSILON], _OUTCOMES)
    return _streaming(name or "auc", amounts, area, metrics_collections, updates_collections)


def mean_iou(
    labels: Any, predictions: Any, num_classes: int, weights: Any = None, metrics_collections: Any = None,
    updates_collections: Any = None, name: Any = None,
) -> tuple[Any, Any]:  # fmt: skip
    """The mean, over the classes that occur, of intersection over union. The update gives the confusion matrix."""
    labels, predictions = _aligned(labels, predictions)
    flat = [tf.reshape(x, [-1]) for x in (labels, predictions, _weights(weights, labels, dtypes.float64))]
    counts = tf.math.confusion_matrix(flat[0], flat[1], num_classes, flat[2], dtypes.float64)
    counts.set_shape([num_classes, num_classes])
    name = name or "mean_iou"
    matrix, update = _streaming(name, {"total_confusion_matrix": counts}, tf.identity, None, updates_collections)
    both = tf.linalg.diag_part(matrix := tf.cast(matrix, dtypes.float32))
    either = tf.reduce_sum(matrix, 0) + tf.reduce_sum(matrix, 1) - both
    present = tf.math.count_nonzero(either, dtype=dtypes.float32)
    value = tf.math.divide_no_nan(tf.reduce_sum(tf.math.divide_no_nan(both, either)), present)
    state.graph.add_to_collections(metrics_collections or (), value)
    return value, update


def _at_k(default_name: str, wrong_name: str) -> Metric:
    def metric(
        labels: Any, predictions: Any, k: int, class_id: int | None = None, weights: Any = None,
        metrics_collections: Any = None, updates_collections: Any = None, name: Any = None,
    ) -> tuple[Any, Any]:  # fmt: skip
        """The share of the `k` best classes that are labels, or of the labels that are among them."""
        chosen = tf.cast(tf.math.top_k(predictions, k).indices, dtypes.int64)
        labels = tf.cast(labels, dtypes.int64)
        if not isinstance(labels, tf.SparseTensor):
            labels = tf.reshape(labels, tf.concat([tf.shape(chosen)[:-1], [-1]], 0))

        def count(sets: Any) -> Any:
            if class_id is not None:
                sets = tf.sparse.retain(sets, tf.equal(sets.values, class_id))
            sizes = tf.cast(tf.sets.size(sets), dtypes.float64)
            sizes.set_shape(chosen.shape[:-1])
            return tf.reduce_sum(sizes * _weights(weights, sizes, dtypes.float64))

        wrong = tf.sets.difference(chosen, labels, aminusb=wrong_name == "false_positive")
        amounts = {f"true_positive_at_{k}": tf.sets.intersection(chosen, labels), f"{wrong_name}_at_{k}": wrong}
        return _streaming(
            name or f"{default_name}_at_{k}", {key: count(sets) for key, sets in amounts.items()},
            lambda right, rest: right / (right + rest), metrics_collections, updates_collections,
        )  # fmt: skip

    return metric


precision_at_k, recall_at_k = _at_k("precision", "false_positive"), _at_k("recall", "false_negative")
