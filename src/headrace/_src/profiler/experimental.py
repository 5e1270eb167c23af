"""`tf.profiler.experimental`: starting and stopping a profile, and marking spans in it."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable
from typing import Any, Self

from headrace._src.base import errors, files, traceme
from headrace._src.profiler import session
from headrace._src.profiler.session import ProfilerOptions, Session, check_options

_lock = threading.Lock()
# The session, the folder, and when the profile began if it is only a stretch of a report's session.
_started: tuple[Session, str, int | None] | None = None


def start(logdir: Any, options: ProfilerOptions | None = None) -> None:
    """Starts profiling. `stop` writes the profile under `logdir`."""
    global _started
    if not isinstance(logdir, (str, bytes, os.PathLike)):
        raise errors.InvalidArgumentError.of(f"logdir must be a string, not {logdir!r:.200}")
    folder, options = os.fsdecode(logdir), check_options(options)
    with _lock:
        running = session.active()
        if _started is not None and _started[0] is running:
            raise errors.AlreadyExistsError.of("Another profiler is running.")
        if folder:
            files.makedirs(folder)  # A folder that cannot be made fails now, not after the work.
        if running is not None and running.sampler:  # A program that profiles itself also runs under a report.
            _started = running, folder, traceme.now()
        else:
            _started = Session(options), folder, None


def stop(save: bool = True) -> None:
    """Stops profiling and, if `save`, writes an XSpace and a Chrome trace."""
    global _started
    with _lock:
        if _started is None:
            raise errors.UnavailableError.of("Cannot export profiling results. No profiler is running.")
        (running, folder, since), _started = _started, None
        if since is None:
            running.stop()
    if save:
        from headrace._src.profiler import export, timeline

        recorded = timeline.Timeline(running, since)
        export.save(recorded, folder)
        for warning in recorded.warnings:
            logging.getLogger("tensorflow").warning("Profiler: %s", warning)


def profiling(logdir: Any) -> Callable[[], None]:
    """`start` for the layers below, which get `stop` back."""
    start(logdir)
    return stop


class Profile:
    """Profiles a `with` block."""

    def __init__(self, logdir: Any, options: ProfilerOptions | None = None) -> None:
        self._logdir, self._options = logdir, options

    def __enter__(self) -> None:
        start(self._logdir, self._options)

    def __exit__(self, *exception: object) -> None:
        stop()


class Trace:
    """Marks a `with` block in the profile, and labels the ops and kernels that run inside it.

    Keywords become its metadata, and are turned into text only while profiling. `step_num` or `_r=1` makes it a step.
    """

    def __init__(self, name: str, **kwargs: Any) -> None:
        self._name, self._metadata = name, kwargs
        self._span: traceme.TraceMe | None = None

    def __enter__(self) -> Self:
        if traceme.recording is not None:
            name = self._name.decode(errors="replace") if isinstance(self._name, bytes) else str(self._name)
            self._span = traceme.TraceMe(name, annotates=True).__enter__()
            self._span.set_metadata(**self._metadata)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._span is not None:
            self._span.__exit__()
            self._span = None

    def set_metadata(self, **kwargs: Any) -> None:
        """Adds metadata that is known only once the block is under way."""
        if self._span is not None:
            self._span.set_metadata(**kwargs)
