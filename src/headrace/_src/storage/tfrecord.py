"""TFRecord files: each record is its length, the length's checksum, its bytes and their checksum."""

from __future__ import annotations

import os
import struct
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

from google_crc32c import value as crc32c

from headrace._src.base import errors
from headrace._src.base.files import open_binary, translated
from headrace._src.storage.compression import check_compression, deflater, open_to_read, read_up_to

_HEADER, _LENGTH, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<Q"), struct.Struct("<I")


def masked(crc: int) -> int:
    """A checksum as it is stored."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def masked_checksum(data: bytes) -> int:
    return masked(crc32c(data))


def _damaged(path: str, number: int, offset: int, problem: str, start: bytes = b"") -> errors.OpError:
    guess = "GZIP" if start[:2] == b"\x1f\x8b" else "ZLIB" if start[:1] == b"\x78" else None
    hint = f" It looks compressed: try compression_type={guess!r}." if guess else " It may not be a TFRecord file."
    message = f"{problem} record {number} of {path}, at byte {offset}."
    return errors.DataLossError.of(message + hint * (number == 1 and bool(start)))


def read_records(path: str, compression: str = "") -> Iterator[bytes]:
    """Yields each record, once its checksums hold. Errors count records from 1."""
    with open_to_read(path, compression) as file:
        number, offset, checked, length = 1, 0, None, 0
        while header := file.read(_HEADER.size):
            if header != checked:  # Records of one size have one header.
                if len(header) < _HEADER.size:
                    raise _damaged(path, number, offset, "truncated", header)
                length, checksum = _HEADER.unpack(header)
                if checksum != masked_checksum(header[:8]):
                    raise _damaged(path, number, offset, "corrupted", header)
                checked = header
            data, footer = read_up_to(file, length), file.read(_CHECKSUM.size)
            if len(footer) < _CHECKSUM.size:
                raise _damaged(path, number, offset, "truncated")
            if _CHECKSUM.unpack(footer)[0] != masked_checksum(data):
                raise _damaged(path, number, offset, "corrupted")
            yield data
            number, offset = number + 1, offset + length + 16


class TFRecordOptions:
    """How a TFRecord file is compressed. `compression_type` is "GZIP", "ZLIB" or ""; the rest are zlib's settings."""

    compression_type_map = {0: "", 1: "ZLIB", 2: "GZIP"}

    def __init__(
        self, compression_type: Any = None, flush_mode: int | None = None, input_buffer_size: int | None = None,
        output_buffer_size: int | None = None, window_bits: int | None = None, compression_level: int | None = None,
        compression_method: int | None = None, mem_level: int | None = None, compression_strategy: int | None = None,
    ) -> None:  # fmt: skip
        self.get_compression_type_string(compression_type)
        self.compression_type, self.flush_mode, self.window_bits = compression_type, flush_mode, window_bits
        self.input_buffer_size, self.output_buffer_size = input_buffer_size, output_buffer_size
        self.compression_level, self.compression_method = compression_level, compression_method
        self.mem_level, self.compression_strategy = mem_level, compression_strategy

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        """Returns the name of the compression that options, a number or a name stand for."""
        kind = options.compression_type if isinstance(options, TFRecordOptions) else options
        return check_compression(cls.compression_type_map.get(kind, kind))


def _finish(file: Any, stream: Any) -> None:
    with file:
        if stream is not None:
            file.write(stream.flush())


class TFRecordWriter:
    """Writes records to a new file. One that is dropped without `close` is still finished."""

    def __init__(self, path: Any, options: Any = None) -> None:
        given = options if isinstance(options, TFRecordOptions) else TFRecordOptions(options)
        kind = given.get_compression_type_string(given)
        settings = given.compression_level, given.mem_level, given.compression_strategy, given.window_bits
        self._stream = deflater(kind, *settings) if kind else None
        self._path = os.fsdecode(path)
        self._file = open_binary(self._path, "wb")
        self._finish = weakref.finalize(self, _finish, self._file, self._stream)

    def _put(self, data: bytes) -> None:
        if not self._finish.alive:
            raise errors.FailedPreconditionError.of(f"The writer of {self._path} is closed.")
        try:
            self._file.write(data)
        except OSError:
            with translated(self._path):
                raise

    def write(self, record: str | bytes) -> None:
        """Appends one record."""
        if not isinstance(record, (str, bytes, bytearray)):
            raise TypeError(f"A record must be bytes or a string, but got {type(record)}.")
        data = record.encode() if isinstance(record, str) else bytes(record)
        length = _LENGTH.pack(len(data))
        framed = b"".join(
            [length, _CHECKSUM.pack(masked_checksum(length)), data, _CHECKSUM.pack(masked_checksum(data))]
        )
        self._put(self._stream.compress(framed) if self._stream and self._finish.alive else framed)

    def flush(self) -> None:
        """Makes the records so far visible to readers."""
        self._put(self._stream.flush(zlib.Z_SYNC_FLUSH) if self._stream and self._finish.alive else b"")
        with translated(self._path):
            self._file.flush()

    def close(self) -> None:
        with translated(self._path):
            self._finish()

    def __enter__(self) -> TFRecordWriter:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
