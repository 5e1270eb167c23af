"""Rewrites for XLA: they give it half-precision products whole, and break up what its libraries lack."""

from __future__ import annotations

from headrace._src import prims as p
from headrace._src.compiler.expand import interleave_windows
from headrace._src.compiler.simplify import SIMPLIFY, Rules
from headrace._src.prims.convolution import DEFINITIONS
from headrace._src.prims.ir import Array, Value, emit

FOR_XLA = Rules(SIMPLIFY)
rewrite = FOR_XLA.on
rewrite("fold")(interleave_windows)


@rewrite("cast")
def products_in_half_precision(node: Value) -> Array | None:
    """Matrix units take half-precision operands and add in float32, which is what the casts spell out."""
    (product,) = node.operands
    if not p.is_half(node.dtype) or product.prim not in ("dot", *DEFINITIONS):
        return None
    if any(x.prim != "cast" or x.operands[0].dtype != node.dtype for x in product.operands):
        return None
    return emit(product.prim, [x.operands[0] for x in product.operands], node.shape, node.dtype, **product.params)


@rewrite(*DEFINITIONS)
def unusual_convolutions(node: Value) -> Array | None:
    if p.is_float(node.dtype) and node.ndim <= 5:
        return None
    return DEFINITIONS[node.prim](*node.operands, shape=node.shape, **node.params)
