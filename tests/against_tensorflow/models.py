"""Run by either framework: `models.py write FOLDER OUT` saves each model, and `read` in its place runs them."""

import pickle
import sys
import traceback
from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(2, 4, 3)
WEIGHTS = np.cos(np.arange(9, dtype=np.float32)).reshape(3, 3)


class Mixed(tf.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.w, self.calls = tf.Variable(WEIGHTS, name="w"), tf.Variable(0, trainable=False)
        self.shift = tf.constant([0.5, 0.25, 0.0])
        self.parts = {"first": [tf.Variable(2.0), None, tf.Variable(3.0)]}
        self.words = tf.lookup.StaticVocabularyTable(
            tf.lookup.TextFileInitializer(vocabulary, tf.string, -2, tf.int64, -1), 2
        )
        self.sizes = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1.5, 2.5]), -1.0)
        self.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        self.seen.insert(["a"], tf.constant([7], tf.int64))
        self.note = tf.saved_model.Asset(vocabulary)

    @tf.function(input_signature=[tf.TensorSpec([None, None, 3])])
    def __call__(self, x):
        h, rows = tf.zeros_like(x[:, 0]), tf.TensorArray(tf.float32, tf.shape(x)[1])
        for step in tf.range(tf.shape(x)[1]):
            h = tf.tanh(x[:, step] + h @ self.w)
            if step % 2 == 0:
                h = h * self.parts["first"][0] + self.shift
            rows = rows.write(step, h)
        return rows.stack()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def look_up(self, keys):
        before = self.seen.lookup(keys)
        self.seen.insert(keys, before + 1)
        self.calls.assign_add(1)
        found = {"ids": self.words.lookup(keys), "sizes": self.sizes.lookup(keys), "text": tf.io.read_file(self.note)}
        return {**found, "before": before, "after": self.seen.lookup(keys), "calls": self.calls.read_value()}

    @tf.function
    def choose(self, x, index, training=False, *, extra=None):
        y = tf.switch_case(index, [lambda: x + 1, lambda: x * self.parts["first"][2]])
        return (y * 2 if training else y), None if extra is None else extra["b"] - extra["a"]

    @tf.function(input_signature=[tf.RaggedTensorSpec([None, None]), tf.SparseTensorSpec([None, 3])])
    def composites(self, ragged, sparse):
        return [ragged * 2, sparse, *(tf.reduce_sum(ragged) + i for i in range(10))]

    @tf.function(input_signature=[tf.TensorSpec([3])])
    def steep(self, x):
        @tf.custom_gradient
        def exp(x):
            y = tf.exp(x)
            return y, lambda dy: dy * y * 7

        return exp(x) * self.shift


def write_mixed(path):
    vocabulary = path.parent / "words.txt"
    vocabulary.write_text("b\na\n")
    model, spec = Mixed(str(vocabulary)), tf.TensorSpec([None])
    model.choose.get_concrete_function(spec, tf.TensorSpec([], tf.int32))
    model.choose.get_concrete_function(spec, tf.TensorSpec([], tf.int32), True, extra={"b": spec, "a": spec})
    signatures = {"serving_default": model.__call__, "look_up": model.look_up, "composites": model.composites}
    tf.saved_model.save(model, str(path), signatures)
    vocabulary.unlink()


def read_mixed(path):
    model, keys, row = tf.saved_model.load(str(path)), tf.constant(["a", "z"]), tf.constant([1.0, 2.0, 3.0])
    ragged, sparse = tf.ragged.constant([[1.0], [2.0, 3.0]]), tf.sparse.from_dense(WEIGHTS)
    with tf.GradientTape() as tape:
        tape.watch(row)
        loss = tf.reduce_sum(model.choose(row, tf.constant(1))[0] ** 2) + tf.reduce_sum(model.steep(row))
    parts = dict(ragged=ragged.values, ragged_1=ragged.row_splits)
    parts.update(sparse=sparse.indices, sparse_1=sparse.values, sparse_2=sparse.dense_shape)
    return [
        model(X),
        model.signatures["serving_default"](x=tf.constant(X)),
        model.look_up(keys),
        model.signatures["look_up"](keys),
        model.choose(row, tf.constant(0))[0],
        model.choose(row, tf.constant(1), extra={"a": row, "b": row * 3}, training=True),
        model.composites(ragged, sparse),
        model.signatures["composites"](**parts),
        list(map(tf.convert_to_tensor, tape.gradient(loss, [model.parts["first"][2], row]))),
    ]


