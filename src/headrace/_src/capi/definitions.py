"""Custom ops as `ops.h` defines them: their specs, and their shape functions."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

from headrace._src.base import errors
from headrace._src.base.tensor_shape import Shape
from headrace._src.capi import kernels, memory, signatures, specs
from headrace._src.capi.attrs import Node
from headrace._src.capi.calls import deleted_by, error_in, export
from headrace._src.capi.memory import Object, native
from headrace._src.core import registry
from headrace._src.core.registry import REQUIRED, Arg, Attr, OpDef
from headrace._src.core.state import state
from headrace._src.formats.graphs import attrs
from headrace._src.protos import graph as messages
from headrace._src.tracing.custom_gradients import NAMED_GRADIENTS

_ShapeFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
_KINDS = {
    "string": "bytes", "int": "int", "float": "float", "bool": "bool", "type": "DType", "shape": "Shape",
    "tensor": "Array", "list(string)": "ByteStrings", "list(int)": "Ints", "list(float)": "Floats",
    "list(bool)": "Bools", "list(type)": "DTypes", "list(shape)": "Shapes", "list(tensor)": "Arrays",
}  # fmt: skip


class _Loading(threading.local):
    """While this thread loads a library: the ops that it defines, and the errors of those that it cannot."""

    outcomes: list[Any] | None = None


loading = _Loading()


def _argument(proto: Any) -> Arg:
    fixed = attrs.dtype_of(proto.type) if proto.type else None
    if proto.is_ref or fixed and not fixed.is_numpy_compatible:
        raise NotImplementedError(f"headrace's custom ops cannot have references, resources or variants: {proto.name}")
    count = "" if proto.type_list_attr else proto.number_attr or None
    return Arg(proto.name, fixed.name if fixed else proto.type_attr or proto.type_list_attr, count, fixed)


def _attr(proto: Any) -> Attr:
    if proto.type not in _KINDS:
        raise NotImplementedError(f"headrace's custom ops cannot have an attr of type {proto.type}: {proto.name}")
    default = attrs.decode(proto.default_value) if proto.HasField("default_value") else REQUIRED
    return Attr(proto.name, _KINDS[proto.type], default)


class CustomOp(OpDef):
    """An op whose body is a kernel in C. Its private state holds the kernel's."""

    def __init__(self, proto: Any, shape_function: int) -> None:
        allowed = {x.name: attrs.decode(x.allowed_values) for x in proto.attr if x.allowed_values.list.type}
        inputs, outputs = tuple(map(_argument, proto.input_arg)), tuple(map(_argument, proto.output_arg))
        shown = [", ".join(f"{x.name}: {'' if x.count is None else f'{x.count}*'}{x.type}" for x in arguments)
                 for arguments in (inputs, outputs)]  # fmt: skip
        signature = f"{proto.name}({shown[0]}) -> {shown[1]}"
        super().__init__(signature, self._run, self._shapes, "", True, False, self._new_state, allowed)
        self.proto, self.stateful, self.inputs, self.outputs = proto, proto.is_stateful, inputs, outputs
        derived = {name for x in inputs for name in (None if x.fixed else x.type, x.count)}
        given = [_attr(x) for x in proto.attr if x.name not in derived]
        self.attrs = tuple(sorted(given, key=lambda attr: attr.default is not REQUIRED))
        self._shape_function = _ShapeFunction(shape_function) if shape_function else None
        self._eager_states: dict[bytes, kernels.Instances] = {}

    def _node(self, values: dict[str, Any]) -> Any:
        """A NodeDef with the attrs that a caller gives."""
        node = messages.NodeDef(name=self.name, op=self.name)
        for name, kind, _ in self.attrs:
            attrs.encode(node.attr[name], kind, values[name])
        return node

    def _new_state(self, **values: Any) -> kernels.Instances:
        """Eager calls with equal attrs share a kernel; each node of a graph has its own."""
        made = kernels.Instances(self.proto, self._node(values))
        if state.graph is not None:
            return made
        if len(self._eager_states) >= kernels.MAX_EAGER and not self.stateful:
            self._eager_states.clear()
        return self._eager_states.setdefault(made.node.SerializeToString(deterministic=True), made)

    def _lengths(self, inputs: Sequence[Any]) -> tuple[list[Any], list[int]]:
        groups = [[given] if x.count is None else given for x, given in zip(self.inputs, inputs)]
        return [each for group in groups for each in group], list(map(len, groups))

    def _run(self, *inputs: Any, _state: kernels.Instances, **_: Any) -> Any:
        outputs = _state.compute(*self._lengths(inputs))
        return outputs[0] if self.single else outputs

    def _shapes(self, *inputs: Any, _state: kernels.Instances, **_: Any) -> Any:
        """As in TensorFlow, an eager call leaves shapes to the kernel."""
        operands, lengths = self._lengths(inputs)
        node, types = _state.completed([int(x.dtype) for x in operands], lengths)
        context = ShapeContext(node, [x.shape for x in operands], len(types))
        if self._shape_function and state.graph is not None:
            status = native.TF_NewStatus()
            self._shape_function(context.address, status)
            error = error_in(status)
            native.TF_DeleteStatus(status)
            context.release()
            if error:
                raise ValueError(error.message)
        return context.outputs[0] if self.single else context.outputs


