import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import headrace as tf
from tests.ops.table import floats

L = tf.linalg


def doubles(*shape, seed=0):
    return floats(*shape, dtype=np.float64, seed=seed)


A, SMALL = doubles(4, 4) + 4 * np.eye(4), doubles(2, 2) + 3 * np.eye(2)
D, U, V = doubles(4) + 3, doubles(4, 2), doubles(4, 2, seed=1)
full = L.LinearOperatorFullMatrix


class Doubling(L.LinearOperator):
    def _shape(self):
        return tf.TensorShape([4, 4])

    def _matmul(self, x, adjoint=False, adjoint_arg=False):
        return 2 * (L.adjoint(x) if adjoint_arg else x)


OPERATORS = {
    "subclass": (lambda: Doubling(tf.float64), 2 * np.eye(4)),
    "full": (lambda: full([A, A.T]), np.array([A, A.T])),
    "diag": (lambda: L.LinearOperatorDiag(D), np.diag(D)),
    "identity": (lambda: L.LinearOperatorIdentity(4, [2], tf.float64), np.array([np.eye(4)] * 2)),
    "scaled": (lambda: L.LinearOperatorScaledIdentity(4, D[:2]), D[:2, None, None] * np.eye(4)),
    "triangular": (lambda: L.LinearOperatorLowerTriangular(A), np.tril(A)),
    "adjoint": (lambda: full(A).H, A.T),
    "inverse": (lambda: full(A).inverse(), np.linalg.inv(A)),
    "cholesky": (lambda: full(A @ A.T, None, True, True).cholesky(), np.linalg.cholesky(A @ A.T)),
    "composition": (lambda: full(A) @ L.LinearOperatorDiag(D), A * D),
    "block_diag": (
        lambda: L.LinearOperatorBlockDiag([full(A[:1, :1]), full(A[1:, 1:])]),
        scipy.linalg.block_diag(A[:1, :1], A[1:, 1:]),
    ),
    "block_lower": (
        lambda: L.LinearOperatorBlockLowerTriangular([[full(SMALL)], [full(U[:2]), full(SMALL.T)]]),
        np.block([[SMALL, 0 * SMALL], [U[:2], SMALL.T]]),
    ),
    "kronecker": (lambda: L.LinearOperatorKronecker([full(SMALL), full(U[:2])]), np.kron(SMALL, U[:2])),
    "low_rank": (lambda: L.LinearOperatorLowRankUpdate(full(A), U, D[:2], V), A + U * D[:2] @ V.T),
    "householder": (lambda: L.LinearOperatorHouseholder(D), np.eye(4) - 2 * np.outer(D, D) / (D @ D)),
    "permutation": (lambda: L.LinearOperatorPermutation([1, 2, 0, 3], tf.float64), np.eye(4)[[1, 2, 0, 3]]),
    "toeplitz": (lambda: L.LinearOperatorToeplitz(D, A[0]), scipy.linalg.toeplitz(D, A[0])),
    "tridiagonal": (lambda: L.LinearOperatorTridiag(A, "matrix"), np.triu(np.tril(A, 1), -1)),
    "permutations": (
        lambda: L.LinearOperatorPermutation([[1, 2, 0, 3], [3, 0, 1, 2]], tf.float64),
        np.eye(4)[[[1, 2, 0, 3], [3, 0, 1, 2]], :],
    ),
    "tridiagonals": (lambda: L.LinearOperatorTridiag([A, A.T], "matrix"), np.triu(np.tril([A, A.T], 1), -1)),
    "block_lower_batch": (
        lambda: L.LinearOperatorBlockLowerTriangular([[full(SMALL)], [full([U[:2], V[:2]]), full(SMALL)]]),
        np.array([np.block([[SMALL, 0 * SMALL], [x[:2], SMALL]]) for x in (U, V)]),
    ),
    "circulant": (lambda: L.LinearOperatorCirculant(np.fft.fft(D), tf.float64), scipy.linalg.circulant(D)),
    "circulant_2d": (
        lambda: L.LinearOperatorCirculant2D(np.fft.fft2(SMALL), tf.float64),
        SMALL.ravel()[np.arange(4)[:, None] ^ np.arange(4)],
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operator_acts_as_its_matrix(name):
    build, dense = OPERATORS[name]
    operator = build()
    assert operator.shape == dense.shape == tuple(operator.shape_tensor().numpy())
    assert operator.is_square and operator.domain_dimension == 4
    pairs = [
        (operator.to_dense(), dense),
        (operator.matmul(U), dense @ U),
        (operator.matmul(U.T, adjoint=True, adjoint_arg=True), dense.mT @ U),
        (operator.matvec(D), dense @ D),
        (operator.solve(U, adjoint=True), np.linalg.solve(dense.mT, U)),
        (operator.solvevec(D), np.linalg.solve(dense, D)),
        (operator.determinant(), np.linalg.det(dense)),
        (operator.log_abs_determinant(), np.linalg.slogdet(dense)[1]),
        (operator.diag_part(), np.diagonal(dense, 0, -2, -1)),
        (operator.trace(), np.linalg.trace(dense)),
        (operator.cond(), np.linalg.cond(dense)),
        (operator.add_to_tensor(A), dense + A),
    ]
    for got, wanted in pairs:
        assert_allclose(got.numpy(), wanted, atol=1e-9)
    operator.assert_non_singular()


def test_structured_operators_never_form_their_matrices():
    size = 2**20  # A dense matrix would take terabytes.
    ones = tf.ones([size], tf.float64)
    diagonal = L.LinearOperatorDiag(4 * ones, is_positive_definite=True)
    factor = L.LinearOperatorIdentity(2**10, dtype=tf.float64)
    bands = L.LinearOperatorTridiag([ones, 4 * ones, 2 * ones], "sequence")
    reversal = L.LinearOperatorPermutation(tf.range(size)[::-1], tf.float64)
    diagonal.assert_non_singular(), diagonal.assert_self_adjoint(), diagonal.assert_positive_definite()
    pairs = [
        (diagonal.cond(), 1),
        (diagonal.cholesky().trace(), 2 * size),
        (diagonal.inverse().trace(), size / 4),
        (L.LinearOperatorBlockDiag([diagonal, factor]).trace(), 4 * size + 2**10),
        (L.LinearOperatorKronecker([factor, factor]).trace(), size),
        (L.LinearOperatorKronecker([factor, factor]).determinant(), 1),
        (bands.matvec(bands.solvevec(ones, adjoint=True), adjoint=True), 1),
        (reversal.solvevec(tf.range(size, dtype=tf.float64))[0], size - 1),
        (L.LinearOperatorCirculant(2 * ones, tf.float64).log_abs_determinant(), size * np.log(2)),
        (L.LinearOperatorToeplitz(ones, ones).shape_tensor(), size),
    ]
    for got, wanted in pairs:
        assert_allclose(got.numpy(), wanted)


def test_a_kronecker_product_takes_no_columns():
    assert OPERATORS["kronecker"][0]().matmul(np.zeros((4, 0))).shape == (4, 0)


def test_operator_follows_a_variable():
    diagonal = tf.Variable([1.0, 2.0])
    operator = L.LinearOperatorDiag(diagonal)
    diagonal.assign([4.0, 5.0])
    with tf.GradientTape() as tape:
        value = operator.log_abs_determinant()
    assert_allclose(tape.gradient(value, operator.trainable_variables)[0], [0.25, 0.2])


def test_blocks_take_arguments_in_parts():
    first, second = L.LinearOperatorBlockDiag([full(SMALL), full(A)]).matvec([D[:2], D])
    assert_allclose(first, SMALL @ D[:2])
    assert_allclose(second, A @ D)


def test_misuse_is_refused():
    with pytest.raises(ValueError, match="not compatible"):
        full(A).matmul(SMALL)
    with pytest.raises(NotImplementedError, match="not square"):
        full(U).determinant()
    with pytest.raises(NotImplementedError, match="singular"):
        L.LinearOperatorZeros(2).solvevec([1.0, 2.0])
    with pytest.raises(tf.errors.InvalidArgumentError, match="not self-adjoint"):
        full(A).assert_self_adjoint()
    with pytest.raises(tf.errors.InvalidArgumentError, match="not positive definite"):
        full(-A).assert_positive_definite()
