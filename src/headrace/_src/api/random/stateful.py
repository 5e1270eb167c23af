"""Random functions that give new values on each call, seeded by `set_seed` and their own `seed`."""

from __future__ import annotations

from typing import Any

from headrace._src.api.random.stateless import between, index_dtype, positive_gamma, stretched
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops.random.streams import get_seed


def uniform(
    shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = dtypes.float32, seed: int | None = None,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Uniform samples in [minval, maxval). For floats `maxval` is 1 by default; integers need one."""
    dtype = dtypes.as_dtype(dtype)
    if dtype.is_floating:
        return between(raw.RandomUniform(shape, dtype, *get_seed(seed), name), minval, maxval)
    if dtype not in dtypes.INDEX:
        raise ValueError(f"Argument `dtype` got invalid value {dtype.name}: it must be a float, int32 or int64.")
    if maxval is None:
        raise ValueError(f"Must specify maxval for integer dtype {dtype!r}")
    bounds = convert_to_tensor(minval, dtype), convert_to_tensor(maxval, dtype)
    return raw.RandomUniformInt(shape, *bounds, *get_seed(seed), name)


def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = dtypes.float32, seed: int | None = None,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Samples of a normal distribution."""
    return stretched(raw.RandomStandardNormal(shape, dtype, *get_seed(seed), name), stddev, mean)


def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = dtypes.float32, seed: int | None = None,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Samples of a normal distribution that lie within two deviations of its mean."""
    return stretched(raw.TruncatedNormal(shape, dtype, *get_seed(seed), name), stddev, mean)


def shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """Shuffles the first axis."""
    return raw.RandomShuffle(value, *get_seed(seed), name)


def categorical(
    logits: Any, num_samples: Any, dtype: Any = None, seed: int | None = None, name: str | None = None
) -> Tensor:
    """Draws `num_samples` class indices for each row of `logits`."""
    return raw.Multinomial(logits, num_samples, *get_seed(seed), index_dtype(dtype), name)


def gamma(
    shape: Any, alpha: Any, beta: Any = None, dtype: Any = dtypes.float32, seed: int | None = None,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Draws `shape` samples from each gamma distribution of shape `alpha` and rate `beta`."""
    alpha = convert_to_tensor(alpha, dtype)
    if beta is not None:
        beta = convert_to_tensor(beta, dtype)
        alpha = alpha + raw.ZerosLike(beta)
    shape = convert_to_tensor(shape, dtype_hint=dtypes.int32)
    return positive_gamma(raw.RandomGamma(shape, alpha, *get_seed(seed), name), beta)


def poisson(
    shape: Any, lam: Any, dtype: Any = dtypes.float32, seed: int | None = None, name: str | None = None
) -> Tensor:
    """Draws `shape` samples from each Poisson distribution of rate `lam`."""
    return raw.RandomPoissonV2(convert_to_tensor(shape, dtype_hint=dtypes.int32), lam, *get_seed(seed), dtype, name)
