"""Public functions that make tensors: constants, fills, ranges and one-hot rows."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors
from headrace._src.base.dtypes import DType, as_dtype
from headrace._src.base.tensor_shape import as_shape, is_known
from headrace._src.core import placement
from headrace._src.core.conversion import convert_all, convert_to_tensor, from_array, to_array
from headrace._src.core.operators import true_divide
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor, SymbolicTensor, Tensor
from headrace._src.ops import sizes
from headrace._src.ops.basic import shape_of

_RANGE_ORDER = (dtypes.int32, dtypes.int64, dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = "Const") -> Tensor:
    """Makes a tensor from Python or NumPy values. `shape` reshapes them, or repeats a single one."""
    dtype = None if dtype is None else as_dtype(dtype)
    if type(value) is SymbolicTensor:
        raise TypeError(f"tf.constant needs a value, but got the symbolic {value}. Use tf.convert_to_tensor.")
    if type(value) is EagerTensor and state.graph is None:
        if dtype not in (None, value.dtype):
            raise TypeError(f"Expected tensor {value} with dtype {dtype!r}, but got dtype {value.dtype!r}.")
        if shape is None:
            return value
    array, dtype = to_array(value, dtype)
    if shape is not None:
        dims: Any = as_shape(shape)
        if not is_known(dims):
            raise ValueError(f"The shape of a constant must be fully defined, but is {shape}.")
        if array.size not in (1, math.prod(dims)):
            raise TypeError(f"Cannot make a constant of shape {dims} from {array.size} elements.")
        try:
            array = array.reshape(dims) if array.size != 1 else np.full(dims, array.reshape(()), array.dtype)
        except MemoryError as error:
            raise errors.out_of_memory(error) from None
    placed = placement.routed and state.place is not None and state.graph is None
    return from_array(state.place.hold(array) if placed else array, dtype, name)


def _refuse_layout(layout: Any) -> None:
    if layout is not None:
        raise NotImplementedError("headrace does not have DTensor, so `layout` must be None.")


@overridable
def fill(dims: Any, value: Any, name: str | None = None, layout: Any = None) -> Tensor:
    """Makes a tensor of shape `dims` with the scalar `value` everywhere."""
    _refuse_layout(layout)
    return raw.Fill(dims, value, name)


def _filled(shape: Any, number: int, dtype: DType, name: str | None) -> Tensor:
    if not dtype.is_numpy_compatible or number and dtype is dtypes.string:
        raise TypeError(f"Cannot fill a tensor of dtype {dtype.name} with {number}.")
    value = np.array(b"" if dtype is dtypes.string else number, dtype.numpy)
    if type(shape) in (tuple, list):
        if not shape:
            return from_array(value, dtype, name)
        shape = [size.numpy().tolist() if type(size) is EagerTensor else size for size in shape]
        small = all(type(size) is int and size >= 0 for size in shape) and math.prod(shape) < 2**24
        if small and state.graph is None:
            try:
                return EagerTensor(np.full(shape, value), dtype)
            except MemoryError as error:
                raise errors.out_of_memory(error) from None
    return raw.Fill(shape, from_array(value, dtype), name)


@overridable
def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: Any = None) -> Tensor:
    """Makes a tensor of zeros: False for bool, and empty strings for string."""
    _refuse_layout(layout)
    return _filled(shape, 0, as_dtype(dtype), name or "zeros")


@overridable
def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: Any = None) -> Tensor:
    """Makes a tensor of ones."""
    _refuse_layout(layout)
    return _filled(shape, 1, as_dtype(dtype), name or "ones")


@overridable
def zeros_like(input: Any, dtype: Any = None, name: str | None = None, layout: Any = None) -> Tensor:
    """Makes zeros with the shape of `input`, and by default its dtype."""
    _refuse_layout(layout)
    x = convert_to_tensor(input)
    if dtype is None or as_dtype(dtype) is x.dtype:
        return raw.ZerosLike(x, name or "zeros_like")
    return _filled(shape_of(x), 0, as_dtype(dtype), name or "zeros_like")


@overridable
def ones_like(input: Any, dtype: Any = None, name: str | None = None, layout: Any = None) -> Tensor:
    """Makes ones with the shape of `input`, and by default its dtype."""
    _refuse_layout(layout)
    x = convert_to_tensor(input)
    if dtype is None or as_dtype(dtype) is x.dtype:
        return raw.OnesLike(x, name or "ones_like")
    return _filled(shape_of(x), 1, as_dtype(dtype), name or "ones_like")


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Makes an identity matrix, or a batch of them."""
    rows = sizes.value(num_rows)
    columns = rows if num_columns is None else sizes.value(num_columns)
    if not all(isinstance(size, (int, Tensor)) for size in (rows, columns)):
        raise TypeError(f"`num_rows` and `num_columns` must be integers, but are {num_rows} and {num_columns}.")
    dtype = as_dtype(dtype)
    matrix = raw.OneHot(raw.Range(0, rows, 1), columns, ones((), dtype), zeros((), dtype), name=name or "eye")
    return (
        matrix
        if batch_shape is None
        else raw.BroadcastTo(matrix, sizes.join(sizes.value(batch_shape), [rows, columns]))
    )


