"""`headrace build model`: C programs that link built models, here and under qemu."""

import math
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import headrace as tf
from headrace._src.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"
HERE = {"x86_64": "x86-64"}.get(platform.machine(), platform.machine())
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]


def floats(*shape):
    return (np.random.default_rng(shape).normal(size=shape) / math.sqrt(math.prod(shape[:-1]))).astype(np.float32)


def save(folder, function, *specs, **variables):
    module = tf.Module()
    vars(module).update(variables)
    tf.saved_model.save(module, str(folder), signatures=tf.function(function).get_concrete_function(*specs))
    return folder


def build(path, folder, *options):
    assert main(["build", "model", str(path), "-o", str(folder), *options]) == 0


def compile_and_run(folder, source, target=HERE, stdin=b"", flags=()):
    """The program is static and gets no environment, so it cannot be using Python."""
    (folder / "main.c").write_text(source)
    machine = target.replace("-", "_")
    compiler = "gcc" if target == HERE else f"{machine}-linux-gnu-gcc"
    objects = map(str, sorted(folder.glob("*.o")))
    subprocess.run(
        [compiler, "-static", *STRICT, *flags, "main.c", *objects, "-lm", "-o", "main"], cwd=folder, check=True
    )
    emulator = [] if target == HERE else [shutil.which(f"qemu-{machine}")]
    return subprocess.run(
        [*emulator, "./main"], cwd=folder, input=stdin, env={}, stdout=subprocess.PIPE, check=True
    ).stdout


def call(folder, inputs, expected, target=HERE):
    """Runs `model` on arrays. The workspace starts dirty and out of line, and must not be overrun."""
    sizes = [np.asarray(x).nbytes for x in (*inputs, *expected)]
    source = f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include "model.h"
        int main(void) {{
          size_t sizes[] = {{{str(sizes)[1:-1]}}};
          void *p[{len(sizes)}];
          unsigned char *memory = malloc(MODEL_WORKSPACE_BYTES + 2);
          memset(memory, 255, MODEL_WORKSPACE_BYTES + 2);
          for (int i = 0; i < {len(sizes)}; i++) p[i] = malloc(sizes[i]);
          for (int i = 0; i < {len(inputs)}; i++) if (!fread(p[i], sizes[i], 1, stdin)) return 2;
          if (model_run({", ".join(f"p[{at}]" for at in range(len(sizes)))}, memory + 1)) return 3;
          for (int i = {len(inputs)}; i < {len(sizes)}; i++) fwrite(p[i], sizes[i], 1, stdout);
          return memory[0] != 255 || memory[MODEL_WORKSPACE_BYTES + 1] != 255;
        }}
    """
    data = compile_and_run(folder, source, target, b"".join(np.asarray(x).tobytes() for x in inputs))
    for wanted in map(np.asarray, expected):
        found, data = np.frombuffer(data[: wanted.nbytes], wanted.dtype), data[wanted.nbytes :]
        np.testing.assert_allclose(np.float64(found), np.float64(wanted).ravel(), rtol=2e-4, atol=2e-5)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A convolution, a loop, a branch, a sort, a lookup, half precision and a call to libm."""
    weights = [tf.Variable(floats(*shape)) for shape in ((3, 3, 3, 20), (3, 3, 20, 1), (20, 20), (20, 37))]

    def function(image, steps):
        x = tf.nn.relu(tf.nn.conv2d(image, weights[0], 2, "SAME"))
        x = tf.reduce_mean(tf.nn.depthwise_conv2d(x, weights[1], [1] * 4, "SAME"), [1, 2])
        for _ in tf.range(steps):
            x = tf.tanh(x @ weights[2] + 1)
        scores = tf.nn.softmax(x @ weights[3]) if steps > 2 else tf.exp(x @ weights[3])
        best = tf.argsort(scores, direction="DESCENDING")
        return {
            "best": best,
            "half": tf.cast(image, tf.float16) * 3,
            "scores": tf.math.asinh(tf.gather(scores, steps, axis=1)),
        }

    specs = tf.TensorSpec([None, None, 9, 3]), tf.TensorSpec([], tf.int32)
    path = save(tmp_path_factory.mktemp("network"), function, *specs, weights=weights)
    inputs = floats(2, 11, 9, 3) * 30, np.int32(3)
    return path, inputs, list(tf.function(function)(*inputs).values())


