"""TensorFlow 1's TensorArrays and stacks: resources that change in place, as its loops' gradients need.

Only loaded graphs have them. Each op returns its `flow`, a scalar that orders it and means nothing else.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape, is_known, merge
from headrace._src.core.registry import op
from headrace._src.core.tensor import Opaque
from headrace._src.ops import shapes
from headrace._src.prims import Array

_FLOW = np.zeros((), np.float32)


class _Slots(Opaque):
    """In a gradient's array, writes add up, and an unset item reads as zeros like the item of `forward`."""

    def __init__(self, size: int, element: DType, declared: Shape, grows: bool, forward: Any = None) -> None:
        if size < 0:
            raise ValueError(f"The size must not be negative, but is {size}")
        self.length, self.element, self.declared, self.grows, self.forward = size, element, declared, grows, forward
        self.items: dict[int, Array] = {}
        self.gradients: dict[str, _Slots] = {}

    def write(self, index: int, value: Array) -> None:
        if index < 0 or index >= self.length and not self.grows:
            raise ValueError(f"Tried to write to index {index} but array is not resizeable and size is: {self.length}")
        if value.dtype != self.element.numpy:
            raise ValueError(f"The TensorArray holds {self.element.name}, not {value.dtype}")
        if index in self.items and self.forward is None:
            raise ValueError(f"Could not write to TensorArray index {index} because it has already been written to.")
        self.items[index] = np.asarray(self.items[index] + value) if index in self.items else value
        self.length = max(self.length, index + 1)

    def read(self, index: int, shape: Shape = None) -> Array:
        if not 0 <= index < self.length:
            raise ValueError(f"Tried to read from index {index} but array size is: {self.length}")
        if index in self.items:
            return self.items[index]
        like = self.forward and self.forward.items.get(index)
        return np.zeros(self.known(shape if like is None else like.shape), self.element.numpy)

    def known(self, shape: Shape) -> Any:
        shape = merge(self.declared, shape)
        if not is_known(shape):
            raise ValueError(f"Cannot read unset elements, as their shape is not fully defined: {shapes.show(shape)}")
        return shape


class _Stack(Opaque):
    def __init__(self) -> None:
        self.items: list[Array] = []


def _checked(handle: Any, kind: type = _Slots) -> Any:
    if not isinstance(handle, kind):
        raise ValueError(f"The handle is of the wrong kind of resource: {handle!r}")
    return handle


def _changing(signature: str, shape: Any = shapes.scalar) -> Any:
    return op(signature, shape=shape, host=True, stateful=True)


def _two_scalars(*_: Any, **__: Any) -> list[Shape]:
    return [(), ()]


@_changing("TensorArrayV3(size: int32) -> handle: resource, flow: float32", _two_scalars)
def new_array(
    size: Array, *, dtype: DType, element_shape: Shape = None, dynamic_size: bool = False,
    clear_after_read: bool = True, identical_element_shapes: bool = False, tensor_array_name: str = "",
) -> Any:  # fmt: skip
    return _Slots(size.item(), dtype, element_shape, dynamic_size), _FLOW


@_changing(
    "TensorArrayGradV3(handle: resource, flow_in: float32) -> grad_handle: resource, flow_out: float32", _two_scalars
)
def gradient_array(handle: Any, flow_in: Array, *, source: str) -> Any:
    array = _checked(handle)
    return array.gradients.setdefault(source, _Slots(array.length, array.element, array.declared, False, array)), _FLOW


@_changing("TensorArrayWriteV3(handle: resource, index: int32, value: T, flow_in: float32) -> flow_out: float32")
def write(handle: Any, index: Array, value: Array, flow_in: Array) -> Array:
    _checked(handle).write(index.item(), value)
    return _FLOW


@_changing("TensorArrayReadV3(handle: resource, index: int32, flow_in: float32) -> value: dtype", shapes.unknown)
def read(handle: Any, index: Array, flow_in: Array, *, dtype: DType) -> Array:
    return _checked(handle).read(index.item())


@_changing("TensorArrayScatterV3(handle: resource, indices: int32, value: T, flow_in: float32) -> flow_out: float32")
def scatter(handle: Any, indices: Array, value: Array, flow_in: Array) -> Array:
    if indices.ndim != 1 or indices.shape != value.shape[:1]:
        raise ValueError(f"Expected an index for each row of {list(value.shape)}, but got {list(indices.shape)}")
    for row, index in enumerate(indices.tolist()):
        _checked(handle).write(index, value[row, ...])
    return _FLOW


@_changing(
    "TensorArrayGatherV3(handle: resource, indices: int32, flow_in: float32) -> value: dtype",
    lambda *_, element_shape, **__: None if element_shape is None else (None, *element_shape),
)
def gather(handle: Any, indices: Array, flow_in: Array, *, dtype: DType, element_shape: Shape = None) -> Array:
    rows = [_checked(handle).read(index, element_shape) for index in indices.ravel().tolist()]
    return np.stack(rows) if rows else np.zeros((0, *_checked(handle).known(element_shape)), dtype.numpy)


@_changing(
    "TensorArrayConcatV3(handle: resource, flow_in: float32) -> value: dtype, lengths: int64",
    lambda *_, **__: [None, (None,)],
)
def concat(handle: Any, flow_in: Array, *, dtype: DType, element_shape_except0: Shape = None) -> Any:
    parts = [handle.read(index) for index in range(_checked(handle).length)]
    if not parts and not is_known(element_shape_except0):
        raise ValueError("An empty TensorArray can be joined only if `element_shape_except0` is fully defined")
    joined = np.concatenate(parts) if parts else np.zeros((0, *element_shape_except0), dtype.numpy)  # type: ignore[misc]
    return joined, np.array(list(map(len, parts)), np.int64)


@_changing("TensorArraySplitV3(handle: resource, value: T, lengths: int64, flow_in: float32) -> flow_out: float32")
def split(handle: Any, value: Array, lengths: Array, flow_in: Array) -> Array:
    if lengths.ndim != 1 or not value.ndim or np.any(lengths < 0) or lengths.sum() != len(value):
        raise ValueError(f"Expected lengths that add up to the rows of shape {list(value.shape)}, but got {lengths}")
    for index, (length, end) in enumerate(zip(lengths, lengths.cumsum())):
        _checked(handle).write(index, value[end - length : end])
    return _FLOW


@_changing("TensorArraySizeV3(handle: resource, flow_in: float32) -> size: int32")
def size(handle: Any, flow_in: Array) -> Array:
    return np.int32(_checked(handle).length)


@_changing("TensorArrayCloseV3(handle: resource)", shapes.nothing)
def close(handle: Any) -> None:
    _checked(handle).items.clear()


@_changing("StackV2(max_size: int32) -> handle: resource")
def new_stack(max_size: Array, *, elem_type: DType, stack_name: str = "") -> Any:
    return _Stack()


@_changing("StackPushV2(handle: resource, elem: T) -> output: T", lambda handle, elem, **_: elem.shape)
def push(handle: Any, elem: Array, *, swap_memory: bool = False) -> Array:
    _checked(handle, _Stack).items.append(elem)
    return elem


@_changing("StackPopV2(handle: resource) -> elem: elem_type", shapes.unknown)
def pop(handle: Any, *, elem_type: DType) -> Array:
    if not _checked(handle, _Stack).items:
        raise ValueError("The stack is empty")
    return handle.items.pop()


@_changing("StackCloseV2(handle: resource)", shapes.nothing)
def close_stack(handle: Any) -> None:
    _checked(handle, _Stack).items.clear()
