"""Rules for loops and branches. Each body becomes a subgraph, whose inputs include what it uses from outside."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from headrace._src.base.tensor_shape import relax
from headrace._src.lite.converter import operators
from headrace._src.lite.converter.arrays import zero
from headrace._src.lite.converter.builder import Call, copy, current, emit, rule, t
from headrace._src.lite.converter.graph import Function, Node, Unsupported, Value
from headrace._src.lite.converter.lists import Stack
from headrace._src.ops.control_flow import truth

Body = Callable[[], list[Value]]


def finish(function: Function, outputs: Sequence[Value], in_place: bool = False, is_entry: bool = False) -> None:
    """Gives each output a tensor of its own. With `in_place`, an input may be the output at its own position."""
    early: set[Value] = set()  # What LiteRT may compute before the run. It frees such a result of a branch twice.
    for node in () if is_entry else function.nodes:
        if node.code in ("SHAPE", "RANK") or all(x is None or x.array is not None or x in early for x in node.inputs):
            early.update(node.outputs)
    for place, y in enumerate(outputs):
        passed = in_place and y is function.inputs[place]
        own = y.node is not None and y.home is function and y not in function.outputs
        if not is_entry and (y in early or y.array is not None) and operators.accepts("SELECT_V2", y.dtype):
            function.outputs.append(emit("SELECT_V2", [True, y, y], y.dtype, y._dims))
        elif not is_entry and y.array is not None:
            function.outputs.append(y)
        else:
            function.outputs.append(y if passed or own else copy(y))


def _truth(x: Value) -> Value:
    if x.rank:
        return t.Size(x) > 0
    return x if x.dtype.is_bool else t.NotEqual(x, zero(x.dtype))


def _tensor(x: Value, other: Value) -> Value:
    """What carries `x` into or out of a subgraph, where `other` may take its place."""
    if isinstance(x, Stack):
        return x.filled(other.item if isinstance(other, Stack) and x.rows is None else None)
    if x.resource is not None:
        raise Unsupported("which variable or table is used depends on data")
    return x


def _like(original: Value, tensor: Value) -> Value:
    return Stack.of(tensor) if isinstance(original, Stack) else tensor


def _lists(values: Sequence[Value]) -> list[int]:
    return [place for place, x in enumerate(values) if isinstance(x, Stack)]


def _with_blanks(values: Sequence[Any], lists: list[int]) -> list[Value]:
    """The values, and then the `blank` of each of the lists, so that it crosses a subgraph's edge with its list."""
    if not all(isinstance(values[place], Stack) for place in lists):
        raise Unsupported("a tensor list comes from an op that was not converted")
    return [*values, *(values[place].blank for place in lists)]


def _without_blanks(values: Sequence[Any], lists: list[int]) -> list[Value]:
    """The reverse of `_with_blanks`."""
    count = len(values) - len(lists)
    plain = list(values[:count])
    for place, blank in zip(lists, values[count:]):
        if plain[place].rows is not None and plain[place].blank is not blank:
            plain[place] = Stack.of(plain[place].rows, blank)
    return plain


def _choose(condition: Value, bodies: Sequence[Body]) -> list[Value]:
    builder = current()
    name = builder.origin.name
    functions, results = [Function(f"{name}_then"), Function(f"{name}_else")], []
    for function, body in zip(functions, bodies):
        with builder.inside(function):
            results.append(body())
    lists = _lists(results[0])
    pairs = list(zip(*(_with_blanks(each, lists) for each in results)))
    # What both branches leave alone is not passed through them.
    varying = [i for i, (a, b) in enumerate(pairs) if a is not b or a.home in functions]
    for side, function in enumerate(functions):
        with builder.inside(function):
            finish(function, [_tensor(pairs[i][side], pairs[i][1 - side]) for i in varying])
    captures = list(dict.fromkeys(x for function in functions for x in function.free_values()))
    for function in functions:
        function.inputs = list(captures)
    outputs = [Value(a.dtype, relax(a._dims, b._dims)) for a, b in zip(*(each.outputs for each in functions))]
    options = dict(zip(("then_subgraph_index", "else_subgraph_index"), functions))
    builder.add(Node("IF", [condition, *captures], outputs, options, effects=any(each.effects for each in functions)))
    chosen = dict(zip(varying, outputs))
    return _without_blanks([_like(a, chosen[i]) if i in chosen else a for i, (a, _) in enumerate(pairs)], lists)


