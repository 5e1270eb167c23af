"""Watchers: debugging tools that see ops as they run, on every thread. With none there, nothing is slower."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from headrace._src.base import source
from headrace._src.core.operation import Record, as_array
from headrace._src.core.registry import OPS
from headrace._src.core.state import state


class Watcher:
    """Is told of each eager op and each interpreted one. An op inside compiled code is not seen."""

    pauses = False  # Whether it may run other ops from inside a call, as a prompt does.
    checks: Any = None  # If set, compiled code looks for NaN and infinity, and is run again op by op to show one.

    def wants_every_op(self) -> bool:
        """Whether the graph that this thread is about to run must be interpreted."""
        return False

    def before(self, op: Record, arrays: Sequence[Any]) -> None:
        """`op` is about to run on flat inputs. An eager op has no name, and may have no tensors."""

    def after(self, op: Record, arrays: Sequence[Any], results: Sequence[Any]) -> None:
        """`op` has run."""

    def enter(self, executor: Any, arrays: Sequence[Any]) -> None:
        """A graph is about to run: a function, a session's part, a branch, or a loop's test or body."""

    def leave(self, executor: Any, arrays: Sequence[Any], results: Sequence[Any] | None) -> None:
        """The graph has ended. `results` is None if it failed."""

    def traced(self, function: Any, trace: Any) -> None:
        """A tf.function is about to be traced."""

    def found_none(self, question: Any) -> None:
        """A gradient that the program asked for is None."""


watchers: list[Watcher] = []


def start(watcher: Watcher, first: bool = False) -> None:
    watchers.insert(0 if first else len(watchers), watcher)
    _forget_plans()


def stop(watcher: Watcher) -> None:
    watchers.remove(watcher)
    _forget_plans()


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    start(watcher)
    try:
        yield
    finally:
        stop(watcher)


def _forget_plans() -> None:
    for definition in list(OPS.values()):
        definition.plans.clear()


def stack_of(op: Record) -> source.Stack:
    """Where the op was made, for one that is running now."""
    return op.stack if op.stack is not None else state.stack if state.stack is not None else source.capture()


def execute(record: Record, run: Any) -> None:
    """Calls `run(record)`, which sets an eager op's outputs, in sight of the watchers."""
    arrays = [x._array for x in record.inputs]
    for watcher in tuple(watchers):  # One that pauses may leave the list and join it again.
        watcher.before(record, arrays)
    run(record)
    results = [y._array for y in record.outputs]
    for watcher in watchers:
        watcher.after(record, arrays, results)


class WatchedPlan:
    """Stands in for the plan of an eager op's short path."""

    def __init__(self, plan: Any, record: Record) -> None:
        self.dtype, self.dtypes, self.record = plan.dtype, plan.dtypes, plan.record
        self._plan, self._single = plan, record.definition.single
        self._op = Record(record.definition, (), (), record.attrs, record.counts)
        self._statics = plan.statics if any(x is not None for x in plan.statics) else None

    def run(self, *arrays: Any) -> Any:
        found = self._plan.run(*arrays)
        results = [as_array(found)] if self._single else list(map(as_array, found))
        inputs: Sequence[Any] = arrays
        if self._statics:
            rest = iter(arrays)
            inputs = [next(rest) if x is None else x._array for x in self._statics]
        for watcher in watchers:
            watcher.after(self._op, inputs, results)
        return results[0] if self._single else results

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plan, name)


def keep_plan(plan: Any, record: Record, key: Any) -> None:
    """Keeps a short path, which skips `before`: only an op with no effects has one."""
    if not any(watcher.pauses for watcher in watchers):
        record.definition.plans[key] = WatchedPlan(plan, record)
