"""Grayscale dilation and erosion."""

from __future__ import annotations

from typing import Any

from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor


def dilation2d(
    input: Any, filters: Any, strides: Any, padding: str, data_format: str, dilations: Any, name: str | None = None
) -> Tensor:
    """The maximum over each window of the input plus `filters`, of shape [height, width, channels]."""
    if data_format != "NHWC":
        raise ValueError(f"`data_format` must be 'NHWC', but is {data_format!r}.")
    return raw.Dilation2D(input, filters, strides, dilations, padding, name)


def erosion2d(
    value: Any, filters: Any, strides: Any, padding: str, data_format: str, dilations: Any, name: str | None = None
) -> Tensor:
    """The minimum over each window of the input minus the mirrored `filters`."""
    mirrored = raw.ReverseV2(filters, (0, 1))
    return raw.Neg(dilation2d(raw.Neg(value), mirrored, strides, padding, data_format, dilations), name)
