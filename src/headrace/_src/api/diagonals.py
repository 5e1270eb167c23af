"""Public functions for the diagonals and the transposes of batches of matrices."""

from __future__ import annotations

from typing import Any

from headrace._src.api.arrays import transpose
from headrace._src.api.creation import zeros
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops import sizes


def _padding(value: Any, x: Tensor) -> Any:
    return zeros((), x.dtype) if type(value) is int and value == 0 else value


def diag(
    diagonal: Any, name: str | None = "diag", k: Any = 0, num_rows: Any = -1, num_cols: Any = -1,
    padding_value: Any = 0, align: str = "RIGHT_LEFT",
) -> Tensor:  # fmt: skip
    """Matrices that hold `diagonal` on diagonal `k`, or on the band from `k[0]` to `k[1]`."""
    x = convert_to_tensor(diagonal)
    return raw.MatrixDiagV3(x, k, num_rows, num_cols, _padding(padding_value, x), align, name)


def diag_part(
    input: Any, name: str | None = "diag_part", k: Any = 0, padding_value: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """Diagonal `k` of each matrix, or the band from `k[0]` to `k[1]` with its highest diagonal first."""
    x = convert_to_tensor(input)
    return raw.MatrixDiagPartV3(x, k, _padding(padding_value, x), align, name)


def set_diag(input: Any, diagonal: Any, name: str | None = "set_diag", k: Any = 0, align: str = "RIGHT_LEFT") -> Tensor:
    """A copy of the matrices with diagonal `k`, or the band from `k[0]` to `k[1]`, replaced."""
    return raw.MatrixSetDiagV3(input, diagonal, k, align, name)


def band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    """Zeros all but this many diagonals below and above the main one. A negative count keeps that whole side."""
    return raw.MatrixBandPart(input, num_lower, num_upper, name)


def tensor_diag(diagonal: Any, name: str | None = None) -> Tensor:
    """A tensor of twice the rank, with `diagonal[i, j]` at `[i, j, i, j]` and zeros elsewhere."""
    return raw.Diag(diagonal, name)


def tensor_diag_part(input: Any, name: str | None = None) -> Tensor:
    """The inverse of `tensor_diag`."""
    return raw.DiagPart(input, name)


def matrix_transpose(a: Any, name: str | None = "matrix_transpose", conjugate: bool = False) -> Tensor:
    """Swaps the last two axes."""
    a = convert_to_tensor(a)
    if a.ndim is not None and a.ndim < 2:
        raise ValueError(f"Argument `a` should be a (batch) matrix with rank >= 2, but has shape {a.shape}.")
    rank = sizes.rank(a)
    return transpose(a, sizes.join(sizes.axes(rank - 2), [rank - 1, rank - 2]), conjugate, name)
