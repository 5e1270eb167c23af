"""What the body of a custom op computes with. It behaves alike whether NumPy runs it or the compiler traces it."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.prims.contractions import label_sizes

Axes = int | Sequence[int] | None
_KINDS = {"float": "f", "number": "fiu", "integer or bool": "iub", "real": "fiub"}


class Array:
    """A value in a body. It has a concrete `shape` and a NumPy `dtype`, and its contents cannot be read.

    It takes arithmetic, comparisons, `& | ^ ~`, `@`, and indexing by integers, slices, None and `...`.
    """

    __slots__ = ("_value",)
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: Any) -> None:
        self._value = value if type(value) is p.Value else np.asarray(value)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def dtype(self) -> np.dtype:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> int:
        return self._value.size

    def _unreadable(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "the contents of an Array cannot be read, because the body may be compiled before they exist. Compute "
            "with headrace.tools.primitives, name the input in `static`, or define the op with `host=True`"
        )

    __array__ = __bool__ = __int__ = __float__ = __index__ = __setitem__ = _unreadable

    def __getitem__(self, key: Any) -> Array:
        for item in key if isinstance(key, tuple) else (key,):
            if isinstance(item, bool) or not isinstance(item, (numbers.Integral, slice, type(...), type(None))):
                raise TypeError("an Array is indexed by integers, slices, None and `...`. Use `gather` for the rest")
        np.broadcast_to(0, self.shape)[key]  # NumPy says what is wrong with a key.
        return Array(p.index(self._value, key))

    def __iter__(self) -> Iterator[Array]:
        return (self[at] for at in range(self.shape[0]))

    def __repr__(self) -> str:
        return f"<Array {self.dtype.name} {list(self.shape)}>"

    def __add__(self, other: Any) -> Array:
        return _apply("+", p.add, "number", self, other)

    def __sub__(self, other: Any) -> Array:
        return _apply("-", p.subtract, "number", self, other)

    def __rsub__(self, other: Any) -> Array:
        return _apply("-", p.subtract, "number", other, self)

    def __mul__(self, other: Any) -> Array:
        return _apply("*", p.multiply, "number", self, other)

    def __truediv__(self, other: Any) -> Array:
        return _apply("/", p.divide, "float", self, other)

    def __rtruediv__(self, other: Any) -> Array:
        return _apply("/", p.divide, "float", other, self)

    def __floordiv__(self, other: Any) -> Array:
        return _divmod(self, other)[0]

    def __rfloordiv__(self, other: Any) -> Array:
        return _divmod(other, self)[0]

    def __mod__(self, other: Any) -> Array:
        return _divmod(self, other)[1]

    def __rmod__(self, other: Any) -> Array:
        return _divmod(other, self)[1]

    def __pow__(self, other: Any) -> Array:
        if type(other) is int and 1 <= other <= 4:
            return self if other == 1 else self ** (other - 1) * self
        return _apply("**", p.power, "float", self, other)

    def __rpow__(self, other: Any) -> Array:
        return _apply("**", p.power, "float", other, self)

    def __matmul__(self, other: Any) -> Array:
        batch = "abcdefgh"[: max(self.ndim - 2, 0)]
        return dot(f"{batch}mk,{batch * (len(other.shape) > 2)}kn->{batch}mn", self, other)

    def __neg__(self) -> Array:
        return _apply("-", p.negative, "number", self)

    def __abs__(self) -> Array:
        return _apply("abs", p.abs, "number", self)

    def __and__(self, other: Any) -> Array:
        return _apply("&", p.bit_and, "integer or bool", self, other)

    def __or__(self, other: Any) -> Array:
        return _apply("|", p.bit_or, "integer or bool", self, other)

    def __xor__(self, other: Any) -> Array:
        return _apply("^", p.bit_xor, "integer or bool", self, other)

    def __invert__(self) -> Array:
        return _apply("~", p.bit_not, "integer or bool", self)

    def __lt__(self, other: Any) -> Array:
        return _apply("<", p.less, "number", self, other)

    def __le__(self, other: Any) -> Array:
        return _apply("<=", p.less_equal, "number", self, other)

    def __gt__(self, other: Any) -> Array:
        return _apply(">", p.greater, "number", self, other)

    def __ge__(self, other: Any) -> Array:
        return _apply(">=", p.greater_equal, "number", self, other)

    def __eq__(self, other: Any) -> Array:  # type: ignore[override]
        return _apply("==", p.equal, "real", self, other)

    def __ne__(self, other: Any) -> Array:  # type: ignore[override]
        return _apply("!=", p.not_equal, "real", self, other)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__


def _kind(dtype: np.dtype) -> str:
    return "f" if p.is_float(dtype) else dtype.kind


def _values(name: str, kinds: str, *operands: Any) -> list[Any]:
    """The operands' contents, all of one dtype. A Python number takes that of the others."""
    arrays = [x for x in operands if isinstance(x, (Array, np.ndarray))]
    if not arrays or not all(isinstance(x, (Array, np.ndarray, np.generic, int, float)) for x in operands):
        found = ", ".join(type(x).__name__ for x in operands)
        raise TypeError(f"`{name}` takes Arrays, with NumPy arrays or numbers beside them, but got {found}")
    dtype = arrays[0].dtype
    if any(x.dtype != dtype for x in arrays):
        raise TypeError(f"`{name}` needs one dtype, but got {', '.join(x.dtype.name for x in arrays)}. Use `cast`")
    if _kind(dtype) not in _KINDS[kinds]:
        raise TypeError(f"`{name}` needs a dtype that is {kinds}, but got {dtype.name}")
    if _kind(dtype) != "f" and any(isinstance(x, (float, np.floating)) for x in operands):
        raise TypeError(f"`{name}` got a float beside an array of {dtype.name}. Use `cast`")
    return [x._value if isinstance(x, Array) else np.asarray(x, dtype) for x in operands]


