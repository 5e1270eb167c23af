"""TFRecord, text and CSV files, saved datasets, and the parsing of records."""

import gzip
import struct

import numpy as np
import pytest

import headrace as tf
from headrace._src.storage.tfrecord import masked_checksum

D, X, io = tf.data.Dataset, tf.data.experimental, tf.io
Ragged = io.RaggedFeature
RECORDS = [b"first", b"", np.random.default_rng(0).bytes(80_000)]


def values(dataset):
    return list(dataset.as_numpy_iterator())


def write(path, records=RECORDS, options=None):
    with io.TFRecordWriter(path, options) as writer:
        for record in records:
            writer.write(record)
    return path


def feature(items):
    kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(items[0]) if items else int]
    return tf.train.Feature(**{kind: {"value": items}})


def example(**lists):
    return tf.train.Example(features={"feature": {k: feature(v) for k, v in lists.items()}}).SerializeToString()


def sequence(context, **lists):
    steps = {key: {"feature": list(map(feature, rows))} for key, rows in lists.items()}
    context = {"feature": {"c": feature(context)}}
    return tf.train.SequenceExample(context=context, feature_lists={"feature_list": steps}).SerializeToString()


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tfrecord_round_trip_and_every_kind_of_damage(tmp_path, compression):
    path = write(tmp_path / "rows.tfrecord", options=io.TFRecordOptions(compression, compression_level=1))
    assert values(tf.data.TFRecordDataset([path, path], compression)) == RECORDS * 2
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for place in rng.integers(10, len(whole), 12):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(tf.errors.DataLossError, match="rows.tfrecord"):
                values(tf.data.TFRecordDataset(path, compression))


def test_a_declared_size_is_not_trusted(tmp_path):
    length = struct.pack("<Q", 2**62)
    (tmp_path / "huge").write_bytes(length + struct.pack("<I", masked_checksum(length)) + b"little")
    with pytest.raises(tf.errors.DataLossError, match="truncated record 1 of .*huge"):
        values(tf.data.TFRecordDataset(tmp_path / "huge"))


def test_a_bad_file_is_named_and_can_be_skipped(tmp_path):
    paths = [write(tmp_path / "packed", options="GZIP"), tmp_path / "absent", write(tmp_path / "plain")]
    with pytest.raises(tf.errors.DataLossError, match="packed.*compression_type='GZIP'"):
        values(tf.data.TFRecordDataset(paths))
    with pytest.raises(tf.errors.NotFoundError, match="absent"):
        values(tf.data.TFRecordDataset(paths[1:]))
    assert values(tf.data.TFRecordDataset(paths).ignore_errors()) == RECORDS


def test_files_take_turns(tmp_path):
    write(tmp_path / "a", [b"1", b"2"])
    X.TFRecordWriter(tmp_path / "b").write(D.from_tensor_slices(["3", "4"]))
    names = D.list_files(tmp_path / "*", shuffle=False)
    assert values(tf.data.TFRecordDataset(names, num_parallel_reads=2)) == [b"1", b"3", b"2", b"4"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="No files matched"):
        D.list_files(tmp_path / "*.absent")


@pytest.mark.parametrize("bad", [2, 400])
def test_a_parse_error_names_the_file_and_the_record(tmp_path, bad):
    path = write(tmp_path / "rows", [example(x=[n] * (1 + (n == bad))) for n in range(1, 601)])
    spec = {"x": io.FixedLenFeature([], tf.int64)}
    parsed = tf.data.TFRecordDataset(path).map(lambda record: io.parse_single_example(record, spec)["x"])
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"(?s)Key: x.*record {bad} of .*rows"):
        values(parsed)
    assert values(parsed.ignore_errors()) == [n for n in range(1, 601) if n != bad]
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"(?s)Index: {bad - 1}.*records 1 to 500 of"):
        values(X.make_batched_features_dataset(path, 500, spec, shuffle=False))


@pytest.mark.parametrize("text", [b"a\n\nb\n", b"a\r\n\r\nb", b"\xef\xbb\xbfa\n\nb", b"a\r\rb\r"])
def test_text_lines(tmp_path, text):
    (tmp_path / "text").write_bytes(text)
    (tmp_path / "text.gz").write_bytes(gzip.compress(text[:2]) + gzip.compress(text[2:]))
    assert values(tf.data.TextLineDataset(tmp_path / "text")) == [b"a", b"", b"b"]
    assert values(tf.data.TextLineDataset(tmp_path / "text.gz", "GZIP")) == [b"a", b"", b"b"]


def test_fixed_length_records(tmp_path):
    (tmp_path / "fixed").write_bytes(b"HHaabbFFF")
    assert values(tf.data.FixedLengthRecordDataset(tmp_path / "fixed", 2, 2, 3)) == [b"aa", b"bb"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="whole records of 2"):
        values(tf.data.FixedLengthRecordDataset(tmp_path / "fixed", 2))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n"])
def test_csv_files(tmp_path, ending):
    path = tmp_path / "table.csv"
    path.write_bytes(ending.join(["\ufeffid,name,score", '1,"a, ""b""\nc",0.5', "3000000000,é,", ""]).encode())
    rows = [(1, b'a, "b"\nc', 0.5), (3000000000, "é".encode(), 0.0)]
    assert values(X.CsvDataset(path, [tf.int64, "", 0.0], header=True)) == rows
    assert values(X.CsvDataset(path, [""], header=True, exclude_cols=[0, 2])) == [(row[1],) for row in rows]
    ((features, label),) = X.make_csv_dataset(path, 2, label_name="score", num_epochs=1, shuffle=False)
    assert (features["id"].dtype, list(features), label.numpy().tolist()) == (tf.int64, ["id", "name"], [0.5, 0.0])


