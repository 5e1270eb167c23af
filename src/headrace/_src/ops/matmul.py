"""Matrix products and Einsum. Each is one `p.dot`, so that the compiler sees the operands' strides."""

from __future__ import annotations

import functools
import re
import string
from collections.abc import Sequence
from typing import Any

from headrace._src import prims as p
from headrace._src.base import dtypes
from headrace._src.base.dtypes import NUMBERS, DType
from headrace._src.base.tensor_shape import Shape
from headrace._src.core.operation import Record
from headrace._src.core.registry import op, raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.broadcasting import conj, unbroadcast
from headrace._src.prims import Array

_SPECS = (("mk,kn->mn", "mk,nk->mn"), ("km,kn->mn", "km,nk->mn"))  # By whether each operand is transposed.
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_BATCH_LABELS = "".join(map(chr, range(ord("α"), ord("α") + 64)))  # For an ellipsis: no equation has these.


def _product_shape(a: Any, b: Any, transpose_a: bool, transpose_b: bool) -> tuple[Any, Any]:
    rows, inner = a[-2:][:: -1 if transpose_a else 1]
    other, columns = b[-2:][:: -1 if transpose_b else 1]
    shapes.same_size(inner, other, f"a product. Matrix size-incompatible: {shapes.show(a)} and {shapes.show(b)}")
    return rows, columns


def _matmul_shape(a: Operand, b: Operand, transpose_a: bool, transpose_b: bool, **_: Any) -> Shape:
    return _product_shape(shapes.with_rank(a, 2, "a"), shapes.with_rank(b, 2, "b"), transpose_a, transpose_b)


@op("MatMul(a: T, b: T) -> product: T", shape=_matmul_shape, T=NUMBERS)
def matmul(
    a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False, grad_a: bool = False,
    grad_b: bool = False,
) -> Array:  # fmt: skip
    return p.dot(_SPECS[transpose_a][transpose_b], a, b)


@matmul.gradient
def _matmul_gradient(op: Record, dy: Tensor) -> Any:
    (a, b), turn_a, turn_b = op.inputs, op.attrs["transpose_a"], op.attrs["transpose_b"]
    da = db = None
    if op.needs[0]:
        da = raw.MatMul(conj(b), dy, turn_b, True) if turn_a else raw.MatMul(dy, conj(b), False, not turn_b)
    if op.needs[1]:
        db = raw.MatMul(dy, conj(a), True, turn_a) if turn_b else raw.MatMul(conj(a), dy, not turn_a, False)
    return da, db


@op(
    "SparseMatMul(a: Ta, b: Tb) -> product: float32",
    shape=_matmul_shape,
    Ta=(dtypes.float32, dtypes.bfloat16),
    Tb=(dtypes.float32, dtypes.bfloat16),
)
def sparse_matmul(
    a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False, a_is_sparse: bool = False,
    b_is_sparse: bool = False,
) -> Array:  # fmt: skip
    return p.dot(_SPECS[transpose_a][transpose_b], p.widen(a), p.widen(b))


def _batch_shape(x: Operand, y: Operand, adj_x: bool, adj_y: bool, **_: Any) -> Shape:
    a, b = shapes.with_min_rank(x, 2, "x"), shapes.with_min_rank(y, 2, "y")
    if a is None or b is None:
        return None
    return (*(shapes.broadcast(a[:-2], b[:-2]) or ()), *_product_shape(a, b, adj_x, adj_y))


def _batch_product(
    x: Array, y: Array, *, adj_x: bool = False, adj_y: bool = False, grad_x: bool = False, grad_y: bool = False
) -> Array:
    if x.dtype.kind == "c":
        x, y = p.conj(x) if adj_x else x, p.conj(y) if adj_y else y
    return _contract(f"...{'km' if adj_x else 'mk'},...{'nk' if adj_y else 'kn'}->...mn", x, y)


batch_matmul = op("BatchMatMul(x: T, y: T) -> output: T", shape=_batch_shape, T=NUMBERS)(_batch_product)
batch_matmul_v2 = op("BatchMatMulV2(x: T, y: T) -> output: T", shape=_batch_shape, T=NUMBERS)(_batch_product)


@op("BatchMatMulV3(x: Ta, y: Tb) -> output: Tout", shape=_batch_shape, Ta=NUMBERS, Tb=NUMBERS, Tout=NUMBERS)
def batch_matmul_v3(
    x: Array, y: Array, *, Tout: DType, adj_x: bool = False, adj_y: bool = False, grad_x: bool = False,
    grad_y: bool = False,
) -> Array:  # fmt: skip
    return _batch_product(p.cast(x, Tout.numpy), p.cast(y, Tout.numpy), adj_x=adj_x, adj_y=adj_y)


