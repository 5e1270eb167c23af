"""NumPy's element-wise functions."""

from __future__ import annotations

import math
from typing import Any

from headrace._src.api import elementwise as tf
from headrace._src.api.arrays import cast
from headrace._src.api.naming import Function, named
from headrace._src.api.numpy.types import asarray, inexact_values, promoted
from headrace._src.api.precision import widened
from headrace._src.base import dtypes
from headrace._src.core.registry import raw


def _named(function: Function, name: str) -> Function:
    return named(function, name, f"NumPy's `{name}`, on tensors.")


def _unary(name: str, function: Function, convert: Function = inexact_values) -> Function:
    return _named(lambda x: function(*convert(x)), name)


def _binary(name: str, function: Function, convert: Function = promoted, on_bools: Function | None = None) -> Function:
    def public(x1: Any, x2: Any) -> Any:
        x, y = convert(x1, x2)
        return on_bools(x, y) if on_bools and x.dtype.is_bool else function(x, y)

    return _named(public, name)


def _bools(*values: Any) -> list[Any]:
    return [asarray(value, dtypes.bool) for value in values]


def _numbers(*values: Any) -> list[Any]:
    return [cast(x, dtypes.int8) if x.dtype.is_bool else x for x in promoted(*values)]


def _parts(test: Function, combine: Function) -> Function:
    return lambda x: combine(test(tf.real(x)), test(tf.imag(x))) if x.dtype.is_complex else test(x)


def _log_add(x: Any, y: Any) -> Any:
    larger = tf.maximum(x, y)
    gap = raw.SelectV2(tf.equal(x, y), 0, x - y)  # Equal infinities have no difference.
    return larger + tf.log1p(tf.exp(-tf.abs(gap)))


def _hypot(x: Any, y: Any) -> Any:
    scale = raw.StopGradient(tf.maximum(tf.abs(x), tf.abs(y)))  # The squares alone could overflow.
    scale = raw.SelectV2(tf.is_finite(scale) & (scale > 0), scale, 1)
    length = scale * tf.sqrt(tf.square(x / scale) + tf.square(y / scale))
    return raw.SelectV2(tf.is_inf(x) | tf.is_inf(y), math.inf, length)  # Even if the other side is NaN.


def _gcd(x: Any, y: Any) -> Any:
    if not x.dtype.is_integer:
        raise ValueError(f"The arguments must be integers, but are {x.dtype.name}.")
    x, y = (value if value.dtype.is_unsigned else tf.abs(value) for value in (x, y))
    for _ in range(12 * x.dtype.size + 2):  # Euclid's algorithm takes at most 1.44 steps for each bit.
        done = tf.equal(y, 0)
        x, y = raw.SelectV2(done, x, y), raw.SelectV2(done, y, x % raw.SelectV2(done, 1, y))
    return x


def _lcm(x: Any, y: Any) -> Any:
    product = x // tf.maximum(_gcd(x, y), 1) * y
    return product if x.dtype.is_unsigned else tf.abs(product)


def _sinc(x: Any) -> Any:
    angle = math.pi * raw.SelectV2(tf.equal(x, 0), 1, x)
    return raw.SelectV2(tf.equal(x, 0), 1, tf.sin(angle) / angle)


def _sign_bit(x: Any) -> Any:
    return raw.Bitcast(x, f"int{8 * x.dtype.size}") < 0


def _step(x: Any, at_zero: Any) -> Any:
    return raw.SelectV2(tf.equal(x, 0), at_zero, tf.maximum(tf.sign(x), 0))


