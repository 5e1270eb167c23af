"""Clusters of real processes, on loopback: training, failures, and the launcher."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from headrace._src.cli.workers import _addresses

PROGRAMS = Path(__file__).parent / "workers"
LAUNCHER = [str(Path(sys.executable).with_name("headrace")), "run", "--workers"]
ENVIRONMENT = {**os.environ, "JAX_PLATFORMS": "cpu", "HEADRACE_WORKER_TIMEOUT": "60"}
ENVIRONMENT.pop("TF_CONFIG", None)
JOIN = "import headrace as tf; strategy = tf.distribute.MultiWorkerMirroredStrategy()\n"


@pytest.fixture
def start():
    """Starts processes, and kills those that the test leaves."""
    started = []

    def one(command, **variables):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(list(map(str, command)), env=ENVIRONMENT | variables, **options))
        return started[-1]

    yield one
    for process in started:
        process.kill()
        process.communicate()


def cluster(start, count, arguments, only=None, **variables):
    jobs = {"worker": _addresses(count)}
    configs = [json.dumps({"cluster": jobs, "task": {"type": "worker", "index": at}}) for at in only or range(count)]
    return [start([sys.executable, *arguments], TF_CONFIG=config, **variables) for config in configs]


def output(process, code=0):
    printed, errors = process.communicate(timeout=120)
    assert process.returncode == code, errors
    return errors if code else printed


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    known = {}

    def values(kind):
        command = [sys.executable, PROGRAMS / "training.py", kind, tmp_path_factory.mktemp(kind)]
        if kind not in known:
            known[kind] = json.loads(subprocess.check_output(command, env=ENVIRONMENT))["values"]
        return known[kind]

    return values


def assert_trained(results, expected):
    assert all(result == results[0] for result in results)
    np.testing.assert_allclose(results[0]["values"], expected, rtol=1e-4, atol=1e-5)


def test_two_workers_give_the_weights_of_one_device(start, on_one_device, tmp_path):
    lines = output(start([*LAUNCHER, 2, PROGRAMS / "training.py", "loop", tmp_path])).splitlines()
    prefixes, results = zip(*sorted(line.split("] ", 1) for line in lines))
    assert prefixes == ("[worker 0", "[worker 1")
    assert_trained(list(map(json.loads, results)), on_one_device("loop"))
    assert json.loads(results[0])["reductions"] == 1


@pytest.mark.parametrize(("kind", "count", "victim", "resumes_at"), [("loop", 3, 0, 2), ("keras", 2, 1, 3)])
def test_a_job_resumes_after_a_worker_is_killed(start, on_one_device, tmp_path, kind, count, victim, resumes_at):
    arguments = [PROGRAMS / "training.py", kind, tmp_path]
    workers = cluster(start, count, [*arguments, 3], VICTIM=str(victim))
    assert workers[victim].stdout.readline() == "waiting\n"
    os.kill(workers.pop(victim).pid, signal.SIGKILL)
    killed = time.monotonic()
    for survivor in workers:
        assert "UnavailableError: A worker has died" in output(survivor, 1)
    assert time.monotonic() - killed < 60

    results = [json.loads(output(worker)) for worker in cluster(start, count, arguments)]
    assert_trained(results, on_one_device(kind))
    assert results[0]["first"] == resumes_at
    if kind == "keras":
        assert sorted(os.listdir(tmp_path)) == [f"0-{epoch}.weights.h5" for epoch in range(1, 5)]


def test_exchanges(start, tmp_path):
    assert [output(x) for x in cluster(start, 2, [PROGRAMS / "exchanges.py", tmp_path])] == ["checked\n"] * 2


def test_a_slow_worker_is_awaited_and_a_silent_one_is_not(start):
    program = f"""{JOIN}import os, signal, time
from headrace._src.backends.xla.collectives import Cluster
Cluster.joined.timeout, worker = 2, strategy.cluster_resolver.task_id
time.sleep(3 * worker)
print(int(strategy.reduce("SUM", tf.constant(1), None)), flush=True)
if worker:
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGSTOP)
strategy.reduce("SUM", tf.constant(1), None)"""
    chief, _ = cluster(start, 2, ["-c", program])
    assert chief.stdout.readline() == "2\n"
    assert "UnavailableError: A worker has died or is cut off (there was no answer for 2 seconds)" in output(chief, 1)


def test_a_missing_worker(start):
    (orphan,) = cluster(start, 2, ["-c", JOIN], [1], HEADRACE_WORKER_TIMEOUT="1")
    for worker in cluster(start, 3, ["-c", JOIN], [0, 1], HEADRACE_WORKER_TIMEOUT="7"):
        assert "DeadlineExceededError: Not every worker joined the cluster within 7 seconds" in output(worker, 1)
    assert "DeadlineExceededError: The chief did not answer" in output(orphan, 1)


SLEEPER = """import json, os, subprocess, sys, time
index = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
print(os.getpid(), *[subprocess.Popen(["sleep", "60"]).pid for _ in sys.argv[1:]])
"""


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_the_launcher_leaves_no_orphans(start, number, code):
    children = ["child"] * (number != signal.SIGKILL)
    launcher = start([*LAUNCHER, 2, "-c", f"{SLEEPER}time.sleep(60)", *children])
    pids = [word for _ in range(2) for word in launcher.stdout.readline().split()[2:]]
    launcher.send_signal(number)
    output(launcher, code)
    deadline = time.monotonic() + 10
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_launcher_gives_the_first_failure(start):
    errors = output(start([*LAUNCHER, 2, "-c", f"{SLEEPER}sys.stderr.write('x'); sys.exit(3 * index)"]), 3)
    assert sorted(errors.splitlines()) == ["[worker 0] x", "[worker 1] x", "headrace: worker 1 exited with code 3"]
    assert "positive whole number" in output(start([*LAUNCHER, "two", "x.py"]), 2)


@pytest.mark.skipif(not hasattr(signal, "SIGRTMIN"), reason="needs real-time signals")
def test_a_worker_killed_by_a_signal_with_no_name(start):
    number = signal.SIGRTMIN + 1
    errors = output(start([*LAUNCHER, 1, "-c", f"import os; os.kill(os.getpid(), {number})"]), 128 + number)
    assert errors == f"headrace: worker 0 was killed by signal {number}\n"
