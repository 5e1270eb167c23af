"""LinearOperator, and the operators that its own methods return."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.api import elementwise, products
from headrace._src.api.linalg import functions
from headrace._src.api.reductions import reduce_all
from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import Dimension, TensorShape
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.ops.broadcasting import conj
from headrace._src.ops.linalg import matrices as m
from headrace._src.tracing.module import Module

Hint = bool | None
Sizes = list[Any]  # Each is an int where it is known, and otherwise a tensor.
_HINTS = ("is_non_singular", "is_self_adjoint", "is_positive_definite", "is_square")


def live(value: Any, name: str, least_rank: int) -> Any:
    """A tensor, or a variable as it is, so that an operator follows its updates."""
    x = value if hasattr(value, "assign") else convert_to_tensor(value)
    if x.shape.rank is not None and x.shape.rank < least_rank:
        raise ValueError(f"Argument `{name}` must have at least {least_rank} dimensions, but has shape {x.shape}.")
    return x


def sizes_of(value: Any) -> Sizes:
    x = convert_to_tensor(value)
    if x.ndim is None:
        raise ValueError("The rank of a LinearOperator's tensors must be known.")
    return [m.size_of(x, axis) for axis in range(x.ndim)]


def broadcast_sizes(*batches: Sizes) -> Sizes:
    def wider(a: Any, b: Any) -> Any:
        if not (isinstance(a, int) and isinstance(b, int)):
            return raw.SelectV2(raw.Equal(a, 1), b, a)
        return np.broadcast_shapes((a,), (b,))[0]

    return [functools.reduce(wider, axis) for axis in itertools.zip_longest(*map(reversed, batches), fillvalue=1)][::-1]


def in_batch(x: Any, batch: Sizes, rank: int = 2) -> Any:
    """Broadcasts the axes of `x` that come before its last `rank` against `batch`."""
    sizes = sizes_of(x)
    return raw.BroadcastTo(x, [*broadcast_sizes(sizes[:-rank], batch), *sizes[-rank:]]) if batch else x


def _vector(sizes: Sizes) -> Any:
    return convert_to_tensor(sizes, dtypes.int32)


def _hint(name: str) -> Any:
    return property(lambda self: self._hints[name], doc="What the operator was promised to be, or None.")


class LinearOperator(Module):
    """A batch of matrices that is defined by its action, and need never be formed.

    A subclass gives `_shape`, `_shape_tensor` and `_matmul`. The other methods fall back on the dense matrix.
    """

    is_non_singular, is_self_adjoint, is_positive_definite = map(_hint, _HINTS[:3])
    _is_diagonal = False

    def __init__(
        self, dtype: Any, graph_parents: Any = None, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str | None = None, parameters: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if is_positive_definite and is_non_singular is False:
            raise ValueError("A positive definite matrix is always non-singular.")
        is_non_singular = is_positive_definite or is_non_singular
        if (is_non_singular or is_self_adjoint) and is_square is False:
            raise ValueError("A non-singular or self-adjoint matrix is always square.")
        hints = (
            is_non_singular,
            is_self_adjoint,
            is_positive_definite,
            is_non_singular or is_self_adjoint or is_square,
        )
        # Straight into the instance, since a Module would track the dicts as parts of a checkpoint.
        vars(self).update(_hints=dict(zip(_HINTS, hints)), _parameters=parameters, _label=name or type(self).__name__)
        self._dtype = dtype and dtypes.as_dtype(dtype)

    def _begin(self, dtype: Any, arguments: dict[str, Any], **implied: Hint) -> None:
        """Initializes a built-in operator from its constructor's `locals()` and the hints that its kind implies."""
        parameters = {key: value for key, value in arguments.items() if key != "self"}
        hints: dict[str, Any] = {key: arguments[key] for key in _HINTS}
        for key, value in implied.items():
            if value is not None and hints[key] not in (None, value):
                raise ValueError(f"This {type(self).__name__} always has `{key}={value}`.")
            hints[key] = hints[key] if value is None else value
        LinearOperator.__init__(self, dtype, name=arguments["name"], parameters=parameters, **hints)

    @property
    def name(self) -> str:
        return vars(self)["_label"]

    @property
    def dtype(self) -> Any:
        return self._dtype

    @property
    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return dict(vars(self)["_parameters"] or {})

    @property
    def is_square(self) -> Hint:
        promised, (rows, columns) = vars(self)["_hints"]["is_square"], self.shape[-2:].with_rank(2)
        return promised if promised is not None or None in (rows, columns) else rows == columns

    def _sizes(self) -> Sizes:
        if type(self)._shape is LinearOperator._shape:
            return sizes_of(self._to_dense())
        return [self._shape_tensor()[axis] if size is None else size for axis, size in enumerate(self._shape())]

    def _shape(self) -> TensorShape:
        return TensorShape([size if isinstance(size, int) else None for size in self._sizes()])

    def _shape_tensor(self) -> Any:
        return _vector(self._sizes())

    @property
    def shape(self) -> TensorShape:
        return self._shape()

    @property
    def batch_shape(self) -> TensorShape:
        return self.shape[:-2]

    @property
    def tensor_rank(self) -> int | None:
        return self.shape.rank

    @property
    def range_dimension(self) -> Any:
        return Dimension(self.shape[-2])

    @property
    def domain_dimension(self) -> Any:
        return Dimension(self.shape[-1])

    def shape_tensor(self, name: str = "shape_tensor") -> Any:
        return _vector(self._sizes())

    def batch_shape_tensor(self, name: str = "batch_shape_tensor") -> Any:
        return _vector(self._sizes()[:-2])

    def tensor_rank_tensor(self, name: str = "tensor_rank_tensor") -> Any:
        return convert_to_tensor(len(self._sizes()))

    def range_dimension_tensor(self, name: str = "range_dimension_tensor") -> Any:
        return convert_to_tensor(self._sizes()[-2])

    def domain_dimension_tensor(self, name: str = "domain_dimension_tensor") -> Any:
        return convert_to_tensor(self._sizes()[-1])

    def _to_dense(self) -> Any:
        if type(self)._matmul is LinearOperator._matmul:
            raise NotImplementedError(f"{type(self).__name__} must define `_matmul`.")
        *batch, _, columns = self._sizes()
        return self._matmul(m.from_diagonal(raw.Fill([*batch, columns], convert_to_tensor(1, self.dtype))))

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._times(m.adjoint(x) if adjoint_arg else x, adjoint)

    def _solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._over(m.adjoint(rhs) if adjoint_arg else rhs, adjoint)

    def _times(self, x: Any, adjoint: bool) -> Any:
        return products.matmul(self._to_dense(), x, adjoint_a=adjoint)

    def _over(self, x: Any, adjoint: bool) -> Any:
        return raw.MatrixSolve(in_batch(self._to_dense(), sizes_of(x)[:-2]), in_batch(x, self._sizes()[:-2]), adjoint)

    def _determinant(self) -> Any:
        return raw.MatrixDeterminant(self._to_dense())

    def _log_abs_determinant(self) -> Any:
        return raw.LogMatrixDeterminant(self._to_dense())[1]

    def _diag_part(self) -> Any:
        return m.diagonal(self._to_dense())

    def _singular_values(self) -> Any:
        return functions.svd(self._to_dense(), compute_uv=False)

    def _cholesky(self) -> LinearOperator:
        return LinearOperatorLowerTriangular(raw.Cholesky(self._to_dense()), is_non_singular=True)

    def _operand(self, value: Any, axis: int) -> Any:
        """Converts a matrix whose rows must match this operator's `axis`."""
        x = convert_to_tensor(value, None, None if hasattr(value, "dtype") else self.dtype)
        if x.dtype is not self.dtype:
            raise TypeError(f"Expected an argument of dtype {self.dtype.name}, but found {x.dtype.name}.")
        if not self.shape[-2:].with_rank(2)[axis:][:1].is_compatible_with(x.shape.with_rank_at_least(2)[-2:-1]):
            raise ValueError(f"Dimensions are not compatible: the operator is {self.shape}, the argument {x.shape}.")
        return x

    def _require_square(self, what: str) -> None:
        if self.is_square is False:
            raise NotImplementedError(f"{what} is not implemented for an operator that is not square.")

    def to_dense(self, name: str = "to_dense") -> Any:
        """Returns the matrices."""
        return convert_to_tensor(self._to_dense())

    def matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul") -> Any:
        """Returns `self @ x`, with either side first made its adjoint. An operator gives an operator."""
        if isinstance(x, LinearOperator):
            return LinearOperatorComposition([self.H if adjoint else self, x.H if adjoint_arg else x])
        x = self._operand(functions.adjoint(x) if adjoint_arg else x, -2 if adjoint else -1)
        return self._matmul(x, adjoint=adjoint)

    def __matmul__(self, other: Any) -> Any:
        return self.matmul(other)

    def solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve") -> Any:
        """Returns the x for which `self @ x == rhs`, with either side first made its adjoint."""
        self._require_square("Exact solve")
        if self.is_non_singular is False:
            raise NotImplementedError("Exact solve is not implemented for an operator that is expected to be singular.")
        if isinstance(rhs, LinearOperator):
            return self.inverse().matmul(rhs, adjoint, adjoint_arg)
        return self._solve(self._operand(functions.adjoint(rhs) if adjoint_arg else rhs, -1), adjoint=adjoint)

    def _column(self, value: Any) -> Any:
        return raw.ExpandDims(convert_to_tensor(value, None, None if hasattr(value, "dtype") else self.dtype), -1)

    def matvec(self, x: Any, adjoint: bool = False, name: str = "matvec") -> Any:
        """Like `matmul`, for vectors."""
        return self.matmul(self._column(x), adjoint)[..., 0]

    def solvevec(self, rhs: Any, adjoint: bool = False, name: str = "solve") -> Any:
        """Like `solve`, for vectors."""
        return self.solve(self._column(rhs), adjoint)[..., 0]

    def determinant(self, name: str = "det") -> Any:
        self._require_square("The determinant")
        return self._determinant()

    def log_abs_determinant(self, name: str = "log_abs_det") -> Any:
        self._require_square("The determinant")
        return self._log_abs_determinant()

    def diag_part(self, name: str = "diag_part") -> Any:
        return convert_to_tensor(self._diag_part())

    def trace(self, name: str = "trace") -> Any:
        return raw.Sum(self._diag_part(), -1)

    def add_to_tensor(self, x: Any, name: str = "add_to_tensor") -> Any:
        return self.to_dense() + x

    def eigvals(self, name: str = "eigvals") -> Any:
        """Returns the eigenvalues of a self-adjoint operator."""
        if not self.is_self_adjoint:
            raise NotImplementedError("Only self-adjoint matrices are supported.")
        return functions.eigvalsh(self._to_dense())

    def cond(self, name: str = "cond") -> Any:
        """Returns the ratio of the largest singular value to the smallest."""
        values = self._singular_values()
        return raw.Max(values, -1) / raw.Min(values, -1)

    def adjoint(self, name: str = "adjoint") -> LinearOperator:
        return self if self.is_self_adjoint else LinearOperatorAdjoint(self)

    H = property(adjoint)

    def inverse(self, name: str = "inverse") -> LinearOperator:
        if self.is_square is False or self.is_non_singular is False:
            raise ValueError("Cannot take the inverse of an operator that is singular or not square.")
        return LinearOperatorInversion(self)

    def cholesky(self, name: str = "cholesky") -> LinearOperator:
        """Returns the lower triangular factor of an operator that is self-adjoint and positive definite."""
        if not (self.is_self_adjoint and self.is_positive_definite):
            raise ValueError("Cannot take the Cholesky decomposition: not a positive definite self-adjoint matrix.")
        return self._cholesky()

    def _assert(self, condition: Any, message: str) -> Any:
        return raw.Assert(reduce_all(condition), [f"{self.name} {message}"])

    def assert_non_singular(self, name: str = "assert_non_singular") -> Any:
        full = functions.matrix_rank(self._to_dense()) == self._sizes()[-1]
        return self._assert(full, "is singular, up to the precision of its dtype.")

    def assert_self_adjoint(self, name: str = "assert_self_adjoint") -> Any:
        dense = self.to_dense()
        return self._assert(raw.Equal(dense, m.adjoint(dense)), "is not self-adjoint.")

    def assert_positive_definite(self, name: str = "assert_positive_definite") -> Any:
        dense = self.to_dense()
        values = elementwise.real(functions.eigvalsh(dense + m.adjoint(dense)))
        return self._assert(values > 0, "is not positive definite.")


