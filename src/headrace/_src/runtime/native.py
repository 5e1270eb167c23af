"""A lowered trace as a function from arrays to arrays: it compiles, and manages each call's memory."""

from __future__ import annotations

import functools
import math
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.backends.cpu.support import can_compile
from headrace._src.base import dtypes, errors
from headrace._src.base.config import settings
from headrace._src.base.memory import aligned_empty
from headrace._src.compiler.prune import prune
from headrace._src.core.cell import Cell
from headrace._src.core.tensor import Opaque
from headrace._src.core.turns import RUNNING, UPDATING, WAITING, Access, wait_turn, wake
from headrace._src.ops.tensor_list import TensorList
from headrace._src.prims.ir import Block, Value, lift, sub_blocks
from headrace._src.runtime.lowering import Lowering
from headrace._src.runtime.stacked import Stacked

_ALIGN_FROM = 1 << 16  # Smaller results are not worth the microsecond that aligning takes.


def interpreted_seconds(block: Block) -> float:
    """A guess at what NumPy would take. It uses no clock, so that every run picks the same tiers."""
    total = 0.0
    for node in block.nodes:
        if node.prim == "dot":
            total += math.sqrt(node.size * node.operands[0].size * node.operands[1].size) / 2e10
        elif node.prim not in ("const", "broadcast", "reshape", "transpose", "slice", "windows", "get"):
            total += 3e-6 + max([node.size, *(x.size for x in node.operands[:1] if node.prim == "reduce")]) / 1e9
        passes = 1 if node.prim != "while" else 1000 if node.params["trips"] is None else node.params["trips"]
        total += passes * sum(2e-5 + interpreted_seconds(inner) for inner in sub_blocks(node))
    return total


def _advance(start: Value, end: Value) -> np.ndarray | None:
    """By how much a stream of random numbers moves on, if that is always the same.

    Such a stream is moved on before the call, so that threads which share it need not take turns.
    """
    total = np.zeros(start.shape, start.dtype)
    while end.prim == "add" and end.operands[1].prim == "const":
        end, total = end.operands[0], total + np.asarray(end.operands[1])
    return total if end is start else None


class Lowered:
    """A finished trace. `params` are its arguments; the variables that it touches are found by itself."""

    def __init__(self, trace: Lowering, params: Sequence[Value], outputs: Sequence[Any]) -> None:
        self.block, self._params = trace.root, {param: at for at, param in enumerate(params)}
        self._results: dict[Value, int] = {}
        steps = {cell: _advance(trace.opened[cell], x) for cell, x in trace.cells.items() if cell.is_stream}
        self.streams = {cell: step for cell, step in steps.items() if step is not None}
        self.cells = [cell for cell in trace.opened if cell not in self.streams]
        self.block.params = [*params, *(trace.opened[cell] for cell in (*self.streams, *self.cells))]
        self.makers = [self._maker(output) for output in outputs]
        self.fresh = list(self._results)
        ends = {trace.opened[cell]: lift(x) for cell, x in trace.cells.items() if cell not in self.streams}
        written = {param: end for param, end in ends.items() if end is not param}
        self.overwrites = dict(enumerate(written, len(self.fresh)))
        self.block.results = [*self.fresh, *written.values()]
        self.plain = list(outputs) if all(type(x) is Value for x in outputs) else None
        prune(self.block)

    def _maker(self, output: Any) -> Callable[[Sequence[Any], list[Any]], Any]:
        """Returns how to find an output, given a call's arguments and results."""
        if isinstance(output, Stacked):
            rows = self._maker(None if output.item_shape is None else output.buffer(None))
            return functools.partial(_as_list, output, rows, self._maker(output.length))
        if type(output) is not Value:
            return lambda arguments, results: output
        if output in self._params:
            at = self._params[output]
            return lambda arguments, results: arguments[at]
        at = self._results.setdefault(output, len(self._results))
        return lambda arguments, results: results[at]


