"""tf.experimental.numpy, against NumPy itself."""

import numpy as np
import pytest

import headrace as tf
from headrace._src.api.numpy import types
from headrace._src.core.operators import Operators
from tests.ops.table import floats, integers, run, trace

tnp = tf.experimental.numpy
X, Y, CUBE, ROW = floats(3, 4), floats(3, 4, seed=1), floats(2, 3, 4), floats(4)
UNIT, N, M = floats(3, 4, low=0.1, high=0.9), integers(3, 4, low=-9), integers(4, low=1, dtype=np.int64)
ODD = np.float32([np.nan, np.inf, -np.inf, -0.0, 1])

CALLS = {
    "sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arctanh exp exp2 expm1 log log2 log10 log1p sqrt "
    "reciprocal": [(UNIT,)],
    "arccosh": [(UNIT + 1,), (M,)],
    "floor ceil fix fabs cbrt deg2rad rad2deg sinc angle around round": [(X * 9,)],
    "abs absolute negative positive square sign conj conjugate real imag copy array asarray asanyarray "
    "ascontiguousarray ravel squeeze transpose flip fliplr flipud rot90 tril triu diag diagonal diagflat trace "
    "zeros_like ones_like atleast_3d sum prod max min amax amin ptp all any mean var std average count_nonzero "
    "cumsum cumprod argmax argmin sort argsort diff nonzero logical_not vstack hstack dstack stack": [(X,), (N,)],
    "isnan isinf isfinite isposinf isneginf signbit isreal iscomplex nansum nanprod nanmean": [(ODD,), (ODD[::4],)],
    "atleast_1d atleast_2d atleast_3d": [(2.5,), (ROW, X)],
    "add subtract multiply divide true_divide floor_divide mod remainder divmod maximum minimum arctan2 hypot "
    "heaviside logaddexp logaddexp2 equal not_equal less less_equal greater greater_equal logical_and logical_or "
    "logical_xor isclose allclose array_equal kron outer inner dot append broadcast_arrays": [(X, ROW), (N, M)],
    "power float_power": [(np.float64(UNIT), 2.5)],
    "nextafter vdot tensordot array_equal allclose": [(X, Y), (X, X)],
    "gcd lcm bitwise_and bitwise_or bitwise_xor": [(N, M), (N, 6)],
    "bitwise_not": [(N,), (N > 0,)],
    "matmul dot": [(CUBE, X.T), (X, ROW), (ROW, CUBE.swapaxes(1, 2)), (N > 0, N.T > 0)],
    "cross": [(X.T, Y.T), (X[:, :3], Y[0, :3])],
    "einsum": [("ij,j->i", X, M)],
    "zeros ones": [(3,), ((2, 0), int)],
    "full": [((2, 4), ROW), (2, 1)],
    "full_like": [(N, 2.5)],
    "eye tri": [(3,), (2, 4, 1), (3, 3, -5)],
    "identity diag_indices": [(3,)],
    "arange": [(4,), (1, 2, 0.25), (3, 0), (5, 0, -2)],
    "linspace logspace geomspace": [(1, 2, 4), (1.0, [2, 3], 3, False), (1, 2, 1)],
    "meshgrid ix_": [(M, M[:2])],
    "vander": [(ROW.astype(float),), (M, 3, True)],
    "polyval": [(ROW, X)],
    "reshape": [(X, -1), (X, (2, 6), "F")],
    "expand_dims": [(X, 1), (X, (0, -1))],
    "moveaxis swapaxes": [(CUBE, 0, -1)],
    "broadcast_to": [(ROW, (2, 4))],
    "concatenate": [([X, N],), ([X, ROW], None)],
    "split vsplit hsplit dsplit": [(floats(2, 2, 4), 2), (CUBE, [1, 9])],
    "tile": [(X, 2), (ROW, (2, 2))],
    "repeat roll": [(X, 2), (X, 3, 1)],
    "pad": [(X, 1, "reflect"), (X, [1, 2], "constant")],
    "take": [(X, [5, 0]), (X, [-1, 9], 1, None, "wrap")],
    "take_along_axis": [(X, N % 4 - 2, 1)],
    "compress": [([True, False, True], X, 1)],
    "clip": [(X, -1, 1), (N, None, 0.5)],
    "where": [(N, X, 0.0), (N > 0,)],
    "select": [([X > 1, X > 0], [X, Y], 9)],
    "around": [(X, 1), (N * 7, -1)],
    "average": [(X, 1, ROW, True)],
    "var": [(X, 0, None, None, 1)],
    "sum mean max all cumsum argmax sort": [(N > 0, 1)],
    "diagonal trace": [(CUBE, 1, 2, 0), (X, 9)],
}


