"""Recognises activations that are spelled out in arithmetic, however they are spelled.

A value that is an element-wise function of one recent value keeps that function's `curve`: its results on a fixed
set of points. An op whose curve is that of a builtin activation becomes the builtin.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from headrace._src.base import dtypes
from headrace._src.lite.converter.builder import Call, emit
from headrace._src.lite.converter.graph import Value

_ARITHMETIC = ["Add", "AddV2", "Sub", "Neg", "Square", "Pow", "Tanh", "Erf", "Erfc", "Relu", "Relu6"]
_ENDINGS = ["Mul", "RealDiv", "Maximum", "Minimum", "ClipByValue"]
_REACH = 12  # How many earlier values are remembered: the longest spelling of GELU has about this many ops.
_FAR = np.geomspace(8, 3e38, 80)
_POINTS = np.concatenate([-_FAR, np.linspace(-8, 8, 321), _FAR, 1 / _FAR, -1 / _FAR])


@functools.cache
def _builtins() -> list[tuple[str, dict[str, bool], np.ndarray]]:
    x = _POINTS
    return [
        ("GELU", {"approximate": False}, x * np.array([math.erfc(-point / math.sqrt(2)) for point in x]) / 2),
        ("GELU", {"approximate": True}, x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2),
        ("HARD_SWISH", {}, x * np.clip(x + 3, 0, 6) / 6),
        ("RELU", {}, np.maximum(x, 0)),
        ("RELU6", {}, np.clip(x, 0, 6)),
        ("RELU_N1_TO_1", {}, np.clip(x, -1, 1)),
    ]


def curves(c: Call) -> dict[Value, np.ndarray]:
    """For each value that the call's result is a function of, that function on the points."""
    varying = [x for x in c.inputs if x.array is None]
    if c.type not in _ARITHMETIC and c.type not in _ENDINGS or c.dtype is not dtypes.float32 or not varying:
        return {}
    if any(x.array is not None and (x.array.size != 1 or x.rank > len(varying[0]._dims or ())) for x in c.inputs):
        return {}
    known = [x.curves | {x: _POINTS} for x in c.inputs]
    roots = [root for root in known[c.inputs.index(varying[0])] if all(root in x.curves or root is x for x in varying)]
    found = {}
    for root in roots[-_REACH:]:
        given = [own[root] if x.array is None else np.array(x.array.item()) for x, own in zip(c.inputs, known)]
        with np.errstate(all="ignore"):
            if c.type in ("Erf", "Erfc"):  # The op would load SciPy.
                found[root] = np.array(list(map(getattr(math, c.type.lower()), given[0])))
            else:
                found[root] = c.compute(given)[0]
    return found


def recognized(c: Call, found: dict[Value, np.ndarray]) -> Value | None:
    """The builtin activation that computes the call, if there is one."""
    for root, curve in found.items() if c.type in _ENDINGS else ():
        for code, options, wanted in _builtins():
            # The tolerance admits constants such as 0.16667. Near zero it shrinks, so a floor of 1e-12 is no RELU.
            if np.all(np.abs(curve - wanted) <= 3e-5 * np.abs(wanted) + 1e-5 * np.minimum(np.abs(_POINTS), 1)):
                return emit(code, [root], root.dtype, root._dims, **options)
    return None
