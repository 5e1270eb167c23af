"""Runs a function once for each replica, and lets the replicas meet in `merge_call`.

Each replica has a thread, so that it can stop halfway. Only one thread runs at a time, always in the replicas'
order, so they can build one graph and a program does the same thing every time.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace._src.api import distribute
from headrace._src.api.devices import device
from headrace._src.api.distribute import ReduceOp, Standing, as_reduce_op, mode, standing
from headrace._src.base import dtypes, nest, source
from headrace._src.base.traceme import TraceMe
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.operation import Record
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import Tensor
from headrace._src.distribute.values import as_value, regroup, select
from headrace._src.ops.basic import identity_n
from headrace._src.tracing.recorder import recording
from headrace._src.tracing.scopes import name_scope

# The thread-local objects that follow a call into a replica, and from there into `merge_call`. Keras's hold the
# dtype that variables are cast to, among much else.
_FOLLOWING = (
    ("headrace._src.tracing.scopes", "_eager"),
    ("headrace._src.tracing.variable", "_creators"),
    ("headrace._src.api.summary.writing", "_defaults"),
    ("headrace._src.v1.variable_scopes", "_owner"),
    ("headrace._src.base.config", "this_thread"),
    ("keras.src.backend.common.global_state", "GLOBAL_STATE_TRACKER"),
    ("tf_keras.src.mixed_precision.autocast_variable", "_autocast_dtype"),
)
_GRAPH_FIELDS = ("scope", "control", "gradient_overrides", "device_name")  # Shared by the threads, so swapped.
Surroundings = list[tuple[Any, dict[str, Any]]]


def _surroundings() -> Surroundings:
    """Lists are copied, since they are stacks that each thread pushes on."""
    found = (getattr(sys.modules.get(module), name, None) for module, name in _FOLLOWING)
    return [
        (local, {name: list(x) if type(x) is list else x for name, x in vars(local).items()})
        for local in found
        if local is not None
    ]


@contextlib.contextmanager
def _surrounded(surroundings: Surroundings) -> Iterator[None]:
    outer = [(local, dict(vars(local))) for local, _ in surroundings]

    def adopt(chosen: Surroundings) -> None:
        for local, fields in chosen:
            local.__dict__.clear()
            local.__dict__.update(fields)

    adopt(surroundings)
    try:
        yield
    finally:
        adopt(outer)


@contextlib.contextmanager
def _keeping(graph: Any) -> Iterator[None]:
    """Puts back a graph's scopes after other threads have used it."""
    fields = {name: getattr(graph, name) for name in _GRAPH_FIELDS} if graph else {}
    try:
        yield
    finally:
        for name, value in fields.items():
            setattr(graph, name, value)


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    from headrace._src.tracing.autograph import inherited

    return function if state.graph is None else inherited(function)


class _Cancelled(BaseException):
    """Unwinds a replica that waits in `merge_call` for others that will never come."""


