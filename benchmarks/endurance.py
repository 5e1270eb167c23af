"""What a long-running or very large program meets: memory over time, time against size, and Ctrl-C.

    headrace run endurance.py [CHECK ...]

Each check is a process of its own. The exit code is 1 if one misses its limit. `elements` needs 7 GB of memory.
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import headrace as tf

Result = tuple[str, bool]
COMMAND = [sys.executable, "-m", "headrace", "run", __file__]
CHECKS: dict[str, Callable[[], Result]] = {}


def check(function: Callable[[], Result]) -> None:
    CHECKS[function.__name__] = function


def resident_megabytes() -> float:
    gc.collect()
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1024


def flat(step: Callable[[int], Any], count: int) -> Result:
    """The first fifth is the warm-up."""
    sizes = []
    for number in range(1, count + 1):
        step(number)
        if number % (count // 5) == 0:
            sizes.append(resident_megabytes())
    return " ".join(f"{size:.0f}" for size in sizes) + " MB", max(sizes) <= 1.05 * sizes[0]


def training_step(**options: Any) -> Any:
    weights = tf.Variable(tf.random.normal([16, 16]))

    @tf.function(**options)
    def step(x: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.dropout(tf.tanh(x @ weights), 0.1) ** 2)
        weights.assign_sub(0.01 * tape.gradient(loss, weights))
        return loss

    return step


@check
def calls() -> Result:
    step = training_step()
    return flat(lambda _: (step(tf.random.normal([8, 16])) + 1).numpy(), 100_000)


def shape_numbered(number: int) -> list[int]:
    """Ten thousand shapes, in an order in which they do not grow."""
    rows, columns = divmod(number * 3271 % 10_000, 100)
    return [1 + rows, 1 + columns]


@check
def shapes() -> Result:
    """One graph. Each shape comes often enough to earn a compile."""
    weights = tf.Variable(1.0)
    step = tf.function(
        lambda x: weights.assign(tf.reduce_mean(tf.tanh(x * weights))), input_signature=[tf.TensorSpec([None, None])]
    )
    return flat(lambda n: [step(tf.ones(shape_numbered(n))) for _ in range(4)], 10_000)


@check
def shapes_retraced() -> Result:
    """A graph for each shape. One in ten is compiled."""
    tf.get_logger().setLevel("ERROR")
    step = tf.function(lambda x: tf.reduce_mean(tf.tanh(x * 2)))
    return flat(lambda n: [step(tf.ones(shape_numbered(n))) for _ in range(1 if n % 10 else 3)], 10_000)


@check
def shapes_eager() -> Result:
    """The larger half are compiled."""
    return flat(lambda n: [tf.ones([*shape_numbered(n), 16]) * 2 for _ in range(3)], 10_000)


@check
def models() -> Result:
    def build_and_train(number: int) -> None:
        layers = tf.keras.layers
        model = tf.keras.Sequential([layers.Dense(200 + number, "relu"), layers.Dense(256), layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(np.ones((32, 256)), np.ones(32), batch_size=8, verbose=0)

    return flat(build_and_train, 200)


def in_step(run: Callable[[int], Any], size: int) -> Result:
    """Ten times the size may take twenty times as long, for a machine's caches do not grow with it."""
    times = []
    for count in (size // 100, size // 10, size):
        start = time.process_time()
        run(count)
        times.append(time.process_time() - start)
    return f"{times[1]:.1f} s at {size // 10:,}, {times[2]:.1f} s at {size:,}", times[2] <= 20 * times[1]


@check
def nodes() -> Result:
    def run(count: int) -> None:
        function = tf.function(
            lambda x: tf.add_n([tf.tanh(x + float(at)) for at in range(count // 3)]), autograph=False
        )
        expected = np.tanh(np.arange(count // 3) - 5.0).sum()
        for _ in range(4):
            np.testing.assert_allclose(function(tf.fill([8], -5.0)), expected, rtol=1e-4)

    return in_step(run, 100_000)


@check
def nodes_saved() -> Result:
    def run(count: int) -> None:
        def add_up(x: Any) -> Any:
            for _ in range(count // 2):
                x += 1.0
            return x

        module = tf.Module()
        module.add_up = tf.function(add_up, input_signature=[tf.TensorSpec([])], autograph=False)
        with tempfile.TemporaryDirectory() as folder:
            tf.saved_model.save(module, folder, signatures={})
            assert tf.saved_model.load(folder).add_up(0.0) == count // 2
        function = module.add_up.get_concrete_function()
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            tf.import_graph_def(function.graph.as_graph_def(), name="")
            assert session.run(function.outputs[0].name, {"x:0": 0}) == count // 2

    return in_step(run, 100_000)


@check
def depth() -> Result:
    def run(count: int) -> None:
        def slope(x: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(y := x)
                for _ in range(count):
                    y = tf.sin(y)
            return tape.gradient(y, x)

        function, x = tf.function(slope, autograph=False), tf.fill([8], np.float64(0.1))
        expected = slope(x)
        for _ in range(4):
            np.testing.assert_allclose(function(x), expected, rtol=1e-8)

    return in_step(run, 10_000)


@check
def elements() -> Result:
    """Each kind of op on bytes that are 0 but for a last 6, eagerly and compiled."""

    def run(count: int) -> None:
        rows, last = count >> 15, (count >> 15 << 15) - 1
        x = tf.pad(tf.constant([6], tf.uint8), tf.constant([[last, 0]], tf.int64))
        kinds: list[tuple[Callable[[Any], Any], int]] = [
            (lambda x: x + 1, 7),
            (tf.reduce_sum, 6),
            (lambda x: tf.reduce_max(tf.reshape(x, [rows, -1]), 0), 6),
            (tf.argmax, last),
            (lambda x: tf.gather(x, tf.constant([last], tf.int64)), 6),
            (lambda x: x[last - 2 :], 6),
            (lambda x: tf.concat([x[:1], x], 0), 6),
            (lambda x: tf.transpose(tf.reshape(x, [2, -1, 128]), [1, 0, 2]), 6),
            (lambda x: tf.reshape(x, [rows, -1]) @ tf.ones([1 << 15, 1], tf.uint8), 6),
            (tf.cumsum, 6),
            (tf.where, last),
            (lambda x: tf.size(x, tf.int64), last + 1),
        ]
        for kind, expected in kinds:
            for way in (kind, tf.function(kind, autograph=False)):
                y = way(x)
                assert y[(-1,) * y.ndim] == expected
                del y
        with tempfile.TemporaryDirectory() as folder:
            path = tf.train.Checkpoint(x=tf.Variable(x)).write(f"{folder}/large")
            del x
            assert tf.train.load_variable(path, "x/.ATTRIBUTES/VARIABLE_VALUE")[-1] == 6

    return in_step(run, 2**31 + 2**16)


@check
def address_limit() -> Result:
    """Under `ulimit -v`, each way of filling memory ends in ResourceExhaustedError, and the program goes on."""
    step, v = tf.function(lambda x: tf.cumsum(x * 2)), tf.Variable(tf.ones([1 << 22]))
    ways = [lambda: step(v), lambda: v + 1, v.numpy, lambda: tf.ones([1 << 22]), lambda: tf.Variable(v).assign_add(v)]
    for way in ways * 4:
        way()
    taken = 1024 * int(subprocess.check_output(["ps", "-o", "vsz=", "-p", str(os.getpid())]))
    resource.setrlimit(resource.RLIMIT_AS, (taken + (1 << 28),) * 2)
    for way in ways:
        kept: list[Any] = []
        with contextlib.suppress(tf.errors.ResourceExhaustedError):
            while True:
                kept.append(way())
    del kept
    return f"{len(ways)} ways", bool(step(v)[-1] == 1 << 23)


def interrupted(work: Callable[[], Any]) -> Result:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    threading.Timer(3, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.perf_counter()
    try:
        work()
    except KeyboardInterrupt:
        delay = time.perf_counter() - start - 3
        return f"{delay:.2f} s after the signal", delay < 1
    return "it ended by itself", False


@check
def interrupt_loop() -> Result:
    endless = tf.function(lambda x: tf.while_loop(lambda x: x[0, 0] < 2, lambda x: [tf.tanh(x @ x)], [x]))
    return interrupted(lambda: endless(tf.ones([512, 512])))


@check
def interrupt_pipeline() -> Result:
    blocked = tf.data.Dataset.from_generator(lambda: iter(threading.Event().wait, None), tf.bool)
    return interrupted(lambda: list(blocked.map(tf.logical_not, num_parallel_calls=2).prefetch(2)))


@check
def interrupt_program() -> Result:
    def power(x: Any) -> Any:
        for _ in range(500):
            x = tf.tanh(x @ x)
        return x

    return interrupted(lambda: tf.function(power)(tf.ones([2048, 2048])))


@check
def interrupt_product() -> Result:
    """One eager op."""
    x = tf.ones([12_000, 12_000]) * 2
    return interrupted(lambda: x @ x)


def fitted_weights() -> str:
    tf.keras.utils.set_random_seed(1)
    layers, images = tf.keras.layers, np.random.rand(256, 28, 28, 1).astype("float32")
    data = tf.data.Dataset.from_tensor_slices((images, np.arange(256) % 10)).shuffle(100)
    data = data.map(lambda x, y: (tf.image.random_flip_left_right(x) + tf.random.normal(x.shape), y), tf.data.AUTOTUNE)
    stack = [layers.Conv2D(8, 3), layers.BatchNormalization(), layers.Flatten(), layers.Dropout(0.3), layers.Dense(10)]
    model = tf.keras.Sequential(stack)
    model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(data.batch(32).prefetch(tf.data.AUTOTUNE), epochs=2, shuffle=False, verbose=0)
    return hashlib.sha256(b"".join(x.tobytes() for x in [*model.get_weights(), model(images).numpy()])).hexdigest()[:12]


@check
def same_numbers() -> Result:
    """Keras with dropout on a random pipeline: the cache starts cold, and the threads, cores and hash seed vary."""
    found = set()
    with tempfile.TemporaryDirectory() as cache:
        for number, threads in enumerate("12377"):
            if number == 4 and hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            variables = {"HEADRACE_THREADS": threads, "PYTHONHASHSEED": str(number), "XDG_CACHE_HOME": cache}
            found.add(subprocess.check_output([*COMMAND, "--fit"], env=os.environ | variables, text=True).strip())
    return f"{' '.join(found)} in 5 runs", len(found) == 1


@check
def keras_threads() -> Result:
    """Eight threads make a model's first predictions while another trains a second model."""
    layers, x = tf.keras.layers, np.random.rand(64, 32).astype("float32")
    served, trained = (
        tf.keras.Sequential([tf.keras.Input([32]), layers.Dense(64, "relu"), layers.Dense(32)]) for _ in "ab"
    )
    trained.compile("adam", "mse")
    with ThreadPoolExecutor(9) as pool:
        fitting = pool.submit(trained.fit, x, x, 8, 20, verbose=0)
        results = list(pool.map(lambda n: served.predict(x[: 1 + n % 64], verbose=0), range(200)))
    error, losses = max(abs(y - served(x[: len(y)]).numpy()).max() for y in results), fitting.result().history["loss"]
    return f"largest error {error:.1e}", error < 1e-5 and losses[-1] < losses[0]


def main(names: list[str]) -> int:
    if names == ["--fit"]:
        print(fitted_weights())
        return 0
    if len(names) != 1:
        return max([subprocess.call([*COMMAND, name]) != 0 for name in names or CHECKS])
    figures, holds = CHECKS[names[0]]()
    print(f"{names[0]:20}{figures}{'' if holds else '  MISSED'}", flush=True)
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
