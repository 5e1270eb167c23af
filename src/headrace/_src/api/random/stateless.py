"""Random functions whose values follow from a seed of two integers."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops.random import streams


class Algorithm(enum.Enum):
    """The ways to make random bits. AUTO_SELECT means Philox, the only one that is implemented."""

    PHILOX = streams.PHILOX
    THREEFRY = streams.THREEFRY
    AUTO_SELECT = streams.AUTO_SELECT


def algorithm_id(alg: Any) -> Any:
    """The number of an algorithm that is given by name, by number or as an `Algorithm`."""
    if isinstance(alg, str):
        for member in Algorithm:
            if member.name.replace("_", "") == alg.strip().upper().replace("_", "").replace("-", ""):
                return member.value
        raise ValueError(f"Argument `alg` got unsupported value {alg!r}: use 'philox', 'threefry' or 'auto_select'.")
    if isinstance(alg, (int, Algorithm)):
        return Algorithm(alg).value
    if isinstance(alg, Tensor):
        return alg
    raise TypeError(f"Can't convert argument `alg` (of value {alg!r}) to an algorithm.")


def _place(seed: Any, alg: Any) -> tuple[Any, ...]:
    return *raw.StatelessRandomGetKeyCounter(seed), algorithm_id(alg)


def _is(value: Any, number: int) -> bool:
    return isinstance(value, (int, float)) and value == number


def stretched(samples: Tensor, scale: Any, offset: Any) -> Tensor:
    """`samples * scale + offset`, without the steps that change nothing."""
    samples = samples if _is(scale, 1) else samples * convert_to_tensor(scale, samples.dtype)
    return samples if _is(offset, 0) else samples + convert_to_tensor(offset, samples.dtype)


def between(samples: Tensor, minval: Any, maxval: Any) -> Tensor:
    """Moves uniform samples from [0, 1) to [minval, maxval)."""
    maxval = 1 if maxval is None else maxval
    if not _is(minval, 0):
        minval = convert_to_tensor(minval, samples.dtype)
        maxval = convert_to_tensor(maxval, samples.dtype) - minval
    return stretched(samples, maxval, minval)


def uniform_at(place: Any, shape: Any, minval: Any, maxval: Any, dtype: DType, name: str | None) -> Tensor:
    """Uniform samples for a key, a counter and an algorithm."""
    if not dtype.is_integer:
        return between(raw.StatelessRandomUniformV2(shape, *place, dtype, name), minval, maxval)
    if (minval is None) != (maxval is None):
        raise ValueError(f"For integer `dtype` {dtype.name}, `minval` and `maxval` must both be given or both be None.")
    if minval is None:
        return raw.StatelessRandomUniformFullIntV2(shape, *place, dtype, name)
    bounds = convert_to_tensor(minval, dtype), convert_to_tensor(maxval, dtype)
    return raw.StatelessRandomUniformIntV2(shape, *place, *bounds, name)


def stateless_uniform(
    shape: Any, seed: Any, minval: Any = 0, maxval: Any = None, dtype: Any = dtypes.float32, name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:  # fmt: skip
    """Uniform samples in [minval, maxval). Integers with both bounds None cover their whole type."""
    dtype = dtypes.as_dtype(dtype)
    if not dtype.is_floating and not (dtype.is_integer and dtype.size >= 4):
        raise ValueError(f"Argument `dtype` got invalid value {dtype.name}: it must be a float or a wide integer.")
    return uniform_at(_place(seed, alg), shape, minval, maxval, dtype, name)


def stateless_normal(
    shape: Any, seed: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = dtypes.float32, name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:  # fmt: skip
    """Samples of a normal distribution."""
    return stretched(raw.StatelessRandomNormalV2(shape, *_place(seed, alg), dtype, name), stddev, mean)


def stateless_truncated_normal(
    shape: Any, seed: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = dtypes.float32, name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:  # fmt: skip
    """Samples of a normal distribution that lie within two deviations of its mean."""
    return stretched(raw.StatelessTruncatedNormalV2(shape, *_place(seed, alg), dtype, name), stddev, mean)


def stateless_parameterized_truncated_normal(
    shape: Any, seed: Any, means: Any = 0.0, stddevs: Any = 1.0, minvals: Any = -2.0, maxvals: Any = 2.0,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Samples of normal distributions between bounds. The parameters broadcast to `shape`."""
    return raw.StatelessParameterizedTruncatedNormal(shape, seed, means, stddevs, minvals, maxvals, name)


