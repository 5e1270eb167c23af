"""Parallel stages: that they overlap, keep their order, bound their buffers and shut down."""

import itertools
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import headrace as tf
from headrace._src.api import config

D = tf.data.Dataset


def through(function):
    return lambda x: tf.numpy_function(function, [x], tf.int64)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    assert condition()


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("tf.data")]


@pytest.mark.parametrize("interleaved", [False, True])
def test_calls_overlap_and_keep_their_order(interleaved):
    barrier = threading.Barrier(3, timeout=30)
    meet = through(lambda x: (barrier.wait(), x)[1])
    source = D.range(6)
    dataset = source.interleave(lambda x: D.from_tensors(x).map(meet), 3, 1, 3) if interleaved else source.map(meet, 3)
    assert list(dataset.as_numpy_iterator()) == list(range(6))


def test_a_slow_element_is_overtaken_only_on_request():
    release = threading.Event()
    iterator = D.range(2).map(through(lambda x: (x or release.wait(30), x)[1]), 2, False).as_numpy_iterator()
    assert next(iterator) == 1
    release.set()
    assert list(iterator) == [0]


def test_autotune_moves_slow_work_to_threads():
    names = set()

    def slow(x):
        names.add(threading.current_thread().name)
        time.sleep(0.002)
        return x

    assert list(D.range(20).map(through(slow), tf.data.AUTOTUNE).as_numpy_iterator()) == list(range(20))
    assert any(name.startswith("tf.data map") for name in names)


def test_prefetch_runs_ahead_within_bounds_and_stops_when_dropped():
    made, closed = [], threading.Event()

    def endless():
        try:
            for n in itertools.count():
                made.append(n)
                yield n
        finally:
            closed.set()

    iterator = iter(D.from_generator(endless, tf.int64, []).prefetch(4))
    next(iterator)
    wait_until(lambda: len(made) == 5)
    time.sleep(0.02)
    assert len(made) == 5
    del iterator
    assert closed.wait(30)


def test_a_tuned_buffer_keeps_to_the_memory_budget():
    made, options = [], tf.data.Options()
    options.autotune.ram_budget = 1000

    def large():
        while True:
            time.sleep(0.001)
            made.append(1)
            yield np.zeros(1000, np.float32)

    iterator = iter(D.from_generator(large, tf.float32).prefetch(tf.data.AUTOTUNE).with_options(options))
    for _ in range(5):
        next(iterator)
    wait_until(lambda: len(made) == 6)
    time.sleep(0.02)
    assert len(made) == 6


def test_threads_end_with_their_iterator():
    slow = through(lambda x: (time.sleep(0.001), x)[1])
    iterator = iter(D.range(9).interleave(lambda x: D.range(999).map(slow, 2), 2, 1, 2).prefetch(2))
    next(iterator)
    assert workers()
    del iterator
    wait_until(lambda: not workers())


def test_order_holds_as_stages_move_between_threads_and_the_caller():
    uneven = through(lambda x: (time.sleep(0.0005 * (x % 100 < 8)), x)[1])
    dataset = D.range(700).map(uneven, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE).map(lambda x: x + 1, 2).prefetch(3)
    assert list(dataset.as_numpy_iterator()) == list(range(1, 701))


def test_a_program_exits_quietly_with_a_live_iterator():
    program = "import headrace as tf; it = iter(tf.data.Dataset.range(9).repeat().map(abs, 2).prefetch(2)); next(it)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


def test_op_determinism_keeps_effects_on_one_thread(monkeypatch):
    monkeypatch.setattr(config.settings, "deterministic", True)
    names = set()
    note = through(lambda x: (names.add(threading.current_thread().name), x)[1])
    assert list(D.range(9).map(note, 3, False).prefetch(2).as_numpy_iterator()) == list(range(9))
    assert names == {threading.current_thread().name}
