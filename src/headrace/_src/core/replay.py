"""Applies a finished graph's ops again, here: to inline a function, copy a graph, or run under a tape.

A custom gradient is a Python closure over tensors of the graph it was traced in. While a replayed
one runs, `state.substitutions` maps those tensors to their counterparts in the replay.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace._src.core.dispatch import apply
from headrace._src.core.graph import FuncGraph, localize
from headrace._src.core.operation import Operation
from headrace._src.core.state import state
from headrace._src.core.tensor import SymbolicTensor

Handler = Callable[[Operation, list[Any]], Sequence[Any]]


def replay(graph: FuncGraph, inputs: Sequence[Any], handlers: Mapping[str, Handler] | None = None) -> list[Any]:
    """Returns the outputs for `inputs`, captures included. `handlers` take over ops of some types."""
    values = {id(inner): x for inner, x in zip(graph.inputs, inputs, strict=True)}
    outer_stack = state.stack
    try:
        for op in graph.operations:
            if op.type == "Placeholder":
                continue
            state.stack = op.stack
            arguments = [values[id(x)] for x in op.inputs]
            if handlers and op.type in handlers:
                outputs = handlers[op.type](op, arguments)
            else:
                gradient = op.gradient and _substituted(op.gradient, values)
                outputs = apply(op.definition, arguments, op.counts, op.attrs, op.name, gradient).outputs
            for old, new in zip(op.outputs, outputs):
                if type(new) is SymbolicTensor and new._dims != old._dims:
                    new.set_shape(old._dims)
                values[id(old)] = new
    finally:
        state.stack = outer_stack
    return [values[id(x)] for x in graph.outputs]


def _substituted(gradient: Callable[..., Any], values: dict[int, Any]) -> Callable[..., Any]:
    def run(op: Any, *gradients: Any) -> list[Any]:
        outer = state.substitutions
        state.substitutions = (*outer, values)
        try:
            return [localize(x) if type(x) is SymbolicTensor else x for x in gradient(op, *gradients)]
        finally:
            state.substitutions = outer

    return run
