"""Compiled code that looks for NaN and infinity, and is run again op by op if it finds one.

Most primitives hand such a value on, so a test is needed only where it could vanish: before a select, a maximum
or an exponential, and at the ends. New values of variables are plain results, stored once every test has passed.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import errors
from headrace._src.base.config import settings
from headrace._src.compiler.simplify import uniform
from headrace._src.core.cell import Cell
from headrace._src.core.tensor import Opaque
from headrace._src.core.turns import UPDATING
from headrace._src.prims.ir import Block, Value, lift
from headrace._src.runtime import control
from headrace._src.runtime.debug_build import DebugLowering
from headrace._src.runtime.interpreter import Step, interpret
from headrace._src.runtime.lowering import Lowering
from headrace._src.runtime.native import Lowered
from headrace._src.runtime.numerics import Rule, all_finite, call, can_make, checked_outputs
from headrace._src.runtime.regions import Region

_FAULT = "A value is not finite."  # Nobody sees it: the run op by op makes the report.
# If any element of any operand is not finite, then neither is some element of the result.
_SPREADING = {
    "add", "subtract", "multiply", "negative", "abs", "sqrt", "log", "log1p", "floor", "ceil", "rint", "sin", "cos",
    "cast", "reshape", "transpose", "broadcast", "concat", "dot", "fold",
}  # fmt: skip
# If every element of every operand is finite, then so is every element of the result.
_BOUNDED = {
    "maximum", "minimum", "select", "negative", "abs", "floor", "ceil", "rint", "sin", "cos", "tanh", "logistic", "erf",
    "erfc", "reshape", "transpose", "broadcast", "concat", "slice", "pad", "windows", "gather", "dynamic_slice",
}  # fmt: skip


def _is_float(x: Any) -> bool:
    return not isinstance(x, Opaque) and x.size > 0 and (p.is_float(x.dtype) or x.dtype.kind == "c")


def _is_real(node: Value) -> bool:
    return _is_float(node) and all(x.dtype.kind != "c" for x in (node, *node.operands))


def _spreads_from(node: Value) -> Sequence[Value]:
    if not _is_real(node):
        return ()
    if node.prim in _SPREADING or node.prim == "reduce" and node.params["combine"] in ("add", "multiply"):
        return node.operands
    if node.prim == "scatter" and node.params["combine"] == "add":
        return node.operands[:2]
    return node.operands[:1] if node.prim in ("divide", "pad") else ()


def _is_bounded(node: Value) -> bool:
    return node.prim in _BOUNDED or node.prim == "reduce" and node.params["combine"] in ("maximum", "minimum")


def _needing_tests(block: Block, suspects: Collection[Value], tested_later: Iterable[Value]) -> list[Value]:
    """The few of `suspects` that, if finite, prove all of them so. They come in the order they are computed."""
    finite, implied = set(suspects), set()
    for node in block.nodes:
        floats = [x for x in node.operands if _is_float(x)]
        if _is_real(node) and _is_bounded(node) and all(x in finite or _is_finite_constant(x) for x in floats):
            finite.add(node)
            implied.add(node)
    shown, needed = set(tested_later), []
    own = set(block.nodes)
    for node in reversed([*(x for x in suspects if x not in own), *block.nodes]):
        if node in suspects and node not in shown and node not in implied:
            needed.append(node)
            shown.add(node)
        if node in shown and node in own:
            shown.update(_spreads_from(node))
    return needed[::-1]


def _is_finite_constant(x: Value) -> bool:
    value = uniform(x)
    return value is not None and bool(np.isfinite(value))


def _any(flags: Any) -> Any:
    return p.reduce_any(flags, None)


class CheckedLowering(Lowering):
    """Notes each op's results, and ends each block with one check of those that need a test."""

    def __init__(self, rule: Rule) -> None:
        super().__init__()
        self.rule = rule
        self.suspects: dict[Block, list[Value]] = collections.defaultdict(list)
        self._latest: Any = None  # The origin of the last op that is checked.
        self._totals: list[int] = []  # The variables that the last loop only adds to. They are tested after it.
        self.masking: dict[Any, bool] = {}  # Whether each op was known to pass an infinity when it was lowered.

    def step(self, step: Step, arguments: list[Any]) -> list[Any]:
        op, results = step.op, super().step(step, arguments)
        if not can_make(op.type):
            return results
        if op.type in control.LOWERINGS:
            self._suspect([results[at] for at in self._totals if "While" in op.type])
            return results
        cells = [x for x in arguments if type(x) is Cell]
        made = [*checked_outputs(op, results), *(self.cells[x] for x in cells if x in self.cells)]
        self.masking[op] = self.rule.masks and getattr(op, "passes_infinity", False)
        outer, self.origin = self.origin, (op, [x.shape for x in arguments])
        self._latest = self.origin
        if not p.traced(*made):  # It was folded from constants.
            known = [x for x in arguments if not p.traced(x)]
            if not all(all_finite(y) or self.rule.excuses(op, known, y) for y in filter(_is_float, made)):
                raise errors.InvalidArgumentError.of(_FAULT)
        elif self.masking[op]:
            given = functools.reduce(operator.or_, [_any(~p.is_finite(x)) for x in arguments if _is_float(x)])
            for y in filter(_is_float, made):
                p.check(~_any(p.select(given, p.is_nan(y), ~p.is_finite(y))), _FAULT)
        else:
            self._suspect(made)
        self.origin = outer
        return results

    def _suspect(self, values: Iterable[Any]) -> None:
        for y in map(lift, filter(_is_float, values)):
            block: Any = self.block
            while block.is_loop and block.depth > y.block.depth:  # What does not change is tested only once.
                block = block.parent
            self.suspects[block].append(y)

    def end_block(self, carried: Sequence[tuple[Any, Any]] = ()) -> None:
        block = self.block
        suspects = dict.fromkeys(self.suspects.pop(block, ()))
        self._totals = [
            at
            for at, (x, y) in enumerate(carried)
            if type(x) is Value and type(y) is Value and y in suspects and y.prim == "add" and x in y.operands
        ]
        needed = _needing_tests(block, suspects, [carried[at][1] for at in self._totals])
        if not needed:
            return
        count, outer, sums = len(block.nodes), self.origin, []
        for _, run in itertools.groupby(needed, lambda x: (x.shape, x.dtype)):
            values = list(run)
            for pair in (values[at : at + 2] for at in range(0, len(values), 2)):
                self.origin = pair[-1].origin or self._latest
                zeros = functools.reduce(p.add, [p.widen(x) - p.widen(x) for x in pair])  # NaN, or else 0.
                sums.append(p.cast(p.abs(p.reduce_sum(zeros, None)), np.float32))
        _move_up(block, count)
        p.check(~p.is_nan(functools.reduce(p.add, sums)), _FAULT)
        self.origin = outer


