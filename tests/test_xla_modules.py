"""What passes between headrace and JAX, whichever backend is in use."""

import os
import subprocess
import sys

import numpy as np
import pytest

import headrace as tf
from headrace._src.ops.xla_modules import call_module

X = np.arange(6.0, dtype=np.float32).reshape(3, 2)


def exported(platforms):
    import jax

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 2"), np.float32)
    module = jax.export.export(jax.jit(lambda x: (jax.numpy.sin(x) * x.shape[0], x.sum())), platforms=platforms)(spec)
    attrs = dict(version=module.calling_convention_version, module=module.mlir_module_serialized)
    attrs["function_list"] = []  # As jax2tf passes it.
    attrs.update(Tout=[tf.float32] * 2, Sout=[[None, 2], []], platforms=[name.upper() for name in platforms])
    return lambda x: call_module([x], **attrs)


@pytest.mark.parametrize("platforms", [["cpu"], ["cuda", "cpu"]])
def test_a_saved_model_holds_a_module(tmp_path, platforms):
    root = tf.Module()
    root.f = tf.function(exported(platforms), input_signature=[tf.TensorSpec([None, 2])])
    tf.saved_model.save(root, tmp_path)
    for x in (X, X[:1]):
        sines, total = tf.saved_model.load(tmp_path).f(x)
        np.testing.assert_allclose(sines, np.sin(x) * len(x), rtol=1e-6)
        assert total == x.sum()


def test_a_module_refuses_what_it_was_not_made_for():
    with pytest.raises(tf.errors.NotFoundError, match="made for TPU"):
        exported(["tpu"])(X)
    for bad in (X.T, X.astype(np.int32)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="XlaCallModule"):
            exported(["cpu"])(bad)
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot run"):
        call_module([X], version=9, module=b"nonsense", Tout=[], Sout=[])


def test_compiler_ir_at_each_stage():
    v = tf.Variable([1.0, 2.0])
    f = tf.function(lambda x: tf.tanh(x) * v, jit_compile=True)
    ir = f.experimental_get_compiler_ir(X)
    assert "stablehlo.tanh" in ir("stablehlo") and "f32[3,2]" in ir() and "digraph" in ir("optimized_hlo_dot")
    assert all("tanh" in ir(stage) for stage in ("hlo_no_metadata", "optimized_hlo"))
    assert all(b"tanh" in ir(stage) for stage in ("hlo_serialized", "optimized_hlo_serialized"))
    (y,) = call_module([X, v], version=9, module=ir("stablehlo_serialized"), Tout=[tf.float32], Sout=[[3, 2]])
    np.testing.assert_allclose(y, f(X), rtol=1e-6)
    with pytest.raises(ValueError, match="Invalid stage"):
        ir("llvm")
    with pytest.raises(ValueError, match="static input shape"):
        f.experimental_get_compiler_ir(tf.TensorSpec([None, 2]))
    with pytest.raises(ValueError, match="AsString runs in Python"):
        tf.function(tf.as_string, jit_compile=True).experimental_get_compiler_ir(X)
    with pytest.raises(ValueError, match="jit_compile=True"):
        tf.function(tf.tanh).experimental_get_compiler_ir(X)


def run(program, *options):
    command = [sys.executable, "-m", "headrace", "run", *options, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, "HEADRACE_CONFIG": ""})


def test_jax2tf_converts_a_function_and_its_gradient():
    done = run(
        "import jax, tensorflow as tf\n"
        "from jax.experimental import jax2tf\n"
        "x = tf.Variable([0.0, 0.0])\n"
        "with tf.GradientTape() as tape: y = tf.function(jax2tf.convert(lambda x: jax.numpy.sin(3 * x)))(x)\n"
        "print(tape.gradient(y, x).numpy())"
    )
    assert done.stdout == "[3. 3.]\n", done.stderr


def test_a_module_factorises_in_a_process_where_jax_never_has(tmp_path):
    import jax

    module = jax.export.export(jax.jit(jax.numpy.linalg.cholesky), platforms=["cpu"])(np.ones((1, 1), np.float32))
    f = lambda x: call_module([x], version=9, module=module.mlir_module_serialized, Tout=[tf.float32], Sout=[[1, 1]])
    root = tf.Module()
    root.f = tf.function(f, input_signature=[tf.TensorSpec([1, 1])])
    tf.saved_model.save(root, tmp_path)
    done = run(f"import tensorflow as tf; print(tf.saved_model.load({str(tmp_path)!r}).f([[9.0]])[0].numpy())")
    assert done.stdout == "[[3.]]\n", done.stderr


def test_the_cpu_backend_never_imports_jax():
    program = (
        "import sys, tensorflow as tf; tf.config.list_physical_devices(); tf.ones(2) + 1; print('jax' in sys.modules)"
    )
    assert run(program, "--config", "cpu").stdout == "False\n"


@pytest.mark.parametrize("name", ["cuda", "rocm", "tpu"])
def test_a_configuration_says_what_is_missing(name):
    done = run("import tensorflow as tf; tf.ones(2) + 1", "--config", name)
    assert done.returncode and f"The {name} configuration needs" in done.stderr
