"""Broadcasting among ragged and dense tensors. Only a uniform axis of size 1 stretches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
from headrace._src.api.sparse.sizes import as_index, count_to, known_rank, require
from headrace._src.base import dtypes, errors
from headrace._src.core.registry import raw


def elementwise(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Applies a function of dense tensors, which broadcasts their inner axes itself."""
    typed = next((x.dtype for x in operands if isinstance(x, RaggedTensor)), None)
    values, partitions = align([as_tensor_or_ragged(x, typed) for x in operands])
    return nested(function(*values), partitions)


def compare(function: Callable[..., Any], x: RaggedTensor, y: Any) -> Any:
    """`==` or `!=`, which give one Python bool for operands that do not broadcast."""
    try:
        return function(0, 1) if y is None else elementwise(function, (x, y))
    except (errors.InvalidArgumentError, ValueError):
        return function(0, 1)


def align(operands: list[Any]) -> tuple[list[Any], Sequence[RowPartition]]:
    """Returns each operand's flat values, lined up with the partitions of the result."""
    first = next((x for x in operands if isinstance(x, RaggedTensor)), None)
    if first is None:
        return operands, ()
    inner = (first.flat_values.ndim or 1) - 1

    def fits(x: Any) -> bool:
        if not isinstance(x, RaggedTensor):
            return x.ndim is not None and x.ndim <= inner
        same = list(map(id, x.nested_row_splits)) == list(map(id, first.nested_row_splits))
        return same and x.flat_values.ndim == first.flat_values.ndim

    if all(map(fits, operands)):
        return list(map(flat_values_of, operands)), partitions_of(first)
    narrow = all(rows.dtype is dtypes.int32 for x in operands for rows in partitions_of(x))
    dtype = dtypes.int32 if narrow else dtypes.int64
    rank = max(map(known_rank, operands))
    shaped = {index: _with_rank(x, rank, dtype) for index, x in enumerate(operands) if known_rank(x)}
    depth = max(len(partitions_of(x)) for x in shaped.values())
    values, partitions = _line_up([deepened(x, depth, dtype) for x in shaped.values()], dtype)
    lined = dict(zip(shaped, values))
    return [lined.get(index, x) for index, x in enumerate(operands)], partitions


def _with_rank(x: Any, rank: int, dtype: dtypes.DType) -> Any:
    x = x.with_row_splits_dtype(dtype) if isinstance(x, RaggedTensor) else x
    for _ in range(rank - known_rank(x)):
        x = ragged(x, uniform(x.nrows(), as_index(1, dtype))) if isinstance(x, RaggedTensor) else raw.ExpandDims(x, 0)
    return x


def _common(sizes: list[Any], stretches: list[Any], axis: int) -> Any:
    """The size, or vector of row lengths, that every operand either has or stretches to."""
    common = sizes[0]
    for size, stretch in zip(sizes, stretches):
        common = size if stretch is None else raw.SelectV2(stretch, common, size)
    for size, stretch in zip(sizes, stretches):
        same = raw.Equal(size, common)
        require(
            same if stretch is None else same | stretch, f"Unable to broadcast: dimension size mismatch on axis {axis}"
        )
    return common


def _line_up(operands: list[Any], dtype: dtypes.DType) -> tuple[list[Any], list[RowPartition]]:
    """Walks down the axes, keeping for each operand the item that feeds each item of the result."""
    counts = [nrows(x, dtype) for x in operands]
    stretches = [raw.Equal(count, 1) for count in counts]
    count = _common(counts, stretches, 0)
    sources = [count_to(count) * raw.Cast(~stretch, dtype) for stretch in stretches]
    partitions = []
    for axis, level in enumerate(zip(*map(partitions_of, operands)), 1):
        stretches = [raw.Equal(own.uniform_row_length(), 1) if own.is_uniform() else None for own in level]
        if all(own.is_uniform() for own in level):
            rows = uniform(_common([own.uniform_row_length() for own in level], stretches, axis), count)
        else:
            lengths = [raw.GatherV2(own.row_lengths(), source, 0) for own, source in zip(level, sources)]
            rows = of_lengths(_common(lengths, stretches, axis))
        ids, places = rows._coordinates()
        sources = [
            raw.GatherV2(raw.GatherV2(own.row_splits(), source, 0), ids, 0)
            + (places if stretch is None else places * raw.Cast(~stretch, dtype))
            for own, source, stretch in zip(level, sources, stretches)
        ]
        partitions.append(rows)
        count = rows.nvals()
    return [raw.GatherV2(x.flat_values, source, 0) for x, source in zip(operands, sources)], partitions
