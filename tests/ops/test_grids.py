import numpy as np
import pytest

import headrace
from tests.ops.table import Case, checks, floats

InvalidArgument = headrace.errors.InvalidArgumentError
X, IMAGE = floats(3, 4), floats(1, 2, 4, 3)
COUNTING = np.arange(1, 13, dtype=np.float32).reshape(3, 4)
BAND = np.float32([[0, 3, 8], [2, 7, 12], [1, 6, 11], [5, 10, 0]])  # Diagonals 2 down to -1, aligned RIGHT_LEFT.
BANDED = np.triu(np.tril(COUNTING, 2), -1)
PHASES = [IMAGE[:, row::2, column::2] for row in (0, 1) for column in (0, 1)]
NO_MARGIN = [[0, 0], [0, 0]]
STEPS = np.float32([-0.3, 0.1, 0.3, 0.9])


def bad(name, function, inputs, pattern):
    return Case(name, function, inputs, raises=(InvalidArgument, pattern))


CASES = [
    Case("repeat", lambda tf, x: tf.repeat(x, 2, 1), [X], X.repeat(2, 1)),
    Case("repeat_flat", lambda tf, x: tf.repeat(x, [3]), [X], X.repeat(3)),
    Case("repeat_each", lambda tf, x, n: tf.repeat(x, n, -2), [X, np.int64([2, 0, 1])], X[[0, 0, 2]]),
    Case("meshgrid", lambda tf, x, y: tf.meshgrid(x, y, x), [X[0], X[:, 0]], lambda x, y: np.meshgrid(x, y, x)),
    Case("sequence_mask", lambda tf, n: tf.sequence_mask(n), [np.int32([0, 2])], [[False, False], [True, True]]),
    Case("sequence_mask_size", lambda tf, n: tf.sequence_mask(n, 3, tf.float32), [np.int64([1])], [[1, 0, 0]]),
    Case("space_to_batch", lambda tf, x: tf.space_to_batch(x, [2, 2], NO_MARGIN), [IMAGE], np.concatenate(PHASES)),
    Case("batch_and_back", lambda tf, x: tf.batch_to_space(tf.space_to_batch(x, [3], [[1, 1]]), [3], [[1, 1]]), [X], X),
    Case(
        "squares",
        lambda tf, x: tf.raw_ops.BatchToSpace(input=x, crops=NO_MARGIN, block_size=2),
        [np.concatenate(PHASES)],
        IMAGE,
    ),
    bad("space_to_batch_uneven", lambda tf, x: tf.space_to_batch(x, [3], [[0, 0]]), [X], "not divisible"),
    Case(
        "required_paddings",
        lambda tf: tf.required_space_to_batch_paddings([5], [4], [[1, 0]]),
        [],
        [[[1, 2]], [[0, 2]]],
    ),
    Case("space_to_depth", lambda tf, x: tf.nn.space_to_depth(x, 2), [IMAGE], np.concatenate(PHASES, 3)),
    Case(
        "depth_to_space_channels_first",
        lambda tf, x: tf.nn.depth_to_space(x, 2, "NCHW"),
        [np.moveaxis(np.concatenate(PHASES, 3), 3, 1)],
        np.moveaxis(IMAGE, 3, 1),
    ),
    Case(
        "volume_patches",
        lambda tf, x: tf.extract_volume_patches(x, [1, 1, 2, 1, 1], [1, 1, 1, 2, 1], "SAME"),
        [X.reshape(1, 1, 3, 4, 1)],
        np.stack([X, np.pad(X[1:], [[0, 1], [0, 0]])], -1)[None, None, :, ::2],
    ),
    Case("diag", lambda tf, x: tf.linalg.diag(x), [X], [np.diag(row) for row in X]),
    Case("diag_offset", lambda tf, x: tf.linalg.diag(x, k=-2), [X[0]], np.diag(X[0], -2)),
    Case("diag_band", lambda tf, x: tf.linalg.diag(x, k=(-1, 2), num_rows=3, num_cols=4), [BAND], BANDED),
    bad("diag_too_small", lambda tf, x: tf.linalg.diag(x, num_rows=2), [X], "do not fit"),
    Case("diag_part", lambda tf, x: tf.linalg.diag_part(x, k=1), [IMAGE], np.diagonal(IMAGE, 1, 2, 3)),
    Case("diag_part_band", lambda tf, x: tf.linalg.diag_part(x, k=(-1, 2)), [COUNTING], BAND),
    Case(
        "diag_part_left",
        lambda tf, x: tf.raw_ops.MatrixDiagPartV2(input=x, k=[1, 2], padding_value=9.0),
        [COUNTING],
        [[3, 8, 9], [2, 7, 12]],
    ),
    bad("diag_part_outside", lambda tf, x: tf.linalg.diag_part(x, k=4), [X], "out of bounds"),
    Case("set_diag", lambda tf, x, d: tf.linalg.set_diag(x, d), [X.T, X[:, 0]], np.where(np.eye(4, 3), X[:, 0], X.T)),
    Case("set_diag_band", lambda tf, x, d: tf.linalg.set_diag(x, d, k=(-1, 2)), [X, BAND], np.where(BANDED, BANDED, X)),
    Case("diag_v1", lambda tf, x: tf.raw_ops.MatrixDiagPart(input=tf.raw_ops.MatrixDiag(diagonal=x)), [X], X),
    Case("band_part", lambda tf, x: tf.linalg.band_part(x, -1, 1), [IMAGE], np.tril(IMAGE, 1)),
    Case("tensor_diag", lambda tf, x: tf.linalg.tensor_diag(x), [X], np.diag(X.ravel()).reshape(3, 4, 3, 4)),
    Case("tensor_diag_part", lambda tf, x: tf.linalg.tensor_diag_part(x), [X[:, :3]], np.diag),
    Case("matrix_transpose", lambda tf, x: tf.linalg.matrix_transpose(x), [IMAGE], IMAGE.swapaxes(2, 3)),
    Case(
        "fake_quant",
        lambda tf, x: tf.quantization.fake_quant_with_min_max_args(x, 0, 0.75, 2),
        [STEPS],
        [0, 0, 0.25, 0.75],
        order=0,
    ),
    Case(
        "fake_quant_moves_range",
        lambda tf, x: tf.quantization.fake_quant_with_min_max_vars(x, -0.2, 0.55, 2),
        [STEPS],
        [-0.25, 0, 0.25, 0.5],
        order=0,
    ),
    Case(
        "fake_quant_channels",
        lambda tf, x: tf.quantization.fake_quant_with_min_max_vars_per_channel(x, [0, 0], [0, 0.75], 2),
        [STEPS.reshape(2, 2)],
        [[0, 0], [0, 0.75]],
        order=0,
    ),
    Case(
        "fake_quant_gradient",
        lambda tf, x: tf.quantization.fake_quant_with_min_max_vars_gradient(x * 10, x, 0, 0.75),
        [STEPS],
        [[0, 1, 3, 0], -3, 9],
        order=0,
    ),
    Case(
        "round_trip",
        lambda tf, x: tf.quantization.quantize_and_dequantize(x, 0, 0, num_bits=3),
        [STEPS],
        [-0.3, 0, 0.3, 0.9],
        order=0,
    ),
    Case(
        "round_trip_given",
        lambda tf, x: tf.quantization.quantize_and_dequantize_v2(x, 0, 0.75, False, 2, True),
        [STEPS],
        [0, 0, 0.25, 0.75],
        order=0,
    ),
    *[
        Case(
            f"quantize_{mode}",
            lambda tf, x, mode=mode: tf.quantization.dequantize(
                *tf.quantization.quantize(x, 0, 255, tf.quint8, mode), mode
            ),
            [STEPS * 301],
            [0, 30, 90, 255],
            order=0,
        )
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
    ],
]

