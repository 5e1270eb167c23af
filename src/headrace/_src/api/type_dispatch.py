"""Lets a program say what public functions do when they are given its extension types."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

from headrace._src.core.overrides import HANDLERS, OVERRIDABLE

Function = Callable[..., Any]

_UNARY = frozenset(
    "abs acos acosh angle as_string asin asinh atan atanh bessel_i0 bessel_i0e bessel_i1 bessel_i1e cast ceil "  # noqa: SIM905
    "check_numerics clip_by_value conj cos cosh digamma dropout elu erf erfc erfcinv erfinv exp expm1 floor gelu "
    "identity imag invert is_finite is_inf is_nan leaky_relu lgamma log log1p log_sigmoid logical_not ndtri negative "
    "ones_like real reciprocal reciprocal_no_nan relu relu6 rint round rsqrt saturate_cast selu sigmoid sign silu sin "
    "sinh softplus softsign sqrt square tan tanh zeros_like".split()
)
_BINARY = frozenset(
    "add atan2 bitwise_and bitwise_or bitwise_xor complex divide divide_no_nan equal floordiv floormod greater "  # noqa: SIM905
    "greater_equal left_shift less less_equal logical_and logical_or logical_xor maximum minimum multiply "
    "multiply_no_nan not_equal pow realdiv right_shift scalar_mul squared_difference subtract truediv truncatediv "
    "truncatemod xdivy xlog1py xlogy".split()
)
_ASSERTIONS = frozenset(
    f"assert_{name}" for name in ("equal", "none_equal", "near", "less", "less_equal", "greater", "greater_equal")
)
_registered: list[tuple[Function, Function]] = []  # Each target, and its entry in HANDLERS.


def _matches(value: Any, annotation: Any) -> bool:
    origin, options = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return any(_matches(value, option) for option in options)
    if origin is list:
        return isinstance(value, (list, tuple)) and all(_matches(item, options[0]) for item in value)
    return isinstance(value, type(None) if annotation is None else annotation)


def _names_composite(annotation: Any) -> bool:
    return hasattr(annotation, "_type_spec") or any(map(_names_composite, typing.get_args(annotation)))


def _register(target: Function, handler: Function, annotations: Any) -> Function:
    if not any(map(_names_composite, annotations)):
        raise ValueError("A dispatch signature must name an extension type or another composite type.")
    HANDLERS.insert(0, handler)
    _registered.append((target, handler))
    return target


def unregister_dispatch_for(dispatch_target: Function) -> None:
    """Undoes the registration of a function made by any of the `dispatch_for_*` decorators."""
    entries = [entry for entry in _registered if entry[0] is dispatch_target]
    if not entries:
        raise ValueError(f"Function {dispatch_target} was not registered using a `@dispatch_for_*` decorator.")
    for entry in entries:
        _registered.remove(entry)
        HANDLERS.remove(entry[1])


def dispatch_for_api(api: Function, *signatures: dict[Any, Any]) -> Function:
    """Decorates a function that replaces `api` when the arguments have the annotated types.

    Each of `signatures` maps parameter names or positions to types, in place of the annotations.
    """
    if api not in OVERRIDABLE:
        raise ValueError(f"{api} does not support dispatch.")
    parameters = inspect.signature(api)
    names = list(parameters.parameters)

    def decorate(target: Function) -> Function:
        taken = list(inspect.signature(target).parameters)
        open_ended = inspect.getfullargspec(target).varargs or inspect.getfullargspec(target).varkw
        if not open_ended and taken not in (names, [name for name in names if name != "name"]):
            raise ValueError(f"Dispatch function's signature {taken} does not match the API's signature {names}.")
        given = signatures or [{k: v for k, v in typing.get_type_hints(target).items() if k != "return"}]
        wanted = [{names[key] if isinstance(key, int) else key: kind for key, kind in each.items()} for each in given]
        if unknown := {key for each in wanted for key in each} - set(names):
            raise ValueError(f"The signature names parameters that the API does not have: {sorted(unknown)}")

        def handler(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if function is not api:
                return NotImplemented
            bound = parameters.bind(*args, **kwargs)
            values = {name: bound.arguments.get(name, each.default) for name, each in parameters.parameters.items()}
            if not any(all(_matches(values[name], kind) for name, kind in each.items()) for each in wanted):
                return NotImplemented
            if "name" not in taken:
                bound.arguments.pop("name", None)
            return target(*bound.args, **bound.kwargs)

        return _register(target, handler, [kind for each in wanted for kind in each.values()])

    return decorate


def _for_family(family: frozenset[str], kinds: tuple[Any, ...]) -> Function:
    def decorate(target: Function) -> Function:
        def handler(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if function.__name__ not in family:
                return NotImplemented
            bound = inspect.signature(function).bind(*args, **kwargs)
            operands, rest = bound.args[: len(kinds)], bound.args[len(kinds) :]
            if not all(map(_matches, operands, kinds)):
                return NotImplemented
            return target(lambda *tensors: function(*tensors, *rest, **bound.kwargs), *operands)

        return _register(target, handler, kinds)

    return decorate


def dispatch_for_unary_elementwise_apis(x_type: Any) -> Function:
    """Decorates `handler(api_func, x)`, which then serves every element-wise function of one input."""
    return _for_family(_UNARY, (x_type,))


def dispatch_for_binary_elementwise_apis(x_type: Any, y_type: Any) -> Function:
    """Decorates `handler(api_func, x, y)`, which then serves every element-wise function of two inputs."""
    return _for_family(_BINARY, (x_type, y_type))


def dispatch_for_binary_elementwise_assert_apis(x_type: Any, y_type: Any) -> Function:
    """Decorates `handler(assert_func, x, y)`, which then serves the assertions that compare two inputs."""
    return _for_family(_ASSERTIONS, (x_type, y_type))
