"""Eager contexts, tensor handles and ops."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors
from headrace._src.capi import memory, signatures, specs
from headrace._src.capi.attrs import KINDS, Draft
from headrace._src.capi.calls import deleted_by, export
from headrace._src.capi.devices import Devices, Options
from headrace._src.capi.functions import Function
from headrace._src.capi.graph import HANDLERS, Functions
from headrace._src.capi.memory import Object, Pointer, native
from headrace._src.core import dispatch, hooks
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.operation import group
from headrace._src.core.placement import TASK
from headrace._src.core.state import state
from headrace._src.core.tensor import CPU, EagerTensor
from headrace._src.formats.graphs.builder import Builder, prepare
from headrace._src.formats.graphs.library import find_op
from headrace._src.formats.graphs.nodes import Node
from headrace._src.protos import config, graph as messages

_MAX_PLANS = 4096
Run = Callable[[list[Any]], Any]  # From an op's tensors to a sequence of its outputs.


@deleted_by("TFE_DeleteTensorHandle", "TFE_DeleteTensorDebugInfo")
class TensorHandle(Object):
    def __init__(self, tensor: Any, device: str = CPU) -> None:
        self.tensor, self.device = tensor, device


@deleted_by("TFE_DeleteExecutor")
class Executor(Object):
    def __init__(self, is_async: bool) -> None:
        self.is_async = is_async


@deleted_by("TFE_DeleteContext")
class Context(Object):
    def __init__(self, options: Options) -> None:
        self.devices, self.policy, self.library = Devices.of(options), options.policy, Functions()
        self.soft = options.config.allow_soft_placement
        self.plans: dict[Any, tuple[int, Run]] = {}
        self.lock, self.here = threading.RLock(), threading.local()


@deleted_by("TFE_DeleteOp")
class Op(Draft):
    def __init__(self, context: Context, name: str) -> None:
        self.context = context
        self.reset(name)

    def reset(self, name: str) -> None:
        self.signature = signatures.find(name, self.context.library.protos)
        self.proto, self.device, self.failure, self.has_run = messages.NodeDef(op=name), "", None, False
        self.inputs: list[TensorHandle] = []
        self.lengths: list[int | None] = []  # For each call that added inputs; None for a single one.

    def add(self, handles: list[TensorHandle], length: int | None) -> None:
        if self.has_run:
            self.inputs, self.lengths, self.has_run = [], [], False
        self.inputs += handles
        self.lengths.append(length)

    def blank(self, name: str) -> Any:
        """As in TensorFlow, a type that an input has already given cannot be set. Its clients set wrong ones."""
        for argument, length in zip(self.signature.input_arg, self.lengths if not self.has_run else ()):
            if length is None and signatures.is_list(argument):
                break
            if argument.type_attr == name and length != 0:
                return messages.AttrValue()
        return super().blank(name)

    def completed(self) -> tuple[Any, list[int]]:
        """The NodeDef with every attr, and the types of the outputs."""
        proto = messages.NodeDef(name=self.proto.op, op=self.proto.op, attr=self.proto.attr)
        grouped = [length is not None for length in self.lengths] == [
            *map(signatures.is_list, self.signature.input_arg)
        ]
        lengths = [1 if length is None else length for length in self.lengths] if grouped else None
        try:
            types = signatures.complete(proto, self.signature, [int(x.tensor.dtype) for x in self.inputs], lengths)
        except ValueError as error:
            raise ValueError(f"{error} [Op:{proto.op}]") from None
        signatures.drop_unknown(proto, self.signature)
        return proto, types


def _flat(results: Any) -> list[Any]:
    if isinstance(results, (list, tuple)):
        return [tensor for each in results for tensor in _flat(each)]
    return [] if results is None else [results]


def _direct(builder: Builder, definition: Any, node: Node) -> Run:
    """Runs an op as Python code does, so it is compiled if it recurs."""
    counts, attrs, _ = prepare(definition, node, len(node.inputs), {})
    if definition.state is not None and type(attrs.get("shared_name")) is str:
        stated = lambda: {**attrs, "_state": builder.resource(definition, node, attrs)}
        return lambda tensors: dispatch.apply(definition, tensors, counts, stated()).outputs
    values = [attrs[attr.name] for attr in definition.attrs]
    if any(value is None for value in values):  # The op's function would take that to mean the default.
        return lambda tensors: dispatch.apply(definition, tensors, counts, attrs).outputs
    return lambda tensors: _flat(definition.entry(*group(tensors, counts), *values))


def _traced(builder: Builder, node: Node, tensors: list[Any]) -> Run:
    """Runs a function, or an op that is built from others, as a graph."""
    with building(FuncGraph(node.op)) as graph:
        builder.values[":"] = [
            graph.add_argument(x.dtype, None if x._handle is None else (), x._handle) for x in tensors
        ]
        builder.run([node])
        graph.set_outputs([builder.read(y) for y in builder.values[node.name]])
    captured = [x._array for x in graph.external_captures]

    def run(tensors: list[Any]) -> list[Any]:
        arrays = hooks.run_graph(graph, [x._array for x in tensors] + captured)
        return [EagerTensor(array, y.dtype) for array, y in zip(arrays, graph.outputs)]

    return run


def _plan(op: Op, tensors: list[Any]) -> tuple[int, Run]:
    proto, types = op.completed()
    library = op.context.library
    node = Node(proto.name, proto.op, [(":", place) for place in range(len(tensors))], attr=proto.attr)
    definition, builder = None if proto.op in library.protos else find_op(proto.op), Builder(library, HANDLERS)
    if definition is None or any(attr.kind == "Graph" for attr in definition.attrs):
        return len(types), _traced(builder, node, tensors)
    return len(types), _direct(builder, definition, node)


@export("TFE_Execute")
def execute(op: Op, results: Pointer, count: Pointer) -> None:
    if op.failure:
        raise op.failure
    if state.graph is not None:  # The program is Python, and is building a graph of its own.
        with building(None):
            return execute(op, results, count)
    context, tensors = op.context, [x.tensor for x in op.inputs]
    device = context.devices.resolve(op.device, context.soft) if op.device else CPU
    kinds = [x.dtype.as_datatype_enum if x.dtype.is_numpy_compatible else (x.dtype, x._handle) for x in tensors]
    key = op.proto.SerializeToString(deterministic=True), tuple(op.lengths), *kinds
    if (plan := context.plans.get(key)) is None:
        with context.lock:
            plan = _plan(op, tensors)
        if len(context.plans) >= _MAX_PLANS:
            context.plans.clear()
        if len(key[0]) <= _MAX_PLANS:  # A large constant is not worth keeping.
            context.plans[key] = plan
    if plan[0] > count.read()[0] or plan[0] and not results:
        raise ValueError(f"Expecting {plan[0]} outputs, but *num_retvals is {count.read()[0] * bool(results)}")
    op.has_run = True
    count.write([results.write([TensorHandle(y, device) for y in plan[1](tensors)])])


@export("TFE_NewOp")
def new_op(context: Context, name: str) -> Op:
    return Op(context, name)


@export("TFE_OpReset")
def reset_op(op: Op, name: str, device: str | None) -> None:
    op.reset(name)
    set_device(op, device or "")


@export("TFE_OpGetName")
def op_name(op: Op) -> str:
    return op.proto.op


@export("TFE_OpGetContext")
def op_context(op: Op) -> Context:
    return op.context


@export("TFE_OpSetDevice")
def set_device(op: Op, device: str | None) -> None:
    op.context.devices.resolve(device or "", True)
    op.device = device or ""


@export("TFE_OpGetDevice")
def op_device(op: Op) -> str:
    return op.device


@export("TFE_OpAddInput")
def add_input(op: Op, handle: TensorHandle) -> None:
    op.add([handle], None)


@export("TFE_OpAddInputList")
def add_inputs(op: Op, handles: Pointer, count: int) -> None:
    op.add(handles.objects(TensorHandle, count), count)


@export("TFE_OpGetFlatInputCount")
def count_inputs(op: Op) -> int:
    return len(op.inputs)


@export("TFE_OpGetFlatInput")
def get_input(op: Op, index: int) -> TensorHandle:
    return memory.item(op.inputs, index, "input")


@export("TFE_OpGetInputLength")
def input_length(op: Op, name: str) -> int:
    return len(signatures.span_of(op.completed()[0], op.signature.input_arg, name))


@export("TFE_OpGetOutputLength")
def output_length(op: Op, name: str) -> int:
    return len(signatures.span_of(op.completed()[0], op.signature.output_arg, name))


@export("TFE_OpGetAttrType")
def attr_type(op: Op, name: str, is_list: Pointer) -> int:
    for attr in op.signature.attr:
        if attr.name == name:
            is_list.write([attr.type.startswith("list(")])
            return KINDS.index(specs.element_kind(attr.type))
    raise ValueError(f"Attribute {name!r} does not exist for the op {op.proto.op}.")


@export("TFE_OpNameGetAttrType")
def named_attr_type(context: Context, op: str, name: str, is_list: Pointer) -> int:
    return attr_type(Op(context, op), name, is_list)


@export("TFE_OpGetAttrs")
def get_attrs(op: Op) -> Op:
    return op


@export("TFE_OpAddAttrs")
def add_attrs(op: Op, other: Op) -> None:
    for name in set(other.proto.attr) - set(op.proto.attr):
        op.blank(name).CopyFrom(other.proto.attr[name])


@export("TFE_OpAttrsSerialize")
def serialize_attrs(op: Op, buffer: Pointer) -> None:
    buffer.fill(messages.NameAttrList(name=op.proto.op, attr=op.proto.attr))


@export("TFE_NewTensorHandle")
def new_handle(tensor: int) -> TensorHandle:
    return TensorHandle(EagerTensor(*memory.read_tensor(tensor)))


@export("TFE_NewTensorHandleFromTensor")
def new_handle_in(context: Context, tensor: int) -> TensorHandle:
    return new_handle(tensor)


@export("TFE_NewTensorHandleFromDeviceMemory")
def handle_from_memory(
    context: Context, device: str, dtype: int, dims: int, rank: int, data: int, size: int, free: int, argument: int
) -> TensorHandle:
    tensor = native.TF_NewTensor(dtype, dims, rank, data, size, free, argument)
    if not tensor:
        raise ValueError(f"{size} bytes are not a tensor of this type and shape.")
    try:
        return TensorHandle(EagerTensor(*memory.read_tensor(tensor)), context.devices.resolve(device))
    finally:
        native.TF_DeleteTensor(tensor)


@export("TFE_NewTensorHandleFromScalar")
def scalar_handle(number: int, data: Pointer, size: int) -> TensorHandle:
    dtype = memory.data_type(number)
    if dtype is dtypes.string or size != dtype.size:
        raise ValueError(f"{size} bytes are not one {dtype.name}.")
    return TensorHandle(EagerTensor(np.frombuffer(data.bytes(size), dtype.numpy).reshape(()).copy(), dtype))


@export("TFE_AllocateHostTensor")
def allocate(context: Context, dtype: int, dims: Pointer, rank: int) -> int:
    return memory.allocate(memory.data_type(dtype), dims.read(rank))


@export("TFE_TensorHandleResolve")
def resolve(handle: TensorHandle) -> int:
    return memory.new_tensor(handle.tensor._array, handle.tensor.dtype)


@export("TFE_TensorHandleCopySharingTensor", "TFE_TensorHandleTensorDebugInfo")
def share(handle: TensorHandle) -> TensorHandle:
    return TensorHandle(handle.tensor, handle.device)


@export("TFE_TensorHandleCopyToDevice")
def copy_to(handle: TensorHandle, context: Context, device: str) -> TensorHandle:
    return TensorHandle(handle.tensor, context.devices.resolve(device))


@export("TFE_TensorHandleDataType")
def handle_type(handle: TensorHandle) -> int:
    return handle.tensor.dtype.as_datatype_enum


@export("TFE_TensorHandleNumDims", "TFE_TensorDebugInfoOnDeviceNumDims")
def handle_rank(handle: TensorHandle) -> int:
    return len(handle.tensor._dims)


@export("TFE_TensorHandleDim", "TFE_TensorDebugInfoOnDeviceDim")
def handle_dim(handle: TensorHandle, axis: int) -> int:
    if not 0 <= axis < len(shape := handle.tensor._dims):
        raise ValueError(f"A tensor of shape {list(shape)} has no dimension {axis}.")
    return shape[axis]


@export("TFE_TensorHandleNumElements")
def handle_size(handle: TensorHandle) -> int:
    return math.prod(handle.tensor._dims)


@export("TFE_TensorHandleDeviceName", "TFE_TensorHandleBackingDeviceName")
def handle_device(handle: TensorHandle) -> str:
    return handle.device


@export("TFE_TensorHandleDeviceType")
def handle_device_type(handle: TensorHandle) -> str:
    return handle.device.split(":")[-2]


@export("TFE_TensorHandleDeviceID")
def handle_device_number(handle: TensorHandle) -> int:
    return int(handle.device.split(":")[-1])


def _numbers(handle: TensorHandle) -> np.ndarray:
    """The handle's elements in one block that lasts as long as it does."""
    if handle.tensor.dtype is dtypes.string or not handle.tensor.dtype.is_numpy_compatible:
        raise NotImplementedError(f"A {handle.tensor.dtype.name} tensor is not a block of memory.")
    return vars(handle).setdefault("block", np.asarray(handle.tensor._array, order="C"))


