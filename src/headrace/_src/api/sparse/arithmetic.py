"""Arithmetic on sparse tensors, and `tf.sets`."""

from __future__ import annotations

from typing import Any

from headrace._src.api.naming import named
from headrace._src.api.sparse.sizes import count_to, known_rank
from headrace._src.api.sparse.structure import as_sparse
from headrace._src.api.sparse.tensor import SparseTensor, shaped
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw


def add(a: Any, b: Any, threshold: Any = 0) -> Any:
    """The sum, which is sparse if both operands are. Entries that cancel to below `threshold` are dropped."""
    a, b = (b, a) if isinstance(b, SparseTensor) and not isinstance(a, SparseTensor) else (a, b)
    if not isinstance(a, SparseTensor):
        raise TypeError("At least one input should be SparseTensor; use tf.add() to add two dense tensors.")
    if not isinstance(b, SparseTensor):
        return raw.SparseTensorDenseAdd(*a._parts, b)
    shape = a.shape.merge_with(b.shape)
    indices, values, _ = raw.SparseAdd(*a._parts, *b._parts, convert_to_tensor(threshold, a.dtype.real_dtype))
    return shaped(indices, values, a.dense_shape, shape)


def maximum(sp_a: Any, sp_b: Any, name: str | None = None) -> SparseTensor:
    """The element-wise maximum, where a missing entry counts as zero."""
    indices, values = raw.SparseSparseMaximum(*as_sparse(sp_a)._parts, *as_sparse(sp_b)._parts, name=name)
    return shaped(indices, values, sp_a.dense_shape, sp_a.shape)


def minimum(sp_a: Any, sp_b: Any, name: str | None = None) -> SparseTensor:
    """The element-wise minimum, where a missing entry counts as zero."""
    indices, values = raw.SparseSparseMinimum(*as_sparse(sp_a)._parts, *as_sparse(sp_b)._parts, name=name)
    return shaped(indices, values, sp_a.dense_shape, sp_a.shape)


def _reduce(op: str, x: SparseTensor, axis: Any, keepdims: Any, sparse: bool, name: str | None) -> Any:
    if axis is None:
        axis = count_to(raw.Size(x.dense_shape)) if x._dims is None else list(range(len(x._dims)))
    result = getattr(raw, op + "Sparse" * bool(sparse))(*x._parts, axis, bool(keepdims), name)
    result = SparseTensor(*result) if sparse else result
    axes = [axis] if isinstance(axis, int) else axis
    if x._dims and isinstance(axes, (list, tuple)) and all(isinstance(each, int) for each in axes):
        dropped = {each % len(x._dims) for each in axes}
        result.set_shape([1 if i in dropped else n for i, n in enumerate(x._dims) if keepdims or i not in dropped])
    return result


def reduce_sum(
    sp_input: Any, axis: Any = None, keepdims: Any = None, output_is_sparse: bool = False, name: str | None = None
) -> Any:
    """Sums over axes, by default all of them."""
    return _reduce("SparseReduceSum", as_sparse(sp_input), axis, keepdims, output_is_sparse, name)


def reduce_max(
    sp_input: Any, axis: Any = None, keepdims: Any = None, output_is_sparse: bool = False, name: str | None = None
) -> Any:
    """The largest entry over axes. Missing entries take no part, and where there are none the result is zero."""
    return _reduce("SparseReduceMax", as_sparse(sp_input), axis, keepdims, output_is_sparse, name)


def softmax(sp_input: Any, name: str | None = None) -> SparseTensor:
    """Softmax over the entries along the last axis. Missing entries take no part."""
    return sp_input.with_values(raw.SparseSoftmax(*as_sparse(sp_input)._parts, name=name))


def _segments(public: str, op: str, result: str) -> Any:
    def function(
        data: Any, indices: Any, segment_ids: Any, num_segments: Any = None, name: str | None = None,
        sparse_gradient: bool = False,
    ) -> Any:  # fmt: skip
        count = () if num_segments is None else (num_segments,)
        entry = getattr(raw, op + "WithNumSegments" * len(count))
        return entry(data, indices, segment_ids, *count, sparse_gradient=sparse_gradient, name=name)

    return named(function, public, f"For each sorted segment of `data[indices]`, its {result}.")


