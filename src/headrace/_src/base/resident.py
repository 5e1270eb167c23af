"""An array that lives on a device. It stands where a tensor or a variable would hold a NumPy array."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


class Resident(np.lib.mixins.NDArrayOperatorsMixin):
    """Its shape and dtype are free. Any other use waits for the device and works on a read-only host copy.

    So code that knows nothing of devices is still right, and only code that is meant to be quick need ask.
    """

    __slots__ = ("__weakref__", "buffer", "dtype", "place", "shape")

    def __init__(self, buffer: Any, place: Any, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.buffer, self.place, self.shape, self.dtype = buffer, place, shape, dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.place.fetch(self.buffer), dtype, copy=copy or None)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(fetch, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self.__array__(), name)

    def __getitem__(self, key: Any) -> Any:
        return self.__array__()[key]

    def __iter__(self) -> Any:
        return iter(self.__array__())

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __index__(self) -> int:
        return self.__array__().__index__()

    def __float__(self) -> float:
        return float(self.__array__())

    def __reduce__(self) -> Any:
        return self.__array__().__reduce__()

    def __repr__(self) -> str:
        return f"<{self.dtype.name}{list(self.shape)} on {self.place.name}>"


def fetch(value: Any) -> Any:
    """Brings a resident array to the host, and leaves anything else as it is."""
    return value.place.fetch(value.buffer) if type(value) is Resident else value
