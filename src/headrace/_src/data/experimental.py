"""`tf.data.experimental`. Most of its functions return a transformation for `Dataset.apply`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace._src.api.parsing import parse_example
from headrace._src.base import dtypes, errors, nest
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import op, raw
from headrace._src.core.state import state
from headrace._src.core.type_spec import TensorSpec
from headrace._src.data import arguments, structure
from headrace._src.data.dataset import Dataset, check_dataset, make, scalar_function
from headrace._src.data.functions import Traced, trace_with_state
from headrace._src.data.iterator import Cursor
from headrace._src.data.plan import AUTOTUNE, Mode, Plan
from headrace._src.data.stages import mapping, ordering
from headrace._src.ops.optionals import scalar
from headrace._src.storage import tfrecord

Transformation = Callable[[Dataset], Dataset]


def enable_debug_mode() -> None:
    """Makes datasets that are built from now on sequential, and runs their functions as plain Python."""
    if state.graph is not None:
        raise ValueError("`enable_debug_mode` is only supported in eager mode.")
    Mode.debug = True


def Counter(start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64) -> Dataset:
    """See `Dataset.counter`."""
    return Dataset.counter(start, step, dtype)


class RandomDataset(Dataset):
    """See `Dataset.random`."""

    def __init__(self, seed: Any = None, rerandomize_each_iteration: Any = None, name: str | None = None) -> None:
        vars(self).update(vars(Dataset.random(seed, rerandomize_each_iteration, name)))


def cardinality(dataset: Dataset) -> Any:
    """See `Dataset.cardinality`."""
    return dataset.cardinality()


def assert_cardinality(expected_cardinality: Any) -> Transformation:
    """Declares the number of elements. A pass that finds another raises FailedPreconditionError."""
    return lambda dataset: dataset._then(ordering.AssertCardinality, "assert_cardinality", None, expected_cardinality)


def at(dataset: Dataset, index: Any) -> Any:
    """Returns the element at `index`, by reading up to it."""
    if int(index) < 0 or not (found := iter(dataset.skip(int(index))).get_next_as_optional()).has_value():
        raise errors.OutOfRangeError.of(f"The dataset has no element at index {int(index)}.")
    return found.get_value()


def get_structure(dataset_or_iterator: Any) -> Any:
    """Returns the `element_spec` of a dataset or an iterator."""
    if not hasattr(dataset_or_iterator, "element_spec"):
        raise TypeError(f"Expected a dataset or an iterator, but got {type(dataset_or_iterator)}.")
    return dataset_or_iterator.element_spec


def get_single_element(dataset: Dataset) -> Any:
    """See `Dataset.get_single_element`."""
    return check_dataset(dataset).get_single_element()


def get_next_as_optional(iterator: Any) -> Any:
    """See `Iterator.get_next_as_optional`."""
    return iterator.get_next_as_optional()


def to_variant(dataset: Dataset) -> Any:
    """Returns the scalar variant tensor that stands for `dataset`."""
    return dataset._variant_tensor


def from_variant(variant: Any, structure: Any) -> Dataset:
    """The inverse of `to_variant`, given the element spec."""
    dataset = Dataset(variant)
    dataset._element_spec = structure
    return dataset


def choose_from_datasets(datasets: Any, choice_dataset: Dataset, stop_on_empty_dataset: bool = False) -> Dataset:
    """See `Dataset.choose_from_datasets`."""
    return Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


def sample_from_datasets(
    datasets: Any, weights: Any = None, seed: Any = None, stop_on_empty_dataset: bool = False
) -> Dataset:
    """See `Dataset.sample_from_datasets`."""
    return Dataset.sample_from_datasets(datasets, weights, seed, stop_on_empty_dataset)


def save(
    dataset: Dataset, path: Any, compression: Any = None, shard_func: Any = None, checkpoint_args: Any = None
) -> None:
    """See `Dataset.save`."""
    dataset.save(path, compression, shard_func, checkpoint_args)


def load(path: Any, element_spec: Any = None, compression: Any = None, reader_func: Any = None) -> Dataset:
    """See `Dataset.load`."""
    return Dataset.load(path, element_spec, compression, reader_func)


def snapshot(path: Any, compression: Any = "AUTO", reader_func: Any = None, shard_func: Any = None) -> Transformation:
    """See `Dataset.snapshot`."""
    return lambda dataset: dataset.snapshot(path, compression, reader_func, shard_func)


def bucket_by_sequence_length(
    element_length_func: Any, bucket_boundaries: Any, bucket_batch_sizes: Any, padded_shapes: Any = None,
    padding_values: Any = None, pad_to_bucket_boundary: bool = False, no_padding: bool = False,
    drop_remainder: bool = False,
) -> Transformation:  # fmt: skip
    """See `Dataset.bucket_by_sequence_length`."""
    return lambda dataset: dataset.bucket_by_sequence_length(
        element_length_func, bucket_boundaries, bucket_batch_sizes, padded_shapes, padding_values,
        pad_to_bucket_boundary, no_padding, drop_remainder,
    )  # fmt: skip


def dense_to_ragged_batch(
    batch_size: Any, drop_remainder: Any = False, row_splits_dtype: Any = dtypes.int64
) -> Transformation:
    """See `Dataset.ragged_batch`."""
    return lambda dataset: dataset.ragged_batch(batch_size, drop_remainder, row_splits_dtype)


def dense_to_sparse_batch(batch_size: Any, row_shape: Any) -> Transformation:
    """See `Dataset.sparse_batch`."""
    return lambda dataset: dataset.sparse_batch(batch_size, row_shape)


def enumerate_dataset(start: Any = 0) -> Transformation:
    """See `Dataset.enumerate`."""
    return lambda dataset: dataset.enumerate(start)


def group_by_window(
    key_func: Any, reduce_func: Any, window_size: Any = None, window_size_func: Any = None
) -> Transformation:
    """See `Dataset.group_by_window`."""
    return lambda dataset: dataset.group_by_window(key_func, reduce_func, window_size, window_size_func)


def ignore_errors(log_warning: bool = False) -> Transformation:
    """See `Dataset.ignore_errors`."""
    return lambda dataset: dataset.ignore_errors(log_warning)


def rejection_resample(class_func: Any, target_dist: Any, initial_dist: Any = None, seed: Any = None) -> Transformation:
    """See `Dataset.rejection_resample`."""
    return lambda dataset: dataset.rejection_resample(class_func, target_dist, initial_dist, seed)


def scan(initial_state: Any, scan_func: Any) -> Transformation:
    """See `Dataset.scan`."""
    return lambda dataset: dataset.scan(initial_state, scan_func)


def take_while(predicate: Any) -> Transformation:
    """See `Dataset.take_while`."""
    return lambda dataset: dataset.take_while(predicate)


def unbatch() -> Transformation:
    """See `Dataset.unbatch`."""
    return lambda dataset: dataset.unbatch()


def unique() -> Transformation:
    """See `Dataset.unique`."""
    return lambda dataset: dataset.unique()


def shuffle_and_repeat(buffer_size: Any, count: Any = None, seed: Any = None) -> Transformation:
    """Shuffles, then repeats."""
    return lambda dataset: dataset.shuffle(buffer_size, seed).repeat(count)


def map_and_batch(
    map_func: Any, batch_size: Any, num_parallel_batches: Any = None, drop_remainder: Any = False,
    num_parallel_calls: Any = None,
) -> Transformation:  # fmt: skip
    """Maps in parallel, then batches."""
    if num_parallel_batches is not None and num_parallel_calls is not None:
        raise ValueError("Give only one of `num_parallel_batches` and `num_parallel_calls`.")
    return lambda dataset: dataset.map(map_func, num_parallel_calls or AUTOTUNE).batch(batch_size, drop_remainder)


def parallel_interleave(
    map_func: Any, cycle_length: Any, block_length: Any = 1, sloppy: bool = False, buffer_output_elements: Any = None,
    prefetch_input_elements: Any = None,
) -> Transformation:  # fmt: skip
    """See `Dataset.interleave`."""
    return lambda dataset: dataset.interleave(map_func, cycle_length, block_length, cycle_length)


def parse_example_dataset(features: Any, num_parallel_calls: Any = 1, deterministic: Any = None) -> Transformation:
    """Parses each element, a vector of serialized Examples."""
    return lambda dataset: dataset.map(lambda x: parse_example(x, features), num_parallel_calls, deterministic)


def prefetch_to_device(device: Any, buffer_size: Any = None) -> Transformation:
    """Prefetches. Elements stay in the host's memory."""
    return lambda dataset: dataset.prefetch(buffer_size)


