"""Converts an op that has no rule by tracing its body, and converting each primitive in turn.

Bodies are traced with concrete shapes. Each unknown size is tried at two primes: the traces must differ only in sizes
that are multiples of those. An element-wise op is traced on scalars, so its shapes do not matter.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.base import dtypes, errors
from headrace._src.base.tensor_shape import is_known
from headrace._src.core.static import Operand
from headrace._src.lite.converter.builder import Call, current, index, sizes, t
from headrace._src.lite.converter.graph import Unsupported, Value, constant, words
from headrace._src.prims import ir, reductions

_PRIMES = ((67, 71), (73, 79), (83, 89), (97, 101), (103, 107), (109, 113))
_NEEDS_SHAPES = "it converts only if the shapes of its inputs are known"
# Each primitive with its op, if that is not simply its name with a capital.
_OPS = words(
    """add:AddV2 subtract:Sub multiply:Mul divide:Div remainder:Mod power:Pow maximum minimum atan2 negative:Neg abs
    floor ceil rint sqrt exp expm1 log log1p logistic:Sigmoid erf erfc sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh and:BitwiseAnd or:BitwiseOr xor:BitwiseXor not:Invert shift_right:RightShift equal
    not_equal:NotEqual less less_equal:LessEqual select:SelectV2 real imag"""
)
_ELEMENTWISE = dict(entry.partition(":")[::2] for entry in _OPS)
_LOGICAL = {"and": "LogicalAnd", "or": "LogicalOr", "xor": "NotEqual", "not": "LogicalNot"}
_REDUCTIONS = {"add": "Sum", "multiply": "Prod", "maximum": "Max", "minimum": "Min", "and": "All", "or": "Any"}


def lower(c: Call) -> list[Value]:
    """Returns the call's results, or raises Unsupported."""
    active, key = current().lowering, (c.definition, c.attrs.get("equation"))
    plain = all(x.dtype.is_numpy_compatible and x.dtype is not dtypes.string for x in (*c.inputs, *c.outputs))
    if c.definition.host or c.definition.stateful or not plain or key in active:
        raise Unsupported
    if any(static and x.array is None for x, static in zip(c.inputs, c.static_inputs)):
        raise Unsupported("an input that decides a shape is not constant")
    active.add(key)
    try:
        known = all(is_known(x._dims) for x in c.inputs)
        if known or _is_elementwise(c):
            trace = _trace(c, [x._dims if known else () for x in c.inputs])
            return _Translation({}).run(c, trace, trace)
        try:
            return _with_unknown_sizes(c, lambda place, axis: (place, axis))
        except Unsupported:  # The op may need its inputs to agree in size.
            return _with_unknown_sizes(c, lambda place, axis: axis)
    finally:
        active.discard(key)


def _with_unknown_sizes(c: Call, identify: Callable[[int, int], Any]) -> list[Value]:
    unknown = {
        identify(place, axis): size
        for place, x in enumerate(c.inputs)
        for axis, size in enumerate(sizes(x))
        if isinstance(size, Value)
    }
    if len(unknown) > len(_PRIMES):
        raise Unsupported(_NEEDS_SHAPES)
    primes = dict(zip(unknown, _PRIMES))

    def trial(size: Callable[[tuple[int, int]], int]) -> Any:
        dims = [enumerate(x.dims) for x in c.inputs]
        return _trace(
            c, [tuple(size(primes[identify(i, a)]) if n is None else n for a, n in d) for i, d in enumerate(dims)]
        )

    try:
        first, second, small = trial(lambda pair: pair[0]), trial(lambda pair: pair[1]), trial(lambda pair: 1)
    except Unsupported:
        raise Unsupported(_NEEDS_SHAPES) from None
    # Both primes are large, so they would miss a size that is the smaller of an unknown one and a constant.
    ones = _Translation(dict.fromkeys(primes.values(), 1))
    if any(ones.shape(y, twin) != list(least.shape) for y, twin, least in zip(first[2], second[2], small[2])):
        raise Unsupported(_NEEDS_SHAPES)
    return _Translation({primes[key]: size for key, size in unknown.items()}).run(c, first, second)


