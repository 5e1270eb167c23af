"""Ops that treat the last axis of a tensor as a set or a sequence: set algebra and edit distance."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.core.registry import op
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.ops.sparse import entries
from headrace._src.prims import Array

Groups = tuple[dict[tuple[int, ...], list[Any]], list[int]]  # The values at each leading index, and the leading shape.
_MEMBERS = (*dtypes.SIGNED, dtypes.uint8, dtypes.uint16, dtypes.string)
_OPERATIONS = {"a-b": operator.sub, "b-a": lambda a, b: b - a, "intersection": operator.and_, "union": operator.or_}
_RESULT = "result_indices: int64, result_values: T, result_shape: int64"
_SECOND = "set2_indices: int64, set2_values: T, set2_shape: int64"


def _sparse_groups(indices: Array, values: Array, shape: Array, validate: bool) -> Groups:
    entries.columns(indices, shape.tolist())
    if validate and not np.array_equal(entries.distinct(indices)[0], indices):
        raise ValueError("The indices are out of order or repeated. Sort them with tf.sparse.reorder.")
    groups: dict[tuple[int, ...], list[Any]] = {}
    for index, value in zip(indices[:, :-1].tolist(), values.tolist()):
        groups.setdefault(tuple(index), []).append(value)
    return groups, shape[:-1].tolist()


def _dense_groups(x: Array) -> Groups:
    return {index: np.ravel(x[index]).tolist() for index in np.ndindex(x.shape[:-1])}, list(x.shape[:-1])


def _operate(name: str, a: Groups, b: Groups, dtype: Any) -> Any:
    if name not in _OPERATIONS:
        raise ValueError(f"`set_operation` must be one of {list(_OPERATIONS)}, but is {name!r}")
    if a[1] != b[1] or not a[1]:
        raise ValueError(f"Sets need rank at least 2 and the same leading shape, but have {a[1]} and {b[1]}")
    keys = sorted(a[0].keys() | b[0].keys())
    rows = [sorted(_OPERATIONS[name](set(a[0].get(key, ())), set(b[0].get(key, ())))) for key in keys]
    indices, values, shape = entries.from_rows(rows, dtype)
    leading = np.array(keys, np.int64).reshape(len(keys), len(a[1]))[indices[:, 0]]
    return np.concatenate([leading, indices[:, 1:]], 1), values, np.array([*a[1], shape[1]], np.int64)


def _like_dense(first: Operand, *_: Any, **__: Any) -> Any:
    shapes.with_min_rank(first, 2, "set1")
    return entries.of_rank(first.rank)


@op(
    f"DenseToDenseSetOperation(set1: T, set2: T) -> {_RESULT}", shape=_like_dense, host=True, gradient=False, T=_MEMBERS
)
def dense_to_dense(set1: Array, set2: Array, *, set_operation: str, validate_indices: bool = True) -> Any:
    return _operate(set_operation, _dense_groups(set1), _dense_groups(set2), set1.dtype)


@op(
    f"DenseToSparseSetOperation(set1: T, {_SECOND}) -> {_RESULT}",
    shape=_like_dense,
    host=True,
    gradient=False,
    T=_MEMBERS,
)
def dense_to_sparse(
    set1: Array, indices: Array, values: Array, shape: Array, *, set_operation: str, validate_indices: bool = True
) -> Any:
    second = _sparse_groups(indices, values, shape, validate_indices)
    return _operate(set_operation, _dense_groups(set1), second, set1.dtype)


@op(
    f"SparseToSparseSetOperation(set1_indices: int64, set1_values: T, set1_shape: int64, {_SECOND}) -> {_RESULT}",
    shape=entries.same_rank,
    host=True,
    gradient=False,
    T=_MEMBERS,
)
def sparse_to_sparse(*parts: Array, set_operation: str, validate_indices: bool = True) -> Any:
    a, b = (_sparse_groups(parts[at], parts[at + 1], parts[at + 2], validate_indices) for at in (0, 3))
    return _operate(set_operation, a, b, parts[1].dtype)


@op(
    "SetSize(set_indices: int64, set_values: T, set_shape: int64) -> size: int32",
    shape=lambda indices, values, shape, **_: shape.items and tuple(shape.items[:-1]),
    host=True,
    gradient=False,
    T=_MEMBERS,
)
def set_size(set_indices: Array, set_values: Array, set_shape: Array, *, validate_indices: bool = True) -> Array:
    groups, shape = _sparse_groups(set_indices, set_values, set_shape, validate_indices)
    sizes = np.zeros(shape, np.int32)
    for index, members in groups.items():
        sizes[index] = len(set(members))
    return sizes


def _levenshtein(a: list[Any], b: list[Any]) -> int:
    costs = list(range(len(b) + 1))
    for row, x in enumerate(a, 1):
        previous, costs = costs, [row]
        for y, diagonal, above in zip(b, previous, previous[1:]):
            costs.append(min(diagonal + (x != y), above + 1, costs[-1] + 1))
    return costs[-1]


def _distance_shape(*parts: Operand, **_: Any) -> Any:
    ranks = entries.count_and_rank(*parts[:3])[1], entries.count_and_rank(*parts[3:])[1]
    rank = shapes.same_size(*ranks, "the ranks of hypothesis and truth")
    if rank is None:
        return None
    pairs = zip(parts[2].items or [None] * rank, parts[5].items or [None] * rank)
    return tuple(None if None in pair else max(pair) for pair in pairs)[:-1]


@op(
    "EditDistance(hypothesis_indices: int64, hypothesis_values: T, hypothesis_shape: int64, truth_indices: int64,"
    " truth_values: T, truth_shape: int64) -> output: float32",
    shape=_distance_shape,
    host=True,
    gradient=False,
)
def edit_distance(*parts: Array, normalize: bool = True) -> Array:
    (guesses, first), (truths, second) = (_sparse_groups(parts[i], parts[i + 1], parts[i + 2], False) for i in (0, 3))
    result = np.zeros(list(map(max, first, second)), np.float32)
    for index in guesses.keys() | truths.keys():
        truth = truths.get(index, [])
        result[index] = np.float32(_levenshtein(guesses.get(index, []), truth)) / (len(truth) if normalize else 1)
    return result
