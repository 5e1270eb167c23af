"""Training on several devices gives the weights that one device gives."""

import numpy as np
import pytest

import headrace as tf
from headrace._src.core.watching import watching
from headrace._src.distribute import tpu
from headrace._src.runtime.numerics import Checker

from .helpers import context, mirrored, parts

random = np.random.default_rng(0)
X, IDS = random.normal(size=(33, 4)).astype("float32"), random.integers(0, 6, 33)
Y = random.normal(size=(33, 1)).astype("float32")


@pytest.fixture(scope="module")
def keras():
    yield tf.keras
    tf.random.set_seed(None)


def copies(variable):
    value = getattr(variable, "_value", variable)
    return [x.numpy() for x in getattr(value, "values", [value])]


def assert_same(variables, expected):
    for variable, wanted in zip(variables, expected, strict=True):
        first, *others = copies(variable)
        np.testing.assert_allclose(first, wanted.numpy(), rtol=1e-4, atol=1e-6)
        assert all(np.array_equal(first, other) for other in others)


def custom_loop(strategy, keras, wrap):
    """The last batch has one row, so all replicas but one get none."""
    with strategy.scope():
        dense, table = tf.Variable(tf.fill([4, 1], 0.1)), tf.Variable(tf.zeros([6, 1]))
        optimizer = keras.optimizers.Adam(0.05, weight_decay=0.01)

    def step(x, ids, y):
        with tf.GradientTape() as tape:
            errors = tf.square(tf.tanh(x @ dense) + tf.gather(table, ids) - y)
            loss = tf.nn.compute_average_loss(errors, global_batch_size=8)
        optimizer.apply(tape.gradient(loss, [dense, table]), [dense, table])

    run = wrap(lambda batch: strategy.run(step, batch))
    for batch in strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices((X, IDS, Y)).batch(8)):
        run(batch)
    return dense, table, optimizer.iterations


@pytest.mark.parametrize("count", [2, 4])
def test_a_custom_loop(keras, count, maybe_traced):
    expected = custom_loop(tf.distribute.get_strategy(), keras, lambda function: function)
    assert_same(custom_loop(mirrored(count), keras, maybe_traced), expected)


def test_central_storage(keras):
    strategy = tf.distribute.experimental.CentralStorageStrategy(["CPU:0", "CPU:1"], "CPU:2")
    found = custom_loop(strategy, keras, tf.function)
    assert_same(found, custom_loop(tf.distribute.get_strategy(), keras, tf.function))
    assert [x.device[-5:] for x in found[0].values] == ["CPU:2"]


def fitted(strategy, keras, **options):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        layers = keras.layers
        normalization = layers.BatchNormalization(synchronized=True)
        model = keras.Sequential([layers.Dense(3, kernel_regularizer="l2"), normalization, layers.Dense(1)])
        model.build((None, 4))
        model.compile(keras.optimizers.SGD(0.1, 0.9), "mse", metrics=["mae"], **options)
    return model, model.fit(X, Y, 8, epochs=2, shuffle=False, verbose=0).history


@pytest.fixture(scope="module")
def on_one_device(keras):
    return fitted(tf.distribute.get_strategy(), keras)


@pytest.mark.parametrize(("count", "options"), [(2, {"steps_per_execution": 3}), (4, {}), (2, {"run_eagerly": True})])
def test_keras(keras, on_one_device, count, options):
    (model, history), (expected, expected_history) = fitted(mirrored(count), keras, **options), on_one_device
    assert_same(model.weights, expected.weights)
    for name in ("loss", "mae"):
        np.testing.assert_allclose(history[name], expected_history[name], 1e-4)
    np.testing.assert_allclose(model.predict(X, 8, verbose=0), expected(X), rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(*(each.evaluate(X, Y, 7, verbose=0)[1] for each in (model, expected)), 1e-4)


def test_tpu_strategy_on_stand_ins_for_cores(keras, on_one_device, monkeypatch):
    monkeypatch.setattr(tpu, "cores", lambda: tf.config.list_logical_devices("CPU")[:2])
    (model, _), (expected, _) = fitted(tf.distribute.TPUStrategy(), keras), on_one_device
    np.testing.assert_allclose(model.predict(X, verbose=0), expected(X), rtol=1e-3, atol=1e-5)


def test_an_empty_replica_spreads_no_nan(strategy, keras):
    with strategy.scope():
        model = keras.Sequential([keras.layers.Dense(1, activity_regularizer="l2"), keras.layers.BatchNormalization()])
        model.compile("sgd", "mse")
    with watching(Checker()):
        losses = model.fit(X, Y, 32, verbose=0).history["loss"]
    assert np.isfinite(losses).all() and all(np.isfinite(copies(weight)).all() for weight in model.weights)


def test_a_fault_in_a_librarys_step_names_the_line_that_ran_it(strategy, maybe_traced):
    with watching(Checker()), pytest.raises(tf.errors.InvalidArgumentError, match=r"created at:(.|\n)*strategy.run"):
        maybe_traced(lambda: strategy.run(tf.math.log, (0.0,)))()


def test_a_traced_step_is_one_compiled_region(strategy):
    with strategy.scope():
        v = tf.Variable(tf.ones([4, 1]))

    def step(x):
        v.assign_sub(0.01 * context().all_reduce("MEAN", tf.matmul(x, x @ v, transpose_a=True)))

    batch = next(iter(strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(X))))
    function = tf.function(lambda x: strategy.run(step, (x,))).get_concrete_function(batch)
    for _ in range(4):
        function(batch)
    (executor,) = function._executor.placed.values()
    (region,) = executor.regions.values()
    assert region.is_whole and all(region.variants.values()) and region.variants


def test_variables_are_cast_however_layers_and_replicas_nest(strategy, keras, maybe_traced):
    class Layer(keras.layers.Layer):
        def __init__(self, inside):
            super().__init__(dtype="mixed_float16")
            self.weight, self.inside = self.add_weight(()), inside

        def call(self, x):
            self.inside(lambda *_: seen.append(tf.convert_to_tensor(self.weight).dtype))
            return x

    seen, merge = [], lambda function: context().merge_call(function)
    with strategy.scope():
        plain, running, merging = Layer(lambda read: read()), Layer(strategy.run), Layer(merge)
        both = Layer(lambda read: strategy.run(merge, (read,)))

    @maybe_traced
    def nestings(x):
        strategy.run(plain, (x,)), running(x), strategy.run(merging, (x,)), both(x)
        strategy.run(merge, (lambda _: plain(x),))

    nestings(tf.constant(1.0))
    assert seen == [tf.float16] * 7 and tf.convert_to_tensor(plain.weight).dtype == tf.float32


def test_an_overflow_on_any_replica_skips_the_step(strategy, keras):
    with strategy.scope():
        v, optimizer = keras.Variable(1.0), keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1.0), 4.0)
    step = tf.function(lambda gradient: strategy.run(lambda g: optimizer.apply([g], [v]), (gradient,)))
    for second, expected in ((np.inf, 1), (2.0, -1)):
        step(
            strategy.experimental_distribute_values_from_function(
                lambda c, x=second: tf.constant([2.0, x][c.replica_id_in_sync_group])
            )
        )
        assert parts(v.value) == [expected] * 2
