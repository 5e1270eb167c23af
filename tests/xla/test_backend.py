import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import headrace as tf
from headrace._src.backends.xla import program
from headrace._src.backends.xla.program import Program
from headrace._src.base.resident import Resident
from headrace._src.core import placement
from tests.compiler.tiers import pinned

HERE = placement.default().name


@pytest.fixture
def fetched(monkeypatch):
    """The sizes of the arrays that are brought to the host."""
    tf.ones([2]) + 1.0
    place, sizes = placement.default(), []
    fetch = place.fetch
    monkeypatch.setattr(place, "fetch", lambda buffer: sizes.append(buffer.size) or fetch(buffer))
    return sizes


@pytest.fixture
def launches(monkeypatch):
    made, call = [], Program.__call__
    monkeypatch.setattr(Program, "__call__", lambda self, *arguments: made.append(self) or call(self, *arguments))
    return made


def test_eager_ops_stay_on_the_device(fetched):
    x = tf.constant(np.arange(12.0, dtype=np.float32).reshape(3, 4))
    v = tf.Variable(x)
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.nn.relu(tf.reshape(v * x, [tf.shape(x)[1], -1]))[1:])
        v.assign_sub(0.01 * tape.gradient(loss, v))
    assert not fetched and loss.device == HERE and type(loss._array) is Resident
    np.testing.assert_allclose(v.numpy().ravel()[3:], np.arange(3, 12) * 0.97, rtol=1e-6)


def test_slices_of_one_size_share_their_code(fetched):
    data = tf.reshape(tf.range(400.0), [100, 4]) + 0
    before = len(program._executables)
    batches = [data[start : start + 10] for start in range(0, 100, 10)]
    assert len(program._executables) == before + 1 and not fetched
    np.testing.assert_array_equal(np.concatenate(batches), data)


def test_arithmetic_on_shapes_stays_on_the_host(launches):
    assert (tf.shape(np.zeros((3, 4))) * 2 + 1).numpy().tolist() == [7, 9] and not launches


def test_a_training_step_is_one_launch_that_nothing_waits_for(fetched, launches):
    table = tf.Variable(np.ones((50, 8), np.float32))

    @tf.function
    def step(tokens, labels):
        with tf.GradientTape() as tape:
            logits = tf.nn.dropout(tf.gather(table, tokens), 0.1)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        table.assign_sub(tf.convert_to_tensor(tape.gradient(loss, table)))
        return loss

    losses = [step(np.arange(8), np.arange(8)) for _ in range(5)]
    assert len(launches) == 5 and not fetched
    assert losses[-1] < losses[0]
    before = table.numpy()
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)indices\[2\] = 50 is not in \[0, 50\).*tf.gather"):
        step(np.array([0, 1, 50, 3, 4, 5, 6, 7]), np.arange(8))
    np.testing.assert_array_equal(table, before)


def test_a_variable_is_donated_unless_a_tensor_holds_its_value():
    v = tf.Variable(np.zeros(1000, np.float32))
    bump = tf.function(lambda: v.assign_add(tf.ones(1000), read_value=False))
    bump()
    address = v._cell.array.buffer.unsafe_buffer_pointer()
    bump()
    assert v._cell.array.buffer.unsafe_buffer_pointer() == address
    snapshot, view = v.read_value(), np.asarray(v.read_value(), copy=False)
    bump()
    assert (snapshot[0], view[0], v[0]) == (2, 2, 3)


def test_what_a_variable_was_given_or_gave_outlives_its_update():
    v, x = tf.Variable([0.0, 0.0]), tf.constant([1.0, 2.0]) * 2

    @tf.function
    def swap(new):
        old = v.read_value()
        return old, v.assign(new).read_value()

    results = [swap(x), swap(x + 1), swap(x + 2)]
    v.assign_add([1.0, 1.0])
    assert np.array(results)[..., 0].tolist() == [[0, 2], [2, 3], [3, 4]] and x[0] == 2 and v[0] == 5


