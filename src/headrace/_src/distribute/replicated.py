"""What every strategy but the default does: it runs replicas on some devices of this worker, and maybe of others."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any

from headrace._src.api.devices import device
from headrace._src.api.distribute import (
    SAVING,
    InputContext,
    NotSavable,
    ReduceOp,
    Standing,
    Strategy,
    StrategyExtended,
    ValueContext,
    as_reduce_op,
    get_replica_context,
    get_strategy,
    has_strategy,
    standing,
)
from headrace._src.base import dtypes, nest
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import outermost
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.distribute import datasets, keras, variables
from headrace._src.distribute.reduction import CrossDeviceOps
from headrace._src.distribute.replicas import call_for_each_replica, converted
from headrace._src.distribute.values import Mirrored, Parts, PerReplica, is_split, regroup, select
from headrace._src.tracing import variable as plain
from headrace._src.tracing.function import PolymorphicFunction, functions_run_eagerly
from headrace._src.tracing.variable import VariableAggregation, VariableSynchronization


class _Scope:
    """Unlike a generator's, its exit never runs because it was dropped, so a program may enter it for good."""

    def __init__(self, strategy: Replicated) -> None:
        self._strategy = strategy
        self._outer: list[tuple[Any, Any, Any]] = []

    def __enter__(self) -> Replicated:
        strategy, creators = self._strategy, plain._creators.stack
        if has_strategy() and get_strategy() is not strategy:
            raise RuntimeError(f"Mixing different tf.distribute.Strategy objects: {get_strategy()} is not {strategy}")
        keras.adapt()
        placed = None if has_strategy() else strategy.extended._default_device
        self._outer.append((state.distribution, creators, device(placed) if placed else contextlib.nullcontext()))
        self._outer[-1][2].__enter__()
        if state.distribution is None:
            state.distribution = Standing(strategy)
            plain._creators.stack = (*creators, strategy.extended._create_variable)
        return strategy

    def __exit__(self, *error: Any) -> None:
        state.distribution, plain._creators.stack, placement = self._outer.pop()
        placement.__exit__(None, None, None)
        keras.adapt()  # `tf.keras` is imported at its first use, which is often inside the scope.


def _traced_body(function: PolymorphicFunction) -> Callable[..., Any]:
    """What a tf.function traces. Replicas that trace it straight into one graph can meet inside it."""
    from headrace._src.tracing.autograph import convert, converting, options_for

    def body(*args: Any, **kwargs: Any) -> Any:
        signature = function._signature
        if function._constraint is not None:
            args, kwargs = signature.unbind(function._constraint.cast(signature.bind(args, kwargs), {}))
        options, python = options_for(function._autograph_features), function.python_function
        with converting(options if function._autograph else None):
            result = (convert(python, options, requested=True) if function._autograph else python)(*args, **kwargs)
        return nest.map_structure(
            lambda x: raw.Identity(x) if hasattr(x, "__array__") or type(x) in (bool, int, float) else x, result
        )

    return body


