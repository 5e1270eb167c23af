"""Times each kernel of a program in native code, inside loops and on the pool's threads too.

The driver knows nothing of it. A timed program is a copy whose table has a `stamp` after each kernel,
and calls shared kernels through `task`. Both are in timing.ll.
"""

from __future__ import annotations

import copy
import functools
import string
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from headrace._src.backends.cpu import driver, jit
from headrace._src.backends.cpu.program import Program
from headrace._src.backends.cpu.target import host
from headrace._src.base.memory import address, aligned_bytes

_HEAD = 6  # The words of an instruction before its operands.
_LINE = 16  # Words that keep what one thread writes apart from the next one's.
_STAMP_CYCLES = 100


@functools.cache
def library(threads: int) -> jit.Library:
    template = string.Template(Path(__file__).with_suffix(".ll").read_text(encoding="utf-8"))
    clock = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)  # That of `perf_counter`, on macOS and elsewhere.
    text = template.substitute(CLOCK=clock, THREADS=threads, LINE=_LINE, OWNERS=_LINE * threads)
    with jit.batch(host(), ("mark", "task", "stamp")) as load:
        loaded = load(text, lambda: (text, None))
    jit.keep_forever(loaded)
    return loaded


class Log:
    """Rows of (kernel's number, seat, start, end), from any thread. Seat 0 is the thread that called."""

    def __init__(self, room: int) -> None:
        self.words = np.zeros(2 + 4 * room, np.int64)  # Pages cost nothing until they are written.
        self.words[1] = self._room = room

    @property
    def rows(self) -> np.ndarray:
        rows = self.words[2:].reshape(-1, 4)[: self.words[0]]
        return rows[rows[:, 3] > 0]  # Another thread may have claimed a row, and not yet filled it.

    @property
    def dropped(self) -> int:
        return max(int(self.words[0]) - self._room, 0)


def _instructions(words: list[int]) -> Iterator[tuple[int, list[int]]]:
    at = 0
    while at < len(words):
        after = at + _HEAD + 2 * words[at + _HEAD - 1]
        yield at, words[at:after]
        at = after


class Timed:
    """`program` does what the original does, for one thread at a time, and fills `log` and `tallies`.

    Each of `launches` has a row in `tallies`: its number in the log, calls and time. The numbers count up from `first`.
    """

    def __init__(self, original: Program, log: Log, first: int) -> None:
        table = original.table
        self.launches = list(table.launches.values())
        self.tallies = np.zeros((len(self.launches), 3), np.int64)
        self.tallies[:, 0] = range(first, first + len(self.launches))
        self.threads = table.target.threads
        self._log, self._watch = log, aligned_bytes(8 * (_LINE + 1) * self.threads).view(np.int64)
        self._watch[:] = 0
        if table.is_parallel:
            self._watch[_LINE * self.threads + 1 :] = driver.scratch_addresses(self.threads)
        self.program = copy.copy(original)
        self.program.table = self._rewrite(table)
        watch, run = memoryview(self._watch), original._run  # type: ignore[arg-type]

        def timed_run(slots: Any, start: int) -> int:
            watch[0] = time.perf_counter_ns()  # For a long loop that is taken up again.
            return run(slots, start)

        self.program._run = timed_run

    def _rewrite(self, table: Any) -> Any:
        code, watch, log = library(self.threads), address(self._watch), address(self._log.words)
        task, stamp, tally = code.address("task"), code.address("stamp"), address(self.tallies)
        words: list[int] = []
        moved, jumps = {}, []
        for at, instruction in _instructions(table.words.tolist()):
            if at in (0, table.start):
                start = len(words)
                words += [driver.SERIAL, code.address("mark"), 1, 1, _STAMP_CYCLES, 1, -1, watch]
            moved[at] = len(words)
            kind, subject, units, tasks, cycles, count, *operands = instruction
            if kind in (driver.JUMP, driver.JUMP_UNLESS):
                jumps.append(len(words) + 1)
            if kind == driver.PARALLEL and count + 2 <= driver.MAX_ARGUMENTS:
                instruction = [kind, task, units, tasks, cycles, count + 2, -1, watch, -1, subject, *operands]
            words += instruction
            if at in table.launches:
                seats = self.threads if kind == driver.PARALLEL else 1
                words += [driver.SERIAL, stamp, seats, 1, _STAMP_CYCLES, 3, -1, watch, -1, log, -1, tally]
                tally += self.tallies.strides[0]
        for at in jumps:
            words[at] = moved[words[at]]
        timed = copy.copy(table)
        timed.words, timed.start = np.array(words, np.int64), start
        timed.checks = {moved[at]: check for at, check in table.checks.items()}
        return timed
