"""Runs a graph while there are watchers. Its executor gets twins, so that its own compiled code stays as it is."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from headrace._src.core.watching import watchers
from headrace._src.prims.ir import current
from headrace._src.runtime.executor import Executor
from headrace._src.runtime.interpreter import Step, interpret


class _WatchedStep(Step):
    __slots__ = ()

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        if current.trace is not None:
            return super().run(arguments)
        for watcher in tuple(watchers):
            watcher.before(self.op, arguments)
        results = super().run(arguments)
        for watcher in watchers:
            watcher.after(self.op, arguments, results)
        return results


def _twin(executor: Executor, checks: Any) -> Executor:
    twin = copy.copy(executor)
    twin.schedule = copy.copy(executor.schedule)
    twin.schedule.steps = list(map(copy.copy, executor.schedule.steps))
    for step in twin.schedule.steps:
        step.__class__ = _WatchedStep
    twin.twins, twin.regions, twin._direct = None, {}, {}
    twin.find_region = None if checks is None else checks.find_region
    return twin


def run_watched(executor: Any, arrays: Sequence[Any]) -> list[Any]:
    """What `executor(arrays)` gives."""
    present = tuple(watchers)
    checks = next((watcher.checks for watcher in present if watcher.checks is not None), None)
    twin = executor.twins.get(checks) or executor.twins.setdefault(checks, _twin(executor, checks))
    entered, results = [], None
    try:
        for watcher in present:
            watcher.enter(twin, arrays)
            entered.append(watcher)
        if any(watcher.wants_every_op() for watcher in present):
            values = twin.initial.copy()
            values[: twin.arity] = arrays
            interpret(twin.schedule.steps, values)
            results = [values[slot] for slot in twin.schedule.outputs]
        else:
            results = twin(arrays)
        return results
    finally:
        for watcher in reversed(entered):
            watcher.leave(twin, arrays, results)
