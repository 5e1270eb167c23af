"""Linear operators that are given by tensors."""

from __future__ import annotations

from typing import Any

from headrace._src.api import elementwise, ordering, products
from headrace._src.api.linalg import functions
from headrace._src.api.linalg.linear_operator import (
    Hint,
    LinearOperator,
    Sizes,
    broadcast_sizes,
    in_batch,
    live,
    log_abs,
    sizes_of,
)
from headrace._src.api.signal import transforms
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.static import static_value
from headrace._src.ops.broadcasting import conj
from headrace._src.ops.linalg import matrices as m
from headrace._src.ops.linalg.factorizations import permutation_matrix


def _given_sizes(value: Any, name: str, rank: int) -> Sizes:
    x = convert_to_tensor(value, None, None if hasattr(value, "dtype") else dtypes.int32)
    if not x.dtype.is_integer:
        raise TypeError(f"Argument `{name}` must have an integer type, but has {x.dtype.name}.")
    known = static_value(x)
    if x.ndim not in (None, rank) or known is not None and (known < 0).any():
        raise ValueError(f"Argument `{name}` must be non-negative and of rank {rank}, but is {value}.")
    return list(raw.Reshape(raw.Cast(x, dtypes.int32), (-1,))) if known is None else known.ravel().tolist()


def _square_sizes(vectors: Any) -> Sizes:
    """Those of square matrices that have a row for each element of the last axis."""
    sizes = sizes_of(vectors)
    return [*sizes, sizes[-1]]


class LinearOperatorFullMatrix(LinearOperator):
    """A batch of dense matrices."""

    def __init__(
        self, matrix: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str = "LinearOperatorFullMatrix",
    ) -> None:  # fmt: skip
        self.matrix = live(matrix, "matrix", 2)
        if self.matrix.dtype not in dtypes.INEXACT:
            raise TypeError(f"Argument `matrix` must have a floating or complex dtype, not {self.matrix.dtype.name}.")
        self._begin(self.matrix.dtype, locals())

    def _to_dense(self) -> Any:
        return convert_to_tensor(self.matrix)


class _Diagonal(LinearOperator):
    """A subclass gives `_diag_part`."""

    _is_diagonal = True

    def _sizes(self) -> Sizes:
        return _square_sizes(self._diag_part())

    def _to_dense(self) -> Any:
        return m.from_diagonal(self._diag_part())

    def _factors(self, adjoint: bool) -> Any:
        return raw.ExpandDims(conj(self._diag_part()) if adjoint else self._diag_part(), -1)

    def _times(self, x: Any, adjoint: bool) -> Any:
        return x * self._factors(adjoint)

    def _over(self, x: Any, adjoint: bool) -> Any:
        return x / self._factors(adjoint)

    def _determinant(self) -> Any:
        return raw.Prod(self._diag_part(), -1)

    def _log_abs_determinant(self) -> Any:
        return raw.Sum(log_abs(self._diag_part()), -1)

    def _singular_values(self) -> Any:
        return elementwise.abs(self._diag_part())

    def eigvals(self, name: str = "eigvals") -> Any:
        return self.diag_part()

    def _cholesky(self) -> LinearOperator:
        return LinearOperatorDiag(raw.Sqrt(self._diag_part()), is_self_adjoint=True, is_positive_definite=True)

    def assert_non_singular(self, name: str = "assert_non_singular") -> Any:
        return self._assert(self._singular_values() > 0, "is singular: its diagonal has a zero.")

    def assert_self_adjoint(self, name: str = "assert_self_adjoint") -> Any:
        return self._assert(raw.Equal(elementwise.imag(self._diag_part()), 0), "is not self-adjoint.")

    def assert_positive_definite(self, name: str = "assert_positive_definite") -> Any:
        return self._assert(elementwise.real(self._diag_part()) > 0, "is not positive definite.")


