"""Checking numerics names the first op, in every tier, and leaves variables as they were."""

import threading

import numpy as np
import pytest

import headrace as tf
from headrace._src.base.config import settings
from headrace._src.core.watching import watching
from headrace._src.runtime import checked
from headrace._src.runtime.numerics import Checker

Fault = tf.errors.InvalidArgumentError
GOOD, BAD = np.full((4, 8), 2.0, np.float32), np.full((4, 8), 2.0, np.float32)
BAD[2, 5] = -1


@pytest.fixture
def checking():
    tf.debugging.enable_check_numerics()
    yield
    tf.debugging.disable_check_numerics()


@pytest.fixture(params=["eager", "interpreter", "native"])
def wrap(request, monkeypatch):
    monkeypatch.setattr(settings, "tier", "auto" if request.param == "eager" else request.param)
    return (lambda f: f) if request.param == "eager" else tf.function


@pytest.fixture
def replays(monkeypatch):
    """How often compiled code gave up and was run again op by op."""
    monkeypatch.setattr(settings, "tier", "native")
    seen, interpret = [], checked.interpret
    monkeypatch.setattr(checked, "interpret", lambda *arguments: (seen.append(1), interpret(*arguments)))
    return seen


def loop(x):
    body = lambda i, total: (i + 1, total + tf.sqrt(x + tf.cast(3 - i, x.dtype)))
    return tf.cast(tf.while_loop(lambda i, _: i < 5, body, (0, tf.zeros_like(x)))[1] > 0, tf.int32)


HIDDEN = {
    "select": ("Sqrt", lambda x: tf.where(x > 0, tf.sqrt(x), 0.0)),
    "maximum": ("Log", lambda x: tf.reduce_max(tf.math.log(x + 1))),
    "relu": ("Log", lambda x: tf.nn.relu(tf.math.log(x + 1) + 1)),
    "tanh": ("RealDiv", lambda x: tf.tanh(1 / (x + 1))),
    "divisor": ("Exp", lambda x: 1 / (1 + tf.exp(-100 * x))),
    "slice": ("Sqrt", lambda x: tf.sqrt(x)[0] * 2),
    "comparison": ("Sqrt", lambda x: tf.sqrt(x) > 1),
    "shape": ("Sqrt", lambda x: tf.zeros_like(tf.sqrt(x)) + tf.cast(tf.sqrt(x) > 0, x.dtype)),
    "product": ("MatMul", lambda x: tf.sigmoid((x - 2) * 1e30 @ tf.fill((8, 8), 1e30))),
    "half": ("Cast", lambda x: tf.minimum(tf.cast((2 - x) * 1e5, tf.float16), 1)),
    "bfloat": ("Rsqrt", lambda x: tf.math.rsqrt(tf.cast(x, tf.bfloat16)) > 0),
    "double": ("Sqrt", lambda x: tf.argmax(tf.sqrt(tf.cast(x, tf.float64)))),
    "complex": ("RealDiv", lambda x: tf.abs(1 / tf.complex(x + 1, 0.0)) > 0),
    "loop": ("Sqrt", loop),
    "loop test": ("Sqrt", lambda x: tf.while_loop(lambda i: tf.reduce_min(tf.sqrt(x)) > i, lambda i: (i + 1,), (0.0,))),
    "branch": ("Log", lambda x: tf.cond(tf.reduce_min(x) < 0, lambda: tf.math.log(x) > 0, lambda: x > 0)),
    "map": ("Sqrt", lambda x: tf.map_fn(lambda row: tf.where(row > 0, tf.sqrt(row), row), x)),
    "index": ("Sqrt", lambda x: tf.gather(x, tf.cast(tf.math.is_nan(tf.sqrt(x)), tf.int32) * 99)),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_fault_is_found_though_a_later_op_hides_it(name, wrap, checking):
    kind, function = HIDDEN[name]
    function = wrap(function)
    function(tf.constant(GOOD))
    with pytest.raises(Fault, match=rf'(?s)Detected Infinity or NaN in output 0 of .* "{kind}".*test_numerics.py'):
        function(tf.constant(BAD))


@pytest.mark.parametrize("name", HIDDEN)
def test_finite_values_stay_in_compiled_code_and_give_the_same_results(name, replays):
    function = tf.function(HIDDEN[name][1])
    expected = function(GOOD)
    with watching(Checker()):
        np.testing.assert_array_equal(function(GOOD), expected)
    assert not replays


def test_a_total_that_overflows_in_a_loop(wrap, checking):
    def add_up(x):
        return tf.while_loop(lambda i, _: i < 9, lambda i, total: (i + 1, total + x), (0, 0.0))[1] > 0

    with pytest.raises(Fault, match=r'"AddV2": 1 \+Inf'):
        wrap(add_up)(tf.constant(1e38))


def test_a_branch_not_taken_and_a_loop_not_entered_are_not_at_fault(wrap, checking):
    def careful(x, count):
        y = tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, y + tf.math.log(x)), (0, x))[1]
        return tf.cond(x > 0, lambda: tf.sqrt(x), lambda: y)

    assert wrap(careful)(tf.constant(-1.0), tf.constant(0)) == -1