sin, cos, tan = _unary("sin", tf.sin), _unary("cos", tf.cos), _unary("tan", tf.tan)
sinh, cosh, tanh = _unary("sinh", tf.sinh), _unary("cosh", tf.cosh), _unary("tanh", tf.tanh)
arcsin, arccos, arctan = _unary("arcsin", tf.asin), _unary("arccos", tf.acos), _unary("arctan", tf.atan)
arcsinh, arccosh, arctanh = _unary("arcsinh", tf.asinh), _unary("arccosh", tf.acosh), _unary("arctanh", tf.atanh)
exp, expm1, exp2 = _unary("exp", tf.exp), _unary("expm1", tf.expm1), _unary("exp2", lambda x: 2**x)
log, log1p, sqrt = _unary("log", tf.log), _unary("log1p", tf.log1p), _unary("sqrt", tf.sqrt)
log2 = _unary("log2", lambda x: tf.log(x) / math.log(2))
log10 = _unary("log10", lambda x: tf.log(x) / math.log(10))
floor, ceil, fabs = _unary("floor", tf.floor), _unary("ceil", tf.ceil), _unary("fabs", tf.abs)
fix = _unary("fix", lambda x: raw.SelectV2(x < 0, tf.ceil(x), tf.floor(x)))
cbrt = _unary("cbrt", lambda x: tf.sign(x) * tf.abs(x) ** (1 / 3))
deg2rad = _unary("deg2rad", lambda x: x * (math.pi / 180))
rad2deg = _unary("rad2deg", lambda x: x * (180 / math.pi))
sinc, signbit, reciprocal = _unary("sinc", _sinc), _unary("signbit", _sign_bit), _unary("reciprocal", tf.reciprocal)
isnan = _unary("isnan", _parts(tf.is_nan, tf.logical_or))
isinf = _unary("isinf", _parts(tf.is_inf, tf.logical_or))
isfinite = _unary("isfinite", _parts(tf.is_finite, tf.logical_and))
isposinf = _unary("isposinf", lambda x: tf.equal(x, math.inf))
isneginf = _unary("isneginf", lambda x: tf.equal(x, -math.inf))
isreal = _unary("isreal", lambda x: tf.equal(tf.imag(x), 0))
iscomplex = _unary("iscomplex", lambda x: tf.not_equal(tf.imag(x), 0))
absolute = _unary("absolute", lambda x: x if x.dtype.is_bool or x.dtype.is_unsigned else tf.abs(x), promoted)
negative, positive = _unary("negative", tf.negative, promoted), _unary("positive", lambda x: x, promoted)
square, conjugate = _unary("square", tf.square, _numbers), _unary("conjugate", tf.conj, _numbers)
bitwise_not, logical_not = _unary("bitwise_not", lambda x: ~x, promoted), _unary("logical_not", tf.logical_not, _bools)

