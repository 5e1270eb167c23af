"""`tf.lookup`: tables that map keys to values, and what fills them."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from headrace._src.api.ragged.tensor import RaggedTensor
from headrace._src.api.sparse.tensor import SparseTensor
from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import outermost
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import SymbolicTensor
from headrace._src.ops import tables
from headrace._src.tracing.lifting import lift
from headrace._src.tracing.resources import Asset, TrackableResource
from headrace._src.tracing.scopes import executing_eagerly, init_scope
from headrace._src.tracing.trackable import Trackable


def _lasting(value: Any, dtype: Any = None) -> Any:
    """A tensor that outlives any function being traced, as a table does."""
    if isinstance(value, SymbolicTensor):
        value = lift(value)
    with init_scope():
        return convert_to_tensor(value, dtype)


class TextFileIndex:
    """What a key or value may be taken from, besides a column."""

    WHOLE_LINE = tables.WHOLE_LINE
    LINE_NUMBER = tables.LINE_NUMBER


class _Typed(Trackable):
    _key_dtype: DType
    _value_dtype: DType

    @property
    def key_dtype(self) -> DType:
        return self._key_dtype

    @property
    def value_dtype(self) -> DType:
        return self._value_dtype

    def _check_types(self, table: Any) -> None:
        if (table.key_dtype, table.value_dtype) != (self._key_dtype, self._value_dtype):
            wanted = f"{self._key_dtype.name} to {self._value_dtype.name}"
            raise TypeError(f"The table must map {wanted}, not {table.key_dtype.name} to {table.value_dtype.name}.")


class KeyValueTensorInitializer(_Typed):
    """Fills a table from a tensor of keys and one of values."""

    def __init__(
        self, keys: Any, values: Any, key_dtype: Any = None, value_dtype: Any = None, name: str | None = None
    ) -> None:
        self._keys, self._values = _lasting(keys, key_dtype), _lasting(values, value_dtype)
        self._key_dtype, self._value_dtype, self._name = self._keys.dtype, self._values.dtype, name or "key_value_init"

    def initialize(self, table: Any) -> Any:
        """Fills `table`."""
        self._check_types(table)
        return raw.LookupTableImportV2(table.resource_handle, self._keys, self._values)


class TextFileInitializer(_Typed):
    """Fills a table from a file with an entry on each line. An index is a column's number or a TextFileIndex."""

    def __init__(
        self, filename: Any, key_dtype: Any, key_index: int, value_dtype: Any, value_index: int,
        vocab_size: int | None = None, delimiter: str = "\t", name: str | None = None, value_index_offset: int = 0,
    ) -> None:  # fmt: skip
        if not hasattr(filename, "__tf_tensor__") and not filename:
            raise ValueError("`filename` argument required for tf.lookup.TextFileInitializer")
        self._key_dtype, self._value_dtype = dtypes.as_dtype(key_dtype), dtypes.as_dtype(value_dtype)
        for role, index, dtype in (("key", key_index, self._key_dtype), ("value", value_index, self._value_dtype)):
            if index < tables.WHOLE_LINE:
                raise ValueError(f"`{role}_index` should be >= -2, received: {index}.")
            if index == tables.LINE_NUMBER and dtype is not dtypes.int64:
                raise ValueError(f"Argument `{role}_dtype` must be int64 for LINE_NUMBER, received: {dtype.name}")
            if index == tables.WHOLE_LINE and not (dtype.is_integer or dtype is dtypes.string):
                raise ValueError(f"Argument `{role}_dtype` must be integer or string for WHOLE_LINE, not {dtype.name}")
        if vocab_size is not None and vocab_size <= 0:
            raise ValueError(f"`vocab_size` should be > 0, received: {vocab_size}")
        if isinstance(filename, (str, bytes, os.PathLike)):  # A saved model takes the file along.
            filename = Asset(filename)
        if isinstance(filename, Asset):
            self._track_trackable(filename, "_filename")
        self._filename = _lasting(filename, dtypes.string)
        self._key_index, self._value_index, self._vocab_size = key_index, value_index, vocab_size
        self._delimiter, self._name, self._offset = delimiter, name, value_index_offset

    def initialize(self, table: Any) -> Any:
        """Reads the file into `table`."""
        self._check_types(table)
        layout = self._key_index, self._value_index, self._vocab_size or -1, self._delimiter, self._offset
        return raw.InitializeTableFromTextFileV2(table.resource_handle, self._filename, *layout)


