"""The gradient of While: a second loop that pops, last to first, the values that the first one pushed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.backprop import add_gradients, backprop, differentiable
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.operation import Operation, Record
from headrace._src.core.registry import raw
from headrace._src.core.static import static_value
from headrace._src.ops import subgraphs
from headrace._src.ops.lists import shape_of_item
from headrace._src.ops.subgraphs import argument_like, before, copy_graph
from headrace._src.ops.zeros import gradient_type, spelled, zero_gradient

_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "Identity", "IdentityN")


def _origin(tensor: Any) -> Any:
    while tensor.op.type == "Identity" and tensor.op.gradient is None:
        tensor = tensor.op.inputs[0]
    return tensor


def _written(graph: FuncGraph) -> set[Any]:
    """The kinds of variable that the graph may change. None stands for any kind."""
    kinds: set[Any] = set()
    for op in graph.operations:
        if op.subgraphs:
            kinds.update(*map(_written, op.subgraphs))
        elif "PyFunc" in op.type:
            kinds.add(None)
        elif op.type not in _READS:
            kinds.update(x._handle for x in op.inputs if x.dtype is dtypes.resource)
    return kinds


class _BackwardBody(subgraphs.BackwardGraph):
    """Gives `op` private graphs, and further loop variables as the gradient turns out to need them."""

    def __init__(self, op: Operation) -> None:
        self.test, body = copy_graph(op.attrs["cond"]), copy_graph(op.attrs["body"])
        op.attrs = {**op.attrs, "cond": self.test, "body": body, "output_shapes": ()}
        self.invariant = {i for i, (x, y) in enumerate(zip(body.arguments, body.outputs)) if _origin(y) is x}
        for place in self.invariant:
            body.outputs[place] = body.arguments[place]
        super().__init__(op, body, {id(body.arguments[place]): op.inputs[place] for place in self.invariant})
        self.written = _written(body) | _written(self.test)
        self.initial: list[Any] = []  # For each argument, its first value; `outputs` has its next one.

    def carry(self, initial: Any, *description: Any) -> Any:
        """Adds a variable to the backward loop. `advance` gives its next value."""
        self.initial.append(initial)
        self.outputs.append(self.add_argument(*description))
        return self.outputs[-1]

    def advance(self, argument: Any, value: Any) -> None:
        place = next(place for place, x in enumerate(self.arguments) if x is argument)
        self.outputs[place] = self.capture(value)

    def _extend_forward(self, initial: Any, step: Any) -> Any:
        op, forward = self.op, self.forward
        argument_like(self.test, initial)
        with building(forward):
            forward.outputs.append(step(argument_like(forward, initial)))
        op.inputs, op.counts = [*op.inputs, initial], (len(op.inputs) + 1,)
        return subgraphs.add_output(op, initial)

    def trip_count(self) -> Any:
        first, step = self.op.inputs[0], _origin(self.forward.outputs[0]).op
        if first.dtype is dtypes.int32 and first._dims == () and static_value(first) == 0 and step.type == "AddV2":
            counted, amount = step.inputs
            if counted is self.forward.arguments[0] and amount._dims == () and static_value(amount) == 1:
                return self.op.outputs[0]
        with before(self.op):
            zero = convert_to_tensor(0)
        return self._extend_forward(zero, lambda count: raw.AddV2(count, 1))

    def save(self, tensor: Any) -> Any:
        shape = spelled(tensor._dims)
        with before(self.op):
            empty = raw.EmptyTensorList(shape, -1, tensor.dtype)
        full = self._extend_forward(empty, lambda stack: raw.TensorListPushBack(stack, tensor))
        stack = self.carry(full, full.dtype, (), full._handle)
        rest, value = raw.TensorListPopBack(stack, shape, tensor.dtype)
        self.advance(stack, rest)
        return value

    def repeats(self, op: Operation) -> bool:
        if op.type != "ReadVariableOp":
            return True
        handle = op.inputs[0]
        return id(handle) in self.outside and not {None, handle._handle} & self.written

    def repeat(self, op: Operation) -> Sequence[Any]:
        if op.type != "ReadVariableOp":
            return super().repeat(op)
        with before(self.op):  # The variable may change between the two loops, though not during the first.
            value = raw.ReadVariableOp(self.outside[id(op.inputs[0])], op.outputs[0].dtype)
        return [self.capture(value)]


def _closure(start: Iterable[int], neighbours: Sequence[set[int]]) -> set[int]:
    found = set(start)
    while more := set().union(*(neighbours[place] for place in found)) - found:
        found |= more
    return found


def _accumulate(total: Any, part: Any) -> Any:
    """Adds a gradient in. That of a list's read touches one item, so only that item is added."""
    part = convert_to_tensor(part)
    made = part.op
    if made.type == "TensorListSetItem" and made.inputs[0].op.type == "TensorListReserve":
        _, index, item = made.inputs
        if item.dtype is not dtypes.variant:
            old = raw.TensorListGetItem(total, index, shape_of_item(item), item.dtype)
            return raw.TensorListSetItem(total, index, raw.AddV2(old, item))
    return add_gradients([total, part])


def loop_gradient(record: Record, *arriving: Any) -> list[Any]:
    op = subgraphs.in_graph(record)
    sources = subgraphs.dependencies(op.attrs["body"])
    places = range(len(arriving))
    users = [{user for user in places if place in sources[user]} for place in places]
    useful = _closure((i for i in places if arriving[i] is not None), sources)
    active = useful & _closure((i for i, needed in enumerate(op.needs) if needed), users)
    backward = _BackwardBody(op)
    forward, results = backward.forward, list(arriving)
    carried = sorted(i for i in active - backward.invariant if differentiable(op.outputs[i]))
    summed = sorted(active & backward.invariant)
    if not carried:
        return results
    count = backward.trip_count()
    step = backward.carry(convert_to_tensor(0), dtypes.int32, ())
    seeds = [
        backward.carry(
            zero_gradient(op.outputs[i]) if arriving[i] is None else convert_to_tensor(arriving[i]),
            *gradient_type(forward.arguments[i]),
        )
        for i in carried
    ]
    with building(backward):
        backward.advance(step, raw.AddV2(step, 1))
        targets, inputs = [forward.outputs[i] for i in carried], [forward.arguments[i] for i in carried + summed]
        found = backprop(list(forward.operations), targets, seeds, inputs)
        for x, seed, dx in zip(inputs, seeds, found):
            backward.advance(seed, zero_gradient(x) if dx is None else convert_to_tensor(dx))
    variables = dict(zip(carried, seeds))
    for i, dx in zip(summed, found[len(carried) :]):
        if dx is not None:
            start = zero_gradient(op.inputs[i]) if arriving[i] is None else convert_to_tensor(arriving[i])
            variables[i] = backward.carry(start, *gradient_type(forward.arguments[i]))
            with building(backward):
                backward.advance(variables[i], _accumulate(variables[i], dx))
    test = FuncGraph(f"{backward.name}_test")
    test.outer_graph = forward
    with building(test):
        arguments = [argument_like(test, x) for x in backward.arguments]
        test.set_outputs([raw.Less(arguments[0], count)])
    finals = subgraphs.add_loop(test, backward, backward.initial, f"{op.name}_grad")
    final_of = {id(x): final for x, final in zip(backward.arguments, finals)}
    for i, variable in variables.items():
        results[i] = final_of[id(variable)]
        if op.inputs[i].dtype.is_numpy_compatible:
            results[i].set_shape(op.inputs[i]._dims)
    return results
