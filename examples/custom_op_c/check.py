"""Loads the op that soft_shrink.c defines, gives it a gradient, and checks that against finite differences.

headrace build op soft_shrink.c
headrace run check.py
"""

import numpy as np
import tensorflow as tf

ops = tf.load_op_library("./soft_shrink.so")


@tf.RegisterGradient("SoftShrink")
def soft_shrink_gradient(op, dy):
    return ops.soft_shrink_grad(op.inputs[0], dy, threshold=op.get_attr("threshold"))


@tf.function
def model(x):
    return tf.sin(ops.soft_shrink(x, threshold=0.25))


print(ops.soft_shrink([-2.0, 0.25, 1.5]).numpy())
x = tf.constant([[-1.3, -0.1, 0.2], [0.4, 0.9, 2.0]], tf.float64)
(exact,), (estimated,) = tf.test.compute_gradient(model, [x], delta=1e-5)
np.testing.assert_allclose(exact, estimated, atol=1e-8)
print("The gradient agrees with finite differences:", np.diag(exact).round(3))
