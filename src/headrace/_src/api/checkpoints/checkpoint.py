"""tf.train.Checkpoint, and the options and views that go with it."""

from __future__ import annotations

import inspect
import os
from typing import Any

from headrace._src.api.checkpoints import restoring
from headrace._src.api.checkpoints.folders import update_checkpoint_state
from headrace._src.api.checkpoints.object_graph import ObjectGraph, children_of, read_graph
from headrace._src.api.distribute import chiefs_turn, standing
from headrace._src.base import dtypes, files
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import outermost
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor, Tensor
from headrace._src.storage.bundle import open_checkpoint
from headrace._src.tracing.concrete import ConcreteFunction
from headrace._src.tracing.function import PolymorphicFunction
from headrace._src.tracing.scopes import init_scope, inside_function, name_scope
from headrace._src.tracing.trackable import AutoTrackable, Trackable, original, wrap
from headrace._src.tracing.variable import Variable


class CheckpointOptions:
    """Options for saving and restoring. A save has finished when it returns, even with `enable_async`."""

    def __init__(
        self, experimental_io_device: Any = None, experimental_enable_async_checkpoint: bool = False,
        experimental_write_callbacks: Any = None, enable_async: bool = False,
        experimental_skip_slot_variables: bool = False, experimental_sharding_callback: Any = None,
    ) -> None:  # fmt: skip
        if experimental_sharding_callback is not None:
            raise NotImplementedError("headrace does not have `experimental_sharding_callback`: a save is one shard.")
        for callback in experimental_write_callbacks or ():
            if len(inspect.signature(callback).parameters) > 1:
                raise AssertionError("A write callback takes the checkpoint's path, or no argument.")
        self.experimental_io_device, self.experimental_sharding_callback = experimental_io_device, None
        self.enable_async = experimental_enable_async_checkpoint or enable_async
        self.experimental_enable_async_checkpoint = self.enable_async
        self.experimental_write_callbacks = experimental_write_callbacks
        self.experimental_skip_slot_variables = experimental_skip_slot_variables


def _path(value: Any) -> Any:
    """Text, except for a tensor that has no value yet."""
    if isinstance(value, Tensor):
        return os.fsdecode(value.numpy()) if type(value) is EagerTensor else value
    return None if value is None else os.fsdecode(value)


def _check_trackable(name: str, value: Any) -> None:
    if not isinstance(wrap(value), (Trackable, PolymorphicFunction, ConcreteFunction)):
        raise ValueError(
            f"`Checkpoint` was expecting {name} to be a trackable object (a variable, module, layer, optimizer, "
            f"table or iterator, or a list or dict of them), got {value!r:.200}."
        )


def _session(given: Any) -> Any:
    return None if state.graph is None or inside_function() else restoring.session_or_default(given)


def number_of(counter: Any, session: Any = None) -> int:
    return int(counter if state.graph is None else _session(session).run(counter))


