"""The objects in `state.tapes`: each sees every op that is applied while it is there."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from headrace._src.base.source import PACKAGE
from headrace._src.core.operation import Record
from headrace._src.core.state import state
from headrace._src.core.tensor import SymbolicTensor, Tensor
from headrace._src.core.watching import stack_of, watchers

_ours: dict[str, bool] = {}  # Whether each file that has been on the stack is one of headrace's.


def _note_caller(record: Any) -> None:
    """Notes the line that applied an eager op, for errors in its gradient. A whole stack would take too long."""
    if watchers or state.stack is not None:
        record.stack = stack_of(record)
        return
    frame: Any = sys._getframe(3)
    while frame is not None:
        code = frame.f_code
        ours = _ours.get(code.co_filename)
        if ours is None:
            ours = _ours[code.co_filename] = code.co_filename.startswith(PACKAGE)
        if not ours:
            record.caller = code, frame.f_lasti
            return
        frame = frame.f_back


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
            if watchers or record.definition.name != "ReadVariableOp":  # A read's gradient cannot fail.
                _note_caller(record)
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
