"""Custom operators that are common in published models, and TensorFlow's own ops under the Flex prefix."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from headrace._src import prims as p
from headrace._src.core.registry import raw
from headrace._src.lite import quantized
from headrace._src.lite.calls import Call, dtype_of, in_primitives, scalar, translates
from headrace._src.lite.operators.layers import scatter_windows
from headrace._src.prims import Array

FLEX = "Flex"


def _options(call: Call) -> Any:
    """The root of the operator's flexbuffer. It is read only where it is asked for, as its parts may be shared."""
    from flatbuffers import flexbuffers

    return flexbuffers.GetRoot(call.operator.custom_options or b"")


def _settings(call: Call, **defaults: Any) -> dict[str, Any]:
    """Numbers by name. One whose default is a type is required."""
    found, settings = _options(call).AsMap, {}
    for name, default in defaults.items():
        kind = default if isinstance(default, type) else type(default)
        try:
            settings[name] = kind(found[name].AsFloat if found[name].IsFloat else found[name].AsInt)
        except KeyError:
            if default is kind:
                raise ValueError(f"its option {name} is missing") from None
            settings[name] = default
    return settings


def has_flex_op(name: str) -> bool:
    from headrace._src.formats.graphs.importer import HANDLERS
    from headrace._src.formats.graphs.library import find_op

    return name in HANDLERS or find_op(name) is not None


def flex(call: Call, *inputs: Any) -> Any:
    """The options hold the op's name and its NodeDef."""
    from headrace._src.formats.graphs.builder import Builder
    from headrace._src.formats.graphs.importer import HANDLERS
    from headrace._src.formats.graphs.library import Library
    from headrace._src.formats.graphs.nodes import Node
    from headrace._src.protos import graph

    proto = graph.NodeDef.FromString(bytes(_options(call).AsVector[1].AsStringBytes))
    node, library = Node(proto.name or proto.op, proto.op, attr=proto.attr), Library(graph.GraphDef())
    library.resources = call.builder.state.flex_resources
    builder = Builder(library, HANDLERS)
    made = builder.handlers.get(node.op, Builder.apply)(builder, node, list(inputs))
    return list(getattr(made, "outputs", made) or ())


@translates("AudioSpectrogram")
def audio_spectrogram(call: Call, x: Any) -> Any:
    return raw.AudioSpectrogram(x, **_settings(call, window_size=int, stride=int, magnitude_squared=False))


@translates("Mfcc")
def mfcc(call: Call, spectrogram: Any, rate: Any) -> Any:
    limits = dict(upper_frequency_limit=4000.0, lower_frequency_limit=20.0)
    settings = _settings(call, **limits, filterbank_channel_count=40, dct_coefficient_count=13)
    return raw.Mfcc(spectrogram, scalar(rate), **settings)


@translates("Convolution2DTransposeBias")
def transpose_conv_with_bias(call: Call, *inputs: Any) -> Any:
    """MediaPipe's operator. Its options are three int32s: the padding, where 1 is SAME, and the strides."""
    padding, stride_w, stride_h = struct.unpack_from("<3i", call.operator.custom_options or b"")
    options = dict(padding="SAME" if padding == 1 else "VALID", stride_w=stride_w, stride_h=stride_h)

    def body(x: Array, filter: Array, bias: Array) -> Array:
        outputs, *window, depth = filter.shape
        patches = quantized.real_product(x, None, p.reshape(p.moveaxis(filter, 0, 2), (-1, depth)), None)
        axes = zip(x.shape[1:3], window, (stride_h, stride_w))
        full = [((n - 1) * stride + taps, max(0, taps - (n - 1) % max(stride, 1) - 1)) for n, taps, stride in axes]
        space = [size - trimmed * (padding == 1) for size, trimmed in full]
        return scatter_windows(options, p.reshape(patches, (*x.shape[:-1], *window, outputs)), window, space) + bias

    return call.compute(body, inputs)


def _pool_window(call: Call) -> tuple[int, int]:
    """The height and width in a MediaPipe pool's options: int32s of the padding, the strides and the window."""
    _, *strides, width, height = struct.unpack_from("<5i", call.operator.custom_options or b"")
    if strides != [width, height] or min(strides) < 1:
        raise NotImplementedError("its strides must equal its window")
    return height, width


@translates("MaxPoolingWithArgmax2D")
@in_primitives
def max_pool_with_places(call: Call, x: Array) -> list[Array]:
    """MediaPipe's operator. A place is counted within its window, and is stored as the bits of an int32."""
    window = _pool_window(call)
    if x.ndim != 4 or x.shape[1] % window[0] or x.shape[2] % window[1]:
        raise NotImplementedError(f"windows of {window} must tile the image, whose shape is {list(x.shape)}")
    patches = p.windows(x, window, window, (1, 1))
    patches = p.reshape(patches, (*patches.shape[:3], -1, x.shape[3]))
    places = p.arg_extreme("maximum", patches, 3, np.int32)
    return [p.reduce_max(patches, 3), p.bitcast(places, dtype_of(call.outputs[1]).numpy)]


