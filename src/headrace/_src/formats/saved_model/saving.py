"""tf.saved_model.save: an object graph, its functions, and a graph that serves its signatures without the objects."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from headrace._src.api.checkpoints.object_graph import GRAPH_KEY, ObjectGraph, children_of, has_values, variable_of
from headrace._src.api.compat import GIT_VERSION, VERSION
from headrace._src.api.distribute import SAVING, NotSavable, Strategy, chiefs_turn, standing
from headrace._src.base import dtypes, files, nest, source
from headrace._src.core.backprop import differentiable
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import FuncGraph, building, outermost
from headrace._src.core.operation import Operation
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor
from headrace._src.core.type_spec import TensorSpec, type_spec_from_value
from headrace._src.formats.graphs.exporter import Writer, op_def, unique_name
from headrace._src.formats.graphs.message_files import serialized
from headrace._src.formats.saved_model import folder, structures
from headrace._src.formats.saved_model.functions import SignatureMap
from headrace._src.formats.saved_model.serving import ServingGraph, Signature, traced
from headrace._src.protos import saved_model as messages
from headrace._src.protos.tensor import shape_to_proto
from headrace._src.storage.bundle import Item, write_bundle
from headrace._src.storage.replacing import replace_file
from headrace._src.tracing.concrete import ConcreteFunction
from headrace._src.tracing.function import PolymorphicFunction
from headrace._src.tracing.resources import Asset, TrackableResource
from headrace._src.tracing.trace_types import leaves
from headrace._src.tracing.trackable import Trackable, original, wrap

_RESOURCE_METHODS = ("_create_resource", "_initialize", "_destroy_resource")
_log = logging.getLogger("tensorflow")


class VariablePolicy(enum.Enum):
    """How a distributed variable is saved. All three save one copy, with no device."""

    NONE = None
    SAVE_VARIABLE_DEVICES = "save_variable_devices"
    EXPAND_DISTRIBUTED_VARIABLES = "expand_distributed_variables"


@dataclasses.dataclass
class SaveOptions:
    """Options for `tf.saved_model.save`. `save_debug_info` keeps each op's whole stack, with full paths."""

    namespace_whitelist: Any = None
    save_debug_info: bool = False
    function_aliases: Any = None
    experimental_debug_stripper: bool = False
    experimental_io_device: Any = None
    experimental_variable_policy: Any = None
    experimental_custom_gradients: bool = True
    experimental_image_format: bool = False
    experimental_skip_saver: bool = False
    experimental_sharding_callback: Any = None
    extra_tags: Any = None

    def __post_init__(self) -> None:
        if self.experimental_image_format or self.experimental_sharding_callback is not None:
            raise NotImplementedError("headrace does not have experimental_image_format or _sharding_callback.")
        if self.namespace_whitelist is not None and not isinstance(self.namespace_whitelist, list):
            raise TypeError("`namespace_whitelist` must be a list of strings.")
        policy = self.experimental_variable_policy
        self.experimental_variable_policy = VariablePolicy(policy.lower() if isinstance(policy, str) else policy)
        self.function_aliases = self.function_aliases or {}


def _as_concrete(function: Any) -> ConcreteFunction | None:
    if isinstance(function, PolymorphicFunction):
        fixed = function.input_signature is not None or len(getattr(function, "concrete_functions", ())) == 1
        return function.get_concrete_function() if fixed else None
    return function if isinstance(function, ConcreteFunction) else None


def _signatures(root: Any, given: Any) -> dict[str, Signature]:
    children = children_of(root, "savedmodel")
    if not isinstance(getattr(root, "signatures", SignatureMap({})), SignatureMap) and "signatures" in children:
        raise ValueError("Exporting an object with an attribute named 'signatures'. This is a reserved attribute.")
    if given is None and "signatures" in children:
        given = root.signatures
    elif given is None:
        default = getattr(root, "_default_save_signature", None)
        # A Keras model that does not know its inputs offers a function with an empty signature.
        default = None if getattr(default, "input_signature", None) == () else _as_concrete(default)
        offered = [x for x in children.values() if isinstance(x, (PolymorphicFunction, ConcreteFunction))]
        only = _as_concrete(offered[0]) if len(offered) == 1 and default is None else default
        given = only if only is not None and Signature.can_wrap(only) else {}
    found = {}
    for key, function in (given if isinstance(given, Mapping) else {"serving_default": given}).items():
        concrete = _as_concrete(function)
        if concrete is None:
            raise ValueError(
                "Expected a TensorFlow function for which to generate a signature, but got "
                f"{function!r}. Only `tf.functions` with an input signature or concrete functions can be used."
            )
        found[key] = Signature(key, concrete)
    return found


