"""Sets and reads attrs, for operations being described or finished, eager ops and kernels being made."""

from __future__ import annotations

from typing import Any

from headrace._src.capi import memory, specs
from headrace._src.capi.calls import export
from headrace._src.capi.memory import Object, Pointer, native
from headrace._src.formats.graphs.attrs import array_of, dtype_of
from headrace._src.protos import graph as messages
from headrace._src.protos.tensor import TensorProto, TensorShapeProto, array_to_proto, shape_from_proto, shape_to_proto

KINDS = list(specs.FIELDS)  # By TF_AttrType.
_SET = ("TF_SetAttr", "TFE_OpSetAttr")
_GET = ("TF_OperationGetAttr", "TF_OpKernelConstruction_GetAttr")


class Node(Object):
    """Something with a NodeDef."""

    proto: Any

    def value(self, name: str, kind: str | None = None) -> Any:
        """The AttrValue, or with `kind` what it holds."""
        if name not in self.proto.attr:
            raise ValueError(f"Operation {self.proto.name!r} has no attr named {name!r}.")
        return specs.items(self.proto.attr[name], kind, name) if kind else self.proto.attr[name]


class Draft(Node):
    """A node whose attrs may still be set."""

    defers = True

    def blank(self, name: str) -> Any:
        value = self.proto.attr[name]
        value.Clear()
        return value

    def blank_list(self, name: str) -> Any:
        value = self.blank(name).list
        value.SetInParent()
        return value


def _names(prefixes: tuple[str, ...], *suffixes: str) -> list[str]:
    return [prefix + suffix for prefix in prefixes for suffix in suffixes]


def _export_numbers(kind: str, *spellings: str) -> None:
    field, convert = specs.FIELDS[kind], {"bool": bool, "float": float}.get(kind, int)

    @export(*_names(_SET, *spellings))
    def set_one(draft: Draft, name: str, value: float) -> None:
        setattr(draft.blank(name), field, convert(value))

    @export(*_names(_SET, *[f"{each}List" for each in spellings]))
    def set_list(draft: Draft, name: str, values: Pointer, count: int) -> None:
        getattr(draft.blank_list(name), field).extend(map(convert, values.read(count)))

    def fitting(numbers: Any, name: str, target: Pointer) -> Any:
        if target.kind == "int32_t" and any(not -(2**31) <= number < 2**31 for number in numbers):
            raise ValueError(f"The attr {name!r} is out of range for an int32.")
        return numbers

    @export(*_names(_GET, *spellings))
    def get_one(node: Node, name: str, value: Pointer) -> None:
        value.write(fitting([node.value(name, kind)], name, value))

    @export(*_names(_GET, *[f"{each}List" for each in spellings]))
    def get_list(node: Node, name: str, values: Pointer, limit: int) -> None:
        values.write(fitting(node.value(name, f"list({kind})"), name, values), limit)

    if kind == "type":
        export("TF_ShapeInferenceContext_GetAttrType")(get_one)


_export_numbers("int", "Int", "Int32", "Int64")
_export_numbers("float", "Float")
_export_numbers("bool", "Bool")
_export_numbers("type", "Type")


def _blocks(values: Pointer, lengths: Pointer, count: int) -> list[bytes]:
    return [each.bytes(length) for each, length in zip(values.pointers(count), lengths.read(count))]


def _tensor_proto(tensor: int) -> Any:
    return array_to_proto(*memory.read_tensor(tensor))


def _new_tensor(proto: Any) -> int:
    return memory.new_tensor(array_of(proto), dtype_of(proto.dtype))


@export(*_names(_SET, "String"))
def set_string(draft: Draft, name: str, value: Pointer, length: int) -> None:
    draft.blank(name).s = value.bytes(length)


@export(*_names(_SET, "StringList"))
def set_strings(draft: Draft, name: str, values: Pointer, lengths: Pointer, count: int) -> None:
    draft.blank_list(name).s.extend(_blocks(values, lengths, count))


