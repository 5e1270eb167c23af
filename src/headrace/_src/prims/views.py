"""Primitives that move elements without changing them. Axes and shapes are Python ints."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.prims.ir import SMALL, Array, Dims, Value, apply, current, emit, lower, numpy_form, traced


def reshape(x: Array, shape: Sequence[int]) -> Array:
    """One dimension may be -1."""
    if type(x) is not Value:
        return np.asarray(x).reshape(shape)
    dims = tuple(map(int, shape))
    if -1 in dims:
        dims = tuple(x.size // max(1, -math.prod(dims)) if size == -1 else size for size in dims)
    if math.prod(dims) != x.size:
        raise ValueError(f"cannot reshape {list(x.shape)} to {list(shape)}")
    if x.prim == "reshape":
        x = x.operands[0]
    return x if dims == x.shape else emit("reshape", [x], dims, x.dtype)


def expand_dims(x: Array, axis: int) -> Array:
    axis %= x.ndim + 1
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def transpose(x: Array, perm: Sequence[int]) -> Array:
    if type(x) is not Value:
        return np.asarray(x).transpose(perm)
    order = tuple(int(axis) % x.ndim for axis in perm)
    if order == tuple(range(x.ndim)):
        return x
    return emit("transpose", [x], tuple(x.shape[axis] for axis in order), x.dtype, perm=order)


def moveaxis(x: Array, source: int, destination: int) -> Array:
    perm = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    perm.insert(destination % x.ndim, source % x.ndim)
    return transpose(x, perm)


def broadcast_to(x: Array, shape: Sequence[int]) -> Array:
    """Broadcasts by NumPy's rules."""
    dims = tuple(map(int, shape))
    if x.shape == dims:
        return x
    if type(x) is not Value and (current.trace is None or math.prod(dims) <= SMALL or x.dtype.kind == "O"):
        return _repeat(x, dims)
    if np.broadcast_shapes(x.shape, dims) != dims:
        raise ValueError(f"cannot broadcast {list(x.shape)} to {list(dims)}")
    x = reshape(x, (1,) * (len(dims) - x.ndim) + x.shape)
    return x if x.shape == dims else emit("broadcast", [x], dims, x.dtype)


def _repeat(x: Array, shape: Dims) -> np.ndarray:
    if math.prod(shape) > 4096 or x.ndim > len(shape):
        return np.broadcast_to(x, shape)
    result = np.empty(shape, x.dtype)  # Several times quicker than making a view.
    result[...] = x
    return result


def full(shape: Sequence[int], value: Any, dtype: np.dtype) -> Array:
    return broadcast_to(np.asarray(value, dtype), shape)


def zeros(shape: Sequence[int], dtype: np.dtype) -> Array:
    """For strings, the zero is the empty string."""
    return full(shape, b"" if np.dtype(dtype).kind == "O" else 0, dtype)


def iota(shape: Sequence[int], axis: int, dtype: Any) -> Array:
    """Each element is its own index along `axis`."""
    size, dtype = shape[axis], np.dtype(dtype)
    concrete = current.trace is None or size <= SMALL
    line = np.arange(size).astype(dtype) if concrete else emit("iota", [], (size,), dtype)
    return broadcast_to(reshape(line, (size,) + (1,) * (len(shape) - 1 - axis % len(shape))), shape)


def slice(x: Array, starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int] | None = None) -> Array:
    """Takes `sizes[d]` elements from `starts[d]` on, all in range. A step may be negative."""
    shape = tuple(map(int, sizes))
    strides = (1,) * x.ndim if steps is None else tuple(map(int, steps))
    if shape == x.shape and set(strides) <= {1}:
        return x
    return apply("slice", [x], shape, x.dtype, starts=tuple(map(int, starts)), steps=strides)


