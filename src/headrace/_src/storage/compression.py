"""Files that may be compressed with gzip or zlib, as streams of bytes."""

from __future__ import annotations

import io
import zlib
from typing import Any

from headrace._src.base import errors
from headrace._src.base.files import open_binary

_WINDOW_BITS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}
_BLOCK = 1 << 16
_PIECE = 1 << 22


def check_compression(kind: str | bytes | None) -> str:
    kind = kind.decode() if isinstance(kind, bytes) else kind or ""
    if kind and kind not in _WINDOW_BITS:
        raise ValueError(f'The compression type must be "GZIP", "ZLIB" or "", but is {kind!r}.')
    return kind


class _Inflater(io.RawIOBase):
    """Never holds more output than it was asked for. A file may be several streams, end to end."""

    def __init__(self, file: Any, path: str, kind: str) -> None:
        self.file, self.path, self.kind = file, path, kind
        self.stream: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            between = self.stream is None or self.stream.eof
            data = self.stream and (self.stream.unused_data if between else self.stream.unconsumed_tail)
            data = data or self.file.read(_BLOCK)
            if between:
                if not data:
                    return 0
                self.stream = zlib.decompressobj(_WINDOW_BITS[self.kind])
            try:
                output = self.stream.decompress(data, len(buffer))
            except zlib.error as error:
                raise errors.DataLossError.of(f"{self.path} is not valid {self.kind} data ({error}).") from None
            if output:
                buffer[: len(output)] = output
                return len(output)
            if not data and not self.stream.eof:
                raise errors.DataLossError.of(f"{self.path} is cut short: its {self.kind} data does not end.")

    def close(self) -> None:
        self.file.close()
        super().close()


def open_to_read(path: str, kind: str) -> Any:
    file = open_binary(path, "rb")
    raw = _Inflater(file, path, kind) if kind else file
    return raw if isinstance(raw, io.BufferedReader) else io.BufferedReader(raw, _BLOCK)


def read_up_to(file: Any, size: int) -> bytes:
    """Like `file.read(size)`, but memory grows only with the bytes that are really there."""
    if size <= _PIECE:
        return file.read(size)
    pieces = []
    while size and (piece := file.read(min(size, _PIECE))):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def deflater(kind: str, level: int | None, memory_level: int | None, strategy: int | None, window: int | None) -> Any:
    bits = _WINDOW_BITS[kind] if window is None else window
    level = zlib.Z_DEFAULT_COMPRESSION if level is None else level
    return zlib.compressobj(level, zlib.DEFLATED, bits, memory_level or zlib.DEF_MEM_LEVEL, strategy or 0)
