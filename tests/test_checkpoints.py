"""tf.train.Checkpoint: keys, deferred restores, the manager, and iterators."""

import collections
import copy
import gc
import itertools
import os
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import headrace as tf
from headrace._src.api.checkpoints import restoring
from headrace._src.core.registry import raw

Checkpoint, Dataset, v1 = tf.train.Checkpoint, tf.data.Dataset, tf.compat.v1


@pytest.fixture
def prefix(tmp_path):
    return str(tmp_path / "c")


def module(**attributes):
    made = tf.Module()
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


def keys(path):
    return [name.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE") for name, _ in tf.train.list_variables(path)]


def nested(value):
    shared = tf.Variable(value)
    pair = collections.namedtuple("Pair", "x y")(tf.Variable(value), 2)
    made = module(
        shared=shared, items=[3, tf.Variable(value)], named={"a/.": tf.Variable(value), "b": shared}, pair=pair
    )
    made.items.append(made.items)
    return made


def test_keys_follow_the_shortest_path(prefix):
    path = Checkpoint(m=nested(1.0)).save(prefix)
    wanted = ["_CHECKPOINTABLE_OBJECT_GRAPH", "m/items/1", "m/named/a.S..", "m/pair/x", "m/shared", "save_counter"]
    assert (path, keys(path)) == (f"{prefix}-1", wanted)
    checkpoint = Checkpoint(m=nested(0.0))
    checkpoint.restore(tf.train.latest_checkpoint(os.path.dirname(prefix))).assert_consumed()
    assert [checkpoint.m.shared, checkpoint.m.items[1], checkpoint.m.named["a/."], checkpoint.m.pair.x] == [1] * 4
    assert checkpoint.save(prefix) == f"{prefix}-2"


def test_a_root_lends_its_children(prefix):
    path = Checkpoint(module(v=tf.Variable(1)), w=tf.Variable(2)).save(prefix)
    assert keys(path)[1:] == ["save_counter", "v", "w"]
    root = tf.Module()
    status = Checkpoint(root, w=tf.Variable(0)).restore(path)
    root.v = tf.Variable(0)
    assert root.v == 1
    status.assert_consumed()
    with pytest.raises(ValueError, match="already exists"):
        Checkpoint(root, v=tf.Variable(0))


def test_values_wait_for_their_objects(prefix):
    inner = module(items=[tf.Variable(1), tf.Variable(2)], named={"a": [tf.Variable(3)]})
    Checkpoint(m=module(inner=inner)).write(prefix)
    outer = tf.Module()
    status = Checkpoint(m=outer).read(prefix)
    status.assert_existing_objects_matched()
    with pytest.raises(AssertionError, match="m/inner/items/0"):
        status.assert_consumed()
    outer.inner = tf.Module()
    outer.inner.items = alias = []
    outer.inner.items.append(tf.Variable(0))
    assert alias[0] == 1
    alias.append(tf.Variable(0))
    assert len(outer.inner.items) == len(copy.deepcopy(outer).inner.items) == len(outer.variables) == 2
    outer.inner.named = {}
    outer.inner.named["a"] = []
    outer.inner.named["a"] += [tf.Variable(0)]
    assert (alias[1], outer.inner.named["a"][0]) == (2, 3)
    assert outer.inner.items is alias and type(outer.inner.named["a"]) is list
    status.assert_consumed()


def test_a_variable_made_in_a_function_is_restored_once(prefix):
    Checkpoint(m=module(v=tf.Variable(10))).write(prefix)
    lazy = tf.Module()
    Checkpoint(m=lazy).read(prefix)

    @tf.function
    def step():
        if not hasattr(lazy, "v"):
            lazy.v = tf.Variable(0)
        return lazy.v.assign_add(1)

    assert [int(step()), int(step())] == [11, 12]


def test_the_newer_restore_wins(prefix):
    old, new = (Checkpoint(v=tf.Variable(number)).write(f"{prefix}{number}") for number in (1, 2))
    waiting, variable = Checkpoint(), tf.Variable(0)
    waiting.read(old).expect_partial()
    Checkpoint(v=variable).read(new)
    waiting.v = variable
    assert variable == 2


def test_statuses_and_mismatches(prefix, caplog):
    Checkpoint(v=tf.Variable(1.0)).write(prefix)
    with pytest.raises(AssertionError, match="No checkpoint specified"):
        Checkpoint().restore(None).assert_existing_objects_matched()
    status = Checkpoint(other=tf.Variable(0.0)).read(prefix).expect_partial()
    for check in (status.assert_nontrivial_match, status.assert_existing_objects_matched, status.assert_consumed):
        with pytest.raises(AssertionError, match="other"):
            check()
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        Checkpoint(v=tf.Variable([0.0, 0.0])).read(prefix)
    with pytest.raises(tf.errors.InvalidArgumentError, match="dtype int32"):
        Checkpoint(v=tf.Variable(0)).read(prefix)
    with pytest.raises(ValueError, match="trackable"):
        Checkpoint(v=1)
    with pytest.raises(ValueError, match="not a string"):
        Checkpoint(v={object(): tf.Variable(1)}).write(prefix)
    gc.collect()
    assert prefix not in caplog.text
    Checkpoint().read(prefix)
    gc.collect()
    assert "never restored" in caplog.text


def test_a_damaged_large_value_leaves_the_variable_alone(prefix, monkeypatch):
    monkeypatch.setattr(restoring, "_LARGE", 1)
    Checkpoint(v=tf.Variable(tf.ones(1000))).write(prefix)
    variable = tf.Variable(tf.zeros(1000))
    before = variable.read_value()
    Checkpoint(v=variable).read(prefix)
    assert (variable.numpy().sum(), before.numpy().sum()) == (1000, 0)
    variable.scatter_update(tf.IndexedSlices(tf.constant([5.0]), tf.constant([0])))
    Checkpoint(v=variable).read(prefix)
    with open(f"{prefix}.data-00000-of-00001", "r+b") as file:
        file.write(b"x")
    with pytest.raises(tf.errors.DataLossError, match="checksum"):
        Checkpoint(v=variable).read(prefix)
    assert variable.numpy().sum() == 1000


class Note(tf.train.experimental.PythonState):
    text = b""

    def serialize(self):
        return self.text

    def deserialize(self, string_value):
        self.text = string_value


def test_tables_generators_and_python_state(prefix):
    def build():
        tables = tf.lookup.experimental
        return Checkpoint(
            table=tables.MutableHashTable(tf.string, tf.int64, -1), random=tf.random.Generator.from_seed(1),
            dense=tables.DenseHashTable(tf.int64, tf.string, "", empty_key=-1, deleted_key=-2), note=Note(),
        )  # fmt: skip

    first, second = build(), build()
    first.table.insert(["a"], [5])
    first.dense.insert([3, 11], ["x", "y"])
    first.random.normal([2])
    first.note.text = b"\0hello"
    second.read(first.write(prefix)).assert_consumed()
    assert (second.table.lookup(tf.constant("a")), second.note.text) == (5, b"\0hello")
    assert second.dense.lookup(tf.constant([11, 3, 4], tf.int64)).numpy().tolist() == [b"y", b"x", b""]
    assert_array_equal(first.random.normal([2]), second.random.normal([2]))


def test_slots_are_restored_as_they_are_made(prefix):
    def build():
        checkpoint = Checkpoint(v=tf.Variable([1.0, 2.0]), o=v1.train.AdamOptimizer(0.1))
        return checkpoint, lambda: checkpoint.o.minimize(
            lambda: tf.reduce_sum(checkpoint.v**4), var_list=[checkpoint.v]
        )

    (first, step), (second, resumed) = build(), build()
    step(), step()
    status = second.read(first.write(prefix))
    assert "v/.OPTIMIZER_SLOT/o/m" in keys(prefix)
    step(), resumed()
    assert_array_equal(first.v, second.v)
    status.assert_consumed()


def test_keras_training_resumes_before_anything_is_built(prefix):
    keras, x = tf.keras, tf.ones((4, 3))

    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.blocks = [keras.layers.Dense(2), keras.layers.Activation("tanh"), keras.layers.Dense(1)]

        def call(self, x):
            for block in self.blocks:
                x = block(x)
            return x

    def step(checkpoint):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(checkpoint.model(x) ** 2)
        weights = checkpoint.model.trainable_variables
        checkpoint.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))

    first, second = (Checkpoint(model=Model(), optimizer=keras.optimizers.Adam(0.1)) for _ in range(2))
    step(first), step(first)
    status = second.restore(first.save(prefix))
    step(first), tf.function(lambda: step(second))()
    status.assert_consumed()
    for a, b in zip(first.model.weights + first.optimizer.variables, second.model.weights + second.optimizer.variables):
        assert_allclose(a, b, rtol=1e-4, atol=1e-6)


