"""A model for each operator and kind of tensor. `steps` is how far an integer result may be from LiteRT's."""

import dataclasses
import struct
from typing import NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from headrace._src.lite.model import Model, Quantization
from tests.lite.models import Graph, fed, held, sample, single, state, weights


class Case(NamedTuple):
    name: str
    model: Model
    steps: int = 0
    tolerance: float = 2e-5


CASES = []
words = str.split


def case(code, inputs, outputs=None, steps=0, tolerance=2e-5, **options):
    kinds = "-".join(dict.fromkeys(x.type.lower() for x in inputs[:3] if hasattr(x, "type")))
    number = sum(each.name.startswith(f"{code}-{kinds}-") for each in CASES)
    CASES.append(Case(f"{code}-{kinds}-{number}", single(code, inputs, outputs, **options), steps, tolerance))


def i8(*shape, scale=0.02, zero=3):
    return fed(*shape, type="INT8", scale=scale, zero=zero)


def u8(*shape, scale=0.02, zero=120):
    return fed(*shape, type="UINT8", scale=scale, zero=zero)


def i16(*shape, scale=2**-13, zero=0):
    return fed(*shape, type="INT16", scale=scale if scale < 1e-3 else scale / 256)


def i32(*shape):
    return fed(*shape, type="INT32")


def flags(*shape):
    return fed(*shape, type="BOOL")


def positive(*shape):
    return held(np.abs(sample(shape, "float32")) + 0.1)


def scales(count):
    return np.linspace(0.001, 0.003, count, dtype=np.float32)


X, IMAGE = fed(3, 20), (2, 9, 8, 6)
for code in words("ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH L2_NORMALIZATION LOGISTIC LOG_SOFTMAX NEG") + words(
    "RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH ZEROS_LIKE"
):
    case(code, [X])
for code in ["LOG", "SQRT", "RSQRT"]:
    case(code, [positive(3, 20)])
for code in words("ADD SUB MUL DIV MAXIMUM MINIMUM FLOOR_DIV FLOOR_MOD SQUARED_DIFFERENCE"):
    case(code, [X, fed(20)])
    case(code, [i32(3, 20), held([[-2], [3], [1]])])
for code in words("ATAN2 ADD_N STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM"):
    case(code, [X, X])
for code in words("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"):
    case(code, [i32(3, 20), i32(20)], flags())
for code in words("BITWISE_XOR RIGHT_SHIFT STABLEHLO_AND STABLEHLO_SHIFT_LEFT"):
    case(code, [i32(5), i32(5)])
case("LESS", [i8(3, 20), i8(3, 20, scale=0.0313, zero=-9)], flags())
case("EQUAL", [fed(9, type="STRING"), fed(9, type="STRING")], flags())
case("POW", [positive(20), X])
case("PRELU", [fed(*IMAGE), weights(1, 1, 6)])
case("GELU", [X], approximate=True)
case("LEAKY_RELU", [X], alpha=0.3)
case("SOFTMAX", [X], beta=0.7)
case("ADD", [X, X], fused_activation_function="RELU_N1_TO_1")
case("LOCAL_RESPONSE_NORMALIZATION", [fed(*IMAGE)], radius=2, bias=1.5, alpha=0.3, beta=0.6)
case("LOGICAL_AND", [flags(9), flags(9)])
case("LOGICAL_OR", [flags(9), flags(9)])
case("LOGICAL_NOT", [flags(9)])
case("CAST", [X], i32())
case("BITCAST", [i32(4)], fed(type="UINT8"))
case("FAKE_QUANT", [X], min=-1.0, max=1.5, num_bits=8)
case("BUCKETIZE", [X], i32(), boundaries=[-1.0, 0.5])
case("CUMSUM", [X, held(1)], exclusive=True, reverse=True)
case("TOPK_V2", [X, held(3)], [fed(), i32()])
case("ARG_MAX", [X, [1]], fed(type="INT64"), output_type="INT64")
case("ARG_MIN", [i8(3, 20), [-1]], i32(), output_type="INT32")
case("RANGE", [held(2), held(11), held(3)])
case("RFFT2D", [fed(2, 4, 7), [4, 8]], fed(type="COMPLEX64"))
for code in ["REAL", "IMAG", "COMPLEX_ABS"]:
    case(code, [fed(5, type="COMPLEX64")], fed())
