"""A TF_Graph. Its NodeDefs are what C sees. A mirror of them, made by the importer, gives shapes and runs."""

from __future__ import annotations

import itertools
import re
import threading
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from headrace._src.api.compat import GRAPH_DEF_VERSION
from headrace._src.base import errors
from headrace._src.base.tensor_shape import Shape
from headrace._src.capi import signatures
from headrace._src.capi.attrs import Node
from headrace._src.capi.memory import Object
from headrace._src.core import graph as core
from headrace._src.formats.graphs import attrs, importer, nodes
from headrace._src.formats.graphs.builder import Builder
from headrace._src.formats.graphs.library import Library
from headrace._src.formats.graphs.raising import structured
from headrace._src.ops.zeros import zero_gradient
from headrace._src.protos import graph as messages
from headrace._src.tracing.custom_gradients import with_gradient

_OPENING = ("Switch", "RefSwitch", "Enter", "RefEnter")
_CLOSING = ("Merge", "RefMerge", "Exit", "RefExit")


class Operation(Node):
    signature: Any = None  # An imported op that we lack has none.
    guarded = False  # Whether it lies between a Switch and its Merge, or in a frame.

    def __init__(self, graph: Graph, proto: Any) -> None:
        self.graph, self.proto, self.name, self.c_name = graph, proto, proto.name, proto.name.encode()
        self.types: list[int] = []
        self.inputs: list[Port] = []
        self.controls: list[Operation] = []
        self.users: dict[Operation, None] = {}  # Those that have had it as an input or a control input.
        self.shapes: dict[int, Shape] = {}  # What the caller has said of its outputs.

    def connect(self, inputs: Iterable[Port], controls: Iterable[Operation]) -> None:
        self.inputs, self.controls = list(inputs), list(dict.fromkeys(controls))
        self.proto.input[:] = [*map(str, self.inputs), *(f"^{op.name}" for op in self.controls)]
        for source in (*(port.op for port in self.inputs), *self.controls):
            source.users[self] = None


class Port(NamedTuple):
    """A TF_Output."""

    op: Operation
    place: int

    @staticmethod
    def of(pair: tuple[int, int], graph: Graph | None = None) -> Port:
        op, place = Operation.at(pair[0]), pair[1]
        if not 0 <= place < len(op.types):
            raise errors.OutOfRangeError.of(
                f"Node {op.name!r} ({op.proto.op}, with {len(op.types)} outputs) does not have output {place}"
            )
        return Port(graph.own(op) if graph else op, place)

    @property
    def type(self) -> int:
        return self.op.types[self.place] if self.place < len(self.op.types) else 0

    def __str__(self) -> str:
        return f"{self.op.name}:{self.place}" if self.place else self.op.name


def _call(builder: Builder, node: nodes.Node, inputs: list[Any]) -> Any:
    """A function that was given a gradient is differentiated by calling that."""
    made = importer.HANDLERS["Call"](builder, node, inputs)
    named = [x.gradient_func for x in builder.library.graph_def.library.gradient if x.function_name == node.op]
    outputs = getattr(made, "outputs", made)
    if not named or not outputs:
        return made
    inputs = list(map(builder.read, inputs))

    def backward(*arriving: Any) -> list[Any]:
        seeds = [zero_gradient(y) if dy is None else dy for y, dy in zip(outputs, arriving)]
        return Builder(builder.library, HANDLERS).call(named[0], [*inputs, *seeds], core.default_graph().scope)

    return with_gradient(outputs, inputs, backward)


HANDLERS = {**importer.HANDLERS, "Call": _call}


