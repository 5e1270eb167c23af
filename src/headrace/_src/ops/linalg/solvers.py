"""Linear systems, inverses, determinants, and functions of a matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import tensor_shape
from headrace._src.base.blas import on_one_thread
from headrace._src.base.dtypes import COMPLEX, INEXACT, REAL
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand, static_value
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.broadcasting import conj, unbroadcast
from headrace._src.ops.linalg import matrices as m
from headrace._src.prims import Array


def _system_shape(matrix: Operand, rhs: Operand, **_: Any) -> Shape:
    return m.solution_shape(m.square_shape(matrix), rhs)


@op("MatrixSolve(matrix: T, rhs: T) -> output: T", shape=_system_shape, host=True, T=INEXACT)
def solve(matrix: Array, rhs: Array, *, adjoint: bool = False) -> Array:
    try:
        return p.cast(
            on_one_thread(np.linalg.solve, p.widen(m.hermitian(matrix) if adjoint else matrix), p.widen(rhs)), rhs.dtype
        )
    except np.linalg.LinAlgError:
        raise ValueError("Input matrix is not invertible.") from None


@op("MatrixTriangularSolve(matrix: T, rhs: T) -> output: T", shape=_system_shape, host=True, T=INEXACT)
def triangular_solve(matrix: Array, rhs: Array, *, lower: bool = True, adjoint: bool = False) -> Array:
    a, b, lower = p.widen(m.hermitian(matrix) if adjoint else matrix), p.widen(rhs), lower != adjoint
    batch, size = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-1]
    if np.prod(batch) <= size:
        from scipy.linalg import get_blas_funcs

        substitute = get_blas_funcs("trsm", (a, b))
        return p.cast(m.each_matrix(lambda a, b: on_one_thread(substitute, 1, a, b, lower=lower), a, b), rhs.dtype)
    x = np.broadcast_to(b, batch + b.shape[-2:]).copy()  # Many small systems: take a row of all at a time.
    for i in range(size) if lower else reversed(range(size)):
        row, solved = slice(i, i + 1), slice(0, i) if lower else slice(i + 1, size)
        x[..., row, :] = (x[..., row, :] - a[..., row, solved] @ x[..., solved, :]) / a[..., row, row]
    return p.cast(x, rhs.dtype)


@solve.gradient
@triangular_solve.gradient
def _solve_gradient(op: Record, dx: Tensor) -> Any:
    (matrix, rhs), x, adjoint = op.inputs, op.outputs[0], op.attrs["adjoint"]
    d_rhs = op.definition.entry(matrix, dx, **{**op.attrs, "adjoint": not adjoint})
    d_matrix = None
    if op.needs[0]:
        d_matrix = -(m.product(x, d_rhs, False, True) if adjoint else m.product(d_rhs, x, False, True))
        if op.definition is triangular_solve:
            d_matrix = m.lower(d_matrix) if op.attrs["lower"] else m.upper(d_matrix)
        d_matrix = unbroadcast(d_matrix, matrix)
    return d_matrix, unbroadcast(d_rhs, rhs) if op.needs[1] else None


def _least_squares_shape(matrix: Operand, rhs: Operand, l2_regularizer: Operand, fast: bool) -> Shape:
    shapes.with_rank(l2_regularizer, 0, "l2_regularizer")
    return m.solution_shape(shapes.with_min_rank(matrix, 2, "matrix"), rhs)


@op(
    "MatrixSolveLs(matrix: T, rhs: T, l2_regularizer: float64) -> output: T",
    shape=_least_squares_shape,
    host=True,
    T=INEXACT,
)
def least_squares(matrix: Array, rhs: Array, l2_regularizer: Array, *, fast: bool = True) -> Array:
    penalty = float(l2_regularizer) if fast else 0.0
    if penalty < 0:
        raise ValueError(f"l2_regularizer must be >= 0, but is {penalty}")
    u, s, vh = on_one_thread(np.linalg.svd, p.widen(matrix), full_matrices=False)
    noise = np.finfo(s.dtype).eps * s.shape[-1] * s.max(-1, keepdims=True, initial=0)
    gain = np.where(s > (0 if penalty else noise), 1 / (s + penalty / s), 0)
    x = on_one_thread(lambda: m.hermitian(vh) @ (gain[..., None] * (m.hermitian(u) @ p.widen(rhs))))
    return p.cast(x, rhs.dtype)


@least_squares.gradient
def _least_squares_gradient(op: Record, dx: Tensor) -> Any:
    (a, b, penalty), x, fast = op.inputs, op.outputs[0], op.attrs["fast"]
    db = raw.MatrixSolveLs(m.adjoint(a), dx, penalty, fast)
    da, residual = -m.product(db, x, False, True), b - m.product(a, x)
    if not fast or static_value(penalty) == 0:
        da += m.product(residual, raw.MatrixSolveLs(a, db, penalty, fast), False, True)
        da += m.product(raw.MatrixSolveLs(m.adjoint(a), x, penalty, fast), dx - m.product(a, db, True), False, True)
    else:
        gram = m.product(a, a, True)
        shifted = gram + m.identity_like(gram) * raw.Cast(penalty, a.dtype)
        da += m.product(residual, raw.MatrixSolve(shifted, dx), False, True)
    return unbroadcast(da, a), unbroadcast(db, b)


@op("MatrixInverse(input: T) -> output: T", shape=m.square_shape, host=True, T=INEXACT)
def inverse(input: Array, *, adjoint: bool = False) -> Array:
    try:
        return p.cast(on_one_thread(np.linalg.inv, p.widen(m.hermitian(input) if adjoint else input)), input.dtype)
    except np.linalg.LinAlgError:
        raise ValueError("Input is not invertible.") from None


@inverse.gradient
def _inverse_gradient(op: Record, dy: Tensor) -> Tensor:
    (y,) = op.outputs
    dx = -m.product(y, m.product(dy, y, False, True), True)
    return m.adjoint(dx) if op.attrs["adjoint"] else dx


@op("MatrixDeterminant(input: T) -> output: T", shape=lambda x: m.leading(m.square_shape(x), 2), host=True, T=INEXACT)
def determinant(input: Array) -> Array:
    from scipy.linalg import det  # NumPy's goes through a logarithm, so whole numbers come out inexact.

    return (
        np.asarray(on_one_thread(det, p.widen(input), check_finite=False)).reshape(input.shape[:-2]).astype(input.dtype)
    )


@determinant.gradient
def _determinant_gradient(op: Record, dy: Tensor) -> Tensor:
    x, y = op.inputs[0], m.as_matrix(op.outputs[0])
    # The derivative is the matrix of cofactors. A singular matrix has them too, by way of its singular values.
    singular = raw.Equal(y, 0) | raw.Equal(m.as_matrix(raw.LogMatrixDeterminant(x)[0]), 0)
    known = static_value(singular)
    if known is not None and not known.any():
        return m.as_matrix(dy) * conj(y) * raw.MatrixInverse(x, True)
    regular = conj(y) * raw.MatrixInverse(raw.SelectV2(singular, m.identity_like(x), x), True)
    s, u, v = raw.Svd(x)
    others = raw.Cumprod(s, -1, exclusive=True) * raw.Cumprod(s, -1, exclusive=True, reverse=True)
    phase = m.as_matrix(raw.LogMatrixDeterminant(m.product(u, v, True))[0])
    cofactors = phase * m.product(u * raw.ExpandDims(others, -2), v, False, True)
    return m.as_matrix(dy) * raw.SelectV2(singular, cofactors, regular)


@op(
    "LogMatrixDeterminant(input: T) -> sign: T, log_abs_determinant: T",
    shape=lambda x: [m.leading(m.square_shape(x), 2)] * 2,
    host=True,
    T=INEXACT,
)
def log_determinant(input: Array) -> list[Array]:
    return [np.asarray(part, input.dtype) for part in on_one_thread(np.linalg.slogdet, p.widen(input))]


@log_determinant.gradient
def _log_determinant_gradient(op: Record, d_sign: Tensor, d_log: Tensor) -> Tensor:
    if d_log.dtype.is_complex:
        turn = d_sign * raw.Conj(op.outputs[0])
        d_log = m.real_part(d_log) + turn - m.real_part(turn)
    return m.as_matrix(d_log) * raw.MatrixInverse(op.inputs[0], True)


def _matrix_function(name: str, scipy_name: str, allowed: Any) -> None:
    @op(f"{name}(input: T) -> output: T", shape=m.square_shape, host=True, T=allowed)
    def body(input: Array) -> Array:
        import scipy.linalg

        def function(x: Array) -> Array:
            y = on_one_thread(getattr(scipy.linalg, scipy_name), x) if np.isfinite(x).all() else x * np.nan
            return y if x.dtype.kind == "c" else np.where(np.abs(y.imag).max() > 1e-6 * np.abs(y).max(), np.nan, y.real)

        return m.each_matrix(function, input.astype(complex if input.dtype.kind == "c" else float)).astype(input.dtype)

    @body.gradient
    def _gradient(op: Record, dy: Tensor) -> Tensor:
        # f([[A, E], [0, A]]) holds the derivative of f at A along E in its upper right block.
        a = m.adjoint(op.inputs[0])
        block = raw.ConcatV2([raw.ConcatV2([a, dy], -1), raw.ConcatV2([raw.ZerosLike(a), a], -1)], -2)
        return raw.Split(-1, raw.Split(-2, body.entry(block), 2)[0], 2)[1]


_matrix_function("MatrixSquareRoot", "sqrtm", INEXACT)
_matrix_function("MatrixExponential", "expm", INEXACT)
_matrix_function("MatrixLogarithm", "logm", COMPLEX)


def _tridiagonal_shape(diagonals: Operand, rhs: Operand, **_: Any) -> Shape:
    if shapes.with_min_rank(rhs, 2, "rhs") is not None:
        wanted = (*rhs.shape[:-2], 3, rhs.shape[-2])
        if not tensor_shape.compatible(diagonals.shape, wanted):
            raise ValueError(f"`diagonals` must have shape {shapes.show(wanted)}, not {shapes.show(diagonals.shape)}")
    return rhs.shape


@op("TridiagonalSolve(diagonals: T, rhs: T) -> output: T", shape=_tridiagonal_shape, host=True, T=INEXACT)
def tridiagonal_solve(
    diagonals: Array, rhs: Array, *, partial_pivoting: bool = True, perturb_singular: bool = False
) -> Array:
    from scipy.linalg import solve_banded

    def one(bands: Array, b: Array) -> Array:
        packed = np.stack([np.roll(bands[0], 1), bands[1], np.roll(bands[2], -1)])
        packed[0, 0] = packed[2, -1] = 0
        for _ in range(1 + perturb_singular):
            try:
                return solve_banded((1, 1), packed, b, check_finite=False)
            except np.linalg.LinAlgError:
                packed[1] += 2 * np.finfo(b.dtype).eps * (np.abs(packed).max() or 1)
        return np.nan

    return p.cast(m.each_matrix(one, p.widen(diagonals), p.widen(rhs)), rhs.dtype)


def _shifted_rows(x: Tensor) -> tuple[Any, Any, Any]:
    """The rows that the upper, main and lower diagonals multiply: the next, the same and the previous."""
    zero = raw.ZerosLike(x[..., :1, :])
    return raw.ConcatV2([x[..., 1:, :], zero], -2), x, raw.ConcatV2([zero, x[..., :-1, :]], -2)


def _adjoint_diagonals(above: Tensor, main: Tensor, below: Tensor) -> list[Any]:
    """Each diagonal is a column here."""
    return [conj(x) for x in (_shifted_rows(below)[0], main, _shifted_rows(above)[2])]


def _diagonal_gradients(x: Tensor, dy: Tensor) -> list[Any]:
    return [raw.ExpandDims(raw.Sum(dy * conj(rows), -1), -2) for rows in _shifted_rows(x)]


@tridiagonal_solve.gradient
def _tridiagonal_solve_gradient(op: Record, dx: Tensor) -> Any:
    flipped = raw.ConcatV2(_adjoint_diagonals(*raw.Split(-1, m.transposed(op.inputs[0]), 3)), -1)
    d_rhs = raw.TridiagonalSolve(m.transposed(flipped), dx, **op.attrs)
    return -raw.ConcatV2(_diagonal_gradients(op.outputs[0], d_rhs), -2), d_rhs


def _tridiagonal_product_shape(superdiag: Operand, maindiag: Operand, subdiag: Operand, rhs: Operand) -> Shape:
    wanted = shapes.with_min_rank(rhs, 2, "rhs") and (*rhs.shape[:-2], 1, rhs.shape[-2])
    for x in (superdiag, maindiag, subdiag):
        if not tensor_shape.compatible(x.shape, wanted):
            raise ValueError(f"Each diagonal must have shape {shapes.show(wanted)}, not {shapes.show(x.shape)}")
    return rhs.shape


@op(
    "TridiagonalMatMul(superdiag: T, maindiag: T, subdiag: T, rhs: T) -> output: T",
    shape=_tridiagonal_product_shape,
    T=INEXACT,
)
def tridiagonal_matmul(superdiag: Array, maindiag: Array, subdiag: Array, rhs: Array) -> Array:
    if not rhs.size:
        return rhs
    above, main, below = (p.moveaxis(x, -1, -2) for x in (superdiag, maindiag, subdiag))
    batch = [(0, 0)] * (rhs.ndim - 2)
    from_next = p.pad(above[..., :-1, :] * rhs[..., 1:, :], [*batch, (0, 1), (0, 0)])
    return main * rhs + from_next + p.pad(below[..., 1:, :] * rhs[..., :-1, :], [*batch, (1, 0), (0, 0)])


@tridiagonal_matmul.gradient
def _tridiagonal_matmul_gradient(op: Record, dy: Tensor) -> Any:
    flipped = _adjoint_diagonals(*map(m.transposed, op.inputs[:3]))
    return *_diagonal_gradients(op.inputs[3], dy), raw.TridiagonalMatMul(*map(m.transposed, flipped), dy)


def _cross_shape(a: Operand, b: Operand) -> Shape:
    shape = tensor_shape.merge(shapes.with_min_rank(a, 1, "a"), b.shape)
    return shape and (*shape[:-1], shapes.same_size(shape[-1], 3, "the vectors of a cross product"))


@op("Cross(a: T, b: T) -> product: T", shape=_cross_shape, T=REAL)
def cross(a: Array, b: Array) -> Array:
    return p.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)


cross.gradient(lambda op, dy: (raw.Cross(op.inputs[1], dy), raw.Cross(dy, op.inputs[0])))
