import itertools
import pickle

import numpy as np
import pytest

import headrace as tf

ragged, Ragged = tf.ragged.constant, tf.RaggedTensor
ROWS = [[1, 2, 3], [], [4, 5]]
DEEP = [[[1, 2], [3]], [[4], [], [5, 6]]]


def listed(x):
    if isinstance(x, (list, tuple)):
        return list(map(listed, x))
    return x.to_list() if isinstance(x, Ragged) else x.numpy().tolist()


VALUES = [1, 2, 3, 4, 5]
FACTORIES = [
    lambda: Ragged.from_row_splits(VALUES, [0, 3, 3, 5]),
    lambda: Ragged.from_row_lengths(VALUES, np.int32([3, 0, 2])),
    lambda: Ragged.from_row_starts(VALUES, [0, 3, 3]),
    lambda: Ragged.from_row_limits(VALUES, [3, 3, 5]),
    lambda: Ragged.from_value_rowids(VALUES, [0, 0, 0, 2, 2]),
    lambda: Ragged.from_nested_row_lengths(VALUES, [[3, 0, 2]]),
    lambda: Ragged.from_nested_value_rowids(VALUES, [[0, 0, 0, 2, 2]], [3]),
    lambda: Ragged.from_tensor([[1, 2, 3], [0, 0, 0], [4, 5, 0]], padding=0),
    lambda: Ragged.from_tensor([[1, 2, 3], [7, 7, 7], [4, 5, 7]], lengths=[9, -1, 2]),
    lambda: Ragged.from_sparse(ragged(ROWS).to_sparse()),
    lambda: Ragged.from_uniform_row_length(ragged(ROWS), 3)[0],
    lambda: pickle.loads(pickle.dumps(ragged(ROWS))),
]


@pytest.mark.parametrize("factory", FACTORIES)
def test_factories(factory):
    assert factory().to_list() == ROWS


# Each is applied to ROWS or DEEP, eagerly and in a function that knows only their rank.
RESULTS = [
    (ROWS, lambda x: x[-1], [4, 5]),
    (ROWS, lambda x: x[::2, None, :1], [[[1]], [[4]]]),
    (DEEP, lambda x: x[1, ..., -1:], [[4], [], [6]]),
    (ROWS, lambda x: [x.row_lengths(), x.value_rowids(), x.bounding_shape()], [[3, 0, 2], [0, 0, 0, 2, 2], [3, 3]]),
    (DEEP, lambda x: [x.merge_dims(1, 2), x.row_lengths(2)], [[[1, 2, 3], [4, 5, 6]], [[2, 1], [1, 0, 2]]]),
    (ROWS, lambda x: [[1], [2], [3]] + x * 2, [[3, 5, 7], [], [11, 13]]),
    (DEEP, lambda x: tf.maximum(x, [[[3]], [[5]]]), [[[3, 3], [3]], [[5], [], [5, 6]]]),
    (DEEP, lambda x: [tf.reduce_sum(x, 1), tf.reduce_max(x, [1, 2])], [[[4, 2], [9, 6]], [3, 6]]),
    (ROWS, lambda x: [tf.reduce_any(x > 4, 1), tf.reduce_prod(x, 1, True)], [[0, 0, 1], [[6], [1], [20]]]),
    (ROWS, lambda x: tf.math.reduce_std(x[2:], 1), [0.5]),
    (ROWS, lambda x: tf.concat([x, [[6]]], 0), [*ROWS, [6]]),
    (ROWS, lambda x: tf.stack([x, x], 1), [[row, row] for row in ROWS]),
    (ROWS, lambda x: tf.ragged.stack([x[0], x[1]]), ROWS[:2]),
    (ROWS, lambda x: tf.tile(x, [2, 2]), [row * 2 for row in ROWS] * 2),
    (ROWS, lambda x: tf.reverse(tf.squeeze(tf.expand_dims(x, 1), [1]), [1]), [row[::-1] for row in ROWS]),
    (ROWS, lambda x: tf.split(x, [1, 2]), [ROWS[:1], ROWS[1:]]),
    (ROWS, lambda x: tf.gather(tf.range(6) * 2, x), [[2, 4, 6], [], [8, 10]]),
    (ROWS, lambda x: tf.gather(x, ragged([[2], [], [1, 1]]), batch_dims=1), [[3], [], [5, 5]]),
    (DEEP, lambda x: tf.gather_nd(x, [[1, 2], [0, 1]]), [[5, 6], [3]]),
    (ROWS, lambda x: [tf.where(x > 3), tf.where(x > 2, x, 0)], [[[2, 0], [2, 1]], [[0, 0, 3], [], [4, 5]]]),
    (ROWS, lambda x: [tf.ragged.boolean_mask(x, x > 2), tf.boolean_mask(x, x > 2)], [[[3], [], [4, 5]], [3, 4, 5]]),
    (ROWS, lambda x: tf.cumsum(x, 1, reverse=True), [[6, 5, 3], [], [9, 5]]),
    (ROWS, lambda x: tf.math.unsorted_segment_sum(x, [1, 0, 1], 2), [[], [5, 7, 3]]),
    (ROWS, lambda x: tf.dynamic_partition(x, [1, 0, 1], 2), [[[]], ROWS[::2]]),
    (ROWS, lambda x: tf.ragged.map_flat_values(tf.add, x, y=x), [[2, 4, 6], [], [8, 10]]),
    (ROWS, lambda x: [tf.size(x), tf.rank(x), tf.shape(x)[0], tf.ones(tf.shape(x))[2]], [5, 2, 3, [1, 1]]),
    (ROWS, lambda x: tf.broadcast_to([[7], [8], [9]], tf.shape(x)), [[7, 7, 7], [], [9, 9]]),
    (ROWS, lambda x: tf.matmul(x[:, None], x[:, None], transpose_b=True), [[[14]], [[0]], [[41]]]),
    (
        ROWS,
        lambda x: tf.ragged.segment_ids_to_row_splits(tf.ragged.row_splits_to_segment_ids(x.row_splits)),
        [0, 3, 3, 5],
    ),
]


