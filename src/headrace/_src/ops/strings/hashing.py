"""Ops that hash strings and tensors, and that cross features."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base import dtypes, hashes
from headrace._src.base.dtypes import DType
from headrace._src.core.registry import Ints
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.ops.ragged import row_lengths, splits_of
from headrace._src.ops.sparse import entries
from headrace._src.ops.strings.text import choice, each, string_op
from headrace._src.prims import Array

Rows = list[list[Any]]


def _buckets(input: Array, function: Callable[[bytes], int], count: int) -> Array:
    if count < 1:
        raise ValueError(f"`num_buckets` must be at least 1, but is {count}")
    return each(functools.cache(lambda data: function(data) % count), input, dtype=np.int64)  # Categories recur.


@string_op("StringToHashBucketFast(input: string) -> output: int64")
def string_to_hash_bucket_fast(input: Array, *, num_buckets: int) -> Array:
    return _buckets(input, hashes.fingerprint64, num_buckets)


@string_op("StringToHashBucket(string_tensor: string) -> output: int64")
def string_to_hash_bucket(string_tensor: Array, *, num_buckets: int) -> Array:
    return _buckets(string_tensor, hashes.murmur64, num_buckets)


@string_op("StringToHashBucketStrong(input: string) -> output: int64")
def string_to_hash_bucket_strong(input: Array, *, num_buckets: int, key: Ints) -> Array:
    if len(key) != 2:
        raise ValueError(f"Key must have 2 elements, but has {len(key)}")
    return _buckets(input, lambda data: hashes.siphash(data, key), num_buckets)


@string_op(
    "Fingerprint(data: T, method: string) -> fingerprint: uint8",
    lambda data, method: ((shapes.with_min_rank(data, 1, "data") or [None])[0], 8),
)
def fingerprint(data: Array, method: Array) -> Array:
    choice(method.item().decode(), "method", "farmhash64")
    found = each(hashes.fingerprint64, data, dtype=np.uint64) if data.dtype == object else data
    if data.dtype != object or data.size != len(data):
        found = np.array([hashes.fingerprint64(row.tobytes()) for row in found], np.uint64)
    return found.view(np.uint8).reshape(len(data), 8)


def _sparse_rows(indices: Array, values: Array, shape: Array) -> Rows:
    if len(shape) != 2:
        raise ValueError(f"Crossed features must be matrices, but one has shape {shape.tolist()}")
    rows: Rows = [[] for _ in range(shape[0])]
    for row, value in zip(entries.columns(indices, shape.tolist())[0].tolist(), values.tolist(), strict=True):
        rows[row].append(value)
    return rows


def _dense_rows(x: Array) -> Rows:
    if x.ndim != 2:
        raise ValueError(f"Crossed features must be matrices, but one has shape {list(x.shape)}")
    return x.tolist()


def _ragged_rows(values: Array, splits: Array) -> Rows:
    lengths = row_lengths(splits, len(values))
    return [values[start : start + length].tolist() for start, length in zip(splits, lengths)]


def _cross(features: list[Rows], combine: Callable[[tuple[Any, ...]], Any]) -> Rows:
    if len(set(map(len, features))) > 1:
        raise ValueError(f"Crossed features must have the same batch size, but have {list(map(len, features))}")
    return [list(map(combine, itertools.product(*row))) for row in zip(*features)]


def _joining(separator: bytes) -> Callable[[tuple[Any, ...]], bytes]:
    return lambda values: separator.join(x if isinstance(x, bytes) else b"%d" % x for x in values)


def _combiner(hashed: bool, buckets: int, key: int) -> Callable[[tuple[Any, ...]], Any]:
    def combine(values: tuple[Any, ...]) -> int:
        prints = (hashes.fingerprint64(x) if isinstance(x, bytes) else x for x in values)
        return functools.reduce(hashes.concatenate_fingerprints, prints, key) % (buckets or 2**63 - 1)

    return functools.cache(combine) if hashed else _joining(b"_X_")


_FEATURES = "indices: N*int64, values: *sparse_types, shapes: N*int64, dense_inputs: *dense_types"


@string_op(
    f"SparseCross({_FEATURES}) -> output_indices: int64, output_values: out_type, output_shape: int64",
    lambda *_, **__: entries.of_rank(2),
)
def sparse_cross(
    indices: list[Array], values: list[Array], sizes: list[Array], dense_inputs: list[Array], *, hashed_output: bool,
    num_buckets: int, hash_key: int, out_type: DType, internal_type: DType,
) -> Any:  # fmt: skip
    features = [*map(_sparse_rows, indices, values, sizes), *map(_dense_rows, dense_inputs)]
    return entries.from_rows(_cross(features, _combiner(hashed_output, num_buckets, hash_key)), out_type.numpy)


@string_op(
    f"SparseCrossV2({_FEATURES}, sep: string) -> output_indices: int64, output_values: string, output_shape: int64",
    lambda *_: entries.of_rank(2),
)
def sparse_cross_v2(
    indices: list[Array], values: list[Array], sizes: list[Array], dense_inputs: list[Array], sep: Array
) -> Any:
    features = [*map(_sparse_rows, indices, values, sizes), *map(_dense_rows, dense_inputs)]
    return entries.from_rows(_cross(features, _joining(sep.item())), object)


def _ragged_cross_shape(_: Any, splits: list[Operand], *__: Any, **___: Any) -> Any:
    return [(None,), splits[0].shape if splits else (None,)]


@string_op(
    "RaggedCross(ragged_values: *ragged_values_types, ragged_row_splits: *ragged_splits_types,"
    " sparse_indices: Nsparse*int64, sparse_values: *sparse_values_types, sparse_shape: Nsparse*int64,"
    " dense_inputs: *dense_types) -> output_values: out_values_type, output_row_splits: out_row_splits_type",
    _ragged_cross_shape,
    out_row_splits_type=dtypes.INDEX,
)
def ragged_cross(
    *parts: list[Array], input_order: str, hashed_output: bool, num_buckets: int, hash_key: int,
    out_values_type: DType, out_row_splits_type: DType,
) -> Any:  # fmt: skip
    kinds = {"R": map(_ragged_rows, *parts[:2]), "S": map(_sparse_rows, *parts[2:5]), "D": map(_dense_rows, parts[5])}
    rows = _cross([next(kinds[kind]) for kind in input_order], _combiner(hashed_output, num_buckets, hash_key))
    return entries.from_rows(rows, out_values_type.numpy)[1], splits_of(list(map(len, rows)), out_row_splits_type.numpy)
