"""Random nests of loops, branches and updates give eager's values and gradients in every tier."""

import random

import numpy as np
import pytest

import headrace as tf
from tests.compiler.tiers import pinned

SIZE = 3
# Each maps two matrices, the weights and an index to a matrix.
FORMULAS = [
    lambda a, b, weights, index: tf.sin(a * weights) + b,
    lambda a, b, weights, index: tf.tanh(a @ weights),
    lambda a, b, weights, index: tf.nn.softmax(tf.transpose(a) * b),
    lambda a, b, weights, index: tf.cos(a - b[index]),
    lambda a, b, weights, index: tf.tensor_scatter_nd_update(a, [[index]], b[:1]),
    lambda a, b, weights, index: tf.scan(lambda total, row: tf.tanh(total + row * weights[index]), a),
    lambda a, b, weights, index: a,
]


def statement(chance, depth):
    """Returns a function from `(a, b, weights, counter)` to the next `(a, b)`."""
    kind = chance.choice(["formula"] * 3 + ["update", "count"] + ["branch", "loop"] * 2 * bool(depth))
    formula, passes, on_data = chance.choice(FORMULAS), chance.choice([0, 2, 3]), chance.random() < 0.5
    inner = [block(chance, depth - 1) for _ in range({"branch": 2, "loop": 1}.get(kind, 0))]

    def run(a, b, weights, counter):
        if kind == "formula":
            return formula(b, a, weights, counter % SIZE), a
        if kind == "branch":
            then, otherwise = (lambda side=side: side(a, b, weights, counter) for side in inner)
            return tf.cond(a[0, 1] > 0.123 if on_data else counter % 2 == 0, then, otherwise)
        if kind == "loop":
            going = lambda a, b: a[1, 0] < 0.876 if on_data else True
            body = lambda a, b: inner[0](a, b, weights, counter)
            return tf.while_loop(going, body, (a, b), maximum_iterations=passes)
        if kind == "update":
            weights.assign_add(0.1 * b)
        counter.assign_add(1)
        return a, b

    return run


def block(chance, depth):
    statements = [statement(chance, depth) for _ in range(chance.randint(2, 3))]

    def run(a, b, *variables):
        for each in statements:
            a, b = each(a, b, *variables)
        return a, b

    return run


def results(seed, wrap):
    program, numbers = block(random.Random(seed), 2), np.random.default_rng(seed)
    weights, counter = tf.Variable(numbers.normal(size=(SIZE, SIZE))), tf.Variable(0)

    @wrap
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            a, b = program(x, x * x, weights, counter)
            loss = tf.reduce_sum(a * tf.sin(b))
        gradients = tape.gradient(loss, [x, weights], unconnected_gradients="zero")
        return [a, b, *map(tf.convert_to_tensor, [*gradients, weights])]

    return np.array([step(tf.constant(numbers.normal(size=(SIZE, SIZE)))) for _ in range(2)])


@pytest.mark.parametrize("seed", range(12))
def test_every_tier_agrees_with_eager(seed):
    expected = results(seed, lambda step: step)
    for tier in ("interpreter", "native"):
        with pinned(tier):
            np.testing.assert_allclose(results(seed, tf.function(autograph=False)), expected, 1e-7, 1e-9, err_msg=tier)