def _as_list(model: Stacked, rows: Any, length: Any, *call: Any) -> Opaque:
    buffer, count = rows(*call), int(length(*call))
    places = range(count) if model.places_set is None else model.places_set
    return TensorList([buffer[at, ...] if at in places else None for at in range(count)], model.element, model.declared)


class Native:
    """Compiled code. Called with an array for each param, it returns the outputs."""

    def __init__(self, lowered: Lowered) -> None:
        from headrace._src.backends.cpu.program import CheckFailed, Program  # This is what loads LLVM.

        cells = dict(zip(lowered.block.params[::-1], lowered.cells[::-1]))
        written = set(lowered.overwrites.values())
        self.program = Program(lowered.block, lowered.overwrites, cells.keys() - written)
        self._check_failed, self._cells = CheckFailed, lowered.cells
        self._streams = list(lowered.streams.items())
        self._written = [cells[param] for param in written]
        # What the prologue makes from variables is shared by all calls, so it takes turns as one more cell would.
        kept = Cell(None, dtypes.uint8, None)
        self._access = Access(frozenset([kept, *self._cells, *lowered.streams]), frozenset(self._written))
        self._refreshing = self._access._replace(written=self._access.written | {kept})
        self._remembered = [cells[param] for param in self.program.table.remembered]
        # Of the remembered variables, when the prologue last read them.
        self._stamps: list[object] | None = None if self.program.table.start else []
        self._makers = None if lowered.plain == lowered.fresh else lowered.makers
        self._allocators = [
            functools.partial(np.empty, x.shape, x.dtype)
            if x.nbytes < _ALIGN_FROM
            else functools.partial(aligned_empty, x.shape, x.dtype, x.nbytes)
            for x in lowered.fresh
        ]

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[Any]:
        try:
            arrays = [x if x.flags.c_contiguous else x.copy() for x in arguments]
            results = [allocate() for allocate in self._allocators]
            if self._cells or self._streams or self._stamps is None:
                self._run_in_turn(arrays, results)
            else:
                self.program(arrays + results)
        except self._check_failed as failure:
            op, shapes = failure.origin
            raise op.explain(failure.error, [np.broadcast_to(0, shape) for shape in shapes]) from None
        except MemoryError as error:
            raise errors.out_of_memory(error) from None
        return results if self._makers is None else [make(arguments, results) for make in self._makers]

    def _run_in_turn(self, arrays: list[np.ndarray], results: list[np.ndarray]) -> None:
        turn, access = object(), self._access
        try:
            with UPDATING:
                while True:
                    if RUNNING or WAITING:
                        wait_turn(access)
                    held = [x.own() if x.shared else x.array for x in self._cells]
                    stamps = [x.stamp for x in self._remembered] if self._remembered else []
                    changed = stamps != self._stamps
                    if not changed or access is self._refreshing:
                        break
                    access = self._refreshing
                    if not RUNNING:
                        break
                    del held  # Or else the next pass would take these for a tensor's, and copy them.
                for cell, step in self._streams:
                    arrays.append(cell.array)
                    cell.array, cell.shared = cell.array + step, True
                RUNNING[turn] = access, threading.get_ident()
            try:
                self.program(arrays + held + results, changed)
                self._stamps = stamps
            finally:
                for cell in self._written:
                    cell.stamp = turn
        finally:
            RUNNING.pop(turn, None)
            if WAITING:
                wake()


def compile_or_warn(lowered: Lowered) -> Native | None:
    """A fault in the compiler costs speed, not the user's run, unless the native tier was asked for."""
    try:
        return Native(lowered) if settings.tier == "native" or can_compile() else None
    except MemoryError:  # NumPy will either manage, or name the op that cannot.
        return None
    except Exception as error:
        if settings.tier == "native":
            raise RuntimeError("headrace's compiler failed") from error
        warnings.warn(f"headrace's compiler failed, so NumPy does the work instead: {error!r}", stacklevel=1)
        return None
