"""Moves sums of products out of a loop whose number of passes is known.

The gradient of a recurrent layer's weights adds a product to a large total in each pass. Keeping the
small factors instead, and multiplying once after the loop, passes over that total only once.
"""

from __future__ import annotations

import collections

import numpy as np

from headrace._src import prims as p
from headrace._src.prims.contractions import labels
from headrace._src.prims.ir import Array, Block, Trace, Value, lift, sub_blocks

_LEAST_PASSES = 4
_MOST_BYTES = 1 << 28  # Of the factors that one product may keep.


def _unshaped(x: Value) -> Value:
    return x.operands[0] if x.prim == "reshape" else x


def _uses(blocks: tuple[Block, ...]) -> collections.Counter[Value]:
    uses = collections.Counter(x for block in blocks for x in block.results)
    for node in (node for block in blocks for node in block.nodes):
        uses.update(node.operands)
        uses.update(_uses(sub_blocks(node)) if sub_blocks(node) else ())
    return uses


class DeferredSums:
    """total += a @ b in each pass becomes one product, after the loop, of every `a` with every `b`.

    Creating this gives the loop further variables, and `firsts` their first values, to keep the factors in.
    """

    def __init__(self, trace: Trace, test: Block, body: Block, firsts: list[Value], passes: int) -> None:
        self._trace, self._blocks, self._firsts, self._passes = trace, (test, body), firsts, passes
        self._stacks: dict[Value, int] = {}
        self._sums: dict[int, Value] = {}
        self._counter: Value | None = None
        uses = _uses(self._blocks) if self._passes >= _LEAST_PASSES else collections.Counter()
        for at, (total, result) in enumerate(list(zip(body.params, body.results))):
            if result.prim != "add" or total not in result.operands or uses[test.params[at]]:
                continue
            product = _unshaped(result.operands[result.operands[0] is total])
            if product.prim == "dot" and uses[total] == uses[result] == 1 and self._is_worthwhile(product):
                self._sums[at], body.results[at] = product, total
                for factor in product.operands:
                    self._keep(factor)

    def _is_worthwhile(self, product: Value) -> bool:
        body, kept = self._blocks[1], sum(x.nbytes for x in product.operands)
        inside = all(x.block is body for x in product.operands) and "@" not in product.params["spec"]
        return inside and 4 * kept <= product.nbytes and kept * self._passes <= _MOST_BYTES

    def _carry(self, first: Value) -> Value:
        self._firsts.append(first)
        return [self._trace.param(first.shape, first.dtype, block) for block in self._blocks][1]

    def _keep(self, factor: Value) -> None:
        trace, body = self._trace, self._blocks[1]
        if factor in self._stacks:
            return
        room = trace.append("undefined", [], (self._passes, *factor.shape), factor.dtype)
        outer, trace.block = trace.block, body
        if self._counter is None:
            self._counter = self._carry(lift(np.int32(0)))
            body.results.append(p.add(self._counter, 1))
        self._stacks[factor] = len(self._firsts)
        corner = [self._counter, *[np.int32(0)] * factor.ndim]
        body.results.append(p.dynamic_update_slice(self._carry(room), p.expand_dims(factor, 0), corner))
        trace.block = outer

    def finish(self, finals: list[Array]) -> None:
        """Completes the loop's results, once it has been added to the trace."""
        for at, product in self._sums.items():
            left, right, out = labels(product.params["spec"])
            total = p.dot(f"@{left},@{right}->{out}", *(finals[self._stacks[x]] for x in product.operands))
            finals[at] = self._firsts[at] + p.reshape(total, self._firsts[at].shape)
