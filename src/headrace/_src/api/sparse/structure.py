"""The functions of `tf.sparse` that convert, reorder, reshape, join and cut sparse tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._src.api.sparse.sizes import (
    as_index,
    count_to,
    known_items,
    require,
    size_of,
    static_axis,
    true_positions,
)  # fmt: skip
from headrace._src.api.sparse.tensor import SparseTensor, shaped
from headrace._src.base import dtypes, nest
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.registry import raw
from headrace._src.ops import shapes
from headrace._src.ops.sparse.structure import resolved_shape


def as_sparse(value: Any) -> SparseTensor:
    if isinstance(value, SparseTensor):
        return value
    if isinstance(value, tuple) and hasattr(value, "dense_shape"):
        return SparseTensor.from_value(value)
    raise TypeError(f"Input must be a SparseTensor, but is a {type(value).__name__}.")


def zero_of(dtype: dtypes.DType) -> Any:
    return convert_to_tensor(b"" if dtype is dtypes.string else False if dtype.is_bool else 0, dtype)


def to_dense(sp_input: Any, default_value: Any = None, validate_indices: bool = True, name: str | None = None) -> Any:
    """The dense tensor, with `default_value` wherever there is no entry."""
    x = as_sparse(sp_input)
    default = zero_of(x.dtype) if default_value is None else default_value
    dense = raw.SparseToDense(x.indices, x.dense_shape, x.values, default, validate_indices, name)
    dense.set_shape(x.shape)
    return dense


def from_dense(tensor: Any, name: str | None = None) -> SparseTensor:
    """The sparse tensor of a dense one's non-zero elements."""
    x = convert_to_tensor(tensor)
    indices = raw.Where(raw.NotEqual(x, zero_of(x.dtype)))
    return SparseTensor(indices, raw.GatherNd(x, indices, name=name), raw.Shape(x, dtypes.int64))


def eye(num_rows: Any, num_columns: Any = None, dtype: Any = dtypes.float32, name: str | None = None) -> SparseTensor:
    """A matrix with ones on its diagonal."""
    rows = as_index(num_rows)
    columns = rows if num_columns is None else as_index(num_columns)
    diagonal = count_to(raw.Minimum(rows, columns))
    ones = raw.Cast(raw.OnesLike(diagonal), dtype, name=name)
    return SparseTensor(raw.Pack([diagonal, diagonal], axis=1), ones, [rows, columns])


def reorder(sp_input: Any, name: str | None = None) -> SparseTensor:
    """Sorts the entries into row-major order."""
    x = as_sparse(sp_input)
    indices, values = raw.SparseReorder(*x._parts, name=name)
    return shaped(indices, values, x.dense_shape, x.shape)


def reshape(sp_input: Any, shape: Any, name: str | None = None) -> SparseTensor:
    """The same elements in another shape, where one size may be -1."""
    x, shape = as_sparse(sp_input), as_index(shape)
    sizes = known_items(shape)
    static = None if sizes is None else resolved_shape(x._dims, sizes)
    indices, dense_shape = raw.SparseReshape(x.indices, x.dense_shape, shape, name=name)
    return shaped(indices, x.values, dense_shape if static is None or None in static else static, static)


def expand_dims(sp_input: Any, axis: Any = None, name: str | None = None) -> SparseTensor:
    """Inserts an axis of size 1, by default at the end."""
    x = as_sparse(sp_input)
    axis, dims = -1 if axis is None else axis, x._dims
    at = raw.Size(x.dense_shape) + 1 if dims is None else len(dims) + 1
    at = axis % at if dims is None or hasattr(axis, "_dims") else static_axis(axis, at)
    zeros = raw.Fill([size_of(x.values), 1], zero_of(dtypes.int64))
    indices = raw.ConcatV2([x.indices[:, :at], zeros, x.indices[:, at:]], 1, name=name)
    dense_shape = raw.ConcatV2([x.dense_shape[:at], [1], x.dense_shape[at:]], 0)
    return shaped(indices, x.values, dense_shape, (*dims[:at], 1, *dims[at:]) if dims and type(at) is int else None)


def transpose(sp_input: Any, perm: Any = None, name: str | None = None) -> SparseTensor:
    """Permutes the axes, by default reversing them."""
    x = as_sparse(sp_input)
    if perm is None:
        perm = count_to(raw.Size(x.dense_shape))[::-1] if x._dims is None else list(range(len(x._dims)))[::-1]
    perm = as_index(perm)
    axes = known_items(perm)
    static = None
    if axes is not None and None not in axes:
        if sorted(axes) != list(range(len(axes) if x._dims is None else len(x._dims))):
            raise ValueError(f"`perm` must be a permutation of the axes of shape {x.shape}, but is {axes}.")
        static = x._dims and [x._dims[axis] for axis in axes]
    moved = shaped(raw.GatherV2(x.indices, perm, 1), x.values, raw.GatherV2(x.dense_shape, perm, 0), static)
    return reorder(moved, name)


