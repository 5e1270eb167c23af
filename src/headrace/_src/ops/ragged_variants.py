"""Ragged tensors packed in variant tensors, as TensorFlow's graphs map over them and batch them."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX, DType
from headrace._src.core.registry import op
from headrace._src.core.static import Operand
from headrace._src.ops.ragged import row_lengths, splits_of
from headrace._src.prims import Array


@dataclass(eq=False)
class _Packed:
    """One element of the variant tensor. With no splits, it is a dense tensor."""

    splits: list[Array]
    values: Array

    def rows(self, start: int, stop: int) -> _Packed:
        splits = []
        for level in self.splits:
            splits.append(level[start : stop + 1] - level[start])
            start, stop = level[start], level[stop]
        return _Packed(splits, self.values[start:stop])

    def __len__(self) -> int:
        return len(self.splits[0]) - 1 if self.splits else len(self.values)


@op(
    "RaggedTensorToVariant(rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: Tvalues) -> encoded_ragged: variant",
    shape=lambda splits, values, batched_input: (None,) * batched_input,
    host=True,
    Tsplits=INDEX[::-1],
)
def to_variant(rt_nested_splits: list[Array], rt_dense_values: Array, *, batched_input: bool) -> Array:
    """With `batched_input`, each row is packed by itself."""
    whole, inner = _Packed(rt_nested_splits, rt_dense_values), _Packed(rt_nested_splits[1:], rt_dense_values)
    for level, splits in enumerate(rt_nested_splits):
        row_lengths(splits, len(_Packed(rt_nested_splits[level + 1 :], rt_dense_values)))
    if not batched_input:
        parts = [whole]
    elif rt_nested_splits:
        parts = list(itertools.starmap(inner.rows, itertools.pairwise(rt_nested_splits[0])))
    elif rt_dense_values.ndim:
        parts = [_Packed([], rt_dense_values[at, ...]) for at in range(len(whole))]
    else:
        raise ValueError("A scalar has no rows to pack")
    return np.fromiter(parts, object, len(parts)).reshape((-1,) * batched_input)


def _unpacked_shape(encoded: Operand, *, output_ragged_rank: int, **_: Any) -> list[Any]:
    return [(None,)] * output_ragged_rank + [None]


@op(
    "RaggedTensorFromVariant(encoded_ragged: variant)"
    " -> output_nested_splits: output_ragged_rank*Tsplits, output_dense_values: Tvalues",
    shape=_unpacked_shape,
    host=True,
    Tsplits=INDEX[::-1],
)
def from_variant(
    encoded_ragged: Array, *, input_ragged_rank: int, output_ragged_rank: int, Tvalues: DType,
    Tsplits: DType = dtypes.int64,
) -> list[Array]:  # fmt: skip
    """The variant tensor's own axes become the outermost ones."""
    shape, parts = np.shape(encoded_ragged), list(np.ravel(encoded_ragged))
    rank = max(output_ragged_rank - len(shape), 0) if input_ragged_rank < 0 else input_ragged_rank
    for part in parts:
        if not isinstance(part, _Packed) or len(part.splits) != rank or part.values.dtype != Tvalues.numpy:
            raise ValueError(f"Each element must be a packed {Tvalues.name} tensor of ragged rank {rank}")
    if not shape:
        return [*(splits.astype(Tsplits.numpy) for splits in parts[0].splits), parts[0].values]
    empty = np.empty(0, Tvalues.numpy)
    if output_ragged_rank == 0 and rank == 0 and len(shape) == 1:
        return [np.stack([part.values for part in parts]) if parts else empty]
    if output_ragged_rank != rank + len(shape):
        raise ValueError(f"`output_ragged_rank` must be {rank + len(shape)}, but is {output_ragged_rank}")
    lengths: list[Any] = [[size] * int(np.prod(shape[:axis])) for axis, size in enumerate(shape) if axis]
    lengths.append(list(map(len, parts)))
    lengths += [[n for part in parts for n in np.diff(part.splits[level])] for level in range(rank)]
    filled = [part.values for part in parts if len(part.values)] or [part.values for part in parts] or [empty]
    return [*(splits_of(each, Tsplits.numpy) for each in lengths), np.concatenate(filled)]
