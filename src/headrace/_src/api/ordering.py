"""Public functions that sort, rank and search."""

from __future__ import annotations

from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes, sizes


def top_k(input: Any, k: Any = 1, sorted: bool = True, index_type: Any = dtypes.int32, name: str | None = None) -> Any:
    """The `values` and `indices` of the k largest entries of the last axis, largest first. Earlier ones win ties."""
    return raw.TopKV2(input, k, sorted, index_type, name)


def in_top_k(targets: Any, predictions: Any, k: Any, name: str | None = None) -> Tensor:
    """For each row, whether fewer than k predictions are larger than the target's."""
    return raw.InTopKV2(predictions, targets, k, name)


def approx_top_k(
    input: Any, k: int, reduction_dimension: int = -1, recall_target: float = 0.95, is_max_k: bool = True,
    reduction_input_size_override: int = -1, aggregate_to_topk: bool = True, name: str | None = None,
) -> Any:  # fmt: skip
    """The k largest or smallest values along an axis, and their indices. The result is always exact."""
    attrs = reduction_dimension, recall_target, is_max_k, reduction_input_size_override, aggregate_to_topk
    return raw.ApproxTopK(input, k, *attrs, name)


def approx_max_k(
    operand: Any, k: int, reduction_dimension: int = -1, recall_target: float = 0.95,
    reduction_input_size_override: int = -1, aggregate_to_topk: bool = True, name: str | None = None,
) -> Any:  # fmt: skip
    """The k largest values along an axis, and their indices. The result is always exact."""
    rest = reduction_input_size_override, aggregate_to_topk, name
    return approx_top_k(operand, k, reduction_dimension, recall_target, True, *rest)


def approx_min_k(
    operand: Any, k: int, reduction_dimension: int = -1, recall_target: float = 0.95,
    reduction_input_size_override: int = -1, aggregate_to_topk: bool = True, name: str | None = None,
) -> Any:  # fmt: skip
    """The k smallest values along an axis, and their indices. The result is always exact."""
    rest = reduction_input_size_override, aggregate_to_topk, name
    return approx_top_k(operand, k, reduction_dimension, recall_target, False, *rest)


def _sorted(values: Any, axis: Any, direction: str, want_indices: bool) -> Tensor:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"Argument `direction` should be one of ['ASCENDING', 'DESCENDING']. Received: {direction}")
    x, axis = convert_to_tensor(values), sizes.value(axis)
    if type(axis) is not int:
        raise ValueError(f"The value of `axis` must be known, and a scalar. Received: {axis}")
    if x.ndim is not None:
        shapes.axis_in(axis, x.ndim)
    perm = sizes.last_axis_swap(x, axis)
    x = x if perm is None else raw.Transpose(x, perm)
    size = sizes.of(x)[-1]
    if direction == "DESCENDING":
        result = raw.TopKV2(x, size)[want_indices]
    else:  # Reversing before and after keeps ties in order, and needs no negation, which can overflow.
        result = raw.ReverseV2(raw.TopKV2(raw.ReverseV2(x, [-1]), size)[want_indices], [-1])
        result = size - 1 - result if want_indices else result
    return result if perm is None else raw.Transpose(result, perm)


def sort(values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None) -> Tensor:
    """Sorts along an axis. NaN counts as the largest value."""
    return _sorted(values, axis, direction, False)


def argsort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", stable: bool = False, name: str | None = None
) -> Tensor:
    """The indices that sort along an axis. Equal values always keep their order."""
    return _sorted(values, axis, direction, True)


def searchsorted(
    sorted_sequence: Any, values: Any, side: str = "left", out_type: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """Where each value would go in its sorted row: before equal elements, or after them for side="right"."""
    if side not in ("left", "right"):
        raise ValueError(f"Argument `side` must be either 'right' or 'left'. Received: `side` = '{side}'.")
    sequence = convert_to_tensor(sorted_sequence, dtype_hint=values.dtype if isinstance(values, Tensor) else None)
    values = convert_to_tensor(values, dtype_hint=sequence.dtype)
    flat = []
    for x in (sequence, values):
        shape = sizes.of(x) if x.ndim != 0 else (1,)
        flat.append(raw.Reshape(x, [sizes.count(shape[:-1]), shape[-1]]))
    return raw.Reshape((raw.LowerBound if side == "left" else raw.UpperBound)(*flat, out_type), sizes.of(values), name)


def invert_permutation(x: Any, name: str | None = None) -> Tensor:
    """The permutation y with `y[x[i]] = i`."""
    return raw.InvertPermutation(x, name)
