"""Private stretches of seeded streams, so that numbers do not depend on which thread draws first."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from headrace._src.core.turns import UPDATING
from headrace._src.ops.random.streams import Stream

Places = dict[Stream, np.ndarray]


class _Here(threading.local):
    places: Places = {}
    depth = 0


_here = _Here()


class _Divided(Stream):
    """A stream whose place depends on the thread. Only those that have been shared out pay for asking."""

    @property
    def array(self) -> np.ndarray:
        return _here.places.get(self, vars(self)["array"])

    @array.setter
    def array(self, place: np.ndarray) -> None:
        if self in _here.places:
            _here.places[self] = place
        else:
            vars(self)["array"] = place


def _far_from(place: np.ndarray, depth: int) -> np.ndarray:
    """A place in another 2**64 blocks. With `depth`, a share and its owner go different ways from one place."""
    low, high, key = place.tolist()
    return np.array([0, hash((low, high, depth)) % 2**64, key], np.uint64)  # Hashes of ints are the same in every run.


class Share:
    """Takes over the present places of `streams`, which move on by `steps` or else to somewhere far off."""

    def __init__(self, streams: Iterable[Stream], steps: Places | None = None) -> None:
        self.places: Places = {}
        self._left: Places = {}
        self._depth = _here.depth + 1
        with UPDATING:
            for stream in streams:
                stream.__class__ = _Divided
                place = self.places[stream] = stream.read().copy()
                self._left[stream] = place + steps[stream] if steps else _far_from(place, self._depth)
                stream.write(self._left[stream].copy())

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Whatever `function` draws from the streams comes from this share."""
        outer = _here.places, _here.depth
        try:
            _here.places, _here.depth = self.places, self._depth
            return function(*arguments)
        finally:
            _here.places, _here.depth = outer

    def give_back(self) -> None:
        """Lets each stream go on from where this share ended, as if it had never been taken, unless it was used."""
        with UPDATING:
            for stream, left in self._left.items():
                if np.array_equal(stream.read(), left):
                    stream.write(self.places[stream].copy())
            self._left = {}


def operations(graph: Any) -> Iterator[Any]:
    """The ops that a function runs, with those of its loops and branches. A session's have its own state."""
    for op in graph.operations if graph.schedule is None else [step.op for step in graph.schedule.steps]:
        yield op
        for inner in op.subgraphs:
            yield from operations(inner)


def seeded_stream(op: Any) -> Stream | None:
    stream = op.attrs.get("_state")
    return stream if isinstance(stream, Stream) and stream.seeds else None
