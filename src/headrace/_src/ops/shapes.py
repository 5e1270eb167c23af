"""Shape rules that many ops share, and the pieces that others are made from.

A rule is called like the op's body, with an `Operand` for each input. Any rank or dimension may be
unknown. It raises ValueError, saying what was needed and what was given, for a bad input.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from headrace._src.base.tensor_shape import Shape
from headrace._src.core.static import Operand


def same(x: Operand, *_: Any, **__: Any) -> Shape:
    """The shape of the first input."""
    return x.shape


def scalar(*_: Any, **__: Any) -> Shape:
    """The shape of a scalar, whatever the inputs are."""
    return ()


def unknown(*_: Any, **__: Any) -> Shape:
    """Says nothing of the output's shape, not even its rank."""
    return None


def nothing(*_: Any, **__: Any) -> list[Shape]:
    """For an op with no outputs."""
    return []


def broadcasting(*operands: Operand, **_: Any) -> Shape:
    """The shape that all the inputs broadcast to."""
    shape: Shape = ()
    for operand in operands:
        shape = broadcast(shape, operand.shape)
    return shape


def broadcast(a: Shape, b: Shape) -> Shape:
    if a is None or b is None:
        return None
    if a == b or not b:
        return a
    rank = max(len(a), len(b))
    pairs = list(zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b))
    if any(m not in (1, None, n) and n not in (1, None) for m, n in pairs):
        raise ValueError(f"Incompatible shapes: {show(a)} vs. {show(b)}")
    return tuple(n if m == 1 or m is None and n != 1 else m for m, n in pairs)


def show(shape: Shape) -> str:
    return "<unknown>" if shape is None else f"[{','.join('?' if n is None else str(n) for n in shape)}]"


def with_rank(x: Operand, rank: int, name: str) -> tuple[Any, ...]:
    """The shape of `x`, which must have this rank."""
    if x.shape is not None and len(x.shape) != rank:
        raise ValueError(f"`{name}` must have rank {rank}, but has shape {show(x.shape)}")
    return (None,) * rank if x.shape is None else x.shape


def with_min_rank(x: Operand, rank: int, name: str) -> Any:
    if x.shape is not None and len(x.shape) < rank:
        raise ValueError(f"`{name}` must have rank at least {rank}, but has shape {show(x.shape)}")
    return x.shape


def same_size(a: int | None, b: int | None, what: str) -> int | None:
    """One dimension that two inputs must agree on."""
    if a is not None and b is not None and a != b:
        raise ValueError(f"Dimensions must be equal, but are {a} and {b} for {what}")
    return b if a is None else a


def axis_in(axis: int, rank: int, name: str = "axis") -> int:
    """The non-negative form of an axis."""
    if not -rank <= axis < rank:
        raise ValueError(f"`{name}` must be in the range [{-rank}, {rank}), but is {axis}")
    return axis % rank


def from_value(shape: Operand, name: str = "shape") -> Shape:
    """The shape that an integer vector spells out."""
    with_rank(shape, 1, name)
    sizes = shape.items
    if sizes is not None and any(size is not None and size < 0 for size in sizes):
        raise ValueError(f"`{name}` must not have a negative dimension, but is {show(sizes)}")
    return None if sizes is None else tuple(sizes)


def product(sizes: Iterable[Any] | None) -> int | None:
    """The number of elements, where it is known."""
    dims: Sequence[Any] = [None] if sizes is None else list(sizes)
    return 0 if 0 in dims else None if None in dims else math.prod(dims)


def total(sizes: Iterable[Any]) -> int | None:
    dims = list(sizes)
    return None if None in dims else sum(dims)


def picked_shape(shape: Shape, indices: Shape) -> Shape:
    """The shape of what index vectors, along the last axis of `indices`, pick from `shape`."""
    if indices == ():
        raise ValueError("`indices` must have rank at least 1, but is a scalar")
    if shape is None or indices is None or indices[-1] is None:
        return None
    if indices[-1] > len(shape):
        raise ValueError(f"The last axis of `indices` has {indices[-1]} entries, more than the rank of {show(shape)}")
    return indices[:-1] + shape[indices[-1] :]
