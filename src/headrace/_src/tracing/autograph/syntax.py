"""Builds the syntax that conversion adds, placed at a line of the user's."""

from __future__ import annotations

import ast
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)

PREFIX = "ag__"  # Starts every name that conversion adds. Alone, it names the runtime module.
VALUE, RETURNED = PREFIX + "value", PREFIX + "returned"


def at(place: Any, node: Node) -> Node:
    """Gives `node` the first line of `place`, so that a traceback shows a statement's head alone."""
    head = getattr(place, "test", None) or getattr(place, "iter", None) or place
    vars(node).update(lineno=place.lineno, col_offset=place.col_offset)
    last = head if getattr(head, "end_lineno", None) else place
    vars(node).update(end_lineno=last.end_lineno, end_col_offset=last.end_col_offset)
    return node


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def runtime(name: str) -> ast.expr:
    return ast.Attribute(load(PREFIX), name, ast.Load())


def call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(runtime(name), list(arguments), [])


def assign(place: Any, name: str, value: Any) -> ast.stmt:
    value = value if isinstance(value, ast.expr) else ast.Constant(value)
    return at(place, ast.Assign([ast.Name(name, ast.Store())], value))


def _signature(parameters: tuple[str, ...]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, [])


def thunk(value: ast.expr, *parameters: str) -> ast.expr:
    return ast.Lambda(_signature(parameters), value)


def function(name: str, body: list[ast.stmt], *parameters: str) -> ast.FunctionDef:
    node: Any = ast.parse("def f(): pass").body[0]  # Its fields differ between versions of Python.
    node.name, node.args, node.body = name, _signature(parameters), body or [ast.Pass()]
    return node


def sequence(items: Any) -> ast.expr:
    return ast.Tuple(list(items), ast.Load())


def last_name(node: ast.AST) -> str | None:
    """Returns `c` for `a.b.c` or `c`."""
    return getattr(node, "attr", None) or getattr(node, "id", None)