class Checkpoint(AutoTrackable):
    """Saves and restores the objects given by keyword or set as attributes, or those of `root` and these."""

    _self_cluster: Any = None  # The workers that shared the variables at the last write.

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        self._self_root = root
        self._self_counter: Any = None
        own = {}
        if root is not None:
            _check_trackable("root", root)
            own, self.root = children_of(wrap(root)), root
            self._self_counter = own.get("save_counter")
        for name, value in sorted(kwargs.items()):
            _check_trackable(name, value)
            if name in own and original(own[name]) is not value:
                raise ValueError(f"Cannot create a Checkpoint with the keyword {name}: root.{name} already exists.")
            if name == "save_counter":
                self._self_counter = self._track_trackable(value, name)
            else:
                setattr(self, name, value)

    @property
    def _top(self) -> Any:
        return self if self._self_root is None else self._self_root

    def _children(self, node: Any) -> dict[str, Any]:
        if self._self_root is None or original(node) is not self._self_root:
            return children_of(node)
        return children_of(node) | children_of(self)

    @property
    def save_counter(self) -> Any:
        """The variable that counts calls of `save`, and numbers their files."""
        if self._self_counter is None:
            with init_scope(), name_scope(""), standing(None):
                self._self_counter = Variable(0, False, dtype=dtypes.int64, name="save_counter")
            self._track_trackable(self._self_counter, "save_counter")
            if isinstance(self._self_root, Trackable):
                self._self_root._resume_restore()
        return self._self_counter

    def _count(self, session: Any = None) -> int:
        """Adds one to the counter, and returns it."""
        if inside_function():
            raise NotImplementedError(
                "Calling `save()` from a tf.function is not supported, since it keeps a list of checkpoints in "
                "Python. Call it from eager code, or use `tf.train.Checkpoint.write()`."
            )
        counter, session = self.save_counter, _session(session)
        if session is not None and not session.run(counter.is_initialized()):
            session.run(counter.initializer)
        return number_of(counter.assign_add(1), session)

    def write(self, file_prefix: Any, options: Any = None, session: Any = None) -> Any:
        """Saves under exactly this prefix, which it returns. It counts nothing and lists nothing."""
        prefix = _path(file_prefix)
        graph = ObjectGraph(self._top, self._children)
        graph.write(prefix, _session(session))
        cluster = self._self_cluster = graph.cluster
        for callback in (
            () if cluster and cluster.index else getattr(options, "experimental_write_callbacks", None) or ()
        ):
            callback(*[prefix][: len(inspect.signature(callback).parameters)])
        return convert_to_tensor(prefix) if inside_function() else prefix

    def save(self, file_prefix: Any, options: Any = None, session: Any = None) -> str:
        """Saves under the prefix and the next number, makes that the folder's latest, and returns it."""
        if not isinstance(options, (CheckpointOptions, type(None))) and session is None:
            options, session = None, options  # TensorFlow 1 has the session in this place.
        path = self.write(f"{_path(file_prefix)}-{self._count(session)}", options, session)
        with chiefs_turn(self._self_cluster) as writes:
            if writes:
                update_checkpoint_state(os.path.dirname(path), path, [path], relative=True)
        return path

    def read(self, save_path: Any, options: Any = None) -> restoring.LoadStatus:
        """Restores from what `write` saved. Objects that are made later get their values then."""
        with_slots = not getattr(options, "experimental_skip_slot_variables", False)
        return restoring.restore(self._top, _path(save_path), self._children, with_slots)

    def restore(self, save_path: Any, options: Any = None) -> restoring.LoadStatus:
        """Like `read`, and restores `save_counter` too. It also takes the folder of a SavedModel."""
        path = _path(save_path)
        if path is not None and any(files.exists(files.join(path, f"saved_model.{end}")) for end in ("pb", "pbtxt")):
            return self.read(files.join(path, "variables", "variables"), options).expect_partial()
        if path is not None or outermost(state.graph) is not None:
            _ = self.save_counter
        return self.read(path, options)

    def sync(self) -> None:
        """Waits for saves under way, of which there never are any."""


class CheckpointView:
    """The object graph in a checkpoint's files. Objects are known by their node numbers."""

    def __init__(self, save_path: Any) -> None:
        self._nodes = read_graph(open_checkpoint(save_path))
        if self._nodes is None:
            raise ValueError(f"The checkpoint {save_path} has no object graph: a Saver wrote it, by name.")

    def children(self, node_id: int) -> dict[str, int]:
        """Returns a node's children by name."""
        return {child.local_name: child.node_id for child in self._nodes[node_id].children}

    def descendants(self) -> list[int]:
        """Returns every node under the root, breadth first."""
        found, seen = [0], {0}
        for number in found:
            fresh = [child for child in dict.fromkeys(self.children(number).values()) if child not in seen]
            seen.update(fresh)
            found += fresh
        return found

    def match(self, obj: Any) -> dict[int, Any]:
        """Returns the objects under `obj` that a restore would match, by node."""
        _check_trackable("obj", obj)
        matched = {0: obj}
        for number in self.descendants():
            own = children_of(wrap(matched[number])) if number in matched else {}
            for name, child in self.children(number).items():
                if name in own:
                    matched.setdefault(child, own[name])
        return matched

    def diff(self, obj: Any) -> tuple[dict[int, Any], list[int], list[Any]]:
        """Returns the matches, the nodes without one, and the objects without one."""
        matched = self.match(obj)
        known = {id(original(value)) for value in matched.values()}
        others = [value for value in ObjectGraph(obj).nodes if id(original(value)) not in known]
        return matched, [number for number in self.descendants() if number not in matched], others
