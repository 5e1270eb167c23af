"""What convolution and pooling share: layouts, padding, and how many windows fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace._src import prims as p
from headrace._src.core.state import state
from headrace._src.prims import Array

FORMATS = {3: ("NWC", "NCW"), 4: ("NHWC", "NCHW"), 5: ("NDHWC", "NCDHW")}


def is_channels_first(data_format: str, rank: int) -> bool:
    if data_format not in FORMATS[rank]:
        raise ValueError(f"`data_format` must be one of {FORMATS[rank]}, but is {data_format!r}")
    return data_format[1] == "C"


def last(values: Sequence[Any], data_format: str) -> tuple[Any, ...]:
    """Reorders one entry for each axis from `data_format` to channels last."""
    return (values[0], *values[2:], values[1]) if data_format[1] == "C" else tuple(values)


def restored(values: Sequence[Any], data_format: str) -> tuple[Any, ...]:
    """The inverse of `last`."""
    return (values[0], values[-1], *values[1:-1]) if data_format[1] == "C" else tuple(values)


def to_last(x: Array, data_format: str) -> Array:
    return p.moveaxis(x, 1, -1) if data_format[1] == "C" else x


def from_last(x: Array, data_format: str) -> Array:
    return p.moveaxis(x, -1, 1) if data_format[1] == "C" else x


def per_axis(values: Sequence[int], rank: int, data_format: str, name: str) -> tuple[int, ...]:
    """Checks an attr that has a positive entry for each axis, and puts it in channels-last order."""
    is_channels_first(data_format, rank)
    if len(values) != rank or min(values) < 1:
        raise ValueError(f"`{name}` must be {rank} positive integers, but is {list(values)}")
    return last(values, data_format)


def spatial(values: Sequence[int], rank: int, data_format: str, name: str) -> tuple[int, ...]:
    """The spatial entries of an attr whose others must be 1."""
    batch, *space, channel = per_axis(values, rank, data_format, name)
    if batch != 1 or channel != 1:
        raise NotImplementedError(f"`{name}` must be 1 on the batch and channel axes, but is {list(values)}")
    return tuple(space)


def geometry(
    space: Sequence[Any], window: Sequence[Any], strides: tuple[int, ...], dilations: tuple[int, ...],
    padding: str, explicit: Sequence[int] = (), data_format: str = "NHWC",
) -> p.Geometry:  # fmt: skip
    """Works out the padding. Where SAME padding depends on an unknown size, its entry is None."""
    if padding not in ("SAME", "VALID", "EXPLICIT"):
        raise ValueError(f"`padding` must be SAME, VALID or EXPLICIT, but is {padding!r}")
    if len(explicit) != (2 * len(space) + 4 if padding == "EXPLICIT" else 0) or min(explicit, default=0) < 0:
        raise ValueError(f"`explicit_paddings` of {list(explicit)} do not suit {padding} padding")
    pairs: list[Any] = [(0, 0)] * len(space)
    if padding == "EXPLICIT":
        batch, *pairs, channel = last(list(zip(explicit[::2], explicit[1::2])), data_format)
        if any(batch + channel):
            raise ValueError("Nonzero explicit padding in the batch or depth dimensions is not supported")
    elif padding == "SAME":
        pairs = list(map(_same_padding, space, window, strides, dilations))
    return p.Geometry(strides, dilations, tuple(pairs))


def _same_padding(size: int | None, taps: int | None, stride: int, gap: int) -> tuple[int, int] | None:
    if size is None or taps is None:
        return None
    total = max(0, (-(-size // stride) - 1) * stride + (taps - 1) * gap + 1 - size)
    return total // 2, total - total // 2


def positions(space: Sequence[Any], window: Sequence[Any], moves: p.Geometry) -> tuple[Any, ...]:
    """The spatial sizes of the output, as far as they are known."""
    return tuple(map(_count, space, window, *moves))


def _count(size: Any, taps: Any, stride: int, gap: int, padding: Any) -> int | None:
    if size is None or taps is None:
        return -(-size // stride) if size is not None and padding is None else None
    if taps < 1:
        raise ValueError("A filter must not be empty")
    size, reach = size + sum(padding), (taps - 1) * gap + 1
    # As in TensorFlow, a window that only just overhangs is refused while tracing, and gives nothing when run.
    if size < reach and state.graph is not None or size - reach <= -2 * stride:
        raise ValueError(f"Negative dimension size caused by subtracting {reach} from {size}")
    return max(0, (size - reach) // stride + 1)
