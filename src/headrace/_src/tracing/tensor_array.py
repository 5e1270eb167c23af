"""TensorArray: Python's list of tensors when eager, and a tensor list in a graph."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape, TensorShape, as_shape, compatible, is_known, merge
from headrace._src.core.conversion import Composite, convert_to_tensor, from_array
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.static import static_value
from headrace._src.core.tensor import Tensor
from headrace._src.core.type_spec import TensorSpec, TypeSpec
from headrace._src.ops.zeros import spelled


def _integers(value: Any, dtype: DType = dtypes.int32) -> Any:
    tensor = convert_to_tensor(value, dtype_hint=dtype)
    return raw.Cast(tensor, dtype) if tensor.dtype is not dtype and tensor.dtype.is_integer else tensor


class TensorArray(Composite):
    """A list of tensors of one dtype that loops can carry and gradients can pass through.

    Use the array that each change returns. Only an eager array is also changed in place.
    """

    handle = None

    def __init__(
        self, dtype: Any, size: Any = None, dynamic_size: bool | None = None, clear_after_read: bool | None = None,
        tensor_array_name: str | None = None, handle: Any = None, flow: Any = None, infer_shape: bool = True,
        element_shape: Any = None, colocate_with_first_write_call: bool = True, name: str | None = None,
    ) -> None:  # fmt: skip
        if handle is not None:
            raise ValueError("A TensorArray cannot be made from a `handle`; pass `flow` instead.")
        if (flow is None) == (size is None):
            raise ValueError("Exactly one of the arguments `size` and `flow` must be provided.")
        self._dtype, self._dynamic_size, self._infer_shape = dtypes.as_dtype(dtype), bool(dynamic_size), infer_shape
        self._shape: Shape = as_shape(element_shape)
        self._cleared: set[int] | None = set() if clear_after_read else None
        self._items: list[Any] = []
        self._size: int | None = None
        self._flow = flow
        if flow is not None:
            if not isinstance(flow, Tensor) or flow.dtype is not dtypes.variant:
                raise TypeError(f"Expected `flow` to be a variant tensor, but received {flow!r}.")
        elif state.graph is None:
            if int(size) < 0:
                raise ValueError(f"`size` must not be negative, but is {int(size)}.")
            self._items = [None] * int(size)
        else:
            size = _integers(size)
            known = static_value(size)
            self._size = None if known is None or dynamic_size else int(known)
            self._flow = raw.TensorListReserve(spelled(self._shape), size, self._dtype, name=name)

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def dynamic_size(self) -> bool:
        return self._dynamic_size

    @property
    def element_shape(self) -> TensorShape:
        return TensorShape(self._shape)

    @property
    def flow(self) -> Any:
        """The tensor list that holds the contents."""
        if self._flow is not None:
            return self._flow
        flow = raw.TensorListReserve(spelled(self._shape), len(self._items), self._dtype)
        for index, item in enumerate(self._items):
            flow = flow if item is None else raw.TensorListSetItem(flow, index, item)
        return flow

    @property
    def _type_spec(self) -> TensorArraySpec:
        return TensorArraySpec.from_value(self)

    @property
    def _eager(self) -> bool:
        return self._flow is None and state.graph is None

    def _with_flow(self, flow: Any, shape: Shape, size: int | None) -> TensorArray:
        changed = copy.copy(self)
        changed._flow, changed._items, changed._shape = flow, [], shape
        changed._size = None if self._dynamic_size else size
        return changed

    def _value(self, value: Any) -> Any:
        value = convert_to_tensor(value, dtype_hint=self._dtype)
        if value.dtype is not self._dtype:
            message = f"TensorArray dtype is {self._dtype.name} but Op is trying to write dtype {value.dtype.name}"
            raise errors.InvalidArgumentError.of(message) if state.graph is None else ValueError(message)
        return value

    def _learn(self, shape: Shape) -> Shape:
        """The element shape, once an element of `shape` is stored."""
        if not compatible(shape, self._shape):
            raise ValueError(f"Inconsistent shapes: saw {TensorShape(shape)} but expected {self.element_shape}")
        return merge(self._shape, shape) if self._infer_shape else self._shape

    def _rows(self, value: Any) -> tuple[Any, Shape]:
        value = self._value(value)
        if value._dims == ():
            raise ValueError("Expected a value of rank at least 1, but got a scalar.")
        return value, self._learn(value._dims and value._dims[1:])

    def _place(self, index: Any) -> int:
        if int(index) < 0:
            raise errors.OutOfRangeError.of(f"Negative indices are not allowed, but the index is {int(index)}.")
        return int(index)

    def _item(self, index: Any) -> Any:
        if self._place(index) >= len(self._items):
            raise errors.OutOfRangeError.of(f"Tried to read from index {index} but array size is: {len(self._items)}")
        item = self._items[int(index)]
        return raw.TensorListGetItem(self.flow, index, spelled(self._shape), self._dtype) if item is None else item

    def _replace(self, items: Sequence[Any], shape: Shape) -> TensorArray:
        if len(items) > len(self._items) and not self._dynamic_size:
            raise ValueError(f"Cannot store {len(items)} tensors in a TensorArray of static size {len(self._items)}")
        self._items, self._shape = list(items), shape
        return self

    def identity(self) -> TensorArray:
        """Returns an array with the same contents."""
        return self if self._eager else self._with_flow(raw.Identity(self.flow), self._shape, self._size)

    def grad(self, source: str, flow: Any = None, name: str | None = None) -> Any:
        raise NotImplementedError("TensorArray.grad is not supported. Use tf.GradientTape or tf.gradients.")

    def read(self, index: Any, name: str | None = None) -> Any:
        """Returns the element at `index`, or zeros if it was never written."""
        if not self._eager:
            return raw.TensorListGetItem(self.flow, _integers(index), spelled(self._shape), self._dtype, name=name)
        item = self._item(index)
        if self._cleared is not None:
            if int(index) in self._cleared:
                message = f"Could not read index {int(index)} twice because it was cleared after a previous read."
                raise errors.InvalidArgumentError.of(message)
            self._cleared.add(int(index))
        return item

    def write(self, index: Any, value: Any, name: str | None = None) -> TensorArray:
        """Returns the array with `value` at `index`."""
        value = self._value(value)
        shape = self._learn(value._dims)
        if not self._eager:
            flow = raw.TensorListSetItem(self.flow, _integers(index), value, self._dynamic_size, name=name)
            return self._with_flow(flow, shape, self._size)
        index, size = self._place(index), len(self._items)
        if index >= size and not self._dynamic_size:
            message = f"Tried to write to index {index} but array is not resizeable and size is: {size}"
            raise errors.OutOfRangeError.of(message)
        self._items += [None] * (index + 1 - size)
        self._items[index], self._shape = value, shape
        if self._cleared:
            self._cleared.discard(index)
        return self

    def stack(self, name: str | None = None) -> Any:
        """Returns the elements as the rows of one tensor."""
        if self._eager:
            return self.gather(range(len(self._items)))
        size = -1 if self._size is None else self._size
        return raw.TensorListStack(self.flow, spelled(self._shape), self._dtype, size, name=name)

    def gather(self, indices: Any, name: str | None = None) -> Any:
        """Returns the elements at `indices` as the rows of one tensor."""
        if not self._eager:
            return raw.TensorListGather(self.flow, _integers(indices), spelled(self._shape), self._dtype, name=name)
        places = np.asarray(indices, np.int32)
        if not places.size:
            shape: Any = self._shape if is_known(self._shape) else ()
            return from_array(np.empty((0, *shape), self._dtype.numpy), self._dtype)
        if any(item is None for item in self._items) and all(0 <= place < len(self._items) for place in places):
            return raw.TensorListGather(self.flow, places, spelled(self._shape), self._dtype)
        return raw.Pack([self._item(place) for place in places.tolist()])

    def concat(self, name: str | None = None) -> Any:
        """Returns the elements joined along their first axis."""
        if self._eager and self._items and all(item is not None for item in self._items):
            return raw.ConcatV2(self._items, 0) if len(self._items) > 1 else self._items[0]
        return raw.TensorListConcatV2(self.flow, spelled(self._shape), np.zeros(0, np.int64), self._dtype, name=name)[0]

    def unstack(self, value: Any, name: str | None = None) -> TensorArray:
        """Returns the array whose elements are the rows of `value`."""
        value, shape = self._rows(value)
        if self._eager:
            return self._replace(raw.Unpack(value, len(value)) if len(value) else [], shape)
        flow = raw.TensorListFromTensor(value, spelled(shape), name=name)
        return self._with_flow(flow, shape, value._dims[0] if value._dims else None)

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> TensorArray:
        """Returns the array with row i of `value` at `indices[i]`."""
        value, shape = self._rows(value)
        if not self._eager:
            flow = raw.TensorListScatterIntoExistingList(self.flow, value, _integers(indices), name=name)
            return self._with_flow(flow, shape, self._size)
        for index, row in zip(np.asarray(indices), value, strict=True):
            self.write(index, row)
        return self

    def split(self, value: Any, lengths: Any, name: str | None = None) -> TensorArray:
        """Returns the array whose elements are consecutive runs of `lengths` rows of `value`."""
        value, lengths = self._value(value), _integers(lengths, dtypes.int64)
        known = static_value(lengths)
        rows = int(known.flat[0]) if known is not None and len(np.unique(known)) == 1 else None
        shape = self._learn(value._dims and (rows, *value._dims[1:]))
        if self._eager:
            return self._replace(raw.SplitV(value, lengths, 0, len(lengths)), shape)
        flow = raw.TensorListSplit(value, spelled(shape), lengths, name=name)
        return self._with_flow(flow, shape, lengths._dims[0] if lengths._dims else None)

    def size(self, name: str | None = None) -> Any:
        """Returns the number of elements, as a tensor."""
        size = len(self._items) if self._flow is None else self._size
        return raw.TensorListLength(self._flow, name=name) if size is None else convert_to_tensor(size)

    def close(self, name: str | None = None) -> None:
        """Lets go of an eager array's elements."""
        self._items = []

    def mark_used(self) -> None:
        """Does nothing: an array that is dropped unused causes no warning."""


