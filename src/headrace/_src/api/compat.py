"""Small helpers of the top level and of tf.compat: text, dimensions, versions and the logger."""

from __future__ import annotations

import contextlib
import datetime
import functools
import logging
import numbers
import os
from collections.abc import Iterator
from typing import Any, Union

import llvmlite
import numpy as np

from headrace._src.base.revision import revision
from headrace._src.base.tensor_shape import Dimension, TensorShape
from headrace._src.core.tensor import Tensor

VERSION = "2.22.0"  # The release of TensorFlow whose behaviour this is.
GIT_VERSION = f"v{VERSION}-headrace-g{revision()[:12]}"
COMPILER_VERSION = f"LLVM (llvmlite {llvmlite.__version__})"
GRAPH_DEF_VERSION = 2474
GRAPH_DEF_VERSION_MIN_CONSUMER = GRAPH_DEF_VERSION_MIN_PRODUCER = 0

bytes_or_text_types = (bytes, str)
integral_types = (numbers.Integral, np.integer)
real_types = (numbers.Real, np.integer, np.floating)
complex_types = (numbers.Complex, np.number)
TensorLike = Union[Tensor, int, float, bool, str, bytes, complex, tuple, list, np.ndarray, np.generic]  # noqa: UP007


def as_bytes(bytes_or_text: Any, encoding: str = "utf-8") -> bytes:
    """Encodes text, and passes bytes through."""
    if not isinstance(bytes_or_text, (str, bytes, bytearray)):
        raise TypeError(f"Expected binary or unicode string, got {bytes_or_text!r}")
    return bytes_or_text.encode(encoding) if isinstance(bytes_or_text, str) else bytes(bytes_or_text)


def as_text(bytes_or_text: Any, encoding: str = "utf-8") -> str:
    """Decodes bytes, and passes text through."""
    if not isinstance(bytes_or_text, (str, bytes)):
        raise TypeError(f"Expected binary or unicode string, got {bytes_or_text!r}")
    return bytes_or_text if isinstance(bytes_or_text, str) else bytes_or_text.decode(encoding)


def as_str_any(value: Any, encoding: str = "utf-8") -> str:
    """Decodes bytes, and applies `str` to anything else."""
    return value.decode(encoding) if isinstance(value, bytes) else str(value)


def path_to_str(path: Any) -> Any:
    """Returns a path object as text, and anything else as it is."""
    return os.fsdecode(path) if isinstance(path, os.PathLike) else path


def dimension_value(dimension: Any) -> int | None:
    """Returns a dimension as an int or None."""
    return dimension.value if isinstance(dimension, Dimension) else dimension


def dimension_at_index(shape: TensorShape, index: int) -> Dimension:
    """One size of a shape, as a `Dimension`."""
    return Dimension(shape[index])


def forward_compatible(year: int, month: int, day: int) -> bool:
    """Whether ops added by that date may be used: true of any date before the horizon."""
    return datetime.date(year, month, day) < _horizons[-1]


_horizons = [datetime.date(2026, 1, 1)]


@contextlib.contextmanager
def forward_compatibility_horizon(year: int, month: int, day: int) -> Iterator[None]:
    """Moves the date that `forward_compatible` compares with."""
    _horizons.append(datetime.date(year, month, day))
    try:
        yield
    finally:
        _horizons.pop()


@functools.cache
def get_logger() -> logging.Logger:
    """Returns the logger named "tensorflow"."""
    logger = logging.getLogger("tensorflow")
    if not logging.getLogger().handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
        logger.addHandler(handler)
    return logger
