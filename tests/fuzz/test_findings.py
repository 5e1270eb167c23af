"""What the fuzzer found, and the inputs that random changes are too small to reach."""

import io
import json
import struct

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from PIL import Image

import headrace as tf
from headrace._src.lite import model as lite_model
from headrace._src.protos import checkpoint as messages
from headrace._src.protos.saved_model import SavedModel
from headrace._src.protos.tensor import TensorProto
from headrace._src.storage import bundle, sorted_table
from headrace._src.storage.sorted_table import varint
from tests.compiler.tiers import pinned
from tests.fuzz.models import exported
from tests.fuzz.stores import GRAPH_KEY, table_of
from tests.lite import models as lite_models
from tests.test_graph_files import const, fed, node, session_of

v1, Invalid = tf.compat.v1, tf.errors.InvalidArgumentError


def shaped(*sizes):
    return {"dim": [{"size": size} for size in sizes]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dtype": 1, "tensor_shape": shaped(2**20, 2**20), "float_val": [1]}, "over the limit"),
        ({"dtype": 7, "tensor_shape": shaped(2**29)}, "over the limit"),
        ({"dtype": 7, "tensor_shape": shaped(9), "tensor_content": b"\1"}, "lengths"),
        ({"dtype": 7, "tensor_shape": shaped(1), "tensor_content": b"\xff" * 10**6}, "lengths"),
    ],
)
def test_a_tensor_that_lies(fields, cause):
    proto = TensorProto(**fields)
    with pytest.raises(ValueError, match=cause):
        tf.make_ndarray(proto)
    with pytest.raises(Invalid, match=cause):
        tf.io.parse_tensor(proto.SerializeToString(), proto.dtype)


def test_any_byte_but_zero_is_true():
    flags = tf.make_ndarray(TensorProto(dtype=10, tensor_shape=shaped(3), tensor_content=b"\0\2\xff"))
    assert flags.tobytes() == b"\0\1\1"


def test_frames_count_towards_the_limit_on_pixels(monkeypatch):
    first, *rest = (Image.new("L", (10, 10), shade) for shade in range(0, 250, 50))
    first.save(file := io.BytesIO(), "GIF", save_all=True, append_images=rest)
    assert tf.io.decode_gif(file.getvalue()).shape == (5, 10, 10, 3)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 200)
    with pytest.raises(Invalid, match="5 frames.*over the limit of 400 pixels"):
        tf.io.decode_gif(file.getvalue())


def test_a_table_cannot_make_much_of_little(tmp_path):
    long_keys = b"\0" + varint(5000) + b"\0" + b"k" * 5000
    long_keys += b"".join(varint(5000) + b"\2\0" + struct.pack(">H", number) for number in range(5000))
    empty = sorted_table._encode_block([])
    twice = sorted_table._encode_block([(key, varint(0) + varint(len(empty))) for key in (b"a", b"b")])
    for table in (table_of(long_keys + empty), table_of(empty, 0, lambda _: twice)):
        (tmp_path / "stored.index").write_bytes(table)
        with pytest.raises(tf.errors.DataLossError, match="stored.index is damaged: a block is malformed"):
            tf.train.load_checkpoint(tmp_path / "stored")


def stored_graph(prefix, nodes, **values):
    graph = np.array(messages.TrackableObjectGraph(nodes=nodes).SerializeToString(), object)
    items = [bundle.Item(name, np.array(value, object), tf.string) for name, value in values.items()]
    bundle.write_bundle(prefix, [bundle.Item(GRAPH_KEY, graph, tf.string), *items])
    return str(prefix)


