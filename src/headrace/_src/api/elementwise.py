"""Element-wise functions of `tf.math` and `tf.bitwise`."""

from __future__ import annotations

import math
from typing import Any

from headrace._src.api.naming import Function, published
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_all, convert_to_tensor
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operators import true_divide
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw


def unary(public: str, op: str, result: str) -> Function:
    """The public function for an op of one input."""

    def function(x: Any, name: str | None = None) -> Any:
        return getattr(raw, op)(x, name)

    return published(function, public, f"Returns {result}, for each element.")


def binary(public: str, op: str, result: str) -> Function:
    """The public function for an op whose two inputs broadcast."""

    def function(x: Any, y: Any, name: str | None = None) -> Any:
        return getattr(raw, op)(x, y, name=name)

    return published(function, public, f"Returns {result}, for each pair of elements after broadcasting.")


add = binary("add", "AddV2", "x + y, which joins strings")
subtract = binary("subtract", "Sub", "x - y")
multiply = binary("multiply", "Mul", "x * y")
multiply_no_nan = binary("multiply_no_nan", "MulNoNan", "x * y, or 0 where y is 0 whatever x is")
realdiv = binary("realdiv", "RealDiv", "x / y in the type of the inputs")
floordiv = binary("floordiv", "FloorDiv", "x / y rounded down")
floormod = binary("floormod", "FloorMod", "the remainder of x / y that has the sign of y")
truncatediv = binary("truncatediv", "TruncateDiv", "x / y rounded toward zero")
truncatemod = binary("truncatemod", "TruncateMod", "the remainder of x / y that has the sign of x")
pow = binary("pow", "Pow", "x to the power y")
maximum = binary("maximum", "Maximum", "the larger of x and y")
minimum = binary("minimum", "Minimum", "the smaller of x and y")
squared_difference = binary("squared_difference", "SquaredDifference", "the squared magnitude of x - y")
xdivy = binary("xdivy", "Xdivy", "x / y, or 0 where x is 0")
xlogy = binary("xlogy", "Xlogy", "x * log(y), or 0 where x is 0")
xlog1py = binary("xlog1py", "Xlog1py", "x * log(1 + y), or 0 where x is 0")
equal = binary("equal", "Equal", "x == y")
not_equal = binary("not_equal", "NotEqual", "x != y")
less = binary("less", "Less", "x < y")
less_equal = binary("less_equal", "LessEqual", "x <= y")
greater = binary("greater", "Greater", "x > y")
greater_equal = binary("greater_equal", "GreaterEqual", "x >= y")
logical_and = binary("logical_and", "LogicalAnd", "whether both x and y are true")
logical_or = binary("logical_or", "LogicalOr", "whether x or y is true")
bitwise_and = binary("bitwise_and", "BitwiseAnd", "the bits set in both x and y")
bitwise_or = binary("bitwise_or", "BitwiseOr", "the bits set in x or y")
bitwise_xor = binary("bitwise_xor", "BitwiseXor", "the bits set in just one of x and y")
left_shift = binary("left_shift", "LeftShift", "x shifted left by y bits")
right_shift = binary("right_shift", "RightShift", "x shifted right by y bits, keeping its sign")

