"""What `x[key]` means: the translation of a subscript into ops."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import Dimension, compatible
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor, Tensor
from headrace._src.core.watching import watchers
from headrace._src.ops import shapes, sizes

_BOUND = frozenset((int, type(None)))
_PLAIN = _BOUND | {type(...)}
_INDEX_TYPES = (*dtypes.INDEX, dtypes.int16)


def _is_plain(items: tuple[Any, ...]) -> bool:
    """Whether the key holds only Python values, which NumPy reads as TensorFlow does."""
    for item in items:
        if type(item) is slice:
            if type(item.start) not in _BOUND or type(item.stop) not in _BOUND or type(item.step) not in _BOUND:
                return False
        elif type(item) not in _PLAIN:
            return False
    return True


def get_item(tensor: Any, key: Any) -> Any:
    """`tensor[key]`, for a tensor or a variable. A variable's slice also has an `assign` method."""
    if type(key) is EagerTensor and key.dtype.is_integer and not key.ndim:
        key = _index(key)
    items = key if type(key) is tuple else tuple(key) if isinstance(key, (list, tuple)) else (key,)
    on_host = type(tensor) is EagerTensor and type(tensor._array) is np.ndarray
    if on_host and state.graph is None and not (state.tapes or watchers) and _is_plain(items):
        try:
            result = tensor._array[items]
            return EagerTensor(
                result if type(result) is np.ndarray else np.array(result, tensor._array.dtype), tensor.dtype
            )
        except (IndexError, ValueError, TypeError):
            pass  # The op words the error.
    if type(key) is bool or hasattr(key, "dtype") and key.dtype in (dtypes.bool, np.bool_):
        return select_by_mask(convert_to_tensor(tensor), convert_to_tensor(key), 0)
    if _is_plain(items):
        bounds, masks = _encode_plain(*[(x.start, x.stop, x.step) if type(x) is slice else x for x in items])
    else:
        bounds, masks = encode(items)
    return slice_of(tensor, bounds, masks, "strided_slice")


def slice_of(tensor: Any, bounds: Any, masks: Any, name: str | None, variable: Any = None) -> Any:
    """Applies StridedSlice, given (begin, end, strides) and the five masks."""
    result = raw.StridedSlice(tensor, *bounds, *masks, name)
    variable = tensor if variable is None else variable
    if not isinstance(variable, Tensor) and hasattr(variable, "handle"):

        def assign(value: Any, name: str | None = None) -> Any:
            raw.ResourceStridedSliceAssign(
                variable.handle, *bounds, convert_to_tensor(value, result.dtype), *masks, name
            )
            return variable

        result.assign = assign
    return result


def _index(value: Any) -> Any:
    """One position: a Python int, or a symbolic integer scalar."""
    if type(value) is int:
        return value
    if isinstance(value, (int, np.integer, Dimension)) and type(value) is not bool:
        return int(value)
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        tensor = convert_to_tensor(value)
        if tensor.dtype in _INDEX_TYPES and not tensor._dims:
            return int(tensor) if type(tensor) is EagerTensor else tensor
    raise TypeError(
        "Only integers, slices (`:`), ellipsis (`...`), tf.newaxis (`None`) and scalar tf.int32/tf.int64 "
        f"tensors are valid indices, got {value!r}. Use tf.gather to index with an array."
    )


def encode(items: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """Returns (begin, end, strides) and the five masks of the strided ops, for the items of a key."""
    rows: list[list[Any]] = []
    begin_mask = end_mask = ellipsis_mask = new_axis_mask = shrink_axis_mask = 0
    for position, item in enumerate(items):
        bit = 1 << position
        if type(item) is slice:
            begin_mask |= bit * (item.start is None)
            end_mask |= bit * (item.stop is None)
            given = ((item.start, 0), (item.stop, 0), (item.step, 1))
            rows.append([default if value is None else _index(value) for value, default in given])
        elif item is None or item is ...:
            new_axis_mask |= bit * (item is None)
            ellipsis_mask |= bit * (item is ...)
            rows.append([0, 0, 1])
        else:
            shrink_axis_mask |= bit
            index = _index(item)
            rows.append([index, index + 1 if type(index) is int else 0, 1])  # A shrunk axis has no use for an end.
    columns = list(zip(*rows)) or [(), (), ()]
    kinds = {
        value.dtype if type(value) is not int else dtypes.int32 if abs(value) < 2**31 - 1 else dtypes.int64
        for row in rows
        for value in row
    }
    dtype = dtypes.int64 if dtypes.int64 in kinds else dtypes.int32
    bounds = tuple(index_vector(column, dtype) for column in columns)
    return bounds, (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)


@functools.lru_cache(1024)
def _encode_plain(*items: Any) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """`encode` for a key of Python values. Slices come as tuples, which can be hashed."""
    return encode(tuple(slice(*item) if type(item) is tuple else item for item in items))


@functools.lru_cache(1024)
def _constant_vector(values: tuple[int, ...], dtype: dtypes.DType) -> Tensor:
    return EagerTensor(np.array(values, dtype.numpy), dtype)


def index_vector(values: Any, dtype: dtypes.DType) -> Tensor:
    """A vector of ints and scalar tensors. A constant one is made only once."""
    if all(type(value) is int for value in values):
        return _constant_vector(tuple(values), dtype)
    return raw.Pack([x if isinstance(x, int) or x.dtype is dtype else raw.Cast(x, dtype) for x in values])


def select_by_mask(tensor: Tensor, mask: Tensor, axis: Any, name: str | None = None) -> Tensor:
    """The entries where `mask` is true. Its axes, which match those from `axis` on, become one."""
    rank = sizes.known_rank(mask, "mask")
    if not rank:
        raise ValueError("mask cannot be scalar.")
    if type(axis) is int and tensor._dims is not None:
        axis = shapes.axis_in(axis, tensor.ndim)
        if not compatible(tensor._dims[axis : axis + rank], mask._dims):
            raise ValueError(f"Shapes {tensor.shape[axis : axis + rank]} and {mask.shape} are incompatible")
    if rank > 1:
        shape = sizes.of(tensor) if type(axis) is int else raw.Shape(tensor)
        tensor = raw.Reshape(tensor, sizes.join(shape[:axis], [sizes.count(shape[axis:][:rank])], shape[axis:][rank:]))
        mask = raw.Reshape(mask, [-1])
    elif tensor.dtype.is_floating:  # So that the gradient is dense, not IndexedSlices.
        tensor = raw.Reshape(tensor, sizes.of(tensor))
    return raw.GatherV2(tensor, raw.Squeeze(raw.Where(mask), [1]), axis, name=name)
