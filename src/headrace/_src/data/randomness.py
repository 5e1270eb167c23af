"""The random numbers behind shuffling. A given seed gives the order that it gives in TensorFlow."""

from __future__ import annotations

import os

import numpy as np

from headrace._src.base import forks
from headrace._src.prims.random_bits import philox

_MASK = 2**64 - 1


class Words:
    """A stream of random 32-bit integers. Its position is the seeds, `blocks` and `pending`."""

    def __init__(self, seed: int, seed2: int) -> None:
        self.seed, self.seed2, self.blocks = seed & _MASK, seed2 & _MASK, 0
        self.pending: list[int] = []  # Last first.

    def draw(self) -> int:
        if not self.pending:
            count = min(max(self.blocks, 64), 2048)
            bits = philox(np.array(self.seed, np.uint64), np.array([self.blocks, self.seed2], np.uint64), count)
            self.blocks += count
            self.pending = bits.ravel()[::-1].tolist()
        return self.pending.pop()

    def draw_many(self, count: int) -> list[int]:
        if not 0 < count <= len(self.pending):
            return [self.draw() for _ in range(count)]
        words = self.pending[: -count - 1 : -1]
        del self.pending[-count:]
        return words


class Seeds:
    """Gives each pass over a dataset its stream: the same one every time, unless `varying`."""

    def __init__(self, seed: int, seed2: int, varying: bool) -> None:
        if seed == seed2 == 0:
            seed, seed2 = int.from_bytes(os.urandom(8), "little"), int.from_bytes(os.urandom(8), "little")
        self.words, self.varying, self.lock = Words(seed, seed2), varying, forks.lock()

    def stream(self) -> Words:
        with self.lock:
            words = self.words
            return Words(words.draw(), words.draw()) if self.varying else Words(words.seed, words.seed2)
