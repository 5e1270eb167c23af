"""Writes a timeline as an XSpace, for XProf and TensorBoard, and as Chrome's trace JSON, for Perfetto."""

from __future__ import annotations

import gzip
import io
import itertools
import json
import math
import os
import socket
import time
from collections.abc import Iterator
from typing import Any

from headrace._src.base import files
from headrace._src.profiler.spans import HOST, Label, Span
from headrace._src.profiler.timeline import Timeline
from headrace._src.protos import profile as messages

_GENERIC_LINK = 0  # The type of context that XProf keeps for links with no meaning of their own.
_LINK_TYPES = {"_p": "_pt", "_c": "_ct"}


def _text(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which a message refuses."""
    return text.encode(errors="replace").decode()


class _Plane:
    """Fills an XPlane, and numbers its names as they come."""

    def __init__(self, message: Any) -> None:
        self.message = message
        self._stats: dict[str, int] = {}
        self._events: dict[tuple[Label, str], int] = {}

    def _stat(self, name: str) -> int:
        if name not in self._stats:
            number = self._stats[name] = len(self._stats) + 1
            self.message.stat_metadata[number].MergeFrom(messages.XStatMetadata(id=number, name=_text(name)))
        return self._stats[name]

    def add_stats(self, stats: Any, values: dict[str, Any]) -> None:
        for name, value in values.items():
            if name in _LINK_TYPES and type(value) is int:
                stats.add(metadata_id=self._stat(_LINK_TYPES[name]), int64_value=_GENERIC_LINK)
                stats.add(metadata_id=self._stat(name), uint64_value=value % 2**64)
            elif type(value) is int and -(2**63) <= value < 2**63:
                stats.add(metadata_id=self._stat(name), int64_value=value)
            elif type(value) is float:
                stats.add(metadata_id=self._stat(name), double_value=value)
            else:
                stats.add(metadata_id=self._stat(name), str_value=_text(str(value)))

    def add_line(self, name: str, spans: list[Span]) -> None:
        line = self.message.lines.add(id=len(self.message.lines) + 1, name=_text(name))
        line.display_id = line.id
        for span in spans:
            label, kind = span.label, _op_type(span)
            if (label, kind) not in self._events:
                number = self._events[label, kind] = len(self._events) + 1
                described = self.message.event_metadata[number]
                described.id, described.name = number, _text(f"{label.name}:{kind}" if kind else label.name)
                self.add_stats(described.stats, label.details)
            event = line.events.add(
                metadata_id=self._events[label, kind], offset_ps=1000 * span.start,
                duration_ps=1000 * (span.end - span.start),
            )  # fmt: skip
            if span.metadata:
                self.add_stats(event.stats, span.metadata)


def _op_type(span: Span) -> str:
    """XProf knows an op by the name `node:Type`, and input by the op that waits for it."""
    if span.label.name == "IteratorGetNext" and span.label.kind == "input":
        return "" if span.parent and span.parent.label.type.startswith("IteratorGetNext") else "IteratorGetNext"
    return span.label.type


def xspace(timeline: Timeline) -> bytes:
    space = messages.XSpace(hostnames=[socket.gethostname()], warnings=timeline.warnings)
    host = _Plane(space.planes.add(name=HOST))
    host.add_stats(host.message.stats, {"process_id": os.getpid()})
    for row in timeline.rows:
        if row.plane == HOST:
            host.add_line(row.name, row.spans)
    space.planes.extend(timeline.planes)
    task = _Plane(space.planes.add(name="Task Environment"))
    for name, value in (
        ("profile_start_time", timeline.epoch),
        ("profile_stop_time", timeline.epoch + timeline.length),
    ):
        task.message.stats.add(metadata_id=task._stat(name), uint64_value=value)
    return space.SerializeToString()


def visible(metadata: dict[str, Any] | None) -> dict[str, Any]:
    """What a viewer shows of metadata: no links, and no number that JSON lacks."""
    return {
        name: str(value) if type(value) is float and not math.isfinite(value) else value
        for name, value in (metadata or {}).items()
        if name not in ("_p", "_c", "_r")
    }


def _chrome_events(timeline: Timeline) -> Iterator[dict[str, Any]]:
    planes = {name: pid for pid, name in enumerate(dict.fromkeys(row.plane for row in timeline.rows), 1)}
    for name, pid in planes.items():
        yield {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}}
    linked = {span for link in timeline.links for span in link}
    starts = {}
    for tid, row in enumerate(timeline.rows, 1):
        where = {"pid": planes[row.plane], "tid": tid}
        yield {"ph": "M", **where, "name": "thread_name", "args": {"name": row.name}}
        yield {"ph": "M", **where, "name": "thread_sort_index", "args": {"sort_index": tid}}
        for span in row.spans:
            label, start = span.label, {**where, "ts": span.start / 1000}
            arguments = {**label.details, **visible(span.metadata)}
            if span.step is not None:
                arguments["group_id"] = span.step
            name = f"{label.name}:{label.type}" if label.type else label.name
            length = (span.end - span.start) / 1000
            yield {"ph": "X", **start, "dur": length, "name": name, "cat": label.kind, "args": arguments}
            if span in linked:
                starts[span] = start
    for number, (producer, consumer) in enumerate(timeline.links, 1):
        arrow = {"name": "link", "cat": "link", "id": number}
        yield {"ph": "s", **starts[producer], **arrow}
        # A consumer may have begun to wait before its producer started, and an arrow cannot point back in time.
        arrival = max(consumer.start, min(producer.end if consumer.start < producer.start else 0, consumer.end - 1))
        yield {"ph": "f", "bp": "e", **starts[consumer], "ts": arrival / 1000, **arrow}


def chrome_trace(timeline: Timeline) -> bytes:
    """Compressed with gzip."""
    events, packed, other = _chrome_events(timeline), io.BytesIO(), json.dumps({"warnings": timeline.warnings})
    with gzip.open(packed, "wt", 3, "ascii") as file:
        file.write(f'{{"displayTimeUnit":"ns","metadata":{other},"traceEvents":[')
        for at, batch in enumerate(iter(lambda: list(itertools.islice(events, 4096)), [])):
            file.write(",\n" * bool(at) + json.dumps(batch, separators=(",", ":"))[1:-1])
        file.write("]}")
    return packed.getvalue()


def contents(timeline: Timeline) -> dict[str, bytes]:
    """A profile's files, by the ends of their names."""
    return {"xplane.pb": xspace(timeline), "trace.json.gz": chrome_trace(timeline)}


def new_run(logdir: Any) -> str:
    """Makes the folder for one more profile, where TensorBoard looks for it."""
    first = run = files.join(logdir, "plugins", "profile", time.strftime("%Y_%m_%d_%H_%M_%S"))
    count = 1
    while files.exists(run):
        run, count = f"{first}_{count}", count + 1
    files.makedirs(run)
    return run


def write(run: str, host: str, parts: dict[str, bytes]) -> None:
    for ending, data in parts.items():
        with files.open_binary(files.join(run, f"{host}.{ending}"), "wb") as file:
            file.write(data)


def save(timeline: Timeline, logdir: Any) -> None:
    write(new_run(logdir), socket.gethostname(), contents(timeline))
