"""`tf.compat.v1`: its table of names, older signatures, variable scopes and wrapped functions."""

import functools
import logging

import numpy as np
import pytest

import headrace
import headrace.compat.v1 as tf
from headrace._src.v1 import mirror, names


@pytest.fixture
def sess():
    with tf.Graph().as_default(), tf.Session() as session:
        yield session


@pytest.mark.parametrize("space", names.NAMES)
def test_every_listed_name_is_there(space):
    module = functools.reduce(getattr, filter(None, space.split(".")), tf)
    assert [name for name in mirror.entries(space) if not hasattr(module, name)] == []


def test_the_mirror():
    assert tf.matmul is headrace.matmul
    assert tf.linalg.inv is headrace.linalg.inv
    assert not any(hasattr(*pair) for pair in [(tf, "eig"), (tf.summary, "create_file_writer"), (tf.nn, "nothing")])
    with pytest.raises(ValueError, match="both"):
        tf.reduce_sum([1], axis=0, reduction_indices=0)
    with pytest.raises(TypeError, match="colour"):
        tf.reduce_sum([1], colour=0)


X = np.arange(6, dtype=np.float32).reshape(2, 3)
PICTURE = np.arange(4, dtype=np.float32).reshape(1, 2, 2, 1)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: tf.reduce_mean(X, reduction_indices=1, keep_dims=True), [[1], [4]]),
        (lambda: tf.argmax(X, dimension=1), [2, 2]),
        (lambda: tf.arg_min(X, 0), [0, 0, 0]),
        (lambda: tf.expand_dims([1], dim=0), [[1]]),
        (lambda: tf.constant([1, 2], shape=[4]), [1, 2, 2, 2]),
        (lambda: tf.div([-7], 2), [-4]),
        (lambda: tf.to_int32(X / 2), X // 2),
        (lambda: tf.where([True, False], X, -X), [X[0], -X[1]]),
        (lambda: tf.batch_gather(X, [[2], [0]]), [[2], [3]]),
        (lambda: tf.setdiff1d([1, 2, 3], [2])[0], [1, 3]),
        (lambda: tf.sparse_to_dense([1], [3], 5), [0, 5, 0]),
        (lambda: tf.string_split(["a,b c"], ", ").values, [b"a", b"b", b"c"]),
        (lambda: tf.strings.split("a b").dense_shape, [1, 2]),
        (lambda: tf.clip_by_average_norm([3.0, 4.0], 1.25), [1.5, 2]),
        (lambda: tf.batch_to_space(tf.space_to_batch(PICTURE, [[0, 0]] * 2, 2), [[0, 0]] * 2, 2), PICTURE),
        (lambda: tf.py_func(np.negative, [X], tf.float32), -X),
        (lambda: tf.case({tf.constant(False): lambda: 1}, lambda: 2), 2),
        (lambda: tf.nn.dropout(X, keep_prob=1.0), X),
        (lambda: tf.nn.xw_plus_b(X, np.ones((3, 1), "f"), [1.0]), [[4], [13]]),
        (lambda: tf.nn.conv2d(PICTURE, filter=np.ones((2, 2, 1, 1), "f"), strides=[1] * 4, padding="VALID"), [[[[6]]]]),
        (lambda: tf.nn.max_pool(PICTURE, [1, 2, 2, 1], [1] * 4, "VALID"), [[[[3]]]]),
        (lambda: tf.nn.embedding_lookup([tf.constant([0, 2]), tf.constant([1, 3])], [1, 2]), [1, 2]),
        (lambda: tf.nn.fused_batch_norm(PICTURE, [1.0], [0.0])[1], [1.5]),
        (lambda: tf.round(tf.exp(tf.nn.ctc_loss(tf.sparse.from_dense([[1]]), np.zeros((1, 1, 3), "f"), [1]))), [3]),
        (lambda: tf.nn.ctc_beam_search_decoder(9 * np.eye(2, dtype="f")[[[0], [1], [0]]], [3])[0][0].values, [0]),
        (lambda: tf.image.resize_images(PICTURE[0], [1, 4])[0, :, 0], [0, 0.5, 1, 1]),
        (lambda: tf.initializers.identity(2.0)([2, 2]), [[2, 0], [0, 2]]),
        (lambda: tf.round(tf.norm(tf.orthogonal_initializer(3.0)([2, 5]), axis=1)), [3, 3]),
        (lambda: tf.round(10 * tf.math.reduce_variance(tf.initializers.he_normal(1)([4, 2000]))), 5),
    ],
)
def test_older_forms(sess, make, expected):
    assert np.asarray(sess.run(make())).tolist() == np.asarray(expected).tolist()


