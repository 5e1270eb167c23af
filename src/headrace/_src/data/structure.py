"""The structure of a dataset's elements, and their flat form: a sequence of arrays.

It differs from `tf.nest` in one way: a list is a tensor's value, not a container.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace._src.base import nest
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.tensor import EagerTensor, Tensor
from headrace._src.core.type_spec import TensorSpec, TypeSpec, type_spec_from_value

Element = Sequence[Any]


class NoneTensorSpec(TypeSpec):
    """Describes a None within an element."""

    @property
    def value_type(self) -> Any:
        return type(None)

    def _serialize(self) -> Any:
        return ()

    @property
    def _component_specs(self) -> Any:
        return []

    def _to_components(self, value: Any) -> Any:
        return []

    def _from_components(self, components: Any) -> Any:
        return None

    def _batch(self, batch_size: int | None) -> Any:
        return self

    def _unbatch(self) -> Any:
        return self

    def __repr__(self) -> str:
        return "NoneTensorSpec()"


def is_container(value: Any) -> bool:
    return nest.is_nested(value) and not isinstance(value, (list, range))


def transform(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    """Applies `function` to each leaf of `value`, and to whatever `others` hold in the same place."""
    if not is_container(value):
        return function(value, *others)
    children = nest.children_of(value)
    columns = []
    for other in others:
        found = nest.children_of(other) if nest.is_nested(other) else None
        keyed = nest.is_mapping(value) or nest.is_mapping(other)
        if found is None or len(found) != len(children) or keyed and dict(found).keys() != dict(children).keys():
            raise TypeError(f"The structure of {other!r:.300} does not match {value!r:.300}.")
        columns.append([child for _, child in found])
    rows = zip([child for _, child in children], *columns)
    return nest.sequence_like(value, [transform(function, *row) for row in rows])


def leaves(value: Any) -> list[Any]:
    if not is_container(value):
        return [value]
    return [leaf for _, child in nest.children_of(value) for leaf in leaves(child)]


def convert(value: Any, spec: Any = None) -> Any:
    """Makes one leaf a tensor, unless it is None or composite. `spec` suggests the dtype."""
    if value is None or isinstance(value, Tensor):
        return value
    if hasattr(type(value), "_type_spec") and not hasattr(type(value), "__tf_tensor__"):
        return value
    return convert_to_tensor(value, dtype_hint=getattr(spec, "dtype", None))


def _leaf_spec(value: Any) -> TypeSpec:
    return NoneTensorSpec() if value is None else type_spec_from_value(value)


def spec_of(value: Any) -> Any:
    return transform(_leaf_spec, value)


def flatten(value: Any) -> tuple[list[Any], Any]:
    """Returns an element's tensors and its spec."""
    value = transform(convert, value)
    tensors = [x for leaf in leaves(value) if leaf is not None for x in nest.flatten(leaf, expand_composites=True)]
    return tensors, spec_of(value)


def flatten_as(spec: Any, value: Any) -> list[Any]:
    """Returns the tensors of an element that must fit `spec`."""
    tensors: list[Any] = []

    def visit(wanted: Any, leaf: Any) -> None:
        leaf = convert(leaf, wanted)
        plain = isinstance(leaf, Tensor) and is_ragged(wanted) and not wanted.ragged_rank
        if not wanted.is_compatible_with(leaf if plain else _leaf_spec(leaf)):
            raise TypeError(f"Expected a value of {wanted}, but got one of {_leaf_spec(leaf)}.")
        tensors.extend(nest.flatten(wanted._to_components(leaf), expand_composites=True))

    transform(visit, spec, value)
    return tensors


def flat_specs(spec: Any) -> list[TensorSpec]:
    return nest.flatten(spec, expand_composites=True)


def type_attrs(spec: Any) -> dict[str, Any]:
    """The attrs by which an op declares elements of `spec`."""
    flat = flat_specs(spec)
    return {"output_types": tuple(x.dtype for x in flat), "output_shapes": tuple(x._dims for x in flat)}


def pack(spec: Any, tensors: Sequence[Any]) -> Any:
    return nest.pack_sequence_as(spec, list(tensors), expand_composites=True)


def _builder(spec: Any, positions: Iterator[int], wrap: Callable[..., Any]) -> Callable[[Element], Any]:
    if isinstance(spec, TensorSpec):
        position, dtype = next(positions), spec.dtype
        return lambda element: wrap(element[position], dtype)
    if not nest.is_nested(spec):
        parts = [(next(positions), part.dtype) for part in flat_specs(spec)]
        return lambda element: pack(spec, [EagerTensor(element[index], dtype) for index, dtype in parts])
    children = [_builder(child, positions, wrap) for _, child in nest.children_of(spec)]
    rebuild = tuple if type(spec) is tuple else functools.partial(nest.sequence_like, spec)
    return lambda element: rebuild([child(element) for child in children])


def packer(spec: Any, wrap: Callable[..., Any] = EagerTensor) -> Callable[[Element], Any]:
    """Returns a function from an element's arrays to its eager value."""
    return _builder(spec, iter(range(2**62)), wrap)


def spans(spec: Any) -> list[tuple[Any, slice]]:
    """Each leaf's spec, with the part of the flat element that holds it."""
    found, start = [], 0
    for leaf in nest.flatten(spec):
        width = len(flat_specs(leaf))
        found.append((leaf, slice(start, start + width)))
        start += width
    return found


def common_spec(first: Any, second: Any) -> Any:
    """The narrowest spec that covers both. Raises TypeError if there is none."""

    def relax(a: Any, b: Any) -> Any:
        relaxed = a.most_specific_common_supertype([b]) if isinstance(b, TypeSpec) else None
        if relaxed is None:
            raise TypeError(f"{a} and {b} have no common type.")
        return relaxed

    return transform(relax, first, second)


def batched(spec: Any, size: int | None) -> Any:
    return transform(lambda leaf: leaf._batch(size), spec)


def unbatched(spec: Any) -> Any:
    return transform(lambda leaf: leaf._unbatch(), spec)


def is_ragged(spec: Any) -> bool:
    return type(spec).__name__ == "RaggedTensorSpec"


def is_sparse(spec: Any) -> bool:
    return type(spec).__name__ == "SparseTensorSpec"


def is_scalar(spec: Any, dtype: Any) -> bool:
    return isinstance(spec, TensorSpec) and spec.dtype is dtype and spec.shape.is_compatible_with(TensorShape([]))
