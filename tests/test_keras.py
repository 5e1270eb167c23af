"""Keras 3, running its own TensorFlow backend on headrace."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import headrace as tf

keras = tf.keras
layers = keras.layers
rng = np.random.default_rng(0)
X = rng.normal(size=(40, 4)).astype(np.float32)
LABELS = (X[:, 0] + X[:, 1] > 0).astype(np.int32)
TOKENS = rng.integers(1, 9, (40, 5)) * (np.arange(5) < rng.integers(2, 6, (40, 1)))


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)
    yield
    keras.backend.clear_session()


def classifier(*hidden, shape=(4,), **options):
    model = keras.Sequential([keras.Input(shape), *hidden, layers.Dense(2, activation="softmax", dtype="float32")])
    model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def assert_learns(model, x, y, **options):
    losses = model.fit(x, y, batch_size=20, epochs=3, verbose=0, **options).history["loss"]
    assert losses[-1] < losses[0]


def test_names_are_keras_own():
    import keras as package
    from headrace.keras.models import Sequential
    from tensorflow.keras.layers import Dense

    assert (Dense, Sequential) == (package.layers.Dense, package.Sequential)
    assert (tf.losses.Huber, tf.optimizers.Adam) == (package.losses.Huber, package.optimizers.Adam)
    assert (tf.metrics.AUC, tf.initializers.Ones) == (package.metrics.AUC, package.initializers.Ones)


def test_keras_may_be_imported_first():
    program = "import keras, tensorflow as tf; assert isinstance(tf.keras.ops.ones(2), tf.Tensor), tf.__name__"
    done = subprocess.run([sys.executable, "-m", "headrace", "run", "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_every_private_name_resolves():
    from headrace._src.hosting import private

    for module in map(private.module, private._NAMES):
        assert all(callable(getattr(module, name)) for name in dir(module))


def test_fit_evaluate_predict_save_and_load(tmp_path):
    model = classifier(layers.Dense(8), layers.BatchNormalization(), layers.ReLU(), layers.Dropout(0.1))
    callbacks = [keras.callbacks.EarlyStopping(patience=5), keras.callbacks.ModelCheckpoint(tmp_path / "m.keras")]
    assert_learns(model, X, LABELS, validation_split=0.25, callbacks=callbacks, class_weight={0: 1.0, 1: 2.0})
    predicted = model.predict(X, verbose=0)
    loss, accuracy = model.evaluate(tf.data.Dataset.from_tensor_slices((X, LABELS)).batch(16), verbose=0)
    assert accuracy == pytest.approx(np.mean(predicted.argmax(1) == LABELS))
    assert loss == pytest.approx(-np.log(predicted[np.arange(40), LABELS]).mean(), rel=1e-4)
    for copy in (keras.models.load_model(tmp_path / "m.keras"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy(X), predicted, rtol=1e-4)


@pytest.mark.parametrize("options", [{"run_eagerly": True}, {"steps_per_execution": 2}, {"jit_compile": True}], ids=str)
def test_ways_of_running_agree(options):
    weights = []
    for each in ({}, options):
        keras.utils.set_random_seed(0)
        model = classifier(**each)
        model.fit(X, LABELS, batch_size=16, shuffle=False, verbose=0)
        weights.append(model.get_weights()[0])
    np.testing.assert_allclose(*weights, rtol=1e-4)


def test_custom_loop():
    model, optimizer, mean = keras.Sequential([layers.Dense(1)]), keras.optimizers.SGD(0.1), keras.metrics.Mean()

    @tf.function
    def train(dataset):
        for x in dataset:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(x) - x[:, :1]))
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
            mean.update_state(loss)

    train(tf.data.Dataset.from_tensors(X).repeat(80))
    np.testing.assert_allclose(model.get_weights()[0].ravel(), [1, 0, 0, 0], atol=1e-2)
    assert int(optimizer.iterations.numpy()) == 80 and mean.result() > 0


@pytest.mark.parametrize("optimizer", ["rmsprop", "adagrad"])
def test_sparse_gradients(optimizer):
    model = keras.Sequential([layers.Embedding(9, 2), layers.GlobalAveragePooling1D()])
    model.compile(optimizer, "mse")
    assert_learns(model, TOKENS, np.ones((40, 2)))


def test_convolutions():
    stack = layers.Conv2D(3, 3, padding="same"), layers.MaxPooling2D(), layers.GlobalAveragePooling2D()
    assert_learns(classifier(*stack, shape=(4, 4, 1)), np.tile(X[:, None, :, None], (1, 4, 1, 1)), LABELS)


@pytest.mark.filterwarnings("ignore:.*mask attached")
@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
def test_recurrent_layers_skip_padding(cell):
    recurrent = layers.Bidirectional(getattr(layers, cell)(3))
    model = classifier(layers.Embedding(9, 4, mask_zero=True), recurrent, shape=(None,))
    assert_learns(model, TOKENS, TOKENS[:, 0] % 2)
    np.testing.assert_allclose(model(np.pad(TOKENS, [(0, 0), (0, 2)])), model(TOKENS), rtol=1e-5)


def test_attention():
    tokens = keras.Input((5,), dtype="int32")
    x = layers.Embedding(9, 8, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    model = keras.Model(tokens, layers.Dense(1, activation="sigmoid")(layers.GlobalAveragePooling1D()(x)))
    model.compile(keras.optimizers.AdamW(0.03), "binary_crossentropy")
    assert_learns(model, TOKENS, TOKENS[:, 0] % 2)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_mixed_precision(half):
    keras.mixed_precision.set_global_policy(f"mixed_{half}")
    model = classifier(layers.Dense(8, activation="relu"))
    assert (model.layers[0](X).dtype, model.layers[0].kernel.dtype) == (tf.as_dtype(half), "float32")
    assert_learns(model, X, LABELS)


def test_slice_update_and_its_gradient():
    whole, block, weights = tf.zeros([2, 3]), tf.ones([1, 2]), tf.reshape(tf.range(6.0), [2, 3])
    with tf.GradientTape() as tape:
        tape.watch([whole, block])
        updated = keras.ops.slice_update(whole, [1, 2], block)  # The start is clamped to [1, 1].
    assert updated.numpy().tolist() == [[0, 0, 0], [0, 1, 1]]
    gradients = tape.gradient(updated, [whole, block], weights)
    assert [each.numpy().tolist() for each in gradients] == [[[0, 1, 2], [3, 0, 0]], [[4, 5]]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not fit"):
        keras.ops.slice_update(block, [0, 0], whole)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_product_of_sparse_matrices(batch):
    a, b = (np.maximum(rng.normal(size=batch + shape), 0) for shape in ((3, 4), (4, 2)))
    product = keras.ops.matmul(tf.sparse.from_dense(a), tf.sparse.from_dense(b))
    np.testing.assert_allclose(tf.sparse.to_dense(product), a @ b)


def test_legacy_backend_functions():
    K, x = keras.backend, tf.reshape(tf.range(4.0), [1, 2, 2, 1])
    variable, ones = tf.Variable(1.0), tf.ones([2, 2, 1, 1])
    K.update(variable, 5.0), K.update_add(variable, 2.0), K.update_sub(variable, 4.0)
    rows = tf.sparse.from_dense([[0.0, 1.0]])
    add = lambda step, states: (step + states[0], [step + states[0]])
    for actual, expected in [
        (variable, [3]),
        (K.conv2d(x, ones), [6]),
        (K.conv2d_transpose(x[:, 1:, 1:], ones, (1, 2, 2, 1)), [3, 3, 3, 3]),
        (K.pool2d(x, (2, 2)), [3]),
        (K.pool2d(x, (2, 2), pool_mode="avg"), [1.5]),
        (K.temporal_padding(x[0], (1, 0)), [0, 0, 1, 0, 2, 3]),
        (K.random_normal_variable((2,), 3.0, 0.0), [3, 3]),
        (K.random_uniform_variable((2,), 3, 4, dtype="int32"), [3, 3]),
        (K.foldl(tf.add, x[0]), [2, 4]),
        (K.gather(x[0], [1]), [2, 3]),
        (K.switch(tf.constant(False), x, -x), [0, -1, -2, -3]),
        (K.in_top_k(x[0, ..., 0], [0, 1], 1), [False, True]),
        (K.to_dense(K.concatenate([rows, rows])), [0, 1, 0, 1]),
        (K.rnn(add, x[0], [tf.zeros([2, 1])])[0], [1, 5]),
        (tf.function(lambda x: K.gradients(x * x, [x])[0])(x), [0, 2, 4, 6]),
        (tf.compat.v1.where([True, False], x[0], -x[0]), [0, 1, -2, -3]),
        (tf.compat.v1.boolean_mask(x[0], [False, True]), [2, 3]),
        (tf.compat.v1.gather_nd(x, [0, 1, 0]), [2]),
    ]:
        assert actual.numpy().ravel().tolist() == expected


def test_shapes_of_custom_layers_are_inferred():
    class Twice(layers.Layer):
        def call(self, x):
            return tf.sparse.concat(1, [x, x]) if isinstance(x, tf.SparseTensor) else tf.concat([x, x], 1)

    assert [Twice()(keras.Input((3,), sparse=sparse)).shape for sparse in (False, True)] == [(None, 6)] * 2


def test_trackable_children():
    module = tf.Module()
    module.size, module.parts = 3, {"layers": [layers.Dense(1), "text"], "step": tf.Variable(0)}
    (parts,) = module._trackable_children().values()
    children = parts._trackable_children()
    assert children["step"] is module.parts["step"]
    assert children["layers"]._trackable_children() == {"0": module.parts["layers"][0]}


def test_loss_scale_falls_until_gradients_are_finite():
    layer = layers.Dense(1, dtype="mixed_float16")
    optimizer = keras.mixed_precision.LossScaleOptimizer(keras.optimizers.SGD(0.1), initial_scale=2.0**20)
    layer.build((None, 4))

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.cast(layer(X), tf.float32) ** 2)
            scaled = optimizer.scale_loss(loss)
        optimizer.apply(tape.gradient(scaled, layer.trainable_variables), layer.trainable_variables)
        return loss

    losses = [float(step()) for _ in range(16)]
    assert losses[0] == losses[1] > 2 * losses[-1]


@pytest.mark.parametrize("policy", ["float8_from_float32", "float8_from_mixed_bfloat16"])
def test_float8_training(policy):
    assert_learns(classifier(layers.Dense(8, dtype=policy)), X, LABELS)


def test_a_named_extension_type_survives_json():
    from keras.src.legacy.saving import json_utils

    class Pair(tf.experimental.ExtensionType):
        __name__ = "tests.Pair"
        first: tf.Tensor
        second: tf.Tensor

    assert json_utils.decode(json_utils.Encoder().encode(Pair([1, 2], 3.0))) == Pair([1, 2], 3.0)


def test_a_loaded_function_casts_arrays_to_its_signature(tmp_path):
    module = tf.Module()
    module.double = tf.function(lambda x: x * 2, input_signature=[tf.TensorSpec([None])])
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    assert [loaded.double(np.array([1.5])).numpy().tolist() for _ in range(2)] == [[3], [3]]


def test_export_serves_under_an_alias(tmp_path):
    model, archive = classifier(layers.Dense(3)), keras.export.ExportArchive()
    archive.track(model)
    serve = archive.add_endpoint("serve", model.__call__, [tf.TensorSpec([None, 4])])
    archive.write_out(tmp_path, tf.saved_model.SaveOptions(function_aliases={"alias": serve}))
    loaded = tf.saved_model.load(tmp_path, options=tf.saved_model.LoadOptions(experimental_load_function_aliases=True))
    np.testing.assert_allclose(loaded.function_aliases["alias"](X), model(X), rtol=1e-5)


def test_saving_a_model_that_does_not_know_its_inputs(tmp_path):
    class Adder(keras.Model):
        call = tf.function(lambda self, *inputs: sum(inputs))
        untraced = tf.function(lambda self, x: x)

        def build(self, *shapes):
            pass

    model, x = Adder(), tf.ones((1, 1))
    model(x, x)
    tf.saved_model.save(model, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    assert loaded.call(x, x) == 2
    with pytest.raises(ValueError, match="zero restored functions"):
        loaded.untraced(x)