@export("TFE_TensorHandleDevicePointer")
def handle_data(handle: TensorHandle) -> int:
    return _numbers(handle).ctypes.data


@export("TFE_TensorHandleDeviceMemorySize")
def handle_bytes(handle: TensorHandle) -> int:
    return _numbers(handle).nbytes


@export("TFE_NewContext")
def new_context(options: Options) -> Context:
    return Context(options)


@export("TFE_ContextListDevices")
def list_devices(context: Context) -> Devices:
    return Devices(len(context.devices.names))


@export("TFE_ContextClearCaches")
def clear_caches(context: Context) -> None:
    context.plans.clear()


@export("TFE_ContextSetThreadLocalDevicePlacementPolicy")
def set_policy(context: Context, policy: int) -> None:
    context.here.policy = policy


@export("TFE_ContextGetDevicePlacementPolicy")
def get_policy(context: Context) -> int:
    return getattr(context.here, "policy", context.policy)


@export("TFE_ContextSetSoftDevicePlacement")
def set_soft_placement(context: Context, enabled: bool) -> None:
    context.soft = enabled


@export("TFE_GetContextId")
def context_id(context: Context) -> Context:
    return context


@export("TFE_HostAddressSpace")
def host_name(context: Context, buffer: Pointer) -> None:
    buffer.fill(TASK.encode())