def _apply(name: str, primitive: Callable[..., Any], kinds: str, *operands: Any) -> Array:
    return Array(primitive(*_values(name, kinds, *operands)))


def _one(name: str, x: Any, kinds: str = "real") -> Any:
    return _values(name, kinds, x)[0]


def _divmod(dividend: Any, divisor: Any) -> tuple[Array, Array]:
    """As Python divides: the remainder has the divisor's sign."""
    x, y = map(Array, _values("// or %", "number", dividend, divisor))
    if not p.is_float(x.dtype):
        check(y != 0, "Integer division by zero")
    rest = _apply("%", p.remainder, "number", x, y)
    quotient, wraps = _apply("//", p.divide, "number", x - rest, y), (rest != 0) & ((rest < 0) != (y < 0))
    quotient = rint(quotient) if p.is_float(x.dtype) else quotient
    return select(wraps, quotient - 1, quotient), select(wraps, rest + y, rest)


def _dtype(dtype: Any) -> np.dtype:
    return np.dtype(dtypes.as_dtype(dtype).numpy)


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"The axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def _elementwise(name: str, summary: str, kinds: str = "float") -> Callable[[Any], Array]:
    def function(x: Any) -> Array:
        return _apply(name, getattr(p, name), kinds, x)

    function.__name__, function.__qualname__, function.__doc__ = name, name, summary
    return function


