"""The ops that a call executes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from headrace._src.base import source
from headrace._src.core.operation import Record
from headrace._src.core.tensor import Opaque
from headrace._src.core.watching import Watcher, stack_of, watching


class ExecutedOp(NamedTuple):
    """`name` is empty for an eager op. `depth` counts the loops, branches and calls around it.

    In the backward pass `gradient` says whose gradient it is part of, and the line is the forward op's.
    """

    type: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    file: str | None
    line: int | None
    gradient: str
    depth: int

    def __str__(self) -> str:
        results = f" -> {', '.join(self.outputs)}" if self.outputs else ""
        place = f"  at {self.file}:{self.line}" if self.file else ""
        within = f", in {self.gradient}" if self.gradient else ""
        return f"{self.type}({', '.join(self.inputs)}){results}{place}{within}"


class ExecutedOps(list[ExecutedOp]):
    """A list that prints one op a line. `result` is what the call returned."""

    result: Any = None

    def __str__(self) -> str:
        least = min((op.depth for op in self), default=0)
        return "\n".join("  " * (op.depth - least) + str(op) for op in self)


def _types(arrays: Sequence[Any]) -> tuple[str, ...]:
    return tuple(
        "handle" if isinstance(x, Opaque) else f"{'string' if x.dtype.hasobject else x.dtype.name}{list(x.shape)}"
        for x in arrays
    )


def describe_op(op: Record, arrays: Sequence[Any], depth: int) -> ExecutedOp:
    """The op that is about to run, with no outputs yet."""
    stack = stack_of(op)
    file, line = (source.user_frame(stack) or (None, None))[:2]
    return ExecutedOp(op.type, op.name, _types(arrays), (), file, line, getattr(stack, "label", ""), depth)


class _Logger(Watcher):
    pauses = True  # It needs `before`, to list a loop ahead of its body.

    def __init__(self) -> None:
        self.ops = ExecutedOps()
        self._thread, self._depth = threading.get_ident(), 0
        self._running: dict[Record, int] = {}

    def wants_every_op(self) -> bool:
        return threading.get_ident() == self._thread

    def enter(self, executor: Any, arrays: Sequence[Any]) -> None:
        self._depth += self.wants_every_op()

    def leave(self, executor: Any, arrays: Sequence[Any], results: Sequence[Any] | None) -> None:
        self._depth -= self.wants_every_op()

    def before(self, op: Record, arrays: Sequence[Any]) -> None:
        if self.wants_every_op() and op.type != "Const":
            self._running[op] = len(self.ops)
            self.ops.append(describe_op(op, arrays, self._depth))

    def after(self, op: Record, arrays: Sequence[Any], results: Sequence[Any]) -> None:
        if self.wants_every_op() and (at := self._running.pop(op, None)) is not None:
            self.ops[at] = self.ops[at]._replace(outputs=_types(results))


def executed_ops(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> ExecutedOps:
    """Calls the function, and lists the ops that this thread ran for it: eager ones, and each pass of a loop."""
    logger = _Logger()
    with watching(logger):
        logger.ops.result = function(*args, **kwargs)
    return logger.ops
