"""The kinds of summary that TensorBoard has a tab for. Each returns whether it was written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.api.functional import map_fn
from headrace._src.api.image.color import convert_image_dtype
from headrace._src.api.summary.writing import summary_scope, write
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.protos import summary as messages

_BUCKETS = 30
_WAV = b"\x10\x0b"  # The audio plugin's own message, whose field 2 gives the encoding.


def _write(
    name: str, make: Callable[[], Any], step: Any, description: Any, plugin: str, content: bytes = b""
) -> Tensor:
    metadata = messages.SummaryMetadata(
        summary_description=description, plugin_data={"plugin_name": plugin, "content": content}
    )
    with summary_scope(name) as (tag, _):
        return write(tag, make, step, metadata)


def _with_rank(data: Any, rank: int, what: str) -> Tensor:
    tensor = convert_to_tensor(data)
    if tensor.shape.rank not in (None, rank):
        raise ValueError(f"Expected {what}, saw shape: {tensor.shape}.")
    return tensor if tensor.shape.rank is not None else raw.EnsureShape(tensor, [None] * rank)


def _first(tensor: Tensor, max_outputs: Any) -> Tensor:
    if isinstance(max_outputs, int) and max_outputs < 0:
        raise ValueError(f"`max_outputs` must not be negative, but is {max_outputs}.")
    return tensor[:max_outputs]


def scalar(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """Writes a number."""
    return _write(
        name, lambda: raw.Cast(_with_rank(data, 0, "scalar shape"), dtypes.float32), step, description, "scalars"
    )


def text(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """Writes strings, which TensorBoard shows as Markdown."""

    def strings() -> Tensor:
        tensor = convert_to_tensor(data)
        if tensor.dtype is not dtypes.string:
            raise TypeError(f"A text summary takes strings, but got {tensor.dtype.name}.")
        return tensor

    return _write(name, strings, step, description, "text")


def _histogram(data: Any, buckets: Any) -> Tensor:
    """A row for each bucket: its two edges and its count. Equal values all go in the last."""
    x = raw.Reshape(raw.Cast(convert_to_tensor(data), dtypes.float64), [-1])
    count = raw.Maximum(raw.Cast(convert_to_tensor(buckets), dtypes.int32), 0)
    parts, zero = raw.Cast(raw.Maximum(count, 1), dtypes.float64), np.float64(0)
    low, high = (raw.SelectV2(raw.Size(x) > 0, reduce(x, 0), zero) for reduce in (raw.Min, raw.Max))
    width = (high - low) / parts
    place = raw.Floor(raw.DivNoNan(x - low, width))
    place = raw.Cast(raw.SelectV2((place < parts) & (width > 0), place, parts - 1), dtypes.int32)  # NaN compares false.
    counts = raw.UnsortedSegmentSum(raw.OnesLike(x), place, raw.Maximum(count, 1))[:count]
    edges = raw.ConcatV2([low + width * raw.Cast(raw.Range(0, count, 1), dtypes.float64), high[None]], 0)
    return raw.Pack([edges[:-1], edges[1:], counts], axis=1)


def histogram(name: str, data: Any, step: Any = None, buckets: Any = None, description: str | None = None) -> Tensor:
    """Writes how the values fall into `buckets` equal ranges, 30 by default."""
    return _write(
        name, lambda: _histogram(data, _BUCKETS if buckets is None else buckets), step, description, "histograms"
    )


def image(name: str, data: Any, step: Any = None, max_outputs: Any = 3, description: str | None = None) -> Tensor:
    """Writes the first images of a `[count, height, width, channels]` batch. Floats go from 0 to 1."""

    def encoded() -> Tensor:
        images = _first(_with_rank(data, 4, "a batch of images, of rank 4"), max_outputs)
        sizes = raw.AsString(raw.Shape(images))
        pngs = raw.EncodePng(convert_image_dtype(images, dtypes.uint8, saturate=True))
        return raw.ConcatV2([sizes[2:3], sizes[1:2], pngs], 0)

    return _write(name, encoded, step, description, "images")


def audio(
    name: str, data: Any, sample_rate: Any, step: Any = None, max_outputs: Any = 3, encoding: str | None = None,
    description: str | None = None,
) -> Tensor:  # fmt: skip
    """Writes the first clips of a `[count, frames, channels]` batch, whose samples go from -1 to 1."""
    if encoding not in (None, "wav"):
        raise ValueError(f"Unknown encoding: {encoding!r}")

    def encoded() -> Tensor:
        clips = _first(_with_rank(data, 3, "a batch of clips, of rank 3"), max_outputs)
        wavs = map_fn(lambda clip: raw.EncodeWav(clip, sample_rate), clips, fn_output_signature=dtypes.string)
        return raw.Pack([wavs, raw.Fill(raw.Shape(wavs), b"")], axis=1)  # Each clip has a label, left empty.

    return _write(name, encoded, step, description, "audio", _WAV)
