"""How one element is computed from its position: the inside of a fused kernel.

Views vanish here. Each becomes a change to the affine addresses at an expression's leaves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._src.prims.ir import BOOL, Dims, Value


class Unreachable(Exception):
    """A reshape would need addresses that are not affine."""


class Affine(NamedTuple):
    """`offset + sum(strides[d] * position[d])`. No strides at all stands for zeros, of any rank."""

    offset: int
    strides: Dims

    @staticmethod
    def of(offset: int, strides: Iterable[int], shape: Dims) -> Affine:
        steps = tuple(stride if size != 1 else 0 for stride, size in zip(strides, shape))
        return Affine(offset, steps if any(steps) else ())

    def stride(self, axis: int) -> int:
        return self.strides[axis] if self.strides else 0

    def runs(self, shape: Dims) -> list[tuple[int, int]]:
        """(size, stride) from the innermost axis out, with neighbours merged where they can be."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(reversed(shape), reversed(self.strides or (0,) * len(shape))):
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1] = (runs[-1][0] * size, runs[-1][1])
            elif size != 1:
                runs.append((size, stride))
        return runs

    def reshaped(self, old: Dims, new: Dims) -> Affine:
        runs, strides = iter(self.runs(old)), []
        left, stride = 1, 0
        for size in reversed(new):
            if left == 1 and size != 1:
                left, stride = next(runs)
            if left % size:
                raise Unreachable
            strides.append(stride)
            left, stride = left // size, stride * size
        return Affine.of(self.offset, reversed(strides), new)

    def is_identity(self, shape: Dims) -> bool:
        return self.offset == 0 and [stride for _, stride in self.runs(shape)] in ([], [1])


def row_major(shape: Dims) -> Dims:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def identity(shape: Dims) -> Affine:
    return Affine.of(0, row_major(shape), shape)


Guard = tuple[Affine, int]  # Holds where 0 <= affine < size.


class Expr:
    """An element-wise primitive over `args`, or one of these:

    const   `data` is the scalar.
    index   the value of `affine`.
    inside  whether all the `guards` hold.
    load    the element of the Value `data` at `affine + sum(args[i] * steps[i])`; 0 if a guard fails.
    fma     args[0] * args[1] + args[2], rounded once.
    dot     the element of the kernel's matrix product.

    For an element-wise primitive, `data` is its origin.
    """

    __slots__ = ("affine", "args", "data", "dtype", "guards", "op", "steps")

    def __init__(
        self, op: str, dtype: np.dtype, args: tuple[Expr, ...] = (), data: Any = None,
        affine: Affine = Affine(0, ()), guards: tuple[Guard, ...] = (), steps: Dims = (),  # noqa: B008
    ) -> None:  # fmt: skip
        self.op, self.dtype, self.args, self.data = op, dtype, args, data
        self.affine, self.guards, self.steps = affine, guards, steps

    def but(self, **changes: Any) -> Expr:
        copy = Expr(self.op, self.dtype, self.args, self.data, self.affine, self.guards, self.steps)
        for name, value in changes.items():
            setattr(copy, name, value)
        return copy

    @property
    def is_strided(self) -> bool:
        """Whether this is a load that a pointer and strides describe fully."""
        return self.op == "load" and not self.guards and not any(affines(self.args))

    def same_place(self, other: Expr) -> bool:
        return (self.affine, self.args, self.steps) == (other.affine, other.args, other.steps)

    def __repr__(self) -> str:
        if self.op == "const":
            return str(self.data)
        place = (
            f"{self.data!r}@{self.affine.offset}+{list(self.affine.strides)}" if self.op in ("load", "index") else ""
        )
        parts = [place, *map(repr, self.args), "guarded" if self.guards else ""]
        return f"{self.op}({', '.join(filter(None, parts))})"


def load(value: Value) -> Expr:
    return Expr("load", value.dtype, data=value, affine=identity(value.shape))


def constant(value: Any, dtype: np.dtype) -> Expr:
    return Expr("const", dtype, data=dtype.type(value))


