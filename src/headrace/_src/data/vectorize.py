"""Runs a map's function over many small elements at once, where that cannot change any result.

Every op must have a rule here, every shape must be static, and reading the input further than the
user asked must have no effect. If the joint run fails, the elements run one by one, so that the
same ones fail in the same way.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.base import errors
from headrace._src.base.tensor_shape import is_known
from headrace._src.core.dispatch import apply
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.operation import Operation
from headrace._src.core.placement import on_host
from headrace._src.core.registry import raw
from headrace._src.data import rows
from headrace._src.data.plan import Located, Plan, located, read_into
from headrace._src.data.structure import Element
from headrace._src.runtime.executor import Executor

# Each result of these is exactly rounded, so no loop length or vector width can change it.
_ELEMENTWISE = frozenset(
    ("Add", "AddV2", "Sub", "Mul", "RealDiv", "FloorDiv", "FloorMod", "Neg", "Abs", "Sign", "Square", "Sqrt",
     "Floor", "Ceil", "Round", "Maximum", "Minimum", "Relu", "Relu6", "Cast", "Identity", "StopGradient",
     "Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "LogicalAnd", "LogicalOr", "LogicalNot",
     "SelectV2", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "StringToNumber", "StringLower", "StringUpper",
     "StringStrip", "StringLength", "StringToHashBucketFast")
)  # fmt: skip
_RESHAPES = frozenset(("Reshape", "ExpandDims", "Squeeze"))
_PARSERS = frozenset(("ParseExampleV2", "DecodeCSV"))  # Each takes its first input as a scalar or a vector.
_CHUNK_ELEMENTS, _CHUNK_BYTES, _FEWEST = 256, 1 << 18, 16


def _lift(op: Operation, inputs: list[Any], varies: list[bool]) -> Sequence[Any] | None:
    """Applies `op` to inputs of which some have gained a first dimension. None if there is no rule."""
    if not all(is_known(x._dims) and not x.dtype.is_complex for x in (*op.inputs, *op.outputs)):
        return None
    shape = op.outputs[0]._dims
    if op.type in _ELEMENTWISE and 0 not in shape:
        inputs = [
            raw.Reshape(x, (-1, *[1] * (len(shape) - old.ndim), *old._dims)) if varying and old.ndim < len(shape) else x
            for x, old, varying in zip(inputs, op.inputs, varies)
        ]
    elif op.type == "Pack" and all(varies) and op.attrs["axis"] >= 0:
        return [raw.Pack(inputs, op.attrs["axis"] + 1)]
    elif any(varies[1:]):
        return None
    elif op.type in _RESHAPES and 0 not in shape:
        return [raw.Reshape(inputs[0], (-1, *shape))]
    elif not (op.type in _PARSERS and not op.inputs[0].ndim or op.type == "OneHot" and op.attrs["axis"] == -1):
        return None
    return apply(op.definition, inputs, op.counts, op.attrs).outputs


def _over_batches(graph: FuncGraph) -> tuple[FuncGraph, list[bool]] | None:
    """The graph for stacked arguments, and which of its outputs are stacked."""
    if graph.has_effects or not all(is_known(x._dims) and x.dtype.is_numpy_compatible for x in graph.inputs):
        return None
    lifted = FuncGraph(graph.name)
    values = {id(x): lifted.add_argument(x.dtype, (None, *x.shape)) for x in graph.arguments}
    stacked = set(values)
    values.update({id(x): lifted.add_argument(x.dtype, x._dims) for x in graph.internal_captures})
    with building(lifted):
        for op in graph.operations:
            if op.type == "Placeholder":
                continue
            inputs, varies = [values[id(x)] for x in op.inputs], [id(x) in stacked for x in op.inputs]
            if not any(varies):
                outputs: Any = apply(op.definition, inputs, op.counts, op.attrs).outputs
            elif (outputs := _lift(op, inputs, varies)) is None:
                return None
            else:
                stacked.update(map(id, op.outputs))
            values.update(zip(map(id, op.outputs), outputs))
    lifted.set_outputs([values[id(x)] for x in graph.outputs])
    return lifted, [id(x) in stacked for x in graph.outputs]


def _rows(batch: np.ndarray) -> list[np.ndarray]:
    """Copies, since a view that waited in a buffer would keep its whole chunk alive."""
    return list(map(np.ndarray.copy, batch)) if batch.ndim > 1 else [np.array(item, batch.dtype) for item in batch]


class Chunks:
    """A map's function in both forms."""

    def __init__(self, plan: Plan, graph: FuncGraph, stacked: list[bool]) -> None:
        self.call, self.joint, self.stacked = plan.call, on_host(Executor(graph, plan.other_arguments)), stacked
        tensors = [x for op in graph.operations for x in op.outputs if x._dims and x._dims[0] is None]
        self.widest = max((math.prod(x._dims[1:]) * np.dtype(x.dtype.numpy).itemsize for x in tensors), default=0)

    def run(self, source: Any) -> tuple[list[Any], bool]:
        """Reads some elements. Returns their results and errors, in order, and whether there may be errors."""
        elements, failure = [next(source)], []
        count = min(_CHUNK_ELEMENTS, _CHUNK_BYTES // max(rows.size_in_bytes(elements[0]), self.widest, 1))
        if count < _FEWEST:
            return [self.call(elements[0])], False
        try:
            read_into(elements, source, count - 1)
        except errors.OpError as error:
            failure.append(error)
        try:
            outputs = self.joint([rows.stack_arrays(column) for column in zip(*elements)])
        except (errors.OpError, ValueError):
            return [*map(self._attempt, elements), *failure], True
        columns = [_rows(x) if stacked else [x] * len(elements) for x, stacked in zip(outputs, self.stacked)]
        results: list[Any] = list(zip(*columns))
        if type(elements[0]) is Located:
            results = [located(y, x.place) if type(x) is Located else y for x, y in zip(elements, results)]
        return results + failure, bool(failure)

    def _attempt(self, element: Element) -> Any:
        try:
            return self.call(element)
        except errors.OpError as error:
            return error


def chunks_for(plan: Plan) -> Chunks | None:
    """Returns the means to run a map's plan in chunks, if there are any."""
    if not hasattr(plan, "chunks"):
        found = _over_batches(plan.f) if plan.f.outputs and plan.input_dataset.is_quiet else None
        plan.chunks = found and Chunks(plan, *found)
    return plan.chunks
