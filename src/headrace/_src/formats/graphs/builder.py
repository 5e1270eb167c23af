"""Adds the ops for a list of nodes to the current graph. Calls are inlined, so that they compile as one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from headrace._src.base import dtypes, errors
from headrace._src.base.tensor_shape import compatible, is_known
from headrace._src.core.dispatch import apply
from headrace._src.core.graph import FuncGraph, building, localize
from headrace._src.core.operation import Operation
from headrace._src.core.registry import REQUIRED, OpDef, raw
from headrace._src.core.replay import replay
from headrace._src.core.state import state
from headrace._src.formats.graphs import unavailable
from headrace._src.formats.graphs.attrs import check_kind, decode, dtype_of
from headrace._src.formats.graphs.library import Library, find_op, length_of
from headrace._src.formats.graphs.nodes import Edge, Node
from headrace._src.ops.zeros import zero_gradient

# Takes the builder, the node and its inputs. Returns the op that stands for the node, or just its outputs.
Handler = Callable[["Builder", Any, list[Any]], Any]
_BAD_NODE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, errors.OpError)


class Builder:
    """Builds one graph, or one call of a function.

    With `exact`, ops take their nodes' names after `prefix`, and a bad node is an error at once. Elsewhere it is
    an error only when it runs: with shapes from one caller, a branch that is never taken may not make sense.
    """

    def __init__(
        self, library: Library, handlers: Mapping[str, Handler], prefix: str = "", exact: bool = False,
        function: str = "", caller: Builder | None = None,
    ) -> None:  # fmt: skip
        self.library, self.handlers, self.prefix, self.exact = library, handlers, prefix, exact
        self.function, self.caller = function, caller
        self.values: dict[str, list[Any]] = {}
        self.done: dict[str, Sequence[Operation]] = {}  # What a control edge from each node waits for.
        self.feeds: dict[Edge, Any] = {}  # These take the place of outputs, and with index -1 of `done`.
        self.bound: dict[str, Any] = {}  # The handles that variable and table nodes give, where they exist already.
        self.notes: dict[int, Any] = caller.notes if caller else {}  # See legacy.py.
        self._awaited: list[Operation] = caller._awaited if caller else []  # Control inputs from enclosing graphs.
        self.fetched: Any = state.graph if exact else caller and caller.fetched  # Any op of it may be run alone.

    def value(self, edge: Edge) -> Any:
        if edge in self.feeds:
            return self.feeds[edge]
        name, index = edge
        outputs = self.values.get(name)
        if outputs and index >= len(outputs) and unavailable.is_guess(outputs[0]):
            outputs = self.values[name] = list(unavailable.extend(outputs[0].op, index + 1))
        if outputs is None or index >= len(outputs):
            raise ValueError(f"There is no tensor {name}:{index} that can be used here.")
        return outputs[index]

    def read(self, tensor: Any) -> Any:
        """What an op that takes values gets for `tensor`: for a reference variable, its value by then."""
        note = self.notes.get(id(tensor))
        return tensor if note is None else note.read(tensor)

    def name(self, node: Node) -> str:
        return f"{self.prefix}{node.name.replace(':', '/')}/"

    def wait_for(self, ops: Sequence[Operation]) -> None:
        """Makes the rest of the present node's ops run after `ops`."""
        graph = state.graph
        graph.control = tuple(dict.fromkeys([*graph.control, *(op for op in ops if op.graph is graph)]))
        self._awaited += [op for op in ops if op.graph is not graph]

    def run(self, nodes: Sequence[Node]) -> None:
        graph = state.graph
        scope, control, stack = graph.scope, graph.control, state.stack
        try:
            for node in nodes:
                # Any further ops that a node needs are named so that they cannot take another node's name.
                graph.scope, graph.control = f"{self.name(node)}_/", control
                state.stack = self.library.stack_of(node, self.function)
                if node.controls:
                    self.wait_for([op for name in node.controls for op in self._finish_of(name)])
                self._add(node)
        finally:
            graph.scope, graph.control, state.stack = scope, control, stack

    def _finish_of(self, name: str) -> Sequence[Operation]:
        return self.feeds.get((name, -1)) or self.done.get(name, ())

    @property
    def keeps_names(self) -> bool:
        return self.exact and state.graph is self.fetched

    def _add(self, node: Node) -> None:
        inputs: list[Any] = []
        try:
            inputs = list(map(self.value, node.inputs))
            if node.problem:
                raise NotImplementedError(node.problem)
            handler = self.handlers.get("Call" if node.op in self.library.protos else node.op, Builder.apply)
            made = handler(self, node, inputs)
        except (NotImplementedError, *_BAD_NODE) as error:
            missing = isinstance(error, NotImplementedError) or "not one of the allowed types" in str(error)
            if not missing and (self.keeps_names or ":" in node.name):
                problem = str(error).removeprefix(f"Node {node.name!r}: ")
                raise ValueError(f"Node {node.name!r} ({node.op}): {problem}") from None
            later = (NotImplementedError if missing else ValueError)(str(error).partition(" [Op:")[0])
            made = unavailable.stand_in(node, self.library, list(map(self.read, inputs)), later, self.name(node))
        if isinstance(made, Operation):
            self.values[node.name], self.done[node.name] = list(made.outputs), (made,)
            if not all(is_known(y._dims) for y in made.outputs) and "_output_shapes" in node.attr:
                self._refine(made.outputs, node)
        elif made is not None:  # The outputs are tensors that exist already.
            self.values[node.name] = list(made)
            self.done[node.name] = [*state.graph.control, *(x.op for x in made if hasattr(x, "op"))]

    def _refine(self, outputs: Sequence[Any], node: Node) -> None:
        shapes = node.get("_output_shapes") if node.attr["_output_shapes"].list.shape else ()
        for y, shape in zip(outputs, shapes):
            if y.dtype.is_numpy_compatible and compatible(y._dims, shape):
                y.set_shape(shape)

    def apply(self, node: Node, inputs: list[Any], op: str | None = None, **changed: Any) -> Any:
        """Adds the node's op, or with `op` another that has the same inputs, and attrs but for `changed`."""
        if node.prepared is None:
            definition = find_op(op or node.op)
            if definition is None:
                raise NotImplementedError(
                    f"headrace does not have the op {node.op}. If it is a custom op, import its module or load its "
                    "library before loading the model."
                )
            node.prepared = definition, *prepare(definition, node, len(inputs), changed)
        definition, counts, attrs, types = node.prepared
        inputs = list(map(self.read, inputs)) if self.notes else inputs
        self.expect(inputs, types)
        if named := [attr.name for attr in definition.attrs if attr.kind == "Graph" and attrs[attr.name]]:
            attrs = attrs | {name: self._standalone(attrs[name]) for name in named}
        if definition.state is not None and type(attrs.get("shared_name")) is str:
            attrs = {**attrs, "_state": self.resource(definition, node, attrs)}
        gradient = self._saved_gradient(node) if node.op == "IdentityN" else None
        return apply(definition, inputs, counts, attrs, self.name(node), gradient)

    def expect(self, tensors: Sequence[Any], types: Sequence[Any]) -> None:
        for place, (x, dtype) in enumerate(zip(tensors, types)):
            if dtype is not None and x.dtype is not dtype:
                if unavailable.is_guess(x):
                    x.dtype = dtype
                elif x.dtype.is_numpy_compatible and dtype.is_numpy_compatible:  # Handles may have been replaced.
                    raise TypeError(
                        f"Input {place} was passed {x.dtype.name}, incompatible with expected {dtype.name}."
                    )

    def resource(self, definition: OpDef, node: Node, attrs: dict[str, Any]) -> Any:
        """A resource's state. Nodes share one by name, but never with another model."""
        name = attrs["shared_name"] or (
            self.function + self.prefix + node.name if attrs.get("use_node_name_sharing") else ""
        )
        made = definition.state(**{**attrs, "shared_name": "", "debug_name": name or node.name})  # type: ignore[misc]
        if not name or name.startswith("cd2c89b7-88b7"):  # TensorFlow's name for an anonymous resource.
            return made
        return self.library.resources.setdefault((definition.name, attrs.get("container"), name), made)

    def call(self, name: str, inputs: Sequence[Any], prefix: str = "") -> list[Any]:
        """Adds a function's ops here, and returns its outputs."""
        function = self.library.function(name)
        parameters, results = function.signature.input_arg, function.signature.output_arg
        if len(inputs) != len(parameters):
            raise ValueError(f"The function {name!r} takes {len(parameters)} inputs, but is given {len(inputs)}.")
        inputs = list(map(self.read, inputs))
        self.expect(inputs, [dtype_of(x.type) if x.type else None for x in parameters])
        inner = Builder(self.library, self.handlers, prefix, function=name, caller=self)
        inner.values = {parameter.name: [x] for parameter, x in zip(parameters, inputs)}
        inner.run(function.nodes)
        outputs = [inner.read(inner.value(edge)) for edge in function.results]
        self.expect(outputs, [dtype_of(x.type) if x.type else None for x in results])
        return outputs

    def _standalone(self, name: str) -> FuncGraph:
        """A function as a graph of its own, for a dataset to call on each element."""
        self.library.function(name)
        proto = self.library.protos[name]
        with building(FuncGraph(name)) as graph:
            for place, x in enumerate(proto.signature.input_arg):
                declared = proto.arg_attr[place].attr.get("_output_shapes") if place in proto.arg_attr else None
                graph.add_argument(dtype_of(x.type), (declared and decode(declared) or [None])[0])
            graph.set_outputs(Builder(self.library, self.handlers).call(name, graph.arguments))
        return graph

    @contextlib.contextmanager
    def inside(self, graph: FuncGraph) -> Iterator[FuncGraph]:
        """Builds a branch or part of a loop. The op that holds it waits for whatever its nodes wait for."""
        mark = len(self._awaited)
        with building(graph):
            yield graph
        awaited = self._awaited[mark:]
        del self._awaited[mark:]
        self.wait_for(awaited)

    def _saved_gradient(self, node: Node) -> Callable[..., Any] | None:
        """The function that was saved for a tf.custom_gradient."""
        kind = node.get("_gradient_op_type", b"").decode(errors="replace")
        name = self.library.gradients.get(kind)
        if name is None:
            return None

        def gradient(op: Any, *arriving: Any) -> list[Any]:
            seeds = [zero_gradient(y) if dy is None else raw.Identity(dy) for y, dy in zip(op.outputs, arriving)]
            given = [*seeds, *map(self._captured, self.library.captures.get(name, ()))]
            graph = FuncGraph(name)
            with building(graph):
                arguments = [graph.add_argument(x.dtype, x._dims, x._handle) for x in given]
                graph.set_outputs(Builder(self.library, self.handlers).call(name, arguments))
            results = iter(replay(graph, list(map(localize, given))))
            count = len(graph.outputs)
            present = self.library.present.get(name) or [False] * (len(op.inputs) - count) + [True] * count
            return [next(results) if flag else None for flag in present]

        return gradient

    def _captured(self, find: Callable[[], Any]) -> Any:
        """`find` gives a tensor, or for one of an enclosing function that function's name and the tensor's edge."""
        capture = find()
        if not isinstance(capture, tuple):
            return capture
        builder: Any = self
        while builder is not None and builder.function != capture[0]:
            builder = builder.caller
        if builder is None:
            raise LookupError(f"A saved gradient needs a tensor of {capture[0]}, which is not being called.")
        return builder.value(capture[1])


