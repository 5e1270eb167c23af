"""TensorFlow's rules for turning Python and NumPy values into tensors."""

from __future__ import annotations

import collections
import itertools
from array import array as python_array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Dimension, TensorShape
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor, Tensor

_CONVERTERS: list[tuple[int, Any, Callable[..., Any]]] = []
_SEQUENCES = (list, tuple, range, TensorShape, collections.deque, bytearray, python_array)
_KIND_OF = {bool: "b", int: "i", float: "f", complex: "c", str: "S", bytes: "S", Dimension: "i"}
_NATURAL = {
    "b": dtypes.bool,
    "i": dtypes.int32,
    "f": dtypes.float32,
    "c": dtypes.complex128,
    "S": dtypes.string,
}
_SCALARS: dict[tuple[Any, ...], EagerTensor] = {}


class Composite:
    """A base for values made of several tensors, which never convert to one by accident."""

    __slots__ = ()


def register_tensor_conversion_function(
    base_type: Any, conversion_func: Callable[..., Any], priority: int = 100
) -> None:
    """Makes `conversion_func(value, dtype=, name=, as_ref=)` convert instances of `base_type`."""
    if not callable(conversion_func):
        raise TypeError(f"`conversion_func` must be callable, got {conversion_func!r}.")
    _CONVERTERS.append((priority, base_type, conversion_func))
    _CONVERTERS.sort(key=lambda entry: entry[0])


def convert_to_tensor(value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None) -> Any:
    """Returns `value` as a tensor. `dtype` is required of the result; `dtype_hint` is only preferred."""
    if dtype is not None:
        dtype = dtypes.as_dtype(dtype)
    elif isinstance(value, Tensor):
        return value
    elif dtype_hint is not None:
        try:
            return _convert(value, dtypes.as_dtype(dtype_hint), name)
        except (TypeError, ValueError):
            pass
    if dtype is not None and _holds_tensor(value):
        return _pack_as(value, dtype, name)
    tensor = _convert(value, dtype, name)
    if dtype is not None and tensor.dtype is not dtype:
        raise ValueError(
            f"Tensor conversion requested dtype {dtype.name} for Tensor with dtype {tensor.dtype.name}: {tensor!r}"
        )
    return tensor


def _convert(value: Any, dtype: DType | None, name: str | None) -> Any:
    if hasattr(type(value), "__tf_tensor__"):
        return value.__tf_tensor__(dtype, name)
    for _, base_type, function in _CONVERTERS:
        if isinstance(value, base_type):
            tensor = function(value, dtype=dtype, name=name, as_ref=False)
            if tensor is not NotImplemented:
                return tensor
    if _holds_tensor(value):
        return raw.Pack(convert_all(value, dtype), name=name)
    return from_array(*to_array(value, dtype), name)


def _holds_tensor(value: Any) -> bool:
    if not isinstance(value, (list, tuple)) or _KIND_OF.keys() >= set(map(type, value)):
        return False
    return any(hasattr(kind, "__tf_tensor__") for kind in _leaves(value)[1])


def _pack_as(value: Any, dtype: DType, name: str | None = None) -> Any:
    """Tensors within a list are cast to a required dtype, though a lone tensor never is."""
    if _holds_tensor(value):
        return raw.Pack([_pack_as(item, dtype) for item in value], name=name)
    tensor = convert_to_tensor(value, None if hasattr(type(value), "__tf_tensor__") else dtype)
    return tensor if tensor.dtype is dtype else raw.Cast(tensor, dtype)


def convert_all(values: Sequence[Any], dtype: DType | None = None) -> list[Any]:
    """Converts values that should share a type: that of the first tensor among them, unless given."""
    dtype = dtype or _dtype_within(values)
    return [convert_to_tensor(value, dtype_hint=dtype) for value in values]


def _dtype_within(value: Any) -> DType | None:
    if isinstance(value, (list, tuple)):
        return next(filter(None, map(_dtype_within, value)), None)
    return dtypes.as_dtype(value.dtype) if hasattr(type(value), "__tf_tensor__") else None


