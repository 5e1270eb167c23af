"""Counter-based random bits: Philox 4x32 with ten rounds (Salmon et al., 2011)."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.prims.ir import Array, Dims, apply, numpy_form

MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
ROUNDS = 10
_WORD = 0xFFFFFFFF


def philox(key: Array, counter: Array, blocks: int) -> Array:
    """Returns uint32 [blocks, 4]; row i is the block at `counter + i`.

    `key` is a uint64 scalar, and `counter` is uint64 [2], low half first.
    """
    return apply("philox", [key, counter], (blocks, 4), np.dtype(np.uint32))


@numpy_form("philox")
def _philox(key: Array, counter: Array, *, shape: Dims, **_: Any) -> Array:
    return philox_at(key, counter, np.arange(shape[0], dtype=np.uint64))


def philox_at(key: np.ndarray, counter: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The blocks at `counter + offsets`, for a uint64 vector of offsets. It takes only NumPy arrays."""
    low = counter[0] + offsets
    high = counter[1] + (low < counter[0])
    a, b, c, d = low & _WORD, low >> 32, high & _WORD, high >> 32
    keys = [int(key) & _WORD, int(key) >> 32]
    for _round in range(ROUNDS):
        first, second = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ keys[0], second & _WORD, (first >> 32) ^ d ^ keys[1], first & _WORD
        keys = [(word + step) & _WORD for word, step in zip(keys, KEY_STEPS)]
    return np.stack([a, b, c, d], 1).astype(np.uint32)
