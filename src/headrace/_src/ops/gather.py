"""Ops that pick or place elements by index or by condition."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX, NUMBERS, REAL
from headrace._src.base.tensor_shape import Shape, compatible, merge
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Record
from headrace._src.core.registry import OpDef, op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes
from headrace._src.ops.basic import shape_of
from headrace._src.ops.broadcasting import unbroadcast
from headrace._src.prims import Array

INDICES = (*INDEX, dtypes.int16)


def _select_shape(condition: Operand, t: Operand, e: Operand) -> Shape:
    if not compatible(t.shape, e.shape):
        raise ValueError(f"`t` and `e` must have the same shape, not {shapes.show(t.shape)} and {shapes.show(e.shape)}")
    shape = merge(t.shape, e.shape)
    if (
        condition.rank
        and shape is not None
        and not compatible(condition.shape, shape[: 1 if condition.rank == 1 else None])
    ):
        raise ValueError("`condition` must be a scalar, match the first axis of `t`, or have its whole shape")
    return shape


@op("Select(condition: bool, t: T, e: T) -> output: T", shape=_select_shape)
def select_rows(condition: Array, t: Array, e: Array) -> Array:
    return p.select(p.reshape(condition, condition.shape + (1,) * (t.ndim - condition.ndim)), t, e)


@select_rows.gradient
def _select_rows_gradient(op: Record, dy: Tensor) -> Any:
    condition, zeros = op.inputs[0], raw.ZerosLike(dy)
    return None, raw.Select(condition, dy, zeros), raw.Select(condition, zeros, dy)


@op("SelectV2(condition: bool, t: T, e: T) -> output: T", shape=shapes.broadcasting)
def select(condition: Array, t: Array, e: Array) -> Array:
    if not condition.ndim and t.shape == e.shape and not p.traced(condition):
        return t if condition else e
    return p.select(condition, t, e)


@select.gradient
def _select_gradient(op: Record, dy: Tensor) -> Any:
    condition, t, e = op.inputs
    dt = unbroadcast(raw.SelectV2(condition, dy, 0), t) if op.needs[1] else None
    return None, dt, unbroadcast(raw.SelectV2(condition, 0, dy), e) if op.needs[2] else None


@op(
    "Where(input: T) -> index: int64",
    shape=lambda x: (None, x.rank),
    host=True,
    T=(dtypes.bool, *NUMBERS),
    gradient=False,
)
def where(input: Array) -> Array:
    return np.argwhere(input).astype(np.int64, order="C")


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


def addressed_shape(whole: Shape, indices: Operand) -> Shape:
    """The shape of the slices that rows of `indices` address."""
    shape = shapes.with_min_rank(indices, 1, "indices")
    if whole is None or shape is None or shape[-1] is None:
        return None
    if shape[-1] > len(whole):
        raise ValueError(
            f"The last axis of `indices` has {shape[-1]} entries, more than the rank of {shapes.show(whole)}"
        )
    return shape[:-1] + whole[shape[-1] :]


def _columns(indices: Array, shape: tuple[int, ...], policy: str) -> tuple[list[Array], Array]:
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
    shape=lambda params, indices, **_: addressed_shape(shapes.with_min_rank(params, 1, "params"), indices),
    Tindices=INDICES,
)
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str = "") -> Array:
    if not indices.shape[-1]:
        return p.broadcast_to(params, indices.shape[:-1] + params.shape)
    columns, valid = _columns(indices, params.shape, bad_indices_policy)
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


def scattered_shape(whole: Shape, indices: Operand, updates: Operand) -> Shape:
    """Checks `updates` against the slices they go to, and returns `whole`."""
    if whole == ():
        raise ValueError("The output must have rank at least 1")
    expected = addressed_shape(whole, indices)
    if not compatible(expected, updates.shape) and not _are_bare_rows(whole, indices.shape, updates.shape):
        raise ValueError(
            f"`updates` must have shape {shapes.show(expected)} for indices of shape {shapes.show(indices.shape)} "
            f"into {shapes.show(whole)}, but has shape {shapes.show(updates.shape)}"
        )
    return whole


def _are_bare_rows(whole: Any, indices: Any, updates: Any) -> bool:
    """Whether a vector of indices names one row each, rather than one place together."""
    return len(indices) == 1 and compatible(indices + whole[1:], updates)


def place(tensor: Array, indices: Array, updates: Array, combine: str, policy: str = "") -> Array:
    """The body of a scatter by rows of `indices`, which it checks."""
    if _are_bare_rows(tensor.shape, indices.shape, updates.shape):
        indices = p.expand_dims(indices, 1)
    if not indices.shape[-1]:
        return p.scatter(p.expand_dims(tensor, 0), [p.zeros(indices.shape[:-1], indices.dtype)], updates, combine)[0]
    columns, valid = _columns(indices, tensor.shape, policy)
    combine = "maximum" if combine == "add" and tensor.dtype.kind == "b" else combine
    if valid is None:
        return p.scatter(tensor, columns, updates, combine)
    with_bin = p.pad(tensor, [(0, int(axis == 0)) for axis in range(tensor.ndim)])  # A last row takes bad updates.
    return p.scatter(with_bin, [p.select(valid, columns[0], tensor.shape[0]), *columns[1:]], updates, combine)[:-1]


@op(
    "ScatterNd(indices: Tindices, updates: T, shape: Tindices) -> output: T",
    shape=lambda indices, updates, shape, **_: scattered_shape(shapes.from_value(shape), indices, updates),
    static="shape",
    Tindices=INDICES,
)
def scatter_nd(indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str = "") -> Array:
    return place(p.zeros(shape.tolist(), updates.dtype), indices, updates, "add", bad_indices_policy)


def _index_rows(indices: Tensor, updates: Tensor, whole: Tensor) -> Tensor:
    bare = indices.ndim == 1 and updates.ndim is not None and updates.ndim == whole.ndim
    return raw.ExpandDims(indices, 1) if bare else indices


@scatter_nd.gradient
def _scatter_nd_gradient(op: Record, dy: Tensor) -> Any:
    return None, raw.GatherNd(dy, _index_rows(op.inputs[0], op.inputs[1], dy), **op.attrs)


def _tensor_scatter(name: str, combine: str, **allowed: Any) -> OpDef:
    @op(
        f"{name}(tensor: T, indices: Tindices, updates: T) -> output: T",
        shape=lambda tensor, indices, updates, **_: scattered_shape(tensor.shape, indices, updates),
        **{"Tindices": INDEX, **allowed},
    )
    def body(tensor: Array, indices: Array, updates: Array, *, bad_indices_policy: str = "") -> Array:
        if combine == "subtract":
            return place(tensor, indices, -updates, "add", bad_indices_policy)
        return place(tensor, indices, updates, combine, bad_indices_policy)

    return body


tensor_scatter_update = _tensor_scatter("TensorScatterUpdate", "set", Tindices=(*INDICES, dtypes.uint16))
tensor_scatter_add = _tensor_scatter("TensorScatterAdd", "add", T=(*NUMBERS, dtypes.bool))
tensor_scatter_sub = _tensor_scatter("TensorScatterSub", "subtract", T=NUMBERS)
tensor_scatter_max = _tensor_scatter("TensorScatterMax", "maximum", T=(*REAL, dtypes.bool))
tensor_scatter_min = _tensor_scatter("TensorScatterMin", "minimum", T=(*REAL, dtypes.bool))


@tensor_scatter_add.gradient
@tensor_scatter_sub.gradient
def _tensor_scatter_sum_gradient(op: Record, dy: Tensor) -> Any:
    if not op.needs[2]:
        return dy
    picked = raw.GatherNd(dy, _index_rows(op.inputs[1], op.inputs[2], dy), **op.attrs)
    return dy, None, picked if op.type == "TensorScatterAdd" else -picked


@tensor_scatter_update.gradient
def _tensor_scatter_update_gradient(op: Record, dy: Tensor) -> Any:
    tensor, indices, updates = op.inputs
    dx = raw.TensorScatterUpdate(dy, indices, raw.ZerosLike(updates), **op.attrs) if op.needs[0] else None
    if not op.needs[2]:
        return dx
    indices = _index_rows(indices if indices.dtype in INDEX else raw.Cast(indices, dtypes.int32), updates, tensor)
    picked, shape = raw.GatherNd(dy, indices, **op.attrs), sizes.of(indices)
    count = sizes.count(shape[:-1])
    if type(count) is int and count <= 1:
        return dx, None, picked
    # Scattering each update's number shows which was the last to write to its place.
    numbers = raw.Reshape(raw.Range(0, count, 1), shape[:-1])
    addressed = (sizes.of(tensor) if type(shape[-1]) is int else raw.Shape(tensor))[: shape[-1]]
    writers = raw.TensorScatterUpdate(raw.Fill(addressed, 0), indices, numbers, **op.attrs)
    last = raw.Equal(raw.GatherNd(writers, indices, **op.attrs), numbers)
    last = raw.Reshape(last, sizes.join(shape[:-1], sizes.ones(sizes.rank(tensor) - shape[-1])))
    return dx, None, raw.SelectV2(last, picked, 0)


@tensor_scatter_max.gradient
@tensor_scatter_min.gradient
def _tensor_scatter_extreme_gradient(op: Record, dy: Tensor) -> Any:
    tensor, indices, updates = op.inputs
    indices, (y,) = _index_rows(indices, updates, tensor), op.outputs
    kept = raw.Cast(raw.Equal(tensor, y), dy.dtype)
    taken = raw.Cast(raw.Equal(updates, raw.GatherNd(y, indices, **op.attrs)), dy.dtype)
    share = dy / raw.TensorScatterAdd(kept, indices, taken, **op.attrs)  # Ties share the gradient equally.
    return kept * share, None, taken * raw.GatherNd(share, indices, **op.attrs)


def _inplace_shape(x: Operand, i: Operand, v: Operand) -> Shape:
    return scattered_shape(x.shape, Operand((*shapes.with_rank(i, 1, "i"), 1), i.dtype), v)


def _inplace(name: str, combine: str) -> None:
    @op(f"{name}(x: T, i: int32, v: T) -> y: T", shape=_inplace_shape, gradient=False)
    def body(x: Array, i: Array, v: Array) -> Array:
        size = max(x.shape[0], 1)
        rows = p.remainder(p.remainder(i, size) + size, size)
        return p.scatter(x, [rows], -v, "add") if combine == "subtract" else p.scatter(x, [rows], v, combine)


_inplace("InplaceUpdate", "set")
_inplace("InplaceAdd", "add")
_inplace("InplaceSub", "subtract")