segment_sum = _segments("segment_sum", "SparseSegmentSum", "sum")
segment_mean = _segments("segment_mean", "SparseSegmentMean", "mean")
segment_sqrt_n = _segments("segment_sqrt_n", "SparseSegmentSqrtN", "sum over the square root of its size")


def sparse_dense_matmul(
    sp_a: Any, b: Any, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None
) -> Any:
    """The dense product of two matrices, either one of which is sparse."""
    if isinstance(b, SparseTensor) and not isinstance(sp_a, SparseTensor):
        flipped = sparse_dense_matmul(b, sp_a, not adjoint_b, not adjoint_a)
        return raw.Transpose(raw.Conj(flipped) if b.dtype.is_complex else flipped, (1, 0), name=name)
    a = as_sparse(sp_a)
    product = raw.SparseTensorDenseMatMul(*a._parts, b, adjoint_a=adjoint_a, adjoint_b=adjoint_b, name=name)
    product.set_shape([a._dims and a._dims[bool(adjoint_a)], None])
    return product


def sampled_addmm(
    indices: Any, values: Any, dense_shape: Any, mat1: Any, mat2: Any, beta: Any = 1.0, alpha: Any = 1.0,
    output_type: Any = dtypes.float32,
) -> tuple[Any, Any, Any]:  # fmt: skip
    """`alpha * (mat1 @ mat2) + beta * values`, computed only at `indices`. Returns the three sparse parts."""
    indices, dense_shape = convert_to_tensor(indices), convert_to_tensor(dense_shape, dtype_hint=dtypes.int32)
    values, mat1, mat2 = (raw.Cast(convert_to_tensor(x), output_type) for x in (values, mat1, mat2))
    batch = known_rank(mat1) - 2
    rows = raw.GatherV2(mat1, indices[..., 0], batch, batch_dims=batch)
    transposed = raw.Transpose(mat2, (*range(batch), batch + 1, batch))
    columns = raw.GatherV2(transposed, indices[..., 1], batch, batch_dims=batch)
    return indices, alpha * raw.Sum(rows * columns, -1) + beta * values, dense_shape


def edit_distance(hypothesis: Any, truth: Any, normalize: bool = True, name: str | None = "edit_distance") -> Any:
    """The Levenshtein distance between sequences on the last axis, by default over the truth's length."""
    return raw.EditDistance(*as_sparse(hypothesis)._parts, *as_sparse(truth)._parts, normalize, name)


def _combine_sets(a: Any, b: Any, operation: str, validate_indices: bool) -> SparseTensor:
    a, b = (x if isinstance(x, SparseTensor) else convert_to_tensor(x) for x in (a, b))
    if a.dtype is not b.dtype or not (a.dtype.is_integer or a.dtype is dtypes.string):
        raise TypeError(f"Sets must both hold integers of one type or strings, not {a.dtype.name} and {b.dtype.name}.")
    if not isinstance(b, SparseTensor):
        if isinstance(a, SparseTensor):
            return _combine_sets(b, a, {"a-b": "b-a", "b-a": "a-b"}.get(operation, operation), validate_indices)
        return SparseTensor(*raw.DenseToDenseSetOperation(a, b, operation, validate_indices))
    if isinstance(a, SparseTensor):
        return SparseTensor(*raw.SparseToSparseSetOperation(*a._parts, *b._parts, operation, validate_indices))
    return SparseTensor(*raw.DenseToSparseSetOperation(a, *b._parts, operation, validate_indices))


def set_difference(a: Any, b: Any, aminusb: bool = True, validate_indices: bool = True) -> SparseTensor:
    """The members of each set along the last axis of `a` that `b`'s lacks, or the reverse."""
    return _combine_sets(a, b, "a-b" if aminusb else "b-a", validate_indices)


def set_intersection(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    """The members that the sets along the last axis of `a` and `b` share."""
    return _combine_sets(a, b, "intersection", validate_indices)


def set_union(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    """The members of either set, along the last axis of `a` and `b`."""
    return _combine_sets(a, b, "union", validate_indices)


def set_size(a: Any, validate_indices: bool = True) -> Any:
    """The number of different values along the last axis."""
    return raw.SetSize(*as_sparse(a)._parts, validate_indices)
