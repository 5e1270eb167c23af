"""A lowered trace as a function that runs on an XLA device. Its results, and the variables it uses, stay there."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.backends.xla import client
from headrace._src.backends.xla.program import Program
from headrace._src.backends.xla.rewrites import FOR_XLA
from headrace._src.backends.xla.translate import raise_fault
from headrace._src.base.resident import Resident, fetch
from headrace._src.core.cell import Cell
from headrace._src.core.placement import Place, fits_device
from headrace._src.core.turns import RUNNING, UPDATING, wait_for_writers
from headrace._src.prims.ir import Array, Value
from headrace._src.runtime.native import Lowered
from headrace._src.runtime.stacked import Unsupported


def rewrite(node: Value) -> Array | None:
    """Takes the place of a Lowering's own rewrites."""
    better = FOR_XLA(node)
    if better is None and not all(fits_device(x.dtype) for x in (node, *node.operands)):
        raise Unsupported("strings and floats of 8 bits stay on the host")
    return better


def _located(check: Value, error: Exception) -> Exception:
    op, shapes = check.origin
    return op.explain(error, [np.broadcast_to(0, shape) for shape in shapes])


class Launch:
    """Called like `Native`. `cells` may name others of the same types in place of those it was lowered with."""

    def __init__(self, lowered: Lowered, place: Place) -> None:
        block, self.place = lowered.block, place
        self.cells = [*lowered.streams, *lowered.cells]
        arity = len(block.params) - len(self.cells)
        self.program = Program(block, lowered.overwrites, arity, place.device)
        self._idle = not block.results and not self.program.late_checks
        self._steps = list(lowered.streams.values())
        self._written = [block.params.index(param) - arity for param in lowered.overwrites.values()]
        self._owned = [at in self._written for at in range(len(self.cells))][len(self._steps) :]
        self._constants = [client.put(array, place.device) for array in self.program.constants]
        self._forms = [(x.shape, x.dtype) for x in lowered.fresh]
        self._makers = None if lowered.plain == lowered.fresh else lowered.makers
        if not self._idle:
            self.program.compile()

    def __call__(self, arguments: Sequence[Any], cells: Sequence[Cell] | None = None) -> list[Any]:
        place, program = self.place, self.program
        for check, passes, positions in program.early_checks:
            try:
                passes(*[fetch(arguments[at]) for at in positions])
            except Exception as error:
                raise _located(check, error) from None
        cells = self.cells if cells is None else cells
        buffers = [] if self._idle else [self._buffer(x) for x in arguments]
        for cell, step in zip(cells, self._steps):
            with UPDATING:
                buffers.append(cell.array)
                cell.array, cell.shared = cell.array + step, True
        if self._idle:
            outputs = []
        elif self._owned:
            with UPDATING:  # Readers take it too, or a buffer could be donated between their read and their launch.
                if RUNNING:
                    wait_for_writers(cells)
                outputs = self._run_on_variables(buffers, cells)
        else:
            outputs = program(buffers + self._constants)
        if program.late_checks and (fault := place.fetch(outputs[-1]))[0]:
            check = program.late_checks[fault[0] - 1]
            try:
                raise_fault(check, fault)
            except Exception as error:
                raise _located(check, error) from None
        results = [Resident(buffer, place, *form) for buffer, form in zip(outputs, self._forms)]
        return results if self._makers is None else [make(arguments, results) for make in self._makers]

    def _buffer(self, array: Any) -> Any:
        if type(array) is not Resident:
            return self.place.uploads(array)
        return (array if array.place is self.place else self.place.hold(array)).buffer

    def _run_on_variables(self, buffers: list[Any], cells: Sequence[Cell]) -> list[Any]:
        place, count = self.place, sys.getrefcount
        for cell, owned in zip(cells[len(self._steps) :], self._owned):
            held = cell.array
            if type(held) is not Resident or held.place is not place:
                held = place.hold(cell.read())
                if owned or type(cell.array) is not Resident:  # Reading it from elsewhere does not move it.
                    cell.array, cell.shared = held, True
            elif owned and (count(held) > 3 or count(held.buffer) > 2):  # A tensor still holds the old value.
                held = cell.array = Resident(client.put(held.buffer, place.device), place, held.shape, held.dtype)
            buffers.append(held.buffer)
        outputs = self.program(buffers + self._constants)
        for at, buffer in zip(self._written, outputs[len(self._forms) :]):
            cells[at].array.buffer = buffer
        return outputs
