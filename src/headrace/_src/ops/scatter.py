"""Ops that write or combine updates into a copy of a tensor, at given indices."""

from __future__ import annotations

from typing import Any

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX, NUMBERS, REAL
from headrace._src.base.tensor_shape import Shape, compatible
from headrace._src.core.operation import Record
from headrace._src.core.registry import OpDef, op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes
from headrace._src.ops.gather import INDICES, index_columns
from headrace._src.prims import Array


def scattered_shape(whole: Shape, indices: Operand, updates: Operand) -> Shape:
    """Checks `updates` against the slices they go to, and returns `whole`."""
    if whole == ():
        raise ValueError("The output must have rank at least 1")
    expected = shapes.picked_shape(whole, indices.shape)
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
    columns, valid = index_columns(indices, tensor.shape, policy)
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
