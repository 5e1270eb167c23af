"""The generated math functions, against NumPy and SciPy in a wider type. docs/performance.md quotes the bounds."""

import numpy as np
import pytest
import scipy.special

import headrace as tf
from tests.compiler.tiers import pinned

SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, -3.0, 0.5, np.inf, -np.inf, np.nan, 1e30, -1e30, 1e-30]
FUNCTIONS = {  # The op, its reference, and the most units in the last place that it may be off.
    "Exp": (np.exp, 2), "Expm1": (np.expm1, 4), "Log": (np.log, 2), "Log1p": (np.log1p, 4), "Tanh": (np.tanh, 4),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 4), "Sin": (np.sin, 2), "Cos": (np.cos, 2),
    "Erf": (lambda x: scipy.special.erf(np.float64(x)), 4), "Erfc": (lambda x: scipy.special.erfc(np.float64(x)), 8),
}  # fmt: skip


def samples(dtype, seed=0):
    rng = np.random.default_rng(seed)
    wide = rng.choice([-1, 1], 20000) * 10 ** rng.uniform(-12, 9, 20000)
    return np.concatenate([SPECIAL, rng.uniform(-10, 10, 20001), rng.uniform(-750, 750, 5000), wide]).astype(dtype)


def assert_within(got, exact, units):
    expected = exact.astype(got.dtype)
    normal = np.isfinite(expected) & (np.abs(expected) >= np.finfo(got.dtype).tiny)
    errors = np.abs(got[normal] - exact[normal]) / np.spacing(np.abs(expected[normal]))
    assert errors.max() <= units
    np.testing.assert_allclose(got[~normal], expected[~normal], rtol=0, atol=np.finfo(got.dtype).tiny)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, np.float32) for name in FUNCTIONS] + [(name, np.float64) for name in FUNCTIONS if "Erf" not in name],
)
def test_function_is_accurate(name, dtype):
    x, (reference, units) = samples(dtype), FUNCTIONS[name]
    with pinned("native"), np.errstate(all="ignore"):
        got = tf.function(lambda x: getattr(tf.raw_ops, name)(x=x))(x).numpy()
        assert_within(got, reference(x.astype(np.longdouble)), units)


def test_power_is_accurate():
    pairs = np.array([(x, y) for x in SPECIAL for y in SPECIAL], np.float32).T
    x, y = np.concatenate([pairs, [samples(np.float32), np.clip(samples(np.float32, 1), -9, 9)]], 1, dtype=np.float32)
    with pinned("native"), np.errstate(all="ignore"):
        assert_within(tf.function(tf.pow)(x, y).numpy(), np.float64(x) ** np.float64(y), 1)
