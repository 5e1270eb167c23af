"""Ops that pad a tensor with a constant or with its mirror image."""

from __future__ import annotations

from typing import Any

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes
from headrace._src.ops.joining import pieces
from headrace._src.prims import Array


def _widths(input: Operand, paddings: Operand) -> list[tuple[Any, Any, Any]] | None:
    """For each axis, its size and the padding before and after it."""
    rows, columns = shapes.with_rank(paddings, 2, "paddings")
    shapes.same_size(columns, 2, "the columns of `paddings`")
    rank = shapes.same_size(input.rank, rows, "the input's rank and the rows of `paddings`")
    if rank is None:
        return None
    items = paddings.items or [None] * 2 * rank
    if any(item is not None and item < 0 for item in items):
        raise ValueError(f"Paddings must be non-negative, but are {items}")
    return list(zip(input.shape or [None] * rank, items[::2], items[1::2]))


def _pad_shape(input: Operand, paddings: Operand, constant_values: Operand | None = None) -> Shape:
    if constant_values is not None:
        shapes.with_rank(constant_values, 0, "constant_values")
    axes = _widths(input, paddings)
    return None if axes is None else tuple(map(shapes.total, axes))


@op("Pad(input: T, paddings: Tpaddings) -> output: T", shape=_pad_shape, static="paddings", Tpaddings=INDEX)
def pad(input: Array, paddings: Array) -> Array:
    return p.pad(input, paddings.tolist(), b"" if input.dtype.kind == "O" else 0)


@op(
    "PadV2(input: T, paddings: Tpaddings, constant_values: T) -> output: T",
    shape=_pad_shape,
    static="paddings",
    Tpaddings=INDEX,
)
def pad_with(input: Array, paddings: Array, constant_values: Array) -> Array:
    return p.pad(input, paddings.tolist(), constant_values)


@pad.gradient
@pad_with.gradient
def _pad_gradient(op: Record, dy: Tensor) -> Any:
    x, paddings = op.inputs[:2]
    widths = sizes.value(paddings)
    begin = widths[:, 0] if isinstance(widths, Tensor) else [before for before, _ in widths]
    dx = raw.Slice(dy, begin, sizes.of(x)) if op.needs[0] else None
    if len(op.inputs) == 2 or not op.needs[2]:
        return dx
    border = raw.PadV2(raw.ZerosLike(x), paddings, 1)
    return dx, None, raw.Sum(dy * border, sizes.axes(sizes.rank(dy)))


def _mirror_shape(input: Operand, paddings: Operand, mode: str, sign: int) -> Shape:
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise ValueError(f"`mode` must be REFLECT or SYMMETRIC, but is {mode!r}")
    axes = _widths(input, paddings)
    result = []
    for size, before, after in axes or ():
        result.append(None if None in (size, before, after) else size + sign * (before + after))
        inner = size if sign > 0 else result[-1]
        widest = max(before or 0, after or 0)
        if inner is not None and widest and widest > inner - (mode == "REFLECT"):
            bound = "less than" if mode == "REFLECT" else "no greater than"
            raise ValueError(f"paddings must be {bound} the dimension size: {before}, {after} against {inner}")
    return None if axes is None else tuple(result)


@op(
    "MirrorPad(input: T, paddings: Tpaddings) -> output: T",
    shape=lambda input, paddings, mode: _mirror_shape(input, paddings, mode, 1),
    static="paddings",
    Tpaddings=INDEX,
)
def mirror_pad(input: Array, paddings: Array, *, mode: str) -> Array:
    edge = int(mode == "REFLECT")
    for axis, (before, after) in enumerate(paddings.tolist()):
        if before or after:
            lead, end = (slice(None),) * axis, input.shape[axis] - edge
            head, tail = input[*lead, edge : edge + before], input[*lead, end - after : end]
            input = p.concat([p.reverse(head, [axis]), input, p.reverse(tail, [axis])], axis)
    return input


@op(
    "MirrorPadGrad(input: T, paddings: Tpaddings) -> output: T",
    shape=lambda input, paddings, mode: _mirror_shape(input, paddings, mode, -1),
    static="paddings",
    Tpaddings=INDEX,
    T=dtypes.NUMBERS,
)
def mirror_pad_grad(input: Array, paddings: Array, *, mode: str) -> Array:
    edge = int(mode == "REFLECT")
    for axis, (before, after) in enumerate(paddings.tolist()):
        size = input.shape[axis] - before - after
        head, input, tail = pieces(input, [before, size, after], axis)
        for part, start in ((head, edge), (tail, size - edge - after)):
            if length := part.shape[axis]:
                widths = [(start, size - start - length) if d == axis else (0, 0) for d in range(input.ndim)]
                input = input + p.pad(p.reverse(part, [axis]), widths)
    return input


@mirror_pad.gradient
@mirror_pad_grad.gradient
def _mirror_gradient(op: Record, dy: Tensor) -> Tensor:
    return (raw.MirrorPadGrad if op.type == "MirrorPad" else raw.MirrorPad)(dy, op.inputs[1], op.attrs["mode"])
