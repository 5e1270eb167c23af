"""TF_NewWhile: a test and a body are built as graphs, and become the functions of one While."""

from __future__ import annotations

import ctypes
from typing import Any

from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import compatible
from headrace._src.capi import memory
from headrace._src.capi.calls import export
from headrace._src.capi.functions import add_hash, body_of, function_def, ports_of
from headrace._src.capi.graph import Graph, Port
from headrace._src.capi.memory import Pointer
from headrace._src.capi.operations import Description
from headrace._src.capi.signatures import REFERENCE


class _Part(Graph):
    """The test or the body of a loop that is being built. It owns the arrays of TF_WhileParams."""

    def __init__(self, outer: Graph, initial: list[Port], stem: str) -> None:
        super().__init__()
        self.outer, self.initial = outer, initial
        self.library.add(outer.library.message())
        for place, port in enumerate(initial):
            description = Description(self, "Placeholder", f"{stem}_input{place}")
            description.blank("dtype").type = port.type % REFERENCE
            description.finish()
        self.arguments = [Port(op, 0) for op in self.operations]
        self.inputs = ctypes.create_string_buffer(memory.packed("TF_Output", self.arguments))
        self.outputs = ctypes.create_string_buffer(memory.packed("TF_Output", [(0, -1)] * len(initial)))

    def function(self, name: str, outputs: list[Port]) -> str:
        """Adds the part to the outer graph's functions, and returns its name there."""
        library = self.library.message()
        library.function.append(function_def(name, body_of(self, self.arguments), self.arguments, outputs))
        name = add_hash(library.function[-1])
        self.outer.library.add(library)
        return name


@export("TF_NewWhile")
def new_while(graph: Graph, inputs: Pointer, count: int) -> tuple[Any, ...]:
    if count < 1:
        raise ValueError("A loop needs at least one input.")
    test, body = (_Part(graph, ports_of(graph, inputs, count), stem) for stem in ("cond", "body"))
    arrays = list(map(ctypes.addressof, (test.inputs, body.inputs, body.outputs)))
    return count, test, arrays[0], None, -1, body, *arrays[1:], None


@export("TF_AbortWhile")
def abort_while(parameters: Pointer) -> None:
    (fields,) = parameters.read()
    for address in filter(None, (fields[1], fields[5])):
        _Part.at(address).release()


@export("TF_FinishWhile")
def finish_while(parameters: Pointer, outputs: Pointer) -> None:
    ((count, test_graph, _, *verdict, body_graph, _, results, name),) = parameters.read()
    test, body = _Part.at(test_graph), _Part.at(body_graph)
    try:
        pairs = Pointer("body_outputs", "TF_Output", results).read(count)
        fields = {
            "cond_output": verdict[0],
            **{f"body_outputs[{i}]": x for i, (x, _) in enumerate(pairs)},
            "name": name,
        }
        if unset := [field for field, address in fields.items() if not address]:
            raise ValueError(f"The loop is not complete: set `{unset[0]}` in its TF_WhileParams.")
        decision, following = Port.of(tuple(verdict), test), [Port.of(pair, body) for pair in pairs]
        if decision.type != int(dtypes.bool) or not compatible(test.shape(decision), ()):
            raise ValueError(f"The condition of a loop must be a scalar bool, and {decision} is not.")
        with body.outer.lock:
            loop = Description(body.outer, "While", memory.text_at(name, "name"))
            loop.inputs.append(body.initial)
            loop.blank("cond").func.name = test.function("while_cond", [decision])
            loop.blank("body").func.name = body.function("while_body", following)
            op = loop.finish()
        outputs.write(Port(op, place) for place in range(count))
    finally:
        abort_while(parameters)
