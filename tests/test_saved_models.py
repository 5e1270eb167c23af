"""SavedModels: what comes back, what bad files do, and what a save that is cut short leaves."""

import errno
import itertools
import os
import random
import shutil

import numpy as np
import pytest

import headrace as tf
from headrace._src.protos.saved_model import SavedModel

v1 = tf.compat.v1


class Model(tf.Module):
    def __init__(self, vocabulary, scale=2.0):
        super().__init__()
        self.w, self.shift = tf.Variable(scale, name="w"), tf.constant([1.0, 2.0])
        self.parts = {"rows": [None, tf.Variable([1, 2], trainable=False)], "empty": []}
        initializer = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
        self.words = tf.lookup.StaticVocabularyTable(initializer, 1)
        self.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        self.counts.insert(["a"], tf.constant([5], tf.int64))

    @tf.function(input_signature=[tf.TensorSpec([None]), tf.TensorSpec([], tf.int32)])
    def __call__(self, x, steps):
        for step in tf.range(steps):
            x = x * self.w if step % 2 == 0 else x + self.shift
        return x

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def count(self, keys):
        self.counts.insert(keys, self.counts.lookup(keys) + 1)
        return {"ids": self.words.lookup(keys), "counts": self.counts.lookup(keys)}


def save(model, path, **options):
    signatures = {"serving_default": model.__call__, "count": model.count}
    tf.saved_model.save(model, path, signatures, tf.saved_model.SaveOptions(**options))
    return path


@pytest.fixture
def vocabulary(tmp_path):
    (tmp_path / "words.txt").write_text("b\na\n")
    return tmp_path / "words.txt"


@pytest.fixture
def path(tmp_path, vocabulary):
    return save(Model(vocabulary), tmp_path / "model")


def edit(path, change):
    message = SavedModel.FromString((path / "saved_model.pb").read_bytes())
    change(message.meta_graphs[0])
    (path / "saved_model.pb").write_bytes(message.SerializeToString())


def counted(function, **inputs):
    return {name: np.asarray(value).tolist() for name, value in function(**inputs).items()}


def test_load_call_fine_tune_and_save_again(path, vocabulary):
    vocabulary.unlink()
    assert tf.saved_model.contains_saved_model(path) and not tf.saved_model.contains_saved_model(path.parent)
    assert sorted(os.listdir(path)) == ["assets", "saved_model.pb", "variables"]
    model = tf.saved_model.load(path, [tf.saved_model.SERVING])
    assert model.parts["rows"][0] is None and model.parts["rows"][1].numpy().tolist() == [1, 2]
    assert model.parts["empty"] == [] and model.w.name == "w:0" and not model.parts["rows"][1].trainable
    for _ in range(4):
        assert model([1.0, 1.0], 3).numpy().tolist() == [6, 8]
    assert counted(model.count, keys=["a", "z"]) == {"ids": [1, 2], "counts": [6, 1]}
    with tf.GradientTape() as tape:
        y = model.signatures["serving_default"](steps=tf.constant(3), x=tf.ones(2))["output_0"]
    model.w.assign_sub(tape.gradient(y, model.w) / 11)
    tf.saved_model.save(model, path)
    again = tf.saved_model.load(path)
    assert tf.function(lambda x: again(x, 3))(tf.ones(2)).numpy().tolist() == [2, 3]
    assert counted(again.signatures["count"], keys=["a", "b"]) == {"ids": [1, 0], "counts": [7, 1]}
    checkpoint = tf.train.Checkpoint(again).write(str(path.parent / "checkpoint"))
    tf.train.Checkpoint(model).read(checkpoint).assert_consumed()
    assert counted(model.count, keys=["b"])["counts"] == [2]


def test_a_session_serves_it(path):
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.loader.load(session, ["serve"], path, import_scope="m").signature_def["count"]
        tensor = lambda info: v1.saved_model.get_tensor_from_tensor_info(info, import_scope="m")
        fetches = [tensor(signature.outputs[name]) for name in ("ids", "counts")]
        assert [x.item() for x in session.run(fetches, {tensor(signature.inputs["keys"]): ["a"]})] == [1, 6]


