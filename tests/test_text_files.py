"""Every reader of users' text, on files as editors and spreadsheets really save them."""

import codecs
import json
import os

import numpy as np
import pytest

import headrace as tf
from headrace._src.custom.wrappers import read_names

v1, X = tf.compat.v1, tf.data.experimental
Invalid = tf.errors.InvalidArgumentError
WORDS, TABLE = "the\ncafé\nand\n", "id,name\n1,Zoë\n2,Al\n"
ROWS = [(1, "Zoë".encode()), (2, b"Al")]


def lines(path):
    return [line.decode() for line in tf.data.TextLineDataset(path).as_numpy_iterator() if line]


def old_lines(path):
    with tf.Graph().as_default(), v1.Session() as session:
        queue = tf.queue.FIFOQueue(1, tf.string)
        session.run(queue.enqueue(path))
        _, line = v1.TextLineReader().read(queue)
        return [session.run(line).decode() for _ in range(3)]


def ids(path, key=-2, value=-1):
    table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(path, tf.string, key, tf.int64, value), -1)
    return table.lookup(tf.constant(WORDS.split())).numpy().tolist(), int(table.size())


def keras_ids(path, layer):
    return np.ravel(getattr(tf.keras.layers, layer)(vocabulary=path)(WORDS.split())).tolist()


def likeliest(path):
    return tf.random.fixed_unigram_candidate_sampler([[0]], 1, 1, True, 2, path).sampled_candidates.numpy().tolist()


def csv_rows(path):
    return list(X.CsvDataset(path, [0, ""], header=True).as_numpy_iterator())


def inferred_rows(path, **options):
    (batch,) = X.make_csv_dataset(path, 9, num_epochs=1, shuffle=False, **options).as_numpy_iterator()
    return list(zip(batch["id"], batch["name"]))


def decoded_rows(path):
    rows = tf.data.TextLineDataset(path).filter(lambda line: line != "").skip(1)
    return list(rows.map(lambda line: tuple(tf.io.decode_csv(line, [0, ""]))).as_numpy_iterator())


def first_record(path):
    return [x.numpy() for x in tf.io.decode_csv(tf.strings.split(tf.io.read_file(path), "\n")[0], [0, ""])]


def newest(path):
    return os.path.basename(tf.train.get_checkpoint_state(*os.path.split(path)).model_checkpoint_path)


def graph_ops(path):
    with tf.Graph().as_default() as graph:
        v1.train.import_meta_graph(path)
    return [op.name for op in graph.get_operations()]


