"""Ops that measure, change, cut and join strings."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base.dtypes import INDEX
from headrace._src.base.tensor_shape import compatible
from headrace._src.core.registry import Ints, OpDef, op
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.ops.ragged import row_lengths, splits_of
from headrace._src.ops.sparse import entries
from headrace._src.prims import Array

_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)


def string_op(signature: str, shape: Callable[..., Any] = shapes.same, **options: Any) -> Callable[..., OpDef]:
    """Like `op`, for one that runs on the host, has no gradient and by default keeps its input's shape."""
    return op(signature, shape=shape, host=True, gradient=False, **options)


def each(function: Callable[..., Any], *arrays: Array, dtype: Any = object) -> Array:
    """Maps a function of Python values over arrays of one shape."""
    results = map(function, *(array.ravel().tolist() for array in arrays))
    return np.fromiter(results, dtype, arrays[0].size).reshape(arrays[0].shape)


def choice(value: str, name: str, *allowed: str) -> str:
    if value not in allowed:
        raise ValueError(f"`{name}` must be one of {list(allowed)}, but is {value!r}")
    return value


def _in_characters(unit: str) -> bool:
    return choice(unit, "unit", "BYTE", "UTF8_CHAR") == "UTF8_CHAR"


@string_op("StringLength(input: string) -> output: int32")
def string_length(input: Array, *, unit: str = "BYTE") -> Array:
    return each((lambda s: len(_CHARACTER.findall(s))) if _in_characters(unit) else len, input, dtype=np.int32)


def _recase(input: Array, method: str, encoding: str) -> Array:
    if choice(encoding, "encoding", "", "utf-8"):
        return each(lambda s: getattr(s.decode(errors="replace"), method)().encode(), input)
    return each(getattr(bytes, method), input)


@string_op("StringLower(input: string) -> output: string")
def string_lower(input: Array, *, encoding: str = "") -> Array:
    return _recase(input, "lower", encoding)


@string_op("StringUpper(input: string) -> output: string")
def string_upper(input: Array, *, encoding: str = "") -> Array:
    return _recase(input, "upper", encoding)


@string_op("StringStrip(input: string) -> output: string")
def string_strip(input: Array) -> Array:
    return each(bytes.strip, input)


@string_op("Substr(input: string, pos: T, len: T) -> output: string", shapes.broadcasting, T=INDEX)
def substr(input: Array, pos: Array, length: Array, *, unit: str = "BYTE") -> Array:
    characters = _in_characters(unit)

    def cut(text: bytes, start: int, count: int) -> bytes:
        units: Any = _CHARACTER.findall(text) if characters else text
        if not -len(units) <= start <= len(units):
            raise ValueError(f"pos {start} out of range for string {text!r:.100}")
        piece = units[start:] if count < 0 else units[start:][:count]
        return b"".join(piece) if characters else piece

    return each(cut, *np.broadcast_arrays(input, pos, length))


def _join_shape(inputs: list[Operand], **_: Any) -> Any:
    full = [x for x in inputs if x.shape]
    for x in full:
        if not compatible(x.shape, full[0].shape):
            raise ValueError(f"Input shapes do not match: {shapes.show(full[0].shape)} vs. {shapes.show(x.shape)}")
    return shapes.broadcasting(*(full or inputs))


@string_op("StringJoin(inputs: N*string) -> output: string", _join_shape)
def string_join(inputs: list[Array], *, separator: bytes = b"") -> Array:
    return each(lambda *parts: separator.join(parts), *np.broadcast_arrays(*inputs))


def _reduce_join_shape(inputs: Operand, axes: Operand, keep_dims: bool, **_: Any) -> Any:
    if inputs.shape is None or axes.items is None or None in axes.items:
        return None
    dropped = [shapes.axis_in(axis, inputs.rank, "reduction_indices") for axis in axes.items]
    if len(set(dropped)) < len(dropped):
        raise ValueError(f"Duplicate reduction dimension in {axes.items}")
    return tuple(1 if i in dropped else size for i, size in enumerate(inputs.shape) if keep_dims or i not in dropped)


