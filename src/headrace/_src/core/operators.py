"""Python's operators, for tensors and for anything that converts to one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from headrace._src.base import dtypes, errors
from headrace._src.core import hooks
from headrace._src.core.registry import raw

if TYPE_CHECKING:
    from headrace._src.core.tensor import Tensor

Binary = Callable[[Any, Any], "Tensor"]
Named = Callable[[Any, Any, str | None], Any]  # Takes the name of the node too.


def _dtype(x: Any, y: Any) -> dtypes.DType:
    return (x if isinstance(x, Operators) else y).dtype


def true_divide(x: Any, y: Any, name: str | None = None) -> Any:
    """Python 3's division: integers become floats first. One operand must be a tensor."""
    dtype = (x if isinstance(x, Operators) else y).dtype
    if not dtype.is_integer:
        return raw.RealDiv(x, y, name)
    if isinstance(x, Operators) and isinstance(y, Operators) and x.dtype is not y.dtype:
        raise TypeError(f"`x` and `y` must have the same dtype, got {x.dtype!r} != {y.dtype!r}.")
    wide = dtypes.float32 if dtype.size <= 2 else dtypes.float64
    zero = raw.ZerosLike(raw.Cast(0, dtype))  # Subtracting it gives a Python operand the tensor's type.
    x, y = (raw.Cast(v if isinstance(v, Operators) else raw.Sub(v, zero), wide) for v in (x, y))
    return raw.RealDiv(x, y, name)


def _matmul(x: Any, y: Any, name: str | None) -> Any:
    try:
        matrices = x.ndim == y.ndim == 2
    except AttributeError:
        matrices = False
    return raw.MatMul(x, y, name=name) if matrices else raw.BatchMatMulV2(x, y, name=name)


def _logical(logical: str, bitwise: str) -> Named:
    return lambda x, y, name: getattr(raw, logical if _dtype(x, y).is_bool else bitwise)(x, y, name=name)


def _method(function: Named | str, reflected: str, name: str | None = None) -> Binary:
    def method(x: Any, y: Any) -> Any:
        try:
            return (getattr(raw, function) if type(function) is str else function)(x, y, name)  # type: ignore[operator]
        except (TypeError, ValueError, errors.InvalidArgumentError):
            if function == "Mul" and x.dtype.is_bool and getattr(y, "dtype", None) is dtypes.bool:
                return raw.LogicalAnd(x, y)
            # Ragged, sparse and Keras tensors do not convert, but know how to combine with a tensor.
            if isinstance(y, Operators) or not hasattr(y, "dtype") or hasattr(y, "__array_interface__"):
                raise
            if not hasattr(y, reflected):
                raise
            return NotImplemented

    return method


def _pair(function: Named | str, name: str) -> tuple[Binary, Binary]:
    def reflected(y: Any, x: Any) -> Any:
        return (getattr(raw, function) if isinstance(function, str) else function)(x, y, name)

    return _method(function, f"__r{name}__", name), reflected


def _equality(op: str, mismatch: bool) -> Callable[[Any, Any], Any]:
    def compare(x: Any, y: Any) -> Any:
        if y is None:
            return mismatch
        try:
            return getattr(raw, op)(x, y, incompatible_shape_error=False)
        except ValueError:  # Not something that a tensor could equal.
            return NotImplemented

    return compare


class Operators:
    """A base for classes that have a `dtype` and convert to a tensor."""

    __slots__ = ()
    __array_priority__ = 100
    dtype: dtypes.DType

    __add__, __radd__ = _pair("AddV2", "add")
    __sub__, __rsub__ = _pair("Sub", "sub")
    __mul__, __rmul__ = _pair("Mul", "mul")
    __truediv__, __rtruediv__ = _pair(true_divide, "truediv")
    __floordiv__, __rfloordiv__ = _pair("FloorDiv", "floordiv")
    __mod__, __rmod__ = _pair("FloorMod", "mod")
    __pow__, __rpow__ = _pair("Pow", "pow")
    __matmul__, __rmatmul__ = _pair(_matmul, "matmul")
    __and__, __rand__ = _pair(_logical("LogicalAnd", "BitwiseAnd"), "and")
    __or__, __ror__ = _pair(_logical("LogicalOr", "BitwiseOr"), "or")
    __xor__, __rxor__ = _pair(_logical("NotEqual", "BitwiseXor"), "xor")
    __lt__ = _method("Less", "__gt__")
    __le__ = _method("LessEqual", "__ge__")
    __gt__ = _method("Greater", "__lt__")
    __ge__ = _method("GreaterEqual", "__le__")
    __eq__ = _equality("Equal", False)
    __ne__ = _equality("NotEqual", True)

    def __hash__(self) -> int:
        kind = "Variable" if hasattr(self, "assign") else "Tensor"
        raise TypeError(f"{kind} is unhashable. Instead, use {kind.lower()}.ref() as the key.")

    def __neg__(self) -> Tensor:
        return raw.Neg(self)

    def __abs__(self) -> Tensor:
        return raw.ComplexAbs(self, self.dtype.real_dtype) if self.dtype.is_complex else raw.Abs(self)

    def __invert__(self) -> Tensor:
        return raw.LogicalNot(self) if self.dtype.is_bool else raw.Invert(self)

    def __getitem__(self, key: Any) -> Tensor:
        return hooks.get_item(self, key)

    def ref(self) -> Reference:
        """Returns a hashable stand-in, for use in sets and as a key."""
        return Reference(self)

    experimental_ref = ref


class Reference:
    """Compares by the identity of the object it holds."""

    __slots__ = ("_wrapped",)

    def __init__(self, wrapped: Any) -> None:
        self._wrapped = wrapped

    def deref(self) -> Any:
        return self._wrapped

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and self._wrapped is other._wrapped

    def __hash__(self) -> int:
        return id(self._wrapped)

    def __repr__(self) -> str:
        return f"<Reference wrapping {self._wrapped!r}>"
