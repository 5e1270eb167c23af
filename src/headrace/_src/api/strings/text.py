"""The functions of `tf.strings` that work on bytes. Each also takes ragged tensors."""

from __future__ import annotations

from typing import Any

from headrace._src.api.ragged import reductions
from headrace._src.api.ragged.broadcasting import elementwise
from headrace._src.api.ragged.indexing import flattened
from headrace._src.api.ragged.partition import RowPartition
from headrace._src.api.ragged.tensor import RaggedTensor, as_tensor_or_ragged, nested, ragged
from headrace._src.api.sparse.sizes import count_to, known_rank, size_of
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw


def on_values(op: Any, x: Any, *args: Any, **attrs: Any) -> Any:
    """Applies an element-wise op to a tensor, or to the flat values of a ragged one."""
    if isinstance(x, RaggedTensor):
        return x.with_flat_values(op(x.flat_values, *args, **attrs))
    return op(x, *args, **attrs)


@overridable
def as_string(
    input: Any, precision: int = -1, scientific: bool = False, shortest: bool = False, width: int = -1, fill: str = "",
    name: str | None = None,
) -> Any:  # fmt: skip
    """Formats each number or boolean as C's printf would."""
    return on_values(raw.AsString, input, precision, scientific, shortest, width, fill, name)


def to_number(input: Any, out_type: Any = dtypes.float32, name: str | None = None) -> Any:
    """Reads each string as a number."""
    return on_values(raw.StringToNumber, input, out_type, name)


