"""Rules for element-wise ops, casts and reductions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import is_known
from headrace._src.lite.converter import activations
from headrace._src.lite.converter.builder import HALVES, RULES, Call, emit, index, rule, sizes, t
from headrace._src.lite.converter.graph import Unsupported, Value

_DIRECT = """
    Add:ADD AddV2:ADD Sub:SUB Mul:MUL Div:DIV RealDiv:DIV FloorDiv:FLOOR_DIV FloorMod:FLOOR_MOD Pow:POW Maximum:MAXIMUM
    Minimum:MINIMUM SquaredDifference:SQUARED_DIFFERENCE Atan2:ATAN2 Neg:NEG Abs:ABS Sign:SIGN Square:SQUARE Floor:FLOOR
    Ceil:CEIL Round:ROUND Rint:ROUND Sqrt:SQRT Rsqrt:RSQRT Exp:EXP Log:LOG Sin:SIN Cos:COS Tanh:TANH Sigmoid:LOGISTIC
    Relu:RELU Relu6:RELU6 Elu:ELU Equal:EQUAL NotEqual:NOT_EQUAL Less:LESS LessEqual:LESS_EQUAL Greater:GREATER
    GreaterEqual:GREATER_EQUAL LogicalAnd:LOGICAL_AND LogicalOr:LOGICAL_OR LogicalNot:LOGICAL_NOT BitwiseXor:BITWISE_XOR
    RightShift:RIGHT_SHIFT SelectV2:SELECT_V2 Real:REAL Imag:IMAG ComplexAbs:COMPLEX_ABS
