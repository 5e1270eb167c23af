"""TensorFlow 1's datasets and iterators, which a session reads by fetching `get_next()`."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base import errors
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.graph import building, outermost
from headrace._src.core.registry import DTypes, Shapes, op, raw
from headrace._src.core.state import state
from headrace._src.data import iterator, structure
from headrace._src.data.iterator import Cursor
from headrace._src.ops.optionals import scalar
from headrace._src.runtime.executor import run_graph
from headrace._src.tracing.lifting import lift
from headrace._src.v1.mirror import tf
from headrace._src.v1.wrapping import as_function

Graph = Any
_HOST: dict[str, Any] = {"shape": scalar, "host": True, "stateful": True, "gradient": False}
_by_handle: weakref.WeakValueDictionary[bytes, Cursor] = weakref.WeakValueDictionary()
_serial = itertools.count()


@op("IteratorV2() -> handle: resource", state=lambda **_: Cursor(), **_HOST)
def _iterator(*, shared_name: str, container: str, output_types: DTypes, output_shapes: Shapes, _state: Cursor) -> Any:
    return _state


@op("OneShotIterator() -> handle: resource", state=lambda **_: Cursor(), **_HOST)
def _one_shot_iterator(
    *, dataset_factory: Graph, output_types: DTypes, output_shapes: Shapes, container: str = "", shared_name: str = "",
    _state: Cursor,
) -> Cursor:  # fmt: skip
    with _state.lock, building(None):
        if _state.stage is None:
            iterator.make_iterator.body(run_graph(dataset_factory, [])[0], _state)
    return _state


@op("IteratorToStringHandle(resource_handle: resource) -> string_handle: string", **_HOST)
def _to_string_handle(resource_handle: Cursor) -> np.ndarray:
    name = vars(resource_handle).setdefault("string_handle", b"iterator %d" % next(_serial))
    _by_handle[name] = resource_handle
    return np.array(name, object)


@op("IteratorFromStringHandleV2(string_handle: string) -> resource_handle: resource", **_HOST)
def _from_string_handle(string_handle: Any, *, output_types: DTypes = (), output_shapes: Shapes = ()) -> Cursor:
    if (found := _by_handle.get(string_handle.item())) is None:
        raise errors.InvalidArgumentError.of(f"{string_handle.item()!r} is not the handle of a live iterator.")
    return found


def _describer(describe: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda dataset_or_iterator: structure.transform(describe, dataset_or_iterator.element_spec)


get_output_types = _describer(lambda spec: getattr(spec, "dtype", spec))
get_output_shapes = _describer(lambda spec: getattr(spec, "shape", spec))
get_output_classes = _describer(lambda spec: spec.value_type)


class _Described:
    output_types, output_shapes = property(get_output_types), property(get_output_shapes)
    output_classes = property(get_output_classes)


def _spec(types: Any, shapes: Any, classes: Any) -> Any:
    def leaf(dtype: Any, shape: Any, kind: Any) -> Any:
        specs = {tf.SparseTensor: tf.SparseTensorSpec, tf.RaggedTensor: tf.RaggedTensorSpec}
        return specs.get(kind, tf.TensorSpec)(TensorShape(shape), dtype)

    nothing = structure.transform(lambda _: None, types)
    return structure.transform(leaf, types, nothing if shapes is None else shapes, classes or nothing)


class Iterator(_Described, iterator.Iterator):
    """A position in a dataset, of which each session has its own."""

    def __init__(
        self, iterator_resource: Any, initializer: Any, output_types: Any, output_shapes: Any, output_classes: Any
    ) -> None:
        super().__init__(iterator_resource, _spec(output_types, output_shapes, output_classes))
        self._initializer = initializer

    @staticmethod
    def _of(resource: Any, spec: Any) -> Iterator:
        made = object.__new__(Iterator)
        made._iterator_resource, made._element_spec, made._initializer = resource, spec, None
        return made

    @staticmethod
    def _unattached(spec: Any, shared_name: str | None) -> Iterator:
        return Iterator._of(raw.IteratorV2(shared_name or "", "", **structure.type_attrs(spec)), spec)

    @staticmethod
    def from_structure(
        output_types: Any, output_shapes: Any = None, shared_name: Any = None, output_classes: Any = None
    ) -> Iterator:
        """An iterator that `make_initializer` can point at any dataset with such elements."""
        return Iterator._unattached(_spec(output_types, output_shapes, output_classes), shared_name)

    @staticmethod
    def from_string_handle(
        string_handle: Any, output_types: Any, output_shapes: Any = None, output_classes: Any = None
    ) -> Iterator:
        """Whichever iterator's `string_handle` is fed."""
        spec = _spec(output_types, output_shapes, output_classes)
        return Iterator._of(raw.IteratorFromStringHandleV2(string_handle, **structure.type_attrs(spec)), spec)

    @property
    def initializer(self) -> Any:
        if self._initializer is None:
            raise ValueError("The iterator does not have an initializer. Use `make_initializable_iterator`.")
        return self._initializer

    def make_initializer(self, dataset: Any, name: Any = None) -> Any:
        """Returns an op that starts this iterator on `dataset`."""
        ours, theirs = structure.leaves(self.element_spec), structure.leaves(dataset.element_spec)
        if len(ours) != len(theirs) or not all(x.is_compatible_with(y) for x, y in zip(ours, theirs)):
            raise TypeError(f"Expected a dataset of {self.element_spec}, but got one of {dataset.element_spec}.")
        return raw.MakeIterator(dataset._variant_tensor, self._iterator_resource, name=name)

    def get_next(self, name: Any = None) -> Any:
        """Returns the next element, or raises OutOfRangeError at the end."""
        if self._is_eager:
            return super().get_next()
        spec = self._element_spec
        tensors = raw.IteratorGetNext(self._iterator_resource, **structure.type_attrs(spec), name=name)
        return structure.pack(spec, tensors)

    def string_handle(self, name: Any = None) -> Any:
        """Returns a string tensor that names this iterator."""
        return raw.IteratorToStringHandle(self._iterator_resource, name=name)


