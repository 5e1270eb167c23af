"""Writes graphs as GraphDef and FunctionDef messages that TensorFlow can run."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.api.compat import GRAPH_DEF_VERSION
from headrace._src.base import dtypes
from headrace._src.base.source import Stack
from headrace._src.core.cell import Cell
from headrace._src.core.graph import FuncGraph, Graph
from headrace._src.core.operation import Operation
from headrace._src.core.registry import REQUIRED, OpDef
from headrace._src.core.static import static_value
from headrace._src.formats.graphs import attrs, debug_info
from headrace._src.protos import graph as messages
from headrace._src.protos.tensor import shape_to_proto

_MIN_CONSUMER = 12  # The first version with function libraries as they are now.
_READS = frozenset(
    ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp",
     "LookupTableFindV2", "LookupTableSizeV2", "LookupTableExportV2")
)  # fmt: skip
_serial = itertools.count(1)
Spelling = Callable[[Any], str]


def unique_name(prefix: str, name: str) -> str:
    """TensorFlow wants functions of one name to be equal, among all the graphs that a program imports."""
    return f"{prefix}{re.sub(r'[^A-Za-z0-9_]', '', name)}_{next(_serial)}"


def _program_order(operations: Sequence[Operation]) -> tuple[dict[Operation, list[Operation]], list[Operation]]:
    """What each op must wait for so that effects keep their order, and the last op with an effect."""
    waits: dict[Operation, list[Operation]] = {}
    reads: list[Operation] = []
    last: list[Operation] = []
    for op in operations:
        if op.type in _READS:
            waits[op] = last
            reads.append(op)
        elif op.has_effects and ("_state" not in op.attrs or hasattr(op.definition, "proto")):
            # An op's own state is no concern of any other's, but a kernel in C may do anything.
            waits[op], last, reads = [*last, *reads], [op], []
    return waits, last


def _is_counted(op: Operation) -> bool:
    """Whether a loop starts with a count of its iterations and a limit, as TensorFlow's gradient assumes."""
    body = op.attrs["body"]
    if len(op.inputs) < 2 or any((x.dtype, x._dims) != (dtypes.int32, ()) for x in op.inputs[:2]):
        return False
    step = body.outputs[0].op
    counts = step.type == "AddV2" and step.inputs[0] is body.inputs[0] and static_value(step.inputs[1]) == 1
    return bool(counts and static_value(op.inputs[0]) == 0 and static_value(op.inputs[1]) == -1)


