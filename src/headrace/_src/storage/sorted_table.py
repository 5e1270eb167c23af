"""The sorted table under every checkpoint: blocks of keys and values, an index of the blocks, and a footer."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from typing import Any

from headrace._src.base import errors, files
from headrace._src.storage.tfrecord import masked_checksum

MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER = 48
_BLOCK = 1 << 18
_RESTART_EVERY = 16
_MOST_SHARING = 64  # Keys are written whole at every restart, so real ones come to at most 16 times their block.
_SNAPPY = 1  # The type of a compressed block. Early versions of TensorFlow wrote these.
_WORD = struct.Struct("<I")


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Returns the number and the position after it, or raises IndexError."""
    number = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number, position
    raise IndexError(position)


def _encode_block(items: list[tuple[bytes, bytes]]) -> bytes:
    block, restarts = bytearray(), []
    for number, (key, value) in enumerate(items):
        if number % _RESTART_EVERY == 0:
            restarts.append(len(block))
        block += b"\0" + varint(len(key)) + varint(len(value)) + key + value  # No key shares a prefix.
    restarts = restarts or [0]
    return bytes(block) + struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))


def encode_table(entries: Mapping[bytes, bytes]) -> bytes:
    table = bytearray()

    def add(items: list[tuple[bytes, bytes]]) -> bytes:
        block = _encode_block(items) + b"\0"  # Zero says that it is not compressed.
        handle = varint(len(table)) + varint(len(block) - 1)
        table.extend(block + _WORD.pack(masked_checksum(block)))
        return handle

    index, pending, size = [], [], 0
    for number, (key, value) in enumerate(sorted(entries.items()), 1):
        pending.append((key, value))
        size += len(key) + len(value)
        if size >= _BLOCK or number == len(entries):
            index.append((key, add(pending)))
            pending, size = [], 0
    handles = add([]) + add(index)
    return bytes(table) + handles.ljust(_FOOTER - len(MAGIC), b"\0") + MAGIC


def _decode_block(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = len(block) - _WORD.size * (1 + int.from_bytes(block[-4:], "little"))
    if end < 0:
        raise IndexError(end)
    key, position, allowance = b"", 0, _MOST_SHARING * len(block)
    while position < end:
        shared, position = read_varint(block, position)
        fresh, position = read_varint(block, position)
        size, position = read_varint(block, position)
        start, position = position + fresh, position + fresh + size
        allowance -= shared
        if shared > len(key) or position > end or allowance < 0:
            raise IndexError(position)
        key = key[:shared] + block[start - fresh : start]
        yield key, block[start:position]


def unsnap(data: bytes) -> bytes:
    """Undoes Snappy compression, or raises IndexError. Each element is new bytes, or a copy of earlier ones."""
    size, position = read_varint(data, 0)
    output = bytearray()
    while position < len(data):
        kind, length = data[position] & 3, (data[position] >> 2) + 1
        width = (max(length - 60, 0), 1, 2, 4)[kind]
        number = int.from_bytes(data[position + 1 : position + 1 + width], "little")
        position += 1 + width
        if kind == 0:
            length = number + 1 if width else length
            output += data[position : position + length]
            position += length
            continue
        if kind == 1:
            number, length = number | (length - 1 >> 3) << 8, (length - 1 & 7) + 4
        if not 0 < number <= len(output):
            raise IndexError(number)
        start = len(output) - number
        output += (output[start : start + length] * (length // number + 1))[:length]  # A copy may overlap itself.
    if position != len(data) or len(output) != size:
        raise IndexError(position)
    return bytes(output)


def _read_block(file: Any, path: str, handle: bytes, length: int) -> bytes:
    offset, position = read_varint(handle, 0)
    size, _ = read_varint(handle, position)
    if offset + size + 5 > length:
        raise errors.DataLossError.of(f"{path} is damaged: it lists a block past the end of the file.")
    file.seek(offset)
    block = file.read(size + 1)
    if file.read(4) != _WORD.pack(masked_checksum(block)):
        raise errors.DataLossError.of(f"{path} is damaged: block checksum mismatch at byte {offset}.")
    if block[-1] > _SNAPPY:
        raise errors.UnimplementedError.of(f"{path} has blocks compressed in an unknown way (type {block[-1]}).")
    return unsnap(block[:-1]) if block[-1] else block[:-1]


def read_table(path: str) -> Iterator[tuple[bytes, bytes]]:
    """Yields every key with its value in order, holding one block at a time."""
    with files.translated(path), files.open_binary(path) as file:
        length = file.seek(0, 2)
        file.seek(max(length - _FOOTER, 0))
        footer = file.read(_FOOTER)
        if len(footer) < _FOOTER or not footer.endswith(MAGIC):
            raise errors.DataLossError.of(
                f"Unable to open table file {path}: it is cut short, or is not a checkpoint (bad magic number)."
            )
        try:
            start = read_varint(footer, read_varint(footer, 0)[1])[1]
            last, offset = None, -1
            for _, handle in _decode_block(_read_block(file, path, footer[start:], length)):
                previous, offset = offset, read_varint(handle, 0)[0]
                if offset <= previous:
                    raise IndexError(offset)
                for key, value in _decode_block(_read_block(file, path, handle, length)):
                    if last is not None and key <= last:
                        raise IndexError(key)
                    last = key
                    yield key, value
        except IndexError:
            raise errors.DataLossError.of(f"{path} is damaged: a block is malformed.") from None