def test_traces_are_chosen_by_their_arguments(tmp_path):
    module = tf.Module()
    module.f = tf.function(lambda x, scale=1, *, by=None: (x * scale, None if by is None else by["b"] - by["a"]))
    (
        module.f(tf.ones(2)),
        module.f(tf.ones(2, tf.int32), 3),
        module.f(tf.ones(2), by={"b": tf.ones([]), "a": tf.ones([])}),
    )
    module.f(tf.ragged.constant([[1.0], []]))
    module.listed = [
        tf.function(lambda sparse: tf.sparse.to_dense(sparse)).get_concrete_function(tf.SparseTensorSpec([2]))
    ]
    tf.saved_model.save(module, tmp_path, signatures={})
    loaded = tf.saved_model.load(tmp_path)
    assert loaded.f(tf.ones(2, tf.int32), scale=3)[0].numpy().tolist() == [3, 3] and loaded.f([1.0, 2.0])[1] is None
    assert loaded.f(tf.ones(2), by={"a": 1.0, "b": 5.0})[1] == 4
    assert loaded.f(tf.ragged.constant([[], [2.0]]))[0].to_list() == [[], [2]]
    assert loaded.listed[0](tf.sparse.from_dense([0.0, 3.0])).numpy().tolist() == [0, 3]
    assert loaded.f.get_concrete_function(tf.TensorSpec([2])) is loaded.f.concrete_functions[0]
    with pytest.raises(ValueError, match="Could not find matching concrete function"):
        loaded.f(tf.ones(2), 2)


def test_custom_gradients_and_options(tmp_path):
    @tf.custom_gradient
    def steep(x):
        y = tf.exp(x)
        return y, lambda dy: dy * y * 7

    module = tf.Module()
    module.f = tf.function(
        lambda x: (tf.debugging.assert_positive(x), steep(x))[1], input_signature=[tf.TensorSpec([])]
    )
    for custom, slope in ((True, 7), (False, 1)):
        options = dict(experimental_debug_stripper=True, function_aliases={"alias": module.f}, extra_tags=["more"])
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=custom, **options)
        tf.saved_model.save(module, tmp_path, options=options)
        loaded = tf.saved_model.load(
            tmp_path, {"serve", "more"}, tf.saved_model.LoadOptions(experimental_load_function_aliases=True)
        )
        x = tf.Variable(0.0)
        for persistent in (False, True):
            with tf.GradientTape(persistent) as tape:
                y = loaded.f(x + 0)
            assert tape.gradient(y, x) == slope
        assert list(loaded.signatures) == ["serving_default"] and loaded.function_aliases["alias"](x + 0) == 1
    with pytest.raises(RuntimeError, match="available tags"):
        tf.saved_model.load(tmp_path, "train")


