"""LiteRT runs what the converter writes, with and without XNNPACK, and agrees with the source."""

import functools

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

import headrace as tf
from headrace._src.lite import model
from headrace._src.lite.converter.graph import ConverterError
from headrace._src.protos.graph import NodeDef
from tests.converter import programs
from tests.converter.programs import assert_near, converter_for, in_mode, run
from tests.ops.table import all_cases, as_list, floats

RESOLVERS = OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


def interpreters(data):
    return [Interpreter(model_content=data, experimental_op_resolver_type=each) for each in RESOLVERS]


def _tensors_of(case):
    return lambda *xs: [tf.convert_to_tensor(y) for y in as_list(case.function(tf, *xs))]


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_case_of_the_op_table_that_converts(dynamic):
    """Empty tensors and numbers that are not finite are left out: LiteRT has rules of its own for those."""
    wrong, converted = [], 0
    for name, case in all_cases().items():
        inputs = [x.astype(np.float32) if x.dtype == np.float64 else x for x in map(np.asarray, case.inputs)]
        if case.raises or not inputs or any(x.dtype.kind not in "fiub" or not x.size for x in inputs):
            continue
        function = _tensors_of(case)
        try:
            converter = converter_for(function, inputs, dynamic, autograph=False)
            wanted = [np.asarray(y) for y in function(*map(tf.constant, inputs))]
        except (TypeError, ValueError, tf.errors.InvalidArgumentError):
            continue  # The case needs float64, eager values or whole shapes.
        if any(x.dtype.kind not in "fiub" or not x.size or not np.isfinite(x).all() for x in inputs + wanted):
            continue
        try:
            data = converter.convert()
        except ConverterError:
            continue
        converted += 1
        for interpreter in interpreters(data):
            for got, y in zip(run(interpreter, inputs), wanted, strict=True):
                close = {2: 1e-2, 4: 1e-4, 8: 1e-4}[y.itemsize] if y.dtype.kind == "f" else 0
                if (got.shape, got.dtype) != (y.shape, y.dtype) or not np.allclose(got, y, close, close):
                    wrong.append(name)
    assert not wrong
    assert converted > 450


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", programs.FUNCTIONS)
def test_functions(name, dynamic):
    function, inputs = programs.FUNCTIONS[name]
    wanted = tf.function(function)(*map(tf.constant, inputs))
    for interpreter in interpreters(converter_for(function, inputs, dynamic).convert()):
        assert_near(run(interpreter, inputs), wanted)


@pytest.mark.parametrize("resolver", RESOLVERS)
def test_lists_refuse_items_of_other_sizes(resolver):
    programs.check_lists_refuse_items_of_other_sizes(
        lambda data: Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    )


@pytest.mark.filterwarnings("error:Some ops cannot be quantized")
@pytest.mark.parametrize("name", programs.MODELS)
def test_keras_models_in_every_mode(name):
    made, samples = programs.keras_model(name)
    wanted = programs.predicted(made, samples[0])
    for mode, share in programs.MODES.items():
        data = in_mode(tf.lite.TFLiteConverter.from_keras_model(made), mode, samples).convert()
        for interpreter in interpreters(data):
            assert_near(run(interpreter, samples[0]), wanted, share)


@pytest.mark.parametrize("mode", programs.MODES)
def test_pruned_weights_are_stored_without_their_zeros(mode):
    made, samples = programs.keras_model("mobile")
    made.set_weights([x * (floats(*x.shape, low=0, high=1) < 0.15) if x.ndim > 1 else x for x in made.get_weights()])
    converter = in_mode(tf.lite.TFLiteConverter.from_keras_model(made), mode, samples)
    dense = converter.convert()
    converter.optimizations.append(tf.lite.Optimize.EXPERIMENTAL_SPARSITY)
    sparse = converter.convert()
    assert len(sparse) < 0.9 * len(dense) or not mode.startswith("float")
    for interpreter in interpreters(sparse):
        assert_near(run(interpreter, samples[0]), made(samples[0][0]), programs.MODES[mode])


