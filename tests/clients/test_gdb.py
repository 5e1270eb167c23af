"""Real gdb stops on a Python line inside a kernel, and real perf names kernels."""

import re
import subprocess
import sys
from pathlib import Path

HEADRACE = [sys.executable, str(Path(sys.executable).with_name("headrace"))]
MODEL = """import tensorflow as tf

w = tf.Variable([[1.0, -2.0], [3.0, 4.0], [0.5, 0.25]])


@tf.function
def step(x):
    with tf.name_scope("dense"):
        h = tf.matmul(x, w, name="MatMul")
    h = tf.identity(tf.nn.relu(h) + 1.0, name="probe")
    w.assign_add(tf.ones_like(w))
    y = tf.math.sqrt(h)
    return y * 2.0


half = tf.negative(tf.constant([1.5, 2.0], tf.float16))
print("result", step(tf.constant([[2.0, 2.0, 0.0], [0.0, 1.0, 0.0]])).numpy().tolist())
"""


def debug(folder, options, *commands):
    (folder / "model.py").write_text(MODEL)
    script = [word for command in ("set breakpoint pending on", *commands) for word in ("-ex", command)]
    command = ["gdb", "-nx", "-q", "-batch", "-iex", "set debuginfod enabled off", *script]
    command += ["--args", *HEADRACE, "run", *options, "model.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)
    return done.stdout + done.stderr


def stops(output):
    return re.findall(r"Breakpoint [\d.]+, (\S+) \(.*\) at .*model\.py:(\d+)", output)


def test_gdb_stops_at_a_line_and_prints_the_ops_arguments(tmp_path):
    folder = tmp_path / 'a "quoted" földer'
    folder.mkdir()
    commands = ["info args", "backtrace", "advance op_done", "print y[0][0]", "continue"]
    output = debug(folder, ["--config", "dbg"], "break model.py:12", "run", *commands)
    assert stops(output) == [("Sqrt", "12")], output
    assert "12\t    y = tf.math.sqrt(h)" in output and "x = {{9, 5}, {4, 5}}" in output
    assert "$1 = 3\n" in output and re.search(r"#\d+ .*(_PyEval_EvalFrame|PyObject_)", output)
    assert "result [[6.0, " in output and "exited normally" in output


def test_gdb_stops_at_an_ops_name_and_in_an_eager_op_and_can_change_a_value(tmp_path):
    commands = ["break model.py:16", "break 'dense/MatMul'", "run", "print x", "continue", "print b[1]"]
    output = debug(tmp_path, ["--config", "dbg"], *commands, "set var a[0][0] = 9", "continue")
    assert stops(output) == [("Neg", "16"), ("dense/MatMul", "9")], output
    assert "$1 = {1.5, 2}" in output and "$2 = {3, 4}" in output and "result [[8.0, 2.0]" in output


def test_a_pattern_limits_where_gdb_can_stop(tmp_path):
    commands = ["break model.py:9", "break model.py:10", "break model.py:12", "run", "print input", "continue"]
    output = debug(tmp_path, ["--config", "dbg", "--per-op", "Identity*"], *commands)
    assert stops(output) == [("probe", "10")], output
    assert "$1 = {{9, 5}, {4, 5}}" in output and "exited normally" in output


def test_perf_names_a_kernel_by_its_ops_and_line(tmp_path):
    (tmp_path / "hot.py").write_text("""import os, tensorflow as tf
step = tf.function(lambda x: tf.nn.relu(tf.matmul(x, x, name="dense")))
x = tf.ones([512, 512])
for _ in range(100):
    step(x)
print(os.getpid())
""")
    record = ["perf", "record", "-q", "-N", "-e", "cpu-clock:u", "-o", "samples", "--"]
    record += [*HEADRACE, "run", "--config", "perf", "hot.py"]
    process = int(subprocess.run(record, cwd=tmp_path, capture_output=True, check=True, timeout=200).stdout)
    report = subprocess.run(["perf", "report", "-i", "samples", "--sort", "sym"], cwd=tmp_path, capture_output=True)
    Path(f"/tmp/perf-{process}.map").unlink()
    assert b"[.] dense+Relu hot.py:2" in report.stdout
