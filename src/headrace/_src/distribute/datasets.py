"""Distributed datasets. One last stage turns a pipeline's elements into steps, with a part for each replica."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._src.base import dtypes, nest
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import Composite, convert_to_tensor
from headrace._src.core.graph import building
from headrace._src.core.tensor import EagerTensor
from headrace._src.data import structure
from headrace._src.data.dataset import Dataset, DatasetSpec, check_dataset, make
from headrace._src.data.iterator import Iterator, IteratorSpec
from headrace._src.data.optional import OptionalSpec
from headrace._src.data.options import AutoShardPolicy
from headrace._src.data.plan import INFINITE, UNKNOWN, Plan, Stage, stage
from headrace._src.data.structure import Element
from headrace._src.distribute import sharding
from headrace._src.distribute.values import PerReplicaSpec
from headrace._src.tracing.recorder import recording


class InputReplicationMode(enum.Enum):
    """Whether a dataset function is called for each worker, or for each replica."""

    PER_WORKER = "PER_WORKER"
    PER_REPLICA = "PER_REPLICA"


class InputOptions(NamedTuple):
    """Only `experimental_replication_mode` matters: pipelines run on the host, and a step copies what it uses."""

    experimental_fetch_to_device: bool | None = None
    experimental_replication_mode: InputReplicationMode = InputReplicationMode.PER_WORKER
    experimental_place_dataset_on_device: bool = False
    experimental_per_replica_buffer_size: int = 1


def is_per_replica(options: Any) -> bool:
    return options is not None and options.experimental_replication_mode is InputReplicationMode.PER_REPLICA


def _is_shared(leaf: Any) -> bool:
    """Keras marks an absent input with an empty Optional."""
    return isinstance(leaf, (structure.NoneTensorSpec, OptionalSpec))


def _has_rows(leaf: Any) -> bool:
    return _is_shared(leaf) or getattr(leaf, "shape", TensorShape(())).rank != 0


def _rows(leaf: Any, arrays: Element) -> int:
    if _is_shared(leaf):
        return 0
    if structure.is_sparse(leaf):
        return int(arrays[2][0])
    if not arrays[0].ndim:
        raise ValueError("A dataset must be batched before it is distributed, but it gave a scalar.")
    return len(arrays[1]) - 1 if structure.is_ragged(leaf) and leaf.ragged_rank else len(arrays[0])


def _cut(leaf: Any, arrays: Element, pieces: int, wanted: Sequence[int]) -> list[Element]:
    """Cuts one leaf's rows into `pieces` of equal size but for the last few, and returns the `wanted` ones."""
    if _is_shared(leaf):
        return [arrays] * len(wanted)
    rows = _rows(leaf, arrays)
    size = -(-rows // pieces)
    bounds = [(min(at * size, rows), min((at + 1) * size, rows)) for at in wanted]
    if not (structure.is_sparse(leaf) or structure.is_ragged(leaf)):
        return [[array[start:stop] for array in arrays] for start, stop in bounds]
    from headrace._src.api.sparse.structure import slice_

    with building(None), recording():
        value = structure.packer(leaf)(arrays)
        if structure.is_sparse(leaf):
            rest = arrays[2][1:].tolist()
            parts = [slice_(value, [start] + [0] * len(rest), [stop - start, *rest]) for start, stop in bounds]
        else:
            parts = [value[start:stop] for start, stop in bounds]
        return [[np.asarray(x._array) for x in nest.flatten(each, expand_composites=True)] for each in parts]


def _nothing(leaf: Any) -> Element:
    """A batch of no rows, for a worker that never had an element."""
    if isinstance(leaf, OptionalSpec):
        from headrace._src.ops.optionals import Maybe

        return [Maybe(None)]
    if structure.is_sparse(leaf):
        dims = [0] + [size or 0 for size in leaf.shape[1:]]
        return [np.zeros((0, len(dims)), np.int64), np.zeros(0, leaf.dtype.numpy), np.array(dims, np.int64)]
    specs = structure.flat_specs(leaf)
    arrays = [np.zeros([0] + [size or 0 for size in (x._dims or ())[1:]], x.dtype.numpy) for x in specs]
    return arrays[:1] + [np.zeros(1, x.dtype) for x in arrays[1:]] if structure.is_ragged(leaf) else arrays


@stage("DistributeDataset(sources: N*variant)", private=True)
class Steps(Stage):
    """Cuts each element into `pieces` and keeps the `wanted` ones. A step takes one for each local replica.

    A replica for which none is left gets an empty batch, until no replica of any worker has one.
    """

    quiet = False

    @staticmethod
    def prepare(plan: Plan) -> None:
        plan.wanted = range(plan.pieces)
        if plan.policy is not None and plan.cluster is not None:
            workers, worker = plan.cluster.size, plan.cluster.index
            own = sharding.own_share(plan.sources[0], plan.policy, workers, worker)
            if own is None:  # Every worker reads everything, and keeps its own pieces.
                plan.wanted = plan.wanted[worker::workers]
            else:
                plan.sources = [own]

    @staticmethod
    def cardinality(plan: Plan) -> int:
        counts = [source.count_of_elements for source in plan.sources]
        in_step = plan.cluster is None or len(plan.wanted) < plan.pieces
        if min(counts) < 0 or not in_step:
            return INFINITE if set(counts) == {INFINITE} else UNKNOWN
        if len(counts) > 1:
            return max(counts) if plan.pads else min(counts)
        return (counts[0] * len(plan.wanted) + (plan.replicas - 1) * plan.pads) // plan.replicas

    def start(self) -> None:
        self.inputs = [source.open(self.settings) for source in self.plan.sources]
        self.waiting: list[list[Element]] = []  # Each part is a list of its leaves' arrays.
        self.last: list[Element] | None = None

    def _take(self, replica: int) -> list[Element] | None:
        plan = self.plan
        if not self.waiting:
            place = replica % len(self.inputs)
            element = None if self.inputs[place] is None else next(self.inputs[place], None)
            if element is None:
                self.inputs[place] = None
                return None
            if plan.pieces == 1:
                return [element[span] for _, span in plan.spans]
            try:
                columns = [_cut(leaf, element[span], plan.pieces, plan.wanted) for leaf, span in plan.spans]
            except ValueError as error:
                raise plan.origin.explain(error) from None
            self.waiting = list(map(list, zip(*columns)))
            # A worker with its own share spreads a batch over several steps, of which a short one needs fewer.
            while len(self.waiting) > plan.replicas and self._is_empty(self.waiting[-plan.replicas]):
                del self.waiting[-plan.replicas :]
        return self.waiting.pop(0)

    def _is_empty(self, part: list[Element]) -> bool:
        return not any(_rows(leaf, arrays) for (leaf, _), arrays in zip(self.plan.spans, part))

    def _empty(self) -> list[Element]:
        if self.last is None:
            return [_nothing(leaf) for leaf, _ in self.plan.spans]
        return [_cut(leaf, arrays, 1, [1])[0] for (leaf, _), arrays in zip(self.plan.spans, self.last)]

    def __next__(self) -> Element:
        plan = self.plan
        parts = [self._take(replica) for replica in range(plan.replicas)]
        present = [part is not None for part in parts]
        if plan.cluster is not None and plan.count_of_elements != INFINITE:
            label = "reading from a distributed dataset"
            present = np.concatenate(plan.cluster.gather(np.array(present), label, plan.limit)).tolist()
        if not (any if plan.pads else all)(present):
            raise StopIteration
        self.last = next((part for part in parts if part is not None), self.last)
        filled = [self._empty() if part is None else part for part in parts]
        return [
            array
            for place, (leaf, _) in enumerate(plan.spans)
            for part in (filled[:1] if _is_shared(leaf) else filled)
            for array in part[place]
        ]


def _steps(extended: Any, sources: list[Any], pieces: int, policy: Any, rows: Any) -> DistributedDataset:
    """`rows` maps a leaf's batch size to that of a replica's part, where that is known."""
    spec, replicas = check_dataset(sources[0]).element_spec, len(extended._devices)
    alone, pads = replicas * extended._workers == 1, all(map(_has_rows, nest.flatten(spec)))

    def distributed(leaf: Any) -> Any:
        if alone or _is_shared(leaf):
            return leaf
        if pads and leaf.shape.rank is not None:
            leaf = leaf._unbatch()._batch(leaf.shape[0] and rows(leaf.shape[0]))
        return PerReplicaSpec(*[leaf] * replicas)

    options = getattr(extended._cross_device_ops, "_options", None)
    private = dict(
        spans=structure.spans(spec), pieces=pieces, policy=policy, replicas=replicas, pads=pads,
        cluster=extended._cluster, limit=options and options.timeout_seconds or 0,
    )  # fmt: skip
    return DistributedDataset(
        make(Steps, "distribute", None, nest.map_structure(distributed, spec), sources, private=private)
    )


def _known_count(dataset: Any) -> int:
    variant = check_dataset(dataset)._variant_tensor
    return variant._array.count_of_elements if type(variant) is EagerTensor else UNKNOWN


def split_batches(extended: Any, dataset: Any, options: Any) -> DistributedDataset:
    pieces = len(extended._devices) * extended._workers
    if is_per_replica(options):
        raise NotImplementedError("InputReplicationMode.PER_REPLICA is only for `distribute_datasets_from_function`.")
    if pieces > 1 and not all(map(_has_rows, nest.flatten(check_dataset(dataset).element_spec))):
        raise ValueError(f"A dataset must be batched before it is distributed, but it gives {dataset.element_spec}.")
    full = _known_count(dataset) == INFINITE or extended._cluster is None
    policy = dataset.options().experimental_distribute.auto_shard_policy or AutoShardPolicy.AUTO
    return _steps(
        extended, [dataset], pieces, policy, lambda size: size // pieces if full and not size % pieces else None
    )


def deal(extended: Any, sources: list[Any]) -> DistributedDataset:
    counts = set(map(_known_count, sources))
    share = len(extended._devices) // len(sources)
    even = extended._cluster is None and len(counts) == 1 and min(counts) >= 0 and not min(counts) % share
    return _steps(extended, sources, 1, None, lambda size: size if even or counts == {INFINITE} else None)


class DistributedIterator(Composite):
    """Gives one step at a time, in which each tensor is a PerReplica value. A checkpoint does not hold its position."""

    def __init__(self, steps: Iterator) -> None:
        self._steps = steps

    @property
    def element_spec(self) -> Any:
        return self._steps.element_spec

    @functools.cached_property
    def _type_spec(self) -> IteratorSpec:
        return DistributedIteratorSpec(self.element_spec)

    def __iter__(self) -> DistributedIterator:
        return self

    def __next__(self) -> Any:
        return next(self._steps)

    next = __next__

    def get_next(self, name: str | None = None) -> Any:
        """Returns the next step, or raises OutOfRangeError at the end."""
        return self._steps.get_next()

    def get_next_as_optional(self) -> Any:
        """Returns the next step in an Optional, which is empty at the end."""
        return self._steps.get_next_as_optional()


class DistributedIteratorSpec(IteratorSpec):
    @property
    def value_type(self) -> Any:
        return DistributedIterator

    def _to_components(self, value: Any) -> Any:
        return super()._to_components(value._steps)

    def _from_components(self, components: Any) -> Any:
        return DistributedIterator(super()._from_components(components))


class DistributedDataset(Composite):
    """A dataset's steps under a strategy. It can be iterated eagerly or in a tf.function, and given to Keras."""

    __module__ = "tensorflow.python.distribute.input_lib"  # Keras knows it by its class's name and module.

    def __init__(self, steps: Dataset) -> None:
        self._steps = steps

    @property
    def element_spec(self) -> Any:
        return self._steps.element_spec

    @property
    def cardinality(self) -> np.int64:
        """The number of steps, or tf.data's constant for an infinite or unknown one."""
        return np.int64(_known_count(self._steps))

    @property
    def _type_spec(self) -> DistributedDatasetSpec:
        return DistributedDatasetSpec(self.element_spec)

    def __iter__(self) -> DistributedIterator:
        return DistributedIterator(iter(self._steps))

    def enumerate(self, start: Any = 0) -> DistributedDataset:
        return DistributedDataset(self._steps.enumerate(convert_to_tensor(start, dtypes.int64)))

    def reduce(self, initial_state: Any, reduce_func: Any) -> Any:
        """Folds `reduce_func(state, step)` over the steps."""
        return self._steps.reduce(initial_state, reduce_func)

    def __repr__(self) -> str:
        return f"<DistributedDataset element_spec={self.element_spec}>"


class DistributedDatasetSpec(DatasetSpec):
    @property
    def value_type(self) -> Any:
        return DistributedDataset

    def _to_components(self, value: Any) -> Any:
        return value._steps._variant_tensor

    def _from_components(self, components: Any) -> Any:
        return DistributedDataset(super()._from_components(components))
