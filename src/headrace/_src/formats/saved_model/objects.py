"""The objects that a loaded model is made of."""

from __future__ import annotations

from typing import Any

from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.cell import Cell
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import EagerTensor
from headrace._src.tracing.resources import TrackableResource
from headrace._src.tracing.scopes import init_scope
from headrace._src.tracing.trackable import AutoTrackable
from headrace._src.tracing.variable import Variable, VariableAggregation, VariableSynchronization


def blank_variable(dtype: DType, shape: Shape, name: str, saved: Any) -> Variable:
    """A variable with no value yet. `saved` is its SavedVariable or VariableDef."""
    variable = object.__new__(Variable)
    variable._trainable, variable._constraint = saved.trainable, None
    variable._synchronization = VariableSynchronization(saved.synchronization)
    variable._aggregation = VariableAggregation(saved.aggregation)
    variable._attach(Cell(None, dtype, shape, name))
    return variable


class UserObject(AutoTrackable):
    """Has the attributes of the object that was saved. Each has a class of its own, made from these."""


class WithCall:
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["__call__"](*args, **kwargs)


class WithSlots:
    """An older optimizer, which keeps variables of its own for each variable that it trains."""

    _self_slots: dict[str, dict[int, Any]]

    def get_slot_names(self) -> list[str]:
        return list(self._self_slots)

    def get_slot(self, var: Any, slot_name: str) -> Any:
        return self._self_slots[slot_name][id(var)]


class WithSavedValues:
    """An object that was saved with functions to get and set its values."""

    _legacy_saveable_name = ""
    _self_saver: tuple[Any, Any]

    def _suffixes(self) -> list[str]:
        with init_scope():
            return [part["name"].numpy().decode() for part in self._self_saver[0]("")]

    def _serialize_to_tensors(self) -> dict[str, Any]:
        save, _ = self._self_saver
        if not self._legacy_saveable_name:
            return save()
        return dict(zip(self._suffixes(), (part["tensor"] for part in save(""))))

    def _restore_from_tensors(self, tensors: dict[str, Any]) -> None:
        _, restore = self._self_saver
        restore(*([tensors[suffix] for suffix in self._suffixes()] if self._legacy_saveable_name else [tensors]))


class Resource(UserObject, TrackableResource):
    """`_create_resource` and `_initialize` are attributes. `_self_failure` is why it could not be made."""

    _self_failure: Exception | None = None

    @property
    def resource_handle(self) -> Any:
        if self._self_failure is not None:
            raise type(self._self_failure).of(str(self._self_failure))  # type: ignore[attr-defined]
        return self._resource_handle


def without_handle(resource: Resource) -> None:
    """For a resource that is only there to have its `_initialize` run."""
    vars(resource).update(_create_resource=lambda: convert_to_tensor(0), _resource_handle=convert_to_tensor(0))


class WithEntries:
    """A mutable table."""

    _legacy_saveable_name = "table"
    _resource_handle: EagerTensor

    def _serialize_to_tensors(self) -> dict[str, Any]:
        table = self._resource_handle._array
        exported = raw.LookupTableExportV2(self._resource_handle, table.key_dtype, table.value_dtype)
        return dict(zip(("-keys", "-values"), exported))

    def _restore_from_tensors(self, tensors: dict[str, Any]) -> None:
        raw.LookupTableImportV2(self._resource_handle, tensors["-keys"], tensors["-values"])


def add_role(target: Any, role: type, **fields: Any) -> None:
    """Gives one object the methods of `role`."""
    target.__class__ = type(type(target).__name__, (role, type(target)), {"__module__": __name__, **fields})
