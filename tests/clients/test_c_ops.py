"""Custom ops in C and C++: building, refusing, loading and running them."""

import gc
import sys
from pathlib import Path

import pytest

import headrace as tf
from headrace._src.cli.main import main
from tests.clients.c_api.building import SOURCES, run

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_op_c"
HEADRACE = sys.executable, "-c", "import sys; from headrace._src.cli.main import main; sys.exit(main())"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("ops") / "ops.so"
    assert main(["build", "op", str(SOURCES / "ops.cc"), "-o", str(path)]) == 0
    return path


def defining(folder, name, *specs, registering="__attribute__((constructor)) static void define"):
    """Writes the source of an op whose kernel does nothing."""
    added = "".join(f'TF_OpDefinitionBuilderAddInput(op, "{spec}");' for spec in specs)
    (folder / "op.c").write_text(f"""
        #include "tensorflow/c/kernels.h"
        #include "tensorflow/c/ops.h"
        static void compute(void* state, TF_OpKernelContext* context) {{}}
        {registering}(void) {{
          TF_Status* status = TF_NewStatus();
          TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("{name}");
          {added}
          TF_RegisterOpDefinition(op, status);
          if (TF_GetCode(status) != TF_OK) abort();
          TF_RegisterKernelBuilder("", TF_NewKernelBuilder("{name}", "CPU", NULL, compute, NULL), status);
        }}""")
    return str(folder / "op.c")


def test_the_example(tmp_path):
    run(*HEADRACE, "build", "op", EXAMPLE / "soft_shrink.c", cwd=tmp_path)
    printed = run(*HEADRACE, "run", EXAMPLE / "check.py", cwd=tmp_path)
    assert "[-1.5  0.   1. ]" in printed and "agrees with finite differences" in printed


def test_ops_do_what_they_do_on_tensorflow(library, tmp_path):
    printed = run(*HEADRACE, "run", SOURCES / "use_ops.py", library, tmp_path)
    assert printed == (SOURCES / "use_ops.txt").read_text()


def test_a_saved_model_runs_once_its_library_is_loaded(library, tmp_path):
    ops, model = tf.load_op_library(library), tf.Module()
    model.f = tf.function(lambda x: ops.row_sums2d(x + 1).sums, input_signature=[tf.TensorSpec([None, 2])])
    tf.saved_model.save(model, str(tmp_path))
    code = """if True:
        import sys, headrace as tf
        try:
            tf.saved_model.load(sys.argv[1]).f([[1.0, 2.0]])
        except tf.errors.OpError as error:
            print("RowSums2D" in error.message)
        tf.load_library(sys.argv[2])
        f = tf.saved_model.load(sys.argv[1]).f
        print([f([[1.0, 2.0]]).numpy().item() for _ in range(4)])"""
    assert run(sys.executable, "-c", code, tmp_path, library.parent) == "True\n[5.0, 5.0, 5.0, 5.0]\n"


def test_state_belongs_to_a_session_and_is_deleted(library):
    ops = tf.load_op_library(library)
    assert ops is tf.load_op_library(str(library))
    gc.collect()
    before = int(ops.tally()[1])
    with tf.Graph().as_default():
        counts = ops.tally(start=3)
        for _ in range(2):
            with tf.compat.v1.Session() as session:
                assert [session.run(counts)[0] for _ in range(4)] == [3, 4, 5, 6]
    del session, counts
    gc.collect()
    assert int(ops.tally()[1]) == before


def test_errors_name_the_op_and_the_line(library):
    ops = tf.load_op_library(library)
    with pytest.raises(tf.errors.InternalError, match=r"(?s)did not set its output 0.*Op:Forgetful.*test_c_ops.py"):
        ops.forgetful()
    with pytest.raises(tf.errors.NotFoundError, match="no CPU kernel for T=double.*CPU T=float; CPU T=int32"):
        ops.row_sums2d(tf.ones([1, 1], tf.float64))