@pytest.mark.parametrize(
    ("target", "cpu"), [("x86-64", "x86-64-v3"), ("x86-64", "x86-64"), ("aarch64", "armv8"), ("riscv64", "rv64gc")]
)
def test_a_c_program_gets_the_right_answer(network, tmp_path, target, cpu):
    path, inputs, expected = network
    build(path, tmp_path, "--target", target, "--cpu", cpu, "--input", "image=2,11,9,3")
    call(tmp_path, inputs, expected, target)


@pytest.mark.parametrize(
    ("target", "kind"),
    [("aarch64-linux-android", "elf64-littleaarch64"), ("arm64-apple-ios", "mach-o arm64"), ("x86_64", "elf64-x86-64")],
)
def test_the_format_and_symbols(network, tmp_path, target, kind):
    build(network[0], tmp_path, "--target", target, "--input", "image=1,5,9,3", "--name", "net", "--threads", "2")
    show = lambda *command: subprocess.check_output([*command, tmp_path / "net.o"], text=True)
    names = lambda option: {x.removeprefix("_") for x in show("llvm-nm", "-j", "-g", option).split()}
    assert kind in show("llvm-objdump", "-h")
    assert names("--defined-only") == {"net_run", "net_run_parallel", "net_message"}
    assert names("--undefined-only") <= {"memcpy", "memchr", "memset", "asinhf"}
    assert not re.search(r"\.(data|bss) |__(data|bss)", show("llvm-objdump", "-h"))
    assert not re.search(r"\b[xw]18\b|zmm", show("llvm-objdump", "-d"))  # Both phones' systems reserve x18.


@pytest.mark.filterwarnings("ignore:invalid value")
def test_float16_without_its_instructions(tmp_path):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        middles = (np.float32(halves) + np.float32(np.roll(halves, -1))) / 2
        singles = np.concatenate(
            [middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf), np.float32([65520])]
        )
        expected = np.float32(halves), np.float16(singles).view(np.uint16) * ~np.isnan(singles)

    def function(a, b):
        narrow = tf.cast(b, tf.float16)
        return tf.cast(a, tf.float32), tf.where(
            narrow != narrow, tf.zeros([], tf.uint16), tf.bitcast(narrow, tf.uint16)
        )

    path = save(tmp_path / "saved", function, *map(tf.TensorSpec.from_tensor, map(tf.constant, (halves, singles))))
    build(path, tmp_path, "--target", "riscv64")
    call(tmp_path, (halves, singles), expected, "riscv64")


def test_weights_are_stored_once_and_small(tmp_path):
    """Winograd's method, padded panels, a second layout of a tied weight or widening would each break the limit."""
    shapes = (3, 3, 128, 128), (3, 3, 128, 129), (3001, 129), (129, 2000)
    weights = [tf.Variable(floats(*shape).astype("f2" if shape[1] == 2000 else "f4")) for shape in shapes]

    def function(x, word):
        for kernel in weights[:2]:
            x = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME"))
        x = tf.reduce_mean(x, [1, 2]) + tf.gather(weights[2], word)
        mask = tf.one_hot(tf.range(2000), 2000)
        return x @ tf.transpose(weights[2]), x @ tf.cast(weights[3], tf.float32) @ mask

    inputs = floats(1, 28, 28, 128) * 30, np.int32([7])
    path = save(tmp_path / "saved", function, *(tf.TensorSpec(x.shape, x.dtype) for x in inputs), weights=weights)
    limit = sum(x.numpy().nbytes for x in weights) + 500_000
    for goal in ("size", "speed"):
        build(path, tmp_path, "--optimize", goal)
        call(tmp_path, inputs[::-1], function(*inputs))
        assert (os.path.getsize(tmp_path / "model.o") < limit) == (goal == "size")


