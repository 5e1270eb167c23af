"""tf.function: keeps a graph for each type of call, and picks or traces the one that a call needs."""

from __future__ import annotations

import collections
import copy
import functools
import inspect
import types
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import forks, nest, source
from headrace._src.base.tracebacks import hide_own_frames
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor
from headrace._src.core.watching import watchers
from headrace._src.tracing.concrete import ConcreteFunction
from headrace._src.tracing.retracing import TraceNote, note_trace
from headrace._src.tracing.signature import FunctionType, Signature, check_input_signature
from headrace._src.tracing.trace import trace
from headrace._src.tracing.trace_types import Container, Identity, is_exact, leaves, summarize, type_of

_MAX_SHORTCUTS = 1024
_MAX_PASSING = 256
_TRACES_TO_WARN = 20
_TRACES_NOTED = 64
_run_eagerly = False


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Makes every tf.function call its Python function directly, for debugging."""
    global _run_eagerly
    _run_eagerly = bool(run_eagerly)


def functions_run_eagerly() -> bool:
    """Returns what `run_functions_eagerly` last set."""
    return _run_eagerly


def _refuse_variable(variable: Any) -> None:
    raise ValueError(
        "tf.function only supports singleton tf.Variables created on the first call. Make sure the tf.Variable is "
        "only created once or created outside tf.function."
    )


def _warn_of_retracing(name: str, note: TraceNote) -> None:
    import logging  # It is slow to import.

    logging.getLogger("tensorflow").warning(
        "The tf.function %s has been traced %d times, and retracing is slow. Each new Python number, object or shape "
        "among its arguments causes it: pass tensors, and give an input_signature or reduce_retracing=True. "
        "The last time, %s. It was called at:\n%s",
        name, _TRACES_TO_WARN, ", and ".join(note.changes), source.describe(note.stack),
    )  # fmt: skip


class _Traces:
    """The graphs of one function, or of one method of one object.

    So that endless new shapes do not fill memory, only the newest graphs that calls asked for are kept. A type that
    comes back after it was dropped is kept for good, so none is traced more than twice.
    """

    def __init__(self) -> None:
        self.by_type: dict[Container, ConcreteFunction] = {}
        self.general: dict[Container, None] = {}  # The types that others may be subtypes of.
        self.passing: dict[Container, None] = {}  # Those that may be dropped, oldest first.
        self.dropped: set[int] = set()  # Their hashes.
        self.shortcuts: dict[tuple[Any, ...], tuple[ConcreteFunction, list[int] | None]] = {}
        self.watches: dict[Container, list[weakref.ref[Any]]] = {}
        self.lock = forks.lock()
        self.count = 0
        self.notes: collections.deque[TraceNote] = collections.deque(maxlen=_TRACES_NOTED)
        self.started = False  # Once a trace has finished, no more variables may be created.
        self.apart: dict[Any, _Traces] = {}  # Those made under a strategy, by `state.distribution`.

    def here(self) -> _Traces:
        """A replica has variables of its own, and so graphs of its own."""
        where = state.distribution
        if where is not None and where not in self.apart:
            made = _Traces()
            made.shortcuts = self.shortcuts
            self.apart.setdefault(where, made)
        return self if where is None else self.apart[where]

    def find(self, kinds: Container) -> ConcreteFunction | None:
        """Returns the most specific graph that can take these types."""
        found = self.by_type.get(kinds)
        if found is None:
            for other in list(self.general if is_exact(kinds) else self.by_type):
                if kinds.is_subtype_of(other) and (found is None or other.is_subtype_of(found._input_type)):
                    found = self.by_type.get(other, found)
        return found if found is None or found.graph.outer_graph is None or found.graph.reachable else None

    def relax(self, kinds: Container) -> Container:
        for other in list(self.by_type):
            kinds = kinds.most_specific_common_supertype([other]) or kinds
        return kinds

    def add(self, concrete: ConcreteFunction, for_call: bool = False) -> None:
        kinds, owner = concrete._input_type, weakref.ref(self)

        def forget(_: Any) -> None:
            if (traces := owner()) is not None:
                traces.drop(kinds)

        self.shortcuts.clear()
        self.by_type[kinds] = concrete
        self.watches[kinds] = [weakref.ref(x.target(), forget) for x in leaves(kinds) if isinstance(x, Identity)]
        if not is_exact(kinds):
            self.general[kinds] = None
        elif for_call and hash(kinds) not in self.dropped:
            self.passing[kinds] = None
        if len(self.passing) > _MAX_PASSING:
            oldest = next(iter(self.passing))
            self.dropped.add(hash(oldest))
            self.drop(oldest)

    def drop(self, kinds: Container) -> None:
        self.shortcuts.clear()
        for each in (self.by_type, self.watches, self.general, self.passing):
            each.pop(kinds, None)


class _Kept:
    """One method's state for one instance, chained to that of its other methods. Copies are empty."""

    earlier: _Kept | None = None

    def __init__(self, fields: Any = None) -> None:
        self.fields = fields

    def __reduce__(self) -> tuple[Any, ...]:
        return _Kept, ()


