"""The ops that check values or show them."""

from __future__ import annotations

import sys
import time
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base.dtypes import FLOATS
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.prims import Array

_MOST_TRACED = 32  # Each element shown of a traced value is an operand of the check.


def _literal(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text.replace("{", "{{").replace("}", "}}")


def _assert_shape(condition: Operand, data: list[Operand], **_: Any) -> list[Any]:
    if shapes.product(condition.shape) not in (None, 1):
        raise ValueError(f"`condition` must be a scalar, but has shape {shapes.show(condition.shape)}")
    return []


@op("Assert(condition: bool, data: *T)", shape=_assert_shape, stateful=True)
def assert_true(condition: Array, data: list[Array], *, summarize: int = 3) -> None:
    if not p.traced(condition) and condition.all():
        return
    parts = []
    values: list[Array] = []
    for x in data:
        count = x.size if summarize < 0 else min(x.size, summarize)
        if p.traced(x):
            count, flat = min(count, _MOST_TRACED), p.reshape(x, (x.size,))
            shown = [f"{{{len(values) + place}!s}}" for place in range(count)]
            values += [flat[place] for place in range(count)]
        else:
            shown = list(map(_literal, np.ravel(x)[:count]))
        parts.append(f"[{' '.join(shown)}{'...' * (count < x.size)}]")
    p.check(p.reshape(condition, ()), f"assertion failed: {' '.join(parts)}", *values)


def _check_numerics(tensor: Array, *, message: str) -> Array:
    x = p.widen(tensor)
    if p.traced(x) or not np.isfinite(x).all():
        nans, infinities = p.is_nan(x), ~(p.is_finite(x) | p.is_nan(x))
        axes = tuple(range(x.ndim))
        nan, infinite = p.reduce_any(nans, axes), p.reduce_any(infinities, axes)
        for found, what in ((nan & infinite, "Inf and NaN"), (nan, "NaN"), (infinite, "Inf")):
            p.check(~found, f"{_literal(message)} : Tensor had {what} values")
    return tensor


def _check_numerics_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.CheckNumerics(dy, f"A NaN or an infinity was found in the gradient of: {op.attrs['message']}")


for _name in ("CheckNumerics", "CheckNumericsV2"):
    _register = op(f"{_name}(tensor: T) -> output: T", shape=shapes.same, stateful=True, T=FLOATS)
    _register(_check_numerics).gradient(_check_numerics_gradient)


@op("Timestamp() -> ts: float64", shape=shapes.scalar, host=True, stateful=True, gradient=False)
def timestamp() -> Array:
    return np.array(time.time())


@op("PrintV2(input: string)", shape=shapes.nothing, host=True, stateful=True)
def print_text(input: Array, *, output_stream: str = "stderr", end: str = "\n") -> None:
    if input.ndim:
        raise ValueError(f"`input` must be a scalar, but has shape {list(input.shape)}")
    text = input.item().decode(errors="replace") + end
    if output_stream.startswith("file://"):
        with open(output_stream.removeprefix("file://"), "a", encoding="utf-8") as file:
            file.write(text)
    elif output_stream in ("stdout", "stderr", "log(info)", "log(warning)", "log(error)"):
        print(text, end="", file=sys.stdout if output_stream == "stdout" else sys.stderr, flush=True)
    else:
        raise ValueError(f"Unknown output stream: {output_stream}")
