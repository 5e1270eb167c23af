"""Builds TensorFlow 1's ops from today's: reference variables on Cells, TensorArrays as lists, and older spellings.

A builder's `notes` hold what such an op's tensor stands for, by the tensor's id.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape, merge
from headrace._src.core.dispatch import apply
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.formats.graphs import composed
from headrace._src.formats.graphs.builder import Builder, Handler
from headrace._src.formats.graphs.library import find_op
from headrace._src.formats.graphs.nodes import Node
from headrace._src.ops.zeros import spelled

_SCALAR_MEANT_UNKNOWN = 21  # Up to this GraphDef version, a placeholder's empty shape meant any shape.
_OPTIMIZERS = """AdaMax Adadelta Adagrad AdagradDA AdagradV2 Adam AddSign CenteredRMSProp Ftrl FtrlV2 GradientDescent
    Momentum PowerSign ProximalAdagrad ProximalGradientDescent RMSProp"""
_SCATTERS = ("Update", "Add", "Sub", "Max", "Min")
_UPDATES = {
    "Assign": "AssignVariableOp", "AssignAdd": "AssignAddVariableOp", "AssignSub": "AssignSubVariableOp",
    **{name: f"Resource{name}" for name in ("StridedSliceAssign", "ScatterMul", "ScatterDiv")},
    **{f"Scatter{nd}{x}": f"ResourceScatter{nd}{x}" for nd in ("", "Nd") for x in _SCATTERS},
    **{f"{kind}Apply{x}": f"Resource{kind}Apply{x}" for kind in ("", "Sparse") for x in _OPTIMIZERS.split()},
}  # fmt: skip
_TABLES = "HashTable MutableHashTable MutableHashTableOfTensors"
# Ops whose handle was a string, and whose second version differs in nothing else.
_WITH_STRING_HANDLES = f"""{_TABLES} InitializeTable InitializeTableFromTextFile LookupTableExport LookupTableFind
    LookupTableImport LookupTableInsert LookupTableSize FIFOQueue PaddingFIFOQueue RandomShuffleQueue QueueClose
    QueueDequeue QueueDequeueMany QueueDequeueUpTo QueueEnqueue QueueEnqueueMany QueueIsClosed QueueSize StackPush
    StackPop StackClose"""
_SAME = {
    **{name: f"{name}V2" for name in _WITH_STRING_HANDLES.split()},
    **{f"Anonymous{name}": f"{name}V2" for name in (*_TABLES.split(), "MutableDenseHashTable")},
    "RandomPoisson": "RandomPoissonV2", "Copy": "Identity", "CopyHost": "Identity",
}  # fmt: skip


class Reference(NamedTuple):
    """A reference variable. The tensor of the variable's own node is `stale`: each use reads it again."""

    handle: Any
    stale: bool

    def read(self, tensor: Any) -> Any:
        return raw.ReadVariableOp(self.handle, tensor.dtype) if self.stale else tensor


class _Array(NamedTuple):
    """A TensorArray whose flow is a list."""

    dtype: DType
    shape: Shape
    grows: bool

    def read(self, tensor: Any) -> Any:
        return tensor


def _as_reference(builder: Builder, node: Node, handle: Any, stale: bool) -> Any:
    value = raw.ReadVariableOp(handle, handle._handle.dtype, name=builder.name(node))
    builder.notes[id(value)] = Reference(handle, stale)
    return value.op


def _variable(builder: Builder, node: Node, inputs: list[Any]) -> Any:
    handle = builder.bound.get(node.name)
    if handle is None:
        shared = node.get("shared_name", b"").decode() or builder.prefix + node.name
        attrs = dict(dtype=node.need("dtype"), shape=variable_shape(builder.library, node), shared_name=shared)
        attrs.update(container=node.get("container", b"").decode(), debug_name="", allowed_devices=())
        definition: Any = find_op("VarHandleOp")
        attrs["_state"] = builder.resource(definition, node, attrs)
        handle = apply(definition, (), None, attrs, "handle").outputs[0]
    elif handle.dtype is not dtypes.resource:
        return _handle(builder, node, inputs)
    made = _as_reference(builder, node, handle, True)
    if state.graph is builder.fetched:
        return made
    # A function runs every op that has state, and this read may come before the variable's first value.
    state.graph.operations.pop()
    builder.values[node.name], builder.done[node.name] = made.outputs, ()
    return None


def variable_shape(library: Any, node: Node) -> Shape:
    shape = node.get("shape")
    return None if node.name in library.reshaped or shape == () and node.op == "Variable" else shape


def _handle(builder: Builder, node: Node, inputs: list[Any]) -> Any:
    """A node that makes a resource, unless that exists already, or is a variable that is being frozen."""
    given = builder.bound.get(node.name)
    if given is None:
        return builder.apply(node, inputs, _SAME.get(node.op))
    if given.dtype is dtypes.resource:
        return [given]
    return raw.Const(value=given._array, dtype=given.dtype, name=builder.name(node)).op


def _handle_of(builder: Builder, tensor: Any) -> Any:
    note = builder.notes.get(id(tensor))
    if not isinstance(note, Reference):
        raise NotImplementedError("headrace can change a reference only where it comes straight from a variable")
    builder.wait_for([] if note.stale else [tensor.op])
    return note.handle


def _update(builder: Builder, node: Node, inputs: list[Any]) -> Any:
    definition = find_op(_UPDATES[node.op])
    if definition is None:
        raise NotImplementedError(f"headrace does not have the op {node.op}")
    given = [_handle_of(builder, x) if y.fixed is dtypes.resource else x for x, y in zip(inputs, definition.inputs)]
    renamed = Node(f"{node.name}/_/update", node.op, attr=node.attr)
    builder.wait_for([builder.apply(renamed, given, definition.name, use_locking=False, validate_shape=False)])
    return _as_reference(builder, node, given[0], False)


