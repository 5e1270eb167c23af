import gc
import weakref

import numpy as np
import pytest

import headrace as tf

close = np.testing.assert_allclose
both = pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])


def derivative(f):
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x)

    return slope


def power(x):
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), (0, x))[1]


def piecewise(x):
    return tf.cond(x > 0, lambda: power(x), lambda: -x)


@both
@pytest.mark.parametrize("f", [power, piecewise, tf.function(piecewise)])
def test_nested_tapes_reach_any_order(wrap, f):
    for expected in (32, 48, 48, 24):
        f = derivative(f)
        close(wrap(f)(tf.constant(2.0)), expected)


@both
def test_only_what_follows_watch_counts(wrap):
    def f(x):
        with tf.GradientTape() as tape:
            early = x * x
            tape.watch(x)
            with tape.stop_recording():
                paused = x * x
            y = early * x + paused
        return tape.gradient(y, x)

    close(wrap(f)(tf.constant(3.0)), 9)


def test_variables_are_watched_if_trainable():
    a, b, frozen = tf.Variable(2.0), tf.Variable([1.0, 1.0]), tf.Variable(3.0, trainable=False)
    with tf.GradientTape(persistent=True) as tape:
        y = a * frozen
    assert [id(v) for v in tape.watched_variables()] == [id(a)]
    found = tape.gradient(y, {"a": a, "rest": (b, frozen)})
    assert found["a"] == 3 and found["rest"] == (None, None)
    close(tape.gradient(y, b, unconnected_gradients="zero"), [0, 0])
    assert tape.gradient([y, a], a, output_gradients=[2.0, None]) == 7
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        y = a * a
    assert tape.gradient(y, a) is None


def test_a_tape_is_used_once_and_lets_go():
    x = tf.Variable(2.0)
    with tf.GradientTape() as tape:
        y = x * x
        tape.reset()
        middle = x * 3
        z = middle * y
    middle = weakref.ref(middle)
    assert tape.gradient(z, x) == 12
    gc.collect()
    assert middle() is None
    with pytest.raises(RuntimeError, match="one set of gradients"):
        tape.gradient(z, x)
    with pytest.raises(ValueError, match="Expected a tf.Tensor"):
        tape.watch(1.0)


def test_a_gradient_taken_during_a_pause_leaves_no_tape_behind():
    x = tf.Variable(2.0)
    with tf.GradientTape() as tape:
        y = x * x
        with tape.stop_recording():
            assert tape.gradient(y, x) == 4
    later = weakref.ref(x * x)
    assert later() is None


def test_composite_sources():
    x = tf.ragged.constant([[1.0, 2.0], [3.0]])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = x * x
    assert tape.gradient(y, x).to_list() == [[2, 4], [6]]


