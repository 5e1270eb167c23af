"""Text and CSV files as lines and rows of bytes."""

from __future__ import annotations

import codecs
import io
import itertools
from collections.abc import Iterator

from headrace._src.base import errors
from headrace._src.ops.csv_records import OpenQuote, split_fields
from headrace._src.storage.compression import open_to_read


def _first_line(start: bytes, path: str) -> bytes:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise errors.InvalidArgumentError.of(f"{path} is in UTF-16. Save it as UTF-8.")
    if start.startswith(b"\x1f\x8b"):
        raise errors.InvalidArgumentError.of(f"{path} is compressed. Pass compression_type='GZIP'.")
    return start.removeprefix(codecs.BOM_UTF8)


def read_lines(path: str, compression: str) -> Iterator[bytes]:
    """Carriage returns are dropped, except in a file with no line feed, where they end the lines."""
    with open_to_read(path, compression) as file:
        first = _first_line(file.readline(), path)
        for line in itertools.chain([first], file) if first.endswith(b"\n") else first.splitlines():
            yield line.translate(None, b"\r\n")


def read_csv(
    path: str, compression: str, delimiter: bytes, quoted: bool, keep_blank: bool = False
) -> Iterator[tuple[int, list[bytes] | ValueError]]:
    """Yields the line on which each row starts, with the row's fields or with what is wrong with it."""
    with open_to_read(path, compression) as file:
        lines = enumerate(io.TextIOWrapper(file, "latin-1", newline=""), 1)  # Latin-1 leaves each byte as it is.
        for number, text in lines:
            if number == 1:
                text = _first_line(text.encode("latin-1"), path).decode("latin-1")
            if keep_blank or text.strip(" \r\n"):
                try:
                    yield number, _fields(text, lines, delimiter, quoted)
                except ValueError as error:
                    yield number, error


def _fields(text: str, lines: Iterator[tuple[int, str]], delimiter: bytes, quoted: bool) -> list[bytes]:
    while True:
        try:
            return split_fields(text.rstrip("\r\n").encode("latin-1"), delimiter, quoted)
        except OpenQuote:
            more = []
            for _, line in lines:
                more.append(line)
                if line.count('"') % 2:
                    break
            if not more:
                raise
            text += "".join(more)
