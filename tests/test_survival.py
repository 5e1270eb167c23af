"""What a long-running server meets: threads, forks, Ctrl-C, exit, memory that runs out, and very large graphs."""

import collections
import contextlib
import faulthandler
import gc
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as tf
from headrace._src.backends.cpu import assembler, jit, program
from headrace._src.backends.cpu.builder import Builder
from headrace._src.backends.cpu.target import host
from headrace._src.base.config import settings
from headrace._src.compiler.kernels import Kernel
from headrace._src.core import turns

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
D = tf.data.Dataset


def together(*works):
    """Runs each on a thread of its own, all from the same moment, with Python switching between them often."""
    barrier, interval = threading.Barrier(len(works)), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(works)) as pool:
            return list(pool.map(lambda work: (barrier.wait(), work())[1], works))
    finally:
        sys.setswitchinterval(interval)


def times(count, work):
    return lambda: [work() for _ in range(count)]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@contextlib.contextmanager
def meanwhile(work, release):
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield
    finally:
        release()
        thread.join(60)


def python(source, *prefix, **environment):
    command = [*prefix, sys.executable, "-c", f"import numpy as np, headrace as tf\n{source}"]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, env={**os.environ, **environment})


# Threads


def test_threads_race_on_a_first_call_that_makes_variables():
    class Counter(tf.Module):
        total = None

        @tf.function
        def add(self, x):
            if self.total is None:
                self.total = tf.Variable(tf.zeros([300]))
            self.total.assign_add(x * 2 if x[0] > 0 else x)

    counter = Counter()
    together(*[times(20, lambda: counter.add(tf.ones([300])))] * 8)
    assert set(counter.total.numpy()) == {320}
    assert counter.add.experimental_get_tracing_count() == 2


def test_dense_sparse_eager_and_compiled_updates_all_count():
    v, ones = tf.Variable(tf.zeros([64, 512])), tf.ones([64, 512])
    optimizer = tf.compat.v1.train.GradientDescentOptimizer(1.0)
    updates = [
        lambda: v.assign_add(ones, read_value=False),
        lambda: v.scatter_add(tf.IndexedSlices(ones, tf.range(64))) is None,
        lambda: v.scatter_nd_sub(tf.range(64)[:, None], -ones) is None,
        lambda: optimizer.apply_gradients([(-ones, v)]) is None,
    ]
    together(*[times(25, update) for update in updates + list(map(tf.function, updates))])
    assert set(v.numpy().ravel()) == {200}


def test_readers_beside_writers_see_whole_values(monkeypatch):
    monkeypatch.setattr(settings, "tier", "native")
    v, ones = tf.Variable(tf.zeros([256, 256])), tf.ones([256, 256])
    product, write = tf.function(lambda x: x @ v), tf.function(lambda: v.assign_add(ones, read_value=False))
    readers = [lambda: product(ones[:32])] * 3 + [tf.function(lambda: v + 1), v.read_value]
    readers = [times(60, lambda read=read: np.ptp(read())) for read in readers]
    results = together(*readers, times(60, write), times(60, write), times(60, lambda: v.assign_add(ones)))
    assert not np.any(results[:5])
    assert set(product(ones[:32]).numpy().ravel()) == {180 * 256}


@contextlib.contextmanager
def native_code_held_up(monkeypatch, function):
    """Another thread stays inside `function`'s native code until the block ends."""
    inside, release, call = threading.Event(), threading.Event(), program.Program.__call__

    def held(*arguments):
        if not inside.is_set():
            inside.set()
            release.wait(60)
        call(*arguments)

    monkeypatch.setattr(settings, "tier", "native")
    function()
    monkeypatch.setattr(program.Program, "__call__", held)
    with meanwhile(function, release.set):
        assert inside.wait(60)
        yield


def test_a_step_holds_up_only_those_who_use_its_variables(monkeypatch):
    busy, other, seen = tf.Variable(0), tf.Variable(0), []
    reader = threading.Thread(target=lambda: seen.append(busy.numpy()))
    with native_code_held_up(monkeypatch, tf.function(lambda: busy.assign_add(1))):
        reader.start()
        wait_until(lambda: turns.WAITING)
        other.assign_add(1)
        assert tf.function(lambda: other.assign_add(1) + tf.random.uniform([], 0, 1, tf.int32))() == 2
        assert turns.RUNNING and not seen
    reader.join()
    assert seen == [2]


