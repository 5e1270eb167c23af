"""NumPy's functions that reshape, join, split and index arrays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.api import arrays as tf, diagonals, grids, indexing
from headrace._src.api.naming import named
from headrace._src.api.numpy.creation import array, as_sizes
from headrace._src.api.numpy.types import asarray, promoted
from headrace._src.base import dtypes
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes, slicing


def ranked(a: Any) -> Any:
    """`asarray`, for a function that needs the rank."""
    a = asarray(a)
    sizes.known_rank(a, "the array")
    return a


def axes_of(a: Any, axis: Any) -> list[int]:
    """One axis or several, as non-negative ints."""
    return [shapes.axis_in(each, a.ndim) for each in np.ravel(axis).astype(int).tolist()]


def shape(a: Any) -> Any:
    """The static shape."""
    return asarray(a).shape


def ndim(a: Any) -> Any:
    """The number of axes."""
    return sizes.rank(asarray(a))


def size(x: Any, axis: int | None = None) -> Any:
    """The number of elements, in all or along an axis."""
    dims = sizes.of(asarray(x))
    return sizes.count(dims) if axis is None else dims[axis]


def reshape(a: Any, newshape: Any, order: str = "C") -> Any:
    """The same elements in another shape, read in C or Fortran order."""
    if order not in ("C", "F"):
        raise ValueError(f"`order` must be C or F, but is {order!r}.")
    if order == "C":
        return raw.Reshape(asarray(a), as_sizes(newshape))
    return transpose(raw.Reshape(transpose(a), as_sizes(newshape)[::-1]))


def ravel(a: Any) -> Any:
    """The elements as a vector."""
    return reshape(a, -1)


def flatten(a: Any, order: str = "C") -> Any:
    """The elements as a vector, in C or Fortran order."""
    return reshape(a, -1, "C" if order in ("A", "K") else order)


def expand_dims(a: Any, axis: Any) -> Any:
    """Inserts axes of size 1."""
    if not isinstance(axis, (list, tuple)):
        return raw.ExpandDims(asarray(a), axis)
    a = ranked(a)
    return functools.reduce(raw.ExpandDims, sorted(shapes.axis_in(each, a.ndim + len(axis)) for each in axis), a)


def squeeze(a: Any, axis: Any = None) -> Any:
    """Removes axes of size 1."""
    return asarray(a) if isinstance(axis, tuple) and not axis else tf.squeeze(asarray(a), axis)


def transpose(a: Any, axes: Any = None) -> Any:
    """Reorders the axes, by default in reverse."""
    return tf.transpose(asarray(a), axes)


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    """Moves axes to new positions, keeping the order of the rest."""
    a = ranked(a)
    moves = sorted(zip(axes_of(a, destination), axes_of(a, source), strict=True))
    perm = [axis for axis in range(a.ndim) if axis not in dict(moves).values()]
    for position, axis in moves:
        perm.insert(position, axis)
    return raw.Transpose(a, perm)


def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    """Exchanges two axes."""
    a = ranked(a)
    first, second = axes_of(a, [axis1, axis2])
    return raw.Transpose(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


def _at_least(name: str, keys: list[Any]) -> Callable[..., Any]:
    def function(*arys: Any) -> Any:
        results = [a[keys[a.ndim]] if a.ndim < len(keys) else a for a in map(ranked, arys)]
        return results[0] if len(results) == 1 else results

    return named(function, name, f"Adds axes of size 1 to each array that has fewer than {len(keys)}.")


atleast_1d = _at_least("atleast_1d", [None])
atleast_2d = _at_least("atleast_2d", [(None, None), None])
atleast_3d = _at_least("atleast_3d", [(None, None, None), (None, ..., None), (..., None)])


def broadcast_to(array: Any, shape: Any) -> Any:
    """Broadcasts to a shape."""
    return raw.BroadcastTo(asarray(array), as_sizes(shape))


def broadcast_arrays(*args: Any, subok: bool = False) -> list[Any]:
    """Broadcasts arrays against one another."""
    tensors = [asarray(arg) for arg in args]
    common = functools.reduce(raw.BroadcastArgs, map(raw.Shape, tensors)) if tensors else ()
    return [raw.BroadcastTo(x, common) for x in tensors]


def _joinable(arrays: Any) -> list[Any]:
    if not len(arrays):
        raise ValueError("Need at least one array to join.")
    return promoted(*map(asarray, arrays))


def concatenate(arys: Any, axis: Any = 0) -> Any:
    """Joins arrays along an axis, or flattened for None."""
    parts = _joinable(arys)
    return tf.concat(list(map(ravel, parts)), 0) if axis is None else tf.concat(parts, axis)


def append(arr: Any, values: Any, axis: Any = None) -> Any:
    """Joins two arrays."""
    return concatenate([arr, values], axis)


def stack(arrays: Any, axis: int = 0) -> Any:
    """Joins arrays along a new axis."""
    return moveaxis(arrays, 0, axis) if isinstance(arrays, Tensor) else tf.stack(_joinable(arrays), axis)


def hstack(tup: Any) -> Any:
    """Joins along the second axis, or the only one of vectors."""
    parts = [atleast_1d(a) for a in tup]
    return concatenate(parts, int(bool(parts) and parts[0].ndim > 1))


def vstack(tup: Any) -> Any:
    """Joins along the first axis, taking vectors as rows."""
    return concatenate([atleast_2d(a) for a in tup], 0)


def dstack(tup: Any) -> Any:
    """Joins along the third axis."""
    return concatenate([atleast_3d(a) for a in tup], 2)


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Cuts into a number of equal pieces, or at the given positions."""
    a, cuts = ranked(ary), sizes.value(indices_or_sections)
    if type(cuts) is int:
        return tf.split(a, cuts, axis)
    lead = (slice(None),) * shapes.axis_in(axis, a.ndim)
    return [a[*lead, start:stop] for start, stop in itertools.pairwise([0, *cuts, None])]


