"""What the converter writes, its options and its errors. LiteRT runs the same programs in tests/clients."""

import numpy as np
import pytest

import headrace as tf
from headrace._src.lite import model
from headrace._src.lite.converter.graph import ConverterError
from tests.converter import programs
from tests.converter.programs import assert_near, converter_for, in_mode, operators, run
from tests.ops.table import floats

v1 = tf.compat.v1
X = floats(4, 3)


def opened(data):
    return tf.lite.Interpreter(model_content=data)


@pytest.mark.parametrize("name", programs.FUNCTIONS)
def test_functions(name):
    function, inputs = programs.FUNCTIONS[name]
    data = converter_for(function, inputs, dynamic=True).convert()
    assert_near(run(opened(data), inputs), tf.function(function)(*map(tf.constant, inputs)))


@pytest.mark.parametrize("mode", programs.MODES)
@pytest.mark.parametrize("name", ["mobile", "two_ways"])
def test_keras_models(name, mode):
    made, samples = programs.keras_model(name)
    data = in_mode(tf.lite.TFLiteConverter.from_keras_model(made), mode, samples).convert()
    assert_near(run(opened(data), samples[0]), programs.predicted(made, samples[0]), programs.MODES[mode])


def test_signatures_share_variables(tmp_path):
    programs.check_training(opened, tmp_path)


def test_lists_refuse_items_of_other_sizes():
    programs.check_lists_refuse_items_of_other_sizes(opened)


def test_a_list_may_hold_half_precision():
    def doubled(x):
        return tf.cast(tf.map_fn(lambda row: 2 * row, tf.cast(x, tf.float16)), tf.float32)

    assert_near(run(opened(converter_for(doubled, [X], dynamic=True).convert()), [X]), 2 * X, programs.MODES["float16"])


def test_layers_fuse():
    found = operators(tf.lite.TFLiteConverter.from_keras_model(programs.keras_model("mobile")[0]).convert())
    alone = ["MAX_POOL_2D", "DEPTHWISE_CONV_2D", "HARD_SWISH", "PRELU", "AVERAGE_POOL_2D", "RESHAPE", "FULLY_CONNECTED"]
    assert found == dict.fromkeys(alone, 1) | {"CONV_2D": 2}
    found = operators(tf.lite.TFLiteConverter.from_keras_model(programs.keras_model("decoder")[0]).convert())
    assert found["RESIZE_NEAREST_NEIGHBOR"] == 1 and not found.keys() & {"RELU", "MUL", "BROADCAST_TO"}
    assert operators(converter_for(*programs.FUNCTIONS["dilated"]).convert()) == {"CONV_2D": 1}


@pytest.mark.parametrize(
    ("function", "codes"),
    [
        (lambda x: tf.nn.gelu(x), {"GELU"}),
        (lambda x: tf.nn.gelu(x, approximate=True), {"GELU"}),
        (lambda x: x * 0.5 * (1 + tf.math.erf(x / 2**0.5)), {"GELU"}),
        (lambda x: x * tf.nn.relu6(x + 3) * 0.16667, {"HARD_SWISH"}),
        (lambda x: tf.clip_by_value(x, 0, 6), {"RELU6"}),
        (lambda x: x * tf.nn.relu6(x + 3) * 0.17, {"ADD", "MUL"}),
        (lambda x: tf.maximum(x, 1e-12), {"MAXIMUM"}),
        (lambda x: tf.clip_by_value(x, 0, 1e20), {"MINIMUM", "RELU"}),
    ],
)
def test_an_activation_is_recognized_only_where_it_is_one(function, codes):
    data = converter_for(function, [X]).convert()
    assert set(operators(data)) == codes
    assert_near(run(opened(data), [4 * X]), function(4 * X), 1e-4)


def test_a_value_with_two_users_is_not_fused_away():
    def function(x):
        y = x @ floats(3, 5)
        return tf.nn.relu(y), y * 2, y + floats(4, 1)

    assert_near(run(opened(converter_for(function, [X]).convert()), [X]), function(tf.constant(X)))


def test_int8_follows_the_specification():
    made, samples = programs.keras_model("mobile")
    data = in_mode(tf.lite.TFLiteConverter.from_keras_model(made), "int8", samples).convert()
    (graph,) = model.read(data).subgraphs
    assert [each.code for each in graph.operators if "QUANTIZE" in each.code] == ["QUANTIZE", "DEQUANTIZE"]
    for operator in graph.operators:
        x, *rest = [graph.tensors[place] for place in operator.inputs]
        if operator.code in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
            kernel, bias = rest
            assert (kernel.type, bias.type) == ("INT8", "INT32") and kernel.array().min() >= -127
            assert kernel.quantization.zero_point == [0] * bias.shape[0]
            scales = np.multiply(x.quantization.scale, kernel.quantization.scale)
            np.testing.assert_allclose(bias.quantization.scale, scales, 1e-6)
        elif operator.code in ("RESHAPE", "MAX_POOL_2D", "AVERAGE_POOL_2D"):
            assert graph.tensors[operator.outputs[0]].quantization == x.quantization


def test_an_op_with_no_integer_kernel_stays_float_with_a_warning():
    converter = in_mode(converter_for(lambda x: tf.sin(x + x) * x, [X]), "int8", [[X]])
    with pytest.warns(UserWarning, match=r"Sin .*SIN has no int8 kernel[\s\S]*test_converter.py"):
        converter.convert()
    converter.target_spec.supported_ops.append(tf.lite.OpsSet.TFLITE_BUILTINS)
    assert_near(run(opened(converter.convert()), [X]), np.sin(2 * X) * X, 0.05)


