"""What the profiler records, in each of its outputs."""

import gc
import gzip
import json
import re
import socket
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import headrace as tf
from headrace._src.base import traceme
from headrace._src.base.config import settings
from headrace._src.core import dispatch
from headrace._src.core.registry import OPS
from headrace._src.profiler import kernels, probes, remote
from headrace._src.protos import profile as messages

profiler = tf.profiler.experimental


@pytest.fixture
def native(monkeypatch):
    monkeypatch.setattr(settings, "tier", "native")


def read(folder):
    """The complete events of the Chrome trace, each with its thread's name, and the whole file."""
    (path,) = folder.glob("plugins/profile/*/*.trace.json.gz")
    trace = json.loads(gzip.decompress(path.read_bytes()), parse_constant=pytest.fail)
    names = {x["tid"]: x["args"]["name"] for x in trace["traceEvents"] if x["name"] == "thread_name"}
    return [{**x, "thread": names[x["tid"]]} for x in trace["traceEvents"] if x["ph"] == "X"], trace


def space(folder):
    (path,) = folder.glob("plugins/profile/*/*.xplane.pb")
    return messages.XSpace.FromString(path.read_bytes())


def of_kind(events, kind):
    return [x for x in events if x["cat"] == kind]


def line_of(marker):
    with open(__file__) as file:
        return next(number for number, text in enumerate(file, 1) if text.rstrip().endswith(f"# {marker}"))


def layer(x, w):
    with tf.name_scope("outer"), tf.name_scope("inner"):
        y = tf.matmul(x, w)  # product
    return tf.tanh(y)  # activation


def test_one_session_at_a_time(tmp_path):
    with pytest.raises(tf.errors.UnavailableError, match="No profiler is running"):
        profiler.stop()
    with pytest.raises(tf.errors.InvalidArgumentError, match="logdir"):
        profiler.start(None)
    with pytest.raises(tf.errors.InvalidArgumentError, match="host_tracer_level"):
        profiler.start(tmp_path, profiler.ProfilerOptions(host_tracer_level=-1))
    (tmp_path / "file").touch()
    with pytest.raises(tf.errors.OpError):
        profiler.start(tmp_path / "file" / "below")
    profiler.start(tmp_path)
    with pytest.raises(tf.errors.AlreadyExistsError):
        profiler.start(tmp_path)
    with pytest.raises(tf.errors.AlreadyExistsError), tf.tools.profile():
        pass
    profiler.stop(save=False)
    assert not (tmp_path / "plugins").exists()
    for _ in range(2):
        with profiler.Profile(str(tmp_path)):
            pass
    assert len(list(tmp_path.glob("plugins/profile/*/*.xplane.pb"))) == 2


def test_nothing_is_left_behind(tmp_path):
    x, execute, interval = tf.ones([3]), dispatch._execute, sys.getswitchinterval()
    x + x
    with pytest.raises(ZeroDivisionError), tf.tools.profile(options=profiler.ProfilerOptions(3, 1)):
        tf.cosh(x + x) + 1 / 0
    assert dispatch._execute is execute and traceme.recording is None
    assert (sys.getprofile(), sys.getswitchinterval()) == (None, interval)
    assert not any(type(plan) is probes._TimedPlan for op in OPS.values() for plan in op.plans.values())


def test_metadata_is_encoded_only_while_profiling(tmp_path):
    class Costly:
        shown = 0

        def __str__(self):
            Costly.shown += 1
            return "costly"

    with profiler.Trace("off", value=Costly()) as trace:
        trace.set_metadata(more=Costly())
    assert Costly.shown == 0
    with profiler.Profile(tmp_path):
        with profiler.Trace("on", value=Costly(), kind=tf.constant(3), level=float("nan"), huge=2**70) as trace:
            trace.set_metadata(rate=0.5)
        with profiler.Trace("encoded#size=4,by=me#"):
            pass
    on, encoded = of_kind(read(tmp_path)[0], "trace")
    assert on["args"].items() >= {"value": "costly", "kind": 3, "level": "nan", "huge": 2**70, "rate": 0.5}.items()
    assert encoded["name"] == "encoded" and encoded["args"].items() >= {"size": 4, "by": "me"}.items()


