import numpy as np
from scipy import special

import headrace
from tests.ops.table import Case, checks, floats

InvalidArgument = headrace.errors.InvalidArgumentError
X, M = floats(2, 3, 4), floats(4, 3)
ZEROS = np.float32([[2, 0, 3, 4], [0, 5, 0, 2], [1, 2, 3, 4]])
SORTED, UNSORTED = np.int32([0, 0, 2, 2]), np.int32([2, 0, -1, 2])
LOWEST = np.finfo(np.float32).min
REDUCTIONS = {
    "sum": np.sum, "mean": np.mean, "prod": np.prod, "max": np.max, "min": np.min, "std": np.std, "variance": np.var,
    "logsumexp": special.logsumexp, "euclidean_norm": lambda x, *a, **k: np.sqrt(np.sum(x * x, *a, **k)),
}  # fmt: skip


def reduction(name, axis, keepdims=False, x=X, tag="", **options):
    return Case(
        f"{name}_{axis}{tag}",
        lambda tf, x: getattr(tf.math, f"reduce_{name}")(x, axis, keepdims),
        [x],
        lambda x: REDUCTIONS[name](x.astype(float), axis, keepdims=keepdims),
        **options,
    )


def running(name, ufunc, x, exclusive, reverse, **options):
    def expected(x):
        x = x[:, ::-1] if reverse else x
        y = ufunc.accumulate(np.insert(x, 0, ufunc.identity, 1)[:, :-1] if exclusive else x, 1)
        return y[:, ::-1] if reverse else y

    function = lambda tf, x: getattr(tf.math, name)(x, -1, exclusive, reverse)
    return Case(f"{name}_{exclusive}_{reverse}_{len(x)}", function, [x], expected, **options)


def by_segment(combine, empty=0):
    return lambda x, ids: np.array(
        [combine(x[ids == i], 0) if i in ids else np.full(x.shape[1:], empty) for i in range(3)]
    )


def root_sum(x, axis):
    return x.sum(axis) / np.sqrt(len(x))


def sparse_segments(kind, combine):
    picks = [3, 0, 0, 1]

    def function(tf, x, ids):
        given = {"indices": picks, "segment_ids": ids}
        y = getattr(tf.raw_ops, f"SparseSegment{kind}")(data=x, sparse_gradient=True, **given)
        counted = getattr(tf.raw_ops, f"SparseSegment{kind}WithNumSegments")(data=x, num_segments=3, **given)
        return y, counted

    def transposed(tf, dy, ids):
        given = {"grad": dy, "indices": picks, "segment_ids": ids}
        return getattr(tf.raw_ops, f"SparseSegment{kind}Grad")(output_dim0=4, **given)

    def compact(tf, dy, ids):
        given = {"grad": dy, "indices": picks, "segment_ids": ids}
        return tuple(getattr(tf.raw_ops, f"SparseSegment{kind}GradV2")(dense_output_dim0=4, **given))

    back = by_segment(combine)(np.eye(4)[picks], SORTED).T @ M[:3]
    return [
        Case(f"sparse_{kind}", function, [M, SORTED], lambda x, ids: [by_segment(combine)(x[picks], ids)] * 2),
        Case(f"sparse_{kind}_grad", transposed, [M[:3], SORTED], back),
        Case(f"sparse_{kind}_grad_rows", compact, [M[:3], SORTED], [back[[0, 1, 3]], [0, 1, 3]], order=0),
    ]


def segments(name, combine, empty=0):
    function = lambda tf, x, ids: getattr(tf.math, name)(x, ids, *[3] * name.startswith("un"))
    ids = UNSORTED if name.startswith("un") else SORTED
    if abs(empty) > 1:  # The extreme of an empty segment is too large to take differences of.
        return Case(name, lambda *a: function(*a)[::2], [M, ids], lambda *a: by_segment(combine)(*a)[::2])
    return Case(name, function, [M, ids], by_segment(combine, empty))


def norm(order, axis):
    expected = lambda x: np.linalg.norm(x, None if order == "euclidean" else order, axis, True)
    return Case(f"norm_{order}_{axis}", lambda tf, x: tf.norm(x, order, axis, True), [X], expected)


def clipped_together(tf, x, y):
    (x, _, y), size = tf.clip_by_global_norm([x, None, y], 1.0)
    return x, y, size, tf.linalg.global_norm([x, y])


