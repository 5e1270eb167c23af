"""Reads a SavedModel, a frozen graph or a `.tflite` file as one function, with the inputs and outputs chosen."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from headrace._src.base import files
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape, compatible, is_known
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import FuncGraph, building
from headrace._src.formats.graphs import importer, legacy
from headrace._src.formats.graphs.library import Library
from headrace._src.formats.graphs.message_files import read_message
from headrace._src.formats.graphs.nodes import Edge, edge_of, ordered
from headrace._src.formats.saved_model import folder, loading
from headrace._src.ops.shapes import show
from headrace._src.prims.ir import Dims
from headrace._src.protos.graph import GraphDef

_MAX_ELEMENTS = 1 << 40
_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_NOT_RESULTS = (*_PLACEHOLDERS, "PlaceholderWithDefault", "Const", "NoOp", "Assert")


@dataclass
class Choices:
    """What the user says of the model. `inputs` has shapes, if given, and `constants` values as JSON."""

    signature: str | None = None
    tags: Sequence[str] | None = None
    inputs: dict[str, Dims | None] = field(default_factory=dict)
    constants: dict[str, str] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    batch: int | None = None


class Port(NamedTuple):
    """An input, an output or a variable. An input with a `value` is fixed, and the caller does not pass it."""

    name: str
    dtype: DType
    shape: Any  # An input's may be partly unknown, until `freeze` has accepted it.
    value: Any = None
    grid: tuple[float, int] | None = None  # A quantised tensor's scale and zero point.


class Model(NamedTuple):
    """`inputs` has a Port for each of the graph's arguments, and `outputs` the tensors that are wanted, by name."""

    graph: FuncGraph
    inputs: list[Port]
    outputs: dict[str, Any]
    output_grids: Mapping[str, tuple[float, int] | None] = {}


def read(path: str, choices: Choices) -> Model:
    if not files.exists(path):
        raise FileNotFoundError(f"{path} does not exist.")
    if os.path.basename(path) in (folder.SAVED_MODEL_FILENAME_PB, folder.SAVED_MODEL_FILENAME_PBTXT):
        path = os.path.dirname(path) or "."
    if files.isdir(path):
        return _saved_model(path, choices)
    if choices.tags is not None:
        raise ValueError(f"--tags is for a SavedModel, and {path} is not one.")
    with files.open_binary(path) as file:
        start = file.read(8)
    if start[4:] == b"TFL3" or path.endswith(".tflite"):
        return _lite(path, choices)
    if start.startswith((b"PK\3\4", b"\x89HDF")):
        raise ValueError(f"{path} is an archive, such as Keras writes. Make a SavedModel with `model.export` first.")
    if choices.signature is not None:
        raise ValueError(f"{path} is a graph, which has no signatures. Use --input and --output.")
    return _frozen_graph(Library(read_message(path, GraphDef)), choices)


def _check_names(given: Iterable[str], known: Collection[str], what: str) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"The model has no {what} {name!r}. It has {', '.join(map(repr, known)) or 'none'}.")


def _constant(name: str, dtype: DType, declared: Shape, text: str) -> np.ndarray:
    try:
        value = convert_to_tensor(json.loads(text), dtype)._array
    except (ValueError, TypeError, OverflowError):
        raise ValueError(f"The constant {name!r} must be {dtype.name} written as JSON, but is {text!r}.") from None
    if not compatible(value.shape, declared):
        raise ValueError(f"The constant {name!r} must have shape {show(declared)}, but has {show(value.shape)}.")
    return value


def _input(name: str, dtype: DType, declared: Shape, choices: Choices) -> Port:
    if name in choices.constants:
        value = _constant(name, dtype, declared, choices.constants[name])
        if choices.inputs.get(name) not in (None, value.shape):
            raise ValueError(f"The constant {name!r} has shape {show(value.shape)}, but --input gives it another.")
        return Port(name, dtype, value.shape, value)
    shape: Any = choices.inputs.get(name)
    if shape is not None and not compatible(shape, declared):
        raise ValueError(f"The input {name!r} has shape {show(declared)}, so it cannot be {show(shape)}.")
    if shape is None:
        shape = (choices.batch or 1, *declared[1:]) if declared and declared[0] is None else declared
    if is_known(shape) and math.prod(shape) > _MAX_ELEMENTS:
        raise ValueError(f"The input {name!r} cannot have shape {show(shape)}: that is over 2**40 elements.")
    return Port(name, dtype, shape)


def _inputs(declared: Mapping[str, tuple[DType, Shape]], choices: Choices) -> list[Port]:
    _check_names([*choices.inputs, *choices.constants], declared, "input")
    if choices.batch and not any(shape and shape[0] is None for _, shape in declared.values()):
        raise ValueError("--batch has no effect: no input has a first dimension of unknown size.")
    return [_input(name, dtype, shape, choices) for name, (dtype, shape) in declared.items()]


def _chosen(outputs: Mapping[str, Any], choices: Choices) -> dict[str, Any]:
    _check_names(choices.outputs, outputs, "output")
    return {name: outputs[name] for name in choices.outputs or outputs}


def _signature(keys: Collection[str], choices: Choices) -> str:
    key = choices.signature or (next(iter(keys)) if len(keys) == 1 else folder.DEFAULT_SERVING_SIGNATURE_DEF_KEY)
    _check_names([key], keys, "signature")
    return key