def _is_elementwise(c: Call) -> bool:
    """Whether the op broadcasts all of its inputs together, and its body on scalars is element-wise."""
    try:
        for dims in ((), (3, 2, 5)):
            shape = c.definition.shape(*(Operand(dims, x.dtype) for x in c.inputs), **c.attrs)
            if c.definition.has_lists or c.definition.static or shape != dims:
                return False
        nodes = _trace(c, [(3, 2, 5)] * len(c.inputs))[0]
    except (ValueError, TypeError, Unsupported):
        return False
    return all(node.prim in (*_ELEMENTWISE, "cast", "const", "broadcast", "reshape", "check") for node in nodes)


def _rewrite(node: p.Value) -> Any:
    if node.prim != "conv_filter_gradient" or node.shape[-2] != node.operands[0].shape[-1]:
        return None
    (x, dy), geometry = node.operands, node.params["geometry"]
    padded = p.pad(x, [(0, 0), *geometry.padding, (0, 0)])
    patches = p.windows(padded, node.shape[:-2], geometry.strides, geometry.dilations)
    rows = math.prod(dy.shape[:-1])
    return p.reshape(p.dot("nk,no->ko", p.reshape(patches, (rows, -1)), p.reshape(dy, (rows, -1))), node.shape)


def _trace(c: Call, shapes: Sequence[Any]) -> tuple[list[p.Value], list[Any], list[p.Value]]:
    """The nodes, the arguments and the results."""
    try:
        with ir.Trace(_rewrite) as trace, np.errstate(all="ignore"):
            arguments = [
                x.array if x.array is not None and x.dims == dims else trace.param(dims, x.dtype.numpy)
                for x, dims in zip(c.inputs, shapes)
            ]
            results = [ir.lift(y) for y in c.compute(arguments)]
    except (ir.NotStatic, ValueError, IndexError, NotImplementedError, errors.OpError) as error:
        raise Unsupported(str(error)) from None
    return trace.root.nodes, arguments, results


class _Translation:
    """The values of a trace's nodes. A broadcast is put off until something other than an element-wise op needs it."""

    def __init__(self, unknown: dict[tuple[int, int], Any]) -> None:
        self.unknown = unknown  # The size that each pair of primes stands for.
        self.values: dict[p.Value, Value] = {}
        self.shapes: dict[p.Value, list[Any]] = {}
        self.narrow: set[p.Value] = set()

    def run(self, c: Call, first: Any, second: Any) -> list[Value]:
        (nodes, arguments, results), (twins, other_arguments, _) = first, second
        if len(nodes) != len(twins) or not all(map(_alike, nodes, twins)):
            raise Unsupported(_NEEDS_SHAPES)
        for x, node, twin in zip(c.inputs, arguments, other_arguments):
            if isinstance(node, p.Value):
                self.values[node], self.shapes[node] = x, self.shape(node, twin)
        for node, twin in zip(nodes, twins):
            if node.prim != "check":
                self.shapes[node] = self.shape(node, twin)
                self.values[node] = self._convert(node)
        return list(map(self._whole, results))

    def shape(self, node: p.Value, twin: p.Value) -> list[Any]:
        found = []
        for m, n in zip(node.shape, twin.shape):
            factors = []
            for (first, second), size in self.unknown.items():
                while m and m % first == n % second == 0:
                    m, n = m // first, n // second
                    factors.append(size)
            if m != n:
                raise Unsupported(_NEEDS_SHAPES)
            found.append(m * math.prod(factors))
        return found

    def _whole(self, node: p.Value) -> Value:
        return t.BroadcastTo(self.values[node], self.shapes[node]) if node in self.narrow else self.values[node]

    def _convert(self, node: p.Value) -> Value:
        dtype = dtypes.from_numpy(node.dtype)
        if node.prim == "const":
            return constant(node.params["array"], dtype)
        if node.prim in (*_ELEMENTWISE, "broadcast", "cast", "bitcast"):
            if node.prim == "broadcast" or all(x in self.narrow for x in node.operands):
                self.narrow.add(node)
            inputs = [self.values[x] for x in node.operands]
            if node.prim in _ELEMENTWISE:
                return _elementwise(node.prim, *inputs)
            return t.Bitcast(inputs[0], type=dtype) if node.prim == "bitcast" else t.Cast(inputs[0], DstT=dtype)
        if node.prim == "iota":
            return t.Cast(t.Range(0, self.shapes[node][0], 1), DstT=dtype)
        if node.prim not in _MOVES:
            raise Unsupported
        return _MOVES[node.prim](self.shapes[node], dtype, *map(self._whole, node.operands), **node.params)


