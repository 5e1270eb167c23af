"""The messages for a tensor, its shape and its dtype, and their conversion to and from arrays."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.protos.schema import Enum, define, lookup

_DTYPES = """INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16
    QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ
    FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN"""
MAX_TENSOR_BYTES = 1 << 31  # No message is larger, so only a tensor whose last value repeats can claim more.
_PLAIN = [f"DT_{name}={number}" for number, name in enumerate(_DTYPES.split())]
_REFERENCES = [f"DT_{name}_REF={100 + number}" for number, name in enumerate(_DTYPES.split()) if number]

_TYPES = define(
    __name__,
    {
        "DataType": Enum(" ".join(_PLAIN + _REFERENCES)),
        "TensorShapeProto": "dim=2:Dim* unknown_rank=3:bool",
        "TensorShapeProto.Dim": "size=1:int64 name=2:string",
        "TensorProto": """dtype=1:DataType tensor_shape=2:TensorShapeProto version_number=3:int32
            tensor_content=4:bytes float_val=5:float* double_val=6:double* int_val=7:int32* string_val=8:bytes*
            scomplex_val=9:float* int64_val=10:int64* bool_val=11:bool* dcomplex_val=12:double* half_val=13:int32*
            resource_handle_val=14:ResourceHandleProto* variant_val=15:VariantTensorDataProto* uint32_val=16:uint32*
            uint64_val=17:uint64* float8_val=18:bytes""",
        "ResourceHandleProto": """device=1:string container=2:string name=3:string hash_code=4:uint64
            maybe_type_name=5:string dtypes_and_shapes=6:DtypeAndShape*""",
        "ResourceHandleProto.DtypeAndShape": "dtype=1:DataType shape=2:TensorShapeProto",
        "VariantTensorDataProto": "type_name=1:string metadata=2:bytes tensors=3:TensorProto*",
    },
)
__getattr__ = lookup(__name__, _TYPES)
DataType, TensorShapeProto, TensorProto = _TYPES["DataType"], _TYPES["TensorShapeProto"], _TYPES["TensorProto"]
VariantTensorDataProto = _TYPES["VariantTensorDataProto"]

# The field that lists a dtype's values, and the NumPy type of the numbers in it. Other dtypes use `int_val`.
_LISTS = {
    "float32": ("float_val", "f4"), "float64": ("double_val", "f8"), "int64": ("int64_val", "i8"),
    "complex64": ("scomplex_val", "f4"), "complex128": ("dcomplex_val", "f8"), "bool": ("bool_val", "?"),
    "float16": ("half_val", "u2"), "bfloat16": ("half_val", "u2"), "uint32": ("uint32_val", "u4"),
    "uint64": ("uint64_val", "u8"),
}  # fmt: skip


def shape_to_proto(shape: Shape) -> Any:
    if shape is None:
        return TensorShapeProto(unknown_rank=True)
    return TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in shape])


def shape_from_proto(proto: Any) -> Shape:
    return None if proto.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in proto.dim)


def array_to_proto(array: np.ndarray, dtype: DType, shape: Shape = None, listed: bool = False) -> Any:
    """With `listed`, numbers go in their dtype's own field, where the last one repeats to fill `shape`."""
    proto = TensorProto(dtype=dtype.as_datatype_enum)
    proto.tensor_shape.CopyFrom(shape_to_proto(array.shape if shape is None else shape))
    if dtype is dtypes.string:
        proto.string_val.extend(array.ravel().tolist())
    elif listed and dtype.is_floating and dtype.size == 1:
        proto.float8_val = array.tobytes()
    elif listed:
        field, storage = _LISTS.get(dtype.name, ("int_val", dtype.numpy))
        getattr(proto, field).extend(array.flatten().view(storage).tolist())
    else:
        proto.tensor_content = array.tobytes()
    return proto


def check_size(shape: Any, dtype: DType) -> None:
    if math.prod(shape) * np.dtype(dtype.numpy).itemsize > MAX_TENSOR_BYTES:
        raise ValueError(f"A TensorProto of shape {list(shape)} is over the limit of {MAX_TENSOR_BYTES} bytes.")


def array_from_proto(proto: Any) -> np.ndarray:
    """Returns a new array. Raises ValueError if the values do not fit the shape."""
    dtype = dtypes.as_dtype(proto.dtype)
    shape: Any = shape_from_proto(proto.tensor_shape)
    if not dtype.is_numpy_compatible:
        raise TypeError(f"A TensorProto of dtype {dtype.name} has no NumPy form.")
    if shape is None or None in shape:
        raise ValueError("A TensorProto's shape must be fully defined.")
    check_size(shape, dtype)
    if dtype is dtypes.string:
        if proto.tensor_content:
            return np.array(_unpack_strings(proto.tensor_content, math.prod(shape)), object).reshape(shape)
        values = np.array(list(proto.string_val), object)
    elif content := proto.tensor_content:
        if dtype is dtypes.bool:  # Compiled code relies on a true byte being 1.
            return np.frombuffer(content, np.uint8).reshape(shape).astype(bool)
        return np.frombuffer(content, dtype.numpy).reshape(shape).copy()
    elif dtype.is_floating and dtype.size == 1:
        values = np.frombuffer(proto.float8_val, dtype.numpy)
    else:
        field, storage = _LISTS.get(dtype.name, ("int_val", dtype.numpy))
        values = np.array(getattr(proto, field)).astype(storage).view(dtype.numpy)
    result = np.full(math.prod(shape), b"" if dtype is dtypes.string else 0, dtype.numpy)
    if values.size > result.size:
        raise ValueError(f"A TensorProto of shape {list(shape)} cannot hold {values.size} values.")
    if values.size:
        result[: values.size], result[values.size :] = values, values[-1:]
    return result.reshape(shape)


def _unpack_strings(content: bytes, count: int) -> list[bytes]:
    """Reads every string's length as a varint, and then the strings end to end."""
    lengths, position = [], 0
    for _ in range(count):
        length = shift = 0
        while not shift or content[position - 1] & 128:
            if position == len(content) or shift > 63:
                raise ValueError("The strings of a TensorProto do not match their lengths.")
            length |= (content[position] & 127) << shift
            position, shift = position + 1, shift + 7
        lengths.append(length)
    ends = list(itertools.accumulate(lengths, initial=position))
    if ends[-1] != len(content):
        raise ValueError("The strings of a TensorProto do not match their lengths.")
    return [content[start:end] for start, end in zip(ends, ends[1:])]
