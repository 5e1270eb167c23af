"""MetaGraphDef: a session's graph, with its collections and the names of its Saver's ops."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from typing import Any

from headrace._src.api.compat import GIT_VERSION, VERSION
from headrace._src.core.graph import Graph, default_graph
from headrace._src.core.state import state
from headrace._src.formats.graphs import legacy
from headrace._src.formats.graphs.builder import Builder
from headrace._src.formats.graphs.exporter import Writer, op_def
from headrace._src.formats.graphs.importer import as_message, element, import_nodes
from headrace._src.formats.graphs.library import Library
from headrace._src.formats.graphs.message_files import read_message, write_graph
from headrace._src.protos import graph as graphs, saved_model as messages
from headrace._src.tracing.graph_variable import ResourceVariable
from headrace._src.tracing.variable import VariableAggregation, VariableSynchronization

_VARIABLES = frozenset(
    ("variables", "local_variables", "model_variables", "trainable_variables", "moving_average_variables",
     "metric_variables", "concatenated_variables", "trainable_resource_variables", "global_step")
)  # fmt: skip
# These describe Switch and Merge nodes, or hold objects that are made again from other fields.
_UNUSED = frozenset(("cond_context", "while_context", "savers", "queue_runners"))


class _ReferenceVariable(ResourceVariable):
    """Was a VariableV2 node. The node's name now belongs to the op that reads it."""

    _read: Any

    @property
    def op(self) -> Any:
        return self._update or self._read


def _find(builder: Builder, name: str) -> Any:
    try:
        return element(builder, name) if name else None
    except KeyError:
        return None


def _variable(builder: Builder, proto: Any) -> Any:
    names = proto.variable_name, proto.initializer_name, proto.initial_value_name, proto.snapshot_name
    handle, initializer, initial_value, snapshot = (_find(builder, name) for name in names)
    note = builder.notes.get(id(handle))
    if not isinstance(note, legacy.Reference) and getattr(getattr(handle, "op", None), "type", "") != "VarHandleOp":
        raise ValueError(f"The variable {proto.variable_name!r} is in a collection, but not in the graph.")
    variable: Any = object.__new__(_ReferenceVariable if note else ResourceVariable)
    variable._trainable, variable._constraint = proto.trainable, None
    variable._synchronization = VariableSynchronization(proto.synchronization)
    variable._aggregation = VariableAggregation(proto.aggregation)
    if note:
        assigns = [op for op in getattr(initializer, "control_inputs", ()) if op.type == "AssignVariableOp"]
        variable._adopt(note.handle, assigns[-1] if assigns else initializer, initial_value, handle)
        variable._read, variable._shared_name, variable._handle_name = handle.op, handle.op.name, handle.name
    else:
        variable._adopt(handle, initializer, initial_value, snapshot)
    if proto.HasField("save_slice_info_def"):
        variable._save_slice_info = proto.save_slice_info_def
    return variable


def _items(builder: Builder, key: str, collection: Any, variables: dict[str, Any]) -> Iterator[Any]:
    kind = collection.WhichOneof("kind")
    for value in getattr(collection, kind).value if kind else ():
        if kind == "node_list":
            if (found := _find(builder, value)) is not None:  # One inside a loop or a branch has no tensor outside.
                yield variables.get(value, found)
        elif kind == "bytes_list" and key in _VARIABLES:
            proto = messages.VariableDef.FromString(value)
            if proto.variable_name not in variables:
                variables[proto.variable_name] = _variable(builder, proto)
            variables[proto.variable_name]._trainable |= key == "trainable_variables"
            yield variables[proto.variable_name]
        else:
            yield value


def import_meta(
    meta_graph: Any, import_scope: str | None = None, input_map: Any = None, traces: Any = None
) -> tuple[Any, Builder]:
    """Adds a MetaGraphDef, or the one in a file, to the default graph. Returns it, and what its nodes became."""
    if state.graph is None:
        raise RuntimeError("Exporting/importing meta graphs is not supported when eager execution is enabled.")
    if isinstance(meta_graph, (str, bytes, os.PathLike)):
        meta_graph = read_message(meta_graph, messages.MetaGraphDef)
    meta_graph = as_message(meta_graph, messages.MetaGraphDef, "meta_graph_or_file")
    library = Library(meta_graph.graph_def, meta_graph.meta_info_def.stripped_op_list, traces)
    builder = import_nodes(library, import_scope or "", input_map or {})
    variables: dict[str, Any] = {}
    for key in sorted(meta_graph.collection_def.keys() - _UNUSED, key=lambda key: (key not in _VARIABLES, key)):
        for item in _items(builder, key, meta_graph.collection_def[key], variables):
            state.graph.add_to_collection(key, item)
    return meta_graph, builder


