"""Runs a function's graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace._src.core.graph import FuncGraph
from headrace._src.runtime.interpreter import Schedule, interpret


class Executor:
    """Maps the arrays of a finished graph's inputs to those of its outputs.

    `bound` gives the last inputs once and for all, as constants; each call gives the others.
    """

    def __init__(self, graph: FuncGraph, bound: Sequence[Any] = ()) -> None:
        effects = [op for op in graph.operations if op.has_effects]
        self.schedule = Schedule(graph.operations, graph.inputs, graph.outputs, effects)
        self.arity = len(graph.inputs) - len(bound)
        self.schedule.initial[self.arity : len(graph.inputs)] = bound

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        values = self.schedule.initial.copy()
        values[: self.arity] = arrays
        interpret(self.schedule.steps, values)
        return [values[slot] for slot in self.schedule.outputs]


def run_graph(graph: FuncGraph, arrays: Sequence[Any]) -> list[Any]:
    """Runs a graph on all of its inputs, captures included."""
    if graph.executor is None:
        graph.executor = Executor(graph)
    return graph.executor(arrays)