DIFFERS = {
    "depth_to_space_channels_first": "TensorFlow has no channels-first kernel for the CPU",
    "volume_patches": "TensorFlow infers rank 4 for a result of rank 5",
    "diag_offset": "TensorFlow infers [1, 1] for a diagonal of unknown length",
    "diag_part_left": "TensorFlow's gradient aligns the diagonals otherwise than its op does",
}

test_op = checks(CASES, DIFFERS)
tf = headrace


def test_quantization_passes_gradients_inside_the_range():
    x = tf.constant(STEPS)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.quantization.fake_quant_with_min_max_args(x, 0, 0.75)
        y += tf.quantization.quantize_and_dequantize_v2(x, 0, 1, range_given=True)
    assert tape.gradient(y, x).numpy().tolist() == [0, 2, 2, 1]


def test_initializers():
    assert tf.zeros_initializer()([2]).numpy().tolist() == [0, 0]
    assert tf.ones_initializer()([1], tf.int32).numpy().tolist() == [1]
    assert tf.constant_initializer([1, 2])([2, 1], tf.float32).numpy().tolist() == [[1], [2]]
    with pytest.raises(TypeError, match="from 2 elements"):
        tf.constant_initializer([1, 2])([3])
    seeded = tf.random_normal_initializer(5.0, 0.1, seed=1)
    np.testing.assert_array_equal(seeded([9]), seeded.from_config(seeded.get_config())([9]))
    np.testing.assert_allclose(seeded([9]), 5, atol=1)
    np.testing.assert_allclose(tf.random_uniform_initializer(2, 4)([9]), 3, atol=1)
