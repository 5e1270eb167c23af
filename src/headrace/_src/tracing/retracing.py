"""What set each trace of a function apart from the earlier ones. It is kept as text, so it keeps no object alive."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from headrace._src.base import source
from headrace._src.core.type_spec import TensorSpec
from headrace._src.tracing.signature import Signature
from headrace._src.tracing.trace_types import Container, Identity, Literal, VariableIdentity

_CHANGES_SHOWN = 4


class Argument(NamedTuple):
    """One leaf or container among the arguments. `token` tells apart those whose text is the same."""

    sort: str
    text: str
    token: Any = None


class TraceNote(NamedTuple):
    number: int
    arguments: dict[str, Argument]
    changes: list[str]
    stack: source.Stack


def _flatten(kind: Any, path: str) -> Iterator[tuple[str, Argument]]:
    if type(kind) is Container:
        if kind.kind is Mapping:
            yield path, Argument("structure", f"a dict with the keys {reprlib.repr(list(kind.keys))}", hash(kind.keys))
        else:
            name = getattr(kind.kind, "__name__", "nest")
            yield path, Argument("structure", f"a {name} of {len(kind.children)}")
        for key, child in zip(kind.keys, kind.children):
            field = isinstance(key, str) and kind.kind is not Mapping
            yield from _flatten(child, f"{path}.{key}" if field else f"{path}[{key!r}]")
    elif isinstance(kind, TensorSpec):
        yield path, Argument("tensor", f"{kind.dtype.name} {kind.shape}", kind.dtype.name)
    elif isinstance(kind, VariableIdentity):
        yield path, Argument("object", f"the variable {getattr(kind.target(), 'name', '')!r}", kind.key[0])
    elif isinstance(kind, Identity):
        target = kind.placeholder_value(None)
        name = target.__name__ if inspect.isroutine(target) else "object"
        yield path, Argument("object", f"the {type(target).__name__} {name}", hash(kind.key[0]) ^ id(kind.method))
    elif isinstance(kind, Literal):
        text = f"the Python {type(kind.value).__name__} {reprlib.repr(kind.value)}"
        yield path, Argument("value", "None" if kind.value is None else text, hash(kind))
    else:
        yield path, Argument("spec", f"{kind!r:.200}", hash(kind))


def _change(path: str, old: Argument, new: Argument) -> str:
    if old.sort == new.sort == "tensor" and old.token == new.token:
        shapes = (x.text.partition(" ")[2] for x in (old, new))
        return "the shape of `{}` changed from {} to {}".format(path, *shapes)
    if old.sort == new.sort == "object":
        return f"`{path}` is another object: it was {old.text}, and is now " + (
            "a different one" if old.text == new.text else new.text
        )
    before, after = (f"a tensor of {x.text}" if x.sort == "tensor" else x.text for x in (old, new))
    return f"`{path}` changed from {before} to {after}"


def note_trace(earlier: Sequence[TraceNote], signature: Signature, kinds: Container) -> TraceNote:
    """Compares a new trace's argument types with those of the most similar earlier one."""
    pairs = zip(signature.parameters, kinds.children)
    arguments = {path: x for parameter, kind in pairs for path, x in _flatten(kind, parameter.name)}
    options = [
        [(path, old, arguments[path]) for path, old in note.arguments.items() if arguments.get(path, old) != old]
        for note in reversed(earlier)
    ]
    changes = [_change(*each) for each in min(options, key=len, default=[])]
    if len(changes) > _CHANGES_SHOWN:
        changes[_CHANGES_SHOWN:] = [f"{len(changes) - _CHANGES_SHOWN} more arguments changed"]
    if earlier and not changes:
        changes = ["the earlier trace failed, or an object or a graph that it was made for is gone"]
    return TraceNote(earlier[-1].number + 1 if earlier else 1, arguments, changes, source.capture())
