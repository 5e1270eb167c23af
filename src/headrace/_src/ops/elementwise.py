"""Builders for element-wise ops, whose signatures and shape rules are all alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace._src import prims as p
from headrace._src.base.dtypes import DType
from headrace._src.core.operation import Record
from headrace._src.core.registry import OpDef, op
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.broadcasting import conj
from headrace._src.prims import Array

Body = Callable[..., Array]


def precisely(function: Body) -> Body:
    """Makes `function` compute half precision in float32, and round once."""

    def body(*operands: Array) -> Array:
        dtype = operands[0].dtype
        if dtype.itemsize != 2:
            return function(*operands)
        return p.cast(function(*map(p.widen, operands)), dtype)

    return body


def unary(
    name: str, allowed: Sequence[DType], body: Body, slope: Callable[[Any, Any], Any] | None = None, **options: Any
) -> OpDef:
    """Defines `name(x) -> y`. `slope(x, y)` is its derivative, written in ops."""
    definition = op(f"{name}(x: T) -> y: T", shape=shapes.same, T=allowed, **options)(body)
    if slope is not None:

        @definition.gradient
        def _gradient(op: Record, dy: Tensor) -> Tensor:
            return dy * conj(slope(op.inputs[0], op.outputs[0]))

    return definition


def binary(
    name: str, allowed: Sequence[DType], body: Body, inputs: str = "x y", output: str = "z: T", **options: Any
) -> OpDef:
    """Defines an op whose two inputs broadcast."""
    first, second = inputs.split()
    signature = f"{name}({first}: T, {second}: T) -> {output}"
    return op(signature, shape=shapes.broadcasting, T=allowed, **options)(body)
