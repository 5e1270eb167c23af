"""The C interface against TensorFlow's own headers and library, and under a real client."""

import json
import re
import shutil
from pathlib import Path

import pytest

from headrace._src.capi import declarations, signatures
from headrace._src.cli.main import main
from headrace._src.protos.graph import OpList
from tests.clients.c_api.building import BARE, SOURCES, linking, run, save_model

FRAMEWORK = "libtensorflow_framework.so.2"


@pytest.fixture(scope="module")
def theirs(tensorflow_python):
    """TensorFlow's package, which holds its headers and libraries."""
    code = "import importlib.util; print(importlib.util.find_spec('tensorflow').origin)"
    return Path(run(tensorflow_python, "-c", code, env=BARE).strip()).parent


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    assert main(["build", "c-api", "-o", str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


def test_one_program_passes_on_both_libraries(theirs, ours, model, tmp_path):
    """It is built once, for TensorFlow. The loader's path alone chooses the library."""
    flags = f"-I{theirs}/include", f"-L{theirs}", "-l:libtensorflow_cc.so.2", f"-l:{FRAMEWORK}", "-pthread"
    run("cc", SOURCES / "program.c", *flags, "-o", tmp_path / "program")
    for folder in (theirs, ours / "lib"):
        printed = run(tmp_path / "program", model, env={**BARE, "LD_LIBRARY_PATH": folder})
        assert re.fullmatch(r"0 of \d{3} checks failed\n", printed)


def test_our_declarations_are_tensorflows(theirs, tmp_path):
    """C++ refuses a second declaration of a C function that differs from the first."""
    lines = [f'#include "{path.relative_to(declarations.INCLUDE)}"' for path in declarations.headers()]
    lines += [f'extern "C" {function.text};' for function in declarations.declared()]
    (tmp_path / "both.cc").write_text("\n".join(lines))
    run("c++", "-std=c++17", "-fsyntax-only", f"-I{theirs}/include", tmp_path / "both.cc")


def test_the_table_of_older_ops_is_tensorflows(tensorflow_python):
    code = """if True:
        import sys
        from tensorflow.core.framework.op_def_pb2 import OpList
        from tensorflow.python.framework.op_def_registry import get
        print(OpList(op=map(get, sys.argv[1:])).SerializeToString().hex())"""
    form = lambda op: (
        [
            (x.name, x.type, x.type_attr, x.number_attr, x.type_list_attr, x.is_ref)
            for x in (*op.input_arg, *op.output_arg)
        ],
        [(x.name, x.type, x.default_value) for x in op.attr],
        op.is_stateful,
    )
    for op in OpList.FromString(bytes.fromhex(run(tensorflow_python, "-c", code, *signatures.older_ops()))).op:
        assert form(signatures.find(op.name)) == form(op)


def test_custom_ops_do_the_same_on_tensorflow(theirs, tensorflow_python, tmp_path):
    flags = f"-I{theirs}/include", *linking(theirs, FRAMEWORK)
    run("c++", "-std=c++17", "-shared", "-fPIC", SOURCES / "ops.cc", *flags, "-o", tmp_path / "ops.so")
    printed = run(tensorflow_python, SOURCES / "use_ops.py", tmp_path / "ops.so", tmp_path / "model")
    assert printed == (SOURCES / "use_ops.txt").read_text()


def test_an_op_that_links_tensorflow_is_refused(theirs, tmp_path, capsys):
    assert main(["build", "op", str(SOURCES / "ops.cc"), "-o", str(tmp_path / "ops.so"), *linking(theirs, FRAMEWORK)])
    assert f"links {FRAMEWORK}" in capsys.readouterr().err


def test_tfjs_node_runs_ops_and_a_saved_model(theirs, ours, model, tmp_path):
    run("npm", "pack", "@tensorflow/tfjs-node@4.22.0", cwd=tmp_path)  # Its install script would fetch a library.
    run("tar", "xzf", next(tmp_path.glob("*.tgz")), "package/binding", cwd=tmp_path)
    node_headers = Path(shutil.which("node")).resolve().parents[1] / "include" / "node"
    sources, binding = sorted(tmp_path.glob("package/binding/*.cc")), tmp_path / "binding.node"
    flags = f"-I{node_headers}", f"-I{theirs}/include", *linking(ours / "lib")
    run("c++", "-std=c++17", "-shared", "-fPIC", *sources, *flags, "-o", binding)
    assert json.loads(run("node", Path(__file__).with_name("tfjs_client.js"), binding, model)) == {
        "product": [{"shape": [2, 2], "values": [10, 14, 14, 20]}],
        "joined": [{"shape": [2, 4], "values": [1, 2, 1, 2, 3, 4, 3, 4]}],
        "split": [{"shape": [2, 1], "values": [1, 3]}, {"shape": [2, 1], "values": [2, 4]}],
        "convolved": [{"shape": [1, 2, 1, 1], "values": [12, 34]}],
        "words": [{"shape": [2], "values": ["aa", "b" * 60]}],
        "error": "Invalid TF_Status: 3",
        "model": [{"shape": [2, 1], "values": [8.5, 18.5]}],
    }
