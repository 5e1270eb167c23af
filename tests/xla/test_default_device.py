"""Programs on a machine with a GPU, given no configuration. Without one, XLA's CPU stands in for it."""

import os
import subprocess
import sys
import textwrap

STAND_IN = """
from headrace._src.core import placement
placement.accelerators, placement.routed = lambda: ("GPU", "cpu", 1), True
"""
PRELUDE = "import numpy as np, pytest, tensorflow as tf\ngpu = tf.config.list_physical_devices('GPU')[0]\n"


def run(program):
    program = STAND_IN * (os.environ["HEADRACE_CONFIG"] == "xla") + PRELUDE + textwrap.dedent(program)
    command = [sys.executable, "-m", "headrace", "run", "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "HEADRACE_CONFIG": ""})
    assert done.returncode == 0, done.stderr[-3000:]


def test_the_gpu_is_the_default_and_the_cpu_can_be_asked_for():
    run("""
        assert tf.test.is_gpu_available() and tf.test.gpu_device_name() == "/device:GPU:0"
        v, x = tf.Variable(tf.ones([400, 400])), tf.ones([400, 400])
        f = tf.function(lambda x: v.assign_add(x @ x)[0, :2])
        assert (x @ x).device.endswith("GPU:0") and f(x).device.endswith("GPU:0") and v.device.endswith("GPU:0")
        with tf.device("CPU:0"):
            assert (x @ x).device.endswith("CPU:0") and [f(x + 0) for _ in range(4)][-1].device.endswith("CPU:0")
        assert f(x)[0] == 1 + 6 * 400
        y = x + 1
        mine = y.numpy()
        mine[...] = 0
        assert y.numpy().min() == 2 and np.asarray(y).min() == 2
    """)


def test_a_hidden_gpu_is_not_used():
    run("""
        tf.config.set_visible_devices([], "GPU")
        assert not tf.config.list_logical_devices("GPU") and (tf.ones([9, 9]) + 1).device.endswith("CPU:0")
    """)


def test_keras_falls_back_from_cudnn():
    run("""
        x = tf.random.normal([4, 5, 3])
        for kind in (tf.keras.layers.LSTM, tf.keras.layers.GRU):
            layer, plain = kind(6), kind(6, use_cudnn=False)
            layer(x), plain(x), plain.set_weights(layer.get_weights())
            np.testing.assert_allclose(tf.function(layer)(x), plain(x), atol=2e-3)
    """)


def test_keras_learns_in_mixed_precision():
    run("""
        x = np.random.default_rng(0).normal(size=(512, 8, 8, 4)).astype("float32")
        for policy in ("mixed_bfloat16", "mixed_float16"):
            tf.keras.mixed_precision.set_global_policy(policy)
            layers = tf.keras.layers
            model = tf.keras.Sequential([
                layers.Conv2D(16, 3), layers.BatchNormalization(), layers.ReLU(), layers.MaxPool2D(3, 2),
                layers.Flatten(), layers.Dropout(0.1), layers.Dense(2, "softmax", dtype="float32")])
            model.compile(tf.keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
            losses = model.fit(x, x.mean((1, 2, 3)) > 0, epochs=8, verbose=0).history["loss"]
            assert losses[-1] < 0.7 * losses[0], losses
    """)
