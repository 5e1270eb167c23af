"""The methods of tf.lite.Interpreter. tests/clients/test_litert.py checks the operators' values."""

import dataclasses

import numpy as np
import pytest
from flatbuffers import flexbuffers

import headrace as tf
from headrace._src.backends.cpu.program import Program
from headrace._src.cli.inspect import describe
from headrace._src.lite import graph, model
from headrace._src.lite.model import Model, Signature
from headrace._src.protos.graph import NodeDef
from headrace._src.runtime.executor import run_graph
from tests.lite import cases
from tests.lite.models import Graph, fed, held, run, single, state

ONES = np.ones((1, 2), np.float32)


def prepared(described, **options):
    interpreter = tf.lite.Interpreter(model_content=model.write(described), **options)
    interpreter.allocate_tensors()
    return interpreter


def layers():
    """Tensor 0 is x, 3 is x @ w.T and 4 is its negative. A second signature squares."""
    main, other = Graph(), Graph()
    x = main.input(dataclasses.replace(fed(1, 2), shape_signature=[-1, 2]))
    hidden = main.op("FULLY_CONNECTED", [x, [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], [0.0] * 3], fed(1, 3))
    subgraphs = [main.returns(main.op("NEG", [hidden])), other.returns(other.op("SQUARE", [fed(1)]))]
    return Model(subgraphs, [Signature("dense", 0, {"x": 0}, {"y": 4}), Signature("square", 1, {"a": 0}, {"b": 1})])


def test_tensors_are_copied_in_and_out(tmp_path):
    (tmp_path / "m.tflite").write_bytes(model.write(layers()))
    interpreter, x = tf.lite.Interpreter(tmp_path / "m.tflite"), ONES.copy()
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    x[...] = 9
    interpreter.invoke()
    interpreter.get_tensor(4)[...] = 9
    assert interpreter.get_tensor(4).tolist() == [[-3, -7, -11]]
    assert interpreter.get_tensor(1).shape == (3, 2)
    interpreter.set_tensor(0, tf.zeros([1, 2]))
    assert not interpreter.get_tensor(0).any()


def test_views_write_through_and_must_be_dropped():
    interpreter = prepared(layers())
    given, result = interpreter.tensor(0), interpreter.tensor(4)
    for value in range(6):  # The later calls write to the same arrays each time.
        given()[0] = value
        interpreter.invoke()
        assert result()[0, 0] == -3 * value
    held_row = given()[0]
    with pytest.raises(RuntimeError, match="reference to internal data"):
        interpreter.invoke()
    del held_row
    interpreter.invoke()


def test_resizing():
    interpreter = prepared(layers())
    with pytest.raises(RuntimeError, match="only allows mutating unknown"):
        interpreter.resize_tensor_input(0, [1, 4], strict=True)
    for rows in (5, 0, 1):
        interpreter.resize_tensor_input(0, [rows, 2], strict=True)
        with pytest.raises(RuntimeError, match="not ready"):
            interpreter.invoke()
        interpreter.allocate_tensors()
        assert interpreter.get_output_details()[0]["shape"].tolist() == [rows, 3]
        interpreter.set_tensor(0, np.ones((rows, 2), np.float32))
        interpreter.invoke()
        assert interpreter.get_tensor(4).tolist() == [[-3, -7, -11]] * rows
    interpreter.resize_tensor_input(0, [1, 3])
    with pytest.raises(
        RuntimeError, match=r"Node number 0 \(FULLY_CONNECTED\) failed to prepare: an input of shape \[1, 3\]"
    ):
        interpreter.allocate_tensors()


def test_signatures():
    interpreter = tf.lite.Interpreter(model_content=model.write(layers()))
    assert interpreter.get_signature_list()["square"] == {"inputs": ["a"], "outputs": ["b"]}
    square = interpreter.get_signature_runner("square")
    for size in (1, 1, 1, 1, 3, 1):
        assert square(a=np.full(size, 3, np.float32))["b"].tolist() == [9] * size
        assert square.get_output_details()["b"]["shape"].tolist() == [size]
    assert interpreter.get_signature_runner("dense")(x=tf.ones([2, 2]))["y"].shape == (2, 3)
    for call in (
        lambda: square(b=ONES),
        square,
        interpreter.get_signature_runner,
        lambda: interpreter.get_signature_runner("?"),
    ):
        with pytest.raises(ValueError, match=r"Invalid|None is only allowed"):
            call()


def test_other_tensors_are_kept_only_on_request():
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        prepared(layers()).get_tensor(3)
    interpreter = prepared(layers(), experimental_preserve_all_tensors=True)
    interpreter.set_tensor(0, ONES)
    interpreter.invoke()
    assert interpreter.get_tensor(3).tolist() == [[3, 7, 11]]


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (0, [[1.0, 2.0]], "type FLOAT64 but expected type FLOAT32"),
        (0, ONES[0], "Got 1 but expected 2 for input 0"),
        (0, ONES.T, "Got 2 but expected 1 for dimension 0"),
        (9, ONES, "Invalid tensor index"),
        (2, np.ones(3, np.float32), "not an input or a variable"),
    ],
)
def test_set_tensor_refuses(index, value, message):
    with pytest.raises(ValueError, match=message):
        prepared(layers()).set_tensor(index, value)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model_path": "absent.tflite"},
        {"model_content": b"not a model"},
        {"model_path": "a", "model_content": b"b"},
    ],
)
def test_a_model_must_be_given(options):
    with pytest.raises(ValueError, match=r"must be specified|Could not open|Not a \.tflite|both"):
        tf.lite.Interpreter(**options)


