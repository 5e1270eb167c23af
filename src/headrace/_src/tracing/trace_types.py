"""The types of a tf.function's arguments, which decide when two calls can share a trace."""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from headrace._src.base import dtypes, nest
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor, Handle, Tensor
from headrace._src.core.type_spec import TensorSpec, TraceType, TypeSpec, type_spec_from_value

_PLAIN = frozenset((int, str, bool, bytes, type(None), dtypes.DType))


@runtime_checkable
class SupportsTracingProtocol(Protocol):
    """A class whose instances choose their own TraceType."""

    def __tf_tracing_type__(self, context: Any) -> TraceType: ...


class Context:
    """Handed to `placeholder_value`; `naming_scope` is the name for placeholders that have none."""

    def __init__(self, naming_scope: str | None = None) -> None:
        self.naming_scope = naming_scope


class _Exact(TraceType):
    """A type that holds one value."""

    key: Any

    def is_subtype_of(self, other: Any) -> bool:
        return self == other

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Any:
        return self if all(self == other for other in others) else None

    def cast(self, value: Any, cast_context: Any) -> Any:
        if type_of(value) != self:
            raise TypeError(f"Can not cast {value!r} to {self!r}")
        return value

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Literal(_Exact):
    """A Python value, compared by equality."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.key = (
            type(value),
            repr(value) if isinstance(value, float) else value,
        )  # NaN equals itself; -0.0 is not 0.0.

    def placeholder_value(self, placeholder_context: Any) -> Any:
        return self.value

    def __repr__(self) -> str:
        return f"Literal[{self.value!r}]"


class Identity(_Exact):
    """One object, held weakly: a variable, a model, a function or a bound method."""

    def __init__(self, value: Any) -> None:
        self.method = value.__func__ if type(value) is types.MethodType else None
        self.target = weakref.ref(value if self.method is None else value.__self__)
        self.key = id(self.target()), self.method

    def placeholder_value(self, placeholder_context: Any) -> Any:
        return self.target() if self.method is None else types.MethodType(self.method, self.target())

    def __repr__(self) -> str:
        return f"Weakref[{self.target()!r}]"


class VariableSpec(TensorSpec):
    """How a variable shows in a function's signature."""

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, trainable: bool = True) -> None:
        super().__init__(shape, dtype)
        self.trainable = trainable

    def __repr__(self) -> str:
        return f"VariableSpec(shape={self.shape}, dtype={self.dtype!r}, trainable={self.trainable}, alias_id=None)"


class VariableIdentity(Identity):
    """One variable. A concrete function also takes another of the same shape and dtype in its place."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.handle = value.handle
        self.spec = VariableSpec(value.shape, value.dtype, value.trainable)

    def cast(self, value: Any, cast_context: Any) -> Any:
        if not (is_variable(value) and TensorSpec(value.shape, value.dtype).is_subtype_of(self.spec)):
            raise TypeError(f"Can not cast {value!r} to {self!r}")
        cast_context[id(self.handle)] = value.handle
        return value

    def __repr__(self) -> str:
        return repr(self.spec)


class HandleSpec(TensorSpec):
    """A resource or variant tensor, with what is known of its contents."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor.shape, tensor.dtype)
        self.handle: Handle | None = tensor._handle

    def placeholder_value(self, placeholder_context: Any) -> Any:
        return state.graph.add_argument(self.dtype, self._dims, self.handle, placeholder_context.naming_scope)

    def is_subtype_of(self, other: Any) -> bool:
        return super().is_subtype_of(other) and getattr(other, "handle", self.handle) == self.handle

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Any:
        return self if all(self == other for other in others) else None

    def __eq__(self, other: Any) -> bool:
        return super().__eq__(other) and self.handle == other.handle

    __hash__ = TensorSpec.__hash__


