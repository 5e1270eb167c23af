"""The many ways to write a window, a stride, a padding and a layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops.basic import shape_of
from headrace._src.ops.nn import windows


def layout(data_format: str | None, spatial: int) -> str:
    """The name of a layout for this many spatial axes. The name for another number of them will do."""
    if spatial + 2 not in windows.FORMATS:
        raise ValueError(f"The input must have rank 3, 4 or 5, but has rank {spatial + 2}.")
    if data_format is not None and not any(data_format in pair for pair in windows.FORMATS.values()):
        raise ValueError(f"`data_format` must be one of {windows.FORMATS[spatial + 2]}, but is {data_format!r}.")
    return windows.FORMATS[spatial + 2][data_format is not None and data_format[1] == "C"]


def per_axis(value: Any, data_format: str, name: str) -> tuple[int, ...]:
    """Spells out, for every axis, a number or a list for the spatial axes. None means 1."""
    spatial = len(data_format) - 2
    values = (1,) if value is None else tuple(value) if hasattr(value, "__len__") else (value,)
    if len(values) == spatial + 2:
        return values
    if len(values) not in (1, spatial):
        raise ValueError(f"`{name}` should be of length 1, {spatial} or {spatial + 2}, but is {list(values)}.")
    return windows.restored((1, *values * (spatial // len(values)), 1), data_format)


def split_padding(padding: Any) -> tuple[str, tuple[int, ...]]:
    """The `padding` and `explicit_paddings` attrs."""
    if isinstance(padding, (str, bytes)):
        if padding in ("EXPLICIT", b"EXPLICIT"):
            raise ValueError('"EXPLICIT" is not a valid `padding`: pass a list of pairs.')
        return padding.decode() if isinstance(padding, bytes) else padding, ()
    if not all(isinstance(pair, Sequence) and len(pair) == 2 for pair in padding):
        raise ValueError(f"A `padding` that is not a string must be a pair for each axis, but is {padding}.")
    return "EXPLICIT", tuple(size for pair in padding for size in pair)


def height_axis(data_format: str) -> int:
    """Where a 1-D input gets the axis of size 1 that makes it 2-D."""
    return 2 if data_format[1] == "C" else 1


def with_height(values: Sequence[Any], data_format: str, fill: Any = 1) -> tuple[Any, ...]:
    axis = height_axis(data_format)
    return (*values[:axis], fill, *values[axis:])


def over_batch_axes(function: Callable[[Any], Tensor], x: Tensor, rank: int) -> Tensor:
    """Applies a function of tensors of `rank` to one that may have several batch axes."""
    if x.ndim is None or x.ndim <= rank:
        return function(x)
    shape, extra = shape_of(x), x.ndim - rank + 1
    y = function(raw.Reshape(x, [-1, *(shape[axis] for axis in range(extra, x.ndim))]))
    inner = shape_of(y)
    return raw.Reshape(y, [*(shape[axis] for axis in range(extra)), *(inner[axis] for axis in range(1, rank))])


def spatial_rank(*tensors: Tensor) -> int:
    rank = next((x.ndim for x in tensors if x.ndim is not None), None)
    if rank is None:
        raise ValueError("The rank of the input must be known.")
    return rank - 2
