"""TensorFlow 1's initializers. Unlike today's they hold a dtype, and their seed is an op's seed."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.v1.mirror import tf

_TRUNCATED_DEVIATION = 0.87962566103423978  # That of a unit normal cut off at two deviations.


class Initializer:
    """Called with a shape, it gives a variable its first value."""

    dtype: Any
    _floating = True

    def __post_init__(self) -> None:
        self.dtype = dtypes.as_dtype(self.dtype)
        if self._floating and not self.dtype.is_floating:
            raise ValueError(f"Argument `dtype` is expected to be floating point. Received: {self.dtype}.")

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> Any:
        return self._make(shape, dtypes.as_dtype(dtype or self.dtype))

    def _make(self, shape: Any, dtype: DType) -> Any:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {**vars(self), "dtype": self.dtype.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Initializer:
        return cls(**config)


@dataclasses.dataclass(eq=False)
class Zeros(Initializer):
    """Makes zeros."""

    dtype: Any = dtypes.float32
    _floating = False

    def _make(self, shape: Any, dtype: DType) -> Any:
        return tf.zeros(shape, dtype)


class Ones(Zeros):
    """Makes ones."""

    def _make(self, shape: Any, dtype: DType) -> Any:
        return tf.ones(shape, dtype)


@dataclasses.dataclass(eq=False)
class Constant(Initializer):
    """Repeats a scalar, or reshapes a list or an array."""

    value: Any = 0
    dtype: Any = dtypes.float32
    verify_shape: bool = False
    _floating = False

    def _make(self, shape: Any, dtype: DType) -> Any:
        return tf.compat.v1.constant(self.value, dtype, shape, verify_shape=self.verify_shape)


@dataclasses.dataclass(eq=False)
class RandomUniform(Initializer):
    """Draws uniformly from [minval, maxval)."""

    minval: Any = 0.0
    maxval: Any = None
    seed: Any = None
    dtype: Any = dtypes.float32
    _floating = False

    def _make(self, shape: Any, dtype: DType) -> Any:
        return tf.random.uniform(shape, self.minval or 0, self.maxval, dtype, self.seed)


@dataclasses.dataclass(eq=False)
class RandomNormal(Initializer):
    """Draws from a normal distribution."""

    mean: Any = 0.0
    stddev: Any = 1.0
    seed: Any = None
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Any:
        return tf.random.normal(shape, self.mean, self.stddev, dtype, self.seed)


class TruncatedNormal(RandomNormal):
    """Draws from a normal distribution, within two deviations of its mean."""

    def _make(self, shape: Any, dtype: DType) -> Any:
        return tf.random.truncated_normal(shape, self.mean, self.stddev, dtype, self.seed)


@dataclasses.dataclass(eq=False)
class UniformUnitScaling(Initializer):
    """Draws uniformly, with a variance of `factor` squared over the number of inputs."""

    factor: Any = 1.0
    seed: Any = None
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Any:
        limit = self.factor * math.sqrt(3 / max(math.prod(TensorShape(shape).as_list()[:-1]), 1))
        return tf.random.uniform(shape, -limit, limit, dtype, self.seed)


@dataclasses.dataclass(eq=False)
class VarianceScaling(Initializer):
    """Draws with a variance of `scale` over the number of inputs, of outputs, or their mean."""

    scale: Any = 1.0
    mode: str = "fan_in"
    distribution: str = "truncated_normal"
    seed: Any = None
    dtype: Any = dtypes.float32

    def __post_init__(self) -> None:
        super().__post_init__()
        self.distribution = self.distribution.lower()
        if self.scale <= 0 or self.mode not in ("fan_in", "fan_out", "fan_avg"):
            raise ValueError(f"`scale` must be positive and `mode` fan_in, fan_out or fan_avg; got {self}.")
        if self.distribution not in ("normal", "uniform", "truncated_normal", "untruncated_normal"):
            raise ValueError(f"Unknown `distribution`: {self.distribution!r}.")

    def _make(self, shape: Any, dtype: DType) -> Any:
        sizes = TensorShape(shape).as_list() or [1]
        fan_in, fan_out = (size * math.prod(sizes[:-2]) for size in (sizes * 2)[-2:])
        fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[self.mode]
        deviation = math.sqrt(self.scale / max(1.0, fan))
        if self.distribution == "uniform":
            return tf.random.uniform(shape, -math.sqrt(3) * deviation, math.sqrt(3) * deviation, dtype, self.seed)
        if self.distribution == "untruncated_normal":
            return tf.random.normal(shape, 0.0, deviation, dtype, self.seed)
        return tf.random.truncated_normal(shape, 0.0, deviation / _TRUNCATED_DEVIATION, dtype, self.seed)


class GlorotUniform(VarianceScaling):
    """Draws uniformly, scaled by the mean of the numbers of inputs and outputs."""

    _distribution = "uniform"

    def __init__(self, seed: Any = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", self._distribution, seed, dtype)

    def get_config(self) -> dict[str, Any]:
        return {"seed": self.seed, "dtype": self.dtype.name}


class GlorotNormal(GlorotUniform):
    """Draws from a truncated normal distribution, scaled by the mean of the numbers of inputs and outputs."""

    _distribution = "truncated_normal"


def _by_inputs(scale: float, distribution: str) -> Any:
    return lambda seed=None: VarianceScaling(scale, "fan_in", distribution, seed)


he_normal, he_uniform = _by_inputs(2.0, "truncated_normal"), _by_inputs(2.0, "uniform")
lecun_normal, lecun_uniform = _by_inputs(1.0, "truncated_normal"), _by_inputs(1.0, "uniform")


@dataclasses.dataclass(eq=False)
class Orthogonal(Initializer):
    """Makes a random matrix with orthonormal rows or columns, times `gain`."""

    gain: Any = 1.0
    seed: Any = None
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Any:
        sizes = TensorShape(shape).as_list()
        if len(sizes) < 2:
            raise ValueError(f"The tensor to initialize must be at least two-dimensional, but has shape {sizes}.")
        rows, columns = math.prod(sizes[:-1]), sizes[-1]
        q, r = tf.linalg.qr(tf.random.normal((max(rows, columns), min(rows, columns)), dtype=dtype, seed=self.seed))
        q *= tf.sign(tf.linalg.diag_part(r))
        return self.gain * tf.reshape(tf.transpose(q) if rows < columns else q, sizes)


@dataclasses.dataclass(eq=False)
class Identity(Initializer):
    """Makes an identity matrix, times `gain`."""

    gain: Any = 1.0
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Any:
        return self.gain * tf.eye(*TensorShape(shape).with_rank(2).as_list(), dtype=dtype)