def listed(result):
    return list(result) if isinstance(result, (list, tuple)) else [result]


@pytest.mark.parametrize(("name", "calls"), [(name, calls) for names, calls in CALLS.items() for name in names.split()])
def test_function_matches_numpy(name, calls):
    function = getattr(tnp, name)
    for arguments in calls:
        with np.errstate(all="ignore"):
            expected = listed(getattr(np, name)(*arguments))
        traced = run(trace(lambda arguments=arguments: function(*arguments), []), [])
        for results in (listed(function(*arguments)), traced):
            for got, wanted in zip(results, map(np.asarray, expected), strict=True):
                assert (got.dtype.numpy, got.shape) == (wanted.dtype, wanted.shape)
                np.testing.assert_allclose(got.numpy(), wanted, rtol=1e-5, atol=1e-5)


def test_cross_takes_the_third_component_of_a_pair_as_zero():
    x, y = X[:, :3] * np.float32([1, 1, 0]), Y[:, :3]
    np.testing.assert_allclose(tnp.cross(x[:, :2], y), np.cross(x, y), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(tnp.cross(x[:, :2], y[:, :2]), np.cross(x, y)[:, 2], rtol=1e-5, atol=1e-5)


def test_types_and_measures():
    assert tnp.result_type(X, 1.0) == tf.float32
    assert tnp.result_type(X, N) == tnp.promote_types(tnp.float32, tnp.int32) == tf.float64
    assert tnp.result_type(tf.bfloat16, 1.0) == tf.bfloat16
    assert tnp.finfo(tf.float32).eps == np.finfo(np.float32).eps
    assert (tnp.shape(X), tnp.ndim(X), tnp.size(X), tnp.isscalar(X)) == ((3, 4), 2, 12, False)
    assert tnp.iscomplexobj(1j) and tnp.isrealobj(X) and tnp.issubdtype(tf.float16, tnp.inexact)
    with pytest.raises(OverflowError):
        tnp.add(np.uint8([1]), 300)


def test_random():
    tnp.random.seed(3)
    first = tnp.random.randn(2, 3)
    tnp.random.seed(3)
    np.testing.assert_array_equal(tnp.random.standard_normal((2, 3)), first)
    tf.random.set_seed(None)
    assert set(tnp.random.randint(2, size=99).numpy()) == {0, 1}
    np.testing.assert_allclose(tnp.random.uniform([0, 10], [1, 11]), [0.5, 10.5], atol=0.5)
    assert tnp.random.rand(2, 1).shape == tnp.random.poisson(3.0, (2, 1)).shape == (2, 1)


@pytest.fixture
def numpy_behavior():
    before = dict(vars(Operators))
    tnp.experimental_enable_numpy_behavior()
    yield
    types.options.prefer_float32 = False
    for name, member in list(vars(Operators).items()):
        if name not in before:
            delattr(Operators, name)
        elif member is not before[name]:
            setattr(Operators, name, before[name])


def test_tensors_behave_as_arrays(numpy_behavior):
    x, n = tf.constant(X), tf.constant(N)
    assert [(x + n).dtype, (x * 2.0).dtype, (1.5 - n).dtype] == [tf.float64, tf.float32, tf.float64]
    np.testing.assert_allclose(x.T.reshape(2, 6).astype(float).mean(0), X.T.reshape(2, 6).mean(0), rtol=1e-5)
    np.testing.assert_allclose(x @ ROW, X @ ROW, rtol=1e-5)
    assert n.tolist() == N.tolist() and n.size == 12
    tnp.experimental_enable_numpy_behavior(prefer_float32=True)
    assert tnp.asarray(1.0).dtype == tf.float32


@pytest.mark.parametrize(
    "key",
    [
        [1, -2],
        np.s_[:, [0, 2], [1, 3]],
        np.s_[[0, 1], :, 2],
        np.s_[None, ..., [[0], [3]]],
        np.s_[:, X > 0],
        np.s_[1, 1:],
    ],
)
def test_indexing_with_arrays(numpy_behavior, key):
    np.testing.assert_array_equal(tf.constant(CUBE)[key].numpy(), CUBE[key], strict=True)
