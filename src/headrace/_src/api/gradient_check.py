"""tf.test.compute_gradient: backpropagation beside finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.core.conversion import convert_to_tensor
from headrace._src.tracing.tape import GradientTape


def _reals(array: Any) -> np.ndarray:
    """The elements in a row, a complex one as its two parts."""
    array = np.array(array, order="C").reshape(-1)
    return array.view(array.real.dtype) if array.dtype.kind == "c" else array


def _from_reals(reals: np.ndarray, like: Any) -> Any:
    return convert_to_tensor(reals.view(like.dtype.numpy).reshape(like._dims))


def compute_gradient(f: Callable[..., Any], x: Sequence[Any], delta: float | None = None) -> tuple[Any, Any]:
    """Returns the Jacobians of `f` for each input, by backpropagation and by central differences.

    Each has a row for each element of the output and a column for each element of that input.
    """
    if not isinstance(x, (list, tuple)):
        raise ValueError(f"`x` must be a list or tuple of values convertible to a Tensor, but is {type(x)}.")
    step, xs = 1 / 1024 if delta is None else delta, [convert_to_tensor(each) for each in x]
    theoretical, numerical = [], []
    for place, source in enumerate(xs):
        with GradientTape(persistent=True) as tape:
            tape.watch(source)
            y = convert_to_tensor(f(*xs))
        point, outputs = _reals(source), _reals(y)
        exact, estimate = (np.zeros((outputs.size, point.size), point.dtype) for _ in range(2))
        for row, seed in enumerate(np.eye(outputs.size, dtype=outputs.dtype)):
            exact[row] = _reals(convert_to_tensor(tape.gradient(y, source, _from_reals(seed, y), "zero")))
        for column, unit in enumerate(np.eye(point.size, dtype=point.dtype)):
            moved = (_from_reals((point + sign * step * unit).astype(point.dtype), source) for sign in (1, -1))
            high, low = (_reals(convert_to_tensor(f(*xs[:place], each, *xs[place + 1 :]))) for each in moved)
            estimate[:, column] = (high - low) / (2 * step)
        theoretical.append(exact)
        numerical.append(estimate)
    return tuple(theoretical), tuple(numerical)
