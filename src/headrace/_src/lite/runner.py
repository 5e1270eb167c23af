"""One subgraph of an interpreter: the values of its tensors, and its compiled graph for their present shapes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import errors, traceme
from headrace._src.base.config import settings, this_thread
from headrace._src.core import placement
from headrace._src.core.watching import watchers
from headrace._src.lite import graph
from headrace._src.lite.model import DTYPES, MAX_ELEMENTS, MAX_RANK, Model, Tensor
from headrace._src.runtime.bound import bind
from headrace._src.runtime.executor import Executor

_MAX_PLANS = 64
_MAX_WEIGHT_BYTES = 128 << 20  # Each compiled plan has its own packed copy of the weights.
_RUNS_TO_BIND = 3  # In a row, with the same shapes. By then the graph is compiled.
_UNSAFE = (
    "There is at least 1 reference to internal data: a numpy array or slice from `tensor(index)()` is still "
    "alive. Keep the function instead, and call it each time."
)


class Runner:
    """State may share an array in `values`, so only a copy made to be lent or bound is ever changed in place."""

    def __init__(self, model: Model, index: int, state: graph.State, threads: int, keep_all: bool) -> None:
        self.model, self.index, self.state, self.body = model, index, state, model.subgraphs[index]
        self.threads, self.keep_all = threads, keep_all
        self.values: dict[int, np.ndarray] = {}
        self.resized: dict[int, tuple[int, ...]] = {}
        self.version = -1  # Of the state, when tensors were allocated; -1 while they are not.
        self._lent: dict[int, np.ndarray] = {}
        self._holders: dict[int, int] = {}  # How many references a lent array has when the user has none.
        self._bound: Callable[[], int] | None = None  # See runtime/bound.py.
        self._inputs: dict[int, np.ndarray] = {}  # The arrays that it reads.
        self._plans: dict[Any, tuple[graph.Built, Executor]] = {}
        self._known: dict[int, tuple[int, ...]] = {}
        self._variables = [at for at, tensor in enumerate(self.body.tensors) if tensor.is_variable]

    def tensor(self, index: int) -> Tensor:
        if not 0 <= index < len(self.body.tensors):
            raise ValueError(f"Invalid tensor index {index} exceeds max tensor index {len(self.body.tensors)}")
        return self.body.tensors[index]

    def shape(self, index: int) -> tuple[int, ...]:
        if index in self.resized:
            return self.resized[index]
        if index in self.values:
            return self.values[index].shape
        return self._known.get(index, tuple(self.tensor(index).shape))

    def resize(self, index: int, shape: Sequence[int], strict: bool = False) -> None:
        tensor, sizes = self.tensor(index), tuple(shape)
        if index not in self.body.inputs and not tensor.is_variable:
            raise ValueError(
                f"Tensor {index} ({tensor.name!r}) is not an input or a variable, so it cannot be resized."
            )
        if min(sizes, default=0) < 0 or len(sizes) > MAX_RANK or np.prod(sizes, dtype=object) > MAX_ELEMENTS:
            raise RuntimeError(f"Cannot resize tensor {index} to {list(sizes)}: a size is negative or it is too large.")
        free = tensor.shape_signature or tensor.shape
        if strict and (len(free) != len(sizes) or any(old not in (-1, new) for old, new in zip(free, sizes))):
            raise RuntimeError(
                f"Attempting to resize tensor {index} of shape {free} to {list(sizes)}. "
                "ResizeInputTensorStrict only allows mutating unknown dimensions identified by -1."
            )
        self.take_back()
        if sizes != self.shape(index):
            self.resized[index], self.version = sizes, -1
            self._unbind()

    def allocate(self) -> None:
        self.take_back()
        if self.version >= 0:
            return
        self.reset_variables()
        self._plan()
        shapes = {index: self.shape(index) for index in self.body.inputs}
        self.values = {at: x for at, x in self.values.items() if shapes.get(at) == x.shape}
        self.version = self.state.version

    def reset_variables(self) -> None:
        for index in self._variables:
            self.state.reset(self.model, self.index, index, self.shape(index))

    def _plan(self) -> None:
        """Finds or builds the graph. The first is compiled at once, and one for other shapes when they recur."""
        shapes = tuple(self.shape(index) for index in self.body.inputs)
        plan = self._plans.get((shapes, self.state.version))
        if plan is None:
            built = graph.build(self.model, self.index, shapes, self.state, keep_all=self.keep_all)
            captured = [x._array for x in built.graph.external_captures]
            weights = sum(len(tensor.data or b"") for body in self.model.subgraphs for tensor in body.tensors)
            if self._plans and (len(self._plans) >= _MAX_PLANS or len(self._plans) * weights >= _MAX_WEIGHT_BYTES):
                del self._plans[next(iter(self._plans))]
            plan = built, Executor(built.graph, captured, recurs=not self.values)
            self._plans[shapes, self.state.version] = plan
        self._outputs, self._known, self._executor = plan[0].outputs, plan[0].shapes, plan[1]
        self._runs = 0

    def set(self, index: int, value: Any) -> None:
        held = self._inputs.get(index)
        if held is not None and type(value) is np.ndarray and value.dtype is held.dtype and value.shape == held.shape:
            held[...] = value
            return
        tensor, array = self.tensor(index), np.array(value, order="C")
        dtype = DTYPES.get(tensor.type)
        if array.dtype != dtype or tensor.type == "STRING":
            if tensor.type != "STRING" or array.dtype.kind not in "OSU":
                found = "STRING" if array.dtype.kind in "OSU" else array.dtype.name.upper()
                raise ValueError(
                    f"Cannot set tensor: Got value of type {found} but expected type {tensor.type} for input {index}, "
                    f"name: {tensor.name} "
                )
            array = _as_bytes(value)
        if array.shape != self.shape(index):
            raise ValueError(
                f"Cannot set tensor: Dimension mismatch. {_mismatch(array.shape, self.shape(index))} input {index}."
            )
        if self.version < 0:
            raise ValueError("Cannot set tensor: Tensor is unallocated. Try calling allocate_tensors() first")
        if (held := self._lent.get(index, held)) is not None:
            held[...] = array
        elif tensor.is_variable:
            self.state.cells[self.index, index].write(array)
        elif index in self.body.inputs:
            self.values[index] = array
        else:
            raise ValueError(f"Cannot set tensor {index} ({tensor.name!r}): it is not an input or a variable.")

    def get(self, index: int) -> np.ndarray:
        """The tensor's value, which the caller must not change."""
        if self.version >= 0 and index in self.values:
            return self.values[index]
        tensor = self.tensor(index)
        if tensor.data is not None and not tensor.is_variable:
            return tensor.array()
        if self.version < 0:
            raise ValueError("Tensor data is null. Run allocate_tensors() first")
        if tensor.is_variable:
            return self._lent[index] if index in self._lent else self.state.cells[self.index, index].read()
        if tensor.type not in DTYPES:
            raise ValueError(f"Tensor {index} ({tensor.name!r}) is a {tensor.type}, which has no array.")
        if index not in self.body.inputs and index not in self._outputs:
            raise ValueError(
                f"Tensor data is null: tensor {index} ({tensor.name!r}) is not kept. "
                "To read any tensor, make the Interpreter with experimental_preserve_all_tensors=True."
            )
        shape = self.shape(index)
        self.values[index] = (
            np.full(shape, b"", object) if tensor.type == "STRING" else np.zeros(shape, DTYPES[tensor.type])
        )
        return self.values[index]

    def lend(self, index: int) -> np.ndarray:
        """A view through which the tensor can be read and written until the next run."""
        if index not in self._lent:
            array, tensor = self.get(index), self.tensor(index)
            array = array if self._bound and index in self.values else np.array(array)
            if tensor.data is not None and not tensor.is_variable:
                array.flags.writeable = False  # A constant is compiled in.
                return array
            if not tensor.is_variable:
                self.values[index] = array
            self._lent[index] = array
            del array
            self._holders[index] = sys.getrefcount(self._lent[index])
        return self._lent[index].view()

    def take_back(self) -> None:
        if any(sys.getrefcount(self._lent[index]) > self._holders[index] for index in self._lent):
            raise RuntimeError(_UNSAFE)
        lent, self._lent = self._lent, {}
        for index in lent.keys() & self._variables:
            self.state.cells[self.index, index].write(lent[index])

    def invoke(self) -> None:
        if self._lent:
            self.take_back()
        if self._bound:
            if watchers or traceme.recording or placement.routed or settings.tier == "interpreter":
                self._runs = 0  # It is bound again later, unlike one that has failed or looped for long.
            elif not self._bound():
                return
            self._unbind()
        if self.version != self.state.version:
            if self.version < 0:
                raise RuntimeError("Invoke called on model that is not ready. Call allocate_tensors() first.")
            self._plan()
            self.version = self.state.version
        values = self.values
        outer, this_thread.threads = this_thread.threads, self.threads
        try:
            with traceme.TraceMe("Interpreter.invoke", kind="call"):
                results = self._executor([values[at] if at in values else self.get(at) for at in self.body.inputs])
        except (errors.OpError, MemoryError, TypeError, ValueError) as error:
            raise RuntimeError(f"The model failed to invoke: {error}") from None
        finally:
            this_thread.threads = outer
        values.update(zip(self._outputs, results))
        self._runs += not traceme.recording  # A profile would not see a bound program.
        if self._runs == _RUNS_TO_BIND:
            self._bind()

    def _bind(self) -> None:
        inputs = [np.array(self.values[index], order="C") for index in self.body.inputs]
        edges = [*self.body.inputs, *self._outputs]
        if any(x.dtype.hasobject for x in inputs) or len(set(edges)) < len(edges):
            return
        if found := bind(self._executor, inputs):
            self._bound, self._inputs = found[0], dict(zip(self.body.inputs, inputs))
            for index, result in zip(self._outputs, found[1]):
                result[...] = self.values[index]
                self.values[index] = result
            self.values.update(self._inputs)

    def _unbind(self) -> None:
        self._bound, self._inputs = None, {}


def _as_bytes(value: Any) -> np.ndarray:
    items = np.array(value, object)
    encoded = [x.encode() if isinstance(x, str) else x for x in items.flat]
    if not all(isinstance(x, bytes) for x in encoded):
        raise ValueError("Cannot set tensor: a string tensor takes only str and bytes.")
    return np.array(encoded, object).reshape(items.shape)


def _mismatch(given: tuple[int, ...], wanted: tuple[int, ...]) -> str:
    if len(given) != len(wanted):
        return f"Got {len(given)} but expected {len(wanted)} for"
    axis = next(axis for axis in range(len(given)) if given[axis] != wanted[axis])
    return f"Got {given[axis]} but expected {wanted[axis]} for dimension {axis} of"
