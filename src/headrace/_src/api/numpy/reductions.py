"""NumPy's reductions, sorts and products."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

from headrace._src.api import ordering, products, reductions as tf
from headrace._src.api.numpy import elementwise
from headrace._src.api.numpy.shapes import diagonal, moveaxis, ranked, ravel
from headrace._src.api.numpy.types import asarray, inexact_values, promoted
from headrace._src.api.precision import narrowed, widened
from headrace._src.base import dtypes
from headrace._src.core.registry import raw
from headrace._src.ops import sizes


def _summable(a: Any, dtype: Any) -> Any:
    """Without a dtype, integers and bools add up in 64 bits."""
    a = asarray(a, dtype)
    if dtype is None and (a.dtype.is_integer or a.dtype.is_bool):
        return asarray(a, dtypes.uint64 if a.dtype.is_unsigned else dtypes.int64)
    return a


def _refuse_out(out: Any) -> None:
    if out is not None:
        raise ValueError("Tensors cannot be written to, so `out` is not supported.")


def _reduce(function: Callable[..., Any], on_bools: Callable[..., Any], a: Any, axis: Any, keepdims: Any) -> Any:
    return (on_bools if a.dtype.is_bool else function)(a, axis, bool(keepdims))


def sum(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> Any:
    """The sum over axes."""
    return _reduce(tf.reduce_sum, tf.reduce_any, _summable(a, dtype), axis, keepdims)


def prod(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> Any:
    """The product over axes."""
    return _reduce(tf.reduce_prod, tf.reduce_all, _summable(a, dtype), axis, keepdims)


def max(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """The maximum over axes."""
    return _reduce(tf.reduce_max, tf.reduce_any, asarray(a), axis, keepdims)


def min(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """The minimum over axes."""
    return _reduce(tf.reduce_min, tf.reduce_all, asarray(a), axis, keepdims)


def amax(a: Any, axis: Any = None, out: Any = None, keepdims: Any = None) -> Any:
    """The maximum over axes."""
    _refuse_out(out)
    return max(a, axis, keepdims)


def amin(a: Any, axis: Any = None, out: Any = None, keepdims: Any = None) -> Any:
    """The minimum over axes."""
    _refuse_out(out)
    return min(a, axis, keepdims)


def ptp(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """The maximum less the minimum."""
    return max(a, axis, keepdims) - min(a, axis, keepdims)


def all(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """Whether no element is zero."""
    return min(asarray(a, bool), axis, keepdims)


def any(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """Whether some element is not zero."""
    return max(asarray(a, bool), axis, keepdims)


def count_nonzero(a: Any, axis: Any = None) -> Any:
    """How many elements are not zero."""
    return sum(asarray(a, bool), axis)


def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = None) -> Any:
    """The mean over axes."""
    _refuse_out(out)
    return tf.reduce_mean(inexact_values(a)[0] if dtype is None else asarray(a, dtype), axis, bool(keepdims))


def var(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: int = 0, keepdims: Any = None) -> Any:
    """The variance, with `ddof` fewer degrees of freedom than there are elements."""
    _refuse_out(out)
    (a,) = inexact_values(asarray(a, dtype))
    variance = tf.reduce_variance(a, axis, bool(keepdims))
    if not ddof:
        return variance
    count = asarray(raw.Size(a) / raw.Size(variance), variance.dtype)
    return variance * count / raw.Maximum(count - ddof, 0)


def std(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """The standard deviation."""
    return raw.Sqrt(var(a, axis, keepdims=keepdims))


def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False) -> Any:
    """The weighted mean, and with `returned` the sum of the weights."""
    a, weights = inexact_values(ranked(a), 1 if weights is None else ranked(weights))
    if weights.ndim == 1 < a.ndim:
        if axis is None:
            raise ValueError("`axis` must be given when the shapes of `a` and `weights` differ.")
        weights = raw.Reshape(weights, [-1] + [1] * (a.ndim - 1 - axis % a.ndim))
    total = sum(raw.BroadcastTo(weights, sizes.of(a)), axis)
    result = sum(a * weights, axis) / total
    return (result, total) if returned else result


def _without_nan(a: Any, value: int) -> Any:
    a = asarray(a)
    return raw.SelectV2(elementwise.isnan(a), value, a) if a.dtype in dtypes.INEXACT else a


def nansum(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The sum of what is not NaN."""
    return sum(_without_nan(a, 0), axis, dtype, keepdims)


