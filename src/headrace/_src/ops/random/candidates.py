"""Samplers of candidate classes, for losses that cannot afford to score every class."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base import errors
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.registry import Floats, op
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.ops.random.stateful import random_op
from headrace._src.ops.random.streams import Stream
from headrace._src.prims import Array
from headrace._src.storage.lines import read_lines

_classes_seen: weakref.WeakKeyDictionary[Stream, np.ndarray] = weakref.WeakKeyDictionary()


def _candidate_shapes(true_classes: Operand, num_true: int, num_sampled: int, **_: Any) -> list[Shape]:
    batch, count = shapes.with_rank(true_classes, 2, "true_classes")
    return [(num_sampled,), (batch, shapes.same_size(count, num_true, "`true_classes` and `num_true`")), (num_sampled,)]


def _sampler(name: str) -> Any:
    outputs = "sampled_candidates: int64, true_expected_count: float32, sampled_expected_count: float32"
    return random_op(f"{name}(true_classes: int64) -> {outputs}", _candidate_shapes, "", host=True)


def _draw(
    stream: Stream, true: Array, count: int, unique: bool, available: int, quantile: Callable[[Array], Array],
    probability: Callable[[Array], Array],
) -> list[Array]:  # fmt: skip
    """Returns the samples, and how often each true class and each sample is expected among them."""
    if available < (count if unique else 1):
        raise ValueError(f"Sampler's range is too small: {count} samples were requested from {available} classes")
    random = stream.take(1).generator()
    samples, tries = quantile(random.random(count)).astype(np.int64), count
    while unique and len(firsts := np.sort(np.unique(samples, return_index=True)[1])[:count]) < count:
        samples = np.append(samples, quantile(random.random(len(samples))).astype(np.int64))
    if unique:
        samples, tries = samples[firsts], firsts[-1] + 1
    chances = probability(true), probability(samples)
    expected = [x * count if tries == count else -np.expm1(tries * np.log1p(-x)) for x in chances]
    return [samples, *(x.astype(np.float32) for x in expected)]


def _draw_weighted(stream: Stream, true: Array, count: int, unique: bool, weights: Array) -> list[Array]:
    if ((true < 0) | (true >= len(weights))).any():
        raise ValueError(f"`true_classes` must be in [0, {len(weights)})")
    totals, available = weights.cumsum(), int(np.count_nonzero(weights))
    quantile = lambda u: np.searchsorted(totals, u * totals[-1], "right")
    return _draw(stream, true, count, unique, available, quantile, lambda k: weights[k] / totals[-1])


@_sampler("UniformCandidateSampler")
def uniform(
    true: Array, *, num_true: int, num_sampled: int, unique: bool, range_max: int, seed: int = 0, seed2: int = 0,
    _state: Stream,
) -> list[Array]:  # fmt: skip
    probability = lambda k: np.full(k.shape, 1 / range_max)
    return _draw(_state, true, num_sampled, unique, range_max, lambda u: u * range_max, probability)


@_sampler("LogUniformCandidateSampler")
def log_uniform(
    true: Array, *, num_true: int, num_sampled: int, unique: bool, range_max: int, seed: int = 0, seed2: int = 0,
    _state: Stream,
) -> list[Array]:  # fmt: skip
    span = np.log1p(range_max)
    probability = lambda k: np.log1p(1 / (k + 1)) / span
    return _draw(_state, true, num_sampled, unique, range_max, lambda u: np.expm1(u * span) % range_max, probability)


@_sampler("LearnedUnigramCandidateSampler")
def learned_unigram(
    true: Array, *, num_true: int, num_sampled: int, unique: bool, range_max: int, seed: int = 0, seed2: int = 0,
    _state: Stream,
) -> list[Array]:  # fmt: skip
    counts = _classes_seen.setdefault(_state, np.ones(range_max))
    results = _draw_weighted(_state, true, num_sampled, unique, counts)
    np.add.at(counts, true, 1)
    return results


@functools.lru_cache(8)
def _vocabulary_weights(path: str) -> list[float]:
    """The last comma-separated field of each line."""
    try:
        return [float(line.rpartition(b",")[2]) for line in read_lines(path) if line.strip()]
    except (errors.NotFoundError, ValueError) as error:
        raise ValueError(f"Cannot read the vocabulary file {path}: {error}") from None


@_sampler("FixedUnigramCandidateSampler")
def fixed_unigram(
    true: Array, *, num_true: int, num_sampled: int, unique: bool, range_max: int, vocab_file: str = "",
    distortion: float = 1.0, num_reserved_ids: int = 0, num_shards: int = 1, shard: int = 0, unigrams: Floats = (),
    seed: int = 0, seed2: int = 0, _state: Stream,
) -> list[Array]:  # fmt: skip
    if bool(vocab_file) == bool(unigrams):
        raise ValueError("Must provide either `vocab_file` or `unigrams`, and not both")
    counts = np.array(_vocabulary_weights(vocab_file) if vocab_file else unigrams)
    weights = np.append(np.zeros(num_reserved_ids), counts**distortion)[shard::num_shards]
    if len(weights) != range_max:
        raise ValueError(f"`range_max` is {range_max}, but there are {len(weights)} weights")
    return _draw_weighted(_state, true, num_sampled, unique, weights)


@_sampler("AllCandidateSampler")
def every(
    true: Array, *, num_true: int, num_sampled: int, unique: bool, seed: int = 0, seed2: int = 0, _state: Stream
) -> list[Array]:
    return [np.arange(num_sampled, dtype=np.int64), np.ones(true.shape, np.float32), np.ones(num_sampled, np.float32)]


def _hits_shapes(true_classes: Operand, sampled: Operand, num_true: int, **_: Any) -> list[Shape]:
    shapes.same_size(shapes.with_rank(true_classes, 2, "true_classes")[1], num_true, "`true_classes` and `num_true`")
    shapes.with_rank(sampled, 1, "sampled_candidates")
    return [(None,)] * 3


@op(
    "ComputeAccidentalHits(true_classes: int64, sampled_candidates: int64)"
    " -> indices: int32, ids: int64, weights: float32",
    shape=_hits_shapes,
    host=True,
    gradient=False,
)
def accidental_hits(true: Array, sampled: Array, *, num_true: int, seed: int = 0, seed2: int = 0) -> list[Array]:
    rows, _, places = np.nonzero(true[..., None] == sampled)
    return [rows.astype(np.int32), places.astype(np.int64), np.full(len(rows), np.finfo(np.float32).min, np.float32)]
