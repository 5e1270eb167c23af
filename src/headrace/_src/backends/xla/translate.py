"""Turns a block of primitives, with its loops, choices and checks, into a function that JAX can trace.

XLA cannot raise, so a check writes a fault: a vector of int64 that holds the check's number (0 for none), the
position of the first failure, and the bits of the values that its message shows. Only the first fault is kept.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from headrace._src.backends.xla import forms
from headrace._src.compiler.passes_of_loop import Passes
from headrace._src.prims.ir import NUMPY_FORMS, Block, Value, sub_blocks


def checks_in(block: Block, passes: Passes | None = None) -> Iterator[Value]:
    """The checks that could fail. Those on a loop's counters, such as of a list's index, are settled now."""
    for node in block.nodes:
        if node.prim == "check" and not (passes and passes.always(node.operands[0])):
            yield node
        for at, inner in enumerate(sub_blocks(node)):
            yield from checks_in(inner, passes if node.prim == "cond" else Passes(node) if at else None)


def _bits(x: Any) -> Any:
    x = jnp.real(x)
    return x.astype(np.int64) if x.dtype.kind in "iub" else lax.bitcast_convert_type(x.astype(np.float64), np.int64)


def raise_fault(check: Value, fault: np.ndarray) -> None:
    """Raises what the interpreter would have."""
    ok = np.ones(check.operands[0].shape, bool)
    ok.flat[fault[1]] = False
    words = [
        (word if x.dtype.kind in "iub" else word.view(np.float64), x) for word, x in zip(fault[2:], check.operands[1:])
    ]
    NUMPY_FORMS["check"](ok, *(word.astype(x.dtype) for word, x in words), **check.params)


class Translation:
    """Called with an array for each of `params`, it returns the block's results and then any fault.

    `kept` gives, by a result's position, the param that stands in for it after a fault.
    """

    def __init__(self, block: Block, params: Sequence[Value], checks: Sequence[Value], kept: dict[int, Value]) -> None:
        self._block, self._params, self._kept = block, params, kept
        self._numbers = {check: number for number, check in enumerate(checks, 1)}
        self._given: set[Value] = set()  # Nodes that their loop works out from its counter.
        self._width = max((len(check.operands) + 1 for check in checks), default=0)

    def __call__(self, *arrays: Any) -> list[Any]:
        values = dict(zip(self._params, arrays))
        results, fault = self._run(self._block, values, jnp.zeros(self._width, np.int64) if self._width else None)
        if fault is None:
            return results
        for at, param in self._kept.items():
            results[at] = lax.select(fault[0] == 0, results[at], values[param])
        return [*results, fault]

    def _run(self, block: Block, values: dict[Value, Any], fault: Any) -> tuple[list[Any], Any]:
        """Blocks share `values`, since no node belongs to two."""
        for node in block.nodes:
            if node.prim == "const":
                values.setdefault(node, node.params["array"])
            if node.prim == "const" or node in self._given:
                continue
            operands = [values[x] for x in node.operands]
            with jax.named_scope(_label(node)):
                if node.prim == "check":
                    fault = self._check(node, operands, fault) if node in self._numbers else fault
                elif node.prim in ("while", "cond"):
                    checked = any(check in self._numbers for inner in sub_blocks(node) for check in checks_in(inner))
                    run = self._loop if node.prim == "while" else self._choose
                    values[node], found = run(node, operands, values, fault if checked else None)
                    fault = found if checked else fault
                elif node.prim == "get":
                    values[node] = operands[0][node.params["index"]]
                elif (source := forms.pooled(node)) is not None:
                    values[node] = forms.pool(node, values[source])
                else:
                    values[node] = forms.FORMS[node.prim](node, *operands)
        return [values[x] for x in block.results], fault

    def _check(self, node: Value, operands: list[Any], fault: Any) -> Any:
        (ok, *shown), size = map(jnp.ravel, operands), node.operands[0].size
        if not size:
            return fault
        at = jnp.min(jnp.where(ok, size, lax.iota(np.int32 if size < 2**31 else np.int64, size)))
        words = [self._numbers[node], at, *(_bits(lax.dynamic_index_in_dim(x, at, 0, False)) for x in shown)]
        found = jnp.array(words + [0] * (self._width - len(words)), np.int64)
        return lax.select((fault[0] == 0) & (at < size), found, fault)

    def _enter(self, block: Block, values: dict[Value, Any], arrays: Collection[Any], fault: Any) -> Any:
        values.update(zip(block.params, arrays))
        return self._run(block, values, fault)

    def _choose(self, node: Value, operands: list[Any], values: dict[Value, Any], fault: Any) -> Any:
        branches = [functools.partial(self._enter, block, values, ()) for block in sub_blocks(node)]
        return lax.switch(operands[0].astype(np.int32), branches, fault)

    def _loop(self, node: Value, firsts: list[Any], values: dict[Value, Any], fault: Any) -> Any:
        (test, body), passes = sub_blocks(node), Passes(node)
        if passes.exact and not any(checks_in(test)):
            return self._counted_loop(node, passes, firsts, values, fault)

        def tested(arrays: list[Any], fault: Any) -> Any:
            (going,), fault = self._enter(test, values, arrays, fault)
            return going if fault is None else going & (fault[0] == 0), arrays, fault

        advance = lambda state: tested(*self._enter(body, values, *state[1:]))
        return lax.while_loop(lambda state: state[0], advance, tested(firsts, fault))[1:]

    def _counted_loop(
        self, node: Value, passes: Passes, firsts: list[Any], values: dict[Value, Any], fault: Any
    ) -> Any:
        """With one plain counter XLA knows the number of passes, and need not ask the device after each."""
        body, counters = sub_blocks(node)[1], passes.counters
        reads = {x: found for x in body.nodes if x.prim == "dynamic_slice" and (found := passes.progression(x))}
        self._given.update(reads)

        def count(like: Value, progression: tuple[int, int], number: Any) -> Any:
            first, step = (np.array(x).astype(like.dtype) for x in progression)
            return lax.reshape(first + step * number.astype(like.dtype), like.shape)

        def with_counters(number: Any, arrays: Sequence[Any]) -> list[Any]:
            return [count(body.params[at], counters[at], number) if x is None else x for at, x in enumerate(arrays)]

        def without_counters(arrays: Sequence[Any]) -> list[Any]:
            return [None if at in counters else x for at, x in enumerate(arrays)]

        def advance(state: Any) -> Any:
            number, arrays, fault = state
            values.update({read: count(read, progression, number) for read, progression in reads.items()})
            arrays, fault = self._enter(body, values, with_counters(number, arrays), fault)
            return number + 1, without_counters(arrays), fault

        start = np.int32(0), without_counters(firsts), fault
        number, arrays, fault = lax.while_loop(lambda state: state[0] < node.params["trips"], advance, start)
        return with_counters(number, arrays), fault


def _label(node: Value) -> str:
    """`name:Type` of the op that a node came from, which XLA carries into its kernels' records."""
    op = node.origin[0] if node.origin else None
    return f"{op.name or op.type}:{op.type}" if op else node.prim