_IMAGE = floats(2, 4, 4, 4)
INTEGER_OPS = {
    "add": lambda x: x + x[:, ::-1], "subtract": lambda x: 1 - x, "multiply": lambda x: x * x[0],
    "negate": lambda x: -x,
    "divide": lambda x: x / (x[:1] + 5), "abs": tf.abs, "exp": tf.exp, "log": lambda x: tf.math.log(x + 3),
    "sqrt": lambda x: tf.sqrt(x + 3), "rsqrt": lambda x: tf.math.rsqrt(x + 3), "tanh": tf.tanh, "sigmoid": tf.sigmoid,
    "relu": tf.nn.relu, "relu6": tf.nn.relu6, "clip": lambda x: tf.clip_by_value(x, -1, 1),
    "elu": tf.nn.elu,
    "leaky_relu": tf.nn.leaky_relu, "gelu": tf.nn.gelu, "softplus": tf.nn.softplus, "softmax": tf.nn.softmax,
    "prelu": lambda x: tf.nn.relu(x) + floats(4) * tf.nn.relu(-x), "log_softmax": tf.nn.log_softmax,
    "maximum": lambda x: tf.maximum(x, 0.5 * x[0]), "minimum": lambda x: tf.minimum(x, 0.7),
    "sum": lambda x: tf.reduce_sum(x, 1), "mean": lambda x: tf.reduce_mean(x, [1, 2]),
    "max": lambda x: tf.reduce_max(x, -1), "min": lambda x: tf.reduce_min(x, 1),
    "variance": lambda x: tf.nn.moments(x, 3),
    "concat": lambda x: tf.concat([x, tf.tanh(x), _IMAGE], 1), "stack": lambda x: tf.stack(tf.unstack(x, axis=1), 2),
    "split": lambda x: [*tf.split(x, 2, 1), *tf.split(x, [1, 3], 3)], "tile": lambda x: tf.tile(x, [1, 2, 1, 1]),
    "pad": lambda x: tf.pad(x, [[0, 1]] * 4, constant_values=3), "mirror": lambda x: tf.pad(x, [[0, 1]] * 4, "REFLECT"),
    "gather": lambda x: (tf.gather(x, [2, 0], axis=1), tf.gather_nd(x, [[1, 2]])),
    "reverse": lambda x: tf.reverse(x, [1]),
    "select": lambda x: tf.where(_IMAGE[::-1] > 0, x, 0.5), "broadcast": lambda x: tf.broadcast_to(x[:1], [3, 4, 4, 4]),
    "depth": lambda x: (tf.nn.space_to_depth(x, 2), tf.nn.depth_to_space(x, 2)),
    "top": lambda x: tf.math.top_k(x, 2)[0],
    "batch": lambda x: tf.space_to_batch(x, [2, 2], [[0, 2]] * 2), "product": lambda x: (x @ x, x @ floats(2, 4, 4, 3)),
    "resize": lambda x: (tf.image.resize(x, [7, 5]), tf.image.resize(x, [7, 5], "nearest")),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x, floats(2, 2, 4, 2), [1] * 4, "SAME", dilations=[2, 2]),
    "grouped": lambda x: tf.nn.conv2d(x, floats(2, 2, 2, 6), 1, "SAME"), "unit": lambda x: tf.math.l2_normalize(x, -1),
    "padded_pool": lambda x: tf.nn.max_pool2d(x, 2, 1, [[0, 0], [1, 1], [0, 1], [0, 0]]),
    "always_zero": lambda x: tf.nn.relu(x @ floats(4, 2) - 100) + tf.nn.relu(x - 50)[..., :2] + x[..., 2:],
    "finite": lambda x: tf.reduce_logsumexp(x, 1),
    "tiny_divisor": lambda x: tf.nn.relu(x) ** 2 / (tf.nn.relu(x) + 1e-4),
    "dead_channel": lambda x: tf.nn.conv2d(x, floats(1, 1, 4, 3) * np.float32([1, 0, 1e-12]), 1, "SAME") + [1.0, 2, 3],
}  # fmt: skip


