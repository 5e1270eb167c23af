"""Loads a TensorFlow 1 SavedModel as an object: each signature is the part of its graph that it needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace._src.base import dtypes, files, nest
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.tensor import EagerTensor
from headrace._src.core.type_spec import TensorSpec
from headrace._src.formats.graphs import legacy
from headrace._src.formats.graphs.importer import build_part, import_nodes, run_once
from headrace._src.formats.graphs.library import Library
from headrace._src.formats.graphs.nodes import Edge, edge_of
from headrace._src.formats.saved_model import objects, tensor_info
from headrace._src.formats.saved_model.folder import (
    INIT_OP_SIGNATURE_KEY,
    TRAIN_OP_SIGNATURE_KEY,
    Stored,
    variables_path,
)
from headrace._src.formats.saved_model.functions import ANY_ARGUMENTS, LoadedConcreteFunction, SignatureMap
from headrace._src.protos import saved_model as messages
from headrace._src.tracing.resources import Asset


class _Model(objects.UserObject):
    initializer: Any

    def __init__(self, stored: Stored) -> None:
        meta_graph = stored.meta_graph
        self._self_stored = stored
        self._self_library = Library(meta_graph.graph_def, meta_graph.meta_info_def.stripped_op_list, stored.traces)
        self._self_bound: dict[str, Any] = {}
        assets = {edge_of(name): Asset(path) for name, path in stored.assets().items()}
        self._self_assets = {edge: asset.asset_path for edge, asset in assets.items()}
        self.asset_paths = list(assets.values())
        self._make_variables()
        self.tables = [self._table(node.name) for node in self._self_library.nodes.values() if node.op in legacy.TABLES]
        self.signatures = SignatureMap(
            {
                key: self._signature(key, meta_graph.signature_def[key])
                for key in sorted(meta_graph.signature_def.keys() - {INIT_OP_SIGNATURE_KEY, TRAIN_OP_SIGNATURE_KEY})
            }
        )

    def _variable_defs(self, key: str) -> dict[str, Any]:
        collections = self._self_stored.meta_graph.collection_def
        protos = map(messages.VariableDef.FromString, collections[key].bytes_list.value if key in collections else ())
        return {edge_of(proto.variable_name)[0]: proto for proto in protos}

    def _make_variables(self) -> None:
        library, trainable = self._self_library, self._variable_defs("trainable_variables")
        listed = self._variable_defs("variables") | self._variable_defs("local_variables")
        made: dict[Any, Any] = {}
        self.variables = []
        for name, node in ({name: library.nodes[name] for name in listed} | library.nodes).items():
            if node.op in legacy.VARIABLES:
                key = node.get("container"), node.get("shared_name") or name.encode()
                if key not in made:
                    saved = listed.get(name) or messages.VariableDef()
                    saved.trainable |= name in trainable
                    shape = legacy.variable_shape(library, node)
                    made[key] = objects.blank_variable(node.need("dtype"), shape, name, saved)
                    self.variables += [made[key]] * (name in listed)
                self._self_bound[name] = made[key].handle
        self._self_variables = list(made.values())

    def _part(self, feeds: dict[Any, Any], fetches: Sequence[str], targets: Sequence[str] = ()) -> list[Any]:
        with self._self_stored.reading():
            edges, names = list(map(edge_of, fetches)), [edge_of(name)[0] for name in targets]
            return build_part(self._self_library, self._self_assets | feeds, edges, names, self._self_bound)

    def _table(self, name: str) -> Any:
        table = objects.Resource()
        create = lambda: build_part(self._self_library, {}, [(name, 0)])
        table._resource_handle = self._self_bound[name] = EagerTensor(run_once(create)[0], dtypes.resource)
        vars(table)["_create_resource"] = lambda: create()[0]
        if table._resource_handle._array.mutable:
            objects.add_role(table, objects.WithEntries)
        return table

    def _signature(self, key: str, signature: Any) -> LoadedConcreteFunction:
        def describe() -> Any:
            with self._self_stored.reading():
                inputs = self._inputs(signature)
            return ANY_ARGUMENTS, ((), {keyword: spec for keyword, (_, spec) in inputs.items()})

        def body(**given: Any) -> dict[str, Any]:
            feeds = {edge: given[keyword] for keyword, (edge, _) in self._inputs(signature).items()}
            names = [name for info in signature.outputs.values() for name in tensor_info.names_of(info)]
            fetches = [name for name in names if ":" in name]
            found = dict(zip(fetches, self._part(feeds, fetches, [name for name in names if ":" not in name])))
            return {name: tensor_info.value_of(info, found.get) for name, info in signature.outputs.items()}

        return LoadedConcreteFunction(key, describe, body)

    def _inputs(self, signature: Any) -> dict[str, tuple[Edge, TensorSpec]]:
        """By keyword. Each part of a sparse or other composite input has a keyword of its own."""
        found = {}
        for key, info in signature.inputs.items():
            names = tensor_info.names_of(info)
            suffixes = [""] if info.name else [f"_component_{place}" for place in range(len(names))]
            suffixes = ["_indices", "_values", "_dense_shape"] if info.HasField("coo_sparse") else suffixes
            for suffix, edge, spec in zip(suffixes, map(edge_of, names), tensor_info.spec_of(info).flatten()):
                node, shape = self._self_library.nodes[edge[0]], spec.shape
                if node.op == "Placeholder":  # It counts for more than the signature's note of it.
                    shape = legacy.placeholder_shape(self._self_library, node)
                found[key + suffix] = edge, TensorSpec(shape, spec.dtype, key + suffix)
        return found

    def restore(self, save_path: Any) -> None:
        """Sets the variables from a checkpoint of this graph."""
        saver, path = self._self_stored.meta_graph.saver_def, convert_to_tensor(save_path)
        run_once(lambda: self._part({edge_of(saver.filename_tensor_name): path}, [], [saver.restore_op_name]))

    def _initialize(self) -> None:
        local = [proto.initializer_name for proto in self._variable_defs("local_variables").values()]
        self._part({}, [], self._self_stored.init_op() or [*local, *self._self_stored.names_in("table_initializer")])

    @property
    def graph(self) -> FuncGraph:
        """The whole graph, to find names in."""
        if "_self_graph" not in vars(self):
            with building(None), building(FuncGraph("model")) as graph, self._self_stored.reading():
                import_nodes(self._self_library, "", {})
            self._self_graph = graph
        return self._self_graph

    def prune(self, feeds: Any, fetches: Any, name: str | None = None, input_signature: Any = None) -> Any:
        """Returns a function from the tensors `feeds` to the nest `fetches`. Names may stand for tensors and ops."""
        find = self.graph.as_graph_element
        inputs = [find(x, allow_operation=False) for x in nest.flatten(feeds)]
        wanted = [find(x).name for x in nest.flatten(fetches)]
        tensors = [name for name in wanted if ":" in name]

        def body(*given: Any) -> Any:
            fed = {edge_of(x.name): value for x, value in zip(inputs, given)}
            found = dict(zip(tensors, self._part(fed, tensors, [name for name in wanted if ":" not in name])))
            return nest.pack_sequence_as(fetches, list(map(found.get, wanted)))

        specs = tuple(map(TensorSpec.from_tensor, inputs))
        return LoadedConcreteFunction(name or "pruned", lambda: (ANY_ARGUMENTS, (specs, {})), body)


def load_graph(stored: Stored, skip_checkpoint: bool) -> _Model:
    model, prefix = _Model(stored), variables_path(stored.folder)
    has_values = stored.meta_graph.saver_def.restore_op_name and (model.variables or files.exists(f"{prefix}.index"))
    if has_values and not skip_checkpoint:
        model.restore(prefix)
    run_once(lambda: model._initialize() or [])  # type: ignore[func-returns-value]
    # Saved again, the model fills its tables as it did here. A resource is what the format gives that job to.
    model.initializer = objects.Resource()
    objects.without_handle(model.initializer)
    model.initializer._initialize = model._initialize
    model._all_variables = [x for x in model._self_variables if x._cell.array is not None]  # Unlisted ones too.
    return model
