"""Stand-ins for a list or dict, used only while a checkpoint holds values for items that it does not have yet.

They pass every call to the real container, which others may hold too, and report each change.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_READS = "__contains__ __eq__ __getitem__ __iter__ __len__ __ne__ __repr__ __reversed__ copy "
_WRITES = "__delitem__ __setitem__ clear pop "


def _forward(name: str, changes: bool) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._self_original, name)(*map(unwatch, args), **kwargs)
        _mirror(self)
        if changes:
            self._self_changed()
        return result

    return method


def _mirror(watcher: Any) -> None:
    """Code written in C reads a list or dict directly, so the stand-in keeps a copy of the items."""
    items = watcher._self_original
    if isinstance(watcher, list):
        list.__setitem__(watcher, slice(None), items)
    else:
        dict.clear(watcher)
        dict.update(watcher, items)


def _stand_in(base: type, reads: str, writes: str) -> Any:
    methods: dict[str, Any] = {name: _forward(name, False) for name in (_READS + reads).split()}
    methods |= {name: _forward(name, True) for name in (_WRITES + writes).split()}
    methods["__new__"] = lambda cls, *args: base(*args)  # Copies and mapped nests are plain.
    methods["__radd__"] = lambda self, other: other + self._self_original
    methods["__reduce_ex__"] = lambda self, protocol: (base, (self._self_original,))
    return type(base.__name__, (base,), methods)


_STAND_INS = {
    list: _stand_in(list, "__add__ __mul__ count index", "__iadd__ __imul__ append extend insert remove reverse sort"),
    dict: _stand_in(dict, "__or__ get items keys values", "__ior__ popitem setdefault update"),
}


def watch(container: Any, changed: Callable[[], None]) -> Any:
    """Returns a stand-in for a plain list or dict, and anything else as it is."""
    base: Any = type(container)
    if base not in _STAND_INS:
        return container
    watcher = base.__new__(_STAND_INS[base])
    watcher._self_original, watcher._self_changed = container, changed
    _mirror(watcher)
    return watcher


def unwatch(value: Any) -> Any:
    return value._self_original if type(value) in _STAND_INS.values() else value
