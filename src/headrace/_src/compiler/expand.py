"""Rewrites for a CPU: they break large primitives into the few shapes that its kernels are good at.

Sums and products are split at points that depend on shapes alone, never on the number of threads.
"""

from __future__ import annotations

import math

from headrace._src import prims as p
from headrace._src.compiler.integers import INTEGERS
from headrace._src.compiler.simplify import SIMPLIFY, Rules
from headrace._src.compiler.winograd import WINOGRAD
from headrace._src.prims.contractions import label_sizes, labels
from headrace._src.prims.convolution import DEFINITIONS
from headrace._src.prims.ir import BOOL, Array, Dims, Value

EXPAND = Rules(SIMPLIFY, WINOGRAD, INTEGERS)
rewrite = EXPAND.on

_COLUMN_BLOCK = 256  # Terms that one vector lane adds in a row.
_ROW_BLOCK = 8192  # The same, for a run that the lanes share.


@rewrite(*DEFINITIONS)
def by_definition(node: Value) -> Array:
    return DEFINITIONS[node.prim](*node.operands, shape=node.shape, **node.params)


@rewrite("arg_extreme")
def first_position_of_extreme(node: Value) -> Array:
    (x,), axis = node.operands, node.params["axis"]
    if x.dtype == bool:
        x = p.cast(x, "int8")
    found = p.equal(x, p.reduce(node.params["combine"], x, axis, keepdims=True))
    found = found | p.is_nan(x) if p.is_float(x.dtype) else found
    positions = p.iota(x.shape, axis, "int32" if x.shape[axis] < 2**31 else "int64")
    return p.cast(p.reduce_min(p.select(found, positions, x.shape[axis] - 1), axis), node.dtype)


