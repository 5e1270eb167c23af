"""Finds the OpDef for an op type, and fills in a node's attrs from it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headrace._src.base import errors
from headrace._src.capi import specs
from headrace._src.core import hooks
from headrace._src.formats.graphs.library import find_op
from headrace._src.formats.graphs.nodes import MAX_OUTPUTS

REFERENCE = 100  # What a reference type adds to its element type's number.
_found: dict[str, Any] = {}


@functools.cache
def older_ops() -> dict[str, list[str]]:
    rows = [line.split("|") for line in Path(__file__).with_name("older_ops.txt").read_text("utf-8").splitlines()[1:]]
    return {name.strip(): rest for name, *rest in rows}


@functools.cache
def absent_ops() -> frozenset[str]:
    return frozenset(Path(__file__).with_name("absent_ops.txt").read_text("utf-8").partition("\n")[2].split())


def find(name: str, functions: Any = ()) -> Any:
    """The OpDef of a function in `functions` or of an op. Raises NotFoundError."""
    if name in functions:
        return functions[name].signature
    if name not in _found:
        if name in older_ops():
            *parts, stateful = older_ops()[name]
            proto = specs.parse(name, *[filter(str.strip, part.split(";")) for part in parts])
            proto.is_stateful = bool(stateful)
            for attr in proto.attr:  # The table leaves limits out.
                attr.ClearField("has_minimum"), attr.ClearField("minimum")
        elif definition := find_op(name):
            proto = hooks.op_def(definition)
        elif name in absent_ops():
            raise NotImplementedError(f"headrace does not have the op {name}.")
        else:
            raise errors.NotFoundError.of(
                f"Op type not registered {name!r}: it is not an op of headrace, of a loaded library or a function."
            )
        _found[name] = proto
    return _found[name]


def is_list(argument: Any) -> bool:
    return bool(argument.number_attr or argument.type_list_attr)


def _value(node: Any, name: str, kind: str) -> Any:
    if name not in node.attr:
        raise ValueError(f"The attr {name!r} is missing.")
    return specs.items(node.attr[name], kind, name)


def length_of(node: Any, argument: Any) -> int:
    """How many tensors an input or output stands for."""
    if argument.type_list_attr:
        return len(_value(node, argument.type_list_attr, "list(type)"))
    length = _value(node, argument.number_attr, "int") if argument.number_attr else 1
    if not 0 <= length <= MAX_OUTPUTS:
        raise ValueError(f"{argument.name!r} cannot be a list of {length} tensors.")
    return length


def span_of(node: Any, arguments: Any, name: str) -> range:
    """The places of the tensors of the input or output with this name."""
    start = 0
    for argument in arguments:
        if argument.name == name:
            return range(start, start + length_of(node, argument))
        start += length_of(node, argument)
    raise ValueError(f"The op {node.op} has no argument named {name!r}.")


def types_of(node: Any, arguments: Any) -> list[int]:
    types: list[int] = []
    for argument in arguments:
        if argument.type_list_attr:
            own = _value(node, argument.type_list_attr, "list(type)")
        else:
            own = [argument.type or _value(node, argument.type_attr, "type")] * length_of(node, argument)
        types += [number + REFERENCE * argument.is_ref for number in own]
    return types


def _lengths(node: Any, signature: Any, total: int) -> list[int]:
    """Shares flat inputs among the arguments. Lists whose length no attr gives get what is left."""
    counters = [x.number_attr or x.type_list_attr for x in signature.input_arg]
    open_ = [name for name in counters if name and name not in node.attr]
    known = [None if name in open_ else length_of(node, x) for name, x in zip(counters, signature.input_arg)]
    if len(set(open_)) > 1:
        raise ValueError(f"The attr {open_[0]!r} is missing.")
    rest = max(total - sum(filter(None, known)), 0) // max(len(open_), 1)
    return [rest if length is None else length for length in known]


def _infer(node: Any, argument: Any, types: list[int]) -> None:
    if argument.number_attr and argument.number_attr not in node.attr:
        node.attr[argument.number_attr].i = len(types)
    if argument.type_list_attr and argument.type_list_attr not in node.attr:
        node.attr[argument.type_list_attr].list.SetInParent()
        node.attr[argument.type_list_attr].list.type.extend(types)
    if argument.type_attr and argument.type_attr not in node.attr and types:
        node.attr[argument.type_attr].type = types[0]


def complete(
    node: Any, signature: Any, types: Sequence[int], lengths: Sequence[int] | None = None, limits: bool = False
) -> list[int]:
    """Adds the attrs that follow from the inputs' types or have defaults, checks all, and returns the outputs' types.

    A type of 0 is not known yet. `lengths` says how the inputs are grouped. Raises ValueError.
    """
    lengths, start = lengths or _lengths(node, signature, len(types)), 0
    if sum(lengths) != len(types):
        raise ValueError(f"{signature.name} takes {sum(lengths)} inputs, but is given {len(types)}.")
    for argument, length in zip(signature.input_arg, lengths):
        _infer(node, argument, [number % REFERENCE for number in types[start : start + length]])
        start += length
    for attr in signature.attr:
        if attr.name not in node.attr:
            if not attr.HasField("default_value"):
                raise ValueError(f"The attr {attr.name!r} is missing.")
            node.attr[attr.name].CopyFrom(attr.default_value)
        elif not node.attr[attr.name].placeholder:
            specs.check_value(attr, node.attr[attr.name], limits)
    wanted = types_of(node, signature.input_arg)
    if len(wanted) != len(types):
        raise ValueError(f"By its attrs {signature.name} takes {len(wanted)} inputs, but it is given {len(types)}.")
    for place, (given, expected) in enumerate(zip(types, wanted)):
        if given and expected not in (given, given % REFERENCE):
            names = specs.type_name(given), specs.type_name(expected)
            raise ValueError(f"Input {place} was passed {names[0]}, incompatible with expected {names[1]}.")
    return types_of(node, signature.output_arg)


def drop_unknown(node: Any, signature: Any) -> None:
    """TensorFlow ignores attrs that an op does not have, and its clients pass some."""
    for name in set(node.attr) - {attr.name for attr in signature.attr}:
        if not name.startswith("_"):
            del node.attr[name]
