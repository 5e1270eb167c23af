"""Runs parts of a graph on the state of one session: its own variables, tables, queues and random streams."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors, forks
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core import placement
from headrace._src.core.cell import Cell
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.operation import Operation
from headrace._src.core.tensor import Opaque
from headrace._src.runtime.executor import Executor
from headrace._src.runtime.interpreter import Schedule

_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # The shared name that TensorFlow gives what is not shared.


def needed_ops(feeds: Sequence[Any], fetches: Sequence[Any], targets: Sequence[Operation]) -> list[Operation]:
    """The ops that must run, in program order, at a cost that follows their number alone."""
    fed = set(map(id, feeds))

    def runs(op: Operation) -> bool:
        return not (op.type == "Placeholder" and id(op.outputs[0]) in fed)

    before: dict[Operation, list[Operation]] = {}
    pending = [*(x.op for x in fetches if id(x) not in fed), *filter(runs, targets)]
    while pending:
        op = pending.pop()
        if op not in before:
            before[op] = [*(x.op for x in op.inputs if id(x) not in fed), *filter(runs, op.control_inputs)]
            pending += before[op]
    ordered: dict[Operation, None] = {}
    pending = sorted(before, key=lambda op: -op._id)
    while pending:  # Differentiating a loop gives it inputs that were made after it.
        if waiting := [op for op in before[pending[-1]] if op not in ordered]:
            pending += waiting
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def _is_handle(op: Operation) -> bool:
    return "_state" in op.attrs and not op.inputs and [y.dtype for y in op.outputs] == [dtypes.resource]


def _may_keep(ops: Sequence[Operation], feeds: Sequence[Any]) -> bool:
    """Whether a variable, a queue or the like could hold on to a fed array, which its owner may later change."""
    reached = set(map(id, feeds))
    for op in ops:
        if any(id(x) in reached for x in op.inputs):
            if op.type == "AssignVariableOp" or op.definition.host and op.has_effects:
                return True
            reached.update(map(id, op.outputs))
    return False


class Part:
    """What runs for one choice of feeds, fetches and targets. `executor` gives the arrays of `outputs`."""

    def __init__(self, executor: Executor, outputs: Sequence[Any], keeps_inputs: bool) -> None:
        self.executor, self.keeps_inputs = executor, keeps_inputs
        self.places = {id(tensor): place for place, tensor in enumerate(outputs)}


class Resources:
    """A session's state, and the parts that are bound to it."""

    def __init__(self) -> None:
        self._states: dict[Any, tuple[Any, Any]] = {}  # With the graph's own, whose address may be the key.
        self._parts: dict[Any, Part] = {}
        self._lock = forks.lock()

    def part(self, feeds: Sequence[Any], fetches: Sequence[Any], targets: Sequence[Operation]) -> Part:
        key = tuple(map(id, feeds)), frozenset(map(id, fetches)), frozenset(targets)
        with self._lock:
            if key not in self._parts:
                self._parts[key] = self._plan(feeds, fetches, targets)
            return self._parts[key]

    def _plan(self, feeds: Sequence[Any], fetches: Sequence[Any], targets: Sequence[Operation]) -> Part:
        ops = needed_ops(feeds, fetches, targets)
        for op in ops:
            if op.type == "Placeholder":
                (x,) = op.outputs
                message = f"You must feed a value for placeholder tensor {op.name!r} with dtype {x.dtype.name}"
                raise op.explain(errors.InvalidArgumentError.of(f"{message} and shape {TensorShape(x._dims)}."), ())
        # Outputs in program order, and handles as constants, let a call go straight to compiled code.
        outputs = sorted({id(x): x for x in fetches}.values(), key=lambda x: (x.op._id, x.value_index))
        handles = [op for op in ops if _is_handle(op)]
        inputs = [*feeds, *(op.outputs[0] for op in handles)]
        rest = [op for op in ops if not _is_handle(op)]
        graph: Any = SimpleNamespace(inputs=inputs, schedule=self._schedule(rest, inputs, outputs, rest))
        executor = Executor(graph, [self._own(op).compute(())[0] for op in handles])
        # A device keeps its copy of an array for as long as that lives, so it would miss a change to one.
        return Part(executor, outputs, placement.uses_xla() or _may_keep(rest, feeds))

    def compute(self, op: Operation, arrays: Sequence[Any]) -> list[Any]:
        """Interprets one op on this session's state."""
        with self._lock:
            own = self._own(op)
        try:
            with np.errstate(all="ignore"):
                return own.compute(arrays)
        except Exception as error:
            raise own.explain(error, arrays) from None

    def _schedule(self, *arguments: Any) -> Schedule:
        schedule = Schedule(*arguments)
        for step in schedule.steps:
            step.op = self._own(step.op)
        return schedule

    def _own(self, op: Operation) -> Operation:
        """The op as this session runs it. Gradients change loops and branches in place, so those are copied too."""
        has_state = isinstance(op.attrs.get("_state"), (Opaque, list))
        if not has_state and not op.subgraphs:
            return op
        own = copy.copy(op)
        own.attrs = {name: self._own_attr(value) for name, value in op.attrs.items()}
        if has_state:
            model, name = own.attrs.pop("_state"), op.attrs.get("shared_name")
            name = name if type(name) is str else ""  # A custom op's is bytes, and is its kernel's business.
            key = (op.type, op.attrs.get("container"), name) if name and name != _ANONYMOUS else id(model)
            if name:  # Names are shared within a session, not across the process.
                own.attrs["shared_name"] = ""
            if key not in self._states:
                with building(op.graph):
                    fresh = op.definition.state(**own.attrs)  # type: ignore[misc]
                if type(model) is Cell:
                    fresh.name = model.name or op.name
                self._states[key] = model, fresh
            own.attrs["_state"] = self._states[key][1]
        return own

    def _own_attr(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._own_attr, value))
        if not isinstance(value, FuncGraph):
            return value
        own = copy.copy(value)
        own.arguments, own.outputs, own.executor = list(value.arguments), list(value.outputs), None
        effects = [op for op in value.operations if op.has_effects]
        own.schedule = self._schedule(value.operations, value.inputs, value.outputs, effects)
        return own

    def release(self) -> None:
        """Drops the state, and wakes any thread that waits on one of the queues."""
        with self._lock:
            states, self._states, self._parts = self._states, {}, {}
        for _, resource in states.values():
            if hasattr(resource, "changed"):
                with resource.changed:
                    resource.closed = resource.cancelled = True
                    resource.changed.notify_all()
