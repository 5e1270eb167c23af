"""Matches a checkpoint's objects with the program's, now or as the program makes them."""

from __future__ import annotations

import collections
import logging
import math
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from headrace._src.api.checkpoints.object_graph import (
    VALUE,
    ObjectGraph,
    children_of,
    has_values,
    reaching,
    read_graph,
    slot_of,
    variable_of,
)
from headrace._src.api.checkpoints.watching import unwatch, watch
from headrace._src.base import errors
from headrace._src.base.dtypes import as_dtype
from headrace._src.base.memory import aligned_empty
from headrace._src.base.tensor_shape import Shape, compatible
from headrace._src.core.cell import UPDATING
from headrace._src.core.graph import outermost
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor
from headrace._src.storage.bundle import BundleReader, Reader, open_checkpoint
from headrace._src.tracing.scopes import init_scope, inside_function
from headrace._src.tracing.trackable import original, wrap

_OPTIONAL = "OBJECT_CONFIG_JSON"  # Old versions stored this beside Keras objects, and never read it.
_LARGE = 1 << 26
_SHOWN = 10
Children = Callable[[Any], Mapping[str, Any]]


def session_or_default(session: Any) -> Any:
    from headrace._src.api.session import get_default_session

    session = session or get_default_session()
    if session is None:
        raise RuntimeError("A checkpoint in a graph needs a session. Pass one, or make one the default.")
    return session


