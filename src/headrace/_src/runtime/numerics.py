"""Stops at the first op that makes a NaN or an infinity, and puts back the variables that its call had changed."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import errors, source
from headrace._src.base.summaries import is_inexact, non_finite, summarize
from headrace._src.core.cell import Cell
from headrace._src.core.operation import Record
from headrace._src.core.turns import UPDATING
from headrace._src.core.watching import Watcher, stack_of, start, stop, watchers

# These only move elements or bring them in, so a value that is not finite is none of their making.
_MOVERS = {
    "Const", "HostConst", "Placeholder", "PlaceholderWithDefault", "Identity", "IdentityN", "Snapshot", "DeepCopy",
    "StopGradient", "PreventGradient", "EnsureShape", "Reshape", "ExpandDims", "Squeeze", "Transpose", "Slice",
    "StridedSlice", "StridedSliceGrad", "Split", "SplitV", "Concat", "ConcatV2", "Pack", "Unpack", "Tile", "Fill",
    "BroadcastTo", "ReverseV2", "Gather", "GatherV2", "GatherNd", "FakeParam", "ReadVariableOp", "AssignVariableOp",
    "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp", "DestroyResourceOp", "RestoreV2",
    "IteratorGetNext", "IteratorGetNextSync", "OptionalGetValue", "DatasetToSingleElement", "CheckNumerics",
    "CheckNumericsV2",
    "GuaranteeConst", "DisableCopyOnRead", "RaggedTensorToTensor",
}  # fmt: skip
# These carry an infinity from a mask to the softmax, maximum or minimum that is meant to absorb it.
_MASKING = {
    "Select", "SelectV2", "Add", "AddV2", "AddN", "BiasAdd", "Sub", "Mul", "RealDiv", "Neg", "Cast", "Maximum",
    "Minimum", "Max", "Min", "LogSoftmax", "TopKV2", "PadV2", "MatrixBandPart", "MatrixSetDiagV3",
    "TensorScatterUpdate", "OneHot",
}  # fmt: skip
_INPUTS_SHOWN = 8


@functools.cache
def can_make(kind: str) -> bool:
    """Whether ops of this type are checked."""
    return kind not in _MOVERS and not kind.startswith(("TensorList", "TensorArray"))


def checked_outputs(op: Record, results: Sequence[Any]) -> Sequence[Any]:
    """The statistics of a fused batch normalization are NaN by definition for an empty batch."""
    return results[:1] if op.definition.name.startswith("FusedBatchNormV") else results


def all_finite(array: Any) -> bool:
    if type(array) is np.ndarray and array.dtype.char in "fd" and math.isfinite(np.vdot(array, array)):
        return True  # Several times quicker than the general test, which it needs only when the squares overflow.
    return not is_inexact(array) or bool(np.isfinite(np.asarray(array)).all())


class _Call(threading.local):
    depth = 0

    def __init__(self) -> None:
        self.undo: dict[Cell, Any] = {}  # What each variable held before this thread's outermost call changed it.


call = _Call()


class Rule:
    """What counts as a fault. With `masks`, an infinity that the program gave may pass through a few ops."""

    def __init__(self, masks: bool) -> None:
        self.masks = masks

    def excuses(self, op: Record, arrays: Sequence[Any], result: Any) -> bool:
        if not self.masks or op.type not in _MASKING or np.isnan(np.asarray(result)).any():
            return False
        return any(is_inexact(x) and np.isinf(np.asarray(x)).any() for x in arrays)

    def find_region(self, *arguments: Any) -> Any:
        from headrace._src.runtime.checked import CheckedRegion

        return CheckedRegion.find(self, *arguments)


_RULES = {masks: Rule(masks) for masks in (False, True)}  # Compiled code is kept by rule, so it outlasts a checker.


class Checker(Watcher):
    """Raises InvalidArgumentError, whose `inputs` and `outputs` are the op's arrays.

    `on_fault` is first given the error and the op, and may return True to let the op pass.
    """

    def __init__(self, masks: bool = False, frames: int = 30, path_length: int | None = None) -> None:
        self.checks: Rule = _RULES[masks]
        self.frames, self.path_length = frames, path_length
        self.on_fault: Callable[[Any, Record], bool] | None = None

    def enter(self, executor: Any, arrays: Sequence[Any]) -> None:
        if not call.depth:
            call.undo = {}
        call.depth += 1

    def leave(self, executor: Any, arrays: Sequence[Any], results: Sequence[Any] | None) -> None:
        call.depth -= 1
        if not call.depth:
            call.undo = {}

    def before(self, op: Record, arrays: Sequence[Any]) -> None:
        if op.definition.stateful:
            if not call.depth:
                call.undo = {}
            writes = can_make(op.type) or op.type == "AssignVariableOp"
            for cell in arrays if writes else ():
                if type(cell) is Cell and cell.array is not None and cell not in call.undo:
                    call.undo[cell] = cell.read()

    def after(self, op: Record, arrays: Sequence[Any], results: Sequence[Any]) -> None:
        definition = op.definition
        if not can_make(definition.name) or definition.host and getattr(op, "subgraphs", None):
            return
        for at, result in enumerate(results if len(results) == 1 else checked_outputs(op, results)):
            if all_finite(result):
                continue
            if self.checks.excuses(op, arrays, result):
                op.passes_infinity = True  # type: ignore[attr-defined]
            else:
                self._fault(op, arrays, results, f"output {at}", result)
        if definition.stateful:
            for cell in arrays:
                if type(cell) is Cell and cell.array is not None and not all_finite(cell.array):
                    self._fault(op, arrays, results, f"the variable {cell.name!r}", cell.array)
            if not call.depth:
                call.undo = {}

    def _fault(self, op: Record, arrays: Sequence[Any], results: Sequence[Any], what: str, bad: Any) -> None:
        inputs = [call.undo.get(x, x.array) if type(x) is Cell else x for x in arrays]
        error: Any = errors.InvalidArgumentError(None, op if op.name else None, self._report(op, inputs, what, bad))
        error.located, error.inputs, error.outputs = True, inputs, list(results)
        if self.on_fault is not None and self.on_fault(error, op):
            return
        undo, call.undo = call.undo, {}
        for cell, array in undo.items():
            with UPDATING:
                cell.array, cell.shared = array, True
        if undo:
            error.message += "\nThe variables that this call changed have been put back as they were."
        raise error

    def _report(self, op: Record, inputs: Sequence[Any], what: str, bad: Any) -> str:
        stack, x = stack_of(op), np.asarray(bad)
        kind = "graph op" if op.name else "eagerly-executing op"
        first = [int(i) for i in np.unravel_index(np.argmin(np.isfinite(x)), x.shape)]
        node = f" (node {op.name!r} of {getattr(op.graph, 'name', 'the graph')})" if op.name else ""  # type: ignore[attr-defined]
        lines = [
            f'Detected Infinity or NaN in {what} of {kind} "{op.type}": {non_finite(x)}'
            + (f", first at {first}" if x.ndim else "") + f". [Op:{op.type}]{node}"
        ]  # fmt: skip
        if isinstance(stack, source.GradientStack):
            lines.append(f"It is in the backward pass, in {stack.label}. The forward op was created at:")
        else:
            lines.append("The op was created at:")
        lines += [*self._frames(stack), "Inputs:"]
        names = argument_names(op)
        for name, value in list(zip(names, inputs))[:_INPUTS_SHOWN]:
            fits = x.size > 6 and isinstance(value, np.ndarray) and value.shape == x.shape
            lines.append(f"  {name}: {summarize(value)}" + (f"; at {first}: {value[tuple(first)]!s}" if fits else ""))
        lines += ["  ..."] * (len(inputs) > _INPUTS_SHOWN) + [f"Result: {summarize(x)}"]
        if given := [name for name, value in zip(names, inputs) if value is not None and not all_finite(value)]:
            lines.append(
                f"The input {given[0]} was not finite already. No checked op is at fault for that: it came from an "
                "argument, a dataset, a variable or a constant."
            )
            if not self.checks.masks and _RULES[True].excuses(op, inputs, x):
                lines.append("If it is a deliberate mask, use `headrace debug`, which lets masks pass.")
        return "\n".join(lines)

    def _frames(self, stack: source.Stack) -> list[str]:
        """The user's calls, outermost first, then the library's line if a library made the op."""
        own = source.own_frames(stack)[: max(self.frames, 1)]
        shown = []
        for frame in dict.fromkeys([*reversed(own), *stack[:1]]):
            text, limit = str(frame), self.path_length
            if limit is not None and len(frame.file) > limit > 0:
                text = text.replace(frame.file, "..." + frame.file[-limit:], 1)
            shown.append(text)
        return shown


def argument_names(op: Record) -> list[str]:
    """A name for each flat input, as in the op's signature."""
    args = op.definition.inputs
    pairs = zip(args, op.counts or [None] * len(args))
    return [name for arg, n in pairs for name in ([arg.name] if n is None else [f"{arg.name}[{i}]" for i in range(n)])]


_enabled: list[Checker] = []


def enable_check_numerics(stack_height_limit: int = 30, path_length_limit: int = 50) -> None:
    """Makes the first op that gives a NaN or an infinity raise InvalidArgumentError, in compiled code too.

    The limits shorten the report: how many of the user's frames it shows, and how much of each file's path.
    """
    disable_check_numerics()
    if not any(isinstance(watcher, Checker) for watcher in watchers):  # `headrace debug` keeps its own.
        _enabled.append(Checker(False, stack_height_limit, path_length_limit))
        start(_enabled[0])


def disable_check_numerics() -> None:
    """Undoes `enable_check_numerics`."""
    while _enabled:
        stop(_enabled.pop())
