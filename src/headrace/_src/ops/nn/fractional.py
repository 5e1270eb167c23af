"""Fractional pooling (Graham, 2014): regions of random sizes that shrink an image by a ratio that need not be whole."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base.dtypes import REAL
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import Floats, op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.random import sampling
from headrace._src.ops.random.streams import Stream
from headrace._src.prims import Array


def _count(size: Any, ratio: float) -> Any:
    return None if size is None else int(np.float32(size) / np.float32(ratio))


def _pooled_shapes(value: Operand, pooling_ratio: Floats, **_: Any) -> list[Shape]:
    dims = shapes.with_rank(value, 4, "value")
    if len(pooling_ratio) != 4 or min(pooling_ratio) < 1 or pooling_ratio[::3] != (1, 1):
        raise ValueError(f"`pooling_ratio` must be [1, rows, columns, 1], none below 1, but is {list(pooling_ratio)}")
    output = tuple(map(_count, dims, pooling_ratio))
    if 0 in output[1:3]:
        raise ValueError(f"`pooling_ratio` of {list(pooling_ratio)} is larger than the image")
    return [output, *((count and count + 1,) for count in output[1:3])]


def _edges(stream: Stream, size: int, count: int, pseudo_random: bool) -> np.ndarray:
    """Where each of `count` regions starts, then where the last ends."""
    least, step = size // count, size / count
    if not pseudo_random:
        lengths = sampling.shuffled(stream.take((count + 3) // 4), least + (np.arange(count) < size % count))
        return np.append(0, lengths.cumsum())
    limit = min((least + 2) / step - 1, (size + 1 - least) / step - (count - 1))
    phase = sampling.uniform(stream.take(1), (), np.dtype(np.float64)) * limit
    return np.array([0, *np.ceil(step * (np.arange(1, count) + phase)) - 1, size], np.int64)


def _members(shape: Any, rows: Array, columns: Array, overlapping: bool) -> tuple[Any, Array]:
    """Indices that lay out each region's pixels on axis 3, and each one's share. Short regions repeat their edge."""
    axes = []
    for edges, size in ((rows, shape[1]), (columns, shape[2])):
        ends = np.minimum(edges[1:] + overlapping, size)[:, None]
        places = edges[:-1, None] + np.arange(np.diff(edges).max() + overlapping)
        axes.append((np.minimum(places, ends - 1), places < ends))
    (y, in_y), (x, in_x) = axes
    grids = np.broadcast_arrays(y[:, None, :, None], x[:, None], in_y[:, None, :, None] & in_x[:, None])
    y, x, inside = (grid.reshape(len(rows) - 1, len(columns) - 1, -1) for grid in grids)
    return (slice(None), y, x), (inside / inside.sum(2, keepdims=True))[..., None]


def _define(name: str, combine: Any) -> Any:
    outputs = "output: T, row_pooling_sequence: int64, col_pooling_sequence: int64"

    @op(f"{name}(value: T) -> {outputs}", shape=_pooled_shapes, host=True, stateful=True, T=REAL)
    def pool(
        value: Array, *, pooling_ratio: Floats, pseudo_random: bool = False, overlapping: bool = False,
        deterministic: bool = False, seed: int = 0, seed2: int = 0,
    ) -> list[Array]:  # fmt: skip
        stream = Stream(seed, seed2 or not seed) if deterministic else Stream(0, 0)
        sizes = zip(value.shape[1:3], pooling_ratio[1:3])
        rows, columns = (_edges(stream, size, _count(size, ratio), pseudo_random) for size, ratio in sizes)
        where, shares = _members(value.shape, rows, columns, overlapping)
        return [combine(value[where], shares).astype(value.dtype), rows, columns]

    return pool


max_pool = _define("FractionalMaxPool", lambda pixels, shares: pixels.max(3))
avg_pool = _define("FractionalAvgPool", lambda pixels, shares: (pixels * (shares > 0)).sum(3) / (shares > 0).sum(2))


def _spread(shape: Any, where: Any, shares: Array, dy: Array) -> Array:
    total = np.zeros(shape)
    np.add.at(total, where, shares * dy[:, :, :, None])
    return total.astype(dy.dtype)


@op(
    "FractionalMaxPoolGrad(orig_input: T, orig_output: T, out_backprop: T, row_pooling_sequence: int64,"
    " col_pooling_sequence: int64) -> output: T",
    shape=shapes.same,
    host=True,
    T=REAL,
)
def max_pool_grad(x: Array, y: Array, dy: Array, rows: Array, columns: Array, *, overlapping: bool = False) -> Array:
    where, shares = _members(x.shape, rows, columns, overlapping)
    return _spread(x.shape, where, x[where].argmax(3, keepdims=True) == np.arange(shares.shape[2])[:, None], dy)


@op(
    "FractionalAvgPoolGrad(orig_input_tensor_shape: int64, out_backprop: T, row_pooling_sequence: int64,"
    " col_pooling_sequence: int64) -> output: T",
    shape=lambda shape, *_, **__: shapes.from_value(shape),
    host=True,
    T=REAL,
)
def avg_pool_grad(shape: Array, dy: Array, rows: Array, columns: Array, *, overlapping: bool = False) -> Array:
    return _spread(shape, *_members(shape, rows, columns, overlapping), dy)


@max_pool.gradient
def _max_pool_gradient(op: Record, dy: Tensor, *_: Any) -> Tensor:
    return raw.FractionalMaxPoolGrad(op.inputs[0], op.outputs[0], dy, *op.outputs[1:], op.attrs["overlapping"])


@avg_pool.gradient
def _avg_pool_gradient(op: Record, dy: Tensor, *_: Any) -> Tensor:
    return raw.FractionalAvgPoolGrad(raw.Shape(op.inputs[0], "int64"), dy, *op.outputs[1:], op.attrs["overlapping"])
