"""Primitives whose positions come from data. They clamp, so a body checks its indices first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.base import errors
from headrace._src.prims import views
from headrace._src.prims.elementwise import cast
from headrace._src.prims.ir import BOOL, Array, Dims, apply, current, lift, numpy_form, traced
from headrace._src.prims.reductions import UFUNCS


def check(ok: Array, message: str, *values: Array, error: type = errors.InvalidArgumentError) -> None:
    """Raises `error` unless all of `ok` is true.

    In `message`, `{0}`, `{1}`... are `values` at the first failure and `{position}` is its index.
    """
    if traced(ok) or traced(*values) and not np.all(ok):
        operands = [lift(views.broadcast_to(x, ok.shape)) for x in (ok, *values)]
        current.trace.append("check", operands, (), BOOL, message=message, error=error)
    else:
        _check(ok, *values, message=message, error=error)


def check_range(indices: Array, limit: int, name: str = "indices") -> None:
    """Raises unless every index is in [0, limit)."""
    if not traced(indices) and (not indices.size or indices.min() >= 0 and int(indices.max()) < limit):
        return
    wide = indices if limit <= np.iinfo(indices.dtype).max else cast(indices, np.int64)
    check((wide >= 0) & (wide < limit), f"{name}{{position}} = {{0}} is not in [0, {limit})", indices)


def _same_shape(indices: Sequence[Array]) -> list[Array]:
    if len(indices) == 1:
        return list(indices)
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    return [views.broadcast_to(index, shape) for index in indices]


def gather(x: Array, indices: Sequence[Array], axis: int = 0) -> Array:
    """NumPy's `x[:, ..., i, j]`: the index arrays broadcast, and address the axes from `axis` on."""
    indices = _same_shape(indices)
    shape = x.shape[:axis] + indices[0].shape + x.shape[axis + len(indices) :]
    if not x.size:
        return views.zeros(shape, x.dtype)
    return apply("gather", [x, *indices], shape, x.dtype, axis=axis)


def scatter(x: Array, indices: Sequence[Array], updates: Array, combine: str = "set") -> Array:
    """A copy of `x` after `x[i, j] = updates`, in order, or combined by add, multiply, maximum or minimum."""
    indices = _same_shape(indices)
    updates = views.broadcast_to(updates, indices[0].shape + x.shape[len(indices) :])
    if not x.size or not updates.size:
        return x
    return apply("scatter", [x, updates, *indices], x.shape, x.dtype, combine=combine)


def dynamic_slice(x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> Array:
    """A block of static `sizes` at scalar `starts`, which are clamped so that the block fits."""
    shape = tuple(map(int, sizes))
    if not traced(*starts):
        return views.slice(x, _fit(starts, x.shape, shape), shape)
    return apply("dynamic_slice", [x, *map(lift, starts)], shape, x.dtype)


def dynamic_update_slice(x: Array, update: Array, starts: Sequence[Array]) -> Array:
    """A copy of `x` with a block replaced. The starts are clamped so that the block fits."""
    if update.shape == x.shape or not update.size:
        return update if update.size else x
    return apply("dynamic_update_slice", [x, update, *starts], x.shape, x.dtype)


def scatter_into(x: np.ndarray, indices: Sequence[Array], updates: Array, combine: str) -> np.ndarray:
    """`scatter` on arrays, in place."""
    where: Any = tuple(np.clip(index, 0, size - 1) for index, size in zip(map(np.int64, indices), x.shape))
    if combine == "set":
        x[where] = updates
    else:
        UFUNCS[combine].at(x, where, updates)
    return x


def _fit(starts: Sequence[Array], shape: Dims, sizes: Dims) -> list[int]:
    return [max(0, min(int(start), limit - size)) for start, limit, size in zip(starts, shape, sizes)]


@numpy_form("check")
def _check(ok: Array, *values: Array, message: str, error: Any, **_: Any) -> None:
    if not np.asarray(ok).all():
        shape = np.shape(ok)
        at = np.unravel_index(np.argmin(ok), shape)
        found = [np.broadcast_to(value, shape)[at] for value in values]
        raise error.of(message.format(*found, position=f"[{','.join(map(str, at))}]" if at else ""))


@numpy_form("gather")
def _gather(x: Array, *indices: Array, axis: int, **_: Any) -> Array:
    if len(indices) == 1:
        return np.asarray(x.take(np.int64(indices[0]), axis, mode="clip"), x.dtype)
    where = [np.clip(np.int64(index), 0, size - 1) for index, size in zip(indices, x.shape[axis:])]
    return x[(slice(None),) * axis + (*where, ...)]


@numpy_form("scatter")
def _scatter(x: Array, updates: Array, *indices: Array, combine: str, **_: Any) -> Array:
    return scatter_into(np.array(x), indices, updates, combine)


@numpy_form("dynamic_slice")
def _dynamic_slice(x: Array, *starts: Array, shape: Dims, **_: Any) -> Array:
    return dynamic_slice(x, starts, shape)


@numpy_form("dynamic_update_slice")
def _dynamic_update_slice(x: Array, update: Array, *starts: Array, **_: Any) -> Array:
    result = np.array(x)
    corner = _fit(starts, x.shape, update.shape)
    result[tuple(slice(start, start + size) for start, size in zip(corner, update.shape))] = update
    return result
