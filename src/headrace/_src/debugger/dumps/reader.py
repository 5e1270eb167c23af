"""Reads a dump, ours or TensorFlow's, while it may still be growing. Only digests are kept in memory."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from google.protobuf.message import DecodeError

from headrace._src.base import errors, files
from headrace._src.debugger.dumps.records import (
    DebuggedGraph,
    Execution,
    ExecutionDigest,
    GraphExecutionTrace,
    GraphExecutionTraceDigest,
    GraphOpCreationDigest,
)
from headrace._src.protos import debug_event as messages
from headrace._src.protos.tensor import array_from_proto
from headrace._src.storage.tfrecord import masked_checksum

_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")


class _Events:
    """One file. A last record that is not whole is still being written, and is left for later."""

    def __init__(self, path: str) -> None:
        self.path, self._offset, self._end = path, 0, 0

    def measure(self) -> None:
        if files.exists(self.path):
            with files.open_binary(self.path) as file:
                self._end = file.seek(0, os.SEEK_END)

    def _read(self, file: Any, offset: int) -> Any:
        file.seek(offset)
        header = file.read(_HEADER.size)
        length, checksum = _HEADER.unpack(header)
        if checksum == masked_checksum(header[:8]):
            if file.tell() + length + _CHECKSUM.size > self._end:
                return None
            data = file.read(length)
            if file.read(_CHECKSUM.size) == _CHECKSUM.pack(masked_checksum(data)):
                try:
                    return messages.DebugEvent.FromString(data)
                except DecodeError:
                    pass
        raise errors.DataLossError.of(f"The record at byte {offset} of {self.path} is damaged.")

    def at(self, offset: int) -> Any:
        with files.open_binary(self.path) as file:
            return self._read(file, offset)

    def new(self) -> Iterator[tuple[int, Any]]:
        """The events not yet given, as far as the file reached when it was last measured, and where each is."""
        if self._offset < self._end:
            with files.open_binary(self.path) as file:
                while self._offset + _HEADER.size <= self._end and (event := self._read(file, self._offset)):
                    offset, self._offset = self._offset, file.tell()
                    yield offset, event


def _newest_run(root: str) -> list[tuple[str, Any]]:
    """The prefix and metadata of each set of files. A run has several if other machines helped with its graphs."""
    if not files.isdir(root):
        raise ValueError(f"Specified dump_root is not a directory: {root}")
    found = []
    for name in sorted(files.listdir(root)):
        if name.startswith("tfdbg_events.") and name.endswith(".metadata"):
            events = _Events(files.join(root, name))
            events.measure()
            found += [(events.path.removesuffix("metadata"), event) for _, event in events.new()][:1]
    if not found:
        raise ValueError(f"Cannot find any tfdbg metadata file in directory: {root}")
    found.sort(key=lambda pair: pair[1].wall_time)
    return [pair for pair in found if pair[1].debug_metadata.tfdbg_run_id == found[-1][1].debug_metadata.tfdbg_run_id]


def _array(proto: Any) -> np.ndarray | None:
    try:
        return array_from_proto(proto) if proto.dtype else None
    except TypeError:  # A handle.
        return None


def _summary(proto: Any, mode: int) -> list[float] | None:
    array = None if mode == messages.FULL_TENSOR else _array(proto)
    return array.tolist() if array is not None and array.size else None


class DebugDataReader:
    """The newest run under `dump_root`, as it was at the last `update`."""

    def __init__(self, dump_root: Any) -> None:
        (prefix, self._metadata), *_ = sets = _newest_run(os.fsdecode(dump_root))
        self._sources, self._frames, self._graphs, self._executed = (
            _Events(prefix + name) for name in ("source_files", "stack_frames", "graphs", "execution")
        )
        self._traced = [_Events(f"{prefix}graph_execution_traces") for prefix, _ in sets]
        self._source_places: list[tuple[str, str]] = []
        self._source_offsets: dict[tuple[str, str], int] = {}
        self._stack_frame_by_id: dict[str, tuple[str, str, int, str]] = {}  # TensorBoard reads it.
        self._graph_by_id: dict[str, DebuggedGraph] = {}
        self._devices: dict[int, str] = {}
        self._ops: list[GraphOpCreationDigest] = []
        self._executions: list[ExecutionDigest] = []
        self._traces: list[GraphExecutionTraceDigest] = []
        self._monitors: list[Any] = []
        self._updating = threading.Lock()

    def update(self) -> None:
        """Reads what has been written since the last call, and shows it to the monitors."""
        with self._updating:
            for events in (self._executed, *self._traced, self._graphs, self._frames, self._sources):
                events.measure()  # What an event refers to was written before it, so is measured after it.
            for offset, event in self._sources.new():
                self._source_places.append((event.source_file.host_name, event.source_file.file_path))
                self._source_offsets[self._source_places[-1]] = offset
            for _, event in self._frames.new():
                place = event.stack_frame_with_id.file_line_col
                known = self._source_places[place.file_index : place.file_index + 1] or [("", "")]
                self._stack_frame_by_id[event.stack_frame_with_id.id] = (*known[0], place.line, place.func)
            for offset, event in self._graphs.new():
                self._add_to_graphs(offset, event)
            for number, events in enumerate(self._traced):
                for offset, event in events.new():
                    self._add_trace((number, offset), event)
            for offset, event in self._executed.new():
                self._add_execution(offset, event)

    def _graph(self, graph_id: str) -> DebuggedGraph:
        return self._graph_by_id.get(graph_id) or self._graph_by_id.setdefault(graph_id, DebuggedGraph(None, graph_id))

    def _add_to_graphs(self, offset: int, event: Any) -> None:
        if event.HasField("debugged_device"):
            self._devices[event.debugged_device.device_id] = event.debugged_device.device_name
        elif event.HasField("debugged_graph"):
            given, graph = event.debugged_graph, self._graph(event.debugged_graph.graph_id)
            graph.name, graph.outer_graph_id = given.graph_name or None, given.outer_context_id or None
            if graph.outer_graph_id:
                self._graph(graph.outer_graph_id).inner_graph_ids.append(graph.graph_id)
        elif event.HasField("graph_op_creation"):
            op = event.graph_op_creation
            digest = GraphOpCreationDigest(
                wall_time=event.wall_time, locator=offset, graph_id=op.graph_id, op_type=op.op_type,
                op_name=op.op_name, output_tensor_ids=tuple(op.output_tensor_ids),
                host_name=op.code_location.host_name, stack_frame_ids=tuple(op.code_location.stack_frame_ids),
                input_names=tuple(op.input_names) or None, device_name=op.device_name or None,
            )  # fmt: skip
            self._graph(op.graph_id).add_op(digest)
            self._ops.append(digest)

    def _add_trace(self, locator: tuple[int, int], event: Any) -> None:
        trace = event.graph_execution_trace
        op = self._graph(trace.tfdbg_context_id)._ops.get(trace.op_name)  # Its event is lost if the writer was killed.
        digest = GraphExecutionTraceDigest(
            wall_time=event.wall_time, locator=locator, op_type=op.op_type if op else "", op_name=trace.op_name,
            output_slot=trace.output_slot, graph_id=trace.tfdbg_context_id,
        )  # fmt: skip
        self._traces.append(digest)
        for monitor in self._monitors:
            monitor.on_graph_execution_trace(len(self._traces) - 1, self._whole_trace(digest, trace))

    def _add_execution(self, offset: int, event: Any) -> None:
        digest = ExecutionDigest(
            wall_time=event.wall_time, locator=offset, op_type=event.execution.op_type,
            output_tensor_device_ids=tuple(event.execution.output_tensor_device_ids) or None,
        )  # fmt: skip
        self._executions.append(digest)
        for monitor in self._monitors:
            monitor.on_execution(len(self._executions) - 1, self._whole_execution(digest, event.execution))

    def _whole_trace(self, digest: GraphExecutionTraceDigest, trace: Any) -> GraphExecutionTrace:
        ids = [digest.graph_id]
        while (outer := self._graph_by_id[ids[0]].outer_graph_id) and outer not in ids:
            ids.insert(0, outer)
        value = _summary(trace.tensor_proto, trace.tensor_debug_mode)
        return GraphExecutionTrace(
            **digest.to_json(), locator=digest.locator, graph_ids=tuple(ids),
            tensor_debug_mode=trace.tensor_debug_mode, debug_tensor_value=tuple(value) if value else None,
            device_name=trace.device_name or None,
        )  # fmt: skip

    def _whole_execution(self, digest: ExecutionDigest, given: Any) -> Execution:
        mode = given.tensor_debug_mode
        values = () if mode == messages.FULL_TENSOR else tuple(_summary(x, mode) for x in given.tensor_protos)
        return Execution(
            **digest.to_json(), locator=digest.locator, host_name=given.code_location.host_name,
            stack_frame_ids=tuple(given.code_location.stack_frame_ids), tensor_debug_mode=mode,
            graph_id=given.graph_id, input_tensor_ids=tuple(given.input_tensor_ids),
            output_tensor_ids=tuple(given.output_tensor_ids), debug_tensor_values=values or None,
        )  # fmt: skip

    def _trace_message(self, trace: GraphExecutionTraceDigest) -> Any:
        return self._traced[trace.locator[0]].at(trace.locator[1]).graph_execution_trace

    def starting_wall_time(self) -> float:
        return self._metadata.wall_time

    def tensorflow_version(self) -> str:
        return self._metadata.debug_metadata.tensorflow_version

    def tfdbg_run_id(self) -> str:
        return self._metadata.debug_metadata.tfdbg_run_id

    def source_file_list(self) -> tuple[tuple[str, str], ...]:
        """Returns (host, path) for each source file."""
        return tuple(dict.fromkeys(list(self._source_places)))

    def source_lines(self, host_name: str, file_path: str) -> list[str]:
        return list(self._sources.at(self._source_offsets[host_name, file_path]).source_file.lines)

    def outermost_graphs(self) -> list[DebuggedGraph]:
        return [graph for graph in list(self._graph_by_id.values()) if not graph.outer_graph_id]

    def graph_by_id(self, graph_id: str) -> DebuggedGraph:
        return self._graph_by_id[graph_id]

    def device_name_by_id(self, device_id: int) -> str:
        return self._devices[device_id]

    def device_name_map(self) -> dict[int, str]:
        return dict(self._devices)

    def graph_op_digests(self, op_type: str | None = None) -> list[GraphOpCreationDigest]:
        return [op for op in self._ops if op_type in (None, op.op_type)]

    def executions(self, digest: bool = False, begin: int | None = None, end: int | None = None) -> list[Any]:
        """Returns the eager ops and function calls, whole or as digests."""
        chosen = self._executions[begin:end]
        return chosen if digest else list(map(self.read_execution, chosen))

    def graph_execution_traces(self, digest: bool = False, begin: int | None = None, end: int | None = None) -> Any:
        """Returns the results of ops inside graphs, whole or as digests."""
        chosen = self._traces[begin:end]
        return chosen if digest else list(map(self.read_graph_execution_trace, chosen))

    def num_executions(self) -> int:
        return len(self._executions)

    def num_graph_execution_traces(self) -> int:
        return len(self._traces)

    def read_execution(self, execution_digest: ExecutionDigest) -> Execution:
        if isinstance(execution_digest, Execution):
            return execution_digest
        return self._whole_execution(execution_digest, self._executed.at(execution_digest.locator).execution)

    def read_graph_execution_trace(self, graph_execution_trace_digest: Any) -> GraphExecutionTrace:
        digest = graph_execution_trace_digest
        if isinstance(digest, GraphExecutionTrace):
            return digest
        return self._whole_trace(digest, self._trace_message(digest))

    def read_execution_stack_trace(self, execution: Any) -> tuple[str, list[tuple[str, int, str]]]:
        """Returns the host, and (path, line, function) for each frame from the outermost in."""
        return execution.host_name, [self._stack_frame_by_id[each][1:] for each in execution.stack_frame_ids]

    def read_graph_op_creation_stack_trace(self, graph_op_creation_digest: GraphOpCreationDigest) -> Any:
        return self.read_execution_stack_trace(graph_op_creation_digest)

    def execution_to_tensor_values(self, execution: ExecutionDigest) -> list[np.ndarray | None]:
        """Returns what was stored for each output, which in the mode FULL_TENSOR is the tensor."""
        return list(map(_array, self._executed.at(execution.locator).execution.tensor_protos))

    def graph_execution_trace_to_tensor_value(self, trace: GraphExecutionTraceDigest) -> np.ndarray | None:
        return _array(self._trace_message(trace).tensor_proto)

    def symbolic_tensor_id(self, graph_id: str, op_name: str, output_slot: int) -> int:
        return self._graph_by_id[graph_id].get_tensor_id(op_name, output_slot)

    def graph_execution_trace_to_tensor_id(self, trace: GraphExecutionTraceDigest) -> int:
        return self.symbolic_tensor_id(trace.graph_id, trace.op_name, trace.output_slot)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """No file stays open between calls."""
