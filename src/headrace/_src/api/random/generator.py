"""`tf.random.Generator`: a stream of random numbers whose place is kept in a variable."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.api.random.stateless import algorithm_id, stretched, uniform_at
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import building
from headrace._src.core.registry import raw
from headrace._src.core.state import state as running
from headrace._src.core.tensor import Tensor
from headrace._src.ops.random import streams
from headrace._src.tracing.trackable import AutoTrackable
from headrace._src.tracing.variable import Variable

_global_generator: Generator | None = None


def _state_size(alg: Any) -> int:
    return 2 if int(algorithm_id(alg)) == streams.THREEFRY else 3


def _words(value: Any) -> Any:
    """An int64 tensor, from integers that may be written signed or unsigned."""
    if isinstance(value, (list, tuple)) and all(isinstance(word, (int, np.integer)) for word in value):
        value = np.array([int(word) % 2**64 for word in value], np.uint64).view(np.int64)
    return raw.Cast(value, dtypes.int64)


def create_rng_state(seed: Any, alg: Any) -> Tensor:
    """A generator's state, from an integer, low words first, or from a vector, padded in front."""
    size = _state_size(alg)
    if isinstance(seed, (int, np.integer)):
        seed = [int(seed) >> 64 * index for index in range(size)]
    words = np.asarray(seed if isinstance(seed, (list, tuple)) else np.asarray(seed), object)
    if words.ndim != 1:
        raise ValueError(f"`seed` must be an integer or a vector, but has shape {words.shape}.")
    kept = [int(word) % 2**64 for word in words[:size]]
    return _words([0] * (size - len(kept)) + kept)


def _from_key_counter(key: Any, counter: Any) -> Tensor:
    return raw.ConcatV2([_words(counter), raw.Reshape(_words([key]), (1,))], 0)