def common_dtype(operators: Sequence[LinearOperator]) -> Any:
    if not operators:
        raise ValueError("Expected a non-empty list of operators.")
    if len({operator.dtype for operator in operators}) > 1:
        raise TypeError(f"Expected all operators to have the same dtype, got {[x.dtype.name for x in operators]}.")
    return operators[0].dtype


def inherited(operators: Sequence[LinearOperator], *hints: str) -> dict[str, Hint]:
    """Those of `hints` that hold for a combination because they hold for every part."""
    return {hint: True for hint in hints or _HINTS if all(getattr(operator, hint) for operator in operators)}


def log_abs(x: Any) -> Any:
    """Keeps the dtype."""
    return raw.Cast(raw.Log(elementwise.abs(x)), x.dtype)


class LinearOperatorLowerTriangular(LinearOperator):
    """The lower triangle of `tril`."""

    def __init__(
        self, tril: Any, is_non_singular: Hint = None, is_self_adjoint: Hint = None, is_positive_definite: Hint = None,
        is_square: Hint = None, name: str = "LinearOperatorLowerTriangular",
    ) -> None:  # fmt: skip
        self.tril = live(tril, "tril", 2)
        self._begin(self.tril.dtype, locals(), is_square=True)

    def _sizes(self) -> Sizes:
        return sizes_of(self.tril)

    def _to_dense(self) -> Any:
        return m.lower(self.tril)

    def _over(self, x: Any, adjoint: bool) -> Any:
        return raw.MatrixTriangularSolve(self.tril, x, adjoint=adjoint)

    def _determinant(self) -> Any:
        return raw.Prod(self._diag_part(), -1)

    def _log_abs_determinant(self) -> Any:
        return raw.Sum(log_abs(self._diag_part()), -1)


