"""Devices, settings, the default strategy, and queues and locks."""

import pathlib
import threading

import pytest

import headrace as tf
from headrace._src.base.config import settings


def test_devices():
    (cpu,) = tf.config.list_physical_devices()
    assert tf.config.list_physical_devices("GPU") == [] and tf.config.get_visible_devices() == [cpu]
    assert tf.config.list_logical_devices() == [("/device:CPU:0", "CPU")]
    tf.config.set_visible_devices([], "GPU")
    for action in (lambda: tf.config.experimental.set_memory_growth(cpu, True), lambda: tf.device("nowhere")):
        with pytest.raises(ValueError):
            action()
    tf.config.set_soft_device_placement(False)
    try:
        with pytest.raises(RuntimeError, match="unknown device"):
            tf.device("GPU:0")
    finally:
        tf.config.set_soft_device_placement(True)


def test_device_specs():
    spec = tf.DeviceSpec.from_string("/job:ps/gpu:1")
    assert spec == tf.DeviceSpec(job="ps", device_type="GPU", device_index=1)
    assert spec.make_merged_spec(tf.DeviceSpec(task=2, device_index=0)).to_string() == "/job:ps/task:2/device:GPU:0"


def test_threads(monkeypatch):
    monkeypatch.setattr(settings, "threads", 0)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    assert settings.threads == tf.config.threading.get_intra_op_parallelism_threads() == 1
    with pytest.raises(ValueError):
        tf.config.threading.set_inter_op_parallelism_threads(-1)


def test_compat():
    assert tf.__version__ == tf.version.VERSION == "2.22.0"
    assert (tf.compat.as_bytes("é"), tf.compat.as_str(b"a"), tf.compat.as_str_any(1)) == (b"\xc3\xa9", "a", "1")
    assert tf.compat.path_to_str(pathlib.Path("a")) == "a"
    assert tf.compat.dimension_value(tf.compat.dimension_at_index(tf.TensorShape([4]), 0)) == 4
    with tf.compat.forward_compatibility_horizon(2100, 1, 2):
        assert tf.compat.forward_compatible(2100, 1, 1)
    assert tf.get_logger().name == "tensorflow"


def test_the_default_strategy():
    strategy = tf.distribute.get_strategy()
    with strategy.scope():
        v = tf.Variable(1.0)

    def merge(strategy, delta):
        assert tf.distribute.in_cross_replica_context() and tf.distribute.get_replica_context() is None
        return strategy.extended.update(v, lambda v, delta: v.assign_add(delta), args=(delta,))

    def step(x):
        context = tf.distribute.get_replica_context()
        context.merge_call(merge, args=(context.all_reduce("SUM", x),))
        return tf.stack([x, v])

    assert strategy.reduce(tf.distribute.ReduceOp.MEAN, tf.function(strategy.run)(step, (tf.constant(2.0),)), 0) == 2.5
    assert not tf.distribute.has_strategy()


def test_a_queue_passes_elements_between_threads():
    queue = tf.queue.FIFOQueue(2, [tf.int32, tf.string], shapes=[[], []], names=["n", "word"])

    @tf.function
    def produce():
        queue.enqueue({"n": 0, "word": "a"})
        queue.enqueue_many({"n": [1, 2, 3, 4], "word": list("bcde")})
        queue.close()

    producer = threading.Thread(target=produce, daemon=True)
    producer.start()
    assert queue.dequeue()["word"] == b"a"
    assert queue.dequeue_many(3)["n"].numpy().tolist() == [1, 2, 3]
    with pytest.raises(tf.errors.OutOfRangeError):
        queue.dequeue_many(2)
    assert queue.size() == 1 and queue.is_closed()
    assert queue.dequeue_up_to(2)["word"].numpy().tolist() == [b"e"]
    with pytest.raises(tf.errors.CancelledError):
        queue.enqueue({"n": 0, "word": "a"})
    producer.join()


def test_a_critical_section_keeps_updates_apart():
    section, v = tf.CriticalSection(), tf.Variable(0)
    step = tf.function(lambda: section.execute(lambda: v.assign(v + 1)))
    threads = [threading.Thread(target=lambda: [step() for _ in range(100)], daemon=True) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert v.numpy() == 300
    with pytest.raises(ValueError, match="deadlock"):
        section.execute(lambda: section.execute(lambda: 1))
