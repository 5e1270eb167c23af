import numpy as np

import headrace
from tests.ops.table import Case, checks, floats

InvalidArgument = headrace.errors.InvalidArgumentError


def branch(tf, x, y):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: (tf.sin(x * y) * x, y), lambda: (tf.exp(x), tf.tanh(y * y)))


def switch(tf, index, x):
    return tf.switch_case(index, [lambda: tf.sin(x) * x, lambda: x**3], default=lambda: tf.ones_like(x))


def recurrence(tf, h, w):
    return tf.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, tf.tanh(h @ tf.transpose(w))), (0, h))[1]


def swapping(tf, a, b):
    return tf.while_loop(lambda a, b: True, lambda a, b: [a * b, a], [a, b], maximum_iterations=3)[0]


def nested(tf, x):
    def outer(i, y):
        inner = tf.while_loop(lambda j, z: j < i, lambda j, z: (j + 1, tf.sin(z) * x), (0, y))[1]
        return i + 1, tf.cond(i % 2 == 0, lambda: inner * inner, lambda: tf.cos(inner))

    return tf.while_loop(lambda i, y: i < 3, outer, (0, x))[1]


def loop_in_branch(tf, x):
    def loop():
        return tf.while_loop(lambda y: True, lambda y: [y * tf.sin(x)], [x], maximum_iterations=2)[0]

    return tf.cond(x[0] > 0, loop, lambda: x * x), tf.cond(x[0] < 0, loop, lambda: x * x)


def growing(tf, x):
    def body(y):
        return [tf.concat([y, y * y], 0)]

    return tf.while_loop(lambda y: tf.size(y) < 8, body, [x], [tf.TensorShape(None)])[0]


def totals(tf, xs, w):
    return tf.scan(lambda h, x: tf.sin(h * w + x), xs)


CASES = [
    Case("if_true", branch, [floats(3, low=0.1), floats(3)], lambda x, y: (np.sin(x * y) * x, y), order=3),
    Case("if_false", branch, [floats(3, high=-0.1), floats(3)], lambda x, y: (np.exp(x), np.tanh(y * y))),
    Case("case", switch, [np.int32(1), floats(2)], lambda i, x: x**3),
    Case("case_out_of_range", switch, [np.int32(-4), floats(2)], [1, 1]),
    Case(
        "while",
        recurrence,
        [floats(2, 3), floats(3, 3)],
        lambda h, w: np.tanh(np.tanh(np.tanh(h @ w.T) @ w.T) @ w.T),
        order=3,
    ),
    Case("while_swaps", swapping, [floats(2), floats(2, seed=1)], lambda a, b: a**3 * b**2),
    Case(
        "while_never_runs",
        lambda tf, x, w: tf.while_loop(lambda y: False, lambda y: y * w, [x])[0] ** 2,
        [floats(2), floats(2, seed=1)],
        lambda x, w: x**2,
    ),
    Case("while_nested", nested, [floats(2)], lambda x: (np.sin(np.sin(np.cos(np.sin(x * x) * x)) * x) * x) ** 2),
    Case("while_in_if", loop_in_branch, [floats(2, low=0.1)], lambda x: (x * np.sin(x) ** 2, x * x)),
    Case("while_grows", growing, [floats(2)], lambda x: np.concatenate([x, x**2, x**2, x**4])),
    Case(
        "scan",
        totals,
        [floats(3, 2), floats(2)],
        lambda x, w: [x[0], np.sin(x[0] * w + x[1]), np.sin(np.sin(x[0] * w + x[1]) * w + x[2])],
    ),
    Case(
        "scan_reverse",
        lambda tf, x: tf.scan(lambda a, b: a * b, x, tf.ones_like(x[0]), reverse=True),
        [floats(4)],
        lambda x: np.cumprod(x[::-1])[::-1],
    ),
    Case("map", lambda tf, x: tf.map_fn(lambda row: row * tf.reduce_sum(x), x), [floats(3, 2)], lambda x: x * x.sum()),
    Case(
        "foldl",
        lambda tf, x: tf.foldl(lambda a, b: a * a + b, x),
        [floats(3)],
        lambda x: (x[0] ** 2 + x[1]) ** 2 + x[2],
    ),
    Case(
        "foldr",
        lambda tf, x: tf.foldr(lambda a, b: a * a + b, x),
        [floats(3)],
        lambda x: (x[2] ** 2 + x[1]) ** 2 + x[0],
    ),
    Case(
        "vectorized_map_broadcasts",
        lambda tf, x, y: tf.vectorized_map(lambda pair: pair[0] * pair[1], (x, y)),
        [floats(1, 2), floats(3, 2)],
        lambda x, y: x * y,
    ),
    Case("check_numerics", lambda tf, x: tf.debugging.check_numerics(x, "x"), [floats(2)], lambda x: x),
    Case(
        "check_numerics_fails",
        lambda tf, x: tf.debugging.check_numerics(x, "{x}"),
        [np.float16([1, np.inf])],
        raises=(InvalidArgument, "{x} : Tensor had Inf values"),
    ),
    Case(
        "assert_fails",
        lambda tf, x: (tf.debugging.assert_positive(x), x)[1],
        [np.float32([1, -1])],
        raises=(InvalidArgument, "x > 0 did not hold"),
    ),
    Case(
        "py_function",
        lambda tf, x, n: tf.py_function(lambda x, n: tf.sin(x) * int(n), [x, n], x.dtype),
        [floats(3), np.int32(2)],
        lambda x, n: np.sin(x) * 2,
        order=1,
    ),
    Case("numpy_function", lambda tf, x: tf.numpy_function(np.sort, [x], x.dtype), [floats(3)], np.sort, order=0),
]

test_op = checks(CASES)
