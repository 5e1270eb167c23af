"""Branches and loops: the ops that run other graphs.

Each graph's inputs match the op's one for one, after the predicate. Every input of a While is a
loop variable, and the body returns the placeholder itself for one that does not change.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import deadlines, dtypes
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.core import hooks
from headrace._src.core.registry import DTypes, Shapes, op
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Handle
from headrace._src.ops.branch_gradient import branch_gradient
from headrace._src.ops.loop_gradient import loop_gradient
from headrace._src.ops.subgraphs import branches_of, common_shape
from headrace._src.ops.tensor_list import TensorList
from headrace._src.prims import Array

Graph = Any  # A FuncGraph; for `branches`, a tuple of them.


def truth(value: np.ndarray) -> bool:
    """A scalar is true unless it is zero or empty text; anything else, unless it has no elements."""
    return bool(value) if value.ndim == 0 else value.size > 0


def branch_taken(attrs: dict[str, Any], selector: np.ndarray) -> Graph:
    if "branches" not in attrs:
        return attrs["then_branch" if truth(selector) else "else_branch"]
    if selector.ndim:
        raise ValueError(f"`branch_index` must be a scalar, but has shape {list(selector.shape)}")
    branches = attrs["branches"]
    return branches[int(selector) if 0 <= selector < len(branches) else -1]


def _either(outputs: Sequence[Any]) -> Shape | Handle:
    real = [y for y in outputs if y.op.type != "FakeParam"] or outputs
    handles = [y._handle for y in real]
    if None not in handles and len({handle.dtype for handle in handles}) == 1:
        return Handle(handles[0].dtype, common_shape([handle.shape for handle in handles]))
    return common_shape([y._dims for y in real])


def _branch_shapes(selector: Operand, input: list[Operand], **attrs: Any) -> list[Any]:
    return [_either(outputs) for outputs in zip(*(graph.outputs for graph in branches_of(attrs)), strict=True)]


def _if(
    cond: Array, input: list[Array], *, Tout: DTypes, then_branch: Graph, else_branch: Graph, output_shapes: Shapes = ()
) -> list[Array]:
    return hooks.run_graph(then_branch if truth(cond) else else_branch, input)


def _case(
    branch_index: Array, input: list[Array], *, Tout: DTypes, branches: Graph, output_shapes: Shapes = ()
) -> list[Array]:
    """An index out of range takes the last branch."""
    return hooks.run_graph(branch_taken({"branches": branches}, branch_index), input)


def _loop_shapes(input: list[Operand], *, body: Graph, **_: Any) -> list[Any]:
    return [inner._handle or inner._dims for inner in body.inputs]


def _while(
    input: list[Array], *, cond: Graph, body: Graph, output_shapes: Shapes = (), parallel_iterations: int = 10
) -> list[Array]:
    run = hooks.run_graph
    while truth(run(cond, input)[0]):
        input = run(body, input)
        deadlines.check()
    return input


for _name in ("If", "StatelessIf"):
    _signature = f"{_name}(cond: Tcond, input: *Tin) -> output: *Tout"
    op(_signature, shape=_branch_shapes, host=True)(_if).raw_gradient(branch_gradient)
for _name in ("Case", "StatelessCase"):
    _signature = f"{_name}(branch_index: int32, input: *Tin) -> output: *Tout"
    op(_signature, shape=_branch_shapes, host=True)(_case).raw_gradient(branch_gradient)
for _name in ("While", "StatelessWhile"):
    op(f"{_name}(input: *T) -> output: *T", shape=_loop_shapes, host=True)(_while).raw_gradient(loop_gradient)


@op("FakeParam() -> output: dtype", shape=lambda shape, **_: shape)
def fake_param(*, dtype: DType, shape: Shape) -> Array:
    """Fills the place of a value that only another branch computes. Nothing reads it."""
    if not dtype.is_numpy_compatible:
        return TensorList((), dtypes.float32, None)
    return p.zeros(tuple(size or 0 for size in shape or ()), dtype.numpy)
