"""Lowers While, If and Case to native loops and choices.

Variables that a body writes become extra values that it carries or returns. A loop's body is lowered
until what it was assumed to leave unchanged really is unchanged; that usually takes two rounds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import errors
from headrace._src.compiler.deferred_sums import DeferredSums
from headrace._src.core.tensor import Opaque
from headrace._src.prims.ir import BOOL, Array, Block, NotStatic, Value, current, lift, lower
from headrace._src.runtime.stacked import Stacked, Unsupported, is_native

_MAX_ROUNDS = 8
_MAX_STACK_BYTES = 1 << 32  # Room for saved values is set aside before the loop starts.


def _truth(x: Array) -> Array:
    return np.asarray(x.size > 0) if x.ndim else p.cast(x, BOOL)


def _same(x: Any, y: Any) -> bool:
    return x is y or not any(z is None or isinstance(z, Opaque) for z in (x, y)) and lift(x) is lift(y)


def _native(x: Any) -> Value:
    if isinstance(x, Opaque) or not is_native(x.dtype):
        raise Unsupported("a handle, a string or a complex number changes in it")
    return lift(x)


def _inside(trace: Any, graph: Any, inputs: Sequence[Any]) -> list[Any]:
    try:
        return trace.graph(graph, inputs)
    except (ValueError, IndexError, errors.OpError) as error:  # An error only if that body ever runs.
        raise Unsupported(f"its body would fail: {error}") from None


def _content(trace: Any, cells: dict[Any, Array], cell: Any) -> Array:
    return cells[cell] if cell in cells else trace.opened[cell]


def _written(trace: Any, before: dict[Any, Array]) -> list[Any]:
    return [cell for cell, value in trace.cells.items() if value is not _content(trace, before, cell)]


def _results(trace: Any, node: Value, like: Sequence[Value]) -> list[Value]:
    return [trace.append("get", [node], x.shape, x.dtype, index=index) for index, x in enumerate(like)]


@dataclass
class _Variable:
    """A loop variable: how it enters, and which of its parts change. A plain array's one part is ""."""

    first: Any
    parts: tuple[str, ...] = ()
    growth: int = 0  # Items that a list gains in each pass.
    item: Any = None  # The shape of a list's items if its rows change, and otherwise their one value.

    def enter(self, trips: int) -> Any:
        if not isinstance(self.first, Stacked) or not self.parts:
            return self.first
        first, capacity = self.first, self.first.bound + self.growth * max(trips, 1)
        if "rows" not in self.parts:
            return replace(
                first, bound=capacity - self.growth or 1, same=first.same if self.item is None else self.item
            )
        rows = first.buffer(self.item, max(capacity, 1))
        if not first.bound and self.growth:  # Rows are pushed before they are read, so none need be cleared.
            rows = current.trace.append("undefined", [], rows.shape, _native(rows).dtype)
        if rows.size * rows.dtype.itemsize > _MAX_STACK_BYTES and self.growth:
            raise Unsupported("it might save more values than is worth setting room aside for")
        return replace(first, bound=capacity - self.growth or 1, rows=rows, same=None)

    def leaves(self, value: Any) -> list[Value]:
        return [_native(getattr(value, part) if part else value) for part in self.parts]

    def rebuilt(self, value: Any, leaves: Any) -> Any:
        if self.parts == ("",):
            return next(leaves)
        return replace(value, **{part: next(leaves) for part in self.parts}) if self.parts else value

    def learn(self, before: Any, after: Any, body: Block) -> bool:
        """Compares one pass's start and end, and says whether that showed something new."""
        known = (self.parts, self.growth, id(self.item))
        if not isinstance(before, Stacked):
            if after.shape != before.shape:
                raise Unsupported("a loop variable changes its shape")
            self.parts = self.parts if _same(before, after) else ("",)
            return known[0] != self.parts
        self.growth = max(self.growth, after.bound - before.bound)
        parts = {*self.parts} | ({"length"} if not _same(before.length, after.length) else set())
        if "rows" not in parts and not (_same(before.rows, after.rows) and _same(before.same, after.same)):
            if before.bound == 0 and after.same is not None and after.same.block is not body:
                self.item = after.same
            elif after.item_shape is None:
                raise Unsupported("a list is replaced in the loop")
            else:
                parts.add("rows")
                self.item = after.item_shape
        self.parts = tuple(sorted(parts))
        return known != (self.parts, self.growth, id(self.item))


