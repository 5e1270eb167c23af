"""Keeps headrace's own frames from burying the user's in a traceback."""

from __future__ import annotations

from types import TracebackType

from headrace._src.base.errors import OpError
from headrace._src.base.source import PACKAGE

_filtering = True


def hide_own_frames(error: Exception) -> None:
    """Drops our frames from an error that is about to be raised again.

    An error of a type that we never raise on purpose may be our bug, so it keeps the frames that raised it.
    """
    if not _filtering:
        return
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    kept, hiding = None, isinstance(error, (OpError, TypeError, ValueError))
    for entry in reversed(entries):
        ours = entry.tb_frame.f_code.co_filename.startswith(PACKAGE)
        hiding = hiding or not ours
        if not (ours and hiding):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept


def enable_traceback_filtering() -> None:
    """Leaves headrace's frames out of the tracebacks of errors in functions and gradients, as is the default."""
    global _filtering
    _filtering = True


def disable_traceback_filtering() -> None:
    """Shows whole tracebacks."""
    global _filtering
    _filtering = False


def is_traceback_filtering_enabled() -> bool:
    """Whether headrace's frames are left out."""
    return _filtering
