"""Applies a finished graph's ops again, here: to inline a function, copy a graph, or run under a tape.

A custom gradient is a Python closure over tensors of the graph it was traced in. While a replayed
one runs, `state.substitutions` maps those tensors to their counterparts in the replay.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace._src.core.dispatch import apply
from headrace._src.core.graph import FuncGraph, localize
from headrace._src.core.operation import Operation
from headrace._src.core.placement import OnDevice
from headrace._src.core.state import state
from headrace._src.core.tensor import SymbolicTensor

_ANYWHERE = contextlib.nullcontext()
Handler = Callable[[Operation, list[Any]], Sequence[Any]]


def replay(graph: FuncGraph, inputs: Sequence[Any], handlers: Mapping[str, Handler] | None = None) -> list[Any]:
    """Returns the outputs for `inputs`, captures included. `handlers` take over ops of some types."""
    values = {id(inner): x for inner, x in zip(graph.inputs, inputs, strict=True)}
    values[id(graph)] = graph  # Its tensors' addresses are the keys, so they must not be reused.
    outer_stack, enclosing = state.stack, state.substitutions
    try:
        for op in graph.operations:
            if op.type == "Placeholder":
                continue
            state.stack = op.stack
            arguments = [values[id(x)] for x in op.inputs]
            with OnDevice(op.device) if op.device else _ANYWHERE:
                if handlers and op.type in handlers:
                    state.substitutions = (*enclosing, values)  # For the graphs that the handler replays.
                    outputs = handlers[op.type](op, arguments)
                    state.substitutions = enclosing
                else:
                    gradient = (op.gradient or op.definition.backward) if _has_closure(op) else None
                    gradient = gradient and _substituted(gradient, (*enclosing, values))
                    outputs = apply(op.definition, arguments, op.counts, op.attrs, op.name, gradient).outputs
            for old, new in zip(op.outputs, outputs):
                if type(new) is SymbolicTensor and new._dims != old._dims:
                    new.set_shape(old._dims)
                values[id(old)] = new
    finally:
        state.stack, state.substitutions = outer_stack, enclosing
    return [values[id(x)] for x in graph.outputs]


def _has_closure(op: Operation) -> bool:
    """Whether the op's gradient calls a custom one: its own, or one within its loop or branches."""
    graphs = op.subgraphs if op.definition.host and op.definition.raw_gradients else ()
    return op.gradient is not None or any(_has_closure(inner) for graph in graphs for inner in graph.operations)


def _substituted(gradient: Callable[..., Any], values: Sequence[dict[int, Any]]) -> Callable[..., Any]:
    def run(op: Any, *gradients: Any) -> list[Any]:
        outer = state.substitutions
        state.substitutions = (*outer, *values)
        try:
            return [localize(x) if type(x) is SymbolicTensor else x for x in gradient(op, *gradients)]
        finally:
            state.substitutions = outer

    return run
