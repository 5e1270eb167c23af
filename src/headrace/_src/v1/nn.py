"""TensorFlow 1's neural network functions, where they mean more than a new signature."""

from __future__ import annotations

from typing import Any

from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.v1.mirror import either, tf


def dropout(
    x: Any, keep_prob: Any = None, noise_shape: Any = None, seed: Any = None, name: Any = None, rate: Any = None
) -> Any:
    """tf.nn.dropout, whose second argument is the chance of keeping an element."""
    if (rate := either(None if keep_prob is None else 1.0 - keep_prob, rate)) is None:
        raise ValueError("`rate` or `keep_prob` must be provided.")
    return tf.nn.dropout(x, rate, noise_shape, seed, name)


def xw_plus_b(x: Any, weights: Any, biases: Any, name: Any = None) -> Any:
    """A matrix product plus a bias."""
    return tf.nn.bias_add(tf.matmul(x, weights), biases, name=name or "xw_plus_b")


def relu_layer(x: Any, weights: Any, biases: Any, name: Any = None) -> Any:
    """The ReLU of a matrix product plus a bias."""
    return tf.nn.relu(xw_plus_b(x, weights, biases), name=name or "relu_layer")


def softmax_cross_entropy_with_logits_v2(
    labels: Any, logits: Any, axis: Any = None, name: Any = None, dim: Any = None
) -> Any:
    """tf.nn.softmax_cross_entropy_with_logits."""
    axis = either(dim, axis)
    return tf.nn.softmax_cross_entropy_with_logits(labels, logits, -1 if axis is None else axis, name)


def softmax_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, dim: int = -1, name: Any = None, axis: Any = None
) -> Any:
    """tf.nn.softmax_cross_entropy_with_logits, with no gradient for the labels."""
    if labels is None or logits is None:
        raise ValueError("Both `labels` and `logits` must be provided.")
    return softmax_cross_entropy_with_logits_v2(tf.stop_gradient(labels), logits, dim if axis is None else axis, name)


def fused_batch_norm(
    x: Any, scale: Any, offset: Any, mean: Any = None, variance: Any = None, epsilon: float = 0.001,
    data_format: str = "NHWC", is_training: bool = True, name: Any = None, exponential_avg_factor: float = 1.0,
) -> Any:  # fmt: skip
    """Normalizes each channel, and returns the result with the running mean and variance."""
    if (mean is None or variance is None) and (not is_training or exponential_avg_factor != 1.0):
        raise ValueError("Both `mean` and `variance` are needed unless training with an exponential_avg_factor of 1.")
    moments = [tf.zeros([0]) if each is None else each for each in (mean, variance)]
    return raw.FusedBatchNormV3(
        x, scale, offset, *moments, epsilon=max(epsilon, 1.001e-5), exponential_avg_factor=exponential_avg_factor,
        data_format=data_format, is_training=is_training, name=name,
    )[:3]  # fmt: skip


def dilation2d(
    input: Any, filter: Any = None, strides: Any = None, rates: Any = None, padding: Any = None, name: Any = None,
    filters: Any = None, dilations: Any = None,
) -> Any:  # fmt: skip
    """tf.nn.dilation2d."""
    return tf.nn.dilation2d(input, either(filter, filters), strides, padding, "NHWC", either(rates, dilations), name)


def erosion2d(value: Any, kernel: Any, strides: Any, rates: Any, padding: Any, name: Any = None) -> Any:
    """tf.nn.erosion2d."""
    return tf.nn.erosion2d(value, kernel, strides, padding, "NHWC", rates, name)


def ctc_loss(
    labels: Any, inputs: Any = None, sequence_length: Any = None, preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True, ignore_longer_outputs_than_inputs: bool = False, time_major: bool = True,
    logits: Any = None,
) -> Any:  # fmt: skip
    """The negative log probability of each row of sparse labels. The last class is the blank."""
    if not isinstance(labels, tf.SparseTensor):
        raise TypeError(f"Expected argument `labels` to be a SparseTensor, but got {type(labels).__name__}.")
    scores = either(inputs, logits)
    return raw.CTCLoss(
        scores if time_major else tf.transpose(scores, [1, 0, 2]), labels.indices, labels.values, sequence_length,
        preprocess_collapse_repeated, ctc_merge_repeated, ignore_longer_outputs_than_inputs,
    )[0]  # fmt: skip


def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1, merge_repeated: bool = True
) -> tuple[list[Any], Any]:
    """tf.nn.ctc_beam_search_decoder, which with `merge_repeated` also merges equal labels that a blank separates."""
    *decoded, scores = raw.CTCBeamSearchDecoder(inputs, sequence_length, beam_width, top_paths, merge_repeated)
    return [tf.SparseTensor(*parts) for parts in zip(*decoded)], scores


def _whole(params: Any, strategy: str) -> Any:
    """A table in the form that today's functions take. With "mod", row `i` is in shard `i % len(params)`."""
    if strategy not in ("mod", "div"):
        raise ValueError(f"Unrecognized partition strategy: {strategy}. Must be one of either `mod` or `div`.")
    if strategy == "div" or not isinstance(params, list) or len(params) < 2:
        return params
    shards = list(map(convert_to_tensor, params))
    rows = [tf.range(tf.shape(shard)[0]) * len(shards) + place for place, shard in enumerate(shards)]
    return tf.dynamic_stitch(rows, shards)


def embedding_lookup(
    params: Any, ids: Any, partition_strategy: str = "mod", name: Any = None, validate_indices: bool = True,
    max_norm: Any = None,
) -> Any:  # fmt: skip
    """tf.nn.embedding_lookup, whose shards may hold interleaved rows."""
    return tf.nn.embedding_lookup(_whole(params, partition_strategy), ids, max_norm, name)


def embedding_lookup_sparse(
    params: Any, sp_ids: Any, sp_weights: Any, partition_strategy: str = "mod", name: Any = None, combiner: Any = None,
    max_norm: Any = None, allow_fast_lookup: bool = False,
) -> Any:  # fmt: skip
    """tf.nn.embedding_lookup_sparse, whose shards may hold interleaved rows."""
    return tf.nn.embedding_lookup_sparse(
        _whole(params, partition_strategy), sp_ids, sp_weights, combiner, max_norm, name
    )


def nce_loss(
    weights: Any, biases: Any, labels: Any, inputs: Any, num_sampled: int, num_classes: int, num_true: int = 1,
    sampled_values: Any = None, remove_accidental_hits: bool = False, partition_strategy: str = "mod",
    name: Any = "nce_loss",
) -> Any:  # fmt: skip
    """tf.nn.nce_loss, whose shards may hold interleaved rows."""
    return tf.nn.nce_loss(
        _whole(weights, partition_strategy), _whole(biases, partition_strategy), labels, inputs, num_sampled,
        num_classes, num_true, sampled_values, remove_accidental_hits, name,
    )  # fmt: skip


def sampled_softmax_loss(
    weights: Any, biases: Any, labels: Any, inputs: Any, num_sampled: int, num_classes: int, num_true: int = 1,
    sampled_values: Any = None, remove_accidental_hits: bool = True, partition_strategy: str = "mod",
    name: Any = "sampled_softmax_loss", seed: Any = None,
) -> Any:  # fmt: skip
    """tf.nn.sampled_softmax_loss, whose shards may hold interleaved rows."""
    return tf.nn.sampled_softmax_loss(
        _whole(weights, partition_strategy), _whole(biases, partition_strategy), labels, inputs, num_sampled,
        num_classes, num_true, sampled_values, remove_accidental_hits, seed, name,
    )  # fmt: skip
