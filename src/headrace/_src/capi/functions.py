"""Functions: making one from a part of a graph, describing it, and adding it to another."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

from headrace._src.capi import signatures, specs
from headrace._src.capi.calls import deleted_by, export
from headrace._src.capi.graph import Graph, Operation, Port
from headrace._src.capi.memory import Object, Pointer
from headrace._src.capi.operations import debug_string
from headrace._src.capi.signatures import REFERENCE
from headrace._src.protos import graph as messages


@deleted_by("TF_DeleteFunction")
class Function(Object):
    def __init__(self, proto: Any) -> None:
        self.proto, self.c_name = proto, proto.signature.name.encode()


def ports_of(graph: Graph, pairs: Pointer, count: int) -> list[Port]:
    return [Port.of(pair, graph) for pair in pairs.read(count)]


def _output_names(op: Operation) -> list[str]:
    """How a function spells an operation's outputs, after its name."""
    arguments = (op.signature or signatures.find(op.proto.op)).output_arg
    return [f"{x.name}:{place}" for x in arguments for place in range(signatures.length_of(op.proto, x))]


def body_of(graph: Graph, inputs: Sequence[Port]) -> list[Operation]:
    """Every operation but those that stand for the inputs."""
    for port in inputs:
        if len(port.op.types) != 1:
            raise ValueError(
                f"The input {port.op.name!r} has {len(port.op.types)} outputs. With `num_opers` of -1, an input's "
                "whole node is left out of the body, so it must have a single output."
            )
    given = {port.op for port in inputs}
    return [op for op in graph.operations if op not in given]


def function_def(
    name: str, body: Sequence[Operation], inputs: Sequence[Port], outputs: Sequence[Port],
    output_names: Sequence[str] | None = None, controls: Sequence[tuple[str, Operation]] = (),
) -> Any:  # fmt: skip
    proto = messages.FunctionDef(signature={"name": name})
    taken = set(output_names or ())
    if output_names is not None and len(taken) < len(output_names):
        raise ValueError(f"A function's outputs need distinct names, but have {output_names}.")
    if len(set(inputs)) < len(inputs):
        raise ValueError(f"{max(inputs, key=inputs.count)} is given as an input more than once.")
    if references := [port for port in (*inputs, *outputs) if port.type > REFERENCE]:
        raise ValueError(f"{references[0]} has a reference type, which a function cannot take or return.")

    def unique(base: str, argument: bool = False) -> str:
        base = re.sub(r"^[^a-z]*", "", re.sub(r"[^a-z0-9]", "_", base.lower())) or "unknown" if argument else base
        choices = itertools.chain([base], (f"{base}_{count}" for count in itertools.count()))
        taken.add(chosen := next(each for each in choices if each not in taken))
        return chosen

    for port, own in zip(outputs, output_names or [unique(port.op.name, True) for port in outputs]):
        proto.signature.output_arg.add(name=own, type=port.type)
    arguments = {x: proto.signature.input_arg.add(name=unique(x.op.name, True), type=x.type).name for x in inputs}
    names = {op: unique(op.name) for op in body}
    spelled = {Port(op, place): f"{names[op]}:{x}" for op in body for place, x in enumerate(_output_names(op))}
    spelled.update(arguments)
    waited = {port.op: own for port, own in arguments.items()} | names

    def find(table: dict[Any, str], key: Any, user: str) -> str:
        if key not in table:
            shown = key if isinstance(key, Port) else key.name
            raise ValueError(f"{user} needs {shown}, which is neither in the body of {name!r} nor among its inputs.")
        return table[key]

    for op in body:
        proto.node_def.append(op.proto)
        node, user = proto.node_def[-1], f"The node {op.name!r}"
        node.name, node.input[:] = names[op], [find(spelled, port, user) for port in op.inputs]
        node.input.extend(f"^{find(waited, control, user)}" for control in op.controls)
        proto.signature.is_stateful |= op.signature.is_stateful
        for attr, value in op.proto.attr.items():
            if value.placeholder and all(each.name != value.placeholder for each in proto.signature.attr):
                kinds = [each.type for each in op.signature.attr if each.name == attr]
                proto.signature.attr.add(name=value.placeholder, type="".join(kinds))
    for argument, port in zip(proto.signature.output_arg, outputs):
        proto.ret[argument.name] = find(spelled, port, "An output")
    for own, op in controls:
        proto.signature.control_output.append(own)
        proto.control_ret[own] = find(names, op, "A control output")
    return proto


def add_hash(proto: Any) -> str:
    proto.signature.name += "_" + hashlib.sha256(proto.SerializeToString(deterministic=True)).hexdigest()[:11]
    return proto.signature.name