@pytest.mark.parametrize("tier", ["eager", "interpreter", "native"])
def test_ops_have_their_lines_scopes_steps_and_annotations(tier, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "tier", "auto" if tier == "eager" else tier)
    function, x = layer if tier == "eager" else tf.function(layer), tf.ones([32, 32])
    with profiler.Profile(tmp_path):
        for step in range(3):
            with profiler.Trace("train", step_num=step, _r=1), profiler.Trace("forward"):
                result = function(x, x)
    np.testing.assert_allclose(result, 1.0)
    events, _ = read(tmp_path)
    products = [x for x in of_kind(events, "op") if x["name"] == "outer/inner/MatMul:MatMul"]
    assert {x["args"]["group_id"] for x in products} == {0, 1, 2}
    assert {x["args"]["source"] for x in products} == {f"{__file__}:{line_of('product')}"}
    assert {x["args"]["annotation"] for x in products + of_kind(events, "kernel")} == {"train::forward"}
    assert [x["name"] for x in of_kind(events, "scope")] == ["outer", "inner"] * 3
    assert len(of_kind(events, "call")) == (0 if tier == "eager" else 3)
    assert bool(of_kind(events, "tracing")) == (tier != "eager")
    assert bool(of_kind(events, "kernel")) == bool(of_kind(events, "compiling")) == (tier == "native")
    plane = space(tmp_path).planes[0]
    assert plane.name == "/host:CPU"
    assert "outer/inner/MatMul:MatMul" in {x.name for x in plane.event_metadata.values()}


@pytest.mark.parametrize("wrap", [tf.function, lambda function: function])
def test_a_gradient_counts_on_the_line_of_its_forward_op(wrap, tmp_path):
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, x)
        return tape.gradient(y, x)

    with profiler.Profile(tmp_path):
        wrap(slope)(tf.ones([4, 4]))
    (op,) = [x for x in read(tmp_path)[0] if x["name"].endswith(":TanhGrad")]
    assert op["args"]["source"] == f"{__file__}:{line_of('activation')}"


def test_levels(tmp_path, native):
    function, x, kinds = tf.function(layer), tf.ones([32, 32]), []
    function(x, x)
    for at, levels in enumerate([(0, 0), (1, 0), (2, 0), (0, 1)]):
        with profiler.Profile(tmp_path / str(at), profiler.ProfilerOptions(*levels)), profiler.Trace("span"):
            function(x, x)
            line_of("product")
        kinds.append({x["cat"] for x in read(tmp_path / str(at))[0]} - {"step"})
    first = {"trace", "call", "launch"}
    assert kinds == [set(), first, first | {"op", "kernel", "scope"}, {"python"}]
    assert "line_of" in {x["name"] for x in read(tmp_path / "3")[0]}


def test_kernels_in_native_loops_and_branches_are_counted(native):
    @tf.function
    def power(x, count):
        for i in tf.range(count):
            x = tf.matmul(x, x) if i % 2 == 0 else tf.sin(x)
        return x

    x, count = tf.fill([16, 16], 0.06), tf.constant(101)
    expected = power(x, count)
    with tf.tools.profile() as report:
        np.testing.assert_array_equal(power(x, count), expected)
    calls = {row.name: row.calls for row in report._results[1].types}
    assert (calls["MatMul"], calls["Sin"]) == (51, 50)


def test_each_invoke_of_a_lite_model_is_a_step(tmp_path):
    function = tf.function(tf.tanh).get_concrete_function(tf.TensorSpec([2]))
    interpreter = tf.lite.Interpreter(
        model_content=tf.lite.TFLiteConverter.from_concrete_functions([function]).convert()
    )
    interpreter.allocate_tensors()
    for _ in range(5):
        interpreter.invoke()
    with tf.tools.profile(tmp_path / "report.html") as report:
        for _ in range(10):
            interpreter.invoke()
    assert "10 steps" in report.text() and re.search(r" 10 .* Tanh", report.text())


def test_a_failed_check_keeps_its_message(native):
    function, x = tf.function(lambda x, i: tf.gather(tf.exp(x) @ x, i)), tf.ones([8, 8])
    with tf.tools.profile(), pytest.raises(tf.errors.InvalidArgumentError, match=r"indices\[0\] = 9"):
        function(x, tf.constant([1]))
        function(x, tf.constant([9]))


def test_the_pools_threads_are_linked_to_the_launch(tmp_path, native, monkeypatch):
    monkeypatch.setattr(settings, "threads", 3)
    function, x = tf.function(layer), tf.ones([512, 512])
    function(x, x)
    with profiler.Profile(tmp_path):
        for _ in range(30):
            function(x, x)
    events, _ = read(tmp_path)
    helping = [x for x in of_kind(events, "kernel") if x["thread"].startswith("kernel pool")]
    led = [x for x in of_kind(events, "kernel") if x["thread"] == "MainThread"]
    assert helping and {x["args"]["flops"] for x in led if "flops" in x["args"]} == {2 * 512**3}
    for part in helping:
        (whole,) = [x for x in led if x["ts"] <= part["ts"] + part["dur"] / 2 <= x["ts"] + x["dur"]]
        assert (whole["name"], whole["args"]["group_id"]) == (part["name"], part["args"]["group_id"])


