"""`enable_dump_debug_info`: a watcher that writes every op that runs, with a summary of its results."""

from __future__ import annotations

import itertools
import os
import re
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes, source
from headrace._src.base.dtypes import DType
from headrace._src.core import watching
from headrace._src.core.operation import Operation, Record
from headrace._src.core.tensor import CPU, Opaque
from headrace._src.debugger.dumps.writer import DebugEventsWriter
from headrace._src.debugger.history import Depth
from headrace._src.protos.debug_event import TensorDebugMode  # type: ignore[attr-defined]
from headrace._src.protos.tensor import array_to_proto

_MODES = ("NO_TENSOR", "CURT_HEALTH", "CONCISE_HEALTH", "FULL_HEALTH", "SHAPE", "FULL_TENSOR")
_UNSEEN = ("Identity", "NoOp")
_SHOWN_AXES = 6
_writers: dict[str, DebugEventsWriter] = {}  # A folder that is dumped to again goes on with the same files.
_numbers = itertools.count(1)
_active: list[_Dumper] = []


def _summary(mode: str, number: int, array: np.ndarray, dtype: DType) -> list[Any] | None:
    """What a mode keeps of a tensor, after the tensor's number. None if it has nothing to say of that dtype."""
    if mode == "SHAPE" and (dtype.is_floating or dtype.is_integer or dtype.is_bool):
        axes = array.shape[-_SHOWN_AXES:]
        return [number, dtype.as_datatype_enum, array.ndim, array.size, *axes, *[0] * (_SHOWN_AXES - len(axes))]
    if not dtype.is_floating:
        return None
    finite = np.isfinite(array)
    if mode == "CURT_HEALTH":
        return [number, not finite.all()]
    odd = array[~finite].astype(np.float64)
    counts = [np.count_nonzero(found) for found in (odd == -np.inf, odd == np.inf, np.isnan(odd))]
    if mode == "CONCISE_HEALTH":
        return [number, array.size, *counts]
    with np.errstate(invalid="ignore"):
        signs = [np.count_nonzero(found & finite) for found in (array < 0, array == 0, array > 0)]
    return [number, -1, dtype.as_datatype_enum, array.ndim, array.size, *counts, *signs]


def _device_of(array: Any) -> str:
    return array.place.name if hasattr(array, "place") else CPU


class _Dumper(watching.Watcher):
    def __init__(self, writer: DebugEventsWriter, mode: str, pattern: Any, takes: Callable[[DType], bool]) -> None:
        self.writer, self._mode, self._pattern, self._takes = writer, mode, pattern, takes
        self._graphs: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._outputs: weakref.WeakKeyDictionary[Operation, list[int]] = weakref.WeakKeyDictionary()
        self._arrays: dict[int, tuple[int, Any]] = {}
        self._root, self._depth = "", Depth()

    def wants_every_op(self) -> bool:
        return self.writer.is_open

    def _is_wanted(self, op_type: str) -> bool:
        return self._pattern is None or self._pattern.match(op_type) is not None

    def _value(self, array: Any, number: int) -> Any:
        """The TensorProto that stands for a result, or None."""
        if isinstance(array, Opaque) or not self._takes(dtype := dtypes.as_dtype(array.dtype)):
            return None
        if self._mode == "NO_TENSOR":
            return array_to_proto(np.empty(0, np.float32), dtypes.float32)
        if self._mode == "FULL_TENSOR":
            return array_to_proto(np.asarray(array), dtype)
        summary = _summary(self._mode, number, np.asarray(array), dtype)
        return summary and array_to_proto(np.array(summary, np.float64), dtypes.float64)

    def _number(self, array: Any) -> int:
        """An eager tensor has the same number as an op's result and as the next one's input."""
        key, arrays = id(array), self._arrays
        if key not in arrays:
            try:
                arrays[key] = next(_numbers), weakref.ref(array, lambda _: arrays.pop(key, None))
            except TypeError:
                return next(_numbers)
        return arrays[key][0]

    def _graph_id(self, graph: Any, outer: str = "") -> str:
        """A graph is written when it first runs, with its loops' bodies and its branches."""
        writer = self.writer
        with writer.lock:
            if not self._root:
                self._root = str(uuid.uuid4())
                writer.write("debugged_graph", graph_id=self._root)
            if graph not in self._graphs:
                own, name = self._graphs.setdefault(graph, str(uuid.uuid4())), getattr(graph, "name", "")
                writer.write("debugged_graph", graph_id=own, graph_name=name, outer_context_id=outer or self._root)
                for op in graph.operations:
                    for inner in op.subgraphs:
                        self._graph_id(inner, own)
                    self._outputs[op] = [next(_numbers) % 2**31 for _ in op.outputs]
                    writer.write(
                        "graph_op_creation", op_type=op.type, op_name=op.name, graph_name=name, graph_id=own,
                        device_name=op.device, input_names=[x.name for x in op.inputs], num_outputs=len(op.outputs),
                        code_location=writer.location(op.stack), output_tensor_ids=self._outputs[op],
                    )  # fmt: skip
            return self._graphs[graph]

    def _trace(self, op: Operation, results: Sequence[Any]) -> None:
        if self._is_wanted(op.type) and not op.subgraphs:
            graph_id = self._graph_id(op.graph)
            for slot, (array, number) in enumerate(zip(results, self._outputs.get(op, ()))):
                if (value := self._value(array, number)) is not None:
                    self.writer.write(
                        "graph_execution_trace", tfdbg_context_id=graph_id, op_name=op.name, output_slot=slot,
                        tensor_debug_mode=self._mode, tensor_proto=value, device_name=_device_of(array),
                    )  # fmt: skip

    def _execution(
        self, op_type: str, stack: source.Stack, arrays: Sequence[Any], results: Sequence[Any], graph_id: str = ""
    ) -> None:
        writer, valued = self.writer, self._mode != "NO_TENSOR" and self._is_wanted(op_type)
        writer.write(
            "execution", op_type=op_type, num_outputs=len(results), graph_id=graph_id, tensor_debug_mode=self._mode,
            input_tensor_ids=list(map(self._number, arrays)), output_tensor_ids=list(map(self._number, results)),
            tensor_protos=[self._value(y, -1) or {} for y in results] if valued else [],
            code_location=writer.location(stack),
            output_tensor_device_ids=[writer.RegisterDeviceAndGetId(_device_of(y)) for y in results],
        )  # fmt: skip

    def after(self, op: Record, arrays: Sequence[Any], results: Sequence[Any]) -> None:
        if op.type in _UNSEEN or not self.writer.is_open:
            return
        if isinstance(op, Operation):
            self._trace(op, results)
        elif op.type != "Const":
            self._execution(op.type, watching.stack_of(op), arrays, results)

    def enter(self, executor: Any, arrays: Sequence[Any]) -> None:
        self._depth.graphs += 1
        if self.writer.is_open:
            for op in dict.fromkeys(x.op for step in executor.schedule.steps for x in step.op.inputs):
                if op.type == "Const":  # These take no step.
                    self._trace(op, [op.attrs["value"]])

    def leave(self, executor: Any, arrays: Sequence[Any], results: Sequence[Any] | None) -> None:
        self._depth.graphs -= 1
        if not self._depth.graphs and results is not None and executor.schedule.steps and self.writer.is_open:
            graph = executor.schedule.steps[0].op.graph
            name = f"__inference_{getattr(graph, 'name', 'graph')}"
            self._execution(name, source.capture(), arrays, results, self._graph_id(graph))


