"""Graphs: ops in program order. A FuncGraph also has inputs, outputs and captures."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors, source
from headrace._src.base.device_spec import merged_name
from headrace._src.base.dtypes import DType
from headrace._src.base.resident import fetch
from headrace._src.base.tensor_shape import Shape
from headrace._src.core import hooks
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
    was_parked, was_own = graph in state.parked_tapes, "graph" in vars(state)
    state.graph, state.tapes = graph, state.parked_tapes.pop(graph, ())
    try:
        yield graph
    finally:
        if was_parked:
            state.parked_tapes[graph] = state.tapes
        state.graph, state.tapes = outer, state.parked_tapes.pop(outer)
        if not was_own:
            del state.graph


def outermost(graph: Graph | None) -> Graph | None:
    """The graph that is left on stepping out of every function: one for a session, or None in eager code."""
    while graph is not None and graph.building_function:
        graph = graph.outer_graph
    return graph


def default_graph() -> Graph:
    """Returns the graph that ops are being added to, or in eager code the process's own."""
    return state.graph or Graph.process_default


def set_graph_mode(enabled: bool) -> None:
    """Chooses what every thread does outside any graph's block: add ops to the process's graph, or run them."""
    type(state).graph = Graph.process_default if enabled else None


def run_eagerly_here() -> None:
    """Exempts a worker thread from graph mode: the Python that it calls for ops must compute values."""
    state.graph = None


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


def other_home(inputs: Sequence[Any]) -> Graph | None:
    """The session graph that an op belongs in, if its inputs are from there but for constants made for it here."""
    here = state.graph
    homes = {x.graph for x in inputs if type(x) is SymbolicTensor and (x.graph is not here or x.op.type != "Const")}
    home = homes.pop() if len(homes) == 1 else here
    return None if home is here or home.building_function else home


def _out_of_scope(tensor: Any) -> str:
    return (
        f"{tensor!r} is out of scope and cannot be used here: it belongs to {tensor.graph}. Return it "
        f"from there instead of keeping it in a Python object. It was created at:\n" + source.describe(tensor.op.stack)
    )


