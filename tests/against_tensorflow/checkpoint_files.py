"""One program for both sides. `python checkpoint_files.py write FOLDER` makes files, and `read` checks them."""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(8, 3)
DTYPES = ["bool", "int8", "int32", "int64", "uint8", "uint64", "float16", "bfloat16", "float32", "float64", "complex64"]
RECORDS = [b"", b"one", bytes(range(256)) * 400]
WHOLE = np.arange(9000 * 2, dtype=np.float32).reshape(9000, 2)
NUMBERS = np.arange(-40, 40, dtype=np.int64) * 16 + 3


def build():
    layers, tables = keras.layers, tf.lookup.experimental
    hidden = layers.Dense(4, use_bias=False)  # A bias here has only rounding for a gradient, which Adam magnifies.
    model = keras.Sequential([keras.Input((3,)), hidden, layers.BatchNormalization(), layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.1), "mse")
    model.optimizer.build(model.trainable_variables)
    return tf.train.Checkpoint(
        model=model, optimizer=model.optimizer, old=tf.compat.v1.train.AdamOptimizer(0.1), v=tf.Variable([1.0, 2.0]),
        typed={name: tf.Variable(tf.zeros(2, name)) for name in DTYPES}, text=[tf.Variable(["", ""])],
        table=tables.MutableHashTable(tf.string, tf.int64, -1), random=tf.random.Generator.from_seed(1),
        by_number=tables.DenseHashTable(tf.int64, tf.int64, 0, -1, -2, initial_num_buckets=4),
        by_text=tables.DenseHashTable(tf.string, tf.int64, 0, "", "$", initial_num_buckets=4),
        by_pair=tables.DenseHashTable(tf.int64, tf.int64, 0, [0, 0], [0, 1], initial_num_buckets=4),
    )  # fmt: skip


def tables_of(state):
    text, pairs = tf.as_string(NUMBERS), np.stack([NUMBERS, -NUMBERS], 1)
    return (state.table, text), (state.by_number, NUMBERS), (state.by_text, text), (state.by_pair, pairs)


def step(state):
    """Trains a little, and returns numbers that depend on everything saved."""
    state.model.train_on_batch(X, X[:, :1] ** 2)
    state.old.minimize(lambda: tf.reduce_sum(state.v**4), var_list=[state.v])
    found = [state.model(X), state.v, state.random.uniform([2], 0, 99, tf.int32), *state.typed.values()]
    found += [table.lookup(tf.constant(keys)) for table, keys in tables_of(state)]
    found.append(tf.strings.length(state.text[0]))
    return np.concatenate([np.real(np.ravel(x)).astype(np.float64) for x in found]).tolist()


def log():
    tf.summary.scalar("loss", 0.5, 1, description="A note")
    tf.summary.histogram("spread", X, 2, buckets=5)
    tf.summary.text("text", [["a", "b"]], 3)
    tf.summary.image("image", X.reshape(2, 2, 2, 3), 4)
    tf.summary.audio("audio", X.reshape(2, 6, 2), 8000, 5)


def write(folder):
    state = build()
    for variable in state.typed.values():
        variable.assign(tf.cast([0, 3], variable.dtype))
    for table, keys in tables_of(state):
        table.insert(tf.constant(keys), NUMBERS)
    state.text[0].assign([b"\0\xff", b"x" * 300])
    step(state), step(state)
    manager = tf.train.CheckpointManager(state, folder / "saves", 1)
    manager.save(), manager.save(2)
    (folder / "expected").write_text(json.dumps({"next": step(state), "keys": keys_in(folder)}))

    specs, parts = ["9000 2 0,70:-", "9000 2 70,8930:-"], [str(folder / f"part{number}") for number in (0, 1)]
    for part, spec, rows in zip(parts, specs, np.split(WHOLE, [70])):
        tf.raw_ops.SaveV2(prefix=part, tensor_names=["w"], shape_and_slices=[spec], tensors=[rows])
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=str(folder / "sliced"))
    tf.raw_ops.SaveSlices(
        filename=str(folder / "old"), tensor_names=["w", "w"], shapes_and_slices=specs, data=np.split(WHOLE, [70])
    )
    for compression in ("", "GZIP", "ZLIB"):
        with tf.io.TFRecordWriter(str(folder / f"records{compression}"), compression) as writer:
            for record in RECORDS:
                writer.write(record)
    writer = tf.summary.create_file_writer(str(folder / "logs"))
    with writer.as_default():
        tf.summary.trace_on()
        tf.function(log)()
        tf.summary.trace_export("trace", 0)
        tf.summary.graph(tf.function(tf.square).get_concrete_function(X).graph)
    writer.close()


def keys_in(folder):
    return [name for name, _ in tf.train.list_variables(str(folder / "saves"))]


def read(folder):
    state = build()
    manager = tf.train.CheckpointManager(state, folder / "saves", 1)
    status = state.restore(manager.latest_checkpoint)
    np.testing.assert_allclose(step(state), json.loads((folder / "expected").read_text())["next"], 1e-3, 1e-4)
    status.assert_consumed()
    np.testing.assert_array_equal(tf.train.load_variable(str(folder / "sliced"), "w"), WHOLE)
    old = tf.raw_ops.Restore(file_pattern=str(folder / "old"), tensor_name="w", dt=tf.float32)
    np.testing.assert_array_equal(old, WHOLE)
    for compression in ("", "GZIP", "ZLIB"):
        records = tf.data.TFRecordDataset(str(folder / f"records{compression}"), compression)
        assert list(records.as_numpy_iterator()) == RECORDS


def view(folder):
    """Stores what TensorBoard's own loader makes of the event file."""
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    loader, shown = EventAccumulator(str(folder / "logs")).Reload(), {}
    for tag in loader.Tags()["tensors"]:
        metadata, (event,) = loader.SummaryMetadata(tag), loader.Tensors(tag)
        value = tf.make_ndarray(event.tensor_proto)
        if tag == "image":
            value = np.array([tf.io.decode_png(png) for png in value[2:]])
        elif tag == "trace" or tag.startswith("__"):
            value = np.array(value.size)
        content = repr(value.tolist()) if value.dtype.hasobject else value.round(6).tolist()
        shown[tag] = [event.step, str(metadata), content]
    shown["graph"] = "Square" in [node.op for node in loader.Graph().node]
    (folder / "shown").write_text(json.dumps(shown))


if __name__ == "__main__":
    for action, path in zip(sys.argv[1::2], sys.argv[2::2]):
        {"write": write, "read": read, "view": view}[action](Path(path))
