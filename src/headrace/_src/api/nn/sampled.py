"""Losses over many classes that score only the true ones and a sample of the rest."""

from __future__ import annotations

from typing import Any

from headrace._src.api.nn.embedding import embedding_lookup
from headrace._src.api.nn.losses import sigmoid_cross_entropy_with_logits, softmax_cross_entropy_with_logits
from headrace._src.api.random.candidates import log_uniform_candidate_sampler
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor


def _targets_and_logits(
    weights: Any, biases: Any, labels: Any, inputs: Any, num_sampled: int, num_classes: int, num_true: int,
    sampled_values: Any, remove_accidental_hits: bool, seed: int | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """One column for each true class, then one for each sample, corrected for how likely each was to be drawn."""
    inputs, labels = convert_to_tensor(inputs), raw.Reshape(raw.Cast(labels, dtypes.int64), (-1, num_true))
    if sampled_values is None:
        sampled_values = log_uniform_candidate_sampler(labels, num_true, num_sampled, True, num_classes, seed)
    sampled, true_counts, sampled_counts = map(raw.StopGradient, sampled_values)
    sampled = raw.Cast(sampled, dtypes.int64)

    def rows(table: Any, ids: Tensor) -> Tensor:
        return raw.Cast(embedding_lookup(table, ids), inputs.dtype)

    true = raw.Sum(rows(weights, labels) * inputs[:, None], 2) + rows(biases, labels)
    others = raw.MatMul(inputs, rows(weights, sampled), transpose_b=True) + rows(biases, sampled)
    true, others = (x - raw.Cast(raw.Log(n), x.dtype) for x, n in ((true, true_counts), (others, sampled_counts)))
    if remove_accidental_hits:
        others = raw.SelectV2(raw.Any(labels[..., None] == sampled, 1), float(others.dtype.min), others)
    true.set_shape(labels.shape)
    targets = raw.ConcatV2([raw.OnesLike(true) / num_true, raw.ZerosLike(others)], 1)
    return targets, raw.ConcatV2([true, others], 1)


def nce_loss(
    weights: Any, biases: Any, labels: Any, inputs: Any, num_sampled: int, num_classes: int, num_true: int = 1,
    sampled_values: Any = None, remove_accidental_hits: bool = False, name: str = "nce_loss",
) -> Tensor:  # fmt: skip
    """The noise-contrastive loss of each example: how poorly its classes are told from sampled ones."""
    sampling = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits
    losses = sigmoid_cross_entropy_with_logits(*_targets_and_logits(weights, biases, labels, inputs, *sampling))
    return raw.Sum(losses, 1, name=name)


def sampled_softmax_loss(
    weights: Any, biases: Any, labels: Any, inputs: Any, num_sampled: int, num_classes: int, num_true: int = 1,
    sampled_values: Any = None, remove_accidental_hits: bool = True, seed: int | None = None,
    name: str = "sampled_softmax_loss",
) -> Tensor:  # fmt: skip
    """Each example's softmax cross entropy, estimated from a sample of the classes."""
    sampling = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits, seed
    return softmax_cross_entropy_with_logits(
        *_targets_and_logits(weights, biases, labels, inputs, *sampling), name=name
    )
