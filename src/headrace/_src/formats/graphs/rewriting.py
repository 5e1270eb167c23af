"""Functions from a GraphDef to a smaller one: cutting out a part, and turning variables into constants."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.graph import Graph, building
from headrace._src.core.registry import raw
from headrace._src.core.tensor import EagerTensor
from headrace._src.core.type_spec import TensorSpec
from headrace._src.formats.graphs import exporter, legacy
from headrace._src.formats.graphs.importer import as_message, build_part, import_nodes
from headrace._src.formats.graphs.library import Library
from headrace._src.formats.graphs.nodes import edge_of, ordered, parse
from headrace._src.protos import graph as messages
from headrace._src.tracing.signature import Signature
from headrace._src.tracing.trace import trace
from headrace._src.tracing.trace_types import type_of


def extract_sub_graph(graph_def: Any, dest_nodes: Any) -> Any:
    """Returns the part of a GraphDef that the nodes named in `dest_nodes` need."""
    graph_def = as_message(graph_def, messages.GraphDef, "graph_def")
    if isinstance(dest_nodes, str):
        raise TypeError("dest_nodes must be an iterable of strings, but got a single string.")
    nodes = parse(graph_def.node)
    if missing := [name for name in dest_nodes if name not in nodes]:
        raise AssertionError(f"{missing[0]} is not in graph")
    needed = {node.name for node in ordered(nodes, dest_nodes)}
    kept = [node for node in graph_def.node if node.name in needed]
    part = messages.GraphDef(node=kept, library=graph_def.library, versions=graph_def.versions)
    for node in part.node:  # It may ask to be placed beside a node that has gone.
        node.attr.pop("_class", None)
    return part


def frozen(graph_def: Any, values: Mapping[str, EagerTensor], outputs: list[str]) -> Any:
    """The part of a GraphDef that `outputs` need, with a constant for each node that `values` names."""
    library = Library(extract_sub_graph(graph_def, outputs))
    library.frozen = True
    with building(Graph()) as graph:
        import_nodes(library, "", {}, values)
    return extract_sub_graph(exporter.graph_def(graph), outputs)


def convert_variables_to_constants(
    sess: Any, input_graph_def: Any, output_node_names: Any, variable_names_whitelist: Any = None,
    variable_names_blacklist: Any = None,
) -> Any:  # fmt: skip
    """Returns what the named nodes need of a GraphDef, with each variable's value in `sess` as a constant."""
    nodes = parse(extract_sub_graph(input_graph_def, output_node_names).node)
    plain = (op for op in sess.graph.operations if op.type == "ReadVariableOp" and not op.control_inputs)
    readers, reads = {op.inputs[0].op.name: op.outputs[0] for op in plain}, {}
    for name, node in nodes.items():
        known_as = name.removesuffix("/_/handle")
        allowed = variable_names_whitelist is None or known_as in variable_names_whitelist
        if node.op in legacy.VARIABLES and allowed and known_as not in (variable_names_blacklist or ()):
            reads[name] = readers[name] if name in readers else sess.graph.get_tensor_by_name(f"{name}:0")
    arrays = sess.run(reads)
    values = {name: EagerTensor(np.asarray(arrays[name], x.dtype.numpy), x.dtype) for name, x in reads.items()}
    return frozen(input_graph_def, values, list(output_node_names))


def convert_variables_to_constants_v2(
    func: Any, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> Any:
    """Returns a concrete function like `func` whose variables are constants. It returns a flat list of tensors."""
    graph, captures = func.graph, {}
    for outer, inner in graph.captures:
        cell = outer._array if outer._variable is not None else None
        captures[inner.op.name] = outer if cell is None else EagerTensor(cell.read(), cell.element)
    library = Library(exporter.graph_def(graph))
    library.frozen = True

    def body(*inputs: Any) -> list[Any]:
        feeds = {(x.op.name, 0): given for x, given in zip(graph.arguments, inputs)}
        for name, x in captures.items():
            feeds[name, 0] = raw.Const(value=x._array, dtype=x.dtype, name=name) if x.dtype.is_numpy_compatible else x
        return build_part(library, feeds, [(y.op.name, y.value_index) for y in graph.outputs])

    signature = Signature(inspect.signature(body))
    kinds = type_of(signature.bind([TensorSpec.from_tensor(x) for x in graph.arguments], {}), specs=True)
    return trace(graph.name, body, signature, kinds)


def remove_training_nodes(input_graph: Any, protected_nodes: Any = None) -> Any:
    """Returns a GraphDef without the CheckNumerics and Identity nodes that only pass a value on."""
    graph_def = as_message(input_graph, messages.GraphDef, "input_graph")
    kept = {*(protected_nodes or ()), *(text[1:] for node in graph_def.node for text in node.input if text[0] == "^")}
    used = {edge_of(text)[0] for node in graph_def.node for text in node.input}
    passing = (node for node in graph_def.node if node.op in ("Identity", "CheckNumerics") and len(node.input) == 1)
    sources = {node.name: node.input[0] for node in passing if node.name in used and node.name not in kept}
    nodes = [node for node in graph_def.node if node.name not in sources]
    result = messages.GraphDef(node=nodes, library=graph_def.library, versions=graph_def.versions)
    for node in result.node:
        for place, text in enumerate(node.input):
            for _ in sources:
                if text.removesuffix(":0") not in sources:
                    break
                node.input[place] = text = sources[text.removesuffix(":0")]
    return result


def tensor_shape_from_node_def_name(graph: Graph, input_name: str) -> TensorShape:
    """Returns the shape of the tensor that a NodeDef's input names."""
    return graph.get_tensor_by_name(input_name if ":" in input_name else f"{input_name}:0").shape
