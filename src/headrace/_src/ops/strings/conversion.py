"""Ops that turn values into strings and back: as numerals, raw bytes, base64 and JSON."""

from __future__ import annotations

import base64
import math
import re
import zlib
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors
from headrace._src.base.dtypes import DType
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.ops.strings.text import each, string_op
from headrace._src.prims import Array

_PARSED = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64, dtypes.uint32, dtypes.uint64)


@string_op("AsString(input: T) -> output: string", T=(*dtypes.NUMBERS, dtypes.bool, dtypes.string))
def as_string(
    input: Array, *, precision: int = -1, scientific: bool = False, shortest: bool = False, width: int = -1,
    fill: str = "",
) -> Array:  # fmt: skip
    kind = input.dtype.kind
    if kind in "iubO" and (scientific or shortest or precision >= 0):
        raise ValueError(f"precision, scientific and shortest are not supported for type {input.dtype.name}")
    if scientific and shortest:
        raise ValueError("Cannot select both scientific and shortest notation")
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise ValueError(f"Fill argument not supported: {fill!r}. It must be one character of ' +-0#'")
    if kind in "bO":
        text = each(lambda x: b"true" if x else b"false", input) if kind == "b" else input
        return each(lambda x: x.rjust(width), text) if kind == "O" else text
    style = "d" if kind in "iu" else "g" if shortest else "e" if scientific else "f"
    form = f"%{fill}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}{style}".encode()
    if kind == "c":
        return each(lambda x: b"(%s,%s)" % (form % x.real, form % x.imag), input)
    if fill == "0" and kind not in "iu":  # C pads NaN and the infinities with spaces.
        return each(lambda x: form % x if math.isfinite(x) else (form % x).replace(b"0", b"").rjust(width), input)
    return each(lambda x: form % x, input)


_ESCAPES = {9: "\\t", 10: "\\n", 13: "\\r", 34: '\\"', 39: "\\'", 92: "\\\\"}


def _element(x: Any) -> str:
    if isinstance(x, bytes):
        return (
            '"' + "".join(_ESCAPES.get(code, chr(code) if 32 <= code != 127 else f"\\{code:03o}") for code in x) + '"'
        )
    if x.dtype.kind in "iub":
        return str(int(x))
    if x.dtype.kind == "c":
        return f"({_element(x.real)},{_element(x.imag)})"
    short, exact = (15, 17) if x.dtype == np.float64 else (6, 9)
    text = f"{float(x):.{short}g}"
    return text if type(float(x) if short > 6 else np.float32(x))(text) == float(x) else f"{float(x):.{exact}g}"


def _summary(x: Any, edge: int, depth: int = 0) -> str:
    if not isinstance(x, np.ndarray):
        return _element(x)
    long = 0 <= 2 * edge < len(x)
    items = [_summary(item, edge, depth + 1) for item in ([*x[:edge], *x[len(x) - edge :]] if long else x)]
    gap = "\n" * (x.ndim - 1) + " " * (depth + 1 if x.ndim > 1 else 1)
    return "[" + gap.join([*items[:edge], "...", *items[edge:]] if long else items) + "]"


@string_op("StringFormat(inputs: *T) -> output: string", shapes.scalar)
def string_format(
    inputs: list[Array], *, template: bytes = b"%s", placeholder: bytes = b"%s", summarize: int = 3
) -> Any:
    def show(x: Any) -> bytes:
        if not isinstance(x, np.ndarray):
            return repr(x).encode()
        return (_summary(x[()], summarize) if x.size else "[]").encode("latin-1")

    first, *rest = template.split(placeholder)
    if len(rest) != len(inputs):
        raise ValueError(f"The template has {len(rest)} placeholders, but there are {len(inputs)} inputs")
    return first + b"".join(show(x) + text for x, text in zip(inputs, rest))


