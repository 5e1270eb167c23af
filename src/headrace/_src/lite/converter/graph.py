"""The converter's own graph: functions made of builtin operators, before tensors are numbered."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace._src.base import dtypes, source
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.tensor import Handle
from headrace._src.lite.model import Quantization


class ConverterError(Exception):
    """A model cannot be written as a .tflite file."""


class Unsupported(Exception):
    """An op has no form in builtin operators. The message says why, if there is more to say."""


def words(text: str) -> frozenset[str]:
    """A set of names, written with spaces between them."""
    return frozenset(text.split())


class Value:
    """A tensor. It has the fields that the ops' shape rules read. Its operators apply ops."""

    apply: Callable[..., Any]  # Set by the builder.
    __array_ufunc__ = None

    def __init__(self, dtype: DType, dims: Shape, name: str = "") -> None:
        self.dtype, self.name = dtype, name
        self._dims: Any = dims
        self._known: Any = None  # The elements, some of which may be gaps.
        self._handle: Handle | None = None
        self.array: Any = None  # Of a constant.
        self.resource: Any = None  # The variable or table that a handle stands for.
        self.node: Any = None
        self.home: Function | None = None
        self.quantization: Quantization | None = None
        self.sparsity: dict[str, Any] | None = None  # If set, `array` holds only the elements that it locates.
        self.wider: Value | None = None  # For half precision, the float32 value that was rounded to make it.
        self.rounded = False  # Whether the model itself asked for that rounding.
        self.curves: dict[Value, np.ndarray] = {}  # See `activations`.

    @property
    def dims(self) -> Any:
        if self._dims is None:
            raise Unsupported("the rank of an input is unknown")
        return self._dims

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def fixed(self) -> Any:
        """The elements of a constant, as Python numbers and lists."""
        if self.array is None:
            raise Unsupported("an input that must be constant is not")
        return self.array.tolist()

    def __add__(self, other: Any) -> Value:
        return Value.apply("AddV2", self, other)

    def __sub__(self, other: Any) -> Value:
        return Value.apply("Sub", self, other)

    def __rsub__(self, other: Any) -> Value:
        return Value.apply("Sub", other, self)

    def __mul__(self, other: Any) -> Value:
        return Value.apply("Mul", self, other)

    def __truediv__(self, other: Any) -> Value:
        return Value.apply("RealDiv", self, other)

    def __rtruediv__(self, other: Any) -> Value:
        return Value.apply("RealDiv", other, self)

    def __neg__(self) -> Value:
        return Value.apply("Neg", self)

    def __lt__(self, other: Any) -> Value:
        return Value.apply("Less", self, other)

    def __gt__(self, other: Any) -> Value:
        return Value.apply("Greater", self, other)

    __radd__, __rmul__ = __add__, __mul__


def constant(value: Any, dtype: DType | None = None, name: str = "") -> Value:
    """A constant belongs to no function. Python's numbers become int32 and float32 unless `dtype` is given."""
    array = np.asarray(value, dtype.numpy if dtype else None)
    if dtype is None and not isinstance(value, (np.ndarray, np.generic)) and array.dtype.kind in "if":
        array = array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int32)
    made = Value(dtype or dtypes.from_numpy(array.dtype), array.shape, name)
    made.array = made._known = array
    return made


@dataclass(eq=False)
class Node:
    """One operator. An input may be None, and an option may be a Function."""

    code: str
    inputs: list[Any]
    outputs: list[Value]
    options: dict[str, Any] = field(default_factory=dict)
    origin: Any = None  # The op of the source graph.
    effects: bool = False
    custom: tuple[str, bytes] | None = None
    problem: str = ""  # Why a node whose code is "UNSUPPORTED" could not be converted.

    @property
    def functions(self) -> list[Function]:
        return [option for option in self.options.values() if isinstance(option, Function)]


@dataclass(eq=False)
class Function:
    """A subgraph. A value that it captures is both one of its inputs and a value of its caller."""

    name: str
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    @property
    def effects(self) -> bool:
        return any(node.effects for node in self.nodes)

    def needed(self, outputs: Sequence[Value]) -> tuple[list[Node], dict[Value, None]]:
        """The nodes that have effects or lead to `outputs`, and the values that they and the outputs use."""
        live, nodes = dict.fromkeys(outputs), []
        for node in reversed(self.nodes):
            if node.effects or any(y in live for y in node.outputs):
                if node.code == "WHILE":
                    node = _trimmed_loop(node, live)
                nodes.append(node)
                live.update(dict.fromkeys(x for x in node.inputs if x is not None))
        return nodes[::-1], live

    def prune(self) -> None:
        self.nodes = self.needed(self.outputs)[0]

    def free_values(self) -> list[Value]:
        """What the function uses of its callers'."""
        nodes, used = self.needed(self.outputs)
        own = {*self.inputs, *(y for node in nodes for y in node.outputs)}
        return [x for x in used if x.array is None and x not in own]

    def use_counts(self) -> collections.Counter[Value]:
        return collections.Counter([*self.outputs, *(x for node in self.nodes for x in node.inputs)])


def _trimmed_loop(node: Node, live: dict[Value, None]) -> Node:
    """A copy of a loop without the variables that nothing reads."""
    cond, body = node.functions
    tested = cond.needed(cond.outputs)[1]
    kept = [i for i, y in enumerate(node.outputs) if y in live or cond.inputs[i] in tested]
    while True:
        nodes, used = body.needed([body.outputs[i] for i in kept])
        wider = [i for i, x in enumerate(body.inputs) if i in kept or x in used]
        if wider == kept:
            break
        kept = wider

    def pick(values: list[Value]) -> list[Value]:
        return [values[i] for i in kept]

    options = {
        "cond_subgraph_index": Function(cond.name, pick(cond.inputs), cond.outputs, cond.nodes),
        "body_subgraph_index": Function(body.name, pick(body.inputs), pick(body.outputs), nodes),
    }
    return Node("WHILE", pick(node.inputs), pick(node.outputs), options, node.origin, node.effects)


def all_functions(entries: Sequence[Function]) -> Iterator[Function]:
    """The entries and what they call, each once. A function's callees are read after it has been yielded."""
    found = list(entries)
    for function in found:
        yield function
        found += [each for node in function.nodes for each in node.functions if each not in found]


def describe(nodes: Sequence[Node]) -> str:
    """Lists nodes by their source ops, with each one's problem and the user's line."""
    lines: dict[Any, str] = {}
    for node in nodes:
        op = node.origin
        place = source.describe(op.stack).replace("\n", "\n  ")
        head = f"  {op.type} (node {op.name!r}){f': {node.problem}' if node.problem else ''}"
        lines.setdefault((op.type, node.problem, place), f"{head}\n  {place}" if place else head)
    return "\n".join(lines.values())
