"""Code for a kernel with a product: every matmul, and convolution in all three directions.

The result is made in tiles that stay in registers. A tile's rows each have a pointer into `a`, whose
elements are broadcast, so `a` is never copied and may be any strided view, such as sliding windows.
A panel of `b`, one tile wide, is packed into scratch memory when enough tiles will use it. The rest
of the kernel (bias, activation, residual, an optimizer's update) runs on each tile as it finishes.

In a product of bytes, four neighbours along the sum are one int32 element; see byte_products.py.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from headrace._src.backends.cpu import byte_products
from headrace._src.backends.cpu.builder import I8, I64, Builder, Register
from headrace._src.backends.cpu.loops import weight
from headrace._src.backends.cpu.position import Code, Position, linear
from headrace._src.backends.cpu.target import Target
from headrace._src.compiler.expressions import Expr, row_major
from headrace._src.compiler.kernels import Kernel

SCRATCH_BYTES = 1 << 20
_PANEL_LIMIT = SCRATCH_BYTES // 4
_MAX_ROWS = 8  # Each needs a general register.
_CHUNK_ROWS = 512
_NEAR_BYTES = 16384  # A panel this small leaves room in the first-level cache.
_LONG_ENDING = 40  # Cycles for each vector, beyond which the rest of the kernel is a loop, not written out.
PACKED = "packed"  # Stands for the packed panels among a kernel's arguments.


class _Panel(NamedTuple):
    start: Register
    steps: list[int]
    masks: Any


def _pieces(size: int, most: int) -> int:
    return -(-size // most)


def _choose_tile(rows: int, columns: int, lanes: int, registers: int, tight: bool, copies: int) -> tuple[int, int]:
    """Returns the (rows, vectors) that waste least, given two FMAs and two loads a cycle.

    A factor takes `copies` registers.
    """

    def cycles(tile: tuple[int, int]) -> float:
        height, vectors = tile
        step = max(height * vectors / 2, (height + vectors) / 2, 4) + (height + 2 * vectors) / 8
        step *= 1.3 if tight and _pieces(columns, lanes) % vectors else 1.0  # A stored panel would be padded.
        return _pieces(rows, height) * _pieces(columns, vectors * lanes) * step

    tiles = [(height, vectors) for height in range(1, _MAX_ROWS + 1) for vectors in range(1, 9)]
    room = max(registers, 3 * copies)  # The smallest tile will have to do, even if it spills.
    return min((tile for tile in tiles if tile[0] * tile[1] + (tile[1] + 2) * copies - 1 <= room), key=cycles)


class _Tiles:
    """With `prepacked`, all of `b`'s panels are an argument of their own, which `pack_unit` fills."""

    def __init__(self, kernel: Kernel, target: Target, prepacked: bool = False) -> None:
        assert kernel.product is not None
        self.builder, self.kernel, self.target, shape = Builder(), kernel, target, kernel.shape
        self.of_bytes = kernel.product.a.dtype != kernel.product.b.dtype
        product = byte_products.in_words(kernel.product) if self.of_bytes else kernel.product
        self.a, self.b, self.dtype = product.a, product.b, product.b.dtype
        self.row_axes = [axis for axis in range(len(shape) - 1) if not self.b.affine.stride(axis)]
        self.batch_axes = [axis for axis in range(len(shape) - 1) if axis not in self.row_axes]
        self.batch = [shape[axis] for axis in self.batch_axes]
        self.rows, self.columns = math.prod(shape[axis] for axis in self.row_axes), shape[-1]
        self.lanes = target.vector_bytes // self.dtype.itemsize
        copies = byte_products.copies(target) if self.of_bytes else 1
        self.height, self.vectors = _choose_tile(
            self.rows, self.columns, self.lanes, target.registers, target.tight, copies
        )
        self.width = self.vectors * self.lanes
        self.tiles, self.panels = _pieces(self.rows, self.height), _pieces(self.columns, self.width)
        self._choose_blocks(product.depth, target)
        b_bytes = self.columns * self.dtype.itemsize * self.depth
        self.prepacked, self.b_is_cached = prepacked, b_bytes <= target.cache_bytes // 4
        unit_stride = self.b.affine.stride(-1) == 1
        self.is_compact = unit_stride and (b_bytes <= 32768 or self.panels == 1) and self.columns % self.width == 0
        self.packs = not (prepacked or self.is_compact or unit_stride and self.tiles <= 2)
        self._choose_chunks(target)
        places = [*kernel.loads, *(store.place for store in kernel.stores)]
        self.streams = [
            x
            for x in places
            if x.affine.stride(-1) == 1 and x.data.nbytes > target.cache_bytes // 4 and x.is_strided
            if x.data is not self.b.data and any(map(x.affine.stride, self.row_axes))
        ]

    def _choose_blocks(self, depth: list[tuple[int, int, int]], target: Target) -> None:
        """Splits the sum into blocks: `outer` axes one index at a time, then a run of `inner[0]`."""
        most = min(target.cache_bytes // 4, _PANEL_LIMIT) // (self.width * self.dtype.itemsize)
        if abs(depth[-1][1]) != 1 and not self.of_bytes:
            # Each step reads a new line of `a`, which the next tile will want.
            most = min(most, _NEAR_BYTES // (self.width * self.dtype.itemsize))
        split = len(depth) - 1
        while split and math.prod(size for size, _, _ in depth[split:]) * 2 <= most:
            split -= 1
        self.outer, self.inner = depth[:split], depth[split:]
        rest, size = math.prod(size for size, _, _ in self.inner[1:]), self.inner[0][0]
        self.run = _pieces(size, _pieces(size, max(1, most // rest)))
        self.blocks = [size for size, _, _ in self.outer] + [_pieces(size, self.run)]
        self.depth = math.prod(size for size, _, _ in depth)
        self.block_size = self.run * rest * self.width  # Elements of one packed block.
        self.panel_size = math.prod(self.blocks) * self.block_size

    def _choose_chunks(self, target: Target) -> None:
        """A unit of work is one panel over one chunk of rows. Each chunk has to fetch the panel again."""
        batch, least = math.prod(self.batch), _pieces(self.rows, _CHUNK_ROWS)
        fetch = 0.0 if self.b_is_cached and not self.packs else 1.0  # In the time that a tile takes.

        def time(chunks: int) -> float:
            rounds = _pieces(batch * chunks * self.panels, target.threads)
            keeps_rows = batch * chunks % target.threads == 0  # A thread's rows are then in its own cache.
            return (
                rounds * (_pieces(self.tiles, chunks) + fetch) * (1.0 if keeps_rows else 1.0 + 8 / self.columns + 0.01)
            )

        self.chunks = min(range(least, min(self.tiles, least + 2 * target.threads) + 1), key=time)
        self.chunk_tiles = _pieces(self.tiles, self.chunks)
        self.units = [*self.batch, self.chunks, self.panels]

    def _row(self, row: Any) -> list[Any]:
        return self.builder.unravel(row, [self.kernel.shape[axis] for axis in self.row_axes])

    def _indices(self, batch: list[Any], row: Any, column: Any) -> list[Any]:
        indices = dict(zip(self.batch_axes + self.row_axes, batch + self._row(row)))
        return [*(indices[axis] for axis in sorted(indices)), column]

    def _address(self, place: Expr, batch: list[Any], row: Any, column: Any) -> Register:
        return Position(self.builder, self._indices(batch, row, column), 1).address(place)[0]

    def _columns(self, panel: Any) -> tuple[Any, list[Register]]:
        """A panel's first column, and which lanes of each of its vectors exist."""
        column = panel * self.width if self.panels > 1 else 0
        left = self.columns - column if self.columns % self.width else self.width
        return column, [self.builder.lanes_below(left - v * self.lanes, self.lanes) for v in range(self.vectors)]

    def _block(self, number: Any) -> tuple[list[Any], Any, Any]:
        """The sizes of a block's loops, and where it starts in `a` and in `b`."""
        *outer, run = self.builder.unravel(number, self.blocks)
        size, indices = self.inner[0][0], [*outer, run * self.run]
        first = self.builder.minimum(size - indices[-1], self.run) if size % self.run else self.run
        a_offset, b_offset = (linear(indices, [axis[side] for axis in self.outer + self.inner]) for side in (1, 2))
        return [first, *(size for size, _, _ in self.inner[1:])], a_offset, b_offset

    def _packed_steps(self) -> list[int]:
        return [self.width * math.prod(size for size, _, _ in self.inner[at + 1 :]) for at in range(len(self.inner))]

    def _packed_block(self, batch: list[Any], panel: Any, block: Any) -> Register:
        number = linear([*batch, panel], row_major((*self.batch, self.panels)))
        return self.builder.at(
            self.builder.argument(PACKED), number * self.panel_size + block * self.block_size, self.dtype
        )

    def pack_unit(self, unit: Register) -> None:
        b = self.builder
        *batch, panel = b.unravel(unit, [*self.batch, self.panels])
        column, masks = self._columns(panel)

        def block(number: Any) -> None:
            sizes, _, offset = self._block(number)
            self._pack(b.at(self._address(self.b, batch, 0, column), offset, self.dtype), sizes, column, masks)
            count = math.prod(sizes[1:]) * sizes[0] * self.width
            target = self._packed_block(batch, panel, number)
            b.loop(0, count, lambda i: b.store(b.at(target, i, self.dtype), self._load(b.scratch, i)), step=self.lanes)

        b.loop(0, math.prod(self.blocks), block)

    def unit(self, unit: Register) -> None:
        b, count = self.builder, math.prod(self.blocks)
        *batch, chunk, panel = b.unravel(unit, self.units)
        column, masks = self._columns(panel)
        chunk = chunk if self.chunks > 1 else 0
        first, last = (b.divmod((chunk + end) * self.tiles, self.chunks)[0] for end in (0, 1))
        partials = b.at(b.scratch, SCRATCH_BYTES // 2 // self.dtype.itemsize, self.dtype)

        def block(number: Any) -> None:
            sizes, a_offset, b_offset = self._block(number)
            a = b.at(self._address(self.a, batch, 0, 0), a_offset, self.a.dtype)
            if self.prepacked:
                source = _Panel(self._packed_block(batch, panel, number), self._packed_steps(), None)
            else:
                start = b.at(self._address(self.b, batch, 0, column), b_offset, self.dtype)
                source = _Panel(start, [stride for _, _, stride in self.inner], masks)
            if self.packs:
                self._pack(source.start, sizes, column, masks)
                source = _Panel(b.scratch, self._packed_steps(), None)

            def tile(index: Any) -> None:
                row = index * self.height
                height = b.minimum(self.rows - row, self.height) if self.rows % self.height else self.height
                height = b.select(number.equals(count - 1), height, 0) if count > 1 else height
                self._free_registers()
                totals = self._multiply(
                    a, row, source, sizes, index - first, lambda r: self._warm(batch, row + r, column, r < height)
                )
                memory = b.at(partials, (index - first) * self.height * self.width * int(count > 1), self.dtype)
                if count > 1:
                    earlier = lambda: [x + self._load(memory, i * self.lanes) for i, x in enumerate(totals)]
                    totals = b.when(number > 0, earlier, totals)
                for at, total in enumerate(totals):
                    b.store(b.at(memory, at * self.lanes, self.dtype), total)
                self._free_registers()
                finish = lambda r: self._finish(b.at(memory, r * self.width, self.dtype), batch, row + r, column, masks)
                b.loop(0, height, finish, runs=count == 1)

            b.loop(first, last, tile, runs=True)

        b.loop(0, count, block)

    def _free_registers(self) -> None:
        """Claims to overwrite every vector register.

        LLVM would otherwise keep the constants of a long ending, such as a GELU's, in registers while the tile
        is multiplied, and the tile's sums in memory.
        """
        prefix = "xmm" if self.target.is_x86 else "v" if self.target.triple.startswith(("aarch64", "arm64")) else ""
        if prefix and weight(self.kernel) >= _LONG_ENDING:
            names = "".join(f",~{{{prefix}{number}}}" for number in range(self.target.registers))
            self.builder.emit(f'call i64 asm sideeffect "", "=r{names}"()', I64, 1, [], pure=False)

    def _warm(self, batch: list[Any], row: Any, column: Any, wanted: Register) -> None:
        """Fetches what finishing a row will touch. The processor cannot foresee a walk down a panel."""

        def fetch() -> None:
            for place in self.streams:
                start = self._address(place, batch, row, column)
                for offset in range(0, self.width * place.dtype.itemsize, 64):
                    self.builder.prefetch(self.builder.at(start, offset, I8), 2)

        self.builder.when(wanted, fetch, [])

    def _load(self, memory: Register, index: Any, mask: Any = None) -> Register:
        return self.builder.load(self.builder.at(memory, index, self.dtype), self.dtype, self.lanes, mask, pure=False)

    def _multiply(self, a: Register, row: Any, panel: _Panel, sizes: list[Any], turn: Any, warm: Any) -> list[Register]:
        """One tile's sums over one block. `turn` counts the tiles that have used this block before."""
        b, strides = self.builder, [self.a.affine.stride(axis) for axis in self.row_axes]
        whole = self.rows % self.height or self.height  # Rows past the end repeat the last, and are not used.
        rows = [row + r if r < whole else b.minimum(row + r, self.rows - 1) for r in range(self.height)]
        starts = [b.at(a, linear(self._row(each), strides), self.a.dtype) for each in rows]
        # While a block is in use its tiles share out fetching the next, which lies right behind it.
        share = self.width // min(self.chunk_tiles, self.width)
        ahead = self.prepacked and not self.b_is_cached and self.chunk_tiles <= self.width
        following = b.at(panel.start, self.block_size + turn * (self.block_size // self.width * share), self.dtype)

        def step(indices: list[Any], *totals: Register) -> list[Register]:
            here = b.at(panel.start, linear(indices, panel.steps), self.dtype)
            along = linear(indices, [stride for _, stride, _ in self.inner])
            vectors = [self._load(here, v * self.lanes, panel.masks and panel.masks[v]) for v in range(self.vectors)]
            for offset in range(0, share, 64 // self.dtype.itemsize) if ahead else ():
                place = linear(indices, [x // self.width * share for x in panel.steps]) + offset
                b.prefetch(b.at(following, place, self.dtype), 2)
            if self.of_bytes:
                return byte_products.step(self.target, [b.at(x, along, I8) for x in starts], vectors, totals)
            results: list[Register] = []
            for start in starts:
                factor = b.spread(b.load(b.at(start, along, self.dtype), self.dtype, pure=False), self.lanes)
                for vector in vectors:
                    results.append(b.fma(factor, vector, totals[len(results)]))
            return results

        def stretch(r: Register, *totals: Register) -> list[Register]:
            warm(r)
            start, stop = (b.divmod((r + end) * sizes[0], self.height)[0] for end in (0, 1))
            return b.loop(
                start, stop, lambda k, *xs: b.nest(sizes[1:], lambda ks, *ys: step([k, *ks], *ys), xs), totals
            )

        zeros = [b.constant(0, self.dtype, self.lanes)] * (self.height * self.vectors)
        spread_out = self.streams and self.height > 1 and not self.of_bytes
        return b.loop(0, self.height, stretch, zeros) if spread_out else b.nest(sizes, step, zeros)

    def _finish(self, totals: Register, batch: list[Any], row: Any, column: Any, masks: list[Register]) -> None:
        b = self.builder

        def vector(start: Any, mask: Register | None) -> None:
            position = Position(b, self._indices(batch, row, column + start), self.lanes, mask)
            position.product = self._load(totals, start)
            position.run(self.kernel.stores)

        if weight(self.kernel) < _LONG_ENDING:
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

    def _pack(self, source: Register, sizes: list[Any], column: Any, masks: list[Register]) -> None:
        """Copies one block of a panel to scratch memory."""
        b, stride, lanes, panel = self.builder, self.b.affine.stride(-1), self.lanes, self.builder.scratch
        steps, packed = [step for _, _, step in self.inner], self._packed_steps()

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


def generate(kernel: Kernel, target: Target, prepacked: bool = False) -> Code:
    tiles = _Tiles(kernel, target, prepacked)
    b = tiles.builder
    b.loop(b.begin, b.end, tiles.unit, runs=True)
    cycles = kernel.size / min(tiles.lanes, tiles.columns) * (tiles.depth / 2 + weight(kernel))
    cycles += tiles.panel_size * tiles.panels * (not tiles.b_is_cached) / 2
    return Code(b.finish(), list(b.arguments), math.prod(tiles.units), cycles)


def generate_prepacked(kernel: Kernel, target: Target) -> Code:
    return generate(kernel, target, prepacked=True)


def packing(kernel: Kernel, target: Target) -> tuple[Any, int]:
    """How all of `b` would be packed ahead of time, and into how many bytes: none if that would gain nothing."""
    tiles = _Tiles(kernel, target, prepacked=True)
    nbytes = math.prod(tiles.batch) * tiles.panels * tiles.panel_size * tiles.dtype.itemsize
    useless = tiles.is_compact or tiles.b.args or nbytes > 2 * tiles.b.data.nbytes + 65536
    steps = [(size, step) for size, _, step in tiles.outer + tiles.inner]
    moves = [(size, step) for size, step in zip(kernel.shape, tiles.b.affine.strides) if step]
    return repr((tiles.width, tiles.blocks, steps, moves, tiles.batch, tiles.b.affine.offset)), 0 if useless else nbytes


def generate_packing(kernel: Kernel, target: Target) -> Code:
    tiles = _Tiles(kernel, target, prepacked=True)
    b, units = tiles.builder, math.prod(tiles.batch) * tiles.panels
    b.loop(b.begin, b.end, tiles.pack_unit, runs=True)
    return Code(b.finish(), list(b.arguments), units, units * tiles.panel_size / 2)
