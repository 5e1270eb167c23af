"""What linear algebra ops share: shape rules, loops over a batch, and matrix helpers written in ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base.tensor_shape import Shape
from headrace._src.core.registry import raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.broadcasting import conj


def square_shape(x: Operand, **_: Any) -> Any:
    if shapes.with_min_rank(x, 2, "input") is None:
        return None
    size = shapes.same_size(x.shape[-2], x.shape[-1], "the sides of a matrix. Input matrix must be square")
    return (*x.shape[:-2], size, size)


def leading(shape: Shape, dropped: int) -> Shape:
    return None if shape is None else shape[:-dropped]


def solution_shape(matrix: Shape, rhs: Operand) -> Shape:
    if shapes.with_min_rank(rhs, 2, "rhs") is None or matrix is None:
        return None
    shapes.same_size(matrix[-2], rhs.shape[-2], "the rows of `matrix` and `rhs`")
    return (*(shapes.broadcast(matrix[:-2], rhs.shape[:-2]) or ()), matrix[-1], rhs.shape[-1])


def hermitian(x: np.ndarray) -> np.ndarray:
    return x.mT.conj() if x.dtype.kind == "c" else x.mT


def each_matrix(function: Callable[..., Any], *inputs: np.ndarray) -> np.ndarray:
    """Maps `function` over broadcast batches. Each result is like the last input's matrix."""
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in inputs))
    stretched = [np.broadcast_to(x, batch + x.shape[-2:]) for x in inputs]
    result = np.empty(stretched[-1].shape, inputs[-1].dtype)
    for index in np.ndindex(batch) if result.size else ():
        result[index] = function(*(x[index] for x in stretched))
    return result


def size_of(x: Tensor, axis: int) -> Any:
    """One dimension: an int where it is known, and otherwise a tensor."""
    size = None if x._dims is None else x._dims[axis]
    return raw.Shape(x)[axis] if size is None else size


def transposed(x: Tensor) -> Any:
    rank = x.ndim
    if rank is None:
        return raw.Einsum([x], "...ij->...ji")
    return raw.Transpose(x, (*range(rank - 2), rank - 1, rank - 2))


def adjoint(x: Tensor) -> Any:
    return conj(transposed(x))


def product(a: Tensor, b: Tensor, adjoint_a: bool = False, adjoint_b: bool = False) -> Any:
    return raw.BatchMatMulV2(a, b, adjoint_a, adjoint_b)


def lower(x: Tensor) -> Any:
    return raw.MatrixBandPart(x, -1, 0)


def upper(x: Tensor) -> Any:
    return raw.MatrixBandPart(x, 0, -1)


def diagonal(x: Tensor) -> Any:
    return raw.MatrixDiagPartV3(x, 0, 0)


def from_diagonal(x: Tensor) -> Any:
    return raw.MatrixDiagV3(x, 0, -1, -1, 0)


def only_diagonal(x: Tensor) -> Any:
    return raw.MatrixBandPart(x, 0, 0)


def identity_like(x: Tensor) -> Any:
    return only_diagonal(raw.OnesLike(x))


def real_part(x: Tensor) -> Any:
    """Keeps the dtype."""
    return (x + raw.Conj(x)) * 0.5 if x.dtype.is_complex else x


def as_matrix(scalars: Tensor) -> Any:
    """Lets one number for each matrix broadcast against the matrices."""
    return raw.ExpandDims(raw.ExpandDims(scalars, -1), -1)
