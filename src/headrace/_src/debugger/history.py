"""Remembers how each eager array was made, on a tape or not, and which were handed to NumPy."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace._src.base import source
from headrace._src.base.resident import Resident
from headrace._src.core.cell import Cell
from headrace._src.core.operation import Record
from headrace._src.core.tensor import EagerTensor, Opaque
from headrace._src.core.watching import Watcher, stack_of, watching

_REMEMBERED = 50_000  # Ops. Older ones lose their inputs, so that a long run does not keep its whole past.
_EXITS = {"numpy": ".numpy()", "__array__": "a conversion to a NumPy array", "__float__": "float()"}


class Made:
    """How one array came to be. `kind` is an op's type, "assign", "call", or empty if it is not known."""

    __slots__ = ("exit", "inputs", "kind", "name", "serial", "stack")
    _serials = itertools.count()

    def __init__(self, kind: str = "", inputs: Sequence[Made] = (), stack: source.Stack = (), name: str = "") -> None:
        self.kind, self.inputs, self.stack, self.name = kind, inputs, stack, name
        self.serial = next(self._serials)
        self.exit: Made | None = None  # The first time that its value was taken out of the tensor.


class Depth(threading.local):
    """How many graphs the thread is in."""

    graphs = 0


class History(Watcher):
    def __init__(self) -> None:
        self._made: dict[int, tuple[Made, Any]] = {}
        self._recent: collections.deque[Made] = collections.deque()
        self._depth = Depth()

    def of(self, value: Any) -> Made:
        """The making of an array, or of what a variable holds now."""
        array = value.array if type(value) is Cell else value
        entry = self._made.get(id(array))
        return entry[0] if entry else self._keep(array, Made())

    def _keep(self, array: Any, made: Made) -> Made:
        key, table = id(array), self._made
        with contextlib.suppress(TypeError):  # It cannot be referred to weakly, so its address may be reused.
            table[key] = made, weakref.ref(array, lambda _: table.pop(key, None))
        return made

    def _add(self, made: Made, arrays: Sequence[Any], results: Sequence[Any]) -> None:
        made.inputs = [self.of(x) for x in arrays if type(x) is Cell or not isinstance(x, Opaque)]
        for y in results:
            if id(y) not in self._made:  # An op such as Identity gives its input itself.
                self._keep(y, made)
        self._recent.append(made)
        if len(self._recent) > _REMEMBERED:
            self._recent.popleft().inputs = ()

    def after(self, op: Record, arrays: Sequence[Any], results: Sequence[Any]) -> None:
        if self._depth.graphs:
            return
        if results or not arrays or type(cell := arrays[0]) is not Cell:
            self._add(Made(op.type, stack=stack_of(op)), arrays, results)
            return
        held = cell.array
        if any(held is x for x in arrays):  # A read of the variable must differ from the tensor that it was given.
            on_device = type(held) is Resident
            cell.array = Resident(held.buffer, held.place, held.shape, held.dtype) if on_device else held.view()
        self._add(Made("assign", stack=stack_of(op), name=cell.name), arrays[1:], [cell.array])

    def enter(self, executor: Any, arrays: Sequence[Any]) -> None:
        self._depth.graphs += 1

    def leave(self, executor: Any, arrays: Sequence[Any], results: Sequence[Any] | None) -> None:
        self._depth.graphs -= 1
        if results and not self._depth.graphs:
            bound = [x for x in executor.initial if type(x) is Cell or type(x) is np.ndarray and id(x) in self._made]
            self._add(Made("call", stack=source.capture()), [*arrays, *bound], results)

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Watches ops, and the methods that take a value out of a tensor."""
        with contextlib.ExitStack() as undo:
            for name, wording in _EXITS.items():
                method = getattr(EagerTensor, name)
                setattr(EagerTensor, name, self._noting(method, wording))
                undo.callback(setattr, EagerTensor, name, method)
            undo.enter_context(watching(self))
            yield

    def _noting(self, method: Any, wording: str) -> Any:
        @functools.wraps(method)
        def noted(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe(1).f_code
            if caller.co_name == "numpy_function" or not caller.co_filename.startswith(source.PACKAGE):
                made = self.of(tensor._array)
                made.exit = made.exit or Made(wording, stack=source.capture())
            return method(tensor, *args, **kwargs)

        return noted


def path_between(start: Made, end: Made) -> list[Made]:
    """The steps after `start` that lead to `end`; empty if there is no way."""
    user: dict[Made, Made | None] = {end: None}
    pending = collections.deque([end])
    while pending and start not in user:
        made = pending.popleft()
        for each in made.inputs:
            if each not in user:
                user[each] = made
                pending.append(each)
    path, step = [], user.get(start)
    while step is not None:
        path.append(step)
        step = user[step]
    return path
