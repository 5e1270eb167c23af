import numpy as np
import scipy.special

import headrace
from tests.ops.table import Case, checks, floats

InvalidArgument = headrace.errors.InvalidArgumentError
SPLITS = np.int64([0, 3, 3, 5])


def case(name, function, expected, values=None):
    """`expected` maps the rows to those of the result, which are compared end to end."""

    def run(tf, values, splits):
        values, splits = tf.ensure_shape(values, [None] * rank), tf.ensure_shape(splits, [None])
        result = function(tf, tf.RaggedTensor.from_row_splits(values, splits))
        return result.flat_values if isinstance(result, tf.RaggedTensor) else result

    values = floats(5) if values is None else values
    rank = values.ndim
    return Case(name, run, [values, SPLITS], lambda x, _: np.concatenate(expected(np.split(x, SPLITS[1:-1]))), order=1)


def padded(rows, width, fill):
    return [[[*row, *[fill] * width][:width]] for row in rows]


CASES = [
    case("gather", lambda tf, x: tf.gather(x, [2, 0, 2]), lambda r: [r[2], r[0], r[2]], floats(5, 2)),
    case("to_tensor", lambda tf, x: x.to_tensor(x.values[0]), lambda r: padded(r, 3, r[0][0])),
    case("to_tensor_cut", lambda tf, x: x.to_tensor(shape=[2, 2]), lambda r: padded(r[:2], 2, 0)),
    case("to_sparse", lambda tf, x: x.to_sparse().values, lambda r: [row.ravel() for row in r], floats(5, 2)),
    case("slice", lambda tf, x: x[:, :0:-1], lambda r: [row[:0:-1] for row in r]),
    case("broadcast", lambda tf, x: x * x.values[:3, None], lambda r: [row * k for row, k in zip(r, r[0])]),
    case("concat", lambda tf, x: tf.concat([x, -x], 1), lambda r: [[*row, *-row] for row in r]),
    case("sum_columns", lambda tf, x: tf.reduce_sum(x, 0), lambda r: [r[0] + [*r[2], 0]]),
    case(
        "mean_half",
        lambda tf, x: tf.reduce_mean(x[::2], 1),
        lambda r: [[r[0].mean(), r[2].mean()]],
        floats(5, dtype=np.float16),
    ),
    case("softmax", lambda tf, x: tf.nn.softmax(x), lambda r: [scipy.special.softmax(row) for row in r[::2]]),
    Case("range", lambda tf, n: tf.ragged.range(n, 0, -2).values, [np.int32([3, 0, 4])], [3, 1, 4, 2]),
    Case(
        "range_zero_step",
        lambda tf, n: tf.ragged.range(0, 3, n).values,
        [np.int32([0])],
        raises=(InvalidArgument, "delta"),
    ),
    Case(
        "bad_splits",
        lambda tf, splits: tf.RaggedTensor.from_row_splits([1, 2], splits).values,
        [np.int64([0, 3])],
        raises=(InvalidArgument, "valid RaggedTensor"),
    ),
]

test_op = checks(CASES)
