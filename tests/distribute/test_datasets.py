"""Distributed datasets, and how pipelines are shared among workers."""

import pytest

import headrace as tf
from headrace._src.distribute.sharding import own_share

from .helpers import mirrored, parts

Dataset, Policy = tf.data.Dataset, tf.data.experimental.AutoShardPolicy


@pytest.mark.parametrize(
    ("replicas", "count", "batch", "steps"),
    [
        (2, 9, 4, [[[0, 1], [2, 3]], [[4, 5], [6, 7]], [[8], []]]),
        (2, 6, 5, [[[0, 1, 2], [3, 4]], [[5], []]]),
        (4, 7, 6, [[[0, 1], [2, 3], [4, 5], []], [[6], [], [], []]]),
    ],
)
def test_batches_are_split(replicas, count, batch, steps):
    dataset = mirrored(replicas).experimental_distribute_dataset(Dataset.range(count).batch(batch))
    assert list(map(parts, dataset)) == steps and dataset.cardinality == len(steps)


def test_the_spec_is_an_input_signature(strategy):
    shape_of = lambda dataset: dataset.element_spec._value_specs[1].shape
    rows = Dataset.from_tensor_slices(tf.zeros([9, 3]))
    assert shape_of(strategy.experimental_distribute_dataset(rows.batch(4, True))) == [2, 3]
    assert shape_of(strategy.experimental_distribute_dataset(rows.batch(3, True))).as_list() == [None, 3]
    assert shape_of(strategy.distribute_datasets_from_function(lambda _: rows.batch(3, True))).as_list() == [None, 3]
    dataset = strategy.experimental_distribute_dataset(rows.batch(4))
    size = tf.function(lambda x: strategy.reduce("SUM", strategy.run(tf.size, (x,)), None), [dataset.element_spec])
    assert [size(x) for x in dataset] == [12, 12, 3] and size.experimental_get_tracing_count() == 1


def test_iteration_in_a_function(strategy):
    dataset = strategy.experimental_distribute_dataset(Dataset.range(9).batch(4))

    @tf.function
    def total(steps):
        found = tf.constant(0, tf.int64)
        for x in steps:
            found += strategy.reduce("SUM", x, 0)
        return found

    made_inside = tf.function(lambda: total(strategy.experimental_distribute_dataset(Dataset.range(9).batch(4))))
    assert total(dataset) == total(iter(dataset)) == made_inside() == 36
    assert dataset.reduce(tf.constant(0, tf.int64), lambda s, x: s + strategy.reduce("SUM", x, 0)) == 36
    iterator = iter(dataset)
    assert isinstance(iterator, tf.distribute.DistributedIterator)
    assert parts(tf.function(lambda it: it.get_next_as_optional().get_value())(iterator)) == [[0, 1], [2, 3]]
    assert [bool(iterator.get_next_as_optional().has_value()) for _ in range(3)] == [True, True, False]
    with pytest.raises(tf.errors.OutOfRangeError):
        iterator.get_next()


def test_composite_elements(strategy):
    ragged = tf.ragged.constant([[1], [2, 3], [4]])
    element = {"ragged": ragged, "sparse": ragged.to_sparse(), "text": ["a", "b", "c"]}
    whole, last = strategy.experimental_distribute_dataset(Dataset.from_tensor_slices(element).batch(2))
    assert [x.to_list() for x in whole["ragged"].values + last["ragged"].values] == [[[1]], [[2, 3]], [[4]], []]
    assert [tf.sparse.to_dense(x).numpy().tolist() for x in last["sparse"].values] == [[[4, 0]], []]
    assert parts(last["text"]) == [[b"c"], []]


def test_datasets_from_a_function(strategy):
    def make(context):
        return Dataset.range(5).shard(context.num_input_pipelines, context.input_pipeline_id).batch(2)

    assert list(map(parts, strategy.distribute_datasets_from_function(make))) == [[[0, 1], [2, 3]], [[4], []]]
    each = tf.distribute.InputOptions(experimental_replication_mode=tf.distribute.InputReplicationMode.PER_REPLICA)
    assert list(map(parts, strategy.distribute_datasets_from_function(make, each))) == [[[0, 2], [1, 3]], [[4], []]]


def test_bad_input(strategy):
    with pytest.raises(ValueError, match="batched"):
        strategy.experimental_distribute_dataset(Dataset.range(4))
    with pytest.raises(TypeError, match="Dataset"):
        strategy.experimental_distribute_dataset([1])
    with pytest.raises(ValueError, match="trackable"):
        tf.train.Checkpoint(position=iter(strategy.experimental_distribute_dataset(Dataset.range(4).batch(2))))


def share(dataset, policy, worker, workers=2):
    plan = own_share(dataset._variant_tensor._array, policy, workers, worker)
    if plan is None:
        return None
    own = dataset._type_spec._from_components(type(dataset._variant_tensor)(plan, tf.variant))
    return sorted(int(x) for batch in own for x in batch.numpy())


def test_sharding_policies(tmp_path):
    paths = [str(tmp_path / f"{number}.txt") for number in range(3)]
    for number, path in enumerate(paths):
        tf.io.write_file(path, f"{number}0\n{number}1\n")
    names = Dataset.list_files(str(tmp_path / "*.txt"))
    for lines in (tf.data.TextLineDataset(paths), names.interleave(tf.data.TextLineDataset)):
        dataset = lines.shuffle(4).map(tf.strings.to_number).batch(2).prefetch(1)
        for policy in (Policy.AUTO, Policy.FILE):
            shares = [share(dataset, policy, worker) for worker in range(2)]
            assert sorted(sum(shares, [])) == [0, 1, 10, 11, 20, 21] and list(map(len, shares)) == [4, 2]
        assert share(dataset, Policy.DATA, 0) is share(dataset, Policy.AUTO, 0, workers=4) is None
        assert len(share(dataset, Policy.OFF, 1)) == 6
    with pytest.raises(ValueError, match="FILE"):
        share(Dataset.range(4).batch(2), Policy.FILE, 0)
    hint = tf.data.experimental.SHARD_HINT
    assert share(Dataset.range(6).shard(hint, hint).batch(2), Policy.HINT, 1) == [1, 3, 5]
