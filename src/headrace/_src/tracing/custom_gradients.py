"""Gradients that users write."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes, nest
from headrace._src.core import registry
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.dispatch import apply
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Record
from headrace._src.core.state import state
from headrace._src.core.tensor import Tensor
from headrace._src.ops.basic import identity_n
from headrace._src.ops.zeros import zero_gradient
from headrace._src.tracing.autograph import inherited
from headrace._src.tracing.recorder import VariableWatcher, recording
from headrace._src.tracing.tape import GradientTape, tensors_of

Function = Callable[..., Any]
NAMED_GRADIENTS: dict[str, Function | None] = {}


def with_gradient(outputs: Sequence[Any], inputs: Sequence[Any], backward: Function) -> list[Any]:
    """Returns `outputs`, with `backward(*output_gradients)` giving the gradients of `inputs`.

    An output gradient may be None or IndexedSlices. Nothing flows back through what made `outputs`.
    """
    count = len(outputs)

    def gradient(op: Record, *arriving: Any) -> list[Any]:
        return [*[None] * count, *backward(*arriving[:count])]

    tensors = [*outputs, *inputs]
    return list(apply(identity_n, tensors, (len(tensors),), {}, gradient=gradient).outputs[:count])


def _pieces(leaf: Any) -> list[Any]:
    """A leaf's tensors. It has none if it is not a tensor's kind of value."""
    if hasattr(type(leaf), "__tf_tensor__") or isinstance(leaf, (np.ndarray, np.generic, float, int, complex)):
        return [convert_to_tensor(leaf)]
    return tensors_of(leaf) if hasattr(leaf, "_type_spec") else []


def _gradients_for(pieces: Sequence[Any], gradient: Any) -> list[Any]:
    if gradient is None or not pieces:
        return [None] * len(pieces)
    if len(pieces) > 1:
        return tensors_of(gradient)
    if type(gradient) is IndexedSlices:
        return [gradient]
    return [convert_to_tensor(gradient, dtype_hint=pieces[0].dtype if pieces[0].dtype.is_numeric else None)]


def _call_with_gradient(f: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    watcher, arguments, leaves = VariableWatcher(), VariableWatcher(), nest.flatten(args)
    with recording(*state.tapes, watcher):
        result, grad_fn = inherited(f)(*args, **kwargs)
    with recording(*state.tapes, arguments):  # An argument may wrap a variable, as Keras's do to cast it.
        groups = [_pieces(leaf) for leaf in leaves]
    named = [x.handle for x in nest.flatten(kwargs) if isinstance(getattr(x, "handle", None), Tensor)]
    passed = arguments.watched | {handle._key for handle in named}
    variables = [variable for variable in watcher.variables() if variable.handle._key not in passed]
    if variables:
        spec = inspect.getfullargspec(grad_fn)
        if "variables" not in spec.args + spec.kwonlyargs and not spec.varkw:
            raise TypeError(
                "@tf.custom_gradient grad_fn must accept keyword argument 'variables', since the function uses "
                f"variables: {[variable.name for variable in variables]}"
            )
    groups += [[variable.handle] for variable in variables]
    flat = nest.flatten(result, expand_composites=True)
    outputs = [convert_to_tensor(y) for y in flat if y is not None]

    def restore(tensors: Sequence[Any]) -> Any:
        rest = iter(tensors)
        return nest.pack_sequence_as(result, [None if y is None else next(rest) for y in flat], expand_composites=True)

    def backward(*arriving: Any) -> list[Any]:
        composite = len(flat) != len(nest.flatten(result))
        dense = [
            dy if dy is not None else y if composite and y.dtype not in dtypes.INEXACT else zero_gradient(y)
            for y, dy in zip(outputs, arriving)
        ]
        upstream = nest.flatten(restore(dense))
        found, for_variables = grad_fn(*upstream, variables=variables) if variables else (grad_fn(*upstream), [])
        if len(for_variables) != len(variables):
            raise ValueError("Must return gradient for each variable from @custom_gradient grad_fn.")
        found = nest.flatten(found) if leaves else []
        if len(found) != len(leaves):
            raise ValueError(
                f"custom_gradient function expected to return {len(leaves)} gradients, but returned {len(found)}."
            )
        return [dx for group, each in zip(groups, [*found, *for_variables]) for dx in _gradients_for(group, each)]

    return restore(with_gradient(outputs, [x for group in groups for x in group], backward))


def custom_gradient(f: Function | None = None) -> Any:
    """Decorates a function that returns its result and the function that gives its gradient."""
    if f is None:
        return custom_gradient

    @functools.wraps(f)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        return _call_with_gradient(f, args, kwargs)

    if next(iter(getattr(getattr(f, "__code__", None), "co_varnames", ())), None) not in ("self", "cls"):
        return decorated

    @functools.wraps(f)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _call_with_gradient(functools.partial(f, self), args, kwargs)

    return method


def grad_pass_through(f: Function) -> Function:
    """Returns a function that computes `f`, and whose gradient is that of the identity."""

    @custom_gradient
    def passed_through(*args: Any, **kwargs: Any) -> Any:
        def gradient(*upstream: Any, variables: Any = None) -> Any:
            return (upstream, [None] * len(variables)) if variables else upstream

        return f(*args, **kwargs), gradient

    return functools.wraps(f)(passed_through)


def recompute_grad(f: Function) -> Function:
    """Returns a function that keeps none of `f`'s intermediate values, and runs it again for its gradient."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        with recording(*(tape for tape in state.tapes if isinstance(tape, VariableWatcher))):
            result = f(*args, **kwargs)

        def gradient(*upstream: Any, variables: Any = None) -> Any:
            leaves = nest.flatten(args)
            fresh = [registry.raw.Identity(x) if isinstance(x, Tensor) else x for x in leaves]
            places = [i for i, x in enumerate(fresh) if hasattr(type(x), "__tf_tensor__") or hasattr(x, "_type_spec")]
            sources = [fresh[i] for i in places], variables or []
            with GradientTape() as tape:
                tape.watch(sources)
                again = f(*nest.pack_sequence_as(args, fresh), **kwargs)
            found, for_variables = tape.gradient(again, sources, upstream)
            for_args = list(map(dict(zip(places, found)).get, range(len(leaves))))
            return (for_args, for_variables) if variables else for_args

        return result, gradient

    return functools.wraps(f)(custom_gradient(forward))


