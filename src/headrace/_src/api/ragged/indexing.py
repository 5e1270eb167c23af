"""Picking from ragged tensors: Python's indexing, gathers and masks."""

from __future__ import annotations

from typing import Any

from headrace._src.api.ragged.partition import RowPartition, of_lengths, uniform
from headrace._src.api.ragged.tensor import (
    RaggedTensor,
    as_tensor_or_ragged,
    deepened,
    flat_values_of,
    nested,
    nrows,
    partitions_of,
    ragged,
)  # fmt: skip
from headrace._src.api.sparse.sizes import (
    as_index,
    count_to,
    known_int,
    known_rank,
    require,
    size_of,
    static_axis,
    true_positions,
)  # fmt: skip
from headrace._src.base import dtypes
from headrace._src.core.registry import raw

ALL = slice(None)


def take(x: Any, indices: Any) -> Any:
    """The rows of a tensor or ragged tensor at a vector of indices."""
    if not isinstance(x, RaggedTensor):
        return raw.GatherV2(x, indices, 0)
    splits, values = raw.RaggedGather(x.nested_row_splits, x.flat_values, indices, x.ragged_rank)
    pairs = zip(splits, partitions_of(x))
    return nested(values, [RowPartition(new, old.uniform_row_length(), internal=True) for new, old in pairs])


def loosened(x: RaggedTensor) -> Any:
    """Forgets which partitions are uniform, as TensorFlow's gather and stack do."""
    return nested(x.flat_values, [RowPartition(splits, internal=True) for splits in x.nested_row_splits])


def expand_dims(input: Any, axis: Any, name: str | None = None) -> Any:
    """Inserts a uniform axis of size 1."""
    if not isinstance(input, RaggedTensor):
        return raw.ExpandDims(input, axis)
    axis = static_axis(axis, input.shape.rank and input.shape.rank + 1)
    if axis > 1:
        return ragged(expand_dims(input.values, axis - 1), input._row_partition)
    one = as_index(1, input.row_splits.dtype)
    return ragged(input, uniform(one, input.nrows()) if axis else uniform(input.nrows(), one))


def _is_all(key: Any) -> bool:
    return isinstance(key, slice) and key.start is None and key.stop is None and key.step is None


def get_item(x: Any, keys: list[Any]) -> Any:
    """Applies the keys of `x[...]`, starting at the outermost axis."""
    if not isinstance(x, RaggedTensor):
        return x[tuple(keys)] if keys else x
    if any(key is Ellipsis for key in keys):
        at = [key is Ellipsis for key in keys].index(True)
        missing = known_rank(x) - sum(key is not None for key in keys) + 1
        keys = [*keys[:at], *[ALL] * missing, *keys[at + 1 :]]
    if x.shape.rank is not None and sum(key is not None for key in keys) > x.shape.rank:
        raise IndexError("Too many indices for RaggedTensor")
    if not keys:
        return x
    key, *rest = keys
    if key is None:
        return expand_dims(get_item(x, rest), 0)
    if isinstance(key, slice):
        return _within_rows(x if _is_all(key) else take(x, count_to(x.nrows())[key]), rest)
    index, count = known_int(key), x.shape[0]
    if index is not None and count is not None and not -count <= index < count:
        raise IndexError(f"Row key {index} out of bounds")
    return get_item(x.values[x.row_starts()[key] : x.row_limits()[key]], rest)


def _within_rows(x: RaggedTensor, keys: list[Any]) -> Any:
    """Applies keys to every row."""
    if not keys:
        return x
    key, *rest = keys
    if key is None:
        return expand_dims(_within_rows(x, rest), 1)
    rows = x._row_partition
    if _is_all(key):
        return ragged(get_item(x.values, [ALL, *rest]), rows)
    if not isinstance(key, slice):
        if not rows.is_uniform():
            raise ValueError("Cannot index into an inner ragged dimension.")
        picked = take(x.values, rows.row_starts() + count_to(rows.uniform_row_length())[key])
        return get_item(picked, [ALL, *rest])
    step = as_index(1 if key.step is None else key.step, rows.dtype)
    lengths, backward = rows.row_lengths(), raw.Cast(step < 0, rows.dtype)
    lowest, highest = -backward, lengths - backward

    def bound(given: Any, forward: Any, reverse: Any) -> Any:
        if given is None:
            return raw.SelectV2(step < 0, reverse, forward)
        given = as_index(given, rows.dtype)
        return raw.Minimum(raw.Maximum(raw.SelectV2(given < 0, given + lengths, given), lowest), highest)

    starts, stops = bound(key.start, lowest, highest), bound(key.stop, highest, lowest)
    splits, picks = raw.RaggedRange(rows.row_starts() + starts, rows.row_starts() + stops, step, Tsplits=rows.dtype)
    length = size_of(count_to(rows.uniform_row_length())[key], 0, rows.dtype) if rows.is_uniform() else None
    return ragged(get_item(take(x.values, picks), [ALL, *rest]), RowPartition(splits, length, internal=True))


def flattened(x: Any, depth: int) -> tuple[Any, tuple[RowPartition, ...]]:
    """Merges the first `depth + 1` axes. Also returns the partitions that would restore them."""
    x = deepened(x, depth)
    partitions = partitions_of(x)[:depth]
    for _ in partitions:
        x = x.values
    return x, partitions


def _leaves(indices: Any) -> tuple[Any, tuple[RowPartition, ...]]:
    return flattened(indices, known_rank(indices) - 1)


