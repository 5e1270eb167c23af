"""`tf.feature_column`: descriptions of how to turn a dict of features into ids or dense vectors."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import headrace
from headrace._src.base import dtypes
from headrace._src.core.graph import outermost
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.storage.lines import read_vocabulary

tf: Any = headrace
Features = dict[str, Any]


def _feature(features: Features, key: str) -> Any:
    """A feature as a tensor or a SparseTensor, with at least one axis after the batch's."""
    if key not in features:
        raise ValueError(f"Feature {key} is not in features dictionary.")
    x = features[key]
    x = x.to_sparse() if isinstance(x, tf.RaggedTensor) else x
    x = tf.SparseTensor.from_value(x) if hasattr(x, "dense_shape") else tf.convert_to_tensor(x)
    if x.shape.rank == 0:
        raise ValueError(f"Feature (key: {key}) cannot have rank 0. Given: {x}")
    expand = tf.sparse.expand_dims if isinstance(x, tf.SparseTensor) else tf.expand_dims
    return expand(x, -1) if x.shape.rank == 1 else x


def _sparse(x: Any, missing: Any = None) -> Any:
    """Drops the entries of a dense feature that stand for no value: -1, or the empty string."""
    if isinstance(x, tf.SparseTensor):
        return x
    missing = ("" if x.dtype is dtypes.string else -1) if missing is None else missing
    indices = tf.where(tf.not_equal(x, missing))
    return tf.SparseTensor(indices, tf.gather_nd(x, indices), tf.shape(x, dtypes.int64))


class Column:
    """A column with `dense` gives vectors of `variable_shape`. One with `ids` gives sparse ids, and their weights."""

    @property
    def name(self) -> str:
        return self.key  # type: ignore[attr-defined]

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: tf.io.VarLenFeature(self.dtype)}  # type: ignore[attr-defined]


class _Derived(Column):
    """A column made from the one that is its first field."""

    _suffix: str

    @property
    def _source(self) -> Any:
        return next(iter(vars(self).values()))

    @property
    def name(self) -> str:
        return self._source.name + self._suffix

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return self._source.parse_example_spec


@dataclasses.dataclass(frozen=True)
class NumericColumn(Column):
    key: str
    shape: tuple[int, ...]
    default_value: Any
    dtype: Any
    normalizer_fn: Any

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {self.key: tf.io.FixedLenFeature(self.shape, self.dtype, self.default_value)}

    @property
    def variable_shape(self) -> Any:
        return tf.TensorShape(self.shape)

    def dense(self, features: Features) -> Any:
        if isinstance(x := _feature(features, self.key), tf.SparseTensor):
            raise ValueError(f"The feature {self.key} of a numeric column must be a Tensor, not a SparseTensor.")
        return tf.cast(x if self.normalizer_fn is None else self.normalizer_fn(x), dtypes.float32)


@dataclasses.dataclass(frozen=True)
class BucketizedColumn(_Derived):
    source_column: NumericColumn
    boundaries: tuple[float, ...]
    _suffix = "_bucketized"

    @property
    def variable_shape(self) -> Any:
        return tf.TensorShape([*self.source_column.shape, len(self.boundaries) + 1])

    @property
    def num_buckets(self) -> int:
        return self.variable_shape.num_elements()

    def _buckets(self, features: Features) -> Any:
        return tf.cast(raw.Bucketize(self.source_column.dense(features), self.boundaries), dtypes.int64)

    def dense(self, features: Features) -> Any:
        return tf.one_hot(self._buckets(features), len(self.boundaries) + 1)

    def ids(self, features: Features) -> tuple[Any, Any]:
        return _sparse(self._buckets(features) + np.arange(0, self.num_buckets, len(self.boundaries) + 1)), None


class _Categorical(Column):
    key: str
    dtype: Any

    def _lookup(self, values: Any) -> Any:
        raise NotImplementedError

    def ids(self, features: Features) -> tuple[Any, Any]:
        x = _sparse(_feature(features, self.key))
        _check_categories(x.dtype, self.key)
        if x.dtype.is_integer != self.dtype.is_integer:
            raise ValueError(f"The column {self.key} takes {self.dtype.name}, but its feature is {x.dtype.name}.")
        return x.with_values(self._lookup(tf.cast(x.values, dtypes.int64) if x.dtype.is_integer else x.values)), None