for code in words("MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN"):
    case(code, [fed(2, 3, 4), [0, -1]], keep_dims=code == "SUM")
for code in ["REDUCE_ANY", "REDUCE_ALL"]:
    case(code, [flags(9, 2), [1]])
for code in words("SUM PROD MAX MIN"):
    case(f"UNSORTED_SEGMENT_{code}", [X, [1, 0, 1], [2]])
case("SEGMENT_SUM", [X, [0, 0, 1]])
BOXES = held(np.sort(sample((12, 2, 2), "float32"), 1).reshape(12, 4))
case("NON_MAX_SUPPRESSION_V4", [BOXES, fed(12), held(9), held(0.2), held(0.1)], [i32(), i32()])
case("NON_MAX_SUPPRESSION_V5", [BOXES, fed(12), held(9), held(0.2), held(0.1), held(0.0)], [i32(), fed(), i32()])

for kind in (i8, u8, i16):
    for code in ("ADD", "SUB", "MUL"):
        inputs = [kind(3, 20), kind(20, scale=0.033, zero=100)]
        case(
            code,
            inputs,
            kind(scale=0.041),
            steps=kind is i16,
            fused_activation_function="RELU6",
            **{"pot_scale_int16": False} if code != "MUL" else {},
        )
    case("QUANTIZE", [X], kind())
    case("QUANTIZE", [kind(3, 20)], i8(scale=0.017, zero=-20), steps=1)
    case("DEQUANTIZE", [kind(3, 20)], fed())
    case("MEAN", [kind(*IMAGE), [1, 2]], kind(scale=0.007), steps=1, keep_dims=True)
    case("RELU", [kind(3, 20)], kind(scale=0.011), steps=1)
    case("LEAKY_RELU", [kind(3, 20)], kind(scale=0.011), steps=1, alpha=0.2)
    for code in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        case(
            code,
            [kind(*IMAGE)],
            steps=code[0] == "A",
            padding="SAME",
            stride_h=2,
            stride_w=1,
            filter_height=3,
            filter_width=2,
        )
    case("PAD", [kind(3, 4), [[1, 0], [2, 3]]])
    case("MAXIMUM", [kind(3, 20), kind(20)])
case("QUANTIZE", [u8(3, 20)], i8(zero=-8))
case("QUANTIZE", [X], fed(3, 20, type="INT8", scale=[0.01, 0.02, 0.03]))
case("DEQUANTIZE", [weights(3, 4, dtype="int8", scale=scales(4), axis=1)], fed())
case("DEQUANTIZE", [weights(3, 4, dtype="float16")], fed())
case("LOGISTIC", [i8(3, 20, scale=0.05)], i8(scale=1 / 256, zero=-128))
case("LOGISTIC", [i16(3, 20)], i16(scale=2**-15), steps=3)
case("TANH", [i8(3, 20)], i8(scale=1 / 128, zero=0))
case("SOFTMAX", [i8(3, 20, scale=0.05)], i8(scale=1 / 256, zero=-128), steps=1, beta=1.0)
case("SOFTMAX", [u8(3, 20, scale=0.05)], u8(scale=1 / 256, zero=0), steps=1, beta=1.0)
case("LOG_SOFTMAX", [i8(3, 20)], i8(scale=1 / 16, zero=127), steps=1)
case("L2_NORMALIZATION", [i8(3, 20)], i8(scale=1 / 128, zero=0), steps=1)
for code in words("HARD_SWISH ABS GELU ELU EXP RELU6"):
    case(code, [i8(3, 20)], i8(scale=0.013, zero=-100), steps=1)
case("RSQRT", [i8(3, 20, zero=-128)], i8(scale=0.03, zero=-128), steps=1)
case("SQUARED_DIFFERENCE", [i8(3, 20), i8(20)], i8(scale=0.05, zero=-128), steps=1)
case("PRELU", [i8(*IMAGE), weights(1, 1, 6, dtype="int8", scale=0.003)], steps=1)
case("SUM", [i8(3, 20), [1]], i8(scale=0.2), steps=1)
case("REDUCE_MAX", [i8(3, 20), [1]])
case("CONCATENATION", [u8(3, 2), u8(3, 5, scale=0.013, zero=7)], steps=1, axis=1)
case("SPACE_TO_BATCH_ND", [i8(*IMAGE), [2, 2], [[1, 0], [0, 2]]])
case("RESIZE_BILINEAR", [i8(*IMAGE), [13, 5]], steps=1, half_pixel_centers=True)

