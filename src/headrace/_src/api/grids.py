"""Public functions that repeat elements, build grids and masks, or move spatial blocks."""

from __future__ import annotations

from typing import Any

from headrace._src.api.arrays import cast
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_all, convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes


def repeat(input: Any, repeats: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """Repeats each element along `axis`, or of the flattened input: all equally, or each by its own count."""
    x, counts = convert_to_tensor(input), sizes.value(repeats)
    if axis is None or x.ndim == 0:
        x, axis = raw.Reshape(x, [-1]), 0
    if axis < 0 or x.ndim is not None:
        axis = shapes.axis_in(axis, sizes.known_rank(x, "input"))
    shape = sizes.of(x)
    if type(counts) is tuple and len(counts) == 1 and type(counts[0]) is int:
        (counts,) = counts
    if type(counts) is int or isinstance(counts, Tensor) and counts.ndim == 0:
        head, tail = shape[:axis], shape[axis + 1 :]
        copies = raw.BroadcastTo(raw.ExpandDims(x, axis + 1), sizes.join(head, [shape[axis], counts], tail))
        return raw.Reshape(copies, sizes.join(head, [shape[axis] * counts], tail), name)
    if type(counts) is tuple and any(type(count) is not int or count < 0 for count in counts):
        raise ValueError(f"`repeats` must be a scalar or a vector of non-negative integers, but is {repeats}.")
    each = raw.BroadcastTo(convert_to_tensor(counts, dtypes.int32), [shape[axis]])
    total = sum(counts) if type(counts) is tuple else raw.Sum(each, 0)
    sources = raw.UpperBound(raw.Cumsum(each, 0)[None], raw.Range(0, total, 1)[None])[0]
    return raw.GatherV2(raw.Reshape(x, shape), sources, axis, name=name)  # The reshape makes the gradient dense.


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = "meshgrid") -> list[Tensor]:
    """Broadcasts N vectors to an N-dimensional grid. With "xy" indexing the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"Argument `indexing` must be either 'xy' or 'ij', got '{indexing}'")
    vectors = convert_all(args)
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [sizes.count(sizes.of(vectors[axis])) for axis in axes]
    lines = [raw.Reshape(x, [-1] + [1] * (len(axes) - 1 - axis)) for x, axis in zip(vectors, axes)]
    return [raw.BroadcastTo(line, shape, name) for line in lines]


def sequence_mask(lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool, name: str | None = None) -> Tensor:
    """Adds a last axis of size `maxlen`, by default the longest length, whose first `lengths` entries are true."""
    lengths = convert_to_tensor(lengths)
    if maxlen is None:
        maxlen = raw.Maximum(raw.Max(lengths, sizes.axes(sizes.rank(lengths))), 0)
    maxlen = convert_to_tensor(maxlen)
    if maxlen.ndim:
        raise ValueError(f"Argument `maxlen` must be scalar for sequence_mask, but has shape {maxlen.shape}.")
    maxlen = maxlen if maxlen.dtype.is_floating or maxlen.dtype is dtypes.int64 else cast(maxlen, dtypes.int32)
    mask = raw.Less(raw.Range(0, maxlen, 1), raw.ExpandDims(cast(lengths, maxlen.dtype), -1), name)
    return mask if dtype is None else cast(mask, dtype)


def space_to_batch(input: Any, block_shape: Any, paddings: Any, name: str | None = None) -> Tensor:
    """Pads the axes after the batch, then moves each position within a block to a batch entry of its own."""
    return raw.SpaceToBatchND(input, block_shape, paddings, name)


def batch_to_space(input: Any, block_shape: Any, crops: Any, name: str | None = None) -> Tensor:
    """The inverse of `space_to_batch`. An int for `block_shape` means a square."""
    return raw.BatchToSpaceND(input, [block_shape] * 2 if isinstance(block_shape, int) else block_shape, crops, name)


def required_space_to_batch_paddings(
    input_shape: Any, block_shape: Any, base_paddings: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The paddings, at least `base_paddings`, that make blocks divide the shape, and the crops that undo the extra."""
    shape, blocks = convert_to_tensor(input_shape, dtypes.int32), convert_to_tensor(block_shape, dtypes.int32)
    shape.shape.assert_is_compatible_with(blocks.shape.with_rank(1))
    before = after = nothing = raw.ZerosLike(blocks)
    if base_paddings is not None:
        before, after = raw.Unpack(convert_to_tensor(base_paddings, dtypes.int32), 2, 1)
    extra = -(shape + before + after) % blocks
    return raw.Pack([before, after + extra], 1), raw.Pack([nothing, extra], 1)


def space_to_depth(input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Tensor:
    """Moves each square block of pixels into the channels."""
    return raw.SpaceToDepth(input, block_size, data_format, name)


def depth_to_space(input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Tensor:
    """Spreads the channels of each pixel over a square block."""
    return raw.DepthToSpace(input, block_size, data_format, name)


def extract_volume_patches(input: Any, ksizes: Any, strides: Any, padding: str, name: str | None = None) -> Tensor:
    """Puts each window of a batch of volumes, flattened, in the channels."""
    return raw.ExtractVolumePatches(input, ksizes, strides, padding, name)
