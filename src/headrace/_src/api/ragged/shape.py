"""DynamicRaggedShape: what `tf.shape` gives for a ragged tensor."""

from __future__ import annotations

from typing import Any

from headrace._src.api.ragged.partition import RowPartition, RowPartitionSpec, uniform
from headrace._src.api.ragged.tensor import as_tensor_or_ragged, deepened, flat_values_of, nested, partitions_of
from headrace._src.api.sparse.sizes import as_index, known_int, known_items, require, static_axis
from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.core.conversion import Composite
from headrace._src.core.registry import raw
from headrace._src.core.static import static_value
from headrace._src.core.type_spec import TensorSpec, TypeSpec


class DynamicRaggedShapeSpec(TypeSpec):
    """Describes a DynamicRaggedShape."""

    def __init__(self, row_partitions: tuple[RowPartitionSpec, ...], inner_shape: TensorSpec) -> None:
        self._parts = tuple(row_partitions), inner_shape

    @property
    def value_type(self) -> Any:
        return DynamicRaggedShape

    def _serialize(self) -> Any:
        return self._parts

    @property
    def _component_specs(self) -> Any:
        return self._parts

    def _to_components(self, value: DynamicRaggedShape) -> Any:
        return value.row_partitions, value.inner_shape

    def _from_components(self, components: Any) -> DynamicRaggedShape:
        return DynamicRaggedShape(*components)


