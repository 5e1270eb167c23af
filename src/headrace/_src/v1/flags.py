"""What a TensorFlow 1 script starts with: flags and `app.run`, which are Abseil's."""

from __future__ import annotations

import functools
import importlib
import sys
import tempfile
from types import ModuleType
from typing import Any


def _abseil(name: str) -> Any:
    try:
        return importlib.import_module(f"absl.{name}")
    except ModuleNotFoundError:
        raise ImportError(f"`tf.compat.v1.{name}` needs Abseil. Install it with `pip install absl-py`.") from None


class _Flags:
    """Abseil's flags, except that reading one before they are parsed parses the command line."""

    def __getattr__(self, name: str) -> Any:
        values = _abseil("flags").FLAGS
        if name in values and not values.is_parsed():
            values(sys.argv, known_only=True)
        return getattr(values, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_abseil("flags").FLAGS, name, value)


def _forward(method: str) -> Any:
    return lambda self, *args, **kwargs: getattr(_abseil("flags").FLAGS, method)(*args, **kwargs)


for _method in ("delattr", "dir", "getitem", "setitem", "contains", "iter", "len", "str", "call"):
    setattr(_Flags, f"__{_method}__", _forward(f"__{_method}__"))


def _flags_attribute(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(_abseil("flags"), name)


flags = ModuleType("headrace.compat.v1.flags", "Abseil's flags.")
vars(flags).update(FLAGS=_Flags(), __getattr__=_flags_attribute)


def run(main: Any = None, argv: Any = None) -> None:
    """Parses the flags that are known, calls `main` or the script's own with the rest, and exits."""
    parse = functools.partial(_abseil("flags").FLAGS, known_only=True)
    _abseil("app").run(main or sys.modules["__main__"].main, argv, flags_parser=parse)


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def get_temp_dir() -> str:
    """Returns a folder for tests, which is removed when the process ends."""
    return _folder().name
