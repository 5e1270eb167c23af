"""The gradient of If and Case: the same choice among the gradients of the branches."""

from __future__ import annotations

from typing import Any

from headrace._src.core.backprop import backprop
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import FuncGraph, building, localize
from headrace._src.core.operation import Operation, Record
from headrace._src.core.registry import raw
from headrace._src.ops.subgraphs import BackwardGraph, add_branches, add_output, branches_of, copy_graph, in_graph
from headrace._src.ops.zeros import zero_gradient


class _BackwardBranch(BackwardGraph):
    """What it needs of its branch becomes a further output of the forward op."""

    def __init__(self, op: Operation, forward: FuncGraph, siblings: list[FuncGraph]) -> None:
        super().__init__(op, forward, {id(inner): x for inner, x in zip(forward.arguments, op.inputs[1:])})
        self.siblings = siblings

    def save(self, tensor: Any) -> Any:
        for graph in self.siblings:
            with building(graph):
                graph.outputs.append(tensor if graph is self.forward else raw.FakeParam(tensor.dtype, tensor.shape))
        self.op.attrs["Tout"] += (tensor.dtype,)
        return self.capture(add_output(self.op, tensor))


def branch_gradient(record: Record, *arriving: Any) -> list[Any]:
    op = in_graph(record)
    kind = op.type.removeprefix("Stateless")
    forwards = [copy_graph(graph) for graph in branches_of(op.attrs)]
    graphs = {"branches": tuple(forwards)} if kind == "Case" else dict(zip(("then_branch", "else_branch"), forwards))
    op.attrs = {**op.attrs, **graphs, "output_shapes": ()}
    seeds = {place: convert_to_tensor(dy) for place, dy in enumerate(arriving) if dy is not None}
    wanted = [place for place, needed in enumerate(op.needs[1:]) if needed]
    backwards = [_BackwardBranch(op, forward, forwards) for forward in forwards]
    found = []
    for forward, backward in zip(forwards, backwards):
        with building(backward):
            targets = [forward.outputs[place] for place in seeds]
            local = [_seed(y, dy) for y, dy in zip(targets, seeds.values())]
            gradients = backprop(list(forward.operations), targets, local, [forward.arguments[i] for i in wanted])
            found.append(dict(zip(wanted, gradients)))
    wanted = [place for place in wanted if any(each[place] is not None for each in found)]
    for forward, backward, each in zip(forwards, backwards, found):
        with building(backward):
            dense = [zero_gradient(forward.arguments[i]) if each[i] is None else each[i] for i in wanted]
            backward.set_outputs([convert_to_tensor(dx) for dx in dense])
    results = dict(zip(wanted, add_branches(kind, op.inputs[0], backwards, f"{op.name}_grad"))) if wanted else {}
    return [None, *map(results.get, range(len(op.inputs) - 1))]


def _seed(y: Any, dy: Any) -> Any:
    """A branch may know more of an output's shape than the op does."""
    if y.op.type == "FakeParam":
        return None
    seed = localize(dy)
    if seed._dims != y._dims and y.dtype.is_numpy_compatible:
        seed = raw.Identity(seed)
        seed.set_shape(y._dims)
    return seed
