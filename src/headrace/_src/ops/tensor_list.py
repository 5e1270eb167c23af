"""The value of a tensor list. It is immutable, and a changed copy shares nearly all of its storage."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.tensor import Handle, Opaque

_CHUNK = 128
_UNSET = (None,) * _CHUNK


class Items(Sequence[Any]):
    """A sequence in chunks, so that changing one item copies one chunk. Places past the end hold None."""

    def __init__(self, chunks: tuple[tuple[Any, ...], ...], length: int) -> None:
        self.chunks, self.length = chunks, length

    @staticmethod
    def of(values: Iterable[Any]) -> Items:
        flat = tuple(values)
        return Items(tuple((flat[i : i + _CHUNK] + _UNSET)[:_CHUNK] for i in range(0, len(flat), _CHUNK)), len(flat))

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(itertools.chain.from_iterable(self.chunks), self.length)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self)[index]
        chunk, place = divmod(range(self.length)[index], _CHUNK)
        return self.chunks[chunk][place]

    def replaced(self, index: int, value: Any) -> Items:
        number, place = divmod(index, _CHUNK)
        chunks, chunk = list(self.chunks), list(self.chunks[number])
        chunk[place] = value
        chunks[number] = tuple(chunk)
        return Items(tuple(chunks), self.length)

    def resized(self, length: int) -> Items:
        count, used = -(-length // _CHUNK), length % _CHUNK
        chunks = self.chunks[:count] + (_UNSET,) * (count - len(self.chunks))
        if length < self.length and used:
            chunks = (*chunks[:-1], chunks[-1][:used] + _UNSET[used:])
        return Items(chunks, length)


def _sum(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return b if a is None else a
    if a.shape != b.shape:
        raise ValueError(f"Cannot add list items of shapes {list(a.shape)} and {list(b.shape)}")
    return a.add(b) if isinstance(a, TensorList) else np.asarray(a + b)


class TensorList(Opaque):
    """Arrays of one dtype whose shapes fit `element_shape`. An item that is None is read as zeros."""

    limit = -1  # The most items that may be pushed, or -1 for any number.

    def __init__(self, items: Iterable[Any], element: DType, element_shape: Shape) -> None:
        self.items = items if type(items) is Items else Items.of(items)
        self.element, self.element_shape = element, element_shape

    @property
    def handle(self) -> Handle:
        return Handle(self.element, self.element_shape)

    def holding(self, items: Iterable[Any]) -> TensorList:
        changed = TensorList(items, self.element, self.element_shape)
        changed.limit = self.limit
        return changed

    def zeros_like(self) -> TensorList:
        if self.element is dtypes.variant:  # An unset item could not say how long a list it stands for.
            return self.holding(x.zeros_like() if isinstance(x, TensorList) else x for x in self.items)
        return self.holding(Items((), 0).resized(len(self.items)))

    def add(self, other: TensorList) -> TensorList:
        if len(self.items) != len(other.items):
            raise ValueError(f"Cannot add lists of {len(self.items)} and {len(other.items)} items")
        chunks = (
            b if a is _UNSET else a if b is _UNSET else tuple(map(_sum, a, b))
            for a, b in zip(self.items.chunks, other.items.chunks)
        )
        shape = self.element_shape if self.element_shape == other.element_shape else None
        return TensorList(Items(tuple(chunks), len(self.items)), self.element, shape)

    def __repr__(self) -> str:
        return f"<TensorList of {len(self.items)} {self.element.name}>"