class LinearOperatorDiag(_Diagonal):
    """A batch of diagonal matrices."""

    def __init__(
        self, diag: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None, is_positive_definite: Hint = None,
        is_square: Hint = None, name: str = "LinearOperatorDiag",
    ) -> None:  # fmt: skip
        self.diag = live(diag, "diag", 1)
        self._begin(self.diag.dtype, locals(), is_square=True, is_self_adjoint=not self.diag.dtype.is_complex or None)

    def _diag_part(self) -> Any:
        return convert_to_tensor(self.diag)


class LinearOperatorIdentity(_Diagonal):
    """A batch of identity matrices."""

    def __init__(
        self, num_rows: Any, batch_shape: Any = None, dtype: Any = None, is_non_singular: Hint = True,
        is_self_adjoint: Hint = True, is_positive_definite: Hint = True, is_square: Hint = True,
        assert_proper_shapes: bool = False, name: str = "LinearOperatorIdentity",
    ) -> None:  # fmt: skip
        self._begin(dtype or dtypes.float32, locals(), is_self_adjoint=True, is_positive_definite=True)
        batch = [] if batch_shape is None else _given_sizes(batch_shape, "batch_shape", 1)
        self._diagonal_sizes = (*batch, *_given_sizes(num_rows, "num_rows", 0))

    def _diag_part(self) -> Any:
        return raw.Fill(list(self._diagonal_sizes), convert_to_tensor(1, self.dtype))


class LinearOperatorScaledIdentity(_Diagonal):
    """The identity matrix times each of a batch of multipliers."""

    def __init__(
        self, num_rows: Any, multiplier: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = True, assert_proper_shapes: bool = False,
        name: str = "LinearOperatorScaledIdentity",
    ) -> None:  # fmt: skip
        self.multiplier = live(multiplier, "multiplier", 0)
        self._begin(
            self.multiplier.dtype,
            locals(),
            is_square=True,
            is_self_adjoint=not self.multiplier.dtype.is_complex or None,
        )
        (self._rows,) = _given_sizes(num_rows, "num_rows", 0)

    def _diag_part(self) -> Any:
        return raw.BroadcastTo(raw.ExpandDims(self.multiplier, -1), [*sizes_of(self.multiplier), self._rows])


class LinearOperatorZeros(LinearOperator):
    """A batch of matrices of zeros."""

    def __init__(
        self, num_rows: Any, num_columns: Any = None, batch_shape: Any = None, dtype: Any = None,
        is_non_singular: Hint = False, is_self_adjoint: Hint = True, is_positive_definite: Hint = False,
        is_square: Hint = True, assert_proper_shapes: bool = False, name: str = "LinearOperatorZeros",
    ) -> None:  # fmt: skip
        self._begin(dtype or dtypes.float32, locals(), is_non_singular=False, is_positive_definite=False)
        batch = [] if batch_shape is None else _given_sizes(batch_shape, "batch_shape", 1)
        rows = _given_sizes(num_rows, "num_rows", 0)
        self._given = (*batch, *rows, *(rows if num_columns is None else _given_sizes(num_columns, "num_columns", 0)))
        if is_square and not self.shape[-1:].is_compatible_with(self.shape[-2:-1]):
            raise ValueError(f"LinearOperatorZeros has is_square=True, but shape {self.shape}.")

    def _sizes(self) -> Sizes:
        return list(self._given)

    def _to_dense(self) -> Any:
        return raw.Fill(self._sizes(), convert_to_tensor(0, self.dtype))


class LinearOperatorHouseholder(LinearOperator):
    """The reflection in the hyperplane that is orthogonal to `reflection_axis`."""

    def __init__(
        self, reflection_axis: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str = "LinearOperatorHouseholder",
    ) -> None:  # fmt: skip
        self.reflection_axis = live(reflection_axis, "reflection_axis", 1)
        self._begin(
            self.reflection_axis.dtype, locals(), is_non_singular=True, is_self_adjoint=True, is_positive_definite=False
        )

    def _sizes(self) -> Sizes:
        return _square_sizes(self.reflection_axis)

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        x, axis = m.adjoint(x) if adjoint_arg else x, raw.ExpandDims(self.reflection_axis, -1)
        return x - 2 * axis * products.matmul(axis, x, adjoint_a=True) / products.matmul(axis, axis, adjoint_a=True)

    _solve = _matmul  # type: ignore[assignment]


