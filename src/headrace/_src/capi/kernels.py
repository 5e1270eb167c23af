"""Kernels as `kernels.h` defines them: choosing one, making its state, and what it can ask while it runs."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Sequence
from ctypes import CFUNCTYPE, c_void_p
from typing import Any

import numpy as np

from headrace._src.api.compat import GRAPH_DEF_VERSION
from headrace._src.base import dtypes, errors
from headrace._src.capi import memory, signatures, specs
from headrace._src.capi.attrs import Node
from headrace._src.capi.calls import deleted_by, error_in, export, set_status
from headrace._src.capi.memory import Object, Pointer, native
from headrace._src.core import registry
from headrace._src.core.tensor import CPU, Opaque
from headrace._src.protos import c_api, graph as messages

MAX_EAGER = 1024  # The kernels that one op keeps for eager calls with different attrs.
REGISTERED: list[KernelBuilder] = []
_CPU = CPU.encode()
_steps = itertools.count(1)


@deleted_by("TF_DeleteKernelBuilder")
class KernelBuilder(Object):
    def __init__(self, op: str, device: str, create: int, compute: int, delete: int, is_async: bool) -> None:
        self.proto, self.is_async = c_api.KernelDef(op=op, device_type=device), is_async
        self.create: Any = create and CFUNCTYPE(c_void_p, c_void_p)(create)
        self.compute: Any = compute and CFUNCTYPE(None, *[c_void_p] * (2 + is_async))(compute)
        self.delete: Any = delete and CFUNCTYPE(None, c_void_p)(delete)

    def __str__(self) -> str:
        pairs = [(x.name, number) for x in self.proto.constraint for number in x.allowed_values.list.type]
        return " ".join([self.proto.device_type, *(f"{name}={specs.type_name(number)}" for name, number in pairs)])

    def fits(self, node: Any) -> bool:
        if self.proto.op != node.op or self.proto.device_type not in ("CPU", "DEFAULT") or self.proto.label:
            return False
        for constraint in self.proto.constraint:
            if constraint.name not in node.attr:
                raise ValueError(f"A kernel has a constraint on {constraint.name!r}, which is not an attr of the op.")
            value = node.attr[constraint.name]
            if not set([value.type] if value.type else value.list.type) <= set(constraint.allowed_values.list.type):
                return False
        return True


def _builder_for(node: Any) -> KernelBuilder:
    if fitting := [builder for builder in REGISTERED if builder.fits(node)]:
        return max(fitting, key=lambda builder: (builder.proto.priority, builder.proto.device_type == "CPU"))
    given = ", ".join(f"{name}={specs.type_name(x.type)}" for name, x in sorted(node.attr.items()) if x.type)
    offered = "; ".join(str(builder) for builder in REGISTERED if builder.proto.op == node.op) or "none"
    raise errors.NotFoundError.of(f"{node.op} has no CPU kernel{given and f' for {given}'}. Its kernels: {offered}.")


class Kernel(Node):
    """A kernel that is made for one node. Its `create` function sees it as a TF_OpKernelConstruction."""

    state = None

    def __init__(self, signature: Any, proto: Any, types: list[int]) -> None:
        self.signature, self.proto, self.types, self.c_name = signature, proto, types, proto.name.encode()
        self.input_types = signatures.types_of(proto, signature.input_arg)
        self.builder = _builder_for(proto)
        if self.builder.create:
            self.state = self.builder.create(self.address)
            self.release()
        if self.builder.delete:
            weakref.finalize(self, self.builder.delete, self.state)
        if self.failure:
            raise self.failure


class Done(Object):
    def __init__(self) -> None:
        self.event = threading.Event()


class KernelContext(Object):
    """One run of a kernel. It holds a share of each input that was asked for, and of each output."""

    def __init__(self, kernel: Kernel, arrays: Sequence[Any]) -> None:
        self.kernel, self.arrays, self.step = kernel, arrays, next(_steps)
        self.inputs: dict[int, int] = {}
        self.outputs: dict[int, int] = {}

    def output_type(self, index: int) -> int:
        return memory.item(self.kernel.types, index, "output")

    def run(self) -> list[np.ndarray]:
        builder = self.kernel.builder
        try:
            if builder.is_async:
                builder.compute(self.kernel.state, self.address, (done := Done()).address)
                done.event.wait()
            else:
                builder.compute(self.kernel.state, self.address)
            while self.inputs:
                native.TF_DeleteTensor(self.inputs.popitem()[1])
            if self.failure:
                raise self.failure
            if missing := set(range(len(self.kernel.types))) - self.outputs.keys():
                raise errors.InternalError.of(f"The kernel did not set its output {min(missing)}.")
            tensors = map(self.outputs.__getitem__, sorted(self.outputs))
            return [memory.read_tensor(x, share=bool(native.TF_TensorMaybeMove(x)))[0] for x in tensors]
        finally:
            self.release()
            for tensor in self.outputs.values():
                native.TF_DeleteTensor(tensor)


class Instances(Opaque):
    """The kernels for one set of given attrs, each made at the first run with its inputs' types."""

    def __init__(self, signature: Any, node: Any) -> None:
        self.signature, self.node, self._lock = signature, node, threading.RLock()
        self._nodes: dict[Any, tuple[Any, list[int]]] = {}
        self._kernels: dict[Any, Kernel] = {}

    def completed(self, types: list[int], lengths: list[int]) -> tuple[Any, list[int]]:
        """The node with the attrs that follow from its inputs, and the types of its outputs."""
        key = tuple(map(_storage, types)), *lengths  # An array does not say whether its integers are quantized.
        if key not in self._nodes or signatures.types_of(self._nodes[key][0], self.signature.input_arg) != types:
            node = messages.NodeDef.FromString(self.node.SerializeToString())
            self._nodes[key] = node, signatures.complete(node, self.signature, types, lengths, limits=True)
            self._kernels.pop(key, None)
        return self._nodes[key]

    def compute(self, arrays: Sequence[Any], lengths: list[int]) -> list[np.ndarray]:
        if any(isinstance(x, Opaque) for x in arrays):
            raise NotImplementedError("headrace cannot give a resource or a variant to a custom op's kernel.")
        types = [int(dtypes.from_numpy(x.dtype)) for x in arrays]
        key = tuple(types), *lengths
        with self._lock:
            if key not in self._kernels:
                self._kernels[key] = Kernel(self.signature, *(self._nodes.get(key) or self.completed(types, lengths)))
        return KernelContext(self._kernels[key], arrays).run()