class Generator(AutoTrackable):
    """A source of random numbers with its own state. Make one with `from_seed` or another class method."""

    def __init__(self, copy_from: Generator | None = None, state: Any = None, alg: Any = None) -> None:
        if (copy_from is None) == (state is None or alg is None):
            raise ValueError("Give either `copy_from`, or both `state` and `alg`.")
        if copy_from is not None:
            state, alg = convert_to_tensor(copy_from.state), copy_from.algorithm
        self._alg = algorithm_id(alg)
        self._state_var = state if isinstance(state, Variable) else Variable(_words(state), False, name="StateVar")
        self._state_var.shape.assert_is_compatible_with([_state_size(alg)])

    @classmethod
    def from_state(cls, state: Any, alg: Any) -> Generator:
        """A generator that starts at `state`."""
        return cls(state=state, alg=alg)

    @classmethod
    def from_seed(cls, seed: Any, alg: Any = None) -> Generator:
        """A generator that starts from an integer of any size, or a vector of them."""
        alg = streams.PHILOX if alg is None else alg
        return cls(state=create_rng_state(seed, alg), alg=alg)

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Generator:
        """A generator that the operating system seeds."""
        return cls.from_seed(secrets.randbits(192), alg)

    @classmethod
    def from_key_counter(cls, key: Any, counter: Any, alg: Any) -> Generator:
        """A generator that starts at a scalar key and a counter."""
        return cls(state=_from_key_counter(key, counter), alg=alg)

    @property
    def state(self) -> Any:
        """The variable that holds the counter, then the key."""
        return self._state_var

    @property
    def algorithm(self) -> Any:
        return self._alg

    @property
    def key(self) -> Tensor:
        return self._state_var[-1]

    def reset(self, state: Any) -> None:
        """Moves to `state`."""
        self._state_var.assign(_words(state))

    def reset_from_seed(self, seed: Any) -> None:
        """Moves to where `from_seed` starts."""
        self.reset(create_rng_state(seed, self._alg))

    def reset_from_key_counter(self, key: Any, counter: Any) -> None:
        """Moves to where `from_key_counter` starts."""
        self.reset(_from_key_counter(key, counter))

    def skip(self, delta: Any) -> Tensor:
        """Moves past `delta` samples, and returns the state from before."""
        delta = raw.Cast(delta, dtypes.uint64)
        return self._on_each_copy(lambda variable: raw.RngReadAndSkip(variable.handle, self._alg, delta))

    def _on_each_copy(self, function: Callable[[Any], Tensor]) -> Tensor:
        """Keeps the copies of a distributed state equal: each replica moves its own, and other code moves all."""
        strategy = self._state_var._distribute_strategy
        if strategy is None:
            return function(self._state_var)
        return strategy.extended.update(self._state_var, function, group=False)[0]

    @property
    def _replica(self) -> int | None:
        """The running replica, if the generator was made under a strategy. Each gets numbers of its own."""
        return self._state_var._distribute_strategy and getattr(running.distribution, "replica", None)

    def _place(self, shape: Any) -> tuple[Any, ...]:
        count = raw.Prod(raw.Cast(convert_to_tensor(shape, dtype_hint=dtypes.int64), dtypes.int64), 0)
        words = raw.Bitcast(self.skip(count), dtypes.uint64)
        key = words[2:]
        if self._replica is not None:
            counter = np.array([self._replica, 0], np.uint64)
            key = raw.StatelessRandomUniformFullIntV2([1], key, counter, streams.PHILOX, dtypes.uint64)
        return key, words[:2], self._alg

    def normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = dtypes.float32, name: str | None = None
    ) -> Tensor:
        """Samples of a normal distribution."""
        return stretched(raw.StatelessRandomNormalV2(shape, *self._place(shape), dtype, name), stddev, mean)

    def truncated_normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = dtypes.float32, name: str | None = None
    ) -> Tensor:
        """Samples of a normal distribution that lie within two deviations of its mean."""
        return stretched(raw.StatelessTruncatedNormalV2(shape, *self._place(shape), dtype, name), stddev, mean)

    def uniform(
        self, shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = dtypes.float32, name: str | None = None
    ) -> Tensor:
        """Uniform samples in [minval, maxval). Integers with both bounds None cover their whole type."""
        return uniform_at(self._place(shape), shape, minval, maxval, dtypes.as_dtype(dtype), name)

    def uniform_full_int(self, shape: Any, dtype: Any = dtypes.uint64, name: str | None = None) -> Tensor:
        """Uniform samples over all of an integer type."""
        return raw.StatelessRandomUniformFullIntV2(shape, *self._place(shape), dtype, name)

    def binomial(
        self, shape: Any, counts: Any, probs: Any, dtype: Any = dtypes.int32, name: str | None = None
    ) -> Tensor:
        """Samples of binomial distributions, whose parameters broadcast to `shape`."""
        probs = convert_to_tensor(probs, dtype_hint=dtypes.float32)
        if self._replica is not None:
            return raw.StatelessRandomBinomial(shape, self.make_seeds()[:, 0], counts, probs, dtype, name)
        return self._on_each_copy(
            lambda variable: raw.StatefulRandomBinomial(variable.handle, self._alg, shape, counts, probs, dtype, name)
        )

    def make_seeds(self, count: int = 1) -> Tensor:
        """Seeds for the stateless functions, as the columns of a [2, count] matrix."""
        keys = self.uniform_full_int([count], dtypes.int64)
        return raw.Pack([keys, raw.ZerosLike(keys)])

    def split(self, count: int = 1) -> list[Generator]:
        """New generators, independent of this one and of each other."""
        keys = raw.Unpack(self.uniform_full_int([count], dtypes.int64), count)
        return [Generator.from_key_counter(key, [0, 0], self._alg) for key in keys]


def get_global_generator() -> Generator:
    """The shared generator, which the operating system seeds at first use."""
    global _global_generator
    if _global_generator is None:
        with building(None):
            _global_generator = Generator.from_non_deterministic_state()
    return _global_generator


def set_global_generator(generator: Generator) -> None:
    """Replaces the shared generator. Functions that are already traced keep the old one."""
    global _global_generator
    _global_generator = generator
