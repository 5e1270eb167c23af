"""Ops that no public function emits: older versions that saved graphs hold, and gradient ops called directly."""

import numpy as np
from scipy import special

from tests.ops.table import Case, checks, floats

X, ROW, SQUARE = floats(2, 3), floats(3, low=0.5), floats(3, 3)
IMAGE, OTHER = floats(1, 4, 4, 2), floats(1, 4, 4, 2, seed=1)
WHOLE = np.float32([[0, 0, 1, 1]])
INSIDE = np.abs(X) <= 1
EXACT = np.float32([-1, 0, 64 / 127, 1])


def case(op, inputs, expected, order=0, **attrs):
    def function(tf, *tensors):
        return getattr(tf.raw_ops, op)(**dict(zip(inputs, tensors)), **attrs)

    return Case(op, function, list(inputs.values()), expected, order)


def listed(op, name, expected, order=0, **attrs):
    def function(tf, *tensors):
        return getattr(tf.raw_ops, op)(**{name: list(tensors)}, **attrs)

    return Case(op, function, [X[:1], X[1:]], expected, order)


def frozen_batch_norm(version, **more):
    def function(tf, dy, x):
        ones, gradient = tf.ones([2]), getattr(tf.raw_ops, f"FusedBatchNormGrad{version}")
        moments = {"reserve_space_1": 0 * ones, "reserve_space_2": 3 * ones, **more}
        return gradient(y_backprop=dy, x=x, scale=4 * ones, epsilon=1.0, is_training=False, **moments)[:3]

    expected = [2 * OTHER, (OTHER * IMAGE / 2).sum((0, 1, 2)), OTHER.sum((0, 1, 2))]
    return Case(f"FusedBatchNormGrad{version}", function, [OTHER, IMAGE], expected, order=0)


def after_no_op(tf, x):
    with tf.control_dependencies([tf.raw_ops.NoOp()]):
        return tf.identity(x)


def through_handle(tf, x):
    handle = tf.raw_ops.VarHandleOp(dtype=x.dtype, shape=[2, 3])
    tf.raw_ops.AssignVariableOp(resource=handle, value=x)
    tf.raw_ops.DisableCopyOnRead(resource=handle)
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=x.dtype)


def update_block(tf, x, block, start):
    """TensorFlow has this op only under XLA, in a private module."""
    from headrace._src.core.registry import raw

    return raw.XlaDynamicUpdateSlice(x, block, start)