class Functions(Library):
    """A library that grows."""

    def __init__(self) -> None:
        super().__init__(messages.GraphDef(versions={"producer": GRAPH_DEF_VERSION}))

    def check(self, protos: Iterable[Any]) -> None:
        for proto in protos:
            name = proto.signature.name
            if name in self.protos and self.protos[name] != proto:
                raise ValueError(f"Cannot add function {name!r}: a different function with the same name exists.")
            if name not in self.protos and _is_op(name):
                raise ValueError(f"Cannot add function {name!r}: an op with the same name exists.")

    def add(self, library: Any) -> None:
        """Adds all of a FunctionDefLibrary, or none of it."""
        self.check(library.function)
        own = self.graph_def.library
        present = {x.function_name: x.gradient_func for x in own.gradient}
        for x in library.gradient:
            if present.get(x.function_name, x.gradient_func) != x.gradient_func:
                raise ValueError(f"{x.function_name!r} already has the gradient {present[x.function_name]!r}.")
        self.protos.update({proto.signature.name: proto for proto in library.function})
        own.gradient.extend(x for x in library.gradient if x.function_name not in present)
        own.registered_gradients.extend(
            x for x in library.registered_gradients if x.registered_op_type not in self.gradients
        )
        self.gradients.update({x.registered_op_type: x.gradient_func for x in library.registered_gradients})

    def remove(self, name: str) -> None:
        if self.protos.pop(name, None) is None:
            raise ValueError(f"Tried to remove non-existent function {name!r}.")
        self._functions.clear()
        self._sizes.clear()

    def message(self) -> Any:
        library = messages.FunctionDefLibrary(function=self.protos.values())
        library.MergeFrom(self.graph_def.library)
        return library


def _is_op(name: str) -> bool:
    try:
        return name[:1].isupper() and bool(signatures.find(name))
    except (errors.NotFoundError, NotImplementedError):
        return False


def _changes_earlier_nodes(node: nodes.Node) -> bool:
    return node.op.startswith("TensorArrayGrad") or node.op == "Assign" and node.get("validate_shape") is False


class Mirror(Builder):
    """Holds the graph of our own ops that stands for a TF_Graph's nodes."""

    def __init__(self, library: Functions) -> None:
        with core.building(core.Graph()):
            super().__init__(library, HANDLERS, exact=True)

    def extend(self, order: list[nodes.Node]) -> None:
        for cached in ("arrays_as_lists", "reshaped"):
            vars(self.library).pop(cached, None)
        with core.building(self.fetched):
            self.run(structured(order))

    def resource(self, definition: Any, node: nodes.Node, attrs: dict[str, Any]) -> Any:
        """A node keeps its resource when the mirror is made again, so that sessions keep its value."""
        return self.library.resources.setdefault(node.name, super().resource(definition, node, attrs))

    def tensor(self, port: Port) -> Any:
        """The tensor to feed, fetch or differentiate."""
        found = self.values.get(port.op.name, [])[port.place : port.place + 1]
        if not found or found[0].graph is not self.fetched or port.op.guarded:
            raise ValueError(f"{port} is inside a loop or a branch.")
        return found[0]


