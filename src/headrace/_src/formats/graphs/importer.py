"""Reads GraphDefs: whole, into the current graph, or just the part that some outputs need, as a function."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace._src.base import errors
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import FuncGraph, building, default_graph
from headrace._src.core.operation import Operation
from headrace._src.formats.graphs import control, legacy
from headrace._src.formats.graphs.builder import Builder
from headrace._src.formats.graphs.library import Library
from headrace._src.formats.graphs.nodes import Edge, edge_of, ordered
from headrace._src.formats.graphs.raising import structured
from headrace._src.protos import graph as messages
from headrace._src.runtime.interpreter import interpret, schedule_of

HANDLERS = {**control.HANDLERS, **legacy.HANDLERS}
_WRITERS = ("WriteFile", "Save", "SaveSlices", "SaveV2", "MergeV2Checkpoints", "CreateSummaryFileWriter")


def _text(name: Any) -> str:
    return name.decode() if isinstance(name, bytes) else name


def as_message(given: Any, kind: Any, argument: str) -> Any:
    """Takes a message of this kind from another descriptor pool too, such as TensorBoard's."""
    if isinstance(given, kind):
        return given
    if getattr(getattr(given, "DESCRIPTOR", None), "name", None) != kind.DESCRIPTOR.name:
        raise TypeError(f"Argument `{argument}` must be a {kind.DESCRIPTOR.name} proto.")
    return kind.FromString(given.SerializeToString())


def import_nodes(
    library: Library, name: str, input_map: Mapping[Any, Any], bound: Mapping[str, Any] | None = None
) -> Builder:
    """Adds every node to the default graph, in the name scope `name`."""
    graph, nodes = default_graph(), library.nodes
    mapped = {_text(key): value for key, value in input_map.items()}
    edges = {key: (key[1:], -1) if key.startswith("^") else edge_of(key) for key in mapped}
    if missing := [key for key, (node, _) in edges.items() if node not in nodes]:
        raise ValueError(f"Attempted to map inputs that were not found in graph_def: {missing}")
    plan = structured(ordered(nodes, nodes))
    library.resources = vars(graph).setdefault("_imported_resources", {})
    with building(graph), graph.name_scope(name or graph.scope) as prefix:
        builder = Builder(library, HANDLERS, prefix, exact=True)
        builder.bound.update(bound or {})
        with graph.name_scope("inputs/" if not prefix else f"{prefix}_inputs/"):
            for key, value in mapped.items():
                tensor = value if isinstance(value, Operation) else graph.capture(convert_to_tensor(value))
                builder.feeds[edges[key]] = [getattr(tensor, "op", tensor)] if key.startswith("^") else tensor
        builder.run(plan)
    for key, (node, index) in edges.items():
        outputs = builder.values.get(node, [])
        if index >= len(outputs):
            raise ValueError(f"Attempted to map inputs that were not found in graph_def: {[key]}")
        if index >= 0 and (given := builder.feeds[node, index]).dtype is not outputs[index].dtype:
            raise ValueError(f"Input {key!r} was passed {given.dtype.name}, but must be {outputs[index].dtype.name}.")
    return builder


def element(builder: Builder, name: str) -> Any:
    """The tensor or op that a name in the file became. Raises KeyError if there is none."""
    node, index = edge_of(name)
    if ":" in name:
        found = builder.feeds.get((node, index))
        found = builder.values.get(node, [])[index : index + 1] if found is None else [found]
    else:
        found = builder.done.get(node, ())[:1]
    if not len(found) or builder.fetched.building_function is False and found[0].graph is not builder.fetched:
        raise KeyError(f"{name!r} is not in the graph, or is inside a loop or a branch.")
    return found[0]


def import_graph_def(
    graph_def: Any, input_map: Any = None, return_elements: Any = None, name: str | None = None, op_dict: Any = None,
    producer_op_list: Any = None,
) -> list[Any] | None:  # fmt: skip
    """Adds a GraphDef's ops to the default graph, and returns the tensors and ops named in `return_elements`.

    `input_map` gives tensors to use in place of some of the GraphDef's. `name` prefixes every op's name.
    """
    graph_def = as_message(graph_def, messages.GraphDef, "graph_def")
    input_map = {} if input_map is None else input_map
    if not isinstance(input_map, dict) or not all(isinstance(key, (str, bytes)) for key in input_map):
        raise TypeError("Argument `input_map` must be a dictionary whose keys are strings.")
    wanted = list(return_elements or ())
    if not all(isinstance(each, (str, bytes)) for each in wanted):
        raise TypeError("Argument `return_elements` must be a list of strings.")
    builder = import_nodes(Library(graph_def, producer_op_list), "import" if name is None else name, input_map)
    try:
        return None if return_elements is None else [element(builder, _text(each)) for each in wanted]
    except KeyError as error:
        raise ValueError(f"Requested return element not found in graph def: {error.args[0]}") from None


def build_part(
    library: Library, feeds: Mapping[Edge, Any], fetches: Sequence[Edge], targets: Iterable[str] = (),
    bound: Mapping[str, Any] | None = None,
) -> list[Any]:  # fmt: skip
    """Adds to the function being traced what `fetches` and `targets` need, and returns the fetched tensors."""
    builder = Builder(library, HANDLERS)
    builder.feeds.update(feeds)
    builder.bound.update(bound or {})
    roots = [*(edge[0] for edge in fetches if edge not in feeds), *targets]
    fed = {name for name, _ in feeds if name in library.nodes and library.nodes[name].op.startswith("Placeholder")}
    nodes = {name: node for name, node in library.nodes.items() if name not in fed} if fed else library.nodes
    builder.run(structured(ordered(nodes, roots, fed, feeds)))
    return [builder.read(builder.value(edge)) for edge in fetches]


def refuse_writes(operations: Iterable[Operation]) -> None:
    """Loading a model runs some of its ops, which must not include any that write a file."""
    for op in operations:
        if op.type in _WRITERS or op.type == "PrintV2" and op.attrs["output_stream"].startswith("file:"):
            raise errors.PermissionDeniedError.of(f"The model would write a file as it loads: {op.name} is {op.type}.")
        for graph in op.subgraphs:
            refuse_writes(graph.operations)


def run_once(build: Any) -> list[Any]:
    """Interprets the ops that `build()` adds, and returns the arrays of the tensors that it returns."""
    with building(None), building(FuncGraph("setup")) as graph:
        graph.set_outputs(build())
    refuse_writes(graph.operations)
    schedule = schedule_of(graph)
    values = [x._array for x in graph.external_captures] + schedule.initial[len(graph.inputs) :]
    with building(None):
        interpret(schedule.steps, values)
    return [values[slot] for slot in schedule.outputs]