@deleted_by("TF_DeleteOpDefinitionBuilder")
class OpBuilder(Object):
    defers = True
    shape_function = 0

    def __init__(self, name: str) -> None:
        self.name, self.flags = name, messages.OpDef()
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self.attrs: list[str] = []

    def register(self) -> CustomOp:
        if self.failure:
            raise self.failure
        proto = specs.parse(self.name, self.inputs, self.outputs, self.attrs)
        proto.MergeFrom(self.flags)
        if registry.find(self.name) or self.name in signatures.older_ops():
            raise errors.AlreadyExistsError.of(f"An op named {self.name} is already defined.")
        definition = registry.OPS[self.name] = CustomOp(proto, self.shape_function)
        if self.name in NAMED_GRADIENTS:
            definition.gradient(NAMED_GRADIENTS[self.name] or (lambda op, *gradients: ()))
        return definition


@export("TF_NewOpDefinitionBuilder")
def new_builder(name: str) -> OpBuilder:
    return OpBuilder(name)


@export("TF_RegisterOpDefinition")
def register(builder: OpBuilder) -> None:
    """A library's constructors tend to abort on a bad status, so the load reports their errors instead."""
    builder.release()
    if loading.outcomes is None:
        builder.register()
        return
    try:
        loading.outcomes.append(builder.register())
    except (ValueError, NotImplementedError, errors.OpError) as error:
        loading.outcomes.append(error)


@export("TF_OpDefinitionBuilderAddAttr")
def add_attr(builder: OpBuilder, spec: str) -> None:
    builder.attrs.append(spec)


@export("TF_OpDefinitionBuilderAddInput")
def add_input(builder: OpBuilder, spec: str) -> None:
    builder.inputs.append(spec)


@export("TF_OpDefinitionBuilderAddOutput")
def add_output(builder: OpBuilder, spec: str) -> None:
    builder.outputs.append(spec)


def _export_flag(spelling: str, field: str) -> None:
    @export(f"TF_OpDefinitionBuilderSet{spelling}")
    def set_flag(builder: OpBuilder, value: bool) -> None:
        setattr(builder.flags, field, value)


_export_flag("IsCommutative", "is_commutative")
_export_flag("IsAggregate", "is_aggregate")
_export_flag("IsStateful", "is_stateful")
_export_flag("AllowsUninitializedInput", "allows_uninitialized_input")


@export("TF_OpDefinitionBuilderDeprecated")
def deprecate(builder: OpBuilder, version: int, explanation: str) -> None:
    builder.flags.deprecation.version, builder.flags.deprecation.explanation = version, explanation


@export("TF_OpDefinitionBuilderSetShapeInferenceFunction")
def set_shape_function(builder: OpBuilder, function: int) -> None:
    builder.shape_function = function


class ShapeContext(Node):
    def __init__(self, proto: Any, inputs: list[Shape], output_count: int) -> None:
        self.proto, self.inputs = proto, inputs
        self.outputs: list[Shape] = [None] * output_count


@deleted_by("TF_DeleteShapeHandle")
class ShapeHandle(Object):
    def __init__(self, shape: Shape = None) -> None:
        self.shape = shape


