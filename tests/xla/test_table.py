"""Each case of the op table, and its gradient, as one XLA program."""

import pytest

import headrace as tf
from tests.ops.table import ERASURES, all_cases, as_list, assert_close, derivative, run, trace

CASES = all_cases()


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = CASES[name]
    function = lambda *tensors: case.function(tf, *tensors)
    inputs = [tf.convert_to_tensor(x) for x in case.inputs]
    if case.raises:
        with pytest.raises((case.raises[0], ValueError, TypeError)):
            run(trace(function, inputs, ERASURES["dimensions"]), inputs, "native")
        return
    expected = case.expected(*case.inputs) if callable(case.expected) else case.expected
    graph = trace(function, inputs)
    found = run(graph, inputs, "native")
    assert_close(found, list(expected) if len(found) != 1 or is_sequence(function, inputs) else [expected])
    if case.order and any(x.dtype.is_floating for x in inputs) and any(y.dtype.is_floating for y in found):
        # The table checks the interpreter's gradients against finite differences.
        wide = [tf.convert_to_tensor(x.numpy(), tf.float64) if x.dtype.is_floating else x for x in inputs]
        graph = trace(derivative(function, wide), wide)
        assert_close(run(graph, wide, "native"), run(graph, wide))


def is_sequence(function, inputs):
    results = []
    trace(lambda *xs: results.append(function(*xs)) or as_list(results[0]), inputs)
    return isinstance(results[0], (list, tuple))
