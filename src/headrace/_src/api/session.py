"""`tf.compat.v1.Session`: nested fetches and feeds, on top of the runtime's flat ones."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._src.base import deadlines, errors, nest
from headrace._src.base.resident import fetch
from headrace._src.base.tensor_shape import compatible
from headrace._src.core import placement
from headrace._src.core.conversion import to_array
from headrace._src.core.graph import Graph, building, default_graph
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Operation
from headrace._src.core.state import state
from headrace._src.core.tensor import CPU, Opaque, SymbolicTensor, Tensor
from headrace._src.runtime.session import Resources

_MAX_CALLS = 4096
Builder = Callable[[list[Any]], Any]  # From a part's arrays to what one fetch gives.


class SparseTensorValue(NamedTuple):
    """The arrays of a SparseTensor."""

    indices: Any
    values: Any
    dense_shape: Any


class IndexedSlicesValue(NamedTuple):
    """The arrays of an IndexedSlices."""

    values: Any
    indices: Any
    dense_shape: Any


class DeviceAttributes(NamedTuple):
    """A device that a session runs on."""

    name: str
    device_type: str


class RaggedTensorValue:
    """The arrays of a RaggedTensor."""

    def __init__(self, values: Any, row_splits: Any) -> None:
        if not (isinstance(row_splits, np.ndarray) and row_splits.dtype.kind == "i" and row_splits.ndim == 1):
            raise TypeError("row_splits must be a 1D int32 or int64 numpy array")
        if not isinstance(values, (np.ndarray, RaggedTensorValue)):
            raise TypeError("values must be a numpy array or a RaggedTensorValue")
        self.values, self.row_splits = values, row_splits
        self.dtype: Any = values.dtype
        self.flat_values = getattr(values, "flat_values", values)
        self.nested_row_splits: tuple[Any, ...] = (row_splits, *getattr(values, "nested_row_splits", ()))
        self.ragged_rank = len(self.nested_row_splits)
        self.shape: tuple[Any, ...] = (len(row_splits) - 1, None, *values.shape[1:])

    def to_list(self) -> list[Any]:
        """Returns the rows as nested lists."""
        rows = self.values.to_list() if isinstance(self.values, RaggedTensorValue) else self.values.tolist()
        return [rows[start:end] for start, end in zip(self.row_splits, self.row_splits[1:])]

    def __str__(self) -> str:
        return f"<tf.RaggedTensorValue {self.to_list()}>"

    def __repr__(self) -> str:
        return f"tf.RaggedTensorValue(values={self.values!r}, row_splits={self.row_splits!r})"


def _value_type(composite: Any) -> tuple[Any, Sequence[str]] | None:
    """The class that holds a composite tensor's arrays, and the fields that the two share."""
    if isinstance(composite, IndexedSlices):
        return IndexedSlicesValue, IndexedSlicesValue._fields
    if hasattr(composite, "_type_spec") and hasattr(composite, "row_splits"):
        return RaggedTensorValue, ("values", "row_splits")
    if hasattr(composite, "_type_spec") and hasattr(composite, "dense_shape"):
        return SparseTensorValue, SparseTensorValue._fields
    return None


def _key(fetch: Any) -> Any:
    kind = type(fetch)
    if kind is SymbolicTensor or kind is Operation:
        return id(fetch)
    if kind is list or kind is tuple:
        return (kind, *map(_key, fetch))
    if kind is str:
        return fetch
    if kind is dict:
        return (kind, *fetch, *map(_key, fetch.values()))
    return (kind, *[(name, _key(x)) for name, x in nest.children_of(fetch)]) if nest.is_nested(fetch) else id(fetch)


def _fed(tensor: Any, value: Any, copy: bool) -> Any:
    if type(value) is np.ndarray and value.dtype == tensor.dtype.numpy and not value.dtype.hasobject:
        array = value.copy() if copy else value
    elif isinstance(value, Tensor):
        raise TypeError(
            "The value of a feed cannot be a tf.Tensor object. Feed Python scalars, strings, lists or NumPy arrays."
        )
    elif isinstance(value, Opaque):
        return value
    elif tensor.dtype.numpy.hasobject:
        array = to_array(value, tensor.dtype)[0]
    else:
        try:
            array = np.array(value, tensor.dtype.numpy)
        except OverflowError:
            raise TypeError(f"The value {value!r:.99} does not fit the type of {tensor!r}.") from None
    if array.shape != tensor._dims and not compatible(array.shape, tensor._dims):
        raise ValueError(
            f"Cannot feed value of shape {array.shape} for Tensor {tensor.name}, which has shape {tensor.shape}"
        )
    return array


