"""The graph of objects that checkpoints and saved models walk: who holds whom, and under what name.

Children are worked out when they are asked for, so an attribute keeps the very list or dict that it
was given. The wrappers give such a container a place in the graph.

An object that has values of its own defines `_serialize_to_tensors()`, which returns them by name,
and `_restore_from_tensors(tensors)`. An optimizer with slots defines `get_slot_names()` and
`get_slot(variable, name)`, and calls `_resume_restore()` after making one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any


class Trackable:
    """An object with named children. Subclasses need not call an `__init__`."""

    _self_setattr_tracking = True
    _legacy_saveable_name = ""  # If set, the object's tensors are stored as this one attribute, with suffixes.

    def _track_trackable(self, trackable: Any, name: str, overwrite: bool = False) -> Any:
        """Makes `trackable` the child called `name`, and returns it."""
        if not isinstance(trackable, Trackable):
            raise TypeError(f"Only a Trackable can be tracked; got {trackable!r}.")
        children = vars(self).setdefault("_self_tracked", {})
        if not overwrite and children.get(name, trackable) is not trackable:
            raise ValueError(f"Another object is already tracked under the name {name!r}.")
        children[name] = trackable
        self._resume_restore()
        return trackable

    def _resume_restore(self) -> None:
        """Gives new children the values that a restored checkpoint still holds for them."""
        if waiting := vars(self).get("_self_waiting"):
            waiting.resume(self)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        """Returns the children by name. `save_type` is "checkpoint" or "savedmodel"."""
        return dict(vars(self).get("_self_tracked", ()))


class AutoTrackable(Trackable):
    """Its children are the attributes that hold trackable objects, directly or in containers."""

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        hidden = vars(self).get("_self_untracked", ())
        found = {name: x for name, x in vars(self).items() if not name.startswith("_self_") and name not in hidden}
        for name, child in super()._trackable_children(save_type, **kwargs).items():
            found.setdefault(name, child)
        if save_type == "savedmodel":
            for kind in type(self).__mro__:
                found |= {name: getattr(self, name) for name, x in vars(kind).items() if _is_function(x)}
        return _children(found.items(), save_type)

    def __setattr__(self, name: str, value: Any) -> None:
        fields = self.__dict__
        if not fields.get("_self_setattr_tracking", True):
            if name not in fields:
                fields["_self_untracked"] = (*fields.get("_self_untracked", ()), name)
        elif name in fields.get("_self_untracked", ()):
            fields["_self_untracked"] = tuple(other for other in fields["_self_untracked"] if other != name)
        super().__setattr__(name, value)
        if "_self_waiting" in fields:
            self._resume_restore()

    def __delattr__(self, name: str) -> None:
        vars(self).get("_self_tracked", {}).pop(name, None)
        super().__delattr__(name)


class ListWrapper(list[Any], Trackable):
    """A list whose children are named by their positions."""

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return _children(enumerate(self), save_type)

    def __repr__(self) -> str:
        return f"ListWrapper({list(self)!r})"


class DictWrapper(dict[Any, Any], Trackable):
    """A dict whose children are named by their keys."""

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        named = type(original(self)) in (dict, DictWrapper)  # Other kinds, keyed by number, are mostly indexes.
        return _children(((key, value) for key, value in self.items() if named or isinstance(key, str)), save_type)


def wrap(value: Any) -> Any:
    """Returns the trackable form of a list, tuple or dict, and anything else as it is."""
    if isinstance(value, Trackable):
        return value
    wrapper: Any
    if isinstance(value, dict):
        wrapper = DictWrapper(value)
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        wrapper = DictWrapper([*zip(value._fields, value), *((str(index), x) for index, x in enumerate(value))])
    elif isinstance(value, (list, tuple)):
        wrapper = ListWrapper(value)
    else:
        return value
    wrapper._self_original = original(value)
    return wrapper


def original(value: Any) -> Any:
    """The container that `value` stands for, or `value`. Its `id` is what makes two children one node."""
    return vars(value).get("_self_original", value) if hasattr(value, "__dict__") else value


def _is_plain(value: Any) -> bool:
    """A tuple that holds nothing trackable never will, so it has no place in the graph."""
    return all(map(_is_plain, value)) if isinstance(value, tuple) else not isinstance(value, (Trackable, list, dict))


def _is_function(value: Any) -> bool:
    return hasattr(type(value), "_list_all_concrete_functions") or hasattr(type(value), "_call_flat")


def _children(items: Iterable[tuple[Any, Any]], save_type: str) -> dict[str, Any]:
    """A saved model holds tf.functions too."""
    saving = save_type == "savedmodel"
    return {str(name): wrap(value) for name, value in items if not _is_plain(value) or saving and _is_function(value)}


def no_automatic_dependency_tracking(method: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a method so that `_self_setattr_tracking` is false while it runs."""

    @functools.wraps(method)
    def untracked(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = getattr(self, "_self_setattr_tracking", True)
        vars(self)["_self_setattr_tracking"] = False
        try:
            return method(self, *args, **kwargs)
        finally:
            vars(self)["_self_setattr_tracking"] = before

    return untracked