def test_fake_quantization_gives_an_integer_model():
    converter = in_mode(converter_for(programs.quantization_aware, [floats(3, 6, 6, 2)]), "dynamic")
    converter.inference_input_type = converter.inference_output_type = tf.int8
    (graph,) = model.read(converter.convert()).subgraphs
    assert [each.code for each in graph.operators] == ["CONV_2D", "MAX_POOL_2D", "RESHAPE", "FULLY_CONNECTED"]
    kernel = graph.tensors[graph.operators[0].inputs[1]]
    levels = np.moveaxis(kernel.array(), 0, -1) * np.array(kernel.quantization.scale) / (np.linspace(1, 2, 8) / 127)
    np.testing.assert_allclose(levels, np.rint(levels), atol=1e-3)  # They are still the levels that were trained.


def test_every_op_that_does_not_convert_is_listed_with_its_line():
    def function(x):
        tf.linalg.cholesky(x)  # Nothing needs it.
        inverse = tf.linalg.inv(x)
        return tf.cond(x[0, 0] > 0, lambda: tf.math.lgamma(inverse), lambda: x)

    converter = converter_for(function, [X[:3]])
    with pytest.raises(ConverterError, match=r"Lgamma, MatrixInverse\.") as caught:
        converter.convert()
    assert "inverse = tf.linalg.inv(x)" in str(caught.value) and "tf.math.lgamma(inverse)" in str(caught.value)
    converter.target_spec.supported_ops = {tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS}
    data = converter.convert()
    assert {"FlexLgamma", "FlexMatrixInverse"} < set(operators(data))
    assert_near(run(opened(data), [np.abs(X[:3])]), function(tf.abs(X[:3])), 1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inference_input_type": tf.int8, "representative_dataset": None}, "must be specified"),
        ({"inference_input_type": tf.int8, "optimizations": []}, "must be tf.float32"),
        ({"inference_output_type": tf.int16}, "tf.float32 or tf.int8 or tf.uint8"),
        ({"representative_dataset": [[X]]}, "must be a function"),
        ({"representative_dataset": lambda: []}, "no samples"),
        ({"representative_dataset": lambda: [[X, X]]}, "2 items"),
        ({"representative_dataset": lambda: [{"y": X}]}, r"each of \['x'\], not \['y'\]"),
        ({"representative_dataset": lambda: [[X.astype(float)]]}, "gives float64"),
        ({"representative_dataset": lambda: [[X[0]]]}, r"gives float32 \(3,\)"),
        ({"representative_dataset": lambda: [("other", {"x": X})]}, "signature 'other'"),
    ],
)
def test_bad_options(options, message):
    converter = in_mode(converter_for(lambda x: x * x, [X]), "int8", [[X]])
    vars(converter).update(options)
    with pytest.raises(ValueError, match=message):
        converter.convert()


def test_a_sample_calibrates_each_signature_that_it_fits(tmp_path):
    made, samples = programs.keras_model("dense")
    made.export(tmp_path, verbose=False)
    data = in_mode(tf.lite.TFLiteConverter.from_saved_model(tmp_path), "int8", samples).convert()
    for key, names in opened(data).get_signature_list().items():
        found = opened(data).get_signature_runner(key)(**dict(zip(names["inputs"], samples[0])))
        assert_near(found.values(), made(samples[0][0]), 0.05)
    assert operators(data)["QUANTIZE"] == 2


def test_keras_inputs_by_name_and_by_build_shape():
    keras = tf.keras

    class Scaled(keras.Model):
        def call(self, x):
            return {"twice": 2 * x["b"], "sum": x["a"] + x["b"]}

    a, b = keras.Input((3,), name="a"), keras.Input((3,), name="b")
    subclassed, functional = Scaled(), keras.Model({"b": b, "a": a}, {"twice": 2 * b, "sum": a + b})
    with pytest.raises(ValueError, match="call it once"):
        tf.lite.TFLiteConverter.from_keras_model(subclassed).convert()
    subclassed({"a": X, "b": X})
    for made in (subclassed, functional):
        found = opened(tf.lite.TFLiteConverter.from_keras_model(made).convert()).get_signature_runner()(a=X, b=X * X)
        assert_near([found["twice"], found["sum"]], [2 * X * X, X + X * X])


def test_the_older_converter(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        y = tf.nn.relu(x @ v1.Variable(floats(3, 2)), name="y")
        session.run(v1.global_variables_initializer())
        wanted = session.run(y, {x: X})
        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
        v1.saved_model.simple_save(session, tmp_path / "saved", {"in": x}, {"out": y})
        converters = [v1.lite.TFLiteConverter.from_session(session, [x], [y])]
    for text in (False, True):
        path = tf.io.write_graph(frozen, str(tmp_path), "graph", as_text=text)
        converters.append(v1.lite.TFLiteConverter.from_frozen_graph(path, ["x"], ["y"], {"x": [4, 3]}))
    converters.append(v1.lite.TFLiteConverter.from_saved_model(tmp_path / "saved"))
    converters.append(v1.lite.TFLiteConverter.from_saved_model(tmp_path / "saved", input_shapes={"x": [4, 3]}))
    for converter in converters:
        assert_near(run(opened(converter.convert()), [X]), wanted)
    with pytest.raises(ValueError, match="Invalid tensors 'z'"):
        v1.lite.TFLiteConverter.from_frozen_graph(path, ["x"], ["z"])
    converter = converters[0]
    converter.inference_type, converter.default_ranges_stats = v1.lite.constants.QUANTIZED_UINT8, (0, 6)
    converter.quantized_input_stats = {converter.get_input_arrays()[0]: (128, 64)}
    (found,) = run(opened(converter.convert()), [np.rint(X * 64 + 128).astype(np.uint8)])
    assert_near([found * (6 / 255)], np.minimum(wanted, 6), 0.02)
