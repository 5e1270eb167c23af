"""One-line descriptions of values and ops, for the debugging tools' reports."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base import source

_FEW = 6


def is_inexact(array: Any) -> bool:
    """Whether it could hold a NaN or an infinity. bfloat16 and the 8-bit floats have no kind of their own."""
    kind = array.dtype.kind
    return kind in "fc" or kind == "V" and "float" in array.dtype.name


def non_finite(array: Any) -> str:
    """Such as "2 NaN, 1 -Inf"; empty if every element is finite."""
    x = np.asarray(array)
    nan, infinite = np.isnan(x), np.isinf(x)
    with np.errstate(all="ignore"):
        negative = x.real < 0
    kinds = {"NaN": nan, "-Inf": infinite & ~nan & negative, "+Inf": infinite & ~nan & ~negative}
    return ", ".join(f"{flags.sum()} {kind}" for kind, flags in kinds.items() if flags.any())


def summarize(value: Any) -> str:
    """The dtype and shape, then the elements if they are few and otherwise their range."""
    if hasattr(value, "declared") and getattr(value, "array", None) is not None:
        return f"variable {value.name!r}, {summarize(value.array)}"
    if not hasattr(value, "__array__"):
        return repr(value)
    x = np.asarray(value)
    head = f"{'string' if x.dtype.hasobject else x.dtype.name} {list(x.shape)}"
    if x.size <= _FEW or x.dtype.hasobject:
        shown = [f"{each!s:.40}" for each in x.flat[:_FEW]] + ["..."] * (x.size > _FEW)
        return f"{head} = {shown[0]}" if not x.ndim else f"{head} = [{', '.join(shown)}]"
    if x.dtype.kind == "b":
        return f"{head}, {x.sum()} true"
    parts = [head, non_finite(x) if is_inexact(x) else ""]
    wide = (np.abs(x) if x.dtype.kind == "c" else x).astype(np.float64)
    finite = wide[np.isfinite(wide)]
    if finite.size:
        with np.errstate(all="ignore"):
            spread = f"min {finite.min():.6g}, max {finite.max():.6g}, mean {finite.mean():.6g}"
        zeros = finite.size - np.count_nonzero(finite)
        parts += ["modulus " * (x.dtype.kind == "c") + spread, f"{zeros} zero" if zeros else ""]
    return ", ".join(filter(None, parts))


def place(stack: source.Stack | None) -> str:
    """The user's line, as `file:line`."""
    frame = source.user_frame(stack or ())
    return "an unknown line" if frame is None else f"{frame.file}:{frame.line}"