@rule("If StatelessIf")
def _if(c: Call, condition: Value, inputs: list[Value]) -> list[Value]:
    bodies = [functools.partial(current().graph, c[name], inputs) for name in ("then_branch", "else_branch")]
    if condition.array is not None:
        return bodies[not truth(condition.array)]()
    return _choose(_truth(condition), bodies)


@rule("Case StatelessCase")
def _case(c: Call, chosen: Value, inputs: list[Value]) -> list[Value]:
    bodies = [functools.partial(current().graph, branch, inputs) for branch in c["branches"]]

    def starting_at(place: int) -> list[Value]:
        if place == len(bodies) - 1:
            return bodies[place]()
        matches = t.Equal(chosen, place)
        choices: list[Body] = [bodies[place], lambda: starting_at(place + 1)]
        return _choose(matches, choices) if matches.array is None else choices[not matches.fixed]()

    return starting_at(0)


@rule("FakeParam")
def _stand_in(c: Call) -> Value:
    return t.Fill([size or 0 for size in c["shape"] or ()], zero(c.dtype))


def _is_invariant(graph: Any, place: int) -> bool:
    y = graph.outputs[place]
    while y.op.type == "Identity":
        y = y.op.inputs[0]
    return y is graph.inputs[place]


@rule("While StatelessWhile")
def _while(c: Call, inputs: list[Value]) -> list[Value]:
    """Converts the body again until the shapes that it was given are the shapes that it returns."""
    builder, name = current(), current().origin.name
    varying = [i for i, x in enumerate(inputs) if x.resource is None and not _is_invariant(c["body"], i)]
    lists = [i for i in _lists(inputs) if i in varying]
    varying += range(len(inputs), len(inputs) + len(lists))
    inputs = _with_blanks(inputs, lists)
    # A list that is still unwritten joins the state once a pass has shown what its items are like.
    start = {i: _tensor(inputs[i], inputs[i]) for i in varying if getattr(inputs[i], "rows", True) is not None}
    dims = {i: x._dims for i, x in start.items()}

    def replaced(state: dict[int, Value]) -> list[Value]:
        return _without_blanks([_like(x, state[i]) if i in state else x for i, x in enumerate(inputs)], lists)

    def convert(role: str) -> tuple[Function, list[Value]]:
        state = {i: Value(x.dtype, dims[i], f"{name}_{role}_arg{i}") for i, x in start.items()}
        with builder.inside(Function(f"{name}_{role}", list(state.values()))) as function:
            return function, builder.graph(c[role], replaced(state))

    while True:
        body, results = convert("body")
        results, before = _with_blanks(results, lists), dict(dims)
        for i in varying:
            y = results[i].rows if isinstance(results[i], Stack) else results[i]  # type: ignore[attr-defined]
            if y is not None and i not in start:
                start[i] = _tensor(inputs[i], results[i])
                dims[i] = start[i]._dims
            if y is not None:
                dims[i] = relax(dims[i], y._dims)
        if dims == before:
            break
    with builder.inside(body):
        finish(body, [_tensor(results[i], Stack.of(x) if x._dims else x) for i, x in start.items()], in_place=True)
    cond, (going,) = convert("cond")
    with builder.inside(cond):
        finish(cond, [_truth(going)])
    captures = list(dict.fromkeys([*cond.free_values(), *body.free_values()]))
    cond.inputs, body.inputs, body.outputs = cond.inputs + captures, body.inputs + captures, body.outputs + captures
    outputs = [Value(x.dtype, x._dims) for x in body.inputs]
    options = {"cond_subgraph_index": cond, "body_subgraph_index": body}
    builder.add(Node("WHILE", [*start.values(), *captures], outputs, options, effects=cond.effects or body.effects))
    return replaced(dict(zip(start, outputs)))
