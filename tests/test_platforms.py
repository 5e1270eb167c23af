"""macOS and Windows, as far as Linux can stand in for them: their `sys.platform`, and only what they have."""

import os
import subprocess
import sys

import pytest

# Libraries look at the system as they load, so they load first.
PRELUDE = """
import concurrent.futures, ctypes, glob, http.client, http.server, logging, mmap, os, pdb, pkgutil, platform, random
import shutil, signal, socket, subprocess, sys, sysconfig, tempfile, time, unittest.mock, uuid, warnings
import llvmlite.binding, numpy as np, PIL.Image, scipy.linalg, scipy.special

def lack(module, names):
    for name in names.split():
        vars(module).pop(name, None)

sysconfig.get_config_vars()
warnings.filterwarnings("error", category=EncodingWarning, module="headrace")
sys.platform = sys.argv[1]
lack(os, "sched_getaffinity sched_setaffinity posix_fadvise O_DIRECT O_TMPFILE memfd_create")
if sys.platform == "win32":
    lack(os, '''register_at_fork fork getuid geteuid uname killpg setsid sysconf statvfs pread pwrite fchmod getloadavg
        O_NOFOLLOW O_CLOEXEC O_DIRECTORY RTLD_GLOBAL RTLD_NOLOAD''')
    lack(signal, "SIGKILL SIGHUP SIGPIPE SIGALRM SIGUSR1 pthread_sigmask setitimer")
    lack(time, "CLOCK_MONOTONIC clock_gettime clock_gettime_ns")
    lack(mmap, "MAP_PRIVATE MAP_ANONYMOUS PROT_READ MADV_HUGEPAGE")
    sys.modules.update(dict.fromkeys(["resource", "fcntl", "pwd", "termios"]))
    ctypes.windll = unittest.mock.Mock()
import headrace as tf
"""
PROGRAM = """
for module in pkgutil.walk_packages(tf.__path__, "headrace.", onerror=lambda name: None):
    if not any(word in module.name for word in ("xla", "keras", "__main__", "hosting.path")):
        if module.name.split(".")[1] not in ("initializers", "losses", "metrics", "optimizers"):
            __import__(module.name)

model = tf.Module()
model.w = tf.Variable(tf.zeros([64, 1]))
x = tf.random.stateless_normal([256, 64], [1, 2])

@tf.function
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((x @ model.w - x[:, :1]) ** 2)
    model.w.assign_sub(0.3 * tape.gradient(loss, model.w))
    return loss

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", UserWarning)
    losses = [step(batch) for batch in tf.data.Dataset.from_tensors(x).repeat(60).map(tf.identity, 2).prefetch(1)]
    total = tf.constant(0.0)
    for _ in range(600):
        total += 1.0
    with tf.tools.profile("é.html"):
        step(x)
assert losses[-1] < 1e-4 and total == 600
tf.train.Checkpoint(model).restore(tf.train.Checkpoint(model).save("é/checkpoint")).assert_consumed()
tf.saved_model.save(model, "é/model")
assert np.array_equal(tf.saved_model.load("é/model").w, model.w)
with tf.summary.create_file_writer("é/logs").as_default():
    tf.summary.scalar("loss", losses[-1], step=0)
print(tf.tools.why_interpreted(step), *(x.message for x in caught), sep="\\n", file=sys.stderr)

open("ops.so", "wb").close()
with unittest.TestCase().assertRaisesRegex(tf.errors.UnimplementedError, "Linux only"):
    tf.load_op_library("ops.so")
from headrace._src.cli.main import main
assert main(["info"]) == main(["inspect", "é/model"]) == 0 and main(["build", "c-api", "-o", "library"]) != 0
"""


def run(system, program, folder, **variables):
    command = [sys.executable, "-X", "warn_default_encoding", "-c", PRELUDE + program, system]
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252", **variables}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="cp1252", timeout=240)


@pytest.mark.parametrize(("system", "warnings"), [("darwin", 0), ("win32", 1)])
def test_a_program_trains_saves_and_profiles(system, warnings, tmp_path):
    done = run(system, PROGRAM, tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("does not run on Windows") == warnings
    assert ("Nothing is compiled" if warnings else "All of it runs as native code") in done.stderr
    assert "built on Linux only" in done.stderr


def test_windows_refuses_the_native_tier(tmp_path):
    done = run("win32", "tf.function(tf.tanh)(tf.ones(3))", tmp_path, HEADRACE_TIER="native")
    assert done.returncode and "does not run on Windows" in done.stderr
