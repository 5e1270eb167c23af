import numpy as np
import pytest

import headrace
from headrace._src.ops.tensor_list import Items
from tests.ops.table import Case, assert_close, checks, derivative, floats, run, trace

InvalidArgument = headrace.errors.InvalidArgumentError


def rows(tf, x):
    return tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=-1)


def stack(tf, handle, x):
    return tf.raw_ops.TensorListStack(input_handle=handle, element_shape=tf.shape(x)[1:], element_dtype=x.dtype)


def get(tf, x, index):
    return tf.raw_ops.TensorListGetItem(input_handle=rows(tf, x), index=index, element_shape=-1, element_dtype=x.dtype)


def put(tf, x, y, index, grow=False):
    ops = tf.raw_ops
    changed = ops.TensorListSetItem(input_handle=rows(tf, x), index=index, item=y, resize_if_index_out_of_bounds=grow)
    return stack(tf, changed, x)


def push_and_pop(tf, x, y, limit=-1):
    handle = tf.raw_ops.EmptyTensorList(element_shape=-1, max_num_elements=limit, element_dtype=x.dtype)
    for item in (x, y, x * y):
        handle = tf.raw_ops.TensorListPushBack(input_handle=handle, tensor=item)
    handle, last = tf.raw_ops.TensorListPopBack(input_handle=handle, element_shape=-1, element_dtype=x.dtype)
    return last, stack(tf, handle, x[None]), tf.raw_ops.TensorListLength(input_handle=handle)


def split_and_join(tf, x):
    handle = tf.raw_ops.TensorListSplit(tensor=x, element_shape=-1, lengths=[1, 0, 3])
    last = tf.raw_ops.TensorListGetItem(input_handle=handle, index=2, element_shape=-1, element_dtype=x.dtype)
    joined = tf.raw_ops.TensorListConcatV2(
        input_handle=handle, element_shape=-1, leading_dims=[], element_dtype=x.dtype
    )
    return last * last, *joined


CASES = [
    Case("round_trip", lambda tf, x: stack(tf, rows(tf, x * x), x), [floats(3, 2)], lambda x: x * x),
    Case("round_trip_empty", lambda tf, x: stack(tf, rows(tf, x), x), [floats(0, 2)], lambda x: x),
    Case("half", lambda tf, x: get(tf, x, 2), [floats(3, dtype=np.float16)], lambda x: x[2]),
    Case("strings", lambda tf, x: stack(tf, rows(tf, x), x), [np.array([b"a", b"bc"], object)], lambda x: x),
    Case("get", lambda tf, x: get(tf, x, 1) ** 2, [floats(3, 2)], lambda x: x[1] ** 2),
    Case("get_past_end", lambda tf, x: get(tf, x, 3), [floats(3, 2)], raises=(InvalidArgument, "element 3")),
    Case("get_negative", lambda tf, x: get(tf, x, -1), [floats(3, 2)], raises=(InvalidArgument, "element -1")),
    Case("set", lambda tf, x, y: put(tf, x, y, 1) ** 2, [floats(2, 3), floats(3)], lambda x, y: [x[0] ** 2, y**2]),
    Case(
        "set_grows",
        lambda tf, x, y: put(tf, x, y, 3, True) ** 2,
        [floats(2, 3), floats(3)],
        lambda x, y: np.stack([*x, 0 * y, y]) ** 2,
    ),
    Case("set_misfit", lambda tf, x, y: put(tf, x, y, 0), [floats(2, 3), floats(2)], raises=(InvalidArgument, "shape")),
    Case("push_and_pop", push_and_pop, [floats(2), floats(2, seed=1)], lambda x, y: (x * y, [x, y], 2)),
    Case("full", lambda tf, x: push_and_pop(tf, x, x, 2), [floats(2)], raises=(InvalidArgument, "full list")),
    Case(
        "reserve",
        lambda tf, x: stack(
            tf, tf.raw_ops.TensorListReserve(element_shape=-1, num_elements=2, element_dtype=x.dtype), x
        ),
        [floats(1, 3)],
        np.zeros((2, 3)),
    ),
    Case(
        "element_shape",
        lambda tf, x: tf.raw_ops.TensorListElementShape(
            input_handle=tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=[3]), shape_type=tf.int64
        ),
        [floats(2, 3)],
        [3],
    ),
    Case(
        "gather_repeats",
        lambda tf, x: tf.raw_ops.TensorListGather(
            input_handle=rows(tf, x * x), indices=[2, 0, 2], element_shape=-1, element_dtype=x.dtype
        ),
        [floats(3, 2)],
        lambda x: x[[2, 0, 2]] ** 2,
        differs="TensorFlow's gradient keeps only one use of a repeated index",
    ),
    Case(
        "scatter_repeats",
        lambda tf, x: stack(tf, tf.raw_ops.TensorListScatter(tensor=x * x, indices=[2, 0, 2], element_shape=-1), x),
        [floats(3, 2)],
        lambda x: np.stack([x[1], 0 * x[0], x[2]]) ** 2,
        differs="TensorFlow also gives a gradient to the row that was overwritten",
    ),
    Case(
        "scatter_v2",
        lambda tf, x: stack(
            tf, tf.raw_ops.TensorListScatterV2(tensor=x, indices=[1], element_shape=-1, num_elements=3), x
        ),
        [floats(1, 2)],
        lambda x: [0 * x[0], x[0], 0 * x[0]],
    ),
    Case(
        "scatter_into",
        lambda tf, x, y: stack(
            tf, tf.raw_ops.TensorListScatterIntoExistingList(input_handle=rows(tf, x), tensor=y * y, indices=[2, 0]), x
        ),
        [floats(2, 3), floats(2, 3, seed=1)],
        lambda x, y: [y[1] ** 2, x[1], y[0] ** 2],
    ),
    Case("split_and_join", split_and_join, [floats(4, 2)], lambda x: (x[1:] ** 2, x, [1, 0, 3])),
    Case("split_wrong_total", split_and_join, [floats(5, 2)], raises=(InvalidArgument, "add up")),
    Case(
        "resize",
        lambda tf, x: stack(tf, tf.raw_ops.TensorListResize(input_handle=rows(tf, x * x), size=2), x),
        [floats(3, 2)],
        lambda x: x[:2] ** 2,
    ),
]

test_op = checks(CASES)


@pytest.mark.parametrize("seed", range(3))
def test_items_behave_like_a_list_and_never_change(seed):
    rng = np.random.default_rng(seed)
    items, model, history = Items.of(range(300)), list(range(300)), []
    for step in range(60):
        history.append((items, model.copy()))
        if step % 3 or not model:
            length = int(rng.choice([0, 127, 128, 129, 256, rng.integers(400)]))
            items, model = items.resized(length), (model + [None] * length)[:length]
        else:
            index = int(rng.integers(len(model)))
            items, model[index] = items.replaced(index, step), step
    assert all(list(old) == contents for old, contents in history)


def test_unset_items_leave_compiled_code_unset():
    inputs = [headrace.constant(floats(4, 2))]
    graph = trace(derivative(lambda x: split_and_join(headrace, x), inputs), inputs)
    assert_close(run(graph, inputs, "native"), run(graph, inputs))
