"""Adds up a session: where the thread's time went, and the time of each line, op and kernel. Times are nanoseconds."""

from __future__ import annotations

import collections
import itertools
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from headrace._src.backends.cpu.peak import Peak
from headrace._src.base import traceme
from headrace._src.base.source import Frame
from headrace._src.profiler.spans import Span
from headrace._src.profiler.timeline import Timeline
from headrace._src.profiler.work import Op

# In the order of the activities in traceme.py.
ACTIVITIES = (
    "Python", "waiting for threads", "uncompiled ops", "compiled kernels", "waiting for input", "tracing", "compiling",
)  # fmt: skip
PARTS = ("ops", "Python", "input", "compile")  # Of a line's time.
_PART_OF = {
    "op": "ops",
    "launch": "ops",
    "input": "input",
    "stage": "input",
    "tracing": "compile",
    "compiling": "compile",
}


@dataclass
class Cost:
    """A row of a table. Work that arithmetic limits is kept apart from work that memory does."""

    name: str = ""
    detail: str = ""
    place: Frame | None = None
    calls: int = 0
    time: float = 0
    parts: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PARTS, 0))
    limited: dict[str, list[float]] = field(default_factory=dict)  # By unit: time, work, and time at the peak.

    def add(self, time: float, part: str = "ops", rate: tuple[str, float, float] | None = None) -> None:
        self.time += time
        self.parts[part] += time
        if rate:
            sums = self.limited.setdefault(rate[0], [0, 0, 0])
            sums[:] = sums[0] + time, sums[1] + rate[1], sums[2] + rate[2]

    @property
    def rate(self) -> tuple[float, str, float] | None:
        """Speed, unit and share of the peak: of the products or, if they are a small part, of the rest."""
        for unit in ("GFLOP/s", "GB/s"):
            time, work, best = self.limited.get(unit, (0, 0, 0))
            if time > self.time / 3:
                return work / time, unit, best / time
        return None


class _Table(dict[Any, Cost]):
    def row(self, name: str, detail: str = "", place: Frame | None = None) -> Cost:
        key = name, detail, place and place[:2]
        return self.get(key) or self.setdefault(key, Cost(name, detail, place))

    def ranked(self) -> list[Cost]:
        return sorted((row for row in self.values() if row.time > 0), key=lambda row: -row.time)


