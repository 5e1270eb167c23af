"""Arithmetic on sparse tensors: with each other, with dense tensors, and along their axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import FLOATS, INDEX, NUMBERS, REAL
from headrace._src.core.operation import Record
from headrace._src.core.registry import OpDef, op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.arithmetic import divide
from headrace._src.ops.broadcasting import conj
from headrace._src.ops.sparse import entries
from headrace._src.prims import Array

_PAIR = "a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64"


def _pair_shape(*parts: Operand) -> Any:
    ranks = entries.count_and_rank(*parts[:3])[1], entries.count_and_rank(*parts[3:6])[1]
    return entries.of_rank(shapes.same_size(*ranks, "the ranks of the operands"))


def _aligned(a: Array, a_values: Array, a_shape: Array, b: Array, b_values: Array, b_shape: Array) -> Any:
    """The indices of either operand, and each one's values there."""
    if a_shape.tolist() != b_shape.tolist():
        raise ValueError(f"Operands' shapes do not match: got {a_shape.tolist()} and {b_shape.tolist()}")
    indices, places = entries.distinct(np.concatenate([a, b]))
    left = entries.combine(a_values, places[: len(a)], len(indices))
    return indices, left, entries.combine(b_values, places[len(a) :], len(indices)), places


@op(
    f"SparseAdd({_PAIR}, thresh: Treal) -> sum_indices: int64, sum_values: T, sum_shape: int64",
    shape=_pair_shape,
    host=True,
    T=NUMBERS,
)
def sparse_add(*parts: Array) -> Any:
    indices, a, b, places = _aligned(*parts[:6])
    total = a + b
    # Only entries that the operands share can cancel; a small value that one holds alone is kept.
    kept = (np.bincount(places, minlength=len(total)) < 2) | ~(abs(total) < parts[6])
    return indices[kept], total[kept], parts[2]


@sparse_add.gradient
def _add_gradient(op: Record, _: Any, dy: Tensor, __: Any) -> Any:
    a, b = raw.SparseAddGrad(dy, op.inputs[0], op.inputs[3], op.outputs[0])
    return None, a, None, None, b


@op(
    "SparseAddGrad(backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64)"
    " -> a_val_grad: T, b_val_grad: T",
    shape=lambda dy, a, b, _: [shapes.with_rank(a, 2, "a_indices")[:1], shapes.with_rank(b, 2, "b_indices")[:1]],
    host=True,
)
def sparse_add_grad(dy: Array, a_indices: Array, b_indices: Array, sum_indices: Array) -> Any:
    return entries.look_up(sum_indices, dy, a_indices), entries.look_up(sum_indices, dy, b_indices)