@string_op("ReduceJoin(inputs: string, reduction_indices: int32) -> output: string", _reduce_join_shape)
def reduce_join(inputs: Array, reduction_indices: Array, *, keep_dims: bool = False, separator: bytes = b"") -> Array:
    axes = [axis % inputs.ndim for axis in reduction_indices.ravel().tolist()]
    kept = [axis for axis in range(inputs.ndim) if axis not in axes]
    shape = [1 if axis in axes else size for axis, size in enumerate(inputs.shape) if keep_dims or axis in kept]
    width = shapes.product(inputs.shape[axis] for axis in axes)
    rows = inputs.transpose(kept + axes[::-1]).reshape(shapes.product(shape), width)  # The first axis varies fastest.
    return np.array(list(map(separator.join, rows.tolist())), object).reshape(shape)


def _segment_join_shape(inputs: Operand, ids: Operand, count: Operand, **_: Any) -> Any:
    if inputs.shape is None or ids.shape is None:
        return None
    if not compatible(inputs.shape[: ids.rank], ids.shape):
        raise ValueError(f"The ids' shape {shapes.show(ids.shape)} must start the shape {shapes.show(inputs.shape)}")
    return (count.value, *inputs.shape[ids.rank :])


@string_op(
    "UnsortedSegmentJoin(inputs: string, segment_ids: Tindices, num_segments: Tnumsegments) -> output: string",
    _segment_join_shape,
    Tindices=INDEX,
    Tnumsegments=INDEX,
)
def unsorted_segment_join(inputs: Array, segment_ids: Array, num_segments: Array, *, separator: bytes = b"") -> Array:
    p.check_range(segment_ids, int(num_segments), "segment_ids")
    inner = inputs.shape[segment_ids.ndim :]
    width = int(np.prod(inner))
    parts: list[list[bytes]] = [[] for _ in range(int(num_segments) * width)]
    targets = segment_ids.reshape(-1, 1) * width + np.arange(width)
    for target, text in zip(targets.ravel().tolist(), inputs.ravel().tolist()):
        parts[target].append(text)
    return np.array(list(map(separator.join, parts)), object).reshape(int(num_segments), *inner)


def _split_shape(input: Operand, separator: Operand, **_: Any) -> Any:
    shapes.with_rank(input, 1, "input")
    shapes.with_rank(separator, 0, "sep")
    return entries.of_rank(2)


_TOKENS = "indices: int64, values: string, shape: int64"


@string_op(f"StringSplit(input: string, delimiter: string) -> {_TOKENS}", _split_shape)
def string_split(input: Array, delimiter: Array, *, skip_empty: bool = True) -> Any:
    """Splits at any byte of `delimiter`, or between all bytes if it is empty."""
    if not delimiter.item():
        return entries.from_rows([re.findall(b"(?s).", text) for text in input.tolist()], object)
    pattern = re.compile(b"[%s]" % re.escape(delimiter.item()))
    rows = [[token for token in pattern.split(text) if text and (token or not skip_empty)] for text in input.tolist()]
    return entries.from_rows(rows, object)


@string_op(f"StringSplitV2(input: string, sep: string) -> {_TOKENS}", _split_shape)
def string_split_v2(input: Array, sep: Array, *, maxsplit: int = -1) -> Any:
    return entries.from_rows([text.split(sep.item() or None, maxsplit) for text in input.tolist()], object)


@string_op(
    "StringNGrams(data: string, data_splits: Tsplits) -> ngrams: string, ngrams_splits: Tsplits",
    lambda data, splits, **_: [(None,), shapes.with_rank(splits, 1, "data_splits")],
    Tsplits=INDEX[::-1],
)
def string_ngrams(
    data: Array, data_splits: Array, *, separator: bytes, ngram_widths: Ints, left_pad: bytes, right_pad: bytes,
    pad_width: int, preserve_short_sequences: bool,
) -> Any:  # fmt: skip
    if min(ngram_widths, default=1) < 1:
        raise ValueError(f"ngram_widths must be positive, but are {list(ngram_widths)}")
    tokens, rows = data.tolist(), []
    for start, length in zip(data_splits.tolist(), row_lengths(data_splits, len(data)).tolist()):
        row: list[bytes] = []
        own = tokens[start : start + length]
        for width in ngram_widths:
            pad = width - 1 if pad_width < 0 else min(pad_width, width - 1)
            padded = [left_pad] * pad + own + [right_pad] * pad
            row += map(separator.join, zip(*(padded[shift:] for shift in range(width))))
        if preserve_short_sequences and own and not row:
            row = [separator.join([left_pad] * pad_width + own + [right_pad] * pad_width)]
        rows.append(row)
    return np.array([gram for row in rows for gram in row], object), splits_of(list(map(len, rows)), data_splits.dtype)
