"""GradientTape, and the gradients of a graph's tensors."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Sequence
from typing import Any

from headrace._src.base import dtypes, nest
from headrace._src.base.tensor_shape import is_known
from headrace._src.base.tracebacks import hide_own_frames
from headrace._src.core.backprop import backprop, differentiable
from headrace._src.core.conversion import Composite, convert_to_tensor
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Record
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.core.tensor import EagerTensor, Tensor
from headrace._src.core.watching import watchers
from headrace._src.ops.zeros import filled, gradient_type, zero_gradient
from headrace._src.tracing.recorder import Recorder, new_recorder


class UnconnectedGradients(enum.Enum):
    """What to return for a source that the target does not depend on."""

    NONE = "none"
    ZERO = "zero"


class AggregationMethod:
    """How `tf.gradients` may add up the gradients of one tensor. All give the same sum, and run alike here."""

    ADD_N = DEFAULT = 0
    EXPERIMENTAL_TREE = 1
    EXPERIMENTAL_ACCUMULATE_N = 2


def tensors_of(value: Any) -> list[Any]:
    """The tensors that stand for one leaf of a nest on a tape: itself, its handle or its components."""
    if isinstance(value, Tensor):
        return [value]
    handle = getattr(value, "handle", None)
    if isinstance(handle, Tensor):
        return [handle]
    if isinstance(value, Composite) or hasattr(value, "_type_spec"):
        return [x for part in nest.flatten(value, expand_composites=True) for x in tensors_of(part)]
    raise ValueError(f"Expected a tf.Tensor, a tf.Variable or a composite tensor, but got {type(value)}: {value!r:.99}")


def _ones(x: Any) -> Any:
    dtype, shape, _ = gradient_type(x)
    if is_known(shape):
        return filled(shape, 1, dtype)
    return raw.OnesLike(raw.ReadVariableOp(x, dtype) if x.dtype is dtypes.resource else x)


def _seeds(target: Any, given: Any) -> tuple[list[Any], list[Any]]:
    leaves = [target] if isinstance(target, Tensor) else nest.flatten(target)
    given = [None] * len(leaves) if given is None else nest.flatten(given)
    if len(given) != len(leaves):
        raise ValueError(f"There are {len(leaves)} targets, but {len(given)} output gradients.")
    targets, seeds = [], []
    for leaf, seed in zip(leaves, given):
        parts = [] if leaf is None else tensors_of(leaf)
        whole = seed is None or len(parts) == 1
        for y, dy in zip(parts, [seed] * len(parts) if whole else tensors_of(seed)):
            if not differentiable(y):
                continue
            if dy is None:
                dy = _ones(y)
            elif type(dy) is not IndexedSlices:
                dy = convert_to_tensor(dy, gradient_type(y)[0])
                if y.dtype is not dtypes.resource and dy._dims != y._dims:
                    dy = raw.BroadcastTo(dy, raw.Shape(y))
            targets.append(y)
            seeds.append(dy)
    return targets, seeds


def differentiate(records: Sequence[Record], target: Any, sources: Any, given: Any, unconnected: Any) -> Any:
    """`backprop` for nests of tensors, variables and composites."""
    zero = UnconnectedGradients(unconnected) is UnconnectedGradients.ZERO
    leaves = nest.flatten(sources)
    groups = [tensors_of(leaf) for leaf in leaves]
    found = iter(backprop(records, *_seeds(target, given), [x for group in groups for x in group]))
    results = []
    for leaf, group in zip(leaves, groups):
        parts = [next(found) for _ in group]
        if not hasattr(leaf, "_type_spec") or isinstance(leaf, Tensor) or hasattr(leaf, "handle"):
            results.append(zero_gradient(group[0]) if zero and parts[0] is None else parts[0])
        elif zero or any(part is not None for part in parts):
            parts = [
                convert_to_tensor(dx) if dx is not None else zero_gradient(x) if differentiable(x) else x
                for x, dx in zip(group, parts)
            ]
            results.append(nest.pack_sequence_as(leaf, parts, expand_composites=True))
        else:
            results.append(None)
    return nest.pack_sequence_as(sources, results)


def _has_none(results: Any) -> bool:
    if type(results) is not list:
        return not isinstance(results, Tensor) and any(dx is None for dx in nest.flatten(results))
    return any(type(dx) is not EagerTensor and _has_none(dx) for dx in results)


def _note_nones(records: Sequence[Record], recorder: Recorder | None, target: Any, sources: Any, results: Any) -> None:
    """A graph keeps the question, since a debugging tool may start only after it has been traced."""
    if watchers or state.graph is not None:
        from headrace._src.tracing.questions import Question

        question = Question.of(records, recorder, target, sources, results)
        if state.graph is not None:
            vars(state.graph).setdefault("none_gradients", []).append(question)
        for watcher in tuple(watchers):
            watcher.found_none(question)


class GradientTape:
    """Records the ops run inside its `with` block, so that they can be differentiated."""

    _spent: Recorder | None = None  # Kept only after giving a None, so that `why_none` can explain it.

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._watch_accessed_variables = persistent, watch_accessed_variables
        self._recorder: Recorder | None = None
        self._recording = False
        self._watched_variables: tuple[Any, ...] = ()

    def __enter__(self) -> GradientTape:
        if self._recording:
            raise ValueError("This tape is already recording, and cannot be entered again until it stops.")
        if self._recorder is None:
            self._recorder = new_recorder(self._persistent, self._watch_accessed_variables)
        state.tapes += (self._recorder,)
        self._recording = True
        return self

    def __exit__(self, *error: Any) -> None:
        if self._recording:
            state.tapes = tuple([tape for tape in state.tapes if tape is not self._recorder])
            self._recording = False

    def watch(self, tensor: Any) -> None:
        """Records what is done from now on with a tensor, a variable or a nest of them."""
        if self._recorder is None:
            self._recorder = new_recorder(self._persistent, self._watch_accessed_variables)
        for leaf in [tensor] if isinstance(tensor, Tensor) else nest.flatten(tensor):
            for x in tensors_of(leaf):
                self._recorder.watch(x)

    def watched_variables(self) -> tuple[Any, ...]:
        """Returns the variables that the tape watches."""
        return self._watched_variables if self._recorder is None else self._recorder.variables()

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Pauses this tape for a `with` block."""
        if not self._recording:
            raise RuntimeError("Trying to stop recording a tape which is not recording.")
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def reset(self) -> None:
        """Forgets all that was recorded and watched, and goes on recording."""
        if not self._recording:
            raise ValueError("Tape is not recording.")
        self.__exit__()
        self._recorder = None
        self.__enter__()

    def _records(self) -> list[Record]:
        recorder = self._recorder
        if recorder is None:
            raise RuntimeError(
                "A non-persistent GradientTape can only be used to compute one set of gradients (or jacobians)"
            )
        if self._persistent:
            return recorder.records.copy()
        self.__exit__()
        self._recorder, self._watched_variables = None, recorder.variables()
        return recorder.records

    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
    ) -> Any:  # fmt: skip
        """Returns the gradient of the sum of `target` for each of `sources`, in their structure."""
        if target is None:
            raise TypeError("Argument `target` should be a tensor, a variable or a nest of them, but is None.")
        try:
            recorder, records = self._recorder, self._records()
            results = differentiate(records, target, sources, output_gradients, unconnected_gradients)
        except Exception as error:
            hide_own_frames(error)
            raise
        self._spent = recorder if _has_none(results) else None
        if self._spent is not None:
            _note_nones(records, recorder, target, sources, results)
        return results

    def jacobian(
        self, target: Any, sources: Any, unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None, experimental_use_pfor: bool = True,
    ) -> Any:  # fmt: skip
        """Returns each derivative of each element of `target`, with shape `target.shape + source.shape`."""
        from headrace._src.tracing.jacobians import jacobian

        return jacobian(self._records(), target, sources, unconnected_gradients)

    def batch_jacobian(
        self, target: Any, source: Any, unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None, experimental_use_pfor: bool = True,
    ) -> Any:  # fmt: skip
        """Returns the Jacobian of `target[i]` for `source[i]`, for each i. Rows must be independent."""
        from headrace._src.tracing.jacobians import batch_jacobian

        return batch_jacobian(self._records(), target, source, unconnected_gradients)


def as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, (list, tuple)) else [values]


def graph_records(name: str) -> list[Record]:
    if state.graph is None:
        raise RuntimeError(f"tf.{name} is not supported when eager execution is enabled. Use tf.GradientTape instead.")
    return list(state.graph.operations)


def gradients(
    ys: Any, xs: Any, grad_ys: Any = None, name: str = "gradients", gate_gradients: bool = False,
    aggregation_method: Any = None, stop_gradients: Any = None, unconnected_gradients: Any = UnconnectedGradients.NONE,
) -> list[Any]:  # fmt: skip
    """In a graph, returns the gradient of the sum of `ys` for each of `xs`."""
    stops = [] if stop_gradients is None else as_list(stop_gradients)
    stopped = {x._key for leaf in stops for x in tensors_of(leaf)}
    records = [op for op in graph_records("gradients") if not any(y._key in stopped for y in op.outputs)]
    given = None if grad_ys is None else as_list(grad_ys)
    results = differentiate(records, as_list(ys), as_list(xs), given, unconnected_gradients)
    if _has_none(results):
        _note_nones(records, None, as_list(ys), as_list(xs), results)
    return results
