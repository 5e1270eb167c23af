"""The functions of `tf.strings` that work on Unicode characters."""

from __future__ import annotations

from typing import Any

from headrace._src.api.ragged.indexing import flattened
from headrace._src.api.ragged.tensor import RaggedTensor, as_tensor_or_ragged, nested
from headrace._src.api.sparse.sizes import count_to, known_rank, size_of
from headrace._src.api.strings.text import into_rows, on_values
from headrace._src.base import dtypes
from headrace._src.core.registry import raw


def unicode_decode(
    input: Any, input_encoding: str, errors: str = "replace", replacement_char: int = 65533,
    replace_control_characters: bool = False, name: str | None = None,
) -> Any:  # fmt: skip
    """Each string's code points, on a new ragged axis."""

    def decode(x: Any) -> RaggedTensor:
        splits, codes = raw.UnicodeDecode(
            x, input_encoding, errors, replacement_char, replace_control_characters, name=name
        )
        return RaggedTensor.from_row_splits(codes, splits, validate=False)

    return into_rows(decode, input)


def unicode_decode_with_offsets(
    input: Any, input_encoding: str, errors: str = "replace", replacement_char: int = 65533,
    replace_control_characters: bool = False, name: str | None = None,
) -> Any:  # fmt: skip
    """Each string's code points, and the byte at which each one starts."""

    def decode(x: Any) -> tuple[RaggedTensor, ...]:
        options = input_encoding, errors, replacement_char, replace_control_characters
        splits, *found = raw.UnicodeDecodeWithOffsets(x, *options, name=name)
        return tuple(RaggedTensor.from_row_splits(values, splits, validate=False) for values in found)

    return into_rows(decode, input)


def unicode_encode(
    input: Any, output_encoding: str, errors: str = "replace", replacement_char: int = 65533, name: str | None = None
) -> Any:
    """Encodes the code points along the last axis as one string."""
    x = as_tensor_or_ragged(input, dtypes.int32)
    rank = known_rank(x)
    if not rank:
        raise ValueError("input's rank must be at least 1.")
    codes, (*outer, last) = flattened(x if rank > 1 else x[None], max(rank - 1, 1))
    strings = raw.UnicodeEncode(codes, last.row_splits(), output_encoding, errors, replacement_char, name)
    return nested(strings, outer) if isinstance(x, RaggedTensor) else raw.Reshape(strings, raw.Shape(x)[:-1])


def _characters(codes: Any, encoding: str, errors: str, replacement_char: int) -> Any:
    def encode(x: Any) -> Any:
        return raw.UnicodeEncode(x, count_to(size_of(x) + 1), encoding, errors, replacement_char)

    return on_values(encode, codes)


def unicode_split(
    input: Any, input_encoding: str, errors: str = "replace", replacement_char: int = 65533, name: str | None = None
) -> Any:
    """Splits each string into characters, on a new ragged axis."""
    codes = unicode_decode(input, input_encoding, errors, replacement_char, name=name)
    return _characters(codes, input_encoding, errors, replacement_char)


def unicode_split_with_offsets(
    input: Any, input_encoding: str, errors: str = "replace", replacement_char: int = 65533, name: str | None = None
) -> Any:
    """Each string's characters, and the byte at which each one starts."""
    codes, offsets = unicode_decode_with_offsets(input, input_encoding, errors, replacement_char, name=name)
    return _characters(codes, input_encoding, errors, replacement_char), offsets


def unicode_transcode(
    input: Any, input_encoding: str, output_encoding: str, errors: str = "replace", replacement_char: int = 65533,
    replace_control_characters: bool = False, name: str | None = None,
) -> Any:  # fmt: skip
    """Converts each string from one encoding to another."""
    options = input_encoding, output_encoding, errors, replacement_char, replace_control_characters
    return on_values(raw.UnicodeTranscode, input, *options, name)
