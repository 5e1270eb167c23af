"""Numbers the objects under a root, and gives each value the key that TensorFlow gives it."""

from __future__ import annotations

import abc
import collections
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from headrace._src.api.distribute import chiefs_turn, cluster_of
from headrace._src.base import dtypes, errors
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.protos import checkpoint as messages
from headrace._src.storage.bundle import Item, Reader, write_bundle
from headrace._src.tracing.scopes import init_scope
from headrace._src.tracing.trackable import DictWrapper, Trackable, original, wrap
from headrace._src.tracing.variable import Variable

GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
VALUE = "VARIABLE_VALUE"


def _escape(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


def children_of(value: Any, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
    return {name: wrap(child) for name, child in value._trackable_children(save_type, **kwargs).items()}


def _is_subclassed(value: Any) -> bool:
    """TensorFlow does not look in subclasses of list and dict. Walking them last leaves its keys as they are."""
    inner = original(value)
    plain = (list, dict, collections.OrderedDict)
    return inner is not value and isinstance(inner, plain) and type(inner) not in plain


def has_values(value: Any) -> bool:
    return hasattr(type(value), "_serialize_to_tensors") or "_serialize_to_tensors" in vars(value)


def variable_of(value: Any) -> Variable | None:
    """The tf.Variable that `value` is, or that a Keras variable holds."""
    inner = value if isinstance(value, Variable) else vars(value).get("_value")
    return inner if isinstance(inner, Variable) and has_values(value) else None


def slot_of(optimizer: Any, variable: Any, name: str) -> Any:
    try:
        return optimizer.get_slot(variable, name)
    except (AttributeError, KeyError):
        return None


def reaching(targets: set[int], nodes: Any) -> set[int]:
    """The nodes of a graph message from which one of `targets` can be reached."""
    parents: dict[int, list[int]] = {}
    for number, node in enumerate(nodes):
        for child in [*(x.node_id for x in node.children), *(x.slot_variable_node_id for x in node.slot_variables)]:
            parents.setdefault(child, []).append(number)
    found, pending = set(targets), list(targets)
    while pending:
        fresh = set(parents.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found


class ObjectGraph:
    """`nodes` are in breadth-first order, then the slots. `children` and `slots` refer to them by number."""

    def __init__(self, root: Any, children: Callable[[Any], Mapping[str, Any]] = children_of) -> None:
        self.nodes: list[Any] = []
        self.paths: list[str] = []
        self.numbers: dict[int, int] = {}  # By the `id` of the object, or of the container that it wraps.
        self.children: list[dict[str, int]] = []
        self.slots: dict[int, list[tuple[int, str, int]]] = {}  # For an optimizer: variable, slot's name, slot.
        self._add(wrap(root), "")
        edges: collections.deque[tuple[int, str, Any]] = collections.deque()
        late: collections.deque[tuple[int, str, Any]] = collections.deque()
        while len(self.children) < len(self.nodes) or edges or late:
            if len(self.children) < len(self.nodes):
                number = len(self.children)
                found = children(self.nodes[number])
                self.children.append(dict.fromkeys(found, 0))
                for name, child in found.items():
                    (late if _is_subclassed(child) else edges).append((number, name, child))
            else:
                number, name, child = (edges or late).popleft()
                prefix = self.paths[number] and f"{self.paths[number]}/"
                self.children[number][name] = self._add(child, prefix + _escape(name))
        reached = list(enumerate(self.nodes))
        for number, optimizer in reached:
            for name in optimizer.get_slot_names() if hasattr(type(optimizer), "get_slot_names") else ():
                for index, variable in reached:
                    if has_values(variable) and (slot := slot_of(optimizer, variable, name)) is not None:
                        path = f"{self.paths[index]}/.OPTIMIZER_SLOT/{self.paths[number]}/{_escape(name)}"
                        self.slots.setdefault(number, []).append((index, name, self._add(slot, path)))
        self.children += [{} for _ in self.nodes[len(self.children) :]]

    def _add(self, node: Any, path: str) -> int:
        number = self.numbers.setdefault(id(original(node)), len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(node)
            self.paths.append(path)
        return number

    def serialize(self) -> tuple[Any, dict[str, Any]]:
        """Returns the TrackableObjectGraph message, and the tensors or variables to save by their keys."""
        proto, tensors = messages.TrackableObjectGraph(), {}
        for number, (node, path) in enumerate(zip(self.nodes, self.paths)):
            saved = proto.nodes.add()
            for name, child in self.children[number].items():
                saved.children.add(node_id=child, local_name=name)
            for variable, name, slot in self.slots.get(number, ()):
                saved.slot_variables.add(original_variable_node_id=variable, slot_name=name, slot_variable_node_id=slot)
            values = node._serialize_to_tensors() if has_values(node) else {}
            legacy, owner = getattr(type(node), "_legacy_saveable_name", ""), variable_of(node)
            tensors.update({f"{path}/.ATTRIBUTES/{legacy}{_escape(name)}": x for name, x in values.items()})
            for name in [legacy] if legacy and values else values:
                key = f"{path}/.ATTRIBUTES/{_escape(name)}"
                saved.attributes.add(
                    name=name, full_name="" if owner is None else owner._shared_name, checkpoint_key=key
                )
        valued = reaching({number for number, node in enumerate(proto.nodes) if node.attributes}, proto.nodes)
        for number, saved in enumerate(proto.nodes):
            saved.has_checkpoint_values.value = number in valued
            self._check_keys(number, valued)
        return proto, tensors

    def _check_keys(self, number: int, valued: set[int]) -> None:
        for key in self.nodes[number] if isinstance(self.nodes[number], DictWrapper) else ():
            if not isinstance(key, (str, int)) and self.children[number].get(str(key)) in valued:
                raise ValueError(f"Unable to save the dict at {self.paths[number]}: its key {key!r} is not a string.")

    @property
    def cluster(self) -> Any:
        """The workers that share these variables, of which only the chief writes them; or None."""
        return cluster_of(variable_of(node) for node in self.nodes if isinstance(node, Trackable))

    def write(self, prefix: Any, session: Any = None) -> None:
        """Saves the values and the graph: now, in `session`, or each time the function being traced runs."""
        proto, tensors = self.serialize()
        tensors[GRAPH_KEY] = proto.SerializeToString()
        cluster = self.cluster
        if state.graph is None:
            tapes, state.tapes = state.tapes, ()
            try:
                values = {key: convert_to_tensor(value) for key, value in tensors.items()}
            finally:
                state.tapes = tapes
            with chiefs_turn(cluster) as writes:
                if writes:
                    write_bundle(prefix, [Item(key, x._array, x.dtype) for key, x in values.items()])
        elif session is None:
            if cluster is None or not cluster.index:
                raw.SaveV2(prefix, list(tensors), [""] * len(tensors), list(tensors.values()))
        else:
            kinds = {key: getattr(value, "dtype", dtypes.string) for key, value in tensors.items()}
            tensors.update(session.run({key: x for key, x in tensors.items() if not isinstance(x, (str, bytes))}))
            write_bundle(prefix, [Item(key, np.array(x, kinds[key].numpy), kinds[key]) for key, x in tensors.items()])


def read_graph(reader: Reader) -> Any:
    """The nodes of a checkpoint's object graph, or None if it has only names."""
    if GRAPH_KEY not in reader.shapes:
        return None
    try:
        nodes = list(messages.TrackableObjectGraph.FromString(reader.read(GRAPH_KEY).item()).nodes)
    except (DecodeError, TypeError, ValueError):
        nodes = []
    numbers = [child.node_id for node in nodes for child in node.children]
    for slot in (slot for node in nodes for slot in node.slot_variables):
        numbers += slot.original_variable_node_id, slot.slot_variable_node_id
    if not nodes or not all(0 <= number < len(nodes) for number in numbers):
        raise errors.DataLossError.of(f"The checkpoint {reader.prefix} is damaged: its object graph is not valid.")
    return nodes


class TrackableView:
    """The objects that a checkpoint of `root` would hold."""

    def __init__(self, root: Any) -> None:
        self._root = root

    @property
    def root(self) -> Any:
        return self._root

    @classmethod
    def children(cls, obj: Any, save_type: Any = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        """Returns the trackable children of `obj` by name."""
        return children_of(wrap(obj), save_type, **kwargs)

    def descendants(self) -> list[Any]:
        """Returns the root and all that is under it, breadth first."""
        graph = ObjectGraph(self._root, self.children)
        slots = {slot for listed in graph.slots.values() for _, _, slot in listed}
        return [node for number, node in enumerate(graph.nodes) if number not in slots]


class PythonState(Trackable, abc.ABC):
    """A base for Python objects that save themselves in a checkpoint as one string."""

    @abc.abstractmethod
    def serialize(self) -> Any:
        """Returns the state, as text or bytes."""

    @abc.abstractmethod
    def deserialize(self, string_value: bytes) -> None:
        """Takes back the state that `serialize` gave."""

    def _serialize_to_tensors(self) -> dict[str, Any]:
        with init_scope():
            return {"py_state": self.serialize()}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        self.deserialize(restored_tensors["py_state"].numpy())
