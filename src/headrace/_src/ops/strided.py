"""Ops that read or replace a block of a tensor. A block of fixed size compiles wherever it starts."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX
from headrace._src.base.tensor_shape import Shape, compatible
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes
from headrace._src.ops.basic import shape_of
from headrace._src.ops.broadcasting import unbroadcast
from headrace._src.prims import Array

_UNKNOWN: Any = object()  # In a key, where None has another meaning.
_OUT_OF_BOUNDS = "slice index {0} of dimension %d out of bounds"


def _decode(begin: Any, end: Any, strides: Sequence[Any], masks: Sequence[int]) -> tuple[Any, ...]:
    """The key of Python's subscript that the inputs and masks spell."""
    open_begin, open_end, ellipsis, new_axis, shrink = masks
    if ellipsis & (ellipsis - 1):
        raise ValueError("Multiple ellipses in slice spec not allowed")
    key: list[Any] = []
    for index, step in enumerate(strides):
        bit = 1 << index
        if (ellipsis | new_axis) & bit:
            key.append(... if ellipsis & bit else None)
        elif step == 0:
            raise ValueError(f"strides[{index}] must be non-zero")
        elif shrink & bit:
            key.append(begin[index])
        else:
            key.append(slice(None if open_begin & bit else begin[index], None if open_end & bit else end[index], step))
    return tuple(key) if ellipsis & ((1 << len(key)) - 1) else (*key, ...)


_decode_known = functools.lru_cache(1024)(_decode)


def _key(begin: Array, end: Array, strides: Array, masks: Sequence[int]) -> tuple[Any, ...]:
    if p.traced(begin, end):
        return _decode(begin, end, strides.tolist(), masks)
    return _decode_known(tuple(begin.tolist()), tuple(end.tolist()), tuple(strides.tolist()), masks)


def _by_axis(key: Sequence[Any], shape: Sequence[Any]) -> list[tuple[Any, int, Any]]:
    """Spells out the ellipsis, and gives each item with its axis and that axis's size."""
    spare = len(shape) - sum(item is not None and item is not ... for item in key)
    if spare < 0:
        raise ValueError(f"Index out of range: {len(shape) - spare} indices for an input of rank {len(shape)}")
    items, axis = [], 0
    for given in key:
        for item in [slice(None)] * spare if given is ... else [given]:
            items.append((item, axis, 1 if item is None else shape[axis]))
            axis += item is not None
    return items


def _sliced_shape(shape: Shape, begin: Operand, end: Operand, strides: Operand, masks: dict[str, int]) -> Shape:
    length = None
    for x, name in ((begin, "begin"), (end, "end"), (strides, "strides")):
        length = shapes.same_size(length, shapes.with_rank(x, 1, name)[0], "the lengths of `begin`, `end`, `strides`")
    if shape is None or length is None:
        return None
    known = ([_UNKNOWN if n is None else n for n in x.items or [None] * length] for x in (begin, end, strides))
    order = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    result: list[int | None] = []
    for item, axis, size in _by_axis(_decode(next(known), next(known), next(known), [masks[m] for m in order]), shape):
        if item is None:
            result.append(1)
        elif type(item) is slice:
            unknown = size is None or _UNKNOWN in (item.start, item.stop, item.step)
            result.append(None if unknown else len(range(size)[item]))
        elif item is not _UNKNOWN and size is not None and not -size <= item < size:
            raise ValueError((_OUT_OF_BOUNDS % axis).format(item))
    return tuple(result)


