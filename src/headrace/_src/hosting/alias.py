"""Makes `tensorflow` and each module below it another name for one of headrace's own."""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import headrace
from headrace._src.hosting import private

FOLDER = os.path.join(os.path.dirname(__file__), "path")
# Below these, a module is found under its real name. Importing it afresh would make a second copy.
_ALIASED = ("tensorflow.", "headrace.keras.", "headrace.optimizers.", "headrace.compat.v2.")


class _Finder:
    """Finds and loads `parent.child`, where `parent` is already an alias."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(_ALIASED):
            return None
        module = private.module(name) or _child(*name.rsplit(".", 1))
        if module is None:
            return None
        origin = vars(module).get("__file__")
        return ModuleSpec(name, self, origin=origin, loader_state=module, is_package="__path__" in vars(module))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = module.__spec__.loader_state


def _child(parent_name: str, name: str) -> ModuleType | None:
    parent = sys.modules[parent_name]
    child = getattr(parent, name, None)
    if isinstance(child, ModuleType):
        return child
    path = f"{parent.__name__}.{name}"
    if path.startswith(_ALIASED):
        return None
    try:
        return importlib.import_module(path)
    except ModuleNotFoundError as error:
        if error.name != path:
            raise
        return None


def add_finder() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


def install(replacing: str | None = None) -> None:
    """From now on `import tensorflow` gives headrace. `replacing` is the file of a placeholder module."""
    present = sys.modules.get("tensorflow")
    if present not in (None, headrace) and (replacing is None or vars(present).get("__file__") != replacing):
        raise ImportError(
            "TensorFlow itself is already imported in this process, so headrace cannot stand in for it. Start "
            "the program with `headrace run`, or use `tf.keras` before anything imports `tensorflow` or `keras`."
        )
    sys.modules["tensorflow"] = headrace
    add_finder()


def pass_to_children() -> None:
    """Makes `import tensorflow` give headrace in the Python processes that this one starts."""
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (FOLDER, os.environ.get("PYTHONPATH"))))


def load_keras() -> Any:
    """Returns what TensorFlow calls `tf.keras`: Keras 3, with the older names that it still keeps there."""
    install()
    try:
        return importlib.import_module("keras._tf_keras.keras")
    except ModuleNotFoundError as error:
        if error.name not in ("keras", "keras._tf_keras"):
            raise
        raise ImportError("`tf.keras` needs Keras 3, from the `keras` extra: pip install 'headrace[keras]'") from None
