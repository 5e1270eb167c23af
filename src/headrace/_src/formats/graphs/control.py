"""Builds calls, branches and loops: those that name functions, and those raised from TensorFlow 1's nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import Shape, compatible
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.formats.graphs.builder import Builder, Handler
from headrace._src.formats.graphs.library import Function
from headrace._src.formats.graphs.nodes import Node
from headrace._src.formats.graphs.raising import Choice, Loop
from headrace._src.ops.subgraphs import add_branches, add_loop, share_captures


def _stand_for(builder: Builder, node: Node, outputs: Sequence[Any], first: int) -> Any:
    """Ends a node that became the ops from `first` on. Only one that can be fetched needs an op of its own."""
    if state.graph is not builder.fetched:
        return outputs
    builder.wait_for([op for op in state.graph.operations[first:] if op.has_effects])
    if not outputs:
        return raw.NoOp(name=builder.name(node))
    return raw.IdentityN(outputs, name=builder.name(node))[0].op


def _call(builder: Builder, node: Node, inputs: list[Any]) -> Any:
    name, first = node.op if node.op in builder.library.protos else node.need("f"), len(state.graph.operations)
    return _stand_for(builder, node, builder.call(name, inputs, f"{builder.name(node)}_/"), first)


def _identity(builder: Builder, node: Node, inputs: list[Any]) -> Any:
    if builder.function and not node.controls and len(inputs) == 1:
        return [builder.read(inputs[0])]
    return builder.apply(node, inputs, "Identity")


def _same_types(graphs: Sequence[FuncGraph]) -> None:
    if len({tuple(y.dtype for y in graph.outputs) for graph in graphs}) != 1:
        raise ValueError("The branches do not return the same types.")


def _branches(builder: Builder, node: Node, inputs: list[Any]) -> Any:
    if isinstance(node, Choice):
        return _choice(builder, node, builder.read(inputs[0]))
    selector, *given = map(builder.read, inputs)
    kind = node.op.removeprefix("Stateless")
    graphs = []
    for name in node.need("branches") if kind == "Case" else (node.need("then_branch"), node.need("else_branch")):
        with builder.inside(FuncGraph(name)) as graph:
            graph.set_outputs(builder.call(name, given))
        graphs.append(graph)
    _same_types(graphs)
    add_branches(kind, selector, graphs, builder.name(node))
    return state.graph.operations[-1]


def _choice(builder: Builder, choice: Choice, test: Any) -> None:
    graphs, exported = [FuncGraph("else_branch"), FuncGraph("then_branch")], []
    for side, graph in enumerate(graphs):
        with builder.inside(graph):
            builder.run(choice.sides[side])
            if choice.merge:
                place = list(choice.merge.inputs).index(choice.merged[side])
                graph.set_outputs([builder.read(builder.value(choice.merged[side])), raw.Identity(place)])
        found = [(edge, builder.value(edge)) for edge in choice.exports[side]]
        exported += [(edge, x) for edge, x in found if getattr(x, "graph", None) is graph]
    _same_types(graphs)
    for graph in graphs:
        with building(graph):
            graph.outputs += [x if x.graph is graph else raw.FakeParam(x.dtype, x.shape) for _, x in exported]
    if choice.merge:
        builder.wait_for(
            [op for name in choice.merge.controls if name not in choice.members for op in builder.done[name]]
        )
    outputs = add_branches("If", test, graphs[::-1], builder.name(choice))
    builder.done.update(dict.fromkeys(choice.members, state.graph.operations[-1:]))
    for ((name, index), x), y in zip(exported, outputs[len(outputs) - len(exported) :]):
        builder.values[name][index], y._handle = y, x._handle
        if id(x) in builder.notes:
            builder.notes[id(y)] = builder.notes[id(x)]
    if choice.merge:
        merged = raw.IdentityN(outputs[:2], name=builder.name(choice.merge))
        builder.values[choice.merge.name], builder.done[choice.merge.name] = merged, [merged[0].op]


def _carried_shape(x: Any, declared: Shape) -> Shape:
    if not x.dtype.is_numpy_compatible:
        return x._dims
    return declared if compatible(x._dims, declared) else None


def _origin(tensor: Any) -> Any:
    while tensor.op.type in ("Identity", "IdentityN") and tensor.op.gradient is None:
        tensor = tensor.op.inputs[tensor.value_index]
    return tensor


def _finish_body(body: FuncGraph, results: Sequence[Any]) -> None:
    """A loop variable that does not change must be returned as its own placeholder."""
    body.set_outputs(results)
    if [y.dtype for y in body.outputs] != [x.dtype for x in body.arguments]:
        raise ValueError("The body of the loop does not return the types that it takes.")
    for place, (x, y) in enumerate(zip(body.arguments, body.outputs)):
        if _origin(y) is x or x.dtype is dtypes.resource and y._handle == x._handle and y.op.type.endswith("While"):
            body.outputs[place] = x


def _unchanged(function: Function) -> set[int]:
    """The places of the inputs that a loop's body passes straight on."""
    copies = {node.name: node.inputs[0] for node in function.nodes if node.op == "Identity" and node.inputs}
    places = set()
    for place, (parameter, edge) in enumerate(zip(function.signature.input_arg, function.results)):
        while edge[0] in copies:
            edge = copies[edge[0]]
        places.update([place] if edge[0] == parameter.name else [])
    return places


