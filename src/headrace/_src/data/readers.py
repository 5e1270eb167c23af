"""The datasets that read files."""

from __future__ import annotations

import collections
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace._src.api.parsing import csv_defaults, parse_example
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.type_spec import TensorSpec
from headrace._src.data import arguments, structure
from headrace._src.data.dataset import Dataset, make
from headrace._src.data.plan import AUTOTUNE
from headrace._src.data.stages import files
from headrace._src.formats.text import read_csv, title_advice
from headrace._src.ops.csv_records import FIELD_TYPES, delimiter_advice, field_reader
from headrace._src.storage.compression import check_compression

_RECORD = TensorSpec((), dtypes.string)


def _names(filenames: Any) -> Any:
    names = convert_to_tensor(arguments.paths(filenames), dtype_hint=dtypes.string)
    if names.dtype is not dtypes.string:
        raise TypeError(f"`filenames` must be strings, but are of type {names.dtype.name}.")
    return names


class _Records(Dataset):
    def _read(self, kind: Any, filenames: Any, parallel_reads: Any, name: str | None, *settings: Any) -> None:
        def read(names: Any) -> Dataset:
            return make(kind, type(self).__name__, name, _RECORD, names, *settings)

        if isinstance(filenames, Dataset) and not structure.is_scalar(filenames.element_spec, dtypes.string):
            raise TypeError(f"A dataset of `filenames` must hold scalar strings, not {filenames.element_spec}.")
        if parallel_reads is not None:
            if not isinstance(filenames, Dataset):
                filenames = Dataset.from_tensor_slices(raw.Reshape(_names(filenames), (-1,)))
            dataset = filenames.interleave(read, parallel_reads, num_parallel_calls=parallel_reads)
        else:
            dataset = filenames.flat_map(read) if isinstance(filenames, Dataset) else read(_names(filenames))
        vars(self).update(vars(dataset))


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value


