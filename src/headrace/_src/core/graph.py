"""Graphs: ops in program order. A FuncGraph also has inputs, outputs and captures."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace._src.base import errors, source
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Operation
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor, Handle, SymbolicTensor, Tensor


@contextlib.contextmanager
def building(graph: Graph | None) -> Iterator[Any]:
    """Sends ops to `graph`, or runs them eagerly for None. Only that graph's own tapes record."""
    outer = state.graph
    if graph is outer:
        yield graph
        return
    state.parked_tapes[outer] = state.tapes
    was_parked = graph in state.parked_tapes
    state.graph, state.tapes = graph, state.parked_tapes.pop(graph, ())
    try:
        yield graph
    finally:
        if was_parked:
            state.parked_tapes[graph] = state.tapes
        state.graph, state.tapes = outer, state.parked_tapes.pop(outer)


def localize(tensor: Tensor) -> Any:
    """Returns the form of `tensor` that an op can take here: itself, a stand-in, or a capture."""
    graph = state.graph
    if type(tensor) is SymbolicTensor:
        if tensor.graph is graph:
            return tensor
        for substitution in reversed(state.substitutions):
            tensor = substitution.get(id(tensor), tensor)
    if graph is not None:
        return graph.capture(tensor)
    if type(tensor) is SymbolicTensor:
        raise TypeError(_out_of_scope(tensor))
    return tensor


def _out_of_scope(tensor: Any) -> str:
    return (
        f"{tensor!r} is out of scope and cannot be used here: it belongs to {tensor.graph}. Return it "
        f"from there instead of keeping it in a Python object. It was created at:\n" + source.describe(tensor.op.stack)
    )


class Graph:
    """A dataflow graph. Ops are kept in the order they were made, which is also a valid one to run."""

    building_function = False
    outer_graph: Graph | None = None
    on_variable: Callable[[Any], None] | None = None  # Told of each variable made while this graph is traced.

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.seed: int | None = None
        self.scope = ""  # Empty, or ends in a slash.
        self.control: tuple[Operation, ...] = ()
        self.call_values: dict[int, Any] = {}  # While tracing for a call, its tensors by placeholder id.
        self._by_name: dict[str, Operation] = {}
        self._name_counts: dict[str, int] = {}

    def as_default(self) -> contextlib.AbstractContextManager[Any]:
        return building(self)

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        """Returns `name` in the current scope, with a number after it if it is taken."""
        base = unique = self.scope + name
        count = self._name_counts.get(base, 0)
        while unique in self._name_counts:
            unique, count = f"{base}_{count}", count + 1
        if mark_as_used:
            self._name_counts[base] = max(count, 1)
            self._name_counts.setdefault(unique, 1)
        return unique

    def add(self, op: Operation, name: str | None) -> None:
        """A name that ends in a slash is taken as it is, without the slash."""
        exact = name is not None and name.endswith("/") and name[:-1] not in self._by_name
        op.name = name[:-1] if name and exact else self.unique_name((name or op.type).rstrip("/"))
        op.graph, op.control_inputs = self, self.control
        self._name_counts.setdefault(op.name, 1)
        self._by_name[op.name] = op
        self.operations.append(op)

    def capture(self, tensor: Any) -> Any:
        """Returns a tensor of this graph with the value of `tensor`."""
        if type(tensor) is EagerTensor:
            with building(self):
                return raw.Const(value=tensor._array, dtype=tensor.dtype)
        if tensor.graph is not self:
            raise errors.InaccessibleTensorError(_out_of_scope(tensor))
        return tensor

    def get_operations(self) -> list[Operation]:
        return list(self.operations)

    def get_operation_by_name(self, name: str) -> Operation:
        if name not in self._by_name:
            raise KeyError(f"The name {name!r} refers to an Operation not in the graph.")
        return self._by_name[name]

    def get_tensor_by_name(self, name: str) -> SymbolicTensor:
        op_name, _, index = name.rpartition(":")
        if not index.isdigit():
            raise ValueError(f"The name {name!r} is not of the form <op name>:<output index>.")
        outputs = self.get_operation_by_name(op_name).outputs
        if int(index) >= len(outputs):
            raise KeyError(f"The name {name!r} refers to a Tensor which does not exist.")
        return outputs[int(index)]

    @property
    def has_effects(self) -> bool:
        return any(op.has_effects for op in self.operations)


