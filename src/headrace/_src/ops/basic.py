"""The ops that every graph is made of: constants, placeholders, identities, shapes and casts."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import INDEX, DType
from headrace._src.base.tensor_shape import Shape, compatible, merge
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Handle, Tensor
from headrace._src.ops import shapes
from headrace._src.prims import Array


def unchanged(x: Operand, *_: Any, **__: Any) -> Shape | Handle:
    """The rule for an op that passes its input on, with what is known of a handle's contents."""
    return x.handle or x.shape


@op("Const() -> output: dtype", shape=lambda value, **_: getattr(value, "handle", None) or value.shape)
def const(*, value: Array, dtype: DType) -> Array:
    return value


@op("Placeholder() -> output: dtype", shape=lambda shape, **_: shape, host=True)
def placeholder(*, dtype: DType, shape: Shape = None) -> Array:
    raise ValueError(f"You must feed a value for this placeholder of dtype {dtype.name}.")


@op("NoOp()", shape=shapes.nothing)
def no_op() -> None:
    """Does nothing; its control inputs are its purpose."""


@op("Identity(input: T) -> output: T", shape=unchanged)
def identity(input: Array) -> Array:
    return input


@op("IdentityN(input: *T) -> output: *T", shape=lambda input: list(map(unchanged, input)))
def identity_n(input: list[Array]) -> list[Array]:
    return input


@op("Snapshot(input: T) -> output: T", shape=unchanged)
def snapshot(input: Array) -> Array:
    return input


@op("DeepCopy(x: T) -> y: T", shape=unchanged)
def deep_copy(x: Array) -> Array:
    return x  # No op writes to a tensor, so a copy could never differ.


@op("GuaranteeConst(input: T) -> output: T", shape=unchanged)
def guarantee_const(input: Array) -> Array:
    return input


def _ensured_shape(input: Operand, *, shape: Shape) -> Shape | Handle:
    if not compatible(input.shape, shape):
        found, wanted = shapes.show(input.shape), shapes.show(shape)
        raise ValueError(f"Shape of tensor input {found} is not compatible with expected shape {wanted}.")
    return input.handle or merge(input.shape, shape)


@op("EnsureShape(input: T) -> output: T", shape=_ensured_shape)
def ensure_shape(input: Array, *, shape: Shape) -> Array:
    return input


@snapshot.raw_gradient
@deep_copy.raw_gradient
@guarantee_const.raw_gradient
@ensure_shape.raw_gradient
@identity.raw_gradient
@identity_n.raw_gradient
def _pass_back(op: Record, *gradients: Any) -> Any:
    return gradients


@op("StopGradient(input: T) -> output: T", shape=unchanged, gradient=False)
def stop_gradient(input: Array) -> Array:
    return input


@op("PreventGradient(input: T) -> output: T", shape=unchanged)
def prevent_gradient(input: Array, *, message: str = "") -> Array:
    return input


@prevent_gradient.raw_gradient
def _refuse_gradient(op: Record, dy: Any) -> Any:
    raise LookupError(f"Gradient explicitly disabled. Reason: {op.attrs['message']}")


def _sizes(sizes: Any, dtype: DType) -> np.ndarray:
    wide = np.array(sizes, np.int64)
    if wide.size and wide.max() > dtype.max:
        raise ValueError(f"{sizes} does not fit in {dtype.name}; use out_type=tf.int64")
    return wide.astype(dtype.numpy)


@op("Shape(input: T) -> output: out_type", shape=lambda x, **_: (x.rank,), out_type=INDEX, gradient=False)
def shape(input: Array, *, out_type: DType = dtypes.int32) -> Array:
    return _sizes(input.shape, out_type)


@op(
    "ShapeN(input: N*T) -> output: N*out_type",
    shape=lambda input, **_: [(x.rank,) for x in input],
    out_type=INDEX,
    gradient=False,
)
def shape_n(input: list[Array], *, out_type: DType = dtypes.int32) -> list[Array]:
    return [_sizes(x.shape, out_type) for x in input]


@op("Size(input: T) -> output: out_type", shape=shapes.scalar, out_type=INDEX, gradient=False)
def size(input: Array, *, out_type: DType = dtypes.int32) -> Array:
    return _sizes(input.size, out_type)


@op("Rank(input: T) -> output: int32", shape=shapes.scalar, gradient=False)
def rank(input: Array) -> Array:
    return np.int32(input.ndim)


@op("ZerosLike(x: T) -> y: T", shape=unchanged, gradient=False)
def zeros_like(x: Array) -> Array:
    return x.zeros_like() if hasattr(x, "zeros_like") else p.zeros(x.shape, x.dtype)  # A tensor list has one.


@op("OnesLike(x: T) -> y: T", shape=shapes.same, T=(*dtypes.NUMBERS, dtypes.bool), gradient=False)
def ones_like(x: Array) -> Array:
    return p.full(x.shape, 1, x.dtype)


