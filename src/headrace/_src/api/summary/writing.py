"""Writers, and the thread's choice of writer, step and whether to record."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

from headrace._src.base import dtypes, errors
from headrace._src.core import hooks
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import Graph, outermost
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import Tensor
from headrace._src.protos import graph as graph_messages, summary as messages
from headrace._src.tracing.branches import cond
from headrace._src.tracing.concrete import ConcreteFunction
from headrace._src.tracing.scopes import control_dependencies, current_scope, init_scope, inside_function, name_scope
from headrace._src.tracing.trackable import Trackable

WRITES, INITIALIZERS = "_SUMMARY_V2", "_SUMMARY_WRITER_V2"  # Collections of a session's graph.


class _Defaults(threading.local):
    writer: Any = None
    step: Any = None
    condition: Any = True


_defaults = _Defaults()


class _Using:
    """Sets some defaults for a block. Unlike a generator's, its exit never runs because it was dropped."""

    def __init__(self, result: Any, **values: Any) -> None:
        self._result, self._values = result, values
        self._outer: list[dict[str, Any]] = []

    def __enter__(self) -> Any:
        self._outer.append({name: getattr(_defaults, name) for name in self._values})
        vars(_defaults).update(self._values)
        return self._result

    def __exit__(self, *_: Any) -> None:
        vars(_defaults).update(self._outer.pop())


class SummaryWriter:
    """Where summaries go. This base writes nothing."""

    _resource: Any = None
    _closed = False

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError(f"SummaryWriter {self!r} is already closed")

    def as_default(self, step: Any = None) -> Any:
        """Returns a context in which summaries go here, at `step` unless they give their own."""
        self._check_open()
        return _Using(self, writer=self) if step is None else _Using(self, writer=self, step=step)

    def set_as_default(self, step: Any = None) -> None:
        """Like `as_default`, for the rest of the thread."""
        self.as_default(step).__enter__()

    def init(self) -> Any:
        """In a graph, returns the op that opens the file."""

    def flush(self) -> Any:
        """Makes what was written visible to readers."""

    def close(self) -> Any:
        """Finishes the file."""


class _NoWriter(SummaryWriter):
    def as_default(self, step: Any = None) -> Any:
        return _Using(None)


class _FileWriter(SummaryWriter, Trackable):
    def __init__(self, *settings: Any) -> None:
        with init_scope():
            self._resource = raw.SummaryWriter()
            self._initializer = raw.CreateSummaryFileWriter(self._resource, *settings)
            if state.graph is not None:
                state.graph.add_to_collection(INITIALIZERS, self._initializer)

    def init(self) -> Any:
        self._check_open()
        return self._initializer

    def flush(self) -> Any:
        return raw.FlushSummaryWriter(self._resource)

    def close(self) -> Any:
        self._closed = state.graph is None
        return raw.CloseSummaryWriter(self._resource)


def create_file_writer(
    logdir: Any, max_queue: Any = None, flush_millis: Any = None, filename_suffix: Any = None, name: Any = None,
    experimental_trackable: bool = False, experimental_mesh: Any = None,
) -> SummaryWriter:  # fmt: skip
    """Returns a writer of a new event file in `logdir`. Nothing is ever queued."""
    if logdir is None:
        raise ValueError("Argument `logdir` cannot be None")
    if inside_function() and getattr(logdir, "graph", None) is state.graph:
        raise ValueError("Invalid graph Tensor argument `logdir`: create the writer outside the tf.function.")
    folder = os.fspath(logdir) if isinstance(logdir, os.PathLike) else logdir
    return _FileWriter(folder, 0, 0, ".v2" if filename_suffix is None else filename_suffix)


def create_noop_writer() -> SummaryWriter:
    """Returns a writer that does nothing."""
    return _NoWriter()


def flush(writer: Any = None, name: str | None = None) -> Any:
    """Flushes `writer`, or the default one."""
    writer = _defaults.writer if writer is None else writer
    if writer is not None and not isinstance(writer, SummaryWriter):
        raise ValueError(f"Invalid argument to flush(): {writer!r}")
    return raw.NoOp() if writer is None else writer.flush()


def get_step() -> Any:
    """Returns the thread's default step, or None."""
    return _defaults.step


def set_step(step: Any) -> None:
    """Sets the thread's default step. Inside a tf.function only a variable's changes are seen."""
    _defaults.step = step


def record_if(condition: Any) -> Any:
    """Returns a context that records only if `condition` holds: a bool, a tensor, or a function giving one."""
    return _Using(None, condition=condition)


def _condition() -> Any:
    if _defaults.writer is None or getattr(state.distribution, "replica", None):  # Only the first replica records.
        return False
    return _defaults.condition() if callable(_defaults.condition) else _defaults.condition


def should_record_summaries() -> Tensor:
    """Returns whether a summary made here would be written."""
    return convert_to_tensor(_condition())


@contextlib.contextmanager
def summary_scope(name: str | None, default_name: str = "summary", values: Any = None) -> Iterator[tuple[str, str]]:
    """Gives the tag for a summary called `name`, and a name scope for its ops."""
    name = name or default_name
    tag = current_scope() + name
    with name_scope(re.sub(r"[^-_/.A-Za-z0-9]", "", name) or default_name) as scope:
        yield tag, scope


