"""Transcendental functions on whole vectors of float32 or float64, as polynomials.

Each is within a few ULP and keeps NaN and infinity. Anything not here goes to the C library.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.backends.cpu.builder import F32, F64, I32, I64, Register

# ln 2 and pi / 2, each as a float64 and what that leaves over.
_LN2 = (math.log(2), 2.3190468138462996e-17)
_HALF_PI = (math.pi / 2, math.cos(math.pi / 2))


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """From the constant term up."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x.builder.fma(x, total, coefficient)
    return total


def _bits(x: Register) -> Register:
    return x.builder.convert("bitcast", x, I32 if x.dtype == F32 else I64)


def _power_of_two(n: Register, dtype: np.dtype) -> Register:
    info = np.finfo(dtype)
    return n.builder.convert("bitcast", (n + int(info.maxexp - 1)) << int(info.nmant), dtype)


def _ln2_parts(dtype: np.dtype) -> tuple[float, float]:
    """The first has few enough bits that a whole multiple of it is exact."""
    high = round(_LN2[0] * 2**12) / 2**12 if dtype == F32 else round(_LN2[0] * 2**40) / 2**40
    return high, _LN2[0] - high + _LN2[1]


def _exponential(x: Register) -> tuple[Register, Register]:
    """Returns (n, m) with exp(x) = 2**n * (1 + m)."""
    b, (high, low) = x.builder, _ln2_parts(x.dtype)
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant  # Adding it rounds to a whole number, left in the low bits.
    shifted = b.fma(x, 1 / _LN2[0], magic)
    whole = shifted - magic
    r = b.fma(whole, -low, b.fma(whole, -high, x))
    series = _polynomial(r, [1 / math.factorial(k) for k in range(2, 8 if x.dtype == F32 else 14)])
    return _bits(shifted) - _bits(b.constant(magic, x.dtype)), b.fma(r * r, series, r)


def exp(x: Register) -> Register:
    b, limit = x.builder, 104.0 if x.dtype == F32 else 746.0
    n, m = _exponential(b.minimum(b.maximum(x, -limit), limit))
    first = _power_of_two(n >> 1, x.dtype)  # Two steps, so that neither factor overflows.
    return b.fma(m, first, first) * _power_of_two(n - (n >> 1), x.dtype)


def expm1(x: Register) -> Register:
    b = x.builder
    n, m = _exponential(b.minimum(b.maximum(x, -40.0), 89.0 if x.dtype == F32 else 710.0))
    half = _power_of_two(n - 1, x.dtype)
    return b.select(b.intrinsic("fabs", x) < 1e-30, x, b.fma(m, half, half - 0.5) * 2.0)


def tanh(x: Register) -> Register:
    b = x.builder
    n, m = _exponential(b.minimum(b.intrinsic("fabs", x), 20.0) * 2.0)
    scale = _power_of_two(n, x.dtype)
    grown = b.fma(m, scale, scale - 1.0)
    return b.intrinsic("copysign", grown / (grown + 2.0), x)


def logistic(x: Register) -> Register:
    b = x.builder
    small = exp(-b.intrinsic("fabs", x))
    return b.select(x < 0.0, small, 1.0) / (small + 1.0)


def log(x: Register) -> Register:
    b, info, (high, low) = x.builder, np.finfo(x.dtype), _ln2_parts(x.dtype)
    tiny = x < float(info.tiny)
    bits = _bits(b.select(tiny, x * 2.0**64, x))
    n = (bits - _bits(b.constant(math.sqrt(0.5), x.dtype))) >> int(info.nmant)
    f = b.convert("bitcast", bits - (n << int(info.nmant)), x.dtype) - 1.0  # x = 2**n * (1 + f)
    whole = b.convert("sitofp", b.resize(n, I32), x.dtype)
    whole = b.select(tiny, whole - 64.0, whole)
    s = f / (f + 2.0)  # log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    tail = s * s * _polynomial(s * s, [2 / k for k in range(3, 11 if x.dtype == F32 else 23, 2)])
    result = b.fma(whole, high, b.fma(whole, low, b.fma(s, tail - f, f)))
    result = b.select(x < math.inf, result, x)
    return b.select(x < 0.0, math.nan, b.select(x.equals(0.0), -math.inf, result))


