"""What C's pointers stand for: our objects, arrays in the caller's memory, buffers and tensors."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import struct
import sys
from collections.abc import Iterable, Sequence
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from headrace._src.base import dtypes, errors
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape

# The struct module's codes for C's types. Any other is a pointer.
FORMATS = {
    "void": "B", "char": "B", "unsigned char": "B", "TF_Bool": "B", "bool": "?", "int": "i", "int32_t": "i",
    "unsigned int": "I", "int64_t": "q", "uint64_t": "Q", "size_t": "N", "float": "f", "TF_DataType": "i",
    "TF_AttrType": "i", "TFE_ContextDevicePlacementPolicy": "i", "TF_Output": "Pi0P", "TF_Input": "Pi0P",
    "TF_Buffer": "PNP", "TF_StringView": "PN", "TF_AttrMetadata": "Bqiq", "TF_WhileParams": "iPPPiPPPP",
    "TF_InputRange_Args": "NPiiP",
}  # fmt: skip
_NATIVE: dict[str, tuple[Any, ...]] = {
    "headrace_log": (None, c_char_p), "headrace_new_tensor": (c_void_p, c_int, c_char_p, c_int),
    "headrace_share_tensor": (c_void_p, c_void_p), "headrace_replace_tensor": (None, c_void_p, c_void_p),
    "TF_SetStatus": (None, c_void_p, c_int, c_char_p), "TF_GetCode": (c_int, c_void_p),
    "TF_Message": (c_char_p, c_void_p), "TF_NewStatus": (c_void_p,), "TF_DeleteStatus": (None, c_void_p),
    "TF_NewBufferFromString": (c_void_p, c_char_p, c_size_t), "TF_DeleteTensor": (None, c_void_p),
    "TF_NewTensor": (c_void_p, c_int, c_void_p, c_int, c_void_p, c_size_t, c_void_p, c_void_p),
    "TF_TensorType": (c_int, c_void_p), "TF_NumDims": (c_int, c_void_p), "TF_Dim": (c_int64, c_void_p, c_int),
    "TF_TensorData": (c_void_p, c_void_p), "TF_TensorByteSize": (c_size_t, c_void_p),
    "TF_TensorMaybeMove": (c_void_p, c_void_p), "TF_StringCopy": (None, c_void_p, c_char_p, c_size_t),
    "TF_StringGetDataPointer": (c_void_p, c_void_p), "TF_StringGetSize": (c_size_t, c_void_p),
    "strdup": (c_void_p, c_char_p), "free": (None, c_void_p),
}  # fmt: skip
_STRING_SIZE = 24
native: Any = SimpleNamespace()  # The functions of `_NATIVE`, once a library is attached.
# All of memory, so that reading an address makes no object.
MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(0)).cast("B")
_live: dict[int, Object] = {}
_addresses = itertools.count(1 << 12, 16)  # Never reused, so a pointer to what was deleted is recognised.
_T = TypeVar("_T", bound="Object")


def bind(library: ctypes.PyDLL) -> None:
    for name, (result, *parameters) in _NATIVE.items():
        function = vars(native).setdefault(name, getattr(library, name))
        function.restype, function.argtypes = result, parameters


class Object:
    """Something that C holds by an opaque pointer. It lives from when C is first given it until `release`."""

    _address = 0
    failure: Exception | None = None  # See `calls.export`.

    @property
    def address(self) -> int:
        if not self._address:
            self._address = vars(self).setdefault("_address", next(_addresses))
            _live[self._address] = self
        return self._address

    def release(self) -> None:
        _live.pop(self._address, None)

    @classmethod
    def at(cls: type[_T], address: int) -> _T:
        found = _live.get(address)
        if not isinstance(found, cls):
            raise ValueError(f"The {cls.__name__} is {'deleted, or is something else' if address else 'NULL'}.")
        return found


def address_of(value: Any) -> Any:
    """What C gets for one field. Whoever gives bytes keeps them alive."""
    if type(value) is int:
        return value
    if isinstance(value, Object):
        return value.address
    if isinstance(value, bytes):
        return ctypes.cast(c_char_p(value), c_void_p).value
    return 0 if value is None else value


@functools.cache
def layout_of(kind: str) -> struct.Struct:
    return struct.Struct(FORMATS.get(kind, "P"))


def packed(kind: str, values: Iterable[Any]) -> bytes:
    """An array of the C type `kind`. A struct is given as a tuple."""
    pack = layout_of(kind).pack
    return b"".join([pack(*map(address_of, x)) if isinstance(x, tuple) else pack(address_of(x)) for x in values])


class Pointer:
    """A parameter that points to values of the C type `kind`."""

    __slots__ = ("address", "kind", "name")

    def __init__(self, name: str, kind: str, address: int) -> None:
        self.name, self.kind, self.address = name, kind, address

    def __bool__(self) -> bool:
        return self.address != 0

    def _span(self, size: int) -> memoryview:
        if size < 0 or size and not self.address or self.address + size >= sys.maxsize:
            raise ValueError(f"`{self.name}` {'has a negative length' if self.address or size < 0 else 'is NULL'}.")
        return MEMORY[self.address : self.address + size]

    def bytes(self, size: int) -> Any:
        return self._span(size).tobytes()

    def read(self, count: int = 1) -> list[Any]:
        if not count:
            return []
        layout = layout_of(self.kind)
        items = layout.iter_unpack(self._span(count * layout.size))
        return list(items) if len(layout.format) > 1 else [item for (item,) in items]

    def objects(self, kind: type[_T], count: int) -> list[_T]:
        return list(map(kind.at, self.read(count)))

    def pointers(self, count: int) -> list[Pointer]:
        return [Pointer(self.name, self.kind[:-1], address) for address in self.read(count)]

    def texts(self, count: int) -> list[str]:
        return [text_at(address, self.name) for address in self.read(count)]

    def shape(self, rank: int) -> Shape:
        """Reads dimensions, where -1 is unknown."""
        if rank < 0:
            return None
        if min(sizes := self.read(rank), default=0) < -1:
            raise ValueError(f"{sizes} is not a shape.")
        return tuple(None if size < 0 else size for size in sizes)

    def put(self, data: Any) -> None:
        self._span(len(data))[:] = data

    def write(self, values: Iterable[Any], limit: int | None = None) -> int:
        """Writes at most `limit` of the values, and returns how many that was."""
        values = list(values)[: None if limit is None else max(limit, 0)]
        self.put(packed(self.kind, values))
        return len(values)

    def contents(self) -> Any:
        """The bytes of the TF_Buffer that this points to."""
        ((data, size, _),) = self.read()
        return Pointer(f"{self.name}->data", "void", data).bytes(size)

    def fill(self, message: Any) -> None:
        """Puts a message, or bytes, in the empty TF_Buffer that this points to."""
        if self.read()[0][0]:
            raise ValueError(f"`{self.name}` must be an empty TF_Buffer.")
        made = Pointer("buffer", "TF_Buffer", new_buffer(message))
        self.write(made.read())
        native.free(made.address)


def text_at(address: int, name: str) -> str:
    if not address:
        raise ValueError(f"`{name}` is NULL.")
    return ctypes.string_at(address).decode(errors="surrogateescape")


def item(values: Sequence[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(values):
        raise errors.OutOfRangeError.of(f"There is no {what} {index}: there are {len(values)}.")
    return values[index]


def new_buffer(message: Any) -> int:
    data = message if isinstance(message, bytes) else message.SerializeToString(deterministic=True)
    return native.TF_NewBufferFromString(data, len(data))


def sizes_of(shape: Shape) -> list[int]:
    return [-1 if size is None else size for size in shape or ()]


def data_type(number: int) -> DType:
    """The dtype of a TF_Tensor."""
    try:
        dtype = dtypes.as_dtype(number)
    except TypeError:
        raise ValueError(f"{number} is not a data type that headrace has.") from None
    if not dtype.is_numpy_compatible:
        raise NotImplementedError(f"A TF_Tensor cannot hold a {dtype.name}.")
    return dtype


def allocate(dtype: DType, shape: Sequence[int]) -> int:
    """Returns a new TF_Tensor, whose numbers are not yet set."""
    if min(shape, default=0) < 0:
        raise ValueError(f"{list(shape)} is not the shape of a tensor.")
    number = data_type(dtype.as_datatype_enum).as_datatype_enum
    tensor = native.headrace_new_tensor(number, struct.pack(f"{len(shape)}q", *shape), len(shape))
    if not tensor:
        raise MemoryError(f"There is no room for a {dtype.name} tensor of shape {list(shape)}.")
    return tensor


def _array_at(address: int, shape: Sequence[int], dtype: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, MEMORY[address:])


def new_tensor(array: Any, dtype: DType) -> int:
    """Returns a TF_Tensor with a copy of the array."""
    tensor = allocate(dtype, array.shape)
    data = native.TF_TensorData(tensor)
    if dtype is dtypes.string:
        for place, item in enumerate(array.flat):
            native.TF_StringCopy(data + place * _STRING_SIZE, item, len(item))
    else:
        _array_at(data, array.shape, dtype.numpy)[...] = array
    return tensor


class _Owner:
    """Deletes a TF_Tensor when the last array over its memory goes."""

    def __init__(self, tensor: int, data: int, size: int) -> None:
        self._tensor, self._delete = tensor, native.TF_DeleteTensor
        self.__array_interface__ = {"shape": (size,), "typestr": "u1", "data": (data, False), "version": 3}

    def __del__(self) -> None:
        self._delete(self._tensor)


def read_tensor(tensor: int, share: bool = False) -> tuple[np.ndarray, DType]:
    """A copy of a TF_Tensor's value. With `share`, its very memory, which nothing else may write to again."""
    if not tensor:
        raise ValueError("The TF_Tensor is NULL.")
    dtype, data = data_type(native.TF_TensorType(tensor)), native.TF_TensorData(tensor) or 0
    shape = tuple([native.TF_Dim(tensor, axis) for axis in range(native.TF_NumDims(tensor))])
    size = math.prod(shape) * (_STRING_SIZE if dtype is dtypes.string else dtype.size)
    if size > native.TF_TensorByteSize(tensor):
        raise ValueError(f"The tensor's {native.TF_TensorByteSize(tensor)} bytes are too few for shape {list(shape)}.")
    if dtype is dtypes.string:
        places = range(data, data + size, _STRING_SIZE)
        items = [ctypes.string_at(native.TF_StringGetDataPointer(x), native.TF_StringGetSize(x)) for x in places]
        return np.array(items, object).reshape(shape), dtype
    if dtype is dtypes.bool:  # Any byte but zero is true.
        return _array_at(data, shape, np.uint8).astype(bool), dtype
    if share and size:
        owner = _Owner(native.headrace_share_tensor(tensor), data, size)
        return np.asarray(owner).view(dtype.numpy).reshape(shape), dtype
    return _array_at(data, shape, dtype.numpy).copy(), dtype
