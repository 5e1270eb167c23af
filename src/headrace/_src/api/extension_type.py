"""ExtensionType: an immutable record of tensors and plain values, declared by annotations."""

from __future__ import annotations

import collections.abc
import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from headrace._src.base import dtypes, nest
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import Composite, convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.core.type_spec import TypeSpec, type_spec_from_value

_PLAIN = (int, float, str, bytes, bool, type(None))


class ImmutableDict(Mapping[Any, Any]):
    """The form that a mapping takes in a field."""

    def __init__(self, items: Any = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"ImmutableDict({self._items})"


def _convert(value: Any, annotation: Any, path: str, as_spec: bool) -> Any:
    """Returns a field's value in its stored form. With `as_spec`, tensors are given by their specs."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        for option in arguments:
            try:
                return _convert(value, option, path, as_spec)
            except TypeError:
                continue
    elif origin is tuple:
        items = list(value) if isinstance(value, (list, tuple)) else None
        wanted = [arguments[0]] * len(items or ()) if arguments[1:] == (...,) else arguments
        if items is not None and len(items) == len(wanted):
            return tuple(_convert(x, each, f"{path}[{i}]", as_spec) for i, (x, each) in enumerate(zip(items, wanted)))
    elif origin is collections.abc.Mapping:
        if isinstance(value, Mapping):
            return ImmutableDict(
                (_convert(key, arguments[0], path, as_spec), _convert(x, arguments[1], f"{path}[{key!r}]", as_spec))
                for key, x in value.items()
            )
    elif annotation is Tensor or isinstance(annotation, type) and hasattr(annotation, "_type_spec"):
        if as_spec and isinstance(value, TypeSpec) and issubclass(value.value_type, annotation):
            return value
        if not as_spec and isinstance(value, annotation):
            return value
        if not as_spec and annotation is Tensor:
            return _attempt(convert_to_tensor, value, path, "a Tensor")
    elif annotation in (TensorShape, dtypes.DType):
        return _attempt(annotation, value, path, f"a {annotation.__name__}")
    elif annotation not in _PLAIN:
        raise ValueError(f"In field {path!r}: unsupported type annotation {annotation!r}")
    elif isinstance(value, annotation):
        return value
    raise TypeError(f"{path}: expected {getattr(annotation, '__name__', annotation)!r}, got {type(value).__name__!r}")


def _attempt(convert: Callable[[Any], Any], value: Any, path: str, wanted: str) -> Any:
    try:
        return convert(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{path}: expected {wanted}, got {type(value).__name__!r}") from error


# The specs of the types that set `__name__`, by the name under which files refer to them.
NAMED_SPECS: dict[str, Any] = {}


def _is_dynamic(value: Any) -> bool:
    return isinstance(value, Tensor) or hasattr(type(value), "_type_spec")


def _sealing(initialize: Callable[..., None]) -> Callable[..., None]:
    """Wraps an `__init__` so that, when the outermost one ends, the fields are converted, checked and frozen."""

    @functools.wraps(initialize)
    def sealed(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if "_open" in vars(self):
            return initialize(self, *args, **kwargs)
        vars(self)["_open"] = True
        initialize(self, *args, **kwargs)
        del vars(self)["_open"]
        name, fields = type(self).__qualname__, self._annotations()
        if missing := fields.keys() - vars(self).keys():
            raise ValueError(f"Missing required fields of {name}: {sorted(missing)}")
        for field, annotation in fields.items():
            vars(self)[field] = _convert(vars(self)[field], annotation, field, isinstance(self, TypeSpec))
        self.__validate__()

    return sealed


def _assign_fields(self: Any, /, *args: Any, **kwargs: Any) -> None:
    bound = self._constructor().bind(*args, **kwargs)
    bound.apply_defaults()
    vars(self).update(bound.arguments)


class _Record:
    """What a value and its spec share: named fields, which only `__init__` may set."""

    _owner: Any  # The ExtensionType whose annotations name the fields.

    @classmethod
    @functools.cache
    def _annotations(cls) -> dict[str, Any]:
        names = {each.__name__: each for each in reversed(cls._owner.__mro__)}
        hints = typing.get_type_hints(cls._owner, localns=names)
        ignored = ("_owner", "Spec", "__name__")
        return {k: v for k, v in hints.items() if k not in ignored and typing.get_origin(v) is not typing.ClassVar}

    @classmethod
    @functools.cache
    def _constructor(cls) -> inspect.Signature:
        """A field's default is its class attribute. Required fields after one with a default go by keyword."""
        parameters: list[inspect.Parameter] = []
        kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
        for name in cls._annotations():
            default = getattr(cls, name, inspect.Parameter.empty)
            if parameters and default is inspect.Parameter.empty and parameters[-1].default is not default:
                kind = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(name, kind, default=default))
        return inspect.Signature(parameters)

    @classmethod
    def _of(cls, fields: Any) -> Any:
        """Skips `__init__`, for fields that are already in their stored form."""
        record = object.__new__(cls)
        vars(record).update(fields)
        return record

    def _field_values(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._annotations()}

    def __validate__(self) -> None:
        """Override this to check the fields once they are set."""

    def __setattr__(self, name: str, value: Any) -> None:
        if "_open" not in vars(self) or name not in self._annotations():
            raise AttributeError(
                f"Cannot mutate attribute `{name}` outside the custom constructor of {type(self).__qualname__}."
            )
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"Cannot mutate attribute `{name}` of {type(self).__qualname__}.")

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({', '.join(f'{k}={v!r}' for k, v in self._field_values().items())})"