@pytest.mark.parametrize("looping", [False, True])
def test_a_failed_check_reads_as_on_the_cpu_and_changes_nothing(looping):
    v = tf.Variable(1.0)

    def body(x):
        v.assign_add(tf.gather([1.0, 2.0, 3.0], tf.cast(x * 2, tf.int64))[0])
        return x + 1

    f = tf.function(lambda x: tf.while_loop(lambda x: x[0] < 1e9, lambda x: [body(x)], [x]) if looping else body(x))
    messages = []
    for tier in ("auto", "interpreter"):
        with pinned(tier), pytest.raises(tf.errors.InvalidArgumentError) as raised:
            f(tf.constant([0.0, 0.5 if looping else 7.0]))
        messages.append(raised.value.message)
        assert tier == "interpreter" or v.numpy() == 1
    assert messages[0] == messages[1] and "indices[1]" in messages[0]


def test_a_counted_loop_and_its_gradient_need_no_checks(launches):
    w = tf.Variable(0.5)

    @tf.function
    def gradient(xs):
        with tf.GradientTape() as tape:
            y = tf.reduce_sum(tf.scan(lambda state, x: tf.tanh(state * w + x), xs))
        return tape.gradient(y, w)

    xs = tf.constant(np.linspace(0, 1, 70, dtype=np.float32).reshape(10, 7))
    found = gradient(xs)
    assert [launch.late_checks for launch in launches] == [[]]
    with pinned("interpreter"):
        np.testing.assert_allclose(found, gradient(xs), rtol=1e-5)


def test_wide_types_are_kept_without_changing_jax():
    import jax

    assert tf.function(lambda x: x + 1e-12)(tf.constant([1.0], tf.float64)).numpy() == 1 + 1e-12
    assert (tf.constant(np.full(100, 2**60)) + 1)[0].numpy() == 2**60 + 1
    assert jax.numpy.zeros(1).dtype == np.float32


def test_random_numbers_are_those_of_the_cpu():
    def draw():
        tf.random.set_seed(5)
        traced = tf.function(lambda: tf.random.uniform([100], maxval=2**40, dtype=tf.int64))
        generator = tf.random.Generator.from_seed(1)
        eager = [tf.random.uniform([99]), tf.random.uniform([99]), generator.uniform([70]), generator.uniform([70])]
        return [traced(), traced(), *eager, tf.random.stateless_uniform([80], [1, 2], dtype=tf.float64)]

    found = draw()
    with pinned("interpreter"):
        for x, y in zip(found, draw()):
            assert type(x._array) is Resident
            np.testing.assert_array_equal(x, y)


def test_the_last_of_equal_indices_wins():
    indices = np.arange(10000) % 3
    result = tf.tensor_scatter_nd_update(tf.zeros([3]), indices[:, None], np.arange(10000.0, dtype=np.float32))
    assert result.numpy().tolist() == [9999, 9997, 9998]


def test_host_ops_sit_between_launches(launches):
    @tf.function
    def f(x):
        kept = tf.boolean_mask(x * 2, x > 1)
        return tf.strings.as_string(tf.reduce_sum(tf.tanh(kept) * 0 + kept), precision=0)

    assert f(tf.range(4.0) + 0) == b"10" and len(launches) >= 3


def test_devices_are_chosen_eagerly_and_op_by_op():
    other = placement.named("/device:CPU:1").name

    @tf.function
    def f(x):
        y = x * 2
        with tf.device("CPU:1"):
            z = y + 1
        assert z.device == "/device:CPU:1"
        return y, z, z * z

    x = tf.ones([100]) + 0
    assert [y.device for y in f(x)] == [HERE, other, HERE] and f(x)[2][0] == 9
    with tf.device("/cpu:1"):
        assert {y.device for y in (*f(x), x + 1, tf.identity(x), tf.constant([1.0]))} == {other}
        with tf.device(None):
            assert (x + 1).device == HERE
    with tf.device("GPU:99"):
        assert (x + 1).device == HERE
    with pytest.raises(RuntimeError, match="cannot be modified after being initialized"):
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()]
        )


