"""Lazy loading for the public modules, what `dir` and `help` see of them, and the error for a missing name."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from types import FunctionType

Hooks = tuple[Callable[[str], object], Callable[[], list[str]]]  # A module's `__getattr__` and `__dir__`.
V1 = "headrace.compat.v1"  # Below it, names are looked up in a table rather than listed in each module.
KERAS = ("keras", "initializers", "losses", "metrics", "optimizers")  # The submodules of `tf` that are Keras's.


def _adopt(module_name: str, name: str, value: object) -> None:
    """Has `help` and `pickle` give a function's public path. A class keeps its own, which leads to its source."""
    if type(value) is FunctionType and value.__qualname__ == name and value.__module__.startswith("headrace._src."):
        value.__module__ = module_name


def public(module_name: str, homes: dict[str, tuple[str, str]] | None = None) -> Hooks:
    """Returns the hooks of a public module, which load its submodules at first use.

    `homes` has the module and the original name of each other thing that should load then.
    """
    names, lazy = vars(sys.modules[module_name]), homes or {}
    space = module_name[len(V1) + 1 :] if f"{module_name}.".startswith(f"{V1}.") else None
    for name, value in names.items():
        _adopt(module_name, name, value)

    def load(name: str) -> object:
        path = f"{module_name}.{name}"
        if name in lazy:
            home, original = lazy[name]
            value = names[name] = getattr(importlib.import_module(home), original)
            _adopt(module_name, name, value)
            return value
        if name == "__all__":
            return [name for name in listed() if not name.startswith("_")]
        if not name.startswith("__"):
            try:
                return importlib.import_module(path)
            except ModuleNotFoundError as error:
                if error.name != path:
                    raise
            if space is not None:
                names[name] = importlib.import_module("headrace._src.v1.mirror").find(space, name)
                return names[name]
        raise AttributeError(f"headrace does not have tf{path.removeprefix('headrace')}")

    def listed() -> list[str]:
        import pkgutil
        from importlib.util import find_spec

        if space is not None:
            return importlib.import_module("headrace._src.v1.mirror").listed(space)
        found = {*names, *(child.name for child in pkgutil.iter_modules(names.get("__path__", [])))}
        if module_name == "headrace" and not (sys.modules.get("keras") or find_spec("keras")):
            found -= set(KERAS)  # `help` and `import *` fetch each name, and would fail on these.
        return sorted({*lazy, *(name for name in found if not name.startswith("_"))})

    return load, listed


def read_stub(path: str) -> dict[str, tuple[str, str]]:
    """Maps each name that a file imports from `_src` to that module, and its name there."""
    import ast

    with open(path, encoding="utf-8") as stub:
        statements = ast.parse(stub.read()).body
    return {
        alias.asname or alias.name: (statement.module, alias.name)
        for statement in statements
        if isinstance(statement, ast.ImportFrom) and statement.module and statement.module.startswith("headrace._src.")
        for alias in statement.names
    }


def from_stub(module_name: str) -> Hooks:
    """Like `public`, for a package whose names are listed in `__init__.pyi`, so that each loads at first use."""
    return public(module_name, read_stub(os.path.join(sys.modules[module_name].__path__[0], "__init__.pyi")))
