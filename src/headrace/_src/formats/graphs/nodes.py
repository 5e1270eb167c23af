"""The nodes of a GraphDef or FunctionDef in a form that is quick to walk, and their order."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from headrace._src.formats.graphs.attrs import check_kind, decode

Edge = tuple[str, int]  # A node's name, and the place of one of its outputs.
MAX_OUTPUTS = 1 << 16
BACK_EDGES = ("NextIteration", "RefNextIteration")
# Attrs that are read with no definition of their op at hand, and have one kind wherever they occur.
_KINDS = {
    **dict.fromkeys(("shape", "element_shape", "element_shape_except0"), "Shape"),
    **dict.fromkeys(("_output_shapes", "output_shapes", "dense_shapes"), "Shapes"),
    **dict.fromkeys(("frame_name", "shared_name", "container", "_gradient_op_type"), "bytes"),
    **dict.fromkeys(("dtype", "element_dtype"), "DType"),
    **dict.fromkeys(("parallel_iterations", "batch_dims", "Nsparse", "Ndense"), "int"),
}


class Node:
    """`problem` says why the node cannot run, if that is known before it is built."""

    problem = ""
    prepared: Any = None  # What the builder made of the attrs, kept for a function that is called again.

    def __init__(
        self, name: str, op: str, inputs: Sequence[Edge] = (), controls: Sequence[str] = (), attr: Any = None
    ) -> None:
        self.name, self.op, self.inputs, self.controls = name, op, inputs, controls
        self.attr: Mapping[str, Any] = {} if attr is None else attr
        self.ports: dict[str, int] = {}  # In a function, the place of each output that is used, by its spelling.

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self.attr:
            return default
        if name in _KINDS:
            check_kind(self.name, name, self.attr[name], _KINDS[name])
        return decode(self.attr[name])

    def need(self, name: str) -> Any:
        if name not in self.attr:
            raise ValueError(f"The attr {name!r} is missing.")
        return self.get(name)

    def sources(self, fed: Container[Edge] = ()) -> Iterator[str]:
        """The nodes that must run first."""
        yield from (edge[0] for edge in self.inputs if edge not in fed)
        yield from self.controls


def edge_of(name: str) -> Edge:
    """Reads `node` or `node:1`."""
    node, colon, index = name.rpartition(":")
    if not colon:
        return name, 0
    if not (index.isascii() and index.isdigit() and len(index) < 8 and int(index) < MAX_OUTPUTS):
        raise ValueError(f"{name!r} is not of the form <op name>:<output index>.")
    return node, int(index)


def parse(protos: Iterable[Any], resolve: Callable[[dict[str, Node], str], Edge] | None = None) -> dict[str, Node]:
    """Returns nodes by name, in the file's order. `resolve` reads an input as a function spells it."""
    nodes: dict[str, Node] = {}
    spelled = []
    for proto in protos:
        name = proto.name
        if name in nodes or not name or name.endswith("/"):
            raise ValueError(f"Node name {name!r} is not {'unique' if name in nodes else 'valid'}.")
        nodes[name] = node = Node(name, proto.op, attr=proto.attr)
        spelled.append((node, list(proto.input)))
    for node, inputs in spelled:
        node.controls = [text[1:] for text in inputs if text.startswith("^")]
        data = [text for text in inputs if not text.startswith("^")] if node.controls else inputs
        node.inputs = [resolve(nodes, text) for text in data] if resolve else list(map(edge_of, data))
    return nodes


def ordered(
    nodes: Mapping[str, Node], roots: Iterable[str], outside: Container[str] = (), fed: Container[Edge] = ()
) -> list[Node]:
    """The roots and all that they need, each after its inputs but for a loop's back edges.

    Names in `outside` are not followed, nor are the edges in `fed`.
    """
    order: list[Node] = []
    finished: dict[str, bool] = {}
    starts = list(roots)
    for root in starts:  # It grows, by the back edges that are met.
        stack: list[tuple[Node | None, Iterator[str]]] = [(None, iter([root]))]
        while stack:
            node, rest = stack[-1]
            for name in rest:
                if finished.get(name) or name not in nodes and name in outside:
                    continue
                if name not in nodes:
                    user = f"Node {node.name!r}: " if node else ""
                    raise ValueError(f"{user}Unknown input node {name!r}.")
                if node is not None and nodes[name].op in BACK_EDGES and node.op.endswith("Merge"):
                    starts.append(name)
                    continue
                if name in finished:
                    raise ValueError(f"The graph has a cycle through the node {name!r}.")
                finished[name] = False
                stack.append((nodes[name], nodes[name].sources(fed)))
                break
            else:
                stack.pop()
                if node is not None:
                    finished[node.name] = True
                    order.append(node)
    return order
