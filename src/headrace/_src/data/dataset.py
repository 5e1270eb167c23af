"""`tf.data.Dataset`. Each method checks its arguments and applies one of the ops in stages/."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from headrace._src.base import dtypes, files
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import Composite, convert_to_tensor
from headrace._src.core.dispatch import apply
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.static import static_value
from headrace._src.core.type_spec import TensorSpec
from headrace._src.data import arguments, structure
from headrace._src.data.functions import Traced, trace_with_state
from headrace._src.data.iterator import Iterator, NumpyIterator
from headrace._src.data.optional import HandleSpec
from headrace._src.data.options import Options
from headrace._src.data.plan import AUTOTUNE, INFINITE, UNKNOWN, Origin, Stage
from headrace._src.data.stages import batching, mapping, ordering, prefetch, sources
from headrace._src.ops.random.streams import get_seed

Function = Callable[..., Any]
_DEFAULT_GRAPH_SEED = 87654321


def make(
    kind: type[Stage], label: str, name: str | None, spec: Any, *given: Any, private: dict[str, Any] | None = None,
    options: Options | None = None, into: Any = None, **attrs: Any,
) -> Any:  # fmt: skip
    """Applies a stage's op to the `given` inputs, and returns a dataset of `spec`: a new one, or `into`."""
    if name is not None and not name.isidentifier():
        raise ValueError(f"Invalid `name`: {name!r} is not an identifier.")
    definition, inputs, merged = kind.definition, [], None
    for arg, value in zip(definition.inputs, given, strict=True):
        for each in [value] if arg.count is None else value:
            if arg.fixed is not dtypes.variant:
                inputs.append(convert_to_tensor(each, arg.fixed))
                continue
            inputs.append(check_dataset(each)._variant_tensor)
            merged = _merge(merged, each._options)
    merged = _merge(merged, options and Options()._merged(options, True))
    attrs.update(structure.type_attrs(spec))
    attrs = {attr.name: attrs.get(attr.name, attr.default) for attr in definition.attrs}
    attrs["_state"] = Origin(f"`{label}`" + (f" named {name!r}" if name else ""), spec, merged, private)
    counts = tuple(None if arg.count is None else len(value) for arg, value in zip(definition.inputs, given))
    dataset = into if into is not None else Dataset.__new__(Dataset)
    (dataset._variant_tensor,) = apply(definition, inputs, counts, attrs).outputs
    dataset._element_spec, dataset._options, dataset._op_name = spec, merged, definition.name
    return dataset


def _merge(first: Any, second: Any) -> Any:
    return first._merged(second, True) if first and second else first or second


def check_dataset(value: Any) -> Any:
    if not isinstance(value, Dataset):
        raise TypeError(f"Expected a `tf.data.Dataset`, but got {type(value)}.")
    return value


def _seeds(seed: Any) -> tuple[Any, Any]:
    """The ops take two zeros to mean that no seed was given."""
    known: Any = None if seed is None else static_value(convert_to_tensor(seed))
    if seed is not None and known is None:
        return _DEFAULT_GRAPH_SEED, raw.Cast(seed, dtypes.int64)
    first, second = get_seed(None if seed is None else known.item())
    return first or 0, second or 0


def _static_size(size: Any, drop_remainder: Any) -> int | None:
    known, drops = static_value(convert_to_tensor(size)), static_value(convert_to_tensor(drop_remainder))
    return int(known) if known is not None and known.shape == () and known > 0 and drops else None


def _order(deterministic: bool | None) -> str:
    return "default" if deterministic is None else "true" if deterministic else "false"


def _dataset_function(function: Function, spec: Any, name: str) -> tuple[Traced, Any]:
    graph = Traced(function, spec)
    if not isinstance(graph.output_spec, DatasetSpec):
        raise TypeError(f"`{name}` must return a `Dataset`, but gave a value of {graph.output_spec}.")
    return graph, graph.output_spec.element_spec


