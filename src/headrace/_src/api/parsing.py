"""`tf.io`'s parsers for Example, SequenceExample and CSV records, and the descriptions of features."""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import as_shape, is_known
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw


class FixedLenFeature(NamedTuple):
    """A feature that fills `shape`. Without `default_value`, every example must have it."""

    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    """A feature of any number of steps that each fill `shape`. A batch is padded with `default_value`."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """A feature of any length, parsed into a sparse tensor."""

    dtype: Any


class SparseFeature(NamedTuple):
    """A sparse tensor of shape `size` that is stored as one feature for each index and one for the values."""

    index_key: Any
    value_key: str
    dtype: Any
    size: Any
    already_sorted: bool = False


class RaggedFeature(collections.namedtuple("RaggedFeature", "dtype value_key partitions row_splits_dtype validate")):
    """A feature of any length, parsed into a ragged tensor. `partitions`, outermost first, divide it into rows."""

    RowSplits = collections.namedtuple("RowSplits", "key")
    RowLengths = collections.namedtuple("RowLengths", "key")
    RowStarts = collections.namedtuple("RowStarts", "key")
    RowLimits = collections.namedtuple("RowLimits", "key")
    ValueRowIds = collections.namedtuple("ValueRowIds", "key")
    UniformRowLength = collections.namedtuple("UniformRowLength", "length")

    def __new__(
        cls, dtype: Any, value_key: str | None = None, partitions: Sequence[Any] = (),
        row_splits_dtype: Any = dtypes.int32, validate: bool = False,
    ) -> RaggedFeature:  # fmt: skip
        dtype, row_splits_dtype = dtypes.as_dtype(dtype), dtypes.as_dtype(row_splits_dtype)
        if dtype not in (dtypes.int64, dtypes.float32, dtypes.string) or row_splits_dtype not in dtypes.INDEX:
            raise ValueError(f"A RaggedFeature cannot have dtype {dtype.name} and {row_splits_dtype.name} row splits.")
        kinds = cls.RowSplits, cls.RowLengths, cls.RowStarts, cls.RowLimits, cls.ValueRowIds, cls.UniformRowLength
        if not isinstance(partitions, (list, tuple)) or not all(isinstance(each, kinds) for each in partitions):
            raise TypeError(f"`partitions` must be a list of RaggedFeature's partitions, but is {partitions!r}.")
        return super().__new__(cls, dtype, value_key, partitions, row_splits_dtype, validate)


def _index_keys(feature: SparseFeature) -> list[str]:
    return [feature.index_key] if isinstance(feature.index_key, str) else list(feature.index_key)


def _strings(keys: Any) -> Any:
    return convert_to_tensor(list(keys), dtypes.string)


class _Request:
    """The stored features that some descriptions need, by the way that the op returns them."""

    def __init__(self, features: Mapping[str, Any] | None, allowed: Any) -> None:
        self.features = dict(sorted((features or {}).items()))
        self.sparse: dict[str, Any] = {}
        self.dense: dict[str, Any] = {}
        self.ragged: dict[str, Any] = {}
        for key, feature in self.features.items():
            if not isinstance(feature, allowed):
                raise ValueError(f"Unsupported {type(feature).__name__} {feature!r} for the feature {key!r}.")
            if feature.dtype is None or getattr(feature, "shape", ()) is None:
                raise ValueError(f"Missing type or shape for the feature {key!r}.")
            if isinstance(feature, VarLenFeature):
                self._add(self.sparse, key, feature.dtype)
            elif isinstance(feature, SparseFeature):
                self._add(self.sparse, feature.value_key, feature.dtype)
                for index_key in _index_keys(feature):
                    self._add(self.sparse, index_key, dtypes.int64)
            elif isinstance(feature, RaggedFeature):
                self._add(self.ragged, feature.value_key or key, (feature.dtype, feature.row_splits_dtype))
                for partition in feature.partitions:
                    if hasattr(partition, "key"):
                        self._add(self.ragged, partition.key, (dtypes.int64, feature.row_splits_dtype))
            elif not is_known(as_shape(feature.shape)):
                raise ValueError(f"All dimensions of the shape of {key!r} must be known: {feature.shape}.")
            else:
                self.dense[key] = feature

    @staticmethod
    def _add(table: dict[str, Any], key: str, kind: Any) -> None:
        if table.setdefault(key, kind) != kind:
            raise ValueError(f"Conflicting types {table[key]} and {kind} for the feature {key!r}.")

    @property
    def keys(self) -> list[Any]:
        return [_strings(self.sparse), _strings(self.dense), _strings(self.ragged)]

    @property
    def ragged_types(self) -> tuple[list[Any], list[Any]]:
        return [kind for kind, _ in self.ragged.values()], [kind for _, kind in self.ragged.values()]

    def dense_inputs(self) -> tuple[list[Any], list[Any]]:
        """The default value and the shape of each dense feature of an Example."""
        defaults, shapes = [], []
        for key, feature in self.dense.items():
            shape: Any = as_shape(feature.shape)
            dtype, default = dtypes.as_dtype(feature.dtype), feature.default_value
            if isinstance(feature, FixedLenFeature):
                default = convert_to_tensor([] if default is None else default, dtype)
                if feature.default_value is not None and default.shape.num_elements() not in (None, math.prod(shape)):
                    raise ValueError(f"The default value of {key!r} has shape {default.shape}, not {list(shape)}.")
            elif not feature.allow_missing:
                raise ValueError("Unsupported: FixedLenSequenceFeature requires allow_missing to be True.")
            else:
                zero = b"" if dtype is dtypes.string else 0
                default, shape = convert_to_tensor(zero if default is None else default, dtype), (None, *shape)
            defaults.append(default)
            shapes.append(shape)
        return defaults, shapes

    def results(self, sparse: Sequence[Any], dense: Sequence[Any], ragged: Sequence[Any], is_batch: bool) -> Any:
        """Builds the described values from the op's groups of outputs. Ragged ones end in their splits."""
        found = dict(zip(self.dense, dense))
        if len(found) == len(self.features):
            return found
        from headrace._src.api.ragged.tensor import RaggedTensor
        from headrace._src.api.sparse.tensor import SparseTensor

        entries = {key: SparseTensor(*parts) for key, parts in zip(self.sparse, zip(*sparse))}
        rows = dict(zip(self.ragged, zip(*ragged)))
        for key, feature in self.features.items():
            if isinstance(feature, VarLenFeature):
                found[key] = entries[key]
            elif isinstance(feature, SparseFeature):
                found[key] = SparseTensor(*_merge_sparse(feature, entries))
            elif isinstance(feature, RaggedFeature):
                values, *outer, splits = rows[feature.value_key or key]
                for partition in reversed(feature.partitions):
                    values, splits = _partition(values, splits, partition, rows, feature.validate)
                for level in [splits, *outer][: None if is_batch else -1]:
                    values = RaggedTensor.from_row_splits(values, level, validate=False)
                found[key] = values
        return {key: found[key] for key in self.features}