def test_a_checkpoint_of_names(prefix):
    raw.SaveV2(prefix, ["a", "scope/b"], ["", ""], [1, 2])
    root = module(first=tf.Variable(0, name="a"))
    status = Checkpoint(root=root).restore(prefix)
    root.second = tf.Variable(0, name="scope/b")
    assert root.variables == (1, 2)
    status.assert_consumed()
    root.third = tf.Variable(0, name="c")
    with pytest.raises(AssertionError, match="third"):
        status.assert_consumed()


def test_inside_a_function(prefix):
    checkpoint = Checkpoint(v=tf.Variable(1))
    write, read = tf.function(checkpoint.write), tf.function(lambda: checkpoint.read(prefix) and None)
    for value in (2, 3):
        checkpoint.v.assign(value)
        assert write(tf.constant(prefix)) == prefix
        checkpoint.v.assign(0)
        read()
        assert checkpoint.v == value
    with pytest.raises(NotImplementedError, match="write"):
        tf.function(lambda: checkpoint.save(prefix))()


def test_in_a_session(prefix):
    with tf.Graph().as_default(), v1.Session() as session:
        checkpoint = Checkpoint(v=tf.Variable(7))
        checkpoint.restore(None).initialize_or_restore()
        path = checkpoint.save(prefix)
    with tf.Graph().as_default(), v1.Session() as session:
        checkpoint = Checkpoint(v=tf.Variable(0), new=tf.Variable(3))
        checkpoint.restore(path).initialize_or_restore()
        assert session.run([checkpoint.v, checkpoint.new, checkpoint.save_counter]) == [7, 3, 1]


