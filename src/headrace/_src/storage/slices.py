"""Parts of a partitioned tensor: their text form, their keys in a checkpoint, and putting them together."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import errors

Extents = tuple[tuple[int, int], ...]  # A start and a length for each axis. Length -1 is the whole axis.
Dims = tuple[int, ...]


def parse(spec: str) -> tuple[Dims, Extents]:
    """Reads the whole shape and the part from text like "10 4 0,5:-"."""
    try:
        *sizes, part = spec.split()
        shape = tuple(map(int, sizes))
        pairs = [("0", "-1") if axis == "-" else axis.split(",") for axis in part.split(":")]
        extents = tuple((int(start), int(length)) for start, length in pairs)
        if fits(extents, shape):
            return shape, extents
    except ValueError:
        pass
    raise errors.InvalidArgumentError.of(f"{spec!r} is not a shape followed by a slice within it, like '10 4 0,5:-'.")


def fits(extents: Extents, shape: Dims) -> bool:
    return len(extents) == len(shape) and all(0 <= a <= b <= n for (a, b), n in zip(_bounds(extents, shape), shape))


def _bounds(extents: Extents, shape: Dims) -> list[tuple[int, int]]:
    return [(0, size) if length == -1 else (start, start + length) for (start, length), size in zip(extents, shape)]


def shape_of(extents: Extents, shape: Dims) -> Dims:
    return tuple(end - start for start, end in _bounds(extents, shape))


def from_proto(proto: Any) -> Extents:
    return tuple((axis.start, axis.length if axis.HasField("length") else -1) for axis in proto.extent)


def to_fields(extents: Extents) -> dict[str, Any]:
    return {"extent": [{} if length == -1 else {"start": start, "length": length} for start, length in extents]}


def _signed(number: int) -> bytes:
    """Bytes that sort as the numbers do: one leading bit for each byte, then the number."""
    size = max(number, ~number).bit_length() // 7 + 1
    return ((number & (1 << 8 * size) - 1) ^ ((1 << size) - 1) << 7 * size).to_bytes(size, "big")


def key(name: bytes, extents: Extents) -> bytes:
    escaped = b"\0\xff".join(piece.replace(b"\xff", b"\xff\0") for piece in name.split(b"\0"))
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return b"\0" + escaped + b"\0\1" + rank + b"".join(_signed(number) for pair in extents for number in pair)


def assemble(
    label: str, shape: Dims, dtype: np.dtype, wanted: Extents, stored: Sequence[Extents],
    read: Callable[[Extents], np.ndarray],
) -> np.ndarray:  # fmt: skip
    """Returns the `wanted` part from the stored ones that overlap it. `label` names the tensor and its file."""
    if not all(fits(part, shape) for part in stored):
        raise errors.DataLossError.of(f"{label} has a slice outside its shape {list(shape)}.")
    box, overlaps = _bounds(wanted, shape), []
    for part in stored:
        if _bounds(part, shape) == box:
            return read(part)
        common = [(max(a, c), min(b, d)) for (a, b), (c, d) in zip(box, _bounds(part, shape))]
        if all(start < end for start, end in common):
            overlaps.append((part, common))
    sizes = shape_of(wanted, shape)
    boxes = np.array([common for _, common in overlaps], np.int64).reshape(len(overlaps), len(shape), 2)
    twice = any(((boxes[:i, :, 0] < b[:, 1]) & (b[:, 0] < boxes[:i, :, 1])).all(1).any() for i, b in enumerate(boxes))
    if twice or sum(math.prod(end - start for start, end in common) for _, common in overlaps) != math.prod(sizes):
        raise errors.InvalidArgumentError.of(f"The stored slices of {label} do not cover what is asked for just once.")

    def within(common: list[tuple[int, int]], outer: list[tuple[int, int]]) -> tuple[slice, ...]:
        return tuple(slice(start - origin, end - origin) for (start, end), (origin, _) in zip(common, outer))

    result = np.empty(sizes, dtype)
    for part, common in overlaps:
        result[within(common, box)] = read(part)[within(common, _bounds(part, shape))]
    return result
