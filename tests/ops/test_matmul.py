import itertools

import numpy as np

import headrace
from tests.ops.table import Case, checks, derivative, floats, integers, trace

InvalidArgument = headrace.errors.InvalidArgumentError


def matmul(left, right, turn_a=False, turn_b=False):
    a, b = floats(*left, *((3, 2) if turn_a else (2, 3))), floats(*right, *((4, 3) if turn_b else (3, 4)))
    expected = (a.mT if turn_a else a) @ (b.mT if turn_b else b)
    return Case(
        f"matmul_{left}_{right}_{turn_a}_{turn_b}", lambda tf, *x: tf.matmul(*x, turn_a, turn_b), [a, b], expected
    )


def complex_matmul(*batch):
    def function(tf, a, b):
        z = tf.matmul(tf.complex(a, b), tf.complex(b, a * a), adjoint_a=True, transpose_b=True)
        return tf.math.real(z), tf.math.imag(z)

    a, b = floats(*batch, 2, 2), floats(*batch, 2, 2, seed=1)
    z = (a - 1j * b).mT @ (b + 1j * a * a).mT
    return Case(f"complex_{batch}", function, [a, b], [z.real, z.imag])


def einsum(equation, *dims):
    inputs = [floats(*shape, seed=index) for index, shape in enumerate(dims)]
    return Case(equation, lambda tf, *x: tf.einsum(equation, *x), inputs, np.einsum(equation, *inputs))


def tensordot(axes):
    inputs = [floats(2, 3, 4), floats(3, 4, 2)]
    return Case(f"tensordot_{axes}", lambda tf, a, b: tf.tensordot(a, b, axes), inputs, np.tensordot(*inputs, axes))


CASES = [
    *(matmul(batch, (), *turns) for batch in ((), (2, 5)) for turns in itertools.product((False, True), repeat=2)),
    matmul((), (5,)),
    matmul((5, 1), (2,), True, True),
    complex_matmul(),
    complex_matmul(3),
    Case("empty", lambda tf, a, b: a @ b, [floats(2, 0), floats(0, 3)], np.zeros((2, 3))),
    Case("half", lambda tf, a, b: a @ b, [floats(2, 9, dtype="f2"), floats(9, 3, dtype="f2")], np.matmul, order=0),
    Case(
        "wider_output",
        lambda tf, a: tf.matmul(a, a, output_type=tf.int32),
        [integers(2, 2, high=127, dtype=np.int8)],
        lambda a: a.astype(int) @ a,
    ),
    Case("sparse_hint", lambda tf, a: tf.raw_ops.SparseMatMul(a=a, b=a), [floats(2, 2)], lambda a: a @ a, order=0),
    Case("mismatch", lambda tf, a: a @ a, [floats(2, 3)], raises=(InvalidArgument, "size-incompatible")),
    Case(
        "matvec",
        lambda tf, a, b: tf.linalg.matvec(a, b),
        [floats(2, 4, 3), floats(3)],
        lambda a, b: a @ b,
    ),
    einsum("bqhd,bkhd->bhqk", (2, 3, 2, 4), (2, 5, 2, 4)),
    einsum("...i,ij->...j", (2, 3, 4), (4, 5)),
    einsum("...ij,...jk", (2, 1, 3, 4), (3, 4, 2)),
    einsum("i...j,j...->...i", (2, 1, 4), (4, 3, 2)),
    einsum("iij,k->ik", (3, 3, 2), (4,)),
    einsum("...ii", (2, 3, 3)),
    einsum("ij->j", (2, 3)),
    einsum("ab,cd,bc,d", (2, 3), (4, 5), (3, 4), (5,)),
    einsum(",i->i", (), (3,)),
    Case("einsum_sizes", lambda tf, a: tf.einsum("ij,jk", a, a), [floats(2, 3)], raises=(InvalidArgument, "'j'")),
    Case("einsum_rank", lambda tf, a: tf.einsum("i->i", a), [floats(2, 3)], raises=(InvalidArgument, "rank 2")),
    *map(tensordot, (0, 2, [0, -1], [[2, 0], [1, 2]])),
]

DIFFERS = {
    "...ij,...jk": "TensorFlow leaves the ellipsis out of an implicit output, and fails",
}

test_op = checks(CASES, DIFFERS)


def test_gradient_of_a_shared_matrix_is_one_contraction():
    inputs = [headrace.convert_to_tensor(x) for x in (floats(2, 5, 3), floats(3, 4))]
    for function in (headrace.matmul, lambda x, y: headrace.einsum("...i,ij->...j", x, y)):
        assert "Sum" not in [op.type for op in trace(derivative(function, inputs), inputs).operations]
