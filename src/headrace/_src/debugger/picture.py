"""A graph as a picture: SVG that needs nothing else, or DOT for Graphviz."""

from __future__ import annotations

import functools
import html
import os
from collections.abc import Iterator
from typing import Any

from headrace._src.base import files, source
from headrace._src.core.graph import Graph
from headrace._src.debugger.graph_layout import lay_out
from headrace._src.debugger.subjects import concrete_call, place_of, type_of

_LETTER, _LINE, _BOX, _ROW, _MARGIN, _TITLE = 6.7, 14, 52, 84, 20, 30  # In pixels.
_LONGEST, _PAGE = 36, 1200  # Letters in a line, and the width at which the next graph goes below.
_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": " ", "&": "&amp;"})  # Graphviz reads HTML's entities.


def _printable(text: str) -> str:
    return "".join(x if x.isprintable() or x == "\n" else "?" for x in text)


def _escaped(text: str) -> str:
    return html.escape(_printable(text))


def _caption(op: Any) -> list[str]:
    """Its name, its type and result, and the user's line. A small constant shows its value."""
    first, kind = op.name, " ".join([op.type, *map(type_of, op.outputs[:1]), *["..."] * (len(op.outputs) > 1)])
    if op.type == "Const" and op.attrs["value"].size <= 4:
        first = " ".join(str(op.attrs["value"]).split())
    elif op.type == "Placeholder":
        variable = op.outputs[0]._variable and op.outputs[0]._variable()
        if variable is not None and not op.outputs[0].dtype.is_numpy_compatible:
            return [variable.name.removesuffix(":0"), f"variable {variable.dtype.name}{list(variable.shape or ())}"]
        return [first, type_of(op.outputs[0])]
    return [first, kind, place_of(op)]


def _colour(op: Any, results: set[Any]) -> str:
    if op.type in ("Placeholder", "Const"):
        return "#dbeafe" if op.type == "Placeholder" else "#f3f4f6"
    if op.subgraphs or op.definition.stateful:
        return "#ede9fe" if op.subgraphs else "#fef3c7"
    return "#dcfce7" if op in results else "#ffffff"


def _panels(graph: Any, title: str) -> Iterator[tuple[str, Any]]:
    yield title, graph
    for op in graph.operations:
        for inner in op.subgraphs:
            yield from _panels(inner, f"{inner.name}, in {op.name}")


def _edges(graph: Any) -> list[tuple[int, int]]:
    places = {op: at for at, op in enumerate(graph.operations)}
    before = lambda op: [*(x.op for x in op.inputs), *op.control_inputs]
    return list(dict.fromkeys((places[x], at) for op, at in places.items() for x in before(op) if x in places))


def _draw(graph: Any) -> tuple[list[str], float, float]:
    """One graph's SVG elements, and its width and height."""
    ops, results = graph.operations, {y.op for y in getattr(graph, "outputs", ())}
    captions = [[x if len(x) <= _LONGEST else f"…{x[1 - _LONGEST :]}" for x in _caption(op)] for op in ops]
    widths = [16 + _LETTER * max(map(len, caption)) for caption in captions]
    rows, middles, links, width = lay_out(widths, _edges(graph))
    ways, tips = [], []
    for start, end in links:
        (x, top), (to, bottom) = (middles[start], rows[start] * _ROW + _BOX), (middles[end], rows[end] * _ROW)
        if end < len(ops):  # It lands on the side of the box that it comes from.
            to += max(-widths[end] / 2 + 8, min(widths[end] / 2 - 8, (x - to) / 2))
            tips.append(f"M{to:.0f} {bottom}l-3.5 -6h7z")
        turn = (top + bottom - 6) / 2
        curve = f"M{x:.0f} {top}C{x:.0f} {turn:.0f} {to:.0f} {turn:.0f} {to:.0f} {bottom - 6}"
        ways.append(curve + f"v{_BOX + 6}" * (end >= len(ops)))
    parts = [f'<path d="{"".join(ways)}" fill="none" stroke="#6b7280"/><path d="{"".join(tips)}" fill="#6b7280"/>']
    styles = ('font-weight="bold"', 'fill="#374151"', 'fill="#1d4ed8"')
    for op, caption, size, row, middle in zip(ops, captions, widths, rows, middles):
        tip = f"{op.name} = {op.type}({', '.join(x.name for x in op.inputs)})\n{source.describe(op.stack or ())}"
        first = (_BOX - _LINE * len(caption)) // 2 + 11
        parts += [
            f'<g transform="translate({middle:.0f} {row * _ROW})"><title>{_escaped(tip)}</title>',
            f'<rect x="{-size / 2:.0f}" width="{size:.0f}" height="{_BOX}" rx="6" fill="{_colour(op, results)}" '
            'stroke="#9ca3af"/>',
            *(f'<text y="{first + at * _LINE}" {styles[at]}>{_escaped(x)}</text>' for at, x in enumerate(caption)),
            "</g>",
        ]
    return parts, width, max(rows, default=0) * _ROW + _BOX


