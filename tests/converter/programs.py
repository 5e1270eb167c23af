"""Functions and Keras models to convert, and a way to run the results on any interpreter."""

import collections

import numpy as np
import pytest

import headrace as tf
from headrace._src.lite import model
from tests.ops.table import floats, integers

INT16 = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
# Each mode, with its largest error as a share of the largest output.
MODES = {"float": 1e-5, "float16": 3e-3, "dynamic": 3e-2, "int8": 8e-2, "int16": 3e-2}


def converter_for(function, inputs, dynamic=False, autograph=True):
    specs = [tf.TensorSpec([None, *x.shape[1:]] if dynamic and x.ndim else x.shape, x.dtype) for x in inputs]
    concrete = tf.function(function, autograph=autograph).get_concrete_function(*specs)
    return tf.lite.TFLiteConverter.from_concrete_functions([concrete])


def in_mode(converter, mode, samples=()):
    converter.optimizations = [] if mode == "float" else [tf.lite.Optimize.DEFAULT]
    if mode == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if mode in ("int8", "int16"):
        converter.representative_dataset = lambda: samples
        ops = [INT16, tf.lite.OpsSet.TFLITE_BUILTINS] if mode == "int16" else [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.target_spec.supported_ops = ops
    return converter


def run(interpreter, inputs):
    for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(details["index"], x.shape, strict=True)
    interpreter.allocate_tensors()
    for details, x in zip(interpreter.get_input_details(), inputs):
        interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def assert_near(found, wanted, share=1e-5):
    for got, y in zip(found, map(np.asarray, tf.nest.flatten(wanted)), strict=True):
        assert got.shape == y.shape
        if y.dtype.kind == "f":
            np.testing.assert_allclose(got, y, rtol=0, atol=share * np.abs(y).max())
        else:
            np.testing.assert_array_equal(got, y)


def operators(data):
    return collections.Counter(each.name for graph in model.read(data).subgraphs for each in graph.operators)


def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def swapped(a, b):
    for _ in tf.range(3):
        a, b = b, a
    return a, b


def growing(x):
    def body(i, y):
        return i + 1, tf.concat([y, 2 * y], 0)

    return tf.while_loop(lambda i, y: i < 3, body, [0, x], [tf.TensorShape([]), tf.TensorShape([None, 3])])[1]


def appended(x):
    found = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    for row in x:
        if tf.reduce_sum(row) > 0:
            found = found.write(found.size(), row)
    return found.stack()


def check_lists_refuse_items_of_other_sizes(opened):
    """The sizes are known only when the model runs, so that is when it fails."""

    def pieces(x, lengths, wanted):
        found = tf.TensorArray(tf.float32, 3, element_shape=[None], infer_shape=False)
        for i in tf.range(3):
            if wanted[i]:
                found = found.write(i, x[: lengths[i]])
        return found.read(1), found.read(2)

    x, wanted = np.float32([5, 6, 7]), np.array([False, True, True])
    data = converter_for(pieces, [x, np.int32([0, 0, 0]), wanted], dynamic=True).convert()
    for size in (1, 2):
        assert_near(run(opened(data), [x, np.int32([3, size, size]), wanted]), [x[:size]] * 2)
    for lengths in ([0, 1, 2], [0, 2, 1], [0, 2, 3]):
        with pytest.raises(RuntimeError):
            run(opened(data), [x, np.int32(lengths), wanted])


def nested_loops(x):
    return tf.map_fn(lambda row: tf.scan(lambda total, item: 0.5 * total + item, row), x)


def switched(x, i):
    return tf.switch_case(i, [lambda: x + 1, lambda: x * x, lambda: x[::-1]]), tf.cond(i > 0, lambda: x, lambda: -x)


def constant_branches(x):
    def body(i, y, n):
        y, n = tf.cond(i > 1, lambda: (tf.ones([4, 3]), tf.shape(y)), lambda: (y + 1, tf.constant([1, 2])))
        return i + 1, y, n

    return tf.while_loop(
        lambda i, *_: i < 4, body, [0, x, tf.shape(x)], list(map(tf.TensorShape, [[], [None, 3], [2]]))
    )


def looked_up(keys, values, default):
    def find(x):
        with tf.init_scope():
            find.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
        return find.table.lookup(x)

    return find


def gradients(x):
    kernel, bias = tf.constant(floats(3, 3, 2, 4)), tf.constant(floats(4))
    with tf.GradientTape() as tape:
        tape.watch([kernel, bias])
        loss = tf.reduce_mean(tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME") + bias) ** 2)
    return tape.gradient(loss, [kernel, bias])


def dilated(x):
    spread = tf.space_to_batch(x, [2, 2], [[2, 2], [2, 2]])
    return tf.batch_to_space(tf.nn.conv2d(spread, floats(3, 3, 2, 4), 1, "VALID"), [2, 2], [[0, 0], [0, 0]])


_WORDS, _ROWS = np.array([b"b", b"?", b"a"], object), floats(4, 3)
FUNCTIONS = {
    "collatz": (collatz, [np.array(27, np.int32)]),
    "swapped": (swapped, [floats(2), floats(2, seed=1)]),
    "growing": (growing, [_ROWS]),
    "appended": (appended, [floats(9, 3)]),
    "nested_loops": (nested_loops, [_ROWS]),
    "switched": (switched, [_ROWS, np.array(2, np.int32)]),
    "constant_branches": (constant_branches, [_ROWS]),
    "passed_through": (lambda x: (x, x, tf.constant([1, 2])), [_ROWS]),
    "words_to_numbers": (looked_up(["a", "b"], np.array([5, 7]), -1), [_WORDS]),
    "words_to_floats": (looked_up(["a", "b"], [0.5, 0.7], -1.0), [_WORDS]),
    "numbers_to_words": (looked_up(np.array([5, 2]), ["a", "b"], "?"), [np.array([2, 3, 5])]),
    "numbers_to_numbers": (looked_up([9, 1, 4, 7, 3], [1, 2, 3, 4, 5], -1), [integers(30, low=-1, high=11)]),
    "gradients": (gradients, [floats(2, 5, 5, 2)]),
    "dilated": (dilated, [floats(2, 6, 6, 2)]),
    "spectrum": (lambda x: tf.abs(tf.signal.stft(x, 24, 8)), [floats(2, 64)]),
    "boxes": (lambda b, s: tf.image.non_max_suppression(b, s, 3, 0.1), [floats(6, 4), floats(6)]),
    "slices": (lambda x, i: (x[..., None, i], x[None, i:, ::-1], x[-1, :i]), [_ROWS, np.array(1, np.int32)]),
    "many_axes": (lambda x: tf.pad(x @ x, [[0, 1]] * 6), [floats(2, 1, 2, 2, 3, 3)]),
    "small_integers": (lambda x: (x + x, x // 3, tf.reduce_max(x, 0)), [integers(4, 3, high=255, dtype=np.uint8)]),
}


def _attention(keras, layers):
    tokens = keras.Input((6,), dtype="int32")
    x = layers.Embedding(100, 32, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 16)(x, x, use_causal_mask=True))
    return keras.Model(tokens, layers.Dense(3)(layers.Dense(64, activation="gelu")(x)))


def _two_ways(keras, layers):
    a, b = keras.Input((40,), name="z"), keras.Input((30,), name="a")
    x = layers.Concatenate()([layers.Dense(32, activation="tanh")(a), layers.Dense(40, activation="sigmoid")(b)])
    return keras.Model([a, b], [layers.Dense(3)(x), layers.Dense(2, activation="softmax")(x)])


def _chain(shape, make, dtype="float32"):
    return lambda keras, layers: keras.Sequential([keras.Input(shape, dtype=dtype), *make(layers)])


# fmt: off
MODELS = {
    "dense": _chain((40,), lambda k: [
        k.Dense(64, "relu"), k.Dropout(0.2), k.Dense(20, "swish"), k.Dense(5, "softmax"),
    ]),
    "mobile": _chain((16, 16, 3), lambda k: [
        k.ZeroPadding2D(1), k.Conv2D(48, 3), k.BatchNormalization(), k.ReLU(6.0), k.MaxPool2D(),
        k.DepthwiseConv2D(5, padding="same"), k.BatchNormalization(), k.Activation("hard_swish"),
        k.Conv2D(32, 3, groups=4), k.PReLU(shared_axes=[1, 2]), k.AveragePooling2D(2), k.Flatten(), k.Dense(5),
    ]),
    "decoder": _chain((4, 4, 16), lambda k: [
        k.Conv2DTranspose(16, 3, 2, "same"), k.BatchNormalization(), k.ReLU(), k.UpSampling2D(), k.Conv2D(3, 3),
    ]),
    "audio": _chain((20, 16), lambda k: [
        k.Conv1D(32, 3, activation="relu", padding="causal", dilation_rate=2), k.MaxPool1D(),
        k.SeparableConv1D(8, 3, activation="elu"), k.GlobalMaxPool1D(),
    ]),
    "recurrent": _chain((None,), lambda k: [
        k.Embedding(100, 16), k.LSTM(32, return_sequences=True), k.Bidirectional(k.GRU(24)), k.Dense(3),
    ], "int32"),
    "attention": _attention,
    "two_ways": _two_ways,
}
# fmt: on


def keras_model(name):
    """Returns a model with no weight left at zero, and some batches for it."""
    tf.keras.utils.set_random_seed(0)
    made = MODELS[name](tf.keras, tf.keras.layers)
    for weight in made.weights:
        if weight.name in ("bias", "beta", "moving_mean", "alpha"):
            weight.assign(floats(*weight.shape, low=-0.2, high=0.2))

    def sample(x, seed):
        shape = [size or 5 for size in x.shape]
        return integers(*shape, high=100, seed=seed) if x.dtype == "int32" else floats(*shape, seed=seed)

    return made, [[sample(x, seed) for x in made.inputs] for seed in range(3)]


def predicted(made, inputs):
    return made(inputs if len(inputs) > 1 else inputs[0])


class Trainer(tf.Module):
    """Has two signatures, which share a variable that one of them writes."""

    def __init__(self):
        self.weights, self.rate = tf.Variable(floats(3, 1)), tf.Variable(0.1)

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def infer(self, x):
        return {"y": x @ self.weights}

    @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([None, 1])])
    def train(self, x, target):
        for _ in tf.range(2):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((x @ self.weights - target) ** 2)
            self.weights.assign_sub(self.rate * tape.gradient(loss, self.weights))
        return {"norm": tf.norm(self.weights)}


def check_training(open_model, folder):
    module, x, target = Trainer(), floats(4, 3), floats(4, 1)
    tf.saved_model.save(module, folder, signatures={"infer": module.infer, "train": module.train})
    interpreter = open_model(tf.lite.TFLiteConverter.from_saved_model(folder).convert())
    assert interpreter.get_signature_list() == {
        "infer": {"inputs": ["x"], "outputs": ["y"]},
        "train": {"inputs": ["target", "x"], "outputs": ["norm"]},
    }
    infer, train = map(interpreter.get_signature_runner, ("infer", "train"))
    for _ in range(2):
        assert_near([infer(x=x)["y"]], module.infer(x))
        assert_near([train(x=x, target=target)["norm"]], module.train(x, target))


def quantization_aware(x):
    """Two layers as quantisation-aware training leaves them."""
    fake = tf.quantization.fake_quant_with_min_max_vars
    reach = np.linspace(1, 2, 8, dtype=np.float32)
    first = tf.quantization.fake_quant_with_min_max_vars_per_channel(
        floats(3, 3, 2, 8, low=-0.5, high=0.5), -reach, reach, narrow_range=True
    )
    x = fake(tf.nn.relu(tf.nn.conv2d(fake(x, -2.0, 2.0), first, 1, "VALID") + floats(8)), 0.0, 6.0)
    x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), [-1, 32])
    return fake(x @ fake(floats(32, 4, low=-0.3, high=0.3), -1.0, 1.0, narrow_range=True), -8.0, 8.0)
