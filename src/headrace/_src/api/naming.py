"""Names and docstrings for the public functions that factories make."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._src.core.overrides import overridable

Function = Callable[..., Any]


def named(function: Function, name: str, summary: str) -> Function:
    """Gives a function its own name and docstring."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function


def published(function: Function, name: str, summary: str) -> Function:
    """Like `named`, and lets ragged, sparse and extension types take the function over."""
    return overridable(named(function, name, summary))
