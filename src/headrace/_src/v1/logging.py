"""`tf.compat.v1.logging`: functions that write to `tf.get_logger()`."""

from __future__ import annotations

import collections
import functools
import logging
import sys
from typing import Any

from headrace._src.v1.mirror import tf

DEBUG, INFO, WARN, ERROR, FATAL = logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.FATAL
_visits: collections.Counter[tuple[str, int]] = collections.Counter()


def log(level: int, msg: Any, *args: Any, **kwargs: Any) -> None:
    """Logs `msg % args`."""
    tf.get_logger().log(level, msg, *args, **{"stacklevel": 2, **kwargs})


debug, info, warning, error, fatal = (functools.partial(log, level) for level in (DEBUG, INFO, WARN, ERROR, FATAL))


def log_if(level: int, msg: Any, condition: Any, *args: Any) -> None:
    """Logs only if `condition` is true."""
    if condition:
        log(level, msg, *args, stacklevel=3)


def _earlier_visits() -> int:
    frame = sys._getframe(2)
    place = frame.f_code.co_filename, frame.f_lineno
    _visits[place] += 1
    return _visits[place] - 1


def log_every_n(level: int, msg: Any, n: int, *args: Any) -> None:
    """Logs on the first call from a line, and on every `n`th after it."""
    if not _earlier_visits() % n:
        log(level, msg, *args, stacklevel=3)


def log_first_n(level: int, msg: Any, n: int, *args: Any) -> None:
    """Logs on the first `n` calls from a line."""
    if _earlier_visits() < n:
        log(level, msg, *args, stacklevel=3)


def get_verbosity() -> int:
    """Returns the lowest level that is logged."""
    return tf.get_logger().getEffectiveLevel()


def set_verbosity(v: Any) -> None:
    """Sets the lowest level that is logged."""
    tf.get_logger().setLevel(v)


def flush() -> None:
    """Writes out what has been logged."""
    for handler in tf.get_logger().handlers:
        handler.flush()
