"""Code for the primitives that take whole arrays: running totals, sorting and random bits."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src.backends.cpu.arithmetic import combiner, memory_dtype
from headrace._src.backends.cpu.builder import F32, F64, I32, I64, U32, U64, Builder, Register
from headrace._src.backends.cpu.position import Code
from headrace._src.backends.cpu.target import Target
from headrace._src.compiler.kernels import Whole
from headrace._src.prims.random_bits import KEY_STEPS, MULTIPLIERS, ROUNDS
from headrace._src.prims.reductions import identity


def scan(step: Whole, target: Target, b: Builder) -> Code:
    node = step.node
    axis, dtype = node.params["axis"], node.dtype
    outer, length, inner = math.prod(node.shape[:axis]), node.shape[axis], math.prod(node.shape[axis + 1 :])
    lanes = min(target.vector_bytes // 4, 1 << (inner - 1).bit_length())
    source, result, running = b.argument(node.operands[0]), b.argument(node), F64 if dtype == F32 else dtype
    units = [outer, -(-inner // lanes)]

    def unit(number: Register) -> None:
        row, vector = b.unravel(number, units)
        mask = b.lanes_below(inner - vector * lanes, lanes) if inner % lanes else None

        def advance(index: Any, total: Register) -> list[Register]:
            at = (row * length + index) * inner + vector * lanes
            value = b.convert("fpext", b.load(b.at(source, at, dtype), dtype, lanes, mask), running)
            total = combiner(node.params["combine"])(total, value)
            b.store(b.at(result, at, dtype), b.convert("fptrunc", total, dtype), mask)
            return [total]

        b.loop(0, length, advance, [b.constant(identity(node.params["combine"], dtype), running, lanes)])

    b.loop(b.begin, b.end, unit, runs=True)
    return Code(b.finish(), list(b.arguments), math.prod(units), 4 * node.size / lanes)


def argsort(step: Whole, target: Target, b: Builder) -> Code:
    """A merge sort of each row's indices, to and fro between the result and a spare array."""
    node, (x,), length = step.node, step.operands, step.node.shape[-1]
    passes = (length - 1).bit_length()

    def row(number: Register) -> None:
        keys = b.at(b.argument(x), number * length, memory_dtype(x.dtype))
        arrays = [b.at(b.argument(each), number * length, I32) for each in step.writes]
        b.loop(0, length, lambda i: b.store(b.at(arrays[passes % 2], i, I32), b.resize(b.spread(i, 1), I32)))

        def merge_pass(level: Any, source: Register, merged: Register) -> list[Register]:
            width = b.constant(1, I64) << level

            def head(at: Register) -> tuple[Register, Register]:
                index = b.load(b.at(source, b.minimum(at, length - 1), I32), I32, pure=False)
                return index, b.load(b.at(keys, index, memory_dtype(x.dtype)), memory_dtype(x.dtype))

            def merge_pair(pair: Any) -> None:
                start = pair * width * 2
                middle, end = b.minimum(start + width, length), b.minimum(start + width * 2, length)

                def take(at: Register, i: Register, j: Register) -> list[Register]:
                    (first, left), (second, right) = head(i), head(j)
                    low, high = (left, right) if node.params["descending"] else (right, left)
                    overtakes = (low < high) | (high.differs(high) & low.equals(low))
                    later = (j < end) & ((i >= middle) | overtakes)
                    b.store(b.at(merged, at, I32), b.select(later, second, first))
                    return [i + b.resize(~later, I64), j + b.resize(later, I64)]

                b.loop(start, end, take, b.alike(start, middle), runs=True)

            b.loop(0, (width * 2 + (length - 1)) >> level + 1, merge_pair, runs=True)
            return [merged, source]

        b.loop(0, passes, merge_pass, [arrays[passes % 2], arrays[1 - passes % 2]])

    b.loop(b.begin, b.end, row, runs=True)
    return Code(b.finish(), list(b.arguments), node.size // length, 12 * node.size * passes)


def philox(step: Whole, target: Target, b: Builder) -> Code:
    node = step.node
    blocks, lanes = node.shape[0], target.vector_bytes // 4
    key, counter, result = (b.argument(x) for x in (*node.operands, node))
    seed, first, upper = b.load(key, U64), b.load(counter, U64), b.load(b.at(counter, 1, U64), U64)

    def unit(number: Register) -> None:
        low = first + b.resize(number * lanes, U64) + b.constant(np.arange(lanes), U64)
        high = upper + b.resize(low < first, U64)
        words, keys = [low, low >> 32, high, high >> 32], [seed, seed >> 32]  # Only the low halves count.
        for _ in range(ROUNDS):
            left, right = ((words[2 * i] & 0xFFFFFFFF) * MULTIPLIERS[i] for i in range(2))
            words = [(right >> 32) ^ words[1] ^ keys[0], right, (left >> 32) ^ words[3] ^ keys[1], left]
            keys = [word + change for word, change in zip(keys, KEY_STEPS)]
        narrow = [b.resize(word, U32) for word in words]
        halves = [b.shuffle(narrow[i], narrow[i + 1], range(2 * lanes)) for i in (0, 2)]
        rows = b.shuffle(halves[0], halves[1], [i % 4 * lanes + i // 4 for i in range(4 * lanes)])
        mask = b.lanes_below(4 * (blocks - number * lanes), 4 * lanes) if blocks % lanes else None
        b.store(b.at(result, number * (4 * lanes), U32), rows, mask)

    b.loop(b.begin, b.end, unit, runs=True)
    return Code(b.finish(), list(b.arguments), -(-blocks // lanes), 150 * blocks / lanes)
