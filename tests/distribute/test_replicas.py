"""run, merge_call, and the ways to combine replicas' values."""

import threading

import numpy as np
import pytest

import headrace as tf

from .helpers import context, mirrored, parts, replica


def test_contexts(strategy):
    where = lambda: (tf.distribute.has_strategy(), tf.distribute.in_cross_replica_context())
    assert where() == (False, False)
    with strategy.scope():
        assert where() == (True, True) and tf.distribute.get_strategy() is strategy
        with pytest.raises(RuntimeError, match="Mixing"), mirrored(2).scope():
            pass
    assert strategy.run(where) == (True, False)
    assert strategy.run(lambda: context().merge_call(lambda _: where())) == (True, True)
    tf.distribute.experimental_set_strategy(strategy)
    assert where() == (True, True)
    tf.distribute.experimental_set_strategy(None)
    assert where() == (False, False)


def test_each_replica_runs_on_its_device(strategy):
    names = [name[-5:] for name in strategy.run(lambda: (replica() + 1).device).values]
    graph = tf.function(lambda: strategy.run(lambda: replica() * 2)).get_concrete_function().graph
    assert names == [op.device[-5:] for op in graph.get_operations() if op.type == "Mul"] == ["CPU:0", "CPU:1"]


def test_results_are_grouped(strategy, maybe_traced):
    values = strategy.experimental_distribute_values_from_function(lambda c: 1.0 + c.replica_id_in_sync_group)
    step = lambda x, scale: {"y": tf.multiply(x[0], scale), "none": None}
    result = maybe_traced(lambda values: strategy.run(step, ([values],), {"scale": 3.0}))(values)
    assert parts(result["y"]) == [3, 6] and result["none"] is None
    assert [float(each["y"]) for each in strategy.experimental_local_results(result)] == [3, 6]
    with pytest.raises(ValueError, match="PerReplica"):
        tf.convert_to_tensor(result["y"])


def test_reduce_and_gather(strategy, maybe_traced):
    rows = strategy.experimental_distribute_values_from_function(lambda c: tf.range(2.0 + c.replica_id_in_sync_group))

    @maybe_traced
    def combine(rows):
        sums = strategy.run(tf.reduce_sum, (rows,))
        over_replicas = strategy.reduce("SUM", {"a": sums}, None)["a"], strategy.reduce("mean", sums, None)
        return (
            *over_replicas,
            strategy.reduce("SUM", rows, 0),
            strategy.reduce("MEAN", rows, 0),
            strategy.gather(rows, 0),
        )

    *scalars, gathered = combine(rows)
    np.testing.assert_allclose(scalars, [4, 2, 4, 0.8])
    assert gathered.numpy().tolist() == [0, 1, 0, 1, 2]
    with pytest.raises(tf.errors.InvalidArgumentError):
        strategy.reduce("SUM", rows, None)
    with pytest.raises(ValueError, match="non-DistributedValues"):
        strategy.reduce("SUM", 5.0, None)
    with pytest.raises(RuntimeError, match="cross-replica"):
        strategy.run(lambda: strategy.reduce("SUM", 1.0, None))


def test_all_reduce_and_all_gather_have_gradients(maybe_traced):
    def step():
        x = tf.fill([context().replica_id_in_sync_group + 1], replica() + 1)
        with tf.GradientTape() as tape:
            tape.watch(x)
            total, joined = context().all_reduce("SUM", tf.reduce_sum(x * x)), context().all_gather(x, 0)
            loss = total + tf.reduce_sum(joined * tf.range(6.0))
        return total, tape.gradient(loss, x)

    strategy = mirrored(3)
    totals, gradients = maybe_traced(lambda: strategy.run(step))()
    assert parts(totals) == [36] * 3
    assert parts(gradients) == [[6 + 0], [12 + 3, 12 + 6], [18 + 9, 18 + 12, 18 + 15]]


def test_a_tensor_that_replicas_share_counts_once(strategy):
    shared = tf.constant(1.0)
    once, twice = strategy.run(lambda: context().all_reduce("SUM", [shared, tf.identity(shared)]))
    assert parts(once) == [1, 1] and parts(twice) == [2, 2]


def test_slices_stay_sparse(strategy):
    step = lambda: context().all_reduce("MEAN", tf.IndexedSlices(tf.ones([1, 2]), replica(tf.int32)[None], [3, 2]))
    for result in strategy.run(step).values:
        assert isinstance(result, tf.IndexedSlices)
        assert tf.convert_to_tensor(result).numpy()[:, 0].tolist() == [0.5, 0.5, 0]


