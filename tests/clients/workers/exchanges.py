"""Checks what workers can exchange. Each has two replicas."""

import os
import sys

import numpy as np

import headrace as tf

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


class Strategy(tf.distribute.MultiWorkerMirroredStrategy):
    def _local_devices(self):
        return ["/device:CPU:0", "/device:CPU:1"]


strategy, folder = Strategy(), sys.argv[1]
worker, context = strategy.cluster_resolver.task_id, tf.distribute.get_replica_context
number = lambda dtype=tf.int32: tf.cast(context().replica_id_in_sync_group, dtype)
local = lambda value: [np.asarray(x).tolist() for x in strategy.experimental_local_results(value)]


def fails(kind, text, function):
    try:
        function()
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"No {kind} was raised.")


assert local(strategy.run(number)) == [2 * worker, 2 * worker + 1] and strategy.num_replicas_in_sync == 4
for dtype in (tf.bfloat16, tf.float64, tf.int64, tf.complex64):
    for size in (2, 1000):
        total = strategy.reduce("SUM", strategy.run(lambda: tf.fill([size], number(dtype))), None)  # noqa: B023
        assert total.dtype == dtype and (total.numpy() == 6).all()
assert strategy.reduce("SUM", strategy.run(lambda: number(tf.int64) + 2**60), None) == 2**62 + 6
for width in (1, 100):
    columns = strategy.run(lambda: tf.fill([width, number()], number()))  # noqa: B023
    assert strategy.gather(columns, 1).numpy().tolist() == [[1, 2, 2, 3, 3, 3]] * width
assert strategy.reduce("MEAN", strategy.run(lambda: tf.fill([number()], number(tf.float32))), 0) == np.float32(14 / 6)

group = {"group_size": 2, "group_key": 0, "instance_key": 0, "ordering_token": []}
mine = tf.range(400.0) + worker
for merge, combine in {"Min": np.minimum, "Max": np.maximum, "Mul": np.multiply}.items():
    found = tf.raw_ops.CollectiveReduceV2(input=mine, merge_op=merge, final_op="Id", **group)
    assert (found.numpy() == combine(np.arange(400), np.arange(400) + 1)).all()
assert tf.raw_ops.CollectiveReduceScatterV2(input=mine[:2], merge_op="Add", final_op="Div", **group) == worker + 0.5
assert tf.raw_ops.CollectiveAllToAllV2(input=mine[:2], **group).numpy().tolist() == [worker, worker + 1]

with strategy.scope():
    first = tf.Variable(0, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)
strategy.run(lambda: first.assign(number() + 7))
assert local(first) == [7, 7]

# Files of different lengths: the first worker runs out early, and goes on with empty batches.
paths = [f"{folder}/{worker}-{length}.txt" for length in (2, 5)]
for path, length in zip(paths, (2, 5)):
    tf.io.write_file(path, "".join(f"{length}{line}\n" for line in range(length)))
lines = tf.data.TextLineDataset(paths).map(tf.strings.to_number).batch(4)
steps = [strategy.gather(step, 0).numpy().tolist() for step in strategy.experimental_distribute_dataset(lines)]
assert steps == [[20, 21, 50, 51], [52, 53], [54]], steps

module = tf.Module()
module.first = first
tf.saved_model.save(module, f"{folder}/model")
assert tf.saved_model.load(f"{folder}/model").first.numpy() == 7
checkpoint = tf.train.Checkpoint(first=first)
checkpoint.save(f"{folder}/own-{worker}/ckpt")
assert os.path.exists(f"{folder}/own-{worker}") == (worker == 0)
if worker == 0:  # A save by the chief alone does not wait for the others.
    checkpoint.save(f"{folder}/own-0/ckpt")

uneven = strategy.run(lambda: tf.ones([200 + worker]))
fails(tf.errors.InvalidArgumentError, "out of step", lambda: strategy.reduce("SUM", uneven, None))
checkpoint.restore(tf.train.latest_checkpoint(f"{folder}/own-{worker}"))
fails(tf.errors.FailedPreconditionError, "restore", lambda: strategy.gather(uneven, 0))
if worker:
    fails(tf.errors.UnavailableError, "Worker 0 has exited", lambda: strategy.gather(uneven, 0))
print("checked")
