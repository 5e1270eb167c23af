"""What `dir` and `help` show, what an import loads, and what a missing extra says."""

import inspect
import pickle
import pydoc
import subprocess
import sys
from types import ModuleType

import pytest

import headrace as tf
from headrace._src.base.namespace import KERAS
from headrace._src.cli.main import main


def namespaces(module=tf):
    yield module
    for name in sorted(set(dir(module)) - set(KERAS if module is tf else ["keras"])):
        value = getattr(module, name)
        if type(value) is ModuleType and value.__name__ == f"{module.__name__}.{name}" and "__dir__" in vars(value):
            yield from namespaces(value)


def python(code, without=""):
    blocked = f"import sys; sys.modules.update(dict.fromkeys({without.split()})); import headrace as tf\n"
    return subprocess.run([sys.executable, "-c", blocked + code], capture_output=True, text=True, timeout=120)


def test_dir_lists_submodules_before_they_load():
    done = python("print('experimental' in dir(tf.data), 'raw_ops' in dir(tf), 'headrace.raw_ops' in sys.modules)")
    assert done.stdout == "True True False\n", done.stderr
    assert {"Session", "train", "matmul"} <= set(dir(tf.compat.v1)) and "eig" not in dir(tf.compat.v1)
    assert {"AdamOptimizer", "Example"} <= set(dir(tf.compat.v1.train))


def test_every_namespace_and_what_it_holds_is_described():
    bare = []
    for module in namespaces():
        assert module.__doc__.strip().endswith(".") and "The public names" not in module.__doc__
        for name in module.__all__ if ".v1" not in module.__name__ else ():
            value = None if module is tf and name in KERAS else getattr(module, name)
            if (inspect.isfunction(value) or inspect.isclass(value)) and not inspect.getdoc(value):
                bare.append(f"{module.__name__}.{name}")
    assert not bare


def test_help_lists_functions_under_their_public_paths():
    text = lambda thing: pydoc.render_doc(thing, renderer=pydoc.plaintext)
    assert "relu(features" in text(tf.nn) and "why_retraced(" in text(tf.tools)
    assert "function relu in module headrace.nn\n" in text(tf.nn.relu)
    assert pickle.loads(pickle.dumps(tf.reduce_sum)) is tf.reduce_sum


def test_help_and_star_work_without_keras():
    done = python("from headrace import *; help(tf)", without="keras")
    assert "reduce_sum(input_tensor" in done.stdout and "class GradientTape" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("code", "unloaded"), [("", "numpy"), ("from headrace.tools import op", "headrace._src.profiler")]
)
def test_names_load_one_at_a_time(code, unloaded):
    assert python(f"{code}\nprint({unloaded!r} in sys.modules)").stdout == "False\n"


@pytest.mark.parametrize(
    ("without", "code", "command"),
    [
        ("keras", "tf.keras", "pip install 'headrace[keras]'"),
        ("jax", "tf.function(tf.tanh, jit_compile=True).experimental_get_compiler_ir(tf.ones(1))()", "'headrace[xla]'"),
        ("fsspec", "tf.io.gfile.exists('memory://a')", "pip install fsspec"),
        ("absl", "tf.compat.v1.flags.DEFINE_string", "pip install absl-py"),
    ],
)
def test_what_is_missing_is_named_with_its_command(without, code, command):
    assert command in python(code, without).stderr.splitlines()[-1]


@pytest.mark.parametrize("command", ["info", "run", "run --workers 2", "profile", "debug"])
def test_per_op_needs_a_debug_build(command):
    done = python(f"from {main.__module__} import main; sys.exit(main('{command} --per-op Mul -m this'.split()))")
    assert done.returncode == 2 and "needs --config dbg" in done.stderr
