"""Discrete Fourier transforms over the last one, two or three axes, or over chosen ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.dtypes import COMPLEX, FLOATS, DType
from headrace._src.base.tensor_shape import Shape, is_known
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand, static_value
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.prims import Array


def _shape(kind: str, input: Operand, fft_length: Operand | None, axes: Any) -> Shape:
    if input.shape is None or axes is None or None in axes:
        return input.shape and (None,) * input.rank
    dims = list(shapes.with_min_rank(input, len(axes), "input"))
    if fft_length is None:
        return input.shape
    shapes.same_size(shapes.with_rank(fft_length, 1, "fft_length")[0], len(axes), "`fft_length` and the axes")
    for axis, length in zip(axes, shapes.from_value(fft_length, "fft_length") or [None] * len(axes)):
        dims[shapes.axis_in(axis, len(dims))] = length
    if kind == "RFFT" and dims[axes[-1]]:
        dims[axes[-1]] = dims[axes[-1]] // 2 + 1
    return tuple(dims)


def _transform(kind: str, x: Array, lengths: Array | None, axes: Sequence[int], dtype: np.dtype) -> Array:
    sizes = [x.shape[axis] for axis in axes] if lengths is None else lengths.tolist()
    if not x.size or 0 in sizes:
        given = Operand((len(sizes),), dtypes.int32, np.array(sizes))
        shape: Any = _shape(kind, Operand(x.shape, dtypes.int32), given, axes)
        return np.zeros(shape, dtype)
    return getattr(np.fft, f"{kind.lower()}n")(x, sizes, axes).astype(dtype, copy=False)


def _resized(x: Tensor, like: Tensor) -> Any:
    """Crops the end of each axis, or pads it with zeros, to the shape of `like`."""
    if x._dims == like._dims and is_known(x._dims):
        return x
    wanted = raw.Shape(like)
    kept, start = raw.Minimum(raw.Shape(x), wanted), raw.ZerosLike(wanted)
    return raw.Reshape(raw.Pad(raw.Slice(x, start, kept), raw.Pack([start, wanted - kept], 1)), wanted)


def _gradient(kind: str, suffix: str, op: Record, dy: Tensor) -> Tensor:
    """The adjoint is the opposite transform, scaled. A half spectrum's inner bins each stand for two."""
    x, *rest = op.inputs
    lengths = rest[0] if rest else raw.Shape(dy)[-int(suffix[:1] or 1) :]
    count = raw.Cast(raw.Prod(lengths, 0), dy.dtype)
    opposite = getattr(raw, (kind[1:] if kind[0] == "I" else f"I{kind}") + suffix)
    dy = dy / count if kind[0] == "I" else dy * count
    if "R" not in kind:
        return _resized(opposite(dy, *rest), x) if rest else opposite(dy)
    bins = raw.Range(0, lengths[-1] // 2 + 1, 1)
    copies = raw.SelectV2(raw.Equal(bins, 0) | raw.Equal(2 * bins, lengths[-1]), 1, 2)
    if suffix == "ND":
        axes = static_value(rest[1])
        if axes is None or x.ndim is None:
            raise ValueError(f"The axes and the rank must be known for the gradient of {op.type}.")
        copies = raw.Reshape(copies, [-1] + [1] * (x.ndim - 1 - int(axes[-1]) % x.ndim))
    if kind == "RFFT":
        return _resized(opposite(dy / raw.Cast(copies, dy.dtype), *rest, Treal=x.dtype), x)
    return _resized(opposite(dy, *rest, Tcomplex=x.dtype) * raw.Cast(copies, x.dtype), x)


def _define(name: str) -> None:
    kind, suffix = name[: name.index("FFT") + 3], name.partition("FFT")[2]
    last = [] if suffix == "ND" else list(range(-int(suffix[:1] or 1), 0))

    def run(dtype: np.dtype, input: Array, fft_length: Array = None, axes: Array = None) -> Array:
        return _transform(kind, input, fft_length, last or axes.tolist(), dtype)

    def from_real(*inputs: Array, Tcomplex: DType = dtypes.complex64) -> Array:
        return run(Tcomplex.numpy, *inputs)

    def to_real(*inputs: Array, Treal: DType = dtypes.float32) -> Array:
        return run(Treal.numpy, *inputs)

    def shape(input: Operand, fft_length: Operand | None = None, axes: Any = None, **_: Any) -> Shape:
        return _shape(kind, input, fft_length, last or axes.items)

    bodies: dict[str, Any] = {"RFFT": from_real, "IRFFT": to_real}
    source, target = "Treal" if kind == "RFFT" else "Tcomplex", "Treal" if kind == "IRFFT" else "Tcomplex"
    extra = ", fft_length: int32, axes: int32" if not last else ", fft_length: int32" if kind in bodies else ""
    types: dict[str, Any] = {"Tcomplex": COMPLEX, **({"Treal": FLOATS[:2]} if kind in bodies else {})}
    register = op(f"{name}(input: {source}{extra}) -> output: {target}", shape=shape, host=True, **types)
    definition = register(bodies.get(kind, lambda *inputs: run(inputs[0].dtype, *inputs)))
    definition.gradient(lambda op, dy: _gradient(kind, suffix, op, dy))


for _name in (
    "FFT", "FFT2D", "FFT3D", "FFTND", "IFFT", "IFFT2D", "IFFT3D", "IFFTND",
    "RFFT", "RFFT2D", "RFFT3D", "RFFTND", "IRFFT", "IRFFT2D", "IRFFT3D", "IRFFTND",
):  # fmt: skip
    _define(_name)
