"""Checks a custom op's signature against its body, and reads its attrs from the body's annotations."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Callable
from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.registry import REQUIRED, Attr, OpDef

_ARGUMENT = r"[A-Za-z]\w*: (?:(?:[A-Za-z]\w*)?\*)?[A-Za-z]\w*"
_LIST = rf"{_ARGUMENT}(?:, {_ARGUMENT})*"
_SIGNATURE = re.compile(rf"[A-Z][A-Za-z0-9_]*\((?:{_LIST})?\)(?: -> {_LIST})?", re.ASCII)
_KINDS = {"bool": "bool", "int": "int", "float": "float", "str": "str", "bytes": "bytes", "DType": "DType"}
_KINDS["TensorShape"] = "Shape"
_PLURALS = {"int": "Ints", "float": "Floats", "str": "Strings", "bytes": "ByteStrings", "DType": "DTypes"}
_PLURALS |= {"bool": "Bools", "TensorShape": "Shapes"}


def tidy(signature: Any) -> str:
    """The signature with the spacing that the registry reads."""
    if not isinstance(signature, str):
        raise TypeError('`op` takes a signature, as in @op("Cube(x: T) -> y: T", shape=...).')
    text = re.sub(r"\s*([:,*()]|->)\s*", r"\1", signature.strip())
    text = re.sub("([:,])", r"\1 ", text).replace("->", " -> ")
    if not _SIGNATURE.fullmatch(text):
        raise ValueError(
            f"The signature {signature!r} is not of the form 'Name(x: T, rest: N*T) -> y: T, count: int32', "
            "with a name that starts with a capital."
        )
    return text


def _kind(parameter: inspect.Parameter) -> str:
    """An annotation may be a type or, with postponed evaluation, its text."""
    given = parameter.annotation
    text = given if isinstance(given, str) else given.__name__ if type(given) is type else str(given)
    text = re.sub(r"\w+\.(?=\w)|\s", "", text).removesuffix("|None")
    many = re.fullmatch(r"(?:[Ll]ist|Sequence)\[(\w+)\]|[Tt]uple\[(\w+),\.\.\.\]", text)
    kind = _PLURALS.get(many[1] or many[2]) if many else _KINDS.get(text)
    if kind is None:
        raise TypeError(
            f"its attr {parameter.name!r} must be annotated as bool, int, float, str, bytes, tf.DType, "
            "tf.TensorShape, or a list of one of those"
        )
    return kind


def read_attrs(body: Callable[..., Any]) -> tuple[Attr, ...]:
    """The body's keyword-only parameters, required ones first."""
    attrs = []
    for parameter in inspect.signature(body).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY:
            attr, default = Attr(parameter.name, _kind(parameter), REQUIRED), parameter.default
            if default is None and attr.kind != "Shape":
                raise TypeError(f"its attr {attr.name!r} cannot default to None, which a saved graph cannot hold")
            if default is not parameter.empty:
                attr = attr._replace(default=None if default is None else attr.normalize(default))
            attrs.append(attr)
    return tuple(sorted(attrs, key=lambda attr: attr.default is not REQUIRED))


def check(definition: OpDef, body: Callable[..., Any]) -> None:
    inputs, kinds = [x.name for x in definition.inputs], {attr.name: attr.kind for attr in definition.attrs}
    others = [x for x in inspect.signature(body).parameters.values() if x.kind is not x.KEYWORD_ONLY]
    if [x.name for x in others] != inputs or any(x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD) for x in others):
        raise TypeError(
            f"its body takes ({', '.join(x.name for x in others)}), but its inputs are ({', '.join(inputs)}). "
            "Attrs go after a `*`"
        )
    for name in (*inputs, *kinds):
        if name == "name" or name.startswith("_") or not name.isascii():
            raise ValueError(f"{name!r} cannot be the name of an input or an attr")
    outputs = [x.name for x in definition.outputs]
    if len(set(outputs)) < len(outputs) or any(map(keyword.iskeyword, outputs)):
        raise ValueError("its outputs need different names, none of them a Python keyword")
    if unknown := definition.static - set(inputs):
        raise ValueError(f"`static` names {min(unknown)!r}, which is not an input")
    for place, x in enumerate((*definition.inputs, *definition.outputs)):
        is_input = place < len(inputs)
        if x.fixed and (x.count == "" or not x.fixed.is_numpy_compatible):
            raise ValueError(f"{x.name!r} cannot have the type {'*' * (x.count == '')}{x.type}")
        if not x.fixed and x.type[0].islower() and x.type not in kinds and x.type not in definition.allowed:
            raise ValueError(f"{x.type!r} is not a dtype, such as float32, or a type attr, such as T")
        needs = {} if x.fixed else {x.type: "DTypes" if x.count == "" else "DType"}
        for name, kind in (needs | ({x.count: "int"} if x.count else {})).items():
            if name in inputs or (kinds.setdefault(name, kind) if is_input else kinds.get(name)) != kind:
                shown = {"DType": "tf.DType", "DTypes": "list[tf.DType]"}.get(kind, kind)
                raise ValueError(f"{name!r} in {x.name!r} must follow from the inputs' types, or be an attr of {shown}")
    for name in definition.allowed:
        if kinds.get(name) not in ("DType", "DTypes"):
            raise TypeError(f"{name!r} is neither an option of `op` nor a type attr")


def allowed_types(given: Any) -> tuple[dtypes.DType, ...]:
    return tuple(map(dtypes.as_dtype, given if isinstance(given, (list, tuple, set, frozenset)) else [given]))
