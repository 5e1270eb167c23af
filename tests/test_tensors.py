"""Conversion, printing, dtypes, shapes and errors."""

import collections
import pickle

import numpy as np
import pytest

import headrace as tf

c = tf.convert_to_tensor


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1, "int32"), (2**31, "int64"), (1.5, "float32"), (1j, "complex128"), ([1, 2.5], "float32"), ("a", "string"),
        ([], "float32"), (range(0), "int32"), (tf.TensorShape([]), "int32"), ([1, True], "int32"),
        (collections.deque([1]), "int32"), (np.float64(1), "float64"), (np.int8([1]), "int8"),
        ([np.int64(1)], "int32"), ([np.int64(2**40)], "int64"), ([np.float64(1), 1.0], "float64"),
        ([1.0, np.float64(1)], "float32"), ([np.int64(1), 2.5], "float32"), ([np.ones(2)], "float64"),
        ([c(1, tf.int64), 2], "int64"),
    ],
)  # fmt: skip
def test_natural_dtypes(value, dtype):
    assert c(value).dtype == dtype


@pytest.mark.parametrize(
    ("value", "dtype", "error"),
    [
        (1.0, tf.int32, TypeError), (1, tf.bool, TypeError), (1, tf.string, TypeError), ("1", tf.int32, TypeError),
        (2**31, tf.int32, ValueError), (2**64, None, ValueError), (None, None, ValueError),
        ([[1], [1, 2]], None, ValueError), (["a", 1], None, ValueError), ([True, 1], None, ValueError),
        (c(1), tf.float32, ValueError), (tf.TensorShape([None]), None, ValueError),
    ],
)  # fmt: skip
def test_refused_conversions(value, dtype, error):
    with pytest.raises(error):
        c(value, dtype)


def test_required_and_preferred_dtypes():
    assert c([[c(1)], [2.5]], tf.float64).numpy().tolist() == [[1], [2.5]]
    assert (c(1, dtype_hint=tf.float64).dtype, c(1.5, dtype_hint=tf.int32).dtype) == (tf.float64, tf.float32)


def test_printing_and_python_protocols():
    assert repr(c("a")) == "<tf.Tensor: shape=(), dtype=string, numpy=b'a'>"
    assert str(c([[1, 2], [3, 4]])) == "tf.Tensor(\n[[1 2]\n [3 4]], shape=(2, 2), dtype=int32)"
    assert f"{c(1.25):.1f}" == "1.2"
    assert (bool(c([])), [5, 6][c(1)], float(round(c(2.5)))) == (False, 6, 2)
    assert pickle.loads(pickle.dumps(c([1]))).numpy().tolist() == [1]


def test_dtypes():
    assert tf.as_dtype("half") is tf.as_dtype(np.float16) is tf.as_dtype(19) is tf.float16
    assert (tf.int8.min, tf.uint8.max, tf.complex64.real_dtype, tf.bfloat16.size) == (-128, 255, tf.float32, 2)
    with pytest.raises(TypeError):
        tf.as_dtype("nothing")


def test_shapes():
    shape = tf.TensorShape([None, 2])
    assert shape.merge_with([3, None]) == [3, 2]
    assert (shape + [1])[1:].num_elements() == 2
    assert tf.TensorShape(None).rank is None and shape.is_compatible_with(None)
    for action in (lambda: shape.merge_with([1]), lambda: tf.TensorShape([-1]), tf.TensorShape(None).as_list):
        with pytest.raises(ValueError):
            action()


def test_errors_survive_pickling():
    error = pickle.loads(pickle.dumps(tf.errors.NotFoundError(None, None, "gone")))
    assert (type(error), error.message, error.error_code) == (tf.errors.NotFoundError, "gone", tf.errors.NOT_FOUND)


def test_dlpack():
    capsule = tf.experimental.dlpack.to_dlpack(c([[1, 2]]))
    assert tf.experimental.dlpack.from_dlpack(capsule).numpy().tolist() == [[1, 2]]


@pytest.mark.parametrize("name", [name for name in dir(tf.dtypes.experimental) if name[0] != "_"])
def test_narrow_types_are_stored_and_cast(name):
    dtype = tf.as_dtype(name)
    assert dtype is getattr(tf.dtypes.experimental, name) is tf.as_dtype(dtype.as_numpy_dtype)
    ends = [float(dtype.min), 0, 1, float(dtype.max)]
    x = tf.cast(ends, dtype)
    for wide in (tf.float64, tf.bfloat16, tf.int32):
        assert tf.cast(tf.Variable(x), wide).numpy().tolist() == ends
    for value in (x, x[2]):
        assert tf.make_ndarray(tf.make_tensor_proto(value.numpy())).tobytes() == value.numpy().tobytes()
    with pytest.raises(tf.errors.InvalidArgumentError, match="allowed types"):
        x + x


def test_eight_bit_floats_round_in_a_function_that_recurs():
    rounded = tf.function(lambda x: tf.cast(tf.cast(x * 2, "float8_e4m3fn"), tf.float32) + 1)
    for _ in range(40):
        assert rounded(c([0.65, -1.5])).numpy().tolist() == [2.25, -2]


def test_a_symbolic_scalar_with_a_static_value_converts_to_a_number():
    @tf.function(input_signature=[tf.TensorSpec([None, 3])], autograph=False)
    def trace(x):
        assert (int(tf.where(True, tf.rank(x), 0)), float(tf.shape(x)[1])) == (2, 3.0)
        for unknown in (tf.shape(x)[0], x[0, 0], tf.constant([1, 2])):
            with pytest.raises(TypeError, match="not a known scalar"):
                int(unknown)

    trace.get_concrete_function()
