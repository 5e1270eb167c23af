"""TensorFlow's private module paths that Keras imports. Each name is an alias, looked up at first use."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any

# Path below `tensorflow` -> name -> "module below headrace:attribute".
_NAMES: dict[str, dict[str, str]] = {}


@functools.cache
def _make(path: str) -> ModuleType:
    made = ModuleType(f"tensorflow.{path}", "Private names of TensorFlow's that other libraries rely on.")
    names = _NAMES.get(path, {})

    def load(name: str) -> Any:
        if name in names:
            home, _, attribute = names[name].partition(":")
            value = importlib.import_module(f"headrace.{home}".rstrip("."))
            value = functools.reduce(getattr, attribute.split("."), value)
        elif (value := module(f"{made.__name__}.{name}")) is None:  # type: ignore[assignment]
            raise AttributeError(f"headrace does not have the private name {made.__name__}.{name}")
        setattr(made, name, value)
        return value

    vars(made).update(__getattr__=load, __dir__=lambda: sorted(names), __path__=[])
    return made


def module(name: str) -> ModuleType | None:
    """Returns the stand-in for one of TensorFlow's private modules, if there is one."""
    path = name.removeprefix("tensorflow.")
    return _make(path) if any(f"{known}.".startswith(f"{path}.") for known in _NAMES) else None


internal = _make("__internal__")