class TFRecordDataset(_Records):
    """The records of TFRecord files. With `num_parallel_reads`, that many files take turns."""

    def __init__(
        self, filenames: Any, compression_type: Any = None, buffer_size: Any = None, num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:  # fmt: skip
        self._read(files.TFRecords, filenames, num_parallel_reads, name, _or(compression_type, ""), _or(buffer_size, 0))


class TextLineDataset(_Records):
    """The lines of text files, without their line endings."""

    def __init__(
        self, filenames: Any, compression_type: Any = None, buffer_size: Any = None, num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:  # fmt: skip
        self._read(files.TextLines, filenames, num_parallel_reads, name, _or(compression_type, ""), _or(buffer_size, 0))


class FixedLengthRecordDataset(_Records):
    """The records of binary files, each `record_bytes` long, between a header and a footer."""

    def __init__(
        self, filenames: Any, record_bytes: Any, header_bytes: Any = None, footer_bytes: Any = None,
        buffer_size: Any = None, compression_type: Any = None, num_parallel_reads: Any = None, name: str | None = None,
    ) -> None:  # fmt: skip
        sizes = _or(header_bytes, 0), record_bytes, _or(footer_bytes, 0), _or(buffer_size, 0)
        self._read(files.FixedRecords, filenames, num_parallel_reads, name, *sizes, _or(compression_type, ""))


class CsvDataset(Dataset):
    """The rows of CSV files, as tuples of scalars. `record_defaults` has a default or a dtype for each column."""

    def __init__(
        self, filenames: Any, record_defaults: Any, compression_type: Any = None, buffer_size: Any = None,
        header: Any = False, field_delim: Any = ",", use_quote_delim: Any = True, na_value: Any = "",
        select_cols: Any = None, exclude_cols: Any = None,
    ) -> None:  # fmt: skip
        defaults = csv_defaults(record_defaults)
        if not all(default.dtype in FIELD_TYPES for default in defaults):
            raise TypeError("A CSV column must be of type float32, float64, int32, int64 or string.")
        make(
            files.Csv, "CsvDataset", None, tuple(TensorSpec((), default.dtype) for default in defaults),
            _names(filenames), _or(compression_type, ""), _or(buffer_size, 0), header, field_delim, use_quote_delim,
            na_value, _or(select_cols, []), defaults, _or(exclude_cols, []), into=self,
        )  # fmt: skip


def _matching(pattern: Any) -> list[str]:
    patterns = convert_to_tensor(arguments.paths(pattern), dtypes.string).numpy()
    found = [os.fsdecode(path) for each in np.ravel(patterns) for path in raw.MatchingFiles(bytes(each)).numpy()]
    if not found:
        raise ValueError(f"No files match `file_pattern` {pattern}.")
    return found


def _column_type(fields: Sequence[bytes]) -> Any:
    """The narrowest type that holds every field."""
    for dtype in (dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64) if fields else ():
        try:
            values = list(map(field_reader(np.dtype(dtype.numpy)), fields))
        except ValueError:
            continue
        if dtype is not dtypes.float32 or not any(float(np.finfo(np.float32).max) < abs(x) < np.inf for x in values):
            return dtype
    return dtypes.string


def _header(paths: Sequence[str], rows: Callable[..., Iterator[Any]], encoding: str) -> list[str]:
    headers: list[Any] = [next(rows(path), (0, None))[1] for path in paths]
    for path, header in zip(paths, headers):
        if header is None or header != headers[0]:
            raise ValueError(f"{path} is empty." if header is None else f"{path} has other columns than {paths[0]}.")
    if len(headers[0]) == 1 and (mark := next((x for x in ";\t|," if x.encode() in headers[0][0]), None)):
        raise ValueError(f"The header of {paths[0]} is one field that holds {mark!r}. Pass field_delim={mark!r}.")
    if title := title_advice(rows(paths[0], skip_bad=True)):
        raise ValueError(f"The first row of {paths[0]} does not name every column.{title}")
    try:
        return [name.decode(encoding) for name in headers[0]]
    except UnicodeDecodeError:
        raise ValueError(f"The header of {paths[0]} is not in {encoding}. Pass its `encoding`.") from None


def _selected(columns: Sequence[Any], names: Sequence[str]) -> list[int]:
    for column in columns:
        if column not in names and column not in range(len(names)):
            raise ValueError(f"`select_columns` has {column!r}, which is not among the columns {list(names)}.")
    indices = sorted(names.index(column) if isinstance(column, str) else column for column in columns)
    if len(set(indices)) < len(indices):
        raise ValueError(f"`select_columns` has a column twice: {list(columns)}.")
    return indices


def _epochs(dataset: Dataset, count: int | None, shuffle: bool, buffer_size: int, seed: Any) -> Dataset:
    return (dataset.shuffle(buffer_size, seed) if shuffle else dataset).repeat(count)


def make_csv_dataset(
    file_pattern: Any, batch_size: Any, column_names: Any = None, column_defaults: Any = None,
    label_name: str | None = None, select_columns: Any = None, field_delim: str = ",", use_quote_delim: bool = True,
    na_value: str = "", header: bool = True, num_epochs: int | None = None, shuffle: bool = True,
    shuffle_buffer_size: int = 10000, shuffle_seed: Any = None, prefetch_buffer_size: Any = None,
    num_parallel_reads: Any = None, sloppy: bool = False, num_rows_for_inference: int | None = 100,
    compression_type: Any = None, ignore_errors: bool = False, encoding: str = "utf-8",
) -> Dataset:  # fmt: skip
    """Batches of CSV rows as dicts of columns, or (dict, label). Names and types default to what the files show."""
    paths = _matching(file_pattern)

    def rows(path: str, skip_bad: bool = ignore_errors) -> Iterator[tuple[int, list[bytes]]]:
        for line, fields in read_csv(path, check_compression(compression_type), field_delim.encode(), use_quote_delim):
            if not isinstance(fields, ValueError):
                yield line, fields
            elif not skip_bad:
                raise ValueError(f"{fields} in line {line} of {path}.")

    if column_names is None and not header:
        raise ValueError("`column_names` must be given for files without a header.")
    names = _header(paths, rows, encoding) if column_names is None else list(column_names)
    if len(set(names)) < len(names):
        raise ValueError(f"The column names for {paths[0]} must differ from each other, but are {names!s:.500}.")
    indices = list(range(len(names))) if select_columns is None else _selected(select_columns, names)
    if column_defaults is None:
        body = ((path, *row) for path in paths for row in itertools.islice(rows(path), int(header), None))
        sample = []
        for path, line, fields in itertools.islice(body, num_rows_for_inference):
            if len(fields) == len(names):
                sample.append(fields)
            elif not ignore_errors:
                problem = f"Line {line} of {path} has {len(fields)} fields, but there are {len(names)} columns."
                advice = delimiter_advice(fields, len(names), "field_delim") or title_advice(rows(path, True))
                raise ValueError(problem + advice)
        types = [_column_type([row[i] for row in sample if row[i] not in (b"", na_value.encode())]) for i in indices]
        column_defaults = [convert_to_tensor(["" if dtype is dtypes.string else 0], dtype) for dtype in types]
    elif len(column_defaults) != len(indices):
        raise ValueError(f"There are {len(column_defaults)} `column_defaults` for {len(indices)} columns.")
    names = [names[index] for index in indices]
    if label_name is not None and label_name not in names:
        raise ValueError(f"`label_name` must be one of the columns {names}, but is {label_name!r}.")

    def read(path: Any) -> Dataset:
        selected = None if select_columns is None else indices
        dataset = CsvDataset(
            path, column_defaults, compression_type, None, header, field_delim, use_quote_delim, na_value, selected
        )
        return dataset.ignore_errors() if ignore_errors else dataset

    def label(*columns: Any) -> Any:
        features = collections.OrderedDict(zip(names, columns))
        return features if label_name is None else (features, features.pop(label_name))

    listed = _epochs(Dataset.from_tensor_slices(paths), 1, shuffle, len(paths), shuffle_seed)
    dataset = _epochs(listed.interleave(read, num_parallel_reads or 1), num_epochs, shuffle, shuffle_buffer_size,
                      shuffle_seed)  # fmt: skip
    return dataset.batch(batch_size, drop_remainder=num_epochs is None).map(label).prefetch(prefetch_buffer_size)


def make_batched_features_dataset(
    file_pattern: Any, batch_size: Any, features: Any, reader: Any = None, label_key: str | None = None,
    reader_args: Any = None, num_epochs: int | None = None, shuffle: bool = True, shuffle_buffer_size: int = 10000,
    shuffle_seed: Any = None, prefetch_buffer_size: Any = None, reader_num_threads: Any = None,
    parser_num_threads: Any = None, sloppy_ordering: bool = False, drop_final_batch: bool = False,
) -> Dataset:  # fmt: skip
    """Batches of parsed Examples from the files that match, as dicts of features, or (dict, label)."""
    if label_key is not None and label_key not in features:
        raise ValueError(f"`label_key` must be one of the features {list(features)}, but is {label_key!r}.")

    def parse(*columns: Any) -> Any:
        parsed = parse_example(columns[-1], features)
        return parsed if label_key is None else (parsed, parsed.pop(label_key))

    listed = Dataset.list_files(file_pattern, shuffle, shuffle_seed)
    records = listed.interleave(
        lambda path: (reader or TFRecordDataset)(path, *reader_args or ()), reader_num_threads or 1
    )
    records = _epochs(records, num_epochs, shuffle, shuffle_buffer_size, shuffle_seed)
    batches = records.batch(batch_size, drop_remainder=drop_final_batch or num_epochs is None)
    return batches.map(parse, parser_num_threads or AUTOTUNE, not sloppy_ordering).prefetch(prefetch_buffer_size)