@pytest.mark.parametrize(
    ("name", "error"), [("other", tf.errors.NotFoundError), ("_STATE", Invalid)], ids=["missing", "wrong"]
)
def test_an_object_with_bad_values_names_the_checkpoint(tmp_path, name, error):
    nodes = [{"children": [{"node_id": 1, "local_name": "x"}]}, {"attributes": [{"name": name, "checkpoint_key": "k"}]}]
    with pytest.raises(error, match="k in .*stored"):
        tf.train.Checkpoint(x=iter(tf.data.Dataset.range(2))).read(stored_graph(tmp_path / "stored", nodes, k=[b"?"]))


def test_an_object_graph_may_be_deep_and_have_cycles(tmp_path):
    count, root = 5000, tf.train.Checkpoint()
    root.next = root
    nodes = [{"children": [{"node_id": (number + 1) % count, "local_name": "next"}]} for number in range(count)]
    prefix = stored_graph(tmp_path / "stored", nodes)
    root.read(prefix).expect_partial()
    assert len(tf.train.CheckpointView(prefix).descendants()) == count


def shuffled(dtype=tf.int64):
    return iter(tf.data.Dataset.range(9, output_type=dtype).shuffle(4, seed=1))


def position(change=lambda outline: None):
    iterator = shuffled()
    next(iterator)
    text, *arrays = iterator._serialize_to_tensors()["_STATE"].numpy()
    outline = json.loads(text)
    text = change(outline) or json.dumps(outline).encode()
    return {"_STATE": tf.constant([text, *arrays])}


@pytest.mark.parametrize(
    "change",
    [
        lambda outline: b"[" * 100_000,
        lambda outline: outline["position"][2].update(input=1.5),
        lambda outline: outline["position"][2].update(buffer=["list", *[["tuple"]] * 4]),
        lambda outline: outline["seeds"].update({"0": ["words", "x", 0, 0, []]}),
        lambda outline: outline.update(position=["ahead", 0, outline["position"], ["list"]]),
    ],
    ids=["nested", "no input", "empty elements", "seeds", "no room"],
)
def test_a_flawed_position(change):
    iterator = shuffled()
    with pytest.raises(Invalid, match="saved position does not fit"):
        iterator._restore_from_tensors(position(change))
        list(iterator)


def test_a_position_from_elements_of_another_dtype():
    with pytest.raises(Invalid, match="saved from elements of int64, but this pipeline has float32"):
        shuffled(tf.float32)._restore_from_tensors(position())


@pytest.mark.parametrize(
    "bad",
    [
        node("y", "Placeholder", dtype=tf.float32, shape=tf.int32),
        node("y", "VariableV2", dtype=True, shape=tf.TensorShape([])),
        node("y", "Enter", "x", frame_name=tf.int32),
        node("y", "RefEnter", "x", frame_name={"placeholder": "T"}),
        node("y", "MatMul", "x", "x", transpose_a="no"),
        node("y", "Squeeze", "x", squeeze_dims={"list": {"s": [b"0"]}}),
    ],
    ids=lambda bad: bad.op,
)
def test_an_attr_of_the_wrong_kind(bad):
    with pytest.raises(ValueError, match="Node 'y'.*attr '.*' must be of type"):
        session_of(fed("x"), bad)


@pytest.mark.parametrize("tier", ["interpreter", "native"])
def test_a_vector_where_a_scalar_belongs(tier):
    state = tf.Variable([0, 0, 0], dtype=tf.int64)
    skip = tf.function(lambda: tf.raw_ops.RngReadAndSkip(resource=state.handle, alg=[1, 1], delta=1))
    with pinned(tier), pytest.raises(Invalid, match="must be a scalar.*RngReadAndSkip"):
        skip()


def test_a_function_that_does_not_fit_its_dataset():
    graph_def, _, fetches = exported(lambda: tf.data.Dataset.range(3).map(lambda x: -x).reduce(np.int64(0), tf.add), [])
    next(x for x in graph_def.library.function if len(x.signature.input_arg) == 1).signature.ClearField("output_arg")
    with pytest.raises(Invalid, match="which its dataset lacks"):
        session_of(*graph_def.node, library=graph_def.library).run(fetches)


