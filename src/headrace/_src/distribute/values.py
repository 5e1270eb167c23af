"""Values that have a part for each replica, and moving between those and nests of plain values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.api.distribute import DistributedValues
from headrace._src.base import nest
from headrace._src.core.conversion import Composite, convert_to_tensor, register_tensor_conversion_function
from headrace._src.core.operation import Operation
from headrace._src.core.operators import Operators
from headrace._src.core.state import state
from headrace._src.core.tensor import TensorLike
from headrace._src.core.type_spec import TypeSpec, type_spec_from_value
from headrace._src.tracing.trace_types import is_variable


class Parts(DistributedValues):
    """`values` has one part for each of this worker's replicas."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = tuple(values)

    @property
    def values(self) -> tuple[Any, ...]:
        return self._values

    @property
    def _primary(self) -> Any:
        return self._values[0]

    def _own(self) -> Any:
        """The part of the replica or the update that is running, and otherwise the first."""
        return part(self, state.distribution and state.distribution.index or 0)

    def _text(self, show: Any) -> str:
        parts = ",\n".join(f"  {index}: {show(value)}" for index, value in enumerate(self._values))
        return f"{type(self).__name__}:{{\n{parts}\n}}"

    def __repr__(self) -> str:
        return self._text(repr)

    def __str__(self) -> str:
        return self._text(str)


def as_value(value: Any) -> Any:
    """Makes a leaf a tensor, unless it is None or made of several."""
    return value if value is None or hasattr(type(value), "_type_spec") else convert_to_tensor(value)


def part(value: Parts, index: int) -> Any:
    return value.values[index if len(value.values) > 1 else 0]


class PerReplica(Parts, Composite):
    """A different value on each replica. It can go into and come out of a tf.function."""

    _is_per_replica = True  # Lets a tf.function find its graph by the parts alone, as it does for a tuple.

    @property
    def _type_spec(self) -> PerReplicaSpec:
        return PerReplicaSpec(*map(type_spec_from_value, self._values))


class PerReplicaSpec(TypeSpec):
    """Describes a PerReplica value, by the spec of each part."""

    def __init__(self, *value_specs: Any) -> None:
        self._value_specs = value_specs

    @property
    def value_type(self) -> Any:
        return PerReplica

    def _serialize(self) -> Any:
        return self._value_specs

    @property
    def _component_specs(self) -> Any:
        return self._value_specs

    def _to_components(self, value: Any) -> Any:
        return value.values

    def _from_components(self, components: Any) -> Any:
        return PerReplica(components)

    def to_tensors(self, value: Any) -> list[Any]:
        return [x for spec, each in zip(self._value_specs, value.values) for x in spec.to_tensors(each)]


def _own_tensor(value: PerReplica, dtype: Any = None, name: Any = None, as_ref: bool = False) -> Any:
    if state.distribution is None or state.distribution.replica is None:
        raise ValueError(
            "A PerReplica value is not a tensor outside a replica context. Pass it to `strategy.run`, combine it with "
            "`strategy.reduce` or `strategy.gather`, or take it apart with `strategy.experimental_local_results`."
        )
    return convert_to_tensor(value._own(), dtype)


register_tensor_conversion_function(PerReplica, _own_tensor)


class Mirrored(Parts, Operators, TensorLike):
    """The same value on each replica. It can be used as a tensor."""

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return convert_to_tensor(self._own(), dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._own(), dtype)

    def __bool__(self) -> bool:
        return bool(self._own())

    def __int__(self) -> int:
        return int(self._own())

    def __float__(self) -> float:
        return float(self._own())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "handle":
            raise AttributeError(name)
        return getattr(self._own(), name)


def is_split(value: Any) -> bool:
    """Whether replicas get parts of this. A distributed variable stays whole, and picks its own copy."""
    return isinstance(value, Parts) and not is_variable(value)


def select(index: int, structure: Any) -> Any:
    """One replica's view of a nest. A container with nothing to pick from is passed on as it is."""
    if is_split(structure):
        return part(structure, index)
    if not isinstance(structure, range) and nest.is_nested(structure):
        children = [child for _, child in nest.children_of(structure)]
        picked = [select(index, child) for child in children]
        if any(new is not old for new, old in zip(picked, children)):
            return nest.sequence_like(structure, picked)
    return structure


def regroup(values: Sequence[Any], kind: type[Parts] = PerReplica, always: bool = False) -> Any:
    """Turns a nest for each replica into one nest. A leaf that all share stays as it is, unless `always`."""
    first = values[0]
    if not always and all(value is first for value in values):
        return first
    if isinstance(first, Operation):  # A function runs every op that has an effect, so one can stand for all.
        return first
    if nest.is_nested(first):
        rows = [nest.children_of(value) if nest.is_nested(value) else None for value in values]
        keys = [row and [key for key, _ in row] for row in rows]
        if any(each != keys[0] for each in keys):
            raise ValueError(f"The replicas must return the same structure, but gave {list(values)!r:.500}.")
        columns = zip(*[[child for _, child in row or ()] for row in rows])
        return nest.sequence_like(first, [regroup(column, kind, always) for column in columns])
    if all(value is first for value in values) and (first is None or isinstance(first, Parts)):
        return first
    return kind(values)