def prepare(definition: OpDef, node: Node, given: int, changed: dict[str, Any]) -> tuple[Any, ...]:
    """The lengths of a node's list inputs, its attrs in normal form, and the dtypes that its inputs should have."""
    stored = {name: value for name, value in node.attr.items() if not name.startswith("_")}
    arguments = definition.inputs
    lengths = [length_of(argument, node) for argument in arguments] if definition.has_lists else [1] * len(arguments)
    for argument in definition.outputs:
        length_of(argument, node)  # It raises if there are too many.
    lists = [place for place, argument in enumerate(arguments) if argument.count is not None]
    if len(lists) == 1 and given >= len(arguments) - 1:
        lengths[lists[0]] = given - len(arguments) + 1
    if sum(lengths) != given:
        raise ValueError(f"{definition.name} takes {sum(lengths)} inputs, but the node has {given}.")
    types: list[Any] = []
    for argument, length in zip(arguments, lengths):
        kind = argument.fixed or (decode(stored[argument.type]) if argument.type in stored else None)
        types += (list(kind) + [None] * length)[:length] if isinstance(kind, tuple) else [kind] * length
    attrs = {}
    for attr in definition.attrs:
        value = stored.pop(attr.name, None)
        if value is not None and attr.name not in changed:
            check_kind(node.name, attr.name, value, attr.kind)
            if attr.kind == "Graph" and attr.default is REQUIRED and not decode(value):
                raise ValueError(f"The attr {attr.name!r} names no function.")
        attrs[attr.name] = attr.normalize(changed.get(attr.name, None if value is None else decode(value)))
        if attr.kind == "Shape" and value is not None and value.shape.unknown_rank:
            attrs[attr.name] = None
    derived = {name for argument in arguments for name in (argument.type, argument.count)}
    for name, value in stored.items():
        if name not in derived and name not in changed and (value.b or value.i or value.f or value.s):
            raise NotImplementedError(f"headrace's {definition.name} does not have the attr {name!r}")
    if definition.name == "Const" and attrs["value"].dtype != attrs["dtype"].numpy:
        raise ValueError(f"The value is not of dtype {attrs['dtype'].name}.")
    counts = tuple(None if x.count is None else n for x, n in zip(arguments, lengths)) if lists else None
    return counts, attrs, [kind if isinstance(kind, dtypes.DType) else None for kind in types]
