"""Ops that make Summary messages, and ops that write them to an event file."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from headrace._src.base import dtypes, errors
from headrace._src.core.registry import ByteStrings, op
from headrace._src.core.tensor import Opaque
from headrace._src.ops import shapes
from headrace._src.ops.audio import encode_wav
from headrace._src.ops.image.codecs import encode_png
from headrace._src.prims import Array
from headrace._src.protos import summary as messages
from headrace._src.protos.tensor import array_to_proto
from headrace._src.storage.events import EventFile

_summary = functools.partial(op, shape=shapes.scalar, host=True, gradient=False)
_writing = functools.partial(op, shape=shapes.nothing, host=True, stateful=True)
_RED = np.array([255, 0, 0, 255], np.uint8)


def _one(array: Array, name: str) -> Any:
    if array.ndim:
        raise ValueError(f"`{name}` must be a scalar, but has shape {list(array.shape)}.")
    return array.item()


def _tag(array: Array) -> str:
    return _one(array, "tag").decode(errors="replace")


def parse(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise ValueError(f"Could not parse a {kind.__name__} from {data[:40]!r}.") from None


def _serialized(*values: Any) -> bytes:
    return messages.Summary(value=values).SerializeToString()


def _numbered(tag: Array, kind: str, index: int, limit: int) -> str:
    return f"{_tag(tag)}/{kind}" + f"/{index}" * (limit > 1)


@_summary("ScalarSummary(tags: string, values: T) -> summary: string")
def scalar_summary(tags: Array, values: Array) -> Any:
    if tags.shape != values.shape:
        raise ValueError(f"tags and values are not the same shape: {list(tags.shape)} != {list(values.shape)}")
    return _serialized(*({"tag": tag, "simple_value": float(x)} for tag, x in zip(tags.flat, values.flat)))


@functools.cache
def _bucket_limits() -> np.ndarray:
    """Each is a tenth more than the last, from 1e-12 to 1e20, on both sides of zero."""
    positive = [1e-12]
    while positive[-1] * 1.1 < 1e20:
        positive.append(positive[-1] * 1.1)
    positive.append(sys.float_info.max)
    return np.array([*(-x for x in reversed(positive)), 0.0, *positive])


@_summary("HistogramSummary(tag: string, values: T) -> summary: string")
def histogram_summary(tag: Array, values: Array) -> Any:
    x, limits = values.astype(np.float64).ravel(), _bucket_limits()
    if not np.isfinite(x).all():
        raise ValueError(f"{'Nan' if np.isnan(x).any() else 'Infinity'} in summary histogram for: {_tag(tag)}")
    counts = np.bincount(np.searchsorted(limits[:-1], x, "right"), minlength=limits.size)
    kept = (counts > 0) | np.append(counts[1:] > 0, True)  # A run of empty buckets becomes one.
    histogram = messages.HistogramProto(
        min=x.min(initial=limits[-1]), max=x.max(initial=limits[0]), num=x.size, sum=x.sum(), sum_squares=x @ x,
        bucket_limit=limits[kept].tolist(), bucket=counts[kept].tolist(),
    )  # fmt: skip
    return _serialized({"tag": _tag(tag), "histo": histogram})


def _pixels(image: np.ndarray, bad_color: np.ndarray) -> np.ndarray:
    """Scales floats to fill the range of a byte. If any is negative, zero becomes gray."""
    if image.dtype == np.uint8:
        return image
    image = image.astype(np.float32)
    finite = np.isfinite(image).all(-1)
    low, largest = image[finite].min(initial=0), np.abs(image[finite]).max(initial=0)
    scale = 0 if largest < 1e-6 else np.float32(127 if low < 0 else 255) / largest
    pixels = (image * scale + (128 if low < 0 else 0)).astype(np.uint8)
    pixels[~finite] = bad_color[: image.shape[-1]]
    return pixels


@_summary("ImageSummary(tag: string, tensor: T) -> summary: string")
def image_summary(tag: Array, tensor: Array, *, max_images: int = 3, bad_color: Array = _RED) -> Any:
    if tensor.ndim != 4 or tensor.shape[3] not in (1, 3, 4):
        raise ValueError(f"Tensor must be 4-D with last dim 1, 3, or 4, not {list(tensor.shape)}")
    values, sizes = [], dict(zip(("height", "width", "colorspace"), tensor.shape[1:]))
    for index, image in enumerate(tensor[:max_images]):
        png = np.asarray(encode_png.body(_pixels(image, bad_color)), object).item()
        values.append(
            {"tag": _numbered(tag, "image", index, max_images), "image": {**sizes, "encoded_image_string": png}}
        )
    return _serialized(*values)


@_summary("AudioSummaryV2(tag: string, tensor: float32, sample_rate: float32) -> summary: string")
def audio_summary(tag: Array, tensor: Array, sample_rate: Array, *, max_outputs: int = 3) -> Any:
    if tensor.ndim not in (2, 3) or not _one(sample_rate, "sample_rate") > 0:
        raise ValueError(f"Audio must be 2-D or 3-D with a positive rate, not {list(tensor.shape)} at {sample_rate}")
    values = []
    for index, clip in enumerate(np.atleast_3d(tensor)[:max_outputs]):
        audio = messages.Summary.Audio(
            sample_rate=sample_rate.item(), length_frames=len(clip), num_channels=clip.shape[1],
            content_type="audio/wav", encoded_audio_string=encode_wav.body(clip, sample_rate.round().astype(np.int32)),
        )  # fmt: skip
        values.append({"tag": _numbered(tag, "audio", index, max_outputs), "audio": audio})
    return _serialized(*values)


@_summary("AudioSummary(tag: string, tensor: float32) -> summary: string")
def audio_summary_at(tag: Array, tensor: Array, *, sample_rate: float, max_outputs: int = 3) -> Any:
    return audio_summary.body(tag, tensor, np.array(sample_rate), max_outputs=max_outputs)


def _tensor_value(tag: Array, tensor: Array, metadata: Array) -> dict[str, Any]:
    described = parse(messages.SummaryMetadata, _one(metadata, "metadata"))
    return {"tag": _tag(tag), "tensor": array_to_proto(tensor, dtypes.from_numpy(tensor.dtype)), "metadata": described}


@_summary("TensorSummaryV2(tag: string, tensor: T, serialized_summary_metadata: string) -> summary: string")
def tensor_summary(tag: Array, tensor: Array, serialized_summary_metadata: Array) -> Any:
    return _serialized(_tensor_value(tag, tensor, serialized_summary_metadata))


@_summary("TensorSummary(tensor: T) -> summary: string")
def untagged_summary(
    tensor: Array, *, description: bytes = b"", labels: ByteStrings = (), display_name: bytes = b""
) -> Any:
    return _serialized({"tensor": array_to_proto(tensor, dtypes.from_numpy(tensor.dtype))})


@_summary("MergeSummary(inputs: N*string) -> summary: string")
def merge_summary(inputs: list[Array]) -> Any:
    values = [value for each in inputs for data in each.flat for value in parse(messages.Summary, data).value]
    seen = set()
    for value in values:
        if value.tag and value.tag in seen:
            raise ValueError(f"Duplicate tag {value.tag} found in summary inputs")
        seen.add(value.tag)
    return _serialized(*values)


class Log(Opaque):
    """The value of a summary writer's resource tensor."""

    file: EventFile | None = None

    def add(self, **fields: Any) -> None:
        if self.file is None:
            raise errors.NotFoundError.of("The summary writer has not been initialized, or has been closed.")
        self.file.add(messages.Event(**fields))

    def add_summary(self, step: Array, data: bytes) -> None:
        self.add(step=_one(step, "step"), summary=parse(messages.Summary, data))

    def __repr__(self) -> str:
        return "<summary writer>"