def _some(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + f", and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)


class Waiting(list["tuple[LoadStatus, int]"]):
    """The restores that have values for what an object does not hold yet, with its node in each. Newest first."""

    busy = False

    def resume(self, owner: Any) -> None:
        if not self.busy:
            self.busy = True
            try:
                with init_scope():
                    for status, number in list(self):
                        status._walk(owner, number)
            finally:
                self.busy = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Waiting, ()


class LoadStatus:
    """What `restore` returns. This base stands for a restore with no checkpoint."""

    def __init__(self, root: Any, children: Children) -> None:
        self._root, self._children = wrap(root), children
        self._restored: dict[int, Any] = {}

    def _walk(self, owner: Any, number: int) -> None:
        raise NotImplementedError

    def _wanted(self, number: int) -> set[str]:
        """The names under which this restore may still give values to a node's children."""
        return set()

    def _unrestored(self) -> dict[str, Any]:
        graph = ObjectGraph(self._root, self._children)
        return {path: x for path, x in zip(graph.paths, graph.nodes) if has_values(x) and id(x) not in self._restored}

    def _nothing(self) -> LoadStatus:
        raise AssertionError("No checkpoint specified (save_path=None); nothing is being restored.")

    assert_consumed = assert_existing_objects_matched = assert_nontrivial_match = _nothing

    def run_restore_ops(self, session: Any = None) -> None:
        """In a graph, puts the values into a session."""
        self._nothing()

    def initialize_or_restore(self, session: Any = None) -> None:
        """In a graph, initializes the variables that the checkpoint has no values for, and restores the rest."""
        if outermost(state.graph) is not None:
            variables = [variable_of(x) for x in self._unrestored().values()]
            session_or_default(session).run([x.initializer for x in variables if x is not None])

    def expect_partial(self) -> LoadStatus:
        """Silences the warning about values that were never used."""
        return self


class _Restore(LoadStatus):
    def __init__(self, root: Any, children: Children, reader: Reader) -> None:
        super().__init__(root, children)
        self._reader, self._started = reader, time.time_ns()
        self._for_session: list[tuple[Any, dict[str, str]]] = []
        self._is_deferred = False

    def _start(self) -> _Restore:
        self._walk(self._root, 0)
        self._is_deferred = True
        return self

    def _give(self, target: Any, keys: dict[str, str]) -> None:
        """Restores one object from the checkpoint's `keys`, which it knows by other names."""
        self._restored[id(target)] = target
        if self._is_deferred and vars(target).get("_self_restored_at", 0) > self._started:
            return
        vars(target)["_self_restored_at"] = self._started
        reader, variable = self._reader, variable_of(target)
        if variable is not None and VALUE in keys:
            self._check(variable, variable._cell.declared, keys[VALUE])
            target = variable  # A Keras variable answers with another value in some of its scopes.
        elif VALUE in keys and vars(target).get("_value", 0) is None and hasattr(target, "_initializer"):
            self._check(target, tuple(target.shape), keys[VALUE])  # Keras will initialize this one later.
            value = self._tensors(keys)[VALUE]
            target._initializer = lambda shape, dtype=None: value
            return
        if outermost(state.graph) is not None:
            self._for_session.append((target, keys))
        elif inside_function() and variable is not None:
            tensors = raw.RestoreV2(reader.prefix, [keys[VALUE]], [""], [variable.dtype])
            target._restore_from_tensors({VALUE: tensors[0]})
        else:
            with init_scope():
                if variable is None or variable._distribute_strategy or not self._swap(variable, keys.get(VALUE, "")):
                    self._hand_over(target, keys)

    def _hand_over(self, target: Any, keys: dict[str, str]) -> None:
        place, tensors = f"{_some(list(keys.values()))} in {self._reader.prefix}", self._tensors(keys)
        try:
            target._restore_from_tensors(tensors)
        except KeyError as error:
            raise errors.NotFoundError.of(
                f"A {type(target).__name__} needs the value {error}, but has {place}"
            ) from error
        except errors.OpError as error:
            error.message += f"\nWhile restoring {place}"
            raise

    def _tensors(self, keys: dict[str, str]) -> dict[str, Any]:
        return {name: EagerTensor(self._reader.read(key), self._reader.dtypes[key]) for name, key in keys.items()}

    def _check(self, variable: Any, shape: Shape, key: str) -> None:
        reader = self._reader
        dtype = as_dtype(variable.dtype)
        if reader.dtypes.get(key) not in (None, dtype):
            raise errors.InvalidArgumentError.of(
                f"tensor_name = {key}; expected dtype {dtype.name} does not equal original dtype "
                f"{reader.dtypes[key].name} in {reader.prefix}"
            )
        if not compatible(reader.shapes.get(key), shape):
            raise ValueError(
                f"Received incompatible tensor with shape {reader.shapes[key]} when attempting to restore variable "
                f"with shape {variable.shape} and name {variable.name}, from {key} in {reader.prefix}."
            )

    def _swap(self, variable: Any, key: str) -> bool:
        """Restores a value that is much of the checkpoint without holding both the old one and the new."""
        reader, cell = self._reader, variable._cell
        if not isinstance(reader, BundleReader) or not reader.dtypes.get(key) or not variable.dtype.is_numeric:
            return False
        shape = reader.shapes[key]
        size = math.prod(shape) * variable.dtype.size
        if size < _LARGE or reader.is_sliced(key) or 8 * size < sum(entry.size for entry in reader.entries.values()):
            return False

        def memory() -> Any:
            if cell.array is None or cell.array.shape != shape or not cell._alone():
                cell.array = None
                cell.write(aligned_empty(shape, variable.dtype.numpy, size))
            return cell.own()

        with UPDATING:
            reader.read_over(key, memory)
        return True

    def _wait(self, owner: Any, number: int, needed: bool) -> None:
        waiting = vars(owner).get("_self_waiting") or Waiting()
        others = [entry for entry in waiting if entry[0] is not self]
        if not self._is_deferred:  # An older restore is of no more use once this one has all the same names.
            others = [(status, node) for status, node in others if status._wanted(node) - self._wanted(number)]
        waiting[:] = sorted(others + [(self, number)] * needed, key=lambda entry: -vars(entry[0])["_started"])
        if waiting:
            vars(owner)["_self_waiting"] = waiting
        else:
            vars(owner).pop("_self_waiting", None)

    def assert_existing_objects_matched(self) -> LoadStatus:
        """Raises AssertionError if one of the program's objects got no value."""
        if missing := list(self._unrestored()):
            raise AssertionError(
                f"Found {len(missing)} Python objects that were not bound to checkpointed values in "
                f"{self._reader.prefix}, likely due to changes in the Python program: {_some(missing)}"
            )
        return self

    assert_consumed = assert_existing_objects_matched

    def _matched_any(self) -> bool:
        return bool(self._restored)

    def assert_nontrivial_match(self) -> LoadStatus:
        """Raises AssertionError if nothing but the root matched."""
        if not self._matched_any():
            raise AssertionError(
                f"Nothing except the root object matched a checkpointed value in {self._reader.prefix}. "
                f"These objects have none: {_some(list(self._unrestored()))}"
            )
        return self

    def run_restore_ops(self, session: Any = None) -> None:
        """In a graph, puts the values into a session. Eager code has them already."""
        for target, keys in self._for_session:
            variable: Any = variable_of(target)
            if variable is None:
                session_or_default(session).run(target._restore_from_tensors(self._tensors(keys)))
            else:
                variable.load(self._reader.read(keys[VALUE]), session_or_default(session))

    def initialize_or_restore(self, session: Any = None) -> None:
        self.run_restore_ops(session)
        super().initialize_or_restore(session)


class _ByName(_Restore):
    """Restores variables from a checkpoint that a Saver wrote, by their names."""

    def _wanted(self, number: int) -> set[str]:
        return set(self._reader.shapes)

    def _walk(self, owner: Any, number: int) -> None:
        for node in ObjectGraph(owner, self._children).nodes:
            variable = variable_of(node)
            if variable is None:
                if original(node) is node:
                    self._wait(node, 0, True)
            elif id(node) not in self._restored and variable._shared_name in self._reader.shapes:
                self._give(node, {VALUE: variable._shared_name})

    def _unrestored(self) -> dict[str, Any]:
        return {path: x for path, x in super()._unrestored().items() if path != "save_counter"}


def _warn_of_unused(path: str, unused: dict[int, str]) -> None:
    if keys := [key for key in unused.values() if not key.startswith("save_counter/")]:
        message = "Values in the checkpoint %s were never restored; `expect_partial()` silences this: %s"
        logging.getLogger("tensorflow").warning(message, path, _some(keys))


class _ByGraph(_Restore):
    """A list or dict is not bound to its node: it counts as part of the object that holds it."""

    def __init__(self, root: Any, children: Children, reader: Reader, nodes: Any, with_slots: bool) -> None:
        super().__init__(root, children, reader)
        self._nodes, self._with_slots = nodes, with_slots
        self._bound: dict[int, Any] = {}
        self._optimizers: dict[int, Any] = {}  # Those with slots still to restore.
        self._unused = {
            number: attribute.checkpoint_key
            for number, node in enumerate(nodes)
            for attribute in node.attributes
            if attribute.name != _OPTIONAL
        }
        self._valued = reaching(set(self._unused), nodes)
        self._warning = weakref.finalize(self, _warn_of_unused, reader.prefix, self._unused)

    def _wanted(self, number: int) -> set[str]:
        return {child.local_name for child in self._nodes[number].children}

    def _bind(self, target: Any, number: int) -> None:
        self._bound[number], node = target, self._nodes[number]
        if node.slot_variables and self._with_slots and hasattr(type(target), "get_slot"):
            self._optimizers[number] = target
        if node.registered_saver.name:
            raise NotImplementedError(f"{self._reader.prefix} needs the saver {node.registered_saver.name!r}.")
        if number not in self._unused or not hasattr(target, "_restore_from_tensors"):
            return
        keys: dict[str, str] = {}
        legacy = getattr(type(target), "_legacy_saveable_name", "")
        for attribute in (attribute for attribute in node.attributes if attribute.name != _OPTIONAL):
            key = attribute.checkpoint_key
            longer = [] if key in self._reader.shapes else [x for x in self._reader.shapes if x.startswith(key)]
            keys |= {(attribute.name + x[len(key) :]).removeprefix(legacy): x for x in longer or [key]}
        if variable_of(target) is None or VALUE in keys:
            self._give(target, keys)
            del self._unused[number]

    def _match(self, holder: Any, number: int, owner: Any, found: Any, seen: set[int]) -> bool:
        """Adds the unbound children of `holder` to `found`, and returns whether any is still missing."""
        seen.add(number)
        children, missing = self._children(holder), False
        for reference in self._nodes[number].children:
            name, node = reference.local_name, reference.node_id
            child = children.get(name)
            if node in self._bound or node in seen:
                continue
            if child is None:
                missing |= node in self._valued
            elif original(child) is child:
                found.append((child, node))
            else:
                lacks = self._match(child, node, owner, found, seen)
                self._watch(holder, name, owner if lacks else None)
                missing |= lacks
        return missing

    def _watch(self, holder: Any, name: str, owner: Any) -> None:
        """Has `owner` told of changes to a container in `holder`, or with None puts the plain container back."""
        store = vars(holder) if original(holder) is holder else original(holder)
        key: Any = int(name) if type(store) is list else name
        if type(store) is list or type(store) is dict and key in store:
            plain = unwatch(store[key])
            if owner is None or plain is store[key]:
                store[key] = plain if owner is None else watch(plain, owner._resume_restore)

    def _walk(self, owner: Any, number: int) -> None:
        if number not in self._bound:
            self._bind(owner, number)
        pending = collections.deque([(owner, number)])
        while pending:
            (owner, number), found = pending.popleft(), []  # type: ignore[var-annotated]
            missing = self._match(owner, number, owner, found, set())
            self._wait(owner, number, missing or number in self._optimizers)
            for child, node in found:
                if node not in self._bound:
                    self._bind(child, node)
                    pending.append((child, node))
        for number, optimizer in list(self._optimizers.items()):
            slots = [x for x in self._nodes[number].slot_variables if x.slot_variable_node_id not in self._bound]
            for slot in (slot for slot in slots if slot.original_variable_node_id in self._bound):
                made = slot_of(optimizer, self._bound[slot.original_variable_node_id], slot.slot_name)
                if made is not None:
                    self._bind(made, slot.slot_variable_node_id)
            if not slots:
                del self._optimizers[number]

    def _matched_any(self) -> bool:
        return len(self._bound) > 1 or bool(self._restored)

    def assert_consumed(self) -> LoadStatus:
        """Raises AssertionError unless the checkpoint's values and the program's objects all matched."""
        self.assert_existing_objects_matched()
        if self._unused:
            keys = _some(list(self._unused.values()))
            raise AssertionError(f"Unresolved object in checkpoint {self._reader.prefix}: {keys}")
        return self

    def expect_partial(self) -> LoadStatus:
        self._warning.detach()
        return self


def restore(root: Any, prefix: Any, children: Children = children_of, with_slots: bool = True) -> LoadStatus:
    """Restores what is under `root` from a checkpoint, and later whatever is added that the checkpoint has."""
    if prefix is None:
        return LoadStatus(root, children)
    reader = open_checkpoint(prefix)
    nodes = read_graph(reader)
    if nodes is None:
        return _ByName(root, children, reader)._start()
    status = _ByGraph(root, children, reader, nodes, with_slots)
    try:
        return status._start()
    except BaseException:
        status.expect_partial()  # The error says more than the warning would.
        raise
