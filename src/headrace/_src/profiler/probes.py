"""The wrappers that a session puts around headrace's own functions, and takes away again.

So with no session, nothing on the path of an op or a call even asks whether there is one.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace._src.api.session import Session
from headrace._src.backends.cpu.program import Program
from headrace._src.base import traceme
from headrace._src.base.source import Frame, Stack
from headrace._src.base.traceme import Line, Recording, Site, place_of
from headrace._src.core import backprop, dispatch
from headrace._src.core.registry import OPS
from headrace._src.core.state import state
from headrace._src.data import functions, stages
from headrace._src.data.iterator import Cursor
from headrace._src.data.plan import Stage
from headrace._src.prims.ir import current
from headrace._src.profiler.kernels import KernelTimer
from headrace._src.profiler.work import Op, OpWork, op_of, place_in
from headrace._src.runtime.eager import _Warming
from headrace._src.runtime.interpreter import Step
from headrace._src.runtime.native import Native
from headrace._src.runtime.regions import Region
from headrace._src.tracing.concrete import ConcreteFunction
from headrace._src.tracing.function import PolymorphicFunction
from headrace._src.tracing.scopes import current_scope

_SHORTEST_STAGE = 20_000  # Nanoseconds. Below level 3, a quicker element counts only in its stage's totals.


for _module in pkgutil.iter_modules(stages.__path__):  # A stage that loaded during a session would go unrecorded.
    importlib.import_module(f"{stages.__name__}.{_module.name}")


class _Running(threading.local):
    op: Op | None = None  # The eager op that a kernel is launched for.
    forward: Stack = ()  # Where the op was applied whose gradient is being computed.


_running = _Running()


def caller_of(frame: Any) -> Op:
    """The eager op that a program is run for or, with no type, just the line that runs it."""
    return _running.op or Op("", "", place_of(frame))


def _shapes(arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([x.shape for x in arrays])


def _run_op(line: Line, site: Site, attrs: Any, arrays: Sequence[Any], run: Callable[..., Any], *given: Any) -> Any:
    opened = line.open(site)
    try:
        results = run(*given)
    finally:
        alone = line.covered == opened[1]
        line.close(site, opened)
    if alone and (work := site.facts) is not None:
        if not work.runs:
            work.learn(attrs, arrays, results)
        work.runs += 1
    return results


def _run_eager(line: Line, kind: str, attrs: Any, arrays: Sequence[Any], run: Callable[..., Any], *given: Any) -> Any:
    scope, place, shapes = current_scope(), place_of(sys._getframe(2)), _shapes(arrays)
    if forward := _running.forward:
        place = place_in(forward, place)
    op = tuple.__new__(Op, (scope + kind, kind, place))
    site = line.sites.get((op, shapes)) or line.add_site((op, shapes), Site("op", op[0], place, OpWork(kind, shapes)))
    _running.op = op
    try:
        return _run_op(line, site, attrs, arrays, run, *given)
    finally:
        _running.op = None


class _TimedPlan:
    """Stands in an op's table for the plan of its short path."""

    def __init__(self, plan: Any, kind: str, recording: Recording) -> None:
        self.plan, self._kind, self._recording, self.dtype = plan, kind, weakref.ref(recording), plan.dtype

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plan, name)

    def run(self, *arrays: Any) -> Any:
        if (recording := traceme.recording) is None or recording is not self._recording():  # Another tool kept it.
            return self.plan.run(*arrays)
        return _run_eager(recording.line(), self._kind, self.plan.attrs, arrays, self.plan.run, *arrays)


def _subclasses(kind: type[Stage]) -> Iterator[type[Stage]]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)


