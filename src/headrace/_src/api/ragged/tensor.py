"""RaggedTensor and its spec."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace._src.api.ragged.partition import RowPartition, of_lengths, restored, uniform
from headrace._src.api.sparse.sizes import (
    as_index,
    count_to,
    known_items,
    require,
    size_of,
    static_axis,
    true_positions,
)
from headrace._src.api.sparse.structure import as_sparse, zero_of
from headrace._src.api.sparse.tensor import SparseTensor
from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import Composite, convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import EagerTensor, Tensor
from headrace._src.core.type_spec import TensorSpec, TypeSpec


def _sibling(name: str) -> Any:
    """A module that is built on this one."""
    return importlib.import_module(f"{__package__}.{name}")


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        return _sibling("broadcasting").elementwise(function, operands[::-1] if reflected else operands)

    return method


def _operators(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(function), _operator(function, reflected=True)


class RaggedTensor(Composite):
    """A tensor whose rows may differ in length. Build one with a `from_` method or tf.ragged.constant."""

    __module__ = "tensorflow.python.ops.ragged.ragged_tensor"  # Keras recognises the class by this.
    __array_priority__ = 100
    __array_ufunc__ = None

    def __init__(self, values: Any, row_partition: RowPartition, internal: bool = False) -> None:
        if not internal:
            raise ValueError("RaggedTensor's constructor is private; use a factory such as from_row_lengths().")
        self._values, self._row_partition = values, row_partition

    @classmethod
    def _from_row_partition(cls, values: Any, row_partition: RowPartition, validate: bool = True) -> RaggedTensor:
        values = as_tensor_or_ragged(values)
        values.shape.with_rank_at_least(1)
        if isinstance(values, RaggedTensor) and values._row_partition.dtype is not row_partition.dtype:
            values, row_partition = values.with_row_splits_dtype(dtypes.int64), row_partition.with_dtype(dtypes.int64)
        if validate:
            fits = raw.Equal(row_partition.nvals(), nrows(values, row_partition.dtype))
            require(fits, "Arguments do not form a valid RaggedTensor: the rows must hold all of the values")
        return cls(values, row_partition, internal=True)

    @classmethod
    def _build(cls, factory: Callable[..., Any], values: Any, validate: bool, *encoding: Any) -> RaggedTensor:
        hint = values._row_partition.dtype if isinstance(values, RaggedTensor) else None
        return cls._from_row_partition(values, factory(*encoding, validate=validate, dtype_hint=hint), validate)

    @classmethod
    def from_row_splits(cls, values: Any, row_splits: Any, name: Any = None, validate: bool = True) -> RaggedTensor:
        """Row i is `values[row_splits[i]:row_splits[i + 1]]`."""
        return cls._build(RowPartition.from_row_splits, values, validate, row_splits)

    @classmethod
    def from_row_lengths(cls, values: Any, row_lengths: Any, name: Any = None, validate: bool = True) -> RaggedTensor:
        """Cuts `values` into rows of these lengths."""
        return cls._build(RowPartition.from_row_lengths, values, validate, row_lengths)

    @classmethod
    def from_row_starts(cls, values: Any, row_starts: Any, name: Any = None, validate: bool = True) -> RaggedTensor:
        """Cuts `values` into rows that start at these places."""
        values = as_tensor_or_ragged(values)
        return cls._build(RowPartition.from_row_starts, values, validate, row_starts, nrows(values))

    @classmethod
    def from_row_limits(cls, values: Any, row_limits: Any, name: Any = None, validate: bool = True) -> RaggedTensor:
        """Cuts `values` into rows that end at these places."""
        return cls._build(RowPartition.from_row_limits, values, validate, row_limits)

    @classmethod
    def from_value_rowids(
        cls, values: Any, value_rowids: Any, nrows: Any = None, name: Any = None, validate: bool = True
    ) -> RaggedTensor:
        """Puts each value in the row that `value_rowids`, which is sorted, gives for it."""
        return cls._build(RowPartition.from_value_rowids, values, validate, value_rowids, nrows)

    @classmethod
    def from_uniform_row_length(
        cls, values: Any, uniform_row_length: Any, nrows: Any = None, validate: bool = True, name: Any = None
    ) -> RaggedTensor:
        """Cuts `values` into rows of one length, which becomes part of the static shape."""
        values = as_tensor_or_ragged(values)
        return cls._build(
            RowPartition.from_uniform_row_length, values, validate, uniform_row_length, _nrows(values), nrows
        )

    @classmethod
    def _nest(cls, factory: Callable[..., Any], values: Any, validate: bool, nested: Any, *more: Any) -> Any:
        if isinstance(nested, Tensor):
            raise TypeError("The nested row partitions must be a list of tensors.")
        values = as_tensor_or_ragged(values)
        for encoding in list(zip(nested, *more, strict=True))[::-1]:
            values = factory(values, *encoding, validate=validate)
        return values

    @classmethod
    def from_nested_row_splits(
        cls, flat_values: Any, nested_row_splits: Any, name: Any = None, validate: bool = True
    ) -> Any:
        """Applies `from_row_splits` for each ragged axis, given outermost first."""
        return cls._nest(cls.from_row_splits, flat_values, validate, nested_row_splits)

    @classmethod
    def from_nested_row_lengths(
        cls, flat_values: Any, nested_row_lengths: Any, name: Any = None, validate: bool = True
    ) -> Any:
        """Applies `from_row_lengths` for each ragged axis, given outermost first."""
        return cls._nest(cls.from_row_lengths, flat_values, validate, nested_row_lengths)

    @classmethod
    def from_nested_value_rowids(
        cls, flat_values: Any, nested_value_rowids: Any, nested_nrows: Any = None, name: Any = None,
        validate: bool = True,
    ) -> Any:  # fmt: skip
        """Applies `from_value_rowids` for each ragged axis, given outermost first."""
        counts = () if nested_nrows is None else (nested_nrows,)
        return cls._nest(cls.from_value_rowids, flat_values, validate, nested_value_rowids, *counts)

    @classmethod
    def from_tensor(
        cls, tensor: Any, lengths: Any = None, padding: Any = None, ragged_rank: int = 1, name: Any = None,
        row_splits_dtype: Any = dtypes.int64,
    ) -> RaggedTensor:  # fmt: skip
        """From a dense tensor, with rows cut to `lengths` or stripped of trailing `padding`."""
        if lengths is not None and padding is not None:
            raise ValueError("Specify argument `lengths` or `padding`, but not both.")
        if not isinstance(ragged_rank, int):
            raise TypeError(f"Argument `ragged_rank` must be an int. Received {ragged_rank}.")
        if ragged_rank <= 0:
            raise ValueError(f"Argument `ragged_rank` must be greater than 0. Received {ragged_rank}.")
        x, dtype = convert_to_tensor(tensor), dtypes.as_dtype(row_splits_dtype)
        if isinstance(lengths, (list, tuple)) and lengths and convert_to_tensor(lengths[0]).ndim:
            if ragged_rank not in (1, len(lengths)):
                raise ValueError("With nested `lengths`, `ragged_rank` must be their number.")
            x.shape.with_rank_at_least(len(lengths) + 1)
            outer = cls.from_tensor(x, lengths[0], row_splits_dtype=dtype)
            return (
                outer.with_values(cls.from_tensor(outer.values, lengths[1:], None, 1, None, dtype))
                if lengths[1:]
                else outer
            )
        x.shape.with_rank_at_least(ragged_rank + 1)
        count, width = size_of(x, 0, dtype), size_of(x, 1, dtype)
        values = merge_dense(x, 0, 1)
        if ragged_rank > 1:
            inner = cls.from_tensor(values, lengths, padding, ragged_rank - 1, None, dtype)
            return ragged(inner, uniform(width, count))
        if padding is not None:
            differs = raw.NotEqual(x, convert_to_tensor(padding, x.dtype))
            filled = raw.Cast(raw.Any(differs, raw.Range(2, raw.Rank(differs), 1)), dtype)
            lengths = raw.Max(filled * (count_to(width) + 1), 1)
        if lengths is None:
            rows = uniform(width, count)
            return ragged(values, rows if x.shape[1] is not None else restored(rows.row_splits(), None))
        lengths = raw.Maximum(raw.Minimum(as_index(lengths, dtype), width), 0)
        lengths.shape.assert_is_compatible_with([x.shape[0]])
        kept = true_positions(raw.Reshape(count_to(width) < lengths[:, None], (-1,)))
        return ragged(raw.GatherV2(values, kept, 0), of_lengths(lengths))

    @classmethod
    def from_sparse(cls, st_input: Any, name: Any = None, row_splits_dtype: Any = dtypes.int64) -> RaggedTensor:
        """From a sparse matrix whose entries are in order and packed to the left of their rows."""
        x = as_sparse(st_input)
        if x.shape.rank not in (None, 2):
            raise ValueError("rank(st_input) must be 2.")
        count = x.dense_shape[0] if x.shape[0] is None else x.shape[0]
        rows = RowPartition.from_value_rowids(x.indices[:, 0], count)
        require(raw.Equal(rows.offsets_in_rows(), x.indices[:, 1]), "SparseTensor is not right-ragged")
        return ragged(x.values, rows.with_dtype(row_splits_dtype))

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def shape(self) -> TensorShape:
        rows = self._row_partition
        return TensorShape([rows.static_nrows, rows.static_uniform_row_length]) + self._values.shape[1:]

    def get_shape(self) -> TensorShape:
        return self.shape

    @property
    def values(self) -> Any:
        """The rows, end to end."""
        return self._values

    @property
    def flat_values(self) -> Any:
        """The dense tensor inside all the ragged axes."""
        return self._values.flat_values if isinstance(self._values, RaggedTensor) else self._values

    @property
    def _nested_row_partitions(self) -> tuple[RowPartition, ...]:
        return (self._row_partition, *partitions_of(self._values))

    @property
    def ragged_rank(self) -> int:
        return len(self._nested_row_partitions)

    @property
    def row_splits(self) -> Any:
        return self._row_partition.row_splits()

    @property
    def nested_row_splits(self) -> tuple[Any, ...]:
        return tuple(rows.row_splits() for rows in self._nested_row_partitions)

    @property
    def uniform_row_length(self) -> Any:
        return self._row_partition.uniform_row_length()

    def value_rowids(self, name: Any = None) -> Any:
        """The row that each of `values` is in."""
        return self._row_partition.value_rowids()

    def nested_value_rowids(self, name: Any = None) -> tuple[Any, ...]:
        """The `value_rowids` of each ragged axis, the outermost first."""
        return tuple(rows.value_rowids() for rows in self._nested_row_partitions)

    def nrows(self, out_type: Any = None, name: Any = None) -> Any:
        """The number of rows, as a scalar tensor."""
        return as_index(self._row_partition.nrows(), dtypes.as_dtype(out_type or self._row_partition.dtype))

    def row_starts(self, name: Any = None) -> Any:
        """Where each row starts in `values`."""
        return self._row_partition.row_starts()

    def row_limits(self, name: Any = None) -> Any:
        """Where each row ends in `values`."""
        return self._row_partition.row_limits()

    def row_lengths(self, axis: int = 1, name: Any = None) -> Any:
        """The lengths of the rows along `axis`, in the shape of the axes before it."""
        axis = static_axis(axis, self.shape.rank)
        if axis < 2:
            return self._row_partition.row_lengths() if axis else self.nrows()
        if isinstance(self._values, RaggedTensor):
            return self.with_values(self._values.row_lengths(axis - 1))
        shape = raw.Shape(self._values, self._row_partition.dtype)
        return self.with_values(raw.Fill(shape[: axis - 1], shape[axis - 1]))

    def nested_row_lengths(self, name: Any = None) -> tuple[Any, ...]:
        """The lengths of the rows in each ragged axis, the outermost first."""
        return tuple(rows.row_lengths() for rows in self._nested_row_partitions)

    def bounding_shape(self, axis: Any = None, name: Any = None, out_type: Any = None) -> Any:
        """The shape of the smallest dense tensor that holds this one, or its sizes on some axes."""
        widths = [
            rows.uniform_row_length() if rows.is_uniform() else raw.Maximum(raw.Max(rows.row_lengths(), 0), 0)
            for rows in self._nested_row_partitions
        ]
        dtype = self._row_partition.dtype
        shape = raw.ConcatV2([[self.nrows(), *widths], raw.Shape(self.flat_values, dtype)[1:]], 0)
        shape = as_index(shape, dtypes.as_dtype(out_type or dtype))
        return shape if axis is None else shape[axis] if isinstance(axis, int) else raw.GatherV2(shape, axis, 0)

    def with_values(self, new_values: Any) -> RaggedTensor:
        """The same rows over other values."""
        values = as_tensor_or_ragged(new_values)
        self._values.shape[:1].assert_is_compatible_with(values.shape.with_rank_at_least(1)[:1])
        return RaggedTensor._from_row_partition(values, self._row_partition, validate=False)

    def with_flat_values(self, new_values: Any) -> RaggedTensor:
        """The same nested rows over other flat values."""
        inner = self._values
        return self.with_values(inner.with_flat_values(new_values) if isinstance(inner, RaggedTensor) else new_values)

    def with_row_splits_dtype(self, dtype: Any) -> RaggedTensor:
        """The same rows, with their splits cast to int32 or int64."""
        return nested(self.flat_values, [rows.with_dtype(dtype) for rows in self._nested_row_partitions])

    def merge_dims(self, outer_axis: int, inner_axis: int) -> Any:
        """Flattens the axes from `outer_axis` to `inner_axis`, both included, into one."""
        outer = static_axis(outer_axis, self.shape.rank, "outer_axis")
        inner = static_axis(inner_axis, self.shape.rank, "inner_axis")
        if outer > inner:
            raise ValueError(f"Expected outer_axis ({outer}) to be less than or equal to inner_axis ({inner}).")
        return _merge(self, outer, inner)

    def to_tensor(self, default_value: Any = None, name: Any = None, shape: Any = None) -> Any:
        """Pads to a dense tensor. `shape` cuts or pads each axis for which it has a size."""
        default = zero_of(self.dtype) if default_value is None else convert_to_tensor(default_value, self.dtype)
        own = self.shape._dims
        if isinstance(shape, Tensor):
            sizes: Any = as_index(shape)
            if own is not None and any(own[1:]):
                sizes = raw.SelectV2(sizes < 0, as_index([-1 if size is None else size for size in own]), sizes)
        elif (shape is None or isinstance(shape, TensorShape) and shape.rank is None) and own is None:
            sizes = -1
        else:
            given = [None] * len(own or ()) if shape is None or getattr(shape, "rank", 0) is None else list(shape)
            self.shape.assert_has_rank(len(given))
            chosen = [mine if size is None else size for size, mine in zip(given, own or given)]
            sizes = [-1 if size is None else as_index(size) if isinstance(size, Tensor) else size for size in chosen]
        kinds = ["ROW_SPLITS"] * self.ragged_rank
        return raw.RaggedTensorToTensor(as_index(sizes), self.flat_values, default, self.nested_row_splits, kinds, name)

    def to_sparse(self, name: Any = None) -> SparseTensor:
        """The same elements as a `SparseTensor`."""
        result = SparseTensor(*raw.RaggedTensorToSparse(self.nested_row_splits, self.flat_values, name))
        if result.shape.rank and known_items(result.dense_shape)[0] is None:
            result.set_shape([self.shape[0]] + [None] * (result.shape.rank - 1))
        return result

    def _rows(self, values: Any) -> list[Any]:
        splits = self.row_splits.numpy().tolist()
        return [values[start:end] for start, end in zip(splits, splits[1:])]

    def _is_eager(self) -> bool:
        return all(type(x) is EagerTensor for x in (self.flat_values, *self.nested_row_splits))

    def to_list(self) -> list[Any]:
        """The elements as nested Python lists."""
        if not self._is_eager():
            raise ValueError("to_list can only be used in eager mode.")
        inner = self._values
        return self._rows(inner.to_list() if isinstance(inner, RaggedTensor) else inner._array.tolist())

    def numpy(self) -> np.ndarray:
        """An ordinary array if all rows have one length, and otherwise an array of the rows' arrays."""
        if not self._is_eager():
            raise ValueError("RaggedTensor.numpy() is only supported in eager mode.")
        values = self._values.numpy()
        rows = self._rows(values)
        if len(set(map(len, rows))) <= 1:
            return values.reshape(len(rows), len(rows[0]) if rows else self.shape[1] or 0, *values.shape[1:])
        result = np.empty(len(rows), object)
        for index, row in enumerate(rows):
            result[index] = row
        return result

    def consumers(self) -> list[Any]:
        return list(dict.fromkeys(op for x in (self.flat_values, *self.nested_row_splits) for op in x.consumers()))

    @property
    def _type_spec(self) -> RaggedTensorSpec:
        return RaggedTensorSpec(self.shape, self.dtype, self.ragged_rank, self._row_partition.dtype)

    def __getitem__(self, key: Any) -> Any:
        return _sibling("indexing").get_item(self, list(key) if isinstance(key, (tuple, list)) else [key])

    def __iter__(self) -> Iterator[Any]:
        count = self._row_partition.static_nrows
        if count is None:
            raise ValueError("To iterate over a RaggedTensor in Python, its number of rows must be known.")
        return (self[index] for index in range(count))

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __pow__, __rpow__ = _operators(operator.pow)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __xor__, __rxor__ = _operators(operator.xor)
    __lt__, __gt__ = _operators(operator.lt)
    __le__, __ge__ = _operators(operator.le)
    __neg__, __abs__, __invert__ = _operator(operator.neg), _operator(abs), _operator(operator.invert)

    def __eq__(self, other: object) -> Any:
        return _sibling("broadcasting").compare(operator.eq, self, other)

    def __ne__(self, other: object) -> Any:
        return _sibling("broadcasting").compare(operator.ne, self, other)

    def __hash__(self) -> int:
        return hash(self.row_splits) ^ id(self)  # Like its parts, it is a key only in a session's graph.

    def __bool__(self) -> bool:
        raise TypeError("RaggedTensor may not be used as a boolean.")

    def __reduce__(self) -> tuple[Any, ...]:
        return ragged, (self._values, self._row_partition)

    def __repr__(self) -> str:
        if not self._is_eager():
            return f"tf.RaggedTensor(values={self._values!s}, row_splits={self.row_splits!s})"
        leaves = self.flat_values._array
        formatter: Any = {"all": lambda x: _show(x, leaves.dtype)}
        return f"<tf.RaggedTensor {np.array2string(self.numpy(), separator=', ', formatter=formatter)}>"


