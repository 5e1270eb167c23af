"""Checkpoints, TFRecords and event files go to real TensorFlow and TensorBoard, and come from there."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("checkpoint_files.py")
HEADRACE = [sys.executable, "-m", "headrace", "run"]


def run(python, *arguments):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run([*python, PROGRAM, *arguments], env=clean, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.fixture(scope="module")
def folders(tensorflow_python, tmp_path_factory):
    ours, theirs = tmp_path_factory.mktemp("ours"), tmp_path_factory.mktemp("theirs")
    run(HEADRACE, "write", ours)
    run([tensorflow_python], "write", theirs, "view", theirs, "view", ours)
    return ours, theirs


def test_tensorflow_resumes_from_our_files(folders, tensorflow_python):
    run([tensorflow_python], "read", folders[0])


def test_we_resume_from_tensorflows_files(folders):
    run(HEADRACE, "read", folders[1])


def test_the_keys_are_the_same(folders):
    ours, theirs = (json.loads((folder / "expected").read_text())["keys"] for folder in folders)
    assert ours == theirs


def test_tensorboard_shows_the_same(folders):
    ours, theirs = (json.loads((folder / "shown").read_text()) for folder in folders)
    assert ours == theirs and ours["graph"] and len(ours) > 6
