"""Code for a kernel of element-wise work and reductions. Vectors run along the last axis."""

from __future__ import annotations

import itertools
import math
from typing import Any

from headrace._src.backends.cpu.arithmetic import combiner, register_dtype
from headrace._src.backends.cpu.builder import Builder, Register
from headrace._src.backends.cpu.position import Code, Position, along_last
from headrace._src.backends.cpu.target import Target
from headrace._src.backends.cpu.vector_math import FUNCTIONS
from headrace._src.compiler.expressions import affines
from headrace._src.compiler.kernels import Kernel
from headrace._src.prims.reductions import identity

_UNIT = 4096  # Elements in the smallest part of the work that a thread takes.
_MAX_SEGMENTS = 9
_WEIGHTS = {"load": 3, "const": 0, "divide": 10, "sqrt": 12, **dict.fromkeys(FUNCTIONS, 20), "power": 100}


def weight(kernel: Kernel) -> int:
    """Roughly the cycles that one vector of a kernel takes."""
    return sum(_WEIGHTS.get(expr.op, 1) for expr in kernel.nodes) + 4 * len(kernel.stores)


class _Loops:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.builder, self.stores, self.shape = Builder(), kernel.stores, kernel.shape or (1,)
        self.reductions = [store for store in kernel.stores if store.reduces]
        still = self.reductions[0].place.affine if self.reductions else None
        last = len(self.shape) - 1
        self.reduced = [axis for axis in range(last + 1) if still is not None and not still.stride(axis)]
        self.lanes = self._choose_lanes(kernel, target)
        self.segments, self.sampled = self._choose_segments(kernel)
        # The kept axes are flattened into units, except for short ones, which are loops inside a unit.
        self.outer = [axis for axis in range(last) if axis not in self.reduced]
        self.inner: list[int] = []
        each = math.prod(self.shape[axis] for axis in {*self.reduced, last})
        self.piece = self.shape[last]
        if last not in self.reduced and each > 2 * _UNIT and not kernel.ordered:
            self.piece = max(1, _UNIT * self.shape[last] // each // self.lanes) * self.lanes
        keep = _independent_axes(kernel) if kernel.ordered else len(self.outer)
        while self.outer and (
            len(self.outer) > keep or len(self.outer) > 1 and each * self.shape[self.outer[-1]] <= _UNIT
        ):
            each *= self.shape[self.outer[-1]]
            self.inner.insert(0, self.outer.pop())
        self.units = [self.shape[axis] for axis in self.outer] + [-(-self.shape[last] // self.piece)]

    def _choose_lanes(self, kernel: Kernel, target: Target) -> int:
        if kernel.ordered:  # Two lanes of one vector must never update the same element.
            place = kernel.stores[0].place
            if not place.affine.stride(-1) or any(affine.stride(-1) for affine in affines(place.args)):
                return 1
        sizes = [x.dtype.itemsize for x in kernel.nodes if x.dtype.kind == "f"]
        lanes = target.vector_bytes // max([4, *sizes])
        if self.reductions:  # Several vectors of partial results hide the latency of adding to one.
            lanes *= 4 if weight(kernel) < 24 else 2 if weight(kernel) < 64 else 1
        return min(lanes, 1 << (self.shape[-1] - 1).bit_length())

    def _choose_segments(self, kernel: Kernel) -> tuple[list[tuple[int, int]], bool]:
        """Cuts the last axis, between vectors, wherever a guard along it changes."""
        size, lanes = self.shape[-1], self.lanes
        edges = {0, size}
        for affine, limit in {guard for x in kernel.nodes for guard in x.guards if along_last(guard)}:
            stride = affine.stride(-1)
            for bound in (0, limit) if stride else ():
                first = -((affine.offset - bound) // stride) if stride > 0 else (affine.offset - bound) // -stride + 1
                edges.add(min(max(first, 0), size))
        for sampled, points in ((True, edges), (False, {0, size})):
            cuts = sorted({cut * lanes for x in points for cut in (x // lanes, -(-x // lanes))})
            if len(cuts) <= _MAX_SEGMENTS + 1 or not sampled:
                break
        return list(itertools.pairwise(cuts)), sampled

    def unit(self, unit: Register) -> None:
        *outer, piece = self.builder.unravel(unit, self.units)
        if math.prod(self.units) == 1:
            outer, piece = [0] * len(outer), 0

        def row(inner: list[Any]) -> None:
            indices = dict(zip(self.outer + self.inner, outer + inner))
            if len(self.shape) - 1 in self.reduced:
                self._reduce(indices, lambda at, totals: self._along(at, piece, self._step, totals))
            elif self.reductions:
                self._along(indices, piece, lambda at, _: self._reduce(at, self._step), [])
            else:
                self._along(indices, piece, self._step, [])

        self.builder.nest([self.shape[axis] for axis in self.inner], row)

    def _along(self, indices: dict[Any, Any], piece: Any, body: Any, carried: list[Register]) -> list[Register]:
        """Loops over one piece of the last axis, a vector at a time."""
        b, size = self.builder, self.shape[-1]
        for start, stop in self.segments:
            at = {**indices, "start": start}
            if self.piece < size:
                start, stop = b.maximum(piece * self.piece, start), b.minimum((piece + 1) * self.piece, stop)
            step = lambda i, *values, at=at: body({**at, len(self.shape) - 1: i}, list(values))
            carried = b.loop(start, stop, step, carried, self.lanes)
        return carried

    def _position(self, at: dict[Any, Any], lanes: int) -> Position:
        indices = [at.get(axis, 0) for axis in range(len(self.shape))]
        mask = self.builder.lanes_below(self.shape[-1] - at.get("start", 0), lanes)
        return Position(self.builder, indices, lanes, mask, at.get("start") if self.sampled else None)

    def _step(self, at: dict[Any, Any], totals: list[Register]) -> list[Register]:
        position = self._position(at, self.lanes)
        position.run(self.stores)
        results = []
        for store, total in zip(self.reductions, totals):
            value = store.value
            if store.combine == "add" and value.op == "multiply" and value.dtype.kind == "f":
                result = self.builder.fma(position(value.args[0]), position(value.args[1]), total)
            else:
                result = combiner(store.combine or "")(total, position(value))
            results.append(self.builder.select(position.mask, result, total))
        return results

    def _reduce(self, at: dict[Any, Any], body: Any) -> None:
        b, last = self.builder, len(self.shape) - 1
        axes = [axis for axis in self.reduced if axis != last]
        starts = [(identity(x.combine, x.value.dtype), register_dtype(x.value.dtype)) for x in self.reductions]
        totals = b.nest(
            [self.shape[axis] for axis in axes],
            lambda indices, *totals: body({**at, **dict(zip(axes, indices))}, list(totals)),
            [b.constant(value, dtype, self.lanes) for value, dtype in starts],
        )
        position = self._position(at, 1 if last in self.reduced else self.lanes)
        for store, total in zip(self.reductions, totals):
            position.write(
                store.place, b.across(total, combiner(store.combine or "")) if last in self.reduced else total
            )


def _independent_axes(kernel: Kernel) -> int:
    """How many leading axes of an ordered kernel lead to separate memory: one or none."""
    place = kernel.stores[0].place
    reach = sum(abs(stride) * (size - 1) for stride, size in zip(place.affine.strides[1:], kernel.shape[1:]))
    return int(not place.args and bool(kernel.shape) and place.affine.stride(0) > reach)


def generate(kernel: Kernel, target: Target) -> Code:
    loops = _Loops(kernel, target)
    b = loops.builder
    b.loop(b.begin, b.end, loops.unit, runs=True)
    vectors = kernel.size / min(loops.lanes, loops.shape[-1], target.vector_bytes // 4)
    return Code(b.finish(), list(b.arguments), math.prod(loops.units), vectors * weight(kernel))
