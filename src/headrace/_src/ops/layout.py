"""Ops that rearrange or repeat one tensor's elements: axes, tiles, reversals and broadcasts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX
from headrace._src.base.memory import backed
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import Ints, op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes
from headrace._src.ops.basic import shape_of
from headrace._src.ops.broadcasting import unbroadcast
from headrace._src.prims import Array


def _expand_dims_shape(input: Operand, dim: Operand) -> Shape:
    items = dim.items
    if items is not None and len(items) != 1:
        raise ValueError(f"`axis` must be a single value, but has shape {shapes.show(dim.shape)}")
    if input.shape is None or items is None or items[0] is None:
        return None if input.shape is None else (None,) * (input.rank + 1)
    axis = shapes.axis_in(items[0], input.rank + 1)
    return (*input.shape[:axis], 1, *input.shape[axis:])


@op("ExpandDims(input: T, dim: Tdim) -> output: T", shape=_expand_dims_shape, static="dim", Tdim=INDEX)
def expand_dims(input: Array, dim: Array) -> Array:
    return p.expand_dims(input, dim.item())


def _squeezed(shape: Any, axes: Sequence[int]) -> Any:
    if shape is None or not axes:
        return None if shape is None or None in shape else tuple(size for size in shape if size != 1)
    dropped = {shapes.axis_in(axis, len(shape)) for axis in axes}
    for axis in dropped:
        if shape[axis] not in (1, None):
            raise ValueError(f"Can not squeeze dim[{axis}], expected a dimension of 1, got {shape[axis]}")
    return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


@op("Squeeze(input: T) -> output: T", shape=lambda input, squeeze_dims: _squeezed(input.shape, squeeze_dims))
def squeeze(input: Array, *, squeeze_dims: Ints = ()) -> Array:
    return p.reshape(input, _squeezed(input.shape, squeeze_dims))


@expand_dims.gradient
@squeeze.gradient
def _restore_shape(op: Record, dy: Tensor) -> Tensor:
    return raw.Reshape(dy, shape_of(op.inputs[0]))


def _transpose_shape(x: Operand, perm: Operand) -> Shape:
    (length,) = shapes.with_rank(perm, 1, "perm")
    rank = shapes.same_size(x.rank, length, "the rank of the input and the length of `perm`")
    if rank is None or perm.value is None:
        return None if rank is None else (None,) * rank
    order = [shapes.axis_in(axis, rank, "perm") for axis in perm.value]
    if len(set(order)) != rank:
        raise ValueError(f"`perm` must name each axis once, but is {perm.value}")
    return tuple(None if x.shape is None else x.shape[axis] for axis in order)


@op("Transpose(x: T, perm: Tperm) -> y: T", shape=_transpose_shape, static="perm", Tperm=INDEX)
def transpose(x: Array, perm: Array) -> Array:
    return p.transpose(x, perm.tolist())


@op("ConjugateTranspose(x: T, perm: Tperm) -> y: T", shape=_transpose_shape, static="perm", Tperm=INDEX)
def conjugate_transpose(x: Array, perm: Array) -> Array:
    return p.transpose(p.conj(x) if x.dtype.kind == "c" else x, perm.tolist())


@transpose.gradient
@conjugate_transpose.gradient
def _transpose_gradient(op: Record, dy: Tensor) -> Tensor:
    perm = sizes.value(op.inputs[1])
    if isinstance(perm, Tensor):
        inverse = raw.InvertPermutation(perm % raw.Size(perm))
    else:
        inverse = sorted(range(len(perm)), key=lambda axis: perm[axis] % len(perm))
    return getattr(raw, op.type)(dy, inverse)


@op("InvertPermutation(x: T) -> y: T", shape=lambda x: shapes.with_rank(x, 1, "x"), T=INDEX, gradient=False)
def invert_permutation(x: Array) -> Array:
    p.check_range(x, x.size, "x")
    places = p.iota(x.shape, 0, x.dtype)
    inverse = p.scatter(places, [x], places)
    p.check(p.equal(p.gather(inverse, [x]), places), "{0} is duplicated in the input", x)
    return inverse


def _tile_shape(input: Operand, multiples: Operand) -> Shape:
    counts = shapes.from_value(multiples, "multiples")
    rank = shapes.same_size(
        input.rank, counts and len(counts) or None, "the input's rank and the number of `multiples`"
    )
    if counts == () and rank:
        raise ValueError(f"`multiples` is empty, but the input has rank {rank}")
    if rank is None and counts is None:
        return None
    unknown = (None,) * (rank or 0)
    return tuple(map(shapes.product, zip(input.shape or unknown, counts or unknown)))


@op("Tile(input: T, multiples: Tmultiples) -> output: T", shape=_tile_shape, static="multiples", Tmultiples=INDEX)
def tile(input: Array, multiples: Array) -> Array:
    axes = list(zip(multiples.tolist(), input.shape))
    spaced = p.reshape(input, [n for count, size in axes for n in ((size,) if count == 1 else (1, size))])
    copies = p.broadcast_to(spaced, [n for count, size in axes for n in ((size,) if count == 1 else (count, size))])
    return backed(p.reshape(copies, [count * size for count, size in axes]))


@tile.gradient
def _tile_gradient(op: Record, dy: Tensor) -> Tensor:
    x, multiples = op.inputs
    pairs = sizes.pairs(sizes.value(multiples), sizes.of(x))
    copies = raw.Reshape(dy, raw.Reshape(pairs, [-1]) if isinstance(pairs, Tensor) else sizes.join(*pairs))
    return raw.Sum(copies, sizes.axes(2 * sizes.rank(x), step=2))


def _reverse_shape(tensor: Operand, axis: Operand) -> Shape:
    shapes.with_rank(axis, 1, "axis")
    if tensor.rank and axis.value and len({shapes.axis_in(d, tensor.rank) for d in axis.value}) < len(axis.value):
        raise ValueError(f"An axis is specified more than once in {axis.value}")
    return tensor.shape


@op("ReverseV2(tensor: T, axis: Tidx) -> output: T", shape=_reverse_shape, static="axis", Tidx=INDEX)
def reverse(tensor: Array, axis: Array) -> Array:
    return p.reverse(tensor, axis.tolist()) if tensor.ndim else tensor


def _reverse_by_flags_shape(tensor: Operand, dims: Operand) -> Shape:
    (count,) = shapes.with_rank(dims, 1, "dims")
    return tensor.shape if count is None else shapes.with_rank(tensor, count, "tensor")


@op("Reverse(tensor: T, dims: bool) -> output: T", shape=_reverse_by_flags_shape, static="dims")
def reverse_by_flags(tensor: Array, dims: Array) -> Array:
    return p.reverse(tensor, np.flatnonzero(dims).tolist())


@reverse.gradient
@reverse_by_flags.gradient
def _reverse_gradient(op: Record, dy: Tensor) -> Tensor:
    return getattr(raw, op.type)(dy, op.inputs[1])


def _roll_shape(input: Operand, shift: Operand, axis: Operand) -> Shape:
    shapes.with_min_rank(input, 1, "input")
    if (shift.rank or 0) > 1 or (axis.rank or 0) > 1:
        raise ValueError("`shift` and `axis` must be scalars or vectors")
    shapes.same_size(shapes.product(shift.shape), shapes.product(axis.shape), "the sizes of `shift` and `axis`")
    for each in axis.items or () if input.rank else ():
        shapes.axis_in(each or 0, input.rank)
    return input.shape


@op(
    "Roll(input: T, shift: Tshift, axis: Taxis) -> output: T",
    shape=_roll_shape,
    static="axis",
    Tshift=INDEX,
    Taxis=INDEX,
)
def roll(input: Array, shift: Array, axis: Array) -> Array:
    for position, d in enumerate(axis.ravel().tolist() if input.size else ()):
        by, size, d = shift[position] if shift.ndim else shift, input.shape[d], d % input.ndim
        if p.traced(by):
            start = p.remainder(size - p.remainder(by, size), size)
            starts = [start if each == d else start.dtype.type(0) for each in range(input.ndim)]
            input = p.dynamic_slice(p.concat([input, input], d), starts, input.shape)
        elif cut := -int(by) % size:
            lead = (slice(None),) * d
            input = p.concat([input[*lead, cut:], input[*lead, :cut]], d)
    return input


@roll.gradient
def _roll_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.Roll(dy, -op.inputs[1], op.inputs[2])


def _broadcast_to_shape(input: Operand, shape: Operand) -> Shape:
    target = shapes.from_value(shape)
    if target is None or input.shape is None:
        return target
    own = (1,) * (len(target) - input.rank) + input.shape
    if len(own) > len(target) or any(m not in (1, None, n) and n is not None for m, n in zip(own, target)):
        raise ValueError(f"Unable to broadcast a tensor of shape {shapes.show(input.shape)} to {shapes.show(target)}")
    return tuple(m if n is None and m != 1 else n for m, n in zip(own, target))


@op("BroadcastTo(input: T, shape: Tidx) -> output: T", shape=_broadcast_to_shape, static="shape", Tidx=INDEX)
def broadcast_to(input: Array, shape: Array) -> Array:
    return p.broadcast_to(input, shape.tolist())


@broadcast_to.gradient
def _broadcast_to_gradient(op: Record, dy: Tensor) -> Tensor:
    return unbroadcast(dy, op.inputs[0])


def _broadcast_args_shape(s0: Operand, s1: Operand) -> Shape:
    lengths = shapes.with_rank(s0, 1, "s0") + shapes.with_rank(s1, 1, "s1")
    return (None if None in lengths else max(lengths),)


@op("BroadcastArgs(s0: T, s1: T) -> r0: T", shape=_broadcast_args_shape, static="s0 s1", T=INDEX, gradient=False)
def broadcast_args(s0: Array, s1: Array) -> Array:
    return np.array(shapes.broadcast(tuple(s0.tolist()), tuple(s1.tolist())), s0.dtype)


def _reverse_sequence_shape(input: Operand, seq_lengths: Operand, *, seq_dim: int, batch_dim: int) -> Shape:
    (batch,) = shapes.with_rank(seq_lengths, 1, "seq_lengths")
    if input.shape is not None:
        if shapes.axis_in(seq_dim, input.rank, "seq_dim") == shapes.axis_in(batch_dim, input.rank, "batch_dim"):
            raise ValueError(f"`seq_dim` and `batch_dim` must differ, but both are {seq_dim}")
        shapes.same_size(input.shape[batch_dim], batch, "the batch axis and `seq_lengths`")
    return input.shape


@op("ReverseSequence(input: T, seq_lengths: Tlen) -> output: T", shape=_reverse_sequence_shape, Tlen=INDEX[::-1])
def reverse_sequence(input: Array, seq_lengths: Array, *, seq_dim: int, batch_dim: int = 0) -> Array:
    leading = [batch_dim % input.ndim, seq_dim % input.ndim]
    order = leading + [d for d in range(input.ndim) if d not in leading]
    x = p.transpose(input, order)
    p.check_range(seq_lengths, x.shape[1] + 1, "seq_lengths")
    rows, steps = (p.iota(x.shape[:2], d, dtypes.int32.numpy) for d in (0, 1))
    lengths = p.expand_dims(p.cast(seq_lengths, steps.dtype), 1)
    return p.transpose(
        p.gather(x, [rows, p.select(steps < lengths, lengths - 1 - steps, steps)]), np.argsort(order).tolist()
    )


@reverse_sequence.gradient
def _reverse_sequence_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.ReverseSequence(dy, op.inputs[1], **op.attrs)
