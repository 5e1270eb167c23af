"""NumPy's random functions, drawing from the same stream as `tf.random`."""

from __future__ import annotations

from typing import Any

from headrace._src.api.numpy.creation import as_sizes
from headrace._src.api.numpy.types import asarray, to_dtype
from headrace._src.api.random import stateful
from headrace._src.base import dtypes
from headrace._src.core.registry import raw
from headrace._src.ops import sizes
from headrace._src.ops.random.streams import set_seed


def _shape(size: Any) -> Any:
    return () if size is None else as_sizes(size)


def seed(s: Any) -> None:
    """Sets the global seed."""
    set_seed(int(s))


def standard_normal(size: Any = None) -> Any:
    """Draws from the normal distribution with mean 0 and variance 1."""
    return stateful.normal(_shape(size), dtype=dtypes.float64)


def randn(*args: Any) -> Any:
    """`standard_normal`, with the sizes as separate arguments."""
    return standard_normal(args)


def random(size: Any = None) -> Any:
    """Draws uniformly from [0, 1)."""
    return stateful.uniform(_shape(size), dtype=dtypes.float64)


def rand(*size: Any) -> Any:
    """`random`, with the sizes as separate arguments."""
    return random(size)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    """Draws uniformly from [low, high)."""
    low = asarray(low, float)
    width = asarray(high, float) - low
    return low + width * random(sizes.of(width) if size is None else size)


def randint(low: Any, high: Any = None, size: Any = None, dtype: Any = dtypes.int64) -> Any:
    """Draws integers from [low, high), or from [0, low) if there is no `high`."""
    if not to_dtype(dtype).is_integer:
        raise ValueError(f"`dtype` must be an integer type, but is {dtype}.")
    low, high = (asarray(end, int) for end in ((0, low) if high is None else (low, high)))
    return asarray(stateful.uniform(_shape(size), low, high, dtypes.int64), dtype)


def poisson(lam: Any = 1.0, size: Any = None) -> Any:
    """Draws counts with mean `lam`."""
    lam = asarray(lam, float)
    return stateful.poisson((), lam if size is None else raw.BroadcastTo(lam, _shape(size)), dtypes.int64)
