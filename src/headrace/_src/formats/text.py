"""CSV files as rows of bytes."""

from __future__ import annotations

import collections
import io
import itertools
from collections.abc import Iterator

from headrace._src.ops.csv_records import OpenQuote, is_number, split_fields
from headrace._src.storage.compression import open_to_read
from headrace._src.storage.lines import first_line

TITLE_ROWS = 20  # How far down a header is looked for.


def read_csv(
    path: str, compression: str, delimiter: bytes, quoted: bool, keep_blank: bool = False
) -> Iterator[tuple[int, list[bytes] | ValueError]]:
    """Yields the line on which each row starts, with the row's fields or with what is wrong with it."""
    with open_to_read(path, compression) as file:
        lines = enumerate(io.TextIOWrapper(file, "latin-1", newline=""), 1)  # Latin-1 leaves each byte as it is.
        for number, text in lines:
            if number == 1:
                text = first_line(text.encode("latin-1"), path).decode("latin-1")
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


def title_advice(rows: Iterator[tuple[int, list[bytes] | ValueError]]) -> str:
    """A sentence for an error, if the first row leaves columns unnamed and the first full row is all words."""
    start = [(line, fields) for line, fields in itertools.islice(rows, TITLE_ROWS) if isinstance(fields, list)]
    if not start:
        return ""
    width = collections.Counter(len(fields) for _, fields in reversed(start)).most_common(1)[0][0]
    full = [(line, fields) for line, fields in start if len(fields) >= width and all(fields[1:width])]
    if not full or full[0] == start[0] or any(map(is_number, full[0][1])):
        return ""
    if any(start[0][1][1:]) and not any(is_number(field) for _, fields in full for field in fields):
        return ""  # A table of words may well have a column with no name.
    return f" The header seems to be line {full[0][0]}: remove the title above it."
