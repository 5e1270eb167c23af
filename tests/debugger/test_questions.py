"""Retraces, recompiles, interpreted parts, executed ops and layouts."""

import gc
import weakref

import numpy as np
import pytest

import headrace as tf
from headrace import tools
from headrace._src.base.config import settings
from headrace._src.core import placement
from headrace._src.core.tensor import EagerTensor


@pytest.fixture(autouse=True)
def automatic_tiers_on_the_host(monkeypatch):
    monkeypatch.setattr(settings, "tier", "auto")
    monkeypatch.setattr(placement, "routed", False)


class Thing:
    pass


KEPT = Thing(), Thing()
CHANGES = [
    (tf.zeros(2), tf.zeros(3), "the shape of `x` changed from (2,) to (3,)"),
    (tf.zeros(2), tf.zeros(2, tf.int32), "from a tensor of float32 (2,) to a tensor of int32 (2,)"),
    (1, 2.5, "`x` changed from the Python int 1 to the Python float 2.5"),
    (None, tf.zeros(()), "from None to a tensor"),
    ([1], [1, 2], "from a list of 1 to a list of 2"),
    ({"a": [0, tf.zeros(1)]}, {"a": [0, tf.zeros(2)]}, "the shape of `x['a'][1]` changed"),
    ({"a": 1}, {"b": 1}, "to a dict with the keys ['b']"),
    (*KEPT, "`x` is another object: it was the Thing object"),
    (tf.Variable(1.0, name="a"), tf.Variable(1.0, name="b"), "is now the variable 'b:0'"),
    (tf.ragged.constant([[1]]), tf.ragged.constant([[1], [2]]), "RaggedTensorSpec"),
]


@pytest.mark.parametrize(("first", "second", "words"), CHANGES)
def test_why_retraced(first, second, words):
    function = tf.function(lambda fixed, x: fixed)
    function(1.0, first)
    assert not tools.why_retraced(function).findings
    function(1.0, second)  # The second call.
    report = tools.why_retraced(function)
    assert words in report and "fixed`" not in report and "# The second call" in report


def test_the_nearest_trace_is_compared_and_no_argument_is_kept_alive():
    function = tf.function(lambda a, b: 0)
    function(1, 1), function(2, 2), function(1, 3)
    assert "`a`" not in tools.why_retraced(function).findings[1].text
    thing = Thing()
    function(thing, 0)
    gone = weakref.ref(thing)
    del thing
    gc.collect()
    assert gone() is None


def test_the_warning_names_the_argument(caplog):
    function = tf.function(lambda step: step)
    for step in range(20):
        function(step)
    assert "`step` changed from the Python int 18 to the Python int 19" in caplog.text


def test_why_recompiled():
    function = tf.function(
        lambda x, n: tf.reshape(x * 2, (n, -1)), input_signature=[tf.TensorSpec([None]), tf.TensorSpec((), tf.int32)]
    )
    for size, rows in [(4, 2)] * 3:
        function(tf.zeros(size), rows)
    assert tools.why_recompiled(function) == "It was compiled once."
    for size, rows in [(6, 2)] * 3 + [(6, 3)] * 3:
        function(tf.zeros(size), rows)
    shape, value = tools.why_recompiled(function).findings
    assert "shape of `x` changed from (4,) to (6,)" in shape.text
    assert "value of `n`, which decides a shape, changed from 2 to 3" in value.text


def test_why_interpreted(monkeypatch):
    plain = tf.function(lambda x: x * 2)
    kinds = lambda function: [each.kind for each in tools.why_interpreted(function).findings]
    assert kinds(plain) == ["not_run"]
    for _ in range(3):
        plain(tf.zeros(2))
    assert tools.why_interpreted(plain) == "All of it runs as native code."

    @tf.function
    def mixed(x):
        for _ in tf.range(4):
            x = tf.numpy_function(np.sort, [x], x.dtype)  # In Python.
        return x

    mixed(tf.zeros(2))
    report = tools.why_interpreted(mixed)
    assert "While is interpreted because PyFunc runs in Python" in report and "# In Python" in report
    monkeypatch.setattr(settings, "tier", "interpreter")
    assert kinds(plain) == ["setting"]
    with pytest.raises(TypeError, match="tf.function"):
        tools.why_interpreted(len)


def test_shapes_that_never_recur():
    function = tf.function(lambda x: x * 2, input_signature=[tf.TensorSpec([None])])
    function(tf.zeros(1))
    assert [each.kind for each in tools.why_interpreted(function).findings] == ["too_few_calls"]
    for size in range(2, 14):
        function(tf.zeros(size))
    assert "shapes keep changing" in tools.why_interpreted(function)


def test_executed_ops():
    @tf.function
    def halve(x):
        while tf.reduce_max(x) > 1:
            x = x / 2
        return x

    x = tf.constant([4.0, 1.0])
    for _ in range(4):
        halve(x)
    ops = tools.executed_ops(lambda: tf.exp(halve(x))[:1])
    inside = [op for op in ops if op.type == "RealDiv"]
    assert [(op.depth, op.inputs, op.outputs) for op in inside] == [
        (2, ("float32[2]", "float32[]"), ("float32[2]",))
    ] * 2
    assert [op.type for op in ops if not op.depth] == ["Exp", "StridedSlice"] and ops[-1].file == __file__
    assert "    RealDiv(float32[2], float32[]) -> float32[2]  at " in str(ops)
    np.testing.assert_allclose(ops.result, [np.e], rtol=1e-6)


def test_tensor_layout():
    x = tf.constant(np.zeros((4, 6), np.float32))
    layout = tools.tensor_layout(x)
    assert layout == (x.device, "float32", (4, 6), (24, 4), "row-major", 96)
    assert tools.tensor_layout(x[:, ::2]).order == "strided"
    assert tools.tensor_layout(EagerTensor(np.broadcast_to(x[0], (9, 6)), x.dtype))[-2:] == ("broadcast", 24)
    assert tools.tensor_layout(tf.Variable(x)).shape == (4, 6)
    with pytest.raises(TypeError, match="eager"):
        tf.function(tools.tensor_layout)(x)
