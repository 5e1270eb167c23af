import numpy as np

import headrace
from tests.ops.table import Case, checks, floats

InvalidArgument = headrace.errors.InvalidArgumentError

CASES = [
    Case("identity", lambda tf, x: tf.raw_ops.Identity(input=x), [floats(2, 3)], lambda x: x),
    Case("shape", lambda tf, x: tf.raw_ops.Shape(input=x), [floats(2, 0, 3)], [2, 0, 3]),
    Case(
        "reshape",
        lambda tf, x: tf.raw_ops.Reshape(tensor=x, shape=[-1, 2]),
        [floats(2, 3)],
        lambda x: x.reshape(3, 2),
    ),
    Case(
        "reshape_wrong_count",
        lambda tf, x: tf.raw_ops.Reshape(tensor=x, shape=[4, 2]),
        [floats(2, 3)],
        raises=(InvalidArgument, r"(?s)6 elements.*Op:Reshape.*test_basic.py"),
    ),
    Case(
        "cast_saturates",
        lambda tf, x: tf.raw_ops.Cast(x=x, DstT=tf.int32),
        [np.float32([-1.7, 2.9, 1e20, -1e20, np.nan])],
        [-1, 2, 2**31 - 1, -(2**31), 0],
        differs="TensorFlow leaves a float that is out of range to the processor",
    ),
]

test_op = checks(CASES)