@pytest.mark.filterwarnings("error:Some ops cannot be quantized")
@pytest.mark.parametrize("mode", ["int8", "int16"])
@pytest.mark.parametrize("name", INTEGER_OPS)
def test_integer_kernels(name, mode):
    function = INTEGER_OPS[name]
    data = in_mode(converter_for(lambda x: function(x), [_IMAGE]), mode, [[_IMAGE]]).convert()
    for interpreter in interpreters(data):
        assert_near(run(interpreter, [_IMAGE]), function(tf.constant(_IMAGE)), programs.MODES[mode])


@pytest.mark.parametrize("dtype", [tf.int8, tf.uint8, tf.int16])
def test_integer_inputs_and_outputs(dtype):
    made, samples = programs.keras_model("dense")
    converter = in_mode(
        tf.lite.TFLiteConverter.from_keras_model(made), "int16" if dtype is tf.int16 else "int8", samples
    )
    converter.inference_input_type = converter.inference_output_type = dtype
    for interpreter in interpreters(converter.convert()):
        (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
        assert given["dtype"] == result["dtype"] == dtype.as_numpy_dtype
        scale, zero = given["quantization"]
        (y,) = run(
            interpreter, [np.clip(np.rint(samples[0][0] / scale) + zero, dtype.min, dtype.max).astype(given["dtype"])]
        )
        scale, zero = result["quantization"]
        assert_near([(y.astype(np.float32) - zero) * scale], made(samples[0][0]), 0.05)


@pytest.mark.parametrize("mode", ["float", "dynamic"])
def test_quantization_aware_models_keep_their_levels(mode):
    x = floats(3, 6, 6, 2)
    for interpreter in interpreters(in_mode(converter_for(programs.quantization_aware, [x]), mode).convert()):
        steps = (run(interpreter, [x])[0] - programs.quantization_aware(x)) / (16 / 255)
        assert np.abs(steps).max() < 1.01 and np.abs(steps).mean() < 0.2


@pytest.mark.parametrize("resolver", RESOLVERS)
def test_signatures_share_variables(resolver, tmp_path):
    open_model = functools.partial(Interpreter, None, experimental_op_resolver_type=resolver)
    programs.check_training(open_model, tmp_path)


def test_keras_exports_through_the_converter(tmp_path):
    made, samples = programs.keras_model("mobile")
    made(samples[0][0])
    made.export(tmp_path / "model.tflite", format="litert", verbose=False)
    assert_near(run(Interpreter(str(tmp_path / "model.tflite")), samples[0]), made(samples[0][0]))


def test_a_custom_operator_gets_its_attrs():
    def function(x):
        return tf.raw_ops.AudioSpectrogram(input=x, window_size=16, stride=4, magnitude_squared=True)

    converter = converter_for(function, [x := floats(64, 1)])
    converter.allow_custom_ops = True
    assert_near(run(Interpreter(model_content=converter.convert()), [x]), function(x))


def test_a_flex_operator_holds_its_node():
    converter = converter_for(lambda x: tf.linalg.inv(x, adjoint=True), [floats(3, 3)])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    (operator,) = model.read(converter.convert()).subgraphs[0].operators
    items = flexbuffers.GetRoot(bytes(operator.custom_options)).AsVector
    node = NodeDef.FromString(bytes(items[1].AsStringBytes))
    assert (operator.custom_code, items[0].AsString, node.op) == ("FlexMatrixInverse", "MatrixInverse", "MatrixInverse")
    assert node.attr["adjoint"].b and node.attr["T"].type == tf.float32.as_datatype_enum