class Tables:
    """`activities` divides the accounted thread's time, and the rest cover every thread."""

    def __init__(self, timeline: Timeline, peak: Peak | None) -> None:
        self.peak, self.length, session = peak, timeline.length, timeline.session
        self._lines, self._types, self._ops = _Table(), _Table(), _Table()
        self._kernels, self._scopes, self._spans = _Table(), _Table(), _Table()
        main = session.main_line
        self.activities: list[float] = list(main.spent if main else [0] * len(ACTIVITIES))
        self.activities[traceme.PYTHON] = max(self.length - sum(self.activities[1:]), 0)
        for line in session.recording.lines:
            for site in list(line.sites.values()):
                self._add_site(site, line is main)
        self._add_kernels(timeline)
        if main and session.sampler:
            self._add_python(main.sites.values(), session.sampler.places)
        self.lines, self.types, self.ops = self._lines.ranked(), self._types.ranked(), self._ops.ranked()
        self.kernels, self.scopes, self.spans = self._kernels.ranked(), self._scopes.ranked(), self._spans.ranked()
        self.on_devices = sum(tally.time for tally in timeline.tallies if tally.line is None)
        self.steps = _step_activities(timeline)
        self.typical_step = _typical(list(self.steps.values()))

    def _rate(self, flops: float, nbytes: float, times: float) -> tuple[str, float, float] | None:
        """The unit, the work, and the time at the peak, for whichever of the two limits is the tighter."""
        if self.peak is None:
            return None
        computing, moving = 1e9 * flops / self.peak.flops, 1e9 * nbytes / self.peak.bandwidth(nbytes / 2)
        if computing > moving:
            return "GFLOP/s", flops * times, computing * times
        return ("GB/s", nbytes * times, moving * times) if nbytes and times else None

    def _add_op(self, op: Op, calls: int, time: float, rate: Any) -> None:
        path = op.name.split("/")  # A gradient counts in the scope of its forward op.
        scopes = itertools.accumulate(path[1:-2] if path[0] == "gradient_tape" else path[:-1], "{}/{}".format)
        rows = [self._types.row(op.type), self._ops.row(op.name, op.type, op.place), *map(self._scopes.row, scopes)]
        for row in rows:
            row.calls += calls
        for row in (*rows, self._lines.row("", "", op.place)):
            row.add(time, "ops", rate)

    def _add_site(self, site: traceme.Site, is_main: bool) -> None:
        if site.kind == "op" and (work := site.facts) is not None:
            rate = self._rate(work.flops, work.bytes, work.runs)
            time = site.total if work.type.startswith("Collective") else site.own  # With its wait for the others.
            self._add_op(Op(site.name, work.type, site.place), site.count, time, rate)
            return
        # A thread that fills a buffer waits for the stages before it, and their time is counted already.
        if site.kind in _PART_OF and (is_main or site.kind != "input"):
            self._lines.row("", "", site.place).add(site.own, _PART_OF[site.kind])
        if site.kind not in ("launch", "op"):
            row = self._spans.row(site.name, site.kind, site.place)
            row.calls += site.count
            row.add(site.total)

    def _add_kernels(self, timeline: Timeline) -> None:
        counted: dict[tuple[int, Op], int] = {}  # An op that became several kernels still ran once.
        for tally in timeline.tallies:
            work = tally.work
            row = self._kernels.row(work.name, "", work.shares[0][0].place)
            row.calls += tally.calls
            row.add(tally.time, "ops", self._rate(work.flops, work.bytes, tally.calls))
            if tally.line is not None:  # Its launch has counted this time on the calling line.
                self._lines.row("", "", tally.place).add(-tally.time)
            for op, share in work.shares:
                calls = 0 if work.is_eager else max(tally.calls - counted.get((tally.program, op), 0), 0)
                counted[tally.program, op] = counted.get((tally.program, op), 0) + calls
                rate = self._rate(work.flops, work.bytes, tally.calls * share)
                rides = rate and rate[0] == "GFLOP/s" and op is not work.shares[0][0]  # On another op's product.
                self._add_op(op, calls, tally.time * share, None if rides else rate)

    def _add_python(self, sites: Iterable[traceme.Site], samples: collections.Counter[Frame | None]) -> None:
        """Brief Python was measured as it happened. The rest is shared out as the sampler saw it."""
        rest = self.activities[traceme.PYTHON]
        for site in sites:
            self._lines.row("", "", site.place).add(site.before, "Python")
            rest -= site.before
        scale = min(max(rest, 0) / (samples.total() or 1), 2)  # A few samples say little about much time.
        for place, seen in samples.items():
            self._lines.row("", "", place).add(seen * scale, "Python")


def _step_activities(timeline: Timeline) -> dict[Span, list[int]]:
    """How each step's thread spent it, for the steps that ended before any of its events was dropped."""
    steps, spent = set(timeline.steps), {}
    for row in timeline.rows:
        inside: dict[Span | None, tuple[list[int], int]] = {}
        for span in row.spans:
            if span in steps and not (row.full_at and span.end > row.full_at):
                spent[span] = [0] * len(ACTIVITIES)
                inside[span] = spent[span], traceme.PYTHON
                spent[span][traceme.PYTHON] += span.end - span.start
            elif span.parent in inside:
                sums, outer = inside[span.parent]
                activity = max(outer, traceme.ACTIVITIES.get(span.label.kind, 0))
                inside[span] = sums, activity
                sums[outer] -= span.end - span.start
                sums[activity] += span.end - span.start
    return {step: spent[step] for step in timeline.steps if step in spent}


def _typical(steps: list[list[int]]) -> list[float] | None:
    """The mean of the middle half of the steps, by length, which leaves out warming up and pauses."""
    middle = sorted(steps, key=sum)[len(steps) // 4 :][: max(len(steps) // 2, 1)]
    return [statistics.fmean(column) for column in zip(*middle)] or None