SIZE = np.sqrt(np.sum(X**2) + np.sum(M**2))
CASES = [
    *(reduction(name, axis) for name in REDUCTIONS for axis in (None, (0, -1))),
    *(reduction(name, axis, keepdims) for name in ("mean", "max") for axis, keepdims in ((1, False), (-1, True))),
    reduction("sum", ()),
    reduction("sum", 0, x=floats(0, 3), tag="_empty"),
    reduction("prod", 1, x=ZEROS, tag="_zeros"),
    reduction("logsumexp", 1, x=np.float32([[1000, 1000], [-np.inf, -np.inf]]), tag="_extreme", order=0),
    *(
        reduction(name, None, x=floats(300, 300, low=0, high=9, dtype="f2"), tag="_half", order=0)
        for name in ("mean", "std")
    ),
    Case("axes_as_tensor", lambda tf, x, a: tf.reduce_prod(x, a), [X, np.int32([-1, 0])], X.prod((0, 2))),
    Case("mean_of_integers", lambda tf, x: tf.reduce_mean(x, 1), [np.int8([[100, 101], [-3, -4]])], [100, -3]),
    Case("max_of_nothing", lambda tf, x: tf.reduce_max(x), [floats(0)], -np.inf, order=0),
    Case("all_any", lambda tf, x: (tf.reduce_all(x > 0, 1), tf.reduce_any(x > 4)), [ZEROS], [[0, 0, 1], True]),
    Case("bad_axis", lambda tf, x: tf.reduce_sum(x, 3), [X], raises=(InvalidArgument, "Invalid reduction dimension")),
    Case("repeated_axis", lambda tf, x: tf.reduce_sum(x, [0, -3]), [X], raises=(InvalidArgument, "duplicate")),
    Case("argmax", lambda tf, x: (tf.argmax(x), tf.argmin(x, -1, tf.int32)), [X], [X.argmax(0), X.argmin(-1)]),
    Case("argmax_of_nothing", lambda tf, x: tf.argmax(x), [floats(0, 2)], raises=(InvalidArgument, "is empty")),
    Case("zeros", lambda tf, x: (tf.math.count_nonzero(x, 1), tf.math.zero_fraction(x)), [ZEROS], [[3, 2, 4], 0.25], 0),
    Case(
        "order",
        lambda tf, x: (tf.math.is_non_decreasing(x), tf.math.is_strictly_increasing(x)),
        [SORTED],
        [True, False],
    ),
    *(running("cumsum", np.add, M, flag, flag) for flag in (False, True)),
    *(running("cumprod", np.multiply, M, flag, not flag) for flag in (False, True)),
    *(running("cumprod", np.multiply, ZEROS, flag, flag, order=1) for flag in (False, True)),
    *(running("cumulative_logsumexp", np.logaddexp, M * 50, False, flag) for flag in (False, True)),
    running("cumulative_logsumexp", np.logaddexp, M, True, False, order=0),
    *(segments(f"segment_{name}", REDUCTIONS[name], name == "prod") for name in ("sum", "mean", "prod", "max", "min")),
    *(segments(f"unsorted_segment_{name}", REDUCTIONS[name], name == "prod") for name in ("sum", "mean", "prod")),
    *(segments(f"unsorted_segment_{name}", REDUCTIONS[name], LOWEST) for name in ("max", "min")),
    segments("unsorted_segment_sqrt_n", root_sum),
    *sparse_segments("Sum", np.sum),
    *sparse_segments("Mean", np.mean),
    *sparse_segments("SqrtN", root_sum),
    Case(
        "counted_segments",
        lambda tf, x, ids: tf.raw_ops.SegmentMaxV2(data=x, segment_ids=ids, num_segments=3),
        [M, SORTED],
        by_segment(np.max, LOWEST),
        order=0,
    ),
    Case(
        "segment_product_of_zeros",
        lambda tf, x, ids: tf.math.unsorted_segment_prod(x, ids, 3),
        [ZEROS, np.int32([[0] * 4, [1] * 4, [2] * 4])],
        [0, 0, 24],
        order=1,
    ),
    Case(
        "segment_out_of_range",
        lambda tf, x, ids: tf.math.unsorted_segment_sum(x, ids, 2),
        [M, UNSORTED],
        raises=(InvalidArgument, r"segment_ids\[0\] = 2 is out of range"),
    ),
    Case(
        "segments_not_sorted",
        lambda tf, x, ids: tf.math.segment_sum(x, ids),
        [M, SORTED[::-1]],
        raises=(InvalidArgument, "not increasing"),
    ),
    *(norm(order, axis) for order in ("euclidean", 1, 2, np.inf) for axis in (1, (-1, 0))),
    norm(3, 0),
    Case("normalize", lambda tf, x: tf.linalg.normalize(x, 1), [M], [M / abs(M).sum(), [[abs(M).sum()]]]),
    Case("l2_normalize", lambda tf, x: tf.math.l2_normalize(x, 1), [M], M / np.linalg.norm(M, axis=1, keepdims=True)),
    Case(
        "clip_by_norm",
        lambda tf, x: tf.clip_by_norm(x, 1, [1]),
        [np.float32([[3, 4], [0, 0], [0.3, 0.4]])],
        [[0.6, 0.8], [0, 0], [0.3, 0.4]],
    ),
    Case("clip_by_global_norm", clipped_together, [X, M], [X / SIZE, M / SIZE, SIZE, 1]),
]

DIFFERS = {
    "mean_None_half": "TensorFlow overflows",
    "std_None_half": "TensorFlow overflows",
    "counted_segments": "TensorFlow runs this op only under XLA",
}

test_op = checks(CASES, DIFFERS)


def test_half_precision_mean_has_a_gradient():
    x = headrace.constant(np.ones(100_000, np.float16))
    with headrace.GradientTape() as tape:
        tape.watch(x)
        y = headrace.reduce_mean(x) * 1000
    np.testing.assert_allclose(tape.gradient(y, x).numpy(), 0.01, rtol=1e-3)
