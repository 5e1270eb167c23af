"""tf.Module: a named object that finds the variables and modules among its attributes."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from headrace._src.base import nest
from headrace._src.tracing.autograph import inherited
from headrace._src.tracing.scopes import name_scope
from headrace._src.tracing.trackable import AutoTrackable, DictWrapper, ListWrapper
from headrace._src.tracing.variable import Variable


class _TupleWrapper(tuple[Any, ...]):
    pass


_WRAPPERS: dict[type, type] = {list: ListWrapper, tuple: _TupleWrapper, dict: DictWrapper}


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<!^)(?=[A-Z][a-z])", "_", name).lower()


def _parts(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The leaves of an attribute, and those within its composite values, each with its path."""
    if nest.is_nested(value):
        for key, child in nest.children_of(value):
            yield from _parts(child, (*path, key))
    elif hasattr(type(value), "_type_spec") and nest.is_nested_or_composite(value):
        yield from _parts(value._type_spec._to_components(value), path)
    else:
        yield path, value


class Module(AutoTrackable):
    """A base for layers and models. Attributes may hold variables and modules, directly or in nests."""

    _TF_MODULE_IGNORED_PROPERTIES = frozenset(("_self_tracked", "_self_untracked", "_self_waiting"))

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            name = _snake_case(type(self).__name__)
        elif not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", name):
            raise ValueError(f"{name!r} is not a valid module name. Module names must be valid Python identifiers.")
        self._name = name
        with name_scope(name) as scope:
            self._scope_name = scope

    def __setattr__(self, name: str, value: Any) -> None:
        """Containers are kept as they are given, but for one of modules on a bare Module, which gets TensorFlow's type.

        That is how a library, such as JAX, learns the wrappers' types.
        """
        if type(self) is Module and type(value) in _WRAPPERS and value:
            items = value.values() if type(value) is dict else value
            value = _WRAPPERS[type(value)](value) if all(type(item) is Module for item in items) else value
        super().__setattr__(name, value)

    @property
    def name(self) -> str:
        return self._name

    @property
    def name_scope(self) -> name_scope:
        return name_scope(self._scope_name)

    @property
    def variables(self) -> tuple[Any, ...]:
        """This module's variables in order of attribute name, and then those of its submodules."""
        return tuple(self._flatten(predicate=lambda x: isinstance(x, Variable)))

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return tuple(self._flatten(predicate=lambda x: isinstance(x, Variable) and x.trainable))

    @property
    def non_trainable_variables(self) -> tuple[Any, ...]:
        return tuple(self._flatten(predicate=lambda x: isinstance(x, Variable) and not x.trainable))

    @property
    def submodules(self) -> tuple[Module, ...]:
        return tuple(self._flatten(predicate=lambda x: isinstance(x, Module)))

    def _flatten(
        self, recursive: bool = True, predicate: Callable[[Any], bool] | None = None,
        attribute_traversal_key: Callable[[str], Any] | None = None, with_path: bool = False,
        expand_composites: bool = True,
    ) -> Iterator[Any]:  # fmt: skip
        """Yields the leaves that pass `predicate`: each once, or with `with_path` once for each path to it."""
        seen = {id(self)}

        def visit(module: Module, prefix: tuple[Any, ...], enclosing: tuple[int, ...]) -> Iterator[Any]:
            inner = []
            for name in sorted(vars(module).keys() - self._TF_MODULE_IGNORED_PROPERTIES, key=attribute_traversal_key):
                value, path = getattr(module, name), (*prefix, name)
                try:
                    whole = [((*path, *keys), x) for keys, x in nest.flatten_with_tuple_paths(value)]
                    found = [part for at, x in whole for part in _parts(x, at)] if expand_composites else whole
                except TypeError as error:
                    raise ValueError(f"Error processing property {name!r} of {value!r}") from error
                for at, leaf in found:
                    if not with_path and id(leaf) in seen:
                        continue
                    seen.add(id(leaf))
                    held.append(leaf)
                    if predicate is None or predicate(leaf):
                        yield (at, leaf) if with_path else leaf
                    if recursive and isinstance(leaf, Module) and id(leaf) not in enclosing:
                        inner.append((at, leaf))
            for at, leaf in inner:
                yield from visit(leaf, at, (*enclosing, id(leaf)))

        held: list[Any] = []  # A component made on the fly must not give its id to another.
        return visit(self, (), (id(self),))

    @classmethod
    def with_name_scope(cls, method: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates a method so that it runs in the module's name scope."""

        @functools.wraps(method)
        def scoped(self: Module, *args: Any, **kwargs: Any) -> Any:
            with self.name_scope:
                return inherited(method)(self, *args, **kwargs)

        return scoped
