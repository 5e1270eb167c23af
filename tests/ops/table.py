"""The op table's record, and the checks that every record goes through.

A family's test file lists `CASES` and ends with `test_op = checks(CASES)`.
"""

import importlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

import headrace as tf
from headrace._src.base.config import settings
from headrace._src.core.backprop import backprop
from headrace._src.core.graph import FuncGraph
from headrace._src.core.replay import replay
from headrace._src.core.tensor import EagerTensor
from headrace._src.runtime.executor import Executor

TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "complex64": 2e-5}


@dataclass
class Case:
    """`function(tf, *tensors)` uses only TensorFlow's public API, so that it runs there too.

    inputs: NumPy arrays, passed as tensors. Close over anything that must stay a Python value.
    expected: `expected(*inputs)` in NumPy or SciPy, or the values themselves.
    order: how many derivatives to check against finite differences, for the float inputs.
    raises: for bad input, the exception type of an eager call and a pattern for its message.
    differs: why TensorFlow gives something else, where it does.
    """

    name: str
    function: Callable
    inputs: list = field(default_factory=list)
    expected: object = None
    order: int = 2
    raises: tuple | None = None
    differs: str = ""


def floats(*shape, dtype=np.float32, low=-2.0, high=2.0, seed=0):
    rng = np.random.default_rng([zlib.crc32(repr(shape).encode()), seed])
    return rng.uniform(low, high, shape).astype(dtype)


def integers(*shape, low=0, high=10, dtype=np.int32, seed=0):
    return np.floor(floats(*shape, dtype=np.float64, low=low, high=high, seed=seed)).astype(dtype)


def as_list(result):
    return list(result) if isinstance(result, (list, tuple)) else [result]


def trace(function, inputs, erase=lambda shape: shape):
    graph = FuncGraph("case")
    with graph.as_default():
        arguments = [graph.add_argument(x.dtype, erase(x._dims)) for x in inputs]
        graph.set_outputs([tf.convert_to_tensor(x) for x in as_list(function(*arguments))])
    return graph


def run(graph, inputs, tier="interpreter"):
    previous, settings.tier = settings.tier, tier
    try:
        arrays = Executor(graph, [x._array for x in graph.external_captures])([x._array for x in inputs])
    finally:
        settings.tier = previous
    return [EagerTensor(array, output.dtype) for array, output in zip(arrays, graph.outputs)]


def assert_close(tensors, expected):
    assert len(tensors) == len(expected)
    for tensor, wanted in zip(tensors, expected):
        got, wanted = np.asarray(tensor), np.asarray(wanted)
        assert got.shape == wanted.shape
        assert got.dtype == tensor.dtype.numpy
        if tensor.dtype.is_floating or tensor.dtype.is_complex:
            tolerance = TOLERANCE.get(tensor.dtype.name, 1e-10)
            wide = np.complex128 if tensor.dtype.is_complex else np.float64
            np.testing.assert_allclose(got.astype(wide), wanted.astype(wide), rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, wanted.astype(object) if got.dtype == object else wanted)


def derivative(function, inputs):
    """Returns the function that gives the gradient of a fixed random projection of the outputs."""
    graph = trace(function, inputs)
    sample = run(graph, inputs)

    def gradient(*xs):
        outer = trace(function, xs)
        with outer.as_default():
            seeds = [
                tf.convert_to_tensor(floats(*y.shape, seed=index + 1), y.dtype) if y.dtype.is_floating else None
                for index, y in enumerate(sample)
            ]
            sources = [x for x in outer.arguments if x.dtype.is_floating]
            found = backprop(list(outer.operations), outer.outputs, seeds, sources)
            dense = [tf.raw_ops.ZerosLike(x=x) if g is None else g for x, g in zip(sources, found)]
            outer.set_outputs([tf.convert_to_tensor(g) for g in dense])
        return replay(outer, [*xs, *outer.external_captures])

    return gradient


