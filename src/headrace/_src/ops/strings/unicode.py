"""Ops that convert between encoded strings and Unicode code points."""

from __future__ import annotations

import codecs
import itertools
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX, DType
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.ops.ragged import row_lengths, splits_of
from headrace._src.ops.strings.text import choice, each, string_op
from headrace._src.prims import Array

_OUTPUTS = ("UTF-8", "UTF-16-BE", "UTF-32-BE")
_POLICIES = ("strict", "replace", "ignore")


def _codec(name: str, data: bytes) -> tuple[str, int]:
    """Python's name for an encoding, with its byte order settled, and the length of any byte-order mark."""
    try:
        name = codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"Could not create converter for input encoding: {name}") from None
    if name not in ("utf-16", "utf-32"):
        return name, 0
    marks = {f"{name}-{order}": "\ufeff".encode(f"{name}-{order}") for order in ("le", "be")}
    return next(((full, len(mark)) for full, mark in marks.items() if data.startswith(mark)), (f"{name}-be", 0))


def _decode(data: bytes, encoding: str, errors: str, replacement: int, controls: bool) -> list[tuple[int, int]]:
    """Each character's code point and the offset of its first byte."""
    choice(errors, "errors", *_POLICIES)
    encoding, position = _codec(encoding, data)
    found = []
    while position < len(data):
        try:
            text, resume = data[position:].decode(encoding), None
        except UnicodeDecodeError as error:
            if errors == "strict":
                raise ValueError(f"Invalid formatting on input string at byte {position + error.start}") from None
            text, resume = data[position : position + error.start].decode(encoding), position + error.end
        for character in text:
            if not (controls and character < " "):
                found.append((ord(character), position))
            elif errors != "ignore":
                found.append((replacement, position))
            position += len(character.encode(encoding))
        if resume is None:
            break
        if errors == "replace":
            found.append((replacement, position))
        position = resume
    return found


def _decode_shape(input: Operand, **_: Any) -> Any:
    count = shapes.product(input.shape)
    return [(None if count is None else count + 1,), (None,), (None,)]


@string_op(
    "UnicodeDecodeWithOffsets(input: string) -> row_splits: Tsplits, char_values: int32, char_to_byte_starts: int64",
    _decode_shape,
    Tsplits=INDEX,
)
def unicode_decode_with_offsets(
    input: Array, *, input_encoding: str, errors: str = "replace", replacement_char: int = 65533,
    replace_control_characters: bool = False, Tsplits: DType = dtypes.int64,
) -> Any:  # fmt: skip
    options = input_encoding, errors, replacement_char, replace_control_characters
    rows = [_decode(data, *options) for data in input.ravel().tolist()]
    pairs = np.array(list(itertools.chain.from_iterable(rows)), np.int64).reshape(-1, 2)
    return splits_of(list(map(len, rows)), Tsplits.numpy), pairs[:, 0].astype(np.int32), pairs[:, 1].copy()


@string_op(
    "UnicodeDecode(input: string) -> row_splits: Tsplits, char_values: int32",
    lambda input, **_: _decode_shape(input)[:2],
    Tsplits=INDEX,
)
def unicode_decode(
    input: Array, *, input_encoding: str, errors: str = "replace", replacement_char: int = 65533,
    replace_control_characters: bool = False, Tsplits: DType = dtypes.int64,
) -> Any:  # fmt: skip
    return unicode_decode_with_offsets.body(
        input, input_encoding=input_encoding, errors=errors, replacement_char=replacement_char,
        replace_control_characters=replace_control_characters, Tsplits=Tsplits,
    )[:2]  # fmt: skip


def _encode(codes: list[int], encoding: str, errors: str, replacement: int) -> bytes:
    choice(errors, "errors", *_POLICIES)
    characters = []
    for code in codes:
        if 0 <= code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF:
            characters.append(chr(code))
        elif errors == "strict":
            raise ValueError(f"Code point {code} is out of range for Unicode, or a surrogate")
        elif errors == "replace":
            characters.append(chr(replacement))
    return "".join(characters).encode(choice(encoding, "output_encoding", *_OUTPUTS))


def _encode_shape(values: Operand, splits: Operand, **_: Any) -> Any:
    shapes.with_rank(values, 1, "input_values")
    (count,) = shapes.with_rank(splits, 1, "input_splits")
    return (count and count - 1,)


@string_op(
    "UnicodeEncode(input_values: int32, input_splits: Tsplits) -> output: string", _encode_shape, Tsplits=INDEX[::-1]
)
def unicode_encode(
    input_values: Array, input_splits: Array, *, errors: str = "replace", output_encoding: str,
    replacement_char: int = 65533,
) -> Array:  # fmt: skip
    row_lengths(input_splits, len(input_values))
    codes, options = input_values.tolist(), (output_encoding, errors, replacement_char)
    return each(lambda start, end: _encode(codes[start:end], *options), input_splits[:-1], input_splits[1:])


@string_op("UnicodeTranscode(input: string) -> output: string")
def unicode_transcode(
    input: Array, *, input_encoding: str, output_encoding: str, errors: str = "replace", replacement_char: int = 65533,
    replace_control_characters: bool = False,
) -> Array:  # fmt: skip
    def transcode(data: bytes) -> bytes:
        pairs = _decode(data, input_encoding, errors, replacement_char, replace_control_characters)
        return _encode([code for code, _ in pairs], output_encoding, errors, replacement_char)

    return each(transcode, input)
