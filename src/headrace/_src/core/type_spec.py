"""Type specs: what is known of a tensor, or of a value made of tensors, without its contents."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes, nest
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import TensorShape, as_shape, compatible
from headrace._src.core.conversion import convert_to_tensor, to_array
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.state import state
from headrace._src.core.tensor import Tensor


class TraceType(abc.ABC):
    """A set of values that can share one trace of a tf.function."""

    __slots__ = ()

    @abc.abstractmethod
    def is_subtype_of(self, other: Any) -> bool:
        """Whether a trace made for `other` can take every value of this type."""

    @abc.abstractmethod
    def most_specific_common_supertype(self, others: Sequence[Any]) -> Any:
        """The narrowest type that includes this one and `others`, or None if there is none."""

    @abc.abstractmethod
    def placeholder_value(self, placeholder_context: Any) -> Any:
        """The value that the function receives while it is traced."""

    def to_tensors(self, value: Any) -> list[Any]:
        """The tensors of `value`, in the order that `placeholder_value` made their placeholders."""
        return []

    def from_tensors(self, tensors: Iterator[Any]) -> Any:
        return self.placeholder_value(None)

    def flatten(self) -> list[Any]:
        return []

    def cast(self, value: Any, casting_context: Any) -> Any:
        return value


class _Unrelated(Exception):
    """Two specs have no common supertype."""


def _same_container(a: Any, b: Any) -> bool:
    if not (nest.is_nested(a) and nest.is_nested(b)) or len(a) != len(b):
        return False
    return (
        set(a) == set(b) if isinstance(a, Mapping) and isinstance(b, Mapping) else type(a).__name__ == type(b).__name__
    )


def _frozen(value: Any) -> Any:
    if isinstance(value, TensorShape):
        return TensorShape, value._dims
    if isinstance(value, np.ndarray):
        return np.ndarray, value.shape, tuple(value.ravel().tolist())
    if nest.is_nested(value):
        return tuple((key, _frozen(child)) for key, child in nest.children_of(value))
    return value


def _agree(a: Any, b: Any, method: str) -> bool:
    """Compares two serializations, using `method` on the shapes and specs within them."""
    if isinstance(a, (TypeSpec, TensorShape)) and isinstance(b, (TypeSpec, TensorShape)):
        return getattr(a, method)(b)
    if _same_container(a, b):
        return all(_agree(x, y, method) for (_, x), (_, y) in zip(nest.children_of(a), nest.children_of(b)))
    return not (nest.is_nested(a) or nest.is_nested(b)) and bool(_frozen(a) == _frozen(b))


def _relax(a: Any, b: Any) -> Any:
    if isinstance(a, (TypeSpec, TensorShape)):
        relaxed = a.most_specific_common_supertype([b])
        if relaxed is not None:
            return relaxed
    elif _same_container(a, b):
        pairs = zip(nest.children_of(a), nest.children_of(b))
        return nest.sequence_like(a, [_relax(x, y) for (_, x), (_, y) in pairs])
    elif _frozen(a) == _frozen(b):
        return a
    raise _Unrelated


class TypeSpec(TraceType):
    """Describes a kind of value. A subclass gives `value_type`, `_serialize`, `_component_specs`,
    `_to_components` and `_from_components`, and for tf.data `_batch` and `_unbatch`.
    """

    __slots__ = ()

    @property
    @abc.abstractmethod
    def value_type(self) -> Any:
        """The class of the values that the spec describes."""

    @abc.abstractmethod
    def _serialize(self) -> Any:
        """The constructor's arguments, as a tuple of shapes, dtypes, specs and plain values."""

    @classmethod
    def _deserialize(cls, serialization: Any) -> Any:
        return cls(*serialization)

    @property
    def _component_specs(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__}._component_specs")

    def _to_components(self, value: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__}._to_components")

    def _from_components(self, components: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__}._from_components")

    def _batch(self, batch_size: int | None) -> Any:
        raise TypeError(f"Values of {self} cannot be batched.")

    def _unbatch(self) -> Any:
        raise TypeError(f"Values of {self} cannot be unbatched.")

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether some value could fit both this spec and the given one."""
        other = spec_or_value if isinstance(spec_or_value, TypeSpec) else type_spec_from_value(spec_or_value)
        return type(self) is type(other) and _agree(self._serialize(), other._serialize(), "is_compatible_with")

    def is_subtype_of(self, other: Any) -> bool:
        return type(self) is type(other) and _agree(self._serialize(), other._serialize(), "is_subtype_of")

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Any:
        relaxed = self._serialize()
        try:
            for other in others:
                if type(other) is not type(self):
                    return None
                relaxed = _relax(relaxed, other._serialize())
        except _Unrelated:
            return None
        return self._deserialize(relaxed)

    def most_specific_compatible_type(self, other: Any) -> Any:
        """Like `most_specific_common_supertype`, but raises ValueError where there is none."""
        relaxed = self.most_specific_common_supertype([other])
        if relaxed is None:
            raise ValueError(f"No TypeSpec is compatible with both {self} and {other}")
        return relaxed

    def placeholder_value(self, placeholder_context: Any) -> Any:
        return self.from_tensors(iter([spec.placeholder_value(placeholder_context) for spec in self.flatten()]))

    def to_tensors(self, value: Any) -> list[Any]:
        return nest.flatten(self._to_components(value), expand_composites=True)

    def from_tensors(self, tensors: Iterator[Any]) -> Any:
        return nest.pack_sequence_as(self, [next(tensors) for _ in self.flatten()], expand_composites=True)

    def flatten(self) -> list[Any]:
        return nest.flatten(self, expand_composites=True)

    def __tf_tracing_type__(self, context: Any) -> TypeSpec:
        return self

    def __eq__(self, other: Any) -> bool:
        return type(self) is type(other) and _frozen(self._serialize()) == _frozen(other._serialize())

    def __hash__(self) -> int:
        return hash((type(self), _frozen(self._serialize())))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._deserialize, (self._serialize(),)

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._serialize()!r}"


class TensorSpec(TypeSpec):
    """The shape, dtype and optional name of a tensor."""

    __slots__ = ("_dims", "_dtype", "_name")
    _is_leaf = True

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self._dims, self._dtype, self._name = as_shape(shape), dtypes.as_dtype(dtype), name

    @property
    def shape(self) -> TensorShape:
        return TensorShape._of(self._dims)

    @property
    def _shape(self) -> TensorShape:
        return self.shape

    @_shape.setter
    def _shape(self, shape: Any) -> None:  # Keras opens up a spec's batch dimension this way.
        self._dims = as_shape(shape)

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def value_type(self) -> Any:
        return Tensor

    @classmethod
    def from_spec(cls, spec: Any, name: str | None = None) -> TensorSpec:
        return cls(spec.shape, spec.dtype, name or spec.name)

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> TensorSpec:
        if not isinstance(tensor, Tensor):
            raise ValueError(f"`tensor` should be a tf.Tensor, but got type {type(tensor)}.")
        op = getattr(tensor, "op", None)
        return cls(tensor.shape, tensor.dtype, name or op and op.name)

    def _serialize(self) -> Any:
        return self.shape, self._dtype, self._name

    @property
    def _component_specs(self) -> Any:
        return self

    def _to_components(self, value: Any) -> Any:
        return self.cast(value, None)

    def _from_components(self, components: Any) -> Any:
        return components

    def _batch(self, batch_size: int | None) -> TensorSpec:
        return TensorSpec(TensorShape([batch_size]) + self.shape, self._dtype)

    def _unbatch(self) -> TensorSpec:
        if self._dims == ():
            raise ValueError("Unbatching a tensor is only supported for rank >= 1")
        return TensorSpec(self.shape[1:], self._dtype)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        if not isinstance(spec_or_tensor, (TensorSpec, Tensor)):
            if isinstance(spec_or_tensor, TypeSpec) or hasattr(type(spec_or_tensor), "_type_spec"):
                return False
            spec_or_tensor = type_spec_from_value(spec_or_tensor)
        return self._dtype is spec_or_tensor.dtype and compatible(self._dims, spec_or_tensor._dims)

    def is_subtype_of(self, other: Any) -> bool:
        if not isinstance(other, TensorSpec) or self._name and other._name and self._name != other._name:
            return False
        return self._dtype is other._dtype and self.shape.is_subtype_of(other.shape)

    def most_specific_common_supertype(self, others: Sequence[Any]) -> TensorSpec | None:
        if not all(isinstance(other, TensorSpec) and other._dtype is self._dtype for other in others):
            return None
        name = self._name if all(other._name == self._name for other in others) else None
        return TensorSpec(self.shape.most_specific_common_supertype([x.shape for x in others]), self._dtype, name)

    def placeholder_value(self, placeholder_context: Any) -> Any:
        name = self._name or getattr(placeholder_context, "naming_scope", None)
        return state.graph.add_argument(self._dtype, self._dims, name=name)

    def to_tensors(self, value: Any) -> list[Any]:
        return [self.cast(value, None)]

    def from_tensors(self, tensors: Iterator[Any]) -> Any:
        return next(tensors)

    def cast(self, value: Any, casting_context: Any) -> Any:
        """Converts `value` to a tensor, which must fit the spec."""
        tensor = convert_to_tensor(value, dtype_hint=self._dtype)
        if not self.is_compatible_with(tensor):
            raise TypeError(f"Can not cast {TensorSpec(tensor.shape, tensor.dtype)!r} to {self!r}")
        return tensor

    def __eq__(self, other: Any) -> bool:
        same_kind = type(self) is type(other)
        return same_kind and (self._dims, self._dtype, self._name) == (other._dims, other._dtype, other._name)

    def __hash__(self) -> int:
        return hash((self._dims, self._dtype))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self._dtype!r}, name={self._name!r})"


class IndexedSlicesSpec(TypeSpec):
    """Describes a tf.IndexedSlices."""

    def __init__(
        self, shape: Any = None, dtype: Any = dtypes.float32, indices_dtype: Any = dtypes.int64,
        dense_shape_dtype: Any = None, indices_shape: Any = None,
    ) -> None:  # fmt: skip
        self._shape, self._values_dtype = TensorShape(shape), dtypes.as_dtype(dtype)
        self._indices_dtype, self._indices_shape = (
            dtypes.as_dtype(indices_dtype),
            TensorShape(indices_shape).with_rank(1),
        )
        self._dense_shape_dtype = None if dense_shape_dtype is None else dtypes.as_dtype(dense_shape_dtype)

    @classmethod
    def from_value(cls, value: IndexedSlices) -> IndexedSlicesSpec:
        values, indices = convert_to_tensor(value.values), convert_to_tensor(value.indices)
        shape = TensorShape([None]) + values.shape[1:]
        if value.dense_shape is None:
            return cls(shape, values.dtype, indices.dtype, None, indices.shape[:1].merge_with(values.shape[:1]))
        dense_dtype = convert_to_tensor(value.dense_shape).dtype
        count = indices.shape[:1].merge_with(values.shape[:1])
        return cls(shape.merge_with(value.shape), values.dtype, indices.dtype, dense_dtype, count)

    @property
    def value_type(self) -> Any:
        return IndexedSlices

    def _serialize(self) -> Any:
        return self._shape, self._values_dtype, self._indices_dtype, self._dense_shape_dtype, self._indices_shape

    @property
    def _component_specs(self) -> Any:
        specs = [
            TensorSpec(self._indices_shape + self._shape[1:], self._values_dtype),
            TensorSpec(self._indices_shape, self._indices_dtype),
        ]
        if self._dense_shape_dtype is not None:
            specs.append(TensorSpec([self._shape.rank], self._dense_shape_dtype))
        return tuple(specs)

    def _to_components(self, value: Any) -> Any:
        parts = value.values, value.indices, value.dense_shape
        return tuple(convert_to_tensor(part) for part in parts if part is not None)

    def _from_components(self, components: Any) -> Any:
        return IndexedSlices(*components)


def type_spec_from_value(value: Any) -> Any:
    """Returns the spec of a tensor, a composite value, or anything that converts to a tensor."""
    if isinstance(value, Tensor):
        return TensorSpec(value.shape, value.dtype)
    if hasattr(type(value), "_type_spec"):
        return value._type_spec
    try:
        if isinstance(value, np.ndarray):
            array, dtype = to_array(value)
            return TensorSpec(array.shape, dtype)
        return type_spec_from_value(convert_to_tensor(value))
    except (TypeError, ValueError):
        raise TypeError(f"Could not build a TypeSpec for {value!r:.200} of unsupported type {type(value)}.") from None