def make_one_shot_iterator(dataset: Any) -> Any:
    """Returns an iterator that needs no initializer. The dataset cannot depend on a placeholder."""
    if outermost(state.graph) is None:
        return iter(dataset)
    spec = dataset.element_spec
    return Iterator._of(
        raw.OneShotIterator(as_function(lift(dataset._variant_tensor)), **structure.type_attrs(spec)), spec
    )


def make_initializable_iterator(dataset: Any, shared_name: Any = None) -> Iterator:
    """Returns an iterator that starts again each time its `initializer` runs."""
    if state.graph is None:
        raise RuntimeError("`make_initializable_iterator()` is not supported in eager mode. Use Python iteration.")
    made = Iterator._unattached(dataset.element_spec, shared_name)
    made._initializer = made.make_initializer(dataset)
    return made


class Dataset(_Described, tf.data.Dataset):  # type: ignore[name-defined]
    """tf.data.Dataset, with methods that make iterators for a session."""

    make_one_shot_iterator, make_initializable_iterator = make_one_shot_iterator, make_initializable_iterator


def _giving_old(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def method(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if type(result) is not tf.data.Dataset:
            return result
        old: Any = object.__new__(Dataset)
        vars(old).update(vars(result))
        return old

    return method


for _name, _member in vars(tf.data.Dataset).items():
    if callable(_member) and not _name.startswith("_"):
        _method = _giving_old(getattr(tf.data.Dataset, _name))
        setattr(Dataset, _name, staticmethod(_method) if isinstance(_member, staticmethod) else _method)
TFRecordDataset, TextLineDataset, FixedLengthRecordDataset, CsvDataset = (
    type(kind.__name__, (kind, Dataset), {"__doc__": kind.__doc__})
    for kind in (
        tf.data.TFRecordDataset, tf.data.TextLineDataset, tf.data.FixedLengthRecordDataset,
        tf.data.experimental.CsvDataset,
    )
)  # fmt: skip
make_csv_dataset = _giving_old(tf.data.experimental.make_csv_dataset)


class TFRecordCompressionType:
    """How a TFRecord file is compressed."""

    NONE, ZLIB, GZIP = range(3)


def tf_record_iterator(path: Any, options: Any = None) -> Any:
    """Returns an iterator over the bytes of a TFRecord file's records."""
    with building(None):
        records = tf.data.TFRecordDataset(path, tf.io.TFRecordOptions.get_compression_type_string(options))
        return records.as_numpy_iterator()
