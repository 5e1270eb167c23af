"""Turns a subgraph of a .tflite model into a FuncGraph, for inputs of given shapes."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from headrace._src.base import dtypes, errors
from headrace._src.base.tensor_shape import Shape, is_known
from headrace._src.core.cell import Cell
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.registry import raw
from headrace._src.core.state import state as thread_state
from headrace._src.core.tensor import EagerTensor, Tensor
from headrace._src.lite import operators
from headrace._src.lite.calls import TRANSLATIONS, Call, constant, dtype_of
from headrace._src.lite.model import DTYPES, MAX_ELEMENTS, Model, Operator, Signature
from headrace._src.lite.operators.custom import FLEX

MAX_DEPTH = 24  # Of subgraphs that call each other.
MAX_OPERATORS = 1_000_000  # Once calls are inlined. A loop's body is built up to three times, and counts so.
# For an operator whose inputs may be left out, the first that may.
_OPTIONAL_FROM = {
    **dict.fromkeys(("RESHAPE", "LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM"), 1),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "FULLY_CONNECTED", "PAD", "PADV2"), 2),
    **dict.fromkeys(("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", "SVDF"), 3),
    "BIDIRECTIONAL_SEQUENCE_RNN": 9,
}
# What a translation may raise when its operator's inputs or options make no sense.
_BAD_OPERATOR = (
    ValueError, TypeError, LookupError, AttributeError, ArithmeticError, NotImplementedError, MemoryError,
    struct.error, DecodeError, errors.OpError,
)  # fmt: skip


class State:
    """What a model keeps from one call to the next. All of its graphs share it."""

    def __init__(self) -> None:
        self.cells: dict[Any, Cell] = {}  # By a resource variable's two names, or a variable tensor's two indices.
        self.tables: dict[int, Any] = {}
        self.flex_resources: dict[Any, Any] = {}
        self.started: set[int] = set()  # The initialising subgraphs that have run.
        self.version = 0  # A graph that was built under an earlier one may assume a shape that no longer holds.
        self._handles: dict[Any, EagerTensor] = {}

    def handle(self, name: Any, dtype: dtypes.DType, shape: Shape) -> EagerTensor:
        """A variable's handle. A new one holds zeros of `shape`."""
        if not isinstance(name, tuple):
            raise ValueError("its input is not a variable")
        if name not in self.cells:
            declared: Any = shape if is_known(shape) else None
            zeros = np.full(declared or (), b"" if dtype is dtypes.string else 0, dtype.numpy)
            self.cells[name] = Cell(zeros, dtype, declared, str(name[-1]))
            self._handles[name] = EagerTensor(self.cells[name], dtypes.resource)
        return self._handles[name]

    def write(self, name: Any, value: Tensor) -> None:
        handle = self.handle(name, value.dtype, value._dims)
        if self.cells[name].declared not in (None, value._dims):
            self.cells[name].declared, self.version = None, self.version + 1
        raw.AssignVariableOp(handle, value)

    def reset(self, model: Model, subgraph: int, index: int, shape: Sequence[int]) -> None:
        """Gives a variable tensor a shape, and fills it with zeros."""
        tensor, name = model.subgraphs[subgraph].tensors[index], (subgraph, index)
        if tensor.type not in DTYPES or tensor.type == "STRING":
            raise RuntimeError(f"The variable tensor {tensor.name!r} cannot have type {tensor.type}.")
        self.handle(name, dtype_of(tensor), tuple(shape))
        cell, points = self.cells[name], tensor.quantization and tensor.quantization.zero_point
        if cell.declared != tuple(shape):
            cell.declared, self.version = tuple(shape), self.version + 1
        cell.write(np.full(shape, np.int64(points[0] if points and tensor.type == "INT8" else 0), DTYPES[tensor.type]))


def can_run(operator: Operator) -> bool:
    if operator.code == "CUSTOM" and operator.name.startswith(FLEX):
        return operators.custom.has_flex_op(operator.name.removeprefix(FLEX))
    return operator.name in TRANSLATIONS


