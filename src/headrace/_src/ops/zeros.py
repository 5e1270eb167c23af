"""The gradient that stands for no change, for a tensor, a variable's handle or a tensor list."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import Shape, is_known
from headrace._src.core.conversion import from_array
from headrace._src.core.graph import building
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import Handle


def spelled(shape: Shape) -> Any:
    """A partial shape as the list ops take it: -1 for an unknown size or rank."""
    return np.array(-1 if shape is None else [-1 if size is None else size for size in shape], np.int32)


def filled(shape: Any, value: int, dtype: DType) -> Any:
    if state.graph is None or not shape:
        return from_array(np.full(shape, value, dtype.numpy), dtype)
    return raw.Fill(shape, from_array(np.array(value, dtype.numpy), dtype))


def list_length(handle: Any) -> Any:
    """For gradients. It is measured where the list lives, so that a loop saves a number and not the list."""
    saves = getattr(state.graph, "saves", None)
    with building(handle.graph if saves and saves(handle) else state.graph):
        return raw.TensorListLength(handle)


def gradient_type(x: Any) -> tuple[DType, Shape, Handle | None]:
    """The dtype, shape and handle of the gradient of `x`."""
    if x.dtype is not dtypes.resource:
        return x.dtype, x._dims, x._handle
    if x._handle is None or x._handle.dtype is None:
        raise ValueError(f"The dtype of the variable behind {x} must be known to differentiate with respect to it.")
    return x._handle.dtype, x._handle.shape, None


def zero_gradient(x: Any) -> Any:
    dtype, shape, handle = gradient_type(x)
    if dtype is dtypes.variant:
        if handle is None or handle.dtype in (None, dtypes.variant):
            return raw.ZerosLike(x)
        return raw.TensorListReserve(spelled(handle.shape), list_length(x), handle.dtype)
    if is_known(shape) and dtype.is_numeric:
        return filled(shape, 0, dtype)
    return raw.ZerosLike(raw.ReadVariableOp(x, dtype) if x.dtype is dtypes.resource else x)
