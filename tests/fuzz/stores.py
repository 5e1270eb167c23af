"""Targets for what is stored with checksums. Most attempts repair them, so that the damage gets further."""

import gzip
import itertools
import json
import logging
import struct
import zlib
from pathlib import Path

import numpy as np

import headrace as tf
from headrace._src.protos import checkpoint as messages
from headrace._src.storage import bundle as bundles, sorted_table
from headrace._src.storage.sorted_table import varint
from headrace._src.storage.tfrecord import masked_checksum
from tests.fuzz.mutation import NUMBERS, mutate_bytes, mutate_json, mutate_message
from tests.fuzz.running import may_take_long, refusing

OpError = tf.errors.OpError
GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


def checked(data):
    return data + struct.pack("<I", masked_checksum(data))


def snappy(data):
    """Literals, with a copy for each run of one byte."""
    output = varint(len(data))
    for byte, run in itertools.groupby(data):
        size = len(list(run)) - 1
        output += bytes([0, byte]) + b"".join(
            bytes([min(size - at, 64) - 1 << 2 | 2, 1, 0]) for at in range(0, size, 64)
        )
    return output


def table_of(block, kind=0, change_index=lambda index: index):
    """A sorted table with this one block, and sound checksums."""
    index = change_index(sorted_table._encode_block([(b"\xff", varint(0) + varint(len(block)))]))
    first = checked(block + bytes([kind]))
    handles = varint(0) * 2 + varint(len(first)) + varint(len(index))
    return first + checked(index + b"\0") + handles.ljust(40, b"\0") + sorted_table.MAGIC


def read_all(prefix):
    reader, values = tf.train.load_checkpoint(prefix), {}
    reader.debug_string()
    for name, shape in sorted(reader.get_variable_to_shape_map().items()):
        values[name] = value = reader.get_tensor(name)
        assert list(np.shape(value)) == shape
    return values


def bundle():
    numbers = np.arange(12, dtype=np.float32).reshape(4, 3)
    items = [
        bundles.Item("w", numbers, tf.float32),
        bundles.Item("words", np.array([b"", b"ab", b"c" * 200], object), tf.string),
        bundles.Item("flag", np.array(True), tf.bool),
        bundles.Item("parts", numbers[:1], tf.float32, "4 3 0,1:-"),
        bundles.Item("parts", numbers[1:], tf.float32, "4 3 1,3:-"),
    ]
    bundles.write_bundle("stored", items)
    bundles.write_single_file("stored-old", items)
    whole, original = {path: path.read_bytes() for path in sorted(Path().iterdir())}, repr(read_all("stored"))
    tables = {name: dict(sorted_table.read_table(name)) for name in ("stored.index", "stored-old")}

    def attempt(chance):
        for path, data in whole.items():
            path.write_bytes(data)
        name, kind = chance.choice(list(tables)), chance.randrange(8)
        table, path = dict(tables[name]), Path(name)
        block = sorted_table._encode_block(sorted(table.items()))
        if kind == 0:
            path = chance.choice(list(whole))
            path.write_bytes(mutate_bytes(whole[path], chance))
        elif kind == 1:
            path.write_bytes(table_of(mutate_bytes(block, chance)))
        elif kind == 2:
            path.write_bytes(table_of(mutate_bytes(snappy(block), chance), 1))
        elif kind == 3:
            path.write_bytes(table_of(block, 0, lambda index: mutate_bytes(index, chance)))
        else:
            key = chance.choice(list(table))
            message = messages.BundleEntryProto if key else messages.BundleHeaderProto
            message = messages.SavedTensorSlices if name == "stored-old" else message
            table[key] = mutate_message(message.FromString(table[key]), chance).SerializeToString()
            path.write_bytes(sorted_table.encode_table(table))
        with refusing(OpError, naming="stored"):
            values = read_all(path.stem)
        assert kind or repr(values) == original, "Damage got past the checksums."

    return attempt


def tracked():
    module = tf.Module()
    module.w, module.parts = tf.Variable([1.0, 2.0]), {"rows": [tf.Variable(1), (tf.Variable("a"),)], "self": module}
    module.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    module.dense = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, 0, -1, -2, 4)
    optimizer = tf.compat.v1.train.MomentumOptimizer(0.1, 0.9)
    optimizer.apply_gradients([(tf.ones(2), module.w)])
    iterator = iter(tf.data.Dataset.range(5))
    return tf.train.Checkpoint(
        module=module, optimizer=optimizer, random=tf.random.Generator.from_seed(1), data=iterator
    )


