"""CTC against a sum over every path, sampled losses, sparse embeddings, morphology and isotonic regression."""

import collections
import itertools

import numpy as np
from scipy import ndimage, special

from tests.ops.table import Case, checks, floats

LOGITS = floats(4, 2, 3)
TABLE = floats(5, 3)
EVERY_CLASS = (np.arange(5), np.ones((2, 1), np.float32), np.ones(5, np.float32))


def likelihoods(logits, blank):
    """The log probability of each labelling."""
    probabilities, found = special.softmax(logits.astype(np.float64), -1), collections.Counter()
    for path in itertools.product(range(3), repeat=len(logits)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        found[labels] += probabilities[range(len(path)), path].prod()
    return {labels: np.log(total) for labels, total in found.most_common()}


def losses(blank, first, second):
    return -np.array([likelihoods(LOGITS[:, 0], blank)[first], likelihoods(LOGITS[:3, 1], blank)[second]])


def sparse(tf, values):
    return tf.SparseTensor([[0, 0], [0, 1], [1, 0]], values, [2, 2])


def beam_search(tf, x):
    paths, scores = tf.nn.ctc_beam_search_decoder(x, [4], top_paths=2)
    return paths[0].values, scores[0]


def raw_loss(tf, x):
    labels = sparse(tf, [0, 0, 1])
    return tf.raw_ops.CTCLoss(
        inputs=x, labels_indices=labels.indices, labels_values=labels.values, sequence_length=[4, 3]
    )[0]


def morphology(name, reference, fill):
    def function(tf, x, filter):
        return getattr(tf.nn, name)(x, filter, [1] * 4, "SAME", "NHWC", [1] * 4)

    def expected(x, filter):
        return reference(x, structure=filter[None, ::-1, ::-1], mode="constant", cval=fill)

    return Case(name, function, [floats(2, 4, 5, 1), floats(3, 3, 1)], expected, order=1)


BEST = likelihoods(LOGITS[:, 0], 2)
CASES = [
    Case(
        "ctc", lambda tf, x: tf.nn.ctc_loss([[1, 1], [2, 9]], x, [2, 1], [4, 3]), [LOGITS], losses(0, (1, 1), (2,)), 1
    ),
    Case(
        "ctc_sparse",
        lambda tf, x: tf.nn.ctc_loss(sparse(tf, [0, 0, 1]), x, None, [4, 3], False, blank_index=-1),
        [LOGITS.swapaxes(0, 1)],
        losses(2, (0, 0), (1,)),
        order=0,
    ),
    Case("ctc_op", raw_loss, [LOGITS], losses(2, (0, 0), (1,)), order=1),
    Case("beam_search", beam_search, [LOGITS[:, :1]], [next(iter(BEST)), list(BEST.values())[:2]], order=0),
    Case(
        "greedy",
        lambda tf, x: tf.nn.ctc_greedy_decoder(x, [5])[0][0].values,
        [np.eye(3, dtype=np.float32)[[1, 1, 2, 1, 0], None]],
        [1, 1, 0],
    ),
    Case(
        "collapse_repeated",
        lambda tf, x: tf.nn.collapse_repeated(x, [4, 3]),
        [np.int32([[1, 1, 2, 1], [3, 3, 3, 4]])],
        [[[1, 2, 1], [3, 0, 0]], [3, 1]],
    ),
    Case(
        "unique_labels", lambda tf, x: tf.nn.ctc_unique_labels(x), [np.int32([[3, 4, 3]])], [[[3, 4, 0]], [[0, 1, 0]]]
    ),
    Case(
        "sampled_softmax",
        lambda tf, w, x: tf.nn.sampled_softmax_loss(w, w[:, 0], tf.constant([[1], [4]]), x, 5, 5, 1, EVERY_CLASS),
        [TABLE, floats(2, 3)],
        lambda w, x: -special.log_softmax(x @ w.T + w[:, 0], 1)[[0, 1], [1, 4]],
        order=1,
    ),
    Case(
        "nce",
        lambda tf, w, x: tf.nn.nce_loss(w, w[:, 0] * 0, tf.constant([[1], [4]]), x, 5, 5, 1, EVERY_CLASS),
        [TABLE, floats(2, 3)],
        lambda w, x: np.logaddexp(x @ w.T, 0).sum(1) + np.logaddexp(-x @ w.T, 0)[[0, 1], [1, 4]],
        order=1,
    ),
    Case(
        "sparse_embedding",
        lambda tf, w: tf.nn.embedding_lookup_sparse(w, sparse(tf, [0, 3, 2]), sparse(tf, [3.0, 4.0, 2.0]), "sqrtn"),
        [TABLE],
        lambda w: np.stack([0.6 * w[0] + 0.8 * w[3], w[2]]),
        order=1,
    ),
    Case(
        "safe_embedding",
        lambda tf, w: tf.nn.safe_embedding_lookup_sparse(w, sparse(tf, [0, 3, -1]), default_id=4),
        [TABLE],
        lambda w: np.stack([(w[0] + w[3]) / 2, w[4]]),
        order=1,
    ),
    morphology("dilation2d", ndimage.grey_dilation, -np.inf),
    morphology("erosion2d", ndimage.grey_erosion, np.inf),
    Case(
        "isotonic",
        lambda tf, x: tf.nn.isotonic_regression(x, False, 0),
        [np.float32([[1], [4], [2], [5]])],
        [[[1], [3], [3], [5]], [[0], [1], [1], [2]]],
    ),
]

test_op = checks(CASES)
