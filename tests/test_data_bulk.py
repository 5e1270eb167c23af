"""Reading many elements at once gives what reading them one by one gives."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import headrace as tf

Dataset = tf.data.Dataset


def outcomes(dataset):
    iterator, found = dataset.as_numpy_iterator(), []
    while True:
        try:
            found.append(next(iterator).tolist())
        except tf.errors.OpError:
            found.append(None)
        except StopIteration:
            return found


def batched(items, size):
    """A failure takes with it the part of a batch that came before."""
    batches = [[]]
    for item in items:
        if item is None:
            batches[-1:] = None, []
        else:
            batches[-1].append(item)
            batches += [[]] * (len(batches[-1]) == size)
    return batches if batches[-1] else batches[:-1]


def write(path, records):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    return str(path)


def failing(x):
    return x + 0 // (x % 301)


PIPELINES = {
    "map": lambda numbers: numbers.map(lambda x: x * 2),
    "failures": lambda numbers: numbers.map(failing),
    "repeat": lambda numbers: numbers.take(50).repeat(3).repeat(2),
    "shuffle": lambda numbers: numbers.shuffle(100, 1),
    "shuffle one": lambda numbers: numbers.shuffle(1, 1),
    "shuffle all": lambda numbers: numbers.shuffle(2000, 1),
    "shuffle failures": lambda numbers: numbers.map(failing).shuffle(10, 1).repeat(2),
}


@pytest.mark.parametrize("size", [1, 7, 400])
@pytest.mark.parametrize("name", PIPELINES)
def test_batches_hold_the_single_elements(name, size):
    def build():
        return PIPELINES[name](Dataset.range(1000))

    assert outcomes(build().batch(size)) == batched(outcomes(build()), size)


def test_batches_go_on_past_a_damaged_file(tmp_path):
    paths = [write(tmp_path / name, [b"%d" % i for i in range(10)]) for name in "abc"]
    (tmp_path / "b").write_bytes((tmp_path / "b").read_bytes()[:-20])
    records = tf.data.TFRecordDataset(paths)
    assert outcomes(records.batch(4).map(tf.strings.to_number)) == batched(
        outcomes(records.map(tf.strings.to_number)), 4
    )
    with pytest.raises(tf.errors.DataLossError, match=r"(?s)record 9 of .*b,.*TFRecordDataset"):
        list(records.batch(30))


@pytest.mark.parametrize("drop", [False, True])
def test_large_elements_with_a_short_last_batch(drop):
    images = np.random.default_rng(0).random((7, 20_000), np.float32)
    xs, ys = zip(*Dataset.from_tensor_slices((images, np.arange(7))).batch(3, drop).as_numpy_iterator())
    assert_array_equal(np.concatenate(xs), images[: 6 if drop else 7])
    assert_array_equal(np.concatenate(ys), range(6 if drop else 7))


def test_large_elements_of_different_shapes():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"element 2 had shape \[20001\]"):
        list(Dataset.range(4).map(lambda i: tf.zeros([20_000 + i // 2])).batch(4))


def example(floats):
    """An Example whose feature "x" is a FloatList with this encoding."""
    for tag in (b"\x12", b"\x12", b"\n", b"\n"):
        floats = (b"\n\x01x" if tag == b"\x12" and floats[:1] == b"\x12" else b"") + tag + bytes([len(floats)]) + floats
    return floats


def test_floats_parse_alike_packed_or_not():
    one, two = (np.array(value, "<f4").tobytes() for value in (1, 2))
    packed, loose = example(b"\n\x08" + one + two), example(b"\r" + one + b"\r" + two)
    spec = {"x": tf.io.FixedLenFeature([2], tf.float32, [1, 2])}
    for records in ([packed, packed], [packed, loose], [loose, b"", packed]):
        assert_array_equal(tf.io.parse_example(records, spec)["x"], [[1, 2]] * len(records))
    for bad in (b"\n\x04" + one, b"\n\x09" + one + two):
        with pytest.raises(tf.errors.InvalidArgumentError, match="Key: x"):
            tf.io.parse_example([packed, example(bad)], spec)