def objects():
    logging.getLogger("tensorflow").disabled = True
    reader = bundles.open_checkpoint(tracked().write("whole"))
    items = {name: bundles.Item(name, reader.read(name), reader.dtypes[name]) for name in reader.shapes}
    graph = messages.TrackableObjectGraph.FromString(items[GRAPH_KEY].array.item())

    def attempt(chance):
        changed, kind = dict(items), chance.randrange(6)
        if kind == 0:
            name = chance.choice(list(items))
            changed[name] = chance.choice(list(items.values()))._replace(name=name)
        else:
            data = (graph if kind == 1 else mutate_message(graph, chance)).SerializeToString()
            data = mutate_bytes(data, chance) if kind == 1 else data
            changed[GRAPH_KEY] = items[GRAPH_KEY]._replace(array=np.array(data, object))
        bundles.write_bundle("stored", changed.values())
        root = tracked()
        with refusing(OpError, ValueError, NotImplementedError, naming="stored"):
            status = root.read("stored")
            root.module.late = tf.Variable(0.0)
            tf.train.CheckpointView("stored").match(root)
        with refusing(AssertionError, naming="stored"):
            status.assert_nontrivial_match()

    return attempt


def framed(record, length=None):
    return checked(struct.pack("<Q", len(record) if length is None else length % 2**64)) + checked(record)


def records():
    written = [b"", b"first", b"again", b"\0" * 300]
    compressors = {"": bytes, "GZIP": lambda data: gzip.compress(data, mtime=0), "ZLIB": zlib.compress}

    def attempt(chance):
        compression, kind, lie = chance.choice(list(compressors)), chance.randrange(4), chance.choice(written)
        data = b"".join(framed(x, chance.choice(NUMBERS) if kind == 0 and x is lie else None) for x in written)
        data = compressors[compression](mutate_bytes(data, chance) if kind == 1 else data)
        Path("stored").write_bytes(mutate_bytes(data, chance) if kind == 2 else data)
        read = tf.data.TFRecordDataset("stored", chance.choice(list(compressors)) if kind == 3 else compression)
        assert set(read.ignore_errors().as_numpy_iterator()) <= set(written), "Damage got past the checksums."
        with refusing(tf.errors.DataLossError, naming="stored"):
            list(read.batch(3))

    return attempt


def events():
    with tf.summary.create_file_writer("logs").as_default(step=1):
        tf.summary.scalar("loss", 0.5)
        tf.summary.histogram("weights", [1.0, 2.0], buckets=2)
        tf.summary.text("note", "words")
    written = list(tf.compat.v1.train.summary_iterator(next(Path("logs").iterdir())))
    for event in written:
        event.wall_time = 1

    def attempt(chance):
        event, kind = chance.choice(written), chance.randrange(3)
        record = (mutate_message(event, chance) if kind else event).SerializeToString()
        Path("stored").write_bytes(framed(record if kind else mutate_bytes(record, chance)))
        with refusing(tf.errors.DataLossError, naming="stored"):
            (event,) = tf.compat.v1.train.summary_iterator("stored")
        with refusing(ValueError, TypeError):
            for value in event.summary.value:
                tf.make_ndarray(value.tensor)

    return attempt


def positions():
    from tests.test_data_positions import ARRAYS, OUTLINE, everything

    Path("lines").write_bytes(b"".join(b"%d\n" % number for number in range(9)))
    Path("records").write_bytes(framed(b"record") * 9)
    outline, arrays = json.loads(OUTLINE), list(map(bytes.fromhex, ARRAYS.split()))

    def attempt(chance):
        strings, kind = [OUTLINE, *arrays], chance.randrange(8)
        if kind < 2:
            at = chance.randrange(len(strings)) * kind
            strings[at] = mutate_bytes(strings[at], chance, [b"[" * 5000])
        else:
            strings[0] = json.dumps(mutate_json(outline, chance)).encode()
        iterator = iter(everything())  # A new one, since restoring sets its seeds and fills its cache.
        with refusing(OpError):
            iterator._restore_from_tensors({"_STATE": tf.constant(strings)})
            with may_take_long():  # A position may be far ahead in a pipeline that has no end.
                list(itertools.islice(iterator, 5))

    return attempt
