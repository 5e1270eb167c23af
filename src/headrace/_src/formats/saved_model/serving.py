"""The top-level graph of a saved model. Servers and TensorFlow 1's loader use it in place of the object graph."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace._src.api.checkpoints.object_graph import GRAPH_KEY, ObjectGraph, has_values, variable_of
from headrace._src.base import dtypes, nest
from headrace._src.core.registry import raw
from headrace._src.core.tensor import EagerTensor, Tensor
from headrace._src.core.type_spec import TensorSpec, TypeSpec
from headrace._src.formats.graphs import attrs
from headrace._src.formats.graphs.exporter import FunctionWriter, Names, Writer, fill_call, unique_name
from headrace._src.formats.saved_model import folder, tensor_info
from headrace._src.tracing.concrete import ConcreteFunction
from headrace._src.tracing.function import PolymorphicFunction
from headrace._src.tracing.trace_types import Literal, leaves


def traced(function: Callable[..., Any], *specs: Any) -> ConcreteFunction:
    return PolymorphicFunction(function, autograph=False).get_concrete_function(*specs)


def _is_output(value: Any) -> bool:
    return isinstance(value, Tensor) or hasattr(type(value), "_type_spec")


class Signature:
    """A concrete function as a signature has it: tensors by keyword in, and a flat dict out."""

    name = ""  # Of its wrapper, once that is written.

    def __init__(self, key: str, concrete: ConcreteFunction) -> None:
        if not self.can_wrap(concrete):
            raise ValueError(
                f"The signature {key!r} must take tensors, and return a tensor, a sequence of tensors or a dict from "
                f"strings to tensors, but is {concrete!r}."
            )
        self.key, self.concrete = key, concrete
        args, kwargs = concrete.structured_input_signature
        arguments = concrete.graph.arguments
        by_keyword = not args and concrete._signature.python.parameters.keys() == {"args", "kwargs"}
        plain = by_keyword and all(type(spec) is TensorSpec for spec in kwargs.values())
        self.inputs = dict(
            sorted(zip(sorted(kwargs) if plain else [x.op.name for x in arguments], arguments), key=lambda x: x[0])
        )
        self.specs = {name: TensorSpec(x.shape, x.dtype, name) for name, x in self.inputs.items()}
        self.outputs = self._named(concrete.graph.structured_outputs)

    @staticmethod
    def _named(result: Any) -> dict[Any, Any]:
        if nest.is_namedtuple(result):
            result = result._asdict()
        if not isinstance(result, Mapping):
            listed = result if isinstance(result, (list, tuple)) else [] if result is None else [result]
            result = {f"output_{place}": y for place, y in enumerate(listed)}
        return dict(result)

    @classmethod
    def can_wrap(cls, concrete: ConcreteFunction) -> bool:
        takes = all(isinstance(leaf, (TypeSpec, Literal)) for leaf in leaves(concrete._input_type))
        return takes and all(
            type(k) is str and _is_output(y) for k, y in cls._named(concrete.graph.structured_outputs).items()
        )

    def write(self, writer: Writer, callee: str, parameters: Sequence[Any]) -> str:
        """Adds a function that calls `callee`, whose arguments are `parameters`, and returns its name."""
        graph = self.concrete.graph
        function = FunctionWriter(writer, graph, unique_name("__inference_signature_wrapper_", graph.name), ())
        inputs = [*self.inputs.items(), *(("capture", x) for x in graph.internal_captures)]
        names = {id(x): function.argument(name, x.dtype, x._dims, x._handle) for name, x in inputs}
        passed = [*parameters, *graph.internal_captures]
        node = function.proto.node_def.add(name=function.unique("Call"), input=[names[id(x)] for x in passed])
        fill_call(node, callee, passed, graph)
        places = {id(y): place for place, y in enumerate(graph.outputs)}
        for y in nest.flatten(self.outputs, expand_composites=True):
            function.result(f"Call:output:{places[id(y)]}", y.dtype)
        if graph.has_effects:
            function.finish(["Call"])
        return function.proto.signature.name


class ServingGraph:
    """`function` adds a concrete function to the library, and returns its name."""

    def __init__(self, writer: Writer, meta_graph: Any, function: Callable[..., str]) -> None:
        self.writer, self.meta_graph, self.function = writer, meta_graph, function
        self._names = Names()
        self._sources: dict[int, Any] = {}  # For each eager tensor, its node's name or a function that makes the node.
        self._assets: dict[int, tuple[str, str]] = {}  # The variable that holds each path, and the op that sets it.
        self._files: dict[str, str] = {}
        self._held: list[Any] = []

    def _node(self, op: str, name: str, inputs: Sequence[str] = (), **values: tuple[str, Any]) -> Any:
        node = self.writer.graph_def.node.add(name=self._names.unique(name), op=op, input=inputs)
        for attr, (kind, value) in values.items():
            attrs.encode(node.attr[attr], kind, value)
        return node

    def _placeholder(self, name: str, dtype: Any, shape: Any) -> str:
        return self._node("Placeholder", name, dtype=("DType", dtype), shape=("Shape", shape)).name

    def _handle(self, name: str, dtype: Any, shape: Any) -> str:
        node = self._node("VarHandleOp", name, dtype=("DType", dtype), shape=("Shape", shape))
        node.attr["shared_name"].s = node.name.encode()
        return node.name

    def add_variable(self, variable: Any) -> None:
        if id(variable.handle) not in self._sources:
            name = self._handle(variable._shared_name, variable.dtype, variable.shape._dims)
            self._sources[id(variable.handle)] = name
            self._node("ReadVariableOp", f"{name}/Read/ReadVariableOp", [name], dtype=("DType", variable.dtype))

    def add_asset(self, asset: Any, directory: str) -> int:
        """Copies the file. A loader feeds its path to the init op, which keeps it in a variable for signatures."""
        filename = folder.copy_asset(os.fsdecode(asset.asset_path.numpy()), directory, self._files)
        path = self._placeholder("asset_path_initializer", dtypes.string, ())
        holder = self._handle("asset_path", dtypes.string, ())
        assign = self._node("AssignVariableOp", f"{holder}/Assign", [holder, path], dtype=("DType", dtypes.string))
        self._assets[id(asset.asset_path)] = holder, assign.name
        self.meta_graph.asset_file_def.add(tensor_info={"name": f"{path}:0"}, filename=filename)
        return len(self.meta_graph.asset_file_def) - 1

    def add_resource(self, resource: Any, create: ConcreteFunction) -> None:
        self._sources.setdefault(id(resource.resource_handle), lambda: self._call(create, []))

    def source(self, tensor: EagerTensor, starting: bool = False) -> str:
        """The node that gives a captured tensor. `starting` is for the init op's own use."""
        if id(tensor) in self._assets:
            holder, assign = self._assets[id(tensor)]
            inputs = [holder, f"^{assign}"] if starting else [holder]
            return self._node("ReadVariableOp", f"{holder}/Read", inputs, dtype=("DType", dtypes.string)).name
        if id(tensor) not in self._sources:
            node = self._node("Const", "Const", dtype=("DType", tensor.dtype))
            attrs.encode_array(node.attr["value"], tensor._array, tensor.dtype)
            self._sources[id(tensor)] = node.name
            self._held.append(tensor)
        elif callable(self._sources[id(tensor)]):
            self._sources[id(tensor)] = self._sources[id(tensor)]()
        return self._sources[id(tensor)]

    def _call(
        self, concrete: ConcreteFunction, given: Sequence[str], starting: bool = False, saved: bool = True,
        signature: Signature | None = None,
    ) -> str:  # fmt: skip
        graph = concrete.graph
        name = signature.name if signature else self.function(concrete, saved)
        inputs = [*given, *(self.source(x, starting) for x in graph.external_captures)]
        node = self._node("", "StatefulPartitionedCall", inputs)
        arguments = signature.inputs.values() if signature else graph.arguments
        outputs = nest.flatten(signature.outputs, expand_composites=True) if signature else None
        fill_call(node, name, [*arguments, *graph.internal_captures], graph, outputs)
        return node.name

    def finish(self, signatures: Mapping[str, Signature], initializers: Sequence[ConcreteFunction]) -> None:
        for key, signature in signatures.items():
            proto = self.meta_graph.signature_def[key]
            proto.method_name = folder.PREDICT_METHOD_NAME
            given = {
                id(x): self._placeholder(f"{key}_{name}", x.dtype, x._dims) for name, x in signature.inputs.items()
            }
            call = self._call(signature.concrete, list(given.values()), signature=signature)
            names = {key: f"{name}:0" for key, name in given.items()}
            flat = nest.flatten(signature.outputs, expand_composites=True)
            names.update({id(y): f"{call}:{place}" for place, y in enumerate(flat)})
            for field, values in ((proto.inputs, signature.inputs), (proto.outputs, signature.outputs)):
                for name, value in values.items():
                    field[name].CopyFrom(tensor_info.describe(value, lambda x, names=names: names[id(x)]))  # type: ignore[misc]
        steps = [assign for _, assign in self._assets.values()] + [self._call(x, [], True) for x in initializers]
        start = self._node("NoOp", "NoOp", [f"^{name}" for name in steps]).name
        info = self.meta_graph.signature_def[folder.INIT_OP_SIGNATURE_KEY].outputs[folder.INIT_OP_SIGNATURE_KEY]
        info.name, info.tensor_shape.unknown_rank = start, True
        self.meta_graph.collection_def[folder.MAIN_OP_KEY].node_list.value.append(start)

    def add_saver(self, graph: ObjectGraph, values: Mapping[str, EagerTensor]) -> None:
        """`values` are the checkpoint's, by key. Only those that ops can reach are saved and restored."""
        parts = []  # An object, the name of one of its values, and that value's key.
        keys = iter(values)
        for node in filter(has_values, graph.nodes):
            named = {"VARIABLE_VALUE": node} if variable_of(node) is not None else node._serialize_to_tensors()
            own = [(node, name, next(keys)) for name in named]
            parts += own if all(hasattr(type(x), "__tf_tensor__") for x in named.values()) else []
        keys_used = [key for _, _, key in parts]

        def _traced_save(file_prefix: Any) -> Any:
            tensors = [node._serialize_to_tensors()[name] for node, name, _ in parts] + [values[GRAPH_KEY]]
            raw.SaveV2(file_prefix, [*keys_used, GRAPH_KEY], [""] * len(tensors), tensors)
            return file_prefix

        def _traced_restore(file_prefix: Any) -> Any:
            types = [values[key].dtype for key in keys_used] + [dtypes.string]
            restored: dict[int, tuple[Any, dict[str, Any]]] = {}
            for (node, name, _), x in zip(
                parts, raw.RestoreV2(file_prefix, [*keys_used, GRAPH_KEY], [""] * len(types), types)
            ):
                restored.setdefault(id(node), (node, {}))[1][name] = x
            for node, tensors in restored.values():
                node._restore_from_tensors(tensors)
            return file_prefix

        path, saver = self._placeholder("saver_filename", dtypes.string, ()), self.meta_graph.saver_def
        save, restore = (
            self._call(traced(function, TensorSpec((), dtypes.string)), [path], saved=False)
            for function in (_traced_save, _traced_restore)
        )
        saver.filename_tensor_name, saver.save_tensor_name, saver.restore_op_name = f"{path}:0", f"{save}:0", restore
        saver.version = saver.V2
