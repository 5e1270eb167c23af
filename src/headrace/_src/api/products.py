"""Public matrix and tensor products."""

from __future__ import annotations

import itertools
import math
import string
from typing import Any

from headrace._src.base import dtypes
from headrace._src.core.conversion import convert_all, convert_to_tensor
from headrace._src.core.overrides import overridable
from headrace._src.core.registry import raw
from headrace._src.core.static import static_value
from headrace._src.core.tensor import Tensor
from headrace._src.ops import shapes
from headrace._src.ops.broadcasting import conj
from headrace._src.ops.matmul import apply_einsum, parse_equation


@overridable
def matmul(
    a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False, adjoint_a: bool = False,
    adjoint_b: bool = False, a_is_sparse: bool = False, b_is_sparse: bool = False, output_type: Any = None,
    grad_a: bool = False, grad_b: bool = False, name: str | None = None,
) -> Any:  # fmt: skip
    """Multiplies matrices in the last two axes, and broadcasts the others. The sparsity flags are only hints."""
    if not isinstance(a, Tensor):
        a = convert_to_tensor(a, None, b.dtype if isinstance(b, Tensor) else None)
    if not isinstance(b, Tensor):
        b = convert_to_tensor(b, None, a.dtype)
    if transpose_a and adjoint_a or transpose_b and adjoint_b:
        raise ValueError("Only one of `transpose` and `adjoint` can be True for an operand of matmul.")
    turn_a, turn_b = transpose_a or adjoint_a, transpose_b or adjoint_b
    if output_type is not None and a.dtype == b.dtype == output_type:
        output_type = None
    if output_type is None and a.ndim == b.ndim == 2:
        if a.dtype is not b.dtype and {a.dtype, b.dtype} == {dtypes.float32, dtypes.bfloat16}:
            return raw.SparseMatMul(a, b, turn_a, turn_b, a_is_sparse, b_is_sparse, name)
        return raw.MatMul(conj(a) if adjoint_a else a, conj(b) if adjoint_b else b, turn_a, turn_b, name=name)
    a, b = conj(a) if transpose_a else a, conj(b) if transpose_b else b
    if output_type is None:
        return raw.BatchMatMulV2(a, b, turn_a, turn_b, name=name)
    return raw.BatchMatMulV3(a, b, output_type, turn_a, turn_b, name=name)


@overridable
def matvec(
    a: Any, b: Any, transpose_a: bool = False, adjoint_a: bool = False, a_is_sparse: bool = False,
    b_is_sparse: bool = False, name: str | None = None,
) -> Any:  # fmt: skip
    """Multiplies the matrices `a` by the vectors `b`, and broadcasts their leading axes."""
    a, b = convert_all((a, b))
    return raw.Squeeze(matmul(a, raw.ExpandDims(b, -1), transpose_a, adjoint_a=adjoint_a), (-1,), name=name)


def _known(value: Any) -> Any:
    """A tensor's value in Python where it is known, and anything else as it is."""
    known = static_value(value) if isinstance(value, Tensor) else value
    return value if known is None else known.tolist() if hasattr(known, "tolist") else known


