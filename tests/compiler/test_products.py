"""Generated matmuls and convolutions at sizes that take each path, against the interpreter in float64."""

import numpy as np
import pytest

import headrace as tf
from tests.compiler.tiers import pinned


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_accurate(function, inputs, bound):
    with pinned("native"):
        got = tf.function(function)(*inputs)
    with pinned("interpreter"):
        expected = function(*(tf.constant(x, tf.float64) for x in inputs))
    for x, y in zip(got, expected, strict=True):
        assert np.abs(x.numpy() - y.numpy()).max() <= bound * np.abs(y.numpy()).max()


def with_gradients(function):
    def run(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = function(*inputs)
        return y, *tape.gradient(y, inputs, tf.constant(normal(*y.shape), y.dtype))

    return run


@pytest.mark.parametrize(("m", "k", "n"), [(1, 3000, 130), (7, 1, 5), (601, 33, 1), (530, 2100, 67), (9, 40000, 17)])
def test_matmul(m, k, n):
    assert_accurate(with_gradients(tf.matmul), [normal(m, k), normal(k, n)], 2e-6)


@pytest.mark.parametrize(
    ("image", "kernel", "stride", "padding", "bound"),
    [
        ((3, 19, 23, 5), (5, 3, 5, 18), 1, "SAME", 2e-6),
        ((2, 20, 21, 16), (3, 3, 4, 32), 2, "SAME", 2e-6),
        ((4, 15, 14, 64), (3, 3, 64, 70), 1, "SAME", 1e-5),  # Winograd, with tiles of 4.
        ((6, 8, 8, 130), (3, 3, 130, 128), 1, "VALID", 1e-5),  # And of 2.
    ],
)
def test_convolution(image, kernel, stride, padding, bound):
    function = with_gradients(lambda x, w: tf.nn.conv2d(x, w, stride, padding))
    assert_accurate(function, [normal(*image), normal(*kernel)], bound)


def test_packed_weights_follow_their_variable():
    x, weights = normal(20, 300), tf.Variable(normal(300, 200))
    infer = tf.function(lambda x: x @ weights + x @ tf.tanh(weights))
    changes = [
        lambda: None,
        lambda: weights.assign(weights * 0.5),
        tf.function(lambda: weights.assign_add(tf.ones_like(weights))),
        lambda: weights.scatter_update(tf.IndexedSlices(tf.zeros([1, 200]), [3])),
    ]
    with pinned("native"):
        for change in changes * 2:
            infer(x)
            change()
            got, w = infer(x), weights.numpy()
            np.testing.assert_allclose(got, x @ w + x @ np.tanh(w), rtol=1e-4, atol=1e-3)


def test_results_do_not_depend_on_the_number_of_threads():
    def step(x, w):
        return tf.reduce_sum(tf.nn.softmax(tf.nn.conv2d(x, w, 1, "SAME")) ** 2, [0, 1, 2])

    results = []
    for threads in (1, 2, 5):
        with pinned("native", threads):
            results.append(tf.function(with_gradients(step))(normal(8, 24, 24, 8), normal(3, 3, 8, 24)))
    for others in results[1:]:
        for x, y in zip(results[0], others, strict=True):
            np.testing.assert_array_equal(x, y)
