"""The one XLA op that Keras calls directly."""

from __future__ import annotations

from typing import Any

from headrace._src import prims as p
from headrace._src.base.dtypes import INDEX
from headrace._src.base.tensor_shape import Shape, compatible
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.prims import Array


def _shape(input: Operand, update: Operand, indices: Operand) -> Shape:
    if input.shape is None or update.shape is None:
        return input.shape
    if input.rank != update.rank or any(a is not None and (b or 0) > a for a, b in zip(input.shape, update.shape)):
        raise ValueError(f"An update of shape {list(update.shape)} does not fit in {list(input.shape)}.")
    if not compatible(indices.shape, (input.rank,)):
        raise ValueError(f"Expected {input.rank} start indices, but they have shape {list(indices.shape)}.")
    return input.shape


@op("XlaDynamicUpdateSlice(input: T, update: T, indices: Tindices) -> output: T", shape=_shape, Tindices=INDEX)
def update_block(input: Array, update: Array, indices: Array) -> Array:
    """The starts are clamped so that the block fits."""
    return p.dynamic_update_slice(input, update, [indices[axis] for axis in range(input.ndim)])


@update_block.gradient
def _update_block_gradient(op: Record, dy: Tensor) -> Any:
    whole, update, indices = op.inputs
    size = raw.Shape(update, indices.dtype)
    start = raw.Maximum(raw.Minimum(indices, raw.Shape(whole, indices.dtype) - size), 0)
    return raw.XlaDynamicUpdateSlice(dy, raw.ZerosLike(update), indices), raw.Slice(dy, start, size), None
