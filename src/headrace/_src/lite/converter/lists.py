"""Rules for tensor lists. A list becomes one tensor, whose first axis runs over the items."""

from __future__ import annotations

import functools
from typing import Any

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape, compatible, is_known, merge
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Handle
from headrace._src.lite.converter.arrays import zero
from headrace._src.lite.converter.builder import HALVES, RULES, Call, index, rule, sizes, t
from headrace._src.lite.converter.graph import Unsupported, Value, constant
from headrace._src.ops.lists import _declared

_YES, _NO = constant(True), constant(False)


class Stack(Value):
    """A list. Until it is written to, it has a `count` and no `rows`, since its items' shape may be unknown.

    A loop or a branch needs rows even then. `blank` says, when the model runs, whether they only stand in.
    """

    def __init__(self, element: DType, item: Shape, rows: Value | None = None, count: Any = None) -> None:
        super().__init__(dtypes.variant, ())
        self.element, self.item, self.rows, self.count = element, item, rows, count
        self.blank = _YES if rows is None else _NO
        self._handle = Handle(element, item)

    @staticmethod
    def of(rows: Value, blank: Value = _NO) -> Stack:
        stack = Stack(rows.dtype, rows.dims[1:], rows)
        stack.blank = blank
        return stack

    def length(self) -> Any:
        return self.count if self.rows is None else sizes(self.rows)[0]

    def filled(self, item: Shape = None) -> Value:
        """The rows, or zeros for items shaped like `item`. An unknown size is 1 until the first write."""
        if not compatible(self.item, item):
            raise Unsupported("the items of a tensor list differ in shape")
        if self.rows is not None:
            return self.rows
        if (item := merge(self.item, item)) is None:
            raise Unsupported("the rank of a tensor list's items is unknown")
        return t.Fill([self.count, *(1 if size is None else size for size in item)], zero(self.element))

    def fitted(self, item: list[Any]) -> Value:
        """The rows, ready to take items of these sizes."""
        if self.rows is None:
            return t.Fill([self.count, *item], zero(self.element))
        rows = self.filled(tuple(size if isinstance(size, int) else None for size in item))
        return rows if is_known(rows.dims[1:]) else t.BroadcastTo(rows, [self.length(), *item])

    def admitted(self, items: Value) -> Value:
        """`items`, to be added. The run fails if they differ in shape from the items that are already there."""
        if self.rows is None or is_known(self.rows.dims[1:]) and is_known(items.dims[1:]):
            return items
        tests = [t.NotEqual(old, new) for old, new in zip(sizes(self.rows)[1:], sizes(items)[1:])]
        differs = functools.reduce(t.LogicalOr, [test for test in tests if test.array is None])
        # No operator asserts, but GATHER refuses an index that is out of range.
        return t.GatherV2(t.ExpandDims(items, 0), index(t.LogicalAnd(differs, t.LogicalNot(self.blank))), 0)


def _stack(x: Value) -> Stack:
    if not isinstance(x, Stack):
        raise Unsupported("the tensor list comes from an op that was not converted")
    return x


def _rows(x: Value, element_shape: Value) -> Value:
    stack, given = _stack(x), _declared(Operand.of(element_shape))
    if stack.rows is None and element_shape.array is None and given is not None:
        return t.Fill(t.ConcatV2([[stack.count], t.Abs(element_shape)], 0), zero(stack.element))
    return stack.filled(given)


def _grown(rows: Value, length: Any) -> Value:
    more = t.Maximum(t.Sub(length, sizes(rows)[0]), 0)
    return t.ConcatV2([rows, t.Fill([more, *sizes(rows)[1:]], zero(rows.dtype))], 0)


@rule("TensorListReserve EmptyTensorList")
def _reserve(c: Call, element_shape: Value, count: Value) -> Stack:
    if not c["element_dtype"].is_numpy_compatible:
        raise Unsupported("the list holds other lists")
    count = count if c.type == "TensorListReserve" else constant(0)
    element = dtypes.float32 if c["element_dtype"] in HALVES else c["element_dtype"]  # As its reads and writes are.
    return Stack(element, _declared(Operand.of(element_shape)), count=count)


RULES["TensorListFromTensor"] = lambda c, x, element_shape: Stack.of(x)
RULES["TensorListStack"] = lambda c, x, element_shape: _rows(x, element_shape)
RULES["TensorListLength"] = lambda c, x: t.Identity(_stack(x).length())


@rule("TensorListElementShape")
def _item_shape(c: Call, x: Value) -> Value:
    item = _stack(x).item
    return constant(-1 if item is None else [-1 if size is None else size for size in item], c.dtype)


@rule("TensorListGetItem TensorListGather")
def _get(c: Call, x: Value, places: Value, element_shape: Value) -> Value:
    return t.GatherV2(_rows(x, element_shape), places, 0)


@rule("TensorListSetItem")
def _set(c: Call, x: Value, place: Value, item: Value) -> Stack:
    stack, items = _stack(x), t.ExpandDims(item, 0)
    rows = stack.fitted(sizes(item))
    if c["resize_if_index_out_of_bounds"]:
        rows = _grown(rows, place + 1)
    if rows.dims[0] == 1:
        return Stack.of(items)
    return Stack.of(t.XlaDynamicUpdateSlice(rows, stack.admitted(items), [place] + [0] * item.rank))


@rule("TensorListPushBack")
def _push(c: Call, x: Value, item: Value) -> Stack:
    stack = _stack(x)
    return Stack.of(t.ConcatV2([stack.fitted(sizes(item)), stack.admitted(t.ExpandDims(item, 0))], 0))


@rule("TensorListPopBack")
def _pop(c: Call, x: Value, element_shape: Value) -> list[Value]:
    rows = _rows(x, element_shape)
    rest = t.StridedSlice(rows, [0], [-1], [1])
    return [Stack.of(rest, _stack(x).blank), t.StridedSlice(rows, [-1], [0], [1], shrink_axis_mask=1)]


@rule("TensorListResize")
def _resize(c: Call, x: Value, count: Value) -> Stack:
    stack = _stack(x)
    if stack.rows is None:
        return Stack(stack.element, stack.item, count=count)
    return Stack.of(t.StridedSlice(_grown(stack.rows, count), [0], [count], [1]), stack.blank)


@rule("TensorListScatterIntoExistingList")
def _scatter_into(c: Call, x: Value, items: Value, places: Value) -> Stack:
    stack = _stack(x)
    rows = _grown(stack.fitted(sizes(items)[1:]), t.Max(places, [0]) + 1)
    return Stack.of(t.TensorScatterUpdate(rows, t.ExpandDims(places, 1), stack.admitted(items)))


@rule("TensorListScatter TensorListScatterV2")
def _scatter(c: Call, items: Value, places: Value, element_shape: Value, count: Value | None = None) -> Stack:
    return _scatter_into(c, Stack(items.dtype, None, count=t.Maximum(count or 0, 0)), items, places)


@rule("TensorListConcatV2")
def _concat(c: Call, x: Value, element_shape: Value, leading: Value) -> list[Value]:
    rows = _stack(x).filled()
    count, each, *rest = sizes(rows)
    if not isinstance(each, int):
        raise Unsupported("the items of a tensor list may differ in length")
    return [t.Reshape(rows, [-1, *rest]), t.Fill([count], constant(each, dtypes.int64))]


@rule("ZerosLike")
def _zeros(c: Call, x: Value) -> Value:
    if isinstance(x, Stack):
        return x if x.rows is None else Stack.of(t.ZerosLike(x.rows), x.blank)
    return t.Fill(t.Shape(x), zero(x.dtype))
