"""The `dbg` configuration: each chosen op, in a graph or eager, keeps its own inputs, outputs and kernels."""

from __future__ import annotations

import atexit
import fnmatch
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace._src.base.config import settings
from headrace._src.base.source import user_frame
from headrace._src.compiler.isolation import Isolated
from headrace._src.core.cell import Cell
from headrace._src.core.operation import Operation, Record
from headrace._src.core.registry import Arg
from headrace._src.core.state import state
from headrace._src.core.watching import stack_of
from headrace._src.prims.ir import SMALL, NotStatic, Value, lift
from headrace._src.runtime.interpreter import Step
from headrace._src.runtime.lowering import Lowering
from headrace._src.runtime.native import Lowered, Native
from headrace._src.runtime.stacked import Unsupported, is_native

_MOST_EAGER = 1024
_matched: set[str] = set()
_eager: dict[Any, Native | None] = {}


def is_chosen(op: Any) -> bool:
    """Whether `dbg` applies to an op. Reading a variable is no work, so it counts only when asked for."""
    if "dbg" not in settings.configurations or not settings.per_op:
        return "dbg" in settings.configurations and op.type != "ReadVariableOp"
    _report_unmatched_at_exit(settings.per_op)
    found = [x for x in settings.per_op if fnmatch.fnmatchcase(op.type, x) or fnmatch.fnmatchcase(op.name, x)]
    _matched.update(found)
    return bool(found)


@functools.cache
def _report_unmatched_at_exit(patterns: tuple[str, ...]) -> None:
    def report() -> None:
        for pattern in patterns if patterns == settings.per_op else ():
            if pattern not in _matched:
                print(f"headrace: no compiled op has a type or name like {pattern!r}.", file=sys.stderr)

    atexit.register(report)


def _names(args: Sequence[Arg], counts: Sequence[int | None]) -> Iterator[str]:
    for arg, count in zip(args, counts):
        yield from [arg.name] if count is None else (f"{arg.name}_{index}" for index in range(count))


def _is_data(x: Any) -> bool:
    return type(x) in (Value, np.ndarray) and is_native(x.dtype) and x.size > 0


class DebugLowering(Lowering):
    def _pin(self, x: Any, name: str, output: bool = False) -> Value:
        return self.append("pin", [lift(x)], x.shape, x.dtype, name=name, output=output)

    def step(self, step: Step, arguments: list[Any]) -> list[Any]:
        op, first = step.op, len(self.block.nodes)
        if op.subgraphs or not is_chosen(op):
            return super().step(step, arguments)
        origin = Isolated((op, [x.shape for x in arguments]))
        inputs = list(_names(op.definition.inputs, op.counts or [None] * len(op.inputs)))
        variables: dict[Cell, tuple[str, Any, Value]] = {}
        for index, (name, x) in enumerate(zip(inputs, arguments)):
            if type(x) is Cell and x.array is not None and x not in variables and _is_data(content := x.read()):
                self.cells[x] = pinned = self._pin(content, name)
                variables[x] = name, content, pinned
            elif _is_data(x) and index not in step.statics:
                arguments[index] = self._pin(x, name)
            elif _is_data(x) and x.size <= SMALL:
                origin.inputs[name] = lift(np.asarray(x))
        results = super().step(step, arguments)
        outputs = op.definition.outputs
        counts = [None if arg.count is None else len(results) for arg in outputs]
        for index, (name, y) in enumerate(zip(_names(outputs, counts), results)):
            if type(y) is Value and y.size:
                results[index] = self._pin(y, f"{name}_out" if name in inputs else name, True)
        for cell, (name, content, pinned) in variables.items():
            now = self.cells[cell]
            self.cells[cell] = content if now is pinned else self._pin(now, f"{name}_out", True)
        for node in self.block.nodes[first:]:
            node.origin = None if node.prim == "const" else origin
        return results


def _compile_eager(record: Record, arrays: Sequence[Any]) -> Native | None:
    op = Operation(record.definition, record.inputs, [], record.attrs, record.counts)
    op.stack = stack_of(record)
    with DebugLowering() as trace, np.errstate(all="ignore"):
        given = [x if static else trace.param(x.shape, x.dtype) for x, static in zip(arrays, record.static_inputs)]
        try:
            lowered = Lowered(trace, trace.root.params, trace.step(Step(op, [], []), given))
        except (Unsupported, NotStatic):
            return None
    op.inputs = []
    return Native(lowered)


def compute_eagerly(record: Record, arrays: Sequence[Any]) -> list[Any]:
    """Runs an eager op, in a kernel for its own source line if it is chosen and has no state."""
    plain = arrays and all(type(x) is np.ndarray and is_native(x.dtype) for x in arrays)
    if plain and not record.definition.stateful and settings.tier != "interpreter" and is_chosen(record):
        statics = record.static_inputs
        forms = [(x.shape, x.dtype, static and x.tobytes()) for x, static in zip(arrays, statics)]
        key = (record.definition, repr(record.attrs), record.counts, user_frame(stack_of(record)), *forms)
        if len(_eager) >= _MOST_EAGER:
            _eager.clear()
        native = _eager.get(key) if key in _eager else _eager.setdefault(key, _compile_eager(record, arrays))
        if native is not None:
            return native([x for x, static in zip(arrays, statics) if not static])
    return state.quietly(record.compute, arrays)
