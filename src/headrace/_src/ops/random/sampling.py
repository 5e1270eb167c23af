"""Turns random bits into samples. Those in primitives give the values that TensorFlow does."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.ops.random.streams import BLOCKS_PER_SAMPLE, Bits, join_words
from headrace._src.prims import Array

Dims = tuple[int, ...]
_FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}


def _word_count(count: int, dtype: np.dtype) -> int:
    return 2 * count if dtype.itemsize == 8 else count


def _unit(words: Array, dtype: np.dtype) -> Array:
    """Uniform in [0, 1): the low bits of each word, or pair of words, as a fraction."""
    bits = _FRACTION_BITS[dtype.name]
    if dtype.itemsize == 8:
        whole = p.bitcast(join_words(words[1::2], words[::2]) & (2**bits - 1), np.int64)
        return p.cast(whole, dtype) * 2.0**-bits
    return p.cast(p.cast(p.bitcast(words & (2**bits - 1), np.int32), np.float32) * 2.0**-bits, dtype)


def uniform(bits: Bits, shape: Dims, dtype: np.dtype) -> Array:
    return p.reshape(_unit(bits.words(_word_count(math.prod(shape), dtype)), dtype), shape)


def full_int(bits: Bits, shape: Dims, dtype: np.dtype) -> Array:
    words = bits.words(_word_count(math.prod(shape), dtype))
    return p.reshape(p.bitcast(join_words(words[::2], words[1::2]) if dtype.itemsize == 8 else words, dtype), shape)


def uniform_int(bits: Bits, shape: Dims, low: Array, high: Array) -> Array:
    if low.ndim or high.ndim:
        raise ValueError(f"`minval` and `maxval` must be scalars, but have shapes {low.shape} and {high.shape}")
    if 0 in shape:
        return p.zeros(shape, low.dtype)
    p.check(low < high, "Need minval < maxval, got {0} >= {1}", low, high)
    unsigned = np.dtype(f"u{low.dtype.itemsize}")
    start = p.bitcast(low, unsigned)
    span = p.maximum(p.bitcast(high, unsigned) - start, 1)
    return p.bitcast(start + p.remainder(full_int(bits, shape, unsigned), span), low.dtype)


def _box_muller(words: Array, dtype: np.dtype) -> Array:
    """Two normal samples, in float32 at least, for each two uniform ones."""
    wide = dtype if dtype.itemsize == 8 else np.dtype(np.float32)
    unit = _unit(words, wide)
    radius = p.sqrt(p.log(p.maximum(unit[::2], 1e-7)) * -2.0)
    angle = p.cast(p.cast(unit[1::2], np.float64) * (2 * math.pi), wide)
    return p.reshape(p.stack([p.sin(angle) * radius, p.cos(angle) * radius], 1), unit.shape)


def normal(bits: Bits, shape: Dims, dtype: np.dtype) -> Array:
    count = math.prod(shape)
    samples = _box_muller(bits.words(_word_count(count + count % 2, dtype)), dtype)
    return p.reshape(p.cast(samples[:count], dtype), shape)


def truncated_normal(bits: Bits, shape: Dims, dtype: np.dtype) -> np.ndarray:
    """Each block's worth of outputs has a stretch of the sequence, and keeps its first samples inside (-2, 2)."""
    count, group = math.prod(shape), 2 if dtype.itemsize == 8 else 4
    result = np.empty((-(-count // group), group), dtype)
    pending, blocks = np.arange(len(result), dtype=np.uint64), 1
    while pending.size:
        offsets = pending[:, None] * (group * BLOCKS_PER_SAMPLE // 4) + np.arange(blocks, dtype=np.uint64)
        samples = _box_muller(bits.blocks_at(offsets.ravel()).ravel(), dtype).reshape(len(pending), -1)
        inside = np.abs(samples) < 2
        if blocks == 1:  # Most groups are whole at once, and need no searching.
            result[...], done = samples, inside.view(f"u{group}")[:, 0] == int.from_bytes(b"\x01" * group)
        else:
            found = inside.cumsum(1, np.int16)
            done = found[:, -1] >= group
            result[pending[done]] = samples[inside & (found <= group) & done[:, None]].reshape(-1, group)
        pending, blocks = pending[~done], blocks * 2
    return result.ravel()[:count].reshape(shape)


def categorical(bits: Bits, logits: Array, count: int, dtype: np.dtype) -> Array:
    """Finds each uniform sample in its row's running total of weights, by bisection."""
    batch, classes = logits.shape
    x = p.cast(logits, np.float64)
    finite = p.is_finite(x)
    weights = p.select(finite, p.exp(x - p.reduce_max(p.select(finite, x, -math.inf), 1, keepdims=True)), 0)
    totals = p.scan("add", weights, 1)
    targets = uniform(bits, (batch, count), x.dtype) * totals[:, -1:]
    rows, found = p.iota(targets.shape, 0, np.int32), p.zeros(targets.shape, np.dtype(np.int32))
    for level in reversed(range(classes.bit_length())):
        further = p.minimum(found + 2**level, classes)
        found = p.select(p.gather(totals, [rows, further - 1]) <= targets, further, found)
    return p.cast(found, dtype)


def shuffled(bits: Bits, value: np.ndarray) -> np.ndarray:
    """The Fisher-Yates shuffle of the first axis."""
    size = len(value) if value.ndim else 0
    if size < 2:
        return value
    order, steps = list(range(size)), np.arange(size - 1)
    for here, there in enumerate((steps + bits.words(size - 1) % (size - steps)).tolist()):
        order[here], order[there] = order[there], order[here]
    return value[order]


def gamma(bits: Bits, shape: Dims, alpha: np.ndarray) -> np.ndarray:
    valid = alpha > 0
    samples = bits.generator().standard_gamma(np.where(valid, alpha, 1).astype(np.float64), shape)
    return np.where(valid, samples, np.where(alpha == 0, 0, np.nan)).astype(alpha.dtype)


def poisson(bits: Bits, shape: Dims, rate: np.ndarray, dtype: np.dtype) -> np.ndarray:
    rate = rate.astype(np.float64)
    usual = rate < 1e18  # Beyond it the spread is below the precision of the mean.
    samples = bits.generator().poisson(np.where(usual, np.maximum(rate, 0), 0), shape)
    return p.cast(np.where(usual, samples, rate), dtype)


def binomial(bits: Bits, shape: Dims, counts: np.ndarray, probs: np.ndarray, dtype: np.dtype) -> np.ndarray:
    counts, probs = counts.astype(np.float64), probs.astype(np.float64)
    trials, chances = np.nan_to_num(counts).clip(0, 2.0**62).astype(np.int64), np.nan_to_num(probs).clip(0, 1)
    return p.cast(np.where(np.isnan(counts + probs), np.nan, bits.generator().binomial(trials, chances, shape)), dtype)


def bounded_normal(bits: Bits, shape: Dims, *parameters: Any) -> np.ndarray:
    """Normal samples, for a mean and deviation, between two bounds."""
    from scipy.stats import truncnorm

    mean, deviation, low, high = (x.astype(np.float64) for x in parameters)
    if not (np.all(deviation > 0) and np.all(low < high)):
        raise ValueError("Invalid parameters: each deviation must be positive, and each minval below its maxval")
    quantiles = np.maximum(uniform(bits, shape, np.dtype(np.float64)), 2.0**-53)
    samples = truncnorm.ppf(quantiles, (low - mean) / deviation, (high - mean) / deviation, mean, deviation)
    return np.clip(samples, low, high).reshape(shape).astype(parameters[0].dtype)