abs = _elementwise("abs", "The absolute value.", "number")
ceil = _elementwise("ceil", "Rounds up.")
cos = _elementwise("cos", "The cosine.")
erf = _elementwise("erf", "The error function.")
exp = _elementwise("exp", "e to the power x.")
expm1 = _elementwise("expm1", "exp(x) - 1, accurate near zero.")
floor = _elementwise("floor", "Rounds down.")
is_finite = _elementwise("is_finite", "Whether each element is neither NaN nor infinite.")
is_nan = _elementwise("is_nan", "Whether each element is NaN.")
log = _elementwise("log", "The natural logarithm.")
log1p = _elementwise("log1p", "log(1 + x), accurate near zero.")
logistic = _elementwise("logistic", "1 / (1 + exp(-x)), without overflow.")
rint = _elementwise("rint", "Rounds to the nearest integer, and a tie to the even one.")
sin = _elementwise("sin", "The sine.")
sqrt = _elementwise("sqrt", "The square root.")
tanh = _elementwise("tanh", "The hyperbolic tangent.")


def atan2(y: Any, x: Any) -> Array:
    """The angle of the point (x, y)."""
    return _apply("atan2", p.atan2, "float", y, x)


def maximum(x: Any, y: Any) -> Array:
    """The larger of each pair, or NaN if either is."""
    return _apply("maximum", p.maximum, "number", x, y)


def minimum(x: Any, y: Any) -> Array:
    """The smaller of each pair, or NaN if either is."""
    return _apply("minimum", p.minimum, "number", x, y)


def _condition(name: str, x: Any) -> Any:
    if (value := _one(name, x)).dtype != bool:
        raise TypeError(f"`{name}` needs a condition of bools, but got {value.dtype.name}")
    return value


def select(condition: Any, x: Any, y: Any) -> Array:
    """`x` where `condition` holds, and `y` elsewhere. One of the two may be a number."""
    return Array(p.select(_condition("select", condition), *_values("select", "real", x, y)))


def cast(x: Any, dtype: Any) -> Array:
    """A float becomes an integer by rounding toward zero; out of range it saturates, and NaN is 0."""
    return Array(p.cast(_one("cast", x), _dtype(dtype)))


def full(shape: Sequence[int], value: float, dtype: Any) -> Array:
    """An array with one value everywhere."""
    return Array(p.full(tuple(map(int, shape)), value, _dtype(dtype)))


def iota(shape: Sequence[int], axis: int, dtype: Any) -> Array:
    """An array in which each element is its own index along `axis`."""
    return Array(p.iota(tuple(map(int, shape)), _axis(axis, len(shape)), _dtype(dtype)))


def reshape(x: Any, shape: Sequence[int]) -> Array:
    """The same elements in another shape, one size of which may be -1."""
    return Array(p.reshape(_one("reshape", x), np.broadcast_to(0, x.shape).reshape(shape).shape))


def transpose(x: Any, perm: Sequence[int]) -> Array:
    """Axis i of the result is axis `perm[i]` of `x`."""
    np.broadcast_to(0, x.shape).transpose(perm)  # NumPy says what is wrong with it.
    return Array(p.transpose(_one("transpose", x), perm))


def broadcast_to(x: Any, shape: Sequence[int]) -> Array:
    """Repeats `x` along new leading axes and those of size 1."""
    return Array(p.broadcast_to(_one("broadcast_to", x), np.broadcast_to(np.broadcast_to(0, x.shape), shape).shape))


def concat(parts: Sequence[Any], axis: int) -> Array:
    """Joins arrays whose shapes differ only along `axis`."""
    values = _values("concat", "real", *parts)
    axis = _axis(axis, values[0].ndim)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in values}) > 1:
        raise ValueError(f"Shapes {[list(x.shape) for x in values]} cannot be joined along axis {axis}")
    return Array(p.concat(values, axis))


def pad(x: Any, widths: Sequence[Sequence[int]], value: float = 0) -> Array:
    """Adds `(before, after)` copies of a number along each axis."""
    if len(widths) != x.ndim:
        raise ValueError(f"`pad` needs a pair of widths for each of {x.ndim} axes, but got {len(widths)}")
    data, fill = _values("pad", "real", x, value)
    return Array(p.pad(data, widths, fill))


