"""A profile of work on an XLA device: the CPU, or the one that HEADRACE_CONFIG names."""

import gzip
import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

from headrace._src.base.source import Frame
from headrace._src.profiler import devices, export
from headrace._src.profiler.spans import Label, Span
from headrace._src.profiler.work import Op
from headrace._src.protos import profile as messages

SCRIPT = """import tensorflow as tf
from headrace._src.profiler import devices
{limit}
@tf.function
def step(x):
    with tf.name_scope("dense"):
        y = tf.matmul(x, x)
    return tf.reduce_sum(tf.tanh(y))

x = tf.ones([256, 256])
for number in range(6):
    with tf.profiler.experimental.Trace("train", step_num=number):
        float(step(tf.sin(x)))
"""


def run(folder, limit=""):
    (folder / "job.py").write_text(SCRIPT.format(limit=limit))
    configured = {"HEADRACE_CONFIG": "xla", **os.environ}
    command = [sys.executable, "-m", "headrace", "profile", "--logdir", ".", "--top", "50", "job.py"]
    done = subprocess.run(command, cwd=folder, env=configured, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    return done.stdout


def test_device_kernels_reach_every_output(tmp_path):
    text = run(tmp_path)
    assert re.search(r"job.py:7 +MatMul", text) and re.search(r"job.py:13 +Sin", text)
    assert "XLA's kernels ran for" in text and "dense/MatMul" in (tmp_path / "job.profile.html").read_text()
    events = json.loads(gzip.decompress(next(tmp_path.rglob("*.trace.json.gz")).read_bytes()))["traceEvents"]
    launches = [x for x in events if x["name"].startswith("XLA program on") and "group_id" in x["args"]]
    products = [x for x in events if x["name"] == "dense/MatMul:MatMul"]
    assert len(launches) == 12 and {x["args"]["group_id"] for x in products} == set(range(6))
    steps = [x for x in events if x["name"] == "train"]
    assert all(abs(x["ts"] - (step := steps[x["args"]["group_id"]])["ts"]) < step["dur"] + 1000 for x in products)
    space = messages.XSpace.FromString(next(tmp_path.rglob("*.xplane.pb")).read_bytes())
    on_gpu = "GPU" in launches[0]["name"]
    plane = next(x for x in space.planes if x.name == ("/device:GPU:0" if on_gpu else "/host:CPU"))
    assert "hlo_op" in {stat.name for stat in plane.stat_metadata.values()}


def test_the_devices_record_is_bounded(tmp_path):
    assert re.search(r"record was full after \d+ launches", run(tmp_path, "devices.MOST_OPS = 40"))


def test_a_gpus_kernels_find_their_launch_by_correlation():
    """The events are made up, in the form that a GPU's have."""
    space = messages.XSpace()
    host, gpu, task = (
        export._Plane(space.planes.add(name=x)) for x in ("/host:CPU", "/device:GPU:0", "Task Environment")
    )
    task.add_stats(task.message.stats, {"profile_start_time": 5000})

    def span(name, start, end, **stats):
        return Span(Label("xla", name), start, end, stats)

    launches = [span("XLA launch", 10 * n, 10 * n + 8, link=n) for n in (1, 2)]
    host.add_line(
        "python", launches + [span("cuLaunchKernel", 10 * n + 1, 10 * n + 2, correlation_id=n) for n in (1, 2)]
    )
    kernels = [span("gemm", 100 * n, 100 * n + 50, correlation_id=n) for n in (1, 2)]
    for kernel in kernels:
        kernel.note(name="jit(program)/loop:While/body/dense/MatMul:MatMul/dot_general")
    gpu.add_line("Stream #7(Compute)", [*kernels, span("MemcpyD2H", 300, 310)])
    ops = {"dense/MatMul:MatMul": SimpleNamespace(name="dense/MatMul", type="MatMul", stack=[Frame("a.py", 3, "f")])}
    launched = [devices._Launched(1000 + 10 * n, n, Op("", "", None), ops) for n in (1, 2)]
    activity = devices.Activity(SimpleNamespace(space=space, launched=launched), zero=0, epoch=4000)
    (stream,) = [row for row in activity.rows if row.plane == "/device:GPU:0"]
    found = [(x.start, x.metadata["_c"], x.label.place.line) for x in stream.spans if x.label.type == "MatMul"]
    assert found == [(1100, 1, 3), (1200, 2, 3)] and activity.planes[0].lines[0].timestamp_ns == 1000
    assert [(x.work.name, x.calls, x.time) for x in activity.tallies] == [
        ("MatMul (gemm)", 2, 100),
        ("XLA (MemcpyD2H)", 1, 10),
    ]
