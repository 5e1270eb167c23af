"""3x3 convolutions with many channels by Winograd's method: up to a quarter of the multiplications.

Tiles of the input and the filter are taken to values at a few points, multiplied there as one batched
product, and interpolated back (Lavin and Gray, 2016). A `sandwich` node is one such change of basis:
`matrix @ tile @ matrix.T` over the operand's `axes`, which become the result's axes `to`.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from headrace._src import prims as p
from headrace._src.compiler.simplify import Rules
from headrace._src.prims.ir import Array, Dims, Value, emit

WINOGRAD = Rules()
Matrix = tuple[tuple[float, ...], ...]
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}  # Beside infinity. These keep rounding errors smallest.


@functools.cache
def _matrices(side: int) -> tuple[Matrix, Matrix, Matrix]:
    """The bases of an input tile, of a filter, and of the gradient of an output tile `side` wide."""
    points = np.array(_POINTS[side], float)

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    others = [np.delete(points, at) for at in range(len(points))]
    data = [np.append(np.poly(rest)[::-1], 0) for rest in others] + [np.poly(points)[::-1]]
    scales = np.array([np.prod(point - rest) for point, rest in zip(points, others)] + [1])
    bases = np.array(data), evaluation(3) / scales[:, None], evaluation(side)
    inputs, filters, outputs = (tuple(map(tuple, basis.tolist())) for basis in bases)
    return inputs, filters, outputs


def _sandwich(x: Array, matrix: Matrix, axes: Dims, to: Dims) -> Value:
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    for axis in to:
        shape.insert(axis, len(matrix))
    return emit("sandwich", [x], tuple(shape), x.dtype, matrix=matrix, axes=axes, to=to)


def _side(output: Dims, filter: Dims, channels: int, geometry: p.Geometry) -> int | None:
    """The side of an output tile, or None if moving the larger data would cost more than is saved."""
    if filter[:-1] != (3, 3, channels) or {*geometry.strides, *geometry.dilations} != {1}:
        return None
    for side, least_channels, most_waste in ((4, 32, 1.1), (4, 64, 1.35), (2, 128, 1.35)):
        counts = [-(-size // side) for size in output[1:3]]
        fits = math.prod(counts) * side * side <= most_waste * math.prod(output[1:3])
        if fits and min(filter[2:]) >= least_channels and output[0] * math.prod(counts) >= 48:
            return side
    return None


def _tiles(x: Array, padding: tuple[tuple[int, int], ...], side: int) -> Value:
    """Returns [point, point, batch, rows, columns, channels]."""
    padding = tuple((low, high + -(size + low + high - 2) % side) for size, (low, high) in zip(x.shape[1:3], padding))
    tiles = p.windows(p.pad_space(x, padding), (side + 2, side + 2), (side, side), (1, 1))
    return _sandwich(tiles, _matrices(side)[0], (3, 4), (0, 1))


def _convolve(x: Array, filter: Array, padding: tuple[tuple[int, int], ...], shape: Dims, side: int) -> Array:
    _, filters, outputs = _matrices(side)
    products = p.dot("abnhwc,abco->abnhwo", _tiles(x, padding, side), _sandwich(filter, filters, (0, 1), (0, 1)))
    tiles = _sandwich(products, tuple(zip(*outputs)), (0, 1), (2, 4))
    image = p.reshape(tiles, (shape[0], tiles.shape[1] * side, tiles.shape[3] * side, shape[3]))
    return p.slice(image, (0, 0, 0, 0), shape)


@WINOGRAD.on("conv")
def forward(node: Value) -> Array | None:
    (x, filter), geometry = node.operands, node.params["geometry"]
    side = _side(node.shape, filter.shape, x.shape[-1], geometry)
    return _convolve(x, filter, geometry.padding, node.shape, side) if side and node.dtype.kind == "f" else None


@WINOGRAD.on("conv_input_gradient")
def input_gradient(node: Value) -> Array | None:
    (dy, filter), geometry = node.operands, node.params["geometry"]
    side = _side(node.shape, filter.shape, node.shape[-1], geometry)
    if not side or node.dtype.kind != "f":
        return None
    mirrored = p.transpose(p.reverse(filter, (0, 1)), (0, 1, 3, 2))
    return _convolve(dy, mirrored, tuple((2 - low, 2 - high) for low, high in geometry.padding), node.shape, side)


@WINOGRAD.on("conv_filter_gradient")
def filter_gradient(node: Value) -> Array | None:
    (x, dy), geometry = node.operands, node.params["geometry"]
    side = _side(dy.shape, node.shape, x.shape[-1], geometry)
    if not side or node.dtype.kind != "f":
        return None
    _, filters, outputs = _matrices(side)
    whole = p.pad_space(dy, [(0, -size % side) for size in dy.shape[1:3]])
    tiles = _sandwich(p.windows(whole, (side, side), (side, side), (1, 1)), outputs, (3, 4), (0, 1))
    products = p.dot("abnhwc,abnhwo->abco", _tiles(x, geometry.padding, side), tiles)
    return _sandwich(products, tuple(zip(*filters)), (0, 1), (0, 1))