def test_state_checks_threads_and_two_models(tmp_path):
    total, calls, flag = tf.Variable([10.0, 20.0], name="total"), tf.Variable(0, dtype=tf.int64), tf.Variable(False)

    def count(at):
        before = total.read_value()
        total.assign_add(tf.gather([[1.0, 2.0], [3.0, 4.0]], at))
        flag.assign(True), calls.assign_add(1)
        return before

    matrix = floats(300, 300)
    build(save(tmp_path / "a", count, tf.TensorSpec([], tf.int32), all=[total, calls, flag]), tmp_path, "--name", "a")
    product = save(tmp_path / "b", lambda x: tf.tanh(x @ matrix), tf.TensorSpec([None, 300]))
    build(product, tmp_path, "--name", "b", "--batch", "200", "--threads", "3")
    source = r"""
        #include <pthread.h>
        #include <stdio.h>
        #include <string.h>
        #include "a.h"
        #include "b.h"
        struct share { void (*task)(void *, int); void *job; int i; };
        static void *start(void *given) { struct share *s = given; s->task(s->job, s->i); return 0; }
        static void parallel_for(void *pool, int count, void (*task)(void *, int), void *job) {
          pthread_t threads[B_THREADS];
          struct share shares[B_THREADS];
          for (int i = 0; i < count; i++) {
            shares[i] = (struct share){task, job, i};
            pthread_create(&threads[i], 0, start, &shares[i]);
          }
          for (int i = 0; i < count; i++) pthread_join(threads[i], 0);
          *(int *)pool += count;
        }
        static char small[A_WORKSPACE_BYTES], large[B_WORKSPACE_BYTES];
        static float x[B_INPUT_X_SIZE], y[B_OUTPUT_OUTPUT_0_SIZE], z[B_OUTPUT_OUTPUT_0_SIZE];
        int main(void) {
          a_state state;
          int32_t places[] = {1, 5, 0};
          int shares = 0;
          volatile float tiny = 1e-40f;
          a_reset(&state);
          for (int i = 0; i < 3; i++) {
            float before[2] = {0, 0};
            int status = a_run(&places[i], before, &state, small);
            printf("%g %g ", status ? 0 : before[1], state.var_total[1]);
            printf("%d %s\n", (int)state.var_variable_2[0], a_message(status));
          }
          puts(a_message(a_run(places, 0, &state, small)));
          for (int i = 0; i < B_INPUT_X_SIZE; i++) x[i] = i % 7 - 3;
          if (b_run(x, y, large) || b_run_parallel(x, z, large, parallel_for, &shares)) return 1;
          printf("%d %d %.3f %d\n", shares, memcmp(y, z, sizeof y), z[B_OUTPUT_OUTPUT_0_SIZE - 1], tiny * 2 > 0);
          return 0;
        }
    """
    lines = compile_and_run(tmp_path, source, flags=["-pthread"]).decode().splitlines()
    assert lines[0] == "20 24 1 no error" and lines[2] == "24 26 2 no error" and lines[3] == "a pointer is null"
    assert lines[1].startswith("0 24 1 indices = ? is not in [0, 2) [Op:GatherV2]")
    assert lines[4] == f"3 0 {np.tanh((np.arange(59700, 60000) % 7 - 3) @ matrix[:, -1]):.3f} 1"


def frozen_graph(folder, text=False):
    with tf.Graph().as_default() as graph:
        x, loud = tf.compat.v1.placeholder(tf.float32, [None, 3], "x"), tf.compat.v1.placeholder(tf.bool, [], "loud")
        number = tf.strings.to_number(tf.compat.v1.placeholder(tf.string, [], "text"), name="number")
        y = tf.cond(loud, lambda: tf.cast(tf.unique(x[0])[1], tf.float32), lambda: x[0])
        tf.add(y, number, "sum"), tf.negative(x, "negated")
    return tf.io.write_graph(graph, str(folder), "graph.pb", as_text=text)


@pytest.mark.parametrize("text", [False, True])
def test_a_frozen_graph_cut_past_its_host_ops(tmp_path, text):
    options = "--input", "number:0", "--constant", "loud=false", "--output", "negated", "--output", "sum:0"
    build(frozen_graph(tmp_path, text), tmp_path, *options)
    x = floats(1, 3)
    call(tmp_path, (np.float32(2), x), (-x, x[0] + 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], r"without Python:\n  StringToNumber: a host op \(node 'number'\)\n  Unique: a host op"),
        (["--input", "x=2,4"], r"shape \[\?,3\], so it cannot be \[2,4\]"), (["--output", "y"], "no tensor 'y'"),
        (["--constant", "loud=maybe"], "JSON"), (["--target", "mips"], "no target 'mips'"),
        (["--cpu", "z80"], "no processor 'z80'"), (["--name", "a-b"], "must be a letter"),
        (["--signature", "s"], "no signatures"), (["--output", "text"], "'text' is string"),
        (["--input", "x=-1,3"], "NAME=SIZE"), (["--batch", "9" * 20], "elements"),
        (["--input", "x=2,3", "--constant", "x=[[1,2,3]]"], "--input gives it another"),
    ],
)  # fmt: skip
def test_what_is_refused(tmp_path, capsys, options, message):
    assert main(["build", "model", frozen_graph(tmp_path), "-o", str(tmp_path), *options]) != 0
    assert re.search(message, capsys.readouterr().err) and not list(tmp_path.glob("*.[oh]"))


