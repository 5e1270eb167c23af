"""Undoing a broadcast, which the gradient of every op with broadcast inputs needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base.dtypes import INDEX
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.basic import shape_of
from headrace._src.prims import Array


def unbroadcast(gradient: Tensor, like: Tensor, other: Tensor | None = None) -> Any:
    """Sums `gradient` back to the shape of `like`.

    `other` is what `like` was broadcast against, if anything: it can show that an unknown size was not stretched.
    """
    dims, wide = like._dims, gradient._dims
    if dims == wide and dims is not None and None not in dims:
        return gradient
    against = wide if other is None else other._dims
    if against == ():
        return gradient
    plan = _static_sum(dims, wide, against)
    if plan is None:
        shape = raw.Shape(like)
        return raw.Reshape(raw.Sum(gradient, raw.BroadcastGradientArgs(shape, raw.Shape(gradient))[0]), shape)
    axes, keep_dims, reshape = plan
    total = raw.Sum(gradient, axes, keep_dims) if axes else gradient
    return raw.Reshape(total, shape_of(like)) if reshape else total


@functools.lru_cache(1024)
def _static_sum(dims: Shape, wide: Shape, against: Shape) -> tuple[tuple[int, ...], bool, bool] | None:
    """The axes to sum, whether to keep them and whether to reshape, or None if only a run can tell."""
    if dims is None or wide is None:
        return None
    extra = len(wide) - len(dims)
    partner = ((1,) * len(wide) + (wide if against is None else against))[-len(dims) :]
    if any(size is None and beside != 1 for size, beside in zip(dims, partner)):
        return None
    inner = [extra + axis for axis, size in enumerate(dims) if size == 1 and wide[extra + axis] != 1]
    return (*range(extra), *inner), not extra, bool(extra and inner)


def to_inputs(op: Record, first: Callable[[], Tensor], second: Callable[[], Tensor]) -> tuple[Any, Any]:
    """The gradients of a broadcasting op's two inputs. Each is computed only if it is needed."""
    x, y = op.inputs
    needs = op.needs
    return unbroadcast(first(), x, y) if needs[0] else None, unbroadcast(second(), y, x) if needs[1] else None


def conj(x: Tensor) -> Any:
    """The conjugate, at no cost for a real tensor. A gradient multiplies by the conjugate of a derivative."""
    return raw.Conj(x) if x.dtype.is_complex else x


def _stretched(s0: Sequence[int], s1: Sequence[int]) -> list[list[int]]:
    if list(s0) == list(s1):
        return [[], []]
    rank = len(shapes.broadcast(tuple(s0), tuple(s1)) or ())
    padded = [[1] * (rank - len(shape)) + list(shape) for shape in (s0, s1)]
    return [[axis for axis, size in enumerate(shape) if size == 1] for shape in padded]


def _arguments_shape(s0: Operand, s1: Operand) -> list[Shape]:
    shapes.with_rank(s0, 1, "s0")
    shapes.with_rank(s1, 1, "s1")
    if s0.value is None or s1.value is None:
        return [(None,), (None,)]
    return [(len(axes),) for axes in _stretched(s0.value, s1.value)]


@op(
    "BroadcastGradientArgs(s0: T, s1: T) -> r0: T, r1: T",
    shape=_arguments_shape,
    static="s0 s1",
    T=INDEX,
    gradient=False,
)
def broadcast_gradient_args(s0: Array, s1: Array) -> list[Array]:
    return [np.array(axes, s0.dtype) for axes in _stretched(s0.tolist(), s1.tolist())]
