import copy
import gc
import multiprocessing
import pickle
import threading
import weakref

import numpy as np
import pytest

import headrace as tf
from headrace._src.core.turns import UPDATING


def test_a_read_is_a_snapshot():
    source = np.float32([1, 2])
    v = tf.Variable(source)
    before = v.read_value()
    source[0] = 9
    v.scatter_add(tf.IndexedSlices([5.0], [0]))
    v.numpy()[:] = 0
    assert before.numpy().tolist() == [1, 2]
    assert v.numpy().tolist() == [6, 2]


def test_repr_and_names():
    with tf.name_scope("outer"), tf.name_scope("inner"):
        assert tf.get_current_name_scope() == "outer/inner"
        v = tf.Variable(1, name="v")
    assert repr(v) == "<tf.Variable 'outer/inner/v:0' shape=() dtype=int32, numpy=1>"
    assert v._unique_id != tf.Variable(1, name="outer/inner/v")._unique_id


def test_bad_updates_leave_the_value():
    v = tf.Variable([1.0])
    for error, action in [
        (ValueError, lambda: v.assign([1.0, 2.0])),
        (ValueError, lambda: v.assign(tf.constant([1]))),
        (tf.errors.InvalidArgumentError, lambda: v.assign_add(1.0)),
        (TypeError, lambda: v.scatter_add([1.0])),
        (RuntimeError, lambda: v.__iadd__(1.0)),
        (TypeError, lambda: hash(v)),
        (ValueError, tf.Variable),
    ]:
        with pytest.raises(error):
            action()
    assert v.numpy().tolist() == [1]


def test_an_open_shape_can_change():
    v = tf.Variable(1.0, shape=tf.TensorShape(None))
    double = tf.function(lambda: v * 2)
    assert double() == 2
    v.assign([[1.0, 2.0]])
    assert double().numpy().tolist() == [[2, 4]]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_copies_are_independent(clone):
    v = tf.Variable([1.0], name="w", trainable=False)
    other = clone(v)
    other.scatter_add(tf.IndexedSlices([1.0], [0]))
    assert (v.numpy()[0], other.numpy()[0], other.name, other.trainable) == (1, 2, "w:0", False)


def test_gradients():
    v = tf.Variable(np.ones((3, 2), np.float32))
    batched = lambda: tf.raw_ops.ResourceGather(resource=v.handle, indices=[1, 0, 1], dtype=v.dtype, batch_dims=1)
    for read, sliced, expected in [
        (lambda: v * v, False, [[2, 2]] * 3),
        (lambda: v.sparse_read([[2], [2]]), True, [[0, 0], [0, 0], [2, 2]]),
        (lambda: v.gather_nd([[1]]), True, [[0, 0], [1, 1], [0, 0]]),
        (lambda: v.gather_nd([[1, 0]]), False, [[0, 0], [1, 0], [0, 0]]),
        (batched, False, [[0, 1], [1, 0], [0, 1]]),
    ]:
        with tf.GradientTape() as tape:
            y = read()
        gradient = tape.gradient(y, v)
        assert isinstance(gradient, tf.IndexedSlices) == sliced
        assert tf.convert_to_tensor(gradient).numpy().tolist() == expected


def test_no_update_is_lost_between_threads():
    v = tf.Variable(0)
    threads = [threading.Thread(target=lambda: [v.assign_add(1) for _ in range(500)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert v.numpy() == 2000


def test_creator_scopes_run_innermost_first():
    def suffix(text):
        return lambda create, **kwargs: create(**{**kwargs, "name": kwargs["name"] + text})

    with tf.variable_creator_scope(suffix("_outer")), tf.variable_creator_scope(suffix("_inner")):
        assert tf.Variable(1.0, name="v").name == "v_inner_outer:0"


def test_raw_handles():
    handle = tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=[])
    assert not tf.raw_ops.VarIsInitializedOp(resource=handle)
    tf.raw_ops.AssignVariableOp(resource=handle, value=3)
    tf.raw_ops.DisableCopyOnRead(resource=handle)
    assert tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.int32) == 3
    with pytest.raises(tf.errors.InvalidArgumentError, match="holds int32"):
        tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)
    tf.raw_ops.DestroyResourceOp(resource=handle)
    with pytest.raises(tf.errors.FailedPreconditionError):
        tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.int32)


def test_count_up_to():
    v = tf.Variable(0)
    assert v.count_up_to(1) == 0
    with pytest.raises(tf.errors.OutOfRangeError):
        v.count_up_to(1)


class MyHTTPBlock(tf.Module):
    @tf.Module.with_name_scope
    def build(self):
        self.weights = {"b": tf.Variable(2.0, name="b"), "a": [tf.Variable(1.0, name="a", trainable=False)]}

    @tf.function
    def __call__(self, x):
        return tf.custom_gradient(lambda x: (x, lambda dy: dy * len(self.name)))(x) * self.weights["b"]


def test_modules_find_each_variable_once():
    outer, inner = tf.Module("outer"), MyHTTPBlock()
    inner.build()
    outer.a, outer.b, outer.z, inner.parent = inner, (inner,), tf.Variable(0.0, name="z"), outer
    assert [v.name for v in outer.variables] == ["z:0", "my_http_block/a:0", "my_http_block/b:0"]
    assert (len(outer.trainable_variables), len(outer.non_trainable_variables)) == (2, 1)
    assert outer.submodules == (inner,)
    with pytest.raises(ValueError, match="valid module name"):
        tf.Module("a b")


def test_a_dropped_module_frees_its_variables():
    block = MyHTTPBlock()
    block.build()
    assert block(tf.constant(2.0)) == 4
    alive = [weakref.ref(block), weakref.ref(block.weights["b"]._cell)]
    del block
    gc.collect()
    assert [each() for each in alive] == [None, None]


def test_moving_average():
    v = tf.Variable(0.0)
    average = tf.train.ExponentialMovingAverage(0.5)
    assert average.average(v) is None
    step = tf.function(lambda: average.apply([v]))
    step()
    v.assign(4.0)
    step()
    assert average.average(v).numpy() == 2
    assert average.average(v).name == "Variable/ExponentialMovingAverage:0"
    early = tf.train.ExponentialMovingAverage(0.9, num_updates=0)
    early.apply([v])
    v.assign(14.0)
    early.apply([v])
    assert early.average(v).numpy() == pytest.approx(13)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_an_update_can_use_variables():
    variable, started, forked = tf.Variable(1), threading.Event(), threading.Event()

    def update():
        with UPDATING:
            started.set()
            forked.wait(0.2)

    thread = threading.Thread(target=update)
    thread.start()
    started.wait()
    child = multiprocessing.get_context("fork").Process(target=variable.assign_add, args=(1,), daemon=True)
    child.start()
    forked.set()
    child.join(30)
    thread.join()
    assert child.exitcode == 0
