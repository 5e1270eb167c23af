"""Makes an eager op quicker as calls with the same shapes recur.

A large op is compiled at its third call, and then uses every core. A small op's body is replaced by
the bare NumPy calls that it makes and, much later, by native code if that gives the very same bits.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from headrace._src.backends.cpu.support import can_compile
from headrace._src.base.config import settings
from headrace._src.core import placement
from headrace._src.core.operation import Record, as_array
from headrace._src.prims.ir import NotStatic, Trace, lift

_LARGE = 1 << 16  # Elements, in and out. Below this NumPy is done before threads would have started.
_SHARED_PRODUCT = 1 << 19  # Multiplications that are worth several threads, which NumPy is not given.
_CALLS_TO_COMPILE_LARGE, _CALLS_TO_STRAIGHTEN, _CALLS_TO_COMPILE_SMALL = 3, 16, 256
_VIEWS = {"const", "reshape", "slice", "broadcast"}  # NumPy makes these without touching the data.
_EXACT = _VIEWS | {
    "add", "subtract", "multiply", "divide", "sqrt", "negative", "abs", "maximum", "minimum", "select", "and", "or",
    "not", "equal", "not_equal", "less", "less_equal",
}  # fmt: skip


def accelerate(plan: Any, record: Record) -> None:
    """`plan.run` maps the op's non-static arrays to its results. This replaces it over time."""
    if placement.routed:
        from headrace._src.runtime.placed_ops import Routed

        on_host = types.SimpleNamespace(run=plan.run)
        plan.run, plan = Routed(record, plan.run, on_host), on_host
    warming = _Warming(plan, record)
    if sum(x._array.size for x in (*record.inputs, *record.outputs)) >= _LARGE:
        warming.after(_CALLS_TO_COMPILE_LARGE - 1, warming.compile_large)
    else:
        warming.after(_CALLS_TO_STRAIGHTEN, warming.straighten)


class _Warming:
    def __init__(self, plan: Any, record: Record) -> None:
        self.plan, self.body, self.single = plan, plan.run, record.definition.single
        self.origin = Record(record.definition, (), (), record.attrs), [x._dims for x in record.inputs]

    def after(self, calls: int, improve: Callable[[tuple[Any, ...]], None]) -> None:
        run = self.plan.run

        def counting(*arrays: Any) -> Any:
            nonlocal calls
            calls -= 1
            if calls > 0 or settings.tier == "interpreter":
                return run(*arrays)
            self.plan.run = run
            improve(arrays)
            return self.plan.run(*arrays)

        self.plan.run = counting

    def _trace(self, trace: Trace, arrays: tuple[Any, ...]) -> list[Any]:
        trace.origin = self.origin
        results = self.body(*(trace.param(x.shape, x.dtype) for x in arrays))
        return list(map(as_array, [results] if self.single else results))

    def straighten(self, arrays: tuple[Any, ...]) -> None:
        from headrace._src.prims.straight import to_function

        if any(x.dtype.hasobject for x in arrays):
            return
        with Trace() as trace:
            try:
                block, trace.root.results = trace.root, list(map(lift, self._trace(trace, arrays)))
            except NotStatic:
                return
        self.plan.run = run = to_function(block, self.single)
        prims, values = {node.prim for node in block.nodes}, [*block.params, *block.nodes]
        plain = all(x.size and x.dtype.kind in "fiub" for x in values)
        if plain and self.single and len(arrays) <= 8 and prims <= _EXACT and prims - _VIEWS:
            self.after(_CALLS_TO_COMPILE_SMALL, lambda _: self._compile_small(block, run))
        elif any(
            x.prim == "dot" and x.size * x.operands[0].size * x.operands[1].size >= _SHARED_PRODUCT**2 for x in values
        ):
            self.after(_CALLS_TO_COMPILE_SMALL, self.compile_large)

    def _compile_small(self, block: Any, general: Callable[..., Any]) -> None:
        if not can_compile():
            return
        from headrace._src.backends.cpu.program import Program

        self.plan.run = Program(block, {}).as_builtin(block.results[0], general)

    def compile_large(self, arrays: tuple[Any, ...]) -> None:
        from headrace._src.runtime.lowering import Lowering
        from headrace._src.runtime.native import Lowered, compile_or_warn
        from headrace._src.runtime.stacked import Unsupported

        with Lowering() as trace:
            try:
                results = self._trace(trace, arrays)
            except (Unsupported, NotStatic):
                return
            lowered = Lowered(trace, trace.root.params, results)
        if {node.prim for node in lowered.block.nodes} - _VIEWS and (native := compile_or_warn(lowered)):
            single = self.single
            self.plan.run = lambda *arrays: native(arrays)[0] if single else native(arrays)