def _flat_arguments(concrete: ConcreteFunction) -> list[Any]:
    """The argument placeholders in the order of `(args, kwargs)` flattened, which is what a loader passes."""
    rest, signature = iter(concrete.graph.arguments), concrete._signature
    take = lambda kind, _: [next(rest) for leaf in leaves(kind) for _ in leaf.flatten()]
    return nest.flatten(signature.unbind(signature.map(take, concrete._input_type)))


def _specs(structure: Any) -> Any:
    return nest.map_structure(lambda x: x if x is None else type_spec_from_value(x), structure)


class _Saver:
    def __init__(self, root: Any, signatures: Any, options: SaveOptions) -> None:
        self.root, self.options, self.signatures = root, options, _signatures(root, signatures)
        self.meta_graph = messages.MetaGraphDef()
        self.objects = self.meta_graph.object_graph_def
        self.writer = Writer(add_shapes=True)
        if options.experimental_custom_gradients:
            self.writer.gradient_of = self._gradient
        self.writer.keeps = self._keeps
        self.serving = ServingGraph(self.writer, self.meta_graph, self.function)
        self._methods: dict[int, dict[str, Any]] = {}
        self._names: dict[ConcreteFunction, str] = {}
        self._signature_map = SignatureMap(self.signatures)
        self._slots: dict[int, Any] = {}
        first = ObjectGraph(root, self._children)  # Tracing a function may add variables to an object that was passed.
        # TensorFlow cannot load a model that lists an optimizer's slots as such, so they are its children.
        self._slots = {id(first.nodes[n]): [first.nodes[x] for *_, x in slots] for n, slots in first.slots.items()}
        self.graph = ObjectGraph(root, self._children)
        self.numbers: dict[int, int] = {}  # The node for each tensor that a function may capture, by its id.
        self._held: list[Any] = []
        self._gradients: list[tuple[str, FuncGraph, Any]] = []

    def _keeps(self, op: Operation) -> bool:
        origin: Any = op.attrs.get("_state")
        if "Dataset" in op.type and hasattr(origin, "spec"):
            dense = all(isinstance(x, TensorSpec) for x in nest.flatten(origin.spec))
            if "generator" in origin.private or not dense:
                raise NotImplementedError(
                    f"headrace cannot save the dataset stage {origin.label}: only pipelines of dense tensors that "
                    f"call no generator are saved. It was made at:\n{source.describe(op.stack)}"
                )
        return not (op.type == "Assert" and self.options.experimental_debug_stripper)

    def _children(self, node: Any) -> dict[str, Any]:
        if isinstance(node, PolymorphicFunction):
            _trace_without_strategy(node)
            node._list_all_concrete_functions()
        if not isinstance(node, Trackable) or variable_of(node) is not None:
            return {}
        children = dict(node) if isinstance(node, SignatureMap) else children_of(node, "savedmodel", cache={})
        if _makes_resource(node):
            if id(node) not in self._methods:
                self._methods[id(node)] = {name: _resource_function(node, name) for name in _RESOURCE_METHODS}
            children |= self._methods[id(node)]
        if id(node) in self._slots:
            children["_slot_variables"] = wrap(self._slots[id(node)])
        if original(node) is original(self.root):
            children["signatures"] = self._signature_map
        return children

    def write(self, directory: str) -> None:
        graph = self.graph
        for number, node in enumerate(graph.nodes):
            proto = self.objects.nodes.add()
            for name, child in graph.children[number].items():
                proto.children.add(node_id=child, local_name=name)
            self._describe(number, node, proto, directory)
        for number, node in enumerate(graph.nodes):
            self._add_functions(node, self.objects.nodes[number])
        structure, values = graph.serialize()
        values[GRAPH_KEY] = structure.SerializeToString()
        tensors = {key: convert_to_tensor(value) for key, value in values.items()}
        self.serving.finish(self.signatures, self._initializers())
        if not self.options.experimental_skip_saver:
            self.serving.add_saver(graph, tensors)
        for _ in range(2):  # Two orders are saved, since a gradient may have one of its own without end, as JAX's do.
            pending, self._gradients = self._gradients, []
            for gradient in pending:
                self._add_gradient(*gradient)
            self.writer.gradient_of = lambda op: None
        write_bundle(folder.variables_path(directory), [Item(key, x._array, x.dtype) for key, x in tensors.items()])
        self._write_graph(directory)

    def _initializers(self) -> list[ConcreteFunction]:
        return [methods["_initialize"].get_concrete_function() for methods in self._methods.values()]

    def _describe(self, number: int, node: Any, proto: Any, directory: str) -> None:
        if isinstance(node, (PolymorphicFunction, ConcreteFunction, Signature)):
            return
        if (variable := variable_of(node)) is not None:
            saved = messages.SavedVariable(
                dtype=int(variable.dtype), shape=shape_to_proto(variable.shape._dims), name=variable._shared_name,
                trainable=bool(variable.trainable), synchronization=variable.synchronization.value,
                aggregation=variable.aggregation.value,
            )  # fmt: skip
            proto.variable.CopyFrom(saved)
            self.numbers.setdefault(id(variable.handle), number)
            self.serving.add_variable(variable)
        elif isinstance(node, Asset):
            proto.asset.asset_file_def_index = self.serving.add_asset(node, directory)
            self.numbers[id(node.asset_path)] = number
        elif id(node) in self._methods:
            proto.resource.SetInParent()
            self.numbers.setdefault(id(node.resource_handle), number)
            self.serving.add_resource(node, self._methods[id(node)]["_create_resource"].get_concrete_function())
        else:
            kinds = {SignatureMap: "signature_map", list: "trackable_list_wrapper", dict: "trackable_dict_wrapper"}
            identifier = next((name for kind, name in kinds.items() if isinstance(node, kind)), "_generic_user_object")
            if isinstance(original(node), tuple):
                identifier = "_generic_user_object" if isinstance(node, dict) else "trackable_tuple_wrapper"
            proto.user_object.identifier = identifier
            proto.user_object.version.producer = proto.user_object.version.min_consumer = 1

    def _add_functions(self, node: Any, proto: Any) -> None:
        if isinstance(node, PolymorphicFunction):
            proto.function.function_spec.fullargspec.CopyFrom(structures.encode_parameters(node._signature.python))
            proto.function.function_spec.input_signature.CopyFrom(structures.encode(node.input_signature))
            if isinstance(node, PolymorphicFunction):
                node._warn_of_dropped_traces()
            for concrete in node._list_all_concrete_functions():
                try:
                    structures.encode(concrete.structured_input_signature)
                except TypeError as error:
                    _log.warning("A trace of %s is not saved, because of its arguments. %s", node._name, error)
                else:
                    proto.function.concrete_functions.append(self.function(concrete))
                    self._depend(proto, proto.function.concrete_functions[-1])
        elif isinstance(node, (ConcreteFunction, Signature)):
            self._bare(node, proto)
        elif has_values(node) and variable_of(node) is None and (saver := _saver_functions(node)):
            entry = proto.saveable_objects[node._legacy_saveable_name]
            entry.save_function, entry.restore_function = len(self.objects.nodes), len(self.objects.nodes) + 1
            for function, added in zip(saver, [self.objects.nodes.add(), self.objects.nodes.add()]):
                self._bare(function, added)

    def _bare(self, function: Any, proto: Any) -> None:
        saved, parameters = proto.bare_concrete_function, None
        if isinstance(function, Signature):
            name = function.name = function.write(
                self.writer, self.function(function.concrete), _flat_arguments(function.concrete)
            )
            self._record(name, function.concrete.captured_inputs, ((), function.specs), _specs(function.outputs))
            keywords, positional = list(function.specs), int(len(function.specs) == 1)
            if all(key.isidentifier() for key in keywords):
                parameters = inspect.Signature([inspect.Parameter(x, inspect.Parameter.KEYWORD_ONLY) for x in keywords])
        else:
            name, keywords = self.function(function), [x.op.name for x in _flat_arguments(function)]
            positional, parameters = len(keywords), function._signature.python
        saved.concrete_function_name, saved.allowed_positional_arguments = name, positional
        saved.argument_keywords.extend(keywords)
        if parameters is not None:
            saved.function_spec.fullargspec.CopyFrom(structures.encode_parameters(parameters, with_defaults=False))
            saved.function_spec.input_signature.CopyFrom(structures.encode(None))
        self._depend(proto, name)

    def _depend(self, proto: Any, name: str) -> None:
        """TensorFlow makes a function's captures first only if they are listed, and constants only if reachable."""
        for number in self.objects.concrete_functions[name].bound_inputs:
            if self.objects.nodes[number].HasField("constant"):
                label = f"capture_{len(proto.children)}"
                proto.children.add(node_id=number, local_name=label)
                proto.dependencies.add(node_id=number, local_name=label)

    def function(self, concrete: ConcreteFunction, saved: bool = True) -> str:
        """Adds a function to the library, and with `saved` to those that objects may refer to."""
        if concrete not in self._names:
            inputs = _flat_arguments(concrete) + concrete.graph.internal_captures
            name = unique_name("__inference_", concrete.graph.name)
            if saved:
                specs = concrete.structured_input_signature, _specs(concrete.graph.structured_outputs)
                self._record(name, concrete.captured_inputs, *specs)
            self._names[concrete] = self.writer.function(concrete.graph, name, inputs=inputs)
        return self._names[concrete]

    def _record(self, name: str, captures: Sequence[Any], inputs: Any, outputs: Any) -> None:
        numbers = [self._number_of(tensor, name) for tensor in captures]
        saved = self.objects.concrete_functions[name]
        saved.bound_inputs.extend(numbers)
        saved.canonicalized_input_signature.CopyFrom(structures.encode(inputs))
        saved.output_signature.CopyFrom(structures.encode(outputs))

    def _number_of(self, tensor: Any, function: str) -> int:
        if id(tensor) not in self.numbers:
            if type(tensor) is EagerTensor and tensor.dtype.is_numpy_compatible:
                self.objects.nodes.add(constant={"operation": self.serving.source(tensor)})
            elif id(tensor) in self.writer.spellings:
                owner, spelling = self.writer.spellings[id(tensor)]
                self.objects.nodes.add(captured_tensor={"concrete_function": owner, "name": spelling})
            else:
                raise AssertionError(
                    f"Tried to export a function which references an 'untracked' resource. {function} uses "
                    f"{tensor._variable and tensor._variable() or tensor!r:.200}, which must be an attribute of the "
                    "saved object, or of something that it holds."
                )
            self.numbers[id(tensor)] = len(self.objects.nodes) - 1
            self._held.append(tensor)
        return self.numbers[id(tensor)]

    def _gradient(self, op: Operation) -> str | None:
        """Traces an op's tf.custom_gradient, and returns the name that it will be registered under."""
        if op.type != "IdentityN":
            return None
        if not all(x.dtype.is_numpy_compatible for x in op.inputs):
            _log.warning("The custom gradient at %s takes variables, so it is not saved.", op.name)
            return None
        with building(op.graph), building(FuncGraph("custom_gradient")) as graph:
            seeds = [graph.add_argument(y.dtype, y._dims, name=f"result_grads_{y.value_index}") for y in op.outputs]
            op.needs = list(map(differentiable, op.inputs))
            found = [dx if dx is None else raw.Identity(dx) for dx in op.gradient(op, *seeds)]  # type: ignore[misc]
            graph.set_outputs([dx for dx in found if dx is not None])
        kind = unique_name("CustomGradient-", "")
        self._gradients.append((kind, graph, found))
        return kind

    def _add_gradient(self, kind: str, graph: FuncGraph, results: list[Any]) -> None:
        name = self.writer.function(graph)
        self.writer.graph_def.library.registered_gradients.add(gradient_func=name, registered_op_type=kind)
        inputs = (None, *(TensorSpec.from_tensor(x) for x in graph.arguments))
        self._record(name, graph.external_captures, (inputs, {}), _specs(results))

    def _write_graph(self, directory: str) -> None:
        writer, options, info = self.writer, self.options, self.meta_graph.meta_info_def
        info.tags.extend([folder.SERVING, *(options.extra_tags or ())])
        info.tensorflow_version, info.tensorflow_git_version = VERSION, GIT_VERSION
        info.stripped_op_list.op.extend(op_def(writer.definitions[name]) for name in sorted(writer.definitions))
        for alias, function in options.function_aliases.items():
            listed = function._list_all_concrete_functions() if isinstance(function, PolymorphicFunction) else function
            for concrete in nest.flatten(listed):
                info.function_aliases[self.function(concrete)] = alias
        if options.save_debug_info:
            files.makedirs(files.join(directory, folder.DEBUG_DIRECTORY))
            path = files.join(directory, folder.DEBUG_DIRECTORY, folder.DEBUG_INFO_FILENAME_PB)
            replace_file(path, serialized(writer.traces()))
        briefs = {stack: _brief(stack) for stack in set(writer.stacks.values())}
        writer.stacks = {key: briefs[stack] for key, stack in writer.stacks.items()}
        writer.graph_def.debug_info.CopyFrom(writer.traces())
        self.meta_graph.graph_def.CopyFrom(writer.graph_def)
        model = messages.SavedModel(saved_model_schema_version=1, meta_graphs=[self.meta_graph])
        replace_file(files.join(directory, folder.SAVED_MODEL_FILENAME_PB), serialized(model))


