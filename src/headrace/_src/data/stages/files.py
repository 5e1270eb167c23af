"""Stages that read records from files."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace._src.base import errors
from headrace._src.base.files import translated
from headrace._src.data.plan import Located, Plan, Stage, stage
from headrace._src.data.structure import Element
from headrace._src.formats.text import TITLE_ROWS, read_csv, title_advice
from headrace._src.ops.csv_records import Columns, check_delimiter, is_number
from headrace._src.storage.compression import check_compression, open_to_read, read_up_to
from headrace._src.storage.lines import read_lines
from headrace._src.storage.tfrecord import read_records

_FILES = "filenames: string, compression_type: string, buffer_size: int64"


class Reader(Stage):
    """Its position is `opened` files and `number` records of the last. A file that fails is left for the next."""

    unit = "record"

    @staticmethod
    def prepare(plan: Plan) -> None:
        plan.compression = check_compression(plan.compression_type)
        if plan.buffer_size < -1:
            raise ValueError(f"`buffer_size` must not be negative, but is {plan.buffer_size}.")

    def start(self) -> None:
        self.opened = self.number = 0
        self.path = ""
        self.records: Iterator[Any] = iter(())

    def read(self) -> Iterator[Any]:
        raise NotImplementedError

    def element(self, record: Any) -> Located:
        return Located((np.array(record, object),))

    def __next__(self) -> Element:
        while True:
            try:
                try:
                    record = next(self.records, None)
                except OSError:
                    with translated(self.path):
                        raise
            except errors.OpError as error:
                raise self.plan.origin.explain(error) from None
            if record is not None:
                self.number += 1
                element = self.element(record)
                element.place = self.path, self.unit, self.number
                return element
            if self.opened == len(self.plan.filenames):
                raise StopIteration
            self.path = os.fsdecode(self.plan.filenames[self.opened])
            self.opened, self.number, self.records = self.opened + 1, 0, self.read()

    def read_into(self, elements: list[Element], count: int) -> None:
        goal = len(elements) + count
        while len(elements) < goal and (element := next(self, None)) is not None:
            elements.append(element)
            try:
                with translated(self.path):
                    for record in itertools.islice(self.records, goal - len(elements)):
                        self.number += 1
                        element = self.element(record)
                        element.place = self.path, self.unit, self.number
                        elements.append(element)
            except errors.OpError as error:
                raise (error if error.located else self.plan.origin.explain(error)) from None


@stage(f"TFRecordDataset({_FILES})", typed="", vectors="filenames")
class TFRecords(Reader):
    def read(self) -> Iterator[bytes]:
        return read_records(self.path, self.plan.compression)


@stage(f"TextLineDataset({_FILES})", typed="", vectors="filenames")
class TextLines(Reader):
    unit = "line"

    def read(self) -> Iterator[bytes]:
        return read_lines(self.path, self.plan.compression)


def _fixed_records(path: str, plan: Plan) -> Iterator[bytes]:
    size, footer = plan.record_bytes, plan.footer_bytes
    with open_to_read(path, plan.compression) as file:
        skipped = len(read_up_to(file, plan.header_bytes))
        ahead = read_up_to(file, footer)  # What would be the footer, if the file ended here.
        while len(ahead := ahead + read_up_to(file, size)) == size + footer:
            yield ahead[:size]
            ahead = ahead[size:]
        if len(ahead) != footer or skipped != plan.header_bytes:
            raise errors.InvalidArgumentError.of(
                f"{path} is not a {plan.header_bytes}-byte header, whole records of {size} and a footer of {footer}."
            )


@stage("FixedLengthRecordDatasetV2(filenames: string, header_bytes: int64, record_bytes: int64, footer_bytes: int64, "
       "buffer_size: int64, compression_type: string)", typed="", vectors="filenames",
       positive="record_bytes")  # fmt: skip
class FixedRecords(Reader):
    @staticmethod
    def prepare(plan: Plan) -> None:
        Reader.prepare(plan)
        if min(plan.header_bytes, plan.footer_bytes) < 0:
            raise ValueError("`header_bytes` and `footer_bytes` must not be negative.")

    def read(self) -> Iterator[bytes]:
        return _fixed_records(self.path, self.plan)


@stage(f"CSVDatasetV2({_FILES}, header: bool, field_delim: string, use_quote_delim: bool, na_value: string, "
       "select_cols: int64, record_defaults: *output_types, exclude_cols: int64)", typed="output_shapes",
       vectors="filenames select_cols exclude_cols", metadata=False)  # fmt: skip
class Csv(Reader):
    unit = "line"

    @staticmethod
    def prepare(plan: Plan) -> None:
        Reader.prepare(plan)
        check_delimiter(plan.field_delim)
        if plan.select_cols and plan.exclude_cols:
            raise ValueError("Either select_cols or exclude_cols must be empty.")
        plan.columns = Columns(plan.record_defaults, plan.na_value, plan.select_cols)

    def read(self) -> Iterator[Any]:
        plan = self.plan
        alone = len(plan.record_defaults) == 1 and not plan.exclude_cols and not any(plan.select_cols)
        rows = read_csv(self.path, plan.compression, plan.field_delim, plan.use_quote_delim, keep_blank=alone)
        return _after_header(rows, self.path) if plan.header else rows

    def element(self, record: Any) -> Located:
        self.number, fields = record
        plan = self.plan
        try:
            if isinstance(fields, ValueError):
                raise fields
            if plan.exclude_cols:
                fields = [field for index, field in enumerate(fields) if index not in plan.exclude_cols]
            values = plan.columns.values(fields)
        except ValueError as error:
            message = f"{error} in line {self.number} of {self.path}.{self._advice(fields)}"
            raise plan.origin.explain(ValueError(message)) from None
        with np.errstate(over="ignore"):
            return Located(map(np.array, values, plan.columns.dtypes))

    def _advice(self, fields: Any) -> str:
        plan = self.plan
        if isinstance(fields, ValueError):
            return ""
        rows = read_csv(self.path, plan.compression, plan.field_delim, plan.use_quote_delim)
        if self.number < TITLE_ROWS and os.path.isfile(self.path) and (title := title_advice(rows)):  # Not a pipe.
            return title
        is_words = all(fields) and not any(map(is_number, fields))
        if self.number == 1 and is_words and len(fields) >= len(plan.record_defaults):
            return " If that line is a header, pass header=True."
        return plan.columns.advice(fields)


def _after_header(rows: Iterator[Any], path: str) -> Iterator[Any]:
    if all(fields == [b""] for _, fields in rows):
        raise errors.InvalidArgumentError.of(f"Can't read the header of {path}: the file is empty.")
    yield from rows
