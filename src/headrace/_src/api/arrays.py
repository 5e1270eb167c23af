"""Public functions that measure, cast, reshape, join and split tensors."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import as_dtype
from headrace._src.base.tensor_shape import Dimension, TensorShape, as_shape
from headrace._src.core.conversion import Composite, convert_all, convert_to_tensor
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw
from headrace._src.core.static import Operand, static_value
from headrace._src.core.tensor import EagerTensor, SymbolicTensor, Tensor, TensorLike
from headrace._src.ops import shapes, sizes

newaxis = None


def is_symbolic_tensor(tensor: Any) -> bool:
    """Whether this is a tensor of a graph, which has no value yet."""
    return isinstance(tensor, SymbolicTensor)


def is_tensor(x: Any) -> bool:
    """Whether `x` is a dense, sparse or ragged tensor, IndexedSlices or a variable."""
    return isinstance(x, TensorLike) or isinstance(x, Composite) and hasattr(x, "values") and hasattr(x, "dtype")


def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The value of `tensor` if it is known without running a graph, else None. `partial` allows gaps of None."""
    if not isinstance(tensor, Tensor):
        return None if is_tensor(tensor) else tensor
    array = static_value(tensor) if tensor.dtype.is_numpy_compatible else None
    if array is not None:
        return array.copy() if array.ndim or type(tensor) is not EagerTensor else array[()]
    if partial and tensor.ndim and getattr(tensor, "_known", None) is not None:
        return np.array(Operand.of(tensor).items, object).reshape(tensor._known.shape)  # type: ignore[attr-defined]
    return None


