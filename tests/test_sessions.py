"""Graphs and sessions: feeds, fetches, state, and the switch to graph mode."""

import threading

import numpy as np
import pytest

import headrace.compat.v1 as tf
from headrace._src.core.graph import set_graph_mode


@pytest.fixture
def sess():
    with tf.Graph().as_default(), tf.Session() as session:
        yield session


def test_nested_fetches_and_feeds(sess):
    x = tf.placeholder(tf.float32, [None], "x")
    y = tf.multiply(x, 2, name="y")
    z = tf.reduce_sum(y)
    for _ in range(5):
        got = sess.run({"b": (z, [tf.no_op()]), "a": "y:0"}, {"x:0": [1, 2]})
        assert got["a"].tolist() == [2, 4]
        assert got["b"] == (6, [None])
        assert type(got["b"][0]) is np.float32
    assert z.eval({y: [5, 6]}) == 11
    assert sess.make_callable(z, [x])([3]) == 6
    assert sess.run([x, y], {(x, y): ([1], [7])}) == [1, 7]
    assert x != y
    assert x in [y, x]


def test_composite_values(sess):
    sparse, ragged = tf.sparse_placeholder(tf.int32), tf.ragged.placeholder(tf.int32, 1, [])
    feeds = {sparse: ([[0, 1]], [5], [1, 2]), ragged: tf.ragged.constant_value([[1], [2, 3]])}
    dense, same, doubled = sess.run([tf.sparse_tensor_to_dense(sparse), sparse, ragged * 2], feeds)
    assert dense.tolist() == [[0, 5]]
    assert isinstance(same, tf.SparseTensorValue)
    assert doubled.to_list() == [[2], [4, 6]]


def test_errors(sess):
    x, v = tf.placeholder(tf.float32, [2], "x"), tf.Variable(1.0, name="v")
    with pytest.raises(tf.errors.InvalidArgumentError, match="feed a value for placeholder tensor 'x'"):
        sess.run(x + 1)
    with pytest.raises(tf.errors.FailedPreconditionError, match="variable v "):
        sess.run(v)
    for error, fetch, feeds in [
        (ValueError, x, {x: [1]}), (TypeError, None, {}), (ValueError, "nope:0", {}), (TypeError, x, {"x": [1, 2]}),
        (TypeError, x, {x: x}),
    ]:  # fmt: skip
        with pytest.raises(error):
            sess.run(fetch, feeds)
    with tf.Graph().as_default(), pytest.raises(ValueError, match="not an element"):
        sess.run(tf.constant(1))
    sess.graph.finalize()
    with pytest.raises(RuntimeError, match="finalized"):
        tf.constant(1)
    sess.close()
    with pytest.raises(RuntimeError, match="closed"):
        sess.run(x, {x: [1, 2]})


def test_each_session_has_its_own_state(sess):
    v, noise = tf.Variable(1), tf.random_uniform([], seed=3)
    looped = tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x + tf.random_normal([], seed=1)), (0, 0.0))[1]
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [4]), -1)
    found, step, other = table.lookup(tf.constant("a")), v.assign_add(1), tf.Session()
    sess.run([tf.global_variables_initializer(), tf.tables_initializer()])
    other.run(v.initializer)
    assert [sess.run(step) for _ in range(5)] == [2, 3, 4, 5, 6]
    assert (other.run(v), sess.run(found)) == (1, 4)
    with pytest.raises(tf.errors.FailedPreconditionError):
        other.run(found)
    draws = [sess.run([noise, looped]) for _ in range(2)]
    assert draws[0] != draws[1]
    np.testing.assert_allclose([other.run([noise, looped]) for _ in range(2)], draws, rtol=1e-6)


def test_only_what_is_fetched_runs_and_in_program_order(sess):
    v = tf.Variable([1.0])
    before, update = v * 1, tf.assign_add(v, [1.0])
    with tf.control_dependencies([update]):
        after = tf.identity(v)
    v.initializer.run()
    assert sess.run(before) == 1
    assert sess.run([after, before]) == [2, 1]
    fed = np.array([9.0], np.float32)
    v.load(fed)
    fed[0] = sess.run(v)[0] = 0
    assert v.eval() == 9


def test_functions_and_branches_keep_their_effects(sess):
    v, flag = tf.Variable(0), tf.placeholder_with_default(False, [])

    @tf.function
    def bump():
        v.assign_add(10)

    branch = tf.cond(flag, lambda: tf.group(v.assign_add(1)), tf.no_op)
    sess.run(v.initializer)
    sess.run(bump())
    sess.run(branch)
    sess.run(branch, {flag: True})
    assert sess.run(v) == 11
    outside = v.assign_add(100)
    assert sess.run(tf.cond(flag, lambda: outside, lambda: 0), {flag: True}) == 111
    sess.run(tf.cond(flag, lambda: outside.op, tf.no_op), {flag: True})
    assert sess.run(v) == 211


def test_a_loop_is_differentiated_after_it_has_run(sess):
    x = tf.placeholder(tf.float32, [])
    y = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), (0, 1.0))[1]
    assert sess.run(y, {x: 2}) == 8
    (dx,) = tf.gradients(y, x)
    assert [sess.run(each, {x: 2}) for each in (dx, y) * 4] == [12, 8] * 4


