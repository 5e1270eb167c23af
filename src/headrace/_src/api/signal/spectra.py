"""Framing, short-time transforms and mel features."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from headrace._src.api.signal.transforms import at_least, dct, irfft, padded, resized, rfft
from headrace._src.api.signal.windows import hann_window, vorbis_window
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.static import static_value
from headrace._src.ops.linalg.matrices import size_of

Window = Callable[..., Any] | None


def _size(value: Any, name: str, least: int = 1) -> Any:
    """A scalar argument: an int where it is known, and otherwise an int32 tensor."""
    if not isinstance(value, int):
        tensor = convert_to_tensor(value)
        if tensor.ndim or not tensor.dtype.is_integer:
            raise ValueError(f"`{name}` must be an integer scalar, but is {tensor!r}.")
        known = static_value(tensor)
        if known is None:
            return raw.Cast(tensor, dtypes.int32)
        value = int(known)
    if value < least:
        raise ValueError(f"`{name}` must be at least {least}, but is {value}.")
    return value


def _with_rank(value: Any, rank: int) -> Any:
    x = convert_to_tensor(value)
    x.shape.with_rank_at_least(rank)
    return x


def _positions(count: Any, length: Any, step: Any) -> Any:
    """Where each sample of each frame lies in the signal."""
    return raw.ExpandDims(raw.Range(0, count, 1) * step, 1) + raw.Range(0, length, 1)


def frame(
    signal: Any, frame_length: Any, frame_step: Any, pad_end: bool = False, pad_value: Any = 0, axis: int = -1,
    name: str | None = None,
) -> Any:  # fmt: skip
    """Replaces `axis` with frames and their samples. With `pad_end`, frames that run past the end are kept."""
    x, length, step = _with_rank(signal, 1), _size(frame_length, "frame_length", 0), _size(frame_step, "frame_step")
    axis = _size(axis, "axis", -(x.ndim or 64))
    size = size_of(x, axis)
    count = -(-size // step) if pad_end else at_least(1 + (size - length) // step, 0)
    if pad_end:
        x = padded(x, axis, 0, at_least(length + step * (count - 1) - size, 0), pad_value)
    return raw.GatherV2(x, _positions(count, length, step), axis, name=name)


def overlap_and_add(signal: Any, frame_step: Any, name: str | None = None) -> Any:
    """Adds up the frames in the last two axes, each placed `frame_step` after the one before."""
    x, step = _with_rank(signal, 2), _size(frame_step, "frame_step")
    count, length = size_of(x, -2), size_of(x, -1)
    size = at_least((count - 1) * step + length, 0)
    total = raw.UnsortedSegmentSum(raw.Einsum([x], "...ij->ij..."), _positions(count, length, step), size)
    return raw.Einsum([total], "i...->...i", name)


def _fft_length(fft_length: Any, frame_length: Any) -> Any:
    """By default, the smallest power of two that holds a frame."""
    if fft_length is not None:
        return _size(fft_length, "fft_length")
    if isinstance(frame_length, int):
        return 1 << (frame_length - 1).bit_length()
    return 2 ** raw.Sum(raw.Cast(2 ** raw.Range(0, 31, 1) < frame_length, dtypes.int32), 0)


def stft(
    signals: Any, frame_length: Any, frame_step: Any, fft_length: Any = None, window_fn: Window = hann_window,
    pad_end: bool = False, name: str | None = None,
) -> Any:  # fmt: skip
    """Returns the half spectrum of each windowed frame of the last axis."""
    length = _size(frame_length, "frame_length")
    frames = frame(signals, length, frame_step, pad_end)
    if window_fn is not None:
        frames = frames * window_fn(length, dtype=frames.dtype)
    return rfft(frames, [_fft_length(fft_length, length)], name)


def inverse_stft(
    stfts: Any, frame_length: Any, frame_step: Any, fft_length: Any = None, window_fn: Window = hann_window,
    name: str | None = None,
) -> Any:  # fmt: skip
    """Windows and overlaps the inverse transforms of frames. `inverse_stft_window_fn` makes it undo `stft`."""
    length = _size(frame_length, "frame_length")
    frames = resized(irfft(_with_rank(stfts, 2), [_fft_length(fft_length, length)]), length)
    if window_fn is not None:
        frames = frames * window_fn(length, dtype=frames.dtype)
    return overlap_and_add(frames, frame_step, name)


def inverse_stft_window_fn(
    frame_step: Any, forward_window_fn: Callable[..., Any] = hann_window, name: str | None = None
) -> Callable[..., Any]:
    """Returns the window function with which `inverse_stft` undoes `stft`."""

    def window(frame_length: Any, dtype: Any) -> Any:
        length, step = _size(frame_length, "frame_length"), _size(frame_step, "frame_step")
        forward, phases = forward_window_fn(length, dtype=dtype), raw.Range(0, length, 1) % step
        return forward / raw.GatherV2(raw.UnsortedSegmentSum(raw.Square(forward), phases, step), phases, 0)

    return window


def _lapped_window(window_fn: Window, length: Any, dtype: Any) -> Any:
    return math.sqrt(0.5) if window_fn is None else window_fn(length, dtype=dtype)


def mdct(
    signals: Any, frame_length: Any, window_fn: Window = vorbis_window, pad_end: bool = False, norm: str | None = None,
    name: str | None = None,
) -> Any:  # fmt: skip
    """Returns the modified cosine transform of frames that overlap by half."""
    length = _size(frame_length, "frame_length")
    if isinstance(length, int) and length % 4:
        raise ValueError(f"The frame length must be a multiple of 4, but is {length}.")
    frames = frame(signals, length, length // 2, pad_end)
    a, b, c, d = raw.Split(-1, frames * _lapped_window(window_fn, length, frames.dtype), 4)
    return dct(raw.ConcatV2([-c[..., ::-1] - d, a - b[..., ::-1]], -1), 4, norm=norm, name=name)


def inverse_mdct(
    mdcts: Any, window_fn: Window = vorbis_window, norm: str | None = None, name: str | None = None
) -> Any:
    """Undoes `mdct`, except in the first and last half frame."""
    x = _with_rank(mdcts, 2)
    half, folded = size_of(x, -1), dct(x, 4, norm=norm)
    first, second = raw.Split(-1, folded if norm else folded / raw.Cast(2 * half, x.dtype), 2)
    frames = raw.ConcatV2([second, -second[..., ::-1], -first[..., ::-1], -first], -1)
    return overlap_and_add(frames * _lapped_window(window_fn, 2 * half, x.dtype), half, name)


def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20, num_spectrogram_bins: Any = 129, sample_rate: Any = 8000, lower_edge_hertz: Any = 125.0,
    upper_edge_hertz: Any = 3800.0, dtype: Any = dtypes.float32, name: str | None = None,
) -> Any:  # fmt: skip
    """Returns the triangular filters, evenly spaced in HTK's mel scale, that a spectrogram is multiplied by."""
    bands, bins = _size(num_mel_bins, "num_mel_bins"), _size(num_spectrogram_bins, "num_spectrogram_bins")
    if not dtypes.as_dtype(dtype).is_floating:
        raise ValueError(f"dtype must be a floating point type. Got: {dtype}")
    given = (sample_rate, lower_edge_hertz, upper_edge_hertz)
    rate, low, high = (raw.Cast(convert_to_tensor(x, None, dtypes.float64), dtypes.float64) for x in given)
    valid = static_value((low >= 0) & (low < high) & (high <= rate / 2))
    if valid is not None and not valid:
        raise ValueError(
            f"The edges must satisfy 0 <= lower_edge_hertz < upper_edge_hertz <= sample_rate / 2 (the Nyquist "
            f"frequency), but are {lower_edge_hertz} and {upper_edge_hertz} with a sample_rate of {sample_rate}."
        )
    hertz = raw.DivNoNan(raw.Cast(raw.Range(0, bins, 1), rate.dtype) * rate / 2, raw.Cast(bins - 1, rate.dtype))
    mels, first, last = (raw.Log1p(x / 700) for x in (hertz, low, high))
    places = raw.ExpandDims((mels - first) / (last - first) * raw.Cast(bands + 1, rate.dtype), 1)
    peaks = raw.Cast(raw.Range(1, bands + 1, 1), rate.dtype)
    return raw.Cast(raw.Maximum(1 - raw.Abs(places - peaks), 0), dtype, name=name)


def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Any, name: str | None = None) -> Any:
    """Returns all the mel-frequency cepstral coefficients, with HTK's scaling."""
    x = convert_to_tensor(log_mel_spectrograms)
    return raw.Mul(dct(x), raw.Rsqrt(raw.Cast(2 * _size(size_of(x, -1), "num_mel_bins"), x.dtype)), name)
