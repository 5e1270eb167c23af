"""Matches a call's arguments to a function's parameters, and gives them types."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any

from headrace._src.base import nest
from headrace._src.core.type_spec import TensorSpec, TypeSpec
from headrace._src.tracing.trace_types import Container, Identity, Literal, VariableIdentity, type_of

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_ANYTHING = inspect.signature(lambda *args, **kwargs: None)


class FunctionType(inspect.Signature):
    """A signature whose annotations are TraceTypes."""


class Signature:
    """A function's parameters. A call's arguments become a tuple with one value for each of them."""

    def __init__(self, python: inspect.Signature) -> None:
        self.python, self.parameters = python, list(python.parameters.values())
        self.plain = all(parameter.kind in _POSITIONAL for parameter in self.parameters)

    @staticmethod
    def of(function: Callable[..., Any]) -> Signature:
        try:
            return Signature(inspect.signature(function))
        except ValueError:  # Some built-in functions do not say.
            return Signature(_ANYTHING)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any], fallback: Sequence[Any] = ()) -> tuple[Any, ...]:
        """`fallback` has a type for each parameter; one that holds a single value may be left out."""
        if self.plain and not kwargs and len(args) == len(self.parameters):
            return tuple(args)
        given = (self.python.bind_partial if fallback else self.python.bind)(*args, **kwargs).arguments
        values = []
        for parameter, kind in zip(self.parameters, fallback or [None] * len(self.parameters)):
            if parameter.name in given:
                values.append(given[parameter.name])
            elif kind is not None and _is_fixed(kind):
                values.append(kind.placeholder_value(None))
            elif parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                values.append(() if parameter.kind is Parameter.VAR_POSITIONAL else {})
            elif parameter.default is not Parameter.empty:
                values.append(parameter.default)
            else:
                raise TypeError(f"missing a required argument: {parameter.name!r}")
        return tuple(values)

    def unbind(self, values: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for parameter, value in zip(self.parameters, values):
            if parameter.kind in _POSITIONAL:
                args.append(value)
            elif parameter.kind is Parameter.VAR_POSITIONAL:
                args += value
            else:
                kwargs.update(value if parameter.kind is Parameter.VAR_KEYWORD else {parameter.name: value})
        return tuple(args), kwargs

    def constrain(self, input_signature: Sequence[Any]) -> Container:
        """Returns the one type that a function with this `input_signature` takes."""
        try:
            return type_of(self.bind(input_signature, {}), specs=True)
        except TypeError as error:
            raise TypeError(
                f"input_signature {input_signature} does not fit the parameters {self.python}: {error}"
            ) from None

    def named(self, kinds: Container) -> list[list[tuple[Any, Any, str]]]:
        """For each parameter, the key, type and name of what it gathers; a plain one gathers only itself."""
        return [
            [(i, child, f"{parameter.name}_{i}") for i, child in enumerate(kind.children)]
            if parameter.kind is Parameter.VAR_POSITIONAL
            else [(key, child, key) for key, child in zip(kind.keys, kind.children)]
            if parameter.kind is Parameter.VAR_KEYWORD
            else [(None, kind, parameter.name)]
            for parameter, kind in zip(self.parameters, kinds.children)
        ]

    def map(self, function: Callable[[Any, str], Any], kinds: Container) -> tuple[Any, ...]:
        """Returns a value for each parameter, from `function(type, name)` of each argument."""
        values = []
        for parameter, kind, arguments in zip(self.parameters, kinds.children, self.named(kinds)):
            results = [function(child, name) for _, child, name in arguments]
            gathers = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
            values.append(kind.rebuild(results) if gathers else results[0])
        return tuple(values)

    def typed_parameters(self, kinds: Container) -> list[Parameter]:
        stands_for: dict[Any, Any] = {
            Parameter.VAR_POSITIONAL: Parameter.POSITIONAL_ONLY,
            Parameter.VAR_KEYWORD: Parameter.KEYWORD_ONLY,
        }
        return [
            Parameter(
                name if name.isidentifier() else f"arg_{index}", stands_for.get(each.kind, each.kind), annotation=kind
            )
            for each, arguments in zip(self.parameters, self.named(kinds))
            for index, (_, kind, name) in enumerate(arguments)
        ]


def _is_fixed(kind: Any) -> bool:
    return all(map(_is_fixed, kind.children)) if type(kind) is Container else isinstance(kind, (Literal, Identity))


class UnknownArgument:
    """Stands in a structured signature for an argument that is neither a tensor nor a plain value."""


def as_specs(kind: Any, name: str) -> Any:
    """Returns an argument's type as users see it: a nest of named specs and Python values."""
    if type(kind) is Container:
        return kind.rebuild([as_specs(child, f"{name}_{key}") for key, child in zip(kind.keys, kind.children)])
    if isinstance(kind, TensorSpec):
        return TensorSpec(kind.shape, kind.dtype, kind.name or name)
    if isinstance(kind, VariableIdentity):
        return kind.spec
    if isinstance(kind, Literal):
        return kind.value
    return kind if isinstance(kind, TypeSpec) else UnknownArgument()


def check_input_signature(input_signature: Any) -> tuple[Any, ...]:
    if not isinstance(input_signature, (tuple, list)):
        raise TypeError(f"input_signature must be either a tuple or a list, got {type(input_signature)}.")
    bad = [x for x in nest.flatten(input_signature) if not isinstance(x, TypeSpec)]
    if bad:
        raise TypeError(f"input_signature must be a possibly nested sequence of TensorSpec objects, got {bad}.")
    return tuple(input_signature)