def enable_dump_debug_info(
    dump_root: Any, tensor_debug_mode: str = "NO_TENSOR", circular_buffer_size: int = 1000,
    op_regex: str | None = None, tensor_dtypes: Any = None,
) -> DebugEventsWriter:  # fmt: skip
    """From now on, writes the ops that run, their graphs and their source under `dump_root`, for TensorBoard.

    `tensor_debug_mode` says what is kept of each result, and `op_regex` (matched at the start of an op's type)
    and `tensor_dtypes` (a list or a predicate) of which. Only the last `circular_buffer_size` eager ops and
    graph results before each flush are kept, or all of them if that is not positive.
    """
    if tensor_debug_mode not in TensorDebugMode.keys():  # noqa: SIM118
        raise ValueError(f"Invalid value in tensor_debug_mode ({tensor_debug_mode!r}). Valid options are: {_MODES}")
    if tensor_debug_mode not in _MODES:
        raise NotImplementedError(f"The tensor debug mode {tensor_debug_mode} cannot be dumped. Use one of {_MODES}.")
    if tensor_dtypes is not None and not callable(tensor_dtypes) and not isinstance(tensor_dtypes, (list, tuple)):
        raise ValueError(f"tensor_dtypes must be a list, a tuple or a function of a DType, but is {tensor_dtypes!r}.")
    if not dump_root:
        raise ValueError("Empty or None dump root")
    takes: Any = tensor_dtypes or (lambda dtype: True)
    takes = takes if callable(takes) else set(map(dtypes.as_dtype, takes)).__contains__
    pattern, root = re.compile(op_regex) if op_regex else None, os.fsdecode(dump_root)
    key = root if "://" in root else os.path.abspath(root)
    earlier = _active[0].writer if _active else None
    if earlier is not None and earlier is _writers.get(key) and earlier.is_open:
        mode, size = _active[0]._mode, earlier.circular_buffer_size
        if (mode, size) != (tensor_debug_mode, circular_buffer_size):
            raise ValueError(
                f"{root} is already being dumped to, in the mode {mode} and with a circular buffer of {size}. "
                "Call disable_dump_debug_info before changing either."
            )
    disable_dump_debug_info()
    writer = _writers.get(key)
    if writer is None or not writer.is_open or not writer.is_on_disk:
        writer = _writers[key] = DebugEventsWriter(root)
    writer.resize(circular_buffer_size)
    _active.append(_Dumper(writer, tensor_debug_mode, pattern, takes))
    watching.start(_active[0])
    return writer


def disable_dump_debug_info() -> None:
    """Stops dumping, if it is on, and flushes the files."""
    while _active:
        dumper = _active.pop()
        watching.stop(dumper)
        if dumper.writer.is_open:
            dumper.writer.FlushExecutionFiles()
