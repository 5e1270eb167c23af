"""The op registry. An op is one decorated body, with TensorFlow's name, inputs and attrs:

    @op("ConcatV2(values: N*T, axis: Tidx) -> output: T", shape=_concat_shape, static="axis")
    def concat(values: list[Array], axis: Array) -> Array: ...

A type is a dtype's name or a type attr. `N*T` is a list of N tensors of one type, and `*T` a list
of any types. The body's keyword-only parameters are the other attrs, typed by their annotations.
`raw.ConcatV2(values, axis)` then applies the op, eagerly or to the current graph.
"""

from __future__ import annotations

import functools
import importlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import as_shape
from headrace._src.core import hooks

OPS: dict[str, OpDef] = {}
REQUIRED: Any = object()
_HOMES = ("ops", "data", "v1")  # The packages that define ops, searched in this order.


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _each(convert: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda values: tuple(map(convert, values))


# An attr's annotation gives its normal form. Any other annotation (Graph, Array) is left as given.
Bools = tuple[bool, ...]
Ints = tuple[int, ...]
Floats = tuple[float, ...]
Strings = tuple[str, ...]
ByteStrings = tuple[bytes, ...]
DTypes = tuple[DType, ...]
Shapes = tuple[Any, ...]
_ATTR_FORMS: dict[str, Callable[[Any], Any]] = {
    "bool": bool, "int": int, "float": float, "str": _text, "DType": dtypes.as_dtype, "Shape": as_shape,
    "bytes": lambda value: value.encode() if isinstance(value, str) else value,
}  # fmt: skip
for _plural, _singular in zip(
    ("Bools", "Ints", "Floats", "Strings", "ByteStrings", "DTypes", "Shapes"),
    ("bool", "int", "float", "str", "bytes", "DType", "Shape"),
):
    _ATTR_FORMS[_plural] = _each(_ATTR_FORMS[_singular])


@dataclass(frozen=True)
class Arg:
    """An input or output. `count` is None for one tensor, an attr's name for `N*T`, and "" for `*T`."""

    name: str
    type: str
    count: str | None
    fixed: DType | None


class Attr(NamedTuple):
    name: str
    kind: str
    default: Any

    def normalize(self, value: Any) -> Any:
        value = self.default if value is None else value
        if value is REQUIRED:
            raise TypeError(f"the attr {self.name!r} is required")
        return _ATTR_FORMS[self.kind](value) if self.kind in _ATTR_FORMS and value is not None else value


def _parse(arguments: str) -> tuple[Arg, ...]:
    found = re.findall(r"(\w+): (?:(\w*)(\*))?(\w+)", arguments)
    return tuple(
        Arg(name, kind, count if star else None, fixed if isinstance(fixed, DType) else None)
        for name, count, star, kind in found
        for fixed in [getattr(dtypes, kind, None)]
    )


class OpDef:
    """One op. See `op` for the fields."""

    def __init__(
        self, signature: str, body: Callable[..., Any], shape: Callable[..., Any], static: str,
        host: bool, stateful: bool, state: Callable[..., Any] | None, allowed: dict[str, Sequence[DType]],
    ) -> None:  # fmt: skip
        self.signature, self.name = signature, signature[: signature.index("(")]
        self.body, self.shape, self.static = body, shape, frozenset(static.split())
        self.host, self.stateful, self.state, self.allowed = host, stateful or bool(state), state, allowed
        self.backward: Callable[..., Any] | None = None
        self.raw_gradients = False
        self.plans: dict[Any, Any] = {}

    @functools.cached_property
    def inputs(self) -> tuple[Arg, ...]:
        return _parse(self.signature.partition("->")[0])

    @functools.cached_property
    def outputs(self) -> tuple[Arg, ...]:
        return _parse(self.signature.partition("->")[2])

    @functools.cached_property
    def attrs(self) -> tuple[Attr, ...]:
        """The attrs that a caller gives, required ones first. The rest follow from the inputs."""
        code, defaults = self.body.__code__, self.body.__kwdefaults__ or {}
        names = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        attrs = [
            Attr(name, self.body.__annotations__[name].removesuffix(" | None"), defaults.get(name, REQUIRED))
            for name in names
            if name != "_state"
        ]
        return tuple(sorted(attrs, key=lambda attr: attr.default is not REQUIRED))

    @functools.cached_property
    def has_lists(self) -> bool:
        return any(arg.count is not None for arg in self.inputs)

    @functools.cached_property
    def single(self) -> bool:
        """Whether the op gives exactly one tensor, rather than a sequence."""
        return len(self.outputs) == 1 and self.outputs[0].count is None

    @functools.cached_property
    def entry(self) -> Callable[..., Any]:
        return hooks.entry(self)

    def gradient(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates `function(op, *output_gradients)`, which returns a gradient or None for each input.

        Lists of inputs and outputs are flattened, and trailing Nones may be left out. `op.needs[i]`
        says whether input i's gradient will be used. Output gradients arrive dense, with zeros
        for a float output that had none.
        """
        self.backward = function
        return function

    def raw_gradient(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Like `gradient`, but output gradients arrive as they are: maybe None or IndexedSlices."""
        self.raw_gradients = True
        return self.gradient(function)

    def __repr__(self) -> str:
        return f"<op {self.signature}>"


def op(
    signature: str,
    *,
    shape: Callable[..., Any],
    static: str = "",
    host: bool = False,
    stateful: bool = False,
    state: Callable[..., Any] | None = None,
    gradient: bool = True,
    **allowed: Sequence[DType],
) -> Callable[[Callable[..., Any]], OpDef]:
    """Registers the decorated body, which maps arrays to an array or a flat sequence of them.

    shape: the shape rule. It is called like the body, with an `Operand` for each input, returns
        a shape or a list of shapes, and raises ValueError for bad input. It runs before the body.
    static: the inputs whose values decide shapes. They always reach the body as NumPy arrays.
    host: the body is plain Python on NumPy arrays, not primitives, and is never compiled.
    stateful: the op has effects or varying results, so it is never folded, merged or dropped.
    state: makes the op's private state from its attrs; the body receives it as `_state`.
    gradient: False if no gradient flows through the op. Otherwise one is expected to be registered.
    allowed: the dtypes that each type attr may take; any, if it is not named.
    """

    def register(body: Callable[..., Any]) -> OpDef:
        definition = OpDef(signature, body, shape, static, host, stateful, state, allowed)
        if definition.name in OPS:
            raise ValueError(f"The op {definition.name} is already defined.")
        if not gradient:
            definition.raw_gradient(lambda op, *gradients: ())
        OPS[definition.name] = definition
        return definition

    return register


@functools.cache
def _sources(home: str) -> dict[str, bytes]:
    """The text of each module of a package, so that only the one that defines an op need be imported."""
    root = os.path.join(os.path.dirname(os.path.dirname(__file__)), home)
    sources = {}
    for folder, _, files in os.walk(root):
        for path in sorted(os.path.join(folder, file) for file in files if file.endswith(".py")):
            module = path[len(root) : -3].replace(os.sep, ".").removesuffix(".__init__")
            with open(path, "rb") as source:
                text = source.read()
            if home == "ops" or re.search(rb"\n@(op|stage)\(", text):
                sources[f"headrace._src.{home}{module}"] = text
    return sources


def find(name: str) -> OpDef | None:
    """Returns the op of this name, importing its family if need be."""
    for home in _HOMES:
        for spelling in (f'"{name}(', f'"{name}"'):  # In a signature, or handed to a helper that builds one.
            for module, text in _sources(home).items() if name not in OPS else ():
                if name not in OPS and spelling.encode() in text:
                    importlib.import_module(module)
    return OPS.get(name)


def all_ops() -> Iterator[OpDef]:
    for home in _HOMES:
        for module in _sources(home):
            importlib.import_module(module)
    return iter(list(OPS.values()))


class _Raw:
    """Ops by TensorFlow's name: `raw.MatMul(a, b, transpose_a=True, name=None)`."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        definition = None if name.startswith("_") else find(name)
        if definition is None:
            raise AttributeError(f"headrace does not have the op {name}")
        setattr(self, name, definition.entry)
        return definition.entry


raw = _Raw()
