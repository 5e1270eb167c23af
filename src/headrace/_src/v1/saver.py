"""Checkpoints whose keys are the names of variables."""

from __future__ import annotations

import os
import time
from typing import Any

from headrace._src.api.checkpoints import folders
from headrace._src.api.effects import group
from headrace._src.base import dtypes, files
from headrace._src.core.graph import building, default_graph
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.protos.checkpoint import SaverDef
from headrace._src.storage import bundle
from headrace._src.tracing.scopes import control_dependencies, init_scope
from headrace._src.tracing.trace_types import is_variable
from headrace._src.v1.graphs import GraphKeys, name_scope, placeholder_with_default
from headrace._src.v1.mirror import tf
from headrace._src.v1.schedules import global_step as value_of_step
from headrace._src.v1.variable_scopes import get_variable_scope
from headrace._src.v1.variables import global_variables


def _by_key(var_list: Any) -> dict[str, Any]:
    """Variables and mutable tables, by the names that they are saved under."""
    named = var_list if isinstance(var_list, dict) else {}
    for item in () if isinstance(var_list, dict) else tf.nest.flatten(list(var_list)):
        name = getattr(item, "name", "").removesuffix(":0")
        if named.setdefault(name, item) is not item:
            raise ValueError(f"At least two variables have the same name: {name}")
    for name, item in named.items():
        if not (is_variable(item) or hasattr(item, "_serialize_to_tensors")):
            raise TypeError(f"Only variables and mutable tables can be saved, but {name!r} is {item!r:.99}.")
    return dict(sorted(named.items()))