def range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = "range") -> Tensor:
    """Counts from `start` by `delta`, stopping before `limit`. A single argument is the limit."""
    if limit is None:
        start, limit = 0, start
    if (
        dtype is None
        and type(start) is type(limit) is type(delta) is int
        and abs(start) | abs(limit) | abs(delta) < 2**31
    ):
        return raw.Range(start, limit, delta, name)
    bounds = [convert_to_tensor(x, None if hasattr(x, "__tf_tensor__") else dtype) for x in (start, limit, delta)]
    if dtype is None:
        kinds = [dtypes.int32 if x.dtype.is_integer and x.dtype.size < 4 else x.dtype for x in bounds]
        if not set(kinds) <= set(_RANGE_ORDER):
            raise TypeError(f"tf.range cannot count in {', '.join(kind.name for kind in kinds)} without a `dtype`.")
        dtype = max(kinds, key=_RANGE_ORDER.index)
    dtype = as_dtype(dtype)
    return raw.Range(*(x if x.dtype is dtype else raw.Cast(x, dtype) for x in bounds), name)


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    """Makes `num` evenly spaced values from `start` to `stop` inclusive, along a new `axis`."""
    start, stop = convert_all([start, stop]) if hasattr(stop, "__tf_tensor__") else (convert_to_tensor(start), stop)
    stop, num = convert_to_tensor(stop, start.dtype), sizes.value(num)
    if start.dtype.is_integer:
        start, stop = true_divide(start, 1), true_divide(stop, 1)
    gaps = builtins.max(num - 1, 1) if type(num) is int else raw.Maximum(num - 1, 1)
    if start.ndim != 0 or stop.ndim != 0:
        shape = sizes.of(stop - start)
        start, stop = (raw.ExpandDims(raw.BroadcastTo(x, shape), axis) for x in (start, stop))
    steps, rank = raw.Range(0, num, 1), sizes.rank(start)
    if start.ndim != 0:
        steps = raw.Reshape(steps, sizes.join([-1], sizes.ones(rank - 1 - axis % rank)))
    values = start + (stop - start) / raw.Cast(gaps, start.dtype) * raw.Cast(steps, start.dtype)
    return raw.SelectV2(raw.Equal(steps, gaps), stop, values, name)


@overridable
def one_hot(
    indices: Any, depth: Any, on_value: Any = None, off_value: Any = None, axis: int | None = None, dtype: Any = None,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Makes rows of `depth` values with `on_value` at each index. An index out of range gives only `off_value`."""
    dtype = None if dtype is None else as_dtype(dtype)
    given = [None if x is None else convert_to_tensor(x, dtype_hint=dtype) for x in (on_value, off_value)]
    kinds = {x.dtype for x in given if x is not None} | ({dtype} if dtype else set()) or {dtypes.float32}
    if len(kinds) > 1:
        raise TypeError(f"`on_value`, `off_value` and `dtype` must agree, but are {sorted(x.name for x in kinds)}.")
    (dtype,) = kinds
    on, off = (_filled((), number, dtype, None) if x is None else x for x, number in zip(given, (1, 0)))
    return raw.OneHot(indices, depth, on, off, -1 if axis is None else axis, name or "one_hot")
