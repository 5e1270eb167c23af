"""What headrace says of itself: `headrace info`, `tf.sysconfig.get_build_info` and `tf.version`."""

import importlib.util
import json
import runpy
import shutil
import subprocess
import sys

import pytest

import headrace as tf
from headrace._src.base import revision
from headrace._src.cli.main import main

HASH = "0123456789abcdef0123456789abcdef01234567"


def test_the_command_the_dict_and_the_version_agree(capsys):
    info = tf.sysconfig.get_build_info()
    assert main(["info"]) == 0
    shown = capsys.readouterr().out
    assert all(info[key] in shown for key in ("headrace_version", "git_revision", "cpu", "llvm_version"))
    assert info["cpu_features"][0] in shown and info["is_tensorrt_build"] is False
    assert tf.__git_version__ == tf.version.GIT_VERSION and tf.version.GIT_VERSION.startswith("v2.22.0-headrace-g")
    assert (info["backends"]["xla"] is None) == (importlib.util.find_spec("jax") is None)


def test_the_active_configuration_is_reported_and_jax_is_not_imported():
    code = """import sys
from headrace._src.cli.main import main
main(["info", "--config", "dbg", "--config=perf", "--per-op", "Identity*", "--json"])
assert "jax" not in sys.modules
"""
    info = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert (info["configurations"], info["per_op"]) == (["dbg", "perf"], ["Identity*"])


@pytest.mark.parametrize(
    "top, files, expected",
    [
        ("src", {".git/HEAD": HASH}, HASH),
        ("src", {".git/HEAD": "ref: refs/heads/a/b", ".git/refs/heads/a/b": HASH}, HASH),
        ("src", {".git/HEAD": "ref: refs/heads/a", ".git/packed-refs": f"# pack\n{HASH} refs/heads/a"}, HASH),
        ("src", {".git": "gitdir: g/w", "g/w/HEAD": "ref: refs/a", "g/w/commondir": "..", "g/refs/a": HASH}, HASH),
        ("src", {".git/HEAD": "ref: refs/heads/unborn"}, "unknown"),
        ("src", {}, "unknown"),
        ("vendor", {".git/HEAD": HASH}, "unknown"),
        ("vendor", {"vendor/headrace/_src/base/revision.txt": HASH}, HASH),
    ],
)
def test_the_revision_comes_from_the_checkout_or_the_build(top, files, expected, tmp_path):
    folder = tmp_path / top / "headrace" / "_src" / "base"
    folder.mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert runpy.run_path(shutil.copy(revision.__file__, folder))["revision"]() == expected