def _alike(a: p.Value, b: p.Value) -> bool:
    if a.prim == b.prim == "const":
        return a.shape == b.shape and a.params["array"].tobytes() == b.params["array"].tobytes()
    return a.prim == b.prim and a.ndim == b.ndim and (a.prim == "check" or a.params == b.params)


def _elementwise(prim: str, *inputs: Value) -> Any:
    if inputs[0].dtype.is_bool and prim in _LOGICAL:
        return getattr(t, _LOGICAL[prim])(*inputs)
    try:
        return getattr(t, _ELEMENTWISE[prim] or prim.capitalize())(*inputs)
    except TypeError:
        raise Unsupported(f"there is no kernel for {inputs[-1].dtype.name}") from None


def _reduce(shape: Any, dtype: Any, x: Value, *, combine: str, axes: Any) -> Any:
    return getattr(t, _REDUCTIONS[combine])(x, axes)


def _arg_extreme(shape: Any, dtype: Any, x: Value, *, combine: str, axis: int) -> Any:
    return t.Cast((t.ArgMax if combine == "maximum" else t.ArgMin)(x, axis), DstT=dtype)


def _scan(shape: Any, dtype: Any, x: Value, *, combine: str, axis: int) -> Any:
    """Combines each element with the one a step before it, and doubles the step."""
    if combine == "add":
        return t.Cumsum(x, axis)
    if not isinstance(shape[axis], int):
        raise Unsupported("the length of the axis is unknown")
    for power in range((shape[axis] - 1).bit_length()):
        widths = [[2**power * (other == axis), 0] for other in range(x.rank)]
        shifted = t.PadV2(x, widths, constant(reductions.identity(combine, dtype.numpy), dtype))
        x = _elementwise(combine, x, t.Slice(shifted, [0] * x.rank, shape))
    return x


def _argsort(shape: Any, dtype: Any, x: Value, *, descending: bool) -> Any:
    return t.TopKV2(x if descending else -x if x.dtype.is_floating else -1 - x, shape[-1])[1]


def _slice(shape: Any, dtype: Any, x: Value, *, starts: Any, steps: Any) -> Any:
    if set(steps) == {1}:
        return t.Slice(x, starts, shape)
    ends = [start + size * step for start, size, step in zip(starts, shape, steps)]
    if any(step < 0 and not isinstance(end, int) for end, step in zip(ends, steps)):
        raise Unsupported(_NEEDS_SHAPES)
    to_start = sum(1 << axis for axis, end in enumerate(ends) if isinstance(end, int) and end < 0)
    return t.StridedSlice(x, starts, ends, steps, end_mask=to_start)


def _pad(shape: Any, dtype: Any, x: Value, fill: Value, *, before: Any) -> Any:
    after = [0 if old is None else new - old - low for new, old, low in zip(shape, x.dims, before)]
    return t.PadV2(x, list(zip(before, after)), fill)


