"""Nests: values arranged in lists, tuples, mappings and attrs classes.

With `expand_composites`, a value that has a `_type_spec` counts as a nest of its components, and a
spec that has `_component_specs` as a nest of those.
"""

from __future__ import annotations

import collections
import functools
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, MutableMapping, Sequence
from typing import Any

Path = tuple[Any, ...]
_SEQUENCE, _MAPPING, _FIELDS, _ATTRS, _CUSTOM, _COMPOSITE, _SPEC = range(1, 8)
_EMPTY: Any = object()


@functools.lru_cache(maxsize=512)
def _kind_of(cls: type) -> int:
    if issubclass(cls, (str, bytes, bytearray, memoryview)):
        return 0
    if hasattr(cls, "_type_spec"):
        return _COMPOSITE
    if hasattr(cls, "_component_specs"):
        return 0 if getattr(cls, "_is_leaf", False) else _SPEC
    if issubclass(cls, Mapping):
        return _MAPPING
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _FIELDS
    if hasattr(cls, "__attrs_attrs__"):
        return _ATTRS
    if hasattr(cls, "__tf_flatten__") and hasattr(cls, "__tf_unflatten__"):
        return _CUSTOM
    return _SEQUENCE if issubclass(cls, (Sequence, MappingView)) else 0


def _kind(value: Any, expand: bool) -> int:
    kind = _kind_of(value.__class__)
    return kind if expand or kind < _COMPOSITE else 0


def _sorted_keys(mapping: Mapping[Any, Any]) -> list[Any]:
    try:
        return sorted(mapping)
    except TypeError:
        raise TypeError("nest only supports dicts with sortable keys.") from None


def _children(value: Any, kind: int) -> Iterable[Any]:
    if kind in (_SEQUENCE, _FIELDS):
        return value
    if kind == _MAPPING:
        return [value[key] for key in _sorted_keys(value)]
    if kind == _ATTRS:
        return [getattr(value, field.name) for field in value.__attrs_attrs__]
    if kind == _CUSTOM:
        return value.__tf_flatten__()[1]
    return [value._component_specs if kind == _SPEC else value._type_spec._to_components(value)]


def _items(value: Any, kind: int) -> list[tuple[Any, Any]]:
    if kind == _MAPPING:
        return [(key, value[key]) for key in _sorted_keys(value)]
    if kind == _FIELDS:
        return list(zip(value._fields, value))
    if kind == _ATTRS:
        return [(field.name, getattr(value, field.name)) for field in value.__attrs_attrs__]
    if kind >= _COMPOSITE:
        return list(zip([_spec(value, kind).value_type.__name__], _children(value, kind)))
    return list(enumerate(_children(value, kind)))


def _spec(value: Any, kind: int) -> Any:
    return value if kind == _SPEC else value._type_spec


def sequence_like(instance: Any, children: Sequence[Any]) -> Any:
    """Returns a container like `instance` that holds `children`, which are in flattening order."""
    cls = instance.__class__
    if cls is list or cls is tuple:
        return cls(children)
    kind = _kind_of(cls)
    if kind == _MAPPING:
        by_key = dict(zip(_sorted_keys(instance), children))
        ordered = {key: by_key[key] for key in instance}
        if cls is dict:
            return ordered
        if isinstance(instance, collections.defaultdict):
            return collections.defaultdict(instance.default_factory, ordered)
        if not isinstance(instance, MutableMapping):
            return cls(ordered)
        result = cls()
        for key, child in ordered.items():
            result[key] = child
        return result
    if kind in (_FIELDS, _ATTRS):
        return cls(*children)
    if kind == _CUSTOM:
        return cls.__tf_unflatten__(instance.__tf_flatten__()[0], tuple(children))
    if kind >= _COMPOSITE:
        return _spec(instance, kind)._from_components(children[0])
    return list(children) if isinstance(instance, (range, MappingView)) else cls(children)


def is_nested(seq: Any) -> bool:
    """Whether `seq` is a container of a nest, rather than a leaf."""
    return 0 < _kind_of(seq.__class__) < _COMPOSITE