class Writer:
    """Fills one GraphDef. `gradient_of` may name the gradient that was saved for an op."""

    def __init__(self, add_shapes: bool = False) -> None:
        self.graph_def = messages.GraphDef(versions={"producer": GRAPH_DEF_VERSION})
        self.add_shapes = add_shapes
        self.stacks: dict[str, Stack] = {}
        self.definitions: dict[str, OpDef] = {}
        self.gradient_of: Callable[[Operation], str | None] = lambda op: None
        self.keeps: Callable[[Operation], bool] = lambda op: True  # For the ops of functions.
        self.spellings: dict[int, tuple[str, str]] = {}  # For each tensor in a function: that, and `node:index`.
        self._names: dict[Any, str] = {}
        self._copied: set[str] = set()

    def graph(self, graph: Graph, start: int = 0) -> None:
        """Adds a graph's ops as the top-level nodes, under their own names."""
        waits = _program_order(graph.operations)[0] if graph.building_function else {}
        for op in graph.operations[start:]:
            node = self.graph_def.node.add(name=op.name)
            self.fill(node, op, top_level_spelling, lambda op: op.name, waits.get(op, ()))
            self.stacks[f"{op.name}@"] = op.stack

    def traces(self) -> Any:
        info = messages.GraphDebugInfo()
        debug_info.record(info, self.stacks)
        return info

    def fill(
        self, node: Any, op: Operation, spell: Spelling, name_of: Callable[[Operation], str],
        waits: Sequence[Operation] = (), counted: bool = False,
    ) -> None:  # fmt: skip
        """With `counted`, a loop's functions take two more inputs first, which the caller passes."""
        node.op = op.type
        node.input.extend(map(spell, op.inputs))
        if op.type == "AddV2" and op.outputs[0].dtype is dtypes.string:  # TensorFlow is stricter about these two.
            node.op = "Add"
        elif op.type == "ConcatV2" and len(op.inputs) == 2:
            node.op, node.input[1] = "Identity", f"^{name_of(op.inputs[1].op) or node.input[1]}"
        controls = (name_of(each) for each in (*op.control_inputs, *waits))
        node.input.extend(f"^{name}" for name in dict.fromkeys(controls) if name)
        if hasattr(op.definition, "node"):
            self._copy_attrs(node, op.definition)
        elif op.type == "Const" and not isinstance(op.attrs["value"], np.ndarray):
            raise NotImplementedError(f"A graph that holds an eager resource or variant cannot be saved: {op.name}")
        else:
            self.definitions[op.type] = op.definition
            self._encode_attrs(node, op, counted)
            for name in ("N", "Tidx") if node.op == "Identity" != op.type else ():
                del node.attr[name]
        if op.gradient is not None and (kind := self.gradient_of(op)):
            node.attr["_gradient_op_type"].s = kind.encode()
        if self.add_shapes and op.outputs:
            attrs.encode(node.attr["_output_shapes"], "Shapes", [()] * 2 * counted + [y._dims for y in op.outputs])

    def _encode_attrs(self, node: Any, op: Operation, counted: bool) -> None:
        values, definition = op.attrs, op.definition
        if op.type.removeprefix("Stateless") in ("If", "Case", "While"):
            values = {**values, "output_shapes": [()] * 2 * counted + [y._dims for y in op.outputs]}
        for argument, given in zip(definition.inputs, op.arguments):
            if argument.count == "":
                attrs.encode(
                    node.attr[argument.type], "DTypes", [dtypes.int32] * 2 * counted + [x.dtype for x in given]
                )
            elif argument.count:
                node.attr[argument.count].i = len(given)
            if not argument.fixed and argument.count != "" and (argument.count is None or given):
                node.attr[argument.type].type = int((given[0] if argument.count else given).dtype)
        for name, kind, _ in definition.attrs:
            value = values[name]
            if op.type == "Const" and kind == "Array":
                attrs.encode_array(node.attr[name], value, op.outputs[0].dtype)
            elif kind in ("Array", "Arrays"):
                attrs.encode(node.attr[name], kind, value)
            elif kind == "Graph" and isinstance(value, (tuple, list)):
                for graph in value:
                    node.attr[name].list.func.add(name=self.function(graph))
            elif kind == "Graph":
                node.attr[name].func.name = self.function(value, counting=name if counted else "")
            elif not attrs.can_encode(kind):
                raise NotImplementedError(f"headrace cannot save the op {op.type}, at {op.name!r}, in a graph.")
            elif value is not None or kind == "Shape":
                attrs.encode(node.attr[name], kind, value)
        if values.get("shared_name") == "" and "_state" in values:  # TensorFlow may drop a resource with no name.
            own = isinstance(values["_state"], Cell) or not op.graph.building_function
            node.attr["shared_name"].s = (op.name if own else unique_name("", op.type)).encode()

    def _copy_attrs(self, node: Any, definition: Any) -> None:
        """For a node that we cannot run: as it was read, with the functions that it names."""
        from headrace._src.formats.graphs.library import called_by

        if definition.node.problem:
            raise NotImplementedError(f"The node {node.name!r} cannot be saved: {definition.node.problem}")
        node.op = definition.node.op
        for name, value in definition.node.attr.items():
            if name != "_class":
                node.attr[name].CopyFrom(value)
        protos, pending = definition.library.protos, [node.op, *called_by(node.attr)]
        while pending:
            if (name := pending.pop()) in protos and name not in self._copied:
                self._copied.add(name)
                self.graph_def.library.function.append(protos[name])
                pending += [x for inner in protos[name].node_def for x in (inner.op, *called_by(inner.attr))]

    def function(self, graph: FuncGraph, name: str = "", counting: str = "", inputs: Any = None) -> str:
        """Adds a FunctionDef, and returns its name. `counting` is "cond" or "body" for a loop that needs a count."""
        if not name and (graph, counting) in self._names:
            return self._names[graph, counting]
        name = self._names[graph, counting] = name or unique_name("__inference_", graph.name)
        self.graph_def.versions.min_consumer = _MIN_CONSUMER
        FunctionWriter(self, graph, name, graph.inputs if inputs is None else inputs).write(counting)
        return name