@export("TF_GraphToFunctionWithControlOutputs")
def to_function_with_controls(
    graph: Graph, name: str, hashed: bool, count: int, operations: Pointer, input_count: int, inputs: Pointer,
    output_count: int, outputs: Pointer, output_names: Pointer, control_count: int, controls: Pointer,
    control_names: Pointer, options: int, description: str | None,
) -> Function:  # fmt: skip
    with graph.lock:
        given, results = ports_of(graph, inputs, input_count), ports_of(graph, outputs, output_count)
        body = body_of(graph, given) if count == -1 else list(map(graph.own, operations.objects(Operation, count)))
        required = controls.objects(Operation, control_count)
        labels = control_names.texts(control_count) if control_names else [op.name for op in required]
        names = output_names.texts(output_count) if output_names else None
        proto = function_def(name, list(dict.fromkeys(body)), given, results, names, list(zip(labels, required)))
    proto.signature.description = description or ""
    if hashed:
        add_hash(proto)
    return Function(proto)


@export("TF_GraphToFunction")
def to_function(
    graph: Graph, name: str, hashed: bool, count: int, operations: Pointer, input_count: int, inputs: Pointer,
    output_count: int, outputs: Pointer, output_names: Pointer, options: int, description: str | None,
) -> Function:  # fmt: skip
    null = Pointer("control_outputs", "void*", 0)
    given = graph, name, hashed, count, operations, input_count, inputs, output_count, outputs, output_names
    return to_function_with_controls(*given, 0, null, null, options, description)


@export("TF_FunctionName")
def function_name(function: Function) -> bytes:
    return function.c_name


@export("TF_FunctionToFunctionDef")
def to_function_def(function: Function, buffer: Pointer) -> None:
    buffer.fill(function.proto)


@export("TF_FunctionImportFunctionDef")
def import_function(proto: Pointer, length: int) -> Function:
    return Function(messages.FunctionDef.FromString(proto.bytes(length)))


@export("TF_FunctionSetAttrValueProto")
def set_function_attr(function: Function, name: str, proto: Pointer, length: int) -> None:
    value = messages.AttrValue.FromString(proto.bytes(length))
    function.proto.attr[name].CopyFrom(value)


@export("TF_FunctionGetAttrValueProto")
def get_function_attr(function: Function, name: str, buffer: Pointer) -> None:
    if name not in function.proto.attr:
        raise ValueError(f"Function {function.proto.signature.name!r} has no attr named {name!r}.")
    buffer.fill(function.proto.attr[name])


def _summary(field: str, value: Any) -> str:
    if field == "list":
        return f"[{', '.join(_summary(x.name, each) for x, held in value.ListFields() for each in held)}]"
    forms: dict[str, Any] = {
        "type": specs.type_name, "b": lambda x: str(x).lower(), "s": lambda x: f'"{repr(x)[2:-1]}"',
        "func": lambda x: x.name, "placeholder": "${}".format, "f": "{:g}".format,
        "shape": lambda x: "<unknown>" if x.unknown_rank else str([dim.size for dim in x.dim]).replace("-1", "?"),
        "tensor": lambda x: f"Tensor<type: {specs.type_name(x.dtype)} shape: {_summary('shape', x.tensor_shape)}>",
    }  # fmt: skip
    return forms.get(field, str)(value)


@export("TF_FunctionDebugString")
def function_debug_string(function: Function, length: Pointer) -> int:
    def listed(arguments: Any) -> str:
        return ", ".join(f"{x.name}:{x.type_attr or x.type_list_attr or specs.type_name(x.type)}" for x in arguments)

    proto, signature = function.proto, function.proto.signature
    lines = ["", f"{signature.name}({listed(signature.input_arg)}) -> ({listed(signature.output_arg)}) {{"]
    for node in proto.node_def:
        fields = {name: value.WhichOneof("value") or "list" for name, value in sorted(node.attr.items())}
        attrs = ", ".join(f"{name}={_summary(x, getattr(node.attr[name], x))}" for name, x in fields.items())
        inputs = ", ".join(text for text in node.input if text[:1] != "^")
        waits = ", ".join(text[1:] for text in node.input if text[:1] == "^")
        lines.append(f"  {node.name} = {node.op}{attrs and f'[{attrs}]'}({inputs}){waits and f' @ {waits}'}")
    lines += [f"  @return {name} = {node}" for name, node in sorted(proto.control_ret.items())]
    lines += [f"  return {name} = {source}" for name, source in sorted(proto.ret.items())]
    return debug_string("\n".join([*lines, "}", ""]), length)


@export("TF_GraphCopyFunction")
def copy_function(graph: Graph, function: Function, gradient: Function | None) -> None:
    library = messages.FunctionDefLibrary(function=[x.proto for x in (function, gradient) if x])
    if gradient:
        library.gradient.add(function_name=function.c_name, gradient_func=gradient.c_name)
    with graph.lock:
        graph.library.add(library)
        if gradient and any(op.proto.op == function.proto.signature.name for op in graph.operations):
            graph.changed()


@export("TF_GraphRemoveFunction")
def remove_function(graph: Graph, name: str) -> None:
    with graph.lock:
        graph.library.remove(name)


@export("TF_GraphNumFunctions")
def count_functions(graph: Graph) -> int:
    return len(graph.library.protos)


@export("TF_GraphGetFunctions")
def get_functions(graph: Graph, functions: Pointer, limit: int) -> int:
    with graph.lock:
        return functions.write(map(Function, graph.library.message().function), limit)
