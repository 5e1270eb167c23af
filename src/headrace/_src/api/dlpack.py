"""Tensors to and from DLPack capsules, by copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.tensor import EagerTensor, Tensor


def to_dlpack(tf_tensor: Any) -> Any:
    """Returns a DLPack capsule that holds a copy of the tensor."""
    return convert_to_tensor(tf_tensor).__dlpack__()


class _Exporter:
    """NumPy takes an object that exports a capsule, not the capsule."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # The first CPU.


def from_dlpack(dlcapsule: Any) -> Tensor:
    """Returns a tensor with a copy of the capsule's contents, and uses the capsule up."""
    array = np.from_dlpack(_Exporter(dlcapsule)).copy()
    return EagerTensor(array, dtypes.from_numpy(array.dtype))
