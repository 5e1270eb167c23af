"""Linear operators that are built from others: blocks, Kronecker products and low-rank updates."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from headrace._src.api import products
from headrace._src.api.linalg.linear_operator import (
    Hint,
    LinearOperator,
    Sizes,
    broadcast_sizes,
    common_dtype,
    in_batch,
    inherited,
    live,
    sizes_of,
)
from headrace._src.api.linalg.structured_operators import (
    LinearOperatorDiag,
    LinearOperatorFullMatrix,
    LinearOperatorIdentity,
)
from headrace._src.api.signal.transforms import padded
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.ops.linalg import matrices as m


def _joined(parts: Sequence[Any], axis: int) -> Any:
    batch = broadcast_sizes(*(sizes_of(part)[:-2] for part in parts))
    return raw.ConcatV2([in_batch(part, batch) for part in parts], axis)


class _Blocks(LinearOperator):
    """Has blocks along a diagonal, and takes arguments whole or as a list with a part for each block."""

    def _diagonal_blocks(self) -> Sequence[LinearOperator]:
        raise NotImplementedError

    def _lengths(self, axis: int) -> Sizes:
        return [block._sizes()[axis] for block in self._diagonal_blocks()]

    def _is_split(self, value: Any, rank: int) -> bool:
        """A list of plain numbers, or of tensors that stack into a whole argument, is not split."""
        if not isinstance(value, (list, tuple)) or len(value) != len(self._diagonal_blocks()):
            return False
        return all(convert_to_tensor(part).ndim >= rank for part in value)

    def _by_parts(self, method: Any, parts: Any, adjoint: bool, adjoint_arg: bool, axis: int) -> Any:
        parts = [convert_to_tensor(part, self.dtype) for part in parts]
        whole = method(_joined([m.adjoint(part) if adjoint_arg else part for part in parts], -2), adjoint)
        return raw.SplitV(whole, self._lengths(axis), -2, len(parts))

    def matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul") -> Any:
        if self._is_split(x, 2):
            return self._by_parts(super().matmul, x, adjoint, adjoint_arg, -1 if adjoint else -2)
        return super().matmul(x, adjoint, adjoint_arg)

    def solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve") -> Any:
        if self._is_split(rhs, 2):
            return self._by_parts(super().solve, rhs, adjoint, adjoint_arg, -1)
        return super().solve(rhs, adjoint, adjoint_arg)

    def matvec(self, x: Any, adjoint: bool = False, name: str = "matvec") -> Any:
        if self._is_split(x, 1):
            return [part[..., 0] for part in self.matmul(list(map(self._column, x)), adjoint)]
        return super().matvec(x, adjoint)

    def solvevec(self, rhs: Any, adjoint: bool = False, name: str = "solve") -> Any:
        if self._is_split(rhs, 1):
            return [part[..., 0] for part in self.solve(list(map(self._column, rhs)), adjoint)]
        return super().solvevec(rhs, adjoint)

    def _determinant(self) -> Any:
        product = functools.reduce(raw.Mul, [block.determinant() for block in self._diagonal_blocks()])
        return raw.BroadcastTo(product, self.batch_shape_tensor())

    def _log_abs_determinant(self) -> Any:
        total = sum(block.log_abs_determinant() for block in self._diagonal_blocks())
        return raw.BroadcastTo(total, self.batch_shape_tensor())

    def _diag_part(self) -> Any:
        if not inherited(self._diagonal_blocks(), "is_square"):
            return super()._diag_part()
        parts = [in_batch(block.diag_part(), self._sizes()[:-2], 1) for block in self._diagonal_blocks()]
        return raw.ConcatV2(parts, -1)

    def _stacked(self, rows: Sequence[Any], starts: Sizes) -> Any:
        width = sum(self._lengths(-1))
        return _joined([padded(x, -1, at, width - at - sizes_of(x)[-1]) for x, at in zip(rows, starts)], -2)


class LinearOperatorBlockDiag(_Blocks):
    """Operators along a diagonal, with zeros elsewhere."""

    def __init__(
        self, operators: Sequence[LinearOperator], is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = True, name: str | None = None,
    ) -> None:  # fmt: skip
        self.operators = list(operators)
        if any(operator.is_square is False for operator in self.operators):
            is_square = None
        self._begin(common_dtype(self.operators), locals(), **inherited(self.operators))

    def _diagonal_blocks(self) -> Sequence[LinearOperator]:
        return self.operators

    def _sizes(self) -> Sizes:
        batch = broadcast_sizes(*(operator._sizes()[:-2] for operator in self.operators))
        return [*batch, sum(self._lengths(-2)), sum(self._lengths(-1))]

    def _to_dense(self) -> Any:
        widths = self._lengths(-1)
        return self._stacked([x.to_dense() for x in self.operators], [sum(widths[:i]) for i in range(len(widths))])

    def _times(self, x: Any, adjoint: bool) -> Any:
        parts = raw.SplitV(x, self._lengths(-2 if adjoint else -1), -2, len(self.operators))
        return _joined([operator.matmul(part, adjoint) for operator, part in zip(self.operators, parts)], -2)

    def _over(self, x: Any, adjoint: bool) -> Any:
        parts = raw.SplitV(x, self._lengths(-1), -2, len(self.operators))
        return _joined([operator.solve(part, adjoint) for operator, part in zip(self.operators, parts)], -2)


class LinearOperatorBlockLowerTriangular(_Blocks):
    """Rows of operators, where row i has i + 1 blocks and ends with a square one."""

    def __init__(
        self, operators: Sequence[Sequence[LinearOperator]], is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str = "LinearOperatorBlockLowerTriangular",
    ) -> None:  # fmt: skip
        self.operators = [list(row) for row in operators]
        if any(len(row) != index + 1 or row[-1].is_square is False for index, row in enumerate(self.operators)):
            raise ValueError("Row i of `operators` must have i + 1 blocks, and the last of them must be square.")
        self._begin(
            common_dtype([block for row in self.operators for block in row]),
            locals(),
            is_square=True,
            **inherited(self._diagonal_blocks(), "is_non_singular"),
        )

    def _diagonal_blocks(self) -> Sequence[LinearOperator]:
        return [row[-1] for row in self.operators]

    def _sizes(self) -> Sizes:
        batch = broadcast_sizes(*(block._sizes()[:-2] for row in self.operators for block in row))
        return [*batch, sum(self._lengths(-2)), sum(self._lengths(-1))]

    def _to_dense(self) -> Any:
        rows = [_joined([block.to_dense() for block in row], -1) for row in self.operators]
        return self._stacked(rows, [0] * len(rows))


class LinearOperatorKronecker(LinearOperator):
    """The Kronecker product of operators."""

    def __init__(
        self, operators: Sequence[LinearOperator], is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str | None = None,
    ) -> None:  # fmt: skip
        self.operators = list(operators)
        self._begin(common_dtype(self.operators), locals(), **inherited(self.operators))

    def _sizes(self) -> Sizes:
        rows, columns, sizes = 1, 1, [operator._sizes() for operator in self.operators]
        for each in sizes:
            rows, columns = rows * each[-2], columns * each[-1]
        return [*broadcast_sizes(*(each[:-2] for each in sizes)), rows, columns]

    def _each_factor(self, method: str, x: Any, adjoint: bool) -> Any:
        """Each factor acts on the leading axis of the rows, which then goes to the back."""
        columns = sizes_of(x)[-1]
        for operator in self.operators:
            *batch, height, width = sizes_of(x)
            taken = operator._sizes()[-2 if adjoint else -1]
            x = raw.Reshape(x, [*batch, taken, height * width // taken])
            x = m.transposed(getattr(operator, method)(x, adjoint))
        return m.transposed(raw.Reshape(x, [*sizes_of(x)[:-2], columns, self._sizes()[-1 if adjoint else -2]]))

    def _matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False) -> Any:
        return self._each_factor("matmul", m.adjoint(x) if adjoint_arg else x, adjoint)

    def _over(self, x: Any, adjoint: bool) -> Any:
        return self._each_factor("solve", x, adjoint)

    def _diag_part(self) -> Any:
        if not inherited(self.operators, "is_square"):
            return super()._diag_part()
        diagonal = self.operators[0].diag_part()
        for operator in self.operators[1:]:
            grid = diagonal[..., :, None] * operator.diag_part()[..., None, :]
            *batch, rows, columns = sizes_of(grid)
            diagonal = raw.Reshape(grid, [*batch, rows * columns])
        return diagonal

    def _determinant(self) -> Any:
        if not inherited(self.operators, "is_square"):
            return super()._determinant()
        size = self._sizes()[-1]
        powers = [x.determinant() ** raw.Cast(size // x._sizes()[-1], self.dtype) for x in self.operators]
        return functools.reduce(raw.Mul, powers)

    def _log_abs_determinant(self) -> Any:
        size = self._sizes()[-1]
        return sum(x.log_abs_determinant() * raw.Cast(size // x._sizes()[-1], self.dtype) for x in self.operators)


class LinearOperatorLowRankUpdate(LinearOperator):
    """`base_operator + u @ diag(diag_update) @ adjoint(v)`. By default v is u, and the diagonal is ones."""

    def __init__(
        self, base_operator: LinearOperator, u: Any, diag_update: Any = None, v: Any = None,
        is_diag_update_positive: Hint = None, is_non_singular: Hint = None, is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None, is_square: Hint = None, name: str = "LinearOperatorLowRankUpdate",
    ) -> None:  # fmt: skip
        self.base_operator, self.u = base_operator, live(u, "u", 2)
        self.v = self.u if v is None else live(v, "v", 2)
        self.diag_update = None if diag_update is None else live(diag_update, "diag_update", 1)
        self.is_diag_update_positive = diag_update is None or is_diag_update_positive
        self._begin(base_operator.dtype, locals(), **self._implied_hints())

    def _implied_hints(self) -> dict[str, Hint]:
        if self.v is not self.u or not self.is_diag_update_positive:
            return inherited([self.base_operator], "is_square")
        return inherited([self.base_operator], "is_square", "is_self_adjoint", "is_positive_definite")

    @property
    def diag_operator(self) -> LinearOperator:
        if self.diag_update is None:
            return LinearOperatorIdentity(sizes_of(self.u)[-1], dtype=self.dtype)
        return LinearOperatorDiag(self.diag_update, is_positive_definite=self.is_diag_update_positive)

    def _sizes(self) -> Sizes:
        parts = [self.base_operator._sizes(), self.diag_operator._sizes(), sizes_of(self.u), sizes_of(self.v)]
        return [*broadcast_sizes(*(part[:-2] for part in parts)), *parts[0][-2:]]

    def _factors(self, adjoint: bool) -> tuple[Any, Any]:
        left = self.u if self.diag_update is None else self.u * raw.ExpandDims(self.diag_update, -2)
        return (self.v, left) if adjoint else (left, self.v)

    def _to_dense(self) -> Any:
        return self.base_operator.to_dense() + products.matmul(*self._factors(False), adjoint_b=True)

    def _times(self, x: Any, adjoint: bool) -> Any:
        left, right = self._factors(adjoint)
        return self.base_operator.matmul(x, adjoint) + products.matmul(left, products.matmul(right, x, adjoint_a=True))

    def _capacitance(self, adjoint: bool) -> tuple[Any, Any, LinearOperator]:
        """The small matrix of Woodbury's identity, after the factors that surround its inverse."""
        left, right = self._factors(adjoint)
        solved = self.base_operator.solve(left, adjoint)
        small = products.matmul(right, solved, adjoint_a=True)
        return solved, right, LinearOperatorFullMatrix(small + m.identity_like(small))

    def _over(self, x: Any, adjoint: bool) -> Any:
        (solved, right, small), y = self._capacitance(adjoint), self.base_operator.solve(x, adjoint)
        return y - products.matmul(solved, small.solve(products.matmul(right, y, adjoint_a=True)))

    def _log_abs_determinant(self) -> Any:
        return self.base_operator.log_abs_determinant() + self._capacitance(False)[2].log_abs_determinant()
