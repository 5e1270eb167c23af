"""Builds, reads and changes a graph's operations."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from headrace._src.base import dtypes, errors
from headrace._src.base.tensor_shape import compatible, merge
from headrace._src.capi import memory, signatures
from headrace._src.capi.attrs import Draft
from headrace._src.capi.calls import deleted_by, export
from headrace._src.capi.graph import Graph, Operation, Port
from headrace._src.capi.memory import Pointer, native
from headrace._src.capi.signatures import REFERENCE
from headrace._src.core.static import static_value
from headrace._src.core.tensor import Handle
from headrace._src.formats.graphs.attrs import dtype_of
from headrace._src.protos import c_api, graph as messages
from headrace._src.protos.tensor import shape_from_proto, shape_to_proto

Pair = tuple[int, int]
deleted_by("TF_DeleteGraph")(Graph)


class Description(Draft):
    def __init__(self, graph: Graph, op: str, name: str) -> None:
        self.graph, self.proto = graph, messages.NodeDef(name=name, op=op)
        self.inputs: list[Port | list[Port]] = []
        self.controls: list[Operation] = []

    def port(self, pair: Pair) -> Port:
        try:
            return Port.of(pair, self.graph)
        except errors.OutOfRangeError as error:
            raise ValueError(error.message) from None

    def finish(self) -> Operation:
        graph, proto = self.graph, self.proto
        groups = [x if isinstance(x, list) else [x] for x in self.inputs]
        ports = [port for group in groups for port in group]
        try:
            if self.failure:
                raise self.failure
            signature = signatures.find(proto.op, graph.library.protos)
            if len(groups) != len(signature.input_arg):
                raise ValueError(f"{len(groups)} inputs specified of {len(signature.input_arg)} inputs in the op.")
            for argument, given in zip(signature.input_arg, self.inputs):
                if signatures.is_list(argument) != isinstance(given, list):
                    raise ValueError(f"{argument.name!r} is {'not ' * isinstance(given, list)}a list of tensors.")
            signatures.complete(proto, signature, [port.type for port in ports], list(map(len, groups)), True)
        except (ValueError, errors.NotFoundError) as error:
            raise ValueError(f"Node {proto.name!r} ({proto.op}): {error}") from None
        if not any(value.placeholder for value in proto.attr.values()):
            signatures.drop_unknown(proto, signature)
        proto.input.extend([*map(str, ports), *(f"^{op.name}" for op in self.controls)])
        graph.add([proto])
        return graph.by_name[proto.name]


@export("TF_NewGraph")
def new_graph() -> Graph:
    return Graph()


@export("TF_NewOperation", "TF_NewOperationLocked")
def new_operation(graph: Graph, op: str, name: str) -> Description:
    return Description(graph, op, name)


@export("TF_SetDevice")
def set_device(description: Description, device: str) -> None:
    description.proto.device = device


@export("TF_AddInput")
def add_input(description: Description, output: Pair) -> None:
    description.inputs.append(description.port(output))


@export("TF_AddInputList")
def add_inputs(description: Description, outputs: Pointer, count: int) -> None:
    description.inputs.append(list(map(description.port, outputs.read(count))))


@export("TF_AddControlInput")
def add_control_input(description: Description, op: Operation) -> None:
    description.controls.append(description.graph.own(op))


@export("TF_ColocateWith")
def colocate(description: Description, op: Operation) -> None:
    places = description.proto.attr["_class"].list.s
    places[:] = sorted({*places, b"loc:@" + op.c_name})


@export("TF_FinishOperation", "TF_FinishOperationLocked")
def finish_operation(description: Description) -> Operation:
    description.release()
    return description.finish()


@export("TF_OperationName")
def name_of(op: Operation) -> bytes:
    return op.c_name


@export("TF_OperationOpType")
def type_of(op: Operation) -> str:
    return op.proto.op


@export("TF_OperationDevice")
def device_of(op: Operation) -> str:
    return op.proto.device


@export("TF_OperationNumOutputs")
def count_outputs(op: Operation) -> int:
    return len(op.types)


@export("TF_OperationOutputType")
def output_type(output: Pair) -> int:
    return Port.of(output).type


@export("TF_OperationNumInputs")
def count_inputs(op: Operation) -> int:
    return len(op.inputs)


@export("TF_OperationInput")
def source_of(input: Pair) -> Port:
    return memory.item(Operation.at(input[0]).inputs, input[1], "input")


@export("TF_OperationInputType")
def input_type(input: Pair) -> int:
    op, given = Operation.at(input[0]), source_of(input).type
    return signatures.types_of(op.proto, op.signature.input_arg)[input[1]] if op.signature else given % REFERENCE


@export("TF_OperationAllInputs")
def all_inputs(op: Operation, inputs: Pointer, limit: int) -> None:
    inputs.write(op.inputs, limit)


@export("TF_OperationInputListLength")
def input_length(op: Operation, name: str) -> int:
    return len(signatures.span_of(op.proto, (op.signature or signatures.find(op.proto.op)).input_arg, name))


@export("TF_OperationOutputListLength")
def output_length(op: Operation, name: str) -> int:
    return len(signatures.span_of(op.proto, (op.signature or signatures.find(op.proto.op)).output_arg, name))


def _consumers(output: Pair) -> list[tuple[Operation, int]]:
    port = Port.of(output)
    return [(user, place) for user in list(port.op.users) for place, x in enumerate(user.inputs) if x == port]


@export("TF_OperationOutputNumConsumers")
def count_consumers(output: Pair) -> int:
    return len(_consumers(output))


@export("TF_OperationOutputConsumers")
def get_consumers(output: Pair, consumers: Pointer, limit: int) -> int:
    consumers.write(found := _consumers(output), limit)
    return len(found)


@export("TF_OperationNumControlInputs")
def count_controls(op: Operation) -> int:
    return len(op.controls)


@export("TF_OperationGetControlInputs")
def get_controls(op: Operation, controls: Pointer, limit: int) -> int:
    controls.write(op.controls, limit)
    return len(op.controls)


@export("TF_OperationNumControlOutputs")
def count_waiting(op: Operation) -> int:
    return sum(op in user.controls for user in list(op.users))


@export("TF_OperationGetControlOutputs")
def get_waiting(op: Operation, waiting: Pointer, limit: int) -> int:
    waiting.write([user for user in list(op.users) if op in user.controls], limit)
    return count_waiting(op)


@export("TF_OperationToNodeDef")
def to_node_def(op: Operation, buffer: Pointer) -> None:
    buffer.fill(op.proto)


@export("TF_GraphOperationByName")
def by_name(graph: Graph, name: str) -> Operation | None:
    return graph.by_name.get(name)


@export("TF_GraphNextOperation")
def next_operation(graph: Graph, position: Pointer) -> Operation | None:
    (place,) = position.read()
    if place >= len(graph.operations):
        return None
    position.write([place + 1])
    return graph.operations[place]


@export("TF_GraphToGraphDef")
def to_graph_def(graph: Graph, buffer: Pointer) -> None:
    buffer.fill(graph.message())


def debug_string(text: str, length: Pointer) -> int:
    length.write([len(text.encode())] * bool(length))
    return native.strdup(text.encode())


@export("TF_GraphDebugString")
def graph_debug_string(graph: Graph, length: Pointer) -> int:
    return debug_string(str(graph.message()), length)


@export("TF_GraphGetOpDef")
def get_op_def(graph: Graph, name: str, buffer: Pointer) -> None:
    buffer.fill(signatures.find(name, graph.library.protos))


@export("TF_GraphVersions")
def get_versions(graph: Graph, buffer: Pointer) -> None:
    buffer.fill(graph.library.graph_def.versions)


@export("TF_GraphGetTensorNumDims")
def get_rank(graph: Graph, output: Pair) -> int:
    shape = graph.shape(Port.of(output, graph))
    return -1 if shape is None else len(shape)


@export("TF_GraphGetTensorShape")
def get_shape(graph: Graph, output: Pair, dims: Pointer, rank: int) -> None:
    if (actual := get_rank(graph, output)) != rank:
        raise ValueError(f"Expected rank is {rank} but actual rank is {actual}")
    dims.write(memory.sizes_of(graph.shape(Port.of(output))))


@export("TF_GraphSetTensorShape")
def set_shape(graph: Graph, output: Pair, dims: Pointer, rank: int) -> None:
    port = Port.of(output, graph)
    with graph.lock:
        shape = port.op.shapes[port.place] = merge(graph.shape(port), dims.shape(rank))
        for tensor in graph.mirror.values.get(port.op.name, [])[port.place : port.place + 1]:
            tensor.set_shape(shape)


@export("TF_TryEvaluateConstant")
def evaluate_constant(graph: Graph, output: Pair, result: Pointer) -> bool:
    from headrace._src.capi.sessions import constant_value

    result.write([None])
    with graph.lock:
        tensor = graph.mirror.tensor(Port.of(output, graph))
        value = static_value(tensor)
        value = constant_value(tensor) if value is None else value
    result.write([None if value is None else memory.new_tensor(value, tensor.dtype)])
    return value is not None


@export("TF_GetHandleShapeAndType")
def get_handle_data(graph: Graph, output: Pair) -> int | None:
    handle = graph.mirror.tensor(Port.of(output, graph))._handle
    if not handle or not handle.dtype:
        return None
    held = {"shape": shape_to_proto(handle.shape), "dtype": int(handle.dtype)}
    return memory.new_buffer(c_api.HandleData(is_set=True, shape_and_type=[held]))


@export("TF_SetHandleShapeAndType")
def set_handle_data(graph: Graph, output: Pair, proto: Pointer, length: int) -> None:
    tensor = graph.mirror.tensor(Port.of(output, graph))
    if tensor.dtype not in (dtypes.resource, dtypes.variant):
        raise ValueError(f"{tensor.name} is not a resource or a variant.")
    for held in c_api.HandleData.FromString(proto.bytes(length)).shape_and_type[:1]:
        tensor._handle = Handle(dtype_of(held.dtype), shape_from_proto(held.shape))


@contextlib.contextmanager
def _changing(graph: Graph, op: Operation) -> Iterator[Any]:
    """Sessions see the change. One that leaves the node invalid is undone."""
    with graph.lock:
        before = graph.own(op).inputs, op.controls, messages.NodeDef.FromString(op.proto.SerializeToString())
        try:
            yield op.proto
            if op.signature and signatures.complete(op.proto, op.signature, [x.type for x in op.inputs]) != op.types:
                raise ValueError(f"The change would give {op.name!r} other outputs.")
        except Exception:
            op.proto.CopyFrom(before[2])
            op.connect(*before[:2])
            raise
        graph.changed()


@export("TF_UpdateEdge")
def update_edge(graph: Graph, output: Pair, input: Pair) -> None:
    op, old, new = Operation.at(input[0]), source_of(input), Port.of(output, graph)
    with _changing(graph, op):
        if not (old.op.guarded or new.op.guarded or compatible(graph.shape(old), graph.shape(new))):
            raise ValueError(f"Cannot update edge, incompatible shapes: {graph.shape(new)} and {graph.shape(old)}.")
        op.connect([new if place == input[1] else x for place, x in enumerate(op.inputs)], op.controls)


@export("TF_AddOperationControlInput")
def add_control(graph: Graph, op: Operation, control: Operation) -> None:
    with _changing(graph, op):
        op.connect(op.inputs, [*op.controls, graph.own(control)])


@export("TF_RemoveAllControlInputs")
def remove_controls(graph: Graph, op: Operation) -> None:
    with _changing(graph, op):
        op.connect(op.inputs, ())


@export("TF_SetAttr")
def set_attr(graph: Graph, op: Operation, name: str, value: Pointer) -> None:
    with _changing(graph, op) as proto:
        proto.attr[name].ParseFromString(value.contents())


@export("TF_ClearAttr")
def clear_attr(graph: Graph, op: Operation, name: str) -> None:
    with _changing(graph, op) as proto:
        proto.attr.pop(name, None)


@export("TF_SetFullType")
def set_full_type(graph: Graph, op: Operation, value: Pointer) -> None:
    graph.own(op).proto.experimental_type.ParseFromString(value.contents())


@export("TF_SetRequestedDevice")
def set_requested_device(graph: Graph, op: Operation, device: str) -> None:
    graph.own(op).proto.device = device


@export("TF_SetRequireShapeInferenceFns")
def require_shape_functions(graph: Graph) -> None:
    """An op without a shape function always gives unknown shapes."""