def test_a_value_that_came_from_outside(wrap, checking):
    with pytest.raises(Fault, match=r'(?s)"Mul": 1 NaN.*The input x was not finite already'):
        wrap(lambda x: tf.reshape(x, ()) * 1 > 0)(tf.constant(np.nan))
    with pytest.raises(Fault, match='"Log": 1 -Inf'):
        wrap(lambda x: tf.maximum(x, tf.math.log(0.0)))(tf.constant(1.0))


def test_the_report_has_the_line_and_the_inputs(wrap, checking):
    with pytest.raises(Fault) as caught:
        wrap(lambda x: tf.math.log(x) * 2)(tf.constant(BAD))
    text = caught.value.message
    assert "1 NaN, first at [2, 5]" in text and "tf.math.log(x) * 2" in text
    assert "x: float32 [4, 8], min -1, max 2" in text and "at [2, 5]: -1.0" in text
    np.testing.assert_array_equal(caught.value.inputs[0], BAD)


def length(x):
    squares = tf.reduce_sum(x * x)
    return tf.sqrt(squares)  # The forward line.


@pytest.mark.parametrize("inner", [lambda f: f, tf.function], ids=["plain", "function"])
def test_a_fault_in_a_gradient_shows_the_forward_line(wrap, inner, checking):
    forward = inner(length)

    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = forward(x)
        return tape.gradient(y, x)

    with pytest.raises(Fault, match=r"(?s)backward pass, in the gradient of Sqrt.*# The forward line"):
        wrap(slope)(tf.zeros(3))


def test_an_error_in_an_eager_gradient_shows_the_forward_line():
    @tf.custom_gradient
    def broken(x):
        return x, lambda dy: tf.reshape(dy, (7,))

    x = tf.Variable([1.0, 2.0])
    with tf.GradientTape() as tape:
        y = broken(x * 2)  # The forward line.
    with pytest.raises(Fault, match=r"(?s)in a custom gradient.*# The forward line"):
        tape.gradient(y, x)


def test_a_function_compiled_earlier_is_checked_and_afterwards_is_not():
    function = tf.function(lambda x: tf.math.log(x))
    for _ in range(5):
        function(GOOD), tf.sqrt(GOOD)
    tf.debugging.enable_check_numerics()
    try:
        for call in (function, tf.sqrt) * 5:
            call(GOOD)
            with pytest.raises(Fault):
                call(BAD)
    finally:
        tf.debugging.disable_check_numerics()
    assert np.isnan(function(BAD)).any() and np.isnan(tf.sqrt(BAD)).any()