class DynamicRaggedShape(Composite):
    """The row partitions of a tensor's outer axes, and the shape of the flat values inside them."""

    def __init__(
        self, row_partitions: Any, inner_shape: Any, dtype: Any = None, validate: bool = False,
        static_inner_shape: Any = None,
    ) -> None:  # fmt: skip
        if not all(isinstance(rows, RowPartition) for rows in row_partitions):
            raise TypeError("row_partitions must be a list of RowPartitions.")
        natural = row_partitions[0].dtype if row_partitions else getattr(inner_shape, "dtype", dtypes.int64)
        self.dtype: DType = dtypes.as_dtype(dtype or natural)
        self.row_partitions = tuple(rows.with_dtype(self.dtype) for rows in row_partitions)
        self.inner_shape = as_index(inner_shape, self.dtype)
        self.inner_shape.shape.assert_has_rank(1)
        if static_inner_shape is not None:
            self.inner_shape.set_shape([len(static_inner_shape)])
        for index, rows in enumerate(self.row_partitions, 1):
            below = self.row_partitions[index].nrows() if index < len(row_partitions) else self.inner_shape[0]
            fits, message = raw.Equal(rows.nvals(), below), "A partition's values must be the next one's rows."
            if known_int(fits) == 0:
                raise ValueError(message)
            if validate:
                require(fits, message)

    @classmethod
    def from_tensor(cls, t: Any, dtype: Any = None) -> DynamicRaggedShape:
        """The shape of a tensor or a ragged tensor."""
        x = as_tensor_or_ragged(t)
        return cls(partitions_of(x), raw.Shape(flat_values_of(x), dtypes.int64), dtype)

    @classmethod
    def from_row_partitions(cls, row_partitions: Any, dtype: Any = None) -> DynamicRaggedShape:
        """The shape whose every axis after the first is one of these partitions."""
        if not row_partitions:
            raise ValueError("row_partitions cannot be empty")
        return cls(row_partitions, [row_partitions[-1].nvals()], dtype)

    @classmethod
    def from_lengths(
        cls, lengths: Any, num_row_partitions: int | None = None, dtype: Any = dtypes.int64
    ) -> DynamicRaggedShape:
        """From an integer for each uniform axis, and a tuple of row lengths for each ragged one."""
        uneven = [axis for axis, size in enumerate(lengths) if isinstance(size, (tuple, list))]
        depth = max(uneven, default=0) if num_row_partitions is None else num_row_partitions
        if 0 in uneven or depth < max(uneven, default=0) or depth >= max(len(lengths), 1):
            raise ValueError(f"The lengths {lengths} do not describe a shape with {depth} row partitions.")
        if not depth:
            return cls([], list(lengths), dtype)
        count, partitions = as_index(lengths[0]), []
        for axis, size in enumerate(lengths[1 : depth + 1], 1):
            partitions.append(RowPartition.from_row_lengths(size) if axis in uneven else uniform(size, count))
            if known_int(raw.Equal(partitions[-1].nrows(), count)) == 0:
                raise ValueError(f"Axis {axis} needs a length for each of the rows before it, but has {size}.")
            count = partitions[-1].nvals()
        return cls(partitions, [count, *lengths[depth + 1 :]], dtype)

    @property
    def num_row_partitions(self) -> int:
        return len(self.row_partitions)

    @property
    def inner_rank(self) -> Any:
        return self.inner_shape.shape[0]

    @property
    def rank(self) -> Any:
        return None if self.inner_rank is None else self.inner_rank + self.num_row_partitions

    def is_uniform(self, axis: int) -> bool:
        """Whether all rows along this axis are known to have one length."""
        if axis < 0 or self.rank is not None and axis >= self.rank:
            raise IndexError(f"Expected 0 <= axis < rank, but axis is {axis}.")
        return not 0 < axis <= self.num_row_partitions or self.row_partitions[axis - 1].is_uniform()

    def with_dtype(self, dtype: Any) -> DynamicRaggedShape:
        return DynamicRaggedShape(self.row_partitions, self.inner_shape, dtype)

    def static_lengths(self, ragged_lengths: bool = True) -> list[Any]:
        """The argument of `from_lengths`, with None for what is unknown and `...` for an unknown rank."""
        inner = known_items(self.inner_shape)
        if not self.row_partitions:
            return [...] if inner is None else inner
        found: list[Any] = [self.row_partitions[0].static_nrows]
        for rows in self.row_partitions:
            lengths = static_value(rows.row_lengths()) if ragged_lengths and not rows.is_uniform() else None
            found.append(rows.static_uniform_row_length if lengths is None else tuple(lengths.tolist()))
        return found + ([...] if inner is None else inner[1:])

    def _with_num_row_partitions(self, count: int) -> DynamicRaggedShape:
        if count < self.num_row_partitions:
            merged = [self.row_partitions[count].nrows(), *(self[i + 1] for i in range(count, self.num_row_partitions))]
            return DynamicRaggedShape(self.row_partitions[:count], raw.ConcatV2([merged, self.inner_shape[1:]], 0))
        return self.from_tensor(deepened(self._filled(False), count), self.dtype)

    def _filled(self, value: Any) -> Any:
        return nested(raw.Fill(self.inner_shape, value), self.row_partitions)

    def __getitem__(self, index: Any) -> Any:
        """The size of a uniform axis, or for a slice the shape of those axes."""
        depth = self.num_row_partitions
        if isinstance(index, slice):
            if self.rank is None or index.step not in (None, 1):
                raise ValueError("To slice a shape, its rank must be known and the step must be 1.")
            start, stop, _ = index.indices(self.rank)
            if start or stop <= 1:
                return DynamicRaggedShape([], [self[axis] for axis in range(start, stop)], self.dtype)
            if stop <= depth:
                return self.from_row_partitions(self.row_partitions[: stop - 1])
            return DynamicRaggedShape(self.row_partitions, self.inner_shape[: stop - depth])
        if self.rank is not None and not -self.rank <= index < self.rank:
            raise IndexError(f"Index {index} is out of range for a shape of rank {self.rank}.")
        axis = static_axis(index, self.rank)
        if not self.is_uniform(axis):
            raise ValueError(f"Index {axis} is not uniform")
        if axis > depth or not depth:
            return self.inner_shape[axis - depth]
        return self.row_partitions[axis - 1].uniform_row_length() if axis else self.row_partitions[0].nrows()

    @property
    def _type_spec(self) -> DynamicRaggedShapeSpec:
        inner = TensorSpec(self.inner_shape.shape, self.dtype)
        return DynamicRaggedShapeSpec(tuple(rows._type_spec for rows in self.row_partitions), inner)

    def __repr__(self) -> str:
        lengths = str(self.static_lengths()).replace("Ellipsis", "...")
        return f"<DynamicRaggedShape lengths={lengths} num_row_partitions={self.num_row_partitions}>"
