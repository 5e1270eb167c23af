"""The edges of the public surface: missing names, tf.raw_ops, and the small namespaces."""

import gzip
import importlib
import inspect
import pkgutil
import time

import numpy as np
import pytest
from scipy import special

import headrace as tf

KERAS = ("keras", "initializers", "losses", "metrics", "optimizers")


def namespaces(package=tf):
    yield package
    for child in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if not child.name.startswith("_") and child.name not in (*KERAS, "v2"):
            yield from namespaces(importlib.import_module(f"{package.__name__}.{child.name}"))


def test_every_namespace_says_what_it_lacks():
    for module in namespaces():
        with pytest.raises(AttributeError, match="headrace does not have .*no_such_name"):
            _ = module.no_such_name


def test_raw_ops_take_their_python_names():
    x = tf.constant([[1, 2]])
    assert tf.raw_ops.Sum(input=x, axis=1).numpy() == [3]
    assert tf.raw_ops.ExpandDims(input=tf.raw_ops.Squeeze(input=x, axis=[0]), axis=1).shape == [2, 1]
    assert len(tf.raw_ops.Split(axis=1, value=x, num_split=2)) == 2
    assert tf.raw_ops.Where(condition=x > 1).numpy().tolist() == [[0, 1]]
    assert list(inspect.signature(tf.raw_ops.Select).parameters) == ["condition", "x", "y", "name"]
    with pytest.raises(TypeError, match="only takes keyword args"):
        tf.raw_ops.Neg(x)
    with pytest.raises(TypeError, match="reduction_indices"):
        tf.raw_ops.Sum(input=x, reduction_indices=1)


@pytest.mark.parametrize(
    "combine",
    [tf.multiply, tf.maximum, lambda x, y: y * x, lambda x, y: x / y, lambda x, y: x < y, lambda x, y: x == y,
     lambda x, y: tf.stack([x, y]), lambda x, y: tf.concat([[x], [y]], 0), lambda x, y: tf.where(True, x, y)],
)  # fmt: skip
def test_a_python_value_must_take_its_siblings_dtype(combine):
    for run in (combine, tf.function(lambda x, y: combine(x, y))):
        with pytest.raises(TypeError, match="int32"):
            run(tf.constant(2), 2.5)


def test_addition_leaves_a_mismatch_to_the_op():
    with pytest.raises(tf.errors.InvalidArgumentError, match="int32"):
        tf.constant(2) + 2.5


@pytest.mark.parametrize("autograph", [True, False])
@pytest.mark.parametrize("walk", [lambda x: list(x), lambda x: [*x], lambda x: [y for y in x], lambda x: list(zip(x))])
def test_a_symbolic_tensor_cannot_be_iterated(walk, autograph):
    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError, match="Iterating"):
        tf.function(walk, autograph=autograph)(tf.ones(2))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_erf_of_a_large_array(dtype):
    x = np.linspace(-3, 3, 200, dtype=dtype)
    np.testing.assert_allclose(tf.math.erf(x), special.erf(x.astype(float)), rtol=4 * np.finfo(dtype).eps)
    np.testing.assert_allclose(tf.math.erfc(x), special.erfc(x.astype(float)), rtol=4 * np.finfo(dtype).eps, atol=1e-7)


def test_proto_assertions():
    case, floats = tf.test.TestCase(), tf.train.FloatList(value=[0.1, np.nan])
    case.assertProtoEquals("value: [0.1, nan]", floats)
    case.assertProtoEquals(tf.train.FloatList(value=[0.1001, np.nan]), floats, relative_tolerance=0.01)
    with pytest.raises(AssertionError, match=r"-value: 0.2"):
        case.assertProtoEquals("value: [0.2, nan]", floats)
    with pytest.raises(AssertionError, match="Can't compare"):
        case.assertProtoEquals(tf.train.Int64List(), floats)


def test_graphs_are_equal_in_any_order():
    from headrace._src.protos.graph import GraphDef

    nodes = [{"name": "a", "op": "NoOp"}, {"name": "b", "op": "NoOp"}]
    tf.test.assert_equal_graph_def(GraphDef(node=nodes), GraphDef(node=nodes[::-1]))
    with pytest.raises(AssertionError, match='"b"'):
        tf.test.assert_equal_graph_def(GraphDef(node=nodes), GraphDef(node=nodes[:1]))


def test_benchmarks_run_when_asked(capsys):
    class Sample(tf.test.Benchmark):
        def benchmark_this(self):
            self.report_benchmark(iters=3, wall_time=0.5)

        def benchmark_other(self):
            raise AssertionError

    tf.test.main(["program", "--benchmark_filter=Sample.*this"])
    assert capsys.readouterr().err == '{"name": "Sample.benchmark_this", "iters": 3, "wall_time": 0.5}\n'
    with tf.test.TestCase().session() as session:
        assert Sample().run_op_benchmark(session, tf.ones(1), min_iters=2)["iters"] == 2


def test_decode_json_example():
    binary = tf.io.decode_json_example('{"features": {"feature": {"a": {"int64List": {"value": ["7"]}}}}}')
    assert tf.train.Example.FromString(binary.numpy()).features.feature["a"].int64_list.value == [7]
    with pytest.raises(tf.errors.InvalidArgumentError, match="JSON"):
        tf.io.decode_json_example(["{"])


def test_xla_requests_and_build_info():
    @tf.function
    def doubled(x):
        with tf.xla.experimental.jit_scope():
            return 2 * x

    assert tf.xla.experimental.compile(doubled, [tf.constant(3)]) == [6]
    assert not tf.sysconfig.get_build_info()["is_cuda_build"]


def test_decode_compressed():
    assert tf.io.decode_compressed([gzip.compress(b"ab")], "GZIP").numpy().tolist() == [b"ab"]
    with pytest.raises(tf.errors.DataLossError, match="ZLIB"):
        tf.io.decode_compressed(b"ab", "ZLIB")


def test_timestamp_is_read_at_each_call():
    now = tf.function(tf.timestamp)
    now()
    before = time.time()
    assert before <= now() <= time.time()


def test_small_names():
    assert not tf.is_symbolic_tensor(tf.ones(1)) and tf.function(tf.is_symbolic_tensor)(tf.ones(1))
    assert [dim.size for dim in tf.TensorShape([2, None]).as_proto().dim] == [2, -1]
    assert all(dtype.is_quantized for dtype in tf.dtypes.QUANTIZED_DTYPES)
    with tf.experimental.async_scope():
        tf.experimental.async_clear_error()


def test_conjugate_gradient():
    matrix, rhs = np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]]), np.array([1.0, 2, 3])
    operator = tf.linalg.LinearOperatorFullMatrix(matrix, is_self_adjoint=True, is_positive_definite=True)
    solve = lambda: tf.linalg.experimental.conjugate_gradient(operator, rhs)
    for state in (solve(), tf.function(solve)()):
        np.testing.assert_allclose(state.x, np.linalg.solve(matrix, rhs))
        assert state.i == 3
