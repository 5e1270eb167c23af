"""Reports retraces and recompiles as a program runs, and at its end the parts that stayed interpreted."""

from __future__ import annotations

import collections
import sys
import weakref
from collections.abc import Collection, Sequence
from typing import Any

from headrace._src.base import source
from headrace._src.core.watching import Watcher
from headrace._src.debugger import compilation
from headrace._src.debugger.history import Depth
from headrace._src.debugger.reports import Finding, finding

_REPEATS_SHOWN = 3
_REMADE_TO_TELL = 3


def tell(text: Finding | str) -> None:
    sys.stdout.flush()
    print(f"headrace: {text}", file=sys.stderr, flush=True)


class Monitor(Watcher):
    """`topics` may hold "retraces", "recompiles" and "interpreted"."""

    def __init__(self, topics: Collection[str]) -> None:
        self._topics, self._depth = topics, Depth()
        self._counts: collections.Counter[tuple[str, str, Any]] = collections.Counter()
        self._remade: collections.Counter[Any] = collections.Counter()
        self._progress: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._told: set[Finding] = set()
        self._interpreted: dict[Finding, None] = {}

    def _tell_a_few(self, found: Finding, name: str, verb: str, which: Any = None) -> None:
        self._counts[name, verb, which] += 1
        if self._counts[name, verb, which] <= _REPEATS_SHOWN:
            tell(found)

    def traced(self, function: Any, trace: Any) -> None:
        if "retraces" not in self._topics:
            return
        name, code = function._name, getattr(function.python_function, "__code__", None)
        if trace.changes:
            self._tell_a_few(compilation.retrace_finding(name, trace), name, "traced", code)
        elif code is not None and source.own_frames((source.Frame(code.co_filename, 0, ""),)):
            key = code, trace.stack[:1]
            self._remade[key] += not code.co_filename.startswith(source.PACKAGE)
            if self._remade[key] == _REMADE_TO_TELL:
                text = f"{name} is traced again and again, because each call is of a new tf.function or a new object:"
                tell(finding("remade", text, trace.stack))

    def enter(self, executor: Any, arrays: Sequence[Any]) -> None:
        self._depth.graphs += 1

    def leave(self, executor: Any, arrays: Sequence[Any], results: Sequence[Any] | None) -> None:
        self._depth.graphs -= 1
        if self._depth.graphs:  # A loop's body is reported with its function.
            return
        regions = list(compilation.regions_of(executor))
        progress = len(regions), sum(region._compiled + len(region._calls).bit_length() for region in regions)
        if self._progress.get(executor) == progress:
            return
        self._progress[executor] = progress
        for found in compilation.recompile_findings(executor) if "recompiles" in self._topics else ():
            if found not in self._told:
                self._told.add(found)
                self._tell_a_few(found, compilation.graph_name(executor), "compiled")
        if "interpreted" in self._topics:
            self._interpreted.update(dict.fromkeys(compilation.interpreted_findings(executor, lasting_only=True)))

    def finish(self) -> None:
        for (name, verb, _), count in self._counts.items():
            if count > _REPEATS_SHOWN:
                tell(f"{name} was {verb} again {count} times in all.")
        for found in self._interpreted:
            tell(found)
