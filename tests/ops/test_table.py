"""The table reaches every op that compiles."""

import functools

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
