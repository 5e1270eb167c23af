"""Which parts of a function are compiled, and when."""

import numpy as np
import pytest

import headrace as tf
from headrace._src.backends.cpu.program import Program
from headrace._src.runtime import regions
from headrace._src.runtime.interpreter import Step
from tests.compiler.tiers import pinned


@pytest.fixture
def counts(monkeypatch):
    """`counts(call)` is how many native calls and interpreted ops one call takes."""
    seen = []
    for owner, name in ((Program, "__call__"), (Step, "run")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, f=original, o=owner: (seen.append(o), f(*args))[1])

    def count(call):
        seen.clear()
        call()
        return seen.count(Program), seen.count(Step)

    with pinned("auto"):
        yield count


def settled(counts, function, *inputs):
    """Checks the values against plain eager execution, and returns the counts once nothing more is compiled."""
    expected, traced = function(*inputs), tf.function(function)
    for _ in range(4):
        for x, y in zip(tf.nest.flatten(traced(*inputs)), tf.nest.flatten(expected), strict=True):
            np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-5)
    return counts(lambda: traced(*inputs))


def test_a_shape_is_compiled_by_its_third_call(counts):
    function = tf.function(lambda x: tf.tanh(x) + 1.0, input_signature=[tf.TensorSpec([None])])
    for size in (3, 4):
        assert [counts(lambda size=size: function(tf.ones(size)))[0] for _ in range(4)] == [0, 0, 1, 1]


def test_heavy_work_is_compiled_at_once(counts):
    assert counts(lambda: tf.function(lambda x: x @ x)(tf.ones([800, 800])))[0] == 1


def test_a_recurrent_gradient_with_an_unknown_batch_is_one_call(counts):
    weights = tf.Variable(np.eye(40, dtype=np.float32) * 0.5)

    @tf.function(input_signature=[tf.TensorSpec([None, None, 40])])
    def step(xs):
        with tf.GradientTape() as tape:
            state, outputs = tf.zeros_like(xs[0]), tf.TensorArray(tf.float32, tf.shape(xs)[0])
            for t in tf.range(tf.shape(xs)[0]):
                state = tf.tanh(tf.reshape(state, tf.shape(xs[t])) @ weights + xs[t])
                outputs = outputs.write(t, state)
            loss = tf.reduce_sum(outputs.stack() ** 2)
        return tape.gradient(loss, weights)

    xs = tf.random.stateless_normal([7, 3, 40], [1, 2])
    assert settled(counts, lambda xs: step(xs) if tf.inside_function() else step.python_function(xs), xs) == (1, 0)


def test_a_loop_with_a_data_dependent_exit_and_a_branch_is_one_call(counts):
    def collatz(n):
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        return steps

    assert settled(counts, collatz, tf.constant(27)) == (1, 0)


def test_values_saved_by_a_branch_in_a_loop_outlive_later_passes(counts):
    rate = tf.Variable(1.3)

    def slope(y):
        with tf.GradientTape() as tape:
            for _ in tf.range(3):
                if y[0] > 0:
                    y = tf.sin(y * rate)
        return tape.gradient(y, rate)

    assert settled(counts, slope, tf.constant([1.0, 2.0])) == (1, 0)


@pytest.mark.parametrize(("stride", "native"), [(1, True), (2, False)])
def test_a_list_that_grows_at_its_end_is_native(counts, stride, native):
    def powers(x):
        rows = tf.TensorArray(x.dtype, 0, dynamic_size=True, element_shape=x.shape)
        for i in tf.range(6):
            x *= 1.5
            rows = rows.write(i * stride, x)
        return rows.stack()

    assert (settled(counts, powers, tf.ones([2, 3])) == (1, 0)) is native


@pytest.mark.parametrize("length", [1, 2, 7, 64, 301])
def test_sorting_is_native_and_stable(counts, length):
    x = np.random.default_rng(0).integers(0, 9, (3, length)).astype(np.float32)
    x[0, ::3] = np.nan
    x[1, ::2] *= -1

    def sort(x):
        few = 1 + length // 20
        return tf.argsort(x), tf.argsort(x)[:, :few], tf.math.top_k(x, length), tf.math.top_k(x, few)

    assert settled(counts, sort, tf.constant(x)) == (1, 0)


def test_a_python_op_cuts_a_function_in_two(counts):
    def function(x):
        x = tf.numpy_function(np.cbrt, [tf.exp(x) + tf.tanh(x) * tf.sin(x)], tf.float32)
        return tf.reduce_sum(tf.cos(x) * tf.sigmoid(x) + tf.sqrt(x))

    assert settled(counts, function, tf.ones([1000])) == (2, 1)


def test_a_shape_that_depends_on_data_is_followed(counts):
    function = tf.function(lambda x: tf.reduce_sum(tf.ones([tf.reduce_max(x), 2]) * 2.0 + 1.0))
    for top in [3, 3, 3, 3, 5, 3, 5, 5, 5]:
        assert function(tf.fill([40], top)) == 6 * top


def test_a_loop_whose_shapes_change_is_driven_by_the_interpreter(counts):
    def grow(x):
        return tf.while_loop(
            lambda x: tf.size(x) < 20, lambda x: [tf.concat([x, x + 1], 0)], [x], [tf.TensorShape([None])]
        )

    assert settled(counts, grow, tf.ones([1]))[1] > 0


def test_new_shapes_without_end_do_not_keep_compiling(counts, monkeypatch):
    monkeypatch.setattr(regions, "MAX_VARIANTS", 4)
    function = tf.function(lambda x: x * 2.0, input_signature=[tf.TensorSpec([None])])
    compiled = sum(counts(lambda size=size: [function(tf.ones(size)) for _ in range(3)])[0] for size in range(1, 40))
    assert compiled == 2


def test_a_read_is_a_snapshot_though_updates_are_in_place(counts):
    variable = tf.Variable(tf.zeros([1000]))
    bump = tf.function(lambda: variable.assign_add(tf.ones([1000]), read_value=False))
    snapshots = []
    for _ in range(6):
        snapshots.append(variable[:500] if len(snapshots) % 2 else variable.read_value())
        bump()
    assert [float(x[0]) for x in snapshots] == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("shape", [(), (7, 9)])
def test_a_small_eager_op_gives_the_same_bits_however_often_it_is_called(counts, shape):
    x = tf.random.stateless_normal(shape, [1, 2]) * 1e-19

    def step():
        return [tf.nn.relu(x * x / 3.0 - 1e-39), tf.transpose(x) * 2.0, tf.reduce_mean(tf.tanh(x))]

    first = step()
    for _ in range(300):
        last = step()
    assert [y.numpy().tobytes() for y in last] == [y.numpy().tobytes() for y in first]


def test_seeded_random_numbers_are_the_same_in_every_tier():
    def draws(tier):
        @tf.function
        def function(x):
            for _ in tf.range(3):
                x += tf.random.normal([5])
            return x + tf.random.uniform([5]) + tf.nn.dropout(x, 0.5)

        tf.random.set_seed(1)
        with pinned(tier):
            return [function(tf.ones(5)) for _ in range(3)]

    interpreted, native = draws("interpreter"), draws("native")
    tf.random.set_seed(None)
    assert not np.allclose(native[0], native[1])
    np.testing.assert_allclose(native, interpreted, atol=1e-5)
