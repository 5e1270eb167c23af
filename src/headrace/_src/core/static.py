"""What is known about a tensor's value before it runs, and the view of inputs that shape rules get."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors
from headrace._src.base.dtypes import DType
from headrace._src.base.resident import fetch
from headrace._src.base.tensor_shape import Shape, is_known
from headrace._src.core.tensor import GAP, EagerTensor, Handle, SymbolicTensor

_MOVERS = frozenset(
    ("Identity", "Cast", "Pack", "Unpack", "ConcatV2", "StridedSlice", "Slice", "GatherV2", "Reshape",
     "Squeeze", "ExpandDims", "Split", "SplitV", "ReverseV2", "StopGradient", "Tile", "Fill")
)  # fmt: skip
_LIMIT = 128


def _has_gaps(known: np.ndarray) -> bool:
    return known.size <= _LIMIT and known.dtype.kind == "i" and known.itemsize >= 4 and GAP in known


def static_value(tensor: Any) -> np.ndarray | None:
    """Returns the tensor's array if it is known now. The caller must not write to it."""
    if type(tensor) is EagerTensor:
        return fetch(tensor._array)
    known = fetch(getattr(tensor, "_known", None))
    return None if known is None or _has_gaps(known) else known


class Operand:
    """An input as a shape rule sees it. `shape` is a tuple that may hold None, or None itself."""

    __slots__ = ("_known", "dtype", "handle", "shape")

    def __init__(self, shape: Shape, dtype: DType, known: Any = None, handle: Handle | None = None) -> None:
        self.shape: Any = shape
        self.dtype, self._known, self.handle = dtype, known, handle

    @staticmethod
    def of(tensor: Any) -> Operand:
        known = tensor._array if type(tensor) is EagerTensor else tensor._known
        return Operand(tensor._dims, tensor.dtype, known, tensor._handle)

    @property
    def rank(self) -> Any:
        return None if self.shape is None else len(self.shape)

    @property
    def value(self) -> Any:
        """The whole value as Python numbers and lists, or None if any of it is unknown."""
        known = fetch(self._known)
        return known.tolist() if isinstance(known, np.ndarray) and not _has_gaps(known) else None

    @property
    def items(self) -> Any:
        """The elements as a flat list with None for unknown ones, or None if even their count is."""
        if isinstance(known := fetch(self._known), np.ndarray):
            return [None if item == GAP else item for item in known.ravel().tolist()]
        return [None] * math.prod(self.shape) if is_known(self.shape) else None


def _small(tensor: SymbolicTensor) -> bool:
    return is_known(tensor._dims) and math.prod(tensor._dims) <= _LIMIT  # type: ignore[arg-type]


def fold(op: Any) -> None:
    """Works out what it can of the values of a new op's outputs. The op stays in the graph."""
    definition, outputs = op.definition, op.outputs
    if op.type == "Const":
        outputs[0]._known = op.attrs["value"]
    elif op.type in ("Shape", "ShapeN", "Size", "Rank"):
        for x, output in zip(op.inputs, outputs):
            output._known = _measure(op.type, x._dims, output.dtype)
    elif op.type == "PlaceholderWithDefault":
        return  # It may be fed.
    elif not (definition.stateful or definition.host) and op.inputs and all(map(_small, outputs)):
        arrays: list[Any] = [static_value(x) if _small(x) else None for x in op.inputs]
        if any(array is None for array in arrays):
            arrays = _with_gaps(op, arrays) if op.type in _MOVERS else []
        if arrays and all(array.size <= _LIMIT for array in arrays):
            try:
                with np.errstate(all="ignore"):
                    results = op.compute(arrays)
            except (errors.OpError, ValueError):  # It is an error only if the op ever runs.
                return
            for output, result in zip(outputs, results):
                output._known = result if isinstance(result, np.ndarray) else None


def _measure(kind: str, dims: Shape, dtype: DType) -> np.ndarray | None:
    if dims is None or kind == "Size" and None in dims:
        return None
    sizes = [GAP if size is None else size for size in dims]
    return np.array({"Size": math.prod(sizes), "Rank": len(sizes)}.get(kind, sizes)).astype(dtype.numpy)


def _with_gaps(op: Any, arrays: Sequence[np.ndarray | None]) -> list[Any]:
    filled = list(arrays)
    for index, (x, static) in enumerate(zip(op.inputs, op.static_inputs)):
        if filled[index] is None:
            indices = op.type == "GatherV2" and index == 1 or op.type in ("StridedSlice", "Slice") and index
            if static or indices or x.dtype not in dtypes.INDEX or not _small(x):
                return []
            filled[index] = np.full(x._dims, GAP, x.dtype.numpy) if x._known is None else x._known
    return filled if op.outputs[0].dtype in dtypes.INDEX else []
