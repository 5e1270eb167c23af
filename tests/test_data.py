"""Datasets in memory: their elements, specs, counts and errors, eagerly and in traced functions."""

import collections

import numpy as np
import pytest

import headrace as tf
from headrace._src.data.plan import Mode

D, X = tf.data.Dataset, tf.data.experimental
INFINITE, UNKNOWN = tf.data.INFINITE_CARDINALITY, tf.data.UNKNOWN_CARDINALITY
Point = collections.namedtuple("Point", "x y")


def plain(value):
    if isinstance(value, tf.SparseTensor):
        value = tf.sparse.to_dense(value)
    if isinstance(value, D):
        return listed(value)
    return value.to_list() if isinstance(value, tf.RaggedTensor) else np.asarray(value).tolist()


def listed(dataset):
    return [tf.nest.map_structure(lambda x: None if x is None else plain(x), element) for element in dataset]


def runs(count):
    return D.range(1, count + 1).map(lambda n: tf.fill([n], n))


def three(n):
    return D.from_tensors(n).repeat(3)


def parity(x):
    return x % 2


SUM = X.Reducer(lambda key: np.int64(0), lambda total, x: total + x, lambda total: total)
CASES = {
    "range": (lambda: D.range(5, 0, -2), [5, 3, 1], 3),
    "range of floats": (lambda: D.range(2, output_type=tf.float16), [0.0, 1.0], 2),
    "tensors": (lambda: D.from_tensors((1, None, [2, 3])), [(1, None, [2, 3])], 1),
    "slices": (lambda: D.from_tensor_slices({"p": Point([1, 2], ["a", "b"])}), [{"p": (1, b"a")}, {"p": (2, b"b")}], 2),
    "no slices": (lambda: D.from_tensor_slices(np.zeros((0, 3))).repeat(), [], 0),
    "list": (lambda: X.from_list([[1], [2, 3]]), [[1], [2, 3]], 2),
    "datasets": (lambda: D.from_tensor_slices([D.range(1), D.range(2)]).flat_map(lambda x: x), [0, 0, 1], UNKNOWN),
    "counter": (lambda: X.Counter(2, 3).take(3), [2, 5, 8], 3),
    "map": (lambda: D.range(2).map(lambda x: [x, {"y": 1.5}]), [(0, {"y": 1.5}), (1, {"y": 1.5})], 2),
    "map with if": (lambda: D.range(3).map(lambda x: x if x > 0 else x - 5, 2), [-5, 1, 2], 3),
    "filter": (lambda: D.range(5).filter(lambda x: x % 2 == 0), [0, 2, 4], UNKNOWN),
    "take while": (lambda: D.range(9).apply(X.take_while(lambda x: x % 3 < 2)), [0, 1], UNKNOWN),
    "skip and take": (lambda: D.range(9).skip(2).take(3).take(-1), [2, 3, 4], 3),
    "repeat": (lambda: D.range(2).repeat(2), [0, 1, 0, 1], 4),
    "repeat of nothing": (lambda: D.range(2).filter(lambda x: False).repeat(), [], INFINITE),
    "shard": (lambda: D.range(8).shard(3, 1), [1, 4, 7], 3),
    "concatenate": (lambda: D.from_tensors([1]).concatenate(D.from_tensors([2, 3])), [[1], [2, 3]], 2),
    "enumerate": (lambda: D.range(7, 9).enumerate(1), [(1, 7), (2, 8)], 2),
    "zip": (lambda: D.zip({"a": D.range(2), "b": D.range(3, 9)}), [{"a": 0, "b": 3}, {"a": 1, "b": 4}], 2),
    "unique": (lambda: D.from_tensor_slices(["a", "b", "a"]).unique(), [b"a", b"b"], UNKNOWN),
    "scan": (lambda: D.range(3).scan(np.zeros(0, np.int64), lambda s, x: (tf.concat([s, [x]], 0), s)),
             [[], [0], [0, 1]], 3),
    "interleave": (lambda: D.range(3).interleave(three, 2, 2), [0, 0, 1, 1, 0, 1, 2, 2, 2], UNKNOWN),
    "parallel interleave": (lambda: D.range(3).interleave(three, 2, 2, 2), [0, 0, 1, 1, 0, 1, 2, 2, 2], UNKNOWN),
    "batch": (lambda: D.from_tensor_slices(["a", "b", "c"]).batch(2), [[b"a", b"b"], [b"c"]], 2),
    "whole batches": (lambda: D.range(5).batch(2, True).prefetch(2), [[0, 1], [2, 3]], 2),
    "padded": (lambda: runs(3).padded_batch(2), [[[1, 0], [2, 2]], [[3, 3, 3]]], 2),
    "padded parts": (lambda: X.from_list([(["a"], 1), (["b", "c"], 2)]).padded_batch(2, ([3], []), ("-", None)),
                     [([[b"a", b"-", b"-"], [b"b", b"c", b"-"]], [1, 2])], 1),
    "ragged batch": (lambda: runs(3).ragged_batch(2), [[[1], [2, 2]], [[3, 3, 3]]], 2),
    "deep ragged batch": (lambda: runs(2).map(lambda x: x[None]).ragged_batch(2), [[[[1]], [[2, 2]]]], 1),
    "sparse batch": (lambda: runs(2).sparse_batch(2, [3]), [[[1, 0, 0], [2, 2, 0]]], 1),
    "ragged rows": (lambda: D.from_tensor_slices(tf.ragged.constant([[[1], []], [], [[2, 3]]])).batch(2),
                    [[[[1], []], []], [[[2, 3]]]], 2),
    "sparse rows": (lambda: D.from_tensor_slices((tf.sparse.from_dense([[0, 1], [0, 0], [2, 0]]), [4, 5, 6])).batch(2),
                    [([[0, 1], [0, 0]], [4, 5]), ([[2, 0]], [6])], 2),
    "unbatch": (lambda: runs(2).ragged_batch(2).unbatch().unbatch(), [1, 2, 2], UNKNOWN),
    "rebatch": (lambda: D.range(6).batch(4).rebatch([1, 0, 3]), [[0], [], [1, 2, 3], [4], [], [5]], UNKNOWN),
    "window": (lambda: D.range(7).window(2, 3, 2).flat_map(lambda w: w.batch(9)), [[0, 2], [3, 5], [6]], UNKNOWN),
    "whole windows": (lambda: D.range(4).window(3, 1, 1, True), [[0, 1, 2], [1, 2, 3]], 2),
    "groups": (lambda: D.range(5).group_by_window(parity, lambda _, w: w.batch(2), 2), [[0, 2], [1, 3], [4]], UNKNOWN),
    "reducer": (lambda: D.range(5).apply(X.group_by_reducer(parity, SUM)), [6, 4], UNKNOWN),
    "buckets": (lambda: runs(3).bucket_by_sequence_length(tf.size, [3, 5], [2, 2, 2], pad_to_bucket_boundary=True),
                [[[1, 0], [2, 2]], [[3, 3, 3, 0]]], UNKNOWN),
    "choose": (lambda: X.choose_from_datasets([D.range(1), D.range(5, 8)], D.range(2).repeat()), [0, 5, 6, 7], UNKNOWN),
    "sample": (lambda: D.sample_from_datasets([D.range(9).repeat(), D.range(2)], [0.0, 1.0]), [0, 1], UNKNOWN),
    "asserted": (lambda: D.range(2).filter(lambda x: True).apply(X.assert_cardinality(2)).cache(), [0, 1], 2),
    "seeded as in TensorFlow": (lambda: D.range(10).shuffle(10, 1), [0, 9, 5, 1, 2, 7, 3, 8, 6, 4], 10),
    "random": (lambda: D.random(4).take(2), [3128586565, 2023892699], 2),
}  # fmt: skip


