"""Moments, and the normalizations that use them."""

from __future__ import annotations

from typing import Any

from headrace._src.api.precision import narrowed, widened
from headrace._src.api.reductions import all_axes
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor


def moments(x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None) -> tuple[Any, Any]:
    """The mean and the variance over `axes`. `shift` has no effect."""
    x = convert_to_tensor(x)
    wide, axes = widened(x), all_axes(x) if axes is None else axes
    mean = raw.Mean(wide, axes, True)
    variance = raw.Mean(raw.SquaredDifference(wide, raw.StopGradient(mean)), axes, bool(keepdims))
    if not keepdims:
        mean = raw.Sum(mean, axes)  # Drops axes of size 1, whether or not they are known yet.
    return narrowed(mean, x.dtype), narrowed(variance, x.dtype)


def weighted_moments(
    x: Any, axes: Any, frequency_weights: Any, keepdims: bool = False, name: str | None = None
) -> tuple[Any, Any]:
    """The mean and the variance over `axes`, when each element counts as often as its weight says."""
    x = convert_to_tensor(x)
    wide, axes = widened(x), all_axes(x) if axes is None else axes
    weights = narrowed(convert_to_tensor(frequency_weights, dtype_hint=wide.dtype), wide.dtype) + raw.ZerosLike(wide)
    total = raw.Sum(weights, axes, True)
    mean = raw.DivNoNan(raw.Sum(weights * wide, axes, True), total)
    variance = raw.DivNoNan(raw.Sum(weights * raw.SquaredDifference(wide, mean), axes, True), total)
    if not keepdims:
        mean, variance = raw.Sum(mean, axes), raw.Sum(variance, axes)
    return narrowed(mean, x.dtype), narrowed(variance, x.dtype)


def sufficient_statistics(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Any, Any, Any, Any]:
    """The count, the sum and the sum of squares of `x - shift` over `axes`, and `shift`."""
    x, axes = convert_to_tensor(x), sorted(set(axes))
    shape = raw.Shape(x)
    count = raw.Cast(raw.Prod(raw.GatherV2(shape, convert_to_tensor(axes, "int32") % raw.Rank(x), 0), 0), x.dtype)
    if shift is not None:
        shift = convert_to_tensor(shift, dtype_hint=x.dtype)
        x = x - shift
    return count, raw.Sum(x, axes, bool(keepdims)), raw.Sum(raw.Square(x), axes, bool(keepdims)), shift


def normalize_moments(counts: Any, mean_ss: Any, variance_ss: Any, shift: Any, name: str | None = None) -> Any:
    """The mean and the variance, from the results of `sufficient_statistics`."""
    mean = raw.RealDiv(mean_ss, counts)
    return mean if shift is None else mean + shift, raw.RealDiv(variance_ss, counts) - raw.Square(mean)


def batch_normalization(
    x: Any, mean: Any, variance: Any, offset: Any, scale: Any, variance_epsilon: Any, name: str | None = None
) -> Tensor:
    """Returns `(x - mean) / sqrt(variance + variance_epsilon) * scale + offset`; the last two may be None."""
    x = convert_to_tensor(x)
    factor = raw.Rsqrt(raw.AddV2(convert_to_tensor(variance, dtype_hint=x.dtype), variance_epsilon))
    if scale is not None:
        factor = factor * scale
    shift = -(factor * mean) if offset is None else raw.Sub(offset, factor * mean)
    return raw.AddV2(x * narrowed(factor, x.dtype), narrowed(shift, x.dtype), name)


def batch_norm_with_global_normalization(
    input: Any, mean: Any, variance: Any, beta: Any, gamma: Any, variance_epsilon: Any,
    scale_after_normalization: bool, name: str | None = None,
) -> Tensor:  # fmt: skip
    """An older spelling of `batch_normalization`."""
    scale = gamma if scale_after_normalization else None
    return batch_normalization(input, mean, variance, beta, scale, variance_epsilon, name)


def local_response_normalization(
    input: Any, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5, name: str | None = None
) -> Tensor:
    """Divides by `(bias + alpha * s) ** beta`, where s sums the squares of the channels within `depth_radius`."""
    return raw.LRN(input, depth_radius, bias, alpha, beta, name)


def zero_fraction(value: Any, name: str | None = None) -> Tensor:
    """The fraction of the elements that are zero, as float32."""
    x = raw.Reshape(value, (-1,))
    return raw.Cast(raw.Mean(raw.Cast(raw.Equal(x, raw.ZerosLike(x)), dtypes.float64), 0), dtypes.float32, name=name)
