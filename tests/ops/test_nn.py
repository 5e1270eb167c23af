import numpy as np
from scipy import special

import headrace
from tests.ops.table import Case, checks, floats, integers

Invalid = headrace.errors.InvalidArgumentError
X = floats(3, 4)
IMAGES = floats(2, 3, 4, 5)
PROBABILITIES = special.softmax(floats(3, 4, seed=1), 1)
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.2 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + abs(x)),
    "gelu": lambda x: x * special.ndtr(x),
    "silu": lambda x: x * special.expit(x),
    "crelu": lambda x: np.maximum(np.concatenate([x, -x], -1), 0),
    "softmax": lambda x: special.softmax(x, -1),
    "log_softmax": lambda x: special.log_softmax(x, -1),
    "l2_loss": lambda x: (x * x).sum() / 2,
}


def activation(name, x, label, order):
    def expected(x):
        return ACTIVATIONS[name](x.astype(np.float64))

    return Case(name + label, lambda tf, x: getattr(tf.nn, name)(x), [x], expected, order)


def batch_norm(version, training, data_format="NHWC"):
    def function(tf, x, scale, offset):
        running = tf.ones_like(scale) / 2, tf.ones_like(scale) * 2
        op = getattr(tf.raw_ops, "FusedBatchNorm" + version)
        return op(x=x, scale=scale, offset=offset, mean=running[0], variance=running[1], is_training=training,
                  data_format=data_format)[0]  # fmt: skip

    def expected(x, scale, offset):
        axis = data_format.index("C")
        x = np.moveaxis(x, axis, -1)
        mean, variance = (x.mean((0, 1, 2)), x.var((0, 1, 2))) if training else (0.5, 2)
        return np.moveaxis((x - mean) / np.sqrt(variance + 1e-4) * scale + offset, -1, axis)

    channels = IMAGES.shape[data_format.index("C")]
    inputs = [IMAGES, floats(channels), floats(channels, seed=1)]
    order = 2 if version == "" else 0  # The later gradient ops take only a float32 scale.
    return Case(f"batch_norm{version}_{training}_{data_format}", function, inputs, expected, order)


def lrn(x):
    near = abs(np.arange(5)[:, None] - np.arange(5)) <= 1
    return x / (2 + 0.5 * (x * x) @ near) ** 0.75


def picked(x, labels):
    return -np.take_along_axis(special.log_softmax(x, -1), labels[..., None], -1)[..., 0]


CASES = [
    *(activation(name, X * 4, "", 2) for name in ACTIVATIONS),
    *(activation(name, X.astype(np.float16), "_half", 0) for name in ACTIVATIONS),
    activation("softplus", np.float32([-200, 200]), "_extreme", 1),
    activation("softmax", floats(0, 3), "_empty", 1),
    Case("softmax_axis", lambda tf, x: tf.nn.softmax(x, 1), [IMAGES], lambda x: special.softmax(x, 1)),
    Case(
        "gelu_approximate",
        lambda tf, x: tf.nn.gelu(x, True),
        [X],
        lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    ),
    Case("bias_add", lambda tf, x, b: tf.nn.bias_add(x, b) ** 2, [IMAGES, floats(5)], lambda x, b: (x + b) ** 2),
    Case(
        "bias_add_channels_first",
        lambda tf, x, b: tf.nn.bias_add(x, b, "NCHW") ** 2,
        [IMAGES, floats(3)],
        lambda x, b: (x + b[:, None, None]) ** 2,
    ),
    Case("bias_add_mismatch", lambda tf, x, b: tf.nn.bias_add(x, b), [X, floats(1)], raises=(Invalid, "bias")),
    Case(
        "cross_entropy",
        lambda tf, x: tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(x * x, 1), x, 1),
        [IMAGES],
        lambda x: -(special.softmax(x * x, 1) * special.log_softmax(x, 1)).sum(1),
    ),
    Case(
        "sparse_cross_entropy",
        lambda tf, x, labels: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x),
        [IMAGES, integers(2, 3, 4, high=5)],
        picked,
    ),
    Case(
        "sparse_cross_entropy_masked",
        lambda tf, x, labels: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x),
        [np.float32([[1, -np.inf, 2]]), np.int64([2])],
        picked,
        order=0,
    ),
    Case(
        "sparse_cross_entropy_bad_label",
        lambda tf, x, labels: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x),
        [X, np.int32([0, 4, 1])],
        raises=(Invalid, "label value of 4"),
    ),
    Case(
        "sigmoid_cross_entropy",
        lambda tf, z, x: tf.nn.sigmoid_cross_entropy_with_logits(z, x),
        [PROBABILITIES, X],
        lambda z, x: np.logaddexp(x, 0) - x * z,
    ),
    Case(
        "weighted_cross_entropy",
        lambda tf, z, x: tf.nn.weighted_cross_entropy_with_logits(z, x, 3.0),
        [PROBABILITIES, X],
        lambda z, x: 3 * z * np.logaddexp(-x, 0) + (1 - z) * np.logaddexp(x, 0),
    ),
    Case("log_poisson", lambda tf, z, x: tf.nn.log_poisson_loss(z, x), [X, X], lambda z, x: np.exp(x) - z * x),
    Case("average_loss", lambda tf, x: tf.nn.compute_average_loss(x, 2.0), [X], lambda x: x.sum() * 2 / 3),
    Case("regularization_loss", lambda tf, x: tf.nn.scale_regularization_loss(x), [X], np.sum),
    Case("moments", lambda tf, x: tf.nn.moments(x, [0, 2]), [IMAGES], lambda x: (x.mean((0, 2)), x.var((0, 2))), 1),
    Case(
        "weighted_moments",
        lambda tf, x: tf.nn.weighted_moments(x, [0], [[1.0], [0.0], [1.0]]),
        [X],
        lambda x: (x[::2].mean(0), x[::2].var(0)),
    ),
    Case(
        "sufficient_statistics",
        lambda tf, x: tf.nn.normalize_moments(*tf.nn.sufficient_statistics(x, [-1], 0.5)),
        [X],
        lambda x: (x.mean(1), x.var(1)),
    ),
    Case(
        "batch_normalization",
        lambda tf, x, m: tf.nn.batch_normalization(x, m, m * m, m, 2.0, 0.1),
        [X, floats(4)],
        lambda x, m: (x - m) / np.sqrt(m * m + 0.1) * 2 + m,
    ),
    *(batch_norm(version, training) for version in ("", "V2", "V3") for training in (True, False)),
    batch_norm("", True, "NCHW"),
    Case("lrn", lambda tf, x: tf.nn.lrn(x, 1, 2, 0.5, 0.75), [IMAGES], lrn),
    Case("zero_fraction", lambda tf, x: tf.nn.zero_fraction(x), [np.int32([[0, 1], [2, 3]])], 0.25),
    Case("embedding", lambda tf, x, i: tf.nn.embedding_lookup(x, i), [X, integers(2, 2, high=3)], lambda x, i: x[i]),
    Case(
        "embedding_shards_clipped",
        lambda tf, x, i: tf.nn.embedding_lookup([x[:2], x[2:]], i, max_norm=0.1),
        [X, np.int64([2, 0, 1, 2])],
        lambda x, i: 0.1 * x[i] / np.linalg.norm(x[i], axis=1, keepdims=True),
        order=1,
    ),
]

DIFFERS = {
    "cross_entropy": "TensorFlow's second gradient leaves out the labels",
}

test_op = checks(CASES, DIFFERS)