def test_an_input_pipeline_stays_on_the_host(launches):
    data = tf.data.Dataset.from_tensor_slices(tf.constant(np.ones((20, 100), np.float32)))
    batches = list(data.map(lambda x: tf.tanh(x) * 2, num_parallel_calls=2).batch(4).prefetch(1))
    assert len(batches) == 5 and not launches


def test_resident_tensors_go_wherever_others_do(tmp_path):
    x = tf.range(4.0) * 2
    v = tf.Variable(x)
    v.assign_add(x)
    path = tf.train.Checkpoint(v=v).save(tmp_path / "c")
    v.assign_add(x)
    tf.train.Checkpoint(v=v).restore(path)
    module = tf.Module()
    module.v, module.f = v, tf.function(lambda: v + x, input_signature=[])
    tf.saved_model.save(module, tmp_path / "m")
    assert tf.saved_model.load(tmp_path / "m").f().numpy().tolist() == [0, 6, 12, 18]
    copies = pickle.loads(pickle.dumps(x)), copy.deepcopy(x), tf.make_ndarray(tf.make_tensor_proto(x)), x.cpu(), list(x)
    assert all(np.array(each).tolist() == [0, 2, 4, 6] for each in copies)
    assert "[0. 2. 4. 6.]" in str(x) and tf.zeros(tf.cast(x[1:3], tf.int32)).shape == (2, 4)


def test_threads_share_a_function_and_a_variable():
    v = tf.Variable(np.zeros(100, np.float32))
    bump, read = tf.function(lambda: v.assign_add(tf.ones(100))), tf.function(lambda: tf.reduce_sum(v))
    threads = [threading.Thread(target=lambda: [(bump(), read(), v + 1) for _ in range(50)]) for _ in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert read() == 40000


def test_a_variable_and_an_upload_are_freed():
    v, x = tf.Variable(tf.ones([100])), tf.constant(np.ones(100, np.float32))
    for _ in range(3):
        v.assign_add(x)
    cell, key = weakref.ref(v._cell), id(x._array)
    del v, x
    gc.collect()
    assert cell() is None and key not in placement.default().uploads._known


def test_too_much_memory_is_an_error_of_its_own():
    with pytest.raises(tf.errors.ResourceExhaustedError):
        (tf.ones([1 << 22, 1]) * tf.range(1 << 22, dtype=tf.float32)).numpy()


def test_keras_trains_as_on_the_cpu():
    def fit():
        tf.keras.utils.set_random_seed(0)
        layers = tf.keras.layers
        model = tf.keras.Sequential([layers.Conv1D(4, 3), layers.BatchNormalization(), layers.GRU(3), layers.Dense(2)])
        model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        x = np.random.default_rng(0).normal(size=(16, 6, 2))
        return model.fit(x, np.arange(16) % 2, batch_size=8, epochs=2, verbose=0, shuffle=False).history["loss"]

    found = fit()
    with pinned("interpreter"):
        np.testing.assert_allclose(found, fit(), rtol=1e-4)


def test_a_session_sees_a_fed_array_that_was_refilled():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x, batch = tf.compat.v1.placeholder(tf.float32, [1000]), np.zeros(1000, np.float32)
        total = tf.reduce_sum(2 * x)
        for value in range(5):
            batch[:] = value
            assert session.run(total, {x: batch}) == 2000 * value


def test_a_failure_to_compile_is_reported_once(monkeypatch):
    def fail(self):
        raise tf.errors.InternalError(None, None, "no algorithm")

    x, function = tf.ones([1000]), tf.function(lambda x: 3 * x)
    monkeypatch.setattr(Program, "compile", fail)
    with pinned("auto"), pytest.warns(UserWarning, match="no algorithm") as caught:
        assert [function(x).numpy().sum() for _ in range(3)] == [3000] * 3
    assert len(caught) == 1