def log1p(x: Register) -> Register:
    b, u = x.builder, x + 1.0
    return b.select(u.equals(1.0) | u.equals(math.inf), x, log(u) * (x / (u - 1.0)))  # Undoes the rounding of u.


def power(x: Register, y: Register) -> Register:
    b = x.builder
    if x.dtype != F32 or max(x.lanes, y.lanes) == 1:
        return b.each_lane("pow", x, y)
    size = b.intrinsic("fabs", x)
    result = b.convert("fptrunc", exp(log(b.convert("fpext", size, F64)) * b.convert("fpext", y, F64)), F32)
    whole = b.intrinsic("floor", y).equals(y)
    odd = whole & b.intrinsic("floor", y * 0.5).differs(y * 0.5)
    result = b.select(odd, b.intrinsic("copysign", result, x), result)
    result = b.select((x < 0.0) & (size < math.inf) & ~whole, math.nan, result)
    return b.select(y.equals(0.0) | x.equals(1.0) | size.equals(1.0) & whole & ~odd, 1.0, result)


@functools.cache
def _fit(name: str) -> list[float]:
    """The coefficients of a polynomial that interpolates at Chebyshev points."""
    curves: dict[str, tuple[Callable[[float], float], int, list[float]]] = {
        "erf": (lambda t: math.erf(t**0.5) / t**0.5, 6, [0, 1]),  # In x * x.
        "erfc": (lambda t: math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2) / t, 9, [0.16, 1]),  # In 2 / (2 + x).
    }
    function, degree, domain = curves[name]
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, domain)
    return list(map(float, series.convert(kind=np.polynomial.Polynomial).coef))


def _upper_tail(size: Register) -> Register:
    """erfc of what is not negative."""
    b = size.builder
    size = b.minimum(size, 10.5)
    t, square = 2.0 / (size + 2.0), size * size
    bell = exp(-square)
    return t * _polynomial(t, _fit("erfc")) * b.fma(b.fma(-size, size, square), bell, bell)


def erfc(x: Register) -> Register:
    b = x.builder
    if x.dtype != F32:
        return b.each_lane("erfc", x)
    tail = _upper_tail(b.intrinsic("fabs", x))
    return b.select(x < 0.0, 2.0 - tail, tail)


def erf(x: Register) -> Register:
    b = x.builder
    if x.dtype != F32:
        return b.each_lane("erf", x)
    size = b.intrinsic("fabs", x)
    outer = b.intrinsic("copysign", 1.0 - _upper_tail(size), x)
    return b.select(size < 1.0, x * _polynomial(x * x, _fit("erf")), outer)


def _sine(x: Register, quarter_turns: int, name: str) -> Register:
    b, terms = x.builder, 5 if x.dtype == F32 else 9
    r, magic = b.convert("fpext", x, F64), 1.5 * 2.0**52
    shifted, high = b.fma(r, 1 / _HALF_PI[0], magic), round(_HALF_PI[0] * 2**30) / 2**30
    for part in (high, _HALF_PI[0] - high, _HALF_PI[1]):
        r = b.fma(shifted - magic, -part, r)
    r = b.convert("fptrunc", r, x.dtype)
    odd = b.fma(r * r * r, _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, terms)]), r)
    even = _polynomial(r * r, [(-1) ** k / math.factorial(2 * k) for k in range(terms + 1)])
    quadrant = b.resize(_bits(shifted), _bits(x).dtype) + quarter_turns
    result = b.select((quadrant & 1).equals(0), odd, even)
    result = b.select((quadrant & 2).equals(0), result, -result)
    huge = b.intrinsic("fabs", x) > 2.0**22  # Beyond this the reduction above is not exact.
    return b.when(b.across(huge, operator.or_), lambda: [b.select(huge, b.each_lane(name, x), result)], [result])[0]


FUNCTIONS: dict[str, Callable[..., Register]] = {
    "exp": exp, "expm1": expm1, "tanh": tanh, "logistic": logistic, "log": log, "log1p": log1p, "power": power,
    "erf": erf, "erfc": erfc, "sin": lambda x: _sine(x, 0, "sin"), "cos": lambda x: _sine(x, 1, "cos"),
}  # fmt: skip
