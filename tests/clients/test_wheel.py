"""The wheel, built and installed away from the checkout: its files, its commands, and what editors see of it."""

import subprocess
import sys
import sysconfig
import zipfile

import jedi
import pytest

from tools import installs

IMPORTS = """import headrace as tf
import headrace.compat.v1 as tf1
from headrace.data import Dataset
x = tf.constant([1.0])
"""
# An expression, and a parameter of it.
CALLABLE = {
    "tf.raw_ops.MatMul": "transpose_a", "tf.data.experimental.make_csv_dataset": "file_pattern",
    "tf.nn.relu": "features", "tf.reduce_sum": "input_tensor", "tf.math.tanh": "x", "tf.compat.v1.Session": "graph",
    "tf1.train.AdamOptimizer": "beta1", "tf1.reduce_sum": "keep_dims", "tf.tools.profile": "logdir",
    "tf.compat.as_str": "encoding", "Dataset.range(3).batch": "drop_remainder", "tf.compat.v2.zeros": "shape",
}  # fmt: skip


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """An environment that has the wheel, and borrows this one's other packages."""
    folder = tmp_path_factory.mktemp("wheel")
    installs.run(installs.ROOT, sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder)
    installs.run(folder, sys.executable, "-m", "venv", "--without-pip", "environment")
    python, (wheel,) = folder / "environment" / "bin" / "python", folder.glob("*.whl")
    installs.run(folder, sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-compile", wheel)
    (packages,) = folder.glob("environment/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return python


def test_the_wheel_holds_every_file_and_runs_each_command(python, tmp_path):
    source = installs.ROOT / "src"
    files = {x.relative_to(source).as_posix() for x in source.rglob("*.*") if x.is_file() and x.suffix != ".pyc"}
    with zipfile.ZipFile(*python.parents[2].glob("*.whl")) as wheel:
        assert not (files | {"headrace/_src/base/revision.txt"}) - set(wheel.namelist())
    installs.try_commands(python, tmp_path)


def test_jedi_completes_names_and_shows_signatures(python, tmp_path):
    environment, project = jedi.create_environment(python, safe=False), jedi.Project(tmp_path)
    script = lambda text: jedi.Script(IMPORTS + text, environment=environment, project=project)
    for expression, parameter in {**CALLABLE, "tf.keras.layers.Dense": "units"}.items():
        start, _, name = expression.rpartition(".")
        assert name in [x.name for x in script(f"{start}.").complete()], expression
        assert parameter in [x.name for x in script(f"{expression}(").get_signatures()[0].params], expression
    for value in ("x", "(x + x)", "x[0]", "tf.nn.relu(x)", "tf.Variable(1.0)"):
        assert "numpy" in [x.name for x in script(f"{value}.").complete()], value
    assert "sum along" in script("tf.reduce_sum").help()[0].docstring()


def test_mypy_knows_the_types_and_finds_a_misspelling(python, tmp_path):
    expected = {**{name: f"{parameter}: " for name, parameter in CALLABLE.items()}, "tf.double": "DType"}
    expected |= dict.fromkeys(("x + x", "2 * x", "-x", "x[0]", "x < 1", "tf.Variable(1.0) @ x"), "tensor.Tensor")
    (tmp_path / "user.py").write_text(IMPORTS + "".join(f"reveal_type({x})\n" for x in expected) + "tf.nn.reloo(x)")
    command = [sys.executable, "-m", "mypy", "--python-executable", python, "--no-error-summary", "user.py"]
    *notes, error = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    for note, text in zip(notes, expected.values(), strict=True):
        assert text in note
    assert 'no attribute "reloo"' in error
