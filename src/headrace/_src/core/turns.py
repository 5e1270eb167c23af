"""How threads take turns at variables.

`UPDATING` is held briefly: across a read and the write that depends on it, so that no update is lost.
Native code changes variables in place and runs for long, so it does not hold that lock. It is listed in
`RUNNING` instead, and only those who need the same variables wait for it, in the order that they came.
"""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from headrace._src.base import forks

_FORK_SECONDS = 2.0
_RECHECK_SECONDS = 0.1  # Ctrl-C may come between the end of a run and its call to `wake`.


class Access(NamedTuple):
    """The cells that someone uses, and those among them that change. None is every cell."""

    used: frozenset[Any] | None
    written: frozenset[Any] = frozenset()

    def suffers(self, other: Access) -> bool:
        return bool(other.written) and (self.used is None or not other.written.isdisjoint(self.used))


UPDATING = threading.RLock()
RUNNING: dict[object, tuple[Access, int]] = {}  # Each with its thread.
WAITING: dict[object, Access] = {}
_changed = threading.Condition(UPDATING)


def wait_turn(access: Access, seconds: float = math.inf) -> None:
    """Call it holding `UPDATING`, which it lets go of while it waits."""
    key, me, deadline = object(), threading.get_ident(), time.monotonic() + seconds

    def is_blocked() -> bool:
        running = list(RUNNING.values())
        ahead = [other for other, thread in running if thread != me]
        if len(ahead) == len(running):  # Or else this is a signal handler, and those in line may be waiting for it.
            ahead += map(WAITING.__getitem__, itertools.takewhile(lambda other: other is not key, WAITING))
        return any(access.suffers(other) or other.suffers(access) for other in ahead)

    if is_blocked():
        try:
            WAITING[key] = access
            while is_blocked() and time.monotonic() < deadline:
                _changed.wait(_RECHECK_SECONDS)
        finally:
            WAITING.pop(key, None)
            _changed.notify_all()


def wait_for_writers(cells: Iterable[Any]) -> None:
    """Call it holding `UPDATING`. Until that is released, no native code changes `cells`."""
    access, me = Access(frozenset(cells)), threading.get_ident()
    if any(access.suffers(other) and thread != me for other, thread in list(RUNNING.values())):
        wait_turn(access)


def wake() -> None:
    with UPDATING:
        _changed.notify_all()


def _before_fork() -> None:
    """A child should not start from half of an update, but an endless loop must not stop the fork."""
    UPDATING.acquire()
    wait_turn(Access(None), _FORK_SECONDS)


def _in_child() -> None:
    for access, _ in RUNNING.values():
        for cell in access.written:
            cell.stamp = object()
    RUNNING.clear()
    WAITING.clear()
    _changed._at_fork_reinit()  # type: ignore[attr-defined]


forks.register(_before_fork, UPDATING.release, _in_child)
