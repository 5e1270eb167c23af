"""NumPy's dtypes and its rules of promotion, applied to tensors."""

from __future__ import annotations

import functools
import types
from typing import Any

import numpy as np

from headrace._src.api.arrays import cast
from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor

bool_, object_, string_, unicode_, inexact, iinfo = np.bool_, np.object_, np.bytes_, np.str_, np.inexact, np.iinfo
int8, int16, int32, int64 = np.int8, np.int16, np.int32, np.int64
uint8, uint16, uint32, uint64 = np.uint8, np.uint16, np.uint32, np.uint64
float16, float32, float64, complex64, complex128 = np.float16, np.float32, np.float64, np.complex64, np.complex128
e, pi, inf = np.e, np.pi, np.inf

options = types.SimpleNamespace(prefer_float32=False)
_PYTHON = {bool: dtypes.bool, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}


def to_dtype(dtype: Any) -> DType:
    """Also takes Python's own types, which mean what they do in NumPy."""
    return dtype if type(dtype) is DType else _PYTHON.get(dtype) or dtypes.as_dtype(dtype)


def _kind(dtype: DType) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating else int(not dtype.is_bool)


def promote_types(type1: Any, type2: Any) -> DType:
    """The smallest dtype that holds both."""
    a, b = to_dtype(type1), to_dtype(type2)
    if a is b:
        return a
    if dtypes.bfloat16 in (a, b):  # NumPy does not know it. Only float32 holds both it and another number type.
        other = b if a is dtypes.bfloat16 else a
        return dtypes.bfloat16 if other.size == 1 else promote_types(dtypes.float32, other)
    if dtypes.string in (a, b):
        raise TypeError(f"{a.name} and {b.name} have no common dtype.")
    return dtypes.from_numpy(np.promote_types(a.numpy, b.numpy))


def _collect(value: Any, firm: set[DType], weak: set[DType]) -> None:
    if type(value) in _PYTHON:
        weak.add(dtypes.float32 if type(value) is float and options.prefer_float32 else _PYTHON[type(value)])
    elif isinstance(value, (list, tuple, range)):
        for item in value:
            _collect(item, firm, weak)
    elif isinstance(value, (type, DType, np.dtype)):
        firm.add(to_dtype(value))
    else:
        firm.add(dtypes.as_dtype(value.dtype) if hasattr(value, "dtype") else convert_to_tensor(value).dtype)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype of an operation's result. A Python number takes an array's dtype if it is of no higher kind."""
    firm: set[DType] = set()
    weak: set[DType] = set()
    _collect(arrays_and_dtypes, firm, weak)
    loose = max(weak, key=_kind, default=dtypes.bool if firm else dtypes.float64)
    if not firm:
        return loose
    dtype = functools.reduce(promote_types, sorted(firm, key=_kind, reverse=True))
    if _kind(loose) <= _kind(dtype):
        return dtype
    return promote_types(dtype, dtypes.complex64 if dtype.is_floating else loose)


def _holds_tensor(value: Any) -> bool:
    return any(map(_holds_tensor, value)) if isinstance(value, (list, tuple)) else hasattr(value, "__tf_tensor__")


def asarray(a: Any, dtype: Any = None) -> Any:
    """Converts to a tensor by NumPy's rules: Python's ints and floats take 64 bits, and `dtype` casts."""
    if hasattr(a, "__tf_tensor__"):
        return convert_to_tensor(a) if dtype is None else cast(a, to_dtype(dtype))
    dtype = result_type(a) if dtype is None else to_dtype(dtype)
    if _holds_tensor(a):
        return raw.Pack([asarray(item, dtype) for item in a])
    if dtype is not dtypes.string:
        a = np.asarray(a, dtype.numpy) if type(a) is int else np.asarray(a)  # An int that does not fit is an error.
    return convert_to_tensor(a, dtype)


def promoted(*values: Any) -> list[Any]:
    """The values as tensors of their common dtype."""
    dtype = result_type(*values)
    return [asarray(value, dtype) for value in values]


def inexact_values(*values: Any) -> list[Any]:
    """The same, but integers and bools become float64."""
    dtype = result_type(*values)
    return [asarray(value, dtype if _kind(dtype) > 1 else dtypes.float64) for value in values]


def finfo(dtype: Any) -> Any:
    """The limits and precision of a float dtype."""
    if to_dtype(dtype) is dtypes.bfloat16:
        import ml_dtypes

        return ml_dtypes.finfo(ml_dtypes.bfloat16)
    return np.finfo(to_dtype(dtype).numpy)


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """Whether the first dtype is the second, or one of its kind."""
    first, second = (arg.numpy if isinstance(arg, DType) else arg for arg in (arg1, arg2))
    return np.issubdtype(first, second)


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex."""
    return result_type(x).is_complex


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def isscalar(num: Any) -> bool:
    """Whether the rank is 0."""
    return asarray(num).ndim == 0


ndarray = Tensor