@rewrite("slice")
def select_a_few(node: Value) -> Array | None:
    """The first few of a sorted order are found one after another, each in two passes of whole vectors."""
    (order,), count = node.operands, node.shape[-1]
    if order.prim != "argsort" or any(node.params["starts"]) or set(node.params["steps"]) != {1}:
        return None
    (x,), length = order.operands, order.shape[-1]
    if node.shape[:-1] != order.shape[:-1] or count > min(32, length // 4) or x.dtype.kind == "b":
        return None
    keys: Array = x
    if p.is_float(x.dtype):  # Integers in the same order, with NaN the largest.
        bits = p.bitcast(keys + 0.0, f"i{x.dtype.itemsize}")
        largest = p.identity("minimum", bits.dtype)
        keys = p.select(p.is_nan(x), largest, p.select(bits < 0, bits ^ largest, bits))
    keys = ~keys if order.params["descending"] else keys
    places, left, found = p.iota(x.shape, -1, node.dtype), p.full(x.shape, True, BOOL), []
    for _ in range(count):
        least = p.reduce_min(p.select(left, keys, p.identity("minimum", keys.dtype)), -1, keepdims=True)
        found.append(p.reduce_min(p.select(left & p.equal(keys, least), places, length), -1, keepdims=True))
        left = (keys > least) | p.equal(keys, least) & (places > found[-1])
    return p.concat(found, -1)


@rewrite("fold")
def interleave_windows(node: Value) -> Array | None:
    """Windows that do not overlap are only put back in their places."""
    (patches,), strides, rank = node.operands, node.params["strides"], node.ndim - 2
    counts, window = patches.shape[1 : rank + 1], patches.shape[rank + 1 : -1]
    if set(node.params["dilations"]) - {1} or any(taps > stride for taps, stride in zip(window, strides)):
        return None
    patches = p.pad(patches, [(0, 0)] * (rank + 1) + [(0, s - taps) for taps, s in zip(window, strides)] + [(0, 0)])
    order = [axis for d in range(1, rank + 1) for axis in (d, d + rank)]
    space = [count * stride for count, stride in zip(counts, strides)]
    image = p.reshape(p.transpose(patches, [0, *order, 2 * rank + 1]), (node.shape[0], *space, node.shape[-1]))
    return p.pad_space(image, [(0, size - filled) for size, filled in zip(node.shape[1:-1], space)])


def _divisor(size: int, most: int) -> int:
    return next(d for d in range(max(1, min(size, most)), 0, -1) if size % d == 0)


def _split_axis(x: Value, axis: int, pieces: int) -> Array:
    return p.reshape(x, (*x.shape[:axis], pieces, x.shape[axis] // pieces, *x.shape[axis + 1 :]))


@rewrite("reduce")
def reduce_in_blocks(node: Value) -> Array | None:
    """A long reduction becomes two: threads share the first, and rounding errors stay small."""
    (x,), combine = node.operands, node.params["combine"]
    axes = [axis for axis in node.params["axes"] if x.shape[axis] > 1]
    block = _ROW_BLOCK if math.prod(x.shape[axes[-1] + 1 :]) == 1 else _COLUMN_BLOCK
    if x.size // node.size <= 2 * block:
        return None
    inner = 1
    while inner * x.shape[axes[-1]] <= block:
        inner *= x.shape[axes.pop()]
    axis, size, most = axes[-1], x.shape[axes[-1]], block // inner
    taken = _divisor(size, most)
    if taken * inner * 8 < block and size > 2 * most:  # No useful divisor: set the odd end aside.
        cut = (slice(None),) * axis
        ends = [p.index(x, (*cut, part)) for part in (slice(size - size % most), slice(size - size % most, None))]
        return p.reduce(combine, p.stack([p.reduce(combine, end, node.params["axes"]) for end in ends]), 0)
    first = [d + 1 for d in node.params["axes"] if d >= axis]
    partial = p.reduce(combine, _split_axis(x, axis, size // taken), first)
    return p.reduce(combine, partial, [d for d in node.params["axes"] if d <= axis])


def _spread(x: Value, names: str, order: str) -> Array:
    """Arranges an operand to broadcast over the labels in `order`."""
    x = p.transpose(x, [names.index(label) for label in order if label in names])
    sizes = iter(x.shape)
    return p.reshape(x, [next(sizes) if label in names else 1 for label in order])


@rewrite("dot")
def products_without_a_matrix(node: Value) -> Array | None:
    """Outer, depthwise and row-by-vector products reuse nothing, so they are plain loops."""
    (a, b), spec = node.operands, node.params["spec"]
    (left, right, out), sizes = labels(spec), label_sizes(spec, a.shape, b.shape)
    inner = "".join(label for label in left if label not in out)
    last = next((label for label in reversed(out) if sizes[label] > 1), "")
    wide, other = (left, right) if last in left else (right, left)
    one_row = all(sizes[label] == 1 for label in other if label not in wide)
    along_rows = not last or one_row and next(label for label in reversed(wide) if sizes[label] > 1) in inner
    if a.dtype != node.dtype or not along_rows and last not in other and math.prod(map(sizes.__getitem__, inner)) > 1:
        return None
    at = len(out) if along_rows else out.index(last)
    order = out[:at] + inner + out[at:]
    return p.reduce_sum(_spread(a, left, order) * _spread(b, right, order), range(at, at + len(inner)))


@rewrite("dot")
def split_long_products(node: Value) -> Array | None:
    """A small result of a long sum, such as a filter's gradient, is made in pieces that threads share."""
    (a, b), spec = node.operands, node.params["spec"]
    (left, right, out), sizes = labels(spec), label_sizes(spec, a.shape, b.shape)
    inner: Dims = tuple(sizes[label] for label in left if label not in out)
    depth = math.prod(inner)
    batch = math.prod(sizes[label] for label in out if label in left and label in right)
    most = min(16 // batch, depth // 256, min(a.size, b.size) // (4 * node.size))
    if most < 2 or a.dtype != node.dtype:
        return None
    label = next(label for label in left if label not in out and sizes[label] > 1)
    pieces = _divisor(sizes[label], most) if sizes[label] % 2 else 2 * _divisor(sizes[label] // 2, most // 2)
    if pieces < 2 or "#" in spec:
        return None
    spec = f"{left.replace(label, '#' + label)},{right.replace(label, '#' + label)}->#{out}"
    return p.reduce_sum(
        p.dot(spec, _split_axis(a, left.index(label), pieces), _split_axis(b, right.index(label), pieces)), 0
    )
