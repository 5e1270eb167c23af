"""What the parts of one file share while it is imported: its functions, resources and stack traces."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from headrace._src.api.compat import GRAPH_DEF_VERSION
from headrace._src.base import source
from headrace._src.core import registry
from headrace._src.core.registry import Arg
from headrace._src.formats.graphs import debug_info
from headrace._src.formats.graphs.attrs import dtype_of
from headrace._src.formats.graphs.nodes import MAX_OUTPUTS, Edge, Node, edge_of, ordered, parse
from headrace._src.formats.graphs.raising import MAX_NESTING, structured

MAX_INLINED_NODES = 5_000_000
_CALLERS = ("PartitionedCall", "If", "While", "Case", "BatchFunction")
_GATES = "i: T, cs: T, f: T, o: T, ci: T, co: T, h: T"
_SPARSE = "{0}indices: {1}*int64, {0}values: *{0}types, {0}shapes: {1}*int64"
_SEQUENCES = f"""{_SPARSE.format("context_sparse_", "Ncontext_sparse")}, context_dense_values: *Tcontext_dense,
    {_SPARSE.format("feature_list_sparse_", "Nfeature_list_sparse")},
    feature_list_dense_values: *feature_list_dense_types"""
# The outputs of ops that have several and are built from other ops, since a function refers to them by name.
_OUTPUTS = {
    **dict.fromkeys(("Switch", "RefSwitch"), "output_false: T, output_true: T"),
    **dict.fromkeys(("Merge", "RefMerge"), "output: T, value_index: int32"),
    **dict.fromkeys(("LSTMBlockCell", "BlockLSTM", "BlockLSTMV2"), _GATES),
    "GRUBlockCell": "r: T, u: T, c: T, h: T",
    "LookupTableExport": "keys: Tkeys, values: Tvalues",
    "ParseExample": f"{_SPARSE.format('sparse_', 'Nsparse')}, dense_values: *Tdense",
    "ParseSingleExample": f"{_SPARSE.format('sparse_', 'num_sparse')}, dense_values: *Tdense",
    "ParseSequenceExample": f"{_SEQUENCES}, feature_list_dense_lengths: Nfeature_list_dense*int64",
    "ParseSingleSequenceExample": _SEQUENCES,
    "TensorListConcat": "tensor: element_dtype, lengths: int64",
}


class Function(NamedTuple):
    """A FunctionDef, ready to be built."""

    signature: Any
    nodes: list[Node]
    results: list[Edge]


@functools.lru_cache(maxsize=4096)
def _built_in(name: str) -> registry.OpDef | None:
    return registry.find(name) if name.isidentifier() else None


def find_op(name: str) -> registry.OpDef | None:
    return registry.OPS.get(name) or _built_in(name)  # A custom op may be defined after a search for it failed.


def called_by(attrs: Any) -> Iterator[str]:
    """The names of the functions in a node's attrs."""
    for value in attrs.values():
        kind = value.WhichOneof("value")
        if kind == "func":
            yield value.func.name
        elif kind == "list":
            yield from (function.name for function in value.list.func)


