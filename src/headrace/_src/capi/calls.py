"""Takes each call from the shared library: converts its arguments, runs it, and sets its result or its status.

An exported function has the C function's parameters, without the status. Their annotations say how they arrive:
`str` for a C string, a subclass of `Object` for an opaque pointer, `Pointer` for an array, and `int` for a number
or a bare address. `| None` allows NULL. A TF_Output or TF_Input arrives as a pair for `Port.of`.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import importlib
import inspect
import struct
import sys
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.message import DecodeError

from headrace._src.base import errors
from headrace._src.capi import declarations, memory
from headrace._src.capi.memory import FORMATS, MEMORY, Object, Pointer, native

# In the order that they are searched for a function, so that a custom op loads no more than it needs.
_MODULES = (
    "definitions", "kernels", "attrs", "devices", "operations", "importing", "functions", "eager",
    "sessions", "loops", "gradients", "catalog",
)  # fmt: skip
_CODES: dict[Any, int] = {
    NotImplementedError: errors.UNIMPLEMENTED, MemoryError: errors.RESOURCE_EXHAUSTED,
    FileNotFoundError: errors.NOT_FOUND, PermissionError: errors.PERMISSION_DENIED,
    (ValueError, TypeError, LookupError, ArithmeticError, DecodeError): errors.INVALID_ARGUMENT,
}  # fmt: skip
_exported: dict[str, Callable[..., Any]] = {}
_prepared: dict[int, Callable[[int, int], None]] = {}  # By the address of the declaration.
_texts: dict[str, bytes] = {}  # The strings that C has been given for good.
attached: list[str] = []  # The paths of the libraries that call here.
_F = TypeVar("_F", bound=Callable[..., Any])


def export(*names: str) -> Callable[[_F], _F]:
    """Makes the decorated function what these C functions do.

    One with no status cannot report a failure. It is kept as the `failure` of its first argument if the class of
    that `defers`, for a later call to raise, and is otherwise logged.
    """

    def register(function: _F) -> _F:
        _exported.update(dict.fromkeys(names, function))
        return function

    return register


def deleted_by(*names: str) -> Callable[[_F], _F]:
    """Exports the C functions that release an object of the decorated class. They take NULL too."""

    def register(kind: Any) -> Any:
        def delete(address: int) -> None:
            if address:
                kind.at(address).release()

        export(*names)(delete)
        return kind

    return register


def implementation(name: str) -> Callable[..., Any] | None:
    for module in _MODULES:
        if name not in _exported:
            importlib.import_module(f"{__package__}.{module}")
    return _exported.get(name)


def code_of(error: BaseException) -> int:
    if isinstance(error, errors.OpError):
        return error.error_code
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), errors.INTERNAL)


def set_status(status: int, error: BaseException) -> None:
    code = code_of(error)
    unexpected = code == errors.INTERNAL and not isinstance(error, errors.OpError)
    message = "".join(traceback.format_exception(error)) if unexpected else str(error)
    message = message.rstrip().removesuffix("\nThe op was created at:")  # A C program has no Python frames to list.
    native.TF_SetStatus(status, code, message.encode(errors="replace"))


def error_in(status: int) -> errors.OpError | None:
    """The exception for what C code put in a status."""
    if code := native.TF_GetCode(status):
        kind = next((x for x in errors.OpError.__subclasses__() if x.error_code == code), errors.UnknownError)
        return kind.of(native.TF_Message(status).decode(errors="replace"))
    return None


def _converter(function: Any, annotation: str, parameter: declarations.Parameter) -> Callable[[Any], Any] | None:
    name = annotation.removesuffix(" | None")
    kind = function.__globals__.get(name)
    convert: Any = None
    if name == "str":
        convert = functools.partial(memory.text_at, name=parameter.name)
    elif kind is Pointer:
        convert = functools.partial(Pointer, parameter.name, parameter.type[:-1])
    elif isinstance(kind, type) and issubclass(kind, Object):
        convert = kind.at
    return convert if name == annotation else lambda address: convert(address) if address else None


def _lasting(text: str) -> bytes:
    return _texts.setdefault(text, text.encode(errors="surrogateescape"))


def _prepare(declaration: declarations.Declaration) -> Callable[[int, int], None]:
    function = implementation(declaration.name)
    if function is None:
        raise NotImplementedError(f"headrace does not have {declaration.name}.")
    parameters = [x for x in declaration.parameters if x.type != declarations.STATUS]
    annotations = [x.annotation for x in inspect.signature(function).parameters.values()]
    if len(annotations) > len(parameters):
        raise errors.InternalError.of(f"{declaration.text} does not match its implementation.")
    converters = list(map(functools.partial(_converter, function), annotations, parameters))
    converted = [(place, convert) for place, convert in enumerate(converters) if convert]
    parameters = parameters[: len(annotations)]  # Any that are left have no effect.
    pairs = [place for place, x in enumerate(parameters) if x.type in ("TF_Output", "TF_Input")]
    unpack = struct.Struct("".join(FORMATS.get(x.type, "P") for x in parameters)).unpack_from
    result_type = declarations.bare(declaration.result)
    pack = memory.layout_of(result_type).pack_into
    has_status = any(x.type == declarations.STATUS for x in declaration.parameters)

    def call(arguments: int, result: int) -> None:
        values = list(unpack(MEMORY, arguments))
        for place in pairs:
            values[place : place + 2] = [(values[place], values[place + 1])]
        try:
            for place, convert in converted:
                values[place] = convert(values[place])
            made = function(*values)
        except Exception as error:
            if has_status and result_type in ("int", "int64_t"):
                pack(MEMORY, result, -1)
            if has_status or not values or not getattr(values[0], "defers", False):
                raise
            values[0].failure = values[0].failure or error
            return
        if isinstance(made, tuple):
            pack(MEMORY, result, *map(memory.address_of, made))
        elif made is not None and result_type != "void":
            pack(MEMORY, result, memory.address_of(_lasting(made) if type(made) is str else made))

    return call


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
def _enter(text: int, arguments: int, result: int, status: int | None) -> None:
    try:
        call = _prepared.get(text)
        if call is None:
            call = _prepared[text] = _prepare(declarations.parse(memory.text_at(text, "declaration")))
        call(arguments, result)
    except BaseException as error:
        if status:
            set_status(status, error)
        else:
            name = declarations.parse(memory.text_at(text, "declaration")).name
            native.headrace_log(f"{name}: {error}".encode(errors="replace"))


def attach(path: str, embedded: bool = False) -> None:
    """Has the library at `path` send its calls here. `embedded` says that it started this Python itself."""
    library = ctypes.PyDLL(path)
    memory.bind(library)
    attached.append(path)
    library.headrace_attach(_enter)
    atexit.register(library.headrace_attach, None)
    if embedded and sys.stdout is not None:  # Nothing will flush it when the program exits.
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