@dataclasses.dataclass(frozen=True)
class HashedCategoricalColumn(_Categorical):
    key: str
    hash_bucket_size: int
    dtype: Any

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    def _lookup(self, values: Any) -> Any:
        return raw.StringToHashBucketFast(raw.AsString(values) if self.dtype.is_integer else values, self.num_buckets)


@dataclasses.dataclass(frozen=True)
class IdentityCategoricalColumn(_Categorical):
    key: str
    num_buckets: int
    default_value: int | None
    dtype = dtypes.int64

    def _lookup(self, values: Any) -> Any:
        if self.default_value is None:
            return values
        return tf.where((values < 0) | (values >= self.num_buckets), np.int64(self.default_value), values)


class _Vocabulary(_Categorical):
    num_oov_buckets: int
    default_value: int

    def _initializer(self, dtype: Any) -> Any:
        raise NotImplementedError

    @functools.cached_property
    def _eager_table(self) -> Any:
        return self._table()

    def _table(self) -> Any:
        initializer = self._initializer(dtypes.int64 if self.dtype.is_integer else dtypes.string)
        if self.num_oov_buckets:
            return tf.lookup.StaticVocabularyTable(initializer, self.num_oov_buckets)
        return tf.lookup.StaticHashTable(initializer, self.default_value)

    def _lookup(self, values: Any) -> Any:
        return (self._eager_table if outermost(state.graph) is None else self._table()).lookup(values)


@dataclasses.dataclass(frozen=True)
class VocabularyListCategoricalColumn(_Vocabulary):
    key: str
    vocabulary_list: tuple[Any, ...]
    dtype: Any
    default_value: int
    num_oov_buckets: int

    @property
    def num_buckets(self) -> int:
        return len(self.vocabulary_list) + self.num_oov_buckets

    def _initializer(self, dtype: Any) -> Any:
        ids = np.arange(len(self.vocabulary_list))
        return tf.lookup.KeyValueTensorInitializer(self.vocabulary_list, ids, dtype, dtypes.int64)


@dataclasses.dataclass(frozen=True)
class VocabularyFileCategoricalColumn(_Vocabulary):
    key: str
    vocabulary_file: Any
    vocabulary_size: int
    num_oov_buckets: int
    dtype: Any
    default_value: int

    @property
    def num_buckets(self) -> int:
        return self.vocabulary_size + self.num_oov_buckets

    def _initializer(self, dtype: Any) -> Any:
        line, number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
        return tf.lookup.TextFileInitializer(self.vocabulary_file, dtype, line, "int64", number, self.vocabulary_size)


@dataclasses.dataclass(frozen=True)
class WeightedCategoricalColumn(_Derived):
    categorical_column: Any
    weight_feature_key: str
    dtype: Any

    @property
    def name(self) -> str:
        return f"{self._source.name}_weighted_by_{self.weight_feature_key}"

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        return {**self._source.parse_example_spec, self.weight_feature_key: tf.io.VarLenFeature(self.dtype)}

    @property
    def num_buckets(self) -> int:
        return self._source.num_buckets

    def ids(self, features: Features) -> tuple[Any, Any]:
        if (weights := _feature(features, self.weight_feature_key)).dtype is not self.dtype:
            raise ValueError(f"Bad dtype, expected {self.dtype}, but got {weights.dtype}.")
        return self._source.ids(features)[0], tf.cast(_sparse(weights, 0), dtypes.float32)


@dataclasses.dataclass(frozen=True)
class CrossedColumn(Column):
    keys: tuple[Any, ...]
    hash_bucket_size: int
    hash_key: int | None

    @property
    def _leaves(self) -> list[Any]:
        return [leaf for key in self.keys for leaf in getattr(key, "_leaves", [key])]

    @property
    def name(self) -> str:
        return "_X_".join(sorted(getattr(key, "name", key) for key in self._leaves))

    @property
    def parse_example_spec(self) -> dict[str, Any]:
        specs = [{x: tf.io.VarLenFeature(tf.string)} if isinstance(x, str) else x.parse_example_spec for x in self.keys]
        return {key: value for spec in specs for key, value in spec.items()}

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    def ids(self, features: Features) -> tuple[Any, Any]:
        parts = [(_feature(features, x), None) if isinstance(x, str) else x.ids(features) for x in self._leaves]
        if any(weights is not None for _, weights in parts):
            raise ValueError(f"crossed_column does not support weighted columns, but {self.name} has one.")
        return tf.sparse.cross_hashed([ids for ids, _ in parts], self.hash_bucket_size, self.hash_key), None