def write_served(path):
    write_mixed(path)


def read_served(path):
    """As a server does, with no objects."""
    with tf.Graph().as_default(), v1.Session() as session:
        signatures, results = v1.saved_model.load(session, ["serve"], str(path)).signature_def, []
        for key, name, value in (("serving_default", "x", X), ("look_up", "keys", ["a", "q"])):
            fetches = {output: info.name for output, info in signatures[key].outputs.items()}
            results.append(session.run(fetches, {signatures[key].inputs[name].name: value}))
        return results


def write_resaved(path):
    write_mixed(path.with_name("first"))
    model = tf.saved_model.load(str(path.with_name("first")))
    tf.saved_model.save(model, str(path), model.signatures)


read_resaved = read_mixed


def write_keras(path):
    layers = tf.keras.layers
    series, text = tf.keras.Input((4, 3), name="series"), tf.keras.Input((1,), dtype="string", name="text")
    ids = layers.TextVectorization(vocabulary=["the", "cat"], output_sequence_length=4)(text)
    joined = layers.Concatenate()([layers.Conv1D(2, 3, padding="same")(series), layers.Embedding(5, 2)(ids)])
    hidden = layers.Dropout(0.5)(layers.LSTM(3)(layers.BatchNormalization()(joined)))
    model = tf.keras.Model([series, text], layers.Dense(2, activation="softmax")(hidden))
    model.set_weights(
        [np.cos(np.arange(w.size)).reshape(w.shape) ** 2 - 0.01 * (w.ndim > 1) for w in model.get_weights()]
    )
    model.export(str(path), verbose=False)


def read_keras(path):
    inputs = {"series": tf.constant(X), "text": tf.constant([["the cat"], ["a cat sat"]])}
    model, layer = tf.saved_model.load(str(path)), tf.keras.layers.TFSMLayer(str(path))
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model.serve(list(inputs.values()))[:, 0])
    gradients = [tf.convert_to_tensor(x) for x in tape.gradient(loss, model.trainable_variables)]
    return [model.signatures["serving_default"](**inputs), layer(list(inputs.values())), gradients]


def recurrent_graph():
    x, training = v1.placeholder(tf.float32, [None, None, 3], "x"), v1.placeholder_with_default(False, [], "training")
    w, steps = v1.get_variable("w", initializer=WEIGHTS), v1.get_variable("steps", initializer=0, trainable=False)
    rows = tf.TensorArray(tf.float32, tf.shape(x)[1]).unstack(tf.transpose(x, [1, 0, 2]))

    def step(i, h, out):
        h = tf.tanh(rows.read(i) + h @ w)
        h = tf.cond(i > 1, lambda: tf.cond(training, lambda: h * h, lambda: -h), lambda: h + 1)
        h = tf.while_loop(lambda j, h: j < i, lambda j, h: (j + 1, tf.sin(h)), (0, h))[1]
        return i + 1, h, out.write(i, h)

    start = 0, tf.zeros_like(x[:, 0]), tf.TensorArray(tf.float32, tf.shape(x)[1])
    y = tf.while_loop(lambda i, *_: i < tf.shape(x)[1], step, start)[2].stack()
    y, count = tf.cond(training, lambda: (y * y, tf.identity(v1.assign_add(steps, 1))), lambda: (y, tf.identity(steps)))
    return x, tf.identity(y, "y"), tf.identity(count, "count")


def older(function):
    """TensorFlow then writes reference variables, Switch and Merge. We write what we always do."""

    def run(path):
        v1.disable_control_flow_v2(), v1.disable_resource_variables()
        try:
            with tf.Graph().as_default(), v1.Session() as session:
                function(path, session)
        finally:
            v1.enable_control_flow_v2(), v1.enable_resource_variables()

    return run


