"""Finds the graph that a tool is asked about, and words an op's place and types."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from headrace._src.base import nest, source
from headrace._src.tracing.concrete import ConcreteFunction
from headrace._src.tracing.function import function as make_function


def concrete_call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[ConcreteFunction, Any]:
    """The graph that would run, and the tensors that it would get: None if the arguments hold no values."""
    concrete = function
    if not isinstance(function, ConcreteFunction):
        traced = function if hasattr(function, "get_concrete_function") else make_function(function)
        concrete = traced.get_concrete_function(*args, **kwargs)
    given = nest.flatten((args, kwargs))
    if not given or any(hasattr(x, "value_type") for x in given):
        return concrete, None
    kinds = concrete._input_type
    try:
        return concrete, kinds.to_tensors(kinds.cast(concrete._signature.bind(args, kwargs, kinds.children), {}))
    except TypeError as error:
        return concrete, concrete._bind_flat(args, kwargs, error)


def place_of(op: Any) -> str:
    """As in `model.py:12`."""
    frame = source.user_frame(op.stack or ())
    return f"{os.path.basename(frame.file)}:{frame.line}" if frame else ""


def type_of(tensor: Any) -> str:
    """As in `float32[?, 3]`."""
    dims = ["..."] if tensor._dims is None else ["?" if size is None else str(size) for size in tensor._dims]
    return f"{tensor.dtype.name}[{', '.join(dims)}]"