def _brief(stack: source.Stack) -> source.Stack:
    """The user's line alone, and without the folders of the machine that it was on."""
    frame = source.user_frame(stack)
    return () if frame is None else (frame._replace(file=os.path.basename(frame.file)),)


def _makes_resource(node: Any) -> bool:
    """One that only lends out another's handle does not."""
    method = node._create_resource if isinstance(node, TrackableResource) else None
    return method is not None and getattr(method, "__func__", None) is not TrackableResource._create_resource


def _resource_function(resource: Any, name: str) -> PolymorphicFunction:
    method = getattr(resource, name)

    def run() -> Any:
        result = method()
        return result if name == "_create_resource" else 1

    run.__name__ = name
    return PolymorphicFunction(run, input_signature=(), autograph=False)


def _saver_functions(node: Any) -> tuple[ConcreteFunction, ConcreteFunction] | None:
    """Functions that get and set the values of an object that is not a variable. Python state has none."""
    values = node._serialize_to_tensors()
    if not values or not all(hasattr(type(x), "__tf_tensor__") for x in values.values()):
        return None
    specs = {name: TensorSpec(None, x.dtype) for name, x in values.items()}

    def restore_fn(*tensors: Any) -> int:
        node._restore_from_tensors(dict(zip(specs, tensors)) if node._legacy_saveable_name else tensors[0])
        return 1

    def save_fn(checkpoint_key: Any) -> list[dict[str, Any]]:
        found = node._serialize_to_tensors().items()
        return [{"name": checkpoint_key + name, "slice_spec": "", "tensor": x} for name, x in found]

    if node._legacy_saveable_name:
        return traced(save_fn, TensorSpec((), dtypes.string)), traced(restore_fn, *specs.values())
    return traced(lambda: node._serialize_to_tensors()), traced(restore_fn, specs)


