"""Monitors, which a dump's reader shows each event to as it reads. One of them finds NaN and infinity."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._src.prims.elementwise import is_float
from headrace._src.protos import debug_event as messages

_COUNTS_FROM = {messages.CONCISE_HEALTH: 1, messages.FULL_HEALTH: 4}  # Where a summary has its size, then the counts.


class BaseMonitor:
    """A subclass overrides the calls that it wants."""

    def __init__(self, debug_events_reader: Any) -> None:
        self._debug_data_reader = debug_events_reader
        debug_events_reader._monitors.append(self)

    def on_execution(self, execution_index: int, execution: Any) -> None:
        """An eager op or a function's call has been read."""

    def on_graph_execution_trace(self, graph_execution_trace_index: int, graph_execution_trace: Any) -> None:
        """A result of an op inside a graph has been read."""


@dataclass(frozen=True)
class InfNanAlert:
    """A tensor that is not finite. The counts are None if the dump's mode does not keep them."""

    wall_time: float
    op_type: str
    output_slot: int
    size: float | None = None
    num_neg_inf: float | None = None
    num_pos_inf: float | None = None
    num_nan: float | None = None
    execution_index: int | None = None
    graph_execution_trace_index: int | None = None


def _counts(mode: int, value: Any) -> Any:
    """None for a finite tensor. Otherwise its size and counts of -inf, inf and NaN, if those are known."""
    if value is None:
        return None
    if mode == messages.FULL_TENSOR and is_float(value.dtype):
        odd = value[~np.isfinite(value)].astype(np.float64)
        counts = [value.size, *(int(found.sum()) for found in (odd == -np.inf, odd == np.inf, np.isnan(odd)))]
    elif mode in _COUNTS_FROM:
        counts = value[_COUNTS_FROM[mode] :][:4]
    else:
        return () if mode == messages.CURT_HEALTH and value[1] else None
    return counts if any(counts[1:]) else None


class InfNanMonitor(BaseMonitor):
    """Keeps an alert for each of the first `limit` tensors with NaN or infinity, or for all if that is 0."""

    def __init__(self, debug_events_reader: Any, limit: int = 0) -> None:
        super().__init__(debug_events_reader)
        self._limit, self._alerts = limit, list[InfNanAlert]()

    def _check(self, event: Any, slot: int, value: Any, **index: int) -> None:
        counts = _counts(event.tensor_debug_mode, value)
        if counts is not None and not 0 < self._limit <= len(self._alerts):
            self._alerts.append(InfNanAlert(event.wall_time, event.op_type, slot, *counts, **index))

    def on_execution(self, execution_index: int, execution: Any) -> None:
        values = execution.debug_tensor_values or ()
        if execution.tensor_debug_mode == messages.FULL_TENSOR:
            values = self._debug_data_reader.execution_to_tensor_values(execution)
        for slot, value in enumerate(values):
            self._check(execution, slot, value, execution_index=execution_index)

    def on_graph_execution_trace(self, graph_execution_trace_index: int, graph_execution_trace: Any) -> None:
        trace, value = graph_execution_trace, graph_execution_trace.debug_tensor_value
        if trace.tensor_debug_mode == messages.FULL_TENSOR:
            value = self._debug_data_reader.graph_execution_trace_to_tensor_value(trace)
        self._check(trace, trace.output_slot, value, graph_execution_trace_index=graph_execution_trace_index)

    def alerts(self) -> list[InfNanAlert]:
        return list(self._alerts)
