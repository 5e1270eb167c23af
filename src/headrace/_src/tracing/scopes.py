"""The contexts that code runs in: name scopes, control dependencies, and stepping out of a trace."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from headrace._src.core.graph import building, outermost
from headrace._src.core.state import state


class _Eager(threading.local):
    scope = ""  # What `Graph.scope` is to a graph.


_eager = _Eager()


def current_scope() -> str:
    """The prefix of new names: empty, or ending in a slash."""
    return (state.graph or _eager).scope


def get_current_name_scope() -> str:
    """Returns the enclosing name scopes, joined by slashes."""
    return current_scope().rstrip("/")


class name_scope:
    """Prefixes the names of ops and variables made inside it. A name ending in a slash is the whole prefix."""

    __slots__ = ("_name", "_outer")

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ValueError("name for name_scope must be a string.")
        self._name = name
        self._outer: list[tuple[Any, str]] = []

    @property
    def name(self) -> str:
        return self._name

    def __enter__(self) -> str:
        name, graph = self._name, state.graph
        owner = graph or _eager
        self._outer.append((owner, owner.scope))
        if name and name[-1] != "/":
            name = f"{owner.scope + name if graph is None else graph.unique_name(name)}/"
        owner.scope = name
        return name

    def __exit__(self, *exception: Any) -> None:
        owner, scope = self._outer.pop()
        owner.scope = scope


def executing_eagerly() -> bool:
    """Whether ops run as they are called, rather than being added to a graph."""
    return state.graph is None


def inside_function() -> bool:
    """Whether a function is being traced."""
    return state.graph is not None and state.graph.building_function


@contextlib.contextmanager
def init_scope() -> Iterator[None]:
    """Steps out of every function being traced, and pauses the tapes."""
    scope, graph, suspended = current_scope(), state.graph, state.suspended
    with building(outermost(graph)), name_scope(scope or current_scope()), control_dependencies(None):
        tapes, state.tapes = state.tapes, ()
        state.suspended = suspended if graph is state.graph else graph
        try:
            yield
        finally:
            state.tapes, state.suspended = tapes, suspended


@contextlib.contextmanager
def control_dependencies(control_inputs: Any) -> Iterator[None]:
    """Makes ops created inside it run after `control_inputs`; None clears the enclosing ones.

    Ops always run in program order, so this only makes an op run that otherwise would not.
    """
    graph = state.graph
    given = [x() if callable(x) else x for x in control_inputs or ()]
    if graph is None:
        yield
        return
    with graph.control_dependencies(None if control_inputs is None else given):
        yield
