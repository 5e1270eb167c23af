"""Random ops that keep a stream of their own, chosen by their `seed` and `seed2` attrs."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import FLOATS, INDEX, REAL, DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.broadcasting import unbroadcast
from headrace._src.ops.random import sampling
from headrace._src.ops.random.streams import Stream, stream_for
from headrace._src.prims import Array


def given_shape(shape: Operand, *_: Any, **__: Any) -> Shape:
    return shapes.from_value(shape)


def dims(shape: Array) -> tuple[int, ...]:
    return tuple(shape.tolist())


def random_op(signature: str, shape: Any = given_shape, static: str = "shape", **options: Any) -> Any:
    """`op`, for one that has a stream. No gradient flows through it unless one is registered."""
    return op(signature, shape=shape, static=static, state=stream_for(signature), **{"gradient": False, **options})


@random_op("RandomUniform(shape: T) -> output: dtype", T=INDEX, dtype=FLOATS)
def uniform(shape: Array, *, seed: int = 0, seed2: int = 0, dtype: DType, _state: Stream) -> Array:
    return sampling.uniform(_state.draw(dims(shape)), dims(shape), dtype.numpy)


@random_op("RandomUniformInt(shape: T, minval: Tout, maxval: Tout) -> output: Tout", T=INDEX, Tout=INDEX)
def uniform_int(shape: Array, low: Array, high: Array, *, seed: int = 0, seed2: int = 0, _state: Stream) -> Array:
    return sampling.uniform_int(_state.draw(dims(shape)), dims(shape), low, high)


@random_op("RandomStandardNormal(shape: T) -> output: dtype", T=INDEX, dtype=FLOATS)
def normal(shape: Array, *, seed: int = 0, seed2: int = 0, dtype: DType, _state: Stream) -> Array:
    return sampling.normal(_state.draw(dims(shape)), dims(shape), dtype.numpy)


@random_op("TruncatedNormal(shape: T) -> output: dtype", host=True, T=INDEX, dtype=FLOATS)
def truncated_normal(shape: Array, *, seed: int = 0, seed2: int = 0, dtype: DType, _state: Stream) -> Array:
    return sampling.truncated_normal(_state.draw(dims(shape)), dims(shape), dtype.numpy)


@random_op(
    "ParameterizedTruncatedNormal(shape: T, means: dtype, stdevs: dtype, minvals: dtype, maxvals: dtype)"
    " -> output: dtype",
    host=True,
    T=INDEX,
    dtype=FLOATS,
)
def bounded_normal(shape: Array, *parameters: Array, seed: int = 0, seed2: int = 0, _state: Stream) -> Array:
    by_row = [x.reshape(-1, *(1,) * (len(shape) - 1)) for x in parameters]
    return sampling.bounded_normal(_state.draw(dims(shape)), dims(shape), *by_row)


@random_op("RandomShuffle(value: T) -> output: T", shapes.same, "", host=True)
def shuffle(value: Array, *, seed: int = 0, seed2: int = 0, _state: Stream) -> Array:
    return sampling.shuffled(_state.take((len(value) + 2) // 4), value) if value.ndim else value


def categorical_shape(logits: Operand, num_samples: Operand, *_: Any, **__: Any) -> Shape:
    batch, classes = shapes.with_rank(logits, 2, "logits")
    shapes.with_rank(num_samples, 0, "num_samples")
    if classes == 0 or (num_samples.value or 0) < 0:
        raise ValueError(f"Cannot draw {num_samples.value} samples from {classes} classes")
    return batch, num_samples.value


@random_op(
    "Multinomial(logits: T, num_samples: int32) -> output: output_dtype",
    categorical_shape,
    "num_samples",
    T=REAL,
    output_dtype=INDEX,
)
def categorical(
    logits: Array, count: Array, *, seed: int = 0, seed2: int = 0, output_dtype: DType = dtypes.int64, _state: Stream
) -> Array:
    reserved = (logits.shape[0], -(-int(count) // 4) * 4, 2)
    return sampling.categorical(_state.draw(reserved), logits, int(count), output_dtype.numpy)


def _samples_of_each(shape: Operand, parameter: Operand, **_: Any) -> Shape:
    samples = shapes.from_value(shape)
    return None if samples is None or parameter.shape is None else samples + parameter.shape


@random_op("RandomGamma(shape: S, alpha: T) -> output: T", _samples_of_each, host=True, gradient=True, T=FLOATS)
def gamma(shape: Array, alpha: Array, *, seed: int = 0, seed2: int = 0, _state: Stream) -> Array:
    return sampling.gamma(_state.take(1), dims(shape) + alpha.shape, alpha)


@gamma.gradient
def gamma_gradient(op: Record, dy: Tensor) -> Any:
    *others, alpha = op.inputs
    return *[None] * len(others), unbroadcast(dy * raw.RandomGammaGrad(alpha, op.outputs[0]), alpha)


@op("RandomGammaGrad(alpha: T, sample: T) -> output: T", shape=shapes.broadcasting, host=True, T=FLOATS)
def gamma_grad(alpha: Array, sample: Array) -> Array:
    """How a sample moves with alpha while its quantile stays put."""
    from scipy import special

    a, x = alpha.astype(np.float64), sample.astype(np.float64)
    step = 1e-5 * np.minimum(a, np.sqrt(a))
    lower = special.gammainc(a - step, x) - special.gammainc(a + step, x)
    upper = special.gammaincc(a + step, x) - special.gammaincc(a - step, x)  # The smaller tail is the more exact.
    density = np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))
    return np.where(x == 0, 0, np.where(x > a, upper, lower) / (2 * step * density)).astype(alpha.dtype)


@random_op("RandomPoissonV2(shape: S, rate: R) -> output: dtype", _samples_of_each, host=True, R=REAL, dtype=REAL)
def poisson(
    shape: Array, rate: Array, *, seed: int = 0, seed2: int = 0, dtype: DType = dtypes.int64, _state: Stream
) -> Array:
    return sampling.poisson(_state.take(1), dims(shape) + rate.shape, rate, dtype.numpy)