class LinearOperatorAdjoint(LinearOperator):
    """The conjugate transpose of another operator."""

    def __init__(
        self, operator: LinearOperator, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str | None = None,
    ) -> None:  # fmt: skip
        self.operator = operator
        self._begin(operator.dtype, locals(), **inherited([operator]))

    def _sizes(self) -> Sizes:
        *batch, rows, columns = self.operator._sizes()
        return [*batch, columns, rows]

    def _to_dense(self) -> Any:
        return m.adjoint(self.operator.to_dense())

    def _times(self, x: Any, adjoint: bool) -> Any:
        return self.operator.matmul(x, not adjoint)

    def _over(self, x: Any, adjoint: bool) -> Any:
        return self.operator.solve(x, not adjoint)

    def _determinant(self) -> Any:
        return conj(self.operator.determinant())

    def _diag_part(self) -> Any:
        return conj(self.operator.diag_part())

    def _log_abs_determinant(self) -> Any:
        return self.operator.log_abs_determinant()


class LinearOperatorInversion(LinearOperator):
    """The inverse of another operator."""

    def __init__(
        self, operator: LinearOperator, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str | None = None,
    ) -> None:  # fmt: skip
        self.operator = operator
        self._begin(operator.dtype, locals(), **{**inherited([operator]), "is_non_singular": True})

    def _sizes(self) -> Sizes:
        return self.operator._sizes()

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self.operator.solve(x, adjoint, adjoint_arg)

    def _over(self, x: Any, adjoint: bool) -> Any:
        return self.operator.matmul(x, adjoint)

    def _determinant(self) -> Any:
        return 1 / self.operator.determinant()

    def _diag_part(self) -> Any:
        return 1 / self.operator.diag_part() if self.operator._is_diagonal else super()._diag_part()

    def _log_abs_determinant(self) -> Any:
        return -self.operator.log_abs_determinant()


