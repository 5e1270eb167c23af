"""Training in a session: optimizers, schedules, losses, metrics, savers, hooks and feature columns."""

import numpy as np
import pytest

import headrace.compat.v1 as tf

train = tf.train


@pytest.fixture
def sess():
    with tf.Graph().as_default(), tf.Session() as session:
        yield session


def start(sess):
    sess.run([tf.global_variables_initializer(), tf.local_variables_initializer(), tf.tables_initializer()])


# An optimizer, its slots, and by hand its first step from 1 with a gradient of 2.
OPTIMIZERS = [
    (lambda: train.GradientDescentOptimizer(0.1), [], 0.2),
    (lambda: train.MomentumOptimizer(0.1, 0.5, use_nesterov=True), ["momentum"], 0.3),
    (lambda: train.AdamOptimizer(0.1), ["m", "v"], 0.1),
    (lambda: train.AdagradOptimizer(0.1, 5.0), ["accumulator"], 0.2 / 3),
    (lambda: train.AdadeltaOptimizer(0.1, 0.25, 1.0), ["accum", "accum_update"], 0.1),
    (lambda: train.RMSPropOptimizer(0.1, 0.5), ["momentum", "rms"], 0.2 / 2.5**0.5),
    (lambda: train.RMSPropOptimizer(0.1, 0.5, centered=True), ["mg", "momentum", "rms"], 0.2 / 1.5**0.5),
    (lambda: train.FtrlOptimizer(0.1, initial_accumulator_value=5.0), ["accum", "linear"], (2 + 10 * 5**0.5) / 30),
]


@pytest.mark.parametrize(("make", "slots", "first_step"), OPTIMIZERS)
def test_optimizers_on_dense_and_sparse_gradients(sess, make, slots, first_step):
    dense, sparse, optimizer = tf.Variable([1.0]), tf.Variable([1.0, 1.0]), make()
    loss = tf.reduce_sum(dense**2) + tf.reduce_sum(tf.gather(sparse, [0, 0]) ** 2) / 2
    step = optimizer.minimize(loss, train.get_or_create_global_step())
    start(sess)
    sess.run(step)
    np.testing.assert_allclose(sess.run(sparse), [1 - first_step, 1], rtol=1e-5)
    for _ in range(5):
        sess.run(step)
    np.testing.assert_allclose(sess.run(dense), sess.run(sparse)[:1], rtol=1e-5)
    assert (optimizer.get_slot_names(), sess.run(train.get_global_step())) == (slots, 6)


def test_an_optimizer_in_eager_code():
    v, step = tf.Variable(1.0), tf.Variable(1)
    train.MomentumOptimizer(train.exponential_decay(0.5, step, 1, 0.5), 0.9).minimize(lambda: v * v, step)
    assert (v.numpy(), step.numpy()) == (0.5, 2)
    tf.raw_ops.ResourceSparseApplyAdagrad(
        var=(w := tf.Variable([1.0])).handle, accum=tf.Variable([0.0]).handle, lr=1.0, grad=[3.0, 4.0], indices=[0, 0]
    )
    np.testing.assert_allclose(w, [-0.8], rtol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="same shape"):
        tf.raw_ops.ResourceApplyGradientDescent(var=w.handle, alpha=1.0, delta=[1.0, 2.0])


