"""The IR: immutable values with concrete shapes, in nested blocks, built by tracing primitives.

A primitive given only arrays computes with NumPy. Given a `Value` it adds a node to the current
`Trace`. Equal nodes are shared, and a node that does not depend on a loop is placed outside it.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np

Array: TypeAlias = Any  # A NumPy array or a Value: op bodies are written once for both.
Dims: TypeAlias = tuple[int, ...]

BOOL = np.dtype(bool)
SMALL = 64  # A constant of up to this many elements is compared by content, not by identity.
NUMPY_FORMS: dict[str, Callable[..., Any]] = {}
_serial = itertools.count()


class NotStatic(Exception):
    """A body needs the contents of `value`, which are known only when the program runs."""

    def __init__(self, value: Value) -> None:
        super().__init__("it needs the value of a tensor that depends on data")
        self.value = value


class Value:
    """The result of one primitive. `origin` is the op it came from, for errors and profiles."""

    __slots__ = ("block", "dtype", "operands", "origin", "params", "prim", "serial", "shape", "size")
    __array_ufunc__ = None  # Makes `array + value` call Value.__radd__.

    def __init__(
        self, prim: str, operands: tuple[Value, ...], shape: Dims, dtype: np.dtype, params: dict[str, Any],
        block: Block, origin: Any,
    ) -> None:  # fmt: skip
        self.prim, self.operands, self.params = prim, operands, params
        self.shape, self.dtype, self.size = shape, dtype, math.prod(shape)
        self.block, self.origin, self.serial = block, origin, next(_serial)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        """The contents, if they follow from constants alone."""
        needed, pending = {self}, [self]
        while pending:
            node = pending.pop()
            if node.prim not in NUMPY_FORMS:
                raise NotStatic(self)
            pending += set(node.operands) - needed
            needed.update(node.operands)
        arrays: dict[Value, Any] = {}
        for node in sorted(needed, key=lambda node: node.serial):
            operands = [arrays[x] for x in node.operands]
            arrays[node] = NUMPY_FORMS[node.prim](*operands, shape=node.shape, dtype=node.dtype, **node.params)
        return np.asarray(arrays[self])

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __index__(self) -> int:
        return int(self.__array__())

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def __repr__(self) -> str:
        return f"%{self.serial}:{self.dtype.name}{list(self.shape)}"


@dataclass(eq=False)
class Block:
    """A program, a loop's test or body, or a branch. Its nodes may use those of enclosing blocks."""

    parent: Block | None = None
    is_loop: bool = False
    depth: int = 0
    params: list[Value] = field(default_factory=list)
    nodes: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    shared: dict[Any, Value] = field(default_factory=dict)


class Trace:
    """Collects the nodes of one program. While entered, it is the thread's current trace.

    `rewrite` sees each new pure node, and may return an equal one to use instead.
    """

    def __init__(self, rewrite: Callable[[Value], Array | None] = lambda node: None) -> None:
        self.rewrite = rewrite
        self.root = self.block = Block()
        self.origin: Any = None
        self.cells: dict[Any, Array] = {}  # The value that each piece of state holds at this point.
        self.open_cell: Callable[[Any], Array] | None = None

    def __enter__(self) -> Self:
        self._outer, current.trace = current.trace, self
        return self

    def __exit__(self, *exception: object) -> None:
        current.trace = self._outer

    @contextlib.contextmanager
    def nested(self, is_loop: bool) -> Iterator[Block]:
        outer = self.block
        self.block = Block(outer, is_loop, outer.depth + 1)
        try:
            yield self.block
        finally:
            self.block = outer

    def param(self, shape: Dims, dtype: np.dtype, block: Block | None = None) -> Value:
        block = block or self.block
        block.params.append(Value("param", (), shape, dtype, {}, block, self.origin))
        return block.params[-1]

    def append(self, prim: str, operands: Sequence[Value], shape: Dims, dtype: Any, **params: Any) -> Value:
        """Adds a node that is neither shared nor moved: a check, a loop or a choice."""
        value = Value(prim, tuple(operands), shape, dtype, params, self.block, self.origin)
        self.block.nodes.append(value)
        return value


class _Current(threading.local):
    trace: Any = None


current = _Current()


def emit(prim: str, operands: Sequence[Array], shape: Dims, dtype: np.dtype, **params: Any) -> Value:
    """Adds a pure node to the current trace, or returns an equal one that is already there."""
    trace = current.trace
    inputs = tuple(map(lift, operands))
    block = trace.block
    if block.depth:
        depth = max((operand.block.depth for operand in inputs), default=0)
        while block.is_loop and block.depth > depth:
            block = block.parent
    key = (prim, inputs, shape, dtype, *params.values())
    scope = block
    while scope is not None:
        if key in scope.shared:
            return scope.shared[key]
        scope = scope.parent
    value = Value(prim, inputs, shape, dtype, params, block, trace.origin)
    better = trace.rewrite(value)
    if better is None:
        block.nodes.append(value)
    else:
        value = lift(better)
        block = value.block if value.block.depth > block.depth else block
    block.shared[key] = value
    return value


def lower(x: Array) -> Array:
    """Returns a small constant as its array, and anything else as it is."""
    return x.params["array"] if type(x) is Value and x.prim == "const" and x.size <= SMALL else x


def lift(x: Array, dtype: np.dtype | None = None) -> Value:
    """Returns `x` as a Value. A Python scalar takes `dtype`."""
    if type(x) is Value:
        return x
    array = np.asarray(x, dtype)
    if array.size > SMALL and array.dtype.kind != "O" and _is_splat(array):
        return emit("broadcast", [array[(0,) * array.ndim + (None,) * array.ndim]], array.shape, array.dtype)
    root = current.trace.root
    key = (array.dtype, array.shape, array.tobytes() if array.size <= SMALL else id(array))
    if key not in root.shared:
        root.shared[key] = Value("const", (), array.shape, array.dtype, {"array": array}, root, None)
        root.nodes.append(root.shared[key])
    return root.shared[key]


def _is_splat(array: np.ndarray) -> bool:
    if all(stride == 0 or size == 1 for stride, size in zip(array.strides, array.shape)):
        return True
    first = array.flat[0].tobytes()
    return first == array.flat[array.size - 1].tobytes() and array.tobytes() == first * array.size


def traced(*operands: Array) -> bool:
    return Value in map(type, operands)


def numpy_form(prim: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers how NumPy computes a node: `form(*operands, shape=, dtype=, **params)`."""

    def register(form: Callable[..., Any]) -> Callable[..., Any]:
        NUMPY_FORMS[prim] = form
        return form

    return register


def apply(prim: str, operands: Sequence[Array], shape: Dims, dtype: np.dtype, **params: Any) -> Array:
    """Computes a primitive now if its operands are arrays, and traces it otherwise."""
    if Value in map(type, operands):
        return emit(prim, operands, shape, dtype, **params)
    return NUMPY_FORMS[prim](*operands, shape=shape, dtype=dtype, **params)


def sub_blocks(node: Value) -> tuple[Block, ...]:
    return node.params.get("blocks", ())
