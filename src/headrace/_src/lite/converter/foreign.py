"""Ops with no builtin form: TensorFlow's own for the Flex delegate, custom operators, and those that are refused."""

from __future__ import annotations

import struct
from typing import Any

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.core.dispatch import apply
from headrace._src.core.graph import FuncGraph, building
from headrace._src.formats.graphs import attrs, exporter
from headrace._src.lite.converter import operators
from headrace._src.lite.converter.builder import Call
from headrace._src.lite.converter.graph import Node
from headrace._src.lite.converter.lists import Stack

# The types of a FlexBuffer, the format of a custom operator's options.
_INT, _FLOAT, _STRING, _MAP, _VECTOR, _BOOL = 1, 3, 5, 9, 10, 26


def node_for(c: Call, problem: str, flex: bool, custom: bool, user_ops: Any = ()) -> Node:
    """`flex` and `custom` say which kinds of operator are allowed. `user_ops` are left to Flex, though not its own."""
    touches = any(x.dtype is dtypes.resource for x in c.inputs)
    effects = not c.outputs or c.definition.stateful and touches and "Find" not in c.type
    node = Node("CUSTOM", list(c.inputs), list(c.outputs), effects=effects)
    inside = any(isinstance(x, Stack) or x.resource is not None for x in c.inputs)
    if inside or c.type in operators.PYTHON or any(attr.kind == "Graph" for attr in c.definition.attrs):
        flex = custom = False
    imported = hasattr(c.definition, "node")
    own = not imported and c.definition.body.__module__.startswith("headrace._src.ops.")
    if flex and (own or c.type in user_ops or imported and not custom):
        definition = _node_def(c)
        node.custom = f"Flex{definition.op}", _flexbuffer([definition.op, definition.SerializeToString()])
    elif custom:
        definition = _node_def(c)
        options = {name: attrs.decode(value) for name, value in definition.attr.items()}
        node.custom = definition.op, _flexbuffer({name: x for name, x in options.items() if _is_plain(x)})
    else:
        node.code, node.problem = "UNSUPPORTED", problem
    return node


def _node_def(c: Call) -> Any:
    with building(None), building(FuncGraph("flex")) as graph:
        inputs = [graph.add_argument(x.dtype, None) for x in c.inputs]
        return exporter.node_def(apply(c.definition, inputs, c.counts, c.attrs, c.type))  # type: ignore[arg-type]


def _is_plain(x: Any) -> bool:
    return all(map(_is_plain, x)) if isinstance(x, (list, tuple)) else isinstance(x, (int, float, str, bytes, DType))


def _flexbuffer(root: Any) -> bytes:
    """Encodes numbers, strings, lists and dicts, with every field eight bytes wide."""
    out = bytearray()

    def fields(*items: tuple[int, Any]) -> int:
        """Writes a row of values or offsets, and returns where it ends."""
        out.extend(bytes(-len(out) % 8))
        for kind, x in items:
            out.extend(
                struct.pack("<d" if kind == _FLOAT else "<q", x if kind in (_INT, _FLOAT, _BOOL) else len(out) - x)
            )
        return len(out)

    def sequence(kind: int, items: list[tuple[int, Any]], *prefix: tuple[int, Any]) -> tuple[int, int]:
        start = fields(*prefix, (_INT, len(items)))
        fields(*items)
        out.extend(item[0] << 2 | 3 for item in items)
        return kind, start

    def write(x: Any) -> tuple[int, Any]:
        if isinstance(x, (str, bytes)):
            text = x.encode() if isinstance(x, str) else x
            start = fields((_INT, len(text)))
            out.extend(text + b"\0")
            return _STRING, start
        if isinstance(x, dict):
            names = sorted(x)
            keys = sequence(_VECTOR, list(map(write, names)))
            return sequence(_MAP, [write(x[name]) for name in names], keys, (_INT, 8))
        if isinstance(x, (list, tuple)):
            return sequence(_VECTOR, list(map(write, x)))
        return (_FLOAT, x) if isinstance(x, float) else (_BOOL if isinstance(x, bool) else _INT, int(x))

    top = write(root)
    fields(top)
    return bytes(out) + bytes([top[0] << 2 | 3, 8])
