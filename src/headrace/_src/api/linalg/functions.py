"""The functions of `tf.linalg` that factorize, solve and measure matrices. Leading axes are a batch."""

from __future__ import annotations

from typing import Any

from headrace._src.api import elementwise
from headrace._src.api.naming import Function, published
from headrace._src.api.precision import epsilon
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_all, convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.ops.broadcasting import conj
from headrace._src.ops.linalg import matrices as m
from headrace._src.ops.linalg.factorizations import permutation_matrix, unit_lower


def _of_matrix(public: str, op: str, result: str) -> Function:
    def function(input: Any, name: str | None = None) -> Any:
        return getattr(raw, op)(input, name)

    return published(function, public, f"Returns {result} of each square matrix.")


cholesky = _of_matrix("cholesky", "Cholesky", "the lower Cholesky factor, or NaN if there is none,")
det = _of_matrix("det", "MatrixDeterminant", "the determinant")
slogdet = _of_matrix("slogdet", "LogMatrixDeterminant", "the sign and the log of the magnitude of the determinant")
sqrtm = _of_matrix("sqrtm", "MatrixSquareRoot", "the principal square root")
expm = _of_matrix("expm", "MatrixExponential", "the exponential")
logm = _of_matrix("logm", "MatrixLogarithm", "the principal logarithm")


def _matrices(value: Any, name: str, dtype_hint: Any = None) -> Any:
    x = convert_to_tensor(value, None, dtype_hint)
    if x.ndim is not None and x.ndim < 2:
        raise ValueError(f"`{name}` must have at least 2 dimensions, but has shape {x.shape}.")
    return x


def adjoint(matrix: Any, name: str | None = None) -> Any:
    """Transposes and conjugates each matrix."""
    return m.adjoint(_matrices(matrix, "matrix"))


def trace(x: Any, name: str | None = None) -> Any:
    """Returns the sum of each matrix's main diagonal."""
    return raw.Sum(m.diagonal(convert_to_tensor(x)), -1, name=name)


def cross(a: Any, b: Any, name: str | None = None) -> Any:
    """Returns the cross products of the 3-vectors in the last axis."""
    return raw.Cross(a, b, name)


def logdet(matrix: Any, name: str | None = None) -> Any:
    """Returns the logarithm of the determinant of each Hermitian positive definite matrix."""
    return raw.Mul(raw.Sum(raw.Log(elementwise.real(m.diagonal(raw.Cholesky(matrix)))), -1), 2, name)


def inv(input: Any, adjoint: bool = False, name: str | None = None) -> Any:
    """Returns the inverse of each matrix, or of its adjoint."""
    return raw.MatrixInverse(input, adjoint, name)


def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Any:
    """Returns the x for which `matrix @ x == rhs`."""
    return raw.MatrixSolve(matrix, rhs, adjoint, name)


def triangular_solve(matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None) -> Any:
    """Solves `matrix @ x == rhs`, reading only the lower or the upper triangle."""
    return raw.MatrixTriangularSolve(matrix, rhs, lower, adjoint, name)


