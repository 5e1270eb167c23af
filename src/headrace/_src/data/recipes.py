"""The methods of Dataset that are compositions of others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.static import static_value
from headrace._src.core.type_spec import TensorSpec
from headrace._src.data import arguments, structure
from headrace._src.data.dataset import Dataset, make
from headrace._src.data.stages import batching, sources
from headrace._src.tracing import autograph


def spread(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return autograph.convert(function)(*arguments)


def whole(spec: Any, arguments: tuple[Any, ...]) -> Any:
    """The element that a stage spread over a function's arguments."""
    return arguments if type(spec) is tuple else arguments[0]


def from_list(elements: list[Any], name: str | None = None) -> Dataset:
    """A dataset of the given elements, which must have one structure but may differ in shape."""
    if not isinstance(elements, list) or not elements:
        raise ValueError("Invalid `elements`: it must be a list that is not empty.")
    flats, specs = zip(*map(structure.flatten, elements))
    spec = specs[0]
    for other in specs[1:]:
        spec = spec if other == spec else structure.common_spec(spec, other)
    return make(sources.Listed, "from_list", name, spec, [tensor for flat in flats for tensor in flat])


def list_files(pattern: Any, shuffle: bool, seed: Any, name: str | None) -> Dataset:
    pattern = convert_to_tensor(arguments.paths(pattern), dtypes.string)
    files = raw.MatchingFiles(pattern)
    count = raw.Size(files, out_type=dtypes.int64)
    raw.Assert(count > 0, [convert_to_tensor("No files matched pattern:"), pattern], summarize=16)
    dataset = Dataset.from_tensor_slices(files, name)
    return dataset.shuffle(raw.Maximum(count, 1), seed, name=name) if shuffle else dataset


def _fraction(word: Any) -> Any:
    """Maps an element of `Dataset.random` to a float64 strictly between 0 and 1."""
    return (raw.Cast(word, dtypes.float64) + 0.5) * 2.0**-32


def _count(mask: Any) -> Any:
    return raw.Sum(raw.Cast(mask, dtypes.int64), 0)


def sample(datasets: list[Any], weights: Any, draws: Dataset, stop_on_empty: bool) -> Dataset:
    if not datasets:
        raise ValueError("Invalid `datasets`: it must not be empty.")

    def choose(weights: Any, word: Any) -> Any:
        totals = raw.Cumsum(raw.Cast(weights, dtypes.float64), 0)
        return _count(totals < _fraction(word) * totals[-1])

    if isinstance(weights, Dataset):
        return Dataset.choose_from_datasets(datasets, Dataset.zip(weights, draws).map(choose), stop_on_empty)
    weights = convert_to_tensor([1.0] * len(datasets) if weights is None else weights)
    if not weights.shape.is_compatible_with([len(datasets)]):
        raise ValueError(f"`weights` must have one entry for each of {len(datasets)} datasets: {weights.shape}.")
    if not weights.dtype.is_floating:
        raise TypeError(f"`weights` must be of a floating type, but is of type {weights.dtype.name}.")
    if (known := static_value(weights)) is not None:
        if not (known > 0).any():
            return Dataset.choose_from_datasets(datasets[:1], draws.map(lambda word: word * 0), stop_on_empty)
        # A dataset that is never chosen never ends, and would keep the others waiting.
        datasets, weights = [x for x, weight in zip(datasets, known) if weight > 0], known[known > 0]
    return Dataset.choose_from_datasets(datasets, draws.map(lambda word: choose(weights, word)), stop_on_empty)


def resample(dataset: Dataset, class_func: Any, target: Any, initial: Any, seed: Any, name: str | None) -> Dataset:
    """Without `initial`, the classes' frequencies are estimated from the elements seen so far."""
    target, spec = raw.Cast(convert_to_tensor(target), dtypes.float64), dataset.element_spec
    labelled = dataset.map(lambda *parts: (spread(class_func, parts), whole(spec, parts)), name=name)

    def judge(counts: Any, pair: Any) -> Any:
        (label, element), word = pair
        if initial is None:
            classes = raw.Range(0, raw.Size(counts), 1)
            counts += raw.Cast(raw.Equal(classes, raw.Cast(label, dtypes.int32)), dtypes.float64)
        ratios = raw.DivNoNan(target, counts)
        return counts, (_fraction(word) * raw.Max(ratios, 0) < raw.GatherV2(ratios, label, 0), (label, element))

    counts = raw.ZerosLike(target) + 10 if initial is None else raw.Cast(convert_to_tensor(initial), dtypes.float64)
    judged = Dataset.zip(labelled, Dataset.random(seed)).scan(counts, judge)
    return judged.filter(lambda keep, _: keep).map(lambda _, pair: pair)


