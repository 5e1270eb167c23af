"""Lazy loading for the public modules, and the error for a name that is not there."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable

Getter = Callable[[str], object]
V1 = "headrace.compat.v1"  # Below it, names are looked up in a table rather than listed in each module.


def children(module_name: str) -> Getter:
    """Returns a module's `__getattr__`: it imports a submodule, or says that the name is missing."""

    def load(name: str) -> object:
        path = f"{module_name}.{name}"
        if not name.startswith("__"):
            try:
                return importlib.import_module(path)
            except ModuleNotFoundError as error:
                if error.name != path:
                    raise
            if f"{module_name}.".startswith(f"{V1}."):
                value = importlib.import_module("headrace._src.v1.mirror").find(module_name[len(V1) + 1 :], name)
                setattr(sys.modules[module_name], name, value)
                return value
        raise AttributeError(f"headrace does not have tf{path.removeprefix('headrace')}")

    return load


def from_stub(module_name: str) -> tuple[Getter, Callable[[], list[str]], list[str]]:
    """Returns `__getattr__`, `__dir__` and `__all__` for a package whose stub lists its names."""
    import ast

    module = sys.modules[module_name]
    with open(os.path.join(module.__path__[0], "__init__.pyi"), encoding="utf-8") as stub:
        statements = ast.parse(stub.read()).body
    homes = {
        alias.asname or alias.name: (statement.module or "", alias.name)
        for statement in statements
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
    }
    submodule = children(module_name)

    def load(name: str) -> object:
        home, original = homes.get(name, (module_name, name))
        if home == module_name:
            return submodule(name)
        value = getattr(importlib.import_module(home), original)
        setattr(module, name, value)
        return value

    return load, lambda: sorted(homes), [name for name in homes if not name.startswith("_")]