def test_each_thread_has_its_own_tapes_and_shapes():
    w = tf.Variable(2.0)
    cube = tf.function(lambda x: tf.map_fn(lambda item: item * w**3, x), input_signature=[tf.TensorSpec([None])])

    def slope(size):
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(cube(tf.ones([size])) * w)
        return float(tape.gradient(total, w))

    results = together(*[times(6, lambda size=size: slope(size)) for size in (1, 2, 3, 4) * 2])
    assert results == [[32.0 * size] * 6 for size in (1, 2, 3, 4) * 2]


def test_threads_share_an_iterator_a_table_and_a_random_stream():
    iterator = iter(D.range(400).map(lambda x: x + 1, 2).prefetch(3))
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)

    @tf.function
    def step():
        key = next(iterator)
        table.insert(key, key * 2)
        return tf.random.uniform([], 0, 2**62, tf.int64, seed=1)

    drawn = together(*[times(50, lambda: int(step()))] * 8)
    assert table.lookup(tf.range(1, 401, dtype=tf.int64)).numpy().tolist() == list(range(2, 802, 2))
    assert len(set(itertools.chain(*drawn))) == 400


# Forks


def in_child(check):
    def guarded():
        faulthandler.dump_traceback_later(50, exit=True, file=sys.__stderr__)
        try:
            check()
        except BaseException:
            traceback.print_exc()
            raise

    child = multiprocessing.get_context("fork").Process(target=guarded, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_child_uses_the_pool_and_compiles(monkeypatch):
    monkeypatch.setattr(settings, "threads", 3)
    monkeypatch.setattr(settings, "tier", "native")
    square = tf.function(lambda x: x @ x)
    square(tf.ones([200, 200]))
    in_child(lambda: [np.testing.assert_array_equal(square(tf.ones([n, n])), n) for n in (200, 201)])


def test_a_child_traces_what_another_thread_was_tracing():
    inside, release = threading.Event(), threading.Event()
    double = tf.function(lambda x: (inside.is_set() or (inside.set(), release.wait(60)), x * 2)[1], autograph=False)
    with meanwhile(lambda: double(tf.constant(1)), release.set):
        assert inside.wait(60)
        in_child(lambda: np.testing.assert_equal(double(tf.constant(2)).numpy(), 4))


def test_a_child_compiles_what_another_thread_was_compiling(monkeypatch):
    inside, release, count = threading.Event(), threading.Event(), Kernel.size.func
    monkeypatch.setattr(settings, "tier", "native")
    monkeypatch.setattr(
        Kernel.size, "func", lambda x: (inside.is_set() or (inside.set(), release.wait(60)), count(x))[1]
    )
    double = tf.function(lambda x: x * 2)
    with meanwhile(lambda: double(tf.constant(1)), release.set):
        assert inside.wait(60)
        in_child(lambda: np.testing.assert_equal(double(tf.constant(2)).numpy(), 4))


def test_a_fork_waits_for_a_batch_of_kernels_which_can_still_finish():
    inside = threading.Event()

    def link():
        with jit.batch(host()) as load:
            inside.set()
            time.sleep(0.1)
            load("compiled while a fork waits", lambda: (Builder().finish(), None))

    with meanwhile(link, lambda: None):
        assert inside.wait(60)
        in_child(lambda: [tf.ones([300, 301]) * 2 for _ in range(4)])


def test_a_fork_waits_for_a_module_that_another_thread_is_loading(tmp_path, monkeypatch):
    (tmp_path / "slow_to_load.py").write_text("import time\ntime.sleep(0.2)\nloaded = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    with meanwhile(lambda: __import__("slow_to_load"), lambda: None):
        wait_until(lambda: "slow_to_load" in sys.modules)
        in_child(lambda: __import__("slow_to_load").loaded)


def test_a_child_updates_what_endless_native_code_was_updating(monkeypatch):
    v = tf.Variable(0)
    step = tf.function(lambda: v.assign_add(1))
    monkeypatch.setattr(turns, "_FORK_SECONDS", 0.01)
    with native_code_held_up(monkeypatch, step):
        in_child(lambda: np.testing.assert_equal(step().numpy(), 2))


def test_a_child_reads_on_from_a_live_iterator():
    dataset = D.range(4).interleave(lambda x: D.range(10 * x, 10 * x + 10).map(abs, 2), 1, 1, 1).map(abs, 3).prefetch(2)
    iterator = dataset.as_numpy_iterator()
    assert [next(iterator) for _ in range(5)] == list(range(5))
    in_child(lambda: np.testing.assert_equal([list(iterator), len(list(dataset))], [list(range(5, 40)), 40]))
    assert list(iterator) == list(range(5, 40))


def gated(gate):
    return lambda x: tf.numpy_function(lambda x: (x < 1 or gate.wait(60), x)[1], [x], tf.int64)


BLOCKED = [lambda data, f: data.map(f).prefetch(2), lambda data, f: data.map(f, 2)]


@pytest.mark.parametrize("blocked", BLOCKED)
def test_a_child_is_told_of_an_element_that_was_cut_short(blocked, monkeypatch):
    monkeypatch.setattr("headrace._src.data.stages.workers._FORK_SECONDS", 0.2)
    gate = threading.Event()
    iterator = blocked(D.range(5), gated(gate)).as_numpy_iterator()
    next(iterator)

    def read():
        with pytest.raises(tf.errors.FailedPreconditionError, match="forked"):
            next(iterator)

    in_child(read)
    gate.set()
    assert list(iterator) == [1, 2, 3, 4]


def test_a_child_uses_a_queue_that_another_thread_waits_on():
    queue = tf.queue.FIFOQueue(2, tf.int32, ())
    with meanwhile(queue.dequeue, lambda: queue.enqueue(0)):
        time.sleep(0.05)
        in_child(lambda: (queue.enqueue(5), np.testing.assert_equal(queue.dequeue().numpy(), 5)))


# Ctrl-C and exit


def interrupt(work, when=lambda: True):
    def press():
        wait_until(when)
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), meanwhile(press, lambda: None):
            work()
    finally:
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_a_native_loop_and_leaves_its_variables_usable():
    v = tf.Variable(0, dtype=tf.int64)

    @tf.function
    def count(limit):
        while v < limit:
            v.assign_add(1)

    interrupt(lambda: count(tf.constant(2**62)), lambda: turns.RUNNING)
    reached = together(v.numpy)[0]
    count(tf.constant(reached + 5))
    assert reached > 0 and v.numpy() == reached + 5


def test_a_long_program_without_a_loop_returns_to_python_on_the_way(monkeypatch):
    returns, carry_on = [], program.Program._carry_on
    monkeypatch.setattr(settings, "tier", "native")
    monkeypatch.setattr(settings, "threads", 1)
    monkeypatch.setattr(assembler, "_STRETCH_CYCLES", 1_000_000)
    monkeypatch.setattr(program.Program, "_carry_on", lambda *given: (returns.append(1), carry_on(*given)))

    def power(x):
        for _ in range(120):
            x = x @ x
        return x

    np.testing.assert_array_equal(tf.function(power)(tf.fill([512, 512], 1 / 512)), 1 / 512)
    assert returns


@pytest.mark.parametrize("blocked", BLOCKED)
def test_ctrl_c_ends_a_wait_for_a_pipeline_and_loses_no_element(blocked):
    gate = threading.Event()
    iterator = blocked(D.range(5), gated(gate)).as_numpy_iterator()
    next(iterator)
    interrupt(lambda: next(iterator))
    gate.set()
    assert list(iterator) == [1, 2, 3, 4]


def test_ctrl_c_ends_a_wait_for_a_queue_or_a_variable(monkeypatch):
    queue, v = tf.queue.FIFOQueue(3, tf.int32, ()), tf.Variable(0)
    queue.enqueue(1)
    interrupt(lambda: queue.dequeue_many(2), lambda: together(queue.size)[0] == 0)
    queue.enqueue(2)
    assert queue.dequeue_many(2).numpy().tolist() == [1, 2]
    with native_code_held_up(monkeypatch, tf.function(lambda: v.assign_add(1))):
        interrupt(v.numpy, lambda: turns.WAITING)
    assert v.numpy() == 2 and not turns.WAITING


def test_a_program_exits_quietly_with_everything_under_way(tmp_path):
    done = python(f"""
import itertools, threading, time
def late():  # It first compiles once the main thread has ended.
    threading.main_thread().join()
    print(int(tf.function(lambda x: tf.while_loop(lambda x: x < 5, lambda x: [x + 1], [x]))(tf.constant(0))[0]))
    endless = tf.function(lambda x: tf.while_loop(lambda x: x[0, 0] < 2, lambda x: [tf.tanh(x @ x)], [x]))
    threading.Thread(target=endless, args=(tf.ones([64, 64]),), daemon=True).start()
    time.sleep(0.5)
threading.Thread(target=late).start()
stuck = lambda x: tf.numpy_function(lambda x: x and threading.Event().wait(), [x], tf.int64)
iterators = [iter(x) for x in (tf.data.Dataset.range(9).map(stuck, 2), tf.data.Dataset.range(9).map(stuck).prefetch(1))]
list(map(next, iterators))
writer = tf.summary.create_file_writer({str(tmp_path)!r})
with writer.as_default():
    tf.summary.scalar("unflushed", 1.0, 0)
""")
    assert (done.returncode, done.stdout, done.stderr) == (0, "5\n", "")
    assert b"unflushed" in next(tmp_path.iterdir()).read_bytes()


# Memory

HUGE, SIDE = 2**50, 2**25


def lazy(*shape):
    return tf.broadcast_to(1.0, shape)


ALLOCATIONS = {
    "zeros": lambda: tf.zeros([HUGE]),
    "ones": lambda: tf.ones([SIDE, SIDE], tf.uint8),
    "fill": lambda: tf.fill([HUGE], "a"),
    "constant": lambda: tf.constant(1.0, shape=[HUGE]),
    "conversion": lambda: tf.convert_to_tensor(np.broadcast_to(1, [HUGE])),
    "range": lambda: tf.range(HUGE, dtype=tf.int64),
    "tile": lambda: tf.tile([[1.0]], [SIDE, SIDE]),
    "random": lambda: tf.random.normal([HUGE]),
    "sum": lambda: lazy(SIDE, 1) + lazy(1, SIDE),
    "product": lambda: lazy(SIDE, 1) @ lazy(1, SIDE),
    "pad": lambda: tf.pad([[1.0]], [[0, SIDE], [0, SIDE]]),
    "arena": lambda: tf.cumsum(tf.random.stateless_uniform([HUGE], [1, 2]))[-1],
    "batch": lambda: D.from_tensors(lazy(2**20, SIDE)).repeat().batch(32).prefetch(1).take(1).get_single_element(),
}


@pytest.mark.parametrize("tier", ["eager", "interpreter", "native"])
@pytest.mark.parametrize("name", ALLOCATIONS)
def test_an_allocation_that_cannot_be_met_is_reported(name, tier, monkeypatch):
    monkeypatch.setattr(settings, "tier", tier if tier != "eager" else "auto")
    with pytest.raises(tf.errors.ResourceExhaustedError):
        (ALLOCATIONS[name] if tier == "eager" else tf.function(ALLOCATIONS[name], autograph=False))()


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.numpy(),
        np.asarray,
        lambda x: tf.Variable(x).assign_add(x),
        lambda x: tf.Variable(x).scatter_nd_update([[0]], [2.0]),
        lambda x: next(iter(D.from_tensors(x).repeat().batch(2))),
        lambda x: next(iter(D.range(2).map(lambda _: x + 1, 2))),
    ],
)
def test_a_broadcast_that_cannot_be_laid_out_is_reported(use):
    with pytest.raises(tf.errors.ResourceExhaustedError):
        use(lazy(HUGE))