def _reduction(name: str, summary: str, kinds: str = "number") -> Callable[..., Array]:
    def function(x: Any, axes: Axes = None, keepdims: bool = False) -> Array:
        value = _condition(name, x) if kinds == "bool" else _one(name, x, kinds)
        listed = range(value.ndim) if axes is None else np.ravel(axes).tolist()
        return Array(getattr(p, name)(value, [_axis(axis, value.ndim) for axis in listed], keepdims))

    function.__name__, function.__qualname__, function.__doc__ = name, name, f"{summary} over `axes`, or over all."
    return function


reduce_all = _reduction("reduce_all", "Whether every bool is true", "bool")
reduce_any = _reduction("reduce_any", "Whether some bool is true", "bool")
reduce_max = _reduction("reduce_max", "The largest element")
reduce_min = _reduction("reduce_min", "The smallest element")
reduce_prod = _reduction("reduce_prod", "The product")
reduce_sum = _reduction("reduce_sum", "The sum")


def cumsum(x: Any, axis: int) -> Array:
    """The running sum along `axis`, each element included."""
    return Array(p.scan("add", _one("cumsum", x, "number"), _axis(axis, x.ndim)))


def argsort(x: Any, descending: bool = False) -> Array:
    """The int32 indices that sort the last axis. Ties keep their order, and NaN is the largest."""
    _axis(-1, x.ndim)
    return Array(p.argsort(_one("argsort", x, "number"), descending))


def dot(spec: str, a: Any, b: Any) -> Array:
    """An einsum of two arrays, such as "bmk,kn->bmn". Each letter is in two or three terms, once in each."""
    x, y = _values("dot", "number", a, b)
    spec = spec.replace(" ", "")
    terms = spec.replace("->", ",").split(",")
    letters = "".join(terms)
    shared = all(x.isalpha() and letters.count(x) == sum(x in term for term in terms) > 1 for x in letters)
    if len(terms) != 3 or "->" not in spec or not shared:
        raise TypeError(f"in `dot`, each letter must be in two or three terms, once in each, but got {spec!r}")
    if (len(terms[0]), len(terms[1])) != (x.ndim, y.ndim):
        raise ValueError(f"Shapes {list(x.shape)} and {list(y.shape)} do not fit the product {spec}")
    label_sizes(spec, x.shape, y.shape)
    return Array(p.dot(spec, x, y))


def _indices(name: str, indices: Any, limit: int) -> Any:
    if (value := _one(name, indices)).dtype.kind not in "iu":
        raise TypeError(f"`{name}` needs integer indices, but got {value.dtype.name}")
    p.check_range(value, limit)
    return value


def gather(x: Any, indices: Any, axis: int = 0) -> Array:
    """The slices of `x` at `indices` along `axis`. An index out of range is an InvalidArgumentError."""
    axis = _axis(axis, x.ndim)
    return Array(p.gather(_one("gather", x), [_indices("gather", indices, x.shape[axis])], axis))


def scatter_add(x: Any, indices: Any, updates: Any) -> Array:
    """A copy of `x` with `updates` added to its rows at `indices`, which are checked and may repeat."""
    data, added = _values("scatter_add", "number", x, updates)
    rows = _indices("scatter_add", indices, data.shape[_axis(0, data.ndim)])
    return Array(p.scatter(data, [rows], broadcast_to(Array(added), rows.shape + data.shape[1:])._value, "add"))


def check(ok: Any, message: str, *values: Any) -> None:
    """Raises InvalidArgumentError unless all of `ok` is true.

    In `message`, `{0}`, `{1}`... are `values` at the first failure, and `{position}` is its index.
    """
    flags = _condition("check", ok)
    shown = [broadcast_to(x if isinstance(x, Array) else np.asarray(x), flags.shape)._value for x in values]
    try:
        message.format(*[0] * len(shown), position="")
    except (LookupError, ValueError):
        raise TypeError(f"the message {message!r} of `check` does not fit its {len(shown)} values") from None
    p.check(flags, message, *shown)