def banded_triangular_solve(
    bands: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Any:
    """Solves a triangular system given by its bands, highest first and aligned as LEFT_RIGHT."""
    bands, rhs = convert_all((bands, rhs))
    extra, size = m.size_of(bands, -2) - 1, m.size_of(bands, -1)
    if isinstance(extra, int) and not extra:
        matrix = m.from_diagonal(bands[..., 0, :])
    else:
        matrix = raw.MatrixDiagV3(bands, [-extra, 0] if lower else [0, extra], size, size, 0, "LEFT_RIGHT")
        matrix.set_shape(bands._dims and (*bands._dims[:-2], None, None))
    return raw.MatrixTriangularSolve(matrix, rhs, lower, adjoint, name)


def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Any:
    """Solves `a @ x == rhs`, given the Cholesky factor of a."""
    return raw.MatrixTriangularSolve(chol, raw.MatrixTriangularSolve(chol, rhs), adjoint=True, name=name)


def lstsq(matrix: Any, rhs: Any, l2_regularizer: Any = 0.0, fast: bool = True, name: str | None = None) -> Any:
    """Returns the smallest x that minimizes the error of `matrix @ x - rhs`. The penalty applies only if `fast`."""
    penalty = raw.Cast(convert_to_tensor(l2_regularizer, None, dtypes.float64), dtypes.float64)
    return raw.MatrixSolveLs(matrix, rhs, penalty, fast, name)


def lu(input: Any, output_idx_type: Any = dtypes.int32, name: str | None = None) -> Any:
    """Returns L and U packed in one matrix, and the order of the input's rows that `L @ U` gives."""
    return raw.Lu(input, output_idx_type, name)


def _unpacked(lower_upper: Any, perm: Any) -> tuple[Any, Any, Any]:
    packed, rows = _matrices(lower_upper, "lower_upper", dtypes.float32), convert_to_tensor(perm)
    if None not in (packed.ndim, rows.ndim) and packed.ndim != rows.ndim + 1:
        raise ValueError(f"`rank(lower_upper)` must equal `rank(perm) + 1`, got {packed.shape} and {rows.shape}.")
    return unit_lower(packed), m.upper(packed), permutation_matrix(rows, packed.dtype)


def lu_reconstruct(lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None) -> Any:
    """Returns the matrix that `lu` factorized."""
    low, high, permutation = _unpacked(lower_upper, perm)
    return m.product(permutation, m.product(low, high), True)


def lu_solve(lower_upper: Any, perm: Any, rhs: Any, validate_args: bool = False, name: str | None = None) -> Any:
    """Solves `a @ x == rhs`, given `lu(a)`."""
    low, high, permutation = _unpacked(lower_upper, perm)
    return raw.MatrixTriangularSolve(
        high, raw.MatrixTriangularSolve(low, m.product(permutation, rhs)), False, name=name
    )


def lu_matrix_inverse(lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None) -> Any:
    """Returns the inverse of the matrix that `lu` factorized."""
    low, high, permutation = _unpacked(lower_upper, perm)
    return raw.MatrixTriangularSolve(high, raw.MatrixTriangularSolve(low, permutation), False, name=name)


def qr(input: Any, full_matrices: bool = False, name: str | None = None) -> Any:
    """Factorizes each matrix into q, with orthonormal columns, and an upper triangular r."""
    return raw.Qr(input, full_matrices, name)


def svd(tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None) -> Any:
    """Returns the singular values s, largest first, and the u and v of `u @ diag(s) @ adjoint(v)`."""
    s, u, v = raw.Svd(tensor, compute_uv, full_matrices, name)
    return (elementwise.real(s), u, v) if compute_uv else elementwise.real(s)


def eigh(tensor: Any, name: str | None = None) -> Any:
    """Returns the ascending eigenvalues and the eigenvectors of Hermitian matrices, read from the lower triangle."""
    return tuple(raw.SelfAdjointEigV2(tensor, name=name))


def eigvalsh(tensor: Any, name: str | None = None) -> Any:
    """Returns the ascending eigenvalues of Hermitian matrices, read from the lower triangle."""
    return raw.SelfAdjointEigV2(tensor, False, name)[0]


def _eig(tensor: Any, compute_v: bool, name: str | None) -> Any:
    x = convert_to_tensor(tensor)
    return raw.Eig(x, dtypes.complex128 if x.dtype.real_dtype is dtypes.float64 else dtypes.complex64, compute_v, name)


def eig(tensor: Any, name: str | None = None) -> Any:
    """Returns the complex eigenvalues, smallest in magnitude first, and the unit eigenvectors."""
    return tuple(_eig(tensor, True, name))


def eigvals(tensor: Any, name: str | None = None) -> Any:
    """Returns the complex eigenvalues, smallest in magnitude first."""
    return _eig(tensor, False, name)[0]


def eigh_tridiagonal(
    alpha: Any, beta: Any, eigvals_only: bool = True, select: str = "a", select_range: Any = None, tol: Any = None,
    name: str | None = None,
) -> Any:  # fmt: skip
    """Eigenvalues of a Hermitian matrix with diagonal `alpha` and `beta` above it, to full precision.

    `select` takes all ("a"), a closed range of indices ("i") or the values in (low, high] ("v").
    """
    if select not in ("a", "i", "v"):
        raise ValueError(f"`select` must be 'a', 'i' or 'v', but is {select!r}.")
    alpha, beta = convert_all((alpha, beta))
    matrix = m.from_diagonal(alpha) + raw.MatrixDiagV3(conj(beta), -1, -1, -1, 0)
    values, vectors = raw.SelfAdjointEigV2(matrix, not eigvals_only, name)
    values = elementwise.real(values)
    if select != "a":
        low, high = select_range
        if low > high:
            raise ValueError(f"Got an empty range in `select_range`: {select_range}.")
        chosen = raw.Range(low, high + 1, 1) if select == "i" else raw.Where((values > low) & (values <= high))[:, 0]
        values, vectors = raw.GatherV2(values, chosen, 0), None if eigvals_only else raw.GatherV2(vectors, chosen, 1)
    return values if eigvals_only else (values, vectors)


def _rounding_error(a: Any) -> Any:
    """The share of the largest singular value that rounding alone could explain."""
    if not (a.dtype.is_floating or a.dtype.is_complex):
        raise TypeError(f"`a` must have a floating point dtype, but has {a.dtype.name}.")
    dtype = a.dtype.real_dtype
    return raw.Cast(raw.Maximum(m.size_of(a, -2), m.size_of(a, -1)), dtype) * epsilon(dtype)


def matrix_rank(a: Any, tol: Any = None, validate_args: bool = False, name: str | None = None) -> Any:
    """Counts each matrix's singular values above `tol`, which by default is rounding error."""
    a = _matrices(a, "a", dtypes.float32)
    error, s = _rounding_error(a), svd(a, compute_uv=False)
    return raw.Sum(raw.Cast(s > (error * raw.Max(s, -1, True) if tol is None else tol), dtypes.int32), -1, name=name)


def pinv(a: Any, rcond: Any = None, validate_args: bool = False, name: str | None = None) -> Any:
    """Returns the Moore-Penrose inverse. Singular values up to `rcond` times the largest count as zero."""
    a = _matrices(a, "a")
    error, (s, u, v) = _rounding_error(a), svd(a)
    cutoff = raw.ExpandDims(raw.Max(s, -1) * (10 * error if rcond is None else rcond), -1)
    kept = raw.Cast(raw.SelectV2(s <= cutoff, 0, s), a.dtype)
    return raw.BatchMatMulV2(raw.DivNoNan(v, raw.ExpandDims(kept, -2)), u, False, True, name=name)


def compact_diagonals(diagonals: Any, form: str) -> Any:
    """A tridiagonal matrix as [..., 3, n]: the upper, main and lower diagonals, each aligned by row."""
    if form == "compact":
        return convert_to_tensor(diagonals)
    if form == "matrix":
        return raw.MatrixDiagPartV3(diagonals, (-1, 1), 0, "LEFT_RIGHT")
    if form != "sequence":
        raise ValueError(f"Unrecognized diagonals_format: {form}")
    if not isinstance(diagonals, (tuple, list)) or len(diagonals) != 3:
        raise ValueError("Expected diagonals to be a sequence of length 3.")
    above, main, below = convert_all(diagonals)
    zero, size = raw.ZerosLike(main[..., :1]), m.size_of(main, -1)
    for x in (above, below):
        length = m.size_of(x, -1)
        if isinstance(size, int) and isinstance(length, int) and length not in (size, size - 1):
            raise ValueError(f"Expected each outer diagonal to have length {size} or {size - 1}, got {length}.")
    return raw.Pack(
        [raw.ConcatV2([above, zero], -1)[..., :size], main, raw.ConcatV2([zero, below], -1)[..., -size:]], -2
    )


def tridiagonal_matmul(diagonals: Any, rhs: Any, diagonals_format: str = "compact", name: str | None = None) -> Any:
    """Multiplies a tridiagonal matrix, in "compact", "sequence" or "matrix" form, by `rhs`."""
    return raw.TridiagonalMatMul(*raw.Split(-2, compact_diagonals(diagonals, diagonals_format), 3), rhs, name)


def tridiagonal_solve(
    diagonals: Any, rhs: Any, diagonals_format: str = "compact", transpose_rhs: bool = False,
    conjugate_rhs: bool = False, name: str | None = None, partial_pivoting: bool = True, perturb_singular: bool = False,
) -> Any:  # fmt: skip
    """Solves tridiagonal systems for vectors or matrices `rhs`. A singular system gives NaN."""
    if perturb_singular and not partial_pivoting:
        raise ValueError("partial_pivoting must be True if perturb_singular is.")
    bands = compact_diagonals(diagonals, diagonals_format)
    rhs = convert_to_tensor(rhs, bands.dtype)
    rhs = conj(rhs) if conjugate_rhs else rhs
    if rhs.ndim == (bands.ndim or 2) - 1:
        return raw.TridiagonalSolve(bands, raw.ExpandDims(rhs, -1), partial_pivoting, perturb_singular, name)[..., 0]
    rhs = m.transposed(rhs) if transpose_rhs else rhs
    return raw.TridiagonalSolve(bands, rhs, partial_pivoting, perturb_singular, name)
