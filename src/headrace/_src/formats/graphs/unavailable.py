"""Stands in for a node that headrace cannot run, so that only running it is an error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.core.dispatch import apply
from headrace._src.core.registry import Arg, OpDef
from headrace._src.core.tensor import SymbolicTensor
from headrace._src.formats.graphs.library import Library, find_op, length_of
from headrace._src.formats.graphs.nodes import Node


class Unavailable(OpDef):
    """One node's own op. It keeps the node, so that the graph can be written out again."""

    def __init__(self, node: Node, library: Library, error: Exception) -> None:
        def fail(inputs: Any) -> None:
            raise type(error)(str(error))

        try:
            types, self.guessed = _declared_types(node, library), False
        except (NotImplementedError, TypeError, ValueError):
            types, self.guessed = _guessed_types(node), True
        shapes = _shapes(node, len(types))
        waited_for = "^" in node.ports
        super().__init__("_(inputs: *T)", fail, lambda inputs: shapes, "", True, waited_for, None, {})
        self.node, self.library = node, library
        self.name = f"{node.op}Unavailable" if find_op(node.op) else node.op  # The engine knows some ops by name.
        self.outputs = tuple(Arg(f"output_{i}", dtype.name, None, dtype) for i, dtype in enumerate(types))
        self.single = False


def _declared_types(node: Node, library: Library) -> list[DType]:
    arguments = library.outputs_of(node.op)
    if arguments is None:
        raise NotImplementedError
    types: list[Any] = []
    for argument in arguments:
        kind: Any = argument.fixed or node.need(argument.type)
        types += kind if argument.count == "" else [kind] * length_of(argument, node)
    return list(map(dtypes.as_dtype, types))


def _guessed_types(node: Node) -> list[DType]:
    """With no definition to go by. The nodes that use the outputs correct these."""
    for name in ("Tout", "output_types", "dtypes", "out_type", "dtype", "T"):
        try:
            found = node.get(name, ())
        except (NotImplementedError, ValueError):
            continue
        types = [x for x in (found if isinstance(found, tuple) else [found]) if isinstance(x, DType)]
        if types:
            return [dtypes.variant] if "Dataset" in node.op else types
    return [dtypes.float32]


def _shapes(node: Node, count: int) -> list[Any]:
    for name in ("_output_shapes", *["output_shapes"] * ("GetNext" in node.op)):
        if name in node.attr and len(node.attr[name].list.shape) == count:
            return list(node.get(name))
    return [None] * count


def stand_in(node: Node, library: Library, inputs: Sequence[Any], error: Exception, name: str) -> Any:
    """Adds an op that raises `error` when it runs."""
    return apply(Unavailable(node, library, error), inputs, (len(inputs),), {}, name)


def is_guess(tensor: Any) -> bool:
    return type(tensor) is SymbolicTensor and getattr(tensor.op.definition, "guessed", False)


def extend(op: Any, count: int) -> list[Any]:
    """Gives an op whose outputs were guessed at least `count` of them."""
    op.outputs += [SymbolicTensor(op, index, op.outputs[0].dtype, None) for index in range(len(op.outputs), count)]
    return op.outputs