def _add_collection(meta_graph: Any, key: str, items: list[Any], scope: str) -> None:
    collection = messages.CollectionDef()
    try:
        for item in items:
            if key in _VARIABLES or key == "savers":
                proto = item.to_proto(scope[:-1] or None)
                collection.bytes_list.value.extend([] if proto is None else [proto.SerializeToString()])
            elif hasattr(item, "graph"):
                collection.node_list.value.extend([item.name[len(scope) :]] * item.name.startswith(scope))
            elif isinstance(item, (str, bytes)):
                collection.bytes_list.value.append(item.encode() if isinstance(item, str) else item)
            elif isinstance(item, (int, float)):
                (collection.int64_list if isinstance(items[0], int) else collection.float_list).value.append(item)
            else:
                collection.any_list.value.append(item)
    except (AttributeError, TypeError, ValueError) as error:
        logging.getLogger("tensorflow").warning("The collection %r cannot be saved: %s", key, error)
    else:
        if collection.WhichOneof("kind"):
            meta_graph.collection_def[key].CopyFrom(collection)


def _keep_scope(graph_def: Any, scope: str) -> None:
    """Drops the nodes outside `scope`, and takes it off the names of the rest."""
    kept = [node for node in graph_def.node if node.name.startswith(scope)]
    for node in kept:
        node.name = node.name[len(scope) :]
        for place, text in enumerate(node.input):
            mark, name = "^" * text.startswith("^"), text.lstrip("^")
            node.input[place] = mark + (name[len(scope) :] if name.startswith(scope) else f"$unbound_inputs_{name}")
    copies = graphs.GraphDef(node=kept)
    graph_def.ClearField("node")
    graph_def.node.extend(copies.node)


def export_meta_graph(
    filename: Any = None, meta_info_def: Any = None, graph_def: Any = None, saver_def: Any = None,
    collection_list: Any = None, as_text: bool = False, graph: Graph | None = None, export_scope: str | None = None,
    clear_devices: bool = False, clear_extraneous_savers: bool = False, strip_default_attrs: bool = False,
    save_debug_info: bool = False, **kwargs: Any,
) -> Any:  # fmt: skip
    """Returns a graph and its collections as a MetaGraphDef, which it also writes to `filename` if that is given."""
    if state.graph is None and graph is None:
        raise RuntimeError("Exporting/importing meta graphs is not supported when eager execution is enabled.")
    graph, writer, scope = graph or default_graph(), Writer(add_shapes=True), f"{export_scope}/" if export_scope else ""
    if graph_def is None:
        writer.graph(graph)
    if save_debug_info:
        writer.graph_def.debug_info.CopyFrom(writer.traces())
    given = writer.graph_def if graph_def is None else as_message(graph_def, graphs.GraphDef, "graph_def")
    meta_graph = messages.MetaGraphDef(meta_info_def=meta_info_def, graph_def=given, saver_def=saver_def)
    info = meta_graph.meta_info_def
    info.tensorflow_version, info.tensorflow_git_version = VERSION, GIT_VERSION
    described = {name: op_def(writer.definitions[name]) for name in sorted(writer.definitions)}
    if not info.stripped_op_list.op:
        info.stripped_op_list.op.extend(described.values())
    if strip_default_attrs:
        info.stripped_default_attrs = True
        for node in meta_graph.graph_def.node:
            for attr in described[node.op].attr if node.op in described else ():
                if attr.HasField("default_value") and node.attr.get(attr.name) == attr.default_value:
                    del node.attr[attr.name]
    if scope:
        _keep_scope(meta_graph.graph_def, scope)
    for key in graph.get_all_collection_keys() if collection_list is None else collection_list:
        if not (key == "savers" and clear_extraneous_savers):
            _add_collection(meta_graph, key, graph.get_collection(key), scope)
    if filename:
        write_graph(meta_graph, *os.path.split(os.fsdecode(filename)), as_text)
    return meta_graph