class FuncGraph(Graph):
    """The body of a function. `inputs` are its placeholders: the arguments, then the captures."""

    building_function = True

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.outer_graph = state.graph
        self.seed = getattr(state.graph, "seed", None)
        self.arguments: list[SymbolicTensor] = []
        self.outputs: list[SymbolicTensor] = []
        self.structured_outputs: Any = None
        self.schedule: Any = None  # These two are made by the first run.
        self.executor: Any = None
        self._captures: dict[int, tuple[Tensor, SymbolicTensor]] = {}
        self._constants: dict[int, tuple[Tensor, SymbolicTensor]] = {}

    @property
    def inputs(self) -> list[SymbolicTensor]:
        return self.arguments + self.internal_captures

    @property
    def captures(self) -> list[tuple[Tensor, SymbolicTensor]]:
        return list(self._captures.values())

    @property
    def external_captures(self) -> list[Any]:
        """What the caller passes for the captures: eager tensors, or those of enclosing graphs."""
        return [outer for outer, _ in self._captures.values()]

    @property
    def internal_captures(self) -> list[SymbolicTensor]:
        return [inner for _, inner in self._captures.values()]

    @property
    def variables(self) -> tuple[Any, ...]:
        """The captured variables that are still alive."""
        found = [x._variable() for x in self.external_captures if x._variable is not None]
        return tuple(variable for variable in found if variable is not None)

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    def _placeholder(self, dtype: DType, shape: Shape, handle: Handle | None, name: str | None) -> Any:
        scope, control, self.scope, self.control = self.scope, self.control, "", ()
        with building(self):
            tensor = raw.Placeholder(dtype=dtype, shape=shape, name=name)
        self.scope, self.control, tensor._handle = scope, control, handle
        return tensor

    def add_argument(
        self, dtype: DType, shape: Shape, handle: Handle | None = None, name: str | None = None
    ) -> SymbolicTensor:
        self.arguments.append(self._placeholder(dtype, shape, handle, name))
        return self.arguments[-1]

    def set_outputs(self, tensors: Sequence[Tensor]) -> None:
        with building(self):
            self.outputs = [localize(tensor) for tensor in tensors]

    def capture(self, tensor: Any) -> Any:
        eager = type(tensor) is EagerTensor
        if not eager and tensor.graph is self:
            return tensor
        found = self._captures.get(id(tensor)) or self._constants.get(id(tensor))
        if found:
            return found[1]
        if not eager and not self._is_inside(tensor.graph):
            raise errors.InaccessibleTensorError(_out_of_scope(tensor))
        known = tensor._array if eager else tensor._known if tensor.op.type == "Const" else None
        exact = tensor.dtype.is_integer or tensor.dtype.is_bool  # No gradient could flow back to it.
        if exact and known is not None and known.size <= 128:
            with building(self):
                self._constants[id(tensor)] = tensor, raw.Const(value=known, dtype=tensor.dtype)
            return self._constants[id(tensor)][1]
        inner = self._placeholder(tensor.dtype, tensor._dims, tensor._handle, "capture")
        inner._key, inner._variable = tensor._key, tensor._variable
        inner._known = (known if eager else tensor._known) if tensor.dtype.is_numpy_compatible else None
        self._captures[id(tensor)] = tensor, inner
        return inner

    def detach(self) -> None:
        """Lets go of the enclosing graph, once finished, unless the captures need it."""
        self._constants.clear()
        if all(type(outer) is EagerTensor for outer in self.external_captures):
            self.outer_graph = None

    @property
    def reachable(self) -> bool:
        """Whether every captured tensor can be used from where ops are now being made."""
        graph = state.graph
        return all(
            type(x) is EagerTensor or x.graph is graph or isinstance(graph, FuncGraph) and graph._is_inside(x.graph)
            for x in self.external_captures
        )

    def _is_inside(self, graph: Graph) -> bool:
        outer = self.outer_graph
        while outer is not None and outer is not graph:
            outer = outer.outer_graph
        return outer is graph

    def __repr__(self) -> str:
        return f"FuncGraph(name={self.name})"