negative = unary("negative", "Neg", "-x")
sign = unary("sign", "Sign", "x divided by its magnitude, or 0 for 0")
square = unary("square", "Square", "x * x")
sqrt = unary("sqrt", "Sqrt", "the square root")
rsqrt = unary("rsqrt", "Rsqrt", "1 / sqrt(x)")
reciprocal = unary("reciprocal", "Reciprocal", "1 / x")
floor = unary("floor", "Floor", "the largest whole number not above x")
ceil = unary("ceil", "Ceil", "the smallest whole number not below x")
rint = unary("rint", "Rint", "the whole number nearest to a float, with ties going to the even one")
round = unary("round", "Round", "the nearest whole number, with ties going to the even one")
exp = unary("exp", "Exp", "e to the power x")
expm1 = unary("expm1", "Expm1", "exp(x) - 1, accurately for small x")
log = unary("log", "Log", "the natural logarithm")
log1p = unary("log1p", "Log1p", "log(1 + x), accurately for small x")
sigmoid = unary("sigmoid", "Sigmoid", "1 / (1 + exp(-x))")
sin = unary("sin", "Sin", "the sine")
cos = unary("cos", "Cos", "the cosine")
tan = unary("tan", "Tan", "the tangent")
asin = unary("asin", "Asin", "the inverse sine")
acos = unary("acos", "Acos", "the inverse cosine")
atan = unary("atan", "Atan", "the inverse tangent")
sinh = unary("sinh", "Sinh", "the hyperbolic sine")
cosh = unary("cosh", "Cosh", "the hyperbolic cosine")
tanh = unary("tanh", "Tanh", "the hyperbolic tangent")
asinh = unary("asinh", "Asinh", "the inverse hyperbolic sine")
acosh = unary("acosh", "Acosh", "the inverse hyperbolic cosine")
atanh = unary("atanh", "Atanh", "the inverse hyperbolic tangent")
erf = unary("erf", "Erf", "the error function")
erfc = unary("erfc", "Erfc", "1 - erf(x), accurately for large x")
is_nan = unary("is_nan", "IsNan", "whether x is NaN")
is_inf = unary("is_inf", "IsInf", "whether x is infinite")
is_finite = unary("is_finite", "IsFinite", "whether x is neither infinite nor NaN")
logical_not = unary("logical_not", "LogicalNot", "whether x is false")
invert = unary("invert", "Invert", "x with every bit flipped")


@overridable
def abs(x: Any, name: str | None = None) -> Any:
    """Returns the magnitude of each element, which is real for a complex input."""
    x = convert_to_tensor(x)
    return raw.ComplexAbs(x, x.dtype.real_dtype, name) if x.dtype.is_complex else raw.Abs(x, name)


@overridable
def truediv(x: Any, y: Any, name: str | None = None) -> Any:
    """Returns x / y as Python 3 does: integers become floats first."""
    x, y = convert_all((x, y))
    if x.dtype is not y.dtype:
        raise TypeError(f"`x` and `y` must have the same dtype, got {x.dtype!r} != {y.dtype!r}.")
    return true_divide(x, y, name)


@overridable
def divide(x: Any, y: Any, name: str | None = None) -> Any:
    """Returns x / y as Python 3 does: integers become floats first."""
    if not hasattr(x, "__tf_tensor__"):
        x = convert_all((x, y))[0]
    return true_divide(convert_to_tensor(x), y, name)


@overridable
def divide_no_nan(x: Any, y: Any, name: str | None = None) -> Any:
    """Returns x / y, or 0 where y is 0. Integers become floats first."""
    x, y = convert_all((x, y))
    if x.dtype.is_integer and x.dtype is y.dtype:
        x, y = (raw.Cast(each, dtypes.float32 if x.dtype.size <= 2 else dtypes.float64) for each in (x, y))
    return raw.DivNoNan(x, y, name)


@overridable
def reciprocal_no_nan(x: Any, name: str | None = None) -> Any:
    """Returns 1 / x, or 0 where x is 0."""
    return divide_no_nan(1, convert_to_tensor(x), name)


@overridable
def atan2(y: Any, x: Any, name: str | None = None) -> Any:
    """Returns the angle of each point (x, y), from -pi to pi."""
    return raw.Atan2(y, x, name)


@overridable
def nextafter(x1: Any, x2: Any, name: str | None = None) -> Any:
    """Returns the float next to `x1` in the direction of `x2`."""
    return raw.NextAfter(x1, x2, name)


@overridable
def logical_xor(x: Any, y: Any, name: str | None = "LogicalXor") -> Any:
    """Returns whether just one of x and y is true."""
    return raw.NotEqual(convert_to_tensor(x, dtypes.bool), convert_to_tensor(y, dtypes.bool), name=name)


@overridable
def log_sigmoid(x: Any, name: str | None = None) -> Any:
    """Returns log(sigmoid(x)), without underflow for very negative x."""
    return raw.Neg(raw.Softplus(raw.Neg(x)), name)


