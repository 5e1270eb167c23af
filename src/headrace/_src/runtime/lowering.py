"""Traces ops into primitives, with concrete shapes. Whatever is constant is computed on the way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.compiler.expand import EXPAND
from headrace._src.core.cell import Cell
from headrace._src.core.operation import as_array, group, wanted_scalar
from headrace._src.prims.ir import Array, Trace, Value, lower
from headrace._src.runtime import control
from headrace._src.runtime.interpreter import Step, schedule_of
from headrace._src.runtime.stacked import LOWERINGS, Unsupported, is_native


def _rewrite(node: Value) -> Array | None:
    better = EXPAND(node)
    if better is None and not all(is_native(x.dtype) for x in (node, *node.operands)):
        raise Unsupported("strings, complex numbers and floats of 8 bits are not compiled")
    return better


class Lowering(Trace):
    """A trace in which each variable that is touched becomes a param."""

    def __init__(self) -> None:
        super().__init__(_rewrite)
        self.opened: dict[Cell, Value] = {}
        self.open_cell = self._open
        self.assumed_equal: list[tuple[Array, Array]] = []  # What the loop being lowered still has to prove.

    def _open(self, cell: Cell) -> Value:
        if cell not in self.opened:
            if cell.array.shape != cell.declared or not is_native(cell.array.dtype):
                raise Unsupported("the variable holds strings or complex numbers, or may change its shape")
            self.opened[cell] = self.param(cell.array.shape, cell.array.dtype, self.root)
        return self.opened[cell]

    def graph(self, graph: Any, inputs: Sequence[Any]) -> list[Any]:
        schedule = schedule_of(graph)
        values = [*inputs, *schedule.initial[len(inputs) :]]
        for step in schedule.steps:
            for slot, result in zip(step.outputs, self.step(step, [values[slot] for slot in step.inputs])):
                values[slot] = result
        return [values[slot] for slot in schedule.outputs]

    def end_block(self, carried: Sequence[tuple[Any, Any]] = ()) -> None:
        """The current block has all of its ops. In a loop's body, `carried` is each variable's start and end."""

    def step(self, step: Step, arguments: list[Any]) -> list[Any]:
        op = step.op
        if op.definition.host and op.type not in LOWERINGS and op.type not in control.LOWERINGS:
            raise Unsupported(f"{op.type} runs in Python")
        for index in step.statics:
            arguments[index] = np.asarray(arguments[index])
        outer, self.origin = self.origin, (op, [x.shape for x in arguments])
        try:
            if op.type in control.LOWERINGS:
                results = control.LOWERINGS[op.type](self, arguments, **op.attrs)
            elif op.type in LOWERINGS:
                results = LOWERINGS[op.type](*group(arguments, op.counts), **op.attrs)
                results = [results] if op.definition.single else results
            else:
                results = step.run(arguments)
        except TypeError as error:
            if not wanted_scalar(error):
                raise
            raise ValueError(str(error)) from error  # Bad input, which the interpreter will explain.
        finally:
            self.origin = outer
        return [lower(as_array(result)) for result in results]
