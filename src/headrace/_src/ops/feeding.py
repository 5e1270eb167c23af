"""Ops that exist for sessions: a placeholder with a default, and a counter with a limit."""

from __future__ import annotations

import numpy as np

from headrace._src.base import errors
from headrace._src.base.dtypes import INDEX, DType
from headrace._src.base.tensor_shape import Shape, compatible
from headrace._src.core.cell import Cell
from headrace._src.core.registry import op
from headrace._src.core.static import Operand
from headrace._src.core.turns import UPDATING
from headrace._src.ops import shapes
from headrace._src.prims import Array


def _default_shape(input: Operand, *, shape: Shape) -> Shape:
    if not compatible(input.shape, shape):
        raise ValueError(f"The default has shape {shapes.show(input.shape)}, which does not fit {shapes.show(shape)}.")
    return shape


@op("PlaceholderWithDefault(input: dtype) -> output: dtype", shape=_default_shape)
def placeholder_with_default(input: Array, *, shape: Shape = None) -> Array:
    return input


placeholder_with_default.raw_gradient(lambda op, dy: (dy,))


@op("ResourceCountUpTo(resource: resource) -> output: T", shape=shapes.scalar, stateful=True, host=True, T=INDEX)
def resource_count_up_to(resource: Cell, *, limit: int, T: DType) -> Array:
    with UPDATING:
        before = resource.read()
        if before >= limit:
            raise errors.OutOfRangeError.of(f"Reached limit of {limit}")
        resource.write(np.asarray(before + 1))
    return before