@overridable
def complex(real: Any, imag: Any, name: str | None = None) -> Any:
    """Joins float32 or float64 parts into complex numbers."""
    real, imag = convert_all((real, imag))
    if real.dtype is not imag.dtype or real.dtype not in (dtypes.float32, dtypes.float64):
        raise TypeError(f"`real` and `imag` must both be float32 or float64, not {real.dtype.name}, {imag.dtype.name}.")
    return raw.Complex(real, imag, dtypes.complex64 if real.dtype is dtypes.float32 else dtypes.complex128, name)


@overridable
def real(input: Any, name: str | None = None) -> Any:
    """Returns the real part of each element."""
    x = convert_to_tensor(input)
    if not x.dtype.is_numeric:
        raise TypeError(f"`input` must be a numeric tensor, but has dtype {x.dtype.name}.")
    return raw.Real(x, x.dtype.real_dtype, name) if x.dtype.is_complex else x


@overridable
def imag(input: Any, name: str | None = None) -> Any:
    """Returns the imaginary part of each element, which is 0 for a real one."""
    x = convert_to_tensor(input)
    return raw.Imag(x, x.dtype.real_dtype, name) if x.dtype.is_complex else raw.ZerosLike(x, name)


@overridable
def angle(input: Any, name: str | None = None) -> Any:
    """Returns the argument of each element: for a real one, pi if it is negative and otherwise 0."""
    x = convert_to_tensor(input)
    if x.dtype.is_complex:
        return raw.Angle(x, x.dtype.real_dtype, name)
    return raw.SelectV2(x < 0, math.pi, raw.ZerosLike(x), name)


@overridable
def conj(x: Any, name: str | None = None) -> Any:
    """Returns the complex conjugate of each element, or a real tensor as it is."""
    x = convert_to_tensor(x)
    if not x.dtype.is_numeric:
        raise TypeError(f"`x` must be a numeric tensor, but has dtype {x.dtype.name}.")
    return raw.Conj(x, name) if x.dtype.is_complex else x


@overridable
def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Any:
    """Multiplies a tensor or IndexedSlices by a scalar."""
    values = convert_to_tensor(x.values if isinstance(x, IndexedSlices) else x)
    scalar = convert_to_tensor(scalar, values.dtype)
    if scalar.ndim:
        raise ValueError(f"`scalar` must have rank 0, but has shape {scalar.shape}.")
    product = raw.Mul(scalar, values, name)
    return IndexedSlices(product, x.indices, x.dense_shape) if isinstance(x, IndexedSlices) else product


@overridable
def add_n(inputs: Any, name: str | None = None) -> Any:
    """Returns the sum of a list of tensors that have one shape and dtype."""
    if not hasattr(inputs, "__iter__") or not (inputs := list(inputs)):
        raise ValueError("`inputs` must be an iterable of at least one tensor, all with one dtype and shape.")
    return raw.AddN(convert_all(inputs), name)


@overridable
def accumulate_n(inputs: Any, shape: Any = None, tensor_dtype: Any = None, name: str | None = None) -> Any:
    """Like `add_n`, and checks the inputs against `shape` and `tensor_dtype`."""
    total = add_n(inputs, name)
    if tensor_dtype is not None and total.dtype != tensor_dtype:
        raise TypeError(f"`tensor_dtype` is {tensor_dtype}, but the inputs have dtype {total.dtype.name}.")
    total.set_shape(shape)
    return total


def polyval(coeffs: Any, x: Any, name: str | None = None) -> Any:
    """Evaluates the polynomial with these coefficients, highest power first."""
    if not isinstance(coeffs, list):
        raise ValueError(f"Argument coeffs must be list type. Received type {type(coeffs)}.")
    if not coeffs:
        return raw.ZerosLike(x, name)
    x, total, *rest = convert_all([x, *coeffs])
    if not rest:
        return raw.AddV2(raw.ZerosLike(x), total, name)
    for coefficient in rest:
        total = total * x + coefficient
    return total
