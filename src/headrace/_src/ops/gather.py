"""Ops that pick elements by index."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes
from headrace._src.ops.basic import shape_of
from headrace._src.prims import Array

INDICES = (*INDEX, dtypes.int16)


def gathered_shape(params: Shape, indices: Shape, axis: int | None, batch_dims: int) -> Shape:
    if params == ():
        raise ValueError("`params` must be at least 1 dimensional")
    if params is None or indices is None:
        return None
    if not -len(indices) <= batch_dims <= len(indices):
        raise ValueError(f"`batch_dims` must be in the range [{-len(indices)}, {len(indices)}], but is {batch_dims}")
    batch = batch_dims + len(indices) * (batch_dims < 0)
    if axis is None:
        return (None,) * (len(params) + len(indices) - 1 - batch)
    axis = shapes.axis_in(axis, len(params))
    if axis < batch:
        raise ValueError(f"`batch_dims` ({batch}) must be less than or equal to `axis` ({axis})")
    shared = [
        shapes.same_size(m, n, "the batch axes of `params` and `indices`") for m, n in zip(params[:batch], indices)
    ]
    return (*shared, *params[batch:axis], *indices[batch:], *params[axis + 1 :])


def take(params: Array, indices: Array, axis: int, batch_dims: int = 0) -> Array:
    """The body of a gather, which checks its indices."""
    axis %= params.ndim
    p.check_range(indices, params.shape[axis])
    batch = batch_dims + indices.ndim * (batch_dims < 0)
    if not batch:
        return p.gather(params, [indices], axis)
    rows, between = math.prod(params.shape[:batch]), math.prod(params.shape[batch:axis])
    x = p.reshape(params, (rows, between, *params.shape[axis:]))
    picks = p.reshape(indices, (rows, 1, math.prod(indices.shape[batch:])))
    places = [p.iota((rows, 1, 1), 0, np.int32), p.iota((1, between, 1), 1, np.int32), picks]
    return p.reshape(p.gather(x, places), params.shape[:axis] + indices.shape[batch:] + params.shape[axis + 1 :])


def _gather_shape(params: Operand, indices: Operand, axis: Operand, *, batch_dims: int) -> Shape:
    shapes.with_rank(axis, 0, "axis")
    return gathered_shape(params.shape, indices.shape, axis.value, batch_dims)


@op(
    "GatherV2(params: Tparams, indices: Tindices, axis: Taxis) -> output: Tparams",
    shape=_gather_shape,
    static="axis",
    Tindices=INDICES,
    Taxis=INDEX,
)
def gather(params: Array, indices: Array, axis: Array, *, batch_dims: int = 0) -> Array:
    return take(params, indices, axis.item(), batch_dims)


@op(
    "Gather(params: Tparams, indices: Tindices) -> output: Tparams",
    shape=lambda params, indices, **_: gathered_shape(params.shape, indices.shape, 0, 0),
    Tindices=INDEX,
)
def gather_rows(params: Array, indices: Array, *, validate_indices: bool = True) -> Array:
    return take(params, indices, 0)


@gather_rows.gradient
def _rows_gradient(op: Record, dy: Tensor) -> IndexedSlices:
    params, indices = op.inputs[:2]
    if indices.ndim != 1:
        dy = raw.Reshape(dy, sizes.join([sizes.count(sizes.of(indices))], sizes.of(params)[1:]))
        indices = raw.Reshape(indices, [-1])
    return IndexedSlices(dy, indices, raw.Shape(params))


@gather.gradient
def _gather_gradient(op: Record, dy: Tensor) -> Any:
    params, indices = op.inputs[:2]
    axis, batch = sizes.value(op.inputs[2]), op.attrs["batch_dims"]
    if type(axis) is int and axis == 0:
        return _rows_gradient(op, dy)
    shape = sizes.of(params) if type(axis) is int else raw.Shape(params)
    if batch < 0:
        batch += sizes.known_rank(indices, "indices")
    # As [rows, between, size, inner], the gradient is a sum over segments of the first and third axes.
    rows, between, size = sizes.count(shape[:batch]), sizes.count(shape[batch:axis]), shape[axis]
    inner, picks = sizes.count(shape[axis:][1:]), sizes.count(sizes.of(indices)[batch:])
    ids = raw.Reshape(indices, [rows, picks])
    if batch:
        ids = raw.Cast(ids, dtypes.int32) + raw.ExpandDims(raw.Range(0, rows, 1) * size, 1)
    parts = raw.Transpose(raw.Reshape(dy, [rows, between, picks, inner]), [0, 2, 1, 3])
    sums = raw.Reshape(raw.UnsortedSegmentSum(parts, ids, rows * size), [rows, size, between, inner])
    return raw.Reshape(raw.Transpose(sums, [0, 2, 1, 3]), shape)


def index_columns(indices: Array, shape: tuple[int, ...], policy: str) -> tuple[list[Array], Array]:
    """One index array for each axis, and which rows are in range if bad ones are to be ignored."""
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise ValueError(f"`bad_indices_policy` must be DEFAULT, ERROR or IGNORE, but is {policy!r}")
    wide = indices if indices.dtype.itemsize >= 4 else p.cast(indices, np.int32)
    columns = [wide[..., axis] for axis in range(wide.shape[-1])]
    valid = p.reduce_all((wide >= 0) & (wide < np.array(shape[: len(columns)], wide.dtype)), -1)
    if policy == "IGNORE":
        return columns, valid
    row = ", ".join(f"{{{axis}}}" for axis in range(len(columns)))
    p.check(valid, f"indices{{position}} = [{row}] does not index into shape {shapes.show(shape)}", *columns)
    return columns, None


@op(
    "GatherNd(params: Tparams, indices: Tindices) -> output: Tparams",
    shape=lambda params, indices, **_: shapes.picked_shape(shapes.with_min_rank(params, 1, "params"), indices.shape),
    Tindices=INDICES,
)
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str = "") -> Array:
    if not indices.shape[-1]:
        return p.broadcast_to(params, indices.shape[:-1] + params.shape)
    columns, valid = index_columns(indices, params.shape, bad_indices_policy)
    result = p.gather(params, columns)
    if valid is None:
        return result
    return p.select(
        p.reshape(valid, valid.shape + (1,) * (result.ndim - valid.ndim)), result, p.zeros((), result.dtype)
    )


@gather_nd.gradient
def _gather_nd_gradient(op: Record, dy: Tensor) -> Any:
    params, indices = op.inputs
    if indices.ndim == 2 and indices._dims[1] == 1 and op.attrs["bad_indices_policy"] != "IGNORE":
        return IndexedSlices(dy, raw.Squeeze(indices, [1]), raw.Shape(params))
    indices = raw.Cast(indices, dtypes.int32) if indices.dtype is dtypes.int16 else indices
    shape = shape_of(params) if indices.dtype is dtypes.int32 else raw.Shape(params, dtypes.int64)
    return raw.ScatterNd(indices, dy, shape, **op.attrs)
