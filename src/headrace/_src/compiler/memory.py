"""Gives each value a buffer, and flattens loops and choices into one list of actions with jumps.

A value takes over the buffer of one that dies as it is made, a result is made where it is wanted,
and the remaining buffers share one arena according to when they are live.
"""

from __future__ import annotations

import bisect
import collections
import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headrace._src.base.memory import ALIGNMENT, aligned_bytes
from headrace._src.compiler.kernels import Body, Kernel, Whole
from headrace._src.prims.ir import Value

_SWAP_BYTES = 16384  # A carried value this large alternates between two buffers, not copied back.


@dataclass(eq=False)
class Buffer:
    """`home` is an argument's position, a constant's array, or None for a place in the arena."""

    nbytes: int
    home: Any = None
    offset: int = 0


@dataclass(eq=False)
class Action:
    """One of:

    run     `subject` is a Kernel or Whole; `buffers` holds what it reads and writes, by Value.
    copy    from `buffers["source"]` to `buffers["target"]`.
    label   a place to jump to, or the one from which an uninitialised buffer is live.
    jump    to the label `subject`, unless `buffers["flag"]` is given and holds the byte `unless`.
    """

    kind: str
    subject: Any = None
    buffers: dict[Any, Buffer] = field(default_factory=dict)
    unless: int = 0


def _copy(source: Buffer, target: Buffer) -> list[Action]:
    return (
        [Action("copy", None, {"source": source, "target": target})] if source is not target and source.nbytes else []
    )


class Plan(NamedTuple):
    """`prologue` need run only when one of the params that it reads has changed."""

    prologue: list[Action]
    actions: list[Action]
    arena_bytes: int


def _grows_little(kernel: Any) -> bool:
    return sum(x.nbytes for x in kernel.writes) <= 4 * sum(x.nbytes for x in kernel.reads)


def plan(
    body: Body, overwrites: dict[int, Value], steady: Collection[Value] = (),
    keeps: Callable[[Any], bool] = _grows_little,
) -> Plan:  # fmt: skip
    """The arguments are the params, then the results that do not overwrite a param.

    What follows from constants and `steady` params alone is made by the prologue, in memory of its own,
    if `keeps` says so of its kernel.
    """
    params = body.block.params
    where = {param: Buffer(param.nbytes, index) for index, param in enumerate(params)}
    fresh = iter(range(len(params), len(params) + len(body.results)))
    targets = [
        where[overwrites[index]] if index in overwrites else Buffer(result.nbytes, next(fresh))
        for index, result in enumerate(body.results)
    ]
    writers, steady = collections.Counter(x for step in body.steps for x in step.writes), set(steady)
    prologue, rest = [], []
    for step in body.steps:
        reads, writes = step.reads, step.writes
        lasting = isinstance(step, Kernel) and all(x in steady or x.prim == "const" for x in reads)
        lasting = lasting and all(writers[x] == 1 and x not in body.results for x in writes)
        if lasting and not step.isolated and not _updates(step) and keeps(step):
            steady.update(writes)
            where.update({x: Buffer(x.nbytes, aligned_bytes(x.nbytes)) for x in writes})
            where.update({x: Buffer(x.nbytes, x.params["array"]) for x in reads if x not in where})
            prologue.append(Action("run", step, {x: where[x] for x in reads + writes}))
        else:
            rest.append(step)
    actions = _Planner(Body(body.block, rest, body.results), where, targets).actions
    return Plan(prologue, actions, _lay_out(actions))


def _updates(kernel: Any) -> bool:
    return any(store.base is not None for store in kernel.stores)