def check_gradient(function, inputs, order):
    """Compares with a central difference along a random direction, for each input in turn."""
    gradient = derivative(function, inputs)
    got = gradient(*inputs)
    if graph := trace_erased(gradient, inputs, "first"):
        assert_close(run(graph, inputs), got)

    def projection(index, shift):
        moved = [tf.convert_to_tensor(x.numpy() + shift) if i == index else x for i, x in enumerate(inputs)]
        outputs = enumerate(map(tf.convert_to_tensor, as_list(function(*moved))))
        return sum(np.sum(y.numpy() * floats(*y.shape, seed=i + 1)) for i, y in outputs if y.dtype.is_floating)

    for index, g in zip([i for i, x in enumerate(inputs) if x.dtype.is_floating], got):
        assert g.shape == inputs[index].shape
        direction = floats(*g.shape, dtype=np.float64, seed=99)
        slope = (projection(index, 1e-6 * direction) - projection(index, -1e-6 * direction)) / 2e-6
        np.testing.assert_allclose(np.sum(g.numpy() * direction), slope, rtol=1e-4, atol=1e-5)
    if order > 1:
        check_gradient(gradient, inputs, order - 1)


ERASURES = {
    "nothing": lambda shape: shape,
    "dimensions": lambda shape: shape and (None,) * len(shape),
    "first": lambda shape: shape and (None, *shape[1:]),
    "rank": lambda shape: None,
}


def trace_erased(function, inputs, erasure):
    """Returns None for a function that insists, as some rightly do, on knowing a rank or a size."""
    try:
        return trace(function, inputs, ERASURES[erasure])
    except ValueError as error:
        if erasure != "nothing" and "must be known" in str(error):
            return None
        raise


def check_failure(case, function, inputs):
    kind, pattern = case.raises
    with pytest.raises(kind, match=pattern):
        function(*inputs)
    for tier in ("interpreter", "native"):
        with pytest.raises((kind, ValueError, TypeError)):
            run(trace(function, inputs, ERASURES["dimensions"]), inputs, tier)


def check(case):
    def function(*tensors):
        return case.function(tf, *tensors)

    inputs = [tf.convert_to_tensor(x) for x in case.inputs]
    if case.raises:
        check_failure(case, function, inputs)
        return
    expected = case.expected(*case.inputs) if callable(case.expected) else case.expected
    eager = function(*inputs)
    expected = list(expected) if isinstance(eager, (list, tuple)) else [expected]
    eager = [tf.convert_to_tensor(x) for x in as_list(eager)]
    assert_close(eager, expected)
    assert_close([tf.convert_to_tensor(x) for x in as_list(function(*inputs))], expected)  # The short path.
    for name in ERASURES:
        graph = trace_erased(function, inputs, name)
        if graph is None:
            continue
        assert [y.dtype for y in graph.outputs] == [y.dtype for y in eager]
        assert all(y.shape.is_compatible_with(z.shape) for y, z in zip(graph.outputs, eager))
        assert_close(run(graph, inputs), expected)
        if name == "nothing":
            assert_close(run(graph, inputs, "native"), expected)
    if case.order and any(x.dtype.is_floating for x in inputs) and any(y.dtype.is_floating for y in eager):
        wide = [tf.convert_to_tensor(x.numpy(), tf.float64) if x.dtype.is_floating else x for x in inputs]
        check_gradient(function, wide, case.order)


def checks(cases, differs=None):
    """Returns the test that puts each case through every check. `differs` sets that field of cases by name."""
    by_name = {case.name: case for case in cases}
    for name, reason in (differs or {}).items():
        by_name[name].differs = reason

    @pytest.mark.parametrize("case", cases, ids=lambda case: case.name)
    def test_op(case):
        check(case)

    return test_op


def all_cases():
    """Every family's cases, by `family/name`."""
    cases = {}
    for path in sorted(Path(__file__).parent.glob("test_*.py")):
        for case in getattr(importlib.import_module(f"tests.ops.{path.stem}"), "CASES", ()):
            name = f"{path.stem.removeprefix('test_')}/{case.name}"
            while name in cases:
                name += "'"
            cases[name] = case
    return cases
