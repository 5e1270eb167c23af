"""Joins traced graphs into If, Case and While ops, and holds what their gradients share."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from headrace._src.base.tensor_shape import Shape
from headrace._src.core.backprop import differentiable
from headrace._src.core.dispatch import apply
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.operation import Operation, Record
from headrace._src.core.registry import raw
from headrace._src.core.replay import replay
from headrace._src.core.static import static_value
from headrace._src.core.tensor import SymbolicTensor

_MEASURES = ("Shape", "ShapeN", "Size", "Rank")
_BARRIERS = ("StopGradient", "ZerosLike", "OnesLike")


def common_shape(shapes: Sequence[Any]) -> Shape:
    """The most that is known of a tensor that has any one of these shapes."""
    if None in shapes or len(set(map(len, shapes))) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes))


def branches_of(attrs: dict[str, Any]) -> Sequence[FuncGraph]:
    return attrs["branches"] if "branches" in attrs else (attrs["then_branch"], attrs["else_branch"])


def argument_like(graph: FuncGraph, x: Any) -> SymbolicTensor:
    return graph.add_argument(x.dtype, x._dims, x._handle)


def share_captures(graphs: Sequence[FuncGraph]) -> list[Any]:
    """Makes what any of the graphs captures an argument of them all, and returns those tensors."""
    captured = list({id(x): x for graph in graphs for x in graph.external_captures}.values())
    for graph in graphs:
        graph.arguments += [FuncGraph.capture(graph, x) for x in captured]
        graph._captures = {}
    return captured


def _kind(name: str, graphs: Sequence[FuncGraph]) -> Any:
    return getattr(raw, name if any(graph.has_effects for graph in graphs) else f"Stateless{name}")


def add_branches(kind: str, selector: Any, graphs: Sequence[FuncGraph], name: str | None) -> list[Any]:
    """Adds an If or a Case over graphs that take no arguments and whose outputs have the same types."""
    inputs, types = share_captures(graphs), [y.dtype for y in graphs[0].outputs]
    branches = graphs if kind == "If" else [tuple(graphs)]
    return _kind(kind, graphs)(selector, inputs, types, *branches, name=name)


def add_loop(cond: FuncGraph, body: FuncGraph, initial: Sequence[Any], name: str | None, parallel: int = 10) -> Any:
    """Adds a While, with the captures as loop variables that never change, and returns its first outputs."""
    inputs = [*initial, *share_captures([body, cond])]
    body.outputs += body.arguments[len(initial) :]
    return _kind("While", [cond, body])(inputs, cond, body, parallel_iterations=parallel, name=name)[: len(initial)]


def copy_graph(graph: FuncGraph) -> FuncGraph:
    """A graph that may be changed, where the original may belong to other ops too."""
    copy = FuncGraph(graph.name)
    for x in graph.inputs:
        argument_like(copy, x)._known = x._known
    with building(copy):
        copy.set_outputs(replay(graph, copy.arguments))
    return copy


@contextlib.contextmanager
def before(op: Operation) -> Iterator[None]:
    """Puts new ops just ahead of `op` in its graph."""
    operations, start = op.graph.operations, len(op.graph.operations)
    with building(op.graph):
        yield
    added = operations[start:]
    del operations[start:]
    for each in added:
        each.control_inputs = ()
    place = operations.index(op)
    operations[place:place] = added


def add_output(op: Operation, like: Any) -> SymbolicTensor:
    op.outputs = [*op.outputs, SymbolicTensor(op, len(op.outputs), like.dtype, like._handle or like._dims)]
    return op.outputs[-1]


def in_graph(op: Record) -> Operation:
    if not isinstance(op, Operation):
        raise LookupError(f"{op.type} has a gradient only in a graph. Use tf.cond or tf.while_loop instead.")
    return op


def dependencies(graph: FuncGraph) -> list[set[int]]:
    """For each output, the places of the inputs that a gradient could flow back to."""
    reach = {id(x): 1 << place for place, x in enumerate(graph.inputs) if differentiable(x)}
    for op in graph.operations:
        bits = 0
        for x in () if op.type in _BARRIERS and op.gradient is None else op.inputs:
            bits |= reach.get(id(x), 0)
        reach.update((id(y), bits) for y in op.outputs if bits and differentiable(y))
    places = range(len(graph.inputs))
    return [{place for place in places if reach.get(id(y), 0) >> place & 1} for y in graph.outputs]


class BackwardGraph(FuncGraph):
    """The gradient of `forward`, a private copy of one of `op`'s graphs.

    A forward tensor that a gradient asks for is taken from outside if it came from there, computed
    again if it follows from such tensors, constants and shapes, and otherwise saved by `save`.
    """

    def __init__(self, op: Operation, forward: FuncGraph, outside: dict[int, Any]) -> None:
        super().__init__(f"{forward.name}_gradient")
        self.op, self.forward, self.outside = op, forward, outside
        self.outer_graph = forward  # So that graphs nested in this one may ask for forward tensors too.
        self._found: dict[int, Any] = {}
        self._repeatable: dict[Operation, bool] = {}

    def save(self, tensor: Any) -> Any:
        """Makes the forward op keep a tensor, and returns it here."""
        raise NotImplementedError

    def repeats(self, op: Operation) -> bool:
        """Whether to run `op` again here, given that its inputs need not be saved."""
        if op.type == "ReadVariableOp":  # It may have changed since.
            return False
        return op.type == "Const" or not any(map(differentiable, op.outputs))

    def repeat(self, op: Operation) -> Sequence[Any]:
        return apply(op.definition, op.inputs, op.counts, op.attrs).outputs

    def saves(self, tensor: Any) -> bool:
        """Whether using `tensor` here would make the forward op keep it."""
        if getattr(tensor, "graph", None) is not self.forward or id(tensor) in self.outside:
            return False
        for op in () if tensor.op in self._repeatable else self.forward.operations:
            if op not in self._repeatable:
                free = op.type in _MEASURES or all(id(x) in self.outside or self._repeatable[x.op] for x in op.inputs)
                plain = not op.definition.host and op.gradient is None and not op.definition.stateful
                self._repeatable[op] = free and (plain or op.type == "ReadVariableOp") and self.repeats(op)
        return not self._repeatable[tensor.op]

    def capture(self, tensor: Any) -> Any:
        if getattr(tensor, "graph", None) is not self.forward:
            return super().capture(tensor)
        if id(tensor) not in self._found:
            with building(self):
                self._found[id(tensor)] = found = self._fetch(tensor)
            found.set_shape(tensor._dims)
            found._handle = found._handle or tensor._handle
            if found._known is None and not differentiable(tensor):
                found._known = tensor._known
        return self._found[id(tensor)]

    def _fetch(self, tensor: Any) -> Any:
        if id(tensor) in self.outside:
            return super().capture(self.outside[id(tensor)])
        if not differentiable(tensor) and (value := static_value(tensor)) is not None:
            return raw.Const(value=value, dtype=tensor.dtype)
        return self.save(tensor) if self.saves(tensor) else self.repeat(tensor.op)[tensor.value_index]