def _show(item: Any, dtype: np.dtype) -> str:
    if isinstance(item, np.ndarray):
        return np.array2string(item, separator=", ", formatter={"all": lambda x: _show(x, dtype)})
    return repr(item) if isinstance(item, bytes) else str(item)


def ragged(values: Any, rows: RowPartition) -> RaggedTensor:
    """Cuts a tensor or ragged tensor into rows that are known to fit it."""
    return RaggedTensor._from_row_partition(values, rows, validate=False)


def nested(values: Any, partitions: Any) -> Any:
    """Applies partitions, given outermost first."""
    for rows in reversed(partitions):
        values = ragged(values, rows)
    return values


def partitions_of(x: Any) -> tuple[RowPartition, ...]:
    return x._nested_row_partitions if isinstance(x, RaggedTensor) else ()


def flat_values_of(x: Any) -> Any:
    return x.flat_values if isinstance(x, RaggedTensor) else x


def as_tensor_or_ragged(value: Any, dtype_hint: Any = None) -> Any:
    return value if isinstance(value, RaggedTensor) else convert_to_tensor(value, dtype_hint=dtype_hint)


def nrows(x: Any, dtype: DType = dtypes.int64) -> Any:
    return x.nrows(dtype) if isinstance(x, RaggedTensor) else size_of(x, 0, dtype)


