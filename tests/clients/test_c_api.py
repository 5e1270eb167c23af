"""The library that `headrace build c-api` makes, called from C."""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from headrace._src.capi import declarations
from headrace._src.cli.main import main
from tests.clients.c_api.building import BARE, SOURCES, linking, run, save_model

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_op_c" / "soft_shrink.c"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library") / "a libtensorflow"
    assert main(["build", "c-api", "-o", str(folder)]) == 0
    return folder


def compiled(source, built, folder, *flags):
    flags = flags or linking(built / "lib")
    run(
        "cc",
        "-Werror=implicit-function-declaration",
        source,
        f"-I{built}/include",
        *flags,
        "-pthread",
        "-o",
        folder / "a",
    )
    return folder / "a"


def test_the_program_that_also_passes_on_tensorflow(built, tmp_path):
    program = compiled(SOURCES / "program.c", built, tmp_path)
    foreign = {**BARE, "PYTHONHOME": str(tmp_path)}
    assert re.fullmatch(r"0 of \d{3} checks failed\n", run(program, save_model(tmp_path / "model"), env=foreign))


def test_mistakes_gradients_through_functions_and_custom_ops(built, tmp_path):
    assert main(["build", "op", str(EXAMPLE), "-o", str(tmp_path / "op.so")]) == 0
    program = compiled(SOURCES / "beyond.c", built, tmp_path)
    assert re.fullmatch(r"0 of \d+ checks failed\n", run(program, tmp_path / "op.so", env=BARE))


def test_every_function_survives_null_arguments(built, tmp_path):
    lines = [f'#include "{path.relative_to(declarations.INCLUDE)}"' for path in declarations.headers()]
    lines += ["#include <stdio.h>", "int main(void) {", "TF_Status* s = TF_NewStatus();"]
    for function in declarations.declared():
        if function.name.startswith("TF_String") or "Status" in function.name or "Payload" in function.name:
            continue
        kinds = [x.type for x in function.parameters]
        given = ["s" if x == "TF_Status*" else f"({x}){{0}}" if x in ("TF_Input", "TF_Output") else "0" for x in kinds]
        lines.append(f"{function.name}({', '.join(given)});")
        lines += [f'printf("{function.name} %d\\n", TF_GetCode(s));'] * ("s" in given)
    (tmp_path / "nulls.c").write_text("\n".join([*lines, "}"]))
    codes = dict(map(str.split, run(compiled(tmp_path / "nulls.c", built, tmp_path)).splitlines()))
    unusual = {name for name, code in codes.items() if code not in ("3", "12")}
    assert len(codes) > 150
    assert unusual == {"TF_DeleteSession", "TF_DeleteDeprecatedSession", "TF_FunctionImportFunctionDef",
                       "TF_GetAllRegisteredKernels"}  # fmt: skip


def test_a_private_dlopen_by_soname_and_a_dlclose(built, tmp_path):
    (tmp_path / "plugin.c").write_text("""
        #include <dlfcn.h>
        #include <locale.h>
        #include <stdio.h>
        #include "tensorflow/c/c_api.h"
        #define CALL(name) ((__typeof__(name)*)dlsym(library, #name))
        int main(void) {
          for (int i = 0; i < 2; i++) {
            void* library = dlopen("libtensorflow.so.2", RTLD_NOW | RTLD_LOCAL);
            printf("%d %s\\n", CALL(TF_GraphNumFunctions)(CALL(TF_NewGraph)()) + (CALL(TF_NewGraph)() != NULL),
                   setlocale(LC_CTYPE, NULL));
            dlclose(library);
          }
        }""")
    program = compiled(tmp_path / "plugin.c", built, tmp_path, "-ldl")
    assert run(program, env={**BARE, "LD_LIBRARY_PATH": built / "lib", "LANG": "C.UTF-8"}) == "1 C\n1 C\n"


def test_a_running_python_is_joined(built):
    code = """if True:
        import ctypes, sys
        library = ctypes.CDLL(sys.argv[1])
        library.TF_NewGraph.restype = ctypes.c_void_p
        print(bool(library.TF_NewGraph()), "headrace" in sys.modules)"""
    assert run(sys.executable, "-c", code, built / "lib" / "libtensorflow.so") == "True True\n"


def test_headers_stand_alone_in_c_and_cpp(built):
    paths = sorted((built / "include" / "tensorflow" / "c").rglob("*.h"))
    for language in (["-xc", "-std=c99"], ["-xc++", "-std=c++11"]):
        run("cc", *language, "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", f"-I{built}/include", *paths)


def test_pkg_config(built):
    done = run(
        "pkg-config", "--cflags", "--libs", "tensorflow", env={**BARE, "PKG_CONFIG_PATH": built / "lib/pkgconfig"}
    )
    assert "/include" in done and "-ltensorflow" in done


def test_a_python_that_is_gone_sets_a_status(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    assert main(["build", "c-api", "-o", str(tmp_path)]) == 0
    (tmp_path / "a.c").write_text("""
        #include <stdio.h>
        #include "tensorflow/c/c_api.h"
        int main(void) { TF_Status* s = TF_NewStatus(); TF_LoadLibrary("a", s); puts(TF_Message(s)); }""")
    done = subprocess.run(compiled(tmp_path / "a.c", tmp_path, tmp_path), capture_output=True, text=True)
    assert f"Cannot start Python: {tmp_path}/gone is gone" in done.stdout


def test_what_is_missing_is_named(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setenv("CC", "no-such-cc")
        assert main(["build", "c-api", "-o", str(tmp_path / "out")]) == 1
    assert "no C compiler 'no-such-cc'" in capsys.readouterr().err
    monkeypatch.setitem(sysconfig.get_config_vars(), "LDVERSION", "3.0")
    assert main(["build", "c-api", "-o", str(tmp_path / "out")]) == 1
    assert "no shared libpython" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