@pytest.mark.parametrize(("rows", "function", "expected"), RESULTS)
def test_results(rows, function, expected):
    x = ragged(rows)
    assert listed(function(x)) == expected
    assert listed(function(x.with_row_splits_dtype(tf.int32))) == expected
    spec = tf.RaggedTensorSpec([None] * x.shape.rank, tf.int32)
    assert listed(tf.function(function, input_signature=[spec], autograph=False)(x)) == expected


def test_slices_match_python():
    x = ragged(ROWS)
    for key in itertools.starmap(slice, itertools.product([None, -4, -1, 1], [None, -2, 0, 5], [None, -1, 2])):
        assert x[key, key].to_list() == [row[key] for row in ROWS[key]]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: x[3], IndexError),
        (lambda x: x[:, 0], ValueError),
        (bool, TypeError),
        (lambda x: x + [1, 2], tf.errors.InvalidArgumentError),
        (lambda x: x + x[::-1], tf.errors.InvalidArgumentError),
        (lambda x: tf.gather(x, [[0], [0], [0]], batch_dims=1), tf.errors.InvalidArgumentError),
        (lambda x: tf.concat([x, x[1:]], 1), tf.errors.InvalidArgumentError),
        (lambda x: ragged([[1], 2]), ValueError),
        (lambda x: Ragged.from_value_rowids([1, 2], [1, 0]), tf.errors.InvalidArgumentError),
        (tf.convert_to_tensor, ValueError),
    ],
)
def test_bad_input(call, error):
    with pytest.raises(error):
        call(ragged(ROWS))


def test_display_and_shapes():
    assert repr(ragged([[0.1, 2], []])) == "<tf.RaggedTensor [[0.1, 2.0], []]>"
    assert ragged([[[1, 2]], []], ragged_rank=1).shape.as_list() == [2, None, 2]
    shape = tf.experimental.DynamicRaggedShape.from_lengths([2, (1, 2), 3])
    assert repr(shape) == "<DynamicRaggedShape lengths=[2, (1, 2), 3] num_row_partitions=1>"
    assert tf.experimental.RowPartition.from_row_lengths([2, 1]).offsets_in_rows().numpy().tolist() == [0, 1, 0]


def test_datasets():
    batches = tf.data.Dataset.from_tensor_slices(ragged(ROWS)).batch(2).map(lambda x: x + 1)
    assert listed(list(batches)) == [[[2, 3, 4], []], [[5, 6]]]


def test_gather_forgets_uniform_rows():
    assert tf.gather(Ragged.from_tensor(tf.ones([3, 4])), [0, 1]).shape.as_list() == [2, None]


def test_fill_empty_rows():
    filled = tf.ragged_fill_empty_rows([0, 2], [1.0, 2.0], 3, 9.0)
    assert listed(filled) == [[0, 1, 2], [1, 9, 2], [False, True, False], [0, 2]]
    assert listed(tf.ragged_fill_empty_rows_grad(filled[3], [3.0, 4.0, 5.0])) == [[3, 5], 4]


def test_reduction_of_unknown_rank():
    spec = tf.RaggedTensorSpec(None, tf.int32, ragged_rank=1)
    total = tf.function(lambda x: tf.reduce_sum(x, 1), input_signature=[spec], autograph=False)
    assert listed(total(ragged(ROWS))) == [6, 0, 9]


def test_assertions_and_losses_take_ragged_tensors():
    x = tf.ragged.constant([[1.0, 2.0], [], [3.0]])
    tf.debugging.assert_equal(x, x)
    tf.debugging.assert_greater(x, 0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="x < y"):
        tf.debugging.assert_less(x, [[2.0], [0.0], [4.0]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="Inf"):
        tf.debugging.check_numerics(x / 0, "bad")
    loss = tf.nn.sigmoid_cross_entropy_with_logits(x * 0, x)
    assert loss.row_lengths().numpy().tolist() == [2, 0, 1]
    np.testing.assert_allclose(loss.values, np.log1p(np.exp([1, 2, 3])), 1e-6)