@translates("MaxUnpooling2D")
@in_primitives
def max_unpool(call: Call, x: Array, places: Array) -> Array:
    (height, width), (batch, rows, columns, channels) = _pool_window(call), x.shape
    if places.dtype.itemsize != 4:
        raise ValueError(f"its places are {places.dtype}")
    spread, places = (p.reshape(y, (batch, rows, 1, columns, 1, channels)) for y in (x, p.bitcast(places, np.int32)))
    own = p.reshape(p.iota((height * width,), 0, np.int32), (height, 1, width, 1))
    return p.reshape(p.select(p.equal(places, own), spread, 0), (batch, rows * height, columns * width, channels))


def _suppress(boxes: np.ndarray, scores: np.ndarray, most: int, settings: dict[str, Any]) -> np.ndarray:
    """The indices of the best boxes that overlap no better one too much."""
    order = np.flatnonzero(scores >= np.float32(settings["nms_score_threshold"]))
    order, kept = order[np.argsort(-scores[order], kind="stable")], list[int]()
    while len(order) and len(kept) < most:
        kept.append(order[0])
        best, others = boxes[order[0]], boxes[order[1:]]
        area, areas = np.prod(best[2:] - best[:2]), np.prod(others[:, 2:] - others[:, :2], 1)
        shared = np.prod(np.maximum(np.minimum(best[2:], others[:, 2:]) - np.maximum(best[:2], others[:, :2]), 0), 1)
        overlap = np.where((area > 0) & (areas > 0), shared / (area + areas - shared), 0)
        order = order[1:][overlap <= np.float32(settings["nms_iou_threshold"])]
    return np.array(kept, np.int64)


def _detect(settings: dict[str, Any], codes: Array, scores: Array, anchors: Array) -> list[Array]:
    if (
        codes.ndim != 3
        or scores.ndim != 3
        or codes.shape[:2] != (1, len(anchors))
        or scores.shape[:2] != codes.shape[:2]
    ):
        raise ValueError("it takes a batch of one, with a box and scores for each anchor")
    codes = codes[0, :, :4] / np.array([settings[f"{name}_scale"] for name in "yxhw"], np.float32)
    centres, halves = codes[:, :2] * anchors[:, 2:] + anchors[:, :2], 0.5 * np.exp(codes[:, 2:]) * anchors[:, 2:]
    boxes, scores = np.hstack([centres - halves, centres + halves]), scores[0, :, -settings["num_classes"] :]
    most, each = settings["max_detections"], settings["max_classes_per_detection"]
    if settings["use_regular_nms"]:
        found = [_suppress(boxes, column, settings["detections_per_class"], settings) for column in scores.T]
        rows, classes = np.concatenate(found), np.repeat(np.arange(len(found)), list(map(len, found)))
        best = np.argsort(-scores[rows, classes], kind="stable")[:most]
        rows, classes, count, places = rows[best], classes[best], len(best), np.arange(len(best))
    else:
        rows = _suppress(boxes, scores.max(1), most, settings)
        classes, count = np.argsort(-scores[rows], kind="stable")[:, :each], len(rows)
        rows, places = rows[:, None], each * np.arange(count)[:, None] + np.arange(min(each, scores.shape[1]))
    results = [np.zeros((1, most * each, *rest), np.float32) for rest in ((4,), (), ())]
    for result, values in zip(results, (boxes[rows], classes, scores[rows, classes])):
        result[0, places] = values
    return [*results, np.array([count], np.float32)]


@translates("TFLite_Detection_PostProcess")
def detection_post_process(call: Call, *inputs: Any) -> Any:
    """Decodes an SSD model's boxes against their anchors, and keeps the best."""
    counts = dict.fromkeys(("max_detections", "max_classes_per_detection", "num_classes"), int)
    reals = dict.fromkeys(("nms_score_threshold", "nms_iou_threshold", *(f"{name}_scale" for name in "yxhw")), float)
    settings = _settings(call, **counts, **reals, detections_per_class=100, use_regular_nms=False)
    real = [call.to_real(x, call.grid(at)) for at, x in enumerate(inputs)]
    results = call.compute(lambda *arrays: _detect(settings, *arrays), real, host=True)
    rows = settings["max_detections"] * settings["max_classes_per_detection"]
    for result, shape in zip(results, [(1, rows, 4), (1, rows), (1, rows), (1,)], strict=True):
        result.set_shape(shape)
    return results
