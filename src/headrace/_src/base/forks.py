"""What lets a forked child go on computing, whatever the parent's other threads were doing."""

from __future__ import annotations

import _imp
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


def register(
    before: Action = lambda: None, in_parent: Action = lambda: None, in_child: Action = lambda: None,
    innermost: bool = False,
) -> None:  # fmt: skip
    """Like `os.register_at_fork`, but safe for a module that one thread imports while another forks.

    `innermost` is for a lock that a thread may want while it holds any other.
    """
    _handlers.insert(0 if innermost else len(_handlers), (before, in_parent, in_child))


def settle_with(wait: Action) -> None:
    """Has `wait` called before a fork, and before any lock is taken that the threads it waits for might need."""
    _settlers.append(wait)


def _own_modules() -> list[Any]:
    return [module for name, module in list(sys.modules.items()) if name.startswith("headrace.")]


def _import_locks() -> Any:
    return sys.modules["_frozen_importlib"]._module_locks


def _importers() -> dict[str, int | None]:
    """By module, the thread that is loading it. None is for one that a thread is about to ask for."""
    return {name: getattr(each(), "owner", None) for name, each in list(_import_locks().items())}


def _before() -> None:
    """Modules load at first use, and a child would wait for ever for one that another thread had half loaded."""
    _forking.releases = []
    for wait in _settlers:
        wait()
    deadline = time.monotonic() + _IMPORT_SECONDS
    while True:
        handlers = _handlers[::-1]
        # While Python's own import lock is held, no import can start.
        for before, *releases in [*handlers, (_imp.acquire_lock, _imp.release_lock, _imp.release_lock)]:
            before()
            _forking.releases.insert(0, releases)
        alone = set(_importers().values()) <= {None, threading.get_ident()}
        if len(handlers) == len(_handlers) and (alone or time.monotonic() > deadline):
            return
        _in_parent()
        time.sleep(0.01)


def _in_parent() -> None:
    while _forking.releases:
        _forking.releases.pop(0)[0]()


def _in_child() -> None:
    for name, thread in _importers().items():
        if thread != threading.get_ident():
            _import_locks().pop(name, None)
    locks = list(_locks)
    if sys.version_info < (3, 12):  # Until then, each cached property has one lock for all instances.
        classes = {x for module in _own_modules() for x in list(vars(module).values()) if isinstance(x, type)}
        locks += [
            vars(x)["lock"] for kind in classes for x in vars(kind).values() if type(x) is functools.cached_property
        ]
    for each in locks:
        if not each._is_owned():
            each._at_fork_reinit()
    for _, in_child in _forking.releases:
        in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