def _product_for(like: Tensor, a: Tensor, b: Tensor, adj_a: bool, adj_b: bool, other: Tensor) -> Tensor:
    """A batched product, summed back to the shape of `like`."""
    rank = a.ndim
    if like.ndim == 2 and rank is not None and rank == b.ndim and rank > 2:  # The batch joins the contraction.
        batch = string.ascii_uppercase[: rank - 2]
        equation = f"{batch}{'km' if adj_a else 'mk'},{batch}{'nk' if adj_b else 'kn'}->mn"
        return raw.Einsum([conj(a) if adj_a else a, conj(b) if adj_b else b], equation)
    product = raw.BatchMatMulV2(a, b, adj_a, adj_b)
    return product if other.ndim == 2 else unbroadcast(product, like)


@batch_matmul.gradient
@batch_matmul_v2.gradient
def _batch_gradient(op: Record, dz: Tensor) -> Any:
    (x, y), adj_x, adj_y = op.inputs, op.attrs["adj_x"], op.attrs["adj_y"]
    dx = dy = None
    if op.needs[0]:
        dx = _product_for(x, y, dz, adj_y, True, y) if adj_x else _product_for(x, dz, y, False, not adj_y, y)
    if op.needs[1]:
        dy = _product_for(y, dz, x, True, adj_x, x) if adj_y else _product_for(y, x, dz, not adj_x, False, x)
    return dx, dy


@sparse_matmul.gradient
@batch_matmul_v3.gradient
def _mixed_gradient(op: Record, dz: Tensor) -> Any:
    alike = Record(op.definition, [raw.Cast(x, dz.dtype) for x in op.inputs], op.outputs, op.attrs)
    alike.needs = op.needs
    found = (_matmul_gradient if op.definition is sparse_matmul else _batch_gradient)(alike, dz)
    return [None if dx is None else raw.Cast(dx, x.dtype) for x, dx in zip(op.inputs, found)]


@functools.lru_cache(1024)
def parse_equation(equation: str, count: int) -> tuple[tuple[str, ...], str]:
    """Returns the terms of `count` operands and that of the result, with each ellipsis as one dot."""
    left, arrow, output = equation.partition("->")
    terms = left.split(",")
    if not arrow or not all(map(_TERM.fullmatch, (*terms, output))):
        raise ValueError(f"Invalid einsum equation {equation!r}")
    if len(terms) != count:
        raise ValueError(f"The equation {equation!r} takes {len(terms)} inputs, but was given {count}")
    if missing := set(output) - set(left) - {"."}:
        raise ValueError(f"The output labels {sorted(missing)} of {equation!r} are in no input")
    return tuple(term.replace("...", ".") for term in terms), output.replace("...", ".")


def apply_einsum(inputs: Sequence[Any], terms: Sequence[str], output: str, name: str | None = None) -> Any:
    """Applies Einsum to terms in the form that `parse_equation` gives."""
    return raw.Einsum(inputs, f"{','.join(terms)}->{output}".replace(".", "..."), name)


def _spelled_out(terms: Sequence[str], output: str, ranks: Sequence[int], labels: str) -> tuple[list[str], str]:
    """Replaces each ellipsis with some of `labels`, aligned on the right as broadcasting is."""
    spans = [rank - len(term.replace(".", "")) for term, rank in zip(terms, ranks)]
    for index, (term, span) in enumerate(zip(terms, spans)):
        if span < 0 or span and "." not in term:
            raise ValueError(f"Input {index} has rank {ranks[index]}, which does not fit {term.replace('.', '...')!r}")
    batch = labels[: max(spans)]
    if batch and "." not in output:
        raise ValueError(f"The output has {len(batch)} broadcasting dimensions, but no ellipsis")
    named = [term.replace(".", batch[len(batch) - span :]) for term, span in zip(terms, spans)]
    return named, output.replace(".", batch)


def _einsum_shape(inputs: list[Operand], equation: str) -> Shape:
    if len(inputs) > 2:
        raise ValueError(f"Einsum takes one or two inputs, but was given {len(inputs)}")
    terms, output = parse_equation(equation, len(inputs))
    if any(x.shape is None and "." in term for x, term in zip(inputs, terms)):
        return None if "." in output else (None,) * len(output)
    dims = [(None,) * len(term) if x.shape is None else x.shape for x, term in zip(inputs, terms)]
    named, output = _spelled_out(terms, output, list(map(len, dims)), _BATCH_LABELS)
    sizes: dict[str, Any] = {}
    for term, shape in zip(named, dims):
        for label, size in zip(term, shape):
            if label in _BATCH_LABELS:
                (sizes[label],) = shapes.broadcast((sizes.get(label, 1),), (size,)) or ()
            else:
                sizes[label] = shapes.same_size(sizes.get(label), size, f"the label {label!r} of {equation!r}")
    return tuple(sizes[label] for label in output)


