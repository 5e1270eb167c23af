"""Distributed variables, and saving them."""

import copy
import pickle

import numpy as np
import pytest

import headrace as tf

from .helpers import context, mirrored, parts, replica

ON_READ = tf.VariableSynchronization.ON_READ


def make(strategy, value=1.0, aggregation="NONE", **options):
    with strategy.scope():
        return tf.Variable(value, aggregation=tf.VariableAggregation[aggregation], **options)


@pytest.mark.parametrize(
    ("aggregation", "copies"), {"NONE": [3, 4], "SUM": [6, 6], "MEAN": [3.5, 3.5], "ONLY_FIRST_REPLICA": [3, 3]}.items()
)
def test_mirrored_updates(strategy, maybe_traced, aggregation, copies):
    v = make(strategy, 1.0, aggregation)
    result = maybe_traced(lambda: strategy.run(lambda: v.assign_add(delta=replica() + 2)))()
    assert parts(v) == parts(result) == copies and [x.device[-1] for x in v.values] == ["0", "1"]
    maybe_traced(lambda: v.assign_add(v).assign_sub(1.0))()
    assert parts(v) == [x + copies[0] - 1 for x in copies]


@pytest.mark.parametrize(("aggregation", "total"), {"SUM": 7, "MEAN": 3.5, "ONLY_FIRST_REPLICA": 3}.items())
def test_sync_on_read(strategy, maybe_traced, aggregation, total):
    v = make(strategy, 1.0, aggregation, synchronization=ON_READ)
    maybe_traced(lambda: strategy.run(lambda: v.assign_add(replica() + 2)))()
    assert parts(v) == [3, 4] and v.numpy() == maybe_traced(lambda: v + 0)() == total and not v.trainable
    v.assign(5.0)
    assert v.numpy() == 5


def test_an_integer_sum_is_assigned_exactly(strategy):
    v = make(strategy, 0, "SUM", synchronization=ON_READ)
    assert v.assign(5).numpy() == 5
    with pytest.raises(ValueError, match="assign_add"):
        v.assign_add(1)


def test_scatters(strategy):
    v = make(strategy, [0.0, 0.0, 0.0], "SUM")
    strategy.run(lambda: v.scatter_add(tf.IndexedSlices(tf.ones([1]), replica(tf.int32)[None])))
    v.scatter_nd_update([[2]], [5.0])
    v[:2].assign(v[:2] * [1, 2])
    assert parts(v) == [[1, 2, 5]] * 2
    with pytest.raises(NotImplementedError, match="scatter_mul"):
        strategy.run(lambda: v.scatter_mul(tf.IndexedSlices(tf.ones([1]), [0])))


def test_bad_settings(strategy):
    with pytest.raises(ValueError, match="floating"):
        make(strategy, 1, "MEAN")
    with pytest.raises(ValueError, match="NONE"):
        make(strategy, synchronization=tf.VariableSynchronization.NONE)
    v = make(strategy)
    with pytest.raises(RuntimeError, match="another strategy"):
        mirrored(2).run(lambda: v.assign_add(1.0))


def test_update_and_reduce_to(strategy, maybe_traced):
    v, slot = make(strategy), make(strategy, 0.0)

    def merge(strategy, gradient):
        total = strategy.extended.reduce_to("SUM", gradient, v)
        return strategy.extended.update(v, lambda v, g: v.assign_sub(slot.assign_add(g)), (total,))

    maybe_traced(lambda: strategy.run(lambda: context().merge_call(merge, (replica() + 1,))))()
    assert parts(v) == [-2, -2] and parts(slot) == [3, 3]
    assert strategy.extended.value_container(v.values[1]) is v


def test_an_older_optimizer_sums_the_gradients(strategy, maybe_traced):
    v, optimizer = make(strategy), tf.compat.v1.train.MomentumOptimizer(1.0, 0.5)
    step = maybe_traced(lambda: strategy.run(lambda: optimizer.apply_gradients([(replica() + 1, v)])))
    step(), step()
    assert parts(v) == [1 - 3 - 4.5] * 2


def test_replicas_share_the_variables_that_they_make(strategy):
    first, second = strategy.run(lambda: (tf.Variable(replica() + 1), tf.Variable(tf.random.normal([]))))
    assert parts(first) == [1, 1] and len(set(parts(second))) == 1


def test_copies(strategy):
    v = make(strategy, 1.0, "SUM", synchronization=ON_READ)
    duplicate, plain = copy.deepcopy(v), pickle.loads(pickle.dumps(v))
    v.assign(0.0)
    assert type(duplicate) is type(v) and type(plain) is tf.Variable and duplicate.numpy() == plain.numpy() == 2


def test_a_generator_gives_each_replica_its_own_numbers(strategy, maybe_traced):
    with strategy.scope():
        generator = tf.random.Generator.from_seed(1)
    draws = maybe_traced(lambda: strategy.run(lambda: generator.normal([])))()
    np.testing.assert_allclose(parts(draws), [-0.87930447, 0.02066157], 1e-5)  # As in TensorFlow.
    generator.normal([])
    assert parts(generator.state) == [[513, 0, 0]] * 2
    first, second = parts(strategy.run(lambda: generator.binomial([8], 100.0, 0.5)))
    assert first != second and len(set(map(tuple, parts(generator.state)))) == 1


class Model(tf.Module):
    def __init__(self):
        self.weight = tf.Variable(2.0)
        self.calls = tf.Variable(0.0, synchronization=ON_READ, aggregation=tf.VariableAggregation.SUM)

    @tf.function
    def __call__(self, x):
        self.calls.assign_add(1.0)
        return self.weight * x

    @tf.function
    def grow(self):
        self.weight.assign_add(1.0)


@pytest.mark.parametrize("count", [0, 3])
def test_a_checkpoint_loads_under_any_strategy(strategy, tmp_path, count):
    with strategy.scope():
        model = Model()
        model.grow()
        strategy.run(model, (tf.constant(1.0),))
        path = tf.train.Checkpoint(model=model).save(tmp_path / "ckpt")
    with (mirrored(count) if count else tf.distribute.get_strategy()).scope():
        checkpoint = tf.train.Checkpoint()
        status = checkpoint.restore(path)
        checkpoint.model = again = Model()
    status.assert_consumed()
    assert again.calls.numpy() == pytest.approx(2)
    assert [x.numpy() for x in getattr(again.weight, "values", [again.weight])] == [3] * (count or 1)


def test_a_saved_model_loads_with_or_without_a_strategy(strategy, tmp_path):
    with strategy.scope():
        model = Model()
    model.grow()
    model.everywhere = tf.function(lambda: strategy.run(lambda: model(tf.constant(1.0))))
    model.everywhere()
    tf.saved_model.save(model, tmp_path / "first")
    plain = tf.saved_model.load(tmp_path / "first")
    plain.grow()
    assert plain(tf.constant(2.0)) == 8 and plain.calls.numpy() == 3

    other = mirrored(4)
    with other.scope():
        loaded = tf.saved_model.load(tmp_path / "first")

    def step():
        with tf.GradientTape() as tape:
            y = loaded(replica())
        return y, tape.gradient(y, loaded.weight)

    for run in (lambda: other.run(step), tf.function(lambda: other.run(step))):
        assert list(map(parts, run())) == [[0, 3, 6, 9], [0, 1, 2, 3]]
    assert parts(loaded.calls) == [2.5] * 4
    loaded.grow()
    assert parts(loaded.weight) == [4] * 4
    tf.saved_model.save(loaded, tmp_path / "second")
    assert tf.saved_model.load(tmp_path / "second")(tf.constant(2.0)) == 8
