"""Norms, and clipping by value or by norm."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

from headrace._src.api import elementwise
from headrace._src.api.precision import narrowed, widened
from headrace._src.api.reductions import all_axes, reduce_max, reduce_sum, squared_magnitude
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw
from headrace._src.ops import shapes


def _values(x: Any) -> Any:
    return convert_to_tensor(x.values if isinstance(x, IndexedSlices) else x)


def _like(x: Any, values: Any) -> Any:
    return IndexedSlices(values, x.indices, x.dense_shape) if isinstance(x, IndexedSlices) else values


@overridable
def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    """Limits each element to a range. The limits must broadcast to the shape of `t`."""
    x = _values(t)
    if x.dtype.is_integer:  # Refuses a fractional limit with TypeError.
        clip_value_min, clip_value_max = (convert_to_tensor(end, x.dtype) for end in (clip_value_min, clip_value_max))
    clipped = raw.Maximum(raw.Minimum(x, clip_value_max), clip_value_min, name)
    if clipped._dims != x._dims:
        x.shape.assert_is_compatible_with(clipped.shape)
    return _like(t, clipped)


@overridable
def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    """Scales `t` down, where need be, so that its L2 norm over `axes` is at most `clip_norm`."""
    given = _values(t)
    x, limit = widened(given), widened(convert_to_tensor(clip_norm, given.dtype))
    limit = raw.Maximum(limit, 0)
    size = raw.EuclideanNorm(x, all_axes(x) if axes is None else axes, True)
    clipped = raw.Mul(x, raw.SelectV2(size <= limit, 1, raw.DivNoNan(limit, size)), name)
    x.shape.assert_is_compatible_with(clipped.shape)
    return _like(t, narrowed(clipped, given.dtype))


def _present(t_list: Any) -> list[Any]:
    if not isinstance(t_list, Sequence) or isinstance(t_list, str):
        raise TypeError(f"`t_list` should be a sequence of tensors. Received {type(t_list)}.")
    return [_values(t) for t in t_list if t is not None]


def _wide_norm(tensors: list[Any], name: str | None) -> Any:
    return raw.Sqrt(raw.AddN([reduce_sum(raw.Square(widened(x))) for x in tensors]), name)


def global_norm(t_list: Any, name: str | None = None) -> Any:
    """Returns the L2 norm of all the elements of a list of tensors. Nones are ignored."""
    present = _present(t_list)
    if not present:
        return convert_to_tensor(0.0)
    return narrowed(_wide_norm(present, name), present[0].dtype)


def clip_by_global_norm(t_list: Any, clip_norm: Any, use_norm: Any = None, name: str | None = None) -> Any:
    """Scales a list by one factor so that its global norm is at most `clip_norm`. Returns the list and its old norm.

    If the norm is infinite or NaN, every element becomes NaN.
    """
    present = _present(t_list)
    if use_norm is None and present:
        size, dtype = _wide_norm(present, name), present[0].dtype  # It may be too large for half precision.
        clip_norm = widened(convert_to_tensor(clip_norm, dtype)) if hasattr(clip_norm, "dtype") else clip_norm
    else:
        size = convert_to_tensor(0.0 if use_norm is None else use_norm)
        dtype = size.dtype
    scale = raw.SelectV2(size <= clip_norm, 1, raw.DivNoNan(clip_norm, size)) + (size - size)
    scaled = (narrowed(wide * narrowed(scale, wide.dtype), x.dtype) for x in present for wide in [widened(x)])
    return [None if t is None else _like(t, next(scaled)) for t in t_list], narrowed(size, dtype)


@overridable
def l2_normalize(x: Any, axis: Any = None, epsilon: Any = 1e-12, name: str | None = None, dim: Any = None) -> Any:
    """Divides by the L2 norm along `axis`, or by sqrt(epsilon) if that is larger. `dim` is an old name for `axis`."""
    if axis is not None and dim is not None:
        raise ValueError("Cannot specify both 'dim' and 'axis'.")
    given = convert_to_tensor(x)
    x = widened(given)
    total = reduce_sum(squared_magnitude(x), dim if axis is None else axis, True)
    scale = raw.Rsqrt(raw.Maximum(total, narrowed(convert_to_tensor(epsilon, None, total.dtype), total.dtype)))
    return narrowed(raw.Mul(x, narrowed(scale, x.dtype), name), given.dtype)


def _matrix_norm(x: Any, ord: Any, axes: tuple[int, int], keepdims: Any) -> Any:
    if ord == 2:
        if x.ndim is None:
            order = raw.Range(0, raw.Rank(x), 1)
            pair = axes % raw.Rank(x)
            moved = raw.Transpose(x, raw.ConcatV2([raw.ListDiff(order, pair)[0], pair], 0))
            largest = raw.Max(elementwise.abs(raw.Svd(moved, compute_uv=False)[0]), -1)
            return raw.Reshape(largest, raw.Shape(raw.Sum(x, axes, True))) if keepdims else largest
        last = [shapes.axis_in(axis, x.ndim) for axis in axes]
        moved = raw.Transpose(x, [axis for axis in range(x.ndim) if axis not in last] + last)
        largest = raw.Max(elementwise.abs(raw.Svd(moved, compute_uv=False)[0]), -1)
        for axis in sorted(last) if keepdims else ():
            largest = raw.ExpandDims(largest, axis)
        return largest
    return raw.Max(raw.Sum(elementwise.abs(x), axes[0 if ord == 1 else 1], True), axes, keepdims)


@overridable
def norm(tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: Any = None, name: str | None = None) -> Any:
    """Returns the vector norm along one axis or of all elements, or the matrix norm over a pair of axes."""
    given = convert_to_tensor(tensor)
    x = widened(given)
    is_matrix = isinstance(axis, (tuple, list)) and len(axis) == 2
    if is_matrix:
        if axis[0] == axis[1] or not all(isinstance(each, numbers.Integral) for each in axis):
            raise ValueError(f"'axis' must be None, an integer, or a tuple of 2 unique integers, got {axis}")
        if ord not in ("euclidean", "fro", 1, 2, math.inf):
            raise ValueError(f"'ord' must be a supported matrix norm: 'euclidean', 'fro', 1, 2 or inf, got {ord}")
    elif axis is not None and not isinstance(axis, numbers.Integral):
        raise ValueError(f"'axis' must be None, an integer, or a tuple of 2 unique integers, got {axis}")
    elif ord != "euclidean" and (not isinstance(ord, numbers.Real) or ord <= 0):
        raise ValueError(f"'ord' must be a supported vector norm, got {ord}")
    if ord in ("euclidean", "fro") or ord == 2 and not is_matrix:
        if x.dtype.is_integer:
            raise ValueError(f"The Euclidean norm needs a floating or complex dtype, not {x.dtype.name}.")
        size = raw.EuclideanNorm(x, all_axes(x) if axis is None else axis, keepdims, name)
    elif is_matrix:
        size = _matrix_norm(x, ord, axis, keepdims)
    elif ord in (1, math.inf):
        size = (reduce_sum if ord == 1 else reduce_max)(elementwise.abs(x), axis, keepdims, name)
    else:
        size = reduce_sum(elementwise.abs(x) ** ord, axis, keepdims) ** (1 / ord)
    return narrowed(size, given.dtype)


def normalize(tensor: Any, ord: Any = "euclidean", axis: Any = None, name: str | None = None) -> Any:
    """Returns `tensor` divided by its norm, and that norm with its axes kept."""
    x = convert_to_tensor(tensor)
    size = norm(x, ord, axis, True, name)
    return x / size, size
