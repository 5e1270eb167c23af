"""Targets that compare the compiler with the interpreter."""

import functools

import numpy as np

import headrace as tf
from tests.compiler.mixed_programs import MixedProgram
from tests.compiler.test_random_programs import test_compiled_equals_interpreted
from tests.compiler.tiers import pinned
from tests.fuzz.running import Refused
from tests.ops import table


def compiler():
    return lambda chance: test_compiled_equals_interpreted(chance.getrandbits(32))


def dtypes():
    def attempt(chance):
        program = MixedProgram(chance.getrandbits(32))
        function, results = tf.function(program.__call__, autograph=False), []
        for tier in ("interpreter", "native"):
            with pinned(tier):
                results.append([y.numpy() for y in function(*program.inputs)])
        for step, expected, got in zip(program.shown, *results, strict=True):
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype), step
            assert np.array_equal(got, expected), f"{step}: {got[got != expected][:3]}, {expected[got != expected][:3]}"

    return attempt


def extremes():
    """Each record of the op table, with other dtypes and with values from the ends of their ranges."""
    cases = {name: case for name, case in table.all_cases().items() if case.inputs and not case.raises}
    integers = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]

    def changed(x, types, chance):
        x = np.asarray(x)
        x = np.array(x, types.get(x.dtype.kind, x.dtype))
        if x.size and x.dtype.kind in "iuf" and chance.random() < 0.7:
            limits = np.iinfo(x.dtype) if x.dtype.kind != "f" else None
            values = [limits.min, limits.max, 0, 1, -1] if limits else [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0]
            for _ in range(chance.choice([1, 1, 3])):
                x.flat[chance.randrange(x.size)] = np.array(chance.choice(values)).astype(x.dtype)
        return tf.convert_to_tensor(x)

    def outcome(graph, inputs, tier):
        try:
            return [y.numpy() for y in table.run(graph, inputs, tier)]
        except tf.errors.OpError as error:
            assert not isinstance(error, tf.errors.InternalError), error
            return None

    def attempt(chance):
        name = chance.choice(list(cases))
        types = {"f": chance.choice([np.float32, np.float64]), **chance.choice([{}, {"i": chance.choice(integers)}])}
        inputs = [changed(x, types, chance) for x in cases[name].inputs]
        try:
            graph = table.trace(functools.partial(cases[name].function, tf), inputs)
        except (TypeError, ValueError, tf.errors.OpError):
            raise Refused from None
        try:
            expected, got = outcome(graph, inputs, "interpreter"), outcome(graph, inputs, "native")
            assert (expected is None) == (got is None), "Only one tier raised an error."
            for x, y in zip(got or (), expected or ()):
                if np.asarray(x).dtype.kind in "iubOS":
                    np.testing.assert_array_equal(x, y)
                else:
                    np.testing.assert_allclose(x.astype(complex), y.astype(complex), 3e-2, 1e-2)
        except Exception as error:
            error.case = name
            raise
        if expected is None:
            raise Refused

    attempt.runs_programs = True
    return attempt
