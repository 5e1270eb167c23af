"""Parsing of serialized Example and SequenceExample messages. A scalar input is a batch of one, less that axis."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import is_known
from headrace._src.core.registry import DTypes, Shapes, op
from headrace._src.core.static import Operand
from headrace._src.ops.ragged import splits_of
from headrace._src.ops.sparse.entries import positions

_KINDS = {"f": "float_list", "i": "int64_list", "O": "bytes_list"}
_TYPES = (dtypes.float32, dtypes.int64, dtypes.string)
Rows = Sequence[Any]  # For each example, or each step of one, a list of values or None.


@functools.cache
def _parser(kind: str) -> tuple[Any, Any]:
    """The function that parses a kind of message, and the error that it raises."""
    from google.protobuf.message import DecodeError

    from headrace._src.protos import example

    return getattr(example, "RawExample" if kind == "Example" else kind).FromString, DecodeError


def _messages(kind: str, serialized: np.ndarray) -> list[Any]:
    parse, failure = _parser(kind)
    messages: list[Any] = []
    try:
        messages.extend(map(parse, serialized.flat))
    except failure:
        record = serialized.flat[len(messages)]
        raise ValueError(f"Could not parse example input {len(messages)} as a {kind}: {record!r:.80}") from None
    return messages


def _keys(keys: np.ndarray) -> list[str]:
    return [key.decode() for key in keys.flat]


def _lists(features: Sequence[Any], key: str, dtype: np.dtype) -> Rows:
    wanted = _KINDS[dtype.kind]
    rows: list[Any] = []
    for feature in features:
        found = None if feature is None else feature.WhichOneof("kind")
        if found is not None and found != wanted:
            raise ValueError(f"Key: {key}, Index: {len(rows)}. Data types don't match: expected {wanted}, has {found}.")
        values: Any = found and getattr(feature, wanted)
        rows.append(_floats(values, key) if type(values) is bytes else found and values.value[:])
    return rows


def _floats(encoded: bytes, key: str) -> list[float]:
    parse, failure = _parser("FloatList")
    try:
        return parse(encoded).value[:]
    except failure:
        raise ValueError(f"Key: {key}. Could not parse its floats: {encoded!r:.80}") from None


@functools.lru_cache(256)
def _packed_header(count: int) -> bytes:
    """What comes before the values in a FloatList of `count`."""
    from headrace._src.protos.example import FloatList

    return FloatList(value=np.zeros(count, np.float32)).SerializeToString()[: -4 * count]


def _packed_floats(features: Sequence[Any], shape: Sequence[int]) -> np.ndarray | None:
    """All the rows at once, if each has just the floats to fill `shape`, encoded in the usual way."""
    size = math.prod(shape)
    encoded = [b"" if feature is None else feature.float_list for feature in features]
    if not size or not encoded or type(encoded[0]) is not bytes or len(encoded[0]) < 4 * size:
        return None
    header = _packed_header(size)
    length = len(header) + 4 * size
    values = [row[len(header) :] for row in encoded if len(row) == length and row.startswith(header)]
    if len(values) < len(encoded):
        return None
    return np.frombuffer(b"".join(values), "<f4").astype(np.float32).reshape(len(values), *shape)


def _flat(rows: Rows, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """All the values, and how many each row has."""
    lengths = [len(row) if row else 0 for row in rows]
    values = np.fromiter(itertools.chain.from_iterable(filter(None, rows)), dtype, sum(lengths))
    return values, np.array(lengths, np.int64)


def _positions(lengths: np.ndarray) -> np.ndarray:
    """For each value, its row and its place in the row."""
    return np.column_stack(positions(lengths))


def _padded(values: np.ndarray, lengths: np.ndarray, shape: Sequence[int], padding: Any) -> np.ndarray:
    result = np.full((len(lengths), lengths.max(initial=0), *shape), padding, values.dtype)
    result[tuple(_positions(lengths).T)] = values.reshape(lengths.sum(), *shape)
    return result


def _fixed(rows: Rows, key: str, shape: Sequence[int], dtype: np.dtype, default: np.ndarray | None) -> np.ndarray:
    size, filled = math.prod(shape), []
    for index, row in enumerate(rows):
        if row is None:
            if size and (default is None or not default.size):
                name = dtypes.from_numpy(dtype).name
                raise ValueError(f"Feature: {key} (data type: {name}) is required but example {index} lacks it.")
            row = default.ravel().tolist() if size and default is not None else []
        if len(row) != size:
            raise ValueError(f"Key: {key}, Index: {index}. It has {len(row)} values, but must fill {list(shape)}.")
        filled += row
    return np.fromiter(filled, dtype, len(filled)).reshape(len(rows), *shape)


def _dense(features: Sequence[Any], key: str, shape: Any, default: np.ndarray) -> np.ndarray:
    if is_known(shape) and default.dtype.kind == "f" and (packed := _packed_floats(features, shape)) is not None:
        return packed
    rows = _lists(features, key, default.dtype)
    if is_known(shape):
        return _fixed(rows, key, shape, default.dtype, default)
    values, lengths = _flat(rows, default.dtype)
    step = max(math.prod(shape[1:]), 1)
    if (lengths % step).any():
        index = np.flatnonzero(lengths % step)[0]
        raise ValueError(f"Key: {key}, Index: {index}. Its {lengths[index]} values are not a multiple of {step}.")
    return _padded(values, lengths // step, shape[1:], default.reshape(()))


def _features(
    maps: Sequence[Any], is_batch: bool, keys: Sequence[np.ndarray], defaults: Sequence[np.ndarray],
    dense_shapes: Shapes, sparse_types: DTypes, ragged_types: DTypes, split_types: DTypes,
) -> list[np.ndarray]:  # fmt: skip
    """The six groups of outputs that both ops give for plain features, end to end."""

    def rows(key: str, dtype: np.dtype) -> Rows:
        return _lists([each.get(key) for each in maps], key, dtype)

    sparse_keys, dense_keys, ragged_keys = map(_keys, keys)
    first = 0 if is_batch else 1
    sparse = [_flat(rows(key, x.numpy), x.numpy) for key, x in zip(sparse_keys, sparse_types, strict=True)]
    ragged = [_flat(rows(key, x.numpy), x.numpy) for key, x in zip(ragged_keys, ragged_types, strict=True)]
    described = zip(dense_keys, dense_shapes, defaults, strict=True)
    dense = [_dense([each.get(key) for each in maps], key, shape, default) for key, shape, default in described]
    return [
        *(np.ascontiguousarray(_positions(lengths)[:, first:]) for _, lengths in sparse),
        *(values for values, _ in sparse),
        *(np.array([len(maps), lengths.max(initial=0)][first:], np.int64) for _, lengths in sparse),
        *(values if is_batch else values[0, ...] for values in dense),
        *(values for values, _ in ragged),
        *(splits_of(lengths, dtype.numpy) for (_, lengths), dtype in zip(ragged, split_types)),
    ]


def _batch_shape(serialized: Operand) -> Any:
    if serialized.rank not in (None, 0, 1):
        raise ValueError(f"Expected serialized to be a scalar or vector, got shape {list(serialized.shape)}.")
    return serialized.shape


def _sparse_shapes(batch: Any, count: int, axes: int) -> list[Any]:
    rank = None if batch is None else len(batch) + axes
    return [(None, rank)] * count + [(None,)] * count + [(rank,)] * count


def _splits_shape(batch: Any) -> Any:
    return (None if batch is None or None in batch else math.prod(batch) + 1,)


def _feature_shapes(batch: Any, sparse: int, dense_shapes: Shapes, ragged: int) -> list[Any]:
    if any(shape is None or None in shape[1:] for shape in dense_shapes):
        raise ValueError("All but the first dimension of a dense feature's shape must be known.")
    dense = [None if batch is None else (*batch, *shape) for shape in dense_shapes]
    return _sparse_shapes(batch, sparse, 1) + dense + [(None,)] * ragged + [_splits_shape(batch)] * ragged


def _example_shapes(
    serialized: Operand, *_: Any, num_sparse: int, dense_shapes: Shapes, ragged_value_types: DTypes, **__: Any
) -> list[Any]:
    return _feature_shapes(_batch_shape(serialized), num_sparse, dense_shapes, len(ragged_value_types))


@op(
    "ParseExampleV2(serialized: string, names: string, sparse_keys: string, dense_keys: string, ragged_keys: string, "
    "dense_defaults: *Tdense) -> sparse_indices: num_sparse*int64, sparse_values: *sparse_types, "
    "sparse_shapes: num_sparse*int64, dense_values: *Tdense, ragged_values: *ragged_value_types, "
    "ragged_row_splits: *ragged_split_types",
    shape=_example_shapes, host=True, gradient=False, Tdense=_TYPES, sparse_types=_TYPES, ragged_value_types=_TYPES,
    ragged_split_types=dtypes.INDEX,
)  # fmt: skip
def parse_example(
    serialized: np.ndarray, names: np.ndarray, sparse_keys: np.ndarray, dense_keys: np.ndarray,
    ragged_keys: np.ndarray, dense_defaults: list[np.ndarray], *, num_sparse: int, sparse_types: DTypes,
    ragged_value_types: DTypes, ragged_split_types: DTypes, dense_shapes: Shapes,
) -> list[np.ndarray]:  # fmt: skip
    maps = [message.features.feature for message in _messages("Example", serialized)]
    return _features(
        maps, bool(serialized.ndim), (sparse_keys, dense_keys, ragged_keys), dense_defaults, dense_shapes,
        sparse_types, ragged_value_types, ragged_split_types,
    )  # fmt: skip


def _sequence_shapes(serialized: Operand, *_: Any, **attrs: Any) -> list[Any]:
    batch, dense_shapes = _batch_shape(serialized), attrs["feature_list_dense_shapes"]
    if not all(map(is_known, dense_shapes)):
        raise ValueError("The shape of each step of a dense feature list must be known.")
    ragged, context_ragged = (len(attrs[f"{part}_ragged_value_types"]) for part in ("feature_list", "context"))
    return [
        *_feature_shapes(batch, attrs["Ncontext_sparse"], attrs["context_dense_shapes"], context_ragged),
        *_sparse_shapes(batch, attrs["Nfeature_list_sparse"], 2),
        *(None if batch is None else (*batch, None, *shape) for shape in dense_shapes),
        *[batch] * len(dense_shapes),
        *[(None,)] * ragged + [_splits_shape(batch)] * ragged + [(None,)] * ragged,
    ]


@op(
    "ParseSequenceExampleV2(serialized: string, debug_name: string, context_sparse_keys: string, "
    "context_dense_keys: string, context_ragged_keys: string, feature_list_sparse_keys: string, "
    "feature_list_dense_keys: string, feature_list_ragged_keys: string, "
    "feature_list_dense_missing_assumed_empty: bool, context_dense_defaults: *Tcontext_dense) -> "
    "context_sparse_indices: Ncontext_sparse*int64, context_sparse_values: *context_sparse_types, "
    "context_sparse_shapes: Ncontext_sparse*int64, context_dense_values: *Tcontext_dense, "
    "context_ragged_values: *context_ragged_value_types, context_ragged_row_splits: *context_ragged_split_types, "
    "feature_list_sparse_indices: Nfeature_list_sparse*int64, feature_list_sparse_values: *feature_list_sparse_types, "
    "feature_list_sparse_shapes: Nfeature_list_sparse*int64, feature_list_dense_values: *feature_list_dense_types, "
    "feature_list_dense_lengths: Nfeature_list_dense*int64, "
    "feature_list_ragged_values: *feature_list_ragged_value_types, "
    "feature_list_ragged_outer_splits: *feature_list_ragged_split_types, "
    "feature_list_ragged_inner_splits: *feature_list_ragged_split_types",
    shape=_sequence_shapes, host=True, gradient=False, Tcontext_dense=_TYPES, context_sparse_types=_TYPES,
    context_ragged_value_types=_TYPES, feature_list_dense_types=_TYPES, feature_list_sparse_types=_TYPES,
    feature_list_ragged_value_types=_TYPES, context_ragged_split_types=dtypes.INDEX,
    feature_list_ragged_split_types=dtypes.INDEX,
)  # fmt: skip
def parse_sequence_example(
    serialized: np.ndarray, debug_name: np.ndarray, context_sparse_keys: np.ndarray, context_dense_keys: np.ndarray,
    context_ragged_keys: np.ndarray, feature_list_sparse_keys: np.ndarray, feature_list_dense_keys: np.ndarray,
    feature_list_ragged_keys: np.ndarray, feature_list_dense_missing_assumed_empty: np.ndarray,
    context_dense_defaults: list[np.ndarray], *, Ncontext_sparse: int = 0, context_sparse_types: DTypes = (),
    context_ragged_value_types: DTypes = (), context_ragged_split_types: DTypes = (),
    context_dense_shapes: Shapes = (), Nfeature_list_sparse: int = 0, Nfeature_list_dense: int = 0,
    feature_list_dense_types: DTypes = (), feature_list_sparse_types: DTypes = (),
    feature_list_ragged_value_types: DTypes = (), feature_list_ragged_split_types: DTypes = (),
    feature_list_dense_shapes: Shapes = (),
) -> list[np.ndarray]:  # fmt: skip
    messages, first = _messages("SequenceExample", serialized), 1 - serialized.ndim
    context = _features(
        [message.context.feature for message in messages], not first,
        (context_sparse_keys, context_dense_keys, context_ragged_keys), context_dense_defaults, context_dense_shapes,
        context_sparse_types, context_ragged_value_types, context_ragged_split_types,
    )  # fmt: skip

    def steps(key: str, dtype: Any, required: bool = False) -> tuple[Rows, np.ndarray]:
        found = [message.feature_lists.feature_list.get(key) for message in messages]
        if required and any(each is None for each in found):
            raise ValueError(f"Feature list {key!r} is required but could not be found. Consider allow_missing=True.")
        features = [() if each is None else each.feature for each in found]
        return _lists([*itertools.chain(*features)], key, dtype.numpy), np.array(list(map(len, features)), np.int64)

    sparse, dense, ragged = [], [], []
    for key, dtype in zip(_keys(feature_list_sparse_keys), feature_list_sparse_types, strict=True):
        rows, counts = steps(key, dtype)
        values, lengths = _flat(rows, dtype.numpy)
        step, place = _positions(lengths).T
        indices = np.column_stack([_positions(counts)[step, first:], place])
        shape = [len(counts), counts.max(initial=0), lengths.max(initial=0)]
        sparse.append((indices, values, np.array(shape[first:], np.int64)))
    optional = feature_list_dense_missing_assumed_empty.ravel()
    described = zip(_keys(feature_list_dense_keys), feature_list_dense_types, feature_list_dense_shapes, strict=True)
    for index, (key, dtype, dims) in enumerate(described):
        rows, counts = steps(key, dtype, not optional[index])
        values = _fixed([row or [] for row in rows], key, dims, dtype.numpy, None)
        values = _padded(values, counts, dims, b"" if dtype is dtypes.string else 0)
        dense.append((values[0], counts[0, ...]) if first else (values, counts))
    types = feature_list_ragged_value_types, feature_list_ragged_split_types
    for key, dtype, splits_dtype in zip(_keys(feature_list_ragged_keys), *types, strict=True):
        rows, counts = steps(key, dtype)
        values, lengths = _flat(rows, dtype.numpy)
        ragged.append((values, splits_of(counts, splits_dtype.numpy), splits_of(lengths, splits_dtype.numpy)))
    groups: list[Any] = [sparse, dense, ragged]
    return context + [array for group in groups for column in zip(*group) for array in column]
