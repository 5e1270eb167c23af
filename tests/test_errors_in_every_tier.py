"""A failing op raises the same error, about the same line, wherever it sits and however it runs."""

import inspect
import traceback

import numpy as np
import pytest

import headrace as tf
from tests.compiler.tiers import pinned

Invalid = tf.errors.InvalidArgumentError
ROW = np.array([1.0, 2.0, 3.0], np.float32)

# Each takes a row of three and an integer, works for 1, and fails for `bad`.
FAULTS = {
    "GatherV2": (lambda x, i: tf.gather(x, i), 7, "7 is not in [0, 3)"),
    "GatherNd": (lambda x, i: tf.gather_nd(x, [i]), -1, "-1"),
    "StridedSlice": (lambda x, i: x[i], 3, "index 3"),
    "Slice": (lambda x, i: tf.slice(x, [i], [1]), 9, "9"),
    "TensorScatterUpdate": (lambda x, i: tf.tensor_scatter_nd_update(x, [[i]], [0.0]), 5, "5"),
    "UnsortedSegmentSum": (lambda x, i: tf.math.unsorted_segment_sum(x, [0, 0, i], 2), 4, "4"),
    "SparseSoftmaxCrossEntropyWithLogits": (lambda x, i: tf.nn.sparse_softmax_cross_entropy_with_logits(i, x), 8, "8"),
    "FloorDiv": (lambda x, i: tf.cast(6 // i, tf.float32), 0, "Integer division by zero"),
    "FloorMod": (lambda x, i: tf.cast(6 % i, tf.float32), 0, "Integer division by zero"),
    "CheckNumerics": (lambda x, i: tf.debugging.check_numerics(x / tf.cast(i, x.dtype), "ratio"), 0, "ratio"),
    "Reshape": (lambda x, i: tf.reshape(x, [i, 3]), 2, "[2,3]"),
}


def alone(fault, x, i):
    return tf.reduce_sum(fault(x, i))


def in_a_branch(fault, x, i):
    return tf.cond(x[0] > 0, lambda: alone(fault, x, i), lambda: 0.0)


def in_the_last_pass_of_a_loop(fault, x, i):
    total = 0.0
    for step in tf.range(4):
        if step > 0:
            total += alone(fault, x, tf.where(step == 3, i, 1))
    return total


@pytest.fixture(params=["interpreter", "native"])
def tier(request):
    with pinned(request.param):
        yield


def assert_names(error, op, place):
    """`place` is a function of one line."""
    assert f"[Op:{op}]" in error.message and "input shapes:" in error.message
    assert f'File "{__file__}", line {place.__code__.co_firstlineno},' in error.message


@pytest.mark.parametrize("op", FAULTS)
def test_eager_errors_are_the_same_once_an_op_is_warm(op):
    fault, bad, words = FAULTS[op]
    for calls in (0, 20):
        for _ in range(calls):
            fault(tf.constant(ROW), tf.constant(1))
        with pytest.raises(Invalid) as caught:
            fault(tf.constant(ROW), tf.constant(bad))
        assert_names(caught.value, op, fault)
        assert words in caught.value.message


@pytest.mark.parametrize("place", [alone, in_a_branch, in_the_last_pass_of_a_loop])
@pytest.mark.parametrize("op", FAULTS)
def test_an_error_names_its_op_and_stops_later_updates(tier, op, place):
    fault, bad, words = FAULTS[op]
    calls, weights = tf.Variable(0), tf.Variable(ROW)

    @tf.function
    def step(x, i):
        result = place(fault, x, i)
        calls.assign_add(1)
        weights.assign_add(x)
        return result

    expected = step(ROW, tf.constant(1))
    with pytest.raises(Invalid) as caught:
        step(ROW, tf.constant(bad))
    assert_names(caught.value, op, fault)
    assert words in caught.value.message
    assert calls == 1 and np.array_equal(weights, 2 * ROW)
    assert step(ROW, tf.constant(1)) == expected


def test_a_branch_that_is_not_taken_does_not_fail(tier):
    guarded = tf.function(lambda x, i: tf.cond(i < 3, lambda: x[i] + tf.cast(1 // (i - 9), x.dtype), lambda: 0.0))
    assert [float(guarded(ROW, tf.constant(i))) for i in (2, 9)] == [2, 0]


def test_a_loop_keeps_no_update_from_after_the_failure(tier):
    count = tf.Variable(0)

    @tf.function
    def total(x):
        result = 0.0
        for i in tf.range(10):
            result += tf.gather(x, i)
            count.assign_add(1)
        return result

    with pytest.raises(Invalid, match="3 is not in"):
        total(ROW)
    assert count <= 3


def test_the_first_failure_is_the_one_reported(tier):
    both = tf.function(lambda x, i: (tf.gather(x, tf.argmax(tf.exp(x), output_type=i.dtype) + 1), 1 // i))
    with pytest.raises(Invalid, match="GatherV2"):
        both(ROW, tf.constant(0))


def test_a_bad_row_leaves_a_variable_whole(tier):
    table = tf.Variable(ROW)
    update = tf.function(lambda rows: table.scatter_add(tf.IndexedSlices(tf.ones(2), rows)))
    with pytest.raises(Invalid, match=r"indices\[1\] = 3 is not in") as caught:
        update(tf.constant([0, 3]))
    assert_names(caught.value, "ResourceScatterAdd", update.python_function)
    assert np.array_equal(table, ROW)


def test_shapes_that_only_clash_at_run_time(tier):
    product = tf.function(lambda a, b: a @ b, input_signature=[tf.TensorSpec([None, None])] * 2)
    product(tf.ones([2, 3]), tf.ones([3, 4]))
    with pytest.raises(Invalid, match=r"input shapes: \[2, 3\], \[5, 4\]") as caught:
        product(tf.ones([2, 3]), tf.ones([5, 4]))
    assert_names(caught.value, "MatMul", product.python_function)


def test_an_array_read_past_its_end(tier):
    read = tf.function(lambda i: tf.TensorArray(tf.float32, 3).unstack(ROW).read(i))
    assert read(tf.constant(2)) == 3
    with pytest.raises(Invalid, match="element 3 in a list with 3") as caught:
        read(tf.constant(3))
    assert_names(caught.value, "TensorListGetItem", read.python_function)


def test_a_failing_gradient_names_the_forward_line(tier):
    def forward(x):
        return tf.debugging.check_numerics(x, "slope")

    @tf.function
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.sqrt(forward(x))
        return tape.gradient(y, x)

    with pytest.raises(Invalid) as caught:
        slope(tf.zeros(2))
    assert inspect.getsource(forward).splitlines()[1].strip() in caught.value.message


def files_in_traceback(function, *arguments):
    with pytest.raises((ValueError, Invalid)) as caught:
        function(*arguments)
    return [frame.filename for frame in traceback.extract_tb(caught.tb)]


def test_tracebacks_hold_only_the_users_frames(tier):
    for fault in (lambda x, i: x + tf.ones(5), FAULTS["GatherV2"][0]):  # One fails in the trace, one in the run.
        step = tf.function(lambda x, i, fault=fault: in_the_last_pass_of_a_loop(fault, x, i))
        assert set(files_in_traceback(step, ROW, tf.constant(7))) == {__file__}
    assert set(files_in_traceback(step.get_concrete_function(ROW, tf.constant(7)), ROW, tf.constant(7))) == {__file__}


def test_traceback_filtering_can_be_turned_off():
    assert tf.debugging.is_traceback_filtering_enabled()
    tf.debugging.disable_traceback_filtering()
    try:
        assert len(set(files_in_traceback(tf.function(tf.gather), ROW, tf.constant(7)))) > 3
    finally:
        tf.debugging.enable_traceback_filtering()
