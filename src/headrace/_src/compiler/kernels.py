"""The units of work that fusion makes, and that a backend turns into code."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field
from typing import Any

from headrace._src.compiler import expressions
from headrace._src.compiler.expressions import Expr
from headrace._src.compiler.isolation import Isolated
from headrace._src.prims.ir import Block, Dims, Value


@dataclass(eq=False)
class Store:
    """Writes `value` to `place`, a load that names the target and the address.

    With `base`, the target starts as a copy of it, and `combine` merges each element with what is
    there. Without, `combine` reduces over the axes along which the address stands still.
    """

    place: Expr
    value: Expr
    combine: str | None = None
    base: Value | None = None

    @property
    def target(self) -> Value:
        return self.place.data

    @property
    def reduces(self) -> bool:
        return self.combine is not None and self.base is None


@dataclass(eq=False)
class Product:
    """The sum over `depth` of `a * b`, two strided loads. Only `b` moves along the last axis."""

    a: Expr
    b: Expr
    depth: list[tuple[int, int, int]]  # (size, a's stride, b's stride), outermost first.


@dataclass(eq=False)
class Kernel:
    """Does its stores at every position of `shape`. All loads at a position come before its stores."""

    shape: Dims
    stores: list[Store]
    product: Product | None = None
    ordered: bool = False  # Stores may hit one address twice, and the later must land later.
    origins: list[Any] = field(default_factory=list)
    isolated: Isolated | None = None  # Set for a debug build, in which all the op's inputs count as read.
    may_fail = False

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def inputs(self) -> list[Expr]:
        """The expressions that are evaluated: values, moving parts of addresses, and factors."""
        factors = [self.product.a, self.product.b] if self.product else []
        return [expr for store in self.stores for expr in (store.value, *store.place.args)] + factors

    @functools.cached_property
    def nodes(self) -> list[Expr]:
        return expressions.walk(self.inputs)

    @functools.cached_property
    def loads(self) -> list[Expr]:
        return [expr for expr in self.nodes if expr.op == "load"]

    @functools.cached_property
    def reads(self) -> list[Value]:
        bases = [store.base for store in self.stores if store.base is not None]
        shown = [*self.isolated.inputs.values()] if self.isolated else []
        return list(dict.fromkeys([expr.data for expr in self.loads] + bases + shown))

    @property
    def all_origins(self) -> list[Any]:
        """Those of what is stored and of the arithmetic that was inlined, in program order."""
        found = [x.data for x in self.nodes if x.op not in ("load", "const")] + self.origins
        origins = {id(x[0]): x for x in found if x is not None}
        return sorted(origins.values(), key=lambda x: getattr(x[0], "_id", 0))

    @property
    def writes(self) -> list[Value]:
        return list(dict.fromkeys(store.target for store in self.stores))

    def fills(self, place: Expr) -> bool:
        """Whether `place` visits each element of its Value once, in order, with the position."""
        whole = place.data.size == self.size and not place.args and not place.guards
        return whole and place.affine.is_identity(self.shape)

    @property
    def _roots(self) -> list[Expr]:
        factors = [self.product.a, self.product.b] if self.product else []
        return [expr for store in self.stores for expr in (store.place, store.value)] + factors

    def _with(self, roots: list[Expr], shape: Dims) -> Kernel:
        new = iter(roots)
        stores = [Store(next(new), next(new), store.combine, store.base) for store in self.stores]
        product = self.product and Product(next(new), next(new), self.product.depth)
        return Kernel(shape, stores, product, self.ordered, self.origins, self.isolated)

    def reshaped(self, shape: Dims) -> Kernel:
        return self if shape == self.shape else self._with(expressions.reshape(self._roots, self.shape, shape), shape)

    def rebased(self) -> tuple[Kernel, dict[Value, int]]:
        """The kernel for pointers that are moved on by so many bytes. Those for `x[0]` and `x[1]` are then equal."""
        places = [*self.loads, *(store.place for store in self.stores)]
        offsets = {x.data: x.affine.offset for x in reversed(places)}
        if not any(offsets.values()):
            return self, {}

        def change(x: Expr) -> Expr:
            return x.but(affine=x.affine._replace(offset=x.affine.offset - offsets[x.data])) if x.op == "load" else x

        moved = self._with(expressions.transform(self._roots, change), self.shape)
        return moved, {x: offset * x.dtype.itemsize for x, offset in offsets.items()}

    def describe(self) -> tuple[str, list[Value]]:
        """Text that two kernels share just if they do the same, and the Values that it numbers."""
        roots = self._roots
        numbers = {expr: number for number, expr in enumerate(expressions.walk(roots))}
        values = list(dict.fromkeys(expr.data for expr in numbers if expr.op == "load"))
        parts: list[Any] = [self.shape, self.ordered, self.product and self.product.depth, [x.nbytes for x in values]]
        parts += [[(x.combine, x.reduces) for x in self.stores], [numbers[root] for root in roots]]
        for x in numbers:
            data = values.index(x.data) if x.op == "load" else x.data.tobytes() if x.op == "const" else None
            parts.append((x.op, x.dtype.str, [numbers[arg] for arg in x.args], data, *x.affine, x.guards, x.steps))
        return repr(parts), values

    def cuts(self) -> set[int]:
        """The element counts at which some address jumps. Between them, axes can be merged."""
        cuts = {1, self.size}
        for affine in set(expressions.affines([*self.inputs, *(store.place for store in self.stores)])):
            count = 1
            for size, _ in affine.runs(self.shape):
                count *= size
                cuts.add(count)
        return cuts


@dataclass(eq=False)
class Whole:
    """A node that takes whole arrays: a check, a scan, a sort, random bits, a loop or a choice."""

    node: Value
    operands: list[Value]
    writes: list[Value]
    bodies: list[Body] = field(default_factory=list)

    @property
    def may_fail(self) -> bool:
        return self.node.prim == "check" or any(step.may_fail for body in self.bodies for step in body.steps)

    @property
    def isolated(self) -> Isolated | None:
        return self.node.origin if type(self.node.origin) is Isolated else None

    @property
    def all_origins(self) -> list[Any]:
        return [] if self.node.origin is None else [self.node.origin]

    def describe(self) -> tuple[str, list[Value]]:
        node = self.node
        return f"{node.prim} {node.shape} {self.operands[0].dtype} {node.params}", self.operands + self.writes

    @functools.cached_property
    def free(self) -> list[Value]:
        """What the bodies read from outside themselves."""
        found = [x for body in self.bodies for x in body.reads if x.block.depth < body.block.depth]
        return list(dict.fromkeys(found))

    @property
    def reads(self) -> list[Value]:
        return list(dict.fromkeys(self.operands + self.free))


@dataclass(eq=False)
class Body:
    """A block as steps in the order that they run."""

    block: Block
    steps: list[Kernel | Whole]
    results: list[Value]

    @property
    def reads(self) -> list[Value]:
        return [x for step in self.steps for x in step.reads] + self.results