def test_an_unknown_size_must_be_given(network, tmp_path, capsys):
    assert main(["build", "model", str(network[0]), "-o", str(tmp_path)]) == 1
    assert "--input image=1,SIZE,9,3" in capsys.readouterr().err


def test_names_stay_text(tmp_path):
    names = ["*/ #error", 'a"\\\n??/', "int", "INT", "é"]
    function = lambda x: {name: x + at for at, name in enumerate(names)}
    build(save(tmp_path / "saved", function, tf.TensorSpec([2])), tmp_path)
    source = """
        #include <stdio.h>
        #include "model.h"
        int main(void) {
          return fputs(MODEL_OUTPUT_A_NAME MODEL_OUTPUT_ERROR_NAME MODEL_OUTPUT_TENSOR_NAME, stdout) < 0;
        }
    """
    assert compile_and_run(tmp_path, source, flags=["-std=c99"]).decode() == names[1] + names[0] + names[4]
    (tmp_path / "user.cc").write_text('#include "model.h"\nint main() { return !model_message(0); }\n')
    subprocess.run(["g++", *STRICT, "user.cc", "model.o", "-o", "user"], cwd=tmp_path, check=True)
    subprocess.run(
        ["gcc", "-shared", "-Wl,-z,text,--fatal-warnings", "model.o", "-o", "model.so"], cwd=tmp_path, check=True
    )


def test_a_model_with_a_custom_op(tmp_path):
    saving = (
        "import headrace as tf, custom_op; module = tf.Module(); f = tf.function(custom_op.rms_norm);"
        "specs = [tf.TensorSpec([2], name=name) for name in 'ab'];"
        "tf.saved_model.save(module, 'saved', f.get_concrete_function(*specs))"
    )
    subprocess.run([sys.executable, "-Bc", saving], cwd=tmp_path, env=os.environ | {"PYTHONPATH": EXAMPLES}, check=True)
    command = [sys.executable, "-m", "headrace", "build", "model", "saved"]
    assert "op RmsNorm" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    subprocess.run([*command, "--ops", EXAMPLES / "custom_op.py"], cwd=tmp_path, check=True)
    call(tmp_path, np.float32([[1, 7], [5, 10]]), [np.float32([1, 14])])


def test_the_example(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "standalone_model.py", tmp_path / "saved"], check=True)
    build(tmp_path / "saved", tmp_path, "--name", "circle")
    subprocess.run(
        ["gcc", *STRICT, EXAMPLES / "standalone_model.c", "circle.o", "-I.", "-lm"], cwd=tmp_path, check=True
    )
    run = lambda *point: subprocess.run([tmp_path / "a.out", *point], env={}, capture_output=True, text=True)
    assert run("0.3", "-0.4").stdout.startswith("inside") and run("1.2", "1").stdout.startswith("outside")
    assert "NaN" in run("nan", "0").stderr


@pytest.mark.parametrize("target", ["x86-64", "aarch64", "riscv64"])
def test_a_quantised_tflite_file(tmp_path, target):
    kernel, matrix, x = floats(3, 3, 3, 20), floats(20, 10), floats(1, 8, 8, 3) * 8

    @tf.function
    def function(x):
        return tf.reduce_mean(tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME")), [1, 2]) @ matrix

    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function(x)], tf.Module())
    converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: [[x]]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    (tmp_path / "m.tflite").write_bytes(converter.convert())
    interpreter = tf.lite.Interpreter(str(tmp_path / "m.tflite"))
    interpreter.allocate_tensors()
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    build(tmp_path / "m.tflite", tmp_path, "--target", target)
    scale, zero = re.search(r"_SCALE (.*)f\n.*_ZERO_POINT \((.*)\)", (tmp_path / "model.h").read_text()).groups()
    assert (float(scale), int(zero)) == pytest.approx(given["quantization"])
    quantised = np.int8(np.clip(np.rint(x / float(scale)) + int(zero), -128, 127))
    interpreter.set_tensor(given["index"], quantised)
    interpreter.invoke()
    call(tmp_path, [quantised], [interpreter.get_tensor(result["index"])], target)
