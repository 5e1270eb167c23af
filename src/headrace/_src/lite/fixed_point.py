"""The 16-bit arithmetic of an integer LSTM.

Its state feeds back, so a last bit that differs from LiteRT's would grow. The logistic and the hyperbolic
tangent are therefore tables of the fixed-point approximations that the format's kernels use, not of the true functions.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.prims import Array

ONE = 32767  # As near as a fraction of 15 bits gets.


def saturate(x: Array) -> Array:
    return p.clamp(x, x.dtype.type(-ONE - 1), x.dtype.type(ONE))


def halve(x: Array, times: Any) -> Array:
    """Divides by a power of two. Ties go away from zero."""
    kind = x.dtype.type
    half = np.asarray((1 << np.asarray(times, np.int64)) >> 1, x.dtype)
    return p.shift_right(x + p.select(x < kind(0), np.maximum(half - 1, 0), half), np.asarray(times, x.dtype))


def rescale(x: Array, scales: Any) -> Array:
    """Multiplies int32s by real numbers, each held as a fraction of 31 bits and a power of two."""
    fractions, powers = np.frexp(np.asarray(scales, np.float64))
    factors = np.floor(fractions * 2**31 + 0.5).astype(np.int64) << np.clip(powers, 0, 16)
    product = p.shift_right(p.cast(x, np.int64) * factors + np.int64(2**30), np.int64(31))
    return p.cast(halve(product, np.clip(-powers, 0, 62)), np.int32)


def _times(x: Any, y: Any) -> Any:
    return (x * y + 2**14) >> 15


def _fraction(value: float) -> int:
    return round(value * 2**15)


def _decay(x: np.ndarray, whole_bits: int) -> np.ndarray:
    """exp(-x): a series about -1/8 for the part within a quarter, and a factor for each higher bit."""
    point = 15 - whole_bits
    within = (-x & (1 << point - 2) - 1) - (1 << point - 2)
    t = (within << whole_bits) + _fraction(1 / 8)
    square = _times(t, t)
    higher = halve(_times(halve(_times(square, square), 2) + _times(square, t), _fraction(1 / 3)) + square, 1)
    middle = _fraction(math.exp(-1 / 8))
    result = saturate(middle + _times(middle, t + higher))
    for power in range(-2, min(whole_bits, 5)):
        result = np.where((within + x) >> point + power & 1, _times(result, _fraction(math.exp(-(2.0**power)))), result)
    return np.where(x == 0, ONE, np.where(x > 32 << point, 0, result))


def _reciprocal(x: np.ndarray) -> np.ndarray:
    """2 / (1 + x) with 13 bits of fraction, by three steps of Newton's method."""
    half = (x + ONE + 1) >> 1
    guess = _fraction(12 / 17) + _times(half, _fraction(-8 / 17))
    for _ in range(3):
        guess = guess + saturate(_times(guess, 2**13 - _times(half, guess)) << 2)
    return guess


@functools.cache
def _table(function: str, whole_bits: int) -> np.ndarray:
    """The function of each magnitude."""
    x = np.arange(ONE + 2)
    if function == "logistic":
        values = np.where(x == 0, 2**14, _reciprocal(_decay(x, whole_bits)) << 1)
    else:
        values = np.where(x == 0, 0, _reciprocal(_decay(x, whole_bits + 1)) - 2**13 << 2)
    return saturate(values).astype(np.int16)


def logistic(x: Array) -> Array:
    """Of int32s that hold 12 bits of fraction. The result has 15."""
    positive = p.cast(p.gather(_table("logistic", 3), [p.abs(x)]), np.int32)
    return p.select(x < np.int32(0), np.int32(ONE) - positive, positive)


def tanh(x: Array, whole_bits: int) -> Array:
    """Of int32s that hold `15 - whole_bits` bits of fraction. The result has 15."""
    positive = p.cast(p.gather(_table("tanh", whole_bits), [p.abs(x)]), np.int32)
    return p.select(x < np.int32(0), -positive, positive)
