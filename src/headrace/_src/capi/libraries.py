"""Builds, checks and loads libraries of custom ops, and makes their Python functions."""

from __future__ import annotations

import ctypes
import functools
import inspect
import keyword
import os
import re
import runpy
import sys
import tempfile
import threading
import types
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from headrace._src.base import errors
from headrace._src.capi import building, calls, definitions, kernels
from headrace._src.capi.building import RUNTIME_SONAME, BuildError
from headrace._src.capi.declarations import INCLUDE, declared
from headrace._src.capi.elf import SharedLibrary
from headrace._src.core import registry
from headrace._src.core.conversion import to_array
from headrace._src.core.registry import OpDef
from headrace._src.formats.graphs.attrs import array_of

_FRAMEWORK = re.compile(r"libtensorflow(_framework|_cc)?\.so|_pywrap_tensorflow")
_FRAMEWORK_SYMBOLS = ("TF_NewStatus", "TF_RegisterOpDefinition", "TF_RegisterKernelBuilder", "TF_AllocateTensor")
_CPP_SYMBOLS = ("_ZN10tensorflow10OpRegistry", "_ZN10tensorflow12OpDefBuilder", "_ZN10tensorflow8OpKernel",
                "_ZN10tensorflow15OpKernelContext", "_ZN10tensorflow14kernel_factory")  # fmt: skip
_CPP_ONLY = (
    "uses TensorFlow's C++ interface (tensorflow/core), which headrace does not have. Write the op against the C "
    "interface in tensorflow/c/ops.h and tensorflow/c/kernels.h, which C++ can use too."
)
_SECOND_COPY = "a second copy of the framework, in which its ops would register. Leave that dependency out."
_CPP_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C")
_lock = threading.RLock()
_loaded: dict[Path, list[Any]] = {}  # For each file, the ops that it defined and the errors of those that it could not.


def _is_ours(name: str) -> bool:
    """Whether the library of this name is already loaded, and is the C library that this program is calling."""
    try:
        return hasattr(ctypes.CDLL(name, os.RTLD_NOLOAD), "headrace_attach")
    except OSError:
        return False


def _framework_under(library: SharedLibrary, folders: Sequence[Path], seen: set[str]) -> list[str]:
    """The chain of dependencies from a library to TensorFlow's framework, if there is one."""
    for name in library.needed:
        if _FRAMEWORK.match(os.path.basename(name)) and not _is_ours(name):
            return [name]
        found = [folder / name for folder in (*library.folders, *folders) if (folder / name).is_file()]
        if found and name not in seen:
            seen.add(name)
            if chain := _framework_under(SharedLibrary(found[0], False), [*library.folders, *folders], seen):
                return [name, *chain]
    return []


def check(path: Path, shown: str, folders: Iterable[Path] = (), parts: Iterable[Path] = ()) -> SharedLibrary:
    """Raises ValueError for a library that must not be loaded. `parts` are the files that it was linked from."""
    library = SharedLibrary(path)
    if any(name.startswith(_CPP_SYMBOLS) for name in library.undefined):
        raise ValueError(f"{shown} {_CPP_ONLY}")
    searched = [*folders, *map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))]
    if chain := _framework_under(library, searched, set()):
        raise ValueError(f"{shown} links {', which links '.join(chain)}: {_SECOND_COPY}")
    if own := sorted(x for x in library.defined if x in _FRAMEWORK_SYMBOLS or x.startswith(_CPP_SYMBOLS[0])):
        holders = [str(part) for part in parts if part.is_file() and own[0].encode() in part.read_bytes()]
        raise ValueError(
            f"{shown} has {own[0]} linked in{' from ' * bool(holders)}{' or '.join(holders)}: {_SECOND_COPY}"
        )
    return library


def _flag_values(flags: Sequence[str], prefix: str) -> list[str]:
    return [flag[2:] or following for flag, following in zip(flags, [*flags[1:], ""]) if flag.startswith(prefix)]


def build(sources: Sequence[Path], output: Path, flags: Sequence[str]) -> str:
    """Compiles and links a library of ops, and returns the compiler's warnings. Raises BuildError.

    Its TF_ functions are left for whatever loads it to supply, so it depends on no path of this machine.
    """
    is_cpp = any(source.suffix in _CPP_SUFFIXES for source in sources)
    folders = list(map(Path, _flag_values(flags, "-L")))
    with tempfile.TemporaryDirectory(dir=output.parent) as name:
        made = Path(name).absolute() / output.name
        languages = [x for path in sources for x in ("-x", "c" if path.suffix == ".c" else "none", path.absolute())]
        command = [*building.compiler(is_cpp), "-O2", "-shared", "-fPIC", "-pthread", f"-I{INCLUDE}", *languages]
        try:
            warnings = building.run_compiler([*command, "-x", "none", "-o", made, "-Wl,--no-as-needed", *flags, "-lm"])
        except BuildError as error:
            if re.search(r"error.*(tensorflow/core/|C\+\+ interface)", str(error)):
                raise BuildError(f"{sources[0]} {_CPP_ONLY}\n{error}") from None
            if linked := re.search(r"cannot find (-l:?(lib)?tensorflow[\w.]*)", str(error)):
                raise BuildError(f"{linked[1]} asks for {_SECOND_COPY}") from None
            raise
        archives = [x for name in _flag_values(flags, "-l") for x in (f"lib{name}.a", name.removeprefix(":"))]
        parts = [x for x in (*sources, *map(Path, flags)) if x.suffix in (".a", ".o")]
        parts += [folder / archive for folder in folders for archive in archives]
        homes = [x.parent for x in (*sources, *map(Path, flags)) if ".so" in x.suffixes]
        try:
            library = check(made, str(output), [*folders, *homes], parts)
        except ValueError as error:
            raise BuildError(str(error)) from None
        ours = {function.name for function in declared()}
        if unknown := sorted(x for x in library.undefined if re.match("TFE?_", x) and x not in ours):
            raise BuildError(f"{output} calls {', '.join(unknown)}, which headrace does not have.")
        os.replace(made, output)
    return warnings


