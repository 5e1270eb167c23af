"""TF_AddGradients: differentiates the mirror, and gives the graph a node for each op that results."""

from __future__ import annotations

from typing import Any

from headrace._src.base import errors
from headrace._src.base.tensor_shape import compatible
from headrace._src.capi.calls import export
from headrace._src.capi.functions import ports_of
from headrace._src.capi.graph import Graph, Port
from headrace._src.capi.memory import Pointer
from headrace._src.core.backprop import backprop
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import building
from headrace._src.core.registry import raw
from headrace._src.formats.graphs import exporter, legacy
from headrace._src.runtime.session import needed_ops


def _differentiate(graph: Graph, prefix: str, ys: list[Port], xs: list[Port], seeds: list[Port] | None) -> list[Any]:
    """Adds the gradients to the mirror, and returns its tensors for them."""
    mirror = graph.mirror
    with building(mirror.fetched), mirror.fetched.name_scope(f"{prefix}/"):
        targets = [mirror.read(mirror.tensor(y)) for y in ys]
        sources = [getattr(mirror.notes.get(id(x)), "handle", x) for x in map(mirror.tensor, xs)]
        given = [mirror.read(mirror.tensor(x)) for x in seeds] if seeds else list(map(raw.OnesLike, targets))
        for port, y, seed in zip(ys, targets, given):
            if seed.dtype is not y.dtype or not compatible(seed._dims, y._dims):
                raise ValueError(f"The gradient given for {port} is {seed}, which does not match {y}.")
        try:
            found = backprop(needed_ops((), targets, ()), targets, given, sources)
        except LookupError as error:
            raise errors.NotFoundError.of(str(error)) from None
        for port, gradient in zip(xs, found):
            if gradient is None:
                raise ValueError(
                    f"There is no gradient for {port}: it is unreachable from `y` through floating-point tensors."
                )
        return [raw.Identity(convert_to_tensor(gradient)) for gradient in found]


def _publish(graph: Graph, prefix: str, tensors: list[Any]) -> list[Port]:
    """Gives the graph a node for each op of the mirror that `tensors` need and that stands for no node yet."""
    mirror, writer, unique = graph.mirror, exporter.Writer(), exporter.Names().unique
    known, variables = {}, {}
    for op in graph.operations:
        for place, y in enumerate(mirror.values.get(op.name, [])[: len(op.types)]):
            known[id(y)] = str(Port(op, place))
            if isinstance(note := mirror.notes.get(id(y)), legacy.Reference) and note.stale:
                variables[id(note.handle)] = op.name
    names: dict[Any, str] = {}
    pending = list(tensors)
    while pending:
        op = (tensor := pending.pop()).op
        if op.type == "ReadVariableOp" and id(op.inputs[0]) in variables:
            known.setdefault(id(tensor), variables[id(op.inputs[0])])
        if id(tensor) not in known and op not in names:
            names[op] = unique(f"{prefix}/{op.name.removeprefix(f'{prefix}/')}")
            pending += op.inputs
    spell = lambda x: known.get(id(x)) or f"{names[x.op]}:{x.value_index}"
    for op in sorted(names, key=lambda op: op._id):
        writer.fill(writer.graph_def.node.add(name=names[op]), op, spell, lambda op: "")
    graph.library.add(writer.graph_def.library)
    graph.add(writer.graph_def.node, built={name: op for op, name in names.items()})
    return [graph.port(spell(tensor)) for tensor in tensors]


@export("TF_AddGradientsWithPrefix")
def add_gradients_with_prefix(
    graph: Graph, prefix: str | None, ys: Pointer, y_count: int, xs: Pointer, x_count: int, seeds: Pointer,
    results: Pointer,
) -> None:  # fmt: skip
    with graph.lock:
        if prefix is not None and prefix in graph.scopes():
            raise ValueError(f"The prefix {prefix!r} is taken by a node of the graph.")
        scope = prefix or graph.unused("gradients")
        given = ports_of(graph, seeds, y_count) if seeds else None
        tensors = _differentiate(graph, scope, ports_of(graph, ys, y_count), ports_of(graph, xs, x_count), given)
        results.write(_publish(graph, scope, tensors))


@export("TF_AddGradients")
def add_gradients(
    graph: Graph, ys: Pointer, y_count: int, xs: Pointer, x_count: int, seeds: Pointer, results: Pointer
) -> None:
    add_gradients_with_prefix(graph, None, ys, y_count, xs, x_count, seeds, results)
