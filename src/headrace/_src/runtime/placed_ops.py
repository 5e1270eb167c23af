"""Runs an eager op on the device that the thread has chosen.

Arithmetic on a few integers that are on the host stays there: it is nearly always about shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base.config import settings
from headrace._src.base.resident import Resident, fetch
from headrace._src.core import placement
from headrace._src.core.cell import Cell
from headrace._src.core.operation import HOLDERS, Record, as_array
from headrace._src.core.placement import Place, fits_device
from headrace._src.core.state import state
from headrace._src.prims.ir import SMALL, NotStatic

_MAX_LAUNCHES = 4096
_launches: dict[Any, Any] = {}


def is_bookkeeping(arrays: Sequence[Any]) -> bool:
    return all(type(x) is np.ndarray and x.dtype.kind in "iub" and x.size <= SMALL for x in arrays)


def _origin(record: Record) -> Any:
    """Names the op in errors, and keeps none of its tensors alive."""
    return Record(record.definition, (), (), {}), [x._dims for x in record.inputs]


def _compile(origin: Any, compute: Callable[..., Any], arrays: Sequence[Any], place: Place) -> Any:
    """A `Launch` of `compute(*arrays)`, or None if it has to run on the host."""
    from headrace._src.runtime import launch
    from headrace._src.runtime.lowering import Lowering
    from headrace._src.runtime.native import Lowered
    from headrace._src.runtime.stacked import Unsupported

    if not all(fits_device(x.dtype) for x in arrays):
        return None
    with Lowering() as trace, np.errstate(all="ignore"):
        trace.rewrite, trace.origin = launch.rewrite, origin
        params = [trace.param(x.shape, x.dtype) for x in arrays]
        try:
            lowered = Lowered(trace, params, list(map(as_array, compute(*params))))
        except (Unsupported, NotStatic):
            return None
    return launch.Launch(lowered, place)


def _settle(record: Record, results: list[Any], place: Place) -> list[Any]:
    """Under `tf.device`, Identity is how a program asks for a copy. A logical CPU only labels what it computes."""
    moves = state.place is not None and record.type == "Identity" or place.platform is None and place.index
    return list(map(place.hold, results)) if moves else results


def run_placed(record: Record, arrays: list[Any], kinds: Sequence[Any]) -> list[Any]:
    """The results of an op that is not a host op. `kinds` are their dtypes."""
    place = placement.current()
    results = None
    if place.platform and settings.tier != "interpreter" and record.type not in HOLDERS:
        results = _launch(record, arrays, place) if all(kind.is_numpy_compatible for kind in kinds) else None
    return _settle(record, state.quietly(record.compute, arrays) if results is None else results, place)


def _launch(record: Record, arrays: list[Any], place: Place) -> list[Any] | None:
    fixed = [fetch(x) if static or isinstance(x, Cell) else None for x, static in zip(arrays, record.static_inputs)]
    given = [x for x, kept in zip(arrays, fixed) if kept is None]
    cells = [x for x in (*arrays, *record.attrs.values()) if isinstance(x, Cell)]
    contents = [cell.array for cell in cells]
    if any(type(x) not in (np.ndarray, Resident) for x in given + contents):
        return None
    drawing = isinstance(record.attrs.get("_state"), Cell)
    if not drawing and is_bookkeeping(given + contents):
        return None

    def compute(*params: Any) -> list[Any]:
        rest = iter(params)
        return record.compute([next(rest) if x is None else x for x in fixed])

    def form(x: Any) -> Any:
        if isinstance(x, Cell):
            return cells.index(x), x.declared, x.array.shape, x.array.dtype
        return (x.shape, x.dtype, x.tobytes()) if type(x) is np.ndarray else repr(x) if type(x) is float else x

    forms = [(x.shape, x.dtype) for x in given] + list(map(form, (*fixed, *record.attrs.values())))
    key = record.definition, place, record.counts, *forms
    if key not in _launches:
        if len(_launches) >= _MAX_LAUNCHES:
            _launches.clear()
        launch = _compile(_origin(record), compute, given, place)
        positions = launch and list(map(cells.index, launch.cells))
        if launch:
            launch.cells = ()  # Any others of the same types will do, and these must be free to die.
        _launches[key] = launch, positions
    launch, positions = _launches[key]
    return launch and launch(given, [cells[at] for at in positions])


class Routed:
    """A plan's `run` where there is a choice of device. `on_host.run` is what it would have been otherwise."""

    def __init__(self, record: Record, body: Callable[..., Any], on_host: Any) -> None:
        self._origin = _origin(record)
        self._single, self._on_host = record.definition.single, on_host
        self._compute = (lambda *arrays: [body(*arrays)]) if self._single else body
        self._launches: dict[Place, Any] = {}

    def __call__(self, *arrays: Any) -> Any:
        place, launch = state.place or placement.default(), None
        if place.platform and settings.tier != "interpreter" and not is_bookkeeping(arrays):
            if place not in self._launches:
                self._launches[place] = _compile(self._origin, self._compute, arrays, place)
            launch = self._launches[place]
        if launch:
            results = launch(arrays)
        else:
            results = self._on_host.run(*map(fetch, arrays))
            results = list(map(as_array, [results] if self._single else results))
        if state.place is not None:
            results = _settle(self._origin[0], results, place)
        return results[0] if self._single else results
