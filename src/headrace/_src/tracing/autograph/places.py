"""The variables, attributes and items that a staged `if` or loop may change."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._src.tracing.autograph.syntax import PREFIX, VALUE


class _Undefined:
    def __repr__(self) -> str:
        return "<undefined>"


UNDEFINED: Any = _Undefined()


class Place:
    """`use` is "needed" if later code reads it, "escapes" if another function might, and else "dead"."""

    def __init__(self, name: str, read: Any, use: str) -> None:
        self.name, self._read, self.use = name, read, use

    @property
    def is_flag(self) -> bool:
        return self.name.startswith(PREFIX) and self.name != VALUE

    def get(self) -> Any:
        try:
            return self._read()
        except (NameError, AttributeError, LookupError):
            return UNDEFINED

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def __str__(self) -> str:
        return "The return value" if self.name == VALUE else f"'{self.name}'"


class Name(Place):
    """A variable. `read` is `lambda: name`, which holds the variable's cell or its globals."""

    def set(self, value: Any) -> None:
        unbind = value is UNDEFINED and self.name != VALUE
        if self._read.__closure__:
            (cell,) = self._read.__closure__
            cell.cell_contents = value
            if unbind:
                del cell.cell_contents
        else:
            (name,) = self._read.__code__.co_names
            self._read.__globals__[name] = value
            if unbind:
                del self._read.__globals__[name]


class Path(Place):
    """An attribute or an item, such as `self.total` or `state["step"]`."""

    def __init__(self, name: str, read: Callable[[], Any], write: Callable[[Any], Any]) -> None:
        super().__init__(name, read, "needed")
        self._write = write

    def set(self, value: Any) -> None:
        if value is not UNDEFINED and value is not self.get():
            self._write([value])