"""
_CODES = dict(entry.split(":") for entry in _DIRECT.split())
_NEUTRAL = {"ADD": 0, "SUB": 0, "MUL": 1, "DIV": 1, "POW": 1, "MAXIMUM": -math.inf, "MINIMUM": math.inf}


def _erfc_of_size(x: Value) -> Value:
    """erfc(|x|) to 1.5e-7, by formula 7.1.26 of Abramowitz and Stegun."""
    u = 1 / (1 + 0.3275911 * t.Abs(x))
    series = ((((1.061405429 * u - 1.453152027) * u + 1.421413741) * u - 0.284496736) * u + 0.254829592) * u
    return series * t.Exp(-t.Square(x))


def _near_zero(x: Value, series: Value, general: Value) -> Value:
    """Takes a few terms of a series where the general formula would cancel."""
    return t.SelectV2(t.Abs(x) < 0.02, series, general)


def _sum(values: list[Value]) -> Value:
    return functools.reduce(operator.add, values)


# Ops with no builtin, as formulas in other ops.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "AddN": _sum,
    "AccumulateNV2": _sum,
    "Reciprocal": lambda x: t.Div(1, x),
    "Inv": lambda x: t.Div(1, x),
    "ClipByValue": lambda x, low, high: t.Maximum(t.Minimum(x, high), low),
    "IsNan": lambda x: t.NotEqual(x, x),
    "IsInf": lambda x: t.Equal(t.Abs(x), math.inf),
    "IsFinite": lambda x: t.Abs(x) < math.inf,
    "Invert": lambda x: t.BitwiseXor(x, ~np.zeros((), x.dtype.numpy)),
    "Softplus": lambda x: t.Relu(x) + t.Log(1 + t.Exp(-t.Abs(x))),
    "Softsign": lambda x: x / (1 + t.Abs(x)),
    "Selu": lambda x: 1.0507009873554805 * t.Relu(x) + 1.7580993408473768 * t.Elu(t.Minimum(x, 0)),
    "Log1p": lambda x: _near_zero(x, x * (1 + x * (x * (1 / 3) - 0.5)), t.Log(1 + x)),
    "Expm1": lambda x: _near_zero(x, x * (1 + x * (x * (1 / 6) + 0.5)), t.Exp(x) - 1),
    "Erf": lambda x: _near_zero(x, x * (1.1283791671 - 0.3761263890 * x * x), t.Sign(x) * (1 - _erfc_of_size(x))),
    "Erfc": lambda x: t.SelectV2(x < 0, 2 - _erfc_of_size(x), _erfc_of_size(x)),
    "Tan": lambda x: t.Sin(x) / t.Cos(x),
    "Atan": lambda x: t.Atan2(x, 1),
    "Asin": lambda x: t.Atan2(x, t.Sqrt((1 - x) * (1 + x))),
    "Acos": lambda x: t.Atan2(t.Sqrt((1 - x) * (1 + x)), x),
    "Cosh": lambda x: t.Exp(x - math.log(2)) + t.Exp(-math.log(2) - x),
    "Sinh": lambda x: t.Tanh(x) * t.Cosh(x),
    "Asinh": lambda x: t.Sign(x) * t.Log1p(t.Abs(x) * (1 + t.Abs(x) / (1 + t.Sqrt(1 + x * x)))),
    "Acosh": lambda x: t.Log(x + t.Sqrt(x - 1) * t.Sqrt(x + 1)),
    "Atanh": lambda x: 0.5 * (t.Log1p(x) - t.Log1p(-x)),
}
_FOR_INTEGERS: dict[str, Callable[..., Any]] = {
    "Square": lambda x: x * x,
    "Abs": lambda x: t.Maximum(x, -x),
    "Sign": lambda x: t.Maximum(t.Minimum(x, 1), 0 if x.dtype.is_unsigned else -1),
    "SquaredDifference": lambda x, y: t.Square(x - y),
    "Relu": lambda x: t.Maximum(x, 0),
    "Relu6": lambda x: t.Minimum(t.Maximum(x, 0), 6),
    "Round": lambda x: x,
}


def _keeps(x: Value, other: Value, neutral: float) -> bool:
    """Whether combining `x` with `other` changes neither its elements nor its shape."""
    if other.array is None or other.dtype is dtypes.string or not np.all(other.array == neutral):
        return False
    fits = other.rank <= len(x._dims or ())
    return fits and all(size in (1, own) for size, own in zip(other.dims[::-1], (x._dims or ())[::-1]))


def _is_size(x: Value) -> bool:
    """Whether an int64 value is sure to fit in int32, as the sizes of tensors do."""
    if x.array is not None or x.dtype is not dtypes.int64:
        return x.dtype in dtypes.INDEX and (x.array is None or bool(np.all(np.abs(x.array) < 2**31)))
    code = x.node.code if x.node else ""
    moved = code in ("CAST", "GATHER", "STRIDED_SLICE", "RESHAPE", "PACK", "CONCATENATION", "MAXIMUM", "MINIMUM")
    if code == "REDUCE_PROD":  # The product of some of one tensor's sizes.
        x = x.node.inputs[0]
        x = x.node.inputs[0] if x.node and x.node.code in ("GATHER", "STRIDED_SLICE") else x
        return x.node is not None and x.node.code == "SHAPE"
    return code == "SHAPE" or moved and all(map(_is_size, x.node.inputs))


def _plain(c: Call, *inputs: Any) -> Any:
    if c.type in _FOR_INTEGERS and inputs[0].dtype.is_integer and not inputs[0].dtype.is_unsigned:
        return _FOR_INTEGERS[c.type](*inputs)
    if c.type in _FORMULAS:
        return _FORMULAS[c.type](*inputs)
    code, x, y = _CODES[c.type], inputs[0], inputs[-1]
    if code in ("ADD", "MUL", "MAXIMUM", "MINIMUM") and x.array is not None:
        x, y = inputs = y, x
    if code in _NEUTRAL and _keeps(x, y, _NEUTRAL[code]):
        return x
    if code == "POW" and _keeps(x, y, 2):
        return t.Square(x)
    if code == "POW" and _keeps(x, y, 3):
        return t.Square(x) * x
    if code in ("DIV", "FLOOR_DIV") and x.dtype is dtypes.int64 and _is_size(x) and _is_size(y):
        return t.Cast(getattr(t, c.type)(index(x), index(y)), DstT=x.dtype)  # There is no kernel for int64.
    if not c.attrs.get("incompatible_shape_error", True) and c.outputs[0]._dims is None:
        raise Unsupported("the shapes may not be compatible")
    if code == "ATAN2" and not (is_known(x._dims) and x._dims == y._dims):  # Its kernel does not broadcast.
        shape = t.BroadcastArgs(t.Shape(x), t.Shape(y))
        inputs = t.BroadcastTo(x, shape), t.BroadcastTo(y, shape)
    return c.emit(code, *inputs)[0]


@rule(" ".join([*_CODES, *_FORMULAS]))
def _elementwise(c: Call, *inputs: Any) -> Value:
    curves = activations.curves(c)
    result: Value = activations.recognized(c, curves) or _plain(c, *inputs)
    if result not in c.inputs and result.array is None:
        result.curves = curves
    return result


RULES["LeakyRelu"] = lambda c, x: c.emit("LEAKY_RELU", x, alpha=c["alpha"])
RULES["Bucketize"] = lambda c, x: c.emit("BUCKETIZE", x, boundaries=list(c["boundaries"]))
RULES["Bitcast"] = lambda c, x: x if x.dtype is c.dtype else c.emit("BITCAST", x)


@rule("Mod TruncateMod")
def _remainder(c: Call, x: Value, y: Value) -> Value:
    return t.Sign(x) * t.FloorMod(t.Abs(x), t.Abs(y))


@rule("Select")
def _select(c: Call, condition: Value, x: Value, y: Value) -> Value:
    if condition.rank == 1 and x.rank > 1:
        condition = t.Reshape(condition, [-1] + [1] * (x.rank - 1))
    return t.SelectV2(condition, x, y)


@rule("Cast")
def _cast(c: Call, x: Value) -> Value:
    if x.dtype is c.dtype:
        return x
    if x.wider is not None and not x.rounded:
        return t.Cast(x.wider, DstT=c.dtype)
    if dtypes.float32 not in (x.dtype, c.dtype) and (x.dtype in HALVES or c.dtype in HALVES):
        return t.Cast(t.Cast(x, DstT=dtypes.float32), DstT=c.dtype)
    (y,) = c.emit("CAST", x)
    if c.dtype in HALVES:
        y.wider, y.rounded = x, True
    return y


@rule("BiasAdd BiasAddV1")
def _bias_add(c: Call, x: Value, bias: Value) -> Value:
    if c.attrs.get("data_format", "NHWC")[1] == "C":
        bias = t.Reshape(bias, [-1] + [1] * (x.rank - 2))
    return x + bias


@rule("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars")
def _fake_quantize(c: Call, x: Value, *ends: Value) -> Any:
    """The quantiser replaces this node, with real quantisation or with a round trip through int8."""
    low, high = [np.float32(end) for end in ([end.fixed for end in ends] or (c["min"], c["max"]))]
    if c["num_bits"] != 8 or c["narrow_range"] or low >= high:
        raise Unsupported
    scale = (high - low) / np.float32(255)
    zero = math.floor(np.clip(-low / scale, 0, 255) + 0.5)
    return c.emit("FAKE_QUANT", x, scale=float(scale), zero_point=zero - 128)


@rule("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4")
def _quantize_and_back(c: Call, x: Value, low: Value, high: Value) -> Any:
    plain = c["range_given"] and c["signed_input"] and c["num_bits"] == 8 and c["axis"] == -1 and not c["narrow_range"]
    if not plain or x.dtype is not dtypes.float32 or not low.fixed < 0 < high.fixed:
        raise Unsupported
    return c.emit("FAKE_QUANT", x, scale=max(low.fixed / -128, high.fixed / 127), zero_point=0)


_REDUCTIONS = {
    "Sum": "SUM", "Mean": "MEAN", "Max": "REDUCE_MAX", "Min": "REDUCE_MIN", "Prod": "REDUCE_PROD",
    "All": "REDUCE_ALL", "Any": "REDUCE_ANY",
}  # fmt: skip


@rule(" ".join(_REDUCTIONS))
def _reduce(c: Call, x: Value, axes: Value) -> Any:
    if axes.array is not None and x._dims is not None:
        listed = sorted({axis % x.rank for axis in axes.array.ravel().tolist()})
        if all(x.dims[axis] == 1 for axis in listed):
            return x if c["keep_dims"] or not listed else t.Squeeze(x, squeeze_dims=listed)
        if c.type == "Mean" and x.dtype.is_integer:
            count = math.prod(sizes(x)[axis] for axis in listed)
            total = t.Sum(t.Cast(x, DstT=dtypes.int32) if x.dtype.size < 4 else x, listed, **c.attrs)
            return t.Cast(t.Div(total, t.Cast(count, DstT=total.dtype)), DstT=x.dtype)
        return c.emit(_REDUCTIONS[c.type], x, listed, keep_dims=c["keep_dims"])
    return c.emit(_REDUCTIONS[c.type], x, index(axes), keep_dims=c["keep_dims"])


@rule("ArgMax ArgMin")
def _arg_extreme(c: Call, x: Value, axis: Value) -> Value:
    if x.dtype is dtypes.int64:
        extreme = (t.Max if c.type == "ArgMax" else t.Min)(x, axis, keep_dims=True)
        return t.ArgMax(t.Equal(x, extreme), axis, **c.attrs)
    kind = dtypes.int64 if c.dtype is dtypes.int64 else dtypes.int32
    code = "ARG_MAX" if c.type == "ArgMax" else "ARG_MIN"
    return t.Cast(emit(code, [x, index(axis)], kind, c.outputs[0]._dims, output_type=kind.name.upper()), DstT=c.dtype)


@rule("Cumsum")
def _cumsum(c: Call, x: Value, axis: Value) -> Any:
    return c.emit("CUMSUM", x, index(axis), **c.attrs)


@rule("EuclideanNorm")
def _norm(c: Call, x: Value, axes: Value) -> Value:
    return t.Sqrt(t.Sum(t.Square(x), axes, **c.attrs))


RULES["L2Loss"] = lambda c, x: t.Sum(t.Square(x), list(range(x.rank))) * 0.5
