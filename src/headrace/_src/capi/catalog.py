"""What C can look up: ops, kernels, descriptions of ops for generators of bindings, libraries and checkpoints."""

from __future__ import annotations

import re
from typing import Any

from google.protobuf import text_encoding, text_format

from headrace._src.base import errors
from headrace._src.capi import kernels, libraries, memory, signatures
from headrace._src.capi.calls import deleted_by, export
from headrace._src.capi.definitions import CustomOp
from headrace._src.capi.memory import Object, Pointer
from headrace._src.core import registry
from headrace._src.protos import c_api, graph as messages
from headrace._src.storage import bundle


@deleted_by("TF_DeleteLibraryHandle", "TF_DeletePluggableDeviceLibraryHandle")
class Library(Object):
    def __init__(self, path: str) -> None:
        protos = [signatures.find(definition.name) for definition in libraries.load(path)]
        self.op_list = messages.OpList(op=protos).SerializeToString()


@export("TF_LoadLibrary", "TF_LoadPluggableDeviceLibrary")
def load_library(path: str) -> Library:
    return Library(path)


@export("TF_GetOpList")
def library_ops(library: Library) -> tuple[Any, ...]:
    return library.op_list, len(library.op_list), None


def _op_names() -> list[str]:
    return sorted({*(definition.name for definition in registry.all_ops()), *signatures.older_ops()})


@export("TF_GetAllOpList")
def all_ops() -> int:
    return memory.new_buffer(messages.OpList(op=map(signatures.find, _op_names())))


@export("TF_GetRegisteredKernelsForOp")
def kernels_for(name: str) -> int:
    return memory.new_buffer(c_api.KernelList(kernel=[x for x in _kernels() if x.op == name]))


@export("TF_GetAllRegisteredKernels")
def all_kernels() -> int:
    return memory.new_buffer(c_api.KernelList(kernel=_kernels()))


def _kernels() -> list[Any]:
    """Each of our own ops counts as having one kernel, for all its types."""
    own = [name for name in _op_names() if not isinstance(registry.OPS.get(name), CustomOp)]
    return [c_api.KernelDef(op=name, device_type="CPU") for name in own] + [x.proto for x in kernels.REGISTERED]


@export("TF_OpIsStateful")
def is_stateful(name: str) -> bool:
    return signatures.find(name).is_stateful


@export("TF_GetNumberAttrForOpListInput")
def number_attr(name: str, index: int) -> str:
    if not (attr := memory.item(signatures.find(name).input_arg, index, "input").number_attr):
        raise errors.NotFoundError.of(f"Input {index} of {name} is not a list whose length an attr gives.")
    return attr


@export("TF_MakeInternalErrorStatus")
def internal_error(message: str) -> None:
    raise errors.InternalError.of(message)


@export("TF_InitMain")
def initialize() -> None:
    """By now Python has started, and there are no flags to take."""


@deleted_by("TF_DeleteApiDefMap")
class ApiDefs(Object):
    is_read = False

    def __init__(self, op_list: Any) -> None:
        self.protos = {
            op.name: c_api.ApiDef(
                graph_op_name=op.name, visibility="VISIBLE", endpoint=[{"name": op.name}], summary=op.summary,
                description=op.description, arg_order=[x.name for x in op.input_arg],
                in_arg=map(_named, op.input_arg), out_arg=map(_named, op.output_arg), attr=map(_named, op.attr),
            )
            for op in op_list.op
        }  # fmt: skip

    def amend(self, change: Any) -> None:
        proto = self.protos[change.graph_op_name]
        for field, value in change.ListFields():
            if field.name in ("in_arg", "out_arg", "attr"):
                parts = {part.name: part for part in getattr(proto, field.name)}
                if unknown := [part.name for part in value if part.name not in parts]:
                    raise errors.FailedPreconditionError.of(f"{proto.graph_op_name} has no {unknown[0]!r}.")
                for part in value:
                    parts[part.name].MergeFrom(part)
            elif field.name in ("endpoint", "arg_order"):
                proto.ClearField(field.name)
                getattr(proto, field.name).extend(value)
            elif not field.name.startswith("description_"):
                setattr(proto, field.name, value)
        proto.description = "\n".join(
            filter(None, (change.description_prefix, proto.description, change.description_suffix))
        )


def _named(part: Any) -> dict[str, Any]:
    fields = {"name": part.name, "rename_to": part.name, "description": part.description}
    return fields | {x.name: value for x, value in part.ListFields() if x.name == "default_value"}


@export("TF_NewApiDefMap")
def new_api_defs(op_list: Pointer) -> ApiDefs:
    return ApiDefs(messages.OpList.FromString(op_list.contents()))


@export("TF_ApiDefMapPut")
def put_api_defs(table: ApiDefs, text: Pointer, length: int) -> None:
    if table.is_read:
        raise errors.FailedPreconditionError.of("TF_ApiDefMapPut cannot be called after TF_ApiDefMapGet.")
    source = _plain_strings(text.bytes(length).decode())
    try:
        changes = text_format.Parse(source, c_api.ApiDefs()).op
    except text_format.ParseError as error:
        raise ValueError(f"Cannot parse the ApiDefs: {error}") from None
    for change in changes:
        if change.graph_op_name in table.protos:
            table.amend(change)


def _plain_strings(text: str) -> str:
    """These files write long strings as `<<END`, some lines, and `END`."""
    quoted = lambda found: f': "{text_encoding.CEscape(found[2], as_utf8=True)}"'
    return re.sub(r"(?s):\s*<<(\w+)\n(.*?)\n\1\b", quoted, text)


@export("TF_ApiDefMapGet")
def get_api_def(table: ApiDefs, name: Pointer, length: int) -> int | None:
    table.is_read = True
    proto = table.protos.get(name.bytes(length).decode())
    return None if proto is None else memory.new_buffer(proto)


@deleted_by("TF_DeleteCheckpointReader")
class Checkpoint(Object):
    def __init__(self, prefix: str) -> None:
        self.reader = bundle.open_checkpoint(prefix)
        self.names = sorted(name.encode() for name in self.reader.shapes)


@export("TF_NewCheckpointReader")
def open_checkpoint(prefix: str) -> Checkpoint:
    return Checkpoint(prefix)


@export("TF_CheckpointReaderSize")
def count_variables(checkpoint: Checkpoint) -> int:
    return len(checkpoint.names)


@export("TF_CheckpointReaderGetVariable")
def variable_name(checkpoint: Checkpoint, index: int) -> bytes:
    return memory.item(checkpoint.names, index, "variable")


@export("TF_CheckpointReaderHasTensor")
def has_variable(checkpoint: Checkpoint, name: str) -> bool:
    return name in checkpoint.reader.shapes


@export("TF_CheckpointReaderGetVariableDataType")
def variable_type(checkpoint: Checkpoint, name: str) -> int:
    return int(checkpoint.reader.dtypes[name] or 0)


@export("TF_CheckpointReaderGetVariableNumDims")
def variable_rank(checkpoint: Checkpoint, name: str) -> int:
    return len(checkpoint.reader.shapes[name])


@export("TF_CheckpointReaderGetVariableShape")
def variable_shape(checkpoint: Checkpoint, name: str, dims: Pointer, rank: int) -> None:
    if len(shape := checkpoint.reader.shapes[name]) != rank:
        raise ValueError(f"Expected rank is {rank} but actual rank is {len(shape)}")
    dims.write(shape)


@export("TF_CheckpointReaderGetTensor")
def variable_value(checkpoint: Checkpoint, name: str) -> int:
    return memory.new_tensor(checkpoint.reader.read(name), checkpoint.reader.dtypes[name])
