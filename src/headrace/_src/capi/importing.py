"""Adds a GraphDef to a TF_Graph, with its nodes renamed and rewired as the options say."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterable
from typing import Any

from headrace._src.capi import memory
from headrace._src.capi.calls import deleted_by, export
from headrace._src.capi.graph import Graph, Operation, Port
from headrace._src.capi.memory import Object, Pointer
from headrace._src.formats.graphs import legacy, nodes
from headrace._src.formats.graphs.library import Library
from headrace._src.protos import graph as messages

_CONTROL = -1  # The place of a control edge, among a node's outputs.


@deleted_by("TF_DeleteImportGraphDefOptions")
class Options(Object):
    defers = True
    prefix = device = ""
    unique_names = unique_prefix = False
    checks_colocation = True

    def __init__(self) -> None:
        self.mapped: dict[nodes.Edge, Port] = {}
        self.controls: list[Operation] = []
        self.outputs: list[nodes.Edge] = []
        self.operations: list[str] = []


@deleted_by("TF_DeleteImportGraphDefResults")
class Results(Object):
    def __init__(self, outputs: list[Port], operations: list[Operation], missing: list[nodes.Edge]) -> None:
        self.outputs, self.operations, self.missing = outputs, operations, missing
        self.kept: list[Any] = []

    def give(self, target: Pointer, values: Iterable[Any]) -> None:
        """Points `target` at an array that lasts as long as these results."""
        values = list(values)
        array = ctypes.create_string_buffer(memory.packed(target.kind[:-1], values))
        self.kept.append((values, array))
        target.write([ctypes.addressof(array)])


def _new_names(graph: Graph, names: Any, options: Options) -> dict[str, str]:
    prefix = options.prefix.removesuffix("/")
    if prefix:
        if not re.fullmatch(r"[A-Za-z0-9.][A-Za-z0-9_.\-/>]*", prefix):
            raise ValueError(f"Imported node name prefix {prefix!r} would lead to invalid node names")
        prefix = graph.unused(prefix) if options.unique_prefix else prefix
        return {name: f"{prefix}/{name}" for name in names}
    renamed, taken = {name: name for name in names}, set(names)
    if options.unique_names:
        used = graph.scopes()
        for name in names:
            renamed[name] = graph.unused(name, used, taken)
            taken.add(renamed[name])
    return renamed


def _rewire(proto: Any, node: nodes.Node, names: dict[str, str], options: Options) -> None:
    edges = [*node.inputs, *((name, _CONTROL) for name in node.controls)]
    spelled = []
    for edge in edges:
        if edge not in options.mapped and edge[0] not in names:
            raise ValueError(f"Node {node.name!r}: Unknown input node {edge[0]!r}")
        name, place = (port.op.name, port.place) if (port := options.mapped.get(edge)) else (names[edge[0]], edge[1])
        spelled.append(f"^{name}" if place == _CONTROL else f"{name}:{place}")
    if all(edge in options.mapped for edge in edges):  # Any other node waits by way of its inputs.
        spelled += [f"^{op.name}" for op in options.controls]
    proto.name, proto.input[:], proto.device = names[node.name], spelled, proto.device or options.device
    if "_class" in proto.attr:
        beside = [place.decode().removeprefix("loc:@") for place in proto.attr["_class"].list.s]
        if options.checks_colocation and (unknown := [name for name in beside if name not in names]):
            raise ValueError(f"Node {node.name!r} expects to be colocated with unknown node {unknown[0]!r}")
        proto.attr["_class"].list.s[:] = [f"loc:@{names.get(name, name)}".encode() for name in beside]


def _separate_frames(graph: Graph, protos: Any) -> None:
    """Loops are told apart by the names of their frames."""
    enters = [proto for proto in protos if proto.op in ("Enter", "RefEnter") and "frame_name" in proto.attr]
    used = {op.value("frame_name").s for op in graph.operations if enters and op.proto.op in ("Enter", "RefEnter")}
    for proto in enters:
        if proto.attr["frame_name"].s in used:
            proto.attr["frame_name"].s += b"_%d" % len(graph.operations)


def import_graph(graph: Graph, graph_def: Any, options: Options, lenient: bool = False) -> Results:
    """Takes `graph_def` over. If it raises, the graph is as it was."""
    if options.failure:
        raise options.failure
    source = Library(graph_def)
    parsed, library = source.nodes, graph.library
    for op in (*options.controls, *(port.op for port in options.mapped.values())):
        graph.own(op)
    for name in (*(edge[0] for edge in options.outputs if edge not in options.mapped), *options.operations):
        if name not in parsed:
            raise ValueError(f"Requested return node {name!r} not found in graph def")
    with graph.lock:
        names = _new_names(graph, parsed, options)
        for proto, node in zip(graph_def.node, parsed.values()):
            if node.op == "Placeholder" and "shape" in node.attr and legacy.placeholder_shape(source, node) is None:
                del proto.attr["shape"]
            _rewire(proto, node, names, options)
        _separate_frames(graph, graph_def.node)
        added, count = source.protos.keys() - library.protos.keys(), len(graph.operations)
        library.add(graph_def.library)
        try:
            graph.add(graph_def.node, lenient)
            sizes = {name: len(graph.by_name[names[name]].types) for name in parsed}
            for name, place in options.outputs:
                if (name, place) not in options.mapped and not _CONTROL <= place < sizes[name]:
                    raise ValueError(f"Invalid return output {place} of node {name!r}, which has {sizes[name]}")
        except Exception:
            graph.truncate(count)
            for name in added:
                library.remove(name)
            raise
        versions = library.graph_def.versions
        versions.min_consumer = max(versions.min_consumer, graph_def.versions.min_consumer)
    new = lambda name: graph.by_name[names[name]]
    outputs = [options.mapped.get(edge) or Port(new(edge[0]), edge[1]) for edge in options.outputs]
    used = {edge for node in parsed.values() for edge in (*node.inputs, *((x, _CONTROL) for x in node.controls))}
    missing = [edge for edge in sorted(options.mapped) if edge not in used and edge[1] >= sizes.get(edge[0], _CONTROL)]
    return Results(outputs, list(map(new, options.operations)), missing)


@export("TF_NewImportGraphDefOptions")
def new_options() -> Options:
    return Options()


@export("TF_ImportGraphDefOptionsSetPrefix")
def set_prefix(options: Options, prefix: str) -> None:
    options.prefix = prefix


@export("TF_ImportGraphDefOptionsSetDefaultDevice")
def set_device(options: Options, device: str) -> None:
    options.device = device


@export("TF_ImportGraphDefOptionsSetUniquifyNames")
def set_unique_names(options: Options, enabled: bool) -> None:
    options.unique_names = enabled


@export("TF_ImportGraphDefOptionsSetUniquifyPrefix")
def set_unique_prefix(options: Options, enabled: bool) -> None:
    options.unique_prefix = enabled


@export("TF_ImportGraphDefOptionsSetValidateColocationConstraints")
def set_checks_colocation(options: Options, enabled: bool) -> None:
    options.checks_colocation = enabled


@export("TF_ImportGraphDefOptionsAddInputMapping")
def map_input(options: Options, name: str, place: int, output: tuple[int, int]) -> None:
    options.mapped[name, place] = Port(Operation.at(output[0]), _CONTROL) if place == _CONTROL else Port.of(output)


@export("TF_ImportGraphDefOptionsRemapControlDependency")
def map_control(options: Options, name: str, op: Operation) -> None:
    options.mapped[name, _CONTROL] = Port(op, _CONTROL)


@export("TF_ImportGraphDefOptionsAddControlDependency")
def add_control(options: Options, op: Operation) -> None:
    options.controls.append(op)


@export("TF_ImportGraphDefOptionsAddReturnOutput")
def add_output(options: Options, name: str, place: int) -> None:
    options.outputs.append((name, place))


@export("TF_ImportGraphDefOptionsNumReturnOutputs")
def count_outputs(options: Options) -> int:
    return len(options.outputs)


@export("TF_ImportGraphDefOptionsAddReturnOperation")
def add_operation(options: Options, name: str) -> None:
    options.operations.append(name)


@export("TF_ImportGraphDefOptionsNumReturnOperations")
def count_operations(options: Options) -> int:
    return len(options.operations)


@export("TF_ImportGraphDefResultsReturnOutputs")
def get_outputs(results: Results, count: Pointer, outputs: Pointer) -> None:
    count.write([len(results.outputs)])
    results.give(outputs, results.outputs)


@export("TF_ImportGraphDefResultsReturnOperations")
def get_operations(results: Results, count: Pointer, operations: Pointer) -> None:
    count.write([len(results.operations)])
    results.give(operations, results.operations)


@export("TF_ImportGraphDefResultsMissingUnusedInputMappings")
def get_missing(results: Results, count: Pointer, names: Pointer, places: Pointer) -> None:
    count.write([len(results.missing)])
    results.give(names, [name.encode() for name, _ in results.missing])
    results.give(places, [place for _, place in results.missing])


@export("TF_GraphImportGraphDef", "TF_GraphImportGraphDefWithResults")
def import_buffer(graph: Graph, buffer: Pointer, options: Options) -> Results:
    return import_graph(graph, messages.GraphDef.FromString(buffer.contents()), options)


@export("TF_GraphImportGraphDefWithReturnOutputs")
def import_with_outputs(graph: Graph, buffer: Pointer, options: Options, outputs: Pointer, count: int) -> None:
    if count != len(options.outputs) or count and not outputs:
        raise ValueError(f"Expected room for {len(options.outputs)} return outputs, but got {count * bool(outputs)}.")
    outputs.write(import_buffer(graph, buffer, options).outputs)