def _open(path: Path) -> list[Any]:
    if sys.platform != "linux":
        raise errors.UnimplementedError.of(f"{path}: libraries of ops load on Linux only. Ops in Python load anywhere.")
    try:
        library = check(path, str(path))
    except ValueError as error:
        raise errors.NotFoundError.of(str(error)) from None
    if not calls.attached or RUNTIME_SONAME in library.needed:
        runtime = str(building.op_runtime())
        if runtime not in calls.attached:
            calls.attach(runtime)
    ctypes.CDLL(calls.attached[0], os.RTLD_GLOBAL)
    outer, known = definitions.loading.outcomes, len(kernels.REGISTERED)
    outcomes = definitions.loading.outcomes = []
    try:
        opened = ctypes.CDLL(str(path))
        if len(kernels.REGISTERED) == known and (initialize := getattr(opened, "TF_InitKernel", None)):
            initialize()
    except OSError as error:
        raise errors.NotFoundError.of(str(error)) from None
    finally:
        definitions.loading.outcomes = outer
    return outcomes


def _run_python(path: Path) -> list[Any]:
    before = {x.name: x for x in registry.all_ops()}  # Our own are loaded first, so as not to count as its.
    runpy.run_path(str(path), run_name=path.stem)
    return [x for name, x in registry.OPS.items() if before.get(name) is not x]


def _located(name: str) -> Path:
    folders = [""] if "/" in name else ["", *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
    for folder in folders:
        if name and Path(folder, name).is_file():
            return Path(folder, name).resolve()
    raise errors.NotFoundError.of(f"{name}: cannot open shared object file: No such file or directory")


def load(filename: Any) -> list[OpDef]:
    """Loads a shared library, or runs a Python file, once. Returns the ops that it defines."""
    path = _located(os.fsdecode(filename))
    with _lock:
        if path not in _loaded:
            _loaded[path] = _run_python(path) if path.suffix == ".py" else _open(path)
    for error in _loaded[path]:
        if isinstance(error, Exception):
            kind = next(x for x in errors.OpError.__subclasses__() if x.error_code == calls.code_of(error))
            raise kind.of(f"{path}: {error}")
    return list(_loaded[path])


def function_name(op: str) -> str:
    """`ZeroOut3D` gives `zero_out3d`, and `XMLToText` gives `xml_to_text`."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])|>", "_", op).lower()
    return "_" * keyword.iskeyword(name) + name


def _array(value: Any) -> Any:
    return array_of(value) if hasattr(value, "tensor_shape") else to_array(value, None)[0]


def _function(definition: OpDef) -> Callable[..., Any]:
    signature = inspect.signature(definition.entry)
    attrs = list(zip(list(signature.parameters)[len(definition.inputs) :], definition.attrs))
    tensors = {name: attr.kind for name, attr in attrs if attr.kind in ("Array", "Arrays")}

    def function(*args: Any, **kwargs: Any) -> Any:
        if not tensors:
            return definition.entry(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        for name, kind in tensors.items():
            if given.get(name) is not None:
                given[name] = _array(given[name]) if kind == "Array" else tuple(map(_array, given[name]))
        return definition.entry(**given)

    function.__name__ = function.__qualname__ = function_name(definition.name)
    function.__doc__ = f"Applies the custom op {definition.signature}."
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


@functools.cache
def _module(path: Path) -> types.ModuleType:
    module = types.ModuleType(path.stem, f"The ops of {path}.")
    for definition in load(path):
        function = _function(definition)
        vars(module).update({function.__name__: function, definition.name.replace(">", "_"): function})
    return module


def load_op_library(library_filename: Any) -> Any:
    """Loads a library of custom ops, and returns a module with a function for each, named in snake case."""
    return _module(_located(os.fsdecode(library_filename)))


def load_library(library_location: Any) -> None:
    """Loads a library of custom ops or kernels, or each shared library in a folder."""
    location = Path(os.fsdecode(library_location))
    if not location.exists():
        raise OSError(2, "The file or folder to load kernel libraries from does not exist.", str(location))
    shared = (x for x in location.glob("*") if re.search(r"\.so(\.\d+)*$", x.name))
    for path in sorted(shared) if location.is_dir() else [location]:
        load(path)
