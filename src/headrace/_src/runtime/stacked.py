"""Tensor lists while a region is lowered: a buffer of rows and a length, in place of Python items.

`LOWERINGS` has each list op, called like its body. What it cannot express raises Unsupported.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape, is_known, merge
from headrace._src.core.tensor import Opaque
from headrace._src.prims.ir import Array, current, lift, lower

_ZERO = np.array(0, np.int32)
_OUT_OF_RANGE = "Trying to access element {0} in a list with {1} elements."


class Unsupported(Exception):
    """The op has to be interpreted. The message says why."""


def is_native(dtype: np.dtype) -> bool:
    return dtype.kind in "biu" and dtype.isbuiltin < 2 or dtype.kind in "fV" and dtype.itemsize > 1


@dataclass(frozen=True, eq=False)
class Stacked(Opaque):
    """The first `length` of `rows`. `bound` is the most that the length can be.

    If every item is one value, as when a loop saves a weight or a shape, `same` is that value and
    there are no rows. With neither, all items are unset and read as zeros.
    """

    element: DType
    declared: Shape
    length: Array
    bound: int
    rows: Array = None
    same: Array = None
    only: tuple[Array, frozenset[int]] | None = None  # For these very rows, the only places that have been set.

    @property
    def places_set(self) -> frozenset[int] | None:
        """Which items are set, if that is known. An unset one has no shape, though its row of zeros does."""
        if self.item_shape is None:
            return frozenset()
        return self.only[1] if self.only and self.only[0] is self.rows else None

    @property
    def item_shape(self) -> Any:
        return self.rows.shape[1:] if self.rows is not None else None if self.same is None else self.same.shape

    def buffer(self, item_shape: Any, capacity: int = 0) -> Array:
        """The rows, with room for at least `capacity`."""
        if self.element is dtypes.variant:
            raise Unsupported("it has a list of lists")
        shape = merge(merge(self.declared, self.item_shape), item_shape)
        if not is_known(shape):
            raise Unsupported("the shape of a list's items is not known")
        capacity = max(capacity, self.bound)
        if self.rows is not None:
            return p.pad(self.rows, [(0, max(0, capacity - self.rows.shape[0]))] + [(0, 0)] * len(shape))  # type: ignore[arg-type]
        item = np.zeros((), self.element.numpy) if self.same is None else self.same
        return p.broadcast_to(item, (capacity, *shape))  # type: ignore[misc]

    def read(self, index: Array, item_shape: Shape) -> Array:
        if self.same is not None:
            return lower(self.same)
        rows = self.buffer(item_shape, 1)
        return p.reshape(p.dynamic_slice(rows, _corner(index, rows), (1, *rows.shape[1:])), rows.shape[1:])

    def written(self, index: Array, item: Array) -> Stacked:
        if isinstance(item, Opaque) or item.dtype != self.element.numpy:
            raise Unsupported("it has a list of lists, or an item of another type")
        rows = lift(self.buffer(item.shape, 1))
        rows, places = p.dynamic_update_slice(rows, p.expand_dims(item, 0), _corner(index, rows)), self.places_set
        known = places is not None and not p.traced(lower(index))
        return replace(self, same=None, rows=rows, only=(rows, places | {int(index)}) if known else None)  # type: ignore[operator]

    def zeros_like(self) -> Stacked:
        return Stacked(self.element, merge(self.declared, self.item_shape), self.length, self.bound)

    def add(self, other: Stacked) -> Stacked:
        p.check(p.equal(self.length, other.length), "Cannot add lists of {0} and {1} items", self.length, other.length)
        if self.item_shape is None or other.item_shape is None:
            return other if self.item_shape is None else self
        capacity = max(x.buffer(None).shape[0] for x in (self, other))
        return replace(self, same=None, rows=self.buffer(None, capacity) + other.buffer(None, capacity))


def _corner(index: Array, rows: Array) -> list[Array]:
    return [index] + [_ZERO] * (rows.ndim - 1)


def _given(shape: Array) -> Shape:
    if shape.ndim > 1:
        raise ValueError(f"An element shape must be a scalar or a vector, but has the shape {list(shape.shape)}")
    sizes = shape.tolist()
    return tuple(None if size < 0 else size for size in sizes) if shape.ndim else None


def _place(handle: Stacked, index: Array) -> Array:
    index = p.reshape(index, ())
    p.check((index >= 0) & (index < handle.length), _OUT_OF_RANGE, index, handle.length)
    return index


def _reserve(element_shape: Array, count: Array, *, element_dtype: DType) -> Stacked:
    if count.ndim or count < 0:
        raise Unsupported("the list's size is not valid")
    return Stacked(element_dtype, _given(element_shape), count, int(count))


def _empty(element_shape: Array, limit: Array, *, element_dtype: DType) -> Stacked:
    if limit >= 0:
        raise Unsupported("the list has a limit on its size")
    return Stacked(element_dtype, _given(element_shape), _ZERO, 0)


def _from_tensor(tensor: Array, element_shape: Array) -> Stacked:
    count, shape = tensor.shape[0], merge(_given(element_shape), tensor.shape[1:])
    return Stacked(dtypes.from_numpy(tensor.dtype), shape, np.array(count, np.int32), count, tensor)


def _stack(handle: Stacked, element_shape: Array, *, num_elements: int, **_: Any) -> Array:
    if num_elements >= 0:
        message = f"Expected a list with {num_elements} elements but got one with {{0}} elements."
        p.check(p.equal(handle.length, num_elements), message, handle.length)
    count = int(handle.length) if num_elements < 0 else num_elements
    return handle.buffer(_given(element_shape), count)[:count]


def _set_item(handle: Stacked, index: Array, item: Array, *, resize_if_index_out_of_bounds: bool) -> Stacked:
    if resize_if_index_out_of_bounds and lift(index) is lift(handle.length):
        return _push_back(handle, item)
    if resize_if_index_out_of_bounds and p.traced(index) and current.trace.block.is_loop:
        current.trace.assumed_equal.append((index, handle.length))  # The usual way to fill a list that grows.
        return _push_back(handle, item)
    if resize_if_index_out_of_bounds:
        handle = _resize(handle, np.array(max(int(index) + 1, int(handle.length)), np.int32))
    return handle.written(_place(handle, index), item)


def _push_back(handle: Stacked, item: Array) -> Stacked:
    longer = replace(handle, length=handle.length + 1, bound=handle.bound + 1)
    if not isinstance(item, Opaque) and (handle.bound == 0 or handle.same is lift(item)):
        merge(handle.declared, item.shape)
        return replace(longer, rows=None, same=lift(item))
    return longer.written(handle.length, item)


def _pop_back(handle: Stacked, element_shape: Array, **_: Any) -> tuple[Stacked, Array]:
    p.check(handle.length > 0, "Trying to pop from an empty list.")
    return replace(handle, length=handle.length - 1), handle.read(handle.length - 1, _given(element_shape))


def _gather(handle: Stacked, indices: Array, element_shape: Array, **_: Any) -> Array:
    p.check((indices >= 0) & (indices < handle.length), _OUT_OF_RANGE, indices, handle.length)
    return p.gather(handle.buffer(_given(element_shape)), [indices])


def _scatter_into(handle: Stacked, tensor: Array, indices: Array) -> Stacked:
    places = np.asarray(indices)
    if places.shape != tensor.shape[:1] or (places < 0).any():
        raise Unsupported("the indices are not valid")
    handle = _resize(handle, np.array(max(int(handle.length), places.max(initial=-1) + 1), np.int32))
    if np.array_equal(places, np.arange(handle.bound)):
        return _from_tensor(tensor, np.array(-1))
    return replace(handle, same=None, rows=p.scatter(handle.buffer(tensor.shape[1:]), [places], tensor))


def _scatter(tensor: Array, indices: Array, element_shape: Array, count: Any = -1) -> Stacked:
    made = _reserve(element_shape, np.array(max(count, 0), np.int32), element_dtype=dtypes.from_numpy(tensor.dtype))
    if count >= 0 and (np.asarray(indices) >= count).any():
        raise Unsupported("the indices are not valid")
    return _scatter_into(made, tensor, indices)


def _resize(handle: Stacked, size: Array) -> Stacked:
    count, kept = int(size), min(int(size), int(handle.length))
    resized = replace(handle, length=np.asarray(size), bound=count)
    if count < 0:
        raise Unsupported("the list's size is not valid")
    return resized if handle.item_shape is None else replace(resized, same=None, rows=handle.buffer(None)[:kept])


def _element_shape(handle: Stacked, *, shape_type: DType) -> Array:
    sizes = -1 if handle.declared is None else [-1 if size is None else size for size in handle.declared]
    return np.array(sizes, shape_type.numpy)


LOWERINGS: dict[str, Callable[..., Any]] = {
    "TensorListReserve": _reserve,
    "EmptyTensorList": _empty,
    "TensorListFromTensor": _from_tensor,
    "TensorListStack": _stack,
    "TensorListGetItem": lambda handle, index, shape, **_: handle.read(_place(handle, index), _given(shape)),
    "TensorListSetItem": _set_item,
    "TensorListPushBack": _push_back,
    "TensorListPopBack": _pop_back,
    "TensorListLength": lambda handle: handle.length,
    "TensorListElementShape": _element_shape,
    "TensorListGather": _gather,
    "TensorListScatter": _scatter,
    "TensorListScatterV2": _scatter,
    "TensorListScatterIntoExistingList": _scatter_into,
    "TensorListResize": _resize,
}
