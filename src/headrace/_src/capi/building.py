"""Compiles the shared library: for programs to link with, and as the runtime of custom ops."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from headrace._src.api.compat import VERSION
from headrace._src.capi import declarations
from headrace._src.capi.declarations import INCLUDE, STATUS, Declaration

# Custom ops link with a name of their own, so that one that links with TensorFlow's framework can be told apart.
RUNTIME_SONAME = "libheadrace_ops.so.1"
_MAJOR = VERSION.partition(".")[0]
_NAMES = [
    f"libtensorflow{part}.so{tail}" for part in ("", "_framework", "_cc") for tail in ("", f".{_MAJOR}", f".{VERSION}")
]
# A program that was linked with TensorFlow asks for one of these versions. Symbols that have none satisfy either.
_VERSIONS = "VERS_1.0 {}; tensorflow {};"
_NATIVE = sorted(Path(__file__).with_name("native").glob("*.[ch]"))
_STARTUP = """\
import os, sys
if {root!a} not in sys.path:
    sys.path.append({root!a})
from headrace._src.capi import calls
calls.attach(os.fsdecode(bytes.fromhex(library)), embedded)
"""
_PKG_CONFIG = f"""\
prefix=${{pcfiledir}}/../..
libdir=${{prefix}}/lib
includedir=${{prefix}}/include

Name: TensorFlow
Description: TensorFlow's C interface, on headrace
Version: {VERSION}
Libs: -L${{libdir}} -ltensorflow
Cflags: -I${{includedir}}
"""


class BuildError(RuntimeError):
    """Something that the build needs is missing, or the compiler failed."""


def _require_linux() -> None:
    if sys.platform != "linux":
        raise BuildError("The C library and custom ops in C are built on Linux only.")


def compiler(cpp: bool = False) -> list[str]:
    """The command in CC or CXX, or else the system's."""
    _require_linux()
    variable, usual, language = ("CXX", "c++", "C++") if cpp else ("CC", "cc", "C")
    command = shlex.split(os.environ.get(variable, "")) or [usual]
    if not shutil.which(command[0]):
        raise BuildError(f"There is no {language} compiler {command[0]!r}. Install one, or name it in {variable}.")
    return command


def run_compiler(command: Sequence[str | Path]) -> str:
    """Returns the compiler's warnings."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise BuildError(f"{command[0]} failed:\n{done.stderr.strip()}")
    return done.stderr


def _libpython() -> Path:
    """Where this Python's shared library is, if it has one."""
    wanted = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    folders = [Path(sysconfig.get_config_var("LIBDIR") or ""), Path(sys.base_prefix, "lib")]
    folders.append(folders[0] / (sysconfig.get_config_var("MULTIARCH") or ""))
    return next((folder / wanted for folder in folders if (folder / wanted).exists()), folders[0] / wanted)


def _stub(function: Declaration) -> str:
    status = next((x.name for x in function.parameters if x.type == STATUS), "NULL")
    passed = [x for x in function.parameters if x.type != STATUS]
    fields, values = " ".join(f"{x.text};" for x in passed), ", ".join(x.name for x in passed)
    gives = function.result != "void"
    return f"""{function.text} {{
  struct {{ {fields} }} arguments = {{{values}}};
  {function.result if gives else "char"} returned = {{0}};
  headrace_call("{function.text}", &arguments, &returned, {status});
  return{" returned" * gives};
}}
"""


def _stubs() -> str:
    native = {name for path in _NATIVE for name in re.findall(r"(?m)^\w[\w *]* (TFE?_\w+)\(", path.read_text("utf-8"))}
    includes = [f'#include "{path.relative_to(INCLUDE)}"\n' for path in declarations.headers()]
    stubs = [_stub(function) for function in declarations.declared() if function.name not in native]
    return "".join([*includes, '#include "internal.h"\n', *stubs])


def _literal(text: str | Path) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'


def _settings() -> str:
    """Tells the library where its Python is."""
    root = str(Path(__file__).parents[3])
    values = {
        "TF_VERSION": _literal(VERSION),
        "PYTHON": _literal(sys.executable),
        "WIDE_PYTHON": 'L"' + "".join(f"\\x{ord(letter):x}" for letter in sys.executable) + '"',
        "LIBPYTHON": _literal(_libpython()),
        "STARTUP": _literal(ascii(_STARTUP.format(root=root))),
    }
    return "".join(f"#define HEADRACE_{name} {value}\n" for name, value in values.items())


def _compile(folder: Path, filename: str, soname: str) -> None:
    """Puts the library in `folder`, with TensorFlow's names as links to it. A program may be using the old one."""
    command = compiler()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work = Path(name).absolute()
        (work / "settings.h").write_text(_settings(), encoding="utf-8")
        (work / "stubs.c").write_text(_stubs())
        (work / "versions").write_text(_VERSIONS)
        sources = [work / "stubs.c", *(path for path in _NATIVE if path.suffix == ".c")]
        run_compiler(
            [*command, "-std=gnu11", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", f"-I{INCLUDE}",
             f"-I{_NATIVE[0].parent}", "-include", work / "settings.h", *sources, "-o", work / filename, "-ldl",
             f"-Wl,-soname,{soname},-Bsymbolic,-z,nodelete", "-Xlinker", f"--version-script={work / 'versions'}"]
        )  # fmt: skip
        links = [link for link in _NAMES if link != filename]
        for link in links:
            (work / link).symlink_to(filename)
        for made in (*links, filename):
            os.replace(work / made, folder / made)


def build_library(folder: Path) -> Path:
    """Writes `include/` and `lib/` in `folder`, and returns the library's path."""
    compiler()
    if not _libpython().exists():
        raise BuildError(
            f"The library embeds Python, but {sys.executable} has no shared libpython: {_libpython()} does not "
            "exist. Install it, or use a Python that was configured with --enable-shared."
        )
    _compile(folder / "lib", f"libtensorflow.so.{VERSION}", f"libtensorflow.so.{_MAJOR}")
    for header in INCLUDE.rglob("*.h"):
        target = folder / "include" / header.relative_to(INCLUDE)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(header, target)
    (folder / "lib" / "pkgconfig").mkdir(exist_ok=True)
    (folder / "lib" / "pkgconfig" / "tensorflow.pc").write_text(_PKG_CONFIG)
    return folder / "lib" / "libtensorflow.so"


@functools.cache
def op_runtime() -> Path:
    """The library that gives custom ops their TF_ functions. It is compiled once, into the user's cache."""
    _require_linux()
    sources = [path.read_bytes() for path in (*_NATIVE, *sorted(INCLUDE.rglob("*.h")), Path(__file__))]
    key = hashlib.sha256(b"".join([*sources, _settings().encode(), platform.machine().encode()])).hexdigest()[:16]
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "headrace", "c-api").absolute()
    home.mkdir(0o700, parents=True, exist_ok=True)
    if home.stat().st_uid != os.getuid() or home.stat().st_mode & 0o022:
        raise BuildError(f"Other users can write to {home}, so no code is loaded from it.")
    if not (home / key / RUNTIME_SONAME).exists():
        _compile(home / key, RUNTIME_SONAME, RUNTIME_SONAME)
    return home / key / RUNTIME_SONAME
