"""`headrace run`, the `tensorflow` alias, and the example."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def headrace(*arguments, **options):
    return python("-m", "headrace", *arguments, **options)


@pytest.mark.parametrize("target", [["program.py"], ["-m", "program"]])
def test_run_behaves_like_python(tmp_path, target):
    (tmp_path / "program.py").write_text("import sys\nprint(__name__, sys.argv, sys.path[0])\n1 / 0\n")
    arguments = [*target, "--help", "a b"]
    ours, plain = headrace("run", *arguments, cwd=tmp_path), python(*arguments, cwd=tmp_path)
    assert (ours.returncode, ours.stdout, ours.stderr) == (1, plain.stdout, plain.stderr)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals.")
def test_signals_reach_the_caller():
    assert headrace("run", "-c", "import signal; signal.raise_signal(signal.SIGTERM)").returncode == -signal.SIGTERM


def test_alias_wins_over_an_installed_tensorflow_in_children_too(tmp_path):
    (tmp_path / "installed").mkdir()
    (tmp_path / "installed/tensorflow.py").write_text("raise SystemExit('the wrong one')")
    (tmp_path / "program.py").write_text("""
import importlib.util, multiprocessing

def check():
    assert importlib.util.find_spec("tensorflow")
    import headrace, tensorflow, tensorflow.errors, tensorflow.compat.v2 as tf
    from tensorflow.compat.v2.errors import OpError
    assert tensorflow is tf is headrace and OpError is headrace.errors.OpError
    assert importlib.import_module("tensorflow.errors") is headrace.errors
    assert importlib.util.find_spec("tensorflow.contrib") is None

if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=check)
    child.start()
    child.join()
    raise SystemExit(child.exitcode)
""")
    done = headrace("run", tmp_path / "program.py", env={**os.environ, "PYTHONPATH": str(tmp_path / "installed")})
    assert (done.returncode, done.stderr) == (0, "")


def test_import_is_silent_and_lazy():
    done = python("-c", "import sys, headrace; assert not {'numpy', 'tensorflow', 'keras'} & set(sys.modules)")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    "setup, message",
    [("sys.modules['tensorflow'] = sys", "already imported"), ("sys.modules['keras'] = None", "needs Keras 3")],
)
def test_keras_says_why_it_cannot_load(setup, message):
    assert message in python("-c", f"import sys, headrace; {setup}; headrace.keras").stderr


def test_usage():
    assert [headrace(*words).returncode for words in ([], ["run"], ["fly"], ["--help"])] == [2, 2, 2, 0]


def test_char_transformer_learns(tmp_path):
    (tmp_path / "text.txt").write_bytes(b"\xef\xbb\xbf" + b"the quick brown fox\r\n" * 20)
    example = Path(__file__).parent.parent / "examples/char_transformer.py"
    done = headrace("run", example, "--file", tmp_path / "text.txt", "--steps", 8, "--length", 5)
    assert done.returncode == 0, done.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)]
    assert "400 characters" in done.stdout and losses[-1] < losses[0]
