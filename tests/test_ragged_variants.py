import numpy as np
import pytest

import headrace as tf


def pack(ragged, batched):
    return tf.raw_ops.RaggedTensorToVariant(
        rt_nested_splits=ragged.nested_row_splits, rt_dense_values=ragged.flat_values, batched_input=batched
    )


def unpack(packed, inner, outer, dtype):
    splits, values = tf.raw_ops.RaggedTensorFromVariant(
        encoded_ragged=packed, input_ragged_rank=inner, output_ragged_rank=outer, Tvalues=dtype
    )
    return tf.RaggedTensor.from_nested_row_splits(values, splits)


@pytest.mark.parametrize("rows", [[[1, 2], [], [3]], [[[b"a"], []], [], [[b"b", b"c"]]], [[], []]])
@pytest.mark.parametrize("batched", [False, True])
def test_a_ragged_tensor_survives_packing(rows, batched):
    ragged = tf.ragged.constant(rows)
    packed = pack(ragged, batched)
    assert packed.shape == [len(rows)] * batched
    assert unpack(packed, ragged.ragged_rank - batched, ragged.ragged_rank, ragged.dtype).to_list() == rows


def test_packed_rows_pass_through_a_tensor_list():
    packed = pack(tf.ragged.constant([[1.0, 2.0], [3.0]]), True)
    scalar = np.zeros(0, np.int32)
    rows = tf.raw_ops.TensorListFromTensor(tensor=packed, element_shape=scalar)
    row = tf.raw_ops.TensorListGetItem(input_handle=rows, index=1, element_shape=scalar, element_dtype=tf.variant)
    assert unpack(row, 0, 0, tf.float32).numpy().tolist() == [3.0]


def test_the_wrong_type_is_an_error():
    with pytest.raises(tf.errors.InvalidArgumentError, match="packed float32 tensor of ragged rank 1"):
        unpack(pack(tf.ragged.constant([[1], [2, 3]]), False), 1, 1, tf.float32)