class _Call:
    """One form of `run`: its part of the graph, and how to take its feeds apart and put its results together."""

    def __init__(self, session: Session, fetches: Any, feeds: Sequence[Any]) -> None:
        self._graph = session.graph
        self._keys: list[Any] = list(feeds)  # This and `_held` keep alive the objects that the call is known by.
        self._held: list[Any] = []
        self._tensors: list[Any] = []
        self._targets: list[Operation] = []
        self._feeds = [self._feed(tensor) for key in feeds for tensor, _ in _pairs(key, key)]
        self._plain = all(isinstance(key, (str, Tensor)) for key in feeds)
        self._places: dict[int, int] = {}
        self._build = self._builder(fetches)
        part = session._resources.part(self._feeds, self._tensors, self._targets)
        self._places.update(part.places)
        self._executor, self._copy = part.executor, [part.keeps_inputs] * len(self._feeds)
        self._accepted: Any = None  # The last dtypes and shapes that needed no converting or copying.

    def _feed(self, key: Any) -> Any:
        try:
            tensor = self._graph.as_graph_element(key, allow_operation=False)
        except (TypeError, ValueError, KeyError) as error:
            raise TypeError(f"Cannot interpret feed_dict key as Tensor: {error.args[0]}") from None
        if not self._graph.is_feedable(tensor):
            raise ValueError(f"Tensor {tensor.name} may not be fed.")
        return tensor

    def _builder(self, fetch: Any) -> Builder:
        self._held.append(fetch)
        if form := _value_type(fetch):
            parts: list[Any] = [x if (x := getattr(fetch, field)) is None else self._builder(x) for field in form[1]]
            return lambda arrays: form[0](*[part and part(arrays) for part in parts])
        if type(fetch) in (list, tuple):
            kind, parts = type(fetch), list(map(self._builder, fetch))
            return lambda arrays: kind([part(arrays) for part in parts])
        if nest.is_nested(fetch):
            model, parts = nest.map_structure(id, fetch), list(map(self._builder, nest.flatten(fetch)))
            return lambda arrays: nest.pack_sequence_as(model, [part(arrays) for part in parts])
        try:
            element = self._graph.as_graph_element(fetch)
        except TypeError as error:
            raise TypeError(f"Argument `fetch` = {fetch!r:.99} has invalid type. {error}") from None
        except (ValueError, KeyError) as error:
            raise ValueError(f"Argument `fetch` = {fetch} cannot be interpreted as a Tensor. {error.args[0]}") from None
        if not self._graph.is_fetchable(element):
            raise errors.InaccessibleTensorError(f"{element.name!r} has been marked as not fetchable.")
        if isinstance(element, Operation):
            self._targets.append(element)
            return lambda arrays: None
        self._tensors.append(element)
        places, key = self._places, id(element)

        def value(arrays: list[Any]) -> Any:
            array = arrays[places[key]]  # It may be a variable's own, or a constant's.
            return array.copy() if array.ndim else array if isinstance(array, Opaque) else array[()]

        return value

    def __call__(self, values: Any) -> Any:
        if not self._plain:
            values = [value for pair in zip(self._keys, values) for _, value in _pairs(*pair)]
        arrays = list(values)
        forms = [type(x) is np.ndarray and (x.dtype, x.shape) for x in arrays]
        if forms != self._accepted:
            given, arrays = arrays, list(map(_fed, self._feeds, arrays, self._copy))
            self._accepted = forms if all(forms) and all(map(operator.is_, given, arrays)) else None
        own = vars(state)
        outer = own.get("graph", own)
        own["graph"] = None  # As `building(None)`, in a tenth of the time: Python that an op calls runs eagerly.
        try:
            return self._build(list(map(fetch, self._executor(arrays))) if placement.routed else self._executor(arrays))
        except MemoryError as error:
            raise errors.out_of_memory(error) from None
        finally:
            if outer is own:
                del own["graph"]
            else:
                own["graph"] = outer


def _pairs(key: Any, value: Any) -> list[tuple[Any, Any]]:
    """Takes a nested or composite feed apart."""
    if form := _value_type(key):
        parts = value if isinstance(value, (tuple, list)) else [getattr(value, field) for field in form[1]]
        fields = [getattr(key, field) for field in form[1]]
        return [pair for x, part in zip(fields, parts, strict=True) if x is not None for pair in _pairs(x, part)]
    if isinstance(key, (tuple, list)):
        if len(key) != len(value):
            raise ValueError(f"Could not feed {len(value)} values to the {len(key)} tensors {key}.")
        return [pair for each in zip(key, value) for pair in _pairs(*each)]
    return [(key, value)]