def test_strings_may_be_text():
    interpreter = prepared(single("EQUAL", [fed(2, type="STRING"), held(["é".encode()], object)], cases.flags()))
    interpreter.set_tensor(0, np.array(["é", "e"]))
    interpreter.invoke()
    assert interpreter.get_tensor(2).tolist() == [True, False]


def test_recurrent_state_carries_over_until_it_is_reset():
    interpreter = prepared(single("RNN", [fed(1, 1), [[1.0]], [[2.0]], [1.0], state(1, 1)]))

    def step():
        interpreter.invoke()
        return interpreter.get_tensor(5).item()

    assert [step(), step(), step()] == [1, 3, 7]
    interpreter.allocate_tensors()
    assert interpreter.get_tensor(4).item() == 7
    interpreter.reset_all_variables()
    assert step() == 1
    interpreter.set_tensor(4, np.float32([[10]]))
    assert step() == 21
    interpreter.tensor(4)()[...] = 20
    assert step() == 41


@pytest.mark.parametrize(("grows", "expected"), [(False, [3, 4]), (True, [1, 2, 1, 1, 1, 1])])
def test_each_interpreter_has_its_own_resource_variables(grows, expected):
    for interpreter in [prepared(cases.running_total(grows)) for _ in range(2)]:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], ONES[0])
        interpreter.invoke()
        interpreter.invoke()
        assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist() == expected


@pytest.mark.parametrize(
    "name", ["list_of_rows", "choice", "UNIDIRECTIONAL_SEQUENCE_LSTM-int8-0", "CONV_2D-int8-int32-0"]
)
def test_a_model_is_one_native_call_on_its_own_threads(name, monkeypatch):
    threads, call = [], Program.__call__
    monkeypatch.setattr(
        Program, "__call__", lambda self, *rest: (threads.append(self.table.target.threads), call(self, *rest))[1]
    )
    run(prepared(next(case.model for case in cases.CASES if case.name == name), num_threads=1), calls=2)
    assert threads == [1, 1]


def test_a_failure_while_running_is_a_runtime_error():
    interpreter = prepared(single("GATHER", [[1.0, 2.0], fed(1, type="INT32")]))
    for index in (0, 1, 0, 0, 1):
        interpreter.set_tensor(1, np.int32([index]))
        interpreter.invoke()
        assert interpreter.get_tensor(2).tolist() == [index + 1]
    assert interpreter._main._bound
    interpreter.set_tensor(1, np.int32([5]))
    with pytest.raises(RuntimeError, match=r"5 is not in \[0, 2\)"):
        interpreter.invoke()


def test_random_operators_follow_their_distributions():
    def draws(code, inputs, output):
        first, second = run(prepared(single(code, inputs, output, seed=1, seed2=2)), calls=2)
        assert (first != second).any()
        return first

    uniform, normal = (draws(code, [[4000]], fed()) for code in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"))
    picks = draws("MULTINOMIAL", [np.log([[0.2, 0.8]]), held(4000)], fed(type="INT32"))
    np.testing.assert_allclose([uniform.mean(), normal.mean(), normal.std(), picks.mean()], [0.5, 0, 1, 0.8], atol=0.05)


@pytest.mark.parametrize(("index", "expected"), [(0, -3), (1, 9), (7, 9)])
def test_case_takes_the_last_branch_for_an_index_out_of_range(index, expected):
    described = single("STABLEHLO_CASE", [fed(type="INT32"), [3.0]], fed(1), branch_subgraph_indices=[1, 2])
    described.subgraphs += [single(code, [fed(1)]).subgraphs[0] for code in ("NEG", "SQUARE")]
    interpreter = prepared(described)
    interpreter.set_tensor(0, np.int32(index))
    interpreter.invoke()
    assert interpreter.get_tensor(2).item() == expected


def test_flex_operators_are_our_own_ops():
    node = NodeDef(op="Cumprod", attr={"T": {"type": 1}, "Tidx": {"type": 3}, "exclusive": {"b": True}})
    options = flexbuffers.Dumps(["Cumprod", node.SerializeToString().decode()])
    assert run(prepared(single("FlexCumprod", [[2.0, 3.0, 4.0], held(0)], custom=options)))[0].tolist() == [1, 2, 6]


def test_unsupported_operators_are_all_named(tmp_path):
    main = Graph()
    described = Model(
        [
            main.returns(
                main.op("Mine", [main.op("FlexNothing", [main.op("SKIP_GRAM", [fed(1)])], custom=b"")], custom=b"")
            )
        ]
    )
    with pytest.raises(RuntimeError, match="cannot run: FlexNothing, Mine, SKIP_GRAM"):
        prepared(described)
    (tmp_path / "m.tflite").write_bytes(model.write(described))
    assert "Operators that headrace cannot run:\n  FlexNothing  1\n  Mine" in "\n".join(
        describe(str(tmp_path / "m.tflite"))
    )


def test_descriptions(tmp_path, capsys):
    (tmp_path / "m.tflite").write_bytes(model.write(layers()))
    assert "Signature dense\n  inputs:\n    x  float32  [None, 2]" in "\n".join(describe(str(tmp_path / "m.tflite")))
    tf.lite.experimental.Analyzer.analyze(tmp_path / "m.tflite")
    assert "Op#0 FULLY_CONNECTED(T#0, T#1, T#2) -> [T#3]" in capsys.readouterr().out


def test_a_signature_as_a_graph():
    found, inputs, outputs = graph.function(model.read(model.write(layers())), "square", {"a": [1, 2]})
    assert (inputs, outputs, run_graph(found, [3 * ONES])[0].tolist()) == (["a"], ["b"], [[9, 9]])
