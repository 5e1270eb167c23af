"""A profiling session. The process has at most one."""

from __future__ import annotations

import collections
import threading
import time
from typing import Any, NamedTuple

from headrace._src.base import errors, forks, traceme

_starting = threading.RLock()
_active: Session | None = None


class ProfilerOptions(NamedTuple):
    """What to record.

    host_tracer_level: 1 for traces, function calls, tracing, compiling and waits for input; 2 for ops, kernels
        and dataset stages too; 3 for even the quickest elements of a dataset; 0 for none of them.
    python_tracer_level: 1 records each call of a Python function outside headrace.
    device_tracer_level: 1 records the activity of XLA's devices.
    delay_ms: how long to wait before starting.
    """

    host_tracer_level: int = 2
    python_tracer_level: int = 0
    device_tracer_level: int = 1
    delay_ms: int | None = None


def check_options(options: Any) -> ProfilerOptions:
    if options is None:
        return ProfilerOptions()
    if not isinstance(options, ProfilerOptions):
        raise TypeError(f"`options` must be a ProfilerOptions, but is {options!r:.200}.")
    given = {name: value for name, value in options._asdict().items() if value is not None}
    for name, value in given.items():
        if not hasattr(value, "__index__") or value < 0:
            raise errors.InvalidArgumentError.of(f"`{name}` must be an integer that is not negative: {value!r:.200}.")
    return ProfilerOptions(**given)


class Session:
    """Records from when it is made until `stop`. One that is `sampled` also notes memory and lines of Python.

    `thread` is the one whose time is accounted for, if not the calling one.
    """

    def __init__(self, options: ProfilerOptions, sampled: bool = False, thread: threading.Thread | None = None) -> None:
        global _active
        from headrace._src.core import placement
        from headrace._src.profiler.probes import Probes, PythonTracer  # They load the whole runtime.
        from headrace._src.profiler.sampler import Sampler

        with _starting:
            if _active is not None:
                raise errors.AlreadyExistsError.of("Another profiler is running.")
            time.sleep((options.delay_ms or 0) / 1000)
            self.thread = thread or threading.current_thread()
            self.recording = traceme.Recording(options.host_tracer_level, self.thread)
            self.probes = Probes(self.recording)
            self.devices: Any = None
            if placement.uses_xla() and (options.host_tracer_level or options.device_tracer_level):
                from headrace._src.profiler.devices import DeviceTracer  # It loads JAX.

                self.devices = DeviceTracer(self.probes, deep=bool(options.device_tracer_level))
            self.start, self.epoch = traceme.now(), time.time_ns()
            self.end: int | None = None
            self.sampler = Sampler(self.recording.line()) if sampled else None
            _active, traceme.recording = self, self.recording
            self._python = PythonTracer(self.recording) if options.python_tracer_level else None

    def stop(self) -> None:
        with _starting:
            if _active is self:
                self._detach()
                if self.sampler:
                    self.sampler.stop()
                if self.devices:
                    self.devices.stop()

    def _detach(self) -> None:
        global _active
        self.end, _active, traceme.recording = traceme.now(), None, None
        if self._python:
            self._python.remove()
        self.probes.remove()

    @property
    def main_line(self) -> traceme.Line | None:
        return next((line for line in self.recording.lines if line.thread is self.thread), None)

    @property
    def warnings(self) -> list[str]:
        """Says what was dropped to keep memory bounded."""
        kernels = self.probes.kernels
        dropped = sum((line.dropped for line in self.recording.lines), collections.Counter(kernel=kernels.log.dropped))
        sites, notes = dropped.pop("site", 0), []
        if events := ", ".join(f"{count:,} {kind}" for kind, count in dropped.most_common() if count):
            notes.append(f"The timeline was full, so later events were dropped from it: {events}. Totals count them.")
        if sites:
            notes.append(f"There were too many names, shapes and lines, so {sites:,} events count as `(others)`.")
        if kernels.untimed:
            notes.append(
                f"There were too many kernels, so the times of those in {kernels.untimed:,} calls were dropped."
            )
        return notes + (self.devices.warnings if self.devices else [])


def active() -> Session | None:
    return _active


def _after_fork() -> None:
    """A child is not profiled: nobody would collect what it recorded."""
    _starting._at_fork_reinit()  # type: ignore[attr-defined]
    if _active is not None:
        _active._detach()


forks.register(in_child=_after_fork)
