"""What a session recorded, as rows of nested spans that are grouped into steps.

The spans of ops and name scopes in compiled code are derived here, from those of the kernels.
"""

from __future__ import annotations

import collections
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

from headrace._src.base import traceme
from headrace._src.profiler.session import Session
from headrace._src.profiler.spans import Label, Row, Span
from headrace._src.profiler.work import KernelWork, Op, shown

_SCOPE_GAP = 200_000  # Nanoseconds without an op, after which a name scope counts as entered anew.
_ENCODED = re.compile(r"(.*?)#(\w+=.*)#")  # TensorFlow's `name#key=value,key=value#`.


class Timeline:
    """The part of a session after `since`, a time on its clock. The first row is the accounted thread's."""

    def __init__(self, session: Session, since: int | None = None) -> None:
        self.session, self.zero = session, since or session.start
        self.epoch = session.epoch + self.zero - session.start
        self.length = (session.end or traceme.now()) - self.zero
        self.warnings = session.warnings
        records = session.probes.kernels.log.rows.tolist()  # First, as the session may still be adding kernels.
        self.tallies = list(session.probes.kernels.tallies())
        lines = sorted(session.recording.lines, key=lambda line: line.thread is not session.thread)
        threads = {line: self._row(line) for line in lines}
        self.is_cut = any(line.dropped["call"] or line.dropped["trace"] for line in lines)  # Steps may be missing.
        pool = self._add_kernels(threads, records)
        self.rows = [row.nest() for row in threads.values() if row.spans]
        self.steps = _marked_steps(self.rows) or _inferred_steps(self.rows)
        self.rows += pool
        self.planes: list[Any] = []  # Those of XLA's devices, as XProf takes them.
        if session.devices is not None and session.devices.space is not None:
            from headrace._src.profiler.devices import Activity

            activity = Activity(session.devices, self.zero, self.epoch)
            self.planes = activity.planes
            self.rows += activity.rows
            self.tallies += activity.tallies
        self.links = _links(self.rows)
        self._group()
        for row in list(self.rows):
            if scopes := _scopes(row):
                self.rows.insert(self.rows.index(row) + 1, Row(f"Name scopes of {row.name}", scopes, row.plane).nest())

    def _row(self, line: traceme.Line) -> Row:
        return Row(line.name, list(self._spans(line)), full_at=line.full_at and line.full_at - self.zero)

    def _spans(self, line: traceme.Line) -> Iterator[Span]:
        labels: dict[traceme.Site, Label] = {}
        for site, start, end, annotation, metadata in list(line.events):
            if start >= self.zero:
                if site not in labels:
                    labels[site] = _label(site)
                span = Span(labels[site], start - self.zero, end - self.zero, metadata)
                if annotation:
                    span.note(annotation=annotation)
                if site.kind == "trace" and span.label.facts:
                    span.note(**span.label.facts)
                yield span

    def _add_kernels(self, threads: dict[traceme.Line, Row], records: list[list[int]]) -> list[Row]:
        """Puts each kernel inside its launch, and under its leading op. Returns the rows of the pool's threads."""
        kernel_label = functools.cache(lambda number: _kernel_label(self.tallies[number].work))
        op_label = functools.cache(lambda op: Label("op", op.name, op.place, op.type))
        launches = {line: (x for x in list(row.spans) if x.label.kind == "launch") for line, row in threads.items()}
        launch: dict[traceme.Line, Span | None] = {}
        last_op: dict[traceme.Line, Span] = {}
        helping: dict[tuple[int, Span], Span] = {}
        seats: dict[int, list[Span]] = collections.defaultdict(list)
        for number, seat, start, end in records:
            (work, line, *_), start, end = self.tallies[number], start - self.zero, end - self.zero
            assert line is not None
            while (around := launch.get(line)) is None or around.end < end:
                around = launch[line] = next(launches[line], None)
                if around is None:
                    break
            if around is None or start < around.start:
                continue  # Its launch was dropped, or was under way as the session began or ended.
            annotation = (around.metadata or {}).get("annotation")
            span = Span(kernel_label(number), start, end, {"annotation": annotation} if annotation else None)
            if seat:
                if (seat, around) not in helping:
                    around.note(_p=(around.metadata or {}).get("_p") or traceme.new_link())
                    helping[seat, around] = Span(around.label, start, end, {"_c": (around.metadata or {})["_p"]})
                    seats[seat].append(helping[seat, around])
                helping[seat, around].end = end
                seats[seat].append(span)
                continue
            if not work.is_eager:
                label, last = op_label(work.shares[0][0]), last_op.get(line)
                if last is not None and last.label is label and last.end == start:
                    last.end = end
                else:
                    last_op[line] = Span(label, start, end, span.metadata)
                    threads[line].spans.append(last_op[line])
            threads[line].spans.append(span)
        return [Row(f"kernel pool {seat}", spans).nest() for seat, spans in sorted(seats.items())]

    def _group(self) -> None:
        """A span is in the step of the one around it, or else in that of one that it is linked to."""
        for index, step in enumerate(self.steps):
            step.step = index
        changed = True
        while changed:
            changed = False
            for span in itertools.chain.from_iterable(row.spans for row in self.rows):
                if span.step is None and span.parent is not None:
                    span.step = span.parent.step
            for link in self.links:
                for known, other in (link, link[::-1]):
                    if other.step is None and known.step is not None:
                        other.step, changed = known.step, True


