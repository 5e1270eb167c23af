"""The `dbg` and `perf` configurations. tests/clients/test_gdb.py tries them with the real tools."""

import contextlib
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest

import headrace as tf
from headrace._src.backends.cpu import program
from headrace._src.base.config import settings
from tests.compiler.test_backend import COUNT_COMPILES, model, run_python
from tests.compiler.test_products import normal, with_gradients
from tests.compiler.test_random_programs import outcome
from tests.compiler.tiers import pinned


@contextlib.contextmanager
def configured(*configurations, per_op=()):
    before = settings.configurations, settings.per_op
    settings.configurations, settings.per_op = configurations, per_op
    try:
        with pinned("native"):
            yield
    finally:
        settings.configurations, settings.per_op = before


@pytest.fixture
def kernels(monkeypatch):
    """Each kernel that is compiled: whether it is a debug one, and the types of the ops in it."""
    found, original = [], program.Program.__init__

    def note(self, *args):
        original(self, *args)
        steps = [action.subject for action in self.plan.prologue + self.plan.actions if action.kind == "run"]
        found.extend((bool(step.isolated), [op.type for op, _ in step.all_origins]) for step in steps)

    monkeypatch.setattr(program.Program, "__init__", note)
    return found


def assert_close(results, expected):
    for got, wanted in zip(results, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        tolerance = {"float32": 1e-4, "float64": 1e-10}.get(got.dtype.name, 0)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * (1 + np.abs(wanted).max(initial=0) * 1.0))


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("HEADRACE_TEST_SEEDS", "0:24").split(":"))))
def test_random_programs_give_the_interpreters_results(seed):
    with configured("dbg", per_op=[(), ("Identity*", "[A-M]*"), ("[N-Z]*",)][seed % 3]):
        results = outcome(seed, "native")
    assert_close(results, outcome(seed, "interpreter"))


def test_convolutions_sorts_random_numbers_and_loops_give_the_interpreters_results():
    def others(x):
        drawn = tf.random.stateless_normal([7], [1, 2])
        rows = tf.scan(lambda total, row: tf.tanh(total + row), x)
        return [tf.argsort(x), tf.cumsum(x, 0), drawn, rows, tf.cond(x[0, 0] > 0, lambda: x * 2, lambda: -x)]

    def run():
        inputs = map(tf.constant, (normal(2, 6, 6, 3), normal(3, 3, 3, 4), normal(36, 5)))
        trained = tf.function(with_gradients(model), autograph=False)(*inputs)
        return [y.numpy() for y in tf.nest.flatten([trained, tf.function(others)(normal(5, 19))])]

    with configured("dbg"):
        results = run()
    with pinned("interpreter"):
        assert_close(results, run())


def test_each_op_gets_its_own_kernels_even_if_it_could_be_folded_or_shared(kernels):
    bias = tf.constant([1.0, 2.0])
    with configured("dbg"):
        found = tf.function(lambda x: tf.exp(x) + tf.exp(x) * 1.0 - tf.square(bias))(tf.constant([0.0, 0.0]))
    assert found.numpy().tolist() == [1, -2]
    assert kernels == [(True, [name]) for name in ("Exp", "Exp", "Mul", "AddV2", "Square", "Sub", "Identity")]


@pytest.mark.parametrize("pattern", ["Identity*", "check/*"])
def test_a_pattern_leaves_the_other_ops_fused(pattern, kernels):
    def f(x):
        early = tf.exp(x) + 1.0
        with tf.name_scope("check"):
            middle = tf.identity(early)
        return tf.sqrt(middle) * 2.0

    with configured("dbg", per_op=(pattern,)):
        tf.function(f, autograph=False)(tf.constant([0.0, 1.0]))
    last = [(True, ["Identity"])] * (pattern == "Identity*")
    assert kernels == [(False, ["Exp", "AddV2"]), (True, ["Identity"]), (False, ["Sqrt", "Mul"]), *last]


