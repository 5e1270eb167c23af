"""Public special functions."""

from __future__ import annotations

import math
from typing import Any

from headrace._src.api.elementwise import unary
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw

lgamma = unary("lgamma", "Lgamma", "the logarithm of the magnitude of the gamma function")
digamma = unary("digamma", "Digamma", "the derivative of `lgamma`")
erfinv = unary("erfinv", "Erfinv", "the inverse of the error function")
ndtri = unary("ndtri", "Ndtri", "the standard normal quantile")
dawsn = unary("dawsn", "Dawsn", "Dawson's integral")
expint = unary("expint", "Expint", "the exponential integral Ei of a non-negative x")
fresnel_sin = unary("fresnel_sin", "FresnelSin", "Fresnel's sine integral")
fresnel_cos = unary("fresnel_cos", "FresnelCos", "Fresnel's cosine integral")
spence = unary("spence", "Spence", "the integral of log(t) / (1 - t) from 1 to x")
bessel_i0 = unary("bessel_i0", "BesselI0", "the modified Bessel function I0")
bessel_i1 = unary("bessel_i1", "BesselI1", "the modified Bessel function I1")
bessel_i0e = unary("bessel_i0e", "BesselI0e", "I0(x) * exp(-abs(x))")
bessel_i1e = unary("bessel_i1e", "BesselI1e", "I1(x) * exp(-abs(x))")
bessel_j0 = unary("bessel_j0", "BesselJ0", "the Bessel function J0")
bessel_j1 = unary("bessel_j1", "BesselJ1", "the Bessel function J1")
bessel_k0 = unary("bessel_k0", "BesselK0", "the modified Bessel function K0")
bessel_k1 = unary("bessel_k1", "BesselK1", "the modified Bessel function K1")
bessel_k0e = unary("bessel_k0e", "BesselK0e", "K0(x) * exp(x)")
bessel_k1e = unary("bessel_k1e", "BesselK1e", "K1(x) * exp(x)")
bessel_y0 = unary("bessel_y0", "BesselY0", "the Bessel function Y0")
bessel_y1 = unary("bessel_y1", "BesselY1", "the Bessel function Y1")


@overridable
def erfcinv(x: Any, name: str | None = None) -> Any:
    """Returns the inverse of `erfc`."""
    return raw.Mul(raw.Ndtri(raw.Mul(x, 0.5)), -math.sqrt(0.5), name)


def lbeta(x: Any, name: str | None = None) -> Any:
    """Returns the logarithm of the multivariate beta function of the last axis."""
    x = convert_to_tensor(x)
    return raw.Sub(raw.Sum(raw.Lgamma(x), -1), raw.Lgamma(raw.Sum(x, -1)), name)


@overridable
def igamma(a: Any, x: Any, name: str | None = None) -> Any:
    """Returns the regularized lower incomplete gamma function."""
    return raw.Igamma(a, x, name)


@overridable
def igammac(a: Any, x: Any, name: str | None = None) -> Any:
    """Returns the regularized upper incomplete gamma function."""
    return raw.Igammac(a, x, name)


@overridable
def polygamma(a: Any, x: Any, name: str | None = None) -> Any:
    """Returns the derivative of `digamma` of order `a`."""
    return raw.Polygamma(a, x, name)


@overridable
def zeta(x: Any, q: Any, name: str | None = None) -> Any:
    """Returns the Hurwitz zeta function, the sum of (q + n) ** -x over n from 0."""
    return raw.Zeta(x, q, name)


def betainc(a: Any, b: Any, x: Any, name: str | None = None) -> Any:
    """Returns the regularized incomplete beta function."""
    return raw.Betainc(a, b, x, name)


def sobol_sample(
    dim: Any, num_results: Any, skip: Any = 0, dtype: Any = dtypes.float32, name: str | None = None
) -> Any:
    """Returns points of the Sobol sequence in `dim` dimensions, after the first `skip`."""
    return raw.SobolSample(dim, num_results, skip, dtype, name)