@string_op("StringToNumber(string_tensor: string) -> output: out_type", out_type=_PARSED)
def string_to_number(string_tensor: Array, *, out_type: DType = dtypes.float32) -> Array:
    def parse(text: bytes) -> Any:
        try:
            if b"_" not in text and out_type.is_floating:
                return float.fromhex(text.decode()) if b"x" in text.lower() else float(text)
            if b"_" not in text and out_type.min <= int(text) <= out_type.max:
                return int(text)
        except ValueError:
            pass
        raise ValueError(f"StringToNumberOp could not correctly convert string: {text.decode(errors='replace')}")

    return each(parse, string_tensor, dtype=out_type.numpy)


def _from_bytes(rows: list[bytes], size: int, shape: tuple[int, ...], dtype: DType, little_endian: bool) -> Array:
    if size % dtype.size:
        raise ValueError(f"The input has length {size}, which is not a multiple of {dtype.size}, {dtype.name}'s size")
    values = np.frombuffer(b"".join(rows), np.uint8 if dtype.is_bool else dtype.numpy)
    values = values if little_endian else values.byteswap()
    return values.astype(dtype.numpy).reshape(*shape, size // dtype.size)


def _raw_shape(input: Operand, length: Operand | None = None, *, out_type: DType, **_: Any) -> Any:
    size = None if length is None else length.value
    return None if input.shape is None else (*input.shape, size and size // out_type.size)


@string_op("DecodeRaw(bytes: string) -> output: out_type", _raw_shape, out_type=(*dtypes.NUMBERS, dtypes.bool))
def decode_raw(input: Array, *, out_type: DType, little_endian: bool = True) -> Array:
    rows = input.ravel().tolist()
    sizes = set(map(len, rows))
    if len(sizes) > 1:
        raise ValueError(f"DecodeRaw requires input strings to all be the same size, but they have {sorted(sizes)}")
    return _from_bytes(rows, max(sizes, default=0), input.shape, out_type, little_endian)


@string_op(
    "DecodePaddedRaw(input_bytes: string, fixed_length: int32) -> output: out_type", _raw_shape, out_type=dtypes.REAL
)
def decode_padded_raw(input_bytes: Array, fixed_length: Array, *, out_type: DType, little_endian: bool = True) -> Array:
    size = int(fixed_length)
    if size <= 0:
        raise ValueError(f"fixed_length ({size}) must be greater than zero")
    rows = [row[:size].ljust(size, b"\0") for row in input_bytes.ravel().tolist()]
    return _from_bytes(rows, size, input_bytes.shape, out_type, little_endian)


@string_op("EncodeBase64(input: string) -> output: string")
def encode_base64(input: Array, *, pad: bool = False) -> Array:
    return each(lambda data: base64.urlsafe_b64encode(data).rstrip(b"" if pad else b"="), input)


@string_op("DecodeBase64(input: string) -> output: string")
def decode_base64(input: Array) -> Array:
    def decode(text: bytes) -> bytes:
        if not re.fullmatch(rb"[\w-]*={0,2}", text):
            raise ValueError("Invalid character found in base64: the web-safe alphabet has - and _, not + and /")
        return base64.urlsafe_b64decode(text + b"==")

    return each(decode, input)


@string_op("DecodeCompressed(bytes: string) -> output: string")
def decode_compressed(data: Array, *, compression_type: str = "") -> Array:
    window = {"": 0, "ZLIB": zlib.MAX_WBITS, "GZIP": 16 + zlib.MAX_WBITS}.get(compression_type)
    if window is None:
        raise ValueError(f'The compression type must be "GZIP", "ZLIB" or "", but is {compression_type!r}')
    try:
        return each(lambda text: zlib.decompress(text, window), data) if window else data
    except zlib.error as error:
        raise errors.DataLossError.of(f"The input is not valid {compression_type} data ({error})") from None


@string_op("DecodeJSONExample(json_examples: string) -> binary_examples: string")
def decode_json_example(json_examples: Array) -> Array:
    from google.protobuf import json_format

    from headrace._src.protos.example import Example

    try:
        return each(lambda text: json_format.Parse(text, Example()).SerializeToString(), json_examples)
    except json_format.ParseError as error:
        raise ValueError(f"Error while parsing JSON: {error}") from None
