"""The steps from traced functions to a model: convert, fuse, quantise, and name the edges."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from headrace._src.core.graph import building
from headrace._src.lite import model
from headrace._src.lite.converter import control, fusion, primitives, resources
from headrace._src.lite.converter.builder import Builder
from headrace._src.lite.converter.graph import ConverterError, Function, Node, Value, all_functions, describe
from headrace._src.lite.converter.lists import Stack
from headrace._src.lite.converter.writer import to_model

for _rules in ("elementwise", "neural"):  # These only register rules, so nothing else imports them.
    importlib.import_module(f"{__package__}.{_rules}")


@dataclass
class Entry:
    """A function to convert. Each input and output has a name in the signature, and a tensor of the graph."""

    key: str
    graph: Any
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    tensor_names: Sequence[str]  # Of the inputs and then the outputs.
    is_signature: bool = True


def convert(entries: Sequence[Entry], foreign: Callable[..., Node], builtins: bool) -> list[Function]:
    """Returns a fused float function for each entry, or raises ConverterError."""
    written: set[Any] = set()
    with building(None):
        while True:  # A variable is taken for a constant until a write to it is met.
            builder, known = Builder(written, primitives.lower, foreign, builtins), len(written)
            functions = [_function(builder, entry, len(entries) == 1) for entry in entries]
            if len(written) == known:
                break
        if builder.resources:
            with builder.inside(Function("")):
                start = Node("CALL_ONCE", [], [], {"init_subgraph_index": resources.initializer()}, effects=True)
            for function in functions:
                function.nodes.insert(0, start)
    refused = []
    for function in all_functions(functions):
        fusion.fuse(function)
        refused += [node for node in function.nodes if node.code == "UNSUPPORTED"]
    if refused:
        kinds = ", ".join(sorted({node.origin.type for node in refused}))
        raise ConverterError(
            f"Some ops have no form in TensorFlow Lite's builtin operators: {kinds}.\n{describe(refused)}\n"
            "An op of TensorFlow's can be left to the Flex delegate, by adding tf.lite.OpsSet.SELECT_TF_OPS to "
            "`target_spec.supported_ops`, and one of your own to the runtime, by setting `allow_custom_ops`."
        )
    return functions


def _function(builder: Builder, entry: Entry, alone: bool) -> Function:
    graph = entry.graph
    values = {id(x): Value(x.dtype, x._dims, name) for name, x in entry.inputs.items()}
    with builder.inside(Function("main" if alone else entry.key, list(values.values()))) as function:
        builder.origin = None
        for outer, inner in graph.captures:
            if not hasattr(outer, "_array") or hasattr(outer, "graph"):
                raise ConverterError(f"The function uses {outer}, which belongs to another graph.")
            values[id(inner)] = builder.captured(outer._array, outer.dtype)
        results = dict(zip(map(id, graph.outputs), builder.graph(graph, [values[id(x)] for x in graph.inputs])))
        outputs = [results[id(y)] for y in entry.outputs.values()]
        if any(isinstance(y, Stack) or y.resource is not None for y in outputs):
            raise ConverterError("A tensor list, a variable's handle or a table cannot be an output of a model.")
        control.finish(function, outputs, is_entry=True)
    return function


def assemble(entries: Sequence[Entry], functions: Sequence[Function]) -> model.Model:
    made = to_model(functions)
    for number, (entry, subgraph) in enumerate(zip(entries, made.subgraphs)):
        for tensor in subgraph.tensors:
            if tensor.name in entry.tensor_names:  # Only an input or an output may have such a name.
                tensor.name += ";0"
        for place, name in zip(subgraph.inputs + subgraph.outputs, entry.tensor_names, strict=True):
            subgraph.tensors[place].name = name
        if entry.is_signature:
            inputs, outputs = sorted(zip(entry.inputs, subgraph.inputs)), sorted(zip(entry.outputs, subgraph.outputs))
            made.signatures.append(model.Signature(entry.key, number, dict(inputs), dict(outputs)))
    return made
