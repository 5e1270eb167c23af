"""Works out, for a loop with a known most number of passes, the scalars that follow from its counters alone."""

from __future__ import annotations

import numpy as np

from headrace._src.prims.elementwise import ELEMENTWISE
from headrace._src.prims.ir import NUMPY_FORMS, Value

_MOST_PASSES = 1 << 20


def _evaluate(node: Value, known: dict[Value, np.ndarray | None]) -> np.ndarray | None:
    """A value of one element, in each pass at once. `known` starts with the counters."""
    if node not in known:
        known[node] = None
        if node.size == 1 and node.prim == "const":
            known[node] = node.params["array"].reshape(1)
        elif node.size == 1 and node.dtype.kind in "iub" and (node.prim in ELEMENTWISE or node.prim == "reshape"):
            operands = [_evaluate(x, known) for x in node.operands]
            if node.prim == "reshape":
                known[node] = operands[0]
            elif all(x is not None for x in operands):
                with np.errstate(all="ignore"):
                    known[node] = NUMPY_FORMS[node.prim](*operands, shape=None, dtype=node.dtype)
    return known[node]


class Passes:
    """`counters` gives the first value and the step of each loop variable that only counts, by its position.

    `exact` says that the loop makes all of its `trips` passes, so that it need not be tested.
    """

    def __init__(self, loop: Value) -> None:
        (test, body), trips = loop.params["blocks"], loop.params["trips"]
        self.counters: dict[int, tuple[int, int]] = {}
        self._known: dict[Value, np.ndarray | None] = {}
        for at, (first, param, result) in enumerate(zip(loop.operands, body.params, body.results)):
            if trips is None or trips > _MOST_PASSES or first.prim != "const" or first.ndim or first.dtype.kind != "i":
                continue
            start = first.params["array"].reshape(1)
            if (second := _evaluate(result, {param: start})) is not None:
                step = int(second[0]) - int(start[0])
                values = (int(start[0]) + step * np.arange(trips + 1)).astype(first.dtype)
                if abs(step) < 2**31 and np.all(_evaluate(result, {param: values[:-1]}) == values[1:]):
                    self.counters[at] = int(start[0]), step
                    self._known[param] = self._known[test.params[at]] = values[:-1]
        self.exact = bool(self.counters) and self.always(test.results[0])

    def always(self, flag: Value) -> bool:
        """Whether `flag` is sure to be true in every pass."""
        values = _evaluate(flag, self._known)
        return values is not None and bool(values.all())
