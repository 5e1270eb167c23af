"""The recorder under the profiler: each thread notes its own spans of time, and takes no lock to do so.

    with TraceMe("hand over", replica=1) as span:    # On one thread,
        link = span.produce()
    with TraceMe("replica", consumes=link):          # and on another.
        ...

Every span counts in the totals of its `Site`. Only the first `MOST_EVENTS` of each kind also go on the
timeline, and the rest are counted as dropped, so a recording of any length has bounded memory.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import numbers
import re
import sys
import threading
import time
from typing import Any, NamedTuple, Self

from headrace._src.base import source
from headrace._src.base.source import Frame

MOST_EVENTS = 50_000  # Of each kind.
MOST_SITES = 50_000
BRIEF = 500_000  # Nanoseconds. Less Python than this before a span is put down to the span's own line.
_MOST_CHARACTERS = 1000

# What a thread is busy with. Inside a span it is the later of the span's own activity and the one around it.
PYTHON, THREADS, OPS, KERNELS, INPUT, TRACING, COMPILING = range(7)
ACTIVITIES = {
    "trace": PYTHON, "python": PYTHON, "call": PYTHON, "wait": THREADS, "op": OPS, "launch": KERNELS,
    "device": KERNELS, "input": INPUT, "stage": INPUT, "tracing": TRACING, "compiling": COMPILING,
}  # fmt: skip

now = time.perf_counter_ns
recording: Recording | None = None  # The profiler sets it for the length of a session.
_links = itertools.count(1)


class Link(NamedTuple):
    """Joins a span to those that carry on its work, and hands them its annotation."""

    number: int
    annotation: str = ""


def new_link() -> int:
    """A number for a link. The 2**32 after it are the caller's too, for the elements of a queue."""
    return next(_links) << 32


class Site:
    """What the spans of one name on one source line share, and their totals in nanoseconds.

    `own` leaves out the spans inside. `before` is the brief Python that led up to them.
    """

    __slots__ = ("activity", "before", "count", "facts", "kind", "name", "own", "place", "total")

    def __init__(self, kind: str, name: str, place: Frame | None, facts: Any = None) -> None:
        self.kind, self.name, self.place, self.facts = kind, name, place, facts
        self.activity = ACTIVITIES[kind]
        self.count = self.total = self.own = self.before = 0


class Line:
    """One thread's record. An event is (site, start, end, annotation, metadata)."""

    def __init__(self, owner: Recording) -> None:
        self.owner, self.thread = owner, threading.current_thread()
        self.name = self.thread.name
        self.events: list[tuple[Site, int, int, str, Any]] = []
        self.sites: dict[Any, Site] = {}
        self.room = owner.rooms[self.thread is owner.thread]
        self.full_at = 0  # When the first event that was dropped began, other than a call of a Python function.
        self.dropped: collections.Counter[str] = collections.Counter()
        self.spent = [0] * (COMPILING + 1)
        self.activity, self.annotation = PYTHON, ""
        self.covered = 0  # The own time of all spans that have closed.
        self.resumed = now()  # When the thread last came back to Python.

    def add_site(self, key: Any, site: Site) -> Site:
        """Returns the site to count in, which is one for all the rest once there are too many."""
        if self.room["site"] <= 0:
            self.dropped["site"] += 1
            return self.sites.setdefault(site.kind, Site(site.kind, "(others)", None))
        self.room["site"] -= 1
        self.sites[key] = site
        return site

    def site(self, kind: str, name: str, place: Frame | None) -> Site:
        key = kind, name, place
        return self.sites.get(key) or self.add_site(key, Site(kind, name, place))

    def open(self, site: Site) -> tuple[int, int, int]:
        """Starts a span, and returns what `close` needs."""
        outer, start = self.activity, now()
        if site.activity > outer:
            self.activity = site.activity
            if not outer and start - self.resumed < BRIEF:
                site.before += start - self.resumed
        return start, self.covered, outer

    def close(self, site: Site, opened: tuple[int, int, int], metadata: Any = None, shortest: int = 0) -> None:
        """Ends a span. One of under `shortest` nanoseconds counts only in the totals."""
        end = now()
        start, covered, outer = opened
        own = max(end - start - self.covered + covered, 0)
        site.count += 1
        site.total += end - start
        site.own += own
        self.covered += own
        self.spent[self.activity] += own
        if self.activity != outer:
            self.activity, self.resumed = outer, end
        if end - start >= shortest:
            room = self.room
            if room[site.kind] > 0:
                room[site.kind] -= 1
                self.events.append((site, start, end, self.annotation, metadata))
            else:
                self.dropped[site.kind] += 1
                self.full_at = self.full_at or start * (site.kind != "python")