def test_a_dropped_model_takes_its_variables_and_code_with_it():
    def train():
        v = tf.Variable(tf.ones([8, 8]))
        step = tf.function(lambda x: v.assign_add(tf.nn.dropout(x @ v, 0.5, seed=1)))
        for x in D.from_tensors(tf.ones([8, 8])).repeat(5).map(lambda x: x @ v, 2).prefetch(1):
            step(x)
        return weakref.ref(v._cell)

    cell = train()
    wait_until(lambda: gc.collect() is None or cell() is None)


# The same numbers


def noisy(x):
    return tf.cast(x, tf.float32) + tf.random.normal([3]) + tf.random.uniform([])


def ragged_noise(x):
    return tf.reduce_sum(tf.cast(tf.random.uniform([x % 3 + 1], 0, 2**20, tf.int32), tf.float32))


def passes(build, most=-1):
    tf.random.set_seed(3)
    dataset = build()
    tf.random.set_seed(None)
    return [np.array(list(dataset.take(most).as_numpy_iterator())).tolist() for _ in range(2)]


def test_parallel_calls_draw_what_calls_one_by_one_would():
    expected = passes(lambda: D.range(40).map(noisy))
    assert expected[0] != expected[1]
    for calls in (1, 2, 7, tf.data.AUTOTUNE):
        assert passes(lambda calls=calls: D.range(40).map(noisy, calls).prefetch(calls)) == expected


