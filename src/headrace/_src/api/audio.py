"""The functions of `tf.audio`."""

from __future__ import annotations

from typing import Any

from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor


def decode_wav(contents: Any, desired_channels: int = -1, desired_samples: int = -1, name: str | None = None) -> Any:
    """Returns a 16-bit WAV file's `audio`, as [samples, channels] in [-1, 1), and its `sample_rate`."""
    return raw.DecodeWav(contents, desired_channels, desired_samples, name)


def encode_wav(audio: Any, sample_rate: Any, name: str | None = None) -> Tensor:
    """Writes [samples, channels] as a 16-bit WAV file, clipped to [-1, 1]."""
    return raw.EncodeWav(audio, sample_rate, name)