def operand(value: Any, sibling: Any, allowed: Sequence[DType] | None, insist: bool = True) -> Any:
    """Converts an op's input, preferring the type of a `sibling` input, then one that is `allowed`.

    With `insist`, a Python value that cannot take its sibling's type is a TypeError. Otherwise the op reports it.
    """
    kind = type(value)
    if kind is float or kind is int:
        dtype = getattr(sibling, "dtype", None)
        if type(dtype) is DType and state.graph is None and value:  # 0.0 and -0.0 would share a key.
            key = (value, kind, dtype.as_datatype_enum)
            tensor = _SCALARS.get(key)
            if tensor is not None:
                return tensor
            if (tensor := convert_to_tensor(value, dtype_hint=dtype)).dtype is dtype:
                if len(_SCALARS) > 1000:
                    _SCALARS.clear()
                _SCALARS[key] = tensor
                return tensor
    elif hasattr(kind, "__tf_tensor__"):
        return value.__tf_tensor__(None, None)
    hint = _dtype_within(sibling)
    if allowed and allowed[0].is_integer and _holds_tensor(value):  # A shape or indices, listed as tensors.
        own = _dtype_within(value)
        if hint is not None and hint is not own or own not in allowed:
            return _pack_as(value, hint or allowed[0])
    if hint is not None and insist:
        tensor = convert_to_tensor(value, dtype_hint=hint)
        if tensor.dtype is not hint and not _holds_tensor(value):
            raise TypeError(f"Cannot convert {value!r:.200} to EagerTensor of dtype {hint.name}")
        return tensor
    if hint is None and allowed and not hasattr(value, "dtype") and _dtype_within(value) is None:
        natural = convert_to_tensor(value)
        if natural.dtype in allowed:
            return natural
        hint = allowed[0]
    return convert_to_tensor(value, dtype_hint=hint or (allowed[0] if allowed and len(allowed) == 1 else None))


def from_array(array: np.ndarray, dtype: DType, name: str | None = None) -> Any:
    """Wraps an array that nothing will write to: an eager tensor, or a Const in the current graph."""
    if state.graph is None:
        return EagerTensor(array, dtype)
    return raw.Const(value=array, dtype=dtype, name=name)


def to_array(value: Any, dtype: DType | None = None) -> tuple[np.ndarray, DType]:
    """Returns a new array for a value that holds no symbolic tensor, and its dtype."""
    if (plain := _from_plain(value, dtype)) is not None:
        return plain
    try:
        return _to_array(value, dtype)
    except MemoryError as error:
        raise errors.out_of_memory(error) from None


def _to_array(value: Any, dtype: DType | None) -> tuple[np.ndarray, DType]:
    if isinstance(value, Composite):
        raise ValueError(f"Cannot convert a {type(value).__name__} to a Tensor.")
    if type(value) in _KIND_OF or isinstance(value, _SEQUENCES) or not hasattr(value, "__array__"):
        return _from_python(value, dtype)
    array = np.asarray(value)
    if array.dtype.kind in "OT":
        if array.size and not isinstance(array.flat[0], (str, bytes)):
            raise ValueError(f"Failed to convert a NumPy array holding {type(array.flat[0]).__name__} to a Tensor.")
        return _strings(array.ravel().tolist(), array.shape, dtype)
    natural = dtypes.from_numpy(array.dtype)
    if natural is dtypes.string:
        return _strings(array.ravel().tolist(), array.shape, dtype)
    if dtype is not None and not (dtype.is_numeric or dtype.is_bool) and array.size:
        raise TypeError(f"Cannot convert an array of {natural.name} to a tensor of dtype {dtype.name}")
    return _cast(array, dtype or natural), dtype or natural


def _from_plain(value: Any, dtype: DType | None) -> tuple[np.ndarray, DType] | None:
    """A short path for what programs convert most: a float of ordinary size, an int, or a row of ints."""
    kind = type(value)
    if kind is float and (dtype is None or dtype is dtypes.float32) and -3e38 < value < 3e38:
        return np.array(value, np.float32), dtypes.float32
    integers = kind is int or (kind is tuple or kind is list) and set(map(type, value)) == {int}
    if integers and (dtype is None or dtype is dtypes.int32 or dtype is dtypes.int64):
        try:
            return np.array(value, (dtype or dtypes.int32).numpy), dtype or dtypes.int32
        except OverflowError:
            pass
    return None


def _cast(array: np.ndarray, dtype: DType) -> np.ndarray:
    if array.dtype == dtype.numpy:
        return array.copy()
    with np.errstate(all="ignore"):
        return (array if dtype.is_complex else array.real).astype(dtype.numpy, order="C")


def _leaves(value: Any) -> tuple[list[Any], set[type], list[int] | None]:
    """Flattens nested sequences a level at a time. The shape is None if they are not rectangular."""
    level, even = [value], True
    shape: list[int] = []
    while True:
        kinds = set(map(type, level))
        nested = [issubclass(kind, _SEQUENCES) for kind in kinds]
        if not any(nested):
            return level, kinds, shape if even else None
        if not all(nested):
            level = [item if isinstance(item, _SEQUENCES) else _rows(item) for item in level]
        even = even and len(set(map(len, level))) == 1 and not any(type(x) is _Lone for x in level)
        shape.append(len(level[0]))
        level = list(itertools.chain.from_iterable(level))


class _Lone(tuple):
    """A scalar found beside sequences."""


