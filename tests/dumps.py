"""Makes and reads Debugger V2 dumps with either framework. As a script it uses real TensorFlow."""

import json
import sys

MODES = ("NO_TENSOR", "CURT_HEALTH", "CONCISE_HEALTH", "FULL_HEALTH", "SHAPE", "FULL_TENSOR")
OPS = ("Log", "Sqrt", "Neg", "Cumsum")


def dump(tf, folder, mode, **options):
    x, count = tf.constant([[1.0, -2.0, 0.0], [float("inf"), 3.0, 4.0]]), tf.constant([1, 2])

    @tf.function
    def step(x, count):
        logs = tf.math.log(x)
        return tf.cond(count[0] > 0, lambda: tf.sqrt(x), lambda: x), logs, tf.cumsum(count)

    tf.debugging.experimental.enable_dump_debug_info(folder, mode, **options)
    try:
        tf.negative(tf.math.log(x))
        tf.cumsum(count)
        step(x, count)
    finally:
        tf.debugging.experimental.disable_dump_debug_info()


def read(readers, monitors, folder):
    """What two dumps of `dump` have in common, whatever made them."""
    reader = readers.DebugDataReader(folder)
    # TensorFlow's monitor never returns from a dump of whole tensors.
    monitor = None if str(folder).endswith("FULL_TENSOR") else monitors.InfNanMonitor(reader)
    reader.update()

    def line(trace):
        path, number, _ = [frame for frame in trace[1] if frame[0].endswith("tests/dumps.py")][-1]
        return reader.source_lines(trace[0], path)[number - 1].strip()

    found = {"eager": [], "graph": [], "calls": 0}
    for each in reader.executions():
        whole = each.tensor_debug_mode == 7
        values = [str(x.tolist()) for x in reader.execution_to_tensor_values(each)] if whole else None
        if each.op_type in OPS:
            devices = [reader.device_name_by_id(x) for x in each.output_tensor_device_ids]
            place = line(reader.read_execution_stack_trace(each))
            found["eager"].append(
                [each.op_type, values or each.debug_tensor_values, devices, place, sorted(each.to_json())]
            )
        found["calls"] += (
            each.op_type.startswith("__inference_step") and reader.graph_by_id(each.graph_id).name == "step"
        )
    for each in reader.graph_execution_traces():
        if each.op_type in OPS:
            graph, value = reader.graph_by_id(each.graph_id), each.debug_tensor_value
            op = graph.get_op_creation_digest(each.op_name)
            assert value is None or value[0] == reader.graph_execution_trace_to_tensor_id(each)
            value = value[1:] if value else str(reader.graph_execution_trace_to_tensor_value(each).tolist())
            place, keys = (
                line(reader.read_graph_op_creation_stack_trace(op)),
                [*sorted(each.to_json()), *sorted(op.to_json())],
            )
            found["graph"].append([each.op_type, value, len(each.graph_ids), each.device_name, place, keys])
    found["graph"].sort()
    found["alerts"] = sorted(
        [x.op_type, x.execution_index is None, x.output_slot, x.size, x.num_neg_inf, x.num_pos_inf, x.num_nan]
        for x in (monitor.alerts() if monitor else ())
        if x.op_type in OPS
    )
    return json.loads(json.dumps(found, default=int))


if __name__ == "__main__":
    import tensorflow
    from tensorflow.python.debug.lib import debug_events_monitors, debug_events_reader

    for mode in MODES:
        dump(tensorflow, f"{sys.argv[1]}/theirs/{mode}", mode)
    names = [f"{maker}/{mode}" for maker in ("ours", "theirs") for mode in MODES]
    print(json.dumps({x: read(debug_events_reader, debug_events_monitors, f"{sys.argv[1]}/{x}") for x in names}))