LABELS, SCORES = [[0.0, 1.0], [1.0, 0.0]], [[0.25, 0.75], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: train.exponential_decay(1.0, 15, 10, 0.5, staircase=True), 0.5),
        (lambda: train.natural_exp_decay(1.0, 5, 10, 2.0), np.exp(-1)),
        (lambda: train.inverse_time_decay(1.0, 5, 10, 2.0), 0.5),
        (lambda: train.polynomial_decay(1.0, 15, 10, 0.0, cycle=True), 0.25),
        (lambda: train.cosine_decay(1.0, 5, 10, 0.2), 0.6),
        (lambda: train.cosine_decay_restarts(1.0, 20, 10, m_mul=0.5), 0.25),
        (lambda: train.linear_cosine_decay(1.0, 5, 10), 0.251),
        (lambda: train.piecewise_constant(10, [5, 10], [3.0, 2.0, 1.0]), 2),
        (lambda: tf.losses.mean_squared_error(LABELS, SCORES, [[2.0], [0.0]]), 0.125),
        (lambda: tf.losses.absolute_difference(LABELS, SCORES, reduction="weighted_sum"), 1.5),
        (lambda: tf.losses.huber_loss([0.0], [3.0]), 2.5),
        (lambda: tf.losses.hinge_loss([0.0], [3.0]), 4),
        (lambda: tf.losses.log_loss([1.0], [0.5]), np.log(2)),
        (lambda: tf.losses.cosine_distance(LABELS, SCORES, 1), 0.375),
        (lambda: tf.losses.sigmoid_cross_entropy([1.0], [0.0], label_smoothing=0.1), np.log(2)),
        (lambda: tf.losses.softmax_cross_entropy(LABELS, np.log(SCORES)), -np.log(0.375) / 2),
        (lambda: tf.losses.sparse_softmax_cross_entropy([[1], [0]], np.log(SCORES)), -np.log(0.375) / 2),
    ],
)
def test_schedules_and_losses(sess, make, expected):
    np.testing.assert_allclose(sess.run(make()), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: tf.metrics.mean([1, 4], [2, 1]), 2),
        (lambda: tf.metrics.mean_tensor([1, 4]), [1, 4]),
        (lambda: tf.metrics.accuracy([[1], [2]], [1, 3]), 0.5),
        (lambda: tf.metrics.percentage_below([1.0, 4.0], 2.0), 0.5),
        (lambda: tf.metrics.root_mean_squared_error([1.0], [4.0]), 3),
        (lambda: tf.metrics.false_negatives([1, 1, 0], [0, 1, 0]), 2),
        (lambda: tf.metrics.precision([1, 0, 0], [1, 1, 1]), 1 / 3),
        (lambda: tf.metrics.recall_at_thresholds(LABELS, SCORES, [0.1, 0.6]), [1, 0.5]),
        (lambda: tf.metrics.auc(LABELS, SCORES), 0.875),
        (lambda: tf.metrics.mean_iou([0, 1, 1], [0, 1, 0], 3), 0.5),
        (lambda: tf.metrics.precision_at_k([0, 0], SCORES, 2), 0.5),
        (lambda: tf.metrics.recall_at_k([0, 0], SCORES, 1), 0.5),
    ],
)
def test_metrics_after_two_batches(sess, make, expected):
    value, update = make()
    start(sess)
    sess.run(update)
    sess.run(update)
    np.testing.assert_allclose(sess.run(value), expected, rtol=1e-4)


def test_saver(sess, tmp_path):
    v, table = tf.get_variable("a/v", initializer=[1.0]), tf.lookup.experimental.MutableHashTable("int64", "int64", 0)
    step, average = train.AdamOptimizer().minimize(v), train.ExponentialMovingAverage(0.5)
    follow, saver = average.apply(), train.Saver(max_to_keep=2)
    start(sess)
    sess.run([step, follow, table.insert([1], [7])])
    paths = [saver.save(sess, tmp_path / "model", count) for count in range(3)]
    assert [train.checkpoint_exists(path) for path in paths] == [False, True, True]
    assert train.latest_checkpoint(tmp_path) == paths[2]
    assert {"a/v", "a/v/Adam", "a/v/Adam_1", "beta1_power"} < dict(train.list_variables(paths[2])).keys()
    other = tf.Session()
    saver.restore(other, paths[2])
    np.testing.assert_allclose(other.run([v, average.average(v)]), [[0.999], [0.9995]], rtol=1e-6)
    assert other.run(table.lookup(np.int64(1))) == 7
    w = tf.get_variable("b/v", [1])
    train.init_from_checkpoint(tmp_path, {"a/": "b/"})
    sess.run(w.initializer)
    assert sess.run(w) == sess.run(v)
    with pytest.raises(tf.errors.NotFoundError, match="b/v"):
        train.Saver([w]).restore(sess, paths[2])
    with pytest.raises(ValueError, match="not a valid checkpoint"):
        saver.restore(sess, paths[0])


