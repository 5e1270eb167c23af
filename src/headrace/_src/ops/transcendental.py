"""Roots, exponentials, logarithms, trigonometry and the error function, with their fused gradient ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from headrace._src import prims as p
from headrace._src.base.dtypes import FLOATS, INEXACT
from headrace._src.core.operation import Record
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops.broadcasting import conj, to_inputs
from headrace._src.ops.elementwise import Body, binary, precisely, unary
from headrace._src.prims import Array


def _fused_gradient(name: str, body: Body, curvature: Callable[[Any], Any]) -> None:
    """Defines `name(y, dy)`, which is `dy` times a function of y whose derivative is `curvature(y)`."""

    def conjugated(y: Array, dy: Array) -> Array:
        return body(p.conj(y) if y.dtype.kind == "c" else y, dy)

    @binary(name, INEXACT, precisely(conjugated), "y dy").gradient
    def _gradient(op: Record, dz: Tensor) -> Any:
        y, dy = op.inputs
        return to_inputs(op, lambda: conj(dz) * dy * conj(curvature(y)), lambda: getattr(raw, name)(conj(y), dz))


def _masked(body: Body) -> Body:
    """Where no gradient arrives none leaves, even at a pole: programs mask the root of a zero distance so."""
    return lambda y, dy: p.select(p.equal(dy, 0), dy, body(y, dy))


_fused_gradient("TanhGrad", lambda y, dy: dy * (1 - y * y), lambda y: -2 * y)
_fused_gradient("SigmoidGrad", lambda y, dy: dy * y * (1 - y), lambda y: 1 - 2 * y)
_fused_gradient("SqrtGrad", _masked(lambda y, dy: dy * 0.5 / y), lambda y: -0.5 / (y * y))
_fused_gradient("RsqrtGrad", _masked(lambda y, dy: dy * -0.5 * y * (y * y)), lambda y: -1.5 * y * y)
_fused_gradient("ReciprocalGrad", _masked(lambda y, dy: -dy * y * y), lambda y: -2 * y)
_fused_gradient("InvGrad", _masked(lambda y, dy: -dy * y * y), lambda y: -2 * y)


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + p.exp(-x)) if x.dtype.kind == "c" else p.logistic(x)


unary("Tanh", INEXACT, precisely(p.tanh)).gradient(lambda op, dy: raw.TanhGrad(op.outputs[0], dy))
unary("Sigmoid", INEXACT, precisely(_sigmoid)).gradient(lambda op, dy: raw.SigmoidGrad(op.outputs[0], dy))
unary("Sqrt", INEXACT, precisely(p.sqrt)).gradient(lambda op, dy: raw.SqrtGrad(op.outputs[0], dy))
unary("Rsqrt", INEXACT, precisely(lambda x: 1 / p.sqrt(x))).gradient(lambda op, dy: raw.RsqrtGrad(op.outputs[0], dy))
unary("Log", INEXACT, precisely(p.log)).gradient(lambda op, dy: raw.RealDiv(dy, conj(op.inputs[0])))
unary("Log1p", INEXACT, precisely(p.log1p)).gradient(lambda op, dy: dy / (1 + conj(op.inputs[0])))
unary("Exp", INEXACT, precisely(p.exp), lambda x, y: y)
unary("Expm1", INEXACT, precisely(p.expm1), lambda x, y: raw.Exp(x))
unary("Sin", INEXACT, precisely(p.sin), lambda x, y: raw.Cos(x))
unary("Cos", INEXACT, precisely(p.cos), lambda x, y: -raw.Sin(x))
unary("Tan", INEXACT, precisely(p.tan), lambda x, y: 1 + raw.Square(y))
unary("Asin", INEXACT, precisely(p.asin), lambda x, y: raw.Rsqrt((1 - x) * (1 + x)))
unary("Acos", INEXACT, precisely(p.acos), lambda x, y: -raw.Rsqrt((1 - x) * (1 + x)))
unary("Atan", INEXACT, precisely(p.atan), lambda x, y: raw.Reciprocal(1 + raw.Square(x)))
unary("Sinh", INEXACT, precisely(p.sinh), lambda x, y: raw.Cosh(x))
unary("Cosh", INEXACT, precisely(p.cosh), lambda x, y: raw.Sinh(x))
unary("Asinh", INEXACT, precisely(p.asinh), lambda x, y: raw.Reciprocal(raw.Cosh(y)))
unary("Acosh", INEXACT, precisely(p.acosh), lambda x, y: raw.Reciprocal(raw.Sinh(y)))
unary("Atanh", INEXACT, precisely(p.atanh), lambda x, y: raw.Reciprocal((1 - x) * (1 + x)))
unary("Erf", FLOATS, precisely(p.erf), lambda x, y: 2 / math.sqrt(math.pi) * raw.Exp(-raw.Square(x)))
unary("Erfc", FLOATS, precisely(p.erfc), lambda x, y: -2 / math.sqrt(math.pi) * raw.Exp(-raw.Square(x)))


@binary("Atan2", FLOATS, precisely(p.atan2), "y x").gradient
def _atan2_gradient(op: Record, dz: Tensor) -> Any:
    y, x = op.inputs
    scaled = dz / (raw.Square(x) + raw.Square(y))
    return to_inputs(op, lambda: scaled * x, lambda: -scaled * y)


@binary("Xlogy", INEXACT, precisely(lambda x, y: p.select(p.equal(x, 0), 0, x * p.log(y)))).gradient
@binary("Xlog1py", INEXACT, precisely(lambda x, y: p.select(p.equal(x, 0), 0, x * p.log1p(y)))).gradient
def _xlogy_gradient(op: Record, dz: Tensor) -> Any:
    x, y = op.inputs
    log, argument = (raw.Log, y) if op.type == "Xlogy" else (raw.Log1p, y + 1)
    return to_inputs(op, lambda: raw.MulNoNan(conj(log(y)), dz), lambda: dz * conj(raw.Xdivy(x, argument)))
