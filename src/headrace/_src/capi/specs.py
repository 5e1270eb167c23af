"""Reads the text that describes an op's inputs, outputs and attrs, such as `xs: N * T` and `N: int >= 1`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from google.protobuf import text_format

from headrace._src.base import dtypes
from headrace._src.protos import graph as messages

# For each kind of attr, its field of AttrValue. In the order of TF_AttrType.
FIELDS = {
    "string": "s", "int": "i", "float": "f", "bool": "b", "type": "type", "shape": "shape", "tensor": "tensor",
    "placeholder": "placeholder", "func": "func",
}  # fmt: skip
_QUANTIZED = tuple(sorted(dtypes.QUANTIZED, key=int))
_GROUPS = {"numbertype": dtypes.NUMBERS + _QUANTIZED, "realnumbertype": dtypes.REAL, "quantizedtype": _QUANTIZED}
_GROUPS.update(numerictype=_GROUPS["numbertype"], realnumerictype=dtypes.REAL)
_SPELLINGS = {"float": "float32", "double": "float64", "half": "float16"}
_ARGUMENT = re.compile(r"\s*([a-z][a-z0-9_]*)\s*:\s*(Ref\s*\(\s*)?(?:(\w+)\s*\*\s*)?(\w+)\s*(?(2)\))\s*")
_ATTR = re.compile(
    r"\s*([A-Za-z]\w*)\s*:\s*(list\s*\(\s*)?(\w+|\{[^}]*\})\s*(?(2)\))\s*(?:>=\s*(-?\d+)\s*)?(?:=(.+))?", re.DOTALL
)


def element_kind(kind: str) -> str:
    """`int`, for both `int` and `list(int)`."""
    return kind.removeprefix("list(").removesuffix(")")


def _dtype_number(name: str) -> int:
    dtype = getattr(dtypes, _SPELLINGS.get(name, name), None)
    return int(dtype) if isinstance(dtype, dtypes.DType) else 0


def _choices(attr: Any, text: str) -> str:
    """Fills in the allowed values, and returns their kind."""
    if strings := re.findall(r"""'([^']*)'|"([^"]*)\"""", text):
        attr.allowed_values.list.s.extend("".join(found).encode() for found in strings)
        return "string"
    for name in map(str.strip, text.strip("{}").split(",")):
        if name not in _GROUPS and not _dtype_number(name):
            raise ValueError(f"{name!r} is not a type or a kind of attr")
        attr.allowed_values.list.type.extend(map(int, _GROUPS.get(name) or [_dtype_number(name)]))
    return "type"


def _add_attr(proto: Any, spec: str) -> None:
    if not (found := _ATTR.fullmatch(spec)):
        raise ValueError("it is not of the form `name: kind` or `name: kind = default`")
    name, is_list, kind, minimum, default = found.groups()
    attr = proto.attr.add(name=name, has_minimum=minimum is not None, minimum=int(minimum or 0))
    kind = kind if kind in FIELDS and kind != "placeholder" else _choices(attr, kind)
    attr.type = f"list({kind})" if is_list else kind
    if default is not None:
        text = f"{FIELDS[kind]}: {default}"
        text_format.Parse(f"list {{ {text} }}" if is_list else text, attr.default_value)
        check_value(attr, attr.default_value, True)


def _add_argument(proto: Any, arguments: Any, spec: str) -> None:
    if not (found := _ARGUMENT.fullmatch(spec)):
        raise ValueError("it is not of the form `name: type` or `name: count * type`, with a lower-case name")
    name, is_ref, count, kind = found.groups()
    argument = arguments.add(name=name, is_ref=bool(is_ref), number_attr=count or "")
    attrs = {attr.name: attr for attr in proto.attr}
    if _dtype_number(kind):
        argument.type = _dtype_number(kind)
    elif kind in attrs and attrs[kind].type in ("type", "list(type)")[: 1 if count else 2]:
        setattr(argument, "type_attr" if attrs[kind].type == "type" else "type_list_attr", kind)
    else:
        raise ValueError(f"{kind!r} is neither a type nor a type attr")
    if count and (count not in attrs or attrs[count].type != "int"):
        raise ValueError(f"{count!r} is not an int attr")
    if (length := attrs.get(count or argument.type_list_attr)) and not length.has_minimum:
        length.has_minimum, length.minimum = True, 1


def parse(name: str, inputs: Iterable[str], outputs: Iterable[str], attrs: Iterable[str]) -> Any:
    """Returns the OpDef. Raises ValueError, naming the spec that is wrong."""
    if not re.fullmatch(r"_?[A-Z][A-Za-z0-9_>]*", name):
        raise ValueError(f"{name!r} is not a valid name for an op: write it in CamelCase.")
    proto, spec = messages.OpDef(name=name), ""
    try:
        for spec in attrs:
            _add_attr(proto, spec)
        for arguments, specs in ((proto.input_arg, inputs), (proto.output_arg, outputs)):
            for spec in specs:
                _add_argument(proto, arguments, spec)
    except (ValueError, text_format.ParseError) as error:
        raise ValueError(f"Cannot read {spec!r} in the definition of {name}: {error}.") from None
    for group in ([*proto.attr, *proto.input_arg], proto.output_arg):
        names = [each.name for each in group]
        if len(set(names)) < len(names):
            raise ValueError(f"Duplicate name {max(names, key=names.count)!r} in the definition of {name}.")
    return proto


def items(value: Any, kind: str, name: str) -> Any:
    """What an AttrValue holds, as its message has it. Raises ValueError unless it is of this kind."""
    field, held = FIELDS[element_kind(kind)], value.WhichOneof("value")
    if not kind.startswith("list(") and held == field:
        return getattr(value, field)
    if kind.startswith("list(") and held in ("list", None) and all(x.name == field for x, _ in value.list.ListFields()):
        return getattr(value.list, field)
    raise ValueError(f"The attr {name!r} must be of type {kind}, but is `{one_line(value):.80}`.")


def one_line(message: Any) -> str:
    return text_format.MessageToString(message, as_one_line=True)


def check_value(attr: Any, value: Any, limits: bool) -> None:
    """Checks an AttrValue's kind against an AttrDef, and with `limits` its minimum and allowed values too."""
    held, is_list = items(value, attr.type, attr.name), attr.type.startswith("list(")
    if not limits:
        return
    if attr.has_minimum and (size := len(held) if is_list else held) < attr.minimum:
        what = "The length of" if is_list else "The value of"
        raise ValueError(f"{what} the attr {attr.name!r} is {size}, but must be at least {attr.minimum}.")
    allowed = attr.allowed_values.list.type or attr.allowed_values.list.s
    show: Any = type_name if attr.allowed_values.list.type else repr
    for each in (held if is_list else [held]) if allowed else ():
        if each not in allowed:
            listed = ", ".join(map(show, allowed))
            raise ValueError(f"The attr {attr.name!r} is {show(each)}, which is not an allowed value: {listed}.")


def type_name(number: int) -> str:
    """A type as specs spell it."""
    try:
        name = dtypes.as_dtype(number % 100).name
    except TypeError:
        return f"type {number}"
    return next((short for short, full in _SPELLINGS.items() if full == name), name) + "_ref" * (number > 100)
