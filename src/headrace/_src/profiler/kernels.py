"""Runs the CPU's compiled programs with their kernels timed, and keeps what they report."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from headrace._src.backends.cpu import support, timing
from headrace._src.backends.cpu.program import Program
from headrace._src.backends.cpu.target import host
from headrace._src.base.source import Frame
from headrace._src.base.traceme import Line
from headrace._src.profiler.work import KernelWork, Op, describe

MOST_EVENTS = 200_000  # On the timeline. The tallies count every run.
MOST_KERNELS = 100_000  # Programs beyond this many kernels are timed only as a whole.


class Tally(NamedTuple):
    """One kernel of one program, as one thread ran it from one line. Times are in nanoseconds."""

    work: KernelWork
    line: Line | None  # None on an XLA device.
    place: Frame | None
    program: int
    calls: int
    time: int


class _Use:
    """One program as one thread runs it for one caller."""

    def __init__(self, timed: timing.Timed, line: Line, caller: Op) -> None:
        self.timed: timing.Timed | None = timed
        self.line, self.caller, self.figures = line, caller, timed.tallies
        self._works: list[KernelWork] = []

    def works(self) -> list[KernelWork]:
        if not self._works and (timed := self.timed) is not None:
            plan = timed.program.plan
            stored = {value for action in (*plan.prologue, *plan.actions) for value in action.buffers}
            self._works = [describe(launch, stored, self.caller) for launch in timed.launches]
        return self._works

    def retire(self, _: object) -> None:
        """The copy must not keep the weights and graph of a program that has gone."""
        self.works()
        self.timed = None


class KernelTimer:
    """Makes a timed copy of a program for each thread and caller."""

    def __init__(self) -> None:
        if support.can_compile():
            timing.library(host().threads)  # So that the first step does not wait for it.
        self.log = timing.Log(MOST_EVENTS)
        self.untimed = 0
        self._uses: dict[tuple[weakref.ref[Program], Line, Op], _Use] = {}
        self._count, self._adding = 0, threading.Lock()

    def timed(self, program: Program, line: Line, caller: Op) -> Program:
        use = self._uses.get((weakref.ref(program), line, caller))
        if use is None:
            with self._adding:
                if self._count >= MOST_KERNELS:
                    self.untimed += 1
                    return program
                use = _Use(timing.Timed(program, self.log, self._count), line, caller)
                self._uses[weakref.ref(program, use.retire), line, caller] = use
                self._count += len(use.figures)
        return use.timed.program if use.timed else program

    def tallies(self) -> Iterator[Tally]:
        """In the order of their numbers in the log."""
        for index, use in enumerate(list(self._uses.values())):
            for work, (_, calls, time) in zip(use.works(), use.figures.tolist(), strict=True):
                yield Tally(work, use.line, use.caller.place, index, calls, time)
