"""tf.io.decode_proto and encode_proto."""

import pytest
from google.protobuf import descriptor_pb2, duration_pb2

import headrace as tf

Value = tf.compat.v1.Summary.Value
NAMES, TYPES = ["simple_value", "image", "tag"], [tf.float32, tf.string, tf.string]


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_fields_go_to_tensors_and_back(wrap):
    given = [Value(simple_value=2.5, tag="é"), Value(image={"height": 3}), Value()]
    decode = wrap(lambda x: tf.io.decode_proto(x, Value.DESCRIPTOR.full_name, NAMES, TYPES))
    sizes, values = decode(tf.constant([x.SerializeToString() for x in given]))
    assert sizes.numpy().tolist() == [[1, 0, 1], [0, 1, 0], [0, 0, 0]]
    assert values[0].numpy().tolist() == [[2.5], [0], [0]]
    encoded = wrap(lambda *x: tf.io.encode_proto(*x, NAMES, Value.DESCRIPTOR.full_name))(sizes, values)
    assert list(map(Value.FromString, encoded.numpy())) == given


def test_repeated_fields_are_padded():
    texts = ["value: [1, 2]", "value: 3"]
    sizes, (values,) = tf.io.decode_proto(texts, "tensorflow.Int64List", ["value"], [tf.int64], message_format="text")
    assert (sizes.numpy().tolist(), values.numpy().tolist()) == ([[2], [1]], [[1, 2], [3, 0]])
    sizes, (values,) = tf.io.decode_proto(tf.zeros([0], tf.string), "tensorflow.Int64List", ["value"], [tf.int64])
    assert (sizes.shape, values.shape) == ((0, 1), (0, 1))


def test_a_map_is_a_list_of_entries():
    given = tf.train.Features(feature={"a": {"int64_list": {"value": [1]}}, "b": {}})
    sizes, values = tf.io.decode_proto(given.SerializeToString(), "tensorflow.Features", ["feature"], [tf.string])
    encoded = tf.io.encode_proto(sizes, values, ["feature"], "tensorflow.Features")
    assert sizes.numpy().tolist() == [2] and tf.train.Features.FromString(encoded.numpy()) == given


def test_descriptors_come_from_bytes_or_a_file(tmp_path):
    described = descriptor_pb2.FileDescriptorSet()
    duration_pb2.DESCRIPTOR.CopyToProto(described.file.add())
    (tmp_path / "set").write_bytes(described.SerializeToString())
    for source in (b"bytes://" + described.SerializeToString(), str(tmp_path / "set")):
        _, (seconds,) = tf.io.decode_proto(b"\x08\x07", "google.protobuf.Duration", ["seconds"], [tf.int64], source)
        assert seconds.numpy().tolist() == [7]


def test_bad_input():
    kind = "tensorflow.Int64List"
    for arguments, words in [
        (("Nothing", ["value"], [tf.int64]), "No descriptor"),
        ((kind, ["other"], [tf.int64]), "Unknown field"),
        ((kind, ["value"], [tf.float32]), "cannot be held"),
        ((kind, ["value"], [tf.int64], b"bytes://\xff"), "FileDescriptorSet"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=words):
            tf.io.decode_proto(b"", *arguments)
    with pytest.raises(tf.errors.DataLossError, match="Unable to parse"):
        tf.io.decode_proto(b"\xff", kind, ["value"], [tf.int64])
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside"):
        tf.io.encode_proto([2], [tf.constant([1], tf.int64)], ["value"], kind)
