"""What lets a forked child go on computing, whatever the parent's other threads were doing."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

Action = Callable[[], Any]
_IMPORT_SECONDS = 10.0
_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_handlers: list[tuple[Action, Action, Action]] = []
_settlers: list[Action] = []
_forking = threading.local()


def lock() -> threading.RLock:
    """A re-entrant lock that is free in a child, for work that can be started over if it was cut short."""
    made = threading.RLock()
    _locks.add(made)
    return made


def register(before: Action = lambda: None, in_parent: Action = lambda: None, in_child: Action = lambda: None) -> None:
    """Like `os.register_at_fork`, but safe for a module that one thread imports while another forks."""
    _handlers.append((before, in_parent, in_child))


def settle_with(wait: Action) -> None:
    """Has `wait` called before a fork, and before any lock is taken that the threads it waits for might need."""
    _settlers.append(wait)


def _own_modules() -> list[Any]:
    return [module for name, module in list(sys.modules.items()) if name.startswith("headrace.")]


def _before() -> None:
    _forking.handlers = []
    for wait in _settlers:
        wait()
    # Modules load at first use, and a child would wait for ever for one that was half loaded.
    deadline = time.monotonic() + _IMPORT_SECONDS
    while any(getattr(x.__spec__, "_initializing", False) for x in _own_modules()) and time.monotonic() < deadline:
        if threading.active_count() == 1:
            break
        time.sleep(0.01)
    for handler in _handlers[::-1]:
        handler[0]()
        _forking.handlers.insert(0, handler)


def _in_parent() -> None:
    for _, in_parent, _ in _forking.handlers:
        in_parent()


def _in_child() -> None:
    locks = list(_locks)
    if sys.version_info < (3, 12):  # Until then, each cached property has one lock for all instances.
        classes = {x for module in _own_modules() for x in list(vars(module).values()) if isinstance(x, type)}
        locks += [
            vars(x)["lock"] for kind in classes for x in vars(kind).values() if type(x) is functools.cached_property
        ]
    for each in locks:
        if not each._is_owned():
            each._at_fork_reinit()
    for _, _, in_child in _forking.handlers:
        in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