def test_a_monitored_session_resumes(tmp_path):
    for last in (3, 5):
        with tf.Graph().as_default():
            queue, v = tf.FIFOQueue(2, tf.float32, ()), tf.Variable(0.0)
            train.add_queue_runner(train.QueueRunner(queue, [queue.enqueue(1.0)]))
            tf.summary.scalar("the v", v)
            loss = v * queue.dequeue()
            step = train.GradientDescentOptimizer(1.0).minimize(loss, train.create_global_step())
            hooks = [train.FinalOpsHook(v), train.StopAtStepHook(last_step=last), train.NanTensorHook(loss)]
            hooks.append(train.LoggingTensorHook({"v": v}, 2))
            with train.MonitoredTrainingSession(checkpoint_dir=str(tmp_path), hooks=hooks) as session:
                while not session.should_stop():
                    session.run(step)
        assert hooks[0].final_ops_values == -last
    tf.summary.FileWriterCache.clear()
    (path,) = tmp_path.glob("events*")
    written = [(e.step, x.tag, x.simple_value) for e in train.summary_iterator(path) for x in e.summary.value]
    assert written == [(0, "the_v", 0), (3, "the_v", -3)]


def test_a_coordinator_carries_the_first_error():
    coordinator = train.Coordinator()
    with coordinator.stop_on_exception():
        raise KeyError("first")
    coordinator.request_stop(ValueError())
    assert coordinator.should_stop()
    with pytest.raises(KeyError):
        coordinator.join()


def test_feature_columns(sess):
    fc = tf.feature_column
    features = {"age": [1.0, 30.0], "pet": [["cat", "cat"], ["eel", ""]], "id": [0, 9], "much": [[1.0, 2.0], [4.0, 0]]}
    age, pet = fc.numeric_column("age"), fc.categorical_column_with_vocabulary_list("pet", ["cat"], num_oov_buckets=1)
    band, number = fc.bucketized_column(age, [30]), fc.categorical_column_with_identity("id", 2, 1)
    weighted, crossed = fc.weighted_categorical_column(pet, "much"), fc.crossed_column([band, "pet"], 1)
    table = tf.constant_initializer([5, 6])
    columns = [age, band, fc.indicator_column(weighted), fc.embedding_column(number, 1, initializer=table)]
    inputs = fc.input_layer(features, columns)
    linear = fc.linear_model(features, [age, band, weighted, crossed, fc.categorical_column_with_hash_bucket("pet", 3)])
    shared = fc.input_layer(features, fc.shared_embedding_columns([number, pet], 1, initializer=table))
    start(sess)
    assert sess.run(inputs).tolist() == [[1, 1, 0, 5, 3, 0], [30, 0, 1, 6, 0, 4]]
    assert sess.run(shared).tolist() == [[5, 5], [6, 6]]
    sess.run([v.assign(tf.ones_like(v)) for v in tf.trainable_variables("linear_model")])
    assert sess.run(linear).tolist() == [[1 + 1 + 3 + 2 + 2 + 1], [30 + 1 + 4 + 2 + 1 + 1]]
    assert set(fc.make_parse_example_spec(columns)) == set(features)
    for bad in (lambda: fc.input_layer(features, [pet]), lambda: fc.bucketized_column(age, [2, 1])):
        with pytest.raises(ValueError, match=r"dense|sorted"):
            bad()


def test_queue_pipelines(sess, tmp_path):
    (tmp_path / "lines.txt").write_bytes(b"\xef\xbb\xbfheader\r\na b\r\nc\r\nd\r\n")
    with tf.io.TFRecordWriter(str(tmp_path / "records")) as writer:
        writer.write(b"one")
    names = train.string_input_producer(train.match_filenames_once(str(tmp_path / "*.txt")), num_epochs=1)
    words = tf.string_split([tf.TextLineReader(1).read(names)[1]]).values
    padded = train.batch([words], 2, dynamic_pad=True, allow_smaller_final_batch=True)
    (number,) = train.slice_input_producer([np.arange(20)], 1, shuffle=False)
    shuffled = train.shuffle_batch({"n": number}, 20, 30, 10, seed=1)["n"]
    records = train.string_input_producer([str(tmp_path / "records")])
    others = tf.TFRecordReader().read(records)[1], tf.WholeFileReader().read(records)[1]
    start(sess)
    coordinator = train.Coordinator()
    train.start_queue_runners(coord=coordinator)
    assert [sess.run(padded).tolist() for _ in range(2)] == [[[b"a", b"b"], [b"c", b""]], [[b"d"]]]
    with pytest.raises(tf.errors.OutOfRangeError):
        sess.run(padded)
    order = sess.run(shuffled).tolist()
    assert sorted(order) == list(range(20)) != order
    assert sess.run(others) == (b"one", (tmp_path / "records").read_bytes())
    coordinator.request_stop()
    coordinator.join()
