"""Runs a function's graph: interpreted at first, and as compiled regions once its shapes recur."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from headrace._src.base import forks
from headrace._src.base.config import settings
from headrace._src.base.resident import fetch
from headrace._src.core import hooks, placement
from headrace._src.core.graph import FuncGraph
from headrace._src.core.placement import HOST, Place
from headrace._src.core.state import state
from headrace._src.core.watching import watchers
from headrace._src.prims.ir import SMALL
from headrace._src.runtime.interpreter import interpret, schedule_of

if TYPE_CHECKING:
    from headrace._src.runtime.regions import Region

_SMALL_BYTES = 1 << 16  # A graph with less input than this, and no loop, is not looked at until it recurs.
_MAX_DIRECT = 64
_finding = forks.lock()


def _device_of(op: Any) -> str:
    """A function's result passes through an Identity, which is no reason to move it."""
    return op.inputs[0].op.device if op.type == "Identity" and not op.device else op.device


class Executor:
    """Maps the arrays of a finished graph's inputs to those of its outputs.

    `bound` gives the last inputs once and for all, as constants; each call gives the others.
    Where there is a choice of device, each one that it is called on gets a copy, in `placed`.
    """

    def __init__(self, graph: FuncGraph, bound: Sequence[Any] = (), recurs: bool = False) -> None:
        self.schedule = schedule_of(graph)
        self.arity = len(graph.inputs) - len(bound)
        self.initial = self.schedule.initial.copy()
        self.initial[self.arity : len(graph.inputs)] = bound
        self.regions: dict[int, Region] = {}  # By the step that each starts at.
        self._direct: dict[tuple[Any, ...], Any] = {}  # By input shapes, where one region is the whole graph.
        self._early_calls = 2 if recurs else 0  # A graph that is known to recur is compiled at its first call.
        self.twins: dict[Any, Executor] | None = {}  # They run in its place while there are watchers: see watched.py.
        self.find_region: Any = None  # In a twin, what stands in for `Region.find`.
        self.placed: dict[Place, Executor] = {}
        self._places: list[Place] | None = None  # In such a copy, the device of each step.
        self._constants, self._bound = self.initial, list(bound)

    def _copy_for(self, place: Place) -> Executor:
        other = copy.copy(self)
        other.regions, other._direct, other.placed, other.twins = {}, {}, {}, {}
        other._places = [placement.named(_device_of(step.op)) or place for step in self.schedule.steps]
        launched = any(each.platform for each in other._places)
        # Work on constants is done while compiling, on the host, so a device takes large captures as arguments.
        other._constants = [
            None if launched and self.arity <= slot < self.schedule.arity and x.size > SMALL else fetch(x)
            for slot, x in enumerate(self.initial)
        ]
        other.initial = [x if kept is None else kept for x, kept in zip(self.initial, other._constants)]
        other._early_calls = 2 if launched else self._early_calls
        return self.placed.setdefault(place, other)

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        if placement.routed and self._places is None:
            place = placement.current()
            results = (self.placed.get(place) or self._copy_for(place))(arrays)
            return list(map(place.hold, results)) if place.platform is None and state.place else results
        if watchers and self.twins is not None:
            return hooks.run_watched(self, arrays)
        if self._direct:
            direct = self._direct.get(tuple([x.shape for x in arrays]))
            if direct is not None and settings.tier != "interpreter":
                return direct(arrays)
        values = self.initial.copy()
        values[: self.arity] = arrays
        if settings.tier == "interpreter" or not self.regions and self._too_early(values):
            interpret(self.schedule.steps, values)
        else:
            self._run_regions(values, arrays)
        return [values[slot] for slot in self.schedule.outputs]

    def _too_early(self, values: list[Any]) -> bool:
        if settings.tier == "native" or self._early_calls >= 2 or self.schedule.has_loop:
            return False
        if sum(getattr(getattr(x, "array", x), "nbytes", 0) for x in values) >= _SMALL_BYTES:
            return False
        self._early_calls += 1
        return True

    def _run_regions(self, values: list[Any], arrays: Sequence[Any]) -> None:
        steps, at = self.schedule.steps, 0
        while at < len(steps):
            region = self.regions.get(at) or self._find(at, values)
            if region is None:
                interpret(steps[at:], values)
            elif not region.steps and self._places:
                placement.call_at(region.place, interpret, steps[at : at + 1], values)
            elif not region.steps:
                interpret(steps[at : at + 1], values)
            elif (native := region.run(values)) and (direct := region.as_function(native, self._bound)):
                if len(self._direct) >= _MAX_DIRECT:
                    self._direct.clear()
                self._direct[tuple([x.shape for x in arrays])] = direct
            at = len(steps) if region is None else max(region.end, at + 1)

    def _find(self, start: int, values: list[Any]) -> Region | None:
        from headrace._src.runtime.regions import Region  # A program that never needs the compiler never loads it.

        place, end = self._places[start] if self._places else HOST, len(self.schedule.steps)
        if self._places:
            end = next((at for at in range(start, end) if not place.runs_with(self._places[at])), end)
        with _finding:
            region = self.regions.get(start) or (self.find_region or Region.find)(
                self.schedule, self._constants, range(start, end), values, self._early_calls, place
            )
            if region is not None:
                self.regions[start] = region
            return region


def run_graph(graph: FuncGraph, arrays: Sequence[Any]) -> list[Any]:
    """Runs a graph on all of its inputs, captures included."""
    if graph.executor is None:
        graph.executor = Executor(graph)
    return graph.executor(arrays)
