"""Seeds and streams: where in Philox's sequence each random op reads."""

from __future__ import annotations

import math
import operator
import random
import weakref
from typing import Any, NamedTuple

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes, forks
from headrace._src.core.cell import Cell
from headrace._src.core.state import state
from headrace._src.core.turns import UPDATING
from headrace._src.prims import Array
from headrace._src.prims.ir import current
from headrace._src.prims.random_bits import philox_at

BLOCKS_PER_SAMPLE = 256  # What a draw reserves, so that rejection sampling never reaches the next draw's bits.
PHILOX, THREEFRY, AUTO_SELECT = 1, 2, 3
_CHUNK = 8192
_MAX_EAGER = 4096  # Streams of eager ops. A server may give each request a seed of its own.
_LARGEST_SEED = 2**31 - 1
_DEFAULT_GLOBAL_SEED = 87654321
_SCRAMBLING_KEY = np.array(0x02461E293EC8F720, np.uint64)


def join_words(low: Array, high: Array) -> Array:
    return p.cast(low, np.uint64) | p.shift_left(p.cast(high, np.uint64), 32)


class Bits(NamedTuple):
    """A place in Philox's sequence: a uint64 key and a counter of two uint64s."""

    key: Array
    counter: Array

    def words(self, count: int) -> Array:
        """The first `count` uint32s from here."""
        blocks = -(-count // 4)
        if not blocks:
            return np.zeros(0, np.uint32)
        if current.trace is not None:
            return p.reshape(p.philox(self.key, self.counter, blocks), (4 * blocks,))[:count]
        return self.blocks_at(np.arange(blocks, dtype=np.uint64)).ravel()[:count]

    def blocks_at(self, offsets: np.ndarray) -> np.ndarray:
        """The blocks at uint64 offsets from here, made a few at a time so that the rounds stay in the cache."""
        return np.concatenate([philox_at(*self, offsets[at : at + _CHUNK]) for at in range(0, len(offsets), _CHUNK)])

    def generator(self) -> np.random.Generator:
        """A NumPy generator that depends only on this place, for samplers that run in Python."""
        return np.random.default_rng(self.words(4))


class _QuickBits(Bits):
    """Where no seed promises particular values, NumPy's own generator is many times quicker than Philox in NumPy."""

    def words(self, count: int) -> Array:
        return _seeds.entropy.random_raw(-(-count // 2)).view(np.uint32)[:count]

    def blocks_at(self, offsets: np.ndarray) -> np.ndarray:
        return self.words(4 * len(offsets)).reshape(-1, 4)


def from_seed(seed: Array) -> Bits:
    """Scrambles the two integers of a stateless seed, so that nearby seeds give unrelated streams."""
    mixed = Bits(_SCRAMBLING_KEY, p.bitcast(p.cast(seed, np.int64), np.uint64)).words(4)
    key, high = join_words(mixed[0], mixed[1]), join_words(mixed[2:3], mixed[3:])
    return Bits(key, p.concat([np.zeros(1, np.uint64), high], 0))


def from_key(key: Array, counter: Array, algorithm: Array) -> Bits:
    check_algorithm(int(algorithm))
    if key.shape != (1,) or counter.ndim != 1 or counter.size < 2:
        raise ValueError(f"Philox needs a key of shape [1] and a counter of [2], not {key.shape} and {counter.shape}")
    return Bits(key[0], counter[:2])


def check_algorithm(algorithm: int) -> None:
    if algorithm == THREEFRY:
        raise NotImplementedError("The ThreeFry algorithm is not implemented; use Philox")
    if algorithm not in (PHILOX, AUTO_SELECT):
        raise ValueError(f"Unsupported algorithm id: {algorithm}")


class Stream(Cell):
    """A stateful op's place: the counter's two halves, then the key."""

    is_stream = True

    def __init__(self, seed: int, seed2: int) -> None:
        self.seeds = (seed, seed2) if seed or seed2 else None
        super().__init__(self.start(), dtypes.uint64, (3,), "random_stream")

    def start(self) -> np.ndarray:
        key, high = self.seeds or _seeds.entropy.random_raw(2).tolist()
        return np.array([0, high % 2**64, key % 2**64], np.uint64)

    def take(self, blocks: int) -> Bits:
        """Returns the present place, and moves on."""
        with UPDATING:
            place = self.read()
            self.write(place + np.array([blocks, 0, 0], np.uint64))
        return (Bits if self.seeds or current.trace else _QuickBits)(place[2], place[:2])

    def draw(self, shape: Any) -> Bits:
        return self.take(math.prod(shape) * BLOCKS_PER_SAMPLE)


class _Seeds:
    """The global seed, and the streams that setting it restarts."""

    def __init__(self) -> None:
        self.seed: int | None = None
        self.op_seeds = random.Random()
        self.single_use: Any = None  # The last seeds made up for an eager call, whose stream need not be kept.
        self.eager: dict[Any, Stream] = {}
        self.traced: weakref.WeakSet[Stream] = weakref.WeakSet()
        self.ops_seeded: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.refresh()

    def refresh(self) -> None:
        """A forked child needs numbers of its own."""
        self.entropy = np.random.SFC64()


_seeds = _Seeds()
forks.register(in_child=_seeds.refresh)


def set_seed(seed: int | None) -> None:
    """Sets the global seed, and restarts every seeded op's stream. While tracing, it seeds only that graph."""
    seed = None if seed is None else operator.index(seed)
    if state.graph is not None:
        state.graph.seed = seed
        return
    _seeds.seed, _seeds.op_seeds = seed, random.Random(seed)
    with UPDATING:
        _seeds.eager.clear()
        for stream in _seeds.traced:
            stream.write(stream.start())


def get_seed(op_seed: int | None) -> tuple[Any, Any]:
    """The `seed` and `seed2` attrs for an op; both are None if neither it nor the program is seeded."""
    graph = state.graph
    seed = _seeds.seed if graph is None or graph.seed is None else graph.seed
    if op_seed is not None:
        op_seed = operator.index(op_seed)
    elif seed is None:
        return None, None
    elif graph is None:
        op_seed = _seeds.op_seeds.randint(0, _LARGEST_SEED)
        _seeds.single_use = (seed % _LARGEST_SEED, op_seed % _LARGEST_SEED)
    else:
        op_seed = _seeds.ops_seeded.get(graph, 0)
        _seeds.ops_seeded[graph] = op_seed + 1
    seeds = (_DEFAULT_GLOBAL_SEED if seed is None else seed) % _LARGEST_SEED, op_seed % _LARGEST_SEED
    return seeds if any(seeds) else (0, _LARGEST_SEED)  # Two zeros would mean unseeded.


def stream_for(name: str) -> Any:
    """The `state` factory of the op `name`. Eager calls with equal attrs share a stream; graph nodes have their own."""

    def make(seed: int, seed2: int, **attrs: Any) -> Stream:
        if state.graph is not None:
            stream = Stream(seed, seed2)
            if stream.seeds:
                with UPDATING:
                    _seeds.traced.add(stream)
            return stream
        if (seed, seed2) == _seeds.single_use:
            return Stream(seed, seed2)
        key = (name, seed, seed2, *attrs.values())
        with UPDATING:
            stream = _seeds.eager[key] = _seeds.eager.pop(key) if key in _seeds.eager else Stream(seed, seed2)
            if len(_seeds.eager) > _MAX_EAGER:
                del _seeds.eager[next(iter(_seeds.eager))]
        return stream

    return make
