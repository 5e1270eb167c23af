"""A profile of work on an XLA device: the CPU, or the one that HEADRACE_CONFIG names."""

import gzip
import json
import os
import re
import subprocess
import sys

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
