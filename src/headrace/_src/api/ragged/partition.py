"""RowPartition: how a sequence of values is cut into rows."""

from __future__ import annotations

from typing import Any

from headrace._src.api.sparse.sizes import as_index, count_to, known_int, require, size_of
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX, DType
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import Composite, convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.type_spec import TensorSpec, TypeSpec


def _encoding(value: Any, name: str, dtype: Any, dtype_hint: Any, rank: int = 1) -> Any:
    tensor = convert_to_tensor(value, dtype, None if hasattr(value, "dtype") else dtype_hint or dtypes.int64)
    if tensor.dtype not in INDEX:
        raise ValueError(f"{name} must have dtype int32 or int64")
    tensor.shape.assert_has_rank(rank)
    return tensor


class RowPartition(Composite):
    """Row i holds `values[row_splits[i]:row_splits[i + 1]]`. Build one with a `from_` method."""

    def __init__(self, row_splits: Any, uniform_row_length: Any = None, internal: bool = False) -> None:
        if not internal:
            raise ValueError("RowPartition's constructor is private; use a factory such as from_row_lengths().")
        self._splits, self._uniform = row_splits, uniform_row_length

    @classmethod
    def from_row_splits(
        cls, row_splits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """From the boundaries of the rows, starting at 0."""
        if not isinstance(validate, bool):
            raise TypeError("validate must have type bool")
        splits = _encoding(row_splits, "row_splits", dtype, dtype_hint)
        if splits._dims == (0,):
            raise ValueError("row_splits tensor may not be empty.")
        if validate:
            require(raw.Equal(splits[0], 0), "Arguments do not form a valid RaggedTensor: row_splits must start at 0")
            require(splits[1:] >= splits[:-1], "Arguments do not form a valid RaggedTensor: row_splits must not fall")
        return cls(splits, internal=True)

    @classmethod
    def from_row_lengths(
        cls, row_lengths: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """From the length of each row."""
        lengths = _encoding(row_lengths, "row_lengths", dtype, dtype_hint)
        if validate:
            require(lengths >= 0, "Arguments do not form a valid RaggedTensor: row_lengths must not be negative")
        return cls(raw.ConcatV2([[0], raw.Cumsum(lengths, 0)], 0), internal=True)

    @classmethod
    def from_row_starts(
        cls, row_starts: Any, nvals: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """From where each row starts, and the number of values."""
        starts = _encoding(row_starts, "row_starts", dtype, dtype_hint)
        return cls.from_row_splits(raw.ConcatV2([starts, [as_index(nvals, starts.dtype)]], 0), validate)

    @classmethod
    def from_row_limits(
        cls, row_limits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """From where each row ends."""
        limits = _encoding(row_limits, "row_limits", dtype, dtype_hint)
        return cls.from_row_splits(raw.ConcatV2([[0], limits], 0), validate)

    @classmethod
    def from_value_rowids(
        cls, value_rowids: Any, nrows: Any = None, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """From the row of each value, in sorted order. `nrows` allows for empty rows at the end."""
        ids = _encoding(value_rowids, "value_rowids", dtype, dtype_hint)
        least = raw.ConcatV2([[-1], ids[-1:]], 0)[-1] + 1
        nrows = least if nrows is None else as_index(nrows, ids.dtype)
        nrows.shape.assert_has_rank(0)
        count, needed = known_int(nrows), known_int(least)
        if count is not None and count < max(needed or 0, 0):
            raise ValueError(f"Expected nrows >= 0 and nrows >= value_rowids[-1] + 1; got nrows={count}")
        if validate:
            message = "Arguments do not form a valid RaggedTensor: value_rowids must be sorted and in [0, nrows)"
            bounded = raw.ConcatV2([[0], ids, [nrows]], 0)
            require((bounded[1:] >= bounded[:-1]) & (least <= nrows), message)
        return cls.from_row_lengths(raw.UnsortedSegmentSum(raw.OnesLike(ids), ids, nrows), validate=False)

    @classmethod
    def from_uniform_row_length(
        cls, uniform_row_length: Any, nvals: Any = None, nrows: Any = None, validate: bool = True, dtype: Any = None,
        dtype_hint: Any = None,
    ) -> RowPartition:  # fmt: skip
        """From the length that all rows share, and the number of values or of rows."""
        if nrows is None and nvals is None:
            raise ValueError("Either (or both) of nvals and nrows must be specified")
        length = _encoding(uniform_row_length, "uniform_row_length", dtype, dtype_hint, rank=0)
        if (known_int(length) or 0) < 0:
            raise ValueError("uniform_row_length must be >= 0.")
        nvals = None if nvals is None else as_index(nvals, length.dtype)
        nrows = nvals // raw.Maximum(length, 1) if nrows is None else as_index(nrows, length.dtype)
        if validate and nvals is not None:
            fits = raw.Equal(nrows * length, nvals)
            if known_int(fits) == 0:
                raise ValueError("uniform_row_length times the number of rows must equal the number of values.")
            require(fits, "uniform_row_length times the number of rows must equal the number of values.")
        return cls(count_to(nrows + 1) * length, length, internal=True)

    @property
    def dtype(self) -> DType:
        return self._splits.dtype

    def row_splits(self) -> Any:
        return self._splits

    def row_starts(self) -> Any:
        return self._splits[:-1]

    def row_limits(self) -> Any:
        return self._splits[1:]

    def row_lengths(self) -> Any:
        return self._splits[1:] - self._splits[:-1]

    def _coordinates(self) -> Any:
        """Each value's row, and its place in that row."""
        indices = raw.RaggedTensorToSparse([self._splits], raw.Fill(self._splits[-1:], False)).sparse_indices
        return raw.Unpack(as_index(indices, self.dtype), num=2, axis=1)

    def value_rowids(self) -> Any:
        """The row of each value."""
        return self._coordinates()[0]

    def offsets_in_rows(self) -> Any:
        """The place of each value in its row."""
        return self._coordinates()[1]

    def nrows(self) -> Any:
        count = self.static_nrows
        return size_of(self._splits, 0, self.dtype) - 1 if count is None else as_index(count, self.dtype)

    def nvals(self) -> Any:
        return self._splits[-1]

    def uniform_row_length(self) -> Any:
        """The length of every row if the partition was built from one, and otherwise None."""
        return self._uniform

    def is_uniform(self) -> bool:
        return self._uniform is not None

    @property
    def static_nrows(self) -> int | None:
        size = self._splits._dims and self._splits._dims[0]
        return None if size is None else size - 1

    @property
    def static_nvals(self) -> int | None:
        return known_int(self.nvals())

    @property
    def static_uniform_row_length(self) -> int | None:
        return None if self._uniform is None else known_int(self._uniform)

    def with_dtype(self, dtype: Any) -> RowPartition:
        """The same rows, encoded in int32 or int64."""
        dtype = dtypes.as_dtype(dtype)
        if dtype not in INDEX:
            raise ValueError("dtype must be int32 or int64")
        if dtype is self.dtype:
            return self
        uniform = None if self._uniform is None else as_index(self._uniform, dtype)
        return RowPartition(as_index(self._splits, dtype), uniform, internal=True)

    @property
    def _type_spec(self) -> RowPartitionSpec:
        return RowPartitionSpec(self.static_nrows, self.static_uniform_row_length, self.dtype)

    def __repr__(self) -> str:
        def show(tensor: Any) -> Any:
            return tensor.numpy() if hasattr(tensor, "numpy") else tensor

        if self._uniform is None:
            return f"tf.RowPartition(row_splits={show(self._splits)})"
        return f"tf.RowPartition(nrows={show(self.nrows())}, uniform_row_length={show(self._uniform)})"


def of_lengths(lengths: Any) -> RowPartition:
    return RowPartition.from_row_lengths(lengths, validate=False)


def uniform(length: Any, nrows: Any) -> RowPartition:
    """`nrows`, a tensor whose dtype the result takes, rows of one length."""
    return RowPartition.from_uniform_row_length(as_index(length, nrows.dtype), nrows=nrows, validate=False)


def restored(splits: Any, length: int | None) -> RowPartition:
    """The partition for a component of a spec, which says whether the rows are uniform."""
    if length is None or not hasattr(splits, "dtype"):
        return RowPartition(splits, internal=True)
    return RowPartition(splits, as_index(length, splits.dtype), internal=True)


class RowPartitionSpec(TypeSpec):
    """Describes a RowPartition."""

    def __init__(self, nrows: Any = None, uniform_row_length: Any = None, dtype: Any = dtypes.int64) -> None:
        self._nrows, self._length = (
            size if isinstance(size, TensorShape) else TensorShape([size]) for size in (nrows, uniform_row_length)
        )
        self.dtype = dtypes.as_dtype(dtype)

    @property
    def value_type(self) -> Any:
        return RowPartition

    def _serialize(self) -> Any:
        return self._nrows, self._length, self.dtype

    @property
    def _component_specs(self) -> Any:
        return TensorSpec([None if self._nrows[0] is None else self._nrows[0] + 1], self.dtype)

    def _to_components(self, value: RowPartition) -> Any:
        return value.row_splits()

    def _from_components(self, components: Any) -> RowPartition:
        return restored(components, self._length[0])
