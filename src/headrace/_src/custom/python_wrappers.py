"""Writes a module with a typed Python function for each op. It uses only headrace's public names."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.base.dtypes import DType
from headrace._src.core.registry import REQUIRED, Arg, Attr
from headrace._src.custom.wrappers import Wrapped, distinct

_HEAD = '''"""Typed functions for ops, written by `headrace build wrappers`."""

from __future__ import annotations

import collections.abc as _abc
# mypy: disable-error-code="redundant-cast"
import typing as _typing

import headrace as _tf
import headrace.raw_ops as _raw

_Input: _typing.TypeAlias = _typing.Any  # A tensor, a variable, an array, or numbers that convert to one.
_Shape: _typing.TypeAlias = "_tf.TensorShape | _abc.Sequence[int | None] | None"
'''
_PATH = "\nimport os as _os\n{}\n_LIBRARY = _os.path.join(_os.path.dirname(_os.path.realpath(__file__)), {!r})\n"
_TYPES = {"bool": "bool", "int": "int", "float": "float", "str": "str", "bytes": "bytes | str", "DType": "_tf.DType"}
_TYPES |= {"Shape": "_Shape", "Array": "_Input"}
_LISTS = {"Bools": "bool", "Ints": "int", "Floats": "float", "Strings": "str", "ByteStrings": "bytes"}
_LISTS |= {"DTypes": "DType", "Shapes": "Shape", "Arrays": "Array"}
_TYPES |= {plural: f"_abc.Sequence[{_TYPES[singular]}]" for plural, singular in _LISTS.items()}
# The built-in names that annotations and defaults use, and what the module has already.
_RESERVED = (*keyword.kwlist, "bool", "int", "float", "str", "bytes", "list", "hasattr", "annotations")
_OWN = ("_abc", "_typing", "_tf", "_raw", "_os", "_runpy")


def snake_case(name: str) -> str:
    """As TensorFlow spells it: `conv2d`, `mat_mul`, `lrn_grad` and `add_v2`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name).lower()


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, DType):
        return f"_tf.{value.name}"
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else ascii(value)


def _attr(name: str, attr: Attr) -> str:
    default = None if attr.kind.startswith("Array") and attr.default is not REQUIRED else attr.default
    default = default.item() if isinstance(default, np.generic) else default
    kind = _TYPES.get(attr.kind, "_typing.Any") + " | None" * (default is None and attr.kind not in ("Shape", "Array"))
    return f"{name}: {kind}" + ("" if default is REQUIRED else f" = {_literal(default)}")


def _output(x: Arg) -> str:
    return "_tf.Tensor" if x.count is None else "list[_tf.Tensor]"


def _parameters(wrapped: Wrapped) -> list[str]:
    definition, keywords = wrapped.definition, wrapped.keywords
    inputs = [
        f"{x}: {'_Input' if arg.count is None else '_abc.Sequence[_Input]'}"
        for x, arg in zip(keywords, definition.inputs)
    ]
    return [*inputs, *map(_attr, keywords[len(inputs) :], definition.attrs), "name: str | None = None"]


def _docstring(wrapped: Wrapped) -> str:
    summary = ascii(wrapped.summary + "'\"")[1:-4].replace('"', '\\"')
    return f'    """{summary}"""'


def _function(wrapped: Wrapped, name: str) -> list[str]:
    definition, keywords = wrapped.definition, wrapped.keywords
    outputs, lines = definition.outputs, []
    raw = f"_raw.{definition.name}" if definition.name.isidentifier() else f"_raw.__getattr__({definition.name!r})"
    call = f"{raw}({', '.join(f'{x}={x}' for x in (*keywords, 'name'))})"
    result = _output(outputs[0]) if outputs else "_tf.Operation | None"
    if len(outputs) > 1:
        result = f"{'_' * wrapped.hidden}{wrapped.identifier}Outputs"
        fields = distinct((x.name.lstrip("_") for x in outputs), _RESERVED)
        lines += ["", "", f"class {result}(_typing.NamedTuple):"]
        for field, x in zip(fields, outputs):
            lines.append(
                f"    {field}: {_output(x)}" + "  # type: ignore[assignment, unused-ignore]" * hasattr(tuple, field)
            )
        call = f"{result}(*{call})"
    else:
        call = f"_typing.cast({result!r}, {call})"
    lines += ["", "", f"def {name}(", *(f"    {x}," for x in _parameters(wrapped))]
    return [*lines, f") -> {result}:", _docstring(wrapped), f"    return {call}"]


def raw_ops_stub(ops: Sequence[Wrapped]) -> str:
    """The stub of `tf.raw_ops`, for editors. Its `__getattr__` stands for the ops that a program defines."""
    lines = ['"""Every op, under TensorFlow\'s name for it."""', _HEAD[_HEAD.index("import collections") :]]
    for wrapped in ops:
        outputs = wrapped.definition.outputs
        result = _output(outputs[0]) if len(outputs) == 1 else "_typing.Any"
        lines += [f"def {wrapped.identifier}(*, {', '.join(_parameters(wrapped))}) -> {result}:", _docstring(wrapped)]
    return "\n".join([*lines, "def __getattr__(name: str) -> _typing.Any: ..."])


def write(ops: Sequence[Wrapped], library: str | None) -> str:
    """`library` is the path of the file that defines the ops, from the folder of the module."""
    lines = [_HEAD]
    if library is not None and library.endswith(".py"):
        lines += [_PATH.format("import runpy as _runpy\n", library)]
        lines += [f"if not hasattr(_raw, {ops[0].definition.name!r}):\n    _runpy.run_path(_LIBRARY)\n"]
    elif library is not None:
        lines += [_PATH.format("", library), "_tf.load_op_library(_LIBRARY)\n"]
    names = distinct(("_" * x.hidden + snake_case(x.identifier) for x in ops), (*_RESERVED, *_OWN))
    lines = [
        "".join(lines),
        "__all__: list[str] = [",
        *(f'    "{name}",' for name, x in zip(names, ops) if not x.hidden),
        "]",
    ]
    return "\n".join([*lines, *(line for x, name in zip(ops, names) for line in _function(x, name)), ""])
