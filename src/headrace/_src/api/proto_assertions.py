"""tf.test's comparisons of protocol buffers."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping, Sequence
from typing import Any


def _same(a: Any, b: Any, tolerance: float) -> bool:
    """Like `==`, but NaN equals itself and floats may differ by a relative tolerance."""
    if hasattr(a, "ListFields"):
        a, b = ({field.name: value for field, value in message.ListFields()} for message in (a, b))
    if isinstance(a, Mapping):
        return set(a) == set(b) and all(_same(a[key], b[key], tolerance) for key in a)
    if isinstance(a, Sequence) and not isinstance(a, (str, bytes)):
        return len(a) == len(b) and all(_same(x, y, tolerance) for x, y in zip(a, b))
    if isinstance(a, float):
        return math.isclose(a, b, rel_tol=tolerance) or math.isnan(a) and math.isnan(b)
    return a == b


def assert_protos_equal(expected: Any, actual: Any, note: Any = None, tolerance: float | None = None) -> None:
    """Raises AssertionError with a diff unless `actual` equals `expected`, a message or its text form."""
    if isinstance(expected, (str, bytes)):
        from google.protobuf import text_format

        expected = text_format.Merge(expected, type(actual)())
    if type(expected) is not type(actual):
        raise AssertionError(f"Can't compare protos of type {type(expected)} and {type(actual)}. {note or ''}")
    if not _same(expected, actual, tolerance or 0):
        diff = difflib.unified_diff(str(expected).splitlines(), str(actual).splitlines(), "expected", "actual")
        raise AssertionError("\n".join([f"The protos differ. {note or ''}", *map(str.rstrip, diff)]))


def assert_equal_graph_def(expected: Any, actual: Any) -> None:
    """Raises AssertionError unless the graphs have the same nodes, in any order. Versions do not count."""
    for graph in (expected, actual):
        if type(graph).__name__ != "GraphDef":
            raise TypeError(f"Expected a GraphDef, got {type(graph).__name__}.")

    def ordered(graph: Any) -> Any:
        copy = type(graph)(node=sorted(graph.node, key=lambda node: node.name))
        for node in copy.node:
            controls = sorted(name for name in node.input if name.startswith("^"))
            node.input[:] = [name for name in node.input if not name.startswith("^")] + controls
            for private in [name for name in node.attr if name.startswith("_")]:
                del node.attr[private]
        return copy

    assert_protos_equal(ordered(expected), ordered(actual))
