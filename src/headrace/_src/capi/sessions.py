"""Sessions: whole and partial runs, saved models, and the older sessions that take names."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from headrace._src.base import deadlines, dtypes, errors, files
from headrace._src.base.tensor_shape import TensorShape, compatible
from headrace._src.capi import importing, memory
from headrace._src.capi.calls import export
from headrace._src.capi.devices import Devices, Options
from headrace._src.capi.graph import Graph, Mirror, Operation, Port
from headrace._src.capi.memory import Object, Pointer, native
from headrace._src.core.conversion import to_array
from headrace._src.core.graph import building
from headrace._src.formats.graphs.importer import refuse_writes
from headrace._src.formats.saved_model import folder
from headrace._src.protos import config, graph as messages
from headrace._src.runtime.session import Resources, needed_ops

_MAX_REQUESTS = 4096
_partial_runs: dict[str, _PartialRun] = {}
_serial = itertools.count()


class _Request:
    """Feeds, fetches and targets, as the mirror's tensors and ops."""

    def __init__(
        self, mirror: Mirror, feeds: Sequence[Port], fetches: Sequence[Port], targets: Sequence[Operation]
    ) -> None:
        if len(set(feeds)) < len(feeds):
            raise ValueError(f"Endpoint {max(feeds, key=feeds.count)} fed more than once.")
        self.feeds, self.fetches = list(map(mirror.tensor, feeds)), list(map(mirror.tensor, fetches))
        if variables := [x.name for x in self.feeds if getattr(mirror.notes.get(id(x)), "stale", False)]:
            raise NotImplementedError(f"headrace cannot feed the reference variable {variables[0]}. Assign to it.")
        self.targets = [op for target in targets for op in mirror.done.get(target.name, ())]
        if any(op.graph is not mirror.fetched for op in self.targets):
            raise ValueError("A target is inside a loop or a branch.")


def _fed(tensor: Any, value: tuple[Any, dtypes.DType]) -> Any:
    array, dtype = value
    if dtype is not tensor.dtype:
        raise ValueError(f"The value fed for {tensor.name} is {dtype.name}, but must be {tensor.dtype.name}.")
    if array.shape != tensor._dims and not compatible(array.shape, tensor._dims):
        shapes = list(array.shape), TensorShape(tensor._dims)
        raise ValueError(f"The value fed for {tensor.name} has shape {shapes[0]}, but must have {shapes[1]}.")
    return array


class Session(Object):
    def __init__(self, graph: Graph, options: Options) -> None:
        if options.target:
            raise NotImplementedError(f"A session runs in this process only, but its target is {options.target!r}.")
        self.graph, self.devices, self.resources, self.closed = graph, Devices.of(options), Resources(), False
        self._config = config.ConfigProto(operation_timeout_in_ms=options.config.operation_timeout_in_ms)
        self._mirrors: list[Mirror] = []  # Kept, since `resources` knows their tensors by address.
        self._parts: dict[Any, Any] = {}
        with graph.lock:
            graph.users += 1

    def close(self) -> None:
        self.closed, self._parts = True, {}
        self.resources.release()

    def release(self) -> None:
        super().release()
        self.close()
        self.graph.leave()

    def timed(self, run_options: Any = None) -> AbstractContextManager[None]:
        """Applies the timeout of a RunOptions, or else the session's own."""
        milliseconds = deadlines.timeout_of(run_options, self._config)
        return deadlines.within(milliseconds) if milliseconds else nullcontext()

    def request(self, feeds: Sequence[Port], fetches: Sequence[Port], targets: Sequence[Operation]) -> _Request:
        if self.closed:
            raise errors.CancelledError.of("Session has been closed.")
        with self.graph.lock:
            if self.graph.mirror not in self._mirrors:
                self._mirrors.append(self.graph.mirror)
            return _Request(self.graph.mirror, feeds, fetches, targets)

    def run(
        self, feeds: Sequence[Port], values: Sequence[Any], fetches: Sequence[Port], targets: Sequence[Operation]
    ) -> list[Any]:
        """Takes and returns pairs of an array and its dtype."""
        key = self.graph.changes, tuple(feeds), tuple(fetches), tuple(targets)
        if (found := self._parts.get(key)) is None:
            with self.graph.lock:
                request = self.request(feeds, fetches, targets)
                if not fetches and not targets:
                    raise ValueError("Must specify at least one target to fetch or execute.")
                if len(self._parts) >= _MAX_REQUESTS:
                    self._parts.clear()
                found = self._parts[key] = request, self.resources.part(request.feeds, request.fetches, request.targets)
        request, part = found
        with building(None):
            arrays = part.executor(list(map(_fed, request.feeds, values)))
        return [(arrays[part.places[id(y)]], y.dtype) for y in request.fetches]

    def ports(self, given: Pointer, count: int) -> list[Port]:
        """Reads TF_Outputs, or the names that the older sessions take."""
        if given.kind == "TF_Output":
            return [Port.of(pair, self.graph) for pair in given.read(count)]
        return list(map(self.graph.port, given.texts(count)))

    def operations(self, given: Pointer, count: int) -> list[Operation]:
        if given.kind == "char*":
            return list(map(self.graph.operation, given.texts(count)))
        return list(map(self.graph.own, given.objects(Operation, count)))