case("RESHAPE", [X, [-1, 4]])
case("RESHAPE", [X], new_shape=[6, 10])
case("SQUEEZE", [fed(1, 3, 1)], squeeze_dims=[-1])
case("EXPAND_DIMS", [X, [1]])
case("TRANSPOSE", [i8(2, 3, 4), [-1, 0, 1]])
case("SHAPE", [X], i32(), out_type="INT32")
case("RANK", [X], i32())
case("FILL", [i32(2), fed()], fed())
case("CONCATENATION", [X, fed(3, 2)], axis=-1)
case("PACK", [X, X], values_count=2, axis=1)
case("UNPACK", [X], [fed()] * 3, num=3)
case("SPLIT", [held(1), X], [fed()] * 2, num_splits=2)
case("SPLIT_V", [X, [3, -1], held(1)], [fed()] * 2, num_splits=2)
case("SLICE", [X, [1, 2], [-1, 5]])
case("STRIDED_SLICE", [X, [1, 18], [0, 2], [1, -3]], shrink_axis_mask=1)
case("STRIDED_SLICE", [X, [1, 4], [2, 6], [1, 1]], offset=True)
case("PADV2", [X, [[1, 0], [2, 3]], [1.5]])
case("MIRROR_PAD", [X, [[1, 2], [2, 3]]], mode="SYMMETRIC")
case("TILE", [X, [2, 1]])
case("REVERSE_V2", [X, [1]])
case("REVERSE_SEQUENCE", [X, i32(3)], seq_dim=1)
case("BROADCAST_TO", [X, [2, 3, 20]], version=2)
case("BROADCAST_ARGS", [[1, 4], [3, 2, 1]])
case("GATHER", [X, i32(3, 2)], axis=1, batch_dims=1)
case("GATHER", [fed(6, type="STRING"), i32(3)])
case("GATHER_ND", [fed(5, 5, 2), i32(3, 2)])
case("SCATTER_ND", [i32(3, 1), X, [5, 20]], fed())
case("EMBEDDING_LOOKUP", [i32(3), weights(6, 4)], fed())
case("EMBEDDING_LOOKUP", [i32(3), weights(6, 4, dtype="int8", scale=scales(6))], fed())
case("HASHTABLE_LOOKUP", [i32(7), [1, 3, 9], weights(3, 2)], [fed(), fed(type="UINT8")])
case("ONE_HOT", [i32(3), held(4), held(2.0), held(-1.0)], fed(), axis=-1)
case("SELECT", [flags(3), X, X], fed())
case("SELECT_V2", [flags(20), X, fed(1)], fed())
case("WHERE", [flags(3, 4)], fed(type="INT64"))
case("UNIQUE", [i32(9)], [i32(), i32()])
case("SPARSE_TO_DENSE", [[[0, 1], [2, 0]], [3, 2], fed(2), held(7.0)], fed())
case("MATRIX_DIAG", [X])
case("MATRIX_SET_DIAG", [X, fed(3)])
case("DYNAMIC_UPDATE_SLICE", [X, fed(2, 3), i32(2)])
case("DILATE", [fed(3, 4), [2, 3], held(1.5)])
case(
    "STABLEHLO_PAD", [fed(3, 4), held(1.5)], edge_padding_low=[1, -1], edge_padding_high=[0, 2], interior_padding=[1, 2]
)
case("SPACE_TO_DEPTH", [fed(1, 4, 6, 3)], block_size=2)
case("DEPTH_TO_SPACE", [fed(1, 2, 3, 8)], block_size=2)
case("SPACE_TO_BATCH_ND", [fed(*IMAGE), [2, 2], [[1, 0], [0, 2]]])
case("BATCH_TO_SPACE_ND", [fed(4, 3, 3, 2), [2, 2], [[1, 0], [0, 2]]])
case("RESIZE_BILINEAR", [fed(*IMAGE), [13, 5]], align_corners=True)
case("RESIZE_NEAREST_NEIGHBOR", [i8(*IMAGE), [18, 5]], half_pixel_centers=True)
ROWS = {
    "format": "SPARSE_CSR",
    "array_segments": ("Int32Vector", {"values": [0, 2, 3]}),
    "array_indices": ("Uint8Vector", {"values": [0, 2, 1]}),
}
BLOCKS = {"traversal_order": [0, 1, 2], "block_map": [1], "dim_metadata": [{"dense_size": 2}, ROWS, {"dense_size": 4}]}
SPARSE = dataclasses.replace(weights(12), shape=[2, 12], sparsity=BLOCKS)
case("DENSIFY", [SPARSE], fed())
case("FULLY_CONNECTED", [fed(3, 12), SPARSE, None])
case(
    "FULLY_CONNECTED",
    [i8(3, 12), dataclasses.replace(weights(24, dtype="int8", scale=0.05), type="INT4", shape=[4, 12]), None],
    i8(scale=0.05),
    steps=1,
)


