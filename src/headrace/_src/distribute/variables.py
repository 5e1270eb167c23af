"""Variables with a copy on each device: mirrored ones, kept equal, and those that are combined when read."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from headrace._src.api.devices import device
from headrace._src.api.distribute import SAVING, Standing, get_replica_context, standing
from headrace._src.base.dtypes import DType
from headrace._src.core.cell import Cell
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import building
from headrace._src.core.operation import Record
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.distribute.values import Mirrored, Parts, PerReplica, part
from headrace._src.ops.basic import identity_n
from headrace._src.tracing.recorder import recording
from headrace._src.tracing.variable import (
    Variable,
    VariableAggregation as Aggregation,
    VariableSynchronization as Synchronization,
)

_LINEAR = ("assign", "assign_add", "assign_sub", "scatter_add", "scatter_sub")


def _updater(method: str) -> Callable[..., Any]:
    def update(self: DistributedVariable, *args: Any, **kwargs: Any) -> Any:
        result = self._update(method, args, kwargs)
        return result if kwargs.get("read_value", args[3] if args[3:] else True) else None

    update.__name__, update.__doc__ = method, getattr(Variable, method).__doc__
    return update


class DistributedVariable(Parts, Variable):
    """In a replica or an update, it stands for that device's copy. Elsewhere it stands for all of them."""

    def __init__(self, strategy: Any, copies: Sequence[Any], synchronization: Synchronization) -> None:
        super().__init__(copies)
        shared = "_dtype _read_attrs _shared_name _handle_name _unique_id _trainable _constraint _aggregation"
        self.__dict__.update({name: getattr(copies[0], name) for name in shared.split()})
        self._distribute_strategy, self._synchronization = strategy, synchronization
        for each in copies:
            each._distributed_container = each.handle._variable = weakref.ref(self)
            each._distribute_strategy = strategy

    @property
    def distribute_strategy(self) -> Any:
        return self._distribute_strategy

    @property
    def _index(self) -> int | None:
        where = state.distribution
        if where is None or where.strategy is None or where.strategy is self._distribute_strategy:
            return where and where.index
        return None

    def _own(self) -> Any:
        own = part(self, self._index or 0)
        if own is not self._primary and state.tapes and (context := get_replica_context()) is not None:
            self._link(own, context)
        return own

    def _link(self, own: Any, context: Any) -> None:
        """A tape around `run` knows the variable by its first copy, so the gradients of the others go there."""
        if context.outer_tapes and id(own) not in context.linked:
            context.linked.add(id(own))
            record = Record(identity_n, [self._primary.handle], [own.handle], {}, (1,))
            record.gradient = lambda _, gradient: [gradient]
            for tape in context.outer_tapes:
                tape.record(record)

    @property
    def _cell(self) -> Cell:  # type: ignore[override]
        return self._own()._cell

    @property
    def _resource(self) -> Any:  # type: ignore[override]
        return self._own()._resource

    @property
    def device(self) -> str:  # type: ignore[override]
        return self._own().device

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Any:
        return self._own().__tf_tensor__(dtype, name)

    def read_value(self) -> Any:
        return self.__tf_tensor__()

    value = read_value

    def __getitem__(self, key: Any) -> Any:
        """A slice. Its `assign` changes a replica's own copy, and outside the replicas every copy."""

        def assign(value: Any, name: str | None = None) -> Any:
            whole = convert_to_tensor(self)
            places = raw.Reshape(raw.Range(0, raw.Size(whole), 1), raw.Shape(whole))[key]
            changes = raw.Reshape(raw.BroadcastTo(self._operand(value), raw.Shape(places)), (-1,))
            flat = raw.TensorScatterUpdate(raw.Reshape(whole, (-1,)), raw.Reshape(places, (-1, 1)), changes)
            return self.assign(raw.Reshape(flat, raw.Shape(whole)), name=name)

        result: Any = super().__getitem__(key)
        if self._index is None:
            result.assign = assign
        return result

    def set_shape(self, shape: Any) -> None:
        for each in self._values:
            each.set_shape(shape)

    def _update(self, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _update_all(self, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        where = state.distribution
        if where is not None and where.replica is not None and where.strategy is not self._distribute_strategy:
            raise RuntimeError(f"The variable {self.name} belongs to another strategy than the one that is running.")
        args, kwargs = _read(args), dict(zip(kwargs, _read(kwargs.values())))
        change = lambda each, *args, **kwargs: getattr(each, method)(*args, **kwargs)
        self._distribute_strategy.extended._update_copies(self, change, args, kwargs)
        return self

    assign, assign_add, assign_sub = map(_updater, ("assign", "assign_add", "assign_sub"))
    scatter_update, scatter_add, scatter_sub, scatter_mul, scatter_div, scatter_max, scatter_min = (
        _updater(f"scatter_{name}") for name in ("update", "add", "sub", "mul", "div", "max", "min")
    )
    scatter_nd_update, scatter_nd_add, scatter_nd_sub, scatter_nd_max, scatter_nd_min = (
        _updater(f"scatter_nd_{name}") for name in ("update", "add", "sub", "max", "min")
    )

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Any:
        if state.distribution == SAVING:
            return self._primary._restore_from_tensors(restored_tensors)
        cluster = self._distribute_strategy.extended._cluster
        if cluster is not None:
            cluster.restored += 1
        with standing(None):  # A variable that a replica makes is restored there, and then for every replica.
            return self.assign(restored_tensors["VARIABLE_VALUE"], read_value=False)

    def __deepcopy__(self, memo: Any) -> Any:
        return type(self)(self._distribute_strategy, copy.deepcopy(self._values, memo), self._synchronization)

    def __reduce__(self) -> tuple[Any, ...]:
        """It unpickles as a plain variable."""
        fields = self._primary.__getstate__()
        del fields["_distributed_container"], fields["_distribute_strategy"]
        return object.__new__, (Variable,), {**fields, "_cell": (self._snapshot()._array, *fields["_cell"][1:])}


def _read(values: Any) -> list[Any]:
    """Reads variables once: each copy must get the same value, even that of the variable being changed."""
    return [convert_to_tensor(x) if getattr(x, "_should_act_as_resource_variable", False) else x for x in values]


class MirroredVariable(DistributedVariable, Mirrored):
    """Replicas' updates are combined by its `aggregation` and applied to every copy. With NONE, each keeps its own."""

    __array__, __bool__, __int__, __float__ = (
        Variable.__array__,
        Variable.__bool__,
        Variable.__int__,
        Variable.__float__,
    )

    def _follow_first(self) -> None:
        """For after code that knew only of the first copy has changed it."""
        if self._index is None:
            self.assign(self._primary)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _update(self, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        index, aggregation = self._index, self._aggregation
        if index is None:
            return self._update_all(method, args, kwargs)
        if state.distribution.replica is None or aggregation is Aggregation.NONE:
            own = self._own()
            return own if index >= len(self._values) else getattr(own, method)(*args, **kwargs)
        if aggregation is not Aggregation.ONLY_FIRST_REPLICA and method not in _LINEAR:
            raise NotImplementedError(
                f"{method} is only supported in a replica for a mirrored variable whose aggregation is NONE or "
                f"ONLY_FIRST_REPLICA, but that of {self.name} is {aggregation.name}."
            )
        names = "value", "delta", "sparse_delta", "indices", "updates"
        given = [*args[: 1 + ("_nd_" in method)], *(kwargs[name] for name in names if name in kwargs)]
        given = [*map(convert_to_tensor, given[:-1]), self._operand(given[-1]) if "assign" in method else given[-1]]

        def merge(strategy: Any, given: list[Any]) -> None:
            count = len(strategy.extended.worker_devices)
            spread = [x if isinstance(x, PerReplica) else PerReplica([x] * count) for x in given]
            self._update_all(method, [strategy.extended._aggregate(aggregation, x) for x in spread], {})

        get_replica_context().merge_call(merge, ([self._operand(x) if type(x) is list else x for x in given],))
        return self._own()


class SyncOnReadVariable(DistributedVariable):
    """Each replica changes its own copy. A read outside the replicas combines them by its `aggregation`."""

    def _combined(self) -> Any:
        if self._aggregation is Aggregation.NONE:
            raise ValueError(f"The sync-on-read variable {self.name} has no `aggregation` to combine its copies by.")
        reads = PerReplica([each.read_value() for each in self._values])
        return self._distribute_strategy.extended._aggregate(self._aggregation, reads)

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Any:
        return convert_to_tensor(self._combined(), dtype) if self._index is None else super().__tf_tensor__(dtype, name)

    def _snapshot(self) -> Any:
        with building(None), recording():
            return self.read_value()

    def sparse_read(self, indices: Any, name: str | None = None) -> Any:
        return raw.GatherV2(self, indices, 0, name=name) if self._index is None else super().sparse_read(indices, name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Any:
        return raw.GatherNd(self, indices, name=name) if self._index is None else super().gather_nd(indices, name)

    def _update(self, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self._index is not None:
            return getattr(self._own(), method)(*args, **kwargs)
        if self._aggregation is not Aggregation.SUM:
            return self._update_all(method, args, kwargs)
        if method != "assign":
            raise ValueError(
                f"SyncOnReadVariable does not support `{method}` in cross-replica context when aggregation is set to "
                "`tf.VariableAggregation.SUM`."
            )
        total, extended = self._operand(args[0] if args else kwargs["value"]), self._distribute_strategy.extended
        if total.dtype.is_integer:  # A share of it would be rounded.
            shares = [raw.ZerosLike(total) if number else total for number in extended._replica_ids]
        else:
            shares = [total / self._distribute_strategy.num_replicas_in_sync] * len(self._values)
        return self._update_all(method, [PerReplica(shares)], {})

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"VARIABLE_VALUE": self if state.graph and state.distribution == SAVING else self._combined()}


def distribute(strategy: Any, first: Any) -> DistributedVariable:
    """Returns a variable whose first copy is `first`. On several workers, all start from the chief's value."""
    extended, cell = strategy.extended, first._cell
    on_read = first.synchronization is Synchronization.ON_READ
    if extended._cluster is not None and cell.array is not None and not (on_read or cell.array.dtype.hasobject):
        with standing(Standing(strategy)), building(None), recording():
            first.assign(extended._aggregate(Aggregation.ONLY_FIRST_REPLICA, PerReplica([first._snapshot()])))
    copies = [first]
    for index, name in enumerate((extended._devices if on_read else extended._variable_devices)[1:], 1):
        with device(name):
            copies.append(first._like(f"{first._shared_name}/replica_{index}"))
    if on_read:
        return SyncOnReadVariable(strategy, copies, Synchronization.ON_READ)
    return MirroredVariable(strategy, copies, Synchronization.ON_WRITE)