@deleted_by("TF_DeleteDimensionHandle")
class DimensionHandle(Object):
    size: int | None = None


@export("TF_NewShapeHandle")
def new_shape() -> ShapeHandle:
    return ShapeHandle()


@export("TF_NewDimensionHandle")
def new_dimension() -> DimensionHandle:
    return DimensionHandle()


@export("TF_ShapeInferenceContextScalar")
def scalar(context: ShapeContext) -> ShapeHandle:
    return ShapeHandle(())


@export("TF_ShapeInferenceContextVectorFromSize")
def vector(context: ShapeContext, size: int) -> ShapeHandle:
    return ShapeHandle((None if size >> 63 else size,))  # An unknown size, -1, arrives as a size_t.


@export("TF_ShapeInferenceContextNumInputs")
def count_inputs(context: ShapeContext) -> int:
    return len(context.inputs)


def _place(shapes: list[Shape], index: int, what: str) -> int:
    if not 0 <= index < len(shapes):
        raise ValueError(f"{what} index {index} is out of range: the op has {len(shapes)}.")
    return index


@export("TF_ShapeInferenceContextGetInput")
def get_input(context: ShapeContext, index: int, result: ShapeHandle) -> None:
    result.shape = context.inputs[_place(context.inputs, index, "Input")]


@export("TF_ShapeInferenceContextSetOutput")
def set_output(context: ShapeContext, index: int, handle: ShapeHandle) -> None:
    context.outputs[_place(context.outputs, index, "Output")] = handle.shape


@export("TF_ShapeInferenceContextSetUnknownShape")
def set_unknown(context: ShapeContext) -> None:
    context.outputs = [None] * len(context.outputs)


@export("TF_ShapeInferenceContextRank")
def rank_of(context: ShapeContext, handle: ShapeHandle) -> int:
    return -1 if handle.shape is None else len(handle.shape)


@export("TF_ShapeInferenceContextRankKnown")
def has_rank(context: ShapeContext, handle: ShapeHandle) -> bool:
    return handle.shape is not None


def _export_rank_check(spelling: str, words: str, holds: Any) -> None:
    @export(f"TF_ShapeInferenceContextWithRank{spelling}")
    def with_rank(context: ShapeContext, handle: ShapeHandle, rank: int, result: ShapeHandle) -> None:
        shape, result.shape = handle.shape, None
        if not 0 <= rank < 255 or shape is not None and not holds(len(shape), rank):
            raise ValueError(
                f"Shape must be {words}rank {rank} but is rank {'unknown' if shape is None else len(shape)}"
            )
        result.shape = (None,) * rank if shape is None and not spelling else shape


_export_rank_check("", "", int.__eq__)
_export_rank_check("AtLeast", "at least ", int.__ge__)
_export_rank_check("AtMost", "at most ", int.__le__)


@export("TF_ShapeInferenceContextDim")
def dimension(context: ShapeContext, handle: ShapeHandle, axis: int, result: DimensionHandle) -> None:
    shape = handle.shape or ()
    result.size = shape[axis] if -len(shape) <= axis < len(shape) else None


@export("TF_DimensionHandleValueKnown")
def has_size(handle: DimensionHandle) -> bool:
    return handle.size is not None


@export("TF_DimensionHandleValue")
def size_of(handle: DimensionHandle) -> int:
    return memory.sizes_of((handle.size,))[0]


@export("TF_ShapeInferenceContextSubshape")
def subshape(context: ShapeContext, handle: ShapeHandle, start: int, end: int, result: ShapeHandle) -> None:
    if (shape := handle.shape) is not None:
        first, last, _ = slice(start, end).indices(len(shape))
        if min(start, end) < -len(shape) or first > last:
            raise ValueError(f"Subshape from {start} to {end} is out of bounds for a shape of rank {len(shape)}")
    result.shape = None if shape is None else shape[start:end]


@export("TF_ShapeInferenceContextConcatenateShapes")
def concatenate(context: ShapeContext, first: ShapeHandle, second: ShapeHandle, result: ShapeHandle) -> None:
    result.shape = None if first.shape is None or second.shape is None else first.shape + second.shape