def test_a_function_with_no_name():
    graph_def, _, _ = exported(lambda: tf.data.Dataset.range(3).reduce(np.int64(0), tf.add), [])
    next(x for x in graph_def.node if "f" in x.attr).attr["f"].func.name = ""
    with pytest.raises(ValueError, match="names no function"):
        session_of(*graph_def.node, library=graph_def.library)


def test_a_saved_function_that_returns_a_shape(tmp_path):
    tf.saved_model.save(tf.train.Checkpoint(f=tf.function(lambda: tf.ones(1), input_signature=[])), tmp_path)
    message = SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
    for function in message.meta_graphs[0].object_graph_def.concrete_functions.values():
        function.output_signature.tensor_shape_value.SetInParent()
    (tmp_path / "saved_model.pb").write_bytes(message.SerializeToString())
    with pytest.raises(tf.errors.DataLossError, match="saved_model.pb.*not a tensor"):
        tf.saved_model.load(tmp_path).f()


@pytest.mark.parametrize("tier", ["interpreter", "native"])
def test_a_lite_product_of_bytes_with_no_scale_and_floats(tier):
    inputs = lite_models.fed(3, 8, type="UINT8"), lite_models.weights(4, 8)
    described = lite_models.single("FULLY_CONNECTED", inputs, lite_models.fed(3, 4))
    with pinned(tier), pytest.raises(RuntimeError, match="Cannot multiply uint8 by float32"):
        lite_models.run(tf.lite.Interpreter(model_content=lite_model.write(described)))


def test_messages_nested_without_end(tmp_path):
    data = b""
    for _ in range(300):  # A tensor that holds a variant that holds a tensor.
        data = b"\x1a" + varint(len(data)) + data
        data = b"\x7a" + varint(len(data)) + data
    with pytest.raises(DecodeError):
        TensorProto.FromString(data)
    with pytest.raises(Invalid, match="Could not parse"):
        tf.io.parse_tensor(data, tf.float32)
    (tmp_path / "deep").write_text("graph_def { node { attr { value {" + "func { attr { value {" * 5000)
    with tf.Graph().as_default(), pytest.raises(OSError, match="Cannot parse file .*deep"):
        v1.train.import_meta_graph(str(tmp_path / "deep"))


def test_frames_and_branches_nested_without_end():
    frames = [node(f"x{i + 1}", "Enter", f"x{i}", frame_name=f"frame{i}") for i in range(3000)]
    switches = [x for i in range(3000) for x in (fed(f"p{i}", tf.bool), node(f"x{i + 1}", "Switch", f"x{i}", f"p{i}"))]
    for nodes in (frames, switches):
        with pytest.raises(ValueError, match="64"):
            session_of(fed("x0"), *nodes)


@pytest.mark.parametrize(
    "bad",
    [
        node("y", "Split", "zero", "x", num_split={"i": 2**31 - 1}),
        node("y", "Unpack", "x", num={"i": 2**31 - 1}),
        node("y", "DynamicPartition", "x", "zero", num_partitions={"i": 2**31 - 1}),
    ],
    ids=lambda bad: bad.op,
)
def test_a_node_with_outputs_past_counting(bad):
    with pytest.raises(ValueError, match="Node 'y'.*cannot be a list of"):
        session_of(fed("x"), const("zero", 0), bad)


def test_a_variable_that_claims_a_huge_shape_allocates_nothing(tmp_path):
    tf.saved_model.save(tf.train.Checkpoint(w=tf.Variable([1.0])), tmp_path)
    message = SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
    next(x for x in message.meta_graphs[0].object_graph_def.nodes if x.variable.dtype).variable.shape.dim[0].size = (
        2**45
    )
    (tmp_path / "saved_model.pb").write_bytes(message.SerializeToString())
    with pytest.raises(tf.errors.DataLossError, match="saved_model.pb"):
        tf.saved_model.load(tmp_path)
