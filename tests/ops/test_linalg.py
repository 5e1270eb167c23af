import numpy as np
import scipy.linalg

import headrace
from tests.ops.table import Case, checks, floats

InvalidArgument = headrace.errors.InvalidArgumentError


def doubles(*shape, seed=0):
    return floats(*shape, dtype=np.float64, seed=seed)


A, B, TALL = doubles(2, 3, 3), doubles(2, 3, 2), doubles(2, 4, 2)
DOMINANT, SINGULAR = A + 7 * np.eye(3), np.array([[[2.0, 1, 0], [4, 2, 0], [1, 3, 5]], np.eye(3)])
BANDS = doubles(2, 3, 3, seed=1) + [[0], [5], [0]]
TRIDIAGONAL = np.array([np.diag(a[:-1], 1) + np.diag(b) + np.diag(c[1:], -1) for a, b, c in BANDS])


def case(name, inputs, expected, *arguments, tag="", order=2, raises=None, **keywords):
    function = lambda tf, *x: getattr(tf.linalg, name)(*x, *arguments, **keywords)
    return Case(name + tag, function, inputs, expected, order, raises)


def gram(tf, x):
    return tf.matmul(x, x, adjoint_b=True)


def magnitudes(name, factorize, reference, x):
    """A factor's columns have no one sign or phase, so compares their magnitudes, for real and complex input."""
    sizes = lambda tf, z: [tf.abs(part) for part in factorize(tf, z)]
    imaginary = doubles(*x.shape, seed=5)
    return [
        Case(name, sizes, [x], lambda x: map(np.abs, reference(x))),
        Case(
            f"{name}_complex",
            lambda tf, a, b: sizes(tf, tf.complex(a, b)),
            [x, imaginary],
            lambda a, b: map(np.abs, reference(a + 1j * b)),
            order=1,
        ),
    ]


def thin_svd(x, full=False):
    u, s, vh = np.linalg.svd(x, full)
    return s, u, vh.mT


def sorted_eig(x):
    values, vectors = np.linalg.eig(x)
    order = np.argsort(abs(values))
    return values[order], vectors[:, order]


def from_lu(tf, a, b):
    factors = tf.linalg.lu(a)
    return tf.linalg.lu_reconstruct(*factors), tf.linalg.lu_solve(*factors, b), tf.linalg.lu_matrix_inverse(*factors)


def ridge(a, b):
    return np.linalg.solve(a.mT @ a + 0.5 * np.eye(a.shape[-1]), a.mT @ b)