@pytest.fixture(autouse=True)
def unseeded():
    tf.random.set_seed(None)


@pytest.mark.parametrize("mode", ["eager", "traced", "debug"])
@pytest.mark.parametrize("name", CASES)
def test_elements_and_counts(name, mode, monkeypatch):
    build, expected, count = CASES[name]
    monkeypatch.setattr(Mode, "debug", mode == "debug")
    dataset = tf.function(build)() if mode == "traced" else build()
    assert listed(dataset) == expected
    assert int(dataset.cardinality()) == count
    for element in dataset:
        fits = tf.nest.map_structure(lambda s, x: x is None or s.is_compatible_with(x), dataset.element_spec, element)
        assert all(tf.nest.flatten(fits))


@pytest.mark.parametrize(
    ("build", "error", "text"),
    [
        (lambda: D.range(3).batch(0), tf.errors.InvalidArgumentError, "greater than zero"),
        (lambda: D.range(0, 3, 0), tf.errors.InvalidArgumentError, "non-zero"),
        (lambda: D.range(3).shard(2, 2), tf.errors.InvalidArgumentError, "between 0 and 1"),
        (lambda: D.from_tensor_slices(([1], [1, 2])), ValueError, "not compatible"),
        (lambda: D.from_tensor_slices(1), ValueError, "rank >= 1"),
        (lambda: D.zip([D.range(1)]), TypeError, "lists"),
        (lambda: D.range(1).concatenate(D.from_tensors(1.0)), TypeError, "Incompatible"),
        (lambda: D.range(1).filter(lambda x: x), ValueError, "scalar bool"),
        (lambda: D.range(1).flat_map(lambda x: x), TypeError, "must return a `Dataset`"),
        (lambda: D.range(1).scan(0.0, lambda s, x: (x, x)), TypeError, "initial state"),
        (tf.function(lambda: list(iter(D.range(1))), autograph=False), TypeError, "cannot end there"),
        (lambda: len(D.range(1).repeat()), TypeError, "infinite"),
        (lambda: list(runs(2).batch(2)), tf.errors.InvalidArgumentError, "different shapes"),
        (lambda: list(runs(3).padded_batch(3, [2])), tf.errors.InvalidArgumentError, "smaller size"),
        (lambda: list(D.range(2).apply(X.assert_cardinality(3))), tf.errors.FailedPreconditionError, "only 2"),
        (lambda: D.range(2).get_single_element(), tf.errors.InvalidArgumentError, "more than one"),
        (lambda: iter(D.range(0)).get_next(), tf.errors.OutOfRangeError, "End of sequence"),
        (lambda: list(D.from_generator(lambda: [[1]], tf.int32, [2])), tf.errors.InvalidArgumentError, "shape"),
        (lambda: list(D.from_generator(lambda: 1 / 0, tf.int32)), tf.errors.UnknownError, "ZeroDivisionError"),
    ],
)
def test_bad_input(build, error, text):
    with pytest.raises(error, match=text):
        build()