@dataclasses.dataclass(frozen=True)
class IndicatorColumn(_Derived):
    categorical_column: Any
    _suffix = "_indicator"

    @property
    def variable_shape(self) -> Any:
        return tf.TensorShape([1, self._source.num_buckets])

    def dense(self, features: Features) -> Any:
        (ids, weights), size = self._source.ids(features), self._source.num_buckets
        known = (ids.values >= 0) & (ids.values < size)
        places = tf.concat([ids.indices[:, :-1], tf.where(known, ids.values, 0)[:, None]], 1)
        amounts = tf.cast(known, dtypes.float32) * (1.0 if weights is None else weights.values)
        return tf.scatter_nd(places, amounts, tf.concat([ids.dense_shape[:-1], [size]], 0))


@dataclasses.dataclass(frozen=True)
class EmbeddingColumn(_Derived):
    categorical_column: Any
    dimension: int
    combiner: str
    initializer: Any
    ckpt_to_load_from: Any
    tensor_name_in_ckpt: Any
    max_norm: Any
    trainable: bool
    shared_name: str | None = None

    @property
    def name(self) -> str:
        return self._source.name + ("_shared_embedding" if self.shared_name else "_embedding")

    @property
    def variable_shape(self) -> Any:
        return tf.TensorShape([self.dimension])

    def dense(self, features: Features, table: Any) -> Any:
        ids, weights = self._source.ids(features)
        return tf.nn.safe_embedding_lookup_sparse(table, ids, weights, self.combiner, max_norm=self.max_norm)


@dataclasses.dataclass(frozen=True)
class SequenceCategoricalColumn(_Derived):
    categorical_column: Any
    _suffix = ""

    @property
    def num_buckets(self) -> int:
        return self._source.num_buckets

    def ids(self, features: Features) -> tuple[Any, Any]:
        raise ValueError(f"{self.name} is a sequence column, which input_layer and linear_model do not take.")


@dataclasses.dataclass(frozen=True)
class SequenceNumericColumn(Column):
    key: str
    shape: tuple[int, ...]
    default_value: Any
    dtype: Any
    normalizer_fn: Any


def _require(holds: Any, message: str, key: Any) -> None:
    if not holds:
        raise ValueError(f"{message} column_name: {getattr(key, 'name', key)}")


def _check_categories(dtype: Any, key: Any) -> None:
    _require(isinstance(key, str), "key must be a string.", key)
    _require(dtype is dtypes.string or dtype.is_integer, f"dtype must be string or integer, not {dtype.name}.", key)


def _check_ids(column: Any) -> Any:
    _require(hasattr(column, "ids"), "Unsupported input type: it must be a categorical column.", column)
    return column


def _numeric(kind: Any, key: str, shape: Any, default_value: Any, dtype: Any, normalizer_fn: Any) -> Any:
    shape = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if not all(isinstance(size, int) for size in shape) or not (normalizer_fn is None or callable(normalizer_fn)):
        raise TypeError(f"`shape` must hold integers and `normalizer_fn` be callable. column_name: {key}")
    _require(isinstance(key, str), "key must be a string.", key)
    _require(min(shape, default=1) > 0, f"shape dimensions must be greater than 0, but are {shape}.", key)
    _require(dtype.is_integer or dtype.is_floating, f"dtype must be convertible to float, not {dtype.name}.", key)
    _require(np.shape(default_value) in ((), shape), f"The shape of default_value must be {shape}.", key)
    if np.asarray(default_value).dtype.kind == "f" and dtype.is_integer:
        raise TypeError(f"default_value must be compatible with dtype {dtype.name}. column_name: {key}")

    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return kind(key, shape, frozen(np.asarray(default_value).tolist()), dtype, normalizer_fn)


def numeric_column(
    key: str, shape: Any = (1,), default_value: Any = None, dtype: Any = dtypes.float32, normalizer_fn: Any = None
) -> NumericColumn:
    """Numbers of a fixed shape."""
    return _numeric(NumericColumn, key, shape, default_value, dtype, normalizer_fn)


def sequence_numeric_column(
    key: str, shape: Any = (1,), default_value: Any = 0.0, dtype: Any = dtypes.float32, normalizer_fn: Any = None
) -> SequenceNumericColumn:
    """A sequence of numbers of a fixed shape."""
    column = _numeric(SequenceNumericColumn, key, shape, None, dtype, normalizer_fn)
    return dataclasses.replace(column, default_value=default_value)