class _PartialRun:
    """Interprets a request piece by piece. Each op runs once, and every value is kept until the end."""

    def __init__(self, resources: Resources, request: _Request | None = None) -> None:
        self.resources, self.request, self.lock = resources, request, threading.Lock()
        self.values: dict[int, Any] = {}
        self.fed: list[Any] = []
        self.done: set[Any] = set()
        self.fetched: set[int] = set()

    def compute(self, fetches: Sequence[Any], targets: Sequence[Any]) -> list[Any]:
        ops = [op for op in needed_ops(self.fed, fetches, targets) if op not in self.done]
        coming = {id(x) for x in self.request.feeds} - self.values.keys() if self.request else ()
        for x in (*fetches, *(x for op in ops for x in op.inputs)):
            if id(x) in coming or x.op.type == "Placeholder" and id(x) not in self.values:
                raise ValueError(f"The fetches cannot be computed from the feeds so far: {x.name} has not been fed.")
        with building(None):
            for op in ops:
                results = self.resources.compute(op, [self.values[id(x)] for x in op.inputs])
                for y, result in zip(op.outputs, results):
                    self.values.setdefault(id(y), result)
                self.done.add(op)
        return [(self.values[id(y)], y.dtype) for y in fetches]

    def step(self, piece: _Request, values: Sequence[Any]) -> list[Any]:
        whole: Any = self.request
        for kind, verb, tensors, planned, past in (
            ("feed", "fed", piece.feeds, whole.feeds, set(map(id, self.fed))),
            ("fetch", "fetched", piece.fetches, whole.fetches, self.fetched),
        ):
            for x in tensors:
                if not any(x is each for each in planned):
                    raise ValueError(f"The {kind} {x.name} was not specified in partial_run_setup.")
                if id(x) in past:
                    raise ValueError(f"The {kind} {x.name} has already been {verb}.")
        self.values.update(zip(map(id, piece.feeds), list(map(_fed, piece.feeds, values))))
        self.fed += piece.feeds
        fetched = self.fetched | set(map(id, piece.fetches))
        is_last = len(self.fed) == len(whole.feeds) and fetched == set(map(id, whole.fetches))
        results = self.compute(piece.fetches, whole.targets if is_last else piece.targets)
        self.fetched = fetched
        return results


def constant_value(tensor: Any) -> Any:
    """The array of a mirror's tensor, or None if it depends on a feed or on state."""
    ops = needed_ops((), [tensor], ())
    if any(op.type.startswith("Placeholder") or op.has_effects for op in ops) or not tensor.dtype.is_numpy_compatible:
        return None
    return _PartialRun(Resources()).compute([tensor], ())[0][0]


def _run_options(buffer: Pointer) -> Any:
    return config.RunOptions.FromString(buffer.contents()) if buffer else None


def _give(results: Sequence[Any], tensors: Pointer) -> None:
    for _, dtype in results:
        memory.data_type(int(dtype))
    tensors.write([memory.new_tensor(*result) for result in results])


@export("TF_NewSession")
def new_session(graph: Graph, options: Options) -> Session:
    return Session(graph, options)


@export("TF_NewDeprecatedSession")
def new_older_session(options: Options) -> Session:
    return Session(Graph(), options)


@export("TF_ExtendGraph")
def extend_graph(session: Session, proto: Pointer, length: int) -> None:
    graph_def = messages.GraphDef.FromString(proto.bytes(length))
    with session.graph.lock:
        session.graph.library.add(graph_def.library)
        session.graph.add(graph_def.node)


@export("TF_Reset")
def reset(options: Options) -> None:
    """Sessions share nothing with each other here, so there is no container to clear."""
    Session(Graph(), options).release()


@export("TF_ExtendSession")
def extend_session(session: Session) -> None:
    session.request((), (), ())


@export("TF_CloseSession", "TF_CloseDeprecatedSession")
def close_session(session: Session) -> None:
    session.close()


@export("TF_DeleteSession", "TF_DeleteDeprecatedSession")
def delete_session(session: Session | None) -> None:
    if session:
        session.release()


@export("TF_SessionListDevices", "TF_DeprecatedSessionListDevices")
def list_devices(session: Session) -> Devices:
    return Devices(len(session.devices.names))


