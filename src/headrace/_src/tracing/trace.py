"""Runs a Python function on placeholders, to record its graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace._src.base import nest
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.operation import Operation
from headrace._src.core.registry import raw
from headrace._src.tracing.concrete import ConcreteFunction
from headrace._src.tracing.signature import Signature
from headrace._src.tracing.trace_types import Container, Context


def trace(
    name: str, function: Callable[..., Any], signature: Signature, kinds: Container,
    on_variable: Callable[[Any], None] | None = None, tensors: Sequence[Any] = (),
) -> ConcreteFunction:  # fmt: skip
    """`tensors` are those of the call that caused the trace, if one did."""
    graph = FuncGraph(name)
    graph.on_variable = on_variable
    try:
        with building(graph):
            values = signature.map(lambda kind, name: kind.placeholder_value(Context(name)), kinds)
            graph.call_values = dict(zip(map(id, graph.arguments), tensors))
            args, kwargs = signature.unbind(values)
            before = _leaves(kinds, values)
            result = function(*args, **kwargs)
            if list(map(id, before)) != list(map(id, _leaves(kinds, values))):
                raise ValueError(
                    f"{name} should not modify its Python input arguments: it changed a list or a dict that it "
                    "was given, which a later call would not repeat. Modify a copy instead."
                )
            result = nest.map_structure(lambda x: _output(x, name), result, expand_composites=True)
            graph.set_outputs([x for x in nest.flatten(result, expand_composites=True) if x is not None])
    finally:
        graph.on_variable, graph.call_values = None, {}
    graph.detach()
    return ConcreteFunction(graph, signature, kinds, result)


def _leaves(kind: Any, value: Any) -> list[Any]:
    if type(kind) is not Container or not isinstance(value, (list, tuple, dict)):
        return [value]
    parts = [part for _, part in nest.children_of(value)]
    return [x for child, part in zip(kind.children, parts) for x in _leaves(child, part)] + parts[len(kind.children) :]


def _output(value: Any, name: str) -> Any:
    if value is None or isinstance(value, Operation):
        return None
    try:
        tensor = convert_to_tensor(value)
    except (TypeError, ValueError):
        raise TypeError(
            "To be compatible with tf.function, Python functions must return zero or more Tensors or ExtensionTypes "
            f"or None values; in compilation of {name}, found return value of type {type(value).__name__}, which is "
            "not a Tensor or ExtensionType."
        ) from None
    return raw.Identity(tensor)