CASES = [
    case("adjoint", [(B + 1j).astype(np.complex64)], lambda x: x.mT.conj()),
    case("trace", [A], np.linalg.trace),
    case("cross", [A, DOMINANT], np.cross),
    case("det", [A], np.linalg.det),
    case("det", [SINGULAR], [0, 1], tag="_singular"),
    case("det", [np.ones((3, 3))], 0, tag="_rank_one", order=1),
    case("det", [doubles(2, 0, 0)], [1, 1], tag="_empty", order=0),
    case("det", [B], None, tag="_not_square", raises=(InvalidArgument, "must be square")),
    case("slogdet", [A], np.linalg.slogdet),
    case("inv", [A], lambda a: np.linalg.inv(a.mT), True),
    case("inv", [DOMINANT.astype("f2")], lambda a: np.linalg.inv(a.astype(float)), tag="_half", order=0),
    case("inv", [SINGULAR], None, tag="_singular", raises=(InvalidArgument, "not invertible")),
    case("solve", [A, B], np.linalg.solve),
    case("solve", [A, B], lambda a, b: np.linalg.solve(a.mT, b), True, tag="_adjoint"),
    case("solve", [SINGULAR, B], None, tag="_singular", raises=(InvalidArgument, "not invertible")),
    case("triangular_solve", [DOMINANT, B[0]], lambda a, b: np.linalg.solve(np.tril(a), b)),
    case(
        "triangular_solve",
        [DOMINANT, doubles(3, 1, 3, 1)],
        lambda a, b: np.linalg.solve(np.triu(a).mT, b),
        False,
        True,
        tag="_many",
    ),
    case("banded_triangular_solve", [BANDS[:, 1:], B], np.linalg.solve(np.tril(TRIDIAGONAL), B)),
    case("cholesky_solve", [DOMINANT, B], lambda a, b: np.linalg.solve(np.tril(a) @ np.tril(a).mT, b)),
    Case("cholesky", lambda tf, x: tf.linalg.cholesky(gram(tf, x)), [DOMINANT], lambda x: np.linalg.cholesky(x @ x.mT)),
    case("cholesky", [np.array([[[4.0]], [[-1]]])], [[[2]], [[np.nan]]], tag="_indefinite", order=0),
    Case("logdet", lambda tf, x: tf.linalg.logdet(gram(tf, x)), [DOMINANT], lambda x: 2 * np.linalg.slogdet(x)[1]),
    case("lstsq", [TALL, doubles(2, 4, 1)], lambda a, b: np.linalg.pinv(a) @ b),
    case("lstsq", [TALL.mT, doubles(2, 2, 1)], lambda a, b: np.linalg.pinv(a) @ b, fast=False, tag="_wide"),
    case("lstsq", [TALL.mT, doubles(2, 2, 1)], ridge, 0.5, tag="_ridge"),
    case("pinv", [TALL], np.linalg.pinv),
    case("matrix_rank", [SINGULAR], [2, 3]),
    case("expm", [A], scipy.linalg.expm),
    case("sqrtm", [DOMINANT[0]], scipy.linalg.sqrtm),
    case("logm", [DOMINANT[0] + 1j], scipy.linalg.logm),
    Case("lu", from_lu, [A, B], [A, np.linalg.solve(A, B), np.linalg.inv(A)], order=1),
    case("lu", [np.array([[1.0, 2], [4, 4]])], [[[4, 4], [0.25, 1]], [1, 0]], tag="_packed"),
    *magnitudes("qr", lambda tf, x: tf.linalg.qr(x), np.linalg.qr, TALL),
    *magnitudes("qr_wide", lambda tf, x: tf.linalg.qr(x), np.linalg.qr, TALL.mT),
    *magnitudes("svd", lambda tf, x: tf.linalg.svd(x), thin_svd, TALL),
    *magnitudes("svd_full", lambda tf, x: tf.linalg.svd(x, True), lambda x: thin_svd(x, True), B.mT),
    *magnitudes("eigh", lambda tf, x: tf.linalg.eigh(x), np.linalg.eigh, A),
    *magnitudes("eig", lambda tf, x: tf.linalg.eig(x), sorted_eig, A[0] + np.diag([3, 9, 15])),
    case("svd", [TALL], np.linalg.svdvals, compute_uv=False, tag="_values"),
    case("svd", [np.full((2, 2), np.nan)], [np.nan] * 2, compute_uv=False, tag="_nan", order=0),
    case("eigvalsh", [A], np.linalg.eigvalsh),
    Case("eigvals", lambda tf, x: tf.sort(tf.abs(tf.linalg.eigvals(x))), [A], np.sort(abs(np.linalg.eigvals(A)))),
    case("eigh_tridiagonal", [doubles(4), doubles(3)], scipy.linalg.eigvalsh_tridiagonal),
    case(
        "eigh_tridiagonal",
        [doubles(4), doubles(3)],
        lambda a, b: scipy.linalg.eigvalsh_tridiagonal(a, b)[1:3],
        select="i",
        select_range=(1, 2),
        tag="_some",
    ),
    case("tridiagonal_matmul", [BANDS, B], TRIDIAGONAL @ B),
    case("tridiagonal_solve", [BANDS, B], np.linalg.solve(TRIDIAGONAL, B)),
    case("tridiagonal_solve", [TRIDIAGONAL, B], np.linalg.solve, "matrix", tag="_matrix", order=1),
    Case(
        "tridiagonal_sequence",
        lambda tf, x: tf.linalg.tridiagonal_solve((x[0, :-1], x[1], x[2, 1:]), tf.constant(B[0, :, 0]), "sequence"),
        [BANDS[0]],
        np.linalg.solve(TRIDIAGONAL[0], B[0, :, 0]),
        order=1,
    ),
]

DIFFERS = {
    "det_singular": "TensorFlow's second gradient is wrong at the identity",
    "eigh_tridiagonal": "TensorFlow's gradient disagrees with finite differences",
    "eigh_tridiagonal_some": "TensorFlow's gradient disagrees with finite differences",
}

test_op = checks(CASES, DIFFERS)
