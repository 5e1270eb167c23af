"""Runs the float model on sample inputs, to find the range of every activation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import compatible
from headrace._src.lite import model
from headrace._src.lite.converter.graph import Function, Node, Value
from headrace._src.lite.converter.weights import round_trips
from headrace._src.lite.converter.writer import to_model

Ranges = dict[Value, tuple[float, float]]
_HUGE = 1e30


def _is_entered(node: Node) -> bool:
    """Bodies are run apart from the model, so one that uses its variables cannot be."""
    inner = [each for function in node.functions for each in function.nodes]
    stateless = all(x.code != "VAR_HANDLE" and (x.code not in ("IF", "WHILE") or _is_entered(x)) for x in inner)
    return node.code in ("IF", "WHILE") and stateless


class _Probe:
    """Runs one function, with all of its activations as outputs."""

    def __init__(self, function: Function, start: list[Node], ranges: Ranges) -> None:
        from headrace._src.lite.interpreter import Interpreter  # It loads the compiler.

        self.function, self.ranges = function, ranges
        self.control = {x: [_Probe(f, start, ranges) for f in x.functions] for x in filter(_is_entered, function.nodes)}
        wanted = {*function.outputs, *(x for node in self.control for x in node.inputs)}
        made = [y for node in function.nodes for y in node.outputs]
        self.watched = [y for y in made if y.dtype is dtypes.float32 or y in wanted]
        nodes = [node for node in start if node not in function.nodes] + round_trips(function.nodes)
        file = to_model([Function(function.name, function.inputs, self.watched, nodes)])
        self.places = file.subgraphs[0].inputs, file.subgraphs[0].outputs
        self.interpreter = Interpreter(model_content=model.write(file))
        self.shapes: Any = None

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        interpreter, (inputs, outputs) = self.interpreter, self.places
        if self.shapes != (shapes := [array.shape for array in arrays]):
            self.shapes = shapes
            for place, shape in zip(inputs, shapes):
                interpreter.resize_tensor_input(place, shape)
            interpreter.allocate_tensors()
        for place, array in zip(inputs, arrays):
            interpreter.set_tensor(place, array)
        interpreter.invoke()
        found = dict(zip([*self.function.inputs, *self.watched], [*arrays, *map(interpreter.get_tensor, outputs)]))
        for x, array in found.items():
            if x.dtype is dtypes.float32:
                self.ranges[x] = widened(self.ranges.get(x, (0.0, 0.0)), array)
        for node, (first, second) in self.control.items():
            state = [found.get(x, x.array) for x in node.inputs]
            if node.code == "IF":
                (first if state[0] else second)(state[1:])
            while node.code == "WHILE" and first(state)[0]:
                state = second(state)
        return [found[y] for y in self.function.outputs]


def widened(ends: tuple[float, float], array: np.ndarray) -> tuple[float, float]:
    """The range that also holds the elements of `array`, but for NaN and those that are or stand for infinity."""
    low, high = float(array.min(initial=ends[0])), float(array.max(initial=ends[1]))
    return (low, high) if low > -_HUGE and high < _HUGE else widened(ends, array[np.abs(array) < _HUGE / 2])


def calibrate(entries: Mapping[str, tuple[Function, Sequence[str]]], samples: Iterable[Any]) -> Ranges:
    """`entries` has each signature's function and the names of its inputs."""
    ranges: Ranges = {}
    probes: dict[str, _Probe] = {}
    for sample in samples:
        keys = list(entries)
        if isinstance(sample, tuple) and len(sample) == 2 and isinstance(sample[0], str):
            keys, sample = [sample[0]], sample[1]
            if keys[0] not in entries:
                raise ValueError(f"A sample is for the signature {keys[0]!r}, but the model has {list(entries)}.")
        refusals = []
        for key in keys:  # A sample that names no signature is for each one that can take it.
            function, names = entries[key]
            try:
                arrays = _arrays(sample, names, function.inputs)
            except ValueError as error:
                refusals.append(error)
                continue
            if key not in probes:
                probes[key] = _Probe(function, [node for node in function.nodes if node.code == "CALL_ONCE"], ranges)
            probes[key](arrays)
        if len(refusals) == len(keys):
            raise refusals[0]
    if not probes:
        raise ValueError("The `representative_dataset` gave no samples.")
    return ranges


def _arrays(sample: Any, names: Sequence[str], inputs: Sequence[Value]) -> list[np.ndarray]:
    if isinstance(sample, Mapping) and set(sample) == set(names):
        sample = [sample[name] for name in names]
    if not isinstance(sample, (list, tuple)) or len(sample) != len(names):
        found = list(sample) if isinstance(sample, Mapping) else type(sample).__name__
        found = f"{len(sample)} items" if isinstance(sample, (list, tuple)) else found
        raise ValueError(f"A sample must be a list or a dict with an array for each of {list(names)}, not {found}.")
    arrays = [np.asarray(given, None if hasattr(given, "dtype") else x.dtype.numpy) for given, x in zip(sample, inputs)]
    for name, array, x in zip(names, arrays, inputs):
        typed = array.dtype == x.dtype.numpy or x.dtype is dtypes.string and array.dtype.kind in "SU"
        if not typed or not compatible(array.shape[1:], x._dims and x._dims[1:]) or x._dims and not array.ndim:
            raise ValueError(
                f"A sample of the `representative_dataset` gives {array.dtype} {array.shape} for the input {name!r}, "
                f"which takes {x.dtype.name} {x._dims}."
            )
    return arrays