@overridable
def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Any:
    """Sums products over paired axes: two lists, or a count of the last axes of `a` and the first of `b`."""
    a, b = convert_all((a, b))
    axes = _known(axes)
    if isinstance(axes, int):
        if axes < 0 or any(x.ndim is not None and axes > x.ndim for x in (a, b)):
            raise ValueError(f"`axes` must be from 0 to the ranks of `a` {a.shape} and `b` {b.shape}, but is {axes}.")
        axes = [list(range(-axes, 0)), list(range(axes))]
    elif not isinstance(axes, Tensor) and len(axes) != 2:
        raise ValueError(f"`axes` must be an integer or have length 2, but is {axes}.")
    left, right = ([side] if isinstance(side, int) else side for side in (_known(axes[0]), _known(axes[1])))
    if isinstance(left, Tensor) or isinstance(right, Tensor):
        return _dynamic_tensordot(a, b, left, right, name)
    if len(left) != len(right):
        raise ValueError(f"Different number of contraction axes `a` and `b`, {len(left)} != {len(right)}.")
    if a.ndim is None or b.ndim is None:
        return _dynamic_tensordot(a, b, left, right, name)
    first, second = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for i, j in zip(left, right):
        second[shapes.axis_in(j, b.ndim, "axes")] = first[shapes.axis_in(i, a.ndim, "axes")]
    if len(set(first) & set(second)) != len(left):
        raise ValueError(f"`axes` must not repeat an axis, but is {axes}.")
    output = [label for label in (*first, *second) if (label in first) != (label in second)]
    return apply_einsum([a, b], [first, "".join(second)], "".join(output), name)


def _dynamic_tensordot(a: Any, b: Any, left: Any, right: Any, name: str | None) -> Any:
    def as_matrix(x: Any, axes: Any) -> tuple[Any, Any]:
        summed = raw.Reshape(raw.Cast(axes, dtypes.int32), (-1,)) % raw.Rank(x)
        free = raw.ListDiff(raw.Range(0, raw.Rank(x), 1), summed)[0]
        sizes = [raw.GatherV2(raw.Shape(x), part, 0) for part in (free, summed)]
        moved = raw.Transpose(x, raw.ConcatV2([free, summed], 0))
        return raw.Reshape(moved, [raw.Prod(part, 0) for part in sizes]), sizes[0]

    (a, rows), (b, columns) = as_matrix(a, left), as_matrix(b, right)
    return raw.Reshape(raw.MatMul(a, b, transpose_b=True), raw.ConcatV2([rows, columns], 0), name)


@overridable
def einsum(equation: str, *inputs: Any, **kwargs: Any) -> Any:
    """Sums products as an equation such as "ij,jk->ik" says. Many operands go in pairs, smallest first."""
    name = kwargs.pop("name", None)
    kwargs.pop("optimize", None)
    if kwargs:
        raise TypeError(f"Invalid keyword arguments for einsum: {', '.join(sorted(kwargs))}.")
    equation = "".join(equation.split())
    if "->" not in equation:
        once = sorted(label for label in equation if label.isalpha() and equation.count(label) == 1)
        equation += "->" + "..." * ("..." in equation) + "".join(once)
    terms, output = parse_equation(equation, len(inputs))
    if len(set(output)) < len(output):
        raise ValueError(f"The output of {equation!r} repeats a label.")
    if len(inputs) <= 2:
        return raw.Einsum(inputs, equation, name)
    pending = list(zip(convert_all(inputs), terms))
    while len(pending) > 2:
        pending = _contract_a_pair(pending, output)
    return apply_einsum([x for x, _ in pending], [term for _, term in pending], output, name)


def _contract_a_pair(pending: list[tuple[Any, str]], output: str) -> list[tuple[Any, str]]:
    sizes: dict[str, int] = {}
    for x, term in pending:
        (head, _, tail), dims = term.partition("."), x._dims or ()
        sizes.update((label, size) for label, size in (*zip(head, dims), *zip(tail[::-1], dims[::-1])) if size)

    def surviving(pair: tuple[int, int]) -> str:
        needed = "." + output + "".join(term for index, (_, term) in enumerate(pending) if index not in pair)
        return "".join(label for label in dict.fromkeys(pending[pair[0]][1] + pending[pair[1]][1]) if label in needed)

    pairs = itertools.combinations(range(len(pending)), 2)
    best = min(pairs, key=lambda pair: math.prod(sizes.get(label, 32) for label in surviving(pair)))
    product = apply_einsum([pending[i][0] for i in best], [pending[i][1] for i in best], surviving(best))
    return [item for index, item in enumerate(pending) if index not in best] + [(product, surviving(best))]
