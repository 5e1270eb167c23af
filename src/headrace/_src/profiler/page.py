"""A profile as one HTML file that needs no server and no network.

The page is page.html, page.css and page.js, with the figures as JSON. The script shows users' text only as text.
"""

from __future__ import annotations

import collections
import html
import json
import linecache
import string
from pathlib import Path
from typing import Any

from headrace._src.base import traceme
from headrace._src.base.source import Frame
from headrace._src.profiler.export import visible
from headrace._src.profiler.spans import Label, Span
from headrace._src.profiler.tables import ACTIVITIES, PARTS, Cost, Tables
from headrace._src.profiler.text import duration, notes, short_path
from headrace._src.profiler.timeline import Timeline

_MOST_SPANS = 150_000
_MOST_STEPS = 10_000
_MOST_ROWS = 500  # Of a table.
_MOST_FILES = 24
_MOST_LINES = 400  # Of a longer file, or of a package's, only what surrounds the lines that took time is shown.
_CONTEXT = 3


def _place(place: Frame | None) -> list[Any] | None:
    return [place.file, place.line, short_path(place.file)] if place else None


def _label(label: Label) -> dict[str, Any]:
    return {
        "kind": label.kind,
        "name": label.name,
        "type": label.type,
        "place": _place(label.place),
        "facts": label.facts,
    }


def _cost(row: Cost) -> dict[str, Any]:
    return {
        "name": row.name, "detail": row.detail, "place": _place(row.place), "calls": row.calls,
        "time": round(row.time), "parts": [max(round(row.parts[part]), 0) for part in PARTS], "rate": row.rate,
    }  # fmt: skip


def _sources(tables: Tables) -> list[dict[str, Any]]:
    costs: dict[str, dict[int, Cost]] = collections.defaultdict(dict)
    for row in tables.lines:
        if row.place:
            costs[row.place.file][row.place.line] = row
    sources = []
    ranked = sorted(costs, key=lambda file: (-traceme.ownership(file), -sum(x.time for x in costs[file].values())))
    for file in ranked[:_MOST_FILES]:
        text, rows = linecache.getlines(file), costs[file]
        numbers = set(rows) | {n + by for n in rows for by in range(-_CONTEXT, _CONTEXT + 1) if 0 < n + by <= len(text)}
        if len(text) <= _MOST_LINES and traceme.ownership(file) == 2:
            numbers.update(range(1, len(text) + 1))
        lines = [
            [n, linecache.getline(file, n).rstrip(), _cost(rows[n]) if n in rows else None] for n in sorted(numbers)
        ]
        sources.append({"file": file, "name": short_path(file), "lines": lines})
    return sources


def _timeline(timeline: Timeline) -> tuple[dict[str, Any], list[str]]:
    """Each span is five numbers: its label, its start after the last one's, its length, its depth and its notes."""
    lengths = sorted((span.end - span.start for row in timeline.rows for span in row.spans), reverse=True)
    shortest = lengths[_MOST_SPANS] + 1 if len(lengths) > _MOST_SPANS else 0
    labels: dict[Label, int] = {}
    noted = {"{}": 0}
    linked = {span for link in timeline.links for span in link}
    places: dict[Span, list[int]] = {}
    rows = []
    for at, row in enumerate(timeline.rows):
        numbers: list[int] = []
        last = 0
        for span in row.spans:
            if span.end - span.start >= shortest:
                if span in linked:
                    places[span] = [at, len(numbers) // 5]
                note = noted.setdefault(json.dumps(visible(span.metadata)), len(noted)) if span.metadata else 0
                label = labels.setdefault(span.label, len(labels))
                numbers += label, span.start - last, span.end - span.start, span.depth, note
                last = span.start
        rows.append({"name": row.name, "spans": numbers})
    left_out = sum(length < shortest for length in lengths)
    warning = f"To keep this page small, its timeline drops {left_out:,} events of under {duration(shortest)}."
    return {
        "rows": rows,
        "labels": list(map(_label, labels)),
        "notes": list(map(json.loads, noted)),
        "links": [places[one] + places[other] for one, other in timeline.links if one in places and other in places],
    }, [warning] * (left_out > 0)


def render(title: str, timeline: Timeline, tables: Tables) -> str:
    drawn, warnings = _timeline(timeline)
    sampler, peak = timeline.session.sampler, tables.peak
    assert peak is not None
    named = {
        "Lines": tables.lines, "Ops": tables.types, "Kernels": tables.kernels, "Nodes": tables.ops,
        "Name scopes": tables.scopes, "Calls and stages": tables.spans,
    }  # fmt: skip
    data = {
        "title": title, "epoch": timeline.epoch / 1e6, "length": timeline.length, "timeline": drawn,
        "warnings": notes(timeline, tables) + warnings, "activityNames": ACTIVITIES, "partNames": PARTS,
        "activities": tables.activities, "typicalStep": tables.typical_step,
        "stepCount": f"{len(timeline.steps):,}{'+' * timeline.is_cut}",
        "steps": [[step.start, step.end, spent] for step, spent in list(tables.steps.items())[:_MOST_STEPS]],
        "memory": [[when - timeline.zero, size] for when, size in (sampler.memory if sampler else ())],
        "peak": {**peak._asdict(), "cache": peak.bandwidth(0), "memory": peak.bandwidths[-1][1]},
        "tables": {name: list(map(_cost, rows[:_MOST_ROWS])) for name, rows in named.items()},
        "sources": _sources(tables),
    }  # fmt: skip

    def part(suffix: str) -> str:
        return Path(__file__).with_suffix(suffix).read_text(encoding="utf-8")

    # With no `<` in it, nothing in the JSON can end its element.
    figures = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    page = string.Template(part(".html"))
    return page.substitute(title=html.escape(title), style=part(".css"), script=part(".js"), figures=figures)