def _measure(model: Model, subgraph: int, depth: int, found: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """How many operators it takes to build a subgraph with its calls inlined, and how deep they go."""
    if subgraph not in found and depth <= MAX_DEPTH:
        count, deepest = 0, 0
        for operator in model.subgraphs[subgraph].operators:
            count += 1
            for callee in operator.subgraphs:
                size, levels = _measure(model, callee, depth + 1, found)
                count, deepest = count + size * (3 if operator.code == "WHILE" else 1), max(deepest, levels + 1)
        found[subgraph] = count, deepest
    if subgraph not in found or found[subgraph][1] > MAX_DEPTH or found[subgraph][0] > MAX_OPERATORS:
        raise RuntimeError(
            f"Subgraph {subgraph} calls itself or is over the limits: calls may nest {MAX_DEPTH} deep, "
            f"and come to {MAX_OPERATORS} operators."
        )
    return found[subgraph]


class _Failure(RuntimeError):
    """It already names the operator at fault."""


class _Builder:
    def __init__(self, model: Model, state: State) -> None:
        self.model, self.state = model, state
        self._arrays: dict[tuple[int, int], np.ndarray] = {}

    def call(self, subgraph: int, inputs: Sequence[Any]) -> list[Any]:
        """Adds a subgraph's ops to the current graph, and returns its outputs."""
        values = self.run(subgraph, inputs)
        return [self.value(subgraph, values, index) for index in self.model.subgraphs[subgraph].outputs]

    def run(self, subgraph: int, inputs: Sequence[Any]) -> dict[int, Any]:
        """Returns every tensor that the subgraph takes or computes, by index."""
        body = self.model.subgraphs[subgraph]
        if len(inputs) != len(body.inputs):
            raise ValueError(f"subgraph {subgraph} takes {len(body.inputs)} inputs, not {len(inputs)}")
        values = dict(zip(body.inputs, inputs))
        for number, operator in enumerate(body.operators):
            try:
                self._add(subgraph, operator, values)
            except _BAD_OPERATOR as error:
                where = f" of subgraph {subgraph}" * bool(subgraph)
                reason = str(error).partition(" [Op:")[0] or type(error).__name__
                raise _Failure(f"Node number {number} ({operator.name}){where} failed to prepare: {reason}") from None
        return values

    def _add(self, subgraph: int, operator: Operator, values: dict[int, Any]) -> None:
        if -1 in operator.inputs[: _OPTIONAL_FROM.get(operator.code)] + operator.outputs:
            raise ValueError("a tensor that it needs is left out")
        call, graph = Call(self, subgraph, operator), thread_state.graph
        scope = graph and graph.scope
        if graph is not None and call.outputs:  # Errors and profiles then name the layer that the op came from.
            graph.scope = re.sub(r"[^\w./-]+", "_", call.outputs[0].name.partition(";")[0][:200]).strip("/") + "/"
        try:
            inputs = [None if index < 0 else self.value(subgraph, values, index) for index in operator.inputs]
            results = TRANSLATIONS.get(operator.name, operators.custom.flex)(call, *inputs)
        finally:
            if graph is not None:
                graph.scope = scope
        results = [results] if isinstance(results, Tensor) else list(results)
        if len(results) != len(call.outputs):
            raise ValueError(f"it has {len(results)} results but {len(call.outputs)} outputs")
        for index, tensor, result in zip(operator.outputs, call.outputs, results):
            if tensor.type != "RESOURCE" and result.dtype is not dtype_of(tensor):
                raise ValueError(f"it gives {result.dtype.name} for {tensor.name!r}, which is {tensor.type}")
            if tensor.type != "RESOURCE" and (result.shape.num_elements() or 0) > MAX_ELEMENTS:
                raise ValueError(f"{tensor.name!r} would have shape {result.shape}; the limit is 2^31 elements")
            values[index] = result

    def value(self, subgraph: int, values: dict[int, Any], index: int) -> Any:
        if index in values:
            return values[index]
        tensor = self.model.subgraphs[subgraph].tensors[index]
        if tensor.is_variable:
            if (subgraph, index) not in self.state.cells:
                self.state.reset(self.model, subgraph, index, tensor.shape)
            return raw.ReadVariableOp(self.state.handle((subgraph, index), dtype_of(tensor), None), dtype_of(tensor))
        if tensor.data is None and 0 not in tensor.shape and not tensor.sparsity:
            raise ValueError(f"tensor {index} ({tensor.name!r}) is used before anything gives it a value")
        if (subgraph, index) not in self._arrays:
            self._arrays[subgraph, index] = tensor.array()
        stored, details = constant(self._arrays[subgraph, index]), tensor.quantization and tensor.quantization.details
        if not details or details[0] != "BlockwiseQuantization":
            return stored
        # Each run of `block_size` along the last axis has a scale, and perhaps a zero point, in other tensors.
        blocks, tensors = [-1, details[1]["block_size"]], self.model.subgraphs[subgraph].tensors
        scales, zeros = (
            raw.Cast(constant(tensors[at].array().reshape(-1, 1) if at >= 0 else 0), dtypes.float32)
            for at in (details[1]["scales"], details[1]["zero_points"])
        )
        return raw.Reshape((raw.Reshape(raw.Cast(stored, dtypes.float32), blocks) - zeros) * scales, tensor.shape)

    def assign(self, call: Call, position: int, value: Tensor) -> None:
        """Gives a new value to the variable tensor that is an operator's input."""
        name = call.subgraph, call.operator.inputs[position]
        if name not in self.state.cells:
            raise ValueError(f"its input {position} holds state, but is not a variable")
        raw.AssignVariableOp(self.state.handle(name, value.dtype, None), value)


class Built(NamedTuple):
    """`outputs` are the indices of the tensors that the graph returns, and `shapes` those known of all."""

    graph: FuncGraph
    outputs: list[int]
    shapes: dict[int, Any]


def build(
    model: Model, subgraph: int, shapes: Sequence[Sequence[int]], state: State, outputs: Sequence[int] | None = None,
    keep_all: bool = False,
) -> Built:  # fmt: skip
    """The graph takes the subgraph's inputs, with `shapes`. Raises RuntimeError for an operator that cannot run."""
    if missing := sorted({op.name for each in model.subgraphs for op in each.operators if not can_run(op)}):
        raise RuntimeError(f"The model has operators that headrace cannot run: {', '.join(missing)}.")
    _measure(model, subgraph, 0, {})
    body, version = model.subgraphs[subgraph], None
    while version != state.version:
        builder, version = _Builder(model, state), state.version
        try:
            with building(None), building(graph := FuncGraph(f"lite_{subgraph}")), np.errstate(all="ignore"):
                kinds = [dtype_of(body.tensors[index]) for index in body.inputs]
                values = builder.run(subgraph, [graph.add_argument(kind, tuple(x)) for kind, x in zip(kinds, shapes)])
                plain = {at: x for at, x in values.items() if isinstance(x, Tensor) and x.dtype.is_numpy_compatible}
                kept = [index for index in plain if index not in body.inputs] if keep_all else []
                wanted = list(outputs or dict.fromkeys([*body.outputs, *kept]))
                graph.set_outputs([raw.Identity(builder.value(subgraph, values, index)) for index in wanted])
        except _Failure as failure:
            raise RuntimeError(str(failure)) from None
        except _BAD_OPERATOR as error:
            raise RuntimeError(f"Subgraph {subgraph} failed to prepare: {error}") from None
    graph.detach()
    return Built(graph, wanted, {index: x._dims for index, x in plain.items() if is_known(x._dims)})


def find_signature(model: Model, key: str | None) -> Signature:
    """The signature of that name, or for None the only one."""
    if key is None and len(model.signatures) != 1:
        raise ValueError(
            f"SignatureDef signature_key is None and model has {len(model.signatures)} Signatures. "
            f"None is only allowed for a model with one; name one of {[x.key for x in model.signatures]}."
        )
    for signature in model.signatures:
        if key in (None, signature.key):
            return signature
    raise ValueError(f"Invalid signature_key provided: {key!r}. The model has {[x.key for x in model.signatures]}.")


def function(
    model: Model, signature: str | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> tuple[FuncGraph, list[str], list[str]]:
    """A signature as a graph with state of its own, and the names of its inputs and outputs.

    With no `signature`, it is the model's only one, or else the main subgraph with its tensors' names.
    `shapes` replaces the stored shapes of the inputs that it names.
    """
    chosen = find_signature(model, signature) if signature or len(model.signatures) == 1 else Signature("", 0, {}, {})
    body, keys = model.subgraphs[chosen.subgraph], {index: name for name, index in chosen.inputs.items()}
    names = [keys.get(index, body.tensors[index].name) for index in body.inputs]
    outputs = list(chosen.outputs.items()) or [(body.tensors[index].name, index) for index in body.outputs]
    if unknown := set(shapes or ()) - set(names):
        raise ValueError(f"The model has no input named {sorted(unknown)[0]!r}; its inputs are {names}.")
    sizes = [(shapes or {}).get(name, body.tensors[index].shape) for name, index in zip(names, body.inputs)]
    built = build(model, chosen.subgraph, sizes, State(), [index for _, index in outputs])
    return built.graph, names, [name for name, _ in outputs]
