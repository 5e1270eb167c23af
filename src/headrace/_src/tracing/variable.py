"""tf.Variable: a handle on a Cell, with the methods that read and change it."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from headrace._src.base import dtypes, errors
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import TensorShape, as_shape, compatible
from headrace._src.core import placement
from headrace._src.core.cell import Cell
from headrace._src.core.conversion import convert_to_tensor, operand
from headrace._src.core.graph import outermost
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Record
from headrace._src.core.operators import Operators
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import CPU, EagerTensor, Tensor, TensorLike, value_repr
from headrace._src.core.turns import RUNNING, UPDATING, wait_for_writers
from headrace._src.core.watching import watchers
from headrace._src.ops.variables import read_variable
from headrace._src.tracing import scopes
from headrace._src.tracing.lifting import lift
from headrace._src.tracing.trackable import Trackable

_new = object.__new__
_serial = itertools.count(1)


class VariableSynchronization(enum.Enum):
    """When the copies of a distributed variable are combined."""

    AUTO = 0
    NONE = 1
    ON_WRITE = 2
    ON_READ = 3


class VariableAggregation(enum.Enum):
    """How the copies of a distributed variable are combined."""

    NONE = 0
    SUM = 1
    MEAN = 2
    ONLY_FIRST_REPLICA = 3


class _Creators(threading.local):
    stack: tuple[Callable[..., Any], ...] = ()


_creators = _Creators()


@contextlib.contextmanager
def variable_creator_scope(variable_creator: Callable[..., Any]) -> Iterator[None]:
    """Sends each `tf.Variable(...)` inside it to `variable_creator(next_creator, **kwargs)`."""
    outer = _creators.stack
    _creators.stack = (*outer, variable_creator)
    try:
        yield
    finally:
        _creators.stack = outer


_Made = TypeVar("_Made")  # Editors take the type of a new variable from its metaclass.


class _VariableType(type):
    def __call__(cls: type[_Made], *args: Any, **kwargs: Any) -> _Made:
        create: Callable[..., Any] = super().__call__  # type: ignore[misc]
        if not _creators.stack or cls is not Variable:
            return create(*args, **kwargs)
        bound = inspect.signature(Variable.__init__).bind(None, *args, **kwargs)
        bound.apply_defaults()
        options = {**bound.arguments, **bound.kwargs}
        del options["self"], options["kwargs"]
        for creator in _creators.stack:
            create = functools.partial(creator, create)
        return create(**options)


def _note_creation(variable: Variable) -> None:
    """Tells the innermost tf.function being traced, which may forbid it."""
    for graph in (state.graph, state.suspended):
        while graph is not None and graph.on_variable is None:
            graph = graph.outer_graph
        if graph is not None:
            graph.on_variable(variable)
            return


def _in_graph(variable: Variable) -> Any:
    from headrace._src.tracing.graph_variable import graph_class  # It builds on this module.

    variable.__class__ = graph_class(type(variable))
    return variable


def _member(kind: type[enum.Enum], value: Any, default: enum.Enum, variable: str) -> Any:
    try:
        return default if value is None else kind(value)
    except ValueError:
        raise ValueError(f"Invalid {kind.__name__} mode: {value} for variable: {variable}") from None


def _scatter_rows(op: str) -> Callable[..., Any]:
    def method(self: Variable, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Any:
        """Combines the rows of an IndexedSlices with those it names, and returns the variable."""
        if not isinstance(sparse_delta, IndexedSlices):
            raise TypeError(f"Argument `sparse_delta` must be a `tf.IndexedSlices`. Received arg: {sparse_delta}")
        values = self._operand(sparse_delta.values)
        return self._after(getattr(raw, op)(self.handle, sparse_delta.indices, values, name=name))

    return method


def _scatter_elements(op: str) -> Callable[..., Any]:
    def method(self: Variable, indices: Any, updates: Any, name: str | None = None) -> Any:
        """Combines `updates` with the elements or slices at `indices`, and returns the variable."""
        return self._after(getattr(raw, op)(self.handle, indices, self._operand(updates), name=name))

    return method


def _update(op: str, combine: np.ufunc) -> Callable[..., Any]:
    def method(self: Variable, delta: Any, use_locking: Any = None, name: Any = None, read_value: bool = True) -> Any:
        """Adds or subtracts `delta`, which has the variable's shape, in one atomic step."""
        if type(delta) is not EagerTensor or delta.dtype is not self._dtype:
            delta = self._operand(delta)
        cell = self._cell
        eager = state.graph is None and type(delta) is EagerTensor and not watchers
        if eager and not placement.routed and delta._array.shape == cell.declared and delta.dtype.is_numeric:
            with UPDATING:  # The shape and dtype are known to fit, so `cell.write` has nothing to check.
                if RUNNING:
                    wait_for_writers([cell])
                try:
                    cell.array, cell.shared = np.asarray(state.quietly(combine, cell.array, delta._array)), True
                except MemoryError as error:
                    raise errors.out_of_memory(error) from None
            return self if read_value else None
        operation = getattr(raw, op)(self._resource, delta, name=name)
        return self._after(operation) if read_value else operation

    return method


