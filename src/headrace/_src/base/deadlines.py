"""The time limit of a session's run. Only what could go on for ever looks at it: a wait, or a loop.

The clock starts at the first of those, so a run is not charged for what is compiled before it.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from headrace._src.base import errors


class _Limit(threading.local):
    milliseconds = 0
    end: float | None = None


_limit = _Limit()


def timeout_of(options: Any, config: Any) -> int:
    """The milliseconds that a RunOptions gives, or else a ConfigProto. Either may be None, and 0 is no limit."""
    given = getattr(options, "timeout_in_ms", 0), getattr(config, "operation_timeout_in_ms", 0)
    return next((milliseconds for milliseconds in given if milliseconds > 0), 0)


@contextlib.contextmanager
def within(milliseconds: int) -> Iterator[None]:
    outer = _limit.milliseconds, _limit.end
    _limit.milliseconds, _limit.end = milliseconds, None
    try:
        yield
    finally:
        _limit.milliseconds, _limit.end = outer


def check() -> float | None:
    """Raises if this thread's time is up. Returns the seconds that are left, or None if there is no limit."""
    if not _limit.milliseconds:
        return None
    now = time.monotonic()
    if _limit.end is None:
        _limit.end = now + _limit.milliseconds / 1000
    if now >= _limit.end:
        raise errors.DeadlineExceededError.of(f"Timed out: the run was given {_limit.milliseconds} ms.")
    return min(_limit.end - now, threading.TIMEOUT_MAX)


def wait_for(changed: threading.Condition, ready: Callable[[], Any], seconds: float | None = None) -> bool:
    """`changed.wait_for`, which raises if the run's time is up before `seconds` are."""
    while not ready():
        left = check()
        if left is None or seconds is not None and seconds < left:
            return bool(changed.wait_for(ready, seconds))
        changed.wait_for(ready, left)
    return True


@contextlib.contextmanager
def holding(lock: Any) -> Iterator[None]:
    """`with lock`, for a lock whose holder may be waiting itself."""
    held = lock.acquire(blocking=False)
    while not held:
        held = lock.acquire(timeout=check() or -1)
    try:
        yield
    finally:
        lock.release()
