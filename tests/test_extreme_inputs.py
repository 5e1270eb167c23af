"""Public functions on inputs that are empty, infinite, or too large for a narrow type to count or scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import headrace as tf

tnp = tf.experimental.numpy
MANY = 70_000  # More than float16 or int16 can count.


def half(values):
    return tf.constant(values, tf.float16)


def divided_twice(value, divisor):
    variable = tf.Variable([value])
    return variable.scatter_div(tf.IndexedSlices(tf.constant([divisor] * 2), tf.constant([0, 0])))


def mean_gradient():
    x = tf.ones([MANY], tf.float16)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.math.segment_mean(x, tf.zeros([MANY], tf.int32)) * 1000
    return tape.gradient(y, x)


CASES = {
    "wide_pixels_to_half": (lambda: tf.image.convert_image_dtype(np.uint16([65535, 32768]), tf.float16), [1, 0.5]),
    "half_to_wide_pixels": (lambda: tf.image.convert_image_dtype(half([1, 0.5, 0]), tf.uint16), [65535, 32767, 0]),
    "decoding_to_half": (lambda: tf.io.decode_image(tf.io.encode_png(np.uint8([[[255]]])), dtype=tf.float16), 1),
    "unsigned_variation": (lambda: tf.image.total_variation(np.uint8([[[10], [5]], [[200], [255]]])), 500),
    "repeated_float_divisors": (lambda: divided_twice(1e38, 1e20), 0.01),
    "repeated_integer_divisors": (lambda: divided_twice(100, 65536), 0),
    "narrow_segment_ids": (lambda: tf.math.unsorted_segment_mean(tf.ones([MANY]), np.zeros(MANY, np.int16), 1), 1),
    "half_segment_gradient": (mean_gradient, 1000 / MANY),
    "infinite_segment": (lambda: tf.math.segment_max([-np.inf, 1.0], [0, 2]), [-np.inf, 0, 1]),
    "half_bins": (lambda: tf.histogram_fixed_width_bins(half([200]), half([0, 200]), 5000), 4999),
    "integer_bins": (lambda: tf.histogram_fixed_width_bins([-(2**31), 0], [1 - 2**31, 2**31 - 1], 4), [0, 2]),
    "half_global_norm": (lambda: tf.clip_by_global_norm([half([60000, 60000])], 1.0)[0][0], 0.5**0.5),
    "half_average_loss": (lambda: tf.nn.compute_average_loss(tf.ones([MANY], tf.float16)), 1),
    "half_nanmean": (lambda: tnp.nanmean(np.ones(MANY, np.float16)), 1),
    "half_rounding": (lambda: tnp.around(np.float16(100.25), 3), 100.25),
    "infinite_hypotenuse": (lambda: tnp.hypot(np.inf, np.nan), np.inf),
    "complex_linspace": (lambda: tnp.linspace(0, 1j, 3), [0, 0.5j, 1j]),
    "constant_polynomial": (lambda: tf.shape(tf.math.polyval([2.0], tf.ones([3]))), [3]),
    "empty_weights": (lambda: tf.math.bincount([1, 1], tf.zeros([0])), [0, 2]),
}


@pytest.mark.parametrize("name", CASES)
def test_result(name):
    call, wanted = CASES[name]
    got = np.asarray(call())
    assert got.size
    assert_allclose(got.astype(np.result_type(got, np.float64)), wanted, 2e-3 if got.dtype == np.float16 else 1e-6)


def test_indices_that_do_not_fit_their_type_are_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="do not fit in int16.*TopKV2"):
        tf.math.top_k(tf.zeros([MANY]), index_type=tf.int16)


def test_a_negative_gamma_is_refused_as_a_tensor_too():
    with pytest.raises(tf.errors.InvalidArgumentError, match="gamma"):
        tf.image.adjust_gamma([[[0.5]]], tf.constant(-1.0))


def test_zeros_pad_only_finite_numbers():
    text = tf.as_string([np.nan, -np.inf, 1.5], precision=1, width=5, fill="0")
    assert text.numpy().tolist() == [b"  nan", b" -inf", b"001.5"]


def test_suppression_takes_a_batch_of_unknown_size():
    @tf.function(input_signature=[tf.TensorSpec([None, None, 4]), tf.TensorSpec([None, None])])
    def suppress(boxes, scores):
        return tf.image.non_max_suppression_padded(boxes, scores, 3, pad_to_max_output_size=True)

    indices, counts = suppress([[[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]]], [[0.5, 0.9, 0.1]])
    assert (indices.numpy().tolist(), counts.numpy().tolist()) == ([[1, 2, 0]], [2])
