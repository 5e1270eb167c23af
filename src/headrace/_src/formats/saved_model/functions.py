"""The functions of a loaded model. Each is built when it is first used, since most never are."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from headrace._src.base import errors, forks
from headrace._src.core.graph import building
from headrace._src.tracing.concrete import ConcreteFunction
from headrace._src.tracing.function import PolymorphicFunction
from headrace._src.tracing.signature import Signature
from headrace._src.tracing.trace import trace
from headrace._src.tracing.trace_types import Container, leaves, type_of
from headrace._src.tracing.trackable import Trackable

ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
_building = forks.lock()
_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
_BUILT = ("graph", "structured_outputs", "_output_type", "_dtypes", "_single", "_executor", "_arity")


class LoadedConcreteFunction(ConcreteFunction):
    """`describe` gives the parameters and the `(args, kwargs)` of specs. `body` is traced on placeholders for them."""

    result_specs: Callable[[], Any] | None = None  # If the file has them, they are the `structured_outputs`.

    def __init__(
        self, name: str, describe: Callable[[], tuple[inspect.Signature, Any]], body: Callable[..., Any]
    ) -> None:
        self._name, self._describe, self._body = name, describe, body

    def __getattr__(self, name: str) -> Any:
        if name in ("_signature", "_input_type"):
            python, (args, kwargs) = self._describe()
            try:
                python.bind(*args, **kwargs)
            except TypeError:
                python = ANY_ARGUMENTS
            self._signature = Signature(python)
            self._input_type = type_of(self._signature.bind(args, kwargs), specs=True)
        elif name in _BUILT:
            with _building, building(None):
                if "graph" not in vars(self):
                    built = trace(self._name, self._body, self._signature, self._input_type)
                    if self.result_specs is not None:
                        built.structured_outputs = self.result_specs()
                    vars(self).update(vars(built))
        return object.__getattribute__(self, name)

    def _bind_flat(self, args: Sequence[Any], kwargs: dict[str, Any], error: TypeError) -> list[Any]:
        """Arrays and lists given by position are converted, as those given by name are."""
        specs = [spec for leaf in leaves(self._input_type) for spec in leaf.flatten()]
        converted = [x if hasattr(x, "__tf_tensor__") else spec.cast(x, None) for x, spec in zip(args, specs)]
        return super()._bind_flat([*converted, *args[len(specs) :]], kwargs, error)


class DistributedConcreteFunction(LoadedConcreteFunction):
    """One that was loaded under a strategy. Each replica calls it with its own copies of the variables."""

    @property
    def captured_inputs(self) -> list[Any]:
        owners = [x._variable and x._variable() for x in self.graph.external_captures]
        return [x if owner is None else owner.handle for x, owner in zip(self.graph.external_captures, owners)]

    def _call_flat(self, tensors: Sequence[Any]) -> Any:
        outputs = self._call_with(tensors, self.captured_inputs)
        for variable in self._mirrored_and_written:
            variable._follow_first()
        return self._pack(outputs)

    @functools.cached_property
    def _mirrored_and_written(self) -> list[Any]:
        written = {id(x) for op in self.graph.operations if op.type not in _READS for x in op.inputs}
        owners = [x._variable() for x in self.graph.internal_captures if x._variable and id(x) in written]
        return [owner for owner in owners if hasattr(owner, "_follow_first")]


class LoadedFunction(PolymorphicFunction):
    """A tf.function without its Python: a call must fit one of the traces that were saved."""

    def __init__(
        self, name: str, concretes: Sequence[ConcreteFunction], parameters: Callable[[], inspect.Signature]
    ) -> None:
        self._name = self.__name__ = name
        self._concretes, self._read_parameters = list(concretes), parameters
        self.input_signature, self._autograph, self._jit_compile, self._reduce_retracing = None, False, None, False
        self._reset()

    @functools.cached_property
    def _signature(self) -> Signature:
        return Signature(self._read_parameters())

    @property
    def __signature__(self) -> inspect.Signature:
        return self._signature.python

    @property
    def python_function(self) -> Callable[..., Any]:
        def restored_function_body(*args: Any, **kwargs: Any) -> Any:
            concrete, tensors = self._match(args, kwargs)
            return concrete._call_flat(tensors)

        return restored_function_body

    @property
    def concrete_functions(self) -> list[ConcreteFunction]:
        return list(self._concretes)

    _list_all_concrete_functions = _list_all_concrete_functions_for_serialization = concrete_functions.fget  # type: ignore[attr-defined]

    def __get__(self, instance: Any, owner: Any = None) -> PolymorphicFunction:
        return self

    def _bound(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[tuple[ConcreteFunction, Any]]:
        """Each trace, with the arguments in the form that it takes."""
        args, kwargs = self._signature.unbind(self._signature.bind(args, kwargs))
        for concrete in self._concretes:
            try:
                yield concrete, concrete._signature.bind(args, kwargs)
            except errors.UnimplementedError:
                if len(self._concretes) == 1:
                    raise

    def _exact(self, args: Sequence[Any], kwargs: dict[str, Any], specs: bool) -> tuple[ConcreteFunction, Any] | None:
        best: Any = None
        for concrete, values in self._bound(args, kwargs):
            fits = type_of(values, specs).is_subtype_of(concrete._input_type)
            if fits and (best is None or concrete._input_type.is_subtype_of(best[0]._input_type)):
                best = concrete, values
        return best

    def _match(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[ConcreteFunction, list[Any]]:
        if not self._concretes:
            raise ValueError(f"Found zero restored functions for {self._name}: it was never traced before saving.")
        exact = self._exact(args, kwargs, False)
        for concrete, values in [exact] if exact else self._bound(args, kwargs):
            kinds: Container = concrete._input_type
            try:
                return concrete, kinds.to_tensors(kinds.cast(values, {}))
            except TypeError:
                continue
        options = "".join(f"\n  {concrete.structured_input_signature}" for concrete in self._concretes)
        raise ValueError(
            f"Could not find matching concrete function to call loaded from the SavedModel. {self._name} got "
            f"{type_of((tuple(args), kwargs), specs=True)}. The positional and keyword arguments of its "
            f"{len(self._concretes)} saved traces are:{options}"
        )

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """Returns the saved trace that takes arguments like these, any of which may be a spec."""
        if not args and not kwargs and len(self._concretes) == 1:
            return self._concretes[0]
        return (self._exact(args, kwargs, True) or self._match(args, kwargs))[0]


class SignatureMap(Mapping[str, Any], Trackable):
    """A model's signatures by name. Each takes tensors by keyword, and returns a dict of them."""

    def __init__(self, signatures: Mapping[str, Any]) -> None:
        self._signatures = dict(signatures)

    def __getitem__(self, key: str) -> Any:
        return self._signatures[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._signatures)

    def __len__(self) -> int:
        return len(self._signatures)

    def __repr__(self) -> str:
        return f"_SignatureMap({self._signatures})"
