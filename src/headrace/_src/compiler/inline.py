"""The first half of fusion: decides which values get memory, and inlines the rest into their users.

Each value that gets memory comes out as a step of its own. grouping.py then merges the steps.
"""

from __future__ import annotations

import collections
import itertools
import math

import numpy as np

from headrace._src.compiler import expressions as e
from headrace._src.compiler.expressions import Affine, Expr
from headrace._src.compiler.grouping import group
from headrace._src.compiler.isolation import Isolated, unpin
from headrace._src.compiler.kernels import Body, Kernel, Product, Store, Whole
from headrace._src.compiler.simplify import uniform
from headrace._src.prims.contractions import label_sizes, labels
from headrace._src.prims.convolution import window_strides
from headrace._src.prims.elementwise import ELEMENTWISE, is_float
from headrace._src.prims.ir import Block, Dims, Value, sub_blocks

_CHEAP = frozenset(
    ("add", "subtract", "multiply", "maximum", "minimum", "negative", "abs", "select", "cast", "bitcast", "and",
     "or", "not", "equal", "not_equal", "less", "less_equal", "const", "load", "index", "inside")
)  # fmt: skip
_LEAVES = ("const", "load", "index")
_MAX_REPEATED = 12  # Nodes in an expression that several users may each compute again.
_MAX_INLINED = 96  # Nodes in any one expression.
_MAX_UNROLLED = 27  # Terms of a reduction that is written out instead of looped over.
_LARGE = 8192  # Elements that make a pass over memory cost more than another kernel does.
_INDEX = np.dtype(np.int64)


def fuse(root: Block, overwrites: dict[int, Value], grouped: bool = True) -> Body:
    """`overwrites` maps a result's position to the param whose memory it should take."""
    inliner = _Inliner(root, grouped)
    inliner.visit(root)
    return inliner.finish(root, overwrites)


