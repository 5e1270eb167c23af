"""Lays out an acyclic graph in rows, with every edge pointing down and few of them crossing."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import NamedTuple

_GAP, _LANE = 18.0, 2.0  # Between neighbours in a row, and the width of an edge that passes through one.
_SWEEPS = 6
_MOST_BENDS = 100_000  # Past this, a long edge goes straight, behind whatever is in its way.


class Layout(NamedTuple):
    """Each point's row and middle. The nodes come first, and then the bends of edges that span several rows."""

    rows: list[int]
    middles: list[float]
    links: list[tuple[int, int]]
    width: float


def _rows(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """A node goes just under its inputs, unless nothing holds it there: then it goes just over its first user."""
    above, below, rows = [[] for _ in range(count)], [[] for _ in range(count)], [0] * count  # type: ignore[var-annotated]
    for start, end in edges:
        above[end].append(start)
        below[start].append(end)
    loose = [True] * count
    for node in range(count):
        rows[node] = max((rows[x] + 1 for x in above[node]), default=0)
        loose[node] = len(above[node]) <= 1 and all(loose[x] for x in above[node])
    for node in reversed(range(count)):
        if loose[node] and below[node]:
            rows[node] = min(rows[x] for x in below[node]) - 1
    return rows


def _spread(wanted: list[float], widths: list[float]) -> list[float]:
    """The middles nearest to those wanted that keep their order and do not overlap."""
    starts, groups, total = [], list[tuple[float, int]](), 0.0
    for middle, width in zip(wanted, widths):
        starts.append(total + width / 2)
        total += width + _GAP
        shift, size = middle - starts[-1], 1
        while groups and groups[-1][0] > shift:  # It runs into those before it, so they move as one.
            earlier, more = groups.pop()
            shift, size = (earlier * more + shift * size) / (more + size), more + size
        groups.append((shift, size))
    return [start + shift for start, shift in zip(starts, (shift for shift, size in groups for _ in range(size)))]


def lay_out(widths: Sequence[float], edges: Sequence[tuple[int, int]]) -> Layout:
    """An edge goes from a lower number to a higher. Long edges from one node share their way down."""
    rows, widths = _rows(len(widths), edges), list(widths)
    bends: dict[int, list[int]] = collections.defaultdict(list)
    links: dict[tuple[int, int], None] = {}
    for start, end in sorted(edges, key=lambda edge: rows[edge[1]] - rows[edge[0]]):
        way, needed = bends[start], rows[end] - rows[start] - 1
        while len(way) < needed and len(rows) < _MOST_BENDS:
            links[way[-1] if way else start, len(rows)] = None
            way.append(len(rows))
            rows.append(rows[start] + len(way))
            widths.append(_LANE)
        links[way[-1] if way else start, end] = None
    above, below, by_row = (collections.defaultdict(list) for _ in range(3))  # type: ignore[var-annotated]
    for start, end in links:
        above[end].append(start)
        below[start].append(end)
    for point, row in enumerate(rows):
        by_row[row].append(point)
    middles = [0.0] * len(rows)
    for sweep in range(_SWEEPS + 1):
        near = below if sweep % 2 else above
        for row in sorted(by_row, reverse=bool(sweep % 2)):
            points = by_row[row]
            wanted = {x: sum(middles[y] for y in near[x]) / len(near[x]) if near[x] else middles[x] for x in points}
            points.sort(key=wanted.__getitem__)
            for point, middle in zip(points, _spread([wanted[x] for x in points], [widths[x] for x in points])):
                middles[point] = middle
    left = min((middle - width / 2 for middle, width in zip(middles, widths)), default=0.0)
    right = max((middle + width / 2 for middle, width in zip(middles, widths)), default=0.0)
    return Layout(rows, [middle - left for middle in middles], list(links), right - left)