SEGMENTS = {"data": SQUARE, "segment_ids": np.int32([0, 0, 1])}
DIAGONAL = {"input": SQUARE, "diagonal": ROW}
WITH_ROW = SQUARE - np.diag(np.diag(SQUARE)) + np.diag(ROW)
CASES = [
    case("Add", {"x": X, "y": ROW}, np.add, 2),
    case("Div", {"x": X, "y": ROW}, np.divide, 2),
    case("Mod", {"x": np.int32([7, -7]), "y": np.int32([3, 3])}, np.fmod),
    case("Inv", {"x": ROW}, np.reciprocal, 2),
    case("InvGrad", {"y": X, "dy": X[::-1]}, lambda y, dy: -dy * y * y, 2),
    case("SoftplusGrad", {"gradients": X, "features": X[::-1]}, lambda dy, x: dy * special.expit(x), 2),
    case("BatchMatMul", {"x": X[None], "y": SQUARE[None]}, np.matmul, 2),
    case("BiasAddV1", {"value": X, "bias": ROW}, np.add, 2),
    case("CheckNumericsV2", {"tensor": X}, X, 1, message="x"),
    case("DeepCopy", {"x": X}, X),
    case("PlaceholderWithDefault", {"input": X}, X, 1, shape=[None, 3]),
    case("PreventGradient", {"input": X}, X),
    case("InTopK", {"predictions": np.float32([[1, 3, 2], [3, 2, 1]]), "targets": np.int32([2, 2])}, [1, 0], k=2),
    case("InplaceSub", {"x": X, "i": np.int32([1]), "v": ROW[None]}, [X[0], X[1] - ROW]),
    case("InplaceUpdate", {"x": X, "i": np.int32([1]), "v": ROW[None]}, [X[0], ROW]),
    case("MatrixDiagV2", {"diagonal": ROW}, np.diag(ROW, 1), 2, k=1, num_rows=-1, num_cols=-1, padding_value=0),
    case("MatrixSetDiag", DIAGONAL, WITH_ROW, 2),
    case("MatrixSetDiagV2", DIAGONAL, WITH_ROW, 2, k=0),
    case("SegmentMinV2", SEGMENTS, [SQUARE[:2].min(0), SQUARE[2]], num_segments=2),
    case("SegmentProdV2", SEGMENTS, [SQUARE[:2].prod(0), SQUARE[2]], num_segments=2),
    case("SegmentSumV2", SEGMENTS, [SQUARE[:2].sum(0), SQUARE[2], [0, 0, 0]], num_segments=3),
    case(
        "SparseDenseCwiseAdd",
        {"sp_indices": np.int64([[0, 1], [1, 2]]), "sp_values": ROW[:2], "sp_shape": np.int64([2, 3]), "dense": X},
        ROW[:2] + X[[0, 1], [1, 2]],
    ),
    listed("AccumulateNV2", "inputs", np.add, shape=[1, 3]),
    listed("ParallelConcat", "values", X, shape=[2, 3]),
    listed("ParallelDynamicStitch", "data", X[::-1], 2, indices=[[1], [0]]),
    case("QuantizeAndDequantize", {"input": EXACT}, EXACT, range_given=True, input_min=-1, input_max=1),
    case("QuantizeAndDequantizeV3", {"input": EXACT}, EXACT, input_min=-1, input_max=1, num_bits=8),
    case(
        "QuantizeAndDequantizeV4Grad",
        {"gradients": X[::-1], "input": X},
        [X[::-1] * INSIDE, 0, 0],
        input_min=-1,
        input_max=1,
    ),
    case("FakeQuantWithMinMaxArgsGradient", {"gradients": X[::-1], "inputs": X}, X[::-1] * INSIDE, min=-1, max=1),
    case(
        "FakeQuantWithMinMaxVarsPerChannelGradient",
        {"gradients": X[::-1], "inputs": X},
        [X[::-1] * INSIDE, (X[::-1] * (X < -1)).sum(0), (X[::-1] * (X > 1)).sum(0)],
        min=[-1.0] * 3,
        max=[1.0] * 3,
    ),
    frozen_batch_norm("V2"),
    frozen_batch_norm("V3", reserve_space_3=[0.0]),
    # A resampling that changes nothing has a gradient that changes nothing.
    case("ResizeBilinearGrad", {"grads": OTHER, "original_image": IMAGE}, OTHER),
    case("ResizeBicubicGrad", {"grads": OTHER, "original_image": IMAGE}, OTHER),
    case("ScaleAndTranslateGrad", {"grads": OTHER, "original_image": IMAGE}, OTHER, scale=[1, 1], translation=[0, 0]),
    case(
        "CropAndResizeGradImage",
        {"grads": OTHER, "boxes": WHOLE},
        OTHER,
        box_ind=[0],
        image_size=[1, 4, 4, 2],
        T="float32",
    ),
    case(
        "CropAndResizeGradBoxes",
        {
            "grads": np.ones((1, 2, 2, 1), np.float32),
            "image": np.float32([0, 1, 10, 11]).reshape(1, 2, 2, 1),
            "boxes": np.float32([[0.2, 0.2, 0.7, 0.7]]),
        },
        [[20, 2, 20, 2]],
        box_ind=[0],
    ),
    case(
        "ImageProjectiveTransformV2",
        {"images": IMAGE, "transforms": np.float32([[0, 1, 0, 1, 0, 0, 0, 0]])},
        IMAGE.swapaxes(1, 2),
        output_shape=[4, 4],
        interpolation="NEAREST",
    ),
    Case("NoOp", after_no_op, [X], X),
    Case("VarHandleOp", through_handle, [X], X, order=0),
    Case(
        "XlaDynamicUpdateSlice",
        update_block,
        [X, ROW[None], np.int32([5, 0])],
        lambda x, block, start: [x[0], block[0]],
        differs="TensorFlow runs this op only under XLA",
    ),
]

DIFFERS = {
    "MatrixDiagV2": "TensorFlow infers [0, 0] for a diagonal of unknown length",
    "AccumulateNV2": "TensorFlow runs this op only by rewriting a graph",
    "QuantizeAndDequantize": "TensorFlow runs this op only in old graphs",
    "SegmentMinV2": "TensorFlow runs this op only under XLA",
    "SegmentProdV2": "TensorFlow runs this op only under XLA",
    "SegmentSumV2": "TensorFlow runs this op only under XLA",
}

test_op = checks(CASES, DIFFERS)
