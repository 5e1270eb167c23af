"""Counting a graph's floating-point operations and parameters."""

import pytest

import headrace as tf

v1 = tf.compat.v1
Builder, profile = v1.profiler.ProfileOptionBuilder, v1.profiler.profile


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        x, kernel = (
            v1.placeholder(tf.float32, [2, 9, 9, 3]),
            v1.get_variable("s/k", [3, 3, 3, 5], initializer=tf.zeros_initializer()),
        )
        with tf.name_scope("net"):
            y = tf.nn.conv2d(x, kernel, 2, "SAME")
            tf.nn.softmax(tf.matmul(tf.reshape(y, [2, 125]), v1.placeholder(tf.float32, [125, 7])))
        tf.square(v1.placeholder(tf.float32, [None]))
    return graph


def test_operations_by_scope_and_by_type(graph, capsys):
    convolution, product, softmax = 2 * 250 * 27, 2 * 2 * 125 * 7, 5 * 14
    (net,) = profile(graph, options=Builder.float_operation()).children
    assert (net.name, [x.float_ops for x in net.children]) == ("net", [convolution, product, softmax])
    assert "1 ops were not counted" in capsys.readouterr().out
    root = profile(
        graph, v1.RunMetadata(), cmd="op", options=Builder(Builder.float_operation()).with_empty_output().build()
    )
    assert root.total_float_ops == convolution + product + softmax and not capsys.readouterr().out
    assert (root.children[0].name, root.children[0].children[0].total_float_ops) == ("Conv2D", product + softmax)
    only = Builder(Builder.float_operation()).with_accounted_types(["MatMul"]).build()
    assert profile(graph, options=only).total_float_ops == product


def test_parameters_are_the_default(graph):
    root = profile(graph)
    assert (root.total_parameters, root.children[0].children[0].name) == (135, "s/k")


def test_what_is_not_built_says_so(graph):
    with pytest.raises(NotImplementedError, match="micros"):
        profile(graph, options=Builder().build())
    with pytest.raises(NotImplementedError, match="code"):
        profile(graph, cmd="code")
