"""Lookup tables: resources that map keys to values through a Python dict."""

from __future__ import annotations

import functools
import itertools
import os
import weakref
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors
from headrace._src.base.dtypes import DType
from headrace._src.base.hashes import murmur64
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.registry import op
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Handle, Opaque
from headrace._src.ops import shapes
from headrace._src.ops.csv_records import delimiter_advice, field_reader
from headrace._src.prims import Array
from headrace._src.storage.lines import read_vocabulary

WHOLE_LINE, LINE_NUMBER = -2, -1
_SHARED: weakref.WeakValueDictionary[tuple[str, str], Table] = weakref.WeakValueDictionary()


def _combine(a: int, b: int) -> int:
    return (a ^ (b + 0x9E3779B97F4A7800 + (a << 10) + (a >> 4))) % 2**64


class Table(Opaque):
    """`entries` holds Python values: a tuple for a key that is a vector, and lists for such a value."""

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: Any = (), mutable: bool = True) -> None:
        self.key_dtype, self.value_dtype, self.value_shape, self.mutable = key_dtype, value_dtype, value_shape, mutable
        self.key_shape: tuple[int, ...] = ()
        self.reserved: list[Any] = []  # A dense table's empty and deleted keys.
        self.entries: dict[Any, Any] = {}
        self.initialized = mutable

    @property
    def handle(self) -> Handle | None:
        return None if self.key_shape else Handle(self.value_dtype, self.value_shape)

    def keys_of(self, keys: Array, check: bool = True) -> tuple[list[Any], tuple[int, ...]]:
        """The keys as a list, and the shape that they are laid out in."""
        rank = keys.ndim - len(self.key_shape)
        if keys.dtype != self.key_dtype.numpy or keys.shape[rank:] != self.key_shape:
            wanted = f"{self.key_dtype.name} keys of shape {list(self.key_shape)}"
            raise ValueError(f"The table takes {wanted}, but got {dtypes.from_numpy(keys.dtype).name} {keys.shape}")
        found = (
            list(map(tuple, keys.reshape(-1, *self.key_shape).tolist())) if self.key_shape else keys.ravel().tolist()
        )
        if check and any(key in found for key in self.reserved):
            raise ValueError("Using the empty_key or the deleted_key as a table key is not allowed")
        return found, keys.shape[:rank]

    def buckets(self) -> tuple[np.ndarray, np.ndarray]:
        """A dense table as TensorFlow stores it: each entry in the row where TensorFlow will look for it."""
        entries = self.entries.copy()
        count = max(4, 2 << len(entries).bit_length())
        keys, rows = [self.reserved[0]] * count, []
        for key in entries:
            parts = [murmur64(x) if isinstance(x, bytes) else x for x in (key if self.key_shape else [key])]
            row = parts[0] if len(parts) == 1 else functools.reduce(_combine, parts, 0)
            for step in itertools.count(1):
                if keys[row % count] == self.reserved[0]:
                    break
                row += step
            keys[row % count] = key
            rows.append(row % count)
        values = np.full((count, *self.value_shape), b"" if self.value_dtype is dtypes.string else 0)
        values = values.astype(self.value_dtype.numpy)
        if rows:
            values[rows] = np.array(list(entries.values()), values.dtype)
        return np.array(keys, self.key_dtype.numpy).reshape(count, -1), values.reshape(count, -1)

    def pairs(self, keys: Array, values: Array, check: bool = True) -> list[tuple[Any, Any]]:
        found, shape = self.keys_of(keys, check)
        if values.dtype != self.value_dtype.numpy or values.shape != shape + self.value_shape:
            wanted = f"{self.value_dtype.name} values of shape {list(shape + self.value_shape)}"
            raise ValueError(f"Expected {wanted}, but got {dtypes.from_numpy(values.dtype).name} {list(values.shape)}")
        return list(zip(found, values.reshape(len(found), *self.value_shape).tolist()))

    def initialize(self, pairs: list[tuple[Any, Any]]) -> None:
        entries: dict[Any, Any] = {}
        for key, value in pairs:
            if (held := entries.setdefault(key, value)) is not value and held != value:
                message = (
                    f"HashTable has different value for same key. Key {key!r} has {held} and trying to add {value}"
                )
                raise errors.FailedPreconditionError.of(message)
        if self.initialized and entries != self.entries:
            raise errors.FailedPreconditionError.of("Table was already initialized with different data.")
        self.entries, self.initialized = entries, True

    def __repr__(self) -> str:
        return f"<table of {len(self.entries)} entries>"


