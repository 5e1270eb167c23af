"""The switch that hides headrace's own frames when Python prints an uncaught exception."""

from __future__ import annotations

import sys
from types import TracebackType
from typing import Any

from headrace._src.base import source


def _filtered(trace: TracebackType | None) -> TracebackType | None:
    if trace is None:
        return None
    rest = _filtered(trace.tb_next)
    if trace.tb_frame.f_code.co_filename.startswith(source.PACKAGE):
        return rest
    return TracebackType(rest, trace.tb_frame, trace.tb_lasti, trace.tb_lineno)


class _Hook:
    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, kind: Any, error: BaseException, trace: TracebackType | None) -> None:
        trace = _filtered(trace) or trace
        self.previous(kind, error.with_traceback(trace), trace)


def enable_traceback_filtering() -> None:
    """Leaves headrace's frames out of the traceback of an uncaught exception."""
    if not is_traceback_filtering_enabled():
        sys.excepthook = _Hook(sys.excepthook)


def disable_traceback_filtering() -> None:
    """Shows whole tracebacks, as is the default."""
    if isinstance(sys.excepthook, _Hook):
        sys.excepthook = sys.excepthook.previous


def is_traceback_filtering_enabled() -> bool:
    """Whether headrace's frames are left out."""
    return isinstance(sys.excepthook, _Hook)
