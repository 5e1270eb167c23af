import collections
import pickle

import pytest

import headrace as tf
from headrace._src.base import nest

Point = collections.namedtuple("Point", "x y")


def test_flatten_and_pack():
    structure = {"b": Point(1, [2, "text"]), "a": collections.OrderedDict(z=None, y=())}
    assert tf.nest.flatten(structure) == [None, 1, 2, "text"]
    packed = tf.nest.pack_sequence_as(structure, [0, 1, 2, 3])
    assert packed == {"b": Point(1, [2, 3]), "a": collections.OrderedDict(z=0, y=())}
    assert list(packed) == ["b", "a"]
    for flat, error in [([1], ValueError), ([1] * 5, ValueError), ("abcd", TypeError)]:
        with pytest.raises(error):
            tf.nest.pack_sequence_as(structure, flat)


@pytest.mark.parametrize(
    ("a", "b", "error"),
    [([1], (1,), TypeError), ([1], [1, 2], ValueError), ([1], [[1]], ValueError), ({"a": 1}, {"b": 1}, ValueError)],
)
def test_different_structures(a, b, error):
    with pytest.raises(error, match="same nested structure"):
        tf.nest.map_structure(max, a, b)


def test_up_to():
    assert nest.flatten_up_to([0, {"k": 0}], [[1, 2], {"k": (3,)}]) == [[1, 2], (3,)]
    assert nest.flatten_with_tuple_paths({"a": [Point(1, 2)]}) == [(("a", 0, "x"), 1), (("a", 0, "y"), 2)]
    with pytest.raises(TypeError):
        nest.flatten_up_to([[0]], [1])


def test_composites_and_specs():
    slices = tf.IndexedSlices(tf.ones([2, 3]), tf.constant([0, 1]))
    spec = tf.type_spec_from_value(slices)
    assert spec == tf.IndexedSlicesSpec([None, 3], tf.float32, tf.int32, None, [2]) == pickle.loads(pickle.dumps(spec))
    assert not tf.nest.is_nested(slices)
    parts = tf.nest.flatten([slices], expand_composites=True)
    assert tf.nest.pack_sequence_as(spec, parts, expand_composites=True).indices is slices.indices
    wide = spec.most_specific_common_supertype([tf.IndexedSlicesSpec([None, 4], tf.float32, tf.int32)])
    assert spec.is_subtype_of(wide) and not wide.is_subtype_of(spec) and wide.is_compatible_with(slices)
    assert spec.most_specific_common_supertype([tf.IndexedSlicesSpec(dtype=tf.int32)]) is None


def test_tensor_specs():
    spec = tf.TensorSpec([None, 2], name="x")
    assert repr(spec) == "TensorSpec(shape=(None, 2), dtype=tf.float32, name='x')"
    assert spec.is_compatible_with(tf.ones([3, 2])) and not spec.is_compatible_with(tf.ones([3, 2], tf.int32))
    assert spec._unbatch()._batch(4) == tf.TensorSpec([4, 2])
    with pytest.raises(TypeError):
        tf.type_spec_from_value(object())