class _Table(_Typed, TrackableResource):
    """`_create_resource` and `_initialize` together build the resource afresh, as a saved model must."""

    _name: str
    _resource_handle: Any

    def _build(self) -> None:
        with init_scope():
            self._resource_handle = self._create_resource()
            self._initialize()

    @property
    def name(self) -> str:
        return self._name

    @property
    def resource_handle(self) -> Any:
        return self._resource_handle

    def size(self, name: str | None = None) -> Any:
        """The number of entries."""
        return raw.LookupTableSizeV2(self.resource_handle, name)

    def _keys(self, keys: Any) -> Any:
        keys = convert_to_tensor(keys, dtype_hint=self._key_dtype)
        if keys.dtype is not self._key_dtype:
            raise TypeError(f"Dtype of argument `keys` must be {self._key_dtype}, received: {keys.dtype}")
        return keys

    def _each(self, find: Callable[[Any], Any], keys: Any) -> Any:
        if isinstance(keys, (SparseTensor, RaggedTensor)):
            return keys.with_values(self._each(find, keys.values))
        return find(self._keys(keys))

    def __getitem__(self, keys: Any) -> Any:
        return self.lookup(keys)  # type: ignore[attr-defined]


class _StoredTable(_Table):
    _default_value: Any

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The value for each key, or the default. The keys may be sparse or ragged."""
        return self._each(lambda x: raw.LookupTableFindV2(self.resource_handle, x, self._default_value, name), keys)

    def export(self, name: str | None = None) -> Any:
        """All the keys and all the values, as two tensors."""
        return tuple(raw.LookupTableExportV2(self.resource_handle, self._key_dtype, self._value_dtype, name))


class StaticHashTable(_StoredTable):
    """A table that is filled once, by its initializer."""

    def __init__(
        self, initializer: Any, default_value: Any, name: str | None = None, experimental_is_anonymous: bool = False
    ) -> None:
        self._initializer, self._name = initializer, name or "hash_table"
        if isinstance(initializer, Trackable):
            self._track_trackable(initializer, "_initializer")
        self._key_dtype, self._value_dtype = initializer.key_dtype, initializer.value_dtype
        self._default_value = _lasting(default_value, self._value_dtype)
        self._default_value.shape.assert_has_rank(0)
        self._build()

    def _create_resource(self) -> Any:
        return raw.HashTableV2(key_dtype=self._key_dtype, value_dtype=self._value_dtype)

    def _initialize(self) -> None:
        self.initializer = self._initializer.initialize(self)
        if state.graph is not None and not state.graph.building_function:
            state.graph.add_to_collection("table_initializer", self.initializer)

    @property
    def default_value(self) -> Any:
        return self._default_value


class StaticVocabularyTable(_Table):
    """Gives each key its id, and hashes unknown keys into `num_oov_buckets` ids after the vocabulary's."""

    def __init__(
        self, initializer: Any, num_oov_buckets: int, lookup_key_dtype: Any = None, name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:  # fmt: skip
        if num_oov_buckets <= 0:
            raise ValueError("`num_oov_buckets` must be > 0; use tf.lookup.StaticHashTable for none.")
        stored = dtypes.as_dtype(initializer.key_dtype if initializer else lookup_key_dtype or dtypes.string)
        self._key_dtype, self._value_dtype = dtypes.as_dtype(lookup_key_dtype or stored), dtypes.int64
        if initializer and (stored not in (dtypes.int64, dtypes.string) or initializer.value_dtype != dtypes.int64):
            raise TypeError("The initializer must map int64 or string keys to int64 values.")
        if not (self._key_dtype.is_integer if stored.is_integer else self._key_dtype is dtypes.string):
            raise TypeError(f"Invalid `lookup_key_dtype` {self._key_dtype.name} for keys of type {stored.name}.")
        self._table = StaticHashTable(initializer, -1) if initializer else None
        if self._table:
            self._track_trackable(self._table, "_table")
        self._num_oov_buckets, self._name = num_oov_buckets, name or "hash_table"
        self._resource_handle = self._table and self._table.resource_handle
        self.initializer = self._table.initializer if self._table else raw.NoOp()

    def size(self, name: str | None = None) -> Any:
        """The number of ids, those for unknown keys included."""
        known = convert_to_tensor(0, dtypes.int64) if self._table is None else self._table.size(name)
        return known + self._num_oov_buckets

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The id of each key. The keys may be sparse or ragged."""

        def find(x: Any) -> Any:
            buckets = raw.StringToHashBucketFast(raw.AsString(x) if x.dtype.is_integer else x, self._num_oov_buckets)
            if self._table is None:
                return buckets
            ids = self._table.lookup(raw.Cast(x, dtypes.int64) if x.dtype.is_integer else x)
            return raw.SelectV2(raw.Equal(ids, -1), buckets + self._table.size(), ids, name)

        return self._each(find, keys)


class _MutableTable(_StoredTable):
    _legacy_saveable_name = "table"

    def _configure(self, key_dtype: Any, value_dtype: Any, default_value: Any, name: str, checkpoint: bool) -> None:
        self._key_dtype, self._value_dtype = dtypes.as_dtype(key_dtype), dtypes.as_dtype(value_dtype)
        self._default_value, self._name, self._checkpoint = _lasting(default_value, value_dtype), name, checkpoint
        self._build()
        if checkpoint and (graph := outermost(state.graph)) is not None:
            self._name = graph.unique_name(name)
            graph.add_to_collection("saveable_objects", self)

    def insert(self, keys: Any, values: Any, name: str | None = None) -> Any:
        """Adds entries, replacing any that have these keys."""
        values = convert_to_tensor(values, self._value_dtype)
        return raw.LookupTableInsertV2(self.resource_handle, convert_to_tensor(keys, self._key_dtype), values, name)

    def remove(self, keys: Any, name: str | None = None) -> Any:
        """Drops the entries that have these keys, where there are any."""
        return raw.LookupTableRemoveV2(self.resource_handle, self._keys(keys), name)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return dict(zip(("-keys", "-values"), self.export()))

    def _restore_from_tensors(self, tensors: dict[str, Any]) -> Any:
        return raw.LookupTableImportV2(self.resource_handle, tensors["-keys"], tensors["-values"])


class MutableHashTable(_MutableTable):
    """A table that starts empty and can change. Its values have the shape of `default_value`."""

    def __init__(
        self, key_dtype: Any, value_dtype: Any, default_value: Any, name: str = "MutableHashTable",
        checkpoint: bool = True, experimental_is_anonymous: bool = False,
    ) -> None:  # fmt: skip
        self._configure(key_dtype, value_dtype, default_value, name, checkpoint)

    def _create_resource(self) -> Any:
        shape = self._default_value.shape
        if shape.rank == 0:
            return raw.MutableHashTableV2(self._key_dtype, self._value_dtype)
        return raw.MutableHashTableOfTensorsV2(self._key_dtype, self._value_dtype, value_shape=shape)

    def lookup(self, keys: Any, dynamic_default_values: Any = None, name: str | None = None) -> Any:  # type: ignore[override]
        """The value for each key. `dynamic_default_values` may give each key a default of its own."""
        if dynamic_default_values is None:
            return super().lookup(keys, name)
        defaults = convert_to_tensor(dynamic_default_values, self._value_dtype)
        return raw.LookupTableFindV2(self.resource_handle, self._keys(keys), defaults, name)


class DenseHashTable(_MutableTable):
    """A mutable table whose keys may be vectors. `empty_key` and `deleted_key` cannot be used as keys."""

    def __init__(
        self, key_dtype: Any, value_dtype: Any, default_value: Any, empty_key: Any, deleted_key: Any,
        initial_num_buckets: int | None = None, name: str = "MutableDenseHashTable", checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:  # fmt: skip
        self._empty_key, self._deleted_key = _lasting(empty_key, key_dtype), _lasting(deleted_key, key_dtype)
        self._initial_num_buckets = initial_num_buckets
        self._configure(key_dtype, value_dtype, default_value, name, checkpoint)

    def _create_resource(self) -> Any:
        return raw.MutableDenseHashTableV2(
            self._empty_key, self._deleted_key, self._value_dtype, value_shape=self._default_value.shape,
            initial_num_buckets=self._initial_num_buckets,
        )  # fmt: skip

    def _serialize_to_tensors(self) -> dict[str, Any]:
        if not executing_eagerly():
            return super()._serialize_to_tensors()
        return dict(zip(("-keys", "-values"), self.resource_handle._array.buckets()))

    insert_or_assign = _MutableTable.insert
    erase = _MutableTable.remove