def copy_to_device(target_device: Any, source_device: Any = "/cpu:0") -> Transformation:
    """Leaves the dataset as it is: elements stay in the host's memory."""
    return check_dataset


def pad_to_cardinality(cardinality: Any, mask_key: str = "valid") -> Transformation:
    """Adds elements of zeros up to `cardinality`. Each element is a dict, and gains a bool that is False in those."""

    def blank(spec: Any) -> Any:
        if not isinstance(spec, TensorSpec) or not spec.shape.is_fully_defined():
            raise ValueError(f"`pad_to_cardinality` needs tensors whose shapes are fully defined, but got {spec}.")
        return np.full(spec.shape, b"" if spec.dtype is dtypes.string else 0, spec.dtype.numpy)

    def pad(dataset: Dataset) -> Dataset:
        count = int(dataset.cardinality())
        if not nest.is_mapping(dataset.element_spec) or not 0 <= count <= cardinality:
            raise ValueError(f"`pad_to_cardinality` needs a dataset known to have at most {cardinality} dicts.")
        filler = Dataset.from_tensors({**structure.transform(blank, dataset.element_spec), mask_key: False})
        return dataset.map(lambda x: {**x, mask_key: True}).concatenate(filler.repeat(cardinality - count))

    return pad


class Reducer(NamedTuple):
    """How `group_by_reducer` starts a key's state, adds an element to it, and turns it into a result."""

    init_func: Any
    reduce_func: Any
    finalize_func: Any


