"""Reverse-mode differentiation over a list of records: a tape's, or a graph's operations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace._src.base import dtypes, errors, source
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Record
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import Tensor
from headrace._src.core.watching import watchers

_DIFFERENTIABLE = frozenset(x.as_datatype_enum for x in (*dtypes.INEXACT, dtypes.resource, dtypes.variant))


def differentiable(tensor: Tensor) -> bool:
    return tensor.dtype.as_datatype_enum in _DIFFERENTIABLE


def add_gradients(parts: Sequence[Any]) -> Any:
    """Sums the gradients that reached one tensor. Slices stay slices if all of them are."""
    if len(parts) == 1:
        return parts[0]
    if not all(type(part) is IndexedSlices for part in parts):
        if len(parts) == 2 and parts[0].dtype is not dtypes.variant:
            return raw.AddV2(*parts)
        return raw.AddN([convert_to_tensor(part) for part in parts])
    indices = [part.indices for part in parts]
    if len({index.dtype for index in indices}) > 1:
        indices = [raw.Cast(index, dtypes.int64) for index in indices]
    values = raw.ConcatV2([part.values for part in parts], 0)
    return IndexedSlices(values, raw.ConcatV2(indices, 0), parts[0].dense_shape)


def backprop(
    records: Sequence[Record], targets: Sequence[Tensor], seeds: Sequence[Any], sources: Sequence[Tensor]
) -> list[Any]:
    """Returns the gradient at each source, or None, given the gradient `seeds[i]` at `targets[i]`.

    `records` are in the order they ran. A seed of None adds nothing. A variable's source is its handle.
    """
    wanted = {x._key for x in sources if differentiable(x)}
    reached = set(wanted)
    path = []
    for record in records:
        needs = [x._key in reached for x in record.inputs]
        if True in needs:
            path.append((record, needs))
            for output in record.outputs:
                if output.dtype.as_datatype_enum in _DIFFERENTIABLE:
                    reached.add(output._key)
    pending: dict[int, list[Any]] = {}
    for target, seed in zip(targets, seeds, strict=True):
        if seed is not None and target._key in reached:
            pending.setdefault(target._key, []).append(seed)

    def total(key: int) -> Any:
        if key not in pending:
            return None
        parts = pending.pop(key)
        gradient = parts[0] if len(parts) == 1 else add_gradients(parts)
        if key in wanted:
            pending[key] = [gradient]
        return gradient

    outer_stack, labelled = state.stack, state.graph is not None or bool(watchers)
    try:
        while path:
            record, needs = path.pop()
            state.stack = _gradient_stack(record) if labelled else record.stack
            arriving = [total(output._key) for output in record.outputs]
            for gradient in arriving:
                if gradient is not None:
                    record.needs = needs
                    for x, needed, result in zip(record.inputs, needs, _differentiate(record, arriving)):
                        if needed and result is not None:
                            pending.setdefault(x._key, []).append(result)
                    break
            else:
                record.needs = ()  # So that `needs` tells afterwards whether a gradient came this far.
    except Exception as error:
        _name_forward_op(error, record)
        raise
    finally:
        state.stack = outer_stack
    return [total(x._key) for x in sources]


def forward_stack(record: Record) -> source.Stack:
    """Where the op was applied. An eager tape notes only the innermost frame, unless there is a watcher."""
    noted = getattr(record, "caller", None)
    return record.stack or (() if noted is None else (source.frame_at(*noted),))


def _gradient_stack(record: Record) -> source.Stack:
    if type(record.stack) is source.GradientStack:  # A gradient's own gradient still belongs to the first op.
        return record.stack
    stack = source.GradientStack(forward_stack(record) or source.capture())
    stack.label, stack.forward = _label(record), record.name
    return stack


def _label(record: Record) -> str:
    if record.gradient is None or record.type != "IdentityN":
        return f"the gradient of {record.type}"
    return "the gradient of a tf.function" if hasattr(record, "called") else "a custom gradient"


def _name_forward_op(error: Exception, record: Record) -> None:
    stack = forward_stack(record)
    if stack and not getattr(error, "names_forward_op", False):
        error.names_forward_op = True  # type: ignore[attr-defined]
        note = f"This is in {_label(record)}. The forward op was created at:\n{source.describe(stack)}"
        if not isinstance(error, errors.OpError):
            error.add_note(note)
        elif "The forward op was created at" not in error.message:
            error.message += f"\n{note}"


def _differentiate(record: Record, arriving: list[Any]) -> Sequence[Any]:
    definition = record.definition
    function = record.gradient or definition.backward
    if function is None:
        shapes = [str(x.shape) for x in record.inputs]
        record.stack = forward_stack(record) or None
        error: Any = LookupError(f"No gradient is defined for this op. {record.describe(shapes)}")
        error.names_forward_op = True
        raise error
    if record.gradient is None and not definition.raw_gradients:
        for index, gradient in enumerate(arriving):
            if type(gradient) is IndexedSlices:
                arriving[index] = convert_to_tensor(gradient)
            elif gradient is None and record.outputs[index].dtype in dtypes.INEXACT:
                arriving[index] = raw.ZerosLike(record.outputs[index])
    results = function(record, *arriving)
    return results if isinstance(results, (tuple, list)) else (results,)
