"""One subgraph of an interpreter: the values of its tensors, and its compiled graph for their present shapes."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.base import errors
from headrace._src.base.config import this_thread
from headrace._src.lite import graph
from headrace._src.lite.model import DTYPES, MAX_ELEMENTS, MAX_RANK, Model, Tensor
from headrace._src.runtime.executor import Executor

_MAX_PLANS = 64
_UNSAFE = (
    "There is at least 1 reference to internal data in the interpreter in the form of a numpy array or slice. "
    "Be sure to only hold the function returned from tensor() if you are using raw data access."
)


class Runner:
    """An array in `values` is never changed in place, since state may share it, except for a copy made to be lent."""

    def __init__(self, model: Model, index: int, state: graph.State, threads: int, keep_all: bool) -> None:
        self.model, self.index, self.state, self.body = model, index, state, model.subgraphs[index]
        self.threads, self.keep_all = threads, keep_all
        self.values: dict[int, np.ndarray] = {}
        self.resized: dict[int, tuple[int, ...]] = {}
        self.version = -1  # Of the state, when tensors were allocated; -1 while they are not.
        self._lent: dict[int, np.ndarray] = {}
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
        return (
            self.values[index].shape
            if index in self.values
            else self._known.get(index, tuple(self.tensor(index).shape))
        )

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
            if len(self._plans) >= _MAX_PLANS:
                del self._plans[next(iter(self._plans))]
            plan = built, Executor(built.graph, captured, recurs=not self.values)
            self._plans[shapes, self.state.version] = plan
        self._outputs, self._known, self._executor = plan[0].outputs, plan[0].shapes, plan[1]

    def set(self, index: int, value: Any) -> None:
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
        if self._lent and index in self._lent:
            self._lent[index][...] = array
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
            copy = np.array(self.get(index))
            if self.tensor(index).data is not None and not self.tensor(index).is_variable:
                copy.flags.writeable = False  # A constant is compiled in.
                return copy
            self._lent[index] = copy
            self.values.update({} if self.tensor(index).is_variable else {index: copy})
        return self._lent[index].view()

    def take_back(self) -> None:
        # Its holders are `_lent`, getrefcount's argument and, but for a variable, `values`.
        if any(sys.getrefcount(self._lent[index]) > 2 + (index in self.values) for index in self._lent):
            raise RuntimeError(_UNSAFE)
        lent, self._lent = self._lent, {}
        for index in lent.keys() & self._variables:
            self.state.cells[self.index, index].write(lent[index])

    def invoke(self) -> None:
        if self._lent:
            self.take_back()
        if self.version != self.state.version:
            if self.version < 0:
                raise RuntimeError("Invoke called on model that is not ready. Call allocate_tensors() first.")
            self._plan()
            self.version = self.state.version
        values = self.values
        outer, this_thread.threads = this_thread.threads, self.threads
        try:
            results = self._executor([values[at] if at in values else self.get(at) for at in self.body.inputs])
        except (errors.OpError, MemoryError, TypeError, ValueError) as error:
            raise RuntimeError(f"The model failed to invoke: {error}") from None
        finally:
            this_thread.threads = outer
        values.update(zip(self._outputs, results))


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
