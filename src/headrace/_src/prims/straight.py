"""Writes a traced block as one straight run of NumPy calls, with all of the body's own Python gone."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.prims.contractions import as_matmul
from headrace._src.prims.elementwise import PLAIN_FORMS
from headrace._src.prims.ir import NUMPY_FORMS, Block, Value
from headrace._src.prims.reductions import LONG_SUM, UFUNCS


def _unbroadcast(x: Value) -> Value:
    """What NumPy's own broadcasting would turn into `x`."""
    x = x.operands[0] if x.prim == "broadcast" else x
    if x.prim == "reshape" and x.shape == (1,) * (x.ndim - x.operands[0].ndim) + x.operands[0].shape:
        return x.operands[0]
    return x


def _call(node: Value) -> tuple[Callable[..., Any], list[Any]]:
    """A function and its arguments, among which a Value stands for its array."""
    operands: list[Any] = list(node.operands)
    if node.prim in PLAIN_FORMS:
        bare = list(map(_unbroadcast, operands))
        form = np.true_divide if node.prim == "divide" and node.dtype.kind == "f" else PLAIN_FORMS[node.prim]
        return form, bare if np.broadcast_shapes(*(x.shape for x in bare)) == node.shape else operands
    if node.prim == "dot":
        return as_matmul(node.params["spec"], operands[0].shape, operands[1].shape), operands
    kept = node.prim == "reshape" and operands[0].prim == "reduce"
    reduction = operands[0] if kept else node
    if reduction.prim == "reduce" and reduction.size:
        (x,), axes = reduction.operands, reduction.params["axes"]
        whole = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        if 0 < x.size // reduction.size <= LONG_SUM and (not kept or whole == node.shape):
            return UFUNCS[reduction.params["combine"]].reduce, [x, axes, x.dtype, None, kept]
    if node.prim == "reshape" and operands[0].ndim:
        return np.ndarray.reshape, [*operands, node.shape]
    return functools.partial(NUMPY_FORMS[node.prim], shape=node.shape, dtype=node.dtype, **node.params), operands


def to_function(block: Block, single: bool) -> Callable[..., Any]:
    """The function gives the very bits that the body does. The block holds no loop or choice."""
    needed, calls = set(block.results), {}
    for node in reversed(block.nodes):
        if node in needed or node.prim == "check":
            calls[node] = _call(node)
            needed.update(x for x in calls[node][1] if type(x) is Value)
    scope: dict[str, Any] = {}
    names = {param: f"x{at}" for at, param in enumerate(block.params)}
    constants: dict[Value, Any] = {}
    lines = []

    def name(thing: Any) -> str:
        if type(thing) is Value and thing in names:
            return names[thing]
        scope[f"c{len(scope)}"] = constants[thing] if type(thing) is Value else thing
        return f"c{len(scope) - 1}"

    for node, (function, arguments) in reversed(calls.items()):
        if all(type(x) is not Value or x in constants for x in arguments) and node.prim != "check":
            constants[node] = function(*(constants[x] if type(x) is Value else x for x in arguments))
        elif single and len(calls) == 1 and block.results == [node] and arguments == block.params:
            return function
        else:
            names[node] = f"x{len(names)}"
            lines.append(f"    {names[node]} = {name(function)}({', '.join(map(name, arguments))})\n")
    results = "".join(name(x) + ("" if single else ",") for x in block.results)
    text = f"def run({', '.join(map(name, block.params))}):\n{''.join(lines)}    return {results}"
    exec(compile(text, f"{__file__}:run", "exec"), scope)
    return scope["run"]