@older
def write_frozen(path, session):
    x, w = v1.placeholder(tf.float32, [None, 3], "x"), v1.get_variable("w", initializer=WEIGHTS)
    y = tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row * 2, lambda: tf.abs(row)), x @ w)
    tf.identity(y + tf.gather(w, 1), "y")
    session.run(v1.global_variables_initializer())
    frozen = v1.graph_util.convert_variables_to_constants(session, session.graph.as_graph_def(), ["y"])
    tf.io.write_graph(frozen, str(path), "graph.pb", as_text=False)
    tf.io.write_graph(frozen, str(path), "graph.pbtxt")


def read_frozen(path):
    from google.protobuf import text_format

    text = text_format.Parse((path / "graph.pbtxt").read_text(), v1.GraphDef())
    wrapped = v1.wrap_function(lambda: tf.import_graph_def(text, name=""), [])
    with tf.Graph().as_default(), v1.Session() as session:
        binary = v1.GraphDef.FromString((path / "graph.pb").read_bytes())
        (y,) = tf.import_graph_def(binary, {"x:0": tf.constant(X[1])}, ["y:0"])
        in_session = session.run(y)
    return [in_session, wrapped.prune("x:0", "y:0")(tf.constant(X[0]))]


@older
def write_training(path, session):
    _, y, _ = recurrent_graph()
    v1.add_to_collection("train", v1.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(y * y)))
    session.run(v1.global_variables_initializer())
    path.mkdir()
    v1.train.Saver().save(session, str(path / "model"))


def read_training(path):
    with tf.Graph().as_default(), v1.Session() as session:
        v1.train.import_meta_graph(str(path / "model.meta")).restore(session, str(path / "model"))
        for training in (True, False, True):
            session.run(v1.get_collection("train"), {"x:0": X, "training:0": training})
        results = [session.run(["y:0", "count:0"], {"x:0": X, "training:0": flag}) for flag in (False, True)]
        return [results[0][0], results[1][0], session.run(v1.trainable_variables())]


@older
def write_simple(path, session):
    x, y, _ = recurrent_graph()
    keys = v1.placeholder(tf.string, [None])
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [3]), 0)
    inputs, outputs = {"x": x, "keys": keys}, {"y": y, "ids": table.lookup(keys)}
    session.run(v1.global_variables_initializer())
    v1.saved_model.simple_save(session, str(path), inputs, outputs, v1.tables_initializer())


def read_simple(path):
    model = tf.saved_model.load(str(path))
    return model.signatures["serving_default"](x=tf.constant(X), keys=tf.constant(["a", "b"]))


def write_function(path):
    @tf.function
    def collatz(n):
        steps = 0
        while n > 1:
            n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
        return steps

    graph = collatz.get_concrete_function(tf.TensorSpec([], tf.int32)).graph
    tf.io.write_graph(graph, str(path), "graph.pb", as_text=False)


def read_function(path):
    graph_def = v1.GraphDef.FromString((path / "graph.pb").read_bytes())
    with tf.Graph().as_default(), v1.Session() as session:
        return session.run(tf.import_graph_def(graph_def, {"n": tf.constant(27)}, ["Identity:0"]))


def write_pipeline(path):
    module = tf.Module()
    module.scale = tf.Variable(2.0)

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def run(rows):
        dataset = tf.data.Dataset.from_tensor_slices(rows).map(lambda row: row * module.scale)
        dataset = dataset.filter(lambda row: row[0] > -1.6).repeat(2).batch(4).prefetch(1)
        total = 0.0
        for batch in dataset:
            total = total / 2 + tf.reduce_sum(batch)
        return total, dataset.reduce(0, lambda count, _: count + 1)

    module.run = run
    tf.saved_model.save(module, str(path))


def read_pipeline(path):
    model = tf.saved_model.load(str(path))
    return model.run(X[0])


