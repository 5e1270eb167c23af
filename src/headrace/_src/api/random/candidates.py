"""Samplers of candidate classes. Each returns the samples, and the expected counts of the true classes and of them."""

from __future__ import annotations

from typing import Any

from headrace._src.core.registry import raw
from headrace._src.ops.random.streams import get_seed


def uniform_candidate_sampler(
    true_classes: Any, num_true: int, num_sampled: int, unique: bool, range_max: int, seed: int | None = None,
    name: str | None = None,
) -> Any:  # fmt: skip
    """Samples classes in [0, range_max), all equally likely."""
    return raw.UniformCandidateSampler(true_classes, num_true, num_sampled, unique, range_max, *get_seed(seed), name)


def log_uniform_candidate_sampler(
    true_classes: Any, num_true: int, num_sampled: int, unique: bool, range_max: int, seed: int | None = None,
    name: str | None = None,
) -> Any:  # fmt: skip
    """Samples classes by Zipf's law, which suits those sorted from the most frequent."""
    return raw.LogUniformCandidateSampler(true_classes, num_true, num_sampled, unique, range_max, *get_seed(seed), name)


def learned_unigram_candidate_sampler(
    true_classes: Any, num_true: int, num_sampled: int, unique: bool, range_max: int, seed: int | None = None,
    name: str | None = None,
) -> Any:  # fmt: skip
    """Samples classes as often as they have been among `true_classes` so far."""
    sizes = num_true, num_sampled, unique, range_max
    return raw.LearnedUnigramCandidateSampler(true_classes, *sizes, *get_seed(seed), name)


def fixed_unigram_candidate_sampler(
    true_classes: Any, num_true: int, num_sampled: int, unique: bool, range_max: int, vocab_file: str = "",
    distortion: float = 1.0, num_reserved_ids: int = 0, num_shards: int = 1, shard: int = 0, unigrams: Any = (),
    seed: int | None = None, name: str | None = None,
) -> Any:  # fmt: skip
    """Samples classes by weights, from a list or the ends of a file's lines, raised to the power `distortion`."""
    sizes = num_true, num_sampled, unique, range_max
    weights = vocab_file, distortion, num_reserved_ids, num_shards, shard, unigrams
    return raw.FixedUnigramCandidateSampler(true_classes, *sizes, *weights, *get_seed(seed), name)


def all_candidate_sampler(
    true_classes: Any, num_true: int, num_sampled: int, unique: bool, seed: int | None = None, name: str | None = None
) -> Any:
    """Gives every class in [0, num_sampled)."""
    return raw.AllCandidateSampler(true_classes, num_true, num_sampled, unique, *get_seed(seed), name)


def compute_accidental_hits(
    true_classes: Any, sampled_candidates: Any, num_true: int, seed: int | None = None, name: str | None = None
) -> Any:
    """Where a sample is a true class: the rows, the samples' positions, and a weight that rules each out."""
    return raw.ComputeAccidentalHits(true_classes, sampled_candidates, num_true, *get_seed(seed), name)