def _number(text: str) -> Any:
    return int(text) if re.fullmatch(r"-?\d{1,18}", text) else text


def _label(site: traceme.Site) -> Label:
    if site.facts is not None:
        return Label(site.kind, site.name, site.place, site.facts.type, {"shapes": shown(site.facts.shapes)})
    if site.kind == "trace" and (encoded := _ENCODED.fullmatch(site.name)):
        pairs = (part.partition("=") for part in encoded[2].split(","))
        return Label("trace", encoded[1], site.place, "", {key: _number(value) for key, _, value in pairs})
    return Label(site.kind, site.name, site.place)


def _kernel_label(work: KernelWork) -> Label:
    ops: list[Op] = [op for op, _ in work.shares]
    facts = {"ops": ", ".join(op.name for op in ops[:12]) + ", ..." * (len(ops) > 12), "bytes_accessed": work.bytes}
    return Label("kernel", work.name, ops[0].place, "", {**facts, "flops": work.flops} if work.flops else facts)


def _marked_steps(rows: list[Row]) -> list[Span]:
    """The outermost traces that have `_r` or a step number. One in a function that is being traced times no step."""

    def is_step(span: Span) -> bool:
        return bool(span.metadata and (span.metadata.get("_r") or "step_num" in span.metadata))

    marked = [span for row in rows for span in row.spans if is_step(span)]
    steps = [span for span in marked if not any(is_step(x) or x.label.kind == "tracing" for x in span.ancestors())]
    for step in steps:
        step.note(_r=1)
    return sorted(steps, key=lambda step: step.start)


def _inferred_steps(rows: list[Row]) -> list[Span]:
    """Where none is marked, a step ends with each call of the function that takes the most time."""
    if not rows:
        return []
    row, calls = rows[0], collections.defaultdict(list)
    for span in row.spans:
        if span.label.kind == "call" and all(x.label.kind in ("trace", "python", "wait") for x in span.ancestors()):
            calls[span.label.name].append(span)
    # The first call is left out of the contest, since it pays for tracing.
    chosen = max(calls.values(), key=lambda spans: sum(x.end - x.start for x in spans[1:]), default=[])
    steps, label = [], Label("step", "step")
    for number, (earlier, call) in enumerate(zip([None, *chosen], chosen)):
        start = earlier.end if earlier is not None and earlier.parent is call.parent else call.start
        steps.append(Span(label, start, call.end, {"step_num": number, "_r": 1, "function": call.label.name}))
    row.spans[:0] = steps  # In front, so that a step that is as long as its call goes around it.
    row.nest()
    return steps


def _links(rows: list[Row]) -> list[tuple[Span, Span]]:
    """Pairs of producer and consumer."""
    marked = [(span, span.metadata) for row in rows for span in row.spans if span.metadata]
    producers = {metadata["_p"]: span for span, metadata in marked if "_p" in metadata}
    return [(producers[metadata["_c"]], span) for span, metadata in marked if metadata.get("_c") in producers]


def _scopes(row: Row) -> list[Span]:
    """A span for each run of ops whose names begin alike."""
    label = functools.cache(lambda name: Label("scope", name))
    spans: list[Span] = []
    stack: list[Span] = []
    for op in row.spans:
        if op.label.kind == "op":
            names = op.label.name.split("/")[:-1]
            same = len(list(itertools.takewhile(lambda pair: pair[0].label.name == pair[1], zip(stack, names))))
            del stack[same if stack and op.start - stack[0].end < _SCOPE_GAP and op.step == stack[0].step else 0 :]
            for name in names[len(stack) :]:
                stack.append(Span(label(name), op.start, op.end, step=op.step))
                spans.append(stack[-1])
            for scope in stack:
                scope.end = max(scope.end, op.end)
    return spans
