"""Prints a library's public names as JSON, each with its parameters: `python public_api.py tensorflow`."""

import collections
import enum
import functools
import importlib
import inspect
import json
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_OTHER_PROJECTS = {"keras", "initializers", "losses", "metrics", "optimizers"}


def _is_namespace(module: Any) -> bool:
    """A few of TensorFlow's modules leak others, such as `sys`, that are no part of its API."""
    return "_api" in Path(getattr(module, "__file__", None) or "").parts or module.__name__.startswith("headrace.")


def names(tf: Any) -> Iterator[tuple[str, Any]]:
    """Yields each public function, class and constant with its path. Keras is a project of its own."""
    queue = collections.deque([("tf", tf)])
    while queue:
        path, module = queue.popleft()
        lazy = [child.name for child in pkgutil.iter_modules(getattr(module, "__path__", []))]
        for name in sorted({*dir(module), *vars(module), *(lazy if tf.__name__ == "headrace" else ())}):
            repeats = name == "v2" or name == "v1" and (path != "tf.compat" or tf.__name__ == "headrace")
            if name.startswith("_") or repeats or name in _OTHER_PROJECTS and path == "tf" or name == "keras":
                continue
            value = getattr(module, name)
            if not issubclass(type(value), type(sys)):
                yield f"{path}.{name}", value
            elif type(value).__name__ != "KerasLazyLoader" and _is_namespace(value):
                queue.append((f"{path}.{name}", value))


def has(tf: Any, path: str) -> bool:
    """Whether the name can be reached. Some, such as those of `tf.compat.v1`, are made only when asked for."""
    try:
        resolve(tf, path)
    except AttributeError:
        return False
    return True


def resolve(tf: Any, path: str) -> Any:
    """The value at a path that begins with `tf`."""
    return functools.reduce(getattr, path.split(".")[1:], tf)


def _default(value: Any) -> Any:
    if value is inspect.Parameter.empty:
        return "<required>"
    if isinstance(value, (list, tuple)):
        return list(map(_default, value))
    if isinstance(value, enum.Enum) or type(value).__name__ == "DType":
        return value.name.lower()
    if isinstance(value, (bytes, type)):
        return value.decode() if isinstance(value, bytes) else value.__name__
    return value if value is None or isinstance(value, (bool, int, float, str)) else "<object>"


def parameters(function: Any) -> list[list[Any]] | None:
    """The name and default of each parameter, with stars as in a definition, or None if they cannot be read."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [[stars.get(each.kind, each.name), _default(each.default)] for each in found]


def describe(tf: Any) -> dict[str, Any]:
    """Maps each public name to its parameters, or to None for what is not a function."""
    return {path: parameters(value) if inspect.isfunction(value) else None for path, value in names(tf)}


def describe_members(tf: Any) -> dict[str, Any]:
    """Like `describe`, for the constructor and the public members of each class. `self` is left out."""
    found = {}
    for path, kind in names(tf):
        for name in dir(kind) if inspect.isclass(kind) else ():
            if name == "__init__" or not name.startswith("_"):
                member = inspect.getattr_static(kind, name, None)
                listed = parameters(member) if inspect.isfunction(member) else None
                found[f"{path}.{name}"] = listed and listed[listed[0][0] != "*" :]
    return found


if __name__ == "__main__":
    json.dump(describe(importlib.import_module(sys.argv[1])), sys.stdout)
