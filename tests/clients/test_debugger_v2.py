"""Real TensorBoard, running on headrace, serves our dump through every route of its Debugger V2 plug-in."""

import json
import re
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

import headrace as tf
from tests import dumps


def eventually(find):
    deadline = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


@pytest.fixture(scope="module")
def get(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("dump"), tmp_path_factory.mktemp("log") / "log"
    dumps.dump(tf, folder, "FULL_HEALTH")
    command = [Path(sys.executable).with_name("headrace"), "run", "-m", "tensorboard.main", "--logdir", folder]
    with log.open("w") as output:
        options = ["--host", "127.0.0.1", "--port", "0", "--load_fast", "false"]
        server = subprocess.Popen([*command, *options], stdout=output, stderr=output)

    def address():
        assert server.poll() is None, log.read_text()
        return re.search(r"http://127\.0\.0\.1:\d+/", log.read_text())

    def fetch(route, **query):
        query = urllib.parse.urlencode({"run": "__default_debugger_run__", **query})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{root}data/plugin/debugger-v2/{route}?{query}", timeout=60) as response:
            return json.load(response)

    try:
        root = eventually(address)[0]
        eventually(lambda: fetch("execution/digests")["num_digests"] == 4)
        yield fetch
    finally:
        server.kill()
        server.wait()


def source_line(get, stack_frame_ids):
    host, path, number, _ = get("stack_frames/stack_frames", stack_frame_ids=stack_frame_ids[-1])["stack_frames"][0]
    return get("source_files/file", index=get("source_files/list").index([host, path]))["lines"][number - 1].strip()


def test_a_nan_alert_leads_to_the_op_its_graph_and_its_line(get):
    assert get("runs")["__default_debugger_run__"]["start_time"] == pytest.approx(time.time(), abs=600)
    alert = get("alerts", alert_type="InfNanAlert")["alerts"][0]
    assert (alert["op_type"], alert["size"], alert["num_nan"], alert["num_neg_inf"]) == ("Log", 6, 1, 1)
    at = alert["graph_execution_trace_index"]
    assert get("graph_execution/digests")["graph_execution_digests"][at]["op_type"] == "Log"
    (trace,) = get("graph_execution/data", begin=at, end=at + 1)["graph_executions"]
    graph = get("graphs/graph_info", graph_id=trace["graph_id"])
    assert graph["name"] == "step" and len(graph["inner_graph_ids"]) == 2
    op = get("graphs/op_info", graph_id=trace["graph_id"], op_name=trace["op_name"])
    assert op["inputs"][0]["data"]["op_type"] == "Placeholder" and op["consumers"][0][0]["input_slot"] == 0
    assert source_line(get, op["stack_frame_ids"]) == "logs = tf.math.log(x)"


def test_eager_ops_are_served_with_their_values(get):
    assert [x["op_type"] for x in get("execution/digests", end=3)["execution_digests"]] == ["Log", "Neg", "Cumsum"]
    (first,) = get("execution/data", end=1)["executions"]
    assert first["debug_tensor_values"] == [[-1, -1, 1, 2, 6, 1, 1, 1, 0, 1, 2]]
    assert source_line(get, first["stack_frame_ids"]) == "tf.negative(tf.math.log(x))"
    assert 0 in [alert["execution_index"] for alert in get("alerts")["alerts"]]