def is_nested_or_composite(seq: Any) -> bool:
    return _kind_of(seq.__class__) > 0


def is_namedtuple(value: Any) -> bool:
    return _kind_of(value.__class__) == _FIELDS


def is_mapping(value: Any) -> bool:
    return _kind_of(value.__class__) == _MAPPING


def is_attrs(value: Any) -> bool:
    return _kind_of(value.__class__) == _ATTRS


def children_of(value: Any) -> list[tuple[Any, Any]]:
    """The keys and values directly inside a container, in flattening order."""
    return _items(value, _kind_of(value.__class__))


def _flatten_into(leaves: list[Any], values: Iterable[Any], expand: bool) -> None:
    for value in values:
        kind = _kind_of(value.__class__)
        if kind and (expand or kind < _COMPOSITE):
            _flatten_into(leaves, _children(value, kind), expand)
        else:
            leaves.append(value)


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    """Returns the leaves as a list. A mapping gives its values in the order of its sorted keys."""
    leaves: list[Any] = []
    _flatten_into(leaves, (structure,), expand_composites)
    return leaves


def _pack(structure: Any, leaves: Iterator[Any], expand: bool, build: Callable[..., Any]) -> Any:
    kind = _kind_of(structure.__class__)
    if not kind or kind >= _COMPOSITE and not expand:
        return next(leaves)
    return build(structure, [_pack(child, leaves, expand, build) for child in _children(structure, kind)])


def pack_sequence_as(structure: Any, flat_sequence: Any, expand_composites: bool = False) -> Any:
    """Returns a nest like `structure` whose leaves are the items of `flat_sequence`."""
    if not _kind(flat_sequence, expand_composites):
        raise TypeError(
            f"Attempted to pack value:\n  {reprlib.repr(flat_sequence)}\n"
            f"into a structure, but found incompatible type `{type(flat_sequence)}` instead."
        )
    leaves = iter(flat_sequence)
    try:
        packed = _pack(structure, leaves, expand_composites, sequence_like)
        if next(leaves, _EMPTY) is _EMPTY:
            return packed
    except StopIteration:
        pass
    raise ValueError(
        f"Could not pack sequence. Structure had {len(flatten(structure, expand_composites))} atoms, but "
        f"flat_sequence had {len(flat_sequence)} items. Structure: {structure}, flat_sequence: {flat_sequence}."
    )


def _same_type(a: Any, b: Any, kind: int, other_kind: int) -> bool:
    """Named tuples match by name and fields; a list or dict matches the wrappers that track one."""
    if a.__class__ is b.__class__ or isinstance(a, list) and isinstance(b, list):
        return True
    if kind == other_kind == _FIELDS:
        return a.__class__.__name__ == b.__class__.__name__ and a._fields == b._fields
    return (
        kind == other_kind == _MAPPING or kind == other_kind == _SEQUENCE and all(isinstance(x, tuple) for x in (a, b))
    )


def _check_composites(a: Any, b: Any, kind: int, other_kind: int) -> None:
    if min(kind, other_kind) < _COMPOSITE:
        raise TypeError(f"Only one of {type(a).__name__} and {type(b).__name__} is a composite.")
    first, second = _spec(a, kind), _spec(b, other_kind)
    if first.most_specific_common_supertype([second]) is None:
        raise ValueError(f"Incompatible CompositeTensor TypeSpecs: {first} vs. {second}")


