"""Runs a graph's ops one at a time on NumPy. It is the reference for the compiled tier."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from headrace._src.base.tensor_shape import is_known
from headrace._src.core.dispatch import output_shapes
from headrace._src.core.graph import FuncGraph
from headrace._src.core.operation import Operation
from headrace._src.core.static import Operand, static_value
from headrace._src.core.tensor import SymbolicTensor


class Step:
    """One op, with the slots that hold its inputs and outputs while the graph runs."""

    __slots__ = ("frees", "inputs", "op", "outputs", "passed", "statics")

    def __init__(self, op: Operation, inputs: list[int], outputs: list[int]) -> None:
        self.op, self.inputs, self.outputs = op, inputs, outputs
        self.frees: list[int] = []
        self.statics = [index for index, static in enumerate(op.static_inputs) if static]
        settled = all(is_known(x._dims) for x in op.inputs)
        settled = settled and all(static_value(op.inputs[index]) is not None for index in self.statics)
        handles = any(not x.dtype.is_numpy_compatible for x in op.inputs)
        # The inputs that last passed the shape rule; None if tracing already checked all it could.
        self.passed: Any = None if settled or handles or op.subgraphs else ()

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Checks the inputs and runs the body, on arrays or on traced values."""
        if self.passed is not None:
            key = [x.shape for x in arguments] + [arguments[index].tobytes() for index in self.statics]
            if key != self.passed:
                pairs = zip(arguments, self.op.inputs)
                output_shapes(self.op, [Operand(x.shape, tensor.dtype, x) for x, tensor in pairs])
                self.passed = key
        return self.op.compute(arguments)


class Schedule:
    """The ops that `outputs` and `effects` need, in program order. Inputs take the first slots."""

    def __init__(
        self, operations: Sequence[Operation], inputs: Sequence[SymbolicTensor],
        outputs: Sequence[SymbolicTensor], effects: Iterable[Operation],
    ) -> None:  # fmt: skip
        slots = {id(tensor): index for index, tensor in enumerate(inputs)}
        needed = {*effects, *(tensor.op for tensor in outputs if id(tensor) not in slots)}
        for op in reversed(operations):
            if op in needed:
                needed.update(x.op for x in op.inputs if id(x) not in slots)
                needed.update(x for x in op.control_inputs if x.type != "Placeholder")
        self.initial: list[Any] = [None] * len(inputs)  # A fresh copy of this holds one run's values.
        self.arity = len(inputs)
        self.steps: list[Step] = []
        for op in operations:
            if op in needed:
                made = list(range(len(self.initial), len(self.initial) + len(op.outputs)))
                if op.type == "Const":
                    self.initial.append(op.attrs["value"])
                else:
                    self.initial += [None] * len(made)
                    self.steps.append(Step(op, [slots[id(x)] for x in op.inputs], made))
                for tensor, slot in zip(op.outputs, made):
                    slots.setdefault(id(tensor), slot)
        self.outputs = [slots[id(tensor)] for tensor in outputs]
        self.has_loop = any(step.op.type.endswith("While") for step in self.steps)
        live = set(self.outputs)
        for step in reversed(self.steps):
            step.frees = [slot for slot in {*step.inputs, *step.outputs} if slot not in live]
            live.update(step.frees)


def schedule_of(graph: FuncGraph) -> Schedule:
    """A function runs what its outputs need, and every op that has an effect."""
    if graph.schedule is None:
        effects = [op for op in graph.operations if op.has_effects]
        graph.schedule = Schedule(graph.operations, graph.inputs, graph.outputs, effects)
    return graph.schedule


def interpret(steps: Sequence[Step], values: list[Any]) -> None:
    """Runs `steps`, reading and writing the slots in `values`."""
    with np.errstate(all="ignore"):
        for step in steps:
            arguments = [values[slot] for slot in step.inputs]
            try:
                results = step.run(arguments)
            except Exception as error:
                raise step.op.explain(error, arguments) from error.__cause__
            for slot, result in zip(step.outputs, results):
                values[slot] = result
            for slot in step.frees:
                values[slot] = None
