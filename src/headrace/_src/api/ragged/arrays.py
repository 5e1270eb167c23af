"""Building ragged tensors, and joining, repeating and cutting them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.api.ragged.indexing import ALL, expand_dims, flattened, get_item, loosened, take
from headrace._src.api.ragged.partition import RowPartition, of_lengths, uniform
from headrace._src.api.ragged.tensor import (
    RaggedTensor,
    as_tensor_or_ragged,
    deepened,
    nrows,
    partitions_of,
    ragged,
)  # fmt: skip
from headrace._src.api.sparse.sizes import as_index, count_to, known_items, known_rank, require, static_axis
from headrace._src.base import dtypes, nest
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import EagerTensor
from headrace._src.ops.ragged import splits_of


def _is_row(item: Any) -> bool:
    return isinstance(item, (list, tuple, range)) or isinstance(item, (np.ndarray, EagerTensor)) and item.ndim > 0


def constant(
    pylist: Any, dtype: Any = None, ragged_rank: int | None = None, inner_shape: Any = None, name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> Any:  # fmt: skip
    """Builds a ragged tensor from nested lists. Axes past `ragged_rank`, or in `inner_shape`, are dense."""
    if isinstance(pylist, RaggedTensor):
        raise TypeError("pylist may not be a RaggedTensor.")
    leaves, levels = [pylist], []
    while any(rows := list(map(_is_row, leaves))):
        if not all(rows):
            raise ValueError("all scalar values must have the same nesting depth")
        levels.append(list(map(len, leaves)))
        leaves = list(itertools.chain.from_iterable(x.numpy() if type(x) is EagerTensor else x for x in leaves))
    inner = None if inner_shape is None else list(inner_shape)
    if ragged_rank is None:
        ragged_rank = max(len(levels) - 1 - len(inner or ()), 0)
    if ragged_rank < 0 or leaves and ragged_rank >= max(len(levels), 1):
        raise ValueError(f"Invalid ragged_rank={ragged_rank} for a pylist whose values have depth {len(levels)}")
    levels += [[]] * (0 if leaves else ragged_rank + 1 - len(levels))
    dense = levels[ragged_rank + 1 :]
    if any(len(set(lengths)) > 1 for lengths in dense):
        raise ValueError("inner values have inconsistent shape")
    found = [lengths[0] for lengths in dense]
    if inner is not None and found != (inner if leaves else inner[: len(found)]):
        raise ValueError(f"inner values have shape {found}, but inner_shape is {inner}")
    shape = [sum(levels[ragged_rank]), *(found if inner is None else inner)] if levels else []
    values = raw.Reshape(convert_to_tensor(leaves, dtype), shape, name=name)
    storage = dtypes.as_dtype(row_splits_dtype).numpy
    splits = [splits_of(lengths, storage) for lengths in levels[1 : ragged_rank + 1]]
    return RaggedTensor.from_nested_row_splits(values, splits, validate=False)


def range_(
    starts: Any, limits: Any = None, deltas: Any = 1, dtype: Any = None, name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> RaggedTensor:  # fmt: skip
    """A row of evenly spaced numbers for each start, limit and delta."""
    bounds = [
        convert_to_tensor(x, dtype) for x in ((0, starts, deltas) if limits is None else (starts, limits, deltas))
    ]
    widest = max((x.dtype for x in bounds), key=lambda kind: (kind.is_floating, kind.size))
    splits, values = raw.RaggedRange(*(raw.Cast(x, widest) for x in bounds), Tsplits=row_splits_dtype, name=name)
    return RaggedTensor.from_row_splits(values, splits, validate=False)


def row_splits_to_segment_ids(splits: Any, name: str | None = None, out_type: Any = None) -> Any:
    """The row of each value, given the boundaries of the rows."""
    rows = RowPartition.from_row_splits(splits, validate=False)
    return as_index(rows.value_rowids(), dtypes.as_dtype(out_type or rows.dtype))


def segment_ids_to_row_splits(
    segment_ids: Any, num_segments: Any = None, out_type: Any = None, name: str | None = None
) -> Any:
    """The boundaries of the rows, given the row of each value in sorted order."""
    rows = RowPartition.from_value_rowids(segment_ids, num_segments)
    return rows.with_dtype(out_type or rows.dtype).row_splits()


def map_flat_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `op` with each ragged argument replaced by its flat values. Those must share their rows."""
    found = [x for x in nest.flatten((args, kwargs)) if isinstance(x, RaggedTensor)]
    if not found:
        return op(*args, **kwargs)
    first, message = found[0], "Inputs must have identical ragged splits"
    for other in found[1:]:
        if other.ragged_rank != first.ragged_rank or not other.flat_values.shape[:1].is_compatible_with(
            first.flat_values.shape[:1]
        ):
            raise ValueError(f"{message}, and so the same ragged rank and number of values.")
        for ours, theirs in zip(first.nested_row_splits, other.nested_row_splits):
            if ours is not theirs:
                require(raw.Equal(as_index(ours), as_index(theirs), False), message)
    args, kwargs = nest.map_structure(lambda x: x.flat_values if isinstance(x, RaggedTensor) else x, (args, kwargs))
    result = as_tensor_or_ragged(op(*args, **kwargs))
    if not result.shape[:1].is_compatible_with(first.flat_values.shape[:1]):
        raise ValueError(
            "tf.ragged.map_flat_values requires that the output of `op` have the same outer-dimension size as "
            f"flat_values of any ragged inputs. (output shape: {result.shape}; expected: {first.flat_values.shape})"
        )
    return first.with_flat_values(result)