def test_control_flow_around_and_inside_run(strategy):
    def step(x):
        if replica() > 0:
            for _ in tf.range(3):
                x *= 2
        return context().all_reduce("SUM", x)

    @tf.function
    def loop(count):
        x = strategy.run(lambda: tf.constant(1.0))
        for _ in tf.range(count):
            if count > 1:
                x = strategy.run(step, (x,))
        return x

    assert parts(loop(tf.constant(2))) == [81, 81] and parts(loop(tf.constant(1))) == [1, 1]


def test_functions_are_traced_for_each_replica(strategy, maybe_traced):
    inner = tf.function(lambda x: x + replica())
    assert parts(maybe_traced(lambda: strategy.run(lambda: inner(tf.constant(1.0))))()) == [1, 2]
    assert inner(tf.constant(1.0)) == 1
    meeting = tf.function(lambda x: context().all_reduce("SUM", x), input_signature=[tf.TensorSpec([], tf.float64)])
    result = maybe_traced(lambda: strategy.run(meeting, (2,)))()
    assert parts(result) == [4, 4] and result.values[0].dtype == tf.float64


@pytest.mark.parametrize("culprit", [0, 1, 2, "merge"])
def test_an_error_unwinds_every_replica(culprit, maybe_traced):
    ended, count, threads = [], iter(range(3)), threading.active_count()

    def merge(_):
        raise KeyError(culprit)

    def step():
        index = next(count)
        try:
            context().all_reduce("SUM", 1.0)
            if index == culprit:
                raise KeyError(culprit)
            context().merge_call(merge)
        finally:
            ended.append(index)

    with pytest.raises(KeyError):
        maybe_traced(lambda: mirrored(3).run(step))()
    assert sorted(ended) == [0, 1, 2] and not tf.distribute.has_strategy() and threading.active_count() <= threads + 3


def test_replicas_that_do_not_meet_are_an_error(strategy):
    with pytest.raises(RuntimeError, match="different number"):
        strategy.run(lambda: context().all_reduce("SUM", 1.0) if replica() else 0)
    with pytest.raises(RuntimeError, match="different functions"):
        strategy.run(lambda: context().all_reduce("SUM", [1.0]) if replica() else context().all_gather([1.0], 0))
    branch = lambda x: tf.cond(x > 0, lambda: context().all_reduce("SUM", x), lambda: x)
    with pytest.raises(RuntimeError, match="new graph"):
        tf.function(lambda x: strategy.run(branch, (x,)))(tf.constant(1.0))


def test_scopes_and_tapes_follow_into_replicas(strategy, maybe_traced):
    seen = []
    with strategy.scope():
        v = tf.Variable(2.0)

    def step():
        with tf.name_scope("inner"):
            context().merge_call(lambda _: seen.append(tf.get_current_name_scope()))
            seen.append(tf.get_current_name_scope().replace("replica_1/", ""))
        return v * v * (replica() + 1)

    @maybe_traced
    def gradient():
        with tf.name_scope("outer"), tf.GradientTape() as tape:
            total = strategy.reduce("SUM", strategy.run(step), None)
        return tape.gradient(total, v)

    assert gradient() == 12 and seen == ["outer/inner"] * 3


def test_only_the_first_replica_writes_summaries(strategy, tmp_path, maybe_traced):
    with tf.summary.create_file_writer(tmp_path).as_default(step=1):
        written = maybe_traced(lambda: strategy.run(lambda: tf.summary.scalar("x", replica())))()
    assert parts(written) == [True, False]


def test_cross_device_ops():
    largest = tf.distribute.ReductionToOneDevice("CPU:1", lambda values: tf.reduce_max(values, 0))
    chosen = {largest: 2, tf.distribute.NcclAllReduce(): 3, tf.distribute.HierarchicalCopyAllReduce(): 3}
    for ops, expected in chosen.items():
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], ops)
        values = strategy.run(lambda: replica() + 1)
        (result,) = strategy.extended.batch_reduce_to("SUM", [(values, values)])
        assert parts(result) == [expected] * 2 and result * 2 == 2 * expected and result.values[1].device[-1] == "1"
        assert ops.reduce("SUM", values, "CPU:0") == expected


def test_losses_are_scaled_by_the_replicas(strategy):
    step = lambda: [tf.nn.compute_average_loss([1.0, 2.0]), tf.nn.scale_regularization_loss([1.0, 2.0])]
    assert list(map(parts, strategy.run(step))) == [[0.75, 0.75], [1.5, 1.5]]
    with pytest.raises(RuntimeError, match="cross replica"), strategy.scope():
        step()


def test_one_device_strategy():
    strategy = tf.distribute.OneDeviceStrategy("/cpu:1")
    with strategy.scope():
        v = tf.Variable(2.0)
    assert type(v) is tf.Variable and v.device.endswith("CPU:1") and strategy.extended.variable_created_in_scope(v)
    result = strategy.run(lambda: context().all_reduce("SUM", v * 2))
    assert result == 4 == strategy.reduce("SUM", result, None) and result.device.endswith("CPU:1")
