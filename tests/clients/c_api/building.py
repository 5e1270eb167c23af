"""What the tests of the C interface share: the C sources here, running commands, and a model to load."""

import os
import subprocess
from pathlib import Path

import headrace as tf

SOURCES = Path(__file__).parent
# The library must find its Python with no help from the environment.
BARE = {name: os.environ[name] for name in ("HOME", "XDG_CACHE_HOME") if name in os.environ} | {"PATH": os.defpath}


def run(*command, **options):
    """Returns what a command prints. It must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def linking(folder, *names):
    return [f"-L{folder}", f"-Wl,-rpath,{folder}", *(f"-l:{name}" for name in names or ["libtensorflow.so"])]


def save_model(folder):
    """Saves y = x @ [[2], [3]] + 0.5."""
    model = tf.Module()
    model.w = tf.Variable([[2.0], [3.0]])
    serve = tf.function(lambda x: {"y": x @ model.w + 0.5}, input_signature=[tf.TensorSpec([None, 2], name="x")])
    tf.saved_model.save(model, str(folder), signatures=serve)
    return folder
