import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import headrace as tf
from tests.ops.table import run, trace

SEED, COUNT = [1, 2], 4000
R = tf.random


@pytest.fixture(autouse=True)
def seeded():
    R.set_seed(7)
    yield
    R.set_seed(None)


def test_seeded_values_are_tensorflows():
    R.set_seed(1234)
    assert_allclose([R.uniform([]), R.uniform([])], [0.5380393, 0.3253647], rtol=1e-6)
    assert_allclose([R.uniform([], seed=1), R.uniform([], seed=1)], [0.1689806, 0.7539084], rtol=1e-6)
    assert_allclose(R.Generator.from_seed(1).normal([2]), [0.43842277, -0.53439844], rtol=1e-6)


def draws():
    return [
        R.uniform([5]),
        R.normal([3], dtype=tf.float64),
        R.uniform([3], 2, 9, tf.int64),
        R.uniform([3], dtype="float16"),
        R.categorical([[0.0, 1, 2]], 4),
        R.stateless_normal([3], SEED),
        tf.nn.dropout(tf.ones(6), 0.5),
    ]


def test_every_tier_reads_the_same_stream():
    graph, results = trace(draws, []), {}
    for tier in ("interpreter", "native"):
        R.set_seed(7)
        results[tier] = run(graph, [], tier) + run(graph, [], tier)
    for a, b in zip(*results.values()):
        assert_allclose(a, b, rtol=1e-5)
    assert not np.array_equal(results["native"][0], results["native"][7])


@pytest.mark.parametrize("tier", ["interpreter", "native"])
def test_unseeded_streams_differ(tier):
    R.set_seed(None)
    graphs = [trace(lambda: R.uniform([4]), []) for _ in range(2)]
    values = [run(graph, [], tier)[0] for graph in graphs * 2] + [R.uniform([4]), R.uniform([4])]
    assert len({x.numpy().tobytes() for x in values}) == 6