def weighted_sum(weights: Sequence[float], terms: Sequence[Expr]) -> Expr:
    """Terms of weight 0 are left out, and those of weight 1 or -1 are not multiplied."""
    (weight, total), *rest = sorted(((w, term) for w, term in zip(weights, terms) if w), key=lambda pair: pair[0] != 1)
    dtype = total.dtype
    total = total if weight == 1 else Expr("multiply", dtype, (total, constant(weight, dtype)))
    for weight, term in rest:
        if abs(weight) == 1:
            total = Expr("add" if weight == 1 else "subtract", dtype, (total, term))
        else:
            total = Expr("fma", dtype, (term, constant(weight, dtype), total))
    return total


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every node once, arguments before their users."""
    seen: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in seen:
            for arg in expr.args:
                visit(arg)
            seen[expr] = None

    for root in roots:
        visit(root)
    return list(seen)


def affines(roots: Iterable[Expr]) -> Iterator[Affine]:
    """Every address or guard that depends on the position."""
    for expr in walk(roots):
        if expr.affine.strides:
            yield expr.affine
        yield from (affine for affine, _ in expr.guards if affine.strides)


def transform(roots: Sequence[Expr], change: Callable[[Expr], Expr]) -> list[Expr]:
    """Rebuilds expressions from the leaves up. Nodes that do not change keep their identity."""
    new: dict[Expr, Expr] = {}
    for expr in walk(roots):
        args = tuple(new[arg] for arg in expr.args)
        new[expr] = change(expr if args == expr.args else expr.but(args=args))
    return [new[root] for root in roots]


def readdress(roots: Sequence[Expr], move: Callable[[Affine], Affine]) -> list[Expr]:
    """Applies a view: `move` maps an address over the old shape to one over the new."""
    moved: dict[Affine, Affine] = {}

    def cached(affine: Affine) -> Affine:
        if affine not in moved:
            moved[affine] = move(affine) if affine.strides else affine
        return moved[affine]

    def change(expr: Expr) -> Expr:
        if not expr.affine.strides and not expr.guards:
            return expr
        return expr.but(affine=cached(expr.affine), guards=tuple((cached(g), size) for g, size in expr.guards))

    return transform(roots, change)


def reshape(roots: Sequence[Expr], old: Dims, new: Dims) -> list[Expr]:
    return list(roots) if old == new else readdress(roots, lambda affine: affine.reshaped(old, new))


def place_axes(expr: Expr, axes: Sequence[int | None], shape: Dims) -> Expr:
    """A transpose and broadcast at once: new axis d is old axis `axes[d]`, or for None a repeat."""

    def move(affine: Affine) -> Affine:
        return Affine.of(affine.offset, [0 if axis is None else affine.strides[axis] for axis in axes], shape)

    return readdress([expr], move)[0]


def slice(expr: Expr, starts: Dims, steps: Dims, shape: Dims) -> Expr:
    def move(affine: Affine) -> Affine:
        offset = affine.offset + sum(map(int.__mul__, starts, affine.strides))
        return Affine.of(offset, map(int.__mul__, steps, affine.strides), shape)

    return readdress([expr], move)[0]


def pad(expr: Expr, fill: Expr, before: Dims, old: Dims, new: Dims) -> Expr:
    guards = {
        axis: (Affine(-low, tuple(int(d == axis) for d in range(len(new)))), old[axis])
        for axis, low in enumerate(before)
        if old[axis] != new[axis]
    }
    (shifted,) = readdress([expr], lambda a: Affine(a.offset - sum(map(int.__mul__, before, a.strides)), a.strides))
    zero_outside = shifted.op == "load" and fill.op == "const" and not any(fill.data.tobytes())
    if zero_outside and not shifted.args:
        return shifted.but(guards=(*shifted.guards, *guards.values()))

    def guard(node: Expr) -> Expr:
        needed = [held for axis, held in guards.items() if node.op == "load" and node.affine.stride(axis)]
        return node.but(guards=(*node.guards, *needed)) if needed else node

    inside = Expr("inside", BOOL, guards=tuple(guards.values()))
    return Expr("select", expr.dtype, (inside, transform([shifted], guard)[0], fill))
