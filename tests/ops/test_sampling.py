"""The random ops that compile. Stateless values are TensorFlow's; a stream's draws are checked by their range."""

import numpy as np

from tests.ops.table import Case, checks

SEED = {"seed": np.int64([1, 2])}
PLACE = {"key": np.uint64([7]), "counter": np.uint64([3, 0])}
RANGE = {"minval": np.int32(-5), "maxval": np.int32(90)}


def case(op, inputs, expected, **attrs):
    def function(tf, *tensors):
        return getattr(tf.raw_ops, op)(**dict(zip(inputs, tensors)), **attrs)

    return Case(op, function, list(inputs.values()), expected, order=0)


def skip(tf):
    with tf.init_scope():
        state = tf.Variable([0, 0, 0], dtype=tf.int64)
    state.assign([1, 0, 9])
    return tf.raw_ops.RngReadAndSkip(resource=state.handle, alg=1, delta=2), state.read_value()


CASES = [
    case("StatelessRandomUniform", SEED, [0.8440604, 0.1920453, 0.9962232], shape=[3]),
    case("StatelessRandomNormal", SEED, [0.5441101, 0.2073803, 0.07356433], shape=[3]),
    case("StatelessRandomUniformInt", SEED | RANGE, [35, 9, 4], shape=[3]),
    case("StatelessRandomUniformFullInt", SEED, [1105988140, 1738052849, -335576002], shape=[3], dtype="int32"),
    case("StatelessRandomUniformV2", PLACE, [0.781924, 0.06577861, 0.6608051], shape=[3], alg=1),
    case("StatelessRandomNormalV2", PLACE, [0.2817149, 0.6423645, 0.8258079], shape=[3], alg=1),
    case("StatelessRandomUniformIntV2", PLACE | RANGE, [-4, 75, 5], shape=[3], alg=1),
    case(
        "StatelessRandomUniformFullIntV2", PLACE, [1675892246, 1074293615, 634688835], shape=[3], alg=1, dtype="int32"
    ),
    case(
        "StatelessRandomGetKeyCounter", SEED, [np.uint64([10413732777507651514]), np.uint64([0, 17830669156045600267])]
    ),
    case(
        "StatelessRandomGetKeyCounterAlg",
        SEED,
        [np.uint64([10413732777507651514]), np.uint64([0, 17830669156045600267]), 1],
    ),
    case("StatelessRandomGetAlg", {}, 1),
    case("StatelessMultinomial", SEED | {"logits": np.float32([[0, 1, 0.5]])}, [[2, 2, 0, 2, 1, 1]], num_samples=6),
    Case("RngReadAndSkip", skip, [], [[1, 0, 9], [513, 0, 9]]),
    Case("uniform", lambda tf: tf.floor(tf.random.uniform([2, 5], 3, 4)), [], np.full((2, 5), 3)),
    Case("uniform_int", lambda tf: tf.random.uniform([9], 4, 6, tf.int32) // 2, [], np.full(9, 2)),
    Case("normal", lambda tf: tf.round(tf.random.normal([9], 5, 0.01)), [], np.full(9, 5)),
    Case("categorical", lambda tf: tf.random.categorical([[-np.inf, 0], [0, -np.inf]], 2), [], [[1, 1], [0, 0]]),
]

test_op = checks(CASES)
