"""TensorFlow's element types, their NumPy forms, and the sets of them that ops accept."""

from __future__ import annotations

import builtins
import functools
from typing import Any

import numpy as np

_BY_KEY: dict[object, DType] = {}


class DType:
    """The type of a tensor's elements. There is one object for each type."""

    name: str
    as_datatype_enum: int
    is_bool: builtins.bool
    is_integer: builtins.bool
    is_unsigned: builtins.bool
    is_floating: builtins.bool
    is_complex: builtins.bool
    is_quantized: builtins.bool
    is_numeric: builtins.bool
    is_numpy_compatible: builtins.bool
    _storage: str

    def __new__(cls, type_enum: Any) -> DType:
        return as_dtype(type_enum)

    @functools.cached_property
    def numpy(self) -> np.dtype:
        """The NumPy dtype of the array inside a tensor."""
        if self is bfloat16 or self in NARROW:
            import ml_dtypes  # Slow to import, so only programs that use these types pay for it.

            return np.dtype(getattr(ml_dtypes, self.name))
        return np.dtype(self._storage)

    @property
    def as_numpy_dtype(self) -> Any:
        return self.numpy.type

    @property
    def base_dtype(self) -> DType:
        return self

    @property
    def real_dtype(self) -> DType:
        return as_dtype(np.finfo(self.numpy).dtype) if self.is_complex else self

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    def _range(self, end: str) -> Any:
        if self in NARROW:
            import ml_dtypes

            return getattr((ml_dtypes.iinfo if self.is_integer else ml_dtypes.finfo)(self.as_numpy_dtype), end)
        if self.is_integer or self.is_quantized:
            return getattr(np.iinfo(self.numpy), end)
        if self is bfloat16:
            return self.as_numpy_dtype(float.fromhex("0x1.FEp127") * (1 if end == "max" else -1))
        if self.is_floating:
            return getattr(np.finfo(self.numpy), end)
        raise TypeError(f"Cannot find the {end}imum value of {self!r}.")

    @property
    def min(self) -> Any:
        return self._range("min")

    @property
    def max(self) -> Any:
        return self._range("max")

    @property
    def limits(self) -> tuple[Any, Any]:
        """The range of an image's intensities in this type."""
        return (0, self.max) if self.is_integer else (0, 1)

    def is_compatible_with(self, other: Any) -> builtins.bool:
        return self is as_dtype(other)

    def is_subtype_of(self, other: Any) -> builtins.bool:
        return self == other

    def most_specific_common_supertype(self, types: Any) -> DType | None:
        return self if all(self == other for other in types) else None

    def __eq__(self, other: object) -> builtins.bool:
        if type(other) is DType or other is None:
            return self is other
        try:
            return self is as_dtype(other)
        except TypeError:
            return False

    def __hash__(self) -> int:
        return self.as_datatype_enum

    def __int__(self) -> int:
        return self.as_datatype_enum

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"


def _define(name: str, enum: int, kind: str, storage: str = "") -> DType:
    dtype = object.__new__(DType)
    dtype.name, dtype.as_datatype_enum, dtype._storage = name, enum, storage or name
    dtype.is_bool = kind == "bool"
    dtype.is_integer = kind in ("signed", "unsigned")
    dtype.is_unsigned = kind == "unsigned"
    dtype.is_floating = kind == "float"
    dtype.is_complex = kind == "complex"
    dtype.is_quantized = kind == "quantized"
    dtype.is_numeric = kind not in ("bool", "string", "handle")
    dtype.is_numpy_compatible = kind != "handle"
    _BY_KEY[name] = _BY_KEY[enum] = dtype
    return dtype


def as_dtype(type_value: Any) -> DType:
    """Returns the DType for a DType, a name, an enum value, or a NumPy or Python type."""
    if type(type_value) is DType:
        return type_value
    try:
        if isinstance(type_value, (str, int)) or type_value is float:
            return _BY_KEY[type_value]
        if type_value is not None:
            return from_numpy(np.dtype(type_value))
    except (KeyError, TypeError, ValueError):
        pass
    raise TypeError(f"Cannot convert the argument `type_value`: {type_value!r} to a TensorFlow DType.")


@functools.cache
def from_numpy(dtype: np.dtype) -> DType:
    if dtype.kind in "OSUT":
        return string
    if dtype.name not in _BY_KEY:
        raise TypeError(f"NumPy's {dtype} has no TensorFlow DType.")
    return _BY_KEY[dtype.name]


float32 = _define("float32", 1, "float")
float64 = _define("float64", 2, "float")
int32 = _define("int32", 3, "signed")
uint8 = _define("uint8", 4, "unsigned")
int16 = _define("int16", 5, "signed")
int8 = _define("int8", 6, "signed")
string = _define("string", 7, "string", "object")
complex64 = _define("complex64", 8, "complex")
int64 = _define("int64", 9, "signed")
bool = _define("bool", 10, "bool")
qint8 = _define("qint8", 11, "quantized", "int8")
quint8 = _define("quint8", 12, "quantized", "uint8")
qint32 = _define("qint32", 13, "quantized", "int32")
bfloat16 = _define("bfloat16", 14, "float")
qint16 = _define("qint16", 15, "quantized", "int16")
quint16 = _define("quint16", 16, "quantized", "uint16")
uint16 = _define("uint16", 17, "unsigned")
complex128 = _define("complex128", 18, "complex")
float16 = _define("float16", 19, "float")
resource = _define("resource", 20, "handle", "object")
variant = _define("variant", 21, "handle", "object")
uint32 = _define("uint32", 22, "unsigned")
uint64 = _define("uint64", 23, "unsigned")
float8_e5m2 = _define("float8_e5m2", 24, "float")
float8_e4m3fn = _define("float8_e4m3fn", 25, "float")
float8_e4m3fnuz = _define("float8_e4m3fnuz", 26, "float")
float8_e4m3b11fnuz = _define("float8_e4m3b11fnuz", 27, "float")
float8_e5m2fnuz = _define("float8_e5m2fnuz", 28, "float")
int4 = _define("int4", 29, "signed")
uint4 = _define("uint4", 30, "unsigned")
int2 = _define("int2", 31, "signed")
uint2 = _define("uint2", 32, "unsigned")
float4_e2m1fn = _define("float4_e2m1fn", 33, "float")
_BY_KEY.update({"half": float16, "float": float32, "double": float64, float: float32})

# A Python value whose natural type is not in a set is tried as the set's first type.
INDEX = (int32, int64)
SIGNED = (int32, int64, int8, int16)
INTEGERS = (*SIGNED, uint8, uint16, uint32, uint64)
FLOATS = (float32, float64, float16, bfloat16)
COMPLEX = (complex64, complex128)
INEXACT = FLOATS + COMPLEX
REAL = FLOATS + INTEGERS
NUMBERS = REAL + COMPLEX
QUANTIZED = frozenset((qint8, quint8, qint16, quint16, qint32))
# These are stored, moved and cast, and have no arithmetic. Each element takes a byte.
NARROW = frozenset(
    (float8_e5m2, float8_e4m3fn, float8_e4m3fnuz, float8_e4m3b11fnuz, float8_e5m2fnuz, float4_e2m1fn,
     int4, uint4, int2, uint2)
)  # fmt: skip
