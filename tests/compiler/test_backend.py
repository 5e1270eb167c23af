"""Other processors, the kernel cache, and the thread pool."""

import dataclasses
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import headrace as tf
from headrace._src.backends.cpu import assembler, disk_cache, driver, jit, program, target
from headrace._src.backends.cpu.target import Target
from headrace._src.compiler.kernels import Kernel
from tests.compiler.test_products import normal, with_gradients
from tests.compiler.tiers import pinned

TARGETS = {
    "avx2": (Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma,+f16c"), "%ymm"),
    "avx512": (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx512f,+avx512bw,+avx512vl"), "%zmm"),
    "neon": (Target("aarch64-unknown-linux-gnu", "generic", "+neon"), ".4s"),
}


def model(x, kernel, weights):
    features = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME")), 2, 2, "VALID")
    logits = tf.reshape(features, [x.shape[0], -1]) @ weights
    return tf.nn.softmax(tf.cast(tf.cast(logits, tf.bfloat16), tf.float32)) + tf.cumsum(tf.sin(logits))


def steps_of(monkeypatch, function, *inputs):
    programs, original = [], program.Program.__init__
    monkeypatch.setattr(
        program.Program, "__init__", lambda self, *args: (original(self, *args), programs.append(self))[0]
    )
    with pinned("native"):
        tf.function(function, autograph=False)(*map(tf.constant, inputs))
    return [action.subject for action in programs[-1].plan.actions if action.kind == "run"]


@pytest.mark.parametrize("name", TARGETS)
def test_code_compiles_for_each_processor(name, monkeypatch):
    machine, register = TARGETS[name]
    inputs = normal(4, 10, 10, 3), normal(3, 3, 3, 20), normal(500, 21)
    steps = steps_of(monkeypatch, with_gradients(model), *inputs)
    texts = [assembler.generate(step, machine).text for step in steps] + [driver.source(machine)]
    assembly = [jit.emit(jit.parse(text, machine), machine, assembly=True).decode() for text in texts]
    assert sum(register in text for text in assembly) > len(steps) // 2


@pytest.mark.parametrize("threads", [16, 64])
def test_work_splits_evenly_among_many_threads(threads, monkeypatch):
    inputs = normal(64, 32, 32, 16), normal(3, 3, 16, 32), normal(8192, 256)
    machine = dataclasses.replace(TARGETS["avx2"][0], threads=threads)
    steps = steps_of(monkeypatch, with_gradients(model), *inputs)
    codes = [assembler.generate(step, machine) for step in steps if isinstance(step, Kernel)]
    busiest = sum(code.cycles / code.units * -(-code.units // threads) for code in codes)
    assert sum(code.cycles for code in codes) / threads / busiest > 0.75


def run_python(code, **environment):
    environment = {**os.environ, "HEADRACE_TIER": "native", **environment}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=120)


COUNT_COMPILES = """
import headrace as tf
from headrace._src.backends.cpu import jit
compiled, original = [], jit.emit
jit.emit = lambda *args: (compiled.append(1), original(*args))[1]
print(float(tf.function(lambda x: tf.reduce_sum(x * 2.0), autograph=False)(tf.ones([100]))), len(compiled))
"""


def test_the_disk_cache_is_reused_and_survives_damage(tmp_path):
    def run():
        return run_python(COUNT_COMPILES, XDG_CACHE_HOME=str(tmp_path)).stdout.split()

    assert [run(), run()] == [["200.0", "2"], ["200.0", "0"]]
    folder = tmp_path / "headrace" / "kernels"
    assert folder.stat().st_mode & 0o077 == 0
    for entry in folder.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9] + b"damaged!!")
    assert run() == ["200.0", "2"]
    disk_cache.trim(folder, max(entry.stat().st_size for entry in folder.iterdir()) + 4095)
    assert len(list(folder.iterdir())) == 1


def test_a_forked_child_keeps_computing():
    code = """
import os, headrace as tf
f = tf.function(lambda x: tf.reduce_sum(x @ x))
f(tf.ones([200, 200]))
if os.fork() == 0:
    os._exit(int(f(tf.ones([200, 200])) != 200**3) + int(f(tf.ones([300, 300])) != 300**3))
print(os.wait()[1])
"""
    assert run_python(code, HEADRACE_THREADS="2").stdout.strip() == "0"


def test_a_signal_ends_an_endless_native_loop():
    forever = tf.function(lambda x: tf.while_loop(lambda x: x > 0, lambda x: [x * 1.0], [x]))

    def interrupt(*_):
        raise KeyboardInterrupt

    with pinned("native"):
        forever(tf.constant(0.0))
        previous = signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            forever(tf.constant(1.0))
        signal.signal(signal.SIGALRM, previous)


def test_threads_lose_no_update():
    total = tf.Variable(tf.zeros([300, 300]))
    add = tf.function(lambda x: total.assign_add(x @ x, read_value=False))
    workers = [threading.Thread(target=lambda: [add(tf.eye(300)) for _ in range(20)]) for _ in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    np.testing.assert_array_equal(total, 160 * np.eye(300))


def test_the_pool_is_no_larger_than_the_cores_allowed():
    assert 1 <= target.usable_cores() <= os.cpu_count()
