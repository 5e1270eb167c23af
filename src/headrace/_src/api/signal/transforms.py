"""Fourier and cosine transforms."""

from __future__ import annotations

import math
from typing import Any

from headrace._src.api import elementwise
from headrace._src.api.naming import Function, published
from headrace._src.api.reductions import all_axes
from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.ops.linalg.matrices import size_of


def at_least(size: Any, floor: Any) -> Any:
    """The larger of two sizes, as an int if both are."""
    return max(size, floor) if isinstance(size, int) and isinstance(floor, int) else raw.Maximum(size, floor)


def padded(x: Any, axis: int, before: Any, after: Any, value: Any = 0) -> Any:
    """Pads one axis."""
    if isinstance(before, int) and isinstance(after, int) and not before and not after:
        return x
    if x.ndim is not None:
        return raw.PadV2(x, [[before, after] if d == axis % x.ndim else [0, 0] for d in range(x.ndim)], value)
    chosen = raw.Cast(raw.Equal(all_axes(x), axis % raw.Rank(x)), dtypes.int32)
    return raw.PadV2(x, raw.Pack([chosen * before, chosen * after], 1), value)


def resized(x: Any, length: Any) -> Any:
    """Crops the last axis, or pads it with zeros."""
    return padded(x, -1, 0, at_least(length - size_of(x, -1), 0))[..., :length]


def _complex_transform(op: str, result: str) -> Function:
    def function(input: Any, name: str | None = None) -> Any:
        return getattr(raw, op)(input, name)

    return published(function, op.lower(), f"Returns the {result}.")


fft = _complex_transform("FFT", "Fourier transform of the last axis")
fft2d = _complex_transform("FFT2D", "Fourier transform of the last two axes")
fft3d = _complex_transform("FFT3D", "Fourier transform of the last three axes")
ifft = _complex_transform("IFFT", "inverse Fourier transform of the last axis")
ifft2d = _complex_transform("IFFT2D", "inverse Fourier transform of the last two axes")
ifft3d = _complex_transform("IFFT3D", "inverse Fourier transform of the last three axes")


def _prepared(op: str, value: Any, fft_length: Any, axes: Any) -> tuple[Any, Any, dict[str, Any]]:
    """The input, padded to what the transform reads, with the lengths and the op's type attr."""
    from_real, to_real = op.startswith("R"), op.startswith("IR")
    x = convert_to_tensor(
        value, None, None if hasattr(value, "dtype") else dtypes.float32 if from_real else "complex64"
    )
    if x.dtype not in (dtypes.FLOATS[:2] if from_real else dtypes.COMPLEX):
        raise ValueError(f"{op} requires {'float32 or float64' if from_real else 'complex'} input, got {x.dtype.name}.")
    if x.ndim is not None and x.ndim < len(axes):
        raise ValueError(f"{op} requires an input of rank at least {len(axes)}, got shape {x.shape}.")
    if fft_length is None:
        fft_length = [size_of(x, axis) for axis in axes]
        if to_real:
            fft_length[-1] = at_least(2 * (fft_length[-1] - 1), 0)
    else:
        for index, axis in enumerate(axes):
            needed = fft_length[index] // 2 + 1 if to_real and axis == axes[-1] else fft_length[index]
            x = padded(x, axis, 0, at_least(needed - size_of(x, axis), 0))
    wide = dtypes.complex128 if x.dtype is dtypes.float64 else dtypes.complex64
    return x, fft_length, {"Tcomplex": wide} if from_real else {"Treal": x.dtype.real_dtype} if to_real else {}