def test_error_names_the_stage_and_the_line_and_the_iterator_goes_on():
    iterator = iter(D.range(3).map(lambda x: 6 // (x - 1), name="divide"))
    assert int(next(iterator)) == -6
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)stage `map` named 'divide'.*test_data.py.*x - 1"):
        next(iterator)
    assert int(next(iterator)) == 6


@pytest.mark.parametrize("calls", [None, 3])
def test_zip_stays_aligned_past_errors(calls):
    failing = D.range(3).map(lambda x: 6 // (x - 1), calls).prefetch(calls or 0)
    assert listed(D.zip(failing, D.range(3)).ignore_errors()) == [(-6, 0), (6, 2)]


def test_generator_gets_arguments_and_its_buffer_is_copied():
    def reuse(count):
        buffer = np.zeros(1, np.float32)
        for buffer[0] in range(count):
            yield {"x": buffer, "name": "a"}

    spec = {"x": tf.TensorSpec([1]), "name": tf.TensorSpec([], tf.string)}
    assert listed(D.from_generator(reuse, args=[2], output_signature=spec).batch(2)) == [
        {"x": [[0], [1]], "name": [b"a", b"a"]}
    ]


def test_shuffle_varies_between_passes_unless_told_not_to():
    varying, fixed = D.range(50).shuffle(7), D.range(50).shuffle(UNKNOWN, reshuffle_each_iteration=False)
    assert listed(varying) != listed(varying)
    assert listed(fixed) == listed(fixed) != sorted(listed(fixed)) == list(range(50))
    assert all(value < index + 7 for index, value in enumerate(listed(varying)))


@pytest.mark.parametrize("on_disk", [False, True])
def test_only_a_full_pass_fills_the_cache(on_disk, tmp_path):
    passes = []
    source = D.from_generator(lambda: passes.append(1) or range(3), tf.int32)
    cached = source.snapshot(tmp_path / "kept") if on_disk else source.cache()
    assert listed(cached.take(1)) == [0]
    assert listed(cached.repeat(3)) == [0, 1, 2] * 3
    assert len(passes) == 2


def test_sampling_follows_the_weights():
    mixed = D.sample_from_datasets([D.from_tensors(0).repeat(), D.from_tensors(1).repeat()], [0.8, 0.2], seed=1)
    assert np.mean(listed(mixed.take(1000))) == pytest.approx(0.2, abs=0.05)
    balanced = mixed.take(1500).rejection_resample(lambda x: x, [0.5, 0.5], seed=2)
    assert np.mean([label for label, _ in listed(balanced)]) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    "function",
    [
        lambda row, n: (row * 2.0 + tf.cast(n, tf.float32), 7),
        lambda row, n: tf.reshape(row, [3, 1]) * row,
        lambda row, n: (tf.one_hot(n % 4, 4), tf.stack([row, -row], 1), tf.stack([n, 1])),
        lambda row, n: (tf.one_hot(n % 4, 4), tf.stack([row, -row], 1), n > 9),
        lambda row, n: 1000 // (n - 300),
        lambda row, n: row - tf.reduce_sum(row),
    ],
)
def test_long_maps_equal_short_ones(function):
    source = D.from_tensor_slices((np.random.default_rng(0).random((600, 3), np.float32), np.arange(600)))
    pieces = [listed(source.skip(start).take(200).map(function).ignore_errors()) for start in (0, 200, 400)]
    assert listed(source.map(function).ignore_errors()) == sum(pieces, [])


def test_a_long_map_does_not_run_a_generator_ahead():
    made = []
    source = D.from_generator(lambda: (made.append(n) or n for n in range(1000)), tf.int32, [])
    assert len(listed(source.map(lambda x: x + 1).take(300))) == len(made) == 300


def test_iterators_and_optionals_in_functions():
    @tf.function
    def step(iterator):
        element = iterator.get_next_as_optional()
        return element.get_value()["x"] if element.has_value() else tf.constant(-1, tf.int64)

    for _ in range(2):
        iterator = iter(D.range(2).map(lambda x: {"x": x}))
        assert [int(step(iterator)) for _ in range(3)] == [0, 1, -1]
    assert step.experimental_get_tracing_count() == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not have a value"):
        tf.experimental.Optional.empty(tf.TensorSpec([])).get_value()


def test_loops_and_reductions_in_functions():
    scale = tf.Variable(1, dtype=tf.int64)

    @tf.function
    def totals(dataset, offset):
        dataset, total = dataset.map(lambda x: x * scale + offset), tf.constant(0, tf.int64)
        for x in dataset:
            total += x
        return total, dataset.reduce(np.int64(0), tf.add)

    for offset, expected in [(0, 6), (1, 16)]:
        assert list(map(int, totals(D.range(4), tf.constant(offset, tf.int64)))) == [expected] * 2
        scale.assign(2)


def test_options_merge_and_are_frozen():
    first, second = tf.data.Options(), tf.data.Options()
    first.experimental_deterministic, second.autotune.cpu_budget = False, 2
    options = D.zip(D.range(1).with_options(first), D.range(1).with_options(second)).batch(1).options()
    assert (options.deterministic, options.autotune.cpu_budget, first.autotune.cpu_budget) == (False, 2, None)
    with pytest.raises(ValueError, match="with_options"):
        options.threading.private_threadpool_size = 1
    with pytest.raises(AttributeError, match="no option"):
        first.determinstic = True


def test_debug_mode_calls_python_for_each_element(monkeypatch):
    monkeypatch.setattr(Mode, "debug", False)
    X.enable_debug_mode()
    seen = []
    assert listed(D.range(3).map(lambda x: seen.append(x) or x, 4).prefetch(2)) == [0, 1, 2]
    assert [int(x) for x in seen[1:]] == [0, 1, 2]  # The first call finds the element spec.


def test_numpy_iterator_cannot_change_the_dataset():
    (row,) = D.from_tensors([1, 2]).as_numpy_iterator()
    with pytest.raises(ValueError, match="read-only"):
        row[0] = 5


def test_older_names():
    assert int(X.at(D.range(5), 3)) == 3
    assert listed(D.range(3).apply(X.map_and_batch(lambda x: -x, 2))) == [[0, -1], [-2]]
    assert listed(X.from_variant(X.to_variant(D.range(1)), X.get_structure(D.range(1)))) == [0]
    padded = D.from_tensors({"a": 4}).apply(X.pad_to_cardinality(2))
    assert listed(padded) == [{"a": 4, "valid": True}, {"a": 0, "valid": False}]


def test_tables_of_datasets():
    words = D.from_tensor_slices(["a", "b"])
    assert plain(X.index_table_from_dataset(words)[tf.constant(["b", "z"])]) == [1, -1]
    assert plain(X.index_table_from_dataset(words, 1)[tf.constant(["b", "z"])]) == [1, 2]