@op("SummaryWriter() -> writer: resource", shape=shapes.scalar, host=True, state=lambda **_: Log(), gradient=False)
def summary_writer(*, shared_name: str = "", container: str = "", _state: Log) -> Log:
    return _state


@_writing(
    "CreateSummaryFileWriter(writer: resource, logdir: string, max_queue: int32, flush_millis: int32, "
    "filename_suffix: string)"
)
def create_writer(writer: Log, logdir: Array, max_queue: Array, flush_millis: Array, filename_suffix: Array) -> None:
    if writer.file is None:
        writer.file = EventFile(_one(logdir, "logdir"), os.fsdecode(_one(filename_suffix, "filename_suffix")))


@_writing("FlushSummaryWriter(writer: resource)")
def flush_writer(writer: Log) -> None:
    """Every event is flushed as it is written."""


@_writing("CloseSummaryWriter(writer: resource)")
def close_writer(writer: Log) -> None:
    file, writer.file = writer.file, None
    if file is not None:
        file.close()


@_writing("WriteSummary(writer: resource, step: int64, tensor: T, tag: string, summary_metadata: string)")
def write_summary(writer: Log, step: Array, tensor: Array, tag: Array, summary_metadata: Array) -> None:
    writer.add(step=_one(step, "step"), summary={"value": [_tensor_value(tag, tensor, summary_metadata)]})


@_writing("WriteRawProtoSummary(writer: resource, step: int64, tensor: string)")
def write_raw(writer: Log, step: Array, tensor: Array) -> None:
    writer.add_summary(step, b"".join(tensor.flat))  # Messages end to end read as one.


@_writing("WriteGraphSummary(writer: resource, step: int64, tensor: string)")
def write_graph(writer: Log, step: Array, tensor: Array) -> None:
    writer.add(step=_one(step, "step"), graph_def=_one(tensor, "tensor"))


@_writing("WriteScalarSummary(writer: resource, step: int64, tag: string, value: T)")
def write_scalar(writer: Log, step: Array, tag: Array, value: Array) -> None:
    writer.add_summary(step, scalar_summary.body(tag, value))


@_writing("WriteHistogramSummary(writer: resource, step: int64, tag: string, values: T)")
def write_histogram(writer: Log, step: Array, tag: Array, values: Array) -> None:
    writer.add_summary(step, histogram_summary.body(tag, values))


@_writing("WriteImageSummary(writer: resource, step: int64, tag: string, tensor: T, bad_color: uint8)")
def write_image(writer: Log, step: Array, tag: Array, tensor: Array, bad_color: Array, *, max_images: int = 3) -> None:
    writer.add_summary(step, image_summary.body(tag, tensor, max_images=max_images, bad_color=bad_color))


@_writing("WriteAudioSummary(writer: resource, step: int64, tag: string, tensor: float32, sample_rate: float32)")
def write_audio(
    writer: Log, step: Array, tag: Array, tensor: Array, sample_rate: Array, *, max_outputs: int = 3
) -> None:
    writer.add_summary(step, audio_summary.body(tag, tensor, sample_rate, max_outputs=max_outputs))
