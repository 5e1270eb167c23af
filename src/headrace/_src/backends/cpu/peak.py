"""Measures the most that this machine can compute and move, with all the pool's threads."""

from __future__ import annotations

import functools
import time
import timeit
from typing import NamedTuple

import numpy as np

from headrace._src.backends.cpu import driver, jit, support
from headrace._src.backends.cpu.target import Target, host
from headrace._src.base.memory import address, aligned_bytes

_ROUNDS = 1000  # Of multiply-adds in one unit.
_BLOCK = 8  # Vectors that one unit reads and writes.
_SIZES = (1 << 15, 1 << 18, 1 << 21, 1 << 24, 1 << 27)
_SECONDS = 0.03  # For each figure.


class Peak(NamedTuple):
    """Float32 operations a second, and bytes read and written a second for data of at least each size."""

    flops: float
    bandwidths: tuple[tuple[int, float], ...]
    threads: int

    def bandwidth(self, nbytes: float) -> float:
        """Data that fits in a cache moves faster, so a kernel is held against the best for its size."""
        below = max((size for size, _ in self.bandwidths if size <= nbytes), default=0)
        return max(rate for size, rate in self.bandwidths if size >= below)


def _source(target: Target, chains: int) -> str:
    lanes = target.vector_bytes // 4
    vector, fuse = f"<{lanes} x float>", f"@llvm.fmuladd.v{lanes}f32"

    def kernel(name: str, scale: int, start: list[str], body: list[str], end: list[str]) -> str:
        return "\n".join([
            f"define void @{name}(ptr %arguments, i64 %begin, i64 %end, ptr %scratch) nounwind {{", "entry:",
            "%data = load ptr, ptr %arguments", f"%first = mul i64 %begin, {scale}", f"%last = mul i64 %end, {scale}",
            *start, "br label %loop", "loop:", "%at = phi i64 [%first, %entry], [%next, %loop]", *body,
            "%next = add i64 %at, 1", "%more = icmp ult i64 %next, %last", "br i1 %more, label %loop, label %leave",
            "leave:", *end, "ret void", "}",
        ])  # fmt: skip

    each = range(chains)
    multiply = kernel(
        "multiply", _ROUNDS,
        [f"%{name} = load volatile {vector}, ptr %data" for name in ("x", *(f"start{i}" for i in each))],
        [f"%old{i} = phi {vector} [%start{i}, %entry], [%new{i}, %loop]" for i in each]
        + [f"%new{i} = call {vector} {fuse}({vector} %x, {vector} %old{i}, {vector} %x)" for i in each],
        [f"store volatile {vector} %new{i}, ptr %scratch" for i in each],
    )  # fmt: skip
    update = "%p{0} = getelementptr [{2} x {1}], ptr %data, i64 %at, i64 {0}\n%v{0} = load {1}, ptr %p{0}\n"
    update += "%w{0} = fadd {1} %v{0}, %v{0}\nstore {1} %w{0}, ptr %p{0}"
    stream = kernel("stream", 1, [], [update.format(i, vector, _BLOCK) for i in range(_BLOCK)], [])
    return f"declare {vector} {fuse}({vector}, {vector}, {vector})\n{multiply}\n{stream}"


def _best_seconds(kernel: int, units: int, data: np.ndarray, threads: int, repeats: int) -> float:
    """The shortest time for one call of the kernel."""
    tasks = min(threads, units)
    call = [driver.PARALLEL if tasks > 1 else driver.SERIAL, kernel, units, tasks, 0, 1, -1, address(data)]
    slots = np.array([*call * repeats, driver.END, 0, 0, 0, 0, 0], np.int64), driver.pool(threads), aligned_bytes(64)
    times: list[float] = []
    while len(times) < 3 or sum(times) < _SECONDS:
        began = time.perf_counter()
        driver.entry()(slots, 0)
        times.append(time.perf_counter() - began)
    return min(times) / repeats


def _zeros(nbytes: int) -> np.ndarray:
    data = aligned_bytes(nbytes)
    data[:] = 0
    return data


@functools.cache
def _measure(target: Target) -> Peak:
    chains = target.registers * 3 // 4
    text = _source(target, chains)
    with jit.batch(target, ("multiply", "stream")) as load:
        code = load(text, lambda: (text, None))
    counts = {1, target.threads}  # One thread alone is quicker on little data, or on a busy machine.
    work = 2 * 64 * _ROUNDS * chains * target.vector_bytes // 4
    flops = max(n * work / _best_seconds(code.address("multiply"), 64 * n, _zeros(64), n, 1) for n in counts)
    bandwidths = []
    for size in _SIZES:
        data, units, repeats = _zeros(size), size // (_BLOCK * target.vector_bytes), max(1, (1 << 23) // size)
        seconds = min(_best_seconds(code.address("stream"), units, data, n, repeats) for n in counts)
        bandwidths.append((size, 2 * size / seconds))
    return Peak(flops, tuple(bandwidths), target.threads)


@functools.cache
def _measure_numpy() -> Peak:
    """Where nothing can be compiled, NumPy's best is the most that an op can reach."""

    def best(function: np.ufunc, data: np.ndarray) -> float:
        return min(timeit.repeat(functools.partial(function, data, data, np.empty_like(data)), number=1, repeat=5))

    bandwidths = tuple((size, 2 * size / best(np.add, np.ones(size // 4, np.float32))) for size in _SIZES)
    return Peak(2 * 1024**3 / best(np.matmul, np.ones((1024, 1024), np.float32)), bandwidths, host().threads)


def measure() -> Peak:
    """Takes about half a second, once in a process."""
    return _measure(host()) if support.can_compile() else _measure_numpy()