def test_a_resource_of_the_users_own(tmp_path):
    class Store(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.HashTableV2(key_dtype=tf.int32, value_dtype=tf.string)

        def _initialize(self):
            text = tf.io.read_file(module.note)
            tf.raw_ops.LookupTableImportV2(table_handle=self.resource_handle, keys=[1], values=[text])

    (tmp_path / "note").write_text("hello")
    module = tf.Module()
    module.note, module.store = tf.saved_model.Asset(tmp_path / "note"), Store()
    find = lambda: tf.raw_ops.LookupTableFindV2(table_handle=module.store.resource_handle, keys=1, default_value="")
    module.f = tf.function(find, input_signature=[])
    tf.saved_model.save(module, tmp_path / "model")
    loaded = tf.saved_model.load(tmp_path / "model")
    assert loaded.f() == b"hello" and loaded.note.asset_path == str(tmp_path / "model" / "assets" / "note")


def test_a_pipeline_inside_a_function(tmp_path):
    module, numbers = tf.Module(), tf.data.Dataset.range
    total = lambda dataset: dataset.reduce(tf.constant(0, tf.int64), lambda a, b: a + tf.reduce_sum(b))
    module.f = tf.function(
        lambda n: total(numbers(n).map(tf.square).batch(2)), input_signature=[tf.TensorSpec([], tf.int64)]
    )
    tf.saved_model.save(module, tmp_path)
    module.g = tf.function(lambda: total(numbers(3).map(lambda n: tf.ragged.range([n]))), input_signature=[])
    with pytest.raises(NotImplementedError, match="dense tensors"):
        tf.saved_model.save(module, tmp_path)
    assert tf.saved_model.load(tmp_path).f(4) == 14


def test_optimizer_slots_come_back(tmp_path):
    module = tf.Module()
    module.w, module.optimizer = tf.Variable(1.0), v1.train.MomentumOptimizer(0.5, 0.9)
    module.optimizer.apply_gradients([(tf.constant(3.0), module.w)])
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    assert loaded.w == -0.5 and loaded.optimizer._slot_variables == [3]

    def as_older_keras_did(graph):
        nodes = graph.object_graph_def.nodes
        w, optimizer = (child.node_id for child in nodes[0].children[:2])
        slot = nodes[nodes[optimizer].children.pop().node_id].children[0].node_id
        nodes[optimizer].slot_variables.add(
            original_variable_node_id=w, slot_name="momentum", slot_variable_node_id=slot
        )

    edit(tmp_path, as_older_keras_did)
    loaded = tf.saved_model.load(tmp_path)
    assert loaded.optimizer.get_slot(loaded.w, "momentum") == 3


@pytest.mark.parametrize("whole", [False, True])
def test_an_error_points_at_the_line_that_made_the_op(tmp_path, vocabulary, whole):
    path = save(Model(vocabulary), tmp_path / "model", save_debug_info=whole)
    assert os.path.dirname(__file__).encode() not in (path / "saved_model.pb").read_bytes()
    line = Model.__call__.python_function.__code__.co_firstlineno + 3
    with pytest.raises(tf.errors.InvalidArgumentError, match=f'test_saved_models.py", line {line}') as caught:
        tf.saved_model.load(path)(tf.ones(3), 2)
    assert (__file__ in str(caught.value)) == whole


def test_what_cannot_be_saved(tmp_path):
    outside, module = tf.Variable(1.0, name="outside"), tf.Module()
    module.f = tf.function(lambda: outside + 1, input_signature=[])
    with pytest.raises(AssertionError, match="untracked.*outside"):
        tf.saved_model.save(module, tmp_path)
    with pytest.raises(ValueError, match="input signature"):
        tf.saved_model.save(module, tmp_path, tf.function(lambda x: x))
    with pytest.raises(ValueError, match="Trackable"):
        tf.saved_model.save(3, tmp_path)
    assert not os.listdir(tmp_path)
    with pytest.raises(OSError, match="does not exist"):
        tf.saved_model.load(tmp_path)


def test_a_first_version_model(tmp_path, vocabulary):
    with tf.Graph().as_default(), v1.Session() as session:
        keys, w = v1.placeholder(tf.string, [None], "keys"), v1.get_variable("w", initializer=2.0)
        file = tf.constant(str(vocabulary))
        table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(file, tf.string, -2, tf.int64, -1), -1)
        y = tf.multiply(tf.cast(table.lookup(keys), tf.float32), w, "y")
        signatures = {
            "regress": v1.saved_model.regression_signature_def(keys, y),
            "classify": v1.saved_model.classification_signature_def(keys, keys, y),
            "predict": v1.saved_model.predict_signature_def(
                {"keys": keys}, {"y": y, "sparse": tf.sparse.from_dense(y)}
            ),
        }
        assert all(map(v1.saved_model.is_valid_signature, signatures.values()))
        assert v1.saved_model.build_tensor_info(y).name == "y:0"
        session.run(v1.saved_model.main_op.main_op())
        builder = v1.saved_model.Builder(tmp_path / "model")
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, [file], main_op=v1.tables_initializer())
        builder.add_meta_graph(["train"])
        builder.save(as_text=True)
        v1.saved_model.simple_save(session, tmp_path / "simple", {"keys": keys}, {"y": y}, v1.tables_initializer())
    assert list(tf.saved_model.load(tmp_path / "simple").signatures) == ["serving_default"]
    vocabulary.unlink()
    with pytest.raises(ValueError, match="tags"):
        tf.saved_model.load(tmp_path / "model")
    model = tf.saved_model.load(tmp_path / "model", "serve")
    with tf.GradientTape() as tape:
        outputs = model.signatures["predict"](keys=tf.constant(["b", "a"]))
    assert outputs["sparse"].values == [2] and tape.gradient(outputs["y"], model.variables) == [1]
    model.variables[0].assign(5.0)
    assert model.prune("keys:0", "y:0")(tf.constant(["a"])) == [5]
    tf.saved_model.save(model, tmp_path / "again")
    shutil.rmtree(tmp_path / "model")
    assert tf.saved_model.load(tmp_path / "again").signatures["regress"](tf.constant(["a"]))["outputs"] == [5]


@pytest.mark.parametrize("name", ["../../words.txt", "ABSOLUTE", "link"])
def test_an_asset_cannot_leave_the_folder(path, vocabulary, name):
    (path / "assets" / "link").symlink_to(vocabulary)
    edit(path, lambda graph: setattr(graph.asset_file_def[0], "filename", name.replace("ABSOLUTE", str(vocabulary))))
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside the model's folder"):
        tf.saved_model.load(path)
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside"), tf.Graph().as_default():
        v1.saved_model.load(v1.Session(), ["serve"], path)


def test_loading_runs_no_python_and_writes_nothing(tmp_path):
    calls, module = [], tf.Module()
    module.f = tf.function(lambda: tf.numpy_function(lambda: calls.append(1), [], []), input_signature=[])
    tf.saved_model.save(module, tmp_path / "python")
    with pytest.raises(tf.errors.InvalidArgumentError, match="not saved with its graph"):
        tf.saved_model.load(tmp_path / "python").f()
    module.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    module.table._initialize = lambda: tf.io.write_file(str(tmp_path / "written"), "text")
    tf.saved_model.save(module, tmp_path / "writer")
    with pytest.raises(tf.errors.PermissionDeniedError, match="WriteFile"):
        tf.saved_model.load(tmp_path / "writer")
    with pytest.raises(tf.errors.PermissionDeniedError, match="WriteFile"), tf.Graph().as_default():
        v1.saved_model.load(v1.Session(), ["serve"], tmp_path / "writer")
    assert not calls and not (tmp_path / "written").exists()


