"""Element-wise primitives. Operands broadcast and must share a dtype; a Python scalar takes it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.prims import views
from headrace._src.prims.ir import BOOL, Array, Value, apply, emit, lift, numpy_form

ELEMENTWISE = {"select", "cast", "bitcast"}
PLAIN_FORMS: dict[str, Callable[..., Any]] = {"select": np.where}  # They take only operands, and broadcast.
FLOAT32 = np.dtype(np.float32)


def is_half(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or is_half(dtype)


def _common_dtype(prim: str, operands: tuple[Array, ...]) -> np.dtype:
    dtypes = {x.dtype for x in operands if hasattr(x, "dtype")}
    if len(dtypes) != 1:
        raise TypeError(f"the primitive {prim} needs one dtype, and got {sorted(map(str, dtypes))}")
    return dtypes.pop()


def _emit(prim: str, operands: list[Value], dtype: np.dtype) -> Value:
    shape = operands[0].shape
    if any(x.shape != shape for x in operands):
        shape = np.broadcast_shapes(*(x.shape for x in operands))
    return emit(prim, [views.broadcast_to(x, shape) for x in operands], shape, dtype)


def _define(prim: str, form: Callable[..., Any], result: Callable[[np.dtype], Any] | None = None) -> Any:
    def primitive(*operands: Array) -> Array:
        if Value not in map(type, operands):
            return form(*operands)
        dtype = _common_dtype(prim, operands)
        return _emit(prim, [lift(x, dtype) for x in operands], result(dtype) if result else dtype)

    ELEMENTWISE.add(prim)
    PLAIN_FORMS[prim] = form
    numpy_form(prim)(lambda *operands, **_: form(*operands))
    return primitive


def _test(prim: str, form: Callable[..., Any]) -> Any:
    return _define(prim, form, lambda _: BOOL)


def _real_dtype(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _special(name: str) -> Callable[[Array], Array]:
    """A function that both `math` and SciPy have. A small array is not worth the time that SciPy takes to load."""

    def form(x: Array) -> Array:
        if x.size <= 64:
            return np.fromiter(map(getattr(math, name), x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)
        from scipy import special

        return getattr(special, name)(widen(x)).astype(x.dtype, copy=False)

    return form


def _divide(x: Array, y: Array) -> Array:
    if np.result_type(x, y).kind not in "iu":
        return np.true_divide(x, y)
    return np.floor_divide(x - np.fmod(x, y), y)


def _shift(form: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: form(x, np.clip(y, 0, 8 * x.dtype.itemsize - 1).astype(x.dtype))


def _logistic(x: Array) -> Array:
    small = np.exp(-np.abs(x))  # Never overflows, and keeps the precision of the lower tail.
    return np.where(x < 0, small, 1) / (1 + small)


def _complex(real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


add = _define("add", np.add)
subtract = _define("subtract", np.subtract)
multiply = _define("multiply", np.multiply)
multiply_short = _define("multiply_short", np.multiply)  # `multiply`, for int32s whose values fit in int16.
divide = _define("divide", _divide)  # Integers round toward zero. Check a divisor first.
remainder = _define("remainder", np.fmod)  # Has the dividend's sign.
power = _define("power", np.power)  # An integer exponent must not be negative.
maximum = _define("maximum", np.maximum)  # NaN wins.
minimum = _define("minimum", np.minimum)
atan2 = _define("atan2", np.arctan2)
negative = _define("negative", np.negative)
abs = _define("abs", np.abs, _real_dtype)
floor = _define("floor", np.floor)
ceil = _define("ceil", np.ceil)
rint = _define("rint", np.rint)
sqrt = _define("sqrt", np.sqrt)
exp = _define("exp", np.exp)
expm1 = _define("expm1", np.expm1)
log = _define("log", np.log)
log1p = _define("log1p", np.log1p)
logistic = _define("logistic", _logistic)  # Real floats, as are erf and erfc.
erf = _define("erf", _special("erf"))
erfc = _define("erfc", _special("erfc"))
sin = _define("sin", np.sin)
cos = _define("cos", np.cos)
tan = _define("tan", np.tan)
asin = _define("asin", np.arcsin)
acos = _define("acos", np.arccos)
atan = _define("atan", np.arctan)
sinh = _define("sinh", np.sinh)
cosh = _define("cosh", np.cosh)
tanh = _define("tanh", np.tanh)
asinh = _define("asinh", np.arcsinh)
acosh = _define("acosh", np.arccosh)
atanh = _define("atanh", np.arctanh)
bit_and = _define("and", np.bitwise_and)  # These four are also the logical ops on bool.
bit_or = _define("or", np.bitwise_or)
bit_xor = _define("xor", np.bitwise_xor)
bit_not = _define("not", np.invert)
shift_left = _define("shift_left", _shift(np.left_shift))  # The count is clamped to the width.
shift_right = _define("shift_right", _shift(np.right_shift))
equal = _test("equal", np.equal)
not_equal = _test("not_equal", np.not_equal)
less = _test("less", np.less)
less_equal = _test("less_equal", np.less_equal)
real = _define("real", np.real, _real_dtype)
imag = _define("imag", np.imag, _real_dtype)
conj = _define("conj", np.conj)
complex = _define("complex", _complex, lambda dtype: np.result_type(dtype, np.complex64))


def greater(x: Array, y: Array) -> Array:
    return less(y, x)


def greater_equal(x: Array, y: Array) -> Array:
    return less_equal(y, x)


def is_nan(x: Array) -> Array:
    return not_equal(x, x)


def is_finite(x: Array) -> Array:
    return less(abs(x), math.inf)


def clamp(x: Array, low: Any, high: Any) -> Array:
    return minimum(maximum(x, low), high)


def select(condition: Array, x: Array, y: Array) -> Array:
    """At least one of `x` and `y` is an array, and gives the dtype."""
    dtype = _common_dtype("select", (x, y))
    if Value not in (type(condition), type(x), type(y)):
        return np.where(condition, np.asarray(x, dtype), np.asarray(y, dtype))
    return _emit("select", [lift(condition), lift(x, dtype), lift(y, dtype)], dtype)


def cast(x: Array, dtype: Any) -> Array:
    """A float becomes an integer by rounding toward zero; out of range it saturates, and NaN is 0."""
    return x if x.dtype == dtype else apply("cast", [x], x.shape, np.dtype(dtype))


def widen(x: Array) -> Array:
    """Takes half precision to float32, and leaves other types alone."""
    return cast(x, FLOAT32) if is_half(x.dtype) else x


def bitcast(x: Array, dtype: Any) -> Array:
    """Reads the same bits as another type of the same width."""
    return x if x.dtype == dtype else apply("bitcast", [x], x.shape, np.dtype(dtype))


@numpy_form("cast")
def _cast(x: Array, *, dtype: np.dtype, **_: Any) -> Array:
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    if not (is_float(x.dtype) and dtype.kind in "iu"):
        return x.astype(dtype)
    x, limits = widen(x), np.iinfo(dtype)
    if x.size == 0 or limits.min <= float(x.min()) and float(x.max()) < limits.max:
        return x.astype(dtype)
    inside = np.where(x >= float(limits.max), dtype.type(limits.max), np.nan_to_num(x).astype(dtype))
    return np.where(x <= float(limits.min), dtype.type(limits.min), inside)


numpy_form("bitcast")(lambda x, dtype, **_: x.view(dtype))
numpy_form("select")(lambda *operands, **_: np.where(*operands))


def _install_operators() -> None:
    """Gives Value the operators that mean the same on NumPy arrays. `==` stays identity: use `equal`."""
    binary = {"add": add, "sub": subtract, "mul": multiply, "truediv": divide}
    for name, function in {**binary, "and": bit_and, "or": bit_or, "xor": bit_xor}.items():
        setattr(Value, f"__{name}__", function)
        setattr(Value, f"__r{name}__", lambda y, x, function=function: function(x, y))
    others = {"lt": less, "le": less_equal, "gt": greater, "ge": greater_equal}
    for name, function in {**others, "neg": negative, "invert": bit_not, "getitem": views.index}.items():
        setattr(Value, f"__{name}__", function)


_install_operators()
