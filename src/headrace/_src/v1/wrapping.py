"""`wrap_function`: a TensorFlow 1 graph as a function, and functions cut out of it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from headrace._src.base import nest
from headrace._src.core.dispatch import apply
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.operation import Operation
from headrace._src.core.state import state
from headrace._src.core.tensor import SymbolicTensor
from headrace._src.core.type_spec import TensorSpec, TypeSpec
from headrace._src.runtime.session import needed_ops
from headrace._src.tracing.concrete import ConcreteFunction
from headrace._src.tracing.signature import Signature
from headrace._src.tracing.trace import trace
from headrace._src.tracing.trace_types import type_of
from headrace._src.v1.graphs import GraphKeys


def copy_part(feeds: Sequence[Any], values: Sequence[Any], fetches: Sequence[Any]) -> list[Any]:
    """Repeats here what `fetches`, which are tensors and ops, need. `values` stand in for `feeds`."""
    copies, outer_stack = dict(zip(map(id, feeds), values)), state.stack
    targets = [x for x in fetches if isinstance(x, Operation)]
    try:
        for op in needed_ops(feeds, [x for x in fetches if not isinstance(x, Operation)], targets):
            if op.type == "Placeholder":
                raise ValueError(f"The result depends on the placeholder {op.name!r}, which is not fed.")
            state.stack = op.stack
            made = apply(op.definition, [copies[id(x)] for x in op.inputs], op.counts, op.attrs, op.name, op.gradient)
            for old, new in zip(op.outputs, made.outputs):
                copies.setdefault(id(old), new).set_shape(old._dims)
    finally:
        state.stack = outer_stack
    return [copies.get(id(x)) for x in fetches]


class WrappedFunction(ConcreteFunction):
    """A traced function that owns the variables it made."""

    _made: Sequence[Any] = ()

    @property
    def variables(self) -> tuple[Any, ...]:
        return tuple({id(x): x for x in (*self._made, *self.graph.variables)}.values())

    def prune(self, feeds: Any, fetches: Any, name: str | None = None, input_signature: Any = None) -> WrappedFunction:
        """Returns the function from `feeds` to `fetches`: nests of this graph's tensors and ops, or their names."""
        graph = self.graph

        def element(x: Any) -> Any:
            return graph.as_graph_element(x) if isinstance(x, (str, SymbolicTensor, Operation)) else x

        feeds, fetches = nest.map_structure(element, feeds), nest.map_structure(element, fetches)
        fed = nest.flatten(feeds, expand_composites=True)
        if not all(type(x) is SymbolicTensor for x in fed):
            raise ValueError(f"All members of argument `feeds` must be tensors. Got {feeds}.")

        def part(*values: Any) -> Any:
            wanted = nest.flatten(fetches, expand_composites=True)
            found = copy_part([*fed, *graph.internal_captures], [*values, *graph.external_captures], wanted)
            return nest.pack_sequence_as(fetches, found, expand_composites=True)

        pruned = wrap_function(part, [TensorSpec(x.shape, x.dtype, x.op.name) for x in fed], name or "pruned")
        pruned._owner = self  # type: ignore[attr-defined]  # It keeps the variables alive.
        return pruned


def wrap_function(fn: Callable[..., Any], signature: Sequence[Any], name: str | None = None) -> WrappedFunction:
    """Traces `fn` once, on placeholders for the specs in `signature`. Its other items are passed as they are."""
    made: list[Any] = []
    is_input = [any(isinstance(x, TypeSpec) for x in nest.flatten(item)) for item in signature]

    def note(variable: Any) -> None:
        made.append(variable)
        keys = [GraphKeys.GLOBAL_VARIABLES] + [GraphKeys.TRAINABLE_VARIABLES] * bool(variable.trainable)
        state.graph.add_to_collections(keys, variable)

    def call(*inputs: Any) -> Any:
        graph, rest = state.graph, iter(inputs)
        if graph.outer_graph is not None:
            graph._collections = {}
        return fn(*[next(rest) if given else item for item, given in zip(signature, is_input)])

    specs = [item for item, given in zip(signature, is_input) if given]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    vars(call)["__signature__"] = inspect.Signature([inspect.Parameter(f"args_{i}", kind) for i in range(len(specs))])
    parameters = Signature.of(call)
    kinds = type_of(parameters.bind(specs, {}), specs=True)
    function: Any = trace(name or "wrapped_function", call, parameters, kinds, note)
    function.__class__, function._made = WrappedFunction, made
    return function


def as_function(tensor: Any) -> FuncGraph:
    """A function of no arguments that computes a tensor of a session's graph."""
    graph = FuncGraph("factory")
    with building(graph):
        graph.set_outputs(copy_part((), (), [tensor]))
    return graph
