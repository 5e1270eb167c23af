"""A profile's tables as text for a terminal."""

from __future__ import annotations

import linecache
import os
from collections.abc import Sequence

from headrace._src.base.source import Frame
from headrace._src.profiler.tables import ACTIVITIES, PARTS, Cost, Tables
from headrace._src.profiler.timeline import Timeline

_WIDEST = 56  # Characters of a name or of a line of source.
_CROWDED = 50_000  # Nanoseconds between events, below which recording them takes over a tenth of the time.
_ALWAYS_SHOWN = ("Python", "waiting for input", "tracing", "compiling")


def duration(nanoseconds: float) -> str:
    for unit, scale in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if (count := nanoseconds / scale) >= 0.9995:
            return f"{count:.{0 if count >= 99.95 else 1 if count >= 9.995 else 2}f} {unit}"
    return f"{nanoseconds:.0f} ns" if nanoseconds >= 0.5 else "-"


def short_path(file: str) -> str:
    """A package's file by its path in the package, and any other by its name."""
    return file.rpartition("-packages" + os.sep)[2] if "-packages" + os.sep in file else os.path.basename(file)


def _where(place: Frame | None) -> str:
    return f"{short_path(place.file)}:{place.line}" if place else "(no line)"


def _clip(text: str) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text.strip())  # No escape codes.
    return text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."


def _table(title: str, heads: Sequence[str], rows: Sequence[Sequence[str]], figures: range) -> str:
    """The columns in `figures` line up on the right."""
    widths = [max(map(len, column)) for column in zip(heads, *rows)]
    lines = (
        "  ".join(cell.rjust(n) if at in figures else cell.ljust(n) for at, (cell, n) in enumerate(zip(row, widths)))
        for row in (heads, *rows)
    )
    return "\n".join([title, *(f"  {line}".rstrip() for line in lines)]) if rows else ""


def _rate(row: Cost) -> list[str]:
    if row.rate is None:
        return ["", ""]
    speed, unit, share = row.rate
    return [f"{speed:.{0 if speed >= 10 else 1 if speed >= 1 else 2}f} {unit}", f"{share:.0%}"]


def _activities(tables: Tables) -> str:
    heads, step, rows = ["", "whole run", ""], tables.typical_step, []
    for at, name in sorted(enumerate(ACTIVITIES), key=lambda pair: -tables.activities[pair[0]]):
        if (time := tables.activities[at]) or name in _ALWAYS_SHOWN:
            rows.append([name, duration(time), f"{time / tables.length:.1%}"])
            rows[-1] += [duration(step[at]), f"{step[at] / (sum(step) or 1):.1%}"] if step else []
    return _table("Where the time went", heads + ["typical step", ""] * bool(step), rows, range(1, 5))


def steps(timeline: Timeline, tables: Tables) -> str:
    count, step = len(timeline.steps), tables.typical_step
    if not step:
        return "no steps"
    return f"{count:,}{'+' * timeline.is_cut} step{'s' * (count > 1)} of typically {duration(sum(step))}"


def notes(timeline: Timeline, tables: Tables) -> list[str]:
    """What a reader has to know to trust the figures."""
    lagging = (
        f"XLA's kernels ran for {duration(tables.on_devices)}. A launch returns before they finish, so a step that "
        "reads no result shows only the host's time."
    )
    count = sum(site.count for line in timeline.session.recording.lines for site in list(line.sites.values()))
    crowded = (
        f"Recording adds a few microseconds of Python to each of these {count:,} events, which shows in the times."
    )
    return timeline.warnings + [lagging] * (tables.on_devices > 0) + [crowded] * (count * _CROWDED > tables.length)


def status(timeline: Timeline, tables: Tables, detailed: bool) -> str:
    """What a monitor shows of a running job."""
    rows = [[duration(x.time), f"{x.calls:,}", _clip(x.name)] for x in tables.types[:10] if detailed]
    sections = f"In {duration(tables.length)}: {steps(timeline, tables)}", _activities(tables)
    return "\n\n".join(filter(None, [*sections, _table("By op", ["time", "calls", "op"], rows, range(2))])) + "\n"


def render(headline: str, tables: Tables, warnings: Sequence[str], top: int) -> str:
    """Shows the `top` rows of each table."""

    def spent(row: Cost) -> list[str]:
        return [duration(row.time), f"{row.time / tables.length:.1%}"]

    def code(place: Frame | None) -> str:
        return _clip(linecache.getline(place.file, place.line)) if place else ""

    peak, speeds = tables.peak, ["speed", "of peak"]
    assert peak is not None
    lines = [
        [*spent(x), *(duration(x.parts[part]) for part in PARTS), *_rate(x), _where(x.place), code(x.place)]
        for x in tables.lines[:top]
    ]
    types = [[*spent(x), f"{x.calls:,}", *_rate(x), _clip(x.name)] for x in tables.types[:top]]
    kernels = [[*spent(x), f"{x.calls:,}", *_rate(x), _where(x.place), _clip(x.name)] for x in tables.kernels[:top]]
    scopes = [[*spent(x), *_rate(x), _clip(x.name)] for x in tables.scopes[:top]]
    sections = [
        headline,
        _activities(tables),
        _table("By source line", ["time", "", *PARTS, *speeds, "line", ""], lines, range(8)),
        _table("By op", ["time", "", "calls", *speeds, "op"], types, range(5)),
        _table("By kernel", ["time", "", "calls", *speeds, "line", "kernel"], kernels, range(5)),
        _table("By name scope", ["time", "", *speeds, "scope"], scopes, range(4)),
        f"Measured peak on {peak.threads} thread{'s' * (peak.threads > 1)}: {peak.flops / 1e9:.0f} GFLOP/s in float32; "
        f"{peak.bandwidth(0) / 1e9:.0f} GB/s in cache and {peak.bandwidths[-1][1] / 1e9:.0f} GB/s from memory.",
        "\n".join(warnings),
    ]
    return "\n\n".join(filter(None, sections))