def _table(handle: Any, change: bool = False) -> Table:
    if not isinstance(handle, Table):
        raise ValueError(f"Expected a lookup table, but got {handle!r}")
    if change and not handle.mutable:
        raise NotImplementedError("A static table cannot be changed")
    return handle


def _creator(signature: str, mutable: bool = True) -> Any:
    """Registers an op whose every run gives one table: the node's own, or the one with its shared name."""

    def make(key_dtype: DType, value_dtype: DType, container: str, shared_name: str, **attrs: Any) -> Table:
        table = Table(key_dtype, value_dtype, attrs.get("value_shape") or (), mutable)
        return _SHARED.setdefault((container, shared_name), table) if shared_name else table

    def shape(value_dtype: DType, value_shape: Shape = (), **_: Any) -> Any:
        return Handle(value_dtype, value_shape or ())

    return op(f"{signature} -> table_handle: resource", shape=shape, state=make, host=True, gradient=False)


def _scalar_table(
    *, container: str = "", shared_name: str = "", use_node_name_sharing: bool = False, key_dtype: DType,
    value_dtype: DType, _state: Table,
) -> Table:  # fmt: skip
    return _state


_creator("HashTableV2()", mutable=False)(_scalar_table)
_creator("MutableHashTableV2()")(_scalar_table)


@_creator("MutableHashTableOfTensorsV2()")
def mutable_hash_table_of_tensors(
    *, container: str = "", shared_name: str = "", use_node_name_sharing: bool = False, key_dtype: DType,
    value_dtype: DType, value_shape: Shape = (), _state: Table,
) -> Table:  # fmt: skip
    return _state


@op(
    "MutableDenseHashTableV2(empty_key: key_dtype, deleted_key: key_dtype) -> table_handle: resource",
    shape=lambda key, _, value_dtype, value_shape, **__: Handle(value_dtype, value_shape) if key.shape == () else (),
    state=lambda **_: [],
    host=True,
    gradient=False,
)
def mutable_dense_hash_table(
    empty_key: Array, deleted_key: Array, *, container: str = "", shared_name: str = "",
    use_node_name_sharing: bool = False, value_dtype: DType, value_shape: Shape = (), initial_num_buckets: int = 131072,
    max_load_factor: float = 0.8, _state: list[Table],
) -> Table:  # fmt: skip
    if not _state:
        if empty_key.ndim > 1 or empty_key.shape != deleted_key.shape or np.array_equal(empty_key, deleted_key):
            raise ValueError("Empty and deleted keys must be different scalars, or different vectors of one size")
        table = Table(dtypes.from_numpy(empty_key.dtype), value_dtype, value_shape)
        table.key_shape = empty_key.shape
        table.reserved = table.keys_of(np.stack([empty_key, deleted_key]))[0]
        _state.append(_SHARED.setdefault((container, shared_name), table) if shared_name else table)
    return _state[0]


def _table_op(signature: str, shape: Any = shapes.nothing) -> Any:
    return op(signature, shape=shape, host=True, stateful=True, gradient=False)


def _find_shape(table: Operand, keys: Operand, default: Operand) -> Any:
    inner = table.handle and table.handle.shape
    return None if inner is None or keys.shape is None else keys.shape + inner


@_table_op("LookupTableFindV2(table_handle: resource, keys: Tin, default_value: Tout) -> values: Tout", _find_shape)
def lookup_table_find(table_handle: Any, keys: Array, default_value: Array) -> Array:
    table = _table(table_handle)
    if not table.initialized:
        raise errors.FailedPreconditionError.of("Table not initialized.")
    found, shape = table.keys_of(keys)
    inner = table.value_shape
    if default_value.dtype != table.value_dtype.numpy or default_value.shape not in (inner, shape + inner):
        raise ValueError(f"The default must be {table.value_dtype.name} of shape {list(inner)} or {[*shape, *inner]}")
    shared = default_value.shape == inner
    defaults = itertools.repeat(default_value.tolist()) if shared else default_value.reshape(-1, *inner).tolist()
    return np.array(list(map(table.entries.get, found, defaults)), default_value.dtype).reshape(shape + inner)


