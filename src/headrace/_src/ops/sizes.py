"""Arithmetic on shapes, for gradients and public functions, that adds no op for what is known statically.

`Sizes` is a tuple of ints and int32 scalar tensors or, where even the rank is unknown, an int32 vector.
Both kinds take indexing and slicing, and both can be passed to an op as a shape.
"""

from __future__ import annotations

import functools
import operator
from typing import Any, TypeAlias

from headrace._src.base import dtypes, errors
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.static import static_value
from headrace._src.core.tensor import Tensor

Sizes: TypeAlias = Any


def of(x: Tensor) -> Sizes:
    dims = x._dims
    if dims is not None and None not in dims:
        return dims
    shape = raw.Shape(x)
    return shape if dims is None else tuple(shape[axis] if size is None else size for axis, size in enumerate(dims))


def rank(x: Tensor) -> Any:
    return raw.Rank(x) if x._dims is None else len(x._dims)


def known_rank(x: Tensor, name: str) -> int:
    if x._dims is None:
        raise ValueError(f"The rank of `{name}` must be known.")
    return len(x._dims)


def value(x: Any) -> Any:
    """An integer argument as Python ints if it is known now, and otherwise as an int32 tensor."""
    if type(x) is int:
        return x
    tensor = convert_to_tensor(x)
    array = static_value(tensor)
    if array is not None:
        return tuple(array.tolist()) if array.ndim else array.item()
    return tensor if tensor.dtype is dtypes.int32 else raw.Cast(tensor, dtypes.int32)


def count(sizes: Sizes) -> Any:
    """The product of the sizes."""
    if isinstance(sizes, Tensor):
        return raw.Prod(sizes, 0)
    return functools.reduce(operator.mul, sizes) if sizes else 1


def join(*pieces: Sizes) -> Sizes:
    if any(isinstance(piece, Tensor) for piece in pieces):
        return raw.ConcatV2([convert_to_tensor(piece, dtypes.int32) for piece in pieces], 0)
    return tuple(size for piece in pieces for size in piece)


def axes(stop: Any, start: Any = 0, step: int = 1) -> Sizes:
    return tuple(range(start, stop, step)) if type(stop) is type(start) is int else raw.Range(start, stop, step)


def ones(length: Any) -> Sizes:
    return (1,) * length if type(length) is int else raw.Fill([length], 1)


def pairs(first: Sizes, second: Sizes) -> Any:
    """The two side by side, with shape [length, 2]."""
    if isinstance(first, Tensor) or isinstance(second, Tensor) or not first:
        return raw.Pack([convert_to_tensor(first, dtypes.int32), convert_to_tensor(second, dtypes.int32)], 1)
    return tuple(zip(first, second))


def subtract(a: Sizes, b: Sizes) -> Sizes:
    return raw.Sub(a, b) if isinstance(a, Tensor) or isinstance(b, Tensor) else tuple(map(operator.sub, a, b))


def last_axis_swap(x: Tensor, axis: Any) -> Any:
    """The permutation that exchanges `axis` and the last axis, or None if they are the same."""
    rank = x.ndim
    if isinstance(axis, int) and rank is not None:
        if not -rank <= axis < rank:
            raise errors.InvalidArgumentError.of(f"`axis` must be in the range [{-rank}, {rank}), but is {axis}.")
        order = list(range(rank))
        order[axis], order[-1] = order[-1], order[axis]
        return None if axis % rank == rank - 1 else order
    if isinstance(axis, int) and axis == -1:
        return None
    rank = raw.Rank(x)
    axes, axis = raw.Range(0, rank, 1), raw.Cast(axis, dtypes.int32) % rank
    return raw.SelectV2(axes == axis, rank - 1, raw.SelectV2(axes == rank - 1, axis, axes))