def gather(
    params: Any, indices: Any, validate_indices: Any = None, axis: Any = None, batch_dims: int = 0, name: Any = None
) -> Any:
    """`tf.gather`, where either argument may be ragged."""
    x, indices = as_tensor_or_ragged(params), as_tensor_or_ragged(indices)
    batch_dims += known_rank(indices) if batch_dims < 0 else 0
    axis = static_axis(batch_dims if axis is None else axis, x.shape.rank)
    if axis < batch_dims or batch_dims > (indices.shape.rank or batch_dims):
        raise ValueError(f"batch_dims={batch_dims} must be at most axis={axis} and the rank of the indices.")
    if not isinstance(x, RaggedTensor):
        if not isinstance(indices, RaggedTensor):
            return raw.GatherV2(x, indices, axis, batch_dims=batch_dims)
        if not axis:
            return indices.with_flat_values(raw.GatherV2(x, indices.flat_values, 0))
    if not axis:
        if not known_rank(indices):
            require(indices >= 0, "The index of a gather must not be negative")
            return x[indices]
        flat, partitions = _leaves(indices)
        return loosened(nested(take(x, flat), partitions))
    x = deepened(x, 1)
    rows = x._row_partition
    if not batch_dims:
        if axis > 1:
            return ragged(gather(x.values, indices, axis=axis - 1), rows)
        indices = take(expand_dims(indices, 0), raw.ZerosLike(rows.row_starts()))
    require(raw.Equal(nrows(indices), nrows(x)), "batch shape from indices does not match params shape")
    if batch_dims > 1:
        indices = deepened(indices, 1)
        same = raw.Equal(as_index(indices.row_splits), as_index(rows.row_splits()))
        require(same, "batch shape from indices does not match params shape")
        return ragged(gather(x.values, indices.values, axis=axis - 1, batch_dims=batch_dims - 1), rows)
    if axis > 1:
        return ragged(gather(x.values, take(indices, rows.value_rowids()), axis=axis - 1, batch_dims=1), rows)
    flat, partitions = _leaves(indices)
    owners = count_to(rows.nrows())
    for level in partitions:
        owners = raw.GatherV2(owners, level.value_rowids(), 0)
    places = _positions(rows, owners, flat)
    if isinstance(indices, RaggedTensor) or isinstance(x.values, RaggedTensor):
        return nested(take(x.values, places), partitions)
    return take(x.values, raw.Reshape(places, raw.Shape(indices)))


def _positions(rows: RowPartition, owners: Any, places: Any) -> Any:
    """Where in the values item `places[i]` of row `owners[i]` lies."""
    places = as_index(places, rows.dtype)
    require((places >= 0) & (places < raw.GatherV2(rows.row_lengths(), owners, 0)), "An index is not in its row")
    return raw.GatherV2(rows.row_starts(), owners, 0) + places


def gather_nd(params: Any, indices: Any, batch_dims: int = 0, name: Any = None, bad_indices_policy: str = "") -> Any:
    """`tf.gather_nd`, where either argument may be ragged."""
    if batch_dims or bad_indices_policy not in ("", "DEFAULT", "ERROR"):
        raise ValueError("Ragged gather_nd takes neither `batch_dims` nor a `bad_indices_policy`.")
    x, indices = as_tensor_or_ragged(params), as_tensor_or_ragged(indices)
    if known_rank(indices) == 1:
        return gather_nd(x, indices[None])[0]
    if known_rank(flat_values_of(indices)) < 2:
        raise ValueError("The innermost dimension of indices may not be ragged")
    tuples, partitions = flattened(indices, known_rank(indices) - 2)
    if tuples.shape[1] is None:
        raise ValueError("indices.shape[-1] must be known")
    if not tuples.shape[1]:
        return nested(take(expand_dims(x, 0), raw.Fill([nrows(tuples)], 0)), partitions)
    picks = tuples[:, 0]
    for column in range(1, tuples.shape[1]):
        x = deepened(x, 1)
        x, picks = x.values, _positions(x._row_partition, picks, tuples[:, column])
    return nested(take(x, picks), partitions)


def boolean_mask(data: Any, mask: Any, name: str | None = None) -> Any:
    """Keeps the items of `data` for which `mask` is true. Unlike tf.boolean_mask, it keeps the mask's axes."""
    x, mask = as_tensor_or_ragged(data), as_tensor_or_ragged(mask, dtypes.bool)
    if mask.dtype is not dtypes.bool:
        raise TypeError(f"`mask` must be boolean, but is {mask.dtype.name}.")
    if not known_rank(mask):
        raise ValueError("mask cannot be scalar.")
    x.shape.with_rank_at_least(known_rank(mask))
    flags, own = _leaves(mask)
    x, partitions = flattened(x, len(own))
    message = "The mask's shape must match the leading axes of the data"
    for ours, theirs in zip(own, partitions):
        require(raw.Equal(as_index(ours.row_splits()), as_index(theirs.row_splits()), False), message)
    require(raw.Equal(nrows(flags), nrows(x)), message)
    kept = take(x, true_positions(flags))
    if not partitions:
        return kept
    last = partitions[-1]
    running = of_lengths(raw.Cast(flags, last.dtype)).row_splits()
    return nested(kept, [*partitions[:-1], RowPartition(raw.GatherV2(running, last.row_splits(), 0), internal=True)])


def flat_boolean_mask(tensor: Any, mask: Any, axis: Any = None, name: Any = None) -> Any:
    """`tf.boolean_mask`, which merges the mask's axes into one."""
    if axis:
        raise ValueError("boolean_mask on a ragged tensor supports only axis=0; see tf.ragged.boolean_mask.")
    depth = known_rank(as_tensor_or_ragged(mask)) - 1
    return flattened(boolean_mask(tensor, mask), depth)[0]


def coordinates(condition: RaggedTensor) -> Any:
    """The indices at which a ragged tensor is true."""
    indices, values, _ = raw.RaggedTensorToSparse(condition.nested_row_splits, condition.flat_values)
    return raw.GatherV2(indices, true_positions(values), 0)
