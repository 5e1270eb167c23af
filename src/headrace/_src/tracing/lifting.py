"""Works out a symbolic tensor's value now, for a variable that is created while tracing."""

from __future__ import annotations

from typing import Any

from headrace._src.core.dispatch import apply
from headrace._src.core.graph import building, outermost
from headrace._src.core.state import state
from headrace._src.core.static import static_value
from headrace._src.core.tensor import EagerTensor


def lift(tensor: Any) -> Any:
    """Repeats, outside every function, the ops that `tensor` depends on. Arguments have the present call's values."""
    if type(tensor) is EagerTensor or not tensor.graph.building_function:
        return tensor
    graph = tensor.graph
    sources = {id(inner): outer for outer, inner in getattr(graph, "captures", ())} | graph.call_values
    values: dict[int, Any] = {}
    needed, pending = set(), [tensor]
    while pending:
        x = pending.pop()
        if id(x) in values or x.op in needed:
            continue
        if (known := static_value(x)) is not None:
            values[id(x)] = EagerTensor(known, x.dtype)
        elif id(x) in sources:
            values[id(x)] = lift(sources[id(x)])
        elif x.op.type == "Placeholder":
            raise ValueError(
                f"The initial value of a variable depends on {x!r}, which has no value while tracing. "
                "Create the variable outside the function, or from the tensor's static shape."
            )
        else:
            needed.add(x.op)
            pending += x.op.inputs
    with building(outermost(graph)):
        tapes, state.tapes = state.tapes, ()
        try:
            for op in filter(needed.__contains__, graph.operations):
                outputs = apply(op.definition, [values[id(x)] for x in op.inputs], op.counts, op.attrs).outputs
                values.update(zip(map(id, op.outputs), outputs))
        finally:
            state.tapes = tapes
    return values[id(tensor)]
