"""A custom op in Python: root-mean-square normalisation, with a gradient that is checked by finite differences.

python examples/custom_op.py
"""

import numpy as np

import headrace as tf
from headrace.tools import op, primitives as p


def rms_norm_shape(x, scale, *, epsilon):
    """Any rank or size may be unknown while a function is traced."""
    if x.rank == 0 or scale.rank not in (1, None):
        raise ValueError("`x` needs a last axis, and `scale` must be a vector")
    if x.shape and scale.shape and None not in (x.shape[-1], scale.shape[0]) and x.shape[-1] != scale.shape[0]:
        raise ValueError(f"`scale` has {scale.shape[0]} elements, but the rows of `x` have {x.shape[-1]}")
    return x.shape


@op("RmsNorm(x: T, scale: T) -> y: T", shape=rms_norm_shape, T=[tf.float32, tf.float64])
def rms_norm(x, scale, *, epsilon: float = 1e-6):
    """Divides each row by its root mean square, and then scales each column."""
    mean_square = p.reduce_sum(x * x, -1, keepdims=True) / x.shape[-1]
    return x / p.sqrt(mean_square + epsilon) * scale


@rms_norm.gradient
def rms_norm_gradient(op, dy):
    x, scale = op.inputs
    inverse = tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + op.get_attr("epsilon"))
    unit, pull = x * inverse, dy * scale
    dx = inverse * (pull - unit * tf.reduce_mean(pull * unit, -1, keepdims=True))
    return dx, tf.reduce_sum(dy * unit, tf.range(tf.rank(x) - 1))


def main():
    random = np.random.default_rng(0)
    x, scale = random.normal(size=(4, 8)), random.normal(size=8)
    expected = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6) * scale
    np.testing.assert_allclose(rms_norm(x, scale), expected)

    # From the third call this is compiled, and the op shares its kernels with the tanh.
    layer = tf.function(lambda x: tf.tanh(rms_norm(x, scale)))
    for _ in range(4):
        np.testing.assert_allclose(layer(x), np.tanh(expected))
    print("The values agree with NumPy, eagerly and compiled.")

    ours, differences = tf.test.compute_gradient(rms_norm, [tf.constant(x), tf.constant(scale)], delta=1e-5)
    error = max(np.abs(a - b).max() for a, b in zip(ours, differences))
    assert error < 1e-6, error
    print(f"The gradient agrees with finite differences to {error:.0e}.")


if __name__ == "__main__":
    main()