class Graph(Object):
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.library = Functions()
        self.operations: list[Operation] = []
        self.by_name: dict[str, Operation] = {}
        self.users = 1  # The caller, and each session.
        self.changes = 0  # Counts those to operations that were there already.
        self._mirror: Mirror | None = Mirror(self.library)

    def release(self) -> None:
        super().release()
        self.leave()

    def leave(self) -> None:
        with self.lock:
            self.users -= 1
            for op in self.operations if not self.users else ():
                op.release()

    def own(self, op: Operation) -> Operation:
        if op.graph is not self:
            raise ValueError(f"The operation {op.name!r} belongs to another graph.")
        return op

    def port(self, name: str) -> Port:
        node, place = nodes.edge_of(name)
        if node not in self.by_name or place >= len(self.by_name[node].types):
            raise errors.NotFoundError.of(f"The tensor {name!r} is not in the graph.")
        return Port(self.by_name[node], place)

    def operation(self, name: str) -> Operation:
        if name not in self.by_name:
            raise errors.NotFoundError.of(f"The operation {name!r} is not in the graph.")
        return self.by_name[name]

    def scopes(self) -> set[str]:
        """The names of the operations, and of the scopes that they are in."""
        return {name[: found.start()] for name in self.by_name for found in re.finditer("/|$", name)}

    def unused(self, name: str, scopes: set[str] | None = None, taken: Container[str] = ()) -> str:
        """`name`, or if it is among the scopes a numbered form that is neither there nor `taken`."""
        used = self.scopes() if scopes is None else scopes
        numbered = (f"{name}_{count}" for count in itertools.count(1))
        return next(each for each in numbered if each not in used and each not in taken) if name in used else name

    def truncate(self, count: int) -> None:
        """Takes back the operations after the first `count`, which C has not seen."""
        while len(self.operations) > count:
            op = self.by_name.pop(self.operations.pop().name)
            op.connect((), ())
            self.library.resources.pop(op.name, None)
            self._mirror = None

    def changed(self) -> None:
        self._mirror, self.changes = None, self.changes + 1

    @property
    def mirror(self) -> Mirror:
        with self.lock:
            if self._mirror is None:
                self._mirror = self._rebuilt(())
            return self._mirror

    def _rebuilt(self, coming: Iterable[nodes.Node]) -> Mirror:
        parsed = nodes.parse(op.proto for op in self.operations)
        self.library.nodes = parsed | {node.name: node for node in coming}
        for op in filter(lambda op: op.shapes, self.operations):
            shapes = messages.AttrValue()
            attrs.encode(shapes, "Shapes", map(op.shapes.get, range(len(op.types))))
            parsed[op.name].attr = {**op.proto.attr, "_output_shapes": shapes}
        mirror = Mirror(self.library)
        mirror.extend(nodes.ordered(parsed, parsed))
        return mirror

    def shape(self, port: Port) -> Shape:
        found = self.mirror.values.get(port.op.name, [])[port.place : port.place + 1]
        return found[0]._dims if found else None

    def add(self, protos: Sequence[Any], lenient: bool = False, built: Mapping[str, Any] | None = None) -> None:
        """Adds all the nodes, or raises and adds none.

        With `lenient`, even an op unknown to TensorFlow is let in. `built` has the mirror's op for each node.
        """
        with self.lock:
            parsed = nodes.parse(protos)
            for name in parsed:
                if name in self.by_name:
                    raise ValueError(f"Duplicate node name in graph: {name!r}")
                if ":" in name or name[0] == "^":
                    raise ValueError(f"Node name {name!r} contains invalid characters.")
            order = nodes.ordered(parsed, parsed, self.by_name)
            new = {proto.name: Operation(self, proto) for proto in protos}
            for node in order:
                self._describe(new, node, lenient)
            self.library.nodes.update(parsed)
            try:
                self._reflect(new, order, built)
            except Exception:
                for name in parsed:
                    self.library.nodes.pop(name, None)
                    self.library.resources.pop(name, None)
                raise
            for op in new.values():
                op.connect(op.inputs, op.controls)
            self.by_name.update(new)
            self.operations += new.values()

    def _describe(self, new: dict[str, Operation], node: nodes.Node, lenient: bool) -> None:
        op = new[node.name]
        op.inputs = [Port(new.get(name) or self.by_name[name], place) for name, place in node.inputs]
        op.controls = [new.get(name) or self.by_name[name] for name in node.controls]
        inside = any(port.op.guarded for port in op.inputs) or any(each.guarded for each in op.controls)
        op.guarded = node.op in _OPENING or inside and node.op not in _CLOSING
        try:
            op.signature = signatures.find(node.op, self.library.protos)
            op.types = signatures.complete(op.proto, op.signature, [port.type for port in op.inputs])
        except NotImplementedError:
            pass  # The importer makes it fail if it runs.
        except (ValueError, errors.NotFoundError) as error:
            if not lenient:
                raise error if op.signature is None else ValueError(f"Node {op.name!r} ({node.op}): {error}") from None
        node.attr = op.proto.attr

    def _reflect(self, new: dict[str, Operation], order: list[nodes.Node], built: Mapping[str, Any] | None) -> None:
        ops = new.values()
        sources = {x for op in ops for x in (*(port.op for port in op.inputs), *op.controls) if x.name not in new}
        if built is not None:
            for name, made in built.items():
                self.mirror.values[name], self.mirror.done[name] = list(made.outputs), (made,)
        elif any(x.guarded for x in sources) or len(new) == 1 and order[0].op in _OPENING:
            self._mirror = None  # Control flow that comes in pieces makes sense only as a whole.
        else:
            stale = self._mirror is None or sources and any(map(_changes_earlier_nodes, order))
            mirror = self._rebuilt(order) if stale else self.mirror
            mirror.extend(order)
            self._mirror = mirror
            for op in ops:
                op.types = op.types or [int(y.dtype) for y in mirror.values.get(op.name, ())]

    def message(self) -> Any:
        with self.lock:
            made = messages.GraphDef(
                node=[op.proto for op in self.operations], versions=self.library.graph_def.versions
            )
            made.library.CopyFrom(self.library.message())
            return made