class Graph:
    """A dataflow graph. Ops are kept in the order they were made, which is also a valid one to run."""

    building_function = False
    process_default: Graph
    finalized = False
    _consumers: tuple[int, dict[int, list[Operation]]] = (0, {})  # By tensor, as of a version.
    device_name = ""  # What the enclosing `tf.device` contexts name.
    gradient_overrides: dict[str, Callable[..., Any]] = {}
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
        self._collections: dict[Any, list[Any]] = {}
        self._unfeedable: set[int] = set()
        self._unfetchable: set[Operation] = set()

    def as_default(self) -> contextlib.AbstractContextManager[Any]:
        """Returns a context in which new ops go into this graph."""
        return building(self)

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        """Returns `name` in the current scope, with a number after it if it is taken."""
        base = unique = self.scope + name
        count = self._name_counts.get(base.lower(), 0)  # Names that differ only in case are the same.
        while unique.lower() in self._name_counts:
            unique, count = f"{base}_{count}", count + 1
        if mark_as_used:
            self._name_counts[base.lower()] = max(count, 1)
            self._name_counts.setdefault(unique.lower(), 1)
        return unique

    def add(self, op: Operation, name: str | None) -> None:
        """A name that ends in a slash is taken as it is, without the slash."""
        if self.finalized:
            self._check_open()
        if op.type in self.gradient_overrides:
            op.gradient = self.gradient_overrides[op.type]
        op._id = len(self.operations)
        exact = name is not None and name.endswith("/") and name[:-1] not in self._by_name
        op.name = name[:-1] if name and exact else self.unique_name((name or op.type).rstrip("/"))
        op.graph, op.control_inputs = self, self.control
        if self.device_name:
            op.device = self.device_name
        self._name_counts.setdefault(op.name.lower(), 1)
        self._by_name[op.name] = op
        self.operations.append(op)

    def capture(self, tensor: Any) -> Any:
        """Returns a tensor of this graph with the value of `tensor`."""
        if type(tensor) is EagerTensor:
            with building(self):
                return raw.Const(value=fetch(tensor._array), dtype=tensor.dtype)
        if tensor.graph is not self and not tensor.graph.building_function:
            raise ValueError(f"{tensor} must be from the same graph as the op that uses it, the default graph.")
        if tensor.graph is not self:
            raise errors.InaccessibleTensorError(_out_of_scope(tensor))
        return tensor

    def as_graph_def(self, from_version: int | None = None, add_shapes: bool = False) -> Any:
        """Returns the graph as a GraphDef, with the functions of its loops and branches."""
        return hooks.graph_def(self, from_version, add_shapes)

    def get_operations(self) -> list[Operation]:
        """The graph's ops, in the order in which they were made."""
        return list(self.operations)

    def consumers_of(self, tensor: SymbolicTensor) -> list[Operation]:
        version, by_input = self._consumers
        if version != self.version:
            by_input = {}
            for op in self.operations:
                for key in set(map(id, op.inputs)):
                    by_input.setdefault(key, []).append(op)
            self._consumers = self.version, by_input
        return list(by_input.get(id(tensor), ()))

    def get_operation_by_name(self, name: str) -> Operation:
        """Returns the op of this name, or raises KeyError."""
        if name not in self._by_name:
            raise KeyError(f"The name {name!r} refers to an Operation not in the graph.")
        return self._by_name[name]

    def get_tensor_by_name(self, name: str) -> SymbolicTensor:
        """Returns the tensor with a name such as `op:0`, or raises KeyError."""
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

    def effects_since(self, version: int) -> list[Operation]:
        """The ops with effects made since `version` was read. A session runs them only as control inputs."""
        return [op for op in self.operations[version:] if op.has_effects]

    def as_graph_element(self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True) -> Any:
        """Returns the tensor or op of this graph that a name, a variable, a tensor or an op stands for."""
        found = obj._as_graph_element() if hasattr(obj, "_as_graph_element") else obj
        found = found.decode() if isinstance(found, bytes) else found
        wanted = " or ".join(["Tensor"] * allow_tensor + ["Operation"] * allow_operation)
        if isinstance(found, str):
            if not (allow_tensor if ":" in found else allow_operation):
                raise ValueError(f"The name {found!r} does not name a {wanted}: a tensor's is <op name>:<index>.")
            return self.get_tensor_by_name(found) if ":" in found else self.get_operation_by_name(found)
        if not (allow_tensor and type(found) is SymbolicTensor or allow_operation and isinstance(found, Operation)):
            raise TypeError(f"Can not convert a {type(obj).__name__} into a {wanted}.")
        if found.graph is not self:
            raise ValueError(f"{found!r} is not an element of this graph.")
        return found

    @property
    def version(self) -> int:
        """A number that grows with each new op."""
        return len(self.operations)

    def finalize(self) -> None:
        """Makes the graph read-only."""
        self.finalized = True

    def _unsafe_unfinalize(self) -> None:
        self.finalized = False

    def _check_open(self) -> None:
        if self.finalized:
            raise RuntimeError("Graph is finalized and cannot be modified.")

    @property
    def collections(self) -> list[Any]:
        return list(self._collections)

    def get_all_collection_keys(self) -> list[str]:
        return [key for key in self._collections if isinstance(key, str)]

    def get_collection_ref(self, name: Any) -> list[Any]:
        """Returns the collection's own list, making it if need be."""
        return self._collections.setdefault(name, [])

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        """Returns a copy of the collection. With `scope`, only the items whose names start with that pattern."""
        items = self._collections.get(name, ())
        return [x for x in items if scope is None or hasattr(x, "name") and re.match(scope, x.name)]

    def add_to_collection(self, name: Any, value: Any) -> None:
        """Appends `value` to the graph's list of this name."""
        self._check_open()
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def clear_collection(self, name: Any) -> None:
        self._check_open()
        self._collections.pop(name, None)

    @contextlib.contextmanager
    def _with(self, field: str, value: Any) -> Iterator[Any]:
        outer = getattr(self, field)
        setattr(self, field, value)
        try:
            yield value
        finally:
            setattr(self, field, outer)

    @contextlib.contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        """Prefixes new names. None or "" clears the prefix, and a name ending in a slash is the whole of it."""
        if name and not re.fullmatch(r"[\w.\\/>-]*" if self.scope else r"[A-Za-z0-9.][\w.\\/>-]*", name):
            raise ValueError(f"{name!r} is not a valid scope name.")
        with self._with("scope", f"{self.unique_name(name)}/" if name and name[-1] != "/" else name or "") as scope:
            yield scope

    def get_name_scope(self) -> str:
        return self.scope.rstrip("/")

    def control_dependencies(self, control_inputs: Any) -> contextlib.AbstractContextManager[Any]:
        """Makes new ops run after `control_inputs`; None clears the enclosing ones."""
        ops = [x if isinstance(x, Operation) else getattr(x, "op", None) for x in control_inputs or ()]
        own = filter(None, [self._stand_in(op) for op in ops if isinstance(op, Operation)])
        return self._with("control", () if control_inputs is None else (*self.control, *own))

    def _stand_in(self, op: Operation) -> Operation | None:
        """An op of this graph that runs after `op`. A function's own effects run in any case, so they need none."""
        home: Graph = op.graph
        if home is self or home is not outermost(self):
            return op if home is self else None
        with building(home), home._with("control", (op,)):
            token = raw.Const(value=np.array(True), dtype=dtypes.bool)
        with building(self):
            return raw.Identity(token).op

    def gradient_override_map(self, op_type_map: dict[str, str]) -> contextlib.AbstractContextManager[Any]:
        """Gives new ops of some types the gradient that is registered under another name."""
        overrides = {kind: hooks.named_gradient(name) for kind, name in op_type_map.items()}
        return self._with("gradient_overrides", self.gradient_overrides | overrides)

    def device(self, device_name_or_function: Any) -> contextlib.AbstractContextManager[None]:
        """Places new ops on the named device. A function in place of a name leaves them where they would be."""
        if callable(device_name_or_function):
            return contextlib.nullcontext()
        return self._with("device_name", merged_name(self.device_name, device_name_or_function))

    def colocate_with(self, op: Any, ignore_existing: bool = False) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def prevent_feeding(self, tensor: Tensor) -> None:
        self._unfeedable.add(id(tensor))

    def is_feedable(self, tensor: Tensor) -> bool:
        return id(tensor) not in self._unfeedable

    def prevent_fetching(self, op: Operation) -> None:
        self._unfetchable.add(op)

    def is_fetchable(self, tensor_or_op: Any) -> bool:
        return getattr(tensor_or_op, "op", tensor_or_op) not in self._unfetchable


Graph.process_default = Graph()


class FuncGraph(Graph):
    """The body of a function. `inputs` are its placeholders: the arguments, then the captures."""

    building_function = True

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.outer_graph = state.graph
        self.seed = getattr(state.graph, "seed", None)
        if state.graph is not None:
            self._collections, self.gradient_overrides = state.graph._collections, state.graph.gradient_overrides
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
        fixed = eager or tensor.graph.building_function  # A session may feed any tensor of its graph.
        if exact and fixed and known is not None and known.size <= 128:
            with building(self):
                self._constants[id(tensor)] = tensor, raw.Const(value=fetch(known), dtype=tensor.dtype)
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