class PolymorphicFunction:
    """What `tf.function` returns. On a class it is a method, with separate graphs for each instance."""

    _autograph_features: Any = None

    def __init__(
        self, python_function: Callable[..., Any], input_signature: Sequence[Any] | None = None,
        autograph: bool = True, jit_compile: bool | None = None, reduce_retracing: bool = False,
    ) -> None:  # fmt: skip
        if not callable(python_function):
            raise TypeError(f"{python_function!r} is not a callable object")
        functools.update_wrapper(self, python_function, updated=())
        if inspect.isfunction(python_function):
            vars(self).update({k: v for k, v in vars(python_function).items() if k != "__wrapped__"})
        self._python_function = python_function
        self._name = getattr(python_function, "__name__", "function")
        self.input_signature = None if input_signature is None else check_input_signature(input_signature)
        self._autograph, self._jit_compile, self._reduce_retracing = autograph, jit_compile, reduce_retracing
        self._reset()

    def _reset(self) -> None:
        self._traces = _Traces()
        self._shortcuts = self._traces.shortcuts
        self._instances: dict[int, tuple[weakref.ref[Any], Callable[[], Any]]] = {}
        self._parameters: Signature | None = None
        self._constraint: Container | None = None

    @property
    def python_function(self) -> Callable[..., Any]:
        return self._python_function

    @property
    def _signature(self) -> Signature:
        if self._parameters is None:
            signature = Signature.of(self.python_function)
            if self.input_signature is not None:
                self._constraint = signature.constrain(self.input_signature)
            self._parameters = signature
        return self._parameters

    @property
    def function_type(self) -> FunctionType:
        signature = self._signature
        parameters = signature.typed_parameters(self._constraint) if self._constraint else signature.parameters
        return FunctionType(parameters, __validate_parameters__=False)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _run_eagerly:
            return self.python_function(*args, **kwargs)
        key: list[Any] = [state.distribution]
        tensors: list[Any] = []
        known = state.graph is None and summarize(args, key, tensors)
        if known and kwargs:
            key.append(...)
            known = summarize((kwargs,), key, tensors)
        try:
            if known and (shortcut := self._shortcuts.get(tuple(key))):
                concrete, order = shortcut
                return concrete._call_flat(tensors if order is None else [tensors[index] for index in order])
            concrete, tensors = self._match(args, kwargs)
            if known:
                self._remember(tuple(key), args, kwargs)
            return concrete._call_flat(tensors)
        except Exception as error:
            hide_own_frames(error)
            raise

    def _match(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[ConcreteFunction, list[Any]]:
        """Returns the graph for a call, and the tensors to call it with."""
        signature = self._signature
        try:
            values = signature.bind(args, kwargs)
            if self._constraint is not None:
                values = self._constraint.cast(values, {})
        except TypeError as error:
            raise TypeError(
                f"Binding inputs to tf.function failed due to `{error}`. The signature of {self._name} is "
                f"{self.function_type}."
            ) from None
        kinds = self._constraint or type_of(values)
        tensors = kinds.to_tensors(values)
        return self._concrete(kinds, tensors), tensors

    def _remember(self, key: tuple[Any, ...], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Notes the graph for `key`, and its order of the tensors, by matching distinct copies of them."""

        def distinct(x: Any) -> Any:
            tensors: list[Any] = []
            if type(x) in (EagerTensor, np.ndarray) and summarize([x], [], tensors):
                return EagerTensor(tensors[0]._array, tensors[0].dtype)
            if hasattr(type(x), "_is_per_replica"):
                return type(x)(distinct(x.values))
            if type(x) is dict:
                return {name: distinct(value) for name, value in x.items()}
            return type(x)(map(distinct, x)) if type(x) in (list, tuple) else x

        args, kwargs = distinct((args, kwargs))
        given: list[Any] = []
        summarize((args, kwargs), [], given)
        try:
            concrete, tensors = self._match(args, kwargs)
        except (TypeError, ValueError):  # An array that the signature casts to another dtype.
            return
        places = {id(x): index for index, x in enumerate(given)}
        if all(id(x) in places and x.dtype.is_numpy_compatible for x in tensors) and concrete.graph.outer_graph is None:
            if len(self._shortcuts) >= _MAX_SHORTCUTS:
                self._shortcuts.clear()
            order = [places[id(x)] for x in tensors]
            self._shortcuts[key] = concrete, None if order == list(range(len(given))) else order

    def _concrete(self, kinds: Container, tensors: Sequence[Any] | None = None) -> ConcreteFunction:
        """`tensors` are given by a call, and not by one who asks for the graph itself."""
        traces = self._traces.here()
        with traces.lock:
            concrete = traces.find(kinds)
            if concrete is None:
                kinds = traces.relax(kinds) if self._reduce_retracing else kinds
                traces.notes.append(note_trace(traces.notes, self._signature, kinds))
                if traces.notes[-1].number == _TRACES_TO_WARN:
                    _warn_of_retracing(self._name, traces.notes[-1])
                for watcher in tuple(watchers):
                    watcher.traced(self, traces.notes[-1])
                created: list[Any] = []
                concrete = self._trace(kinds, _refuse_variable if traces.started else created.append, tensors or ())
                traces.started = True
                if created:  # A second trace shows that later calls would not create them again.
                    concrete = self._trace(kinds, _refuse_variable, tensors or ())
                traces.add(concrete, tensors is not None)
            elif tensors is None:
                traces.passing.pop(kinds, None)
            return concrete

    def _trace(self, kinds: Container, on_variable: Callable[[Any], None], tensors: Sequence[Any]) -> ConcreteFunction:
        from headrace._src.tracing.autograph import convert, converting, options_for

        self._traces.count += 1
        options = options_for(self._autograph_features) if self._autograph else None
        function = self.python_function if options is None else convert(self.python_function, options, requested=True)
        try:
            with converting(options):
                return trace(self._name, function, self._signature, kinds, on_variable, tensors)
        except Exception as error:
            hide_own_frames(error)
            raise

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """Returns the graph for arguments like these, any of which may be a spec in place of a value."""
        signature = self._signature
        if self._constraint is None:
            values = signature.bind(args, kwargs)
            return self._concrete(type_of(values, specs=True))
        if args or kwargs:
            values = signature.bind(args, kwargs)
            if not any(hasattr(x, "value_type") for x in nest.flatten(values)):
                return self._match(args, kwargs)[0]
            if not type_of(values, specs=True).is_subtype_of(self._constraint):
                raise TypeError(f"The arguments {values} do not fit the input_signature {self.input_signature}.")
        return self._concrete(self._constraint)

    def experimental_get_compiler_ir(self, /, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        """Returns a function from a stage, such as "stablehlo" or "hlo", to XLA's IR for arguments like these."""
        if not self._jit_compile:
            raise ValueError("Compiler IR can only be returned for functions marked with 'jit_compile=True'")
        from headrace._src.runtime.compiler_ir import compiler_ir  # It loads JAX.

        if self._constraint is not None and (args or kwargs):  # The signature may leave sizes open.
            return compiler_ir(self._concrete(type_of(self._signature.bind(args, kwargs), specs=True)).graph)
        return compiler_ir(self.get_concrete_function(*args, **kwargs).graph)

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        if self.input_signature is not None:
            self.get_concrete_function()
        return list(self._traces.here().by_type.values())

    _list_all_concrete_functions_for_serialization = _list_all_concrete_functions

    def _warn_of_dropped_traces(self) -> None:
        traces = self._traces.here()
        if lost := len(traces.dropped - set(map(hash, traces.by_type))):
            warnings.warn(
                f"{lost} traces of {getattr(self, '__name__', 'a tf.function')} are not saved, since it keeps only "
                f"the newest {_MAX_PASSING} that calls made. Make those you need with get_concrete_function.",
                stacklevel=1,
            )

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        traces = [] if save_type == "checkpoint" else self._list_all_concrete_functions()
        return {f"trace_{place}": concrete for place, concrete in enumerate(traces)}

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        joiner = "\n\n" if verbose else "\n"
        return joiner.join(each.pretty_printed_signature(verbose) for each in self._list_all_concrete_functions())

    def experimental_get_tracing_count(self) -> int:
        """Returns how many times the Python function has been traced."""
        return self._traces.count

    def __get__(self, instance: Any, owner: Any = None) -> PolymorphicFunction:
        if instance is None:
            return self
        method = object.__new__(_Method)
        method.__self__ = instance
        entry = self._instances.get(id(instance))
        method.__dict__ = (entry and entry[1]() or self._adopt(instance)).fields
        return method

    def _adopt(self, instance: Any) -> _Kept:
        """A graph may refer to the instance through a callback, so the instance, not the class, must own it."""
        with self._traces.lock:
            instances, key = self._instances, id(instance)
            if key in instances and (kept := instances[key][1]()) is not None:
                return kept
            kept = _Kept(vars(copy.copy(self)))
            watch = weakref.ref(instance, lambda _: instances.pop(key))
            if isinstance(attributes := getattr(instance, "__dict__", None), dict):
                kept.earlier = attributes.get("_self_traces")
                attributes["_self_traces"], instances[key] = kept, (watch, weakref.ref(kept))
            else:
                instances[key] = watch, lambda: kept
            return kept

    def __getstate__(self) -> dict[str, Any]:
        traced = "_traces", "_shortcuts", "_instances", "_parameters", "_constraint"
        return {name: value for name, value in vars(self).items() if name not in traced}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self._reset()


class _Method(PolymorphicFunction):
    """Made at each lookup, like a bound method. It holds the instance; the state that it shares does not."""

    __slots__ = ("__self__",)
    __self__: Any

    @property
    def python_function(self) -> Callable[..., Any]:
        return types.MethodType(self._python_function, self.__self__)

    @property
    def __signature__(self) -> inspect.Signature:
        return self._signature.python

    def __get__(self, instance: Any, owner: Any = None) -> PolymorphicFunction:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Method) and self._traces is other._traces

    def __hash__(self) -> int:
        return id(self._traces)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__self__, self._name)


def function(
    func: Callable[..., Any] | None = None, input_signature: Sequence[Any] | None = None, autograph: bool = True,
    jit_compile: bool | None = None, reduce_retracing: bool = False, experimental_implements: Any = None,
    experimental_autograph_options: Any = None, experimental_attributes: Any = None,
    experimental_relax_shapes: bool | None = None, experimental_compile: bool | None = None,
    experimental_follow_type_hints: Any = None,
) -> Any:  # fmt: skip
    """Makes `func` run as a graph, traced once for each type of arguments. Also works as a decorator.

    Every graph that runs often is compiled, whatever `jit_compile` says.
    """
    if experimental_compile is not None and jit_compile is not None:
        raise ValueError("Cannot specify both 'experimental_compile' and 'jit_compile'.")

    def decorate(python_function: Callable[..., Any]) -> PolymorphicFunction:
        compiled = experimental_compile if jit_compile is None else jit_compile
        relaxed = bool(reduce_retracing or experimental_relax_shapes)
        made = PolymorphicFunction(python_function, input_signature, autograph, compiled, relaxed)
        made._autograph_features = experimental_autograph_options
        return made

    return decorate if func is None else decorate(func)
