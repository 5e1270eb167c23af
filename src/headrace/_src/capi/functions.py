"""Functions made from graphs, and what is built with the help of functions: loops and gradients."""

from __future__ import annotations

import ctypes
import hashlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

from headrace._src.base import dtypes, errors
from headrace._src.base.tensor_shape import compatible
from headrace._src.capi import memory, signatures, specs
from headrace._src.capi.calls import deleted_by, export
from headrace._src.capi.graph import Graph, Operation, Port
from headrace._src.capi.memory import Object, Pointer
from headrace._src.capi.operations import Description, debug_string
from headrace._src.capi.signatures import REFERENCE
from headrace._src.core.backprop import backprop
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import building
from headrace._src.core.registry import raw
from headrace._src.formats.graphs import exporter, legacy
from headrace._src.protos import graph as messages
from headrace._src.runtime.session import needed_ops


@deleted_by("TF_DeleteFunction")
class Function(Object):
    def __init__(self, proto: Any) -> None:
        self.proto, self.c_name = proto, proto.signature.name.encode()


def _ports(graph: Graph, pairs: Pointer, count: int) -> list[Port]:
    return [Port.of(pair, graph) for pair in pairs.read(count)]


def _output_names(op: Operation) -> list[str]:
    """How a function spells an operation's outputs, after its name."""
    arguments = (op.signature or signatures.find(op.proto.op)).output_arg
    return [f"{x.name}:{place}" for x in arguments for place in range(signatures.length_of(op.proto, x))]


def _body_of(graph: Graph, inputs: Sequence[Port]) -> list[Operation]:
    for port in inputs:
        if len(port.op.types) != 1:
            raise ValueError(
                "When `num_opers` is set to -1, nodes referenced in `inputs` must have a single output. "
                f"Node {port.op.name} has {len(port.op.types)} outputs."
            )
    given = {port.op for port in inputs}
    return [op for op in graph.operations if op not in given]


def _function_def(
    name: str, body: Sequence[Operation], inputs: Sequence[Port], outputs: Sequence[Port],
    output_names: Sequence[str] | None = None, controls: Sequence[tuple[str, Operation]] = (),
) -> Any:  # fmt: skip
    proto = messages.FunctionDef(signature={"name": name})
    taken = set(output_names or ())
    if output_names is not None and len(taken) < len(output_names):
        raise ValueError(f"Cannot have duplicate output names: {output_names}.")
    if len(set(inputs)) < len(inputs):
        raise ValueError(f"TF_Output {max(inputs, key=inputs.count)} appears more than once in the input list")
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


def _add_hash(proto: Any) -> str:
    proto.signature.name += "_" + hashlib.sha256(proto.SerializeToString(deterministic=True)).hexdigest()[:11]
    return proto.signature.name


@export("TF_GraphToFunctionWithControlOutputs")
def to_function_with_controls(
    graph: Graph, name: str, hashed: bool, count: int, operations: Pointer, input_count: int, inputs: Pointer,
    output_count: int, outputs: Pointer, output_names: Pointer, control_count: int, controls: Pointer,
    control_names: Pointer, options: int, description: str | None,
) -> Function:  # fmt: skip
    with graph.lock:
        given, results = _ports(graph, inputs, input_count), _ports(graph, outputs, output_count)
        body = _body_of(graph, given) if count == -1 else list(map(graph.own, operations.objects(Operation, count)))
        required = controls.objects(Operation, control_count)
        labels = control_names.texts(control_count) if control_names else [op.name for op in required]
        names = output_names.texts(output_count) if output_names else None
        proto = _function_def(name, list(dict.fromkeys(body)), given, results, names, list(zip(labels, required)))
    proto.signature.description = description or ""
    if hashed:
        _add_hash(proto)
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
        library.function.append(_function_def(name, _body_of(self, self.arguments), self.arguments, outputs))
        name = _add_hash(library.function[-1])
        self.outer.library.add(library)
        return name