class Library:
    frozen = False  # Whether variables are being replaced by their values.

    def __init__(self, graph_def: Any, op_list: Any = None, traces: Any = None) -> None:
        versions = graph_def.versions
        if versions.min_consumer > GRAPH_DEF_VERSION or GRAPH_DEF_VERSION in versions.bad_consumers:
            raise ValueError(
                f"GraphDef min consumer version {versions.min_consumer} is above the current version "
                f"{GRAPH_DEF_VERSION}, or the GraphDef disallows that version."
            )
        self.graph_def, self.producer = graph_def, versions.producer
        self.protos = {function.signature.name: function for function in graph_def.library.function}
        self.gradients = {x.registered_op_type: x.gradient_func for x in graph_def.library.registered_gradients}
        self.op_defs = {op.name: op for op in op_list.op} if op_list else {}
        self.traces = (
            traces if traces is not None else graph_def.debug_info if graph_def.HasField("debug_info") else None
        )
        self.stack = source.capture()  # For a node that has none of its own.
        self.resources: dict[Any, Any] = {}  # The state of each resource that has a shared name.
        self.captures: dict[str, Sequence[Any]] = {}  # For a gradient function, what gives each of its last inputs.
        self.present: dict[str, Sequence[bool]] = {}  # For a gradient function, which of its results are not None.
        self._functions: dict[str, Function] = {}
        self._sizes: dict[str, tuple[int, int] | None] = {}

    @functools.cached_property
    def nodes(self) -> dict[str, Node]:
        """The nodes outside any function."""
        return parse(self.graph_def.node)

    @functools.cached_property
    def arrays_as_lists(self) -> bool:
        """Whether each TensorArray's contents follow its flow, so that it can be a list, which compiles."""
        inside = (node.op for function in self.protos.values() for node in function.node_def)
        gradients = any(node.op.startswith("TensorArrayGrad") for node in self.nodes.values())
        return not gradients and not any(op.startswith("TensorArray") for op in inside)

    @functools.cached_property
    def reshaped(self) -> set[str]:
        """The reference variables that some Assign may give another shape."""
        assigns = (node for node in self.nodes.values() if node.op == "Assign" and node.inputs)
        return {node.inputs[0][0] for node in assigns if node.get("validate_shape") is False}

    def stack_of(self, node: Node, function: str) -> source.Stack:
        return self.traces is not None and debug_info.stack_of(self.traces, node.name, function) or self.stack

    def outputs_of(self, op: str) -> Sequence[Arg] | None:
        """An op's outputs, from our definition or else the file's."""
        if op in _OUTPUTS:
            return registry._parse(_OUTPUTS[op])
        if op not in self.protos and (definition := find_op(op)):
            return definition.outputs
        described = self.protos[op].signature if op in self.protos else self.op_defs.get(op)
        return described and [
            Arg(x.name, x.type_attr or x.type_list_attr, "" if x.type_list_attr else x.number_attr or None, fixed)
            for x in described.output_arg
            for fixed in [dtype_of(x.type) if x.type else None]
        ]

    def function(self, name: str) -> Function:
        if name not in self._functions:
            self._measure(name, 0)
            proto = self.protos[name]
            signature = proto.signature
            nodes = parse(proto.node_def, self._resolve)
            if missing := [x.name for x in signature.output_arg if x.name not in proto.ret]:
                raise ValueError(f"The function {name!r} does not say where its output {missing[0]!r} comes from.")
            results = [self._resolve(nodes, proto.ret[x.name]) for x in signature.output_arg]
            for target in {*proto.control_ret.values(), *(x for node in nodes.values() for x in node.controls)}:
                if target in nodes:
                    nodes[target].ports["^"] = -1
            order = ordered(nodes, nodes, {x.name for x in signature.input_arg})
            self._functions[name] = Function(signature, structured(order), results)
        return self._functions[name]

    def _measure(self, name: str, depth: int) -> tuple[int, int]:
        """A function's size once its calls are inlined, and how deep they go."""
        if name not in self.protos:
            raise ValueError(f"The function {name!r} is not in the graph's library.")
        if name not in self._sizes and depth <= MAX_NESTING:
            self._sizes[name] = None
            try:
                nodes = self.protos[name].node_def
                callees = [node.op for node in nodes if node.op in self.protos]
                callees += [x for node in nodes if node.op.endswith(_CALLERS) for x in called_by(node.attr)]
                inner = [self._measure(callee, depth + 1) for callee in callees]
            finally:
                del self._sizes[name]
            self._sizes[name] = len(nodes) + sum(x for x, _ in inner), 1 + max((x for _, x in inner), default=0)
        measured = self._sizes.get(name, (0, depth))
        if measured is None:
            raise NotImplementedError(f"headrace does not have recursive functions, and {name!r} calls itself")
        if measured[1] > MAX_NESTING or measured[0] > MAX_INLINED_NODES:
            raise ValueError(
                f"The function {name!r} is over the limits: calls may nest {MAX_NESTING} deep, and come to "
                f"{MAX_INLINED_NODES} nodes."
            )
        return measured

    def _resolve(self, nodes: dict[str, Node], text: str) -> Edge:
        """Reads `argument` or `node:output_name:index`."""
        name, _, port = text.partition(":")
        if name not in nodes:
            return name, 0
        node = nodes[name]
        if port not in node.ports:
            node.ports[port] = self._place(node, *edge_of(port))
        return name, node.ports[port]

    def _place(self, node: Node, output: str, index: int) -> int:
        if node.op.endswith(_CALLERS):
            return index
        arguments, start = self.outputs_of(node.op), 0
        if arguments is None:
            return len(node.ports)
        for argument in arguments:
            if argument.name == output or len(arguments) == 1:
                return start + index
            start += length_of(argument, node)
        raise ValueError(f"Node {node.name!r} ({node.op}) has no output named {output!r}.")


def length_of(argument: Arg, node: Node) -> int:
    """How many tensors an input or output stands for."""
    if argument.count is None:
        return 1
    length = node.get(argument.count, 0) if argument.count else node.get(argument.type, ())
    length = len(length) if isinstance(length, tuple) else length
    if type(length) is not int or not 0 <= length <= MAX_OUTPUTS:
        raise ValueError(f"Node {node.name!r}: {argument.name!r} cannot be a list of {length!r} tensors.")
    return length
