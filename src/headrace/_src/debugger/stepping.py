"""Pauses a thread before chosen ops, and keeps the tensors of the graphs that it is in."""

from __future__ import annotations

import fnmatch
import os
import re
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import source
from headrace._src.core.cell import Cell
from headrace._src.core.operation import Record
from headrace._src.core.state import state
from headrace._src.core.tensor import Opaque
from headrace._src.core.watching import Watcher, stack_of
from headrace._src.debugger.compilation import graph_name
from headrace._src.debugger.executed import ExecutedOp, describe_op

_ANY_DEPTH = 1 << 30


class Breakpoint:
    """`where` is a line, as `12` or `model.py:12`, or else a pattern for an op's type or name."""

    def __init__(self, where: str | int) -> None:
        self.where, self.hits = str(where).strip(), 0
        if not self.where:
            raise ValueError("A breakpoint is an op's type or name, which may hold `*`, or a line as `model.py:12`.")
        place = re.fullmatch(r"(?:(.*\.\w+|<.*>)?:)?(\d+)", self.where)
        self.line = int(place[2]) if place else None
        self._file = os.path.normpath(place[1]) if place and place[1] else ""

    def matches(self, op: Record) -> bool:
        if self.line is None:
            return any(text == self.where or fnmatch.fnmatchcase(text, self.where) for text in (op.type, op.name))
        stack = stack_of(op)
        if not self._file:
            return any(frame.line == self.line for frame in source.own_frames(stack))
        paths = (os.path.abspath(frame.file) for frame in stack if frame.line == self.line)
        return any(path == os.path.abspath(self._file) or path.endswith(os.sep + self._file) for path in paths)


class Scope:
    """One run of a graph, or with no executor the eager code around them all."""

    def __init__(self, executor: Any = None, arrays: Sequence[Any] = ()) -> None:
        self.executor, self.arguments = executor, arrays
        self.values: dict[str, Any] = {}
        self.op: Any = None
        self.inputs: Sequence[Any] = ()
        self.entered: dict[int, int] = {}  # How often the current op has run each of its graphs.
        self.lines: set[Breakpoint] = set()  # Those that the last op matched: a line stops only at its first op.

    def tensors(self) -> dict[str, Any]:
        """The graph's arguments and constants, then what has been computed."""
        found: dict[str, Any] = {}
        if self.executor is not None:
            given = [*self.arguments, *self.executor.initial[len(self.arguments) :]]
            for step in self.executor.schedule.steps:
                pairs = zip(step.op.inputs, step.inputs)
                found.update((x.name, given[slot]) for x, slot in pairs if given[slot] is not None)
        return found | self.values

    def __str__(self) -> str:
        op = self.op
        if "While" in op.type and self.entered:
            return f"{op.type} {op.name!r}, pass {max(self.entered.values())}"
        return f"{op.type} {op.name!r}" if op.name else op.type


def as_value(array: Any) -> Any:
    """A copy that is safe to change. A variable gives its contents, and a tensor list its items."""
    array = array.array if type(array) is Cell else array
    if hasattr(array, "element_shape"):
        return [as_value(item) for item in array.items]
    return array if array is None or isinstance(array, Opaque) else np.array(array)


class Stepping(Watcher):
    """Calls `pause` before each op that a breakpoint or a step chooses, on the thread whose id is `thread`."""

    pauses = True

    def __init__(self, pause: Callable[[], None]) -> None:
        self.pause = pause
        self.thread: int | None = threading.get_ident()
        self.breakpoints: list[Breakpoint] = []
        self.scopes = [Scope()]
        self.stop_within = 0  # The next op with at most this many scopes around it is stopped at.
        self.last: tuple[Any, Sequence[Any]] | None = None  # The op that last ran, and its results.
        self._ended = Scope()
        self._matching: weakref.WeakKeyDictionary[Any, tuple[Any, bool]] = weakref.WeakKeyDictionary()

    def go(self, how: str) -> None:
        """Chooses where to stop next: "step", "next", "out", or "continue" for a breakpoint alone."""
        depth = len(self.scopes)
        self.stop_within = {"step": _ANY_DEPTH, "next": max(depth, 2), "out": depth - 1, "continue": 0}[how]

    def is_here(self) -> bool:
        return threading.get_ident() == self.thread

    def wants_every_op(self) -> bool:
        if not self.is_here() or len(self.scopes) <= self.stop_within:
            return self.is_here()
        executor, points = self.scopes[-1].executor, tuple(self.breakpoints)
        if self._matching.get(executor, (None,))[0] != points:
            self._matching[executor] = points, self._any_match([step.op for step in executor.schedule.steps])
        return self._matching[executor][1]

    def _any_match(self, ops: Sequence[Any]) -> bool:
        if any(point.matches(op) for point in self.breakpoints for op in ops):
            return True
        return bool(self.breakpoints) and any(self._any_match(graph.operations) for op in ops for graph in op.subgraphs)

    def enter(self, executor: Any, arrays: Sequence[Any]) -> None:
        if self.is_here():
            entered = self.scopes[-1].entered if len(self.scopes) > 1 else {}
            entered[id(executor)] = entered.get(id(executor), 0) + 1
            self.scopes.append(Scope(executor, arrays))

    def leave(self, executor: Any, arrays: Sequence[Any], results: Sequence[Any] | None) -> None:
        if self.is_here():
            self._ended = self.scopes.pop()

    def before(self, op: Record, arrays: Sequence[Any]) -> None:
        if not self.is_here() or state.suspended is not None or op.type == "Const":
            return
        scope = self.scopes[-1]
        scope.op, scope.inputs, scope.entered = op, arrays, {}
        matched = [point for point in self.breakpoints if point.matches(op)]
        hit = [point for point in matched if point not in scope.lines]
        scope.lines = {point for point in matched if point.line is not None and op.name}
        for point in hit:
            point.hits += 1
        if hit or len(self.scopes) <= self.stop_within:
            self.pause()

    def after(self, op: Record, arrays: Sequence[Any], results: Sequence[Any]) -> None:
        if self.is_here():
            self.last = op, results
            if op.name:
                self.scopes[-1].values.update((y.name, result) for y, result in zip(op.outputs, results))

    def current(self) -> ExecutedOp:
        scope = self.scopes[-1]
        return describe_op(scope.op, scope.inputs, len(self.scopes) - 1)

    def where(self) -> list[str]:
        """The graphs that the current op is in, outermost first, each with the op that is running in it."""
        inside = [scope for scope in self.scopes if scope.executor is not None and scope.op is not None]
        return [f"{graph_name(scope.executor)}: {scope}" for scope in inside]

    def tensors(self) -> dict[str, Any]:
        return (self.scopes[-1] if len(self.scopes) > 1 else self._ended).tensors()

    def tensor(self, name: str) -> Any:
        """Looks in the current graph, then in those around it, then in the one that last ended."""
        for scope in (*reversed(self.scopes), self._ended):
            found = scope.tensors()
            for key in (name, f"{name}:0"):
                if key in found:
                    return as_value(found[key])
        raise KeyError(f"No tensor named {name!r} has been computed here.")