def bucketized_column(source_column: Any, boundaries: Any) -> BucketizedColumn:
    """Which of the ranges between `boundaries` each number is in. A range includes its lower end."""
    is_vector = isinstance(source_column, NumericColumn) and len(source_column.shape) <= 1
    _require(is_vector, "source_column must be a one-dimensional numeric_column.", source_column)
    is_sorted = isinstance(boundaries, (list, tuple)) and boundaries and (np.diff(boundaries) > 0).all()
    _require(is_sorted, "boundaries must be a sorted list.", source_column)
    return BucketizedColumn(source_column, tuple(boundaries))


def categorical_column_with_hash_bucket(key: str, hash_bucket_size: int, dtype: Any = dtypes.string) -> Any:
    """Ids that are hashes of strings or integers."""
    _check_categories(dtype, key)
    _require(hash_bucket_size and hash_bucket_size > 0, "hash_bucket_size must be at least 1.", key)
    return HashedCategoricalColumn(key, hash_bucket_size, dtype)


def categorical_column_with_identity(key: str, num_buckets: int, default_value: int | None = None) -> Any:
    """Integers that are their own ids. Those out of range become `default_value`, if there is one."""
    _check_categories(dtypes.int64, key)
    _require(0 <= (default_value or 0) < num_buckets, f"default_value must be in the range [0, {num_buckets}).", key)
    return IdentityCategoricalColumn(key, num_buckets, default_value)


def _check_unknowns(key: str, default_value: int, num_oov_buckets: int) -> None:
    _require(num_oov_buckets >= 0, f"Invalid num_oov_buckets {num_oov_buckets}.", key)
    _require(default_value == -1 or not num_oov_buckets, "Can't specify both num_oov_buckets and default_value.", key)


def categorical_column_with_vocabulary_list(
    key: str, vocabulary_list: Any, dtype: Any = None, default_value: int = -1, num_oov_buckets: int = 0
) -> Any:
    """Ids that are places in a list. Other values get `default_value`, or are hashed into extra buckets."""
    words = () if vocabulary_list is None else tuple(vocabulary_list)
    _require(words and len(set(words)) == len(words), "vocabulary_list must be non-empty, without duplicates.", key)
    found = dtypes.string if isinstance(words[0], (str, bytes)) else dtypes.as_dtype(np.array(words).dtype)
    _check_categories(found, key)
    _check_categories(dtype := dtype or found, key)
    _require(dtype.is_integer == found.is_integer, f"dtype {dtype.name} does not match the vocabulary's.", key)
    _check_unknowns(key, default_value, num_oov_buckets)
    return VocabularyListCategoricalColumn(key, words, dtype, default_value, num_oov_buckets)


def categorical_column_with_vocabulary_file(
    key: str, vocabulary_file: Any, vocabulary_size: int | None = None, dtype: Any = dtypes.string,
    default_value: int | None = None, num_oov_buckets: int = 0, file_format: str | None = None,
) -> Any:  # fmt: skip
    """Ids that are line numbers in a file. Other values get `default_value`, or are hashed into extra buckets."""
    if file_format is not None:
        raise NotImplementedError(f"file_format={file_format!r} is not supported: use a text file.")
    _check_categories(dtype, key)
    _require(vocabulary_file, "Missing vocabulary_file.", key)
    if vocabulary_size is None:
        _require(tf.io.gfile.exists(vocabulary_file), f"vocabulary_file {vocabulary_file} does not exist.", key)
        vocabulary_size = len(read_vocabulary(vocabulary_file))
    _require(vocabulary_size > 0, "Invalid vocabulary_size.", key)
    _check_unknowns(key, default_value := -1 if default_value is None else default_value, num_oov_buckets)
    return VocabularyFileCategoricalColumn(key, vocabulary_file, vocabulary_size, num_oov_buckets, dtype, default_value)


def old_vocabulary_file_column(
    key: str, vocabulary_file: Any, vocabulary_size: int | None = None, num_oov_buckets: int = 0,
    default_value: int | None = None, dtype: Any = dtypes.string,
) -> Any:  # fmt: skip
    """Ids that are line numbers in a file, with the arguments in their older order."""
    return categorical_column_with_vocabulary_file(
        key, vocabulary_file, vocabulary_size, dtype, default_value, num_oov_buckets
    )