def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """Splits along the first axis."""
    return split(ary, indices_or_sections, 0)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """Splits along the second axis, or the only one of a vector."""
    return split(ary, indices_or_sections, int(ranked(ary).ndim > 1))


def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """Splits along the third axis."""
    return split(ary, indices_or_sections, 2)


def tile(a: Any, reps: Any) -> Any:
    """Repeats the whole array along each axis."""
    counts = tuple(as_sizes(reps))
    a = array(ranked(a), ndmin=len(counts))
    return raw.Tile(a, (1,) * (a.ndim - len(counts)) + counts)


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    """Repeats each element."""
    return grids.repeat(asarray(a), repeats, axis)


def pad(array: Any, pad_width: Any, mode: str, **kwargs: Any) -> Any:
    """Pads in "constant" mode, with a scalar `constant_values`, or in "reflect" or "symmetric" mode."""
    a = ranked(array)
    value = asarray(kwargs.pop("constant_values", 0), a.dtype)
    if kwargs:
        raise ValueError(f"`pad` does not support {sorted(kwargs)}.")
    return tf.pad(a, raw.BroadcastTo(asarray(pad_width, dtypes.int32), [a.ndim, 2]), mode, value)


def flip(m: Any, axis: Any = None) -> Any:
    """Reverses the given axes, or all of them."""
    m = asarray(m)
    return raw.ReverseV2(m, sizes.axes(sizes.rank(m)) if axis is None else as_sizes(axis))


def flipud(m: Any) -> Any:
    """Reverses the first axis."""
    return flip(m, 0)


def fliplr(m: Any) -> Any:
    """Reverses the second axis."""
    return flip(m, 1)


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """Shifts elements round, along axes or through the flattened array."""
    a = asarray(a)
    if axis is None:
        return raw.Reshape(roll(ravel(a), shift, 0), sizes.of(a))
    return raw.Roll(a, *broadcast_arrays(shift, axis))


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    """Turns the array by `k` right angles, from the first of `axes` toward the second."""
    m = asarray(m)
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return m


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """A diagonal of the matrices that two axes form. It becomes the last axis."""
    return diagonals.diag_part(moveaxis(a, [axis1, axis2], [-2, -1])[..., max(-offset, 0) :, max(offset, 0) :])