def _storage(number: int) -> int:
    dtype = dtypes.as_dtype(number)
    return int(dtypes.from_numpy(dtype.numpy)) if dtype in dtypes.QUANTIZED else number


@export("TF_NewKernelBuilder")
def new_builder(op: str, device: str, create: int, compute: int, delete: int) -> KernelBuilder:
    return KernelBuilder(op, device, create, compute, delete, False)


@export("TF_NewAsyncKernelBuilder")
def new_async_builder(op: str, device: str, create: int, compute: int, delete: int) -> KernelBuilder:
    return KernelBuilder(op, device, create, compute, delete, True)


@export("TF_KernelBuilder_TypeConstraint")
def constrain(builder: KernelBuilder, attr: str, dtype: int) -> None:
    builder.proto.constraint.add(name=attr).allowed_values.list.type.append(int(dtypes.as_dtype(dtype)))


@export("TF_KernelBuilder_HostMemory")
def keep_on_host(builder: KernelBuilder, argument: str) -> None:
    builder.proto.host_memory_arg.append(argument)


@export("TF_KernelBuilder_Priority")
def set_priority(builder: KernelBuilder, priority: int) -> None:
    builder.proto.priority = priority


@export("TF_KernelBuilder_Label")
def set_label(builder: KernelBuilder, label: str) -> None:
    builder.proto.label = label


@export("TF_RegisterKernelBuilder")
def register(name: int, builder: KernelBuilder) -> None:
    builder.release()
    if not builder.compute:
        raise ValueError(f"A kernel for {builder.proto.op} needs a compute function.")
    definition = registry.find(builder.proto.op)
    if builder.proto.device_type == "CPU" and definition and not hasattr(definition, "proto"):
        raise NotImplementedError(f"headrace cannot replace the kernel of its own op {builder.proto.op}.")
    REGISTERED.append(builder)


@export("TF_RegisterKernelBuilderWithKernelDef")
def register_as(serialized: Pointer, name: int, builder: KernelBuilder) -> None:
    if serialized:
        builder.proto.ParseFromString(memory.text_at(serialized.address, "").encode(errors="surrogateescape"))
    register(name, builder)


@export("TF_OpKernelConstruction_GetName")
def node_name(kernel: Kernel) -> tuple[bytes, int]:
    return kernel.c_name, len(kernel.c_name)


@export("TF_OpKernelConstruction_GetNodeDef")
def node_def(kernel: Kernel) -> int:
    return memory.new_buffer(kernel.proto)


