"""Prints the IR and what the passes make of it. A listing pairs each line with the origin that it came from."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from headrace._src.compiler.expressions import Expr, walk
from headrace._src.compiler.kernels import Body, Kernel
from headrace._src.compiler.memory import Action, Buffer, Plan
from headrace._src.compiler.simplify import uniform
from headrace._src.prims.ir import Block, Value, sub_blocks

Listing = Iterator[tuple[str, Any]]


def _names(values: Any) -> str:
    return ", ".join(f"%{x.serial}" for x in values)


def _call(node: Value) -> str:
    shown = {key: getattr(value, "__name__", value) for key, value in node.params.items() if key != "blocks"}
    if node.prim == "const" and node.size > 1 and uniform(node) is not None:
        return f"const(all {uniform(node)})"
    if node.prim == "const":
        return f"const({' '.join(str(node.params['array']).split()) if node.size <= 8 else '...'})"
    return f"{node.prim}({', '.join(filter(None, [_names(node.operands), *(f'{k}={v}' for k, v in shown.items())]))})"


def list_block(block: Block, indent: str = "") -> Listing:
    yield f"{indent}({', '.join(map(repr, block.params))}):", None
    for node in block.nodes:
        yield f"{indent}  {node!r} = {_call(node)}", node.origin
        for inner in sub_blocks(node):
            yield from list_block(inner, indent + "    ")
    yield f"{indent}  return {_names(block.results)}", None


def main_origin(step: Any) -> Any:
    """The op that a step's loops belong to: a product's, or else the last one whose result it stores."""
    origins = [x for x in step.origins if x is not None] if isinstance(step, Kernel) else step.all_origins
    return origins[0 if getattr(step, "product", None) else -1] if origins else None


def _list_kernel(kernel: Kernel, indent: str) -> Listing:
    names: dict[Expr, str] = {}
    main, numbers = main_origin(kernel), itertools.count()

    def address(place: Expr) -> str:
        terms = [
            f"i{axis}" + f"*{stride}" * (stride != 1) for axis, stride in enumerate(place.affine.strides) if stride
        ]
        terms += [f"{names[arg]}*{step}" for arg, step in zip(place.args, place.steps)]
        return " + ".join(terms + [str(place.affine.offset)] * (bool(place.affine.offset) or not terms))

    def load(place: Expr) -> str:
        return f"%{place.data.serial}[{address(place)}]" + " if inside" * bool(place.guards)

    yield f"{indent}kernel over {list(kernel.shape)}{', in order' * kernel.ordered}:", main
    factors = [*kernel.product.a.args, *kernel.product.b.args] if kernel.product else []
    for x in walk([*factors, *kernel.inputs]):
        if x.op in ("const", "load", "index"):
            names[x] = str(x.data) if x.op == "const" else load(x) if x.op == "load" else f"({address(x)})"
            continue
        text = f"{x.op}({', '.join(names[arg] for arg in x.args)})"
        if x.op == "dot" and kernel.product:
            steps = ", ".join(f"{size} steps of {a} and {b}" for size, a, b in kernel.product.depth)
            text = f"dot({load(kernel.product.a)}, {load(kernel.product.b)}, {steps})"
        names[x] = f"t{next(numbers)}"
        yield f"{indent}  {names[x]} = {text}", x.data or main
    for store in kernel.stores:
        start = "" if store.base is None else f", in a copy of %{store.base.serial}"
        sign = f"{store.combine}=" if store.combine else "="
        yield f"{indent}  {load(store.place)} {sign} {names[store.value]}{start}", store.target.origin or main


def list_body(body: Body, indent: str = "") -> Listing:
    yield f"{indent}({', '.join(map(repr, body.block.params))}):", None
    for step in body.steps:
        if isinstance(step, Kernel):
            yield from _list_kernel(step, indent + "  ")
            continue
        yield f"{indent}  {_names(step.writes)}{' = ' * bool(step.writes)}{_call(step.node)}", step.node.origin
        for inner in step.bodies:
            yield from list_body(inner, indent + "    ")
    yield f"{indent}  return {_names(body.results)}", None


def _place(buffer: Buffer) -> str:
    if buffer.home is None:
        return f"arena+{buffer.offset}"
    return f"argument {buffer.home}" if isinstance(buffer.home, int) else "fixed"


def list_plan(plan: Plan) -> Listing:
    labels = {action: f"L{at}" for at, action in enumerate(x for x in plan.actions if x.kind == "label")}

    def line(action: Action) -> tuple[str, Any]:
        step, places = action.subject, list(map(_place, action.buffers.values()))
        if action.kind == "label":
            return f"{labels[action]}:", None
        if action.kind == "jump":
            return f"  jump to {labels[step]}" + "".join(f" unless {x} is {action.unless}" for x in places), None
        if action.kind == "copy":
            return f"  copy {action.buffers['source'].nbytes} bytes from {places[0]} to {places[1]}", None
        reads, writes = (
            ", ".join(f"%{x.serial} in {_place(action.buffers[x])}" for x in values if x in action.buffers)
            for values in (step.reads, step.writes)
        )
        name = f"kernel over {list(step.shape)}" if isinstance(step, Kernel) else step.node.prim
        return f"  {name}: {reads}{' -> ' * bool(writes)}{writes}", main_origin(step)

    for title, actions in (("when a weight has changed", plan.prologue), ("in every call", plan.actions)):
        yield from [(f"{title}:", None), *map(line, actions)] if actions else ()
    yield f"the arena takes {plan.arena_bytes} bytes", None