@export("TF_SetAttrPlaceholder")
def set_placeholder(draft: Draft, name: str, placeholder: str) -> None:
    draft.blank(name).placeholder = placeholder


@export("TF_SetAttrFuncName", "TFE_OpSetAttrFunctionName")
def set_function_name(draft: Draft, name: str, value: Pointer, length: int) -> None:
    draft.blank(name).func.name = value.bytes(length)


@export("TFE_OpSetAttrFunction")
def set_function(draft: Draft, name: str, value: Draft) -> None:
    draft.blank(name).func.CopyFrom(messages.NameAttrList(name=value.proto.op, attr=value.proto.attr))


@export("TFE_OpSetAttrFunctionList")
def set_functions(draft: Draft, name: str, values: Pointer, count: int) -> None:
    named = [messages.NameAttrList(name=x.proto.op, attr=x.proto.attr) for x in values.objects(Draft, count)]
    draft.blank_list(name).func.extend(named)


@export(*_names(_SET, "Shape"))
def set_shape(draft: Draft, name: str, dims: Pointer, rank: int) -> None:
    draft.blank(name).shape.CopyFrom(shape_to_proto(dims.shape(rank)))


@export(*_names(_SET, "ShapeList"))
def set_shapes(draft: Draft, name: str, dims: Pointer, ranks: Pointer, count: int) -> None:
    shapes = map(Pointer.shape, dims.pointers(count), ranks.read(count))
    draft.blank_list(name).shape.extend(map(shape_to_proto, shapes))


@export("TF_SetAttrTensorShapeProto")
def set_shape_proto(draft: Draft, name: str, proto: Pointer, length: int) -> None:
    shape = TensorShapeProto.FromString(proto.bytes(length))
    draft.blank(name).shape.CopyFrom(shape)


@export("TF_SetAttrTensorShapeProtoList")
def set_shape_protos(draft: Draft, name: str, protos: Pointer, lengths: Pointer, count: int) -> None:
    shapes = list(map(TensorShapeProto.FromString, _blocks(protos, lengths, count)))
    draft.blank_list(name).shape.extend(shapes)


@export(*_names(_SET, "Tensor"))
def set_tensor(draft: Draft, name: str, tensor: int) -> None:
    proto = _tensor_proto(tensor)
    draft.blank(name).tensor.CopyFrom(proto)


@export("TF_SetAttrTensorList")
def set_tensors(draft: Draft, name: str, tensors: Pointer, count: int) -> None:
    protos = list(map(_tensor_proto, tensors.read(count)))
    draft.blank_list(name).tensor.extend(protos)


@export(*_names(_SET, "ValueProto"))
def set_value(draft: Draft, name: str, proto: Pointer, length: int) -> None:
    value = messages.AttrValue.FromString(proto.bytes(length))
    draft.blank(name).CopyFrom(value)


def _kind_of(node: Node, name: str) -> tuple[bool, str, Any]:
    """Whether an attr is a list, the kind of its items, and the items."""
    value = node.value(name)
    kinds = dict(zip(specs.FIELDS.values(), KINDS))
    if (field := value.WhichOneof("value")) not in ("list", None):
        return False, kinds[field], [getattr(value, field)]
    for listed, held in value.list.ListFields():
        return True, kinds[listed.name], held
    declared = [attr.type for attr in getattr(getattr(node, "signature", None), "attr", ()) if attr.name == name]
    if not declared:
        raise ValueError(f"The attr {name!r} is an empty list of no known type.")
    return True, specs.element_kind(declared[0]), []


@export("TF_OperationGetAttrMetadata")
def get_metadata(node: Node, name: str) -> tuple[int, ...]:
    is_list, kind, held = _kind_of(node, name)
    size = sum(map(len, held)) if kind == "string" else sum(len(x.dim) for x in held) if kind == "shape" else -1
    unknown = kind == "shape" and not is_list and held[0].unknown_rank
    return is_list, len(held) if is_list else -1, KINDS.index(kind), -1 if unknown else size


@export("TF_OpKernelConstruction_GetAttrSize")
def get_size(node: Node, name: str, list_size: Pointer, total_size: Pointer) -> None:
    _, length, _, size = get_metadata(node, name)
    list_size.write([length])
    total_size.write([size])


