"""Attr values, to and from AttrValue messages."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.protos.tensor import array_from_proto, array_to_proto, check_size, shape_from_proto, shape_to_proto

_REPEATED = 1 << 20  # A constant with this many copies of one value stores it once.
_REFERENCE = 100  # What a reference type adds to its element type's number.
_FIELDS = {"bool": "b", "int": "i", "float": "f", "str": "s", "bytes": "s", "DType": "type", "Shape": "shape"}
_OTHER_FIELDS = {"Array": "tensor", "Graph": "func"}
_LISTS = {
    "Bools": "bool",
    "Ints": "int",
    "Floats": "float",
    "Strings": "str",
    "ByteStrings": "bytes",
    "DTypes": "DType",
    "Shapes": "Shape",
}


def dtype_of(number: int) -> DType:
    try:
        return dtypes.as_dtype(number % _REFERENCE)
    except TypeError:
        raise NotImplementedError(f"headrace does not have the dtype numbered {number}") from None


def array_of(proto: Any) -> np.ndarray:
    """The value of a TensorProto from a file, whose declared size is not trusted."""
    dtype, shape = dtype_of(proto.dtype), shape_from_proto(proto.tensor_shape)
    if not dtype.is_numpy_compatible:
        raise NotImplementedError(f"headrace does not have constants of dtype {dtype.name}")
    size = math.prod(size or 0 for size in shape or ())
    if size:
        check_size(shape or (), dtype)
    if size >= _REPEATED and not proto.tensor_content:
        listed = [values for field, values in proto.ListFields() if field.name.endswith("_val")]
        if sum(map(len, listed)) <= 1:
            one = type(proto)()
            one.CopyFrom(proto)
            one.ClearField("tensor_shape")
            return np.broadcast_to(array_from_proto(one), shape)  # type: ignore[arg-type]
    return array_from_proto(proto)


_DECODERS: dict[str, Any] = {"type": dtype_of, "shape": shape_from_proto, "tensor": array_of, "func": lambda f: f.name}


def check_kind(node: str, name: str, value: Any, kind: str) -> None:
    """Raises ValueError unless the AttrValue holds what the annotation `kind` stands for."""
    found, wanted = value.WhichOneof("value"), _FIELDS.get(_LISTS.get(kind, kind)) or _OTHER_FIELDS.get(kind)
    if wanted is None or found == "placeholder" and name != "frame_name":  # `decode` refuses the other placeholders.
        return
    if kind in _LISTS:
        fits = found in (None, "list") and all(field.name == wanted for field, _ in value.list.ListFields())
    else:
        fits = found == wanted
    if not fits:
        raise ValueError(f"Node {node!r}: the attr {name!r} must be of type {type_name(kind)}.")


def decode(value: Any) -> Any:
    """The Python form of an AttrValue. A function is given by its name."""
    kind = value.WhichOneof("value")
    if kind is None:
        return ()
    if kind == "placeholder":
        raise NotImplementedError("headrace does not have functions whose attrs are set by their caller")
    if kind == "list":
        for field, items in value.list.ListFields():
            return tuple(map(_DECODERS[field.name], items) if field.name in _DECODERS else items)
        return ()
    return _DECODERS[kind](getattr(value, kind)) if kind in _DECODERS else getattr(value, kind)


def can_encode(kind: str) -> bool:
    return kind in _FIELDS or kind in _LISTS


def type_name(kind: str) -> str:
    """What an OpDef calls an attr's kind."""
    if kind in _LISTS:
        return f"list({type_name(_LISTS[kind])})"
    names = {"str": "string", "bytes": "string", "DType": "type", "Shape": "shape", "Array": "tensor", "Graph": "func"}
    return names.get(kind, kind)


def _stored(kind: str, value: Any) -> Any:
    if kind == "Shape":
        return shape_to_proto(value)
    return value.as_datatype_enum if kind == "DType" else value.encode() if isinstance(value, str) else value


def encode(target: Any, kind: str, value: Any) -> None:
    """Fills the AttrValue `target`. `kind` is the attr's annotation."""
    if kind in _LISTS:
        target.list.SetInParent()
        getattr(target.list, _FIELDS[_LISTS[kind]]).extend([_stored(_LISTS[kind], x) for x in value])
    elif kind == "Array":
        encode_array(target, value, dtypes.from_numpy(value.dtype))
    elif kind == "Arrays":
        target.list.SetInParent()
        target.list.tensor.extend(array_to_proto(x, dtypes.from_numpy(x.dtype)) for x in value)
    elif kind == "Shape":
        target.shape.CopyFrom(shape_to_proto(value))
    else:
        setattr(target, _FIELDS[kind], _stored(kind, value))


def encode_array(target: Any, array: np.ndarray, dtype: DType) -> None:
    """A scalar, or one value many times over, is stored as a list of one."""
    if array.size and not any(array.strides):
        target.tensor.CopyFrom(array_to_proto(array[(0,) * array.ndim + (...,)], dtype, array.shape, listed=True))
    else:
        target.tensor.CopyFrom(array_to_proto(array, dtype))
