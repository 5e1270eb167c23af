import numpy as np
import pytest

import headrace
from tests.ops.table import Case, checks, floats, integers

InvalidArgument = headrace.errors.InvalidArgumentError
X, CUBE, WORDS = floats(3, 4), floats(2, 3, 4), np.array([[b"a", b"bc"], [b"", b"d"]], object)
WIDTHS = [[1, 2], [2, 0]]


def bad(name, function, inputs, pattern):
    return Case(name, function, inputs, raises=(InvalidArgument, pattern))


CASES = [
    Case("fill", lambda tf, x: tf.fill([2, 3], x), [floats()], lambda x: np.full((2, 3), x)),
    bad("fill_negative", lambda tf: tf.fill([2, -1], 1.0), [], "negative"),
    Case("zeros", lambda tf, x: tf.zeros(tf.shape(x), tf.int8), [X], np.zeros((3, 4))),
    Case("zeros_string", lambda tf: tf.zeros([2], tf.string), [], [b"", b""]),
    Case("ones_scalar_shape", lambda tf: tf.ones(3, tf.bool), [], [True] * 3),
    Case("like", lambda tf, x: [tf.zeros_like(x), tf.ones_like(x, tf.int32)], [X], [X * 0, np.ones((3, 4))]),
    Case(
        "constant", lambda tf: [tf.constant(2, shape=[2]), tf.constant([1, 2], shape=[2, 1])], [], [[2, 2], [[1], [2]]]
    ),
    Case("eye", lambda tf: tf.eye(2, 3, [2]), [], [np.eye(2, 3)] * 2),
    Case("range", lambda tf: [tf.range(3), tf.range(5, 0, -2), tf.range(2, 2)], [], [[0, 1, 2], [5, 3, 1], []]),
    Case("range_floats", lambda tf: tf.range(0, 1, 0.1), [], np.arange(10) / 10),
    Case("range_long", lambda tf, x: tf.range(tf.size(x), dtype=tf.int64), [floats(200)], np.arange(200)),
    bad("range_backward", lambda tf: tf.range(3, 0), [], "start <= limit"),
    Case(
        "linspace", lambda tf, a, b: tf.linspace(a, b, 4), [floats(), floats(seed=1)], lambda a, b: np.linspace(a, b, 4)
    ),
    Case("linspace_axis", lambda tf, a: tf.linspace(a, 3.0, 3, axis=1), [X], lambda a: np.linspace(a, 3, 3, axis=1)),
    Case("linspace_short", lambda tf: [tf.linspace(2, 5, 1), tf.linspace(2, 5, 0)], [], [[2.0], []]),
    Case("lin_space_op", lambda tf: tf.raw_ops.LinSpace(start=1.0, stop=2.0, num=3), [], [1, 1.5, 2]),
    Case("one_hot", lambda tf, i: tf.one_hot(i, 3), [np.int64([2, -1, 0])], [[0, 0, 1], [0, 0, 0], [1, 0, 0]]),
    Case("one_hot_axis", lambda tf, i: tf.one_hot(i, 2, 5, 7, axis=0), [np.uint8([1, 0, 1])], [[7, 5, 7], [5, 7, 5]]),
    Case("measures", lambda tf, x: [tf.size(x), tf.rank(x), *tf.shape_n([x, x])], [X], [12, 2, [3, 4], [3, 4]]),
    Case("cast_half", lambda tf, x: tf.cast(x, tf.float16), [X], X.astype(np.float16), order=0),
    Case("saturate", lambda tf, x: tf.saturate_cast(x, tf.uint8), [np.int32([-5, 7, 300])], [0, 7, 255]),
    Case(
        "saturate_float", lambda tf, x: tf.saturate_cast(x, tf.float16), [np.float32([-1e9, 1])], [-65504, 1], order=0
    ),
    Case("bitcast", lambda tf, x: tf.bitcast(x, tf.int32), [X], X.view(np.int32)),
    Case("bitcast_narrow", lambda tf, x: tf.bitcast(x, tf.uint8), [X], X.view(np.uint8).reshape(3, 4, 4)),
    Case(
        "bitcast_wide", lambda tf, x: tf.bitcast(x, tf.int64), [np.int32([[1, -2]])], np.int32([1, -2]).view(np.int64)
    ),
    Case("identities", lambda tf, x: tf.identity_n([tf.guarantee_const(x), tf.raw_ops.Snapshot(input=x)]), [X], [X, X]),
    Case("ensure_shape", lambda tf, x: tf.ensure_shape(x, [None, 4]), [X], X),
    bad("ensure_shape_wrong", lambda tf, x: tf.ensure_shape(x, [None, 5]), [X], "not compatible"),
    Case("expand_squeeze", lambda tf, x: tf.squeeze(tf.expand_dims(x[None], -1), 0), [X], X[..., None]),
    Case("squeeze_all", lambda tf, x: tf.squeeze(x), [floats(1, 2, 1)], np.squeeze),
    bad("squeeze_wide", lambda tf, x: tf.squeeze(x, [0]), [X], "Can not squeeze"),
    Case(
        "transpose",
        lambda tf, x: [tf.transpose(x), tf.transpose(x, [1, 2, 0])],
        [CUBE],
        [CUBE.T, CUBE.transpose(1, 2, 0)],
    ),
    Case("conjugate", lambda tf, x: tf.transpose(x, conjugate=True), [X + 1j], lambda x: x.T.conj()),
    bad("transpose_twice", lambda tf, x: tf.transpose(x, [0, 0]), [X], "each axis once"),
    Case("concat", lambda tf, *xs: tf.concat(xs, -1), [X, floats(3, 0), floats(3, 1)], lambda *xs: np.hstack(xs)),
    Case("concat_rows", lambda tf, *xs: tf.concat(xs, 0), [X, floats(2, 4)], lambda *xs: np.vstack(xs)),
    Case("concat_v1", lambda tf, x: tf.raw_ops.Concat(concat_dim=0, values=[x, x]), [X], np.vstack([X, X])),
    Case(
        "concat_offset", lambda tf: tf.raw_ops.ConcatOffset(concat_dim=1, shape=[[2, 3], [2, 5]]), [], [[0, 0], [0, 3]]
    ),
    Case("concat_strings", lambda tf, x: tf.concat([x, [["e", "f"]]], 0), [WORDS], [*WORDS, [b"e", b"f"]]),
    bad("concat_mismatch", lambda tf, x, y: tf.concat([x, y], 0), [X, floats(3, 3)], "should match"),
    Case("stack", lambda tf, x, y: tf.stack([x, y], 1), [X, -X], np.stack([X, -X], 1)),
    Case("parallel_stack", lambda tf, x: tf.parallel_stack([x, x]), [X], [X, X]),
    Case("unstack", lambda tf, x: tf.unstack(x, axis=-1), [X], X.T),
    Case("split", lambda tf, x: tf.split(x, 2, 1), [X], np.split(X, 2, 1)),
    Case("split_sizes", lambda tf, x: tf.split(x, [1, -1, 0], -1), [X], np.split(X, [1, 4], 1)),
    bad("split_uneven", lambda tf, x: tf.split(x, 2), [X], "evenly divide"),
    bad("split_too_little", lambda tf, x: tf.split(x, [1, 1]), [X], "add up"),
    Case("tile", lambda tf, x: tf.tile(x, [2, 1, 3]), [CUBE], np.tile(CUBE, [2, 1, 3])),
    Case("tile_none", lambda tf, x: tf.tile(x, [0, 2]), [X], np.zeros((0, 8))),
    Case("pad", lambda tf, x: tf.pad(x, WIDTHS), [X], np.pad(X, WIDTHS)),
    Case(
        "pad_value",
        lambda tf, x, c: tf.pad(x, WIDTHS, constant_values=c),
        [X, floats()],
        np.pad(X, WIDTHS, constant_values=floats()),
    ),
    Case("pad_strings", lambda tf, x: tf.pad(x[0], [[1, 0]]), [WORDS], [b"", b"a", b"bc"]),
    Case("pad_reflect", lambda tf, x: tf.pad(x, WIDTHS, "reflect"), [X], np.pad(X, WIDTHS, "reflect")),
    Case("pad_symmetric", lambda tf, x: tf.pad(x, WIDTHS, "SYMMETRIC"), [X], np.pad(X, WIDTHS, "symmetric")),
    bad("pad_too_wide", lambda tf, x: tf.pad(x, [[3, 0], [0, 0]], "REFLECT"), [X], "less than"),
    Case("reverse", lambda tf, x: tf.reverse(x, [0, -1]), [CUBE], CUBE[::-1, :, ::-1]),
    Case("reverse_flags", lambda tf, x: tf.raw_ops.Reverse(tensor=x, dims=[False, True]), [X], X[:, ::-1]),
    Case(
        "reverse_sequence",
        lambda tf, x, n: tf.reverse_sequence(x, n, 1, 0),
        [X, np.int32([0, 2, 4])],
        [X[0], X[1, [1, 0, 2, 3]], X[2, ::-1]],
    ),
    Case("roll", lambda tf, x: tf.roll(x, [1, -5], [0, 1]), [X], np.roll(X, [1, -5], [0, 1])),
    Case("roll_by_tensor", lambda tf, x, n: tf.roll(x, n, -1), [X, np.int32(-7)], np.roll(X, -7, -1)),
    Case(
        "broadcast_to",
        lambda tf, x: tf.broadcast_to(x, [2, 3, 2]),
        [floats(3, 1)],
        lambda x: np.broadcast_to(x, [2, 3, 2]),
    ),
    bad("broadcast_to_wrong", lambda tf, x: tf.broadcast_to(x, [3, 1]), [X], "Unable to broadcast"),
    Case("broadcast_shape", lambda tf, x: tf.broadcast_dynamic_shape(tf.shape(x), [2, 1, 1]), [X], [2, 3, 4]),
    Case("invert", lambda tf, x: tf.raw_ops.InvertPermutation(x=x), [np.int32([2, 0, 1])], [1, 2, 0]),
    bad("invert_repeat", lambda tf, x: tf.raw_ops.InvertPermutation(x=x), [np.int32([1, 1])], "duplicated"),
    Case("empty", lambda tf: tf.raw_ops.Empty(shape=[2], dtype=tf.int32, init=True), [], [0, 0]),
    Case("integers_keep", lambda tf, x: tf.stop_gradient(tf.reshape(x, [-1])), [integers(2, 2)], np.ravel),
]