def _values_at(indices: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    return raw.SparseAddGrad(values, wanted, wanted, indices).a_val_grad


@sparse_add_grad.gradient
def _add_grad_gradient(op: Record, da: Tensor, db: Tensor) -> Any:
    _, a, b, both = op.inputs
    return (_values_at(a, da, both) + _values_at(b, db, both),)


def _extreme(name: str, function: np.ufunc, comparison: str) -> None:
    signature = f"{name}({_PAIR}) -> output_indices: int64, output_values: T"

    @op(signature, shape=lambda *parts: _pair_shape(*parts)[:2], host=True, T=REAL)
    def extreme(*parts: Array) -> Any:
        indices, a, b, _ = _aligned(*parts)
        return indices, function(a, b)

    @extreme.gradient
    def gradient(op: Record, _: Any, dy: Tensor) -> Any:
        a, a_values, _, b, b_values, _ = op.inputs
        both = op.outputs[0]
        first = getattr(raw, comparison)(_values_at(a, a_values, both), _values_at(b, b_values, both))
        share = dy * raw.Cast(first, dy.dtype)
        return None, _values_at(both, share, a), None, None, _values_at(both, dy - share, b)


_extreme("SparseSparseMaximum", np.maximum, "GreaterEqual")
_extreme("SparseSparseMinimum", np.minimum, "LessEqual")


def _dense_add_shape(indices: Operand, values: Operand, shape: Operand, b: Operand) -> Any:
    sizes = shapes.with_rank(b, rank, "b") if (rank := entries.count_and_rank(indices, values, shape)[1]) else b.shape
    for size, own in zip(shape.items or (), sizes or ()):
        shapes.same_size(size, own, "the shapes of the sparse and dense operands")
    return sizes


@op(
    "SparseTensorDenseAdd(a_indices: Tindices, a_values: T, a_shape: Tindices, b: T) -> output: T",
    shape=_dense_add_shape,
    static="a_shape",
    T=NUMBERS,
    Tindices=INDEX,
)
def sparse_tensor_dense_add(a_indices: Array, a_values: Array, a_shape: Array, b: Array) -> Array:
    return p.scatter(b, entries.columns(a_indices, a_shape.tolist()), a_values, "add")


@sparse_tensor_dense_add.gradient
def _dense_add_gradient(op: Record, dy: Tensor) -> Any:
    return None, raw.GatherNd(dy, op.inputs[0]), None, dy


def _with_dense(name: str, function: Callable[[Array, Array], Array]) -> OpDef:
    signature = f"{name}(sp_indices: int64, sp_values: T, sp_shape: int64, dense: T) -> output: T"

    @op(signature, shape=entries.new_values, static="sp_shape", T=NUMBERS)
    def with_dense(indices: Array, values: Array, shape: Array, dense: Array) -> Array:
        sizes = tuple(shape.tolist())
        if shapes.broadcast(sizes, dense.shape) != sizes:
            raise ValueError(f"Only the dense operand broadcasts, but its shape is {dense.shape} beside {sizes}")
        columns = entries.columns(indices, list(sizes))[len(sizes) - dense.ndim :]
        # Gathering clamps, so an axis of size 1 is read at 0.
        return function(values, p.gather(dense, columns) if columns else dense)

    @with_dense.gradient
    def gradient(op: Record, dy: Tensor) -> Any:
        indices, values, shape, dense = op.inputs
        if name == "SparseDenseCwiseAdd":
            own, other = dy, dy
        elif name == "SparseDenseCwiseMul":
            own = raw.SparseDenseCwiseMul(indices, dy, shape, conj(dense))
            other = dy * conj(values)
        else:
            own = raw.SparseDenseCwiseDiv(indices, dy, shape, conj(dense))
            other = -own * conj(op.outputs[0])
        if not op.needs[3]:
            return None, own
        sizes = raw.Shape(dense, dtypes.int64)
        padded = raw.ConcatV2([raw.OnesLike(shape)[raw.Size(sizes) :], sizes], 0)
        return None, own, None, raw.Reshape(raw.ScatterNd(raw.Minimum(indices, padded - 1), other, padded), sizes)

    return with_dense


_with_dense("SparseDenseCwiseAdd", lambda x, y: x + y)
_with_dense("SparseDenseCwiseMul", lambda x, y: x * y)
_with_dense("SparseDenseCwiseDiv", divide)


def _matmul_shape(indices: Operand, values: Operand, a: Operand, b: Operand, adjoint_a: bool, adjoint_b: bool) -> Any:
    shapes.same_size(entries.count_and_rank(indices, values, a)[1], 2, "the rank of the sparse matrix")
    rows, inner = (a.items or [None, None])[:: -1 if adjoint_a else 1]
    depth, columns = shapes.with_rank(b, 2, "b")[:: -1 if adjoint_b else 1]
    shapes.same_size(inner, depth, "the inner dimension of the product")
    return rows, columns


@op(
    "SparseTensorDenseMatMul(a_indices: Tindices, a_values: T, a_shape: int64, b: T) -> product: T",
    shape=_matmul_shape,
    static="a_shape",
    T=NUMBERS,
    Tindices=INDEX[::-1],
)
def sparse_tensor_dense_mat_mul(
    a_indices: Array, a_values: Array, a_shape: Array, b: Array, *, adjoint_a: bool = False, adjoint_b: bool = False
) -> Array:
    rows, inner = entries.columns(a_indices, a_shape.tolist())[:: -1 if adjoint_a else 1]
    values, matrix = p.widen(a_values), p.widen(p.transpose(b, (1, 0)) if adjoint_b else b)
    if b.dtype.kind == "c":
        values, matrix = p.conj(values) if adjoint_a else values, p.conj(matrix) if adjoint_b else matrix
    terms = p.gather(matrix, [inner]) * p.reshape(values, (values.shape[0], 1))
    zeros = p.zeros((int(a_shape[int(adjoint_a)]), matrix.shape[1]), terms.dtype)
    return p.cast(p.scatter(zeros, [rows], terms, "add"), b.dtype)


@sparse_tensor_dense_mat_mul.gradient
def _matmul_gradient(op: Record, dy: Tensor) -> Any:
    indices, values, shape, b = op.inputs
    adjoint_a, adjoint_b = op.attrs["adjoint_a"], op.attrs["adjoint_b"]
    da = db = None
    if op.needs[1]:
        rows, inner = raw.Unpack(indices, num=2, axis=1)[:: -1 if adjoint_a else 1]
        matrix = raw.Transpose(b, (1, 0)) if adjoint_b else conj(b)
        da = raw.Sum(raw.GatherV2(dy, rows, 0) * raw.GatherV2(matrix, inner, 0), 1)
        da = conj(da) if adjoint_a else da
    if op.needs[3]:
        db = raw.SparseTensorDenseMatMul(indices, values, shape, dy, adjoint_a=not adjoint_a)
        db = conj(raw.Transpose(db, (1, 0))) if adjoint_b else db
    return None, da, None, db


def _reduce(function: np.ufunc, indices: Array, values: Array, shape: Array, axes: Array, keep_dims: bool) -> Any:
    entries.columns(indices, shape.tolist())
    kept = np.ones(len(shape), bool)
    kept[[shapes.axis_in(axis, len(shape), "reduction_axes") for axis in axes.ravel().tolist()]] = False
    groups, places = entries.distinct(indices * kept if keep_dims else indices[:, kept])
    sizes = np.where(kept, shape, 1) if keep_dims else shape[kept]
    return groups, entries.combine(values, places, len(groups), function), sizes


def _reduced_shape(indices: Operand, values: Operand, shape: Operand, axes: Operand, keep_dims: bool) -> Any:
    entries.count_and_rank(indices, values, shape)
    sizes, dropped = shape.items, axes.items
    if sizes is None or dropped is None or None in dropped:
        return None
    dropped = [shapes.axis_in(axis, len(sizes), "reduction_axes") for axis in dropped]
    return tuple(1 if axis in dropped else size for axis, size in enumerate(sizes) if keep_dims or axis not in dropped)


def _reduction(name: str, sparse_name: str, function: np.ufunc) -> None:
    inputs = "input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32"
    allowed = NUMBERS if function is np.add else REAL

    def sparse_shape(*parts: Any, keep_dims: bool) -> Any:
        shape = _reduced_shape(*parts, keep_dims=keep_dims)  # type: ignore[misc]
        return entries.of_rank(None if shape is None else len(shape))

    @op(f"{name}({inputs}) -> output: T", shape=_reduced_shape, host=True, T=allowed)
    def to_dense(indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool = False) -> Array:
        groups, totals, sizes = _reduce(function, indices, values, shape, axes, keep_dims)
        result = np.zeros((1, *sizes), values.dtype)
        result[(np.zeros(len(groups), int), *groups.T)] = totals
        return result.reshape(sizes)

    outputs = "output_indices: int64, output_values: T, output_shape: int64"

    @op(f"{sparse_name}({inputs}) -> {outputs}", shape=sparse_shape, host=True, T=allowed)
    def to_sparse(indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool = False) -> Any:
        return _reduce(function, indices, values, shape, axes, keep_dims)

    @to_dense.gradient
    @to_sparse.gradient
    def gradient(op: Record, *gradients: Any) -> Any:
        indices, values, shape, axes = op.inputs
        rank = raw.Size(shape)
        mentions = raw.UnsortedSegmentSum(raw.OnesLike(axes), axes % rank, rank)
        kept = raw.Cast(raw.Equal(mentions, 0), dtypes.int64)
        homes = indices * kept

        def spread(reduced: Tensor, groups: Tensor | None) -> Tensor:
            if groups is None:
                return raw.GatherNd(raw.Reshape(reduced, shape * kept + 1 - kept), homes)
            return _values_at(groups, reduced, homes)

        dense = op.type == name
        groups = None if dense else raw.SparseReduceSumSparse(*op.inputs, keep_dims=True).output_indices
        dx = spread(gradients[0 if dense else 1], groups)
        if function is np.add:
            return None, dx
        wins = raw.Cast(raw.Equal(values, spread(op.outputs[0 if dense else 1], groups)), dx.dtype)
        groups, ties, _ = raw.SparseReduceSumSparse(indices, wins, shape, axes, keep_dims=True)
        return None, dx * wins / spread(ties, groups)


_reduction("SparseReduceSum", "SparseReduceSumSparse", np.add)
_reduction("SparseReduceMax", "SparseReduceMaxSparse", np.maximum)


@op(
    "SparseSoftmax(sp_indices: int64, sp_values: T, sp_shape: int64) -> output: T",
    shape=entries.new_values,
    host=True,
    T=FLOATS,
)
def sparse_softmax(sp_indices: Array, sp_values: Array, sp_shape: Array) -> Array:
    if len(sp_shape) < 2:
        raise ValueError(f"The input must have rank at least 2, but has shape {sp_shape.tolist()}")
    rows, places = entries.distinct(sp_indices[:, :-1])
    x = p.widen(sp_values)
    weights = np.exp(x - entries.combine(x, places, len(rows), np.maximum)[places])
    return (weights / entries.combine(weights, places, len(rows))[places]).astype(sp_values.dtype)


@sparse_softmax.gradient
def _softmax_gradient(op: Record, dy: Tensor) -> Any:
    (indices, _, shape), (y,) = op.inputs, op.outputs
    rows, totals, _ = raw.SparseReduceSumSparse(indices, dy * y, shape, -1)
    return None, y * (dy - _values_at(rows, totals, indices[:, :-1]))