def _merge_sparse(feature: SparseFeature, entries: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    values = entries[feature.value_key]
    columns = [raw.ExpandDims(entries[key].values, 1) for key in _index_keys(feature)]
    indices = raw.ConcatV2([values.indices[:, :-1], *columns], 1)
    shape = raw.ConcatV2([values.dense_shape[:-1], np.array(feature.size, np.int64).reshape(-1)], 0)
    if feature.already_sorted:
        return indices, values.values, shape
    indices, ordered = raw.SparseReorder(indices, values.values, shape)
    return indices, ordered, shape


def _partition(values: Any, splits: Any, partition: Any, rows: Mapping[str, Any], validate: bool) -> tuple[Any, Any]:
    """Divides each example's values, which `splits` delimits, into rows. Returns all rows and the new splits."""
    from headrace._src.api.ragged.tensor import RaggedTensor

    if isinstance(partition, RaggedFeature.UniformRowLength):
        length = partition.length
        if isinstance(values, RaggedTensor):
            size = convert_to_tensor(length, splits.dtype)
            return RaggedTensor.from_uniform_row_length(values, size, validate=validate), splits // length
        return raw.Reshape(values, (-1, length, *values.shape[1:])), splits // length
    numbers, own = raw.Cast(rows[partition.key][0], splits.dtype), rows[partition.key][-1]
    stored = RaggedTensor.from_row_splits(numbers, own, validate=False)
    if isinstance(partition, RaggedFeature.RowLengths):
        return RaggedTensor.from_row_lengths(values, numbers, validate=validate), own
    if isinstance(partition, RaggedFeature.ValueRowIds):
        examples = stored.value_rowids()
        counts = raw.Maximum(raw.UnsortedSegmentMax(numbers + 1, examples, stored.nrows()), 0)
        own = raw.ConcatV2([splits[:1], raw.Cumsum(counts, 0)], 0)
        ids = numbers + raw.GatherV2(own, examples, 0)
        return RaggedTensor.from_value_rowids(values, ids, own[-1], validate=validate), own
    if isinstance(partition, RaggedFeature.RowSplits):
        stored = stored[:, 1:]
    shifted = stored.values + raw.GatherV2(splits, stored.value_rowids(), 0)
    build = (
        RaggedTensor.from_row_starts if isinstance(partition, RaggedFeature.RowStarts) else RaggedTensor.from_row_limits
    )
    return build(values, shifted, validate=validate), stored.row_splits


def _is_batch(serialized: Any, *requests: _Request) -> bool:
    if serialized.ndim is None and any(request.ragged for request in requests):
        raise ValueError("The rank of `serialized` must be known to parse ragged features.")
    return serialized.ndim != 0


def _one(serialized: Any) -> Any:
    if serialized is None:
        raise ValueError("`serialized` must not be None.")
    serialized = convert_to_tensor(serialized, dtypes.string)
    if serialized.ndim:
        raise ValueError(f"Input serialized must be a scalar, but has shape {serialized.shape}.")
    return serialized if serialized.ndim == 0 else raw.EnsureShape(serialized, ())


def parse_example(serialized: Any, features: Any, example_names: Any = None, name: str | None = None) -> Any:
    """Parses one serialized Example, or a vector of them, into a dict with the keys of `features`."""
    if not features:
        raise ValueError(f"Argument `features` cannot be empty, but is {features}.")
    serialized = convert_to_tensor(serialized, dtypes.string)
    request = _Request(
        features, (FixedLenFeature, FixedLenSequenceFeature, VarLenFeature, SparseFeature, RaggedFeature)
    )
    defaults, shapes = request.dense_inputs()
    names = _strings(()) if example_names is None else example_names
    outputs = raw.ParseExampleV2(
        serialized, names, *request.keys, defaults, len(request.sparse), list(request.sparse.values()),
        *request.ragged_types, shapes, name=name,
    )  # fmt: skip
    return request.results(outputs[:3], outputs[3], outputs[4:], _is_batch(serialized, request))


def parse_single_example(serialized: Any, features: Any, example_names: Any = None, name: str | None = None) -> Any:
    """Parses one serialized Example into a dict with the keys of `features`."""
    return parse_example(_one(serialized), features, example_names, name)


def parse_sequence_example(
    serialized: Any, context_features: Any = None, sequence_features: Any = None, example_names: Any = None,
    name: str | None = None,
) -> tuple[Any, Any, Any]:  # fmt: skip
    """Parses serialized SequenceExamples into dicts of the context, the feature lists and the dense lists' lengths."""
    if not (context_features or sequence_features):
        raise ValueError("At least one of `context_features` and `sequence_features` must be given.")
    serialized = convert_to_tensor(serialized, dtypes.string)
    context = _Request(context_features, (FixedLenFeature, VarLenFeature, RaggedFeature))
    lists = _Request(sequence_features, (FixedLenSequenceFeature, VarLenFeature, RaggedFeature))
    dense = lists.dense.values()
    if any(feature.default_value is not None for feature in dense):
        raise ValueError("A feature list cannot have a `default_value`.")
    defaults, shapes = context.dense_inputs()
    outputs = raw.ParseSequenceExampleV2(
        serialized, _strings(()) if example_names is None else example_names, *context.keys, *lists.keys,
        np.array([feature.allow_missing for feature in dense], bool), defaults, len(context.sparse),
        list(context.sparse.values()), *context.ragged_types, shapes, len(lists.sparse), len(dense),
        [feature.dtype for feature in dense], list(lists.sparse.values()), *lists.ragged_types,
        [feature.shape for feature in dense], name=name,
    )  # fmt: skip
    is_batch = _is_batch(serialized, context, lists)
    return (
        context.results(outputs[:3], outputs[3], outputs[4:6], is_batch),
        lists.results(outputs[6:9], outputs[9], outputs[11:], is_batch),
        dict(zip(lists.dense, outputs[10])),
    )


def parse_single_sequence_example(
    serialized: Any, context_features: Any = None, sequence_features: Any = None, example_name: Any = None,
    name: str | None = None,
) -> tuple[Any, Any]:  # fmt: skip
    """Parses one serialized SequenceExample into dicts of its context and its feature lists."""
    return parse_sequence_example(_one(serialized), context_features, sequence_features, example_name, name)[:2]


def decode_csv(
    records: Any, record_defaults: Any, field_delim: str = ",", use_quote_delim: bool = True, na_value: str = "",
    select_cols: Sequence[int] | None = None, name: str | None = None,
) -> list[Any]:  # fmt: skip
    """Splits CSV records into one tensor a column, typed like `record_defaults`. An empty default means required."""
    defaults = csv_defaults(record_defaults)
    if select_cols is not None:
        if list(select_cols) != sorted({index for index in select_cols if index >= 0}):
            raise ValueError(f"`select_cols` must be strictly increasing and not negative, but is {select_cols}.")
        if len(select_cols) != len(defaults):
            raise ValueError("`select_cols` and `record_defaults` must have the same length.")
    return raw.DecodeCSV(records, defaults, field_delim, use_quote_delim, na_value, select_cols, name=name)


def csv_defaults(record_defaults: Any) -> list[Any]:
    """A dtype in place of a default stands for a required column."""
    return [convert_to_tensor([], x) if isinstance(x, dtypes.DType) else convert_to_tensor(x) for x in record_defaults]