def test_gradient_override_and_collections(sess):
    x = tf.constant(0.3)
    with sess.graph.gradient_override_map({"Sign": "Identity"}), sess.graph.name_scope("a"):
        y = tf.sign(x)
        v = tf.Variable(1, False, ["mine"], name="v")
    assert sess.run(tf.gradients(y, x)) == [1]
    assert (y.name, v.name, v.initializer.name) == ("a/Sign:0", "a/v:0", "a/v/Assign")
    assert tf.get_collection("mine", "a") == [v]
    assert tf.global_variables() == []
    assert tf.Variable.from_proto(v.to_proto()).handle is v.handle
    assert sess.run(tf.report_uninitialized_variables([v])).tolist() == [b"a/v"]


def test_graph_mode_reaches_every_thread():
    seen = []
    try:
        tf.disable_v2_behavior()
        thread = threading.Thread(target=lambda: seen.append(tf.constant([1, 2])))
        thread.start()
        thread.join()
        assert seen[0].shape[0].value == 2
        session = tf.InteractiveSession()
        assert tf.reshape(seen[0], [seen[0].shape[0], 1]).eval().shape == (2, 1)
        session.close()
        with pytest.raises(ValueError, match="startup"):
            tf.enable_eager_execution()
    finally:
        set_graph_mode(False)
        tf.reset_default_graph()
        tf.enable_v2_behavior()
    assert tf.executing_eagerly()
    assert tf.get_default_session() is None


def test_an_op_joins_the_graph_of_its_inputs(sess):
    with tf.Graph().as_default() as other:
        v = tf.Variable(1)
    v += 1
    session = tf.Session(graph=other)
    session.run(other.get_operation_by_name("Variable/Assign"))
    assert session.run(v) == 2
    with pytest.raises(ValueError, match="same graph"):
        v + tf.placeholder(tf.int32)


class TestCaseInAGraph(tf.test.TestCase):
    def test_sessions(self):
        with tf.Graph().as_default():
            v, x = tf.Variable([3, 0]), tf.placeholder(tf.int32)
            self.evaluate(v.initializer)
            with self.cached_session():
                self.assertAllEqual(tf.sparse.from_dense(v).eval().values, [3])
                with self.assertRaises(tf.errors.InvalidArgumentError):
                    tf.debugging.assert_shapes([(x, [3])]).run({x: [1]})
            with self.session() as session:
                self.assertFalse(session.run(v.is_initialized()))


def test_a_timeout_ends_a_loop(sess):
    start = tf.placeholder(tf.float32, [])
    (end,) = tf.while_loop(lambda x: x < 10, lambda x: [x * x], [start], return_same_structure=True)
    for _ in range(4):  # Interpreted, and then compiled.
        with pytest.raises(tf.errors.DeadlineExceededError, match="20 ms"):
            sess.run(end, {start: 1}, tf.RunOptions(timeout_in_ms=20))
        assert [sess.run(end, {start: 2}) for _ in range(20)] == [16] * 20


def test_a_timeout_ends_a_wait_and_loses_no_element(sess):
    queue = tf.FIFOQueue(5, tf.int32, [()])
    put, pair = queue.enqueue(7), queue.dequeue_many(2)
    with tf.Session(config=tf.ConfigProto(operation_timeout_in_ms=20)) as timed:
        timed.run(put)
        for run in (lambda: timed.run(pair), timed.make_callable(pair)):
            with pytest.raises(tf.errors.DeadlineExceededError):
                run()
        timed.run(put)
        assert timed.run(pair).tolist() == [7, 7]
    takers = [threading.Thread(target=sess.run, args=(pair,)) for _ in range(2)]
    for taker in takers:
        taker.start()
    with pytest.raises(tf.errors.DeadlineExceededError):  # It may be waiting behind them.
        sess.run(pair, options=tf.RunOptions(timeout_in_ms=50))
    for _ in range(4):
        sess.run(put)
    for taker in takers:
        taker.join()


def test_a_hook_may_set_the_timeout(sess):
    class Impatient(tf.train.SessionRunHook):
        def before_run(self, run_context):
            return tf.train.SessionRunArgs(None, options=tf.RunOptions(timeout_in_ms=20))

    taken = tf.FIFOQueue(1, tf.int32).dequeue()
    with pytest.raises(tf.errors.DeadlineExceededError), tf.train.MonitoredSession(hooks=[Impatient()]) as monitored:
        monitored.run(taken)


def test_an_iterators_next_element_can_be_named(sess):
    tf.data.make_one_shot_iterator(tf.data.Dataset.range(5, 7)).get_next(name="number")
    assert [sess.run("number:0") for _ in range(2)] == [5, 6]


def test_a_savers_export_takes_every_argument_by_position(sess):
    tf.Variable(1.0)
    meta_graph = tf.train.Saver().export_meta_graph(None, None, False, None, False, False, True)
    assert meta_graph.meta_info_def.stripped_default_attrs


def test_a_test_case_places_the_ops_of_its_session():
    case = tf.test.TestCase()
    with case.session(tf.Graph(), use_gpu=False) as session:
        y = tf.constant(1.0) + 1
        assert y.op.device.endswith("CPU:0") and session.run(y) == 2
    with case.cached_session(tf.Graph(), force_gpu=True):
        assert (tf.constant(1.0) + 1).op.device.endswith("GPU:0")
    case.doCleanups()