def length(input: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """The length of each string, in units of "BYTE" or "UTF8_CHAR"."""
    return on_values(raw.StringLength, input, unit, name)


def lower(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """Lowercases ASCII letters, or all letters with `encoding="utf-8"`."""
    return on_values(raw.StringLower, input, encoding, name)


def upper(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """Uppercases ASCII letters, or all letters with `encoding="utf-8"`."""
    return on_values(raw.StringUpper, input, encoding, name)


def strip(input: Any, name: str | None = None) -> Any:
    """Removes whitespace from both ends of each string."""
    return on_values(raw.StringStrip, input, name)


def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """Up to `len` units of each string from `pos`, which counts from the end if it is negative."""
    return on_values(raw.Substr, input, pos, len, unit, name)


def regex_full_match(input: Any, pattern: Any, name: str | None = None) -> Any:
    """Whether each string as a whole matches a pattern in RE2's syntax."""
    op = raw.StaticRegexFullMatch if isinstance(pattern, (str, bytes)) else raw.RegexFullMatch
    return on_values(op, input, pattern, name)


def regex_replace(input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: str | None = None) -> Any:
    r"""Replaces matches of a pattern in RE2's syntax. In `rewrite`, `\1` to `\9` are its groups."""
    fixed = isinstance(pattern, (str, bytes)) and isinstance(rewrite, (str, bytes))
    return on_values(
        raw.StaticRegexReplace if fixed else raw.RegexReplace, input, pattern, rewrite, replace_global, name
    )


def to_hash_bucket(input: Any, num_buckets: int, name: str | None = None) -> Any:
    """Each string's MurmurHash, modulo `num_buckets`."""
    return on_values(raw.StringToHashBucket, input, num_buckets, name)


def to_hash_bucket_fast(input: Any, num_buckets: int, name: str | None = None) -> Any:
    """Each string's FarmHash fingerprint, modulo `num_buckets`."""
    return on_values(raw.StringToHashBucketFast, input, num_buckets, name)


def to_hash_bucket_strong(input: Any, num_buckets: int, key: Any, name: str | None = None) -> Any:
    """Each string's SipHash under a `key` of two integers, modulo `num_buckets`."""
    return on_values(raw.StringToHashBucketStrong, input, num_buckets, key, name)


def fingerprint(data: Any, method: Any = "farmhash64", name: str | None = None) -> Any:
    """Eight bytes that identify each item along the first axis."""
    return raw.Fingerprint(data, method, name)


def join(inputs: Any, separator: Any = "", name: str | None = None) -> Any:
    """Joins the strings at each position of several tensors. A scalar takes part at every position."""
    inputs = list(inputs)
    if any(isinstance(x, RaggedTensor) for x in inputs):
        return elementwise(lambda *values: raw.StringJoin(values, separator, name), inputs)
    return raw.StringJoin(inputs, separator, name)


def reduce_join(
    inputs: Any, axis: Any = None, keepdims: bool = False, separator: Any = "", name: str | None = None
) -> Any:
    """Joins strings along axes, by default all of them."""
    if isinstance(inputs, RaggedTensor):
        return reductions.reduce(
            lambda x, axis: reduce_join(x, axis, separator=separator),
            lambda x, ids, count: raw.UnsortedSegmentJoin(x, ids, count, separator),
            inputs, axis, keepdims,
        )  # fmt: skip
    x = convert_to_tensor(inputs, dtypes.string)
    if axis is None:
        axis = count_to(raw.Rank(x))[::-1] if x.ndim is None else list(range(x.ndim))[::-1]
    return raw.ReduceJoin(x, axis, bool(keepdims), separator, name)


def unsorted_segment_join(
    inputs: Any, segment_ids: Any, num_segments: Any, separator: Any = "", name: str | None = None
) -> Any:
    """Joins, in order, the strings that share a segment id."""
    return raw.UnsortedSegmentJoin(inputs, segment_ids, num_segments, separator, name)


def format_(template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: str | None = None) -> Any:
    """Fills each placeholder with a tensor, showing `summarize` items at both ends of each axis."""
    inputs = [inputs] if hasattr(inputs, "dtype") and not hasattr(inputs, "__array_interface__") else list(inputs)
    if template.count(placeholder) != len(inputs):
        raise ValueError(
            f"The template expects {template.count(placeholder)} tensors, but the inputs have {len(inputs)}."
        )
    if not any(isinstance(x, RaggedTensor) for x in inputs):
        return raw.StringFormat(inputs, template=template, placeholder=placeholder, summarize=summarize, name=name)
    first, *rest = template.split(placeholder)
    shown = [
        _ragged_text(x, summarize) if isinstance(x, RaggedTensor) else format_("{}", [x], summarize=summarize)
        for x in inputs
    ]
    return join([first, *(piece for pair in zip(shown, rest) for piece in pair)], name=name)


def _ragged_text(x: RaggedTensor, summarize: int) -> Any:
    """Shows nested rows as Python does, with the middle of each long one left out."""
    values = x.flat_values
    text = (
        join(["'", regex_replace(values, r"(['\\])", r"\\\1"), "'"]) if x.dtype is dtypes.string else as_string(values)
    )
    rows = flattened(x.with_flat_values(text), known_rank(x) - 1)
    text, partitions = rows[0], (RowPartition.from_row_lengths([x.nrows("int64")]), *rows[1])
    for level in reversed(partitions):
        ids, places = level._coordinates()
        if summarize >= 0:
            hidden = (places >= summarize) & (places < raw.GatherV2(level.row_lengths(), ids, 0) - summarize)
            kept = raw.Reshape(raw.Where(~hidden | raw.Equal(places, summarize)), (-1,))
            text, ids = raw.GatherV2(raw.SelectV2(hidden, "...", text), kept, 0), raw.GatherV2(ids, kept, 0)
        text = join(["[", raw.UnsortedSegmentJoin(text, ids, level.nrows(), ", "), "]"])
    return text[0]


def into_rows(function: Any, input: Any) -> Any:
    """Adds a ragged axis. `function` maps a vector of strings to a ragged matrix, or to a tuple of them."""
    x = as_tensor_or_ragged(input, dtypes.string)
    rank = known_rank(x)
    vector, partitions = flattened(x, rank - 1) if rank else (x[None], ())
    results = function(vector)
    shaped = [
        nested(rows, partitions) if rank else rows.values for rows in (results if type(results) is tuple else [results])
    ]
    return tuple(shaped) if type(results) is tuple else shaped[0]


def _token_rows(vector: Any, tokens: Any) -> RaggedTensor:
    ids = tokens.indices[:, 0]
    lengths = raw.UnsortedSegmentSum(raw.OnesLike(ids), ids, size_of(vector))
    return RaggedTensor.from_row_lengths(tokens.values, lengths, validate=False)


def split(input: Any, sep: Any = None, maxsplit: int = -1, name: str | None = None) -> Any:
    """Splits each string at `sep`, or at runs of whitespace, into a new ragged axis."""
    sep, input = "" if sep is None else sep, as_tensor_or_ragged(input, dtypes.string)
    if input.shape.rank is None and not isinstance(input, RaggedTensor):
        input = raw.EnsureShape(input, [None])  # TensorFlow takes it for a vector too.
    return into_rows(lambda x: _token_rows(x, raw.StringSplitV2(x, sep, maxsplit, name)), input)


def bytes_split(input: Any, name: str | None = None) -> Any:
    """Splits each string into single bytes, on a new ragged axis."""
    return into_rows(lambda x: _token_rows(x, raw.StringSplit(x, "", False, name)), input)


def ngrams(
    data: Any, ngram_width: Any, separator: Any = " ", pad_values: Any = None, padding_width: int | None = None,
    preserve_short_sequences: bool = False, name: str | None = None,
) -> Any:  # fmt: skip
    """Joins each run of `ngram_width` neighbours on the last axis, for one width or for a list of them."""
    left, right = pad_values if isinstance(pad_values, (list, tuple)) else [pad_values or ""] * 2
    if not all(isinstance(pad, (str, bytes)) for pad in (left, right)):
        raise TypeError("pad_values must be a string, tuple of strings, or None.")
    if padding_width is not None and (padding_width < 1 or pad_values is None):
        raise ValueError("padding_width must be greater than 0, and needs pad_values.")
    widths = list(ngram_width) if isinstance(ngram_width, (list, tuple)) else [ngram_width]
    if any(width < 1 for width in widths):
        raise ValueError(f"All ngram_widths must be greater than 0. Got {ngram_width}")
    x = as_tensor_or_ragged(data, dtypes.string)
    rank = known_rank(x)
    if not rank:
        raise ValueError("Data must have rank>0")
    tokens, (*outer, last) = flattened(x if rank > 1 else x[None], max(rank - 1, 1))
    grams, splits = raw.StringNGrams(
        tokens, last.row_splits(), separator, widths, left, right, 0 if pad_values is None else padding_width or -1,
        preserve_short_sequences, name,
    )  # fmt: skip
    if rank == 1:
        return grams
    result = nested(ragged(grams, RowPartition(splits, internal=True)), outer)
    return result if isinstance(x, RaggedTensor) else result.to_tensor()