def _step_of(param: Value, result: Value) -> int | None:
    """n, if `result` is the integer scalar `param + n`."""
    step = 0
    while result.prim in ("add", "subtract") and result.operands[1].prim == "const" and _is_count(result):
        step += int(result.operands[1]) * (1 if result.prim == "add" else -1)
        result = result.operands[0]
    return step if result is param and _is_count(param) else None


def _is_count(x: Value) -> bool:
    return x.dtype.kind == "i" and not x.ndim


def _progression(x: Array, body: Block, firsts: Sequence[Value]) -> tuple[int, int] | None:
    """(first value, step), if `x` is a counter."""
    for param, result, first in zip(body.params, body.results, firsts):
        offset, step = _step_of(param, lift(x)), _step_of(param, result)
        if offset is not None and step is not None and first.prim == "const":
            return int(first) + offset, step
    return None


def _count_trips(test: Block, body: Block, firsts: Sequence[Value]) -> tuple[int | None, bool, Value | None]:
    """Returns the most passes that the loop makes, whether it makes just so many, and what would settle it."""
    counts, exact, needed = [], True, None
    terms = list(test.results)
    while terms:
        term = terms.pop()
        if term.prim == "and":
            terms += term.operands
            continue
        if term.prim == "const":
            counts += [] if bool(term) else [0]
            continue
        count = None
        for side, sign in ((0, 1), (1, -1)) if term.prim in ("less", "less_equal") else ():
            if term.operands[side] in test.params:
                at, limit = test.params.index(term.operands[side]), term.operands[1 - side]
                step = sign * (_step_of(body.params[at], body.results[at]) or 0)
                unknown = [x for x in (limit, firsts[at]) if x.prim != "const"]
                if step > 0 and not unknown:
                    count = max(0, -(-(sign * (int(limit) - int(firsts[at])) + (term.prim == "less_equal")) // step))
                elif step > 0 and limit.block is not test:
                    needed = unknown[0]
        counts += [] if count is None else [count]
        exact &= count is not None
    return min(counts, default=None), exact and bool(counts), needed


def _loop(trace: Any, inputs: list[Any], *, cond: Any, body: Any, **_: Any) -> list[Any]:
    variables = [_Variable(x) for x in inputs]
    for variable, argument, result in zip(variables, body.inputs, body.outputs):
        while result.op.type == "Identity":
            result = result.op.inputs[0]
        variable.parts = () if result is argument or isinstance(variable.first, Opaque) else ("",)
    before, cells, trips = trace.cells, dict[Any, _Variable](), 0

    def run(
        graph: Any, everything: list[_Variable], entering: list[Any], firsts: list[Value]
    ) -> tuple[list[Any], list[Any]]:
        params = iter([trace.param(x.shape, x.dtype) for x in firsts])
        values = [variable.rebuilt(value, params) for variable, value in zip(everything, entering)]
        trace.cells = {**before, **dict(zip(cells, values[len(inputs) :]))}
        return values, _inside(trace, graph, values[: len(inputs)])

    assumed = len(trace.assumed_equal)
    for _round in range(_MAX_ROUNDS):
        del trace.assumed_equal[assumed:]
        everything = [*variables, *cells.values()]
        entering = [variable.enter(trips) for variable in everything]
        firsts = [leaf for variable, value in zip(everything, entering) for leaf in variable.leaves(value)]
        with trace.nested(is_loop=True) as test:
            values, (flag,) = run(cond, everything, entering, firsts)
            test.results = [lift(_truth(flag))]
            trace.end_block()
            if _written(trace, {**before, **dict(zip(cells, values[len(inputs) :]))}):
                raise Unsupported("its condition changes a variable")
        with trace.nested(is_loop=True) as block:
            starts, ends = run(body, everything, entering, firsts)
            trace.end_block(list(zip(starts, ends)))
            ends += [trace.cells[cell] for cell in cells]
            block.results = [leaf for variable, end in zip(everything, ends) for leaf in variable.leaves(end)]
        fresh = {
            cell: _Variable(_content(trace, before, cell), ("",))
            for cell in _written(trace, before)
            if cell not in cells
        }
        cells.update(fresh)
        learned = [variable.learn(start, end, block) for variable, start, end in zip(everything, starts, ends)]
        most, exact, needed = _count_trips(test, block, firsts)
        grows = any(variable.growth for variable in everything)
        if grows and most is None:
            raise Unsupported("it grows a list with no bound on its passes") if needed is None else NotStatic(needed)
        if not fresh and not any(learned) and not (grows and most != trips):
            break
        trips = most or 0
    else:
        raise Unsupported("what it carries does not settle")
    if any(x.shape != y.shape for x, y in zip(block.params, block.results)):
        raise Unsupported("a loop variable changes its shape")
    while len(trace.assumed_equal) > assumed:
        index, length = (_progression(x, block, firsts) for x in trace.assumed_equal.pop())
        if index is None or index != length:
            raise Unsupported("it grows a list other than by one item at its end")
    sums = DeferredSums(trace, test, block, firsts, (most or 0) if exact else 0)
    node = trace.append("while", firsts, (), BOOL, blocks=(test, block), trips=most)
    finals: list[Array] = _results(trace, node, firsts)
    for at, (first, param, result) in enumerate(zip(firsts, block.params, block.results)):
        if exact and most is not None and first.prim == "const" and (step := _step_of(param, result)) is not None:
            finals[at] = np.array(int(first) + step * most).astype(first.dtype)
    sums.finish(finals)
    leaves = iter(finals)
    outputs = [variable.rebuilt(value, leaves) for variable, value in zip(everything, entering)]
    trace.cells = {**before, **dict(zip(cells, outputs[len(inputs) :]))}
    return [replace(y, bound=y.bound + x.growth) if x.growth else y for x, y in zip(variables, outputs)]


def _choose(trace: Any, index: Array, graphs: Sequence[Any], inputs: list[Any]) -> list[Any]:
    if type(lower(index)) is not Value:
        return trace.graph(graphs[int(index)], inputs)
    before, blocks, outputs, contents, written = trace.cells, [], [], [], []
    for graph in graphs:
        trace.cells = dict(before)
        with trace.nested(is_loop=False) as block:
            found = _inside(trace, graph, inputs)
            trace.end_block()
        outputs.append([None if y.op.type == "FakeParam" else x for x, y in zip(found, graph.outputs)])
        blocks.append(block)
        contents.append(trace.cells)
        written += [cell for cell in _written(trace, before) if cell not in written]
    outer = trace.block

    def merge(options: Sequence[Any]) -> Callable[[list[Value]], Any]:
        """Adds a result to each branch if they differ, and returns how to find it afterwards."""
        first, *others = real = [x for x in options if x is not None] or [np.zeros(())]
        if isinstance(first, Stacked) and any(x is not first for x in options):
            return merge_lists(first, real, options)
        if all(_same(first, x) for x in others) and (type(first) is not Value or first.block not in blocks):
            return lambda _: first
        if any(x.shape != first.shape for x in real):
            raise Unsupported("its branches give different shapes")
        for block, x in zip(blocks, options):
            block.results.append(_native(p.zeros(first.shape, first.dtype) if x is None else x))
        at = len(blocks[0].results) - 1
        return lambda results: results[at]

    def merge_lists(first: Stacked, real: list[Stacked], options: Sequence[Any]) -> Callable[[list[Value]], Any]:
        shape = next((x.item_shape for x in real if x.item_shape is not None), None)
        bound = max(x.bound for x in real)
        capacity, buffers = max([bound, *(x.rows.shape[0] for x in real if x.rows is not None)]), []
        for trace.block, x in zip(blocks, options):
            buffers.append(None if x is None or shape is None else x.buffer(shape, capacity))
        trace.block = outer
        rows, length = merge(buffers), merge([None if x is None else x.length for x in options])
        return lambda ys: Stacked(first.element, first.declared, length(ys), bound, None if shape is None else rows(ys))

    finders = [merge(options) for options in zip(*outputs)]
    cells = {cell: merge([_content(trace, each, cell) for each in contents]) for cell in written}
    node = trace.append("cond", [lift(p.cast(index, np.int8))], (), BOOL, blocks=tuple(blocks))
    results = _results(trace, node, blocks[0].results)
    trace.cells = {**before, **{cell: find(results) for cell, find in cells.items()}}
    return [find(results) for find in finders]


def _if(trace: Any, inputs: list[Any], *, then_branch: Any, else_branch: Any, **_: Any) -> list[Any]:
    return _choose(trace, _truth(inputs[0]), [else_branch, then_branch], inputs[1:])


def _case(trace: Any, inputs: list[Any], *, branches: Sequence[Any], **_: Any) -> list[Any]:
    index, last = inputs[0], len(branches) - 1
    if index.ndim or last > 127:
        raise Unsupported("it has more than 128 branches, or an index that is not a scalar")
    return _choose(trace, p.select((index >= 0) & (index < last), index, last), branches, inputs[1:])


LOWERINGS: dict[str, Callable[..., list[Any]]] = {
    prefix + name: function
    for name, function in (("While", _loop), ("If", _if), ("Case", _case))
    for prefix in ("", "Stateless")
}
