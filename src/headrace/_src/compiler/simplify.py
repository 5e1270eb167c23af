"""Local rewrites that suit every backend. Each keeps results exactly, and returns None to decline."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.prims.elementwise import ELEMENTWISE
from headrace._src.prims.ir import NUMPY_FORMS, SMALL, Array, Value, emit

Rule = Callable[[Value], Array | None]


class Rules:
    """Rewrites by the primitive that they match. Calling it tries them in order."""

    def __init__(self, *earlier: Rules) -> None:
        self.by_prim: dict[str, list[Rule]] = {}
        for rules in earlier:
            for prim, listed in rules.by_prim.items():
                self.by_prim.setdefault(prim, []).extend(listed)

    def on(self, *prims: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for prim in prims:
                self.by_prim.setdefault(prim, []).append(rule)
            return rule

        return register

    def __call__(self, node: Value) -> Array | None:
        for rule in self.by_prim.get(node.prim, ()):
            result = rule(node)
            if result is not None:
                return result
        return None


SIMPLIFY = Rules()
rewrite = SIMPLIFY.on


def uniform(x: Value) -> Any:
    """The one constant that fills `x`, or None."""
    while x.prim in ("broadcast", "reshape"):
        x = x.operands[0]
    if x.prim != "const" or not 0 < x.size <= SMALL:
        return None
    array = x.params["array"]
    return array.flat[0] if array.tobytes() == array.flat[0].tobytes() * array.size else None


@rewrite(*NUMPY_FORMS)
def fold_constants(node: Value) -> Array | None:
    """An empty result, or a small one from constants alone, is a constant."""
    if 0 in node.shape:
        return np.empty(node.shape, node.dtype)
    if all(x.prim == "const" for x in node.operands) and node.size <= SMALL:
        arrays = [x.params["array"] for x in node.operands]
        return np.asarray(NUMPY_FORMS[node.prim](*arrays, shape=node.shape, dtype=node.dtype, **node.params))
    return None


@rewrite("transpose")
def merge_transposes(node: Value) -> Array | None:
    (x,), perm = node.operands, node.params["perm"]
    moved = [axis for axis in perm if x.shape[axis] != 1]
    if moved == sorted(moved):
        return p.reshape(x, node.shape)
    return p.transpose(x.operands[0], [x.params["perm"][axis] for axis in perm]) if x.prim == "transpose" else None


@rewrite("broadcast")
def merge_broadcasts(node: Value) -> Array | None:
    (x,) = node.operands
    return p.broadcast_to(x.operands[0], node.shape) if x.prim == "broadcast" else None


@rewrite("reshape", "transpose", "slice", "dynamic_slice")
def view_of_one_element(node: Value) -> Array | None:
    """Any view of a broadcast scalar is a broadcast of that scalar."""
    x = node.operands[0]
    if x.prim == "broadcast" and x.operands[0].size == 1:
        return p.broadcast_to(p.reshape(x.operands[0], ()), node.shape)
    return None


@rewrite(*ELEMENTWISE)
def compute_before_broadcasting(node: Value) -> Array | None:
    """f(broadcast(x)) is broadcast(f(x)), with fewer elements to compute."""
    if any(x.prim != "broadcast" for x in node.operands):
        return None
    shape = np.broadcast_shapes(*(x.operands[0].shape for x in node.operands))
    if shape == node.shape:
        return None
    operands = [p.broadcast_to(x.operands[0], shape) for x in node.operands]
    return p.broadcast_to(emit(node.prim, operands, shape, node.dtype), node.shape)


@rewrite("multiply", "divide")
def drop_ones(node: Value) -> Array | None:
    x, y = node.operands
    return x if uniform(y) == 1 else y if node.prim == "multiply" and uniform(x) == 1 else None


@rewrite("select")
def choose_now(node: Value) -> Array | None:
    condition, x, y = node.operands
    known = uniform(condition)
    return x if x is y else None if known is None else x if known else y


@rewrite("power")
def small_powers(node: Value) -> Array | None:
    """Whole powers up to 4 are products, which round within 2 ULP of the true power."""
    x, exponent = node.operands[0], uniform(node.operands[1])
    if exponent is None or exponent not in (0, 1, 2, 3, 4):
        return None
    wide = p.widen(x)
    result = p.full(x.shape, 1, wide.dtype)
    for _ in range(int(exponent.real)):
        result = result * wide
    return p.cast(result, x.dtype)


@rewrite("slice")
def slice_of_concat(node: Value) -> Array | None:
    """A slice that lies within one part needs only that part. This keeps `begin[k]` a constant."""
    (x,), starts, steps = node.operands, list(node.params["starts"]), node.params["steps"]
    if x.prim != "concat" or steps[x.params["axis"]] != 1:
        return None
    axis = x.params["axis"]
    for part in x.operands:
        if starts[axis] >= 0 and starts[axis] + node.shape[axis] <= part.shape[axis]:
            return p.slice(part, starts, node.shape, steps)
        starts[axis] -= part.shape[axis]
    return None


@rewrite("cast")
def cast_of_small_concat(node: Value) -> Array | None:
    (x,) = node.operands
    if x.prim == "concat" and x.size <= 8:
        return p.concat([p.cast(part, node.dtype) for part in x.operands], x.params["axis"])
    return None


@rewrite("add")
def accumulate_in_place(node: Value) -> Array | None:
    """total + update(zeros, u) is update(total, slice(total) + u), but for the sign of a zero.

    It is how a loop sums the gradients of its reads in time proportional to their size.
    """
    for total, part in (node.operands, node.operands[::-1]):
        if part.prim == "dynamic_update_slice" and uniform(part.operands[0]) == 0:
            _, update, *starts = part.operands
            return p.dynamic_update_slice(total, p.dynamic_slice(total, starts, update.shape) + update, starts)
    return None


@rewrite("reduce")
def trivial_reductions(node: Value) -> Array | None:
    (x,) = node.operands
    if not x.size:
        return p.full(node.shape, p.identity(node.params["combine"], x.dtype), x.dtype)
    return p.reshape(x, node.shape) if x.size == node.size else None


@rewrite("dot")
def empty_products(node: Value) -> Array | None:
    return None if node.operands[0].size else p.zeros(node.shape, node.dtype)