@both
def test_jacobians(wrap):
    w = tf.Variable([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])

    def f(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = power(x) @ w
        return tape.jacobian(y, [w, tf.constant(1.0)]), tape.batch_jacobian(y, x)

    x = np.float32([[1, 2], [3, -1]])
    (by_weight, unconnected), by_row = wrap(f)(tf.constant(x))
    close(by_weight, np.einsum("bi,jk->bjik", x**4, np.eye(3)))
    close(by_row, np.einsum("bi,ij->bji", 4 * x**3, w.numpy()))
    assert unconnected is None


def test_jacobian_of_unknown_and_empty_shapes():
    def f(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = x * x
        return tape.jacobian(y, x)

    close(tf.function(f, input_signature=[tf.TensorSpec([None])])([1.0, 2.0]), [[2, 0], [0, 4]])
    assert f(tf.zeros([0])).shape == [0, 0]


def test_graph_gradients_and_hessians():
    @tf.function
    def f(a):
        b = 2 * a
        return tf.gradients(a + b, [a, b]), tf.gradients(a + b, a, stop_gradients=b), tf.hessians(power(a), a)

    total, partial, (hessian,) = f(tf.constant([1.0, 2.0]))
    close(total, [[3, 3], [1, 1]])
    close(partial, [[1, 1]])
    close(hessian, [[12, 0], [0, 48]])
    with pytest.raises(RuntimeError, match="GradientTape"):
        tf.gradients(total, total)


@tf.custom_gradient
def doubled_slope(x):
    y = tf.exp(x)
    return y, lambda dy: 2 * dy * y


@both
@pytest.mark.parametrize("inner", [lambda f: f, tf.function])
def test_custom_gradient_passes_through_functions_and_control_flow(wrap, inner):
    def looped(x):
        return tf.while_loop(lambda y: True, lambda y: doubled_slope(y), [x], maximum_iterations=2)[0]

    x = tf.constant(0.0)
    close(wrap(derivative(inner(doubled_slope)))(x), 2)
    close(wrap(derivative(inner(looped)))(x), 4 * np.e, rtol=1e-6)
    close(wrap(derivative(inner(lambda x: tf.cond(x < 1, lambda: doubled_slope(x), lambda: x))))(x), 2)
    close(wrap(derivative(derivative(inner(doubled_slope))))(x), 2)


@both
@pytest.mark.parametrize("order", [1, 2])
def test_custom_gradient_in_a_loop_may_use_its_functions_tensors(wrap, order):
    @tf.function
    def f(x):
        scale = x + 1
        step = tf.custom_gradient(lambda y: (y, lambda dy: dy * scale))
        return tf.while_loop(lambda y: True, lambda y: step(y), [x], maximum_iterations=2)[0]

    close(wrap(derivative(f if order == 1 else derivative(f)))(tf.constant(2.0)), 9 if order == 1 else 6)


@both
def test_custom_gradient_with_variables(wrap):
    w = tf.Variable(3.0)

    class Layer:
        @tf.custom_gradient
        def call(self, x):
            return x * w, lambda dy, variables: (5 * dy, [7 * dy for _ in variables])

    def f(x, function):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, [x, w])

    x = tf.constant(2.0)
    close(wrap(f)(x, Layer().call), [5, 7])
    close(wrap(f)(x, tf.recompute_grad(lambda x: x * x * w)), [12, 4])
    close(wrap(f)(x, tf.grad_pass_through(lambda x: tf.round(x) * w))[0], 1)
    with pytest.raises(TypeError, match="variables"):
        wrap(f)(x, tf.custom_gradient(lambda x: (x * w, lambda dy: dy)))
    with pytest.raises(ValueError, match="expected to return 1 gradients"):
        wrap(f)(x, tf.custom_gradient(lambda x: (x, lambda dy: (dy, dy))))


def test_a_gradient_is_registered_once():
    with pytest.raises(KeyError, match="already registered"):
        tf.RegisterGradient("Identity")(lambda op, dy: dy)
    with pytest.raises(KeyError, match="already registered"):
        tf.no_gradient("Identity")


def test_function_under_a_tape_keeps_slices_and_ignores_unused_outputs():
    table, unused = tf.Variable(tf.ones([4, 2])), tf.Variable(1.0)

    @tf.function
    def f(indices):
        rows = tf.gather(table, indices)
        return rows * rows, tf.sqrt(rows - 1) * unused  # The second has an infinite slope.

    for _ in range(3):
        with tf.GradientTape() as tape:
            y, _ = f(tf.constant([1, 1]))
        slices, nothing = tape.gradient(y, [table, unused])
        assert isinstance(slices, tf.IndexedSlices) and nothing is None
        close(tf.convert_to_tensor(slices), [[0, 0], [4, 4], [0, 0], [0, 0]])


@pytest.mark.parametrize("changes", [False, True])
def test_loop_gradient_sees_a_variable_as_it_was(changes):
    w = tf.Variable(2.0)

    def body(i, y):
        y = y * w
        if changes:
            w.assign_add(1.0)
        return i + 1, y

    @tf.function
    def f(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.while_loop(lambda i, y: i < 3, body, (0, x))[1]
        w.assign(100.0)
        return tape.gradient(y, [x, w])

    close(f(tf.constant(1.0)), [24, 26] if changes else [8, 12])


def test_a_loop_saves_only_what_changes():
    w = tf.Variable(tf.eye(2))

    def f(xs):
        with tf.GradientTape() as tape:
            y = tf.scan(lambda h, x: tf.tanh(h @ tf.transpose(w) + x), xs, tf.zeros([1, 2]))
        return tape.gradient(y, w)

    xs = tf.ones([5, 1, 2])
    close(tf.function(f)(xs), f(xs), rtol=1e-5)
    operations = tf.function(f).get_concrete_function(xs).graph.get_operations()
    assert [op.outputs[0]._handle.shape for op in operations if op.type == "EmptyTensorList"] == [(), (1, 2), (1, 2)]


@both
def test_forward_accumulators_nest(wrap):
    def f(x):
        with tf.autodiff.ForwardAccumulator(x, 1.0) as outer, tf.autodiff.ForwardAccumulator(x, 2.0) as inner:
            y = power(x)
        first = inner.jvp(y)
        assert inner.jvp(tf.constant(1.0)) is None
        return first, outer.jvp(first), inner.jvp(x)

    close(wrap(f)(tf.constant(2.0)), [64, 96, 2])


@both
@pytest.mark.parametrize("f", [tf.sqrt, tf.math.rsqrt, tf.math.reciprocal])
def test_a_masked_pole_has_no_gradient(wrap, f):
    masked = derivative(lambda x: tf.where(x > 0, f(x), 0.0))
    close(wrap(masked)(tf.constant([-1.0, 0.0, 4.0])), [0, 0, derivative(f)(tf.constant(4.0))])


@both
def test_a_branchs_gradient_sees_a_counter_as_it_was(wrap):
    count = tf.Variable(2)

    def scaled(x):
        y = tf.cond(x > 0, lambda: tf.gather(x * [1.0, 2.0, 3.0, 4.0], count), lambda: x)
        count.assign_add(1)
        return y

    assert wrap(derivative(scaled))(tf.constant(1.0)) == 3
