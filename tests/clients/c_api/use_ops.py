"""Prints what the ops of ops.cc do, in whichever framework `tensorflow` is. Usage: use_ops.py LIBRARY FOLDER."""

import inspect
import sys

import numpy as np
import tensorflow as tf

ops = tf.load_op_library(sys.argv[1])


def show(label, function):
    try:
        result = tf.nest.map_structure(lambda x: np.asarray(x).tolist() if tf.is_tensor(x) else x, function())
    except Exception as error:
        result = type(error).__name__
    print(f"{label}: {result}")


def shapes(shape):
    traced = tf.function(lambda x: ops.row_sums2d(x)).get_concrete_function(tf.TensorSpec(shape))
    return [str(y.shape) for y in traced.structured_outputs]


def saved():
    model = tf.Module()
    model.f = tf.function(lambda x: (ops.row_sums2d(x * 2).sums, describe(mode="slow")))
    model.f.get_concrete_function(tf.TensorSpec([None, 2]))
    tf.saved_model.save(model, sys.argv[2], options=tf.saved_model.SaveOptions(namespace_whitelist=["Tests"]))
    return tf.saved_model.load(sys.argv[2]).f(tf.ones([3, 2]))


def describe(sizes=(4, 5), **attrs):
    return tf.function(
        lambda: ops.tests_describe(["a", "b" * 30], sizes, **attrs)
    )()  # Eager TensorFlow has no tensor attrs.


x = tf.constant([[1.0, 2.0], [3.0, 4.0]])
counted = tf.function(lambda: [ops.tally(start=10)[0], ops.tally(start=10)[0]])
show("parameters", lambda: list(inspect.signature(ops.tests_describe).parameters))
show("floats", lambda: ops.row_sums2d(x))
show("integers", lambda: tuple(ops.row_sums2d([[1, 2, 3]])))
show("empty", lambda: tuple(ops.row_sums2d(tf.zeros([0, 2]))))
show("no kernel", lambda: ops.row_sums2d(tf.cast(x, tf.float64)))
show("type not allowed", lambda: tf.function(ops.row_sums2d)(tf.cast(x, tf.int64)))
show("failure", lambda: ops.row_sums2d([1.0]))
show("shapes", lambda: [shapes([7, None]), shapes(None)])
show("bad shape", lambda: shapes([7]))
show("defaults", describe)
show("attrs", lambda: describe([1], mode="slow", flags=[False, True], table=tf.make_tensor_proto([[1.0, 2.0]])))
show("attr not allowed", lambda: describe(mode="idle"))
show("list too short", lambda: describe([]))
show("lists", lambda: tuple(ops.reverse_list([tf.constant("s"), 7], [x[0], x[1]])))
show("too few inputs", lambda: ops.reverse_list([1], [x]))
show("eager state", lambda: [ops.tally()[0], ops.tally()[0], ops.tally(start=5)[0]])
show("state in a function", lambda: [counted() for _ in range(4)])
show("below the minimum", lambda: ops.tally(start=-1))
show("saved", saved)
show("missing library", lambda: tf.load_op_library("./missing.so"))
