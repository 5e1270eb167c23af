"""tf.xla.experimental. Asking for XLA changes nothing: the device decides which backend compiles a function."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from headrace._src.base import nest
from headrace._src.core.state import state
from headrace._src.tracing.function import function


def compile_computation(computation: Callable[..., Any], inputs: Any = None) -> Any:
    """Runs `computation(*inputs)` as a traced function. A lone tensor or a flat sequence comes back as a list."""
    outputs = function(computation)(*(inputs or ()))
    if not nest.is_nested(outputs):
        return None if outputs is None else [outputs]
    return list(outputs) if isinstance(outputs, (list, tuple)) and not any(map(nest.is_nested, outputs)) else outputs


@contextlib.contextmanager
def jit_scope(compile_ops: Any = True, separate_compiled_gradients: bool = False) -> Iterator[None]:
    """Changes nothing, since every graph that runs often is compiled. It cannot be used eagerly."""
    if state.graph is None:
        raise RuntimeError("xla.experimental.jit_scope is not supported when eager execution is enabled.")
    yield
