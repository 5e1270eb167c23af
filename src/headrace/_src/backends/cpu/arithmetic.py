"""Element-wise primitives on registers.

In a register a bool is one bit, and half precision is a float32 that was rounded after each step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.backends.cpu import vector_math
from headrace._src.backends.cpu.builder import BOOL, F16, F32, I8, U16, U32, Register
from headrace._src.prims.elementwise import is_half

_BINARY = {
    "add": "add", "subtract": "sub", "multiply": "mul", "and": "and", "or": "or", "xor": "xor",
    "equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le",
}  # fmt: skip
_INTRINSICS = {"abs": "fabs", "floor": "floor", "ceil": "ceil", "rint": "rint", "sqrt": "sqrt"}


def register_dtype(dtype: np.dtype) -> np.dtype:
    return F32 if is_half(dtype) else dtype


def memory_dtype(dtype: np.dtype) -> np.dtype:
    return U16 if is_half(dtype) else I8 if dtype == BOOL else dtype


def from_memory(x: Register, dtype: np.dtype) -> Register:
    b = x.builder
    if dtype == F16:
        return b.convert("fpext", b.convert("bitcast", x, F16), F32)
    if is_half(dtype):
        return b.convert("bitcast", b.resize(x, U32) << 16, F32)
    return x.differs(0) if dtype == BOOL else x


def to_memory(x: Register, dtype: np.dtype) -> Register:
    b = x.builder
    if dtype == F16:
        return b.convert("bitcast", b.convert("fptrunc", x, F16), U16)
    if is_half(dtype):
        bits = b.convert("bitcast", x, U32)
        nearest_even = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
        return b.resize(b.select(x.differs(x), 0x7FC0, nearest_even), U16)
    return b.resize(x, I8) if dtype == BOOL else x


def compute(prim: str, dtype: np.dtype, operands: list[Register], operand_dtype: np.dtype) -> Register:
    """Applies a primitive whose result has `dtype`."""
    x, b = operands[0], operands[0].builder
    if prim == "bitcast":
        return from_memory(b.convert("bitcast", to_memory(x, operand_dtype), memory_dtype(dtype)), dtype)
    result = _cast(x, register_dtype(dtype)) if prim == "cast" else _compute(prim, *operands)
    exact = prim in ("maximum", "minimum", "negative", "abs")
    return from_memory(to_memory(result, dtype), dtype) if is_half(dtype) and not exact else result


def combiner(prim: str) -> Callable[[Register, Register], Register]:
    return lambda x, y: _compute(prim, x, y)


def _compute(prim: str, x: Register, *others: Register) -> Register:
    b, floating = x.builder, x.dtype.kind == "f"
    if x.dtype == BOOL:
        prim = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}.get(prim, prim)
    if prim in _BINARY:
        return b.binary(_BINARY[prim], x, *others)
    if prim in ("maximum", "minimum"):
        x, y = (others[0], x) if x.known is not None else (x, others[0])
        result = getattr(b, prim)(x, y)
        return b.select(y.differs(y), y, result) if floating and (y.known is None or y.known != y.known) else result
    simple: dict[str, Any] = {"negative": Register.__neg__, "not": Register.__invert__, "fma": b.fma}
    if prim in simple:
        return simple[prim](x, *others)
    if prim in ("real", "conj"):
        return x
    if prim == "imag":
        return b.constant(0, x.dtype)
    if not floating:
        return _integer(prim, x, *others)
    if prim == "divide":
        return x / others[0]
    if prim in _INTRINSICS:
        return b.intrinsic(_INTRINSICS[prim], x)
    if prim in vector_math.FUNCTIONS:
        return vector_math.FUNCTIONS[prim](x, *others)
    return b.each_lane("fmod" if prim == "remainder" else prim, x, *others)


def _integer(prim: str, x: Register, y: Any = None) -> Register:
    b, signed, width = x.builder, x.dtype.kind == "i", 8 * x.dtype.itemsize
    if prim in ("abs", "floor", "ceil", "rint"):
        return b.select(x < 0, -x, x) if signed and prim == "abs" else x
    if prim in ("shift_left", "shift_right"):
        count = b.minimum(b.maximum(y, 0), width - 1)
        return x << count if prim == "shift_left" else x >> count
    if prim == "multiply_short":  # Told that both are narrow, LLVM picks an instruction that is twice as quick.
        return ((x << 16) >> 16) * ((y << 16) >> 16)
    if prim == "power":
        x, y, one = b.alike(x, y, 1)

        def square(_: Any, result: Register, base: Register, rest: Register) -> list[Register]:
            return [b.select((rest & 1).equals(0), result, result * base), base * base, rest >> 1]

        return b.loop(0, width, square, [one, x, y])[0]
    if y.known is not None and y.known > 0:
        return x // y if prim == "divide" else x % y
    # The processor traps on a zero divisor, and on the smallest integer over -1.
    minus_one = y.equals(-1) if signed else b.constant(False, BOOL)
    safe = b.select(y.equals(0) | minus_one, 1, y)
    return b.select(minus_one, -x, x // safe) if prim == "divide" else x % safe


def _cast(x: Register, dtype: np.dtype) -> Register:
    b = x.builder
    if dtype == BOOL:
        return x.differs(0)
    if x.dtype.kind != "f":
        return (
            b.convert("sitofp" if x.dtype.kind == "i" else "uitofp", x, dtype)
            if dtype.kind == "f"
            else b.resize(x, dtype)
        )
    if dtype.kind == "f":
        return b.convert("fpext" if dtype.itemsize > x.dtype.itemsize else "fptrunc", x, dtype)
    return b.saturate(x, dtype)