def test_views_and_options(prefix):
    root, written = module(a=tf.Variable(1), b=[tf.Variable(2)]), []
    view = tf.train.TrackableView(root)
    assert list(view.children(root)) == ["a", "b"] and view.descendants()[3] is root.b[0]
    options = tf.train.CheckpointOptions(enable_async=True, experimental_write_callbacks=[lambda x: written.append(x)])
    Checkpoint(m=root).write(prefix, options)
    stored = tf.train.CheckpointView(prefix)
    assert (written, stored.children(1), stored.descendants()) == ([prefix], {"a": 2, "b": 3}, [0, 1, 2, 3, 4])
    other = module(m=module(a=tf.Variable(0), c=tf.Variable(5)))
    matched, only_stored, only_live = stored.diff(other)
    assert (list(matched), only_stored, only_live) == ([0, 1, 2], [3, 4], [5])
    reader = tf.train.load_checkpoint(prefix)
    assert reader.has_tensor("m/a/.ATTRIBUTES/VARIABLE_VALUE") and b"(DT_INT32) []" in reader.debug_string()
    assert set(reader.get_variable_to_dtype_map().values()) == {tf.int32, tf.string}


def numbers(folder):
    return sorted(int(name[5:-6]) for name in os.listdir(folder) if name.endswith(".index"))


def test_the_manager_keeps_the_newest_even_after_a_move(tmp_path):
    checkpoint, started = Checkpoint(v=tf.Variable(0)), []
    manager = tf.train.CheckpointManager(checkpoint, tmp_path / "a", 2, init_fn=lambda: started.append(True))
    assert manager.restore_or_initialize() is None and started
    for _ in range(3):
        checkpoint.v.assign_add(1)
        manager.save()
    folder = (tmp_path / "a").rename(tmp_path / "b[1]")
    checkpoint = Checkpoint(v=tf.Variable(0))
    manager = tf.train.CheckpointManager(checkpoint, folder, 2)
    assert manager.restore_or_initialize() == str(folder / "ckpt-3") and checkpoint.v == 3
    manager.save()
    assert numbers(folder) == [3, 4] and len(os.listdir(folder)) == 5
    assert manager.checkpoints == list(tf.train.get_checkpoint_state(folder).all_model_checkpoint_paths)
    assert list(tf.train.checkpoints_iterator(folder, timeout=0)) == [manager.latest_checkpoint]


def test_the_manager_by_steps_and_hours(tmp_path, monkeypatch):
    step = tf.Variable(0)
    monkeypatch.setattr(time, "time", lambda: 1000.0 + 1000 * int(step))
    manager = tf.train.CheckpointManager(
        Checkpoint(step=step), tmp_path, 1, 1, step_counter=step, checkpoint_interval=2
    )
    saved = [manager.save(step.assign(number)) is not None for number in range(1, 12)]
    assert saved == [True, False] * 5 + [True] and numbers(tmp_path) == [5, 9, 11]


