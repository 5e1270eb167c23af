"""TensorFlow 1's Print, which loaded graphs have: an identity that also writes to standard error."""

from __future__ import annotations

import sys
from typing import Any

from headrace._src.core.operation import Record
from headrace._src.core.registry import op
from headrace._src.ops.basic import unchanged
from headrace._src.prims import Array


@op("Print(input: T, data: *U) -> output: T", shape=unchanged, host=True, state=lambda **_: [0])
def print_through(
    input: Array, data: list[Array], *, message: str = "", first_n: int = -1, summarize: int = 3, _state: list[int]
) -> Array:
    _state[0] += 1
    if first_n < 0 or _state[0] <= first_n:
        rows = []
        for array in data:
            shown = array.ravel()[: None if summarize < 0 else summarize].tolist()
            words = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in shown]
            rows.append(f"[{' '.join(words)}{'...' * (len(shown) < array.size)}]")
        print(message + "".join(rows), file=sys.stderr)
    return input


@print_through.raw_gradient
def _print_gradient(op: Record, dy: Any) -> Any:
    return (dy,)
