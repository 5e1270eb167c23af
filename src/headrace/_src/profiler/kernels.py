"""Runs the CPU's compiled programs with their kernels timed, and keeps what they report."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from headrace._src.backends.cpu import timing
from headrace._src.backends.cpu.program import Program
from headrace._src.backends.cpu.target import host
from headrace._src.base.source import Frame
from headrace._src.base.traceme import Line
from headrace._src.profiler.work import KernelWork, Op, describe

MOST_EVENTS = 250_000  # On the timeline. The tallies count every run.
MOST_KERNELS = 100_000  # Programs beyond this many kernels are timed only as a whole.


class Tally(NamedTuple):
    """One kernel of one program, as one thread ran it from one line. Times are in nanoseconds."""

    work: KernelWork
    line: Line | None  # None on an XLA device.
    place: Frame | None
    program: int
    calls: int
    time: int
    helped: int


class KernelTimer:
    """Makes a timed copy of a program for each thread and caller."""

    def __init__(self) -> None:
        timing.library(host().threads)  # So that the first step does not wait for it.
        self.log = timing.Log(MOST_EVENTS)
        self.untimed = 0
        self._timed: dict[tuple[Program, Line, Op], timing.Timed] = {}
        self._count, self._adding = 0, threading.Lock()

    def timed(self, program: Program, line: Line, caller: Op) -> Program:
        found = self._timed.get((program, line, caller))
        if found is None:
            with self._adding:
                if self._count >= MOST_KERNELS:
                    self.untimed += 1
                    return program
                found = self._timed[program, line, caller] = timing.Timed(program, self.log, self._count)
                self._count += len(found.launches)
        return found.program

    def tallies(self) -> Iterator[Tally]:
        """In the order of their numbers in the log."""
        described: dict[Any, list[KernelWork]] = {}
        for index, ((program, line, caller), timed) in enumerate(list(self._timed.items())):
            if (program, caller) not in described:
                actions = [*program.plan.prologue, *program.plan.actions]
                stored = {value for action in actions for value in action.buffers}
                described[program, caller] = [describe(launch, stored, caller) for launch in timed.launches]
            for work, (_, *figures) in zip(described[program, caller], timed.tallies.tolist()):
                yield Tally(work, line, caller.place, index, *figures)