def _values(items: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each item, its tensors by the suffix that their keys take."""
    return {name: {"": x.read_value()} if is_variable(x) else x._serialize_to_tensors() for name, x in items.items()}


def _write(path: Any, items: dict[str, Any]) -> Any:
    tensors = {name + suffix: x for name, parts in _values(items).items() for suffix, x in parts.items()}
    keys = tf.constant(list(tensors), dtypes.string)
    return raw.SaveV2(path, keys, tf.constant([""] * len(tensors), dtypes.string), list(tensors.values()))


def _read(path: Any, items: dict[str, Any], reshape: bool) -> Any:
    """Everything is read before anything is assigned, so a missing or damaged tensor changes nothing."""
    values, updates = _values(items), []
    kinds = {name + suffix: x.dtype for name, parts in values.items() for suffix, x in parts.items()}
    stored = dict(
        zip(kinds, raw.RestoreV2(path, list(kinds), [""] * len(kinds), list(kinds.values())) if kinds else ())
    )
    for name, item in items.items():
        if is_variable(item):
            value = tf.reshape(stored[name], item.shape) if reshape and item.shape.is_fully_defined() else stored[name]
            updates.append(raw.AssignVariableOp(item.handle, value))
        else:
            updates.append(item._restore_from_tensors({suffix: stored[name + suffix] for suffix in values[name]}))
    return group(updates, name="restore_all")


class Saver:
    """Saves and restores variables by name: by default, all the global ones made so far."""

    def __init__(
        self, var_list: Any = None, reshape: bool = False, sharded: bool = False, max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0, name: str | None = None, restore_sequentially: bool = False,
        saver_def: Any = None, builder: Any = None, defer_build: bool = False, allow_empty: bool = False,
        write_version: int = 2, pad_step_number: bool = False, save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:  # fmt: skip
        if builder is not None or write_version != SaverDef.V2:
            raise NotImplementedError("A Saver writes only version 2 of the format, and takes no `builder`.")
        if defer_build and var_list:
            raise ValueError("If `var_list` is provided then build cannot be deferred.")
        if state.graph is None and var_list is None:
            raise RuntimeError("When eager execution is enabled, `var_list` must specify the variables to save.")
        self._var_list, self._reshape, self._name, self._allow_empty = var_list, reshape, name, allow_empty
        self._pads, self._relative, self._filename = pad_step_number, save_relative_paths, filename or "model"
        self._built, self._is_empty, self._is_eager = saver_def is not None, False, state.graph is None
        self.saver_def = saver_def or SaverDef(
            max_to_keep=max_to_keep or 0, keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours,
            version=write_version,
        )  # fmt: skip
        self._saved: dict[str, float] = {}  # The recent checkpoints and their times, oldest first.
        self._kept_at = time.time()  # When one was last spared from deletion.
        if not defer_build:
            self.build()

    def build(self) -> None:
        """Adds the ops that save and restore, unless that has been done."""
        if self._built:
            return
        everything = global_variables() + default_graph().get_collection(GraphKeys.SAVEABLE_OBJECTS)
        self._items = _by_key(everything if self._var_list is None else self._var_list)
        self._built, self._is_empty = True, not self._items
        if self._is_empty and not self._allow_empty:
            raise ValueError("No variables to save")
        if self._is_eager:
            return
        with name_scope(self._name, "save"), control_dependencies(None):
            path = placeholder_with_default(tf.constant(self._filename, name="filename"), (), "Const")
            with control_dependencies([] if self._is_empty else [_write(path, self._items)]):
                self.saver_def.save_tensor_name = raw.Identity(path, name="control_dependency").name
            self.saver_def.restore_op_name = _read(path, self._items, self._reshape).name
            self.saver_def.filename_tensor_name = path.name

    def save(
        self, sess: Any, save_path: Any, global_step: Any = None, latest_filename: str | None = None,
        meta_graph_suffix: str = "meta", write_meta_graph: bool = True, write_state: bool = True,
        strip_default_attrs: bool = False, save_debug_info: bool = False,
    ) -> str | None:  # fmt: skip
        """Writes a checkpoint, lists it in its folder, deletes those that are now too old, and returns its prefix."""
        if not self._built:
            raise RuntimeError("`build()` should be called before save if defer_build==True")
        if latest_filename and os.path.dirname(latest_filename):
            raise ValueError("'latest_filename' must not contain path components")
        path = os.fsdecode(save_path)
        if global_step is not None:
            path += f"-{value_of_step(sess, global_step):{'08' if self._pads else ''}d}"
        elif os.path.basename(path) == (latest_filename or "checkpoint"):
            raise ValueError(f"'latest_filename' collides with 'save_path': {path}")
        folder = os.path.dirname(path)
        if self._is_eager and not self._is_empty:
            _write(path, self._items)
        elif not self._is_empty:
            sess.run(self.saver_def.save_tensor_name, {self.saver_def.filename_tensor_name: path})
        if write_meta_graph and not self._is_eager:
            files.makedirs(folder or ".")
            with building(sess.graph):
                self.export_meta_graph(f"{path}.{meta_graph_suffix}", strip_default_attrs=strip_default_attrs)
        if write_state and not self._is_empty:
            self._list(folder, path, latest_filename, meta_graph_suffix)
        return None if self._is_empty else path

    def _list(self, folder: str, path: str, listing: str | None, suffix: str) -> None:
        self._saved.pop(path, None)
        self._saved[path] = time.time()
        limit = self.saver_def.max_to_keep
        stale = [(each, self._saved.pop(each)) for each in list(self._saved)[:-limit]]
        listed = self.last_checkpoints
        folders.update_checkpoint_state(folder, path, listed, listing, relative=self._relative)
        for each, written in stale:
            if written > self._kept_at + self.saver_def.keep_checkpoint_every_n_hours * 3600:
                self._kept_at = written
            else:
                folders.remove_checkpoint(each, meta_graph_suffix=suffix)

    def restore(self, sess: Any, save_path: Any) -> None:
        """Gives the variables the values in a checkpoint. They need not have been initialized."""
        if self._is_empty:
            return
        if save_path is None:
            raise ValueError("Can't load save_path when it is None.")
        if not folders.checkpoint_exists(path := os.fsdecode(save_path)):
            raise ValueError(f"The passed save_path is not a valid checkpoint: {path}")
        if self._is_eager:
            _read(path, self._items, self._reshape)
        else:
            sess.run(self.saver_def.restore_op_name, {self.saver_def.filename_tensor_name: path})

    @property
    def last_checkpoints(self) -> list[str]:
        return list(self._saved)

    def set_last_checkpoints(self, last_checkpoints: Any) -> None:
        """Takes over earlier checkpoints, which are then kept for good once they are too old to list."""
        self._saved = dict.fromkeys(last_checkpoints, float("inf"))

    def set_last_checkpoints_with_time(self, last_checkpoints_with_time: Any) -> None:
        self._saved = dict(last_checkpoints_with_time)

    def recover_last_checkpoints(self, checkpoint_paths: Any) -> None:
        """Takes over those of an earlier run's checkpoints that still exist."""
        indexes = {path: f"{path}.index" for path in checkpoint_paths}
        self._saved = {path: files.stat(x).mtime_nsec / 1e9 for path, x in indexes.items() if files.exists(x)}

    def as_saver_def(self) -> Any:
        return self.saver_def

    def to_proto(self, export_scope: str | None = None) -> Any:
        """Returns the SaverDef, with names relative to `export_scope`; None if its ops are outside that."""
        return self.saver_def if not export_scope else _renamed(self.saver_def, f"{export_scope}/", "")

    @staticmethod
    def from_proto(saver_def: Any, import_scope: str | None = None) -> Saver:
        return Saver(saver_def=_renamed(saver_def, "", f"{import_scope}/" if import_scope else ""))

    def export_meta_graph(
        self, filename: Any = None, collection_list: Any = None, as_text: bool = False, export_scope: Any = None,
        clear_devices: bool = False, clear_extraneous_savers: bool = False, strip_default_attrs: bool = False,
        save_debug_info: bool = False, **options: Any,
    ) -> Any:  # fmt: skip
        """`tf.compat.v1.train.export_meta_graph`, with this saver."""
        return tf.compat.v1.train.export_meta_graph(
            filename, saver_def=self.saver_def, collection_list=collection_list, as_text=as_text,
            export_scope=export_scope, clear_devices=clear_devices, clear_extraneous_savers=clear_extraneous_savers,
            strip_default_attrs=strip_default_attrs, save_debug_info=save_debug_info, **options,
        )  # fmt: skip


def _renamed(saver_def: Any, old: str, new: str) -> Any:
    names = {key: getattr(saver_def, key) for key in ("filename_tensor_name", "save_tensor_name", "restore_op_name")}
    if not all(name.startswith(old) for name in names.values()):
        return None
    renamed = SaverDef.FromString(saver_def.SerializeToString())
    renamed.MergeFrom(SaverDef(**{key: new + name.removeprefix(old) for key, name in names.items()}))
    return renamed


def init_from_checkpoint(ckpt_dir_or_file: Any, assignment_map: Any) -> None:
    """Makes variables start from a checkpoint. The map is from a key or "scope/" there to a variable or one here."""
    path = folders.resolve(ckpt_dir_or_file)
    shapes, named = bundle.open_checkpoint(path).shapes, {x.name.removesuffix(":0"): x for x in global_variables()}
    pairs = []
    for key, target in assignment_map.items() if hasattr(assignment_map, "items") else assignment_map:
        if not isinstance(target, str):
            pairs += [(key, variable) for variable in tf.nest.flatten(target)]
        elif found := [name for name in (target, get_variable_scope()._full(target)) if name in named]:
            pairs.append((key, named[found[0]]))
        elif not key.endswith("/"):
            raise ValueError(f"There is no variable {target!r}, and a scope must come from 'scope/', not {key!r}.")
        else:
            scope = target[: target.rfind("/") + 1].lstrip("/")
            pairs += [(key.lstrip("/") + name[len(scope) :], x) for name, x in named.items() if name.startswith(scope)]
    for key, variable in pairs:
        if key not in shapes:
            raise ValueError(f"Tensor {key} is not found in the checkpoint {path}.")
        if not variable.shape.is_compatible_with(shapes[key]):
            raise ValueError(f"{variable!r} doesn't match the shape {shapes[key]} of {key} in the checkpoint.")
        with init_scope():
            (value,) = raw.RestoreV2(path, [key], [""], [variable.dtype], name="checkpoint_initializer")
            value.set_shape(variable.shape)
            initializer = raw.AssignVariableOp(variable.handle, value)
        if initializer is not None:
            variable.initializer, variable._initial_value = initializer, value
