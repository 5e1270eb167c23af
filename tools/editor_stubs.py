"""Writes the stubs from which editors and type checkers read the public names: `python editor_stubs.py FOLDER`.

A stub imports each name from its source. It spells out only the functions that are made as the program runs.
"""

import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import headrace
from headrace._src.base.namespace import KERAS, V1, read_stub
from headrace._src.core import registry
from headrace._src.core.overrides import OVERRIDABLE
from headrace._src.custom import python_wrappers, wrappers
from headrace._src.v1 import mirror

_HEAD = "from typing import Any as _Any\nfrom headrace._src.core.tensor import Tensor as _Tensor"
_KERAS_MODULES = """activations applications backend callbacks constraints datasets initializers layers losses metrics
    mixed_precision models ops optimizers optimizers.schedules preprocessing preprocessing.image preprocessing.sequence
    preprocessing.text regularizers saving utils""".split()  # noqa: SIM905
_PLAIN_TYPE = re.compile(r"(Tensor|None|bool|int|float|str| \| )+")


class _Code(str):
    """Text that a signature shows without quotes."""

    __repr__ = str.__str__


def _import(home: str, original: str, name: str) -> str:
    first, dot, rest = original.partition(".")
    if dot:
        return f"from {home} import {first} as _{name}\n{name} = _{name}.{rest}"
    return f"from {home} import {original} as {name}"


def _type(annotation: Any) -> _Code:
    is_plain = isinstance(annotation, str) and _PLAIN_TYPE.fullmatch(annotation)
    return _Code(annotation.replace("Tensor", "_Tensor") if is_plain else "_Any")


def _is_made(function: Any) -> bool:
    """Whether a factory made the function, or a decorator that hides its signature. `overridable` does not."""
    own = function.__wrapped__ if function in OVERRIDABLE else function
    return "<locals>" in getattr(own, "__code__", function.__code__).co_qualname


def _definition(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [
        x.replace(
            annotation=_type(x.annotation),
            default=x.default if x.default in (x.empty, None) or type(x.default) in (bool, int, str) else _Code("..."),
        )
        for x in signature.parameters.values()
    ]
    signature = signature.replace(parameters=parameters, return_annotation=_type(signature.return_annotation))
    return f"def {name}{signature}:\n    {inspect.getdoc(function) or ''!r}"


def _source(module: ModuleType, name: str) -> tuple[str, str]:
    """The module that a public name comes from, and its name there."""
    if not f"{module.__name__}.".startswith(f"{V1}."):
        stub = Path(f"{module.__file__}i")
        return read_stub(str(stub if stub.exists() else module.__file__))[name]
    space = module.__name__[len(V1) + 1 :]
    home, original, _ = mirror.entries(space).get(name, (f"tf.{space}".rstrip("."), name, ""))
    root, dot, below = home.partition(".")
    return {"tf": "headrace", "old": V1}.get(root, f"headrace._src.{root}") + dot + below, original


def _namespace(module: ModuleType) -> Iterator[tuple[str, str]]:
    """The stubs of a public module, and of those below it."""
    special = (*KERAS, "raw_ops") if module is headrace else ("keras",) if module.__name__ == V1 else ()
    lines = {name: _import("headrace", name, name) for name in special}  # Keras need not be installed.
    for name in dir(module):
        if name in lines:
            continue
        value = getattr(module, name)
        if type(value) is ModuleType and value.__name__ == f"{module.__name__}.{name}" and "__dir__" in vars(value):
            lines[name] = _import(module.__name__, name, name)
            yield from _namespace(value)
        elif value is headrace:
            lines[name] = f"import headrace as {name}"
            yield f"{module.__name__}.{name}", "from headrace import *"
        elif inspect.isfunction(value) and _is_made(value):
            lines[name] = _definition(name, value)
        else:
            lines[name] = _import(*_source(module, name), name)
    yield module.__name__, "\n".join([repr(module.__doc__), _HEAD, *lines.values(), f"__all__ = {sorted(lines)}"])


def _keras(module: str, path: str) -> tuple[str, str]:
    """Keras has no types of its own for mypy, which `__getattr__` keeps from refusing every name."""
    below = [x.rpartition(".")[2] for x in _KERAS_MODULES if f"headrace.keras.{x}".rpartition(".")[0] == module]
    lines = [f"from keras._tf_keras.keras{path} import *  # type: ignore", *(_import(module, x, x) for x in below)]
    return module, "\n".join([_HEAD, *lines, "def __getattr__(name: str) -> _Any: ..."])


def write(folder: Path) -> None:
    stubs = dict(_namespace(headrace))
    stubs.update(_keras(f"headrace.keras.{x}", f".{x}") for x in _KERAS_MODULES)
    stubs.update(_keras(f"headrace.{x}", f".{x}".removesuffix(".keras")) for x in KERAS)
    stubs["headrace.raw_ops"] = python_wrappers.raw_ops_stub(wrappers.select(registry.all_ops(), None, None))
    for module, text in stubs.items():
        path = folder.joinpath(*module.split(".")[1:], "__init__.pyi")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n", encoding="utf-8")
    (folder / "py.typed").write_bytes(b"partial\n")  # What is under `_src` is read from the source.


if __name__ == "__main__":
    write(Path(sys.argv[1]))
