"""The Cholesky, LU, QR, eigenvalue and singular value factorizations."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.blas import on_one_thread
from headrace._src.base.dtypes import COMPLEX, INDEX, INEXACT, DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.broadcasting import conj
from headrace._src.ops.linalg import matrices as m
from headrace._src.prims import Array


def _cholesky_or_nan(x: Array) -> Array:
    try:
        return on_one_thread(np.linalg.cholesky, x)
    except np.linalg.LinAlgError:
        return np.tril(np.full_like(x, np.nan)) if x.ndim == 2 else m.each_matrix(_cholesky_or_nan, x)


@op("Cholesky(input: T) -> output: T", shape=m.square_shape, host=True, T=INEXACT)
def cholesky(input: Array) -> Array:
    return p.cast(_cholesky_or_nan(p.widen(input)), input.dtype)


@cholesky.gradient
def _cholesky_gradient(op: Record, dy: Tensor) -> Tensor:
    (factor,) = op.outputs
    middle = m.product(factor, dy, True)
    half = raw.MatrixTriangularSolve(factor, m.lower(middle) - 0.5 * m.only_diagonal(middle), adjoint=True)
    dx = raw.MatrixTriangularSolve(factor, m.adjoint(half), adjoint=True)
    return 0.5 * (dx + m.adjoint(dx))


def _lu_shape(input: Operand, **_: Any) -> list[Shape]:
    shape = m.square_shape(input)
    return [shape, m.leading(shape, 1)]


@op("Lu(input: T) -> lu: T, p: output_idx_type", shape=_lu_shape, host=True, T=INEXACT, output_idx_type=INDEX)
def lu(input: Array, *, output_idx_type: DType = dtypes.int32) -> list[Array]:
    import scipy.linalg

    if not input.size:
        return [input, np.empty(input.shape[:-1], output_idx_type.numpy)]
    order, low, high = on_one_thread(scipy.linalg.lu, p.widen(input), p_indices=True, check_finite=False)
    if not np.diagonal(high, 0, -2, -1).all():
        raise ValueError("Input is not invertible.")
    rows = np.argsort(order).reshape(input.shape[:-1])
    return [(np.tril(low, -1) + high).astype(input.dtype), rows.astype(output_idx_type.numpy)]


def unit_lower(packed: Tensor) -> Any:
    return m.lower(packed) - m.only_diagonal(packed) + m.identity_like(packed)


def permutation_matrix(rows: Tensor, dtype: DType) -> Any:
    """The matrix whose product with x has row `rows[i]` of x as its row i."""
    columns = raw.Cast(raw.Range(0, m.size_of(rows, -1), 1), rows.dtype)
    return raw.Cast(raw.Equal(raw.ExpandDims(rows, -1), columns), dtype)


@lu.gradient
def _lu_gradient(op: Record, dy: Tensor, _: None) -> Tensor:
    packed, rows = op.outputs
    low, high = unit_lower(packed), m.upper(packed)
    below = m.product(low, dy - m.upper(dy), True)
    middle = below - m.upper(below) + m.upper(m.product(m.upper(dy), high, False, True))
    dx = raw.MatrixTriangularSolve(low, _over_adjoint(middle, high), adjoint=True)
    return m.product(permutation_matrix(rows, dy.dtype), dx, True)


def _over_adjoint(x: Tensor, r: Tensor) -> Any:
    """x times the inverse of the adjoint of an upper triangular matrix."""
    return m.adjoint(raw.MatrixTriangularSolve(r, m.adjoint(x), lower=False))


def _sides(input: Operand) -> tuple[Any, Any, Any, Any]:
    *batch, rows, columns = input.shape
    return tuple(batch), rows, columns, None if None in (rows, columns) else min(rows, columns)


def _known_sides(op: Record) -> tuple[int, int]:
    dims = op.inputs[0]._dims
    if dims is None or None in dims[-2:]:
        raise ValueError(f"The size of the matrices must be known for this gradient of {op.type}.")
    return dims[-2], dims[-1]


def _qr_shape(input: Operand, full_matrices: bool) -> list[Shape]:
    if shapes.with_min_rank(input, 2, "input") is None:
        return [None, None]
    batch, rows, columns, least = _sides(input)
    inner = rows if full_matrices else least
    return [(*batch, rows, inner), (*batch, inner, columns)]


@op("Qr(input: T) -> q: T, r: T", shape=_qr_shape, host=True, T=INEXACT)
def qr(input: Array, *, full_matrices: bool = False) -> list[Array]:
    return [
        p.cast(x, input.dtype)
        for x in on_one_thread(np.linalg.qr, p.widen(input), "complete" if full_matrices else "reduced")
    ]


def _tall_qr_gradient(q: Tensor, r: Tensor, dq: Tensor, dr: Tensor) -> Tensor:
    top = m.upper(m.product(dr, r, False, True) - m.product(q, dq, True))
    return _over_adjoint(dq + m.product(q, top + m.adjoint(top) - m.real_part(m.only_diagonal(top))), r)


@qr.gradient
def _qr_gradient(op: Record, dq: Tensor, dr: Tensor) -> Tensor:
    (rows, columns), (q, r) = _known_sides(op), op.outputs
    if rows > columns and op.attrs["full_matrices"]:
        raise NotImplementedError("The full QR factorization of a tall matrix is not unique, so it has no gradient.")
    if rows >= columns:
        return _tall_qr_gradient(q, r, dq, dr)
    dq += m.product(op.inputs[0][..., rows:], dr[..., rows:], False, True)
    return raw.ConcatV2([_tall_qr_gradient(q, r[..., :rows], dq, dr[..., :rows]), m.product(q, dr[..., rows:])], -1)


def _finite(x: Array) -> tuple[Array, Array]:
    """Zeroes the matrices that LAPACK would refuse, and returns a factor that makes their results NaN."""
    x = p.widen(x)
    good = np.isfinite(x).all((-2, -1), keepdims=True)
    return np.where(good, x, 0), np.where(good, np.float32(1), np.float32(np.nan))


def _eigen_shape(input: Operand, compute_v: bool, **_: Any) -> list[Shape]:
    shape = m.square_shape(input)
    return [m.leading(shape, 1), shape if compute_v else (0,)]


@op("SelfAdjointEigV2(input: T) -> e: T, v: T", shape=_eigen_shape, host=True, T=INEXACT)
def self_adjoint_eig(input: Array, *, compute_v: bool = True) -> list[Array]:
    x, mask = _finite(np.tril(input))
    values, vectors = (
        on_one_thread(np.linalg.eigh, x) if compute_v else (on_one_thread(np.linalg.eigvalsh, x), np.empty(0))
    )
    return [(values * mask[..., 0]).astype(input.dtype), (vectors * mask if compute_v else vectors).astype(input.dtype)]


def _over_gaps(x: Tensor, values: Tensor) -> Any:
    """Divides x[i, j] by values[j] - values[i], giving 0 where they are equal."""
    return raw.DivNoNan(x, raw.ExpandDims(values, -2) - raw.ExpandDims(values, -1))


@self_adjoint_eig.gradient
def _self_adjoint_eig_gradient(op: Record, de: Tensor, dv: Tensor) -> Tensor:
    e, v = op.outputs if op.attrs["compute_v"] else raw.SelfAdjointEigV2(op.inputs[0])
    middle = m.from_diagonal(de)
    if op.attrs["compute_v"]:
        middle += _over_gaps(m.product(v, dv, True), e)
    dx = m.product(v, m.product(middle, v, False, True))
    both = dx + m.adjoint(dx)  # Only the lower triangle is read, so it takes the upper one's share.
    return m.lower(both) - 0.5 * m.only_diagonal(both)


@op("Eig(input: T) -> e: Tout, v: Tout", shape=_eigen_shape, host=True, T=INEXACT, Tout=COMPLEX)
def eig(input: Array, *, Tout: DType, compute_v: bool = True) -> list[Array]:
    values, vectors = on_one_thread(np.linalg.eig, p.widen(input))
    order = np.argsort(np.abs(values), kind="stable")
    vectors = np.take_along_axis(vectors, order[..., None, :], -1) if compute_v else np.empty(0)
    return [np.take_along_axis(values, order, -1).astype(Tout.numpy), vectors.astype(Tout.numpy)]


@eig.gradient
def _eig_gradient(op: Record, de: Tensor, dv: Tensor) -> Tensor:
    e, v = op.outputs if op.attrs["compute_v"] else raw.Eig(op.inputs[0], de.dtype)
    middle = m.from_diagonal(de)
    if op.attrs["compute_v"]:  # The vectors have unit length, so a gradient along one does nothing.
        along = m.product(v, dv, True)
        middle += _over_gaps(
            along - m.product(v, v, True) * raw.ExpandDims(m.real_part(m.diagonal(along)), -2), conj(e)
        )
    return raw.Cast(raw.MatrixSolve(v, m.product(middle, v, False, True), adjoint=True), op.inputs[0].dtype)


def _svd_shape(input: Operand, compute_uv: bool, full_matrices: bool) -> list[Shape]:
    if shapes.with_min_rank(input, 2, "input") is None:
        return [None, *[None if compute_uv else (0,)] * 2]
    batch, rows, columns, least = _sides(input)
    vectors = [(*batch, side, side if full_matrices else least) if compute_uv else (0,) for side in (rows, columns)]
    return [(*batch, least), *vectors]


@op("Svd(input: T) -> s: T, u: T, v: T", shape=_svd_shape, host=True, T=INEXACT)
def svd(input: Array, *, compute_uv: bool = True, full_matrices: bool = False) -> list[Array]:
    x, mask = _finite(input)
    if compute_uv:
        u, s, vh = on_one_thread(np.linalg.svd, x, full_matrices)
        results = [s * mask[..., 0], u * mask, m.hermitian(vh) * mask]
    else:
        results = [on_one_thread(np.linalg.svd, x, compute_uv=False) * mask[..., 0], np.empty(0), np.empty(0)]
    return [result.astype(input.dtype) for result in results]


def _thin(basis: Tensor, gradient: Tensor, count: int) -> tuple[Any, Any]:
    """The first columns of a full basis, with the gradient that they get from the rest staying orthogonal."""
    first, rest = basis[..., :count], basis[..., count:]
    return first, gradient[..., :count] - m.product(rest, m.product(gradient[..., count:], first, True))


@svd.gradient
def _svd_gradient(op: Record, ds: Tensor, du: Tensor, dv: Tensor) -> Tensor:
    ds = m.real_part(ds)
    if not op.attrs["compute_uv"]:
        _, u, v = raw.Svd(op.inputs[0])
        return m.product(u * raw.ExpandDims(ds, -2), v, False, True)
    s, u, v = op.outputs
    if op.attrs["full_matrices"]:
        count = min(_known_sides(op))
        (u, du), (v, dv) = _thin(u, du, count), _thin(v, dv, count)
    row, left, right = raw.ExpandDims(s, -2), m.product(u, du, True), m.product(v, dv, True)
    left_turn, right_turn = left - m.adjoint(left), right - m.adjoint(right)
    middle = _over_gaps(left_turn * row + raw.ExpandDims(s, -1) * right_turn, s * s) + m.from_diagonal(ds)
    if s.dtype.is_complex:
        middle += raw.DivNoNan(m.only_diagonal(left_turn), 2 * row)
    dims: Any = op.inputs[0]._dims or (None, None)
    rows, columns = dims[-2:]
    unknown, scaled = None in (rows, columns), m.product(u, middle)
    if unknown or rows > columns:
        scaled += raw.DivNoNan(du - m.product(u, left), row)
    dx = m.product(scaled, v, False, True)
    if unknown or columns > rows:
        dx += m.product(u, raw.DivNoNan(dv - m.product(v, right), row), False, True)
    return dx