def layer(code, image, filter, channel_axis, outputs, bias_first=None, kinds="float hybrid i8 u8 i16", **options):
    """A case for each way to quantise an operator that has weights."""
    each = scales(outputs)
    per_channel = weights(*filter, dtype="int8", scale=each, axis=channel_axis)
    operands = {
        "float": (fed(*image), weights(*filter), weights(outputs), fed()),
        "hybrid": (fed(*image), per_channel, weights(outputs), fed()),
        "i8": (i8(*image), per_channel, weights(outputs, dtype="int32", scale=each * 0.02), i8(scale=0.01, zero=-30)),
        "u8": (
            u8(*image),
            weights(*filter, dtype="uint8", scale=0.002, zero=141),
            weights(outputs, dtype="int32", scale=4e-5),
            u8(),
        ),
        "i16": (i16(*image), per_channel, weights(outputs, dtype="int64", scale=each * 2**-13), i16(scale=2**-12)),
    }
    for kind in kinds.split():
        x, w, bias, y = operands[kind]
        # LiteRT's hybrid kernels quantise the input in several ways, or not at all.
        tolerance = 0.02 if kind == "hybrid" else 2e-5
        case(
            code,
            [bias_first, w, x, bias] if bias_first else [x, w, bias],
            y,
            int(kind == "i16"),
            tolerance,
            version=3,
            **options,
        )


SAME, VALID = dict(padding="SAME", stride_h=2, stride_w=1), dict(padding="VALID", stride_h=1, stride_w=1)
layer("CONV_2D", IMAGE, (20, 3, 3, 6), 0, 20, fused_activation_function="RELU", **SAME)
layer("CONV_2D", IMAGE, (4, 2, 3, 3), 0, 4, kinds="float i8", dilation_h_factor=2, dilation_w_factor=3, **VALID)
layer("DEPTHWISE_CONV_2D", IMAGE, (1, 3, 3, 6), 3, 6, depth_multiplier=1, fused_activation_function="RELU6", **SAME)
layer(
    "DEPTHWISE_CONV_2D", IMAGE, (1, 2, 5, 12), 3, 12, kinds="float i8", depth_multiplier=2, dilation_h_factor=2, **VALID
)
layer("FULLY_CONNECTED", (2, 3, 21), (18, 21), 0, 18, keep_num_dims=True)
layer("FULLY_CONNECTED", (2, 3, 4), (1, 12), 0, 1, kinds="float i8", fused_activation_function="RELU")
layer("TRANSPOSE_CONV", IMAGE, (5, 3, 4, 6), 0, 5, bias_first=[2, 18, 8, 5], **SAME)
layer("TRANSPOSE_CONV", IMAGE, (5, 2, 2, 6), 0, 5, bias_first=[2, 10, 9, 5], kinds="float", **VALID)
case(
    "CONV_2D",
    [i8(*IMAGE), fed(4, 1, 2, 6, type="INT8", scale=0.002), weights(4, dtype="int32", scale=4e-5)],
    steps=1,
    **SAME,
)
case("CONV_3D", [fed(1, 4, 5, 6, 3), weights(2, 3, 2, 3, 4), weights(4)], stride_d=2, **SAME)
case(
    "CONV_3D_TRANSPOSE",
    [[1, 8, 10, 6, 4], weights(2, 3, 2, 4, 3), fed(1, 4, 5, 6, 3), weights(4)],
    fed(),
    stride_d=2,
    **SAME,
)
for code in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"):
    case(code, [fed(*IMAGE)], filter_height=3, filter_width=2, fused_activation_function="RELU_N1_TO_1", **SAME)
