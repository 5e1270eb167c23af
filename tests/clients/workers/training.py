"""Trains under MultiWorkerMirroredStrategy, or on one device without TF_CONFIG, and prints what it ends with.

usage: training.py loop|keras FOLDER [STEP]    At STEP, the worker that VICTIM names waits to be killed.
"""

import json
import os
import sys
import time

import numpy as np

import headrace as tf

kind, folder, *pause = sys.argv[1:]
strategy = tf.distribute.MultiWorkerMirroredStrategy() if "TF_CONFIG" in os.environ else tf.distribute.get_strategy()
worker = strategy.cluster_resolver.task_id if strategy.cluster_resolver else 0
random = np.random.default_rng(0)
X, Y = random.normal(size=(25, 50)).astype("float32"), random.normal(size=(25, 3)).astype("float32")
IDS = random.integers(0, 5, 25)


def reach(step):
    if [str(step)] == pause and os.environ.get("VICTIM") == str(worker):
        print("waiting", flush=True)
        time.sleep(60)


def loop():
    """The last batch has one row, so all workers but one get none."""
    with strategy.scope():
        # Only the chief's starting values count.
        kernel, bias = tf.Variable(tf.fill([50, 3], 0.01 + worker)), tf.Variable(tf.fill([3], float(worker)))
        table, epoch = tf.Variable(tf.zeros([5, 3])), tf.Variable(0)
        seen = tf.Variable(
            0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM
        )

    def replica(x, ids, y):
        with tf.GradientTape() as tape:
            errors = tf.square(tf.tanh(x @ kernel + bias) + tf.gather(table, ids) - y)
            loss = tf.nn.compute_average_loss(errors, global_batch_size=6)
        gradients = tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, [kernel, bias, table]))
        for variable, gradient in zip([kernel, bias, table], gradients):
            variable.assign_sub(0.05 * tf.convert_to_tensor(gradient))
        seen.assign_add(tf.size(ids))

    step = tf.function(lambda batch: strategy.run(replica, batch))
    batches = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices((X, IDS, Y)).batch(6))
    variables = [kernel, bias, table, seen]
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(variables=variables, epoch=epoch), folder, 2)
    manager.restore_or_initialize()
    first = int(epoch)
    while epoch < 4:
        for batch in batches:
            step(batch)
        reach(int(epoch.assign_add(1)))
        assert manager.save() == tf.train.latest_checkpoint(folder)
    ops = [op.type for op in step.get_concrete_function(batch).graph.get_operations()]
    return variables, {"first": first, "reductions": ops.count("CollectiveReduceV2")}


def keras():
    from headrace import keras

    keras.utils.set_random_seed(worker)
    with strategy.scope():
        model = keras.Sequential([keras.Input((50,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(3)])
        model.compile(keras.optimizers.Adam(0.01), "mse", metrics=["mae"])
    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: reach(epoch)),
        keras.callbacks.BackupAndRestore(f"{folder}/backup"),
        keras.callbacks.ModelCheckpoint(f"{folder}/{worker}-{{epoch}}.weights.h5", save_weights_only=True),
    ]
    history = model.fit(X, Y, 6, epochs=4, shuffle=False, verbose=0, callbacks=callbacks)
    results = model.predict(X, 8, verbose=0), model.evaluate(X, Y, 7, verbose=0), history.history["mae"][-1]
    return [*model.weights, *results], {"first": history.epoch[0]}


try:
    values, facts = {"loop": loop, "keras": keras}[kind]()
except tf.errors.OpError as error:
    sys.exit(f"{type(error).__name__}: {error}")
print(json.dumps({"values": np.concatenate([np.ravel(x) for x in values]).tolist(), **facts}))