class Picture:
    """A notebook shows it. Each loop's body and each branch is drawn after the graph that calls it."""

    def __init__(self, graph: Graph) -> None:
        self._panels = list(_panels(graph, getattr(graph, "name", "graph")))

    @functools.cached_property
    def svg(self) -> str:
        """The picture as the text of an SVG file."""
        parts, left, top, right, bottom = list[str](), float(_MARGIN), 0.0, 0.0, 0.0
        for title, graph in self._panels:
            drawn, wide, tall = _draw(graph)
            wide = max(wide, 8.5 * len(title))
            if parts and left + wide > max(right, _PAGE):
                left, top = _MARGIN, bottom
            heading = f'<text y="-16" font-size="14" font-weight="bold" text-anchor="start">{_escaped(title)}</text>'
            parts += [f'<g transform="translate({left:.0f} {top + _MARGIN + _TITLE:.0f})">', heading, *drawn, "</g>"]
            left += wide + 2 * _MARGIN
            right, bottom = max(right, left - _MARGIN), max(bottom, top + tall + _TITLE + 2 * _MARGIN)
        width, height = round(right), round(bottom)
        head = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
            'font-family="ui-monospace, Menlo, Consolas, monospace" font-size="11" text-anchor="middle" fill="#111827">'
        )
        return "\n".join([head, '<rect width="100%" height="100%" fill="#ffffff"/>', *parts, "</svg>\n"])

    @functools.cached_property
    def dot(self) -> str:
        """The picture in Graphviz's language."""

        def quoted(*lines: str) -> str:
            return '"' + "\\n".join(_printable(x).translate(_DOT_ESCAPES) for x in lines) + '"'

        lines = ["digraph {", '  node [shape=box, style="rounded,filled", fontname=monospace];']
        for number, (title, graph) in enumerate(self._panels):
            results = {y.op for y in getattr(graph, "outputs", ())}
            lines += [f"  subgraph cluster_{number} {{", f"    label={quoted(title)};"]
            for at, op in enumerate(graph.operations):
                lines.append(f'    n{number}_{at} [label={quoted(*_caption(op))}, fillcolor="{_colour(op, results)}"];')
            lines += [*(f"    n{number}_{start} -> n{number}_{end};" for start, end in _edges(graph)), "  }"]
        return "\n".join([*lines, "}\n"])

    def save(self, path: Any) -> None:
        """Writes a file whose name ends in .svg, .dot or .gv."""
        kind = os.path.splitext(os.fsdecode(path))[1].lower()
        if kind not in (".svg", ".dot", ".gv"):
            raise ValueError(f"A picture is saved as .svg, .dot or .gv, but the path is {os.fsdecode(path)}.")
        text = self.svg if kind == ".svg" else self.dot
        with files.translated(path), files.open_binary(path, "wb") as file:
            file.write(text.encode())

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return f"<a picture of {self._panels[0][0]}: see its svg, dot and save>"


def draw_graph(function: Any, /, *args: Any, **kwargs: Any) -> Picture:
    """Draws a Graph, or the one that `function` has for these arguments, with each op's types and source line.

    A notebook shows the result. Its `svg` and `dot` are text, and `save(path)` writes either.
    """
    return Picture(function if isinstance(function, Graph) else concrete_call(function, args, kwargs)[0].graph)
