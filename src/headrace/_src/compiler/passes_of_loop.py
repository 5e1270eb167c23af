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
        elif node.size == 1 and node.prim == "dynamic_slice" and node.operands[0].prim == "get":
            saved, at = _saved_counts(node.operands[0]), _evaluate(node.operands[-1], known)
            known[node] = None if saved is None or at is None else saved.take(at, mode="clip")
        elif node.size == 1 and node.dtype.kind in "iub" and (node.prim in ELEMENTWISE or node.prim == "reshape"):
            operands = [_evaluate(x, known) for x in node.operands]
            if node.prim == "reshape":
                known[node] = operands[0]
            elif all(x is not None for x in operands):
                with np.errstate(all="ignore"):
                    known[node] = NUMPY_FORMS[node.prim](*operands, shape=None, dtype=node.dtype)
    return known[node]


def _saved_counts(result: Value) -> np.ndarray | None:
    """The vector that an earlier loop filled from its counters, as it does with the indices that its gradient needs."""
    (loop,), at = result.operands, result.params["index"]
    if loop.prim != "while" or result.ndim != 1 or result.dtype.kind != "i":
        return None
    body, passes = loop.params["blocks"][1], Passes(loop)
    update = body.results[at]
    if not passes.exact or update.prim != "dynamic_update_slice" or update.operands[0] is not body.params[at]:
        return None
    items, places = map(passes.values, update.operands[1:])
    whole = items is not None and places is not None and np.array_equal(places, np.arange(result.size))
    return np.broadcast_to(items, result.shape) if whole else None  # type: ignore[arg-type]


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

    def values(self, node: Value) -> np.ndarray | None:
        """What `node` is in each pass, if that is known."""
        return _evaluate(node, self._known)

    def progression(self, node: Value) -> tuple[int, int] | None:
        """(first value, step), if `node` only counts."""
        values = self.values(node)
        steps = set() if values is None else set(np.diff(values).tolist())
        return (int(values[0]), steps.pop()) if values is not None and len(steps) == 1 else None

    def always(self, flag: Value) -> bool:
        """Whether `flag` is sure to be true in every pass."""
        values = self.values(flag)
        return values is not None and bool(values.all())
