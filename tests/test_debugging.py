import sys
import unittest

import numpy as np
import pytest

import headrace as tf

InvalidArgument = tf.errors.InvalidArgumentError
debugging = tf.debugging


def ways(check):
    """Eagerly, and in a graph that knows nothing of the shape."""

    def run(x):
        check(x)

    return lambda x: run(tf.constant(x)), tf.function(run, input_signature=[tf.TensorSpec(None)])


@pytest.mark.parametrize(
    ("check", "good", "bad", "pattern"),
    [
        (lambda x: debugging.assert_equal(x, 1.0, "mine"), [1.0], [1.0, 2.0], "(?s)mine.*x == y"),
        (lambda x: debugging.assert_none_equal(x, 1.0), [2.0], [2.0, 1.0], "x != y"),
        (lambda x: debugging.assert_less(x, 1.0), [0.0], [1.0], "x < y"),
        (lambda x: debugging.assert_less_equal(x, 1.0), [1.0], [np.nan], "x <= y"),
        (lambda x: debugging.assert_greater(x, 1.0), 2.0, 1.0, "x > y"),
        (lambda x: debugging.assert_greater_equal(x, 1.0), [[1.0]], [[0.0]], "x >= y"),
        (lambda x: debugging.assert_near(x, 1.0), [1.0000001], [1.01], "not equal to tolerance"),
        (debugging.assert_negative, [-1.0], [0.0], "x < 0"),
        (debugging.assert_non_negative, [0.0], [-1.0], "x >= 0"),
        (debugging.assert_non_positive, [0.0], [1.0], "x <= 0"),
        (lambda x: debugging.assert_all_finite(x, "mine"), [0.0], [np.nan], "mine : Tensor had NaN"),
        (lambda x: tf.Assert(x[0] > 0, ["was", x], 1), [1.0], [-1.5, 2.0], r"-1\.5(, )?\.\.\."),
        (lambda x: debugging.assert_rank(x, 1), [1.0], 1.0, "must have rank"),
        (lambda x: debugging.assert_rank_at_least(x, 1), [[1.0]], 1.0, "rank at least"),
        (lambda x: debugging.assert_rank_in(x, (0, 2)), 1.0, [1.0], "rank in"),
        (lambda x: debugging.assert_shapes([(x, ("N", "N"))]), [[1.0]], [[1.0, 2.0]], "must have size"),
        (lambda x: debugging.assert_shapes([(x, (..., 2))]), [[1.0, 2.0]], [1.0], "must have size"),
    ],
)
def test_assertions(check, good, bad, pattern):
    for run in ways(check):
        run(good)
        with pytest.raises((InvalidArgument, ValueError), match=pattern):
            run(bad)


def test_static_assertions():
    one = tf.constant([1.0])
    assert debugging.assert_same_float_dtype([one, None]) is tf.float32
    assert debugging.is_numeric_tensor(one) and not debugging.is_numeric_tensor(tf.constant("a"))
    for check, kind in [
        (lambda: debugging.assert_scalar(one), ValueError),
        (lambda: debugging.assert_type(one, tf.int32), TypeError),
        (lambda: debugging.assert_integer(one), TypeError),
        (lambda: debugging.assert_proper_iterable(one), TypeError),
        (lambda: debugging.assert_same_float_dtype([one], tf.float64), ValueError),
        (tf.function(lambda: debugging.assert_equal(1, 2)).get_concrete_function, InvalidArgument),
    ]:
        with pytest.raises(kind):
            check()


