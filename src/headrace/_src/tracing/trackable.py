"""The graph of objects that checkpoints and saved models walk: who holds whom, and under what name.

Children are worked out when they are asked for, so an attribute keeps the very list or dict that it
was given. The wrappers give such a container a place in the graph.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any


class Trackable:
    """An object with named children. Subclasses need not call an `__init__`."""

    _self_setattr_tracking = True

    def _track_trackable(self, trackable: Any, name: str, overwrite: bool = False) -> Any:
        """Makes `trackable` the child called `name`, and returns it."""
        if not isinstance(trackable, Trackable):
            raise TypeError(f"Only a Trackable can be tracked; got {trackable!r}.")
        children = vars(self).setdefault("_self_tracked", {})
        if not overwrite and children.get(name, trackable) is not trackable:
            raise ValueError(f"Another object is already tracked under the name {name!r}.")
        children[name] = trackable
        return trackable

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        """Returns the children by name. `save_type` is "checkpoint" or "savedmodel"."""
        return dict(vars(self).get("_self_tracked", ()))


class AutoTrackable(Trackable):
    """Its children are the attributes that hold trackable objects, directly or in containers."""

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if not name.startswith("_self_")}
        tracked = super()._trackable_children(save_type, **kwargs)
        return _children((tracked | attributes).items())

    def __delattr__(self, name: str) -> None:
        vars(self).get("_self_tracked", {}).pop(name, None)
        super().__delattr__(name)


class ListWrapper(list[Any], Trackable):
    """A list whose children are named by their positions."""

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return _children(enumerate(self))


class DictWrapper(dict[Any, Any], Trackable):
    """A dict whose children are named by their keys."""

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return _children(self.items())


def wrap(value: Any) -> Any:
    """Returns the trackable form of a list, tuple or dict, and anything else as it is."""
    if isinstance(value, Trackable):
        return value
    if isinstance(value, dict):
        return DictWrapper(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return DictWrapper(zip(value._fields, value))
    return ListWrapper(value) if isinstance(value, (list, tuple)) else value


def _children(items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    wrapped = ((str(name), wrap(value)) for name, value in items)
    return {name: child for name, child in wrapped if isinstance(child, Trackable)}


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