class ExtensionTypeSpec(_Record, TypeSpec):
    """The base of each extension type's `Spec`, which has the same fields with specs in place of tensors."""

    __init__ = _sealing(_assign_fields)

    @classmethod
    def from_value(cls, value: Any) -> Any:
        return cls._of(nest.map_structure(lambda x: type_spec_from_value(x) if _is_dynamic(x) else x, as_dict(value)))

    @property
    def value_type(self) -> Any:
        return self._owner

    def _serialize(self) -> Any:
        return tuple(self._field_values().items())

    @classmethod
    def _deserialize(cls, serialization: Any) -> Any:
        return cls._of(serialization)

    @property
    def _component_specs(self) -> Any:
        return tuple(x for x in nest.flatten(self._serialize()) if isinstance(x, TypeSpec))

    def _to_components(self, value: Any) -> Any:
        return tuple(filter(_is_dynamic, nest.flatten(tuple(as_dict(value).values()))))

    def _from_components(self, components: Any) -> Any:
        parts = iter(components)
        fields = nest.map_structure(lambda x: next(parts) if isinstance(x, TypeSpec) else x, self._serialize())
        return self._owner._of(fields)


class ExtensionTypeBatchEncoder:
    """Says how a batchable type's spec gains or loses a leading dimension: by default, every tensor's does."""

    def batch(self, spec: Any, batch_size: int | None) -> Any:
        def grow(x: Any) -> Any:
            if isinstance(x, TensorShape):
                return [batch_size] + x
            return x._batch(batch_size) if isinstance(x, TypeSpec) else x

        return spec._of(nest.map_structure(grow, spec._field_values()))

    def unbatch(self, spec: Any) -> Any:
        shrink = lambda x: x._unbatch() if isinstance(x, TypeSpec) else x[1:] if isinstance(x, TensorShape) else x
        return spec._of(nest.map_structure(shrink, spec._field_values()))


class _BatchableSpec(ExtensionTypeSpec):
    def _batch(self, batch_size: int | None) -> Any:
        return self._owner.__batch_encoder__.batch(self, batch_size)

    def _unbatch(self) -> Any:
        return self._owner.__batch_encoder__.unbatch(self)


class ExtensionType(_Record, Composite):
    """Subclass this and annotate the fields. Instances pass through tf.function, control flow and tf.nest."""

    Spec: Any = ExtensionTypeSpec
    __init__ = _sealing(_assign_fields)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own = vars(cls)
        for name in inspect.get_annotations(cls):
            if name in ("self", "_open", "_type_spec", "_of", "_annotations", "_constructor", "_field_values"):
                raise ValueError(f"The field annotations for {cls.__name__} are invalid: {name!r} is reserved.")
        if "__init__" in own:
            cls.__init__ = _sealing(own["__init__"])  # type: ignore[misc]
        custom = vars(own["Spec"]) if "Spec" in own else {}
        members = {name: member for name, member in custom.items() if name not in ("__dict__", "__weakref__")}
        if "__init__" in members:
            members["__init__"] = _sealing(members["__init__"])
        members.update(_owner=cls, __qualname__=f"{cls.__qualname__}.Spec", __module__=cls.__module__)
        batchable = hasattr(cls, "__batch_encoder__")
        inherited = next(vars(base)["Spec"] for base in cls.__mro__[1:] if issubclass(base, ExtensionType))
        bases = (_BatchableSpec,) if batchable and not issubclass(inherited, _BatchableSpec) else (inherited,)
        cls._owner, cls.Spec = cls, type(ExtensionTypeSpec)("Spec", bases, members)  # type: ignore[misc]
        if "__name__" in own:
            NAMED_SPECS[f"{own['__name__']}.Spec"] = cls.Spec

    @property
    def _type_spec(self) -> Any:
        return self.Spec.from_value(self)

    def __eq__(self, other: Any) -> Any:
        if type(self) is not type(other) or not self._type_spec.is_compatible_with(other._type_spec):
            return False
        same = convert_to_tensor(True)
        for x, y in zip(nest.flatten(self, True), nest.flatten(other, True)):
            for a, b in ((raw.Shape(x), raw.Shape(y)), (x, y)):
                equal = raw.Equal(a, b, incompatible_shape_error=False)
                same = raw.LogicalAnd(same, raw.All(raw.Reshape(equal, (-1,)), 0))
        return same

    def __ne__(self, other: Any) -> Any:
        same = self == other
        return ~same if isinstance(same, Tensor) else not same

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (self._field_values(),)


class BatchableExtensionType(ExtensionType):
    """An extension type that tf.data and tf.map_fn can batch and unbatch."""

    __batch_encoder__ = ExtensionTypeBatchEncoder()


def as_dict(value: ExtensionType) -> dict[str, Any]:
    """Returns the fields by name."""
    return value._field_values()
