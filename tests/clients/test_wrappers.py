"""Generated wrappers under a C++ compiler and mypy, and the examples of wrappers and of a custom op in Python."""

import subprocess
import sys
from pathlib import Path

import pytest

from headrace._src.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"
EVERY_KIND = r"""
#include <cassert>
#include "all.h"
#include "mine.h"
using headrace::Tensor;
using Floats = std::vector<float>;
using Sizes = std::vector<int64_t>;
namespace ops = headrace::ops;

int main(int, char** arguments) {
  Tensor kept;
  {
    headrace::Context context;
    Tensor x = Tensor::From<float>({1, 2, 3, 4}, {2, 2}), one = Tensor::Scalar<int32_t>(1);
    std::vector<Tensor> parts = ops::Split(context, one, x, 2);
    assert(ops::ConcatV2(context, {parts[1], parts[0]}, one).values<float>() == (Floats{2, 1, 4, 3}));
    assert(ops::IdentityN(context, {x, one})[1].dtype() == TF_INT32);
    assert(ops::Cast(context, x, TF_BOOL).values<bool>() == std::vector<bool>(4, true));
    assert(ops::Squeeze(context, parts[0], {1}).shape() == Sizes{2});
    assert(ops::Bucketize(context, x, {2.5f}).values<int32_t>() == (std::vector<int32_t>{0, 0, 1, 1}));
    assert(ops::Const(context, x, TF_FLOAT).shape() == (Sizes{2, 2}));
    Tensor words = Tensor::From<std::string>({"a", std::string(100, 'b')});
    assert(ops::StringJoin(context, {words, words}, "-").values<std::string>()[0] == "a-a");
    Tensor variable = ops::VarHandleOp(context, TF_FLOAT, {2, -1});
    ops::AssignVariableOp(context, variable, x);
    kept = ops::internal::Neg(context, ops::ReadVariableOp(context, variable, TF_FLOAT));
    headrace::LoadOps(arguments[1]);
    Tensor normal = ops::RmsNorm(context, Tensor::From<float>({1, 7}), Tensor::From<float>({5, 10}), 0);
    assert(normal.values<float>() == (Floats{1, 14}));
  }
  return kept.values<float>() != Floats{-1, -2, -3, -4};
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    assert main(["build", "c-api", "-o", str(folder)]) == 0
    return folder


def generate(*arguments):
    subprocess.run([sys.executable, "-m", "headrace", "build", "wrappers", *arguments], check=True)


def compile_and_run(source, folder, library, *arguments):
    strict = "-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror"
    linking = f"-L{library}/lib", "-ltensorflow", f"-Wl,-rpath,{library}/lib"
    subprocess.run(["g++", *strict, source, "-I.", f"-I{library}/include", *linking], cwd=folder, check=True)
    return subprocess.check_output([folder / "a.out", *arguments], text=True, timeout=120)


def test_the_cpp_example(library, tmp_path):
    generate("--allow", "MatMul,BiasAdd,Softmax,TopKV2", "-o", tmp_path / "ops.h")
    printed = compile_and_run(EXAMPLES / "wrappers.cc", tmp_path, library)
    assert printed == "class 1: 0.506\nclass 0: 0.307\nrefused with code 3\n"


def test_every_wrapper_compiles_and_each_kind_runs(library, tmp_path):
    generate("--hidden", "Neg", "-o", tmp_path / "all.h")
    generate(EXAMPLES / "custom_op.py", "-o", tmp_path / "mine.h")
    (tmp_path / "main.cc").write_text(EVERY_KIND)
    compile_and_run("main.cc", tmp_path, library, EXAMPLES / "custom_op.py")


def test_mypy_accepts_the_wrappers_and_finds_misuse(tmp_path):
    generate("-o", tmp_path / "ops.py")
    generate(EXAMPLES / "custom_op.py", "-o", tmp_path / "mine.py")
    (tmp_path / "user.py").write_text(
        "import mine, ops\nops.top_kv2([1], 1).values\nmine.rms_norm(1, 1, epsilon='a')\n"
    )
    done = subprocess.run([sys.executable, "-m", "mypy", "--strict", "."], cwd=tmp_path, capture_output=True, text=True)
    (problem,) = [line for line in done.stdout.splitlines() if "error:" in line]
    assert problem.startswith('user.py:3: error: Argument "epsilon"')


def test_the_custom_op_example():
    printed = subprocess.check_output([sys.executable, EXAMPLES / "custom_op.py"], text=True)
    assert "agree with NumPy" in printed and "agrees with finite differences" in printed


def test_a_custom_op_shows_in_a_profile(tmp_path):
    command = [sys.executable, "-m", "headrace", "profile", EXAMPLES / "custom_op.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "RmsNorm" in (done.stdout + done.stderr).partition("By op")[2]
