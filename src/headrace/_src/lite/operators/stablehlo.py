"""The StableHLO operators that converters from JAX and PyTorch leave in a model, where no builtin one fits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.lite.calls import Call, in_primitives, translates
from headrace._src.prims import Array
from headrace._src.prims.reductions import UFUNCS

_COMBINERS = {"ADD": "add", "MUL": "multiply", "MULTIPLY": "multiply", "MAXIMUM": "maximum", "MINIMUM": "minimum"}
_COMBINERS |= {"LOGICAL_AND": "and", "AND": "and", "ALL": "and", "LOGICAL_OR": "or", "OR": "or", "ANY": "or"}
_BINARY = dict(zip(UFUNCS, (p.add, p.multiply, p.maximum, p.minimum, p.bit_and, p.bit_or)))


def _combiner(call: Call, option: str) -> str:
    """What a subgraph of two scalars does: one of the reductions, or "set" if it returns the second."""
    body = call.builder.model.subgraphs[call.options[option]]
    if not body.operators and body.outputs == body.inputs[1:]:
        return "set"
    name = body.operators[0].code.removeprefix("STABLEHLO_") if len(body.operators) == 1 else ""
    if name not in _COMBINERS or sorted(body.operators[0].inputs) != sorted(body.inputs):
        raise NotImplementedError("it may combine values only by one sum, product, maximum, minimum, and or or")
    return _COMBINERS[name]


def _spread_out(x: Array, fill: Array, steps: list[int], widths: Sequence[Sequence[int]]) -> Array:
    if not len(steps) == len(widths) == x.ndim or min(steps, default=1) < 1:
        raise ValueError(f"the steps {steps} and the padding {widths} do not fit a rank of {x.ndim}")
    if any((size - 1) * step + 1 + sum(pair) < 0 for size, step, pair in zip(x.shape, steps, widths)):
        raise ValueError(f"the padding {widths} removes more than there is")
    fill = p.reshape(fill, ())
    if max(steps, default=1) > 1:
        x = p.select(p.dilate(p.full(x.shape, True, np.dtype(bool)), steps), p.dilate(x, steps), fill)
    return p.pad(x, widths, fill)


@translates("DILATE")
def dilate(call: Call, x: Any, steps: Any, fill: Any) -> Any:
    def body(x: Array, fill: Array, steps: np.ndarray) -> Array:
        return _spread_out(x, fill, steps.tolist(), [(0, 0)] * x.ndim)

    return call.compute(body, [x, fill], sizes=[steps])


def _lists(call: Call, names: str) -> list[list[int]]:
    return [call.options[name] or [] for name in names.split()]


@translates("STABLEHLO_PAD")
@in_primitives
def pad(call: Call, x: Array, fill: Array) -> Array:
    low, high, between = _lists(call, "edge_padding_low edge_padding_high interior_padding")
    return _spread_out(x, fill, [count + 1 for count in between], list(zip(low, high)))


def _reduce_windows(combine: str, x: Array, first: Array, *settings: Sequence[int]) -> Array:
    """`settings` are the window, the strides and the dilations."""
    if combine not in _BINARY or any(len(each) != x.ndim or min(each, default=1) < 1 for each in settings):
        raise ValueError(f"the window, strides and dilations {settings} do not fit a rank of {x.ndim}")
    patches = p.windows(p.reshape(x, (1, *x.shape, 1)), *(tuple(map(int, each)) for each in settings))
    total = p.reduce(combine, patches, range(1 + x.ndim, 1 + 2 * x.ndim))
    return _BINARY[combine](p.reshape(total, total.shape[1:-1]), p.reshape(first, ()))


@translates("REDUCE_WINDOW")
def reduce_window(call: Call, x: Any, first: Any, *settings: Any) -> Any:
    combine = _COMBINERS[("", "ADD", "MUL", "MINIMUM", "MAXIMUM", "ALL", "ANY")[call.options["reduce_function"]]]
    return call.compute(lambda *arrays: _reduce_windows(combine, *arrays), [x, first], sizes=settings)


@translates("STABLEHLO_REDUCE_WINDOW")
@in_primitives
def padded_reduce_window(call: Call, x: Array, first: Array) -> Array:
    names = "base_dilations window_dimensions window_strides window_dilations"
    steps, *settings = (each or [1] * x.ndim for each in _lists(call, names))
    widths = np.reshape(call.options["padding"] or [0] * 2 * x.ndim, (-1, 2)).tolist()
    return _reduce_windows(
        _combiner(call, "body_subgraph_index"), _spread_out(x, first, steps, widths), first, *settings
    )


def _starts(indices: Array, vector_axis: int, axes: list[int], window_axes: list[int]) -> dict[int, Array]:
    """Where each window starts on each of `axes`, with a size of 1 at `window_axes`."""
    indices = p.expand_dims(indices, -1) if vector_axis == indices.ndim else p.moveaxis(indices, vector_axis, -1)
    if indices.shape[-1] != len(axes) or not axes:
        raise ValueError(f"indices of shape {list(indices.shape)} do not fit the axes {axes}")
    sizes = iter(indices.shape)
    shape = [1 if axis in window_axes else next(sizes, -2) for axis in range(indices.ndim - 1 + len(window_axes))]
    return {axis: p.reshape(p.cast(p.index(indices, (..., at)), np.int64), shape) for at, axis in enumerate(axes)}


def _places(starts: dict[int, Array], sizes: Sequence[int], dropped: list[int], window_axes: list[int]) -> list[Array]:
    """For each axis of the operand, the index of every element of every window."""
    kept = dict(zip([axis for axis in range(len(sizes)) if axis not in dropped], window_axes, strict=True))
    lengths = {place: sizes[axis] for axis, place in kept.items()}
    shape = [lengths.get(place, size) for place, size in enumerate(next(iter(starts.values())).shape)]
    within = [
        p.iota(shape, kept[axis], np.int64) if axis in kept else p.zeros(shape, np.dtype(np.int64))
        for axis in range(len(sizes))
    ]
    return [offset + starts[axis] if axis in starts else offset for axis, offset in enumerate(within)]


@translates("STABLEHLO_GATHER")
@in_primitives
def gather(call: Call, x: Array, indices: Array) -> Array:
    window_axes, dropped, axes, sizes = _lists(call, "offset_dims collapsed_slice_dims start_index_map slice_sizes")
    if len(sizes) != x.ndim or not all(0 <= size <= limit for size, limit in zip(sizes, x.shape)):
        raise ValueError(f"slices of {sizes} do not fit a shape of {list(x.shape)}")
    starts = _starts(indices, call.options["index_vector_dim"], axes, window_axes)
    starts = {
        axis: p.clamp(start, np.int64(0), np.int64(x.shape[axis] - sizes[axis])) for axis, start in starts.items()
    }
    return p.gather(x, _places(starts, sizes, dropped, window_axes))


@translates("STABLEHLO_SCATTER")
@in_primitives
def scatter(call: Call, x: Array, indices: Array, updates: Array) -> Array:
    window_axes, dropped, axes = _lists(call, "update_window_dims inserted_window_dims scatter_dims_to_operand_dims")
    lengths, combine = (
        iter([updates.shape[axis] for axis in window_axes]),
        _combiner(call, "update_computation_subgraph_index"),
    )
    if len(window_axes) + len(set(dropped) & set(range(x.ndim))) != x.ndim or updates.dtype != x.dtype:
        raise ValueError(f"updates of {updates.dtype} {list(updates.shape)} do not fit {x.dtype} {list(x.shape)}")
    sizes = [1 if axis in dropped else next(lengths) for axis in range(x.ndim)]
    places = _places(_starts(indices, call.options["index_vector_dim"], axes, window_axes), sizes, dropped, window_axes)
    flat, inside = np.int64(0), np.True_
    for place, size in zip(places, x.shape):
        flat, inside = place + flat * np.int64(size), (place >= np.int64(0)) & (place < np.int64(size)) & inside
    # What falls outside lands in one spare element.
    spare = p.scatter(
        p.pad(p.reshape(x, (-1,)), [(0, 1)]), [p.select(inside, flat, np.int64(x.size))], updates, combine
    )
    return p.reshape(p.index(spare, slice(x.size)), x.shape)