def nanprod(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The product of what is not NaN."""
    return prod(_without_nan(a, 1), axis, dtype, keepdims)


def nanmean(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> Any:
    """The mean of what is not NaN."""
    (a,) = inexact_values(a)
    total = nansum(widened(a), axis, dtype, keepdims)
    mean = total / sum(~elementwise.isnan(a), axis, total.dtype, keepdims)
    return narrowed(mean, a.dtype) if dtype is None else mean


def _along(a: Any, axis: Any) -> tuple[Any, Any]:
    """An axis of None means the flattened array. Bools are ordered as numbers."""
    a = asarray(a)
    a = asarray(a, dtypes.int8) if a.dtype.is_bool else a
    return (ravel(a), 0) if axis is None or a.ndim == 0 else (a, axis)


def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    """The running sum."""
    return tf.cumsum(*_along(_summable(a, dtype), axis))


def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    """The running product."""
    return tf.cumprod(*_along(_summable(a, dtype), axis))


def argmax(a: Any, axis: Any = None) -> Any:
    """The index of the first maximum."""
    return tf.argmax(*_along(a, axis))


def argmin(a: Any, axis: Any = None) -> Any:
    """The index of the first minimum."""
    return tf.argmin(*_along(a, axis))


def _refuse_order(order: Any) -> None:
    if order is not None:
        raise ValueError("Tensors have no fields, so `order` is not supported.")


def sort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> Any:
    """Sorts along an axis. Every `kind` is stable."""
    _refuse_order(order)
    return asarray(ordering.sort(*_along(a, axis)), asarray(a).dtype)


def argsort(a: Any, axis: Any = -1, kind: str = "quicksort", order: Any = None) -> Any:
    """The indices that sort along an axis. Every `kind` is stable."""
    _refuse_order(order)
    return asarray(ordering.argsort(*_along(a, axis)), dtypes.int64)


def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    """The difference between neighbours, taken `n` times."""
    if n < 0:
        raise ValueError(f"`n` must not be negative, but is {n}.")
    a = moveaxis(a, axis, 0)
    for _ in range(n):
        a = raw.NotEqual(a[1:], a[:-1]) if a.dtype.is_bool else a[1:] - a[:-1]
    return moveaxis(a, 0, axis)


def allclose(a: Any, b: Any, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Any:
    """Whether `isclose` holds everywhere."""
    return all(elementwise.isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any) -> Any:
    """Whether the shapes and the elements are the same."""
    a, b = map(ranked, promoted(a1, a2))
    if not a.shape.is_compatible_with(b.shape):
        return asarray(False)
    return all(raw.Equal(raw.Shape(a), raw.Shape(b))) & all(raw.Equal(a, b, False))


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    """The sum of a diagonal."""
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype)


def _product(function: Callable[..., Any], *operands: Any) -> Any:
    """Applies a product to promoted operands. Bools multiply as numbers do."""
    tensors = [ranked(x) for x in promoted(*operands)]
    if tensors[0].dtype.is_bool:
        return asarray(function(*(asarray(x, dtypes.int32) for x in tensors)), bool)
    return function(*tensors)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """Sums products over pairs of axes."""
    return _product(lambda x, y: products.tensordot(x, y, axes), a, b)


def dot(a: Any, b: Any) -> Any:
    """Sums products over the last axis of `a` and the second to last, or only, axis of `b`."""
    ranks = ranked(a).ndim, ranked(b).ndim
    return (
        elementwise.multiply(a, b) if 0 in ranks else tensordot(a, b, [[ranks[0] - 1], [builtins.max(ranks[1] - 2, 0)]])
    )


def inner(a: Any, b: Any) -> Any:
    """Sums products over the last axes."""
    ranks = ranked(a).ndim, ranked(b).ndim
    return elementwise.multiply(a, b) if 0 in ranks else tensordot(a, b, [[ranks[0] - 1], [ranks[1] - 1]])


def vdot(a: Any, b: Any) -> Any:
    """The dot product of the flattened arrays, the first conjugated."""
    a = ravel(a)
    return dot(raw.Conj(a) if a.dtype.is_complex else a, ravel(b))


def outer(a: Any, b: Any) -> Any:
    """The product of each element of `a` with each of `b`, as a matrix."""
    return elementwise.multiply(ravel(a)[:, None], ravel(b))


def matmul(x1: Any, x2: Any) -> Any:
    """The matrix product, in which a vector stands for a row on the left and a column on the right."""
    ranks = ranked(x1).ndim, ranked(x2).ndim
    if 0 in ranks:
        raise ValueError("`matmul` does not take scalars.")
    return dot(x1, x2) if 1 in ranks else _product(products.matmul, x1, x2)


def einsum(subscripts: str, *operands: Any, dtype: Any = None, optimize: Any = False, casting: str = "safe") -> Any:
    """Sums products as the subscripts say."""
    if casting == "no" and len({asarray(x).dtype for x in operands}) > 1:
        raise TypeError('With casting="no" the operands must have one dtype.')
    return _product(lambda *xs: products.einsum(subscripts, *xs), *(asarray(x, dtype) for x in operands))


def kron(a: Any, b: Any) -> Any:
    """The Kronecker product: a copy of `b` scaled by each element of `a`."""
    a, b = map(ranked, promoted(a, b))
    rank = builtins.max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + sizes.of(x) for x in (a, b))
    a, b = raw.Reshape(a, sizes.join(*((n, 1) for n in left))), raw.Reshape(b, sizes.join(*((1, n) for n in right)))
    return raw.Reshape(elementwise.multiply(a, b), [m * n for m, n in zip(left, right)])


def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    """The cross product of vectors of 2 or 3 components. For two of 2 it is the third component alone."""
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = (list(moveaxis(x, source, 0)) for x, source in zip(promoted(a, b), (axisa, axisb)))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(f"The vectors must have 2 or 3 components, but have {len(u)} and {len(v)}.")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = (x + [raw.ZerosLike(x[0])] for x in (u, v))
    return raw.Pack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)