def _sequence(make: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(make)(lambda *args, **kwargs: SequenceCategoricalColumn(make(*args, **kwargs)))


sequence_categorical_column_with_hash_bucket = _sequence(categorical_column_with_hash_bucket)
sequence_categorical_column_with_identity = _sequence(categorical_column_with_identity)
sequence_categorical_column_with_vocabulary_file = _sequence(old_vocabulary_file_column)
sequence_categorical_column_with_vocabulary_list = _sequence(categorical_column_with_vocabulary_list)


def weighted_categorical_column(categorical_column: Any, weight_feature_key: str, dtype: Any = dtypes.float32) -> Any:
    """Gives each id a weight from another feature."""
    _require(
        dtype and (dtype.is_integer or dtype.is_floating), "dtype is not convertible to float.", weight_feature_key
    )
    return WeightedCategoricalColumn(_check_ids(categorical_column), weight_feature_key, dtype)


def crossed_column(keys: Any, hash_bucket_size: int, hash_key: int | None = None) -> CrossedColumn:
    """Ids that are hashes of every combination of several features' or categorical columns' values."""
    _require(hash_bucket_size and hash_bucket_size > 0, "hash_bucket_size must be at least 1.", keys)
    _require(keys and len(keys) > 1, "keys must be a list with length > 1.", keys)
    for column in (_check_ids(key) for key in keys if not isinstance(key, str)):
        _require(not isinstance(column, HashedCategoricalColumn), "Cross the feature's name, not its hash.", column)
    return CrossedColumn(tuple(keys), hash_bucket_size, hash_key)


def indicator_column(categorical_column: Any) -> IndicatorColumn:
    """How many times each id occurs, or the sum of its weights."""
    return IndicatorColumn(_check_ids(categorical_column))


def embedding_column(
    categorical_column: Any, dimension: int, combiner: str = "mean", initializer: Any = None,
    ckpt_to_load_from: Any = None, tensor_name_in_ckpt: Any = None, max_norm: Any = None, trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> EmbeddingColumn:  # fmt: skip
    """The combination of a learned vector for each id."""
    column = _check_ids(categorical_column)
    _require(dimension and dimension > 0, f"Invalid dimension {dimension}.", column)
    _require(initializer is None or callable(initializer), "initializer must be callable if specified.", column)
    paired = (ckpt_to_load_from is None) == (tensor_name_in_ckpt is None)
    _require(paired, "Must specify both `ckpt_to_load_from` and `tensor_name_in_ckpt` or none of them.", column)
    initializer = initializer or tf.compat.v1.truncated_normal_initializer(0.0, 1 / math.sqrt(dimension))
    return EmbeddingColumn(
        column, dimension, combiner, initializer, ckpt_to_load_from, tensor_name_in_ckpt, max_norm, trainable
    )


def shared_embeddings(
    categorical_columns: Any, dimension: int, combiner: str = "mean", initializer: Any = None,
    shared_embedding_collection_name: str | None = None, ckpt_to_load_from: Any = None,
    tensor_name_in_ckpt: Any = None, max_norm: Any = None, trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> list[EmbeddingColumn]:  # fmt: skip
    """An `embedding_column` for each of the columns, all with one table."""
    if state.graph is None:
        raise RuntimeError("shared_embedding_columns are not supported when eager execution is enabled.")
    options = ckpt_to_load_from, tensor_name_in_ckpt, max_norm, trainable, use_safe_embedding_lookup
    columns = [embedding_column(x, dimension, combiner, initializer, *options) for x in categorical_columns]
    name = "_".join([*sorted(x.name for x in categorical_columns), "shared_embedding"])
    _require(len({x.num_buckets for x in categorical_columns}) == 1, "The columns must have equal num_buckets.", name)
    return [dataclasses.replace(x, shared_name=shared_embedding_collection_name or name) for x in columns]


def make_parse_example_spec(feature_columns: Iterable[Any]) -> dict[str, Any]:
    """The `features` for `tf.io.parse_example` that these columns need."""
    specs: dict[str, Any] = {}
    for column in feature_columns:
        _require(isinstance(column, Column), "All feature_columns must be FeatureColumn instances.", column)
        for key, spec in column.parse_example_spec.items():
            _require(specs.setdefault(key, spec) == spec, "feature_columns contain different parse_spec.", key)
    return specs
