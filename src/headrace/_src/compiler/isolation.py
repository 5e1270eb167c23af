"""Keeps the ops of a debug build apart from each other, and from the optimised code around them.

Lowering wraps such an op's inputs and outputs in `pin` nodes, which no rewrite sees through. Here the
pins go again, and leave behind the op's named values and the demand that those be in memory.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.prims.ir import Block, Value, numpy_form, sub_blocks


class Isolated(tuple):  # type: ignore[type-arg]
    """The origin of an op that is built for a debugger. Like any origin it is (op, input shapes)."""

    def __init__(self, _: Any) -> None:
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}


@numpy_form("pin")
def _pin(x: np.ndarray, **_: Any) -> np.ndarray:
    return x


def _has_pins(block: Block) -> bool:
    return any(x.prim == "pin" or x.params and any(map(_has_pins, sub_blocks(x))) for x in block.nodes)


def unpin(root: Block) -> set[Value]:
    """Returns the values that must have memory. A pin stays, as a copy, where an op only passes a value on."""
    stored: set[Value] = set()
    standing: dict[Value, Value] = {}

    def visit(block: Block) -> None:
        for node in block.nodes:
            node.operands, origin = tuple(standing.get(x, x) for x in node.operands), node.origin
            stored.update(
                x for x in node.operands if x.origin is not origin and Isolated in (type(x.origin), type(origin))
            )
            if node.prim == "pin":
                (x,), name = node.operands, node.params["name"]
                if not node.params["output"]:
                    origin.inputs[name] = standing[node] = x
                elif x.origin is origin and x not in origin.outputs.values():
                    origin.outputs[name] = standing[node] = x
                else:
                    origin.outputs[name] = node
                stored.add(standing.get(node, node))
            for inner in sub_blocks(node):
                visit(inner)
        block.nodes = [node for node in block.nodes if node not in standing]
        block.results = [standing.get(x, x) for x in block.results]

    if _has_pins(root):
        visit(root)
    return stored