def _on_handle(op: str) -> Handler:
    return lambda builder, node, inputs: builder.apply(node, [_handle_of(builder, inputs[0])], op)


def _reference_identity(builder: Builder, node: Node, inputs: list[Any]) -> Any:
    if id(inputs[0]) not in builder.notes:
        return builder.apply(node, inputs, "Identity", var_name="")
    return _as_reference(builder, node, _handle_of(builder, inputs[0]), False)


def _unless_frozen(frozen: Callable[..., Any]) -> Handler:
    """An op on a variable's handle, which freezing replaces by the value."""

    def build(builder: Builder, node: Node, inputs: list[Any]) -> Any:
        if inputs and inputs[0].dtype.is_numpy_compatible and builder.library.frozen:
            return frozen(node, builder.name(node), *inputs).op
        return builder.apply(node, inputs)

    return build


def _frozen_gather(node: Node, name: str, x: Any, indices: Any) -> Any:
    return raw.GatherV2(x, indices, node.get("batch_dims", 0), node.get("batch_dims", 0), name=name)


def placeholder_shape(library: Any, node: Node) -> Shape:
    shape = node.get("shape")
    return None if shape == () and node.op == "Placeholder" and library.producer <= _SCALAR_MEANT_UNKNOWN else shape


def _placeholder(builder: Builder, node: Node, inputs: list[Any]) -> Any:
    if not builder.exact:
        raise ValueError(f"You must feed a value for the placeholder {node.name!r}.")
    shape = placeholder_shape(builder.library, node)
    return raw.Placeholder(dtype=node.need("dtype"), shape=shape, name=builder.name(node)).op


def _new_array(builder: Builder, node: Node, inputs: list[Any]) -> Any:
    if not builder.library.arrays_as_lists:
        return builder.apply(node, inputs)
    array = _Array(node.need("dtype"), node.get("element_shape"), node.get("dynamic_size", False))
    items = raw.TensorListReserve(spelled(array.shape), builder.read(inputs[0]), array.dtype)
    handle, _ = raw.IdentityN([0, items], name=builder.name(node))
    builder.notes[id(handle)] = array
    return handle.op


def _on_array(as_list: Callable[..., Any]) -> Handler:
    """`as_list` takes the node, its name, the array, and the inputs after the handle, of which the flow is last."""

    def build(builder: Builder, node: Node, inputs: list[Any]) -> Any:
        array = builder.notes.get(id(inputs[0]))
        if not isinstance(array, _Array):
            return builder.apply(node, inputs)
        made = as_list(node, builder.name(node), array, *map(builder.read, inputs[1:]))
        return getattr(made[0] if isinstance(made, tuple) else made, "op", made)

    return build


def _gather(node: Node, name: str, array: _Array, indices: Any, items: Any) -> Any:
    shape = spelled(merge(array.shape, node.get("element_shape")))
    return raw.TensorListGather(items, indices, shape, array.dtype, name=name)


def _concat(node: Node, name: str, array: _Array, items: Any) -> Any:
    rest = node.get("element_shape_except0")
    shape = spelled(None if rest is None else (None, *rest))
    return raw.TensorListConcatV2(items, shape, np.zeros(0, np.int64), array.dtype, name=name)


def _split(node: Node, name: str, array: _Array, value: Any, lengths: Any, items: Any) -> Any:
    return raw.TensorListSplit(value, spelled(None), lengths, name=name)


_ARRAY_OPS: dict[str, Callable[..., Any]] = {
    "Read": lambda node, name, array, at, items: raw.TensorListGetItem(
        items, at, spelled(array.shape), array.dtype, name
    ),
    "Write": lambda node, name, array, at, value, items: raw.TensorListSetItem(items, at, value, array.grows, name),
    "Scatter": lambda node, name, array, at, value, items: raw.TensorListScatterIntoExistingList(
        items, value, at, name
    ),
    "Size": lambda node, name, array, items: raw.TensorListLength(items, name),
    "Close": lambda node, name, array: raw.NoOp(name),
    "Gather": _gather,
    "Concat": _concat,
    "Split": _split,
}
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
TABLES = (*_TABLES.split(), *(f"{name}V2" for name in _TABLES.split()), "MutableDenseHashTableV2")
HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_SAME, lambda builder, node, inputs: builder.apply(node, inputs, _SAME[node.op])),
    **dict.fromkeys(("Variable", "VariableV2", "TemporaryVariable"), _variable),
    **dict.fromkeys(("VarHandleOp", *TABLES), _handle),
    **dict.fromkeys(_UPDATES, _update),
    **dict.fromkeys(("Placeholder", "PlaceholderV2"), _placeholder),
    **{f"TensorArray{name}V{n}": _on_array(build) for name, build in _ARRAY_OPS.items() for n in (2, 3)},
    **composed.HANDLERS,
    **dict.fromkeys(("RefIdentity", "DestroyTemporaryVariable"), _reference_identity),
    "CountUpTo": _on_handle("ResourceCountUpTo"),
    "IsVariableInitialized": _on_handle("VarIsInitializedOp"),
    "ReadVariableOp": _unless_frozen(lambda node, name, x: raw.Identity(x, name)),
    "ResourceGather": _unless_frozen(_frozen_gather),
    "ResourceGatherNd": _unless_frozen(lambda node, name, x, indices: raw.GatherNd(x, indices, name=name)),
    "TensorArrayV3": _new_array,
    "VariableShape": _unless_frozen(lambda node, name, x: raw.Shape(x, node.get("out_type"), name)),
}
