"""Sizes and checks that are worked out now where they can be, and otherwise when the graph runs."""

from __future__ import annotations

import operator
from typing import Any

from headrace._src.base import dtypes, errors
from headrace._src.base.dtypes import DType
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.static import Operand, static_value


def as_index(value: Any, dtype: DType = dtypes.int64) -> Any:
    """Converts integers of any type to a tensor of `dtype`."""
    tensor = convert_to_tensor(value, dtype_hint=dtype)
    if not tensor.dtype.is_integer:
        raise TypeError(f"Expected integers, but got a tensor of {tensor.dtype.name}.")
    return tensor if tensor.dtype is dtype else raw.Cast(tensor, dtype)


def size_of(x: Any, axis: int = 0, dtype: DType = dtypes.int64) -> Any:
    """One dimension of a dense tensor, as a scalar tensor."""
    size = x._dims and x._dims[axis]
    return raw.Shape(x, dtype)[axis] if size is None else convert_to_tensor(size, dtype)


def known_items(vector: Any) -> Any:
    """A vector's elements, with None for unknown ones, or None if even their count is unknown."""
    return Operand.of(vector).items


def known_int(scalar: Any) -> int | None:
    value = static_value(convert_to_tensor(scalar))
    return None if value is None else int(value)


def static_axis(axis: Any, rank: int | None, name: str = "axis") -> int:
    """The non-negative form of an axis."""
    value = operator.index(axis) if not hasattr(axis, "_dims") else known_int(axis)
    if value is None:
        raise ValueError(f"The value of `{name}` must be known while tracing.")
    if rank is None and value < 0:
        raise ValueError(f"{name}={value} is negative, so the rank must be known.")
    if rank is not None and not -rank <= value < rank:
        raise ValueError(f"{name}={value} out of bounds: expected {-rank}<={name}<{rank}")
    return value if rank is None else value % rank


def known_rank(x: Any) -> int:
    rank = x.shape.rank
    if rank is None:
        raise ValueError(f"The rank of {x} must be known.")
    return rank


def require(condition: Any, message: str) -> None:
    """Raises InvalidArgumentError unless all of `condition` is true."""
    value = static_value(condition)
    if value is None or state.graph is not None and not value.all():  # A branch that never runs may be wrong.
        raw.Assert(raw.All(raw.Reshape(condition, (-1,)), 0), [message])
    elif not value.all():
        raise errors.InvalidArgumentError.of(message)


def count_to(limit: Any) -> Any:
    """0, 1, ... up to a scalar tensor, in its dtype."""
    return raw.Range(0, limit, 1)


def true_positions(mask: Any) -> Any:
    """Where a vector is true."""
    return raw.Reshape(raw.Where(mask), (-1,))
