import numpy as np
import pytest

import headrace as tf

equal = np.testing.assert_array_equal
both = pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])


@both
def test_cond_takes_nests_composites_and_effects(wrap):
    count = tf.Variable(0)

    def f(flag):
        tf.cond(flag, lambda: tf.group(count.assign_add(1)), tf.no_op)
        return tf.cond(
            flag,
            lambda: {"r": tf.ragged.constant([[1], [2, 3]]), "n": None, "x": tf.ones([2])},
            lambda: {"r": tf.ragged.constant([[4]]), "n": None, "x": tf.zeros([3])},
        )

    yes, no = wrap(f)(tf.constant(True)), wrap(f)(tf.constant(False))
    assert (yes["r"].to_list(), no["r"].to_list(), no["n"], no["x"].shape) == ([[1], [2, 3]], [[4]], None, [3])
    assert count.numpy() == 1


@pytest.mark.parametrize(
    ("f", "kind", "pattern"),
    [
        (lambda x: tf.cond(x > 0, lambda: 1, lambda: 1.0), TypeError, "same dtypes"),
        (lambda x: tf.cond(x > 0, lambda: (x, x), lambda: x), TypeError, "same structure"),
        (lambda x: tf.cond(x > 0, lambda: None, lambda: x), TypeError, "same kinds"),
        (lambda x: tf.cond([True, False], lambda: x, lambda: x), ValueError, "scalar"),
        (lambda x: tf.while_loop(lambda y: True, lambda y: tf.stack([y, y]), [x]), ValueError, "shape_invariants"),
        (lambda x: tf.while_loop(lambda y: True, lambda y: tf.cast(y, tf.int32), [x]), TypeError, "int32"),
        (lambda x: tf.while_loop(lambda y, z: True, lambda y, z: y, [x, x]), ValueError, "2 variables"),
        (lambda x: tf.switch_case(tf.constant(0), {1: lambda: x}), ValueError, "contiguous"),
        (lambda x: tf.map_fn(tf.abs, x), ValueError, "not scalars"),
        (lambda x: tf.map_fn(sum, (tf.ones(2), tf.ones(3)), tf.float32), ValueError, "same first dimension"),
    ],
)
def test_bad_control_flow_is_refused(f, kind, pattern):
    with pytest.raises(kind, match=pattern):
        tf.function(f)(tf.constant(1.0))


@both
def test_case(wrap):
    def f(x, exclusive):
        return tf.case([(x > 2, lambda: [x * 10]), (x > 1, lambda: [x * 100])], lambda: [x], exclusive)

    assert [int(wrap(f)(tf.constant(x), False)) for x in (1, 2, 3)] == [1, 200, 30]
    with pytest.raises(tf.errors.InvalidArgumentError, match="more than 1"):
        wrap(f)(tf.constant(3), True)


@both
def test_while_loop_carries_composites(wrap):
    def f(limit):
        def body(i, state):
            return i + 1, {"r": tf.concat([state["r"], [[i]]], 0), "a": state["a"].write(i, tf.fill([2], i))}

        start = {"r": tf.ragged.constant([[7, 8]]), "a": tf.TensorArray(tf.int32, 0, dynamic_size=True)}
        shapes = (tf.TensorShape([]), {"r": tf.TensorShape([None, None]), "a": None})
        _, end = tf.while_loop(lambda i, _: i < 9, body, (0, start), shapes, maximum_iterations=limit)
        assert end["a"].element_shape == [2]
        return end["r"], end["a"].stack()

    ragged, stacked = wrap(f)(tf.constant(2, tf.int64))
    assert ragged.to_list() == [[7, 8], [0], [1]]
    equal(stacked, [[0, 0], [1, 1]])


@both
def test_tensor_array(wrap):
    def f(x):
        array = tf.TensorArray(tf.float32, 3).scatter([2, 0], x)
        pieces = tf.TensorArray(tf.float32, 2, infer_shape=False).split(tf.range(3.0), [1, 2])
        whole = tf.TensorArray(tf.float32, 2).unstack(x).identity()
        return array.stack(), array.read(1), array.gather([2]), array.size(), pieces.read(1), whole.concat()

    found = wrap(f)(tf.constant([[1.0, 2.0], [3.0, 4.0]]))
    for got, wanted in zip(found, ([[3, 4], [0, 0], [1, 2]], [0, 0], [[1, 2]], 3, [1, 2], [1, 2, 3, 4]), strict=True):
        equal(got, wanted)


