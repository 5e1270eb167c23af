"""Ops that choose elements by a condition, or find where it holds."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import NUMBERS
from headrace._src.base.tensor_shape import Shape, compatible, merge
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.broadcasting import unbroadcast
from headrace._src.prims import Array


def _select_shape(condition: Operand, t: Operand, e: Operand) -> Shape:
    if not compatible(t.shape, e.shape):
        raise ValueError(f"`t` and `e` must have the same shape, not {shapes.show(t.shape)} and {shapes.show(e.shape)}")
    shape = merge(t.shape, e.shape)
    if (
        condition.rank
        and shape is not None
        and not compatible(condition.shape, shape[: 1 if condition.rank == 1 else None])
    ):
        raise ValueError("`condition` must be a scalar, match the first axis of `t`, or have its whole shape")
    return shape


@op("Select(condition: bool, t: T, e: T) -> output: T", shape=_select_shape)
def select_rows(condition: Array, t: Array, e: Array) -> Array:
    return p.select(p.reshape(condition, condition.shape + (1,) * (t.ndim - condition.ndim)), t, e)


@select_rows.gradient
def _select_rows_gradient(op: Record, dy: Tensor) -> Any:
    condition, zeros = op.inputs[0], raw.ZerosLike(dy)
    return None, raw.Select(condition, dy, zeros), raw.Select(condition, zeros, dy)


@op("SelectV2(condition: bool, t: T, e: T) -> output: T", shape=shapes.broadcasting)
def select(condition: Array, t: Array, e: Array) -> Array:
    if not condition.ndim and t.shape == e.shape and not p.traced(condition):
        return t if condition else e
    return p.select(condition, t, e)


@select.gradient
def _select_gradient(op: Record, dy: Tensor) -> Any:
    condition, t, e = op.inputs
    dt = unbroadcast(raw.SelectV2(condition, dy, 0), t) if op.needs[1] else None
    return None, dt, unbroadcast(raw.SelectV2(condition, 0, dy), e) if op.needs[2] else None


@op(
    "Where(input: T) -> index: int64",
    shape=lambda x: (None, x.rank),
    host=True,
    T=(dtypes.bool, *NUMBERS),
    gradient=False,
)
def where(input: Array) -> Array:
    return np.argwhere(input).astype(np.int64, order="C")