class LinearOperatorComposition(LinearOperator):
    """The product of operators, of which the last acts first."""

    def __init__(
        self, operators: Sequence[LinearOperator], is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str | None = None,
    ) -> None:  # fmt: skip
        self.operators = list(operators)
        self._begin(common_dtype(self.operators), locals(), **inherited(self.operators, "is_non_singular", "is_square"))
        for left, right in itertools.pairwise(self.operators):
            if not left.shape[-1:].is_compatible_with(right.shape[-2:-1]):
                raise ValueError(f"Operators are incompatible: {left.shape} cannot multiply {right.shape}.")

    def _sizes(self) -> Sizes:
        sizes = [operator._sizes() for operator in self.operators]
        return [*broadcast_sizes(*(each[:-2] for each in sizes)), sizes[0][-2], sizes[-1][-1]]

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        ordered = self.operators if adjoint else reversed(self.operators)
        return functools.reduce(lambda y, part: part.matmul(y, adjoint), ordered, m.adjoint(x) if adjoint_arg else x)

    def _over(self, x: Any, adjoint: bool) -> Any:
        if not inherited(self.operators, "is_square"):
            return super()._over(x, adjoint)
        ordered = reversed(self.operators) if adjoint else self.operators
        return functools.reduce(lambda y, part: part.solve(y, adjoint), ordered, x)
