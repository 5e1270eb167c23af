"""Special functions, computed by SciPy in double precision."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import FLOATS, DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.broadcasting import to_inputs, unbroadcast
from headrace._src.ops.elementwise import Body, binary, unary
from headrace._src.prims import Array


def _scipy(function: str | Callable[..., Any]) -> Body:
    """A body from the name of a SciPy function, or from `function(scipy.special, *inputs)`."""

    def body(*inputs: Array) -> Array:
        from scipy import special

        wide = [x.astype(np.float64) for x in inputs]
        result = getattr(special, function)(*wide) if isinstance(function, str) else function(special, *wide)
        return np.asarray(result).astype(inputs[0].dtype)

    return body


def _unary(name: str, function: str | Callable[..., Any], slope: Callable[[Any, Any], Any]) -> None:
    unary(name, FLOATS, _scipy(function), slope, host=True)


def _over(y: Tensor, x: Tensor, limit: float) -> Tensor:
    """y / x, with its limit where x is 0."""
    return raw.SelectV2(raw.Equal(x, 0), limit, raw.DivNoNan(y, x))


_unary("Lgamma", "gammaln", lambda x, y: raw.Digamma(x))
_unary("Digamma", "digamma", lambda x, y: raw.Polygamma(1, x))
_unary("Erfinv", "erfinv", lambda x, y: math.sqrt(math.pi) / 2 * raw.Exp(y * y))
_unary("Ndtri", "ndtri", lambda x, y: math.sqrt(2 * math.pi) * raw.Exp(y * y / 2))
_unary("Dawsn", "dawsn", lambda x, y: 1 - 2 * x * y)
_unary("Expint", lambda special, x: np.where(x < 0, np.nan, special.expi(x)), lambda x, y: raw.Exp(x) / x)
_unary("FresnelSin", lambda special, x: special.fresnel(x)[0], lambda x, y: raw.Sin(math.pi / 2 * x * x))
_unary("FresnelCos", lambda special, x: special.fresnel(x)[1], lambda x, y: raw.Cos(math.pi / 2 * x * x))
_unary("Spence", "spence", lambda x, y: _over(raw.Log(x), 1 - x, -1))
_unary("BesselI0", "i0", lambda x, y: raw.BesselI1(x))
_unary("BesselI1", "i1", lambda x, y: raw.BesselI0(x) - _over(y, x, 0.5))
_unary("BesselI0e", "i0e", lambda x, y: raw.BesselI1e(x) - raw.Sign(x) * y)
_unary("BesselI1e", "i1e", lambda x, y: raw.BesselI0e(x) - raw.Sign(x) * y - _over(y, x, 0.5))
_unary("BesselJ0", "j0", lambda x, y: -raw.BesselJ1(x))
_unary("BesselJ1", "j1", lambda x, y: raw.BesselJ0(x) - _over(y, x, 0.5))
_unary("BesselK0", "k0", lambda x, y: -raw.BesselK1(x))
_unary("BesselK1", "k1", lambda x, y: -raw.BesselK0(x) - y / x)
_unary("BesselK0e", "k0e", lambda x, y: y - raw.BesselK1e(x))
_unary("BesselK1e", "k1e", lambda x, y: y - y / x - raw.BesselK0e(x))
_unary("BesselY0", "y0", lambda x, y: -raw.BesselY1(x))
_unary("BesselY1", "y1", lambda x, y: raw.BesselY0(x) - y / x)


def _polygamma(special: Any, order: Array, x: Array) -> Array:
    whole = (order >= 0) & (order == np.floor(order))
    return np.where(whole, special.polygamma(np.where(whole, order, 0), x), np.nan)


@binary("Polygamma", FLOATS, _scipy(_polygamma), "a x", host=True).gradient
def _polygamma_gradient(op: Record, dz: Tensor) -> Any:
    order, x = op.inputs
    return None, unbroadcast(dz * raw.Polygamma(order + 1, x), x, order)


@binary("Zeta", FLOATS, _scipy("zeta"), "x q", host=True).gradient
def _zeta_gradient(op: Record, dz: Tensor) -> Any:
    x, q = op.inputs
    return None, unbroadcast(-dz * x * raw.Zeta(x + 1, q), q, x)


def _positive(a: Array) -> Array:
    return np.where(a > 0, a, np.nan)


def _igamma_slope(special: Any, a: Array, x: Array) -> Array:
    """The derivative in `a`, by an eighth-order central difference on the smaller tail."""
    step = 0.01 * np.minimum(np.sqrt(a), a) / np.maximum(1, np.sqrt(a) * np.abs(np.log(x / a)) / 4)
    step = np.where(step > 0, step, a / 100)

    def tail(a: Array) -> Array:
        return np.where(upper, -special.gammaincc(a, x), special.gammainc(a, x))

    upper = x > a
    weights = enumerate((4 / 5, -1 / 5, 4 / 105, -1 / 280), 1)
    return sum(weight * (tail(a + k * step) - tail(a - k * step)) for k, weight in weights) / step


binary("IgammaGradA", FLOATS, _scipy(_igamma_slope), "a x", host=True)


@binary("Igamma", FLOATS, _scipy(lambda special, a, x: special.gammainc(_positive(a), x)), "a x", host=True).gradient
@binary("Igammac", FLOATS, _scipy(lambda special, a, x: special.gammaincc(_positive(a), x)), "a x", host=True).gradient
def _igamma_gradient(op: Record, dz: Tensor) -> Any:
    a, x = op.inputs
    dz = dz if op.type == "Igamma" else -dz
    return to_inputs(
        op, lambda: dz * raw.IgammaGradA(a, x), lambda: dz * raw.Exp(raw.Xlogy(a - 1, x) - x - raw.Lgamma(a))
    )


@op("Betainc(a: T, b: T, x: T) -> z: T", shape=shapes.broadcasting, host=True, T=FLOATS)
def betainc(a: Array, b: Array, x: Array) -> Array:
    return _scipy("betainc")(a, b, x)


@betainc.gradient
def _betainc_gradient(op: Record, dz: Tensor) -> Any:
    a, b, x = op.inputs
    log_beta = raw.Lgamma(a) + raw.Lgamma(b) - raw.Lgamma(a + b)
    return None, None, unbroadcast(dz * raw.Exp(raw.Xlogy(a - 1, x) + raw.Xlog1py(b - 1, -x) - log_beta), x)


def _sobol_shape(dim: Operand, num_results: Operand, skip: Operand, dtype: DType) -> Shape:
    for name, x, least in (("dim", dim, 1), ("num_results", num_results, 1), ("skip", skip, 0)):
        shapes.with_rank(x, 0, name)
        if x.value is not None and x.value < least:
            raise ValueError(f"`{name}` must be at least {least}, but is {x.value}")
    return num_results.value, dim.value


@op(
    "SobolSample(dim: int32, num_results: int32, skip: int32) -> samples: dtype",
    shape=_sobol_shape,
    host=True,
    gradient=False,
    dtype=FLOATS[:2],
)
def sobol_sample(dim: Array, num_results: Array, skip: Array, *, dtype: DType = dtypes.float32) -> Array:
    from scipy.stats import qmc

    sequence = qmc.Sobol(int(dim), scramble=False, bits=32).fast_forward(int(skip) + 1)  # The first point is 0.
    return sequence.random(int(num_results)).astype(dtype.numpy)