def concat(axis: int, sp_inputs: Any, expand_nonconcat_dims: bool = False, name: str | None = None) -> SparseTensor:
    """Joins sparse tensors along an axis. With `expand_nonconcat_dims`, the other axes may differ in size."""
    inputs = [as_sparse(x) for x in sp_inputs]
    if len(inputs) == 1:
        return inputs[0]
    indices, values, sizes = zip(*(x._parts for x in inputs))
    if expand_nonconcat_dims:
        widest, rank = raw.Max(raw.Pack(sizes), 0), raw.Size(sizes[0])
        sizes = tuple(raw.SelectV2(raw.Equal(count_to(rank), axis % rank), own, widest) for own in sizes)
    result = SparseTensor(*raw.SparseConcat(indices, values, sizes, concat_dim=axis, name=name))
    if all(x._dims for x in inputs):
        columns: list[Any] = list(zip(*(x._dims or () for x in inputs)))
        static = [None if None in column else max(column) for column in columns]
        static[axis] = shapes.total(columns[axis])
        result.set_shape(static)
    return result


def slice_(sp_input: Any, start: Any, size: Any, name: str | None = None) -> SparseTensor:
    """The block of this `size` at `start`, cut off at the edges."""
    return SparseTensor(*raw.SparseSlice(*as_sparse(sp_input)._parts, as_index(start), as_index(size), name=name))


def split(sp_input: Any = None, num_split: Any = None, axis: Any = None, name: str | None = None) -> list[SparseTensor]:
    """Cuts an axis into pieces. Where it does not divide evenly, the first ones are larger by one."""
    if sp_input is None or num_split is None or axis is None:
        raise ValueError("`sp_input`, `num_split` and `axis` are all required.")
    parts = raw.SparseSplit(as_index(axis), *as_sparse(sp_input)._parts, num_split=num_split, name=name)
    return [SparseTensor(*piece) for piece in zip(*parts)]


def retain(sp_input: Any, to_retain: Any) -> SparseTensor:
    """Keeps the entries for which `to_retain` is true."""
    x, mask = as_sparse(sp_input), convert_to_tensor(to_retain, dtypes.bool)
    mask.shape.assert_is_compatible_with(x.values.shape)
    kept = true_positions(mask)
    return shaped(raw.GatherV2(x.indices, kept, 0), raw.GatherV2(x.values, kept, 0), x.dense_shape, x.shape)


def reset_shape(sp_input: Any, new_shape: Any = None) -> SparseTensor:
    """The same entries in a larger shape, or by default in the smallest one that holds them."""
    x = as_sparse(sp_input)
    if new_shape is None:
        return SparseTensor(x.indices, x.values, raw.Maximum(raw.Max(x.indices + 1, 0), 0))
    shape = as_index(new_shape)
    shape.shape.assert_is_compatible_with(x.dense_shape.shape)
    message = "`new_shape` must be at least as large as the input's shape on every axis"
    if any(None not in pair and pair[0] < pair[1] for pair in zip(known_items(shape) or (), x._dims or ())):
        raise ValueError(f"{message}, but is {known_items(shape)} beside {x.shape}.")
    require(shape >= x.dense_shape, message)
    return SparseTensor(x.indices, x.values, shape)


def fill_empty_rows(sp_input: Any, default_value: Any, name: str | None = None) -> tuple[SparseTensor, Any]:
    """Puts `default_value` in column 0 of each empty row. Also returns which rows those were."""
    x = as_sparse(sp_input)
    indices, values, empty, _ = raw.SparseFillEmptyRows(*x._parts, convert_to_tensor(default_value, x.dtype), name)
    return shaped(indices, values, x.dense_shape, x.shape), empty


def to_indicator(sp_input: Any, vocab_size: Any, name: str | None = None) -> Any:
    """A dense boolean tensor whose last axis is true at each id that the input holds there."""
    x = as_sparse(sp_input)
    indices = raw.ConcatV2([x.indices[:, :-1], as_index(x.values)[:, None]], 1)
    shape = raw.ConcatV2([x.dense_shape[:-1], [as_index(vocab_size)]], 0)
    return raw.SparseToDense(indices, shape, True, False, validate_indices=False, name=name)


def map_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> SparseTensor:
    """Calls `op` with each sparse argument replaced by its values. Those must share indices and shape."""
    found = [x for x in nest.flatten((args, kwargs)) if isinstance(x, SparseTensor)]
    if not found:
        raise ValueError("No SparseTensor in argument list of map_values")
    first = found[0]
    for other in found[1:]:
        first.indices.shape.assert_is_compatible_with(other.indices.shape)
        for own, theirs in ((first.indices, other.indices), (first.dense_shape, other.dense_shape)):
            if own is not theirs:
                require(own == theirs, "The sparse arguments of map_values must have the same indices and shape.")
    args, kwargs = nest.map_structure(lambda x: x.values if isinstance(x, SparseTensor) else x, (args, kwargs))
    return first.with_values(op(*args, **kwargs))


def mask(a: IndexedSlices, mask_indices: Any, name: str | None = None) -> IndexedSlices:
    """Drops the slices that have one of these indices."""
    indices, kept = raw.ListDiff(a.indices, mask_indices)
    return IndexedSlices(raw.GatherV2(a.values, kept, 0, name=name), indices, a.dense_shape)
