"""TensorFlow 1's summaries: ops that give serialized messages, and the writer that the user hands those to."""

from __future__ import annotations

import os
import re
import threading
from typing import Any

from headrace._src.api.session import get_default_session
from headrace._src.api.summary.writing import INITIALIZERS, WRITES
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import Graph, default_graph
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.protos import summary as messages
from headrace._src.storage.events import EventFile
from headrace._src.v1.graphs import GraphKeys, name_scope


def _summary(op: str, name: str, collections: Any, family: str | None, *inputs: Any, **attrs: Any) -> Any:
    """The tag is the op's own unique name."""
    name = re.sub(r"[^-/\w.]", "_", name).lstrip("/")
    with name_scope(f"{family}/{name}" if family else name) as scope:
        result = getattr(raw, op)((f"{family}/" if family else "") + scope.rstrip("/"), *inputs, **attrs, name=scope)
    if state.graph is not None:
        state.graph.add_to_collections([GraphKeys.SUMMARIES] if collections is None else collections, result)
    return result


def scalar(name: str, tensor: Any, collections: Any = None, family: str | None = None) -> Any:
    """A summary of one number."""
    return _summary("ScalarSummary", name, collections, family, tensor)


def histogram(name: str, values: Any, collections: Any = None, family: str | None = None) -> Any:
    """A summary of how `values` are distributed."""
    return _summary("HistogramSummary", name, collections, family, values)


def image(name: str, tensor: Any, max_outputs: int = 3, collections: Any = None, family: str | None = None) -> Any:
    """A summary of the first images of a batch."""
    return _summary("ImageSummary", name, collections, family, tensor, max_images=max_outputs)


def audio(
    name: str, tensor: Any, sample_rate: Any, max_outputs: int = 3, collections: Any = None, family: str | None = None
) -> Any:
    """A summary of the first clips of a batch."""
    return _summary("AudioSummaryV2", name, collections, family, tensor, sample_rate, max_outputs=max_outputs)


def tensor_summary(
    name: str, tensor: Any, summary_description: str | None = None, collections: Any = None,
    summary_metadata: Any = None, family: str | None = None, display_name: str | None = None,
) -> Any:  # fmt: skip
    """A summary of any tensor."""
    described = messages.SummaryMetadata()
    described.CopyFrom(summary_metadata or described)
    described.MergeFrom(messages.SummaryMetadata(summary_description=summary_description, display_name=display_name))
    return _summary("TensorSummaryV2", name, collections, family, tensor, described.SerializeToString())


def text(name: str, tensor: Any, collections: Any = None) -> Any:
    """A summary of strings."""
    described = messages.SummaryMetadata(plugin_data={"plugin_name": "text"})
    return tensor_summary(name, convert_to_tensor(tensor, dtypes.string), None, collections, described)


def merge(inputs: Any, collections: Any = None, name: str | None = None) -> Any:
    """One summary that holds the values of several."""
    if state.graph is None:
        raise RuntimeError("Merging tf.summary.* ops is not compatible with eager execution.")
    merged = raw.MergeSummary(inputs, name=name)
    state.graph.add_to_collections(collections or (), merged)
    return merged


def merge_all(key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None) -> Any:
    """Merges the summaries of a collection, or returns None if there are none."""
    found = default_graph().get_collection(key, scope)
    return merge(found, name=name) if found or state.graph is None else None


def all_v2_summary_ops() -> list[Any] | None:
    """The default graph's calls of today's `tf.summary` functions, or None in eager code."""
    return None if state.graph is None else state.graph.get_collection(WRITES)


def initialize(graph: Any = None, session: Any = None) -> None:
    """Opens, in a session, the files of the writers made by `tf.summary.create_file_writer`."""
    if state.graph is None:
        return
    if graph is not None:
        raise NotImplementedError("`graph` is not supported: write it with tf.compat.v1.summary.FileWriter.")
    if (session := session or get_default_session()) is None:
        raise ValueError("Argument `session=None` and no default session exists.")
    session.run(state.graph.get_collection(INITIALIZERS))


class FileWriter:
    """Writes events to a new file in `logdir`. Each reaches the file at once."""

    def __init__(
        self, logdir: Any, graph: Any = None, max_queue: int = 10, flush_secs: float = 120, graph_def: Any = None,
        filename_suffix: str | None = None, session: Any = None,
    ) -> None:  # fmt: skip
        self._logdir, self._suffix = os.fspath(logdir), filename_suffix or ""
        self._file: EventFile | None = None
        self.reopen()
        if graph or graph_def:
            self.add_graph(graph, graph_def=graph_def)

    def get_logdir(self) -> str:
        return self._logdir

    def add_event(self, event: Any) -> None:
        """Writes an Event. One that comes after `close` goes into a new file."""
        self.reopen()
        self._file.add(event)  # type: ignore[union-attr]

    def _add(self, step: Any, **fields: Any) -> None:
        self.add_event(messages.Event(step=int(step or 0), **fields))

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """Writes a Summary, or the bytes that a session gave for a summary op."""
        self._add(global_step, summary=messages.Summary.FromString(summary) if isinstance(summary, bytes) else summary)

    def add_graph(self, graph: Any, global_step: Any = None, graph_def: Any = None) -> None:
        graph = graph or graph_def
        self._add(
            global_step, graph_def=(graph.as_graph_def() if isinstance(graph, Graph) else graph).SerializeToString()
        )  # type: ignore[attr-defined]

    def add_meta_graph(self, meta_graph_def: Any, global_step: Any = None) -> None:
        self._add(global_step, meta_graph_def=meta_graph_def.SerializeToString())

    def add_run_metadata(self, run_metadata: Any, tag: str, global_step: Any = None) -> None:
        self._add(global_step, tagged_run_metadata={"tag": tag, "run_metadata": run_metadata.SerializeToString()})

    def add_session_log(self, session_log: Any, global_step: Any = None) -> None:
        self._add(global_step, session_log=session_log)

    def flush(self) -> None:
        """Nothing is ever held back."""

    def reopen(self) -> None:
        self._file = self._file or EventFile(self._logdir, self._suffix)

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def __enter__(self) -> FileWriter:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()


_writers: dict[Any, FileWriter] = {}
_opening = threading.Lock()


class FileWriterCache:
    """One FileWriter for each folder."""

    @staticmethod
    def get(logdir: Any) -> FileWriter:
        with _opening:
            return _writers.get(logdir) or _writers.setdefault(logdir, FileWriter(logdir, default_graph()))

    @staticmethod
    def clear() -> None:
        with _opening:
            while _writers:
                _writers.popitem()[1].close()
