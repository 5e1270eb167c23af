"""Each way to lose a gradient is named, with its line: the one marked `# here`."""

import linecache

import pytest

import headrace as tf
from headrace import tools


@tf.custom_gradient
def swallow(x):
    return x * 2, lambda dy: None


def cast(w, other):
    whole = tf.cast(w * 2, tf.int32)  # here
    return tf.cast(whole, tf.float32) * other


def stopped(w, other):
    held = tf.stop_gradient(w * 2)  # here
    return held * tf.cast(tf.size(w), tf.float32) * other


def argmax(w, other):
    best = tf.argmax(tf.stack([w, w * 2]))  # here
    return tf.one_hot(best, 2) * other


def numpy_function(w, other):
    y = tf.numpy_function(lambda x: x, [w * 2], tf.float32)  # here
    return y * other


def custom(w, other):
    y = swallow(w + 1)  # here
    return y * other


def assigned(w, other):
    other.assign(w * 2)  # here
    return other * 3


def added(w, other):
    other.assign_add(w * 2)  # here
    return other * 3


def unused(w, other):
    _ = w * 2  # here
    return other * 3


@tf.function
def inner(x):
    y = tf.stop_gradient(x)  # here
    return y + 1


def in_function(w, other):
    return inner(w * 2) * other


def in_loop(w, other):
    def body(i, y):
        return i + 1, y + tf.stop_gradient(w)  # here

    return tf.while_loop(lambda i, _: i < 3, body, (0, other * 1))[1]


def through_numpy(w, other):
    value = (w * 2).numpy()  # here
    return other * value


CASES = {
    cast: "cast", stopped: "stop_gradient", argmax: "not_differentiable", numpy_function: "numpy",
    custom: "custom_gradient", assigned: "assign", added: "assign", unused: "dead_end", in_function: "stop_gradient",
    in_loop: "stop_gradient", through_numpy: "numpy",
}  # fmt: skip
wraps = pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])


def check(report, kind):
    (found,) = report.findings
    assert found.kind == kind and "# here" in linecache.getline(found.file, found.line) and "# here" in report


@wraps
@pytest.mark.parametrize("loss", CASES, ids=lambda loss: loss.__name__)
def test_the_break_is_found(loss, wrap):
    if loss is through_numpy and wrap is tf.function:
        loss = numpy_function
    w, other = tf.Variable(1.5, name="w"), tf.Variable(2.0)

    @wrap
    def step():
        with tf.GradientTape() as tape:
            y = loss(w, other)
        return tape.gradient(y, [other, w])

    assert step()[1] is None  # A function that is already traced is explained too.
    report = tools.none_gradients(step)
    check(report, CASES[loss])
    assert "source 1, the variable 'w:0'" in report


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize("loss", [cast, stopped, argmax, custom, unused, in_function], ids=lambda loss: loss.__name__)
def test_a_tape_alone_explains_what_it_recorded(loss, used):
    w, other = tf.Variable(1.5), tf.Variable(2.0)
    with tf.GradientTape() as tape:
        y = loss(w, other)
    if used:
        assert tape.gradient(y, w) is None
    check(tools.why_none(tape, y, {"w": w, "other": other}), CASES[loss])
    assert not tools.why_none(tape, y, other).findings
    assert used or tape.gradient(y, other) is not None


@wraps
@pytest.mark.parametrize("where", ["before", "after", "paused"])
def test_work_outside_the_tape(where, wrap):
    w = tf.Variable([1.0, 2.0])

    def double(x, when):
        return x[::-1] * 2 if when == where else x  # here

    def step():
        y = double(w, "before")
        with tf.GradientTape() as tape:
            y = y + 1
            with tape.stop_recording():
                y = double(y, "paused")
            y = y + 1
        return tape.gradient(double(y, "after"), w)

    report = tools.none_gradients(wrap(step))
    assert [each.kind for each in report.findings] == ["outside_tape"]
    check(report, "outside_tape")


@wraps
def test_sources_that_can_have_no_gradient(wrap):
    frozen, whole, spare = tf.Variable(1.0, trainable=False), tf.Variable(1), tf.Variable(1.0)

    def step(x):
        with tf.GradientTape() as tape:
            y = x * frozen * tf.cast(whole, tf.float32)
        return tape.gradient(y, [x, frozen, whole, spare])

    report = tools.none_gradients(wrap(step), tf.constant(1.0))
    assert [each.kind for each in report.findings] == ["unwatched", "unwatched", "dtype", "unused"]
    assert "needs tape.watch" in report and "not trainable" in report and "int32" in report


def test_graph_gradients_and_why_none_while_tracing():
    reports = []

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = cast(x, 2.0)
        reports.append(tools.why_none(tape, y, x))
        return tf.gradients(y, x)

    check(tools.none_gradients(step, tf.constant(1.0)), "cast")
    check(reports[0], "cast")


def test_a_tape_that_gave_no_none_keeps_nothing():
    w = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        y = w * w
    tape.gradient(y, w)
    with pytest.raises(RuntimeError, match="no records"):
        tools.why_none(tape, y, w)
    with pytest.raises(TypeError, match="GradientTape"):
        tools.why_none(y, w, tape)