def _rows(item: Any) -> Sequence[Any]:
    return list(item) if isinstance(item, np.ndarray) and item.ndim else _Lone([item])


def _from_python(value: Any, dtype: DType | None) -> tuple[np.ndarray, DType]:
    leaves, types, shape = _leaves(value)
    if shape is None:
        raise ValueError("Can't convert non-rectangular Python sequence to Tensor.")
    kinds = set()
    typed: list[np.dtype] = []
    for kind in types:
        if hasattr(kind, "__array__") and not issubclass(kind, (str, bytes)):
            typed += {np.asarray(leaf).dtype for leaf in leaves if type(leaf) is kind}
        elif (base := next((base for base in _KIND_OF if issubclass(kind, base)), None)) is not None:
            kinds.add(_KIND_OF[base])
        elif isinstance(value, TensorShape):
            raise ValueError(f"Cannot convert a partially known TensorShape {value} to a Tensor.")
        else:
            hint = " If None is an unknown size from `x.shape`, use `tf.shape(x)`." if kind is type(None) else ""
            raise ValueError(f"Attempt to convert a value with an unsupported type ({kind}) to a Tensor.{hint}")
    if typed:
        try:
            array = np.array([np.asarray(leaf) for leaf in leaves])
        except ValueError:
            raise ValueError("Can't convert non-rectangular Python sequence to Tensor.") from None
        return to_array(array.reshape(*shape, *array.shape[1:]), dtype or _listed_dtype(leaves, array))
    if len(kinds) > 1 and ("S" in kinds or dtype is None and type(leaves[0]) is bool):
        raise ValueError("Can't convert Python sequence with mixed types to Tensor.")
    if kinds == {"S"}:
        return _strings(leaves, shape, dtype)
    if not leaves:
        dtype = dtype or (dtypes.int32 if isinstance(value, (range, TensorShape)) else dtypes.float32)
        return np.empty(shape, dtype.numpy), dtype
    array, dtype = _numbers(leaves, max(kinds, key="bifc".index), dtype, value)
    return array.reshape(shape), dtype


def _listed_dtype(leaves: list[Any], array: np.ndarray) -> DType | None:
    """In a list, NumPy's integers count as Python's, and the first float decides the width."""
    if array.dtype.kind in "iu" and array.size:
        fits = [x for x in dtypes.INDEX if x.min <= int(array.min()) and int(array.max()) <= x.max]
        return fits[0] if fits else None
    if array.dtype.kind == "f":
        for leaf in leaves:
            if type(leaf) is float:
                return dtypes.float32
            if (found := dtypes.from_numpy(np.asarray(leaf).dtype)).is_floating:
                return found
    return None


def _numbers(leaves: list[Any], kind: str, dtype: DType | None, value: Any) -> tuple[np.ndarray, DType]:
    if dtype is not None:
        fits = {"b": dtype.is_bool or dtype.is_numeric, "i": dtype.is_numeric}.get(kind, dtype.is_complex)
        if not (fits or kind == "f" and dtype.is_floating):
            raise TypeError(f"Cannot convert {value!r:.200} to EagerTensor of dtype {dtype.name}")
    if kind != "i":
        return _cast(np.array(leaves), dtype or _NATURAL[kind]), dtype or _NATURAL[kind]
    if dtype is not None and (dtype.is_floating or dtype.is_complex):
        return _cast(np.array(leaves, np.float64), dtype), dtype
    try:
        array = np.array(leaves, np.uint64 if dtype is dtypes.uint64 and min(leaves) >= 0 else np.int64)
    except OverflowError:
        raise ValueError("Can't convert Python sequence with out-of-range integer to Tensor.") from None
    narrow = array.astype((dtype or dtypes.int32).numpy)
    if dtype is not None and dtype is not dtypes.int32 or narrow.tolist() == array.tolist():
        return narrow, dtype or dtypes.int32
    if dtype is not None:
        raise ValueError("Can't convert Python sequence with out-of-range integer to an int32 Tensor.")
    return array, dtypes.int64


def _strings(leaves: list[Any], shape: Sequence[int], dtype: DType | None) -> tuple[np.ndarray, DType]:
    if dtype not in (None, dtypes.string) and leaves:
        raise TypeError(f"Cannot convert {leaves[0]!r:.200} to EagerTensor of dtype {dtype.name}")
    if not all(isinstance(leaf, (str, bytes)) for leaf in leaves):
        raise ValueError("Can't convert Python sequence with mixed types to Tensor.")
    array = np.empty(len(leaves), (dtype or dtypes.string).numpy)
    array[:] = [leaf.encode() if isinstance(leaf, str) else bytes(leaf) for leaf in leaves]
    return array.reshape(shape), dtype or dtypes.string