def test_a_pipelines_threads_are_linked_to_the_steps_that_they_feed(tmp_path):
    iterator = iter(tf.data.Dataset.range(8).map(tf.square, num_parallel_calls=2).batch(2).prefetch(1))
    with profiler.Profile(tmp_path, profiler.ProfilerOptions(host_tracer_level=3)):
        for step in range(4):
            with profiler.Trace("train", step_num=step):
                assert next(iterator).numpy().tolist() == [4 * step**2, (2 * step + 1) ** 2]
    events, trace = read(tmp_path)
    squares = [x for x in events if x["name"] == "Square:Square"]
    assert all(x["thread"].startswith("tf.data map") for x in squares)
    assert sorted(x["args"]["group_id"] for x in squares) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert {"Iterator::Batch", "Iterator::Range", "IteratorGetNext"} <= {x["name"] for x in events}
    arrows = {phase: {x["id"]: x["ts"] for x in trace["traceEvents"] if x["ph"] == phase} for phase in "sf"}
    assert len(arrows["s"]) >= 11 and all(arrows["f"][number] >= time for number, time in arrows["s"].items())


def test_a_link_carries_the_step_and_annotation_to_another_thread(tmp_path):
    def work(link):
        with traceme.TraceMe("replica", consumes=link):
            tf.sinh(1.0)

    with profiler.Profile(tmp_path), profiler.Trace("train", step_num=7), traceme.TraceMe("hand over") as span:
        for _ in range(3):
            thread = threading.Thread(target=work, args=[span.produce(1)])
            thread.start()
            thread.join()
    ops = [x for x in read(tmp_path)[0] if x["name"] == "Sinh:Sinh"]
    assert [(x["args"]["group_id"], x["args"]["annotation"]) for x in ops] == [(0, "train")] * 3
    assert len({x["tid"] for x in ops}) == 1  # Threads that follow one another share a row.


def test_a_long_profile_is_bounded_and_says_what_it_dropped(tmp_path, native, monkeypatch):
    monkeypatch.setattr(traceme, "MOST_EVENTS", 20)
    monkeypatch.setattr(traceme, "MOST_SITES", 30)
    monkeypatch.setattr(kernels, "MOST_EVENTS", 10)
    function, x = tf.function(tf.exp), tf.ones([4])
    function(x)
    with tf.tools.profile(tmp_path / "report.html", logdir=tmp_path) as report:
        for _ in range(100):
            function(tf.cos(x))
        for number in range(100):
            with profiler.Trace(f"name {number}"):
                pass
    events, trace = read(tmp_path)
    assert (len(of_kind(events, "call")), len(of_kind(events, "kernel"))) == (20, 10)
    for text in (
        str(report),
        str(space(tmp_path).warnings),
        str(trace["metadata"]),
        (tmp_path / "report.html").read_text(),
    ):
        assert all(part in text for part in ("dropped", "80 call", "90 kernel", "(others)"))
    assert {row.name: row.calls for row in report._results[1].types} == {"Exp": 100, "Cos": 100}


def test_a_profile_keeps_no_model_alive(native):
    with tf.tools.profile() as report:
        weights = tf.Variable(tf.ones([64, 64]))
        function, array = tf.function(layer), weakref.ref(weights.handle._array.array)
        with profiler.Trace("holds", tensor=weights):
            function(tf.ones([64, 64]), weights)
        del weights, function
        gc.collect()
        gc.collect()
        assert array() is None
    assert any(row.name.startswith("MatMul") for row in report._results[1].kernels)


def test_the_report_puts_python_and_input_on_their_lines(native):
    def slowly():
        time.sleep(0.1)
        yield 1.0

    data = tf.data.Dataset.from_generator(slowly, output_signature=tf.TensorSpec([]))  # generator
    function, x = tf.function(layer), tf.ones([64, 64])
    with tf.tools.profile() as report:
        time.sleep(0.2)  # sleeping
        function(x, x * next(iter(data)))
    tables = report._results[1]
    lines = {row.place.line: row for row in tables.lines if row.place and row.place.file == __file__}
    assert lines[line_of("sleeping")].parts["Python"] > 0.1e9
    assert tables.activities[traceme.INPUT] >= 0.1e9 and lines[line_of("generator")].time >= 0.1e9
    assert lines[line_of("product")].rate[1] == "GFLOP/s" and lines[line_of("activation")].parts["ops"] > 0
    assert sum(tables.activities) == tables.length
    assert re.search(rf"test_profiler.py:{line_of('product')} +y = tf.matmul", report.text(top=100))


