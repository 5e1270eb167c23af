"""Models go both ways: whoever wrote one and whoever reads it, the results are those of TensorFlow alone."""

import functools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).with_name("models.py")
WAYS = [("tensorflow", "headrace"), ("headrace", "tensorflow"), ("headrace", "headrace")]
MODELS = ["mixed", "served", "resaved", "keras", "frozen", "training", "simple", "function", "pipeline"]


@pytest.fixture(scope="module")
def run(tensorflow_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    commands = {"tensorflow": [tensorflow_python], "headrace": [Path(sys.executable).with_name("headrace"), "run"]}
    environment = {**os.environ, "PYTHONPATH": "", "TF_ENABLE_ONEDNN_OPTS": "0", "KERAS_BACKEND": "tensorflow"}

    @functools.cache
    def results(runner, action, writer):
        command = [*commands[runner], SCRIPT, action, folder / writer, folder / "results"]
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return pickle.loads((folder / "results").read_bytes())

    def read(reader, writer, model):
        for found in (results(writer, "write", writer)[model], results(reader, "read", writer)[model]):
            assert not isinstance(found, str), found
        return found

    return read


@pytest.mark.parametrize(
    "writer, reader, model", [(*way, model) for way in WAYS for model in MODELS] + [(*WAYS[0], "older")]
)
def test_round_trip(run, writer, reader, model):
    expected, found = run("tensorflow", "tensorflow", model), run(reader, writer, model)
    assert [(x.dtype, x.shape) for x in found] == [(x.dtype, x.shape) for x in expected]
    for ours, theirs in zip(found, expected):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
        else:
            np.testing.assert_array_equal(ours, theirs)
