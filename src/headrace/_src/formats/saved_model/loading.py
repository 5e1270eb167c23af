"""tf.saved_model.load, and the objects of a model that TensorFlow 2 saved."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from headrace._src.api.checkpoints.object_graph import VALUE, read_graph
from headrace._src.api.distribute import get_strategy, has_strategy
from headrace._src.base import dtypes, errors, files, nest
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.graph import building, localize
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor, Tensor
from headrace._src.core.type_spec import TensorSpec
from headrace._src.formats.graphs.attrs import dtype_of
from headrace._src.formats.graphs.builder import Builder
from headrace._src.formats.graphs.importer import HANDLERS, refuse_writes, run_once
from headrace._src.formats.graphs.library import Library
from headrace._src.formats.graphs.nodes import edge_of
from headrace._src.formats.saved_model import objects, structures
from headrace._src.formats.saved_model.folder import Stored, variables_path
from headrace._src.formats.saved_model.functions import (
    ANY_ARGUMENTS,
    DistributedConcreteFunction,
    LoadedConcreteFunction,
    LoadedFunction,
    SignatureMap,
)
from headrace._src.protos.tensor import shape_from_proto
from headrace._src.storage.bundle import BundleReader
from headrace._src.tracing.resources import Asset
from headrace._src.tracing.trace_types import type_of
from headrace._src.tracing.variable import Variable

_MAX_GAP = 1 << 20  # The most places that a saved list may leave empty.
_CONTAINERS = {"trackable_list_wrapper": list, "trackable_tuple_wrapper": list, "trackable_dict_wrapper": dict}


@dataclasses.dataclass
class LoadOptions:
    """Options for `tf.saved_model.load`. Files are read by this process, so those about devices change nothing."""

    allow_partial_checkpoint: bool = False
    experimental_io_device: Any = None
    experimental_skip_checkpoint: bool = False
    experimental_variable_policy: Any = None
    experimental_load_function_aliases: bool = False


class _Loader:
    def __init__(self, stored: Stored, options: LoadOptions) -> None:
        meta_graph = stored.meta_graph
        self.stored, self.options = stored, options
        self.library = Library(meta_graph.graph_def, meta_graph.meta_info_def.stripped_op_list, stored.traces)
        self.protos = list(meta_graph.object_graph_def.nodes)
        self.traces = meta_graph.object_graph_def.concrete_functions
        self.children = [{child.local_name: child.node_id for child in proto.children} for proto in self.protos]
        self._concrete_class = DistributedConcreteFunction if has_strategy() else LoadedConcreteFunction
        self.nodes = [self._make(proto) for proto in self.protos]
        self._constants: dict[int, Any] = {}

    def load(self) -> Any:
        for number, proto in enumerate(self.protos):
            self._connect(number, proto)
        resources = [number for number, node in enumerate(self.nodes) if isinstance(node, objects.Resource)]
        for number in resources:
            self._create(number)
        if not self.options.experimental_skip_checkpoint:
            self._restore()
        for number in resources:
            self._set_up(number, "_initialize")
        for name in self.library.gradients.values():
            if name in self.traces:
                self.library.captures[name] = [
                    functools.partial(self._capture, x) for x in self.traces[name].bound_inputs
                ]
                results = nest.flatten(structures.decode(self.traces[name].output_signature))
                self.library.present[name] = [result is not None for result in results]
        return self.nodes[0]

    def _make(self, proto: Any) -> Any:
        kind = proto.WhichOneof("kind")
        saved = getattr(proto, kind or "")
        if kind == "variable":
            name = saved.name or "Variable"
            blank = objects.blank_variable(dtype_of(saved.dtype), shape_from_proto(saved.shape), name, saved)
            return get_strategy().extended._adopt(blank) if has_strategy() else blank
        if kind == "asset":
            listed = self.stored.meta_graph.asset_file_def[saved.asset_file_def_index]
            return Asset(self.stored.asset_path(listed.filename))
        if kind == "function":
            concretes = [self.concrete(name, saved.function_spec) for name in saved.concrete_functions]
            return LoadedFunction("restored_function", concretes, functools.partial(_parameters, saved.function_spec))
        if kind == "bare_concrete_function":
            return self.concrete(saved.concrete_function_name, saved.function_spec, saved.argument_keywords)
        if kind == "user_object" and saved.identifier in _CONTAINERS:
            return _CONTAINERS[saved.identifier]()
        if kind == "user_object":
            return SignatureMap({}) if saved.identifier == "signature_map" else objects.UserObject()
        return objects.Resource() if kind == "resource" else None

    def _child(self, number: int) -> Any:
        return self._capture(number) if self.protos[number].HasField("constant") else self.nodes[number]

    def _connect(self, number: int, proto: Any) -> None:
        node = self.nodes[number]
        if node is None or callable(node):  # A function's children only keep its captures in the file.
            return
        children = {name: self._child(child) for name, child in self.children[number].items()}
        if isinstance(node, list):
            places = {int(name): child for name, child in children.items()}
            if not all(0 <= place < len(places) + _MAX_GAP for place in places):
                raise ValueError("a list has an item at an impossible place")
            node.extend(map(places.get, range(max(places, default=-1) + 1)))
        elif isinstance(node, (dict, SignatureMap)):
            (node if isinstance(node, dict) else node._signatures).update(children)
        elif isinstance(node, objects.UserObject):
            vars(node).update({name: child for name, child in children.items() if not name.startswith("_self_")})
            for name in children:
                if isinstance(children[name], LoadedFunction):
                    children[name]._name = children[name].__name__ = name
            self._add_roles(node, proto, "__call__" in children)

    def _add_roles(self, node: Any, proto: Any, is_callable: bool) -> None:
        if is_callable:
            objects.add_role(node, objects.WithCall)
        if proto.slot_variables:
            objects.add_role(node, objects.WithSlots, _self_slots={})
        for slot in proto.slot_variables:
            variable = self.nodes[slot.original_variable_node_id]
            node._self_slots.setdefault(slot.slot_name, {})[id(variable)] = self.nodes[slot.slot_variable_node_id]
        if len(proto.saveable_objects) > 1:
            raise errors.UnimplementedError.of(f"{self.stored.path} has an object with several custom savers.")
        for name, saver in proto.saveable_objects.items():
            objects.add_role(node, objects.WithSavedValues, _legacy_saveable_name=name)
            node._self_saver = self.nodes[saver.save_function], self.nodes[saver.restore_function]

    def _set_up(self, number: int, method: str) -> list[Any]:
        """Runs one of a resource's functions. One with an op that we lack fails only what uses the resource."""
        resource, function = self.nodes[number], vars(self.nodes[number]).get(method)
        if function is None or resource._self_failure:
            return []
        concrete: Any = function.get_concrete_function() if isinstance(function, LoadedFunction) else function
        try:
            return run_once(lambda: [x for x in nest.flatten(concrete._body()) if x is not None])
        except errors.UnimplementedError as error:
            resource._self_failure = error
        except errors.InvalidArgumentError as error:
            if method != "_create_resource" or not getattr(error.op, "type", "").startswith("Placeholder"):
                raise
            objects.without_handle(resource)
        return []

    def _create(self, number: int) -> None:
        resource = self.nodes[number]
        if resource._resource_handle is None:
            for handle in self._set_up(number, "_create_resource")[:1]:
                resource._resource_handle = EagerTensor(handle, dtypes.resource)
                if getattr(handle, "mutable", False):
                    objects.add_role(resource, objects.WithEntries)

    def _capture(self, number: int) -> Any:
        """The tensor that a function is given for a node."""
        node, proto = self.nodes[number], self.protos[number]
        if proto.HasField("captured_tensor"):
            return proto.captured_tensor.concrete_function, edge_of(proto.captured_tensor.name)
        if proto.HasField("constant"):
            if number not in self._constants:
                source = self.library.nodes[proto.constant.operation]
                self._constants[number] = EagerTensor(source.need("value"), dtype_of(source.attr["value"].tensor.dtype))
            return self._constants[number]
        if isinstance(node, objects.Resource):
            self._create(number)
            return node.resource_handle
        return node.asset_path if isinstance(node, Asset) else node.handle

    def aliased(self, names: set[str]) -> Any:
        """The function that has just these traces, or else a list of them."""
        for proto, node in zip(self.protos, self.nodes):
            if set(proto.function.concrete_functions) == names:
                return node
        return [self.concrete(name) for name in sorted(names)]

    def concrete(self, name: str, function_spec: Any = None, keywords: Any = ()) -> LoadedConcreteFunction:
        if name not in self.traces or name not in self.library.protos:
            raise ValueError(f"the function {name!r} is missing")
        saved = self.traces[name]

        def flat_specs() -> list[TensorSpec]:
            """A function that was cut from a TensorFlow 1 graph has no structure, only tensors."""
            inputs = self.library.protos[name].signature.input_arg
            own = inputs[: len(inputs) - len(saved.bound_inputs)]
            return [TensorSpec(None, dtype_of(x.type), key) for x, key in zip(own, [*keywords, *[None] * len(own)])]

        def describe() -> Any:
            with self.stored.reading():
                args, kwargs = structures.decode(saved.canonicalized_input_signature) or (flat_specs(), {})
                return _parameters(function_spec), (tuple(args), dict(kwargs))

        def body(*args: Any, **kwargs: Any) -> Any:
            with self.stored.reading():
                given = [x for x in nest.flatten((args, kwargs), expand_composites=True) if isinstance(x, Tensor)]
                given += [localize(self._capture(number)) for number in saved.bound_inputs]
                outputs = Builder(self.library, HANDLERS).call(name, given)
                results = structures.decode(saved.output_signature)
                if any(isinstance(x, (TensorShape, dtypes.DType)) for x in nest.flatten(results)):
                    raise ValueError(f"the function {name!r} returns what is not a tensor")
                return type_of(results, specs=True).from_tensors(iter(outputs))

        made = self._concrete_class(name.removeprefix("__inference_").rstrip("0123456789").rstrip("_"), describe, body)
        made.result_specs = lambda: structures.decode(saved.output_signature)
        return made

    def _matches(self, stored: Any) -> dict[int, Any]:
        """The checkpoint's node for each of the model's, by following the same names from both roots."""
        matched, pending = {0: stored[0]}, [0]
        for number in pending:
            for child in matched[number].children:
                own = self.children[number].get(child.local_name)
                if own is not None and own not in matched:
                    matched[own] = stored[child.node_id]
                    pending.append(own)
        places = {id(node): place for place, node in enumerate(stored)}
        for number in pending:
            slots = {(x.original_variable_node_id, x.slot_name): x for x in matched[number].slot_variables}
            for slot in self.protos[number].slot_variables:
                key = places.get(id(matched.get(slot.original_variable_node_id))), slot.slot_name
                if key in slots:
                    matched[slot.slot_variable_node_id] = stored[slots[key].slot_variable_node_id]
        return matched

    def _restore(self) -> None:
        prefix = variables_path(self.stored.folder)
        valued = [number for number, node in enumerate(self.nodes) if hasattr(type(node), "_restore_from_tensors")]
        if not valued and not files.exists(f"{prefix}.index"):
            return
        reader = BundleReader(prefix)
        matched = self._matches(read_graph(reader) or [])
        for number in valued:
            node, attributes = self.nodes[number], matched[number].attributes if number in matched else ()
            keys = {attribute.name: attribute.checkpoint_key for attribute in attributes}
            if isinstance(node, Variable):
                if VALUE in keys and node._distribute_strategy is not None:
                    node._restore_from_tensors(
                        {VALUE: EagerTensor(reader.read(keys[VALUE]), reader.dtypes[keys[VALUE]])}
                    )
                elif VALUE in keys:
                    node._cell.write(reader.read(keys[VALUE]))
                elif not self.options.allow_partial_checkpoint:
                    raise errors.NotFoundError.of(f"The checkpoint {prefix} has no value for the variable {node.name}.")
            elif keys and not getattr(node, "_self_failure", None):
                if legacy := node._legacy_saveable_name:
                    start = keys.get(legacy, next(iter(keys.values())).rpartition(legacy)[0] + legacy)
                    keys = {key[len(start) :]: key for key in reader.shapes if key.startswith(start)}
                for function in () if isinstance(node, objects.WithEntries) else node._self_saver:
                    for concrete in getattr(function, "concrete_functions", [function]):
                        refuse_writes(concrete.graph.operations)
                values = {name: EagerTensor(reader.read(key), reader.dtypes[key]) for name, key in keys.items()}
                node._restore_from_tensors(values)


