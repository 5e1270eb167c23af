"""Each reader finds the same in each framework's Debugger V2 dump."""

import json
import subprocess

import pytest

import headrace as tf
from headrace._src.debugger.dumps import monitors, reader
from tests import dumps


@pytest.fixture(scope="module")
def made(tensorflow_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dumps")
    for mode in dumps.MODES:
        dumps.dump(tf, folder / "ours" / mode, mode)
    command = [tensorflow_python, "-P", dumps.__file__, folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder, json.loads(done.stdout)


@pytest.mark.parametrize("mode", dumps.MODES)
def test_both_readers_agree_on_both_dumps(mode, made):
    folder, read_by_tensorflow = made
    expected = read_by_tensorflow[f"theirs/{mode}"]
    assert expected["eager"] and expected["graph"] and expected["calls"] == 1
    assert read_by_tensorflow[f"ours/{mode}"] == expected
    for maker in ("ours", "theirs"):
        assert dumps.read(reader, monitors, folder / maker / mode) == expected