class TensorArraySpec(TypeSpec):
    """Describes a tf.TensorArray."""

    def __init__(
        self, element_shape: Any = None, dtype: Any = dtypes.float32, dynamic_size: bool = False,
        infer_shape: bool = True,
    ) -> None:  # fmt: skip
        self._element_shape, self._dtype = TensorShape(element_shape), dtypes.as_dtype(dtype)
        self._dynamic_size, self._infer_shape = dynamic_size, infer_shape

    @staticmethod
    def from_value(value: TensorArray) -> TensorArraySpec:
        if not isinstance(value, TensorArray):
            raise TypeError(f"Expected value to be a TensorArray, but got {type(value)}.")
        return TensorArraySpec(value.element_shape, value.dtype, value.dynamic_size, value._infer_shape)

    @property
    def value_type(self) -> Any:
        return TensorArray

    def _serialize(self) -> Any:
        return self._element_shape, self._dtype, self._dynamic_size, self._infer_shape

    @property
    def _component_specs(self) -> Any:
        return [TensorSpec([], dtypes.variant)]

    def _to_components(self, value: TensorArray) -> Any:
        return [value.flow]

    def _from_components(self, components: Any) -> TensorArray:
        return TensorArray(
            self._dtype, None, self._dynamic_size, flow=components[0], infer_shape=self._infer_shape,
            element_shape=self._element_shape,
        )  # fmt: skip
