"""Reading and writing .tflite files, and refusing damaged ones."""

import dataclasses
import struct

import flatbuffers
import numpy as np
import pytest

import headrace as tf
from headrace._src.lite import flatbuffer, model
from headrace._src.lite.model import Model, Signature
from tests.lite import damage
from tests.lite.cases import BLOCKS, CASES, SPARSE, X, flags
from tests.lite.models import Graph, fed, held, single


@pytest.mark.parametrize("outside", [False, True])
def test_a_model_survives_writing_and_reading(outside):
    for case in CASES[::9]:
        described = dataclasses.replace(
            case.model, metadata={"note": b"abc"}, signatures=[Signature("s", 0, {"x": 0}, {})]
        )
        found = model.read(model.write(described, outside))
        assert model.read(model.write(found)) == found
        assert (found.metadata, found.signatures) == (described.metadata, described.signatures)
        for ours, theirs in zip(described.subgraphs[0].tensors, found.subgraphs[0].tensors, strict=True):
            assert (ours.type, ours.shape, ours.data) == (theirs.type, theirs.shape, theirs.data)
        for ours, theirs in zip(described.subgraphs[0].operators, found.subgraphs[0].operators, strict=True):
            assert (ours.name, ours.inputs) == (theirs.name, theirs.inputs)


def test_constants_of_every_layout():
    assert held([[b"a", b""], [b"\xff", b"xyz"]], object).array().tolist() == [[b"a", b""], [b"\xff", b"xyz"]]
    assert model.Tensor("", "INT4", [3], b"\x8f\x07").array().tolist() == [-1, -8, 7]
    assert model.Tensor("", "INT2", [4], bytes([0b11100100])).array().tolist() == [0, 1, -2, -1]
    sparse = dataclasses.replace(held(np.arange(1.0, 13)), shape=[2, 12], sparsity=BLOCKS)
    dense = model.read(model.write(single("DENSIFY", [sparse]))).subgraphs[0].tensors[0].array()
    assert dense.tolist() == [[1, 2, 3, 4, 0, 0, 0, 0, 5, 6, 7, 8], [0, 0, 0, 0, 9, 10, 11, 12, 0, 0, 0, 0]]


def test_a_file_that_is_cut_short_is_refused():
    content = model.write(single("ADD", [X, held(np.ones(20))]), buffers_outside=True)
    for length in range(len(content)):
        with pytest.raises(ValueError, match=r"Not a \.tflite model|truncated or damaged"):
            model.read(content[:length])


def test_shared_tables_cannot_make_a_small_file_enormous():
    builder = flatbuffers.Builder()

    def holding(slot, table, count):
        builder.StartVector(4, count, 4)
        for _ in range(count):
            builder.PrependUOffsetTRelative(table)
        vector = builder.EndVector()
        builder.StartObject(3)
        builder.PrependUOffsetTRelativeSlot(slot, vector, 0)
        return builder.EndObject()

    builder.StartObject(0)
    builder.Finish(holding(2, holding(0, builder.EndObject(), 5000), 5000), b"TFL3")
    with pytest.raises(ValueError, match="far more values than it has bytes"):
        model.read(bytes(builder.Output()))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": [2**16, 2**16]}, "the limits are"),
        ({"shape": [1] * 33}, "the limits are"),
        ({"shape": [-3]}, "the limits are"),
        ({"quantization": model.Quantization([1.0, 2.0], [0, 0])}, "2 scales"),
    ],
)
def test_impossible_tensors_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        model.read(model.write(single("NEG", [dataclasses.replace(X, **changes)])))


def test_an_index_past_the_end_is_refused():
    described = single("NEG", [X])
    described.subgraphs[0].operators[0].inputs = [7]
    with pytest.raises(ValueError, match="tensor 7 but has 2"):
        model.read(model.write(described))


def test_an_operator_newer_than_the_schema_is_named():
    root = flatbuffer.Reader(model.write(single("NEG", [X]))).root("Model")
    root["operator_codes"][0]["builtin_code"] = 900
    root["subgraphs"][0]["operators"][0]["builtin_options"] = None
    with pytest.raises(RuntimeError, match="cannot run: BUILTIN_900"):
        tf.lite.Interpreter(model_content=flatbuffer.encode("Model", root, b"TFL3")).allocate_tensors()


def calls(depth, last):
    """Each subgraph calls the next twice, and the final one calls `last`, if that is given."""
    graphs = [Graph() for _ in range(depth)]
    for at, graph in enumerate(graphs):
        flag, callee = graph.input(flags(1)), at + 1 if at + 1 < depth else last
        graph.returns(
            flag
            if callee is None
            else graph.op("IF", [flag, flag], then_subgraph_index=callee, else_subgraph_index=callee)
        )
    return Model([graph.body for graph in graphs])


HUGE_LEVEL = BLOCKS | {"dim_metadata": [{"dense_size": 2**30}, *BLOCKS["dim_metadata"][1:]]}


@pytest.mark.parametrize(
    ("described", "message"),
    [
        (calls(2, 0), "calls itself"),
        (calls(23, None), "over the limits"),
        (single("ADD", [X, None]), "left out"),
        (single("TRANSPOSE_CONV", [None, fed(1, 1, 1, 1), fed(1, 1, 1, 1)], X), "left out"),
        (single("NEG", [dataclasses.replace(X, type="RESOURCE", is_variable=True)]), "cannot have type RESOURCE"),
        (single("NEG", [dataclasses.replace(held([1.0]), shape=[5])]), "only 1 stored values"),
        (
            single("NEG", [dataclasses.replace(X, type="STRING", data=struct.pack("<3i", 9**9, 0, 0))]),
            "offsets do not fit",
        ),
        (single("DENSIFY", [dataclasses.replace(SPARSE, shape=[2**27, 12], sparsity=HUGE_LEVEL)]), "more entries than"),
        (single("FILL", [[2**16, 2**16], held(1.0)], X), r"2\^31 elements"),
        (single("NEG", [X], flags()), "gives float32"),
    ],
)
def test_a_model_that_makes_no_sense_is_refused(described, message):
    with pytest.raises(RuntimeError, match=message):
        tf.lite.Interpreter(model_content=model.write(described)).allocate_tensors()


def test_random_damage_is_refused_or_harmless():
    with damage.pinned("interpreter"):
        outcomes = {damage.try_to_run(damage.damaged(seed)) for seed in range(600)}
    assert outcomes >= {"unread", "refused", "ran"}