@export("TF_OpKernelConstruction_Failure", "TF_OpKernelContext_Failure")
def fail(context: Object, status: int) -> None:
    context.failure = context.failure or error_in(status)


@export("TF_RunAsyncOpKernelDoneCallback")
def finish(done: Done) -> None:
    done.release()
    done.event.set()


@export("TF_NumInputs")
def count_inputs(context: KernelContext) -> int:
    return len(context.arrays)


@export("TF_NumOutputs")
def count_outputs(context: KernelContext) -> int:
    return len(context.kernel.types)


@export("TF_InputDatatype")
def input_type(context: KernelContext, index: int) -> int:
    return memory.item(context.kernel.input_types, index, "input")


@export("TF_ExpectedOutputDataType")
def output_type(context: KernelContext, index: int) -> int:
    return context.output_type(index)


@export("TF_IsHostMemoryInput")
def input_on_host(context: KernelContext, index: int) -> bool:
    return bool(input_type(context, index))


@export("TF_IsHostMemoryOutput")
def output_on_host(context: KernelContext, index: int) -> bool:
    return bool(context.output_type(index))


@export("TF_GetInput")
def get_input(context: KernelContext, index: int, tensor: Pointer) -> None:
    dtype = dtypes.as_dtype(input_type(context, index))
    if index not in context.inputs:  # A copy, which is aligned as kernels expect and may outlive the call.
        context.inputs[index] = memory.new_tensor(context.arrays[index], dtype)
    tensor.write([native.headrace_share_tensor(context.inputs[index])])


@export("TF_InputRange")
def input_range(context: KernelContext, name: str, arguments: Pointer) -> None:
    ((size, private, _, _, status),) = arguments.read()
    try:
        span = signatures.span_of(context.kernel.proto, context.kernel.signature.input_arg, name)
        native.TF_SetStatus(status, errors.OK, None)
    except ValueError as error:
        span = range(-1, -1)
        set_status(status, error)
    arguments.write([(size, private, span.start, span.stop, status)])


@export("TF_SetOutput")
def set_output(context: KernelContext, index: int, tensor: int) -> None:
    given, wanted = native.TF_TensorType(tensor), context.output_type(index)
    if given != wanted:
        raise ValueError(f"Output {index} must be {specs.type_name(wanted)}, but is {specs.type_name(given)}.")
    earlier, context.outputs[index] = context.outputs.get(index), native.headrace_share_tensor(tensor)
    native.TF_DeleteTensor(earlier)


@export("TF_GetMutableOutput")
def get_output(context: KernelContext, index: int) -> int:
    context.output_type(index)
    if index not in context.outputs:
        raise ValueError(f"Output {index} has not been set.")
    return native.headrace_share_tensor(context.outputs[index])


@export("TF_AllocateTemp")
def allocate_temporary(context: KernelContext, dtype: int, dims: Pointer, rank: int) -> int:
    return memory.allocate(memory.data_type(dtype), dims.read(rank))


@export("TF_AllocateOutput")
def allocate_output(context: KernelContext, index: int, dtype: int, dims: Pointer, rank: int) -> int:
    """As in TensorFlow, the op's definition decides the type."""
    tensor = allocate_temporary(context, context.output_type(index), dims, rank)
    set_output(context, index, tensor)
    return tensor


@export("TF_ForwardInputOrAllocateOutput")
def forward_or_allocate(
    context: KernelContext, candidates: int, count: int, index: int, dims: Pointer, rank: int, forwarded: Pointer
) -> int:
    forwarded.write([-1] * bool(forwarded))
    return allocate_output(context, index, 0, dims, rank)


@export("TF_StepId", "TF_GetStepId")
def step_id(context: KernelContext) -> int:
    return context.step


@export("TF_GetFrameId", "TF_GetIterId", "TF_GetDeviceId", "TF_IncNumDeferredOps", "TF_DecNumDeferredOps")
def nothing(context: KernelContext) -> int:
    """A C kernel runs on the CPU, in no frame, and in no step that could end before it."""
    return 0


@export("TF_GetGraphDefVersion")
def graph_version(context: KernelContext) -> int:
    return GRAPH_DEF_VERSION


@export("TF_GetDeviceName")
def device_name(context: KernelContext) -> tuple[bytes, int]:
    return _CPU, len(_CPU)


@export("TF_GetOpKernelName")
def kernel_name(context: KernelContext) -> tuple[bytes, int]:
    return node_name(context.kernel)


@export("TF_GetResourceMgrDefaultContainerName")
def container_name(context: KernelContext) -> tuple[bytes, int]:
    return b"localhost", len(b"localhost")
