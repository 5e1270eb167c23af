"""Finds a name of `tf.compat.v1`: in the table of those that differ, and otherwise in `tf` itself."""

from __future__ import annotations

import functools
import importlib
import inspect
import itertools
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import headrace
from headrace._src.base.namespace import V1, public
from headrace._src.v1.names import ABSENT, NAMES, UNRELATED

tf: Any = headrace  # Names load at first use, so one function does not import what the others need.
_ENTRY = re.compile(r"(\w+)(?:=([\w.]+))?(?:\((.*?)\))?", re.DOTALL)


def either(old: Any, new: Any) -> Any:
    """The value of an argument that has two names."""
    if old is not None and new is not None:
        raise ValueError("An argument was given under both its old name and its new one.")
    return old if new is None else new


@functools.cache
def entries(space: str) -> dict[str, tuple[str, str, str]]:
    """Maps each name that the table has in a namespace to its home, its name there and its older parameters."""
    homes = NAMES.get(space, {}).items()
    return {
        name: (home, original or name, form) for home, text in homes for name, original, form in _ENTRY.findall(text)
    }


def _follow(start: Any, path: str) -> Any:
    return functools.reduce(getattr, filter(None, path.split(".")), start)


def _home(home: str) -> Any:
    root, _, path = home.partition(".")
    if root in ("tf", "old"):
        return _follow(tf if root == "tf" else tf.compat.v1, path)
    return importlib.import_module(f"headrace._src.{home}")


def _adapted(target: Callable[..., Any], name: str, form: str) -> Callable[..., Any]:
    """`target`, taking the parameters that `form` lists. None stands for an argument that was not given."""
    pairs = [word.partition(">") for word in form.split()]
    renames = {old.lstrip("-"): None if old[0] == "-" else new or old for old, _, new in pairs}

    def function(*args: Any, **kwargs: Any) -> Any:
        if len(args) > len(renames) or not kwargs.keys() <= set(list(renames)[len(args) :]):
            signature.bind(*args, **kwargs)  # Raises Python's own TypeError.
        options: dict[str, Any] = {}
        for old, value in itertools.chain(zip(renames, args), kwargs.items()):
            if value is not None and (new := renames[old]):
                options[new] = either(options.get(new), value)
        return target(**(required | options))

    parameters = inspect.signature(target).parameters.values()
    required = {x.name: None for x in parameters if x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(old, kind, default=None) for old in renames])
    vars(function)["__signature__"] = signature
    function.__name__, function.__qualname__, function.__doc__ = name, name, target.__doc__
    return function


def _namespace(path: str) -> ModuleType:
    name = f"{V1}.{path}"
    made = sys.modules[name] = ModuleType(name, f"`tf.{path}` as it was in TensorFlow 1.")
    vars(made).update(zip(("__getattr__", "__dir__"), public(name)), __path__=[])
    return made


def _is_inherited(space: str, name: str) -> bool:
    return f"{space}.{name}".lstrip(".") not in ABSENT and space not in UNRELATED and not name.startswith("_")


def listed(space: str) -> list[str]:
    """The names in the namespace `space` below `tf.compat.v1`."""
    try:
        newer = [] if space in UNRELATED else dir(_follow(tf, space))
    except AttributeError:
        newer = []
    below = (path.rpartition(".")[2] for path in NAMES if path and path.rpartition(".")[0] == space)
    return sorted({*entries(space), *below, *(name for name in newer if _is_inherited(space, name))})


def find(space: str, name: str) -> Any:
    """Returns `name` in the namespace `space` below `tf.compat.v1`, or raises AttributeError."""
    path = f"{space}.{name}".lstrip(".")
    if name in entries(space):
        home, original, form = entries(space)[name]
        value = _follow(_home(home), original)
        return _adapted(value, name, form) if form else value
    if path in NAMES:
        return _namespace(path)
    try:
        if not _is_inherited(space, name):
            raise AttributeError(name)
        value = _follow(tf, path)
    except AttributeError:
        raise AttributeError(f"headrace does not have tf.compat.v1.{path}") from None
    is_ours = isinstance(value, ModuleType) and value.__name__ == f"headrace.{path}"
    return _namespace(path) if is_ours and name not in ("raw_ops", "compat") else value
