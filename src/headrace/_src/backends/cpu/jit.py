"""Turns LLVM text into callable code, through a cache in memory and one on disk.

An entry's name is a hash of what the code does, the processor and the compiler's version. On disk it
starts with a hash of its contents, so at worst a damaged or unwritable cache means compiling again.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import hashlib
import itertools
import json
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from headrace._src.backends.cpu.target import Target

DISK_BYTES = 256 << 20
_DIGEST = hashlib.sha256().digest_size
_lock = threading.RLock()
_names = itertools.count()
_loaded: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()
_recent: collections.deque[Library] = collections.deque(maxlen=512)  # Kept though no program uses them.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Library:
    """Loaded code. It is unmapped when this object goes."""

    def __init__(self, tracker: Any, facts: Any) -> None:
        self._tracker, self.facts = tracker, facts

    def address(self, symbol: str) -> int:
        return self._tracker[symbol]


def keep_forever(thing: object) -> None:
    """For what native threads may still be using while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


@functools.cache
def _machine(triple: str, cpu: str, features: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


@functools.cache
def _linker(triple: str, cpu: str, features: str) -> Any:
    linker = llvm.create_lljit_compiler(_machine(triple, cpu, features), use_jit_link=False)
    keep_forever(linker)
    return linker


def compile_text(text: str, target: Target, assembly: bool = False) -> Any:
    """Returns an object file's bytes, or assembly as text."""
    with _lock:
        machine = _machine(target.triple, target.cpu, target.features)
        context = llvm.create_context()  # Constants and types stay in a context for as long as it lives.
        with llvm.parse_assembly(f'target datalayout = "{machine.target_data}"\n{text}', context) as module:
            module.triple = target.triple
            module.verify()
            return machine.emit_assembly(module) if assembly else machine.emit_object(module)


def load(
    description: str, write: Callable[[], tuple[str, Any]], target: Target, symbols: Sequence[str] = ("kernel",)
) -> Library:
    """`write` returns the text and some facts to keep with it. `description` must decide both."""
    key = hashlib.sha256(f"{_version()} {target} {description}".encode()).hexdigest()
    with _lock:
        library = _loaded.get(key)
        if library is None:
            entry = _read(key)
            if entry is None:
                text, facts = write()
                entry = json.dumps(facts).encode() + b"\n" + compile_text(text, target)
                _write(key, entry)
            header, _, code = entry.partition(b"\n")
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for symbol in symbols:
                builder.export_symbol(symbol)
            linker = _linker(target.triple, target.cpu, target.features)
            library = _loaded[key] = Library(builder.link(linker, f"library{next(_names)}"), json.loads(header))
            _recent.append(library)
        return library


@functools.cache
def _version() -> str:
    """Changes with LLVM, and with any edit to the code that writes kernels."""
    layers = Path(__file__).parents[2]
    files = sorted(path for layer in ("backends/cpu", "compiler", "prims") for path in (layers / layer).glob("*.py"))
    return f"{llvm.llvm_version_info} {hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()}"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "headrace", "kernels")


def _is_private(folder: Path) -> bool:
    """Code is loaded only from a folder that no other user can write to."""
    status = folder.stat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _read(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        data = (cache_folder() / key).read_bytes()
        if _is_private(cache_folder()) and hashlib.sha256(key.encode() + data[_DIGEST:]).digest() == data[:_DIGEST]:
            return data[_DIGEST:]
    return None


def _write(key: str, code: bytes) -> None:
    folder = cache_folder()
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        partial = folder / f"{key}.{os.getpid()}"
        partial.write_bytes(hashlib.sha256(key.encode() + code).digest() + code)
        partial.replace(folder / key)
        if key.startswith("00"):  # One write in 256 pays for listing the folder.
            trim(folder)


def trim(folder: Path, limit: int = DISK_BYTES) -> None:
    """Removes the oldest entries until the rest fit in `limit` bytes."""
    entries = sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda entry: -entry[0].st_mtime)
    for (_, path), total in zip(entries, itertools.accumulate(status.st_size for status, _ in entries)):
        if total > limit:
            path.unlink(missing_ok=True)
