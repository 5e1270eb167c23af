"""Stores constants in fewer bits: as float16, as int8 with float activations, or without their zeros."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.lite.converter.fusion import LINEAR
from headrace._src.lite.converter.graph import Function, Node, Value, constant
from headrace._src.lite.model import Quantization

_FEW = 1024  # Fewer weights than this are not worth their loss of accuracy.


def is_weight(x: Value | None) -> bool:
    return x is not None and x.array is not None and x.dtype is dtypes.float32


def retyped(x: Value, dtype: dtypes.DType, quantization: Quantization | None = None) -> Value:
    made = Value(dtype, x._dims, x.name)
    made.quantization = quantization
    return made


def quantized(x: Value, dtype: dtypes.DType, quantization: Quantization) -> Value:
    """A constant, rounded to these steps."""
    along = (-1, *[1] * (x.rank - 1 - quantization.dimension)) if len(quantization.scale) > 1 else ()
    scale, zero = np.reshape(quantization.scale, along), np.reshape(quantization.zero_point, along)
    levels = np.clip(np.rint(np.nan_to_num(x.array / scale)) + zero, dtype.min, min(dtype.max, 2**62))
    made = constant(levels, dtype, x.name)
    made.quantization = quantization
    return made


def symmetric(x: Value, axis: int | None, least: Any = 0.0, trained: bool = False) -> Value:
    """Int8 weights, with a scale for each index of `axis`. `trained` ones may already lie on levels, which are kept."""
    rows = np.abs(x.array.reshape(1, -1) if axis is None else np.moveaxis(x.array, axis, 0).reshape(x.dims[axis], -1))
    top = rows.max(1, initial=0).astype(np.float64)
    scale = np.where(top > 0, top / 127, 1e-7)
    waiting = np.flatnonzero(top > 0)
    for count in range(127, 0, -1) if trained else ():
        levels = rows[waiting, :256] * (count / top[waiting, None])
        fits = np.abs(levels - np.rint(levels)).max(1, initial=0) < 1e-3
        scale[waiting[fits]], waiting = top[waiting[fits]] / count, waiting[~fits]
    scale = np.maximum(scale, np.max(least) if axis is None else least).clip(1e-30).astype(np.float32)
    return quantized(x, dtypes.int8, Quantization(scale.tolist(), [0] * len(scale), axis or 0))


def to_float16(function: Function) -> None:
    """Single numbers stay as they are, and so does a constant that float16 cannot hold."""
    restored: dict[Value, Value] = {}
    nodes = []
    for node in function.nodes:
        for place, x in enumerate(node.inputs):
            if x not in restored and is_weight(x) and x.array.size > 1 and np.abs(x.array).max() <= 65504:
                restored[x] = retyped(x, dtypes.float32)
                nodes.append(Node("DEQUANTIZE", [constant(x.array, dtypes.float16, x.name)], [restored[x]]))
            node.inputs[place] = restored.get(x, x)
        nodes.append(node)
    function.nodes = nodes


def to_int8(function: Function, per_channel: set[str]) -> None:
    """Dynamic-range quantisation. `per_channel` names the operators that may have a scale for each output."""
    nodes = []
    stored: dict[Any, Value] = {}
    for node in function.nodes:
        nodes.append(node)
        place = int(node.code != "GATHER")
        x = node.inputs[place] if node.code in (*LINEAR, "GATHER", "BATCH_MATMUL") else None
        if x is None or not is_weight(x) or x.array.size < _FEW or not np.isfinite(x.array).all():
            continue
        axis = LINEAR[node.code][1] if node.code in per_channel else None
        node.inputs[place] = small = stored[x, axis] = stored.get((x, axis)) or symmetric(x, axis)
        if node.code == "GATHER":
            (y,) = node.outputs
            node.outputs = [retyped(y, dtypes.int8, small.quantization)]
            nodes.append(Node("DEQUANTIZE", list(node.outputs), [y]))
        elif node.code in ("FULLY_CONNECTED", "BATCH_MATMUL"):
            node.options["asymmetric_quantize_inputs"] = True
        elif node.code not in ("CONV_2D", "DEPTHWISE_CONV_2D") or len(small.quantization.scale) == 1:  # type: ignore[union-attr]
            node.inputs[place] = retyped(x, dtypes.float32)  # No kernel mixes these types.
            nodes.insert(-1, Node("DEQUANTIZE", [small], [node.inputs[place]]))
    function.nodes = nodes


def _compressed(x: Value) -> Value | None:
    """The constant with each row's zeros left out, if that is smaller."""
    rows = x.array.reshape(-1, x.dims[-1])
    places = np.nonzero(rows)
    lists = {"array_segments": np.searchsorted(places[0], np.arange(len(rows) + 1)), "array_indices": places[1]}
    widths = {name: np.min_scalar_type(items.max(initial=0)).itemsize for name, items in lists.items()}
    size = len(places[0]) * rows.itemsize + sum(len(lists[name]) * width for name, width in widths.items())
    if not len(places[0]) or size + 256 > 0.9 * rows.nbytes:
        return None
    kinds = {1: "Uint8Vector", 2: "Uint16Vector", 4: "Int32Vector"}
    last = {name: (kinds[widths[name]], {"values": items.tolist()}) for name, items in lists.items()}
    levels = [*({"format": "DENSE", "dense_size": size} for size in x.dims[:-1]), {"format": "SPARSE_CSR", **last}]
    made = retyped(x, x.dtype)
    made.array, made.sparsity = rows[places], {"traversal_order": list(range(x.rank)), "dim_metadata": levels}
    return made


def to_sparse(function: Function) -> None:
    """Stores float weights without their zeros, which the runtime puts back. XNNPACK refuses integer ones so stored."""
    restored: dict[Value, Value] = {}
    nodes = []
    for node in function.nodes:
        place = int(node.code != "DEQUANTIZE")
        if node.code in (*LINEAR, "DEQUANTIZE") and (x := node.inputs[place]).array is not None and x.dtype.is_floating:
            if x not in restored and x.rank > 1 and x.array.size and (small := _compressed(x)):
                restored[x] = retyped(x, x.dtype)
                nodes.append(Node("DENSIFY", [small], [restored[x]]))
            node.inputs[place] = restored.get(x, x)
        nodes.append(node)
    function.nodes = nodes


def round_trips(nodes: list[Node]) -> list[Node]:
    """The nodes, with each fake quantisation as a real one that is undone at once."""
    found = []
    for node in nodes:
        if node.code == "FAKE_QUANT":
            small = retyped(node.outputs[0], dtypes.int8, learned(node))
            found += [Node("QUANTIZE", node.inputs, [small]), Node("DEQUANTIZE", [small], node.outputs)]
        else:
            found.append(node)
    return found


def learned(node: Node) -> Quantization:
    """The steps of a fake quantisation."""
    return Quantization([node.options["scale"]], [node.options["zero_point"]])