def test_checks_and_printing(sess, capfd, caplog):
    x = tf.placeholder(tf.float32, [2])
    shown, positive = tf.Print(tf.log(x), [x], "x is ", first_n=1), tf.assert_positive(x, ["too small"])
    assert [sess.run(shown, {x: [1, 1]}).tolist() for _ in range(2)] == [[0, 0]] * 2
    assert capfd.readouterr().err == "x is [1.0 1.0]\n"
    for check, words in ((positive, "too small"), (tf.add_check_numerics_ops(), "Log")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=words):
            sess.run(check, {x: [1, -1]})
    with caplog.at_level(logging.INFO, "tensorflow"):
        for step in range(3):
            tf.logging.log_every_n(tf.logging.INFO, "step %d", 2, step)
    assert caplog.messages == ["step 0", "step 2"]


def test_variable_scopes(sess):
    with tf.variable_scope("a", initializer=tf.constant_initializer(2), regularizer=tf.nn.l2_loss) as scope:
        v = tf.get_variable("v", [2])
        with pytest.raises(ValueError, match="already exists"):
            tf.get_variable("v", [2])
    with tf.name_scope("other"), tf.variable_scope("b"), tf.variable_scope(scope, reuse=True):
        assert tf.get_variable("v") is v
        for name, shape in (("w", None), ("v", [3])):
            with pytest.raises(ValueError, match=r"does not exist|shape"):
                tf.get_variable(name, shape)
    for _ in range(2):
        with tf.variable_scope(None, "layer", custom_getter=lambda getter, name, **kw: getter(name.upper(), **kw)):
            tf.get_variable("w", initializer=1)
        with tf.variable_scope("a", reuse=tf.AUTO_REUSE):
            tf.get_local_variable("count", [], tf.int32)
    assert [x.name for x in tf.trainable_variables()] == ["a/v:0", "LAYER/W:0", "LAYER_1/W:0"]
    assert len(tf.local_variables()) == 1
    sess.run(tf.global_variables_initializer())
    assert sess.run(tf.losses.get_regularization_loss()) == 4
    assert sess.run(tf.scatter_add(v, [1], [3])).tolist() == [2, 5]


def scaled(x):
    return x * tf.get_variable("w", [], initializer=tf.constant_initializer(3))


def test_templates_share_their_variables(sess):
    first, second = tf.make_template("t", scaled), tf.make_template("t", scaled)
    y = first(first(second(1.0)))
    assert [x.name for x in first.variables + second.variables] == ["t_1/w:0", "t/w:0"]
    sess.run(tf.global_variables_initializer())
    assert sess.run(y) == 27


def test_templates_and_wrapped_functions_in_eager_code():
    template = tf.make_template("eager", scaled)
    assert template(template(1.0)) == 9
    assert len(template.variables) == 1
    function = tf.wrap_function(lambda x, k: tf.add(scaled(x), k, name="y"), [tf.TensorSpec([]), 1.0])
    function.variables[0].assign(5)
    assert function(tf.constant(2.0)) == 11
    assert function.prune(function.inputs[0], {"out": "y:0"})(tf.constant(3.0)) == {"out": 16}
    with pytest.raises(ValueError, match="not fed"):
        function.prune([], "y:0")


class Summing:
    state_size = output_size = 1

    def __call__(self, x, state):
        total = state + scaled(x)
        return total, total


def test_recurrent_cells(sess):
    x = tf.placeholder(tf.float32, [None, None, 1])
    outputs, states = tf.nn.bidirectional_dynamic_rnn(Summing(), Summing(), x, [2, 1], dtype=tf.float32)
    _, last = tf.nn.static_rnn(Summing(), [x[:, 0], x[:, 1]], dtype=tf.float32)
    gradients = tf.gradients(states, tf.trainable_variables()[:2])
    sess.run(tf.global_variables_initializer())
    got = sess.run([outputs, last, gradients], {x: [[[1], [2]], [[3], [4]]]})
    assert np.squeeze(got[0]).tolist() == [[[3, 9], [9, 0]], [[9, 6], [9, 0]]]
    assert (got[1].tolist(), got[2]) == ([[9], [21]], [6, 6])


def test_iterators(sess, tmp_path):
    limit, handle = tf.placeholder(tf.int64, []), tf.placeholder(tf.string, [])
    once = tf.data.Dataset.range(4).map(lambda x: x * 2).prefetch(1).make_one_shot_iterator()
    again = tf.data.make_initializable_iterator(tf.data.Dataset.range(limit))
    item = tf.data.Iterator.from_string_handle(handle, once.output_types, once.output_shapes).get_next()
    first, second = sess.run([once.string_handle(), again.string_handle()])
    assert [sess.run(item, {handle: first}) for _ in range(4)] == [0, 2, 4, 6]
    assert tf.Session().run(once.get_next()) == 0
    with pytest.raises(tf.errors.FailedPreconditionError):
        sess.run(item, {handle: second})
    sess.run(again.initializer, {limit: 1})
    assert sess.run(item, {handle: second}) == 0
    with pytest.raises(tf.errors.OutOfRangeError):
        sess.run(item, {handle: second})
    with tf.python_io.TFRecordWriter(path := str(tmp_path / "records")) as writer:
        writer.write(b"one")
    assert list(tf.io.tf_record_iterator(path)) == [b"one"]
    assert sess.run(tf.data.TFRecordDataset(path).batch(1).make_one_shot_iterator().get_next()) == [b"one"]