DIFFERS = {
    "parallel_stack": "TensorFlow runs it only in a graph",
    "pad_value": "TensorFlow has no gradient for the padding value",
}

test_op = checks(CASES, DIFFERS)
tf = headrace


def test_range_takes_the_widest_dtype():
    assert tf.range(tf.constant(3, tf.int64)).dtype == tf.int64
    assert tf.range(0, 3, 1.5).dtype == tf.float32
    assert tf.range(2**31, 2**31 + 2).numpy().tolist() == [2**31, 2**31 + 1]


def test_constant_refuses_what_does_not_fit():
    with pytest.raises(TypeError, match="from 3 elements"):
        tf.constant([1, 2, 3], shape=[2, 2])
    with pytest.raises(TypeError, match="Cannot convert"):
        tf.constant(1.5, tf.int32)


def test_static_values():
    with tf.Graph().as_default():
        x = tf.raw_ops.Placeholder(dtype=tf.float32, shape=[None, 3])
        assert tf.get_static_value(tf.shape(x)[1] * 2) == 6
        assert tf.get_static_value(tf.shape(x)) is None
        assert tf.get_static_value(tf.shape(x), partial=True).tolist() == [None, 3]
        assert tf.zeros([tf.shape(x)[0], 2]).shape == [None, 2]
    assert tf.is_tensor(x) and not tf.is_tensor(X)
    assert tf.broadcast_static_shape(tf.TensorShape([None, 1]), tf.TensorShape([3])) == [None, 3]