READERS = {
    "TextLineDataset": (lines, WORDS, WORDS.split()),
    "TextLineReader": (old_lines, WORDS, WORDS.split()),
    "GFile lines": (lambda path: [x.rstrip("\n") for x in tf.io.gfile.GFile(path) if x != "\n"], WORDS, WORDS.split()),
    "GFile.read": (lambda path: tf.io.gfile.GFile(path).read().split(), WORDS, WORDS.split()),
    "vocabulary": (ids, WORDS, ([0, 1, 2], 3)),
    "columns": (lambda path: ids(path, 0, 1), "the\t5\ncafé\t7\n", ([5, 7, -1], 2)),
    "feature column": (
        lambda path: tf.feature_column.categorical_column_with_vocabulary_file("x", path).vocabulary_size, WORDS, 3,
    ),
    "StringLookup": (lambda path: keras_ids(path, "StringLookup"), WORDS, [1, 2, 3]),
    "TextVectorization": (lambda path: keras_ids(path, "TextVectorization"), WORDS, [2, 3, 4]),
    "unigrams": (likeliest, "0\ncafé,9\n", [1]),
    "CsvDataset": (csv_rows, TABLE, ROWS),
    "make_csv_dataset": (inferred_rows, TABLE, ROWS),
    "decode_csv": (decoded_rows, TABLE, ROWS),
    "read_file": (first_record, "1,a\n", [1, b"a"]),
    "checkpoint list": (newest, '# edited\nmodel_checkpoint_path: "modèle-2"\n', "modèle-2"),
    "text graph": (graph_ops, 'graph_def {\n  node { name: "x" op: "NoOp" }\n}\n', ["x"]),
    "op list": (read_names, "Abs # first\nAddV2\n", ["Abs", "AddV2"]),
}  # fmt: skip
SAVED = {
    "clean": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "no last newline": lambda text: text[:-1].encode(),
    "blank last lines": lambda text: (text + "\r\n\n").encode(),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "données 数据" / "mots é.txt"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return save


@pytest.mark.parametrize("reader", READERS)
def test_every_way_of_saving_reads_like_the_clean_file(saved, reader):
    read, text, expected = READERS[reader]
    assert {name: read(saved(encode(text))) for name, encode in SAVED.items()} == dict.fromkeys(SAVED, expected)


@pytest.mark.parametrize("reader", sorted(set(READERS) - {"read_file", "text graph"}))
def test_utf_16_is_named(saved, reader):
    read, text, _ = READERS[reader]
    with pytest.raises((ValueError, tf.errors.OpError), match="mots é.txt.*UTF-8"):
        read(saved(text.encode("utf-16")))


@pytest.mark.parametrize("read", [csv_rows, inferred_rows, decoded_rows])
def test_blank_rows(saved, read):
    assert read(saved("\n" + TABLE.replace("\n", "\n\n"))) == ROWS


@pytest.mark.parametrize("read", [csv_rows, inferred_rows, decoded_rows])
@pytest.mark.parametrize("mark", ";\t|")
def test_another_separator_is_named(saved, read, mark):
    with pytest.raises((Invalid, ValueError)) as caught:
        read(saved(TABLE.replace(",", mark)))
    assert f"field_delim={mark!r}" in str(caught.value)


@pytest.mark.parametrize("read", [csv_rows, inferred_rows, decoded_rows])
@pytest.mark.parametrize("title", ["Sales\n", "Sales,\n", "Sales,\n,\n", "# exported\n# by hand\n"])
def test_a_title_is_named(saved, read, title):
    if read is decoded_rows and title.startswith("#"):
        title = title[:11]  # A record by itself cannot show that it is a title.
    with pytest.raises((Invalid, ValueError), match="title above it"):
        read(saved(title + TABLE))


def test_a_header_that_was_not_announced(saved):
    with pytest.raises(Invalid, match="header=True"):
        list(X.CsvDataset(saved(TABLE), [0, ""]))


@pytest.mark.parametrize(
    "text", [",id,name\n0,1,Zoë\n1,2,Al\n", "id,name,\n1,Zoë,\n2,Al,\n", "id,name,\n1,Zoë,x\n2,Al,y\n"]
)
def test_a_column_with_no_name_is_no_title(saved, text):
    assert inferred_rows(saved(text)) == ROWS


def test_ids_are_line_numbers(saved):
    assert ids(saved("a\rb\nthe\n \ncafé\u2028\x0c\nand\n")) == ([1, -1, 4], 5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("the,5\n", "delimiter=','"),
        ("word\tcount\nthe\t5\n", "line 1.*not a valid int64.*header"),
        ("the\t5\nand\t1_0\n", "line 2.*not a valid int64"),
        (f"the\t{2**63}\n", "line 1.*not a valid int64"),
        ("the\t5\nthe\t6\n", "same key.*mots é.txt"),
    ],
)
def test_a_bad_vocabulary_is_explained(saved, text, cause):
    with pytest.raises(tf.errors.OpError, match=cause):
        ids(saved(text), 0, 1)


def test_only_text_mode_drops_the_mark_and_only_at_the_start(saved):
    path = saved("\ufeffa\n\ufeffb")
    with tf.io.gfile.GFile(path) as file:
        assert (file.read(5), file.read()) == ("a\n", "\ufeffb")
        file.seek(0)
        assert file.readlines() == ["a\n", "\ufeffb"]
    assert tf.io.gfile.GFile(path, "rb").read(3) == codecs.BOM_UTF8


def test_tf_config_from_a_file(monkeypatch):
    cluster = {"worker": ["localhost:1"]}
    monkeypatch.setenv("TF_CONFIG", "\ufeff" + json.dumps({"cluster": cluster}, indent=1).replace("\n", "\r\n"))
    assert tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec().as_dict() == cluster


def test_checkpoints_in_a_folder_of_any_name(tmp_path):
    variable = tf.Variable(1.0)
    path = tf.train.Checkpoint(x=variable).save(tmp_path / "données [1]" / "模型")
    assert tf.train.latest_checkpoint(tmp_path / "données [1]") == path
