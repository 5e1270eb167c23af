"""WAV files of 16-bit samples, and the features that speech models compute from them."""

from __future__ import annotations

import io
import wave
from typing import Any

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


def _fft_length(window_size: int) -> int:
    return 1 << (window_size - 1).bit_length()


def _spectrogram_shape(input: Operand, window_size: int, stride: int, **_: Any) -> Shape:
    samples, channels = shapes.with_rank(input, 2, "input")
    if window_size < 2 or stride < 1:
        raise ValueError(f"`window_size` must be above 1 and `stride` above 0, but they are {window_size} and {stride}")
    frames = None if samples is None else max(0, (samples - window_size) // stride + 1)
    return channels, frames, _fft_length(window_size) // 2 + 1


@op("AudioSpectrogram(input: float32) -> spectrogram: float32", shape=_spectrogram_shape, host=True, gradient=False)
def spectrogram(input: Array, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Array:
    frames = input.T[:, np.arange(0, len(input) - window_size + 1, stride)[:, None] + np.arange(window_size)]
    magnitudes = np.abs(np.fft.rfft(frames * np.hanning(window_size + 1)[:-1], _fft_length(window_size)))
    return (magnitudes**2 if magnitude_squared else magnitudes).astype(np.float32)


def _mfcc_shape(spectrogram: Operand, sample_rate: Operand, dct_coefficient_count: int, **_: Any) -> Shape:
    shapes.with_rank(sample_rate, 0, "sample_rate")
    return *shapes.with_rank(spectrogram, 3, "spectrogram")[:2], dct_coefficient_count


@op("Mfcc(spectrogram: float32, sample_rate: int32) -> output: float32", shape=_mfcc_shape, host=True, gradient=False)
def mfcc(
    power: Array, sample_rate: Array, *, upper_frequency_limit: float = 4000.0, lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40, dct_coefficient_count: int = 13,
) -> Array:  # fmt: skip
    """The cosine transform of the logarithms of triangular bands that are evenly spaced in mels."""
    low, high, bands, bins = lower_frequency_limit, upper_frequency_limit, filterbank_channel_count, power.shape[2]
    if not (0 <= low < high and 0 < dct_coefficient_count <= bands and sample_rate > 0 and bins > 1):
        raise ValueError("The limits must rise, the rate be positive, and the coefficients be no more than the bands")
    step = sample_rate / 2 / (bins - 1)
    first, last = np.log1p(np.array([low, high]) / 700)
    places = (np.log1p(np.arange(bins) * step / 700) - first) / (last - first) * (bands + 1)
    weights = np.maximum(0, 1 - abs(places[:, None] - np.arange(1, bands + 1)))
    weights[: int(1.5 + low / step)] = 0
    cosines = np.cos(np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)) * np.pi / bands)
    return (np.log(np.maximum(np.sqrt(power) @ weights, 1e-12)) @ cosines * np.sqrt(2 / bands)).astype(np.float32)
