"""Random ops whose values follow from a seed, or from a key and a counter, and the op that advances a counter."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import FLOATS, INDEX, REAL, DType
from headrace._src.base.tensor_shape import Shape, compatible
from headrace._src.core.cell import Cell
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.core.turns import UPDATING
from headrace._src.ops import shapes
from headrace._src.ops.broadcasting import unbroadcast
from headrace._src.ops.random import sampling, streams
from headrace._src.ops.random.stateful import categorical_shape, dims, gamma_gradient, given_shape
from headrace._src.ops.random.streams import from_key, from_seed
from headrace._src.prims import Array

_WORDS = (*INDEX, dtypes.uint32, dtypes.uint64)


def check_seed(seed: Operand) -> None:
    if not compatible(seed.shape, (2,)):
        raise ValueError(f"`seed` must have shape [2], but has shape {shapes.show(seed.shape)}")


def _seeded_shape(shape: Operand, seed: Operand, *_: Any, **__: Any) -> Shape:
    check_seed(seed)
    return shapes.from_value(shape)


def _seeded(signature: str, **options: Any) -> Any:
    options = {"gradient": False, "S" if "shape: S" in signature else "T": INDEX, **options}
    return op(signature, shape=_seeded_shape, static="shape", Tseed=_WORDS, **options)


def _keyed(signature: str, index: str = "Tshape", **options: Any) -> Any:
    return op(signature, shape=given_shape, static="shape alg", **{"gradient": False, index: INDEX, **options})


def _key_counter_shapes(seed: Operand) -> list[Shape]:
    check_seed(seed)
    return [(1,), (2,)]


@op(
    "StatelessRandomGetKeyCounter(seed: Tseed) -> key: uint64, counter: uint64",
    shape=_key_counter_shapes,
    gradient=False,
    Tseed=_WORDS,
)
def key_counter(seed: Array) -> tuple[Array, Array]:
    key, counter = from_seed(seed)
    return p.reshape(key, (1,)), counter


@op("StatelessRandomGetAlg() -> alg: int32", shape=shapes.scalar, gradient=False)
def algorithm() -> Array:
    return np.int32(streams.PHILOX)


@op(
    "StatelessRandomGetKeyCounterAlg(seed: Tseed) -> key: uint64, counter: uint64, alg: int32",
    shape=lambda seed: [*_key_counter_shapes(seed), ()],
    gradient=False,
    Tseed=_WORDS,
)
def key_counter_algorithm(seed: Array) -> tuple[Array, ...]:
    return *key_counter.body(seed), algorithm.body()


def _define(seeded_name: str, keyed_name: str, sample: Any, default: DType, **options: Any) -> None:
    """Registers the two forms of a distribution that has no parameters."""

    @_seeded(f"{seeded_name}(shape: T, seed: Tseed) -> output: dtype", **options)
    def seeded(shape: Array, seed: Array, *, dtype: DType = default) -> Array:
        return sample(from_seed(seed), dims(shape), dtype.numpy)

    @_keyed(f"{keyed_name}(shape: Tshape, key: uint64, counter: uint64, alg: int32) -> output: dtype", **options)
    def keyed(shape: Array, key: Array, counter: Array, alg: Array, *, dtype: DType = default) -> Array:
        return sample(from_key(key, counter, alg), dims(shape), dtype.numpy)


_define("StatelessRandomUniform", "StatelessRandomUniformV2", sampling.uniform, dtypes.float32, dtype=FLOATS)
_define("StatelessRandomNormal", "StatelessRandomNormalV2", sampling.normal, dtypes.float32, dtype=FLOATS)
_define(
    "StatelessTruncatedNormal", "StatelessTruncatedNormalV2", sampling.truncated_normal, dtypes.float32,
    dtype=FLOATS, host=True,
)  # fmt: skip
_define(
    "StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2", sampling.full_int, dtypes.uint64, dtype=_WORDS
)


@_seeded("StatelessRandomUniformInt(shape: T, seed: Tseed, minval: dtype, maxval: dtype) -> output: dtype", dtype=INDEX)
def uniform_int(shape: Array, seed: Array, low: Array, high: Array) -> Array:
    return sampling.uniform_int(from_seed(seed), dims(shape), low, high)


@_keyed(
    "StatelessRandomUniformIntV2(shape: Tshape, key: uint64, counter: uint64, alg: int32, minval: dtype,"
    " maxval: dtype) -> output: dtype",
    dtype=_WORDS,
)
def uniform_int_v2(shape: Array, key: Array, counter: Array, alg: Array, low: Array, high: Array) -> Array:
    return sampling.uniform_int(from_key(key, counter, alg), dims(shape), low, high)


def _categorical_shape(logits: Operand, num_samples: Operand, seed: Operand, **_: Any) -> Shape:
    check_seed(seed)
    return categorical_shape(logits, num_samples)


@op(
    "StatelessMultinomial(logits: T, num_samples: int32, seed: Tseed) -> output: output_dtype",
    shape=_categorical_shape,
    static="num_samples",
    gradient=False,
    T=REAL,
    Tseed=INDEX,
    output_dtype=INDEX,
)
def categorical(logits: Array, count: Array, seed: Array, *, output_dtype: DType = dtypes.int64) -> Array:
    return sampling.categorical(from_seed(seed), logits, int(count), output_dtype.numpy)


@op(
    "StatelessShuffle(value: T, key: uint64, counter: uint64, alg: int32) -> output: T",
    shape=shapes.same,
    host=True,
    gradient=False,
)
def shuffle(value: Array, key: Array, counter: Array, alg: Array) -> Array:
    return sampling.shuffled(from_key(key, counter, alg), value)


@_seeded(
    "StatelessRandomGammaV2(shape: T, seed: Tseed, alpha: dtype) -> output: dtype",
    host=True,
    gradient=True,
    dtype=FLOATS,
)
def gamma(shape: Array, seed: Array, alpha: Array) -> Array:
    return sampling.gamma(from_seed(seed), dims(shape), alpha)


@_keyed(
    "StatelessRandomGammaV3(shape: shape_dtype, key: uint64, counter: uint64, alg: int32, alpha: dtype)"
    " -> output: dtype",
    "shape_dtype",
    host=True,
    gradient=True,
    dtype=FLOATS,
)
def gamma_v3(shape: Array, key: Array, counter: Array, alg: Array, alpha: Array) -> Array:
    return sampling.gamma(from_key(key, counter, alg), dims(shape), alpha)


gamma.gradient(gamma_gradient)
gamma_v3.gradient(gamma_gradient)


@_seeded("StatelessRandomPoisson(shape: T, seed: Tseed, lam: Rtype) -> output: dtype", host=True, Rtype=REAL)
def poisson(shape: Array, seed: Array, rate: Array, *, dtype: DType) -> Array:
    return sampling.poisson(from_seed(seed), dims(shape), rate, dtype.numpy)


@_seeded("StatelessRandomBinomial(shape: S, seed: Tseed, counts: T, probs: T) -> output: dtype", host=True, T=REAL)
def binomial(shape: Array, seed: Array, counts: Array, probs: Array, *, dtype: DType = dtypes.int64) -> Array:
    return sampling.binomial(from_seed(seed), dims(shape), counts, probs, dtype.numpy)


@_seeded(
    "StatelessParameterizedTruncatedNormal(shape: S, seed: Tseed, means: dtype, stddevs: dtype, minvals: dtype,"
    " maxvals: dtype) -> output: dtype",
    host=True,
    gradient=True,
    dtype=FLOATS,
)
def bounded_normal(shape: Array, seed: Array, *parameters: Array) -> Array:
    return sampling.bounded_normal(from_seed(seed), dims(shape), *parameters)


@bounded_normal.gradient
def _bounded_normal_gradient(op: Record, dy: Tensor) -> Any:
    """How a sample moves with each parameter while its quantile stays put."""
    mean, deviation, *bounds = parameters = op.inputs[2:]
    z, low, high = ((x - mean) / deviation for x in (op.outputs[0], *bounds))
    mirror = raw.SelectV2(low > 0, raw.OnesLike(low), -1) * 0.5**0.5  # Measures from the nearer tail.
    tail, low_tail, high_tail = (raw.Erfc(x * mirror) for x in (z, low, high))
    quantile = (tail - low_tail) / (high_tail - low_tail)
    dlow = raw.Exp((z * z - low * low) / 2) * (1 - quantile)
    dhigh = raw.Exp((z * z - high * high) / 2) * quantile
    slopes = 1 - dlow - dhigh, z - raw.MulNoNan(low, dlow) - raw.MulNoNan(high, dhigh), dlow, dhigh
    return None, None, *(unbroadcast(dy * slope, x) for slope, x in zip(slopes, parameters))


@op(
    "RngReadAndSkip(resource: resource, alg: int32, delta: uint64) -> value: int64",
    shape=lambda *_: (3,),
    static="alg",
    stateful=True,
    gradient=False,
)
def read_and_skip(resource: Cell, alg: Array, delta: Array) -> Array:
    """Returns a generator's state, which is a counter's two halves and a key, and moves it past `delta` samples."""
    streams.check_algorithm(int(alg))
    with UPDATING:
        old = resource.read()
        if old.shape != (3,) or old.dtype != np.int64:
            raise ValueError(f"A Philox state must be three int64s, but is {old.dtype} of shape {old.shape}")
        words = p.bitcast(old, np.uint64)
        low = words[:1] + p.reshape(delta, (1,)) * streams.BLOCKS_PER_SAMPLE
        high = words[1:2] + p.cast(low < words[:1], np.uint64)
        resource.write(p.bitcast(p.concat([low, high, words[2:]], 0), np.int64))
    return old


@op(
    "StatefulRandomBinomial(resource: resource, algorithm: int64, shape: S, counts: T, probs: T) -> output: dtype",
    shape=lambda resource, algorithm, shape, *_, **__: shapes.from_value(shape),
    static="shape",
    host=True,
    stateful=True,
    gradient=False,
    T=REAL,
)
def generator_binomial(
    resource: Cell, alg: Array, shape: Array, counts: Array, probs: Array, *, dtype: DType = dtypes.int64
) -> Array:
    place = read_and_skip.body(resource, alg, np.asarray(shape.prod(), np.uint64)).view(np.uint64)
    return sampling.binomial(streams.Bits(place[2], place[:2]), dims(shape), counts, probs, dtype.numpy)
