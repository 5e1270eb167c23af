import numpy as np
import pytest

import headrace
from tests.ops.table import Case, check, checks, floats, integers

InvalidArgument = headrace.errors.InvalidArgumentError
X, CUBE = floats(3, 4), floats(2, 3, 4)
ROWS = np.int32([[2], [0], [2]])
KEYS = [1, -1, np.s_[1:], np.s_[::-1], np.s_[:, ::2, -1], np.s_[..., 3:0:-2], np.s_[None, 0, ..., None], np.s_[5:], ()]


def bad(name, function, inputs, pattern):
    return Case(name, function, inputs, raises=(InvalidArgument, pattern))


def changed(x, key, value, combine=None):
    x = x.copy()
    combine.at(x, key, value) if combine else x.__setitem__(key, value)
    return x


def update(tf, x, value, begin, end, strides, **masks):
    return tf.raw_ops.TensorStridedSliceUpdate(input=x, begin=begin, end=end, strides=strides, value=value, **masks)


CASES = [
    *[Case(f"key_{i}", lambda tf, x, key=key: x[key], [CUBE], CUBE[key]) for i, key in enumerate(KEYS)],
    Case("key_tensor", lambda tf, x, i: x[i], [CUBE, np.int32(-1)], CUBE[-1]),
    Case("key_mixed", lambda tf, x, i: x[:, i, 3:0:-2], [CUBE, np.int64(1)], CUBE[:, 1, 3:0:-2]),
    Case("key_bound", lambda tf, x, i: x[i : i + 2], [X, np.int32(1)], X[1:]),
    Case("key_mask", lambda tf, x, m: x[m], [CUBE, CUBE[..., 0] > 0], lambda x, m: x[m]),
    Case("key_string", lambda tf, x: x[1], [np.array([b"a", b"b"], object)], np.array(b"b", object)),
    bad("key_too_far", lambda tf, x, i: x[i], [X, np.int32(3)], "slice index 3 of dimension 0 out of bounds"),
    bad("key_too_many", lambda tf, x: x[0, 0, 0], [X], "Index out of range"),
    Case("strided_slice", lambda tf, x: tf.strided_slice(x, [1, 0], [3, 2]), [X], X[1:, :2]),
    Case("slice", lambda tf, x: tf.slice(x, [1, 1], [-1, 2]), [X], X[1:, 1:3]),
    Case("slice_moving", lambda tf, x, i: tf.slice(x, [i, 1], [2, -1]), [X, np.int32(1)], X[1:, 1:]),
    bad("slice_too_far", lambda tf, x, i: tf.slice(x, [i, 0], [2, 4]), [X, np.int32(2)], "Expected"),
    Case(
        "slice_update",
        lambda tf, x, v: update(tf, x, v, [0, 3], [3, 0], [2, -2]),
        [X, floats(2)],
        lambda x, v: changed(x, np.s_[::2, 3:0:-2], v),
    ),
    Case(
        "slice_update_moving",
        lambda tf, x, v, i: update(tf, x, v, i, i + 1, [1], shrink_axis_mask=1),
        [X, floats(4), np.int32([1])],
        lambda x, v, i: changed(x, 1, v),
    ),
    Case("where", lambda tf, c, x, y: tf.where(c, x, y), [X > 0, floats(4), floats(3, 1)], np.where),
    Case("where_scalars", lambda tf, c: tf.where(c, 1, 0), [X > 0], X > 0),
    Case("where_indices", lambda tf, c: tf.where(c), [X > 0], np.argwhere),
    Case(
        "select_rows",
        lambda tf, c, x, y: tf.raw_ops.Select(condition=c, x=x, y=y),
        [X[:, 0] > 0, X, -X],
        lambda c, x, y: np.where(c[:, None], x, y),
    ),
    Case("boolean_mask", lambda tf, x: tf.boolean_mask(x, [True, False, True], 1), [CUBE], CUBE[:, ::2]),
    *[
        Case(f"gather_{axis}", lambda tf, x, i, axis=axis: tf.gather(x, i, axis=axis), [CUBE, i], CUBE.take(i, axis))
        for axis, i in ((0, integers(2, 3, high=2)), (1, np.int64(2)), (-1, integers(5, high=4)), (2, integers(0)))
    ],
    Case(
        "gather_batch",
        lambda tf, x, i: tf.gather(x, i, axis=2, batch_dims=1),
        [CUBE, integers(2, 5, high=4)],
        lambda x, i: np.take_along_axis(x, i[:, None], 2),
    ),
    Case(
        "gather_negative_batch_is_the_axis",
        lambda tf, x, i: tf.gather(x, i, batch_dims=-1),
        [CUBE, integers(2, 5, high=3)],
        lambda x, i: np.take_along_axis(x, i[:, None], 2),
    ),
    Case("mask_rows", lambda tf, x: tf.boolean_mask(x, [True, False]), [CUBE], CUBE[:1]),
    Case(
        "gather_last_batch",
        lambda tf, x, i: tf.gather(x, i, batch_dims=-1),
        [CUBE, integers(2, 3, 2, high=4)],
        lambda x, i: np.take_along_axis(x, i, 2),
    ),
    Case("gather_v1", lambda tf, x: tf.raw_ops.Gather(params=x, indices=[1, 1]), [X], X[[1, 1]]),
    bad("gather_negative", lambda tf, x, i: tf.gather(x, i), [X, np.int32([0, -1])], r"indices\[1\] = -1 is not in"),
    Case("gather_nd", lambda tf, x, i: tf.gather_nd(x, i), [CUBE, np.int64([[1, 2], [0, 0]])], CUBE[[1, 0], [2, 0]]),
    Case("gather_nd_rows", lambda tf, x, i: tf.gather_nd(x, i), [X, ROWS], X[[2, 0, 2]]),
    Case("gather_nd_nothing", lambda tf, x, i: tf.gather_nd(x, i), [X, integers(2, 0)], [X, X]),
    Case("gather_nd_batch", lambda tf, x, i: tf.gather_nd(x, i, 1), [X, ROWS], X[[0, 1, 2], [2, 0, 2]]),
    Case(
        "gather_nd_ignore",
        lambda tf, x, i: tf.gather_nd(x, i, 0, None, "IGNORE"),
        [X, ROWS + 1],
        X[[1] * 3] * [[0], [1], [0]],
    ),
    bad("gather_nd_too_far", lambda tf, x, i: tf.gather_nd(x, i), [X, np.int32([[0, 4]])], r"\[0, 4\] does not index"),
    Case("scatter_nd", lambda tf, i, u: tf.scatter_nd(i, u, [3, 4]), [ROWS, X], [X[1], X[0] * 0, X[0] + X[2]]),
    bad("scatter_nd_shape", lambda tf, i, u: tf.scatter_nd(i, u, [3, 5]), [ROWS, X], "`updates` must have shape"),
    Case(
        "scatter_update", lambda tf, x, i, u: tf.tensor_scatter_nd_update(x, i, u), [X, ROWS, -X], [-X[1], X[1], -X[2]]
    ),
    *[
        Case(
            f"scatter_{name}",
            lambda tf, x, i, u, name=name: getattr(tf, f"tensor_scatter_nd_{name}")(x, i, u),
            [X, ROWS, floats(3, 4, seed=1)],
            lambda x, i, u, combine=combine: changed(x, i[:, 0], u, combine),
        )
        for name, combine in dict(add=np.add, sub=np.subtract, max=np.maximum, min=np.minimum).items()
    ],
    Case(
        "inplace", lambda tf, x: tf.raw_ops.InplaceAdd(x=x, i=[-1], v=x[:1]), [X], changed(X, 2, X[2] + X[0]), order=0
    ),
]