class _Block:
    """The smallest box around the elements that a key selects. A corner may be traced."""

    def __init__(self, key: Sequence[Any], shape: Sequence[int]) -> None:
        self.corner: list[Any] = []
        self.counts: list[int] = []
        self.steps: list[int] = []
        self.shape: list[int] = []  # Of the selection, with new axes and without shrunk ones.
        for item, axis, size in _by_axis(key, shape):
            if item is None:
                self.shape.append(1)
                continue
            taken = range(size)[item] if type(item) is slice else range(1)
            self.counts.append(len(taken))
            self.steps.append(taken.step if len(taken) > 1 else 1)
            if type(item) is slice:
                self.shape.append(len(taken))
                self.corner.append(np.int64(min(taken[0], taken[-1]) if taken else 0))
            elif not size:
                raise ValueError(f"slice index of dimension {axis} out of bounds: it is empty")
            else:
                index = p.cast(item, np.int64) if p.traced(item) else np.int64(item)
                p.check((index >= -size) & (index < size), _OUT_OF_BOUNDS % axis, index)
                wrapped = p.select(index < 0, index + size, index)
                self.corner.append(wrapped if p.traced(wrapped) else wrapped[()])
        self.spans = [count and (count - 1) * abs(step) + 1 for count, step in zip(self.counts, self.steps)]

    def spread(self, values: Array) -> Array:
        """Puts the selected elements where they lie in the box, with zeros between."""
        backward = [axis for axis, step in enumerate(self.steps) if step < 0]
        return p.dilate(p.reverse(p.reshape(values, self.counts), backward), [abs(step) for step in self.steps])


def _assignable(value: Shape, target: Shape) -> None:
    if value is None or target is None:
        return
    if len(value) > len(target) or any(
        m not in (1, None, n) and n is not None for m, n in zip(value[::-1], target[::-1])
    ):
        raise ValueError(f"Cannot assign a value of shape {shapes.show(value)} to a slice of {shapes.show(target)}")


@op(
    "StridedSlice(input: T, begin: Index, end: Index, strides: Index) -> output: T",
    shape=lambda input, begin, end, strides, **masks: _sliced_shape(input.shape, begin, end, strides, masks),
    static="strides",
    Index=(*INDEX, dtypes.int16),
)
def strided_slice(
    input: Array, begin: Array, end: Array, strides: Array, *, begin_mask: int = 0, end_mask: int = 0,
    ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0,
) -> Array:  # fmt: skip
    key = _key(begin, end, strides, (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask))
    if not p.traced(input, begin, end):
        return input[key]
    block = _Block(key, input.shape)
    box = p.dynamic_slice(input, block.corner, block.spans)
    return p.reshape(p.index(box, tuple(slice(None, None, step) for step in block.steps)), block.shape)


@strided_slice.gradient
def _strided_slice_gradient(op: Record, dy: Tensor) -> Tensor:
    x, *bounds = op.inputs
    if bounds[0].dtype is dtypes.int16:
        bounds = [raw.Cast(bound, dtypes.int32) for bound in bounds]
    shape = shape_of(x) if bounds[0].dtype is dtypes.int32 else raw.Shape(x, dtypes.int64)
    return raw.StridedSliceGrad(shape, *bounds, dy, **op.attrs)


def _strided_slice_grad_shape(
    shape: Operand, begin: Operand, end: Operand, strides: Operand, dy: Operand, **masks: int
) -> Shape:
    whole = shapes.from_value(shape)
    part = _sliced_shape(whole, begin, end, strides, masks)
    if not compatible(part, dy.shape):
        raise ValueError(f"`dy` has shape {shapes.show(dy.shape)} instead of {shapes.show(part)}")
    return whole


@op(
    "StridedSliceGrad(shape: Index, begin: Index, end: Index, strides: Index, dy: T) -> output: T",
    shape=_strided_slice_grad_shape,
    static="shape strides",
    Index=INDEX,
)
def strided_slice_grad(
    shape: Array, begin: Array, end: Array, strides: Array, dy: Array, *, begin_mask: int = 0, end_mask: int = 0,
    ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0,
) -> Array:  # fmt: skip
    key = _key(begin, end, strides, (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask))
    dims = shape.tolist()
    if not p.traced(dy, begin, end):
        result = np.zeros(dims, dy.dtype)
        result[key] = dy
        return result
    block = _Block(key, dims)
    box = block.spread(dy)
    if p.traced(*block.corner):
        return p.dynamic_update_slice(p.zeros(dims, dy.dtype), box, block.corner)
    return p.pad(box, [(low, size - low - span) for low, span, size in zip(block.corner, block.spans, dims)])


@strided_slice_grad.gradient
def _strided_slice_grad_gradient(op: Record, dy: Tensor) -> Any:
    return None, None, None, None, raw.StridedSlice(dy, *op.inputs[1:4], **op.attrs)


