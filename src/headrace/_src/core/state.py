"""What the current thread is doing: running eagerly or tracing, and which tapes are recording."""

from __future__ import annotations

import contextvars
import threading
from typing import Any

import numpy as np


class _State(threading.local):
    # The Graph that ops are added to; None when they run eagerly. The class's value is the whole process's, and a
    # thread has its own only inside `building`.
    graph: Any = None
    suspended: Any = None  # The graph that `init_scope` has stepped out of.
    device = ""  # What the enclosing eager `tf.device` contexts name,
    place: Any = None  # and the device that this picks; None for the default one.
    sessions: tuple[Any, ...] = ()  # The last is the default one.
    distribution: Any = None  # Under a strategy, a `Standing` (api/distribute.py). Each has traces of its own.

    def __init__(self) -> None:
        self.tapes: tuple[Any, ...] = ()  # Those that record in `graph`.
        self.parked_tapes: dict[Any, tuple[Any, ...]] = {}  # Those of the enclosing graphs.
        self.stack: Any = None  # Stands in for the caller's stack: a gradient uses its forward op's.
        self.substitutions: tuple[dict[int, Any], ...] = ()  # See replay.py.
        # NumPy keeps its warning settings in a context variable. Running bodies in a context of
        # their own silences overflow warnings for a twentieth of what np.errstate costs.
        context = contextvars.Context()
        context.run(np.seterr, all="ignore")
        self.quietly = context.run


state = _State()
