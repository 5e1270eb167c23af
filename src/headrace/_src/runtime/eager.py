"""Hands large eager ops to the compiler once their shapes recur."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._src.base.config import settings
from headrace._src.core.operation import Record, as_array

_LARGE = 1 << 16  # Elements, in and out. Below this NumPy is done before threads would have started.


def accelerate(record: Record, run: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `run`, which maps the op's non-static arrays to its results, or a faster equal."""
    if sum(x._array.size for x in (*record.inputs, *record.outputs)) < _LARGE:
        return run
    return _Large(record, run)


class _Large:
    def __init__(self, record: Record, run: Callable[..., Any]) -> None:
        self.run, self.single = run, record.definition.single
        self.origin = Record(record.definition, (), (), record.attrs), [x._dims for x in record.inputs]
        self.native: Any = None
        self.calls = 1

    def __call__(self, *arrays: Any) -> Any:
        self.calls += 1
        if self.calls == 3 and settings.tier != "interpreter":
            self.native = self._compile(arrays)
        if self.native is None or settings.tier == "interpreter":
            return self.run(*arrays)
        results = self.native(arrays)
        return results[0] if self.single else results

    def _compile(self, arrays: tuple[Any, ...]) -> Any:
        from headrace._src.prims.ir import NotStatic
        from headrace._src.runtime.lowering import Lowering
        from headrace._src.runtime.native import Lowered, Native
        from headrace._src.runtime.stacked import Unsupported

        with Lowering() as trace:
            trace.origin = self.origin
            params = [trace.param(x.shape, x.dtype) for x in arrays]
            try:
                results = self.run(*params)
            except (Unsupported, NotStatic):
                return None
            lowered = Lowered(trace, params, list(map(as_array, [results] if self.single else results)))
        views = all(node.prim in ("const", "reshape", "slice", "broadcast") for node in lowered.block.nodes)
        return None if views else Native(lowered)  # NumPy makes a view without touching the data.