def index_dtype(dtype: Any) -> DType:
    dtype = dtypes.as_dtype(dtype or dtypes.int64)
    if dtype not in dtypes.INDEX:
        raise ValueError(f"Argument `dtype` got invalid value {dtype.name}: it must be int32 or int64.")
    return dtype


def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """Draws `num_samples` class indices for each row of `logits`."""
    return raw.StatelessMultinomial(logits, num_samples, seed, index_dtype(dtype), name)


def positive_gamma(samples: Tensor, beta: Any) -> Tensor:
    """Applies the rate, and keeps a sample that underflowed from being zero."""
    smallest = float(np.finfo(np.float32 if samples.dtype is dtypes.bfloat16 else samples.dtype.numpy).tiny)
    return raw.Maximum(samples if beta is None else samples / beta, smallest)


def stateless_gamma(
    shape: Any, seed: Any, alpha: Any, beta: Any = None, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """Samples of gamma distributions, whose shapes `alpha` and rates `beta` broadcast to `shape`."""
    samples = raw.StatelessRandomGammaV3(shape, *_place(seed, "auto_select"), convert_to_tensor(alpha, dtype), name)
    return positive_gamma(samples, None if beta is None else convert_to_tensor(beta, dtype))


def stateless_poisson(shape: Any, seed: Any, lam: Any, dtype: Any = dtypes.int32, name: str | None = None) -> Tensor:
    """Samples of Poisson distributions, whose rates broadcast to `shape`."""
    return raw.StatelessRandomPoisson(shape, seed, lam, dtype, name)


def stateless_binomial(
    shape: Any, seed: Any, counts: Any, probs: Any, output_dtype: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """Samples of binomial distributions, whose parameters broadcast to `shape`."""
    probs = convert_to_tensor(probs, dtype_hint=dtypes.float32)
    counts = convert_to_tensor(counts, dtype_hint=probs.dtype)
    return raw.StatelessRandomBinomial(shape, seed, counts, probs, output_dtype, name)


def stateless_shuffle(value: Any, seed: Any, alg: Any = "auto_select", name: str | None = None) -> Tensor:
    """Shuffles the first axis."""
    return raw.StatelessShuffle(value, *_place(seed, alg), name)


def split(seed: Any, num: Any = 2, alg: Any = "auto_select") -> Tensor:
    """Makes `num` new seeds from one, as the rows of a matrix."""
    seed = convert_to_tensor(seed)
    return stateless_uniform([num, 2], seed, None, None, seed.dtype, alg=alg)


def fold_in(seed: Any, data: Any, alg: Any = "auto_select") -> Tensor:
    """Makes a new seed from a seed and an integer."""
    data = convert_to_tensor(data)
    return raw.Pack([stateless_uniform((), seed, None, None, data.dtype, alg=alg), data])


def index_shuffle(index: Any, seed: Any, max_index: Any) -> Tensor:
    """Where `index` goes in a random permutation of [0, max_index]. Each argument may be one for each result."""
    seed = convert_to_tensor(seed)
    padded = raw.PadV2(seed, [[0, 0], [1, 0]] if seed.ndim == 2 else [[1, 0]], 1)
    return raw.RandomIndexShuffle(index, padded, max_index)


def random_index_shuffle(index: Any, seed: Any, max_index: Any, rounds: int = 4, name: str | None = None) -> Tensor:
    """`tf.random.experimental.index_shuffle` for a seed of three integers."""
    return raw.RandomIndexShuffle(index, seed, max_index, rounds, name)
