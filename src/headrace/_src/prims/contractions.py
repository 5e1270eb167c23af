"""The one product primitive: every matmul, einsum and convolution ends up as `dot`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from headrace._src.base import blas
from headrace._src.prims.elementwise import cast, is_half, widen
from headrace._src.prims.ir import Array, Dims, Value, emit, numpy_form


def labels(spec: str) -> list[str]:
    """Splits "mk,kn->mn" into the labels of the two operands and of the result."""
    return spec.replace("->", ",").split(",")


def dot(spec: str, a: Array, b: Array) -> Array:
    """An einsum of two operands, such as "bmk,bkn->bmn". Half precision accumulates in float32.

    Each label appears in at least two of the three terms, once in each, with one size.
    """
    if is_half(a.dtype):
        return cast(dot(spec, widen(a), widen(b)), a.dtype)
    if type(a) is not Value and type(b) is not Value:
        return as_matmul(spec, a.shape, b.shape)(a, b)
    sizes = label_sizes(spec, a.shape, b.shape)
    return emit("dot", [a, b], tuple(sizes[label] for label in labels(spec)[2]), a.dtype, spec=spec)


def label_sizes(spec: str, a: Dims, b: Dims) -> dict[str, int]:
    left, right, _ = labels(spec)
    sizes = dict(zip(left, a, strict=True))
    if any(sizes.setdefault(label, size) != size for label, size in zip(right, b, strict=True)):
        raise ValueError(f"shapes {list(a)} and {list(b)} do not fit the product {spec}")
    return sizes


@functools.lru_cache(1024)
def as_matmul(spec: str, a_shape: Dims, b_shape: Dims) -> Callable[[Array, Array], Array]:
    left, right, out = labels(spec)
    sizes = label_sizes(spec, a_shape, b_shape)
    batch = [label for label in out if label in left and label in right]
    rows = [label for label in out if label not in right]
    columns = [label for label in out if label not in left]
    inner = [label for label in left if label not in out]
    a_perm = [left.index(label) for label in batch + rows + inner]
    b_perm = [right.index(label) for label in batch + inner + columns]
    out_perm = [(batch + rows + columns).index(label) for label in out]
    n, m, k, p = (math.prod(sizes[label] for label in group) for group in (batch, rows, inner, columns))
    matmul = blas.product_for(n, m, k, p)
    if len(rows) == len(columns) == len(inner) == 1 and out_perm == sorted(out_perm):
        return lambda a, b: matmul(a.transpose(a_perm), b.transpose(b_perm))
    shape = [sizes[label] for label in batch + rows + columns]

    def product(a: Array, b: Array) -> Array:
        flat = matmul(a.transpose(a_perm).reshape(n, m, k), b.transpose(b_perm).reshape(n, k, p))
        return flat.reshape(shape).transpose(out_perm)

    return product


@numpy_form("dot")
def _dot(a: Array, b: Array, *, spec: str, dtype: Any, **_: Any) -> Array:
    return dot(spec, cast(a, dtype), cast(b, dtype))  # The CPU compiler sums products of bytes in int32.