class Variable(Operators, TensorLike, Trackable, metaclass=_VariableType):
    """A tensor whose value can be replaced. With `shape=tf.TensorShape(None)`, so can its shape."""

    _should_act_as_resource_variable = True
    _in_graph_mode = False
    _distribute_strategy: Any = None
    initializer: Any = None
    device = CPU

    def __init__(
        self, initial_value: Any = None, trainable: bool | None = None, validate_shape: bool = True,
        caching_device: Any = None, name: str | None = None, variable_def: Any = None, dtype: Any = None,
        import_scope: Any = None, constraint: Any = None, synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE, shape: Any = None,
        experimental_enable_variable_lifting: bool | None = True, **kwargs: Any,
    ) -> None:  # fmt: skip
        if unknown := kwargs.keys() - {"collections", "use_resource", "distribute_strategy", "colocate_with"}:
            raise TypeError(f"tf.Variable got an unexpected keyword argument {min(unknown)!r}")
        graph = outermost(state.graph)
        if variable_def is not None:
            if graph is None or initial_value is not None:
                raise ValueError("A `variable_def` can only be used in a graph, and without an `initial_value`.")
            _in_graph(self)._read_proto(graph, variable_def, import_scope)
            return
        if initial_value is None:
            raise ValueError("The `initial_value` arg to `tf.Variable` must be specified.")
        if constraint is not None and not callable(constraint):
            raise ValueError(f"Argument `constraint` must be None or a callable. Got {constraint!r}.")
        if experimental_enable_variable_lifting is False and state.graph is not graph:
            raise NotImplementedError("experimental_enable_variable_lifting=False is not supported.")
        given_name = name or "Variable"
        name = given_name[:-1] if given_name.endswith("/") else scopes.current_scope() + given_name
        self._synchronization = _member(VariableSynchronization, synchronization, VariableSynchronization.AUTO, name)
        self._aggregation = _member(VariableAggregation, aggregation, VariableAggregation.NONE, name)
        self._trainable = (
            self._synchronization is not VariableSynchronization.ON_READ if trainable is None else trainable
        )
        self._constraint = constraint
        _note_creation(self)
        if graph is not None:
            _in_graph(self)._build(initial_value, dtype, shape, validate_shape, given_name, kwargs.get("collections"))
            return
        value = lift(convert_to_tensor(initial_value() if callable(initial_value) else initial_value, dtype))
        if not value.dtype.is_numpy_compatible:
            raise TypeError(f"A variable cannot hold a {value.dtype.name} tensor.")
        dims = value._dims if shape is None else as_shape(shape)
        if not compatible(dims, value._dims):
            raise ValueError(
                f"In this `tf.Variable` creation, the initial value's shape ({value.shape}) is not compatible "
                f"with the explicitly supplied `shape` argument ({TensorShape(dims)})."
            )
        self._attach(Cell(value._array, value.dtype, dims, name))

    def _attach(self, cell: Cell, handle: Any = None) -> None:
        self._cell, self._dtype = cell, cell.element
        self._read_attrs = {"dtype": cell.element}
        self._shared_name, self._handle_name = cell.name, f"{cell.name}:0"
        self._unique_id = f"{cell.name}_{next(_serial)}"
        self._resource = EagerTensor(cell, dtypes.resource) if handle is None else handle
        self._resource._variable = weakref.ref(self)
        if placement.routed and handle is None:
            place = placement.named(state.graph.device_name if state.graph else "") or placement.current()
            self.device, cell.array = place.name, place.hold(cell.array)

    def _like(self, name: str) -> Variable:
        """A new variable on the current device, with this one's value and settings."""
        cell, made = self._cell, _new(Variable)
        for field in ("_trainable", "_constraint", "_synchronization", "_aggregation"):
            setattr(made, field, getattr(self, field))
        made._attach(Cell(None if cell.array is None else cell.read(), cell.element, cell.declared, name))
        return made

    def _after(self, operation: Any) -> Any:
        """What an update returns. Outside a session's graph, program order is enough to see its effect."""
        return self

    @property
    def handle(self) -> Tensor:
        return self._resource

    @property
    def name(self) -> str:
        return self._handle_name

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self._dtype

    @property
    def shape(self) -> TensorShape:
        return TensorShape._of(self._cell.declared)

    @property
    def trainable(self) -> bool:
        return self._trainable

    @property
    def constraint(self) -> Any:
        return self._constraint

    @property
    def synchronization(self) -> VariableSynchronization:
        return self._synchronization

    @property
    def aggregation(self) -> VariableAggregation:
        return self._aggregation

    @property
    def initial_value(self) -> Any:
        raise RuntimeError("This property is not supported when eager execution is enabled.")

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Narrows the shapes that the variable may take."""
        TensorShape(self._cell.read().shape).assert_is_compatible_with(shape)
        self._cell.declared = self.shape.merge_with(shape)._dims

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Any:
        if dtype is not None and dtypes.as_dtype(dtype) is not self._dtype:
            raise ValueError(
                f"Incompatible type conversion requested to type {dtypes.as_dtype(dtype).name!r} for "
                f"`tf.Variable` of type {self._dtype.name!r}. (Variable: {self})"
            )
        if state.graph is not None:
            return raw.ReadVariableOp(self._resource, self._dtype)
        tensor = _new(EagerTensor)
        tensor._array, tensor.dtype = self._cell.read(), self._dtype
        if state.tapes:
            record = Record(read_variable, (self._resource,), (tensor,), self._read_attrs)
            for tape in state.tapes:
                tape.record(record)
        return tensor

    def read_value(self) -> Tensor:
        """Returns the present value. Later assignments do not change it."""
        return self.__tf_tensor__()

    value = read_value

    def _snapshot(self) -> EagerTensor:
        return EagerTensor(self._cell.read(), self._dtype)

    def numpy(self) -> Any:
        """Returns a copy of the present value."""
        if state.graph is not None:
            raise NotImplementedError("numpy() is only available when eager execution is enabled.")
        return self._snapshot().numpy()

    def is_initialized(self, name: str | None = None) -> Tensor:
        return raw.VarIsInitializedOp(self.handle, name)

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        """Gathers rows. The gradient is an IndexedSlices."""
        return raw.ResourceGather(self.handle, indices, self._dtype, name=name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Tensor:
        return raw.ResourceGatherNd(self.handle, indices, self._dtype, name=name)

    def _operand(self, value: Any) -> Any:
        tensor = operand(value, self, None) if type(value) in (int, float) else value
        if isinstance(tensor, Tensor) and tensor.dtype is self._dtype:
            return tensor
        return convert_to_tensor(value, self._dtype)

    def assign(self, value: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True) -> Any:
        """Replaces the value, and returns the variable."""
        if type(value) is not EagerTensor or value.dtype is not self._dtype:
            value = self._operand(value)
        cell = self._cell
        if state.graph is None and not watchers and type(value) is EagerTensor and value._array.shape == cell.declared:
            cell.write(value._array)
            return self if read_value else None
        if not compatible(value._dims, cell.declared):
            raise ValueError(
                f"Cannot assign value to variable {self.name!r}: Shape mismatch. The variable shape {self.shape}, "
                f"and the assigned value shape {value.shape} are incompatible."
            )
        operation = raw.AssignVariableOp(self._resource, value, name=name)
        return self._after(operation) if read_value else operation

    assign_add = _update("AssignAddVariableOp", np.add)
    assign_sub = _update("AssignSubVariableOp", np.subtract)
    scatter_update = _scatter_rows("ResourceScatterUpdate")
    scatter_add = _scatter_rows("ResourceScatterAdd")
    scatter_sub = _scatter_rows("ResourceScatterSub")
    scatter_mul = _scatter_rows("ResourceScatterMul")
    scatter_div = _scatter_rows("ResourceScatterDiv")
    scatter_max = _scatter_rows("ResourceScatterMax")
    scatter_min = _scatter_rows("ResourceScatterMin")
    scatter_nd_update = _scatter_elements("ResourceScatterNdUpdate")
    scatter_nd_add = _scatter_elements("ResourceScatterNdAdd")
    scatter_nd_sub = _scatter_elements("ResourceScatterNdSub")
    scatter_nd_max = _scatter_elements("ResourceScatterNdMax")
    scatter_nd_min = _scatter_elements("ResourceScatterNdMin")

    def batch_scatter_update(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: Any = None) -> Any:
        """Sets `self[i, ..., indices[i, ..., j]]`: the leading axes of the indices are the variable's own."""
        if not isinstance(sparse_delta, IndexedSlices):
            raise TypeError(f"Argument `sparse_delta` must be a `tf.IndexedSlices`. Received arg: {sparse_delta}")
        indices = raw.Cast(sparse_delta.indices, dtypes.int32)
        if indices.ndim is None:
            raise ValueError("The rank of `sparse_delta.indices` must be known.")
        shape, columns = raw.Shape(indices), []
        for axis in range(indices.ndim - 1):
            line = raw.Reshape(raw.Range(0, shape[axis], 1), (-1,) + (1,) * (indices.ndim - 1 - axis))
            columns.append(raw.BroadcastTo(line, shape))
        return self.scatter_nd_update(raw.Pack([*columns, indices], axis=-1), sparse_delta.values, name)

    def count_up_to(self, limit: int) -> Tensor:
        """Adds one and returns the earlier value, or raises OutOfRangeError at `limit`."""
        with UPDATING:
            before = self.read_value()
            if before >= limit:
                raise errors.OutOfRangeError.of(f"Reached limit of {limit}")
            self.assign_add(1)
        return before

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"VARIABLE_VALUE": self}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Any:
        return self.assign(restored_tensors["VARIABLE_VALUE"], read_value=False)

    def _refuse_in_place(self, other: Any) -> Any:
        raise RuntimeError(
            "In-place operators are not supported on a `tf.Variable`. Use `assign`, `assign_add` or `assign_sub` "
            "to change it, or `out = variable + value` to get a new tensor."
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _refuse_in_place

    def __iter__(self) -> Iterator[Any]:
        return iter(self.read_value())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype or self._dtype.numpy)

    def __bool__(self) -> bool:
        return bool(self.read_value())

    def __int__(self) -> int:
        return int(self.read_value())  # type: ignore[call-overload]

    def __float__(self) -> float:
        return float(self.read_value())  # type: ignore[arg-type]

    def __complex__(self) -> complex:
        return complex(self.read_value())  # type: ignore[call-overload]

    def __copy__(self) -> Variable:
        return self

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name not in ("_resource", "_cell", "device")}
        return {**fields, "_cell": (self._cell.read(), self._dtype, self._cell.declared, self._cell.name)}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self.__dict__.update(fields)
        self._attach(Cell(*fields["_cell"]))

    def __repr__(self) -> str:
        value = "" if state.graph is not None else f", numpy={self._snapshot()._text(value_repr)}"
        return f"<tf.Variable {self.name!r} shape={self.shape} dtype={self.dtype.name}{value}>"