def _record(emit: Callable[[Any, Any], Any], step: Any) -> Tensor:
    """Calls `emit(resource, step)` if recording is on, and returns whether it was."""
    writer, step = _defaults.writer, get_step() if step is None else step

    def record() -> Tensor:
        if step is None:
            raise ValueError(
                "No step set. Please specify one either through the `step` argument or through "
                "tf.summary.experimental.set_step()"
            )
        number = convert_to_tensor(step, dtype_hint=dtypes.int64)
        if not number.dtype.is_integer:
            raise TypeError(f"A summary's step must be an integer, but is {step!r}.")
        done = emit(writer._resource, number if number.dtype is dtypes.int64 else raw.Cast(number, dtypes.int64))
        with control_dependencies([done]):
            return convert_to_tensor(True) if state.graph is None else raw.Identity(True)

    condition = _condition()
    if state.graph is not None and hasattr(condition, "__tf_tensor__"):
        written = cond(condition, record, lambda: convert_to_tensor(False))
    else:
        written = record() if condition else convert_to_tensor(False)
    if (top := outermost(state.graph)) is not None and top is state.graph:
        top.add_to_collection(WRITES, written)
    return written


def write(tag: Any, tensor: Any, step: Any = None, metadata: Any = None, name: str | None = None) -> Tensor:
    """Writes any tensor, or what a function returns, and returns whether it was written."""
    described = metadata.SerializeToString() if hasattr(metadata, "SerializeToString") else metadata

    def emit(resource: Any, number: Any) -> Any:
        value = convert_to_tensor(tensor() if callable(tensor) else tensor)
        return raw.WriteSummary(resource, number, value, tag, b"" if described is None else described, name=name)

    return _record(emit, step)


def write_raw_pb(tensor: Any, step: Any = None, name: str | None = None) -> Tensor:
    """Writes serialized Summary messages, and returns whether they were written."""
    return _record(lambda resource, number: raw.WriteRawProtoSummary(resource, number, tensor, name=name), step)


def graph(graph_data: Any) -> bool:
    """Writes a Graph or a GraphDef, and returns whether it was written."""
    if state.graph is not None:
        raise ValueError("graph() cannot be invoked inside a graph context.")
    if not _condition():
        return False
    if not isinstance(graph_data, (Graph, graph_messages.GraphDef)):
        raise ValueError(f"Argument 'graph_data' is not tf.Graph or tf.compat.v1.GraphDef: {graph_data!r:.200}")
    message = graph_data.as_graph_def() if isinstance(graph_data, Graph) else graph_data
    raw.WriteGraphSummary(_defaults.writer._resource, 0, message.SerializeToString())
    return True


class _Trace:
    """What `trace_on` has started, besides the noting of graphs."""

    is_on = False
    stop_profiler: Callable[[], None] | None = None


def trace_on(graph: bool = True, profiler: bool = False, profiler_outdir: Any = None) -> None:
    """Starts noting the graphs of the tf.functions that are called, and profiling into `profiler_outdir`."""
    if state.graph is not None or _Trace.is_on:
        logging.getLogger("tensorflow").warning("A trace starts only in eager code, and when none is on.")
        return
    if profiler and profiler_outdir is None:
        logging.getLogger("tensorflow").warning("There is no profile unless trace_on is given `profiler_outdir`.")
    elif profiler:
        _Trace.stop_profiler = hooks.profiling(profiler_outdir)
    _Trace.is_on, ConcreteFunction._called = bool(graph or profiler), {} if graph else None


def trace_off() -> None:
    """Stops the trace. It drops the graphs that it noted, and writes the profile."""
    stop, _Trace.stop_profiler, _Trace.is_on, ConcreteFunction._called = _Trace.stop_profiler, None, False, None
    if stop is not None:
        with contextlib.suppress(errors.UnavailableError):  # The program has stopped the profiler itself.
            stop()


def trace_export(name: str, step: Any = None, profiler_outdir: Any = None) -> None:
    """Writes the graphs noted since `trace_on` and its profile, and stops the trace."""
    from headrace._src.protos.config import RunMetadata

    if state.graph is not None:
        logging.getLogger("tensorflow").warning("A trace can be exported only in eager code.")
        return
    if not _Trace.is_on:
        raise ValueError("Must enable trace before export through tf.summary.trace_on.")
    if profiler_outdir is not None and _Trace.stop_profiler is not None:
        logging.getLogger("tensorflow").warning("The profile goes to the `profiler_outdir` that trace_on was given.")
    if (called := ConcreteFunction._called) is not None:
        run = RunMetadata(function_graphs=[{"pre_optimization_graph": x.as_graph_def()} for x in called])
        metadata = messages.SummaryMetadata(plugin_data={"plugin_name": "graph_run_metadata_graph", "content": b"1"})
        with summary_scope(name) as (tag, _):
            write(tag, run.SerializeToString(), step, metadata)
    trace_off()
