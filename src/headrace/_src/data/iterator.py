"""Iterators over datasets, and the ops that consume a dataset."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors, forks
from headrace._src.core.conversion import Composite
from headrace._src.core.registry import DTypes, Shapes, op, raw
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor, Opaque
from headrace._src.core.type_spec import TensorSpec
from headrace._src.data import structure
from headrace._src.data.functions import runner
from headrace._src.data.optional import HandleSpec, Optional
from headrace._src.data.plan import Plan, Settings, check_plan
from headrace._src.data.structure import Element
from headrace._src.ops.control_flow import Graph
from headrace._src.ops.optionals import Maybe, declared, scalar
from headrace._src.tracing.trackable import Trackable

_consumer = functools.partial(op, host=True, stateful=True, gradient=False)
_MOST_TRACED_READS = 1000


def _open(plan: Plan) -> Any:
    return check_plan(plan).open(Settings(plan))


class Cursor(Opaque):
    """The value of an iterator's resource tensor. Any thread may read from it."""

    def __init__(self, plan: Plan | None = None) -> None:
        self.lock = forks.lock()
        self.plan, self.stage = plan, plan and _open(plan)

    def read(self) -> Element | None:
        if self.stage is None:
            raise errors.FailedPreconditionError.of("The iterator has not been initialized.")
        with self.lock:
            try:
                element = next(self.stage, None)
            except MemoryError as error:
                raise errors.out_of_memory(error) from None
            if element is None:
                self.stage = iter(())  # Frees the threads, files and buffers.
            return element

    def save(self) -> np.ndarray:
        from headrace._src.data import positions

        with self.lock:
            return positions.save(check_plan(self.plan), self.stage)

    def restore(self, saved: np.ndarray) -> None:
        from headrace._src.data import positions

        with self.lock:
            self.stage = positions.restore(check_plan(self.plan), saved)

    def __repr__(self) -> str:
        return "<iterator>"


@_consumer("AnonymousIteratorV3() -> handle: resource", shape=scalar)
def anonymous_iterator(*, output_types: DTypes, output_shapes: Shapes) -> Cursor:
    return Cursor()


@_consumer("MakeIterator(dataset: variant, iterator: resource)", shape=scalar)
def make_iterator(dataset: Plan, iterator: Cursor) -> None:
    iterator.plan, iterator.stage = dataset, _open(dataset)


@_consumer("IteratorGetNext(iterator: resource) -> components: *output_types", shape=declared)
def iterator_get_next(iterator: Cursor, *, output_types: DTypes, output_shapes: Shapes) -> Element:
    element = iterator.read()
    if element is None:
        ended = errors.OutOfRangeError.of("End of sequence")
        ended.located = True
        raise ended
    return element


@_consumer("IteratorGetNextAsOptional(iterator: resource) -> optional: variant", shape=scalar)
def iterator_get_next_as_optional(iterator: Cursor, *, output_types: DTypes, output_shapes: Shapes) -> Maybe:
    return Maybe(iterator.read())


@_consumer("DatasetToSingleElement(dataset: variant) -> components: *output_types", shape=declared)
def dataset_to_single_element(
    dataset: Plan, *, output_types: DTypes, output_shapes: Shapes, metadata: bytes = b""
) -> Element:
    stage = _open(dataset)
    element = next(stage, None)
    if element is None:
        raise ValueError("Dataset was empty.")
    if next(stage, None) is not None:
        raise ValueError("Dataset had more than one element.")
    return element


@_consumer(
    "ReduceDataset(input_dataset: variant, initial_state: *Tstate, other_arguments: *Targuments)"
    " -> components: *output_types",
    shape=declared,
)
def reduce_dataset(
    input_dataset: Plan, initial_state: Element, other_arguments: Element, *, f: Graph, output_types: DTypes,
    output_shapes: Shapes, use_inter_op_parallelism: bool = True, metadata: bytes = b"",
) -> Element:  # fmt: skip
    run, total = runner(f, other_arguments), initial_state
    for element in _open(input_dataset):
        total = run([*total, *element])
    return total


@op("DatasetCardinality(input_dataset: variant) -> cardinality: int64", shape=scalar, host=True, gradient=False)
def dataset_cardinality(input_dataset: Plan, *, cardinality_options: bytes = b"") -> np.ndarray:
    return np.array(check_plan(input_dataset).count_of_elements, np.int64)


