"""Which strategy and replica the running code is in, and the default strategy. The others are in distribute/."""

from __future__ import annotations

import contextlib
import enum
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from headrace._src.base import nest
from headrace._src.core.conversion import Composite, convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.state import state


class ReduceOp(enum.Enum):
    """How the values of replicas are combined."""

    SUM = "SUM"
    MEAN = "MEAN"


def as_reduce_op(value: Any) -> ReduceOp:
    return ReduceOp(value.upper() if isinstance(value, str) else value)


class DistributedValues:
    """A value for each of several replicas. The default strategy uses plain values instead."""


class InputContext:
    """Tells a function that makes a dataset which share of the input is its own."""

    def __init__(self, num_input_pipelines: int = 1, input_pipeline_id: int = 0, num_replicas_in_sync: int = 1) -> None:
        self.num_input_pipelines, self.input_pipeline_id = num_input_pipelines, input_pipeline_id
        self.num_replicas_in_sync = num_replicas_in_sync

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        if global_batch_size % self.num_replicas_in_sync:
            raise ValueError(
                f"The `global_batch_size` {global_batch_size} is not divisible by `num_replicas_in_sync` "
                f"{self.num_replicas_in_sync}"
            )
        return global_batch_size // self.num_replicas_in_sync


class ValueContext:
    """Tells a function that makes a value which replica it is for."""

    def __init__(self, replica_id_in_sync_group: int = 0, num_replicas_in_sync: int = 1) -> None:
        self.replica_id_in_sync_group, self.num_replicas_in_sync = replica_id_in_sync_group, num_replicas_in_sync


class Standing(NamedTuple):
    """A value of `state.distribution`.

    `index` picks one copy of each distributed variable: in a replica, and in `extended.update`. `replica` is the
    replica's number among those of all workers, and None in a cross-replica context.
    """

    strategy: Any
    index: int | None = None  # type: ignore[assignment]
    replica: int | None = None


SAVING = Standing(None, 0)  # A saved model has no strategy, and only the first copy of each variable.


@contextlib.contextmanager
def standing(where: Standing | None) -> Iterator[None]:
    outer, state.distribution = state.distribution, where
    try:
        yield
    finally:
        state.distribution = outer


class NotSavable(NotImplementedError):
    """A function that is being traced for a saved model has called `Strategy.run`."""


class _Mode(threading.local):
    cross_replica = False  # For the default strategy.
    replica_context: Any = None  # For the others.


mode = _Mode()


