"""Runs an eager op on the device that the thread has chosen.

Arithmetic on scalars, or a few integers, that are on the host stays there: it is nearly always about shapes or steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base.config import settings
from headrace._src.base.resident import Resident, fetch
from headrace._src.base.tensor_shape import is_known
from headrace._src.core import placement
from headrace._src.core.cell import Cell
from headrace._src.core.operation import HOLDERS, Record, as_array
from headrace._src.core.placement import Place, fits_device
from headrace._src.core.state import state
from headrace._src.prims.ir import SMALL, NotStatic, Value

_MAX_LAUNCHERS = 4096
_launchers: dict[Any, _Launcher] = {}


def is_slight(dtype: np.dtype, shape: Any) -> bool:
    return shape == () or dtype.kind in "iub" and is_known(shape) and math.prod(shape) <= SMALL


def is_bookkeeping(arrays: Sequence[Any]) -> bool:
    return all(type(x) is np.ndarray and is_slight(x.dtype, x.shape) for x in arrays)


def _are_slight(kinds: Sequence[Any], shapes: Sequence[Any]) -> bool:
    return all(is_slight(kind.numpy, shape) for kind, shape in zip(kinds, shapes))


class _Launcher:
    """Runs `compute(*arrays)` on a device, for arrays of the shapes it first sees. It returns None if it cannot.

    Where the op needs the values of its small integer inputs, as a slice does, it is lowered for each.
    """

    def __init__(self, record: Record, place: Place) -> None:
        self._origin = Record(record.definition, (), (), {}), [x._dims for x in record.inputs]  # It keeps no tensor.
        self._place, self._fixed = place, list[int]()
        self._variants: dict[Any, Any] = {}

    def __call__(self, compute: Callable[..., Any], arrays: Sequence[Any], cells: Sequence[Cell] = ()) -> Any:
        key = self._fixed and tuple([arrays[at].tobytes() for at in self._fixed]) or None
        if key not in self._variants:
            if len(self._variants) >= _MAX_LAUNCHERS:
                self._variants.clear()
            try:
                self._variants[key] = self._compile(compute, arrays, cells)
            except NotStatic:
                small = [at for at, x in enumerate(arrays) if x.dtype.kind in "iub" and x.size <= SMALL]
                if small != self._fixed:
                    self._fixed = small
                    return self(compute, arrays, cells)
                self._variants[key] = None
        if (variant := self._variants[key]) is None:
            return None
        launch, starts, positions = variant
        return launch([*arrays, *starts], [cells[at] for at in positions])

    def _compile(self, compute: Callable[..., Any], arrays: Sequence[Any], cells: Sequence[Cell]) -> Any:
        from headrace._src.runtime import launch
        from headrace._src.runtime.lowering import Lowering
        from headrace._src.runtime.native import Lowered
        from headrace._src.runtime.stacked import Unsupported

        starts: list[np.ndarray] = []

        def rewrite(node: Value) -> Any:
            """A slice takes its start as an argument, so that `data[i : i + n]` is compiled once for every i."""
            if not (self._fixed and node.prim == "slice" and node.size and node.operands[0].prim == "param"):
                return launch.rewrite(node)
            if set(node.params["steps"]) != {1}:
                return launch.rewrite(node)
            starts.append(np.array(node.params["starts"], np.int64))
            corner = trace.param(starts[-1].shape, starts[-1].dtype)
            trace.rewrite = launch.rewrite
            return p.dynamic_slice(node.operands[0], [p.index(corner, axis) for axis in range(node.ndim)], node.shape)

        if not all(fits_device(x.dtype) for x in arrays):
            return None
        with Lowering() as trace, np.errstate(all="ignore"):
            trace.rewrite, trace.origin = rewrite, self._origin
            params = [trace.param(x.shape, x.dtype) for x in arrays]
            try:
                results = compute(*(fetch(arrays[at]) if at in self._fixed else x for at, x in enumerate(params)))
            except Unsupported:
                return None
            params = [x for x in trace.root.params if x not in trace.opened.values()]
            lowered = Lowered(trace, params, list(map(as_array, results)))
        made = launch.Launch(lowered, self._place)
        positions, made.cells = list(map(cells.index, made.cells)), []  # Others will do, and these may die.
        return made, starts, positions


def _settle(kind: str, results: list[Any], place: Place) -> list[Any]:
    """Under `tf.device`, Identity is how a program asks for a copy. A logical CPU only labels what it computes."""
    moves = state.place is not None and (kind == "Identity" or place.platform is None and place.index)
    return list(map(place.hold, results)) if moves else results


def run_placed(record: Record, arrays: list[Any], kinds: Sequence[Any], shapes: Sequence[Any] | None) -> list[Any]:
    """The results of an op that is not a host op, given their dtypes and, unless it takes a handle, their shapes."""
    place = placement.current()
    results = None
    computes = record.type not in HOLDERS and all(kind.is_numpy_compatible for kind in kinds)
    if computes and place.platform and settings.tier != "interpreter":
        results = _launch(record, arrays, place, _are_slight(kinds, shapes or [()] * len(kinds)))
    return _settle(record.type, state.quietly(record.compute, arrays) if results is None else results, place)


def _launch(record: Record, arrays: list[Any], place: Place, counting: bool) -> list[Any] | None:
    fixed = [fetch(x) if static or isinstance(x, Cell) else None for x, static in zip(arrays, record.static_inputs)]
    given = [x for x, kept in zip(arrays, fixed) if kept is None]
    cells = [x for x in (*arrays, *record.attrs.values()) if isinstance(x, Cell)]
    contents = [cell.array for cell in cells]
    if any(type(x) not in (np.ndarray, Resident) for x in given + contents):
        return None
    if counting and is_bookkeeping(given + contents):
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
    if len(_launchers) >= _MAX_LAUNCHERS:
        _launchers.clear()
    return (_launchers.get(key) or _launchers.setdefault(key, _Launcher(record, place)))(compute, given, cells)


class Routed:
    """A plan's `run` where there is a choice of device. `on_host.run` is what it would have been otherwise."""

    def __init__(self, record: Record, body: Callable[..., Any], on_host: Any) -> None:
        self._type, self._single, self._on_host = record.type, record.definition.single, on_host
        self._compute = (lambda *arrays: [body(*arrays)]) if self._single else body
        self._counting = _are_slight([y.dtype for y in record.outputs], [y._dims for y in record.outputs])
        self._launchers = {place: _Launcher(record, place) for place in placement.places() if place.platform}

    def __call__(self, *arrays: Any) -> Any:
        place, results = state.place or placement.default(), None
        if place.platform and settings.tier != "interpreter" and not (self._counting and is_bookkeeping(arrays)):
            results = self._launchers[place](self._compute, arrays)
        if results is None:
            results = self._on_host.run(*map(fetch, arrays))
            results = list(map(as_array, [results] if self._single else results))
        if state.place is not None:
            results = _settle(self._type, results, place)
        return results[0] if self._single else results