def test_an_eager_op_is_compiled_once_for_each_line(kernels):
    x = tf.constant([1.0, 4.0])
    with configured("dbg", per_op=("Sqrt",)):
        first = [tf.sqrt(x) + x for _ in range(3)]
        second = tf.sqrt(x)
    assert (first[2].numpy().tolist(), second.numpy().tolist()) == ([2, 6], [1, 2])
    assert kernels == [(True, ["Sqrt"])] * 2


@pytest.mark.parametrize("wrap", [tf.function, lambda f: f])
def test_a_bad_index_raises_the_usual_error(wrap):
    with configured("dbg"), pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)7 is not in.*test_debug_builds"):
        wrap(lambda x, i: tf.gather(x, i))(tf.constant([1.0, 2.0]), tf.constant([7]))


def test_an_address_outside_its_array_stops_the_process_and_names_the_op():
    code = """import resource, headrace as tf
from headrace._src.compiler.inline import _Inliner, e
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
_Inliner._slice = lambda self, node, x: e.slice(self.exprs[x], (2,), (1,), node.shape)  # A fault in the compiler.
tf.function(lambda x: x[1:], autograph=False)(tf.constant([1.0, 2.0, 3.0]))
"""
    done = run_python(code, HEADRACE_CONFIG="dbg")
    assert done.returncode == -signal.SIGABRT
    assert re.search(r"strided_slice at .*:5 reads outside input \[3\]", done.stderr)


def test_the_first_call_is_compiled_and_a_pattern_that_matches_nothing_is_reported():
    code = "import os; del os.environ['HEADRACE_TIER']" + COUNT_COMPILES
    done = run_python(code, HEADRACE_CONFIG="dbg", HEADRACE_PER_OP="Mul,Conv*")
    assert done.stdout.split()[0] == "200.0" and int(done.stdout.split()[1]) > 0
    assert done.stderr == "headrace: no compiled op has a type or name like 'Conv*'.\n"


def test_the_cache_keeps_configurations_apart(tmp_path):
    def compiles(configuration):
        code = COUNT_COMPILES + "import os, pathlib; pathlib.Path(f'/tmp/perf-{os.getpid()}.map').unlink(True)"
        return int(run_python(code, XDG_CACHE_HOME=str(tmp_path), HEADRACE_CONFIG=configuration).stdout.split()[1])

    first = [compiles(name) for name in ("opt", "dbg", "perf")]
    assert first[0] == first[2] == 2 and first[1] >= 3
    assert [compiles(name) for name in ("dbg", "opt")] == [0, 0]


def test_perf_gets_a_name_for_each_ops_kernel_in_a_forked_child_too(tmp_path):
    script = tmp_path / "model.py"
    script.write_text("""import os, headrace as tf
first = tf.function(lambda x: tf.exp(x, name="grow") + 1.0, autograph=False)
second = tf.function(lambda x: tf.exp(x) + 1.0, autograph=False)
first(tf.ones([100])), second(tf.ones([100]))
child = os.fork() or os._exit(0)
os.wait(), print(os.getpid(), child)
""")
    done = run_python(f"import runpy; runpy.run_path({str(script)!r})", HEADRACE_CONFIG="perf")
    paths = [Path(f"/tmp/perf-{process}.map") for process in done.stdout.split()]
    parent, child = [path.read_text() for path in paths]
    for path in paths:
        path.unlink()
    entries = {name: (int(at, 16), int(size, 16)) for at, size, name in (x.split(" ", 2) for x in parent.splitlines())}
    assert parent == child and "headrace walk" in entries
    assert entries["grow+add model.py:2"][1] == entries["Exp+add model.py:3"][1] > 0
    spans = sorted(entries.values())
    assert all(start + size <= following for (start, size), (following, _) in zip(spans, spans[1:]))


def test_quantised_products_keep_their_sign_and_width():
    x = np.random.default_rng(0).normal(size=(1, 4, 4, 4)).astype(np.float32)
    function = tf.function(lambda y: tf.nn.conv2d(y, x.reshape(2, 2, 4, 4), 1, "SAME")).get_concrete_function(x)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: [[x]]
    data = converter.convert()
    run = lambda: tf.lite.Interpreter(model_content=data).get_signature_runner()(y=x)["output_0"]
    expected = run()
    with configured("dbg"):
        np.testing.assert_array_equal(run(), expected)
