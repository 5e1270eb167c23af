"""NumPy's functions that make arrays."""

from __future__ import annotations

from typing import Any

from headrace._src.api import creation as tf, diagonals, grids
from headrace._src.api.numpy.types import asarray, inexact_values, result_type, to_dtype
from headrace._src.base import dtypes
from headrace._src.core.registry import raw
from headrace._src.ops import sizes


def as_sizes(shape: Any) -> Any:
    """A shape, for which one number means a vector."""
    shape = sizes.value(shape)
    return (shape,) if type(shape) is int or getattr(shape, "ndim", None) == 0 else shape


def array(val: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> Any:
    """Makes a tensor with at least `ndmin` axes. Tensors never change, so `copy` makes no difference."""
    x = asarray(val, dtype)
    return x[(None,) * (ndmin - x.ndim)] if ndmin and sizes.known_rank(x, "val") < ndmin else x


def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    """Makes a tensor with at least one axis."""
    return array(a, dtype, ndmin=1)


def copy(a: Any) -> Any:
    """A tensor with the same value."""
    return raw.Identity(asarray(a))


def zeros(shape: Any, dtype: Any = float) -> Any:
    """Makes zeros."""
    return tf.zeros(as_sizes(shape), to_dtype(dtype or float))


def ones(shape: Any, dtype: Any = float) -> Any:
    """Makes ones."""
    return tf.ones(as_sizes(shape), to_dtype(dtype or float))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    """Broadcasts `fill_value` to `shape`."""
    return raw.BroadcastTo(asarray(fill_value, dtype), as_sizes(shape))


def zeros_like(a: Any, dtype: Any = None) -> Any:
    """Makes zeros with the shape of `a`."""
    return tf.zeros_like(asarray(a), None if dtype is None else to_dtype(dtype))


def ones_like(a: Any, dtype: Any = None) -> Any:
    """Makes ones with the shape of `a`."""
    return tf.ones_like(asarray(a), None if dtype is None else to_dtype(dtype))


def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Any:
    """`full`, with the shape and dtype of `a` unless others are given."""
    a = asarray(a)
    return full(sizes.of(a) if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)


def _offsets(rows: Any, columns: Any) -> Any:
    """Which diagonal each element of a matrix is on."""
    return (
        raw.Range(0, sizes.value(rows if columns is None else columns), 1) - raw.Range(0, sizes.value(rows), 1)[:, None]
    )


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    """A matrix with ones on diagonal `k`."""
    return asarray(raw.Equal(_offsets(N, M), sizes.value(k)), dtype or float)


def identity(n: Any, dtype: Any = float) -> Any:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    """A matrix with ones on and below diagonal `k`."""
    return asarray(_offsets(N, M) <= sizes.value(k), dtype or float)


def _triangle(m: Any, k: Any, keep: Any) -> Any:
    m = asarray(m)
    if m.ndim is not None and m.ndim < 2:
        raise ValueError(f"The input must have rank at least 2, but has shape {m.shape}.")
    shape = sizes.of(m)
    return raw.SelectV2(keep(_offsets(shape[-2], shape[-1]), sizes.value(k)), m, tf.zeros((), m.dtype))


def tril(m: Any, k: Any = 0) -> Any:
    """Zeros what is above diagonal `k`."""
    return _triangle(m, k, raw.LessEqual)


def triu(m: Any, k: Any = 0) -> Any:
    """Zeros what is below diagonal `k`."""
    return _triangle(m, k, raw.GreaterEqual)


def diag(v: Any, k: int = 0) -> Any:
    """Diagonal `k` of a matrix, or the matrix that has a vector there."""
    v = asarray(v)
    if sizes.known_rank(v, "v") not in (1, 2):
        raise ValueError(f"The input must have rank 1 or 2, but has shape {v.shape}.")
    return diagonals.diag(v, k=k) if v.ndim == 1 else diagonals.diag_part(v[max(-k, 0) :, max(k, 0) :])


def diagflat(v: Any, k: int = 0) -> Any:
    """The matrix that has the flattened input on diagonal `k`."""
    return diag(raw.Reshape(asarray(v), [-1]), k)


def diag_indices(n: Any, ndim: int = 2) -> tuple[Any, ...]:
    """The indices of the main diagonal."""
    if n < 0 or ndim < 0:
        raise ValueError(f"`n` and `ndim` must not be negative, but are {n} and {ndim}.")
    return (arange(n),) * ndim


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """Counts from `start` by `step`, stopping before `stop`. It is empty if it cannot get there."""
    if isinstance(step, (int, float)) and not step:
        raise ValueError("step must be non-zero.")
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (asarray(bound, result_type(*bounds)) for bound in bounds)
    stop = raw.SelectV2(step > 0, raw.Maximum(start, stop), raw.Minimum(start, stop))
    return asarray(raw.Range(start, stop, step), dtype)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = float,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced values, and with `retstep` the space between them."""
    if num < 0:
        raise ValueError(f"The number of samples must not be negative, but is {num}.")
    start, stop = inexact_values(start, stop)
    gaps = num - endpoint
    step = (stop - start) / (gaps if gaps > 0 else float("nan"))
    values = tf.linspace(start, stop if endpoint or num <= 1 else stop - step, num, axis=axis)
    dtype = None if dtype is float and start.dtype.is_complex else dtype  # The default must not drop a part.
    values = asarray(raw.Floor(values) if dtype and to_dtype(dtype).is_integer else values, dtype)
    return (values, step) if retstep else values


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Any:
    """`base` raised to evenly spaced powers."""
    powers = linspace(start, stop, num, endpoint, dtype=None, axis=axis)
    return asarray(asarray(base, powers.dtype) ** powers, dtype)


def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Any:
    """Values from `start` to `stop` with a constant ratio between neighbours."""
    start, stop = inexact_values(start, stop)
    powers = linspace(0, raw.Log(stop / start), num, endpoint, dtype=None, axis=axis)
    first = raw.ExpandDims(raw.BroadcastTo(start, sizes.of(stop / start)), axis)
    return asarray(first * raw.Exp(powers), dtype)


def meshgrid(*xi: Any, sparse: bool = False, copy: bool = True, indexing: str = "xy") -> list[Any]:
    """Coordinate arrays for a grid. With `sparse` they are left for broadcasting to fill out."""
    full_grids = grids.meshgrid(*map(asarray, xi), indexing=indexing)
    if not sparse:
        return full_grids
    axes = [1 - axis if indexing == "xy" and axis < 2 <= len(xi) else axis for axis in range(len(xi))]
    return [grid[*(slice(None if d == axis else 1) for d in range(len(xi)))] for grid, axis in zip(full_grids, axes)]


def ix_(*args: Any) -> list[Any]:
    """Index arrays that together select the cross product of the given vectors."""
    vectors = [asarray(arg) for arg in args]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError("The arguments must be vectors.")
    vectors = [raw.Where(x) if x.dtype.is_bool else asarray(x, dtypes.int64) for x in vectors]
    return [raw.Reshape(x, [-1 if d == axis else 1 for d in range(len(args))]) for axis, x in enumerate(vectors)]


def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    """The matrix whose columns are powers of the vector `x`."""
    x = asarray(x)
    x.shape.assert_has_rank(1)
    powers = arange(sizes.of(x)[0] if N is None else N, dtype=x.dtype)
    return x[:, None] ** (powers if increasing else powers[::-1])
