"""The objects in `state.tapes`: each sees every op that is applied while it is there."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from headrace._src.core.operation import Record
from headrace._src.core.state import state
from headrace._src.core.tensor import SymbolicTensor, Tensor


class Recorder:
    """Keeps, in order, the ops that depend on a watched tensor."""

    sees_every_op = False  # Whether a tf.function must run op by op for it, whatever its inputs.

    def __init__(self, persistent: bool, watch_variables: bool) -> None:
        self.persistent, self.watch_variables = persistent, watch_variables
        self.records: list[Record] = []
        self.watched: set[int] = set()
        self.roots: list[Tensor] = []  # A key is an address, so its tensor must stay alive.

    def watch(self, tensor: Tensor) -> None:
        self.watched.add(tensor._key)
        self.roots.append(tensor)

    def record(self, record: Record) -> None:
        watched, wanted = self.watched, False
        for x in record.inputs:
            if x._key in watched or x._variable is not None and self._adopt(x):
                wanted = True
        if wanted:
            self.records.append(record)
            for y in record.outputs:
                watched.add(y._key)

    def follows(self, tensor: Tensor) -> bool:
        """Whether an op that takes `tensor` will be recorded."""
        return tensor._key in self.watched or tensor._variable is not None and self._adopt(tensor)

    def _adopt(self, handle: Tensor) -> bool:
        if self.watch_variables and getattr(handle._variable(), "trainable", False):
            self.watch(handle)
            return True
        return False

    def variables(self) -> tuple[Any, ...]:
        """The watched variables, in the order they were first watched."""
        found = (x._variable() for x in self.roots if x._variable is not None)
        return tuple({id(variable): variable for variable in found if variable is not None}.values())


class GraphRecorder(Recorder):
    """A loop or a branch gains outputs when it is differentiated, so this follows ops as well as tensors."""

    def record(self, record: Record) -> None:
        if [x for x in record.inputs if self.follows(x) or type(x) is SymbolicTensor and id(x.op) in self.watched]:
            self.records.append(record)
            self.watched.update((id(record), *(y._key for y in record.outputs)))


class VariableWatcher(Recorder):
    """Notes which trainable variables are used, and keeps no ops."""

    def __init__(self) -> None:
        super().__init__(False, True)

    def record(self, record: Record) -> None:
        for x in record.inputs:
            self.follows(x)

    def follows(self, tensor: Tensor) -> bool:
        super().follows(tensor)
        return False


def new_recorder(persistent: bool, watch_variables: bool) -> Recorder:
    return (Recorder if state.graph is None else GraphRecorder)(persistent, watch_variables)


@contextlib.contextmanager
def recording(*tapes: Any) -> Iterator[None]:
    """Makes exactly these tapes record for a while."""
    outer, state.tapes = state.tapes, tapes
    try:
        yield
    finally:
        state.tapes = outer