def test_the_list_of_checkpoints_as_people_edit_it(tmp_path):
    assert tf.train.latest_checkpoint(tmp_path) is None
    path = Checkpoint(v=tf.Variable(1)).write(tmp_path / "é")
    (tmp_path / "checkpoint").write_bytes('\ufeff\r\nmodel_checkpoint_path: "é"\r\n\r\n'.encode())
    assert tf.train.latest_checkpoint(tmp_path) == path
    (tmp_path / "checkpoint").write_text("model_checkpoint_path: oops")
    with pytest.raises(tf.errors.DataLossError, match="not a list of checkpoints"):
        tf.train.latest_checkpoint(tmp_path)


def inner(x):
    return Dataset.range(x * 10, x * 10 + 4).shuffle(3, seed=1).prefetch(2)


PIPELINES = {
    "shuffled": lambda _: Dataset.range(12).shuffle(12).repeat(3).batch(2),
    "threads": lambda _: Dataset.range(40).shuffle(9).map(lambda x: (x, tf.as_string(x)), 3).prefetch(4),
    "chunks": lambda _: Dataset.range(600).map(lambda x: x + 1).batch(50).prefetch(tf.data.AUTOTUNE),
    "interleaved": lambda _: Dataset.range(6).interleave(inner, 3, 2, num_parallel_calls=2),
    "nested": lambda _: Dataset.range(3).flat_map(lambda x: Dataset.range(x, x + 2).flat_map(inner)),
    "windows": lambda _: Dataset.range(12).window(3, 2).flat_map(lambda window: window.map(lambda x: x * 2)),
    "groups": lambda _: Dataset.range(20).group_by_window(lambda x: x % 3, lambda _, rows: rows.skip(1), 3),
    "cached": lambda _: Dataset.range(6).shuffle(6, seed=1).cache().repeat(3).scan(0, lambda n, x: (n + 1, (n, x))),
    "joined": lambda _: Dataset.zip(
        Dataset.random(), Dataset.range(4).concatenate(Dataset.range(9).batch(4).unbatch())
    ),
    "sampled": lambda _: Dataset.sample_from_datasets([Dataset.range(9), Dataset.range(9).unique()]),
    "lines": lambda path: tf.data.TextLineDataset([path, path]).shuffle(2),
    "rows": lambda path: tf.data.experimental.CsvDataset([path, path], [0], header=True),
    "generated": lambda _: Dataset.from_generator(lambda: range(12), output_signature=tf.TensorSpec((), tf.int32)),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_an_iterator_resumes_in_a_new_pipeline(tmp_path, prefix, name):
    (tmp_path / "lines").write_text("".join(f"{number}\n" for number in range(7)))
    for taken in (0, 3, 7, 1000):
        first, second = (PIPELINES[name](str(tmp_path / "lines")).as_numpy_iterator() for _ in range(2))
        list(itertools.islice(first, taken))
        Checkpoint(iterator=second).read(Checkpoint(iterator=first).write(prefix)).assert_consumed()
        Checkpoint(iterator=second).read(Checkpoint(iterator=second).write(prefix))
        rest = list(first)
        assert repr(list(second)) == repr(rest) and bool(rest) == (taken < 1000)


def test_an_iterator_refuses_another_pipelines_position(prefix):
    Checkpoint(iterator=iter(Dataset.range(5).shuffle(2))).write(prefix)
    assert "iterator/.ATTRIBUTES/ITERATOR_STATE" in keys(prefix)
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not fit this iterator"):
        Checkpoint(iterator=iter(Dataset.range(5))).read(prefix)


def test_a_position_stored_earlier_still_opens(prefix):
    """Stages are saved by the names of their classes and attributes, so those names must keep working."""
    position = """{"version": 1, "plans": ["Repeat", "Range"], "seeds": {}, "position": ["stage", ["plan", 0],
        {"input": ["stage", ["plan", 1], {"input": null, "position": 2, "length": 3}],
        "left": 2, "is_empty": false}]}"""
    iterator = iter(Dataset.range(3).repeat(5))
    iterator._restore_from_tensors({"_STATE": tf.constant([position])})
    assert np.array(list(iterator)).tolist() == [2, 0, 1, 2]
