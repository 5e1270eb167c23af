"""A random permutation that is never stored: a Feistel cipher, applied until its result is in range."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.registry import op
from headrace._src.core.static import Operand

_WORDS = (*INDEX, dtypes.uint32, dtypes.uint64)
_MASK = 2**32 - 1
_FEW = 32  # Python's integers are quicker than arrays shorter than this.


def _round_keys(seed: Sequence[int], rounds: int) -> list[int]:
    """Small ranges need more rounds than large ones to be shuffled evenly, so there are some to spare."""
    return np.random.SeedSequence(seed).generate_state(rounds + 4).tolist()


def _encrypt(value: Any, keys: list[int], width: int) -> Any:
    """Takes an int or a uint64 array, of two halves of `width` bits."""
    mask = (1 << width) - 1
    left, right = value >> width, value & mask
    for key in keys:
        mixed = (right ^ key) * 0x9E3779B1 & _MASK
        mixed = (mixed ^ mixed >> 15) * 0x85EBCA6B & _MASK
        left, right = right, (left ^ mixed ^ mixed >> 16) & mask
    return left << width | right


def _permute(indices: np.ndarray, keys: list[int], largest: int) -> np.ndarray:
    width = max(3, (largest.bit_length() + 1) // 2)
    values = _encrypt(indices, keys, width)
    pending = np.flatnonzero(values > largest)
    while len(pending) > _FEW:
        values[pending] = _encrypt(values[pending], keys, width)
        pending = pending[values[pending] > largest]
    for at, value in zip(pending, values[pending].tolist()):
        while value > largest:
            value = _encrypt(value, keys, width)
        values[at] = value
    return values


def _shuffled_shape(index: Operand, seed: Operand, max_index: Operand, *, rounds: int) -> Shape:
    if rounds < 4 or rounds % 2:
        raise ValueError(f"`rounds` must be even and at least 4, but is {rounds}")
    if index.rank not in (None, 0, 1) or max_index.rank not in (None, 0, 1):
        raise ValueError("`index` and `max_index` must be scalars or vectors")
    if seed.shape is not None and (seed.rank not in (1, 2) or seed.shape[-1] not in (None, 3)):
        raise ValueError(f"`seed` must have shape [3] or [n, 3], but has shape {list(seed.shape)}")
    if index.shape is None or seed.shape is None or max_index.shape is None:
        return None
    sizes = {*index.shape, *seed.shape[:-1], *max_index.shape}
    if len(sizes - {None, 1}) > 1:
        raise ValueError(f"`index`, `seed` and `max_index` have different lengths: {sorted(sizes - {None})}")
    return tuple(sizes - {None, 1} or sizes - {1} or sizes)


@op("RandomIndexShuffle(index: dtype, seed: Tseed, max_index: dtype) -> output: dtype", shape=_shuffled_shape,
    host=True, gradient=False, dtype=_WORDS, Tseed=_WORDS)  # fmt: skip
def index_shuffle(index: np.ndarray, seed: np.ndarray, max_index: np.ndarray, *, rounds: int = 4) -> np.ndarray:
    indices, limits, *words = np.broadcast_arrays(index, max_index, *seed.astype(np.uint32).T)
    if (outside := (indices < 0) | (indices > limits)).any():
        raise ValueError(f"`index` {indices[outside][0]} is not between 0 and `max_index`, {limits[outside][0]}")
    groups: dict[tuple[int, ...], Any] = collections.defaultdict(list)
    if seed.ndim == 1 and not max_index.ndim:
        groups[(int(max_index), *seed.astype(np.uint32).tolist())] = slice(None)
    else:
        for at, group in enumerate(zip(*(column.tolist() for column in (limits, *words)))):
            groups[group].append(at)
    values = indices.astype(np.uint64).ravel()
    for (largest, *key), where in groups.items():
        values[where] = _permute(values[where], _round_keys(key, rounds), largest)
    return values.astype(index.dtype).reshape(indices.shape)
