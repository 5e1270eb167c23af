"""The files under a checkpoint: every kind of tensor, damage, and saves that are cut off."""

import errno
import itertools
import os
import random
import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import headrace as tf
from headrace._src.base import files
from headrace._src.core.registry import raw
from headrace._src.protos import checkpoint as messages
from headrace._src.storage import bundle, slices, sorted_table

NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128"
WHOLE = np.arange(24, dtype=np.float32).reshape(6, 4)


def samples():
    found = {name: tf.cast(WHOLE[:3].T % 3, name) for name in NUMBERS.split()}
    strings = tf.constant([[b"", b"a\0"], [b"\xff" * 300, b"b"]])
    return found | {
        "strings": strings,
        "none": tf.zeros((0, 3), tf.string),
        "empty": tf.zeros((2, 0)),
        "é": tf.ones(()),
    }


@pytest.mark.parametrize("save", [raw.SaveV2, raw.SaveSlices])
def test_every_dtype_comes_back(tmp_path, save):
    tensors, prefix = samples(), str(tmp_path / "c")
    save(prefix, list(tensors), [""] * len(tensors), list(tensors.values()))
    restored = raw.RestoreV2(prefix, list(tensors), [""] * len(tensors), [x.dtype for x in tensors.values()])
    for got, wanted in zip(restored, tensors.values()):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert_array_equal(got.numpy(), wanted.numpy())


