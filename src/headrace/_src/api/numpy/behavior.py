"""The switch that gives every tensor NumPy's methods, promotion and indexing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.api.numpy import elementwise, reductions, shapes, types
from headrace._src.base import dtypes
from headrace._src.core.operators import Operators

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
# These differ from a tensor's own operators by more than promotion: on bools, small integers or vectors.
_REPLACED = {"add": elementwise.add, "mul": elementwise.multiply, "truediv": elementwise.true_divide}
_PROMOTABLE = (Operators, np.ndarray, np.generic, int, float, complex, list, tuple)


def _promoting(name: str, reflected: bool) -> Callable[[Any, Any], Any]:
    original = getattr(Operators, f"__{'r' * reflected}{name}__")

    def method(x: Any, y: Any) -> Any:
        if not isinstance(y, _PROMOTABLE) or not (x.dtype.is_numeric or x.dtype is dtypes.bool):
            return original(x, y)
        x, y = types.promoted(x, y)
        replacement = reductions.matmul if name == "matmul" and 1 in (x.ndim, y.ndim) else _REPLACED.get(name)
        if replacement is None:
            return original(x, y)
        return replacement(y, x) if reflected else replacement(x, y)

    return method


def _reshape(a: Any, *shape: Any, order: str = "C") -> Any:
    return shapes.reshape(a, shape[0] if len(shape) == 1 else shape, order)


def _transpose(a: Any, *order: Any, axes: Any = None) -> Any:
    return shapes.transpose(a, order[0] if len(order) == 1 and type(order[0]) is not int else order or axes)


_MEMBERS: dict[str, Any] = {
    "T": property(shapes.transpose), "size": property(shapes.size), "data": property(lambda a: np.asarray(a).data),
    "astype": types.asarray, "tolist": lambda a: np.asarray(a).tolist(), "clip": elementwise.clip,
    "reshape": _reshape, "transpose": _transpose, "ravel": shapes.ravel, "flatten": shapes.flatten,
    "max": reductions.amax, "min": reductions.amin, "mean": reductions.mean,
    "__getitem__": shapes.get_item, "__pos__": elementwise.positive, "__round__": elementwise.around,
    **{f"__{name}__": _promoting(name, False) for name in _ARITHMETIC + _COMPARISONS},
    **{f"__r{name}__": _promoting(name, True) for name in _ARITHMETIC},
}  # fmt: skip


def experimental_enable_numpy_behavior(prefer_float32: bool = False, dtype_conversion_mode: str = "legacy") -> None:
    """Makes tensors promote and index as NumPy's arrays do, and gives them methods such as `T` and `astype`.

    With `prefer_float32`, a Python float becomes float32 rather than float64.
    """
    if dtype_conversion_mode in ("all", "safe"):
        raise NotImplementedError(f"headrace does not have dtype_conversion_mode={dtype_conversion_mode!r}.")
    if dtype_conversion_mode not in ("legacy", "off"):
        raise ValueError(f"`dtype_conversion_mode` must be legacy or off, but is {dtype_conversion_mode!r}.")
    types.options.prefer_float32 = prefer_float32
    for name, member in _MEMBERS.items():
        if dtype_conversion_mode == "legacy" or name.strip("_").removeprefix("r") not in _ARITHMETIC + _COMPARISONS:
            setattr(Operators, name, member)