def older_ops():
    """Ops that we only read. Each is called on constants."""
    ops, wave = tf.raw_ops, lambda *shape: tf.constant(np.sin(np.arange(np.prod(shape))).reshape(shape), tf.float32)
    cell = dict(
        cs_prev=wave(2, 2) * 4, h_prev=wave(2, 2), w=wave(5, 8), wci=wave(2), wcf=wave(2), wco=wave(2), b=wave(8)
    )
    block = dict(cell, seq_len_max=tf.constant(4, tf.int64), x=wave(4, 2, 3))
    gru = dict(x=wave(2, 3), h_prev=wave(2, 2), w_ru=wave(5, 4), w_c=wave(5, 2), b_ru=wave(4), b_c=wave(2))
    conv = dict(input=wave(1, 4, 4, 2), filter=wave(3, 3, 2, 1), paddings=[[0, 0], [1, 1], [1, 1], [0, 0]])
    conv.update(mode="REFLECT", strides=[1, 1, 1, 1], padding="VALID")
    feature = tf.train.Feature(int64_list={"value": [4, 5]})
    record = tf.train.SequenceExample(context={"feature": {"a": feature, "b": feature}})
    for key in "ce":
        record.feature_lists.feature_list[key].feature.extend([feature] * 3)
    text, default = record.SerializeToString(), [tf.zeros([0], tf.int64)]
    features = dict(
        sparse_keys=["a"], dense_keys=["b"], dense_defaults=default, sparse_types=[tf.int64], dense_shapes=[[2]]
    )
    lists = dict(context_sparse_keys=["a"], context_dense_keys=["b"], context_dense_defaults=default)
    lists.update(context_sparse_types=[tf.int64], context_dense_shapes=[[2]], feature_list_sparse_keys=["e"])
    lists.update(
        feature_list_sparse_types=[tf.int64], feature_list_dense_keys=["c", "d"], feature_list_dense_shapes=[[2], []]
    )
    lists.update(feature_list_dense_types=[tf.int64] * 2, feature_list_dense_missing_assumed_empty=["d"])
    counts = dict(Ncontext_sparse=1, Ncontext_dense=1, Nfeature_list_sparse=1, Nfeature_list_dense=2)
    return [
        ops.LSTMBlockCell(x=wave(2, 3), **cell, use_peephole=True, cell_clip=1.5),
        ops.BlockLSTM(**block),
        ops.BlockLSTMV2(**block),
        ops.GRUBlockCell(**gru),
        ops.FusedPadConv2D(**conv),
        ops.FusedResizeAndPadConv2D(size=[6, 5], **conv),
        ops.ParseExample(serialized=[text, text], names=tf.zeros([0], tf.string), **features),
        ops.ParseSingleExample(serialized=text, num_sparse=1, **features),
        ops.ParseSequenceExample(serialized=[text], debug_name=[""], **lists, **counts),
        ops.ParseSingleSequenceExample(serialized=text, debug_name="", **lists),
        ops.NonMaxSuppression(boxes=wave(5, 4), scores=wave(5), max_output_size=4, iou_threshold=0.1),
        ops.DataFormatVecPermute(x=[1, 2, 3, 4]),
        ops.TensorListConcat(
            input_handle=ops.TensorListFromTensor(tensor=wave(3, 2), element_shape=[2]),
            element_dtype=tf.float32,
            element_shape=[2],
        ),
        [ops.ToBool(input=x) for x in (0.0, 2, [0], tf.zeros([0]))],
        ops.Print(input=wave(2), data=[wave(5)]),
    ]


def write_older(path):
    if hasattr(tf.raw_ops, "BlockLSTM"):
        module = tf.Module()
        module.run = tf.function(lambda: tf.nest.flatten(older_ops()), input_signature=[])
        tf.saved_model.save(module, str(path))


def read_older(path):
    return tf.saved_model.load(str(path)).run()


NAMES = [name[6:] for name in list(globals()) if name.startswith("write_")]


def main(action, folder, out):
    results = {}
    for name in NAMES:
        try:
            path = Path(folder, name, "model")
            path.parent.mkdir(parents=True, exist_ok=True)
            found = tf.nest.flatten(globals()[f"{action}_{name}"](path), expand_composites=True)
            results[name] = [np.asarray(x) for x in found]
        except Exception:
            results[name] = traceback.format_exc()
    Path(out).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
