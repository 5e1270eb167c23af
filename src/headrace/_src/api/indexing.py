"""Public functions that pick or place elements: slices, gathers, scatters and masks."""

from __future__ import annotations

from typing import Any

from headrace._src.api.naming import named
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops import sizes, slicing


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """The block of shape `size` that starts at `begin`. A size of -1 reaches the end of its axis."""
    if {type(begin), type(size)} <= {list, tuple} and all(type(n) is int and abs(n) < 2**31 for n in (*begin, *size)):
        begin = slicing.index_vector(begin, dtypes.int32)
    return raw.Slice(input_, begin, size, name)


def strided_slice(
    input_: Any, begin: Any, end: Any, strides: Any = None, begin_mask: int = 0, end_mask: int = 0,
    ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0, var: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The general form of `input_[...]`: bit i of a mask says how to read entry i of the bounds."""
    if strides is None:
        strides = raw.OnesLike(convert_to_tensor(begin, dtype_hint=getattr(end, "dtype", dtypes.int32)))
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return slicing.slice_of(input_, (begin, end, strides), masks, name, var)


@overridable
def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """Takes `x` where `condition` holds and `y` elsewhere. Without them, gives the indices where it holds."""
    if x is None and y is None:
        return raw.Where(condition, name)
    if x is None or y is None:
        raise ValueError("x and y must both be non-None or both be None.")
    return raw.SelectV2(condition, x, y, name)


@overridable
def boolean_mask(tensor: Any, mask: Any, axis: Any = None, name: str | None = "boolean_mask") -> Tensor:
    """The entries where `mask` is true. Its axes, which match those from `axis` on, become one."""
    axis = 0 if axis is None else sizes.value(axis)
    return slicing.select_by_mask(convert_to_tensor(tensor), convert_to_tensor(mask), axis, name)


@overridable
def gather(
    params: Any, indices: Any, validate_indices: Any = None, axis: Any = None, batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Picks slices along `axis`. The first `batch_dims` axes of `params` and `indices` are paired."""
    if axis is None:
        axis = batch_dims
    if type(axis) is int and axis == 0:
        if hasattr(params, "sparse_read"):
            return params.sparse_read(indices, name=name)
        batch_dims = 0  # No axis comes before the first, and TensorFlow reads the call this way.
    return raw.GatherV2(params, indices, axis, batch_dims, name)


@overridable
def gather_nd(
    params: Any, indices: Any, batch_dims: int = 0, name: str | None = None, bad_indices_policy: str = ""
) -> Tensor:
    """Picks the slices that rows of `indices` address. The first `batch_dims` axes are paired."""
    batch_dims = int(batch_dims)
    if batch_dims == 0:
        return raw.GatherNd(params, indices, bad_indices_policy, name)
    params, indices = convert_to_tensor(params), convert_to_tensor(indices)
    if batch_dims < 0 or any(x.ndim is not None and x.ndim <= batch_dims for x in (params, indices)):
        raise ValueError(f"`batch_dims` must be less than the ranks of `params` and `indices`, but is {batch_dims}.")
    params.shape[:batch_dims].assert_is_compatible_with(indices.shape[:batch_dims])
    whole, shape = sizes.of(params), sizes.of(indices)
    rows = sizes.count(shape[:batch_dims])
    numbers = raw.Reshape(
        raw.Range(0, rows, 1), sizes.join(shape[:batch_dims], sizes.ones(sizes.rank(indices) - batch_dims))
    )
    numbers = raw.BroadcastTo(raw.Cast(numbers, indices.dtype), sizes.join(shape[:-1], [1]))
    flat = raw.Reshape(params, sizes.join([rows], whole[batch_dims:]))
    return raw.GatherNd(flat, raw.ConcatV2([numbers, indices], -1), bad_indices_policy, name)


def scatter_nd(indices: Any, updates: Any, shape: Any, bad_indices_policy: str = "", name: str | None = None) -> Tensor:
    """Adds `updates` into zeros of `shape`, at the places that rows of `indices` address."""
    return raw.ScatterNd(indices, updates, shape, bad_indices_policy, name)


def tensor_scatter_nd_update(tensor: Any, indices: Any, updates: Any, name: str | None = None) -> Tensor:
    """A copy of `tensor` with the addressed slices replaced. The last update of a repeated index wins."""
    return raw.TensorScatterUpdate(tensor, indices, updates, "", name)


def _combining(name: str, op: str, doc: str) -> Any:
    def function(tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None) -> Any:
        return getattr(raw, op)(tensor, indices, updates, bad_indices_policy, name)

    return named(function, f"tensor_scatter_nd_{name}", f"A copy of `tensor` in which each addressed slice {doc}.")


tensor_scatter_nd_add = _combining("add", "TensorScatterAdd", "has its updates added")
tensor_scatter_nd_sub = _combining("sub", "TensorScatterSub", "has its updates subtracted")
tensor_scatter_nd_max = _combining("max", "TensorScatterMax", "is the maximum of itself and its updates")
tensor_scatter_nd_min = _combining("min", "TensorScatterMin", "is the minimum of itself and its updates")