@export("TF_SessionRun", "TF_Run")
def run(
    session: Session, options: Pointer, feeds: Pointer, values: Pointer, feed_count: int, fetches: Pointer,
    results: Pointer, fetch_count: int, targets: Pointer, target_count: int, metadata: Pointer,
) -> None:  # fmt: skip
    given = list(map(memory.read_tensor, values.read(feed_count)))
    results.put(bytes(8 * max(fetch_count, 0)))
    run_options = _run_options(options)
    if metadata:
        metadata.fill(config.RunMetadata())
    wanted = session.ports(fetches, fetch_count), session.operations(targets, target_count)
    with session.timed(run_options):
        _give(session.run(session.ports(feeds, feed_count), given, *wanted), results)


@export("TF_SessionPRunSetup", "TF_PRunSetup")
def start_partial_run(
    session: Session, feeds: Pointer, feed_count: int, fetches: Pointer, fetch_count: int, targets: Pointer,
    target_count: int, handle: Pointer,
) -> None:  # fmt: skip
    handle.write([None])
    wanted = session.ports(fetches, fetch_count), session.operations(targets, target_count)
    request, name = session.request(session.ports(feeds, feed_count), *wanted), f"partial run {next(_serial)}"
    _partial_runs[name] = _PartialRun(session.resources, request)
    handle.write([native.strdup(name.encode())])


@export("TF_SessionPRun", "TF_PRun")
def continue_partial_run(
    session: Session, handle: str, feeds: Pointer, values: Pointer, feed_count: int, fetches: Pointer,
    results: Pointer, fetch_count: int, targets: Pointer, target_count: int,
) -> None:  # fmt: skip
    given = list(map(memory.read_tensor, values.read(feed_count)))
    results.put(bytes(8 * max(fetch_count, 0)))
    partial = _partial_runs.get(handle)
    if partial is None or partial.resources is not session.resources:
        raise ValueError(f"This session has no partial run {handle!r}. TF_SessionPRunSetup starts one.")
    wanted = session.ports(fetches, fetch_count), session.operations(targets, target_count)
    piece = session.request(session.ports(feeds, feed_count), *wanted)
    with partial.lock, session.timed():
        _give(partial.step(piece, given), results)


@export("TF_DeletePRunHandle")
def end_partial_run(handle: int) -> None:
    if handle and (name := memory.text_at(handle, "handle")) in _partial_runs:
        del _partial_runs[name]
        native.free(handle)


def _stored(path: str, tags: list[str]) -> folder.Stored:
    if not folder.contains_saved_model(path):
        raise errors.NotFoundError.of(f"Could not find SavedModel files in {path}: it has no saved_model.pb or .pbtxt.")
    try:
        return folder.Stored(path, tags)
    except RuntimeError as error:
        raise errors.NotFoundError.of(str(error)) from None
    except OSError as error:
        raise errors.DataLossError.of(str(error)) from None


def _start(session: Session, stored: folder.Stored) -> None:
    """Restores the variables, and runs the op that fills the tables."""
    graph, saver, prefix = session.graph, stored.meta_graph.saver_def, folder.variables_path(stored.folder)
    steps = [(name, stored.assets()) for name in stored.init_op()]
    if saver.restore_op_name and files.isdir(os.path.dirname(prefix)):
        steps.insert(0, (saver.restore_op_name, {**stored.assets(), saver.filename_tensor_name: prefix}))
    for name, paths in steps:
        feeds, targets = list(map(graph.port, paths)), [graph.operation(name.partition(":")[0])]
        request = session.request(feeds, (), targets)
        refuse_writes(needed_ops(request.feeds, (), request.targets))
        session.run(feeds, [to_array(os.fsencode(path), dtypes.string) for path in paths.values()], (), targets)


@export("TF_LoadSessionFromSavedModel")
def load_saved_model(
    options: Options, run_options: Pointer, path: str, tags: Pointer, count: int, graph: Graph, meta_graph: Pointer
) -> Session:
    parsed_options = _run_options(run_options)
    stored = _stored(path, tags.texts(count))
    serialized = stored.meta_graph.SerializeToString() if meta_graph else b""
    loose = importing.Options()
    loose.checks_colocation = False
    with graph.lock:
        graph.library.op_defs.update({op.name: op for op in stored.meta_graph.meta_info_def.stripped_op_list.op})
        graph.library.traces = stored.traces
        importing.import_graph(graph, stored.meta_graph.graph_def, loose, lenient=True)
    session = Session(graph, options)
    try:
        with session.timed(parsed_options):
            _start(session, stored)
        if meta_graph:
            meta_graph.fill(serialized)
    except Exception:
        session.release()
        raise
    return session
