"""Rules for products, convolutions, pooling, normalisation and images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.lite.converter.builder import RULES, Call, current, emit, index, rule, sizes, t
from headrace._src.lite.converter.graph import Node, Unsupported, Value, constant
from headrace._src.ops.matmul import _BATCH_LABELS, _spelled_out, parse_equation
from headrace._src.ops.nn import windows

RULES["Softmax"] = lambda c, x: c.emit("SOFTMAX", x, beta=1.0)
RULES["LogSoftmax"] = lambda c, x: c.emit("LOG_SOFTMAX", x)
RULES["LRN"] = lambda c, x: c.emit(
    "LOCAL_RESPONSE_NORMALIZATION", x, radius=c["depth_radius"], bias=c["bias"], alpha=c["alpha"], beta=c["beta"]
)
RULES["MatMul"] = lambda c, a, b: _product(c, a, b, c["transpose_a"], c["transpose_b"])


def _swapped(x: Value, swap: bool = True) -> Value:
    return t.Transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if swap else x


@rule("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _batch_product(c: Call, a: Value, b: Value) -> Any:
    return _product(c, t.Cast(a, DstT=c.dtype), t.Cast(b, DstT=c.dtype), c["adj_x"], c["adj_y"])


def _product(c: Call, a: Value, b: Value, swap_a: bool, swap_b: bool) -> Any:
    if a.dtype.is_integer:
        return t.Sum(t.ExpandDims(_swapped(a, swap_a), -1) * t.ExpandDims(_swapped(b, swap_b), -3), [-2])
    if b.array is not None and b.rank == 2:
        keeps = c.type != "MatMul" and a._dims is None or len(a._dims or ()) > 2
        return c.emit("FULLY_CONNECTED", _swapped(a, swap_a), _swapped(b, not swap_b), None, keep_num_dims=keeps)
    if len(c.outputs[0]._dims or ()) > 5:  # More axes than the kernel takes.
        batch = sizes(t.Fill(t.BroadcastArgs(sizes(a)[:-2], sizes(b)[:-2]), 0))
        a, b = (t.Reshape(t.BroadcastTo(x, batch + sizes(x)[-2:]), [-1, *sizes(x)[-2:]]) for x in (a, b))
        flat = t.BatchMatMulV2(a, b, adj_x=swap_a, adj_y=swap_b)
        return t.Reshape(flat, batch + sizes(flat)[1:])
    return c.emit("BATCH_MATMUL", _swapped(a, swap_a), b, adj_x=False, adj_y=swap_b)


def _arranged(x: Value, term: str, order: Sequence[str]) -> Value:
    """Sums over the labels that `order` lacks, and puts the rest in that order."""
    x = t.Sum(x, [axis for axis, label in enumerate(term) if label not in order])
    left = [label for label in term if label in order]
    return t.Transpose(x, [left.index(label) for label in order])


@rule("Einsum")
def _einsum(c: Call, inputs: list[Value]) -> Value:
    terms, out = _spelled_out(*parse_equation(c["equation"], len(inputs)), [x.rank for x in inputs], _BATCH_LABELS)
    if any(len(set(term)) < len(term) for term in (*terms, out)):
        raise Unsupported("a label is repeated")
    if len(inputs) == 1:
        return _arranged(inputs[0], terms[0], out)
    (a, left), (b, right) = sorted(zip(inputs, terms), key=lambda pair: pair[0].array is not None)
    size = dict(zip(right, sizes(b))) | dict(zip(left, sizes(a)))
    batch = [label for label in out if label in left and label in right]
    rows = [label for label in left if label in out and label not in right]
    columns = [label for label in right if label in out and label not in left]
    inner = [label for label in left if label in right and label not in out]
    swap = bool(inner) and right[-1] == inner[-1]

    def matrices(x: Value, term: str, *groups: list[str]) -> Value:
        x = _arranged(x, term, batch + [label for labels in groups for label in labels])
        if all(len(labels) == 1 for labels in groups):
            return x
        return t.Reshape(x, sizes(x)[: len(batch)] + [math.prod(map(size.__getitem__, g)) for g in groups])

    apart = not batch and b.array is not None and bool(rows)  # FULLY_CONNECTED keeps any number of leading axes.
    a = matrices(a, left, *([[label] for label in rows] if apart else [rows]), inner)
    b = matrices(b, right, *((columns, inner) if swap else (inner, columns)))
    y = t.BatchMatMulV2(a, b, adj_y=swap)
    if len(columns) != 1 or len(rows) != 1 and not apart:
        y = t.Reshape(y, sizes(y)[: len(batch)] + [size[label] for label in rows + columns])
    return _arranged(y, "".join(batch + rows + columns), out)


class _Window:
    """The layout, padding and steps of a convolution or a pool, with channels last as the builtins have them."""

    def __init__(self, c: Call, strides: Sequence[int] | None = None) -> None:
        self.layout, self.padding = c["data_format"], c["padding"]
        strides = strides or c["strides"]
        self.rank = len(strides)
        self.strides = self.spatial(strides)
        self.dilations = self.spatial(c.attrs.get("dilations") or (1,) * self.rank)
        self.dims = windows.last(c.outputs[0]._dims or (None,) * self.rank, self.layout)
        explicit = c.attrs.get("explicit_paddings") or (0, 0) * self.rank
        self.widths = np.array(windows.last(np.reshape(explicit, (-1, 2)).tolist(), self.layout), np.int32)

    def spatial(self, values: Sequence[int]) -> tuple[int, ...]:
        return windows.spatial(values, self.rank, self.layout, "a window's size or step")

    def enter(self, x: Value) -> Value:
        if x._dims is None:
            x = emit("RESHAPE", [x, t.Shape(x)], x.dtype, (None,) * self.rank)
        return t.Transpose(x, windows.last(range(self.rank), self.layout))

    def leave(self, y: Value) -> Value:
        return t.Transpose(y, windows.restored(range(self.rank), self.layout))

    def options(self, dilations: bool = True) -> dict[str, Any]:
        axes = "dhw"[-len(self.strides) :]
        found = {f"stride_{axis}": stride for axis, stride in zip(axes, self.strides)}
        found |= {f"dilation_{axis}_factor": gap for axis, gap in zip(axes, self.dilations) if dilations}
        return found | {"padding": "SAME" if self.padding == "SAME" else "VALID"}


def _no_bias(channels: int | None) -> Value:
    if channels is None:
        raise Unsupported("the number of filters is unknown")
    return constant(np.zeros(channels, np.float32))


@rule("Conv2D DepthwiseConv2dNative Conv3D")
def _convolution(c: Call, x: Value, kernel: Value) -> Value:
    window = _Window(c)
    x, options = t.Pad(window.enter(x), window.widths), window.options()
    channels, bias = x.dims[-1], _no_bias(window.dims[-1])
    if c.type == "Conv3D":
        if channels not in (None, kernel.dims[-2]):
            groups = channels // kernel.dims[-2]
            pairs = zip(t.Split(4, x, num_split=groups), t.Split(4, kernel, num_split=groups))
            attrs = {"strides": (1, *window.strides, 1), "dilations": (1, *window.dilations, 1)}
            return window.leave(t.ConcatV2([t.Conv3D(*pair, padding=window.padding, **attrs) for pair in pairs], 4))
        code = "CONV_3D"
    elif c.type != "Conv2D" or kernel.dims[2] == 1 and (channels or 0) > 1:
        options["depth_multiplier"] = window.dims[-1] // (channels or kernel.dims[2])
        code, kernel = "DEPTHWISE_CONV_2D", t.Reshape(kernel, [1, *sizes(kernel)[:2], window.dims[-1]])
    else:
        code, kernel = "CONV_2D", t.Transpose(kernel, [3, 0, 1, 2])
    return window.leave(emit(code, [x, kernel, bias], x.dtype, window.dims, **options))


@rule("Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput Conv3DBackpropInputV2")
def _transposed_convolution(c: Call, shape: Value, kernel: Value, x: Value) -> Value:
    window = _Window(c)
    x, shape = window.enter(x), index(shape)
    if c.type.startswith("Depthwise"):  # As a full convolution, whose kernel is zero between channels.
        height, width, channels, multiplier = kernel.dims
        spread = t.ExpandDims(kernel, 3) * constant(np.eye(channels)[:, :, None], kernel.dtype)
        kernel = t.Reshape(spread, [height, width, channels, channels * multiplier])
    if window.dims[-1] not in (None, kernel.dims[-2]):
        raise Unsupported("the builtin has no groups")
    if shape.dims == (2,):
        shape = t.ConcatV2([sizes(x)[:1], shape, [kernel.dims[-2]]], 0)
    else:
        shape = (
            t.GatherV2(shape, windows.last(range(window.rank), window.layout), 0) if window.layout[1] == "C" else shape
        )
    for axis, gap in enumerate(window.dilations):
        if gap > 1:  # The builtin has no dilation, so the kernel gets zeros between its taps.
            if (taps := kernel.dims[axis]) is None:
                raise Unsupported("the size of the kernel is unknown")
            places = [place // gap if place % gap == 0 else taps for place in range((taps - 1) * gap + 1)]
            widths = [[0, int(axis == other)] for other in range(window.rank)]
            kernel = t.GatherV2(t.Pad(kernel, widths), places, axis)
    extra, bias = window.widths.sum(1), _no_bias(kernel.dims[-2])
    dims = tuple(size and size + int(more) for size, more in zip(window.dims, extra))
    code, kernel = (
        ("CONV_3D_TRANSPOSE", kernel) if window.rank == 5 else ("TRANSPOSE_CONV", t.Transpose(kernel, [2, 0, 1, 3]))
    )
    y = emit(code, [shape + extra, kernel, x, bias], x.dtype, dims, **window.options(dilations=False))
    return window.leave(t.Slice(y, window.widths[:, 0], shape) if extra.any() else y)


@rule("MaxPool MaxPoolV2 AvgPool MaxPool3D AvgPool3D")
def _pool(c: Call, x: Value, size: Value | None = None, strides: Value | None = None) -> Value:
    window = _Window(c, strides.fixed if strides else None)
    extent, x = window.spatial(size.fixed if size else c["ksize"]), window.enter(x)
    if window.rank == 5:  # Pools each plane, and then across planes.
        pool, (depth, height, width), steps = getattr(t, c.type[:-2]), extent, window.strides
        batch, planes, *plane = sizes(x)
        x = t.Reshape(x, [-1, *plane])
        x = pool(x, ksize=(1, height, width, 1), strides=(1, *steps[1:], 1), padding=window.padding)
        plane = sizes(x)[1:]
        x = t.Reshape(x, [batch, planes, plane[0] * plane[1], plane[2]])
        x = pool(x, ksize=(1, depth, 1, 1), strides=(1, steps[0], 1, 1), padding=window.padding)
        return window.leave(t.Reshape(x, [*sizes(x)[:2], *plane]))
    if window.widths.any():
        x = t.PadV2(x, window.widths, x.dtype.min)
    code = "AVERAGE_POOL_2D" if c.type == "AvgPool" else "MAX_POOL_2D"
    options = window.options(dilations=False) | {"filter_height": extent[0], "filter_width": extent[1]}
    return window.leave(emit(code, [x], x.dtype, window.dims, **options))


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(c: Call, x: Value, scale: Value, offset: Value, mean: Value, variance: Value) -> list[Value]:
    if c["is_training"]:
        raise Unsupported
    gain = scale * t.Rsqrt(variance + c["epsilon"])
    shape = [-1] + [1] * (x.rank - 2) * (c["data_format"][1] == "C")
    y = x * t.Reshape(gain, shape) + t.Reshape(offset - mean * gain, shape)
    return [y, mean, variance, mean, variance, constant(0.0)][: len(c.outputs)]


@rule("ResizeBilinear ResizeNearestNeighbor")
def _resize(c: Call, x: Value, size: Value) -> Any:
    x = t.Cast(x, DstT=c.dtype)
    if size.array is not None and x._dims and list(x.dims[1:3]) == size.fixed:
        return x
    return c.emit("RESIZE_BILINEAR" if c.type == "ResizeBilinear" else "RESIZE_NEAREST_NEIGHBOR", x, size, **c.attrs)


@rule("NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5")
def _suppress(c: Call, *inputs: Value) -> list[Value]:
    """The builtins always pad their results."""
    soft, most = c.type.endswith("5"), inputs[2].array
    dims = (None if most is None else int(most),)
    padded, count = [Value(dtypes.int32, dims), Value(dtypes.float32, dims)][: 1 + soft], Value(dtypes.int32, ())
    given = [*inputs, constant(-math.inf)][: 5 + soft]
    current().add(Node(f"NON_MAX_SUPPRESSION_V{4 + soft}", given, [*padded, count]))
    results = padded if c.attrs.get("pad_to_max_output_size") else [t.Slice(y, [0], [count]) for y in padded]
    return [*results, count][: len(c.outputs)]
