"""Finds the functions to convert in a saved model, in concrete functions or in a Keras model, and names their edges."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from headrace._src.base import nest
from headrace._src.core.graph import building
from headrace._src.core.tensor import Tensor
from headrace._src.core.type_spec import TensorSpec
from headrace._src.formats.saved_model.serving import Signature
from headrace._src.lite.converter.pipeline import Entry
from headrace._src.tracing.function import PolymorphicFunction

DEFAULT_KEY = "serving_default"


def _outputs(function: Any) -> dict[str, Any]:
    """By a dict's keys, or else by position. The parts of a nested or composite result are numbered."""
    named: dict[str, Any] = {}
    for key, result in Signature._named(function.graph.structured_outputs).items():
        parts = [y for y in nest.flatten(result, expand_composites=True) if isinstance(y, Tensor)]
        named |= {str(key) if isinstance(result, Tensor) else f"{key}_{i}": y for i, y in enumerate(parts)}
    return named


def signature(key: str, function: Any, names: Any = None) -> Entry:
    """Inputs and outputs keep the order that the function has them in."""
    graph, outputs = function.graph, _outputs(function)
    args, kwargs = function.structured_input_signature
    if names is None and not args and all(type(spec) is TensorSpec for spec in kwargs.values()):
        by_keyword = function._signature.python.parameters.keys() == {"args", "kwargs"}
        names = sorted(kwargs) if by_keyword else None
    inputs = dict(zip(names or [x.op.name for x in graph.arguments], graph.arguments, strict=True))
    call = "StatefulPartitionedCall" if graph.has_effects else "PartitionedCall"
    tensor_names = [*(f"{key}_{name}:0" for name in inputs), *(f"{call}:{sorted(outputs).index(y)}" for y in outputs)]
    return Entry(key, graph, inputs, outputs, tensor_names)


def plain(function: Any, is_signature: bool) -> Entry:
    """A lone function, whose tensors have the names that they have in its graph."""
    inputs, outputs = {x.op.name: x for x in function.graph.arguments}, _outputs(function)
    names = [*inputs, *(f"Identity_{place}" if place else "Identity" for place in range(len(outputs)))]
    return Entry(DEFAULT_KEY, function.graph, inputs, outputs, names, is_signature)


def keras(model: Any, input_shapes: Any = None) -> Entry:
    """Traces a Keras model for inference, on its declared inputs or on the shapes that it was built for."""
    if getattr(model, "inputs", None):
        declared = (getattr(model, "_functional", None) or model).input  # A Sequential holds a functional model.
        given = input_shapes or {}
        arguments = [nest.map_structure(lambda x: TensorSpec(given.get(x.name) or x.shape, x.dtype, x.name), declared)]
    elif shapes := getattr(model, "_build_shapes_dict", None):
        arguments = [_specs(shape, model.input_dtype) for shape in shapes.values()]
    else:
        raise ValueError("The Keras model's input shapes are not known. Give it an Input, or call it once first.")
    specs = nest.flatten(arguments)
    keyed = sorted(arguments[0]) if len(arguments) == 1 and isinstance(arguments[0], Mapping) else ()
    names = keyed if len(keyed) == len(specs) else [spec.name or f"args_{i}" for i, spec in enumerate(specs)]

    def serve(*inputs: Any) -> Any:
        return model(*nest.pack_sequence_as(arguments, list(inputs)), training=False)

    with building(None):
        return signature(DEFAULT_KEY, PolymorphicFunction(serve).get_concrete_function(*specs), names)


def _specs(shape: Any, dtype: Any) -> Any:
    if isinstance(shape, Mapping):
        return {key: _specs(each, dtype) for key, each in shape.items()}
    if any(isinstance(each, (list, tuple, Mapping)) for each in shape):
        return [_specs(each, dtype) for each in shape]
    return TensorSpec([None, *shape[1:]] if shape else [], dtype)