class Probes:
    """Installs the wrappers for a recording's level. `kernels` has the times of native kernels."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self.kernels = recording, KernelTimer()
        self._swapped: list[tuple[Any, str, Any, Any]] = []
        if recording.level >= 1:
            self._watch_calls()
        if recording.level >= 2:
            self._watch_ops()
            self._watch_stages()

    def remove(self) -> None:
        for owner, name, original, wrapper in reversed(self._swapped):
            if vars(owner)[name] is wrapper:  # One that another tool has wrapped in turn stays, and does nothing.
                setattr(owner, name, original)
        self._swapped.clear()
        for definition in list(OPS.values()):
            plans = list(definition.plans.items())
            definition.plans.update({key: plan.plan for key, plan in plans if type(plan) is _TimedPlan})

    def wrap(self, owner: Any, name: str, probe: Callable[..., Any]) -> None:
        """Has `probe(line, original, *arguments)` called in place of a class's or a module's function."""
        original, recording = vars(owner)[name], self.recording

        @functools.wraps(original, updated=())
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if traceme.recording is not recording:
                return original(*args, **kwargs)
            return probe(recording.line(), original, *args, **kwargs)

        setattr(owner, name, wrapper)
        self._swapped.append((owner, name, original, wrapper))

    def span(self, owner: Any, name: str, kind: str, title: Callable[..., str | None]) -> None:
        """Records each call for which `title(*arguments)` gives a name."""

        def probe(line: Line, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if (text := title(*args)) is None:
                return original(*args, **kwargs)
            site = line.site(kind, text, place_of(sys._getframe(2)))
            opened = line.open(site)
            try:
                return original(*args, **kwargs)
            finally:
                line.close(site, opened)

        self.wrap(owner, name, probe)

    def _watch_calls(self) -> None:
        self.span(ConcreteFunction, "_call_flat", "call", lambda f, *_: f.graph.name if state.graph is None else None)
        self.span(Session, "run", "call", lambda *_: "Session.run")
        self.span(PolymorphicFunction, "_trace", "tracing", lambda f, *_: f"trace {f._name}")
        self.span(functions.Traced, "__init__", "tracing", lambda _, f, *__: f"trace {getattr(f, '__name__', '')}")
        self.span(Region, "_lower", "compiling", lambda *_: "lower to primitives")
        self.span(_Warming, "compile_large", "compiling", lambda *_: "compile an eager op")
        self.span(Native, "__init__", "compiling", lambda *_: "compile")
        self.span(Program, "__init__", "compiling", lambda *_: "make kernels")
        self.span(Cursor, "read", "input", lambda *_: "IteratorGetNext")
        self.wrap(Program, "__call__", self._launch)

    def _launch(self, line: Line, original: Any, program: Program, /, *args: Any, **kwargs: Any) -> Any:
        caller = caller_of(sys._getframe(2))
        site = line.site("launch", "native program", caller.place)
        if self.recording.level >= 2:
            program = self.kernels.timed(program, line, caller)
        opened = line.open(site)
        try:
            return original(program, *args, **kwargs)
        finally:
            line.close(site, opened)

    def _watch_ops(self) -> None:
        def execute(line: Line, original: Any, record: Any) -> Any:
            def run() -> list[Any]:
                original(record)
                return [y._array for y in record.outputs]

            _run_eager(line, record.type, record.attrs, [x._array for x in record.inputs], run)

        def interpret(line: Line, original: Any, step: Step, arguments: Sequence[Any]) -> Any:
            if current.trace is not None:  # The step is being compiled, not run.
                return original(step, arguments)
            # The step itself would keep its graph, and so its variables, alive.
            key = step.op.name, _shapes(arguments), step.op.definition, step.op.stack
            if (site := line.sites.get(key)) is None:
                op = op_of(step.op, Op("", "", place_of(sys._getframe(2))))
                site = line.add_site(key, Site("op", op.name, op.place, OpWork(op.type, key[1])))
            return _run_op(line, site, step.op.attrs, arguments, original, step, arguments)

        def differentiate(line: Line, original: Any, record: Any, *rest: Any) -> Any:
            outer, _running.forward = _running.forward, backprop.forward_stack(record)
            try:
                return original(record, *rest)
            finally:
                _running.forward = outer

        self.wrap(backprop, "_differentiate", differentiate)
        self.wrap(dispatch, "_execute", execute)
        self.wrap(Step, "run", interpret)
        self.wrap(dispatch, "_Plan", lambda line, make, record: _TimedPlan(make(record), record.type, line.owner))
        for definition in list(OPS.values()):
            plans = list(definition.plans.items())
            definition.plans.update({key: _TimedPlan(plan, definition.name, self.recording) for key, plan in plans})

    def _watch_stages(self) -> None:
        shortest = 0 if self.recording.level >= 3 else _SHORTEST_STAGE
        inside = threading.local()

        def probe(line: Line, original: Any, stage: Stage, *args: Any) -> Any:
            outer = getattr(inside, "stage", None)
            if outer is stage:  # One of its methods is calling another.
                return original(stage, *args)
            origin, kind = stage.plan.origin, type(stage)
            site = line.sites.get((kind, origin.stack[:2])) or line.add_site(
                (kind, origin.stack[:2]), Site("stage", f"Iterator::{kind.__name__}", place_in(origin.stack, None))
            )
            inside.stage, opened = stage, line.open(site)
            try:
                return original(stage, *args)
            finally:
                inside.stage = outer
                line.close(site, opened, None, shortest)

        for kind in dict.fromkeys(_subclasses(Stage)):
            for name in vars(kind).keys() & {"__next__", "read_into"}:
                self.wrap(kind, name, probe)


class PythonTracer:
    """Records the calls of Python functions outside headrace, on this thread and on those that start later."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._thread = recording, threading.current_thread()
        self._open: dict[tuple[int, bool], tuple[Site, Any]] = {}
        self._earlier = sys.getprofile(), threading.getprofile()
        threading.setprofile(self._note)
        sys.setprofile(self._note)

    def remove(self) -> None:
        threading.setprofile(self._earlier[1])
        if threading.current_thread() is self._thread:
            sys.setprofile(self._earlier[0])

    def _note(self, frame: Any, event: str, builtin: Any) -> None:
        code, is_builtin = frame.f_code, event.startswith("c_")
        if traceme.recording is not self._recording:
            sys.setprofile(self._earlier[threading.current_thread() is not self._thread])
        elif not event.endswith("call"):
            if (opened := self._open.pop((id(frame), is_builtin), None)) is not None:
                self._recording.line().close(*opened)
        elif traceme.ownership(code.co_filename) > is_builtin:
            name = getattr(builtin, "__qualname__", "built-in") if is_builtin else code.co_qualname
            place = Frame(code.co_filename, frame.f_lineno if is_builtin else code.co_firstlineno, code.co_name)
            line = self._recording.line()
            site = line.site("python", name, place)
            self._open[id(frame), is_builtin] = site, line.open(site)