case("BATCH_MATMUL", [fed(2, 1, 5, 3), fed(4, 6, 5)], adj_x=True, adj_y=True)
case("BATCH_MATMUL", [fed(2, 3, 8), weights(8, 6, dtype="int8", scale=0.002)], tolerance=0.02)
case("BATCH_MATMUL", [i8(2, 1, 3, 5), i8(4, 5, 6, zero=-11)], i8(scale=0.1), steps=1)
case("BATCH_MATMUL", [i8(2, 8, 3), weights(6, 8, dtype="int8", scale=0.002)], steps=1, adj_x=True, adj_y=True)
case("BATCH_MATMUL", [i16(2, 3, 5), i16(2, 5, 6)], i16(scale=2**-10), steps=1)


def lstm(depth, units, coupled=False, peephole=False, projection=0, kind="float"):
    """The 17 inputs of one direction that are weights and biases."""
    each = {"dtype": "int8", "scale": 0.004} if kind != "float" else {}
    wide = {"dtype": "int32", "scale": 8e-5} if kind == "integer" else {}
    peep = {"dtype": "int16", "scale": 2e-5} if kind == "integer" else each
    gates = [not coupled, True, True, True]
    found = [
        weights(units, size, seed=at, **each) if on else None
        for size in (depth, projection or units)
        for at, on in enumerate(gates)
    ]
    found += [weights(units, seed=at, **peep) if peephole and on else None for at, on in enumerate(gates[:3])]
    found += [weights(units, seed=at + 4, **wide) if on else None for at, on in enumerate(gates)]
    return found + ([weights(projection, units, **each), weights(projection, **wide)] if projection else [None, None])