def group_by_reducer(key_func: Any, reducer: Reducer) -> Transformation:
    """Reduces the elements that share each int64 key to one, in the order of the keys."""

    def group(dataset: Dataset) -> Dataset:
        key = scalar_function(key_func, dataset.element_spec, dtypes.int64, "key_func")
        init = Traced(reducer.init_func, TensorSpec((), dtypes.int64))
        reduce, spec = trace_with_state(reducer.reduce_func, init.output_spec, dataset.element_spec, paired=False)
        finalize = Traced(reducer.finalize_func, spec)
        captures = [f.external_captures for f in (key, init, reduce, finalize)]
        return make(mapping.GroupByReducer, "group_by_reducer", None, finalize.output_spec, dataset, *captures,
                    key_func=key, init_func=init, reduce_func=reduce, finalize_func=finalize)  # fmt: skip

    return group


@op("DatasetToTFRecord(input_dataset: variant, filename: string, compression_type: string)", shape=scalar, host=True,
    stateful=True)  # fmt: skip
def dataset_to_tfrecord(input_dataset: Plan, filename: np.ndarray, compression_type: np.ndarray) -> None:
    with tfrecord.TFRecordWriter(os.fsdecode(filename.item()), compression_type.item()) as writer:
        for element in iter(Cursor(input_dataset).read, None):
            writer.write(element[0].item())


class TFRecordWriter:
    """Writes a whole dataset of scalar strings to a TFRecord file."""

    def __init__(self, filename: Any, compression_type: Any = None) -> None:
        self._filename = convert_to_tensor(arguments.paths(filename), dtypes.string)
        self._compression_type = "" if compression_type is None else compression_type

    def write(self, dataset: Dataset) -> Any:
        if not structure.is_scalar(check_dataset(dataset).element_spec, dtypes.string):
            raise TypeError(f"The dataset must hold scalar strings, but holds {dataset.element_spec}.")
        return raw.DatasetToTFRecord(dataset._variant_tensor, self._filename, self._compression_type)