class _Planner:
    """Plans one body so that its results end up in `targets`, which its params may start in."""

    def __init__(self, body: Body, where: dict[Value, Buffer], targets: list[Buffer]) -> None:
        self.where, self.actions = where, list[Action]()
        self.last_read = {x: at for at, step in enumerate(body.steps) for x in step.reads}
        self.last_read.update(dict.fromkeys(body.results, len(body.steps)))
        # The buffers that this body may write, and the value that each holds.
        self.holder: dict[Buffer, Value | None] = dict.fromkeys(targets)
        self.holder.update({where[x]: x for x in body.block.params if where[x] in self.holder})
        self.wanted = dict(zip(body.results, targets))
        self.targets = set(targets)
        # For each step, the first in program order of the checks that are still to run after it.
        serials = [x.node.serial if isinstance(x, Whole) and x.may_fail else math.inf for x in body.steps[1:]]
        self.unchecked = list(itertools.accumulate(reversed(serials), min, initial=math.inf))[::-1]
        for self.now, step in enumerate(body.steps):
            if isinstance(step, Kernel):
                self._kernel(step)
            elif step.bodies:
                (self._loop if step.node.prim == "while" else self._choice)(step)
            else:
                buffers = {x: self.find(x) for x in step.operands} | {x: self._define(x) for x in step.writes}
                self.actions.append(Action("label" if step.node.prim == "undefined" else "run", step, buffers))
        sources = [self.find(result) for result in body.results]
        self.copied = [index for index, source in enumerate(sources) if source is not targets[index]]
        for index in self.copied:
            if sources[index] in self.targets:  # Another result is about to land there.
                spare = Buffer(sources[index].nbytes)
                self.actions += _copy(sources[index], spare)
                sources[index] = spare
        for index in self.copied:
            self.actions += _copy(sources[index], targets[index])

    def find(self, value: Value) -> Buffer:
        if value not in self.where:  # A constant, or an empty value that nothing had to compute.
            self.where[value] = Buffer(value.nbytes, value.params.get("array"))
        return self.where[value]

    def _dies_now(self, value: Value) -> bool:
        return self.last_read.get(value) == self.now and self.holder.get(self.find(value)) is value

    def _may_write(self, value: Value, buffer: Buffer) -> bool:
        """A variable must not change before the checks that precede its update have passed."""
        return buffer.home is None or value.serial < self.unchecked[self.now]

    def _put(self, value: Value, buffer: Buffer) -> Buffer:
        self.where[value], self.holder[buffer] = buffer, value
        return buffer

    def _define(self, value: Value, dying: list[Value] | None = None) -> Buffer:
        """Finds room for a new value. It may overwrite, element by element, any of `dying`."""
        spare = [self.where[x] for x in dying or () if x.nbytes == value.nbytes and self._dies_now(x)]
        target = self.wanted.get(value)
        if target is not None and self._may_write(value, target):
            holder = self.holder[target]
            unread = -1 if holder is None or holder.prim == "param" else self.now
            if target in spare or self.last_read.get(holder, unread) < self.now:  # type: ignore[arg-type]
                return self._put(value, target)
        return self._put(value, next((x for x in spare if x not in self.targets), Buffer(value.nbytes)))

    def _start_from(self, value: Value, base: Value, in_place: bool) -> Buffer:
        if in_place and self._dies_now(base) and self._may_write(value, self.where[base]):
            return self._put(value, self.where[base])
        source = self.find(base)
        self.actions += _copy(source, self._define(value))
        return self.where[value]

    def _kernel(self, kernel: Kernel) -> None:
        loads: dict[Value, list[Any]] = collections.defaultdict(list)
        for load in kernel.loads:
            loads[load.data].append(load)
        buffers = {x: self.find(x) for x in loads}
        factors = [kernel.product.a.data, kernel.product.b.data] if kernel.product else []
        bases = [store.base for store in kernel.stores if store.base is not None]
        dying = [x for x, places in loads.items() if x not in factors + bases and all(map(kernel.fills, places))]
        if kernel.isolated:  # A debugger can print the inputs until the kernel ends.
            buffers, dying = {x: self.find(x) for x in kernel.reads}, []
        for store in sorted(kernel.stores, key=lambda store: store.target not in self.wanted):
            target, base = store.target, store.base
            if base is not None:
                apart = all(x.same_place(store.place) and not kernel.ordered for x in loads.get(base, ()))
                self._start_from(target, base, apart and bases.count(base) == 1 and base not in factors)
            elif self.holder.get(self.where.get(target)) is not target:  # type: ignore[arg-type]
                self._define(target, dying if not store.combine and kernel.fills(store.place) else None)
            buffers[target] = self.where[target]
        self.actions.append(Action("run", kernel, buffers))

    def _loop(self, step: Whole) -> None:
        test, body = step.bodies
        free, counts = set(step.free), collections.Counter(step.operands)
        homes = [self._start_from(y, x, x not in free and counts[x] == 1) for x, y in zip(step.operands, step.writes)]
        start, end = Action("label"), Action("label")

        def iteration(sources: list[Buffer], targets: list[Buffer], leave: Action) -> _Planner:
            flag = Buffer(1)
            self.where.update(zip(test.block.params, sources))
            self.where.update(zip(body.block.params, sources))
            tested = _Planner(test, self.where, [flag]).actions
            planner = _Planner(body, self.where, targets)
            planner.actions[:0] = [*tested, Action("jump", leave, {"flag": flag}, unless=1)]
            return planner

        once = iteration(homes, homes, end)
        others = [Buffer(x.nbytes) if i in once.copied and x.nbytes >= _SWAP_BYTES else x for i, x in enumerate(homes)]
        if others == homes:
            self.actions += [start, *once.actions, Action("jump", start), end]
            return
        halfway = Action("label")
        self.actions += [start, *iteration(homes, others, end).actions, *iteration(others, homes, halfway).actions]
        self.actions += [Action("jump", start), halfway, *(x for pair in zip(others, homes) for x in _copy(*pair)), end]

    def _choice(self, step: Whole) -> None:
        flag, targets, end = self.find(step.operands[0]), list(map(self._define, step.writes)), Action("label")
        for index, body in enumerate(step.bodies):
            skip = Action("label")
            self.actions.append(Action("jump", skip, {"flag": flag}, unless=index))
            self.actions += [*_Planner(body, self.where, targets).actions, Action("jump", end), skip]
        self.actions.append(end)


