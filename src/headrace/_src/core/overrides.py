"""Lets ragged, sparse and user-defined tensors take over public functions that cannot convert them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from headrace._src.core.conversion import Composite

Function = TypeVar("Function", bound=Callable[..., Any])

# Each is called as `handler(function, args, kwargs)`, and returns NotImplemented to decline.
HANDLERS: list[Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]] = []
OVERRIDABLE: set[Callable[..., Any]] = set()


def _holds_composite(values: Any) -> bool:
    return any(
        isinstance(value, Composite) or type(value) in (list, tuple) and _holds_composite(value) for value in values
    )


def overridable(function: Function) -> Function:
    """Offers a call to `HANDLERS` if it fails on a composite argument. It costs nothing until then."""

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError, AttributeError):
            if _holds_composite((*args, *kwargs.values())):
                for handler in HANDLERS:
                    result = handler(public, args, kwargs)
                    if result is not NotImplemented:
                        return result
            raise

    OVERRIDABLE.add(public)
    return cast(Function, public)
