"""Code for a kernel with a product: every matmul, and convolution in all three directions.

The result is made in tiles that stay in registers. A tile's rows each have a pointer into `a`, whose
elements are broadcast, so `a` is never copied and may be any strided view, such as sliding windows.
A panel of `b`, one tile wide, is packed into scratch memory when enough tiles will use it. The rest
of the kernel (bias, activation, residual, an optimizer's update) runs on each tile as it finishes.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src.backends.cpu.builder import I64, Builder, Register
from headrace._src.backends.cpu.loops import weight
from headrace._src.backends.cpu.position import Code, Position, linear
from headrace._src.backends.cpu.target import Target
from headrace._src.compiler.expressions import Affine, Expr
from headrace._src.compiler.kernels import Kernel

SCRATCH_BYTES = 1 << 20
_PANEL_LIMIT = SCRATCH_BYTES // 4
_MAX_ROWS = 8  # Each needs a general register.
_CHUNK_ROWS = 512


def _pieces(size: int, most: int) -> int:
    return -(-size // most)


def _choose_tile(rows: int, columns: int, lanes: int, registers: int) -> tuple[int, int]:
    """Returns the (rows, vectors) that waste least, given two FMAs and two loads a cycle."""

    def cycles(tile: tuple[int, int]) -> float:
        height, vectors = tile
        step = max(height * vectors / 2, (height + vectors) / 2, 4) + (height + 2 * vectors) / 8
        return _pieces(rows, height) * _pieces(columns, vectors * lanes) * step

    tiles = [(height, vectors) for height in range(1, _MAX_ROWS + 1) for vectors in range(1, 9)]
    return min((tile for tile in tiles if tile[0] * tile[1] + tile[1] + 1 <= registers), key=cycles)


class _Tiles:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        assert kernel.product is not None
        self.builder, self.kernel, self.dtype = Builder(), kernel, kernel.product.a.dtype
        self.a, self.b, shape = kernel.product.a, kernel.product.b, kernel.shape
        self.row_axes = [axis for axis in range(len(shape) - 1) if not self.b.affine.stride(axis)]
        self.batch_axes = [axis for axis in range(len(shape) - 1) if axis not in self.row_axes]
        self.rows, self.columns = math.prod(shape[axis] for axis in self.row_axes), shape[-1]
        self.lanes = target.vector_bytes // self.dtype.itemsize
        self.height, self.vectors = _choose_tile(self.rows, self.columns, self.lanes, target.registers)
        self.width = self.vectors * self.lanes
        self.tiles, self.panels = _pieces(self.rows, self.height), _pieces(self.columns, self.width)
        self._choose_blocks(kernel.product.depth, target)
        self._choose_chunks(target)
        unit_stride = self.b.affine.stride(-1) == 1
        compact = self.columns * self.dtype.itemsize * self.depth <= 32768 or self.panels == 1
        self.packs = not (unit_stride and (self.chunk_tiles <= 2 or compact and self.columns % self.width == 0))

    def _choose_blocks(self, depth: list[tuple[int, int, int]], target: Target) -> None:
        """Splits the sum into blocks: `outer` axes one index at a time, then a run of `inner[0]`."""
        most = min(target.cache_bytes // 4, _PANEL_LIMIT) // (self.width * self.dtype.itemsize)
        if abs(depth[-1][1]) != 1:  # Each step reads a new line of `a`, which the next tile will want.
            most = min(most, 128)
        split = len(depth) - 1
        while split and math.prod(size for size, _, _ in depth[split:]) * 2 <= most:
            split -= 1
        self.outer, self.inner = depth[:split], depth[split:]
        rest, size = math.prod(size for size, _, _ in self.inner[1:]), self.inner[0][0]
        self.run = _pieces(size, _pieces(size, max(1, most // rest)))
        self.blocks = [size for size, _, _ in self.outer] + [_pieces(size, self.run)]
        self.depth = math.prod(size for size, _, _ in depth)

    def _choose_chunks(self, target: Target) -> None:
        """A unit of work is one panel over one chunk of rows. More chunks mean more packing."""
        batch = math.prod(self.kernel.shape[axis] for axis in self.batch_axes)
        least = _pieces(self.rows, _CHUNK_ROWS)

        def time(chunks: int) -> float:
            rounds = _pieces(batch * chunks * self.panels, target.threads)
            shares_rows = 1.0 if batch * chunks % target.threads == 0 or self.rows < self.columns else 1.05
            return rounds * (_pieces(self.tiles, chunks) + 0.5) * shares_rows

        self.chunks = min(range(least, min(self.tiles, least + 2 * target.threads) + 1), key=time)
        self.chunk_tiles = _pieces(self.tiles, self.chunks)
        self.units = [*(self.kernel.shape[axis] for axis in self.batch_axes), self.chunks, self.panels]

    def _strides(self, affine: Affine, axes: list[int]) -> list[int]:
        return [affine.stride(axis) for axis in axes]

    def _row(self, row: Any) -> list[Any]:
        return self.builder.unravel(row, [self.kernel.shape[axis] for axis in self.row_axes])

    def _indices(self, batch: list[Any], row: Any, column: Any) -> list[Any]:
        indices = dict(zip(self.batch_axes + self.row_axes, batch + self._row(row)))
        return [*(indices[axis] for axis in sorted(indices)), column]

    def _start(self, factor: Expr, batch: list[Any], column: Any) -> Register:
        return Position(self.builder, self._indices(batch, 0, column), 1).address(factor)[0]

    def unit(self, unit: Register) -> None:
        b = self.builder
        *batch, chunk, panel = b.unravel(unit, self.units)
        column = panel * self.width if self.panels > 1 else 0
        left = self.columns - column if self.columns % self.width else self.width
        masks = [b.lanes_below(left - vector * self.lanes, self.lanes) for vector in range(self.vectors)]
        first, last = (b.divmod((chunk + end) * self.tiles, self.chunks)[0] for end in (0, 1))
        if self.chunks == 1:
            first, last = 0, self.tiles
        a_start, b_start = self._start(self.a, batch, 0), self._start(self.b, batch, column)
        panel_memory, partials = b.scratch, b.at(b.scratch, SCRATCH_BYTES // 2 // self.dtype.itemsize, self.dtype)
        count = math.prod(self.blocks)

        def block(number: Any) -> None:
            *outer, run = b.unravel(number, self.blocks)
            size, indices = self.inner[0][0], [*outer, run * self.run]
            sizes = [b.minimum(size - indices[-1], self.run) if size % self.run else self.run]
            sizes += [size for size, _, _ in self.inner[1:]]
            axes = self.outer + self.inner
            a_block = b.at(a_start, linear(indices, [stride for _, stride, _ in axes]), self.dtype)
            b_block = b.at(b_start, linear(indices, [stride for _, _, stride in axes]), self.dtype)
            b_steps = [stride for _, _, stride in self.inner]
            if self.packs:
                packed = [self.width * math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
                self._pack(b_block, b_steps, panel_memory, packed, sizes, column, masks)
                b_block, b_steps = panel_memory, packed

            def tile(number_of_tile: Any) -> None:
                row = number_of_tile * self.height
                totals = self._multiply(a_block, row, b_block, b_steps, sizes, None if self.packs else masks)
                memory = b.at(partials, (number_of_tile - first) * self.height * self.width * (count > 1), self.dtype)
                if count > 1:
                    earlier = lambda: [x + self._load(memory, i * self.lanes) for i, x in enumerate(totals)]
                    totals = b.when(number > 0, earlier, totals)
                for index, total in enumerate(totals):
                    b.store(b.at(memory, index * self.lanes, self.dtype), total)
                height = b.minimum(self.rows - row, self.height) if self.rows % self.height else self.height
                height = b.select(number.equals(count - 1), height, 0) if count > 1 else height
                finish = lambda r: self._finish(b.at(memory, r * self.width, self.dtype), batch, row + r, column, masks)
                b.loop(0, height, finish, runs=count == 1)

            b.loop(first, last, tile, runs=True)

        b.loop(0, count, block)

    def _load(self, memory: Register, index: Any, mask: Any = None) -> Register:
        return self.builder.load(self.builder.at(memory, index, self.dtype), self.dtype, self.lanes, mask, pure=False)

    def _multiply(self, a: Register, row: Any, panel: Register, steps: list[int], sizes: list[Any], masks: Any) -> Any:
        b, strides = self.builder, self._strides(self.a.affine, self.row_axes)
        # Rows past the end repeat the last one; their results are not used.
        rows = [
            row + r if r < (self.rows % self.height or self.height) else b.minimum(row + r, self.rows - 1)
            for r in range(self.height)
        ]
        starts = [b.at(a, linear(self._row(each), strides), self.dtype) for each in rows]

        def step(indices: list[Any], *totals: Register) -> list[Register]:
            here = b.at(panel, linear(indices, steps), self.dtype)
            along = linear(indices, [stride for _, stride, _ in self.inner])
            vectors = [self._load(here, v * self.lanes, masks and masks[v]) for v in range(self.vectors)]
            results: list[Register] = []
            for start in starts:
                factor = b.spread(b.load(b.at(start, along, self.dtype), self.dtype, pure=False), self.lanes)
                for vector in vectors:
                    results.append(b.fma(factor, vector, totals[len(results)]))
            return results

        return b.nest(sizes, step, [b.constant(0, self.dtype, self.lanes)] * (self.height * self.vectors))

    def _finish(self, totals: Register, batch: list[Any], row: Any, column: Any, masks: list[Register]) -> None:
        b = self.builder

        def vector(start: Any, mask: Register | None) -> None:
            position = Position(b, self._indices(batch, row, column + start), self.lanes, mask)
            position.product = self._load(totals, start)
            position.run(self.kernel.stores)

        if weight(self.kernel) < 40:
            for index, mask in enumerate(masks):
                vector(index * self.lanes, mask)
        else:
            left, whole = b.minimum(self.columns - column, self.width), self.columns % self.lanes == 0
            b.loop(
                0,
                left,
                lambda i: vector(i, None if whole else b.lanes_below(left - i, self.lanes)),
                step=self.lanes,
                runs=True,
            )

    def _pack(
        self, source: Register, steps: list[int], panel: Register, packed: list[int], sizes: list[Any], column: Any,
        masks: list[Register],
    ) -> None:  # fmt: skip
        b, stride, lanes = self.builder, self.b.affine.stride(-1), self.lanes

        def copy(indices: list[Any]) -> None:
            start, target = (
                b.at(source, linear(indices, steps), self.dtype),
                b.at(panel, linear(indices, packed), self.dtype),
            )
            for vector, mask in enumerate(masks):
                pointer = b.at(start, vector * lanes * stride, self.dtype)
                pointer = (
                    pointer if stride == 1 else b.at(pointer, b.constant(np.arange(lanes) * stride, I64), self.dtype)
                )
                b.store(b.at(target, vector * lanes, self.dtype), b.load(pointer, self.dtype, lanes, mask, pure=False))

        def transpose(indices: list[Any]) -> None:
            """A square at a time. It may write past the rows that it was asked for, never before them."""
            *outer, vector = indices
            first = vector * lanes
            columns = [first + lane for lane in range(lanes)]
            if self.columns % self.width:
                columns = [b.minimum(each, self.columns - 1 - column) for each in columns]
            start = b.at(source, linear(outer, steps), self.dtype)
            target = b.at(panel, linear(outer, packed) + first, self.dtype)

            def square(k: Any) -> None:
                whole = type(sizes[-1]) is int and sizes[-1] % lanes == 0
                mask = None if whole else b.lanes_below(sizes[-1] - k, lanes)
                rows = [self._load(b.at(start, k, self.dtype), each * stride, mask) for each in columns]
                for _ in range(lanes.bit_length() - 1):
                    rows = _interleave(rows)
                for index, each in enumerate(rows):
                    b.store(b.at(b.at(target, k * self.width, self.dtype), index * self.width, self.dtype), each)

            b.loop(0, sizes[-1], square, step=lanes, runs=True)

        if stride != 1 and steps[-1] == 1:
            b.nest([*sizes[:-1], self.vectors], transpose)
        else:
            b.nest(sizes, copy)


def _interleave(rows: list[Register]) -> list[Register]:
    """A perfect shuffle of a square's elements. As many as its side has bits make a transpose."""
    b, half = rows[0].builder, len(rows) // 2
    picks = [[start + i // 2 + i % 2 * len(rows) for i in range(len(rows))] for start in (0, half)]
    return [b.shuffle(rows[i], rows[i + half], order) for i in range(half) for order in picks]


def generate(kernel: Kernel, target: Target) -> Code:
    tiles = _Tiles(kernel, target)
    b = tiles.builder
    b.loop(b.begin, b.end, tiles.unit, runs=True)
    cycles = kernel.size / min(tiles.lanes, tiles.columns) * (tiles.depth / 2 + weight(kernel))
    return Code(b.finish(), list(b.arguments), math.prod(tiles.units), cycles)