def scalar_function(function: Function, spec: Any, dtype: Any, name: str) -> Traced:
    graph = Traced(function, spec, TensorSpec((), dtype))
    if not structure.is_scalar(graph.output_spec, dtype):
        raise ValueError(f"`{name}` must return a scalar {dtype.name} tensor, but gave {graph.output_spec}.")
    return graph


def _recipes() -> Any:
    from headrace._src.data import recipes

    return recipes


def _storage() -> Any:
    from headrace._src.data import storage

    return storage


class DatasetV2(Composite):
    """A sequence of elements, each a tensor or a tuple or dict of them, that is computed as it is read."""

    __module__ = "tensorflow.python.data.ops.dataset_ops"  # Keras knows a dataset by its class's name and module.
    _element_spec: Any
    _options: Options | None = None
    _op_name = "VariantDataset"

    def __init__(self, variant_tensor: Any) -> None:
        self._variant_tensor = variant_tensor

    @property
    def element_spec(self) -> Any:
        """The structure of an element, with a TypeSpec for each of its parts."""
        return self._element_spec

    @property
    def _type_spec(self) -> DatasetSpec:
        return DatasetSpec(self.element_spec)

    def __iter__(self) -> Iterator:
        return Iterator._over(self)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if state.graph is not None:
            raise TypeError("`len` of a dataset needs eager execution. Use `dataset.cardinality()` instead.")
        count = int(self.cardinality())
        if count in (INFINITE, UNKNOWN):
            raise TypeError("The dataset is infinite." if count == INFINITE else "The dataset length is unknown.")
        return count

    def __repr__(self) -> str:
        kind = "_" * (self._op_name != "CacheDataset") + self._op_name.partition("Dataset")[0] + "Dataset"
        return f"<{kind if type(self) is Dataset else type(self).__name__} element_spec={self.element_spec}>"

    def _then(self, kind: type[Stage], label: str, name: str | None, *inputs: Any, **attrs: Any) -> Dataset:
        """Adds a stage that leaves the elements' spec as it is."""
        return make(kind, label, name, self.element_spec, self, *inputs, **attrs)

    # Sources

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset:
        """A dataset whose one element is `tensors`."""
        flat, spec = structure.flatten(tensors)
        return make(sources.Single, "from_tensors", name, spec, flat)

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """A dataset of the rows of `tensors`, which must all have the same first dimension."""
        if isinstance(tensors, list) and tensors and all(isinstance(each, Dataset) for each in tensors):
            return _recipes().from_list(tensors, name)
        flat, whole = structure.flatten(tensors)
        if not flat:
            raise ValueError("Invalid `tensors`: an element must have at least one component.")
        spec = structure.unbatched(whole)
        shapes = [leaf.shape for leaf in structure.leaves(whole) if getattr(leaf, "shape", None)]
        sizes = list(dict.fromkeys(shape[0] for shape in shapes if shape[0] is not None))
        if len(sizes) > 1:
            raise ValueError(f"Dimensions {sizes[0]} and {sizes[1]} are not compatible: each component needs one row "
                             "for each element.")  # fmt: skip
        return make(sources.Slices, "from_tensor_slices", name, spec, flat, private={"input_spec": whole})

    @staticmethod
    def from_generator(
        generator: Function, output_types: Any = None, output_shapes: Any = None, args: Any = None,
        output_signature: Any = None, name: str | None = None,
    ) -> Dataset:  # fmt: skip
        """A dataset of what `generator(*args)` yields. It is called anew for each pass."""
        if not callable(generator):
            raise TypeError("`generator` must be a Python callable.")
        spec = arguments.generator_spec(output_types, output_shapes, output_signature)
        private = {"generator": generator, "coerce": all(isinstance(x, TensorSpec) for x in structure.leaves(spec))}
        given = [] if args is None else list(args)
        return make(sources.Generator, "from_generator", name, spec, given, private=private)

    @staticmethod
    def range(*args: Any, **kwargs: Any) -> Dataset:
        """A dataset of the numbers in Python's `range(*args)`, as `output_type`, which defaults to int64."""
        if not 1 <= len(args) <= 3:
            raise ValueError(f"Invalid `args`: `range` takes one to three of them, but got {len(args)}.")
        name, spec = kwargs.pop("name", None), TensorSpec((), kwargs.pop("output_type", dtypes.int64))
        if kwargs:
            raise TypeError(f"`range` got unexpected keyword arguments: {', '.join(kwargs)}.")
        bounds = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        return make(sources.Range, "range", name, spec, *bounds)

    @staticmethod
    def counter(start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64, name: str | None = None) -> Dataset:
        """A dataset that counts from `start` without end."""
        first, stride = convert_to_tensor(start, dtype), convert_to_tensor(step, dtype)
        return Dataset.from_tensors(0).repeat().scan(first, lambda total, _: (total + stride, total), name)

    @staticmethod
    def random(seed: Any = None, rerandomize_each_iteration: bool | None = None, name: str | None = None) -> Dataset:
        """An endless dataset of random int64 values below 2**32."""
        private = {"varying": bool(rerandomize_each_iteration)}
        return make(sources.Random, "random", name, TensorSpec((), dtypes.int64), *_seeds(seed), private=private)

    @staticmethod
    def list_files(file_pattern: Any, shuffle: bool | None = None, seed: Any = None, name: str | None = None) -> Any:
        """A dataset of the files that match one or more glob patterns, shuffled unless `shuffle` is False."""
        return _recipes().list_files(file_pattern, shuffle is None or shuffle, seed, name)

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> Dataset:
        """Joins datasets element by element, until the shortest ends. Elements have the structure given."""
        if bool(args) == (datasets is not None):
            raise TypeError("`zip` takes its datasets either as positional arguments or as `datasets`.")
        given = datasets if not args else args[0] if len(args) == 1 else args
        if any(isinstance(leaf, list) for leaf in structure.leaves(given)):
            raise TypeError("Invalid input to `zip`: Python lists are not supported. Use a tuple instead.")
        spec = structure.transform(lambda leaf: check_dataset(leaf).element_spec, given)
        return make(ordering.Zip, "zip", name, spec, structure.leaves(given))

    @staticmethod
    def choose_from_datasets(datasets: Sequence[Any], choice_dataset: Any, stop_on_empty_dataset: bool = True) -> Any:
        """Takes each element from the dataset whose index comes next in `choice_dataset`."""
        if not datasets:
            raise ValueError("Invalid `datasets`: it must not be empty.")
        if not structure.is_scalar(check_dataset(choice_dataset).element_spec, dtypes.int64):
            raise TypeError(f"`choice_dataset` must hold int64 scalars, but holds {choice_dataset.element_spec}.")
        spec = check_dataset(datasets[0]).element_spec
        for other in datasets[1:]:
            spec = structure.common_spec(spec, check_dataset(other).element_spec)
        return make(ordering.Directed, "choose_from_datasets", None, spec, choice_dataset, datasets,
                    stop_on_empty_dataset=bool(stop_on_empty_dataset))  # fmt: skip

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Any], weights: Any = None, seed: Any = None, stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
    ) -> Dataset:  # fmt: skip
        """Takes each element from a dataset picked at random. `weights` may itself be a dataset."""
        draws = Dataset.random(seed, rerandomize_each_iteration)
        return _recipes().sample(list(datasets), weights, draws, stop_on_empty_dataset)

    # Functions of elements

    def map(
        self, map_func: Function, num_parallel_calls: Any = None, deterministic: bool | None = None,
        synchronous: bool | None = None, use_unbounded_threadpool: bool = False, name: str | None = None,
    ) -> Dataset:  # fmt: skip
        """Applies `map_func` to each element, on several threads if `num_parallel_calls` is given."""
        if synchronous and num_parallel_calls is not None:
            raise ValueError("`synchronous` cannot be combined with `num_parallel_calls`.")
        f = Traced(map_func, self.element_spec)
        given = "map", name, f.output_spec, self, f.external_captures
        if num_parallel_calls is None:
            return make(mapping.Map, *given, f=f, preserve_cardinality=True, force_synchronous=bool(synchronous))
        return make(mapping.ParallelMap, *given, num_parallel_calls, f=f, deterministic=_order(deterministic),
                    preserve_cardinality=True, use_unbounded_threadpool=use_unbounded_threadpool)  # fmt: skip

    def filter(self, predicate: Function, name: str | None = None) -> Dataset:
        """Keeps the elements for which `predicate` is true."""
        f = scalar_function(predicate, self.element_spec, dtypes.bool, "predicate")
        return self._then(mapping.Filter, "filter", name, f.external_captures, predicate=f)

    def take_while(self, predicate: Function, name: str | None = None) -> Dataset:
        """Ends before the first element for which `predicate` is false."""
        f = scalar_function(predicate, self.element_spec, dtypes.bool, "predicate")
        return self._then(mapping.TakeWhile, "take_while", name, f.external_captures, predicate=f)

    def flat_map(self, map_func: Function, name: str | None = None) -> Dataset:
        """Turns each element into a dataset, and yields their elements one dataset after another."""
        f, spec = _dataset_function(map_func, self.element_spec, "map_func")
        return make(mapping.FlatMap, "flat_map", name, spec, self, f.external_captures, f=f)

    def interleave(
        self, map_func: Function, cycle_length: Any = None, block_length: Any = None, num_parallel_calls: Any = None,
        deterministic: bool | None = None, name: str | None = None,
    ) -> Dataset:  # fmt: skip
        """Like `flat_map`, but takes `block_length` elements in turn from `cycle_length` open datasets."""
        f, spec = _dataset_function(map_func, self.element_spec, "map_func")
        lengths = AUTOTUNE if cycle_length is None else cycle_length, 1 if block_length is None else block_length
        given = "interleave", name, spec, self, f.external_captures, *lengths
        if num_parallel_calls is None:
            return make(mapping.Interleave, *given, f=f)
        return make(mapping.ParallelInterleave, *given, AUTOTUNE, AUTOTUNE, num_parallel_calls, f=f,
                    deterministic=_order(deterministic))  # fmt: skip

    def scan(self, initial_state: Any, scan_func: Function, name: str | None = None) -> Dataset:
        """Like `map` with memory: `scan_func(state, element)` returns the next state and an output."""
        initial, state_spec = structure.flatten(initial_state)
        f, _ = trace_with_state(scan_func, state_spec, self.element_spec, paired=True)
        return make(mapping.Scan, "scan", name, f.output_spec[1], self, initial, f.external_captures, f=f,
                    preserve_cardinality=True)  # fmt: skip

    def group_by_window(
        self, key_func: Function, reduce_func: Function, window_size: Any = None,
        window_size_func: Function | None = None, name: str | None = None,
    ) -> Dataset:  # fmt: skip
        """Gathers elements with the same int64 key into windows, and yields from `reduce_func(key, window)`."""
        if (window_size is None) == (window_size_func is None):
            raise ValueError("Exactly one of `window_size` and `window_size_func` must be given.")
        key_spec = TensorSpec((), dtypes.int64)
        key = scalar_function(key_func, self.element_spec, dtypes.int64, "key_func")
        size = scalar_function(window_size_func or (lambda _: window_size), key_spec, dtypes.int64, "window_size_func")
        reduce, spec = _dataset_function(reduce_func, (key_spec, self._type_spec), "reduce_func")
        captures = [f.external_captures for f in (key, reduce, size)]
        return make(mapping.GroupByWindow, "group_by_window", name, spec, self, *captures, key_func=key,
                    reduce_func=reduce, window_size_func=size)  # fmt: skip

    def apply(self, transformation_func: Function) -> Dataset:
        """Returns `transformation_func(self)`, which must be a dataset."""
        result = transformation_func(self)
        if not isinstance(result, Dataset):
            raise TypeError(f"`transformation_func` must return a `tf.data.Dataset`, but gave {type(result)}.")
        return result

    # Choice and order

    def take(self, count: Any, name: str | None = None) -> Dataset:
        """The first `count` elements, or all of them for -1."""
        return self._then(ordering.Take, "take", name, count)

    def skip(self, count: Any, name: str | None = None) -> Dataset:
        """All but the first `count` elements, or none of them for -1."""
        return self._then(ordering.Skip, "skip", name, count)

    def repeat(self, count: Any = None, name: str | None = None) -> Dataset:
        """Goes through the dataset `count` times, or without end for None or -1."""
        return self._then(ordering.Repeat, "repeat", name, -1 if count is None else count)

    def shard(self, num_shards: Any, index: Any, name: str | None = None) -> Dataset:
        """Every `num_shards`-th element, starting at `index`."""
        return self._then(ordering.Shard, "shard", name, num_shards, index)

    def shuffle(
        self, buffer_size: Any, seed: Any = None, reshuffle_each_iteration: bool | None = True, name: str | None = None
    ) -> Dataset:
        """Picks each element at random from a buffer of the next `buffer_size`."""
        varying = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        return self._then(
            ordering.Shuffle, "shuffle", name, buffer_size, *_seeds(seed), reshuffle_each_iteration=varying
        )

    def concatenate(self, dataset: Any, name: str | None = None) -> Dataset:
        """The elements of this dataset, then those of `dataset`."""
        try:
            spec = structure.common_spec(self.element_spec, check_dataset(dataset).element_spec)
        except TypeError as error:
            raise TypeError(f"Incompatible dataset elements: {error}") from None
        return make(ordering.Concatenate, "concatenate", name, spec, self, dataset)

    def enumerate(self, start: Any = 0, name: str | None = None) -> Dataset:
        """Pairs each element with its int64 position."""
        return Dataset.zip(Dataset.range(start, sources.FOREVER), self, name=name)

    def unique(self, name: str | None = None) -> Dataset:
        """Drops the elements that were seen before."""
        spec = self.element_spec
        if not isinstance(spec, TensorSpec) or spec.dtype not in (dtypes.int32, dtypes.int64, dtypes.string):
            raise TypeError(f"`unique` needs elements that are one int32, int64 or string tensor, but got {spec}.")
        return self._then(ordering.Unique, "unique", name)

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> Dataset:
        """Drops the elements that fail."""
        return self._then(ordering.IgnoreErrors, "ignore_errors", name, log_warning=bool(log_warning))

    def rejection_resample(
        self, class_func: Function, target_dist: Any, initial_dist: Any = None, seed: Any = None,
        name: str | None = None,
    ) -> Dataset:  # fmt: skip
        """Drops elements at random so that their classes follow `target_dist`, and yields (class, element)."""
        return _recipes().resample(self, class_func, target_dist, initial_dist, seed, name)

    def window(
        self, size: Any, shift: Any = None, stride: Any = 1, drop_remainder: Any = False, name: str | None = None
    ) -> Dataset:
        """Sliding windows. Each part of an element becomes a dataset of up to `size` values."""
        spec = structure.transform(DatasetSpec, self.element_spec)
        shift = size if shift is None else shift
        return make(ordering.Window, "window", name, spec, self, size, shift, stride, drop_remainder)

    # Batches

    def batch(
        self, batch_size: Any, drop_remainder: Any = False, num_parallel_calls: Any = None,
        deterministic: bool | None = None, name: str | None = None,
    ) -> Dataset:  # fmt: skip
        """Stacks each run of `batch_size` elements along a new first axis."""
        return self._batched(self.element_spec, "batch", name, batch_size, drop_remainder)

    def _batched(self, input_spec: Any, label: str, name: str | None, size: Any, drop_remainder: Any) -> Dataset:
        spec = structure.batched(input_spec, _static_size(size, drop_remainder))
        result = make(batching.Batch, label, name, spec, self, size, drop_remainder, private={"input_spec": input_spec})
        result._batch_size = convert_to_tensor(size, dtypes.int64)  # Keras reads it.
        return result

    def padded_batch(
        self, batch_size: Any, padded_shapes: Any = None, padding_values: Any = None, drop_remainder: Any = False,
        name: str | None = None,
    ) -> Dataset:  # fmt: skip
        """Like `batch`, but first pads each part to `padded_shapes`, or where that is None to the batch's largest."""
        padded, shapes, values = arguments.padding(self.element_spec, padded_shapes, padding_values)
        spec = structure.batched(padded, _static_size(batch_size, drop_remainder))
        result = make(batching.PaddedBatch, "padded_batch", name, spec, self, batch_size, shapes, values,
                      drop_remainder)  # fmt: skip
        result._batch_size = convert_to_tensor(batch_size, dtypes.int64)
        return result

    def ragged_batch(
        self, batch_size: Any, drop_remainder: Any = False, row_splits_dtype: Any = dtypes.int64,
        name: str | None = None,
    ) -> Dataset:  # fmt: skip
        """Like `batch`, but parts whose shapes are not static become ragged tensors."""
        dataset, spec = _recipes().as_ragged(self, dtypes.as_dtype(row_splits_dtype))
        return dataset._batched(spec, "ragged_batch", name, batch_size, drop_remainder)

    def sparse_batch(self, batch_size: Any, row_shape: Any, name: str | None = None) -> Dataset:
        """Like `batch`, but gives sparse tensors whose rows have `row_shape`."""
        return _recipes().sparse_batch(self, batch_size, row_shape, name)

    def bucket_by_sequence_length(
        self, element_length_func: Function, bucket_boundaries: Sequence[int], bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None, padding_values: Any = None, pad_to_bucket_boundary: bool = False,
        no_padding: bool = False, drop_remainder: Any = False, name: str | None = None,
    ) -> Dataset:  # fmt: skip
        """Makes padded batches of elements that have about the same length."""
        return _recipes().bucket(
            self, element_length_func, list(bucket_boundaries), list(bucket_batch_sizes), padded_shapes,
            padding_values, pad_to_bucket_boundary, no_padding, drop_remainder, name,
        )  # fmt: skip

    def unbatch(self, name: str | None = None) -> Dataset:
        """Yields the rows of each element."""
        spec, private = structure.unbatched(self.element_spec), {"input_spec": self.element_spec}
        return make(batching.Unbatch, "unbatch", name, spec, self, private=private)

    def rebatch(self, batch_size: Any, drop_remainder: Any = False, name: str | None = None) -> Dataset:
        """Regroups the rows of batches. A vector of sizes is used in turn."""
        sizes = convert_to_tensor(batch_size, dtypes.int64)
        size = arguments.rebatched_size(self.element_spec, static_value(sizes), drop_remainder)
        spec, private = structure.batched(structure.unbatched(self.element_spec), size), self.element_spec
        return make(batching.Rebatch, "rebatch", name, spec, self, sizes, drop_remainder,
                    private={"input_spec": private})  # fmt: skip

    # Speed and storage

    def prefetch(self, buffer_size: Any, name: str | None = None) -> Dataset:
        """Prepares up to `buffer_size` elements on another thread while the consumer works."""
        return self._then(prefetch.Prefetch, "prefetch", name, AUTOTUNE if buffer_size is None else buffer_size)

    def cache(self, filename: Any = "", name: str | None = None) -> Dataset:
        """Keeps the elements of the first full pass for later ones: in memory, or on disk beside `filename`."""
        return self._then(ordering.Cache, "cache", name, arguments.paths(filename))

    def snapshot(
        self, path: Any, compression: Any = "AUTO", reader_func: Any = None, shard_func: Any = None,
        name: str | None = None,
    ) -> Dataset:  # fmt: skip
        """Keeps the elements of the first full pass in the folder `path`, for later passes of this process."""
        if reader_func is not None or shard_func is not None:
            raise NotImplementedError("headrace does not have `reader_func` or `shard_func` for Dataset.snapshot.")
        files.makedirs(path)
        return self.cache(os.path.join(os.fsdecode(path), "snapshot"), name)

    def save(self, path: Any, compression: Any = None, shard_func: Any = None, checkpoint_args: Any = None) -> None:
        """Writes the elements to a folder that `Dataset.load` opens."""
        if checkpoint_args:
            raise NotImplementedError("headrace does not have `checkpoint_args` for Dataset.save.")
        _storage().save(self, path, compression, shard_func)

    @staticmethod
    def load(
        path: Any, element_spec: Any = None, compression: Any = None, reader_func: Any = None, wait: bool = False
    ) -> Dataset:
        """Opens a folder that `Dataset.save` wrote."""
        if wait:
            raise NotImplementedError("headrace does not have `wait` for Dataset.load.")
        return _storage().load(path, element_spec, compression, reader_func)

    def options(self) -> Options:
        """The options of this dataset and its inputs, which cannot be changed in place."""
        return self._options or Options()._merged(Options(), True)

    def with_options(self, options: Options, name: str | None = None) -> Dataset:
        """Applies `options` to the whole pipeline."""
        if not isinstance(options, Options):
            raise TypeError(f"`options` must be a `tf.data.Options`, but got {type(options)}.")
        return self._then(ordering.WithOptions, "with_options", name, options=options, serialized_options=b"")

    # Consumers

    def as_numpy_iterator(self) -> NumpyIterator:
        """Iterates over the elements as NumPy arrays."""
        if state.graph is not None:
            raise RuntimeError("`tf.data.Dataset.as_numpy_iterator()` is only supported in eager mode.")
        return NumpyIterator(self)

    def cardinality(self) -> Any:
        """The number of elements as an int64 tensor, or INFINITE_CARDINALITY, or UNKNOWN_CARDINALITY."""
        return raw.DatasetCardinality(self._variant_tensor)

    def reduce(self, initial_state: Any, reduce_func: Function, name: str | None = None) -> Any:
        """Folds `reduce_func(state, element)` over the elements, and returns the last state."""
        initial, spec = structure.flatten(initial_state)
        f, spec = trace_with_state(reduce_func, spec, self.element_spec, paired=False)
        attrs = structure.type_attrs(spec)
        return structure.pack(spec, raw.ReduceDataset(self._variant_tensor, initial, f.external_captures, f, **attrs))

    def get_single_element(self, name: str | None = None) -> Any:
        """Returns the only element, or raises InvalidArgumentError if there is not exactly one."""
        spec = self.element_spec
        return structure.pack(spec, raw.DatasetToSingleElement(self._variant_tensor, **structure.type_attrs(spec)))


Dataset = DatasetV2


class DatasetSpec(HandleSpec):
    """Describes a `tf.data.Dataset`."""

    def __init__(self, element_spec: Any, dataset_shape: Any = ()) -> None:
        super().__init__(element_spec)
        self._dataset_shape = TensorShape(dataset_shape)

    @property
    def value_type(self) -> Any:
        return Dataset

    @property
    def element_spec(self) -> Any:
        return self._element_spec

    def _serialize(self) -> Any:
        return self._element_spec, self._dataset_shape

    def _to_components(self, value: Any) -> Any:
        return value._variant_tensor

    def _from_components(self, components: Any) -> Any:
        dataset = Dataset(components)
        dataset._element_spec = self._element_spec
        return dataset