@_table_op("LookupTableSizeV2(table_handle: resource) -> size: int64", shapes.scalar)
def lookup_table_size(table_handle: Any) -> Any:
    return np.int64(len(_table(table_handle).entries))


def _export_shape(table: Operand, **_: Any) -> Any:
    inner = table.handle.shape if table.handle else None
    return [None, None] if inner is None else [(None,), (None, *inner)]


@_table_op("LookupTableExportV2(table_handle: resource) -> keys: Tkeys, values: Tvalues", _export_shape)
def lookup_table_export(table_handle: Any, *, Tkeys: DType, Tvalues: DType) -> Any:
    table = _table(table_handle)
    entries = table.entries.copy()
    keys = np.array(list(entries), Tkeys.numpy).reshape(len(entries), *table.key_shape)
    return keys, np.array(list(entries.values()), Tvalues.numpy).reshape(len(entries), *table.value_shape)


@_table_op("LookupTableInsertV2(table_handle: resource, keys: Tin, values: Tout)")
def lookup_table_insert(table_handle: Any, keys: Array, values: Array) -> None:
    _table(table_handle, change=True).entries.update(table_handle.pairs(keys, values))


@_table_op("LookupTableRemoveV2(table_handle: resource, keys: Tin)")
def lookup_table_remove(table_handle: Any, keys: Array) -> None:
    for key in _table(table_handle, change=True).keys_of(keys)[0]:
        table_handle.entries.pop(key, None)


@_table_op("LookupTableImportV2(table_handle: resource, keys: Tin, values: Tout)")
def lookup_table_import(table_handle: Any, keys: Array, values: Array) -> None:
    table = _table(table_handle)
    if table.reserved:  # TensorFlow stores a dense table as matrices of buckets, unused ones included.
        keys, values = keys.reshape(-1, *table.key_shape), values.reshape(-1, *table.value_shape)
    pairs = [pair for pair in table.pairs(keys, values, check=False) if pair[0] not in table.reserved]
    if table.mutable:
        table.entries = dict(pairs)
    else:
        table.initialize(pairs)


@_table_op("InitializeTableV2(table_handle: resource, keys: Tkey, values: Tval)")
def initialize_table(table_handle: Any, keys: Array, values: Array) -> None:
    _table(table_handle).initialize(table_handle.pairs(keys, values))


def _field(line: bytes, number: int, index: int, delimiter: bytes, dtype: DType, offset: int) -> Any:
    if index == LINE_NUMBER:
        return number + offset
    fields = [line] if index == WHOLE_LINE else line.split(delimiter)
    if index >= len(fields):
        advice = delimiter_advice(fields, index + 1, "delimiter")
        raise ValueError(f"Invalid number of columns: expected at least {index + 1} but got {len(fields)}.{advice}")
    text = fields[max(index, 0)]
    try:
        return text if dtype is dtypes.string else field_reader(np.dtype(dtype.numpy))(text)
    except ValueError:
        advice = " Remove any title or header." * (number == 0)
        raise ValueError(f"{text!r:.100} is not a valid {dtype.name}.{advice}") from None


@_table_op("InitializeTableFromTextFileV2(table_handle: resource, filename: string)")
def initialize_table_from_text_file(
    table_handle: Any, filename: Array, *, key_index: int, value_index: int, vocab_size: int = -1,
    delimiter: bytes = b"\t", offset: int = 0,
) -> None:  # fmt: skip
    table, path = _table(table_handle), os.fsdecode(filename.item())
    lines = read_vocabulary(path)
    if vocab_size > len(lines):
        raise ValueError(f"Invalid vocab_size in {path}: expected {vocab_size} but got {len(lines)}")
    pairs = []
    for number, line in enumerate(lines if vocab_size < 0 else lines[:vocab_size]):
        try:
            if not line:
                raise ValueError("the line is blank")
            key = _field(line, number, key_index, delimiter, table.key_dtype, offset)
            pairs.append((key, _field(line, number, value_index, delimiter, table.value_dtype, offset)))
        except ValueError as error:
            raise ValueError(f"Invalid content in {path} at line {number + 1}: {error}") from None
    try:
        table.initialize(pairs)
    except errors.FailedPreconditionError as error:
        raise error.of(f"{error.message} (reading {path})") from None
