"""Ops that move blocks of spatial positions into the batch or the channels, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from headrace._src import prims as p
from headrace._src.base.dtypes import INDEX, REAL
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import Ints, op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes
from headrace._src.prims import Array


def _divided(size: int | None, by: int | None, what: str) -> int | None:
    if size is None or by is None:
        return None
    if size % by:
        raise ValueError(f"{what} ({size}) is not divisible by {by}")
    return size // by


def _batch_shape(input: Operand, blocks: Any, margins: Operand, to_batch: bool) -> Shape:
    """`margins` are the paddings on the way into the batch, and the crops on the way out."""
    rows, columns = shapes.with_rank(margins, 2, "paddings" if to_batch else "crops")
    shapes.same_size(columns, 2, "the columns of the paddings or crops")
    if blocks is None or input.shape is None:
        return None if input.shape is None else (None,) * input.rank
    shapes.same_size(rows, len(blocks), "the block shape and the rows of the paddings or crops")
    shape, widths = shapes.with_min_rank(input, len(blocks) + 1, "input"), margins.items or [None] * 2 * len(blocks)
    if any(n is not None and n < 1 for n in blocks) or any(n is not None and n < 0 for n in widths):
        raise ValueError(f"Blocks must be positive, and paddings and crops non-negative; got {blocks} and {widths}")
    space = []
    for size, block, before, after in zip(shape[1:], blocks, widths[::2], widths[1::2]):
        if to_batch:
            space.append(_divided(shapes.total([size, before, after]), block, "The padded size"))
        else:
            space.append(None if None in (size, block, before, after) else size * block - before - after)
    if any(size is not None and size < 0 for size in space):
        raise ValueError(f"The crops {widths} are larger than the result")
    batch = shapes.product([shape[0], *blocks]) if to_batch else _divided(shape[0], shapes.product(blocks), "The batch")
    return (batch, *space, *shape[len(blocks) + 1 :])


def _batch_rule(to_batch: bool) -> Any:
    def rule(input: Operand, *others: Operand, block_size: int | None = None) -> Shape:
        if block_size is None:
            shapes.with_rank(others[0], 1, "block_shape")
        else:
            input = Operand(shapes.with_rank(input, 4, "input"), input.dtype)
        return _batch_shape(input, others[0].items if block_size is None else [block_size] * 2, others[-1], to_batch)

    return rule


def _space_to_batch(x: Array, blocks: Sequence[int], paddings: Sequence[Sequence[int]]) -> Array:
    count = len(blocks)
    batch, rest = x.shape[0], x.shape[count + 1 :]
    x = p.pad(x, [(0, 0), *paddings, *[(0, 0)] * len(rest)])
    space = [size // block for size, block in zip(x.shape[1:], blocks)]
    x = p.reshape(x, (batch, *(n for pair in zip(space, blocks) for n in pair), math.prod(rest)))
    x = p.transpose(x, (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)))
    return p.reshape(x, (batch * math.prod(blocks), *space, *rest))


def _batch_to_space(x: Array, blocks: Sequence[int], crops: Sequence[Sequence[int]]) -> Array:
    count = len(blocks)
    batch, space, rest = x.shape[0] // math.prod(blocks), x.shape[1 : count + 1], x.shape[count + 1 :]
    x = p.reshape(x, (*blocks, batch, *space, math.prod(rest)))
    x = p.transpose(x, (count, *(axis for d in range(count) for axis in (count + 1 + d, d)), 2 * count + 1))
    x = p.reshape(x, (batch, *(size * block for size, block in zip(space, blocks)), *rest))
    return x[:, *(slice(before, size - after) for size, (before, after) in zip(x.shape[1:], crops))]


@op(
    "SpaceToBatchND(input: T, block_shape: Tblock_shape, paddings: Tpaddings) -> output: T",
    shape=_batch_rule(True),
    static="block_shape paddings",
    Tblock_shape=INDEX,
    Tpaddings=INDEX,
)
def space_to_batch(input: Array, block_shape: Array, paddings: Array) -> Array:
    return _space_to_batch(input, block_shape.tolist(), paddings.tolist())


@op(
    "BatchToSpaceND(input: T, block_shape: Tblock_shape, crops: Tcrops) -> output: T",
    shape=_batch_rule(False),
    static="block_shape crops",
    Tblock_shape=INDEX,
    Tcrops=INDEX,
)
def batch_to_space(input: Array, block_shape: Array, crops: Array) -> Array:
    return _batch_to_space(input, block_shape.tolist(), crops.tolist())


@op(
    "SpaceToBatch(input: T, paddings: Tpaddings) -> output: T",
    shape=_batch_rule(True),
    static="paddings",
    Tpaddings=INDEX,
)
def squares_to_batch(input: Array, paddings: Array, *, block_size: int) -> Array:
    return _space_to_batch(input, [block_size] * 2, paddings.tolist())


@op("BatchToSpace(input: T, crops: Tidx) -> output: T", shape=_batch_rule(False), static="crops", Tidx=INDEX)
def batch_to_squares(input: Array, crops: Array, *, block_size: int) -> Array:
    return _batch_to_space(input, [block_size] * 2, crops.tolist())


def _depth_shape(input: Operand, block: int, data_format: str, to_depth: bool) -> Shape:
    if data_format not in ("NHWC", "NCHW"):
        raise ValueError(f"`data_format` must be NHWC or NCHW, but is {data_format!r}")
    if block < 2:
        raise ValueError(f"`block_size` must be at least 2, but is {block}")
    size = dict(zip(data_format, shapes.with_rank(input, 4, "input")))
    for axis, factor in (("H", block), ("W", block), ("C", block**2)):
        grows = (axis == "C") == to_depth
        size[axis] = shapes.product([size[axis], factor]) if grows else _divided(size[axis], factor, f"Axis {axis}")
    return tuple(size.values())


@op(
    "SpaceToDepth(input: T) -> output: T",
    shape=lambda input, block_size, data_format: _depth_shape(input, block_size, data_format, True),
)
def space_to_depth(input: Array, *, block_size: int, data_format: str = "NHWC") -> Array:
    x = input if data_format == "NHWC" else p.moveaxis(input, 1, 3)
    batch, rows, columns, depth = (
        x.shape[0],
        x.shape[1] // block_size,
        x.shape[2] // block_size,
        x.shape[3] * block_size,
    )
    x = p.transpose(p.reshape(x, (batch, rows, block_size, columns, depth)), (0, 1, 3, 2, 4))
    x = p.reshape(x, (batch, rows, columns, block_size * depth))
    return x if data_format == "NHWC" else p.moveaxis(x, 3, 1)


@op(
    "DepthToSpace(input: T) -> output: T",
    shape=lambda input, block_size, data_format: _depth_shape(input, block_size, data_format, False),
)
def depth_to_space(input: Array, *, block_size: int, data_format: str = "NHWC") -> Array:
    x = input if data_format == "NHWC" else p.moveaxis(input, 1, 3)
    batch, rows, columns, depth = x.shape
    x = p.transpose(p.reshape(x, (batch, rows, columns, block_size, depth // block_size)), (0, 1, 3, 2, 4))
    x = p.reshape(x, (batch, rows * block_size, columns * block_size, depth // block_size**2))
    return x if data_format == "NHWC" else p.moveaxis(x, 3, 1)


def _undone_by(inverse: str) -> Any:
    return lambda op, dy: getattr(raw, inverse)(dy, *op.inputs[1:], **op.attrs)


for _there, _back in (
    (space_to_batch, batch_to_space),
    (squares_to_batch, batch_to_squares),
    (space_to_depth, depth_to_space),
):
    _there.gradient(_undone_by(_back.name))
    _back.gradient(_undone_by(_there.name))


def _volume_patches_shape(input: Operand, *, ksizes: Ints, strides: Ints, padding: str) -> Shape:
    batch, *space, depth = shapes.with_rank(input, 5, "input")
    if any(len(given) != 5 or given[0] != 1 or given[4] != 1 or min(given) < 1 for given in (ksizes, strides)):
        raise ValueError(
            f"`ksizes` and `strides` must be [1, planes, rows, columns, 1], but are {ksizes} and {strides}"
        )
    if padding not in ("SAME", "VALID"):
        raise ValueError(f"`padding` must be SAME or VALID, but is {padding!r}")
    reach = ksizes[1:] if padding == "VALID" else (1, 1, 1)
    counts = [size and max((size - taps) // step + 1, 0) for size, taps, step in zip(space, reach, strides[1:])]
    return (batch, *counts, shapes.product([depth, *ksizes]))


@op("ExtractVolumePatches(input: T) -> patches: T", shape=_volume_patches_shape, T=REAL)
def volume_patches(input: Array, *, ksizes: Ints, strides: Ints, padding: str) -> Array:
    window, steps = ksizes[1:4], strides[1:4]
    if padding == "SAME":
        totals = [max(taps - 1 - (size - 1) % step, 0) for size, taps, step in zip(input.shape[1:], window, steps)]
        input = p.pad_space(input, [(total // 2, total - total // 2) for total in totals])
    patches = p.windows(input, window, steps, (1, 1, 1))
    return p.reshape(patches, (*patches.shape[:4], math.prod(patches.shape[4:])))


@volume_patches.gradient
def _volume_patches_gradient(op: Record, dy: Tensor) -> Tensor:
    shape = sizes.of(op.inputs[0])
    count = sizes.count(shape)
    sources = raw.ExtractVolumePatches(raw.Reshape(raw.Range(1, count + 1, 1), shape), **op.attrs)  # Padding is 0.
    return raw.Reshape(raw.UnsortedSegmentSum(dy, sources - 1, count), shape)