def index(x: Array, key: Any) -> Array:
    """NumPy's basic indexing: ints, slices, None and one Ellipsis."""
    if type(x) is not Value:
        return np.asarray(x[key], x.dtype)
    items = list(key) if isinstance(key, tuple) else [key]
    if Ellipsis not in items:
        items.append(Ellipsis)
    at = items.index(Ellipsis)
    items[at : at + 1] = [builtins.slice(None)] * (x.ndim + 1 - len(items) + items.count(None))
    ranges: list[range] = []
    shape = []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        taken = range(x.shape[len(ranges)])[item]
        if isinstance(taken, range):
            shape.append(len(taken))
        ranges.append(taken if isinstance(taken, range) else range(taken, taken + 1))
    part = slice(x, [r.start for r in ranges], [len(r) for r in ranges], [r.step for r in ranges])
    return lower(reshape(part, shape))


def reverse(x: Array, axes: Sequence[int]) -> Array:
    flipped = {axis % x.ndim for axis in axes}
    return index(x, tuple(builtins.slice(None, None, -1 if d in flipped else 1) for d in range(x.ndim)))


def pad(x: Array, widths: Sequence[Sequence[int]], value: Any = 0) -> Array:
    """Adds (before, after) copies of the scalar `value` on each axis. A negative width crops."""
    pairs = [(int(low), int(high)) for low, high in widths]
    shape = tuple(size + low + high for size, (low, high) in zip(x.shape, pairs))
    fill = value if type(value) is Value else np.asarray(value, x.dtype)
    kept = [size + min(low, 0) + min(high, 0) for size, (low, high) in zip(x.shape, pairs)]
    if min(kept, default=1) <= 0:
        return broadcast_to(fill, shape)
    x = slice(x, [max(-low, 0) for low, _ in pairs], kept)
    if x.shape == shape:
        return x
    return apply("pad", [x, fill], shape, x.dtype, before=tuple(max(low, 0) for low, _ in pairs))


def dilate(x: Array, steps: Sequence[int]) -> Array:
    """Puts `steps[d] - 1` zeros between neighbours on each axis."""
    for axis, step in enumerate(steps):
        if step > 1 and x.shape[axis]:
            head, size, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            widths = [(0, step - 1 if d == axis + 1 else 0) for d in range(x.ndim + 1)]
            x = reshape(pad(expand_dims(x, axis + 1), widths), (*head, size * step, *tail))
            x = slice(x, [0] * x.ndim, (*head, (size - 1) * step + 1, *tail))
    return x


def concat(parts: Sequence[Array], axis: int) -> Array:
    if not traced(*parts):
        return np.concatenate(parts, axis)
    first = parts[0]
    axis %= first.ndim
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    parts = [part for part in parts if part.shape[axis]] or [first]
    return parts[0] if len(parts) == 1 else emit("concat", parts, shape, first.dtype, axis=axis)


def stack(parts: Sequence[Array], axis: int = 0) -> Array:
    return concat([expand_dims(part, axis) for part in parts], axis)


@numpy_form("slice")
def _slice(x: Array, *, shape: Dims, starts: Dims, steps: Dims, **_: Any) -> Array:
    if 0 in shape:
        return np.empty(shape, x.dtype)
    stops = [start + size * step for start, size, step in zip(starts, shape, steps)]
    return x[(*map(builtins.slice, starts, [None if stop < 0 else stop for stop in stops], steps), ...)]


@numpy_form("pad")
def _pad(x: Array, fill: Array, *, shape: Dims, before: Dims, **_: Any) -> Array:
    result = np.full(shape, fill, x.dtype)
    result[tuple(builtins.slice(low, low + size) for low, size in zip(before, x.shape))] = x
    return result


numpy_form("reshape")(lambda x, shape, **_: x.reshape(shape))
numpy_form("transpose")(lambda x, perm, **_: x.transpose(perm))
numpy_form("broadcast")(lambda x, shape, **_: _repeat(x, shape))
numpy_form("concat")(lambda *parts, axis, **_: np.concatenate(parts, axis))
numpy_form("iota")(lambda shape, dtype: np.arange(shape[0]).astype(dtype))
numpy_form("const")(lambda array, **_: array)
