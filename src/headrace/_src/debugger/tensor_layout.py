"""Where and how a tensor's elements are stored."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from headrace._src.base.resident import Resident
from headrace._src.core.tensor import CPU, EagerTensor, Opaque


class Layout(NamedTuple):
    """`strides` are in bytes. They are None, and `order` is "device", where the device chooses the layout."""

    device: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    order: str
    nbytes: int

    def __str__(self) -> str:
        strides = "" if self.strides is None else f", strides {self.strides}"
        return f"{self.dtype} {list(self.shape)} on {self.device}: {self.order}{strides}, {self.nbytes} bytes"


def tensor_layout(tensor: Any) -> Layout:
    """Where a tensor's or a variable's elements are, and their order: row-major, column-major, broadcast or strided."""
    holder = getattr(tensor, "handle", tensor)
    if type(holder) is not EagerTensor:
        raise TypeError(f"Only an eager tensor or a variable has a layout, but this is a {type(tensor).__name__}.")
    x = getattr(holder._array, "array", None) if isinstance(holder._array, Opaque) else holder._array
    if x is None:
        raise TypeError("This handle holds no array, so it has no layout.")
    dtype = "string" if x.dtype.hasobject else x.dtype.name
    if type(x) is Resident:
        return Layout(x.place.name, dtype, x.shape, None, "device", x.nbytes)
    stored = [size for size, stride in zip(x.shape, x.strides) if stride or not size]
    repeated = any(size > 1 and not stride for size, stride in zip(x.shape, x.strides))
    order = "row-major" if x.flags.c_contiguous else "column-major" if x.flags.f_contiguous else "strided"
    nbytes = int(np.prod(stored)) * x.itemsize
    return Layout(CPU, dtype, x.shape, x.strides, "broadcast" if repeated and x.size else order, nbytes)