def _parameters(function_spec: Any) -> Any:
    try:
        return ANY_ARGUMENTS if function_spec is None else structures.decode_parameters(function_spec)
    except (ValueError, NotImplementedError):  # A signature's keywords need not be Python names.
        return ANY_ARGUMENTS


def load(export_dir: Any, tags: Any = None, options: LoadOptions | None = None) -> Any:
    """Returns an object with the saved one's variables and functions, and its `signatures`.

    `tags` chooses among several graphs. No Python from the files is run.
    """
    options = options or LoadOptions()
    stored = Stored(export_dir, tags)
    info = stored.meta_graph.meta_info_def
    with building(None), stored.reading():
        tapes, state.tapes = state.tapes, ()
        try:
            if stored.meta_graph.HasField("object_graph_def"):
                loader = _Loader(stored, options)
                root = loader.load()
                if options.experimental_load_function_aliases:
                    root.function_aliases = {
                        alias: loader.aliased({name for name, x in info.function_aliases.items() if x == alias})
                        for alias in sorted(set(info.function_aliases.values()))
                    }
            else:
                from headrace._src.formats.saved_model.older import load_graph

                root = load_graph(stored, options.experimental_skip_checkpoint)
        finally:
            state.tapes = tapes
    if isinstance(root, objects.UserObject):
        vars(root).update(
            tensorflow_version=info.tensorflow_version, tensorflow_git_version=info.tensorflow_git_version
        )
        root.graph_debug_info = stored.traces
    return root
