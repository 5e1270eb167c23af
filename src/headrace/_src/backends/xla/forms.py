"""Each pure primitive in `jax.lax`, as `form(node, *operands)`. Results are those of the NumPy forms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from headrace._src import prims as p
from headrace._src.prims import random_bits
from headrace._src.prims.contractions import labels
from headrace._src.prims.convolution import Geometry
from headrace._src.prims.ir import Dims, Value

Form = Callable[..., Any]
FORMS: dict[str, Form] = {}
_ON_BOOL = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_FEW_TAPS = 16  # Up to this many along an axis, windows are slices, which fuse better than a gather.


def form(*prims: str) -> Callable[[Form], Form]:
    def register(function: Form) -> Form:
        FORMS.update(dict.fromkeys(prims, function))
        return function

    return register


def _only_for(kinds: str, function: Form) -> Form:
    """The function for some kinds of number. For the rest it changes nothing."""
    return lambda x: function(x) if x.dtype.kind in kinds else x


def _power(x: Any, y: Any) -> Any:
    if x.dtype.kind not in "iu":
        return lax.pow(x, y)
    result = jnp.ones_like(x)
    for bit in range(8 * x.dtype.itemsize):
        result, x = lax.select((y >> bit & 1).astype(bool), result * x, result), x * x
    return result


def _shift(function: Form) -> Form:
    return lambda x, y: function(x, jnp.clip(y, 0, 8 * x.dtype.itemsize - 1))


_PLAIN: dict[str, Form] = {
    **{name: getattr(lax, name) for name in (
        "add", "atan2", "sqrt", "exp", "expm1", "log", "log1p", "logistic", "erf", "erfc", "sin", "cos", "tan", "asin",
        "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "complex", "select",
    )},
    "subtract": lax.sub, "multiply": lax.mul, "multiply_short": lax.mul,
    "divide": lax.div, "remainder": lax.rem, "power": _power,
    "maximum": lax.max, "minimum": lax.min, "negative": lax.neg, "abs": _only_for("fVic", lax.abs),
    "floor": _only_for("fV", lax.floor), "ceil": _only_for("fV", lax.ceil), "rint": _only_for("fV", jnp.rint),
    "and": lax.bitwise_and, "or": lax.bitwise_or, "xor": lax.bitwise_xor, "not": lax.bitwise_not,
    "shift_left": _shift(jnp.left_shift), "shift_right": _shift(jnp.right_shift),
    "equal": lax.eq, "not_equal": lax.ne, "less": lax.lt, "less_equal": lax.le,
    "real": jnp.real, "imag": jnp.imag, "conj": jnp.conj,
}  # fmt: skip


def _combiner(name: str, dtype: np.dtype) -> str:
    return _ON_BOOL.get(name, name) if dtype.kind == "b" else name


form(*_PLAIN)(lambda node, *operands: _PLAIN[_combiner(node.prim, node.dtype)](*operands))
form("reshape")(lambda node, x: lax.reshape(x, node.shape))
form("transpose")(lambda node, x: lax.transpose(x, node.params["perm"]))
form("broadcast")(lambda node, x: lax.broadcast_in_dim(x, node.shape, range(node.ndim)))
form("concat")(lambda node, *parts: lax.concatenate(parts, node.params["axis"]))
form("iota")(lambda node: lax.iota(np.int32 if node.size < 2**31 else np.int64, node.size).astype(node.dtype))
form("undefined")(lambda node: lax.empty(node.shape, node.dtype))


@form("cast")
def _cast(node: Value, x: Any) -> Any:
    if node.dtype.kind == "b":
        return lax.ne(x, jnp.zeros_like(x))
    return lax.convert_element_type(lax.real(x) if x.dtype.kind == "c" != node.dtype.kind else x, node.dtype)


@form("bitcast")
def _bitcast(node: Value, x: Any) -> Any:
    return jnp.asarray(x).reshape(-1).view(node.dtype).reshape(node.shape)


@form("slice")
def _slice(node: Value, x: Any) -> Any:
    axes = list(zip(node.params["starts"], node.shape, node.params["steps"]))
    ends = [sorted((start, start + (size - 1) * step)) for start, size, step in axes]
    part = lax.slice(x, [low for low, _ in ends], [high + 1 for _, high in ends], [abs(step) for *_, step in axes])
    backward = [axis for axis, (*_, step) in enumerate(axes) if step < 0]
    return lax.rev(part, backward) if backward else part


@form("pad")
def _pad(node: Value, x: Any, fill: Any) -> Any:
    widths = [(low, total - size - low, 0) for low, size, total in zip(node.params["before"], x.shape, node.shape)]
    return lax.pad(x, lax.reshape(fill, ()), widths)


def _clamped(index: Any, most: int) -> Any:
    """An index of any integer type, brought into [0, most]."""
    inside = jnp.clip(index, 0, min(most, int(np.iinfo(index.dtype).max)))
    return inside.astype(np.int32 if most < 2**31 else np.int64)


def _index_vectors(indices: tuple[Any, ...], sizes: Dims) -> Any:
    return jnp.stack([_clamped(index, size - 1) for index, size in zip(indices, sizes)], -1)


@form("gather")
def _gather(node: Value, x: Any, *indices: Any) -> Any:
    axis, rank = node.params["axis"], indices[0].ndim
    taken = tuple(range(axis, axis + len(indices)))
    numbers = lax.GatherDimensionNumbers((*range(axis), *range(axis + rank, node.ndim)), taken, taken)
    sizes = [1 if at in taken else size for at, size in enumerate(x.shape)]
    return lax.gather(x, _index_vectors(indices, x.shape[axis:]), numbers, sizes, mode="promise_in_bounds")


def _last_only(where: Any, sizes: Dims) -> Any:
    """Sends all but the last of equal indices out of range, since a device writes them in any order."""
    order = jnp.arange(math.prod(where.shape[:-1]), dtype=np.int32).reshape(where.shape[:-1])
    columns = tuple(jnp.moveaxis(where, -1, 0))
    last = jnp.zeros(sizes, np.int32).at[columns].max(order)[columns]
    return jnp.where((last == order)[..., None], where, np.array(sizes, where.dtype))


_SCATTERS: dict[str, Form] = {
    "set": lax.scatter, "add": lax.scatter_add, "multiply": lax.scatter_mul, "maximum": lax.scatter_max,
    "minimum": lax.scatter_min, "or": lax.scatter_max, "and": lax.scatter_min,
}  # fmt: skip


@form("scatter")
def _scatter(node: Value, x: Any, updates: Any, *indices: Any) -> Any:
    combine, taken = _combiner(node.params["combine"], node.dtype), tuple(range(len(indices)))
    where = _index_vectors(indices, x.shape)
    if combine == "set" and indices[0].size > 1:
        where = _last_only(where, x.shape[: len(indices)])
    numbers = lax.ScatterDimensionNumbers(tuple(range(indices[0].ndim, updates.ndim)), taken, taken)
    return _SCATTERS[combine](x, where, updates, numbers, mode="drop")


def _corner(starts: tuple[Any, ...], shape: Dims) -> list[Any]:
    """XLA clamps a start itself, once it has a type that all share."""
    kind = np.int32 if max(shape, default=0) < 2**31 else np.int64
    return [x if x.dtype == kind else _clamped(x, size).astype(kind) for x, size in zip(starts, shape)]


@form("dynamic_slice")
def _dynamic_slice(node: Value, x: Any, *starts: Any) -> Any:
    return lax.dynamic_slice(x, _corner(starts, x.shape), node.shape, allow_negative_indices=False)


@form("dynamic_update_slice")
def _dynamic_update_slice(node: Value, x: Any, update: Any, *starts: Any) -> Any:
    return lax.dynamic_update_slice(x, update, _corner(starts, x.shape), allow_negative_indices=False)


@form("reduce")
def _reduce(node: Value, x: Any) -> Any:
    combine = _combiner(node.params["combine"], node.dtype)
    return lax.reduce(x, np.asarray(p.identity(combine, node.dtype)), _PLAIN[combine], node.params["axes"])


def pooled(node: Value) -> Value | None:
    """The array that `node` pools, if it reduces whole windows of one."""
    source = node.operands[0] if node.prim == "reduce" else node
    taps = tuple(range(node.ndim - 1, source.ndim - 1))
    return source.operands[0] if source.prim == "windows" and node.params.get("axes") == taps else None


def pool(node: Value, x: Any) -> Any:
    (windows,), combine = node.operands, _combiner(node.params["combine"], node.dtype)
    window, strides, gaps = (
        (1, *sizes, 1)
        for sizes in (windows.shape[node.ndim - 1 : -1], windows.params["strides"], windows.params["dilations"])
    )
    start = np.asarray(p.identity(combine, node.dtype))
    return lax.reduce_window(x, start, _PLAIN[combine], window, strides, "VALID", window_dilation=gaps)


@form("arg_extreme")
def _arg_extreme(node: Value, x: Any) -> Any:
    axis, find = node.params["axis"], lax.argmax if node.params["combine"] == "maximum" else lax.argmin
    return find(x, axis, np.int32 if x.shape[axis] < 2**31 else np.int64).astype(node.dtype)


@form("scan")
def _scan(node: Value, x: Any) -> Any:
    running = {"add": lax.cumsum, "multiply": lax.cumprod, "maximum": lax.cummax, "minimum": lax.cummin}
    return running[node.params["combine"]](x, node.params["axis"])


@form("argsort")
def _argsort(node: Value, x: Any) -> Any:
    return jnp.argsort(x, stable=True, descending=node.params["descending"]).astype(np.int32)


@form("dot")
def _dot(node: Value, a: Any, b: Any) -> Any:
    left, right, out = labels(node.params["spec"])
    inner = [label for label in left if label not in out]
    batch = [label for label in out if label in left and label in right]

    def order(first: str, second: str) -> list[str]:
        return batch + [x for x in first if x not in second] + [x for x in second if x not in first]

    if order(right, left) == list(out):
        a, b, left, right = b, a, right, left
    numbers: Any = [[[term.index(label) for label in group] for term in (left, right)] for group in (inner, batch)]
    return lax.transpose(lax.dot_general(a, b, numbers), [order(left, right).index(label) for label in out])


def _convolve(x: Any, filter: Any, geometry: Geometry) -> Any:
    space = "XYZ"[: x.ndim - 2]
    return lax.conv_general_dilated(
        x, filter, geometry.strides, geometry.padding, None, geometry.dilations,
        (f"N{space}C", f"{space}IO", f"N{space}C"), x.shape[-1] // filter.shape[-2],
    )  # fmt: skip


def _transposed(linear: Form, node: Value, dy: Any) -> Any:
    return jax.linear_transpose(linear, jax.ShapeDtypeStruct(node.shape, node.dtype))(dy)[0]


form("conv")(lambda node, x, filter: _convolve(x, filter, **node.params))


@form("conv_input_gradient")
def _conv_input_gradient(node: Value, dy: Any, filter: Any) -> Any:
    return _transposed(lambda x: _convolve(x, filter, **node.params), node, dy)


@form("conv_filter_gradient")
def _conv_filter_gradient(node: Value, x: Any, dy: Any) -> Any:
    return _transposed(lambda filter: _convolve(x, filter, **node.params), node, dy)


def _windows_of(x: Any, shape: Dims, strides: Dims, dilations: Dims) -> Any:
    rank = len(strides)
    for d, (stride, gap) in enumerate(zip(strides, dilations)):
        axis, count, taps = 1 + 2 * d, shape[1 + d], shape[1 + rank + d]
        if taps == stride and gap == 1:
            whole = lax.slice_in_dim(x, 0, count * taps, 1, axis)
            x = lax.reshape(whole, (*x.shape[:axis], count, taps, *x.shape[axis + 1 :]))
        elif taps <= _FEW_TAPS:
            reach = (count - 1) * stride + 1
            x = jnp.stack([lax.slice_in_dim(x, t * gap, t * gap + reach, stride, axis) for t in range(taps)], axis + 1)
        else:
            where = stride * np.arange(count)[:, None] + gap * np.arange(taps)
            x = jnp.take(x, where.astype(np.int32), axis, mode="clip")
    return lax.transpose(x, (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1))


form("windows")(lambda node, x: _windows_of(x, node.shape, **node.params))


@form("fold")
def _fold(node: Value, patches: Any) -> Any:
    return _transposed(functools.partial(_windows_of, shape=patches.shape, **node.params), node, patches)


@form("philox")
def _philox(node: Value, key: Any, counter: Any) -> Any:
    def halves(x: Any) -> tuple[Any, Any]:
        return x.astype(np.uint32), (x >> 32).astype(np.uint32)

    key, counter = jnp.asarray(key), jnp.asarray(counter)
    low = counter[0] + lax.iota(np.uint64, node.shape[0])
    a, b, c, d = *halves(low), *halves(counter[1] + (low < counter[0]).astype(np.uint64))
    keys = list(halves(key))
    for _round in range(random_bits.ROUNDS):
        first, second = (halves(x.astype(np.uint64) * np.uint64(m)) for x, m in zip((a, c), random_bits.MULTIPLIERS))
        a, b, c, d = second[1] ^ b ^ keys[0], second[0], first[1] ^ d ^ keys[1], first[0]
        keys = [word + np.uint32(step) for word, step in zip(keys, random_bits.KEY_STEPS)]
    return jnp.stack([a, b, c, d], 1)
