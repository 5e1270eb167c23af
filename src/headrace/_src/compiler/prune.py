"""Removes the nodes, and the loop and branch results, that no result or check depends on.

A `while` node has a test block and a body block, each with one param for each operand. A `cond`
node has an int8 operand and a block for each value of it. `get` nodes name the results of both.
"""

from __future__ import annotations

from headrace._src.prims.ir import Block, Value, sub_blocks


def prune(root: Block) -> None:
    live: set[Value] = set()
    carried: dict[Value, set[int]] = {}  # The live result positions of each loop or choice.
    loop_of: dict[Block, Value] = {}
    pending = list(root.results)

    def find_checks(block: Block, enclosing: list[Value]) -> None:
        for node in block.nodes:
            if node.prim == "check":
                pending.extend([node, *enclosing])
            for inner in sub_blocks(node):
                loop_of[inner] = node
                find_checks(inner, [*enclosing, node])

    def carry(node: Value, index: int) -> None:
        if index not in carried.setdefault(node, set()):
            carried[node].add(index)
            blocks = sub_blocks(node)
            if node.prim == "while":
                pending.extend([node.operands[index], blocks[1].results[index]])
            else:
                pending.extend(block.results[index] for block in blocks)

    find_checks(root, [])
    while pending:
        node = pending.pop()
        if node in live:
            continue
        live.add(node)
        pending.extend(sub_blocks(node)[0].results if node.prim == "while" else node.operands)
        if node.prim == "get":
            carry(node.operands[0], node.params["index"])
        elif node.prim == "param" and node.block in loop_of:
            carry(loop_of[node.block], node.block.params.index(node))
    _sweep(root, live, {node: sorted(indices) for node, indices in carried.items()})


def _sweep(block: Block, live: set[Value], carried: dict[Value, list[int]]) -> None:
    block.nodes = [node for node in block.nodes if node in live]
    block.shared.clear()
    for node in block.nodes:
        if node.prim == "get":
            node.params["index"] = carried[node.operands[0]].index(node.params["index"])
        kept = carried.get(node, [])
        if node.prim == "while":
            node.operands = tuple(node.operands[index] for index in kept)
        for position, inner in enumerate(sub_blocks(node)):
            if node.prim == "while":
                inner.params = [inner.params[index] for index in kept]
            if node.prim == "cond" or position == 1:
                inner.results = [inner.results[index] for index in kept]
            _sweep(inner, live, carried)