def _while(builder: Builder, node: Node, inputs: list[Any]) -> Any:
    if isinstance(node, Loop):
        return _frame(builder, node, inputs)
    inputs = list(map(builder.read, inputs))
    builder.expect(inputs, node.get("T", ()))
    fixed = _unchanged(builder.library.function(node.need("body")))
    declared = node.get("output_shapes") or node.get("_output_shapes") or [None] * len(inputs)
    cond, body = FuncGraph(node.need("cond")), FuncGraph(node.need("body"))
    for graph in (cond, body):
        with builder.inside(graph):
            for place, (x, shape) in enumerate(zip(inputs, declared, strict=True)):
                inner = graph.add_argument(x.dtype, x._dims if place in fixed else _carried_shape(x, shape), x._handle)
                if place in fixed:
                    inner._known = getattr(x, "_known", None)
            results = builder.call(graph.name, graph.arguments)
            _finish_body(body, results) if graph is body else cond.set_outputs([results[0]])
    if share_captures([body, cond]):
        raise ValueError("The loop uses a tensor that is not among its inputs.")
    loop = raw.While if cond.has_effects or body.has_effects else raw.StatelessWhile
    loop(inputs, cond, body, parallel_iterations=node.get("parallel_iterations", 10), name=builder.name(node))
    return state.graph.operations[-1]


def _frame(builder: Builder, loop: Loop, inputs: list[Any]) -> Any:
    for enter, x in zip(loop.enters, inputs):
        builder.values[enter.name] = [x]
    initial = [builder.read(builder.value(edge)) for edge in loop.starts]
    shapes = [_carried_shape(x, (merge.get("_output_shapes") or [None])[0]) for x, merge in zip(initial, loop.merges)]
    cond, body = FuncGraph("while_cond"), FuncGraph("while_body")
    for graph in (cond, body):
        with builder.inside(graph):
            arguments = [graph.add_argument(x.dtype, shape, x._handle) for x, shape in zip(initial, shapes)]
            builder.values.update((merge.name, [x]) for merge, x in zip(loop.merges, arguments))
            builder.values.update((name, [arguments[place]] * 2) for name, place in loop.switches.items())
            builder.run(loop.body if graph is body else loop.test)
            if graph is body:
                _finish_body(body, [builder.value(edge) for edge in loop.results])
            else:
                cond.set_outputs([builder.value(loop.verdict)])
    add_loop(cond, body, initial, builder.name(loop))
    return state.graph.operations[-1]


def _switch(builder: Builder, node: Node, inputs: list[Any]) -> Any:
    """Each side's nodes are already inside a branch, which captures the value."""
    return [inputs[0], inputs[0]]


def _merge(builder: Builder, node: Node, inputs: list[Any]) -> Any:
    return raw.IdentityN([builder.read(inputs[0]), 0], name=builder.name(node))[0].op


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("Call", "PartitionedCall", "StatefulPartitionedCall", "BatchFunction"), _call),
    **dict.fromkeys(("If", "StatelessIf", "Case", "StatelessCase"), _branches),
    **dict.fromkeys(("While", "StatelessWhile"), _while),
    **dict.fromkeys(("Identity", "LoopCond", "NextIteration", "RefNextIteration"), _identity),
    **dict.fromkeys(("Switch", "RefSwitch"), _switch),
    **dict.fromkeys(("Merge", "RefMerge"), _merge),
    "ControlTrigger": lambda builder, node, inputs: builder.apply(node, inputs, "NoOp"),
}
