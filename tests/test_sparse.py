import pickle

import numpy as np
import pytest

import headrace as tf


def dense(x):
    return tf.sparse.to_dense(x).numpy().tolist()


def sparse(rows, dtype=None):
    return tf.sparse.from_dense(tf.constant(rows, dtype))


def test_shape_spec_and_pickle():
    x = sparse([[0.0, 2.0]])
    assert tf.type_spec_from_value(x) == tf.SparseTensorSpec([1, 2])
    assert dense(pickle.loads(pickle.dumps(x))) == [[0, 2]]
    with pytest.raises(ValueError):
        tf.SparseTensor([[0, 0]], [1, 2], [2, 2])


def test_ordinary_functions():
    x = sparse([[0.0, -2.0]])
    assert dense(tf.cast(tf.abs(x), tf.int32)) == [[0, 2]]
    assert (tf.shape(x).numpy().tolist(), int(tf.size(x)), int(tf.rank(x))) == ([1, 2], 2, 2)
    with pytest.raises(ValueError):
        tf.exp(x)


def test_functions_and_datasets():
    @tf.function(input_signature=[tf.SparseTensorSpec([None, 2])])
    def doubled(x):
        assert tf.sparse.to_dense(x).shape.as_list() == [None, 2]
        return tf.sparse.add(x, x)

    batches = tf.data.Dataset.from_tensor_slices(sparse([[1.0, 0], [0, 0], [0, 3]])).batch(2).map(doubled)
    assert list(map(dense, batches)) == [[[2, 0], [0, 0]], [[0, 6]]]


def test_concat_can_widen():
    parts = [sparse([[1]]), sparse([[0, 2]])]
    assert dense(tf.sparse.concat(0, parts, expand_nonconcat_dims=True)) == [[1, 0], [0, 2]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="must match"):
        tf.sparse.concat(0, parts)


def test_reshape_beyond_int64():
    x = tf.SparseTensor([[2**40 - 1, 5]], [1], [2**40, 2**40])
    assert tf.sparse.reshape(x, [2**41, 2**39]).indices.numpy().tolist() == [[2**41 - 2, 5]]


def test_mask():
    kept = tf.sparse.mask(tf.IndexedSlices(tf.constant([1, 2, 3]), tf.constant([4, 7, 9])), [7])
    assert (kept.indices.numpy().tolist(), kept.values.numpy().tolist()) == ([4, 9], [1, 3])


def test_sets():
    a, b = tf.constant([[3, 1, 1], [4, 5, 6]]), sparse([[1, 2], [0, 0]])
    assert dense(tf.sets.union(a, b)) == [[1, 2, 3], [4, 5, 6]]
    assert dense(tf.sets.intersection(a, a)) == [[1, 3, 0], [4, 5, 6]]
    assert dense(tf.sets.difference(b, a)) == dense(tf.sets.difference(a, b, aminusb=False)) == [[2], [0]]
    assert tf.sets.size(tf.sets.union(b, b)).numpy().tolist() == [2, 0]
    with pytest.raises(TypeError):
        tf.sets.union([[1.0]], [[1.0]])


def test_edit_distance():
    guess, truth = (tf.strings.bytes_split(words).to_sparse() for words in (["kitten", "a", ""], ["sitting", "", ""]))
    assert tf.edit_distance(guess, truth, normalize=False).numpy().tolist() == [3, 1, 0]
    np.testing.assert_allclose(tf.edit_distance(guess, truth), [3 / 7, np.inf, 0])


@pytest.mark.parametrize("layout", [tf.constant, sparse, tf.ragged.constant])
def test_bincount(layout):
    values, weights = layout([[1, 1], [2, 9]]), layout([[1.0, 2.0], [3.0, 4.0]])
    assert dense(tf.sparse.bincount(values, weights, axis=-1, maxlength=3)) == [[0, 3, 0], [0, 0, 3]]
    assert dense(tf.sparse.bincount(values, maxlength=3, binary_output=True)) == [0, 1, 1]
    assert tf.math.bincount(values, weights, maxlength=3, axis=-1).numpy().tolist() == [[0, 3, 0], [0, 0, 3]]


def test_crosses():
    words, numbers = sparse([["a", "b"], ["", ""]]), tf.constant([[1], [2]])
    assert dense(tf.sparse.cross([words, numbers], separator="-")) == [[b"a-1", b"b-1"], [b"", b""]]
    assert tf.ragged.cross([numbers, tf.ragged.constant([["a"], []])]).to_list() == [[b"1_X_a"], []]
    pair = [tf.constant([["a"]]), tf.constant([[3]])]
    assert dense(tf.sparse.cross_hashed(pair, 2**62)) == [[4604664512548673774]]
    assert tf.ragged.cross_hashed(pair).to_list() == [[9216350530976061679]]


def test_serialization():
    x = sparse([[1, 0], [0, 0], [2, 3]])
    assert dense(tf.io.deserialize_many_sparse(tf.io.serialize_many_sparse(x), tf.int32)) == dense(x)
    assert dense(tf.io.deserialize_many_sparse(tf.io.serialize_sparse(x)[None], tf.int32, 3)) == [dense(x)]


def test_dense_counts_of_sparse_and_ragged_rows():
    shared = {"values": [1, 1, 5], "size": 2, "weights": [1.0, 2.0, 3.0]}
    by_splits = tf.raw_ops.RaggedBincount(splits=[0, 2, 3], **shared)
    by_indices = tf.raw_ops.SparseBincount(indices=[[0, 0], [0, 1], [1, 0]], dense_shape=[2, 2], **shared)
    assert by_splits.numpy().tolist() == by_indices.numpy().tolist() == [[0, 3], [0, 0]]
