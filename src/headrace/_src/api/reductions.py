"""Public reductions, running totals and the positions of extremes."""

from __future__ import annotations

from typing import Any

from headrace._src.api.naming import Function, published
from headrace._src.api.precision import narrowed, widened
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw


def all_axes(x: Any) -> Any:
    """Every axis of a tensor, as a tuple if its rank is known."""
    rank = x.ndim
    return raw.Range(0, raw.Rank(x), 1) if rank is None else tuple(range(rank))


def _reduction(public: str, op: str, result: str) -> Function:
    def function(input_tensor: Any, axis: Any = None, keepdims: Any = False, name: str | None = None) -> Any:
        if axis is not None:
            return getattr(raw, op)(input_tensor, axis, keepdims, name)
        x = convert_to_tensor(input_tensor, None, dtypes.bool if op in ("All", "Any") else None)
        y = getattr(raw, op)(x, all_axes(x), keepdims, name)
        if y._dims is None and not keepdims:
            y.set_shape(())
        return y

    return published(function, public, f"Returns {result} along `axis`, or over all axes.")


reduce_sum = _reduction("reduce_sum", "Sum", "the sum")
reduce_mean = _reduction("reduce_mean", "Mean", "the mean, in the input's dtype,")
reduce_prod = _reduction("reduce_prod", "Prod", "the product")
reduce_max = _reduction("reduce_max", "Max", "the largest element")
reduce_min = _reduction("reduce_min", "Min", "the smallest element")
reduce_all = _reduction("reduce_all", "All", "whether every element is true")
reduce_any = _reduction("reduce_any", "Any", "whether any element is true")
reduce_euclidean_norm = _reduction("reduce_euclidean_norm", "EuclideanNorm", "the root of the sum of squares")


def squared_magnitude(x: Any) -> Any:
    """Real, even for a complex input."""
    return raw.Real(x * raw.Conj(x), x.dtype.real_dtype) if x.dtype.is_complex else raw.Square(x)


def _variance(x: Any, axis: Any, keepdims: Any, name: str | None) -> Any:
    if not (x.dtype.is_floating or x.dtype.is_complex):
        raise TypeError(f"Input must be either real or complex. Received {x.dtype.name}.")
    x = widened(x)
    return reduce_mean(squared_magnitude(x - reduce_mean(x, axis, True)), axis, keepdims, name)


@overridable
def reduce_variance(input_tensor: Any, axis: Any = None, keepdims: Any = False, name: str | None = None) -> Any:
    """Returns the mean squared distance from the mean along `axis`, or over all axes."""
    x = convert_to_tensor(input_tensor)
    return narrowed(_variance(x, axis, keepdims, name), x.dtype.real_dtype)


@overridable
def reduce_std(input_tensor: Any, axis: Any = None, keepdims: Any = False, name: str | None = None) -> Any:
    """Returns the square root of the variance along `axis`, or over all axes."""
    x = convert_to_tensor(input_tensor)
    return narrowed(raw.Sqrt(_variance(x, axis, keepdims, None), name), x.dtype.real_dtype)


@overridable
def reduce_logsumexp(input_tensor: Any, axis: Any = None, keepdims: Any = False, name: str | None = None) -> Any:
    """Returns log(sum(exp(x))) along `axis`, or over all axes, without overflow."""
    given = convert_to_tensor(input_tensor)
    x = widened(given)
    peak = raw.StopGradient(reduce_max(x, axis, True))
    shift = raw.SelectV2(raw.IsFinite(peak), peak, 0)
    total = raw.Log(reduce_sum(raw.Exp(x - shift), axis, keepdims))
    return narrowed(raw.AddV2(total, shift if keepdims else reduce_sum(shift, axis), name), given.dtype)


@overridable
def count_nonzero(
    input: Any, axis: Any = None, keepdims: Any = None, dtype: Any = dtypes.int64, name: str | None = None
) -> Any:
    """Counts the elements that are not zero, false or the empty string."""
    x = convert_to_tensor(input)
    present = x if x.dtype.is_bool else raw.NotEqual(x, "" if x.dtype is dtypes.string else 0)
    return narrowed(reduce_sum(raw.Cast(present, dtypes.int64), axis, keepdims, name), dtypes.as_dtype(dtype))


@overridable
def argmax(input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None) -> Any:
    """Returns the index of the first largest element along `axis`, which is 0 by default."""
    return raw.ArgMax(input, 0 if axis is None else axis, output_type, name)


@overridable
def argmin(input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None) -> Any:
    """Returns the index of the first smallest element along `axis`, which is 0 by default."""
    return raw.ArgMin(input, 0 if axis is None else axis, output_type, name)


def _running(public: str, op: str, result: str) -> Function:
    def function(x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None) -> Any:
        return getattr(raw, op)(x, axis, exclusive, reverse, name)

    return published(function, public, f"Returns the running {result} along `axis`; `exclusive` omits each element.")


cumsum = _running("cumsum", "Cumsum", "sum")
cumprod = _running("cumprod", "Cumprod", "product")
cumulative_logsumexp = _running("cumulative_logsumexp", "CumulativeLogsumexp", "log(sum(exp(x)))")


def is_non_decreasing(x: Any, name: str | None = None) -> Any:
    """Returns whether no element, in row-major order, is less than the one before."""
    flat = raw.Reshape(x, (-1,))
    return raw.All(flat[:-1] <= flat[1:], 0, name=name)


def is_strictly_increasing(x: Any, name: str | None = None) -> Any:
    """Returns whether each element, in row-major order, is greater than the one before."""
    flat = raw.Reshape(x, (-1,))
    return raw.All(flat[:-1] < flat[1:], 0, name=name)