def _unique(labels: str) -> str:
    return "".join(dict.fromkeys(labels))


def _narrowed(x: Array, term: str, kept: str) -> Array:
    """Takes the diagonals of repeated labels, sums over labels that are not kept, and puts the rest in order."""
    if term == kept:
        return x
    while repeated := next((label for label in term if term.count(label) > 1), None):
        axes = [axis for axis, label in enumerate(term) if label == repeated]
        x = p.transpose(x, axes + [axis for axis in range(x.ndim) if axis not in axes])
        size, rest = x.shape[0], x.shape[len(axes) :]
        x = p.reshape(x, (size ** len(axes), *rest))[:: sum(size**power for power in range(len(axes)))]
        term = repeated + term.replace(repeated, "")
    x = p.reduce_sum(x, [axis for axis, label in enumerate(term) if label not in kept])
    term = "".join(label for label in term if label in kept)
    return p.transpose(x, [term.index(label) for label in kept])


@functools.lru_cache(1024)
def _plan(equation: str, *dims: tuple[int, ...]) -> tuple[list[str], list[str], str, str]:
    """The labels of each operand, those of them that enter the product, the product's and the output's."""
    terms, output = _spelled_out(*parse_equation(equation, len(dims)), list(map(len, dims)), _BATCH_LABELS)
    if len(terms) == 1:
        return terms, [_unique(output)], _unique(output), output
    sizes = [dict(zip(term, shape)) for term, shape in zip(terms, dims)]
    kept = ["", ""]
    for index, (own, other) in enumerate((sizes, sizes[::-1])):
        for label, size in own.items():  # An axis of 1 that the other operand stretches is dropped.
            if (size != 1 or other[label] == 1) if label in other else label in output:
                kept[index] += label
    return terms, kept, _unique(output), output


def _contract(equation: str, *inputs: Array) -> Array:
    terms, kept, labels, output = _plan(equation, *[x.shape for x in inputs])
    operands = list(map(_narrowed, inputs, terms, kept))
    result = p.dot(f"{kept[0]},{kept[1]}->{labels}", *operands) if len(inputs) == 2 else operands[0]
    if labels == output:
        return result
    # A label repeated in the output spreads the result along a diagonal.
    shape = [result.shape[labels.index(label)] for label in output]
    result = p.reshape(result, [size if output.index(output[d]) == d else 1 for d, size in enumerate(shape)])
    for axis, first in enumerate(map(output.index, output)):
        if axis != first:
            result = p.select(p.equal(p.iota(shape, axis, "i4"), p.iota(shape, first, "i4")), result, 0)
    return result


@op("Einsum(inputs: N*T) -> output: T", shape=_einsum_shape, T=NUMBERS)
def einsum(inputs: list[Array], *, equation: str) -> Array:
    return _contract(equation, *inputs)


@einsum.gradient
def _einsum_gradient(op: Record, dy: Tensor) -> Any:
    equation, ranks = op.attrs["equation"], [x.ndim for x in op.inputs]
    terms: Sequence[str]
    terms, output = parse_equation(equation, len(ranks))
    if "." not in output or "." not in "".join(terms):
        terms, output = [term.replace(".", "") for term in terms], output.replace(".", "")
    elif None not in ranks and sum(rank >= len(term) and "." in term for term, rank in zip(terms, ranks)) < 2:
        # Nothing broadcasts, so the batch can have labels and be contracted like any other axis.
        spare = "".join(label for label in string.ascii_letters if label not in equation)
        terms, output = _spelled_out(terms, output, ranks, spare)
    return [_operand_gradient(op, index, dy, terms, output) if op.needs[index] else None for index in range(len(ranks))]


def _operand_gradient(op: Record, index: int, dy: Tensor, terms: Sequence[str], output: str) -> Tensor:
    x, term = op.inputs[index], terms[index]
    others = [other for other in range(len(terms)) if other != index]
    sources = [output, *(terms[other] for other in others)]
    target = "." + term.replace(".", "") if "." in output else term  # `unbroadcast` wants the batch first.
    reached = "".join(label for label in _unique(target) if label in "".join(sources))
    dx = apply_einsum([dy, *(conj(op.inputs[other]) for other in others)], sources, reached)
    if reached != target:
        dx = apply_einsum([dx, raw.OnesLike(x)], [reached, term], target)
    if "." not in output:
        return dx
    if "." not in term[1:]:
        return unbroadcast(dx, x)
    return apply_einsum([unbroadcast(dx, apply_einsum([x], [term], target))], [target], term)
