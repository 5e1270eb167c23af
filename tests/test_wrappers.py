"""`headrace build wrappers`: the Python that it writes, and its lists. tests/clients compiles and type-checks."""

import runpy
import subprocess
import sys

import numpy as np
import pytest

import headrace as tf
from headrace._src.cli.main import main
from headrace._src.core import registry

OPS = '''
from headrace.tools import op, shapes

@op("ScaleBy(x: T) -> y: T, count: T", shape=lambda x, **_: [x.shape] * 2)
def scale_by(x, *, gain: float = float("inf"), note: str = '"""\\n\\\\'):
    """Text stays text: \\"\\"\\" ; raise SystemExit \\\\"""
    return x * gain, x
'''


def wrappers(tmp_path, *options):
    assert main(["build", "wrappers", "-o", str(tmp_path / "ops.py"), *options]) == 0
    return runpy.run_path(str(tmp_path / "ops.py"))


def test_every_op_gets_a_function(tmp_path):
    module, x = wrappers(tmp_path), np.float32([[1, 2], [3, 4]])
    assert len(set(module["__all__"])) == len(registry.OPS)
    np.testing.assert_array_equal(module["mat_mul"](x, x, transpose_b=True), x @ x.T)
    assert module["top_kv2"](x, 1).indices.numpy().tolist() == [[1], [1]]
    assert module["sum"](x, axis=0).numpy().tolist() == [4, 6]
    assert [part.shape for part in module["split"](1, x, 2)] == [(2, 1)] * 2
    assert module["assert_"](True, [x]) is None
    assert tf.function(lambda: module["conv2d"](x[None, ..., None], x[..., None, None], [1] * 4, "VALID"))() == 30


def test_hidden_ops_are_private(tmp_path):
    module = wrappers(tmp_path, "--hidden", "MatMul, Neg")
    assert "mat_mul" not in module and "_neg" not in module["__all__"] and module["_neg"](1) == -1


@pytest.mark.parametrize(
    "content",
    [b"Neg\nAbs\n", b"\xef\xbb\xbfNeg\r\n\r\nAbs", b"# Ours\r Neg  # First\rAbs\rNeg\r", b'"Neg",\r\n"Abs",\r\n,\r\n'],
)
def test_lists_as_people_save_them(tmp_path, content):
    (tmp_path / "list.txt").write_bytes(content)
    for prefix in ("@", ""):
        assert wrappers(tmp_path, "--allow", f"{prefix}{tmp_path / 'list.txt'}")["__all__"] == ["abs", "neg"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--allow", "Neg", "--hidden", "Abs"], "not both"), (["--allow", "Matmul"], "Did you mean MatMul"),
        (["--hidden", "Neg,Nope"], "no op 'Nope'"), (["--allow", ""], "names no op"), (["--allow", "@gone"], "gone"),
        (["--allow", "wide.txt"], "not UTF-8"), (["gone.py"], "not a file"), (["empty.py"], "defines no op"),
        (["bad.py"], "bad.py, line 2: ZeroDivisionError"),
    ],
)  # fmt: skip
def test_bad_requests(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "wide.txt").write_text("Neg", "utf-16")
    (tmp_path / "empty.py").write_text("")
    (tmp_path / "bad.py").write_text("\n1 / 0")
    assert main(["build", "wrappers", "-o", "ops.py", *options]) != 0
    assert message in capsys.readouterr().err and not (tmp_path / "ops.py").exists()


def test_a_module_of_custom_ops(tmp_path):
    (tmp_path / "mine.py").write_text(OPS)
    subprocess.run([sys.executable, "-m", "headrace", "build", "wrappers", "mine.py", "-o", "made/typed.py"],
                   cwd=tmp_path, check=True)  # fmt: skip
    program = "from made import typed; import mine; print(typed.__all__, float(typed.scale_by(2.0, 4).y))"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "['scale_by'] 8.0\n"


def test_a_list_is_not_overwritten(tmp_path, capsys):
    listed = tmp_path / "ops.txt"
    listed.write_text("Neg")
    assert main(["build", "wrappers", "--allow", f"@{listed}", "-o", str(listed)]) == 1
    assert "would replace" in capsys.readouterr().err and listed.read_text() == "Neg"