@overridable
def shape(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    """The shape of `input` as a vector, which has a value even where the static shape has gaps."""
    return raw.Shape(input, out_type, name)


def shape_n(input: Any, out_type: Any = dtypes.int32, name: str | None = None) -> list[Tensor]:
    """The shape of each of several tensors of one dtype."""
    return raw.ShapeN(input, out_type, name)


@overridable
def size(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    """The number of elements."""
    if out_type is None or as_dtype(out_type) in dtypes.INDEX:
        return raw.Size(input, out_type, name)
    return raw.Cast(raw.Size(input, dtypes.int64), out_type, False, name)


@overridable
def rank(input: Any, name: str | None = None) -> Tensor:
    """The number of axes."""
    return raw.Rank(input, name)


@overridable
def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """Converts to another dtype. Floats round toward zero, and complex numbers lose their imaginary part."""
    if type(x) is IndexedSlices:
        return IndexedSlices(cast(x.values, dtype, name), x.indices, x.dense_shape)
    x, dtype = convert_to_tensor(x), as_dtype(dtype)
    return x if x.dtype is dtype else raw.Cast(x, dtype, False, name)


@overridable
def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Tensor:
    """Casts after clamping to the range that `dtype` can hold."""
    x, dtype = convert_to_tensor(value), as_dtype(dtype)
    if x.dtype.is_complex:
        real = saturate_cast(raw.Real(x, x.dtype.real_dtype), dtype.real_dtype)
        if not dtype.is_complex:
            return real
        return raw.Complex(real, saturate_cast(raw.Imag(x, x.dtype.real_dtype), dtype.real_dtype), dtype, name)
    for clamp, own, limit in (
        (raw.Maximum, x.dtype.min, dtype.real_dtype.min),
        (raw.Minimum, x.dtype.max, dtype.real_dtype.max),
    ):
        if abs(int(own)) > abs(int(limit)):
            x = clamp(x, convert_to_tensor(np.array(int(limit) if x.dtype.is_integer else float(limit)), x.dtype))
    return cast(x, dtype, name)


def bitcast(input: Any, type: Any, name: str | None = None) -> Tensor:
    """Reads the same bytes as another dtype. A change of width adds or removes a last axis."""
    return raw.Bitcast(input, type, name)


@overridable
def identity(input: Any, name: str | None = None) -> Any:
    """A tensor with the value that `input` has now."""
    if type(input) is IndexedSlices:
        return IndexedSlices(raw.Identity(input.values, name), input.indices, input.dense_shape)
    return raw.Identity(input, name)


def identity_n(input: Any, name: str | None = None) -> list[Tensor]:
    """`identity` for several tensors, as one op."""
    return raw.IdentityN(input, name)


@overridable
def stop_gradient(input: Any, name: str | None = None) -> Any:
    """The same value, which gradients treat as a constant."""
    if type(input) is IndexedSlices:
        return IndexedSlices(raw.StopGradient(input.values, name), input.indices, input.dense_shape)
    return raw.StopGradient(input, name)


def guarantee_const(input: Any, name: str | None = None) -> Tensor:
    """Marks a value as never changing. It is returned as it is."""
    return raw.GuaranteeConst(input, name)


def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    """Adds `shape` to what is known of `x`, and checks it when the op runs."""
    return raw.EnsureShape(x, shape, name)


@overridable
def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    """The same elements in another shape, in which one size may be -1."""
    return raw.Reshape(tensor, shape, name)


@overridable
def expand_dims(input: Any, axis: Any, name: str | None = None) -> Tensor:
    """Inserts an axis of size 1."""
    return raw.ExpandDims(input, axis, name)


@overridable
def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """Removes the given axes of size 1, or all of them."""
    return raw.Squeeze(
        input, () if axis is None else axis if type(axis) in (list, tuple) else np.ravel(axis).tolist(), name
    )


@overridable
def transpose(a: Any, perm: Any = None, conjugate: bool = False, name: str | None = "transpose") -> Tensor:
    """Reorders axes, so that axis i of the result is axis `perm[i]`. By default they are reversed."""
    if perm is None:
        a = convert_to_tensor(a)
        perm = sizes.axes(-1, sizes.rank(a) - 1, -1)
    return (raw.ConjugateTranspose if conjugate else raw.Transpose)(a, perm, name)


@overridable
def concat(values: Any, axis: Any, name: str | None = "concat") -> Tensor:
    """Joins tensors along an existing axis."""
    if not isinstance(values, (list, tuple)):
        values = [values]
    return raw.Identity(values[0], name) if len(values) == 1 else raw.ConcatV2(values, axis, name)


@overridable
def stack(values: Any, axis: int = 0, name: str | None = "stack") -> Tensor:
    """Joins tensors of one shape along a new axis."""
    if not isinstance(values, (list, tuple)):
        if axis == 0 and (is_tensor(values) or isinstance(values, np.ndarray)):
            return convert_to_tensor(values, name=name)
        values = list(values)
    if not values or not isinstance(values[0], Tensor):
        if axis == 0:
            return convert_to_tensor(values, name=name)
        values = convert_all(values)
    if values[0]._dims is not None:
        shapes.axis_in(axis, len(values[0]._dims) + 1)
    return raw.Pack(values, axis, name)


def parallel_stack(values: Any, name: str | None = "parallel_stack") -> Tensor:
    """Stacks along a new first axis."""
    return stack(values, 0, name)


@overridable
def unstack(value: Any, num: int | None = None, axis: int = 0, name: str | None = "unstack") -> list[Tensor]:
    """Takes a tensor apart along an axis, which the pieces lose."""
    value = convert_to_tensor(value)
    if num is None and value._dims is not None:
        num = value._dims[shapes.axis_in(axis, value.ndim)]
    if num is None:
        raise ValueError(f"Cannot infer argument `num` from shape {value.shape}: the axis's size must be known.")
    return raw.Unpack(value, num, axis, name)


@overridable
def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: str | None = "split"
) -> list[Tensor]:
    """Cuts a tensor along an axis, into a number of equal pieces or pieces of given sizes (one may be -1)."""
    if isinstance(num_or_size_splits, (int, numbers.Integral, Dimension)):
        return raw.Split(axis, value, int(num_or_size_splits), name)
    if isinstance(num_or_size_splits, (list, tuple)):
        return raw.SplitV(value, num_or_size_splits, axis, len(num_or_size_splits) if num is None else num, name)
    lengths = convert_to_tensor(num_or_size_splits)
    if lengths.ndim == 0:
        raise ValueError("Rank-0 tensors are not supported as the num_or_size_splits argument to split.")
    if num is None and (num := lengths.shape[0]) is None:
        raise ValueError("Cannot infer argument `num`: the length of `num_or_size_splits` must be known.")
    return raw.SplitV(value, lengths, axis, num, name)


@overridable
def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    """Repeats the whole tensor `multiples[i]` times along each axis i."""
    return raw.Tile(input, multiples, name)


def pad(
    tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0, name: str | None = None
) -> Tensor:
    """Adds `paddings[i] = (before, after)` elements to each axis: a constant, or a REFLECT or SYMMETRIC mirror."""
    mode = mode.upper()
    if mode in ("REFLECT", "SYMMETRIC"):
        return raw.MirrorPad(tensor, paddings, mode, name)
    if mode != "CONSTANT":
        raise ValueError(f"`mode` must be one of CONSTANT, REFLECT or SYMMETRIC, but is {mode!r}.")
    if constant_values is None or isinstance(constant_values, (int, float)) and constant_values == 0:
        return raw.Pad(tensor, paddings, name)
    return raw.PadV2(convert_to_tensor(tensor), paddings, constant_values, name)


@overridable
def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    """Reverses the order along each of the listed axes."""
    return raw.ReverseV2(tensor, axis, name)


def reverse_sequence(
    input: Any, seq_lengths: Any, seq_axis: Any = None, batch_axis: Any = None, name: str | None = None
) -> Tensor:
    """Reverses the first `seq_lengths[i]` steps of each batch entry i."""
    return raw.ReverseSequence(input, seq_lengths, seq_axis, batch_axis, name)


def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    """Shifts elements toward higher indices, and those that fall off the end come round to the start."""
    return raw.Roll(input, shift, axis, name)


@overridable
def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """Repeats axes of size 1, and adds leading ones, to reach `shape`."""
    return raw.BroadcastTo(input, shape, name)


@overridable
def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Tensor:
    """The shape that two shapes, given as vectors, broadcast to."""
    return raw.BroadcastArgs(shape_x, shape_y)


def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape:
    """The TensorShape that two TensorShapes broadcast to."""
    return TensorShape(shapes.broadcast(as_shape(shape_x), as_shape(shape_y)))