def _from_the_end(indices: Any, length: Any) -> Any:
    """Counts negative indices from the end."""
    indices = asarray(indices, dtypes.int64)
    return raw.SelectV2(indices < 0, indices + asarray(length, dtypes.int64), indices)


def take(a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "clip") -> Any:
    """Picks along an axis. An index out of range is clipped, wrapped, or an error for mode="raise"."""
    if out is not None or mode not in ("raise", "clip", "wrap"):
        raise ValueError(f"`out` must be None and `mode` one of raise, clip or wrap; got mode={mode!r}.")
    a, axis = (ravel(a), 0) if axis is None else (asarray(a), axis)
    indices, length = asarray(indices, dtypes.int64), asarray(sizes.of(a)[axis], dtypes.int64)
    if mode == "clip":
        indices = raw.Minimum(raw.Maximum(indices, 0), length - 1)
    return raw.GatherV2(a, indices % length if mode == "wrap" else _from_the_end(indices, length), axis)


def take_along_axis(arr: Any, indices: Any, axis: int | None) -> Any:
    """Picks from each row along `axis` by the matching row of `indices`."""
    a, axis = (ravel(arr), 0) if axis is None else (ranked(arr), axis)
    ranked(indices).shape.assert_has_rank(a.ndim)
    rows = [raw.Reshape(raw.Range(0, n, 1), [-1] + [1] * (a.ndim - 1 - d)) for d, n in enumerate(sizes.of(a))]
    rows[axis] = indices
    return get_item(a, tuple(rows))


def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    """The slices along `axis` for which `condition` is true. Those past its end are dropped."""
    condition = asarray(condition, dtypes.bool)
    condition.shape.assert_has_rank(1)
    return take(atleast_1d(a), raw.Where(condition)[:, 0], axis, mode="raise")


def _is_array(item: Any) -> bool:
    return isinstance(item, (list, tuple, range)) or bool(getattr(item, "ndim", 0))


def get_item(a: Any, key: Any) -> Any:
    """`a[key]` by NumPy's rules, which also take arrays of integers or bools."""
    given = key if isinstance(key, tuple) else (key,)
    if not any(map(_is_array, given)):
        return slicing.get_item(a, key)
    a = ranked(a)
    items: list[Any] = []
    masks = {}
    for item in given:
        if item is not None and item is not ... and type(item) is not slice and (item := ranked(item)).dtype.is_bool:
            masks[len(items)] = item.shape
            items += raw.Unpack(raw.Where(item), item.ndim, 1)
        else:
            items.append(item)
    picked = [position for position, item in enumerate(items) if isinstance(item, Tensor)]
    spare = a.ndim - sum(item is not None and item is not ... for item in items)
    ellipsis = next((position for position, item in enumerate(items) if item is ...), len(items))
    axis_of = {position: position + (spare - 1) * (position > ellipsis) for position in picked}
    a = slicing.get_item(a, tuple(slice(None) if isinstance(item, Tensor) else item for item in items))
    for position, mask_shape in masks.items():
        a.shape[axis_of[position] :][: mask_shape.rank].assert_is_compatible_with(mask_shape)
    if any(items[position].dtype.is_floating and 0 not in items[position]._dims for position in picked):
        raise IndexError("Arrays used as indices must hold integers or bools.")
    columns = broadcast_arrays(*(_from_the_end(items[at], sizes.of(a)[axis]) for at, axis in axis_of.items()))
    result = indexing.gather_nd(moveaxis(a, list(axis_of.values()), range(len(picked))), raw.Pack(columns, -1))
    if picked[-1] - picked[0] >= len(picked):  # The picked axes go first unless they stood together.
        return result
    first, count = axis_of[picked[0]], columns[0].ndim
    return moveaxis(result, range(count), range(first, first + count))
