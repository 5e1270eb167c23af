"""Functions on categorical features, dense, sparse or ragged: counts and crosses."""

from __future__ import annotations

from typing import Any

from headrace._src.api.ragged.tensor import RaggedTensor, as_tensor_or_ragged
from headrace._src.api.sparse.sizes import as_index, require
from headrace._src.api.sparse.tensor import SparseTensor
from headrace._src.base import dtypes, hashes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw


def _any_tensor(x: Any) -> Any:
    return x if isinstance(x, SparseTensor) else as_tensor_or_ragged(x)


def stored_values(x: Any) -> Any:
    return x.values if isinstance(x, SparseTensor) else x.flat_values if isinstance(x, RaggedTensor) else x


def matching_values(x: Any, weights: Any) -> Any:
    """The stored values of `weights`, which must be laid out like `x`."""
    kind: Any = next((kind for kind in (SparseTensor, RaggedTensor) if isinstance(x, kind)), None)
    if kind is None:
        return convert_to_tensor(weights)
    if not isinstance(weights, kind):
        raise ValueError(f"The weights must be a {kind.__name__} like the values, but are a {type(weights).__name__}.")
    layouts = [(y.indices, y.dense_shape) if kind is SparseTensor else y.nested_row_splits for y in (x, weights)]
    for own, other in zip(*layouts, strict=True):
        if own is not other:
            require(raw.Equal(own, other, False), "The weights and the values must have the same indices and shape.")
    return stored_values(weights)


def bincount(
    values: Any, weights: Any = None, axis: Any = 0, minlength: int | None = None, maxlength: int | None = None,
    binary_output: bool = False, name: str | None = None,
) -> SparseTensor:  # fmt: skip
    """How often each integer occurs, or the sum of its weights: overall for axis 0, and in each row for -1."""
    if weights is not None and binary_output:
        raise ValueError("Arguments `binary_output` and `weights` are mutually exclusive.")
    if axis not in (None, 0, -1):
        raise ValueError(f"Unsupported value for argument axis={axis}. Only 0 and -1 are currently supported.")
    x = _any_tensor(values)
    weights = convert_to_tensor([], x.dtype) if weights is None else matching_values(x, weights)
    options: dict[str, Any] = {
        "minlength": -1 if minlength is None else minlength,
        "maxlength": -1 if maxlength is None else maxlength,
    }
    options.update(binary_output=binary_output, name=name)
    if not axis:
        parts = raw.DenseCountSparseOutput(raw.Reshape(stored_values(x), (-1,)), raw.Reshape(weights, (-1,)), **options)
    elif isinstance(x, SparseTensor):
        parts = raw.SparseCountSparseOutput(*x._parts, weights, **options)
    elif isinstance(x, RaggedTensor):
        parts = raw.RaggedCountSparseOutput(as_index(x.row_splits), x.values, weights, **options)
    else:
        parts = raw.DenseCountSparseOutput(x, weights, **options)
    return SparseTensor(*parts)


def _feature(x: Any) -> Any:
    return x if x.dtype is dtypes.string else raw.Cast(x, dtypes.int64)


def _cross_inputs(inputs: Any) -> tuple[list[Any], list[Any], list[Any], list[Any]]:
    if not isinstance(inputs, (list, tuple)):
        raise TypeError("Inputs must be a list")
    sparse = [x for x in inputs if isinstance(x, SparseTensor)]
    dense = [_feature(convert_to_tensor(x)) for x in inputs if not isinstance(x, SparseTensor)]
    return [x.indices for x in sparse], [_feature(x.values) for x in sparse], [x.dense_shape for x in sparse], dense


def cross(inputs: Any, name: str | None = None, separator: Any = None) -> SparseTensor:
    """For each row, every way of taking one value from each input, joined as a string."""
    return SparseTensor(*raw.SparseCrossV2(*_cross_inputs(inputs), "_X_" if separator is None else separator, name))


def cross_hashed(inputs: Any, num_buckets: int = 0, hash_key: int | None = None, name: str | None = None) -> Any:
    """Like `cross`, but gives each combination's hash, modulo any `num_buckets`."""
    key = hash_key or hashes.DEFAULT_SEED
    return SparseTensor(*raw.SparseCross(*_cross_inputs(inputs), True, num_buckets, key, "int64", "int64", name))


def _ragged_cross(inputs: Any, hashed: bool, num_buckets: int, hash_key: int, name: str | None) -> RaggedTensor:
    if not isinstance(inputs, (list, tuple)):
        raise TypeError("Inputs must be a list")
    rows = [x for x in inputs if isinstance(x, RaggedTensor)]
    if any(x.shape.rank not in (None, 2) for x in rows):
        raise ValueError("tf.ragged.cross only supports inputs with rank=2")
    order = "".join("R" if isinstance(x, RaggedTensor) else "S" if isinstance(x, SparseTensor) else "D" for x in inputs)
    narrow = rows and all(x.row_splits.dtype is dtypes.int32 for x in rows)
    values, splits = raw.RaggedCross(
        [_feature(x.values) for x in rows], [x.row_splits for x in rows],
        *_cross_inputs([x for x in inputs if not isinstance(x, RaggedTensor)]), order, hashed, num_buckets, hash_key,
        "int64" if hashed else "string", "int32" if narrow else "int64", name,
    )  # fmt: skip
    return RaggedTensor.from_row_splits(values, splits, validate=False)


def ragged_cross(inputs: Any, name: str | None = None) -> RaggedTensor:
    """For each row, every way of taking one value from each input, joined by "_X_"."""
    return _ragged_cross(inputs, False, 0, 0, name)


def ragged_cross_hashed(inputs: Any, num_buckets: int = 0, hash_key: Any = None, name: str | None = None) -> Any:
    """Like `cross`, but gives each combination's hash, modulo any `num_buckets`."""
    return _ragged_cross(inputs, True, num_buckets or 0, hashes.DEFAULT_SEED if hash_key is None else hash_key, name)