def _rebuilder(value: Any) -> tuple[Any, Callable[[Sequence[Any]], Any]]:
    """What identifies a container, and a function that makes one like it without keeping its contents."""
    cls = type(value)
    if isinstance(value, Mapping):
        return Mapping, functools.partial(nest.sequence_like, nest.sequence_like(value, [None] * len(value)))
    if nest.is_namedtuple(value) or nest.is_attrs(value):
        return cls, lambda children: cls(*children)
    if hasattr(cls, "__tf_flatten__"):
        metadata = value.__tf_flatten__()[0]
        return (cls, metadata), lambda children: cls.__tf_unflatten__(metadata, tuple(children))
    return (list, list) if isinstance(value, list) else (tuple, tuple)


def _is_container(value: Any) -> bool:
    plain = isinstance(value, (list, tuple, Mapping))
    return nest.is_nested(value) and (plain or nest.is_attrs(value) or hasattr(value, "__tf_flatten__"))


class Container(TraceType):
    """A list, tuple, mapping or attrs class, and the types within it."""

    def __init__(self, kind: Any, rebuild: Any, keys: tuple[Any, ...], children: tuple[Any, ...]) -> None:
        self.kind, self.rebuild, self.keys, self.children = kind, rebuild, keys, children

    def _matches(self, other: Any) -> bool:
        return type(other) is Container and self.kind == other.kind and self.keys == other.keys

    def _values(self, value: Any) -> Sequence[Any]:
        return value if type(value) in (tuple, list) else [child for _, child in nest.children_of(value)]

    def is_subtype_of(self, other: Any) -> bool:
        return self._matches(other) and all(a.is_subtype_of(b) for a, b in zip(self.children, other.children))

    def most_specific_common_supertype(self, others: Sequence[Any]) -> Any:
        if not all(map(self._matches, others)):
            return None
        children = [
            child.most_specific_common_supertype([other.children[index] for other in others])
            for index, child in enumerate(self.children)
        ]
        if any(child is None for child in children):
            return None
        return Container(self.kind, self.rebuild, self.keys, tuple(children))

    def placeholder_value(self, placeholder_context: Any) -> Any:
        return self.rebuild([child.placeholder_value(placeholder_context) for child in self.children])

    def to_tensors(self, value: Any) -> list[Any]:
        return [x for child, part in zip(self.children, self._values(value)) for x in child.to_tensors(part)]

    def from_tensors(self, tensors: Iterator[Any]) -> Any:
        return self.rebuild([child.from_tensors(tensors) for child in self.children])

    def cast(self, value: Any, cast_context: Any) -> Any:
        items = nest.children_of(value) if _is_container(value) else None
        in_order = self.kind is not Mapping and not isinstance(value, Mapping)
        if items is None or len(items) != len(self.keys) or not in_order and tuple(k for k, _ in items) != self.keys:
            raise TypeError(f"Can not cast {value!r} to {self!r}")
        return self.rebuild([cast(child, part, cast_context) for child, (_, part) in zip(self.children, items)])

    def __eq__(self, other: Any) -> bool:
        return self._matches(other) and self.children == other.children

    def __hash__(self) -> int:
        return hash(self.children)

    def __repr__(self) -> str:
        if self.kind in (list, tuple):
            return f"{self.kind.__name__.title()}[{', '.join(map(repr, self.children))}]"
        name = "Dict" if self.kind is Mapping else getattr(self.kind, "__name__", "CustomNest")
        return f"{name}[{', '.join(repr(list(pair)) for pair in zip(self.keys, self.children))}]"


def cast(kind: Any, value: Any, context: Any) -> Any:
    """Returns `value` in the form that `kind` takes, or raises TypeError."""
    if isinstance(kind, TypeSpec) and not isinstance(kind, TensorSpec):
        value = kind.cast(value, context)
        if not kind.is_compatible_with(value):
            raise TypeError(f"Can not cast {type_spec_from_value(value)!r} to {kind!r}")
        return value
    try:
        return kind.cast(value, context)
    except ValueError as error:
        raise TypeError(f"Can not cast {value!r:.200} to {kind!r}: {error}") from None


