"""Variables shared by name: variable scopes, `get_variable` and templates."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import default_graph, outermost
from headrace._src.core.state import state
from headrace._src.tracing import scopes
from headrace._src.tracing.trackable import Trackable
from headrace._src.tracing.variable import Variable, VariableAggregation, VariableSynchronization
from headrace._src.v1 import initializers
from headrace._src.v1.graphs import GraphKeys, get_collection


class _ReuseMode(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _ReuseMode.AUTO_REUSE


def no_regularizer(_: Any) -> None:
    """A regularizer that keeps a scope's own from applying."""


def _setter(field: str) -> Callable[[Any, Any], None]:
    return lambda self, value: setattr(self, field, value)


@dataclasses.dataclass(eq=False)
class VariableScope:
    """A prefix for the names of variables, whether they are reused, and defaults for new ones."""

    reuse: Any
    name: str = ""
    initializer: Any = None
    regularizer: Any = None
    caching_device: Any = None
    partitioner: Any = None
    custom_getter: Any = None
    name_scope: str = ""
    dtype: Any = dtypes.float32
    use_resource: Any = None
    constraint: Any = None

    set_initializer, set_regularizer, set_dtype = _setter("initializer"), _setter("regularizer"), _setter("dtype")
    set_caching_device, set_partitioner = _setter("caching_device"), _setter("partitioner")
    set_custom_getter, set_use_resource = _setter("custom_getter"), _setter("use_resource")

    @property
    def original_name_scope(self) -> str:
        return self.name_scope

    def reuse_variables(self) -> None:
        self.reuse = True

    def get_collection(self, name: str) -> list[Any]:
        return get_collection(name, f"{self.name}/" if self.name else None)

    def trainable_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def global_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def local_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.LOCAL_VARIABLES)

    def _full(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


class _Store(threading.local):
    """One graph's variables by name, and each thread's place among its scopes."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self.variables, self.scope = variables, VariableScope(False)
        self.opened: collections.Counter[str] = collections.Counter()


class _Owner(threading.local):
    variables: dict[str, Any] | None = None  # Those of the template that is running eagerly, if one is.


_owner = _Owner()


def _store() -> _Store:
    found = default_graph().get_collection_ref(("__variable_store",))
    if not found:
        found.append(_Store({}))
    return found[0]


def get_variable_scope() -> VariableScope:
    """Returns the innermost variable scope."""
    return _store().scope


def _chained(inner: Any, outer: Any) -> Any:
    if inner is None or outer is None:
        return inner or outer
    return lambda getter, *args, **kwargs: inner(functools.partial(outer, getter), *args, **kwargs)


@contextlib.contextmanager
def variable_scope(
    name_or_scope: Any, default_name: str | None = None, values: Any = None, initializer: Any = None,
    regularizer: Any = None, caching_device: Any = None, partitioner: Any = None, custom_getter: Any = None,
    reuse: Any = None, dtype: Any = None, use_resource: Any = None, constraint: Any = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:  # fmt: skip
    """Opens a scope below the present one, or goes back to an earlier one. `default_name` is made unique."""
    store = _store()
    outer, opened, again = store.scope, store.opened.copy(), isinstance(name_or_scope, VariableScope)
    if name_or_scope is None and default_name is None:
        raise TypeError("If default_name is None then name_or_scope is required")
    if name_or_scope is None and reuse:
        raise ValueError("reuse=True cannot be used without a name_or_scope")
    if not (again or isinstance(name_or_scope, (str, type(None)))):
        raise TypeError("VariableScope: name_or_scope must be a string or VariableScope.")
    label = name_or_scope.name.split("/")[-1] if again else default_name if name_or_scope is None else name_or_scope
    name, count = label or "", 0
    while name_or_scope is None and opened[outer._full(name)]:
        count += 1
        name = f"{label}_{count}"
    model = name_or_scope if again else outer
    given = dict(
        initializer=initializer, regularizer=regularizer, caching_device=caching_device, partitioner=partitioner,
        dtype=dtype, use_resource=use_resource, constraint=constraint,
    )  # fmt: skip
    with scopes.name_scope(label if label and auxiliary_name_scope else scopes.current_scope()) as prefix:
        store.scope = dataclasses.replace(
            model, reuse=reuse or model.reuse, name=model.name if again else outer._full(name),
            name_scope=model.name_scope if again else prefix,
            custom_getter=_chained(custom_getter, model.custom_getter),
            **{field: value for field, value in given.items() if value is not None},
        )  # fmt: skip
        full = store.scope.name
        store.opened[full] += 1
        try:
            yield store.scope
        finally:  # The scopes inside this one are numbered afresh when it is next opened.
            rest = {key: times for key, times in store.opened.items() if not key.startswith(f"{full}/")}
            store.scope, store.opened = outer, opened if again else collections.Counter(rest)


def _initial_value(name: str, shape: TensorShape, dtype: Any, initializer: Any) -> Any:
    if initializer is None:
        if dtype is dtypes.string or dtype.is_complex:
            raise ValueError(f"An initializer for variable {name} of {dtype.name} is required")
        initializer = initializers.GlorotUniform if dtype.is_floating else initializers.Zeros
    if not callable(initializer):
        if shape.rank is not None:
            raise ValueError("If initializer is a constant, do not specify shape.")
        return initializer
    initializer = initializer() if inspect.isclass(initializer) else initializer
    parameters = inspect.signature(initializer).parameters
    if shape.is_fully_defined() and parameters:
        extra = {"partition_info": None} if "partition_info" in parameters else {}
        return lambda: convert_to_tensor(initializer(shape.as_list(), dtype=dtype, **extra), dtype)
    if any(x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD for x in parameters.values()):
        raise ValueError(f"Shape of a new variable ({name}) must be fully defined, but instead was {shape}.")
    return initializer


def _get(
    name: str, shape: Any = None, dtype: Any = dtypes.float32, initializer: Any = None, regularizer: Any = None,
    reuse: Any = None, partitioner: Any = None, use_resource: Any = None, **options: Any,
) -> Any:  # fmt: skip
    """Finds or makes the variable with this whole name."""
    if partitioner is not None:
        raise NotImplementedError("Partitioned variables are not supported: remove the `partitioner`.")
    known = _owner.variables if _owner.variables is not None else None if state.graph is None else _store().variables
    dtype, shape = dtypes.as_dtype(dtype), TensorShape(shape)
    if known is not None and name in known:
        found = known[name]
        if not reuse:
            raise ValueError(
                f"Variable {name} already exists, disallowed. Did you mean to set reuse=True or "
                "reuse=tf.AUTO_REUSE in VarScope?"
            )
        if not shape.is_compatible_with(found.shape):
            raise ValueError(f"Trying to share variable {name}, but specified shape {shape} and found {found.shape}.")
        if dtype is not found.dtype and (initializer is None or callable(initializer)):
            raise ValueError(f"Trying to share variable {name}, but specified {dtype} and found {found.dtype}.")
        return found
    if reuse is True and known is not None:
        raise ValueError(
            f"Variable {name} does not exist, or was not created with tf.get_variable(). Did you mean to set "
            "reuse=tf.AUTO_REUSE in VarScope?"
        )
    with scopes.name_scope(""):
        made = Variable(_initial_value(name, shape, dtype, initializer), name=name, **options)
    if known is not None:
        known[name] = made
    if regularizer is not None and state.graph is not None:
        home = contextlib.nullcontext() if outermost(state.graph) is None else scopes.init_scope()
        with home, scopes.name_scope(f"{name}/Regularizer/"):
            if (loss := regularizer(made)) is not None:
                state.graph.add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)
    return made


def get_variable(
    name: str, shape: Any = None, dtype: Any = None, initializer: Any = None, regularizer: Any = None,
    trainable: bool | None = None, collections: Any = None, caching_device: Any = None, partitioner: Any = None,
    validate_shape: bool = True, use_resource: Any = None, custom_getter: Any = None, constraint: Any = None,
    synchronization: Any = VariableSynchronization.AUTO, aggregation: Any = VariableAggregation.NONE,
) -> Any:  # fmt: skip
    """Returns the present scope's variable of this name: a new one, or the earlier one if the scope reuses."""
    scope = get_variable_scope()
    getter = custom_getter or scope.custom_getter
    return (functools.partial(getter, _get) if getter else _get)(
        name=scope._full(name), shape=shape, dtype=dtype or scope.dtype, reuse=scope.reuse, collections=collections,
        initializer=scope.initializer if initializer is None else initializer, validate_shape=validate_shape,
        regularizer=regularizer or scope.regularizer, partitioner=partitioner or scope.partitioner,
        trainable=synchronization is not VariableSynchronization.ON_READ if trainable is None else trainable,
        caching_device=caching_device, use_resource=use_resource, constraint=constraint or scope.constraint,
        synchronization=synchronization, aggregation=aggregation,
    )  # fmt: skip


def get_local_variable(
    name: str, shape: Any = None, dtype: Any = None, initializer: Any = None, regularizer: Any = None,
    trainable: bool = False, collections: Any = None, *args: Any, **kwargs: Any,
) -> Any:  # fmt: skip
    """`get_variable` for a variable that is neither trained nor saved."""
    keys = [*(collections or ()), GraphKeys.LOCAL_VARIABLES]
    return get_variable(name, shape, dtype, initializer, regularizer, False, keys, *args, **kwargs)


class Template(Trackable):
    """A function whose first call makes its variables, and whose later calls reuse them."""

    def __init__(self, name: str, func: Any, create_scope_now: bool, unique_name: Any, custom_getter: Any) -> None:
        if name is None:
            raise ValueError("name cannot be None.")
        self.name, self.func, self._called = name, func, False
        self._variables: dict[str, Any] = {}
        self._open = functools.partial(variable_scope, unique_name, name, custom_getter=custom_getter)
        self.variable_scope: Any = None
        if create_scope_now:
            with self._open(auxiliary_name_scope=False) as self.variable_scope:
                pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        scope, outer, called = self.variable_scope, _owner.variables, self._called
        in_session = outermost(state.graph) is not None
        if not in_session:  # No graph holds the variables, so this or an enclosing template does.
            self._variables = _owner.variables = self._variables if outer is None or called else outer
        before = len(get_collection(GraphKeys.TRAINABLE_VARIABLES))
        try:
            with self._open() if scope is None else variable_scope(scope, reuse=called) as opened:
                self.variable_scope = scope or opened
                result = self.func(*args, **kwargs)
        finally:
            _owner.variables = outer
        if called and (made := get_collection(GraphKeys.TRAINABLE_VARIABLES)[before:]):
            raise ValueError(f"A template made trainable variables after its first call; use get_variable: {made}")
        self._called = True
        return result

    @property
    def variable_scope_name(self) -> str | None:
        return self.variable_scope and f"{self.variable_scope.name}/"

    @property
    def variables(self) -> list[Any]:
        if not self._called:
            return []
        own = [x for name, x in self._variables.items() if name.startswith(self.variable_scope_name or "")]
        return own or self.variable_scope.global_variables() + self.variable_scope.local_variables()

    @property
    def trainable_variables(self) -> list[Any]:
        return [x for x in self.variables if x.trainable]

    @property
    def non_trainable_variables(self) -> list[Any]:
        return [x for x in self.variables if not x.trainable]

    weights, global_variables, trainable_weights = variables, variables, trainable_variables

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return {x.name[:-2].removeprefix(self.variable_scope_name): x for x in self.variables}


def make_template(
    name_: str, func_: Any, create_scope_now_: bool = False, unique_name_: Any = None, custom_getter_: Any = None,
    **kwargs: Any,
) -> Template:  # fmt: skip
    """Wraps `func_` so that all its calls share the variables that it gets. `kwargs` are passed to each."""
    function = functools.partial(func_, **kwargs) if kwargs else func_
    return Template(name_, function, create_scope_now_, unique_name_, custom_getter_)