@pytest.mark.parametrize(
    "build",
    [
        lambda n: D.range(30).shuffle(8).map(noisy, n).prefetch(3 * n),
        lambda n: D.range(9).map(noisy).repeat().prefetch(3 * n),
        lambda n: D.range(30).map(ragged_noise, n),
        lambda n: D.range(9).interleave(lambda x: D.from_tensors(x).repeat(4).map(noisy, n), 3, 1, min(n, 3)),
    ],
)
def test_numbers_do_not_depend_on_threads_or_on_how_far_they_read_ahead(build, monkeypatch):
    monkeypatch.setattr(settings, "tier", "interpreter")
    one, *others = (passes(lambda n=n: build(n), 20) for n in (1, 3, 7))
    assert others == [one, one]
    assert len(np.unique(one)) == np.size(one)


def test_runs_agree_whatever_the_hash_seed_the_cache_and_the_threads():
    source = """
import hashlib
tf.random.set_seed(1)
normal = tf.random.normal
results = [normal([m, k]) @ normal([k, n]) for m, k, n in [(1, 3001, 517), (64, 784, 128), (520, 700, 530)]]
results += tf.linalg.svd(normal([301, 301]))
w = tf.Variable(normal([784, 64]))
@tf.function
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.dropout(tf.tanh(x @ w), 0.2) ** 2)
    w.assign_sub(tape.gradient(loss, w))
    return loss
data = tf.data.Dataset.range(64).shuffle(9).map(lambda x: normal([784]), tf.data.AUTOTUNE).batch(16).prefetch(2)
results += map(step, data.repeat(2))
print(hashlib.sha256(b"".join(x.numpy().tobytes() for x in [*results, w])).hexdigest())
"""
    runs = [python(source, HEADRACE_THREADS=n, OPENBLAS_NUM_THREADS=n, PYTHONHASHSEED=n) for n in "13"]
    assert runs[0].stdout == runs[1].stdout != "", runs[0].stderr