def leaves(kind: Any) -> Iterator[Any]:
    if type(kind) is Container:
        for child in kind.children:
            yield from leaves(child)
    else:
        yield kind


def is_exact(kind: Any) -> bool:
    """Whether `kind` leaves nothing open and names nothing, so that no other such type is its subtype."""
    return all(
        isinstance(x, _Exact) or type(x) is TensorSpec and x.name is None and x.shape.is_fully_defined()
        for x in leaves(kind)
    )


def is_variable(value: Any) -> bool:
    return getattr(type(value), "_should_act_as_resource_variable", False)


def _by_identity(cls: type) -> bool:
    return cls.__eq__ is object.__eq__ and cls.__weakrefoffset__ != 0  # type: ignore[comparison-overlap]


def type_of(value: Any, specs: bool = False) -> Any:
    """Returns the TraceType of an argument. With `specs`, a TypeSpec stands for a value that fits it."""
    cls = type(value)
    if cls in _PLAIN:
        return Literal(value)
    if isinstance(value, Tensor):
        return TensorSpec(value.shape, value.dtype) if value.dtype.is_numpy_compatible else HandleSpec(value)
    if is_variable(value):
        return VariableIdentity(value)
    if isinstance(value, TypeSpec):
        return value if specs else Literal(value)
    if specs and isinstance(value, TraceType):
        return value
    if hasattr(cls, "__tf_tracing_type__"):
        kind = value.__tf_tracing_type__(Context())
        if not isinstance(kind, TraceType):
            raise TypeError(f"Expected a TraceType from {cls.__name__}.__tf_tracing_type__, but got {kind!r}.")
        return kind
    if hasattr(cls, "_type_spec"):
        return value._type_spec
    if _is_container(value):
        items = nest.children_of(value)
        return Container(*_rebuilder(value), tuple(k for k, _ in items), tuple(type_of(x, specs) for _, x in items))
    if hasattr(cls, "__array__"):
        return type_spec_from_value(value)
    if _by_identity(cls) or cls is types.MethodType and type(value.__self__).__weakrefoffset__:
        return Identity(value)
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"Could not generate a generic TraceType for {value!r}: it is not hashable. Pass an immutable "
            "value, or give its class a `__tf_tracing_type__` method."
        ) from None
    return Literal(value)


def summarize(values: Any, key: list[Any], tensors: list[Any]) -> bool:
    """A quick stand-in for `type_of` on common eager arguments: values with equal keys have equal types.

    It returns False on meeting any other kind of value. An object's id is safe in a key only while
    the caller drops its keys whenever an Identity's target dies.
    """
    for value in values:
        cls: Any = type(value)
        if cls is EagerTensor:
            key.append(value.dtype.as_datatype_enum)
            key.append(value._array.shape)
            tensors.append(value)
        elif cls in _PLAIN:
            key += cls, value
        elif cls is float:
            key += cls, repr(value)
        elif cls is tuple or cls is list or cls is dict:
            key += cls, tuple(value) if cls is dict else len(value)
            if not summarize(value.values() if cls is dict else value, key, tensors):
                return False
        elif cls is np.ndarray and value.dtype.kind in "biufc":
            key += cls, value.dtype, value.shape
            tensors.append(convert_to_tensor(value))
        elif _is_opaque(cls):
            key += object, id(value)
        elif hasattr(cls, "_is_per_replica"):
            key.append(cls)
            if not summarize((value.values,), key, tensors):
                return False
        else:
            return False
    return True


@functools.lru_cache(maxsize=256)
def _is_opaque(cls: type) -> bool:
    if getattr(cls, "_should_act_as_resource_variable", False):
        return True
    special = "__tf_tracing_type__", "_type_spec", "__array__", "__tf_flatten__", "__attrs_attrs__"
    return _by_identity(cls) and not any(hasattr(cls, name) for name in special)