class Iterator(Composite, Trackable):
    """A position in a dataset. It works eagerly, and as an argument or a capture of a tf.function."""

    _legacy_saveable_name = "ITERATOR"

    def __init__(self, resource: Any, element_spec: Any) -> None:
        self._iterator_resource, self._element_spec = resource, element_spec
        self._traced = 0, 0  # The id of the graph that last called `next`, and how often it has.

    @staticmethod
    def _over(dataset: Any) -> Iterator:
        variant, spec = dataset._variant_tensor, dataset.element_spec
        if state.graph is None and type(variant) is EagerTensor:
            return Iterator(EagerTensor(Cursor(variant._array), dtypes.resource), spec)
        resource = raw.AnonymousIteratorV3(**structure.type_attrs(spec))
        raw.MakeIterator(variant, resource)
        return Iterator(resource, spec)

    @property
    def element_spec(self) -> Any:
        return self._element_spec

    @functools.cached_property
    def _type_spec(self) -> IteratorSpec:
        return IteratorSpec(self._element_spec)

    @functools.cached_property
    def _pack(self) -> Any:
        return structure.packer(self._element_spec)

    @property
    def _is_eager(self) -> bool:
        return state.graph is None and type(self._iterator_resource) is EagerTensor

    def __iter__(self) -> Iterator:
        return self

    def __next__(self) -> Any:
        if state.graph is not None:
            return self._traced_next()
        element = self._iterator_resource._array.read()
        if element is None:
            raise StopIteration
        return self._pack(element)

    next = __next__

    def _traced_next(self) -> Any:
        """A graph has no StopIteration, so a Python loop over this iterator would trace for ever."""
        graph, count = self._traced
        self._traced = id(state.graph), count + 1 if graph == id(state.graph) else 1
        if self._traced[1] > _MOST_TRACED_READS:
            self._traced = 0, 0
            raise errors.OperatorNotAllowedInGraphError(
                f"One trace called `next` on a dataset's iterator over {_MOST_TRACED_READS} times. A Python loop over "
                "a dataset cannot end there: use a `for` loop that AutoGraph converts, or `iterator.get_next()`."
            )
        return self.get_next()

    def _serialize_to_tensors(self) -> dict[str, Any]:
        if state.graph is not None:
            raise NotImplementedError("headrace saves an iterator only in eager code, not in a graph or tf.function.")
        return {"_STATE": EagerTensor(self._iterator_resource._array.save(), dtypes.string)}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        self._iterator_resource._array.restore(restored_tensors["_STATE"]._array)

    def get_next(self) -> Any:
        """Returns the next element, or raises OutOfRangeError at the end."""
        spec = self._element_spec
        if self._is_eager:
            return self._pack(iterator_get_next.body(self._iterator_resource._array, output_types=(), output_shapes=()))
        return structure.pack(spec, raw.IteratorGetNext(self._iterator_resource, **structure.type_attrs(spec)))

    def get_next_as_optional(self) -> Optional:
        """Returns the next element in an Optional, which is empty at the end."""
        spec = self._element_spec
        if self._is_eager:
            optional = Optional(EagerTensor(Maybe(self._iterator_resource._array.read()), dtypes.variant), spec)
            optional._packing = spec, self._pack
            return optional
        return Optional(raw.IteratorGetNextAsOptional(self._iterator_resource, **structure.type_attrs(spec)), spec)


class IteratorSpec(HandleSpec):
    """Describes a `tf.data.Iterator`."""

    _dtype = dtypes.resource

    @property
    def value_type(self) -> Any:
        return Iterator

    def _to_components(self, value: Any) -> Any:
        return value._iterator_resource

    def _from_components(self, components: Any) -> Any:
        return Iterator(components, self._element_spec)


def _read_only(array: np.ndarray, dtype: Any) -> Any:
    if not array.ndim:
        return array[()]
    view = array.view()
    view.flags.writeable = False
    return view


class NumpyIterator(Trackable):
    """Yields a dataset's elements with read-only NumPy arrays in place of tensors."""

    def __init__(self, dataset: Any) -> None:
        spec = dataset.element_spec
        for leaf in structure.leaves(spec):
            plain = isinstance(leaf, (TensorSpec, structure.NoneTensorSpec))
            if not (plain or structure.is_ragged(leaf) or structure.is_sparse(leaf)):
                raise TypeError(f"`as_numpy_iterator` does not support datasets that hold values of {leaf}.")
        self._iterator = iter(dataset)
        self._pack = structure.packer(spec, _read_only)
        self._has_ragged = any(map(structure.is_ragged, structure.leaves(spec)))

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return self._iterator._serialize_to_tensors()

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        self._iterator._restore_from_tensors(restored_tensors)

    def __iter__(self) -> NumpyIterator:
        return self

    def __next__(self) -> Any:
        element = self._iterator._iterator_resource._array.read()
        if element is None:
            raise StopIteration
        value = self._pack(element)
        if self._has_ragged:
            spec = self._iterator.element_spec
            return structure.transform(lambda leaf, x: x.numpy() if structure.is_ragged(leaf) else x, spec, value)
        return value

    next = __next__