@export("TF_NewWhile")
def new_while(graph: Graph, inputs: Pointer, count: int) -> tuple[Any, ...]:
    if count < 1:
        raise ValueError("TF_NewWhile() must be passed at least one input")
    test, body = (_Part(graph, _ports(graph, inputs, count), stem) for stem in ("cond", "body"))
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
            raise ValueError(f"TF_WhileParams `{unset[0]}` field isn't set")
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


def _differentiate(graph: Graph, prefix: str, ys: list[Port], xs: list[Port], seeds: list[Port] | None) -> list[Any]:
    """Adds the gradients to the mirror, and returns its tensors for them."""
    mirror = graph.mirror
    with building(mirror.fetched), mirror.fetched.name_scope(f"{prefix}/"):
        targets = [mirror.read(mirror.tensor(y)) for y in ys]
        sources = [getattr(mirror.notes.get(id(x)), "handle", x) for x in map(mirror.tensor, xs)]
        given = [mirror.read(mirror.tensor(x)) for x in seeds] if seeds else list(map(raw.OnesLike, targets))
        for port, y, seed in zip(ys, targets, given):
            if seed.dtype is not y.dtype or not compatible(seed._dims, y._dims):
                raise ValueError(f"The gradient given for {port} is {seed}, which does not match {y}.")
        try:
            found = backprop(needed_ops((), targets, ()), targets, given, sources)
        except LookupError as error:
            raise errors.NotFoundError.of(str(error)) from None
        for port, gradient in zip(xs, found):
            if gradient is None:
                raise ValueError(
                    f"Cannot compute the partial derivative for node {port.op.name!r} as it's unreachable from the "
                    "output node(s) by way of floating-point tensors."
                )
        return [raw.Identity(convert_to_tensor(gradient)) for gradient in found]


def _publish(graph: Graph, prefix: str, tensors: list[Any]) -> list[Port]:
    """Gives the graph a node for each op of the mirror that `tensors` need and that stands for no node yet."""
    mirror, writer, unique = graph.mirror, exporter.Writer(), exporter.Names().unique
    known, variables = {}, {}
    for op in graph.operations:
        for place, y in enumerate(mirror.values.get(op.name, [])[: len(op.types)]):
            known[id(y)] = str(Port(op, place))
            if isinstance(note := mirror.notes.get(id(y)), legacy.Reference) and note.stale:
                variables[id(note.handle)] = op.name
    names: dict[Any, str] = {}
    pending = list(tensors)
    while pending:
        op = (tensor := pending.pop()).op
        if op.type == "ReadVariableOp" and id(op.inputs[0]) in variables:
            known.setdefault(id(tensor), variables[id(op.inputs[0])])
        if id(tensor) not in known and op not in names:
            names[op] = unique(f"{prefix}/{op.name.removeprefix(f'{prefix}/')}")
            pending += op.inputs
    spell = lambda x: known.get(id(x)) or f"{names[x.op]}:{x.value_index}"
    for op in sorted(names, key=lambda op: op._id):
        writer.fill(writer.graph_def.node.add(name=names[op]), op, spell, lambda op: "")
    graph.library.add(writer.graph_def.library)
    graph.add(writer.graph_def.node, built={name: op for op, name in names.items()})
    return [graph.port(spell(tensor)) for tensor in tensors]


@export("TF_AddGradientsWithPrefix")
def add_gradients_with_prefix(
    graph: Graph, prefix: str | None, ys: Pointer, y_count: int, xs: Pointer, x_count: int, seeds: Pointer,
    results: Pointer,
) -> None:  # fmt: skip
    with graph.lock:
        if prefix is not None and prefix in graph.scopes():
            raise ValueError(f"prefix [{prefix}] conflicts with existing node in the graph")
        scope = prefix or graph.unused("gradients")
        given = _ports(graph, seeds, y_count) if seeds else None
        tensors = _differentiate(graph, scope, _ports(graph, ys, y_count), _ports(graph, xs, x_count), given)
        results.write(_publish(graph, scope, tensors))


@export("TF_AddGradients")
def add_gradients(
    graph: Graph, ys: Pointer, y_count: int, xs: Pointer, x_count: int, seeds: Pointer, results: Pointer
) -> None:
    add_gradients_with_prefix(graph, None, ys, y_count, xs, x_count, seeds, results)