TANH = {"fused_activation_function": "TANH"}
NORMS = [weights(5, seed=at) for at in range(4)]
case(
    "LSTM",
    [fed(2, 3), *lstm(3, 5, peephole=True, projection=4), state(2, 4), state(2, 5), *NORMS],
    proj_clip=0.3,
    **TANH,
)
for options in ({}, {"coupled": True, "peephole": True}, {"kind": "hybrid"}):
    inputs = [fed(2, 4, 3), *lstm(3, 5, **options), state(2, 5), state(2, 5)]
    case("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, tolerance=0.02 if "kind" in options else 2e-5, cell_clip=0.8, **TANH)
for options in ({}, {"coupled": True}, {"peephole": True}, {"projection": 4}):
    output, cell = {"type": "INT8", "scale": 0.007, "zero": -4}, state(2, 5, type="INT16", scale=2**-11)
    inputs = [
        i8(4, 2, 3),
        *lstm(3, 5, kind="integer", **options),
        state(2, options.get("projection", 5), **output),
        cell,
    ]
    inner = [*[fed(0, type="INT16", scale=2**-12)] * 4, fed(0, **output)]
    case(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        inputs,
        fed(**output),
        intermediates=inner,
        time_major=True,
        cell_clip=10.0,
        **TANH,
    )
inputs = [i8(2, 3), *lstm(3, 5, kind="integer"), state(2, 5, **output), cell]
inputs[12:16] = [weights(5, seed=at, dtype="int32", scale=2e-5 / 1024) for at in range(4)]
inputs += [weights(5, seed=at, dtype="int16", scale=2e-5) for at in range(4)]
case("LSTM", inputs, fed(**output), steps=1, intermediates=inner, **TANH)
inputs = [fed(4, 2, 3), *lstm(3, 5), *lstm(3, 5, peephole=True), *[state(2, 5)] * 4, *[None] * 9]
case("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, merge_outputs=True, **TANH)
CELL = [weights(5, 3), weights(5, 5), weights(5), state(2, 5)]
case("RNN", [fed(2, 3), *CELL], fused_activation_function="RELU")
case("UNIDIRECTIONAL_SEQUENCE_RNN", [fed(2, 4, 3), *CELL], **TANH)
case(
    "BIDIRECTIONAL_SEQUENCE_RNN",
    [fed(4, 2, 3), *CELL, *CELL, None, None, None],
    [fed(), fed()],
    time_major=True,
    **TANH,
)
case(
    "SVDF",
    [fed(2, 3), weights(8, 3), weights(8, 5), weights(4), state(2, 40)],
    rank=2,
    fused_activation_function="RELU",
)
inputs = [i8(2, 3), weights(8, 3, dtype="int8", scale=0.004), weights(8, 5, dtype="int16", scale=2e-5)]
inputs += [weights(4, dtype="int32", scale=2e-8), state(2, 40, type="INT16", scale=1e-3)]
case("SVDF", inputs, steps=1, rank=2, fused_activation_function="RELU")

for regular in (False, True):
    settings = dict(
        max_detections=6, max_classes_per_detection=1, num_classes=3, use_regular_nms=regular, detections_per_class=3
    )
    settings |= dict(
        nms_score_threshold=0.4, nms_iou_threshold=0.3, y_scale=10.0, x_scale=10.0, h_scale=5.0, w_scale=5.0
    )
    case(
        "TFLite_Detection_PostProcess",
        [fed(1, 30, 4), fed(1, 30, 4), positive(30, 4)],
        [fed()] * 4,
        custom=flexbuffers.Dumps(settings),
    )
case("AudioSpectrogram", [fed(40, 1)], custom=flexbuffers.Dumps(dict(window_size=8, stride=4, magnitude_squared=True)))
settings = dict(
    upper_frequency_limit=4000, lower_frequency_limit=20, filterbank_channel_count=8, dct_coefficient_count=5
)
case("Mfcc", [positive(1, 2, 65), [16000]], custom=flexbuffers.Dumps(settings))
case(
    "Convolution2DTransposeBias", [fed(1, 4, 5, 3), weights(2, 2, 2, 3), weights(2)], custom=struct.pack("<3i", 1, 2, 2)
)


def choice():
    main, branches = Graph(), [Graph(), Graph()]
    result = main.op("IF", [flags(1), X], X, then_subgraph_index=1, else_subgraph_index=2)
    return Model([main.returns(result), *(x.returns(x.op(code, [X])) for x, code in zip(branches, ("NEG", "EXP")))])


def loop(grows):
    """Three passes, each of which doubles a vector's values or its length."""
    main, test, body = Graph(), Graph(), Graph()
    results = main.op("WHILE", [held(0), fed(2)], [i32(), fed(2)], cond_subgraph_index=1, body_subgraph_index=2)
    flag, _ = test.op("LESS", [i32(), held(3)], flags()), test.input(fed(2))
    count, x = body.op("ADD", [i32(), held(1)]), body.input(fed(2))
    doubled = body.op("CONCATENATION" if grows else "ADD", [x, x])
    return Model([main.returns(*results), test.returns(flag), body.returns(count, doubled)])


def running_total(grows=False):
    """A resource variable that starts at [1, 2], and to which each call adds or appends its input."""
    main, start = Graph(), Graph()
    main.op("CALL_ONCE", [], [], init_subgraph_index=1)
    handle, first = (graph.op("VAR_HANDLE", [], fed(type="RESOURCE"), shared_name="total") for graph in (main, start))
    start.op("ASSIGN_VARIABLE", [first, [1.0, 2.0]], [])
    old = dataclasses.replace(fed(2), shape_signature=[-1] if grows else None)
    total = main.op("CONCATENATION" if grows else "ADD", [main.op("READ_VARIABLE", [handle], old), fed(2)])
    main.op("ASSIGN_VARIABLE", [handle, total], [])
    return Model([main.returns(total), start.returns()])


def vocabulary():
    main, start = Graph(), Graph()
    main.op("CALL_ONCE", [], [], init_subgraph_index=1)
    kinds = dict(table_id=1, key_dtype="STRING", value_dtype="INT64")
    table, first = (graph.op("HASHTABLE", [], fed(1, type="RESOURCE"), **kinds) for graph in (main, start))
    start.op("HASHTABLE_IMPORT", [first, held([b"a", b"def"]), held([5, 6], np.int64)], [])
    found = main.op("HASHTABLE_FIND", [table, fed(7, type="STRING"), held([-1], np.int64)], fed(7, type="INT64"))
    return Model([main.returns(found, main.op("HASHTABLE_SIZE", [table], fed(1, type="INT64"))), start.returns()])


def composite():
    main, parts = Graph(), Graph()
    result = main.op(
        "STABLEHLO_COMPOSITE", [X], name="test.negate", decomposition_subgraph_index=1, composite_attributes=b""
    )
    return Model([main.returns(result), parts.returns(parts.op("NEG", [X]))])


def combining(code, inputs, combiner, **options):
    """A model of one operator, and a subgraph that applies `combiner` to two scalars or else returns the second."""
    described, body = single(code, inputs, **options), Graph()
    first, second = body.input(fed()), body.input(fed())
    described.subgraphs.append(body.returns(body.op(combiner, [first, second]) if combiner else second))
    return Case(f"{code}-{combiner}", described)


def list_of_rows():
    """A loop that writes each pass's row to a list, in the way that converters spell it."""
    main, test, body = Graph(), Graph(), Graph()
    results = main.op("WHILE", [held(0), fed(3, 2)], [i32(), fed(3, 2)], cond_subgraph_index=1, body_subgraph_index=2)
    flag, _ = test.op("LESS", [i32(), held(3)], flags()), test.input(fed(3, 2))
    index, rows = body.input(i32()), body.input(fed(3, 2))
    following = body.op("ADD", [index, held(1)])
    kept, resumed = (
        body.op("CONCATENATION", [body.op("RESHAPE", [x, [1]], i32(1)), [rest]], i32(2))
        for x, rest in ((index, -1), (following, 0))
    )
    some = dataclasses.replace(fed(1, 2), shape_signature=[-1, 2])
    head, tail = body.op("SLICE", [rows, [0, 0], kept], some), body.op("SLICE", [rows, resumed, [-1, -1]], some)
    joined = body.op("CONCATENATION", [head, body.op("SUM", [rows, [0]], fed(1, 2), keep_dims=True), tail], fed(3, 2))
    return Model([main.returns(*results), test.returns(flag), body.returns(following, joined)])


def blockwise():
    graph = Graph()
    details = (
        "BlockwiseQuantization",
        {"scales": graph.add(held(scales(8).reshape(4, 2) * 9, np.float16)), "zero_points": -1, "block_size": 32},
    )
    packed = dataclasses.replace(
        weights(128, dtype="int8"), type="INT4", shape=[4, 64], quantization=Quantization(details=details)
    )
    return Model([graph.returns(graph.op("FULLY_CONNECTED", [fed(3, 64), packed, None]))])


def unpooling():
    graph, window = Graph(), struct.pack("<10i", 2, 2, 2, 2, 2, *[0] * 5)
    pooled = graph.op("MaxPoolingWithArgmax2D", [fed(1, 4, 6, 3)], [fed(1, 2, 3, 3)] * 2, custom=window)
    return Model([graph.returns(graph.op("MaxUnpooling2D", pooled, custom=window))])


for combiner in ("SUM", "MEAN", "SQRTN"):
    entries = [i32(4), [[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 2, 1]], [2, 3, 2], positive(4)]
    case("EMBEDDING_LOOKUP_SPARSE", [*entries, weights(5, 2, 3)], fed(), combiner=combiner)
case(
    "LSTM",
    [fed(2, 3), state(2, 5), weights(20, 8), weights(20), state(2, 5)],
    [fed()] * 4,
    kernel_type="BASIC",
    version=2,
    **TANH,
)
case("REDUCE_WINDOW", [fed(7, 8), held(0.5), *(held(x, np.int64) for x in ([2, 3], [2, 1], [1, 2]))], reduce_function=1)
options = dict(
    offset_dims=[2, 3], collapsed_slice_dims=[0], start_index_map=[1, 0], index_vector_dim=2, slice_sizes=[1, 2, 2]
)
case("STABLEHLO_GATHER", [fed(5, 4, 2), i32(2, 3, 2)], **options)
options = dict(
    update_window_dims=[2, 3], inserted_window_dims=[0], scatter_dims_to_operand_dims=[1, 0], index_vector_dim=2
)
for combiner in ("STABLEHLO_ADD", None):
    inputs = [fed(5, 6, 2), i32(2, 3, 2), fed(2, 3, 2, 2)]
    CASES.append(combining("STABLEHLO_SCATTER", inputs, combiner, update_computation_subgraph_index=1, **options))
options = dict(
    window_dimensions=[2, 3],
    window_strides=[2, 1],
    base_dilations=[1, 2],
    window_dilations=[2, 1],
    padding=[1, 0, 2, -1],
)
CASES.append(
    combining("STABLEHLO_REDUCE_WINDOW", [fed(7, 8), held(-1.0)], "STABLEHLO_MAXIMUM", body_subgraph_index=1, **options)
)
CASES.append(Case("blockwise", blockwise(), tolerance=0.02))
CASES += [
    Case(make.__name__, make()) for make in (list_of_rows, unpooling, choice, running_total, vocabulary, composite)
]
CASES += [Case("loop", loop(False)), Case("growing_loop", loop(True))]
