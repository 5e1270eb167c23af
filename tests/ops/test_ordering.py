import numpy as np
import pytest

import headrace
from tests.ops.table import Case, checks, floats, integers

InvalidArgument = headrace.errors.InvalidArgumentError
X, TIES, SORTED = floats(3, 5), integers(2, 9, high=3, dtype=np.uint8), np.sort(integers(2, 7)).astype(np.float32)
ORDER = np.argsort(-X)
LABELS = np.int32([2, 0, 2, 1, 2])


def bad(name, function, inputs, pattern):
    return Case(name, function, inputs, raises=(InvalidArgument, pattern))


CASES = [
    Case("top_k", lambda tf, x: tf.math.top_k(x, 2), [X], [-np.sort(-X)[:, :2], ORDER[:, :2]]),
    *[
        Case(f"top_few_{name}", lambda tf, x: tf.math.top_k(x, 3)[1], [x], np.argsort(-x, kind="stable")[..., :3])
        for name, x in (("of_many", floats(2, 2, 99)), ("with_ties", integers(2, 99)))
    ],
    Case("top_one", lambda tf, x: tf.math.top_k(x, index_type=tf.int64), [X[0]], [[X[0].max()], ORDER[0, :1]]),
    Case("top_none", lambda tf, x: tf.raw_ops.TopK(input=x, k=0), [X], [X[:, :0]] * 2),
    bad("top_too_many", lambda tf, x: tf.math.top_k(x, 6), [X], "at least k"),
    Case(
        "approx_min",
        lambda tf, x: tf.math.approx_min_k(x, 2, 0),
        [X],
        [np.sort(X, 0)[:2], np.argsort(X, 0)[:2]],
        order=0,
    ),
    Case("approx_max", lambda tf, x: tf.math.approx_max_k(x, 2, 0)[0], [X], -np.sort(-X, 0)[:2]),
    Case("nth_element", lambda tf, x: tf.raw_ops.NthElement(input=x, n=1), [X], np.sort(X)[:, 1]),
    Case(
        "in_top_k",
        lambda tf, t, x: tf.math.in_top_k(t, x, 2),
        [np.int64([ORDER[0, 1], ORDER[1, 2], 7]), X],
        [True, False, False],
    ),
    Case("sort", lambda tf, x: tf.sort(x, 0), [X], np.sort(X, 0)),
    Case("sort_half", lambda tf, x: tf.sort(x, direction="DESCENDING"), [np.float16(X)], -np.sort(-np.float16(X))),
    Case("sort_nan", lambda tf, x: tf.sort(x), [np.float32([1, np.nan, -1])], [-1, 1, np.nan], order=0),
    Case("argsort_ties", lambda tf, x: tf.argsort(x), [TIES], np.argsort(TIES, kind="stable")),
    Case("argsort_down", lambda tf, x: tf.argsort(x, 1, "DESCENDING"), [TIES], np.argsort(9 - TIES, kind="stable")),
    *[
        Case(
            f"searchsorted_{side}",
            lambda tf, a, v, side=side: tf.searchsorted(a, v, side),
            [SORTED, np.float32([[-1, 20, np.nan, *SORTED[0]], [3, 4, 5, *SORTED[1]]])],
            lambda a, v, side=side: [np.searchsorted(*pair, side) for pair in zip(a, v)],
        )
        for side in ("left", "right")
    ],
    Case("bucketize", lambda tf, x: tf.raw_ops.Bucketize(input=x, boundaries=[0, 1.5]), [X], np.digitize(X, [0, 1.5])),
    Case("unique", lambda tf, x: tf.unique_with_counts(x), [LABELS], [[2, 0, 1], [0, 1, 0, 2, 0], [3, 1, 1]]),
    Case("unique_strings", lambda tf: tf.unique(["b", "a", "b"]), [], [[b"b", b"a"], [0, 1, 0]]),
    Case("unique_empty", lambda tf, x: tf.unique_with_counts(x), [integers(0)], [[], [], []]),
    Case("unique_axis", lambda tf: tf.raw_ops.UniqueV2(x=[[1, 0, 1]] * 2, axis=[1]), [], [[[1, 0]] * 2, [0, 1, 0]]),
    Case("list_diff", lambda tf, x: tf.raw_ops.ListDiff(x=x, y=[2]), [LABELS], [[0, 1], [1, 3]]),
    Case(
        "partition", lambda tf, x, k: tf.dynamic_partition(x, k, 4), [X.T, LABELS], [X.T[k == LABELS] for k in range(4)]
    ),
    bad("partition_too_far", lambda tf, x, k: tf.dynamic_partition(x, k, 2), [X.T, LABELS], "is not in"),
    Case("stitch", lambda tf, x, y: tf.dynamic_stitch([[2, 0, 1], 0], [x, y]), [X, floats(5)], [floats(5), X[2], X[0]]),
    Case("bincount", lambda tf, k: tf.math.bincount(k, minlength=4), [LABELS], [1, 1, 3, 0]),
    Case("bincount_weights", lambda tf, k, w: tf.math.bincount(k, w, 2, 2), [LABELS, X[0]], X[0, [1, 3]], order=0),
    Case(
        "bincount_rows",
        lambda tf: tf.math.bincount([[0, 0], [2, 1]], axis=-1, binary_output=True),
        [],
        [[1, 0, 0], [0, 1, 1]],
    ),
    Case("bincount_empty", lambda tf, k: tf.math.bincount(k), [integers(0)], np.zeros(0)),
    Case("bincount_op", lambda tf, k: tf.raw_ops.Bincount(arr=k, size=3, weights=k), [LABELS], [0, 1, 6]),
    bad("bincount_negative", lambda tf, k: tf.math.bincount(k), [LABELS - 1], "non-negative"),
    Case("histogram", lambda tf, x: tf.histogram_fixed_width(x, [-1, 1], 4), [X], np.histogram(X.clip(-1, 1), 4)[0]),
    Case(
        "histogram_bins",
        lambda tf, x: tf.histogram_fixed_width_bins(x, [-1.0, 1.0], 4),
        [X],
        np.digitize(X, [-0.5, 0, 0.5]),
    ),
    Case("confusion", lambda tf: tf.math.confusion_matrix([1, 1, 0], [1, 1, 2]), [], [[0, 0, 1], [0, 2, 0], [0, 0, 0]]),
    Case(
        "unravel", lambda tf, i: tf.unravel_index(i, [2, 3, 4]), [LABELS * 11], np.unravel_index(LABELS * 11, [2, 3, 4])
    ),
]

DIFFERS = {
    "top_none": "TensorFlow's kernel for TopK cannot be selected",
    "approx_min": "TensorFlow runs this op only under XLA",
    "approx_max": "TensorFlow runs this op only under XLA",
    "searchsorted_left": "TensorFlow puts NaN first on the left and last on the right",
}

test_op = checks(CASES, DIFFERS)


def test_sort_refuses_an_unknown_direction():
    with pytest.raises(ValueError, match="direction"):
        headrace.sort(X, direction="UP")
