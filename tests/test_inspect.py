"""`headrace inspect`."""

import random

import pytest

import headrace as tf
from headrace._src.cli.main import main
from headrace._src.protos import graph, saved_model

GRAPH = {
    "node": [
        {"name": "x", "op": "Placeholder", "attr": {"dtype": {"type": 1}, "shape": {"shape": {"dim": [{"size": -1}]}}}},
        {"name": "w", "op": "VariableV2", "attr": {"dtype": {"type": 1}}},
        {"name": "odd\x1b[0m", "op": "Unheard", "input": ["x", "w"]},
    ],
    "library": {"function": [{"signature": {"name": "f"}, "node_def": [{"name": "inner", "op": "Unseen"}]}]},
}
SIGNATURE = {"inputs": {"pixels": {"name": "x:0", "dtype": 1, "tensor_shape": {"dim": [{"size": 7}]}}}}
META = {"meta_info_def": {"tags": ["serve"]}, "graph_def": GRAPH, "signature_def": {"predict": SIGNATURE}}
EXPECTED = {
    "graph.pb": ["GraphDef", "x float32 [None]", "Unheard 1 first at odd\\x1b[0m", "Unseen 1 first at inner"],
    "graph.pbtxt": ["GraphDef", "w float32 unknown shape", "Unheard"],
    "model.meta": ["MetaGraphDef", "Signature predict", "pixels float32 [7] x:0"],
    "model": ["SavedModel", "Tags: serve", "Signature predict", "v/.ATTRIBUTES/VARIABLE_VALUE int32 [2]", "Unseen"],
    "model/saved_model.pb": ["SavedModel", "Signature predict"],
    "saves": ["c-1 (object-based): 2 tensors, 3 values"],
    "saves/c-1": ["2 tensors"],
    "saves/c-1.index": ["2 tensors"],
    "saves/c-1.data-00000-of-00001": ["2 tensors"],
    "saves/checkpoint": ["2 tensors"],
    "logs": ["3 events", "loss scalars 2 values steps 1 to 5"],
    "records": ["2 records", "n int64 length 1 to 2 in 2"],
    "recordsGZIP": ["(GZIP): 2 records"],
    "recordsZLIB": ["(ZLIB): 2 records"],
}


@pytest.fixture
def folder(tmp_path):
    checkpoint = tf.train.Checkpoint(v=tf.Variable([1, 2]))
    checkpoint.write(tmp_path / "model" / "variables" / "variables")
    checkpoint.save(tmp_path / "saves" / "c")
    (tmp_path / "graph.pb").write_bytes(graph.GraphDef(**GRAPH).SerializeToString())
    (tmp_path / "graph.pbtxt").write_text(str(graph.GraphDef(**GRAPH)), "utf-8-sig", newline="\r\n")
    (tmp_path / "model.meta").write_bytes(saved_model.MetaGraphDef(**META).SerializeToString())
    (tmp_path / "model/saved_model.pb").write_bytes(saved_model.SavedModel(meta_graphs=[META]).SerializeToString())
    with tf.summary.create_file_writer(tmp_path / "logs" / "train").as_default():
        tf.summary.scalar("loss", 1, 1), tf.summary.scalar("loss", 1, 5)
    for compression in ("", "GZIP", "ZLIB"):
        with tf.io.TFRecordWriter(tmp_path / f"records{compression}", compression) as writer:
            for values in ([1], [2, 3]):
                example = tf.train.Example(features={"feature": {"n": {"int64_list": {"value": values}}}})
                writer.write(example.SerializeToString())
    return tmp_path


def test_every_kind_of_file(folder, capsys):
    for name, parts in EXPECTED.items():
        assert main(["inspect", str(folder / name)]) == 0
        shown = " ".join(capsys.readouterr().out.split())
        assert all(part in shown for part in parts), shown


def test_other_files_get_one_line(tmp_path, capsys):
    others = {"empty": b"", "notes": b"hello\nthere\n", "zip": b"PK\3\4....", "noise": random.Random(0).randbytes(999)}
    for name, contents in others.items():
        (tmp_path / name).write_bytes(contents)
    for name in [*others, "missing", ""]:
        assert main(["inspect", str(tmp_path / name)]) == 1
        shown, message = capsys.readouterr()
        assert not shown and message.count("\n") == 1 and str(tmp_path / name) in message
    assert main(["inspect"]) == 2


def test_damage_is_never_a_traceback(folder, capsys):
    rng, failures = random.Random(0), 0
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        whole = path.read_bytes()
        for _ in range(25):
            at = rng.randrange(len(whole))
            path.write_bytes(whole[:at] + rng.choice([b"", rng.randbytes(1) + whole[at + 1 :], whole[at + 3 :]]))
            failed = main(["inspect", str(path)])
            shown, message = capsys.readouterr()
            assert (bool(shown), message.count("\n")) == (not failed, failed)
            failures += failed
        path.write_bytes(whole)
    assert failures > 200
