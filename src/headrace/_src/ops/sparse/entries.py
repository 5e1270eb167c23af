"""What sparse ops share: checks on a sparse tensor's parts, and orderings of its entries."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.prims import Array


def count_and_rank(indices: Operand, values: Operand, shape: Operand) -> tuple[Any, Any]:
    """The number of entries and the rank of a sparse tensor, whose parts must agree on both."""
    count, rank = shapes.with_rank(indices, 2, "indices")
    count = shapes.same_size(count, shapes.with_rank(values, 1, "values")[0], "the number of indices and values")
    return count, shapes.same_size(rank, shapes.with_rank(shape, 1, "shape")[0], "the rank of indices and shape")


def same_rank(indices: Operand, values: Operand, shape: Operand, *_: Any, **__: Any) -> list[Any]:
    """The rule for an op that gives a sparse tensor of its input's rank."""
    return of_rank(count_and_rank(indices, values, shape)[1])


def of_rank(rank: int | None) -> list[Any]:
    return [(None, rank), (None,), (rank,)]


def new_values(indices: Operand, values: Operand, shape: Operand, *_: Any, **__: Any) -> Any:
    """The rule for an op that gives one value for each entry."""
    return (count_and_rank(indices, values, shape)[0],)


def columns(indices: Array, shape: list[int]) -> list[Array]:
    """Each axis's coordinates, checked against the shape."""
    count = indices.shape[0]
    found = [p.reshape(p.slice(indices, (0, axis), (count, 1)), (count,)) for axis in range(len(shape))]
    for axis, (column, size) in enumerate(zip(found, shape)):
        message = f"indices{{position}} is out of bounds: it has {{0}} on axis {axis} of shape {shape}"
        p.check((column >= 0) & (column < size), message, column)
    return found


def order(indices: Array) -> Array:
    """The stable permutation that puts entries in row-major order."""
    return np.lexsort(indices.T[::-1]) if indices.shape[1] else np.arange(len(indices))


def distinct(indices: Array) -> tuple[Array, Array]:
    """The different indices in row-major order, and the place of each given one among them."""
    permutation = order(indices)
    ordered = indices[permutation]
    fresh = np.ones(len(indices), bool)
    fresh[1:] = (ordered[1:] != ordered[:-1]).any(1)
    places = np.empty(len(indices), np.int64)
    places[permutation] = np.cumsum(fresh) - 1
    return ordered[fresh], places


def look_up(indices: Array, values: Array, wanted: Array) -> Array:
    """The sum of the values at each of the `wanted` indices, which is zero where there is no entry."""
    both, places = distinct(np.concatenate([indices, wanted]))
    return combine(values, places[: len(indices)], len(both))[places[len(indices) :]]


def combine(values: Array, groups: Array, count: int, function: np.ufunc = np.add) -> Array:
    """Sums the values of each group, or takes their maximum. A group without values gives zero."""
    wide = p.widen(values)
    result = np.zeros(count, wide.dtype)
    if function is not np.add:
        result[groups] = wide
    function.at(result, groups, wide)
    return result.astype(values.dtype)


def positions(lengths: Array) -> tuple[Array, Array]:
    """For rows of these lengths laid end to end, each item's row and its place in that row."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]


def from_rows(rows: list[list[Any]], dtype: Any) -> tuple[Array, Array, Array]:
    """The sparse matrix whose rows hold these values, packed to the left."""
    lengths = np.array([len(row) for row in rows], np.int64)
    values = np.array([value for row in rows for value in row], dtype)
    return np.stack(positions(lengths), 1), values, np.array([len(rows), lengths.max(initial=0)], np.int64)