_nrows = nrows  # For methods that have an argument of that name.


def deepened(x: Any, depth: int, dtype: DType = dtypes.int64) -> Any:
    """Turns dense axes into uniform partitions, until there are at least `depth` partitions."""
    if depth <= 0:
        return x
    if not isinstance(x, RaggedTensor):
        x = ragged(merge_dense(x, 0, 1), uniform(size_of(x, 1, dtype), size_of(x, 0, dtype)))
    return x if depth == 1 else ragged(deepened(x.values, depth - 1, x.row_splits.dtype), x._row_partition)


def merge_dense(x: Any, outer: int, inner: int) -> Any:
    shape = raw.Shape(x)
    merged = raw.Reshape(
        x, raw.ConcatV2([shape[:outer], [raw.Prod(shape[outer : inner + 1], 0)], shape[inner + 1 :]], 0)
    )
    merged.set_shape(x.shape[:outer] + [x.shape[outer : inner + 1].num_elements()] + x.shape[inner + 1 :])
    return merged


def _merge(x: Any, outer: int, inner: int) -> Any:
    if outer == inner:
        return x
    if not isinstance(x, RaggedTensor):
        return merge_dense(x, outer, inner)
    if outer != 1:
        return x.with_values(_merge(x.values, outer - 1, inner - 1)) if outer else _merge(x.values, 0, inner - 1)
    rows, below = x._row_partition, deepened(x.values, 1, x.row_splits.dtype)
    length = None
    if rows.is_uniform() and below.uniform_row_length is not None:
        length = rows.uniform_row_length() * below.uniform_row_length
    joined = RowPartition(raw.GatherV2(below.row_splits, rows.row_splits(), 0), length, internal=True)
    return _merge(ragged(below.values, joined), 1, inner - 1)