def _update_shape(
    input: Operand, begin: Operand, end: Operand, strides: Operand, value: Operand, **masks: int
) -> Shape:
    _assignable(value.shape, _sliced_shape(input.shape, begin, end, strides, masks))
    return input.shape


@op(
    "TensorStridedSliceUpdate(input: T, begin: Index, end: Index, strides: Index, value: T) -> output: T",
    shape=_update_shape,
    static="strides",
    Index=INDEX,
)
def strided_slice_update(
    input: Array, begin: Array, end: Array, strides: Array, value: Array, *, begin_mask: int = 0, end_mask: int = 0,
    ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0,
) -> Array:  # fmt: skip
    key = _key(begin, end, strides, (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask))
    if not p.traced(input, begin, end, value):
        result = np.array(input)
        result[key] = value
        return result
    block = _Block(key, input.shape)
    box = block.spread(p.broadcast_to(value, block.shape))
    if block.spans != block.counts:
        selected = block.spread(p.full(block.shape, True, np.dtype(bool)))
        box = p.select(selected, box, p.dynamic_slice(input, block.corner, block.spans))
    return p.dynamic_update_slice(input, box, block.corner)


@strided_slice_update.gradient
def _strided_slice_update_gradient(op: Record, dy: Tensor) -> Any:
    _, *bounds, value = op.inputs
    dx = raw.TensorStridedSliceUpdate(dy, *bounds, raw.ZerosLike(value), **op.attrs) if op.needs[0] else None
    dvalue = unbroadcast(raw.StridedSlice(dy, *bounds, **op.attrs), value) if op.needs[4] else None
    return dx, None, None, None, dvalue


def _slice_length(axis: int, whole: Any, start: Any, length: Any) -> Any:
    """Any of the three may be unknown."""
    if start is not None and (start < 0 or whole is not None and start > whole):
        raise ValueError(f"Expected begin[{axis}] in [0, {whole}], but got {start}")
    room = None if whole is None else whole - (start or 0)
    if length is not None and (length < -1 or room is not None and length > room):
        raise ValueError(f"Expected size[{axis}] in [0, {room}], but got {length}")
    return length if length != -1 else None if start is None else room


def _slice_shape(input: Operand, begin: Operand, size: Operand) -> Shape:
    rank = input.rank
    for x, name in ((begin, "begin"), (size, "size")):
        rank = shapes.same_size(rank, shapes.with_rank(x, 1, name)[0], f"the input's rank and the length of `{name}`")
    if rank is None:
        return None
    return tuple(map(_slice_length, range(rank), *(x or [None] * rank for x in (input.shape, begin.items, size.items))))


@op("Slice(input: T, begin: Index, size: Index) -> output: T", shape=_slice_shape, static="size", Index=INDEX)
def slice_(input: Array, begin: Array, size: Array) -> Array:
    if not p.traced(begin):
        starts = begin.tolist()
        return p.slice(input, starts, list(map(_slice_length, range(input.ndim), input.shape, starts, size.tolist())))
    starts, lengths = [begin[axis] for axis in range(input.ndim)], size.tolist()
    for axis, (whole, start, length) in enumerate(zip(input.shape, starts, lengths)):
        if length == -1 or not p.traced(start):
            lengths[axis] = _slice_length(axis, whole, int(start), length)
        else:
            message = f"Expected begin[{axis}] in [0, {whole - length}], but got {{0}}"
            p.check((start >= 0) & (start <= whole - length), message, start)
    return p.dynamic_slice(input, starts, lengths)


@slice_.gradient
def _slice_gradient(op: Record, dy: Tensor) -> Tensor:
    x, begin = op.inputs[0], sizes.value(op.inputs[1])
    spare = sizes.subtract(sizes.of(x), sizes.of(op.outputs[0]))
    if not isinstance(begin, Tensor):
        return raw.Pad(dy, sizes.pairs(begin, sizes.subtract(spare, begin)))
    # Widths that depend on data would hide the result's shape from the compiler; a shift does not.
    padded = raw.Pad(dy, sizes.pairs(sizes.subtract(spare, spare), spare))
    return raw.Roll(padded, begin, sizes.axes(sizes.rank(x)))
