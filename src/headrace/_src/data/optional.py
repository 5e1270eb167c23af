"""`tf.experimental.Optional`: an element that may be absent."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import Composite
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor
from headrace._src.core.type_spec import TensorSpec, TypeSpec
from headrace._src.data import structure


class Optional(Composite):
    """A value that may be absent, which a graph can ask about without raising an error."""

    _packing: tuple[Any, Any] = (None, None)  # A spec and its packer, where the iterator already had one.

    def __init__(self, variant_tensor: Any, element_spec: Any) -> None:
        self._variant_tensor, self._element_spec = variant_tensor, element_spec

    @staticmethod
    def empty(element_spec: Any) -> Optional:
        """Returns an Optional that has no value."""
        return Optional(raw.OptionalNone(), element_spec)

    @staticmethod
    def from_value(value: Any) -> Optional:
        """Returns an Optional that holds `value`."""
        tensors, spec = structure.flatten(value)
        return Optional(raw.OptionalFromValue(tensors), spec)

    @property
    def element_spec(self) -> Any:
        return self._element_spec

    @property
    def _type_spec(self) -> OptionalSpec:
        return OptionalSpec(self._element_spec)

    def has_value(self, name: str | None = None) -> Any:
        """Returns a scalar bool tensor."""
        variant = self._variant_tensor
        if state.graph is None and type(variant) is EagerTensor:
            return EagerTensor(np.array(variant._array.element is not None), dtypes.bool)
        return raw.OptionalHasValue(variant, name=name)

    def get_value(self, name: str | None = None) -> Any:
        """Returns the value, or raises InvalidArgumentError if there is none."""
        variant, spec = self._variant_tensor, self._element_spec
        plain = state.graph is None and type(variant) is EagerTensor and not state.tapes
        if plain and variant._array.element is not None:
            packed_spec, pack = self._packing
            return (pack if pack and packed_spec is spec else structure.packer(spec))(variant._array.element)
        return structure.pack(spec, raw.OptionalGetValue(variant, **structure.type_attrs(spec), name=name))


class HandleSpec(TypeSpec):
    """Describes a value that is one scalar handle to elements of some structure."""

    _dtype = dtypes.variant

    def __init__(self, element_spec: Any) -> None:
        self._element_spec = element_spec

    @classmethod
    def from_value(cls, value: Any) -> Any:
        return cls(value.element_spec)

    def _serialize(self) -> Any:
        return (self._element_spec,)

    @property
    def _component_specs(self) -> Any:
        return TensorSpec(TensorShape._of(()), self._dtype)


class OptionalSpec(HandleSpec):
    """Describes a `tf.experimental.Optional`."""

    @property
    def value_type(self) -> Any:
        return Optional

    def _to_components(self, value: Any) -> Any:
        return value._variant_tensor

    def _from_components(self, components: Any) -> Any:
        return Optional(components, self._element_spec)
