"""TensorShape: a shape whose rank or dimensions may be unknown.

Inside headrace a shape is a plain `Shape` tuple; this class is the form that users see.
"""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

Shape = tuple[int | None, ...] | None


class Dimension:
    """One dimension, as `TensorShape.dims` lists them. Arithmetic on an unknown one stays unknown."""

    def __init__(self, value: Any) -> None:
        self.value = _dimension(value)

    def is_compatible_with(self, other: Any) -> bool:
        other = _dimension(other)
        return self.value is None or other is None or self.value == other

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"Dimensions {self} and {other} are not compatible")

    def merge_with(self, other: Any) -> Dimension:
        self.assert_is_compatible_with(other)
        return Dimension(other if self.value is None else self)

    def _apply(self, function: Any, other: Any) -> Any:
        other = _dimension(other)
        return None if self.value is None or other is None else function(self.value, other)

    def __eq__(self, other: object) -> Any:
        try:
            return self._apply(operator.eq, other)
        except (TypeError, ValueError):
            return NotImplemented

    def __lt__(self, other: Any) -> Any:
        return self._apply(operator.lt, other)

    def __le__(self, other: Any) -> Any:
        return self._apply(operator.le, other)

    def __gt__(self, other: Any) -> Any:
        return self._apply(operator.gt, other)

    def __ge__(self, other: Any) -> Any:
        return self._apply(operator.ge, other)

    def __add__(self, other: Any) -> Dimension:
        return Dimension(self._apply(operator.add, other))

    def __sub__(self, other: Any) -> Dimension:
        return Dimension(self._apply(operator.sub, other))

    def __mul__(self, other: Any) -> Dimension:
        return Dimension(self._apply(operator.mul, other))

    def __floordiv__(self, other: Any) -> Dimension:
        return Dimension(self._apply(operator.floordiv, other))

    def __mod__(self, other: Any) -> Dimension:
        return Dimension(self._apply(operator.mod, other))

    __radd__, __rmul__ = __add__, __mul__

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"Dimension({self.value})"

    def __str__(self) -> str:
        return "?" if self.value is None else str(self.value)


def _dimension(value: Any) -> int | None:
    if value is None or isinstance(value, Dimension):
        return value if value is None else value.value
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(f"Dimension value must be an integer or None, got {value!r}") from None
    if size < 0:
        raise ValueError(f"Dimension {size} must be >= 0")
    return size


def compatible(a: Shape, b: Shape) -> bool:
    """Whether some tensor could have both shapes."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(m is None or n is None or m == n for m, n in zip(a, b))


def merge(a: Shape, b: Shape) -> Shape:
    """Combines what two descriptions of one shape know."""
    if not compatible(a, b):
        raise ValueError(f"Shapes {TensorShape(a)} and {TensorShape(b)} are incompatible")
    if a is None or b is None:
        return b if a is None else a
    return tuple(n if m is None else m for m, n in zip(a, b))


def relax(a: Shape, b: Shape) -> Shape:
    """Keeps only what two shapes agree on."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b))


def is_known(shape: Shape) -> bool:
    return shape is not None and None not in shape


def as_shape(value: Any) -> Shape:
    """Returns the plain form of anything that TensorShape accepts."""
    if isinstance(value, TensorShape):
        return value._dims
    if value is None:
        return None
    if hasattr(value, "unknown_rank"):  # A TensorShapeProto.
        return None if value.unknown_rank else tuple(None if d.size < 0 else d.size for d in value.dim)
    try:
        items = iter(value)
    except TypeError:
        return (_dimension(value),)
    return tuple(map(_dimension, items))