def test_summary_trace(tmp_path):
    function = tf.function(tf.exp)
    with tf.summary.create_file_writer(str(tmp_path)).as_default():
        for graph in (True, False):
            tf.summary.trace_on(graph=graph, profiler=True, profiler_outdir=str(tmp_path / str(graph)))
            function(tf.ones([2]))
            tf.summary.trace_export("trace", step=0)
            assert "Exp:Exp" in {x["name"] for x in read(tmp_path / str(graph))[0]}
    assert traceme.recording is None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_capture_from_a_running_job(tmp_path):
    port, done, function = free_port(), threading.Event(), tf.function(tf.exp)
    address = f"grpc://localhost:{port}"
    with pytest.raises(tf.errors.UnavailableError, match=str(port)):
        profiler.client.trace(address, tmp_path, 10, num_tracing_attempts=1)
    profiler.server.start(port)
    assert remote._servers[port].server_address[0] == "127.0.0.1"
    with pytest.raises(tf.errors.UnavailableError, match="No trace event"):
        profiler.client.trace(address, tmp_path, 10, num_tracing_attempts=1)
    with profiler.Profile(tmp_path / "own"), pytest.raises(tf.errors.UnavailableError, match="Another profiler"):
        profiler.client.monitor(address, 10)
    for bad in ((address, tmp_path, 0), ("localhost", tmp_path, 10)):
        with pytest.raises(tf.errors.InvalidArgumentError):
            profiler.client.trace(*bad)

    def job():
        while not done.wait(0.002):
            with profiler.Trace("train", step_num=0):
                function(tf.ones([2]))

    for _ in range(4):
        function(tf.ones([2]))
    thread = threading.Thread(target=job)
    thread.start()
    try:
        profiler.client.trace(address, tmp_path, 300)
        status = profiler.client.monitor(address, 300, level=2)
    finally:
        done.set()
        thread.join()
    assert {"train", "Exp:Exp"} <= {x["name"] for x in read(tmp_path)[0]} and space(tmp_path).planes
    assert "of typically" in status and "Exp" in status


SCRIPT = """\ufeffimport os, sys
import tensorflow as tf
import neighbour
assert __name__ == "__main__" and sys.argv[1:] == ["--top", "x"], sys.argv
os.chdir(os.path.dirname(os.getcwd()))
with tf.profiler.experimental.Profile(os.path.dirname(__file__)):
    tf.linalg.inv(tf.eye(200))  # </script><script>alert(1)</script>
raise KeyError("the end")
"""


def command(*arguments, cwd):
    return subprocess.run(
        [sys.executable, "-m", "headrace", "profile", *arguments], cwd=cwd, capture_output=True, text=True
    )


@pytest.mark.parametrize("program", [["job.py"], ["-m", "job"]])
def test_the_command_reports_even_on_a_program_that_fails(program, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT, encoding="utf-8", newline="\r\n")
    (tmp_path / "neighbour.py").touch()
    done = command(*program, "--top", "x", cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.count("File ") == 1 and "KeyError: 'the end'" in done.stderr
    assert re.search(r"job.py:7 +tf.linalg.inv", done.stdout) and "MatrixInverse" in done.stdout
    assert "MatrixInverse:MatrixInverse" in {x["name"] for x in read(tmp_path)[0]}
    page = (tmp_path / "job.profile.html").read_text(encoding="utf-8")
    assert "alert(1)" in page and page.count("</script") == 2 and not re.search(r"https?:|src=|href=", page)


def test_the_command_refuses_bad_arguments_before_running(tmp_path, capsys, monkeypatch):
    from headrace._src.cli import profile

    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.py").touch()
    for arguments, message in [
        ([], "give a script"), (["gone.py"], "no file 'gone.py'"), (["-o", ".", "job.py"], "cannot write"),
        (["-o", "job.py/a.html", "job.py"], "cannot write"), (["-o", "job.py", "job.py"], "overwrite"),
    ]:  # fmt: skip
        with pytest.raises(SystemExit, match="2"):
            profile._parse(arguments)
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["profile", "debug"])
def test_a_watching_command_takes_the_shared_options_among_its_own(name, tmp_path):
    (tmp_path / "job.py").write_text("import os, sys\nprint(os.environ['HEADRACE_CONFIG'], sys.argv[1:])")
    own = ["--top", "1"] if name == "profile" else ["--report", "nothing"]
    arguments = [name, *own, "--workers", "2", "--config=perf", "job.py", "--config", "mine"]
    done = subprocess.run([sys.executable, "-m", "headrace", *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert len(re.findall(r"\[worker \d] \S*perf \['--config', 'mine']", done.stdout)) == 2, done.stderr
    reports = sorted(path.name for path in tmp_path.glob("*.html"))
    assert reports == [f"job.profile.worker{index}.html" for index in (0, 1) if name == "profile"]