class RaggedTensorSpec(TypeSpec):
    """Describes a tf.RaggedTensor. With `ragged_rank=0` its values are ordinary tensors."""

    def __init__(
        self, shape: Any = None, dtype: Any = dtypes.float32, ragged_rank: int | None = None,
        row_splits_dtype: Any = dtypes.int64, flat_values_spec: Any = None,
    ) -> None:  # fmt: skip
        self._shape, self._flat_values_spec = TensorShape(shape), flat_values_spec
        if dtype is None and flat_values_spec is None:
            raise ValueError("At least one of dtype or flat_values_spec must be provided")
        self._dtype = flat_values_spec.dtype if dtype is None else dtypes.as_dtype(dtype)
        if flat_values_spec is not None and flat_values_spec.dtype != self._dtype:
            raise ValueError("dtype must be the same as flat_values_spec.dtype")
        self._row_splits_dtype, rank = dtypes.as_dtype(row_splits_dtype), self._shape.rank
        if ragged_rank is None:
            if rank is None:
                raise ValueError("Must specify ragged_rank or a shape with a known rank.")
            ragged_rank = rank - 1
        if not isinstance(ragged_rank, int):
            raise TypeError(f"Argument `ragged_rank` must be an int. Received {ragged_rank}.")
        if rank is not None and ragged_rank >= rank:
            raise ValueError(f"Argument `ragged_rank` ({ragged_rank}) must be less than rank ({rank}).")
        self._ragged_rank = ragged_rank

    @classmethod
    def from_value(cls, value: RaggedTensor) -> RaggedTensorSpec:
        return value._type_spec

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def ragged_rank(self) -> int:
        return self._ragged_rank

    @property
    def row_splits_dtype(self) -> DType:
        return self._row_splits_dtype

    @property
    def flat_values_spec(self) -> Any:
        return self._flat_values_spec

    @property
    def value_type(self) -> Any:
        return RaggedTensor if self._ragged_rank > 0 else Tensor

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        if self._ragged_rank <= 0 and isinstance(spec_or_value, (Tensor, TensorSpec)):
            return TensorSpec(self._shape, self._dtype).is_compatible_with(spec_or_value)
        return super().is_compatible_with(spec_or_value)

    def _serialize(self) -> Any:
        fields = self._shape, self._dtype, self._ragged_rank, self._row_splits_dtype
        return fields if self._flat_values_spec is None else (*fields, self._flat_values_spec)

    @property
    def _component_specs(self) -> Any:
        depth = self._ragged_rank
        if depth <= 0:
            return [TensorSpec(self._shape, self._dtype)]
        flat = self._flat_values_spec or TensorSpec(TensorShape([None]) + self._shape[depth + 1 :], self._dtype)
        outer = None if self._shape[0] is None else self._shape[0] + 1
        return [flat, *(TensorSpec([size], self._row_splits_dtype) for size in [outer] + [None] * (depth - 1))]

    def _to_components(self, value: Any) -> Any:
        return [value.flat_values, *value.nested_row_splits] if isinstance(value, RaggedTensor) else [value]

    def _from_components(self, components: Any) -> Any:
        result, *nested_splits = (convert_to_tensor(x) if isinstance(x, np.ndarray) else x for x in components)
        for axis, splits in list(enumerate(nested_splits, 1))[::-1]:
            result = RaggedTensor(result, restored(splits, self._shape[axis]), internal=True)
        return result

    def _batch(self, batch_size: int | None) -> RaggedTensorSpec:
        shape = TensorShape([batch_size]) + self._shape
        return RaggedTensorSpec(shape, self._dtype, self._ragged_rank + 1, self._row_splits_dtype)

    def _unbatch(self) -> RaggedTensorSpec:
        return RaggedTensorSpec(self._shape[1:], self._dtype, self._ragged_rank - 1, self._row_splits_dtype)