def ragged_fill_empty_rows(value_rowids: Any, values: Any, nrows: Any, default_value: Any, name: Any = None) -> Any:
    """Gives each empty row one value. Also returns which rows those were, and where the old values went."""
    return raw.RaggedFillEmptyRows(value_rowids, values, nrows, default_value, name)


def ragged_fill_empty_rows_grad(reverse_index_map: Any, grad_values: Any, name: Any = None) -> Any:
    """The gradients of `ragged_fill_empty_rows` for its values and its default value."""
    return raw.RaggedFillEmptyRowsGrad(reverse_index_map, grad_values, name)


def _converted(values: Any) -> list[Any]:
    values = list(values) if isinstance(values, (list, tuple)) else [values]
    if not values:
        raise ValueError("There must be at least one tensor to join.")
    hint = next((x.dtype for x in values if hasattr(x, "dtype")), None)
    values = [as_tensor_or_ragged(x, hint) for x in values]
    for x in values:
        x.shape.assert_same_rank(values[0].shape)
    return values


def concat(values: Any, axis: Any, name: str | None = None) -> Any:
    """Joins tensors, any of which may be ragged, along an existing axis."""
    values = _converted(values)
    axis = static_axis(axis, values[0].shape.rank)
    kinds = {x.row_splits.dtype for x in values if isinstance(x, RaggedTensor)}
    if not kinds:
        return raw.ConcatV2(values, axis, name=name)
    dtype = kinds.pop() if len(kinds) == 1 else dtypes.int64
    values = [deepened(x, 1).with_row_splits_dtype(dtype) for x in values]
    partitions, inner = [x._row_partition for x in values], [x.values for x in values]
    widths = [rows.static_uniform_row_length for rows in partitions]
    if axis == 0:
        rows = of_lengths(raw.ConcatV2([own.row_lengths() for own in partitions], 0))
        if widths[0] is not None and len(set(widths)) == 1:
            rows = uniform(widths[0], rows.nrows())
        return ragged(_join_rows(inner), rows)
    count = partitions[0].nrows()
    for index, own in enumerate(partitions[1:], 1):
        require(raw.Equal(own.nrows(), count), f"Input tensors at index 0 and {index} have incompatible shapes.")
        if axis > 1:
            require(raw.Equal(own.row_splits(), partitions[0].row_splits()), "Inputs must have identical ragged splits")
    if axis > 1:
        return ragged(concat(inner, axis - 1), partitions[0])
    order = raw.Reshape(raw.Transpose(raw.Reshape(count_to(count * len(values)), [len(values), count]), (1, 0)), (-1,))
    woven = take(concat(values, 0), order)
    if None not in widths:
        return ragged(woven.values, uniform(sum(filter(None, widths)), count))
    splits = woven.row_splits[:: len(values)]
    splits.set_shape(partitions[0].row_splits().shape)
    return ragged(woven.values, RowPartition(splits, internal=True))


def _join_rows(values: list[Any]) -> Any:
    """Joins on the first axis. Dense axes that may differ in size become ragged."""
    if not any(isinstance(x, RaggedTensor) for x in values) and all(
        x.shape[1:].is_compatible_with(values[0].shape[1:]) for x in values
    ):
        return raw.ConcatV2(values, 0)
    return concat([deepened(x, 1) for x in values], 0)


def stack(values: Any, axis: Any = 0, name: str | None = None) -> Any:
    """Joins tensors along a new axis. Where their sizes differ, the result is ragged."""
    values = _converted(values)
    rank = known_rank(values[0])
    axis = static_axis(axis, rank + 1)
    if not rank:
        return raw.Pack(values, name=name)
    if not any(isinstance(x, RaggedTensor) for x in values):
        if rank == 1 and axis:
            return raw.Pack(values, axis=1, name=name)
        if rank == 1:
            return ragged(raw.ConcatV2(values, 0), of_lengths([nrows(x) for x in values]))
        values = [deepened(x, rank - 1) for x in values]
    return loosened(concat([deepened(expand_dims(x, axis), 1) for x in values], axis))