DISTRIBUTIONS = {
    "uniform": (lambda: R.uniform([COUNT], -1, 3), stats.uniform(-1, 4)),
    "normal": (lambda: R.normal([COUNT], 1, 2), stats.norm(1, 2)),
    "truncated": (lambda: R.truncated_normal([COUNT], dtype=tf.float64), stats.truncnorm(-2, 2)),
    "gamma": (lambda: R.gamma([COUNT], 3.0, 2.0), stats.gamma(3, scale=0.5)),
    "poisson": (lambda: R.poisson([COUNT], 4.0), stats.poisson(4)),
    "categorical": (lambda: R.categorical([[0, -np.inf, np.log(3)]], COUNT)[0] // 2, stats.bernoulli(0.75)),
    "stateless_uniform": (lambda: R.stateless_uniform([COUNT], SEED, -3, 4, tf.int32), stats.randint(-3, 4)),
    "stateless_truncated": (lambda: R.stateless_truncated_normal([COUNT], SEED), stats.truncnorm(-2, 2)),
    "bounded": (
        lambda: R.stateless_parameterized_truncated_normal([COUNT], SEED, 0.0, 1.0, 3.0, 5.0),
        stats.truncnorm(3, 5),
    ),
    "stateless_gamma": (lambda: R.stateless_gamma([COUNT], SEED, 2.0), stats.gamma(2)),
    "stateless_poisson": (lambda: R.stateless_poisson([COUNT], SEED, 30), stats.poisson(30)),
    "stateless_binomial": (lambda: R.stateless_binomial([COUNT], SEED, 10, 0.3), stats.binom(10, 0.3)),
    "stateless_categorical": (lambda: R.stateless_categorical([[0.0] * 5], COUNT, SEED), stats.randint(0, 5)),
    "generator_uniform": (lambda: R.Generator.from_seed(1).uniform([COUNT]), stats.uniform()),
    "generator_truncated": (lambda: R.Generator.from_seed(1).truncated_normal([COUNT]), stats.truncnorm(-2, 2)),
    "generator_binomial": (lambda: R.Generator.from_seed(1).binomial([COUNT], 9, 0.5), stats.binom(9, 0.5)),
    "candidates": (lambda: R.uniform_candidate_sampler([[0]], 1, COUNT, False, 6)[0], stats.randint(0, 6)),
    "zipf": (
        lambda: R.log_uniform_candidate_sampler([[0]], 1, COUNT, False, 2)[0],
        stats.bernoulli(np.log(1.5) / np.log(3)),
    ),
    "unigrams": (
        lambda: R.fixed_unigram_candidate_sampler([[0]], 1, COUNT, False, 2, unigrams=[1, 4])[0],
        stats.bernoulli(0.8),
    ),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution(name):
    sample, distribution = DISTRIBUTIONS[name]
    samples, marks = sample().numpy().ravel(), distribution.ppf(np.linspace(0.05, 0.95, 10))
    assert_allclose((samples[:, None] <= marks).mean(0), distribution.cdf(marks), atol=0.03)


def test_shuffles_are_permutations():
    for shuffled in (R.shuffle(tf.range(20)), R.experimental.stateless_shuffle(tf.range(20), SEED)):
        assert sorted(shuffled.numpy()) == list(range(20)) != list(shuffled.numpy())


def test_derived_seeds_differ():
    seeds = [*R.split(SEED, 3), R.fold_in(SEED, 1), R.fold_in(SEED, 2)]
    assert len({float(R.stateless_normal([], seed)) for seed in seeds}) == 5


def test_generator_state():
    generator = R.Generator.from_key_counter(5, [-256, 0], "philox")
    copy = R.Generator(copy_from=generator)
    first = tf.function(lambda: generator.normal([2]))()
    assert_array_equal(generator.state, [256, 1, 5])
    assert_allclose(copy.normal([2]), first, rtol=1e-5)
    assert len({int(child.key) for child in generator.split(3)}) == 3
    generator.reset_from_seed(2**64 + 3)
    assert_array_equal(generator.state, [3, 1, 0])
    assert generator.make_seeds(3).shape == (2, 3)
    assert R.get_global_generator() is R.get_global_generator()


@pytest.mark.parametrize(
    ("sample", "mean"),
    [
        (lambda x: R.gamma([COUNT], x), lambda x: x),
        (
            lambda x: R.stateless_parameterized_truncated_normal([COUNT], SEED, x, x),
            lambda x: stats.truncnorm.mean(-2 / x - 1, 2 / x - 1, x, x),
        ),
    ],
)
def test_samples_are_differentiable(sample, mean):
    x = tf.constant(1.5)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.reduce_mean(sample(x))
    assert_allclose(tape.gradient(y, x), (mean(1.501) - mean(1.499)) / 0.002, atol=0.03)


def test_dropout():
    dropped = tf.nn.experimental.stateless_dropout(tf.ones([COUNT, 2]), 0.75, SEED, noise_shape=[None, 1]).numpy()
    assert set(dropped.ravel()) == {0, 4} and abs(dropped.mean() - 1) < 0.1
    assert_array_equal(dropped[:, 0], dropped[:, 1])


def test_candidate_samplers(tmp_path):
    assert sorted(R.log_uniform_candidate_sampler([[0]], 1, 9, True, 9)[0].numpy()) == list(range(9))
    assert_array_equal(R.all_candidate_sampler([[0]], 1, 3, True)[0], [0, 1, 2])
    counts = [R.learned_unigram_candidate_sampler([[0]], 1, 1, False, 2, seed=1)[1].numpy().item() for _ in range(2)]
    assert_allclose(counts, [1 / 2, 2 / 3], rtol=1e-6)
    (tmp_path / "words.csv").write_bytes(b"\xef\xbb\xbfa,1\r\n\r\nb,3\r\n")
    assert R.fixed_unigram_candidate_sampler([[1]], 1, 1, False, 2, str(tmp_path / "words.csv"))[1] == 0.75
    assert_array_equal(tf.nn.compute_accidental_hits([[1], [2]], [5, 2], 1)[:2], [[1], [1]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: R.uniform([2], dtype=tf.int32), ValueError, "maxval"),
        (lambda: R.uniform([2], 3, 3, tf.int32), tf.errors.InvalidArgumentError, "minval < maxval"),
        (lambda: R.normal([-1]), tf.errors.InvalidArgumentError, "negative"),
        (lambda: R.stateless_normal([2], [1, 2, 3]), tf.errors.InvalidArgumentError, "seed"),
        (lambda: R.stateless_normal([2], SEED, alg="threefry"), tf.errors.UnimplementedError, "ThreeFry"),
        (lambda: R.uniform_candidate_sampler([[0]], 1, 9, True, 3), tf.errors.InvalidArgumentError, "too small"),
        (lambda: tf.nn.dropout([1.0], 1.0), ValueError, "rate"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("largest", [0, 1, 9, 64, 1000])
def test_index_shuffle_is_a_permutation_however_it_is_asked_for(largest):
    shuffle, indices = tf.random.experimental.index_shuffle, np.arange(largest + 1)
    order = shuffle(indices, [1, 2], largest).numpy()
    assert sorted(order) == list(indices)
    assert shuffle(largest // 2, [1, 2], largest) == order[largest // 2]
    mixed = tf.function(shuffle)([0, largest, 5], [[1, 2], [1, 2], [3, 4]], [largest, largest, 7]).numpy()
    assert list(mixed) == [order[0], order[-1], shuffle(5, [3, 4], 7)]
    assert largest < 9 or (order != shuffle(indices, [1, 3], largest).numpy()).any()


def test_index_shuffle_is_even_and_checks_its_input():
    seeds = np.stack([np.arange(500), np.zeros(500, int), np.ones(500, int)], 1)
    assert np.abs(np.bincount(tf.random_index_shuffle(0, seeds, 4)) - 100).max() < 35
    assert 0 <= tf.random_index_shuffle(np.int64(3), [1, 2, 3], 2**63 - 1) != 3
    for index, seed, largest in [(10, [1, 2], 9), (-1, [1, 2], 9), (1, [1, 2, 3], 9), ([1, 2], [1, 2], [3, 4, 5])]:
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.random.experimental.index_shuffle(index, seed, largest)
