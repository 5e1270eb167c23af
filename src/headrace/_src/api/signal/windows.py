"""Window functions."""

from __future__ import annotations

import math
from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw


def _steps(window_length: Any, dtype: Any) -> tuple[Any, Any]:
    """The length and 0, 1, 2... up to it, in the precision that the window is computed in."""
    dtype = dtypes.as_dtype(dtype)
    if not dtype.is_floating:
        raise ValueError(f"dtype must be a floating point type. Found {dtype}")
    length = raw.Cast(convert_to_tensor(window_length), dtypes.int32)
    length.shape.assert_has_rank(0)
    wide = dtype if dtype.size > 2 else dtypes.float32
    return raw.Cast(length, wide), raw.Cast(raw.Range(0, length, 1), wide)


def _raised_cosine(window_length: Any, periodic: Any, dtype: Any, level: float, name: str | None) -> Any:
    length, steps = _steps(window_length, dtype)
    period = length - 1 + raw.Cast(periodic, length.dtype) * (1 - length % 2)
    window = level - (1 - level) * raw.Cos(2 * math.pi * raw.DivNoNan(steps, period))
    return raw.Cast(raw.SelectV2(raw.Equal(length, 1), 1, window), dtype, name=name)


def hann_window(window_length: Any, periodic: Any = True, dtype: Any = dtypes.float32, name: str | None = None) -> Any:
    """Returns a Hann window. `periodic` affects only even lengths: an odd one is always symmetric."""
    return _raised_cosine(window_length, periodic, dtype, 0.5, name)


def hamming_window(
    window_length: Any, periodic: Any = True, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """Returns a Hamming window. `periodic` affects only even lengths: an odd one is always symmetric."""
    return _raised_cosine(window_length, periodic, dtype, 0.54, name)


def kaiser_window(window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: str | None = None) -> Any:
    """Returns a symmetric Kaiser window, which is narrower for a larger `beta`."""
    length, steps = _steps(window_length, dtype)
    beta = raw.Cast(convert_to_tensor(beta, None, length.dtype), length.dtype)
    offsets = raw.DivNoNan(2 * steps - (length - 1), length - 1)
    x = beta * raw.Sqrt(1 - offsets * offsets)
    return raw.Cast(raw.Exp(raw.Abs(x) - raw.Abs(beta)) * raw.BesselI0e(x) / raw.BesselI0e(beta), dtype, name=name)


def kaiser_bessel_derived_window(
    window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """Returns a Kaiser-Bessel derived window, with which the MDCT can be inverted."""
    totals = raw.Cumsum(kaiser_window(window_length // 2 + 1, beta, dtype), 0)
    half = raw.Sqrt(totals[:-1] / totals[-1])
    return raw.ConcatV2([half, half[::-1]], 0, name)


def vorbis_window(window_length: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Any:
    """Returns a Vorbis window, with which the MDCT can be inverted."""
    length, steps = _steps(window_length, dtype)
    return raw.Cast(raw.Sin(math.pi / 2 * raw.Square(raw.Sin(math.pi * (steps + 0.5) / length))), dtype, name=name)
