"""Dropout, on each source of random numbers."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from headrace._src.api.random.stateful import uniform
from headrace._src.api.random.stateless import stateless_uniform
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops.basic import shape_of
from headrace._src.ops.random.streams import get_seed


def _noise_shape(x: Tensor, noise_shape: Any) -> Any:
    if noise_shape is None:
        return shape_of(x)
    if not isinstance(noise_shape, (list, tuple, TensorShape)):
        return noise_shape
    sizes = list(noise_shape)
    return [shape_of(x)[axis - len(sizes)] if size is None else size for axis, size in enumerate(sizes)]


@overridable
def general_dropout(
    x: Any, rate: Any, uniform_sampler: Callable[..., Tensor], noise_shape: Any = None, name: str | None = None
) -> Tensor:
    """`dropout`, with its uniform samples drawn by `uniform_sampler(shape=, dtype=)`."""
    x = convert_to_tensor(x)
    if not x.dtype.is_floating:
        raise ValueError(f"`x.dtype` must be a floating point type, as `x` will be scaled, but is {x.dtype.name}.")
    if isinstance(rate, numbers.Real) and 0 <= float(rate) < 1:
        if rate == 0:
            return x
        rate = float(rate)
        scaled = x * (1 / (1 - rate))
    elif hasattr(rate, "__tf_tensor__") and not rate.shape.rank:
        rate = convert_to_tensor(rate, x.dtype)
        scaled = x / (1 - rate)
    else:
        raise ValueError(f"`rate` must be a scalar tensor or a float in the range [0, 1). Received: rate={rate}")
    kept = uniform_sampler(shape=_noise_shape(x, noise_shape), dtype=x.dtype) >= rate
    result = raw.SelectV2(kept, scaled, convert_to_tensor(0, x.dtype), name)
    result.set_shape(x.shape)
    return result


@overridable
def dropout(x: Any, rate: Any, noise_shape: Any = None, seed: int | None = None, name: str | None = None) -> Tensor:
    """Zeroes each element with probability `rate`, and scales the rest so that the expected sum is kept."""
    if isinstance(rate, numbers.Real) and rate == 0:
        get_seed(seed)  # Later ops get the same seeds whatever the rate is.
    return general_dropout(x, rate, lambda shape, dtype: uniform(shape, dtype=dtype, seed=seed), noise_shape, name)


@overridable
def stateless_dropout(
    x: Any, rate: Any, seed: Any, rng_alg: Any = None, noise_shape: Any = None, name: str | None = None
) -> Tensor:
    """`dropout` whose choices follow from a seed of two integers."""

    def sample(shape: Any, dtype: Any) -> Tensor:
        return stateless_uniform(shape, seed, dtype=dtype, alg="auto_select" if rng_alg is None else rng_alg)

    return general_dropout(x, rate, sample, noise_shape, name)
