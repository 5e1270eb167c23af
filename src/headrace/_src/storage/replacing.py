"""Replacing a file in one step, so that a write that is cut short spoils nothing."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from headrace._src.base import errors, files


def discard(path: str) -> None:
    """Removes a file, if it can."""
    with contextlib.suppress(errors.OpError):
        files.remove(path)


@contextlib.contextmanager
def temporary_name(path: str) -> Iterator[str]:
    """A name beside `path`. What is left under it afterwards is removed."""
    name = f"{path}.tempstate{os.urandom(8).hex()}"
    try:
        yield name
    finally:
        discard(name)


def replace_file(path: str, contents: bytes | bytearray) -> None:
    """Writes a file so that a reader sees all of the old one or all of the new."""
    with temporary_name(path) as temporary:
        with files.translated(path), files.open_binary(temporary, "wb") as file:
            file.write(contents)
        files.rename(temporary, path, overwrite=True)
