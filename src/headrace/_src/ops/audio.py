"""WAV files of 16-bit samples."""

from __future__ import annotations

import io
import wave

import numpy as np

from headrace._src.base.tensor_shape import Shape
from headrace._src.core.registry import op
from headrace._src.core.static import Operand
from headrace._src.ops import shapes
from headrace._src.prims import Array

_FULL_SCALE = 32768


def _decoded_shapes(contents: Operand, desired_channels: int, desired_samples: int) -> list[Shape]:
    shapes.with_rank(contents, 0, "contents")
    return [tuple(None if size < 0 else size for size in (desired_samples, desired_channels)), ()]


@op(
    "DecodeWav(contents: string) -> audio: float32, sample_rate: int32",
    shape=_decoded_shapes,
    host=True,
    gradient=False,
)
def decode_wav(contents: Array, *, desired_channels: int = -1, desired_samples: int = -1) -> tuple[Array, Array]:
    try:
        with wave.open(io.BytesIO(contents.item())) as file:
            header, data = file.getparams(), file.readframes(file.getnframes())
    except (wave.Error, EOFError, RuntimeError) as error:
        raise ValueError(f"Invalid WAV data: {str(error) or 'it ends early'}") from None
    if header.sampwidth != 2:
        raise ValueError(f"Can only read 16-bit WAV files, but received {8 * header.sampwidth}")
    if len(data) != 2 * header.nframes * header.nchannels:
        raise ValueError("Invalid WAV data: it is shorter than its header says")
    audio = np.frombuffer(data, np.int16).reshape(-1, header.nchannels) / np.float32(_FULL_SCALE)
    if desired_channels >= 0:
        audio = audio.take(range(desired_channels), 1, mode="clip")
    if desired_samples >= 0:
        audio = np.pad(audio[:desired_samples], [(0, max(0, desired_samples - len(audio))), (0, 0)])
    return audio, np.int32(header.framerate)


def _encoded_shape(audio: Operand, sample_rate: Operand) -> Shape:
    shapes.with_rank(audio, 2, "audio")
    return shapes.with_rank(sample_rate, 0, "sample_rate")


@op(
    "EncodeWav(audio: float32, sample_rate: int32) -> contents: string", shape=_encoded_shape, host=True, gradient=False
)
def encode_wav(audio: Array, sample_rate: Array) -> bytes:
    if sample_rate <= 0 or not 0 < audio.shape[1] < _FULL_SCALE:
        raise ValueError(f"Cannot write {audio.shape[1]} channels at a rate of {sample_rate}")
    samples = np.trunc(audio.astype(np.float64) * _FULL_SCALE + np.copysign(0.5, audio))
    contents = io.BytesIO()
    with wave.open(contents, "wb") as file:
        file.setparams((audio.shape[1], 2, int(sample_rate), len(audio), "NONE", ""))
        file.writeframes(samples.clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16).tobytes())
    return contents.getvalue()
