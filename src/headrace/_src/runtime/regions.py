"""Runs of steps that compile as one, and the choice of when to compile them.

A region ends where lowering stops: at an op that runs in Python, or at one whose shape depends on
data computed in the region. Small integer inputs that decide shapes are part of a variant's key.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.base import errors, forks
from headrace._src.base.config import settings
from headrace._src.base.resident import Resident, fetch
from headrace._src.core import placement
from headrace._src.core.cell import Cell
from headrace._src.core.placement import Place, fits_device
from headrace._src.ops.tensor_list import TensorList
from headrace._src.prims.ir import NotStatic, Value
from headrace._src.runtime.debug_build import DebugLowering
from headrace._src.runtime.interpreter import Schedule, interpret
from headrace._src.runtime.lowering import Lowering
from headrace._src.runtime.native import Lowered, Native, compile_or_warn, interpreted_seconds
from headrace._src.runtime.placed_ops import is_bookkeeping, is_slight
from headrace._src.runtime.stacked import Stacked, Unsupported, is_native

CALLS_TO_COMPILE = 3
MAX_VARIANTS = 64
_HEAVY_SECONDS = 0.02  # Work that NumPy would take longer over is compiled at first sight.
_LIGHT_SECONDS = 1e-5  # Part of a graph with less work than this would gain nothing.
_MAX_STATIC_SIZE = 16
_ARRAYS = (np.ndarray, Resident)
_BAD_INPUT = (ValueError, IndexError, OverflowError, NotImplementedError, MemoryError, errors.OpError)


class _Stop(Exception):
    """Lowering cannot go past the step at `index`."""

    def __init__(self, index: int, reason: str) -> None:
        self.index, self.reason = index, reason


def _launching() -> Any:
    from headrace._src.runtime import launch  # This is what loads JAX.

    return launch


def _rows_of(items: TensorList) -> tuple[Any, ...]:
    """A list's length and the one shape of its items: None if none is set, and False if they differ."""
    shapes = {item.shape for item in items.items if item is not None}
    return len(items.items), None if not shapes else shapes.pop() if len(shapes) == 1 else False


def _stack(items: TensorList) -> np.ndarray:
    count, shape = _rows_of(items)
    rows = np.zeros((count, *(shape or ())), items.element.numpy)
    for at, item in enumerate(items.items):
        if item is not None:
            rows[at] = item
    return rows