def _bounded(indices: Sequence[Value], limits: Sequence[Any]) -> list[Value]:
    return [t.Maximum(t.Minimum(index(x), limit - 1), 0) for x, limit in zip(indices, limits)]


def _flat(indices: Sequence[Value], limits: Sequence[Any]) -> Any:
    return sum(x * math.prod(limits[axis + 1 :]) for axis, x in enumerate(_bounded(indices, limits)))


def _gather(shape: Any, dtype: Any, x: Value, *indices: Value, axis: int) -> Any:
    own, stop = sizes(x), axis + len(indices)
    merged = t.Reshape(x, [*own[:axis], math.prod(own[axis:stop]), *own[stop:]])
    return t.GatherV2(merged, _flat(indices, own[axis:stop]), axis)


def _scatter(shape: Any, dtype: Any, x: Value, updates: Value, *indices: Value, combine: str) -> Any:
    outer, inner = shape[: len(indices)], shape[len(indices) :]
    places, updates = t.Reshape(_flat(indices, outer), [-1]), t.Reshape(updates, [-1, *inner])
    x = t.Reshape(x, [math.prod(outer), *inner])
    if combine == "set":
        return t.Reshape(t.TensorScatterUpdate(x, t.ExpandDims(places, 1), updates), shape)
    combined = getattr(t, f"UnsortedSegment{_REDUCTIONS[combine]}")(updates, places, math.prod(outer))
    return t.Reshape(_elementwise(combine, x, combined), shape)


def _dynamic_slice(shape: Any, dtype: Any, x: Value, *starts: Value) -> Any:
    return t.Slice(x, _bounded(starts, [whole - size + 1 for whole, size in zip(sizes(x), shape)]), shape)


def _windows(shape: Any, dtype: Any, x: Value, *, strides: Any, dilations: Any) -> Any:
    count = len(strides)
    for axis in reversed(range(count)):
        places = (
            np.arange(shape[1 + axis])[:, None] * strides[axis] + np.arange(shape[1 + count + axis]) * dilations[axis]
        )
        x = t.GatherV2(x, places.astype(np.int32), 1 + axis)
    return t.Transpose(x, [0, *range(1, 2 * count, 2), *range(2, 2 * count + 1, 2), 2 * count + 1])


def _fold(shape: Any, dtype: Any, x: Value, *, strides: Any, dilations: Any) -> Any:
    """Adds each tap into its place, which is what the windows of a grid of places hold."""
    space, count = shape[1:-1], len(strides)
    if not all(isinstance(size, int) for size in space):
        raise Unsupported(_NEEDS_SHAPES)
    grid = np.arange(math.prod(space), dtype=np.int32).reshape(1, *space, 1)
    places = p.windows(grid, x.dims[1 + count : -1], strides, dilations).ravel()
    taps = t.Transpose(t.Reshape(x, [shape[0], len(places), shape[-1]]), [1, 0, 2])
    return t.Reshape(t.Transpose(t.UnsortedSegmentSum(taps, places, grid.size), [1, 0, 2]), shape)


_MOVES: dict[str, Any] = {
    "reshape": lambda shape, dtype, x: t.Reshape(x, shape),
    "transpose": lambda shape, dtype, x, perm: t.Transpose(x, perm),
    "concat": lambda shape, dtype, *parts, axis: t.ConcatV2(parts, axis),
    "dot": lambda shape, dtype, a, b, spec: t.Einsum([a, b], equation=spec),
    "dynamic_update_slice": lambda shape, dtype, x, new, *at: t.XlaDynamicUpdateSlice(x, new, list(map(index, at))),
    "reduce": _reduce, "arg_extreme": _arg_extreme, "scan": _scan, "argsort": _argsort, "slice": _slice, "pad": _pad,
    "gather": _gather, "scatter": _scatter, "dynamic_slice": _dynamic_slice, "windows": _windows,
    "fold": _fold,
}  # fmt: skip