class Recording:
    """The lines of all threads. Spans of a level above `level` are left out.

    `thread` has room of its own, so that a busy input pipeline cannot crowd out the steps. The others share theirs.
    """

    def __init__(self, level: int, thread: threading.Thread) -> None:
        self.level, self.thread = level, thread
        self.lines: list[Line] = []
        self.rooms = [{**dict.fromkeys(ACTIVITIES, MOST_EVENTS), "site": MOST_SITES} for _ in range(2)]
        self._own, self._joining = threading.local(), threading.RLock()

    def line(self) -> Line:
        """The calling thread's line. A new thread takes over that of a like one that has ended."""
        try:
            return self._own.line
        except AttributeError:
            thread = threading.current_thread()
        with self._joining:
            ended = (x for x in self.lines if not x.thread.is_alive() and _stem(x.name) == _stem(thread.name))
            self._own.line = line = next(ended, None) or Line(self)
            if line.thread is thread:
                self.lines.append(line)
            line.thread = thread
        return line


def _stem(name: str) -> str:
    """A thread's name without the serial numbers that Python gives out."""
    return re.sub(r"[-_]\d+", "", name)


@functools.lru_cache(4096)
def ownership(file: str) -> int:
    """2 for a file of the user's, 1 for an installed package's or generated code, and 0 for headrace's or Python's."""
    if file.startswith(source.PACKAGE):
        return 0
    if "site-packages" in file or "dist-packages" in file or file == "<string>":
        return 1
    return 0 if any(mark in file for mark in source._LIBRARIES) else 2


def place_of(frame: Any) -> Frame | None:
    """The user's innermost line from `frame` outwards or, failing that, a package's."""
    found = None
    while frame is not None:
        owner = ownership(frame.f_code.co_filename)
        if owner == 2 or owner and found is None:
            found = frame
            if owner == 2:
                break
        frame = frame.f_back
    return found and tuple.__new__(Frame, (found.f_code.co_filename, found.f_lineno or 0, found.f_code.co_name))


def _encode(metadata: dict[str, Any]) -> dict[str, int | float | str]:
    """Plain values, so that an event neither keeps a tensor alive nor changes afterwards."""
    encoded: dict[str, int | float | str] = {}
    for key, value in metadata.items():
        if hasattr(value, "numpy") and getattr(value, "shape", None) == ():
            with contextlib.suppress(Exception):  # A tensor has no value while its function is traced.
                value = value.numpy()
        if isinstance(value, numbers.Real):
            encoded[key] = int(value) if isinstance(value, numbers.Integral) else float(value)
        else:
            encoded[key] = str(value)[:_MOST_CHARACTERS]
    return encoded


class TraceMe:
    """A span around a `with` block. When nothing is recording it does nothing, and encodes no metadata.

    `kind` is one of `ACTIVITIES`. If it `annotates`, its name labels the ops and kernels that run inside.
    """

    _line: Line | None = None

    def __init__(
        self, name: str, /, *, kind: str = "trace", level: int = 1, consumes: Link | None = None,
        annotates: bool = False, **metadata: Any,
    ) -> None:  # fmt: skip
        self._given, self._metadata = (name, kind, level, consumes, annotates), metadata

    def __enter__(self) -> Self:
        if (active := recording) is not None and self._given[2] <= active.level:
            name, kind, _, link, annotates = self._given
            self._encoded = _encode(self._metadata)
            self._line = line = active.line()
            self._site = line.site(kind, name[:_MOST_CHARACTERS], place_of(sys._getframe(1)))
            self._outer = line.annotation
            if link is not None:
                self.consume(link.number)
                line.annotation = link.annotation or line.annotation
            if annotates:
                line.annotation = f"{line.annotation}::{name}" if line.annotation else name
            self._opened = line.open(self._site)
        return self

    def __exit__(self, *exception: object) -> None:
        if (line := self._line) is not None:
            self._line, line.annotation = None, self._outer
            line.close(self._site, self._opened, self._encoded or None)

    def set_metadata(self, /, **metadata: Any) -> None:
        """Adds what is known only once the span is under way."""
        if self._line is not None:
            self._encoded.update(_encode(metadata))

    def produce(self, number: int | None = None) -> Link | None:
        """Returns a link for other spans to consume, or None if this one is not being recorded."""
        if self._line is None:
            return None
        link = Link(number or new_link(), self._line.annotation)
        self._encoded["_p"] = link.number
        return link

    def consume(self, number: int) -> None:
        """Marks this span as carrying on from the one that produced `number`."""
        if self._line is not None:
            self._encoded["_c"] = number
