"""Text files as lines of bytes, the same whichever editor saved them."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Iterator

from headrace._src.base import errors
from headrace._src.storage.compression import open_to_read


def first_line(start: bytes, path: str) -> bytes:
    """Drops a byte-order mark, and raises if the line shows that the file is not plain text."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise errors.InvalidArgumentError.of(f"{path} is in UTF-16. Save it as UTF-8.")
    if start.startswith(b"\x1f\x8b"):
        raise errors.InvalidArgumentError.of(f"{path} is compressed. Unpack it, or pass compression_type='GZIP'.")
    return start.removeprefix(codecs.BOM_UTF8)


def read_lines(path: str, compression: str = "") -> Iterator[bytes]:
    """Carriage returns are dropped, except in a file with no line feed, where they end the lines."""
    with open_to_read(path, compression) as file:
        first = first_line(file.readline(), path)
        for line in itertools.chain([first], file) if first.endswith(b"\n") else first.splitlines():
            yield line.translate(None, b"\r\n")


def read_vocabulary(path: str) -> list[bytes]:
    """A line's place is its id, so only blank lines at the end are dropped."""
    lines = list(read_lines(path))
    while lines and not lines[-1]:
        lines.pop()
    return lines
