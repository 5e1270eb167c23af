"""Sliding windows and convolution, on arrays laid out as [batch, *space, channels].

A convolution stays one node, so that a backend may map it whole. Its definition in `windows` and
`dot` is both its NumPy form and what the CPU compiler expands it to.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._src.prims import views
from headrace._src.prims.contractions import dot
from headrace._src.prims.elementwise import cast, widen
from headrace._src.prims.ir import Array, Dims, apply, numpy_form, traced

DEFINITIONS: dict[str, Callable[..., Array]] = {}


class Geometry(NamedTuple):
    """How a filter moves: one entry for each spatial axis, all as tuples of ints."""

    strides: Dims
    dilations: Dims
    padding: tuple[tuple[int, int], ...]


def window_counts(space: Dims, window: Dims, strides: Dims, dilations: Dims) -> Dims:
    """How many whole windows fit along each axis."""
    axes = zip(space, window, strides, dilations)
    return tuple(max(0, (size - (taps - 1) * gap - 1) // stride + 1) for size, taps, stride, gap in axes)


def pad_space(x: Array, padding: Sequence[Sequence[int]], value: Any = 0) -> Array:
    return views.pad(x, [(0, 0), *padding, (0, 0)], value)


def windows(x: Array, window: Dims, strides: Dims, dilations: Dims) -> Array:
    """A view of every whole window: [batch, *positions, *window, channels]."""
    shape = (x.shape[0], *window_counts(x.shape[1:-1], window, strides, dilations), *window, x.shape[-1])
    if 0 in shape:
        return views.zeros(shape, x.dtype)
    return apply("windows", [x], shape, x.dtype, strides=tuple(strides), dilations=tuple(dilations))


def fold(patches: Array, space: Dims, strides: Dims, dilations: Dims) -> Array:
    """The transpose of `windows`: adds each window back into [batch, *space, channels]."""
    shape = (patches.shape[0], *space, patches.shape[-1])
    if not patches.size:
        return views.zeros(shape, patches.dtype)
    wide = widen(patches)
    total = apply("fold", [wide], shape, wide.dtype, strides=tuple(strides), dilations=tuple(dilations))
    return cast(total, patches.dtype)


def conv(x: Array, filter: Array, geometry: Geometry) -> Array:
    """Correlates with a filter of [*window, channels / groups, outputs]; the groups follow from that."""
    space = _padded(x.shape[1:-1], geometry)
    counts = window_counts(space, filter.shape[:-2], geometry.strides, geometry.dilations)
    return _composite("conv", x, filter, (x.shape[0], *counts, filter.shape[-1]), geometry)


def conv_input_gradient(dy: Array, filter: Array, input_shape: Sequence[int], geometry: Geometry) -> Array:
    return _composite("conv_input_gradient", dy, filter, tuple(map(int, input_shape)), geometry)


def conv_filter_gradient(x: Array, dy: Array, filter_shape: Sequence[int], geometry: Geometry) -> Array:
    return _composite("conv_filter_gradient", x, dy, tuple(map(int, filter_shape)), geometry)


def integer_conv(x: Array, filter: Array, geometry: Geometry, fill: int = 0) -> Array:
    """`conv` of a uint8 `x`, padded with `fill`, and an int8 or int16 filter. The sums are int32."""
    space = _padded(x.shape[1:-1], geometry)
    shape = (x.shape[0], *window_counts(space, filter.shape[:-2], *geometry[:2]), filter.shape[-1])
    if not x.size or not filter.size or 0 in shape:
        return views.zeros(shape, np.dtype(np.int32))
    return apply("integer_conv", [x, filter], shape, np.dtype(np.int32), geometry=geometry, fill=fill)


def _composite(prim: str, a: Array, b: Array, shape: Dims, geometry: Geometry) -> Array:
    if not a.size or not b.size or 0 in shape:
        return views.zeros(shape, a.dtype)
    wide, other = widen(a), widen(b)
    if wide.dtype != other.dtype:
        raise ValueError(f"Cannot multiply {a.dtype} by {b.dtype}")
    return cast(apply(prim, [wide, other], shape, wide.dtype, geometry=geometry), a.dtype)


def _padded(space: Dims, geometry: Geometry) -> Dims:
    return tuple(size + low + high for size, (low, high) in zip(space, geometry.padding))


def _split_groups(x: Array, groups: int) -> Array:
    return views.reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))


def _terms(rank: int) -> tuple[str, str, str]:
    """Labels for the patches, the filter and the output: group g, channel c, output o."""
    positions, taps = "uvwxyz"[: rank - 2], "UVWXYZ"[: rank - 2]
    return f"n{positions}{taps}gc", f"{taps}cgo", f"n{positions}go"


def _patches(x: Array, filter_shape: Dims, geometry: Geometry) -> Array:
    patches = windows(pad_space(x, geometry.padding), filter_shape[:-2], geometry.strides, geometry.dilations)
    return _split_groups(patches, x.shape[-1] // filter_shape[-2])


def _definition(prim: str) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    return lambda function: DEFINITIONS.setdefault(prim, numpy_form(prim)(function))


@_definition("conv")
def _conv(x: Array, filter: Array, *, shape: Dims, geometry: Geometry, **_: Any) -> Array:
    patches = _patches(x, filter.shape, geometry)
    spec = "{},{}->{}".format(*_terms(x.ndim))
    return views.reshape(dot(spec, patches, _split_groups(filter, patches.shape[-2])), shape)


@_definition("integer_conv")
def _integer_conv(x: Array, filter: Array, *, geometry: Geometry, fill: int, **_: Any) -> Array:
    wide = np.int32 if traced(x, filter) else np.float64  # As exact, and NumPy multiplies floats far faster.
    x = cast(pad_space(x, geometry.padding, fill), wide)
    sums = conv(x, cast(filter, wide), geometry._replace(padding=((0, 0),) * len(geometry.padding)))
    return sums if traced(sums) else sums.astype(np.int64).astype(np.int32)


@_definition("conv_filter_gradient")
def _conv_filter_gradient(x: Array, dy: Array, *, shape: Dims, geometry: Geometry, **_: Any) -> Array:
    patches = _patches(x, shape, geometry)
    spec = "{0},{2}->{1}".format(*_terms(x.ndim))
    return views.reshape(dot(spec, patches, _split_groups(dy, patches.shape[-2])), shape)


@_definition("conv_input_gradient")
def _conv_input_gradient(dy: Array, filter: Array, *, shape: Dims, geometry: Geometry, **_: Any) -> Array:
    strides, dilations, padding = geometry
    groups, window = shape[-1] // filter.shape[-2], filter.shape[:-2]
    patch, taps, out = _terms(dy.ndim)
    if set(strides) == {1}:  # A convolution of the gradient with the mirrored filter.
        reach = [(size - 1) * gap for size, gap in zip(window, dilations)]
        padded = pad_space(dy, [(far - low, far - high) for far, (low, high) in zip(reach, padding)])
        patches = _split_groups(windows(padded, window, strides, dilations), groups)
        mirrored = _split_groups(views.reverse(filter, range(len(window))), groups)
        return views.reshape(dot(f"{patch[:-1]}o,{taps}->{out[:-1]}c", patches, mirrored), shape)
    patches = dot(f"{out},{taps}->{patch}", _split_groups(dy, groups), _split_groups(filter, groups))
    patches = views.reshape(patches, (*patches.shape[:-2], shape[-1]))
    total = fold(patches, _padded(shape[1:-1], geometry), strides, dilations)
    return pad_space(total, [(-low, -high) for low, high in padding])


def window_strides(steps: Sequence[int], strides: Dims, dilations: Dims) -> Dims:
    """The memory strides of `windows(x)`, from those of x."""
    batch, *space, channel = steps
    moves = [step * stride for step, stride in zip(space, strides)]
    return (batch, *moves, *(step * gap for step, gap in zip(space, dilations)), channel)


@numpy_form("windows")
def _windows(x: Array, *, shape: Dims, strides: Dims, dilations: Dims, **_: Any) -> Array:
    x = np.ascontiguousarray(x)
    return np.ndarray(shape, x.dtype, x.view(np.uint8), 0, window_strides(x.strides, strides, dilations))


@numpy_form("fold")
def _fold(patches: Array, *, shape: Dims, strides: Dims, dilations: Dims, **_: Any) -> Array:
    total = np.zeros(shape, patches.dtype)
    targets = _windows(total, shape=patches.shape, strides=strides, dilations=dilations)
    for tap in np.ndindex(patches.shape[len(shape) - 1 : -1]):
        targets[..., *tap, :] += patches[..., *tap, :]
    return total