def _compare(a: Any, b: Any, check_types: bool, expand: bool) -> None:
    kind, other_kind = _kind(a, expand), _kind(b, expand)
    if bool(kind) != bool(other_kind):
        nested, leaf = (a, b) if kind else (b, a)
        raise ValueError(
            f'Substructure "type={type(nested).__name__} str={nested}" is a sequence, while '
            f'substructure "type={type(leaf).__name__} str={leaf}" is not'
        )
    if not kind:
        return
    if max(kind, other_kind) >= _COMPOSITE:
        _check_composites(a, b, kind, other_kind)
    elif check_types and not _same_type(a, b, kind, other_kind):
        raise TypeError(f"The two structures don't have the same sequence type: {type(a)} and {type(b)}.")
    if check_types and kind == other_kind == _MAPPING and set(a) != set(b):
        raise ValueError(f"The two dictionaries don't have the same set of keys: {list(a)} and {list(b)}.")
    first, second = list(_children(a, kind)), list(_children(b, other_kind))
    if len(first) != len(second):
        raise ValueError(f"The two structures don't have the same number of elements: {len(first)} and {len(second)}.")
    for x, y in zip(first, second):
        _compare(x, y, check_types, expand)


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False) -> None:
    """Raises ValueError if the nests are arranged differently, or TypeError if their containers differ."""
    try:
        _compare(nest1, nest2, check_types, expand_composites)
    except (TypeError, ValueError) as error:
        raise type(error)(
            "The two structures don't have the same nested structure.\n\n"
            f"First structure: type={type(nest1).__name__} str={nest1}\n\n"
            f"Second structure: type={type(nest2).__name__} str={nest2}\n\nMore specifically: {error}"
        ) from None


def _options(function: Any, structures: Sequence[Any], kwargs: dict[str, Any]) -> tuple[bool, bool]:
    if not callable(function):
        raise TypeError(f"func must be callable, got: {function}")
    if not structures:
        raise ValueError("Must provide at least one structure")
    return kwargs.pop("check_types", True), kwargs.pop("expand_composites", False)


def map_structure(func: Callable[..., Any], *structure: Any, **kwargs: Any) -> Any:
    """Applies `func` to matching leaves, and arranges the results like the first nest."""
    check_types, expand = _options(func, structure, kwargs)
    if kwargs:
        raise ValueError(f"Only valid keyword arguments are `check_types` and `expand_composites`, not {list(kwargs)}")
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types, expand)
    results = [func(*leaves) for leaves in zip(*[flatten(each, expand) for each in structure])]
    return _pack(structure[0], iter(results), expand, sequence_like)


def _walk_up_to(shallow: Any, tree: Any, path: Path, check_types: bool, expand: bool) -> Iterator[tuple[Path, Any]]:
    kind, other_kind = _kind(shallow, expand), _kind(tree, expand)
    if not kind:
        yield path, tree
        return
    if not other_kind:
        raise TypeError(
            f"If shallow structure is a sequence, input must also be a sequence. Input has type: {type(tree)}."
        )
    if max(kind, other_kind) >= _COMPOSITE:
        _check_composites(shallow, tree, kind, other_kind)
    elif check_types and not _same_type(shallow, tree, kind, other_kind):
        raise TypeError(
            "The two structures don't have the same sequence type. Input structure has type "
            f"{type(tree)}, while shallow structure has type {type(shallow)}."
        )
    outer, inner = _items(shallow, kind), _items(tree, other_kind)
    if len(outer) != len(inner):
        raise ValueError(
            "The two structures don't have the same sequence length. Input structure has length "
            f"{len(inner)}, while shallow structure has length {len(outer)}."
        )
    if kind == other_kind == _MAPPING and set(shallow) != set(tree):
        raise ValueError(f"The shallow_tree's keys {list(shallow)} are not those of the input_tree: {list(tree)}.")
    for (key, child), (_, value) in zip(outer, inner):
        yield from _walk_up_to(child, value, (*path, key), check_types, expand)


def flatten_with_tuple_paths_up_to(
    shallow_tree: Any, input_tree: Any, check_types: bool = True, expand_composites: bool = False
) -> list[tuple[Path, Any]]:
    return list(_walk_up_to(shallow_tree, input_tree, (), check_types, expand_composites))


def flatten_up_to(
    shallow_tree: Any, input_tree: Any, check_types: bool = True, expand_composites: bool = False
) -> list[Any]:
    """Returns the parts of `input_tree` that stand where `shallow_tree` has leaves."""
    return [value for _, value in _walk_up_to(shallow_tree, input_tree, (), check_types, expand_composites)]


def flatten_with_tuple_paths(structure: Any, expand_composites: bool = False) -> list[tuple[Path, Any]]:
    """Returns each leaf with the keys and indices that lead to it."""
    return flatten_with_tuple_paths_up_to(structure, structure, False, expand_composites)