def _lay_out(actions: list[Action]) -> int:
    """Sets the offsets of the arena's buffers, so that two which are live at once never overlap."""
    spans: dict[Buffer, list[int]] = {}
    labels = {}
    for at, action in enumerate(actions):
        if action.kind == "label":
            labels[action] = at
        for buffer in action.buffers.values():
            if buffer.home is None:
                spans.setdefault(buffer, [at, at])[1] = at
        if action.kind == "jump" and action.subject in labels:  # What a loop inherits lives through it.
            for span in spans.values():
                if span[0] < labels[action.subject] <= span[1]:
                    span[1] = at
    ending = collections.defaultdict(list)
    for buffer, (_, last) in spans.items():
        ending[last].append(buffer)
    gaps: list[tuple[int, int]] = []  # Free (start, end) ranges below `top`, in order.
    top = now = 0
    for buffer, (first, _) in spans.items():
        for dead in (x for at in range(now, first) for x in ending.get(at, ())):
            _release(gaps, dead.offset, dead.offset + _rounded(dead))
        now, size = first, _rounded(buffer)
        gap = min((gap for gap in gaps if gap[1] - gap[0] >= size), key=lambda gap: gap[1] - gap[0], default=None)
        gap = gap or (gaps[-1] if gaps and gaps[-1][1] == top else (top, top))
        if gap in gaps:
            gaps.remove(gap)
        buffer.offset, top = gap[0], max(top, gap[0] + size)
        if gap[0] + size < gap[1]:
            bisect.insort(gaps, (gap[0] + size, gap[1]))
    return top


def _rounded(buffer: Buffer) -> int:
    return -(-max(buffer.nbytes, 1) // ALIGNMENT) * ALIGNMENT


def _release(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    at = bisect.bisect(gaps, (start, end))
    if at < len(gaps) and gaps[at][0] == end:
        end = gaps.pop(at)[1]
    if at and gaps[at - 1][1] == start:
        at -= 1
        start = gaps.pop(at)[0]
    gaps.insert(at, (start, end))