class _CheckedDebugLowering(CheckedLowering, DebugLowering):
    pass


def _move_up(block: Block, count: int) -> None:
    """Puts the nodes after the first `count` just behind their operands, which are then still in the cache."""
    places = {node: at for at, node in enumerate(block.nodes[:count])}
    for node in block.nodes[count:]:
        places[node] = max([places.get(x, -1) for x in node.operands], default=-1)
    block.nodes.sort(key=places.__getitem__)


class _Suspect(Exception):
    """Compiled code stopped, and changed nothing."""


class _Transaction:
    """Calls compiled code whose last results are the new values of `cells`."""

    def __init__(self, native: Any, cells: Sequence[Cell]) -> None:
        self._native, self._stored = native, cells

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        with UPDATING if self._stored else contextlib.nullcontext():
            try:
                results = self._native(arguments)
            except errors.OpError:  # Any other check may have failed because of a NaN.
                raise _Suspect from None
            count, undo = len(results) - len(self._stored), call.undo
            for cell, array in zip(self._stored, results[count:]):
                undo.setdefault(cell, cell.array)
                cell.array, cell.shared = array, True
        return results[:count]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._native, name)


class CheckedRegion(Region):
    def __init__(self, rule: Rule, *arguments: Any) -> None:
        kind = _CheckedDebugLowering if "dbg" in settings.configurations else CheckedLowering
        self.lowering = functools.partial(kind, rule)  # type: ignore[method-assign]
        self._masking: dict[Any, bool] = {}
        super().__init__(*arguments)

    def _finish(self, trace: Any, params: Sequence[Value], outputs: Sequence[Any]) -> Lowered:
        trace.end_block()
        written = {cell: x for cell, x in trace.cells.items() if x is not trace.opened[cell]}
        trace.cells, self._masking = {}, trace.masking if trace.rule.masks else {}
        lowered: Any = super()._finish(trace, params, [*outputs, *written.values()])
        lowered.stored = list(written)
        return lowered

    def _compile(self, lowered: Any) -> Any:
        native = super()._compile(lowered)
        return None if native is None else _Transaction(native, lowered.stored)

    def run(self, values: list[Any]) -> None:
        try:
            super().run(values)
            return
        except _Suspect:
            pass
        interpret(self.steps, values)
        if any(getattr(op, "passes_infinity", False) != known for op, known in self._masking.items()):
            self.variants.clear()  # It was only a mask, which the next compile allows for.