def top_level_spelling(tensor: Any) -> str:
    return tensor.name if tensor.value_index else tensor.op.name


def fill_call(node: Any, name: str, inputs: Sequence[Any], graph: FuncGraph, outputs: Any = None) -> None:
    """Makes `node` a call of the function `name`, which runs `graph` on tensors like `inputs`."""
    outputs = graph.outputs if outputs is None else outputs
    node.op, node.attr["f"].func.name = "StatefulPartitionedCall" if graph.has_effects else "PartitionedCall", name
    attrs.encode(node.attr["Tin"], "DTypes", [x.dtype for x in inputs])
    attrs.encode(node.attr["Tout"], "DTypes", [y.dtype for y in outputs])
    attrs.encode(node.attr["_output_shapes"], "Shapes", [y._dims for y in outputs])


class Names:
    """Gives out names that are distinct, and made of the characters that TensorFlow allows."""

    def __init__(self) -> None:
        self.taken: dict[str, int] = {}

    def unique(self, name: str, argument: bool = False) -> str:
        name = re.sub(r"[^a-z0-9_]" if argument else r"[^A-Za-z0-9_./>-]", "_", name.lower() if argument else name)
        base = name = name if name[:1].isalpha() else f"n{name}"
        while name in self.taken:
            self.taken[base] += 1
            name = f"{base}_{self.taken[base]}"
        self.taken[name] = 0
        return name


class FunctionWriter:
    """Fills one FunctionDef, whose arguments are `inputs`."""

    def __init__(self, writer: Writer, graph: FuncGraph, name: str, inputs: Sequence[Any]) -> None:
        self.writer, self.graph, self.inputs = writer, graph, inputs
        self.proto = writer.graph_def.library.function.add(signature={"name": name})
        self.unique = Names().unique
        self.names: dict[Operation, str] = {}
        self.spellings: dict[int, str] = {}

    def argument(self, name: str, dtype: Any, shape: Any, handle: Any = None) -> str:
        place = len(self.proto.signature.input_arg)
        argument = self.proto.signature.input_arg.add(name=self.unique(name, True), type=int(dtype))
        if dtype is dtypes.resource and handle and handle.dtype:
            argument.handle_data.add(dtype=int(handle.dtype), shape=shape_to_proto(handle.shape))
        else:
            attrs.encode(self.proto.arg_attr[place].attr["_output_shapes"], "Shapes", [shape])
        self.proto.arg_attr[place].attr["_user_specified_name"].s = name.encode()
        return argument.name

    def result(self, spelling: str, dtype: Any) -> None:
        name = self.unique("output", True)
        self.proto.signature.output_arg.add(name=name, type=int(dtype))
        self.proto.ret[name] = spelling

    def integer(self, value: int) -> str:
        node = self.proto.node_def.add(name=self.unique("loop_constant"), op="Const")
        node.attr["dtype"].type = int(dtypes.int32)
        attrs.encode_array(node.attr["value"], np.array(value, np.int32), dtypes.int32)
        return f"{node.name}:output:0"

    def write(self, counting: str) -> None:
        graph, proto = self.graph, self.proto
        leading = [self.argument(name, dtypes.int32, ()) for name in ("iteration", "limit") if counting]
        for x in self.inputs:
            self.spellings[id(x)] = self.argument(x.op.name, x.dtype, x._dims, x._handle)
        operations = [op for op in graph.operations if not (op.outputs and id(op.outputs[0]) in self.spellings)]
        operations = list(filter(self.writer.keeps, operations))
        waits, last = _program_order(operations)
        for op in operations:
            self.node(op, waits.get(op, ()))
        if counting == "body":
            node = proto.node_def.add(name=self.unique("next_iteration"), op="AddV2", input=[leading[0]])
            node.input.append(self.integer(1))
            node.attr["T"].type = int(dtypes.int32)
            self.result(f"{node.name}:z:0", dtypes.int32)
            self.result(leading[1], dtypes.int32)
        for y in graph.outputs:
            self.result(self.spellings[id(y)], y.dtype)
        self.finish([self.names[op] for op in last])

    def finish(self, required: Sequence[str]) -> None:
        """`required` names the nodes that must run even if no output needs them."""
        self.proto.signature.control_output.extend(required)
        self.proto.control_ret.update(zip(required, required))
        self.proto.signature.is_stateful = self.graph.has_effects

    def node(self, op: Operation, waits: Sequence[Operation]) -> None:
        counted = op.type in ("While", "StatelessWhile") and not _is_counted(op)
        leading = [self.integer(0), self.integer(-1)] if counted else []
        self.names[op] = name = self.unique(op.name)
        node, owner = self.proto.node_def.add(name=name, input=leading), self.proto.signature.name
        self.writer.stacks[f"{name}@{owner}"] = op.stack
        for y, port in zip(op.outputs, _ports(op, len(leading))):
            self.spellings[id(y)] = f"{name}:{port}"
            self.writer.spellings[id(y)] = owner, f"{name}:{y.value_index + len(leading)}"
        for x in self.inputs if op.gradient is not None else ():
            self.writer.spellings[id(x)] = owner, f"{self.spellings[id(x)]}:0"
        self.writer.fill(node, op, lambda x: self.spellings[id(x)], lambda op: self.names.get(op, ""), waits, counted)