class ReplicaContext(distribute.ReplicaContext):
    """One replica of one call of `run`."""

    def __init__(self, strategy: Any, index: int, made: dict[str, list[Any]]) -> None:
        extended = strategy.extended
        self.strategy, self.num_replicas_in_sync = strategy, strategy.num_replicas_in_sync
        self.devices = (extended.worker_devices[index],)
        self._standing = Standing(strategy, index, extended._replica_ids[index])
        self._graph = state.graph
        self.batch_share: Any = None  # In one of Keras's steps, this replica's fraction of the rows.
        self.outer_tapes, self.linked = state.tapes, set[int]()
        self._made, self._counts = made, collections.Counter[str]()

    @property
    def replica_id_in_sync_group(self) -> Tensor:  # type: ignore[override]
        return convert_to_tensor(self._standing.replica, dtypes.int32, name="replica_id_in_sync_group")

    def share(self, name: str, create: Callable[[], Any]) -> Any:
        """The nth variable of a name that this replica makes is the nth that the others make."""
        made, count = self._made.setdefault(name, []), self._counts[name]
        self._counts[name] += 1
        if count == len(made):
            made.append(create())
        return made[count]

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        index = self._standing.index or 0
        outer, mode.replica_context = mode.replica_context, self
        prefix = name_scope(f"replica_{index}") if index and state.graph else contextlib.nullcontext()
        try:
            with standing(self._standing), device(self.strategy.extended._devices[index]), prefix:
                return function(*select(index, args), **select(index, kwargs))
        finally:
            mode.replica_context = outer

    def merge_call(self, merge_fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        """Waits for every replica, calls `merge_fn(strategy, *args, **kwargs)` once with their arguments grouped, and
        returns this replica's part of the result.
        """
        if distribute.get_replica_context() is not self:
            raise RuntimeError("`merge_call` must be called by the replica that this ReplicaContext belongs to.")
        return self._merge(converted(merge_fn), tuple(args), kwargs or {})

    def _merge(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A worker's only replica has nobody to wait for."""
        tapes = self.outer_tapes if state.graph is self._graph else ()
        with standing(Standing(self.strategy)), recording(*tapes):
            return select(0, function(self.strategy, *args, **kwargs))

    def _exchange(self, leaves: list[Any], merge: Callable[..., Any], gradient: Callable[..., Any]) -> list[Any]:
        """Merges the replicas' leaves. To this replica's own tapes, that is one op with this `gradient`."""
        mine = list(map(as_value, leaves))
        results = self.merge_call(merge, (mine,))
        places = [place for place, x in enumerate(mine) if isinstance(x, Tensor) and x.dtype in dtypes.INEXACT]
        tapes = [tape for tape in state.tapes if tape not in self.outer_tapes]
        if places and tapes:
            inputs, outputs = [mine[place] for place in places], [results[place] for place in places]
            record = Record(identity_n, inputs, outputs, {}, (len(inputs),))
            record.gradient = lambda _, *arriving: gradient(
                inputs, [raw.ZerosLike(y) if dy is None else raw.Identity(dy) for y, dy in zip(outputs, arriving)]
            )
            for tape in tapes:
                tape.record(record)
        return results

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        """Returns the sum or the mean of a nest over all replicas. Every replica must call it."""
        reduce_op = as_reduce_op(reduce_op)
        merge = lambda strategy, given: strategy.extended._all_reduce(reduce_op, given, options)
        gradient = lambda _, arriving: self.all_reduce(reduce_op, arriving, options)
        return nest.pack_sequence_as(value, self._exchange(nest.flatten(value), merge, gradient))

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """Returns a nest's tensors from all replicas, joined along `axis`. Every replica must call it."""

        def gradient(inputs: list[Any], arriving: list[Any]) -> list[Any]:
            sizes = self.all_gather([raw.Shape(x)[axis][None] for x in inputs], 0, options)
            totals = self.all_reduce(ReduceOp.SUM, arriving, options)
            count, own = self.num_replicas_in_sync, self._standing.replica
            return [raw.SplitV(total, size, axis, count)[own] for total, size in zip(totals, sizes)]

        merge = lambda strategy, given: strategy.extended._all_gather(given, axis, options)
        return nest.pack_sequence_as(value, self._exchange(nest.flatten(value), merge, gradient))


class _Threaded(ReplicaContext):
    """`request` holds what it waits in `merge_call` for. `reply` is for it to return from there."""

    def __init__(self, strategy: Any, index: int, made: dict[str, list[Any]], *call: Any) -> None:
        super().__init__(strategy, index, made)
        self.request: tuple[Any, ...] | None = None
        self.result = self.reply = None
        self.error: BaseException | None = None
        self.cancelled = self.running = False
        self._go, self._stopped = threading.Semaphore(0), threading.Semaphore(0)
        fields = {name: x.copy() if type(x) is dict else x for name, x in vars(state).items() if name != "quietly"}
        arguments = self._main, fields, _surroundings(), *call
        context = contextvars.copy_context()
        context.run(source.callers.set, source.capture())
        self._thread = threading.Thread(target=context.run, args=arguments, name=f"replica {index}", daemon=True)

    def _main(self, fields: dict[str, Any], surroundings: Surroundings, link: Any, *call: Any) -> None:
        try:
            vars(state).update(fields)
            with _surrounded(surroundings), TraceMe(self._thread.name, consumes=link):
                self.result = self.call(*call)
        except BaseException as error:
            self.error = error
        finally:
            self.request = None
            self._stopped.release()

    def advance(self) -> None:
        """Lets the replica run until it ends or calls `merge_call`."""
        with _keeping(self._graph):
            self.running = True
            self._thread.start() if self._thread.ident is None else self._go.release()
            self._stopped.acquire()
            self.running = False

    def cancel(self) -> None:
        self.cancelled = True
        if self.running:  # The caller was interrupted, and the replica may be on its way into `merge_call`.
            self._go.release()
        elif self.request is not None:
            self.advance()

    def _merge(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if state.graph is not self._graph:
            raise RuntimeError(
                "`merge_call` called while defining a new graph or a tf.function. Replicas cannot meet inside a "
                "branch, a loop or a tf.function that each of them traces, and they meet to apply gradients, in "
                "`all_reduce`, and to update a variable that has an aggregation. Move that call out, or put the "
                "control flow or the tf.function around `strategy.run`."
            )
        if not self.cancelled:
            self.request = function, args, kwargs, _surroundings(), self._graph and self._graph.scope
            with _keeping(self._graph), TraceMe("merge_call", kind="wait"):
                self._stopped.release()
                self._go.acquire()
        if self.cancelled:
            raise _Cancelled
        return self.reply


def call_for_each_replica(strategy: Any, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Returns the replicas' results, grouped. If one fails the others are unwound, and its error is raised here."""
    count, made = len(strategy.extended._devices), dict[str, list[Any]]()
    if count == 1:
        return ReplicaContext(strategy, 0, made).call(function, args, kwargs)
    with TraceMe("Strategy.run", kind="wait") as span:
        replicas = [_Threaded(strategy, index, made, span.produce(), function, args, kwargs) for index in range(count)]
        try:
            while True:
                for replica in replicas:
                    replica.advance()
                    if replica.error is not None:
                        raise replica.error
                requests = [replica.request for replica in replicas if replica.request is not None]
                if not requests:
                    return regroup([replica.result for replica in replicas])
                if len(requests) < count:
                    raise RuntimeError(
                        "Some replicas made a different number of replica_context().merge_call() calls: replicas "
                        f"{[index for index, x in enumerate(replicas) if x.request]} wait for others that have ended."
                    )
                merged = _merge(strategy, requests)
                for index, replica in enumerate(replicas):
                    replica.reply = select(index, merged)
        finally:
            for replica in replicas:
                replica.cancel()


def _merge(strategy: Any, requests: list[tuple[Any, ...]]) -> Any:
    functions, args, kwargs, (surroundings, *_), (scope, *_) = zip(*requests)
    if len({getattr(function, "__qualname__", None) for function in functions}) > 1:
        raise RuntimeError(f"The replicas called `merge_call` with different functions: {list(functions)}.")
    with _surrounded(surroundings), _keeping(state.graph):
        if state.graph is not None:
            state.graph.scope = scope
        return functions[0](strategy, *regroup(args), **regroup(kwargs))
