"""Evaluates a kernel's expressions at one position, for a vector of neighbours along the last axis."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._src.backends.cpu import arithmetic
from headrace._src.backends.cpu.builder import BOOL, I32, I64, Builder, Register
from headrace._src.compiler.expressions import Affine, Expr, Guard
from headrace._src.compiler.kernels import Store


class Code(NamedTuple):
    """A generated kernel. Its work is `units` independent parts, of about `cycles` in all."""

    text: str
    arguments: list[Any]
    units: int
    cycles: float


def linear(indices: Sequence[Any], strides: Sequence[int]) -> Any:
    """Outer terms are added first, so that their sum is computed outside the inner loops."""
    terms = [index * stride for index, stride in zip(indices, strides)]
    return sum(sorted(terms, key=lambda term: getattr(term, "depth", -1)))


def along_last(guard: Guard) -> bool:
    return not any(guard[0].strides[:-1])


class Position:
    """`mask` marks the lanes that exist. A value that is the same in every lane stays a scalar.

    `sample`, if given, is a last index at which the guards along that axis hold just as they do here.
    """

    def __init__(
        self,
        builder: Builder,
        indices: Sequence[Any],
        lanes: int,
        mask: Register | None = None,
        sample: int | None = None,
    ) -> None:
        self.builder, self.indices, self.lanes, self.sample = builder, indices, lanes, sample
        self.mask = builder.constant(True, BOOL) if mask is None else mask
        self.product: Any = None
        self._values: dict[Expr, Register] = {}

    def __call__(self, expr: Expr) -> Register:
        if expr not in self._values:
            b = self.builder
            first, self._values[expr] = b.count + 1, self._evaluate(expr)
            if b.spans is not None and expr.op not in ("load", "const") and expr.data is not None:
                b.spans.append((first, b.count, expr.data))
        return self._values[expr]

    def _evaluate(self, expr: Expr) -> Register:
        b, op = self.builder, expr.op
        if op == "const":
            return b.constant(expr.data, arithmetic.register_dtype(expr.dtype))
        if op == "load":
            return self.load(expr)
        if op == "dot":
            return self.product
        if op == "inside":
            return self._holds(expr.guards)
        if op == "index":
            narrow = I32 if expr.dtype == I32 else I64
            return arithmetic.compute("cast", expr.dtype, [self._index(expr.affine, narrow)], narrow)
        if op == "select":
            condition = self(expr.args[0])
            if condition.known is not None:
                return self(expr.args[1 if condition.known else 2])
            return b.select(condition, self(expr.args[1]), self(expr.args[2]))
        return arithmetic.compute(op, expr.dtype, list(map(self, expr.args)), expr.args[0].dtype)

    def _index(self, affine: Affine, dtype: np.dtype) -> Register:
        b = self.builder
        first = b.resize(b.spread(linear(self.indices, affine.strides) + affine.offset, 1), dtype)
        return first + b.constant(np.arange(self.lanes) * affine.stride(-1), dtype) if affine.stride(-1) else first

    def _holds(self, guards: Sequence[Guard]) -> Register:
        b = self.builder
        result = b.constant(True, BOOL)
        for affine, size in guards:
            if not affine.strides or self.sample is not None and along_last((affine, size)):
                found = affine.offset + affine.stride(-1) * ((self.sample or 0) + np.arange(self.lanes))
                held = (found >= 0) & (found < size)
                result &= b.constant(held[0] if held.all() or not held.any() else held, BOOL)
            else:
                index = self._index(affine, I32 if affine.stride(-1) and size < 2**30 else I64)
                result &= b.resize(index, np.dtype(f"u{index.dtype.itemsize}")) < size
        return result

    def address(self, place: Expr) -> tuple[Register, int]:
        """Returns a pointer or a vector of them, and how many lanes it leads to."""
        b, affine, element = self.builder, place.affine, arithmetic.memory_dtype(place.dtype)
        pointer = b.argument(place.data)
        moves = [self(arg) * step for arg, step in zip(place.args, place.steps) if step]
        terms = [index * stride for index, stride in zip(self.indices, affine.strides)]
        terms += [x for x in moves if x.lanes == 1]
        offset = affine.offset + sum(term for term in terms if type(term) is int)
        for term in sorted((term for term in terms if type(term) is not int), key=lambda term: term.depth):
            pointer = b.at(pointer, term, element)
        pointer, stride = b.at(pointer, offset, element), affine.stride(-1) if self.lanes > 1 else 0
        scattered = [x for x in moves if x.lanes > 1]
        if scattered or stride not in (0, 1):
            steps = b.constant(np.arange(self.lanes) * stride, I64 if scattered or abs(stride) > 2**20 else I32)
            return b.at(pointer, sum(scattered, steps), element), self.lanes
        return pointer, self.lanes if stride else 1

    def load(self, place: Expr, pure: bool = True) -> Register:
        b, held = self.builder, self._holds(place.guards)
        if held.known is not None and not held.known:
            return b.constant(0, arithmetic.register_dtype(place.dtype))
        pointer, lanes = self.address(place)
        element = arithmetic.memory_dtype(place.dtype)
        if lanes > 1:
            found = b.load(pointer, element, lanes, held & self.mask, pure)
        elif held.lanes > 1:
            found = b.select(held, b.load(pointer, element, 1, b.across(held, operator.or_), pure), 0)
        else:
            found = b.load(pointer, element, 1, held, pure)
        return arithmetic.from_memory(found, place.dtype)

    def write(self, place: Expr, value: Register) -> None:
        pointer, lanes = self.address(place)
        value = self.builder.spread(arithmetic.to_memory(value, place.dtype), lanes)
        self.builder.store(pointer, value, self.mask if lanes > 1 else None)

    def run(self, stores: Sequence[Store]) -> None:
        """Does the stores that do not reduce. Every load comes first, as a store may overwrite an input."""
        values = [self(store.value) for store in stores]
        for store in stores:
            self.address(store.place)
        for store, value in zip(stores, values):
            if not store.reduces:
                old = [self.load(store.place, pure=False)] if store.combine else []
                self.write(store.place, arithmetic.combiner(store.combine)(old[0], value) if store.combine else value)