def _register(op_type: str, function: Function | None) -> None:
    if not isinstance(op_type, str):
        raise TypeError("op_type must be a string")
    definition = registry.find(op_type)
    if op_type in NAMED_GRADIENTS or definition is not None and definition.backward is not None:
        raise KeyError(f"A gradient named {op_type!r} is already registered.")
    NAMED_GRADIENTS[op_type] = function
    if definition is not None:
        definition.gradient(function or (lambda op, *gradients: ()))


def named_gradient(name: str) -> Function:
    """The gradient registered as `name`, or that of the op of this name, for an op to use in place of its own."""

    def gradient(op: Any, *gradients: Any) -> Any:
        if name in NAMED_GRADIENTS:
            function = NAMED_GRADIENTS[name] or (lambda *_: ())
        elif not (function := getattr(registry.find(name), "backward", None)):  # type: ignore[assignment]
            raise LookupError(f"No gradient is registered under the name {name!r}.")
        return function(op, *gradients)

    return gradient


class RegisterGradient:
    """Decorates `function(op, *output_gradients)` as the gradient of an op that has none."""

    def __init__(self, op_type: str) -> None:
        if not isinstance(op_type, str):
            raise TypeError("op_type must be a string")
        self._op_type = op_type

    def __call__(self, f: Function) -> Function:
        _register(self._op_type, f)
        return f


def no_gradient(op_type: str) -> None:
    """Declares that no gradient flows through ops of this type."""
    _register(op_type, None)
