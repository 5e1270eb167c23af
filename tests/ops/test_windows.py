"""Convolution and pooling, against loops over the output's positions."""

from itertools import pairwise

import numpy as np

import headrace
from tests.ops.table import Case, checks, floats

Invalid = headrace.errors.InvalidArgumentError
IMAGES = floats(2, 5, 6, 4)


def slide(combine, x, window, stride=1, padding="VALID", gap=1, fill=0.0):
    """Applies `combine` to each [batch, *window, channels] patch."""
    reach = [(taps - 1) * gap + 1 for taps in window]
    if padding == "SAME":
        totals = [max((-(-n // stride) - 1) * stride + r - n, 0) for n, r in zip(x.shape[1:], reach)]
        padding = [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)]
    x = np.pad(x, 0 if padding == "VALID" else padding, constant_values=fill)
    counts = [(n - r) // stride + 1 for n, r in zip(x.shape[1:], reach)]
    cuts = ([slice(i * stride, i * stride + r, gap) for i, r in zip(at, reach)] for at in np.ndindex(*counts))
    results = np.stack([combine(x[:, *cut]) for cut in cuts], 1)
    return results.reshape(len(x), *counts, results.shape[-1])


def convolve(x, w, *moves):
    groups = x.shape[-1] // w.shape[-2]

    def combine(patch):
        pairs = zip(np.split(patch, groups, -1), np.split(w, groups, -1))
        return np.concatenate([np.tensordot(part, kernel, w.ndim - 1) for part, kernel in pairs], -1)

    return slide(combine, x, w.shape[:-2], *moves)


def depthwise(x, w, *moves):
    return convolve(x, w.reshape(*w.shape[:2], 1, -1), *moves)


def transposed(y, w, shape, *moves):
    basis = np.eye(np.prod(shape[1:])).reshape(-1, *shape[1:])
    return (y.reshape(len(y), -1) @ convolve(basis, w, *moves).reshape(len(basis), -1).T).reshape(shape)


def pooled(reduce, x, window, *moves):
    return slide(lambda patch: reduce(patch, tuple(range(1, x.ndim - 1))), x, window, *moves, fill=np.nan)


def first(x):
    return np.moveaxis(x, -1, 1)


def convolution(name, x, w, stride, padding, gap=1):
    def function(tf, x, w):
        if name in ("conv3d", "depthwise_conv2d"):  # In TensorFlow, these take only a stride for every axis.
            return getattr(tf.nn, name)(x, w, [1, *[stride] * spatial, 1], padding)
        return getattr(tf.nn, name)(x, w, stride, padding, dilations=gap)

    spatial = x.ndim - 2
    label = f"{name}_{x.shape}_{w.shape}_{stride}_{padding}_{gap}"
    reference = depthwise if name == "depthwise_conv2d" else convolve
    return Case(label, function, [x, w], lambda x, w: reference(x, w, stride, padding, gap))


def transpose(name, shape, w, stride, gap=1):
    def function(tf, y, w):
        return getattr(tf.nn, name)(y, w, shape, stride, dilations=gap)

    y = floats(*convolve(np.zeros(shape), w, stride, "SAME", gap).shape)
    return Case(name, function, [y, w], lambda y, w: transposed(y, w, shape, stride, "SAME", gap))


def pooling(name, x, size, stride, padding):
    def function(tf, x):
        return getattr(tf.nn, name)(x, size, stride, padding) ** 2

    def expected(x):
        return pooled(np.nanmax if "max" in name else np.nanmean, x, (size,) * (x.ndim - 2), stride, padding) ** 2

    return Case(f"{name}_{size}_{stride}_{padding}", function, [x], expected)


def with_argmax(tf, x):
    y, where = tf.nn.max_pool_with_argmax(x, 3, 2, "SAME")
    return y**2, tf.gather(tf.reshape(x, [2, -1]), where, batch_dims=1)


def fractional(name, reduce, pseudo_random):
    def function(tf, x):
        return getattr(tf.nn, name)(x, [1, 1.6, 1.5, 1], pseudo_random, True, seed=3)

    def expected(x):
        _, rows, columns = map(np.asarray, function(headrace, x))
        regions = [[x[:, a : b + 1, c : d + 1] for c, d in pairwise(columns)] for a, b in pairwise(rows)]
        assert (rows[-1], columns[-1], len(rows), len(columns)) == (5, 6, 4, 5)
        return np.moveaxis([[reduce(region, (1, 2)) for region in row] for row in regions], 2, 0), rows, columns

    return Case(name, function, [IMAGES], expected, order=1)


EXPLICIT = [(0, 0), (1, 0), (2, 1), (0, 0)]
CASES = [
    convolution("conv2d", IMAGES, floats(3, 2, 4, 3), 1, "VALID"),
    convolution("conv2d", IMAGES, floats(3, 3, 2, 4), 2, "SAME"),
    convolution("conv2d", IMAGES, floats(2, 2, 4, 1), 1, EXPLICIT, 2),
    convolution("conv2d", IMAGES[:0], floats(3, 3, 4, 2), 1, "SAME"),
    convolution("conv1d", floats(2, 7, 3), floats(3, 3, 2), 2, "SAME"),
    convolution("conv3d", floats(1, 3, 4, 3, 2), floats(2, 2, 2, 2, 3), 2, "SAME"),
    convolution("convolution", floats(2, 7, 3), floats(2, 3, 2), 1, "SAME", 3),
    convolution("depthwise_conv2d", IMAGES, floats(3, 3, 4, 2), 2, "SAME"),
    Case(
        "channels_first",
        lambda tf, x, w: tf.nn.conv2d(x, w, 2, "SAME", "NCHW"),
        [first(IMAGES), floats(3, 3, 4, 2)],
        lambda _, w: first(convolve(IMAGES, w, 2, "SAME")),
    ),
    Case(
        "separable",
        lambda tf, x, w, v: tf.nn.separable_conv2d(x, w, v, [1, 1, 1, 1], "VALID", dilations=[2, 2]),
        [IMAGES, floats(2, 2, 4, 2), floats(1, 1, 8, 3)],
        lambda x, w, v: depthwise(x, w, 1, "VALID", 2) @ v[0, 0],
        order=1,
    ),
    Case(
        "atrous_half",
        lambda tf, x, w: tf.nn.atrous_conv2d(x, w, 2, "SAME"),
        [IMAGES.astype(np.float16), floats(3, 3, 4, 2, dtype=np.float16)],
        lambda x, w: convolve(np.float32(x), np.float32(w), 1, "SAME", 2),
        order=0,
    ),
    transpose("conv1d_transpose", (2, 7, 2), floats(3, 2, 3), 2),
    transpose("conv2d_transpose", (2, 5, 4, 2), floats(3, 3, 2, 3), 2),
    transpose("conv3d_transpose", (1, 3, 4, 2, 2), floats(2, 2, 2, 2, 1), 2),
    transpose("conv_transpose", (2, 5, 4, 2), floats(2, 2, 2, 3), 1, 2),
    Case(
        "wrong_depth",
        lambda tf, x, w: tf.nn.conv2d(x, w, 1, "SAME"),
        [IMAGES, floats(1, 1, 3, 2)],
        raises=(Invalid, "depth of 4"),
    ),
    Case(
        "wrong_output_shape",
        lambda tf, x, w: tf.nn.conv2d_transpose(x, w, [2, 9, 9, 1], 2),
        [IMAGES, floats(1, 1, 1, 4)],
        raises=(Invalid, "does not match"),
    ),
    fractional("fractional_max_pool", np.max, False),
    fractional("fractional_avg_pool", np.mean, True),
    pooling("max_pool", IMAGES, 2, 2, "VALID"),
    pooling("max_pool2d", IMAGES, 3, 2, "SAME"),
    pooling("max_pool2d", IMAGES, 3, 1, EXPLICIT),
    pooling("max_pool1d", floats(2, 7, 3), 3, 2, "SAME"),
    pooling("max_pool3d", floats(1, 3, 4, 3, 2), 2, 2, "SAME"),
    pooling("avg_pool", IMAGES, 2, 2, "VALID"),
    pooling("avg_pool2d", IMAGES, 3, 2, "SAME"),
    pooling("avg_pool1d", floats(0, 7, 3), 3, 2, "SAME"),
    pooling("avg_pool3d", floats(1, 3, 4, 3, 2), 2, 1, "SAME"),
    Case(
        "pool_channels_first",
        lambda tf, x: tf.nn.pool(x, [2, 3], "MAX", [2, 2], "SAME", "NCHW"),
        [first(IMAGES)],
        first(pooled(np.nanmax, IMAGES, (2, 3), 2, "SAME")),
    ),
    Case(
        "pool_dilated",
        lambda tf, x: tf.nn.pool(x, [2, 2], "AVG", dilations=[2, 2]),
        [IMAGES],
        lambda x: pooled(np.nanmean, x, (2, 2), 1, "VALID", 2),
    ),
    Case(
        "pool_across_channels",
        lambda tf, x: tf.raw_ops.MaxPoolV2(input=x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID") ** 2,
        [IMAGES],
        lambda x: np.maximum(x[..., ::2], x[..., 1::2]) ** 2,
    ),
    Case(
        "with_argmax", with_argmax, [IMAGES], lambda x: [pooled(np.nanmax, x, (3, 3), 2, "SAME") ** n for n in (2, 1)]
    ),
    Case("window_too_large", lambda tf, x: tf.nn.max_pool2d(x, 9, 1, "VALID"), [IMAGES], raises=(Invalid, "Negative")),
]

DIFFERS = {
    "fractional_max_pool": "TensorFlow infers one boundary too few",
    "fractional_avg_pool": "TensorFlow infers one boundary too few",
    "channels_first": "TensorFlow has no channels-first kernel for the CPU",
    "pool_channels_first": "TensorFlow has no channels-first kernel for the CPU",
    "conv_transpose": "TensorFlow has no dilated kernel for the CPU",
}

test_op = checks(CASES, DIFFERS)
