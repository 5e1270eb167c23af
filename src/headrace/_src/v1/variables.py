"""TensorFlow 1's Variable, the collections of variables, and the functions that change one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace._src.api.effects import group
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import default_graph
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.tracing import variable
from headrace._src.v1.graphs import GraphKeys
from headrace._src.v1.mirror import tf

_ORDER = """initial_value trainable collections validate_shape caching_device name variable_def dtype expected_shape
    import_scope constraint use_resource synchronization aggregation shape"""


class _OldVariableType(type(variable.Variable)):  # type: ignore[misc]
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not Variable:
            return super().__call__(*args, **kwargs)
        options = dict(**dict(zip(_ORDER.split(), args)), **kwargs)
        options.pop("expected_shape", None)
        return variable.Variable(**options)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, variable.Variable) if cls is Variable else super().__instancecheck__(value)


class Variable(variable.Variable, metaclass=_OldVariableType):
    """tf.Variable, with `collections` as its third argument."""

    @staticmethod
    def from_proto(variable_def: Any, import_scope: str | None = None) -> Any:
        """Returns the variable of the default graph whose ops a VariableDef names."""
        return variable.Variable(variable_def=variable_def, import_scope=import_scope)


def _collection(key: str) -> Callable[..., list[Any]]:
    def variables(scope: str | None = None) -> list[Any]:
        """Returns a collection of the default graph's variables, or those whose names start with `scope`."""
        return default_graph().get_collection(key, scope)

    return variables


global_variables = _collection(GraphKeys.GLOBAL_VARIABLES)
local_variables = _collection(GraphKeys.LOCAL_VARIABLES)
model_variables = _collection(GraphKeys.MODEL_VARIABLES)
trainable_variables = _collection(GraphKeys.TRAINABLE_VARIABLES)
moving_average_variables = _collection(GraphKeys.MOVING_AVERAGE_VARIABLES)


def variables_initializer(var_list: Any, name: str = "init") -> Any:
    """Returns an op that gives each of the variables its initial value."""
    return group([x.initializer for x in var_list], name=name)


def global_variables_initializer() -> Any:
    """Returns an op that initializes the global variables made so far."""
    return variables_initializer(global_variables())


def local_variables_initializer() -> Any:
    """Returns an op that initializes the local variables made so far."""
    return variables_initializer(local_variables())


def tables_initializer(name: str = "init_all_tables") -> Any:
    """Returns an op that fills the tables made so far."""
    return group(default_graph().get_collection(GraphKeys.TABLE_INITIALIZERS), name=name)


def is_variable_initialized(variable: Any) -> Any:
    """Returns a tensor that says whether the variable has a value."""
    return variable.is_initialized()


def report_uninitialized_variables(var_list: Any = None, name: str = "report_uninitialized_variables") -> Any:
    """Returns a vector of the names of the variables that have no value: by default, of all of them."""
    var_list = global_variables() + local_variables() if var_list is None else var_list
    names = convert_to_tensor([x.op.name for x in var_list], dtypes.string)
    return tf.boolean_mask(names, ~raw.Pack([x.is_initialized() for x in var_list]), name=name) if var_list else names


def assert_variables_initialized(var_list: Any = None) -> Any:
    """Returns the variables' ranks, which raises FailedPreconditionError if any has no value."""
    var_list = global_variables() + local_variables() if var_list is None else var_list
    return raw.Pack([raw.Rank(x) for x in var_list]) if var_list else None


def _named(result: Any, name: str | None) -> Any:
    return result if name is None or state.graph is None else raw.Identity(result, name=name)


def assign(ref: Any, value: Any, validate_shape: Any = None, use_locking: Any = None, name: Any = None) -> Any:
    """Replaces the value of the variable `ref`."""
    return _named(ref.assign(value), name)


def assign_add(ref: Any, value: Any, use_locking: Any = None, name: Any = None) -> Any:
    """Adds `value` to the variable `ref`."""
    return _named(ref.assign_add(value), name)


def assign_sub(ref: Any, value: Any, use_locking: Any = None, name: Any = None) -> Any:
    """Subtracts `value` from the variable `ref`."""
    return _named(ref.assign_sub(value), name)


def count_up_to(ref: Any, limit: int, name: Any = None) -> Any:
    """Adds one to `ref` and returns its earlier value, or raises OutOfRangeError at `limit`."""
    return _named(ref.count_up_to(limit), name)


def _scatter(method: str) -> Callable[..., Any]:
    def scatter(ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: Any = None) -> Any:
        """Combines `updates` with the parts of the variable `ref` at `indices`."""
        parts = convert_to_tensor(indices), convert_to_tensor(updates, ref.dtype)
        arguments = parts if "_nd_" in method else [IndexedSlices(*parts[::-1])]
        return _named(getattr(ref, method)(*arguments), name)

    scatter.__name__ = scatter.__qualname__ = method
    return scatter


scatter_update, scatter_add, scatter_sub, scatter_mul, scatter_div, scatter_max, scatter_min = (
    _scatter(f"scatter_{kind}") for kind in ("update", "add", "sub", "mul", "div", "max", "min")
)
scatter_nd_update, scatter_nd_add, scatter_nd_sub = (_scatter(f"scatter_nd_{x}") for x in ("update", "add", "sub"))
batch_scatter_update = _scatter("batch_scatter_update")
