"""Ops that count the integers in each row of a dense, sparse or ragged matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX
from headrace._src.core.registry import op
from headrace._src.core.static import Operand
from headrace._src.ops.sparse import entries
from headrace._src.prims import Array

_COUNTS = (dtypes.float32, dtypes.float64, *INDEX)


def _count(
    rows: Array | None, nrows: int, values: Array, weights: Array, minlength: int, maxlength: int, binary: bool
) -> Any:
    """Counts values in each row, or all together if there are no `rows`, as a sparse tensor."""
    if weights.size and weights.shape != values.shape:
        raise ValueError(f"Weights and values must have the same shape, but have {weights.shape} and {values.shape}")
    if (values < 0).any():
        raise ValueError("Input values must all be non-negative")
    values = values.ravel().astype(np.int64)
    kept = values < maxlength if maxlength >= 0 else np.ones(len(values), bool)
    indices, places = entries.distinct(np.stack([values] if rows is None else [rows, values], 1)[kept])
    amounts = weights.ravel()[kept] if weights.size else np.ones(len(places), weights.dtype)
    counts = np.ones(len(indices), weights.dtype) if binary else entries.combine(amounts, places, len(indices))
    width = maxlength if maxlength >= 0 else max(values.max(initial=0) + 1, minlength)
    return indices, counts, np.array([width] if rows is None else [nrows, width], np.int64)


def _counting(inputs: str, rank: Callable[..., int | None]) -> Any:
    outputs = "output_indices: int64, output_values: output_type, output_dense_shape: int64"
    return op(
        f"{inputs}, weights: output_type) -> {outputs}", shape=lambda *parts, **_: entries.of_rank(rank(*parts)),
        host=True, gradient=False, T=INDEX, output_type=_COUNTS,
    )  # fmt: skip


@_counting("DenseCountSparseOutput(values: T", lambda values, _: values.rank)
def dense_count(values: Array, weights: Array, *, minlength: int = -1, maxlength: int = -1, binary_output: bool) -> Any:
    if values.ndim not in (1, 2):
        raise ValueError(f"Input must be a 1 or 2-dimensional tensor, but has shape {list(values.shape)}")
    rows = np.repeat(np.arange(len(values)), values.shape[1]) if values.ndim == 2 else None
    return _count(rows, len(values), values, weights, minlength, maxlength, binary_output)


@_counting(
    "SparseCountSparseOutput(indices: int64, values: T, dense_shape: int64",
    lambda *parts: (rank := entries.count_and_rank(*parts[:3])[1]) and min(rank, 2),
)
def sparse_count(
    indices: Array, values: Array, dense_shape: Array, weights: Array, *, minlength: int = -1, maxlength: int = -1,
    binary_output: bool,
) -> Any:  # fmt: skip
    rows = entries.columns(indices, dense_shape.tolist())[0] if len(dense_shape) > 1 else None
    return _count(rows, dense_shape[0], values, weights, minlength, maxlength, binary_output)


@_counting("RaggedCountSparseOutput(splits: int64, values: T", lambda *_: 2)
def ragged_count(
    splits: Array, values: Array, weights: Array, *, minlength: int = -1, maxlength: int = -1, binary_output: bool
) -> Any:
    rows = entries.positions(np.diff(splits))[0]
    return _count(rows, len(splits) - 1, values, weights, minlength, maxlength, binary_output)


def _dense_counts(indices: Array, counts: Array, shape: Array) -> Array:
    result = np.zeros(shape, counts.dtype)
    result[tuple(indices.T)] = counts
    return result


def _bins(size: Array) -> int:
    if size.ndim or size < 0:
        raise ValueError(f"`size` must be a scalar that is not negative, but is {size}")
    return int(size)


def _sparse_bincount_shape(indices: Operand, values: Operand, shape: Operand, size: Operand, *_: Any, **__: Any) -> Any:
    return shape.items and (*shape.items[:-1][:1], size.value)


@op(
    "SparseBincount(indices: int64, values: Tidx, dense_shape: int64, size: Tidx, weights: T) -> output: T",
    shape=_sparse_bincount_shape,
    host=True,
    gradient=False,
    Tidx=INDEX,
    T=_COUNTS,
)
def sparse_bincount(
    indices: Array, values: Array, dense_shape: Array, size: Array, weights: Array, *, binary_output: bool = False
) -> Array:
    options = {"maxlength": _bins(size), "binary_output": binary_output}
    return _dense_counts(*sparse_count.body(indices, values, dense_shape, weights, **options))


@op(
    "RaggedBincount(splits: int64, values: Tidx, size: Tidx, weights: T) -> output: T",
    shape=lambda splits, values, size, *_, **__: (None, size.value),
    host=True,
    gradient=False,
    Tidx=INDEX,
    T=_COUNTS,
)
def ragged_bincount(splits: Array, values: Array, size: Array, weights: Array, *, binary_output: bool = False) -> Array:
    return _dense_counts(
        *ragged_count.body(splits, values, weights, maxlength=_bins(size), binary_output=binary_output)
    )