def _call(cross_replica: bool, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
    outer, mode.cross_replica = mode.cross_replica, cross_replica
    try:
        return function(*args, **(kwargs or {}))
    finally:
        mode.cross_replica = outer


class StrategyExtended:
    """What optimizers use to combine gradients and update variables."""

    experimental_require_static_shapes = False
    worker_devices: tuple[str, ...] = ("/device:CPU:0",)
    parameter_devices = worker_devices
    _cluster: Any = None

    def _in_multi_worker_mode(self) -> bool:
        return self._cluster is not None

    def _use_merge_call(self) -> bool:
        return True

    def colocate_vars_with(self, colocate_with_variable: Any) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def variable_created_in_scope(self, v: Any) -> bool:
        return getattr(v, "_distribute_strategy", None) is None

    def value_container(self, value: Any) -> Any:
        return value

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        as_reduce_op(reduce_op)
        return value

    def batch_reduce_to(self, reduce_op: Any, value_destination_pairs: Any, options: Any = None) -> list[Any]:
        return [self.reduce_to(reduce_op, *pair) for pair in value_destination_pairs]

    def call_for_each_replica(self, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return _call(False, fn, args, kwargs)

    def update(
        self, var: Any, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Any = None, group: bool = True
    ) -> Any:
        """Calls `fn(var, *args, **kwargs)`. Without `group`, each result is a tuple of one, for the one replica."""
        result = _call(True, fn, (var, *args), kwargs)
        return result if group else nest.map_structure(lambda value: (value,), result)


class Strategy:
    """The base of all strategies. As it is, it is the default one, which runs functions on one replica."""

    num_replicas_in_sync = 1
    cluster_resolver: Any = None
    _in_use = False  # Whether the process has made any other.

    def __init__(self, extended: Any) -> None:
        self.extended = extended

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Returns a context in which this strategy is current, so new variables belong to it."""
        return contextlib.nullcontext(self)

    def run(self, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Any = None, options: Any = None) -> Any:
        """Calls `fn` in the replica's context."""
        from headrace._src.tracing.autograph import inherited

        if not isinstance(args, (list, tuple)):
            raise ValueError(f"positional args must be a list or tuple, got {type(args)}")
        return _call(False, fn if state.graph is None else inherited(fn), args, kwargs)

    def reduce(self, reduce_op: Any, value: Any, axis: int | None = None) -> Any:
        """Returns the replica's value, reduced along `axis` if there is one."""
        reduce = raw.Sum if as_reduce_op(reduce_op) is ReduceOp.SUM else raw.Mean
        return value if axis is None else nest.map_structure(lambda x: reduce(x, axis), value)

    def gather(self, value: Any, axis: int) -> Any:
        """Joins the replicas' values along `axis`."""
        return value

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """A tuple with the value of each replica on this worker."""
        return (value,)

    def unwrap(self, value: Any) -> tuple[Any, ...]:
        return self.experimental_local_results(value)

    def colocate_vars_with(self, colocate_with_variable: Any) -> contextlib.AbstractContextManager[None]:
        return self.extended.colocate_vars_with(colocate_with_variable)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """Shares each batch of a dataset among the replicas."""
        return dataset

    def distribute_datasets_from_function(self, dataset_fn: Callable[..., Any], options: Any = None) -> Any:
        """Makes a dataset on each worker, whose batches are already those of one replica."""
        return dataset_fn(InputContext())

    def experimental_distribute_datasets_from_function(self, dataset_fn: Any, options: Any = None) -> Any:
        return self.distribute_datasets_from_function(dataset_fn, options)

    def experimental_distribute_values_from_function(self, value_fn: Callable[..., Any]) -> Any:
        """Calls a function once for each replica, and groups the results."""
        return value_fn(ValueContext())

    def __deepcopy__(self, memo: Any) -> Strategy:
        return self


class ReplicaContext:
    """What a function that runs on a replica can ask of the others. Under the default strategy there are none."""

    num_replicas_in_sync = 1
    devices = StrategyExtended.worker_devices

    def __init__(self, strategy: Strategy, replica_id_in_sync_group: Any) -> None:
        self.strategy, self.replica_id_in_sync_group = strategy, replica_id_in_sync_group

    def merge_call(self, merge_fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        """Calls `merge_fn(strategy, *args, **kwargs)` in the cross-replica context."""
        return _call(True, merge_fn, (self.strategy, *args), kwargs)

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        as_reduce_op(reduce_op)
        return nest.map_structure(lambda x: x if x is None or isinstance(x, Composite) else convert_to_tensor(x), value)

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        return value


_strategy = Strategy(StrategyExtended())
_replica = ReplicaContext(_strategy, 0)


def get_strategy() -> Any:
    """Returns the strategy whose scope this is in, or else the default one."""
    return state.distribution and state.distribution.strategy or _strategy


def has_strategy() -> bool:
    """Whether a strategy other than the default is in use."""
    return get_strategy() is not _strategy


def get_replica_context() -> Any:
    """Returns the replica's context, or None in a cross-replica context."""
    if has_strategy():
        return None if state.distribution.replica is None else mode.replica_context
    return None if mode.cross_replica else _replica


def in_cross_replica_context() -> bool:
    """Whether this code acts for all replicas: in a strategy's scope but outside `run`, or inside `merge_call`."""
    return get_replica_context() is None


def replicas_for(function: str) -> int:
    """The number of replicas, for a function that only a replica may call."""
    if has_strategy() and in_cross_replica_context():
        raise RuntimeError(
            f"You are calling `{function}` in cross replica context, while it was expected to be called in replica "
            "context. Call it from the function that you give to `strategy.run`."
        )
    return get_strategy().num_replicas_in_sync


def maybe_merge_call(fn: Callable[..., Any], strategy: Strategy, *args: Any, **kwargs: Any) -> Any:
    context = get_replica_context()
    return fn(get_strategy(), *args, **kwargs) if context is None else context.merge_call(fn, args, kwargs)


def strategy_supports_no_merge_call() -> bool:
    return not has_strategy()


def cluster_of(variables: Iterable[Any]) -> Any:
    """The workers across which any of the variables is mirrored, or None."""
    strategies = (getattr(variable, "_distribute_strategy", None) for variable in variables)
    return next(filter(None, (strategy and strategy.extended._cluster for strategy in strategies)), None)


def chiefs_turn(cluster: Any) -> contextlib.AbstractContextManager[bool]:
    """A block that gives whether this process should write files that belong to the whole cluster, if there is one."""
    return contextlib.nullcontext(True) if cluster is None else cluster.chiefs_turn()
