"""How each resizing method weighs the pixels of one axis. Positions are float32, as TensorFlow's are."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_F = np.float32
_CUBIC_STEPS = 1024  # TensorFlow rounds a bicubic sample's position to this fraction of a pixel.


class Taps(NamedTuple):
    """Output i is the sum over j of `input[indices[i, j]] * weights[i, j]`, for an input of `size`."""

    indices: np.ndarray
    weights: np.ndarray
    size: int

    def matrix(self) -> np.ndarray:
        dense = np.zeros((len(self.indices), self.size), _F)
        np.add.at(dense, (np.arange(len(dense))[:, None], self.indices), self.weights)
        return dense

    def transposed(self) -> Taps:
        outputs, taps = np.nonzero(self.weights)
        order = np.argsort(self.indices[outputs, taps], kind="stable")
        outputs, taps = outputs[order], taps[order]
        inputs = self.indices[outputs, taps]
        slots = np.arange(len(inputs)) - np.searchsorted(inputs, inputs)
        shape = (self.size, slots.max(initial=0) + 1)
        indices, weights = np.zeros(shape, np.int64), np.zeros(shape, _F)
        indices[inputs, slots], weights[inputs, slots] = outputs, self.weights[outputs, taps]
        return Taps(indices, weights, len(self.indices))


def _taps(indices: np.ndarray, weights: np.ndarray, size: int) -> Taps:
    return Taps(indices.clip(0, size - 1).astype(np.int64), weights.astype(_F), size)


def _scale(size: int, new: int, align_corners: bool) -> np.float32:
    return _F(size - 1) / _F(new - 1) if align_corners and new > 1 else _F(size) / _F(new)


def _positions(size: int, new: int, align_corners: bool, half_pixel_centers: bool) -> np.ndarray:
    half = _F(0.5 * half_pixel_centers)
    return (np.arange(new, dtype=_F) + half) * _scale(size, new, align_corners) - half


@functools.lru_cache(256)
def nearest(size: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    at = (np.arange(new, dtype=_F) + _F(0.5 * half_pixel_centers)) * _scale(size, new, align_corners)
    return _taps(np.floor(at + 0.5 * align_corners)[:, None], np.ones((new, 1)), size)


@functools.lru_cache(256)
def bilinear(size: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    at = _positions(size, new, align_corners, half_pixel_centers)
    part = at - np.floor(at)
    return _taps(np.stack([np.floor(at), np.ceil(at)], 1), np.stack([1 - part, part], 1), size)


def _cubic(x: np.ndarray, a: float = -0.5) -> np.ndarray:
    return np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4) * (x < 2))


@functools.lru_cache(256)
def bicubic(size: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    at, steps = _positions(size, new, align_corners, half_pixel_centers)[:, None], np.arange(-1, 3)
    part, indices = np.rint((at - np.floor(at)) * _CUBIC_STEPS) / _CUBIC_STEPS, np.floor(at) + steps
    if not half_pixel_centers:
        return _taps(indices, _cubic(abs(steps - part), -0.75), size)
    weights = _cubic(abs(steps - part)) * ((indices >= 0) & (indices < size))
    return _taps(indices, weights / weights.sum(1, keepdims=True), size)


@functools.lru_cache(256)
def area(size: int, new: int, align_corners: bool) -> Taps:
    scale = _scale(size, new, align_corners)
    edges = np.arange(new + 1, dtype=_F)[:, None] * scale
    indices = np.floor(edges[:-1]) + np.arange(max(1, (np.ceil(edges[1:]) - np.floor(edges[:-1])).max()))
    overlap = np.minimum(indices + 1, edges[1:]) - np.maximum(indices, edges[:-1])
    return _taps(indices, overlap.clip(0) / scale, size)


def _lanczos(radius: int) -> tuple[float, Callable[[np.ndarray], np.ndarray]]:
    return radius, lambda x: np.sinc(x) * np.sinc(x / radius) * (x <= radius)


def _mitchell(x: np.ndarray) -> np.ndarray:
    return np.where(x < 1, (7 / 6 * x - 2) * x * x + 8 / 9, (((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9) * (x < 2))


KERNELS = {
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: (x < 0.5) + 0.5 * (x == 0.5)),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, _cubic),
    "mitchellcubic": (2, _mitchell),
}


@functools.lru_cache(256)
def sampled(size: int, new: int, scale: float, translation: float, kernel_type: str, antialias: bool) -> Taps:
    """A kernel around each output's centre, stretched when shrinking if `antialias`. Outside the input is zero."""
    radius, kernel = KERNELS[kernel_type]
    step = _F(1) / _F(scale)
    stretch = max(step, _F(1)) if antialias else _F(1)
    at = (np.arange(new, dtype=_F)[:, None] + _F(0.5)) * step - step * _F(translation)
    first = np.ceil(at - _F(radius) * stretch - _F(0.5)).clip(0, size - 1)
    indices = first + np.arange(min(size, int(2 * radius * stretch) + 2), dtype=_F)
    weights = kernel(abs((indices + _F(0.5) - at) * (1 / stretch))) * ((indices < size) & (at >= 0) & (at <= size))
    total = weights.sum(1, keepdims=True)
    return _taps(indices, weights / np.where(total == 0, 1, total), size)
