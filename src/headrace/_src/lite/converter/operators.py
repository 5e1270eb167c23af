"""Facts about the builtin operators: the types that their kernels take, and their versions."""

from __future__ import annotations

from typing import Any

from headrace._src.base import dtypes
from headrace._src.base.dtypes import DType
from headrace._src.lite.converter.graph import Node, Value, words

# Ops that shape the graph rather than compute, and so are never left to TensorFlow's kernels.
STRUCTURAL = words(
    """If StatelessIf Case StatelessCase While StatelessWhile Identity IdentityN StopGradient NoOp Assert"""
)
PYTHON = frozenset(("PyFunc", "PyFuncStateless", "EagerPyFunc", "Placeholder"))

_LETTERS = {
    "f": dtypes.float32, "d": dtypes.float64, "h": dtypes.float16, "H": dtypes.bfloat16, "c": dtypes.complex64,
    "i": dtypes.int32, "l": dtypes.int64, "s": dtypes.int16, "b": dtypes.int8, "B": dtypes.uint8,
    "S": dtypes.uint16, "u": dtypes.uint32, "?": dtypes.bool, "t": dtypes.string,
}  # fmt: skip

# Types that are not quantised. `CODE:n` is judged by its input n, and any other by its first.
_KERNELS = {
    "f": """SQUARE SIN COS FLOOR CEIL ROUND SQRT RSQRT LOG LOGISTIC EXP BATCH_MATMUL TANH RELU RELU6 GELU LEAKY_RELU
        RESIZE_BILINEAR RELU_N1_TO_1 HARD_SWISH ELU MEAN SOFTMAX LOG_SOFTMAX CONV_2D DEPTHWISE_CONV_2D CONV_3D
        TRANSPOSE_CONV:2 CONV_3D_TRANSPOSE:2 FULLY_CONNECTED MAX_POOL_2D AVERAGE_POOL_2D RFFT2D
        LOCAL_RESPONSE_NORMALIZATION NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 MULTINOMIAL""",
    "fd": "ATAN2",
    "fi": "ABS SIGN DIV FLOOR_DIV POW SQUARED_DIFFERENCE UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_MAX "
    "UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD",
    "fil": """NEG FLOOR_MOD CUMSUM RANGE ADD SUB LESS LESS_EQUAL GREATER GREATER_EQUAL MAXIMUM MINIMUM SUM REDUCE_MAX
        REDUCE_MIN REDUCE_PROD BUCKETIZE""",
    "filc": "MUL",
    "fil?t": "EQUAL NOT_EQUAL",
    "isbBu": "BITWISE_XOR RIGHT_SHIFT",
    "fibB?": "ARG_MAX ARG_MIN",
    "filbB": "SPARSE_TO_DENSE:2 SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND MIRROR_PAD "
    "MATRIX_DIAG MATRIX_SET_DIAG",
    "filsbB": "SPLIT:1 SPLIT_V TOPK_V2 UNIQUE PAD PADV2 PACK",
    "filsB": "REVERSE_SEQUENCE",
    "fisbB": "RESIZE_NEAREST_NEIGHBOR",
    "fisbB?": "UNPACK",
    "filbB?": "WHERE ONE_HOT:2 SCATTER_ND:1 DYNAMIC_UPDATE_SLICE",
    "filsbB?": "REVERSE_V2",
    "filsbB?t": "GATHER GATHER_ND TILE",
    "filsbBu?": "CONCATENATION SELECT_V2:1",
    "filsbBu?c": "TRANSPOSE BROADCAST_TO",
    "filsbBu?ct": "SLICE STRIDED_SLICE",
    "filsbBu?t": "FILL:1",
    "fdhHcilsbBSu?": "CAST",
    "c": "REAL IMAG COMPLEX_ABS",
}
_ACCEPTS = {
    entry.partition(":")[0]: (int(entry.partition(":")[2] or 0), [_LETTERS[letter] for letter in letters])
    for letters, entries in _KERNELS.items()
    for entry in entries.split()
}

