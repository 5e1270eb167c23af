"""The stepper, from Python and from `headrace debug`."""

import subprocess
import sys

import numpy as np
import pytest

import headrace as tf
from headrace._src.core.watching import watchers
from headrace.tools import Stepper


def model(x):
    y = tf.square(x, name="squared")
    for _ in tf.range(3):
        y = tf.exp(y * 0.25)
    return tf.cond(y[0] > 0, lambda: tf.sqrt(y), lambda: -y)


LOOP_LINE = model.__code__.co_firstlineno + 3
X = np.array([1.0, 2.0], np.float32)


@pytest.fixture(params=["traced", "loaded"])
def function(request, tmp_path):
    module = tf.Module()
    module.f = tf.function(model, input_signature=[tf.TensorSpec([2])])
    if request.param == "loaded":
        tf.saved_model.save(module, tmp_path, options=tf.saved_model.SaveOptions(save_debug_info=True))
        module = tf.saved_model.load(tmp_path)
    for _ in range(4):
        module.f(X)
    yield module.f


def test_steps_and_breakpoints(function):
    stepper = Stepper(function, X)
    assert (stepper.op.type, stepper.op.name) == ("Square", "squared") and not watchers
    np.testing.assert_array_equal(stepper.inputs[0], X)
    stepper.step()
    np.testing.assert_array_equal(stepper.tensor("squared"), [1, 4])
    stepper.break_at("Exp")
    for count in (1, 2):
        assert stepper.resume().type == "Exp" and f"pass {count}" in stepper.where()[0]
    np.testing.assert_allclose(stepper.inputs[0], np.exp(X * X / 4) / 4, rtol=1e-6)
    assert stepper.tensor("squared:0")[1] == 4 and stepper.op.depth == 2
    stepper.clear_breakpoints()
    assert stepper.step_out().depth == 1
    stepper.break_at("Sq?t")
    assert stepper.resume().type == "Sqrt" and "If" in stepper.where()[0]
    assert stepper.resume() is None
    np.testing.assert_allclose(stepper.result, function(X), rtol=1e-6)


def test_stepping_over_stays_outside_loops(function):
    stepper, depths = Stepper(function, X), set()
    while stepper.op:
        depths.add(stepper.op.depth)
        stepper.step_over()
    assert depths == {1}


@pytest.mark.parametrize("where", [LOOP_LINE, f"test_stepping.py:{LOOP_LINE}"])
def test_a_line_stops_once_in_each_pass(where):
    stepper = Stepper(tf.function(model), tf.constant(X))
    stepper.break_at(where)
    assert [(op.type, op.line) for op in iter(stepper.resume, None)] == [("Mul", LOOP_LINE)] * 3


def test_errors_closing_and_sessions():
    count = tf.Variable(0)
    with Stepper(tf.function(lambda x: count.assign_add(x + 1)), tf.constant(1)) as stepper:
        with pytest.raises(RuntimeError, match="not ended"):
            stepper.result  # noqa: B018
        with pytest.raises(KeyError, match="nothing"):
            stepper.tensor("nothing")
    assert count == 0 and stepper.op is None
    with pytest.raises(tf.errors.InvalidArgumentError, match="not in"):
        Stepper(tf.function(tf.gather), X, tf.constant(5)).resume()
    with tf.Graph().as_default():
        y, session = tf.exp(x := tf.compat.v1.placeholder(tf.float32)), tf.compat.v1.Session()
    stepper = Stepper(session.run, y, {x: 0.0})
    assert stepper.op.type == "Exp" and stepper.step() is None and stepper.result == 1


PROGRAM = """
import sys
import tensorflow as tf
w, spare = tf.Variable([3.0, 4.0]), tf.Variable(1.0, name="spare")

@tf.function
def step(rate):
    with tf.GradientTape() as tape:
        shifted = tf.subtract(w, 1.0, name="shifted")
        loss = tf.reduce_sum(tf.math.log(shifted))
    w.assign_sub(rate * tape.gradient(loss, [w, spare])[0])
    return tf.numpy_function(lambda x: x, [loss], tf.float32)

secret = 41
for rate in [0.25, 0.5] + [0.5] * int(sys.argv[1]):
    step(rate)
print("finished", __name__)
"""


FIT = """
import numpy as np
import tensorflow as tf
from tensorflow import keras

def squash(x):
    return tf.math.log(x) * 0.5

model = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(squash), keras.layers.Dense(1)])
model.compile("adam", "mse")
x = np.ones((16, 2), "float32")
x[13] = -1
try:
    model.fit(x, x[:, 0], batch_size=2, shuffle=False, verbose=0)
finally:
    print("finite", all(np.isfinite(each.numpy()).all() for each in model.variables + model.optimizer.variables))
"""


def debug(tmp_path, *arguments, typed=""):
    (tmp_path / "train.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "headrace", "debug", *arguments]
    return subprocess.run(command, cwd=tmp_path, input=typed, text=True, capture_output=True, timeout=120)


def test_the_command_answers_each_question(tmp_path):
    done = debug(tmp_path, "--", "train.py", "50")
    assert done.returncode == 1 and "finished" not in done.stdout
    for words in (
        'graph op "Log": 1 NaN', 'train.py", line 10', "the variable 'spare:0', is None because the target is not",
        "`rate` changed from the Python float 0.25 to the Python float 0.5",
        "PyFunc is interpreted because it runs in Python",
    ):  # fmt: skip
        assert words in done.stderr


def test_the_command_in_keras_fit(tmp_path):
    (tmp_path / "fit.py").write_text(FIT)
    done = debug(tmp_path, "fit.py")
    assert done.returncode == 1 and done.stdout.split() == ["finite", "True"]
    assert 'graph op "Log"' in done.stderr and "return tf.math.log(x) * 0.5" in done.stderr
    assert "is interpreted" not in done.stderr


def test_the_prompt(tmp_path):
    typed = "p inputs[0] * 2\nt\nb train.py:11\nnonsense\np shifted/oops:\ns\nw\nl\ni\nhelp\nc\n"
    done = debug(tmp_path, "--break", "Log", "--break=Conv*", "--report=nothing", "train.py", "0", typed=typed)
    assert done.returncode == 0 and "finished __main__" in done.stdout and not done.stderr
    for words in (
        "-> Log 'Log' (float32[2])",
        "[4. 6.]",
        "shifted:0: float32 [2] = [2.0, 3.0]",
        "-> Sum",
        "no command",
    ):
        assert words in done.stdout


@pytest.mark.parametrize(
    ("where", "typed", "words"),
    [("step", "p (shifted < 0).sum() + 41\nc\n", "42"), ("pdb", "p secret + len(fault.inputs)\nc\n", "42")],
)
def test_landing_at_the_fault(tmp_path, where, typed, words):
    done = debug(tmp_path, "--at-fault", where, "-m", "train", "50", typed=typed)
    assert done.returncode == 1 and f") {words}\n" in done.stdout and "Detected Infinity or NaN" in done.stderr
