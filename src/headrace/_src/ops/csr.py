"""The product of two sparse matrices, or of two batches of them, through SciPy's compressed rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base.dtypes import DType
from headrace._src.core.registry import op
from headrace._src.core.tensor import Opaque
from headrace._src.prims import Array


class _Matrices(Opaque):
    def __init__(self, matrices: list[Any], dense_shape: list[int], values_dtype: Any) -> None:
        self.matrices, self.dense_shape, self.values_dtype = matrices, dense_shape, values_dtype


@op(
    "SparseTensorToCSRSparseMatrix(indices: int64, values: T, dense_shape: int64) -> sparse_matrix: variant",
    shape=lambda indices, values, dense_shape: (),
    host=True,
)
def compress(indices: Array, values: Array, dense_shape: Array) -> Any:
    from scipy.sparse import csr_array

    shape = dense_shape.tolist()
    if len(shape) not in (2, 3):
        raise ValueError(f"A sparse matrix must have rank 2 or 3, but has shape {shape}.")
    if len(shape) == 3 and not ((indices[:, 0] >= 0) & (indices[:, 0] < shape[0])).all():
        raise ValueError(f"A batch index is not in [0, {shape[0]}).")
    batches = [indices[:, 0] == batch for batch in range(shape[0])] if len(shape) == 3 else [slice(None)]
    matrices = [csr_array((values[rows], tuple(indices[rows, -2:].T)), tuple(shape[-2:])) for rows in batches]
    return _Matrices(matrices, shape, values.dtype)


@op("SparseMatrixSparseMatMul(a: variant, b: variant) -> c: variant", shape=lambda a, b, **attrs: (), host=True)
def multiply(
    a: Any, b: Any, *, type: DType, transpose_a: bool = False, transpose_b: bool = False, adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Any:  # fmt: skip
    def turned(matrix: Any, transpose: bool, adjoint: bool) -> Any:
        return matrix.conj().T if adjoint else matrix.T if transpose else matrix

    if a.dense_shape[:-2] != b.dense_shape[:-2]:
        raise ValueError(f"The batch sizes differ: {a.dense_shape} and {b.dense_shape}.")
    pairs = zip(a.matrices, b.matrices)
    products = [(turned(x, transpose_a, adjoint_a) @ turned(y, transpose_b, adjoint_b)).tocsr() for x, y in pairs]
    rows = a.dense_shape[-1 if transpose_a or adjoint_a else -2]
    columns = b.dense_shape[-2 if transpose_b or adjoint_b else -1]
    return _Matrices(products, [*a.dense_shape[:-2], rows, columns], a.values_dtype)


@op(
    "CSRSparseMatrixToSparseTensor(sparse_matrix: variant) -> indices: int64, values: type, dense_shape: int64",
    shape=lambda sparse_matrix, **attrs: [(None, None), (None,), (None,)],
    host=True,
)
def expand(sparse_matrix: Any, *, type: DType) -> Any:
    if type.numpy != sparse_matrix.values_dtype:
        raise ValueError(f"Asked for {type.name}, but the matrix holds {sparse_matrix.values_dtype}.")
    indices, values = [np.zeros((0, 3), np.int64)], [np.zeros(0, type.numpy)]
    for batch, matrix in enumerate(sparse_matrix.matrices):
        entries = matrix.sorted_indices().tocoo()
        indices.append(np.stack([np.full(entries.nnz, batch), entries.row, entries.col], 1))
        values.append(entries.data)
    shape = sparse_matrix.dense_shape
    return np.concatenate(indices)[:, -len(shape) :], np.concatenate(values), np.array(shape, np.int64)