class LinearOperatorPermutation(LinearOperator):
    """Moves row `perm[i]` of its argument to row i."""

    def __init__(
        self, perm: Any, dtype: Any = dtypes.float32, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str = "LinearOperatorPermutation",
    ) -> None:  # fmt: skip
        self.perm = live(perm, "perm", 1)
        self._begin(dtype, locals(), is_non_singular=True)
        if self.perm.dtype not in dtypes.INDEX:
            raise TypeError(f"Argument `perm` must be int32 or int64, not {self.perm.dtype.name}.")
        known = static_value(self.perm)
        rows = [] if known is None else known.reshape(-1, known.shape[-1]).tolist()
        if any(sorted(row) != list(range(len(row))) for row in rows):
            raise ValueError(f"Argument `perm` must hold each integer from 0 to its length once, but is {known}.")

    def _to_dense(self) -> Any:
        return permutation_matrix(convert_to_tensor(self.perm), self.dtype)

    def _sizes(self) -> Sizes:
        return _square_sizes(self.perm)

    def _times(self, x: Any, adjoint: bool) -> Any:
        rows = ordering.argsort(self.perm) if adjoint else self.perm
        batch = broadcast_sizes(sizes_of(rows)[:-1], sizes_of(x)[:-2])
        return raw.GatherV2(in_batch(x, batch), in_batch(rows, batch, 1), -2, len(batch))

    def _over(self, x: Any, adjoint: bool) -> Any:
        return self._times(x, not adjoint)


class LinearOperatorToeplitz(LinearOperator):
    """Matrices with constant diagonals, given by their first column and row."""

    def __init__(
        self, col: Any, row: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str = "LinearOperatorToeplitz",
    ) -> None:  # fmt: skip
        self.col, self.row = live(col, "col", 1), live(row, "row", 1)
        self._begin(self.col.dtype, locals(), is_square=True)
        if not self.col.shape[-1:].is_compatible_with(self.row.shape[-1:]):
            raise ValueError(f"Expected a square matrix, got `col` {self.col.shape} and `row` {self.row.shape}.")

    def _sizes(self) -> Sizes:
        return [*broadcast_sizes(sizes_of(self.col)[:-1], sizes_of(self.row)[:-1]), *_square_sizes(self.col)[-2:]]

    def _to_dense(self) -> Any:
        *batch, _, size = self._sizes()
        line = raw.ConcatV2([in_batch(self.row, batch, 1)[..., :0:-1], in_batch(self.col, batch, 1)], -1)
        steps = raw.Range(0, size, 1)
        return raw.GatherV2(line, raw.ExpandDims(steps, 1) - steps + (size - 1), -1)


class LinearOperatorTridiag(LinearOperator):
    """Tridiagonal matrices, in any form that `tridiagonal_solve` takes."""

    def __init__(
        self, diagonals: Any, diagonals_format: str = "compact", is_non_singular: Hint = None,
        is_self_adjoint: Hint = None, is_positive_definite: Hint = None, is_square: Hint = None,
        name: str = "LinearOperatorTridiag",
    ) -> None:  # fmt: skip
        self.diagonals, self.diagonals_format = diagonals, diagonals_format
        self._begin(functions.compact_diagonals(diagonals, diagonals_format).dtype, locals(), is_square=True)

    def _bands(self) -> Any:
        return functions.compact_diagonals(self.diagonals, self.diagonals_format)

    def _operands(self, x: Any, adjoint: bool) -> tuple[Any, Any]:
        """The bands of the matrices or their adjoints, and `x`, with one batch shape."""
        bands = self._bands()
        if adjoint:
            above, main, below = raw.Unpack(conj(bands), 3, -2)
            bands = raw.Pack([raw.Roll(below, -1, -1), main, raw.Roll(above, 1, -1)], -2)
        return in_batch(bands, sizes_of(x)[:-2]), in_batch(x, sizes_of(bands)[:-2])

    def _sizes(self) -> Sizes:
        return _square_sizes(self._diag_part())

    def _diag_part(self) -> Any:
        return self._bands()[..., 1, :]

    def _times(self, x: Any, adjoint: bool) -> Any:
        return functions.tridiagonal_matmul(*self._operands(x, adjoint))

    def _over(self, x: Any, adjoint: bool) -> Any:
        return functions.tridiagonal_solve(*self._operands(x, adjoint))

    def _to_dense(self) -> Any:
        bands = self._bands()
        return raw.MatrixDiagV3(bands, (-1, 1), m.size_of(bands, -1), m.size_of(bands, -1), 0, "LEFT_RIGHT")