def test_a_bad_csv_row_is_named_and_can_be_skipped(tmp_path):
    (tmp_path / "table.csv").write_bytes(b'1,2\n1_0,3\n4\n5,6"\n7,8\n9,"')
    dataset = X.CsvDataset(tmp_path / "table.csv", [0, 0])
    with pytest.raises(tf.errors.InvalidArgumentError, match="not a valid int32.* line 2 of .*table.csv"):
        values(dataset)
    assert values(dataset.ignore_errors()) == [(1, 2), (7, 8)]


def test_decode_csv():
    columns = io.decode_csv([["1;x;?"], [';y;"2.5"']], [[7], [0.5]], ";", na_value="?", select_cols=[0, 2])
    assert [column.numpy().tolist() for column in columns] == [[[1], [7]], [[0.5], [2.5]]]
    for record, text in [("1,", "required"), ("1", "Expect 2 fields"), ("3000000000,1", "valid int32")]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=text):
            io.decode_csv(record, [[0], []])


def test_example_features():
    records = [example(a=[1, 2, 3, 4], s=[b"x"], i=[3, 1], v=[0.5, 1.5]), example(a=[5, 6])]
    spec = {
        "a": io.FixedLenSequenceFeature([2], tf.int64, True, -1), "s": io.FixedLenFeature([], tf.string, "none"),
        "i": io.VarLenFeature(tf.int64), "sparse": io.SparseFeature("i", "v", tf.float32, 4), "v": Ragged(tf.float32),
    }  # fmt: skip
    expected = {
        "a": [[[1, 2], [3, 4]], [[5, 6], [-1, -1]]], "s": [b"x", b"none"], "i": [[3, 1], [0, 0]],
        "sparse": [[0, 1.5, 0, 0.5], [0, 0, 0, 0]], "v": [[0.5, 1.5], []],
    }  # fmt: skip
    for parse in (lambda x: io.parse_example(x, spec), tf.function(lambda x: io.parse_example(x, spec))):
        assert {key: nested(x) for key, x in parse(tf.constant(records)).items()} == expected
    single = io.parse_single_example(records[0], spec)
    assert {key: nested(x) for key, x in single.items()} == {key: rows[0] for key, rows in expected.items()}
    for record, text in [(example(), "is required"), (example(a=[1.0]), "types don't match"), (b"\xff", "Could not")]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=text):
            io.parse_single_example(record, {"a": io.FixedLenFeature([], tf.int64)})


def nested(value):
    value = tf.sparse.to_dense(value) if isinstance(value, tf.SparseTensor) else value
    return value.to_list() if isinstance(value, tf.RaggedTensor) else np.asarray(value).tolist()


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        (Ragged.RowSplits, [0, 2, 2, 3], [0, 1]), (Ragged.RowLengths, [2, 0, 1], [1]),
        (Ragged.RowStarts, [0, 2, 2], [0]), (Ragged.RowLimits, [2, 2, 3], [1]), (Ragged.ValueRowIds, [0, 0, 2], [0]),
    ],
)  # fmt: skip
def test_ragged_partitions(kind, first, second):
    records = [example(v=[1, 2, 3, 4, 5, 6], p=first), example(v=[7, 8], p=second)]
    spec = {"x": Ragged(tf.int64, "v", [kind("p"), Ragged.UniformRowLength(2)])}
    expected = [[[[1, 2], [3, 4]], [], [[5, 6]]], [[[7, 8]]]]
    assert nested(io.parse_example(records, spec)["x"]) == expected
    assert nested(io.parse_single_example(records[0], spec)["x"]) == expected[0]


def test_sequence_examples():
    records = [sequence([1], d=[[1], [2]], v=[[3, 4], []]), sequence([2], d=[[5]])]
    context = {"c": io.FixedLenFeature([], tf.int64)}
    lists = {"d": io.FixedLenSequenceFeature([], tf.int64), "v": io.VarLenFeature(tf.int64), "r": Ragged(tf.int64, "v")}
    assert tf.nest.map_structure(nested, io.parse_sequence_example(records, context, lists)) == (
        {"c": [1, 2]},
        {"d": [[1, 2], [5, 0]], "v": [[[3, 4], [0, 0]], [[0, 0], [0, 0]]], "r": [[[3, 4], []], []]},
        {"d": [2, 1]},
    )
    single = tf.nest.map_structure(nested, io.parse_single_sequence_example(records[0], context, lists))
    assert single == ({"c": 1}, {"d": [1, 2], "v": [[3, 4], [0, 0]], "r": [[3, 4], []]})
    with pytest.raises(tf.errors.InvalidArgumentError, match="'d' is required"):
        io.parse_single_sequence_example(sequence([1]), context, lists)


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_save_and_load(tmp_path, compression):
    dataset = D.range(3).map(lambda n: (n, {"text": tf.fill([n], "hi")}))
    dataset.save(tmp_path / "saved", compression)
    with pytest.raises(tf.errors.InvalidArgumentError):
        D.range(3).map(lambda n: 1 // (n - 1)).save(tmp_path / "saved")
    loaded = D.load(tmp_path / "saved", compression=compression)
    assert (loaded.element_spec, len(loaded)) == (dataset.element_spec, 3)
    assert [(n, x["text"].tolist()) for n, x in values(loaded)] == [(n, [b"hi"] * n) for n in range(3)]
