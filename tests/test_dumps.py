"""`enable_dump_debug_info`, and the reader and monitors that TensorBoard uses."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import headrace as tf
from headrace._src.debugger.dumps import monitors, reader
from tests import dumps

enable, disable = tf.debugging.experimental.enable_dump_debug_info, tf.debugging.experimental.disable_dump_debug_info


@pytest.fixture(autouse=True)
def _disabled_afterwards():
    yield
    disable()


def opened(folder):
    found = reader.DebugDataReader(folder)
    found.update()
    return found


@pytest.mark.parametrize(
    "mode, summary, alert",
    [
        ("CURT_HEALTH", [1], [None] * 4),
        ("CONCISE_HEALTH", [6, 1, 1, 1], [6, 1, 1, 1]),
        ("FULL_HEALTH", [-1, 1, 2, 6, 1, 1, 1, 0, 1, 2], [6, 1, 1, 1]),
        ("SHAPE", [1, 2, 6, 2, 3, 0, 0, 0, 0], None),
    ],
)
def test_each_mode_sums_up_eager_and_graph_results(mode, summary, alert, tmp_path):
    dumps.dump(tf, tmp_path, mode)
    found = dumps.read(reader, monitors, tmp_path)
    assert found["eager"][0][:2] == ["Log", [[-1, *summary]]] and found["calls"] == 1
    (log,) = [x for x in found["graph"] if x[0] == "Log"]
    assert (log[1], log[2], log[4]) == (summary, 2, "logs = tf.math.log(x)")
    assert [x[3:] for x in found["alerts"] if x[0] == "Log"] == ([alert] * 2 if alert else [])
    assert ("Cumsum" in [x[0] for x in found["graph"]]) == (mode == "SHAPE")


def test_whole_tensors_of_any_type_are_kept_for_a_function_that_was_already_compiled(tmp_path):
    variable = tf.Variable(np.ones([200, 200], np.float32))
    f = tf.function(lambda s: (tf.strings.upper(s), tf.cast(variable - 1, tf.bfloat16) / 0))
    for _ in range(4):
        f(tf.constant("a"))
    enable(tmp_path, "FULL_TENSOR")
    f(tf.constant("a"))
    disable()
    found = reader.DebugDataReader(tmp_path)
    monitor = monitors.InfNanMonitor(found, limit=1)
    found.update()
    values = {x.op_type: found.graph_execution_trace_to_tensor_value(x) for x in found.graph_execution_traces()}
    assert values["StringUpper"] == b"A" and values["Sub"].shape == (200, 200)
    assert [(x.op_type, x.num_nan) for x in monitor.alerts()] == [("RealDiv", 40000)]


@pytest.mark.parametrize("kinds", [[tf.float32], ("float32",), lambda dtype: dtype.is_floating])
def test_filters_choose_whose_values_are_kept(kinds, tmp_path):
    dumps.dump(tf, tmp_path, "SHAPE", op_regex="Lo|eg|Cum", tensor_dtypes=kinds)
    found = opened(tmp_path)
    kept = [(x.op_type, x.debug_tensor_values and x.debug_tensor_values[0] and True) for x in found.executions()]
    assert kept[:3] == [("Log", True), ("Neg", None), ("Cumsum", None)]
    assert [x.op_type for x in found.graph_execution_traces()] == ["Log"]
    first, second = found.executions(end=2)
    assert first.output_tensor_ids == second.input_tensor_ids != first.input_tensor_ids


@pytest.mark.parametrize("size, kept", [(3, [8, 9, 10]), (-1, list(range(1, 11)))])
def test_the_circular_buffer_keeps_the_last_events_before_each_flush(size, kept, tmp_path):
    vectors = [tf.ones([count]) for count in range(1, 11)]
    writer = enable(tmp_path, "SHAPE", size)
    live = opened(tmp_path)
    for rounds in (1, 2):
        list(map(tf.exp, vectors))
        writer.FlushNonExecutionFiles(), writer.FlushExecutionFiles(), live.update()
        assert [x.debug_tensor_values[0][3] for x in live.executions()] == kept * rounds
    disable(), tf.exp(vectors[0])
    assert enable(tmp_path) is writer and len(os.listdir(tmp_path)) == 6
    disable()
    assert opened(tmp_path).num_executions() == 2 * len(kept)


def test_loops_gradients_threads_and_input_pipelines_are_dumped(tmp_path):
    @tf.function
    def f(x):
        for _ in tf.range(3):
            x = tf.sqrt(x)
        return x

    def work():
        for x in tf.data.Dataset.from_tensor_slices([0.0, 1.0]).map(tf.square):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = f(x)
            tape.gradient(y, x)

    enable(tmp_path, "CURT_HEALTH", -1)
    threads = [threading.Thread(target=work) for _ in range(2)]
    [x.start() for x in threads], [x.join() for x in threads], disable()
    found = reader.DebugDataReader(tmp_path)
    monitor = monitors.InfNanMonitor(found)
    found.update()
    types = [x.op_type for x in found.graph_execution_traces(digest=True)]
    assert types.count("Sqrt") >= 12 and "Square" in types
    assert monitor.alerts()[0].op_type == "SqrtGrad"


def test_a_program_that_never_disables_is_flushed_at_exit_and_the_newest_run_is_read(tmp_path):
    dumps.dump(tf, tmp_path, "NO_TENSOR")
    code = "import sys, headrace as tf; tf.debugging.experimental.enable_dump_debug_info(sys.argv[1]); tf.exp(1.0)"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert [x.op_type for x in opened(tmp_path).executions()] == ["Exp"]


def test_half_a_record_is_waited_for_and_a_damaged_one_is_named(tmp_path):
    dumps.dump(tf, tmp_path, "CURT_HEALTH")
    (path,), count = tmp_path.glob("*.execution"), opened(tmp_path).num_executions()
    whole = path.read_bytes()
    path.write_bytes(whole[:-7])
    live = opened(tmp_path)
    assert live.num_executions() == count - 1
    path.write_bytes(whole)
    live.update()
    assert live.num_executions() == count
    path.write_bytes(whole[:20] + b"?" + whole[21:])
    with pytest.raises(tf.errors.DataLossError, match=r"byte 0 of .*\.execution"):
        opened(tmp_path)


def test_bad_arguments_are_refused(tmp_path):
    for options in ({"tensor_debug_mode": "X"}, {"tensor_debug_mode": 4}, {"tensor_dtypes": tf.float32}):
        with pytest.raises(ValueError, match=next(iter(options))):
            enable(tmp_path, **options)
    with pytest.raises(NotImplementedError, match="FULL_NUMERICS"):
        enable(tmp_path, "FULL_NUMERICS")
    for folder, message in ((tmp_path, "Cannot find any"), (tmp_path / "missing", "not a directory")):
        with pytest.raises(ValueError, match=message):
            reader.DebugDataReader(folder)
    enable(tmp_path)
    with pytest.raises(ValueError, match="already being dumped"):
        enable(tmp_path, "SHAPE")
