"""Integer convolutions at sizes that take each path and with each instruction, exactly against int64 sums."""

import numpy as np
import pytest

from headrace._src import prims as p
from headrace._src.backends.cpu import byte_products, jit, products
from headrace._src.backends.cpu.target import Target, host
from headrace._src.compiler.inline import fuse
from headrace._src.runtime.lowering import Lowering
from headrace._src.runtime.native import Lowered, Native

# The input, the filter, the stride, the dilation and the padding.
CASES = [
    ((1, 9, 9, 3), (3, 3, 3, 8), 2, 1, (0, 1)),
    ((2, 12, 11, 1), (5, 4, 1, 8), 1, 1, (2, 2)),
    ((1, 8, 8, 16), (3, 3, 16, 40), 1, 1, (1, 1)),
    ((1, 9, 9, 6), (3, 3, 6, 17), 1, 2, (0, 0)),
    ((1, 1, 257), (1, 257, 130), 1, 1, (0, 0)),
    ((70, 1, 9000), (1, 9000, 70), 1, 1, (0, 0)),
    ((1, 5, 5, 4), (1, 1, 4, 1), 1, 1, (0, 0)),
    ((1, 6, 6, 10), (2, 2, 5, 6), 1, 1, (1, 0)),
    ((1, 7, 7, 24), (3, 3, 1, 24), 2, 1, (1, 1)),
    ((1, 7, 7, 3), (5, 5, 1, 6), 1, 1, (2, 2)),
]


def lowered(image, filter, geometry, constant=True):
    with Lowering() as trace:
        params = [trace.param(x.shape, x.dtype) for x in ([image] if constant else [image, filter])]
        return Lowered(trace, params, [p.integer_conv(params[0], filter if constant else params[1], geometry, 7)])


def make(case, zero_point=None):
    image, filter, stride, dilation, padding = case
    random, rank = np.random.default_rng(image), len(image) - 2
    weights = random.integers(-128, 128, filter, np.int8)
    weights = weights if zero_point is None else weights.astype(np.int16) - zero_point
    return (
        random.integers(0, 256, image, np.uint8),
        weights,
        p.Geometry((stride,) * rank, (dilation,) * rank, (padding,) * rank),
    )


def assert_exact(image, filter, geometry, constant=True):
    padded = p.pad_space(image, geometry.padding, 7).astype(np.int64)
    expected = p.conv(padded, filter.astype(np.int64), geometry._replace(padding=((0, 0),) * (image.ndim - 2)))
    (got,) = Native(lowered(image, filter, geometry, constant))([image] if constant else [image, filter])
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(p.integer_conv(image, filter, geometry, 7), expected)


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_sums_are_exact(case, constant):
    assert_exact(*make(case), constant)


@pytest.mark.parametrize("case", [CASES[0], CASES[2], CASES[7], CASES[8]])
def test_weights_with_a_zero_point(case):
    assert_exact(*make(case, zero_point=-23))


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize("size", [9, 17, 33])
def test_a_narrowed_last_element_is_stored_alone(dtype, size):
    with Lowering() as trace:
        x = trace.param((size,), np.dtype(np.int32))
        program = Native(Lowered(trace, [x], [p.cast(x + x, dtype)])).program
    room = np.full(size + 8, -1, dtype)
    program([np.ones(size, np.int32), room], True)
    assert room.tolist() == [2] * size + [-1] * 8


@pytest.mark.parametrize("method", ["pairs", "plain"] if host().is_x86 else ["plain"])
def test_without_a_dot_product_instruction(method, monkeypatch):
    monkeypatch.setattr(byte_products, "_method", lambda target: method)
    monkeypatch.setattr(jit, "_version", lambda version=jit._version(): f"{version} {method}")  # noqa: B008
    assert_exact(*make(CASES[2]))


@pytest.mark.parametrize(
    ("triple", "features", "instruction"),
    [
        ("x86_64-unknown-linux-gnu", "", "pmaddwd"),
        ("x86_64-unknown-linux-gnu", "+avx,+avx2", "vpmaddwd"),
        ("x86_64-unknown-linux-gnu", "+avx,+avx2,+avxvnni", "vpdpbusd"),
        ("x86_64-unknown-linux-gnu", "+avx,+avx2,+avx512f,+avx512bw,+avx512vnni", "vpdpbusd"),
        ("aarch64-unknown-linux-gnu", "+neon,+dotprod", "sdot"),
        ("aarch64-unknown-linux-gnu", "+neon,+i8mm", "usdot"),
    ],
)
def test_each_processor_gets_its_instruction(triple, features, instruction):
    target = Target(triple, "generic", features)
    (kernel,) = (step for step in fuse(lowered(*make(CASES[2])).block, {}).steps if step.product)
    text = products.generate(kernel, target).text
    assert instruction.encode() in jit.emit(jit.parse(text, target), target, assembly=True)
