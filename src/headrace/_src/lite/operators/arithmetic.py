"""Element-wise operators, reductions, changes of type, and random numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.core.registry import raw
from headrace._src.lite import quantized
from headrace._src.lite.calls import (
    Call,
    Translation,
    constant,
    dtype_of,
    in_floats,
    in_primitives,
    on_one_grid,
    scalar,
    translates,
)
from headrace._src.lite.quantized import F32
from headrace._src.prims import Array

# Operators that are one of TensorFlow's ops, with the same inputs and no options.
_SAME = """
ABS:Abs ATAN2:Atan2 BITWISE_XOR:BitwiseXor CEIL:Ceil COS:Cos ELU:Elu EQUAL:Equal EXP:Exp FLOOR:Floor FLOOR_DIV:FloorDiv
FLOOR_MOD:FloorMod GREATER:Greater GREATER_EQUAL:GreaterEqual LESS:Less LESS_EQUAL:LessEqual LOG:Log
LOGICAL_AND:LogicalAnd LOGICAL_NOT:LogicalNot LOGICAL_OR:LogicalOr LOGISTIC:Sigmoid LOG_SOFTMAX:LogSoftmax NEG:Neg
NOT_EQUAL:NotEqual POW:Pow RELU:Relu RELU6:Relu6 RIGHT_SHIFT:RightShift ROUND:Rint RSQRT:Rsqrt SIGN:Sign SIN:Sin
SQRT:Sqrt SQUARE:Square SQUARED_DIFFERENCE:SquaredDifference TANH:Tanh SEGMENT_SUM:SegmentSum STABLEHLO_ADD:AddV2
STABLEHLO_MULTIPLY:Mul STABLEHLO_MAXIMUM:Maximum STABLEHLO_MINIMUM:Minimum STABLEHLO_AND:BitwiseAnd
STABLEHLO_SHIFT_LEFT:LeftShift
"""


def _plain(op: str) -> Translation:
    return lambda call, *inputs: getattr(raw, op)(*inputs)


def _reduction(op: str) -> Translation:
    def reduce(call: Call, x: Any, axes: Any) -> Any:
        return getattr(raw, op)(x, axes, keep_dims=call.options["keep_dims"])

    return reduce


def _segments(op: str) -> Translation:
    return lambda call, x, ids, count: getattr(raw, op)(x, ids, scalar(count))


def _complex_part(op: str) -> Translation:
    return lambda call, x: getattr(raw, op)(x, Tout=call.output_dtype)


for _entry in _SAME.split():
    translates(_entry.split(":")[0])(in_floats(_plain(_entry.split(":")[1])))
for _code, _op in dict(SUM="Sum", REDUCE_PROD="Prod", REDUCE_ANY="Any", REDUCE_ALL="All").items():
    translates(_code)(in_floats(_reduction(_op)))
for _op in ("Max", "Min"):
    translates(f"REDUCE_{_op.upper()}")(on_one_grid(_reduction(_op)))
    translates(f"{_op.upper()}IMUM")(on_one_grid(_plain(f"{_op}imum")))
for _op in ("Sum", "Prod", "Max", "Min"):
    translates(f"UNSORTED_SEGMENT_{_op.upper()}")(_segments(f"UnsortedSegment{_op}"))
for _code, _op in dict(REAL="Real", IMAG="Imag", COMPLEX_ABS="ComplexAbs").items():
    translates(_code)(_complex_part(_op))


@translates("ADD", "SUB", "MUL")
@in_primitives
def combine(call: Call, x: Array, y: Array) -> Array:
    code, grids = call.operator.code, [call.grid(0), call.grid(1), call.output_grid]
    if any(grid is None for grid in grids) or x.dtype.itemsize > 2:
        x, y = (z if grid is None else quantized.dequantize(z, grid) for z, grid in zip((x, y), grids))
        result = {"ADD": p.add, "SUB": p.subtract, "MUL": p.multiply}[code](x, y)
        return quantized.quantize(result, grids[2] if p.is_float(result.dtype) else None, call.activation)
    if code != "MUL":
        return quantized.add(x, y, 1 if code == "ADD" else -1, grids, call.activation)
    product = p.multiply_short(quantized.centered(x, grids[0]), quantized.centered(y, grids[1]))
    scale = grids[0].scale * grids[1].scale / grids[2].scale
    return quantized.round_steps(p.cast(product, F32) * scale, grids[2], call.activation)


@translates("DIV")
@in_floats
def divide(call: Call, x: Any, y: Any) -> Any:
    return raw.TruncateDiv(x, y) if x.dtype.is_integer else raw.RealDiv(x, y)


@translates("ADD_N")
@in_floats
def add_all(call: Call, *inputs: Any) -> Any:
    return raw.AddN(inputs)


@translates("RELU_N1_TO_1", "RELU_0_TO_1")
@in_floats
def clip(call: Call, x: Any) -> Any:
    return raw.Minimum(raw.Maximum(x, -1.0 if call.operator.code == "RELU_N1_TO_1" else 0.0), 1.0)


@translates("LEAKY_RELU")
@in_floats
def leaky_relu(call: Call, x: Any) -> Any:
    return raw.LeakyRelu(x, alpha=call.options["alpha"])


@translates("PRELU")
@in_floats
def prelu(call: Call, x: Any, alpha: Any) -> Any:
    return raw.SelectV2(x >= 0.0, x, x * alpha)


@translates("HARD_SWISH")
@in_floats
def hard_swish(call: Call, x: Any) -> Any:
    return x * (1 / 6) * raw.Relu6(x + 3.0)


@translates("GELU")
@in_floats
def gelu(call: Call, x: Any) -> Any:
    if call.options["approximate"]:
        return 0.5 * x * (1.0 + raw.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * raw.Erfc(x * -math.sqrt(0.5))


@translates("SOFTMAX")
@in_floats
def softmax(call: Call, x: Any) -> Any:
    return raw.Softmax(x if call.options["beta"] == 1 else x * call.options["beta"])


@translates("L2_NORMALIZATION")
@in_floats
def l2_normalization(call: Call, x: Any) -> Any:
    return x / raw.Maximum(raw.Sqrt(raw.Sum(x * x, -1, keep_dims=True)), 1e-6)


@translates("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(call: Call, x: Any) -> Any:
    return raw.LRN(x, *(call.options[name] for name in ("radius", "bias", "alpha", "beta")))


@translates("MEAN")
def mean(call: Call, x: Any, axes: Any) -> Any:
    grid, result = call.grid(0), call.output_grid
    if grid is None or result is None or x.dtype.size > 1:
        return in_floats(_reduction("Mean"))(call, x, axes)

    def body(x: Array, axes: np.ndarray) -> Array:
        if axes.size and not -x.ndim <= axes.min() <= axes.max() < x.ndim:
            raise ValueError(f"the axes {axes.tolist()} do not fit a rank of {x.ndim}")
        total = p.reduce_sum(quantized.centered(x, grid), axes.reshape(-1).tolist(), call.options["keep_dims"])
        count = max(x.size // max(total.size, 1), 1)
        return quantized.round_steps(p.cast(total, F32) * (grid.scale / result.scale / F32.type(count)), result)

    return call.compute(body, [x], sizes=[axes])


@translates("ARG_MAX", "ARG_MIN")
def arg_extreme(call: Call, x: Any, axis: Any) -> Any:
    op = raw.ArgMax if call.operator.code == "ARG_MAX" else raw.ArgMin
    return op(x, scalar(axis), output_type=call.output_dtype)


@translates("CUMSUM")
@in_floats
def cumsum(call: Call, x: Any, axis: Any) -> Any:
    return raw.Cumsum(x, scalar(axis), call.options["exclusive"], call.options["reverse"])


@translates("TOPK_V2")
def top_k(call: Call, x: Any, k: Any) -> Any:
    return raw.TopKV2(x, scalar(k), index_type=dtype_of(call.outputs[1]))


@translates("BUCKETIZE")
def bucketize(call: Call, x: Any) -> Any:
    return raw.Bucketize(x, call.options["boundaries"] or [])


@translates("RFFT2D")
def rfft2d(call: Call, x: Any, lengths: Any) -> Any:
    return raw.RFFT2D(x, lengths)


@translates("CAST")
def cast(call: Call, x: Any) -> Any:
    return raw.Cast(x, call.output_dtype)


@translates("BITCAST")
def bitcast(call: Call, x: Any) -> Any:
    return raw.Bitcast(x, call.output_dtype)


@translates("DEQUANTIZE")
def dequantize(call: Call, x: Any) -> Any:
    if call.grid(0) is None and not x.dtype.is_floating:
        raise ValueError("its input has no scale")
    return raw.Cast(x, dtypes.float32) if x.dtype.is_floating else call.to_real(x, call.grid(0))


@translates("QUANTIZE")
def quantize(call: Call, x: Any) -> Any:
    return (
        call.from_real(x, call.output_grid) if x.dtype.is_floating else call.regrid(x, call.grid(0), call.output_grid)
    )


@translates("FAKE_QUANT")
def fake_quant(call: Call, x: Any) -> Any:
    return raw.FakeQuantWithMinMaxArgs(x, **call.options)


@translates("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random(call: Call, shape: Any) -> Any:
    op = raw.RandomUniform if call.operator.code == "RANDOM_UNIFORM" else raw.RandomStandardNormal
    return op(shape, call.output_dtype, **call.options)


@translates("MULTINOMIAL")
def multinomial(call: Call, logits: Any, count: Any) -> Any:
    return raw.Multinomial(logits, scalar(count), output_dtype=call.output_dtype, **call.options)


@translates("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(call: Call, boxes: Any, scores: Any, *settings: Any) -> Any:
    op = getattr(raw, f"NonMaxSuppression{call.operator.code[-2:]}")
    return op(boxes, scores, *map(scalar, settings), pad_to_max_output_size=True)


@translates("RANGE")
def count_up(call: Call, start: Any, limit: Any, delta: Any) -> Any:
    return raw.Range(scalar(start), scalar(limit), scalar(delta))


@translates("ZEROS_LIKE")
def zeros_like(call: Call, x: Any) -> Any:
    grid = call.output_grid
    return raw.ZerosLike(x) if grid is None else raw.Fill(raw.Shape(x), constant(grid.zero_points[0], grid.dtype))
