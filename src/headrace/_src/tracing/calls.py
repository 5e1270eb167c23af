"""Calls a finished graph eagerly while tapes record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace._src.core import hooks
from headrace._src.core.backprop import backprop, differentiable
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Operation, Record
from headrace._src.core.replay import Handler, replay
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor
from headrace._src.ops.basic import identity_n
from headrace._src.ops.control_flow import branch_taken, truth
from headrace._src.ops.subgraphs import copy_graph
from headrace._src.ops.zeros import gradient_type, zero_gradient


def call_under_tape(graph: FuncGraph, inputs: Sequence[Any]) -> list[Any]:
    """Returns the graph's outputs for `inputs`, captures included, so that the tapes can differentiate them."""
    if state.graph is not None:  # An eager tape's gradient, asked for inside a function.
        return replay(graph, inputs)
    followed = {tape: tuple([tape.follows(x) and differentiable(x) for x in inputs]) for tape in state.tapes}
    tapes = [tape for tape, needs in followed.items() if True in needs]
    if any(tape.sees_every_op for tape in state.tapes):
        return replay(graph, inputs, _HANDLERS)
    if not tapes:
        return _run(graph, inputs)
    # A lone tape that is not persistent never records its own gradient, so one order is enough.
    if len(tapes) == 1 and not tapes[0].persistent:
        split = _split(graph, followed[tapes[0]])
        if split is not None:
            return split.call(inputs, tapes[0])
    return replay(graph, inputs, _HANDLERS)


def _run(graph: FuncGraph, inputs: Sequence[Any]) -> list[Any]:
    arrays = hooks.run_graph(graph, [x._array for x in inputs])
    return [EagerTensor(array, y.dtype) for array, y in zip(arrays, graph.outputs)]


def _split(graph: FuncGraph, needs: tuple[bool, ...]) -> _Split | None:
    splits = vars(graph).setdefault("splits", {})
    if needs not in splits:
        try:
            splits[needs] = _Split(graph, needs)
        except (LookupError, NotImplementedError):  # An op with no gradient matters only if one is asked of it.
            splits[needs] = None
    return splits[needs]


class _Backward:
    """A graph from the gradients of the outputs at `places` to those of the inputs."""

    def __init__(self, forward: FuncGraph, places: tuple[int, ...], needs: tuple[bool, ...]) -> None:
        self.graph = graph = FuncGraph(f"{forward.name}_gradient")
        graph.outer_graph = forward
        self.places, self.needs = places, needs
        targets = [forward.outputs[place] for place in places]
        sources = [x for x, needed in zip(forward.arguments, needs) if needed]
        with building(graph):
            seeds = [graph.add_argument(*gradient_type(y)) for y in targets]
            found = backprop(list(forward.operations), targets, seeds, sources)
            parts = [[] if dx is None else _components(dx) for dx in found]
            graph.set_outputs([convert_to_tensor(x) for part in parts for x in part])
        self.sizes = list(map(len, parts))

    def call(self, seeds: list[Any], saved: dict[int, Any]) -> list[Any]:
        captured = [saved.get(id(x), x) for x in self.graph.external_captures]
        flat, sizes = iter(call_under_tape(self.graph, seeds + captured)), iter(self.sizes)
        parts = [[next(flat) for _ in range(next(sizes))] if needed else [] for needed in self.needs]
        return [IndexedSlices(*part) if len(part) > 1 else part[0] if part else None for part in parts]


def _components(gradient: Any) -> list[Any]:
    if type(gradient) is not IndexedSlices:
        return [gradient]
    return [x for x in (gradient.values, gradient.indices, gradient.dense_shape) if x is not None]


class _Split:
    """A copy of a graph that also returns what its backward graph needs."""

    def __init__(self, graph: FuncGraph, needs: tuple[bool, ...]) -> None:
        self.forward = forward = copy_graph(graph)
        self.count, self.needs = len(graph.outputs), needs
        places = tuple(place for place, y in enumerate(forward.outputs) if differentiable(y))
        self.whole = _Backward(forward, places, needs)
        self.backwards = {places: self.whole}
        known = {id(x) for x in forward.arguments + forward.outputs}
        captured = self.whole.graph.external_captures
        forward.outputs += [x for x in captured if type(x) is not EagerTensor and id(x) not in known]
        self.names = [id(x) for x in forward.arguments + forward.outputs]

    def backward(self, places: tuple[int, ...]) -> _Backward:
        """Leaves out the outputs that have no gradient, if what the forward graph saves is enough for that."""
        if places not in self.backwards:
            self.backwards[places] = self.whole
            if not any(op.subgraphs for op in self.forward.operations):  # Those would have to save more.
                part = _Backward(self.forward, places, self.needs)
                if all(type(x) is EagerTensor or id(x) in self.names for x in part.graph.external_captures):
                    self.backwards[places] = part
        return self.backwards[places]

    def call(self, inputs: Sequence[Any], tape: Any) -> list[Any]:
        results = _run(self.forward, inputs)

        def gradient(record: Record, *arriving: Any) -> list[Any]:
            backward = self.backward(tuple([place for place, dy in enumerate(arriving) if dy is not None]))
            seeds = [
                zero_gradient(results[place]) if arriving[place] is None else convert_to_tensor(arriving[place])
                for place in backward.places
            ]
            return backward.call(seeds, dict(zip(self.names, [*inputs, *results])))

        record = Record(identity_n, list(inputs), results[: self.count], {}, (len(inputs),))
        record.gradient = gradient
        record.called = self.forward  # type: ignore[attr-defined]
        tape.record(record)
        return results[: self.count]


def _branch(op: Operation, inputs: list[Any]) -> list[Any]:
    return replay(branch_taken(op.attrs, inputs[0]._array), inputs[1:], _HANDLERS)


def _loop(op: Operation, values: list[Any]) -> list[Any]:
    while truth(_run(op.attrs["cond"], values)[0]._array):
        values = replay(op.attrs["body"], values, _HANDLERS)
    return values


_HANDLERS: dict[str, Handler] = {
    prefix + name: handler
    for prefix in ("", "Stateless")
    for name, handler in (("If", _branch), ("Case", _branch), ("While", _loop))
}
