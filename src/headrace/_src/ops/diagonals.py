"""Ops that read, write or mask the diagonals of matrices.

A band of diagonals is stored as rows, the highest diagonal first. Short ones are padded, and `align`
says which end the diagonals above and below the main one are pushed to.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base.dtypes import INDEX, NUMBERS
from headrace._src.base.tensor_shape import Shape, compatible, merge
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.prims import Array

Band = tuple[int, int]  # The lowest and the highest diagonal. Positive ones are above the main one.
MAIN = (0, 0)


def _band(k: Any) -> Band:
    ends = np.ravel(k).tolist()
    if len(ends) not in (1, 2) or np.ndim(k) > 1 or ends[0] > ends[-1]:
        raise ValueError(f"`k` must be one diagonal, or a lower and an upper one, but is {k}")
    return ends[0], ends[-1]


def _known_band(k: Operand | None, align: str) -> Band | None:
    if align not in ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"):
        raise ValueError(f"`align` must be LEFT_RIGHT, RIGHT_LEFT, LEFT_LEFT or RIGHT_RIGHT, but is {align!r}")
    return MAIN if k is None else None if k.value is None else _band(k.value)


def _longest(band: Band, rows: int, columns: int) -> int:
    return min(rows + min(band[1], 0), columns - max(band[0], 0))


def _grid(rows: int, columns: int) -> tuple[Array, Array]:
    return p.iota((rows, 1), 0, np.int32), p.iota((1, columns), 1, np.int32)


def _extent(diagonal: Array, band: Band, rows: int, columns: int, align: str) -> tuple[Array, Array]:
    """Where in its stored row each diagonal starts, and its length."""
    length = p.minimum(rows + p.minimum(diagonal, 0), columns - p.maximum(diagonal, 0))
    slack, (above, below) = _longest(band, rows, columns) - length, align.split("_")
    pushed = (diagonal >= 0) & (above == "RIGHT") | (diagonal <= 0) & (below == "RIGHT")
    return p.select(pushed, slack, 0), length


def _read(x: Array, band: Band, padding: Array, align: str) -> Array:
    (low, high), (rows, columns) = band, x.shape[-2:]
    number, place = _grid(high - low + 1, _longest(band, rows, columns))
    diagonal = high - number
    start, length = _extent(diagonal, band, rows, columns, align)
    step = place - start
    found = p.gather(x, [step - p.minimum(diagonal, 0), step + p.maximum(diagonal, 0)], x.ndim - 2)
    return found[..., 0, :] if low == high else p.select((step >= 0) & (step < length), found, padding)


def _write(background: Array, diagonals: Array, band: Band, rows: int, columns: int, align: str) -> Array:
    (low, high), (row, column) = band, _grid(rows, columns)
    diagonal, step = column - row, p.minimum(row, column)
    if band == MAIN and rows <= columns:
        values = p.expand_dims(diagonals, -1)
    elif low == high:
        values = p.gather(diagonals, [step], diagonals.ndim - 1)
    else:
        start, _ = _extent(diagonal, band, rows, columns, align)
        values = p.gather(diagonals, [high - diagonal, step + start], diagonals.ndim - 2)
    return p.select((diagonal >= low) & (diagonal <= high), values, background)


def _zero(x: Array) -> Array:
    return p.zeros((), x.dtype)


def _part_shape(
    input: Operand, k: Operand | None = None, padding: Operand | None = None, align: str = "LEFT_LEFT"
) -> Shape:
    shape, band = shapes.with_min_rank(input, 2, "input"), _known_band(k, align)
    if padding is not None:
        shapes.with_rank(padding, 0, "padding_value")
    if shape is None or band is None:
        return None
    rows, columns = shape[-2:]
    known = rows is not None and columns is not None
    if known and any(end and not -rows < end < columns for end in band):
        raise ValueError(f"The diagonals {list(band)} are out of bounds for a matrix of {rows} by {columns}")
    count = () if band[0] == band[1] else (band[1] - band[0] + 1,)
    return (*shape[:-2], *count, _longest(band, rows, columns) if known else None)


@op("MatrixDiagPart(input: T) -> diagonal: T", shape=_part_shape)
def main_diagonal(input: Array) -> Array:
    return _read(input, MAIN, None, "LEFT_LEFT")


@op("MatrixDiagPartV2(input: T, k: int32, padding_value: T) -> diagonal: T", shape=_part_shape, static="k")
def left_diagonals(input: Array, k: Array, padding_value: Array) -> Array:
    return _read(input, _band(k), padding_value, "LEFT_LEFT")


@op("MatrixDiagPartV3(input: T, k: int32, padding_value: T) -> diagonal: T", shape=_part_shape, static="k")
def diagonals(input: Array, k: Array, padding_value: Array, *, align: str = "RIGHT_LEFT") -> Array:
    return _read(input, _band(k), padding_value, align)


def _placement(op: Record, index: int) -> tuple[Any, str]:
    """The `k` and `align` of any version of an op."""
    return op.inputs[index] if len(op.inputs) > index else 0, op.attrs.get("align", "LEFT_LEFT")


@main_diagonal.gradient
@left_diagonals.gradient
@diagonals.gradient
def _part_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.MatrixSetDiagV3(raw.ZerosLike(op.inputs[0]), dy, *_placement(op, 1))


def _matrix_size(length: int, band: Band, rows: int, columns: int) -> tuple[int, int]:
    """Fills in a size given as -1."""
    least_rows, least_columns = length - min(band[1], 0), length + max(band[0], 0)
    if rows == columns == -1:
        return (max(least_rows, least_columns),) * 2
    rows, columns = least_rows if rows == -1 else rows, least_columns if columns == -1 else columns
    if _longest(band, rows, columns) != length:
        raise ValueError(f"Diagonals {list(band)} of length {length} do not fit a matrix of {rows} by {columns}")
    return rows, columns


def _matrix_shape(diagonal: Operand, k: Operand | None = None, *others: Operand, align: str = "LEFT_LEFT") -> Shape:
    band = _known_band(k, align)
    for x, name in zip(others, ("num_rows", "num_cols", "padding_value")):
        shapes.with_rank(x, 0, name)
    stored = 1 if band is None or band[0] == band[1] else 2
    shape = shapes.with_min_rank(diagonal, stored, "diagonal")
    if shape is None or band is None:
        return None
    if stored == 2:
        shapes.same_size(shape[-2], band[1] - band[0] + 1, "the number of diagonals and `k`")
    given = [x.value for x in others[:2]] or [-1, -1]
    if shape[-1] is None or None in given:
        return (*shape[:-stored], *(None if size == -1 else size for size in given))
    return (*shape[:-stored], *_matrix_size(shape[-1], band, *given))


def _matrix(diagonal: Array, k: Any, rows: Any, columns: Any, padding: Array, align: str) -> Array:
    band = _band(k)
    return _write(padding, diagonal, band, *_matrix_size(diagonal.shape[-1], band, int(rows), int(columns)), align)


@op("MatrixDiag(diagonal: T) -> output: T", shape=_matrix_shape)
def from_main_diagonal(diagonal: Array) -> Array:
    return _matrix(diagonal, 0, -1, -1, _zero(diagonal), "LEFT_LEFT")


@op(
    "MatrixDiagV2(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T) -> output: T",
    shape=_matrix_shape,
    static="k num_rows num_cols",
)
def from_left_diagonals(diagonal: Array, k: Array, num_rows: Array, num_cols: Array, padding_value: Array) -> Array:
    return _matrix(diagonal, k, num_rows, num_cols, padding_value, "LEFT_LEFT")


@op(
    "MatrixDiagV3(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T) -> output: T",
    shape=_matrix_shape,
    static="k num_rows num_cols",
)
def from_diagonals(
    diagonal: Array, k: Array, num_rows: Array, num_cols: Array, padding_value: Array, *, align: str = "RIGHT_LEFT"
) -> Array:
    return _matrix(diagonal, k, num_rows, num_cols, padding_value, align)


@from_main_diagonal.gradient
@from_left_diagonals.gradient
@from_diagonals.gradient
def _matrix_gradient(op: Record, dy: Tensor) -> Tensor:
    k, align = _placement(op, 1)
    return raw.MatrixDiagPartV3(dy, k, 0, align)


def _set_shape(input: Operand, diagonal: Operand, k: Operand | None = None, align: str = "LEFT_LEFT") -> Shape:
    expected = _part_shape(input, k, None, align)
    if not compatible(expected, diagonal.shape):
        raise ValueError(f"`diagonal` must have shape {shapes.show(expected)}, but has {shapes.show(diagonal.shape)}")
    return input.shape


@op("MatrixSetDiag(input: T, diagonal: T) -> output: T", shape=_set_shape)
def set_main_diagonal(input: Array, diagonal: Array) -> Array:
    return _write(input, diagonal, MAIN, input.shape[-2], input.shape[-1], "LEFT_LEFT")


@op("MatrixSetDiagV2(input: T, diagonal: T, k: int32) -> output: T", shape=_set_shape, static="k")
def set_left_diagonals(input: Array, diagonal: Array, k: Array) -> Array:
    return _write(input, diagonal, _band(k), input.shape[-2], input.shape[-1], "LEFT_LEFT")


@op("MatrixSetDiagV3(input: T, diagonal: T, k: int32) -> output: T", shape=_set_shape, static="k")
def set_diagonals(input: Array, diagonal: Array, k: Array, *, align: str = "RIGHT_LEFT") -> Array:
    return _write(input, diagonal, _band(k), input.shape[-2], input.shape[-1], align)


@set_main_diagonal.gradient
@set_left_diagonals.gradient
@set_diagonals.gradient
def _set_gradient(op: Record, dy: Tensor) -> Any:
    k, align = _placement(op, 2)
    dx = raw.MatrixSetDiagV3(dy, raw.ZerosLike(op.inputs[1]), k, align) if op.needs[0] else None
    return dx, raw.MatrixDiagPartV3(dy, k, 0, align) if op.needs[1] else None


def _band_part_shape(input: Operand, num_lower: Operand, num_upper: Operand) -> Shape:
    shapes.with_rank(num_lower, 0, "num_lower")
    shapes.with_rank(num_upper, 0, "num_upper")
    return shapes.with_min_rank(input, 2, "input")


@op("MatrixBandPart(input: T, num_lower: Tindex, num_upper: Tindex) -> band: T", shape=_band_part_shape, Tindex=INDEX)
def band_part(input: Array, num_lower: Array, num_upper: Array) -> Array:
    row, column = (p.cast(index, num_lower.dtype) for index in _grid(*input.shape[-2:]))
    inside = ((num_lower < 0) | (row - column <= num_lower)) & ((num_upper < 0) | (column - row <= num_upper))
    return p.select(inside, input, _zero(input))


@band_part.gradient
def _band_part_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.MatrixBandPart(dy, *op.inputs[1:])


def _doubled_shape(diagonal: Operand) -> Shape:
    shape = shapes.with_min_rank(diagonal, 1, "diagonal")
    return shape and shape * 2


@op("Diag(diagonal: T) -> output: T", shape=_doubled_shape, T=NUMBERS)
def tensor_diag(diagonal: Array) -> Array:
    return p.reshape(from_main_diagonal.body(p.reshape(diagonal, [diagonal.size])), diagonal.shape * 2)


def _halved_shape(input: Operand) -> Shape:
    if input.shape is None:
        return None
    first, second = input.shape[: input.rank // 2], input.shape[input.rank // 2 :]
    if not first or not compatible(first, second):
        raise ValueError(f"The input's shape must be one shape twice over, but is {shapes.show(input.shape)}")
    return merge(first, second)


@op("DiagPart(input: T) -> diagonal: T", shape=_halved_shape, T=NUMBERS)
def tensor_diag_part(input: Array) -> Array:
    shape = input.shape[: input.ndim // 2]
    return p.reshape(main_diagonal.body(p.reshape(input, [math.prod(shape)] * 2)), shape)


tensor_diag.gradient(lambda op, dy: raw.DiagPart(dy))
tensor_diag_part.gradient(lambda op, dy: raw.Diag(dy))