class LinearOperatorCirculant(LinearOperator):
    """Circular convolution with the kernel whose Fourier transform is `spectrum`."""

    block_depth = 1

    def __init__(
        self, spectrum: Any, input_output_dtype: Any = dtypes.complex64, is_non_singular: Hint = None,
        is_self_adjoint: Hint = None, is_positive_definite: Hint = None, is_square: Hint = True,
        name: str | None = None,
    ) -> None:  # fmt: skip
        self.spectrum = live(spectrum, "spectrum", self.block_depth)
        self._begin(input_output_dtype, locals(), is_square=True)

    @property
    def block_shape(self) -> Any:
        return self.spectrum.shape[-self.block_depth :]

    def block_shape_tensor(self) -> Any:
        return raw.Shape(self.spectrum)[-self.block_depth :]

    def _complex(self, x: Any) -> Any:
        return raw.Cast(x, dtypes.complex128 if self.dtype.real_dtype is dtypes.float64 else dtypes.complex64)

    def _transform(self, x: Any, inverse: bool) -> Any:
        name = ("ifft" if inverse else "fft") + ("", "2d", "3d")[self.block_depth - 1]
        return getattr(transforms, name)(self._complex(x))

    def convolution_kernel(self, name: str = "convolution_kernel") -> Any:
        return raw.Cast(self._transform(self.spectrum, True), self.dtype)

    def _sizes(self) -> Sizes:
        sizes, count = sizes_of(self.spectrum), 1
        for size in sizes[-self.block_depth :]:
            count = count * size
        return [*sizes[: -self.block_depth], count, count]

    def _eigenvalues(self) -> Any:
        """A real operator keeps only the real part of its kernel, whatever the spectrum."""
        spectrum = self.spectrum if self.dtype.is_complex else self._transform(self.convolution_kernel(), False)
        return raw.Reshape(self._complex(spectrum), self._sizes()[:-1])

    def _determinant(self) -> Any:
        return raw.Cast(raw.Prod(self._eigenvalues(), -1), self.dtype)

    def _log_abs_determinant(self) -> Any:
        return raw.Cast(raw.Sum(log_abs(self._eigenvalues()), -1), self.dtype)

    def _diag_part(self) -> Any:
        return raw.BroadcastTo(raw.Cast(raw.Mean(self._eigenvalues(), -1, True), self.dtype), self._sizes()[:-1])

    def _filter(self, x: Any, gains: Any) -> Any:
        *batch, rows, columns = sizes_of(x)
        grids = raw.Reshape(m.transposed(x), [*batch, columns, *sizes_of(gains)[-self.block_depth :]])
        y = self._transform(self._transform(grids, False) * raw.ExpandDims(gains, -1 - self.block_depth), True)
        return m.transposed(raw.Reshape(raw.Cast(y, self.dtype), [*sizes_of(y)[: -self.block_depth], rows]))

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        gains = self._complex(self.spectrum)
        return self._filter(m.adjoint(x) if adjoint_arg else x, conj(gains) if adjoint else gains)

    def _over(self, x: Any, adjoint: bool) -> Any:
        gains = 1 / self._complex(self.spectrum)
        return self._filter(x, conj(gains) if adjoint else gains)


class LinearOperatorCirculant2D(LinearOperatorCirculant):
    """Circular convolution of vectors that are flattened grids of two dimensions."""

    block_depth = 2


class LinearOperatorCirculant3D(LinearOperatorCirculant):
    """Circular convolution of vectors that are flattened grids of three dimensions."""

    block_depth = 3