class _Inliner:
    def __init__(self, root: Block, grouped: bool) -> None:
        self.pinned, self.grouped = unpin(root), grouped
        self.exprs: dict[Value, Expr] = {}
        self.steps: dict[Value, list[Kernel | Whole]] = {}  # Has each value that is in memory.
        self.uses: collections.Counter[Value] = collections.Counter()
        self.inner_uses: set[Value] = set()
        self.clamped: dict[tuple[Value, int], Expr] = {}
        self.results: dict[Value, dict[int, Value]] = collections.defaultdict(dict)
        self._count(root)

    def _count(self, block: Block) -> None:
        for used in [x for node in block.nodes for x in node.operands] + block.results:
            self.uses[used] += 1
            if used.block is not block:
                self.inner_uses.add(used)
        for node in block.nodes:
            for inner in sub_blocks(node):
                self._count(inner)

    def visit(self, block: Block) -> None:
        for param in block.params:
            self._in_memory(param)
        for node in block.nodes:
            if node.prim in ELEMENTWISE:
                expr = Expr(node.prim, node.dtype, tuple(self.exprs[x] for x in node.operands), node.origin)
            else:
                expr = getattr(self, f"_{node.prim}")(node, *node.operands)
            if expr is not None:
                self.exprs[node] = expr
                if node in self.pinned or self._worth_memory(node, expr):
                    self.store(node)
        for result in block.results:
            self.store(result)

    def finish(self, block: Block, overwrites: dict[int, Value]) -> Body:
        steps = [step for node in block.nodes for step in self.steps.get(node, ())]
        for step in steps:
            if isinstance(step, Whole) and sub_blocks(step.node):
                blocks, found = sub_blocks(step.node), self.results[step.node]
                loop = step.node.prim == "while"
                step.bodies = [
                    self.finish(b, dict(enumerate(b.params)) if loop and b is blocks[1] else {}) for b in blocks
                ]
                # A result that only the loop itself needs still has to be somewhere.
                step.writes = [found.get(i, _like(x, block)) for i, x in enumerate(blocks[-1].results)]
        replaced = {block.results[index]: param for index, param in overwrites.items()}
        return Body(block, group(steps, block, replaced) if self.grouped else steps, block.results)

    def _worth_memory(self, node: Value, expr: Expr) -> bool:
        if expr.op in _LEAVES and not expr.args or expr.is_strided and node.prim != "gather":
            return False
        nodes = e.walk([expr])
        if len(nodes) > _MAX_INLINED or node in self.inner_uses:
            return True
        if self.uses[node] < 2:
            return False
        streams = {x.data for x in nodes if x.op == "load" and 4 * x.data.size > node.size}
        return len(nodes) > _MAX_REPEATED or len(streams) > 1 or any(x.op not in _CHEAP for x in nodes)

    def _in_memory(self, node: Value, *steps: Kernel | Whole) -> None:
        self.steps[node] = list(steps)
        self.exprs[node] = e.load(node)
        for step in steps:
            if isinstance(step, Kernel):
                step.origins, step.isolated = [node.origin], node.origin if type(node.origin) is Isolated else None

    def store(self, node: Value) -> Expr:
        """Gives `node` memory of its own, in row-major order, and returns the load from it."""
        if node in self.steps:
            return e.load(node)
        if (
            node.prim == "pad"
            and (2 * node.operands[0].size > node.size >= _LARGE or node.dtype == np.uint8)  # Few CPUs can mask bytes.
            and self.exprs[node.operands[1]].op == "const"
        ):
            self._in_memory(node, *self._frame(node, *node.operands))
        else:
            self._in_memory(node, Kernel(node.shape, [Store(e.load(node), self.exprs[node])]))
        return e.load(node)

    def _frame(self, node: Value, x: Value, fill: Value) -> list[Kernel]:
        """Writes a pad's middle apart from its borders, so that the kernel which makes it can write it."""
        before, strides = node.params["before"], e.row_major(node.shape)

        def part(offset: int, steps: Dims, shape: Dims, value: Expr) -> Kernel:
            return Kernel(shape, [Store(e.load(node).but(affine=Affine.of(offset, steps, shape)), value)])

        kernels, corner = [], 0
        for axis, (low, size) in enumerate(zip(before, x.shape)):
            high, gap = node.shape[axis] - low - size, (low + size) * strides[axis]
            for start, width, sides in [(0, low, 2)] if low == high else [(0, low, 1), (gap, high, 1)]:
                shape = (*x.shape[:axis], sides, width, *node.shape[axis + 1 :])
                steps = (*strides[:axis], gap, *strides[axis:])
                kernels += [part(corner + start, steps, shape, self.exprs[fill])] if width else []
            corner += low * strides[axis]
        return [part(corner, strides, x.shape, self.exprs[x]), *kernels]

    def _strided(self, node: Value) -> Expr:
        """A plain strided load of `node`. The views that lead to it stay views."""
        if self.exprs[node].is_strided:
            return self.exprs[node]
        if node.prim in ("reshape", "transpose", "windows") and node not in self.steps:
            self._strided(node.operands[0])
            self.exprs[node] = getattr(self, f"_{node.prim}")(node, *node.operands)
        return self.exprs[node] if self.exprs[node].is_strided else self.store(node)

    def _repeatable(self, node: Value) -> Expr:
        """An expression that is cheap enough to evaluate many times for each element."""
        expr = self.exprs[node]
        if expr.op == "select" and expr.args[0].op == "inside" and all(x.op in _LEAVES for x in expr.args[1:]):
            return expr
        return expr if expr.op in _LEAVES else self.store(node)

    def _const(self, node: Value) -> None:
        """Most floats are loaded, not written into the code, so that kernels which differ only in them are one."""
        self._in_memory(node)
        value = uniform(node)
        if value is not None and is_float(node.dtype) and abs(value) not in (0, 1, math.inf):
            self.exprs[node] = e.load(node).but(affine=Affine(0, ()))
        elif value is not None:
            self.exprs[node] = e.constant(value, node.dtype)

    def _iota(self, node: Value) -> Expr:
        return Expr("index", node.dtype, affine=e.identity(node.shape))

    def _reshape(self, node: Value, x: Value) -> Expr:
        try:
            return e.reshape([self.exprs[x]], x.shape, node.shape)[0]
        except e.Unreachable:
            return e.reshape([self.store(x)], x.shape, node.shape)[0]

    def _laid_out(self, node: Value, x: Value) -> Expr:
        """A rewrite wants `x` in memory, in row-major order."""
        expr = self.exprs[x]
        return expr if expr.is_strided and not expr.args and expr.affine.is_identity(x.shape) else self.store(x)

    def _pin(self, node: Value, x: Value) -> Expr:
        return self.exprs[x]

    def _transpose(self, node: Value, x: Value) -> Expr:
        return e.place_axes(self.exprs[x], node.params["perm"], node.shape)

    def _broadcast(self, node: Value, x: Value) -> Expr:
        return e.place_axes(self._repeatable(x), range(x.ndim), node.shape)

    def _slice(self, node: Value, x: Value) -> Expr:
        return e.slice(self.exprs[x], node.params["starts"], node.params["steps"], node.shape)

    def _pad(self, node: Value, x: Value, fill: Value) -> Expr:
        return e.pad(self.exprs[x], self._repeatable(fill), node.params["before"], x.shape, node.shape)

    def _windows(self, node: Value, x: Value) -> Expr:
        def move(affine: Affine) -> Affine:
            return Affine.of(affine.offset, window_strides(affine.strides, **node.params), node.shape)

        return e.readdress([self.exprs[x] if node.size <= x.size else self._repeatable(x)], move)[0]

    def _clamp(self, index: Value, most: int) -> Expr:
        """Whatever the data hold, an address made from this stays inside its array."""
        if (index, most) not in self.clamped:
            wide = Expr("cast", _INDEX, (self.exprs[index],))
            low = Expr("maximum", _INDEX, (wide, e.constant(0, _INDEX)))
            self.clamped[index, most] = Expr("minimum", _INDEX, (low, e.constant(most, _INDEX)))
        return self.clamped[index, most]

    def _block_at(self, whole: Expr, limits: Dims, starts: tuple[Value, ...], shape: Dims) -> Expr:
        moving = [axis for axis in range(len(shape)) if shape[axis] < limits[axis]]
        args = tuple(self._clamp(starts[axis], limits[axis] - shape[axis]) for axis in moving)
        steps = tuple(whole.affine.stride(axis) for axis in moving)
        affine = Affine.of(whole.affine.offset, whole.affine.strides, shape)
        return whole.but(affine=affine, args=whole.args + args, steps=whole.steps + steps)

    def _dynamic_slice(self, node: Value, x: Value, *starts: Value) -> Expr:
        return self._block_at(self._strided(x), x.shape, starts, node.shape)

    def _indexed(self, whole: Expr, limits: Dims, indices: tuple[Value, ...], axis: int, shape: Dims) -> Expr:
        rank, end = indices[0].ndim, axis + len(indices)
        spread = [*[None] * axis, *range(rank), *[None] * (len(limits) - end)]
        args = tuple(e.place_axes(self._clamp(i, limit - 1), spread, shape) for i, limit in zip(indices, limits[axis:]))
        steps = tuple(whole.affine.stride(d) for d in range(axis, end))
        kept = e.place_axes(whole, [*range(axis), *[None] * rank, *range(end, len(limits))], shape)
        return kept.but(args=kept.args + args, steps=kept.steps + steps)

    def _gather(self, node: Value, x: Value, *indices: Value) -> Expr:
        return self._indexed(self._strided(x), x.shape, indices, node.params["axis"], node.shape)

    def _dynamic_update_slice(self, node: Value, x: Value, update: Value, *starts: Value) -> None:
        self.store(x)
        place = self._block_at(e.load(node), x.shape, starts, update.shape)
        if any(y.data is x and not y.same_place(place) for y in e.walk([self.exprs[update]])):
            self.store(update)  # Or else `x` could not be updated in place.
        self._in_memory(node, Kernel(update.shape, [Store(place, self.exprs[update], base=x)]))

    def _scatter(self, node: Value, x: Value, updates: Value, *indices: Value) -> None:
        self.store(x)
        for operand in (updates, *indices):
            if any(y.data is x for y in e.walk([self.exprs[operand]])):
                self.store(operand)
        place = self._indexed(e.load(node), x.shape, indices, 0, updates.shape)
        combine = None if node.params["combine"] == "set" else node.params["combine"]
        self._in_memory(node, Kernel(updates.shape, [Store(place, self.exprs[updates], combine, x)], ordered=True))

    def _fold(self, node: Value, patches: Value) -> None:
        zeros = _like(node, node.block)
        clear = Kernel(node.shape, [Store(e.load(zeros), e.constant(0, node.dtype))])
        strides = window_strides(e.row_major(node.shape), **node.params)
        place = e.load(node).but(affine=Affine.of(0, strides, patches.shape))
        self._in_memory(
            node, clear, Kernel(patches.shape, [Store(place, self.exprs[patches], "add", zeros)], ordered=True)
        )

    def _concat(self, node: Value, *parts: Value) -> None:
        strides, axis = e.row_major(node.shape), node.params["axis"]
        starts = itertools.accumulate([part.shape[axis] for part in parts], initial=0)
        places = [Affine.of(start * strides[axis], strides, part.shape) for start, part in zip(starts, parts)]
        stores = [Store(e.load(node).but(affine=place), self.exprs[part]) for place, part in zip(places, parts)]
        self._in_memory(node, *(Kernel(part.shape, [store]) for part, store in zip(parts, stores)))

    def _reduce(self, node: Value, x: Value) -> Expr | None:
        axes, combine, expr = node.params["axes"], node.params["combine"], self.exprs[x]
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        terms, across_rows = x.size // node.size, math.prod(x.shape[axes[-1] + 1 :]) > 1
        if terms <= (_MAX_UNROLLED if across_rows else 3) and terms * len(e.walk([expr])) <= _MAX_INLINED:
            return self._unroll(node, e.place_axes(expr, [*kept, *axes], node.shape + tuple(x.shape[d] for d in axes)))
        place = e.place_axes(e.load(node), [kept.index(d) if d in kept else None for d in range(x.ndim)], x.shape)
        self._in_memory(node, Kernel(x.shape, [Store(place, expr, combine)]))
        return None

    def _unroll(self, node: Value, expr: Expr) -> Expr:
        """Writes out a short reduction over the last axes of `expr`, such as a pool's window."""
        combine, (x,) = node.params["combine"], node.operands
        total = None
        for tap in np.ndindex(*(x.shape[axis] for axis in node.params["axes"])):
            term = e.slice(expr, (0,) * node.ndim + tap, (1,) * node.ndim, node.shape)
            if total is not None and combine == "add" and term.op == "multiply" and is_float(node.dtype):
                total = Expr("fma", node.dtype, (*term.args, total))
            else:
                total = term if total is None else Expr(combine, node.dtype, (total, term))
        assert total is not None
        return total

    def _dot(self, node: Value, a: Value, b: Value) -> None:
        spec = node.params["spec"]
        (left, right, out), sizes = labels(spec), label_sizes(spec, a.shape, b.shape)
        if next(label for label in reversed(out) if sizes[label] > 1) in left:
            a, b, left, right = b, a, right, left
        x, y = self._strided(a), self._strided(b)
        inner = [
            (sizes[k], x.affine.stride(left.index(k)), y.affine.stride(right.index(k))) for k in left if k not in out
        ]
        depth: list[tuple[int, int, int]] = []
        for size, a_step, b_step in sorted((axis for axis in inner if axis[0] > 1), key=lambda axis: -abs(axis[1])):
            merges = depth and depth[-1][1:] == (size * a_step, size * b_step)
            depth.append((size * depth.pop()[0] if merges else size, a_step, b_step))
        x, y = (
            e.place_axes(expr, [names.index(label) if label in names else None for label in out], node.shape)
            for expr, names in ((x, left), (y, right))
        )
        self._in_memory(node, Kernel(node.shape, [Store(e.load(node), Expr("dot", node.dtype))], Product(x, y, depth)))

    def _sandwich(self, node: Value, x: Value) -> None:
        matrix, axes, to = node.params["matrix"], node.params["axes"], node.params["to"]
        shape = tuple(size for axis, size in enumerate(node.shape) if axis not in to)

        def element(whole: Expr, pair: Dims, at: Dims) -> Expr:
            offset, strides = whole.affine
            offset += sum(strides[axis] * index for axis, index in zip(pair, at))
            return whole.but(affine=Affine.of(offset, [x for d, x in enumerate(strides) if d not in pair], shape))

        source, result, size = self._strided(x), e.load(node), len(matrix[0])
        tile = [[element(source, axes, (i, j)) for i in range(size)] for j in range(size)]
        halves = [[e.weighted_sum(row, column) for column in tile] for row in matrix]
        stores = [
            Store(element(result, to, (i, j)), e.weighted_sum(row, half))
            for i, half in enumerate(halves)
            for j, row in enumerate(matrix)
        ]
        self._in_memory(node, Kernel(shape, stores))

    def _whole(self, node: Value, *operands: Value) -> None:
        for operand in operands:
            self.store(operand)
        for block in sub_blocks(node):
            self.visit(block)
        self._in_memory(node, Whole(node, list(operands), [] if node.prim == "check" else [node]))

    _check = _scan = _philox = _cond = _undefined = _whole

    def _argsort(self, node: Value, x: Value) -> None:
        self.store(x)
        self._in_memory(node, Whole(node, [x], [node, _like(node, node.block)]))

    def _while(self, node: Value, *firsts: Value) -> None:
        """A first value that is a constant throughout is filled in where the loop wants it, not copied there."""
        own = [_like(x, node.block) if self.exprs[x].op == "const" and x.size > 1 else x for x in firsts]
        fills = [Kernel(x.shape, [Store(e.load(y), self.exprs[x])]) for x, y in zip(firsts, own) if x is not y]
        self.steps.update({y: [] for x, y in zip(firsts, own) if x is not y})
        self._whole(node, *own)
        self.steps[node][:0] = fills

    def _get(self, node: Value, source: Value) -> None:
        self.results[source][node.params["index"]] = node
        self._in_memory(node)


def _like(x: Value, block: Block) -> Value:
    return Value("temporary", (), x.shape, x.dtype, {}, block, x.origin)