@pytest.mark.parametrize("shapes", [((1100, 500), (500, 600)), ((300, 500), (500, 1100)), ((9, 256, 256),) * 2])
def test_a_product_in_blocks_is_the_whole_product(shapes, monkeypatch):
    monkeypatch.setattr(settings, "tier", "interpreter")
    monkeypatch.setattr("headrace._src.base.blas._LONG_WORK", 1 << 25)
    a, b = (np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32) for shape in shapes)
    np.testing.assert_array_equal(tf.matmul(a, b), a @ b)


# Scale


def test_a_function_keeps_its_newest_graphs_and_those_that_recur(monkeypatch):
    monkeypatch.setattr("headrace._src.tracing.function._MAX_PASSING", 4)
    total = tf.function(tf.reduce_sum)
    asked_for = total.get_concrete_function(tf.ones([99]))
    for traces, kept in [(13, 5), (21, 13), (21, 13)]:
        assert [int(total(tf.ones([size]))) for size in range(12)] == list(range(12))
        assert (total.experimental_get_tracing_count(), len(total._list_all_concrete_functions())) == (traces, kept)
    assert total.get_concrete_function(tf.ones([99])) is asked_for


def test_linkers_go_with_their_last_library(monkeypatch):
    monkeypatch.setattr(settings, "tier", "native")
    monkeypatch.setattr(jit, "_LIBRARIES_PER_LINKER", 1)
    monkeypatch.setattr(jit, "_recent", collections.deque(maxlen=0))
    linkers, find = [], jit._linker
    monkeypatch.setattr(jit, "_linker", lambda *key: (linkers.append(weakref.ref(find(*key))), find(*key))[1])
    first, second = (tf.function(lambda x: x * 3 + 7) for _ in range(2))
    first(tf.ones([1237]))
    linker = linkers[-1]
    second(tf.ones([1239]))
    gc.collect()
    assert set(first(tf.ones([1237])).numpy()) == {10} and linker()
    del first
    gc.collect()
    assert linker() is None


def test_a_chain_deeper_than_pythons_stack_is_differentiated_compiled_saved_and_run_in_a_session(tmp_path, monkeypatch):
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(y := x)
            for _ in range(1200):
                y = y * x
        return tape.gradient(y, x)

    module, x = tf.Module(), tf.constant(1.0)
    module.slope = tf.function(slope, autograph=False)
    function = module.slope.get_concrete_function(x)
    tf.saved_model.save(module, str(tmp_path), signatures={})
    assert slope(x) == tf.saved_model.load(str(tmp_path)).slope(x) == 1201
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(function.graph.as_graph_def(), name="")
        assert session.run(function.outputs[0].name, {"x:0": 1}) == 1201
        given = session.graph.get_tensor_by_name("x:0")
        count = len(given.consumers())
        assert tf.negative(given).op is given.consumers()[count]
    monkeypatch.setattr(settings, "tier", "native")
    assert function(x) == 1201


def test_sizes_past_int32_need_int64():
    x = tf.broadcast_to(np.uint8(1), tf.constant([2**31 + 5], tf.int64))
    assert tf.size(x, tf.int64) == tf.shape(x, tf.int64)[0] == 2**31 + 5 and x[2**31 :].shape == [5]
    for measure in (tf.size, tf.shape, tf.function(tf.size)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="int64"):
            measure(x)