def test_an_op_that_we_lack_spoils_only_what_needs_it(path):
    def rename(graph):
        for node in (node for function in graph.graph_def.library.function for node in function.node_def):
            node.op = "Tokenizer" if node.op == "HashTableV2" else node.op

    edit(path, rename)
    model = tf.saved_model.load(path)
    assert model([1.0], 1) == [2]
    with pytest.raises(tf.errors.UnimplementedError, match="Tokenizer"):
        model.count(["a"])


def test_load_options(path):
    edit(path, lambda graph: setattr(graph.object_graph_def.nodes[0].children[0], "local_name", "renamed"))
    with pytest.raises(tf.errors.NotFoundError, match="w:0"):
        tf.saved_model.load(path)
    assert tf.saved_model.load(path, options=tf.saved_model.LoadOptions(allow_partial_checkpoint=True)).parts
    shutil.rmtree(path / "variables")
    bare = tf.saved_model.load(path, options=tf.saved_model.LoadOptions(experimental_skip_checkpoint=True))
    with pytest.raises(tf.errors.FailedPreconditionError):
        bare([1.0], 1)


def test_damaged_files_load_or_name_the_cause(path):
    rng, failures = random.Random(0), 0
    for file in [path / "saved_model.pb"] * 60 + sorted((path / "variables").iterdir()) * 5:
        whole = file.read_bytes()
        at = rng.randrange(len(whole))
        file.write_bytes(
            whole[:at] + (bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]) * (rng.random() < 0.9)
        )
        try:
            model = tf.saved_model.load(path)
            for function in getattr(model, "signatures", {}).values():  # Built but not run: a damaged loop may not end.
                assert function.graph is not None
        except (OSError, tf.errors.OpError):
            failures += 1
        file.write_bytes(whole)
    assert failures > 20


class Killed(BaseException):
    pass


def test_a_save_that_stops_at_any_step_loses_nothing(path, vocabulary, monkeypatch):
    """From the failing step on nothing reaches the disk, as after a kill. Every third time the disk is full."""
    (path / "notes.txt").write_text("the user's own")
    models, found = [Model(vocabulary, scale) for scale in (3.0, 4.0)], set()
    models[0].extra = tf.Variable(0.0)
    for last in itertools.count():
        before, steps, model = float(tf.saved_model.load(path).w), itertools.count(), models[last % 2]

        def failing(real, last=last, steps=steps):
            def call(*args, **kwargs):
                if next(steps) >= last:
                    raise Killed() if last % 3 else OSError(errno.ENOSPC, "No space left on device")
                return real(*args, **kwargs)

            return call

        with monkeypatch.context() as patch:
            for name in ("replace", "link", "remove", "unlink", "rmdir"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                save(model, path)
                break
            except (Killed, tf.errors.ResourceExhaustedError):
                pass
        loaded = tf.saved_model.load(path)
        assert float(loaded.w) in (before, float(model.w)) and hasattr(loaded, "extra") == (float(loaded.w) == 3)
        assert counted(loaded.count, keys=["a"])["ids"] == [1]
        found.add(float(loaded.w))
    assert found == {2, 3, 4} and sorted(os.listdir(path)) == ["assets", "notes.txt", "saved_model.pb", "variables"]


def test_a_wrong_call_of_a_function_with_starred_parameters_lists_its_traces(tmp_path):
    module = tf.Module()
    module.f = tf.function(lambda *args, **kwargs: args[0] + kwargs["y"])
    module.f(tf.ones(2), y=tf.ones(2))
    tf.saved_model.save(module, tmp_path, signatures={})
    with pytest.raises(ValueError, match=r"saved traces are:\n.*TensorSpec.*'y': TensorSpec"):
        tf.saved_model.load(tmp_path).f(x=tf.ones(2))


def test_saving_ends_when_each_custom_gradient_has_another(tmp_path):
    @tf.custom_gradient
    def exp(x):
        return tf.stop_gradient(tf.exp(x)), lambda dy: dy * exp(x)

    module = tf.Module()
    module.f = tf.function(exp, input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(module, tmp_path)
    x = tf.Variable(0.0)
    with tf.GradientTape() as tape:
        y = tf.saved_model.load(tmp_path).f(x)
    assert tape.gradient(y, x) == 1


def test_saving_says_if_traces_were_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace._src.tracing.function._MAX_PASSING", 2)
    root = tf.Module()
    root.f = tf.function(lambda x: x + 1)
    for size in range(5):
        root.f(tf.zeros([size]))
    with pytest.warns(UserWarning, match="3 traces of <lambda> are not saved"):
        tf.saved_model.save(root, tmp_path)
