"""Tensor lists: what a TensorArray holds in a graph, and what a loop saves its values in.

The gradient of a list is a list of the same length. Gradients always say which shape an unset item
has, so a gradient's list need not know its element shape.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX, DType
from headrace._src.base.tensor_shape import Shape, compatible, is_known, merge
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand, static_value
from headrace._src.core.tensor import Handle, Tensor
from headrace._src.ops import shapes
from headrace._src.ops.basic import shape_of, unchanged
from headrace._src.ops.tensor_list import Items, TensorList
from headrace._src.ops.zeros import list_length, spelled, zero_gradient
from headrace._src.prims import Array

_NO_ITEMS = Items((), 0)


def _declared(shape: Operand) -> Shape:
    sizes = shape.items
    if shape.rank != 1 or sizes is None:
        return None
    return tuple(None if size is None or size < 0 else size for size in sizes)


def _given(shape: np.ndarray) -> Shape:
    if shape.ndim > 1 or shape.ndim == 0 and shape != -1:
        raise ValueError(f"`element_shape` must be a vector, or -1 for an unknown rank, but is {shape}")
    return tuple([None if size < 0 else size for size in shape.tolist()]) if shape.ndim else None


def _item_shape(handle: Operand, element_shape: Operand) -> Shape:
    return merge(handle.handle.shape if handle.handle else None, _declared(element_shape))


def _with_rows(count: int | None, shape: Shape) -> Shape:
    return None if shape is None else (count, *shape)


def _row_shape(tensor: Operand, element_shape: Operand) -> Handle:
    shapes.with_min_rank(tensor, 1, "tensor")
    return Handle(tensor.dtype, _declared(element_shape))


def _checked(handle: Any, dtype: DType | None = None) -> TensorList:
    if not isinstance(handle, TensorList):
        raise ValueError(f"The input is not a tensor list, but {handle!r:.100}")
    if dtype is not None and dtype.numpy != handle.element.numpy:  # An array does not tell variants from strings.
        raise ValueError(f"Invalid data types; the list holds {handle.element.name}, not {dtype.name}")
    return handle


def _fitting(handle: Any, item: Array) -> Array:
    if item.dtype != _checked(handle).element.numpy:
        raise ValueError(f"Invalid data types; the list holds {handle.element.name}, not {item.dtype}")
    if item.shape != handle.element_shape and not compatible(item.shape, handle.element_shape):
        raise ValueError(
            f"Tried to store a tensor of shape {list(item.shape)} in a list whose element shape is "
            f"{shapes.show(handle.element_shape)}"
        )
    return item


def _index(handle: TensorList, index: Any) -> int:
    if np.size(index) != 1:
        raise ValueError(f"`index` must be a scalar, but has shape {list(index.shape)}")
    place = index if type(index) is int else index.item()
    if not 0 <= place < len(handle.items):
        raise ValueError(f"Trying to access element {place} in a list with {len(handle.items)} elements.")
    return place


def _count(size: np.ndarray) -> int:
    if size.ndim or size < 0:
        raise ValueError(f"The number of elements must be a scalar that is not negative, but is {size}")
    return int(size)


def _zeros(handle: TensorList, element_shape: np.ndarray) -> Array:
    """What an unset item is read as. Where its shape is not given in full, the other items decide."""
    shape: Any = merge(handle.element_shape, _given(element_shape))
    for item in () if is_known(shape) else handle.items:
        shape = shape if item is None else merge(shape, item.shape)
    if not is_known(shape):
        raise ValueError(f"Cannot read unset elements, as their shape is not fully defined: {shapes.show(shape)}")
    return p.zeros(shape, handle.element.numpy)


def _stacked(handle: TensorList, items: Sequence[Any], element_shape: np.ndarray) -> Array:
    found = {item.shape for item in items if item is not None}
    if len(found) > 1:
        raise ValueError(f"Tried to stack elements of unequal shapes: {sorted(map(list, found))}")
    wanted = _given(element_shape)
    shape: Any = merge(wanted, found.pop()) if found else _zeros(handle, element_shape).shape
    stacked = np.array(p.zeros((len(items), *shape), handle.element.numpy))
    for place, item in enumerate(items):
        if item is not None:
            stacked[place, ...] = item
    return stacked


def _rows(tensor: Array) -> list[Array]:
    if not tensor.ndim:
        raise ValueError("`tensor` must have rank at least 1, but is a scalar")
    return [tensor[place, ...] for place in range(len(tensor))]


def _shape_of_row(x: Tensor) -> Any:
    dims = x._dims
    return spelled(dims[1:]) if dims is not None and None not in dims[1:] else raw.Slice(raw.Shape(x), [1], [-1])


def _element_shape(handle: Tensor) -> Any:
    return spelled(handle._handle.shape if handle._handle else None)


def _made(element_shape: Operand, count: Operand, *, element_dtype: DType) -> Handle:
    return Handle(element_dtype, _declared(element_shape))


@op(
    "TensorListReserve(element_shape: shape_type, num_elements: int32) -> handle: variant",
    shape=_made, static="element_shape num_elements", host=True, gradient=False, shape_type=INDEX,
)  # fmt: skip
def reserve(element_shape: Array, num_elements: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(_NO_ITEMS.resized(_count(num_elements)), element_dtype, _given(element_shape))


@op(
    "EmptyTensorList(element_shape: shape_type, max_num_elements: int32) -> handle: variant",
    shape=_made, static="element_shape max_num_elements", host=True, gradient=False, shape_type=INDEX,
)  # fmt: skip
def empty(element_shape: Array, max_num_elements: Array, *, element_dtype: DType) -> TensorList:
    made = TensorList(_NO_ITEMS, element_dtype, _given(element_shape))
    made.limit = max_num_elements.item()
    return made


@op(
    "TensorListFromTensor(tensor: element_dtype, element_shape: shape_type) -> output_handle: variant",
    shape=_row_shape, static="element_shape", host=True, shape_type=INDEX,
)  # fmt: skip
def from_tensor(tensor: Array, element_shape: Array) -> TensorList:
    rows = _rows(tensor)
    return TensorList(rows, dtypes.from_numpy(tensor.dtype), merge(_given(element_shape), tensor.shape[1:]))


@from_tensor.gradient
def _from_tensor_gradient(op: Record, dlist: Tensor) -> Tensor:
    tensor = op.inputs[0]
    count = tensor._dims[0] if tensor._dims else None
    return raw.TensorListStack(dlist, _shape_of_row(tensor), tensor.dtype, -1 if count is None else count)


def _stack_shape(input_handle: Operand, element_shape: Operand, *, num_elements: int, **_: Any) -> Shape:
    return _with_rows(None if num_elements < 0 else num_elements, _item_shape(input_handle, element_shape))


@op(
    "TensorListStack(input_handle: variant, element_shape: int32) -> tensor: element_dtype",
    shape=_stack_shape, static="element_shape", host=True,
)  # fmt: skip
def stack(input_handle: Any, element_shape: Array, *, element_dtype: DType, num_elements: int = -1) -> Array:
    items = _checked(input_handle, element_dtype).items
    if num_elements not in (-1, len(items)):
        raise ValueError(f"Expected a list with {num_elements} elements but got one with {len(items)} elements.")
    return _stacked(input_handle, items, element_shape)


@stack.gradient
def _stack_gradient(op: Record, dy: Tensor) -> Tensor:
    dims = op.outputs[0]._dims
    return raw.TensorListFromTensor(dy, spelled(dims and dims[1:]))


@op(
    "TensorListGetItem(input_handle: variant, index: int32, element_shape: Tshape) -> item: element_dtype",
    shape=lambda handle, index, element_shape, **_: _item_shape(handle, element_shape),
    static="element_shape", host=True, Tshape=INDEX,
)  # fmt: skip
def get_item(input_handle: Any, index: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    item = _checked(input_handle, element_dtype).items[_index(input_handle, index)]
    return _zeros(input_handle, element_shape) if item is None else item


@get_item.gradient
def _get_item_gradient(op: Record, dy: Tensor) -> Tensor:
    handle, index, _ = op.inputs
    if dy.dtype is dtypes.variant:
        return raw.TensorListSetItem(raw.ZerosLike(handle), index, dy)
    return raw.TensorListSetItem(
        raw.TensorListReserve(_element_shape(handle), list_length(handle), dy.dtype), index, dy
    )


@op(
    "TensorListSetItem(input_handle: variant, index: int32, item: element_dtype) -> output_handle: variant",
    shape=unchanged, host=True,
)  # fmt: skip
def set_item(
    input_handle: Any, index: Array, item: Array, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    _fitting(input_handle, item)
    if resize_if_index_out_of_bounds and index.item() >= len(input_handle.items):
        input_handle = input_handle.holding(input_handle.items.resized(index.item() + 1))
    return input_handle.holding(input_handle.items.replaced(_index(input_handle, index), item))


@set_item.gradient
def _set_item_gradient(op: Record, dlist: Tensor) -> tuple[Any, ...]:
    handle, index, item = op.inputs
    ditem, rest = raw.TensorListGetItem(dlist, index, shape_of_item(item), item.dtype), None
    if op.needs[0]:
        rest = raw.TensorListSetItem(dlist, index, raw.ZerosLike(ditem))
        if op.attrs["resize_if_index_out_of_bounds"]:
            rest = raw.TensorListResize(rest, list_length(handle))
    return rest, None, ditem


def shape_of_item(item: Tensor) -> Any:
    return spelled(item._dims) if is_known(item._dims) else shape_of(item)


@op(
    "TensorListPushBack(input_handle: variant, tensor: element_dtype) -> output_handle: variant",
    shape=unchanged, host=True,
)  # fmt: skip
def push_back(input_handle: Any, tensor: Array) -> TensorList:
    _fitting(input_handle, tensor)
    length = len(input_handle.items)
    if length == input_handle.limit:
        raise ValueError(f"Tried to push an item into a full list, whose max_num_elements is {length}")
    return input_handle.holding(input_handle.items.resized(length + 1).replaced(length, tensor))


@push_back.gradient
def _push_back_gradient(op: Record, dlist: Tensor) -> Any:
    return raw.TensorListPopBack(dlist, shape_of_item(op.inputs[1]), op.inputs[1].dtype)


@op(
    "TensorListPopBack(input_handle: variant, element_shape: int32) -> output_handle: variant, tensor: element_dtype",
    shape=lambda handle, element_shape, **_: [unchanged(handle), _item_shape(handle, element_shape)],
    static="element_shape", host=True,
)  # fmt: skip
def pop_back(input_handle: Any, element_shape: Array, *, element_dtype: DType) -> tuple[TensorList, Array]:
    items = _checked(input_handle, element_dtype).items
    if not items:
        raise ValueError("Trying to pop from an empty list.")
    last = items[-1]
    rest = input_handle.holding(items.resized(len(items) - 1))
    return rest, _zeros(input_handle, element_shape) if last is None else last


@pop_back.gradient
def _pop_back_gradient(op: Record, *arriving: Any) -> Tensor:
    return raw.TensorListPushBack(*(zero_gradient(y) if dy is None else dy for y, dy in zip(op.outputs, arriving)))


@op("TensorListLength(input_handle: variant) -> length: int32", shape=shapes.scalar, host=True, gradient=False)
def length(input_handle: Any) -> Array:
    return np.int32(len(_checked(input_handle).items))


@op(
    "TensorListElementShape(input_handle: variant) -> element_shape: shape_type",
    shape=lambda x, **_: (len(x.handle.shape),) if x.handle and x.handle.shape is not None else None,
    host=True, gradient=False, shape_type=INDEX,
)  # fmt: skip
def element_shape(input_handle: Any, *, shape_type: DType) -> Array:
    return spelled(_checked(input_handle).element_shape).astype(shape_type.numpy)


def _gather_shape(input_handle: Operand, indices: Operand, element_shape: Operand, **_: Any) -> Shape:
    return _with_rows(shapes.with_rank(indices, 1, "indices")[0], _item_shape(input_handle, element_shape))


@op(
    "TensorListGather(input_handle: variant, indices: int32, element_shape: int32) -> values: element_dtype",
    shape=_gather_shape, static="element_shape", host=True,
)  # fmt: skip
def gather(input_handle: Any, indices: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    items = _checked(input_handle, element_dtype).items
    return _stacked(input_handle, [items[_index(input_handle, i)] for i in indices.ravel().tolist()], element_shape)


def _distinct(indices: Tensor) -> bool:
    known = static_value(indices)
    return known is not None and len(np.unique(known)) == known.size


@gather.gradient
def _gather_gradient(op: Record, dy: Tensor) -> Tensor:
    handle, indices, _ = op.inputs
    if not _distinct(indices):
        indices, places = raw.Unique(indices)
        dy = raw.UnsortedSegmentSum(dy, places, raw.Size(indices))
    return raw.TensorListScatterV2(dy, indices, _element_shape(handle), list_length(handle))


@op(
    "TensorListScatterIntoExistingList(input_handle: variant, tensor: element_dtype, indices: int32)"
    " -> output_handle: variant",
    shape=unchanged, host=True,
)  # fmt: skip
def scatter_into(input_handle: Any, tensor: Array, indices: Array) -> TensorList:
    """The list grows to hold the largest index."""
    rows, items = _rows(tensor), _checked(input_handle).items
    if indices.shape != (len(rows),) or np.any(indices < 0):
        raise ValueError(f"Expected {len(rows)} indices, one for each row and none negative, but got {indices}")
    items = items.resized(max(len(items), int(indices.max(initial=-1)) + 1))
    for index, row in zip(indices.tolist(), rows):
        items = items.replaced(index, _fitting(input_handle, row))
    return input_handle.holding(items)


@op(
    "TensorListScatterV2(tensor: element_dtype, indices: int32, element_shape: shape_type, num_elements: int32)"
    " -> output_handle: variant",
    shape=lambda tensor, indices, element_shape, count: _row_shape(tensor, element_shape),
    static="element_shape num_elements", host=True, shape_type=INDEX,
)  # fmt: skip
def scatter_v2(tensor: Array, indices: Array, element_shape: Array, num_elements: Array) -> TensorList:
    if num_elements != -1 and np.any(indices >= num_elements):
        raise ValueError(f"Trying to scatter at index {indices.max()} in a list with {num_elements} elements.")
    items = _NO_ITEMS.resized(0 if num_elements == -1 else _count(num_elements))
    return scatter_into.body(TensorList(items, dtypes.from_numpy(tensor.dtype), _given(element_shape)), tensor, indices)


@op(
    "TensorListScatter(tensor: element_dtype, indices: int32, element_shape: shape_type) -> output_handle: variant",
    shape=lambda tensor, indices, element_shape: _row_shape(tensor, element_shape),
    static="element_shape", host=True, shape_type=INDEX,
)  # fmt: skip
def scatter(tensor: Array, indices: Array, element_shape: Array) -> TensorList:
    return scatter_v2.body(tensor, indices, element_shape, np.array(-1))


def _scattered_rows(dlist: Tensor, tensor: Tensor, indices: Tensor) -> Tensor:
    rows = raw.TensorListGather(dlist, indices, _shape_of_row(tensor), tensor.dtype)
    if _distinct(indices):
        return rows
    places = raw.Range(0, raw.Size(indices), 1)  # Of the rows sent to one index, only the last is kept.
    last = raw.UnsortedSegmentMax(places, indices, raw.TensorListLength(dlist))
    return raw.Select(raw.Equal(raw.GatherV2(last, indices, 0), places), rows, raw.ZerosLike(rows))


@scatter.gradient
@scatter_v2.gradient
def _scatter_gradient(op: Record, dlist: Tensor) -> Tensor:
    return _scattered_rows(dlist, op.inputs[0], op.inputs[1])


@scatter_into.gradient
def _scatter_into_gradient(op: Record, dlist: Tensor) -> tuple[Any, ...]:
    handle, tensor, indices = op.inputs
    rows = _scattered_rows(dlist, tensor, indices)
    if not op.needs[0]:
        return None, rows
    rest = raw.TensorListScatterIntoExistingList(dlist, raw.ZerosLike(rows), indices)
    return raw.TensorListResize(rest, list_length(handle)), rows


def _any_rows(shape: Shape) -> Shape:
    if shape == ():
        raise ValueError("The elements must have rank at least 1, but are scalars")
    return shape and (None, *shape[1:])


def _concat_shape(input_handle: Operand, element_shape: Operand, leading_dims: Operand, **_: Any) -> list[Shape]:
    return [_any_rows(_item_shape(input_handle, element_shape)), (None,)]


@op(
    "TensorListConcatV2(input_handle: variant, element_shape: shape_type, leading_dims: int64)"
    " -> tensor: element_dtype, lengths: int64",
    shape=_concat_shape, static="element_shape", host=True, shape_type=INDEX,
)  # fmt: skip
def concat(
    input_handle: Any, element_shape: Array, leading_dims: Array, *, element_dtype: DType
) -> tuple[Array, Array]:
    """`leading_dims` gives the number of rows of each unset item."""
    items = list(_checked(input_handle, element_dtype).items)
    declared = merge(input_handle.element_shape, _given(element_shape))
    shape: Any = _any_rows(declared)
    for item in items:
        shape = shape if item is None else merge(shape, _any_rows(item.shape))
    if shape is None or None in shape[1:]:
        raise ValueError(f"All but the first dimension must be fully defined, but the shape is {shapes.show(shape)}")
    for place, item in enumerate(items):
        if item is None:
            rows = leading_dims[place] if place < len(leading_dims) else declared[0] if declared else None
            if rows is None:
                raise ValueError(f"Element {place} is unset, and its first dimension is not defined")
            items[place] = p.zeros((int(rows), *shape[1:]), element_dtype.numpy)
    joined = np.concatenate(items) if items else np.empty((0, *shape[1:]), element_dtype.numpy)
    return joined, np.array([len(item) for item in items], np.int64)


@concat.gradient
def _concat_gradient(op: Record, dy: Tensor, _: Any) -> Tensor:
    return raw.TensorListSplit(dy, spelled(_any_rows(dy._dims)), op.outputs[1])


@op(
    "TensorListSplit(tensor: element_dtype, element_shape: shape_type, lengths: int64) -> output_handle: variant",
    shape=lambda tensor, element_shape, lengths: _row_shape(tensor, element_shape),
    static="element_shape", host=True, shape_type=INDEX,
)  # fmt: skip
def split(tensor: Array, element_shape: Array, lengths: Array) -> TensorList:
    if lengths.ndim != 1 or not tensor.ndim or np.any(lengths < 0) or lengths.sum() != len(tensor):
        raise ValueError(f"Expected lengths that add up to the rows of shape {list(tensor.shape)}, but got {lengths}")
    made = TensorList((), dtypes.from_numpy(tensor.dtype), _given(element_shape))
    return made.holding(_fitting(made, tensor[end - size : end]) for size, end in zip(lengths, lengths.cumsum()))


@split.gradient
def _split_gradient(op: Record, dlist: Tensor) -> Tensor:
    tensor, _, lengths = op.inputs
    shape = raw.ConcatV2([[-1], _shape_of_row(tensor)], 0)
    return raw.TensorListConcatV2(dlist, shape, lengths, tensor.dtype).tensor


@op("TensorListResize(input_handle: variant, size: int32) -> output_handle: variant", shape=unchanged, host=True)
def resize(input_handle: Any, size: Array) -> TensorList:
    return _checked(input_handle).holding(input_handle.items.resized(_count(size)))


@resize.gradient
def _resize_gradient(op: Record, dlist: Tensor) -> Tensor:
    return raw.TensorListResize(dlist, list_length(op.inputs[0]))
