"""The compiled result of a random program equals the interpreter's. HEADRACE_TEST_SEEDS=FIRST:LAST runs others."""

import os

import numpy as np
import pytest

import headrace as tf
from tests.compiler.programs import Program
from tests.compiler.tiers import pinned

SEEDS = range(*map(int, os.environ.get("HEADRACE_TEST_SEEDS", "0:120").split(":")))


def outcome(seed, tier):
    program = Program(seed)
    function = tf.function(program.__call__, autograph=False)
    with pinned(tier):
        results = [*function(*program.inputs), *function(*program.inputs)]
    return [x.numpy() for x in (*results, *program.variables, *program.inputs)]


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_equals_interpreted(seed):
    for got, expected in zip(outcome(seed, "native"), outcome(seed, "interpreter"), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        tolerance = {"float32": 1e-4, "float64": 1e-10}.get(got.dtype.name, 0)
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * (1 + np.abs(expected).max(initial=0) * 1.0))
