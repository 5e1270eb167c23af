"""Numbers the tensors and subgraphs of converted functions, as a file has them."""

from __future__ import annotations

from collections.abc import Sequence

from headrace._src.lite import model
from headrace._src.lite.converter import operators
from headrace._src.lite.converter.graph import ConverterError, Function, Value, all_functions
from headrace._src.lite.schema import ENUMS


def to_model(entries: Sequence[Function]) -> model.Model:
    """The first subgraphs are the entries."""
    numbers = {function: number for number, function in enumerate(all_functions(entries))}
    return model.Model([_subgraph(function, numbers) for function in numbers], description="Converted by headrace.")


def _subgraph(function: Function, numbers: dict[Function, int]) -> model.Subgraph:
    places: dict[Value, int] = {}

    def place(x: Value | None) -> int:
        return -1 if x is None else places.setdefault(x, len(places))

    made = model.Subgraph(inputs=list(map(place, function.inputs)), name=function.name)
    for node in function.nodes:
        options = {name: numbers[x] if isinstance(x, Function) else x for name, x in node.options.items()}
        inputs, outputs = list(map(place, node.inputs)), list(map(place, node.outputs))
        custom = node.custom or (None, None)
        made.operators.append(model.Operator(node.code, inputs, outputs, options, operators.version(node), *custom))
    made.outputs = list(map(place, function.outputs))
    counts: dict[str, int] = {}
    for x in places:
        name = x.name or "constant"
        counts[name] = counts.get(name, -1) + 1
        made.tensors.append(_tensor(x, f"{name};{counts[name]}" if counts[name] else name))
    return made


def _tensor(x: Value, name: str) -> model.Tensor:
    kind, dims = x.dtype.name.upper(), x._dims or ()
    if kind not in ENUMS["TensorType"]:
        raise ConverterError(f"A .tflite file has no type for the {x.dtype.name} tensor {name!r}.")
    data = None if x.array is None else model.encode(x.array)
    tensor = model.Tensor(name, kind, [1 if size is None else size for size in dims], data, x.quantization)
    tensor.shape_signature = [-1 if size is None else size for size in dims] if None in dims else None
    tensor.has_rank, tensor.sparsity = x._dims is not None, x.sparsity
    return tensor