def test_a_profile_names_the_op(library, tmp_path):
    ops = tf.load_op_library(library)
    f = tf.function(lambda x: ops.row_sums2d(x * 2).sums + 1)
    with tf.profiler.experimental.Profile(str(tmp_path)):
        for _ in range(4):
            f(tf.ones([8, 8]))
    assert b":RowSums2D" in next(tmp_path.rglob("*.xplane.pb")).read_bytes()


def test_sysconfig_flags_and_an_init_function(tmp_path):
    source = defining(tmp_path, "XMLToText", "x: float", registering="void TF_InitKernel")
    flags = tf.sysconfig.get_compile_flags() + tf.sysconfig.get_link_flags()
    run("cc", "-shared", "-fPIC", source, *flags, "-Wl,--no-undefined", "-o", tmp_path / "op.so")
    assert tf.load_op_library(tmp_path / "op.so").xml_to_text(1.0) is None


@pytest.mark.parametrize(
    "name, spec, error, words",
    [("Misspelt", "x: flaot", tf.errors.InvalidArgumentError, "'x: flaot' in the definition of Misspelt"),
     ("MatMul", "x: float", tf.errors.AlreadyExistsError, "MatMul is already defined"),
     ("Handled", "x: resource", tf.errors.UnimplementedError, "resources")],
)  # fmt: skip
def test_a_bad_definition_fails_the_load(tmp_path, name, spec, error, words):
    assert main(["build", "op", defining(tmp_path, name, spec), "-o", str(tmp_path / "op.so")]) == 0
    with pytest.raises(error, match=words):
        tf.load_op_library(tmp_path / "op.so")


def test_a_second_copy_of_the_framework_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source, name = defining(tmp_path, "Refused"), "libtensorflow_framework.so.2"
    Path("framework.c").write_text("void* TF_NewStatus(void) { return 0; }")
    run("cc", "-c", "-fPIC", "framework.c")
    run("ar", "rc", "libframework.a", "framework.o")
    run("cc", "-shared", "framework.o", f"-Wl,-soname,{name}", "-o", name)
    run("cc", "-shared", "-L.", "-Wl,--no-as-needed", f"-l:{name}", "-o", "libhelper.so")
    for flags, named in (
        (["-L.", f"-l:{name}"], f"links {name}"),
        (["-L", ".", "-l", "helper"], f"links libhelper.so, which links {name}"),
        (["-L.", "-lframework"], "TF_NewStatus linked in from libframework.a"),
        (["-ltensorflow_cc"], "-ltensorflow_cc"),
    ):
        assert main(["build", "op", source, *flags]) == 1
        message = capsys.readouterr().err
        assert named in message and "second copy of the framework" in message and not Path("op.so").exists()
    run("cc", "-shared", "-fPIC", source, *tf.sysconfig.get_compile_flags(), "-L.", f"-l:{name}", "-o", "op.so")
    with pytest.raises(tf.errors.NotFoundError, match=f"links {name}: a second copy"):
        tf.load_op_library("op.so")


def test_the_cpp_interface_is_explained(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for header in ("op_kernel.h", "shape_inference.h"):
        Path("op.cc").write_text(f'#include "tensorflow/core/framework/{header}"\n')
        assert main(["build", "op", "op.cc"]) == 1
        assert "op.cc uses TensorFlow's C++ interface" in capsys.readouterr().err
    declared = "namespace tensorflow { struct OpRegistry { static void* Global(); }; }"
    Path("op.cc").write_text(f"{declared} void* registry = tensorflow::OpRegistry::Global();")
    run("c++", "-shared", "-fPIC", "op.cc", "-o", "op.so")
    with pytest.raises(tf.errors.NotFoundError, match=r"C\+\+ interface"):
        tf.load_op_library("op.so")


@pytest.mark.parametrize("contents", [b"", b"text", b"\x7fELF\x02\x01" + b"\xff" * 100])
def test_a_file_that_is_no_library(tmp_path, contents):
    (tmp_path / "op.so").write_bytes(contents)
    with pytest.raises(tf.errors.NotFoundError, match="op.so is not a 64-bit shared library"):
        tf.load_op_library(tmp_path / "op.so")