def bucket(
    dataset: Dataset, length_func: Any, boundaries: list[int], batch_sizes: list[int], padded_shapes: Any,
    padding_values: Any, pad_to_boundary: bool, no_padding: bool, drop_remainder: Any, name: str | None,
) -> Dataset:  # fmt: skip
    if len(batch_sizes) != len(boundaries) + 1:
        raise ValueError(
            f"`bucket_batch_sizes` must have one more entry than `bucket_boundaries`, but they have "
            f"{len(batch_sizes)} and {len(boundaries)}."
        )
    limits, sizes, spec = np.array(boundaries, np.int64), np.array(batch_sizes, np.int64), dataset.element_spec

    def key(*parts: Any) -> Any:
        return _count(raw.Cast(convert_to_tensor(spread(length_func, parts)), dtypes.int64) >= limits)

    def size(key: Any) -> Any:
        return raw.GatherV2(sizes, key, 0)

    def join(key: Any, window: Dataset) -> Dataset:
        if no_padding:
            return window.batch(size(key), drop_remainder)
        shapes = padded_shapes
        if pad_to_boundary:
            message = "With pad_to_bucket_boundary, elements must be shorter than max(bucket_boundaries)."
            raw.Assert(key < len(limits), [convert_to_tensor(message)])
            longest = raw.GatherV2(limits, key, 0) - 1

            def fill(_: Any, shape: Any) -> Any:
                return [longest if size is None else size for size in arguments.shape_vector(shape)[1]]

            given = structure.transform(lambda leaf: leaf.shape, spec) if shapes is None else shapes
            shapes = structure.transform(fill, spec, given)
        return window.padded_batch(size(key), shapes, padding_values, drop_remainder)

    return dataset.group_by_window(key, join, window_size_func=size, name=name)


def as_ragged(dataset: Dataset, splits_dtype: Any) -> tuple[Dataset, Any]:
    """Returns the dataset with its parts of varying shape made ragged, and the spec to batch it by."""
    from headrace._src.api.ragged.tensor import RaggedTensor, RaggedTensorSpec

    def ragged_spec(leaf: Any) -> Any:
        if not isinstance(leaf, TensorSpec) or leaf.shape.rank is None or leaf.shape.is_fully_defined():
            return leaf
        last = max(axis for axis, size in enumerate(leaf.shape) if size is None)
        return RaggedTensorSpec(leaf.shape, leaf.dtype, last, splits_dtype)

    def needs_splits(old: Any, new: Any) -> bool:
        return old is not new and new.ragged_rank > 0

    def convert(old: Any, new: Any, value: Any) -> Any:
        if not needs_splits(old, new):
            return value
        return RaggedTensor.from_tensor(value, ragged_rank=new.ragged_rank, row_splits_dtype=splits_dtype)

    before = dataset.element_spec
    after = structure.transform(ragged_spec, before)
    if any(map(needs_splits, structure.leaves(before), structure.leaves(after))):
        dataset = dataset.map(lambda *parts: structure.transform(convert, before, after, whole(before, parts)))
    return dataset, after


def sparse_batch(dataset: Dataset, batch_size: Any, row_shape: Any, name: str | None) -> Dataset:
    from headrace._src.api.sparse.tensor import SparseTensorSpec

    if not isinstance(dataset.element_spec, TensorSpec):
        raise TypeError(f"`sparse_batch` needs elements that are one tensor, but got {dataset.element_spec}.")
    vector, static = arguments.shape_vector(row_shape)
    spec = SparseTensorSpec([None] + static, dataset.element_spec.dtype)
    return make(batching.SparseBatch, "sparse_batch", name, spec, dataset, batch_size, vector)