class TensorShape:
    """A list of dimensions, each an int or None; `TensorShape(None)` has an unknown rank."""

    __slots__ = ("_dims",)

    def __init__(self, dims: Any) -> None:
        self._dims = as_shape(dims)

    @staticmethod
    def _of(dims: Shape) -> TensorShape:
        shape = object.__new__(TensorShape)
        shape._dims = dims
        return shape

    def _known_rank(self, action: str) -> tuple[int | None, ...]:
        if self._dims is None:
            raise ValueError(f"Cannot {action} a TensorShape of unknown rank.")
        return self._dims

    @property
    def rank(self) -> int | None:
        return None if self._dims is None else len(self._dims)

    ndims = rank

    @property
    def dims(self) -> list[Dimension] | None:
        return None if self._dims is None else [Dimension(size) for size in self._dims]

    def as_proto(self) -> Any:
        """Returns the shape as a TensorShapeProto."""
        return importlib.import_module("headrace._src.protos.tensor").shape_to_proto(self._dims)

    def as_list(self) -> list[Any]:
        """The sizes, with None for each unknown one. Raises ValueError if the rank is unknown."""
        if self._dims is None:
            raise ValueError("as_list() is not defined on an unknown TensorShape.")
        return list(self._dims)

    def num_elements(self) -> int | None:
        """The product of the sizes, or None if one is unknown."""
        return math.prod(self.as_list()) if is_known(self._dims) else None

    def is_fully_defined(self) -> bool:
        """Whether the rank and every size are known."""
        return is_known(self._dims)

    def is_compatible_with(self, other: Any) -> bool:
        """Whether some tensor could have both shapes."""
        return compatible(self._dims, as_shape(other))

    def is_subtype_of(self, other: Any) -> bool:
        """Whether every tensor of this shape also has the shape `other`."""
        return isinstance(other, TensorShape) and relax(self._dims, other._dims) == other._dims

    def merge_with(self, other: Any) -> TensorShape:
        """What the two shapes say together. Raises ValueError if they conflict."""
        return self._of(merge(self._dims, as_shape(other)))

    def most_specific_compatible_shape(self, other: Any) -> TensorShape:
        """What the two shapes agree on, with the rest unknown."""
        return self._of(relax(self._dims, as_shape(other)))

    def most_specific_common_supertype(self, others: Sequence[Any]) -> TensorShape | None:
        shape = self
        for other in others:
            if not isinstance(other, TensorShape):
                return None
            shape = shape.most_specific_compatible_shape(other)
        return shape

    def concatenate(self, other: Any) -> TensorShape:
        """These sizes, and then those of `other`."""
        dims = as_shape(other)
        return self._of(None if self._dims is None or dims is None else self._dims + dims)

    def with_rank(self, rank: int | None) -> TensorShape:
        """This shape, known to have that rank. Raises ValueError if it has another."""
        self.assert_has_rank(rank)
        return self._of((None,) * rank) if self._dims is None and rank is not None else self

    def with_rank_at_least(self, rank: int) -> TensorShape:
        """Returns this shape, or raises ValueError if its rank is known to be lower."""
        if self._dims is not None and len(self._dims) < rank:
            raise ValueError(f"Shape {self} must have rank at least {rank}")
        return self

    def with_rank_at_most(self, rank: int) -> TensorShape:
        """Returns this shape, or raises ValueError if its rank is known to be higher."""
        if self._dims is not None and len(self._dims) > rank:
            raise ValueError(f"Shape {self} must have rank at most {rank}")
        return self

    def assert_has_rank(self, rank: int | None) -> None:
        """Raises ValueError if the rank is known to be another."""
        if rank is not None and self.rank not in (None, rank):
            raise ValueError(f"Shape {self} must have rank {rank}")

    def assert_same_rank(self, other: Any) -> None:
        """Raises ValueError if the two ranks are known and differ."""
        other = TensorShape(other)
        if None not in (self.rank, other.rank) and self.rank != other.rank:
            raise ValueError(f"Shapes {self} and {other} must have the same rank")

    def assert_is_compatible_with(self, other: Any) -> None:
        """Raises ValueError unless some tensor could have both shapes."""
        self.merge_with(other)

    def assert_is_fully_defined(self) -> None:
        """Raises ValueError unless every size is known."""
        if not is_known(self._dims):
            raise ValueError(f"Shape {self} is not fully defined")

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return None if self._dims is None else self._dims[key]
        if self._dims is not None:
            return self._of(self._dims[key])
        if key.step is not None:
            raise ValueError("Cannot slice a TensorShape of unknown rank with a step.")
        start = key.start or 0
        bounded = key.stop is not None and min(start, key.stop) >= 0
        return self._of((None,) * (key.stop - start) if bounded else None)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._known_rank("iterate over"))

    def __len__(self) -> int:
        return len(self._known_rank("take the length of"))

    def __bool__(self) -> bool:
        return self._dims is not None

    def __add__(self, other: Any) -> TensorShape:
        return self.concatenate(other)

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def __eq__(self, other: object) -> bool:
        try:
            return self._dims == as_shape(other)
        except (TypeError, ValueError):
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self._dims)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorShape, (self._dims,)

    def __repr__(self) -> str:
        return f"TensorShape({None if self._dims is None else list(self._dims)})"

    def __str__(self) -> str:
        return "<unknown>" if self._dims is None else str(self._dims)