def _saved_model(path: str, choices: Choices) -> Model:
    signatures = getattr(loading.load(path, choices.tags), "signatures", {})
    if not signatures:
        raise ValueError(f"{path} has no signatures. Save it with `tf.saved_model.save(..., signatures=...)`.")
    function = signatures[_signature(signatures, choices)]
    graph, (positional, by_name) = function.graph, function.structured_input_signature
    names = sorted(by_name)
    if positional or len(names) != len(graph.arguments):
        names = [x.op.name for x in graph.arguments]
    results = function.structured_outputs
    results = results if isinstance(results, Mapping) else {f"output_{at}": y for at, y in enumerate(graph.outputs)}
    outputs, flat = {}, iter(graph.outputs)
    for name in sorted(results) if results is function.structured_outputs else results:
        parts = _count_parts(results[name])
        outputs.update({name if parts == 1 else f"{name}_component_{at}": next(flat) for at in range(parts)})
    inputs = _inputs({name: (x.dtype, x._dims) for name, x in zip(names, graph.arguments)}, choices)
    return Model(graph, inputs, _chosen(outputs, choices))


def _count_parts(result: Any) -> int:
    """A sparse or ragged result is several tensors, and an op that is only run is none."""
    spec = getattr(result, "_type_spec", result)
    return 0 if result is None else len(spec.flatten()) if hasattr(spec, "from_tensors") else 1


def _lite(path: str, choices: Choices) -> Model:
    from headrace._src.lite import graph as lite_graph, model as lite_model

    stored = lite_model.read(files.read_bytes(path))
    signatures = {signature.key: signature for signature in stored.signatures}
    key = _signature(signatures, choices) if signatures or choices.signature else None
    graph, names, results = lite_graph.function(stored, key)
    # The file has a size for every dimension, and any of them may be resized.
    _check_names([*choices.inputs, *choices.constants], names, "input")
    shapes = {name: x._dims for name, x in zip(names, graph.arguments)}
    resized: dict[str, Any] = {
        name: (choices.batch, *shape[1:]) for name, shape in shapes.items() if choices.batch and shape
    }
    resized |= {name: shape for name, shape in choices.inputs.items() if shape is not None}
    if resized:
        graph, names, results = lite_graph.function(stored, key, resized)
    body = stored.subgraphs[0 if key is None else signatures[key].subgraph]
    places = key is not None and signatures[key].outputs.values() or body.outputs

    def grid(place: int) -> tuple[float, int] | None:
        found = body.tensors[place].quantization
        return (found.scale[0], [*found.zero_point, 0][0]) if found and len(found.scale) == 1 else None

    inputs = [
        _input(name, x.dtype, x._dims, choices)._replace(grid=grid(place))
        for name, x, place in zip(names, graph.arguments, body.inputs)
    ]
    outputs = _chosen(dict(zip(results, graph.outputs)), choices)
    return Model(graph, inputs, outputs, dict(zip(results, map(grid, places))))


def _name(edge: Edge) -> str:
    return f"{edge[0]}:{edge[1]}" if edge[1] else edge[0]


def _declared(library: Library, edges: Sequence[Edge]) -> dict[str, tuple[DType, Shape]]:
    """The dtype and shape of each tensor. For one that is not a placeholder, that takes building the graph."""
    found, whole = {}, None
    for edge in edges:
        node = library.nodes[edge[0]]
        if node.op in _PLACEHOLDERS and not edge[1]:
            found[_name(edge)] = node.need("dtype"), legacy.placeholder_shape(library, node)
            continue
        if whole is None:
            with building(None), building(FuncGraph("whole")):
                whole = importer.import_nodes(Library(library.graph_def), "", {})
        tensor = whole.value(edge)
        found[_name(edge)] = tensor.dtype, tensor._dims
    return found


def _frozen_graph(library: Library, choices: Choices) -> Model:
    nodes = library.nodes
    for name in (*choices.inputs, *choices.constants, *choices.outputs):
        if edge_of(name)[0] not in nodes:
            raise ValueError(f"The graph has no tensor {name!r}. `headrace inspect` lists its inputs and outputs.")
    used = {name for node in nodes.values() for name in node.sources()}
    ends = [name for name, node in nodes.items() if name not in used and node.op not in _NOT_RESULTS]
    fetches = list(dict.fromkeys(map(edge_of, choices.outputs or ends)))
    if not fetches:
        raise ValueError("The graph has no output to be seen. Name one with --output.")
    named = list(dict.fromkeys(map(edge_of, [*choices.inputs, *choices.constants])))
    needed = {node.name for node in ordered(nodes, [edge[0] for edge in fetches if edge not in named], fed=named)}
    if variables := sorted(name for name in needed if nodes[name].op in legacy.VARIABLES):
        raise ValueError(
            f"The graph is not frozen: it has {len(variables)} variables, such as {variables[0]!r}, and no values "
            "for them. Build its SavedModel, or freeze it with `convert_variables_to_constants`."
        )
    rest = [(name, 0) for name, node in nodes.items() if name in needed and node.op in _PLACEHOLDERS]
    edges = list(dict.fromkeys(named + rest))
    plain = Choices(
        inputs={_name(edge_of(name)): shape for name, shape in choices.inputs.items()},
        constants={_name(edge_of(name)): text for name, text in choices.constants.items()},
        batch=choices.batch,
    )
    inputs = _inputs(_declared(library, edges), plain)
    with building(None), building(FuncGraph("model")) as graph:
        feeds = {edge: graph.add_argument(port.dtype, port.shape) for edge, port in zip(edges, inputs)}
        graph.set_outputs(importer.build_part(library, feeds, fetches))
    return Model(graph, inputs, dict(zip(map(_name, fetches), graph.outputs)))
