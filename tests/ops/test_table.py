"""The table reaches every op that compiles."""

import functools
import subprocess
import sys

import headrace as tf
from headrace._src.core import registry
from headrace._src.core.backprop import backprop
from tests.ops.table import all_cases, trace


def op_types(graph):
    for op in graph.operations:
        yield op.type
        for subgraph in op.subgraphs:
            yield from op_types(subgraph)


def reached(case):
    """The ops of the case and of the derivatives that the table checks."""
    graph = trace(functools.partial(case.function, tf), [tf.convert_to_tensor(x) for x in case.inputs])
    sources, outputs = [x for x in graph.arguments if x.dtype.is_floating], graph.outputs
    with graph.as_default():
        for _ in range(case.order if sources else 0):
            outputs = [tf.convert_to_tensor(y) for y in outputs if y is not None and y.dtype.is_floating]
            outputs = backprop(list(graph.operations), outputs, list(map(tf.ones_like, outputs)), sources)
    return set(op_types(graph))


def test_every_compiled_op_has_a_case():
    missing = {op.name for op in registry.all_ops() if not op.host}
    for case in all_cases().values():
        if not case.raises:
            missing -= reached(case)
    assert not missing, " ".join(sorted(missing))


def test_every_op_is_found_by_name_in_a_new_process():
    program = """if True:
        import sys
        from headrace._src.core import registry
        assert registry.find("AddV2") and "headrace._src.data" not in sys.modules
        print(*[name for name in sys.argv[1:] if not registry.find(name)])
    """
    assert tf.data.Dataset and tf.compat.v1.data.Iterator and tf.compat.v1.TFRecordReader  # Each defines ops.
    names = [op.name for op in registry.all_ops() if op.body.__module__.startswith("headrace.")]
    missing = subprocess.check_output([sys.executable, "-c", program, *names], text=True)
    assert "BatchDatasetV2" in names and not missing.split()