@pytest.mark.parametrize("tier", ["interpreter", "native"])
def test_a_failing_call_leaves_every_variable_as_it_was(tier, monkeypatch, checking):
    monkeypatch.setattr(settings, "tier", tier)
    count, table, weights = tf.Variable(0), tf.Variable(tf.zeros((3, 8))), tf.Variable(GOOD)

    @tf.function
    def step(x):
        count.assign_add(1)
        table.scatter_add(tf.IndexedSlices(x[:2], [0, 2]))
        tf.numpy_function(lambda: 0, [], tf.int64)  # So that the variables above change in a region of their own.
        for _ in tf.range(2):
            weights.assign_sub(tf.sqrt(x) * 0.125)

    step(GOOD), step(GOOD)
    before = [x.numpy() for x in (count, table, weights)]
    with pytest.raises(Fault, match="put back"):
        step(BAD)
    for variable, value in zip((count, table, weights), before):
        np.testing.assert_array_equal(variable, value)
    step(GOOD)
    assert count == 3 and table[2, 0] == 6
    np.testing.assert_allclose(weights, 2 - 6 * 0.125 * 2**0.5, rtol=1e-6)


def test_an_update_that_overflows_is_undone(wrap, checking):
    total = tf.Variable(3e38, name="total")
    with pytest.raises(Fault, match="in the variable 'total.*AssignAddVariableOp"):
        wrap(lambda x: total.assign_add(x))(tf.constant(3e38))
    assert total == np.float32(3e38)


def test_random_numbers_are_those_of_an_unchecked_run(replays):
    def draws():
        tf.random.set_seed(1)
        function = tf.function(lambda: tf.random.normal((4,)))
        return [function().numpy() for _ in range(4)]

    expected = draws()
    with watching(Checker()):
        np.testing.assert_array_equal(draws(), expected)


def attend(scores, keep):
    return tf.nn.softmax(tf.where(keep, scores, -np.inf) * 0.5 + scores)


def test_a_mask_is_a_fault_as_in_tensorflow_but_moving_it_is_not(wrap, checking):
    assert wrap(lambda x: tf.reshape(x, (1,)))(tf.constant(-np.inf)) == -np.inf
    with pytest.raises(Fault, match=r"(?s)SelectV2.*was not finite already.*headrace debug"):
        wrap(attend)(GOOD, BAD > 0)


def test_masks_may_pass_but_not_what_they_turn_into(wrap):
    function = wrap(attend)
    with watching(Checker(masks=True)):
        assert function(GOOD, BAD > 0)[2, 5] == 0
        with pytest.raises(Fault, match='"Softmax": 32 NaN'):
            function(GOOD, GOOD < 0)
        with pytest.raises(Fault, match='"Log": 1 -Inf'):
            wrap(tf.math.log)(0.0)


def test_a_mask_is_run_op_by_op_only_once(replays):
    function = tf.function(attend)
    with watching(Checker(masks=True)):
        for _ in range(4):
            function(GOOD, BAD > 0)
    assert len(replays) == 1


def test_loaded_models_sessions_datasets_and_threads(tmp_path, checking):
    module = tf.Module()
    module.root = tf.function(lambda x: tf.sqrt(x), input_signature=[tf.TensorSpec((4, 8))])
    tf.saved_model.save(module, tmp_path)
    with pytest.raises(Fault, match="Sqrt"):
        tf.saved_model.load(tmp_path).root(BAD)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session, pytest.raises(Fault, match="Sqrt"):
        session.run(tf.sqrt(x := tf.compat.v1.placeholder(tf.float32)), {x: BAD})
    with pytest.raises(Fault, match="Sqrt"):
        list(tf.data.Dataset.from_tensor_slices(BAD).map(tf.sqrt, num_parallel_calls=2).prefetch(1))
    caught = []
    thread = threading.Thread(target=lambda: caught.append(pytest.raises(Fault, tf.sqrt, BAD)))
    thread.start()
    thread.join()
    assert caught


def test_a_histogram_of_equal_values_makes_no_nan(tmp_path):
    tf.debugging.enable_check_numerics()
    try:
        with tf.summary.create_file_writer(str(tmp_path)).as_default():
            assert tf.summary.histogram("bias", tf.zeros(3), step=0)
    finally:
        tf.debugging.disable_check_numerics()