class Session:
    """Runs parts of a graph. It has its own values for the graph's variables, tables, queues and random streams."""

    def __init__(self, target: Any = "", graph: Graph | None = None, config: Any = None) -> None:
        if target:
            raise errors.UnimplementedError.of(f"A session runs in this process only, but its target is {target!r}.")
        if graph is not None and not isinstance(graph, Graph):
            raise TypeError(f"Argument `graph` must be a tf.Graph, but got {type(graph).__name__!r}")
        if config is not None and type(config).__name__ != "ConfigProto":
            raise TypeError(f"Argument `config` must be a tf.ConfigProto, but got {type(config).__name__!r}")
        self._graph, self._config, self.sess_str = graph or default_graph(), config, b""
        self._resources, self._timeout = Resources(), deadlines.timeout_of(None, config)
        self._calls: dict[Any, _Call] = {}
        self._closed = False
        self._entered: list[contextlib.ExitStack] = []

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def graph_def(self) -> Any:
        return self._graph.as_graph_def()  # type: ignore[attr-defined]

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        """Computes a nest of tensors, ops or their names, with `feed_dict` standing in for any tensors."""
        feeds = feed_dict or {}
        key = (_key(fetches), *map(_key, feeds))
        call = self._calls.get(key) or self._call(key, fetches, list(feeds))
        return self._timed(call, feeds.values(), options) if options or self._timeout else call(feeds.values())

    def _timed(self, call: _Call, values: Any, options: Any) -> Any:
        with deadlines.within(deadlines.timeout_of(options, self._config)):
            return call(values)

    def _call(self, key: Any, fetches: Any, feeds: Sequence[Any]) -> _Call:
        if self._closed:
            raise RuntimeError("Attempted to use a closed Session.")
        if not self._graph.version:
            raise RuntimeError("The Session graph is empty. Add operations to the graph before calling run().")
        if len(self._calls) >= _MAX_CALLS:
            self._calls.clear()
        call = self._calls[key] = _Call(self, fetches, feeds)
        return call

    def make_callable(self, fetches: Any, feed_list: Any = None, accept_options: bool = False) -> Callable[..., Any]:
        """Returns a function that takes a value for each of `feed_list`, and runs `fetches`."""
        if not isinstance(feed_list, (list, tuple, type(None))):
            raise TypeError(f"Argument `feed_list` must be a list or tuple. Received: feed_list={feed_list}")
        feeds = list(feed_list or ())
        key = (_key(fetches), *map(_key, feeds))

        def run(*values: Any, options: Any = None, run_metadata: Any = None) -> Any:
            if len(values) != len(feeds):
                raise TypeError(f"Expected {len(feeds)} values to feed, but got {len(values)}.")
            call = self._calls.get(key) or self._call(key, fetches, feeds)
            return self._timed(call, values, options) if options or self._timeout else call(values)

        return run

    def list_devices(self) -> list[DeviceAttributes]:
        return [DeviceAttributes(CPU, "CPU")]

    def close(self) -> None:
        """Frees the session's state."""
        self._closed, self._calls = True, {}
        self._resources.release()

    @staticmethod
    def reset(target: Any, containers: Any = None, config: Any = None) -> None:
        """Sessions share nothing with each other here, so there is no container to clear."""
        if target:
            raise errors.UnimplementedError.of(f"A session runs in this process only, but the target is {target!r}.")

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Session]:
        """Makes this the session that `Tensor.eval` and `Operation.run` use in this thread."""
        state.sessions += (self,)
        try:
            yield self
        finally:
            rest = list(state.sessions)
            if self in rest:  # Not so if another thread closes an InteractiveSession.
                del rest[~rest[::-1].index(self)]
            state.sessions = tuple(rest)

    def _install(self, with_graph: bool) -> None:
        self._entered.append(contextlib.ExitStack())
        self._entered[-1].enter_context(self.as_default())
        if with_graph:
            self._entered[-1].enter_context(building(self._graph))

    def __enter__(self) -> Session:
        self._install(True)
        return self

    def __exit__(self, *error: Any) -> None:
        self._entered.pop().close()
        self.close()


class InteractiveSession(Session):
    """A session that is the default one from when it is made until it is closed."""

    def __init__(self, target: Any = "", graph: Graph | None = None, config: Any = None) -> None:
        super().__init__(target, graph, config)
        self._install(graph is not None)

    def close(self) -> None:
        super().close()
        while self._entered:
            self._entered.pop().close()


def get_default_session() -> Session | None:
    """Returns this thread's innermost default session, if it has one."""
    return state.sessions[-1] if state.sessions else None