def stack_dynamic_partitions(data: Any, partitions: Any, num_partitions: Any, name: str | None = None) -> RaggedTensor:
    """Row i holds the slices of `data` whose partition is i, in order."""
    x, ids = as_tensor_or_ragged(data), as_tensor_or_ragged(partitions)
    if not known_rank(ids):
        x, ids = expand_dims(x, 0), ids[None]
    depth = known_rank(ids) - 1
    x.shape[: depth + 1].assert_is_compatible_with(ids.shape)
    x, ids = flattened(x, depth)[0], as_index(flattened(ids, depth)[0])
    order = raw.TopKV2(-ids, raw.Size(ids)).indices
    return ragged(take(x, order), RowPartition.from_value_rowids(raw.GatherV2(ids, order, 0), num_partitions))


def tile(input: Any, multiples: Any, name: str | None = None) -> Any:
    """Repeats each row's contents, on every axis."""
    if not isinstance(input, RaggedTensor):
        return raw.Tile(input, multiples)
    times = as_index(multiples, input.row_splits.dtype)
    times.shape.assert_is_compatible_with([input.shape.rank])
    rows = input._row_partition
    lengths = rows.row_lengths()
    longer = (
        uniform(rows.uniform_row_length() * times[1], rows.nrows())
        if rows.is_uniform()
        else of_lengths(lengths * times[1])
    )
    ids, places = longer._coordinates()
    picks = raw.GatherV2(rows.row_starts(), ids, 0) + places % raw.GatherV2(lengths, ids, 0)
    widened = ragged(take(tile(input.values, raw.ConcatV2([[1], times[2:]], 0)), picks), longer)
    return take(widened, raw.Tile(count_to(rows.nrows()), times[:1]))


def _static_list(values: Any, name: str) -> list[Any]:
    items = known_items(as_index(values))
    if items is None or None in items:
        raise ValueError(f"For a ragged tensor, `{name}` must be known while tracing.")
    return items


def reverse(tensor: RaggedTensor, axis: Any, name: str | None = None) -> Any:
    """Reverses each row along these axes."""
    axes = [static_axis(each, known_rank(tensor)) for each in _static_list(axis, "axis")]
    return tensor[tuple(slice(None, None, -1) if each in axes else ALL for each in range(known_rank(tensor)))]


def squeeze(input: RaggedTensor, axis: Any = None, name: str | None = None) -> Any:
    """Removes axes on which every row has length 1."""
    if axis is None:
        raise ValueError("Ragged.squeeze must have an axis argument.")
    x = input
    for each in sorted({static_axis(each, input.shape.rank) for each in _static_list(axis, "axis")}, reverse=True):
        x = _squeezed(x, each)
    return x


def _squeezed(x: Any, axis: int) -> Any:
    if not isinstance(x, RaggedTensor):
        return raw.Squeeze(x, squeeze_dims=[axis])
    if axis > 1:
        return ragged(_squeezed(x.values, axis - 1), x._row_partition)
    require(raw.Equal(x.row_lengths(axis), 1), "the given axis is not squeezable: its size is not 1")
    return x.values


def split(value: RaggedTensor, num_or_size_splits: Any, axis: Any = 0, num: Any = None, name: Any = None) -> list[Any]:
    """Cuts a uniform axis into pieces."""
    axis = static_axis(axis, value.shape.rank)
    if 0 < axis <= value.ragged_rank and not partitions_of(value)[axis - 1].is_uniform():
        raise ValueError(f"Cannot split a ragged dimension. Got `value` with shape {value.shape} and `axis` {axis}.")
    size, sizes = value.bounding_shape(axis), as_index(num_or_size_splits, value.row_splits.dtype)
    if not sizes.ndim:
        (count,) = _static_list(sizes, "num_or_size_splits")
        sizes = raw.Fill([count], size // count)
    sizes = raw.SelectV2(raw.Equal(sizes, -1), size - raw.Sum(sizes, 0) - 1, sizes)
    require(raw.Equal(raw.Sum(sizes, 0), size), "Cannot exactly split the dimension into pieces of these sizes")
    if (num or sizes.shape[0]) is None:
        raise ValueError("The number of pieces must be known; give `num`.")
    edges = raw.Unpack(of_lengths(sizes).row_splits(), num=(num or sizes.shape[0]) + 1)
    return [get_item(value, [*[ALL] * axis, slice(*pair)]) for pair in itertools.pairwise(edges)]


def axes_of(axis: Any, rank: int | None) -> Sequence[int]:
    return sorted({static_axis(each, rank) for each in _static_list(axis, "axis")})
