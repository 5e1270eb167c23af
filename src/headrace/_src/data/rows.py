"""Stacks flat elements into a batch, and takes a batch apart again: dense, sparse, ragged or extension types."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.core.type_spec import TensorSpec
from headrace._src.data import structure
from headrace._src.data.structure import Element


def stack_arrays(arrays: Sequence[np.ndarray]) -> np.ndarray:
    first = arrays[0]
    if first.dtype.kind != "O":
        try:
            return np.array(arrays, first.dtype)
        except ValueError:
            pass
    for index, array in enumerate(arrays):
        if array.shape != first.shape:
            raise ValueError(
                f"Cannot batch tensors with different shapes. First element had shape {list(first.shape)} and "
                f"element {index} had shape {list(array.shape)}. Consider padded_batch or ragged_batch."
            )
    if first.ndim:
        return np.stack(arrays)
    return np.fromiter([array.item() for array in arrays], object, len(arrays))


def _stack_dense(elements: Sequence[Element]) -> Element:
    return [stack_arrays(column) for column in zip(*elements)]


def _stack_sparse(elements: Sequence[Element]) -> Element:
    indices, values, shapes = zip(*elements)
    if len({len(shape) for shape in shapes}) > 1:
        raise ValueError("Cannot batch sparse tensors of different ranks.")
    rows = np.repeat(np.arange(len(elements)), [len(part) for part in values])
    shape = np.array([len(elements), *np.max(shapes, 0)], np.int64)
    return np.column_stack([rows, np.concatenate(indices)]), np.concatenate(values), shape


def _stack_ragged(dtype: Any, elements: Sequence[Element]) -> Element:
    values, *levels = zip(*elements)
    outer = [len(splits) - 1 for splits in levels[0]] if levels else [len(part) for part in values]
    lengths: list[Any] = [outer, *(np.concatenate([np.diff(splits) for splits in level]) for level in levels)]
    return [np.concatenate(values), *(np.concatenate([[0], np.cumsum(each)]).astype(dtype) for each in lengths)]


def stacker(spec: Any) -> Callable[[Sequence[Element]], Element]:
    """Returns a function that stacks elements of `spec`. It raises ValueError if they do not fit together."""
    if structure.is_sparse(spec):
        return _stack_sparse
    if structure.is_ragged(spec):
        return functools.partial(_stack_ragged, spec.row_splits_dtype.numpy)
    spans = structure.spans(spec)
    if all(isinstance(leaf, TensorSpec) for leaf, _ in spans):
        return _stack_dense
    if spans[0][0] is spec:
        return stacker(spec._component_specs)
    parts = [(stacker(leaf), span) for leaf, span in spans]
    return lambda elements: [x for stack, span in parts for x in stack([element[span] for element in elements])]


def _sparse_row(starts: np.ndarray, indices: np.ndarray, values: np.ndarray, shape: np.ndarray, row: int) -> Element:
    span = slice(*np.searchsorted(starts, [row, row + 1]))
    return indices[span, 1:], values[span], shape[1:]


def _ragged_row(values: np.ndarray, levels: Sequence[np.ndarray], row: int) -> Element:
    start, stop = levels[0][row : row + 2]
    inner = []
    for splits in levels[1:]:
        part = splits[start : stop + 1]
        start, stop = part[0], part[-1]
        inner.append(part - start)
    return [values[start:stop], *inner]


def split(spec: Any, batch: Element) -> tuple[int | None, Callable[[int], Element]]:
    """Returns the number of rows in a batch of `spec`, or None if it holds no tensor, and a getter for them."""
    if structure.is_sparse(spec):
        indices, values, shape = batch
        order = np.argsort(indices[:, 0], kind="stable")
        return int(shape[0]), functools.partial(_sparse_row, indices[order, 0], indices[order], values[order], shape)
    if structure.is_ragged(spec) and len(batch) > 1:
        return len(batch[1]) - 1, functools.partial(_ragged_row, batch[0], batch[1:])
    spans = structure.spans(spec)
    if structure.is_ragged(spec) or all(isinstance(leaf, TensorSpec) for leaf, _ in spans):
        if not all(array.ndim for array in batch):
            raise ValueError("A scalar has no rows to take apart.")
        count = _common([len(array) for array in batch])
        if len(batch) == 1:
            only = batch[0]
            return count, lambda row: (only[row, ...],)
        return count, lambda row: [array[row, ...] for array in batch]
    if spans[0][0] is spec:
        return split(spec._component_specs, batch)
    counts, getters = zip(*[split(leaf, batch[span]) for leaf, span in spans])
    return _common(counts), lambda row: [array for get in getters for array in get(row)]


def _common(counts: Sequence[int | None]) -> int | None:
    found = {count for count in counts if count is not None}
    if len(found) > 1:
        raise ValueError(f"All components must have the same size in the first dimension, but got {sorted(found)}.")
    return next(iter(found), None)


def size_in_bytes(element: Element) -> int:
    """Roughly the memory that an element holds."""
    total = 0
    for array in element:
        if type(array) is np.ndarray:
            total += sum(map(len, array.flat)) if array.dtype.kind == "O" else array.nbytes
    return total