@export(*_names(_GET, "String"))
def get_string(node: Node, name: str, value: Pointer, limit: int) -> None:
    value.put(node.value(name, "string")[:limit])


def _lay_out(blocks: list[Any], starts: Pointer, storage: Pointer, room: int, item_size: int) -> None:
    """Writes blocks end to end in `storage`, and where each one starts."""
    if sum(map(len, blocks)) > room:
        raise ValueError("Not enough storage to hold the requested list.")
    addresses, at = [], storage.address
    for block in blocks:
        Pointer(storage.name, storage.kind, at).write(block)
        addresses.append(at)
        at += len(block) * item_size
    starts.write(addresses)


@export(*_names(_GET, "StringList"))
def get_strings(
    node: Node, name: str, values: Pointer, lengths: Pointer, limit: int, storage: Pointer, room: int
) -> None:
    strings = node.value(name, "list(string)")[: max(limit, 0)]
    _lay_out(strings, values, storage, room, 1)
    lengths.write(map(len, strings))


@export("TF_OperationGetAttrShape")
def get_shape(node: Node, name: str, dims: Pointer, limit: int) -> None:
    dims.write(memory.sizes_of(shape_from_proto(node.value(name, "shape"))), limit)


@export("TF_OperationGetAttrShapeList")
def get_shapes(node: Node, name: str, dims: Pointer, ranks: Pointer, limit: int, storage: Pointer, room: int) -> None:
    shapes = list(map(shape_from_proto, node.value(name, "list(shape)")[: max(limit, 0)]))
    _lay_out(list(map(memory.sizes_of, shapes)), dims, storage, room, 8)
    ranks.write(-1 if shape is None else len(shape) for shape in shapes)


@export("TF_OperationGetAttrTensorShapeProto")
def get_shape_proto(node: Node, name: str, buffer: Pointer) -> None:
    buffer.fill(node.value(name, "shape"))


@export("TF_OperationGetAttrTensorShapeProtoList")
def get_shape_protos(node: Node, name: str, buffers: Pointer, limit: int) -> None:
    buffers.write(map(memory.new_buffer, node.value(name, "list(shape)")[: max(limit, 0)]))


@export(*_names(_GET, "Tensor"))
def get_tensor(node: Node, name: str, tensor: Pointer) -> None:
    tensor.write([None])
    tensor.write([_new_tensor(node.value(name, "tensor"))])


@export(*_names(_GET, "TensorList"))
def get_tensors(node: Node, name: str, tensors: Pointer, limit: int) -> None:
    tensors.write(map(_new_tensor, node.value(name, "list(tensor)")[: max(limit, 0)]))


@export("TF_OperationGetAttrValueProto")
def get_value(node: Node, name: str, buffer: Pointer) -> None:
    buffer.fill(node.value(name))


@export("TF_OpKernelConstruction_GetAttrFunction")
def get_function(node: Node, name: str) -> int:
    return memory.new_buffer(node.value(name, "func"))


@export("TF_OpKernelConstruction_HasAttr")
def has_attr(node: Node, name: str) -> bool:
    return name in node.proto.attr


@export("TF_OperationGetNumAttrs")
def count_attrs(node: Node) -> int:
    return len(node.proto.attr)


@export("TF_OperationGetAttrNameLength")
def name_length(node: Node, place: int) -> int:
    return len(sorted(node.proto.attr)[place].encode()) if 0 <= place < len(node.proto.attr) else -1


@export("TF_OperationGetAttrName")
def get_name(node: Node, place: int, output: Pointer) -> None:
    output.put(memory.item(sorted(node.proto.attr), place, "attr").encode())


@export("TF_TensorFromProto")
def tensor_from_proto(buffer: Pointer, tensor: int) -> None:
    if not tensor:
        raise ValueError("The TF_Tensor is NULL.")
    native.headrace_replace_tensor(tensor, _new_tensor(TensorProto.FromString(buffer.contents())))