def _trace_without_strategy(function: PolymorphicFunction) -> None:
    """Gives a function traces for saving, like those that it has, in which each variable is only its first copy."""
    traces = function._traces
    if (saved := traces.here()) is traces:
        return
    for made in (traces, *(each for each in traces.apart.values() if each is not saved)):
        for kinds, concrete in list(made.by_type.items()):
            owners = [x._variable and x._variable() for x in concrete.captured_inputs]
            try:
                if made is not traces or any(x is not None and x._distribute_strategy for x in owners):
                    function._concrete(kinds)
                elif kinds not in saved.by_type:
                    saved.add(concrete)
            except NotSavable as error:
                _log.warning("A trace of %s is not saved. %s", function._name, error)


def save(obj: Any, export_dir: Any, signatures: Any = None, options: SaveOptions | None = None) -> None:
    """Writes `obj`, with its variables, assets and tf.functions, as a SavedModel.

    `signatures` is a function or a dict of them, for serving. A model already at `export_dir` stays whole until
    the new one is.
    """
    if state.graph is not None:
        if outermost(state.graph) is not None:
            raise NotImplementedError("In a session's graph, save with tf.compat.v1.saved_model.Builder.")
        raise AssertionError("`tf.saved_model.save` is not supported inside a traced @tf.function.")
    if not isinstance(obj, Trackable):
        raise ValueError(f"Expected an object of type `Trackable`, such as `tf.Module`, for export. Got {obj!r}.")
    tapes, state.tapes = state.tapes, ()
    try:
        with standing(SAVING if Strategy._in_use else None):
            saver = _Saver(obj, signatures, options or SaveOptions())
            # Every worker takes part in reading the values, so the others write too, where nothing is kept.
            with (
                chiefs_turn(saver.graph.cluster) as writes,
                folder.replacing(export_dir) if writes else tempfile.TemporaryDirectory() as directory,
            ):
                saver.write(directory)
    finally:
        state.tapes = tapes
