"""The simple initializers: objects that, called with a shape and a dtype, give a variable its first value."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.api.creation import constant, ones, zeros
from headrace._src.api.random import stateful, stateless
from headrace._src.base import dtypes
from headrace._src.core.tensor import Tensor


class Initializer:
    """A subclass keeps its arguments as attributes, and implements `_make`."""

    def __call__(self, shape: Any, dtype: Any = dtypes.float32, **kwargs: Any) -> Tensor:
        """Makes a value of this shape, or of `partition_shape` for one piece of a partitioned variable."""
        if unknown := set(kwargs) - {"partition_shape", "partition_offset"}:
            raise TypeError(f"Unknown keyword arguments for an initializer: {sorted(unknown)}")
        return self._make(kwargs.get("partition_shape", shape), dtypes.as_dtype(dtype or dtypes.float32))

    def _make(self, shape: Any, dtype: dtypes.DType) -> Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Initializer:
        return cls(**{key: value for key, value in config.items() if key != "dtype"})


class Zeros(Initializer):
    """Makes zeros."""

    def _make(self, shape: Any, dtype: dtypes.DType) -> Tensor:
        return zeros(shape, dtype)


class Ones(Initializer):
    """Makes ones."""

    def _make(self, shape: Any, dtype: dtypes.DType) -> Tensor:
        return ones(shape, dtype)


class Constant(Initializer):
    """Repeats a scalar, or reshapes a list or array that has the right number of elements."""

    def __init__(self, value: Any = 0, support_partition: bool = False) -> None:
        if not (np.isscalar(value) or isinstance(value, (list, tuple, np.ndarray))):
            raise TypeError(f"The initial value must be a scalar, list, tuple or NumPy array, not {type(value)}.")
        self.value, self.support_partition = value, support_partition

    def __call__(self, shape: Any, dtype: Any = None, **kwargs: Any) -> Tensor:
        if kwargs and not self.support_partition:
            raise ValueError(f"This initializer needs support_partition=True to take {sorted(kwargs)}.")
        return constant(self.value, dtype, shape)

    def get_config(self) -> dict[str, Any]:
        return {"value": self.value}


class RandomNormal(Initializer):
    """Draws from a normal distribution. With a seed, every call gives the same values."""

    def __init__(self, mean: Any = 0.0, stddev: Any = 0.05, seed: int | None = None) -> None:
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def _make(self, shape: Any, dtype: dtypes.DType) -> Tensor:
        if not dtype.is_floating:
            raise ValueError(f"Argument `dtype` is expected to be floating point. Received: {dtype}.")
        if self.seed is None:
            return stateful.normal(shape, self.mean, self.stddev, dtype)
        return stateless.stateless_normal(shape, [self.seed, 0], self.mean, self.stddev, dtype)


class RandomUniform(Initializer):
    """Draws uniformly from [minval, maxval). With a seed, every call gives the same values."""

    def __init__(self, minval: Any = -0.05, maxval: Any = 0.05, seed: int | None = None) -> None:
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def _make(self, shape: Any, dtype: dtypes.DType) -> Tensor:
        if not (dtype.is_floating or dtype.is_integer):
            raise ValueError(f"Argument `dtype` is expected to be floating point or integer. Received: {dtype}.")
        if self.seed is None:
            return stateful.uniform(shape, self.minval, self.maxval, dtype)
        return stateless.stateless_uniform(shape, [self.seed, 0], self.minval, self.maxval, dtype)
