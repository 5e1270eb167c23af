"""Records of comma-separated values, as RFC 4180 has them."""

from __future__ import annotations

import codecs
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.core.registry import Ints, op
from headrace._src.core.static import Operand

FIELD_TYPES = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64, dtypes.string)


class OpenQuote(ValueError):
    """A record ends inside a quoted field."""


@functools.cache
def _field_pattern(delimiter: bytes) -> re.Pattern[bytes]:
    return re.compile(rb'"((?:[^"]++|"")*+)"|([^"%s]*+)' % re.escape(delimiter))


def split_fields(record: bytes, delimiter: bytes, quoted: bool) -> list[bytes]:
    if not quoted or b'"' not in record:
        return record.split(delimiter)
    fields, position, match = [], 0, _field_pattern(delimiter).match
    while True:
        found: Any = match(record, position)
        fields.append(found[2] if found[1] is None else found[1].replace(b'""', b'"'))
        position = found.end() + 1
        if position > len(record):
            return fields
        if record[position - 1 : position] != delimiter:
            if found[1] is not None:
                raise ValueError("Quote inside a string has to be escaped by another quote")
            if found[2]:
                raise ValueError("Unquoted fields cannot have quotes inside")
            raise OpenQuote("Quoted field has to end with a quote")


def _integer(limit: int, field: bytes) -> int:
    value = int(field)
    if not -limit <= value < limit or b"_" in field:
        raise ValueError(field)
    return value


def _real(field: bytes) -> float:
    if b"_" in field:
        raise ValueError(field)
    return float(field)


def is_number(field: bytes) -> bool:
    try:
        _real(field)
    except ValueError:
        return False
    return True


def delimiter_advice(fields: Sequence[bytes], wanted: int, argument: str) -> str:
    """A sentence for an error, if a record would have `wanted` fields when split at another character."""
    counts = {mark: sum(field.count(mark.encode()) for field in fields) + 1 for mark in ";\t|, "}
    mark = next((mark for mark, count in counts.items() if count == wanted > 1), None)
    return f" It seems to be separated by {mark!r}: pass {argument}={mark!r}." if mark else ""


def field_reader(dtype: np.dtype) -> Callable[[bytes], Any]:
    """Returns a function that reads a field as `dtype`, or raises ValueError."""
    if dtype.kind == "i":
        return functools.partial(_integer, 1 << (8 * dtype.itemsize - 1))
    return _real if dtype.kind == "f" else bytes


class Columns:
    """Turns a record's fields into Python values. A column whose default is empty is required."""

    def __init__(self, defaults: Sequence[np.ndarray], missing: bytes, selected: Sequence[int]) -> None:
        if any(default.ndim > 1 or default.size > 1 for default in defaults):
            raise ValueError("Each record default must be a scalar, or a vector of at most one value.")
        if selected and (len(selected) != len(defaults) or list(selected) != sorted({i for i in selected if i >= 0})):
            raise ValueError("select_cols must be strictly increasing indices, one for each record default.")
        self.missing, self.selected = missing, selected
        self.dtypes = [default.dtype for default in defaults]
        self.columns = [(field_reader(x.dtype), x.item() if x.size else None) for x in defaults]

    def values(self, fields: Sequence[bytes]) -> list[Any]:
        if self.selected:
            fields = [fields[index] for index in self.selected if index < len(fields)]
        if len(fields) != len(self.columns):
            raise ValueError(f"Expect {len(self.columns)} fields but have {len(fields)}")
        values: list[Any] = []
        for field, (read, default) in zip(fields, self.columns):
            if field and field != self.missing:
                try:
                    values.append(read(field))
                except ValueError:
                    kind = self.dtypes[len(values)]
                    raise ValueError(f"Field {len(values)} is not a valid {kind}: {field!r:.100}") from None
            elif default is None:
                raise ValueError(f"Field {len(values)} is required but missing")
            else:
                values.append(default)
        return values

    def advice(self, fields: Sequence[bytes]) -> str:
        """A sentence on the likely cause, for a record that `values` refused."""
        if not b"".join(fields).strip():
            return " It is blank."
        if len(fields) != len(self.columns) and not self.selected:
            return delimiter_advice(fields, len(self.columns), "field_delim")
        is_header = all(fields) and not any(map(is_number, fields)) and len(fields) > 1
        return " It seems to be a header: skip it, and any title above it." * is_header


def check_delimiter(delimiter: bytes) -> None:
    if len(delimiter) != 1:
        raise ValueError(f"field_delim must be one character, but is {delimiter!r}.")


def _shape(records: Operand, record_defaults: list[Operand], *, field_delim: bytes, **_: Any) -> list[Any]:
    check_delimiter(field_delim)
    return [records.shape] * len(record_defaults)


@op("DecodeCSV(records: string, record_defaults: *OUT_TYPE) -> output: *OUT_TYPE", shape=_shape, host=True,
    gradient=False, OUT_TYPE=FIELD_TYPES)  # fmt: skip
def decode_csv(
    records: np.ndarray, record_defaults: list[np.ndarray], *, field_delim: bytes = b",",
    use_quote_delim: bool = True, na_value: bytes = b"", select_cols: Ints = (),
) -> list[np.ndarray]:  # fmt: skip
    columns = Columns(record_defaults, na_value, select_cols)
    rows: list[list[Any]] = []
    for record in records.flat:
        record = record.removeprefix(codecs.BOM_UTF8).removesuffix(b"\n").removesuffix(b"\r")
        fields = None
        try:
            fields = split_fields(record, field_delim, use_quote_delim) if record else []
            rows.append(columns.values(fields))
        except ValueError as error:
            advice = "" if fields is None else columns.advice(fields)
            raise ValueError(f"{error} in record {len(rows)}.{advice}") from None
    return [np.array([row[i] for row in rows], dtype).reshape(records.shape) for i, dtype in enumerate(columns.dtypes)]
