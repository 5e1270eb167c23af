"""The inner step of a product of uint8 by int8, which adds four products to each int32 lane."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace._src.backends.cpu.builder import I8, I32, U16, Register, type_name
from headrace._src.backends.cpu.target import Target
from headrace._src.compiler.expressions import Affine
from headrace._src.compiler.kernels import Product

_I16 = np.dtype(np.int16)
_TOP_BITS = 0x80808080


def in_words(product: Product) -> Product:
    """The same product with `b` read as int32s, and a quarter of the steps. `a` keeps its addresses in bytes."""
    *outer, (size, a_step, b_step) = product.depth
    offset, strides = product.b.affine
    assert a_step == b_step == 1 and not any(x % 4 for x in (size, offset, *strides, *(axis[2] for axis in outer)))
    words = product.b.but(dtype=I32, affine=Affine(offset // 4, tuple(x // 4 for x in strides)))
    return Product(product.a, words, [*((count, a, b // 4) for count, a, b in outer), (size // 4, 4, 1)])


def _method(target: Target) -> str:
    features = set(target.features.split(","))
    if target.is_x86:
        vnni, pairs = {64: ("+avx512vnni", "+avx512bw"), 32: ("+avxvnni", "+avx2"), 16: ("", "")}[target.vector_bytes]
        return "vnni" if vnni and vnni in features else "pairs" if not pairs or pairs in features else "plain"
    if target.triple.startswith(("aarch64", "arm64")):
        return "usdot" if "+i8mm" in features else "sdot" if "+dotprod" in features else "plain"
    return "plain"


def copies(target: Target) -> int:
    """How many registers a factor takes."""
    return {"vnni": 1, "usdot": 1, "sdot": 2, "pairs": 2, "plain": 4}[_method(target)]


def step(
    target: Target, rows: Sequence[Register], vectors: Sequence[Register], totals: Sequence[Register]
) -> list[Register]:
    """`rows` point to four bytes each, which need not be aligned. There is a total for each row and vector."""
    b, lanes, add = rows[0].builder, vectors[0].lanes, _METHODS[_method(target)]
    results: list[Register] = []
    for row in rows:
        factor = b.spread(b.emit(f"load i32, {row}, align 1", I32, 1, [row], pure=False), lanes)
        for vector in vectors:
            results.append(add(totals[len(results)], factor, vector))
    return results


def _view(x: Register, dtype: np.dtype) -> Register:
    lanes = x.lanes * x.dtype.itemsize // dtype.itemsize
    return x.builder.emit(f"bitcast {x} to {type_name(dtype, lanes)}", dtype, lanes, [x])


def _vnni(total: Register, x: Register, y: Register) -> Register:
    return x.builder.call(f"llvm.x86.avx512.vpdpbusd.{32 * x.lanes}", I32, x.lanes, [total, x, y])


def _pairs(total: Register, x: Register, y: Register) -> Register:
    """Even and odd bytes are widened apart. The instruction that takes bytes directly would saturate."""
    name = {16: "avx512.pmaddw.d.512", 8: "avx2.pmadd.wd", 4: "sse2.pmadd.wd"}[x.lanes]
    unsigned, signed = _view(x, U16), _view(y, _I16)
    for halves in ([unsigned & 255, (signed << 8) >> 8], [unsigned >> 8, signed >> 8]):
        total = total + x.builder.call(f"llvm.x86.{name}", I32, x.lanes, halves)
    return total


def _neon(name: str, total: Register, x: Register, y: Register) -> Register:
    return x.builder.call(f"llvm.aarch64.neon.{name}.v4i32.v16i8", I32, 4, [total, _view(x, I8), _view(y, I8)])


def _sdot(total: Register, x: Register, y: Register) -> Register:
    """Both factors must be signed: x * y is (x - 128) * y less -128 * y, and rows share the second term."""
    b = x.builder
    shift = _neon("sdot", b.constant(0, I32, 4), b.constant(_TOP_BITS, I32, 4), y)
    return _neon("sdot", total - shift, x ^ _TOP_BITS, y)


def _plain(total: Register, x: Register, y: Register) -> Register:
    for bits in (0, 8, 16, 24):
        total = total + ((x >> bits) & 255) * ((y << 24 - bits) >> 24)
    return total


_METHODS = {"vnni": _vnni, "pairs": _pairs, "sdot": _sdot, "plain": _plain, "usdot": lambda *xs: _neon("usdot", *xs)}