def test_check_numerics_names_the_first_op_even_inside_a_function():
    @tf.function
    def f(x):
        return tf.math.log(x) * 2

    debugging.enable_check_numerics()
    try:
        with pytest.raises(InvalidArgument, match=r"(?s)1 -Inf.*Op:Log.*tf.math.log\(x\)"):
            f(tf.constant([0.0, 1.0]))
    finally:
        debugging.disable_check_numerics()
    assert f(tf.constant(0.0)) == -np.inf


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_print(wrap, capsys, tmp_path):
    def show(x):
        tf.print("100%s {}", {"b": x, "a": (x[0], "text")}, None, sep="|", output_stream=sys.stdout)
        tf.print(tf.ragged.constant([[1, 2], []]), x, summarize=1, end="!")
        tf.print(x[1], output_stream=f"file://{tmp_path}/log")

    wrap(show)(tf.range(10))
    assert capsys.readouterr() == (
        "100%s {}|{'a': (0, 'text'), 'b': [0 1 2 ... 7 8 9]}|None\n",
        "[[1, 2], []] [0 ... 9]!",
    )
    assert (tmp_path / "log").read_text() == "1\n"


class TestTheTestCase(tf.test.TestCase):
    def test_what_holds_passes(self):
        self.assertAllEqual(tf.constant(["a", "b"]), ["a", b"b"])
        self.assertAllEqual([tf.constant(np.nan), tf.Variable(1.0)], [np.nan, 1])
        self.assertAllEqual(tf.ragged.constant([[1], [2, 3]]), [[1], [2, 3]])
        self.assertAllClose({"a": [tf.ones(2), tf.ones(3)]}, {"a": [[1, 1], [1, 1, 1 + 1e-7]]})
        self.assertAllCloseAccordingToType(tf.constant(0.1, tf.bfloat16), 0.1)
        self.assertAllInRange(tf.range(3), 0, 2)
        self.assertAllInSet(tf.range(2), {0, 1})
        self.assertShapeEqual(np.ones(2), tf.ones(2))
        self.assertDTypeEqual(tf.ones(2), np.float32)
        self.assertEqual(self.evaluate({"x": tf.constant(1)}), {"x": 1})
        with open(self.create_tempfile(content="text").full_path) as file:
            self.assertStartsWith(file.read(), "te")
        with self.assertRaisesOpError("x < 0"):
            debugging.assert_negative(1)

    def test_what_does_not_hold_fails(self):
        for method, *arguments in [
            (self.assertAllEqual, tf.ones(2), [1, 2]),
            (self.assertAllEqual, tf.ones(2), 1),
            (self.assertAllClose, {"a": 1.0}, {"b": 1.0}),
            (self.assertAllClose, tf.ragged.constant([[1.0], []]), [[1.1], []]),
            (self.assertNotAllClose, 1.0, 1.0),
            (self.assertNotAllEqual, 1, 1),
            (self.assertAllInRange, [0, 1], 0, 1, True),
            (self.assertAllLess, np.nan, 1),
            (self.assertNear, 1, 2, 0.5),
            (self.assertEmpty, tf.ones(1)),
        ]:
            self.assertRaises(AssertionError, method, *arguments)

    @tf.test.disable_with_predicate(lambda: True, "disabled")
    def disabled(self):
        self.fail()

    def test_a_disabled_method_is_skipped(self):
        self.assertRaises(unittest.SkipTest, self.disabled)


def test_compute_gradient():
    theoretical, numerical = tf.test.compute_gradient(lambda x, y: x * y, [np.array([1.0, 2.0]), np.array(3.0)])
    for jacobians in (theoretical, numerical):
        np.testing.assert_allclose(jacobians[0], 3 * np.eye(2))
        np.testing.assert_allclose(jacobians[1], [[1], [2]])
    (exact,), (estimate,) = tf.test.compute_gradient(lambda z: z * z, [np.array([1 + 2j])])
    np.testing.assert_allclose(exact, estimate)


def test_placement_log(capsys):
    debugging.set_log_device_placement(True)
    try:
        assert debugging.get_log_device_placement()
        tf.sin(1.0)
    finally:
        debugging.set_log_device_placement(False)
    tf.cos(1.0)
    assert capsys.readouterr().err == "Executing op Sin in device /job:localhost/replica:0/task:0/device:CPU:0\n"