def _ports(op: Operation, skipped: int) -> list[str]:
    """How a function spells each of an op's outputs."""
    if hasattr(op.definition, "node"):
        known = {place: port for port, place in op.definition.node.ports.items()}
        return [known.get(place, f"output:{place}") for place in range(len(op.outputs))]
    ports: list[str] = []
    for argument in op.definition.outputs:
        length = 1 if argument.count is None else op.get_attr(argument.count or argument.type)
        ports += [f"{argument.name}:{i + skipped}" for i in range(length if isinstance(length, int) else len(length))]
    return ports


def graph_def(graph: Graph, from_version: int | None = None, add_shapes: bool = False) -> Any:
    writer = Writer(add_shapes)
    writer.graph(graph, from_version or 0)
    return writer.graph_def


def node_def(op: Operation) -> Any:
    node = messages.NodeDef(name=op.name)
    Writer().fill(node, op, top_level_spelling, lambda op: op.name)
    return node


def op_def(definition: OpDef) -> Any:
    if hasattr(definition, "proto"):  # It was defined by one.
        return messages.OpDef.FromString(definition.proto.SerializeToString())
    proto = messages.OpDef(name=definition.name, is_stateful=definition.stateful)
    given = {attr.name: attr for attr in definition.attrs}
    kinds = {}
    for arguments, field in ((definition.inputs, proto.input_arg), (definition.outputs, proto.output_arg)):
        for x in arguments:
            place = "type" if x.fixed else "type_list_attr" if x.count == "" else "type_attr"
            field.add(name=x.name, number_attr=x.count or "", **{place: int(x.fixed) if x.fixed else x.type})
            kinds.update({} if x.fixed else {x.type: "DTypes" if x.count == "" else "DType"})
            kinds.update({x.count: "int"} if x.count else {})
    for name, kind in (kinds | {name: attr.kind for name, attr in given.items()}).items():
        attr = proto.attr.add(name=name, type="list(func)" if name == "branches" else attrs.type_name(kind))
        default = given[name].default if name in given else REQUIRED
        storable = attrs.can_encode(kind) or kind == "Array"
        if default is not REQUIRED and storable and (default is not None or kind == "Shape"):
            attrs.encode(attr.default_value, kind, default)
        if name in definition.allowed:
            attrs.encode(attr.allowed_values, "DTypes", definition.allowed[name])
    return proto