def _real_transform(op: str, rank: int, result: str) -> Function:
    def function(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Any:
        x, lengths, attrs = _prepared(op, input_tensor, fft_length, range(-rank, 0))
        return getattr(raw, op)(x, lengths, name=name, **attrs)

    return published(function, op.lower(), f"Returns the {result}, over the last {rank} axes.")


rfft = _real_transform("RFFT", 1, "half spectrum of a real signal")
rfft2d = _real_transform("RFFT2D", 2, "half spectrum of a real signal")
rfft3d = _real_transform("RFFT3D", 3, "half spectrum of a real signal")
irfft = _real_transform("IRFFT", 1, "real signal with this half spectrum")
irfft2d = _real_transform("IRFFT2D", 2, "real signal with this half spectrum")
irfft3d = _real_transform("IRFFT3D", 3, "real signal with this half spectrum")


def _general_transform(op: str, result: str) -> Function:
    def function(
        input_tensor: Any, fft_length: Any = None, axes: Any = None, norm: str | None = None, name: str | None = None
    ) -> Any:
        if norm not in (None, "backward", "ortho", "forward"):
            raise ValueError(f"`norm` must be 'backward', 'ortho' or 'forward', but is {norm!r}.")
        if axes is None:
            rank = convert_to_tensor(input_tensor).ndim if fft_length is None else len(fft_length)
            if rank is None:
                raise ValueError(f"The rank of the input must be known for {op}, unless `axes` is given.")
            axes = range(-rank, 0)
        axes = [int(axis) for axis in axes]
        x, lengths, attrs = _prepared(op, input_tensor, fft_length, axes)
        y = getattr(raw, op)(x, lengths, axes, name=name, **attrs)
        if norm in (None, "backward"):
            return y
        scale = raw.Cast(raw.Prod(lengths, 0), y.dtype) ** (0.5 if norm == "ortho" else 1)
        return y * scale if op.startswith("I") else y / scale

    return published(function, op.lower(), f"Returns the {result} over `axes`, which by default are all.")


fftnd = _general_transform("FFTND", "Fourier transform")
ifftnd = _general_transform("IFFTND", "inverse Fourier transform")
rfftnd = _general_transform("RFFTND", "half spectrum of a real signal")
irfftnd = _general_transform("IRFFTND", "real signal with this half spectrum")


def raw_fftnd(input: Any, fft_length: Any, axes: Any, name: str | None = None) -> Any:
    """Returns the Fourier transform over `axes`, each cropped or padded to its `fft_length`."""
    return raw.FFTND(input, fft_length, axes, name)


def raw_ifftnd(input: Any, fft_length: Any, axes: Any, name: str | None = None) -> Any:
    """Returns the inverse Fourier transform over `axes`, each cropped or padded to its `fft_length`."""
    return raw.IFFTND(input, fft_length, axes, name)


def raw_rfftnd(
    input: Any, fft_length: Any, axes: Any, Tcomplex: Any = dtypes.complex64, name: str | None = None
) -> Any:
    """Returns the half spectrum of a real signal over `axes`."""
    return raw.RFFTND(input, fft_length, axes, Tcomplex, name)


def raw_irfftnd(input: Any, fft_length: Any, axes: Any, Treal: Any = dtypes.float32, name: str | None = None) -> Any:
    """Returns the real signal with this half spectrum over `axes`."""
    return raw.IRFFTND(input, fft_length, axes, Treal, name)


def _shift(value: Any, axes: Any, direction: int, name: str | None) -> Any:
    x = convert_to_tensor(value)
    axes = raw.Reshape(raw.Cast(all_axes(x) if axes is None else axes, dtypes.int32), (-1,)) % raw.Rank(x)
    return raw.Roll(x, raw.GatherV2(raw.Shape(x), axes, 0) // 2 * direction, axes, name)


def fftshift(x: Any, axes: Any = None, name: str | None = None) -> Any:
    """Moves the zero frequency to the middle of each of `axes`, which by default are all."""
    return _shift(x, axes, 1, name)


def ifftshift(x: Any, axes: Any = None, name: str | None = None) -> Any:
    """Undoes `fftshift`."""
    return _shift(x, axes, -1, name)


def _check_cosine_arguments(x: Any, type: int, n: Any, axis: int, norm: str | None) -> None:
    if axis != -1:
        raise NotImplementedError(f"axis must be -1. Got: {axis}")
    if n is not None and n < 1:
        raise ValueError("n should be a positive integer or None")
    if type not in (1, 2, 3, 4):
        raise ValueError("Types I, II, III and IV (I)DCT are supported.")
    if norm not in (None, "ortho"):
        raise ValueError(f"Unknown normalization. Expected None or 'ortho', got: {norm}")
    if type == 1 and norm:
        raise ValueError("Normalization is not supported for the Type-I DCT.")
    if type == 1 and (n or x.shape[-1] or 2) < 2:
        raise ValueError("Type-I DCT requires the dimension to be greater than one.")


def dct(
    input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: str | None = None, name: str | None = None
) -> Any:
    """Returns the discrete cosine transform of the last axis, cropped or padded to `n`, scaled as SciPy's is."""
    x = convert_to_tensor(input)
    _check_cosine_arguments(x, type, n, axis, norm)
    x = x if n is None else resized(x, n)
    size = size_of(x, -1)
    if type == 1:
        return elementwise.real(rfft(raw.ConcatV2([x, x[..., -2:0:-1]], -1)), name)
    count, steps = raw.Cast(size, x.dtype), raw.Cast(raw.Range(0, size, 1), x.dtype)
    if type == 4:
        y = _dct_of_type_2(resized(x, 2 * size))
        return y[..., 1::2] * raw.Rsqrt(2 * count) if norm else y[..., 1::2]
    weights = raw.Rsqrt(raw.SelectV2(raw.Equal(steps, 0), (4 if type == 2 else 1) * count, 2 * count))
    if type == 2:
        return _dct_of_type_2(x) * weights if norm else _dct_of_type_2(x)
    x, angles = x * weights if norm else x, steps * (math.pi / 2) / count
    spectrum = elementwise.complex(x * raw.Cos(angles), x * raw.Sin(angles))
    return irfft(spectrum, [2 * size])[..., :size] * (2 * count)


def _dct_of_type_2(x: Any) -> Any:
    size = size_of(x, -1)
    angles = raw.Cast(raw.Range(0, size, 1), x.dtype) * (math.pi / 2) / raw.Cast(size, x.dtype)
    spectrum = rfft(x, [2 * size])[..., :size]
    return elementwise.real(spectrum) * (2 * raw.Cos(angles)) + elementwise.imag(spectrum) * (2 * raw.Sin(angles))


def idct(
    input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: str | None = None, name: str | None = None
) -> Any:
    """Undoes `dct`. Without `norm="ortho"` the result is left unscaled: 2N times too large, or 2(N - 1) for type 1."""
    return dct(input, {2: 3, 3: 2}.get(type, type), n, axis, norm, name)