# The version that first had each type: int8, then int16, then any others. A runtime refuses one newer than its own.
_VERSIONS = """
    ADD b2 s2 l4, SUB b2 s3 l4, MUL b2 s4 l5 c6, DIV b2 s2, CONV_2D b3 s4, DEPTHWISE_CONV_2D b3 s5,
    FULLY_CONNECTED b4 s7, TRANSPOSE_CONV b3 s3, BATCH_MATMUL b2 s3, AVERAGE_POOL_2D b2 s3, MAX_POOL_2D b2 s3,
    CONCATENATION b2 s3 u4, SOFTMAX b2 s3, LOG_SOFTMAX b2, LOGISTIC b2 s3, TANH b2 s3, RELU b2 s3, RELU6 b2 s3,
    LEAKY_RELU s2, GELU b2, EXP b2 s2, LOG b2 s2, RSQRT b2 s3, SQRT b2 s2, ABS b2 s3 i5, SIGN i2, MEAN b2 s3, SUM b2 s2,
    REDUCE_MAX b2 s3, REDUCE_MIN b2 s3, REDUCE_PROD b2 s2, MAXIMUM b2 s4, MINIMUM b2 s4, PAD b2 s3, PADV2 b2 s3,
    MIRROR_PAD b2 s3, TRANSPOSE b2 ?3 s5, GATHER b2 ?3 s4, GATHER_ND t2 s3 ?5, SLICE b2 t3 s4 u6,
    STRIDED_SLICE b2 ?3 t5 u7, SPLIT b2 i3 s4, SPLIT_V b2, PACK b2 s3, UNPACK b2 B2 ?3 s4, TILE t2 b3, FILL ?2 t2 b3 s3,
    REVERSE_V2 ?2 b3, RESIZE_BILINEAR b2 s4, RESIZE_NEAREST_NEIGHBOR b2 s4, SPACE_TO_DEPTH b2, DEPTH_TO_SPACE b2,
    SPACE_TO_BATCH_ND b2 s4, BATCH_TO_SPACE_ND b2 s4, ARG_MAX b2 ?3, ARG_MIN b2 ?3, TOPK_V2 b2 s3, L2_NORMALIZATION b2,
    EQUAL b2 t3, NOT_EQUAL b2 t3, LESS b2 s3, LESS_EQUAL b2, GREATER b2, GREATER_EQUAL b2 s3, SELECT_V2 u2,
    SQUARED_DIFFERENCE b2, FLOOR_DIV f2, RANGE l2, WHERE f2 i2 l2 b2 B2, SPARSE_TO_DENSE l2 b3 B3, SQUEEZE t2,
    DEQUANTIZE b2 s3 h3, BROADCAST_TO b3 s3, CAST u2 b3 S4 d5 h5 H7, DYNAMIC_UPDATE_SLICE s4
"""
_BY_TYPE = {
    code: {_LETTERS[item[0]]: int(item[1:]) for item in items} for code, *items in map(str.split, _VERSIONS.split(","))
}
_HYBRID = {"CONV_2D": 5, "DEPTHWISE_CONV_2D": 6, "FULLY_CONNECTED": 12, "BATCH_MATMUL": 4}
_MANY_AXES = {"TRANSPOSE": 4, "STRIDED_SLICE": 4, "SLICE": 5, "PAD": 4, "PADV2": 4, "SUB": 3, "DIV": 2}


def accepts(code: str, dtype: DType) -> bool:
    return code not in _ACCEPTS or dtype in _ACCEPTS[code][1]


def _subject(node: Node) -> Any:
    return node.inputs[_ACCEPTS.get(node.code, (0,))[0]] if node.inputs else None


def lacking(node: Node) -> Value | None:
    """The input or output, if any, for whose type the operator has no kernel."""
    values = [_subject(node), *node.outputs[: node.code == "CAST"]] if node.code in _ACCEPTS else []
    return next((x for x in values if not accepts(node.code, x.dtype)), None)


def version(node: Node) -> int:
    """The oldest version of the operator that can run this node."""
    code, options, x = node.code, node.options, _subject(node)
    if x is None or code == "CUSTOM":
        return 1
    found = [_BY_TYPE.get(code, {}).get(y.dtype, 1) for y in [x, *node.outputs[: code == "CAST"]]]
    if code in _HYBRID and x.dtype is dtypes.float32 and node.inputs[1].dtype is dtypes.int8:
        found.append(_HYBRID[code])
    if code in _MANY_AXES and len((node.outputs[0] if code in ("SUB", "DIV") else x)._dims or ()) > 4:
        found.append(_MANY_AXES[code])
    dilated = max(options.get("dilation_w_factor", 1), options.get("dilation_h_factor", 1)) > 1
    features = {
        "BROADCAST_TO": lambda: 2,
        "CONV_2D": lambda: 6 if x.dims[-1] not in (None, node.inputs[1].dims[-1]) else 1,
        "DEPTHWISE_CONV_2D": lambda: 1 + dilated,
        "FULLY_CONNECTED": lambda: 5 if options.get("keep_num_dims") else 1,
        "TRANSPOSE_CONV": lambda: 4 if options.get("fused_activation_function", "NONE") != "NONE" else 3,
        "GATHER": lambda: 5 if options.get("batch_dims") else 1,
        "RESIZE_BILINEAR": lambda: 3 if options["half_pixel_centers"] else 1,
        "RESIZE_NEAREST_NEIGHBOR": lambda: 3 if any(options.values()) else 1,
        "SPACE_TO_BATCH_ND": lambda: 3 if x.rank != 4 else 1,
        "BATCH_TO_SPACE_ND": lambda: 3 if x.rank != 4 else 1,
        "QUANTIZE": lambda: 2 if node.outputs[0].dtype is dtypes.int16 else 1,
        "DEQUANTIZE": lambda: 5 if x.quantization and len(x.quantization.scale) > 1 else 1,
    }
    return max(*found, features.get(code, lambda: 1)())
