"""SparseTensor and its spec."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from headrace._src.api.sparse.sizes import known_items
from headrace._src.base import dtypes, tensor_shape
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core import overrides
from headrace._src.core.conversion import Composite, convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import session_for
from headrace._src.core.type_spec import TensorSpec, TypeSpec


class SparseTensor(Composite):
    """Stands for zeros of `dense_shape`, with `values[i]` at `indices[i]` for each i."""

    __module__ = "tensorflow.python.framework.sparse_tensor"  # Keras recognises the class by this.
    __array_priority__ = 100

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        self._indices = convert_to_tensor(indices, dtypes.int64)
        self._values = convert_to_tensor(values)
        self._dense_shape = convert_to_tensor(dense_shape, dtypes.int64)
        count, rank = self._indices.shape.with_rank(2)
        self._values.shape.with_rank(1).assert_is_compatible_with([count])
        self._dense_shape.shape.with_rank(1).assert_is_compatible_with([rank])
        sizes = known_items(self._dense_shape)
        if sizes is None and rank is not None:
            sizes = [None] * rank
        self._dims = None if sizes is None else tuple(None if size == -1 else size for size in sizes)

    @classmethod
    def from_value(cls, sparse_tensor_value: Any) -> SparseTensor:
        """Builds one from anything that has its three parts."""
        if not hasattr(sparse_tensor_value, "dense_shape"):
            raise TypeError(f"Expected a SparseTensor or a SparseTensorValue, but got {sparse_tensor_value!r:.200}.")
        return SparseTensor(sparse_tensor_value.indices, sparse_tensor_value.values, sparse_tensor_value.dense_shape)

    @property
    def indices(self) -> Any:
        return self._indices

    @property
    def values(self) -> Any:
        return self._values

    @property
    def dense_shape(self) -> Any:
        return self._dense_shape

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def shape(self) -> TensorShape:
        return TensorShape._of(self._dims)

    @property
    def op(self) -> Any:
        return self._values.op

    @property
    def graph(self) -> Any:
        return self._indices.graph

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """Returns the SparseTensorValue in `session`, or in the default one."""
        return session_for(self, session).run(self, feed_dict)

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Adds to what is known of the static shape, or raises ValueError if it conflicts."""
        self._dims = tensor_shape.merge(self._dims, tensor_shape.as_shape(shape))

    def with_values(self, new_values: Any) -> SparseTensor:
        """A sparse tensor with other values at the same indices."""
        return shaped(self._indices, new_values, self._dense_shape, self._dims)

    def consumers(self) -> list[Any]:
        return list(dict.fromkeys(op for part in self._parts for op in part.consumers()))

    @property
    def _parts(self) -> tuple[Any, Any, Any]:
        return self._indices, self._values, self._dense_shape

    @property
    def _type_spec(self) -> SparseTensorSpec:
        return SparseTensorSpec(self.shape, self.dtype)

    def __mul__(self, dense: Any) -> SparseTensor:
        return self.with_values(raw.SparseDenseCwiseMul(*self._parts, dense))

    def __truediv__(self, dense: Any) -> SparseTensor:
        values, dense = self._values, convert_to_tensor(dense, self.dtype)
        if self.dtype.is_integer:
            wide = dtypes.float32 if self.dtype.size <= 2 else dtypes.float64
            values, dense = raw.Cast(values, wide), raw.Cast(dense, wide)
        return self.with_values(raw.SparseDenseCwiseDiv(self._indices, values, self._dense_shape, dense))

    def __reduce__(self) -> tuple[Any, ...]:
        return shaped, (*self._parts, self._dims)

    def __repr__(self) -> str:
        return f"SparseTensor(indices={self._indices!s}, values={self._values!s}, dense_shape={self._dense_shape!s})"


def shaped(indices: Any, values: Any, dense_shape: Any, static_shape: Any) -> SparseTensor:
    """A sparse tensor whose shape is known to fit `static_shape`."""
    result = SparseTensor(indices, values, dense_shape)
    result.set_shape(static_shape)
    return result


class SparseTensorSpec(TypeSpec):
    """Describes a tf.SparseTensor."""

    def __init__(self, shape: Any = None, dtype: Any = dtypes.float32) -> None:
        self._shape, self._dtype = TensorShape(shape), dtypes.as_dtype(dtype)

    @classmethod
    def from_value(cls, value: Any) -> SparseTensorSpec:
        return (value if isinstance(value, SparseTensor) else SparseTensor.from_value(value))._type_spec

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def value_type(self) -> Any:
        return SparseTensor

    def _serialize(self) -> Any:
        return self._shape, self._dtype

    @property
    def _component_specs(self) -> Any:
        rank = self._shape.rank
        return [
            TensorSpec([None, rank], dtypes.int64),
            TensorSpec([None], self._dtype),
            TensorSpec([rank], dtypes.int64),
        ]

    def _to_components(self, value: Any) -> Any:
        return list((value if isinstance(value, SparseTensor) else SparseTensor.from_value(value))._parts)

    def _from_components(self, components: Any) -> SparseTensor:
        if not hasattr(components[1], "dtype"):  # tf.nest may put anything in place of the tensors.
            bare = object.__new__(SparseTensor)
            (bare._indices, bare._values, bare._dense_shape), bare._dims = components, self._shape._dims
            return bare
        result = SparseTensor(*components)
        if result.shape.is_compatible_with(self._shape):
            result.set_shape(self._shape)
        return result

    def _batch(self, batch_size: int | None) -> SparseTensorSpec:
        return SparseTensorSpec(TensorShape([batch_size]) + self._shape, self._dtype)

    def _unbatch(self) -> SparseTensorSpec:
        if self._shape.rank == 0:
            raise ValueError("Unbatching a tensor is only supported for rank >= 1")
        return SparseTensorSpec(self._shape[1:], self._dtype)


def _override(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Loads the table of ragged and sparse forms when a public function first needs one."""
    return importlib.import_module("headrace._src.api.ragged.overrides").handle(function, args, kwargs)


overrides.HANDLERS.append(_override)