def test_slices_in_shards_are_put_together(tmp_path):
    parts = [raw.ShardedFilename(str(tmp_path / "temp" / "part"), shard, 2) for shard in (0, 1)]
    raw.SaveV2(parts[0], ["w", "b"], ["6 4 0,2:-", ""], [WHOLE[:2], 1.0])
    raw.SaveV2(parts[1], ["w"], ["6 4 2,4:-"], [WHOLE[2:]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="do not cover"):
        raw.RestoreV2(parts[0], ["w"], [""], [tf.float32])
    prefix = str(tmp_path / "c")
    raw.MergeV2Checkpoints(parts, prefix)
    assert sorted(os.listdir(tmp_path)) == ["c.data-00000-of-00002", "c.data-00001-of-00002", "c.index"]
    whole, middle = raw.RestoreV2(prefix, ["w", "w"], ["", "6 4 1,3:1,2"], [tf.float32] * 2)
    assert_array_equal(whole, WHOLE)
    assert_array_equal(middle, WHOLE[1:4, 1:3])
    assert tf.train.list_variables(prefix) == [("b", []), ("w", [6, 4])]


def test_the_old_ops_read_by_pattern(tmp_path):
    base = str(tmp_path / "old")
    raw.Save(raw.ShardedFilename(base, 0, 2), ["a"], [WHOLE])
    raw.Save(raw.ShardedFilename(base, 1, 2), ["b"], [7])
    pattern = raw.ShardedFilespec(base, 2)
    assert raw.Restore(pattern, "b", tf.int32) == 7
    assert_array_equal(raw.RestoreSlice(pattern, "a", "6 4 -:3,1", tf.float32), WHOLE[:, 3:])


def test_slice_keys_sort_as_their_numbers_do():
    keys = [slices.key(b"w", ((start, 1),)) for start in (0, 63, 64, 8191, 8192, 2**40, 2**62)]
    assert keys == sorted(set(keys))


def test_a_table_of_many_blocks(tmp_path):
    entries = {b"%06d" % number: bytes(200) for number in range(4000)}
    (tmp_path / "table").write_bytes(sorted_table.encode_table(entries))
    assert dict(sorted_table.read_table(str(tmp_path / "table"))) == entries


def test_snappy():
    assert sorted_table.unsnap(b"\x0c\x04ab\x0d\x02\x0a\x09\x00") == b"ababababaaba"
    with pytest.raises(IndexError):
        sorted_table.unsnap(b"\x09\x04ab\x0d\x03")


def test_mistakes_are_named(tmp_path):
    prefix = str(tmp_path / "c")
    with pytest.raises(tf.errors.NotFoundError, match="matching files"):
        tf.train.load_checkpoint(prefix)
    with pytest.raises(tf.errors.InvalidArgumentError, match="duplicate key: a"):
        raw.SaveV2(prefix, ["a", "a"], ["", ""], [1, 2])
    assert not os.listdir(tmp_path)
    raw.SaveV2(prefix, ["a"], [""], [1])
    with pytest.raises(tf.errors.NotFoundError, match="Key b not found"):
        tf.train.load_variable(prefix, "b")
    with pytest.raises(tf.errors.InvalidArgumentError, match="expected dtype float32"):
        raw.RestoreV2(prefix, ["a"], [""], [tf.float32])
    with pytest.raises(tf.errors.DataLossError, match="Pass the prefix"):
        tf.train.load_checkpoint(f"{prefix}.index")


def read_all(prefix):
    reader = bundle.open_checkpoint(prefix)
    return {name: reader.read(name).tolist() for name in reader.shapes}


@pytest.fixture
def saved(tmp_path):
    names, specs = ["w", "w", "s", "n"], ["6 4 0,2:-", "6 4 2,4:-", "", ""]
    for save, name in ((raw.SaveV2, "c"), (raw.SaveSlices, "old")):
        save(str(tmp_path / name), names, specs, [WHOLE[:2], WHOLE[2:], [b"one", b""], 3])
    return tmp_path


@pytest.mark.parametrize("name", ["c.index", "c.data-00000-of-00001", "old"])
def test_damage_is_an_error_that_names_the_file(saved, name):
    prefix, path, rng = str(saved / name.partition(".")[0]), saved / name, random.Random(0)
    wanted, whole, errors = read_all(prefix), path.read_bytes(), 0
    flips = [whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in flips + [whole[:at] for at in range(0, len(whole), 3)]:
        path.write_bytes(damaged)
        try:
            assert read_all(prefix) == wanted  # The footer has padding, which nothing reads.
        except (tf.errors.DataLossError, tf.errors.OutOfRangeError) as error:
            assert prefix in error.message
            errors += 1
    assert errors > len(whole)


def test_an_index_that_lies_allocates_nothing(saved):
    """These have right checksums, so only the checks of sizes stand in the way."""
    prefix, rng = str(saved / "c"), random.Random(1)
    table, errors = dict(sorted_table.read_table(f"{prefix}.index")), 0
    for _ in range(300):
        key = rng.choice(list(table)[1:])
        entry, number = messages.BundleEntryProto.FromString(table[key]), rng.choice([-1, 0, 2, 2**40, 2**62])
        for field in rng.sample(["size", "offset", "shard_id", "dtype", "shape", "slices"], rng.randint(1, 2)):
            if field == "shape":
                entry.shape.dim.add(size=number)
                entry.size = entry.size * number % 2**63
            elif field == "slices":
                entry.slices.add().extent.add(start=rng.choice([0, number]), length=number)
            else:
                setattr(entry, field, number if field in ("size", "offset") else rng.randrange(40))
        (saved / "c.index").write_bytes(sorted_table.encode_table(table | {key: entry.SerializeToString()}))
        try:
            read_all(prefix)
        except tf.errors.OpError as error:
            assert prefix in error.message
            errors += 1
    assert errors > 250


def value_in(folder):
    variables = [tf.Variable([0] * 4), tf.Variable([0] * 4)]
    tf.train.Checkpoint(variables=variables).restore(tf.train.latest_checkpoint(folder)).assert_consumed()
    (value,) = set(np.ravel(variables))
    return value


def saver(folder, value, number):
    checkpoint = tf.train.Checkpoint(variables=[tf.Variable([value] * 4), tf.Variable([value] * 4)])
    manager = tf.train.CheckpointManager(checkpoint, folder, max_to_keep=1)
    return lambda: manager.save(number)


@pytest.mark.parametrize("number", [1, 2], ids=["over the old one", "beside it"])
def test_a_save_may_be_killed_at_any_point(tmp_path, number):
    """A copy of the folder, taken around each call into the system, is what a kill then would leave."""
    folder, copies = tmp_path / "live", []
    saver(folder, 1, 1)()
    save = saver(folder, 2, number)

    def copy_folder(frame, event, function):
        touches_files = {"open", "write", "close", "__exit__", "replace", "link", "remove", "unlink"}
        if event in ("c_call", "c_return") and function.__name__ in touches_files:
            copies.append(shutil.copytree(folder, tmp_path / str(len(copies))))

    sys.setprofile(copy_folder)
    try:
        save()
    finally:
        sys.setprofile(None)
    values = list(map(value_in, copies))
    assert len(values) > 20 and values == sorted(values) and (values[0], values[-1]) == (1, 2)
    for copy in copies[::2]:  # The next save copes with what was left.
        saver(copy, 3, number)()
        assert value_in(copy) == 3
    assert sorted(os.listdir(folder)) == ["checkpoint", f"ckpt-{number}.data-00000-of-00001", f"ckpt-{number}.index"]


@pytest.mark.parametrize("number", [1, 2], ids=["over the old one", "beside it"])
def test_the_disk_may_fill_at_any_point(tmp_path, monkeypatch, number):
    real = files.open_binary
    for allowed in itertools.count():
        folder, writes = tmp_path / str(allowed), itertools.count()
        saver(folder, 1, 1)()

        class Filling:
            def __init__(self, path, mode="rb"):
                self.file = real(path, mode)

            def __getattr__(self, name, writes=writes, allowed=allowed):
                if name == "write" and next(writes) >= allowed:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return getattr(self.file, name)

            def __enter__(self):
                return self

            def __exit__(self, *_):
                self.file.close()

        with monkeypatch.context() as patch:
            patch.setattr(files, "open_binary", Filling)
            try:
                saver(folder, 2, number)()
                break
            except tf.errors.ResourceExhaustedError as error:
                assert str(folder) in error.message
        assert value_in(folder) in (1, 2)
        assert not [name for name in os.listdir(folder) if "tempstate" in name]
    assert allowed > 5 and value_in(folder) == 2
