"""tf.summary, read back from the event files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import headrace as tf
from headrace._src.core.registry import raw
from headrace._src.protos.config import RunMetadata
from headrace._src.protos.summary import Summary
from headrace._src.storage.events import summary_iterator


def events(folder):
    (path,) = folder.glob("events.out.tfevents.*")
    first, *rest = summary_iterator(path)
    assert first.file_version == "brain.Event:2"
    return rest


def written(folder):
    values = [(event.step, value) for event in events(folder) for value in event.summary.value]
    return [(step, value.tag, tf.make_ndarray(value.tensor).tolist()) for step, value in values]


@pytest.fixture
def writer(tmp_path):
    made = tf.summary.create_file_writer(tmp_path)
    with made.as_default():
        yield made
    made.close()


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])
def test_every_kind(tmp_path, writer, wrap):
    def log(x):
        with tf.name_scope("s"):
            tf.summary.scalar("a b", x, 1, description="note")
        tf.summary.text("text", "é", 2)
        tf.summary.histogram("spread", [1, 2, 4] * x, 3, buckets=2)
        tf.summary.histogram("equal", [1.0, 1.0], 3, buckets=2)
        tf.summary.histogram("empty", [], 3, buckets=1)
        tf.summary.image("image", tf.fill((5, 2, 3, 1), 2.0), 4, max_outputs=2)
        tf.summary.audio("audio", tf.fill((1, 4, 2), 0.5), 8000, 5)
        return tf.summary.write("any", lambda: [x, x], 6)

    assert wrap(log)(tf.constant(2))
    scalar, text, spread, equal, empty, image, audio, other = written(tmp_path)
    assert (scalar, text, other) == ((1, "s/a b", 2.0), (2, "text", "é".encode()), (6, "any", [2, 2]))
    assert (spread[2], equal[2], empty[2]) == ([[2, 5, 2], [5, 8, 1]], [[1, 1, 0], [1, 1, 2]], [[0, 0, 0]])
    assert image[2][:2] == [b"3", b"2"] and len(image[2]) == 4
    assert_array_equal(tf.io.decode_png(image[2][2]), np.full((2, 3, 1), 255))
    assert_allclose(tf.audio.decode_wav(audio[2][0][0]).audio, np.full((4, 2), 0.5))
    metadata = [event.summary.value[0].metadata for event in events(tmp_path)]
    assert [x.plugin_data.plugin_name for x in metadata[:3]] == ["scalars", "text", "histograms"]
    assert metadata[0].summary_description == "note"


def test_steps_and_conditions_in_a_loop(tmp_path, writer):
    step = tf.Variable(0, dtype=tf.int64)

    @tf.function
    def train():
        for _ in tf.range(3):
            with tf.summary.record_if(lambda: step % 2 == 0):
                tf.summary.scalar("loss", step * 10)
            step.assign_add(1)

    with writer.as_default(step):
        train(), train()
        assert tf.summary.experimental.get_step() is step
    assert [(at, value) for at, _, value in written(tmp_path)] == [(0, 0), (2, 20), (4, 40)]
    with tf.summary.record_if(False):
        assert not tf.summary.should_record_summaries() and not tf.summary.scalar("a", 1)


def test_without_a_writer_nothing_is_computed():
    with tf.summary.create_noop_writer().as_default():
        assert not tf.summary.write("a", pytest.fail, 0)
    tf.summary.flush()


def test_mistakes(tmp_path, writer):
    with pytest.raises(ValueError, match="No step set"):
        tf.summary.scalar("a", 1)
    with pytest.raises(ValueError, match="scalar shape"):
        tf.summary.scalar("a", [1, 2], 0)
    with pytest.raises(ValueError, match="rank 4"):
        tf.summary.image("a", tf.ones((2, 2, 3)), 0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Could not parse"):
        tf.summary.experimental.write_raw_pb(b"\xff", 0)
    with pytest.raises(ValueError, match="trace_on"):
        tf.summary.trace_export("a", 0)
    writer.close()
    with pytest.raises(RuntimeError, match="closed"):
        writer.as_default()
    assert not events(tmp_path)


def test_graphs(tmp_path, writer):
    square = tf.function(lambda x: tf.square(x))
    square(tf.ones(2))
    tf.summary.trace_on()
    square(tf.ones(2))
    tf.summary.trace_export("trace", 0)
    assert tf.summary.graph(square.get_concrete_function(tf.ones(2)).graph)
    trace, graph = events(tmp_path)
    (traced,) = RunMetadata.FromString(trace.summary.value[0].tensor.string_val[0]).function_graphs
    assert "Square" in [node.op for node in traced.pre_optimization_graph.node] and b"Square" in graph.graph_def


def test_the_older_ops(tmp_path, writer):
    parts = [
        raw.ScalarSummary(["a", "b"], [1, 2]), raw.HistogramSummary("h", [-1.0, 0.0, 5.0, 5.0]),
        raw.ImageSummary("i", np.float32([-1, 0, 1, np.nan]).reshape(1, 1, 4, 1), max_images=1),
        raw.AudioSummaryV2("w", tf.zeros((1, 4)), 8000.0), raw.TensorSummaryV2("t", [1], b""),
    ]  # fmt: skip
    tf.summary.experimental.write_raw_pb(raw.MergeSummary(parts), 7)
    raw.WriteScalarSummary(writer._resource, 8, "c", 3.0)
    merged, single = events(tmp_path)
    _, b, histogram, image, *_ = values = merged.summary.value
    assert [value.tag for value in values] == ["a", "b", "h", "i/image", "w/audio/0", "t"]
    assert (b.simple_value, histogram.histo.sum, list(histogram.histo.bucket)) == (2, 9, [0, 1, 0, 1, 0, 2, 0])
    assert tf.io.decode_png(image.image.encoded_image_string).numpy().ravel().tolist() == [1, 128, 255, 255]
    assert single.summary == Summary(value=[{"tag": "c", "simple_value": 3}])
    with pytest.raises(tf.errors.InvalidArgumentError, match="Duplicate tag a"):
        raw.MergeSummary(parts[:1] * 2)


def test_the_keras_callback(tmp_path):
    keras, x = tf.keras, np.ones((8, 3), np.float32)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])
    model.compile("sgd", "mse")
    callback = keras.callbacks.TensorBoard(str(tmp_path), 1, write_graph=True, write_images=True, update_freq=1)
    history = model.fit(x, x, batch_size=4, epochs=2, validation_data=(x, x), callbacks=[callback], verbose=0).history
    train = written(tmp_path / "train")
    assert_allclose([value for _, tag, value in train if tag == "epoch_loss"], history["loss"], rtol=1e-6)
    assert {"keras", "batch_loss", "histogram", "image"} <= {tag.rpartition("/")[2] for _, tag, _ in train}
    assert "epoch_loss" in [tag for _, tag, _ in written(tmp_path / "validation")]