DIFFERS = {
    "scatter_update": "TensorFlow also gives a gradient to an update that is overwritten",
}

test_op = checks(CASES, DIFFERS)


@pytest.mark.parametrize("key", [1.5, "a", [True, False], [[0, 1]], np.array([0, 1])])
def test_only_scalars_index(key):
    with pytest.raises(TypeError, match="valid indices"):
        headrace.constant(X)[key]


def test_random_keys_match_numpy():
    """A tensor among the items of a key makes the start a value that only a run knows."""
    rng = np.random.default_rng(0)
    for _ in range(12):
        bounds = [[None if rng.random() < 0.3 else int(rng.integers(-5, 5)) for _ in range(2)] for _ in range(2)]
        first, last = (slice(*pair, int(rng.choice([-2, -1, 1, 3]))) for pair in bounds)
        row = np.int32(rng.integers(-3, 3))
        check(
            Case("", lambda tf, x, i, a=first, b=last: x[a, i, None, b], [CUBE, row], CUBE[first, row, None, last], 1)
        )


def test_a_slice_of_a_variable_can_be_assigned():
    variable = headrace.Variable(X)
    variable[1, ::2].assign([7, 8])
    np.testing.assert_array_equal(variable.numpy(), changed(X, np.s_[1, ::2], [7, 8]))


def test_gather_gives_slices_for_the_first_axis():
    x = headrace.constant(X)
    with headrace.GradientTape() as tape:
        tape.watch(x)
        y = headrace.gather(x, [[2, 2]])
    slices = tape.gradient(y, x)
    assert (slices.indices.numpy().tolist(), slices.values.shape, slices.shape) == ([2, 2], (2, 4), (3, 4))
