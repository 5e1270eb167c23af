"""tf.distribute's default strategy: one replica, on the CPU."""

from __future__ import annotations

import contextlib
import enum
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace._src.base import nest
from headrace._src.core.conversion import Composite, convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.state import state


class ReduceOp(enum.Enum):
    """How the values of replicas are combined."""

    SUM = "SUM"
    MEAN = "MEAN"


def _reduce_op(value: Any) -> ReduceOp:
    return ReduceOp(value.upper() if isinstance(value, str) else value)


class DistributedValues:
    """A value for each of several replicas. The default strategy uses plain values instead."""


class DistributedDataset:
    """A dataset split among replicas. The default strategy uses the plain dataset instead."""


class DistributedIterator:
    """An iterator over a DistributedDataset."""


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


class _Mode(threading.local):
    cross_replica = False


_mode = _Mode()


def _call(cross_replica: bool, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
    outer, _mode.cross_replica = _mode.cross_replica, cross_replica
    try:
        return function(*args, **(kwargs or {}))
    finally:
        _mode.cross_replica = outer


class StrategyExtended:
    """What optimizers use to combine gradients and update variables."""

    experimental_require_static_shapes = False
    worker_devices = parameter_devices = ("/device:CPU:0",)

    def _in_multi_worker_mode(self) -> bool:
        return False

    def _use_merge_call(self) -> bool:
        return True

    def colocate_vars_with(self, colocate_with_variable: Any) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def variable_created_in_scope(self, v: Any) -> bool:
        return getattr(v, "_distribute_strategy", None) is None

    def value_container(self, value: Any) -> Any:
        return value

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        _reduce_op(reduce_op)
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
    """Runs functions on one replica. `tf.distribute.get_strategy()` returns the only instance."""

    num_replicas_in_sync = 1
    cluster_resolver = None

    def __init__(self, extended: StrategyExtended) -> None:
        self.extended = extended

    @contextlib.contextmanager
    def scope(self) -> Iterator[Strategy]:
        yield self

    def run(self, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Any = None, options: Any = None) -> Any:
        """Calls `fn` in the replica's context."""
        from headrace._src.tracing.autograph import inherited

        if not isinstance(args, (list, tuple)):
            raise ValueError(f"positional args must be a list or tuple, got {type(args)}")
        return _call(False, fn if state.graph is None else inherited(fn), args, kwargs)

    def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
        """Returns the replica's value, reduced along `axis` if there is one."""
        reduce = raw.Sum if _reduce_op(reduce_op) is ReduceOp.SUM else raw.Mean
        return value if axis is None else nest.map_structure(lambda x: reduce(x, axis), value)

    def gather(self, value: Any, axis: int) -> Any:
        return value

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        return (value,)

    unwrap = experimental_local_results

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        return dataset

    def distribute_datasets_from_function(self, dataset_fn: Callable[..., Any], options: Any = None) -> Any:
        return dataset_fn(InputContext())

    experimental_distribute_datasets_from_function = distribute_datasets_from_function

    def experimental_distribute_values_from_function(self, value_fn: Callable[..., Any]) -> Any:
        return value_fn(ValueContext())

    def __deepcopy__(self, memo: Any) -> Strategy:
        return self


class _Unbuilt(Strategy):
    """A strategy that cannot be made. Keras needs the class, to ask whether its strategy is one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"headrace does not have tf.distribute.{type(self).__name__}.")


class TPUStrategy(_Unbuilt):
    """Not available."""


class MultiWorkerMirroredStrategy(_Unbuilt):
    """Not available."""


class ReplicaContext:
    """What a function that runs on a replica can ask of the others, of which there are none."""

    num_replicas_in_sync = 1
    devices = StrategyExtended.worker_devices

    def __init__(self, strategy: Strategy, replica_id_in_sync_group: int) -> None:
        self.strategy, self.replica_id_in_sync_group = strategy, replica_id_in_sync_group

    def merge_call(self, merge_fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        """Calls `merge_fn(strategy, *args, **kwargs)` in the cross-replica context."""
        return _call(True, merge_fn, (self.strategy, *args), kwargs)

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        _reduce_op(reduce_op)
        return nest.map_structure(lambda x: x if x is None or isinstance(x, Composite) else convert_to_tensor(x), value)

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        return value


_strategy = Strategy(StrategyExtended())
_replica = ReplicaContext(_strategy, 0)


def get_strategy() -> Strategy:
    """Returns the default strategy."""
    return _strategy


def has_strategy() -> bool:
    """Whether a strategy other than the default is in use, which is never."""
    return False


def get_replica_context() -> ReplicaContext | None:
    """Returns the replica's context, or None inside `merge_call`."""
    return None if _mode.cross_replica else _replica


def in_cross_replica_context() -> bool:
    return _mode.cross_replica


def maybe_merge_call(fn: Callable[..., Any], strategy: Strategy, *args: Any, **kwargs: Any) -> Any:
    return _replica.merge_call(fn, args, kwargs)


def strategy_supports_no_merge_call() -> bool:
    return True