@export("TFE_ContextAddFunction")
def add_function(context: Context, function: Function) -> None:
    with context.lock:
        context.library.add(messages.FunctionDefLibrary(function=[function.proto]))
        context.plans.clear()


@export("TFE_ContextAddFunctionDef")
def add_function_def(context: Context, proto: Pointer, length: int) -> None:
    add_function(context, Function(messages.FunctionDef.FromString(proto.bytes(length))))


@export("TFE_ContextRemoveFunction")
def remove_function(context: Context, name: str) -> None:
    with context.lock:
        context.library.remove(name)
        context.plans.clear()


@export("TFE_ContextHasFunction")
def has_function(context: Context, name: str) -> bool:
    return name in context.library.protos


@export("TFE_ContextGetFunction")
def get_function(context: Context, name: str) -> Function:
    if name not in context.library.protos:
        raise errors.NotFoundError.of(f"Unable to find FunctionDef with name: {name}")
    return Function(messages.FunctionDef.FromString(context.library.protos[name].SerializeToString()))


@export("TFE_ContextGetFunctionDef")
def get_function_def(context: Context, name: str, buffer: Pointer) -> None:
    buffer.fill(get_function(context, name).proto)


@export("TFE_ContextExportRunMetadata")
def export_metadata(context: Context, buffer: Pointer) -> None:
    buffer.fill(config.RunMetadata())


@export("TFE_ContextEnableRunMetadata", "TFE_ContextDisableRunMetadata", "TFE_ContextStartStep", "TFE_ContextEndStep")
@export("TFE_ContextAsyncWait", "TFE_ExecutorWaitForAllPendingNodes", "TFE_ExecutorClearError")
@export("TFE_TensorHandleGetStatus")
def settle(given: Object) -> None:
    """No work is ever pending, no resource belongs to a step, and no metadata is gathered."""


@export("TFE_NewExecutor")
def new_executor(is_async: bool) -> Executor:
    return Executor(is_async)


@export("TFE_ExecutorIsAsync")
def executor_is_async(executor: Executor) -> bool:
    return executor.is_async


@export("TFE_ContextSetExecutorForThread")
def set_executor(context: Context, executor: Executor) -> None:
    context.here.is_async = executor.is_async


@export("TFE_ContextGetExecutorForThread")
def get_executor(context: Context) -> Executor:
    return Executor(getattr(context.here, "is_async", False))
