"""A variable made in a session's graph: a handle op and an initializer, with a value in each session."""

from __future__ import annotations

import functools
from typing import Any

from headrace._src.base.tensor_shape import TensorShape, as_shape, compatible
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import Graph, building, localize
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import Handle, Tensor, session_for
from headrace._src.tracing.branches import cond
from headrace._src.tracing.lifting import lift
from headrace._src.tracing.scopes import init_scope
from headrace._src.tracing.variable import Variable, VariableAggregation, VariableSynchronization


class ResourceVariable(Variable):
    """What `tf.Variable` makes in a graph. An update returns a copy of it whose reads wait for that update."""

    _in_graph_mode = True
    _update: Any = None
    _save_slice_info: Any = None
    device = ""

    def _build(
        self, initial_value: Any, dtype: Any, shape: Any, validate_shape: bool, name: str, collections: Any
    ) -> None:
        if not isinstance(collections, (list, tuple, set, type(None))):
            raise ValueError(f"`collections` must be a list, tuple or set, but is {collections!r}.")
        if isinstance(initial_value, Tensor):
            initial_value = lift(initial_value)
        with init_scope(), state.graph.name_scope(name) as scope:
            graph = state.graph
            with graph.name_scope("Initializer"):
                value = initial_value() if callable(initial_value) else initial_value
                value = value.initialized_value() if isinstance(value, ResourceVariable) else value
                value = localize(convert_to_tensor(value, dtype, name="initial_value"))
            dims = as_shape(shape) if shape is not None else value._dims if validate_shape else None
            if not compatible(dims, value._dims):
                raise ValueError(f"The initial value's shape {value.shape} does not fit the `shape` {shape}.")
            unique = scope[:-1]
            while unique in graph._by_name:
                with graph.name_scope(None):
                    unique = graph.unique_name(scope[:-1])
            handle = raw.VarHandleOp(value.dtype, TensorShape(dims), shared_name=unique, name=f"{unique}/")
            initializer = raw.AssignVariableOp(handle, value, name="Assign")
            self._adopt(handle, initializer, value, raw.ReadVariableOp(handle, value.dtype, name="Read/ReadVariableOp"))
        keys = ["variables"] if collections is None else list(collections)
        graph.add_to_collections(keys + ["trainable_variables"] * bool(self.trainable), self)

    def _adopt(self, handle: Any, initializer: Any, initial_value: Any, snapshot: Any) -> None:
        self._attach(handle.op.attrs["_state"], handle)
        self._shared_name, self._handle_name = handle.op.name, handle.name
        self.initializer, self._initial_value, self._graph_element = initializer, initial_value, snapshot

    def _read_proto(self, graph: Graph, proto: Any, import_scope: str | None) -> None:
        def find(name: str) -> Any:
            return graph.as_graph_element(f"{import_scope}/{name}" if import_scope else name) if name else None

        self._trainable, self._constraint = proto.trainable, None
        self._synchronization = VariableSynchronization(proto.synchronization)
        self._aggregation = VariableAggregation(proto.aggregation)
        self._adopt(
            *map(find, (proto.variable_name, proto.initializer_name, proto.initial_value_name, proto.snapshot_name))
        )

    def to_proto(self, export_scope: str | None = None) -> Any:
        """Returns the VariableDef that names this variable's ops, or None if it is outside `export_scope`."""
        from headrace._src.protos import saved_model

        if export_scope and not self.name.startswith(export_scope):
            return None
        parts = dict(
            variable_name=self.handle, initializer_name=self.initializer, snapshot_name=self._graph_element,
            initial_value_name=self._initial_value,
        )  # fmt: skip
        prefix = f"{export_scope}/" if export_scope else ""
        return saved_model.VariableDef(
            **{field: x.name.removeprefix(prefix) for field, x in parts.items() if x is not None},
            is_resource=True, trainable=self.trainable, synchronization=self.synchronization.value,
            aggregation=self.aggregation.value,
        )  # fmt: skip

    @property
    def graph(self) -> Graph:
        return self._resource.graph

    @property
    def op(self) -> Any:
        return self._update or self._resource.op

    @property
    def initial_value(self) -> Any:
        return self._initial_value

    def initialized_value(self) -> Any:
        """The variable's value if it has one, and otherwise its initial value."""
        with init_scope():
            return cond(self.is_initialized(), self.read_value, lambda: self._initial_value)

    def set_shape(self, shape: Any) -> None:
        self._cell.declared = TensorShape(self._cell.declared).merge_with(shape)._dims
        handle: Any = self._resource
        handle._handle = Handle(self._dtype, self._cell.declared)

    def _after(self, operation: Any) -> Any:
        updated: Any = object.__new__(type(self))
        vars(updated).update(vars(self), _update=operation)
        if self._update is not None and self._update.graph is operation.graph:
            operation.control_inputs = (*operation.control_inputs, self._update)
        if operation.graph is self.graph:
            updated._graph_element = updated.read_value()
        return updated

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        if state.graph is None:
            raise RuntimeError(f"{self!r} belongs to a graph, so it has a value only in a session.")
        graph = state.graph if state.graph.building_function else self.graph
        with building(graph), graph.control_dependencies([self._update]):
            return super().__tf_tensor__(dtype, name)

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        with state.graph.control_dependencies([self._update]):
            return super().sparse_read(indices, name)

    def count_up_to(self, limit: int) -> Tensor:
        return raw.ResourceCountUpTo(self.handle, limit, self._dtype)

    def _as_graph_element(self) -> Any:
        return self._graph_element

    def eval(self, session: Any = None) -> Any:
        """Returns the value in `session`, or in the default one."""
        return self._graph_element.eval(session=session)

    def load(self, value: Any, session: Any = None) -> None:
        """Sets the value in a session, adding no ops."""
        session_for(self, session).run(self.initializer, {self.initializer.inputs[1]: value})

    def _rebind(self, other: Any) -> Any:
        """`v += x` gives a new tensor, and leaves the variable as it is."""
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _rebind

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __repr__(self) -> str:
        return f"<tf.Variable {self.name!r} shape={self.shape} dtype={self.dtype.name}>"


@functools.cache
def graph_class(kind: Any) -> type:
    """The class for an instance of `kind` that is made in a graph."""
    if issubclass(kind, ResourceVariable):
        return kind
    return ResourceVariable if kind is Variable else type(kind)(kind.__name__, (kind, ResourceVariable), {})