@op("Cast(x: SrcT) -> y: DstT", shape=shapes.same)
def cast(x: Array, *, DstT: DType, Truncate: bool = False) -> Array:
    if x.dtype != DstT.numpy and "O" in (x.dtype.kind, DstT.numpy.kind):
        raise NotImplementedError(f"Cast {dtypes.from_numpy(x.dtype).name} to {DstT.name} is not supported")
    if x.dtype.itemsize == 1 and (own := dtypes.from_numpy(x.dtype)) in dtypes.NARROW:
        x = p.cast(x, np.float32 if own.is_floating else np.int8)  # Exact, and these convert to every type.
    if Truncate and DstT in dtypes.NARROW and DstT.is_floating:
        raise NotImplementedError(f"Cast to {DstT.name} with Truncate is not supported")
    if Truncate and DstT.is_floating and x.dtype.kind == "f" and DstT.size < x.dtype.itemsize:
        fraction_bits = {"float64": 52, "float32": 23, "float16": 10, "bfloat16": 7}
        bits = np.dtype(f"i{x.dtype.itemsize}")
        kept = bits.type(-1 << fraction_bits[x.dtype.name] - fraction_bits[DstT.name])
        x = p.select(p.is_nan(x), x, p.bitcast(p.bitcast(x, bits) & kept, x.dtype))
    return p.cast(x, DstT.numpy)


@cast.gradient
def _cast_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.Cast(dy, op.inputs[0].dtype)


def _bitcast_shape(input: Operand, *, type: DType) -> Shape:
    if "O" in (input.dtype.numpy.kind, type.numpy.kind):
        raise ValueError(f"Cannot bitcast from {input.dtype.name} to {type.name}")
    before, after = input.dtype.size, type.size
    if input.shape is None or before >= after:
        return input.shape if input.shape is None or before == after else (*input.shape, before // after)
    if not input.shape or input.shape[-1] not in (None, after // before):
        needed = f"the last dimension of {shapes.show(input.shape)} must be {after // before}"
        raise ValueError(f"Cannot bitcast from {input.dtype.name} to {type.name}: {needed}")
    return input.shape[:-1]


@op("Bitcast(input: T) -> output: type", shape=_bitcast_shape, gradient=False)
def bitcast(input: Array, *, type: DType) -> Array:
    before, after = input.dtype.itemsize, type.size
    if not p.traced(input) or type.is_complex or input.dtype.kind == "c":
        shape: Any = _bitcast_shape(Operand(input.shape, dtypes.from_numpy(input.dtype)), type=type)
        return np.ascontiguousarray(input).view(type.numpy).reshape(shape)
    if before == after:
        return p.bitcast(input, type.numpy)
    bits, narrow, wide = p.bitcast(input, f"u{before}"), min(before, after), max(before, after)
    shifts = np.arange(0, 8 * wide, 8 * narrow, dtype=f"u{wide}")
    if before > after:
        return p.bitcast(p.cast(p.shift_right(p.expand_dims(bits, -1), shifts), f"u{after}"), type.numpy)
    return p.bitcast(p.reduce_sum(p.shift_left(p.cast(bits, shifts.dtype), shifts), -1), type.numpy)


def _reshape_shape(tensor: Operand, shape: Operand) -> Shape:
    if shape.rank not in (None, 0, 1):
        raise ValueError(f"`shape` must be a vector, but has shape {shapes.show(shape.shape)}")
    sizes, count = shape.items, shapes.product(tensor.shape)
    if sizes is None:
        return None
    if sizes.count(-1) > 1 or any(size is not None and size < -1 for size in sizes):
        raise ValueError(f"Sizes must not be negative, except for one -1, but are {shapes.show(sizes)}")
    free = [axis for axis, size in enumerate(sizes) if size in (-1, None)]
    rest = shapes.product(size for size in sizes if size not in (-1, None))
    if count is not None and (count % rest if free and rest else count != rest):
        raise ValueError(f"Cannot reshape a tensor of {count} elements to shape {shapes.show(sizes)}")
    filled = count // rest if len(free) == 1 and count is not None and rest else None
    return tuple(filled if axis in free else size for axis, size in enumerate(sizes))


@op("Reshape(tensor: T, shape: Tshape) -> output: T", shape=_reshape_shape, static="shape", Tshape=INDEX)
def reshape(tensor: Array, shape: Array) -> Array:
    sizes = shape.ravel().tolist()
    if 0 in sizes and -1 in sizes:  # Zeros on both sides cancel, and the rest decide the free size.
        rest = shapes.product(size for size in sizes if size > 0) or 1
        sizes[sizes.index(-1)] = (shapes.product(filter(None, tensor.shape)) or 1) // rest
    return p.reshape(tensor, sizes)


@reshape.gradient
def _reshape_gradient(op: Record, dy: Tensor) -> Tensor:
    return raw.Reshape(dy, shape_of(op.inputs[0]))


def shape_of(x: Tensor) -> Any:
    """For gradients: the shape as a tuple where it is fully known, and otherwise as a tensor."""
    dims = x._dims
    return dims if dims is not None and None not in dims else raw.Shape(x)
