"""Profiles as XProf reads and captures them, and the report as Chromium shows it."""

import html
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading

import numpy as np
from xprof.convert import _pywrap_profiler_plugin, raw_to_tool_data

import headrace as tf

profiler = tf.profiler.experimental


def tool(folder, name):
    (path,) = folder.rglob("*.xplane.pb")
    return json.loads(raw_to_tool_data.xspace_to_tool_data([str(path)], name, {"use_saved_result": False})[0])


def ops(folder):
    """How often each (type, name) ran."""
    rows = [[cell["v"] for cell in row["c"]] for row in tool(folder, "framework_op_stats")[0]["rows"]]
    return {(row[2], row[3]): row[4] for row in rows}


def step_figures(folder):
    return next(part["p"] for part in tool(folder, "overview_page") if "steptime_ms_average" in part.get("p", ()))


def warm_function():
    @tf.function
    def step(x):
        with tf.name_scope("dense"):
            return tf.tanh(tf.matmul(x, x))

    for _ in range(3):
        step(tf.ones([384, 384]))
    return step


def test_xprof_reports_ops_and_step_time(tmp_path):
    step, batches = warm_function(), iter(tf.data.Dataset.from_tensors(tf.ones([384, 384])).repeat().prefetch(1))
    with profiler.Profile(tmp_path):
        for number in range(6):
            with profiler.Trace("train", step_num=number, _r=1):
                step(next(batches))
    assert ops(tmp_path)["MatMul", "dense/MatMul"] == ops(tmp_path)["IteratorGetNext", "IteratorGetNext"] == 6
    figures = step_figures(tmp_path)
    assert float(figures["steptime_ms_average"]) > 0 and float(figures["host_compute_time_ms_avg"]) > 0
    names = {event.get("name", "") for event in tool(tmp_path, "trace_viewer")["traceEvents"]}
    assert "dense" in names and any(name.startswith("MatMul+Tanh") for name in names)


def test_xprof_reads_what_keras_profiles(tmp_path):
    model = tf.keras.Sequential([tf.keras.Input([256]), tf.keras.layers.Dense(256, name="only")])
    model.compile("sgd", "mse")
    x, board = np.ones((2048, 256), np.float32), tf.keras.callbacks.TensorBoard(tmp_path, profile_batch=(4, 7))
    model.fit(x, x, batch_size=256, verbose=0, callbacks=[board])
    assert any("only" in name and count == 4 for (_, name), count in ops(tmp_path / "train").items())
    assert float(step_figures(tmp_path / "train")["steptime_ms_average"]) > 0


def test_xprof_captures_from_a_running_job(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    step, done = warm_function(), threading.Event()

    def job():
        while not done.wait(0.01):
            step(tf.ones([384, 384]))

    profiler.server.start(port)
    thread = threading.Thread(target=job)
    thread.start()
    try:
        capture = (
            f"import {_pywrap_profiler_plugin.__name__} as p; p.trace('127.0.0.1:{port}', '.', '', True, 500, 3, {{}})"
        )
        direct = {**os.environ, "no_grpc_proxy": "127.0.0.1"}
        subprocess.run([sys.executable, "-c", capture], cwd=tmp_path, env=direct, check=True, timeout=120)
    finally:
        done.set()
        thread.join()
    assert ops(tmp_path)["MatMul", "dense/MatMul"] > 0


SCRIPT = """import tensorflow as tf

@tf.function
def step(x):
    return tf.tanh(x @ x)  # </script><script>window.ran = 1</script><!-- $title

for number in range(12):
    with tf.profiler.experimental.Trace("<img src=x onerror='window.ran = 2'>", step_num=number, note="</script><b>"):
        step(tf.ones([512, 512]))
"""
# Runs after the page's own script: it uses the page, and leaves what it saw in the body.
VISITOR = """<script>
const seen = {}, canvas = document.getElementById("timeline"), box = canvas.getBoundingClientRect();
const text = (id) => document.getElementById(id).textContent, shown = () => canvas.dataset.end - canvas.dataset.start;
const press = (name) => [...document.querySelectorAll("button")].find((x) => x.textContent === name).click();
const at = (lane) => ({ clientX: box.left + (box.width + 180) / 2, clientY: box.top + 32 + 19 * lane, bubbles: true });
seen.step = shown();
canvas.dispatchEvent(new PointerEvent("pointermove", at(0)));
seen.tip = text("tip");
canvas.dispatchEvent(new WheelEvent("wheel", { ...at(0), deltaY: -300 }));
seen.zoomed = shown();
press("Whole run");
seen.whole = shown();
seen.colors = ["timeline", "memory", "steps"].map((id) => {
  const each = document.getElementById(id);
  return new Set(new Uint32Array(each.getContext("2d").getImageData(0, 0, each.width, each.height).data.buffer)).size;
});
seen.kernels = text("costs");
document.querySelector("#costs .linked").click();
seen.chosen = document.querySelector("#source .chosen").textContent;
press("Calls and stages");
Object.assign(seen, { calls: text("costs"), title: document.querySelector("h1").textContent, ran: window.ran ?? null });
seen.strays = document.querySelectorAll("img, h1 *").length + performance.getEntriesByType("resource").length;
document.body.dataset.seen = JSON.stringify(seen);
</script></body>"""


def test_the_report_in_chromium(tmp_path):
    (tmp_path / "<i>job.py").write_text(SCRIPT)
    profile = [sys.executable, "-m", "headrace", "profile", "-o", "report.html", "<i>job.py"]
    subprocess.run(profile, cwd=tmp_path, check=True, capture_output=True)
    page = tmp_path / "report.html"
    page.write_text(page.read_text(encoding="utf-8").replace("</body>", VISITOR), encoding="utf-8")
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync
        --disable-component-update --window-size=1400,1200 --enable-logging=stderr --dump-dom""".split()  # noqa: SIM905
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path / 'chromium'}"]
    done = subprocess.run(
        [shutil.which("chromium"), *flags, page.as_uri()], capture_output=True, text=True, timeout=120
    )
    assert "CONSOLE" not in done.stderr
    seen = json.loads(html.unescape(re.search(r'<body data-seen="([^"]*)"', done.stdout)[1]))
    assert (seen["ran"], seen["strays"], seen["title"]) == (None, 0, "<i>job.py")
    assert seen["zoomed"] < seen["step"] < seen["whole"] and min(seen["colors"]) > 10
    assert "<img src=x" in seen["tip"] and "</script><b>" in seen["tip"] and "<img src=x" in seen["calls"]
    assert "GFLOP/s" in seen["kernels"] and SCRIPT.split("\n")[4] in seen["chosen"]