def test_tensor_array_crosses_a_function_with_its_gradient():
    x = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        array = tf.TensorArray(tf.float32, 2).write(0, x)
        y = tf.function(lambda array: array.write(1, array.read(0) ** 2))(array).stack()
    equal(y, [3, 9])
    assert tape.gradient(y, x) == 7
    assert tf.TensorArraySpec([], tf.float32).is_compatible_with(array)


def test_tensor_array_refuses_bad_use():
    array = tf.TensorArray(tf.int32, 1, clear_after_read=True).write(0, [1])
    array.read(0)
    for use, kind, pattern in [
        (lambda: array.read(0), tf.errors.InvalidArgumentError, "twice"),
        (lambda: array.write(1, [1]), tf.errors.OutOfRangeError, "not resizeable"),
        (lambda: array.read(-1), tf.errors.OutOfRangeError, "Negative"),
        (lambda: array.write(0, [1, 2]), ValueError, "Inconsistent shapes"),
        (lambda: array.write(0, tf.ones(1)), tf.errors.InvalidArgumentError, "dtype"),
        (lambda: tf.TensorArray(tf.int32, 1).read(0), tf.errors.InvalidArgumentError, "not fully defined"),
    ]:
        with pytest.raises(kind, match=pattern):
            use()


@both
def test_map_fn_over_ragged_and_sparse(wrap):
    def f(ragged, sparse):
        ranges = tf.map_fn(tf.range, tf.constant([2, 0, 1]), fn_output_signature=tf.RaggedTensorSpec([None], tf.int32))
        sums = tf.map_fn(tf.reduce_sum, ragged, fn_output_signature=tf.int32)
        return ranges, sums, tf.map_fn(lambda row: row + 1, ragged), tf.map_fn(lambda row: row * 2, sparse)

    ranges, sums, moved, doubled = wrap(f)(
        tf.ragged.constant([[[1], [2, 3]], []]), tf.sparse.from_dense([[0, 1], [0, 0], [2, 0]])
    )
    assert (ranges.to_list(), moved.to_list()) == ([[0, 1], [], [0]], [[[2], [3, 4]], []])
    equal(sums, [6, 0])
    equal(tf.sparse.to_dense(doubled), [[0, 2], [0, 0], [4, 0]])


def test_an_eager_fold_starts_from_a_python_number():
    assert tf.foldl(tf.add, np.int64([1, 2, 3]), 10) == 16


def test_map_fn_keeps_static_shapes():
    traced = tf.function(lambda x: tf.map_fn(lambda row: row[:2], x)).get_concrete_function(tf.TensorSpec([4, 3]))
    assert traced.outputs[0].shape == [4, 2]


@both
def test_callbacks(wrap):
    @tf.py_function(Tout=[tf.RaggedTensorSpec([None, None], tf.int32), tf.string])
    def describe(rows):
        return rows + 1, str(rows.to_list())

    rows, text = wrap(describe)(tf.ragged.constant([[1], []]))
    assert (rows.to_list(), text.numpy()) == ([[2], []], b"[[1], []]")
    upper = tf.numpy_function(lambda x: np.array(x).item().upper(), Tout=tf.string)
    assert wrap(upper)(tf.constant("a")) == b"A"
    with pytest.raises(tf.errors.InvalidArgumentError, match="invalid literal"):
        wrap(lambda: tf.py_function(lambda: int("a"), [], tf.int32))()
    with pytest.raises(tf.errors.UnknownError, match="ZeroDivisionError"):
        wrap(lambda: tf.py_function(lambda: 1 / 0, [], []))()


def test_tuple_passes_values_through():
    x, nothing = tf.function(lambda x: tf.tuple([x, None]))(tf.constant(2))
    assert (x, nothing) == (2, None)