class Region:
    """The steps from `start` to `end`. If that is none, `reason` says why the one at `start` is interpreted."""

    def lowering(self) -> Lowering:
        return DebugLowering() if "dbg" in settings.configurations and not self.place.platform else Lowering()

    def __init__(
        self, schedule: Schedule, constants: Sequence[Any], span: range, values: Sequence[Any], calls: int, place: Place
    ) -> None:
        """`calls` were already interpreted. Raises one of `_BAD_INPUT` if the steps would fail on `values`."""
        self._constants, self.place, start = constants, place, span.start
        self.schedule, self.start, self.end, self.reason = schedule, start, span.stop, ""
        self.variants: dict[Any, Native | None] = {}
        self._static: set[int] = set()
        self._calls: dict[Any, int] = {}
        self._compiled, self._compiling = 0, forks.lock()
        while True:
            try:
                lowered = self._lower(values)
                break
            except _Stop as stop:
                self.end, self.reason, self._static = stop.index, stop.reason, set()
        self.steps = schedule.steps[start : self.end]
        self._static &= set(self.inputs)
        self._arrays = [slot for slot in self.inputs if type(values[slot]) in _ARRAYS and slot not in self._static]
        self._lists = [slot for slot in self.inputs if type(values[slot]) is TensorList]
        self._cells = [slot for slot in self.inputs if type(values[slot]) is Cell]
        self._frees = [slot for step in self.steps for slot in step.frees if slot in self.inputs]
        self.is_whole = start == 0 and self.end == len(schedule.steps)
        seconds = interpreted_seconds(lowered.block)
        self._heavy = seconds > _HEAVY_SECONDS
        self._light = not self.steps or not self.is_whole and seconds < _LIGHT_SECONDS and len(self.steps) < 8
        if place.platform and self.steps:  # A device is worth using unless the work is slight and on the host.
            given = [values[slot] for slot in self._arrays] + [cell.array for cell in lowered.cells]
            counting = is_bookkeeping(given) and all(is_slight(x.dtype, x.shape) for x in lowered.fresh)
            slight = self._light and not lowered.cells and Resident not in map(type, given)
            self._light = settings.tier != "native" and (slight or counting and seconds < 10 * _LIGHT_SECONDS)
            self._heavy = not self._light
        self._calls[self._key(values)] = calls
        if self.steps and (
            self._heavy or settings.tier == "native" or calls + 1 >= CALLS_TO_COMPILE and not self._light
        ):
            self.variants[self._key(values)] = self._compile(lowered)

    @classmethod
    def find(cls, *arguments: Any) -> Region | None:
        """Returns None for input that is about to fail, and so says nothing about where regions end."""
        try:
            return cls(*arguments)
        except _BAD_INPUT:
            return None

    def _lower(self, values: Sequence[Any]) -> Lowered:
        while True:
            known: dict[int, Any] = {}
            params: dict[int, Value] = {}
            inputs: dict[int, None] = {}
            with self.lowering() as trace, np.errstate(all="ignore"):
                if self.place.platform:
                    trace.rewrite = _launching().rewrite
                for index in range(self.start, self.end):
                    step = self.schedule.steps[index]
                    try:
                        for slot in step.inputs:
                            if slot not in known:
                                known[slot] = self._bring_in(trace, slot, values[slot], params, bool(step.op.subgraphs))
                                if self._constants[slot] is None:
                                    inputs[slot] = None
                        known.update(zip(step.outputs, trace.step(step, [known[slot] for slot in step.inputs])))
                    except Unsupported as error:
                        raise _Stop(index, str(error)) from None
                    except NotStatic as error:
                        if not self._make_static(error.value, params):
                            raise _Stop(index, str(error)) from None
                        break
                else:
                    steps = self.schedule.steps[self.start : self.end]
                    freed = {slot for step in steps for slot in step.frees}
                    self.inputs = inputs
                    self.outputs = [slot for step in steps for slot in step.outputs if slot not in freed]
                    ordered = sorted(params, key=lambda slot: type(values[slot]) is TensorList)
                    return self._finish(trace, [params[at] for at in ordered], [known[at] for at in self.outputs])

    def _finish(self, trace: Lowering, params: Sequence[Value], outputs: Sequence[Any]) -> Lowered:
        return Lowered(trace, params, outputs)

    def _bring_in(self, trace: Lowering, slot: int, value: Any, params: dict[int, Value], looping: bool) -> Any:
        constant = self._constants[slot] is not None
        if type(value) is Cell or type(value) in _ARRAYS and (constant or slot in self._static):
            return fetch(value)
        if type(value) in _ARRAYS and (fits_device if self.place.platform else is_native)(value.dtype):
            params[slot] = trace.param(value.shape, value.dtype)
            return params[slot]
        # Stacking a list takes as long as a loop over it, so only a loop makes that worthwhile.
        if type(value) is TensorList and looping and not constant and is_native(value.element.numpy):
            count, shape = _rows_of(value)
            if shape is not False and value.limit < 0:
                params[slot] = trace.param((count, *(shape or ())), value.element.numpy)
                rows = None if shape is None else params[slot]
                return Stacked(value.element, value.element_shape, np.array(count, np.int32), count, rows)
        raise Unsupported("an input is a string, a complex number or a handle")

    def _make_static(self, value: Value, params: dict[int, Value]) -> bool:
        """If `value` follows from small integer inputs alone, makes those part of the key."""
        slots = {param: slot for slot, param in params.items()}
        seen, pending = {value}, [value]
        while pending:
            node = pending.pop()
            small = node in slots and node.dtype.kind in "iub" and node.size <= _MAX_STATIC_SIZE
            if node.prim == "get" or node.prim == "param" and not small:
                return False
            pending += [x for x in node.operands if x not in seen]
            seen.update(node.operands)
        needed = {slots[node] for node in seen if node in slots} - self._static
        self._static = self._static | needed  # Another thread may be going through the old one.
        return bool(needed)

    @property
    def keyed_by_shapes(self) -> bool:
        return not (self._static or self._lists or self._cells)

    def _key(self, values: Sequence[Any]) -> tuple[Any, ...]:
        key = [values[slot].shape for slot in self._arrays] + [values[slot] for slot in self._cells]
        if self._static or self._lists:
            key += [(values[slot].shape, values[slot].tobytes()) for slot in self._static]
            key += [(_rows_of(values[slot]), values[slot].element_shape, values[slot].limit) for slot in self._lists]
        return tuple(key)

    def _compile(self, lowered: Lowered) -> Native | None:
        self._compiled += 1
        if not self.place.platform:
            return compile_or_warn(lowered)
        try:
            return _launching().Launch(lowered, self.place)
        except errors.OpError as error:  # `find` would take it for bad input, and compile again at every call.
            if settings.tier == "native":
                raise RuntimeError(f"Compiling for {self.place.name} failed") from error
            warnings.warn(f"Compiling for {self.place.name} failed, so NumPy does the work: {error}", stacklevel=1)
            return None

    def _variant(self, key: Any, values: Sequence[Any]) -> Native | None:
        """Counts a call with a new key. The more variants there have been, the more calls one must earn."""
        if len(self._calls) > 4096:
            self._calls.clear()
        calls = self._calls[key] = self._calls.get(key, 0) + 1
        needed = (CALLS_TO_COMPILE - self._heavy) << self._compiled // (MAX_VARIANTS // 2)
        if settings.tier != "native" and calls < needed and not self.place.platform:
            return None
        with self._compiling:
            return self.variants[key] if key in self.variants else self._add_variant(key, values)

    def _add_variant(self, key: Any, values: Sequence[Any]) -> Native | None:
        static, inputs, outputs = self._static, self.inputs, self.outputs
        try:
            lowered = self._lower(values)
        except (_Stop, *_BAD_INPUT):
            lowered = None
        native = self._compile(lowered) if lowered and static == self._static else None
        self._static, self.inputs, self.outputs = static, inputs, outputs
        while len(self.variants) >= MAX_VARIANTS:
            self.variants.pop(next(iter(self.variants)), None)
        self.variants[key] = native
        return native

    def run(self, values: list[Any]) -> Native | None:
        """Runs the steps on the slots in `values`. Returns the compiled code, if that is what ran."""
        native = None
        if not self._light or self.variants:
            key = self._key(values)
            if (native := self.variants.get(key)) is None and key not in self.variants:
                native = self._variant(key, values)
        if native is None:
            interpret(self.steps, values)
            return None
        arguments = [values[slot] for slot in self._arrays] + [_stack(values[slot]) for slot in self._lists]
        results = native(list(map(fetch, arguments)) if placement.routed and not self.place.platform else arguments)
        for slot, result in zip(self.outputs, results):
            values[slot] = result
        for slot in self._frees:
            values[slot] = None
        return native

    def as_function(self, native: Native, bound: list[Any]) -> Any:
        """For a whole graph: a direct path from its inputs to its outputs, where they need no rearranging."""
        if not (self.is_whole and self.keyed_by_shapes and self.outputs == self.schedule.outputs):
            return None
        slots = self._arrays
        if self.place.platform:
            return lambda arrays: native(list(map([*arrays, *bound].__getitem__, slots)))
        if placement.routed:
            return lambda arrays: native([fetch(arrays[slot]) for slot in slots])
        return lambda arrays: native([arrays[slot] for slot in slots])
