"""The functions of `tf.autograph`."""

from __future__ import annotations

import ast
import enum
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from headrace._src.tracing.autograph import conversion

_UNSET: Any = object()


class Feature(enum.Enum):
    """Optional conversions. `assert` and `==` always work on tensors; BUILTIN_FUNCTIONS adds `print`."""

    ALL = "ALL"
    AUTO_CONTROL_DEPS = "AUTO_CONTROL_DEPS"
    ASSERT_STATEMENTS = "ASSERT_STATEMENTS"
    BUILTIN_FUNCTIONS = "BUILTIN_FUNCTIONS"
    EQUALITY_OPERATORS = "EQUALITY_OPERATORS"
    LISTS = "LISTS"
    NAME_SCOPES = "NAME_SCOPES"


def options_for(features: Any, recursive: bool = True) -> conversion.Options:
    """Takes None, one Feature or several."""
    chosen = {features} if isinstance(features, Feature) else set(features or ())
    for feature in chosen & {Feature.LISTS, Feature.NAME_SCOPES}:
        raise NotImplementedError(f"headrace's AutoGraph does not have {feature}.")
    return conversion.Options(recursive, prints=bool(chosen & {Feature.ALL, Feature.BUILTIN_FUNCTIONS}))


def _syntax(entity: Any) -> Any:
    code = getattr(entity, "__code__", None)
    node = code and conversion.converted_syntax(code)
    if node is None:
        raise ValueError(f"Cannot convert {entity!r}: it must be a Python function whose source is available.")
    return node


def to_graph(entity: Any, recursive: bool = True, experimental_optional_features: Any = None) -> Any:
    """Returns the converted form of a function. For a method it takes `self` as its first argument."""
    function = entity.__func__ if inspect.ismethod(entity) else entity
    _syntax(function)
    return conversion.convert(function, options_for(experimental_optional_features, recursive), requested=True)


def to_code(entity: Any, recursive: bool = True, experimental_optional_features: Any = None) -> str:
    """Returns the source of a function's converted form, for reading."""
    options_for(experimental_optional_features)
    return ast.unparse(_syntax(entity)) + "\n"


def do_not_convert(func: Callable[..., Any] | None = None) -> Any:
    """Decorates a function so that AutoGraph leaves it, and all it calls, as plain Python."""
    if func is None:
        return do_not_convert

    @functools.wraps(func)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        with conversion.converting(None):
            return func(*args, **kwargs)

    return unconverted


def set_loop_options(
    parallel_iterations: Any = _UNSET, swap_memory: Any = _UNSET, maximum_iterations: Any = _UNSET,
    shape_invariants: Any = _UNSET,
) -> None:  # fmt: skip
    """As a loop's first statement, gives arguments to its tf.while_loop. Conversion reads the call from the source.

    `shape_invariants` is a list of (tensor, shape) pairs.
    """


def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """Above level 0, shows the source of each function as it is converted."""
    show = lambda text: print(text, file=sys.stdout if alsologtostdout else sys.stderr)
    conversion.listeners[:] = [show] if level > 0 else []


def trace(*args: Any) -> None:
    """Prints while the function is traced, never while its graph runs."""
    print(*args)
