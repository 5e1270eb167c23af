"""Variable ops, each through a fresh variable that the case's first input fills."""

import numpy as np

import headrace as tf
from tests.ops.table import Case, checks, floats

X = floats(4, 3)
ROWS = np.int32([2, 0, 2])
UPDATES = floats(3, 3, low=0.5)


def on_variable(action, read=True):
    def function(tf, x, *rest):
        with tf.init_scope():
            variable = tf.Variable(np.zeros((4, 3), x.dtype.as_numpy_dtype))
        variable.assign(x)
        result = action(variable, *rest)
        return variable.read_value() if read else result

    return function


def case(name, action, inputs, expected=None, read=True, **options):
    return Case(name, on_variable(action, read), inputs, expected, order=0, **options)


def at(ufunc):
    def expected(x, indices, updates):
        x = x.copy()
        ufunc.at(x, indices if indices.ndim == 1 else tuple(indices.T), updates)
        return x

    return expected


def replaced(key):
    def expected(x, value):
        x = x.copy()
        x[key] = value
        return x

    return expected


def rows(method):
    return lambda v, indices, updates: getattr(v, method)(tf.IndexedSlices(updates, indices))


def elements(method):
    return lambda v, indices, updates: getattr(v, method)(indices, updates)


COMBINERS = {"add": np.add, "sub": np.subtract, "max": np.maximum, "min": np.minimum}
POINTS = np.int64([[0, 1], [3, 2], [0, 1]])
BAD = tf.errors.InvalidArgumentError
CASES = [
    case("assign_add", lambda v, d: v.assign_add(d), [X, X], 2 * X),
    case("assign_sub_half", lambda v, d: v.assign_sub(d), [X.astype(np.float16)] * 2, 0 * X),
    case("assign_add_mismatch", lambda v, d: v.assign_add(d), [X, floats(3)], raises=(BAD, "shapes must be equal")),
    *[
        case(f"scatter_{name}", rows(f"scatter_{name}"), [X, ROWS, UPDATES], at(ufunc))
        for name, ufunc in {**COMBINERS, "mul": np.multiply, "div": np.divide}.items()
    ],
    *[
        case(f"scatter_nd_{name}", elements(f"scatter_nd_{name}"), [X, POINTS, floats(3)], at(ufunc))
        for name, ufunc in COMBINERS.items()
    ],
    case("scatter_scalar", rows("scatter_add"), [X, ROWS, np.array(1, np.float32)], at(np.add)),
    case("scatter_nothing", rows("scatter_add"), [X, ROWS[:0], UPDATES[:0]], X),
    case("scatter_update", lambda v, u: rows("scatter_update")(v, [3, 1, 0], u), [X, UPDATES], replaced([3, 1, 0])),
    case("scatter_nd_update", lambda v, u: v.scatter_nd_update([[1]], u), [X, floats(1, 3)], replaced([1])),
    case("scatter_outside", rows("scatter_add"), [X, ROWS + 2, UPDATES], raises=(BAD, r"not in \[0, 4\)")),
    case("scatter_mismatch", rows("scatter_add"), [X, ROWS, X], raises=(BAD, "updates.shape")),
    case("scatter_nd_outside", elements("scatter_nd_add"), [X, POINTS + 1, floats(3)], raises=(BAD, "not in")),
    case(
        "batch_scatter_update",
        lambda v, u: rows("batch_scatter_update")(v, [[0], [2], [1], [1]], u),
        [X, floats(4, 1)],
        replaced(([[0], [1], [2], [3]], [[0], [2], [1], [1]])),
    ),
    case("slice_assign", lambda v, u: v[1:, ::2].assign(u), [X, floats(3, 2)], replaced(np.s_[1:, ::2])),
    case("slice_assign_mismatch", lambda v, u: v[1].assign(u), [X, floats(2)], raises=(BAD, "shape")),
    case("sparse_read", lambda v, i: v.sparse_read(i), [X, ROWS], X[ROWS], read=False),
    case("sparse_read_outside", lambda v, i: v.sparse_read(i), [X, ROWS - 1], read=False, raises=(BAD, "not in")),
    case("gather_nd", lambda v, i: v.gather_nd(i), [X, POINTS], X[tuple(POINTS.T)], read=False),
    case(
        "batched_gather",
        lambda v, i: tf.raw_ops.ResourceGather(resource=v.handle, indices=i, dtype=v.dtype, batch_dims=1),
        [X, np.int32([2, 0, 1, 1])],
        X[range(4), [2, 0, 1, 1]],
        read=False,
    ),
    case("shape", lambda v: tf.raw_ops.VariableShape(input=v.handle), [X], [4, 3], read=False),
]
test_op = checks(CASES)