add = _binary("add", lambda x, y: raw.AddV2(x, y), on_bools=tf.logical_or)
subtract = _binary("subtract", tf.subtract)
multiply = _binary("multiply", tf.multiply, on_bools=tf.logical_and)
true_divide = _binary("true_divide", tf.realdiv, inexact_values)
floor_divide, mod = _binary("floor_divide", tf.floordiv, _numbers), _binary("mod", tf.floormod, _numbers)
divmod = _binary("divmod", lambda x, y: (x // y, x % y), _numbers)
power, float_power = _binary("power", tf.pow, _numbers), _binary("float_power", tf.pow, inexact_values)
maximum = _binary("maximum", tf.maximum, on_bools=tf.logical_or)
minimum = _binary("minimum", tf.minimum, on_bools=tf.logical_and)
arctan2, hypot = _binary("arctan2", tf.atan2, inexact_values), _binary("hypot", _hypot, inexact_values)
nextafter, heaviside = _binary("nextafter", tf.nextafter, inexact_values), _binary("heaviside", _step, inexact_values)
logaddexp = _binary("logaddexp", _log_add, inexact_values)
logaddexp2 = _binary(
    "logaddexp2", lambda x, y: _log_add(x * math.log(2), y * math.log(2)) / math.log(2), inexact_values
)
gcd, lcm = _binary("gcd", _gcd), _binary("lcm", _lcm)
equal, not_equal = _binary("equal", tf.equal), _binary("not_equal", tf.not_equal)
less, less_equal = _binary("less", tf.less, _numbers), _binary("less_equal", tf.less_equal, _numbers)
greater = _binary("greater", tf.greater, _numbers)
greater_equal = _binary("greater_equal", tf.greater_equal, _numbers)
logical_and, logical_or = _binary("logical_and", tf.logical_and, _bools), _binary("logical_or", tf.logical_or, _bools)
logical_xor = _binary("logical_xor", tf.not_equal, _bools)
bitwise_and = _binary("bitwise_and", tf.bitwise_and, on_bools=tf.logical_and)
bitwise_or = _binary("bitwise_or", tf.bitwise_or, on_bools=tf.logical_or)
bitwise_xor = _binary("bitwise_xor", tf.bitwise_xor, on_bools=tf.not_equal)


def sign(x: Any, out: Any = None, where: Any = None, **kwargs: Any) -> Any:
    """-1, 0 or 1 for each element."""
    if out is not None or where is not None or kwargs:
        raise ValueError("`sign` takes only its input: `out`, `where` and other options are not supported.")
    return tf.sign(asarray(x))


def real(val: Any) -> Any:
    """The real part."""
    return tf.real(asarray(val))


def imag(val: Any) -> Any:
    """The imaginary part, which is zero for a real input."""
    return tf.imag(asarray(val))


def angle(z: Any, deg: bool = False) -> Any:
    """The argument of a complex number, in radians or degrees."""
    radians = tf.angle(*inexact_values(z))
    return rad2deg(radians) if deg else radians


def around(a: Any, decimals: int = 0) -> Any:
    """Rounds to this many decimal places, halves to even."""
    a = asarray(a)
    if a.dtype.is_complex:
        return tf.complex(around(tf.real(a), decimals), around(tf.imag(a), decimals))
    if not a.dtype.is_floating and decimals >= 0:
        return a
    (x,), scale = inexact_values(widened(a)), 10.0 ** abs(decimals)
    return cast(tf.round(x * scale) / scale if decimals >= 0 else tf.round(x / scale) * scale, a.dtype)


def clip(a: Any, a_min: Any, a_max: Any) -> Any:
    """Limits values to a range, either end of which may be None."""
    if a_min is None and a_max is None:
        raise ValueError("Not more than one of `a_min` and `a_max` may be `None`.")
    a = a if a_min is None else maximum(a, a_min)
    return a if a_max is None else minimum(a, a_max)


def isclose(a: Any, b: Any, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Any:
    """Whether `|a - b| <= atol + rtol * |b|`."""
    a, b = inexact_values(a, b)
    close = (tf.abs(a - b) <= atol + rtol * tf.abs(b)) & isfinite(b) | tf.equal(a, b)
    return close | isnan(a) & isnan(b) if equal_nan else close


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """Takes `x` where `condition` holds and `y` elsewhere. Without them it is `nonzero`."""
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("Both x and y must be ndarrays, or both must be None.")
    return raw.SelectV2(*_bools(condition), *promoted(x, y))


def nonzero(a: Any) -> list[Any]:
    """For each axis, the indices of the elements that are not zero."""
    (a,) = _bools(a)
    if a.ndim is None:
        raise ValueError("The rank of `a` must be known.")
    return raw.Unpack(raw.Where(a if a.ndim else a[None]), max(a.ndim, 1), 1)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    """Takes each element from the first choice whose condition holds."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"There must be one choice for each condition; got {len(choicelist)} and {len(condlist)}.")
    *choices, result = promoted(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = where(condition, choice, result)
    return result


def polyval(p: Any, x: Any) -> Any:
    """The polynomial with coefficients `p`, highest power first, at `x`."""
    p, x = promoted(p, x)
    total = raw.ZerosLike(x)
    for coefficient in p if p.ndim else [p]:
        total = total * x + coefficient
    return total
