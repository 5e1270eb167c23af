"""Builds TensorFlow's older and fused ops from plainer ones, which compile and have gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.core.registry import raw
from headrace._src.formats.graphs.builder import Builder, Handler
from headrace._src.formats.graphs.nodes import Node
from headrace._src.ops.zeros import spelled
from headrace._src.tracing.loops import while_loop
from headrace._src.tracing.tensor_array import TensorArray

_NO_KEYS = np.zeros(0, object)


def _vector(keys: Sequence[Any]) -> Any:
    return raw.Pack(keys) if keys else _NO_KEYS


def _flat(groups: Sequence[Sequence[Any]]) -> list[Any]:
    return [x for group in groups for x in group]


def _examples(node: Node, serialized: Any, sparse: Any, dense: Any, defaults: Any) -> list[Any]:
    keys, types = (_vector(sparse), _vector(dense), _NO_KEYS), node.get("sparse_types", ())
    shapes = node.get("dense_shapes", ())
    return _flat(raw.ParseExampleV2(serialized, _NO_KEYS, *keys, defaults, len(sparse), types, (), (), shapes))


def _parse_example(node: Node, serialized: Any, names: Any, *rest: Any) -> list[Any]:
    sparse, keys = node.get("Nsparse", 0), node.get("Nsparse", 0) + node.get("Ndense", 0)
    return _examples(node, serialized, rest[:sparse], rest[sparse:keys], rest[keys:])


def _parse_single_example(node: Node, serialized: Any, *defaults: Any) -> list[Any]:
    return _examples(node, serialized, node.need("sparse_keys"), node.need("dense_keys"), defaults)


_KEY_GROUPS = ("context_sparse", "context_dense", "feature_list_sparse", "feature_list_dense")


def _sequences(node: Node, serialized: Any, keys: Sequence[Any], optional: Any, defaults: Any) -> list[Any]:
    sparse, dense, listed_sparse, listed_dense = map(_vector, keys)
    may_lack = raw.Any(raw.Equal(raw.ExpandDims(listed_dense, 1), optional), 1)
    names = "context_sparse_types context_dense_shapes feature_list_dense_types feature_list_sparse_types"
    attrs = {name: node.get(name, ()) for name in (*names.split(), "feature_list_dense_shapes")}
    counts = {f"N{group}": len(each) for group, each in zip(_KEY_GROUPS, keys) if group != "context_dense"}
    inputs = sparse, dense, _NO_KEYS, listed_sparse, listed_dense, _NO_KEYS, may_lack, defaults
    return _flat(raw.ParseSequenceExampleV2(serialized, _NO_KEYS, *inputs, **attrs, **counts))


def _parse_sequence_example(node: Node, serialized: Any, debug_name: Any, *defaults: Any) -> list[Any]:
    keys = [node.need(f"{group}_keys") for group in _KEY_GROUPS]
    return _sequences(node, serialized, keys, _vector(node.need("feature_list_dense_missing_assumed_empty")), defaults)


def _parse_single_sequence_example(node: Node, serialized: Any, optional: Any, *rest: Any) -> list[Any]:
    inputs = iter(rest[:-1])
    keys = [[next(inputs) for _ in range(node.get(f"N{group}", 0))] for group in _KEY_GROUPS]
    outputs = _sequences(node, serialized, keys, optional, list(inputs))
    return outputs[: len(outputs) - len(keys[-1])]


def _lstm_cell(node: Node, x: Any, cell: Any, h: Any, w: Any, wci: Any, wcf: Any, wco: Any, b: Any) -> list[Any]:
    newer, peephole = node.op == "BlockLSTMV2", node.get("use_peephole", False)
    i, second, third, o = raw.Split(1, raw.MatMul(raw.ConcatV2([x, h], 1), w) + b, num_split=4)
    f, candidate = (second, third) if newer else (third + node.get("forget_bias", 1.0), second)
    i, f = raw.Sigmoid(i + cell * wci if peephole else i), raw.Sigmoid(f + cell * wcf if peephole else f)
    candidate = raw.Tanh(candidate)
    cell = candidate * i + cell * f
    if (limit := node.get("cell_clip", 0.0 if newer else 3.0)) > 0:
        cell = raw.Minimum(raw.Maximum(cell, -limit), limit)
    o, squashed = raw.Sigmoid(o + cell * wco if peephole else o), raw.Tanh(cell)
    return [i, cell, f, o, candidate, squashed, o * squashed]


def _block_lstm(node: Node, length: Any, x: Any, cell: Any, h: Any, *weights: Any) -> list[Any]:
    """Every output is zero from step `length` on."""
    steps, length = raw.Shape(x)[0], raw.Cast(length, dtypes.int32)

    def step(at: Any, cell: Any, h: Any, arrays: list[TensorArray]) -> Any:
        parts = _lstm_cell(node, raw.GatherV2(x, at, 0), cell, h, *weights)
        kept = [raw.SelectV2(at < length, part, 0) for part in parts]
        return at + 1, parts[1], parts[6], [array.write(at, part) for array, part in zip(arrays, kept)]

    arrays = [TensorArray(x.dtype, steps) for _ in range(7)]
    return [array.stack() for array in while_loop(lambda at, *_: at < steps, step, (0, cell, h, arrays))[3]]


def _gru_cell(node: Node, x: Any, h: Any, w_gates: Any, w_candidate: Any, b_gates: Any, b_candidate: Any) -> list[Any]:
    reset, update = raw.Split(1, raw.Sigmoid(raw.MatMul(raw.ConcatV2([x, h], 1), w_gates) + b_gates), num_split=2)
    candidate = raw.Tanh(raw.MatMul(raw.ConcatV2([x, h * reset], 1), w_candidate) + b_candidate)
    return [reset, update, candidate, update * (h - candidate) + candidate]


def _list_concat(node: Node, items: Any) -> list[Any]:
    shape = spelled(node.get("element_shape"))
    return list(raw.TensorListConcatV2(items, shape, np.zeros(0, np.int64), node.need("element_dtype")))


def _global_normalization(node: Node, x: Any, mean: Any, variance: Any, offset: Any, scale: Any) -> Any:
    factor = raw.Rsqrt(variance + node.need("variance_epsilon"))
    return (x - mean) * (factor * scale if node.need("scale_after_normalization") else factor) + offset


def _padded_convolution(node: Node, x: Any, paddings: Any, filter: Any) -> Any:
    padded = raw.MirrorPad(x, paddings, mode=node.need("mode"))
    return raw.Conv2D(padded, filter, strides=node.need("strides"), padding=node.need("padding"))


def _resized_convolution(node: Node, x: Any, size: Any, paddings: Any, filter: Any) -> Any:
    resized = raw.ResizeBilinear(x, size, align_corners=node.get("resize_align_corners", False))
    return _padded_convolution(node, raw.Cast(resized, x.dtype), paddings, filter)


def _to_bool(node: Node, x: Any) -> Any:
    """A scalar is true unless it is zero; anything else, unless it is empty."""
    nonzero = raw.Any(raw.Reshape(raw.NotEqual(x, raw.ZerosLike(x)), (-1,)), 0)
    return raw.SelectV2(raw.Equal(raw.Rank(x), 0), nonzero, raw.Size(x) > 0)


def _permuted(node: Node, x: Any) -> Any:
    source, target = node.get("src_format", b"NHWC"), node.get("dst_format", b"NCHW")
    if x.ndim and x.shape[0] == len(source) - 2:  # Only the spatial sizes.
        source, target = source.translate(None, b"NC"), target.translate(None, b"NC")
    return raw.GatherV2(x, list(map(source.index, target)), 0)


def _device_index(node: Node) -> Any:
    names = node.need("device_names")
    return names.index(b"CPU") if b"CPU" in names else len(names)


def _adjusted_contrast(node: Node, images: Any, factor: Any, low: Any, high: Any) -> Any:
    return raw.Minimum(raw.Maximum(raw.AdjustContrastv2(raw.Cast(images, dtypes.float32), factor), low), high)


def _handler(compose: Callable[..., Any]) -> Handler:
    """`compose` takes the node and its inputs, and returns its output or a list of them."""

    def build(builder: Builder, node: Node, inputs: list[Any]) -> Any:
        made = compose(node, *map(builder.read, inputs))
        return raw.IdentityN(made if isinstance(made, list) else [made], name=builder.name(node))[0].op

    return build


_COMPOSED: dict[str, Callable[..., Any]] = {
    "AdjustContrast": _adjusted_contrast,
    "BatchNormWithGlobalNormalization": _global_normalization,
    "BlockLSTM": _block_lstm,
    "BlockLSTMV2": _block_lstm,
    "DataFormatVecPermute": _permuted,
    "DeviceIndex": _device_index,
    "FusedPadConv2D": _padded_convolution,
    "FusedResizeAndPadConv2D": _resized_convolution,
    "GRUBlockCell": _gru_cell,
    "LSTMBlockCell": _lstm_cell,
    "NonMaxSuppression": lambda node, *inputs: raw.NonMaxSuppressionV2(*inputs, node.get("iou_threshold", 0.5)),
    "ParseExample": _parse_example,
    "ParseSequenceExample": _parse_sequence_example,
    "ParseSingleExample": _parse_single_example,
    "ParseSingleSequenceExample": _parse_single_sequence_example,
    "TensorListConcat": _list_concat,
    "ToBool": _to_bool,
}
HANDLERS = {name: _handler(compose) for name, compose in _COMPOSED.items()}