class ReplicatedExtended(StrategyExtended):
    """`devices` are this worker's. `cluster` links it to the others, if there are any."""

    _default_device: str | None = None
    _mirrors = True
    should_checkpoint: bool  # Only MultiWorkerMirroredStrategy has these two, which are true on the first worker.
    should_save_summary: bool

    def __init__(self, strategy: Replicated, devices: Sequence[str], ops: CrossDeviceOps, cluster: Any = None) -> None:
        self._strategy, self._cross_device_ops, self._cluster = strategy, ops, cluster
        self.worker_devices = self.parameter_devices = self._devices = self._variable_devices = tuple(devices)
        self._worker: int = 0 if cluster is None else cluster.index
        self._workers: int = 1 if cluster is None else cluster.size
        self._replica_ids = range(self._worker * len(devices), (self._worker + 1) * len(devices))

    def _create_variable(self, next_creator: Callable[..., Any], **options: Any) -> Any:
        if get_strategy() is not self._strategy:
            return next_creator(**options)
        if outermost(state.graph) is not None:
            raise NotImplementedError(f"{type(self._strategy).__name__} cannot make variables in a session's graph.")

        def create() -> Any:
            with device(self._variable_devices[0]):
                return self._adopt(next_creator(**options))

        context = get_replica_context()
        return create() if context is None else context.share(re.sub(r"_\d+\b", "", options["name"] or ""), create)

    def _adopt(self, variable: Any) -> Any:
        """Returns the strategy's form of a new variable."""
        if not self._mirrors:
            variable._distribute_strategy = self._strategy
            return variable
        if variable.synchronization is VariableSynchronization.NONE:
            raise ValueError(f"A strategy does not support the `NONE` synchronization of the variable {variable.name}.")
        if variable.aggregation is VariableAggregation.MEAN and variable.dtype not in dtypes.INEXACT:
            raise ValueError(
                f"The aggregation MEAN needs a floating dtype, but {variable.name} is {variable.dtype.name}."
            )
        return variables.distribute(self._strategy, variable)

    def _require_all(self, method: str) -> None:
        if has_strategy() and get_replica_context() is not None:
            raise RuntimeError(
                f"Method requires being in cross-replica context, use get_replica_context().merge_call(): `{method}` "
                "was called by a replica."
            )

    def variable_created_in_scope(self, v: Any) -> bool:
        return getattr(v, "_distribute_strategy", None) is self._strategy

    def value_container(self, value: Any) -> Any:
        """The distributed variable that `value` is a copy of, or else `value`."""
        container = value._distributed_container() if hasattr(value, "_distributed_container") else None
        return value if container is None else container

    def call_for_each_replica(self, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return self._strategy.run(fn, args, kwargs)

    def _spread(self, value: Any) -> Any:
        return value if isinstance(value, Parts) else PerReplica([value] * len(self._devices))

    def _destinations(self, destinations: Any) -> Any:
        destinations = getattr(destinations, "_value", destinations)  # A Keras variable holds one of ours.
        return self._devices if is_split(destinations) else destinations

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any = None) -> Any:
        """Combines the replicas' values, and puts the result on the devices of `destinations`."""
        return self.batch_reduce_to(reduce_op, [(value, destinations)], options)[0]

    def batch_reduce_to(self, reduce_op: Any, value_destination_pairs: Any, options: Any = None) -> list[Any]:
        """`reduce_to` for several values, which cross between workers together."""
        self._require_all("reduce_to")
        reduce_op, ops = as_reduce_op(reduce_op), self._cross_device_ops
        pairs = [(value, self._destinations(destinations)) for value, destinations in value_destination_pairs]
        varies = [isinstance(value, Parts) or len(self._devices) == 1 and value is not None for value, _ in pairs]
        reduced = iter(ops.batch_reduce(reduce_op, [pair for pair, flag in zip(pairs, varies) if flag], options))

        def common(value: Any, destinations: Any) -> Any:
            if value is None:
                return None
            if self._cluster is not None and reduce_op is ReduceOp.MEAN:  # It may differ between workers.
                return ops.reduce(reduce_op, value, destinations, options)
            if reduce_op is ReduceOp.SUM and not (isinstance(value, (int, float)) and value == 0):
                raise ValueError(
                    f"A non-DistributedValues value {value} cannot be reduced with the given reduce op {reduce_op}."
                )
            return ops.broadcast(value, destinations)

        return [next(reduced) if flag else common(*pair) for pair, flag in zip(pairs, varies)]

    def _all_reduce(self, reduce_op: ReduceOp, values: list[Any], options: Any) -> list[Any]:
        # One tensor that all replicas were given is one value, and counts once, as in TensorFlow.
        pairs = [(x if x is None or isinstance(x, Parts) else PerReplica([x]), self._devices) for x in values]
        return self.batch_reduce_to(reduce_op, pairs, options)

    def _all_gather(self, values: list[Any], axis: int, options: Any) -> list[Any]:
        ops = self._cross_device_ops
        return [ops.broadcast(ops._gather(self._spread(x), axis, options), self._devices) for x in values]

    def _aggregate(self, aggregation: VariableAggregation, value: PerReplica) -> Any:
        if aggregation is VariableAggregation.ONLY_FIRST_REPLICA:
            return self._cross_device_ops._first(value)
        return self._cross_device_ops.reduce(aggregation.name, value, "")

    def _update_copies(self, var: Any, fn: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> list[Any]:
        results = []
        for index, each in enumerate(var.values):
            with standing(Standing(self._strategy, index)), device(each.device):
                results.append(fn(each, *select(index, args), **select(index, kwargs)))
        return results

    def update(
        self, var: Any, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Any = None, group: bool = True
    ) -> Any:
        """Calls `fn(copy, *args, **kwargs)` for each copy of `var`; in a replica, for that replica's copy alone.

        Without `group`, each result is a tuple with one item for each copy.
        """
        fn, kwargs, where = converted(fn), kwargs or {}, state.distribution
        inner = getattr(var, "_value", var)  # A Keras variable holds one of ours.
        if not isinstance(inner, variables.DistributedVariable):
            with standing(Standing(self._strategy)):
                results = [fn(var, *select(0, args), **select(0, kwargs))]
        elif where is not None and where.index is not None:
            with standing(where._replace(replica=None)):
                results = [fn(inner._own(), *select(where.index, args), **select(where.index, kwargs))]
        else:
            results = self._update_copies(inner, fn, args, kwargs)
        return regroup(results, Mirrored) if group else nest.map_structure(lambda *each: each, *results)


class Replicated(Strategy):
    """A strategy with replicas of its own."""

    def __init__(self, devices: Sequence[str], ops: CrossDeviceOps, cluster: Any = None) -> None:
        if len(set(devices)) < len(devices):
            raise AssertionError(f"No duplicates allowed in `devices` argument: {list(devices)}")
        super().__init__(ReplicatedExtended(self, devices, ops, cluster))
        self.num_replicas_in_sync = len(devices) * self.extended._workers
        Strategy._in_use = True

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which new variables are distributed, and `get_strategy` gives this strategy."""
        return _Scope(self)

    def run(self, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Any = None, options: Any = None) -> Any:
        """Calls `fn` on each replica, with its part of any distributed argument. Returns their results, grouped."""
        if not isinstance(args, (list, tuple)):
            raise ValueError(f"positional args must be a list or tuple, got {type(args)}")
        if state.distribution == SAVING:
            raise NotSavable("A function that calls `strategy.run` cannot be saved. Save the one that it runs.")
        self.extended._require_all("run")
        if isinstance(fn, PolymorphicFunction) and not functions_run_eagerly():
            return self._around(fn)(tuple(args), kwargs or {})
        with self.scope(), standing(Standing(self)):
            return call_for_each_replica(self, converted(fn), args, kwargs or {})

    def _around(self, function: PolymorphicFunction) -> PolymorphicFunction:
        """A tf.function that runs all the replicas of this one."""
        known = vars(function._traces).setdefault("by_strategy", {})
        if self not in known:
            body = _traced_body(function)
            whole = lambda args, kwargs: self.run(body, args, kwargs)
            whole.__name__ = function._name
            known[self] = PolymorphicFunction(whole, None, False, function._jit_compile, function._reduce_retracing)
        return known[self]

    def reduce(self, reduce_op: Any, value: Any, axis: int | None = None) -> Any:
        """Returns the sum or the mean of a nest over the replicas of all workers, and over `axis` if one is given."""
        extended, reduce_op, leaves = self.extended, as_reduce_op(reduce_op), nest.flatten(value)
        extended._require_all("reduce")
        if axis is None:
            return nest.pack_sequence_as(value, extended.batch_reduce_to(reduce_op, [(x, "") for x in leaves]))

        def own_share(x: Any) -> tuple[Any, Any]:
            x = convert_to_tensor(x)
            if x.ndim == 0 and extended._cluster is not None:  # Keras averages its scalar logs this way.
                x = x[None]
            if x.ndim is not None and isinstance(axis, int) and not -x.ndim <= axis < x.ndim:
                raise ValueError(f"Invalid reduction dimension {axis} for a replica's value of shape {x.shape}.")
            return raw.Sum(x, axis), raw.Prod(raw.GatherV2(raw.Shape(x, out_type=dtypes.int64), _axes(x, axis), 0), 0)

        shares = [list(map(own_share, extended._spread(x).values)) for x in leaves]
        sums = [[total for total, _ in replicas] for replicas in shares]
        counts = [[count for _, count in replicas] for replicas in shares]
        wanted = [*sums, *counts] if reduce_op is ReduceOp.MEAN else sums
        totals = extended.batch_reduce_to(ReduceOp.SUM, [(PerReplica(parts), "") for parts in wanted])
        if reduce_op is ReduceOp.MEAN:
            totals = [total / raw.Cast(count, total.dtype) for total, count in zip(totals, totals[len(leaves) :])]
        return nest.pack_sequence_as(value, totals)

    def gather(self, value: Any, axis: int) -> Any:
        """Returns a nest's tensors from the replicas of all workers, joined along `axis`."""
        self.extended._require_all("gather")
        return nest.map_structure(lambda x: self.extended._cross_device_ops._gather(x, axis, None), value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """Returns the value of each of this worker's replicas."""
        if isinstance(value, Parts):
            return value.values
        return tuple(
            select(index, value) for index in range(len(self.extended._devices) if nest.is_nested(value) else 1)
        )

    def experimental_distribute_values_from_function(self, value_fn: Callable[..., Any]) -> Any:
        """Calls `value_fn(ValueContext)` for each of this worker's replicas, and groups the results."""
        values = [value_fn(ValueContext(number, self.num_replicas_in_sync)) for number in self.extended._replica_ids]
        return regroup(values, always=self.extended._mirrors)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """Splits each batch of a dataset among the replicas of all workers."""
        return datasets.split_batches(self.extended, dataset, options)

    def distribute_datasets_from_function(self, dataset_fn: Callable[..., Any], options: Any = None) -> Any:
        """Deals the batches of `dataset_fn(InputContext)`, which is this worker's own, to its replicas in turn."""
        extended, total = self.extended, self.num_replicas_in_sync
        if datasets.is_per_replica(options):
            return datasets.deal(extended, [dataset_fn(InputContext(total, at, total)) for at in extended._replica_ids])
        return datasets.deal(extended, [dataset_fn(InputContext(extended._workers, extended._worker, total))])


def _axes(x: Any, axis: Any) -> Any:
    return raw.FloorMod(raw.Reshape(convert_to_tensor(axis, dtypes.int32), (-1,)), raw.Rank(x))
