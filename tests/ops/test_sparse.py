import numpy as np
import scipy.special

import headrace
from tests.ops.table import Case, checks, floats

InvalidArgument = headrace.errors.InvalidArgumentError
INDICES = np.int64([[0, 0], [0, 3], [2, 1], [2, 2]])
OTHER = np.int64([[0, 3], [1, 1], [2, 1]])
V, W = floats(4), floats(3)


def sparse(tf, values, indices=INDICES):
    return tf.SparseTensor(indices, values, [3, 4])


def dense(values, indices=INDICES, fill=0):
    result = np.full((3, 4), fill, values.dtype)
    result[tuple(indices.T)] = values
    return result


def unary(name, function, expected, values=V):
    """Compares the dense form of `function`'s result with `expected` of the dense form of its input."""

    def run(tf, v):
        result = function(tf.sparse, sparse(tf, v))
        return tf.sparse.to_dense(result) if isinstance(result, tf.SparseTensor) else result

    return Case(name, run, [values], lambda v: expected(dense(v)))


def binary(name, expected):
    def run(tf, v, w):
        return tf.sparse.to_dense(getattr(tf.sparse, name)(sparse(tf, v), sparse(tf, w, OTHER)))

    return Case(name, run, [V, W], lambda v, w: expected(dense(v), dense(w, OTHER)))


def matmul(adjoint_a, adjoint_b):
    shape = (3 if adjoint_a else 4, 2)[:: -1 if adjoint_b else 1]
    return Case(
        f"matmul_{adjoint_a}_{adjoint_b}",
        lambda tf, v, b: tf.sparse.sparse_dense_matmul(sparse(tf, v), b, adjoint_a, adjoint_b),
        [V, floats(*shape)],
        lambda v, b: (dense(v).T if adjoint_a else dense(v)) @ (b.T if adjoint_b else b),
    )


def bad_indices(name, indices, pattern):
    return Case(
        name, lambda tf, i: tf.sparse.to_dense(sparse(tf, W, i)), [np.int64(indices)], raises=(InvalidArgument, pattern)
    )


def row_softmax(x):
    return np.where(x != 0, scipy.special.softmax(np.where(x != 0, x, -1e9), 1), 0)


CASES = [
    Case(
        "to_dense",
        lambda tf, v, d: tf.sparse.to_dense(sparse(tf, v), d),
        [V, floats()],
        lambda v, d: dense(v, fill=d),
    ),
    Case("to_dense_empty", lambda tf, v: tf.sparse.to_dense(sparse(tf, v, INDICES[:0])), [V[:0]], np.zeros((3, 4))),
    bad_indices("out_of_order", [[1, 0], [0, 1], [2, 2]], "out of order"),
    bad_indices("repeated", [[0, 1], [0, 1], [2, 2]], "repeated"),
    bad_indices("out_of_bounds", [[0, 1], [0, 4], [2, 2]], "out of bounds"),
    Case("from_dense", lambda tf, x: tf.sparse.from_dense(x).indices, [dense(V)], INDICES),
    Case("eye", lambda tf: tf.sparse.to_dense(tf.sparse.eye(2, 3)), [], np.eye(2, 3)),
    unary("transpose", lambda s, x: s.transpose(x), np.transpose),
    unary("reshape", lambda s, x: s.reshape(x, [2, -1, 3]), lambda x: x.reshape(2, 2, 3)),
    unary("expand_dims", lambda s, x: s.expand_dims(x, 1), lambda x: x[:, None]),
    unary("concat", lambda s, x: s.concat(-1, [x, s.map_values(abs, x)]), lambda x: np.hstack([x, abs(x)])),
    unary("slice", lambda s, x: s.slice(x, [0, 1], [9, 2]), lambda x: x[:, 1:3]),
    unary("split", lambda s, x: s.split(x, 3, 1)[0], lambda x: x[:, :2]),
    unary("retain", lambda s, x: s.retain(x, [False, False, True, True]), lambda x: x * [[0], [0], [1]]),
    unary("reset_shape", lambda s, x: s.reset_shape(x, [4, 4]), lambda x: np.pad(x, [(0, 1), (0, 0)])),
    unary("sum", lambda s, x: s.reduce_sum(x, 1), lambda x: x.sum(1)),
    unary("sum_all_half", lambda s, x: s.reduce_sum(x), np.sum, V.astype(np.float16)),
    unary("sum_sparse", lambda s, x: s.reduce_sum(x, 0, True, True), lambda x: x.sum(0, keepdims=True)),
    unary("max", lambda s, x: s.reduce_max(x, -1), lambda x: x.max(1), abs(V)),
    unary("max_sparse", lambda s, x: s.reduce_max(x, 1, output_is_sparse=True), lambda x: x.max(1), abs(V)),
    unary("softmax", lambda s, x: s.softmax(x), row_softmax),
    unary(
        "indicator",
        lambda s, x: s.to_indicator(x, 3),
        lambda _: [[1, 0, 1], [0, 0, 0], [0, 1, 0]],
        np.int64([2, 0, 1, 1]),
    ),
    Case(
        "fill_empty_rows",
        lambda tf, v, d: tf.sparse.fill_empty_rows(sparse(tf, v), d)[0].values,
        [V, floats()],
        lambda v, d: np.insert(v, 2, d),
    ),
    binary("add", np.add),
    binary("maximum", np.maximum),
    binary("minimum", np.minimum),
    Case("add_dense", lambda tf, v, b: tf.sparse.add(b, sparse(tf, v)), [V, floats(3, 4)], lambda v, b: dense(v) + b),
    Case(
        "times_dense",
        lambda tf, v, b: (sparse(tf, v) * b).values,
        [V, floats(3, 1)],
        lambda v, b: v * b[[0, 0, 2, 2], 0],
    ),
    Case(
        "over_dense",
        lambda tf, v, b: (sparse(tf, v) / b).values,
        [V, floats(4, low=1)],
        lambda v, b: v / b[[0, 3, 1, 2]],
    ),
    matmul(False, False),
    matmul(True, True),
    Case(
        "sampled_addmm",
        lambda tf, v, a, b: tf.sparse.sampled_addmm(INDICES, v, [3, 4], a, b, 2.0, 3.0, v.dtype)[1],
        [V, floats(3, 2), floats(2, 4)],
        lambda v, a, b: 2 * v + 3 * (a @ b)[tuple(INDICES.T)],
        order=1,
    ),
    Case("segment_sum", lambda tf, x: tf.sparse.segment_sum(x, [2, 0], [1, 1], 2), [W], lambda x: [0, x[0] + x[2]]),
]

DIFFERS = {
    "concat": "TensorFlow has no gradient",
}

test_op = checks(CASES, DIFFERS)
